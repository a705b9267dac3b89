"""Plans in Markdown, as agents write them."""

import random
import textwrap
from contextlib import suppress

import pytest

from backstory import BackstoryError

from support import snapshot
from support.plans import outline

PLAN = """\
# API rewrite

Some words first.

## Background

1. The old API is slow
2. Nobody likes it

## Task 1: Design the schema
**Files:** `src/schema.py`, tests/test_schema.py
**Acceptance Criteria:**
- [ ] Types exist for User, Product and Order
* Rounding is half-even
**Priority:** high

Keep it small.

```markdown
## Task 9: Only an example
```bash
# not a heading
```
**Depends on:** Task 8
```

## Task 2: Write the resolvers

- **Depends on:** Task 1
- **Tags:** api, graphql

### Constraints
1. No new libraries

### Details
Batch the queries.

## Task 3: Integration tests
**Depends:** Task 1, item-002

## Risks and mitigations
- [ ] We may run out of time
"""


def test_an_ordinary_plan_gives_its_tasks_and_no_prose(shop):
    (shop.folder / "PLAN.md").write_text(PLAN)

    result = shop.json("ingest", "PLAN.md")

    schema, resolvers, tests = result["tasks"]
    assert [task["title"] for task in result["tasks"]] == [
        "Design the schema",
        "Write the resolvers",
        "Integration tests",
    ]
    assert (resolvers["depends_on"], tests["depends_on"], tests["state"]) == (
        [schema["id"]],
        [schema["id"], resolvers["id"]],
        "TODO",
    )
    assert (schema["files"], schema["priority"]) == (
        ["src/schema.py", "tests/test_schema.py"],
        "high",
    )
    assert schema["criteria"] == [
        "Types exist for User, Product and Order",
        "Rounding is half-even",
    ]
    assert schema["notes"].startswith(
        "Keep it small.\n\n```markdown\n## Task 9: Only an example\n```bash"
    )
    assert (resolvers["tags"], resolvers["constraints"], resolvers["notes"]) == (
        ["api", "graphql"],
        ["No new libraries"],
        "### Details\n\nBatch the queries.",
    )
    assert (result["levels"], result["skipped"]) == (3, ["Background", "Risks and mitigations"])


