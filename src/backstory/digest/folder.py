"""One project's digest, for reading."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.base.stamps import scan_file_stamps
from backstory.digest.entry import DigestEntry, is_iso_date, parse_heading_key, parse_line_key
from backstory.digest.page import DigestFile, DigestSection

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
