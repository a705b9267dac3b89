"""The journal: a tree of years, months and days, each day with its Logs and its Tasks.

It may be a person's own diary, so only the entries that a capture made are ever read back.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from backstory.org.files import Outline, Splice, shift_to_level
from backstory.org.heading import Heading, format_org_date, format_org_time, with_prose
from backstory.redaction.user_text import (
    clean_body_text,
    clean_items,
    require_text,
    split_title_and_body,
)
from backstory.tasks import ids
from backstory.tasks.edit import EditStamp
from backstory.tasks.entries import OrgCapture

# The depths of the date tree. A day's sections are Logs and Tasks.
_YEAR, _MONTH, _DAY, _SECTION = range(4)

# The names are English whatever the locale.
_MONTH_NAMES = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
_WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_YEAR_PATTERN = re.compile(r"\d{4}$")
_MONTH_PATTERN = re.compile(r"(?:\d{4}-)?(\d\d)(?![\d-])")
DAY_PATTERN = re.compile(r"(?:[^\W\d]+,? )?[\[<]?(\d{4}-\d\d-\d\d)")
_DAY_TITLE = re.compile(rf"{DAY_PATTERN.pattern}(?:,? [^\W\d]+)?[\]>]?")
# A year, week, quarter or month.
_PERIOD_TITLE = re.compile(
    rf"\d{{4}}(?:-W\d\d|-Q\d|-\d\d)?|(?:(?:\d{{4}}-)?\d\d )?(?:{'|'.join(_MONTH_NAMES)})"
)
# A heading with one of these was made by a capture.
_CAPTURE_PROPERTIES = ("CAPTURE_ID", "PI_RESUME", "AGENT_RESUME", "TMUX_RESUME", "PROJECT_MEMORY")
LOCAL_ONLY = "LOCAL_ONLY"
"""The property of an entry that was made in an excluded folder, and that sync leaves here."""


def add(
    outline: Outline,
    stamp: EditStamp,
    text: str,
    body: str,
    tags: Sequence[str],
    properties: Mapping[str, str],
    *,
    is_todo: bool,
) -> tuple[Outline, OrgCapture]:
    """Add a log entry, or a TODO scheduled for today. Return the new outline and the entry."""
    now = stamp.time
    id = ids.new_id()
    if is_todo:
        title, body = split_title_and_body(text, body)
        heading = Heading.new(1, title, outline.keywords).with_keyword("TODO")
        heading = heading.with_section(f"SCHEDULED: <{format_org_date(now)}>\n\n")
    else:
        body = f"{require_text(text, 'text')}\n\n{clean_body_text(body)}".rstrip()
        heading = Heading.new(1, f"{now:%H:%M}", outline.keywords)
    heading = heading.with_properties(
        CAPTURE_ID=id, AUTHOR=stamp.author, CREATED=format_org_time(now), **properties
    )
    heading = with_prose(heading.with_tags(clean_items(tags, "tag")), body)
    return insert_entries(outline, now, [heading], is_todo=is_todo), _make_capture(id, heading)


def insert_entries(
    outline: Outline, day: datetime, headings: Sequence[Heading], *, is_todo: bool
) -> Outline:
    """Put entries under a day's Tasks or Logs, creating the date headings that are missing.

    The first of `headings` must be at their top level.
    """
    index, level, missing = _find_insertion_point(outline, day, "Tasks" if is_todo else "Logs")
    parents = [
        Heading.new(level + depth, title, outline.keywords, blank_line_after=False)
        for depth, title in enumerate(missing)
    ]
    entries = shift_to_level(headings, level + len(missing))
    return outline.with_splices([Splice(index, index, parents + entries)])


def iter_entries(outline: Outline) -> Iterator[tuple[OrgCapture, str]]:
    """Yield each entry that a capture made, with its date and time as text.

    Without a CREATED property, those come from the day's heading and the entry's title.
    """
    day = ""
    taken_ids: set[str] = set()
    derived_ids = ids.DerivedIds(taken_ids)
    for heading in outline.headings:
        day = _parse_key(heading, _DAY) or day
        if any(name in heading.properties for name in _CAPTURE_PROPERTIES):
            id = heading.get_property("CAPTURE_ID")
            if not id or id in taken_ids:
                id = derived_ids.generate(f"journal\n{day}\n{heading.title}")
            taken_ids.add(id)
            time = heading.get_property("CREATED") or f"{day} {heading.title[:5]}"
            yield _make_capture(id, heading), time


def entry_project(capture: OrgCapture) -> str:
    """Return an entry's project, if any: its PROJECT, or else the Org file that it links to."""
    link = re.search(r"(?<![^/:])([^/:]+)\.org\]", capture.heading.get_property("PROJECT_MEMORY"))
    return capture.heading.get_property("PROJECT") or (link[1] if link else "")


