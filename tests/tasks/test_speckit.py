"""Spec Kit's `tasks.md`: its tasks, its order, and what is reported as not understood."""

import pytest

from support.plans import FREE_STORIES, SPEC_KIT, outline


def ingest_in_place(shop, text):
    (shop.folder / "specs/001-cards").mkdir(parents=True)
    return shop.ingest(text, "specs/001-cards/tasks.md")


def test_spec_kit_runs_in_order_but_for_what_is_marked_parallel(shop):
    (shop.folder / "spec.md").write_text("Why.")

    result = shop.ingest(SPEC_KIT + FREE_STORIES, "tasks.md")

    assert outline(result) == [
        "Package done",
        "Lint <1 done",
        "Types <1",
        "Table in db/cards.sql <2 <3",
        "Test buying <4",
        "Buy <5",
        "Spend <4",
        "Refund <4",
        "Docs <6 <7 <8",
    ]
    assert (result.plans[0].format, result.warnings) == ("Spec Kit", [])
    assert result.tasks[3].files == ["db/cards.sql"]
    assert "A card can be bought" in result.tasks[5].notes
    assert "read spec.md" in shop.tasks.next().package


@pytest.mark.parametrize(
    ("said", "spend", "refund"),
    [
        ("", 6, 7),
        ("1. **Phase 4: User Story 2** (Spend)\n2. **Phase 5: User Story 3**", 6, 7),
        (f"{FREE_STORIES}  - Or in order of priority (US1 → US2 → US3)", 4, 4),
        (f"{FREE_STORIES}- **User Story 2**: May integrate with US1 but is independent", 4, 4),
        (f"{FREE_STORIES}- **US3 (P3)**: Depends on the base, and on the form\n  of US1", 4, 6),
        (f"{FREE_STORIES}- **US3**: Uses the ledger of US2", 4, 7),
        ("- **Phase 4 (US2)**: Depends on Phase 2\n- **Phase 5**: After Phase 3", 4, 6),
        ("- US2 and US3 can run in parallel after US1", 6, 6),
        ("- US1, US2, US3 are independent of each other but depend on Phase 2", 4, 4),
        ("```mermaid\nUS1[US1: Buy] --> US2[US2: Spend]\nUS1 --> US3[US3: Refund]\n```", 6, 6),
        ("- **Phase 4（US2）**: 依赖 Phase 2 完成", 4, "6 <7"),
    ],
)
@pytest.mark.slow
def test_spec_kits_stories_wait_as_its_dependencies_say(shop, said, spend, refund):
    result = shop.ingest(SPEC_KIT + said, "tasks.md", dry_run=True)

    assert outline(result)[6:8] == [f"Spend <{spend}", f"Refund <{refund}"]


def test_a_stated_dependency_wins_over_the_order(shop):
    text = (
        "- [ ] T001 A\n- [ ] T002 B (depends on T004)\n- [ ] T003 C\n- [ ] T004 D (depends on T099)"
    )

    result = shop.ingest(text, "tasks.md")

    assert outline(result) == ["A", "B <4 <1", "C <1", "D <3"]
    assert "names no one task" in result.warnings[0]


def test_spec_kit_with_odd_ids_or_with_headings(shop):
    boxes = "- [ ] T010_TEST A\n- [ ] ~~T011a B~~\n- [ ] Loose end\n"
    headings = "## Phase 1\n### T001: A [P]\n- [x] Half\n### T002: B [P]\n### T003: C"

    result = shop.ingest(boxes, "a.md")

    assert outline(result) == ["A", "B <1 done", "Loose end <2"]
    assert outline(shop.ingest(headings, "b.md")) == ["A done", "B", "C <1 <2"]


def stories(result):
    """What the first task of the second and of the third story waits for."""
    return " ".join(outline(result)[6:8])


FORK = """```
Phase 2 ─┬─> US1 ──> US3
         └─> US2
```"""
TREE = """```text
Foundational
  ├── US1 (Buy) ← first release
  │     └── US3 (Refund)
  └── US2 (Spend)
```"""
COLUMNS = """```
      Phase 2
         │
    ┌────┴─────┐
    ↓          ↓
   US1        US2
    ↓
   US3
```"""
TABLE = """| Phase | Depends on | Parallel tasks |
|---|---|---|
| 4 | 2 | 3 |
| 5 | 3 | 4 |"""


@pytest.mark.parametrize(
    "said",
    [
        FORK,
        TREE,
        COLUMNS,
        TABLE,
        "- Phase 4 can start in parallel with Phase 3\n- Phase 5 requires Phase 3",
        "- US2\n  - After the foundation\n- US3\n  - Blocked by US1",
        "- Once Phase 2 is done, US1 and US2 can be built concurrently\n- US1 blocks US3",
        "- US2: 依赖 Foundational；可与 US1 并行\n- US3: US1 完成后开始",
        f"{FREE_STORIES}  - In parallel or in turn: US1 → US2 → US3\n- US3 needs US1",
    ],
)
def test_one_order_is_read_the_same_however_it_is_written(shop, said):
    result = shop.ingest(SPEC_KIT + said, "tasks.md", dry_run=True)

    assert (stories(result), result.warnings) == ("Spend <4 Refund <6", [])
    assert outline(result)[8] == "Docs <7 <8"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("US3: korzysta z modeli US2", "Spend <4 Refund <7"),
        ("US3: Depends on the ledger", "Spend <4 Refund <6 <7"),
        ("US1 → US3 → US2", "Spend <4 Refund <6 <7"),
        ("US3: Shares a table with US1 but is independently testable; after Phase 2", None),
        ("The back office can be built in parallel", None),
    ],
)
def test_a_line_that_is_not_understood_is_quoted_and_frees_nothing(shop, line, expected):
    text = f"{SPEC_KIT}{FREE_STORIES}- {line}"

    result = shop.ingest(text, "tasks.md", dry_run=True)

    assert stories(result) == (expected or "Spend <4 Refund <4")
    number = text.count("\n") + 1
    assert result.warnings == [f"line {number}: the order may not be as this says: {line!r}"]


