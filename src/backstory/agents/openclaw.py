"""Read OpenClaw: a log for each session or, since 2026.8, a database for each agent.

Both hold lines in pi's format, with the context that OpenClaw's gateway adds around a prompt.
There is no resume command, since OpenClaw resumes by a key that a session loses when it is reset.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from backstory.agents import calls
from backstory.agents.fields import strip_tags, text_blocks
from backstory.agents.reader import MAX_LINE_BYTES
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
    Row,
    StoreAgent,
    env_paths,
    iter_changed_sessions,
    rows_by_id,
)
from backstory.agents.tools import get_dict, get_id, get_int, get_list, get_str, maybe_json
from backstory.core.paths import Environment
from backstory.core.patterns import lazy_regex

_PATTERNS = (
    "agents/*/agent/openclaw-agent.sqlite",
    "agents/*/sessions/*.jsonl",
    "agents/*/sessions/*.jsonl.reset.*",
)
_SIDE_FILE_SUFFIXES = {"checkpoint", "trajectory", "acp-stream", "bak", "deleted", "lock", "tmp"}
_IGNORED_TYPES = ("custom", "custom_message", "compaction", "branch_summary", "reset")
_CONTEXT_HEADING = r"[^\n]*(?:\(untrusted[^()\n]*\):|⟦openclaw:ctx⟧) *"
_GATEWAY_CONTEXT = lazy_regex(
    r"(?ms)^(?:Context: ⟦openclaw:ctx⟧|Untrusted context \(metadata[^\n]*:)\n"
    r"(?:<active_memory_plugin>.*?</active_memory_plugin>|.*)"
    rf"|^{_CONTEXT_HEADING}\n```json\n(?:(?!^```json).)*?^``` *$"
    r"|^[^\n]*⟦openclaw:ctx⟧ *$(?:\n[^\n]+)*"
    r"|^Context:\n<active_memory_plugin>(?:(?!<active_memory_plugin>).)*?</active_memory_plugin>"
    r"|^<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>(?:(?!<<<BEGIN_OPENCLAW).)*?"
    r"<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"
    r"|^(?:System(?: \(untrusted\))?: \[\d{4}-|\[message_id: |requester_profile is the )[^\n]*"
)
_TIME_PREFIX = lazy_regex(r"\A\[[A-Z][a-z]+ (?>[^\]\n]*?\d{4}-\d\d-\d\d[ T]\d\d:\d\d)[^\]\n]*\] *")
_GENERATED_PROMPT = lazy_regex(
    r"(?m)\A\[(?:cron:|OpenClaw heartbeat poll\]|System Message\])"
    r"|^(?:Read HEARTBEAT\.md if it exists|A new session was started via /new or /reset"
    r"|Pre-compaction memory flush|A scheduled reminder has been triggered"
    r"|An async command you ran earlier has completed)"
)
_DIRECTIVE = lazy_regex(r"\[\[ *(?:reply_to[^\[\]\n]*|audio_as_voice *)\]\]|</?final>")
_SILENT_REPLIES = ("HEARTBEAT_OK", "NO_REPLY", "ANNOUNCE_SKIP", "REPLY_SKIP")


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Yield the conversation of a session log, or the changed sessions of a database."""
    if store.path.suffix == ".sqlite":
        yield from _read_database(store)
        return
    lines = list(store.read_jsonl())
    header = next((line for line in lines if line.get("type") == "session"), None)
    session_id = get_id(header, "id") or store.path.name.partition(".jsonl")[0]
    title = parent = ""
    with suppress(OSError):
        # This is not among `related_files`, since it changes with every turn of any session.
        path = store.path.with_name("sessions.json")
        title, parent = _load_session_list(path, path.stat().st_mtime_ns).get(session_id, ("", ""))
    conversation = store.new_conversation(session_id, title=title, parent=parent)
    _read_lines(store, conversation, lines)
    yield conversation


@lru_cache(maxsize=1)
def _load_session_list(path: Path, _mtime: int) -> dict[str, tuple[str, str]]:
    """Return each listed session's title and parent by its id, cached until `_mtime` changes."""
    entries = get_dict(maybe_json(path.read_bytes()))
    sessions = {}
    for entry in entries.values():
        parent = get_id(entries, get_str(entry, "spawnedBy"), "sessionId")
        sessions[get_id(entry, "sessionId")] = (get_str(entry, "label"), parent)
    return sessions


def _read_database(store: AgentStore) -> Iterator[Conversation]:
    """Yield the database's sessions that have changed since they were last read."""
    with store.open_database("transcript_events") as db:
        columns = "session_id session_key spawned_by created_at transcript_updated_at"
        sessions = rows_by_id(db.rows("session_windows", columns, "ORDER BY rowid"), "session_id")
        nodes = rows_by_id(db.rows("session_nodes", "session_key label"), "session_key")
        for session in sessions.values():
            session["label"] = get_str(nodes, get_str(session, "session_key"), "label")
        changed = iter_changed_sessions(store, db, "transcript_events", sessions, seq="max({})")
        for session_id, session in changed:
            conversation = store.new_conversation(
                session_id, title=get_str(session, "label"), parent=_find_parent(session, sessions)
            )
            clause = "WHERE session_id = ? ORDER BY seq"
            rows = db.rows("transcript_events", "event_json event_zstd", clause, (session_id,))
            _read_lines(store, conversation, map(_decode_event, rows))
            yield conversation


