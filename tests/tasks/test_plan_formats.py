"""Plans that follow the templates of OpenSpec, Kiro and GSD."""

import random
import textwrap
from contextlib import suppress

import pytest

from backstory import BackstoryError

from support.plans import FREE_STORIES, SPEC_KIT, outline

OPENSPEC = """\
## 1. Model

- [x] 1.1 Table
- [x] 1.2 Rules
  - [x] 1.2.1 expiry
  - [ ] 1.2.2 minimum spend

## 2. Checkout

- [ ] 2.1 Field
  - [ ] Trim it
- [ ] Show the saving
"""

KIRO = """\
# Implementation Plan

- [x] 1. Set up
  - Make the folders
  - _Requirements: 1.1_
- [ ]* 1.1 Test the setup
- [-] 2. Cart
  - Keep it in the session
  - [x] 2.1 cart module
  - [-] 2.2 Total
  - [ ]* 2.3 Test the total
- [ ] 3. Checkpoint
- [ ] 4. Page
"""
WAVES = """
## Task Dependency Graph

```json
{"waves": [{"id": 0, "tasks": ["1", "4"]}, {"id": 1, "tasks": ["2.2"]},
           {"id": 2, "tasks": ["1.1", "2"]}]}
```
"""

GSD_PLAN = """\
---
phase: 01-search
plan: 02
depends_on: ["01-01"]  # the index
must_haves: it: is not YAML
---

<objective>
Let people search.
</objective>

<tasks>
<task type="auto">
  <name>Task 1: Add the box</name>
  <files>web/header.html, web/box.css</files>
  <action>
    1. Put a <form> beside the logo
    2. Keep `a < b && c`
    ```html
  </action>
  <verify><automated>pytest -k box</automated></verify>
  <done>Enter shows results</done>
</task>
<task type="checkpoint:human-verify" gate="blocking">
  <what-built>The search box</what-built>
</task>
</tasks>

<verification>Search for socks.</verification>
"""
TDD_PLAN = "---\nphase: 01-search\nplan: 01\n---\n<feature>\n<name>Index</name>\n</feature>\n"

ROADMAP = """\
# Roadmap: Recipes

## Phases

- [x] Phase 0: Scaffold (2/2 plans) — completed
- [ ] **Phase 1: Search** - Find things
- [ ] **Phase 2: Sharing**

## Phase Details

### Phase 1: Search
**Goal**: People find recipes
**Depends on**: Nothing (first phase)
**Plans**: 2 plans

Plans:
- [ ] 01-01-PLAN.md — The index
- [ ] 01-02: The box

### Phase 2: Sharing
**Goal**: People share recipes
**Success Criteria** (what must be TRUE):
  1. A member can copy a link
  2. A visitor sees the recipe
**Plans**: TBD

Plans:
- [ ] 02-01: TBD

### Phase 1.1: Hotfix (INSERTED)
**Depends on**: Phase 0 (the scaffold)

### Phase 999.1: Printing
"""


