"""Read an agendum store: a board and learnings for each project, and memory files they share."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from backstory.core import front_matter
from backstory.core.errors import BadInput
from backstory.core.paths import Environment
from backstory.facts.model import SUPERSEDED, normalize_sentence
from backstory.facts.scopes import GLOBAL
from backstory.importers.files import (
    coerce_bool,
    coerce_strings,
    coerce_text,
    coerce_time,
    format_key_values,
    glob_files,
    has_prose,
    list_subfolders,
    modified_time,
    parse_document,
    read_store_file,
    split_bullets,
    split_sections,
    strip_title,
)
from backstory.importers.records import (
    Capture,
    Description,
    Fact,
    Importer,
    ImportItem,
    Leftover,
    Progress,
    SourceProject,
    StoreContents,
    Task,
)
from backstory.redaction.user_text import strip_tool_call_tags
from backstory.tasks.entries import (
    BLOCKED,
    DONE,
    NEXT,
    TASK_TYPES,
    TODO,
    lookup_priority,
    lookup_state,
)

_STORE_FOLDERS = (".agendum", ".agentpm")
# These tell agendum's folders apart: other tools have a `projects/` with Markdown in it too.
_PROJECT_MARKERS = ("board", "tasks", "learnings", "project.yaml", "spec.md", "plan.md")
_STORE_MARKERS = (
    "learnings",
    "config.yaml",
    *(f"memory/{name}.md" for name in ("project", "decisions", "patterns", "learnings")),
    *(f"projects/*/{name}" for name in _PROJECT_MARKERS),
)
# A task's list fields, each with agendum's key in lower case and without underscores.
_LIST_FIELDS = {
    "tags": "tags",
    "depends_on": "dependson",
    "files": "keyfiles",
    "criteria": "acceptancecriteria",
    "constraints": "constraints",
}
_KEYS_OMITTED_FROM_NOTES = ("project", "updated")
_BLOCKED_PREFIX = "Blocked:"
# "**[time] author** — text"
_PROGRESS_ENTRY = re.compile(r"(?s)\*\*\[([^\]]*)\] *+(.*?)\*\* *[—–-]* *(.*)")
# "- [date] (author) ", where the author is optional
_DATED_BULLET = re.compile(r"(?m)^- \[(\d{4}-\d\d-\d\d[^\[\]]*)\] (?:\(([^()\n]{1,60})\) )?")
_FACT_VALUES_BY_MEMORY_FILE: dict[str, dict[str, Any]] = {
    "patterns": {"kind": "procedural", "source": "pattern"},
    "decisions": {"tags": ["decision"]},
    "learnings": {"source": "learning"},
}


class _MemoryEntry(NamedTuple):
    """One entry of an agendum memory file, with its author and time if it gives them."""

    text: str
    author: str = ""
    timestamp: str = ""


def read_agendum_store(path: Path, _: Environment) -> StoreContents:
    """Read a store, given its folder, the folder above it, or one folder of its `projects/`."""
    contents = StoreContents()
    root = next((path / name for name in _STORE_FOLDERS if (path / name).is_dir()), path).resolve()
    if root.parent.name == "projects" and _contains_any(root, _PROJECT_MARKERS):
        store_root = root.parents[1]
        # The global learnings are not imported, but the project's may be superseded by them.
        global_learnings = _read_learnings(store_root, store_root, GLOBAL, {}, StoreContents())
        _read_project(store_root, root, global_learnings, contents)
    elif _contains_any(root, _STORE_MARKERS):
        _read_whole_store(root, contents)
    return contents


def _contains_any(folder: Path, patterns: Sequence[str]) -> bool:
    """Return whether any of the glob patterns matches something in the folder."""
    return any(any(folder.glob(pattern)) for pattern in patterns)


def _read_whole_store(root: Path, contents: StoreContents) -> None:
    """Add the global learnings, every project and the memory files to `contents`."""
    memory: dict[str, list[_MemoryEntry]] = {}
    for file in glob_files(root / "memory", "*.md"):
        with contents.collect_errors(file):
            memory[file.stem] = list(_parse_memory_file(read_store_file(file, root)))
    global_learnings = _read_learnings(root, root, GLOBAL, {}, contents)
    for folder in list_subfolders(root / "projects"):
        _read_project(root, folder, global_learnings, contents)
    _add_memory_facts(memory, contents)
    for file in glob_files(root, "config.yaml"):
        with contents.collect_errors(file):
            config = front_matter.parse_front_matter(read_store_file(file, root))
            default = coerce_text(config.get("default_project"))
            if default and contents.items:
                contents.warnings.append(
                    f"Its default project was {default}. Here the folder that you are in decides, "
                    f"or `backstory use {shlex.quote(default)}`."
                )


def _read_project(
    root: Path, folder: Path, global_learnings: dict[str, Fact], contents: StoreContents
) -> None:
    """Add one project's own files, tasks and learnings to `contents`."""
    project = SourceProject(folder.name)
    for file in (*glob_files(folder, "project.yaml"), *glob_files(folder, "*.md")):
        with contents.collect_errors(file):
            contents.items += _parse_project_file(file, read_store_file(file, root), project)
    # The first releases kept `tasks/`, with keys in camel case.
    for pattern in ("tasks/*.md", "tasks/*/*.md", "board/*.md"):
        for file in glob_files(folder, pattern):
            with contents.collect_errors(file):
                contents.items += _parse_task_file(file, read_store_file(file, root), project)
    _read_learnings(root, folder, project, global_learnings, contents)


