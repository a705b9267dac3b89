"""deja-vu's `notes.jsonl`: a note a line. A promoted session is corrected by a later line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from backstory.core.paths import Environment
from backstory.facts.model import ARCHIVED, SUPERSEDED
from backstory.facts.scopes import GLOBAL
from backstory.importers.files import (
    coerce_strings,
    coerce_text,
    coerce_time,
    format_key_values,
    project_from_folder,
    read_json_lines,
)
from backstory.importers.records import Fact, Importer, Leftover, SourceProject, StoreContents

_FILE = "notes.jsonl"
_PUT_AWAY = {"rejected": ARCHIVED, "stale": ARCHIVED, "superseded": SUPERSEDED}


def read_deja_store(path: Path, _: Environment) -> StoreContents:
    found, file = StoreContents(), path / _FILE if path.is_dir() else path
    promoted: dict[str, int] = {}
    for note in read_json_lines(file, found) if file.exists() else ():
        if not coerce_text(note.get("text")):
            if text := format_key_values(note):
                found.items.append(Leftover(text, None, "a note with no text", text))
            continue
        fact = _fact(note)
        session = fact.values["origin_session"]
        earlier = found.items[promoted[session]] if session in promoted else None
        if isinstance(earlier, Fact):
            values = {**earlier.values, "status": SUPERSEDED}
            found.items[promoted[session]] = earlier._replace(values=values, superseded_by=fact.key)
            fact = fact._replace(supersedes=[earlier.key])
        if session:
            promoted[session] = len(found.items)
        found.items.append(fact)
    if not any(isinstance(one, Fact) for one in found.items):  # Some other tool's lines.
        found.items.clear()
    return found


def _fact(note: dict[str, Any]) -> Fact:
    text, project, stamp, title, session, state, kind = (
        coerce_text(note.pop(key, ""))
        for key in ("text", "project", "ts", "title", "session", "state", "kind")
    )
    agent, colon, id = session.partition(":")
    values = {
        "description": text,
        "name": title,
        "tags": coerce_strings(note.pop("tags", None)),
        "origin_session": f"claude-code:{id}" if colon and agent == "claude" else session,
        "status": _PUT_AWAY.get(state, ""),
        "archived_reason": state if _PUT_AWAY.get(state) == ARCHIVED else "",
        "former_kind": kind,
        "former_state": state,
    }
    # A promoted note is as old as the session that it sums up.
    time = coerce_time(note.pop("src_ts", None)) or coerce_time(stamp)
    key = f"{project}/{session}/{stamp}" if session else f"{project}/{text}"
    return Fact(key, _scope(project), values | {"body": format_key_values(note)}, time=time)


def _scope(project: str) -> SourceProject | str:
    """It may be a name, a path, or the end of one."""
    if not (at := project_from_folder(project)).name.strip("."):
        return GLOBAL
    return at if Path(project).is_absolute() else SourceProject(at.name)


def _usual_places(environment: Environment, _: Sequence[Path]) -> list[Path]:
    bases = (
        *map(environment.path_from_variable, ("XDG_DATA_HOME", "APPDATA")),
        environment.home / ".local/share",
    )
    chosen = filter(None, [environment.path_from_variable("DEJA_NOTES_FILE")])
    return [*chosen, *(base / "deja" / _FILE for base in bases if base)]


DEJA_IMPORTER = Importer(
    read_deja_store, _usual_places, f"~/.local/share/deja/{_FILE} or its folder"
)
