"""What a search gives, whatever kind of content it is in."""

from dataclasses import dataclass
from datetime import datetime

from backstory.search.history_index import ANSWER_KIND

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
    """How the answer to that turn begins; empty if the snippet is from it, or there is none."""
    role: str
    turn: int | None
    """None where the passage is a subagent's."""
    score: float
    superseded_by: str = ""
    """For a session: the decision or the fact that has since replaced what it concluded."""
    stale: str = ""
    """For a fact or a decision: which of the files that it names have changed since."""
