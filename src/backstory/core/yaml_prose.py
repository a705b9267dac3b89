"""Keep YAML from silently dropping part of a sentence that a person has typed without quotes.

To YAML, `description: Post in #deploys` ends in a comment, `description: !important rule` begins
with a tag, and `description: &mut is needed` with an anchor. Under the keys that hold prose, those
characters are swapped for stand-ins while the YAML is parsed. Every position stays the same.

A `#` that has a space after it starts a comment there too, as does any `#` after a closing quote
or bracket.
"""

import re

_PROSE_KEYS = "description|name|apply|archived[ _-]reason|triggers|match|tags|topics"
# Unicode keeps these code points for a program's own use, so no text has them.
_HASH, _BANG, _AMPERSAND = "\ufdd0", "\ufdd1", "\ufdd2"
_REVEAL = str.maketrans({_HASH: "#", _BANG: "!", _AMPERSAND: "&"})

_SPECIAL = re.compile(r"[ \t][#!&]")
# A key and its value: the rest of its line, and the lines that are indented below it or are items.
_PROSE_ENTRY = re.compile(
    rf"(?im)^(?P<indent> *)(?:{_PROSE_KEYS}) *:(?=\s).*(?:\n(?:(?P=indent)[ #-].*|[ \t]*$))*"
)
_LINE = re.compile(r"(?P<start>[ \t]*(?:[\w -]+:(?=\s|$)|-(?=\s))?[ \t]*)(?P<value>.*)")
_COMMENT = re.compile(r"(?<!\S)#+(?!\S)")
_ALIAS = re.compile(r"\*([\w-]+)")


def hide_syntax_in_prose(yaml_text: str) -> str:
    """Return the YAML with stand-ins for the characters that its prose does not mean as syntax."""
    if not _SPECIAL.search(yaml_text):
        return yaml_text
    aliases = set(_ALIAS.findall(yaml_text))
    return _PROSE_ENTRY.sub(lambda entry: _hide_in_entry(entry[0], aliases), yaml_text)


def reveal_prose(value: str) -> str:
    """Undo `hide_syntax_in_prose` in a value that has been parsed."""
    return value if value.isascii() else value.translate(_REVEAL)


def _hide_in_entry(entry: str, aliases: set[str]) -> str:
    """Hide the syntax in each line of one key's value, up to any part that is quoted or a block."""
    lines = entry.split("\n")
    is_one_line = all(line.lstrip()[:1] in ("", "#") for line in lines[1:])
    for number, line in enumerate(lines):
        match = _LINE.fullmatch(line)
        assert match, "every part is optional"
        start, value = match.groups()
        is_item = start.lstrip().startswith("-")
        if value.startswith("#") and not (is_item or (number == 0 and is_one_line)):
            continue  # A comment, on a line of its own or above the value.
        if not value.startswith(("'", '"', "|", ">", "{")):
            lines[number] = start + _hide_in_value(value, aliases)
        elif not is_item:
            break
    return "\n".join(lines)


def _hide_in_value(value: str, aliases: set[str]) -> str:
    """Hide the syntax in one line of unquoted text, or of a list in brackets, up to its comment."""
    comment = _COMMENT.search(value)
    end = comment.start() if comment else len(value)
    if value.startswith("[") or re.match(r"[^\[]*\][ \t]+#", value):
        end = value.rfind("]", 0, end) + 1 or end
    text = value[:end].replace("#", _HASH)
    if re.match("![^!]", text):
        text = _BANG + text[1:]
    elif (anchor := re.match(r"&([\w-]*)", text)) and anchor[1] not in aliases:
        text = _AMPERSAND + text[1:]
    return text + value[end:]
