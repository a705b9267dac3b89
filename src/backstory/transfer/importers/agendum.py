"""agendum: a board and learnings for each project, and memory files that all of them share."""

import re
import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from backstory.base import front_matter
from backstory.base.environment import Environment
from backstory.base.errors import BadInput
from backstory.base.tool_calls import without_tool_calls
from backstory.facts.fact import SUPERSEDED, wording
from backstory.facts.scopes import GLOBAL
from backstory.transfer.importers import reading
from backstory.transfer.importers.form import (
    Capture,
    Description,
    Fact,
    Found,
    Importer,
    Item,
    Leftover,
    Progress,
    Project,
    Task,
)
from backstory.transfer.importers.reading import files, line, strings, text_of, time_of
from backstory.work import vocabulary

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


def read(path: Path, _: Environment) -> Found:
    root = next((path / name for name in _FOLDERS if (path / name).is_dir()), path).resolve()
    if root.parent.name == "projects" and _has_any(root, _OF_A_PROJECT):
        found, store = Found(), root.parents[1]
        _project(store, root, _learnings(store, store, GLOBAL, {}, Found()), found)
        return found
    return _store(root) if _has_any(root, _OF_A_STORE) else Found()


def _has_any(folder: Path, patterns: Sequence[str]) -> bool:
    return any(any(folder.glob(one)) for one in patterns)


def _project(root: Path, folder: Path, shared: dict[str, Fact], found: Found) -> None:
    project = Project(folder.name)
    for file in (*files(folder, "project.yaml"), *files(folder, "*.md")):
        with found.reading(file):
            found.items += _about(file, text_of(file, root), project)
    _board(root, folder, project, found)
    _learnings(root, folder, project, shared, found)


def _store(root: Path) -> Found:
    found, memory = Found(), dict[str, list[_Line]]()
    for file in files(root / "memory", "*.md"):
        with found.reading(file):
            memory[file.stem] = list(_lines(text_of(file, root)))
    shared = _learnings(root, root, GLOBAL, {}, found)
    for folder in reading.folders(root / "projects"):
        _project(root, folder, shared, found)
    _memory(memory, found)
    for file in files(root, "config.yaml"):
        with found.reading(file):
            default = line(front_matter.read(text_of(file, root)).get("default_project"))
            if default and found.items:
                found.remarks.append(
                    f"Its default project was {default}. Here the folder that you are in decides, "
                    f"or `backstory use {shlex.quote(default)}`."
                )
    return found


def _about(file: Path, text: str, project: Project) -> Iterator[Item]:
    rest, description = text.replace("_No tasks yet._", ""), ""
    if file.name == "project.yaml":
        values = front_matter.read(text)
        description = line(values.pop("description", ""))
        rest = reading.as_text({key: one for key, one in values.items() if key != "name"})
    elif file.name == "spec.md":
        description = reading.without_title(reading.sections(text)[0][1]).partition("\n\n")[0]
        rest = text.replace(description, "", 1)
    if description:
        yield Description(project.name, project, description)
    if reading.has_prose(rest):
        yield Leftover(
            f"{project.name}/{file.name}", project, file.name, text, reading.saved_at(file)
        )


def _board(root: Path, folder: Path, project: Project, found: Found) -> None:
    """The first releases kept `tasks/`, with keys in camel case."""
    for file in (
        *files(folder, "tasks/*.md"),
        *files(folder, "tasks/*/*.md"),
        *files(folder, "board/*.md"),
    ):
        with found.reading(file):
            found.items += list(_item(file, *reading.document(text_of(file, root)), project))


def _item(file: Path, matter: dict[str, Any], body: str, project: Project) -> Iterator[Item]:
    names = {key.replace("_", ""): key for key in matter}

    def take(name: str) -> Any:
        return matter.pop(names.get(name, name), None)

    id, title, created = line(take("id")) or file.stem, line(take("title")), line(take("created"))
    if not title:
        raise BadInput("it has no title")
    key, time = f"{project.name}/{id}/{created}", time_of(created) or reading.saved_at(file)
    fields: dict[str, Any] = {ours: strings(take(theirs)) for ours, theirs in _LISTS.items()}
    status, priority, type = (line(take(name)).lower() for name in ("status", "priority", "type"))
    state = vocabulary.NEXT if status == "review" else vocabulary.state_named(status)
    fields["tags"] += ["review"] * (status == "review")
    fields["priority"] = vocabulary.priority_named(priority)
    fields["type"] = type if type in vocabulary.TYPES else None
    verified, updated = reading.flag(take("verified")), time_of(matter.get("updated")) or time
    matter |= {"status": "" if state else status, "priority": priority * (not fields["priority"])}
    matter |= {"type": "" if fields["type"] else type}

    notes, progress, decisions = [], list[Progress](), list[str]()
    for heading, text in reading.sections(body):
        if heading == "Progress":
            progress += _progress(text, key, project, updated)
        elif heading == "Decisions":
            decisions += filter(None, map(without_tool_calls, reading.bullets(text)))
        elif text:
            notes.append(text if heading in ("", "Notes") else f"{heading}:\n{text}")
    notes.append(reading.as_text({k: v for k, v in matter.items() if k not in _SAID_ELSEWHERE}))
    reasons = [
        one.text[len("Blocked:") :].strip() for one in progress if one.text.startswith("Blocked:")
    ]
    last = progress[-1].text if progress and not progress[-1].text.startswith("Blocked:") else ""
    yield Task(
        key,
        project,
        id,
        state or vocabulary.TODO,
        fields | {"title": title, "notes": "\n\n".join(filter(None, notes))},
        time,
        reasons[-1] if reasons and state == vocabulary.BLOCKED else "",
        verified,
        last if state == vocabulary.DONE else "",
    )
    yield from progress
    for text in decisions:
        yield Capture(f"{key}/{text}", project, "decision", text, "", "agent", key, updated)


