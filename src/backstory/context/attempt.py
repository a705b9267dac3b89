"""What one session did for a task, and how that is told."""

from dataclasses import dataclass
from datetime import datetime

from backstory.agents.registry import AGENT_TITLES
from backstory.base.text import format_turn_ref


@dataclass(frozen=True)
class AttemptFailure:
    command: str
    error: str
    is_mended: bool
    """Whether the same tool passed later in the attempt."""


@dataclass(frozen=True)
class Attempt:
    ref: str
    turn: int
    """Its last."""
    agent: str
    ended: datetime
    files: list[str]
    failures: list[AttemptFailure]
    """The latest first."""
    passed: list[str]
    commits: list[str]
    stopped: str
    """The last thing that it said."""


def format_attempt(attempt: Attempt) -> str:
    """What matters most comes first, since the end may be cut."""
    agent = AGENT_TITLES.get(attempt.agent, attempt.agent)
    head = f"- {agent}, until {attempt.ended.astimezone():%Y-%m-%d %H:%M} ({format_turn_ref(attempt.ref, attempt.turn)})"
    failures = sorted(attempt.failures, key=lambda failure: failure.is_mended)[:3]
    rest = f" and {len(attempt.files) - 8} more" * (len(attempt.files) > 8)
    told = [
        ("Changed", ", ".join(attempt.files[:8]) + rest),
        *(
            ("Failed, then passed" if f.is_mended else "Failed", f"`{f.command}` {f.error}".strip())
            for f in failures
        ),
        ("Stopped at", attempt.stopped),
        ("Passed", ", ".join(f"`{text}`" for text in attempt.passed[:3])),
        ("Commits", "; ".join(attempt.commits[-3:])),
    ]
    return "\n".join([head, *(f"  {label}: {text}" for label, text in told if text)])
