"""Change one project's digest. The caller holds the lock of the history.

A line is ours if we have recorded writing it. Every other line is a person's, and stays.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from backstory.base.files import remove_drafts
from backstory.digest.entry import (
    Entry,
    Key,
    days_before,
    key_of_heading,
    key_of_line,
    label_of,
    monday_of,
)
from backstory.digest.folder import (
    ARCHIVE,
    NOW,
    RECENT,
    Folder,
    day_file,
    day_of_file,
    day_of_section,
)
from backstory.digest.page import Page, Section, trimmed
from backstory.digest.positions import Positions

RECENT_DAYS = 7
_ROOM = {RECENT: 240, ARCHIVE: 110}


class Layers(Folder):
    def __init__(self, path: Path, positions: Positions) -> None:
        super().__init__(path)
        self._positions = positions
        self._leaving: list[tuple[Page, Section]] = []

    def _copies(self, key: Key) -> list[tuple[Page, Section]]:
        """There are two after a kill in the middle of a move. The newer is first."""
        pages = map(self.page, (NOW, day_file(key[0])))
        found = ((page, one) for page in pages for one in page.sections)
        return [
            copy
            for copy in found
            if key[1] in copy[1].heading
            and key_of_heading(copy[1].heading) == key
            and copy not in self._leaving
        ]

    def find(self, key: Key) -> Entry | None:
        if not (copies := [section for _, section in self._copies(key)]):
            return None
        lines = [*copies[0].lines]
        for other in copies[1:]:
            lines += [
                one for one in other.lines if one not in lines and not self._is_ours(key, one)
            ]
        return Entry(*key, copies[0].heading, tuple(lines))

    def _is_ours(self, key: Key, line: str) -> bool:
        return bool(label_of(line)) and self._positions.has_written(key[1], line)

    def put(self, entry: Entry, *, is_fresh: bool) -> None:
        """In place of its earlier version, whose lines by hand it keeps."""
        key, heading, lines = entry[:2], entry.heading, list(entry.lines)
        if old := self.find(key):
            theirs = [one for one in old.lines if not self._is_ours(key, one)]
            ours = {label_of(one) for one in old.lines if one not in theirs}
            drawn = (
                one
                for one in map(label_of, theirs)
                if self._positions.has_written(key[1], key[0] + one)
            )
            reworded = set(drawn) - ours
            lines = [one for one in lines if label_of(one) not in reworded] + trimmed(theirs)
            heading = heading if self._positions.has_written(key[1], old.heading) else old.heading
        labels = (entry.day + label_of(one) for one in entry.lines)
        self._positions.note_written(key[1], [entry.heading, *entry.lines, *labels])
        self.place(Entry(*key, heading, tuple(lines)), is_fresh=is_fresh)

    def adopt(self, entry: Entry, *, is_fresh: bool) -> None:
        """From another folder. What a person has added to a copy that is here stays."""
        here = self.find(entry[:2])
        added = self.theirs(here) if here else []
        lines = (*entry.lines, *(one for one in added if one not in entry.lines))
        self.place(entry._replace(lines=lines), is_fresh=is_fresh)

    def theirs(self, entry: Entry) -> list[str]:
        return [one for one in entry.lines if not self._is_ours(entry[:2], one)]

    def place(self, entry: Entry, *, is_fresh: bool) -> None:
        """As it is. It leaves the other layer only once it is saved in this one."""
        page, copies = self.page(NOW if is_fresh else day_file(entry.day)), self._copies(entry[:2])
        self._leaving += [copy for copy in copies if copy[0] is not page]
        for _, section in (copy for copy in copies if copy[0] is page):
            page.sections.remove(section)
        start = _start(entry.heading)
        later = (at for at, one in enumerate(page.sections) if _start(one.heading) > start)
        page.sections.insert(
            next(later, len(page.sections)), Section(entry.heading, [*entry.lines])
        )

    def take(self, key: Key) -> None:
        """Whole, once it has been saved in another folder."""
        self._leaving += self._copies(key)
        self._drop_lines(key.__eq__, (RECENT, ARCHIVE))

    def drop(self, is_unwanted: Callable[[Key], bool], names: Iterable[str]) -> None:
        """All that was drawn from these entries, reworded or not. Other lines stay, as notes."""
        names = {*names, NOW, RECENT, ARCHIVE}
        for page in map(self.page, names):
            parted, last = False, ("", "")
            for section in list(page.sections):
                if (key := key_of_heading(section.heading)) and is_unwanted(key):
                    notes = self._added_to(key, section)
                    page.sections.remove(section)
                    if notes:
                        page.section(f"## {key[0]}").lines += notes
                    parted = True
                elif key or not (parted and section.lines):
                    parted = False
                else:  # A heading by hand has parted these lines from their entry.
                    section.lines = [one for one in section.lines if not self._is_ours(last, one)]
                last = key or last
        self._drop_lines(is_unwanted, names)

    def _added_to(self, key: Key, section: Section) -> list[str]:
        ours = {label_of(one) for one in section.lines if self._is_ours(key, one)}
        theirs = (one for one in section.lines if not self._is_ours(key, one))
        return trimmed([one for one in theirs if label_of(one) in ("", *ours)])

    def _drop_lines(self, is_unwanted: Callable[[Key], bool], names: Iterable[str]) -> None:
        for page in map(self.page, names):
            for section in (page.top, *page.sections):
                before = section.lines
                section.lines = [
                    one for one in before if not ((key := key_of_line(one)) and is_unwanted(key))
                ]
                if before and not section.lines and day_of_section(section):
                    page.sections.remove(section)

    def age(self, is_due: Callable[[Entry], bool]) -> list[Entry]:
        """From `now.md` to the day files."""
        keys = dict.fromkeys(one[:2] for one in self.entries(NOW) if one.session)
        found = (self.find(key) for key in keys if self._copies(key)[0][0] is self.page(NOW))
        due = [entry for entry in found if entry and is_due(entry)]
        for entry in due:
            self.place(entry, is_fresh=False)
        return due

    def roll(self, today: str) -> None:
        """Make `recent.md` and `archive.md` from the files of the days before today."""
        on_disk = set(filter(None, map(day_of_file, self.stamps())))
        oldest = days_before(today, RECENT_DAYS)

        def section_for(day: str) -> Section:
            if day >= oldest:
                return self.page(RECENT).section(f"## {day}")
            return self.page(ARCHIVE).section(f"## Week of {monday_of(day)}")

        kept = self._strip(on_disk)
        keys = set(filter(None, (key_of_line(line) for _, lines in kept for line in lines)))
        for day in sorted((one for one in on_disk if one < today), reverse=True):
            for entry in self.entries(day_file(day)):
                if entry.session and entry[:2] not in keys:
                    line = entry.in_a_line(_ROOM[RECENT if day >= oldest else ARCHIVE])
                    self._positions.note_written(entry.session, [line])
                    section_for(day).lines.append(line)
        for day, lines in kept:
            section = section_for(day)  # After a kill, the archive may have them already.
            if "\n".join(["", *lines, ""]) not in "\n".join(["", *section.lines, ""]):
                section.lines += lines
        for page in map(self.page, (RECENT, ARCHIVE)):
            own = [one for one in page.sections if not _is_layer_heading(one)]
            dated = [one for one in page.sections if _is_layer_heading(one) and one.lines]
            page.sections = [*own, *sorted(dated, key=day_of_section, reverse=True)]

    def _strip(self, days: Collection[str]) -> list[tuple[str, list[str]]]:
        """Empty the dated sections. Returns what cannot be made again, by day."""
        kept = []
        for page in map(self.page, (ARCHIVE, RECENT)):
            for section in filter(_is_layer_heading, page.sections):
                lines = [
                    one
                    for one in section.lines
                    if not (
                        (key := key_of_line(one))
                        and key[0] in days
                        and self._positions.has_written(key[1], one)
                    )
                ]
                kept += [(day_of_section(section), trimmed(lines))] if trimmed(lines) else []
                section.lines = []
        return kept

    def hand_over(self, other: "Layers") -> None:
        """All that is left, when the project's digest has moved."""
        for name in self.stamps():
            page, target = self.page(name), other.page(name)
            for section in (page.top, *page.sections):
                into = target.section(section.heading) if section.heading else target.top
                into.lines += section.lines * (
                    "\n".join(section.lines) not in "\n".join(into.lines)
                )
            page.top.lines, page.sections = [], []

    def save(self, *, durable: bool = True) -> None:
        """What moves is written to its new page first, so a kill loses nothing."""
        self._positions.commit()
        remove_drafts(self.path)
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


def _is_layer_heading(section: Section) -> bool:
    return section.heading in (f"## {(day := day_of_section(section))}", f"## Week of {day}")


def _start(heading: str) -> tuple[str, int]:
    """Orders entries. A person's own section stays where it is."""
    if not (key := key_of_heading(heading)):
        return "", 0
    return key[0], Entry(*key, heading, ()).minutes[0]