def _parse_project_file(file: Path, text: str, project: SourceProject) -> Iterator[ImportItem]:
    """Yield the project's description if the file has it, and the file as text if it says more."""
    description = ""
    rest = text.replace("_No tasks yet._", "")
    if file.name == "project.yaml":
        values = front_matter.parse_front_matter(text)
        description = coerce_text(values.pop("description", ""))
        values.pop("name", None)
        rest = format_key_values(values)
    elif file.name == "spec.md":
        _, introduction = split_sections(text)[0]
        description = strip_title(introduction).partition("\n\n")[0]
        rest = text.replace(description, "", 1)
    if description:
        yield Description(project.name, project, description)
    if has_prose(rest):
        key = f"{project.name}/{file.name}"
        yield Leftover(key, project, file.name, text, time=modified_time(file))


def _parse_task_file(file: Path, text: str, project: SourceProject) -> list[ImportItem]:
    """Return a task, its progress entries and its decisions. Unknown keys go into its notes."""
    matter, body = parse_document(text)
    spellings = {key.replace("_", ""): key for key in matter}

    def pop_value(name: str) -> Any:
        return matter.pop(spellings.get(name, name), None)

    former_id = coerce_text(pop_value("id")) or file.stem
    title = coerce_text(pop_value("title"))
    created = coerce_text(pop_value("created"))
    if not title:
        raise BadInput("it has no title")
    key = f"{project.name}/{former_id}/{created}"
    time = coerce_time(created) or modified_time(file)
    state, fields, unrecognized = _pop_state_and_fields(pop_value)
    verified = coerce_bool(pop_value("verified"))
    updated = coerce_time(matter.get("updated")) or time
    notes, progress, decisions = _parse_task_body(body, key, project, updated)
    extra = {name: matter[name] for name in matter if name not in _KEYS_OMITTED_FROM_NOTES}
    notes.append(format_key_values(extra | unrecognized))
    blocked_reason = outcome = ""
    for entry in progress:
        if entry.text.startswith(_BLOCKED_PREFIX):
            blocked_reason = entry.text.removeprefix(_BLOCKED_PREFIX).strip()
            outcome = ""
        else:
            outcome = entry.text
    task = Task(
        key=key,
        project=project,
        former_id=former_id,
        state=state,
        fields=fields | {"title": title, "notes": "\n\n".join(filter(None, notes))},
        time=time,
        blocked_reason=blocked_reason if state == BLOCKED else "",
        verified=verified,
        outcome=outcome if state == DONE else "",
    )
    return [task, *progress, *decisions]


def _pop_state_and_fields(
    pop_value: Callable[[str], Any],
) -> tuple[str, dict[str, Any], dict[str, str]]:
    """Take a task's state and fields from its front matter. Also return unrecognized values."""
    fields: dict[str, Any] = {
        name: coerce_strings(pop_value(key)) for name, key in _LIST_FIELDS.items()
    }
    status = coerce_text(pop_value("status")).lower()
    priority = coerce_text(pop_value("priority")).lower()
    task_type = coerce_text(pop_value("type")).lower()
    state = lookup_state(status)
    if status == "review":
        state = NEXT
        fields["tags"].append("review")
    fields["priority"] = lookup_priority(priority)
    fields["type"] = task_type if task_type in TASK_TYPES else None
    unrecognized = {
        "status": "" if state else status,
        "priority": "" if fields["priority"] else priority,
        "type": "" if fields["type"] else task_type,
    }
    return state or TODO, fields, unrecognized


def _parse_task_body(
    body: str, task_key: str, project: SourceProject, updated: datetime | None
) -> tuple[list[str], list[Progress], list[Capture]]:
    """Split a task's sections into notes, progress entries and decisions."""
    notes, progress, decisions = [], [], []
    for heading, section in split_sections(body):
        if heading == "Progress":
            for bullet in split_bullets(section):
                match = _PROGRESS_ENTRY.match(bullet)
                timestamp, author, text = match.groups() if match else ("", "", bullet)
                key = f"{task_key}/{timestamp}/{text}"
                time = coerce_time(timestamp) or updated
                progress.append(Progress(key, project, task_key, text, author=author, time=time))
        elif heading == "Decisions":
            for text in filter(None, map(strip_tool_call_tags, split_bullets(section))):
                key = f"{task_key}/{text}"
                decision = Capture(
                    key, project, "decision", text, author="agent", task_key=task_key, time=updated
                )
                decisions.append(decision)
        elif section:
            notes.append(section if heading in ("", "Notes") else f"{heading}:\n{section}")
    return notes, progress, decisions


