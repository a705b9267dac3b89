"""`/cap`, a step at a time. Each reply names the next: choose, draft, review or done."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from backstory.actions.library import Backstory
from backstory.agents.reader import strip_tags
from backstory.base.errors import AccessDenied, BadInput
from backstory.base.frame import strip_frames
from backstory.base.redaction.texts import redact
from backstory.extension import forms
from backstory.extension.forms import CAPTURE_FORMS
from backstory.render.work import format_captured_heading, format_id_and_title
from backstory.work.captures import CAPTURE_TYPES, parse_capture_type

MAX_CONVERSATION_CHARS = 20_000
_LITERAL = re.compile(r"\s*(?:-l|--literal)(?:\s+|$)")
_HEADLESS = (
    "Nothing was written: a draft needs your review, and there is no UI here. "
    "Give the type, -l and the exact text: /cap t -l Fix the tests"
)
CaptureStep = dict[str, Any]
Messages = Sequence[Mapping[str, str]]


def begin_capture(memory: Backstory, line: str, has_ui: bool, messages: Messages) -> CaptureStep:
    type, is_literal, text = _parsed(line)
    if type:
        _require_allowed(memory, type)
    if type and is_literal and text:
        return save_capture(memory, type, forms.parse_form_text(CAPTURE_FORMS[type], text))
    if not has_ui:
        raise BadInput(_HEADLESS)
    if not type:
        options = {
            f"{letter}  {CAPTURE_FORMS[name].title}": f"{letter} {'-l ' * is_literal}{text}"
            for letter, name in CAPTURE_TYPES.items()
            if _is_allowed(memory, name)
        }
        return {"step": "choose", "title": "Capture what?", "options": options}
    if is_literal:
        return _review(type, {})
    if type == "journal" and not text:
        replies = (one["text"] for one in reversed(messages) if one["role"] == "assistant")
        if not (last := next(filter(str.strip, replies), "")):
            raise BadInput("There is no reply to keep yet. Write your own: /cap j -l TEXT")
        return _review(type, {"text": last})
    if not (recent := _recent(messages)):
        raise BadInput("There is no conversation to draft from yet. Put -l before the exact text.")
    focus = f"\n\nFocus: {redact(text)}" if text else ""
    return {
        "step": "draft",
        "type": type,
        "system": forms.build_draft_instructions(CAPTURE_FORMS[type]),
        "text": f"<conversation>\n{recent}\n</conversation>{focus}",
    }


def _parsed(line: str) -> tuple[str, bool, str]:
    """The flag stands before or after the type. Anywhere later it is text."""
    before = _LITERAL.match(line)
    rest, type = line[before.end() if before else 0 :].strip(), ""
    with suppress(BadInput, IndexError):
        word = rest.split(maxsplit=1)[0]
        type, rest = parse_capture_type(word), rest[len(word) :]
    after = None if before else _LITERAL.match(rest)
    return type, bool(before or after), rest[after.end() if after else 0 :].strip()


def _recent(messages: Messages) -> str:
    """Secrets go before the cut, which could leave half of one."""
    kept = ""
    for one in reversed(messages):
        text = strip_tags(strip_frames(one["text"]), "skill|system-reminder")
        if not (text := redact(text).strip()):
            continue
        label, later = f"{one['role'].capitalize()}: ", kept and f"\n\n{kept}"
        room = MAX_CONVERSATION_CHARS - len(label) - len(later)
        if len(text) > room:
            return f"{label}…{text[1 - room :]}{later}" if room > 1 else kept
        kept = label + text + later
    return kept


def review_capture(memory: Backstory, type: str, reply: str) -> CaptureStep:
    if not reply.strip():
        raise BadInput("The model's draft is empty. Try again, or put -l before the exact text.")
    return _review(
        type, forms.parse_form_reply(CAPTURE_FORMS[parse_capture_type(type)], redact(reply))
    )


def _review(type: str, values: Mapping[str, str]) -> CaptureStep:
    form = CAPTURE_FORMS[parse_capture_type(type)]
    dialogs = [
        {"field": one.name, "title": f"{form.title}: {one.label}", "text": values.get(one.name, "")}
        for one in form.fields
    ]
    return {"step": "review", "type": type, "dialogs": dialogs}


def save_capture(memory: Backstory, type: str, fields: Mapping[str, str]) -> CaptureStep:
    _require_allowed(memory, type := parse_capture_type(type))
    text, body, steps = forms.fill_form(CAPTURE_FORMS[type], fields)
    made = memory.captures.add(type, text, body=body, steps=steps, author="human")
    return {"step": "done", "said": f"{format_captured_heading(made)} {format_id_and_title(made)}"}


def _is_allowed(memory: Backstory, type: str) -> bool:
    return memory.is_on or type.startswith("journal")


def _require_allowed(memory: Backstory, type: str) -> None:
    if not _is_allowed(memory, type):
        raise AccessDenied(
            "Backstory is off, so only /cap j and /cap J work. /org on brings it back."
        )
