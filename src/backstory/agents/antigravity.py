"""Read Antigravity's log of steps, which lies in each conversation's folder under `brain`.

Calls have no ids, so they are paired with their results by order and kind.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from backstory.agents import calls, tools
from backstory.agents.fields import outermost_tag_text, strip_tags
from backstory.agents.message import Message
from backstory.agents.store_reader import AgentStore, Conversation, StoreAgent
from backstory.agents.tools import (
    get_dict,
    get_int,
    get_list,
    get_str,
    is_absolute_path,
    maybe_json,
)
from backstory.core.paths import Environment, uri_to_path

_FULL_LOG = "transcript_full.jsonl"
_SHORT_LOG = "transcript.jsonl"
_TIME_LINES = re.compile(r"\A(?:(?:Created|Completed) At: .*\n?)+")
_MAX_OUTCOME_OFFSET = 500  # How far into a result the outcome is looked for.
_OUTCOME = re.compile(
    r"(?m)^\s*The command (?:completed successfully|(?:failed|exited) with (?:exit )?code:? "
    r"(-?\d{1,10}))\.?"
)
_STREAM_LABELS = re.compile(r"(?m)(?:^\t+(?:Output|Stdout|Stderr)|\A\s*(?:Output|Stdout)):\n\t*")


def _read_session(store: AgentStore) -> Iterator[Conversation]:
    """Yield the one conversation in a log of steps, pairing tool calls with their results."""
    folder = store.path.parents[2]
    steps = list(store.read_jsonl())
    if store.path.name == _SHORT_LOG:
        for call in _iter_calls(steps):
            if arguments := get_dict(call, "args"):
                call["args"] = {name: _decode_argument(value) for name, value in arguments.items()}
    cwd = _find_workspace(folder) or _find_first_cwd(steps)
    conversation = store.new_conversation(folder.name, cwd=cwd)
    call_ids: list[str] = []
    results: list[dict[str, Any]] = []
    for step in steps:
        source = get_str(step, "source")
        kind = get_str(step, "type")
        if source == "MODEL" and kind != "PLANNER_RESPONSE":
            results.append(step)
        elif source == "MODEL" or (source == "USER_EXPLICIT" and kind == "USER_INPUT"):
            _pair_results(conversation, call_ids, results)
            call_ids = _read_prompt_or_reply(conversation, step)
            results = []
        elif not source.startswith(("SYSTEM", "USER_")):
            conversation.count_unknown(step)
    _pair_results(conversation, call_ids, results)
    yield conversation


def _iter_calls(steps: list[dict[str, Any]]) -> Iterator[Any]:
    """Yield the raw tool calls of all the steps, in order."""
    for step in steps:
        yield from get_list(step, "tool_calls")


def _read_prompt_or_reply(conversation: Conversation, step: dict[str, Any]) -> list[str]:
    """Add a prompt, or a reply with its calls, and return the ids made up for those calls."""
    conversation.set_context(step.get("created_at"))
    text = get_str(step, "content")
    if step["source"] != "MODEL":
        request = outermost_tag_text(text, "USER_REQUEST")
        if request is None:
            request = text.removeprefix("<USER_REQUEST>")
        conversation.add_user(strip_tags(request, "ADDITIONAL_METADATA|USER_SETTINGS_CHANGE"))
        return []
    conversation.add_assistant(text)
    call_ids = []
    for number, call in enumerate(get_list(step, "tool_calls")):
        messages = _parse_call(get_str(call, "name"), get_dict(call, "args"))
        conversation.add_call(str(number), messages)
        call_ids.append(str(number))
    return call_ids


def _decode_argument(value: object) -> object:
    """Undo the short log's second JSON encoding of an argument, which may be cut off mid-string."""
    decoded = maybe_json(value)
    if decoded is value and isinstance(value, str) and value.startswith('"'):
        return maybe_json(value.rstrip("\\") + '"')
    return decoded


