"""Merge one heading that both sides have changed, field by field."""

import re
from typing import NamedTuple

from backstory.transfer.merging import values
from backstory.work import conflicts
from backstory.work.entries import OUTCOME_LABEL
from backstory.work.fields import FIELDS, Kind, Merge
from backstory.work.org.body import HeadingBody
from backstory.work.org.heading import Heading
from backstory.work.vocabulary import BLOCKED, CANCELLED, DONE, NEXT, TODO

NOTES = "notes"
SECTION = "section"
"""All that is below a headline, where that cannot be told apart into fields."""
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
    """These join to what is below the headline."""

    planning: str
    drawer: str
    rest: str


def _below(heading: Heading) -> _Below:
    section = heading.with_final_newline().section
    top = _TOP.match(section)
    assert top, "every part is optional"
    return _Below(top["planning"] or "", top["drawer"] or "", section[top.end() :])


def _is_regular(heading: Heading) -> bool:
    """Whether its drawer is in its place, with one line for each property and nothing else."""
    lines = _below(heading).drawer.strip().split("\n")[1:-1]
    return len(lines) == len(heading.properties)


def _body(heading: Heading) -> tuple[str, dict[str, dict[str, str]]]:
    """The text that is in no labelled list, and the lists' items, all as they are written."""
    bare = heading.with_section(_below(heading).rest)
    lists = {label: HeadingBody(bare).raw_items(label) for label in _LISTS}
    for label in _LISTS:
        bare = HeadingBody(bare).with_items(label, [])
    return bare.section.strip("\n"), lists


def _with_body(heading: Heading, notes: str, lists: dict[str, dict[str, str]]) -> Heading:
    below = _below(heading)
    parts = [f"{notes}\n"] * bool(notes)
    parts += [f"{label}:\n{''.join(items.values())}" for label, items in lists.items() if items]
    rest = "".join(f"\n{part}" for part in parts) + "\n" * heading.text.endswith("\n\n")
    is_drawer_first = re.match(r"[ \t]*:[\w-]+:\s", notes)
    return heading.with_section(below.planning + below.drawer + rest[bool(is_drawer_first) :])


def _fields(heading: Heading) -> dict[str, str]:
    planned = {name.lower(): time for name, time in _PLAN.findall(_below(heading).planning)}
    line = {"state": heading.keyword, "priority": heading.priority, "title": heading.title}
    return line | planned | {k: v for k, v in heading.properties.items() if k != "TAG_NAMES"}


def get_heading_field(heading: Heading, field: str) -> str:
    if field == SECTION:
        for note in conflicts.read_conflict_notes(heading):
            heading = heading.with_property(note.property_name, "")
        return heading.section.rstrip()
    return _body(heading)[0] if field == NOTES else _fields(heading).get(field, "")


def with_heading_field(heading: Heading, field: str, value: str) -> Heading:
    if value == get_heading_field(heading, field):
        return heading
    text = re.sub(r"(?m)^(?=\*+ )", ",", value)
    if field == SECTION:
        notes = {
            note.property_name: heading.get_property(note.property_name)
            for note in conflicts.read_conflict_notes(heading)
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
        return heading.with_section(f"{line}\n" * bool(line) + below.drawer + below.rest)
    return heading.with_property("_".join(field.upper().split()), value)


def merge_heading(base: Heading | None, a: Heading, b: Heading) -> Heading:
    """Where both have changed a field, `a` has its way, except that a state goes by progress."""
    if not values.has_conflict(base and base.text, a.text, b.text):
        return b if base and a.text == base.text else a
    base = base or Heading("* \n", a.keywords)
    keywords = {**b.keywords, **a.keywords}
    is_regular = all(map(_is_regular, (base, a, b)))
    merge_below = _merged_body if is_regular else _merged_section
    result, others = merge_below(base, Heading(a.text, keywords), b)
    if (tags := values.merge_as_set(base.tags, a.tags, b.tags)) != a.tags:
        result = result.with_tags(tags)
    sides = [_fields(one) for one in (base, a, b)]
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
    for field, value in others.items():
        result = conflicts.with_conflict_note(result, field, value)
    return result


def _progress(state: str) -> int:
    return _FURTHEST_FIRST.index(state if state in _FURTHEST_FIRST else BLOCKED if state else TODO)


def _merged_section(base: Heading, a: Heading, b: Heading) -> tuple[Heading, dict[str, str]]:
    kept, other = values.merge_lines(*(one.section.removesuffix("\n") for one in (base, a, b)))
    return a.with_section(f"{kept}\n" * bool(kept)), {} if other == kept else {SECTION: other}


def _merged_body(base: Heading, a: Heading, b: Heading) -> tuple[Heading, dict[str, str]]:
    was, first, second = (_below(one) for one in (base, a, b))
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
    rest = values.merge_lines(*(one.rest.removesuffix("\n") for one in (was, first, second)))[0]
    by_line = a.with_section(f"{first.planning}{first.drawer}{rest}\n")
    result = by_line if _body(by_line) == (notes, lists) else _with_body(a, notes, lists)
    return result, {} if other == notes else {NOTES: other}
