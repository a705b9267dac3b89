"""Which way of reaching a model the settings choose, and whether it is there."""

from backstory.base.environment import Environment
from backstory.base.errors import BadInput, NotFound
from backstory.base.settings import Settings
from backstory.llm.programs import find_program

_CLIENTS = ("claude", "codex")
ENGINE_NAMES = ("auto", *_CLIENTS)


def configured_engine(settings: Settings) -> str:
    """`command`, `url`, `auto`, `claude` or `codex`; empty if there is no model."""
    if settings.summarizer_engine == "off":
        return ""
    chosen = (settings.summarizer_command and "command") or (settings.summarizer_url and "url")
    return chosen or settings.summarizer_engine


def find_installed_engine(environment: Environment, engine: str = "auto") -> str | None:
    """The client that would answer for one of `NAMES`."""
    wanted = (one for one in _CLIENTS if engine in (one, "auto"))
    return next((one for one in wanted if find_program(one, environment)), None)


def require_usable_engine(engine: str, settings: Settings, environment: Environment) -> None:
    if (used := configured_engine(settings._replace(summarizer_engine=engine))) != engine:
        raise BadInput(f"summarizer.{used} is set, and would be used instead. Unset it first.")
    if not find_installed_engine(environment, engine):
        raise NotFound(f"No program was found for the engine {engine}.")
