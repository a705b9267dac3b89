"""The Cursor editor's table of keys and values: a row for each chat, and one for each bubble.

It can take gigabytes, so every lookup is by key, and only chats that have changed are read.
"""

import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from backstory.agents import cursor_tools, loose, tools
from backstory.agents.databases import AgentDatabase, open_agent_database
from backstory.agents.store import AgentStore, Conversation

_TABLE = "cursorDiskKV"
_BETWEEN = "WHERE key > ? AND key < ?"
_USER, _MODEL = 1, 2
_NEEDED = (
    "type text rawText createdAt timestamp timingInfo toolFormerData isThought isSimulatedMsg"
    " workspaceUris workspaceProjectDir"
)


def _under(prefix: str) -> tuple[str, str]:
    return f"{prefix}:", f"{prefix};"


def read_cursor_database(store: AgentStore) -> Iterator[Conversation]:
    workspaces = cache(lambda: _workspaces(store))
    with store.open_database(_TABLE, "ItemTable") as db:
        for key in _keys(db, "composerData"):
            id = key.partition(":")[2]
            value = db.query(f"SELECT CAST(value AS BLOB) FROM {_TABLE} WHERE key = ?", (key,))
            content = (value[0][0] if value else None) or b""
            # A bubble that is written again gets a new row.
            written = f"SELECT count(*), sum(rowid) FROM {_TABLE} {_BETWEEN}"
            version = zlib.crc32(content), db.query(written, _under(f"bubbleId:{id}"))
            if store.has_changed(id, version) and (
                chat := loose.get_dict(loose.maybe_json(content))
            ):
                yield _read_chat(store, db, id, chat, workspaces)


def has_cursor_chat(path: Path, id: str) -> bool:
    """Whether this database, if there is one, has bubbles of that chat."""
    with suppress(OSError, sqlite3.Error):
        log = Path(f"{path}-wal")
        stamp = path.stat().st_mtime_ns, log.exists() and log.stat().st_mtime_ns
        return id in _chats(path, stamp)
    return False


@lru_cache(maxsize=4)
def _chats(path: Path, _stamp: object) -> frozenset[str]:
    with open_agent_database(path) as db:
        return frozenset(key.split(":")[1] for key in _keys(db, "bubbleId"))


def _keys(db: AgentDatabase, prefix: str) -> list[str]:
    return [row["key"] for row in db.rows(_TABLE, "key", _BETWEEN, _under(prefix))]


def _read_chat(
    store: AgentStore,
    db: AgentDatabase,
    id: str,
    chat: dict[str, Any],
    workspaces: Callable[[], dict[str, str]],
) -> Conversation:
    if "composerId" in db.columns("composerHeaders"):
        for row in db.rows("composerHeaders", "value", "WHERE composerId = ?", (id,)):
            chat = loose.get_dict(loose.maybe_json(row["value"])) | chat
    bubbles = loose.get_list(chat, "conversation") or _bubbles(db, id, chat)
    uri = loose.get_value(chat, "workspaceIdentifier", "uri")
    cwd = tools.first_string(uri, "fsPath", "path") or next(filter(None, map(_cwd, bubbles)), "")
    conversation = store.new_conversation(
        id,
        cwd=cwd or (workspaces().get(id, "") if bubbles else ""),
        started=chat.get("createdAt") or chat.get("lastUpdatedAt"),
        title=loose.get_str(chat, "name"),
        parent=loose.get_id(chat, "subagentInfo", "parentComposerId"),
    )
    conversation.set_context(None, branch=loose.get_str(chat, "createdOnBranch"))
    for bubble in bubbles:
        _read_bubble(conversation, loose.get_dict(bubble))
    return conversation


