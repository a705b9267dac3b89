"""What a person has just typed, and where."""

from collections.abc import Callable
from typing import NamedTuple


class Prompt(NamedTuple):
    text: str
    agent: str
    session: str
    cwd: str
    speaker: str


class LazyProject(NamedTuple):
    """What takes time to learn of the current project, and so is asked only if need be."""

    get_fact_source: Callable[[], str]
    """Names its folder of facts."""
    describe_changes: Callable[[str], str]
    """What has become of the files that a fact or a decision cites."""