def _progress(text: str, task: str, project: Project, time: datetime | None) -> Iterator[Progress]:
    for entry in reading.bullets(text):
        stamp, author, said = (
            parts.groups() if (parts := _PROGRESS.match(entry)) else ("", "", entry)
        )
        yield Progress(
            f"{task}/{stamp}/{said}", project, task, said, author, time_of(stamp) or time
        )


def _learnings(
    root: Path, folder: Path, scope: Project | str, shared: dict[str, Fact], found: Found
) -> dict[str, Fact]:
    """By id, which is unique only within its folder."""
    facts: dict[str, Fact] = {}
    for file in files(folder / "learnings", "*.md"):
        with found.reading(file):
            facts[file.stem] = _learning(file, *reading.document(text_of(file, root)), scope)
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


def _learning(file: Path, matter: dict[str, Any], body: str, scope: Project | str) -> Fact:
    if not (text := without_tool_calls(body).strip()):
        raise BadInput("it says nothing")
    created, event = line(matter.pop("created", "")), line(matter.get("event_at"))
    time, since = time_of(created) or reading.saved_at(file), time_of(event)
    if since and time and since > time:  # It would be hidden until that day.
        since = None
    by = line(matter.pop("superseded_by", ""))
    is_superseded = reading.flag(matter.pop("superseded", ""))
    for name in ("id", "last_accessed", "access_count"):
        matter.pop(name, None)
    values = matter | {
        "description": text,
        "body": f"When: {event}" if event and not since else "",
        "tags": strings(matter.get("tags")),
        "topics": strings(matter.get("topics")),
        "source": "learning",
        "status": SUPERSEDED if is_superseded else "",
        "archived_reason": by if is_superseded else "",
        "valid_from": since,
        "former_id": file.stem,
    }
    where = scope.name if isinstance(scope, Project) else ""
    return Fact(f"{where}/{file.stem}/{created or text}", scope, values, time=time)


def _lines(text: str) -> Iterator[_Line]:
    """`append` writes dated lines, and `write` any text at all."""
    free, *dated = re.split(f"(?m)^{_DATED}", text)
    for heading, prose in reading.sections(free):
        if not (prose := reading.without_title(prose)):
            continue
        if re.match(r"[-*+] ", prose):
            yield from (
                _Line(f"{heading}: {one}" if heading else one) for one in reading.bullets(prose)
            )
        else:
            yield _Line(f"{heading}\n\n{prose}".strip())
    for stamp, author, said in zip(dated[::3], dated[1::3], dated[2::3], strict=True):
        if said := without_tool_calls(said).strip():
            yield _Line(said, author or "", stamp)


def _memory(memory: dict[str, list[_Line]], found: Found) -> None:
    """A decision that is also in its task is one decision."""
    of_tasks = {wording(one.title) for one in found.items if isinstance(one, Capture)}
    authors = {wording(one.text): one.author for one in memory.get("decisions", ())}
    for at, item in enumerate(found.items):
        if isinstance(item, Capture) and (author := authors.get(wording(item.title))):
            found.items[at] = item._replace(author=author)
    for name, lines in memory.items():
        for text, author, stamp in lines:
            if name != "decisions" or wording(text) not in of_tasks:
                values = {"description": text, "asserted_by": author, **_MEMORY.get(name, {})}
                found.items.append(Fact(f"{name}/{text}", GLOBAL, values, time=time_of(stamp)))


def _usual_places(environment: Environment, near: Sequence[Path]) -> list[Path]:
    chosen = filter(None, [environment.folder("AGENDUM_ROOT")])
    return [*chosen, *(one / name for one in (environment.home, *near) for name in _FOLDERS)]


IMPORTER = Importer(read, _usual_places, "a folder like ~/.agendum")
