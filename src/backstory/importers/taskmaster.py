"""Read Task Master's `tasks.json`: one list of tasks, or one for each of its tags.

A task's key is its title, because Task Master gives numbers anew when tasks are moved or a PRD is
parsed again.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from backstory.core.paths import Environment
from backstory.importers.files import (
    coerce_objects,
    coerce_strings,
    coerce_text,
    coerce_time,
    format_key_values,
    join_sections,
    parse_json_object,
    project_from_folder,
    read_store_file,
    split_criteria,
)
from backstory.importers.links import join_links, sort_by_links
from backstory.importers.records import (
    CURRENT_PROJECT,
    Importer,
    SourceProject,
    Step,
    StoreContents,
    Task,
)
from backstory.projects.checkout import inspect_checkout
from backstory.tasks.entries import (
    BLOCKED,
    FINISHED_STATES,
    NEXT,
    TODO,
    lookup_priority,
    lookup_state,
)
from backstory.tasks.ids import normalize_title

Entry = dict[str, Any]
"""A task or a subtask."""

_FOLDER = ".taskmaster"
# Below a repository, its `.taskmaster/` or its `tasks/`. The second is also the older place.
_FILE_PATHS = (f"{_FOLDER}/tasks/tasks.json", "tasks/tasks.json", "tasks.json")
_DEFAULT_TAG = "master"
_STATES = {"": TODO, "review": NEXT}
# These have a place of their own, or are Task Master's bookkeeping. Any other goes into the notes.
_KNOWN_KEYS = {
    "id", "title", "description", "details", "status", "dependencies", "subtasks", "createdAt",
    "updatedAt", "parentId", "parentTaskId", "parentTask", "isSubtask", "previousStatus",
    "testStrategy", "acceptanceCriteria", "recommendedSubtasks", "expansionPrompt",
}  # fmt: skip
_TASK_KEYS = {*_KNOWN_KEYS, "priority", "tags", "technicalConstraints"}


def read_taskmaster_store(path: Path, environment: Environment) -> StoreContents:
    """Read a `tasks.json`, given as itself or as a folder above it."""
    contents = StoreContents(tracker="taskmaster", has_titles_as_keys=True)
    path = path.parent.resolve() / path.name if path.is_file() else path.resolve()
    file = next(filter(Path.is_file, (path, *(path / below for below in _FILE_PATHS))), None)
    if not file:
        return contents
    root = _find_project_folder(file)
    project = project_from_folder(str(root)) if root else CURRENT_PROJECT
    # A repository may have a list in each of several folders, all with the same numbers.
    top = inspect_checkout(str(root), environment.home).root if root else ""
    folders = root.relative_to(top).parts if root and top and root.is_relative_to(top) else ()
    contents.tracker = "/".join([contents.tracker, *folders])
    with contents.collect_errors(file):
        data = parse_json_object(read_store_file(file, root))
        for tag, task_list in _iter_task_lists(data):
            tags = [] if tag == _DEFAULT_TAG else [tag]
            reader = _ListReader(project, "".join(f"{part}/" for part in (*folders, *tags)), tags)
            reader.read(task_list, contents)
    return contents


def _find_project_folder(file: Path) -> Path | None:
    """Return the folder that a `tasks.json` belongs to, or None if it is in no usual place."""
    if file.parent.name == _FOLDER:
        return file.parent.parent
    if file.parent.name != "tasks":
        return None
    above = file.parent.parent
    return above.parent if above.name == _FOLDER else above


def _iter_task_lists(data: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each tag with the object that has its tasks. A file from before tags has one."""
    for tag, task_list in ((_DEFAULT_TAG, data), *data.items()):
        if isinstance(task_list, dict) and isinstance(task_list.get("tasks"), list):
            yield tag, task_list


class _ListReader:
    """Reads the tasks of one tag. `prefix` goes before their numbers, to tell them apart."""

    def __init__(self, project: SourceProject, prefix: str, tags: list[str]) -> None:
        self._project = project
        self._prefix = prefix
        self._tags = tags

    def read(self, task_list: dict[str, Any], contents: StoreContents) -> None:
        """Add the list's tasks to `contents`, and a problem for each that has no title."""
        tasks = _index_by_id(task_list["tasks"])
        dependencies = _find_dependencies(tasks)
        metadata = next(iter(coerce_objects(task_list.get("metadata"))), {})
        created = coerce_time(metadata.get("created"))
        title_counts: Counter[str] = Counter()
        for id, task in tasks.items():
            if not (title := normalize_title(coerce_text(task.get("title")))):
                contents.problems.append(f"Task {self._prefix}{id} has no title.")
                continue
            title_counts[title] += 1
            key = f"{self._prefix}{title}/{title_counts[title]}"
            contents.items.append(self._read_task(key, id, task, dependencies[id], created))

    def _read_task(
        self, key: str, id: str, task: Entry, depends_on: list[str], created: datetime | None
    ) -> Task:
        """Turn a task into ours, with its subtasks as steps."""
        state, blocked_reason = _read_state(task)
        review_tags = ["review"] if _get_status(task) == "review" else []
        files = (file.get("path") for file in coerce_objects(task.get("relevantFiles")))
        fields = {
            "title": coerce_text(task["title"]),
            "notes": _join_notes(task, _TASK_KEYS),
            "priority": lookup_priority(coerce_text(task.get("priority"))),
            "tags": [*self._tags, *coerce_strings(task.get("tags")), *review_tags],
            "criteria": [
                *split_criteria(task.get("acceptanceCriteria")),
                *coerce_strings(task.get("testStrategy")),
            ],
            "constraints": coerce_strings(task.get("technicalConstraints")),
            "files": coerce_strings(list(files)),
            "depends_on": [self._prefix + other for other in depends_on],
        }
        subtasks = _index_subtasks(id, task)
        links = {
            own_id: [other for other in _list_subtask_links(id, subtask) if other in subtasks]
            for own_id, subtask in subtasks.items()
        }
        return Task(
            key=key,
            project=self._project,
            former_id=self._prefix + id,
            state=state,
            fields=fields,
            time=coerce_time(task.get("createdAt")) or created,
            blocked_reason=blocked_reason,
            steps=[_read_step(own_id, subtasks[own_id]) for own_id in sort_by_links(links)],
            properties={"ORDERED": "t" if any(links.values()) else ""},
        )


