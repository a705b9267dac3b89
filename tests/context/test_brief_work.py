"""What the brief says of where work stands, and of the person's choices."""

from datetime import UTC, datetime, timedelta

import pytest

from support import FIX, PROBLEM

REFUSED = "The user doesn't want to proceed with this tool use. The tool use was rejected."
COMMIT = ('git commit -am "Write UTF-8"', "[main 1a2b3c4] Write UTF-8")


@pytest.fixture(autouse=True)
def on_main(shop):
    shop.home.git(shop.folder, "checkout", "-B", "main")


def brief(shop):
    shop.memory.index()
    return shop.memory.brief()


def edited(shop, id="a", **ago):
    session = shop.talk(id, **ago or {"hours": 2}).user(PROBLEM)
    return session.edit(shop.folder / "export.py", "a", "b")


def choose(session, question, answer):
    session.call("AskUserQuestion", questions=[{"question": question}])
    closing = "You can now continue with the user's answers in mind."
    return session.result(f'User has answered your questions: "{question}"="{answer}". {closing}')


def test_all_that_an_interrupted_session_left_is_told_with_the_last_word(shop):
    session = edited(shop).answer(FIX).user("Cover credit notes too. But leave the PDF alone.")
    todos = [
        {"content": "Invoices", "status": "completed"},
        {"content": "Notes", "status": "pending"},
    ]
    session.call("TodoWrite", todos=todos).result("ok").command("pytest", "1 failed", code=1)
    session.user("[Request interrupted by user]")

    assert brief(shop).partition("# Where work stands\n")[2].splitlines()[:-1] == [
        f"- 2025-03-10 07:00, this branch: {PROBLEM} (claude-code:a)",
        '  The person\'s last word: "Cover credit notes too. But leave the PDF alone."',
        "  Unfinished: the last turn was interrupted | to do: Notes | failed when last run: `pytest`"
        " | not committed: export.py (last edit 07:00)",
    ]
    assert shop.json("digest")["entries"][0]["unfinished"][1] == "to do: Notes"


@pytest.mark.parametrize("wrapper", ["", "proxy "])
def test_committed_work_gets_a_few_words_and_an_id_that_show_takes(shop, wrapper):
    id = "6e3af3aa-86f0-47d5-ab4b-87bbdaf6d5fa"
    edited(shop, id).command(wrapper + COMMIT[0], COMMIT[1]).answer(f"{FIX} Shall I tag a release?")

    text = brief(shop)

    assert text.splitlines()[-2].endswith(f"{PROBLEM} (claude-code:6e3af3aa), committed")
    assert "backstory search" in text and FIX in shop.run("show", "claude-code:6e3af3aa")


def test_an_open_question_is_told_until_the_session_goes_on(shop):
    question = "Should refunds be exported as negative totals?"
    session = shop.talk("a", days=1).turn(PROBLEM, f"{FIX}\n\n{question}")
    assert f"Unfinished: the agent asked: {question}" in brief(shop)

    session.at(shop.clock.now - timedelta(hours=1)).turn("Yes, negative totals", "So they are now.")

    assert "Unfinished" not in brief(shop) + shop.run("digest", "--since", "2025-01-01")


@pytest.mark.parametrize("where", ["same day", "next day", "next session"])
def test_a_refuted_claim_is_not_told(shop, where):
    session = edited(shop, days=1).answer(FIX)
    assert FIX in brief(shop)
    if where == "next day":
        session.at(shop.clock.now - timedelta(hours=1))
    elif where == "next session":
        session = shop.talk("b", hours=1)
    session.user("The export still crashes on Turkish names")

    text = brief(shop)

    assert FIX not in text and '"The export still crashes on Turkish names"' in text
    assert (FIX in shop.run("digest", "--since", "2025-01-01")) == (where == "next session")


def test_a_handoff_does_not_end_on_a_refuted_claim(shop):
    edited(shop).answer(FIX).user("That didn't work")
    shop.memory.index()

    text = shop.run("handoff", "claude-code:a")

    assert FIX not in text and "That didn't work" in text


