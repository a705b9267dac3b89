"""The Log of a project's file: a heading a day, and under it a heading for each change."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from backstory.org.files import Splice, shift_to_level
from backstory.org.heading import Heading, parse_org_time
from backstory.tasks.board import LOG_SECTION, Board

_EVENT = re.compile(r"(?s)(?:(\d\d?:\d\d)(?::\d\d)? +)?(?:(\S+) +[—–-]+ +)?(.*)")
_DAY = re.compile(r"[\[<]?(\d{4}-\d\d-\d\d)")


class LogRecord(NamedTuple):
    day: str
    subtree: Sequence[Heading]

    @property
    def heading(self) -> Heading:
        return self.subtree[0]

    def parse_title(self) -> tuple[datetime | None, str, str]:
        """When, what happened, and to what."""
        found = _EVENT.match(self.heading.title)
        assert found, "every part is optional"
        return parse_org_time(f"{self.day} {found[1] or ''}"), found[2] or "", found[3]


def _days(board: Board) -> list[tuple[str, int]]:
    if LOG_SECTION not in board.sections:
        return []
    headings = board.outline.headings
    return [
        (day[1], at)
        for at in board.outline.children(board.sections[LOG_SECTION])
        if not headings[at].keyword and (day := _DAY.match(headings[at].title))
    ]


def iter_newest_first(board: Board) -> Iterator[LogRecord]:
    headings = board.outline.headings
    for day, start in sorted(_days(board), reverse=True):
        end = board.outline.subtree_end(start)
        for at in range(end - 1, start, -1):
            if headings[at].level == headings[start].level + 1:
                if not headings[at].keyword:
                    yield LogRecord(day, headings[at:end])
                end = at


def task_history(board: Board, task: str) -> list[LogRecord]:
    """The oldest first."""
    return [
        record
        for record in iter_newest_first(board)
        if task in record.heading.text and record.heading.get_property("WORK_ID") == task
    ][::-1]


def build_splices(board: Board, records: Sequence[LogRecord]) -> list[Splice]:
    """Each record goes at the end of its day. The board has a Log."""
    if not records:
        return []
    outline, days = board.outline, _days(board)
    by_day: dict[str, list[LogRecord]] = {}
    for record in records:
        by_day.setdefault(record.day, []).append(record)
    existing, splices = dict(days), []
    # Those for a day that exists come first: a new day may begin at the same place.
    for day in sorted(by_day, key=lambda day: (day not in existing, day)):
        if day in existing:
            at, level, new = (
                outline.subtree_end(existing[day]),
                outline.headings[existing[day]].level,
                [],
            )
        else:
            later = (start for other, start in days if other > day)
            at, level = next(later, None) or outline.subtree_end(board.sections[LOG_SECTION]), 2
            new = [Heading.new(level, day, outline.keywords, blank_line_after=False)]
        new += [
            heading
            for record in by_day[day]
            for heading in shift_to_level(record.subtree, level + 1)
        ]
        splices.append(Splice(at, at, new))
    return splices
