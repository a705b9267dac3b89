"""Redact and shorten messages on their way from a transcript to the archive."""

import re
from functools import lru_cache

from backstory.agents.message import SPEECH_ROLES, Message
from backstory.core.text import (
    replace_surrogates,
    strip_control_chars,
    strip_frames,
    truncate_middle,
)
from backstory.redaction import RULES_VERSION
from backstory.redaction.redact import redact_secrets

# Raise the number when cleaning improves, and every transcript is read again.
CLEANING_VERSION = 1 + RULES_VERSION

_MAX_SPEECH_CHARS = 200_000
_MAX_CALL_CHARS = 16_000
_MAX_OUTPUT_CHARS = 6_000
_MAX_EDIT_CHARS = 64_000
_MAX_LABEL_CHARS = 1_000
# Text is redacted before its final cut, which could leave half a secret that no rule knows.
_MAX_SECRET_CHARS = 20_000

# What `search` and `show` print, by whatever script or alias they were run.
_BACKSTORY_OUTPUT = re.compile(
    r' · (?:[a-z-]+:[\w-]{8,} --turn \d|\d+ prompts?\n)|"ref": "[a-z-]+:[^"]+", "(?:kind|id)": '
)


def clean_message(message: Message) -> Message | None:
    """Redact and shorten every field, and drop the output of calls to Backstory itself.

    Return None for a prompt or reply that has no text left.
    """
    if message.role in SPEECH_ROLES:
        text = clean_text(message.text, _MAX_SPEECH_CHARS).strip()
        if not text:
            return None
    else:
        text = clean_text(message.text, _MAX_CALL_CHARS)
    is_own_call = message.is_own_call or (
        message.role in ("command", "tool")
        and _is_backstory_output(message.output[:_MAX_OUTPUT_CHARS])
    )
    output_limit = _MAX_EDIT_CHARS if message.role == "edit" else _MAX_OUTPUT_CHARS
    output = "" if is_own_call else clean_text(message.output, output_limit)
    replaced = clean_text(message.replaced, _MAX_EDIT_CHARS)
    tool, cwd, branch, subagent = map(
        clean_label, (message.tool, message.cwd, message.branch, message.subagent)
    )
    # Every message that is read comes here, and keywords would be slower.
    return Message(
        message.role, text, message.time, message.key, message.final, tool, output, replaced,
        message.exit_code, message.failed, is_own_call, cwd, branch, subagent, message.origin,
        message.occasion, message.duration,
    )  # fmt: skip


def clean_text(text: str, limit: int) -> str:
    """Remove Backstory's injections, control characters and secrets, and cut to `limit`."""
    if not text:
        return text
    text = strip_frames(truncate_middle(text, limit + 2 * _MAX_SECRET_CHARS))
    return truncate_middle(redact_secrets(replace_surrogates(strip_control_chars(text))), limit)


@lru_cache(maxsize=1024)
def clean_label(text: str) -> str:
    """Redact and shorten a short value that recurs, such as a folder or a branch."""
    return clean_text(text, _MAX_LABEL_CHARS)


def _is_backstory_output(output: str) -> bool:
    """Return whether a call's output looks like that of Backstory's `search` or `show`."""
    may_match = " · " in output or '"ref": "' in output  # Much faster than the pattern.
    return may_match and _BACKSTORY_OUTPUT.search(output) is not None
