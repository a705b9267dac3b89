"""Forgetting leaves no byte of the text, and it does not come back."""

import shutil
from datetime import timedelta

import pytest

from support import FIX, PROBLEM, QUESTION, RECORDED, START, posix_only

# A word that is its own stem, so that the postings hold it as it is.
WORD = "qzxwombat"


def everywhere(session):
    session.branch = f"fix/{WORD}"
    session.user(f"{PROBLEM} {WORD}").command(f"echo {WORD}", WORD).edit(f"/{WORD}.py", WORD, WORD)
    return session.answer(f"{FIX} {WORD}").write(type="ai-title", aiTitle=WORD)


def is_stored(home):
    return WORD.encode() in home.stored_bytes()


@pytest.mark.parametrize("how", ["session", "project", "date"])
def test_no_byte_is_left_and_nothing_comes_back_until_the_tombstone_is_lifted(home, how):
    gone = everywhere(home.claude())
    kept = home.claude(cwd="/code/blog", start=START + timedelta(days=5)).turn("About the blog")
    home.run("index")
    assert WORD in home.prompt(f"{QUESTION} {WORD}")
    (old_postings,) = home.cache.glob("postings-*")
    what = {
        "session": [gone.id[:8]],
        "project": ["--project", "shop"],
        "date": ["--before", "2025-03-12"],
    }

    assert home.json("forget", *what[how], "--yes")["forgotten"] == [f"claude-code:{gone.id}"]

    assert not is_stored(home)
    assert not old_postings.exists()
    assert home.ids("blog") == [kept.id]
    gone.turn(f"It goes on about {WORD}")
    gone.path.rename(gone.path.parent.parent / gone.path.name)
    home.wait_for_jobs()
    shutil.rmtree(home.cache)
    assert home.json("index")["sessions"] == 1
    assert not is_stored(home)

    (tombstone,) = home.json("forget", "--list")["tombstones"]
    home.run("forget", "--lift", tombstone["id"])
    assert len(home.said(gone.id, "user")) == 2
    assert home.memory.show(gone.id).session.title == WORD


def test_a_dry_run_or_a_missing_yes_changes_nothing(home):
    session = everywhere(home.claude())
    home.run("index")

    assert session.id in home.run("forget", session.id, "--dry-run", "--yes").stdout
    assert "Pass --yes" in home.run("forget", session.id, code=1).stderr
    home.run("forget", session.id, stdin="n\n", code=1)
    home.run("forget", "--yes", code=2)
    home.run("forget", "--project", "", "--before", "1d", "--yes", code=2)
    assert "No session matches" in home.fails("forget", "", "--yes")
    assert "No project is named" in home.fails("forget", session.id, "--project", "blog", "--yes")
    assert "in the future" in home.fails("forget", "--before", "2999-01-01", "--yes")
    assert "no tombstone 4" in home.fails("forget", "--lift", 4)
    assert home.ids(WORD) == [session.id]
    assert home.memory.tombstones() == []

    home.run("forget", session.id, stdin="y\n")
    assert home.ids(WORD) == []


def test_a_session_that_spans_the_date_keeps_only_its_later_part(home):
    session = everywhere(home.claude())
    session.branch = "main"
    session.user(f"Overnight {WORD}").at(START + timedelta(days=3)).answer("Good morning.")
    session.turn("And the later question")
    home.memory.index()

    home.memory.forget(before=START + timedelta(days=1))
    session.write(type="ai-title", aiTitle=WORD)
    home.memory.index()

    assert home.said(session.id) == ["Good morning.", "And the later question", "Done."]
    assert not is_stored(home)

    home.memory.lift(1)
    assert home.said(session.id, "user")[1:] == [f"Overnight {WORD}", "And the later question"]


@pytest.mark.parametrize("forked", ["before", "after"])
def test_a_fork_does_not_bring_the_text_back(home, forked):
    original = everywhere(home.claude())
    home.memory.index()
    if forked == "after":
        home.memory.forget(original.id)
    fork = original.fork(home).turn("The fork's own question")
    home.memory.index()
    if forked == "before":
        home.memory.forget(original.id)
    fork.write(type="ai-title", aiTitle=WORD)
    home.memory.index()

    assert home.said(fork.id, "user") == ["The fork's own question"]
    assert not is_stored(home)


def test_subagents_go_with_their_session(home):
    home.copy(RECORDED / "codex")
    home.memory.index()
    assert "is a subagent of codex:01a2ab9d-33a1" in home.fails("forget", "01a2ab9d-4646", "--yes")

    home.memory.forget("01a2ab9d-33a1")
    for path in home.path.glob(".codex/**/*.jsonl"):
        path.touch()

    assert home.memory.index().sessions == 7
    assert b"only check.py calls" not in home.stored_bytes()


