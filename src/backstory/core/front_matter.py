"""YAML front matter, as people write it. An edit replaces one key's span and keeps all other bytes.

Every scalar is read as the text that was typed, so `no` and `1.10` stay what they look like.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from backstory.core.errors import BadInput

YamlValue = str | list["YamlValue"] | dict[str, "YamlValue"]

_DEPTH_AT_MOST = 20
_REPEATED_AT_MOST = 1_000_000
_FAST = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_OPENING = re.compile(r"\A\s*?^---[ \t]*\n", re.M)
_CLOSING = re.compile(r"(?m)^(?:---|\.\.\.)[ \t]*(?:\n|\Z)")
_PLAIN = re.compile(r"(?ai)(?!(?:true|false|yes|no|on|off|null)$)[a-z][\w ,.;()/-]*(?<! )")
_PAST_THE_INDENT = re.compile(r"(?m)\S.*|^[ \t]+$")
_NOTHING = ("", "~", "null", "Null", "NULL")


class UnquotedStr(str):
    """Written with no quotes, as a date is."""


class FrontMatterParts(NamedTuple):
    """These join to the text, whose lines end in LF."""

    opening: str
    yaml_text: str
    closing: str
    body: str


class _Entry(NamedTuple):
    key: str
    value: YamlValue
    start: int
    end: int
    scalars: list[tuple[int, int]]


class _Anchored(NamedTuple):
    value: YamlValue
    size: int
    """In characters, with its own aliases spelled out."""
    height: int


def split_front_matter(text: str) -> FrontMatterParts:
    if not (opening := _OPENING.match(text)):
        return FrontMatterParts("", "", "", text)
    if not (closing := _CLOSING.search(text, opening.end())):
        raise BadInput("its front matter lacks the closing ---")
    return FrontMatterParts(
        opening[0], text[opening.end() : closing.start()], closing[0], text[closing.end() :]
    )


def normalize_yaml_key(key: str) -> str:
    """`Valid-From` is `valid_from`."""
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def parse_front_matter(matter: str, *, first_line: int = 2) -> dict[str, YamlValue]:
    return {entry.key: entry.value for entry in _Reader(matter, _FAST, first_line).entries()}


def edit_front_matter(matter: str, changes: Mapping[str, Any]) -> str:
    """None removes a key. Comments from inside a value that is replaced move above its key."""
    before = parse_front_matter(matter)
    for key, value in changes.items():
        # Only the slower parser counts positions in characters, and it knows fewer uses of a tab.
        spaced = _PAST_THE_INDENT.sub(lambda rest: rest[0].replace("\t", " "), matter)
        entries = list(_Reader(spaced, yaml.BaseLoader, 2).entries())
        old = next((entry for entry in entries if entry.key == key), None)
        indent = matter[: entries[0].start].rpartition("\n")[2] if entries else ""
        if old:
            spelling = matter[slice(*old.scalars[0])]
            new = "" if value is None else f"{spelling}: {_written(value)}"
            matter = _replaced(matter, old, new, indent)
        elif value is not None:
            matter += f"{indent}{_written(key)}: {_written(value)}\n"
    try:
        # YAML also ends a line at U+0085, after which the closing --- would not be found.
        after = parse_front_matter(matter) if matter[-1:] in ("", "\n") else None
    except BadInput:
        after = None
    wanted = "".join(f"{_written(k)}: {_written(v)}\n" for k, v in changes.items() if v is not None)
    if after != {
        key: old for key, old in before.items() if key not in changes
    } | parse_front_matter(wanted):
        raise BadInput("its front matter cannot be changed safely. Put one key on each line")
    return matter


def format_front_matter(values: Mapping[str, Any]) -> str:
    """New front matter, less what is None. Plain words skip YAML's writer, which is slow."""

    def one(value: Any) -> str:
        is_plain = type(value) is str and _PLAIN.fullmatch(value)
        return str(value) if is_plain else _written(value)

    return "".join(f"{one(k)}: {one(v)}\n" for k, v in values.items() if v is not None)


def _replaced(matter: str, old: _Entry, new: str, indent: str) -> str:
    edges = [at for span in old.scalars for at in span]
    gaps = (
        matter[start:end] for start, end in zip(edges[1::2], [*edges[2::2], old.end], strict=True)
    )
    headers = (  # As in `key: |  # A comment`.
        matter[start:end].partition("\n")[0]
        for start, end in old.scalars
        if matter.startswith(("|", ">"), start)
    )
    found = (one for part in (*headers, *gaps) for one in re.findall(r"#.*", part))
    comments = "".join(f"{one}\n{indent}" for one in found)
    start, rest = matter[: old.start] + comments, matter[old.end :]
    if new:
        return start + new + rest
    remark, _, following = rest.partition("\n")
    return start + rest.lstrip(" \t") if remark.strip() else start.removesuffix(indent) + following


