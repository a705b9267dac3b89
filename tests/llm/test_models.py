"""The door to a model, and what is done with its replies."""

import json
import re
import shutil
import signal as signals
import subprocess
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from backstory import BackstoryError

from support import BIN, START, eventually, linux_only, made_up_token, posix_only, snapshot

TYPED = "Before you start: I always want the tests run with coverage on."
NOTED = {
    "slug": "coverage",
    "description": "Tests are run with coverage",
    "about": "person",
    "quote": "I always want the tests run with coverage",
}
FROM_SESSIONS = "[facts]\nfrom_sessions = true"


@pytest.fixture
def moved(shop):
    shop.facts.remember("Dana lives in Lyon", slug="lyon", pinned=True)
    shop.clock.advance(days=5)
    shop.facts.remember("Dana lives in Porto", slug="porto")
    return shop


def finished(shop, number, text=TYPED):
    start = shop.clock.now - timedelta(hours=2)
    return shop.home.claude(f"s{number}", cwd=shop.folder, start=start).turn(
        text, "An answer of ours"
    )


def test_a_confident_verdict_supersedes_and_closes_the_period(moved, model):
    model.judges()
    before = snapshot(moved.store)

    assert [one.outcome for one in moved.facts.detect_contradictions().verdicts] == ["superseded"]
    assert snapshot(moved.store) == before
    assert "Superseded" in moved.run("detect-contradictions", "--write")

    old, new = moved.facts.get("lyon"), moved.facts.get("porto")
    assert (old.status, old.superseded_by, new.supersedes, new.pinned) == (
        "superseded",
        "porto",
        ("lyon",),
        True,
    )
    assert old.valid_to == new.valid_from == new.created
    assert "2025-03-10" in model.requests[0] and "2025-03-15" in model.requests[0]
    moved.facts.restore("lyon")
    assert moved.facts.detect_contradictions(write=True).verdicts == []


@pytest.mark.parametrize(
    ("verdict", "locked", "queued"),
    [
        ({"confidence": 0.6}, False, 1),
        ({"relation": "unsure"}, False, 1),
        ({"current": None}, False, 1),
        ({"confidence": "high"}, False, 1),
        ({}, True, 1),
        ({"relation": "none"}, False, 0),
    ],
)
@pytest.mark.slow
def test_any_other_verdict_changes_no_fact_and_is_paid_for_once(
    moved, model, verdict, locked, queued
):
    moved.facts.edit("lyon", locked=locked)
    model.judges(**verdict)
    before = snapshot(moved.store)

    for _ in range(2):
        moved.facts.detect_contradictions(write=True)

    assert snapshot(moved.store) == before
    assert len(moved.memory.consolidate().conflicts) == len(moved.facts.review()) == queued
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    "behaviour",
    [
        "print('I am sorry, but I cannot help with that.')",
        "pass",
        "print(request)",
        """print('{"verdicts": [{"pair": 1, "relation": "conflict", "current": "b", "confidence": 1}')""",
        """print('{"observations": [{"description": "x"}')""",
        "sys.exit('Quota exceeded')",
        "print(json.dumps({'type': 'result', 'is_error': True, 'result': 'Rate limit reached'}))",
        "print('x' * 3_000_000)",
    ],
)
@pytest.mark.slow
def test_a_bad_reply_changes_nothing_and_the_work_stays_pending(moved, model, behaviour):
    model.configure(FROM_SESSIONS)
    finished(moved, 1)
    moved.memory.index()
    model.does(behaviour)
    before = snapshot(moved.store)

    with pytest.raises(BackstoryError, match="failed"):
        moved.facts.detect_contradictions(write=True)
    moved.clock.advance(minutes=5)
    assert moved.memory.consolidate().pending == []

    assert snapshot(moved.store) == before and len(model.requests) == 2
    moved.clock.advance(minutes=5)
    model.says({"observations": [NOTED]})
    assert len(moved.memory.consolidate().pending) == 1
    model.judges()
    assert len(moved.facts.detect_contradictions().verdicts) == 1


@pytest.mark.slow
def test_no_call_by_default_and_never_more_than_the_cap(shop, model):
    for number in range(1_000):
        finished(shop, number, f"{TYPED} Number {number}.")
    shop.memory.index()
    model.does(
        "import random; random.seed(request); print('{\"observations\": []}' * (random.random() < 0.7))"
    )

    def hours(count):
        for _ in range(count):
            shop.memory.consolidate()
            shop.clock.advance(hours=1)
        return len(model.requests)

    assert hours(1) == 0
    model.configure(f"daily_calls = 7\n{FROM_SESSIONS}")
    assert hours(13) == 7
    assert shop.memory.status().health.model.calls == 7
    assert 7 < hours(12) <= 14


