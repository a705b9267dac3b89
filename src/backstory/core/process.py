"""Find and run other programs, git and Backstory's own modules, and read their output."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from backstory.core.detach import python_command
from backstory.core.errors import StoreError
from backstory.core.paths import Environment

_GIT_TIMEOUT_SECONDS = 20
_ISOLATED_GIT_TIMEOUT_SECONDS = 300
_SIGKILL = 9

if sys.platform == "win32":
    _NO_WINDOW = subprocess.CREATE_NO_WINDOW
    _DETACHED = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
else:
    _NO_WINDOW = _DETACHED = 0


def find_program(name: str, environment: Environment) -> str | None:
    """Find an executable on `PATH`. A `name` with a folder is relative to `config.toml`.

    The current folder is never searched, since it may be somebody else's repository.
    """
    import shutil  # A command that only runs git does not pay for the import.

    if Path(name).name != name:
        path = environment.config_file.parent / environment.expand_user(name)
        return shutil.which(str(path))
    search_path = environment.variables.get("PATH") or os.defpath
    for folder in map(Path, search_path.split(os.pathsep)):
        program = shutil.which(str(folder / name)) if folder.is_absolute() else None
        if program:
            return program
    return None


def start_piped(module: str) -> "subprocess.Popen[bytes]":
    """Start a Python module as a worker, which lives only while its input and output are open."""
    return subprocess.Popen(
        python_command(module),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        creationflags=_NO_WINDOW,
    )


def run_module(
    module: str, arguments: Sequence[str], stdin: bytes, variables: Mapping[str, str]
) -> bytes:
    """Run a Python module in a new process, and return its standard output."""
    command = [*python_command(module), *arguments]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, env=variables).stdout


def command_output(
    command: Sequence[str], variables: Mapping[str, str], *, timeout: float
) -> str | None:
    """Run a command and return its stripped output, or None if it fails or takes too long."""
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=variables,
            timeout=timeout,
            creationflags=_NO_WINDOW,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return result.stdout.decode(errors="replace").strip()


def git_output(folder: str, *arguments: str) -> str | None:
    """Run git in a folder and return its output, or None if it fails, is missing or is too slow."""
    command = ["git", "-C", folder, *arguments]
    return command_output(command, _make_git_variables(), timeout=_GIT_TIMEOUT_SECONDS)


def run_isolated_git(
    folder: Path, arguments: Sequence[str], stdin: bytes
) -> "subprocess.CompletedProcess[bytes]":
    """Run git without the user's or the system's settings, as Backstory's own repository needs."""
    variables = _make_git_variables()
    variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
    try:
        return subprocess.run(
            ["git", *arguments],
            input=stdin,
            capture_output=True,
            cwd=folder,
            env=variables,
            timeout=_ISOLATED_GIT_TIMEOUT_SECONDS,
            creationflags=_NO_WINDOW,
        )
    except (OSError, subprocess.SubprocessError) as error:
        cause = getattr(error, "strerror", None) or "it took too long"
        raise StoreError(f"git cannot be run ({cause}). Install git 2.32 or later.") from None


def run_with_limits(
    command: Sequence[str],
    stdin: bytes,
    variables: Mapping[str, str],
    *,
    cwd: Path,
    timeout: float,
    max_bytes: int,
) -> "subprocess.CompletedProcess[bytes]":
    """Run a program with limits on its time and output. Nothing that it starts outlives the call.

    Raises `TimeoutError` or `OverflowError` at the limits. Files stand in for pipes, which a
    stray child could hold open.
    """
    from tempfile import TemporaryFile

    with TemporaryFile() as input_file, TemporaryFile() as output, TemporaryFile() as errors:
        input_file.write(stdin)
        input_file.seek(0)
        process = subprocess.Popen(
            command,
            stdin=input_file,
            stdout=output,
            stderr=errors,
            cwd=cwd,
            env=variables,
            start_new_session=True,
            creationflags=_DETACHED,
        )
        deadline = time.monotonic() + timeout
        with _kill_group_on_exit(process):
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
                if any(os.fstat(file.fileno()).st_size > max_bytes for file in (output, errors)):
                    raise OverflowError
                if process.returncode is None and time.monotonic() > deadline:
                    raise TimeoutError
        output.seek(0)
        errors.seek(0)
        return subprocess.CompletedProcess(
            command, process.returncode, output.read(), errors.read()
        )


def _make_git_variables() -> dict[str, str]:
    """Return this process's variables without `GIT_*`, and with prompts and lazy fetches off."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    return variables | {"GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0"}


@contextmanager
def _kill_group_on_exit(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Kill a process and its group when the block ends.

    If Backstory itself is killed first, a watching shell sees its pipe close and kills the group.
    """
    watcher: subprocess.Popen[bytes] | None = None
    try:
        if sys.platform != "win32":
            watcher = subprocess.Popen(
                ["/bin/sh", "-c", 'read _; kill -9 "-$0"', str(process.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        yield
    finally:
        _kill_group(process)
        if watcher:
            watcher.kill()
            watcher.communicate()


def _kill_group(process: "subprocess.Popen[bytes]") -> None:
    """Kill a process together with those that it started, and wait for it to end."""
    if sys.platform == "win32":
        command_output(["taskkill", "/F", "/T", "/PID", str(process.pid)], os.environ, timeout=10)
    else:
        with suppress(OSError):
            os.killpg(process.pid, _SIGKILL)
    process.wait()
