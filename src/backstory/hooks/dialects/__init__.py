"""Other clients' hooks, put into Claude Code's words. A dialect is imported only for its client.

Each module has `heard`, which rewords an event, and may have `reply`, if it is answered otherwise.
An event that `opens` brings the brief with its recall, unless the session has had one that way.
"""

import re
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

HookEvent = dict[str, Any]
_MODULES = {"gemini": "gemini", "qwen": "qwen", "copilot-cli": "copilot", "opencode": "opencode"}
_EDITS = re.compile("edit|write|replace|create")


class TranslatedEvent(NamedTuple):
    agent: str
    event: HookEvent
    reply: Callable[[str], HookEvent]
    """Given the text to inject, which may be empty. An empty object is not printed."""


def translate_event(agent: str, event: HookEvent, variables: Mapping[str, str]) -> TranslatedEvent:
    # Copilot runs a project's Claude hooks. A Claude Code that it started sends no timestamp.
    if agent == "claude-code" and "timestamp" in event and "COPILOT_PROJECT_DIR" in variables:
        agent = "copilot-cli"
    module = import_module(f"{__name__}.{_MODULES[agent]}") if agent in _MODULES else None
    reply = getattr(module, "reply", build_default_reply)
    return TranslatedEvent(
        agent, module.heard(event) if module else event, lambda text: reply(event, text)
    )


def build_default_reply(event: HookEvent, text: str) -> HookEvent:
    """Codex refuses any other key."""
    output = {"hookEventName": event.get("hook_event_name"), "additionalContext": text}
    return {"hookSpecificOutput": output} if text else {}


def build_tool_event(
    tool: object, arguments: object, output: str, exit_code: int | None
) -> HookEvent:
    """A finished call. The output and the code count only if it is a command."""
    from backstory.agents.tools import first_string

    call: HookEvent = {"hook_event_name": "PostToolUse", "error": ""}
    if str(tool).lower() in ("bash", "powershell", "run_shell_command"):
        call |= {"tool_name": "Bash", "tool_input": arguments, "tool_response": output}
        return call | ({"error": f"Exit code {exit_code}\n{output}"} if exit_code else {})
    if tool == "apply_patch":
        patch = first_string(arguments, "patchText", "input", "patch")
        given = arguments if isinstance(arguments, str) else patch
        return call | {"tool_name": tool, "tool_input": {"command": given}}
    path = first_string(arguments, "file_path", "filePath", "path")
    name = "Edit" if _EDITS.search(str(tool).lower()) else "Read"
    return call | {"tool_name": name, "tool_input": {"file_path": path}}
