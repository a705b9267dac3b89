"""The two shapes of message that most agents store: Anthropic's blocks, and OpenAI's calls."""

from collections.abc import Callable

from backstory.agents import calls, loose
from backstory.agents.entries import Message
from backstory.agents.reader import strip_tags
from backstory.agents.store import Conversation

Typed = Callable[[str], str]
"""Takes a user-role text to the part that a person typed."""
Calling = Callable[[str, object], list[Message]]


def strip_reminders(text: str) -> str:
    return strip_tags(text, "system-reminder|system_reminder")


def read_anthropic_message(
    conversation: Conversation,
    role: str,
    content: object,
    identity: str = "",
    *,
    clean_prompt: Typed = strip_reminders,
    parse_call: Calling = calls.parse_tool_call,
) -> None:
    said: list[str] = []
    for block in loose.content_blocks(content):
        kind = loose.get_str(block, "type")
        if kind == "text":
            said.append(loose.get_str(block, "text"))
        elif kind == "tool_use":
            conversation.add_assistant("\n\n".join(said), identity)
            said = []
            entries = parse_call(loose.get_str(block, "name"), loose.get_value(block, "input"))
            conversation.add_call(loose.get_id(block, "id") or None, entries, identity)
        elif kind == "tool_result":
            output, failed = loose.content_text(block.get("content")), block.get("is_error") is True
            calls.finish_tool_call(
                conversation, loose.get_id(block, "tool_use_id"), output, failed=failed
            )
    if role == "user":
        conversation.add_user(
            "\n".join(filter(None, (clean_prompt(one).strip() for one in said))), identity
        )
    elif role == "assistant":
        conversation.add_assistant("\n\n".join(said), identity)


def read_openai_message(
    conversation: Conversation,
    message: object,
    identity: str = "",
    *,
    clean_prompt: Typed = strip_reminders,
    parse_call: Calling = calls.parse_tool_call,
) -> None:
    role, text = (
        loose.get_str(message, "role"),
        loose.content_text(loose.get_value(message, "content")),
    )
    if role == "user":
        conversation.add_user(clean_prompt(text), identity)
    elif role == "assistant":
        conversation.add_assistant(text, identity)
        for call in loose.get_list(loose.maybe_json(loose.get_value(message, "tool_calls"))):
            function = loose.get_dict(call, "function")
            entries = parse_call(loose.get_str(function, "name"), function.get("arguments"))
            conversation.add_call(loose.get_id(call, "id") or None, entries, identity)
    elif role == "tool":
        calls.finish_tool_call(conversation, loose.get_id(message, "tool_call_id"), text)