SHAPES = {
    "agendum, with plain headings": (
        "Intro\n## Schema\n**Files:** a.py\n### Resolver layer\n**Depends:** Task 1\n## Auth middleware\nWords.\n## Notes\nx",
        ["Schema", "Resolver layer <1", "Auth middleware"],
    ),
    "a numbered list": (
        "# Plan\n1. Add the model\n2. Add the view (depends on 1)\n3. Add tests\n   Depends on: 1, 2\n\n## Open questions\n1. Why?",
        ["Add the model", "Add the view <1", "Add tests <1 <2"],
    ),
    "numbers that are all 1": (
        "1. Model\n1. View\n1. Tests — depends on step 2",
        ["Model", "View", "Tests <2"],
    ),
    "checkboxes": (
        "- [x] Model\n- [ ] View\n  - [ ] A detail\n  - Depends on: Model\n- [ ] **Tests**: cover it all",
        ["Model done", "View <1", "Tests"],
    ),
    "bare bullets": ("# Today\n- Model\n- View", ["Model", "View"]),
    "phases of checkboxes": (
        "# P\n## Overview\n- fast\n## Phase 1: Base\n**Goal:** x\n- [ ] Model\n- [ ] View\n## Phase 2: Polish\nDepends on: Phase 1\n- [ ] Docs\n\n**Success criteria:**\n- [ ] It works",
        ["Model", "View", "Docs <1 <2"],
    ),
    "phases whose numbers start again": (
        "## Phase 1\n1. Model\n2. View (after 1)\n## Phase 2\n1. Docs\n2. Release (depends on 1 and 1.2)",
        ["Model", "View <1", "Docs", "Release <3 <2"],
    ),
    "phases of headings": (
        "## Phase 1 — Base\n### Task 1.1: Model\n#### Step 1: Test it\n### Task 1.2: View\nThis task depends on Task 1.1.\n## Phase 2\n### Task 2.1: Docs\n**Dependencies:** Tasks 1.1-1.2",
        ["Model", "View <1", "Docs <1 <2"],
    ),
    "phases with no lists": (
        "## Phase 1: Base\nWords.\n## Phase 2: Polish\n**Depends on:** Phase 1",
        ["Base", "Polish <1"],
    ),
    "phases in bold": (
        "**Phase 1: Base**\n1. Model\n\n**Phase 2: Polish**\n2. Docs (depends on 1)",
        ["Model", "Docs <1"],
    ),
    "phases in a list": (
        "1. Phase 1: Base\n   - Model\n   - View\n2. Phase 2: Polish (depends on Phase 1)\n   - Docs",
        ["Model", "View", "Docs <1 <2"],
    ),
    "plan mode": (
        "# Plan: Dark mode\n## Context\nx\n## Data flow\nx\n## Changes\n### 1. Theme context\n### 2. Toggle\n### 3. Verification\n## Files to modify\n- a.ts\n## Verification\n1. Run it",
        ["Theme context", "Toggle <1", "Verification <2"],
    ),
    "a summary with key changes": (
        "## Summary\n- x\n## Key changes\n- Add a flag\n- Rename the table\n## Test plan\n- Run it\n## Assumptions\n- y",
        ["Add a flag", "Rename the table"],
    ),
    "ids and flags": (
        "## Phase 1: Setup\n- [X] T001 Create the project\n- [ ] T002 [P] [US1] Add lint\n- [ ] T003 Add CI (depends on T001, T002)\n## Dependencies\n- T002 depends on T001",
        ["Create the project done", "Add lint <1", "Add CI <1 <2"],
    ),
    "ids of a team's own": (
        "### DB-1: Model\n### API-2: View\nBlocked by: DB-1",
        ["Model", "View <1"],
    ),
    "a table": (
        "## Tasks\n| # | Task | Depends on | Status |\n|---|---|---|---|\n| 1 | Model | - | done |\n| 2 | View | 1 | |\n## Risks\n| # | Description |\n|-|-|\n| 1 | Late |",
        ["Model done", "View <1"],
    ),
    "a checklist that repeats the sections": (
        "## Tasks\n- [x] Task 1: Model\n- [ ] Task 2: View\n## Task 1: Model\nWords\n## Task 2: The view\nWords",
        ["Model done", "The view"],
    ),
    "a table that sums up the sections": (
        "### Task 1: Model\n### Task 2: View\n### Tasks\n| # | Task |\n|-|-|\n| 1 | Tables |\n| 2 | Pages |",
        ["Model", "View"],
    ),
    "rules, underlines and front matter": (
        "---\ntitle: x\n---\nPlan\n====\nTask 1: Model\n---\nSome words.\n---\n## Task 2: View\n**Depends on:** none\n---\n<!--\n## Task 3: Hidden\n-->",
        ["Model", "View"],
    ),
    "steps inside tasks": (
        "### Task 1: Model\n**Files:**\n- Create: `a.py`\n\n- [ ] **Step 1: Write the test**\n### Task 2: View ✅ Done\n### Task 3: Docs\n**Depends on:** all previous tasks",
        ["Model", "View done", "Docs <1 <2"],
    ),
    "libraries under Dependencies": (
        "## Task 1: Model\n**Dependencies:** requests, pydantic 2\n## Task 2: View\nRequires: Model",
        ["Model", "View <1"],
    ),
    "one ticked step": (
        "## Steps\n1. ✅ Model\n2. Design: the view\n3. ~~Docs~~\n## Follow-up tasks\n- Metrics",
        ["Model done", "Design: the view <1", "Docs <2 done"],
    ),
    "checks after the steps": (
        "# P\n1. Add a model\n2. Add a view\n## Testing\n- [ ] It works\n## Run locally\nmake",
        ["Add a model", "Add a view"],
    ),
    "checks after an approach": (
        "## Approach\n1. Model\n2. View\n## Testing\n- [ ] It works",
        ["Model", "View <1"],
    ),
    "areas of checkboxes": (
        "## Backend\n- [ ] Model\n## Testing\n- [ ] Cover it",
        ["Model", "Cover it"],
    ),
    "checkboxes under one heading": (
        "## Model\nWords\n- [ ] Has a name\n## View\nWords\n## Form\nWords",
        ["Model", "View", "Form"],
    ),
    "numbered headings with steps": (
        "## 1. Model\n### Steps\n1. Write\n## 2. Edge cases\nWords\n## 3. View",
        ["Model", "Edge cases", "View"],
    ),
    "markers in prose": (
        "# Issue 12: Slow\n## Background\n### Issue 1: Queries\n## Steps\n1. Index\n## Timeline\n### Week 1\n## Part 2: Risks\n- Late",
        ["Index"],
    ),
    "agendum, with a heading between": (
        "## Task 1: Model\n## Login page\n## Task 3: Deploy\n**Depends:** Task 2",
        ["Model", "Login page", "Deploy <2"],
    ),
    "phases with only labelled lists": (
        "## Phase 1: Base (done)\nDeliverables:\n- A CLI\n\nEffort:\n- 2 days\n### Approach\nx\n## Phase 2: More\n### Approach\ny\n### Dependencies\n- Phase 1",
        ["Base done", "More <1"],
    ),
    "steps in bold": (
        "**Step 1: Model**\n- a field\n\n**Step 2: View**\n- a route",
        ["Model", "View <1"],
    ),
    "dependencies among other words": (
        "## Task 1: A\n## Task 2: B\n**Depends on:** Task 1. Can run beside Tasks 3 and 4.\n## Task 3: C\nDepends on: T1 T2 | Blocks: Task 4\n"
        "## Task 4: D\n**Depends on:** OAuth2, PR #482\n**Status:** Complete except tests",
        ["A", "B <1", "C <1 <2", "D <3"],
    ),
    "dependencies in a section of their own": (
        "## Tasks\n1. A\n2. B\n3. C\n4. D\n## Dependencies\n- 1 → 2\n- Task 2 blocks Task 3\n\n| Task | Depends on |\n|-|-|\n| 4 | 1, 3 |",
        ["A", "B <1", "C <2", "D <1 <3"],
    ),
    "a flat outline": (
        "- [ ] 1. Models\n- [ ] 1.1 User\n- [ ]* 1.2 Tests\n- [ ] **B1** — Views (needs 1)",
        ["User", "Tests <1", "Views <1 <2"],
    ),
    "front matter with todos": (
        "---\ntodos:\n  - {id: colours, content: Pick colours, status: completed}\n  - {id: t, content: Add a toggle, dependencies: [colours]}\n---\n# P\n## Design",
        ["Pick colours done", "Add a toggle <1"],
    ),
    "in a fence of its own": ("```markdown\n# P\n## Task 1: Model\n```\n", ["Model"]),
    "deep lists and folds": (
        "- [ ] A\n"
        + "".join(f"{'  ' * n}- x\n" for n in range(1, 15))
        + "\n<details><summary>More</summary>\n- [ ] B\n</details>",
        ["A", "B"],
    ),
    "a question for a heading": (
        "## What I'll do\n1. Freeze the clock\n2. Isolate it\n## What could go wrong\n1. Much",
        ["Freeze the clock", "Isolate it <1"],
    ),
    "letters, and dependencies as sentences": (
        "## A. Cache\n**Blocks:** D\n## B. Metrics\nDepends on A.\n## C. Alerts\nRequires B.\n## D. Docs\nAfter the release, tidy up.",
        ["Cache", "Metrics <1", "Alerts <2", "Docs <1"],
    ),
    "agendum's count, prose included": (
        "## Background\nx\n## Design\nDraw it.\n## API\n**Depends:** Task 2\n## UI\n**Depends:** Task 3",
        ["Design", "API <1", "UI <2"],
    ),
    "German": (
        "# Export\n## Hintergrund\nx\n## Tabelle anlegen\n## Knopf einbauen\n## Risiken und offene Fragen\n- Zeit",
        ["Tabelle anlegen", "Knopf einbauen"],
    ),
    "French": (
        "# Export\n## 1. Contexte\nx\n## 2. Étapes\n### Étape 1 : La table\n### Étape 2 : Le bouton\n## 3. Risques\n1. Le temps",
        ["La table", "Le bouton <1"],
    ),
    "Chinese": (
        "# 导出\n## 一、背景\n说明\n## 二、建表\n## 三、加按钮\n## 四、风险与对策\n- 时间",
        ["建表", "加按钮"],
    ),
    "Chinese labels": ("## 背景\n## 任务1：建表\n## 任务2：加按钮\n## 附件", ["建表", "加按钮"]),
    "bullets from a word processor": ("# Today\n•\tModel\n  ◦ A detail\n• View", ["Model", "View"]),
    "numbers before small letters": (
        "## Tasks\n### 1.1 cart module\n### 1.2 total price\nDepends on: 1.1",
        ["cart module", "total price <1"],
    ),
    "a version number": ("- [ ] 2.0 release notes\n- [ ] Tag it", ["2.0 release notes", "Tag it"]),
    "a section whose boxes are all ticked": (
        "## Task 1: Model\n- [x] Table\n## Task 2: View\n- [x] Form\n- [ ] Page",
        ["Model done", "View"],
    ),
    "a word of the plan's own": (
        "# P\n## Context\nx\n## Fix 1: Retry\n### Details\nx\n## Fix 2: Log it\n## Other agents\nx",
        ["Retry", "Log it"],
    ),
    "one change": (
        "# Plan: Quote the header\n## Context\nx\n## Fix\n**File:** `a.py`\n- One line\n## Verification\n1. Run",
        ["Quote the header"],
    ),
    "changes under the list of files": (
        "# P\n## Approach\n- No new page\n## Files to modify\n### 1. `a.py`\n### 2. `b.py`",
        ["a.py", "b.py"],
    ),
    "tests to write, and changes not to make": (
        "# P\n## Changes\n### 1. Model\n### 2. No API changes needed\n## Tests\nCover it.\n## Test plan\nRun.",
        ["Model", "Tests <1"],
    ),
    "steps that are independent": (
        "# P\nThe steps are independent.\n## Step 1: A\n## Step 2: B",
        ["A", "B"],
    ),
    "some steps that are independent": (
        "## Steps\n1. A\n2. B\n3. C\n4. D\n\nSteps 2 and 3 can run in parallel.",
        ["A", "B <1", "C <1", "D <2 <3"],
    ),
    "a step that names its own dependency": (
        "## Step 1: A\n## Step 2: B\n## Step 3: C\nDepends on: Step 1\n## Step 4: D",
        ["A", "B <1", "C <1", "D <2 <3"],
    ),
    "a step that waits for a later one": (
        "## Step 1: A\n## Step 2: B\nDepends on: Step 4\n## Step 3: C\n## Step 4: D",
        ["A", "B <4", "C <1", "D <3"],
    ),
    "another language": (
        "# 计划\n## 设计模式\n## 编写接口\n**Depends on:** 设计模式",
        ["设计模式", "编写接口 <1"],
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_each_shape_of_plan(shop, shape):
    text, expected = SHAPES[shape]

    assert outline(shop.ingest(text)) == expected
    before = snapshot(shop.home.data)
    assert set(shop.tasks.ingest("PLAN.md").changes.values()) == {"unchanged"}
    assert snapshot(shop.home.data) == before


def test_files_are_taken_from_the_words_around_them(shop):
    (task,) = shop.ingest(
        "## Task 1: Model\n**Files:**\n- Create: `src/a.py` (uses `helper`)\n- Modify: `src/b.py:10-20` — call `c.d()`\n- Test: tests/c.py\n- None of the rest\n\n- [ ] Run `pytest -q`"
    ).tasks

    assert task.files == ["src/a.py", "src/b.py", "tests/c.py"]
    assert "call `c.d()`" in task.notes
    assert "- [ ] Run `pytest -q`" in task.notes


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "  \n").encode(),
    ],
)
def test_a_plan_saved_another_way_is_the_same_plan(shop, save):
    shop.ingest(PLAN)

    assert set(shop.ingest(save(PLAN)).changes.values()) == {"unchanged"}


