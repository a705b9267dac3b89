"""Text on its way into a file, and on its way out of one that a person may have edited."""

import re
from collections.abc import Iterable
from contextlib import suppress

from backstory.base.errors import BadInput
from backstory.base.redaction.gate import redact_secrets
from backstory.base.text import pluralize, replace_surrogates, shorten_line, strip_control_chars

MAX_TITLE_CHARS = 2_000
_TEXT_AT_MOST = 1_000_000


def redact(text: str) -> str:
    """Without credentials, and without what would drive a terminal."""
    if not text:
        return text
    if not text.isascii():  # Under the C locale, the UTF-8 of an argument arrives undecoded.
        with suppress(UnicodeError):
            text = text.encode(errors="surrogateescape").decode()
    return redact_secrets(
        strip_control_chars(replace_surrogates(text).replace("\r\n", "\n").replace("\r", "\n"))
    )


def clean_body_text(text: str) -> str:
    """Blank lines around it go; the first line keeps its indent."""
    if len(text) > _TEXT_AT_MOST:
        raise BadInput(f"A text can have at most {pluralize(_TEXT_AT_MOST, 'character')}.")
    return re.sub(r"\A\s*\n", "", redact(text)).rstrip()


def require_text(text: str, label: str) -> str:
    if not (text := clean_body_text(text).strip()):
        raise BadInput(f"The {label} is empty.")
    return text


def clean_title(text: str, label: str = "title") -> str:
    if len(text := require_text(text, label)) > MAX_TITLE_CHARS:
        raise BadInput(
            f"The {label} has over {pluralize(MAX_TITLE_CHARS, 'character')}. Put the rest in the notes."
        )
    return text


def split_title_and_body(text: str, body: str) -> tuple[str, str]:
    """A text that is too long for a headline goes, whole, into the body."""
    text, body = require_text(text, "text"), clean_body_text(body)
    if len(text) <= MAX_TITLE_CHARS:
        return text, body
    return shorten_line(text, 100), f"{text}\n\n{body}".rstrip()


def clean_items(texts: Iterable[str], label: str) -> list[str]:
    """Each once. One string is one item, and is never split at its commas or letters."""
    given = [texts] if isinstance(texts, str) else texts
    return list(dict.fromkeys(require_text(text, label) for text in given))
