"""Factory's Droid: a JSONL file for each session, of Anthropic's blocks."""

import re
from collections.abc import Iterator
from pathlib import Path

from backstory.agents import calls
from backstory.agents.calls import read_anthropic_message
from backstory.agents.message import Message
from backstory.agents.reader import strip_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, env_paths
from backstory.agents.tools import content_blocks, content_text, get_dict, get_id, get_list, get_str
from backstory.core.paths import Environment

_BOOKKEEPING = ("session_start", "session_end", "todo_state", "compaction_state")
_MENTIONED_FILE = re.compile(r"Contents of [^\n]+:\n")
_INTERRUPTION = re.compile(r"Request (?:cancelled|interrupted) by user\.?")
_FAILURE = re.compile(r"(?:Error: )?Command failed \(exit code: (-?\d{1,10})\)")


def _read(store: AgentStore) -> Iterator[Conversation]:
    lines = list(store.read_jsonl())
    header = next((line for line in lines if line.get("type") == "session_start"), {})
    conversation = store.new_conversation(
        get_id(header, "id") or store.path.stem,
        cwd=get_str(header, "cwd"),
        parent=get_id(header, "callingSessionId"),
    )
    # Where there are both, `title` is only the start of the first prompt.
    title = _typed(get_str(header, "sessionTitle") or get_str(header, "title"))
    if title != "New Session":
        conversation.set_title(title, by_user=header.get("isSessionTitleManuallySet") is True)
    for line in lines:
        if line.get("type") == "message":
            conversation.set_context(line.get("timestamp"))
            id, time = get_id(line, "id"), get_id(line, "timestamp")
            message = get_dict(line, "message")
            _read_message(conversation, message, id and time and id + time)
            if message.get("role") == "user" and content_text(message.get("content")):
                store.allow_empty()  # If nothing comes of it, these were the client's own words.
        elif line.get("type") not in _BOOKKEEPING:
            conversation.count_unknown(line)
    yield conversation


def _read_message(conversation: Conversation, message: dict[str, object], identity: str) -> None:
    role, content = get_str(message, "role"), message.get("content")
    is_said = message.get("visibility") not in ("llm_only", "user_only")
    kept, has_prompt = [], False
    for block in content_blocks(content):
        kind, text = get_str(block, "type"), get_str(block, "text")
        if kind == "tool_result" and (
            failure := _FAILURE.match(content_text(block.get("content")))
        ):
            output = failure.string[failure.end() :].strip()
            conversation.add_result(get_id(block, "tool_use_id"), output, exit_code=int(failure[1]))
        elif kind != "text" or (is_said and not (has_prompt and _MENTIONED_FILE.match(text))):
            kept.append(block)
            has_prompt |= role == "user" and bool(_typed(text))
    read_anthropic_message(
        conversation, role, kept, identity, clean_prompt=_typed, parse_call=_entries
    )


def _typed(text: str) -> str:
    text = strip_tags(text, "system-reminder|system-notification").strip()
    return "" if _INTERRUPTION.fullmatch(text) else text


def _entries(name: str, arguments: object) -> list[Message]:
    if name == "MultiEdit" and (changes := get_list(arguments, "changes")):
        arguments = get_dict(arguments) | {"edits": changes}
    return calls.parse_tool_call(name, arguments)


def _roots(environment: Environment) -> list[Path]:
    homes = [*env_paths(environment, "FACTORY_HOME_OVERRIDE"), environment.home]
    return [home / ".factory/sessions" for home in homes]


AGENT = StoreAgent(_roots, ("*.jsonl", "*/*.jsonl"), _read, "droid --resume {}")
