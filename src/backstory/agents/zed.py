"""Zed's own agent: a database with a compressed JSON document for each thread.

Messages have no times, so all get that of the thread's start.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import zstandard

from backstory.agents import calls, folders, loose, tools
from backstory.agents.entries import Message
from backstory.agents.registry import StoreAgent
from backstory.agents.store import AgentStore, Conversation, UnreadableStore
from backstory.base.environment import Environment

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
            if not (loose.get_id(id) and store.has_changed(str(id), version)):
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
    return loose.get_dict(loose.maybe_json(data))


def _read_thread(store: AgentStore, id: str, row: dict[str, Any], thread: object) -> Conversation:
    snapshot = loose.get_dict(thread, "initial_project_snapshot")
    trees = loose.get_list(snapshot, "worktree_snapshots")
    listed = loose.get_str(row, "folder_paths").split("\n")
    roots = list(filter(None, (*listed, *(loose.get_str(one, "worktree_path") for one in trees))))
    cwd = loose.get_str(roots, 0)
    conversation = store.new_conversation(
        id,
        cwd=cwd,
        started=snapshot.get("timestamp") or row["created_at"] or row["updated_at"],
        title=loose.get_str(row, "summary").removeprefix("New Thread"),
        parent=loose.get_id(row, "parent_id"),
    )
    tree = next((one for one in trees if loose.get_str(one, "worktree_path") == cwd), None)
    conversation.set_context(None, branch=loose.get_str(tree, "git_state", "current_branch"))
    conversation.state.remote = loose.get_str(tree, "git_state", "remote_url")
    for message in loose.get_list(thread, "messages"):
        if "role" in loose.get_dict(message):
            _read_older(conversation, message, roots)
        else:
            _read_message(conversation, message, roots)
    return conversation


def _read_message(conversation: Conversation, message: object, roots: list[str]) -> None:
    if user := loose.get_dict(message, "User"):
        conversation.add_user("".join(map(_typed, loose.get_list(user, "content"))))
    elif agent := loose.get_dict(message, "Agent"):
        for part in loose.get_list(agent, "content"):
            conversation.add_assistant(loose.get_str(part, "Text"))
            if use := loose.get_dict(part, "ToolUse"):
                _read_call(conversation, use, roots)
        for id, result in loose.get_dict(agent, "tool_results").items():
            _read_result(conversation, id, result)
    elif not loose.get_value(message, "Compaction"):
        conversation.count_unknown(message)


def _typed(part: object) -> str:
    """Of a mention, the name and not what it attached."""
    uri = loose.get_value(part, "Mention", "uri")
    target = next(iter(loose.get_dict(uri).values()), None)
    name = loose.uri_to_path(loose.get_str(uri)) or tools.first_string(
        target, "name", "abs_path", "url"
    )
    return f"@{name}" if name else loose.get_str(part, "Text")


def _read_older(conversation: Conversation, message: object, roots: list[str]) -> None:
    """Before 0.2.0, results are on the user's message after the call."""
    role = loose.get_str(message, "role")
    text = loose.content_text(loose.get_value(message, "segments")) or loose.get_str(
        message, "text"
    )
    if role == "assistant":
        conversation.add_assistant(text)
        for use in loose.get_list(message, "tool_uses"):
            _read_call(conversation, use, roots)
    results = loose.get_list(message, "tool_results")
    for result in results:
        _read_result(conversation, loose.get_id(result, "tool_use_id"), result)
    if role == "user" and not (results or loose.get_value(message, "is_hidden")):
        conversation.add_user(text)


def _read_call(conversation: Conversation, use: object, roots: list[str]) -> None:
    arguments = loose.get_dict(
        loose.maybe_json(loose.get_value(use, "raw_input"))
    ) or loose.get_value(use, "input")
    tool = loose.get_str(use, "name").removeprefix("streaming_")
    entries = [_located(one, roots) for one in calls.parse_tool_call(tool, arguments)]
    conversation.add_call(loose.get_id(use, "id"), entries)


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
    content = loose.get_value(result, "content")
    parts = loose.get_list(content) or [content]
    text = "\n".join(loose.get_str(one) or loose.get_str(one, "Text") for one in parts)
    failed, code = loose.get_value(result, "is_error") is True, None
    if call.role == "edit" and (diff := loose.get_str(result, "output", "diff")):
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
        *folders.env_paths(environment, "FLATPAK_XDG_DATA_HOME", subpath="zed"),
        *folders.xdg_data_paths(environment, "zed"),
        *folders.local_appdata_paths(environment, "Zed"),
        environment.home / ".var/app/dev.zed.Zed/data/zed",
        environment.home / "Library/Application Support/Zed",
    ]


AGENT = StoreAgent(_roots, ("threads/threads.db",), _read)
