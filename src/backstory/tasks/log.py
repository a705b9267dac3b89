"""The Log of a project's file: a heading a day, and under it a heading for each change."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from backstory.org.files import Splice, shift_to_level
from backstory.org.heading import Heading, parse_org_time
from backstory.tasks.board import LOG_SECTION, Board

_RECORD_TITLE = re.compile(r"(?s)(?:(\d\d?:\d\d)(?::\d\d)? +)?(?:(\S+) +[—–-]+ +)?(.*)")
_DAY_TITLE = re.compile(r"[\[<]?(\d{4}-\d\d-\d\d)")
_DAY_LEVEL = 2


class LogRecord(NamedTuple):
    """One change in the Log: its day, as YYYY-MM-DD, and its headings."""

    day: str
    subtree: Sequence[Heading]

    @property
    def heading(self) -> Heading:
        """The change's own heading, without the headings below it."""
        return self.subtree[0]

    def parse_title(self) -> tuple[datetime | None, str, str]:
        """Split a title such as `16:40 task-added — Export` into time, event and subject."""
        match = _RECORD_TITLE.match(self.heading.title)
        assert match, "every part is optional"
        time, event, subject = match.groups(default="")
        return parse_org_time(f"{self.day} {time}"), event, subject


def iter_newest_first(board: Board) -> Iterator[LogRecord]:
    """Yield the Log's records, newest first, skipping any task that a person has put there."""
    headings = board.outline.headings
    for day, day_index in sorted(_list_days(board), reverse=True):
        end = board.outline.subtree_end(day_index)
        for start in range(end - 1, day_index, -1):
            if headings[start].level == headings[day_index].level + 1:
                if not headings[start].keyword:
                    yield LogRecord(day, headings[start:end])
                end = start


def task_history(board: Board, task_id: str) -> list[LogRecord]:
    """Return the Log's records about one task, oldest first."""
    return [
        record
        for record in iter_newest_first(board)
        # The substring test spares parsing the properties of most records.
        if task_id in record.heading.text and record.heading.get_property("WORK_ID") == task_id
    ][::-1]


def build_splices(board: Board, records: Sequence[LogRecord]) -> list[Splice]:
    """Return the splices that add each record at the end of its day, creating missing days.

    The board must have a Log section.
    """
    if not records:
        return []
    outline = board.outline
    days = _list_days(board)
    day_indexes = dict(days)
    records_by_day: dict[str, list[LogRecord]] = {}
    for record in records:
        records_by_day.setdefault(record.day, []).append(record)
    splices = []
    # Days that exist come first, because a new day may begin at the index where one of them ends.
    for day in sorted(records_by_day, key=lambda day: (day not in day_indexes, day)):
        headings = []
        if day in day_indexes:
            index = outline.subtree_end(day_indexes[day])
            level = outline.headings[day_indexes[day]].level
        else:
            later_days = (start for other_day, start in days if other_day > day)
            index = next(later_days, None) or outline.subtree_end(board.sections[LOG_SECTION])
            level = _DAY_LEVEL
            headings.append(Heading.new(level, day, outline.keywords, blank_line_after=False))
        for record in records_by_day[day]:
            headings += shift_to_level(record.subtree, level + 1)
        splices.append(Splice(index, index, headings))
    return splices


def _list_days(board: Board) -> list[tuple[str, int]]:
    """Return the date and outline index of each day's heading in the Log, in file order."""
    if LOG_SECTION not in board.sections:
        return []
    days = []
    for index in board.outline.children(board.sections[LOG_SECTION]):
        heading = board.outline.headings[index]
        if heading.keyword:
            continue
        if match := _DAY_TITLE.match(heading.title):
            days.append((match[1], index))
    return days
