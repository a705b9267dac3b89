"""A backup restores to the same answers, and merges with what another machine has."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import zipfile
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from backstory import Backstory, BackstoryError
from backstory.cli.shared import to_jsonable

from support import (
    FIX,
    PROBLEM,
    SAMPLES,
    START,
    Clock,
    Home,
    eventually,
    made_up_token,
    posix_only,
    snapshot,
)
from support.backups import rewritten


@pytest.fixture
def other(tmp_path):
    return Home(tmp_path / "other home")


def carry(source, target, **options):
    source.memory.index()
    file = source.memory.exports.backup(source.path / "b.zip", force=True).path
    return target.memory.exports.restore(file, **options)


def copy_transcript(talk, source, target):
    path = target.path / talk.path.relative_to(source.path)
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(talk.path, path)
    return path


def digest_of(home):
    return {
        path.relative_to(home.data): path.read_text("utf-8")
        for path in home.data.glob("digest/*/*.md")
    }


def contents(home):
    """All that restoring could change."""
    with closing(sqlite3.connect(home.data / "history.db")) as db:
        rows = list(db.iterdump())
    files = snapshot(home.data).items()
    return rows, {
        path: held[0] for path, held in files if ".db" not in path.name and path.name != "index"
    }


@pytest.mark.slow
def test_an_empty_machine_gives_the_same_answers(shop, other):
    talk = shop.talk("s1", days=2).user(PROBLEM).command("pytest -q", "1 failed", code=1)
    talk.edit(shop.folder / "export.py", "old", "new").answer(FIX)
    talk.fork(shop.home).turn("Now export the invoice as a PDF too")
    shop.talk("s2", "codex", days=1).turn("Rename the invoice table")
    shop.home.configure('timezone = "Asia/Tokyo"')
    shop.tasks.add("Export invoices")
    shop.tasks.next()
    shop.facts.remember("Invoices go out on Monday", slug="day", scope="project", pinned=True)
    shop.facts.remember("Invoices go out on Friday", slug="day", scope="project")
    undated = shop.fact_file("paper", "An invoice is printed on A4")
    os.utime(undated, (START.timestamp() - 9e6,) * 2)
    shop.memory.index()
    for page in shop.digest.glob("today-*.md"):
        page.write_text(page.read_text("utf-8") + "A note by hand\n", "utf-8")
    shop.memory.index()
    shutil.copytree(shop.folder, other.path / "shop")
    there = Backstory.open(home=other.path, cwd=other.path / "shop", clock=shop.clock, session="me")

    there.exports.restore(shop.memory.exports.backup("../b.zip").path)

    def answers(memory):
        found = [
            memory.search("invoice"),
            [memory.show(one.ref) for one in memory.sessions()],
            memory.tasks.board(),
            [fact._replace(path="") for fact in memory.facts.list()],
            memory.facts.log(),
            memory.digest.read(),
            memory.answers.blame("export.py"),
            memory.brief(),
        ]
        assert all(found)
        return to_jsonable(found)

    assert answers(there) == answers(shop.memory)
    assert digest_of(other) == digest_of(shop.home)
    before = contents(other)
    again = there.exports.restore(shop.home.path / "b.zip")
    assert (again.sessions.added, again.sessions.unchanged, again.memory) == ([], 3, "unchanged")
    assert contents(other) == before


@posix_only
def test_the_file_is_private_and_names_a_secret_typed_by_hand(shop, other):
    shop.fact_file("key", f"The key is {made_up_token()}")
    for name in ("state/backups/settings.json", "logs/errors.jsonl"):
        (shop.home.data / name).parent.mkdir(parents=True, exist_ok=True)
        (shop.home.data / name).write_text("{}")
    file = shop.folder / "b.zip"
    file.write_text("Mine")
    file.chmod(0o644)

    assert "--force" in shop.fails("export", "backup", "b.zip")
    assert file.read_text() == "Mine"
    said = shop.run("export", "backup", "b.zip", "--force")

    assert "secret" in said
    assert "key.md" in said
    assert file.stat().st_mode & 0o777 == 0o600
    with zipfile.ZipFile(file) as archive:
        assert "memory/owner/facts/key.md" in archive.namelist()
        assert not [name for name in archive.namelist() if name.startswith(("state", "logs"))]
    assert other.json("restore", file)["memory"] == "restored"
    assert made_up_token() in (other.data / "memory/owner/facts/key.md").read_text()
    assert made_up_token() not in other.git(other.data / "memory", "log", "-p", "--all")


def test_moved_files_come_along_and_go_to_the_usual_places(shop, other):
    shop.home.configure('data_dir = "~/log"\n[work]\nfolder = "~/org"\njournal = "~/diary.org"')
    shop.tasks.add("Export invoices")
    (shop.home.path / "diary.org").write_text("* A good day\n")
    shop.talk("s1", days=1).turn(PROBLEM, FIX)
    shop.memory.index()
    (page,) = shop.home.path.glob("log/shop/today-*.md")
    page.write_text(page.read_text("utf-8") + "A note by hand\n", "utf-8")

    done = carry(shop.home, other)

    there = Backstory.open(home=other.path, project="shop")
    assert [task.title for task in there.tasks.board().tasks] == ["Export invoices"]
    assert (other.data / "memory/journal.org").read_text() == "* A good day\n"
    assert "A note by hand" in (other.data / "digest/shop" / page.name).read_text("utf-8")
    assert set(done.settings_left) == {"data_dir", "work.folder", "work.journal"}


def test_settings_replace_none_and_turn_nothing_on(home, other):
    home.configure(
        'timezone = "Asia/Tokyo"\ntime_format = "12h"\n[facts]\nfrom_sessions = true\n'
        '[summarizer]\nengine = "off"\ncommand = ["llm"]\nurl = "http://localhost:1/v1"'
    )
    other.configure('timezone = "Europe/Paris"  # Mine\n')

    done = carry(home, other)

    given = {one.key: one.value for one in other.memory.config.all() if one.source == "user"}
    assert given == {"timezone": "Europe/Paris", "time_format": "12h", "summarizer.engine": "off"}
    assert set(done.settings_left) == {
        "timezone",
        "facts.from_sessions",
        "summarizer.command",
        "summarizer.url",
    }


def test_what_an_exclusion_hid_stays_hidden_under_another_home(home, other, tmp_path):
    home.claude("s1", cwd=home.path / "private/tax").turn("The walrus owes tax")
    home.claude("s2", cwd="/code/client").turn("The narwhal is a client")
    home.memory.index()
    home.configure('[exclude]\npaths = ["~/private"]')
    strict = Home(tmp_path / "strict")
    strict.configure('[exclude]\npaths = [".env"]\nprojects = ["client"]')

    carry(home, other)
    carry(home, strict)

    assert [one.id for one in other.memory.sessions()] == ["s2"]
    other.configure("")
    assert other.ids("walrus", kind="session") == ["s1"]
    assert b"walrus" not in strict.stored_bytes()
    assert b"narwhal" not in strict.stored_bytes()


def test_new_and_longer_sessions_come_in_and_indexing_repeats_none(home, other):
    same = home.claude("same").turn("Both machines have this")
    longer = (
        home.claude("longer").turn(PROBLEM).user("Run the tests").call("Bash", command="pytest")
    )
    shorter = home.codex("shorter").turn("This one goes on elsewhere")
    copies = [copy_transcript(talk, home, other) for talk in (same, longer, shorter)]
    longer.result("12 passed").answer(FIX).turn("Now ship the walrus")
    new = home.codex("new").turn("Only the first machine has this")
    home.memory.index()
    shorter.path = copies[2]
    shorter.turn("And here it has")
    other.memory.index()
    before = contents(other)

    preview = carry(home, other, dry_run=True)
    assert contents(other) == before
    done = carry(home, other).sessions

    assert preview.sessions == done
    assert (done.added, done.extended, done.unchanged) == (["codex:new"], ["claude-code:longer"], 2)
    assert other.memory.show("longer") == home.memory.show("longer")
    assert "And here it has" in other.said("shorter")
    assert other.ids("walrus", kind="session") == ["longer"]
    assert "Only the first machine" in "".join(digest_of(other).values())
    merged = other.everything()
    for talk in (longer, new):
        copy_transcript(talk, home, other)
    other.memory.index()
    assert other.everything() == merged
    copy_transcript(new.turn("One more thing"), home, other)
    other.memory.index()
    assert other.said("new", "user") == ["Only the first machine has this", "One more thing"]


def test_a_copy_that_stopped_at_any_line_ends_as_the_whole_does(home, other):
    talks = []
    for lines in range(1, 7):
        talk = home.claude(f"s{lines}").user(PROBLEM).edit("/code/shop/a.py", "old", "new")
        talks.append(talk.command("pytest", "1 failed", code=1).answer(FIX).turn("Thank you"))
        path = copy_transcript(talk, home, other)
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:lines]))
    other.memory.index()

    carry(home, other)

    assert other.everything() == home.everything()
    for talk in talks:
        copy_transcript(talk, home, other)
    other.memory.index()
    assert other.everything() == home.everything()


def test_a_start_that_we_lack_comes_first(home, other):
    talk = home.claude("s1").turn("The first thing that was asked").turn("The second thing")
    path = copy_transcript(talk, home, other)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[2:]))
    other.memory.index()
    talk.turn("The third thing")

    carry(home, other)

    assert other.memory.show("s1") == home.memory.show("s1")


def test_notes_in_both_digests_survive(home, other):
    copy_transcript(home.claude("s1").turn(PROBLEM, FIX), home, other)
    for one, note in ((home, "Noted there"), (other, "Noted here")):
        one.memory.index()
        (page,) = one.data.glob("digest/shop/today-*.md")
        page.write_text(page.read_text("utf-8") + f"{note}\n\n## Plans\n{note}, apart\n", "utf-8")

    carry(home, other)
    carry(home, other)

    lines = page.read_text("utf-8").splitlines()
    for note in ("Noted there", "Noted here", "Noted there, apart", "Noted here, apart"):
        assert lines.count(note) == 1
    assert sum(line.startswith("- Asked") for line in lines) == 1


@pytest.mark.parametrize("forgets", ["there", "here"])
@pytest.mark.parametrize(
    "what", [{"ref": "s1"}, {"project": "zoo"}, {"before": START + timedelta(days=1)}]
)
@pytest.mark.slow
def test_what_either_side_forgot_is_gone(home, other, forgets, what):
    talk = home.claude("s1", cwd="/code/zoo").turn("Feed the walrus at noon", "The walrus is fed.")
    later = home.claude("s2", start=START + timedelta(days=2)).turn(PROBLEM)
    for one in (talk, later):
        copy_transcript(one, home, other)
    forgetful, mindful = (home, other) if forgets == "there" else (other, home)
    for one in (home, other):
        one.memory.index()
    Backstory.open(home=mindful.path, session="claude:s1").facts.observe("The walrus eats at noon")
    forgetful.memory.forget(**what)

    done = carry(home, other).sessions
    other.memory.index()

    assert (done.erased if forgets == "there" else done.kept_out) == ["claude-code:s1"]
    assert [one.id for one in other.memory.sessions()] == ["s2"]
    assert b"walrus" not in other.stored_bytes()
    carry(home, other)
    assert len(other.memory.tombstones()) == 1


@pytest.mark.parametrize("forgets", ["here", "there"])
def test_forgetting_what_came_before_1970_keeps_nothing_out(home, other, forgets):
    home.claude("s1").turn(PROBLEM)
    forgetful = home if forgets == "there" else other
    forgetful.memory.forget(before=datetime(1970, 1, 1, tzinfo=UTC))

    done = carry(home, other).sessions

    assert (done.added, done.kept_out) == (["claude-code:s1"], [])
    assert other.said("s1", "user") == [PROBLEM]


def test_a_fork_loses_what_it_copied_from_a_forgotten_session(home, other):
    original = home.claude("s1").turn("Feed the walrus at noon")
    fork = original.fork(home).turn(PROBLEM)
    copy_transcript(fork, home, other)
    fork.path.unlink()
    for one in (home, other):
        one.memory.index()
    home.memory.forget("s1")

    carry(home, other)

    assert other.said(fork.id, "user") == [PROBLEM]
    assert b"walrus" not in other.stored_bytes()


@pytest.mark.slow
def test_two_memories_merge_and_purged_facts_stay_gone(shop, other):
    shared = shop.tasks.add("Design the schema")
    for slug in ("walrus", "narwhal"):
        shop.facts.remember(f"The {slug} eats at noon", slug=slug)
    carry(shop.home, other)
    there = Backstory.open(home=other.path, project="shop")
    shop.tasks.add("Added on the first")
    shop.tasks.done(shared.id)
    shop.facts.purge("walrus")
    there.tasks.add("Added on the second")
    there.facts.purge("narwhal", scope="owner")

    preview = carry(shop.home, other, dry_run=True)
    assert len(there.tasks.board().tasks) == 2 and there.facts.get("walrus")
    done = there.exports.restore(preview.path)

    for one in (preview, done):
        assert (one.memory, one.erased) == ("merged", ["fact:owner/walrus"])
    states = {task.title: task.state for task in there.tasks.board().tasks}
    assert states == {
        "Design the schema": "DONE",
        "Added on the first": "TODO",
        "Added on the second": "TODO",
    }
    assert b"walrus" not in other.stored_bytes()
    assert b"narwhal" not in other.stored_bytes()
    before = contents(other)
    assert other.memory.exports.restore(shop.home.path / "b.zip").memory == "unchanged"
    assert contents(other) == before


def test_a_file_that_git_ignores_there_is_named_and_not_merged(shop, other):
    shop.facts.remember("Deploys need the VPN")
    (shop.store / ".gitignore").write_text("private-*")
    shop.fact_file("private-note", "The walrus is a secret")
    other.memory.facts.remember("Tea is at four")

    said = other.run("restore", shop.memory.exports.backup("b.zip").path).stderr

    assert "owner/facts/private-note.md" in said
    assert len(other.memory.facts.list()) == 2 and b"walrus" not in other.stored_bytes()


@pytest.mark.slow
def test_after_purges_on_both_sides_a_backup_still_undoes_nothing(shop, other):
    for slug in ("walrus", "narwhal", "seal"):
        shop.facts.remember(f"The {slug} eats at noon", slug=slug)
    id = shop.tasks.add("Design the schema").id
    first = carry(shop.home, other).path.rename(other.path / "first.zip")
    there = Backstory.open(home=other.path, project="shop")
    shop.facts.purge("walrus")
    there.facts.purge("narwhal", scope="owner")
    there.tasks.edit(id, title="Draw the schema")
    there.facts.commit()
    (other.data / "memory/owner/facts/seal.md").unlink()
    there.delete_missing()
    shop.tasks.edit(id, priority="high")

    assert there.exports.restore(first).memory == "unchanged"
    assert shop.memory.exports.restore(first).memory == "unchanged"
    carry(shop.home, other)

    task = there.tasks.get(id).task
    assert (task.title, task.priority) == ("Draw the schema", "high")
    assert there.conflicts() == there.facts.list(scope="all") == []


@pytest.mark.parametrize("forgets", ["there", "here"])
@pytest.mark.slow
def test_a_check_goes_with_its_session_though_who_forgot_it_never_saw_it(shop, other, forgets):
    (talk, agent), id = shop.agent("s1"), shop.tasks.add("Export").id
    carry(shop.home, other)
    other.memory.forget("s1")
    agent.tasks.start(id)
    talk.edit(shop.folder / "a.py", "old", "new").command("pytest -k walrus", "1 passed")
    agent.tasks.done(id)
    agent.captures.add("note", "Somebody saved this")
    assert shop.task(id).observed == "pytest -k walrus"

    source, target = (other, shop.home) if forgets == "there" else (shop.home, other)
    file = source.memory.exports.backup(source.path / "new.zip").path
    if forgets == "there":
        said = target.run("import", "backup", file, "--dry-run").stdout
        assert (
            f"Would erase here, as forgotten on either machine:\n  claude-code:s1\n  check:{id}"
            in said
        )
        assert shop.task(id).observed == "pytest -k walrus"

    assert target.memory.exports.restore(file).erased == [f"check:{id}"]
    memory = Backstory.open(home=target.path, project="shop")
    assert memory.tasks.get(id).task.state == "DONE" and len(memory.captures.list()) == 1
    assert b"walrus" not in target.stored_bytes()


def test_what_was_imported_is_not_imported_or_told_again_after_a_restore(home, other):
    tools, long_ago = ("aigg-memory", "ostinote"), START - timedelta(days=1)
    clock = Clock(datetime(2026, 12, 25, 9, tzinfo=UTC))
    home.memory, other.memory = (
        Backstory.open(home=one.path, clock=clock) for one in (home, other)
    )
    for tool in tools:
        for one in (home, other):
            shutil.copytree(SAMPLES / tool, one.path / tool)
        home.memory.import_from(tool, f"~/{tool}")
    for page in home.data.glob("digest/ledger/*.md"):
        page.unlink()
    file = home.memory.exports.backup(home.path / "b.zip").path

    done = other.memory.import_from("backup", file)
    other.codex("c1", cwd="/home/dev/src/ledger", start=long_ago).turn("Tax the walrus")
    other.codex("c2", cwd="/home/dev/src/ledger", start=long_ago).turn("Tax the narwhal")
    other.memory.index()

    assert [(one.kind, one.change) for one in done.items] == [
        ("memory", "added"),
        ("setting", "added"),
    ]
    assert [other.memory.import_from(tool, f"~/{tool}").items for tool in tools] == [[], []]
    assert other.memory.costs() == home.memory.costs() != []
    drawn = "".join(digest_of(other).values())
    assert "narwhal" in drawn and "walrus" not in drawn


def test_a_backup_counts_sessions_as_index_does(home, other):
    home.codex("parent").turn(PROBLEM)
    spawn = {"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}}
    home.codex("child", source=spawn).turn("Look at the exporter")

    assert home.memory.index().sessions == 2
    assert home.memory.exports.backup(home.path / "b.zip").sessions == 2
    done = other.memory.exports.restore(home.path / "b.zip").sessions
    assert (done.added, done.held) == (["codex:parent"], 2)


def test_a_backup_is_whole_while_others_write(shop, other):
    talk, stop = shop.talk("s1").turn("Step 0"), threading.Event()
    shop.tasks.add("Task 0")
    shop.memory.index()

    def work():
        number = 0
        while not stop.wait(0.06):
            number += 1
            talk.turn(f"Step {number}")
            shop.tasks.add(f"Task {number}")
            shop.memory.index()

    (thread := threading.Thread(target=work)).start()
    try:
        eventually(lambda: len(shop.board()) > 2)  # The writer has been all the way round.
        shop.run("export", "backup", "b.zip")
    finally:
        stop.set()
        thread.join()
    other.memory.exports.restore(shop.folder / "b.zip")

    steps, tasks = other.said("s1", "user"), Backstory.open(home=other.path, project="shop").tasks
    assert steps == [f"Step {number}" for number in range(len(steps))]
    assert len(tasks.board().tasks) >= len(steps) > 1
    other.git(other.data / "memory", "fsck", "--strict")


DIES = """
import os, sys
from backstory import Backstory
home, file, name = sys.argv[1:]
sys.addaudithook(lambda event, given: event == "os.rename" and name in str(given[1]) and os._exit(9))
Backstory.open(home=home).exports.restore(file)
"""


@pytest.mark.parametrize("moment", ["shop.org", "memory", "config.toml", "today-"])
@pytest.mark.slow
def test_the_next_run_finishes_a_restore_that_was_killed(shop, other, moment):
    shop.home.configure('time_format = "12h"')
    shop.tasks.add("Export invoices")
    shop.talk("s1", days=1).turn(PROBLEM, FIX)
    shop.home.claude("hidden", cwd="/code/client").turn("The narwhal is a client")
    shop.home.memory.index()
    shop.home.configure('time_format = "12h"\n[exclude]\nprojects = ["client"]')
    file = shop.memory.exports.backup("b.zip").path

    killed = subprocess.run([sys.executable, "-c", DIES, other.path, file, moment], env=other.env)
    assert "hidden" not in [one.id for one in other.memory.sessions()]
    other.memory.exports.restore(file)

    assert killed.returncode == 9
    assert other.everything() == shop.home.everything()
    assert digest_of(other) == {
        path: text for path, text in digest_of(shop.home).items() if "client" not in path.parts
    }
    assert (other.data / "memory/projects/shop/shop.org").read_text("utf-8") == shop.text()
    assert sorted(path.name for path in other.data.glob("*memory*")) == ["memory"]
    other.configure("")
    assert other.said("hidden", "user") == ["The narwhal is a client"]


def test_forgetting_erases_what_a_killed_restore_left(home, other):
    home.claude("s1").turn("Feed the walrus at noon")
    home.memory.index()
    file = home.memory.exports.backup(home.path / "b.zip").path
    killed = subprocess.run([sys.executable, "-c", DIES, other.path, file, "today-"], env=other.env)
    assert killed.returncode == 9 and list(other.cache.glob("backup/*"))

    other.memory.forget("s1")

    assert b"walrus" not in other.stored_bytes()


def test_a_damaged_or_foreign_file_is_refused_and_nothing_is_written(shop, other):
    shop.facts.remember("Deploys need the VPN")
    file = shop.memory.exports.backup("b.zip").path
    whole = file.read_bytes()

    def refusal(content=whole, change=None):
        file.write_bytes(content)
        if change:
            rewritten(file, change)
        with pytest.raises(BackstoryError) as caught:
            other.memory.exports.restore(file)
        assert not other.data.exists()
        assert [path.name for path in other.path.rglob("*") if path.is_file()] in (
            [],
            ["backup.lock"],
        )
        return str(caught.value)

    def holding(name, content=b"x"):
        return refusal(change=lambda members, _: members.update({name: content}))

    middle = len(whole) // 2
    assert "not a Backstory backup" in refusal(b"Dear diary")
    assert "not a Backstory backup" in refusal(b"PK\x05\x06" + bytes(18))
    assert "cut short" in refusal(whole[:middle])
    assert "damaged" in refusal(whole[:middle] + b"flipped" + whole[middle + 7 :])
    assert "damaged" in refusal(change=lambda members, _: members.pop("memory.bundle"))
    method = whole.index(b"PK\x01\x02") + 10
    assert "damaged" in refusal(whole[:method] + b"\x0c" + whole[method + 1 :])
    assert "damaged" in refusal(whole[:-3] + b"\x7f" + whole[-2:])  # Where its list begins.
    assert "damaged" in holding("history.db", b"Not a database" * 100)
    with closing(sqlite3.connect(":memory:")) as newer:
        newer.execute("PRAGMA user_version = 99")
        assert "has history format 99" in holding("history.db", newer.serialize())
    assert "cannot be restored" in holding("memory.bundle")
    assert "backup format 3" in refusal(change=lambda _, manifest: manifest.update(format=3))
    assert "damaged" in refusal(change=lambda _, manifest: manifest.pop("home"))
    assert "has format 7" in holding("memory/format.toml", b"format = 7")
    for name in (
        "../x",
        "memory/../../../../x",
        "memory/%2E%2E/%2E%2E/x",
        str(other.path / "x"),
        "memory/.git/config",
        "memory/.GIT/hooks/post-commit",
        "elsewhere/x",
    ):
        assert "not a file within" in holding(name)
