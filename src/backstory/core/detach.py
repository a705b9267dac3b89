"""Start a Backstory module as a background process, and recognise Backstory's own model calls.

Hooks use this module, so it avoids the slow import of `subprocess` where it can.
"""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

# A session that Backstory started itself, to call a model, must fire no hook and not be stored.
# It has this environment variable, and runs in a folder whose name has this prefix.
MODEL_CALL_VARIABLE = "BACKSTORY_MODEL_CALL"
MODEL_CALL_PREFIX = "backstory-model-call-"


def python_command(module: str) -> list[str]:
    """Return the command that runs a module, with imports from the current folder turned off."""
    return [sys.executable, "-P", "-m", module]


def start_detached(module: str, variables: Mapping[str, str]) -> None:
    """Start a module in a process that outlives this one, with its own group and no streams.

    The module must call `finish_detaching` first.
    """
    command = python_command(module)
    if sys.platform != "win32":
        streams = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in range(3)]
        with suppress(NotImplementedError):
            os.posix_spawn(command[0], command, variables, file_actions=streams, setsid=True)
            return
    import subprocess

    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=variables,
        start_new_session=True,
        creationflags=flags,
    )


def finish_detaching() -> None:
    """Close any pipes inherited from the client, and leave its folder, which may be removed."""
    os.closerange(3, 4096)
    os.chdir(Path(sys.executable).anchor)


def is_model_call_folder(cwd: str) -> bool:
    """Return whether `cwd` is a temporary folder in which Backstory called a model."""
    name = cwd.replace("\\", "/").rstrip("/").rpartition("/")[2]
    return name.startswith(MODEL_CALL_PREFIX)
