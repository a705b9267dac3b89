"""Factory's Droid: a JSONL file for each session, of Anthropic's blocks."""

import re
from collections.abc import Iterator
from pathlib import Path

from backstory.agents import calls, folders, loose, messages
from backstory.agents.entries import Message
from backstory.agents.reader import strip_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store import AgentStore, Conversation
from backstory.base.environment import Environment

_BOOKKEEPING = ("session_start", "session_end", "todo_state", "compaction_state")
_MENTIONED_FILE = re.compile(r"Contents of [^\n]+:\n")
_INTERRUPTION = re.compile(r"Request (?:cancelled|interrupted) by user\.?")
_FAILURE = re.compile(r"(?:Error: )?Command failed \(exit code: (-?\d{1,10})\)")


def _read(store: AgentStore) -> Iterator[Conversation]:
    lines = list(store.read_jsonl())
    header = next((line for line in lines if line.get("type") == "session_start"), {})
    conversation = store.new_conversation(
        loose.get_id(header, "id") or store.path.stem,
        cwd=loose.get_str(header, "cwd"),
        parent=loose.get_id(header, "callingSessionId"),
    )
    # Where there are both, `title` is only the start of the first prompt.
    title = _typed(loose.get_str(header, "sessionTitle") or loose.get_str(header, "title"))
    if title != "New Session":
        conversation.set_title(title, by_user=header.get("isSessionTitleManuallySet") is True)
    for line in lines:
        if line.get("type") == "message":
            conversation.set_context(line.get("timestamp"))
            id, time = loose.get_id(line, "id"), loose.get_id(line, "timestamp")
            message = loose.get_dict(line, "message")
            _read_message(conversation, message, id and time and id + time)
            if message.get("role") == "user" and loose.content_text(message.get("content")):
                store.allow_empty()  # If nothing comes of it, these were the client's own words.
        elif line.get("type") not in _BOOKKEEPING:
            conversation.count_unknown(line)
    yield conversation


def _read_message(conversation: Conversation, message: dict[str, object], identity: str) -> None:
    role, content = loose.get_str(message, "role"), message.get("content")
    is_said = message.get("visibility") not in ("llm_only", "user_only")
    kept, has_prompt = [], False
    for block in loose.content_blocks(content):
        kind, text = loose.get_str(block, "type"), loose.get_str(block, "text")
        if kind == "tool_result" and (
            failure := _FAILURE.match(loose.content_text(block.get("content")))
        ):
            output = failure.string[failure.end() :].strip()
            conversation.add_result(
                loose.get_id(block, "tool_use_id"), output, exit_code=int(failure[1])
            )
        elif kind != "text" or (is_said and not (has_prompt and _MENTIONED_FILE.match(text))):
            kept.append(block)
            has_prompt |= role == "user" and bool(_typed(text))
    messages.read_anthropic_message(
        conversation, role, kept, identity, clean_prompt=_typed, parse_call=_entries
    )


def _typed(text: str) -> str:
    text = strip_tags(text, "system-reminder|system-notification").strip()
    return "" if _INTERRUPTION.fullmatch(text) else text


def _entries(name: str, arguments: object) -> list[Message]:
    if name == "MultiEdit" and (changes := loose.get_list(arguments, "changes")):
        arguments = loose.get_dict(arguments) | {"edits": changes}
    return calls.parse_tool_call(name, arguments)


def _roots(environment: Environment) -> list[Path]:
    homes = [*folders.env_paths(environment, "FACTORY_HOME_OVERRIDE"), environment.home]
    return [home / ".factory/sessions" for home in homes]


AGENT = StoreAgent(_roots, ("*.jsonl", "*/*.jsonl"), _read, "droid --resume {}")
