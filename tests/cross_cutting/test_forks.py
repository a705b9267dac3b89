"""The forks that stand in for process starts behave like them, and real starts work too."""

import signal
import subprocess
import sys

import pytest

from support import BIN, FIX, PROBLEM, QUESTION, linux_only
from support.forking import Fork, finish, start_process
from support.home import PIPES

PROGRAMS = {
    "environment": "import os, sys; print(sorted(os.environ.items()), os.getcwd(), sys.argv)",
    "time zone": "import time; print(time.localtime(0).tm_hour, time.tzname)",
    "temporary folder": "import tempfile; print(tempfile.gettempdir())",
    "streams": (
        "import sys\n"
        "for stream in (sys.stdin, sys.stdout, sys.stderr):\n"
        "    print(stream.encoding, stream.errors, stream.line_buffering, stream.seekable())\n"
        "print(ascii(sys.stdin.read()), sys.getfilesystemencoding())"
    ),
    "exit handlers": "import atexit; atexit.register(print, 'last', end='')",
    "threads": "import threading; threading.Timer(0.05, print, ['late']).start()",
    "exit code": "raise SystemExit(3)",
    "exit message": "raise SystemExit('Zoë')",
    "signal": "import os; print('never flushed'); os.kill(os.getpid(), 9)",
}


@linux_only
@pytest.mark.parametrize("code", PROGRAMS.values(), ids=PROGRAMS)
def test_a_fork_gives_what_a_real_start_gives(home, code):
    command = [sys.executable, "-c", code, "Ünal"]
    env = home.env | {"TZ": "JST-9", "TMPDIR": str(home.path)}
    fork, real = (
        start(command, env=env, cwd=home.path, **PIPES)
        for start in (start_process, subprocess.Popen)
    )

    forked, started = (finish(process, b"Zo\xc3\xab\r\n\xff", 60) for process in (fork, real))

    assert isinstance(fork, Fork)
    assert (forked.returncode, forked.stdout) == (started.returncode, started.stdout)
    assert forked.stderr == started.stderr


@linux_only
def test_a_home_sees_its_fork_until_it_is_killed(home):
    with home.start([sys.executable, "-c", "input()"], **PIPES) as process:
        assert home.processes() == [process.pid] and process.poll() is None
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.01)

        process.kill()

        assert process.wait(60) == -signal.SIGKILL and home.processes() == []


@pytest.mark.parametrize("variable", ["LC_ALL", "PYTHONPATH"])
def test_what_python_reads_while_it_starts_gets_a_real_start(home, variable):
    home.env[variable] = "C"

    with home.start([BIN / "backstory", "--version"], **PIPES) as process:
        assert not isinstance(process, Fork) and process.wait(60) == 0


@pytest.mark.parametrize("start", ["fork", pytest.param("real", marks=pytest.mark.real_starts)])
def test_a_job_indexes_and_commands_and_hooks_answer(shop, start):
    shop.talk("earlier", days=1).turn(PROBLEM, FIX)

    shop.home.event("Stop", cwd=shop.folder)

    assert FIX in shop.prompt(QUESTION)
    shop.run("add", "Export invoices")
    shop.run("remember", "Invoices go out on Fridays")
    assert len({hit["kind"] for hit in shop.json("search", "invoice")["hits"]}) == 3


@pytest.mark.real_starts
def test_a_marked_test_gets_real_starts(home):
    with home.start([BIN / "backstory", "--version"], **PIPES) as process:
        assert not isinstance(process, Fork) and process.wait(60) == 0
