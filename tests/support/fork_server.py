"""Import all of Backstory once, then fork for each Python program that a test starts.

This is a program of its own, and forking.py is the other end. A request is a message with four
descriptors: a channel, stdin, stdout and stderr. The caller writes the command to the channel as a
line of JSON, and reads two lines back: the fork's process id, and later its exit code.
"""

import atexit
import gc
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

# Backstory and its libraries import these only on first use.
_IMPORTED_LATE = (
    "ahocorasick_rs",
    "anyio._backends._asyncio",
    "importlib.metadata",
    "jinja2",
    "markdown_it",
    "mcp.server.stdio",
    "msgspec.json",
    "tantivy",
    "tomlkit",
    "tomllib",
    "uvicorn.lifespan.on",
    "uvicorn.protocols.http.h11_impl",
    "yaml",
    "zstandard",
)


def request_fork(requests, streams, *, arguments, env, cwd, new_session):
    """Ask the server to run `python ARGUMENTS`. Return the process id and the open channel."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        socket.send_fds(requests, [b"fork"], [theirs.fileno(), *streams])
        channel = ours.makefile("rwb", buffering=0)
        theirs.close()
        ours.sendall(json.dumps([arguments, env, cwd, new_session]).encode() + b"\n")
    return int(channel.readline()), channel


def _import_everything():
    import backstory

    modules = pkgutil.walk_packages(backstory.__path__, "backstory.")
    names = [module.name for module in modules if not module.name.endswith(".__main__")]
    for name in (*names, *_IMPORTED_LATE):
        with suppress(ModuleNotFoundError):  # It needs an extra, or another platform.
            import_module(name)


def _set_environment(env):
    """Replace the environment, also in /proc/PID/environ, by which a home finds its processes."""
    # With no locale set, Python exports the one that it chose.
    locale = {name: os.environ[name] for name in ("LC_CTYPE",) if name in os.environ}
    os.environ.clear()
    os.environ.update(locale | env)
    time.tzset()
    tempfile.tempdir = None

    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    start, end = int(fields[47]), int(fields[48])  # env_start and env_end, in proc(5).
    shown = os.fsencode(f"HOME={env.get('HOME', '')}").ljust(end - start, b"\0")
    assert len(shown) == end - start, "the path of HOME is too long"
    with Path("/proc/self/mem").open("r+b", buffering=0) as memory:
        memory.seek(start)
        memory.write(shown)


def _reopen_streams():
    """Make new stream objects, since the server's remember what kind of file each was."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        buffering = 1 if name == "stderr" or os.isatty(number) else -1
        new = os.fdopen(
            number, old.mode, buffering, old.encoding, old.errors, newline="\n", closefd=False
        )
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def _fork_detached_jobs(requests):
    """Send the start of a background job to the server too, so that it inherits nothing."""
    posix_spawn = os.posix_spawn

    def spawn(path, command, env, **options):
        if list(command[:3]) != [sys.executable, "-P", "-m"] or not options.get("setsid"):
            return posix_spawn(path, command, env, **options)
        with Path(os.devnull).open("r+b") as nowhere:
            pid, channel = request_fork(
                requests,
                [nowhere.fileno()] * 3,
                arguments=list(command[2:]),
                env=dict(env),
                cwd="/",
                new_session=True,
            )
        channel.close()
        return pid

    os.posix_spawn = spawn


def _run_python(arguments):
    """Do what `python ARGUMENTS` does, and return its exit code."""
    try:
        match arguments:
            case ["-m", module, *rest]:
                sys.argv[:] = [module, *rest]
                sys.modules.pop(module, None)
                runpy.run_module(module, run_name="__main__", alter_sys=True)
            case ["-c", code, *rest]:
                sys.argv[:] = ["-c", *rest]
                exec(code, {"__name__": "__main__"})
            case [script, *_]:
                sys.argv[:] = arguments
                runpy.run_path(script, run_name="__main__")
    except SystemExit as exit:
        if exit.code is None or isinstance(exit.code, int):
            return exit.code or 0
        print(exit.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _shut_down(code):
    """End as Python does, but without freeing every module, which takes longer than a command."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        try:
            if not stream.closed:
                stream.flush()
        except OSError:
            code = 120
    os._exit(code)


def _become_program(channel, streams, requests):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    _reopen_streams()
    with socket.socket(fileno=channel) as caller, caller.makefile("rb") as lines:
        arguments, env, cwd, new_session = json.loads(lines.readline())
        if new_session:
            os.setsid()
        os.chdir(cwd)
        _set_environment(env)
        caller.sendall(b"%d\n" % os.getpid())
    if arguments[0] == "-m":
        requests.close()  # A job closes every descriptor that it inherits.
    else:
        _fork_detached_jobs(requests)
    _shut_down(_run_python(arguments))


def _report_exits(channels):
    """Write the exit code of each fork that has ended to its channel, and close that."""
    for pid in list(channels):
        has_ended, status = os.waitpid(pid, os.WNOHANG)
        if has_ended:
            channel = channels.pop(pid)
            with suppress(ConnectionError):  # Nobody waits for a job.
                os.write(channel, b"%d\n" % os.waitstatus_to_exitcode(status))
            os.close(channel)


def _serve(incoming, requests):
    """Fork for each request, and report each exit, until stdin is closed."""
    channels = {}  # By the process id of each running fork.
    # SIGCHLD wakes the loop through a pipe, since some builds of Python lack `os.pidfd_open`.
    exits, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        ready = select.select([sys.stdin, incoming, exits], [], [])[0]
        if sys.stdin in ready:
            return
        if exits in ready:
            os.read(exits, 4096)
            _report_exits(channels)
        if incoming in ready:
            channel, *streams = socket.recv_fds(incoming, 16, 4)[1]
            pid = os.fork()
            if pid == 0:
                try:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    signal.set_wakeup_fd(-1)
                    incoming.close()
                    for descriptor in (exits, wakeup, *channels.values()):
                        os.close(descriptor)
                    _become_program(channel, streams, requests)
                finally:
                    traceback.print_exc()
                    os._exit(1)
            for stream in streams:
                os.close(stream)
            channels[pid] = channel


if __name__ == "__main__":
    gc.disable()
    _import_everything()
    gc.freeze()  # Or a collection in a fork would touch, and so copy, every page.
    gc.enable()
    sockets = [socket.socket(fileno=int(number)) for number in sys.argv[1:]]
    for end in sockets:
        end.set_inheritable(False)
    _serve(*sockets)
