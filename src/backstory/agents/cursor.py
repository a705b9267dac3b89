"""Cursor: the editor's database, and the transcripts that both it and the CLI write.

A chat that is in both is read from the database, which alone has results and exact times.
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
from backstory.agents.calls import read_anthropic_message
from backstory.agents.message import Message
from backstory.agents.reader import outermost_tag_text, strip_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import (
    AgentDatabase,
    AgentStore,
    Conversation,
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

# Cursor's tool calls, which its database and its transcripts name in different ways.


_USUAL_NAMES = {
    "relativeWorkspacePath": "path",
    "targetFile": "path",
    "streamingContent": "content",
    "working_directory": "cwd",
}


def parse_cursor_call(tool: str, given: object) -> list[Message]:
    if not isinstance(given := maybe_json(given), dict):
        return calls.parse_tool_call(tool, given)
    arguments = {_USUAL_NAMES.get(name, name): value for name, value in given.items()}
    if tool == "CallMcpTool":
        tool = f"mcp_{get_str(given, 'server')}_{get_str(given, 'toolName')}"
    if prefix := re.match(r"mcp[-_]+(?:user-)?", tool):
        return [tools.tool_message(given.get("arguments", given), tool[prefix.end() :])]
    return calls.parse_tool_call(tool, arguments)


# The Cursor editor's table of keys and values: a row for each chat, and one for each bubble.
#
# It can take gigabytes, so every lookup is by key, and only chats that have changed are read.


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
            if store.has_changed(id, version) and (chat := get_dict(maybe_json(content))):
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
            chat = get_dict(maybe_json(row["value"])) | chat
    bubbles = get_list(chat, "conversation") or _bubbles(db, id, chat)
    uri = get_value(chat, "workspaceIdentifier", "uri")
    cwd = tools.first_string(uri, "fsPath", "path") or next(filter(None, map(_cwd, bubbles)), "")
    conversation = store.new_conversation(
        id,
        cwd=cwd or (workspaces().get(id, "") if bubbles else ""),
        started=chat.get("createdAt") or chat.get("lastUpdatedAt"),
        title=get_str(chat, "name"),
        parent=get_id(chat, "subagentInfo", "parentComposerId"),
    )
    conversation.set_context(None, branch=get_str(chat, "createdOnBranch"))
    for bubble in bubbles:
        _read_bubble(conversation, get_dict(bubble))
    return conversation


def _bubbles(db: AgentDatabase, id: str, chat: dict[str, Any]) -> list[Any]:
    """In the order of the chat's list. One that is not on it was taken back."""
    prefix, by_key, by_id = f"bubbleId:{id}", {}, {}
    for row in db.rows(_TABLE, "key value", f"{_BETWEEN} ORDER BY rowid", _under(prefix)):
        whole = get_dict(maybe_json(row["value"]))
        bubble = {name: whole.get(name) for name in _NEEDED.split()}
        by_key[row["key"][len(prefix) + 1 :]] = by_id[get_id(whole, "bubbleId")] = bubble
    if "fullConversationHeadersOnly" not in chat:
        return list(by_key.values())
    listed = (get_id(one, "bubbleId") for one in get_list(chat["fullConversationHeadersOnly"]))
    return [found for one in listed if (found := by_key.get(one) or by_id.get(one))]


def _cwd(bubble: object) -> str:
    """Newer builds give Cursor's own folder for the project as `workspaceProjectDir`."""
    given = get_str(bubble, "workspaceProjectDir")
    is_own = "/.cursor/projects/" in given.replace("\\", "/")
    return get_str(bubble, "workspaceUris", 0) or ("" if is_own else given)


def _workspaces(store: AgentStore) -> dict[str, str]:
    """The folder of each chat that a workspace's own database lists."""
    found: dict[str, str] = {}
    for path in store.path.parent.parent.glob("workspaceStorage/*/state.vscdb"):
        if not (
            folder := get_str(store.read_other_json(path.with_name("workspace.json")), "folder")
        ):
            continue
        with suppress(OSError, sqlite3.Error), open_agent_database(path) as db:
            for row in db.rows("ItemTable", "value", "WHERE key = 'composer.composerData'"):
                for one in get_list(maybe_json(row["value"]), "allComposers"):
                    found[get_id(one, "composerId")] = folder
    return found


def _read_bubble(conversation: Conversation, bubble: dict[str, Any]) -> None:
    sent = get_value(bubble, "timingInfo", "clientRpcSendTime")
    ended = get_value(bubble, "timingInfo", "clientEndTime")
    conversation.set_context(bubble.get("createdAt") or bubble.get("timestamp") or sent or ended)
    text = get_str(bubble, "text") or get_str(bubble, "rawText")
    if bubble.get("isThought") or bubble.get("isSimulatedMsg"):
        return
    if bubble.get("type") == _USER:
        conversation.add_user(text)
    elif bubble.get("type") == _MODEL:
        conversation.add_assistant(text)
        if get_str(bubble, "toolFormerData", "name"):
            _read_call(conversation, bubble["toolFormerData"])
    else:
        conversation.count_unknown(bubble)


