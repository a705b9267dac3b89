"""Rules for a value that stands apart from its label: some words on, a line down, or in a table.

Most of what stands there is no secret, so the value must look like a key or a password by itself.
"""

import re
from collections.abc import Iterator

from backstory.core.patterns import lazy_regex
from backstory.redaction.names import METADATA_WORDS, NamedRule, SecretName
from backstory.redaction.values import looks_like_key, looks_like_password

_MAX_ROW_BYTES = 2_000
_MAX_COLUMNS = 40
_CELL_PADDING = b" \r*`\"'"
_RULER = lazy_regex(r"(?:[-+:=| \r]|─|┼|├|┤)+".encode())
_METADATA = lazy_regex(rf"(?i)\b(?:{METADATA_WORDS}|line|branch|session|request)\b".encode())

_LABEL_END = r"""["'`*\]]{0,3}+"""
# What a label may go on with: "for staging", "(expires in May)", "that I made".
_QUALIFIER = r"(?P<qualifier>(?: [\w.@'-]{1,30}+){0,6}?(?: ?\([^()\n]{1,40}\))?)"
_SIGN = r"(?:[ *]{0,3}+(?:[:=]|：)(?:\*\*)?| (?:->|=>|→|—|–|-|is))"
_VALUE = r"""[bru]?["'`]?(?<![bru])(?P<secret>(?>[!#-&(-_a-~]{5,2000}[!#-&(*+/-9=?-Z^_a-z~]))"""
_VALUE_END = r"""(?=[.,;:)]{0,2}(?:[\s"'`\x80-\xff]|$))"""
# A line break, with what opens a wrapped value in code, YAML, a shell or Markdown.
_WRAP = (
    r"[ \t]{0,9}+(?:[(\\]|[|>][+-]?)?\r?\n\s{0,80}+(?:```\w{0,12}\s{1,80}+)?(?:\d{1,6}(?:→|\t) *+)?"
)


def _is_credential(name: SecretName, value: bytes) -> bool:
    """Return whether a value looks like the kind of credential that a name promises."""
    if name.is_password and not name.is_ambiguous and looks_like_password(value):
        return True
    return looks_like_key(value)


def _is_labelled_secret(name: SecretName, match: re.Match[bytes]) -> bool:
    """Return whether the value after a label, and after any words that qualify it, is a secret."""
    qualifier = match["qualifier"].strip()
    value = match["secret"]
    if not qualifier:
        return _is_credential(name, value)
    if _METADATA.search(qualifier):
        return False
    if re.match(rb"(?:for|of|on|at|is|here|below)\b|\(", qualifier):
        return _is_credential(name, value)
    # The label may be just a word of the sentence, as in "the token bug came with: HASH".
    return looks_like_key(value) and not _is_id(value)


def _is_id(value: bytes) -> bool:
    """Return whether a value has the shape of a commit's hash or of a UUID."""
    return re.fullmatch(rb"[\da-f-]{36,40}", value) is not None


def _is_wrapped_secret(name: SecretName, match: re.Match[bytes]) -> bool:
    """Return whether a value that is alone on the line after a label is a secret."""
    return bool(match["sign"] or not match["qualifier"]) and _is_labelled_secret(name, match)


def _is_loosely_stated_secret(name: SecretName, match: re.Match[bytes]) -> bool:
    """Return whether the value after a foreign label, or a short one like `pw`, is a secret."""
    if name.is_foreign:
        return _is_credential(name, match["secret"])
    text = name.text.lower()
    if match["words"].strip() not in (b"", b"is") or not text.endswith((b"pw", b"pwd", b"pass")):
        return False
    line = match.string[max(0, name.start - 60) : name.start].rpartition(b"\n")[2]
    follows_user = text == b"pass" and re.search(rb"(?i)\b(?:user|login)", line)
    return bool(text.endswith((b"pw", b"pwd")) or follows_user) and looks_like_password(
        match["secret"]
    )


def _is_field_secret(name: SecretName, match: re.Match[bytes]) -> bool:
    """Return whether what a named field of a web page shows, or is filled with, is a secret."""
    return _is_credential(name, match["secret"])