def _written(value: Any) -> str:
    """On one line."""
    if isinstance(value, UnquotedStr):
        return value
    if isinstance(value, list | tuple):
        return _dumped(list(value))
    text = _dumped({"_": value}, flow=isinstance(value, dict))
    return text[len("{_: ") : -1] if isinstance(value, dict) else text[len("_: ") :]


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None if data.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def _dumped(value: Any, *, flow: bool = True) -> str:
    text: str = yaml.dump(
        value, Dumper=_Dumper, default_flow_style=flow, allow_unicode=True, width=2**31
    )
    return text.rstrip("\n")


class _Reader:
    """Works from events, which give positions and let nesting be refused before it costs."""

    def __init__(self, text: str, loader: Any, first_line: int) -> None:
        self._text, self._first_line = text, first_line
        self._events: Iterator[Any] = yaml.parse(text, Loader=loader)
        self._anchors: dict[str | None, _Anchored] = {}
        self._repeated = self._deepest = 0
        self._scalars: list[tuple[int, int]] = []
        self._end = 0

    def entries(self) -> Iterator[_Entry]:
        try:
            yield from self._entries()
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            where = f" at line {mark.line + self._first_line}" if mark else ""
            cause = getattr(error, "problem", None) or getattr(error, "reason", "")
            raise self._fault(f"is not valid YAML{where}: {cause}") from None

    def _fault(self, what: str) -> BadInput:
        """Text that is copied from a web page looks right, and is not."""
        if unseen := re.search("(?m)^[ -]*\xa0|:\xa0", self._text):
            line = self._text.count("\n", 0, unseen.start()) + self._first_line
            what += f". Line {line} has a no-break space"
        return BadInput(f"its front matter {what}")

    def _entries(self) -> Iterator[_Entry]:
        next(self._events)
        if isinstance(next(self._events), yaml.StreamEndEvent):
            return
        if not isinstance(next(self._events), yaml.MappingStartEvent):
            raise self._fault("must be lines of `key: value`")
        seen = set()
        for event in self._until_end():
            self._scalars = []
            key = normalize_yaml_key(self._key(event, 1))
            if key in seen:
                line = event.start_mark.line + self._first_line
                raise BadInput(f"its front matter has a key for the second time, at line {line}")
            seen.add(key)
            value = self._value(next(self._events), 1)
            yield _Entry(key, value, event.start_mark.index, self._end, self._scalars)
        for _ in self._events:  # A fault may follow.
            pass

    def _until_end(self, *, is_bracketed: bool = False) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event
        if is_bracketed and event.end_mark:
            self._end = event.end_mark.index

    def _key(self, event: Any, depth: int) -> str:
        if not isinstance(key := self._value(event, depth), str):
            raise BadInput("its front matter has a key that is not text")
        return key

    def _value(self, event: Any, depth: int) -> YamlValue:
        if isinstance(event, yaml.AliasEvent):
            return self._aliased(event, depth)
        self._reach(depth)
        if not event.anchor:
            return self._spelled_out(event, depth)
        repeated, deepest, self._deepest = self._repeated, self._deepest, depth
        value = self._spelled_out(event, depth)
        size = max(1, self._end - event.start_mark.index) + self._repeated - repeated
        self._anchors[event.anchor] = _Anchored(value, size, self._deepest - depth)
        self._reach(deepest)
        return value

    def _aliased(self, event: Any, depth: int) -> YamlValue:
        """An alias is free here, and costs its whole size to whoever compares or prints it."""
        self._note_span(event)
        if not (anchored := self._anchors.get(event.anchor)):
            raise BadInput("its front matter has a value that starts with *. Quote it")
        self._reach(depth + anchored.height)
        self._repeated += anchored.size
        if self._repeated > _REPEATED_AT_MOST:
            raise BadInput(
                f"the aliases in its front matter repeat over {_REPEATED_AT_MOST:,} characters"
            )
        return anchored.value

    def _reach(self, depth: int) -> None:
        if depth > _DEPTH_AT_MOST:
            raise BadInput(f"its front matter is nested more than {_DEPTH_AT_MOST} deep")
        self._deepest = max(self._deepest, depth)

    def _note_span(self, event: Any) -> None:
        start, end = event.start_mark.index, event.end_mark.index
        self._end = start + len(self._text[start:end].rstrip())
        self._scalars.append((start, self._end))

    def _spelled_out(self, event: Any, depth: int) -> YamlValue:
        if isinstance(event, yaml.ScalarEvent):
            self._note_span(event)
            return "" if not event.style and event.value in _NOTHING else event.value
        items: list[YamlValue] = []
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        for inner in self._until_end(is_bracketed=event.flow_style):
            is_key = is_mapping and len(items) % 2 == 0
            items.append((self._key if is_key else self._value)(inner, depth + 1))
        return dict(zip(map(str, items[::2]), items[1::2], strict=True)) if is_mapping else items