def test_a_plan_that_was_approved_with_a_clear_waits_until_a_session_takes_it_up(shop):
    plan = "# Plan: Write UTF-8\n\n## Context\nLots of words."
    session = shop.talk("a", hours=2).user(PROBLEM).call("ExitPlanMode", plan=plan)
    session.result(REFUSED, failed=True).user("[Request interrupted by user for tool use]")
    assert "Unfinished: plan not begun: Write UTF-8\n" in brief(shop)

    shop.talk("b", hours=1).turn(f"Implement the following plan:\n\n{plan}", FIX)

    text = brief(shop)
    assert ": Write UTF-8 (claude-code:b)" in text
    assert not any(words in text for words in ("Unfinished", "Context", "following plan"))


def test_this_branch_comes_first(shop):
    edited(shop, "here", hours=3).answer(FIX)
    other = shop.talk("there", hours=1)
    other.branch = "zebra"
    other.user("Paint the zebra stripes")

    first = brief(shop)
    shop.home.git(shop.folder, "checkout", "-b", "zebra")
    second = brief(shop)

    assert first.index("claude-code:here") < first.index("claude-code:there")
    assert second.index("claude-code:there") < second.index("claude-code:here")


@pytest.mark.parametrize("by", ["the person", "a later session"])
def test_a_commit_settles_uncommitted_edits(shop, by):
    shop.clock.now = datetime.now(UTC) + timedelta(hours=1)
    session = edited(shop, days=1).answer(FIX)
    session.at(shop.clock.now - timedelta(minutes=30)).turn("Explain the byte order mark", "It is.")
    shop.clock.now += timedelta(hours=1)
    assert "not committed: export.py" in brief(shop)

    if by == "the person":
        shop.commit("export.py")
    else:
        shop.talk("b", minutes=20).user("commit").command(*COMMIT).answer("Committed.")

    assert "not committed" not in brief(shop)


def test_a_later_pass_settles_a_failing_check(shop):
    shop.talk("a", hours=2).user(PROBLEM).command("pytest", "1 failed", code=1).answer(FIX)
    assert "failed when last run: `pytest`" in brief(shop)

    shop.talk("b", hours=1).user("Run the whole suite").command("pytest -q", "4 passed").answer(
        "Ok."
    )

    assert "failed when" not in brief(shop)


def test_real_choices_are_told_whole_and_routine_ones_are_not(shop):
    correction = "No, keep the semicolons for the bank export. Commas are fine elsewhere."
    for id, hours in (("a", 3), ("b", 2)):
        session = shop.talk(id, hours=hours).user(PROBLEM)
        choose(session, "Which mood today?", "Cheerful")
    choose(session, "Ready to proceed to phase 2?", "Go on")
    choose(session, "Which encoding do the banks get?", "Latin-1 (Recommended)")
    session.answer(FIX).turn(correction, "Kept.")

    decisions = brief(shop).partition("# Recent decisions\n")[2].partition("\n\n")[0]

    assert decisions.splitlines()[:-1] == [
        f'- "{correction}" on: {PROBLEM} (2025-03-10, claude-code:b)',
        "- Which encoding do the banks get? → Latin-1 (2025-03-10, claude-code:b)",
    ]


def test_nothing_is_cut_before_its_exception(shop):
    rule = "Drop the " + "old and unused " * 20 + "tables, except in production"
    shop.captures.add("decision", rule)
    shop.facts.remember("Delete " + "stale " * 300 + "files, unless they are tracked", pinned=True)
    shop.talk("a", hours=1).user("Wipe the cache. " + "It is big. " * 60 + "But not on Fridays.")

    text = brief(shop)

    assert rule in text and "unless they are tracked" in text
    assert 'It is big. […] But not on Fridays."' in text


def test_hand_edits_hold_in_the_brief_and_outlast_more_work(shop):
    session = edited(shop, minutes=30).answer(FIX)
    shop.memory.index()
    page = shop.digest / "now.md"
    kept = page.read_text().replace(FIX, "Only the header was mended.").partition("- Unfinished")[0]
    page.write_text(f"{kept}Ask Kim about the banks\n")
    assert "not committed" not in brief(shop)

    session.turn("Explain the byte order mark", "It is.")

    text = brief(shop)
    assert "not committed" in text and FIX not in text
    assert "Only the header was mended." in text and "Note: Ask Kim about the banks" in text
