"""Tasks, steps and captures as immutable views of Org headings, and the words for their states.

Where two machines gave one field different values, the heading has one value and a conflict note
has the other. The note is a property, `:CONFLICT_3F9A2C: title = The other title`, so it moves
with its entry.
"""

import hashlib
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple, NoReturn

from backstory.core.errors import BadInput
from backstory.core.time import time_sort_key
from backstory.org.heading import Heading, HeadingBody, read_prose
from backstory.org.planning import Planning, has_planning, read_planning
from backstory.redaction.redact import redact_secrets
from backstory.tasks.ids import format_label, normalize_title

TASK_STATES = ("TODO", "NEXT", "BLOCKED", "DONE", "CANCELLED")
TODO, NEXT, BLOCKED, DONE, CANCELLED = TASK_STATES
FINISHED_STATES = (DONE, CANCELLED)
PRIORITIES = {"critical": "A", "high": "B", "medium": "C", "low": "D"}
DEFAULT_PRIORITY = "medium"
TASK_TYPES = (
    "dev", "docs", "email", "planning", "personal", "ops", "research", "review",
    "bug", "feature", "refactor", "test", "chore",
)  # fmt: skip
DEFAULT_TASK_TYPE = "dev"

OUTCOME_LABEL = "Outcome"
FORMER_ID_PROPERTY = "FORMER_ID"
"""The property with the id that a task had in the tool that it was imported from."""
CONFLICT_PREFIX = "CONFLICT_"
# These stand in a conflict note in place of a field's name.
DELETE_CONFLICT = "deleted"
MOVE_CONFLICT = "place"

_MAX_STEP_ID_LENGTH = 48
_STATE_BY_WORD = {state.lower(): state for state in TASK_STATES} | {
    "pending": TODO,
    "in_progress": NEXT,
    "started": NEXT,
    "doing": NEXT,
    "completed": DONE,
    "canceled": CANCELLED,
}
_PRIORITY_RANKS = {name: rank for rank, name in enumerate(PRIORITIES)}
_PRIORITY_BY_LETTER = {letter: name for name, letter in PRIORITIES.items()}
_PRIORITY_BY_WORD = {
    **{name: name for name in PRIORITIES},
    **{letter.lower(): name for name, letter in PRIORITIES.items()},
    **{f"p{rank}": name for name, rank in _PRIORITY_RANKS.items()},
    "urgent": "critical",
    "normal": "medium",
}


class ConflictNote(NamedTuple):
    """The other machine's value for a field, and the property that records it."""

    property_name: str
    field: str
    """In capitals if the field is itself a property."""
    value: str


class OrgEntry:
    """A heading with all the headings below it."""

    section = ""
    """The section of the board that the entry was found in."""

    def __init__(self, id: str, tree: Sequence[Heading]) -> None:
        self.id = id
        self.subtree = tree
        self.heading = tree[0]

    @property
    def title(self) -> str:
        """The title in the entry's own Org headline."""
        return self.heading.title

    @property
    def created(self) -> datetime | None:
        """The time in the entry's `CREATED` property, or None if it has none."""
        return self.heading.get_time("CREATED")

    @cached_property
    def fingerprint(self) -> int:
        """A checksum that changes when the entry's text or section does."""
        parts = [self.section.encode(), *(heading.utf8 for heading in self.subtree)]
        return zlib.crc32(b"".join(parts))

    @property
    def text(self) -> str:
        """The entry's prose, followed by the title and prose of each heading below it."""
        below = (f"{heading.title}\n{read_prose(heading)}".rstrip() for heading in self.subtree[1:])
        return "\n\n".join(filter(None, [read_prose(self.heading), *below]))


class StatefulEntry(OrgEntry):
    """An entry that is in one of `TASK_STATES`: a task or a step.

    One that was archived before it was finished has been given up, and counts as cancelled.
    """

    def __init__(self, id: str, tree: Sequence[Heading], *, is_archived: bool = False) -> None:
        super().__init__(id, tree)
        if not self.heading.keyword:  # It is an entry by its id, and may have `Done` for `DONE`.
            self.heading = _fix_mistyped_keyword(self.heading)
        self.state = keyword_to_state(self.heading.keyword, self.heading.keywords)
        if self.state != DONE and (is_archived or self.heading.has_archive_tag):
            self.state = CANCELLED
        self.is_open = self.state not in FINISHED_STATES

    @cached_property
    def planning(self) -> Planning:
        """The entry's own SCHEDULED and DEADLINE."""
        return read_planning(self.heading)

    @property
    def blocked_reason(self) -> str:
        """Why the entry is blocked, or an empty string if it is not."""
        if self.state != BLOCKED:
            return ""
        if reason := self.heading.get_property("BLOCKED_REASON"):
            return reason
        keyword = self.heading.keyword
        if keyword == TODO:
            return "The step that is due is blocked"
        if keyword == BLOCKED:
            return HeadingBody(self.heading).prose
        return f"Marked {keyword}" if keyword else "It has no state"


