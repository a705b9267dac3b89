"""Start one of our modules, to outlive us. A hook does this, so `subprocess` is avoided."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def python_command(module: str) -> list[str]:
    """`-P` keeps the files of the current folder from being imported."""
    return [sys.executable, "-P", "-m", module]


def start_detached(module: str, variables: Mapping[str, str]) -> None:
    """It leaves our process group and has none of our streams. It must call `let_go` first."""
    command, flags = python_command(module), 0
    if sys.platform != "win32":
        streams = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in range(3)]
        with suppress(NotImplementedError):
            os.posix_spawn(command[0], command, variables, file_actions=streams, setsid=True)
            return
    import subprocess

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
    """Of any pipe that the client handed down, and of the folder, which may be removed."""
    os.closerange(3, 4096)
    os.chdir(Path(sys.executable).anchor)


# The marks of a session that Backstory itself started, which must fire no hook and not be kept.


MODEL_CALL_VARIABLE = "BACKSTORY_MODEL_CALL"
MODEL_CALL_PREFIX = "backstory-model-call-"


def is_model_call_folder(cwd: str) -> bool:
    return cwd.replace("\\", "/").rstrip("/").rpartition("/")[2].startswith(MODEL_CALL_PREFIX)
