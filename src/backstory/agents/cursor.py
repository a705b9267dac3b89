"""Read Cursor: the editor's database, and the transcripts that the editor and the CLI write.

The database is a table of keys and values, with a row for each chat and for each message, or
"bubble". It can take gigabytes, so every lookup is by key, and only changed chats are read.

A transcript is JSONL or, in older builds, plain text. It has no results, and its folder only hints
at the cwd. So a chat that is in both is read from the database, which also has exact times.
"""

import os
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from backstory.agents import calls, tools
from backstory.agents.fields import outermost_tag_text, strip_tags
from backstory.agents.message import Message
from backstory.agents.store_reader import (
    AgentDatabase,
    AgentStore,
    Conversation,
    StoreAgent,
    app_config_paths,
    env_paths,
    open_agent_database,
)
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
from backstory.core.patterns import lazy_regex

# Cursor's names for tool arguments, and the names that `calls.parse_tool_call` knows them by.
_ARGUMENT_ALIASES = {
    "relativeWorkspacePath": "path",
    "targetFile": "path",
    "streamingContent": "content",
    "working_directory": "cwd",
}

_DATABASE = "Cursor/User/globalStorage/state.vscdb"
_TABLE = "cursorDiskKV"
_IN_KEY_RANGE = "WHERE key > ? AND key < ?"
_USER_BUBBLE = 1
_ASSISTANT_BUBBLE = 2
_BUBBLE_FIELDS = (
    "type text rawText createdAt timestamp timingInfo toolFormerData isThought isSimulatedMsg"
    " workspaceUris workspaceProjectDir"
)

_TRANSCRIPT_SUFFIXES = (".jsonl", ".txt")
_TRANSCRIPT_PATTERNS = tuple(
    f"projects/*/agent-transcripts/{subfolder}*{suffix}"
    for subfolder in ("", "*/", "*/subagents/")
    for suffix in _TRANSCRIPT_SUFFIXES
)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_TIMESTAMP = lazy_regex(
    rf"<timestamp>(?:\w+, )?({'|'.join(_MONTHS)})\w* (\d\d?), (\d{{4}}),? (?:at )?(\d\d?):(\d\d)"
    r"\s([AP])M \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)"
)
_ATTACHMENT_TAGS = "attached_files|additional_data|external_links|rules|manually_attached_skills"

# A turn of a plain-text transcript. A line of a prompt or of reasoning may look like a new turn.
_TEXT_TURN = lazy_regex(
    r"(?ms)^(user|assistant):\n"
    r"((?>(?:^<(user_query|think)>$.*?^</\3>$|(?!^(?:user|assistant):$)[^\n]+|\n)*))"
)
_TEXT_SECTION = lazy_regex(r"(?m)^\[(Thinking|Tool call|Tool result)\] ?")
_TEXT_ARGUMENT = lazy_regex(r"(?m)^  (\w+): ?")
# A value's further lines are not indented, so after a value of code only these names count.
_POSSIBLE_NEXT_ARGUMENTS = {
    "contents": ("path",),
    "old_string": ("new_string",),
    "new_string": ("old_string", "replace_all", "path"),
    "command": (
        "description",
        "working_directory",
        "block_until_ms",
        "required_permissions",
        "is_background",
        "timeout",
    ),
}
# Nothing marks the end of reasoning. Its paragraphs have blank lines between them, and the reply
# follows on the very next line.
_END_OF_THOUGHT = lazy_regex(r"(?m)^(?![-\s]|\* |\d+\. ).*[.?!。]\n(?![-\s`]|\* |\d+\. )(?=.)")


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Yield a database's changed chats, or a transcript's chat unless the database has it."""
    if store.path.suffix not in _TRANSCRIPT_SUFFIXES:
        yield from _read_database(store)
        return
    # A copy in a database outside this home is merged instead, since its messages have equal keys.
    home = _project_folder(store.path).parent.parent.parent
    databases = app_config_paths(Environment(home, {}), _DATABASE)
    if not any(_database_has_chat(path, store.path.stem) for path in databases):
        yield _read_transcript(store)


def _parse_call(tool: str, tool_input: object) -> list[Message]:
    """Convert a tool call, as the database or a transcript spells it, to messages."""
    arguments = maybe_json(tool_input)
    if not isinstance(arguments, dict):
        return calls.parse_tool_call(tool, arguments)
    if tool == "CallMcpTool":
        tool = f"mcp_{get_str(arguments, 'server')}_{get_str(arguments, 'toolName')}"
    if prefix := re.match(r"mcp[-_]+(?:user-)?", tool):
        return [tools.tool_message(arguments.get("arguments", arguments), tool[prefix.end() :])]
    renamed = {_ARGUMENT_ALIASES.get(name, name): value for name, value in arguments.items()}
    return calls.parse_tool_call(tool, renamed)


def _read_database(store: AgentStore) -> Iterator[Conversation]:
    """Yield the chats of the editor's database that have changed since they were last read."""
    get_chat_folders = cache(lambda: _load_chat_folders(store))
    with store.open_database(_TABLE, "ItemTable") as db:
        for key in _list_keys(db, "composerData"):
            chat_id = key.partition(":")[2]
            rows = db.query(f"SELECT CAST(value AS BLOB) FROM {_TABLE} WHERE key = ?", (key,))
            content = (rows[0][0] or b"") if rows else b""
            # A bubble that is written again gets a new rowid.
            query = f"SELECT count(*), sum(rowid) FROM {_TABLE} {_IN_KEY_RANGE}"
            bubble_totals = db.query(query, _key_range(f"bubbleId:{chat_id}"))
            if not store.has_changed(chat_id, (zlib.crc32(content), bubble_totals)):
                continue
            if chat := get_dict(maybe_json(content)):
                yield _read_chat(store, db, chat_id, chat, get_chat_folders)


