"""Parse and format the digest's Markdown: its entries, its pages and a project's folder of pages.

An entry is one session's day, as a heading and a few labelled lines. `now.md` and the day files
hold whole entries. The roll-ups, `recent.md` and `archive.md`, hold one line for each.
"""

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
DISPUTED, CHOSE, UNFINISHED, LAST_WORD = "Disputed", "Chose", "Unfinished", "Last word"
_LABELS = (
    TOPIC,
    SUMMARY,
    ASKED,
    CHANGED,
    CHECKS,
    COMMITS,
    OUTCOME,
    LAST,
    DISPUTED,
    CHOSE,
    UNFINISHED,
    LAST_WORD,
)
ITEM_SEPARATOR = " | "
"""Separates the items of one labelled line."""
# The words that the items of `UNFINISHED` begin with.
INTERRUPTED, UNANSWERED = "the last turn was interrupted", "the last turn has not ended"
QUESTION, PLAN_NOT_BEGUN, TO_DO = "the agent asked", "plan not begun", "to do"
FAILING, NOT_COMMITTED = "failed when last run", "not committed"

NOW_FILE, RECENT_FILE, ARCHIVE_FILE = "now.md", "recent.md", "archive.md"
NOTES_HEADING = "## Notes"
_TITLES = {NOW_FILE: "# Now", RECENT_FILE: "# Recent", ARCHIVE_FILE: "# Archive"}

_DAY = r"(\d{4}-\d\d-\d\d)"
# Groups: the day, the times, the agent with its branch, and the session.
_HEADING = re.compile(rf"## {_DAY} (?:([^·]*?) · )?(.*) · ([a-z][\w-]*:[^\s·]+)")
# Groups: the day and the session.
_ROLLUP_LINE = re.compile(rf"\s*[-*+] {_DAY} .*\([^()]{{0,200}}?\b([a-z][\w-]*:[^\s·]+)\)")
_CLOCK_TIME = re.compile(r"(\d\d?):(\d\d)(?: ([AP])M)?")


class DigestEntry(NamedTuple):
    """What one session did on one day, or the notes that a person added outside any entry."""

    day: str
    session: str
    """The session's ref. Empty for notes."""
    heading: str
    lines: tuple[str, ...]

    @property
    def key(self) -> DigestKey:
        """The day and the session, which together identify the entry."""
        return self.day, self.session

    @property
    def time_range(self) -> str:
        """The start and end in the heading, as they are written. Empty if it has none."""
        match = _HEADING.match(self.heading)
        return (match[2] or "") if match else ""

    @property
    def agent_and_branch(self) -> list[str]:
        """The agent and any branch that the heading names, or [] if it is not in our format."""
        match = _HEADING.match(self.heading)
        return match[3].split(" · ") if match else []

    @property
    def minutes_of_day(self) -> list[int]:
        """The times in the heading, in minutes after midnight. `[0]` if it has none."""
        return parse_clock_times(self.time_range) or [0]

    @property
    def notes(self) -> list[str]:
        """The lines that have none of the digest's labels."""
        return [line for line in self.lines if line.strip() and not parse_line_label(line)]

    @property
    def headline(self) -> str:
        """A short title: the topic, else the first request, the summary, the outcome or a note."""
        labels = (TOPIC, ASKED, SUMMARY, OUTCOME)
        fields = (self.get_field(label).partition(ITEM_SEPARATOR)[0] for label in labels)
        lines = (line.lstrip("-*# ") for line in (*self.notes, *self.lines))
        return shorten_line(next(filter(None, (*fields, *lines)), "Work"), 100)

    def end_time(self, calendar: Calendar) -> int:
        """Return the last time in the heading, in milliseconds since the epoch."""
        return calendar.timestamp_at(self.day, *divmod(self.minutes_of_day[-1], 60))

    def get_field(self, label: str) -> str:
        """Return the text of the first line with this label, or "" if there is none."""
        for line in self.lines:
            if parse_line_label(line) == label:
                return line.partition(": ")[2].strip()
        return ""

    def get_items(self, label: str) -> list[str]:
        """Return the items of the first line with this label."""
        return [item for item in self.get_field(label).split(ITEM_SEPARATOR) if item]

    def format_one_line(self, max_chars: int) -> str:
        """Format the entry as a roll-up line. `max_chars` limits the result after the headline."""
        commits = self.get_field(COMMITS).split(ITEM_SEPARATOR)
        subjects = [re.sub(r" \(\w{7,8}\)$", "", commit) for commit in commits]
        result = self.get_field(SUMMARY)
        if not result:
            result = f"Committed: {'; '.join(subjects)}" if subjects[0] else self.get_field(OUTCOME)
        headline = self.headline
        if result.startswith(headline.removesuffix("…")):
            headline = ""  # The result repeats it.
        text = " — ".join(filter(None, [headline, shorten_line(result, max_chars)]))
        origin = [re.sub(r"[()]", "", part) for part in self.agent_and_branch]
        return f"- {self.day} {text} ({', '.join([*origin, self.session])})"


