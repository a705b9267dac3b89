"""Find the program that serves as the model, and record in the settings where it is."""

import os
from pathlib import Path

from backstory.core.errors import ModelError
from backstory.core.paths import Environment
from backstory.core.process import find_program
from backstory.core.settings import Settings
from backstory.llm.variables import make_model_environment, read_chosen_variables

CLIENT_ENGINES = ("claude", "codex")
_LOGIN_FOLDER_VARIABLES = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME"}


def find_installed_engine(environment: Environment, engine: str = "auto") -> str | None:
    """Return `claude` or `codex` if that engine is installed; for `auto`, the first that is."""
    for client in CLIENT_ENGINES:
        if engine in (client, "auto") and find_program(client, environment):
            return client
    return None


def require_model_program(name: str, settings: Settings, environment: Environment) -> str:
    """Return the path of a model's program, or raise `ModelError`."""
    if Path(name).name != name:
        program = find_program(name, environment)  # It is relative to the settings file.
    else:
        program = find_program(name, make_model_environment(settings, environment))
    if not program:
        raise ModelError(
            f"{name} is not installed, or cannot be run. If it runs in your terminal, "
            "choose it again there with `backstory config set`, which records its folder."
        )
    return program


def record_program(engine: str, settings: Settings, terminal: Environment) -> list[str]:
    """Return `summarizer.environment`, with what a call needs to run the terminal's program.

    That is the folder of the program and of its login, where they are not the usual ones.
    """
    if engine == "command":
        name = settings.summarizer_command[0]
    else:
        name = find_installed_engine(terminal, engine) or ""
    entries = {entry.partition("=")[0]: entry for entry in settings.summarizer_environment}
    if not name or Path(name).name != name:
        return list(entries.values())
    model_environment = make_model_environment(settings, terminal)
    folders = []
    for needed in (name, "node") if name in CLIENT_ENGINES else (name,):  # npm's need node.
        found = find_program(needed, terminal)
        if found and found != find_program(needed, model_environment):
            # Some version managers put a link on the PATH that lasts only as long as the shell.
            folders.append(str(Path(found).parent.resolve()))
    if folders and entries.get("PATH") != "PATH":
        folders += read_chosen_variables(settings, terminal).get("PATH", "").split(os.pathsep)
        entries["PATH"] = f"PATH={os.pathsep.join(dict.fromkeys(filter(None, folders)))}"
    variable = _LOGIN_FOLDER_VARIABLES.get(name, "")
    if login_folder := terminal.path_from_variable(variable):
        entries.setdefault(variable, f"{variable}={login_folder}")
    return list(entries.values())
