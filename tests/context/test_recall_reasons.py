"""Each reason that a prompt can give for a lead, and the prompts that give none."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from support import BIN, FIX, PROBLEM, QUESTION, START, prompt_event

LATER = START + timedelta(days=3)
CACHE = "Cache the product prices in Redis"
SAFE = "Done. Prices now come from Redis, which is perfectly safe."
UNDO = "No, undo that. Prices change during a sale, and a stale one costs us money."
MOVE = "Move the avatar thumbnails to object storage"
HALF = "New uploads go there. The backfill script is still to write."
QUEUE = "We keep the job queue in Postgres, because a second server is not worth running."
NOTHING = "No earlier session here matches"


def silence(home):
    return home.json("why")["silences"][0]["reason"]


@pytest.fixture
def rejected(home):
    session = home.claude().user(CACHE).edit("/code/shop/prices.py", "db", "redis").answer(SAFE)
    session.user(UNDO).edit("/code/shop/prices.py", "redis", "db").answer("Reverted.")
    home.memory.index()
    return session


def test_a_problem_gets_the_diagnosis_and_not_only_the_closing_report(home):
    cause = "The root cause is that the CSV writer takes the locale's encoding, which lacks ı."
    session = home.claude().user(PROBLEM).answer(cause, stop=None)
    session.edit("/code/shop/export.py", "a", "b").answer("Done. All tests pass.")
    home.memory.index()

    text = home.prompt("The invoice export crashes again on Turkish names")

    assert f"Cause: {cause}\n" in text and "Changed: export.py" in text
    assert "because the prompt reports a problem that came up before" in home.run("why").stdout


def test_an_error_that_the_agent_met_in_its_own_run_is_known(home):
    error = "error: upload ledger: bucket lease already held"
    cause = "A killed worker left the lease behind, so I am deleting that object."
    session = home.claude().user("Ship the statement job").command("make ship", error, code=1)
    session.answer(cause, stop=None).command("make ship", "ok").answer("The ledger is uploaded.")
    home.memory.index()

    text = home.prompt(f"What is this?\n{error}")

    assert f"Same error: {error}\nCause: {cause}" in text


def test_a_runners_own_failure_line_is_no_shared_error(home):
    runner = 'error: script "release:manual" exited with code 1'
    home.claude().turn(f"error: registry token has expired today\n{runner}", "Log in again.")
    home.memory.index()

    assert home.prompt(f"error: changeset names an unknown package\n{runner}") == ""


def test_a_fix_that_did_not_work_gives_way_to_the_one_that_did(home):
    session = home.claude().user(PROBLEM).edit("/code/shop/font.py", "a", "b")
    session.answer("I swapped the font.").user("It still crashes")
    session.edit("/code/shop/export.py", "a", "b").answer(FIX)
    home.memory.index()

    text = home.prompt(QUESTION)

    assert "Correction: It still crashes" in text and FIX in text and "font" not in text


@pytest.mark.parametrize(
    "prompt",
    [
        CACHE,
        "Let's put the product prices in a Redis cache",
        "Why did we cache the product prices in Redis?",
    ],
)
def test_a_rejected_turn_is_told_with_its_correction_first(home, rejected, prompt):
    text = home.prompt(prompt)

    assert text.index(UNDO) < text.index(CACHE) and "perfectly safe" not in text
    assert f"backstory show claude-code:{rejected.id} --turn 2" in text


def test_an_approach_of_the_agents_own_that_was_rejected_is_known(home):
    session = home.claude().user("Speed up the catalogue").edit("/code/shop/a.py", "a", "b")
    session.answer("I put a Redis cache before the prices.").turn(UNDO, "Reverted.")
    busy = home.claude(start=LATER).turn("Rename the basket button", "Renamed.")
    home.memory.index()

    assert UNDO in home.prompt("How about a Redis cache for prices?", session=busy.id)
    assert home.prompt("How about a Redis queue for the emails?", session=busy.id) == ""


def test_a_proposal_that_was_simply_done_before_gets_nothing(home):
    home.claude().turn(CACHE, SAFE)
    home.memory.index()

    assert home.prompt(CACHE) == ""


def test_a_proposal_against_the_persons_choice_is_told_of_it(home):
    question = "Should the job queue live in Redis or in Postgres?"
    session = home.claude().user("Send the emails later")
    session.call("AskUserQuestion", questions=[{"question": question}])
    session.result(f'User has answered your questions: "{question}"="Postgres"').answer("Done.")
    home.memory.index()

    assert "Chose: Postgres" in home.prompt("Let's move the job queue to Redis", session="a")
    assert home.prompt("Let's put the job queue in Postgres", session="b") == ""


@pytest.mark.slow
def test_a_proposal_against_a_captured_decision_is_told_of_it_unless_the_brief_has(shop):
    shop.captures.add("decision", "The job queue stays in Postgres, not Redis")
    proposal = "Let's move the job queue to Redis"

    text = shop.prompt(proposal, session="a")
    shop.home.event("SessionStart", "b", shop.folder, source="startup")

    assert "stays in Postgres" in text and "backstory show capture:" in text
    assert shop.prompt(proposal, session="b") == ""


def test_pointing_at_the_past_gets_a_passage_and_two_pointers_at_most(home):
    for day in range(4):
        home.claude(start=START + timedelta(days=day)).turn("Where should jobs wait?", QUEUE)
    home.memory.index()

    text = home.prompt("What did we decide about the job queue?")

    assert f"Answer: {QUEUE}" in text and text.count("\nAlso ") == 2


def test_forgetting_a_session_erases_the_record_of_a_pointer_to_it(home):
    old = home.claude().turn("Where should jobs wait?", f"{QUEUE} Signed, narwhal.")
    home.claude(start=LATER).turn("Where should the job queue wait?", QUEUE)
    home.memory.index()
    assert "narwhal" in home.prompt("What did we decide about the job queue?").split("Also")[1]

    home.run("forget", old.id, "--yes")

    assert b"narwhal" not in home.stored_bytes()


def test_what_the_history_lacks_is_said_unless_this_session_has_it(home):
    home.claude().turn(PROBLEM, FIX)
    home.memory.index()
    prompt = "Do you remember what we chose for the rate limiter?"

    text = home.prompt(prompt)
    own = home.claude(start=LATER).turn("Pick a limit for the rate limiter", "Sixty a minute.")
    home.memory.index()

    assert NOTHING in text and "backstory show" not in text
    assert home.prompt(prompt, session=own.id) == ""
    assert "in this session" in silence(home)


def test_this_sessions_decision_is_not_answered_with_an_older_one(home):
    home.claude().turn("Where should the job queue live?", QUEUE)
    own = home.claude(start=LATER).turn("Put the job queue in Redis after all", "It is in Redis.")
    home.memory.index()

    assert home.prompt("What did we decide about the job queue?", session=own.id) == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    "prompt", ["continue", "Where did we leave off?", "Continue with the avatar thumbnails", "继续"]
)
def test_continuing_gets_where_this_branch_stopped_unless_the_brief_has_it(shop, prompt):
    home = shop.home
    branch = home.git(shop.folder, "branch", "--show-current").strip()
    here = home.claude(cwd=shop.folder, branch=branch).user(MOVE)
    here.edit(f"{shop.folder}/avatars.py", "a", "b").answer(HALF).turn("thanks", "Welcome.")
    home.claude(cwd=shop.folder, branch="other", start=LATER).turn(MOVE, "Only sketched.")
    home.memory.index()

    text = shop.prompt(prompt, session="a")
    home.event("SessionStart", "b", shop.folder, source="startup")

    assert "Where that work stopped" in text and HALF in text and "sketched" not in text
    assert shop.prompt(prompt, session="b") == ""


def test_a_bare_continue_in_the_middle_of_a_session_gets_nothing(home):
    home.claude().turn(MOVE, HALF)
    own = home.claude(start=LATER).turn("Rename the basket button", "Half done.")
    home.memory.index()

    assert home.prompt("continue", session=own.id) == ""
    assert HALF in home.prompt("Now continue with the avatar thumbnails", session=own.id)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("earlier", "problem", "pointer"),
    [
        ("Der Rechnungsexport stürzt bei türkischen Namen ab", "Der Rechnungsexport stürzt bei türkischen Namen wieder ab", "Wie haben wir den Rechnungsexport repariert?"),
        ("L'export des factures plante sur les noms turcs", "L'export des factures plante encore sur les noms turcs", "Tu te souviens de l'export des factures ?"),
        ("La exportación de facturas falla con nombres turcos", "Otra vez falla la exportación de facturas", "¿Cómo arreglamos la exportación de facturas?"),
        ("A exportação de faturas falha com nomes turcos", "A exportação de faturas falha de novo", "Como corrigimos a exportação de faturas?"),
        ("L'esportazione delle fatture fallisce con i nomi turchi", "L'esportazione delle fatture fallisce ancora", "Ti ricordi l'esportazione delle fatture?"),
        ("De export van facturen crasht op Turkse namen", "De export van facturen crasht weer", "Hoe hebben we de export van facturen opgelost?"),
        ("Exporten av fakturor kraschar på turkiska namn", "Exporten av fakturor kraschar igen", "Hur löste vi exporten av fakturor?"),
        ("Экспорт счетов падает на турецких именах", "Экспорт счетов опять падает", "Как мы чинили экспорт счетов?"),
        ("导出发票时遇到土耳其名称就崩溃", "导出发票又崩溃了", "上次导出发票是怎么修的？"),
        ("請求書の出力がトルコ語の名前で失敗する", "請求書の出力がまた失敗する", "前回、請求書の出力はどう直しましたか"),
    ],
)  # fmt: skip
def test_the_cues_work_in_other_languages(home, earlier, problem, pointer):
    home.claude().turn(earlier, "utf-8-sig")
    home.memory.index()

    assert "utf-8-sig" in home.prompt(problem, session="a")
    assert "utf-8-sig" in home.prompt(pointer, session="b")


@pytest.mark.parametrize(
    "prompt",
    [
        "/document the invoice export for Turkish customer names",
        f"Implement the following plan:\n\n# Export\n{PROBLEM}",
        f"<task-notification>{PROBLEM}</task-notification>",
        f"Review these findings: {PROBLEM}",
        "Document the invoice export for Turkish customer names",
    ],
)
def test_shared_words_are_no_reason(home, prompt):
    home.claude().turn(PROBLEM, FIX)
    home.memory.index()

    assert home.prompt(prompt) == ""


def test_a_routine_failure_is_not_taken_for_the_last_one(home):
    home.claude().turn("Lint is failing in CI", "An import was unused.")
    home.memory.index()

    assert home.prompt("Why is lint failing in CI?") == ""


def test_a_prompt_without_a_reason_does_not_load_the_search_engine(home, rejected):
    own = home.claude().turn(PROBLEM, FIX)
    home.memory.index()
    script = (
        "import sys\nfrom backstory.hooks import events\n"
        "events.handle_hook_event(['claude'])\nprint('tantivy' in sys.modules)"
    )

    def loads_tantivy(prompt):
        event = json.dumps(prompt_event(prompt, own.id))
        command = [BIN / "python", "-c", script]
        return subprocess.check_output(command, input=event, env=home.env, text=True).strip()

    assert loads_tantivy("Rename the invoice button, and commit") == "False"
    assert loads_tantivy("Let's add a dark theme to the basket page") == "False"
    assert loads_tantivy("Let's cache the product prices in Redis") == "True"
    assert loads_tantivy(QUESTION) == "True"


def test_work_that_the_next_session_had_undone_is_told_with_that(home):
    home.claude().user(CACHE).edit("/code/shop/prices.py", "db", "redis").answer(SAFE)
    undo = "Undo your Redis change, the prices go stale during a sale"
    undoing = home.claude(start=LATER).turn(undo, "Reverted.")
    home.memory.index()

    text = home.prompt("Let's cache the product prices in Redis")

    assert f"Correction: {undo}" in text and "perfectly safe" not in text
    assert f"backstory show claude-code:{undoing.id} --turn 1" in text


def test_continue_with_a_stray_word_still_means_this_session(home):
    home.claude().turn("Why is the trigger off?", "The trigger was disabled.")
    own = home.claude(start=LATER).turn("Rename the basket button", "Half done.")
    home.memory.index()

    assert home.prompt("continue where you left, re-trigger the agents", session=own.id) == ""
    assert home.prompt("the trigger is off, continue", session=own.id) == ""


def test_the_arguments_of_a_slash_command_are_the_persons_words(home):
    home.claude().turn(PROBLEM, FIX)
    home.memory.index()
    tagged = f"<command-name>/fix</command-name>\n<command-args>{PROBLEM}</command-args>"

    assert FIX in home.prompt(f"/fix {PROBLEM}")
    assert FIX in home.prompt(tagged, session="other")


def test_what_you_did_means_another_session_only_in_a_first_prompt(home):
    home.claude().turn(MOVE, HALF)
    own = home.claude(start=LATER).turn("Rename the basket button", "Renamed.")
    home.memory.index()
    prompt = "You moved the avatar thumbnails to object storage, so test them"

    assert home.prompt(prompt, session=own.id) == ""
    assert HALF in home.prompt(prompt)


def test_saying_how_new_work_should_look_reports_a_problem_with_it(home):
    answer = "The loyalty badge shows the tier on the checkout banner, from badge.py."
    home.claude(start=datetime.now(UTC) - timedelta(hours=1)).turn("Add a badge", answer)
    home.memory.index()

    assert answer in home.prompt(
        "The loyalty badge should not show the tier on the checkout banner"
    )


def test_a_discussion_gives_way_to_the_next_turn_if_that_is_closer(home):
    session = home.claude().turn("Time for a version", "The manual release script may do it.")
    session.turn("Skip the manual release script for the wheels", "Then run `twine upload`.")
    home.memory.index()

    text = home.prompt("Last time we skipped the manual release script for the wheels")

    assert "Answer: Then run `twine upload`." in text and "may do it" not in text


def test_work_whose_path_the_prompt_gives_is_at_hand(home):
    session = home.claude().user(MOVE).edit("/code/shop/media/avatars.py", "disk", "bucket")
    session.answer(HALF)
    home.memory.index()
    prompt = "Yesterday we moved the avatar thumbnails to object storage"

    assert home.prompt(f"{prompt}, in media/avatars.py") == ""
    assert HALF in home.prompt(prompt)


@pytest.fixture
def undone_much_later(home):
    new = "prices = redis_client.fetch_cached(product_key)"
    old = "prices = database.select_current(product_row)"
    home.claude().user(CACHE).edit("/code/shop/prices.py", old, new).answer(SAFE)
    home.claude(start=START + timedelta(days=1)).turn("Rename the basket button", "Renamed.")
    undoing = home.claude(start=LATER).user("A stale number during a sale costs us money")
    undoing.edit("/code/shop/prices.py", new, old).answer("Reverted.")
    home.memory.index()


@pytest.mark.parametrize("opening", ["Do you remember how we cached", "Let's cache"])
def test_work_that_a_much_later_session_took_back_is_told_with_that(
    home, undone_much_later, opening
):
    text = home.prompt(f"{opening} the product prices in Redis?")

    assert "Correction: A stale number during a sale" in text and "perfectly safe" not in text


def test_a_proposal_whose_commit_a_later_session_reverted_is_told_of_that(home):
    session = home.claude().user(CACHE).edit("/code/shop/prices.py", "db", "redis")
    session.command(f"git commit -am '{CACHE}'", f"[main 1a2b3c4] {CACHE}").answer(SAFE)
    home.claude(start=START + timedelta(days=1)).turn("Rename the basket button", "Renamed.")
    undoing = home.claude(start=LATER).user("A stale number during a sale costs us money")
    undoing.command("git revert 1a2b3c4", f'[main 5d6e7f8] Revert "{CACHE}"').answer("Reverted.")
    home.memory.index()

    assert "Correction: A stale number" in home.prompt("Let's cache the product prices in Redis")


def test_a_replay_does_not_know_a_correction_that_came_after_the_prompt(home, undone_much_later):
    question = "Do you remember how we cached the product prices in Redis?"
    home.claude(start=START + timedelta(days=2)).turn(question, "Yes.")
    home.memory.index()

    (example,) = home.memory.answers.backtest().examples

    assert SAFE in example.recall and "Correction" not in example.recall


def test_another_projects_words_do_not_change_a_score(home):
    home.claude().turn(PROBLEM, FIX)
    home.memory.index()
    home.prompt(QUESTION, session="before")
    other = home.claude(cwd="/code/blog")
    for number in range(30):
        other.turn(f"{PROBLEM} {number}", FIX)
    home.memory.index()
    home.prompt(QUESTION, session="after")

    before, after = (lead["score"] for lead in home.json("why")["injections"])

    assert before == after
