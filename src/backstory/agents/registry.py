"""The agents that Backstory can read. Adding one takes a module, a line here and a fixture."""

from importlib import import_module
from keyword import iskeyword
from typing import TYPE_CHECKING

from backstory.core.errors import NotFound

if TYPE_CHECKING:
    from backstory.agents.reader import LogAgent
    from backstory.agents.store_reader import StoreAgent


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


def resolve_agent_name(name_or_alias: str) -> str:
    """Return the agent's key in `AGENT_TITLES`, ignoring case, or raise `NotFound`."""
    name = name_or_alias.strip().lower()
    name = _ALIASES.get(name, name)
    if name not in AGENT_TITLES:
        raise NotFound(
            f"Unknown agent {name_or_alias!r}. The agents are {', '.join(AGENT_TITLES)}."
        )
    return name


def load_agent(name: str) -> "LogAgent | StoreAgent":
    """Import the agent's module and return the `AGENT` that it exports."""
    module = f"{name}_" if iskeyword(name) else name.replace("-", "_")
    agent: LogAgent | StoreAgent = import_module(f"backstory.agents.{module}").AGENT
    return agent