def _read_call(conversation: Conversation, call: dict[str, Any]) -> None:
    raw, known = (
        maybe_json(call.get("rawArgs")),
        get_dict(maybe_json(call.get("params"))),
    )
    arguments = raw if isinstance(raw, str) and raw else known | get_dict(raw)
    conversation.add_call("", entries := parse_cursor_call(call["name"], arguments))
    result = maybe_json(call.get("result"))
    chunks = (get_str(one, "diffString") for one in get_list(result, "diff", "chunks"))
    if (edit := entries[-1]).role == "edit" and not edit.replaced and (diff := "\n".join(chunks)):
        changed = tools.diff_message(edit.text, diff, edit.tool)
        conversation.update_call("", output=changed.output, replaced=changed.replaced)
    if entries[-1].role == "command" and isinstance(result, dict):
        output = get_str(result, "output")
    else:
        output = tools.tool_message(result, "").text
    error = get_str(maybe_json(call.get("error")), "clientVisibleErrorMessage")
    codes = (get_int(result, name) for name in ("exitCodeV2", "exitCode"))
    statuses = (get_str(call, "status"), get_str(call, "additionalData", "status"))
    is_refused = get_value(result, "rejected") is True or call.get("userDecision") == "rejected"
    conversation.add_result(
        "",
        output or error,
        exit_code=next((code for code in codes if code is not None), None),
        failed=is_refused or "error" in statuses or "cancelled" in statuses,
    )


# Cursor's older transcripts in plain text, as the records that its JSONL would have.


