"""One Org heading with the text below it, up to the next heading of any level.

A heading is immutable. Each `with_` method returns a new one in which only that part differs.

Users' text is escaped, so that it stays text in the file and reads back as it was given. A line
that Org would take for structure gets a comma in front, as in Org's own source blocks. Within a
line, markup is broken by a zero-width space, which is Org's escape character.
"""

import re
from bisect import bisect_right
from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from backstory.core.time import aware_or_now, to_local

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
# Markup that would show in the agenda, or make Emacs offer to run code.
_ACTIVE_MARKUP = re.compile(
    r"(?i)<(?=%%\(|\d{4}-\d\d-\d\d)|\b(?:elisp|shell)(?=:\S)|local(?= variables:)"
)
_COOKIE_OPENING = re.compile(r"\[(?=\d*(?:%|/\d*)\]|#\w+\])")
_ESCAPED = re.compile(f"(?s){_ESCAPE}(.?)")
_ESCAPED_OR_BREAK = re.compile(f"(?s){_ESCAPE}(.?)|{_LINE_BREAK}")

_STARS_AND_FIRST_WORD = re.compile(r"(\*+) [ \t]*([^ \t\r\n]*)")
_PRIORITY = re.compile(r"[ \t]*\[#(\w+)\]")
_TAGS = re.compile(r":(?:[\w@#%:]|[^\x00-\x7f\s\u200b])+:")
PROGRESS_COOKIE = re.compile(r"\[\d*(?:%|/\d*)\]")
_PLANNING = re.compile(r"[ \t]*(?:SCHEDULED|DEADLINE|CLOSED):.*\n?")
# Groups: the indent, the lines inside, and the closing `:END:` if there is one.
_PROPERTY_DRAWER = re.compile(
    r"(?im)^([ \t]*):PROPERTIES:[ \t\r]*\n((?>(?:(?![ \t]*:END:[ \t\r]*$).*\n)*))([ \t]*:END:)?"
)
# Groups: the name, the `+` of a line that extends an earlier value, and the value.
_PROPERTY = re.compile(r"(?m)^[ \t]*:(\S+?)(\+?):(?:[ \t]+(.*)|\r?)\n")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:.*?(\d\d?):(\d\d)(?:\] ([+-]\d{4})\b)?)?")
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

_DRAWER_OPENING = re.compile(r"[ \t]*:[\w-]+:\s*$")
_DRAWER_END = re.compile(r"(?i)[ \t]*:END:\s*$")
_ORG_METADATA_LINE = re.compile(r'[ \t]*(?:(?:SCHEDULED|DEADLINE|CLOSED|CLOCK):|- State +")')
_LIST_LABEL = re.compile(rf"(?i)[ \t]*{LIST_LABEL_PATTERN}")
_BULLET = re.compile(r"([ \t]*)(?:[-+]|\d+[.)]|(?<=[ \t])\*) (?:\[[ Xx-]\] )?")


class _ListItem(NamedTuple):
    """An item's text, and the range of its lines in the body."""

    text: str
    start: int
    end: int


class _LabelledList(NamedTuple):
    """A list's items, and the range of its lines in the body, starting at the label."""

    start: int
    end: int
    items: list[_ListItem]


