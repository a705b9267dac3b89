"""Read Qwen Code's JSON Lines sessions, and the Gemini CLI documents of its first releases."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from backstory.agents import gemini
from backstory.agents.message import MID_TURN
from backstory.agents.responses import Answers
from backstory.agents.store_reader import AgentStore, Conversation, StoreAgent, env_paths
from backstory.agents.tools import content_text, get_dict, get_id, get_list, get_str, get_value
from backstory.core.paths import Environment


def _read_session(store: AgentStore) -> Iterator[Conversation]:
    """Yield the session or the subagent's thread that a file holds."""
    path = store.path
    if path.suffix == ".json":
        yield from gemini.read_gemini_session(store)
        return
    records = store.read_jsonl()
    first = next(records, {})
    is_subagent = path.parent.parent.name == "subagents"
    conversation = store.new_conversation(
        get_id(first, "sessionId") or (path.parent.name if is_subagent else path.stem),
        subagent=path.stem.removeprefix("agent-") if is_subagent else "",
    )
    origin = conversation.state.forked_from = get_id(first, "forkedFrom", "sessionId")
    # Skip the records copied from an original that still exists, so that they count as the
    # original's even if the fork is read first.
    has_original = bool(origin) and any(file.stem == origin for file in path.parent.glob("*.jsonl"))
    has_own_records = False
    for record in chain([first], records):
        conversation.set_context(
            record.get("timestamp"), get_str(record, "cwd"), get_str(record, "gitBranch")
        )
        if record.get("type") == "system":
            if record.get("subtype") == "custom_title":
                payload = get_dict(record, "systemPayload")
                by_user = payload.get("titleSource") != "auto"
                conversation.set_title(get_str(payload, "customTitle"), by_user=by_user)
        elif not (has_original and record.get("forkedFrom")):
            has_own_records = True
            _read_record(conversation, record)
    if not has_own_records:
        store.allow_empty()
    yield conversation


def _read_record(conversation: Conversation, record: object) -> None:
    """Add the prompt, the reply with its calls, or the tool results that a record holds."""
    kind = get_str(record, "type")
    identity = get_str(record, "uuid")
    parts = get_list(record, "message", "parts")
    if kind == "user":
        subtype = get_str(record, "subtype")
        is_typed = get_str(record, "provenance") in ("", "real_user")
        if is_typed and subtype in ("", "mid_turn_user_message"):
            prompt = get_str(record, "systemPayload", "displayText") or parts
            gemini.read_gemini_prompt(conversation, prompt, identity, MID_TURN if subtype else "")
        elif subtype in ("cron", "notification"):
            conversation.end_turn()
    elif kind == "assistant":
        conversation.add_assistant(content_text(parts), identity)
        for part in parts:
            if call := get_dict(part, "functionCall"):
                _read_call(conversation, call, identity)
    elif kind == "tool_result":
        for part in parts:
            if result := get_dict(part, "functionResponse"):
                _read_result(conversation, result, get_dict(record, "toolCallResult"))
    else:
        conversation.count_unknown(record)


def _read_call(conversation: Conversation, call: object, identity: str) -> None:
    """Open a `functionCall`. The `tool_call` tool is replaced by the call that it wraps."""
    name = get_str(call, "name")
    arguments = get_value(call, "args")
    if name == "tool_call":
        name = get_str(arguments, "name")
        arguments = get_value(arguments, "arguments")
    messages = gemini.parse_gemini_call(name, arguments, conversation.state.cwd)
    # The result of a search for tools is only their definitions, so it is not kept.
    call_id = None if name == "tool_search" else get_id(call, "id")
    conversation.add_call(call_id, messages, identity)
    if name == "ask_user_question":
        conversation.expect_answers(get_id(call, "id"), arguments)


def _read_result(conversation: Conversation, result: object, shown: object) -> None:
    """Close a call with its `functionResponse`, and the `toolCallResult` that the person saw."""
    call_id = get_id(result, "id") or get_id(shown, "callId")
    response = get_value(result, "response")
    if answers := _parse_answers(conversation.take_questions(call_id), get_str(response, "output")):
        conversation.add_answers(call_id, answers)
        return
    status = get_str(shown, "status")
    if status != "cancelled" and get_value(response, "error"):
        status = "error"
    gemini.read_gemini_result(
        conversation, call_id, response, get_value(shown, "resultDisplay"), status
    )


def _parse_answers(arguments: object, output: str) -> Answers:
    """Return the answers to `ask_user_question`, which its result lists as `**header**: answer`."""
    questions = {
        get_str(item, "header") or f"Question {number}": get_str(item, "question")
        for number, item in enumerate(get_list(arguments, "questions"), 1)
    }
    if not (questions and output.startswith("User has provided the following answers:")):
        return []
    _, *parts = re.split(rf"\n\*\*({'|'.join(map(re.escape, questions))})\*\*: ", output)
    return [
        (questions[header], answer) for header, answer in zip(parts[::2], parts[1::2], strict=True)
    ]


def _list_data_folders(environment: Environment) -> list[Path]:
    """Return the folders where Qwen Code may keep its data: those configured, and `~/.qwen`."""
    return [*env_paths(environment, "QWEN_RUNTIME_DIR", "QWEN_HOME"), environment.home / ".qwen"]


AGENT = StoreAgent(
    roots=_list_data_folders,
    patterns=(
        "projects/*/chats/*.jsonl",
        "projects/*/chats/archive/*.jsonl",
        "projects/*/subagents/*/agent-*.jsonl",
        "tmp/*/chats/session-*.json",
    ),
    read=_read_session,
    resume_template="qwen --resume {}",
)