def _bubbles(db: AgentDatabase, id: str, chat: dict[str, Any]) -> list[Any]:
    """In the order of the chat's list. One that is not on it was taken back."""
    prefix, by_key, by_id = f"bubbleId:{id}", {}, {}
    for row in db.rows(_TABLE, "key value", f"{_BETWEEN} ORDER BY rowid", _under(prefix)):
        whole = loose.get_dict(loose.maybe_json(row["value"]))
        bubble = {name: whole.get(name) for name in _NEEDED.split()}
        by_key[row["key"][len(prefix) + 1 :]] = by_id[loose.get_id(whole, "bubbleId")] = bubble
    if "fullConversationHeadersOnly" not in chat:
        return list(by_key.values())
    listed = (
        loose.get_id(one, "bubbleId") for one in loose.get_list(chat["fullConversationHeadersOnly"])
    )
    return [found for one in listed if (found := by_key.get(one) or by_id.get(one))]


def _cwd(bubble: object) -> str:
    """Newer builds give Cursor's own folder for the project as `workspaceProjectDir`."""
    given = loose.get_str(bubble, "workspaceProjectDir")
    is_own = "/.cursor/projects/" in given.replace("\\", "/")
    return loose.get_str(bubble, "workspaceUris", 0) or ("" if is_own else given)


def _workspaces(store: AgentStore) -> dict[str, str]:
    """The folder of each chat that a workspace's own database lists."""
    found: dict[str, str] = {}
    for path in store.path.parent.parent.glob("workspaceStorage/*/state.vscdb"):
        if not (
            folder := loose.get_str(
                store.read_other_json(path.with_name("workspace.json")), "folder"
            )
        ):
            continue
        with suppress(OSError, sqlite3.Error), open_agent_database(path) as db:
            for row in db.rows("ItemTable", "value", "WHERE key = 'composer.composerData'"):
                for one in loose.get_list(loose.maybe_json(row["value"]), "allComposers"):
                    found[loose.get_id(one, "composerId")] = folder
    return found


def _read_bubble(conversation: Conversation, bubble: dict[str, Any]) -> None:
    sent = loose.get_value(bubble, "timingInfo", "clientRpcSendTime")
    ended = loose.get_value(bubble, "timingInfo", "clientEndTime")
    conversation.set_context(bubble.get("createdAt") or bubble.get("timestamp") or sent or ended)
    text = loose.get_str(bubble, "text") or loose.get_str(bubble, "rawText")
    if bubble.get("isThought") or bubble.get("isSimulatedMsg"):
        return
    if bubble.get("type") == _USER:
        conversation.add_user(text)
    elif bubble.get("type") == _MODEL:
        conversation.add_assistant(text)
        if loose.get_str(bubble, "toolFormerData", "name"):
            _read_call(conversation, bubble["toolFormerData"])
    else:
        conversation.count_unknown(bubble)


def _read_call(conversation: Conversation, call: dict[str, Any]) -> None:
    raw, known = (
        loose.maybe_json(call.get("rawArgs")),
        loose.get_dict(loose.maybe_json(call.get("params"))),
    )
    arguments = raw if isinstance(raw, str) and raw else known | loose.get_dict(raw)
    conversation.add_call("", entries := cursor_tools.parse_cursor_call(call["name"], arguments))
    result = loose.maybe_json(call.get("result"))
    chunks = (loose.get_str(one, "diffString") for one in loose.get_list(result, "diff", "chunks"))
    if (edit := entries[-1]).role == "edit" and not edit.replaced and (diff := "\n".join(chunks)):
        changed = tools.diff_message(edit.text, diff, edit.tool)
        conversation.update_call("", output=changed.output, replaced=changed.replaced)
    if entries[-1].role == "command" and isinstance(result, dict):
        output = loose.get_str(result, "output")
    else:
        output = tools.tool_message(result, "").text
    error = loose.get_str(loose.maybe_json(call.get("error")), "clientVisibleErrorMessage")
    codes = (loose.get_int(result, name) for name in ("exitCodeV2", "exitCode"))
    statuses = (loose.get_str(call, "status"), loose.get_str(call, "additionalData", "status"))
    is_refused = (
        loose.get_value(result, "rejected") is True or call.get("userDecision") == "rejected"
    )
    conversation.add_result(
        "",
        output or error,
        exit_code=next((code for code in codes if code is not None), None),
        failed=is_refused or "error" in statuses or "cancelled" in statuses,
    )