class Heading:
    """The raw text of a headline and its section, parsed on demand.

    `keywords` maps each of the file's TODO keywords to whether it counts as finished.
    """

    def __init__(self, text: str, keywords: Mapping[str, bool]) -> None:
        match = _STARS_AND_FIRST_WORD.match(text)
        assert match, "a heading starts with stars and a space"
        self.text = text
        self.keywords = keywords
        self.level = match.end(1)
        self.keyword = match[2] if match[2] in keywords else ""
        self._keyword_end = match.end(2) if self.keyword else self.level

    @classmethod
    def new(
        cls, level: int, title: str, keywords: Mapping[str, bool], *, blank_line_after: bool = True
    ) -> "Heading":
        """Create a heading that has only a title, which is escaped."""
        ending = "\n\n" if blank_line_after else "\n"
        return cls(f"{'*' * level} {escape_title(title, keywords)}{ending}", keywords)

    @cached_property
    def utf8(self) -> bytes:
        """The raw text of the headline and its section, encoded as UTF-8."""
        return self.text.encode()

    def with_final_newline(self) -> "Heading":
        """Add the closing line break, which the last heading of a file may lack."""
        return self if self.text.endswith("\n") else Heading(self.text + "\n", self.keywords)

    @property
    def priority(self) -> str:
        """The letter of a `[#A]` cookie, or an empty string."""
        priority, _, _, _ = self._headline_parts
        return priority

    @cached_property
    def title(self) -> str:
        """The unescaped headline, without its keyword, priority, progress cookie and tags."""
        _, start, end, _ = self._headline_parts
        raw_title = self.text[start:end]
        if "[" in raw_title:
            raw_title = re.sub(f" ?{PROGRESS_COOKIE.pattern}", "", raw_title)
        return unescape_line(raw_title.strip(" \t"))

    @cached_property
    def tags(self) -> list[str]:
        """The tags by their real names, which TAG_NAMES holds where Org cannot spell them."""
        _, _, start, end = self._headline_parts
        org_tags = [tag for tag in self.text[start:end].strip(" \t").split(":") if tag]
        if not org_tags:
            return []
        real_names: dict[str, list[str]] = {}
        for name in self.get_values("TAG_NAMES"):
            real_names.setdefault(to_org_tag(name), []).append(name)
        return [name for tag in org_tags for name in real_names.get(tag, [tag])]

    @property
    def is_ignored(self) -> bool:
        """Whether it is marked COMMENT or :ARCHIVE:, which Org leaves out of its agenda."""
        return self.is_commented or self.has_archive_tag

    @property
    def is_commented(self) -> bool:
        """Whether the title starts with Org's keyword COMMENT."""
        if "COMMENT" not in self.text:
            return False
        _, start, end, _ = self._headline_parts
        return self.text[start:end].split(maxsplit=1)[:1] == ["COMMENT"]

    @property
    def has_archive_tag(self) -> bool:
        """Whether the headline has Org's own tag ARCHIVE."""
        if ":ARCHIVE:" not in self.text:
            return False
        _, _, start, end = self._headline_parts
        return ":ARCHIVE:" in self.text[start:end]

    def with_level(self, level: int) -> "Heading":
        """Return a copy of the heading whose headline starts with `level` stars."""
        return self._replace_range(0, self.level, "*" * level)

    def with_keyword(self, keyword: str) -> "Heading":
        """Replace the TODO keyword, or add one if there is none."""
        if self.keyword:
            end = self._keyword_end
            return self._replace_range(end - len(self.keyword), end, keyword)
        return self._replace_range(self.level, self.level, f" {keyword}")

    def with_priority(self, letter: str) -> "Heading":
        """Set the `[#A]` cookie. An empty letter removes it."""
        _, title_start, _, _ = self._headline_parts
        cookie = f" [#{letter}]" if letter else ""
        return self._replace_range(self._keyword_end, title_start, cookie)

    def with_title(self, title: str) -> "Heading":
        """Replace the title, keeping any progress cookies after it."""
        _, start, end, _ = self._headline_parts
        cookies = PROGRESS_COOKIE.findall(self.text, start, end)
        escaped = escape_title(title, self.keywords)
        return self._replace_range(start, end, " " + " ".join([escaped, *cookies]))

    def with_tags(self, names: Sequence[str]) -> "Heading":
        """Replace the tags, recording in TAG_NAMES the names that Org cannot spell."""
        _, _, start, end = self._headline_parts
        org_tags = dict.fromkeys(map(to_org_tag, names))
        gap = self.text[start:end].partition(":")[0] or " "
        raw_tags = f"{gap}:{':'.join(org_tags)}:" if org_tags else ""
        heading = self._replace_range(start, end, raw_tags)
        respelled = {to_org_tag(name) for name in names if name not in org_tags}
        real_names = [name for name in names if to_org_tag(name) in respelled]
        return heading.with_values("TAG_NAMES", real_names)

    def with_progress(self, finished: int, total: int) -> "Heading":
        """Set the progress cookie: `[2/5]`, or `[40%]` if the heading already uses that form."""
        _, start, end, _ = self._headline_parts
        fraction = f"[{finished}/{total}]"
        if not PROGRESS_COOKIE.search(self.text, start, end):
            return self._replace_range(end, end, f" {fraction}") if total else self
        percent = f"[{100 * finished // max(total, 1)}%]"
        title = PROGRESS_COOKIE.sub(
            lambda cookie: percent if "%" in cookie[0] else fraction, self.text[start:end]
        )
        return self._replace_range(start, end, title)

    @property
    def section(self) -> str:
        """The raw text below the headline, drawers included."""
        return self.text.partition("\n")[2]

    def with_section(self, text: str) -> "Heading":
        """Replace everything below the headline with raw Org text."""
        headline = self.text.partition("\n")[0]
        return Heading(f"{headline}\n{text}", self.keywords)

    @cached_property
    def properties(self) -> dict[str, str]:
        """The unescaped values in the property drawer, by upper-case name."""
        properties: dict[str, str] = {}
        if drawer := self._find_drawer():
            for name, plus, raw_value in _PROPERTY.findall(drawer[2]):
                name = name.upper()
                value = unescape_line(raw_value.rstrip(" \t\r"))
                if name not in properties:
                    properties[name] = value
                elif plus:
                    properties[name] += f" {value}"
        return properties

    def get_property(self, name: str) -> str:
        """Return a property's value, or an empty string if it is not set."""
        return self.properties.get(name, "")

    def get_values(self, name: str) -> list[str]:
        """Return the space-separated values of a property as a list."""
        value = self.properties.get(name)
        return split_property_values(value) if value else []

    def get_time(self, name: str) -> datetime | None:
        """Return a property parsed as an Org timestamp, or None."""
        return parse_org_time(self.get_property(name))

    def with_property(self, name: str, value: str) -> "Heading":
        """Set a property, adding the drawer if there is none. An empty value removes it."""
        if self.get_property(name) == value:
            return self
        line = f":{name}: {escape_line(value)}\n"
        drawer = self._find_drawer()
        if not drawer:
            heading = self.with_final_newline()
            offset = heading.text.index("\n") + 1
            if planning := _PLANNING.match(heading.text, offset):
                offset = planning.end()
            return heading._replace_range(offset, offset, f":PROPERTIES:\n{line}:END:\n")
        indent, old_lines, _ = drawer.groups()
        unwritten = [indent + line] if value else []

        def replace_first_and_drop_repeats(match: re.Match[str]) -> str:
            if match[1].upper() != name:
                return match[0]
            return unwritten.pop() if unwritten else ""

        lines = _PROPERTY.sub(replace_first_and_drop_repeats, old_lines)
        return self._replace_range(*drawer.span(2), lines + "".join(unwritten))

    def with_properties(self, **values: str) -> "Heading":
        """Set several properties in order. An empty value removes its property."""
        heading = self
        for name, value in values.items():
            heading = heading.with_property(name, value)
        return heading

    def with_values(self, name: str, values: Sequence[str]) -> "Heading":
        """Store a list in one property, leaving it as typed if it already holds these values."""
        if self.get_values(name) == list(values):
            return self
        return self.with_property(name, join_property_values(values))

    @cached_property
    def _headline_parts(self) -> tuple[str, int, int, int]:
        """The priority, then the offsets at which the title starts and ends and the tags end."""
        line = self.text.partition("\n")[0].rstrip(" \t\r")
        priority = _PRIORITY.match(line, self._keyword_end)
        title_start = priority.end() if priority else self._keyword_end
        title_end = tags_end = max(len(line), title_start)
        if line.endswith(":"):
            last_space = max(line.rfind(" "), line.rfind("\t"))
            if last_space >= title_start and _TAGS.fullmatch(line, last_space + 1):
                title_end = max(title_start, len(line[:last_space].rstrip(" \t")))
        return priority[1] if priority else "", title_start, title_end, tags_end

    def _find_drawer(self) -> re.Match[str] | None:
        """Return the match of the property drawer, or None if it is missing or never closed."""
        # If the first drawer has no end then no later one has, so only the first is tried.
        drawer = _PROPERTY_DRAWER.search(self.text)
        return drawer if drawer and drawer[3] else None

    def _replace_range(self, start: int, end: int, text: str) -> "Heading":
        """Return a new heading with `text` in place of the characters from `start` to `end`."""
        if start == self.level and not (text or self.text[end:]).startswith(" "):
            text = " " + text  # Stars make a heading only with a space after them.
        return Heading(self.text[:start] + text + self.text[end:], self.keywords)


