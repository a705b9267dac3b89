"""One heading with the text below it, up to the next heading of any level.

A heading never changes. Each `with_` method gives a new one in which only that part differs.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property

from backstory.work.org import escaping

_START = re.compile(r"(\*+) [ \t]*([^ \t\r\n]*)")
_PRIORITY = re.compile(r"[ \t]*\[#(\w+)\]")
_TAGS = re.compile(r":(?:[\w@#%:]|[^\x00-\x7f\s\u200b])+:")
PROGRESS_COOKIE = re.compile(r"\[\d*(?:%|/\d*)\]")
_PLANNING = re.compile(r"[ \t]*(?:SCHEDULED|DEADLINE|CLOSED):.*\n?")
_DRAWER = re.compile(
    r"(?im)^([ \t]*):PROPERTIES:[ \t\r]*\n((?>(?:(?![ \t]*:END:[ \t\r]*$).*\n)*))([ \t]*:END:)?"
)
_PROPERTY = re.compile(r"(?m)^[ \t]*:(\S+?)(\+?):(?:[ \t]+(.*)|\r?)\n")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:.*?(\d\d?):(\d\d))?")
_REPEATER = re.compile(r"<(?>[^<>]*? [.+]?\+\d+[hdwmy])[^<>]*>")
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class Heading:
    def __init__(self, text: str, keywords: Mapping[str, bool]) -> None:
        """`keywords` are the file's states, each with whether it counts as finished."""
        start = _START.match(text)
        assert start, "a heading starts with stars and a space"
        self.text = text
        self.keywords = keywords
        self.level = start.end(1)
        self.keyword = start[2] if start[2] in keywords else ""
        self._after_keyword = start.end(2) if self.keyword else self.level

    @classmethod
    def new(
        cls, level: int, title: str, keywords: Mapping[str, bool], *, blank_line_after: bool = True
    ) -> "Heading":
        ending = "\n\n" if blank_line_after else "\n"
        return cls(f"{'*' * level} {escaping.escape_title(title, keywords)}{ending}", keywords)

    def _spliced(self, start: int, end: int, text: str) -> "Heading":
        return Heading(self.text[:start] + text + self.text[end:], self.keywords)

    @cached_property
    def utf8(self) -> bytes:
        return self.text.encode()

    def with_final_newline(self) -> "Heading":
        """The last heading of a file may lack its line break."""
        return self if self.text.endswith("\n") else Heading(self.text + "\n", self.keywords)

    # The headline.

    @cached_property
    def _parts(self) -> tuple[str, int, int, int]:
        """The priority; where the title starts and ends; where the tags end."""
        line = self.text.partition("\n")[0].rstrip(" \t\r")
        priority = _PRIORITY.match(line, self._after_keyword)
        start = priority.end() if priority else self._after_keyword
        end = max(len(line), start)
        if line.endswith(":"):
            space = max(line.rfind(" "), line.rfind("\t"))
            if space >= start and _TAGS.fullmatch(line, space + 1):
                end = max(start, len(line[:space].rstrip(" \t")))
        return priority[1] if priority else "", start, end, max(len(line), start)

    @property
    def priority(self) -> str:
        return self._parts[0]

    @cached_property
    def title(self) -> str:
        _, start, end, _ = self._parts
        written = self.text[start:end]
        if "[" in written:
            written = re.sub(f" ?{PROGRESS_COOKIE.pattern}", "", written)
        return escaping.unescape_line(written.strip(" \t"))

    @cached_property
    def tags(self) -> list[str]:
        """A tag that Org cannot spell has its real name in a property."""
        _, _, start, end = self._parts
        written = [tag for tag in self.text[start:end].strip(" \t").split(":") if tag]
        names: dict[str, list[str]] = {}
        for name in self.get_values("TAG_NAMES") if written else ():
            names.setdefault(escaping.to_org_tag(name), []).append(name)
        return [name for tag in written for name in names.get(tag, [tag])]

    @property
    def is_ignored(self) -> bool:
        """Org leaves commented and archived trees out of its agenda."""
        if "COMMENT" not in self.text and ":ARCHIVE:" not in self.text:
            return False
        _, start, end, last = self._parts
        words = self.text[start:end].split(None, 1)
        return words[:1] == ["COMMENT"] or ":ARCHIVE:" in self.text[end:last]

    def with_level(self, level: int) -> "Heading":
        return self._spliced(0, self.level, "*" * level)

    def with_keyword(self, keyword: str) -> "Heading":
        if self.keyword:
            end = self._after_keyword
            return self._spliced(end - len(self.keyword), end, keyword)
        return self._spliced(self.level, self.level, f" {keyword}")

    def with_priority(self, letter: str) -> "Heading":
        return self._spliced(self._after_keyword, self._parts[1], f" [#{letter}]" if letter else "")

    def with_title(self, title: str) -> "Heading":
        _, start, end, _ = self._parts
        cookies = PROGRESS_COOKIE.findall(self.text, start, end)
        written = escaping.escape_title(title, self.keywords)
        return self._spliced(start, end, " ".join(["", written, *cookies]))

    def with_tags(self, names: Sequence[str]) -> "Heading":
        _, _, start, end = self._parts
        tags = dict.fromkeys(map(escaping.to_org_tag, names))
        gap = self.text[start:end].partition(":")[0] or " "
        heading = self._spliced(start, end, f"{gap}:{':'.join(tags)}:" if tags else "")
        respelled = {escaping.to_org_tag(name) for name in names if name not in tags}
        return heading.with_values(
            "TAG_NAMES", [name for name in names if escaping.to_org_tag(name) in respelled]
        )

    def with_progress(self, finished: int, total: int) -> "Heading":
        """Set the `[2/5]`, or the `[40%]` where that is what the heading has."""
        _, start, end, _ = self._parts
        if not PROGRESS_COOKIE.search(self.text, start, end):
            return self._spliced(end, end, f" [{finished}/{total}]") if total else self
        percent = f"[{100 * finished // max(total, 1)}%]"
        title = PROGRESS_COOKIE.sub(
            lambda cookie: percent if "%" in cookie[0] else f"[{finished}/{total}]",
            self.text[start:end],
        )
        return self._spliced(start, end, title)

    # What is below the headline.

    @property
    def section(self) -> str:
        return self.text.partition("\n")[2]

    def with_section(self, text: str) -> "Heading":
        headline = self.text.partition("\n")[0]
        return Heading(f"{headline}\n{text}", self.keywords)

    @property
    def has_repeater(self) -> bool:
        planning = _PLANNING.match(self.section)
        return bool(planning and _REPEATER.search(planning[0]))

    def _drawer(self) -> re.Match[str] | None:
        """If the first has no end then none has, so no other is tried."""
        drawer = _DRAWER.search(self.text)
        return drawer if drawer and drawer[3] else None

    @cached_property
    def properties(self) -> dict[str, str]:
        """By name in capitals."""
        found: dict[str, str] = {}
        if drawer := self._drawer():
            for name, plus, value in _PROPERTY.findall(drawer[2]):
                name, value = name.upper(), escaping.unescape_line(value.rstrip(" \t\r"))
                if name not in found:
                    found[name] = value
                elif plus:
                    found[name] += f" {value}"
        return found

    def get_property(self, name: str) -> str:
        return self.properties.get(name, "")

    def get_values(self, name: str) -> list[str]:
        value = self.properties.get(name)
        return escaping.split_property_values(value) if value else []

    def get_time(self, name: str) -> datetime | None:
        return parse_org_time(self.get_property(name))

    def with_property(self, name: str, value: str) -> "Heading":
        """An empty value removes it."""
        if self.get_property(name) == value:
            return self
        line = f":{name}: {escaping.escape_line(value)}\n"
        if not (drawer := self._drawer()):
            heading = self.with_final_newline()
            at = heading.text.index("\n") + 1
            planning = _PLANNING.match(heading.text, at)
            at = planning.end() if planning else at
            return heading._spliced(at, at, f":PROPERTIES:\n{line}:END:\n")
        pending = [drawer[1] + line] if value else []

        def replace(found: re.Match[str]) -> str:
            if found[1].upper() != name:
                return found[0]
            return pending.pop() if pending else ""

        lines = _PROPERTY.sub(replace, drawer[2])
        return self._spliced(*drawer.span(2), lines + "".join(pending))

    def with_properties(self, **values: str) -> "Heading":
        heading = self
        for name, value in values.items():
            heading = heading.with_property(name, value)
        return heading

    def with_values(self, name: str, values: Sequence[str]) -> "Heading":
        if self.get_values(name) == list(values):
            return self
        return self.with_property(name, escaping.join_property_values(values))


def format_org_date(moment: datetime) -> str:
    """In English, whatever the locale."""
    return f"{moment:%Y-%m-%d} {_DAYS[moment.weekday()]}"


def format_org_time(moment: datetime) -> str:
    return f"[{format_org_date(moment)} {moment:%H:%M}]"


def parse_org_time(text: str) -> datetime | None:
    """Org's times have no zone, and are taken as local."""
    if not (found := _TIME.search(text)):
        return None
    try:
        day = datetime.fromisoformat(found[1])
        return day.replace(hour=int(found[2] or 0), minute=int(found[3] or 0)).astimezone()
    except (ValueError, OverflowError, OSError):
        return None