def _read_learnings(
    root: Path,
    folder: Path,
    scope: SourceProject | str,
    global_learnings: dict[str, Fact],
    contents: StoreContents,
) -> dict[str, Fact]:
    """Add a folder's learnings to `contents` as facts, linking each to the one that replaced it.

    Return them by id, which is unique only within the folder.
    """
    facts: dict[str, Fact] = {}
    for file in glob_files(folder / "learnings", "*.md"):
        with contents.collect_errors(file):
            facts[file.stem] = _parse_learning(file, read_store_file(file, root), scope)
    for learning_id, old in facts.items():
        reason = old.values["archived_reason"]  # Another learning's id, or else prose.
        new = facts.get(reason) or global_learnings.get(reason)
        if new and reason != learning_id:
            start = old.values["valid_from"]
            end = new.values["valid_from"] or new.time
            if start and end and end < start:
                end = None
            values = {**old.values, "archived_reason": "", "valid_to": end}
            facts[learning_id] = old._replace(values=values, superseded_by=new.key)
    replaced_keys: dict[str, list[str]] = {}
    for fact in facts.values():
        replaced_keys.setdefault(fact.superseded_by, []).append(fact.key)
    for fact in facts.values():
        contents.items.append(fact._replace(supersedes=replaced_keys.get(fact.key, ())))
    return facts


def _parse_learning(file: Path, text: str, scope: SourceProject | str) -> Fact:
    """Turn a learning's file into a fact, with its `superseded_by` in `archived_reason` for now."""
    matter, body = parse_document(text)
    description = strip_tool_call_tags(body).strip()
    if not description:
        raise BadInput("it says nothing")
    created = coerce_text(matter.pop("created", ""))
    event_at = coerce_text(matter.get("event_at"))
    time = coerce_time(created) or modified_time(file)
    valid_from = coerce_time(event_at)
    if valid_from and time and valid_from > time:  # The fact would be hidden until that day.
        valid_from = None
    superseded_by = coerce_text(matter.pop("superseded_by", ""))
    is_superseded = coerce_bool(matter.pop("superseded", ""))
    for name in ("id", "last_accessed", "access_count"):
        matter.pop(name, None)
    values = matter | {
        "description": description,
        "body": f"When: {event_at}" if event_at and not valid_from else "",
        "tags": coerce_strings(matter.get("tags")),
        "topics": coerce_strings(matter.get("topics")),
        "source": "learning",
        "status": SUPERSEDED if is_superseded else "",
        "archived_reason": superseded_by if is_superseded else "",
        "valid_from": valid_from,
        "former_id": file.stem,
    }
    project_name = scope.name if isinstance(scope, SourceProject) else ""
    return Fact(f"{project_name}/{file.stem}/{created or description}", scope, values, time=time)


def _parse_memory_file(text: str) -> Iterator[_MemoryEntry]:
    """Yield the entries of a memory file: first its free text, and then its dated bullets.

    agendum's `append` writes dated bullets, and its `write` any text at all.
    """
    free_text, *dated = _DATED_BULLET.split(text)
    for heading, section in split_sections(free_text):
        prose = strip_title(section)
        if re.match(r"[-*+] ", prose):
            for bullet in split_bullets(prose):
                yield _MemoryEntry(f"{heading}: {bullet}" if heading else bullet)
        elif prose:
            yield _MemoryEntry(f"{heading}\n\n{prose}".strip())
    for timestamp, author, bullet in zip(dated[::3], dated[1::3], dated[2::3], strict=True):
        if bullet := strip_tool_call_tags(bullet).strip():
            yield _MemoryEntry(bullet, author or "", timestamp)


def _add_memory_facts(memory: dict[str, list[_MemoryEntry]], contents: StoreContents) -> None:
    """Add the memory files' entries to `contents` as global facts.

    A decision that is also in a task makes no fact, and only gives that decision its author.
    """
    authors = {
        normalize_sentence(entry.text): entry.author for entry in memory.get("decisions", ())
    }
    task_decisions = set()
    for index, item in enumerate(contents.items):
        if isinstance(item, Capture):
            decision = normalize_sentence(item.title)
            task_decisions.add(decision)
            if author := authors.get(decision):
                contents.items[index] = item._replace(author=author)
    for name, entries in memory.items():
        for text, author, timestamp in entries:
            if name == "decisions" and normalize_sentence(text) in task_decisions:
                continue
            values: dict[str, Any] = {"description": text, "asserted_by": author}
            values |= _FACT_VALUES_BY_MEMORY_FILE.get(name, {})
            fact = Fact(f"{name}/{text}", GLOBAL, values, time=coerce_time(timestamp))
            contents.items.append(fact)


def _list_default_paths(environment: Environment, project_folders: Sequence[Path]) -> list[Path]:
    """List where a store may be: at $AGENDUM_ROOT, in the home folder or in a project's."""
    parents = (environment.home, *project_folders)
    paths = [parent / name for parent in parents for name in _STORE_FOLDERS]
    configured = environment.path_from_variable("AGENDUM_ROOT")
    return [configured, *paths] if configured else paths


AGENDUM_IMPORTER = Importer(read_agendum_store, _list_default_paths, "a folder like ~/.agendum")