def _locate_table_secrets(name: SecretName, match: re.Match[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the span of each secret beside a table's label, and below it if it heads a column."""
    data = match.string
    earliest = max(0, name.start - _MAX_ROW_BYTES)
    start = data.rfind(b"\n", earliest, name.start) + 1
    if start < earliest:
        return
    row = _read_line(data, start)
    label_at = name.start - start
    separator = match["separator"] or _find_separator(row)
    width = row.count(separator) if separator else 0
    if not 0 < width <= _MAX_COLUMNS or (separator in b",;" and separator + b" " in row):
        return
    column = row.count(separator, 0, label_at)
    cells = _split_row(row, separator, start)
    if len(cells[column][1]) > 60:
        return
    candidates = [] if separator in b",;" else cells[column + 1 :]
    row_above = data[max(0, start - _MAX_ROW_BYTES) : max(0, start - 1)].rpartition(b"\n")[2]
    if row_above.count(separator) != width or _RULER.fullmatch(row_above):
        candidates += _read_column(data, start + len(row) + 1, separator, width, column)
    for position, value in candidates:
        if _is_credential(name, value):
            yield position, position + len(value)


def _find_separator(row: bytes) -> bytes:
    """Return the character that separates a row's cells, or nothing if it has none."""
    return next((mark for mark in (b"|", "│".encode(), b"\t", b",", b";") if mark in row), b"")


def _read_line(data: bytes, start: int) -> bytes:
    """Return the line that begins at `start`, cut to the length that a table's row can have."""
    return data[start : start + _MAX_ROW_BYTES].partition(b"\n")[0]


def _split_row(row: bytes, separator: bytes, start: int) -> list[tuple[int, bytes]]:
    """Return the position and the text of each cell of the row that begins at `start`."""
    cells = []
    for cell in row.split(separator):
        text = cell.strip(_CELL_PADDING)
        cells.append((start + cell.find(text), text))
        start += len(cell) + len(separator)
    return cells


def _read_column(
    data: bytes, start: int, separator: bytes, width: int, column: int
) -> Iterator[tuple[int, bytes]]:
    """Yield the position and the text of a column's cells, from `start` to the end of the table."""
    is_first = True
    while row := _read_line(data, start):
        if _RULER.fullmatch(row):
            if not is_first:
                return
        elif row.count(separator) == width:
            yield _split_row(row, separator, start)[column]
        else:
            return
        is_first = False
        start += len(row) + 1


LAYOUT_RULES = (
    NamedRule(
        "stated",
        rf"{_LABEL_END}{_QUALIFIER}{_SIGN} {{1,9}}+{_VALUE}{_VALUE_END}",
        _is_labelled_secret,
    ),
    NamedRule(
        "stated",
        r"(?:\*\*)?"
        r"(?P<words>(?>(?: ?[A-Za-z\x80-\xff]{1,24}+(?=[ :])| ?[\x80-\xff]{1,45}+){0,4}))"
        rf"""["'*]{{0,2}} ?[:=]?\*{{0,2}}[ \t]{{0,9}}+{_VALUE}{_VALUE_END}""",
        _is_loosely_stated_secret,
    ),
    NamedRule(
        "wrapped",
        rf"{_LABEL_END}{_QUALIFIER}(?P<sign>(?:: ?str(?:ing)?)?{_SIGN})?{_WRAP}{_VALUE}"
        r"""(?=["'`]|[.,;)]{0,2}[ \t]*\r?(?:\n|$))""",
        _is_wrapped_secret,
    ),
    # A terminal breaks a long line anywhere. What is before the break is judged as any value is.
    NamedRule(
        "wrapped",
        r"""=[\w+/-]{1,200}+\r?\n {0,4}(?P<secret>[\w+/-]{16,4000}+)(?=={0,2}(?:[\s&"']|$))""",
        lambda _, match: looks_like_key(match["secret"]) and not _is_id(match["secret"]),
    ),
    NamedRule(
        "table",
        r"""(?: [A-Za-z ]{1,20}+)?(?: ?\([^()\n]{1,40}\))?["'*`:]{0,3}+ {0,80}+"""
        r"(?:(?P<separator>\|(?!\|)|│|\t|[,;](?=[\w\"]))|\r?\n)",
        locate=_locate_table_secrets,
    ),
    NamedRule(
        "table",
        r":?(?:</\w{1,6}>\s{0,40}+){1,3}(?:<\w[^<>]{0,80}>\s{0,40}+){1,3}(?P<secret>[^\s<]{6,4000}+)\s*<",
        _is_field_secret,
    ),
    NamedRule(
        "login",
        r"[^\n()]{0,40}+\)\)?\s{0,40}+\.(?:fill|type|send_?[kK]eys|set_?[vV]alue|pressSequentially)"
        r"""\((["'`])(?P<secret>[^\s"'`]{6,200}+)\1""",
        _is_field_secret,
    ),
)