def _find_parent(session: Row, sessions: dict[str, Row]) -> str:
    """Return the id of the session that held the spawning key when `session` began, or ""."""
    key = get_str(session, "spawned_by")
    if not key:
        return ""
    spawned = get_int(session, "created_at") or 0
    holders = []
    for other_id, other in sessions.items():
        if other["session_key"] == key:
            created = get_int(other, "created_at") or 0
            if created <= spawned:
                holders.append((created, other_id))
    _, parent = max(holders, default=(0, ""))
    return parent


def _decode_event(row: Row) -> Row:
    """Return the log line that a row holds, as compressed or plain JSON."""
    if isinstance(row["event_zstd"], bytes):
        import zstandard

        with suppress(zstandard.ZstdError):
            event = zstandard.decompress(row["event_zstd"], max_output_size=MAX_LINE_BYTES)
            return get_dict(maybe_json(event))
    return get_dict(maybe_json(row["event_json"]))


def _read_lines(store: AgentStore, conversation: Conversation, lines: Iterable[Row]) -> None:
    """Add a session's log lines to the conversation."""
    last_reply = ""
    for line in lines:
        kind = line.get("type")
        if kind == "session":
            conversation.set_context(line.get("timestamp"), get_str(line, "cwd"))
        elif kind == "session_info":
            conversation.set_title(get_str(line, "name"))
        elif kind == "message":
            message = get_dict(line, "message")
            role = message.get("role")
            time = line.get("timestamp") or message.get("timestamp")
            line_id = get_id(line, "id")
            identity = f"{line_id}/{time}" if line_id and time else ""
            conversation.set_context(time)
            if role == "user":
                last_reply = ""
                _read_prompt(store, conversation, message, identity)
            elif role == "assistant":
                reply = _clean_reply(message)
                if message.get("model") != "delivery-mirror" or reply != last_reply:
                    last_reply = reply
                    _read_reply(conversation, message, reply, identity)
            elif role == "toolResult":
                _read_result(conversation, message)
            elif role == "bashExecution":
                command = get_str(message, "command")
                output = get_str(message, "output")
                exit_code = get_int(message, "exitCode")
                conversation.add_user_command(command, output, identity, exit_code=exit_code)
        elif kind not in _IGNORED_TYPES:
            conversation.count_unknown(line)


def _read_prompt(
    store: AgentStore, conversation: Conversation, message: Row, identity: str
) -> None:
    """End the turn, then add a user's prompt or an agent's task, but not a generated prompt."""
    text = _TIME_PREFIX.sub("", "\n".join(text_blocks(message.get("content"))))
    text = strip_tags(_GATEWAY_CONTEXT.sub("", text), "relevant-memories|system-reminder")
    text = _TIME_PREFIX.sub("", text.strip())  # The time may also follow the context.
    origin = get_str(message, "provenance", "kind")
    conversation.end_turn()
    if not text or origin == "internal_system" or _GENERATED_PROMPT.search(text):
        store.allow_empty()
    elif origin == "inter_session" or text.startswith("[Subagent Context]"):
        conversation.add_text("task", text.rpartition("[Subagent Task]:")[2], identity)
    else:
        conversation.add_user(text, identity)


def _clean_reply(message: Row) -> str:
    """Return a reply's text without reasoning or directives, or "" if it only means "no reply"."""
    text = strip_tags("\n\n".join(text_blocks(message.get("content"))), "think|thinking")
    text = _DIRECTIVE.sub("", text).strip()
    return "" if text in _SILENT_REPLIES else text


def _read_reply(conversation: Conversation, message: Row, text: str, identity: str) -> None:
    """Add an assistant message's cleaned text and its tool calls, except heartbeat reads."""
    is_cut_short = message.get("stopReason") in ("aborted", "error")
    conversation.add_text("assistant", text, identity, final=False if is_cut_short else None)
    for block in get_list(message, "content"):
        if get_str(block, "type") == "toolCall":
            messages = calls.parse_tool_call(get_str(block, "name"), block.get("arguments"))
            if not (messages[0].role == "read" and messages[0].text.endswith("HEARTBEAT.md")):
                conversation.add_call(get_id(block, "id"), messages, identity)


def _read_result(conversation: Conversation, message: Row) -> None:
    """Close a call with its result. A command that has not ended gets no exit code."""
    call_id = get_id(message, "toolCallId")
    output = "\n".join(text_blocks(message.get("content")))
    status = get_str(message, "details", "status")
    if status in ("running", "approval-pending"):
        conversation.add_result(call_id, output)
        return
    failed = message.get("isError") is True or status in ("error", "failed")
    exit_code = get_int(message, "details", "exitCode")
    calls.finish_tool_call(conversation, call_id, output, exit_code=exit_code, failed=failed)


def _is_best_copy(path: Path) -> bool:
    """Return False for a side file, such as a checkpoint, a backup or a deleted session."""
    return _SIDE_FILE_SUFFIXES.isdisjoint(path.name.split(".")[1:])


def _find_roots(environment: Environment) -> list[Path]:
    """Return OpenClaw's state folders, under its present and former names, then its profiles."""
    homes = [*env_paths(environment, "OPENCLAW_HOME"), environment.home]
    roots = env_paths(environment, "OPENCLAW_STATE_DIR")
    for home in homes:
        roots += [home / ".openclaw", home / ".clawdbot", home / ".moltbot"]
    for home in homes:
        roots += [profile for profile in sorted(home.glob(".openclaw-*")) if profile.is_dir()]
    return roots


AGENT = StoreAgent(_find_roots, _PATTERNS, _read_store, is_best_copy=_is_best_copy)