def test_a_preview_writes_nothing(shop):
    (shop.folder / "PLAN.md").write_text(PLAN)

    text = shop.run("ingest", "PLAN.md", "--dry-run")

    assert all(
        part in text
        for part in (
            "3 added",
            "Integration tests  after 1, 2",
            "Background",
            "Nothing was written",
        )
    )
    assert snapshot(shop.home.data) == {}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("## Task 1: A\nDepends on: Task 2\n## Task 2: B\nDepends on: Task 1", "cycle"),
        ("1. A (depends on 1)", "cycle"),
        ("## Task 1: A\n## Task 2: B\n**Depends on:** Task 7", "line 2: 'B' depends on 'Task 7'"),
        ("## A\n**Depends:** item-007", "Item 7"),
        ("## A\nDepends on: `no-such-task`", "no-such-task"),
        ("1. A\n2. B (depends on 1-99999)", "'3'"),
        ("## Phase 1\n1. A\n## Phase 2\n1. B\n## Phase 3\n5. C (depends on 1)", "could be"),
        ("# Thoughts\n## Background\nWords.", "no tasks"),
        ("", "no tasks"),
        ("## Task 1: A\nDepends on Task 9.", "Task 9"),
        ("- [ ] A\n" + "".join(f"{'  ' * n}- x\n" for n in range(1, 70)), "nested too deeply"),
        ("---\ntodos: [\n---\n", "not valid YAML"),
        (b"## caf\xe9", "UTF-8"),
        ("## A\n" + "x" * 30_000, "line 2 has over"),
    ],
)
@pytest.mark.slow
def test_a_faulty_plan_writes_nothing(shop, text, named):
    shop.tasks.add("Earlier")
    (shop.folder / "PLAN.md").write_bytes(text if isinstance(text, bytes) else text.encode())

    assert named in shop.fails("ingest", "PLAN.md")
    assert named in shop.fails("ingest", "PLAN.md", "--preview")


