"""The hook protocol that Claude Code and Codex share: one JSON object in, at most one out."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from backstory.agents.message import Message
from backstory.agents.registry import resolve_agent_name
from backstory.context import handlers
from backstory.core.detach import MODEL_CALL_VARIABLE, is_model_call_folder
from backstory.core.errors import BadInput
from backstory.core.paths import Environment
from backstory.core.time import use_time_zone_of
from backstory.store.markers import mark_event_seen, record_run
from backstory.store.request import clean_session_id, record_speaker
from backstory.store.state import is_switched_on

_MAX_INPUT_BYTES = 32_000_000
_NO_COMMAND = Message("command", "")
_AN_EDIT = Message("edit", "")


def handle_hook_event(arguments: Sequence[str]) -> bytes:
    """Handle the event on stdin for the agent in `arguments[0]`, and return the reply to print."""
    agent = resolve_agent_name(arguments[0])
    raw_event = _read_event()
    environment = Environment.from_process()
    use_time_zone_of(environment.config_file)
    variables = environment.variables
    if MODEL_CALL_VARIABLE in variables or is_model_call_folder(str(raw_event.get("cwd"))):
        return b""
    # Copilot runs a project's Claude hooks. A Claude Code that it started sends no timestamp.
    if agent == "claude-code" and "timestamp" in raw_event and "COPILOT_PROJECT_DIR" in variables:
        agent = "copilot-cli"
    event = raw_event
    if agent not in ("claude-code", "codex"):
        from backstory.hooks.dialects import translate_event

        event = translate_event(agent, raw_event)
    if isinstance(event.get("session_id"), str):
        event["session_id"] = clean_session_id(event["session_id"])
    text = _call_handler(environment, agent, event)
    record_run(environment, agent)
    if agent in ("pi", "omp"):
        from backstory.hooks.dialects import build_pi_reply

        return build_pi_reply(environment, _get_text(event, "hook_event_name"), text)
    # ASCII JSON reads the same under every code page.
    return json.dumps(_build_reply(agent, raw_event, text)).encode() if text else b""


def _read_event() -> dict[str, Any]:
    """Read one JSON object from stdin, and stop there, since a client may never close the pipe."""
    data = bytearray()
    while len(data) < _MAX_INPUT_BYTES and (chunk := os.read(0, 1_000_000)):
        data += chunk
        if chunk.rstrip().endswith(b"}"):
            try:
                event: dict[str, Any] = json.loads(data)
            except ValueError:
                continue
            return event
    raise BadInput(f"The {len(data)} bytes on stdin are not a JSON object.")


def _call_handler(environment: Environment, agent: str, event: dict[str, Any]) -> str:
    """Pass an event to its handler, and return the text to inject, which may be empty."""
    name = _get_text(event, "hook_event_name")
    session = _get_text(event, "session_id")
    cwd = _get_text(event, "cwd")
    if not is_switched_on(environment):
        record_speaker(environment, session)  # Commands still work, and must keep a guest's limits.
        return ""
    if name in ("SessionStart", "UserPromptSubmit") and not _claim_event(environment, event):
        return ""
    # A subagent's prompt is not typed by a person.
    if name == "UserPromptSubmit" and not _get_text(event, "agent_id"):
        prompt = _get_text(event, "prompt")
        return handlers.handle_prompt_with_brief(
            environment, agent, session, cwd, prompt, starts_session="opens" in event
        )
    if name == "SessionStart":
        cause = _get_text(event, "source")
        transcript = _get_text(event, "transcript_path")
        return handlers.handle_session_start(
            environment, agent, session, cwd, cause=cause, transcript=transcript
        )
    if name == "SubagentStart":
        return handlers.handle_subagent_start(environment, agent, session, cwd)
    if name in ("PostToolUse", "PostToolUseFailure"):
        call, paths = _parse_tool_event(agent, event, cwd)
        return handlers.handle_tool_use(environment, agent, session, cwd, call=call, paths=paths)
    if name == "PreCompact" and agent == "copilot-cli":
        handlers.handle_compaction_start(environment, session)
    elif name in ("Stop", "SessionEnd"):  # Anything printed at Stop would start another turn.
        handlers.handle_turn_end(environment, session, is_last=name == "SessionEnd")
    return ""


def _get_text(event: dict[str, Any], field: str) -> str:
    """Return a field of the event, or "" if it is missing or is not a string."""
    value = event.get(field)
    return value if isinstance(value, str) else ""


def _claim_event(environment: Environment, event: dict[str, Any]) -> bool:
    """Mark an event as seen, and return False if another run of the hook already has.

    A client that finds our hook in several files gives each the same event, with its time.
    """
    if not (time := event.get("timestamp")):
        return True
    with suppress(TypeError, ValueError):  # Copilot's own hooks get it in milliseconds.
        time = round(datetime.fromisoformat(time).timestamp() * 1000)
    key = f"{event['hook_event_name']} {time} {event.get('prompt')}"
    return mark_event_seen(environment, str(event.get("session_id")), key)


def _parse_tool_event(agent: str, event: dict[str, Any], cwd: str) -> tuple[Message, list[str]]:
    """Return a finished tool call as a message, and the files that it names if it is a file tool.

    Only a shell command's message has any text.
    """
    from backstory.agents import tools

    tool = event.get("tool_name")
    arguments = event.get("tool_input")
    command = tools.first_string(arguments, "command")
    if tool == "apply_patch":
        return _AN_EDIT, [edit.text for edit in tools.patch_messages(command, "")]
    if tool != "Bash":
        call = _NO_COMMAND if tool == "Read" else _AN_EDIT
        path = tools.file_read_message(arguments, "").text
        return call, [path] if path else []
    call = tools.command_message(command, "Bash", cwd)
    if call.is_own_call or event.get("is_interrupt"):
        return _NO_COMMAND, []
    if error := tools.first_string(event, "error"):
        match = re.match(r"Exit code (\d{1,4})\n?", error)
        output = error[match.end() :] if match else error
        exit_code = int(match[1]) if match else None
        return call._replace(output=output, exit_code=exit_code, failed=True), []
    response = event.get("tool_response")
    streams = [tools.first_string(response, stream) for stream in ("stdout", "stderr")]
    output = response if isinstance(response, str) else "\n".join(filter(None, streams))
    # Codex gives no exit code, and reports a failure as it does a success.
    return call._replace(output=output, exit_code=None if agent == "codex" else 0), []


def _build_reply(agent: str, raw_event: dict[str, Any], text: str) -> dict[str, Any]:
    """Return the object that injects `text`. Codex refuses one with any other key.

    In Copilot CLI, the last of several hooks' replies to a prompt counts; silence replaces none.
    """
    context = {"additionalContext": text}
    reply = {"hookSpecificOutput": {"hookEventName": raw_event.get("hook_event_name"), **context}}
    if agent != "copilot-cli":
        return reply
    return {**reply, **context} if "hook_event_name" in raw_event else context
