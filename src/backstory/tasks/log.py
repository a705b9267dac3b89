"""The Log of a project's file: a heading a day, and under it a heading for each change.

A record stands under the day, and has the time, that its writer's clock showed. Its TIME property
has the instant, by which it is ordered among the records from other time zones.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise, takewhile
from operator import itemgetter
from typing import NamedTuple

from backstory.core.time import to_local
from backstory.org.files import Splice, shift_to_level
from backstory.org.heading import Heading, parse_org_time
from backstory.tasks.board import LOG_SECTION, Board

_RECORD_TITLE = re.compile(r"(?s)(?:(\d\d?:\d\d)(?::\d\d)? +)?(?:(\S+) +[—–-]+ +)?(.*)")
_DAY_TITLE = re.compile(r"[\[<]?(\d{4}-\d\d-\d\d)")
_DAY_LEVEL = 2
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_FAR_AHEAD = datetime.max.replace(tzinfo=UTC)


class LogRecord(NamedTuple):
    """One change in the Log: its day, as YYYY-MM-DD, and its headings."""

    day: str
    subtree: Sequence[Heading]

    @property
    def heading(self) -> Heading:
        """The change's own heading, without the headings below it."""
        return self.subtree[0]

    @property
    def exact_time(self) -> datetime | None:
        """The instant in the TIME property, which a record that was typed by hand lacks."""
        if text := self.heading.get_property("TIME"):
            with suppress(ValueError, OverflowError, OSError):
                return to_local(datetime.fromisoformat(text))
        return None

    def parse_title(self) -> tuple[datetime | None, str, str]:
        """Split a title such as `16:40 task-added — Export` into time, event and subject.

        The time is to the minute, and comes from TIME if the record has that.
        """
        match = _RECORD_TITLE.match(self.heading.title)
        assert match, "every part is optional"
        time, event, subject = match.groups(default="")
        if exact_time := self.exact_time:
            return exact_time.replace(second=0, microsecond=0), event, subject
        return parse_org_time(f"{self.day} {time}"), event, subject


class _Day(NamedTuple):
    """A day's heading in the Log: its date, as YYYY-MM-DD, and its records in the file's order."""

    date: str
    records: list[LogRecord]


def format_log_time(moment: datetime) -> str:
    """Format a record's TIME property: `2026-07-28T16:40:12.345+09:00`."""
    return moment.isoformat(timespec="milliseconds")


def iter_newest_first(board: Board) -> Iterator[LogRecord]:
    """Yield the Log's records, newest first, skipping any task that a person has put there."""
    return _merge_days(_iter_days(board))


def iter_since(board: Board, moment: datetime) -> Iterator[LogRecord]:
    """Yield the Log's records from `moment` on, newest first."""
    days = takewhile(lambda day: _latest_end(day.date) >= moment, _iter_days(board))
    return (record for record in _merge_days(days) if (record.parse_title()[0] or moment) >= moment)


def task_history(board: Board, task_id: str) -> list[LogRecord]:
    """Return the Log's records about one task, oldest first."""

    def is_about_task(record: LogRecord) -> bool:
        # The substring test spares parsing the properties of most records.
        return task_id in record.heading.text and record.heading.get_property("WORK_ID") == task_id

    days = (_Day(day.date, list(filter(is_about_task, day.records))) for day in _iter_days(board))
    return list(_merge_days(days))[::-1]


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


def _iter_days(board: Board) -> Iterator[_Day]:
    """Yield the Log's days, the latest first."""
    outline = board.outline
    for date, day_index in sorted(_list_days(board), reverse=True):
        record_level = outline.headings[day_index].level + 1
        end = outline.subtree_end(day_index)
        starts = [i for i in range(day_index, end) if outline.headings[i].level == record_level]
        subtrees = (outline.headings[start:stop] for start, stop in pairwise([*starts, end]))
        yield _Day(date, [LogRecord(date, tree) for tree in subtrees if not tree[0].keyword])


def _merge_days(days: Iterable[_Day]) -> Iterator[LogRecord]:
    """Yield the records of these days, which come latest first, from the newest instant back.

    Days overlap when they were written in different zones, so a record waits until no day that
    is still to come can have a later one.
    """
    waiting: list[tuple[datetime, LogRecord]] = []  # Oldest first.
    for day in days:
        end = _latest_end(day.date)
        while waiting and waiting[-1][0] > end:
            yield waiting.pop()[1]
        waiting = sorted([*_with_sort_times(day), *waiting], key=itemgetter(0))
    for _, record in reversed(waiting):
        yield record


def _with_sort_times(day: _Day) -> Iterator[tuple[datetime, LogRecord]]:
    """Yield each of a day's records with the instant by which it is ordered.

    A record with no exact time may be from any zone, so it keeps its place in the file.
    """
    times = [record.exact_time for record in day.records]
    previous = min(filter(None, times), default=None) or parse_org_time(day.date) or _LONG_AGO
    for time, record in zip(times, day.records, strict=True):
        previous = time or previous
        yield previous, record


def _latest_end(date: str) -> datetime:
    """Return the last moment of a day, in the zone where it ends last."""
    with suppress(ValueError):
        return datetime.fromisoformat(f"{date}T23:59:59.999999-12:00")
    return _FAR_AHEAD  # There is no such day, so its records may be from any time.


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
