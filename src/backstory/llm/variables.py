"""The environment variables of a model call, which come from the user's settings.

The background job inherits the environment of whichever hook started it, a project's variables
included, and sends the text of every project. So a call inherits nothing that could choose a
program, a server, a proxy or an account.
"""

import os
import sys
from pathlib import Path

from backstory.core.detach import MODEL_CALL_VARIABLE
from backstory.core.paths import Environment
from backstory.core.settings import Settings

# What programs need in order to start, and to reach the system's store of logins.
_INHERITED = (
    *("LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "USERNAME"),
    *("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "SYSTEMROOT", "WINDIR", "COMSPEC", "PATHEXT"),
)


def make_model_environment(settings: Settings, environment: Environment) -> Environment:
    """Return the environment in which a model's program is looked for and run."""
    home = environment.home
    inherited = environment.variables
    variables = {name: inherited[name] for name in _INHERITED if name in inherited}
    variables["HOME"] = str(home)
    if sys.platform == "win32":
        variables |= {
            "USERPROFILE": str(home),
            "APPDATA": str(home / "AppData/Roaming"),
            "LOCALAPPDATA": str(home / "AppData/Local"),
            "TEMP": str(home / "AppData/Local/Temp"),
        }
    variables |= read_chosen_variables(settings, environment)
    chosen_folders = filter(None, variables.get("PATH", "").split(os.pathsep))
    folders = [*map(environment.expand_user, chosen_folders), *_list_usual_folders(environment)]
    variables["PATH"] = os.pathsep.join(map(str, folders))
    return Environment(home, variables | {MODEL_CALL_VARIABLE: "1"})


def read_chosen_variables(settings: Settings, environment: Environment) -> dict[str, str]:
    """Return the variables that the settings name. A bare name has the value that it has here."""
    variables = {}
    for entry in _list_entries(settings):
        name, has_value, value = entry.partition("=")
        if has_value:
            is_in_home = value.startswith(("~/", "~\\"))
            variables[name] = f"{environment.home}{value[1:]}" if is_in_home else value
        elif name in environment.variables:
            variables[name] = environment.variables[name]
    return variables


def list_unset_variables(settings: Settings, environment: Environment) -> list[str]:
    """Return the bare names in the settings that have no value here."""
    chosen = read_chosen_variables(settings, environment)
    return [name for name in _list_entries(settings) if "=" not in name and not chosen.get(name)]


def _list_entries(settings: Settings) -> list[str]:
    """Return `summarizer.environment`, after the variable with the key if the model is a server."""
    is_server = settings.summarizer_url and not settings.summarizer_command
    key_variable = settings.summarizer_key_variable if is_server else ""
    return [entry for entry in (key_variable, *settings.summarizer_environment) if entry]


def _list_usual_folders(environment: Environment) -> list[Path]:
    """Return the folders where the system and the clients' own installers put programs."""
    if sys.platform == "win32":
        system = Path(environment.variables.get("SYSTEMROOT", "C:/Windows"))
        return [environment.home / ".local/bin", system / "System32", system]
    folders = ("/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin")
    return [environment.home / ".local/bin", *map(Path, folders)]
