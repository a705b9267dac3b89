"""What can be wrong with a transcript. The archive keeps the words, so they tell the kind too."""

from typing import NamedTuple

from backstory.agents.recorder import ReaderState

_STRANGE_LINES_TOLERATED = 3
NO_MESSAGES_PROBLEM = "grew but gave no messages; its format may be newer than this release"
_SOME_LINES = "lines could not be read"
_CANNOT_BE = "cannot be "


class TranscriptProblem(NamedTuple):
    agent: str
    path: str
    problem: str


def is_bad_lines_problem(one: TranscriptProblem) -> bool:
    return _SOME_LINES in one.problem


def is_file_problem(one: TranscriptProblem) -> bool:
    """As opposed to its format, which a later release may know."""
    return one.problem.startswith(_CANNOT_BE)


def describe_file_problem(action: str, cause: object = "") -> str:
    return f"{_CANNOT_BE}{action}: {cause}" if cause else f"{_CANNOT_BE}{action}"


def describe_unknown_format(state: ReaderState) -> str:
    tolerated = _STRANGE_LINES_TOLERATED if state.has_entries else 0
    return NO_MESSAGES_PROBLEM if state.strange_lines > tolerated else ""


def describe_bad_lines(bad: int, first: int, lines: int) -> str:
    return f"{bad} of {lines} {_SOME_LINES}; the first is line {first}" if bad else ""
