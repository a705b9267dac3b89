"""Read Factory's Droid: a JSONL file for each session, with messages in Anthropic's format."""

import re
from collections.abc import Iterator
from pathlib import Path

from backstory.agents import calls
from backstory.agents.fields import strip_tags
from backstory.agents.message import Message
from backstory.agents.store_reader import AgentStore, Conversation, StoreAgent, env_paths
from backstory.agents.tools import content_blocks, content_text, get_dict, get_id, get_list, get_str
from backstory.core.paths import Environment

_IGNORED_TYPES = ("session_start", "session_end", "todo_state", "compaction_state")
_MENTIONED_FILE = re.compile(r"Contents of [^\n]+:\n")
_INTERRUPTION = re.compile(r"Request (?:cancelled|interrupted) by user\.?")
_FAILURE = re.compile(r"(?:Error: )?Command failed \(exit code: (-?\d{1,10})\)")


def _read_session(store: AgentStore) -> Iterator[Conversation]:
    """Yield the one conversation in a Droid session's JSONL file."""
    lines = list(store.read_jsonl())
    header = next((line for line in lines if line.get("type") == "session_start"), {})
    conversation = store.new_conversation(
        get_id(header, "id") or store.path.stem,
        cwd=get_str(header, "cwd"),
        parent=get_id(header, "callingSessionId"),
    )
    # Where there are both, `title` is only the start of the first prompt.
    title = _clean_prompt(get_str(header, "sessionTitle") or get_str(header, "title"))
    if title != "New Session":
        conversation.set_title(title, by_user=header.get("isSessionTitleManuallySet") is True)
    for line in lines:
        if line.get("type") == "message":
            conversation.set_context(line.get("timestamp"))
            line_id = get_id(line, "id")
            time = get_id(line, "timestamp")
            message = get_dict(line, "message")
            _read_message(conversation, message, line_id + time if line_id and time else "")
            if message.get("role") == "user" and content_text(message.get("content")):
                store.allow_empty()  # If this gave no message, Droid itself wrote the text.
        elif line.get("type") not in _IGNORED_TYPES:
            conversation.count_unknown(line)
    yield conversation


def _read_message(conversation: Conversation, message: dict[str, object], identity: str) -> None:
    """Add a message to the conversation, without hidden text or attached files."""
    role = get_str(message, "role")
    is_hidden = message.get("visibility") in ("llm_only", "user_only")
    blocks = []
    has_prompt = False
    for block in content_blocks(message.get("content")):
        kind = get_str(block, "type")
        text = get_str(block, "text")
        if kind == "tool_result":
            result = content_text(block.get("content"))
            if failure := _FAILURE.match(result):
                call_id = get_id(block, "tool_use_id")
                output = result[failure.end() :].strip()
                conversation.add_result(call_id, output, exit_code=int(failure[1]))
                continue
        elif kind == "text" and (is_hidden or (has_prompt and _MENTIONED_FILE.match(text))):
            continue
        blocks.append(block)
        if role == "user" and _clean_prompt(text):
            has_prompt = True
    calls.read_anthropic_message(
        conversation, role, blocks, identity, clean_prompt=_clean_prompt, parse_call=_parse_call
    )
    texts = (get_str(block, "text").strip() for block in content_blocks(message.get("content")))
    if role == "user" and any(map(_INTERRUPTION.fullmatch, texts)):
        conversation.add_interruption(identity)


def _clean_prompt(text: str) -> str:
    """Return the text that the user typed, without Droid's reminders and notices."""
    text = strip_tags(text, "system-reminder|system-notification").strip()
    return "" if _INTERRUPTION.fullmatch(text) else text


def _parse_call(tool: str, arguments: object) -> list[Message]:
    """Convert a Droid tool call to messages, reading `MultiEdit`'s `changes` as its edits."""
    changes = get_list(arguments, "changes")
    if tool == "MultiEdit" and changes:
        arguments = get_dict(arguments) | {"edits": changes}
    return calls.parse_tool_call(tool, arguments)


def _find_roots(environment: Environment) -> list[Path]:
    """Return Droid's `.factory/sessions` folders, under `FACTORY_HOME_OVERRIDE` and home."""
    homes = [*env_paths(environment, "FACTORY_HOME_OVERRIDE"), environment.home]
    return [home / ".factory/sessions" for home in homes]


AGENT = StoreAgent(_find_roots, ("*.jsonl", "*/*.jsonl"), _read_session, "droid --resume {}")
