"""Indexing in any number of steps, through any mishap, gives what one clean pass gives."""

import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
import zstandard

from backstory.agents.claude_code import ClaudeCodeReader

from support import BIN, RECORDED, START, Home, as_ordinary_user, eventually, linux_only, posix_only

SAMPLES = {
    "claude-code": "**/e03ba271*.jsonl",
    "codex": "**/*01a2ab9d-33a1*.jsonl",
    "codex-older": "**/*01a2aba6-a1b0*.jsonl",
    "pi": "**/*01a2ab9c-05de*.jsonl",
    "omp": "**/*01a2aba2-3a8e*.jsonl",
}


def sample(name, home):
    root = RECORDED / name.removesuffix("-older")
    (source,) = root.glob(SAMPLES[name])
    target = home.path / source.relative_to(root)
    target.parent.mkdir(parents=True)
    return target, source.read_bytes()


def one_pass(home, tmp_path):
    other = Home(tmp_path / "one pass")
    for agent in (".claude", ".codex", ".pi", ".omp"):
        if (home.path / agent).exists():
            shutil.copytree(home.path / agent, other.path / agent)
    other.memory.index()
    return other


def grow(home, path, content, cuts):
    done = 0
    for cut in [*sorted(cuts), len(content)]:
        with path.open("ab") as file:
            file.write(content[done:cut])
        done = cut
        assert home.memory.index().problems == []


@pytest.mark.slow
def test_a_log_cut_at_every_byte_gives_what_one_pass_gives(home, tmp_path):
    path = home.claude("cut").path
    blocks = [
        ("user", "café"),
        ("assistant", [{"type": "text", "text": "so"}]),
        (
            "assistant",
            [{"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "ls"}}],
        ),
        ("user", [{"type": "tool_result", "tool_use_id": "1", "content": "a.py"}]),
    ]
    records = (
        {"type": role, "timestamp": 9 + n, "message": {"content": content}}
        for n, (role, content) in enumerate(blocks)
    )
    content = "".join(
        json.dumps(one, ensure_ascii=False, separators=(",", ":")) + "\n" for one in records
    ).encode()

    grow(home, path, content, range(len(content)))

    assert home.everything() == one_pass(home, tmp_path).everything()
    assert [(one.text, one.output) for one in home.memory.show("cut").messages] == [
        ("café", ""),
        ("so", ""),
        ("ls", "a.py"),
    ]


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.slow
def test_a_real_log_read_line_by_line_gives_what_one_pass_gives(home, tmp_path, name):
    path, content = sample(name, home)
    rng = random.Random(1)
    ends = [at for at, byte in enumerate(content) if byte == ord("\n")]

    grow(home, path, content, {end + rng.choice([-9, 0, 1, 1, 30]) for end in ends[:-1]})

    other = one_pass(home, tmp_path)
    assert home.everything() == other.everything()
    for query in ("AssertionError expected", "passed", "fixed"):
        ours, theirs = (one.memory.search(query)[0] for one in (home, other))
        assert (ours.snippet, ours.turn) == (theirs.snippet, theirs.turn)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.slow
def test_crlf_a_bom_and_blank_lines_change_nothing(home, tmp_path, name):
    path, content = sample(name, home)
    path.write_bytes(content)
    plain = one_pass(home, tmp_path)
    path.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b" \r\n\r\n"))

    assert home.memory.index().problems == []
    assert home.everything() == plain.everything()


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.slow
def test_wrongly_typed_fields_cost_only_their_own_line(home, name):
    path, content = sample(name, home)
    rng = random.Random(2)

    def spoiled(value):
        if rng.random() < 0.08:
            return rng.choice([None, 7, -1e300, "", "\ud800", [], [None, 3], {}, {"text": 1}, True])
        if isinstance(value, dict):
            return {key: spoiled(item) for key, item in value.items()}
        return [spoiled(item) for item in value] if isinstance(value, list) else value

    records = [json.loads(line) for line in content.splitlines()]
    noise = "".join(json.dumps(spoiled(record)) + "\n" for _ in range(40) for record in records)
    path.write_bytes(content + noise.encode())

    (problem,) = home.memory.index().problems

    assert (
        "could not be read; the first is line" in problem.problem
        or "no messages" in problem.problem
    )
    assert home.memory.search("AssertionError")


