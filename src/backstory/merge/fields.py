"""Merge one Org heading that both sides have changed, field by field.

The functions that get and set a heading's field also serve to settle a conflict.
"""

import re
from typing import NamedTuple

from backstory.merge import values
from backstory.org.heading import Heading, HeadingBody
from backstory.tasks.entries import (
    BLOCKED,
    CANCELLED,
    DELETE_CONFLICT,
    DONE,
    MOVE_CONFLICT,
    NEXT,
    OUTCOME_LABEL,
    TODO,
    read_conflict_notes,
    with_conflict_note,
)
from backstory.tasks.fields import FIELDS, Kind, Merge

NOTES = "notes"
SECTION = "section"
"""The field that stands for all below a headline, where that cannot be split into fields."""
_UNIONS = [field.storage for field in FIELDS.values() if field.merge is Merge.UNION]
_LISTS = (*(storage.key for storage in _UNIONS if storage.kind is Kind.BODY_LIST), OUTCOME_LABEL)
_SETS = (
    *(storage.key for storage in _UNIONS if storage.kind is Kind.PROPERTY_LIST),
    "SUPERSEDES",
    "CHANGED_FILES",
    "COMMITS",
)
# Bookkeeping, of which either side's will do.
_NOT_ASKED = ("CREATED", "CITES", "PLAN_SEEN", "SESSION", "TURN", "AUTHOR", "closed")
_PLANNED = ("closed", "deadline", "scheduled")
_PLAN = re.compile(r"(CLOSED|DEADLINE|SCHEDULED): *(.*?) *(?=CLOSED:|DEADLINE:|SCHEDULED:|$)")
_FURTHEST_FIRST = (DONE, CANCELLED, BLOCKED, NEXT, TODO)
_TOP = re.compile(
    r"(?P<planning>[ \t]*(?:SCHEDULED|DEADLINE|CLOSED):.*\n)?"
    r"(?P<drawer>(?i:[ \t\n]*:PROPERTIES:[ \t\r]*\n(?:.*\n)*?[ \t]*:END:.*\n))?"
)


class _Below(NamedTuple):
    """The text below a headline, in three parts that join to give it back."""

    planning: str
    drawer: str
    rest: str


def _below(heading: Heading) -> _Below:
    """Split the text below a headline into its planning line, its property drawer and the rest."""
    section = heading.with_final_newline().section
    top = _TOP.match(section)
    assert top, "every part is optional"
    return _Below(top["planning"] or "", top["drawer"] or "", section[top.end() :])


def _is_regular(heading: Heading) -> bool:
    """Return whether a heading's drawer is in its place, with only one line for each property."""
    lines = _below(heading).drawer.strip().split("\n")[1:-1]
    return len(lines) == len(heading.properties)


def _body(heading: Heading) -> tuple[str, dict[str, dict[str, str]]]:
    """Split a heading's body into its notes and the items of its labelled lists, all as written."""
    bare = heading.with_section(_below(heading).rest)
    lists = {label: HeadingBody(bare).raw_items(label) for label in _LISTS}
    for label in _LISTS:
        bare = HeadingBody(bare).with_items(label, [])
    return bare.section.strip("\n"), lists


def _with_body(heading: Heading, notes: str, lists: dict[str, dict[str, str]]) -> Heading:
    """Return the heading with these notes and labelled lists in place of its body."""
    below = _below(heading)
    parts = [f"{notes}\n"] if notes else []
    parts += [f"{label}:\n{''.join(items.values())}" for label, items in lists.items() if items]
    rest = "".join(f"\n{part}" for part in parts)
    if heading.text.endswith("\n\n"):
        rest += "\n"
    is_drawer_first = re.match(r"[ \t]*:[\w-]+:\s", notes)
    return heading.with_section(below.planning + below.drawer + rest[bool(is_drawer_first) :])


def _fields(heading: Heading) -> dict[str, str]:
    """Return a heading's state, priority, title, planning times and properties, by name."""
    planned = {name.lower(): time for name, time in _PLAN.findall(_below(heading).planning)}
    line = {"state": heading.keyword, "priority": heading.priority, "title": heading.title}
    return line | planned | {k: v for k, v in heading.properties.items() if k != "TAG_NAMES"}


def get_heading_field(heading: Heading, field: str) -> str:
    """Return the text of one field of a heading, or of its notes or its whole section."""
    if field == SECTION:
        for note in read_conflict_notes(heading):
            heading = heading.with_property(note.property_name, "")
        return heading.section.rstrip()
    return _body(heading)[0] if field == NOTES else _fields(heading).get(field, "")


