"""One suite that every reader of whole stores passes, on each shape in `stores/`."""

import json
import os
import random
import re
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from backstory import Backstory
from backstory.agents.registry import AGENT_TITLES

from support import RECORDED, SEEDS, START, Home, made_up_token
from support.spoiling import spoiled, spoiled_text
from support.store_files import SHAPES, STORES, place, sources
from support.system import remove_tree

every_shape = pytest.mark.parametrize("shape", SHAPES)
ASKED = ["Why does the cart total skip the first price?", "Merci, now for the café menu"]
ANSWERS = ["The total sliced off the first price.", "Gladly."]


def index(home):
    """Every file gets one time, which stands in where a format has none."""
    for path in home.path.rglob("*"):
        if "backstory" not in path.relative_to(home.path).parts:
            os.utime(path, (START.timestamp() + 60,) * 2)
    return Backstory.open(home=home.path, cwd=home.path / "project").index()


def held(home):
    return repr(home.everything()).replace(str(home.path), "~")


def alone(home):
    """A second home at the same path, so that ids made from paths are the same."""
    remove_tree(home.path)
    return Home(home.path)


def test_every_agent_has_a_fixture():
    with_fixtures = {one.name for folder in (STORES, RECORDED) for one in folder.iterdir()}

    assert AGENT_TITLES.keys() <= with_fixtures


@every_shape
@pytest.mark.slow
def test_the_story_is_read(home, shape):
    made, lacks = place(home, STORES / shape), STORES / shape / "lacks"
    lacks = lacks.read_text().split() if lacks.exists() else []
    before = {path: set(path.parent.iterdir()) for path in made if path.parent != home.path}
    index(home)

    report = Backstory.open(home=home.path, cwd=home.path / "project").index()

    assert (report.sessions, report.files_read, report.problems) == (1, 0, [])
    (read,) = home.everything()
    session, messages = read.session, read.messages
    assert session.agent == shape.partition("/")[0]
    assert [one.text for one in messages if one.role == "user"] == ASKED
    assert [one.text for one in messages if one.final] == ANSWERS
    assert "cwd" in lacks or session.cwd in ("/home/dev/shop", str(home.path / "project"))
    assert "times" in lacks or START <= session.started <= session.ended < START + timedelta(
        hours=1
    )
    if "command" not in lacks:
        (command,) = (one for one in messages if one.role == "command")
        assert command.text == "python check.py"
        assert "output" in lacks or "AssertionError: 100 != 350" in command.output
        assert "exit_code" in lacks or (command.exit_code, command.failed) == (1, True)
    if "edit" not in lacks:
        (edit,) = (one for one in messages if one.role == "edit")
        assert edit.text.endswith("cart.py") and "sum(prices)" in edit.output and not edit.failed
        assert "old_text" in lacks or "sum(prices[1:])" in edit.replaced
    assert b"noise" not in home.stored_bytes()
    assert home.ids("café menu") == [session.id]
    assert all(set(path.parent.iterdir()) == files for path, files in before.items())


@every_shape
@pytest.mark.slow
def test_cut_anywhere_and_completed_it_gives_what_one_pass_gives(home, shape):
    place(home, STORES / shape)
    index(home)
    whole, rng = held(home), random.Random(1)

    shares = [0.1, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 0.97]
    for share in (*shares, *(rng.random() for _ in range(4 * SEEDS - 4))):
        home = alone(home)
        for size in sorted([share, rng.random()]):

            def cut(path, content, size=size):
                part = content[: int(len(content) * size)]
                if path.suffix == ".sql":  # The tables, and some of the rows.
                    first = content.upper().find(b"INSERT")
                    return content[: max(first, part.rfind(b";\n") + 1)]
                return (
                    part if path == max(sources(STORES / shape), key=os.path.getsize) else content
                )

            place(home, STORES / shape, cut)
            assert "report this" not in repr(index(home).problems)
        place(home, STORES / shape)

        assert index(home).problems == []
        assert held(home) == whole


@every_shape
@pytest.mark.slow
def test_crlf_and_a_bom_change_nothing(home, shape):
    place(home, STORES / shape)
    index(home)
    plain, home = held(home), alone(home)

    def saved_on_windows(path, content):
        return (
            content if path.suffix == ".sql" else b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n")
        )

    place(home, STORES / shape, saved_on_windows)

    assert index(home).problems == [] and held(home) == plain