class HeadingBody:
    """The text under a heading, split into prose and labelled lists such as `Outcome:`.

    Drawers, planning lines and clocks are neither, and are left alone. Without `parse_lists`,
    a labelled list is ordinary prose.
    """

    def __init__(self, heading: Heading, *, parse_lists: bool = True) -> None:
        self._heading = heading.with_final_newline()
        self._lines = lines = re.findall(r".*\n", self._heading.section)
        self._lists: dict[str, _LabelledList] = {}
        prose_rows: list[int] = []
        drawer_ends = [row for row, line in enumerate(lines) if _DRAWER_END.match(line)]
        row = 0
        while row < len(lines):
            line = lines[row]
            next_row = row + 1
            is_label = parse_lists and _LIST_LABEL.match(line)
            label = line.strip().lower().rstrip(":") if is_label else ""
            if _DRAWER_OPENING.match(line) and drawer_ends and drawer_ends[-1] > row:
                next_row = drawer_ends[bisect_right(drawer_ends, row)] + 1
            elif label and label not in self._lists:
                self._lists[label] = self._parse_list(row)
                next_row = self._lists[label].end
            elif not _ORG_METADATA_LINE.match(line):
                prose_rows.append(row)
            row = next_row
        # Blank lines before and after the prose are not part of it.
        nonblank = [i for i, row in enumerate(prose_rows) if lines[row].strip()]
        self._prose_rows = prose_rows[nonblank[0] : nonblank[-1] + 1] if nonblank else []

    @property
    def prose(self) -> str:
        """The unescaped text that is outside the lists and Org's own lines."""
        return _unescape_lines("".join(self._lines[row] for row in self._prose_rows))

    def list_items(self, label: str) -> list[str]:
        """Return the text of each item in the list under this label."""
        labelled = self._lists.get(label.lower())
        return [item.text for item in labelled.items] if labelled else []

    def raw_items(self, label: str) -> dict[str, str]:
        """Map the text of each item in a list to its raw lines, with bullet and checkbox."""
        labelled = self._lists.get(label.lower())
        items = labelled.items if labelled else []
        return {item.text: "".join(self._lines[item.start : item.end]) for item in items}

    def with_prose(self, text: str) -> Heading:
        """Return the heading with its prose replaced, and the rest of its body untouched."""
        if text == self.prose:
            return self._heading
        lines = list(self._lines)
        for row in self._prose_rows:
            lines[row] = ""
        escaped = self._escape_prose(text) if text else ""
        first_list = min((labelled.start for labelled in self._lists.values()), default=len(lines))
        if self._prose_rows and self._prose_rows[0] < first_list:
            lines[self._prose_rows[0]] = escaped
        elif text and self._lists:  # After a list, prose could be read as more of the list.
            lines.insert(first_list, f"{escaped}\n")
        elif text:
            return self._with_paragraph(escaped)
        return self._heading.with_section("".join(lines))

    def with_items(self, label: str, texts: Sequence[str]) -> Heading:
        """Return the heading with the list under this label replaced, added or removed.

        Items that stay keep their bullets and checkboxes.
        """
        if list(texts) == self.list_items(label):
            return self._heading
        old = self._lists.get(label.lower())
        if not old:
            return self._with_paragraph(f"{label}:\n" + "".join(map(_format_item, texts)))
        lines = self._lines
        raw_items = self.raw_items(label)
        first_item = lines[old.items[0].start] if old.items else ""
        indent = first_item.removesuffix(first_item.lstrip(" \t"))
        items = [raw_items.get(text) or _format_item(text, indent) for text in texts]
        new_list = [lines[old.start], *items] if texts else []
        return self._heading.with_section("".join(lines[: old.start] + new_list + lines[old.end :]))

    def _parse_list(self, label_row: int) -> _LabelledList:
        """Parse the bulleted items that follow the label on this line."""
        items: list[_ListItem] = []
        end = label_row + 1
        while item := self._parse_item(self._skip_blank_lines(end)):
            items.append(item)
            end = item.end
        return _LabelledList(label_row, end, items)

    def _parse_item(self, start: int) -> _ListItem | None:
        """Parse the item on this line and the lines indented below it. None without a bullet."""
        lines = self._lines
        bullet = _BULLET.match(lines[start]) if start < len(lines) else None
        if not bullet:
            return None
        indent = len(bullet[1])
        end = start + 1
        while (row := self._skip_blank_lines(end)) < len(lines):
            if lines[row][: indent + 1].strip(" \t") or _DRAWER_OPENING.match(lines[row]):
                break
            end = row + 1
        rest = (re.sub(f"^[ \t]{{,{indent + 2}}}", "", line) for line in lines[start + 1 : end])
        return _ListItem(_unescape_lines(lines[start][bullet.end() :] + "".join(rest)), start, end)

    def _skip_blank_lines(self, row: int) -> int:
        """Return the index of the first non-blank line from `row` on, or the number of lines."""
        while row < len(self._lines) and not self._lines[row].strip():
            row += 1
        return row

    def _escape_prose(self, text: str) -> str:
        """Escape new prose, but reuse the raw form of each line that the old prose has too.

        So a line that a person wrote as Org, such as a source block's, stays Org.
        """
        old_lines = [self._lines[row] for row in self._prose_rows]
        raw_lines = {_unescape_lines(line): line for line in old_lines}
        return "".join(
            raw_lines[line] if line.strip() and line in raw_lines else f"{escape_block(line)}\n"
            for line in text.split("\n")
        )

    def _with_paragraph(self, raw_text: str) -> Heading:
        """Return the heading with a blank line and `raw_text` after its last non-blank line."""
        lines = self._lines
        end = len(lines)
        while end and not lines[end - 1].strip():
            end -= 1
        return self._heading.with_section("".join([*lines[:end], "\n", raw_text, *lines[end:]]))


