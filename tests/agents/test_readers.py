"""Each agent's transcripts give what `recorded/<agent>/expected.md` says, and the older shapes too."""

import json
import shutil
from datetime import timedelta

import pytest

from support import RECORDED, START

CART = "The cart total is wrong. Run check.py and fix it."
CART_FIXED = (
    "Fixed: total() skipped the first price because of the [1:] slice. check.py passes now."
)


def recorded(home, agent):
    home.copy(RECORDED / agent)
    report = home.memory.index()
    assert report.problems == []
    return report


def messages(home, ref, role, subagent=False):
    found = home.memory.show(ref).messages
    return [one for one in found if one.role == role and bool(one.subagent) == subagent]


def commands(home, ref):
    return [(one.text, one.exit_code, one.output.strip()) for one in messages(home, ref, "command")]


def assert_cart_fix(home, ref):
    assert commands(home, ref) == [
        ("python3 check.py", 3, "AssertionError: expected 350, got 100"),
        ("python3 check.py", 0, "1 check passed"),
    ]
    (edit,) = messages(home, ref, "edit")
    assert edit.text.endswith("cart.py")
    assert "sum(prices[1:])" in edit.replaced
    assert "sum(prices)" in edit.output
    assert home.said(ref, "user").count(CART) == 1
    assert [one.final for one in messages(home, ref, "assistant") if one.text == CART_FIXED] == [
        True
    ]
    assert home.memory.show(ref).session.branch == "fix/cart-total"


@pytest.mark.parametrize("agent", ["claude-code", "codex", "pi", "omp"])
def test_injections_reasoning_and_boilerplate_are_dropped(home, agent):
    recorded(home, agent)

    stored = home.stored_bytes().replace(b"mark_tool_out", b"").replace(b"mark_plain_out", b"")

    for unwanted in (b"mark-", b"mark_", b"vendor text", b"before editing", b"run the test first"):
        assert unwanted not in stored
    assert {session.agent for session in home.memory.sessions()} == {agent}


def test_claude_code(home):
    assert recorded(home, "claude-code").sessions == 4

    assert_cart_fix(home, "e03ba271")
    assert home.said("e03ba271", "user") == [
        CART,
        "Why did we keep totals in cents?",
        "Anything left to do?",
    ]
    assert [(one.text, one.final) for one in messages(home, "e03ba271", "assistant")] == [
        ("I'll run the check first.", False),
        (CART_FIXED, True),
        ("Floats drift, so we decided on integer cents.", True),
        ("Nothing left.", True),
    ]
    assert home.said("e03ba271", "read") == ["/home/dev/shop/cart.py"]
    assert [
        (one.role, one.turn) for one in home.memory.show("e03ba271").messages if one.subagent
    ] == [
        ("task", 1),
        ("command", 1),
        ("assistant", 1),
    ]
    assert home.said("799cb472") == [
        "Try a Decimal version instead.",
        "Decimal is not worth it here.",
    ]
    assert home.memory.show("799cb472").session.forked_from.startswith("e03ba271")
    assert home.said("9a615539") == ["Where is the retry limit set?", "It is RETRIES in config.py."]
    assert home.said("e9385aea") == ["Thanks again", "Welcome!"]
    assert [id[:8] for id in home.ids('"grep -rln total"')] == ["e03ba271"]


def test_codex(home):
    assert recorded(home, "codex").sessions == 9
    assert len(home.memory.sessions()) == 7

    for ref in ("01a2ab9d-33a1", "01a2aba2-ef7b", "01a2aba6-a1b0"):
        assert_cart_fix(home, ref)
    assert home.said("01a2ab9d-33a1", "user") == [
        CART,
        "Why did we keep totals in cents?",
        "Anything left to do?",
    ]
    assert not any("Summary" in text for text in home.said("01a2ab9d-33a1"))
    assert home.said("01a2aba6-a1b0", "assistant") == ["I'll run the check first.", CART_FIXED]
    assert home.said("01a2ab9d-4646", "assistant") == ["Only check.py calls total()."]
    assert home.said("01a2ab9d-4646", "user") == []
    assert [id[:13] for id in home.ids('"Only check.py calls"')] == ["01a2ab9d-33a1"]
    assert home.said("01a2ab9f-17c3") == [
        "Try a Decimal version instead.",
        "Decimal is not worth it here.",
    ]
    assert home.said("01a2aba4-9313") == [
        "Where is the retry limit set?",
        "It is RETRIES in config.py.",
    ]
    assert home.said("01a2aba4-b8af") == ["Thanks again", "Welcome!"]
    assert home.said("01a2aba6-82be", "user") == [CART]
    assert home.said("01a2aba6-86c9") == ["sub done"]
    assert {session.project for session in home.memory.sessions()} == {"shop"}


