"""Damage to the archive and the cache: the answers stay the same, or `doctor --repair` saves them."""

import os
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from backstory import BackstoryError

from support import PROBLEM, QUESTION

PAGE = 4096
SECRET = "the zanzibar contract"


def conversations(home):
    return {one.session.ref: [(m.role, m.text) for m in one.messages] for one in home.everything()}


def faults(checkup):
    return [one for one in checkup.findings if one.level == "fault"]


@pytest.fixture
def held(home):
    """Thirty sessions, some of several pages, and one that was forgotten."""
    rng = random.Random(0)
    for number in range(30):
        session = home.claude(f"s{number}")
        for turn in range(3):
            session.turn(
                f"Hard question {turn} of {number}", rng.randbytes(number * 150).hex(" ", 4) or "No"
            )
    home.codex("private").turn(SECRET)
    home.memory.index()
    home.memory.forget("codex:private")
    return home


def overwrite(home, at, data):
    with (home.data / "history.db").open("r+b") as file:
        file.seek(at)
        file.write(data)


def root_of(home, table):
    with closing(sqlite3.connect(home.data / "history.db")) as db:
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        return (db.execute(query, (table,)).fetchone()[0] - 1) * PAGE


def pages_of(home, table):
    """Return where a small table's root starts in the file, and where each of its children does."""
    root = root_of(home, table)
    page = (home.data / "history.db").read_bytes()[root : root + PAGE]
    if page[0] == 13:  # A leaf.
        return [root]
    count = int.from_bytes(page[3:5])
    cells = [int.from_bytes(page[at : at + 2]) for at in range(12, 12 + 2 * count, 2)]
    return [root, *((int.from_bytes(page[at : at + 4]) - 1) * PAGE for at in (8, *cells))]


def offer_sqlite3(home, program):
    """Leave only git on the commands' PATH, and `program` as sqlite3 if there is one."""
    folder = home.path / "bin"
    folder.mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    if program:
        (folder / "sqlite3").symlink_to(program)
    home.env["PATH"] = str(folder)


def installed_sqlite3():
    return shutil.which("sqlite3") or pytest.skip("sqlite3 is not installed")


def last_leaf_of_blocks(home):
    """Where it starts in the file. A root page's header ends with the number of its last child."""
    root = root_of(home, "blocks")
    header = (home.data / "history.db").read_bytes()[root : root + 12]
    return (int.from_bytes(header[8:]) - 1) * PAGE


@pytest.mark.parametrize("has_program", [False, True])
@pytest.mark.slow
def test_a_lost_page_of_turns_costs_only_those_and_their_sessions_are_named(held, has_program):
    offer_sqlite3(held, installed_sqlite3() if has_program else None)
    before = conversations(held)
    shutil.rmtree(held.path / ".claude")
    overwrite(held, last_leaf_of_blocks(held), bytes(PAGE))
    overwrite(held, root_of(held, "blocks"), bytes(PAGE))

    told = held.run("doctor", "--repair").stdout

    after = conversations(held)
    shortened = [ref for ref in before if after.get(ref) != before[ref]]
    assert 1 <= len(shortened) <= 3
    named = told.partition("could not be saved: ")[2].partition(".")[0]
    assert sorted(named.split(", ")) == sorted(shortened)


@pytest.mark.parametrize("has_program", [False, True])
@pytest.mark.slow
def test_sqlite3_recovers_a_page_that_claims_too_many_rows(held, has_program):
    if has_program:
        command = [installed_sqlite3(), held.data / "history.db", ".recover"]
        if subprocess.run(command, capture_output=True, env=held.env).returncode:
            pytest.skip("this build of sqlite3 cannot recover")
    offer_sqlite3(held, installed_sqlite3() if has_program else None)
    before = conversations(held)
    shutil.rmtree(held.path / ".claude")
    overwrite(held, last_leaf_of_blocks(held) + 3, (1000).to_bytes(2))

    told = held.run("doctor", "--repair").stdout

    assert (conversations(held) == before) == has_program
    assert ("could not be saved" in told) != has_program


@pytest.mark.slow
def test_what_sqlite3_writes_is_not_run_and_its_failure_loses_nothing(held):
    program, planted = held.path / "failing", held.path / "planted.db"
    lines = [
        f"ATTACH '{planted}' AS planted; CREATE TABLE planted.t (x);",
        f"INSERT INTO lost_and_found VALUES(1); VACUUM INTO ('{planted}');",
        "INSERT INTO lost_and_found VALUES(2, 2, 2, 1, 'pi', zeroblob(9));",
        "INSERT INTO lost_and_found VALUES(2, 2, 2, 2, 'pi', X'2f6b657074');",
        "INSERT INTO lost_and_found VALUES(2, 2, 'cut sh",
    ]
    script = "\n".join(f'echo "{line}" >>recovered.sql' for line in lines)
    program.write_text(f"#!/bin/sh\n{script}\nexit 1\n")
    program.chmod(0o700)
    offer_sqlite3(held, program)
    before = conversations(held)
    shutil.rmtree(held.path / ".claude")
    overwrite(held, 0, b"garbage")

    held.run("doctor", "--repair")

    assert conversations(held) == before and not planted.exists()
    with closing(sqlite3.connect(held.data / "history.db")) as db:
        roots = [path for (path,) in db.execute("SELECT path FROM roots")]
    assert b"/kept" in roots and bytes(9) not in roots