def with_prose(heading: Heading, text: str) -> Heading:
    """Set the prose of a heading that has no labelled lists. An empty text changes nothing."""
    return HeadingBody(heading, parse_lists=False).with_prose(text) if text else heading


def read_prose(heading: Heading) -> str:
    """Return the unescaped text under a heading, lists included, without Org's own lines."""
    return HeadingBody(heading, parse_lists=False).prose


def escape_block(text: str) -> str:
    """Escape text for a heading's body, so that Org reads no line of it as structure."""
    return _NEEDS_COMMA.sub(",", _break_active_markup(text))


def unescape_block(text: str) -> str:
    """Undo `escape_block`."""
    return _ESCAPED.sub(r"\1", _HAS_COMMA.sub("", text))


def escape_item(text: str) -> str:
    """Escape a list item's text, where a leading bracket would be a checkbox or a counter."""
    escaped = escape_block(text)
    return _ESCAPE + escaped if escaped.startswith("[") else escaped


def escape_line(text: str) -> str:
    """Escape text that cannot span lines, such as a property's value. Line breaks become `↵`."""
    escaped = _break_active_markup(text).replace(_LINE_BREAK, _ESCAPE + _LINE_BREAK)
    return escaped.replace("\n", _LINE_BREAK)


def unescape_line(text: str) -> str:
    """Undo `escape_line` or `escape_title`."""
    if text.isascii():
        return text
    return _ESCAPED_OR_BREAK.sub(lambda match: "\n" if match[1] is None else match[1], text)


