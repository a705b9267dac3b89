"""One heading with the text below it, up to the next heading of any level.

A heading never changes. Each `with_` method gives a new one in which only that part differs.
"""

import re
from bisect import bisect_right
from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

# Any text goes into an Org file as text, and comes back as it was given.
#
# A line that Org would take for structure gets a comma in front, as in Org's own source blocks.
# Within a line, markup is broken by a zero-width space, which is Org's escape character.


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
        return cls(f"{'*' * level} {escape_title(title, keywords)}{ending}", keywords)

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
        return unescape_line(written.strip(" \t"))

    @cached_property
    def tags(self) -> list[str]:
        """A tag that Org cannot spell has its real name in a property."""
        _, _, start, end = self._parts
        written = [tag for tag in self.text[start:end].strip(" \t").split(":") if tag]
        names: dict[str, list[str]] = {}
        for name in self.get_values("TAG_NAMES") if written else ():
            names.setdefault(to_org_tag(name), []).append(name)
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
        written = escape_title(title, self.keywords)
        return self._spliced(start, end, " ".join(["", written, *cookies]))

    def with_tags(self, names: Sequence[str]) -> "Heading":
        _, _, start, end = self._parts
        tags = dict.fromkeys(map(to_org_tag, names))
        gap = self.text[start:end].partition(":")[0] or " "
        heading = self._spliced(start, end, f"{gap}:{':'.join(tags)}:" if tags else "")
        respelled = {to_org_tag(name) for name in names if name not in tags}
        return heading.with_values(
            "TAG_NAMES", [name for name in names if to_org_tag(name) in respelled]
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
                name, value = name.upper(), unescape_line(value.rstrip(" \t\r"))
                if name not in found:
                    found[name] = value
                elif plus:
                    found[name] += f" {value}"
        return found

    def get_property(self, name: str) -> str:
        return self.properties.get(name, "")

    def get_values(self, name: str) -> list[str]:
        value = self.properties.get(name)
        return split_property_values(value) if value else []

    def get_time(self, name: str) -> datetime | None:
        return parse_org_time(self.get_property(name))

    def with_property(self, name: str, value: str) -> "Heading":
        """An empty value removes it."""
        if self.get_property(name) == value:
            return self
        line = f":{name}: {escape_line(value)}\n"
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
        return self.with_property(name, join_property_values(values))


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


# The text under a heading: prose, labelled lists, and Org's own lines, which are left alone.


_DRAWER_OPENING = re.compile(r"[ \t]*:[\w-]+:\s*$")
_DRAWER_END = re.compile(r"(?i)[ \t]*:END:\s*$")
_ORGS_OWN = re.compile(r'[ \t]*(?:(?:SCHEDULED|DEADLINE|CLOSED|CLOCK):|- State +")')
_LABEL = re.compile(rf"(?i)[ \t]*{LIST_LABEL_PATTERN}")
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
            (part.strip() and kept.get(part)) or f"{escape_block(part)}\n" for part in parts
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
    return unescape_block(text.replace("\r\n", "\n").rstrip())


def _item(text: str, indent: str) -> str:
    first, *rest = escape_item(text).split("\n")
    lines = [f"{indent}- {first}", *(f"{indent}  {line}" if line else "" for line in rest)]
    return "\n".join(lines) + "\n"


def with_prose(heading: Heading, text: str) -> Heading:
    return HeadingBody(heading, parse_lists=False).with_prose(text) if text else heading


def read_prose(heading: Heading) -> str:
    return HeadingBody(heading, parse_lists=False).prose