def _key_range(prefix: str) -> tuple[str, str]:
    """Return the bounds between which lie all keys that start with `prefix` and a colon."""
    return f"{prefix}:", f"{prefix};"


def _list_keys(db: AgentDatabase, prefix: str) -> list[str]:
    """Return the keys with this prefix in Cursor's key-value table."""
    return [row["key"] for row in db.rows(_TABLE, "key", _IN_KEY_RANGE, _key_range(prefix))]


def _database_has_chat(path: Path, chat_id: str) -> bool:
    """Return whether the database at `path` can be read and has bubbles of this chat."""
    with suppress(OSError, sqlite3.Error):
        modified = path.stat().st_mtime_ns
        log = Path(f"{path}-wal")
        log_modified = log.stat().st_mtime_ns if log.exists() else 0
        return chat_id in _load_chat_ids(path, (modified, log_modified))
    return False


@lru_cache(maxsize=4)
def _load_chat_ids(path: Path, _mtimes: object) -> frozenset[str]:
    """Return the ids of the database's chats that have bubbles, cached until `_mtimes` changes."""
    with open_agent_database(path) as db:
        return frozenset(key.split(":")[1] for key in _list_keys(db, "bubbleId"))


def _read_chat(
    store: AgentStore,
    db: AgentDatabase,
    chat_id: str,
    chat: dict[str, Any],
    get_chat_folders: Callable[[], dict[str, str]],
) -> Conversation:
    """Build the conversation of a chat in the database, from its record and its bubbles."""
    if "composerId" in db.columns("composerHeaders"):
        for row in db.rows("composerHeaders", "value", "WHERE composerId = ?", (chat_id,)):
            chat = get_dict(maybe_json(row["value"])) | chat
    bubbles = get_list(chat, "conversation") or _load_bubbles(db, chat_id, chat)
    cwd = tools.first_string(get_value(chat, "workspaceIdentifier", "uri"), "fsPath", "path")
    if bubbles and not cwd:
        cwd = _find_bubble_cwd(bubbles) or get_chat_folders().get(chat_id, "")
    conversation = store.new_conversation(
        chat_id,
        cwd=cwd,
        started=chat.get("createdAt") or chat.get("lastUpdatedAt"),
        title=get_str(chat, "name"),
        parent=get_id(chat, "subagentInfo", "parentComposerId"),
    )
    conversation.set_context(None, branch=get_str(chat, "createdOnBranch"))
    for bubble in bubbles:
        _read_bubble(conversation, get_dict(bubble))
    return conversation


