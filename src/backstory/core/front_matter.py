"""Read, edit and write YAML front matter.

An edit replaces one key's span and keeps all other bytes. Every scalar is read as the text that was
typed, so `no` and `1.10` stay what they look like, and `yaml_prose` keeps sentences whole.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from backstory.core.errors import BadInput
from backstory.core.yaml_prose import hide_syntax_in_prose, reveal_prose

YamlValue = str | list["YamlValue"] | dict[str, "YamlValue"]

_MAX_DEPTH = 20
_MAX_REPEATED_CHARS = 1_000_000  # How much text aliases may stand for, in all.
_FAST_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_OPENING = re.compile(r"\A\s*?^---[ \t]*\n", re.M)
_CLOSING = re.compile(r"(?m)^(?:---|\.\.\.)[ \t]*(?:\n|\Z)")
_PLAIN_WORDS = re.compile(r"(?ai)(?!(?:true|false|yes|no|on|off|null)$)[a-z][\w ,.;()/-]*(?<! )")
_AFTER_INDENT = re.compile(r"(?m)\S.*|^[ \t]+$")
_NULL_SPELLINGS = ("", "~", "null", "Null", "NULL")


class UnquotedStr(str):
    """A string to write into YAML as it is, with no quotes, such as a date."""


class FrontMatterParts(NamedTuple):
    """The parts of a text with LF line endings. Joined, they give the text again."""

    opening: str
    yaml_text: str
    closing: str
    body: str


class _Entry(NamedTuple):
    """A top-level key with its value, and where they stand in the text."""

    key: str
    value: YamlValue
    start: int
    end: int
    scalar_spans: list[tuple[int, int]]
    """The start and end of each scalar, beginning with the key."""


class _Anchor(NamedTuple):
    """A value that aliases can repeat."""

    value: YamlValue
    size: int
    """In characters, with its own aliases expanded."""
    height: int
    """How many levels are nested in it."""


def split_front_matter(text: str) -> FrontMatterParts:
    """Split a text at its `---` lines. Without front matter, all of it is the body."""
    if not (opening := _OPENING.match(text)):
        return FrontMatterParts(opening="", yaml_text="", closing="", body=text)
    if not (closing := _CLOSING.search(text, opening.end())):
        raise BadInput("its front matter lacks the closing ---")
    yaml_text = text[opening.end() : closing.start()]
    return FrontMatterParts(opening[0], yaml_text, closing[0], body=text[closing.end() :])


def normalize_yaml_key(key: str) -> str:
    """Put a key in lower case with underscores, so that `Valid-From` becomes `valid_from`."""
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def parse_front_matter(yaml_text: str, *, first_line: int = 2) -> dict[str, YamlValue]:
    """Return the values by normalized key. Errors count lines from `first_line`."""
    parser = _Parser(yaml_text, _FAST_LOADER, first_line)
    return {entry.key: entry.value for entry in parser.parse_entries()}


def edit_front_matter(yaml_text: str, changes: Mapping[str, Any]) -> str:
    """Return the YAML with each key in `changes` set, or removed if its new value is None.

    The result is read back, and `BadInput` is raised if it does not hold the expected values.
    """
    old_values = parse_front_matter(yaml_text)
    for key, value in changes.items():
        yaml_text = _set_key(yaml_text, key, value)
    new_values = None
    # YAML also ends a line at U+0085, after which the closing --- would not be found.
    if not yaml_text or yaml_text.endswith("\n"):
        with suppress(BadInput):
            new_values = parse_front_matter(yaml_text)
    untouched = {key: value for key, value in old_values.items() if key not in changes}
    if new_values != untouched | parse_front_matter(_format_lines(changes, _format_value)):
        raise BadInput("its front matter cannot be changed safely. Put one key on each line")
    return yaml_text


def format_front_matter(values: Mapping[str, Any]) -> str:
    """Format values as YAML, one key a line and with no `---` lines. None values are left out."""
    return _format_lines(values, _format_value_quickly)


def _set_key(yaml_text: str, key: str, value: Any) -> str:
    """Return the YAML with one key replaced or appended, or removed if `value` is None."""
    # Only the slower parser counts positions in characters, and it knows fewer uses of a tab.
    without_tabs = _AFTER_INDENT.sub(lambda match: match[0].replace("\t", " "), yaml_text)
    entries = list(_Parser(without_tabs, yaml.BaseLoader, first_line=2).parse_entries())
    indent = yaml_text[: entries[0].start].rpartition("\n")[2] if entries else ""
    for entry in entries:
        if entry.key == key:
            return _replace_entry(yaml_text, entry, value, indent)
    if value is None:
        return yaml_text
    return f"{yaml_text}{indent}{_format_value(key)}: {_format_value(value)}\n"


def _replace_entry(yaml_text: str, entry: _Entry, value: Any, indent: str) -> str:
    """Return the YAML with an entry's value replaced, or the entry removed if `value` is None.

    The key keeps its spelling. Comments from inside the old value move above it.
    """
    comments = "".join(f"{comment}\n{indent}" for comment in _find_comments(yaml_text, entry))
    before = yaml_text[: entry.start] + comments
    after = yaml_text[entry.end :]
    if value is not None:
        key_start, key_end = entry.scalar_spans[0]
        return f"{before}{yaml_text[key_start:key_end]}: {_format_value(value)}{after}"
    trailing_comment, _, later_lines = after.partition("\n")
    if trailing_comment.strip():
        return before + after.lstrip(" \t")
    return before.removesuffix(indent) + later_lines


def _find_comments(yaml_text: str, entry: _Entry) -> list[str]:
    """Return the comments that stand between an entry's key and the end of its value."""
    spans = entry.scalar_spans
    block_headers = [  # As in `key: |  # A comment`.
        yaml_text[start:end].partition("\n")[0]
        for start, end in spans
        if yaml_text.startswith(("|", ">"), start)
    ]
    gap_ends = [start for start, _ in spans[1:]] + [entry.end]
    gaps = [yaml_text[end:gap_end] for (_, end), gap_end in zip(spans, gap_ends, strict=True)]
    return re.findall(r"#.*", "\n".join(block_headers + gaps))


