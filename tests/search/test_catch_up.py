"""A search first reads what is new, and leaves out the question that it was made for."""

import itertools
import subprocess
import time

import pytest

from backstory import Backstory
from backstory.store.transaction import history_write_lock

from support import FIX, PROBLEM, QUESTION, as_ordinary_user, posix_only, snapshot
from support.mcp_client import served


def test_new_turns_sessions_and_agents_are_found_without_indexing(home):
    first = home.claude().turn("Feed the otter")
    assert home.ids("otter") == [first.id]
    first.turn("Feed the heron")
    second = home.codex().turn("Count the herons")

    done = home.run("search", "heron")

    assert first.id in done.stdout
    assert second.id in done.stdout
    assert done.stderr == ""
    home.memory.index()
    assert "Count the herons" in "".join(
        page.read_text() for page in home.data.rglob("digest/*/*.md")
    )


def test_nothing_is_written_if_nothing_is_new(home):
    session = home.claude().turn(PROBLEM)
    home.memory.index()
    warnings = []
    memory = Backstory.open(home=home.path, notify=warnings.append)
    before = (home.data / "history.db").read_bytes()

    with history_write_lock(memory.environment, timeout=0):
        assert [hit.id for hit in memory.search("invoice")] == [session.id]

    assert warnings == []
    assert (home.data / "history.db").read_bytes() == before


def test_a_search_does_not_wait_for_the_job_and_says_what_it_lacks(home):
    old = home.claude().turn(PROBLEM)
    home.memory.index()
    new = home.claude().turn(PROBLEM)

    with history_write_lock(home.memory.environment, timeout=0):
        done = home.run("search", "invoice")

    assert old.id in done.stdout
    assert new.id not in done.stdout
    assert "Not searched yet: what is new in 1 transcript" in done.stderr


def test_a_backlog_is_read_a_part_at_a_time(home, monkeypatch):
    for number in range(3):
        home.claude().turn(f"{PROBLEM} {number}")
    warnings = []
    memory = Backstory.open(home=home.path, notify=warnings.append)
    monkeypatch.setattr(time, "monotonic", itertools.count(step=5).__next__)

    assert [len(memory.search("invoice")) for _ in range(3)] == [1, 2, 3]
    assert [warning.split(".")[0] for warning in warnings] == [
        "Not searched yet: what is new in 2 transcripts",
        "Not searched yet: what is new in 1 transcript",
    ]


@posix_only
def test_a_read_only_store_is_searched_as_it_is(home):
    old = home.claude().turn(PROBLEM)
    home.run("index")
    home.claude().turn(PROBLEM)
    subprocess.run(["chmod", "-R", "a-w", home.data, home.cache], check=True)

    done = home.run("search", "invoise", prefix=as_ordinary_user())

    assert old.id in done.stdout
    assert "what is new in 1 transcript" in done.stderr


def test_nothing_is_read_while_off_or_for_a_guest(home):
    home.claude().turn(PROBLEM)

    assert Backstory.open(home=home.path, principal="sam").search("invoice") == []
    assert not (home.data / "history.db").exists()
    home.run("off")
    before = snapshot(home.data)
    assert home.ids("invoice") == []
    assert snapshot(home.data) == before


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("search", {"query": "invoice"}, "Turkish"),
        ("search", {"action": "blame", "query": "export.py"}, "claude-code:fresh"),
        ("search", {"action": "how", "query": "pytest"}, "pytest -q"),
        ("show", {"ref": "claude-code:fresh"}, "utf-8-sig"),
    ],
)
@pytest.mark.slow
def test_the_tools_read_what_is_new(shop, tool, arguments, expected):
    session = shop.home.claude("fresh", cwd=shop.folder).user(PROBLEM)
    session.edit(shop.folder / "export.py", "a", "b").command("pytest -q", "1 passed").answer(FIX)

    with served(shop) as call:
        assert expected in call(tool, **arguments)
    shop.home.wait_for_jobs()


def test_a_session_does_not_find_its_own_question(home):
    old = home.claude().turn(PROBLEM, FIX)
    asking = home.claude().turn("Feed the otter").user(QUESTION)
    asking.answer("I will look for the invoice export crash.", stop="tool_use")
    inside = Backstory.open(home=home.path, session=asking.id)

    assert [hit.id for hit in inside.search(QUESTION)] == [old.id]
    assert [hit.id for hit in inside.search("otter")] == [asking.id]
    assert asking.id in home.ids(QUESTION)
    asking.answer("It was the encoding.")
    assert asking.id in [hit.id for hit in inside.search(QUESTION)]


def test_a_caller_with_no_name_is_known_by_its_waiting_call(home):
    old = home.claude().turn("Plan the remediation")
    asking = home.claude().user("What was the remediaton about, for the audit?")
    asking.call("mcp__backstory__search", query="remediaton")

    assert home.ids("remediaton") == [old.id]
    assert home.ids("audit") == [asking.id]
