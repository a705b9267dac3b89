"""opencode: a database, and before it a file for each session, message and part."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from backstory.agents import calls, tools
from backstory.agents.reader import parse_timestamp, strip_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentDatabase, AgentStore, Conversation, xdg_data_paths
from backstory.agents.tools import (
    content_text,
    get_dict,
    get_id,
    get_int,
    get_list,
    get_str,
    get_value,
    maybe_json,
)
from backstory.core.paths import Environment

# opencode's messages, which are alike in its files and in both layouts of its database.


_NOISE = ("synthetic", "system", "skill", "compaction", "agent-switched", "model-switched")
_BY_HAND = "The following tool was executed by the user"
_UNTITLED = re.compile(r"(?:New|Child) session - \d{4}-\d\d-\d\dT")
# `opencode run` puts an argument that has spaces in quotes.
_QUOTED = re.compile(r'"((?:\\"|[^"])*)"')


class OpencodeMessage(NamedTuple):
    kind: str
    time: int
    data: object
    parts: list[object]


def clean_opencode_title(given: str) -> str:
    return "" if _UNTITLED.match(given) else given


def read_opencode_messages(conversation: Conversation, messages: Iterable[OpencodeMessage]) -> None:
    is_by_hand = False
    for kind, time, data, parts in messages:
        # A fork's copies have new ids and their old times. Subagents may start at the same time.
        identity = "" if conversation.state.subagent or not time else str(time)
        conversation.set_context(time, get_str(data, "path", "cwd"))
        if kind == "user":
            is_by_hand = any(get_str(one, "text") == _BY_HAND for one in parts)
            conversation.end_turn()
            conversation.add_user("\n".join(filter(None, map(_typed, parts))), identity)
        elif kind == "assistant":
            if get_value(data, "summary") is not True:
                for part in parts:
                    if get_str(part, "type") == "tool":
                        _read_call(conversation, part, identity, is_by_hand=is_by_hand)
                    else:
                        conversation.add_assistant(_said(part), identity)
        elif kind == "shell":
            command, code = get_str(data, "command"), get_int(data, "exit")
            output = get_str(data, "output", "output") or get_str(data, "output")
            conversation.add_user_command(command, output, identity, exit_code=code)
        elif kind == "location-switched":
            conversation.set_context(time, get_str(data, "location", "directory"))
        elif kind not in _NOISE:
            conversation.count_unknown(data)


def _said(part: object) -> str:
    is_own = get_value(part, "synthetic") or get_value(part, "ignored")
    return get_str(part, "text") if get_str(part, "type") == "text" and not is_own else ""


def _typed(part: object) -> str:
    text = strip_tags(_said(part), "system-reminder|environment_details").strip()
    quoted = _QUOTED.fullmatch(text)
    return quoted[1].replace('\\"', '"') if quoted and " " in text else text


def _read_call(
    conversation: Conversation, part: object, identity: str, *, is_by_hand: bool
) -> None:
    state = get_dict(part, "state")
    details = get_dict(state, "metadata") or get_dict(state, "structured")
    entries = calls.parse_tool_call(tools.first_string(part, "tool", "name"), state.get("input"))
    output = get_str(state, "output") or content_text(state.get("content"))
    if entries[0].role == "command":
        # Plugins add to the output, but the copy in the details is cut short when it is long.
        bare = get_str(details, "output")
        output = output if not bare or details.get("truncated") is True else bare
        entries = [entries[0]._replace(tool="user")] if is_by_hand else entries
    conversation.add_call("call", entries, identity)
    conversation.add_result(
        "call",
        output or get_str(state, "error") or get_str(state, "error", "message"),
        exit_code=get_int(details, "exit"),
        failed=state.get("status") == "error",
    )


# opencode's database: `message` and `part`, or the newer `session_message`, or both.
#
# A newer reply has its parts inside it or in `session_part`.


_SESSIONS = ("session", "session_v2")
_OF_SESSION = "WHERE session_id = ?"


def opencode_roots(environment: Environment, name: str, variable: str) -> list[Path]:
    """The program's data folders, and the file that `variable` names, which may be inside one."""
    usual = xdg_data_paths(environment, name)
    given = environment.variables.get(variable)
    return [*usual, *(one / environment.expand_user(given) for one in usual if given)]


def read_opencode_database(store: AgentStore) -> Iterator[Conversation]:
    with store.open_database(*_SESSIONS) as db:
        sessions = {
            get_id(row, "id"): row
            for table in _SESSIONS
            for row in db.rows(table, "id parent_id directory title time_created time_updated")
        }
        versions = _versions(db)
        # Oldest first, so that a session comes before its forks and subagents.
        for id, row in sorted(sessions.items(), key=lambda one: _created(one[1])):
            if not store.has_changed(id, (row, versions.get(id))):
                continue
            parent = get_id(row, "parent_id")
            conversation = store.new_conversation(
                id,
                cwd=get_str(row, "directory"),
                started=row["time_created"],
                title=clean_opencode_title(get_str(row, "title")),
                parent=parent if parent in sessions else "",  # One imported alone stands alone.
            )
            read_opencode_messages(conversation, _messages(db, id))
            yield conversation


