"""agendum: a board and learnings for each project, and memory files that all of them share."""

import re
import shlex
from collections.abc import Iterator, Sequence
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

_FOLDERS = (".agendum", ".agentpm")
# Other tools have a `projects/` with Markdown in it too.
_OF_A_PROJECT = ("board", "tasks", "learnings", "project.yaml", "spec.md", "plan.md")
_OF_A_STORE = (
    *("learnings", "memory/project.md", "memory/decisions.md", "memory/patterns.md"),
    *("config.yaml", "memory/learnings.md", *(f"projects/*/{one}" for one in _OF_A_PROJECT)),
)
_LISTS = {
    "tags": "tags",
    "depends_on": "dependson",
    "files": "keyfiles",
    "criteria": "acceptancecriteria",
    "constraints": "constraints",
}
_SAID_ELSEWHERE = ("project", "updated")
_PROGRESS = re.compile(r"(?s)\*\*\[([^\]]*)\] *+(.*?)\*\* *[—–-]* *(.*)")
_DATED = r"- \[(\d{4}-\d\d-\d\d[^\[\]]*)\] (?:\(([^()\n]{1,60})\) )?"
_MEMORY: dict[str, dict[str, Any]] = {
    "patterns": {"kind": "procedural", "source": "pattern"},
    "decisions": {"tags": ["decision"]},
    "learnings": {"source": "learning"},
}


class _Line(NamedTuple):
    text: str
    author: str = ""
    stamp: str = ""


def read_agendum_store(path: Path, _: Environment) -> StoreContents:
    root = next((path / name for name in _FOLDERS if (path / name).is_dir()), path).resolve()
    if root.parent.name == "projects" and _has_any(root, _OF_A_PROJECT):
        found, store = StoreContents(), root.parents[1]
        _project(store, root, _learnings(store, store, GLOBAL, {}, StoreContents()), found)
        return found
    return _store(root) if _has_any(root, _OF_A_STORE) else StoreContents()


def _has_any(folder: Path, patterns: Sequence[str]) -> bool:
    return any(any(folder.glob(one)) for one in patterns)


def _project(root: Path, folder: Path, shared: dict[str, Fact], found: StoreContents) -> None:
    project = SourceProject(folder.name)
    for file in (*glob_files(folder, "project.yaml"), *glob_files(folder, "*.md")):
        with found.collect_errors(file):
            found.items += _about(file, read_store_file(file, root), project)
    _board(root, folder, project, found)
    _learnings(root, folder, project, shared, found)


def _store(root: Path) -> StoreContents:
    found, memory = StoreContents(), dict[str, list[_Line]]()
    for file in glob_files(root / "memory", "*.md"):
        with found.collect_errors(file):
            memory[file.stem] = list(_lines(read_store_file(file, root)))
    shared = _learnings(root, root, GLOBAL, {}, found)
    for folder in list_subfolders(root / "projects"):
        _project(root, folder, shared, found)
    _memory(memory, found)
    for file in glob_files(root, "config.yaml"):
        with found.collect_errors(file):
            default = coerce_text(
                front_matter.parse_front_matter(read_store_file(file, root)).get("default_project")
            )
            if default and found.items:
                found.warnings.append(
                    f"Its default project was {default}. Here the folder that you are in decides, "
                    f"or `backstory use {shlex.quote(default)}`."
                )
    return found


def _about(file: Path, text: str, project: SourceProject) -> Iterator[ImportItem]:
    rest, description = text.replace("_No tasks yet._", ""), ""
    if file.name == "project.yaml":
        values = front_matter.parse_front_matter(text)
        description = coerce_text(values.pop("description", ""))
        rest = format_key_values({key: one for key, one in values.items() if key != "name"})
    elif file.name == "spec.md":
        description = strip_title(split_sections(text)[0][1]).partition("\n\n")[0]
        rest = text.replace(description, "", 1)
    if description:
        yield Description(project.name, project, description)
    if has_prose(rest):
        yield Leftover(f"{project.name}/{file.name}", project, file.name, text, modified_time(file))


def _board(root: Path, folder: Path, project: SourceProject, found: StoreContents) -> None:
    """The first releases kept `tasks/`, with keys in camel case."""
    for file in (
        *glob_files(folder, "tasks/*.md"),
        *glob_files(folder, "tasks/*/*.md"),
        *glob_files(folder, "board/*.md"),
    ):
        with found.collect_errors(file):
            found.items += list(_item(file, *parse_document(read_store_file(file, root)), project))


def _item(
    file: Path, matter: dict[str, Any], body: str, project: SourceProject
) -> Iterator[ImportItem]:
    names = {key.replace("_", ""): key for key in matter}

    def take(name: str) -> Any:
        return matter.pop(names.get(name, name), None)

    id, title, created = (
        coerce_text(take("id")) or file.stem,
        coerce_text(take("title")),
        coerce_text(take("created")),
    )
    if not title:
        raise BadInput("it has no title")
    key, time = (
        f"{project.name}/{id}/{created}",
        coerce_time(created) or modified_time(file),
    )
    fields: dict[str, Any] = {ours: coerce_strings(take(theirs)) for ours, theirs in _LISTS.items()}
    status, priority, type = (
        coerce_text(take(name)).lower() for name in ("status", "priority", "type")
    )
    state = NEXT if status == "review" else lookup_state(status)
    fields["tags"] += ["review"] * (status == "review")
    fields["priority"] = lookup_priority(priority)
    fields["type"] = type if type in TASK_TYPES else None
    verified, updated = (
        coerce_bool(take("verified")),
        coerce_time(matter.get("updated")) or time,
    )
    matter |= {"status": "" if state else status, "priority": priority * (not fields["priority"])}
    matter |= {"type": "" if fields["type"] else type}

    notes, progress, decisions = [], list[Progress](), list[str]()
    for heading, text in split_sections(body):
        if heading == "Progress":
            progress += _progress(text, key, project, updated)
        elif heading == "Decisions":
            decisions += filter(None, map(strip_tool_call_tags, split_bullets(text)))
        elif text:
            notes.append(text if heading in ("", "Notes") else f"{heading}:\n{text}")
    notes.append(format_key_values({k: v for k, v in matter.items() if k not in _SAID_ELSEWHERE}))
    reasons = [
        one.text[len("Blocked:") :].strip() for one in progress if one.text.startswith("Blocked:")
    ]
    last = progress[-1].text if progress and not progress[-1].text.startswith("Blocked:") else ""
    yield Task(
        key,
        project,
        id,
        state or TODO,
        fields | {"title": title, "notes": "\n\n".join(filter(None, notes))},
        time,
        reasons[-1] if reasons and state == BLOCKED else "",
        verified,
        last if state == DONE else "",
    )
    yield from progress
    for text in decisions:
        yield Capture(f"{key}/{text}", project, "decision", text, "", "agent", key, updated)