def make_file_link(target: Path, journal: Path) -> str:
    """Return an Org link to `target`, relative to the journal's folder where possible."""
    try:
        path = Path(os.path.relpath(target, journal.parent)).as_posix()
    except ValueError:  # It is on another drive.
        path = target.as_posix()
    escaped = re.sub(r"[\[\]]", r"\\\g<0>", path)
    return f"[[file:{escaped}]]"


def _make_capture(id: str, heading: Heading) -> OrgCapture:
    """Wrap a journal heading as a capture: a `journal-todo` if it has a state, else a `journal`."""
    type = "journal-todo" if heading.keyword else "journal"
    return OrgCapture(id, [heading], type, is_archived=False)


def _find_insertion_point(
    outline: Outline, day: datetime, section: str
) -> tuple[int, int, list[str]]:
    """Return the index and level at which to insert, and the titles of the missing parents.

    A new year, month or day goes among its siblings in their own order, oldest or newest first.
    """
    headings = outline.headings
    keys = [f"{day:%Y}", f"{day:%m}", f"{day:%Y-%m-%d}", section.lower()]
    titles = [
        f"{day:%Y}",
        f"{day:%Y-%m} {_MONTH_NAMES[day.month - 1]}",
        f"{day:%Y-%m-%d} {_WEEKDAY_NAMES[day.weekday()]}",
        section,
    ]
    parent, first_depth = _find_nearest_parent(outline, day)
    for depth in range(first_depth, len(keys)):
        children = []
        for index in outline.children(parent):
            key = _parse_key(headings[index], depth)
            if depth == _DAY and not key:
                key = _parse_day_of_month(headings[index], day)
            if key:
                children.append((key, index))
        if matches := [index for key, index in children if key == keys[depth]]:
            parent = matches[0]
            continue
        end = len(headings) if parent is None else outline.subtree_end(parent)
        if depth == _SECTION or not children:
            level = 1 if parent is None else headings[parent].level + 1
            return end, level, titles[depth:]
        first_key, first_index = children[0]
        last_key, _ = children[-1]
        is_newest_first = first_key > last_key
        following = (index for key, index in children if (key < keys[depth]) == is_newest_first)
        return next(following, end), headings[first_index].level, titles[depth:]
    assert parent is not None
    return outline.subtree_end(parent), headings[parent].level + 1, []


def _find_nearest_parent(outline: Outline, day: datetime) -> tuple[int | None, int]:
    """Return the index of the day's heading, else its month's, else the date tree's root.

    The second value is the depth of that heading's children. None stands for the top of the file.
    """
    root = _find_date_tree_root(outline)
    month_index = None
    has_top_level_days = False
    date = f"{day:%Y-%m-%d}"
    pending = list(outline.children(root))
    while pending:  # Only dated headings are entered: a date in a note is not the journal's.
        index = pending.pop(0)
        heading = outline.headings[index]
        if heading.keyword:
            continue
        if _DAY_TITLE.fullmatch(heading.title):
            if _parse_key(heading, _DAY) == date:
                return index, _SECTION
            has_top_level_days |= heading.level == 1
        elif _PERIOD_TITLE.fullmatch(heading.title):
            pending += outline.children(index)
            if heading.title.partition(" ")[0] == date[:7]:
                month_index = index
    if month_index is not None:
        return month_index, _DAY
    if root is None and has_top_level_days:
        return None, _DAY
    return root, _YEAR


def _find_date_tree_root(outline: Outline) -> int | None:
    """Return the index of the heading that the years stand under, or None if they are on top."""
    headings = outline.headings
    for index, heading in enumerate(headings):
        if heading.get_property("DATE_TREE"):
            return index
        if not _parse_key(heading, _YEAR):
            continue
        if any(_parse_key(headings[child], _MONTH) for child in outline.children(index)):
            ancestors = (i for i in range(index, -1, -1) if headings[i].level < heading.level)
            return next(ancestors, None)
    return None


def _parse_key(heading: Heading, depth: int) -> str:
    """Read a title as a year (2026), month (07), day (2026-07-28) or section (logs), by depth.

    Return an empty string if it is not one.
    """
    title = heading.title
    if depth == _YEAR:
        return title if _YEAR_PATTERN.match(title) else ""
    if depth == _MONTH:
        if match := _MONTH_PATTERN.match(title):
            return match[1]
        name = title.partition(" ")[0].capitalize()
        return f"{_MONTH_NAMES.index(name) + 1:02}" if name in _MONTH_NAMES else ""
    if depth == _DAY:
        match = DAY_PATTERN.match(title)
        return match[1] if match else ""
    return title.lower()


def _parse_day_of_month(heading: Heading, month: datetime) -> str:
    """Read a title such as `25 Friday` as a YYYY-MM-DD date in this month. Empty if it is not."""
    match = re.fullmatch(r"(\d\d?)(?: [^\W\d]+)?", heading.title)
    return f"{month:%Y-%m}-{int(match[1]):02}" if match else ""
