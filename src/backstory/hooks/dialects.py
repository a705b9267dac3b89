"""Other clients' hooks, put into Claude Code's words. A dialect is imported only for its client.

Each module has `heard`, which rewords an event, and may have `reply`, if it is answered otherwise.
An event that `opens` brings the brief with its recall, unless the session has had one that way.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from backstory.core.paths import Environment
from backstory.core.text import pluralize
from backstory.store.markers import INDEX_MARKER, last_run_at
from backstory.store.state import is_switched_on

HookEvent = dict[str, Any]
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
    reword = _DIALECTS.get(agent)
    reply = build_copilot_reply if agent == "copilot-cli" else build_default_reply
    return TranslatedEvent(
        agent, reword(event) if reword else event, lambda text: reply(event, text)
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


# Copilot CLI. Its own events have no name; those for Claude's hooks do, and are in snake case.
#
# VS Code reads the same hook files, and sends the named kind.


_EVENTS = {
    "toolResult": "PostToolUse",
    "stopReason": "Stop",
    "trigger": "PreCompact",
    "source": "SessionStart",
    "prompt": "UserPromptSubmit",
    "reason": "SessionEnd",
}
_EXIT = re.compile(r"<(?:exited|shellId: \S+ completed) with exit code (\d{1,4})>\s*\Z")


def _translate_copilot(event: HookEvent) -> HookEvent:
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


def build_copilot_reply(event: HookEvent, text: str) -> HookEvent:
    """Of several hooks' answers to a prompt the last one counts, but silence replaces none."""
    named = build_default_reply(event, text) if "hook_event_name" in event else {}
    return named | {"additionalContext": text} if text else {}


# Gemini CLI. What a hook prints at SessionStart costs a resumed session its first prompt.


_FOOT = re.compile(r"(?m)(?:^(?:Exit Code|Signal|Background PIDs|Process Group PGID): .*\n?)+\Z")


def _translate_gemini(event: HookEvent) -> HookEvent:
    name = event.get("hook_event_name")
    if name == "SessionStart":
        return event | {"source": "resume"}
    if name == "BeforeAgent":
        prompt = event.get("prompt")
        # Other hooks' text is glued to the front of it.
        typed = prompt.rpartition("</hook_context>")[2] if isinstance(prompt, str) else ""
        return event | {"hook_event_name": "UserPromptSubmit", "prompt": typed, "opens": True}
    if name == "AfterTool":
        return event | translate_after_tool(event)
    return event | {"hook_event_name": "Stop"} if name == "AfterAgent" else event


def translate_after_tool(event: HookEvent) -> HookEvent:
    """A command's output has a label, and labelled lines after it. Qwen Code words it alike."""
    from backstory.agents.tools import first_string

    given = first_string(event, "error") or first_string(event.get("tool_response"), "llmContent")
    report = re.sub(r"</?untrusted_context>", "", given).strip()
    report = re.split(r"(?m)^Output: ", report, maxsplit=1)[-1]
    foot = found[0] if (found := _FOOT.search(report[-500:])) else ""
    code = re.search(r"Exit Code: (\d{1,4})\b", foot)
    output = report.removesuffix(foot).rstrip().removesuffix("Error: (none)")
    tool, arguments = event.get("tool_name"), event.get("tool_input")
    return build_tool_event(tool, arguments, output, int(code[1]) if code else None)


# opencode. Our plugin uses Claude Code's words, but passes a tool call on as it is.


def _translate_opencode(event: HookEvent) -> HookEvent:
    if event.get("hook_event_name") != "PostToolUse":
        return event
    output, code = event.get("output"), event.get("exit")
    return event | build_tool_event(
        event.get("tool"),
        event.get("args"),
        output if isinstance(output, str) else "",
        code if isinstance(code, int) else None,
    )


# Qwen Code has Claude Code's events and Gemini CLI's tools.


def _translate_qwen(event: HookEvent) -> HookEvent:
    name = event.get("hook_event_name")
    if name == "SessionStart" and event.get("source") == "resume":
        return event | {"source": "startup"}  # The brief was in the system prompt, and is gone.
    if name == "UserPromptSubmit":  # It also follows every tool result.
        typed = event.get("submitted_prompt")
        return event | ({"prompt": typed} if typed else {"hook_event_name": ""})
    if name in ("PostToolUse", "PostToolUseFailure"):
        return event | translate_after_tool(event)
    return event


# The reply to our extension for pi and omp, which can also speak to the person.


_BUILDING = "Backstory's index is still building. Until it is done, less is recalled."


def build_pi_reply(environment: Environment, event: str, text: str) -> bytes:
    is_on, is_prompt = is_switched_on(environment), event == "UserPromptSubmit"
    may_wonder = is_on and (is_prompt or event == "SessionStart")
    is_building = may_wonder and not last_run_at(environment, INDEX_MARKER)
    recalled, notice = _recall_line(text) if is_prompt else "", _BUILDING * is_building
    return json.dumps(
        {"on": is_on, "context": text, "recalled": recalled, "notice": notice}
    ).encode()


def _recall_line(text: str) -> str:
    lead = re.search(r"(?m)^\d{4}-\d\d-\d\d, [^,\n]+, project .*", text)
    _, _, known = text[: lead.start() if lead else None].partition("\nKnown facts:")
    facts = known.count("\n- ")
    parts = [pluralize(facts, "fact") * bool(facts), f"a session ({lead[0]})" if lead else ""]
    return f"Backstory recalled {' and '.join(filter(None, parts))}." if any(parts) else ""


_DIALECTS = {
    "gemini": _translate_gemini,
    "qwen": _translate_qwen,
    "copilot-cli": _translate_copilot,
    "opencode": _translate_opencode,
}
