"""The agents that Backstory can read. Adding one takes a module, a line here and a fixture."""

from collections.abc import Callable, Iterable
from importlib import import_module
from keyword import iskeyword
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from backstory.core.errors import NotFound
from backstory.core.paths import Environment

if TYPE_CHECKING:
    from backstory.agents.reader import LineReader
    from backstory.agents.store_reader import AgentStore, Conversation


# Name, and what people call it. The module is the name with underscores; it is imported only
# when transcripts are read, so a hook can use this table for free.
AGENT_TITLES = {
    "claude-code": "Claude Code",
    "codex": "Codex",
    "pi": "pi",
    "omp": "omp",
    "gemini": "Gemini CLI",
    "qwen": "Qwen Code",
    "copilot-cli": "Copilot CLI",
    "copilot-chat": "VS Code Copilot Chat",
    "opencode": "opencode",
    "kilo": "Kilo Code",
    "amp": "Amp",
    "cline": "Cline",
    "roo": "Roo Code",
    "cursor": "Cursor",
    "continue": "Continue",
    "zed": "Zed",
    "aider": "aider",
    "crush": "Crush",
    "droid": "Factory Droid",
    "goose": "Goose",
    "hermes": "Hermes",
    "openclaw": "OpenClaw",
    "antigravity": "Antigravity",
    "deepseek": "DeepSeek Harness",
    "grok": "Grok Build",
    "kimi": "Kimi Code",
    "kiro": "Kiro",
    "vibe": "Mistral Vibe",
    "other": "Other agents",
}
_ALIASES = {
    "claude": "claude-code",
    "pi-auto": "pi",
    "omp-auto": "omp",
    "gemini-cli": "gemini",
    "qwen-code": "qwen",
}


class LogAgent(NamedTuple):
    """What an agent's module exports as `AGENT`, if its logs are read on from a cursor."""

    roots: Callable[[Environment], list[Path]]
    """The folders that may hold its transcripts, at any depth."""
    is_transcript: Callable[[str], bool]
    """Judges a file by its name."""
    reader: "type[LineReader[Any, Any]]"
    resume_template: str = ""
    """The command that goes back into a session, run in its folder. `{}` is its id."""

    @property
    def version(self) -> int:
        return self.reader.version


class StoreAgent(NamedTuple):
    """What it exports if its stores are read whole whenever they change."""

    roots: Callable[[Environment], Iterable[Path]]
    """Where its stores may be. A root that is a file is a store itself."""
    patterns: tuple[str, ...]
    """Globs for the stores under a root, with no `**`."""
    read: "Callable[[AgentStore], Iterable[Conversation]]"
    resume_template: str = ""
    related_files: Callable[[Path], Iterable[Path]] = lambda _: ()
    """Other files or folders whose changes count as the store's. A database's log always does."""
    is_best_copy: Callable[[Path], bool] = lambda _: True
    """False for a store that a better copy stands beside."""
    has_project_roots: bool = False
    """Whether every project's folder is a root too."""
    version: int = 1
    """Raise it when the reader improves, and its stores are read again."""


def resolve_agent_name(given: str) -> str:
    name = given.strip().lower()
    name = _ALIASES.get(name, name)
    if name not in AGENT_TITLES:
        raise NotFound(f"Unknown agent {given!r}. The agents are {', '.join(AGENT_TITLES)}.")
    return name


def load_agent(name: str) -> LogAgent | StoreAgent:
    module = name.replace("-", "_") + "_" * iskeyword(name)
    agent: LogAgent | StoreAgent = import_module(f"backstory.agents.{module}").AGENT
    return agent
