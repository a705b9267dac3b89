"""Tasks, steps and captures, as they stand in a file. None of them ever changes."""

import hashlib
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import count
from typing import NamedTuple

from backstory.core.errors import BadInput
from backstory.org.heading import Heading, HeadingBody, read_prose
from backstory.redaction.user_text import redact
from backstory.tasks.ids import normalize_title

# States, priorities and types: the words that people give, and what the file has.


TODO, NEXT, BLOCKED, DONE, CANCELLED = TASK_STATES = (
    "TODO",
    "NEXT",
    "BLOCKED",
    "DONE",
    "CANCELLED",
)
FINISHED_STATES = (DONE, CANCELLED)
PRIORITIES = {"critical": "A", "high": "B", "medium": "C", "low": "D"}
DEFAULT_PRIORITY = "medium"
TASK_TYPES = (
    *("dev", "docs", "email", "planning", "personal", "ops", "research", "review"),
    *("bug", "feature", "refactor", "test", "chore"),
)
DEFAULT_TASK_TYPE = "dev"

_STATE_WORDS = {state.lower(): state for state in TASK_STATES} | {
    "pending": TODO,
    "in_progress": NEXT,
    "started": NEXT,
    "doing": NEXT,
    "completed": DONE,
    "canceled": CANCELLED,
}
_PRIORITY_WORDS = {
    word: name
    for number, (name, letter) in enumerate(PRIORITIES.items())
    for word in (name, letter.lower(), f"p{number}")
} | {"urgent": "critical", "normal": "medium"}


def _key(word: str) -> str:
    return word.strip().lower().replace("-", "_").replace(" ", "_")


def lookup_state(word: str) -> str | None:
    return _STATE_WORDS.get(_key(word))


def lookup_priority(word: str) -> str | None:
    return _PRIORITY_WORDS.get(_key(word))


def keyword_to_state(keyword: str, keywords: Mapping[str, bool]) -> str:
    """A file's own open state, such as WAITING, is not ours to hand out, so it reads as blocked."""
    if not keyword or keyword in TASK_STATES:
        return keyword or TODO
    return lookup_state(keyword) or (DONE if keywords[keyword] else BLOCKED)


def parse_state(word: str, also: tuple[str, ...] = ()) -> str:
    if _key(word) in also:
        return _key(word)
    return lookup_state(word) or _refuse("state", word, (*TASK_STATES, *also))


def parse_priority(word: str) -> str:
    return lookup_priority(word) or _refuse("priority", word, tuple(PRIORITIES))


def parse_task_type(word: str) -> str:
    return _key(word) if _key(word) in TASK_TYPES else _refuse("type", word, TASK_TYPES)


def _refuse(what: str, word: str, choices: tuple[str, ...]) -> str:
    raise BadInput(f"Unknown {what} {word!r}. Choose from {', '.join(choices)}.")


OUTCOME_LABEL = "Outcome"
FORMER_ID_PROPERTY = "FORMER_ID"
"""The property with the id that a task had in the tool that it was imported from."""
_STEP_ID_AT_MOST = 48
_BY_LETTER = {letter: name for name, letter in PRIORITIES.items()}
_RANKS = {name: rank for rank, name in enumerate(PRIORITIES)}


class OrgEntry:
    """A heading with all that is below it."""

    section = ""
    """The one that a board found it in."""

    def __init__(self, id: str, tree: Sequence[Heading]) -> None:
        self.id = id
        self.subtree = tree
        self.heading = tree[0]

    @property
    def title(self) -> str:
        return self.heading.title

    @property
    def created(self) -> datetime | None:
        return self.heading.get_time("CREATED")

    @cached_property
    def fingerprint(self) -> int:
        return zlib.crc32(b"".join([self.section.encode(), *(one.utf8 for one in self.subtree)]))

    @property
    def text(self) -> str:
        """The prose, and that of the headings below."""
        below = (f"{heading.title}\n{read_prose(heading)}".rstrip() for heading in self.subtree[1:])
        return "\n\n".join(filter(None, [read_prose(self.heading), *below]))


class StatefulEntry(OrgEntry):
    def __init__(self, id: str, tree: Sequence[Heading]) -> None:
        super().__init__(id, tree)
        if not self.heading.keyword:  # It is here for its id, and may have `Done` for `DONE`.
            self.heading = _with_keyword_in_capitals(self.heading)
        self.state = keyword_to_state(self.heading.keyword, self.heading.keywords)
        self.is_open = self.state not in FINISHED_STATES

    @property
    def blocked_reason(self) -> str:
        if self.state != BLOCKED:
            return ""
        keyword = self.heading.keyword
        if keyword == TODO:
            return self.heading.get_property("BLOCKED_REASON") or "The step that is due is blocked"
        own_state = (
            "" if keyword == BLOCKED else f"Marked {keyword}" if keyword else "It has no state"
        )
        return (
            self.heading.get_property("BLOCKED_REASON")
            or own_state
            or HeadingBody(self.heading).prose
        )


def _with_keyword_in_capitals(heading: Heading) -> Heading:
    word = re.match(r"\*+ +([\w-]+)\s", heading.text)
    if not word:
        return heading
    known = word[1].upper() if word[1].upper() in heading.keywords else None
    if not (keyword := known or (word[1].isupper() and lookup_state(word[1]))):
        return heading
    text = heading.text[: word.start(1)] + keyword + heading.text[word.end(1) :]
    return Heading(text, heading.keywords)


class OrgStep(StatefulEntry):
    """A heading with a state, directly below a task."""


