"""Change one project's digest. The caller holds the lock of the history.

A line is ours if we have recorded writing it. Every other line is a person's, and stays.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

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
    parse_line_key,
    parse_line_label,
    parse_section_day,
    start_of_week,
    strip_blank_lines,
    subtract_days,
)
from backstory.store.digest_positions import DigestKey, DigestPositions

RECENT_DAYS = 7
_ROOM = {RECENT_FILE: 240, ARCHIVE_FILE: 110}


class DigestEditor(DigestFolder):
    def __init__(self, path: Path, positions: DigestPositions) -> None:
        super().__init__(path)
        self._positions = positions
        self._leaving: list[tuple[DigestFile, DigestSection]] = []

    def _copies(self, key: DigestKey) -> list[tuple[DigestFile, DigestSection]]:
        """There are two after a kill in the middle of a move. The newer is first."""
        pages = map(self.load_page, (NOW_FILE, day_file_name(key[0])))
        found = ((page, one) for page in pages for one in page.sections)
        return [
            copy
            for copy in found
            if key[1] in copy[1].heading
            and parse_heading_key(copy[1].heading) == key
            and copy not in self._leaving
        ]

    def find_entry(self, key: DigestKey) -> DigestEntry | None:
        if not (copies := [section for _, section in self._copies(key)]):
            return None
        lines = [*copies[0].lines]
        for other in copies[1:]:
            lines += [
                one for one in other.lines if one not in lines and not self._is_ours(key, one)
            ]
        return DigestEntry(*key, copies[0].heading, tuple(lines))

    def _is_ours(self, key: DigestKey, line: str) -> bool:
        return bool(parse_line_label(line)) and self._positions.has_written(key[1], line)

    def update_entry(self, entry: DigestEntry, *, is_fresh: bool) -> None:
        """In place of its earlier version, whose lines by hand it keeps."""
        key, heading, lines = entry[:2], entry.heading, list(entry.lines)
        if old := self.find_entry(key):
            theirs = [one for one in old.lines if not self._is_ours(key, one)]
            ours = {parse_line_label(one) for one in old.lines if one not in theirs}
            drawn = (
                one
                for one in map(parse_line_label, theirs)
                if self._positions.has_written(key[1], key[0] + one)
            )
            reworded = set(drawn) - ours
            lines = [
                one for one in lines if parse_line_label(one) not in reworded
            ] + strip_blank_lines(theirs)
            heading = heading if self._positions.has_written(key[1], old.heading) else old.heading
        labels = (entry.day + parse_line_label(one) for one in entry.lines)
        self._positions.record_written(key[1], [entry.heading, *entry.lines, *labels])
        self.insert_entry(DigestEntry(*key, heading, tuple(lines)), is_fresh=is_fresh)

    def import_entry(self, entry: DigestEntry, *, is_fresh: bool) -> None:
        """From another folder. What a person has added to a copy that is here stays."""
        here = self.find_entry(entry[:2])
        added = self.hand_written_lines(here) if here else []
        lines = (*entry.lines, *(one for one in added if one not in entry.lines))
        self.insert_entry(entry._replace(lines=lines), is_fresh=is_fresh)

    def hand_written_lines(self, entry: DigestEntry) -> list[str]:
        return [one for one in entry.lines if not self._is_ours(entry[:2], one)]

    def insert_entry(self, entry: DigestEntry, *, is_fresh: bool) -> None:
        """As it is. It leaves the other layer only once it is saved in this one."""
        page, copies = (
            self.load_page(NOW_FILE if is_fresh else day_file_name(entry.day)),
            self._copies(entry[:2]),
        )
        self._leaving += [copy for copy in copies if copy[0] is not page]
        for _, section in (copy for copy in copies if copy[0] is page):
            page.sections.remove(section)
        start = _start(entry.heading)
        later = (at for at, one in enumerate(page.sections) if _start(one.heading) > start)
        page.sections.insert(
            next(later, len(page.sections)), DigestSection(entry.heading, [*entry.lines])
        )

    def remove_moved_entry(self, key: DigestKey) -> None:
        """Whole, once it has been saved in another folder."""
        self._leaving += self._copies(key)
        self._drop_lines(key.__eq__, (RECENT_FILE, ARCHIVE_FILE))

    def drop_entries(self, is_unwanted: Callable[[DigestKey], bool], names: Iterable[str]) -> None:
        """All that was drawn from these entries, reworded or not. Other lines stay, as notes."""
        names = {*names, NOW_FILE, RECENT_FILE, ARCHIVE_FILE}
        for page in map(self.load_page, names):
            parted, last = False, ("", "")
            for section in list(page.sections):
                if (key := parse_heading_key(section.heading)) and is_unwanted(key):
                    notes = self._added_to(key, section)
                    page.sections.remove(section)
                    if notes:
                        page.get_or_add_section(f"## {key[0]}").lines += notes
                    parted = True
                elif key or not (parted and section.lines):
                    parted = False
                else:  # A heading by hand has parted these lines from their entry.
                    section.lines = [one for one in section.lines if not self._is_ours(last, one)]
                last = key or last
        self._drop_lines(is_unwanted, names)

    def _added_to(self, key: DigestKey, section: DigestSection) -> list[str]:
        ours = {parse_line_label(one) for one in section.lines if self._is_ours(key, one)}
        theirs = (one for one in section.lines if not self._is_ours(key, one))
        return strip_blank_lines([one for one in theirs if parse_line_label(one) in ("", *ours)])

    def _drop_lines(self, is_unwanted: Callable[[DigestKey], bool], names: Iterable[str]) -> None:
        for page in map(self.load_page, names):
            for section in (page.preamble, *page.sections):
                before = section.lines
                section.lines = [
                    one for one in before if not ((key := parse_line_key(one)) and is_unwanted(key))
                ]
                if before and not section.lines and parse_section_day(section):
                    page.sections.remove(section)

    def move_to_day_files(self, is_due: Callable[[DigestEntry], bool]) -> list[DigestEntry]:
        """From `now.md` to the day files."""
        keys = dict.fromkeys(one[:2] for one in self.read_entries(NOW_FILE) if one.session)
        found = (
            self.find_entry(key)
            for key in keys
            if self._copies(key)[0][0] is self.load_page(NOW_FILE)
        )
        due = [entry for entry in found if entry and is_due(entry)]
        for entry in due:
            self.insert_entry(entry, is_fresh=False)
        return due

    def rebuild_rollups(self, today: str) -> None:
        """Make `recent.md` and `archive.md` from the files of the days before today."""
        on_disk = set(filter(None, map(parse_file_day, self.file_stamps())))
        oldest = subtract_days(today, RECENT_DAYS)

        def section_for(day: str) -> DigestSection:
            if day >= oldest:
                return self.load_page(RECENT_FILE).get_or_add_section(f"## {day}")
            return self.load_page(ARCHIVE_FILE).get_or_add_section(
                f"## Week of {start_of_week(day)}"
            )

        kept = self._strip(on_disk)
        keys = set(filter(None, (parse_line_key(line) for _, lines in kept for line in lines)))
        for day in sorted((one for one in on_disk if one < today), reverse=True):
            for entry in self.read_entries(day_file_name(day)):
                if entry.session and entry[:2] not in keys:
                    line = entry.format_one_line(
                        _ROOM[RECENT_FILE if day >= oldest else ARCHIVE_FILE]
                    )
                    self._positions.record_written(entry.session, [line])
                    section_for(day).lines.append(line)
        for day, lines in kept:
            section = section_for(day)  # After a kill, the archive may have them already.
            if "\n".join(["", *lines, ""]) not in "\n".join(["", *section.lines, ""]):
                section.lines += lines
        for page in map(self.load_page, (RECENT_FILE, ARCHIVE_FILE)):
            own = [one for one in page.sections if not _is_layer_heading(one)]
            dated = [one for one in page.sections if _is_layer_heading(one) and one.lines]
            page.sections = [*own, *sorted(dated, key=parse_section_day, reverse=True)]

    def _strip(self, days: Collection[str]) -> list[tuple[str, list[str]]]:
        """Empty the dated sections. Returns what cannot be made again, by day."""
        kept = []
        for page in map(self.load_page, (ARCHIVE_FILE, RECENT_FILE)):
            for section in filter(_is_layer_heading, page.sections):
                lines = [
                    one
                    for one in section.lines
                    if not (
                        (key := parse_line_key(one))
                        and key[0] in days
                        and self._positions.has_written(key[1], one)
                    )
                ]
                kept += (
                    [(parse_section_day(section), strip_blank_lines(lines))]
                    if strip_blank_lines(lines)
                    else []
                )
                section.lines = []
        return kept

    def move_all_to(self, other: "DigestEditor") -> None:
        """All that is left, when the project's digest has moved."""
        for name in self.file_stamps():
            page, target = self.load_page(name), other.load_page(name)
            for section in (page.preamble, *page.sections):
                into = (
                    target.get_or_add_section(section.heading)
                    if section.heading
                    else target.preamble
                )
                into.lines += section.lines * (
                    "\n".join(section.lines) not in "\n".join(into.lines)
                )
            page.preamble.lines, page.sections = [], []

    def save(self, *, durable: bool = True) -> None:
        """What moves is written to its new page first, so a kill loses nothing."""
        self._positions.commit()
        remove_temp_files(self.path)
        for _ in range(2):
            for name in sorted(self._pages):  # The archive gains what `recent.md` loses.
                self._pages[name].save(durable=durable or bool(self._leaving))
            while self._leaving:
                page, section = self._leaving.pop()
                if section in page.sections:
                    page.sections.remove(section)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            if [one.name for one in self.path.iterdir()] == [".gitignore"]:
                (self.path / ".gitignore").unlink()
            self.path.rmdir()


def _is_layer_heading(section: DigestSection) -> bool:
    return section.heading in (f"## {(day := parse_section_day(section))}", f"## Week of {day}")


def _start(heading: str) -> tuple[str, int]:
    """Orders entries. A person's own section stays where it is."""
    if not (key := parse_heading_key(heading)):
        return "", 0
    return key[0], DigestEntry(*key, heading, ()).minutes_of_day[0]
