"""Read the issues and memories of Beads, as `bd export` or `bd list --json` writes them."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from backstory.core.errors import BadInput
from backstory.core.paths import Environment
from backstory.core.text import pluralize
from backstory.importers.files import (
    coerce_bool,
    coerce_objects,
    coerce_strings,
    coerce_text,
    coerce_time,
    format_key_values,
    join_sections,
    project_from_folder,
    read_json_records,
    split_criteria,
)
from backstory.importers.links import join_links
from backstory.importers.records import (
    CURRENT_PROJECT,
    Capture,
    Fact,
    Importer,
    SourceProject,
    StoreContents,
    Task,
)
from backstory.tasks.entries import (
    BLOCKED,
    DONE,
    NEXT,
    TASK_TYPES,
    TODO,
    lookup_priority,
    lookup_state,
)

Issue = dict[str, Any]

_FOLDER = ".beads"
_FILE_NAMES = ("issues.jsonl", "beads.jsonl")
_DATABASES = ("embeddeddolt", "dolt", "beads.db")
_STATES = {"": TODO, "open": TODO, "hooked": NEXT, "closed": DONE}
_PRIORITIES = {"0": "critical", "1": "high", "2": "medium", "3": "low", "4": "low"}
_BLOCKING_LINKS = ("blocks", "conditional-blocks")
_PARENT_LINK = "parent-child"
_CHILDREN_LINK = "waits-for"  # The issue waits for the other's children.
# `bd ready` never offers these.
_NOT_WORK_TYPES = ("merge-request", "gate", "molecule", "message", "agent", "role", "rig")
_TEXT_SECTIONS = {"description": "", "design": "Design", "notes": "Notes"}
# These have a place of their own, or are Beads' bookkeeping. Any other key goes into the notes.
_KNOWN_KEYS = {
    *_TEXT_SECTIONS, "_type", "id", "title", "status", "priority", "issue_type", "labels", "parent",
    "acceptance_criteria", "dependencies", "comments", "close_reason", "due_at", "defer_until",
    "pinned", "created_at", "created_by", "owner", "updated_at", "started_at", "closed_at",
    "closed_by_session", "content_hash", "compaction_level", "compacted_at", "compacted_at_commit",
    "original_size", "source_repo", "source_repo_path", "dependency_count", "dependent_count",
    "comment_count",
}  # fmt: skip


def read_beads_store(path: Path, _: Environment) -> StoreContents:
    """Read an export: a file, or the one in a `.beads/` or in the `.beads/` of a repository."""
    contents = StoreContents(tracker="beads")
    path = path.parent.resolve() / path.name if path.is_file() else path.resolve()
    in_folders = (folder / name for folder in (path / _FOLDER, path) for name in _FILE_NAMES)
    file = next(filter(Path.is_file, (path, *in_folders)), None)
    if not file:
        return contents
    root = file.parent.parent if file.parent.name == _FOLDER else None
    project = project_from_folder(str(root)) if root else CURRENT_PROJECT
    if root and any((file.parent / name).exists() for name in _DATABASES):
        contents.warnings.append(
            f"Beads' database may be newer than {file}. `bd export -o FILE` writes what it has."
        )
    issues: dict[str, Issue] = {}
    for record in read_json_records(file, contents, within=root):
        with contents.collect_errors(file):
            if record.get("_type") == "memory":
                contents.items.append(_read_memory(record, project))
            else:
                _keep_latest(issues, record)
    kept = {id: issue for id, issue in issues.items() if not _is_left_out(issue)}
    if count := len(issues) - len(kept):
        what = "that Beads marks as deleted, ephemeral or a template"
        contents.warnings.append(f"Left out: {pluralize(count, 'issue')} {what}.")
    work = {id: issue for id, issue in kept.items() if not _is_pinned(issue)}
    dependencies = _find_dependencies(work, known=issues)
    for id, issue in kept.items():
        if id in work:
            scheduled = _find_deferral(id, work)
            contents.items.append(_read_task(id, issue, project, dependencies[id], scheduled))
        else:
            title, time = coerce_text(issue["title"]), coerce_time(issue.get("created_at"))
            body = _join_notes(issue, ())
            contents.items.append(Capture(id, project, "note", title, body, time=time))
    return contents


def _read_memory(record: dict[str, Any], project: SourceProject) -> Fact:
    """Turn what `bd remember` stored into a fact of the project."""
    key, text = coerce_text(record.get("key")), coerce_text(record.get("value"))
    if not (key and text):
        raise BadInput("a memory has no key or no value")
    return Fact(key, project, {"description": text}, slug=key)


def _keep_latest(issues: dict[str, Issue], issue: Issue) -> None:
    """Add an issue by its id, unless a later version is there. A merge can leave two lines."""
    title = coerce_text(issue.get("title"))
    id = coerce_text(issue.get("id")) or title
    if not title:
        raise BadInput(f"{id or 'a line'} has no title")
    time = coerce_time(issue.get("updated_at"))
    other_time = coerce_time(issues[id].get("updated_at")) if id in issues else None
    if not (time and other_time and time < other_time):
        issues[id] = issue


def _get_word(issue: Issue, key: str) -> str:
    """Return a value such as the status, in lower case."""
    return coerce_text(issue.get(key)).lower()


def _has_flag(issue: Issue, *keys: str) -> bool:
    """Return whether any of these is true. Some releases write 1 for that."""
    return any(issue.get(key) == 1 or coerce_bool(issue.get(key)) for key in keys)


def _is_left_out(issue: Issue) -> bool:
    """Return whether an issue is deleted, a template, or one that Beads itself does not keep."""
    is_deleted = _get_word(issue, "status") == "tombstone"
    return is_deleted or _has_flag(issue, "ephemeral", "wisp", "is_template")


def _is_pinned(issue: Issue) -> bool:
    """Return whether an issue is standing context, which is no work and holds nothing up."""
    return _get_word(issue, "status") == "pinned" or _has_flag(issue, "pinned")


def _list_links(issue: Issue) -> list[tuple[str, str]]:
    """Return the type of each of an issue's links, with the other issue's id."""
    links = []
    for link in coerce_objects(issue.get("dependencies")):
        if "dependency_type" in link:  # `bd show --json` gives the other issue itself.
            links.append((_get_word(link, "dependency_type"), coerce_text(link.get("id"))))
        else:
            type = _get_word(link, "type") or "blocks"
            links.append((type, coerce_text(link.get("depends_on_id"))))
    links.append((_PARENT_LINK, coerce_text(issue.get("parent"))))
    return [(type, target) for type, target in dict.fromkeys(links) if target]


def _list_targets(issue: Issue, *types: str) -> list[str]:
    """Return the ids that an issue's links of these types lead to."""
    return [target for type, target in _list_links(issue) if type in types]


