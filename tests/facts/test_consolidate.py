"""Evidence, duplicates, contradictions and the review queue, with no model."""

import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support import BIN, eventually, posix_only, snapshot

LUNCH = "Reviews are wanted before lunch"


def test_evidence_becomes_a_fact_only_when_two_sessions_have_seen_it(shop):
    for _ in range(3):
        assert shop.json("observe", LUNCH, "--session", "one")["sessions"] == 1
    assert shop.json("consolidate")["promoted"] == [] == shop.found("lunch")

    shop.run("observe", "reviews are wanted before lunch.", "--session", "two")
    (fact,) = shop.json("consolidate")["promoted"]

    assert (fact["source"], fact["pinned"]) == ("observation", False)
    assert len(shop.found("lunch")) == 1
    assert shop.memory.consolidate().pending == []


def test_the_count_can_be_set_and_an_explicit_fact_promotes_nothing_else(shop):
    shop.observe("A passing remark", ["one"])
    shop.observe(LUNCH)

    shop.facts.remember("Said on purpose")
    shop.run("observe", "Wanted now", "--min-count", "1")
    shop.run("consolidate", "--min-count", "3")
    shop.home.configure("facts.min_count = 3")
    shop.run("consolidate")

    assert shop.known() == ["Said on purpose", "Wanted now"]
    assert shop.memory.status().health.facts.observations == 2


def test_the_background_job_promotes(shop):
    shop.observe(LUNCH)

    shop.home.hook({"hook_event_name": "Stop", "session_id": "two"})

    assert eventually(shop.known) == [LUNCH]


def test_two_values_under_one_slug_are_no_repetition_and_a_question_is_no_evidence(shop):
    shop.observe("The port is 5432", ["one"], slug="port")
    shop.observe("The port is 6543", ["two"], slug="port")
    shop.observe("Dana likes it brief", ["one"], slug="style")
    shop.observe("Short answers please Dana", ["two"], slug="style")
    shop.observe("Kim likes tea", ["one"], slug="note")
    shop.observe("Deploys are manual", ["two"], slug="note")

    assert [one.slug for one in shop.memory.consolidate().promoted] == ["style"]
    for text in ("Why my build is failing?", "why is my build failing"):
        assert "question" in shop.fails("observe", text)
    assert "persona" in shop.fails("observe", "You are rude", "--scope", "self")


CHANGES = {
    "edited": lambda shop, fact: shop.facts.edit(
        fact.ref, description="Evenings suit code reading"
    ),
    "edited by hand": lambda shop, fact: Path(fact.path).write_text("Evenings suit code reading"),
    "archived": lambda shop, fact: shop.facts.archive(fact.ref),
    "superseded": lambda shop, fact: shop.facts.supersede(fact.ref, "Any time will do"),
    "deleted": lambda shop, fact: Path(fact.path).unlink(),
    "purged": lambda shop, fact: shop.facts.purge(fact.ref),
}


@pytest.mark.parametrize("slug", [None, "lunch"])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.slow
def test_promotion_never_undoes_a_person(shop, change, slug):
    shop.observe(LUNCH, slug=slug)
    (fact,) = shop.memory.consolidate().promoted
    CHANGES[change](shop, fact)
    shop.facts.commit()  # A file that was written over gets its id again.
    files = snapshot(shop.store / "owner")

    shop.memory.consolidate()
    shop.observe(LUNCH, ["three", "four"], slug=slug)
    result = shop.memory.consolidate()

    assert snapshot(shop.store / "owner") == files
    assert (len(result.declined), result.conflicts) == (1, [])


def test_an_observation_at_odds_with_a_fact_waits_for_a_person(shop):
    shop.facts.remember("Staging listens on port 5432", slug="port")
    shop.observe("Staging listens on port 6543")

    (doubt,) = shop.memory.consolidate().conflicts

    assert shop.known() == ["Staging listens on port 5432"]
    assert (doubt.b.ref, doubt.b.description) == ("", "Staging listens on port 6543")
    shop.facts.settle(doubt.id, "b")
    assert shop.known() == ["Staging listens on port 6543"]


def test_an_observation_that_was_turned_down_is_not_raised_again(shop):
    shop.facts.remember("Staging listens on port 5432", slug="port")
    shop.observe("Staging listens on port 6543")
    shop.facts.settle(shop.memory.consolidate().conflicts[0].id, "a")
    shop.observe("Staging listens on port 6543", ["three", "four"])

    result = shop.memory.consolidate()

    assert "turned down" in result.declined[0].reason and result.conflicts == []


@pytest.mark.parametrize(
    "text",
    ['{"open": [{"scope": "owner", "facts": {}, "reason": 1}], "marks": 5}', '{"open": 1}', "["],
)
def test_a_damaged_queue_or_tombstone_stops_nothing(shop, text):
    shop.observe(LUNCH)
    (shop.store / "tombstones").mkdir()
    (shop.store / "tombstones/a.json").write_text(text)
    with closing(sqlite3.connect(shop.home.data / "state/state.db")) as db, db:
        db.execute("REPLACE INTO tables VALUES ('review', ?)", (text,))

    assert shop.facts.review() == []
    assert len(shop.memory.consolidate().promoted) == 1