def test_a_dependency_may_be_on_the_board_or_only_be_warned_about(shop):
    earlier = shop.tasks.add("Earlier work")

    result = shop.ingest(
        f"## A\nDepends on: {earlier.id}\n## B\nDepends on: Earlier work, legal approval"
    )

    assert [task.depends_on for task in result.tasks] == [[earlier.id]] * 2
    assert "'legal approval'" in result.warnings[0]
    assert "legal approval" in result.tasks[1].notes


TWO_TASKS = "## Phase 1: Base\n### Task 1: Design the schema\n### Task 2: Add auth\n## Phase 2\n"


@pytest.mark.parametrize(
    "said",
    [
        "**Depends on:** Design the schema",
        "**Depends on:** Task 1 (design the schema), `Add auth` and Earlier work",
        "- Blocked by: Task 1: Design the schema",
        "Depends on: the schema task | Priority: high",
        "**Dependencies:**\n- Add auth\n- T001",
        "#### Depends on\n- Phase 1 (Base)",
        "Depends on: all previous tasks",
        "Depends on Task 2.",
    ],
)
def test_a_dependency_that_is_tracked_is_not_also_in_the_notes(shop, said):
    shop.tasks.add("Earlier work")

    task = shop.ingest(f"{TWO_TASKS}### Task 3: Export\nAs CSV.\n\n{said}").tasks[2]

    assert task.depends_on and task.notes == "As CSV."