def _iter_ancestors(id: str, work: dict[str, Issue]) -> Iterator[str]:
    """Yield the ids of an issue's parents, of theirs, and so on, each once."""
    pending, seen = [id], {id}
    while pending:
        for parent in _list_targets(work[pending.pop()], _PARENT_LINK):
            if parent in work and parent not in seen:
                seen.add(parent)
                pending.append(parent)
                yield parent


def _find_dependencies(work: dict[str, Issue], known: dict[str, Issue]) -> dict[str, list[str]]:
    """Return what each issue waits for: its blockers, those of its ancestors, and its children.

    A blocker that is not in the file at all stays with an open issue, so that it is reported.
    """
    children: dict[str, list[str]] = {}
    for id, issue in work.items():
        for parent in _list_targets(issue, _PARENT_LINK):
            children.setdefault(parent, []).append(id)
    stated = {}
    for id, issue in work.items():
        is_open = _get_word(issue, "status") != "closed"
        blockers = _list_targets(issue, *_BLOCKING_LINKS)
        stated[id] = [
            other for other in blockers if other in work or (is_open and other not in known)
        ]
        for other in _list_targets(issue, _CHILDREN_LINK):
            stated[id] += children.get(other, [])
    ancestors = {id: dict.fromkeys(_iter_ancestors(id, work)) for id in work}
    inherited = {
        id: [
            blocker
            for ancestor in ancestors[id]
            for blocker in stated[ancestor]
            if blocker in work and ancestor not in ancestors[blocker]
        ]
        for id in work
    }
    return join_links(join_links(stated, children), inherited)


