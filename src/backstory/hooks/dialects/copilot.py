"""Copilot CLI. Its own events have no name; those for Claude's hooks do, and are in snake case.

VS Code reads the same hook files, and sends the named kind.
"""

import json
import re
from contextlib import suppress

from backstory.hooks.dialects import HookEvent, build_default_reply, build_tool_event

_EVENTS = {
    "toolResult": "PostToolUse",
    "stopReason": "Stop",
    "trigger": "PreCompact",
    "source": "SessionStart",
    "prompt": "UserPromptSubmit",
    "reason": "SessionEnd",
}
_EXIT = re.compile(r"<(?:exited|shellId: \S+ completed) with exit code (\d{1,4})>\s*\Z")


def heard(event: HookEvent) -> HookEvent:
    inferred = next((name for field, name in _EVENTS.items() if field in event), "")
    name = event.get("hook_event_name", inferred)
    session = event.get("sessionId", event.get("session_id"))
    # A resumed session has lost its brief.
    event = event | {"hook_event_name": name, "session_id": session, "source": "startup"}
    return event | _after_tool(event) if name == "PostToolUse" else event


def _after_tool(event: HookEvent) -> HookEvent:
    from backstory.agents.tools import first_string

    result = event.get("toolResult", event.get("tool_result"))
    output = first_string(result, "textResultForLlm", "text_result_for_llm")
    arguments = event.get("toolArgs", event.get("tool_input"))
    if isinstance(arguments, str):  # A patch, or JSON from an older release.
        with suppress(ValueError):
            arguments = json.loads(arguments)
    tool = event.get("toolName", event.get("tool_name"))
    if end := _EXIT.search(output):
        return build_tool_event(tool, arguments, output[: end.start()], int(end[1]))
    return build_tool_event(tool, arguments, output, None)


def reply(event: HookEvent, text: str) -> HookEvent:
    """Of several hooks' answers to a prompt the last one counts, but silence replaces none."""
    named = build_default_reply(event, text) if "hook_event_name" in event else {}
    return named | {"additionalContext": text} if text else {}