def _versions(db: AgentDatabase) -> dict[object, list[object]]:
    """Rows change in place while a turn runs, without touching their session's."""
    versions: dict[object, list[object]] = defaultdict(list)
    for table in ("message", "part", "session_message", "session_part"):
        if "session_id" in (columns := db.columns(table)):
            changed = "time_updated" if "time_updated" in columns else "length(data)"
            counting = f"SELECT session_id, count(*), total({changed}) FROM {table} GROUP BY 1"
            for id, *version in db.query(counting):
                versions[id].append(version)
    return versions


def _created(row: object) -> int:
    return parse_timestamp(get_value(row, "time_created"))


def _rows(db: AgentDatabase, table: str, columns: str, id: str) -> list[dict[str, object]]:
    if "session_id" not in db.columns(table):
        return []
    rows = db.rows(table, f"id time_created data {columns}", _OF_SESSION, (id,))
    return [row | {"data": maybe_json(row["data"])} for row in rows]


def _messages(db: AgentDatabase, id: str) -> list[OpencodeMessage]:
    """The newer layout may repeat the older, so it is read from its first later prompt."""
    older, newer = list(_in_parts(db, id)), list(_whole(db, id))
    if not older:
        return newer
    return [*older, *dropwhile(lambda one: one.kind != "user" or one.time <= older[-1].time, newer)]


def _time(row: object) -> int:
    return parse_timestamp(get_value(row, "data", "time", "created")) or _created(row)


def _in_parts(db: AgentDatabase, id: str) -> Iterator[OpencodeMessage]:
    parts: dict[object, list[object]] = defaultdict(list)
    for row in sorted(_rows(db, "part", "message_id", id), key=lambda one: get_id(one, "id")):
        parts[row["message_id"]].append(row["data"])
    rows = _rows(db, "message", "", id)
    for row in sorted(rows, key=lambda one: (_time(one), get_id(one, "id"))):
        yield OpencodeMessage(
            get_str(row, "data", "role"), _time(row), row["data"], parts[row["id"]]
        )


def _whole(db: AgentDatabase, id: str) -> Iterator[OpencodeMessage]:
    apart: dict[object, list[object]] = defaultdict(list)
    rows = _rows(db, "session_part", "message_id ordinal type", id)
    for row in sorted(rows, key=lambda one: get_int(one, "ordinal") or 0):
        apart[row["message_id"]].append({"type": row["type"]} | get_dict(row, "data"))
    rows = _rows(db, "session_message", "type seq", id)
    rows.sort(key=lambda one: (get_int(one, "seq") or 0, _time(one), get_id(one, "id")))
    for row in rows:
        data = row["data"]
        parts = apart.get(row["id"]) or get_list(data, "content")
        parts = parts or [{"type": "text", "text": get_str(data, "text")}]
        yield OpencodeMessage(get_str(row, "type"), _time(row), data, parts)


def _read(store: AgentStore) -> Iterator[Conversation]:
    if store.path.suffix != ".json":
        yield from read_opencode_database(store)
        return
    session = store.read_json()
    files = _files(_message_folder(store.path))
    messages = sorted((_message(store, one) for one in files), key=lambda one: one.time)
    conversation = store.new_conversation(
        store.path.stem,
        cwd=get_str(session, "directory"),
        started=get_value(session, "time", "created"),
        title=clean_opencode_title(get_str(session, "title")),
        parent=get_id(session, "parentID"),
    )
    # The first releases name the folder only in replies.
    folders = (get_str(one.data, "path", "cwd") for one in messages)
    conversation.set_context(None, conversation.state.cwd or next(filter(None, folders), ""))
    read_opencode_messages(conversation, messages)
    yield conversation


def _message(store: AgentStore, path: Path) -> OpencodeMessage:
    data = store.read_other_json(path)
    parts = [store.read_other_json(one) for one in _files(_part_folder(store.path, path))]
    time = parse_timestamp(get_value(data, "time", "created"))
    return OpencodeMessage(get_str(data, "role"), time, data, parts or get_list(data, "parts"))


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
    lambda environment: opencode_roots(environment, "opencode", "OPENCODE_DB"),
    ("opencode*.db", "storage/session/*/*.json", "project/*/storage/session/info/*.json"),
    _read,
    "opencode -s {}",
    related_files=_companions,
)
