"""Other clients' hook events, translated into Claude Code's, and the reply to pi and omp.

A prompt that is marked `opens` brings the brief with its recall, once in a session.
"""

import json
import re
from contextlib import suppress
from typing import Any

from backstory.agents.tools import first_string
from backstory.core.paths import Environment
from backstory.core.text import pluralize
from backstory.store.markers import INDEX_MARKER, last_run_at
from backstory.store.state import is_switched_on

HookEvent = dict[str, Any]

# Copilot CLI's own events have no name, so each is known by the first of these fields that it has.
_COPILOT_EVENTS = {
    "toolResult": "PostToolUse",
    "stopReason": "Stop",
    "trigger": "PreCompact",
    "source": "SessionStart",
    "prompt": "UserPromptSubmit",
    "reason": "SessionEnd",
}
_COPILOT_EXIT = r"<(?:exited|shellId: \S+ completed) with exit code (\d{1,4})>\s*\Z"
_GEMINI_FOOTER = r"(?m)(?:^(?:Exit Code|Signal|Background PIDs|Process Group PGID): .*\n?)+\Z"
_INDEX_NOTICE = "Backstory's index is still building. Until it is done, less is recalled."


def translate_event(agent: str, event: HookEvent) -> HookEvent:
    """Return a client's event as Claude Code would have sent it."""
    translators = {
        "gemini": _translate_gemini,
        "qwen": _translate_qwen,
        "copilot-cli": _translate_copilot,
        "opencode": _translate_opencode,
    }
    return translators[agent](event) if agent in translators else event


def build_pi_reply(environment: Environment, event_name: str, text: str) -> bytes:
    """Return the JSON for our extension in pi and omp: the text to inject, and notices to show."""
    is_on = is_switched_on(environment)
    is_building = (
        is_on
        and event_name in ("UserPromptSubmit", "SessionStart")
        and not last_run_at(environment, INDEX_MARKER)
    )
    reply = {
        "on": is_on,
        "context": text,
        "recalled": _summarize_recall(text) if event_name == "UserPromptSubmit" else "",
        "notice": _INDEX_NOTICE if is_building else "",
    }
    return json.dumps(reply).encode()


def _summarize_recall(text: str) -> str:
    """Return a sentence for the person that counts the recalled facts and names the lead."""
    lead = re.search(r"(?m)^\d{4}-\d\d-\d\d, [^,\n]+, project .*", text)
    before_lead = text[: lead.start()] if lead else text
    fact_count = before_lead.partition("\nKnown facts:")[2].count("\n- ")
    parts = [pluralize(fact_count, "fact")] if fact_count else []
    if lead:
        parts.append(f"a session ({lead[0]})")
    return f"Backstory recalled {' and '.join(parts)}." if parts else ""


def _translate_copilot(event: HookEvent) -> HookEvent:
    """Translate an event of Copilot CLI, whose own events have no name and are in camel case.

    Those for Claude's hooks have a name, and are in snake case. VS Code reads the same hook files,
    and sends the named kind.
    """
    inferred = next((name for field, name in _COPILOT_EVENTS.items() if field in event), "")
    name = event.get("hook_event_name", inferred)
    session = event.get("sessionId", event.get("session_id"))
    # A resumed session has lost its brief.
    event = event | {"hook_event_name": name, "session_id": session, "source": "startup"}
    return event | _translate_copilot_tool_call(event) if name == "PostToolUse" else event


def _translate_copilot_tool_call(event: HookEvent) -> HookEvent:
    """Translate a finished call of Copilot CLI, which ends a command's output with its code."""
    result = event.get("toolResult", event.get("tool_result"))
    output = first_string(result, "textResultForLlm", "text_result_for_llm")
    arguments = event.get("toolArgs", event.get("tool_input"))
    if isinstance(arguments, str):  # A patch, or JSON from an older release.
        with suppress(ValueError):
            arguments = json.loads(arguments)
    tool = event.get("toolName", event.get("tool_name"))
    if match := re.search(_COPILOT_EXIT, output):
        return _build_tool_event(tool, arguments, output[: match.start()], int(match[1]))
    return _build_tool_event(tool, arguments, output, exit_code=None)


