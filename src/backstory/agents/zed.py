"""Zed's own agent: a database with a compressed JSON document for each thread.

Messages have no times, so all get that of the thread's start.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import zstandard

from backstory.agents import calls, tools
from backstory.agents.message import Message
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
    UnreadableStore,
    env_paths,
    local_appdata_paths,
    xdg_data_paths,
)
from backstory.agents.tools import (
    content_text,
    get_dict,
    get_id,
    get_list,
    get_str,
    get_value,
    maybe_json,
    uri_to_path,
)
from backstory.core.paths import Environment

_COLUMNS = "summary updated_at created_at parent_id folder_paths data_type data"
_EXIT_CODE = re.compile(r'(?s)Command ".*?" failed with exit code (-?\d{1,10})\.')
_STOPPED = re.compile(
    r'(?s)Command (?:".*?" timed out|terminated unexpectedly|failed or was)|The user stopped'
)


def _read(store: AgentStore) -> Iterator[Conversation]:
    broken = 0
    with store.open_database("threads") as db:
        if db.tables and not db.columns("threads") >= {"id", "summary", "updated_at", "data"}:
            raise UnreadableStore("lacks the known columns; it may be newer than this release")
        listing = "SELECT id, summary, updated_at, length(data) FROM threads ORDER BY rowid"
        for id, *version in db.query(listing) if db.tables else ():
            if not (get_id(id) and store.has_changed(str(id), version)):
                continue
            for row in db.rows("threads", _COLUMNS, "WHERE id = ?", (id,)):
                if thread := _document(row):
                    yield _read_thread(store, str(id), row, thread)
                else:
                    broken += 1
    if broken:
        raise UnreadableStore(f"has threads that could not be decoded: {broken}")


def _document(row: dict[str, Any]) -> dict[str, Any]:
    data = row["data"]
    if row["data_type"] == "zstd" and isinstance(data, bytes):
        try:  # As a stream, since the frame need not state its size.
            data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
        except zstandard.ZstdError:
            return {}
    return get_dict(maybe_json(data))


def _read_thread(store: AgentStore, id: str, row: dict[str, Any], thread: object) -> Conversation:
    snapshot = get_dict(thread, "initial_project_snapshot")
    trees = get_list(snapshot, "worktree_snapshots")
    listed = get_str(row, "folder_paths").split("\n")
    roots = list(filter(None, (*listed, *(get_str(one, "worktree_path") for one in trees))))
    cwd = get_str(roots, 0)
    conversation = store.new_conversation(
        id,
        cwd=cwd,
        started=snapshot.get("timestamp") or row["created_at"] or row["updated_at"],
        title=get_str(row, "summary").removeprefix("New Thread"),
        parent=get_id(row, "parent_id"),
    )
    tree = next((one for one in trees if get_str(one, "worktree_path") == cwd), None)
    conversation.set_context(None, branch=get_str(tree, "git_state", "current_branch"))
    conversation.state.remote = get_str(tree, "git_state", "remote_url")
    for message in get_list(thread, "messages"):
        if "role" in get_dict(message):
            _read_older(conversation, message, roots)
        else:
            _read_message(conversation, message, roots)
    return conversation


def _read_message(conversation: Conversation, message: object, roots: list[str]) -> None:
    if user := get_dict(message, "User"):
        conversation.add_user("".join(map(_typed, get_list(user, "content"))))
    elif agent := get_dict(message, "Agent"):
        for part in get_list(agent, "content"):
            conversation.add_assistant(get_str(part, "Text"))
            if use := get_dict(part, "ToolUse"):
                _read_call(conversation, use, roots)
        for id, result in get_dict(agent, "tool_results").items():
            _read_result(conversation, id, result)
    elif not get_value(message, "Compaction"):
        conversation.count_unknown(message)


def _typed(part: object) -> str:
    """Of a mention, the name and not what it attached."""
    uri = get_value(part, "Mention", "uri")
    target = next(iter(get_dict(uri).values()), None)
    name = uri_to_path(get_str(uri)) or tools.first_string(target, "name", "abs_path", "url")
    return f"@{name}" if name else get_str(part, "Text")


def _read_older(conversation: Conversation, message: object, roots: list[str]) -> None:
    """Before 0.2.0, results are on the user's message after the call."""
    role = get_str(message, "role")
    text = content_text(get_value(message, "segments")) or get_str(message, "text")
    if role == "assistant":
        conversation.add_assistant(text)
        for use in get_list(message, "tool_uses"):
            _read_call(conversation, use, roots)
    results = get_list(message, "tool_results")
    for result in results:
        _read_result(conversation, get_id(result, "tool_use_id"), result)
    if role == "user" and not (results or get_value(message, "is_hidden")):
        conversation.add_user(text)


def _read_call(conversation: Conversation, use: object, roots: list[str]) -> None:
    arguments = get_dict(maybe_json(get_value(use, "raw_input"))) or get_value(use, "input")
    tool = get_str(use, "name").removeprefix("streaming_")
    entries = [_located(one, roots) for one in calls.parse_tool_call(tool, arguments)]
    conversation.add_call(get_id(use, "id"), entries)


def _located(entry: Message, roots: list[str]) -> Message:
    """A path starts with the name of the root that it is in."""
    first, *rest = re.split(r"[/\\]", entry.text, maxsplit=1)
    for root in roots if rest and entry.role in ("read", "edit") else ():
        if first and re.split(r"[/\\]", root)[-1] == first:
            return entry._replace(text=root + entry.text[len(first) :])
    return entry


def _read_result(conversation: Conversation, id: str, result: object) -> None:
    if not (call := conversation.pending_call(id)):
        return
    content = get_value(result, "content")
    parts = get_list(content) or [content]
    text = "\n".join(get_str(one) or get_str(one, "Text") for one in parts)
    failed, code = get_value(result, "is_error") is True, None
    if call.role == "edit" and (diff := get_str(result, "output", "diff")):
        edit = tools.diff_message(call.text, diff, call.tool)
        conversation.update_call(id, output=edit.output, replaced=edit.replaced)
    elif call.role == "command":
        failed = failed or _STOPPED.match(text) is not None
        code = int(found[1]) if (found := _EXIT_CODE.match(text)) else None if failed else 0
        is_closed = text.rstrip().endswith("```")
        if is_closed and (fenced := re.search(r"(?ms)^```\n(.*?)\n?```\s*\Z", text)):
            text = fenced[1]
    conversation.add_result(id, text, exit_code=code, failed=failed)


def _roots(environment: Environment) -> list[Path]:
    return [
        *env_paths(environment, "FLATPAK_XDG_DATA_HOME", subpath="zed"),
        *xdg_data_paths(environment, "zed"),
        *local_appdata_paths(environment, "Zed"),
        environment.home / ".var/app/dev.zed.Zed/data/zed",
        environment.home / "Library/Application Support/Zed",
    ]


AGENT = StoreAgent(_roots, ("threads/threads.db",), _read)
