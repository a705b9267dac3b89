"""opencode. Our plugin uses Claude Code's words, but passes a tool call on as it is."""

from backstory.hooks.dialects import HookEvent, build_tool_event


def heard(event: HookEvent) -> HookEvent:
    if event.get("hook_event_name") != "PostToolUse":
        return event
    output, code = event.get("output"), event.get("exit")
    return event | build_tool_event(
        event.get("tool"),
        event.get("args"),
        output if isinstance(output, str) else "",
        code if isinstance(code, int) else None,
    )