def _load_bubbles(db: AgentDatabase, chat_id: str, chat: dict[str, Any]) -> list[Any]:
    """Return a chat's bubbles in the order of its list. A bubble not on the list was undone."""
    prefix = f"bubbleId:{chat_id}"
    by_key, by_id = {}, {}
    for row in db.rows(_TABLE, "key value", f"{_IN_KEY_RANGE} ORDER BY rowid", _key_range(prefix)):
        record = get_dict(maybe_json(row["value"]))
        bubble = {name: record.get(name) for name in _BUBBLE_FIELDS.split()}
        by_key[row["key"][len(prefix) + 1 :]] = bubble
        by_id[get_id(record, "bubbleId")] = bubble
    if "fullConversationHeadersOnly" not in chat:
        return list(by_key.values())
    ids = (get_id(header, "bubbleId") for header in get_list(chat["fullConversationHeadersOnly"]))
    return list(filter(None, (by_key.get(bubble_id) or by_id.get(bubble_id) for bubble_id in ids)))


def _find_bubble_cwd(bubbles: list[Any]) -> str:
    """Return the first workspace that a bubble names, as a URI or a path, or ""."""
    for bubble in bubbles:
        if uri := get_str(bubble, "workspaceUris", 0):
            return uri
        # Newer builds put Cursor's own folder for the project here.
        folder = get_str(bubble, "workspaceProjectDir")
        if folder and "/.cursor/projects/" not in folder.replace("\\", "/"):
            return folder
    return ""


def _load_chat_folders(store: AgentStore) -> dict[str, str]:
    """Return workspace folders by chat id, from the chats that each workspace's database lists."""
    folders: dict[str, str] = {}
    for path in store.path.parent.parent.glob("workspaceStorage/*/state.vscdb"):
        folder = get_str(store.read_other_json(path.with_name("workspace.json")), "folder")
        if not folder:
            continue
        with suppress(OSError, sqlite3.Error), open_agent_database(path) as db:
            for row in db.rows("ItemTable", "value", "WHERE key = 'composer.composerData'"):
                for chat in get_list(maybe_json(row["value"]), "allComposers"):
                    folders[get_id(chat, "composerId")] = folder
    return folders


def _read_bubble(conversation: Conversation, bubble: dict[str, Any]) -> None:
    """Add a bubble's text and tool call to the conversation, unless it is thought or simulated."""
    sent = get_value(bubble, "timingInfo", "clientRpcSendTime")
    ended = get_value(bubble, "timingInfo", "clientEndTime")
    conversation.set_context(bubble.get("createdAt") or bubble.get("timestamp") or sent or ended)
    if bubble.get("isThought") or bubble.get("isSimulatedMsg"):
        return
    text = get_str(bubble, "text") or get_str(bubble, "rawText")
    if bubble.get("type") == _USER_BUBBLE:
        conversation.add_user(text)
    elif bubble.get("type") == _ASSISTANT_BUBBLE:
        conversation.add_assistant(text)
        if get_str(bubble, "toolFormerData", "name"):
            _read_call(conversation, bubble["toolFormerData"])
    else:
        conversation.count_unknown(bubble)


def _read_call(conversation: Conversation, call: dict[str, Any]) -> None:
    """Add a bubble's tool call together with its result."""
    arguments = maybe_json(call.get("rawArgs"))
    if not (arguments and isinstance(arguments, str)):
        arguments = get_dict(maybe_json(call.get("params"))) | get_dict(arguments)
    messages = _parse_call(call["name"], arguments)
    conversation.add_call("", messages)
    message = messages[-1]
    result = maybe_json(call.get("result"))
    if message.role == "edit" and not message.replaced:
        chunks = get_list(result, "diff", "chunks")
        if diff := "\n".join(get_str(chunk, "diffString") for chunk in chunks):
            edit = tools.diff_message(message.text, diff, message.tool)
            conversation.update_call("", output=edit.output, replaced=edit.replaced)
    if message.role == "command" and isinstance(result, dict):
        output = get_str(result, "output")
    else:
        output = tools.tool_message(result, "").text
    error = get_str(maybe_json(call.get("error")), "clientVisibleErrorMessage")
    exit_code = get_int(result, "exitCodeV2")
    if exit_code is None:
        exit_code = get_int(result, "exitCode")
    statuses = (get_str(call, "status"), get_str(call, "additionalData", "status"))
    if get_value(result, "rejected") is True or call.get("userDecision") == "rejected":
        conversation.add_refusal("")
        return
    failed = "error" in statuses or "cancelled" in statuses
    conversation.add_result("", output or error, exit_code=exit_code, failed=failed)