@pytest.mark.parametrize(
    "said",
    [
        "**Depends on:** Task 1 (only its users table)",
        "Depends on: Add auth, legal approval",
        "Depends on: Add auth. It can run beside the rest.",
        "Dependencies: Add auth, auth 2.4",
        "Depends on: Add auth | Owner: Kim",
        "- Depends on: Add auth\n  - for its tokens",
        "Depends on Add auth\nbeing live for a week.",
        "Stream it. This task depends on Task 1.",
        "**Dependencies:**\n- Add auth\n- None of the billing work",
    ],
)
def test_a_dependency_that_says_more_stays_in_the_notes(shop, said):
    task = shop.ingest(f"{TWO_TASKS}### Task 3: Export\n{said}").tasks[2]

    assert task.depends_on and task.notes == said


def test_a_field_under_a_subheading_is_not_also_in_the_notes(shop):
    (task,) = shop.ingest("## Task 1: Export\n### Details\nAs CSV.\n\n**Priority:** high").tasks

    assert (task.priority, task.notes) == ("high", "### Details\n\nAs CSV.")


def test_a_changed_plan_updates_and_keeps_what_happened_on_the_board(shop):
    first = shop.ingest(PLAN).tasks
    shop.tasks.done(first[0].id, from_git=False)
    other = shop.tasks.add("Other")
    shop.tasks.edit(
        first[1].id, priority="critical", title="My own title", add={"depends_on": [other.id]}
    )
    changed = (
        PLAN.replace("Task 3: Integration tests", "Task 4: Integration tests for the API").replace("Task 1, item-002", "Task 3")
        .replace("Task 2:", "Task 3:").replace("Batch the", "Cache the").replace("Depends on:** Task 1", "Depends on:** Task 2")
        .replace("## Task 3: Write", "## Task 2: Add auth\n\n## Task 3: Write")
    )  # fmt: skip

    result = shop.ingest(changed)

    schema, auth, resolvers, tests = result.tasks
    assert [task.id for task in (schema, resolvers, tests)] == [task.id for task in first]
    assert list(result.changes.values()) == ["unchanged", "added", "updated", "updated"]
    assert (schema.state, resolvers.title, resolvers.priority) == (
        "DONE",
        "My own title",
        "critical",
    )
    assert (resolvers.depends_on, tests.depends_on) == ([auth.id, other.id], [resolvers.id])
    assert "Cache the" in resolvers.notes
    assert "Batch the" in shop.tasks.get(resolvers.id).history[-1].detail
    assert len(shop.board()) == 5