def _parse_call(name: str, arguments: dict[str, Any]) -> list[Message]:
    """Convert an Antigravity tool call to a command, file read, edit or other tool message."""
    if name == "run_command":
        renamed = {"command": arguments.get("CommandLine"), "cwd": arguments.get("Cwd")}
        return calls.parse_tool_call(name, renamed)
    if name == "view_file" and get_str(arguments, "AbsolutePath"):
        return [Message("read", uri_to_path(arguments["AbsolutePath"]), tool=name)]
    if path := get_str(arguments, "TargetFile"):
        chunks = get_list(maybe_json(arguments.get("ReplacementChunks"))) or [arguments]
        new = "\n".join(
            tools.first_string(chunk, "ReplacementContent", "CodeContent") for chunk in chunks
        )
        old = "\n".join(get_str(chunk, "TargetContent") for chunk in chunks)
        return [Message("edit", uri_to_path(path), tool=name, output=new, replaced=old)]
    if server := get_str(arguments, "ServerName"):
        name = f"{server}_{get_str(arguments, 'ToolName') or name}"
    ignored = ("toolAction", "toolSummary")
    arguments = {key: value for key, value in arguments.items() if key not in ignored}
    return [tools.tool_message(arguments, re.sub(r"^mcp_+", "", name))]


def _pair_results(
    conversation: Conversation, call_ids: list[str], results: list[dict[str, Any]]
) -> None:
    """Give each result, in step order, to the first open call of a matching kind.

    Order alone is not enough, since a call that was refused has no result.
    """
    for result in sorted(results, key=lambda step: get_int(step, "step_index") or 0):
        kind = get_str(result, "type")
        for call_id in call_ids:
            call = conversation.pending_call(call_id)
            if not call:
                continue
            is_command = call.role == "command"
            if kind in ("GENERIC", "ERROR_MESSAGE") or is_command == (kind == "RUN_COMMAND"):
                _read_result(conversation, call_id, result, is_command=is_command)
                break


def _read_result(
    conversation: Conversation, call_id: str, step: object, *, is_command: bool
) -> None:
    """Close a call with a step's output and exit code, less the times and labels around them."""
    output = _TIME_LINES.sub("", get_str(step, "content"))
    exit_code = None
    outcome = _OUTCOME.search(output, 0, _MAX_OUTCOME_OFFSET) if is_command else None
    if outcome:
        output = _STREAM_LABELS.sub("", output[outcome.end() :])
        exit_code = int(outcome[1] or 0)
    failed = get_str(step, "status") in ("ERROR", "CANCELED")
    conversation.add_result(call_id, output.strip(), exit_code=exit_code, failed=failed)


def _find_first_cwd(steps: list[dict[str, Any]]) -> str:
    """Return the first absolute folder that a command ran in, or ""."""
    folders = (get_str(call, "args", "Cwd") for call in _iter_calls(steps))
    return next(filter(is_absolute_path, folders), "")


def _find_workspace(conversation_folder: Path) -> str:
    """Return the workspace that the CLI's prompt history records for a conversation, or ""."""
    # This is not in `related_files`: every prompt changes it, which would have all logs read again.
    history = conversation_folder.parents[2] / "antigravity-cli/history.jsonl"
    with suppress(OSError):
        status = history.stat()
        workspaces = _load_workspaces(history, (status.st_size, status.st_ctime_ns))
        return workspaces.get(conversation_folder.name, "")
    return ""


@lru_cache(maxsize=1)
def _load_workspaces(history: Path, _cache_key: object) -> dict[str, str]:
    """Map each conversation id in the prompt history to its first workspace."""
    workspaces: dict[str, str] = {}
    for record in AgentStore(agent="", path=history, versions={}).read_jsonl():
        if workspace := get_str(record, "workspace"):
            workspaces.setdefault(get_str(record, "conversationId"), workspace)
    return workspaces


def _is_best_copy(path: Path) -> bool:
    """Return whether this is the full log, or a short log whose full log is missing or empty."""
    full_log = path.with_name(_FULL_LOG)
    return path == full_log or not (full_log.is_file() and full_log.stat().st_size)


def _list_brain_folders(environment: Environment) -> list[Path]:
    """Return the folders of conversations for Antigravity's app, CLI and IDE, in `~/.gemini`."""
    products = ("antigravity", "antigravity-cli", "antigravity-ide")
    return [environment.home / ".gemini" / product / "brain" for product in products]


AGENT = StoreAgent(
    roots=_list_brain_folders,
    patterns=tuple(f"*/.system_generated/logs/{name}" for name in (_FULL_LOG, _SHORT_LOG)),
    read=_read_session,
    resume_template="agy --conversation {}",
    is_best_copy=_is_best_copy,
)
