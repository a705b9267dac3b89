"""The result of a search, which has one shape for every kind of content."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from backstory.search.history_index import ANSWER_KIND, HistoryFilter

if TYPE_CHECKING:
    from backstory.history.access import Overruling

# The kinds of document that each value of `--role` matches.
ROLE_FILTERS = {
    "user": ("user",),
    "assistant": ("assistant", ANSWER_KIND, "task"),
    "tool": ("command", "read", "edit", "tool"),
    "command": ("command",),
    "edit": ("edit",),
}
SNIPPET_WIDTH = 240


@dataclass(frozen=True)
class Hit:
    """A session, digest entry, task, capture or fact that matched, with the passage to show."""

    ref: str
    kind: str
    id: str
    agent: str
    project: str
    time: datetime
    title: str
    snippet: str
    highlights: list[tuple[int, int]]
    """Where the query's words are in `snippet`, as character offsets."""
    conclusion: str
    """That turn's reason, or else the start of its answer; empty if the snippet has said it."""
    role: str
    turn: int | None
    """None where the passage is a subagent's."""
    score: float
    superseded_by: str = ""
    """For a session: the decision or the fact that has since replaced what it concluded."""
    stale: str = ""
    """For a fact or a decision: which of the files that it names have changed since."""
    session_title: str = ""
    """For a session: its own title. `title` is that of the turn that matched."""
    origin: str = ""
    """For a session: whose words the passage is."""
    spellings: dict[str, str] = field(default_factory=dict, hash=False)
    """Each word of the query that had no hits, with the near spelling that was searched for."""
    is_conclusion_reason: bool = False
    """Whether `conclusion` gives a cause or a decision."""
    overruled: "Overruling | None" = None
    """The later turn that rejected, corrected or undid this one."""
    overrules: str = ""
    """What was said in the turn that this one overruled, if the query led here through that."""


class SearchRequest(NamedTuple):
    """A query with its filters."""

    text: str
    kind: str | None
    project: str | None
    scope: HistoryFilter
    limit: int
    now: datetime