def test_a_task_that_left_the_plan_is_reported_and_cancelled_only_on_request(shop):
    shop.ingest("- [ ] Model\n- [ ] View\n- [ ] Docs")

    assert [
        (task.title, task.state) for task in shop.ingest("- [x] Model\n- [ ] View").dropped
    ] == [("Docs", "TODO")]
    shop.tasks.reopen("Model")
    shop.tasks.ingest("PLAN.md", prune=True)

    assert {title: task.state for title, task in shop.board().items()} == {
        "Model": "TODO",
        "View": "TODO",
        "Docs": "CANCELLED",
    }


def test_finished_work_is_not_taken_for_a_task_that_only_sounds_like_it(shop):
    shop.ingest("1. Add the login page\n2. Write the docs")
    shop.tasks.done("Add the login page", from_git=False)

    result = shop.ingest("1. Add the logout page\n2. Describe everything")

    assert [task.state for task in result.tasks] == ["TODO", "TODO"]
    assert shop.task("Add the login page").state == "DONE"


def test_a_moved_plan_is_the_same_and_a_new_one_in_its_place_is_not(shop):
    text = "# Export\n1. Model\n2. View\n3. Write tests"
    shop.ingest(text)

    (shop.folder / "PLAN.md").unlink()
    assert set(shop.ingest(text, "moved.md").changes.values()) == {"unchanged"}
    assert set(
        shop.ingest("# Login\n1. Form\n2. Cookie\n3. Write tests", "moved.md").changes.values()
    ) == {"added"}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_a_mangled_plan_is_read_or_refused(shop, seed):
    rng = random.Random(seed)
    lines = [
        line for text in (PLAN, *(text for text, _ in SHAPES.values())) for line in text.split("\n")
    ]
    read = 0
    for _ in range(150):
        picked = [
            rng.choice(
                [
                    line,
                    line,
                    line[: rng.randrange(12)],
                    textwrap.indent(line, rng.choice(["  ", "\t", "> ", "- "])),
                ]
            )
            for line in rng.choices(lines, k=12)
        ]
        with suppress(BackstoryError):
            tasks = shop.ingest("\n".join(picked), dry_run=True).tasks
            assert all(task.title for task in tasks), picked
            read += 1

    assert read > 40


def test_a_heading_with_no_title_is_warned_about_and_is_no_task(shop):
    result = shop.ingest("## Model\n##\nWords\n## View")

    assert outline(result) == ["Model", "View"] and "line 2" in result.warnings[0]


@pytest.mark.parametrize(
    "text",
    [
        "## Task 1: Model\n## Task 2: View\n**Status:** On hold",
        "## Phase 1\n- [ ] Model\n## Phase 2\nStatus: on hold\n\n- [ ] View",
        "## Tasks\n| Task | Status |\n|---|---|\n| Model | Not started |\n| View | On hold |",
    ],
)
def test_a_status_that_is_not_taken_over_is_warned_about_until_the_board_has_one(shop, text):
    (warning,) = shop.ingest(text).warnings
    assert "the status 'on hold' of 'View' was not" in warning

    shop.tasks.block("View", "Legal")
    assert not shop.ingest(text).warnings


