"""ostinote's layers as entries of the digest. A model wrote them, so their shapes stray."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path

from backstory.base.calendar import Calendar
from backstory.base.times import aware_or_now
from backstory.digest.entry import is_iso_date, subtract_days
from backstory.transfer.importers import reading
from backstory.transfer.importers.form import DigestEntry, ImportItem, Leftover, SourceProject

_NOW = "now.md"
_DAY_FILE = re.compile(r"today-(\d{4}-\d\d-\d\d)(?:\.done)?(?:[.-][\w.-]+)?\.md")
_SUMMARIES = re.compile(r"(?:recent|archive)(?:-[\d-]+)?\.md")
_CLOCK = r"(\d\d?):(\d\d)(?: ?([AaPp])[Mm])?"
_HEADING = re.compile(rf"(?P<times>{_CLOCK}(?: *[-–—] *{_CLOCK})?) *(?:\| *(?P<branch>.*))?")
_PERIOD = re.compile(r"(?i)(week of +)?(\d{4}-\d\d-\d\d)")


def _day_of(name: str) -> str:
    return found[1] if (found := _DAY_FILE.fullmatch(name)) and is_iso_date(found[1]) else ""


def is_ostinote_layer(name: str) -> bool:
    return name == _NOW or bool(_day_of(name) or _SUMMARIES.fullmatch(name))


def read_ostinote_layers(
    layers: Mapping[Path, str],
    name: str,
    project: SourceProject,
    calendar: Calendar,
    last_saved: datetime | None,
) -> Iterator[ImportItem]:
    entries: list[DigestEntry] = []
    for file in sorted(layers, key=lambda one: (one.name == _NOW, one.name)):
        if day := _day_of(file.name):
            entries += _entries(layers[file], project, day)
        elif file.name == _NOW:
            saved = calendar.to_local(last_saved or aware_or_now(reading.modified_time(file)))
            entries += _dated(list(_entries(layers[file], project, "")), saved)
    seen = Counter[str]()
    for entry in entries:  # An entry moves from file to file, and so its key has no day.
        seen[key := f"{name}/{entry.times}/{entry.branch}/{entry.text}"] += 1
        yield entry._replace(key=f"{key}/{seen[key]}")
    days = {one.day for one in entries}
    for file, text in layers.items():
        if _SUMMARIES.fullmatch(file.name):
            yield from _summaries(file, text, name, project, days)


def _entries(text: str, project: SourceProject, day: str) -> Iterator[DigestEntry]:
    for heading, said in reading.split_sections(text):
        if not heading:
            said = reading.strip_title(said)
        if not (parts := _HEADING.fullmatch(heading)):
            if said or heading:
                yield DigestEntry("", project, day, said or heading, topic=said and heading)
        elif said:
            branch = (parts["branch"] or "").strip()
            times = "–".join(
                f"{hour}:{minute}{half and f' {half.upper()}M'}"
                for hour, minute, half in re.findall(_CLOCK, parts["times"])
            )
            yield DigestEntry("", project, day, said, times, branch * (branch != "unknown"))


def _dated(entries: list[DigestEntry], saved: datetime) -> list[DigestEntry]:
    """`now.md` has no dates. Going back from the last save, a later time is the day before."""
    day, following, dated = saved.date().isoformat(), saved.hour * 60 + saved.minute, []
    for entry in reversed(entries):
        if clock := re.match(_CLOCK, entry.times):
            hour = int(clock[1]) % 12 + 12 * (clock[3] == "P") if clock[3] else int(clock[1])
            minutes = hour * 60 + int(clock[2])
            # Sessions that end together are saved a little out of order.
            day, following = subtract_days(day, minutes > following + 60), minutes
        dated.append(entry._replace(day=day))
    return dated[::-1]


def _summaries(
    file: Path, text: str, name: str, project: SourceProject, days: set[str]
) -> Iterator[ImportItem]:
    """A summary of days whose own entries come too is kept apart, so that no brief has both."""
    rest = []
    for heading, said in reading.split_sections(text):
        period = _PERIOD.match(heading)
        if not (said := said if heading else reading.strip_title(said)):
            continue
        if period and is_iso_date(day := period[2]):
            covered = {subtract_days(day, -count) for count in range(7 if period[1] else 1)}
            if not covered & days:
                key = f"{name}/{heading}/{said}"
                yield DigestEntry(key, project, day, said, topic=heading * (heading != day))
                continue
        rest.append(f"{heading}: {said}" if heading else said)
    if rest:
        title = f"the summaries in {file.name}"
        yield Leftover(
            f"{name}/{file.name}", project, title, "\n\n".join(rest), reading.modified_time(file)
        )