def escape_title(text: str, keywords: Container[str]) -> str:
    """Escape text for a headline, so that it cannot pass for a state, priority, cookie or tags."""
    line = _COOKIE_OPENING.sub(f"[{_ESCAPE}", escape_line(text))
    first_word = line.partition(" ")[0].partition("\t")[0]
    if line.startswith("COMMENT") or first_word in keywords:
        line = _ESCAPE + line
    return line + _ESCAPE if re.search(r"(?:^|\s):\S*:$", line) else line


def join_property_values(values: Iterable[str]) -> str:
    """Join values with spaces for one property, percent-encoding white space as Org does."""
    special = r"[ \t\n]|,$|%(?=20|09|0A|2C|25)"
    encoded = (re.sub(special, lambda match: f"%{ord(match[0]):02X}", value) for value in values)
    return " ".join(encoded)


def split_property_values(text: str) -> list[str]:
    """Undo `join_property_values`, ignoring the commas that a person may type after values."""
    words = (word.rstrip(",") for word in re.split(r"[ \t]+", text))
    return [
        re.sub("%(20|09|0A|2C|25)", lambda match: chr(int(match[1], 16)), word)
        for word in words
        if word
    ]


def to_org_tag(name: str) -> str:
    """Respell a name as an Org tag, with `_` for each character that Org does not allow."""
    if name == "ARCHIVE":  # Org's own tag, which would hide the entry.
        return "archive"
    return "".join(
        char if char.isalpha() or char.isdecimal() or char in "@#%" else "_" for char in name
    )


