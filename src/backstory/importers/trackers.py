"""Recognise a tracker's tasks as those that came before, though its ids hold only in one project.

Two repositories both have a task 1, and one repository has another folder's name on each machine.
So the keys get the name that the project has here.
"""

import re

from backstory.importers.records import ImportItem, Task
from backstory.importers.run import ImportRun
from backstory.importers.save_projects import ProjectMapper
from backstory.redaction.user_text import redact
from backstory.tasks.entries import FINISHED_STATES, FORMER_ID_PROPERTY, OrgTask
from backstory.tasks.ids import format_labels, normalize_title
from backstory.tasks.store import TaskStore

IMPORT_HASH_PROPERTY = "IMPORTED"
TRACKER_PROPERTY = "IMPORTED_FROM"
_MIN_SHARED_WORDS = 0.5  # Of all the words of two titles, for one to be the other reworded.


def match_earlier_imports(run: ImportRun, store: TaskStore, projects: ProjectMapper) -> None:
    """Give a tracker's items their lasting keys, and warn of open tasks that have left it."""
    for (
        name
    ) in projects.project_names.values():  # A tracker has one project, unless it is excluded.
        config = store.resolver.get_config(name)
        names = [*(config.former_names if config else ()), name]
        used = (old for old in names if any(map(run.was_imported, _with_prefix(run.items, old))))
        run.items = _with_prefix(run.items, next(used, names[0]))
        hashes = {run.item_hash(task) for task in run.items_of_type(Task)}
        orphans = [
            task
            for task in store.build_graph(store.get_board(name)).all_tasks
            if task.heading.get_property(TRACKER_PROPERTY) == run.tracker
            and task.heading.get_property(IMPORT_HASH_PROPERTY) not in hashes
        ]
        if run.has_titles_as_keys:
            orphans = _adopt_changed_keys(run, orphans)
        if gone := [task for task in orphans if task.is_open]:
            run.warnings.append(f"No longer there, and still open here: {format_labels(gone)}.")


def _with_prefix(items: list[ImportItem], project: str) -> list[ImportItem]:
    """Return the items with a project's name before each key."""
    return [item._replace(key=f"{project}/{item.key}") for item in items]


def _adopt_changed_keys(run: ImportRun, orphans: list[OrgTask]) -> list[OrgTask]:
    """Pair new keys with the tasks whose keys are gone, and return the tasks that are left over.

    A task that was moved has the same title, and one that was reworded has the same number.
    """
    new_items = [item for item in run.items_of_type(Task) if not run.was_imported(item)]
    by_title: dict[str, list[OrgTask]] = {}
    for orphan in reversed(orphans):
        by_title.setdefault(normalize_title(orphan.title), []).append(orphan)
    by_number = {task.heading.get_property(FORMER_ID_PROPERTY): task for task in orphans}
    pairs = [(item, same.pop()) for item in new_items if (same := by_title.get(_get_title(item)))]
    for item in new_items:
        if (task := by_number.get(item.former_id)) and _is_reworded(item, task):
            pairs.append((item, task))
    left_over = dict.fromkeys(orphans)
    for item, task in pairs:
        if task in left_over and item.key not in run.adopted_hashes:
            run.adopted_hashes[item.key] = task.heading.get_property(IMPORT_HASH_PROPERTY)
            del left_over[task]
    return list(left_over)


def _get_title(item: Task) -> str:
    """Return an item's title in the form that compares with a stored one."""
    return normalize_title(redact(item.fields["title"]))


def _is_reworded(item: Task, task: OrgTask) -> bool:
    """Return whether the two have the same first paragraph of notes, or titles much alike."""
    summary = redact(item.fields["notes"]).partition("\n\n")[0]
    if summary and summary == task.body.prose.partition("\n\n")[0]:
        return True
    if not task.is_open and item.state not in FINISHED_STATES:  # "Log out" follows "Log in".
        return False
    new, old = (set(re.findall(r"\w+", text)) for text in (_get_title(item), task.title.casefold()))
    return len(new & old) > _MIN_SHARED_WORDS * len(new | old)