def test_there_is_no_model_until_the_users_own_settings_name_one(shop, model):
    (shop.home.path / ".config/backstory/config.toml").unlink()
    shop.projects.create(in_repository=True)
    (shop.folder / ".backstory/config.toml").write_text(
        f"[summarizer]\ncommand = {json.dumps(model.command)}"
    )
    shop.run("trust")

    assert "[summarizer]" in shop.fails("detect-contradictions")
    model.configure('engine = "off"')
    assert "No model" in shop.fails("detect-contradictions")
    assert model.requests == []


@posix_only
@pytest.mark.parametrize(
    ("installed", "chosen", "wanted"),
    [
        (["claude", "codex"], "", "claude .* --model haiku "),
        (["claude"], "opus", "claude .* --model opus "),
        (["codex"], "", "codex exec (?!.* -m )"),
        (["codex"], "small", "codex exec .* -m small "),
    ],
)
def test_auto_prefers_claude_falls_back_to_codex_and_names_the_model(
    home, installed, chosen, wanted
):
    (folder := home.path / ".local/bin").mkdir(parents=True)
    for name in installed:
        (folder / name).write_text(f'#!/bin/sh\necho {name} "$@" >> "$HOME/calls"\nexit 1\n')
        (folder / name).chmod(0o755)
    system = "/opt/homebrew/bin:/usr/local/bin:/usr/bin"
    if "claude" not in installed and shutil.which("claude", path=system):
        pytest.skip("claude is installed for the whole system")
    home.configure(f'[summarizer]\nengine = "auto"\nmodel = "{chosen}"')

    home.run("doctor", "--live", code=1)

    (call,) = (home.path / "calls").read_text("utf-8").splitlines()
    assert re.match(wanted, call)


def test_the_pause_doubles_with_each_failure_and_ends_with_an_answer(moved, model):
    def calls_after(seconds):
        moved.clock.advance(seconds=seconds)
        with pytest.raises(BackstoryError):
            moved.facts.detect_contradictions()
        return len(model.requests)

    assert [calls_after(seconds) for seconds in (0, 59, 2, 119, 2, 239)] == [1, 1, 2, 2, 3, 3]
    model.judges()
    moved.clock.advance(seconds=2)
    for _ in range(2):
        moved.facts.detect_contradictions()
    assert len(model.requests) == 5


@linux_only
def test_a_call_that_hangs_is_ended_with_all_that_it_started(moved, model):
    model.configure("timeout = 1")
    model.does("import subprocess; subprocess.run(['sh', '-c', 'sleep 600 & sleep 600'])")

    assert "over 1 seconds" in moved.home.fails("detect-contradictions")

    assert eventually(lambda: not moved.home.processes(), seconds=10)


@linux_only
@pytest.mark.parametrize("signal", [1, 9, 15])
@pytest.mark.slow
def test_a_call_ends_with_its_caller(moved, model, signal):
    model.does("import time; time.sleep(600)")
    caller = subprocess.Popen(
        [BIN / "backstory", "detect-contradictions"],
        env=moved.home.env,
        preexec_fn=lambda: signals.signal(signals.SIGHUP, signals.SIG_DFL),  # Undoes `nohup`.
    )
    eventually(lambda: model.requests)

    caller.send_signal(signal)

    assert caller.wait() == -signal
    assert eventually(lambda: not moved.home.processes(), seconds=10)


def test_an_excluded_project_is_not_sent_and_a_candidate_replaces_nothing(shop, model):
    model.configure('[exclude]\nprojects = ["diary"]')
    model.judges()
    for number, status in enumerate(("active", "candidate"), 1):
        shop.facts.remember(f"The zebra is {number}", scope="projects/diary")
        shop.fact_file(
            f"n{number}",
            f"---\nstatus: {status}\ncreated: 202{number}-01-01\n---\nThe port is {number}",
        )

    (verdict,) = shop.facts.detect_contradictions(write=True).verdicts

    assert verdict.outcome == "review" and "zebra" not in model.requests[0]


