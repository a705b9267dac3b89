"""What is said while Backstory is off stays out of the archive, unless the person asks for it."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from backstory.core.settings import Settings
from backstory.history.access import open_history
from backstory.history.live import LiveSession

KEPT = ["about herons", "about storks", "about cranes"]
EVERYTHING = ["about herons", "about walruses", "about storks", "about narwhals", "about cranes"]


def date_lines_now(session):
    """Have a transcript date each line as it is written, clear of a tick of the files' clock."""
    write = session.write

    def write_now(**record):
        time.sleep(0.02)
        write(**record, timestamp=datetime.now(UTC).isoformat())
        time.sleep(0.02)
        return session

    session.write = write_now
    return session


def make_speaker(home, agent):
    if agent != "undated":
        return date_lines_now(getattr(home, agent)("chat")).user
    path = home.path / ".local/share/backstory-transcripts/chat.jsonl"
    path.parent.mkdir(parents=True)

    def say(prompt):
        time.sleep(0.02)
        with path.open("a") as file:
            file.write(json.dumps({"role": "user", "text": prompt, "title": prompt}) + "\n")
        time.sleep(0.02)

    return say


def talk_through_two_pauses(home, agent, *, index_while_off=False):
    say = make_speaker(home, agent)
    say(EVERYTHING[0])
    for hidden, shown in (EVERYTHING[1:3], EVERYTHING[3:]):
        home.memory.switch(on=False)
        say(hidden)
        home.memory.switch(on=False)
        if index_while_off:
            home.memory.index()
        home.memory.switch(on=True)
        say(shown)


def assert_kept_out(home):
    home.memory.index()
    assert home.said("chat") == KEPT
    assert b"walrus" not in home.stored_bytes() and b"narwhal" not in home.stored_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["claude", "codex", "undated"])
@pytest.mark.parametrize("index_while_off", [False, True])
def test_it_stays_out_until_it_is_asked_for(home, monkeypatch, agent, index_while_off):
    talk_through_two_pauses(home, agent, index_while_off=index_while_off)
    assert_kept_out(home)

    shutil.rmtree(home.cache)
    monkeypatch.setattr("backstory.history.sources.CLEANING_VERSION", 99)
    assert_kept_out(home)

    home.run("index", "--include-off")
    assert home.said("chat") == EVERYTHING


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["claude", "undated"])
def test_it_stays_out_after_a_restore_and_a_repair(home, tmp_path, agent):
    talk_through_two_pauses(home, agent)
    home.run("export", "backup", tmp_path / "backup.zip")
    shutil.rmtree(home.data)

    home.run("restore", tmp_path / "backup.zip")
    assert_kept_out(home)

    with closing(sqlite3.connect(home.data / "history.db")) as db, db:
        db.execute("UPDATE blocks SET body = x'00' WHERE id = (SELECT min(id) FROM blocks)")
    home.run("doctor", "--repair")
    assert_kept_out(home)


def test_on_says_how_to_ask_for_it(home):
    assert "--include-off" not in home.run("on").stdout
    home.run("off")
    assert "backstory index --include-off" in home.run("on").stdout


def test_a_title_that_may_sum_it_up_is_not_taken(home):
    session = date_lines_now(home.claude("chat")).user("about herons")
    home.memory.switch(on=False)
    session.user("about walruses").write(type="ai-title", aiTitle="Walrus facts")
    date_lines_now(home.claude(branch="narwhal")).user("about narwhals")
    home.memory.switch(on=True)

    assert home.memory.index().sessions == 1
    assert [session.title for session in home.memory.sessions()] == ["about herons"]
    assert b"walrus" not in home.stored_bytes() and b"narwhal" not in home.stored_bytes()


def test_a_session_that_is_not_indexed_yet_is_read_without_it(home):
    talk_through_two_pauses(home, "claude")
    environment = home.memory.environment

    with open_history(environment, Settings()) as history:
        live = LiveSession(history, environment, "claude-code:chat").read_messages()

    assert [said.message.text for said in live] == KEPT


def test_the_brief_after_a_compaction_leaves_it_out(home):
    session = date_lines_now(home.claude("chat")).user("Go").edit("/code/shop/heron.py", "a", "b")
    home.memory.switch(on=False)
    session.edit("/code/shop/walrus.py", "a", "b")
    home.memory.switch(on=True)

    brief = home.event("SessionStart", "chat", source="compact", transcript_path=str(session.path))

    assert "heron.py" in brief and "walrus" not in brief


def test_the_switch_holds_even_if_the_settings_are_invalid(home):
    say = make_speaker(home, "undated")
    home.configure("no such = setting")
    home.run("off")
    say("about walruses")
    assert "may also leave out" in home.run("on").stderr
    home.configure("")

    assert home.memory.index().sessions == 0
