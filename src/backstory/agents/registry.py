"""The agents that Backstory can read. Adding one takes a module, a line here and a fixture."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from backstory.base.environment import Environment
from backstory.base.errors import NotFound

if TYPE_CHECKING:
    from backstory.agents.reader import Reader

# Name, and what people call it. The module is the name with underscores; it is imported only
# when transcripts are read, so a hook can use this table for free.
AGENTS = {
    "claude-code": "Claude Code",
    "codex": "Codex",
    "pi": "pi",
    "omp": "omp",
}
_ALIASES = {"claude": "claude-code", "pi-auto": "pi", "omp-auto": "omp"}


class Agent(NamedTuple):
    """What an agent's module exports as `AGENT`."""

    roots: Callable[[Environment], list[Path]]
    """The folders that may hold its transcripts, at any depth."""
    is_transcript: Callable[[str], bool]
    """Judges a file by its name."""
    reader: "type[Reader[Any, Any]]"


def agent_name(given: str) -> str:
    name = given.strip().lower()
    name = _ALIASES.get(name, name)
    if name not in AGENTS:
        raise NotFound(f"Unknown agent {given!r}. The agents are {', '.join(AGENTS)}.")
    return name


def load_agent(name: str) -> Agent:
    agent: Agent = import_module(f"backstory.agents.{name.replace('-', '_')}").AGENT
    return agent