@dataclass(eq=False)
class DigestSection:
    """A `##` heading and the lines below it, without the blank ones at either end."""

    heading: str
    lines: list[str] = field(default_factory=list)


class DigestFile:
    """One page of the digest, as a preamble and sections. A person may be editing it too."""

    def __init__(self, path: Path, title: str) -> None:
        self.path = path
        self._content = _read_or_empty(path)
        text, self._encoding = decode_with_encoding(self._content, path, "replace")
        # Invalid bytes never stop the digest. In UTF-8 they can be written back as they were.
        self._errors = "surrogateescape" if self._encoding.name == "utf-8" else "replace"
        if "\ufffd" in text:
            text, _ = decode_with_encoding(self._content, path, self._errors)
        self._newline = detect_newline(text)
        lines = re.split(r"\r\n?|\n", text)
        self._title = ""
        if lines[0].rstrip() == title or not text.strip():
            self._title = title
            del lines[0]
        self.preamble = section = DigestSection(heading="")
        self.sections: list[DigestSection] = []
        for line in lines:
            if line.startswith("## "):
                section = DigestSection(line.rstrip())
                self.sections.append(section)
            else:
                section.lines.append(line)
        for section in (self.preamble, *self.sections):
            section.lines = strip_blank_lines(section.lines)
        self._saved_text = self._render()

    def get_or_add_section(self, heading: str) -> DigestSection:
        """Return the first section with this heading, adding one at the end if there is none."""
        for section in self.sections:
            if section.heading == heading:
                return section
        self.sections.append(DigestSection(heading))
        return self.sections[-1]

    def save(self, *, durable: bool = True) -> None:
        """Write the page if it has changed, or delete it if it has become empty.

        Raise LockBusy if another program has written the file since it was read.
        """
        text = self._render()
        if text == self._saved_text:
            return
        if text or self.path.is_symlink():
            content = self._encoding.encode(text.replace("\n", self._newline), self._errors)
            durable = durable or bool(self._content)
            write_atomically(
                self.path, content, durable=durable, before_replace=self._require_unchanged
            )
        else:
            self._require_unchanged()
            self.path.unlink(missing_ok=True)
            content = b""
        self._content = content
        self._saved_text = text

    def _render(self) -> str:
        """Return the page as Markdown, or "" if it has nothing but its title."""
        parts = ["\n".join(self.preamble.lines)]
        parts += ["\n".join([section.heading, *section.lines]) for section in self.sections]
        return "\n\n".join(filter(None, [self._title, *parts])) + "\n" if any(parts) else ""

    def _require_unchanged(self) -> None:
        """Raise LockBusy if the file on disk is no longer as it was last read or written."""
        if _read_or_empty(self.path) != self._content:
            raise LockBusy(f"Another program has just saved {self.path}.")


class DigestFolder:
    """One project's digest, for reading. Each page is read once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._pages: dict[str, DigestFile] = {}

    def file_stamps(self) -> dict[str, int]:
        """Return a stamp for each page on disk, by file name. It changes when the file does."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return scan_file_stamps(
                self.path, lambda name: name in _TITLES or bool(parse_file_day(name))
            )
        return {}

    def load_page(self, name: str) -> DigestFile:
        """Return the page with this file name, which is empty if the file does not exist."""
        if name not in self._pages:
            self._pages[name] = DigestFile(self.path / name, _page_title(name))
        return self._pages[name]

    def read_entries(self, name: str) -> Iterator[DigestEntry]:
        """Yield a page's entries, and then a person's notes on it as one entry for each day.

        Roll-up lines are left out, since the day files have the whole entries. Notes that stand
        under no date have an empty day.
        """
        page = self.load_page(name)
        notes_by_day: dict[str, list[str]] = {}
        for section in (page.preamble, *page.sections):
            if key := parse_heading_key(section.heading):
                yield DigestEntry(*key, section.heading, tuple(section.lines))
                continue
            day = parse_section_day(section)
            lines = [
                line for line in section.lines if line.strip() and not parse_rollup_line_key(line)
            ]
            lines = [line for line in lines if line.rstrip() != _page_title(name)]
            if section.heading not in ("", NOTES_HEADING, f"## {day}", f"## Week of {day}"):
                lines.insert(0, section.heading.removeprefix("## "))
            notes_by_day.setdefault(parse_file_day(name) or day, []).extend(lines)
        for day, lines in notes_by_day.items():
            if lines:
                yield DigestEntry(day, session="", heading=NOTES_HEADING, lines=tuple(lines))


