"""Who is calling, when nobody has said: a terminal, or a program that runs commands."""

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from backstory.core.process import command_output

_GROUP, _FRONT, _STARTED, _IGNORED = 2, 5, 19, 30
_SHELLS = {"sh", "ash", "bash", "dash", "zsh", "ksh", "fish", "nu", "cmd", "powershell", "pwsh"}
_WRAPPERS = {"backstory", "env", "nice", "pipx", "sudo", "time", "timeout", "uv", "uvx", "xargs"}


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
