"""The digest with a model."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from backstory import Backstory

from support import BIN, FIX, PROBLEM, made_up_token
from support.processes import results, start

SUMMARY = "The invoice export failed on Turkish names, and now uses utf-8-sig."


@pytest.fixture
def live(shop, model):
    """Backstory was installed an hour ago."""
    model.says({"summary": SUMMARY})
    shop.memory.index()
    shop.clock.advance(hours=1)
    return shop


def text_of(shop):
    return "".join(shop.layers().values())


@pytest.mark.parametrize("reply", [{"summary": SUMMARY}, SUMMARY])
def test_the_model_writes_the_entry_from_a_redacted_extract(live, model, reply):
    model.says(reply)
    session = live.talk("a", minutes=20).user(f"{PROBLEM}, with {made_up_token()}")
    session.command("pytest", "Private output\n1 passed").answer(FIX)

    (extract,) = live.memory.digest.save(dry_run=True).extracts
    assert model.requests == []
    live.memory.digest.save()

    assert live.layer().endswith(
        f"claude-code:a\n- Summary: {SUMMARY}\n- Checks: `pytest` passed\n"
    )
    (request,) = model.requests
    assert request.endswith(extract) and FIX in request and "Ran: pytest" in request
    assert made_up_token() not in request and "Private output" not in request


def test_only_what_is_new_is_sent_with_the_summary_so_far(live, model):
    session = live.talk("a", minutes=20).turn(PROBLEM, FIX)
    live.memory.digest.save()
    session.turn("Paint the zebra stripes")
    live.memory.index()
    assert f"- Summary: {SUMMARY}\n- Asked: Paint the zebra stripes" in live.layer()
    model.says({"summary": "The zebra stripes were painted."})

    live.memory.consolidate()

    assert SUMMARY in model.requests[1] and FIX not in model.requests[1]
    assert text_of(live).endswith("claude-code:a\n- Summary: The zebra stripes were painted.\n")
    live.memory.consolidate()
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    "behaviour",
    [
        """print("I'm sorry, but I can't summarise this invoice export session.")""",
        """print('{"summary": "I cannot help with the Turkish invoice export."}')""",
        "print('Rate limit reached.')",
        "print('The service is taking a short rest.')",
        "print('API Error: 429 on the invoice export for Turkish names.')",
        """print("I'd be glad to help with the invoice export, but I cannot see Turkish data.")""",
        "pass",
        "print(request)",
        """print('{"summary": "The invoice export failed on Turkish')""",
        """print('{"summary": ""}')""",
        "sys.exit('Quota exceeded')",
    ],
)
@pytest.mark.slow
def test_a_bad_reply_replaces_nothing_and_the_work_waits(live, model, behaviour):
    live.talk("a", minutes=20).turn(PROBLEM, FIX)
    live.memory.index()
    before = live.layers()
    model.does(behaviour)

    live.memory.digest.save()

    assert live.layers() == before and len(model.requests) == 1
    model.says({"summary": SUMMARY})
    live.clock.advance(minutes=2)
    live.memory.digest.save()
    assert SUMMARY in live.layer()


def test_a_summary_about_an_error_is_no_error(live, model):
    model.says({"summary": "500 errors came from the invoice export."})
    live.talk("a", minutes=20).turn(PROBLEM, FIX)

    assert live.memory.digest.save().saved[0].summary.startswith("500 errors")


@pytest.mark.parametrize("text", ['features.summaries = false\ntime_format = "24"', "[broken"])
def test_a_fault_in_a_repositorys_settings_sends_nothing(live, model, text):
    live.projects.create(in_repository=True)
    (live.folder / ".backstory/config.toml").write_text(text)
    live.talk("a", minutes=20).turn(PROBLEM, FIX)

    assert live.memory.digest.save().saved and model.requests == []


def test_setup_refuses_an_engine_that_would_not_be_the_one_used(home, model):
    assert "summarizer.command" in home.fails("setup", "--yes", "--summarizer", "claude")
    home.configure("")
    assert "No program" in home.fails("setup", "--yes", "--summarizer", "claude")


@pytest.mark.slow
def test_filling_in_calls_no_model_unless_it_is_asked(shop, model):
    model.says({"summary": SUMMARY})
    for number in range(1_000):
        shop.talk(f"s{number}", hours=number + 1).turn(PROBLEM, FIX)

    shop.run("setup", "--yes")
    shop.home.event("SessionStart", cwd=shop.folder)
    shop.run("consolidate")
    assert model.requests == [] and text_of(shop).count(PROBLEM) >= 1_000

    shop.run("save", "--force", "--session", "claude-code:s500")
    assert len(model.requests) == 1 and SUMMARY in text_of(shop)


@pytest.mark.parametrize(
    ("settings", "calls"),
    [("daily_calls = 3", 3), ("", 9), ("[features]\nsummaries = false", 0), ('engine = "off"', 0)],
)
@pytest.mark.slow
def test_calls_stay_within_the_settings(live, model, settings, calls):
    model.configure(settings)
    for number in range(9):
        live.talk(f"s{number}", minutes=20).turn(PROBLEM, FIX)

    for _ in range(2):
        live.memory.digest.save()

    assert len(model.requests) == live.layer().count(SUMMARY) == calls
    assert live.layer().count("## ") == 9


@pytest.mark.slow
def test_eight_sessions_that_end_at_once_are_each_summarised_once(shop, model):
    model.says({"summary": SUMMARY})
    shop.clock.now = datetime.now(UTC)
    script, events = 'echo "$2" | "$1" claude-code; echo 1', []
    for number in range(8):
        shop.talk(f"s{number}", seconds=3).turn(PROBLEM, FIX)
        events.append(json.dumps({"hook_event_name": "SessionEnd", "session_id": f"s{number}"}))

    results(
        [start(shop, ["sh", "-c", script, "sh", BIN / "backstory-hook", one]) for one in events]
    )
    shop.home.wait_for_jobs()

    assert len(model.requests) == text_of(shop).count("- Summary:") == 8


def test_a_summariser_that_clears_its_environment_and_fires_our_hook_starts_no_other(shop, model):
    shop.talk("a", minutes=20).turn(PROBLEM, FIX)
    event = json.dumps({"hook_event_name": "SessionEnd", "session_id": "a"})
    model.does(
        "import subprocess, time\n"
        f"subprocess.run([{str(BIN / 'backstory-hook')!a}, 'codex'], input={event.encode()}, env={shop.home.env!a})\n"
        f"time.sleep(2); print({SUMMARY!r})"
    )

    shop.home.event("SessionEnd", session="a")

    assert len(model.requests) == 1 and SUMMARY in text_of(shop)


@pytest.mark.parametrize("meanwhile", ["forget", "edit"])
@pytest.mark.slow
def test_what_happens_during_a_call_is_not_undone(live, model, meanwhile):
    live.talk("a", minutes=20).turn(PROBLEM, FIX)
    code = {
        "forget": f"import subprocess; subprocess.run([{str(BIN / 'backstory')!a}, 'forget', 'claude-code:a', '--yes'], capture_output=True)",
        "edit": f"open({str(live.digest / 'now.md')!a}, 'a').write('By hand')",
    }
    model.does(f"{code[meanwhile]}\nprint({SUMMARY!r})")

    live.memory.digest.save()

    if meanwhile == "forget":
        assert b"turkish" not in live.home.stored_bytes()
    else:
        assert live.layer().endswith(f"{SUMMARY}\nBy hand\n")


def test_what_was_done_while_off_goes_to_no_model(shop, model):
    shop.clock.now = datetime.now(UTC) - timedelta(hours=1)
    shop.memory.index()
    shop.run("off")
    shop.talk("a", minutes=-10).turn(PROBLEM, FIX)
    shop.home.event("SessionEnd", session="a")
    shop.run("on")

    shop.home.event("SessionStart")

    assert model.requests == [] and PROBLEM in text_of(shop)


def test_costs_are_given_day_by_day(live, model):
    usage = {"input_tokens": 400, "output_tokens": 20}
    model.says({"type": "result", "result": SUMMARY, "usage": usage, "total_cost_usd": 0.0012})
    for id, days in (("a", 0), ("b", 0), ("c", 1)):
        live.clock.advance(days=days)
        live.talk(id, minutes=20).turn(PROBLEM, FIX)
        live.memory.digest.save()

    assert [line.split() for line in live.run("status", "--costs").splitlines()[1:]] == [
        ["2025-03-11", "1", "0", "400", "20", "$0.0012"],
        ["2025-03-10", "2", "0", "800", "40", "$0.0024"],
        ["total", "3", "0", "1,200", "60", "$0.0036"],
    ]
    assert live.json("status", "--costs")["cost"] == 0.0036


@pytest.mark.parametrize(
    ("options", "answers", "engine"),
    [
        (["--yes"], "", ""),
        ([], "y\n", ""),
        ([], "y\ny\n", "codex"),
        (["--yes", "--summarizer", "auto"], "", "auto"),
    ],
)
def test_setup_offers_a_model_and_says_what_would_leave(home, options, answers, engine):
    (program := home.path / "codex").touch(0o755)
    home.env["PATH"] += f":{program.parent}"

    said = home.run("setup", *options, stdin=answers).stdout

    assert "go to that model's provider" in said
    assert home.memory.config.get("summarizer.engine").value == engine


def test_save_leaves_another_projects_waiting_entry_to_the_job(live, model):
    live.talk("a", minutes=20).turn(PROBLEM, FIX)
    live.memory.index()  # This queues the entry, and calls no model.
    ledger = live.home.repository("ledger")
    other = Backstory.open(home=live.home.path, cwd=ledger, clock=live.clock)

    assert other.digest.save(dry_run=True).extracts == []
    assert other.digest.save().saved == []
    assert model.requests == []

    live.memory.digest.save()
    assert len(model.requests) == 1 and SUMMARY in text_of(live)
