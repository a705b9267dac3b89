"""Writers in processes of their own, side by side or killed."""

import itertools
import json
import shutil
import signal
import subprocess
import sys

# Dies just before its Nth change to a file or a folder. With fewer, it dies after them all.
DYING = """
import os, signal, sys
from backstory.cli.main import main
left = int(sys.argv.pop(1))
def count(event, arguments):
    global left
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if is_write or event in ("os.rename", "os.remove", "os.mkdir", "os.chmod", "sqlite3.connect"):
        if os.environ["HOME"] in str(arguments[0]) and (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
main()
print("all written", file=sys.stderr, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def start(shop, command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return shop.home.start(command, shop.folder, encoding="utf-8", **pipes)


def results(processes):
    outputs = [process.communicate(timeout=300) for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return [json.loads(stdout) for stdout, _ in outputs]


def killed_at_each_write(shop, *arguments, every=1):
    """Kill a command at each write in turn. Yield after each death, every time from the same beginning."""
    home, saved = shop.home.path, shop.home.path.with_name("saved")
    shutil.copytree(home, saved, symlinks=True)

    for number in itertools.count(step=every):
        shutil.rmtree(home)
        shutil.copytree(saved, home, symlinks=True)
        dying = start(shop, [sys.executable, "-c", DYING, str(number), *arguments])
        _, errors = dying.communicate(timeout=120)
        assert dying.returncode == -signal.SIGKILL, errors
        yield
        if errors.endswith("all written\n"):
            break
    assert number > 5
