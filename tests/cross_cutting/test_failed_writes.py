"""Each write of each command goes wrong in turn: a kill, a full disk, a read-only disk.
Then each file and folder in turn cannot be read.

A command gets as many tries as BACKSTORY_TEST_SEEDS says. With 2000, each gets all that there are.
"""

import os
import random
import signal
import zipfile
from contextlib import closing
from subprocess import CalledProcessError

import pytest

from backstory import BackstoryError

from invented import CLAUDE
from support import SEEDS, as_ordinary_user, linux_only
from support.failing_disk import FAULTS, NEVER, FailingDisk, distinct
from support.forking import ForkServer
from support.lived_in import LivedIn

pytestmark = linux_only

COMMANDS = [
    "index",
    "save --force",
    f"forget {CLAUDE} --yes --with-saved",
    "forget --lift 1",
    "add 'Count the stock' --depends-on 'Export invoices' --step Count",
    "task release 'Export invoices'",
    "done 'Export invoices' --decision 'Exports are nightly' --learning 'Open files as UTF-8'",
    "task delete 'Alert on retries'",
    "ingest PLAN.md",
    "cap journal 'The stock is counted'",
    "cap supersede 'Use PostgreSQL' 'Use MariaDB'",
    "cap delete 'Use PostgreSQL'",
    "correct-project ledger --move 'Alert on retries'",
    "project rename shop store",
    "project create --in-repo",
    "remember 'Staging listens on port 8765' --slug staging_port --scope project",
    "observe 'Reviews are wanted before lunch' --slug review_time --session third",
    "fact supersede desktop 'The desktop has three screens'",
    "fact restore staging_port",
    "forget units --purge --yes",
    "consolidate --min-count 1",
    "sync",
    "restore ../../laptop.zip",
    "export backup ../copy.zip",
    "import agendum ../../samples/agendum",
    "import ostinote ../../samples/ostinote",
    "config set timezone UTC",
    "install claude-code",
    "uninstall codex",
    "doctor --repair",
]
# Each further use of these does something more.
NOT_TWICE = ("add", "cap journal", "fact restore", "fact supersede")
# With these, a command that succeeds says what it has passed over.
REPORTED = ("Permission denied", "history was not consulted")
ERASED = {
    f"forget {CLAUDE} --yes --with-saved": b"idempotency",
    "forget units --purge --yes": b"metric units",
    "sync": b"metric units",
    "restore ../../laptop.zip": b"metric units",
}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    machine = LivedIn(folder)
    machine.disk = FailingDisk(folder)
    env, run = machine.home.env | machine.disk.variables, machine.run
    with closing(ForkServer(as_ordinary_user(), env)) as server:
        machine.run = lambda line: run(machine.words(line), server=server)
        yield machine


def found(machine):
    hits = machine.memory().search("staging invoices vouchers stock screens units map", limit=50)
    return sorted((hit.kind, hit.title) for hit in hits)


def settled(machine):
    """What is held and what is found, once the background job would have run."""
    for name in (".progress.*.tmp",):
        for draft in machine.home.path.rglob(name):
            os.utime(draft, (0, 0))  # They hold nobody's words, so they may wait for an hour.
    assert machine.run("index").returncode == 0
    return machine.held(), found(machine)


def differing(one, other):
    return {key for key in one.keys() | other.keys() if one.get(key) != other.get(key)}


def tried(machine, line, fault, at):
    machine.reset()
    with machine.disk.failing(fault, at) as writes:
        ended = machine.run(line)
    return ended, writes


def check(machine, line, ended, before, after, goal):
    assert "Traceback" not in ended.stderr, "a traceback"
    if ended.returncode != -signal.SIGKILL and ended.returncode:
        assert ended.returncode == 1 and len(ended.stderr.splitlines()) == 1, "no one-line cause"

    now = machine.held()
    astray = differing(now, before) & differing(now, after) & differing(now, goal[0])
    astray -= {("task", "Alert on retries", 1)}  # A task that moves arrives before it leaves.
    assert not astray, f"neither old nor new: {astray}"

    if ended.returncode and not (now == after and line.startswith(NOT_TWICE)):
        machine.run(line)  # As its user would, who was not told that it is done.
    held, hits = settled(machine)
    assert not (unfinished := differing(held, goal[0])), f"unfinished: {unfinished}"
    assert hits == goal[1], f"found otherwise: {set(hits) ^ set(goal[1])}"
    assert line not in ERASED or ERASED[line] not in machine.home.stored_bytes(), "not erased"
    drafts = [one.name for one in machine.home.path.rglob(".*.tmp")]
    assert not drafts, f"drafts: {drafts}"
    faults = [one for one in machine.memory().doctor().findings if one.level == "fault"]
    assert not faults, faults
    machine.home.git(machine.home.data / "memory", "fsck", "--strict")


