"""Read Zed's own agent: a database with a compressed JSON document for each thread.

Messages have no times, so all get the time of the thread's start.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import zstandard

from backstory.agents import calls, tools
from backstory.agents.message import Message
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
    Row,
    StoreAgent,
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
)
from backstory.core.paths import Environment, uri_to_path

_THREAD_COLUMNS = "summary updated_at created_at parent_id folder_paths data_type data"
_EXIT_CODE = re.compile(r'(?s)Command ".*?" failed with exit code (-?\d{1,10})\.')
_STOPPED = re.compile(
    r'(?s)Command (?:".*?" timed out|terminated unexpectedly|failed or was)|The user stopped'
)
_REFUSAL = "Permission to run tool denied by user"
_FENCED_OUTPUT = re.compile(r"(?ms)^```\n(.*?)\n?```\s*\Z")


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Yield the changed threads, then raise `UnreadableStore` if any could not be decoded."""
    broken_count = 0
    with store.open_database("threads") as db:
        if not db.tables:
            return
        if not db.columns("threads") >= {"id", "summary", "updated_at", "data"}:
            raise UnreadableStore("lacks the known columns; it may be newer than this release")
        query = "SELECT id, summary, updated_at, length(data) FROM threads ORDER BY rowid"
        for key, *version in db.query(query):
            thread_id = get_id(key)
            if not (thread_id and store.has_changed(thread_id, version)):
                continue
            for row in db.rows("threads", _THREAD_COLUMNS, "WHERE id = ?", (key,)):
                if thread := _decode_thread(row):
                    yield _read_thread(store, thread_id, row, thread)
                else:
                    broken_count += 1
                    store.mark_unread(thread_id)
    if broken_count:
        raise UnreadableStore(f"has threads that could not be decoded: {broken_count}")


def _decode_thread(row: Row) -> dict[str, object]:
    """Return the JSON document that a row holds, compressed or not, or {} if it is damaged."""
    data = row["data"]
    if row["data_type"] == "zstd" and isinstance(data, bytes):
        try:  # As a stream, since the frame need not state its size.
            data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
        except zstandard.ZstdError:
            return {}
    return get_dict(maybe_json(data))


def _read_thread(store: AgentStore, thread_id: str, row: Row, thread: object) -> Conversation:
    """Build a thread's conversation from its row and its decoded document."""
    snapshot = get_dict(thread, "initial_project_snapshot")
    worktrees = get_list(snapshot, "worktree_snapshots")
    folders = get_str(row, "folder_paths").split("\n")
    folders += [get_str(worktree, "worktree_path") for worktree in worktrees]
    folders = [folder for folder in folders if folder]
    cwd = folders[0] if folders else ""
    conversation = store.new_conversation(
        thread_id,
        cwd=cwd,
        started=snapshot.get("timestamp") or row["created_at"] or row["updated_at"],
        title=get_str(row, "summary").removeprefix("New Thread"),
        parent=get_id(row, "parent_id"),
    )
    worktree = next((tree for tree in worktrees if get_str(tree, "worktree_path") == cwd), None)
    conversation.set_context(None, branch=get_str(worktree, "git_state", "current_branch"))
    conversation.state.remote = get_str(worktree, "git_state", "remote_url")
    for message in get_list(thread, "messages"):
        if "role" in get_dict(message):
            _read_older_message(conversation, message, folders)
        else:
            _read_message(conversation, message, folders)
    return conversation


def _read_message(conversation: Conversation, message: object, folders: list[str]) -> None:
    """Add a prompt, or a reply with its tool calls and their results, to the conversation."""
    if user := get_dict(message, "User"):
        conversation.add_user("".join(map(_prompt_part_text, get_list(user, "content"))))
    elif agent := get_dict(message, "Agent"):
        for part in get_list(agent, "content"):
            conversation.add_assistant(get_str(part, "Text"))
            if call := get_dict(part, "ToolUse"):
                _read_call(conversation, call, folders)
        for call_id, result in get_dict(agent, "tool_results").items():
            _read_result(conversation, call_id, result)
    elif not get_value(message, "Compaction"):
        conversation.count_unknown(message)