class OrgStep(StatefulEntry):
    """A heading with a state, directly below a task."""


class OrgTask(StatefulEntry):
    """A task as it stands in a project's file, not redacted."""

    KIND = "Task"
    """Goes into derived ids and import keys, so it can never change."""

    def __init__(
        self, id: str, tree: Sequence[Heading], project: str, archive: Path | None = None
    ) -> None:
        super().__init__(id, tree, is_archived=archive is not None)
        self.project = project
        self.archive = archive
        """The file in which the task is archived, which may be the board's own."""
        if not self.heading.keyword:  # It may have a keyword that only the user's Emacs knows.
            self.state = BLOCKED
        properties = self.heading.properties
        self.depends_on = split_task_ids(properties.get("DEPENDS_ON", ""))
        self.dependency_key = (id, self.depends_on)
        self.blocked_step = properties.get("BLOCKED_STEP", "")
        if self.state == TODO and any(part.keyword == BLOCKED for part in tree) and self.is_ordered:
            due = next((step for step in self.steps if step.is_open), None)
            if due and due.state == BLOCKED:  # A person has blocked the step, and not its task.
                self.state = BLOCKED
                self.blocked_step = due.id

    def require_not_archived(self) -> None:
        """Raise BadInput if the task is archived, since such a task is only read."""
        if self.archive:
            raise BadInput(
                f"{format_label(self)} is archived in {self.archive}. "
                "To change it, move it back under Tasks, without an ARCHIVE tag."
            )

    @cached_property
    def created_sort_key(self) -> str:
        """A text that sorts by the instant of the task's creation, or "" if that is not known."""
        return time_sort_key(self.created)

    @cached_property
    def has_dates(self) -> bool:
        """Whether the task or a heading below it has a planning line, such as a DEADLINE."""
        return any(map(has_planning, self.subtree))

    @cached_property
    def priority(self) -> str:
        """The priority's name. A letter after D reads as low, and no letter as medium."""
        letter = self.heading.priority.upper()
        return _PRIORITY_BY_LETTER.get(letter, "low" if letter.isalpha() else DEFAULT_PRIORITY)

    @cached_property
    def priority_rank(self) -> int:
        """From 0 for critical to 3 for low."""
        return _PRIORITY_RANKS[self.priority]

    @property
    def type(self) -> str:
        """The task's `TYPE` property in lowercase, or the default type if it has none."""
        return self.heading.get_property("TYPE").lower() or DEFAULT_TASK_TYPE

    @property
    def files(self) -> list[str]:
        """The paths listed in the task's `FILES` property."""
        return self.heading.get_values("FILES")

    @cached_property
    def body(self) -> HeadingBody:
        """The text under the task's headline, split into prose and labelled lists."""
        return HeadingBody(self.heading)

    @property
    def is_ordered(self) -> bool:
        """Whether the steps must be done in order."""
        return self.heading.get_property("ORDERED") not in ("", "nil")

    @cached_property
    def steps(self) -> list[OrgStep]:
        """The headings directly below the task that are its steps, in order."""
        return [child for child in self.children if isinstance(child, OrgStep)]

    @cached_property
    def children(self) -> list[OrgEntry]:
        """The steps, and any other headings that a person has put directly below the task.

        A step with no id, or with a copy of another step's, gets one made from its title.
        """
        trees = list(_split_subtrees(self.subtree[1:]))
        taken_ids = {tree[0].get_property("STEP_ID") for tree in trees}
        seen_ids: set[str] = set()
        # Many steps may share a title, so each search for a free id resumes the last one.
        candidates_by_slug: dict[str, Iterator[str]] = {}
        children: list[OrgEntry] = []
        for tree in trees:
            id = tree[0].get_property("STEP_ID")
            if not (id or tree[0].keyword):
                children.append(OrgEntry("", tree))
                continue
            if not id or id in seen_ids:
                slug = _slugify(tree[0].title)
                candidates = candidates_by_slug.setdefault(slug, _iter_step_ids(slug))
                id = next(candidate for candidate in candidates if candidate not in taken_ids)
                taken_ids.add(id)
            seen_ids.add(id)
            children.append(OrgStep(id, tree))
        return children

    @property
    def notes(self) -> str:
        """The task's prose, followed by the title and text of each child that is not a step."""
        others = (child for child in self.children if not isinstance(child, OrgStep))
        in_use = (child for child in others if not child.heading.has_archive_tag)
        below = (f"{child.title}\n{child.text}".rstrip() for child in in_use)
        return "\n\n".join(filter(None, [self.body.prose, *below]))


class OrgCapture(OrgEntry):
    """An inbox item, note, decision or journal entry as it stands in its file, not redacted."""

    KIND = "Capture"
    """Goes into derived ids and import keys, so it can never change."""

    def __init__(self, id: str, tree: Sequence[Heading], type: str, is_archived: bool) -> None:
        super().__init__(id, tree)
        self.type = type
        self.is_archived = is_archived

    @property
    def task_id(self) -> str:
        """The id of the task that the capture came out of, if any."""
        return self.heading.get_property("WORK_ID")

    @property
    def is_active(self) -> bool:
        """Whether the capture is neither archived nor superseded."""
        return not (self.is_archived or self.heading.get_property("SUPERSEDED_BY"))


