"""What can be wrong with a transcript. The archive keeps the words, so they tell the kind too."""

from typing import NamedTuple

from backstory.agents.recorder import State

_STRANGE_LINES_TOLERATED = 3
NO_MESSAGES = "grew but gave no messages; its format may be newer than this release"
_SOME_LINES = "lines could not be read"
_CANNOT_BE = "cannot be "


class Problem(NamedTuple):
    agent: str
    path: str
    problem: str


def is_of_some_lines(one: Problem) -> bool:
    return _SOME_LINES in one.problem


def is_of_the_file(one: Problem) -> bool:
    """As opposed to its format, which a later release may know."""
    return one.problem.startswith(_CANNOT_BE)


def cannot_be(done: str, cause: object = "") -> str:
    return f"{_CANNOT_BE}{done}: {cause}" if cause else f"{_CANNOT_BE}{done}"


def format_problem(state: State) -> str:
    tolerated = _STRANGE_LINES_TOLERATED if state.has_entries else 0
    return NO_MESSAGES if state.strange_lines > tolerated else ""


def lines_problem(bad: int, first: int, lines: int) -> str:
    return f"{bad} of {lines} {_SOME_LINES}; the first is line {first}" if bad else ""