@every_shape
@pytest.mark.parametrize(
    "oddity", [b"\xff\xfe", rb"\ud83d", "\u2028".encode(), made_up_token().encode()]
)
@pytest.mark.slow
def test_odd_text_costs_no_message_and_a_secret_is_not_kept(home, shape, oddity):
    def changed(path, content):
        is_unfit = path.suffix == ".sql" and oddity[0] == 255
        return (
            content if is_unfit else content.replace(b"cart total", b"cart " + oddity + b" total")
        )

    place(home, STORES / shape, changed)

    assert index(home).problems == []
    assert len(home.said(home.memory.sessions()[0].ref, "user")) == 2
    assert made_up_token()[4:].lower().encode() not in home.stored_bytes()


def spoil_rows(path, rng):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        for (table,) in db.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table'"
        ).fetchall():
            for _, column, *_ in db.execute(f'PRAGMA table_info("{table}")').fetchall():
                for row, value in db.execute(f'SELECT rowid, "{column}" FROM "{table}"').fetchall():
                    new = spoiled(value, rng)
                    new = new if isinstance(new, str | bytes | float | None) else json.dumps(new)
                    if new != value and not (isinstance(value, int) and new == str(value)):
                        try:
                            db.execute(
                                f'UPDATE "{table}" SET "{column}" = ? WHERE rowid = ?', (new, row)
                            )
                        except sqlite3.IntegrityError:
                            continue


@every_shape
@pytest.mark.slow
def test_empty_and_wrongly_typed_records_never_crash_it(home, shape):
    place(home, STORES / shape, lambda _path, _content: b"")
    assert index(home).problems == []
    for seed in range(30 + 10 * SEEDS):
        rng = random.Random(seed)

        def changed(path, content, rng=rng):
            return (
                content if path.suffix == ".sql" else spoiled_text(content.decode(), rng).encode()
            )

        for path in place(home, STORES / shape, changed):
            if path.read_bytes().startswith(b"SQLite"):
                spoil_rows(path, rng)

        assert "report this" not in repr(index(home).problems), seed


@every_shape
@pytest.mark.slow
def test_a_deleted_store_stays_in_history_and_a_forgotten_one_stays_out(home, shape):
    made = place(home, STORES / shape)
    index(home)
    for path in made:
        path.unlink()
    assert index(home).sessions == 1

    home.memory.forget(home.memory.sessions()[0].ref)
    place(home, STORES / shape)

    assert index(home).sessions == 0 and b"sliced" not in home.stored_bytes()


@pytest.mark.slow
def test_every_phrase_in_the_public_samples_is_found_as_typed(tmp_path, shared_data):
    public = shared_data / "transcripts/public"
    sections = re.findall(
        r"(?ms)^## ([a-z-]+)\n(.*?)(?=^## |\Z)", (public / "SOURCES.md").read_text("utf-8")
    )
    missing = []
    for agent, table in (one for one in sections if one[0] in AGENT_TITLES):
        home = Home(tmp_path / agent)
        home.copy(public / agent)
        home.configure('index.roots = ["~/code"]')
        report = home.memory.index()
        typed = [
            text for one in home.memory.sessions(agent=agent) for text in home.said(one.ref, "user")
        ]
        phrases = re.findall(r"(?m)^\| `[^|]*\|[^|]*\|[^|]*\| `([^|]*)` \|", table)
        assert phrases
        missing += [
            (agent, one) for one in phrases if one not in "\n".join(typed)
        ] + report.problems

    assert missing == []


def test_an_agent_that_hands_its_transcripts_in_keeps_its_own_name(home):
    lines = [
        {"agent": "hal", "session": "s 1", "cwd": "/code/shop", "role": "user", "text": "Open it"},
        {"role": "assistant", "text": "The doors stay shut."},
        {"session": "two", "role": "user", "text": "Sing"},
    ]
    (folder := home.path / "handed in").mkdir()
    (folder / "log.jsonl").write_text("".join(json.dumps(one) + "\n" for one in lines))
    home.env["BACKSTORY_TRANSCRIPTS"] = str(folder)

    assert home.json("index")["sessions"] == 2
    assert [one["ref"] for one in home.json("search", "doors", "--agent", "hal")["hits"]] == [
        "hal:s-1"
    ]
    assert "backstory handoff hal:s-1" in home.fails("resume", "hal:s-1")
