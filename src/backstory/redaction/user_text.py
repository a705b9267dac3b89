"""Text on its way into a file, and on its way out of one that a person may have edited."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from backstory.core.errors import BadInput
from backstory.core.text import pluralize, replace_surrogates, shorten_line, strip_control_chars
from backstory.redaction.redact import redact_secrets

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


# A model sometimes closes an argument too late, and the rest of its call is saved as text.


_CALL = r"(?:\w+:)?(?:invoke|parameter|function_calls|function_results|tool_call|tool_use)"
_CODE = r"```(?s:.*?)```|~~~(?s:.*?)~~~|`[^`\n]+`|\n\n(?:(?: {4}|\t).*\n?)+"
_TAG = (
    rf"(?P<code>{_CODE})|<(?P<closes>/?)(?P<name>"
    rf"{_CALL}|decisions?|patterns?|learnings?|notes|content|topics|tags)(?:\s[^<>]*)?(?<!/)>"
)


def strip_tool_call_tags(text: str) -> str:
    """Only tags go, from the first that is stray, and none that is in code."""
    if "</" not in text:
        return text
    tags = [tag for tag in re.finditer(_TAG, text) if not tag["code"]]
    if not (tags := tags[_first_stray(tags) :]):
        return text
    edges = [0, *(at for tag in tags for at in tag.span()), len(text)]
    kept, gap = [], ""
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        piece = text[start:end]
        gap += piece[: len(piece) - len(piece.lstrip())]
        if piece.strip():
            kept += ["\n" if "\n" in gap else " ", piece.strip()]
            gap = piece[len(piece.rstrip()) :]
    return "".join(kept[1:])


def _first_stray(tags: list[re.Match[str]]) -> int:
    """It closes what was never opened, and is not a word of a sentence about such tags."""
    opened: Counter[str] = Counter()
    for at, tag in enumerate(tags):
        if not tag["closes"]:
            opened[tag["name"]] += 1
        elif opened[tag["name"]]:
            opened[tag["name"]] -= 1
        else:
            before = tag.string[max(0, tag.start() - 80) : tag.start()].rpartition("\n")[2]
            after = tag.string[tag.end() : tag.end() + 80].partition("\n")[0].strip()
            is_word = bool(before.strip()) and before[-1] in " \t("
            if after.startswith("<") or not (after or is_word):
                return at
    return len(tags)
