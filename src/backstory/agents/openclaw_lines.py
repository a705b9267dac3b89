"""pi's lines as OpenClaw writes them, with what its gateway adds around a person's words."""

import re
from collections.abc import Iterable

from backstory.agents import calls, loose
from backstory.agents.reader import text_blocks, without_tags
from backstory.agents.session_rows import Row
from backstory.agents.store import Conversation, Store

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


def read_lines(store: Store, conversation: Conversation, lines: Iterable[Row]) -> Conversation:
    last_reply = ""
    for line in lines:
        kind, message = line.get("type"), loose.table(line, "message")
        if kind == "session":
            conversation.at(line.get("timestamp"), loose.text(line, "cwd"))
        elif kind == "session_info":
            conversation.name(loose.text(line, "name"))
        elif kind == "message":
            conversation.at(time := line.get("timestamp") or message.get("timestamp"))
            id, role = loose.name(line, "id"), message.get("role")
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
                command, output = loose.text(message, "command"), loose.text(message, "output")
                code = loose.number(message, "exitCode")
                conversation.ran_by_hand(command, output, identity, exit_code=code)
        elif kind not in _BOOKKEEPING:
            conversation.strange(line)
    return conversation


def _read_prompt(store: Store, conversation: Conversation, message: Row, identity: str) -> None:
    text = _STAMP.sub("", "\n".join(text_blocks(message.get("content"))))
    text = without_tags(_CONTEXT.sub("", text), "relevant-memories|system-reminder")
    text, origin = _STAMP.sub("", text.strip()), loose.text(message, "provenance", "kind")
    conversation.end_turn()
    if not text or origin == "internal_system" or _OWN_PROMPT.search(text):
        store.allow_empty()
    elif origin == "inter_session" or text.startswith("[Subagent Context]"):
        conversation.say("task", text.rpartition("[Subagent Task]:")[2], identity)
    else:
        conversation.user(text, identity)


def _reply(message: Row) -> str:
    text = without_tags("\n\n".join(text_blocks(message.get("content"))), "think|thinking")
    return "" if (text := _DIRECTIVE.sub("", text).strip()) in _SILENCE else text


def _read_reply(conversation: Conversation, message: Row, text: str, identity: str) -> None:
    is_cut_short = message.get("stopReason") in ("aborted", "error")
    conversation.say("assistant", text, identity, final=False if is_cut_short else None)
    for block in loose.items(message, "content"):
        if loose.text(block, "type") == "toolCall":
            entries = calls.entries_of(loose.text(block, "name"), block.get("arguments"))
            if not (entries[0].role == "read" and entries[0].text.endswith("HEARTBEAT.md")):
                conversation.call(loose.name(block, "id"), entries, identity)


def _read_result(conversation: Conversation, message: Row) -> None:
    id, output = loose.name(message, "toolCallId"), "\n".join(text_blocks(message.get("content")))
    status = loose.text(message, "details", "status")
    if status in ("running", "approval-pending"):
        conversation.result(id, output)
        return
    failed = message.get("isError") is True or status in ("error", "failed")
    code = loose.number(message, "details", "exitCode")
    calls.finish(conversation, id, output, exit_code=code, failed=failed)