def test_an_unknown_priority_is_warned_about_once_and_usual_words_are_not(shop):
    fields = ["Priority: must have"] * 2 + ["Priority: none", "Priority: P1", "Status: ✅ Done"]
    fields += ["Status: 🔲 Not started", "Status: in progress", "Status:"]

    result = shop.ingest("".join(f"## Task {n}: Part {n}\n{one}\n" for n, one in enumerate(fields)))

    (warning,) = result.warnings
    assert warning.startswith("line 1: the priority 'must have' of 'Part 0' and 1 more was not")


@pytest.mark.slow
def test_a_fence_that_is_never_closed_is_warned_about(shop):
    assert "line 2" in shop.ingest("## Task 1: A\n```sh\nmake\n## Task 2: B\n").warnings[0]


def test_two_plans_that_only_look_alike_stay_apart(shop):
    text = "# Implementation Plan\n1. Add {}\n2. Write tests\n3. Update docs"
    shop.ingest(text.format("login"), "a.md")
    shop.tasks.done("Write tests", from_git=False)

    assert set(shop.ingest(text.format("export"), "b.md").changes.values()) == {"added"}


@pytest.mark.parametrize(
    ("state", "old", "new", "is_same"),
    [
        ("DONE", "Create the user model", "Add user models", True),
        ("DONE", "Add login", "Add login rate limiting", False),
        ("DONE", "Add the cache", "Remove the cache", False),
        ("NEXT", "Build the login endpoint", "Implement the login endpoint, with tests", True),
        ("TODO", "Add a Redis cache", "Translate the UI", False),
        ("TODO", "Task 2: Add a Redis cache", "Task 2: Keep results in memory", True),
    ],
)
def test_a_reworded_task_is_the_same_only_if_it_is_the_same_work(shop, state, old, new, is_same):
    first = shop.ingest(f"# Auth\n1. Set up CI\n2. {old}").tasks[1]
    shop.tasks.edit(first.id, state=state)

    assert (shop.ingest(f"# Auth\n1. Set up CI\n2. {new}").tasks[1].id == first.id) == is_same


def test_a_new_phase_does_not_take_over_a_finished_task_of_the_same_name(shop):
    (done,) = shop.ingest("# Shop\n## Phase 1: API\n- Write tests").tasks
    shop.tasks.done(done.id, from_git=False)

    result = shop.ingest("# Shop\n## Phase 1: Data\n- Write tests\n## Phase 2: API\n- Write tests")

    assert [task.state for task in result.tasks] == ["TODO", "DONE"]


def test_a_pruned_task_returns_with_the_plan_and_a_dependency_made_on_the_board_stays(shop):
    shop.ingest("# Shop\n1. Model\n2. View\n3. Docs\n4. Extra")
    shop.tasks.edit("Docs", add={"depends_on": ["Model"]})
    shop.ingest("# Shop\n1. Model\n2. View\n3. Docs", prune=True)

    result = shop.ingest("# Shop\n1. Model\n2. View\n3. Docs (depends on 2)\n4. Extra")

    assert (outline(result)[2], result.tasks[3].state) == ("Docs <2 <1", "TODO")


def test_checkboxes_that_were_left_out_are_warned_about_with_a_way_in(shop):
    text = "## Phase 1\n- [ ] Model\n## Documentation{}\n- [ ] Update the README"

    assert "'Documentation'" in shop.ingest(text.format("")).warnings[0]
    assert outline(shop.ingest(text.format(" tasks"))) == ["Model", "Update the README"]


@pytest.mark.parametrize(
    ("text", "warnings"), [("## Task 1: Mark paid rows ✅", 1), ("- [ ] Mark paid rows ✅", 0)]
)
def test_a_tick_at_the_end_of_a_title_does_not_finish_it(shop, text, warnings):
    result = shop.ingest(text)

    assert (outline(result), len(result.warnings)) == (["Mark paid rows ✅"], warnings)


