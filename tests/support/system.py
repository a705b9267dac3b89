"""Where the tests' files are, and what tests need of the operating system."""

import os
import shutil
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
RECORDED = ROOT / "tests/recorded"
SAMPLES = ROOT / "tests/samples"
SEMANTIC = Path(sys.prefix) / "semantic"
SEEDS = int(os.environ.get("BACKSTORY_TEST_SEEDS", "1"))

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals, modes or shells")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def eventually(condition, seconds=60):
    """Wait until `condition()` is true, and return its value."""
    deadline, pause = time.monotonic() + seconds, 0.005
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result


def as_ordinary_user():
    """Return a command prefix under which file modes bind, even for root."""
    if os.geteuid() != 0:
        return []
    if not shutil.which("setpriv"):
        pytest.skip("root ignores file modes, and setpriv is missing")
    return [shutil.which("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]


def remove_tree(folder):
    """Remove a folder in which a thread of tantivy's may still be about to make a lock file."""
    aside = folder.rename(folder.with_name(f"removed-{os.urandom(4).hex()}"))
    shutil.rmtree(aside, ignore_errors=True)
