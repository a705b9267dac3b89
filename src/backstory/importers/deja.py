"""Read deja-vu's `notes.jsonl`, which has one note on each line, as facts."""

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

_NOTES_FILE = "notes.jsonl"
_STATUS_BY_STATE = {"rejected": ARCHIVED, "stale": ARCHIVED, "superseded": SUPERSEDED}


def read_deja_store(path: Path, _: Environment) -> StoreContents:
    """Read the notes file, given it or its folder. A session's later note replaces the earlier."""
    contents = StoreContents()
    file = path / _NOTES_FILE if path.is_dir() else path
    if not file.exists():
        return contents
    items = contents.items
    latest_by_session: dict[str, tuple[int, Fact]] = {}  # With the fact's index in `items`.
    for note in read_json_lines(file, contents):
        if not coerce_text(note.get("text")):
            if text := format_key_values(note):
                items.append(Leftover(text, project=None, title="a note with no text", text=text))
            continue
        fact = _note_to_fact(note)
        session = fact.values["origin_session"]
        if session in latest_by_session:
            index, earlier = latest_by_session[session]
            values = {**earlier.values, "status": SUPERSEDED}
            items[index] = earlier._replace(values=values, superseded_by=fact.key)
            fact = fact._replace(supersedes=[earlier.key])
        if session:
            latest_by_session[session] = (len(items), fact)
        items.append(fact)
    if not any(isinstance(item, Fact) for item in items):  # The lines are some other tool's.
        items.clear()
    return contents


def _note_to_fact(note: dict[str, Any]) -> Fact:
    """Turn a note into a fact, removing the known keys from it. The others make the body."""
    text, project, timestamp, title, session, state, kind = (
        coerce_text(note.pop(key, ""))
        for key in ("text", "project", "ts", "title", "session", "state", "kind")
    )
    agent, colon, session_id = session.partition(":")
    status = _STATUS_BY_STATE.get(state, "")
    values = {
        "description": text,
        "name": title,
        "tags": coerce_strings(note.pop("tags", None)),
        "origin_session": f"claude-code:{session_id}" if colon and agent == "claude" else session,
        "status": status,
        "archived_reason": state if status == ARCHIVED else "",
        "former_kind": kind,
        "former_state": state,
    }
    # A note that was promoted from a session is as old as that session.
    time = coerce_time(note.pop("src_ts", None)) or coerce_time(timestamp)
    key = f"{project}/{session}/{timestamp}" if session else f"{project}/{text}"
    return Fact(key, _parse_scope(project), values | {"body": format_key_values(note)}, time=time)


def _parse_scope(text: str) -> SourceProject | str:
    """Return the project that a name, a path or the end of a path stands for, or else GLOBAL."""
    project = project_from_folder(text)
    if not project.name.strip("."):
        return GLOBAL
    return project if Path(text).is_absolute() else SourceProject(project.name)


def _list_default_paths(environment: Environment, _: Sequence[Path]) -> list[Path]:
    """Return the configured notes file, if any, and its usual place on each system."""
    bases = [environment.path_from_variable(name) for name in ("XDG_DATA_HOME", "APPDATA")]
    bases.append(environment.home / ".local/share")
    paths = [base / "deja" / _NOTES_FILE for base in bases if base]
    configured = environment.path_from_variable("DEJA_NOTES_FILE")
    return [configured, *paths] if configured else paths


DEJA_IMPORTER = Importer(
    read_deja_store, _list_default_paths, f"~/.local/share/deja/{_NOTES_FILE} or its folder"
)
