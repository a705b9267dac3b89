"""The text under a heading: prose, labelled lists, and Org's own lines, which are left alone."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from backstory.work.org import escaping
from backstory.work.org.heading import Heading

_DRAWER_OPENING = re.compile(r"[ \t]*:[\w-]+:\s*$")
_DRAWER_END = re.compile(r"(?i)[ \t]*:END:\s*$")
_ORGS_OWN = re.compile(r'[ \t]*(?:(?:SCHEDULED|DEADLINE|CLOSED|CLOCK):|- State +")')
_LABEL = re.compile(rf"(?i)[ \t]*{escaping.LIST_LABEL_PATTERN}")
_BULLET = re.compile(r"([ \t]*)(?:[-+]|\d+[.)]|(?<=[ \t])\*) (?:\[[ Xx-]\] )?")


class _Item(NamedTuple):
    text: str
    start: int
    end: int


class _List(NamedTuple):
    start: int
    end: int
    items: list[_Item]


class HeadingBody:
    def __init__(self, heading: Heading, *, parse_lists: bool = True) -> None:
        """Without `lists`, a labelled list is prose like any other."""
        self._heading = heading.with_final_newline()
        self._lines = re.findall(r".*\n", self._heading.section)
        self._prose: list[int] = []
        self._lists: dict[str, _List] = {}
        ends = [at for at, line in enumerate(self._lines) if _DRAWER_END.match(line)]
        at = 0
        while at < len(self._lines):
            line, following = self._lines[at], at + 1
            label = line.strip().lower().rstrip(":") if parse_lists and _LABEL.match(line) else ""
            if _DRAWER_OPENING.match(line) and ends and ends[-1] > at:
                following = ends[bisect_right(ends, at)] + 1
            elif label and label not in self._lists:
                self._lists[label] = self._list_at(at)
                following = self._lists[label].end
            elif not _ORGS_OWN.match(line):
                self._prose.append(at)
            at = following
        written = [n for n, at in enumerate(self._prose) if self._lines[at].strip()]
        self._prose = self._prose[written[0] : written[-1] + 1] if written else []

    def _list_at(self, label: int) -> _List:
        lines, items, end = self._lines, [], label + 1
        while (at := self._next_written(end)) < len(lines) and (bullet := _BULLET.match(lines[at])):
            depth, end = len(bullet[1]), at + 1
            while (more := self._next_written(end)) < len(lines):
                line = lines[more]
                if line[: depth + 1].strip(" \t") or _DRAWER_OPENING.match(line):
                    break
                end = more + 1
            rest = (re.sub(f"^[ \t]{{,{depth + 2}}}", "", line) for line in lines[at + 1 : end])
            items.append(_Item(_read(lines[at][bullet.end() :] + "".join(rest)), at, end))
        return _List(label, end, items)

    def _next_written(self, at: int) -> int:
        while at < len(self._lines) and not self._lines[at].strip():
            at += 1
        return at

    @property
    def prose(self) -> str:
        return _read("".join(self._lines[at] for at in self._prose))

    def list_items(self, label: str) -> list[str]:
        found = self._lists.get(label.lower())
        return [item.text for item in found.items] if found else []

    def raw_items(self, label: str) -> dict[str, str]:
        """Each item's lines, with its bullet and its checkbox."""
        items = found.items if (found := self._lists.get(label.lower())) else []
        return {item.text: "".join(self._lines[item.start : item.end]) for item in items}

    def with_prose(self, text: str) -> Heading:
        if text == self.prose:
            return self._heading
        lines = list(self._lines)
        for at in self._prose:
            lines[at] = ""
        # A line that a person wrote as Org, such as a source block's, stays Org if it is kept.
        kept = {_read(self._lines[at]): self._lines[at] for at in self._prose}
        parts = text.split("\n") if text else []
        written = "".join(
            (part.strip() and kept.get(part)) or f"{escaping.escape_block(part)}\n"
            for part in parts
        )
        first_list = min((found.start for found in self._lists.values()), default=len(lines))
        if self._prose and self._prose[0] < first_list:
            lines[self._prose[0]] = written
        elif text and self._lists:  # After a list, prose could be read as more of it.
            lines.insert(first_list, f"{written}\n")
        elif text:
            return self._appended(written)
        return self._heading.with_section("".join(lines))

    def with_items(self, label: str, texts: Sequence[str]) -> Heading:
        """Items that stay keep their bullets and checkboxes."""
        if list(texts) == self.list_items(label):
            return self._heading
        if not (found := self._lists.get(label.lower())):
            return self._appended(f"{label}:\n" + "".join(_item(text, "") for text in texts))
        lines = self._lines
        kept = self.raw_items(label)
        first = lines[found.items[0].start] if found.items else ""
        indent = first[: len(first) - len(first.lstrip(" \t"))]
        items = [kept.get(text) or _item(text, indent) for text in texts]
        changed = [lines[found.start], *items] if texts else []
        return self._heading.with_section(
            "".join([*lines[: found.start], *changed, *lines[found.end :]])
        )

    def _appended(self, text: str) -> Heading:
        end = len(self._lines)
        while end and not self._lines[end - 1].strip():
            end -= 1
        return self._heading.with_section(
            "".join([*self._lines[:end], "\n", text, *self._lines[end:]])
        )


def _read(text: str) -> str:
    return escaping.unescape_block(text.replace("\r\n", "\n").rstrip())


def _item(text: str, indent: str) -> str:
    first, *rest = escaping.escape_item(text).split("\n")
    lines = [f"{indent}- {first}", *(f"{indent}  {line}" if line else "" for line in rest)]
    return "\n".join(lines) + "\n"


def with_prose(heading: Heading, text: str) -> Heading:
    return HeadingBody(heading, parse_lists=False).with_prose(text) if text else heading


def read_prose(heading: Heading) -> str:
    return HeadingBody(heading, parse_lists=False).prose
