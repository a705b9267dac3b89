"""Gemini CLI. What a hook prints at SessionStart costs a resumed session its first prompt."""

import re

from backstory.hooks.dialects import HookEvent, build_tool_event

_FOOT = re.compile(r"(?m)(?:^(?:Exit Code|Signal|Background PIDs|Process Group PGID): .*\n?)+\Z")


def heard(event: HookEvent) -> HookEvent:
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