def _format_lines(values: Mapping[str, Any], to_yaml: Callable[[Any], str]) -> str:
    """Format a `key: value` line for each value that is not None."""
    return "".join(
        f"{to_yaml(key)}: {to_yaml(value)}\n" for key, value in values.items() if value is not None
    )


def _format_value_quickly(value: Any) -> str:
    """Format a value as one line of YAML, skipping PyYAML's slow writer for plain words."""
    if type(value) is str and _PLAIN_WORDS.fullmatch(value):
        return value
    return _format_value(value)


def _format_value(value: Any) -> str:
    """Format a value as one line of YAML."""
    if isinstance(value, UnquotedStr):
        return value
    if isinstance(value, list | tuple):
        return _dump_yaml(list(value), flow_style=True)
    # A placeholder key makes PyYAML write the value as it would stand after a real key.
    if isinstance(value, dict):
        return _dump_yaml({"_": value}, flow_style=True)[len("{_: ") : -1]
    return _dump_yaml({"_": value}, flow_style=False)[len("_: ") :]


def _dump_yaml(value: Any, *, flow_style: bool) -> str:
    """Run PyYAML's writer, with no line wrapping and no final newline."""
    text: str = yaml.dump(
        value, Dumper=_Dumper, default_flow_style=flow_style, allow_unicode=True, width=2**31
    )
    return text.rstrip("\n")


class _Dumper(yaml.SafeDumper):
    """A YAML writer that keeps every string on one line."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Represent a string, in double quotes with escapes if it has unprintable characters."""
        style = None if data.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