def test_that_one_story_needs_no_other_does_not_free_the_others(shop):
    result = shop.ingest(SPEC_KIT + "- US1: No dependencies on US2 or US3", "tasks.md")

    assert (stories(result), result.warnings) == ("Spend <6 Refund <7", [])


def test_of_two_lines_that_disagree_the_dependency_holds(shop):
    said = "- US2 depends on US1\n- US1 and US2 can run in parallel"

    result = shop.ingest(SPEC_KIT + said, "tasks.md")

    assert stories(result) == "Spend <6 Refund <7"
    assert len(result.warnings) == 1 and "US1 and US2 can run" in result.warnings[0]


def test_a_story_may_wait_for_a_later_one_unless_that_makes_a_cycle(shop):
    said = f"{FREE_STORIES}- US2 depends on US3\n"

    later = shop.ingest(SPEC_KIT + said, "tasks.md", dry_run=True)
    cycle = shop.ingest(f"{SPEC_KIT}{said}- US3 depends on US2", "tasks.md", dry_run=True)

    assert (stories(later), later.warnings) == ("Spend <8 Refund <4", [])
    assert stories(cycle) == "Spend <4 Refund <7" and "US2 depends on US3" in cycle.warnings[0]


def test_stories_of_which_nothing_is_said_are_reported_to_be_in_a_row(shop):
    assert "in a row" in shop.ingest(SPEC_KIT, "tasks.md").warnings[0]


def test_only_marks_let_tasks_run_side_by_side_and_a_mention_keeps_them_apart(shop):
    text = (
        "- [ ] T001 [P] A\n- [ ] T002 [P] B, like T001\n- [ ] T003 C\n- [ ] T004 D\n"
        "## Dependencies\n- T003 and T004 can run in parallel"
    )

    result = shop.ingest(text, "tasks.md")

    assert outline(result) == ["A", "B, like T001 <1", "C <1 <2", "D <3"]
    assert result.warnings[0].startswith("line 6: tasks that are called parallel keep their order")


def test_summaries_and_checklists_are_no_tasks_and_a_lost_id_is_quoted(shop):
    text = """# Tasks
## Phase 1: Setup
-[x] T001 Package
- [ ] T002 Lint
```
- [ ] T003 Hidden
```
## Phase 2: Later
- [ ] Tidy up
## Summary
### Phase 1: Setup
- [ ] T001 The package
## Validation Checklist
- [x] [P] marks are in place
### Phase 3: Release
- [ ] It installs
"""

    result = shop.ingest(text, "tasks.md")

    assert outline(result) == ["Package done", "Lint <1", "Tidy up <2"]
    assert [warning.partition(":")[0] for warning in result.warnings] == ["line 12", "line 6"]


def test_tasks_in_tables_go_by_their_column_of_dependencies(shop):
    text = """# Tasks
## Phase 1: Base
| Done | ID | Task | Dependencies |
|---|---|---|---|
| [x] | T001 | Schema | none |
| [ ] | T002 | /health route | none |
## Phase 2: API
| Done | ID | Task | Dependencies |
|---|---|---|---|
| [ ] | T003 | Orders | T001 |
| [ ] | T004 | Manual | all of the API |
"""

    result = ingest_in_place(shop, text)

    assert outline(result) == ["Schema done", "/health route", "Orders <1", "Manual <1 <2 <3"]
    assert result.plans[0].format == "Spec Kit"
    assert len(result.warnings) == 1 and "all of the API" in result.warnings[0]


def test_headings_may_have_their_ids_in_a_field(shop):
    text = """# Tasks
## Phase 1: Server
### Task 1.1: Model
**ID**: T-001
**Dependencies**: None
- [ ] It saves
### Task 1.2: Login
**ID**: T-002
**Dependencies**: T-001
## Phase 2: Client
### Task 2.1: Form
**ID**: T-003
**Dependencias**: T-002, T-009
"""

    result = ingest_in_place(shop, text)

    assert outline(result) == ["Model", "Login <1", "Form <2"]
    assert len(result.warnings) == 1 and "'T 9'" in result.warnings[0]


def test_a_file_without_ids_in_spec_kits_place_is_a_guess_in_its_order(shop):
    text = "# Tasks\n## Fase 1: API\n- [x] Model\n- [ ] View\n## Fase 2: Web\n- [ ] Form"

    result = ingest_in_place(shop, text)

    assert (outline(result), result.plans[0].format) == (["Model done", "View <1", "Form <2"], "")


def test_too_many_phases_are_refused(shop):
    text = "".join(f"## Phase {n}\n- [ ] T{n:03} Job {n}\n" for n in range(1, 502))

    assert "over 500 phases" in shop.refuses(shop.ingest, text, "tasks.md")