def test_appending_reads_only_the_new_bytes(home):
    session = home.claude()
    for number in range(200):
        session.turn(f"Question {number}")
    size = home.memory.index().bytes_read
    assert home.memory.index().files_read == 0

    session.turn("One more about wombats")

    assert home.memory.index().bytes_read == session.path.stat().st_size - size
    assert home.ids("wombats") == [session.id]


def test_a_bad_line_and_a_bad_file_are_named_and_stop_nothing(home):
    session = home.claude().turn("before the damage")
    with session.path.open("ab") as file:
        file.write(b'{"type": "user", "mess\n\x00\xff\xfe\n' + b"[" * 100_000 + b"\n")
        file.write(
            b'{"type":"user","uuid":"x","message":{"content":"bad \xff byte \\ud83d lone"}}\n'
        )
    session.turn("after the damage")
    broken = home.codex().path.with_name("rollout-broken.jsonl.zst")
    broken.write_bytes(b"not zstd at all")

    output = home.run("index").stdout

    assert f"{session.path.name}: 3 of 8 lines could not be read; the first is line 3" in output
    assert "rollout-broken.jsonl.zst: cannot be decompressed" in output
    assert len(home.said(session.id, "user")) == 3
    assert "rollout-broken" in home.run("sources").stdout


@posix_only
def test_unreadable_files_pipes_and_link_loops_stop_nothing(home):
    good, locked = home.claude().turn("readable"), home.claude().turn("locked away")
    locked.path.chmod(0)
    os.mkfifo(good.path.with_name("pipe.jsonl"))
    good.path.with_name("loop").symlink_to(good.path.parent)

    report = home.json("index", prefix=as_ordinary_user())
    assert report["sessions"] == 1
    assert "Permission denied" in report["problems"][0]["problem"]

    locked.path.chmod(0o600)
    assert home.json("index")["problems"] == []
    assert home.ids("locked") == [locked.id]


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.slow
def test_a_format_that_we_no_longer_understand_is_reported_until_it_recovers(home, name):
    path, content = sample(name, home)
    renamed = b"".join(
        json.dumps({**record, "type": "v9_" + record["type"]}).encode() + b"\n"
        for record in map(json.loads, content.splitlines())
    )
    path.write_bytes(content)
    home.memory.index()
    path.write_bytes(content + renamed)
    home.memory.index()

    (line,) = [line for line in home.run("sources").stdout.splitlines() if line.startswith("!")]
    assert line.startswith(f"! {name.removesuffix('-older')}:")
    assert "grew but gave no messages" in line

    path.write_bytes(content + renamed + content)
    assert home.memory.index().problems == []


def test_an_improved_reader_reads_its_sources_again(home, monkeypatch):
    session = home.claude().turn("The word is heliotrope")
    with monkeypatch.context() as older:
        older.setattr(ClaudeCodeReader, "version", 0)
        older.setattr(ClaudeCodeReader, "_read_user", lambda *_: None)
        home.memory.index()
    assert home.said(session.id) == ["Done."]

    home.memory.index()

    assert home.said(session.id) == ["The word is heliotrope", "Done."]