def write(shop, files):
    for name, text in files.items():
        (shop.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (shop.folder / name).write_text(text)


def test_openspec_has_a_task_for_each_box_and_goes_on_from_the_first_open_one(shop):
    result = shop.ingest(OPENSPEC, "tasks.md")

    assert outline(result) == [
        "Table done",
        "expiry <1 done",
        "minimum spend <2",
        "Field <3",
        "Show the saving <4",
    ]
    assert (result.tasks[3].phase, result.tasks[3].notes) == ("Checkout", "- [ ] Trim it")
    assert "ticked, and left open: 1.2.2" in result.warnings[0]
    assert shop.tasks.next().task.title == "minimum spend"


def test_an_openspec_folder_gives_its_open_changes_and_an_archived_one_is_the_same(shop):
    changes = shop.folder / "openspec/changes"
    write(
        shop,
        {
            "openspec/AGENTS.md": "## Steps\n1. Read this",
            "openspec/changes/coupons/tasks.md": "## Work\n- [ ] Table\n- [ ] Field",
            "openspec/changes/archive/old/tasks.md": "- [x] Old",
        },
    )

    assert outline(shop.tasks.ingest("openspec")) == ["Table", "Field <1"]
    moved = (changes / "coupons").rename(changes / "archive/2026-01-01-coupons")
    assert set(shop.tasks.ingest(moved).changes.values()) == {"unchanged"}
    assert "no plans" in shop.refuses(shop.tasks.ingest, "openspec")


def test_kiro_runs_in_order_and_nothing_waits_for_an_optional_task(shop):
    result = shop.ingest(KIRO, "tasks.md")

    assert outline(result) == [
        "Set up done",
        "Test the setup <1",
        "cart module <1 done",
        "Total <3",
        "Test the total <4",
        "Checkpoint <4",
        "Page <6",
    ]
    assert "Keep it in the session" in result.tasks[3].notes and not result.warnings
    assert shop.tasks.next().task.title == "Total"


def test_kiros_waves_come_before_the_order_of_the_file(shop):
    assert outline(shop.ingest(KIRO + WAVES, "tasks.md")) == [
        "Set up done",
        "Test the setup <4",
        "cart module <4 done",
        "Total <1 <7",
        "Test the total <4",
        "Checkpoint <1 <3 <4",
        "Page",
    ]


def test_waves_that_cannot_be_read_are_warned_about(shop):
    result = shop.ingest(KIRO + WAVES.replace("]}]}", ""), "tasks.md")

    assert outline(result)[-1] == "Page <6" and "waves" in result.warnings[0]


def test_a_kiro_task_with_a_list_of_its_own_is_work_beside_its_subtasks(shop):
    text = (
        "- [ ] 1. Engine\n  - a\n  - b\n  - c\n- [ ] 1.1 (P) API\n- [ ] 1.2 (P) CLI\n- [ ] 2. Ship"
    )

    assert outline(shop.ingest(text)) == ["Engine", "API <1", "CLI <1", "Ship <2 <3"]


def test_a_gsd_plan_is_read_from_its_tags(shop):
    result = shop.ingest(GSD_PLAN, "01-02-PLAN.md")

    box, checkpoint = result.tasks
    assert outline(result) == ["Add the box", "Check: The search box <1"]
    assert (box.files, box.criteria) == (
        ["web/header.html", "web/box.css"],
        ["Enter shows results"],
    )
    assert box.notes.startswith("1. Put a <form> beside the logo\n2. Keep `a < b && c`")
    assert "pytest -k box" in box.notes and checkpoint.tags == ["checkpoint"]
    assert result.warnings == ["It depends on plan 01-01, whose file is not there."]
    package = shop.tasks.next().package
    assert "Let people search." in package and "Search for socks." in package


def test_a_gsd_plan_waits_for_one_that_is_on_the_board(shop):
    write(shop, {"01-01-PLAN.md": TDD_PLAN})
    assert "not on the board" in shop.ingest(GSD_PLAN, "01-02-PLAN.md").warnings[0]

    (index,) = shop.tasks.ingest("01-01-PLAN.md").tasks

    assert shop.tasks.ingest("01-02-PLAN.md").tasks[0].depends_on == [index.id]


@pytest.mark.parametrize("name", ["01-01-SUMMARY.md", "01-search-01-SUMMARY.md"])
def test_a_gsd_plan_with_a_summary_is_finished(shop, name):
    write(shop, {name: "Done."})

    assert outline(shop.ingest(TDD_PLAN, "01-01-PLAN.md")) == ["Index done"]
    assert shop.ingest(GSD_PLAN, "01-02-PLAN.md").tasks[0].state == "TODO"


def test_a_roadmap_gives_its_plans_and_the_phases_that_have_none(shop):
    result = shop.ingest(ROADMAP, "ROADMAP.md")

    assert outline(result) == [
        "Scaffold done",
        "The index",
        "The box <2",
        "Hotfix <1",
        "Sharing <4",
        "Printing",
    ]
    assert result.tasks[4].criteria == ["A member can copy a link", "A visitor sees the recipe"]
    assert "People find recipes" in result.tasks[1].notes and not result.warnings


def test_a_roadmaps_progress_waves_and_earlier_milestones(shop):
    text = """# Roadmap
### Phase 5: Search
**Goal**: x
**Depends on**: Phase 4
**Plans**: 1 plan
- [ ] 05-01-PLAN.md — Index
### Phase 6: Tags
**Dependencies:** Phases 1-5

**Wave 1**
- [ ] 06-01-PLAN.md — Model
- [ ] 06-02-PLAN.md — Icons

**Wave 2**
- [~] 06-03-PLAN.md — Page
## Progress
| Phase | Plans Complete | Status |
|---|---|---|
| 5. Search | 1/1 | Complete |
"""

    result = shop.ingest(text, "ROADMAP.md")

    assert outline(result) == ["Index done", "Model <1", "Icons <1", "Page <2 <3"]
    assert len(result.warnings) == 1 and "'[~]'" in result.warnings[0]


def test_in_a_planning_folder_the_plans_take_the_place_of_the_roadmaps_entries(shop):
    phase = ".planning/phases/01-search"
    roadmap = ROADMAP.replace("Nothing (first phase)", "Phase 0").replace(
        "Phase 0 (the", "Phase 1 (the"
    )
    write(shop, {".planning/ROADMAP.md": roadmap, ".planning/STATE.md": "## Steps\n1. x"})
    write(shop, {f"{phase}/01-01-PLAN.md": TDD_PLAN, f"{phase}/01-02-PLAN.md": GSD_PLAN})

    result = shop.tasks.ingest(".planning")

    assert outline(result) == [
        "Index <4",
        "Add the box <4 <1",
        "Check: The search box <2",
        "Scaffold done",
        "Hotfix <1 <3",
        "Sharing <5",
        "Printing",
    ]
    assert set(shop.tasks.ingest(".").changes.values()) == {"unchanged"}


FILES = {
    "spec-kit.md": SPEC_KIT + FREE_STORIES,
    "openspec.md": OPENSPEC,
    "kiro.md": KIRO + WAVES,
    "01-02-PLAN.md": GSD_PLAN,
    "ROADMAP.md": ROADMAP,
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.slow
def test_each_format_is_the_same_plan_however_it_is_saved_or_typed(shop, name):
    text = FILES[name]
    expected = outline(shop.ingest(text, name))

    for saved in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        text.replace("\n", "  \n"),
        text.replace("- [", "* ["),
        text.replace("- [", "• ["),
        f"\n\n{text}",
    ):
        assert outline(shop.ingest(saved, name)) == expected


@pytest.mark.parametrize("name", FILES)
@pytest.mark.slow
def test_a_mangled_file_of_each_format_is_read_or_refused(shop, name):
    rng = random.Random(name)
    read = 0
    for _ in range(100):
        lines = FILES[name].split("\n")
        for _ in range(6):
            line = rng.choice(lines)
            changed = rng.choice([line, line[: rng.randrange(16)], textwrap.indent(line, "  ")])
            lines[rng.randrange(len(lines))] = changed
        with suppress(BackstoryError):
            tasks = shop.ingest("\n".join(lines), name, dry_run=True).tasks
            assert all(task.title for task in tasks), lines
            read += 1

    assert read > 50
