"""Redact, tidy and check text before it is saved, or shown from a file that a person can edit."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from backstory.core.errors import BadInput
from backstory.core.text import pluralize, replace_surrogates, shorten_line, strip_control_chars
from backstory.redaction.as_typed import is_kept
from backstory.redaction.redact import find_secrets, redact_secrets

MAX_TITLE_CHARS = 2_000
_MAX_TEXT_CHARS = 1_000_000
_SHORTENED_TITLE_CHARS = 100

_TOOL_CALL_NAME = (
    r"(?:\w+:)?(?:invoke|parameter|function_calls|function_results|tool_call|tool_use)"
)
_CODE = r"```(?s:.*?)```|~~~(?s:.*?)~~~|`[^`\n]+`|\n\n(?:(?: {4}|\t).*\n?)+"
_CODE_OR_TAG = (
    rf"(?P<code>{_CODE})|<(?P<closes>/?)(?P<name>{_TOOL_CALL_NAME}"
    r"|decisions?|patterns?|learnings?|notes|content|topics|tags)(?:\s[^<>]*)?(?<!/)>"
)


def redact(text: str) -> str:
    """Replace credentials, remove terminal control codes, and turn line endings into LF.

    A value that the owner has had stored as typed stays.
    """
    return redact_unless_kept(_tidy(text)) if text else text


def redact_unless_kept(text: str) -> str:
    """Replace each credential but those that are kept as typed, and change nothing else."""
    return redact_secrets(text, keep=is_kept)


def find_redacted_values(text: str) -> list[bytes]:
    """Return the values that `redact` replaces in a text."""
    data = _tidy(text).encode(errors="replace")
    values = (data[secret.start : secret.end] for secret in find_secrets(data))
    return [value for value in values if not is_kept(value)]


def _tidy(text: str) -> str:
    """Remove terminal control codes, and turn line endings into LF."""
    if not text.isascii():  # Under the C locale, the UTF-8 of an argument arrives undecoded.
        with suppress(UnicodeError):
            text = text.encode(errors="surrogateescape").decode()
    text = replace_surrogates(text).replace("\r\n", "\n").replace("\r", "\n")
    return strip_control_chars(text)


def clean_body_text(text: str) -> str:
    """Redact a text and drop the blank lines around it. Its first line keeps its indent.

    A text over the length limit raises `BadInput`.
    """
    if len(text) > _MAX_TEXT_CHARS:
        raise BadInput(f"A text can have at most {pluralize(_MAX_TEXT_CHARS, 'character')}.")
    return re.sub(r"\A\s*\n", "", redact(text)).rstrip()


def require_text(text: str, label: str) -> str:
    """Return the text redacted and stripped. If it is empty, raise `BadInput` naming `label`."""
    text = clean_body_text(text).strip()
    if not text:
        raise BadInput(f"The {label} is empty.")
    return text


def clean_title(text: str, label: str = "title") -> str:
    """Return a title redacted and stripped, raising `BadInput` if it is empty or too long."""
    title = require_text(text, label)
    if len(title) > MAX_TITLE_CHARS:
        limit = pluralize(MAX_TITLE_CHARS, "character")
        raise BadInput(f"The {label} has over {limit}. Put the rest in the notes.")
    return title


def split_title_and_body(text: str, body: str) -> tuple[str, str]:
    """Return `text` as a title, with its body, both redacted and stripped.

    If the text is too long for a title, it is shortened, and the body starts with all of it.
    """
    text = require_text(text, "text")
    body = clean_body_text(body)
    if len(text) <= MAX_TITLE_CHARS:
        return text, body
    return redact(shorten_line(text, _SHORTENED_TITLE_CHARS)), f"{text}\n\n{body}".rstrip()


def clean_items(texts: Iterable[str], label: str) -> list[str]:
    """Return the items redacted, stripped and without repeats. An empty item raises `BadInput`.

    A single string is one item, and is never split at its commas or letters.
    """
    items = [texts] if isinstance(texts, str) else texts
    return list(dict.fromkeys(require_text(item, label) for item in items))


def strip_tool_call_tags(text: str) -> str:
    """Remove the tool-call tags that a model leaks into an argument when it closes that too late.

    Tags are removed from the first stray closing tag on, except in code. The text between them
    stays, joined by a newline where there was one, and otherwise by a space.
    """
    if "</" not in text:
        return text
    tags = [match for match in re.finditer(_CODE_OR_TAG, text) if not match["code"]]
    tags = tags[_find_first_stray_tag(tags) :]
    if not tags:
        return text
    starts = [0, *(tag.end() for tag in tags)]
    ends = [*(tag.start() for tag in tags), len(text)]
    parts = []
    gap = ""  # The white space since the last piece of text.
    for start, end in zip(starts, ends, strict=True):
        piece = text[start:end]
        gap += piece[: len(piece) - len(piece.lstrip())]
        if piece.strip():
            parts += ["\n" if "\n" in gap else " ", piece.strip()]
            gap = piece[len(piece.rstrip()) :]
    return "".join(parts[1:])  # The first piece needs no separator.


def _find_first_stray_tag(tags: list[re.Match[str]]) -> int:
    """Return the index of the first tag that closes what was never opened, or else `len(tags)`.

    A tag that is only mentioned, as a word in a sentence, does not count.
    """
    open_counts: Counter[str] = Counter()
    for index, tag in enumerate(tags):
        if not tag["closes"]:
            open_counts[tag["name"]] += 1
        elif open_counts[tag["name"]]:
            open_counts[tag["name"]] -= 1
        else:
            before = tag.string[max(0, tag.start() - 80) : tag.start()].rpartition("\n")[2]
            after = tag.string[tag.end() : tag.end() + 80].partition("\n")[0].strip()
            is_word = bool(before.strip()) and before[-1] in " \t("
            if after.startswith("<") or not (after or is_word):
                return index
    return len(tags)