def format_org_date(moment: datetime) -> str:
    """Format a date as `2026-07-28 Tue`, in English whatever the locale."""
    return f"{moment:%Y-%m-%d} {_WEEKDAYS[moment.weekday()]}"


def format_org_time(moment: datetime) -> str:
    """Format a time as an inactive Org timestamp and an offset: `[2026-07-28 Tue 16:40] +0900`.

    Org's timestamps have no place for a zone, so it follows the brackets.
    """
    offset = f"{aware_or_now(moment):%z}"[: len("+0900")]
    return f"[{format_org_date(moment)} {moment:%H:%M}] {offset}"


def parse_org_time(text: str) -> datetime | None:
    """Return the first date and time in the text as local time, or None. It may have an offset."""
    if not (match := _TIME.search(text)):
        return None
    date, hour, minute, offset = match.groups(default="")
    try:
        return to_local(datetime.fromisoformat(f"{date}T{hour:0>2}:{minute:0>2}{offset}"))
    except (ValueError, OverflowError, OSError):
        return None


def _break_active_markup(text: str) -> str:
    """Put the escape character inside agenda dates and inside markup that would run code."""
    return _ACTIVE_MARKUP.sub(rf"\g<0>{_ESCAPE}", text.replace(_ESCAPE, _ESCAPE * 2))


def _unescape_lines(raw_text: str) -> str:
    """Unescape lines of a body, with Unix line ends and no trailing white space."""
    return unescape_block(raw_text.replace("\r\n", "\n").rstrip())


def _format_item(text: str, indent: str = "") -> str:
    """Format text as an escaped list item, with its later lines indented under the bullet."""
    first, *rest = escape_item(text).split("\n")
    lines = [f"{indent}- {first}", *(f"{indent}  {line}" if line else "" for line in rest)]
    return "\n".join(lines) + "\n"