class OrgTask(StatefulEntry):
    KIND = "Task"
    """Goes into derived ids and import keys, so it can never change."""

    def __init__(self, id: str, tree: Sequence[Heading], project: str) -> None:
        super().__init__(id, tree)
        self.project = project
        if not self.heading.keyword:  # Perhaps one that only the user's Emacs knows.
            self.state = BLOCKED
        properties = self.heading.properties
        written = properties.get("DEPENDS_ON", "").replace(",", " ").split()
        self.depends_on = list(dict.fromkeys([id.removeprefix("task:") for id in written]))
        self.dependency_key = (id, self.depends_on)
        created = properties.get("CREATED", "")
        self.created_sort_key = created[1:11] + created[-6:]
        """Sorts as the time does, and needs no parsing."""
        self.blocked_step = properties.get("BLOCKED_STEP", "")
        if self.state == TODO and any(one.keyword == BLOCKED for one in tree) and self.is_ordered:
            due = next((step for step in self.steps if step.is_open), None)
            if due and due.state == BLOCKED:  # A person has blocked the step, and not its task.
                self.state, self.blocked_step = BLOCKED, due.id

    @cached_property
    def priority(self) -> str:
        letter = self.heading.priority.upper()
        return _BY_LETTER.get(letter, "low" if letter.isalpha() else DEFAULT_PRIORITY)

    @cached_property
    def priority_rank(self) -> int:
        return _RANKS[self.priority]

    @property
    def type(self) -> str:
        return self.heading.get_property("TYPE").lower() or DEFAULT_TASK_TYPE

    @property
    def files(self) -> list[str]:
        return self.heading.get_values("FILES")

    @cached_property
    def body(self) -> HeadingBody:
        return HeadingBody(self.heading)

    @property
    def is_ordered(self) -> bool:
        return self.heading.get_property("ORDERED") not in ("", "nil")

    @cached_property
    def steps(self) -> list[OrgStep]:
        return [child for child in self.children if isinstance(child, OrgStep)]

    @cached_property
    def children(self) -> list[OrgEntry]:
        """Steps, and any other headings that a person has put here."""
        trees = list(_subtrees(self.subtree[1:]))
        taken = {tree[0].get_property("STEP_ID") for tree in trees}
        seen: set[str] = set()
        unused: dict[str, Iterator[str]] = {}
        children: list[OrgEntry] = []
        for tree in trees:
            id = tree[0].get_property("STEP_ID")
            if not (id or tree[0].keyword):
                children.append(OrgEntry("", tree))
                continue
            if not id or id in seen:
                slug = _slug(tree[0].title)
                id = next(
                    one for one in unused.setdefault(slug, _numbered(slug)) if one not in taken
                )
                taken.add(id)
            seen.add(id)
            children.append(OrgStep(id, tree))
        return children

    @property
    def notes(self) -> str:
        others = (child for child in self.children if not isinstance(child, OrgStep))
        below = (f"{child.title}\n{child.text}".rstrip() for child in others)
        return "\n\n".join(filter(None, [self.body.prose, *below]))


class OrgCapture(OrgEntry):
    KIND = "Capture"
    """Goes into derived ids and import keys, so it can never change."""

    def __init__(self, id: str, tree: Sequence[Heading], type: str, is_archived: bool) -> None:
        super().__init__(id, tree)
        self.type = type
        self.is_archived = is_archived

    @property
    def task_id(self) -> str:
        """The id of the task that it came out of, if any."""
        return self.heading.get_property("WORK_ID")

    @property
    def is_active(self) -> bool:
        return not (self.is_archived or self.heading.get_property("SUPERSEDED_BY"))


def make_step_id(title: str, taken: set[str]) -> str:
    return next(id for id in _numbered(_slug(title)) if id not in taken)


def _slug(title: str) -> str:
    return (
        re.sub(r"[\W_]+", "-", normalize_title(redact(title)))[:_STEP_ID_AT_MOST].strip("-")
        or "step"
    )


def _numbered(slug: str) -> Iterator[str]:
    if slug != "next":  # That word names whichever step is due.
        yield slug
    for number in count(2):
        yield f"{slug}-{number}"


def _subtrees(headings: Sequence[Heading]) -> Iterator[Sequence[Heading]]:
    start = 0
    for at in range(1, len(headings) + 1):
        if at == len(headings) or headings[at].level <= headings[start].level:
            yield headings[start:at]
            start = at


# Where two machines gave one field different values, the heading has one and notes the other.
#
# The note is a property, `:CONFLICT_3F9A2C: title = The other title`, so it travels with its entry.


CONFLICT_PREFIX = "CONFLICT_"
DELETE_CONFLICT, MOVE_CONFLICT = "deleted", "place"


class ConflictNote(NamedTuple):
    property_name: str
    """The property's."""
    field: str
    """In capitals if it is itself a property."""
    value: str


def read_conflict_notes(heading: Heading) -> list[ConflictNote]:
    found = []
    for name, text in heading.properties.items() if CONFLICT_PREFIX in heading.text else ():
        field, equals, value = text.partition(" =")
        if name.startswith(CONFLICT_PREFIX) and equals:
            found.append(ConflictNote(name, field, value.removeprefix(" ")))
    return found


def with_conflict_note(heading: Heading, field: str, value: str) -> Heading:
    text = f"{field} = {value}".rstrip()
    return heading.with_property(
        CONFLICT_PREFIX + hashlib.sha256(text.encode()).hexdigest()[:6].upper(), text
    )
