"""The one way to start another process and hear from it."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from backstory.core.detach import python_command
from backstory.core.errors import StoreError

_GIT_SECONDS = 20
_OWN_GIT_SECONDS = 300

if sys.platform == "win32":
    _NO_WINDOW = subprocess.CREATE_NO_WINDOW
    _DETACHED = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
else:
    _NO_WINDOW = _DETACHED = 0


def start_piped(module: str) -> "subprocess.Popen[bytes]":
    """Start a helper that lives only as long as its pipes are open."""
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
    command = [*python_command(module), *arguments]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, env=variables).stdout


def _without_git_variables() -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    return variables | {"GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0"}


def git_output(folder: str, *arguments: str) -> str | None:
    """What git prints, or None when it fails, is missing or takes too long."""
    command = ["git", "-C", folder, *arguments]
    return command_output(command, _without_git_variables(), timeout=_GIT_SECONDS)


def run_isolated_git(
    folder: Path, arguments: Sequence[str], stdin: bytes
) -> "subprocess.CompletedProcess[bytes]":
    """For our own repository, where the user's settings must not apply."""
    variables = _without_git_variables()
    variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
    try:
        return subprocess.run(
            ["git", *arguments],
            input=stdin,
            capture_output=True,
            cwd=folder,
            env=variables,
            timeout=_OWN_GIT_SECONDS,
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
    """Run somebody else's program. Nothing that it started outlives the call.

    Raises `TimeoutError` or `OverflowError` at the limits. Files stand in for pipes, which a
    stray child could hold open.
    """
    from tempfile import TemporaryFile

    with TemporaryFile() as given, TemporaryFile() as output, TemporaryFile() as errors:
        given.write(stdin)
        given.seek(0)
        process = subprocess.Popen(
            command,
            stdin=given,
            stdout=output,
            stderr=errors,
            cwd=cwd,
            env=variables,
            start_new_session=True,
            creationflags=_DETACHED,
        )
        deadline = time.monotonic() + timeout
        with _ended_with_us(process):
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
                if any(os.fstat(one.fileno()).st_size > max_bytes for one in (output, errors)):
                    raise OverflowError
                if process.returncode is None and time.monotonic() > deadline:
                    raise TimeoutError
        output.seek(0)
        errors.seek(0)
        return subprocess.CompletedProcess(
            command, process.returncode, output.read(), errors.read()
        )


@contextmanager
def _ended_with_us(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Its group ends with the block. If we are killed, a shell sees its pipe close and ends it."""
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
        _end_group(process)
        if watcher:
            watcher.kill()
            watcher.communicate()


def _end_group(process: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        command_output(["taskkill", "/F", "/T", "/PID", str(process.pid)], os.environ, seconds=10)
    else:
        with suppress(OSError):
            os.killpg(process.pid, 9)
    process.wait()


def command_output(
    command: Sequence[str], variables: Mapping[str, str], *, timeout: float
) -> str | None:
    try:
        done = subprocess.run(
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
    return done.stdout.decode(errors="replace").strip()