@pytest.mark.parametrize("new", ["pelican", "cormorant colony", "tern"])
def test_a_rewritten_file_is_noticed(home, new):
    session = home.claude().turn("first").turn("about the ostrich").turn("last")
    home.memory.index()
    before = session.path.stat()

    session.path.write_text(session.path.read_text().replace("ostrich", new))
    os.utime(session.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    home.memory.index()

    assert home.said(session.id, "user") == ["first", f"about the {new}", "last"]
    assert (home.ids("ostrich"), home.ids(new)) == ([], [session.id])


@pytest.mark.parametrize("kept", [slice(0, 0), slice(0, 2), slice(4, 6)])
def test_what_a_file_loses_at_either_end_stays(home, kept):
    session = home.claude().turn("one").turn("two").turn("three")
    home.memory.index()

    session.path.write_text("".join(session.path.read_text().splitlines(True)[kept]))
    home.memory.index()
    session.turn("four")
    home.memory.index()

    assert home.said(session.id, "user") == ["one", "two", "three", "four"]


def test_a_file_that_is_deleted_and_begun_again_loses_nothing(home):
    session = home.claude().turn("a month ago")
    home.memory.index()
    session.path.unlink()
    session.at(START + timedelta(days=31)).turn("resumed today")
    home.memory.index()

    assert home.said(session.id, "user") == ["a month ago", "resumed today"]


def test_archiving_and_compressing_make_no_copies(home):
    session = home.codex().turn("about the ibis").turn("about the ibis")
    home.memory.index()
    before = home.everything()
    archived = home.path / ".codex/archived_sessions" / f"{session.path.name}.zst"
    archived.parent.mkdir()
    archived.write_bytes(
        b"".join(map(zstandard.compress, session.path.read_bytes().splitlines(True)))
    )

    assert home.memory.index().sessions == 1
    session.path.unlink()
    archived.touch()
    assert home.memory.index().sessions == 1
    assert home.everything() == before
    assert len(home.said(session.id, "user")) == 2


def test_a_deleted_transcript_stays_searchable_without_the_cache(home):
    session = home.claude().turn("The deploy needs the VPN")
    home.run("index")

    session.path.unlink()
    assert home.json("index")["sessions"] == 1
    shutil.rmtree(home.cache)

    assert [hit["id"] for hit in home.json("search", "vpn")["hits"]] == [session.id]


@pytest.mark.parametrize("damage", ["delete", "empty", "halve", "garble the end"])
@pytest.mark.slow
def test_any_damaged_cache_file_is_mended(home, damage):
    home.copy(RECORDED / "codex")
    home.memory.index()
    expected = home.memory.search("cart total check")

    for pattern in (
        "progress",
        "meta.json",
        ".managed.json",
        "*.idx",
        "*.pos",
        "*.term",
        "*.fast",
        "*.fieldnorm",
        "*.store",
    ):
        path = next(home.cache.glob(f"*/{pattern}"))
        content = path.read_bytes()
        path.unlink()
        if damage != "delete":
            forms = {"empty": b"", "halve": content[: len(content) // 2]}
            path.write_bytes(forms.get(damage, content[:-20] + b"\xff" * 20))

        assert home.memory.search("cart total check") == expected, pattern


def test_a_restored_older_archive_is_not_searched_with_newer_postings(home):
    first = home.claude().turn("about herons")
    home.memory.index()
    backup = (home.data / "history.db").read_bytes()
    second = home.claude().turn("about storks").turn("and more storks")
    home.memory.index()
    second.path.unlink()

    (home.data / "history.db").write_bytes(backup)
    third = home.claude().turn("about cranes")
    home.memory.index()

    assert [home.ids(word) for word in ("herons", "storks", "cranes")] == [
        [first.id],
        [],
        [third.id],
    ]


def test_a_newer_format_is_refused_by_name_and_left_alone(home):
    home.claude().turn("hello there")
    home.run("index")
    with closing(sqlite3.connect(home.data / "history.db")) as db:
        db.execute("PRAGMA user_version = 99")
    before = (home.data / "history.db").read_bytes()

    for command in (["index"], ["search", "hello"], ["forget", "--before", "1d", "--yes"]):
        assert "history.db has format 99" in home.fails(*command)
    assert (home.data / "history.db").read_bytes() == before


def test_a_damaged_archive_is_named_and_never_replaced(home):
    home.run("index")
    (home.data / "history.db").write_bytes(b"something else" * 999)

    assert "history.db is damaged" in home.fails("index")
    assert (home.data / "history.db").read_bytes() == b"something else" * 999


def many_sessions(home, count=24):
    rng = random.Random(3)
    for number in range(count):
        session = home.claude(f"s{number}", start=START + timedelta(days=number))
        for turn in range(20):
            session.user(f"turn {turn} of session{number}x").command(
                "make", rng.randbytes(50_000).hex()
            )
            session.answer("Built.")


def start_index(home):
    return subprocess.Popen([BIN / "backstory", "index"], env=home.env, stdout=subprocess.DEVNULL)


@linux_only
@pytest.mark.slow
def test_a_killed_parallel_run_leaves_no_worker_and_resumes(home, tmp_path):
    many_sessions(home, 48)
    home.configure("index.workers = 3")
    total = sum(path.stat().st_size for path in home.path.glob(".claude/**/*.jsonl"))
    with start_index(home) as process:
        eventually(lambda: home.memory.sessions(limit=1))
        process.kill()
    home.wait_for_jobs()

    report = home.memory.index()

    assert report.bytes_read < total
    assert home.everything() == one_pass(home, tmp_path).everything()
    assert all(home.ids(f"session{number}x") == [f"s{number}"] for number in range(48))


@linux_only
@pytest.mark.slow
def test_a_worker_that_dies_costs_one_file_until_the_next_run(home):
    many_sessions(home)
    home.configure("index.workers = 2")
    with start_index(home) as process:
        workers = eventually(
            lambda: [
                pid
                for pid in home.processes()
                if b"history.workers" in Path(f"/proc/{pid}/cmdline").read_bytes()
            ]
        )
        os.kill(workers[0], signal.SIGKILL)

    assert process.returncode == 0
    assert len(home.memory.sessions()) == 23
    assert home.memory.index().sessions == 24


@posix_only
@pytest.mark.slow
def test_a_kill_at_any_moment_changes_no_answer(home, tmp_path):
    """Each run is killed one file operation later than the last, until one gets through."""
    home.copy(RECORDED / "codex")
    expected = one_pass(home, tmp_path)
    script = (
        "import os, sys\nfrom backstory import Backstory\nimport backstory.jobs.index\n"
        "left = int(sys.argv[1])\ndef die(event, _):\n    global left\n"
        "    left -= event in ('os.rename', 'os.mkdir', 'sqlite3.connect', 'os.chmod', 'os.remove')\n"
        "    left or os._exit(9)\nsys.addaudithook(die)\nBackstory.open().index()"
    )
    for steps in range(1, 99):
        for folder in (home.data, home.cache):
            shutil.rmtree(folder, ignore_errors=True)
        code = home.python(script, steps)
        home.memory.index()
        assert home.everything() == expected.everything()
        assert home.memory.search("cart total") == expected.memory.search("cart total")
        if code == 0:
            break
    assert 5 < steps < 98


@pytest.mark.slow
def test_a_huge_line_is_capped_and_a_larger_one_skipped(home):
    session = (
        home.claude().user("Dump it").command("cat big", f"opening {'x ' * 10_000_000} closing")
    )
    session.command("cat bigger", "y" * 70_000_000).turn("Still here")

    (problem,) = home.memory.index().problems

    output = home.memory.show(session.id).messages[1].output
    assert output.startswith("opening") and output.endswith("closing") and len(output) < 10_000
    assert "the first is line 5" in problem.problem
    assert home.said(session.id, "user") == ["Dump it", "Still here"]


@pytest.mark.slow
def test_progress_is_reported_batch_by_batch(home):
    many_sessions(home)
    steps = []

    home.memory.index(progress=steps.append)

    assert len(steps) > 1
    assert steps[0].bytes_done < steps[-1].bytes_done == steps[-1].bytes


@posix_only
def test_everything_stored_is_private(home):
    home.copy(RECORDED / "pi")
    home.run("index")
    home.prompt("A prompt that leaves a note in the log")

    paths = [path for top in (home.data, home.cache) for path in (top, *top.rglob("*"))]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize(
    ("variables", "data", "cache"),
    [
        ({"BACKSTORY_HOME": "one"}, "one/data", "one/cache"),
        ({"XDG_DATA_HOME": "d", "XDG_CACHE_HOME": "c"}, "d/backstory", "c/backstory"),
    ],
)
def test_the_store_can_be_moved(home, variables, data, cache):
    home.env |= {name: str(home.path / value) for name, value in variables.items()}
    home.run("index")

    assert (home.path / data / "history.db").exists()
    assert any((home.path / cache).iterdir())
    assert not home.data.exists() and not home.cache.exists()


def test_two_files_of_one_session_never_erase_each_other(home):
    first = home.claude("same").turn("one")
    second = home.claude("same", start=START + timedelta(minutes=1))
    second.path = second.path.with_name("copy.jsonl")
    second.turn("two")
    first.at(START + timedelta(minutes=2)).turn("three")
    home.memory.index()

    second.path.unlink()
    first.path.write_text(first.path.read_text().replace("three", "THREE"))
    home.memory.index()

    assert sorted(home.said("same", "user")) == ["THREE", "one", "two"]


def test_a_damaged_block_is_shown_as_such_and_stops_nothing(home):
    session = home.claude().turn("about kiwis").turn("about emus")
    home.memory.index()
    with closing(sqlite3.connect(home.data / "history.db")) as db, db:
        db.execute("UPDATE blocks SET body = x'00' WHERE id = 1")
    shutil.rmtree(home.cache)

    assert home.ids("emus") == [session.id]
    assert "is damaged" in home.run("show", session.id).stdout
    home.run("forget", session.id, "--yes")
    assert home.memory.index().sessions == 0


def test_a_file_that_cannot_be_stored_stops_no_other(home):
    bad, good = home.claude("bad", cwd="/code/new").turn("one"), home.claude("good").turn("two")
    home.run("forget", "--before", "2000-01-01", "--yes")
    refusal = "WHEN new.native_id = 'bad' BEGIN SELECT raise(ABORT, 'no'); END"
    with closing(sqlite3.connect(home.data / "history.db")) as db:
        db.execute(f"CREATE TRIGGER refuse BEFORE INSERT ON sessions {refusal}")
        (problem,) = home.memory.index().problems
        assert (problem.path, home.ids("two")) == (str(bad.path), [good.id])
        db.execute("DROP TRIGGER refuse")

    assert home.memory.index().problems == []
    assert home.memory.show("bad").session.project == "new"


def test_a_compressed_file_that_is_cut_short_is_reported(home):
    session, rng = home.codex(), random.Random(4)
    for _ in range(40):
        session.turn(rng.randbytes(4_000).hex(" ", 4))
    packed = zstandard.compress(session.path.read_bytes())
    session.path.with_suffix(".jsonl.zst").write_bytes(packed[: len(packed) // 2])
    session.path.unlink()

    report = home.memory.index()

    assert report.sessions == 1
    assert "could not be read" in report.problems[0].problem


def test_the_drafts_of_killed_writers_go_once_they_are_old(home):
    home.memory.index()
    old, young = (home.data / "state" / f".uses.{id * 8}.tmp" for id in "ab")
    home.memory.facts.remember("Deploys need the VPN")
    in_memory = home.data / "memory/owner" / old.name
    for draft in (old, young, in_memory):
        draft.touch()
    os.utime(old, (0, 0))

    home.memory.index()

    assert not in_memory.exists() and young.exists() and not old.exists()


@posix_only
@pytest.mark.parametrize("folder", [".codex", ".gemini"])
def test_an_agents_folder_that_cannot_be_entered_is_not_taken_for_absent(home, folder):
    (shut := home.path / folder).mkdir(0)

    problems = home.json("index", prefix=as_ordinary_user())["problems"]

    shut.chmod(0o700)
    assert any(str(shut) in one["path"] and "cannot be" in one["problem"] for one in problems)