# A line in a prompt or in reasoning may look like the start of a turn.
_TURN = re.compile(
    r"(?ms)^(user|assistant):\n"
    r"((?>(?:^<(user_query|think)>$.*?^</\3>$|(?!^(?:user|assistant):$)[^\n]+|\n)*))"
)
_MARK = re.compile(r"(?m)^\[(Thinking|Tool call|Tool result)\] ?")
_ARGUMENT = re.compile(r"(?m)^  (\w+): ?")
# A value's further lines are not indented, so only some names can follow code.
_MAY_FOLLOW = {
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
# Nothing marks the end of reasoning. Its paragraphs have blank lines between them, and what is
# said follows on the very next line.
_END_OF_THOUGHT = re.compile(r"(?m)^(?![-\s]|\* |\d+\. ).*[.?!。]\n(?![-\s`]|\* |\d+\. )(?=.)")


def parse_cursor_text(text: str) -> Iterator[dict[str, Any]]:
    for role, body, _ in _TURN.findall(text):
        yield {"role": role, "message": {"content": body if role == "user" else _blocks(body)}}


def _blocks(reply: str) -> list[dict[str, Any]]:
    start, *rest = _MARK.split(re.sub(r"(?ms)^<think>.*?(?:</think>|\Z)", "", reply))
    blocks: list[dict[str, Any]] = [{"type": "text", "text": start.strip()}]
    for mark, body in zip(rest[::2], rest[1::2], strict=True):
        if mark == "Tool call":
            name, _, arguments = body.partition("\n")
            blocks.append({"type": "tool_use", "name": name.strip(), "input": _input(arguments)})
        elif mark == "Thinking":
            end = _END_OF_THOUGHT.search(body)
            may_hide_answer = "Tool call" not in rest[::2]
            unsure = body.partition("\n")[2] if may_hide_answer else ""
            blocks.append({"type": "text", "text": body[end.end() :] if end else unsure})
    return blocks


def _input(text: str) -> dict[str, str]:
    found: dict[str, str] = {}
    name, start = "", 0
    for one in _ARGUMENT.finditer(text):
        if one[1] not in found and one[1] in _MAY_FOLLOW.get(name, (one[1],)):
            if name:
                found[name] = text[start : one.start()].removesuffix("\n")
            name, start = one[1], one.end()
            found[name] = ""
    return found | ({name: text[start:].rstrip("\n")} if name else {})


# Cursor's agent transcripts. They have no results, and their folder only hints at the cwd.


_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_TIME = re.compile(
    rf"<timestamp>(?:\w+, )?({'|'.join(_MONTHS)})\w* (\d\d?), (\d{{4}}),? (?:at )?(\d\d?):(\d\d)"
    r"\s([AP])M \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)"
)
_ATTACHED = "attached_files|additional_data|external_links|rules|manually_attached_skills"


def cursor_project_folder(path: Path) -> Path:
    """The folder that Cursor keeps for the transcript's project."""
    return next((one for one in path.parents if one.name == "agent-transcripts"), path).parent


def read_cursor_transcript(store: AgentStore) -> Conversation:
    path = store.path
    is_text = path.suffix == ".txt"
    records = list(parse_cursor_text(store.read_text()) if is_text else store.read_jsonl())
    parent = path.parent.parent.name if path.parent.name == "subagents" else ""
    about = _about(store, parent or path.stem)
    conversation = store.new_conversation(
        path.stem,
        cwd=get_str(about, "cwd")
        or _cwd_cursor_transcripts(cursor_project_folder(path).name, records),
        started=get_value(about, "createdAtMs"),
        title=get_str(about, "title"),
        parent=parent,
    )
    for record in records:
        role, content = get_str(record, "role"), get_value(record, "message", "content")
        if role == "user":
            conversation.set_context(_time(text := content_text(content)))
            conversation.add_user(_typed(text))
        elif role == "assistant":
            blocks = [_spoken(one) for one in get_list(content) or [content]]
            read_anthropic_message(conversation, role, blocks, parse_call=parse_cursor_call)
        elif get_str(record, "type") != "turn_ended":
            conversation.count_unknown(record)
    if records and all(get_str(one, "type") == "turn_ended" for one in records):
        store.allow_empty()
    return conversation


def _typed(text: str) -> str:
    """Some builds, and a subagent's task, have no wrapper."""
    if (found := outermost_tag_text(strip_tags(text, _ATTACHED), "user_query")) is not None:
        return found
    text = strip_tags(text, "timestamp").strip()
    return "" if re.match(r"<[a-z_]+[ >]|\[Previous conversation summary\]", text) else text


def _spoken(block: object) -> object:
    if not (text := get_str(block) or get_str(block, "text")):
        return block
    text = re.sub(r"(?m)^\[REDACTED\]$", "", strip_tags(text, "think"))
    return {"type": get_str(block, "type") or "text", "text": text}


def _time(text: str) -> str:
    if not (found := _TIME.search(text)):
        return ""
    month, day, year, hour, minute, half, sign, hours, minutes = found.groups("")
    date = f"{year}-{_MONTHS.index(month) + 1:02}-{day:0>2}"
    clock = f"{int(hour) % 12 + 12 * (half == 'P'):02}:{minute}"
    return f"{date}T{clock}{sign or '+'}{hours:0>2}:{minutes:0>2}"


def _about(store: AgentStore, id: str) -> object:
    """What the CLI notes of a chat, under a hash of its cwd."""
    root = cursor_project_folder(store.path).parent.parent
    for folder in (*root.glob("chats/*"), *root.parent.glob(".config/cursor/chats/*")):
        if about := store.read_other_json(folder / id / "meta.json"):
            return about
    return {}


def _slug(path: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", path.lower()).strip("-")


def _cwd_cursor_transcripts(name: str, records: list[dict[str, Any]]) -> str:
    """The path that gives this name: above a file that was used, or else on this machine."""
    slug = _slug(name)
    for record in records:
        for block in get_list(record, "message", "content"):
            for key in ("path", "working_directory", "target_directory"):
                path = get_str(block, "input", key)[:1000] + "/"
                above = (path[: one.start()] for one in re.finditer(r"[/\\]", path))
                if found := next((one for one in above if _slug(one) == slug), ""):
                    return found
    top = Path(f"{name[0]}:/" if os.name == "nt" else "/")
    return "" if slug.isdigit() else str(next(_folders(top, slug), ""))


def _folders(folder: Path, slug: str) -> Iterator[Path]:
    with suppress(OSError):
        for child in sorted(folder.iterdir()):
            own = _slug(str(child))
            if _slug(child.name) and f"{slug}-".startswith(f"{own}-") and child.is_dir():
                yield from [child] if own == slug else _folders(child, slug)


_DATABASE = "Cursor/User/globalStorage/state.vscdb"
_PATTERNS = tuple(
    f"projects/*/agent-transcripts/{place}*.{suffix}"
    for place in ("", "*/", "*/subagents/")
    for suffix in ("jsonl", "txt")
)


def _read(store: AgentStore) -> Iterator[Conversation]:
    if store.path.suffix not in (".jsonl", ".txt"):
        yield from read_cursor_database(store)
        return
    # A twin in a database elsewhere is merged instead, since its entries have the same keys.
    home = cursor_project_folder(store.path).parent.parent.parent
    databases = app_config_paths(Environment(home, {}), _DATABASE)
    if not any(has_cursor_chat(one, store.path.stem) for one in databases):
        yield read_cursor_transcript(store)


def _is_wanted(path: Path) -> bool:
    name = f"{path.stem}.jsonl"
    better = (path.parent / path.stem / name, path.with_name(name))
    return not any(one != path and one.is_file() for one in better)


def _roots(environment: Environment) -> list[Path]:
    return [
        *app_config_paths(environment, _DATABASE),
        *env_paths(environment, "CURSOR_CONFIG_DIR"),
        environment.home / ".cursor",
    ]


AGENT = StoreAgent(_roots, _PATTERNS, _read, "cursor-agent --resume {}", is_best_copy=_is_wanted)
