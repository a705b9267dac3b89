"""The one way to start another process and hear from it."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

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


# Who is calling, when nobody has said: a terminal, or a program that runs commands.


_SHELLS = {"sh", "ash", "bash", "dash", "zsh", "ksh", "fish", "nu", "cmd", "powershell", "pwsh"}
_WRAPPERS = {"backstory", "env", "nice", "pipx", "sudo", "time", "timeout", "uv", "uvx", "xargs"}
_GROUP, _FRONT, _STARTED, _IGNORED = 2, 5, 19, 30


def terminal_session_id() -> str:
    """The same for every command of one terminal, script or program, and for no other's.

    An agent starts a new shell for each command, so such shells are looked through. A process is
    named with its start time, because ids are used again.
    """
    caller = psutil.Process()
    with suppress(psutil.Error, OSError):
        while _passes_through(caller) and (parent := caller.parent()) and _same_session(parent):
            caller = parent
        # A script's `$(...)` and pipelines are copies of the script's shell.
        while (parent := caller.parent()) and _is_copy(caller, parent):
            caller = parent
    return f"terminal-{caller.pid}-{_start(caller)}"


def _name(process: psutil.Process) -> str:
    return process.name().lower().removesuffix(".exe").lstrip("-")


def _passes_through(process: psutil.Process) -> bool:
    if process.pid == os.getpid() or _name(process) in _WRAPPERS:
        return True
    arguments = process.cmdline()
    if _name(process) in _SHELLS and not _is_in_background(process):
        return any(re.fullmatch(r"-[a-z]*c|/c|-command", one.lower()) for one in arguments[1:])
    # On Windows, a virtual environment's Python starts the real one.
    return os.name == "nt" and arguments[1:] == sys.orig_argv[1:]


def _is_copy(process: psutil.Process, parent: psutil.Process) -> bool:
    is_shell = _name(process) in _SHELLS or Path(process.exe()).name in _SHELLS
    is_same = is_shell and _same_session(parent) and process.cmdline() == parent.cmdline()
    return is_same and not _is_in_background(process)


def _stat(pid: int) -> list[bytes]:
    """The fields after the name. Only Linux has this file."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def _is_in_background(process: psutil.Process) -> bool:
    """`worker &` is a caller of its own.

    A script makes it ignore interrupts or takes away its input, and a terminal gives it a group
    that is not in front.
    """
    with suppress(OSError):
        own, parent = _stat(process.pid), _stat(process.ppid())
        ignores = [int(one[_IGNORED]) >> signal.SIGINT - 1 & 1 for one in (own, parent)]
        is_behind = own[_FRONT] not in (b"-1", own[_GROUP]) and own[_GROUP] != parent[_GROUP]
        pids = (process.pid, process.ppid())
        no_input = [Path(f"/proc/{pid}/fd/0").readlink() == Path(os.devnull) for pid in pids]
        is_copy = process.cmdline() == psutil.Process(process.ppid()).cmdline()
        return ignores == [1, 0] or (is_copy and (is_behind or no_input == [True, False]))
    return False


def _same_session(process: psutil.Process) -> bool:
    if sys.platform == "win32":
        return True
    return os.getsid(process.pid) == os.getsid(0)


def _start(process: psutil.Process) -> str:
    """psutil counts from the boot time, which on Linux moves when the clock is set."""
    with suppress(OSError):
        ticks = _stat(process.pid)[_STARTED]
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:4] + ticks.decode()
    return str(int(process.create_time()))


def tmux_session_name(variables: dict[str, str]) -> str:
    """The name of the tmux session that this runs in, or its id if tmux cannot be asked."""
    if not (server := variables.get("TMUX")):
        return ""
    pane = ["-t", variables["TMUX_PANE"]] if variables.get("TMUX_PANE") else []
    name = command_output(["tmux", "display-message", "-p", *pane, "#S"], variables, timeout=2)
    number = server.rpartition(",")[2]
    return name or (f"${number}" if number.isdigit() else "")
