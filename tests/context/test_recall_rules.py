"""The rules that raise or lower the bar for a lead, each with the case on either side of it."""

from datetime import timedelta

import pytest

from support import FIX, PROBLEM, QUESTION, START

WRAPPERS = "error: nightly billing job: render statement: upload ledger archive"
LOCKED = "bucket lease already held"
UNLOCK = "A killed worker left that behind. Delete the lease object and rerun."
MOVE = "Move the avatar thumbnails from local disk to object storage"
MOVED = "Half done: new uploads go there, and the backfill is still to write."
FINDING = (
    "The session cookie is written before the password hash is verified, so a failed login "
    "leaves a valid token in the browser until the nightly sweep removes expired rows."
)


def reason(home):
    return home.json("why")["silences"][0]["reason"]


def test_each_turn_of_a_past_session_is_offered_once(home):
    home.claude().turn(PROBLEM, FIX).turn(MOVE, MOVED)
    home.memory.index()

    assert FIX in home.prompt(QUESTION)
    where = "What did we do about the avatar thumbnails?"
    assert MOVED in home.prompt(where)
    assert (home.prompt(QUESTION), home.prompt(where)) == ("", "")


def test_a_session_that_has_its_own_answer_is_not_given_an_older_one(home):
    home.claude().turn(PROBLEM, FIX)
    later = START + timedelta(days=9)
    knows = home.claude(start=later).turn(PROBLEM, "The font lacks a dotless i.")
    elsewhere = home.claude(start=later).turn("Rename the export button", "Renamed.")
    home.memory.index()

    assert home.prompt(QUESTION, session=knows.id) == ""
    assert "in this session" in reason(home)
    assert home.prompt(QUESTION, session=elsewhere.id)


@pytest.mark.parametrize(
    ("own", "speaks"),
    [("Sort the invoice export by Turkish customer names", False), ("Sort the invoices", True)],
)
def test_an_older_answer_must_match_much_better_than_the_sessions_own(home, own, speaks):
    home.claude().turn(PROBLEM, FIX)
    current = home.claude(start=START + timedelta(days=9)).turn(own, "Sorted.")
    home.memory.index()

    assert (FIX in home.prompt(QUESTION, session=current.id)) == speaks


def test_a_prompt_that_pastes_an_answer_is_not_given_it_back(home):
    home.claude().turn("Audit the sign-in code", f"Two findings.\n1. **High:** {FINDING}")
    home.memory.index()

    assert home.prompt("Why is this wrong? " + FINDING.replace(", so", ",\n  so")) == ""
    assert "quotes an earlier answer" in reason(home)
    assert FINDING in home.prompt("Why does a failed login leave a valid session cookie?")


def test_nor_is_it_given_another_answer_on_the_subject(home):
    home.configure('recall.scope = "all"')
    home.claude(cwd="/code/other").turn("Audit the sign-in code", FINDING)
    home.claude().turn(FINDING, "Noted.")
    home.memory.index()

    assert home.prompt(FINDING) == ""
    assert "quotes an earlier answer" in reason(home)


def test_an_error_that_an_answer_quoted_is_no_paste(home):
    error = f"{WRAPPERS}: {LOCKED}"
    home.claude().turn("Run the billing", f"It stopped with\n{error}\n{UNLOCK}")
    home.memory.index()

    assert UNLOCK in home.prompt(error)


@pytest.mark.parametrize("name", ["tax-rate-rollout-plan.md", "tax_rate_rollout.spec.ts"])
def test_the_name_of_a_file_is_one_word(home, name):
    home.claude().turn(f"Fix the broken heading anchors in {name}", "They had capitals.")
    home.memory.index()

    assert home.prompt(f"Translate docs/{name} into formal German") == ""
    assert home.prompt(f"Look at {name}") == ""
    assert "capitals" in home.prompt(f"The heading anchors in {name} are broken")


def test_the_same_layers_around_another_cause_are_no_match(home):
    home.claude().turn(f"{WRAPPERS}: {LOCKED}", UNLOCK)
    home.memory.index()

    assert home.prompt(f"{WRAPPERS}: certificate expired") == ""
    assert UNLOCK in home.prompt(f"{WRAPPERS}: {LOCKED}")


@pytest.mark.parametrize("aside", ["[{}]", "(lib/http/{})", "[type=text/{}]"])
def test_what_an_error_has_in_brackets_is_not_its_cause(home, aside):
    layers = f"{WRAPPERS}: {aside.format('gateway client; attempt final')}"
    home.claude().turn(f"{layers} {LOCKED}", UNLOCK)
    home.memory.index()

    assert home.prompt(f"{layers} certificate expired") == ""
    assert UNLOCK in home.prompt(f"{layers} {LOCKED}")


def test_the_same_cause_in_other_layers_is_a_match_in_the_same_project(home):
    home.claude().turn(f"{WRAPPERS}: {LOCKED}", UNLOCK)
    home.memory.index()
    other = (
        "Our gallery stopped shrinking overnight, although disk alarms keep paging people.\n"
        "error: weekly photo cleanup pool: prune orphan thumbnails: "
        "walk regional replica catalog: open manifest shard"
    )

    assert UNLOCK in home.prompt(f"{other}: {LOCKED}", session="a")
    assert home.prompt(f"{other}: {LOCKED}", session="b", cwd="/code/blog") == ""
    assert home.prompt(f"{other}: held lease, bucket already", session="c") == ""


@pytest.mark.parametrize(
    ("line", "speaks"),
    [
        (f"2025-04-01 03:00:07 ERROR upload ledger archive: {LOCKED}", True),
        (f"2025-04-01 03:00:07 INFO upload ledger archive: {LOCKED}", False),
        (f"time=03:00:07 level=error upload ledger archive: {LOCKED}", True),
        (f"time=03:00:07 level=info upload ledger archive: {LOCKED}", False),
    ],
)
def test_only_the_errors_of_a_pasted_log_count(home, line, speaks):
    home.claude().turn(f"{WRAPPERS}: {LOCKED}", UNLOCK)
    home.memory.index()

    assert (UNLOCK in home.prompt(f"What is this?\n{line}")) == speaks


def test_a_long_answer_is_quoted_with_the_lines_before_its_match(home):
    padding = "\n".join(f"Note {number} is about something else." for number in range(60))
    answer = f"Summary.\n{padding}\n## Only on Windows\n{PROBLEM}.\n{FIX}\n{padding}"
    home.claude().turn("Go through the open reports", answer)
    home.memory.index()

    text = home.prompt(QUESTION)

    assert "Answer: Summary.\n[…]\n" in text
    assert f"## Only on Windows\n{PROBLEM}.\n{FIX}" in text