def lookup_state(word: str) -> str | None:
    """Return the state that a word such as `done` or `in progress` means, or None."""
    return _STATE_BY_WORD.get(_normalize_word(word))


def lookup_priority(word: str) -> str | None:
    """Return the name of the priority that a word such as `urgent`, `B` or `p2` means, or None."""
    return _PRIORITY_BY_WORD.get(_normalize_word(word))


def keyword_to_state(keyword: str, keywords: Mapping[str, bool]) -> str:
    """Map an Org keyword to one of `TASK_STATES`. No keyword means TODO.

    A file's own open keyword, such as WAITING, reads as BLOCKED, so the task is not handed out.
    """
    if not keyword:
        return TODO
    if keyword in TASK_STATES:
        return keyword
    return lookup_state(keyword) or (DONE if keywords[keyword] else BLOCKED)


def parse_state(word: str, also: tuple[str, ...] = ()) -> str:
    """Return the state that a word means, or the word if it is in `also`, or raise BadInput."""
    name = _normalize_word(word)
    if name in also:
        return name
    return lookup_state(word) or _raise_unknown("state", word, (*TASK_STATES, *also))


def parse_priority(word: str) -> str:
    """Return the name of the priority that a word means, or raise BadInput."""
    return lookup_priority(word) or _raise_unknown("priority", word, tuple(PRIORITIES))


def parse_task_type(word: str) -> str:
    """Return the word as one of `TASK_TYPES`, or raise BadInput."""
    name = _normalize_word(word)
    return name if name in TASK_TYPES else _raise_unknown("type", word, TASK_TYPES)


def split_task_ids(text: str) -> list[str]:
    """Return the distinct ids in a property's value, where a person may type commas or `task:`."""
    refs = text.replace(",", " ").split()
    return list(dict.fromkeys([ref.removeprefix("task:") for ref in refs]))


def make_step_id(title: str, taken: set[str]) -> str:
    """Return the title as a slug, with a number added if that id is taken."""
    return next(id for id in _iter_step_ids(_slugify(title)) if id not in taken)


def read_conflict_notes(heading: Heading) -> list[ConflictNote]:
    """Parse the heading's `CONFLICT_` properties, skipping any that are malformed."""
    if CONFLICT_PREFIX not in heading.text:
        return []
    notes = []
    for name, text in heading.properties.items():
        field, equals, value = text.partition(" =")
        if name.startswith(CONFLICT_PREFIX) and equals:
            notes.append(ConflictNote(name, field, value.removeprefix(" ")))
    return notes


def with_conflict_note(heading: Heading, field: str, value: str) -> Heading:
    """Add a property that records the other machine's value for a field."""
    text = f"{field} = {value}".rstrip()
    suffix = hashlib.sha256(text.encode()).hexdigest()[:6].upper()
    return heading.with_property(CONFLICT_PREFIX + suffix, text)


def _normalize_word(word: str) -> str:
    """Lower-case a word, with underscores for its hyphens and spaces."""
    return word.strip().lower().replace("-", "_").replace(" ", "_")


def _raise_unknown(noun: str, word: str, choices: tuple[str, ...]) -> NoReturn:
    """Raise `BadInput` for an unknown state or priority, listing the valid choices."""
    raise BadInput(f"Unknown {noun} {word!r}. Choose from {', '.join(choices)}.")


def _fix_mistyped_keyword(heading: Heading) -> Heading:
    """Turn a first word such as `Done` or `CANCELED` into the keyword that it means, if any."""
    match = re.match(r"\*+ +([\w-]+)\s", heading.text)
    if not match:
        return heading
    word = match[1]
    keyword = word.upper() if word.upper() in heading.keywords else None
    if not keyword and word.isupper():
        keyword = lookup_state(word)
    if not keyword:
        return heading
    text = heading.text[: match.start(1)] + keyword + heading.text[match.end(1) :]
    return Heading(text, heading.keywords)


def _slugify(title: str) -> str:
    """Turn a step's title into a short redacted slug, such as `write-the-exporter`."""
    slug = re.sub(r"[\W_]+", "-", normalize_title(redact_secrets(title)))
    return slug[:_MAX_STEP_ID_LENGTH].strip("-") or "step"


def _iter_step_ids(slug: str) -> Iterator[str]:
    """Yield the ids to try for a step, without end: `slug`, `slug-2`, `slug-3` and so on."""
    if slug != "next":  # That word names whichever step is due.
        yield slug
    for number in count(2):
        yield f"{slug}-{number}"


def _split_subtrees(headings: Sequence[Heading]) -> Iterator[Sequence[Heading]]:
    """Yield each outermost heading together with the deeper headings that follow it."""
    start = 0
    for end in range(1, len(headings) + 1):
        if end == len(headings) or headings[end].level <= headings[start].level:
            yield headings[start:end]
            start = end