def _index_by_id(entries: Any) -> dict[str, Entry]:
    """Return a list's entries by id. One with no id, or with another's, gets its place added."""
    by_id = {}
    for number, entry in enumerate(coerce_objects(entries), 1):
        id = coerce_text(entry.get("id"))
        by_id[id if id and id not in by_id else f"{id}#{number}"] = entry
    return by_id


def _index_subtasks(task_id: str, task: Entry) -> dict[str, Entry]:
    """Return a task's subtasks by their full ids, such as `3.2`."""
    subtasks = _index_by_id(task.get("subtasks"))
    by_id: dict[str, Entry] = {}
    for id, subtask in subtasks.items():
        full_id = _to_full_id(task_id, id)
        by_id[f"{task_id}.{id}" if full_id in by_id else full_id] = subtask
    return by_id


def _to_full_id(task_id: str, id: str) -> str:
    """Return the full id of a subtask. A plain number means a subtask of the same task."""
    return id if "." in id else f"{task_id}.{id}"


def _list_subtask_links(task_id: str, subtask: Entry) -> list[str]:
    """Return the full ids of the subtasks that a subtask depends on."""
    return [_to_full_id(task_id, id) for id in coerce_strings(subtask.get("dependencies"))]


def _find_dependencies(tasks: dict[str, Entry]) -> dict[str, list[str]]:
    """Return what each task waits for. A link to another's unfinished subtask is to that task."""
    subtasks = {id: _index_subtasks(id, task) for id, task in tasks.items()}
    owners = {full_id: id for id in tasks for full_id in subtasks[id]}
    stated, implied = {}, {}
    for id, task in tasks.items():
        targets = coerce_strings(task.get("dependencies"))
        stated[id] = [target for target in targets if target in tasks or target not in owners]
        for subtask in subtasks[id].values():
            targets += _list_subtask_links(id, subtask)
        implied[id] = [
            owners[target]
            for target in targets
            if target in owners
            and _read_state(subtasks[owners[target]][target])[0] not in FINISHED_STATES
        ]
    return join_links(stated, implied)


def _get_status(entry: Entry) -> str:
    """Return an entry's status in lower case."""
    return coerce_text(entry.get("status")).lower()


def _read_state(entry: Entry) -> tuple[str, str]:
    """Return an entry's state here and, if that is BLOCKED, the reason."""
    status = _get_status(entry)
    state = _STATES.get(status) or lookup_state(status) or BLOCKED
    return state, f"Marked {status} in Task Master" if state == BLOCKED else ""


def _read_step(id: str, subtask: Entry) -> Step:
    """Turn a subtask into a step. A step has no criteria, so those are in its notes."""
    state, blocked_reason = _read_state(subtask)
    notes = join_sections(
        [
            ("", _join_notes(subtask, _KNOWN_KEYS)),
            ("To accept", "\n".join(coerce_strings(subtask.get("acceptanceCriteria")))),
            ("Test strategy", subtask.get("testStrategy")),
        ]
    )
    return Step(coerce_text(subtask.get("title")) or f"Subtask {id}", state, notes, blocked_reason)


def _join_notes(entry: Entry, known_keys: set[str]) -> str:
    """Join an entry's description, its details and the keys that have no place."""
    others = {key: value for key, value in entry.items() if value and key not in known_keys}
    texts = (entry.get("description"), entry.get("details"), format_key_values(others))
    return join_sections(("", text) for text in texts)


def _list_default_paths(_: Environment, project_folders: Sequence[Path]) -> list[Path]:
    """Return the `.taskmaster/` of each known project."""
    return [folder / _FOLDER for folder in project_folders]


TASKMASTER_IMPORTER = Importer(
    read_taskmaster_store, _list_default_paths, f"a repository's {_FOLDER}, or a tasks.json"
)