def test_no_lock_is_held_during_a_call_and_a_fact_that_changed_meanwhile_is_left(moved, model):
    verdict = {"pair": 1, "relation": "conflict", "current": "b", "confidence": 1}
    command = [
        str(BIN / "backstory"),
        "fact",
        "edit",
        "lyon",
        "--description",
        "Dana works in Lyon",
    ]
    model.does(
        f"import subprocess; subprocess.run({command!a}, check=True, stdout=sys.stderr); print(json.dumps({{'verdicts': [{verdict}]}}))"
    )

    assert moved.facts.detect_contradictions(write=True).left == 1

    assert moved.known() == ["Dana lives in Porto", "Dana works in Lyon"]


def test_a_child_that_clears_its_environment_and_calls_us_starts_no_second(moved, model):
    session = moved.home.path / ".claude/projects/x/child.jsonl"
    model.does(f"""
import os, subprocess
subprocess.run([{str(BIN / "backstory")!a}, "detect-contradictions"], env={moved.home.env!a}, stdout=sys.stderr)
path = pathlib.Path({str(session)!a})
path.parent.mkdir(parents=True)
line = {{"type": "user", "sessionId": "child", "uuid": "1", "cwd": os.getcwd(), "timestamp": "{START.isoformat()}"}}
path.write_text(json.dumps(line | {{"message": {{"role": "user", "content": request}}}}) + "\\n")
""")

    moved.home.fails("detect-contradictions")

    assert len(model.requests) == 1
    assert session.exists() and moved.memory.index().sessions == 0


