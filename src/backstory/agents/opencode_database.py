"""opencode's database: `message` and `part`, or the newer `session_message`, or both.

A newer reply has its parts inside it or in `session_part`.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path

from backstory.agents import folders, loose
from backstory.agents.databases import AgentDatabase
from backstory.agents.opencode_messages import (
    OpencodeMessage,
    clean_opencode_title,
    read_opencode_messages,
)
from backstory.agents.recorder import parse_timestamp
from backstory.agents.store import AgentStore, Conversation
from backstory.base.environment import Environment

_SESSIONS = ("session", "session_v2")
_OF_SESSION = "WHERE session_id = ?"


def opencode_roots(environment: Environment, name: str, variable: str) -> list[Path]:
    """The program's data folders, and the file that `variable` names, which may be inside one."""
    usual = folders.xdg_data_paths(environment, name)
    given = environment.variables.get(variable)
    return [*usual, *(one / environment.expand_user(given) for one in usual if given)]


def read_opencode_database(store: AgentStore) -> Iterator[Conversation]:
    with store.open_database(*_SESSIONS) as db:
        sessions = {
            loose.get_id(row, "id"): row
            for table in _SESSIONS
            for row in db.rows(table, "id parent_id directory title time_created time_updated")
        }
        versions = _versions(db)
        # Oldest first, so that a session comes before its forks and subagents.
        for id, row in sorted(sessions.items(), key=lambda one: _created(one[1])):
            if not store.has_changed(id, (row, versions.get(id))):
                continue
            parent = loose.get_id(row, "parent_id")
            conversation = store.new_conversation(
                id,
                cwd=loose.get_str(row, "directory"),
                started=row["time_created"],
                title=clean_opencode_title(loose.get_str(row, "title")),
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
    return parse_timestamp(loose.get_value(row, "time_created"))


def _rows(db: AgentDatabase, table: str, columns: str, id: str) -> list[dict[str, object]]:
    if "session_id" not in db.columns(table):
        return []
    rows = db.rows(table, f"id time_created data {columns}", _OF_SESSION, (id,))
    return [row | {"data": loose.maybe_json(row["data"])} for row in rows]


def _messages(db: AgentDatabase, id: str) -> list[OpencodeMessage]:
    """The newer layout may repeat the older, so it is read from its first later prompt."""
    older, newer = list(_in_parts(db, id)), list(_whole(db, id))
    if not older:
        return newer
    return [*older, *dropwhile(lambda one: one.kind != "user" or one.time <= older[-1].time, newer)]


def _time(row: object) -> int:
    return parse_timestamp(loose.get_value(row, "data", "time", "created")) or _created(row)


def _in_parts(db: AgentDatabase, id: str) -> Iterator[OpencodeMessage]:
    parts: dict[object, list[object]] = defaultdict(list)
    for row in sorted(_rows(db, "part", "message_id", id), key=lambda one: loose.get_id(one, "id")):
        parts[row["message_id"]].append(row["data"])
    rows = _rows(db, "message", "", id)
    for row in sorted(rows, key=lambda one: (_time(one), loose.get_id(one, "id"))):
        yield OpencodeMessage(
            loose.get_str(row, "data", "role"), _time(row), row["data"], parts[row["id"]]
        )


def _whole(db: AgentDatabase, id: str) -> Iterator[OpencodeMessage]:
    apart: dict[object, list[object]] = defaultdict(list)
    rows = _rows(db, "session_part", "message_id ordinal type", id)
    for row in sorted(rows, key=lambda one: loose.get_int(one, "ordinal") or 0):
        apart[row["message_id"]].append({"type": row["type"]} | loose.get_dict(row, "data"))
    rows = _rows(db, "session_message", "type seq", id)
    rows.sort(key=lambda one: (loose.get_int(one, "seq") or 0, _time(one), loose.get_id(one, "id")))
    for row in rows:
        data = row["data"]
        parts = apart.get(row["id"]) or loose.get_list(data, "content")
        parts = parts or [{"type": "text", "text": loose.get_str(data, "text")}]
        yield OpencodeMessage(loose.get_str(row, "type"), _time(row), data, parts)