def test_a_phase_of_an_earlier_milestone_is_only_warned_about(shop):
    result = shop.ingest(
        "## Phase 5: Search\nDepends on: Phase 4\n## Phase 6: Tags\nDepends on: Phase 5"
    )

    assert outline(result) == ["Search", "Tags <1"] and "'Phase 4'" in result.warnings[0]


def test_paths_in_headings_are_files(shop):
    text = """# P
## Changes
### 1. Update `src/cart.py:10-20` and README.md
### 2. Log with `console.log` in Node.js, at /api/v1.json (see https://example.com/a.md)
### 3. Types
#### `web/types.ts`
"""

    files = [task.files for task in shop.ingest(text).tasks]

    assert files == [["src/cart.py", "README.md"], [], ["web/types.ts"]]


def test_a_guess_says_what_it_took_and_what_it_left_out(shop):
    (shop.folder / "PLAN.md").write_text(
        "# P\n## Context\nx\n## Steps\n1. Model\n## Risks\n1. Late"
    )

    text = shop.run("ingest", "PLAN.md")

    assert "as a guess: the list items under Steps" in text
    assert "Left out, as prose: Context, Risks" in text


def test_several_plans_are_written_together_or_not_at_all(shop):
    (plans := shop.folder / "plans").mkdir()
    for name, text in {"a": "# A\n1. Model", "b": "# B\n1. View", "README": "- Read me"}.items():
        (plans / f"{name}.md").write_text(text)
    (shop.folder / "bad.md").write_text("1. Docs (depends on 1)")

    assert "cycle" in shop.fails("ingest", "plans", "bad.md")
    result = shop.json("ingest", "plans", "plans/a.md")

    assert [task["title"] for task in result["tasks"]] == ["Model", "View"]
    assert [plan["source"] for plan in result["plans"]] == ["plans/a.md", "plans/b.md"]


def test_two_plans_do_not_share_a_task_that_was_added_by_hand(shop):
    shop.tasks.add("Write tests")
    for name in "ab":
        (shop.folder / f"{name}.md").write_text(f"# {name}\n1. Write tests")

    assert list(shop.tasks.ingest("a.md", "b.md").changes.values())[1:] == ["added"]
    assert set(shop.tasks.ingest("a.md", "b.md").changes.values()) == {"unchanged"}


BACKGROUND = """# Export
## Context
Accountants retype every invoice.
## Approach
Stream the rows.
## Steps
1. Add the query
2. Add the button
## Verification
Open the file in a spreadsheet.
"""


def test_the_work_package_has_the_plans_reasons_after_its_file_is_gone(shop):
    shop.ingest(BACKGROUND.replace("retype", "copy"))
    shop.ingest(BACKGROUND)
    (shop.folder / "PLAN.md").unlink()

    package = shop.tasks.next().package

    assert "## Context, from the plan\nAccountants retype every invoice." in package
    assert "## Approach, from the plan\nStream the rows." in package
    assert "## Verification, from the plan\nOpen the file in a spreadsheet." in package
    assert "copy" not in shop.text() and "Accountants" not in shop.run("brief")


def test_a_long_context_leaves_room_for_the_verification_and_says_where_the_rest_is(shop):
    shop.ingest(BACKGROUND.replace("Accountants", "So it goes.\n\n" * 900 + "Accountants"))

    package = shop.tasks.next().package

    assert "Open the file in a spreadsheet." in package and "Accountants" not in package
    command = package.partition("[Cut short. The rest: backstory ")[2].partition("]")[0]
    assert "Accountants retype" in shop.run(*command.split())


def test_a_moved_plan_keeps_one_copy_of_its_context(shop):
    shop.ingest(BACKGROUND)
    (shop.folder / "PLAN.md").unlink()
    shop.ingest(BACKGROUND, "moved.md")

    assert shop.text().count("Accountants") == shop.tasks.next().package.count("Accountants") == 1


def test_a_rules_file_is_found_in_any_letter_case(shop):
    (shop.folder / "Claude.md").write_text("Prices are in cents.")
    (shop.folder / "agents.MD").write_text("Never push.")
    shop.tasks.add("Export")

    package = shop.tasks.next().package

    assert "Prices are in cents." in package and "Never push." in package
