"""Which turns the person rejected, corrected or had undone, in transcripts as they are archived."""

import pytest

from backstory.core.settings import Settings
from backstory.history.access import open_history
from backstory.history.analysis.objections import disputes_earlier_work, find_objection
from backstory.history.analysis.verdicts import find_verdicts

from support import FIX, PROBLEM

REFUSED = "The user doesn't want to proceed with this tool use. The tool use was rejected."


def verdicts(shop):
    shop.memory.index()
    with open_history(shop.memory.environment, Settings()) as history:
        (row,) = history.list_session_rows()
        return [(list(each.turns), each.kind) for each in find_verdicts(history.read_messages(row))]


@pytest.fixture
def edited(shop):
    session = shop.talk("a", hours=1).user(PROBLEM)
    return session.edit(shop.folder / "export.py", "ascii", "utf-8").answer(FIX)


OBJECTIONS = {
    "undone": "Please revert that.|ok, put it back|Mach das rückgängig|Annule ça|Deshaz eso|Desfaz isso|Annulla tutto|Draai dat terug|Ångra det|Верни как было|撤销刚才的修改|元に戻してください",
    "refuted": "It still crashes|That didn’t work|same error|Geht immer noch nicht|Ça ne marche pas|Sigue fallando|Não funcionou|Non funziona|Dat werkt niet|Det fungerar inte|Не работает|还是不行|まだ動かない",
    "corrected": "No, use tabs|That's not what I asked for|Nein, andersrum|Je voulais dire le titre|Me refería al título|Não era isso|Intendevo il titolo|Ik bedoelde de titel|Jag menade rubriken|Я имел в виду заголовок|不是这样|そうじゃなくて、見出しです",
    "": 'No problem, go on|Does it still fail?|If it still fails, revert that|Add an undo button|no arquivo, mude o título|Show "it still fails" in the log|Great, now the docs|Is it still running?|Revert handling needs a test|不错，继续|Don\'t forget the docs',
}


@pytest.mark.parametrize("kind", OBJECTIONS)
def test_plain_objections_in_each_language_and_what_only_looks_like_one(kind):
    prompts = OBJECTIONS[kind].split("|")

    assert {prompt: find_objection(prompt) for prompt in prompts} == dict.fromkeys(prompts, kind)


def test_only_words_that_point_back_dispute_an_earlier_session():
    prompts = ["The export still crashes", "Undo that", "The login doesn't work", "No, thanks"]

    assert list(map(disputes_earlier_work, prompts)) == [True, True, False, False]


def test_an_objection_reaches_past_a_commit_to_the_work(shop, edited):
    edited.turn("commit", "Committed.").turn("It still crashes")

    assert verdicts(shop) == [([1, 2], "refuted")]


def test_no_to_a_question_is_an_answer(shop, edited):
    edited.turn("Explain the encodings of spreadsheets", "They differ. Shall I push?").turn("No.")

    assert verdicts(shop) == []


@pytest.mark.parametrize(
    ("complaint", "expected"),
    [("The invoice export does not work", [([1], "refuted")]), ("The login does not work", [])],
)
def test_a_complaint_counts_if_it_is_about_the_work(shop, edited, complaint, expected):
    edited.turn(complaint)

    assert verdicts(shop) == expected


@pytest.mark.parametrize(
    ("words", "expected"), [("use the staging database", [([1], "corrected")]), ("try again", [])]
)
def test_words_typed_while_refusing_a_call(shop, words, expected):
    session = shop.talk("a", hours=1).user(PROBLEM).call("Bash", command="./migrate")
    session.result(f"{REFUSED} To tell you how to proceed, the user said:\n{words}", failed=True)

    assert verdicts(shop) == expected


@pytest.mark.parametrize(
    ("words", "expected"), [("Don't touch the schema", [([1], "corrected")]), ("continue", [])]
)
def test_an_interruption_is_judged_by_the_words_after_it(shop, words, expected):
    session = shop.talk("a", hours=1).user(PROBLEM).command("./migrate")
    session.user("[Request interrupted by user]").turn(words)

    assert verdicts(shop) == expected


def test_approving_a_plan_and_clearing_the_context_is_no_rejection(shop):
    session = shop.talk("a", hours=1).user(PROBLEM).call("ExitPlanMode", plan="# Write UTF-8")
    session.result(REFUSED, failed=True).user("[Request interrupted by user for tool use]")

    assert verdicts(shop) == []


@pytest.mark.parametrize(
    ("command", "is_undone"),
    [
        ("git restore export.py", True),
        ("git checkout -- .", True),
        ("git reset --hard", True),
        ("git restore --staged export.py", False),
        ("git checkout -- other.py", False),
        ("git checkout -b export", False),
        ("git stash && git checkout main -- export.py", False),
    ],
)
def test_git_commands_that_discard_a_turns_edits(shop, edited, command, is_undone):
    edited.user("Keep the legacy format for banks").command(command).answer("Done.")

    assert verdicts(shop) == ([([1], "undone")] if is_undone else [])


def test_an_edit_that_reverses_another(shop, edited):
    edited.user("Keep the legacy format for banks").edit(
        shop.folder / "export.py", "utf-8", "ascii"
    )

    assert verdicts(shop) == [([1], "undone")]


def test_a_reverted_commit(shop, edited):
    edited.user("commit").command('git commit -am "UTF-8"', "[main 1a2b3c4] UTF-8").answer("Done.")
    edited.user("Keep the legacy format for banks").command("git revert --no-edit 1a2b3c4")

    assert verdicts(shop) == [([1], "undone"), ([2], "undone")]


@pytest.mark.parametrize(
    ("words", "reply", "new", "is_corrected"),
    [
        ("We don't need Unicode for the banks", "Changing it.", "latin-1", True),
        ("But the banks read these files", "You're right, they cannot.", "", True),
        ("The banks read these files", "You're right.", "latin-1", True),
        ("The banks read these files", "I was wrong about that.", "", True),
        ("We don't need a changelog entry", "Leaving it out.", "", False),
        ("Add the byte order mark as well", "Adding it.", "utf-8-sig", False),
        ("The manual could mention it", "You're right.", "", False),
    ],
)
def test_doubtful_words_count_with_a_second_sign(shop, edited, words, reply, new, is_corrected):
    edited.user(words).answer(reply, "tool_use")
    if new:
        edited.edit(shop.folder / "export.py", "utf-8", new)

    assert verdicts(shop) == ([([1], "corrected")] if is_corrected else [])


@pytest.mark.parametrize(
    ("again", "expected"),
    [("port 8022 failed: no route", [([1], "refuted")]), ("login failed: bad key", [])],
)
def test_the_same_error_pasted_again(shop, again, expected):
    session = shop.talk("a", hours=1).user("docker port 8021 failed: no route")
    session.edit(shop.folder / "ssh.py", "a", "b").answer("Fixed.").turn(f"docker {again}")

    assert verdicts(shop) == expected


def test_edits_that_are_set_aside_to_split_a_commit_are_not_undone(shop, edited):
    edited.user("Split that into two commits").edit(shop.folder / "export.py", "utf-8", "ascii")
    edited.edit(shop.folder / "export.py", "ascii", "utf-8").answer("Split.")

    assert verdicts(shop) == []