@pytest.mark.parametrize("line", COMMANDS, ids=lambda line: "-".join(line.split()[:2]))
@pytest.mark.slow
def test_each_item_is_old_or_new_and_running_it_again_finishes_it(machine, line):
    machine.reset()
    before, tries, wrong = machine.held(), [], []
    for fault in FAULTS:
        ended, writes = tried(machine, line, fault, NEVER)
        assert ended.returncode == 0 and writes, ended
        tries += [(fault, at) for at in distinct(writes)]
    after, goal = machine.held(), settled(machine)

    for fault, at in sorted(random.Random(line).sample(tries, min(SEEDS, len(tries)))):
        ended, writes = tried(machine, line, fault, at)
        try:
            is_unexplained = ended.returncode and "The disk is full" not in ended.stderr
            assert not (fault == "full" and is_unexplained), "a full disk is not called one"
            check(machine, line, ended, before, after, goal)
        except (AssertionError, BackstoryError, CalledProcessError) as error:
            cause = str(error).splitlines()[0]
            wrong.append(f"{cause} | {fault} at {writes[at : at + 1]} | {ended.stderr[-300:]!r}")

    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)


def backed_up(machine):
    with zipfile.ZipFile(machine.home.path / "copy.zip") as archive:
        return {name for name in archive.namelist() if not name.startswith("state/")}


@pytest.mark.parametrize("line", COMMANDS, ids=lambda line: "-".join(line.split()[:2]))
@pytest.mark.slow
def test_what_cannot_be_read_is_not_taken_for_empty(machine, line):
    machine.reset()
    before, data, wrong = machine.held(), machine.home.data, []
    paths = [one for one in sorted(data.rglob("*")) if ".git" not in one.parent.parts]
    paths += [data, machine.home.path / ".config/backstory"]
    tries = [(one, mode) for one in paths for mode in (0, 0o400)[: 1 + one.is_dir()]]
    assert machine.run(line).returncode == 0
    whole = backed_up(machine) if line.startswith("export") else None
    after, goal = machine.held(), settled(machine)

    for path, mode in random.Random(line).sample(tries, min(SEEDS, len(tries))):
        machine.reset()
        os.fchmod(handle := os.open(path, os.O_RDONLY), mode)  # The command may move it.
        ended = machine.run(line)
        os.fchmod(handle, 0o700)
        os.close(handle)
        if not ended.returncode and any(one in ended.stdout + ended.stderr for one in REPORTED):
            continue
        try:
            assert ended.returncode or not whole or backed_up(machine) == whole, (
                "a part is backed up"
            )
            check(machine, line, ended, before, after, goal)
        except (AssertionError, BackstoryError, CalledProcessError) as error:
            cause = str(error).splitlines()[0][:150]
            wrong.append(
                f"{cause} | {path.name} {mode:o} | {ended.returncode} {ended.stderr[-300:]!r}"
            )

    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)


@pytest.mark.slow
def test_a_purge_that_trust_catches_up_on_is_finished_by_the_next_writer(machine):
    def trusted(fault, at):
        machine.reset()
        machine.run("project create --in-repo")
        path = machine.shop / ".backstory/facts/walrus.md"
        path.write_text(text := "---\ndescription: The walrus eats at noon\n---\n")
        machine.run("forget walrus --purge --yes")
        machine.run("trust --revoke")
        path.write_text(text)
        machine.run("index")
        assert path.exists()
        with machine.disk.failing(fault, at) as writes:
            ended = machine.run("trust")
        assert "Traceback" not in ended.stderr and machine.run("trust").returncode == 0
        assert not path.exists() and b"walrus eats" not in machine.home.stored_bytes(), (fault, at)
        return writes

    tries = [(fault, at) for at in distinct(trusted("killed", NEVER)) for fault in FAULTS]
    for fault, at in random.Random(0).sample(tries, min(SEEDS, len(tries))):
        trusted(fault, at)


@pytest.mark.slow
def test_the_tasks_can_be_read_between_the_two_renames_of_a_project(machine):
    line = "project rename shop store"
    _, writes = tried(machine, line, "killed", NEVER)
    at = next(n for n, one in enumerate(writes) if one.endswith("memory/projects/store"))

    assert tried(machine, line, "killed", at)[0].returncode == -signal.SIGKILL

    assert "Export invoices" in machine.run("board").stdout
