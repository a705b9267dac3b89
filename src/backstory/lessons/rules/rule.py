"""A rule while it is being derived, and the lesson that it becomes."""

from dataclasses import dataclass, field
from itertools import chain

from backstory.core.time import from_milliseconds, to_local
from backstory.lessons.model import RULE, Evidence, Lesson
from backstory.lessons.rules.safety import is_risky
from backstory.lessons.rules.words import select_telling

STATED = "Stated"
STATED_AND_ASKED = "Stated, and often asked for"
SAID = "Said"
ASKED = "Often asked for"
CHOSEN = "Often chosen"

_MAX_EVIDENCE = 5


@dataclass
class Rule:
    """One thing that the person wants, with every occasion on which they said so."""

    key: str
    manner: str
    """How it came up. Its line starts with this."""
    status: str
    quoted: Evidence
    """The occasion whose words the line gives."""
    stances: list[list[str]]
    occasions: list[Evidence] = field(default_factory=list)
    """The oldest first."""
    rating: int = 0
    question: str = ""
    scope: list[str] = field(default_factory=list)
    """The terms of the files or the kind of work that it is limited to, if it is."""

    @property
    def terms(self) -> list[str]:
        """The marked terms of all its clauses."""
        return list(chain.from_iterable(self.stances))

    @property
    def sessions(self) -> int:
        """In how many sessions it came up."""
        return len({occasion.session for occasion in self.occasions})

    def to_lesson(self, weight: float) -> Lesson:
        """Return the rule as a lesson, with one occasion a session, the quoted one among them."""
        latest = {occasion.session: occasion for occasion in self.occasions}
        del latest[self.quoted.session]
        evidence = [self.quoted, *list(latest.values())[1 - _MAX_EVIDENCE :]]
        detail = {
            "quoted": self.quoted.session,
            "stances": self.stances,
            "subjects": select_telling(self.terms),
            "scope": self.scope,
        }
        return Lesson(
            RULE,
            self.key,
            self.status,
            self._write_line(),
            sorted(evidence, key=lambda occasion: -occasion.time),
            self.sessions,
            weight,
            detail=detail,
        )

    def _write_line(self) -> str:
        """Return the line: how it came up, how often and when, and the person's words."""
        days = (to_local(from_milliseconds(self.occasions[end].time)).date() for end in (0, -1))
        dates = " to ".join(map(str, dict.fromkeys(days)))
        count = f"{self.sessions} sessions" if self.sessions > 1 else "once"
        question = f" to “{self.question}”" if self.question else ""
        line = f"{self.manner} ({count}, {dates}): “{self.quoted.quote}”{question}"
        is_habit = self.manner in (ASKED, CHOSEN)
        if is_habit and is_risky(f"{self.quoted.quote} {self.question}"):
            return f"{line}. No standing permission: ask first."
        return line
