"""Edit the pages of one project's digest. The caller holds the history's lock.

A line is generated if Backstory has recorded writing it. Every other line is a person's, and stays.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backstory.core.files import remove_temp_files
from backstory.digest.entries import (
    ARCHIVE_FILE,
    NOW_FILE,
    RECENT_FILE,
    DigestEntry,
    DigestFile,
    DigestFolder,
    DigestSection,
    day_file_name,
    parse_file_day,
    parse_heading_key,
    parse_line_label,
    parse_rollup_line_key,
    parse_section_day,
    start_of_week,
    strip_blank_lines,
    subtract_days,
)
from backstory.store.digest_positions import DigestKey, DigestPositions

RECENT_DAYS = 7
_MAX_RECENT_CHARS = 240
_MAX_ARCHIVE_CHARS = 110


class _EntryCopy(NamedTuple):
    """One place where an entry is written: a page, and the section of it."""

    page: DigestFile
    section: DigestSection


class DigestEditor(DigestFolder):
    """One project's digest, for changing. Nothing is written until `save`.

    An entry that `is_fresh` belongs in `now.md`, and any other in its day file.
    """

    def __init__(self, path: Path, positions: DigestPositions) -> None:
        super().__init__(path)
        self._positions = positions
        self._moved: list[_EntryCopy] = []  # Removed only once their new pages are saved.

    def find_entry(self, key: DigestKey) -> DigestEntry | None:
        """Return the entry for a day and session, with the hand-written lines of all its copies."""
        sections = [copy.section for copy in self._find_copies(key)]
        if not sections:
            return None
        lines = list(sections[0].lines)
        for other in sections[1:]:
            extra = [line for line in other.lines if line not in lines]
            lines += [line for line in extra if not self._is_generated(key, line)]
        return DigestEntry(*key, sections[0].heading, tuple(lines))

    def hand_written_lines(self, entry: DigestEntry) -> list[str]:
        """Return the lines of an entry that a person has added or reworded."""
        return [line for line in entry.lines if not self._is_generated(entry.key, line)]

    def update_entry(self, entry: DigestEntry, *, is_fresh: bool) -> None:
        """Add a generated entry, or replace its earlier version while keeping a person's edits."""
        old = self.find_entry(entry.key)
        merged = self._keep_hand_edits(old, entry) if old else entry
        # The labels are recorded too, to tell a reworded line from one that a person has added.
        labels = (entry.day + parse_line_label(line) for line in entry.lines)
        self._positions.record_written(entry.session, [entry.heading, *entry.lines, *labels])
        self.insert_entry(merged, is_fresh=is_fresh)

    def import_entry(self, entry: DigestEntry, *, is_fresh: bool) -> None:
        """Add an entry from another folder. A copy that is here keeps its hand-written lines."""
        existing = self.find_entry(entry.key)
        hand_written = self.hand_written_lines(existing) if existing else []
        lines = (*entry.lines, *(line for line in hand_written if line not in entry.lines))
        self.insert_entry(entry._replace(lines=lines), is_fresh=is_fresh)

    def insert_entry(self, entry: DigestEntry, *, is_fresh: bool) -> None:
        """Put an entry on its page exactly as it is, in order of time, replacing any copies."""
        page = self.load_page(NOW_FILE if is_fresh else day_file_name(entry.day))
        for copy in self._find_copies(entry.key):
            if copy.page is page:
                page.sections.remove(copy.section)
            else:
                self._moved.append(copy)
        start = _parse_start_time(entry.heading)
        later = (
            number
            for number, section in enumerate(page.sections)
            if _parse_start_time(section.heading) > start
        )
        position = next(later, len(page.sections))
        page.sections.insert(position, DigestSection(entry.heading, list(entry.lines)))

    def remove_moved_entry(self, key: DigestKey) -> None:
        """Remove an entry that has been copied elsewhere, with its notes and its roll-up line."""
        self._moved += self._find_copies(key)
        self._drop_rollup_lines(lambda other: other == key, (RECENT_FILE, ARCHIVE_FILE))

    def drop_entries(self, is_unwanted: Callable[[DigestKey], bool], names: Iterable[str]) -> None:
        """Erase the unwanted entries from the named pages, `now.md` and the roll-ups.

        Their generated lines go, reworded or not. Lines that a person has added stay, as notes.
        """
        names = {*names, NOW_FILE, RECENT_FILE, ARCHIVE_FILE}
        for page in map(self.load_page, names):
            dropped_key = None  # Set while the sections follow an entry that was dropped.
            for section in list(page.sections):
                key = parse_heading_key(section.heading)
                if key and is_unwanted(key):
                    notes = self._find_added_lines(key, section)
                    page.sections.remove(section)
                    if notes:
                        day, _ = key
                        page.get_or_add_section(f"## {day}").lines += notes
                    dropped_key = key
                elif not key and dropped_key and section.lines:
                    # A person's heading has split these lines off from their entry.
                    section.lines = [
                        line for line in section.lines if not self._is_generated(dropped_key, line)
                    ]
                else:
                    dropped_key = None
        self._drop_rollup_lines(is_unwanted, names)

    def move_to_day_files(self, is_due: Callable[[DigestEntry], bool]) -> list[DigestEntry]:
        """Move the entries that are due from `now.md` to their day files, and return them."""
        keys = dict.fromkeys(entry.key for entry in self.read_entries(NOW_FILE) if entry.session)
        now_page = self.load_page(NOW_FILE)
        entries = (
            self.find_entry(key) for key in keys if self._find_copies(key)[0].page is now_page
        )
        due = [entry for entry in entries if entry and is_due(entry)]
        for entry in due:
            self.insert_entry(entry, is_fresh=False)
        return due

    def rebuild_rollups(self, today: str) -> None:
        """Rebuild `recent.md` and `archive.md` from the files of the days before today."""
        days_on_disk = set(filter(None, map(parse_file_day, self.file_stamps())))
        first_recent_day = subtract_days(today, RECENT_DAYS)

        def get_section(day: str) -> DigestSection:
            if day >= first_recent_day:
                return self.load_page(RECENT_FILE).get_or_add_section(f"## {day}")
            heading = f"## Week of {start_of_week(day)}"
            return self.load_page(ARCHIVE_FILE).get_or_add_section(heading)

        preserved = self._clear_rollups(days_on_disk)
        preserved_keys = {parse_rollup_line_key(line) for _, lines in preserved for line in lines}
        for day in sorted((day for day in days_on_disk if day < today), reverse=True):
            max_chars = _MAX_RECENT_CHARS if day >= first_recent_day else _MAX_ARCHIVE_CHARS
            for entry in self.read_entries(day_file_name(day)):
                if entry.session and entry.key not in preserved_keys:
                    line = entry.format_one_line(max_chars)
                    self._positions.record_written(entry.session, [line])
                    get_section(day).lines.append(line)
        for day, lines in preserved:
            section = get_section(day)
            # After a kill, the archive may have these lines already.
            if "\n".join(["", *lines, ""]) not in "\n".join(["", *section.lines, ""]):
                section.lines += lines
        for page in map(self.load_page, (RECENT_FILE, ARCHIVE_FILE)):
            personal = [section for section in page.sections if not _is_rollup_section(section)]
            dated = [
                section for section in filter(_is_rollup_section, page.sections) if section.lines
            ]
            page.sections = [*personal, *sorted(dated, key=parse_section_day, reverse=True)]

    def move_all_to(self, other: "DigestEditor") -> None:
        """Move all that is left on these pages to another folder's, without repeating text."""
        for name in self.file_stamps():
            page = self.load_page(name)
            other_page = other.load_page(name)
            for section in (page.preamble, *page.sections):
                heading = section.heading
                target = other_page.get_or_add_section(heading) if heading else other_page.preamble
                if "\n".join(section.lines) not in "\n".join(target.lines):
                    target.lines += section.lines
            page.preamble.lines = []
            page.sections = []

    def save(self, *, durable: bool = True) -> None:
        """Write the changed pages. A moved entry is written first, so a kill loses nothing."""
        self._positions.commit()
        remove_temp_files(self.path)
        self._save_pages(durable=durable or bool(self._moved))
        while self._moved:
            page, section = self._moved.pop()
            if section in page.sections:
                page.sections.remove(section)
        self._save_pages(durable=durable)

    def remove_if_empty(self) -> None:
        """Delete the folder if it holds nothing, or only its `.gitignore`."""
        with suppress(OSError):
            if [path.name for path in self.path.iterdir()] == [".gitignore"]:
                (self.path / ".gitignore").unlink()
            self.path.rmdir()

    def _save_pages(self, *, durable: bool) -> None:
        """Save by name, so that `archive.md` gains a line before `recent.md` loses it."""
        for name in sorted(self._pages):
            self._pages[name].save(durable=durable)

    def _find_copies(self, key: DigestKey) -> list[_EntryCopy]:
        """Return the sections that hold an entry, the newer first. A kill in a move leaves two."""
        day, session = key
        copies = []
        for page in map(self.load_page, (NOW_FILE, day_file_name(day))):
            for section in page.sections:
                if session in section.heading and parse_heading_key(section.heading) == key:
                    copies.append(_EntryCopy(page, section))
        return [copy for copy in copies if copy not in self._moved]

    def _is_generated(self, key: DigestKey, line: str) -> bool:
        """Return whether `line` is a labelled line that Backstory wrote for the entry's session."""
        _, session = key
        return bool(parse_line_label(line)) and self._positions.has_written(session, line)

    def _keep_hand_edits(self, old: DigestEntry, new: DigestEntry) -> DigestEntry:
        """Return `new` with the lines and heading that a person has added or reworded in `old`."""
        has_written = self._positions.has_written
        hand_written = self.hand_written_lines(old)
        untouched = {parse_line_label(line) for line in old.lines if line not in hand_written}
        labels = set(map(parse_line_label, hand_written))
        reworded = {label for label in labels if has_written(new.session, new.day + label)}
        reworded -= untouched
        lines = [line for line in new.lines if parse_line_label(line) not in reworded]
        heading = new.heading if has_written(new.session, old.heading) else old.heading
        return new._replace(heading=heading, lines=(*lines, *strip_blank_lines(hand_written)))

    def _find_added_lines(self, key: DigestKey, section: DigestSection) -> list[str]:
        """Return the lines that a person has added to an entry, but not those only reworded."""
        generated = [line for line in section.lines if self._is_generated(key, line)]
        # A line can only be a rewording if it has a label whose generated line is gone.
        labels = {"", *map(parse_line_label, generated)}
        others = (line for line in section.lines if line not in generated)
        return strip_blank_lines([line for line in others if parse_line_label(line) in labels])

    def _drop_rollup_lines(
        self, is_unwanted: Callable[[DigestKey], bool], names: Iterable[str]
    ) -> None:
        """Remove unwanted entries' roll-up lines from the named pages, and emptied headings."""

        def is_wanted(line: str) -> bool:
            key = parse_rollup_line_key(line)
            return not (key and is_unwanted(key))

        for page in map(self.load_page, names):
            for section in (page.preamble, *page.sections):
                had_lines = bool(section.lines)
                section.lines = list(filter(is_wanted, section.lines))
                if had_lines and not section.lines and parse_section_day(section):
                    page.sections.remove(section)

    def _clear_rollups(self, days_on_disk: Collection[str]) -> list[tuple[str, list[str]]]:
        """Clear the roll-ups' dated sections. Return the lines that cannot be rebuilt, by day."""

        def can_rebuild(line: str) -> bool:
            key = parse_rollup_line_key(line)
            if not key:
                return False
            day, session = key
            return day in days_on_disk and self._positions.has_written(session, line)

        preserved = []
        for page in map(self.load_page, (ARCHIVE_FILE, RECENT_FILE)):
            for section in filter(_is_rollup_section, page.sections):
                lines = strip_blank_lines([line for line in section.lines if not can_rebuild(line)])
                if lines:
                    preserved.append((parse_section_day(section), lines))
                section.lines = []
        return preserved


def _is_rollup_section(section: DigestSection) -> bool:
    """Return whether a section's heading is just a day, or `Week of` and a day."""
    day = parse_section_day(section)
    return section.heading in (f"## {day}", f"## Week of {day}")


def _parse_start_time(heading: str) -> tuple[str, int]:
    """Return the day and minute at which an entry starts, to order entries by.

    A person's own heading sorts before every entry, so it never decides where an entry goes.
    """
    key = parse_heading_key(heading)
    if not key:
        return "", 0
    entry = DigestEntry(*key, heading, lines=())
    return entry.day, entry.minutes_of_day[0]
