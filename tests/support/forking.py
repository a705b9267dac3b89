"""Start Backstory's programs as forks of a server that has already imported them.

Importing takes most of a command's time. A fork is still a process of its own, with its own
environment, folder, streams and exit code. fork_server.py is the other end.
"""

import atexit
import os
import select
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

from support import fork_server
from support.system import BIN

_SCRIPTS = (str(BIN / "backstory"), str(BIN / "backstory-hook"))
# The loader or Python reads these while it starts, which is too early for a fork.
_READ_AT_START = ("PYTHON", "LC_", "LANG", "LD_")


class ForkServer:
    """A running fork_server.py. All its forks are under `prefix`, and were loaded with `env`."""

    def __init__(self, prefix=(), env=None):
        self.env = env or {}
        incoming, self.requests = socket.socketpair(type=socket.SOCK_DGRAM)
        descriptors = [incoming.fileno(), self.requests.fileno()]
        with incoming:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-P", fork_server.__file__, *map(str, descriptors)],
                # A fork writes its HOME over the server's environment, so that needs room.
                env=self.env | {"ROOM": " " * 4096},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
            )

    def close(self):
        self.process.communicate(timeout=60)
        self.requests.close()


class Fork(subprocess.Popen):
    """A `Popen` of `python ARGUMENTS`, whose process is a child of the server."""

    def __init__(self, server, arguments, *, env, cwd, start_new_session=False, **options):
        self._server = server
        self._request = {
            "arguments": arguments,
            "env": {name: os.fspath(value) for name, value in env.items()},
            "cwd": str(Path(cwd).absolute()),
            "new_session": start_new_session,
        }
        super().__init__(arguments, **options)

    def _execute_child(self, *parameters):
        pipes = parameters[10:16]  # The read and write ends of stdin, stdout and stderr.
        given = (pipes[0], pipes[3], pipes[5])
        streams = [number if end == -1 else end for number, end in enumerate(given)]
        self.pid, self._channel = fork_server.request_fork(
            self._server.requests, streams, **self._request
        )
        self._close_pipe_fds(*pipes)

    def _has_ended(self, timeout):
        if self.returncode is None and select.select([self._channel], [], [], timeout)[0]:
            with self._channel:
                self.returncode = int(self._channel.readline())
        return self.returncode is not None

    def poll(self):
        self._has_ended(0)
        return self.returncode

    def wait(self, timeout=None):
        if not self._has_ended(timeout if timeout is None else max(timeout, 0)):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode


@cache
def shared_server():
    """Return this test process's server, starting it on first use."""
    server = ForkServer()
    atexit.register(server.close)
    return server


def start_process(command, *, env, cwd, **options):
    """Start `command` as `Popen` does, but as a fork if it would behave the same as one."""
    words = list(map(str, command))
    if sys.platform == "linux" and not any(name.startswith(_READ_AT_START) for name in env):
        if words[0] in _SCRIPTS:
            return Fork(shared_server(), words, env=env, cwd=cwd, **options)
        if words[:2] == [sys.executable, "-c"]:
            return Fork(shared_server(), words[1:], env=env, cwd=cwd, **options)
    return subprocess.Popen(words, env=env, cwd=cwd, **options)


def finish(process, stdin, timeout):
    """Feed a started process and collect its output, as `subprocess.run` does."""
    with process:
        try:
            stdout, stderr = process.communicate(stdin, timeout)
        except BaseException:
            process.kill()
            raise
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
