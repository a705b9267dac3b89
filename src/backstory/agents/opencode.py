"""opencode: a database, and before it a file for each session, message and part."""

from collections.abc import Iterator
from pathlib import Path

from backstory.agents import loose, opencode_database
from backstory.agents.opencode_messages import (
    OpencodeMessage,
    clean_opencode_title,
    read_opencode_messages,
)
from backstory.agents.recorder import parse_timestamp
from backstory.agents.registry import StoreAgent
from backstory.agents.store import AgentStore, Conversation


def _read(store: AgentStore) -> Iterator[Conversation]:
    if store.path.suffix != ".json":
        yield from opencode_database.read_opencode_database(store)
        return
    session = store.read_json()
    files = _files(_message_folder(store.path))
    messages = sorted((_message(store, one) for one in files), key=lambda one: one.time)
    conversation = store.new_conversation(
        store.path.stem,
        cwd=loose.get_str(session, "directory"),
        started=loose.get_value(session, "time", "created"),
        title=clean_opencode_title(loose.get_str(session, "title")),
        parent=loose.get_id(session, "parentID"),
    )
    # The first releases name the folder only in replies.
    folders = (loose.get_str(one.data, "path", "cwd") for one in messages)
    conversation.set_context(None, conversation.state.cwd or next(filter(None, folders), ""))
    read_opencode_messages(conversation, messages)
    yield conversation


def _message(store: AgentStore, path: Path) -> OpencodeMessage:
    data = store.read_other_json(path)
    parts = [store.read_other_json(one) for one in _files(_part_folder(store.path, path))]
    time = parse_timestamp(loose.get_value(data, "time", "created"))
    return OpencodeMessage(
        loose.get_str(data, "role"), time, data, parts or loose.get_list(data, "parts")
    )


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.json"))


def _is_per_project(session: Path) -> bool:
    return session.parent.name == "info"


def _message_folder(session: Path) -> Path:
    return session.parents[1 if _is_per_project(session) else 2] / "message" / session.stem


def _part_folder(session: Path, message: Path) -> Path:
    parts = message.parents[2] / "part"
    return (parts / session.stem if _is_per_project(session) else parts) / message.stem


def _companions(path: Path) -> Iterator[Path]:
    """Only the last message is still being written."""
    if path.suffix == ".json":
        yield (folder := _message_folder(path))
        for last in _files(folder)[-1:]:
            yield from (last, *_files(_part_folder(path, last)))


AGENT = StoreAgent(
    lambda environment: opencode_database.opencode_roots(environment, "opencode", "OPENCODE_DB"),
    ("opencode*.db", "storage/session/*/*.json", "project/*/storage/session/info/*.json"),
    _read,
    "opencode -s {}",
    related_files=_companions,
)
