"""What an earlier release stored meets today's rules, with or without its transcript."""

import sqlite3
from contextlib import closing, contextmanager
from datetime import timedelta

import pytest

from backstory.agents import claude_code, recorder
from backstory.agents.message import TYPED
from backstory.agents.prompts import Prompt
from backstory.history import clean, upgrade
from backstory.jobs.index import index_history

from support import START, Home, made_up_token

REFUSED = (
    "The user doesn't want to proceed with this tool use. The tool use was rejected."
    " To tell you how to proceed, the user said:\n"
)
ANSWERED = 'User has answered your questions: "Which port?"="{}". You can now continue with them.'
WRAPPED = "<system_instruction>\nYou are working inside a launcher.\n</system_instruction>\n\n"


@contextmanager
def first_release():
    """Store prompts and results as they are logged, as the first release did."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recorder, "parse_prompt", lambda text, *_: Prompt(TYPED, text))
        patch.setattr(recorder.MessageRecorder, "note_private", lambda *_: None)
        patch.setattr(claude_code.ClaudeCodeReader, "_read_response", lambda *_: False)
        patch.setattr(claude_code.ClaudeCodeReader, "version", 1)
        patch.setattr(clean, "redact_secrets", str)
        patch.setattr(upgrade, "_format_current_version", str)
        yield


def write_session(home):
    session = home.claude("old").user(f"{WRAPPED}Fix the invoice export for Turkish names")
    session.call("Bash", command="rm -r build").result(f"{REFUSED}use make clean", failed=True)
    session.call("AskUserQuestion", questions=[{"question": "Which port?"}])
    session.result(ANSWERED.format("6543")).answer("Fixed.").turn("Tool loaded.", "Loaded.")
    session.turn("Implement the following plan:\n\n# Faster export\nStream the rows.")
    return session


def write_secrets(home):
    session = home.claude("secret", start=START + timedelta(days=1))
    session.turn("Plan the <private>boathouse</private> party invitations", made_up_token())
    return session.write(type="ai-title", aiTitle="Boathouse party")


def test_an_upgrade_with_the_transcripts_gives_what_a_first_reading_gives(home, tmp_path):
    fresh = Home(tmp_path / "fresh")
    write_session(home), write_secrets(home)
    fresh.copy(home.path)
    with first_release():
        home.memory.index()
    fresh.memory.index()
    assert home.everything() != fresh.everything()

    home.memory.index()

    assert home.everything() == fresh.everything()
    ours, theirs = (either.memory.search("make clean")[0] for either in (home, fresh))
    assert (ours.snippet, ours.turn) == (theirs.snippet, theirs.turn)


@pytest.mark.parametrize("by_backup", [False, True])
def test_what_is_stored_is_cleaned_without_its_transcript(home, tmp_path, by_backup):
    sessions = write_session(home), write_secrets(home)
    with first_release():
        home.memory.index()
        (page,) = home.data.glob("digest/shop/today-2025-03-11.md")
        page.write_text(page.read_text() + "Ask Dana about the cake.\n")
        assert "boathouse" in page.read_text().lower()
        if by_backup:
            home.run("export", "backup", tmp_path / "old.zip")
    for session in sessions:
        session.path.unlink()

    if by_backup:
        home = Home(tmp_path / "new")
        home.run("restore", tmp_path / "old.zip")
    else:
        home.memory.index()

    shown = home.memory.show("old")
    assert [(said.turn, said.origin, said.text) for said in shown.messages if not said.tool] == [
        (1, "typed", "Fix the invoice export for Turkish names"),
        (2, "typed", "use make clean"),
        (2, "typed", "Which port?\n→ 6543"),
        (2, "agent", "Fixed."),
        (2, "agent", "Loaded."),
        (3, "plan", "# Faster export\nStream the rows."),
        (3, "agent", "Done."),
    ]
    assert (shown.session.title, shown.session.prompts) == (shown.messages[0].text, 2)
    assert home.ids("6543", kind="session") == ["old"]
    stored = home.stored_bytes()
    assert b"boathouse" not in stored and made_up_token().lower().encode() not in stored
    digest = "".join(path.read_text() for path in home.data.glob("digest/shop/*.md"))
    assert "Ask Dana about the cake." in digest and "party invitations" in digest
    assert "launcher" not in digest


def test_an_upgrade_that_runs_out_of_time_carries_on_and_runs_once(home):
    sessions = [home.claude(f"s{number}").turn(f"{WRAPPED}Fix it") for number in range(30)]
    with first_release():
        home.memory.index()
    for session in sessions:
        session.path.unlink()

    def count_upgraded():
        return sum(home.said(session.id, "user") == ["Fix it"] for session in sessions)

    def list_blocks():
        with closing(sqlite3.connect(home.data / "history.db")) as db:
            return db.execute("SELECT id FROM blocks").fetchall()

    index_history(home.memory.environment, timeout=1, request=None, deadline=0)
    assert 0 < count_upgraded() < 30
    home.memory.index()
    assert count_upgraded() == 30
    blocks = list_blocks()
    home.memory.index()
    assert list_blocks() == blocks


def test_forgotten_words_do_not_come_back_from_a_fork(home):
    original = home.claude().user("Clean up")
    original.call("Bash", command="rm -r a").result(f"{REFUSED}spare the walrus", failed=True)
    original.call("AskUserQuestion", questions=[{"question": "Which port?"}])
    original.result(ANSWERED.format("the narwhal one")).call("Bash", command="ls")
    fork = original.result("a").fork(home)
    with first_release():
        fork.turn("A new question")
        home.memory.index()
        home.memory.forget(original.id)
    original.path.unlink()
    lines = fork.path.read_text().splitlines(True)
    fork.path.write_text("".join(lines[:-2]))
    for operation in ("enqueue", "remove"):  # The first release passed over these lines.
        fork.write(type="queue-operation", operation=operation, content="mind the dugong")
    fork.path.write_text(fork.path.read_text() + "".join(lines[-2:]))

    home.memory.index()

    assert home.said(fork.id) == ["A new question", "Done."]
    assert not any(word in home.stored_bytes() for word in (b"walrus", b"narwhal", b"dugong"))