@pytest.mark.parametrize("part", ["start", "blocks", "tombstones", "places"])
@pytest.mark.slow
def test_with_no_transcripts_left_a_lost_page_of_no_turns_loses_none(held, part):
    before = conversations(held)
    shutil.rmtree(held.path / ".claude")
    overwrite(held, 0 if part == "start" else root_of(held, part), b"\xff" * PAGE)

    assert "doctor --repair" in held.run("doctor", code=1).stdout
    assert "with 30 sessions that only it had" in held.run("doctor", "--repair").stdout

    assert conversations(held) == before
    assert held.ids("Question 2 of 17")[0] == "s17"
    assert held.memory.index().sessions == 30 and held.ids(SECRET) == []


@pytest.mark.parametrize("table", ["sessions", "threads"])
@pytest.mark.slow
def test_turns_whose_session_is_lost_are_kept_under_another_name(held, table):
    before = conversations(held)
    shutil.rmtree(held.path / ".claude")
    for page in pages_of(held, table):
        overwrite(held, page, bytes(PAGE))

    assert faults(held.memory.doctor(repair=True)) == []

    after = conversations(held)
    assert sorted(after.values()) == sorted(before.values())
    assert all(ref.startswith("claude-code:recovered-") for ref in after)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_after_random_damage_whatever_has_a_transcript_is_whole_and_little_else_is_lost(held, seed):
    rng, before = random.Random(seed), conversations(held)
    gone = {f"claude-code:s{number}" for number in range(0, 30, 2)}
    for ref in gone:
        next(held.path.glob(f".claude/*/*/{ref.partition(':')[2]}.jsonl")).unlink()
    size = (archive := held.data / "history.db").stat().st_size
    if seed % 2:
        for page in rng.sample(range(size // PAGE), 3):
            overwrite(held, page * PAGE, rng.randbytes(PAGE))
    else:
        os.truncate(archive, rng.randrange(size * 9 // 10, size - PAGE))

    assert faults(held.memory.doctor(repair=True)) == []

    after = conversations(held)
    assert all(after[ref] == before[ref] for ref in before.keys() - gone)
    only_held = {message for ref in gone for message in before[ref]}
    assert len(only_held.difference(*after.values())) < len(only_held) / 2


@pytest.mark.slow
def test_a_turn_that_fails_its_checksum_is_found_and_its_session_named(held):
    shutil.rmtree(held.path / ".claude")
    with closing(sqlite3.connect(held.data / "history.db")) as db, db:
        last = "(SELECT max(id) FROM blocks WHERE opens_turn)"
        db.execute(f"UPDATE blocks SET body = substr(body, 1, 20) WHERE id = {last}")
    assert "1 of its blocks" in faults(held.memory.doctor())[0].message

    told = " ".join(one.message for one in held.memory.doctor(repair=True).findings)

    assert "1 session could not be saved: claude-code:s" in told
    assert len(conversations(held)) == 30


@pytest.mark.parametrize("word", [b"AUTOINCREMENT", b"opens_turn", b"/code/shop"])
def test_one_wrong_byte_in_the_schema_or_a_name_is_found(home, word):
    session = home.claude().turn(PROBLEM)
    home.memory.index()
    archive = home.data / "history.db"
    archive.write_bytes(archive.read_bytes().replace(word, b"\xff" + word[1:]))

    assert ["--repair" in one.remedy for one in faults(home.memory.doctor())] == [True]
    assert faults(home.memory.doctor(repair=True)) == []
    assert home.ids(QUESTION) == [session.id]


def test_commits_that_are_only_in_the_log_are_saved(home):
    home.memory.index()
    archive = home.data / "history.db"
    with closing(sqlite3.connect(archive)) as reader:  # While it is open, the log stays.
        reader.execute("SELECT * FROM meta").fetchall()
        session = home.claude().turn(PROBLEM)
        home.run("index")
        log = archive.with_name("history.db-wal").read_bytes()
        main = bytes(archive.stat().st_size)
    session.path.unlink()
    archive.write_bytes(main)
    archive.with_name("history.db-wal").write_bytes(log)

    assert faults(home.memory.doctor(repair=True)) == []

    assert home.ids(QUESTION) == [session.id]


@pytest.mark.slow
def test_an_archive_that_was_emptied_is_named_until_it_is_repaired(held):
    next(held.path.glob(".claude/*/*/s3.jsonl")).unlink()
    os.truncate(archive := held.data / "history.db", 0)

    held.event("Stop")
    for command in (["index"], ["search", "question"]):
        assert "doctor --repair" in held.fails(*command)
    assert "is empty" in faults(held.memory.doctor())[0].message
    assert archive.read_bytes() == b""

    told = " ".join(one.remedy for one in held.memory.doctor(repair=True).findings)
    assert "forget --list" in told and len(held.memory.sessions(agent="claude")) == 29


def test_the_log_of_a_deleted_archive_does_not_spoil_the_next(home):
    home.memory.index()
    archive, log = home.data / "history.db", home.data / "history.db-wal"
    with closing(sqlite3.connect(archive)) as reader:  # While it is open, the log stays.
        reader.execute("SELECT * FROM meta").fetchall()
        session = home.claude().turn(PROBLEM)
        home.run("index")
        left = log.read_bytes()
    archive.unlink()
    log.write_bytes(left)

    home.memory.index()

    assert home.ids(QUESTION) == [session.id] and faults(home.memory.doctor()) == []


@pytest.mark.slow
def test_the_damaged_file_is_kept_until_something_is_forgotten(held):
    overwrite(held, 0, b"garbage")
    damaged = (held.data / "history.db").read_bytes()
    with pytest.raises(BackstoryError, match="doctor --repair"):
        held.ids("question")

    held.memory.doctor(repair=True)

    assert [one.read_bytes() for one in held.data.glob("damaged/*/history.db")] == [damaged]
    assert b'question 1 of 3"' in held.stored_bytes()
    held.memory.forget("claude-code:s3")
    assert b'question 1 of 3"' not in held.stored_bytes()


@pytest.mark.slow
def test_a_sound_archive_and_a_newer_one_are_left_as_they_are(held):
    before = conversations(held)

    assert faults(held.memory.doctor(repair=True)) == [] and conversations(held) == before
    with closing(sqlite3.connect(held.data / "history.db")) as db:
        db.execute("PRAGMA user_version = 99")
    assert "Upgrade backstory" in held.fails("doctor", "--repair")
    assert not (held.data / "damaged").exists()


@pytest.mark.parametrize("keep", [None, 0, 0.5])
@pytest.mark.slow
def test_with_any_cache_file_deleted_or_cut_short_the_answers_are_the_same(shop, keep):
    home = shop.home
    home.claude(cwd=shop.folder).turn(PROBLEM).command("make invoice", "ok")
    shop.facts.remember("Invoices are exported at night")
    shop.memory.tasks.add("Mend the invoice export")

    def answers():
        return [(hit.ref, hit.snippet) for hit in shop.memory.search("invoice export")]

    shop.memory.index()
    before, sound = answers(), home.path / "sound"
    assert len(before) == 3
    shutil.copytree(home.cache, sound)
    for file in filter(lambda one: one.is_file(), sorted(sound.rglob("*"))):
        shutil.rmtree(home.cache)
        shutil.copytree(sound, home.cache)
        path = home.cache / file.relative_to(sound)
        path.unlink() if keep is None else os.truncate(path, int(file.stat().st_size * keep))

        assert answers() == before, file.name


@pytest.mark.slow
def test_a_repair_leaves_every_session_in_its_project(home):
    shop, blog = home.repository("shop"), home.repository("blog")
    home.git(shop, "worktree", "add", "-b", "listed", home.path / "listed")
    home.git(shop, "worktree", "add", "-b", "pruned", home.path / "pruned")
    shutil.rmtree(home.path / "listed")
    for name in ("shop", "listed", "pruned"):
        home.claude(name, cwd=home.path / name).turn(f"Work in {name}")
    home.claude("moved", cwd=shop).turn("Write a post")
    home.claude("joined", cwd="/gone/notes").turn("Write another")
    home.run("index")
    home.run("project", "move", blog, "claude-code:moved")
    home.run("project", "join", "notes", "blog")
    shutil.rmtree(home.path / "pruned")
    home.git(shop, "worktree", "prune")
    home.git(shop, "branch", "-D", "listed", "pruned")
    overwrite(home, root_of(home, "seen"), bytes(PAGE))

    assert "was made anew from" in home.run("doctor", "--repair").stdout

    assert {session.id: session.project for session in home.memory.sessions()} == {
        **dict.fromkeys(["shop", "listed", "pruned"], "shop"),
        **dict.fromkeys(["moved", "joined"], "blog"),
    }
