"""Identify the terminal or program that runs a command, for a caller that names no session."""

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from backstory.core.process import command_output

# Positions in the list that `_read_proc_stat` returns.
_GROUP = 2
_FOREGROUND_GROUP = 5
_START_TICKS = 19
_IGNORED_SIGNALS = 30

_SHELLS = {"sh", "ash", "bash", "dash", "zsh", "ksh", "fish", "nu", "cmd", "powershell", "pwsh"}
_WRAPPERS = {"backstory", "env", "nice", "pipx", "sudo", "time", "timeout", "uv", "uvx", "xargs"}


def terminal_session_id() -> str:
    """Return an id that all commands of one terminal, script or program share, and no others.

    An agent starts a new shell for each command, so such shells are skipped. The id includes the
    process's start time, because process ids are reused.
    """
    caller = psutil.Process()
    with suppress(psutil.Error, OSError):
        while _is_wrapper(caller):
            parent = caller.parent()
            if not parent or not _is_in_our_session(parent):
                break
            caller = parent
        # A script's `$(...)` and pipelines run in copies of the script's shell.
        parent = caller.parent()
        while parent and _is_subshell(caller, parent):
            caller = parent
            parent = caller.parent()
    return f"terminal-{caller.pid}-{_format_start_time(caller)}"


def tmux_session_name(variables: dict[str, str]) -> str:
    """Return the current tmux session's name, its id if tmux cannot be asked, or "" outside one."""
    if not (server := variables.get("TMUX")):
        return ""
    pane = ["-t", variables["TMUX_PANE"]] if variables.get("TMUX_PANE") else []
    if name := command_output(["tmux", "display-message", "-p", *pane, "#S"], variables, timeout=2):
        return name
    number = server.rpartition(",")[2]
    return f"${number}" if number.isdigit() else ""


def _get_program_name(process: psutil.Process) -> str:
    """Return a process's name in lower case, without `.exe` or a login shell's leading dash."""
    return process.name().lower().removesuffix(".exe").lstrip("-")


def _is_wrapper(process: psutil.Process) -> bool:
    """Return whether a process only runs this command for its parent, as `env` and `sh -c` do."""
    if process.pid == os.getpid() or _get_program_name(process) in _WRAPPERS:
        return True
    arguments = process.cmdline()[1:]
    if _get_program_name(process) in _SHELLS and not _is_in_background(process):
        return any(re.fullmatch(r"-[a-z]*c|/c|-command", word.lower()) for word in arguments)
    # On Windows, a virtual environment's Python starts the real one.
    return os.name == "nt" and arguments == sys.orig_argv[1:]


def _is_subshell(process: psutil.Process, parent: psutil.Process) -> bool:
    """Return whether a process is a forked copy of its parent shell, running in the foreground."""
    is_shell = _get_program_name(process) in _SHELLS or Path(process.exe()).name in _SHELLS
    is_copy = is_shell and _is_in_our_session(parent) and process.cmdline() == parent.cmdline()
    return is_copy and not _is_in_background(process)


def _is_in_background(process: psutil.Process) -> bool:
    """Return whether a process was started with `&`, which makes it a caller of its own.

    A script makes such a process ignore interrupts or takes away its input. A terminal gives it a
    group that is not in the foreground. Outside Linux the answer is always False.
    """
    with suppress(OSError):
        parent_pid = process.ppid()
        stat = _read_proc_stat(process.pid)
        parent_stat = _read_proc_stat(parent_pid)
        lost_interrupts = _ignores_interrupts(stat) and not _ignores_interrupts(parent_stat)
        group = stat[_GROUP]
        is_behind = stat[_FOREGROUND_GROUP] not in (b"-1", group) and group != parent_stat[_GROUP]
        has_input = _has_input(process.pid)
        lost_input = _has_input(parent_pid) and not has_input
        is_copy = process.cmdline() == psutil.Process(parent_pid).cmdline()
        return lost_interrupts or (is_copy and (is_behind or lost_input))
    return False


def _read_proc_stat(pid: int) -> list[bytes]:
    """Return the fields of `/proc/PID/stat` that follow the name. Only Linux has this file."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def _ignores_interrupts(stat: list[bytes]) -> bool:
    """Return whether a process ignores SIGINT, given the fields of its `/proc/<pid>/stat`."""
    return bool(int(stat[_IGNORED_SIGNALS]) & (1 << (signal.SIGINT - 1)))


def _has_input(pid: int) -> bool:
    """Return whether a process's standard input is anything other than `/dev/null`."""
    return Path(f"/proc/{pid}/fd/0").readlink() != Path(os.devnull)


def _is_in_our_session(process: psutil.Process) -> bool:
    """Return whether a process is in this one's POSIX session. On Windows all count as such."""
    if sys.platform == "win32":
        return True
    return os.getsid(process.pid) == os.getsid(0)


def _format_start_time(process: psutil.Process) -> str:
    """Return a stable label for when a process started: on Linux, the boot's id and its ticks.

    psutil counts from the boot time, which on Linux moves when the clock is set.
    """
    with suppress(OSError):
        ticks = _read_proc_stat(process.pid)[_START_TICKS]
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:4] + ticks.decode()
    return str(int(process.create_time()))
