"""Antigravity: a log of steps in each conversation's `brain` folder. Calls have no ids."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from backstory.agents import calls, tools
from backstory.agents.message import Message
from backstory.agents.reader import outermost_tag_text, strip_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation
from backstory.agents.tools import (
    get_dict,
    get_int,
    get_list,
    get_str,
    is_absolute_path,
    maybe_json,
    uri_to_path,
)
from backstory.core.paths import Environment

_FULL, _SHORT = "transcript_full.jsonl", "transcript.jsonl"
_TIMES = re.compile(r"\A(?:(?:Created|Completed) At: .*\n?)+")
_OUTCOME = re.compile(
    r"(?m)^\s*The command (?:completed successfully|(?:failed|exited) with (?:exit )?code:? "
    r"(-?\d{1,10}))\.?"
)
_LABELS = re.compile(r"(?m)(?:^\t+(?:Output|Stdout|Stderr)|\A\s*(?:Output|Stdout)):\n\t*")


def _read(store: AgentStore) -> Iterator[Conversation]:
    folder = store.path.parents[2]
    steps = list(store.read_jsonl())
    for call in (one for step in steps for one in get_list(step, "tool_calls")):
        if store.path.name == _SHORT and (given := get_dict(call, "args")):
            call["args"] = {name: _decoded(value) for name, value in given.items()}
    conversation = store.new_conversation(folder.name, cwd=_workspace(folder) or _first_cwd(steps))
    waiting: list[str] = []
    results: list[dict[str, Any]] = []
    for step in steps:
        source, kind = get_str(step, "source"), get_str(step, "type")
        if source == "MODEL" and kind != "PLANNER_RESPONSE":
            results.append(step)
        elif source == "MODEL" or (source, kind) == ("USER_EXPLICIT", "USER_INPUT"):
            _pair(conversation, waiting, results)
            waiting, results = _speak(conversation, step), []
        elif not source.startswith(("SYSTEM", "USER_")):
            conversation.count_unknown(step)
    _pair(conversation, waiting, results)
    yield conversation


def _speak(conversation: Conversation, step: dict[str, Any]) -> list[str]:
    """Returns the ids given to its calls."""
    conversation.set_context(step.get("created_at"))
    text = get_str(step, "content")
    if step["source"] != "MODEL":
        request = outermost_tag_text(text, "USER_REQUEST")
        text = text.removeprefix("<USER_REQUEST>") if request is None else request
        conversation.add_user(strip_tags(text, "ADDITIONAL_METADATA|USER_SETTINGS_CHANGE"))
        return []
    conversation.add_assistant(text)
    made = get_list(step, "tool_calls")
    for number, call in enumerate(made):
        conversation.add_call(str(number), _entries(get_str(call, "name"), get_dict(call, "args")))
    return [str(number) for number in range(len(made))]


def _decoded(value: object) -> object:
    """The short log encodes each argument twice, and may then cut it before its closing quote."""
    found = maybe_json(value)
    if found is value and isinstance(value, str) and value.startswith('"'):
        return maybe_json(value.rstrip("\\") + '"')
    return found


def _entries(name: str, given: dict[str, Any]) -> list[Message]:
    if name == "run_command":
        return calls.parse_tool_call(
            name, {"command": given.get("CommandLine"), "cwd": given.get("Cwd")}
        )
    if name == "view_file" and (path := get_str(given, "AbsolutePath")):
        return [Message("read", uri_to_path(path), tool=name)]
    if path := get_str(given, "TargetFile"):
        chunks = get_list(maybe_json(given.get("ReplacementChunks"))) or [given]
        new = "\n".join(
            tools.first_string(one, "ReplacementContent", "CodeContent") for one in chunks
        )
        old = "\n".join(get_str(one, "TargetContent") for one in chunks)
        return [Message("edit", uri_to_path(path), tool=name, output=new, replaced=old)]
    if server := get_str(given, "ServerName"):
        name = f"{server}_{get_str(given, 'ToolName') or name}"
    given = {key: one for key, one in given.items() if key not in ("toolAction", "toolSummary")}
    return [tools.tool_message(given, re.sub(r"^mcp_+", "", name))]


def _pair(conversation: Conversation, waiting: list[str], results: list[dict[str, Any]]) -> None:
    """In the order of the steps. A call that was refused has no result, so kinds must agree."""
    for step in sorted(results, key=lambda one: get_int(one, "step_index") or 0):
        kind = get_str(step, "type")
        for id in waiting:
            if not (call := conversation.pending_call(id)):
                continue
            if kind in ("GENERIC", "ERROR_MESSAGE") or (kind == "RUN_COMMAND") == (
                call.role == "command"
            ):
                _finish(conversation, id, step, is_command=call.role == "command")
                break


def _finish(conversation: Conversation, id: str, step: object, *, is_command: bool) -> None:
    output, code = _TIMES.sub("", get_str(step, "content")), None
    if is_command and (outcome := _OUTCOME.search(output, 0, 500)):
        output, code = _LABELS.sub("", output[outcome.end() :]), int(outcome[1] or 0)
    failed = get_str(step, "status") in ("ERROR", "CANCELED")
    conversation.add_result(id, output.strip(), exit_code=code, failed=failed)


def _first_cwd(steps: list[dict[str, Any]]) -> str:
    made = (call for step in steps for call in get_list(step, "tool_calls"))
    folders = (get_str(call, "args", "Cwd") for call in made)
    return next(filter(is_absolute_path, folders), "")


def _workspace(folder: Path) -> str:
    """The history is no companion: every prompt changes it, and would have all logs read again."""
    history = folder.parents[2] / "antigravity-cli/history.jsonl"
    with suppress(OSError):
        status = history.stat()
        return _workspaces(history, (status.st_size, status.st_ctime_ns)).get(folder.name, "")
    return ""


@lru_cache(maxsize=1)
def _workspaces(history: Path, _stamp: object) -> dict[str, str]:
    found: dict[str, str] = {}
    for line in AgentStore("", history, {}).read_jsonl():
        if workspace := get_str(line, "workspace"):
            found.setdefault(get_str(line, "conversationId"), workspace)
    return found


def _is_wanted(path: Path) -> bool:
    full = path.with_name(_FULL)
    return path == full or not (full.is_file() and full.stat().st_size)


def _roots(environment: Environment) -> list[Path]:
    return [environment.home / f".gemini/antigravity{one}/brain" for one in ("", "-cli", "-ide")]


AGENT = StoreAgent(
    _roots,
    tuple(f"*/.system_generated/logs/{one}" for one in (_FULL, _SHORT)),
    _read,
    "agy --conversation {}",
    is_best_copy=_is_wanted,
)