def test_a_forgotten_project_stays_out_under_a_new_folder(home):
    folder = home.repository("shop", "https://example.com/team/shop.git")
    home.claude(cwd=folder).turn("Some work")
    home.memory.index()
    home.memory.forget(project="shop")

    everywhere(home.claude(cwd=folder.rename(home.path / "renamed")))

    assert home.memory.index().sessions == 0
    assert not is_stored(home)


def test_a_session_that_looked_the_text_up_holds_no_copy(home):
    gone = everywhere(home.claude())
    home.memory.index()
    other = home.claude().user("What happened with the export?")
    other.command("cd /x && backstory search export | head", home.run("search", "export").stdout)
    other.command(f'"/my bin/backstory" show {gone.id}', home.run("show", gone.id).stdout)
    other.call("mcp__backstory__search", query="export").result(WORD)
    home.memory.index()

    home.memory.forget(gone.id)

    assert not is_stored(home)


@posix_only
def test_a_forget_that_is_killed_is_finished_by_the_next_run(home):
    session = everywhere(home.claude())
    home.memory.index()
    home.prompt(f"{QUESTION} {WORD}")
    script = (
        "import os, sys\nfrom backstory import Backstory\n"
        "sys.addaudithook(lambda event, _: event == 'shutil.rmtree' and os._exit(9))\n"
        "Backstory.open().forget(sys.argv[1])"
    )
    assert home.python(script, session.id) == 9
    assert is_stored(home)

    home.memory.index()

    assert not is_stored(home)


def test_subagents_that_start_after_forgetting_stay_out_at_any_depth(home):
    parent = home.codex().turn("Some work")
    home.memory.index()
    home.memory.forget(parent.id)
    for hours in (1, 2):
        parent = home.codex(parent_thread_id=parent.id, start=START + timedelta(hours=hours)).turn(
            WORD
        )

    assert home.memory.index().sessions == 0
    assert not is_stored(home)


def test_forgetting_a_project_names_the_sessions_that_visited_it(home):
    home.claude().turn("Some work")
    visitor = home.claude(cwd="/code").user("Go").edit("/code/shop/a.py", "a", "b")
    home.claude(cwd="/code/shopping").user("Go").edit("/code/shopping/a.py", "a", "b")
    home.run("index")

    assert visitor.id in home.run("forget", "--project", "shop", "--dry-run").stdout
    assert home.json("forget", "--project", "shop", "--yes")["visitors"] == [
        f"claude-code:{visitor.id}"
    ]


def test_our_output_is_known_under_any_name_and_other_output_is_kept(home):
    gone = everywhere(home.claude())
    home.memory.index()
    other = home.claude().user("What happened?")
    for words in (
        ["show", gone.id],
        ["search", WORD],
        ["show", gone.id, "--json"],
        ["search", WORD, "--json"],
    ):
        other.command("scripts/run it", home.run(*words).stdout)
    other.command("time uv run --project x backstory --json show y | tail -1", WORD)
    other.command("pytest -q; backstory --version", "kiwi").command(
        "git commit -m 'backstory search'", "kiwi"
    )
    home.memory.index()
    home.memory.forget(gone.id)

    assert not is_stored(home)
    assert [one.output for one in home.memory.show(other.id).messages][-2:] == ["kiwi"] * 2


@pytest.mark.parametrize("name", ["projects/shop/shop.org", "journal.org"])
def test_an_org_file_that_cannot_be_searched_is_named(shop, name):
    shop.talk("one").turn("When does the walrus eat?")
    shop.tasks.add("Export")
    shop.memory.index()
    (path := shop.store / name).write_bytes("* Café\n".encode("cp1252"))

    said = shop.home.run("forget", "claude:one", "--yes", cwd=shop.folder).stderr

    assert said.count(f"Not searched for what came from these sessions: {path}") == 1


@pytest.mark.parametrize("first", [("claude:one",), ("--project", "shop")])
@pytest.mark.parametrize("was", ["kept", "unreadable"])
@pytest.mark.slow
def test_forgetting_a_session_again_erases_what_is_left_of_it(shop, first, was):
    for id, said in (("one", "The walrus eats at noon"), ("one-more", "The seal eats at nine")):
        talk, session = shop.agent(id)
        talk.answer("Noted.")
        session.captures.add("decision", said)
    shop.memory.index()
    text = shop.text()
    if was == "unreadable":
        shop.write(f"{text}* Café\n".encode("cp1252"))
    shop.run("forget", *first, "--yes")
    shop.write(text)
    assert "walrus" in shop.run("forget", "claude:one", "--dry-run") and shop.text() == text

    shop.run("forget", "claude:one", "--yes", "--with-saved")

    assert [one.title for one in shop.captures.list()] == ["The seal eats at nine"]
    assert b"walrus" not in shop.home.stored_bytes() and len(shop.memory.tombstones()) == 1
    assert "is forgotten already" in shop.fails("forget", "claude:one", "--yes")
