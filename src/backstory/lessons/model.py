"""A lesson, its evidence, and what a learner is given."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from backstory.agents.message import Message

MISTAKE = "mistake"
RULE = "rule"

ACTIVE = "active"
"""It may be injected."""
CANDIDATE = "candidate"
"""It is doubtful, and waits for the person or for more evidence."""
RETIRED = "retired"
"""Later history has contradicted it."""
DISMISSED = "dismissed"

LESSON_REF_PREFIX = "lesson:"
LESSON_SLUG_PREFIX = "lesson_"
"""Starts the slug of the fact that confirms or dismisses a lesson."""
# The lines around the confirmed lessons in AGENTS.md.
BLOCK_START = "<!-- backstory:lessons -->"
BLOCK_END = "<!-- /backstory:lessons -->"


class Evidence(NamedTuple):
    """One occasion that a lesson was learned from."""

    session: str
    """The session's ref."""
    turn: int
    time: int
    """Milliseconds since the epoch."""
    quote: str
    """The person's words, or the command that failed and the one that worked."""


class Suggestion(NamedTuple):
    """What a model made of a candidate."""

    wording: str
    """Empty if it takes the candidate for no rule."""
    sessions: int
    """How many sessions the candidate had then. It is asked again when that has doubled."""


class Lesson(NamedTuple):
    """One line that an agent should know, as it is derived from one project's history."""

    kind: str
    key: str
    """What it is about. It stays the same as evidence is added, and when all is learned again."""
    status: str
    text: str
    """One line. The brief, recall and hints give it word for word."""
    evidence: Sequence[Evidence]
    """The latest few occasions, the latest first."""
    sessions: int
    """In how many sessions it came up."""
    weight: float = 0.0
    """Its claim to a line in the brief, among lessons of its kind. 0 keeps it out of there."""
    machine_text: str = ""
    """For what is true of the machine: the line for other projects, with no text of this one."""
    detail: Mapping[str, Any] = {}
    """JSON by which its learner tells when it applies, such as an error's signature."""
    # A learner sets none of the fields below.
    project: str = ""
    """The project that it was learned in. Empty for what another project showed of the machine."""
    worked_elsewhere: int = 0
    """For a lesson about the machine: when its failing form last worked in another project."""
    suggestion: Suggestion | None = None
    fact: str = ""
    """The ref of the fact that confirms it."""
    derived_status: str = ""
    """For a confirmed lesson: the status that history alone gives it."""
    fixed_ref: str = ""
    """The ref of a confirmed lesson whose key is unknown, since this history does not have it."""

    @property
    def ref(self) -> str:
        """Its name within a project, which is the same on every machine."""
        name = f"{self.kind} {self.key}".encode(errors="replace")
        return self.fixed_ref or f"{LESSON_REF_PREFIX}{zlib.crc32(name):08x}"


class SessionMessage(NamedTuple):
    """A message, with the thread and the turn that it is in."""

    thread: int
    turn: int
    message: Message


class ObservedSession(NamedTuple):
    """What one learner noted of one session."""

    ref: str
    started: int
    ended: int
    notes: Any
    """What the learner's `observe` returned, after a trip through JSON."""
