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


# Each agent's name and display title. Its module is the name with underscores, and is imported
# only when transcripts are read, so a hook can use this table at no cost.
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
    """An agent whose logs only grow, and so are read from where the last reading stopped."""

    roots: Callable[[Environment], list[Path]]
    """Returns the folders that may hold the transcripts, at any depth."""
    is_transcript: Callable[[str], bool]
    """Returns whether a file with this name is a transcript."""
    reader: "type[LineReader[Any, Any]]"
    resume_template: str = ""
    """The command that resumes a session, run in the session's folder. `{}` is the session id."""

    @property
    def version(self) -> int:
        return self.reader.version


class StoreAgent(NamedTuple):
    """An agent whose stores (files or databases) are read whole whenever they change."""

    roots: Callable[[Environment], Iterable[Path]]
    """Returns the places that may hold stores. A root that is a file is a store itself."""
    patterns: tuple[str, ...]
    """Globs for the stores under a root, with no `**`."""
    read: "Callable[[AgentStore], Iterable[Conversation]]"
    resume_template: str = ""
    related_files: Callable[[Path], Iterable[Path]] = lambda _: ()
    """Returns other paths whose changes count as the store's. A database's WAL always counts."""
    is_best_copy: Callable[[Path], bool] = lambda _: True
    """Returns False for a store that is skipped because a better copy of it exists."""
    has_project_roots: bool = False
    """Whether every project's folder is a root too."""
    version: int = 1
    """Raise this when the reader improves, so that the stores are read again."""


def resolve_agent_name(name_or_alias: str) -> str:
    """Return the agent's key in `AGENT_TITLES`, ignoring case, or raise `NotFound`."""
    name = name_or_alias.strip().lower()
    name = _ALIASES.get(name, name)
    if name not in AGENT_TITLES:
        raise NotFound(
            f"Unknown agent {name_or_alias!r}. The agents are {', '.join(AGENT_TITLES)}."
        )
    return name


def load_agent(name: str) -> LogAgent | StoreAgent:
    """Import the agent's module and return the `AGENT` that it exports."""
    module = f"{name}_" if iskeyword(name) else name.replace("-", "_")
    agent: LogAgent | StoreAgent = import_module(f"backstory.agents.{module}").AGENT
    return agent
