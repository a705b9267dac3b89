"""OpenClaw: pi's lines, in a file for each session or, since 2026.8, in an agent's database.

It resumes by a key that a session holds only until it is reset, so there is no `resume`.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from backstory.agents import calls
from backstory.agents.reader import MAX_LINE_BYTES, strip_tags, text_blocks
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
    Row,
    env_paths,
    iter_changed_sessions,
    rows_by_id,
)
from backstory.agents.tools import get_dict, get_id, get_int, get_list, get_str, maybe_json
from backstory.core.paths import Environment

# pi's lines as OpenClaw writes them, with what its gateway adds around a person's words.


_BOOKKEEPING = ("custom", "custom_message", "compaction", "branch_summary", "reset")
_HEADING = r"[^\n]*(?:\(untrusted[^()\n]*\):|⟦openclaw:ctx⟧) *"
_CONTEXT = re.compile(
    r"(?ms)^(?:Context: ⟦openclaw:ctx⟧|Untrusted context \(metadata[^\n]*:)\n"
    r"(?:<active_memory_plugin>.*?</active_memory_plugin>|.*)"
    rf"|^{_HEADING}\n```json\n(?:(?!^```json).)*?^``` *$"
    r"|^[^\n]*⟦openclaw:ctx⟧ *$(?:\n[^\n]+)*"
    r"|^Context:\n<active_memory_plugin>(?:(?!<active_memory_plugin>).)*?</active_memory_plugin>"
    r"|^<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>(?:(?!<<<BEGIN_OPENCLAW).)*?"
    r"<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"
    r"|^(?:System(?: \(untrusted\))?: \[\d{4}-|\[message_id: |requester_profile is the )[^\n]*"
)
_STAMP = re.compile(r"\A\[[A-Z][a-z]+ (?>[^\]\n]*?\d{4}-\d\d-\d\d[ T]\d\d:\d\d)[^\]\n]*\] *")
_OWN_PROMPT = re.compile(
    r"(?m)\A\[(?:cron:|OpenClaw heartbeat poll\]|System Message\])"
    r"|^(?:Read HEARTBEAT\.md if it exists|A new session was started via /new or /reset"
    r"|Pre-compaction memory flush|A scheduled reminder has been triggered"
    r"|An async command you ran earlier has completed)"
)
_DIRECTIVE = re.compile(r"\[\[ *(?:reply_to[^\[\]\n]*|audio_as_voice *)\]\]|</?final>")
_SILENCE = ("HEARTBEAT_OK", "NO_REPLY", "ANNOUNCE_SKIP", "REPLY_SKIP")


def read_openclaw_lines(
    store: AgentStore, conversation: Conversation, lines: Iterable[Row]
) -> Conversation:
    last_reply = ""
    for line in lines:
        kind, message = line.get("type"), get_dict(line, "message")
        if kind == "session":
            conversation.set_context(line.get("timestamp"), get_str(line, "cwd"))
        elif kind == "session_info":
            conversation.set_title(get_str(line, "name"))
        elif kind == "message":
            conversation.set_context(time := line.get("timestamp") or message.get("timestamp"))
            id, role = get_id(line, "id"), message.get("role")
            identity = f"{id}/{time}" if id and time else ""
            if role == "user":
                last_reply = ""
                _read_prompt(store, conversation, message, identity)
            elif role == "assistant":
                reply = _reply(message)
                if message.get("model") != "delivery-mirror" or reply != last_reply:
                    _read_reply(conversation, message, last_reply := reply, identity)
            elif role == "toolResult":
                _read_result(conversation, message)
            elif role == "bashExecution":
                command, output = (
                    get_str(message, "command"),
                    get_str(message, "output"),
                )
                code = get_int(message, "exitCode")
                conversation.add_user_command(command, output, identity, exit_code=code)
        elif kind not in _BOOKKEEPING:
            conversation.count_unknown(line)
    return conversation


def _read_prompt(
    store: AgentStore, conversation: Conversation, message: Row, identity: str
) -> None:
    text = _STAMP.sub("", "\n".join(text_blocks(message.get("content"))))
    text = strip_tags(_CONTEXT.sub("", text), "relevant-memories|system-reminder")
    text, origin = _STAMP.sub("", text.strip()), get_str(message, "provenance", "kind")
    conversation.end_turn()
    if not text or origin == "internal_system" or _OWN_PROMPT.search(text):
        store.allow_empty()
    elif origin == "inter_session" or text.startswith("[Subagent Context]"):
        conversation.add_text("task", text.rpartition("[Subagent Task]:")[2], identity)
    else:
        conversation.add_user(text, identity)


def _reply(message: Row) -> str:
    text = strip_tags("\n\n".join(text_blocks(message.get("content"))), "think|thinking")
    return "" if (text := _DIRECTIVE.sub("", text).strip()) in _SILENCE else text


def _read_reply(conversation: Conversation, message: Row, text: str, identity: str) -> None:
    is_cut_short = message.get("stopReason") in ("aborted", "error")
    conversation.add_text("assistant", text, identity, final=False if is_cut_short else None)
    for block in get_list(message, "content"):
        if get_str(block, "type") == "toolCall":
            entries = calls.parse_tool_call(get_str(block, "name"), block.get("arguments"))
            if not (entries[0].role == "read" and entries[0].text.endswith("HEARTBEAT.md")):
                conversation.add_call(get_id(block, "id"), entries, identity)


def _read_result(conversation: Conversation, message: Row) -> None:
    id, output = get_id(message, "toolCallId"), "\n".join(text_blocks(message.get("content")))
    status = get_str(message, "details", "status")
    if status in ("running", "approval-pending"):
        conversation.add_result(id, output)
        return
    failed = message.get("isError") is True or status in ("error", "failed")
    code = get_int(message, "details", "exitCode")
    calls.finish_tool_call(conversation, id, output, exit_code=code, failed=failed)


_PATTERNS = (
    "agents/*/agent/openclaw-agent.sqlite",
    "agents/*/sessions/*.jsonl",
    "agents/*/sessions/*.jsonl.reset.*",
)
_SIDE_FILES = {"checkpoint", "trajectory", "acp-stream", "bak", "deleted", "lock", "tmp"}


def _read(store: AgentStore) -> Iterator[Conversation]:
    if store.path.suffix == ".sqlite":
        yield from _read_database(store)
        return
    lines = list(store.read_jsonl())
    header = next((line for line in lines if line.get("type") == "session"), None)
    id = get_id(header, "id") or store.path.name.partition(".jsonl")[0]
    title, parent = "", ""
    with suppress(OSError):
        listing = store.path.with_name("sessions.json")
        title, parent = _listed(listing, listing.stat().st_mtime_ns).get(id, ("", ""))
    yield read_openclaw_lines(store, store.new_conversation(id, title=title, parent=parent), lines)


@lru_cache(maxsize=1)
def _listed(path: Path, _modified: int) -> dict[str, tuple[str, str]]:
    """Titles and parents. The list is no companion: it changes with every turn of any session."""
    entries = get_dict(maybe_json(path.read_bytes()))
    return {
        get_id(entry, "sessionId"): (
            get_str(entry, "label"),
            get_id(entries, get_str(entry, "spawnedBy"), "sessionId"),
        )
        for entry in entries.values()
    }


def _read_database(store: AgentStore) -> Iterator[Conversation]:
    with store.open_database("transcript_events") as db:
        columns = "session_id session_key spawned_by created_at transcript_updated_at"
        windows = rows_by_id(db.rows("session_windows", columns, "ORDER BY rowid"), "session_id")
        nodes = rows_by_id(db.rows("session_nodes", "session_key label"), "session_key")
        for window in windows.values():
            window["label"] = get_str(nodes, get_str(window, "session_key"), "label")
        for id, window in iter_changed_sessions(
            store, db, "transcript_events", windows, seq="max({})"
        ):
            conversation = store.new_conversation(
                id, title=get_str(window, "label"), parent=_spawner(window, windows)
            )
            clause = "WHERE session_id = ? ORDER BY seq"
            rows = db.rows("transcript_events", "event_json event_zstd", clause, (id,))
            yield read_openclaw_lines(store, conversation, map(_event, rows))


def _spawner(window: Row, windows: dict[str, Row]) -> str:
    """The session that held the spawning key at the time."""
    if not (key := get_str(window, "spawned_by")):
        return ""
    holders = [
        (created, id)
        for id, one in windows.items()
        if one["session_key"] == key
        and (created := get_int(one, "created_at") or 0) <= (get_int(window, "created_at") or 0)
    ]
    return max(holders)[1] if holders else ""


def _event(row: Row) -> Row:
    if isinstance(packed := row["event_zstd"], bytes):
        import zstandard

        with suppress(zstandard.ZstdError):
            event = zstandard.decompress(packed, max_output_size=MAX_LINE_BYTES)
            return get_dict(maybe_json(event))
    return get_dict(maybe_json(row["event_json"]))


def _is_wanted(path: Path) -> bool:
    return _SIDE_FILES.isdisjoint(path.name.split(".")[1:])


def _roots(environment: Environment) -> list[Path]:
    homes = [*env_paths(environment, "OPENCLAW_HOME"), environment.home]
    return [
        *env_paths(environment, "OPENCLAW_STATE_DIR"),
        *(home / name for home in homes for name in (".openclaw", ".clawdbot", ".moltbot")),
        *(
            profile
            for home in homes
            for profile in sorted(home.glob(".openclaw-*"))
            if profile.is_dir()
        ),
    ]


AGENT = StoreAgent(_roots, _PATTERNS, _read, is_best_copy=_is_wanted)