RETRY_RUNS = [
    ("python3 test_retry.py", 1, "AssertionError: expected 3 retries, got 2"),
    ("python3 test_retry.py", 0, "1 passed"),
]
FORK = [
    "Try reading the limit from the environment",
    "In this fork the limit moves to an environment variable.",
]


def assert_retry_fix(home, ref):
    assert home.memory.show(ref).session.title == "Retry limit"
    assert home.said(ref, "read") == ["retry.py"]
    edit, write = messages(home, ref, "edit")
    assert (edit.replaced, edit.output) == ("MAX_RETRIES = 2", "MAX_RETRIES = 3")
    assert edit.text.endswith("retry.py")
    assert write.text == "NOTES.md"


def test_pi(home):
    assert recorded(home, "pi").sessions == 3

    assert home.said("01a2ab9c-05de", "user") == [
        "The retry test fails, please fix it",
        "Write the limit down in a notes file",
        "Should we raise it to five?",
        "Should we add backoff instead?",
        "What did we decide?",
    ]
    assert commands(home, "01a2ab9c-05de")[:2] == RETRY_RUNS
    assert commands(home, "01a2ab9c-05de")[2][:2] == ("git status --short", 0)
    assert_retry_fix(home, "01a2ab9c-05de")
    assert [(one.tool, one.failed) for one in messages(home, "01a2ab9c-05de", "tool")] == [
        ("probe_memory", False),
        ("plain_schema", True),
        ("plain_schema", False),
    ]
    assert home.said("01a2ab9c-c976") == FORK
    assert home.said("01a2aba4-e565", "user") == ["hi"]


def test_omp(home):
    assert recorded(home, "omp").sessions == 4

    assert len(home.said("01a2aba2-3a8e", "user")) == 4
    assert commands(home, "01a2aba2-3a8e") == RETRY_RUNS
    assert_retry_fix(home, "01a2aba2-3a8e")
    assert home.said("01a2aba3-252a") == FORK
    assert home.said("01a2aba4-a021", "user") == ["Who imports retry.py?"]
    (answer,) = messages(home, "01a2aba4-a021", "assistant", subagent=True)
    assert answer.text == "Only test_retry.py imports it."


@pytest.mark.parametrize("agent", ["claude-code", "codex", "pi"])
@pytest.mark.slow
def test_other_peoples_transcripts_give_their_phrases_as_typed(home, shared_data, agent):
    public = shared_data / "transcripts/public"
    section = (public / "SOURCES.md").read_text().split(f"\n## {agent}\n")[1].split("\n## ")[0]
    rows = [line.split("|") for line in section.splitlines() if line.startswith("| `")]
    home.copy(public / agent)

    report = home.memory.index()

    assert (report.sessions, report.problems) == (len(rows), [])
    for row in rows:
        phrase = row[4].strip(" `")
        hit = home.memory.search(f'"{phrase}"', role="user", agent=agent)[0]
        assert hit.id in row[1]
        assert any(phrase in text for text in home.said(hit.ref, "user"))


def test_what_claude_code_writes_in_the_users_name_is_not_a_prompt(home):
    session = home.claude()
    session.user("<system-reminder>Be brief.</system-reminder>Why is <b>this</b> bold?")
    session.user("<command-name>/clear</command-name><command-args></command-args>")
    session.user("<command-name>/review</command-name><command-args>the parser</command-args>")
    session.user("The expanded body of the command", isMeta=True)
    session.user("<local-command-stdout>Copied</local-command-stdout>")
    session.user("It finished", origin={"kind": "task-notification"})
    session.user("[Request interrupted by user]")
    session.user("Stop hook feedback: go on")
    session.user("List the callers", isSidechain=True)
    session.user("<bash-input>ls</bash-input>").user("<bash-stdout>a.py</bash-stdout>")
    queued = {"type": "queued_command", "prompt": "and the docs", "commandMode": "prompt"}
    session.write(type="attachment", uuid="q", attachment=queued)
    home.memory.index()

    assert home.said(session.id, "user") == [
        "Why is <b>this</b> bold?",
        "/review the parser",
        "and the docs",
    ]
    assert home.said(session.id, "task") == ["List the callers"]
    assert commands(home, session.id) == [("ls", None, "a.py")]


def test_the_title_that_a_person_chose_outranks_later_ones(home):
    session = home.claude().turn("hi").turn("Why is the build so slow today?")
    home.memory.index()
    assert home.memory.sessions()[0].title == "Why is the build so slow today?"

    for record in (
        {"type": "custom-title", "customTitle": "Mine"},
        {"type": "ai-title", "aiTitle": "Its"},
    ):
        session.write(**record)
        home.memory.index()
        assert home.memory.sessions()[0].title == "Mine"


