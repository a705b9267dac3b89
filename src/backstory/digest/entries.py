"""One session's day, as a heading and a few labelled lines."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import LockBusy
from backstory.core.files import (
    decode_with_encoding,
    detect_newline,
    scan_file_stamps,
    write_atomically,
)
from backstory.core.text import shorten_line
from backstory.core.time import Calendar
from backstory.store.digest_positions import DigestKey

TOPIC, SUMMARY, ASKED = "Topic", "Summary", "Asked"
CHANGED, CHECKS, COMMITS, OUTCOME, LAST = "Changed", "Checks", "Commits", "Outcome", "Last"
_LABELS = (TOPIC, SUMMARY, ASKED, CHANGED, CHECKS, COMMITS, OUTCOME, LAST)
ITEM_SEPARATOR = " | "
"""Parts the items of one line."""

_DAY = r"(\d{4}-\d\d-\d\d)"
_HEADING = re.compile(rf"## {_DAY} (?:([^·]*?) · )?(.*) · ([a-z][\w-]*:[^\s·]+)")
_ROLLED = re.compile(rf"\s*[-*+] {_DAY} .*\([^()]{{0,200}}?\b([a-z][\w-]*:[^\s·]+)\)")
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?: ([AP])M)?")


class DigestEntry(NamedTuple):
    day: str
    session: str
    """Its ref. Empty for notes that a person has added outside any entry."""
    heading: str
    lines: tuple[str, ...]

    @property
    def time_range(self) -> str:
        return (found[2] or "") if (found := _HEADING.match(self.heading)) else ""

    @property
    def agent_and_branch(self) -> list[str]:
        """The agent, and the branch if there is one."""
        return found[3].split(" · ") if (found := _HEADING.match(self.heading)) else []

    @property
    def minutes_of_day(self) -> list[int]:
        """When in its day it began and ended."""
        return [
            ((int(hour) % 12 + 12 * (half == "P") if half else int(hour)) * 60 + int(minute)) % 1440
            for hour, minute, half in _CLOCK.findall(self.time_range)
        ] or [0]

    def end_time(self, calendar: Calendar) -> int:
        return calendar.timestamp_at(self.day, *divmod(self.minutes_of_day[-1], 60))

    def get_field(self, label: str) -> str:
        return next(
            (
                one.partition(": ")[2].strip()
                for one in self.lines
                if parse_line_label(one) == label
            ),
            "",
        )

    @property
    def notes(self) -> list[str]:
        """The lines that have none of our labels."""
        return [one for one in self.lines if one.strip() and not parse_line_label(one)]

    @property
    def headline(self) -> str:
        fields = (
            self.get_field(one).partition(ITEM_SEPARATOR)[0]
            for one in (TOPIC, ASKED, SUMMARY, OUTCOME)
        )
        notes = (one.lstrip("-*# ") for one in (*self.notes, *self.lines))
        return shorten_line(next(filter(None, (*fields, *notes)), "Work"), 100)

    def format_one_line(self, max_chars: int) -> str:
        """For the older layers. `room` is for what follows the headline."""
        commits = [
            re.sub(r" \(\w{7,8}\)$", "", one)
            for one in self.get_field(COMMITS).split(ITEM_SEPARATOR)
        ]
        result = self.get_field(SUMMARY) or (
            f"Committed: {'; '.join(commits)}" if commits[0] else self.get_field(OUTCOME)
        )
        headline = self.headline
        is_repeated = result.startswith(headline.removesuffix("…"))
        said = (
            [shorten_line(result, max_chars)]
            if is_repeated
            else [headline, shorten_line(result, max_chars)]
        )
        where = ", ".join(
            [*(re.sub(r"[()]", "", one) for one in self.agent_and_branch), self.session]
        )
        return f"- {self.day} {' — '.join(filter(None, said))} ({where})"


def format_entry_heading(day: str, times: str, agent: str, branch: str, session: str) -> str:
    branch = shorten_line(branch.replace("·", "."), 80)
    return " · ".join(filter(None, [f"## {day} {times}", agent, branch, session]))


def format_labelled_lines(fields: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """Each is kept to one line, so no text can start a heading."""
    return tuple(f"- {label}: {' '.join(text.split())}" for label, text in fields if text.strip())


def parse_line_label(line: str) -> str:
    label = line[2:].partition(": ")[0]
    return label if line.startswith("- ") and label in _LABELS else ""


def parse_heading_key(line: str) -> DigestKey | None:
    found = _HEADING.match(line)
    return (found[1], found[4]) if found and is_iso_date(found[1]) else None


def parse_line_key(line: str) -> DigestKey | None:
    """For a line of the older layers."""
    found = _ROLLED.match(line)
    return (found[1], found[2]) if found and is_iso_date(found[1]) else None


def is_iso_date(text: str) -> bool:
    with suppress(ValueError):
        return date.fromisoformat(text).isoformat() == text and "1970" <= text < "9000"
    return False


def subtract_days(day: str, count: int) -> str:
    return (date.fromisoformat(day) - timedelta(days=count)).isoformat()


def start_of_week(day: str) -> str:
    return subtract_days(day, date.fromisoformat(day).weekday())


# One file of the digest, as sections under `##` headings. A person may be editing it too.


_KEEP_INVALID_BYTES = "surrogateescape"


@dataclass(eq=False)
class DigestSection:
    heading: str
    lines: list[str] = field(default_factory=list)
    """Without the blank ones at either end."""


class DigestFile:
    def __init__(self, path: Path, title: str) -> None:
        self.path, self._title = path, title
        self._content = content = _read(path)
        text, self._encoding = decode_with_encoding(content, path, _KEEP_INVALID_BYTES)
        self._newline = detect_newline(text)
        self.preamble, self.sections = DigestSection(""), list[DigestSection]()
        lines = re.split(r"\r\n?|\n", text)
        if lines[0].rstrip() == title or not text.strip():
            del lines[0]
        else:
            self._title = ""
        for line in lines:
            if line.startswith("## "):
                self.sections.append(DigestSection(line.rstrip()))
            else:
                (self.sections[-1] if self.sections else self.preamble).lines.append(line)
        for section in (self.preamble, *self.sections):
            section.lines = strip_blank_lines(section.lines)
        self._saved = self._text()

    def get_or_add_section(self, heading: str) -> DigestSection:
        """It is added if need be."""
        if not (found := next((one for one in self.sections if one.heading == heading), None)):
            self.sections.append(found := DigestSection(heading))
        return found

    def _text(self) -> str:
        parts = ["\n".join(self.preamble.lines)]
        parts += ["\n".join([one.heading, *one.lines]) for one in self.sections]
        return "\n\n".join(filter(None, [self._title, *parts])) + "\n" if any(parts) else ""

    def save(self, *, durable: bool = True) -> None:
        """Only if something has changed. A page with nothing on it goes."""
        if (text := self._text()) == self._saved:
            return
        if text or self.path.is_symlink():
            content = self._encoding.encode(text.replace("\n", self._newline), _KEEP_INVALID_BYTES)
            durable = durable or bool(self._content)
            write_atomically(
                self.path, content, durable=durable, before_replace=self._require_unchanged
            )
        else:
            self._require_unchanged()
            self.path.unlink(missing_ok=True)
            content = b""
        self._content, self._saved = content, text

    def _require_unchanged(self) -> None:
        if _read(self.path) != self._content:
            raise LockBusy(f"Another program has just saved {self.path}.")


def _read(path: Path) -> bytes:
    with suppress(FileNotFoundError, NotADirectoryError):
        return path.read_bytes() if path.is_file() else b""
    return b""


def strip_blank_lines(lines: list[str]) -> list[str]:
    filled = [at for at, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []


# One project's digest, for reading.


NOW_FILE, RECENT_FILE, ARCHIVE_FILE = "now.md", "recent.md", "archive.md"
_TITLES = {NOW_FILE: "# Now", RECENT_FILE: "# Recent", ARCHIVE_FILE: "# Archive"}
NOTES_HEADING = "## Notes"


def day_file_name(day: str) -> str:
    return f"today-{day}.md"


def parse_file_day(name: str) -> str:
    """Empty for any other file."""
    day = name.removeprefix("today-").removesuffix(".md")
    return day if name == day_file_name(day) and is_iso_date(day) else ""


def parse_section_day(section: DigestSection) -> str:
    found = re.match(r"## (?:Week of )?(\S+)", section.heading)
    return found[1] if found and is_iso_date(found[1]) else ""


def _title(name: str) -> str:
    return _TITLES.get(name) or f"# {parse_file_day(name)}"


class DigestFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._pages: dict[str, DigestFile] = {}

    def file_stamps(self) -> dict[str, int]:
        """Of each page that is on disk."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return scan_file_stamps(
                self.path, lambda name: name in _TITLES or bool(parse_file_day(name))
            )
        return {}

    def load_page(self, name: str) -> DigestFile:
        if name not in self._pages:
            self._pages[name] = DigestFile(self.path / name, _title(name))
        return self._pages[name]

    def read_entries(self, name: str) -> Iterator[DigestEntry]:
        """Of the older layers only what a person has added, since the day files have the rest.

        Notes that stand under no date have no day.
        """
        page, notes = self.load_page(name), dict[str, list[str]]()
        for section in (page.preamble, *page.sections):
            if key := parse_heading_key(section.heading):
                yield DigestEntry(*key, section.heading, tuple(section.lines))
                continue
            own_day = parse_section_day(section)
            lines = [one for one in section.lines if one.strip() and not parse_line_key(one)]
            lines = [one for one in lines if one.rstrip() != _title(name)]
            if section.heading not in ("", NOTES_HEADING, f"## {own_day}", f"## Week of {own_day}"):
                lines.insert(0, section.heading.removeprefix("## "))
            notes.setdefault(parse_file_day(name) or own_day, []).extend(lines)
        for day, lines in notes.items():
            if lines:
                yield DigestEntry(day, "", NOTES_HEADING, tuple(lines))
