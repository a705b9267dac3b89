"""Runs commands by the hundred: the code is imported once, and each command is a fork."""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import traceback
from importlib import import_module
from typing import NamedTuple


class Ended(NamedTuple):
    code: int
    stdout: str
    stderr: str


class Forks:
    def __init__(self, home, prefix=(), **variables):
        self.home = home
        self.process = subprocess.Popen(
            [*prefix, sys.executable, __file__],
            env=home.env | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=60)

    def run(self, arguments, cwd, stdin=""):
        """As `backstory ARGUMENTS`. It returns when the jobs that this started have ended too."""
        from support import eventually

        asked = [list(map(str, arguments)), str(cwd), stdin]
        print(json.dumps(asked), file=self.process.stdin, flush=True)
        ended = Ended(*json.loads(self.process.stdout.readline()))
        eventually(lambda: set(self.home.processes()) <= {self.process.pid})
        return ended


def _be_the_command(arguments, cwd, streams):
    from backstory.cli.main import main

    code = 1
    try:
        os.setsid()
        os.chdir(cwd)
        for number, stream in enumerate(streams):
            os.dup2(stream.fileno(), number)
        sys.stdin = open(0, closefd=False)  # noqa: SIM115 (ours has read ahead)
        sys.argv[1:] = arguments
        main()
        code = 0
    except SystemExit as exit:
        code = exit.code
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(code)


def _serve():
    for package in ("backstory.cli", "backstory.actions"):
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            import_module(module.name)
    for line in sys.stdin:
        arguments, cwd, stdin = json.loads(line)
        streams = [tempfile.TemporaryFile(buffering=0) for _ in range(3)]  # noqa: SIM115
        os.pwrite(streams[0].fileno(), stdin.encode(), 0)
        if (child := os.fork()) == 0:
            _be_the_command(arguments, cwd, streams)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        said = [os.pread(one.fileno(), 1 << 24, 0).decode(errors="replace") for one in streams[1:]]
        for stream in streams:
            stream.close()
        print(json.dumps([code, *said]), flush=True)


if __name__ == "__main__":
    _serve()