def _translate_gemini(event: HookEvent) -> HookEvent:
    """Translate an event of Gemini CLI, which gets its brief with the first prompt."""
    name = event.get("hook_event_name")
    if name == "SessionStart":  # Anything printed here costs a resumed session its first prompt.
        return event | {"source": "resume"}
    if name == "BeforeAgent":
        prompt = event.get("prompt")
        # Other hooks' text is glued to the front of the prompt.
        typed = prompt.rpartition("</hook_context>")[2] if isinstance(prompt, str) else ""
        return event | {"hook_event_name": "UserPromptSubmit", "prompt": typed, "opens": True}
    if name == "AfterTool":
        return event | _translate_gemini_tool_call(event)
    return event | {"hook_event_name": "Stop"} if name == "AfterAgent" else event


def _translate_gemini_tool_call(event: HookEvent) -> HookEvent:
    """Translate a finished call of Gemini CLI or Qwen Code, removing the labels around output."""
    report = first_string(event, "error") or first_string(event.get("tool_response"), "llmContent")
    report = re.sub(r"</?untrusted_context>", "", report).strip()
    report = re.split(r"(?m)^Output: ", report, maxsplit=1)[-1]
    footer_match = re.search(_GEMINI_FOOTER, report[-500:])
    footer = footer_match[0] if footer_match else ""
    code_match = re.search(r"Exit Code: (\d{1,4})\b", footer)
    exit_code = int(code_match[1]) if code_match else None
    output = report.removesuffix(footer).rstrip().removesuffix("Error: (none)")
    return _build_tool_event(event.get("tool_name"), event.get("tool_input"), output, exit_code)


def _translate_qwen(event: HookEvent) -> HookEvent:
    """Translate an event of Qwen Code, which has Claude Code's events and Gemini CLI's tools."""
    name = event.get("hook_event_name")
    if name == "SessionStart" and event.get("source") == "resume":
        return event | {"source": "startup"}  # The brief was in the system prompt, and is gone.
    if name == "UserPromptSubmit":  # This also follows every tool result.
        typed = event.get("submitted_prompt")
        return event | ({"prompt": typed} if typed else {"hook_event_name": ""})
    if name in ("PostToolUse", "PostToolUseFailure"):
        return event | _translate_gemini_tool_call(event)
    return event


def _translate_opencode(event: HookEvent) -> HookEvent:
    """Translate a tool call from our opencode plugin. Its other events need no translation."""
    if event.get("hook_event_name") != "PostToolUse":
        return event
    output = event.get("output")
    exit_code = event.get("exit")
    return event | _build_tool_event(
        event.get("tool"),
        event.get("args"),
        output if isinstance(output, str) else "",
        exit_code if isinstance(exit_code, int) else None,
    )


def _build_tool_event(
    tool: object, arguments: object, output: str, exit_code: int | None
) -> HookEvent:
    """Return Claude Code's fields for a finished call. Only a command keeps its output and code."""
    event: HookEvent = {"hook_event_name": "PostToolUse", "error": ""}
    if str(tool).lower() in ("bash", "powershell", "run_shell_command"):
        if exit_code:
            event["error"] = f"Exit code {exit_code}\n{output}"
        return event | {"tool_name": "Bash", "tool_input": arguments, "tool_response": output}
    if tool == "apply_patch":
        if not isinstance(arguments, str):
            arguments = first_string(arguments, "patchText", "input", "patch")
        return event | {"tool_name": tool, "tool_input": {"command": arguments}}
    path = first_string(arguments, "file_path", "filePath", "path")
    name = "Edit" if re.search("edit|write|replace|create", str(tool).lower()) else "Read"
    return event | {"tool_name": name, "tool_input": {"file_path": path}}
