"""The hook protocol that Claude Code and Codex share: one JSON object in, at most one out."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from backstory.agents import tools
from backstory.agents.message import Message
from backstory.agents.registry import resolve_agent_name
from backstory.context.handlers import (
    handle_compaction_start,
    handle_prompt_with_brief,
    handle_session_start,
    handle_subagent_start,
    handle_tool_use,
    handle_turn_end,
)
from backstory.core.detach import MODEL_CALL_VARIABLE, is_model_call_folder
from backstory.core.errors import BadInput
from backstory.core.paths import Environment
from backstory.hooks.dialects import translate_event
from backstory.store.markers import mark_event_seen, record_run
from backstory.store.request import clean_session_id, record_speaker
from backstory.store.state import is_switched_on

# A tool call, as Claude Code and Codex report it after it has run.


_NO_COMMAND, _AN_EDIT = Message("command", ""), Message("edit", "")


def parse_tool_event(agent: str, event: dict[str, Any], cwd: str) -> tuple[Message, list[str]]:
    """The command, if it is one; and the files that it names, if it is a file's tool."""
    tool, given = event.get("tool_name"), event.get("tool_input")
    text = tools.first_string(given, "command")
    if tool == "apply_patch":
        return _AN_EDIT, [one.text for one in tools.patch_messages(text, "")]
    if tool != "Bash":
        paths = list(filter(None, [tools.file_read_message(given, "").text]))
        return _NO_COMMAND if tool == "Read" else _AN_EDIT, paths
    call, response = tools.command_message(text, "Bash", cwd), event.get("tool_response")
    if call.is_own_call or event.get("is_interrupt"):
        return _NO_COMMAND, []
    if error := tools.first_string(event, "error"):
        code = re.match(r"Exit code (\d{1,4})\n?", error)
        output = error[code.end() :] if code else error
        return call._replace(
            output=output, exit_code=int(code[1]) if code else None, failed=True
        ), []
    streams = [tools.first_string(response, one) for one in ("stdout", "stderr")]
    output = response if isinstance(response, str) else "\n".join(filter(None, streams))
    # Codex gives no exit code, and reports a failure as it does a success.
    return call._replace(output=output, exit_code=None if agent == "codex" else 0), []


_INPUT_AT_MOST = 32_000_000


def handle_hook_event(arguments: Sequence[str]) -> bytes:
    agent, event = resolve_agent_name(arguments[0]), _read_event()
    environment = Environment.from_process()
    if MODEL_CALL_VARIABLE in environment.variables or is_model_call_folder(str(event.get("cwd"))):
        return b""
    agent, event, reply = translate_event(agent, event, environment.variables)
    if isinstance(event.get("session_id"), str):
        event["session_id"] = clean_session_id(event["session_id"])

    def field(name: str) -> str:
        value = event.get(name)
        return value if isinstance(value, str) else ""

    name, session, cwd = field("hook_event_name"), field("session_id"), field("cwd")
    text = ""
    if not is_switched_on(environment):
        record_speaker(environment, session)  # Commands still work, and must keep a guest's limits.
    elif name in ("SessionStart", "UserPromptSubmit") and _is_repeat(environment, event):
        pass
    elif name == "UserPromptSubmit" and not field("agent_id"):  # A subagent's prompt is not typed.
        typed, opens = field("prompt"), "opens" in event
        text = handle_prompt_with_brief(
            environment, agent, session, cwd, typed, starts_session=opens
        )
    elif name == "PreCompact" and agent == "copilot-cli":
        handle_compaction_start(environment, session)
    elif name == "SessionStart":
        about = (field("source"), field("transcript_path"))
        text = handle_session_start(environment, agent, session, cwd, *about)
    elif name == "SubagentStart":
        text = handle_subagent_start(environment, agent, session, cwd)
    elif name in ("PostToolUse", "PostToolUseFailure"):
        text = handle_tool_use(
            environment, agent, session, cwd, *parse_tool_event(agent, event, cwd)
        )
    elif name in ("Stop", "SessionEnd"):  # Anything printed at Stop would start another turn.
        handle_turn_end(environment, session, is_last=name == "SessionEnd")
    record_run(environment, agent)
    if agent in ("pi", "omp"):
        from backstory.hooks.dialects import build_pi_reply

        return build_pi_reply(environment, name, text)
    # ASCII JSON reads the same under every code page.
    return json.dumps(output).encode() if (output := reply(text)) else b""


def _is_repeat(environment: Environment, event: dict[str, Any]) -> bool:
    """A client that finds our hook in several files gives each the same event, with its time."""
    if not (time := event.get("timestamp")):
        return False
    with suppress(TypeError, ValueError):  # Copilot's own hooks get it in milliseconds.
        time = round(datetime.fromisoformat(time).timestamp() * 1000)
    what = f"{event['hook_event_name']} {time} {event.get('prompt')}"
    return not mark_event_seen(environment, str(event.get("session_id")), what)


def _read_event() -> dict[str, Any]:
    """Stop as soon as the object is complete, since a client may never close the pipe."""
    data = bytearray()
    while len(data) < _INPUT_AT_MOST and (chunk := os.read(0, 1_000_000)):
        data += chunk
        if chunk.rstrip().endswith(b"}"):
            try:
                event: dict[str, Any] = json.loads(data)
            except ValueError:
                continue
            return event
    raise BadInput(f"The {len(data)} bytes on stdin are not a JSON object.")
