"""A damaged file is named by `doctor` and by the commands that it stops, and `--repair` mends it."""

import json
import sqlite3
from contextlib import closing

import pytest

from support import PROBLEM, snapshot

pytestmark = pytest.mark.slow

PAGE = 4096
PORTS = [f"Staging listens on port {port}" for port in (8001, 8002, 8003)]


@pytest.fixture
def used(shop):
    """A store with a session, a task, and a fact that has had three values."""
    shop.talk("one", hours=1).turn(PROBLEM).turn("Always run the linter first").turn("Thanks")
    shop.home.claude(cwd="/code/gone").turn("A folder that is gone leaves signs of its project")
    shop.tasks.add("Export invoices")
    shop.memory.index()
    for text in PORTS:
        shop.clock.advance(minutes=1)
        shop.facts.remember(text, slug="port")
    shop.memory.index()
    shop.git_dir = shop.store / ".git"
    return shop


def git(shop, *arguments):
    return shop.home.git(shop.store, *arguments).strip()


def versions(shop):
    """The values that git has had for the fact, the oldest first."""
    lines = git(shop, "log", "--reverse", "-p", "--", "owner/facts/port.md").splitlines()
    return [line.partition(": ")[2] for line in lines if line.startswith("+description")]


def overwrite(path, content):
    path.chmod(0o600)
    path.write_bytes(content)
    return path


def zero(path, start, size=PAGE):
    data = path.read_bytes()
    return overwrite(path, (data[:start] + bytes(size) + data[start + size :])[: len(data)])


def name_and_repair(shop, path):
    before = snapshot(shop.store), path.read_bytes()
    faults = [finding for finding in shop.memory.doctor().findings if finding.level == "fault"]
    assert [fault.message.partition(" is damaged: ")[0] for fault in faults] == [str(path)]
    assert "doctor --repair" in faults[0].remedy
    assert (snapshot(shop.store), path.read_bytes()) == before

    report = shop.memory.doctor(repair=True)

    assert report.healthy, report
    git(shop, "fsck", "--strict")
    assert shop.found("staging port") == PORTS[-1:] and shop.home.ids(PROBLEM, kind="session")
    return " ".join(finding.message for finding in report.findings)


@pytest.mark.parametrize("content", [b"", b"\0\xffgarbage\n" * 9], ids=["empty", "garbage"])
@pytest.mark.parametrize("name", ["HEAD", "refs/heads/main", "index", "config"])
def test_gits_own_files_are_mended_with_all_the_history(used, name, content):
    tip = git(used, "rev-parse", "HEAD")

    report = name_and_repair(used, overwrite(used.git_dir / name, content))

    assert git(used, "rev-parse", "HEAD") == tip and "lost" not in report
    assert git(used, "status", "--short") == ""


@pytest.mark.parametrize("name", ["HEAD", "refs/heads/main"])
def test_a_command_that_git_stops_names_the_file(used, name):
    path = overwrite(used.git_dir / name, b"")

    cause = used.home.run("remember", "Deploys need the VPN").stderr

    assert f"{path} is damaged" in cause and "doctor --repair" in cause


def test_a_branch_is_found_without_gits_log_of_it(used):
    git(used, "reflog", "expire", "--expire=now", "--all")

    name_and_repair(used, overwrite(used.git_dir / "refs/heads/main", b""))

    assert versions(used) == PORTS


@pytest.mark.parametrize(
    ("revision", "kept"),
    [
        ("HEAD:owner/facts/port.md", [0, 1, 2]),  # The file itself still has it.
        ("HEAD~:owner/facts/port.md", [0, 2]),
        ("HEAD~:owner", [0, 2]),
        ("HEAD~", [0, 2]),
        ("HEAD", [0, 1, 2]),  # The file is committed again.
    ],
)
def test_an_empty_object_costs_at_most_the_version_that_it_held(used, revision, kept):
    id = git(used, "rev-parse", revision)

    name_and_repair(used, overwrite(used.git_dir / "objects" / id[:2] / id[2:], b""))

    assert versions(used) == [PORTS[number] for number in kept]


@pytest.mark.parametrize("pattern", ["packed-refs", "objects/pack/*.idx", "objects/pack/*.pack"])
def test_a_packed_repository_is_mended(used, pattern):
    git(used, "gc")
    (path,) = used.git_dir.glob(pattern)

    name_and_repair(used, zero(path, path.stat().st_size - 30))

    assert versions(used)[-1] == PORTS[-1] and (path.suffix == ".pack" or versions(used) == PORTS)


@pytest.mark.parametrize("page", [0, 1])
@pytest.mark.parametrize(
    "pattern", ["state/digest.db", "knowledge-*.db", "lessons-*.db", "signs-*.db"]
)
def test_a_zeroed_page_of_a_database_is_named_and_stops_no_command(used, pattern, page):
    (path,) = [*used.home.data.glob(pattern), *used.home.cache.glob(pattern)]
    digest = used.layers()

    name_and_repair(used, zero(path, page * PAGE))

    assert used.layers() == digest
    zero(path, page * PAGE)
    for command in (["status"], ["lessons"], ["search", "staging"], ["save", "--force"], ["index"]):
        used.run(*command)


def test_the_rows_on_the_other_pages_of_a_state_file_are_kept(used):
    path = used.home.data / "state/digest.db"
    with closing(sqlite3.connect(path)) as db, db:
        db.executemany("INSERT INTO lines VALUES ('many', ?)", zip(range(10_000)))

    name_and_repair(used, zero(path, path.stat().st_size - 10 * PAGE))

    with closing(sqlite3.connect(path)) as db:
        (count,) = db.execute("SELECT count(*) FROM lines WHERE session = 'many'").fetchone()
    assert 9_500 < count < 10_000


def test_the_zeroed_end_of_a_long_text_is_noticed(used):
    used.facts.remember("The runbook", slug="runbook", body="Step after step. " * 1_000 + "THE END")
    (path,) = used.home.cache.glob("knowledge-*.db")
    record_end = path.read_bytes().rindex(b'THE END"')
    zero(path, record_end // PAGE * PAGE)

    assert not used.memory.doctor().healthy
    assert "The runbook" in used.known()


@pytest.mark.parametrize("suffix", ["idx", "term", "pos", "fast", "fieldnorm", "store"])
def test_zeros_in_the_history_index_are_named(used, suffix):
    (meta,) = used.home.cache.glob("postings-*/meta.json")
    segment = json.loads(meta.read_text())["segments"][0]["segment_id"].replace("-", "")

    name_and_repair(used, zero(meta.with_name(f"{segment}.{suffix}"), 0, size=40))


def test_a_damaged_digest_db_does_not_stop_a_backup(used):
    path = zero(used.home.data / "state/digest.db", PAGE)

    backup = used.home.json("export", "backup", "copy.zip")

    assert backup["sessions"] == used.home.json("restore", backup["path"])["sessions"]["held"] > 0
    assert str(path) not in used.home.run("doctor").stdout


def test_a_purge_after_a_repair_reaches_the_commits_that_were_replaced(used):
    id = git(used, "rev-parse", "HEAD~:owner/facts/port.md")
    overwrite(used.git_dir / "objects" / id[:2] / id[2:], b"")
    used.memory.doctor(repair=True)

    used.facts.purge("port")

    assert b"staging listens" not in used.home.stored_bytes()