def test_forgetting_a_session_drops_what_was_observed_in_it(shop):
    session = shop.home.claude().turn("Hello there")
    shop.memory.index()
    shop.observe("Quokkas are seen", [f"claude-code:{session.id}"])

    shop.run("forget", session.id, "--yes")

    assert b"quokka" not in shop.home.stored_bytes()


@pytest.mark.parametrize(
    ("one", "other", "relation"),
    [
        ("Deploys need the VPN", "deploys  need VPN.", "duplicate"),
        ("Don't push to main", "Do not push to main!", "duplicate"),
        ("Postgres is on port 5432", "Postgres is on port 6543", "conflict"),
        ("The staging database listens on port 5432", "Staging database port is 6543", "conflict"),
        ("We use Python 3.11", "We use Python 3.12", "conflict"),
        ("Dana lives in Lyon", "Dana lives in New York", "conflict"),
        ("Always squash commits", "Never squash commits", "conflict"),
        ("I prefer tabs over spaces", "I prefer spaces over tabs", "conflict"),
        ("The service is written in C++", "The service is written in C#", "conflict"),
        ("The admin is mounted at /office", "The admin is mounted at /staff", "conflict"),
        ("Uploads stop at 10 MB", "Uploads stop at 10 Mb", "conflict"),
        ("Query the user table", "Query the users table", "conflict"),
        ("Join the fields with ;", "Join the fields with ,", "conflict"),
        ("Pin react ^18.2", "Pin react 18.2", "none"),
        ("काम कल है", "काम कला है", "none"),
        ("Service A listens on port 80", "Service B listens on port 81", "none"),
        ("Agents never push branches", "Agents push their branch after a commit", "conflict"),
        ("Der Port ist 5432", "Der Port ist 6543", "conflict"),
        ("Staging listens on port 5432", "Production listens on port 6543", "none"),
        ("Dana likes tea", "Dana likes hiking", "none"),
        ("Use tabs in Go", "Use tabs in Makefiles", "none"),
        ("Worker 1 is in Frankfurt", "Worker 2 is in Frankfurt", "none"),
        ("The ledger uses Postgres", "The ledger uses Postgres 16", "none"),
        (
            "When the nightly export of invoices fails, look at the disk",
            "When the nightly export of invoices fails, tell Kim",
            "none",
        ),
    ],
)
@pytest.mark.slow
def test_duplicates_are_folded_and_conflicts_only_queued(shop, one, other, relation):
    shop.facts.remember(one, slug="one")
    shop.facts.remember(other, slug="other")

    result = shop.memory.consolidate()

    assert (len(result.folded), len(result.conflicts)) == (
        relation == "duplicate",
        relation == "conflict",
    )
    assert len(shop.known()) == (1 if relation == "duplicate" else 2)


def test_folding_loses_nothing_and_a_duplicate_that_is_brought_back_stays(shop):
    shop.facts.remember(LUNCH, slug="bare", tags=["a"], pinned=True)
    shop.facts.remember(LUNCH, slug="full", tags=["b"], body="By eleven.")
    shop.facts.remember(LUNCH, slug="other", body="By noon.")
    shop.facts.remember(LUNCH, slug="elsewhere", scope="global")

    result = shop.memory.consolidate()

    assert result.folded == [("fact:owner/bare", "fact:owner/full")]
    assert (shop.facts.get("full").tags, shop.facts.get("full").pinned) == (("b", "a"), True)
    assert [(one.a.slug, one.b.slug) for one in result.conflicts] == [("full", "other")]
    shop.facts.restore("bare")
    shop.memory.consolidate()
    assert len(shop.known()) == 4


def test_bodies_must_be_equal_and_a_candidate_never_replaces_an_active_fact(shop):
    shop.facts.remember("The settings", slug="flat", body="a:\nb: 1")
    shop.facts.remember("The settings", slug="nested", body="a:\n  b: 1")
    shop.fact_file("guess", f"---\nstatus: candidate\ncreated: 2020-01-01\n---\n{LUNCH}")
    shop.facts.remember(LUNCH, slug="sure")

    assert shop.memory.consolidate().folded == [("fact:owner/guess", "fact:owner/sure")]


@pytest.mark.parametrize(
    "body",
    [
        '<content type="html">Hello</content>',
        "~~~\n</parameter>\n~~~",
        "As in:\n\n    x</parameter>\n    </invoke>",
        '<invoke name="a">\n<parameter name="b">1</parameter>\n</invoke>',
        "A stray </invoke> breaks the parser",
        "A call ends with </invoke>",
    ],
)
def test_text_about_tool_calls_is_not_cleaned(shop, body):
    shop.facts.remember("About tags", slug="tags", body=body)

    assert shop.memory.consolidate().cleaned == []