def _progress(
    text: str, task: str, project: SourceProject, time: datetime | None
) -> Iterator[Progress]:
    for entry in split_bullets(text):
        stamp, author, said = (
            parts.groups() if (parts := _PROGRESS.match(entry)) else ("", "", entry)
        )
        yield Progress(
            f"{task}/{stamp}/{said}", project, task, said, author, coerce_time(stamp) or time
        )


def _learnings(
    root: Path,
    folder: Path,
    scope: SourceProject | str,
    shared: dict[str, Fact],
    found: StoreContents,
) -> dict[str, Fact]:
    """By id, which is unique only within its folder."""
    facts: dict[str, Fact] = {}
    for file in glob_files(folder / "learnings", "*.md"):
        with found.collect_errors(file):
            facts[file.stem] = _learning(file, *parse_document(read_store_file(file, root)), scope)
    for id, old in facts.items():
        said = old.values["archived_reason"]  # An id, or else the reason in prose.
        if said != id and (new := facts.get(said) or shared.get(said)):
            start, end = old.values["valid_from"], new.values["valid_from"] or new.time
            ends = {"valid_to": end if end and not (start and end < start) else None}
            values = {**old.values, "archived_reason": ""} | ends
            facts[id] = old._replace(values=values, superseded_by=new.key)
    replaced: dict[str, list[str]] = {}
    for one in facts.values():
        replaced.setdefault(one.superseded_by, []).append(one.key)
    found.items += [one._replace(supersedes=replaced.get(one.key, ())) for one in facts.values()]
    return facts


def _learning(file: Path, matter: dict[str, Any], body: str, scope: SourceProject | str) -> Fact:
    if not (text := strip_tool_call_tags(body).strip()):
        raise BadInput("it says nothing")
    created, event = coerce_text(matter.pop("created", "")), coerce_text(matter.get("event_at"))
    time, since = coerce_time(created) or modified_time(file), coerce_time(event)
    if since and time and since > time:  # It would be hidden until that day.
        since = None
    by = coerce_text(matter.pop("superseded_by", ""))
    is_superseded = coerce_bool(matter.pop("superseded", ""))
    for name in ("id", "last_accessed", "access_count"):
        matter.pop(name, None)
    values = matter | {
        "description": text,
        "body": f"When: {event}" if event and not since else "",
        "tags": coerce_strings(matter.get("tags")),
        "topics": coerce_strings(matter.get("topics")),
        "source": "learning",
        "status": SUPERSEDED if is_superseded else "",
        "archived_reason": by if is_superseded else "",
        "valid_from": since,
        "former_id": file.stem,
    }
    where = scope.name if isinstance(scope, SourceProject) else ""
    return Fact(f"{where}/{file.stem}/{created or text}", scope, values, time=time)


def _lines(text: str) -> Iterator[_Line]:
    """`append` writes dated lines, and `write` any text at all."""
    free, *dated = re.split(f"(?m)^{_DATED}", text)
    for heading, prose in split_sections(free):
        if not (prose := strip_title(prose)):
            continue
        if re.match(r"[-*+] ", prose):
            yield from (
                _Line(f"{heading}: {one}" if heading else one) for one in split_bullets(prose)
            )
        else:
            yield _Line(f"{heading}\n\n{prose}".strip())
    for stamp, author, said in zip(dated[::3], dated[1::3], dated[2::3], strict=True):
        if said := strip_tool_call_tags(said).strip():
            yield _Line(said, author or "", stamp)


def _memory(memory: dict[str, list[_Line]], found: StoreContents) -> None:
    """A decision that is also in its task is one decision."""
    of_tasks = {normalize_sentence(one.title) for one in found.items if isinstance(one, Capture)}
    authors = {normalize_sentence(one.text): one.author for one in memory.get("decisions", ())}
    for at, item in enumerate(found.items):
        if isinstance(item, Capture) and (author := authors.get(normalize_sentence(item.title))):
            found.items[at] = item._replace(author=author)
    for name, lines in memory.items():
        for text, author, stamp in lines:
            if name != "decisions" or normalize_sentence(text) not in of_tasks:
                values = {"description": text, "asserted_by": author, **_MEMORY.get(name, {})}
                found.items.append(Fact(f"{name}/{text}", GLOBAL, values, time=coerce_time(stamp)))


def _usual_places(environment: Environment, near: Sequence[Path]) -> list[Path]:
    chosen = filter(None, [environment.path_from_variable("AGENDUM_ROOT")])
    return [*chosen, *(one / name for one in (environment.home, *near) for name in _FOLDERS)]


AGENDUM_IMPORTER = Importer(read_agendum_store, _usual_places, "a folder like ~/.agendum")
