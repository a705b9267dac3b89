"""What happens to an entry between a transcript and the archive."""

import re
from functools import lru_cache

from backstory.agents.message import SPEECH_ROLES, Message
from backstory.core.text import (
    replace_surrogates,
    strip_control_chars,
    strip_frames,
    truncate_middle,
)
from backstory.redaction.redact import redact_secrets

# Raise it when cleaning or redaction improves, and every transcript is read again.
CLEANING_VERSION = 1

_SPEECH_AT_MOST = 200_000
_CALL_AT_MOST = 16_000
_OUTPUT_AT_MOST = 6_000
_EDIT_AT_MOST = 64_000
# Text is redacted before its final cut, which could leave half a secret that no rule knows.
_LONGEST_SECRET = 20_000

# What `search` and `show` print, by whatever script or alias they were run.
_OWN_OUTPUT = re.compile(
    r' · (?:[a-z-]+:[\w-]{8,} --turn \d|\d+ prompts?\n)|"ref": "[a-z-]+:[^"]+", "(?:kind|id)": '
)


def clean_message(entry: Message) -> Message | None:
    """Redact and bound every field. None if nothing is left."""
    text = clean_text(entry.text, _SPEECH_AT_MOST if entry.role in SPEECH_ROLES else _CALL_AT_MOST)
    if entry.role in SPEECH_ROLES and not (text := text.strip()):
        return None
    is_call = entry.role in ("command", "tool")
    own = entry.is_own_call or (is_call and _is_own_output(entry.output[:_OUTPUT_AT_MOST]))
    output_limit = _EDIT_AT_MOST if entry.role == "edit" else _OUTPUT_AT_MOST
    output = "" if own else clean_text(entry.output, output_limit)
    replaced = clean_text(entry.replaced, _EDIT_AT_MOST)
    tool, cwd, branch, subagent = map(
        clean_label, (entry.tool, entry.cwd, entry.branch, entry.subagent)
    )
    return Message(
        entry.role, text, entry.time, entry.key, entry.final, tool, output, replaced,
        entry.exit_code, entry.failed, own, cwd, branch, subagent,
    )  # fmt: skip


def _is_own_output(output: str) -> bool:
    return (" · " in output or '"ref": "' in output) and _OWN_OUTPUT.search(output) is not None


def clean_text(text: str, limit: int) -> str:
    if not text:
        return text
    text = strip_frames(truncate_middle(text, limit + 2 * _LONGEST_SECRET))
    return truncate_middle(redact_secrets(replace_surrogates(strip_control_chars(text))), limit)


@lru_cache(maxsize=1024)
def clean_label(text: str) -> str:
    return clean_text(text, 1_000)