def with_heading_field(heading: Heading, field: str, value: str) -> Heading:
    """Return the heading with one field, its notes or its whole section set to `value`."""
    if value == get_heading_field(heading, field):
        return heading
    text = re.sub(r"(?m)^(?=\*+ )", ",", value)
    if field == SECTION:
        notes = {
            note.property_name: heading.get_property(note.property_name)
            for note in read_conflict_notes(heading)
        }
        return heading.with_section(f"{text}\n").with_properties(**notes)
    if field == NOTES:
        return _with_body(heading, text, _body(heading)[1])
    if field == "title":
        return heading.with_title(value)
    if field == "priority":
        return heading.with_priority(re.sub(r"\W", "", value))
    if field == "state":
        changed = heading.with_keyword(" ".join(value.split()))
        return Heading(re.sub(r"^(\*+) +", r"\1 ", changed.text), heading.keywords)
    if field in _PLANNED:
        times, below = _fields(heading) | {field: " ".join(value.split())}, _below(heading)
        line = " ".join(f"{name.upper()}: {times[name]}" for name in _PLANNED if times.get(name))
        planning = f"{line}\n" if line else ""
        return heading.with_section(planning + below.drawer + below.rest)
    return heading.with_property("_".join(field.upper().split()), value)


def merge_heading(base: Heading | None, a: Heading, b: Heading) -> Heading:
    """Merge two versions of a heading field by field, and note each conflict in a property.

    Where both have changed a field, the value of `a` stays in use unless it is empty. Of two
    states, the one that is further along does.
    """
    if not values.has_conflict(base and base.text, a.text, b.text):
        return b if base and a.text == base.text else a
    base = base or Heading("* \n", a.keywords)
    keywords = {**b.keywords, **a.keywords}
    is_regular = all(map(_is_regular, (base, a, b)))
    merge_below = _merged_body if is_regular else _merged_section
    result, others = merge_below(base, Heading(a.text, keywords), b)
    if (tags := values.merge_as_set(base.tags, a.tags, b.tags)) != a.tags:
        result = result.with_tags(tags)
    sides = [_fields(side) for side in (base, a, b)]
    for field in sides[1] | sides[2] if is_regular else ("state", "priority", "title"):
        was, first, second = (side.get(field, "") for side in sides)
        if not values.has_conflict(was, first, second):
            result = with_heading_field(result, field, values.pick_changed(was, first, second))
        elif field in _SETS:
            result = result.with_values(
                field, values.merge_as_set(*(h.get_values(field) for h in (base, a, b)))
            )
        else:
            if not first or (field == "state" and _progress(second) < _progress(first)):
                first, second = second, first
            result = with_heading_field(result, field, first)
            others |= {} if field in _NOT_ASKED else {field: second}
    # Keeping the value in use is a decision too, so it must not pass for no change.
    for field in find_settled_fields(base, a, b) - {DELETE_CONFLICT, MOVE_CONFLICT}:
        in_use, other = (get_heading_field(side, field) for side in (a, b))
        if in_use != other:
            if other == get_heading_field(base, field):
                in_use, other = other, in_use
            result = with_heading_field(result, field, in_use)
            others[field] = other
    for field, value in others.items():
        result = with_conflict_note(result, field, value)
    return result


def find_settled_fields(base: Heading, a: Heading, b: Heading) -> set[str]:
    """Return the fields that were in conflict in the base, and that both sides have settled."""
    still_open = read_conflict_notes(a) + read_conflict_notes(b)
    return {note.field for note in read_conflict_notes(base) if note not in still_open}


def _progress(state: str) -> int:
    """Return the rank of a task's state, where a lower number is further along."""
    return _FURTHEST_FIRST.index(state if state in _FURTHEST_FIRST else BLOCKED if state else TODO)


def _merged_section(base: Heading, a: Heading, b: Heading) -> tuple[Heading, dict[str, str]]:
    """Merge all the text below a headline by line. Return the heading and any losing text."""
    kept, other = values.merge_lines(*(side.section.removesuffix("\n") for side in (base, a, b)))
    section = f"{kept}\n" if kept else ""
    return a.with_section(section), {} if other == kept else {SECTION: other}


def _merged_body(base: Heading, a: Heading, b: Heading) -> tuple[Heading, dict[str, str]]:
    """Merge a heading's notes by line and its lists as sets. Return it and any losing notes."""
    was, first, second = (_below(side) for side in (base, a, b))
    if not values.has_conflict(was.rest, first.rest, second.rest):
        rest = values.pick_changed(was.rest, first.rest, second.rest)
        return a.with_section(first.planning + first.drawer + rest), {}
    (old, old_lists), (left, left_lists), (right, right_lists) = map(_body, (base, a, b))
    notes, other = values.merge_lines(old, left, right)
    lists = {}
    for label in _LISTS:
        before, ours, theirs = old_lists[label], left_lists[label], right_lists[label]
        lists[label] = {
            text: values.pick_changed(before.get(text), ours.get(text), theirs.get(text))
            or theirs[text]
            for text in values.merge_as_set(before, [*ours], [*theirs])
        }
    # By line, the layout stays as it was. That will do if it says the same.
    rest = values.merge_lines(*(side.rest.removesuffix("\n") for side in (was, first, second)))[0]
    by_line = a.with_section(f"{first.planning}{first.drawer}{rest}\n")
    result = by_line if _body(by_line) == (notes, lists) else _with_body(a, notes, lists)
    return result, {} if other == notes else {NOTES: other}