def format_entry_heading(day: str, times: str, agent: str, branch: str, session: str) -> str:
    """Return an entry's heading, such as `## 2026-03-31 09:12 · Codex · main · codex:6e3a`."""
    branch = shorten_line(branch.replace("·", "."), 80)  # "·" separates the heading's parts.
    return " · ".join(filter(None, [f"## {day} {times}", agent, branch, session]))


def format_labelled_lines(fields: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """Format each non-blank field as `- Label: text`, on one line so that it starts no heading."""
    return tuple(f"- {label}: {' '.join(text.split())}" for label, text in fields if text.strip())


def join_items(items: Iterable[str]) -> str:
    """Join the items of a labelled line, so that `DigestEntry.get_items` gives as many back."""
    return ITEM_SEPARATOR.join(
        " ".join(item.split()).replace(ITEM_SEPARATOR, " ¦ ") for item in items
    )


def parse_clock_times(text: str) -> list[int]:
    """Return the times of day in a text, in minutes after midnight."""
    minutes = []
    for digits, minute, am_or_pm in _CLOCK_TIME.findall(text):
        hour = int(digits) % 12 if am_or_pm else int(digits)
        if am_or_pm == "P":
            hour += 12
        minutes.append((hour * 60 + int(minute)) % (24 * 60))
    return minutes


def parse_line_label(line: str) -> str:
    """Return the label of a line such as `- Asked: ...`, or "" if it has none of the digest's."""
    label = line[2:].partition(": ")[0]
    return label if line.startswith("- ") and label in _LABELS else ""


def parse_heading_key(line: str) -> DigestKey | None:
    """Return the day and session in an entry's heading, or None for any other line."""
    match = _HEADING.match(line)
    return (match[1], match[4]) if match and is_iso_date(match[1]) else None


def parse_rollup_line_key(line: str) -> DigestKey | None:
    """Return the day and session in a roll-up line, or None for any other line."""
    match = _ROLLUP_LINE.match(line)
    return (match[1], match[2]) if match and is_iso_date(match[1]) else None


def parse_section_day(section: DigestSection) -> str:
    """Return the day that a section's heading starts with, after any `Week of`, or "" if none."""
    match = re.match(r"## (?:Week of )?(\S+)", section.heading)
    return match[1] if match and is_iso_date(match[1]) else ""


def day_file_name(day: str) -> str:
    """Return the file name of one day's digest page."""
    return f"today-{day}.md"


def parse_file_day(name: str) -> str:
    """Return the day in a day file's name, or "" for any other file."""
    day = name.removeprefix("today-").removesuffix(".md")
    return day if name == day_file_name(day) and is_iso_date(day) else ""


def is_iso_date(text: str) -> bool:
    """Return whether `text` is a real date as YYYY-MM-DD, in the years 1970 to 8999."""
    with suppress(ValueError):
        return date.fromisoformat(text).isoformat() == text and "1970" <= text < "9000"
    return False


def subtract_days(day: str, count: int) -> str:
    """Return the ISO date that is `count` days before `day`."""
    return (date.fromisoformat(day) - timedelta(days=count)).isoformat()


def start_of_week(day: str) -> str:
    """Return the Monday on or before `day`."""
    return subtract_days(day, date.fromisoformat(day).weekday())


def strip_blank_lines(lines: list[str]) -> list[str]:
    """Return `lines` without the blank ones at the start and the end."""
    filled = [number for number, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []


def _page_title(name: str) -> str:
    """Return the top heading of the page with this file name, such as "# Recent" or its day."""
    return _TITLES.get(name) or f"# {parse_file_day(name)}"


def _read_or_empty(path: Path) -> bytes:
    """Return a file's bytes, or no bytes if it is missing or not a regular file."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return path.read_bytes() if path.is_file() else b""
    return b""