def test_codex_reports_a_slow_commands_end_in_a_later_poll(home):
    session = home.codex().user("Run the tests")
    session.call(
        "exec_command", "Process running with session ID 7\nOutput:\nfirst\n", cmd="make test"
    )
    home.memory.index()
    session.call("write_stdin", "Process exited with code 2\nOutput:\nFAIL\n", session_id=7)
    home.memory.index()

    assert commands(home, session.id) == [("make test", 2, "first\nFAIL")]


def test_codex_from_before_the_envelope(home):
    def message(role, text):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    output = json.dumps({"output": "boom", "metadata": {"exit_code": 1}})
    records = [
        {"id": "old-one", "timestamp": "2025-05-01T10:00:00Z", "instructions": "Be good."},
        {"record_type": "state"},
        message("user", "<environment_context><cwd>/code/ledger</cwd></environment_context>"),
        message("user", "yes"),
        {
            "type": "function_call",
            "name": "shell",
            "call_id": "1",
            "arguments": '{"command": ["ls", "a b"]}',
        },
        {"type": "function_call_output", "call_id": "1", "output": output},
        message("assistant", "Again?"),
        message("user", "yes"),
    ]
    path = home.path / ".codex/sessions/rollout-old.jsonl"
    path.parent.mkdir(parents=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    home.memory.index()

    assert home.said("old-one", "user") == ["yes", "yes"]
    assert commands(home, "old-one") == [("ls 'a b'", 1, "boom")]
    assert home.memory.sessions()[0].project == "ledger"


@pytest.mark.parametrize("is_subagent", [False, True])
def test_a_codex_replay_of_the_parent_counts_once(home, is_subagent):
    parent = home.codex().user("Tune the walrus cache").command("make", "built").answer("Tuned.")
    source = (
        {"subagent": {"thread_spawn": {"parent_thread_id": parent.id}}} if is_subagent else "cli"
    )
    child = home.codex(start=START + timedelta(hours=1), forked_from_id=parent.id, source=source)
    for line in parent.path.read_text().splitlines():
        child.write(
            **{name: value for name, value in json.loads(line).items() if name != "timestamp"}
        )
    child.turn("Now measure the narwhal", "Measured.")
    home.memory.index()

    assert home.ids("walrus") == [parent.id]
    assert home.said(child.id) == ["Now measure the narwhal", "Measured."]
    assert home.ids("narwhal") == [parent.id if is_subagent else child.id]
    assert home.said(parent.id, "user") == ["Tune the walrus cache"]


@pytest.mark.parametrize(
    ("agent", "inside", "variable", "target"),
    [
        ("claude-code", ".claude", "CLAUDE_CONFIG_DIR", "moved"),
        ("codex", ".codex", "CODEX_HOME", "moved"),
        ("pi", ".pi/agent", "PI_CODING_AGENT_DIR", "moved"),
        ("omp", ".omp/agent/sessions", "PI_CODING_AGENT_SESSION_DIR", "moved"),
        ("omp", ".omp/agent", "XDG_DATA_HOME", "moved/omp"),
        ("omp", ".omp/agent", "UNUSED", ".omp/profiles/work/agent"),
    ],
)
@pytest.mark.slow
def test_moved_stores_are_found(home, agent, inside, variable, target):
    shutil.copytree(RECORDED / agent / inside, home.path / target)
    home.env[variable] = str(home.path / "moved")

    assert list(home.json("index")["by_agent"]) == [agent]


def test_a_moved_store_is_remembered_by_a_job_that_lacks_the_variable(home):
    (home.path / "moved/sessions").mkdir(parents=True)
    home.env["CODEX_HOME"] = str(home.path / "moved")
    home.run("index")
    del home.env["CODEX_HOME"]
    home.codex().turn("A later session").path.rename(home.path / "moved/sessions/rollout-x.jsonl")

    assert home.json("index")["sessions"] == 1


def test_a_command_after_a_patch_in_one_shell_call_is_kept(home):
    patch = (
        "apply_patch <<'EOF'\n*** Begin Patch\n*** Update File: a.py\n-a\n+b\n*** End Patch\nEOF"
    )
    session = home.codex().user("Fix it").command(f"{patch}\npytest -q", "1 failed", code=1)
    home.memory.index()

    assert [(one.text, one.output, one.failed) for one in messages(home, session.id, "edit")] == [
        ("a.py", "b", False)
    ]
    assert commands(home, session.id) == [("pytest -q", 1, "1 failed")]