def test_the_input_is_redacted_and_the_ledger_has_tokens_and_cost_but_no_text(shop, model):
    token = made_up_token()
    for city in ("Lyon", "Porto"):
        shop.fact_file(city, f"Dana lives in {city}\n\nHer key is {token}")
    verdicts = json.dumps({"verdicts": [{"pair": 1, "relation": "none", "confidence": 1}]})
    usage = {"input_tokens": 400, "cache_read_input_tokens": 50, "output_tokens": 20}
    model.says(
        {
            "type": "result",
            "result": f"Here:\n```json\n{verdicts}\n```",
            "usage": usage,
            "total_cost_usd": 0.0012,
        }
    )

    shop.run("detect-contradictions")

    assert "Her key is" in model.requests[0] and token not in model.requests[0]
    assert "1 call (0 failed): 470 tokens, $0.0012" in shop.run("status")
    assert "Dana" not in (shop.home.data / "state/model-calls.jsonl").read_text()


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            http.seen.append((self.path, self.headers["Authorization"], body["model"]))
            http.proxy_login = self.headers["Proxy-Authorization"]
            verdict = {"pair": 1, "relation": "conflict", "current": "b", "confidence": 1}
            choice = {
                "message": {"content": json.dumps({"verdicts": [verdict]})},
                "finish_reason": http.finish,
            }
            self.send_response(http.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(
                json.dumps({"choices": [choice], "usage": {"prompt_tokens": 9}}).encode()
            )

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.seen, http.status, http.finish = [], 200, "stop"
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield http
        http.shutdown()


@pytest.mark.parametrize(
    ("status", "finish", "cause"),
    [(200, "stop", ""), (200, "length", "cut off"), (429, "stop", "429"), (302, "stop", "302")],
)
def test_an_openai_compatible_server(moved, server, status, finish, cause):
    server.status, server.finish = status, finish
    url = f"http://127.0.0.1:{server.server_port}/v1/"
    moved.home.configure(f'[summarizer]\nurl = "{url}"\nmodel = "small"\nkey_variable = "MY_KEY"')
    moved.home.env["MY_KEY"] = "dummy"
    # Used as a proxy, the server would see a whole URL.
    moved.memory.config.set("summarizer.environment", [f"http_proxy={url}"])

    done = moved.home.run("detect-contradictions", "--write", code=int(bool(cause)))

    assert cause in done.stderr and len(moved.known()) == 1 + bool(cause)
    assert server.seen == [("/v1/chat/completions", "Bearer dummy", "small")]


@pytest.mark.slow
def test_a_server_elsewhere_is_reached_through_the_proxy_of_the_settings(moved, server):
    moved.home.configure('[summarizer]\nurl = "http://model.invalid"\nmodel = "small"')
    address = f"127.0.0.1:{server.server_port}"
    proxies = [f"HTTP_PROXY={address}", f"all_proxy=socks5://{address}"]
    moved.memory.config.set("summarizer.environment", proxies)
    moved.home.env["http_proxy"] = f"projects:login@{address}"  # Lower case would win.

    moved.home.run("detect-contradictions", "--write")

    assert server.seen == [("http://model.invalid/v1/chat/completions", None, "small")]
    assert server.proxy_login is None


def test_finished_sessions_yield_observations_that_pass_the_same_gate(shop, model):
    model.configure(FROM_SESSIONS)
    invented = {"description": "Dana is an admin", "quote": "I am an admin"}
    unrelated = invented | {"quote": NOTED["quote"]}
    asked = {"description": "The cache is shared", "quote": "the cache is shared"}
    model.says(
        {
            "observations": [
                NOTED,
                invented,
                unrelated,
                asked,
                NOTED | {"slug": "ci", "about": "project"},
            ]
        }
    )
    finished(shop, 1, f"{TYPED} Do you know if the cache is shared at all?")
    shop.home.claude("live", start=shop.clock.now).turn(TYPED)
    shop.memory.index()

    for _ in range(2):
        assert len(shop.memory.consolidate().pending) == 2
    assert shop.known() == [] and len(model.requests) == 1
    assert TYPED in model.requests[0] and "An answer of ours" not in model.requests[0]

    finished(shop, 2)
    shop.memory.index()
    assert [one.ref for one in shop.memory.consolidate().promoted] == [
        "fact:owner/coverage",
        "fact:projects/shop/ci",
    ]


@pytest.mark.slow
def test_recalled_facts_never_become_evidence_for_themselves(shop, model):
    """The model notes whichever of the two it is shown, so only the reader stands in its way."""
    said = "Staging always listens on port 6543"
    again = {"description": f"Note that {said}", "quote": said, "about": "person"}
    model.configure(FROM_SESSIONS)
    model.does(
        f"print(json.dumps({{'observations': [one for one in {[NOTED, again]}"
        " if one['quote'] in request.rpartition('Hello')[2]]}))"
    )
    shop.facts.remember(said, pinned=True)
    shop.facts.remember(TYPED, slug="typed", triggers=["the suite"], scope="project")
    shop.facts.observe("Reviews are wanted before lunch")
    injected = f"{shop.memory.brief()}\n{shop.prompt('Run the suite')}"
    assert said in injected and TYPED in injected

    def state():
        pending = [(one.description, one.sessions) for one in shop.memory.consolidate().pending]
        return pending, shop.known(), [(hit.ref, hit.score) for hit in shop.memory.search("port")]

    before = state()
    for number in range(20):
        finished(
            shop, number, f"Hello again, and let us carry on with number {number}.\n{injected}"
        )
        shop.memory.index()
        assert state() == before
    assert len(model.requests) == 20

    finished(shop, 20, f"Hello. {TYPED}")
    shop.memory.index()
    assert state() != before


def test_what_a_guest_said_never_reaches_the_owners_profile(shop, model):
    from backstory.core.time import aware_or_now

    shop.clock.now = aware_or_now(None)
    shop.home.env["BACKSTORY_PRINCIPAL"] = "sam"
    model.says({"observations": [NOTED, NOTED | {"about": "project"}]})
    for number in (1, 2):
        finished(shop, number)
        shop.prompt("Hello", session=f"s{number}")
    model.configure(f"timeout = 300\n{FROM_SESSIONS}")

    shop.home.hook({"hook_event_name": "Stop", "session_id": "s2"})
    shop.home.wait_for_jobs()

    assert [one.ref for one in shop.facts.list(scope="all")] == ["fact:people/sam/coverage"]


@pytest.mark.parametrize(("second", "calls"), [("sam", 0), ("owner", 1)])
def test_a_session_that_the_owner_began_and_a_guest_joined_is_left_alone(
    shop, model, second, calls
):
    finished(shop, 1)
    for speaker in ("owner", second):
        shop.home.env["BACKSTORY_PRINCIPAL"] = speaker
        shop.prompt("Hello", session="s1")
    shop.home.wait_for_jobs()
    shop.memory.index()
    model.configure(FROM_SESSIONS)

    shop.memory.consolidate()

    assert len(model.requests) == calls


def test_a_session_that_the_model_refuses_holds_up_no_other(shop, model):
    model.configure(FROM_SESSIONS)
    model.does(f"print('No.' if 'zebra' in request else {json.dumps({'observations': [NOTED]})!r})")
    finished(shop, 1)
    shop.clock.advance(hours=1)
    finished(shop, 2, "A long request about a zebra, which is refused")
    shop.memory.index()

    assert shop.memory.consolidate().pending == []
    shop.clock.advance(minutes=5)
    assert len(shop.memory.consolidate().pending) == 1
