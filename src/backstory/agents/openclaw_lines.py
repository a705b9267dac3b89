"""pi's lines as OpenClaw writes them, with what its gateway adds around a person's words."""

import re
from collections.abc import Iterable

from backstory.agents import calls, loose
from backstory.agents.reader import strip_tags, text_blocks
from backstory.agents.session_rows import Row
from backstory.agents.store import AgentStore, Conversation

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
        kind, message = line.get("type"), loose.get_dict(line, "message")
        if kind == "session":
            conversation.set_context(line.get("timestamp"), loose.get_str(line, "cwd"))
        elif kind == "session_info":
            conversation.set_title(loose.get_str(line, "name"))
        elif kind == "message":
            conversation.set_context(time := line.get("timestamp") or message.get("timestamp"))
            id, role = loose.get_id(line, "id"), message.get("role")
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
                    loose.get_str(message, "command"),
                    loose.get_str(message, "output"),
                )
                code = loose.get_int(message, "exitCode")
                conversation.add_user_command(command, output, identity, exit_code=code)
        elif kind not in _BOOKKEEPING:
            conversation.count_unknown(line)
    return conversation


def _read_prompt(
    store: AgentStore, conversation: Conversation, message: Row, identity: str
) -> None:
    text = _STAMP.sub("", "\n".join(text_blocks(message.get("content"))))
    text = strip_tags(_CONTEXT.sub("", text), "relevant-memories|system-reminder")
    text, origin = _STAMP.sub("", text.strip()), loose.get_str(message, "provenance", "kind")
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
    for block in loose.get_list(message, "content"):
        if loose.get_str(block, "type") == "toolCall":
            entries = calls.parse_tool_call(loose.get_str(block, "name"), block.get("arguments"))
            if not (entries[0].role == "read" and entries[0].text.endswith("HEARTBEAT.md")):
                conversation.add_call(loose.get_id(block, "id"), entries, identity)


def _read_result(conversation: Conversation, message: Row) -> None:
    id, output = loose.get_id(message, "toolCallId"), "\n".join(text_blocks(message.get("content")))
    status = loose.get_str(message, "details", "status")
    if status in ("running", "approval-pending"):
        conversation.add_result(id, output)
        return
    failed = message.get("isError") is True or status in ("error", "failed")
    code = loose.get_int(message, "details", "exitCode")
    calls.finish_tool_call(conversation, id, output, exit_code=code, failed=failed)
