"""A disk that really fills up is called full. test_failed_writes.py tries every write."""

import subprocess

import pytest

from support import BIN, PROBLEM, linux_only

pytestmark = [linux_only, pytest.mark.slow]

# The disk lasts only as long as the shell that mounts it.
SCRIPT = """mount -t tmpfs -o size=16k none "$1" || exit 99
"$0" index; echo "exit $?"; "$0" search "$2" >/dev/null"""


def test_a_full_cache_is_not_taken_for_a_damaged_index_or_an_empty_history(home):
    home.claude().turn(PROBLEM)
    home.cache.mkdir(parents=True)
    command = ["unshare", "-rm", "sh", "-c", SCRIPT, BIN / "backstory", home.cache, PROBLEM]

    done = subprocess.run(command, env=home.env, capture_output=True, encoding="utf-8")

    if done.returncode == 99 or done.stderr.startswith("unshare:"):
        pytest.skip("a disk cannot be mounted here")
    from_index, from_search = done.stderr.splitlines()
    assert done.stdout == "exit 1\n"
    assert "The disk is full" in from_index and str(home.cache) in from_index
    assert "The disk is full" in from_search