def _prompt_part_text(part: object) -> str:
    """Return the text of a part of a prompt. A mention gives `@name`, not the attached content."""
    uri = get_value(part, "Mention", "uri")
    target = next(iter(get_dict(uri).values()), None)
    name = uri_to_path(get_str(uri)) or tools.first_string(target, "name", "abs_path", "url")
    return f"@{name}" if name else get_str(part, "Text")


def _read_older_message(conversation: Conversation, message: object, folders: list[str]) -> None:
    """Add a message in a format before 0.2.0, where results are on the next user message."""
    role = get_str(message, "role")
    text = content_text(get_value(message, "segments")) or get_str(message, "text")
    if role == "assistant":
        conversation.add_assistant(text)
        for call in get_list(message, "tool_uses"):
            _read_call(conversation, call, folders)
    results = get_list(message, "tool_results")
    for result in results:
        _read_result(conversation, get_id(result, "tool_use_id"), result)
    if role == "user" and not (results or get_value(message, "is_hidden")):
        conversation.add_user(text)


def _read_call(conversation: Conversation, call: object, folders: list[str]) -> None:
    """Add a tool call to the conversation, resolving its paths against the project's folders."""
    arguments = get_dict(maybe_json(get_value(call, "raw_input"))) or get_value(call, "input")
    tool = get_str(call, "name").removeprefix("streaming_")
    parsed = calls.parse_tool_call(tool, arguments)
    messages = [_resolve_path(message, folders) for message in parsed]
    conversation.add_call(get_id(call, "id"), messages)


def _resolve_path(message: Message, folders: list[str]) -> Message:
    """Make a read's or an edit's path absolute, if it starts with a project folder's name."""
    folder_name, *rest = re.split(r"[/\\]", message.text, maxsplit=1)
    if folder_name and rest and message.role in ("read", "edit"):
        for folder in folders:
            if re.split(r"[/\\]", folder)[-1] == folder_name:
                return message._replace(text=folder + message.text.removeprefix(folder_name))
    return message


def _read_result(conversation: Conversation, call_id: str, result: object) -> None:
    """Close a call with its result, taking an edit's diff or a command's output and exit code."""
    call = conversation.pending_call(call_id)
    if not call:
        return
    content = get_value(result, "content")
    parts = get_list(content) or [content]
    text = "\n".join(get_str(part) or get_str(part, "Text") for part in parts)
    failed = get_value(result, "is_error") is True
    if failed and text == _REFUSAL:
        conversation.add_refusal(call_id)
        return
    exit_code = None
    diff = get_str(result, "output", "diff")
    if call.role == "edit" and diff:
        edit = tools.diff_message(call.text, diff, call.tool)
        conversation.update_call(call_id, output=edit.output, replaced=edit.replaced)
    elif call.role == "command":
        failed = failed or _STOPPED.match(text) is not None
        if match := _EXIT_CODE.match(text):
            exit_code = int(match[1])
        elif not failed:
            exit_code = 0
        # Searching only a text that ends with a fence keeps the time linear.
        if text.rstrip().endswith("```"):
            fenced = _FENCED_OUTPUT.search(text)
            text = fenced[1] if fenced else text
    conversation.add_result(call_id, text, exit_code=exit_code, failed=failed)


def _list_data_folders(environment: Environment) -> list[Path]:
    """Return the folders where Zed may keep its data, on Linux, Flatpak, Windows and macOS."""
    return [
        *env_paths(environment, "FLATPAK_XDG_DATA_HOME", subpath="zed"),
        *xdg_data_paths(environment, "zed"),
        *local_appdata_paths(environment, "Zed"),
        environment.home / ".var/app/dev.zed.Zed/data/zed",
        environment.home / "Library/Application Support/Zed",
    ]


AGENT = StoreAgent(_list_data_folders, ("threads/threads.db",), _read_store)
