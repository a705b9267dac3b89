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

_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_YEAR = re.compile(r"\d{4}$")
_MONTH = re.compile(r"(?:\d{4}-)?(\d\d)(?![\d-])")
DAY_PATTERN = re.compile(r"(?:[^\W\d]+,? )?[\[<]?(\d{4}-\d\d-\d\d)")
_ONLY_A_DAY = re.compile(rf"{DAY_PATTERN.pattern}(?:,? [^\W\d]+)?[\]>]?")
_A_PERIOD = re.compile(
    rf"\d{{4}}(?:-W\d\d|-Q\d|-\d\d)?|(?:(?:\d{{4}}-)?\d\d )?(?:{'|'.join(_MONTHS)})"
)
_MARKS = ("CAPTURE_ID", "PI_RESUME", "AGENT_RESUME", "TMUX_RESUME", "PROJECT_MEMORY")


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
    now, id = stamp.time, ids.new_id()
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
    return insert_entries(outline, now, [heading], is_todo=is_todo), _capture(id, [heading])


def insert_entries(
    outline: Outline, day: datetime, headings: Sequence[Heading], *, is_todo: bool
) -> Outline:
    """Put entries under their day. The first is at their top level."""
    at, level, missing = _place(outline, day, "Tasks" if is_todo else "Logs")
    new = [
        Heading.new(level + depth, title, outline.keywords, blank_line_after=False)
        for depth, title in enumerate(missing)
    ]
    return outline.with_splices(
        [Splice(at, at, [*new, *shift_to_level(headings, level + len(missing))])]
    )


def make_file_link(target: Path, journal: Path) -> str:
    try:
        path = Path(os.path.relpath(target, journal.parent)).as_posix()
    except ValueError:  # On another drive.
        path = target.as_posix()
    return "[[file:{}]]".format(re.sub(r"[\[\]]", r"\\\g<0>", path))


def _place(outline: Outline, now: datetime, section: str) -> tuple[int, int, list[str]]:
    """Where an entry goes, at which level, and the headings that are still missing above it."""
    headings = outline.headings
    keys = (f"{now:%Y}", f"{now:%m}", f"{now:%Y-%m-%d}")
    titles = [
        keys[0],
        f"{now:%Y-%m} {_MONTHS[now.month - 1]}",
        f"{keys[2]} {_WEEKDAYS[now.weekday()]}",
        section,
    ]
    parent, first = _nearest(outline, keys)
    for depth in range(first, len(titles)):
        children = [(_key(headings[at], depth), at) for at in outline.children(parent)]
        wanted = keys[depth] if depth < len(keys) else section.lower()
        if depth == 2:  # Under its month, a day may be written "25 Friday".
            children = [(key or _day_in(keys[2][:8], headings[at]), at) for key, at in children]
        if same := [at for key, at in children if key == wanted]:
            parent = same[0]
            continue
        end = len(headings) if parent is None else outline.subtree_end(parent)
        dated = [(key, at) for key, at in children if key] if depth < len(keys) else []
        is_newest_first = len(dated) > 1 and dated[0][0] > dated[-1][0]
        following = (at for key, at in dated if (key < wanted) == is_newest_first)
        level = 1 if parent is None else headings[parent].level + 1
        return next(following, end), headings[dated[0][1]].level if dated else level, titles[depth:]
    assert parent is not None
    return outline.subtree_end(parent), headings[parent].level + 1, []


def _nearest(outline: Outline, keys: tuple[str, str, str]) -> tuple[int | None, int]:
    """The heading of today or of this month in the journal's tree, and how deep it counts."""
    headings, top = outline.headings, _tree_top(outline)
    pending, found, has_days = list(outline.children(top)), (top, 0), False
    while pending:  # Only dated headings are entered: a date in a note is not the journal's.
        heading = headings[at := pending.pop(0)]
        if heading.keyword:
            continue
        if _ONLY_A_DAY.fullmatch(heading.title):
            if _key(heading, 2) == keys[2]:
                return at, 3
            has_days |= heading.level == 1
        elif _A_PERIOD.fullmatch(heading.title):
            pending += outline.children(at)
            if heading.title.partition(" ")[0] == keys[2][:7]:
                found = at, 2
    return (None, 2) if has_days and found == (None, 0) else found


def _day_in(month: str, heading: Heading) -> str:
    day = re.fullmatch(r"(\d\d?)(?: [^\W\d]+)?", heading.title)
    return f"{month}{int(day[1]):02}" if day else ""


def _tree_top(outline: Outline) -> int | None:
    """The heading that the years stand under, or None if they are at the top."""
    headings = outline.headings
    for at, heading in enumerate(headings):
        if heading.get_property("DATE_TREE"):
            return at
        if _key(heading, 0) and any(_key(headings[one], 1) for one in outline.children(at)):
            above = (one for one in range(at, -1, -1) if headings[one].level < heading.level)
            return next(above, None)
    return None


def _key(heading: Heading, depth: int) -> str:
    title = heading.title
    if depth == 0:
        return title if _YEAR.match(title) else ""
    if depth == 1:
        if number := _MONTH.match(title):
            return number[1]
        name = title.partition(" ")[0].capitalize()
        return f"{_MONTHS.index(name) + 1:02}" if name in _MONTHS else ""
    if depth == 2:
        return day[1] if (day := DAY_PATTERN.match(title)) else ""
    return title.lower()


def _capture(id: str, tree: Sequence[Heading]) -> OrgCapture:
    return OrgCapture(id, tree, "journal-todo" if tree[0].keyword else "journal", is_archived=False)


def iter_entries(outline: Outline) -> Iterator[tuple[OrgCapture, str]]:
    """Each with its day and time, as far as the headings tell."""
    day = ""
    taken: set[str] = set()
    derived = ids.DerivedIds(taken)
    for heading in outline.headings:
        day = _key(heading, 2) or day
        if any(mark in heading.properties for mark in _MARKS):
            id = heading.get_property("CAPTURE_ID")
            if not id or id in taken:
                id = derived.generate(f"journal\n{day}\n{heading.title}")
            taken.add(id)
            yield (
                _capture(id, [heading]),
                heading.get_property("CREATED") or f"{day} {heading.title[:5]}",
            )


def entry_project(capture: OrgCapture) -> str:
    linked = re.search(r"(?<![^/:])([^/:]+)\.org\]", capture.heading.get_property("PROJECT_MEMORY"))
    return capture.heading.get_property("PROJECT") or (linked[1] if linked else "")
