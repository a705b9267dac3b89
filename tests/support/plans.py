"""A sample of Spec Kit's tasks, and a short way to say what ingesting a plan should give."""

SPEC_KIT = """\
# Tasks: Gift cards

## Format: `[ID] [P?] [Story] Description`

- **[P]**: side by side

## Phase 1: Setup

- [x] T001 Package
- [X] **T002** [P] Lint
- [ ] T003 [P] Types

## Phase 2: Foundational

- [ ] T004 Table in db/cards.sql

## Phase 3: User Story 1 - Buy (Priority: P1)

**Goal**: A card can be bought

### Tests

- [ ] T005 [P] [US1] Test buying

### Implementation

- [ ] T006 [P] [US1] Buy

## Phase 4: User Story 2 - Spend (Priority: P2)

- [ ] T007 [US2] Spend

## Phase 5: User Story 3 - Refund (Priority: P3)

- [ ] T008 [US3] Refund

## Phase 6: Polish

- [ ] T009 Docs

## Validation Checklist

- [ ] Every story has a task

## Dependencies & Execution Order

"""
FREE_STORIES = "- **User Stories (Phase 3+)**: All depend on Foundational phase completion\n"


def outline(result):
    """Each task's title, with the places of those that it depends on."""
    places = {task.id: number for number, task in enumerate(result.tasks, 1)}
    return [
        task.title
        + "".join(f" <{places[id]}" for id in task.depends_on)
        + " done" * (task.state == "DONE")
        for task in result.tasks
    ]