class _Parser:
    """Builds values from PyYAML's events, which give positions and let nesting be refused early."""

    def __init__(self, text: str, loader: Any, first_line: int) -> None:
        self._text = text
        self._first_line = first_line
        self._events: Iterator[Any] = yaml.parse(hide_syntax_in_prose(text), Loader=loader)
        self._anchors: dict[str | None, _Anchor] = {}
        self._repeated_chars = 0
        self._deepest = 0
        self._scalar_spans: list[tuple[int, int]] = []  # Of the current entry.
        self._end = 0  # Of the last value read.

    def parse_entries(self) -> Iterator[_Entry]:
        """Yield the top-level entries, raising `BadInput` for invalid YAML."""
        try:
            yield from self._read_entries()
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            where = f" at line {mark.line + self._first_line}" if mark else ""
            cause = getattr(error, "problem", None) or getattr(error, "reason", "")
            raise self._make_error(f"is not valid YAML{where}: {cause}") from None

    def _make_error(self, problem: str) -> BadInput:
        """Build the error for a problem, pointing out any no-break space that may have caused it.

        Text copied from a web page often has one, and looks right.
        """
        if match := re.search("(?m)^[ -]*\xa0|:\xa0", self._text):
            line = self._text.count("\n", 0, match.start()) + self._first_line
            problem += f". Line {line} has a no-break space"
        return BadInput(f"its front matter {problem}")

    def _read_entries(self) -> Iterator[_Entry]:
        """Yield the entries of the top-level mapping, refusing a key that occurs twice."""
        next(self._events)  # The start of the stream.
        if isinstance(next(self._events), yaml.StreamEndEvent):
            return
        if not isinstance(next(self._events), yaml.MappingStartEvent):
            raise self._make_error("must be lines of `key: value`")
        seen = set()
        for event in self._iter_children():
            self._scalar_spans = []
            key = normalize_yaml_key(self._read_key(event, depth=1))
            if key in seen:
                line = event.start_mark.line + self._first_line
                raise BadInput(f"its front matter has a key for the second time, at line {line}")
            seen.add(key)
            value = self._read_value(next(self._events), depth=1)
            start = event.start_mark.index
            yield _Entry(key, value, start, end=self._end, scalar_spans=self._scalar_spans)
        for _ in self._events:  # A syntax error may follow the mapping.
            pass

    def _iter_children(self, *, is_bracketed: bool = False) -> Iterator[Any]:
        """Yield the first event of each item in the current list or mapping, until it ends."""
        event = next(self._events)
        while not isinstance(event, yaml.CollectionEndEvent):
            yield event
            event = next(self._events)
        if is_bracketed and event.end_mark:
            self._end = event.end_mark.index

    def _read_key(self, event: Any, depth: int) -> str:
        """Read the mapping key that starts at `event`, which must be text."""
        key = self._read_value(event, depth)
        if not isinstance(key, str):
            raise BadInput("its front matter has a key that is not text")
        return key

    def _read_value(self, event: Any, depth: int) -> YamlValue:
        """Read the value that starts at `event`, and remember it if it has an anchor."""
        if isinstance(event, yaml.AliasEvent):
            return self._read_alias(event, depth)
        self._record_depth(depth)
        if not event.anchor:
            return self._read_literal(event, depth)
        repeated_before = self._repeated_chars
        deepest_before = self._deepest
        self._deepest = depth
        value = self._read_literal(event, depth)
        size = max(1, self._end - event.start_mark.index) + self._repeated_chars - repeated_before
        self._anchors[event.anchor] = _Anchor(value, size, height=self._deepest - depth)
        self._record_depth(deepest_before)
        return value

    def _read_alias(self, event: Any, depth: int) -> YamlValue:
        """Return the value that an alias stands for, counting its size and depth to the limits.

        An alias is cheap to parse, but costs its whole size to whoever compares or prints it.
        """
        self._record_span(event)
        if not (anchor := self._anchors.get(event.anchor)):
            raise BadInput("its front matter has a value that starts with *. Quote it")
        self._record_depth(depth + anchor.height)
        self._repeated_chars += anchor.size
        if self._repeated_chars > _MAX_REPEATED_CHARS:
            raise BadInput(
                f"the aliases in its front matter repeat over {_MAX_REPEATED_CHARS:,} characters"
            )
        return anchor.value

    def _read_literal(self, event: Any, depth: int) -> YamlValue:
        """Read the scalar, list or mapping that starts at `event`. A null reads as empty text."""
        if isinstance(event, yaml.ScalarEvent):
            self._record_span(event)
            is_null = not event.style and event.value in _NULL_SPELLINGS
            return "" if is_null else reveal_prose(event.value)
        children = self._iter_children(is_bracketed=event.flow_style)
        if not isinstance(event, yaml.MappingStartEvent):
            return [self._read_value(child, depth + 1) for child in children]
        mapping = {}
        for child in children:
            key = self._read_key(child, depth + 1)
            mapping[key] = self._read_value(next(self._events), depth + 1)
        return mapping

    def _record_depth(self, depth: int) -> None:
        """Track the deepest nesting so far, and raise `BadInput` past the limit."""
        if depth > _MAX_DEPTH:
            raise BadInput(f"its front matter is nested more than {_MAX_DEPTH} deep")
        self._deepest = max(self._deepest, depth)

    def _record_span(self, event: Any) -> None:
        """Record where a scalar or an alias starts and ends, without trailing white space."""
        start = event.start_mark.index
        self._end = start + len(self._text[start : event.end_mark.index].rstrip())
        self._scalar_spans.append((start, self._end))
