"""Any text goes into an Org file as text, and comes back as it was given.

A line that Org would take for structure gets a comma in front, as in Org's own source blocks.
Within a line, markup is broken by a zero-width space, which is Org's escape character.
"""

import re
from collections.abc import Container, Iterable

_ESCAPE = "\u200b"
_LINE_BREAK = "↵"

LIST_LABEL_PATTERN = r"(?:acceptance criteria|constraints|outcome):[ \t\r]*$"
# Headings, keywords, drawers, planning, clocks, diary entries, git's conflict markers, our lists.
_STRUCTURE = (
    r"\*+(?:[ \t]|$)|[ \t]*(?:#\+|:[^\s:]+:(?:\s|$)|(?:scheduled|deadline|closed|clock):|&?%%\("
    rf'|[<>]{{7}}|- State +"|{LIST_LABEL_PATTERN})'
)
_NEEDS_COMMA = re.compile(rf"(?im)^(?=,*(?:{_STRUCTURE}))")
_HAS_COMMA = re.compile(rf"(?im)^,(?=,*(?:{_STRUCTURE}))")
# What would show in the agenda, or make Emacs offer to run code.
_LIVE = re.compile(r"(?i)<(?=%%\(|\d{4}-\d\d-\d\d)|\b(?:elisp|shell)(?=:\S)|local(?= variables:)")
_COOKIE_OPENING = re.compile(r"\[(?=\d*(?:%|/\d*)\]|#\w+\])")
_ESCAPED = re.compile(f"(?s){_ESCAPE}(.?)")
_ESCAPED_OR_BREAK = re.compile(f"(?s){_ESCAPE}(.?)|{_LINE_BREAK}")


def _inert(text: str) -> str:
    return _LIVE.sub(rf"\g<0>{_ESCAPE}", text.replace(_ESCAPE, _ESCAPE * 2))


def escape_block(text: str) -> str:
    return _NEEDS_COMMA.sub(",", _inert(text))


def unescape_block(text: str) -> str:
    return _ESCAPED.sub(r"\1", _HAS_COMMA.sub("", text))


def escape_item(text: str) -> str:
    """A list item, without its bullet. A leading bracket would be a checkbox or a counter."""
    written = escape_block(text)
    return _ESCAPE + written if written.startswith("[") else written


def escape_line(text: str) -> str:
    """For a property's value, which cannot span lines."""
    return _inert(text).replace(_LINE_BREAK, _ESCAPE + _LINE_BREAK).replace("\n", _LINE_BREAK)


def unescape_line(text: str) -> str:
    if text.isascii():
        return text
    return _ESCAPED_OR_BREAK.sub(lambda match: "\n" if match[1] is None else match[1], text)


def escape_title(text: str, keywords: Container[str]) -> str:
    """For a headline, in which the text must not pass for a state, priority, cookie or tags."""
    line = _COOKIE_OPENING.sub(f"[{_ESCAPE}", escape_line(text))
    if line.startswith("COMMENT") or line.partition(" ")[0].partition("\t")[0] in keywords:
        line = _ESCAPE + line
    return line + _ESCAPE if re.search(r"(?:^|\s):\S*:$", line) else line


def join_property_values(values: Iterable[str]) -> str:
    """Several values in one property, with spaces between them, as Org itself writes that."""
    special = r"[ \t\n]|,$|%(?=20|09|0A|2C|25)"
    return " ".join(re.sub(special, lambda match: f"%{ord(match[0]):02X}", one) for one in values)


def split_property_values(text: str) -> list[str]:
    """Commas after the values, as a person would type them, are passed over."""
    words = (word.rstrip(",") for word in re.split(r"[ \t]+", text))
    return [
        re.sub("%(20|09|0A|2C|25)", lambda match: chr(int(match[1], 16)), word)
        for word in words
        if word
    ]


def to_org_tag(name: str) -> str:
    """The nearest that Org allows as a tag. Its own `ARCHIVE` would hide the entry."""
    kept = (char if char.isalpha() or char.isdecimal() or char in "@#%" else "_" for char in name)
    return "archive" if name == "ARCHIVE" else "".join(kept)