def test_a_cleaning_that_is_undone_is_not_done_again(shop):
    shop.facts.remember("Ends thus</parameter>", slug="ends")
    shop.memory.consolidate()

    shop.facts.restore("ends")

    assert shop.memory.consolidate().cleaned == shop.memory.status().health.problems == []


def test_stray_tool_calls_are_stripped_and_real_xml_stays(shop):
    stray = (
        'Use cents</decisions>\n<parameter name="patterns">and round late</parameter>\n</invoke>'
    )
    sound = [
        'In the pom, write <parameter name="x">1</parameter>',
        "Close it with `</invoke>`",
        "A List<T> ends with </div>",
    ]
    shop.facts.remember("Money</parameter>", slug="money", body=stray)
    for text in sound:
        shop.facts.remember(text)
    capture = shop.captures.add("d", "Round half-even</parameter>", body=stray)
    assert len(shop.memory.status().health.problems) == 2

    assert shop.json("consolidate")["cleaned"] == ["fact:owner/money", capture.ref]

    assert shop.known() == sorted([*sound, "Money"])
    capture = shop.captures.get(capture.ref)
    assert (capture.title, capture.body) == ("Round half-even", "Use cents\nand round late")
    assert shop.facts.get("money").body == capture.body
    assert shop.memory.status().health.problems == []


def test_a_captures_body_that_is_only_a_stray_call_goes(shop):
    capture = shop.captures.add("d", "Round half-even", body="</parameter>\n</invoke>")

    assert shop.memory.consolidate().cleaned == [capture.ref]

    assert shop.captures.get(capture.ref).body == ""
    assert shop.memory.consolidate().cleaned == shop.memory.status().health.problems == []


def test_no_pass_changes_a_locked_fact_or_the_persona(shop):
    for slug in ("one", "two"):
        shop.facts.remember("Be brief</parameter>", slug=slug, locked=True)
        shop.facts.remember("Be kind</parameter>", slug=f"self_{slug}", scope="self", locked=False)
    shop.observe("Be long", slug="one")
    files = snapshot(shop.store / "owner") | snapshot(shop.store / "self")

    shop.run("consolidate")

    assert snapshot(shop.store / "owner") | snapshot(shop.store / "self") == files


def test_a_dry_run_says_the_same_and_changes_nothing(shop):
    for slug, text in {
        "a": "Port is 1",
        "b": "Port is 2",
        "c": "Same",
        "d": "Same</invoke>",
    }.items():
        shop.facts.remember(text, slug=slug)
    shop.observe(LUNCH)
    before = snapshot(shop.home.data)

    dry = shop.memory.consolidate(dry_run=True)

    assert snapshot(shop.home.data) == before
    real = shop.memory.consolidate()
    assert all([dry.promoted, dry.cleaned, dry.folded, dry.conflicts])
    assert (dry.promoted, dry.cleaned, dry.folded) == (real.promoted, real.cleaned, real.folded)
    assert [one.id for one in dry.conflicts] == [one.id for one in real.conflicts]


@pytest.fixture
def doubt(shop):
    shop.facts.remember("Dana lives in Lyon", slug="lyon")
    shop.clock.advance(days=5)
    shop.facts.remember("Dana lives in Porto", slug="porto")
    shop.run("consolidate")
    return shop.json("review")["queue"][0]["id"]


@pytest.mark.parametrize(
    ("keep", "left"),
    [
        ("a", ["lyon"]),
        ("b", ["porto"]),
        ("porto", ["porto"]),
        ("both", ["lyon", "porto"]),
        ("neither", []),
    ],
)
@pytest.mark.slow
def test_a_doubt_is_stored_and_settled_once(shop, doubt, keep, left):
    assert "1 doubt" in shop.run("status") and "Dana lives in Lyon" in shop.run("review")

    shop.run("review", doubt[:4], "--keep", keep)

    assert [one.slug for one in shop.facts.list()] == left
    assert shop.memory.consolidate().conflicts == shop.facts.review() == []


def test_a_doubt_lapses_when_a_fact_changes(shop, doubt):
    assert "a, b, both" in shop.fails("review", doubt, "--keep", "c")
    shop.facts.edit("lyon", description="Dana was born near Lyon")

    assert shop.facts.review() == []
    assert "Nothing in the queue" in shop.fails("review", doubt, "--keep", "a")


@posix_only
@pytest.mark.slow
def test_at_a_terminal_review_asks(shop, doubt):
    ours, theirs = os.openpty()
    os.write(ours, b"b\n")

    subprocess.run(
        [BIN / "backstory", "review"],
        stdin=theirs,
        stdout=theirs,
        env=shop.home.env,
        check=True,
        timeout=60,
    )

    os.close(ours)
    os.close(theirs)
    assert shop.known() == ["Dana lives in Porto"]
    assert shop.facts.get("lyon").valid_to == shop.facts.get("porto").created
