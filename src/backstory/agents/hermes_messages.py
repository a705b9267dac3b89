"""A message of Hermes: OpenAI's shape, with results in JSON and its own words in the user role."""

import json
import re
from contextlib import suppress

from backstory.agents import loose, messages, tools
from backstory.agents.reader import strip_tags
from backstory.agents.session_rows import Row
from backstory.agents.store import AgentStore, Conversation

_SUMMARY = re.compile(
    r"(?s)(?:\A\s*\[CONTEXT (?:COMPACTION|SUMMARY\])|\[END OF PRIOR CONTEXT)"
    r".*?(?:--- END OF CONTEXT SUMMARY[^\n]*|\Z)"
)
_NOTES = re.compile(
    r"(?s)\A\s*\[(?:PRIOR CONTEXT|System note:)[^\n]*\]"
    r"|\[Your active task list was preserved across context compression\].*"
)
_SKILL = re.compile(r"\[(?:IMPORTANT|SYSTEM): The user has invoked the ")
_INSTRUCTION = re.compile(
    r"(?s)(?:alongside the skill invocation|\nUser instruction): "
    r"(.*?)(?:\n\n\[(?:Runtime note:|Loaded)|\Z)"
)
_OWN_PROMPT = re.compile(
    r"\[(?:IMPORTANT|SYSTEM|System): |\[STILL IN PROGRESS"
    r"|Review the conversation above and (?:update the skill library|consider saving)"
    r"|You've reached the maximum number of tool-calling iterations"
)
_JOB_NOTE = re.compile(r"\A\[(?:IMPORTANT|SYSTEM): [^\n]*\]")


def _text(message: Row) -> str:
    content = message.get("content")
    if isinstance(content, str) and content.startswith("\0json:"):
        content = loose.maybe_json(content.removeprefix("\0json:"))
    return loose.content_text(content)


def is_hermes_summary(message: Row) -> bool:
    return message.get("role") != "tool" and _SUMMARY.search(_text(message)) is not None


def hermes_message_text(message: Row) -> str:
    """A summary may be merged into a real message, at either end."""
    text = _NOTES.sub("", _SUMMARY.sub("", _text(message)))
    return strip_tags(text, "think|REASONING_SCRATCHPAD|memory-context").strip()


def read_hermes_message(
    store: AgentStore, conversation: Conversation, message: Row, *, is_job: bool
) -> None:
    role = message.get("role")
    if role == "tool":
        _read_result(conversation, loose.get_id(message, "tool_call_id"), _text(message))
    elif role == "assistant":
        messages.read_openai_message(
            conversation, message | {"content": hermes_message_text(message)}
        )
    elif role == "user":
        text = hermes_message_text(message)
        if _SKILL.match(text):
            text = found[1] if (found := _INSTRUCTION.search(text)) else ""
        if is_job:
            conversation.add_text("task", _JOB_NOTE.sub("", text))
        elif text and not _OWN_PROMPT.match(text):
            conversation.add_user(text)
        else:
            store.allow_empty()
    elif role not in ("system", "session_meta"):
        conversation.count_unknown(
            {key: one for key, one in message.items() if type(one) is not bytes}
        )


def _read_result(conversation: Conversation, id: str, text: str) -> None:
    result = None
    with suppress(ValueError, RecursionError):  # Hints for the model may follow the JSON.
        result, _ = json.JSONDecoder(strict=False).raw_decode(text)
    if not isinstance(result, dict):
        conversation.add_result(id, text)
        return
    code, error = loose.get_int(result, "exit_code"), loose.get_str(result, "error")
    failed = bool(error or code) or result.get("success") is False
    if (call := conversation.pending_call(id)) and call.role == "command":
        output = "\n".join(filter(None, (loose.get_str(result, "output"), error)))
    else:
        output = tools.tool_message(result, "").text
    is_unknown = code == -1 or "pid" in result  # It never ran, or runs in the background.
    conversation.add_result(id, output, exit_code=None if is_unknown else code, failed=failed)