def _find_deferral(id: str, work: dict[str, Issue]) -> datetime | None:
    """Return the time until which Beads hides an issue: its own or its ancestors' latest."""
    times = (work[other].get("defer_until") for other in (id, *_iter_ancestors(id, work)))
    return max(filter(None, map(coerce_time, times)), default=None)


def _read_task(
    id: str, issue: Issue, project: SourceProject, depends_on: list[str], scheduled: datetime | None
) -> Task:
    """Turn an issue into a task. A type that Backstory does not have becomes a tag."""
    state, blocked_reason = _read_state(issue)
    type = _get_word(issue, "issue_type")
    type_tags = [] if type in ("", "task", *TASK_TYPES) else [type]
    fields = {
        "title": coerce_text(issue["title"]),
        "notes": _join_notes(issue, depends_on),
        "priority": _read_priority(issue),
        "type": type if type in TASK_TYPES else None,
        "tags": [*type_tags, *coerce_strings(issue.get("labels"))],
        "criteria": split_criteria(issue.get("acceptance_criteria")),
        "depends_on": depends_on,
    }
    dates = {"scheduled": scheduled, "deadline": coerce_time(issue.get("due_at"))}
    reason = coerce_text(issue.get("close_reason"))
    return Task(
        key=id,
        project=project,
        former_id=id,
        state=state,
        fields=fields,
        time=coerce_time(issue.get("created_at")),
        blocked_reason=blocked_reason,
        outcome="" if reason == "Closed" else reason,  # That is `bd close` without a reason.
        dates=dates,
    )


def _read_priority(issue: Issue) -> str | None:
    """Return the name of an issue's priority, or None. Beads itself reads a missing one as 0."""
    word = _get_word(issue, "priority") or "0"
    return _PRIORITIES.get(word.removeprefix("p").removesuffix(".0")) or lookup_priority(word)


def _read_state(issue: Issue) -> tuple[str, str]:
    """Return an issue's state here and, if that is BLOCKED, the reason."""
    status, type = _get_word(issue, "status"), _get_word(issue, "issue_type")
    state = _STATES.get(status) or lookup_state(status) or BLOCKED
    if status == "deferred" and coerce_time(issue.get("defer_until")):
        state = TODO
    if state == TODO and type in _NOT_WORK_TYPES:
        return BLOCKED, f"Its type in Beads is {type}, which is not offered as work"
    return state, f"Marked {status} in Beads" if state == BLOCKED else ""


def _join_notes(issue: Issue, depends_on: Sequence[str]) -> str:
    """Join an issue's texts, its comments, its other links and the keys that have no place."""
    sections = [(label, issue.get(key)) for key, label in _TEXT_SECTIONS.items()]
    for comment in coerce_objects(issue.get("comments")):
        author = coerce_text(comment.get("author")) or "someone"
        day = coerce_text(comment.get("created_at"))[:10]
        sections.append((f"Comment by {author} {day}".strip(), comment.get("text")))
    others = {key: value for key, value in issue.items() if key not in _KNOWN_KEYS}
    others = {key: value for key, value in others.items() if value and value != "{}"}
    if not _read_priority(issue):
        others["priority"] = issue["priority"]
    links: dict[str, list[str]] = {}
    for type, target in _list_links(issue):
        if type not in _BLOCKING_LINKS or target not in depends_on:
            name = {_PARENT_LINK: "part of", "blocks": "was blocked by"}.get(type, type)
            links.setdefault(name, []).append(target)
    return join_sections([*sections, ("", format_key_values(links | others))])


def _list_default_paths(_: Environment, project_folders: Sequence[Path]) -> list[Path]:
    """Return the `.beads/` of each known project."""
    return [folder / _FOLDER for folder in project_folders]


BEADS_IMPORTER = Importer(
    read_beads_store,
    _list_default_paths,
    f"a {_FOLDER} that has {_FILE_NAMES[0]}, or the file that `bd export -o FILE` writes",
)