def _read_transcript(store: AgentStore) -> Conversation:
    """Build the conversation of a JSONL or plain-text transcript."""
    path = store.path
    is_text = path.suffix == ".txt"
    records = list(_parse_text_transcript(store.read_text()) if is_text else store.read_jsonl())
    parent = path.parent.parent.name if path.parent.name == "subagents" else ""
    metadata = _load_cli_metadata(store, parent or path.stem)
    conversation = store.new_conversation(
        path.stem,
        cwd=get_str(metadata, "cwd") or _guess_cwd(_project_folder(path).name, records),
        started=get_value(metadata, "createdAtMs"),
        title=get_str(metadata, "title"),
        parent=parent,
    )
    for record in records:
        role = get_str(record, "role")
        content = get_value(record, "message", "content")
        if role == "user":
            text = content_text(content)
            conversation.set_context(_parse_prompt_time(text))
            conversation.add_user(_clean_prompt(text))
        elif role == "assistant":
            blocks = [_clean_reply_block(block) for block in get_list(content) or [content]]
            calls.read_anthropic_message(conversation, role, blocks, parse_call=_parse_call)
        elif get_str(record, "type") != "turn_ended":
            conversation.count_unknown(record)
    if records and all(get_str(record, "type") == "turn_ended" for record in records):
        store.allow_empty()
    return conversation


def _project_folder(transcript: Path) -> Path:
    """Return the folder that Cursor keeps for the transcript's project."""
    for folder in transcript.parents:
        if folder.name == "agent-transcripts":
            return folder.parent
    return transcript.parent


def _clean_prompt(text: str) -> str:
    """Return the text that the user typed, or "" for a prompt that Cursor generated."""
    query = outermost_tag_text(strip_tags(text, _ATTACHMENT_TAGS), "user_query")
    if query is not None:
        return query
    # Some builds, and a subagent's task, have no `<user_query>` around the prompt.
    text = strip_tags(text, "timestamp").strip()
    return "" if re.match(r"<[a-z_]+[ >]|\[Previous conversation summary\]", text) else text


def _clean_reply_block(block: object) -> object:
    """Remove reasoning and `[REDACTED]` lines from a text block. Other blocks are unchanged."""
    text = get_str(block) or get_str(block, "text")
    if not text:
        return block
    text = re.sub(r"(?m)^\[REDACTED\]$", "", strip_tags(text, "think"))
    return {"type": get_str(block, "type") or "text", "text": text}


def _parse_prompt_time(prompt: str) -> str:
    """Return the time in a prompt's `<timestamp>` in ISO 8601, or "" if it has none."""
    match = _TIMESTAMP.search(prompt)
    if not match:
        return ""
    month, day, year, hour, minute, meridiem, sign, zone_hours, zone_minutes = match.groups("")
    date = f"{year}-{_MONTHS.index(month) + 1:02}-{day:0>2}"
    hour_of_day = int(hour) % 12 + (12 if meridiem == "P" else 0)
    return f"{date}T{hour_of_day:02}:{minute}{sign or '+'}{zone_hours:0>2}:{zone_minutes:0>2}"


def _load_cli_metadata(store: AgentStore, chat_id: str) -> object:
    """Return the `meta.json` that the CLI keeps for a chat, under a hash of its cwd, or {}."""
    root = _project_folder(store.path).parent.parent
    for folder in (*root.glob("chats/*"), *root.parent.glob(".config/cursor/chats/*")):
        if metadata := store.read_other_json(folder / chat_id / "meta.json"):
            return metadata
    return {}


def _slugify(path: str) -> str:
    """Reduce a path to lowercase words and dashes, to compare with Cursor's folder names."""
    return re.sub(r"[^a-z0-9]+", "-", path.lower()).strip("-")


