"""The hook protocol that Claude Code and Codex share: one JSON object in, at most one out."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from backstory.actions import occasions
from backstory.agents import signs
from backstory.agents.caller import clean_session_id
from backstory.agents.registry import resolve_agent_name
from backstory.agents.speaker import record_speaker
from backstory.base import switch
from backstory.base.environment import Environment
from backstory.base.errors import BadInput
from backstory.hooks.dialects import translate_event
from backstory.llm import child

_INPUT_AT_MOST = 32_000_000


def handle_hook_event(arguments: Sequence[str]) -> bytes:
    agent, event = resolve_agent_name(arguments[0]), _read_event()
    environment = Environment.from_process()
    if child.MODEL_CALL_VARIABLE in environment.variables or child.is_model_call_folder(
        str(event.get("cwd"))
    ):
        return b""
    agent, event, reply = translate_event(agent, event, environment.variables)
    if isinstance(event.get("session_id"), str):
        event["session_id"] = clean_session_id(event["session_id"])

    def field(name: str) -> str:
        value = event.get(name)
        return value if isinstance(value, str) else ""

    name, session, cwd = field("hook_event_name"), field("session_id"), field("cwd")
    text = ""
    if not switch.is_switched_on(environment):
        record_speaker(environment, session)  # Commands still work, and must keep a guest's limits.
    elif name in ("SessionStart", "UserPromptSubmit") and _is_repeat(environment, event):
        pass
    elif name == "UserPromptSubmit" and not field("agent_id"):  # A subagent's prompt is not typed.
        typed, opens = field("prompt"), "opens" in event
        text = occasions.handle_prompt_with_brief(
            environment, agent, session, cwd, typed, starts_session=opens
        )
    elif name == "PreCompact" and agent == "copilot-cli":
        occasions.handle_compaction_start(environment, session)
    elif name == "SessionStart":
        about = (field("source"), field("transcript_path"))
        text = occasions.handle_session_start(environment, agent, session, cwd, *about)
    elif name == "SubagentStart":
        text = occasions.handle_subagent_start(environment, agent, session, cwd)
    elif name in ("PostToolUse", "PostToolUseFailure"):
        from backstory.actions.tool_use import handle_tool_use
        from backstory.context.prompt import Prompt
        from backstory.hooks.tool_events import parse_tool_event

        where = Prompt("", agent, session, cwd, "")
        text = handle_tool_use(environment, where, *parse_tool_event(agent, event, cwd))
    elif name in ("Stop", "SessionEnd"):  # Anything printed at Stop would start another turn.
        occasions.handle_turn_end(environment, session, is_last=name == "SessionEnd")
    signs.record_run(environment, agent)
    if agent in ("pi", "omp"):
        from backstory.hooks import pi

        return pi.build_pi_reply(environment, name, text)
    # ASCII JSON reads the same under every code page.
    return json.dumps(output).encode() if (output := reply(text)) else b""


def _is_repeat(environment: Environment, event: dict[str, Any]) -> bool:
    """A client that finds our hook in several files gives each the same event, with its time."""
    if not (time := event.get("timestamp")):
        return False
    with suppress(TypeError, ValueError):  # Copilot's own hooks get it in milliseconds.
        time = round(datetime.fromisoformat(time).timestamp() * 1000)
    what = f"{event['hook_event_name']} {time} {event.get('prompt')}"
    return not signs.mark_event_seen(environment, str(event.get("session_id")), what)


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
