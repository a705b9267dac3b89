"""Qwen Code has Claude Code's events and Gemini CLI's tools."""

from backstory.hooks.dialects import HookEvent


def heard(event: HookEvent) -> HookEvent:
    name = event.get("hook_event_name")
    if name == "SessionStart" and event.get("source") == "resume":
        return event | {"source": "startup"}  # The brief was in the system prompt, and is gone.
    if name == "UserPromptSubmit":  # It also follows every tool result.
        typed = event.get("submitted_prompt")
        return event | ({"prompt": typed} if typed else {"hook_event_name": ""})
    if name in ("PostToolUse", "PostToolUseFailure"):
        from backstory.hooks.dialects.gemini import translate_after_tool

        return event | translate_after_tool(event)
    return event