def _guess_cwd(folder_name: str, records: list[dict[str, Any]]) -> str:
    """Return the path that Cursor named the project's folder after, or "".

    It is looked for above the paths in the transcript's tool calls, then on this machine.
    """
    slug = _slugify(folder_name)
    for record in records:
        for block in get_list(record, "message", "content"):
            for key in ("path", "working_directory", "target_directory"):
                path = get_str(block, "input", key)[:1000] + "/"
                prefixes = (path[: slash.start()] for slash in re.finditer(r"[/\\]", path))
                if cwd := next((prefix for prefix in prefixes if _slugify(prefix) == slug), ""):
                    return cwd
    root = Path(f"{folder_name[0]}:/" if os.name == "nt" else "/")
    return "" if slug.isdigit() else str(next(_find_folders_by_slug(root, slug), ""))


def _find_folders_by_slug(folder: Path, slug: str) -> Iterator[Path]:
    """Yield the folders below `folder` whose whole path gives `slug`."""
    with suppress(OSError):
        for child in sorted(folder.iterdir()):
            child_slug = _slugify(str(child))
            if _slugify(child.name) and f"{slug}-".startswith(f"{child_slug}-") and child.is_dir():
                if child_slug == slug:
                    yield child
                else:
                    yield from _find_folders_by_slug(child, slug)


def _parse_text_transcript(text: str) -> Iterator[dict[str, Any]]:
    """Yield the turns of a plain-text transcript as the records that its JSONL would have."""
    for role, body, _ in _TEXT_TURN.findall(text):
        content = body if role == "user" else _parse_text_reply(body)
        yield {"role": role, "message": {"content": content}}


def _parse_text_reply(reply: str) -> list[dict[str, Any]]:
    """Split a plain-text reply into `text` and `tool_use` blocks, leaving out its reasoning."""
    opening_text, *rest = _TEXT_SECTION.split(re.sub(r"(?ms)^<think>.*?(?:</think>|\Z)", "", reply))
    labels = rest[::2]
    blocks: list[dict[str, Any]] = [{"type": "text", "text": opening_text.strip()}]
    for label, body in zip(labels, rest[1::2], strict=True):
        first_line, _, other_lines = body.partition("\n")
        if label == "Tool call":
            arguments = _parse_text_arguments(other_lines)
            blocks.append({"type": "tool_use", "name": first_line.strip(), "input": arguments})
        elif label == "Thinking":
            if end := _END_OF_THOUGHT.search(body):
                text = body[end.end() :]
            else:  # In a reply without calls, the answer may be hidden in these lines.
                text = "" if "Tool call" in labels else other_lines
            blocks.append({"type": "text", "text": text})
    return blocks


def _parse_text_arguments(text: str) -> dict[str, str]:
    """Parse the `  name: value` lines of a plain-text tool call. A value may span lines."""
    arguments: dict[str, str] = {}
    name, start = "", 0
    for match in _TEXT_ARGUMENT.finditer(text):
        next_name = match[1]
        possible_names = _POSSIBLE_NEXT_ARGUMENTS.get(name)
        if next_name in arguments or (possible_names and next_name not in possible_names):
            continue  # The line is part of the current value.
        if name:
            arguments[name] = text[start : match.start()].removesuffix("\n")
        name = next_name
        start = match.end()
        arguments[name] = ""
    if name:
        arguments[name] = text[start:].rstrip("\n")
    return arguments


def _is_best_copy(path: Path) -> bool:
    """Return False for a transcript if another JSONL file, nearby, holds the same chat."""
    if path.suffix not in _TRANSCRIPT_SUFFIXES:
        return True
    name = f"{path.stem}.jsonl"
    alternatives = (path.parent / path.stem / name, path.with_name(name))
    return not any(other != path and other.is_file() for other in alternatives)


def _find_roots(environment: Environment) -> list[Path]:
    """Return the possible paths of Cursor's database, and the folders of its transcripts."""
    return [
        *app_config_paths(environment, _DATABASE),
        *env_paths(environment, "CURSOR_CONFIG_DIR"),
        environment.home / ".cursor",
    ]


AGENT = StoreAgent(
    roots=_find_roots,
    patterns=_TRANSCRIPT_PATTERNS,
    read=_read_store,
    resume_template="cursor-agent --resume {}",
    is_best_copy=_is_best_copy,
)
