"""The extension in the real pi and omp, with a scratch home and a scripted model."""

import json
import os
import re
import shutil
import subprocess

import pytest

from harness import CLIENTS, FIX, FOLDER, HERE, PROBLEM, QUESTION, assert_all_of_it_works, need
from pi_rpc import printed, run, session
from support import BIN, made_up_token

pytestmark = pytest.mark.clients
ROOT = HERE.parent.parent
PINNED = "Quokkas guard the till"


@pytest.fixture(params=["pi", "omp"])
def host(request):
    need(request.param)
    return request.param


def calling(tool, **arguments):
    return [{"tool": tool if tool == "org_memory" else f"backstory_{tool}", "args": arguments}]


def drafting(focus, **draft):
    return {"when": f"Focus: {focus}", "side": True, "repeat": True, "text": json.dumps(draft)}


def journal(shop):
    return (shop.store / "journal.org").read_text()


def test_all_of_it_works(home, cart, host):
    def converse(prompt, script):
        return run(home, host, cart, ["-p", prompt], script)

    assert_all_of_it_works(home, host, cart, converse, calling)


def test_every_type_of_capture_is_drafted_reviewed_and_written(shop, host):
    shop.run("install", host)
    shop.run("remember", PINNED, "--pin")
    answer = "Use *Postgres*.\n\n* It has row locks\n  $(touch owned)"
    script = [
        {"thinking": "Private musing", "tool": "bash", "args": {"command": "echo tool$((6*7))"}},
        {"text": answer},
        drafting("day", text="We chose a database."),
        drafting("tomorrow", title="Order the server", details="Before noon"),
        drafting("idea", title="Think about backups"),
        drafting("follow up", title="Write the schema", details="Two tables"),
        drafting("findings", title="Locks", body="They are per row"),
        drafting("stages", title="Migrate", context="From files", steps=["1. Dump", "Load"]),
        drafting("choice", decision="Use Postgres", context="Two writers", rationale="Row locks"),
        {"when": "Focus: loosely", "side": True, "text": "Just prose\nand more"},
    ]
    with session(shop.home, host, shop.folder, script) as pi:
        assert "no conversation" in pi.command("/cap t follow up")
        assert PINNED in pi.say(f"Which database? My key is {made_up_token()}")
        asked = len(pi.requests)

        assert "Captured in the journal" in pi.command("/cap j")
        assert [one["prefill"] for one in pi.dialogs] == [answer]
        pi.command("/cap t -l --help; $(touch owned)\nWord for word")
        assert pi.dialogs == [] and len(pi.requests) == asked
        assert shop.board()["--help; $(touch owned)"].notes == "Word for word"

        pi.command("/cap j day")
        sent = json.dumps(pi.requests[-1])
        assert "User: Which database?" in sent and "Assistant: Use *Postgres*" in sent
        assert not any(one in sent for one in ("musing", "tool42", PINNED, made_up_token()))
        pi.command("/cap J tomorrow")
        pi.command("/capture i idea")
        pi.command("/cap t follow up", "Write the first schema")
        assert [one["prefill"] for one in pi.dialogs] == ["Write the schema", "Two tables"]
        pi.command("/cap findings", "n  Note")
        assert [one[0] for one in pi.dialogs[0]["options"]] == list("jJitnpd")
        pi.command("/cap p stages")
        pi.command("/cap d choice")

        before = shop.text()
        assert "Nothing was written" in pi.command("/cap", None)
        assert "Nothing was written" in pi.command("/cap n loosely", "A title", None)
        assert [one["prefill"] for one in pi.dialogs] == ["Just prose", "and more"]
        assert "is empty" in pi.command("/cap n -l", " ")
        assert shop.text() == before

        pi.say(
            "Oldest. " + "Filler words. " * 1500 + "[backstory-recall]Echo[/backstory-recall]End"
        )
        pi.command("/cap j day", None)
        content = pi.requests[-1]["messages"][-1]["content"]
        text = content if isinstance(content, str) else content[0]["text"]
        recent = re.search(r"(?s)<conversation>\n(.*)\n</conversation>", text)[1]
        assert len(recent) == 20_000 and recent.endswith("words. End\n\nAssistant: ok")
        id = pi.call("get_state")["sessionId"]

    assert {one.type: (one.title, one.body, one.author) for one in shop.captures.list()} == {
        "inbox": ("Think about backups", "", "human"),
        "note": ("Locks", "They are per row", "human"),
        "decision": ("Use Postgres", "Context: Two writers\n\nRationale: Row locks", "human"),
    }
    assert shop.board()["Write the first schema"].notes == "Two tables"
    assert [one.title for one in shop.board()["Migrate"].steps] == ["Dump", "Load"]
    assert [one.body for one in shop.captures.list(type="j")] == [answer, "We chose a database."]
    assert re.search(r"TODO Order the server\nSCHEDULED: <", journal(shop))
    assert {"pi": f"pi --session {id}", "omp": f"omp -r {id}"}[host] in journal(shop)
    assert not (shop.folder / "owned").exists()


def test_the_work_is_shown_and_restored_and_the_switch_acts_at_once(shop, host):
    shop.run("install", host)
    shop.run("remember", PINNED, "--pin")
    script = [
        *calling("org_memory", action="use", text="ledger"),
        *calling("org_memory", action="plan", text="Ship it", steps=["Build", "Test", "Tag"]),
        *calling("org_memory", action="complete_step", task="Ship it", notes="It compiles"),
        *calling("org_memory", action="start_step", task="Ship it"),
        *calling("show", ref="task:nothing"),
        {"text": "I have finished Test and Tag. DONE."},
    ]
    inspect = "/memory" if host == "pi" else "/backstory"
    with session(shop.home, host, shop.folder, script) as pi:
        pi.until(lambda: pi.status == "backstory: shop")
        sent = pi.say("Plan the release")
        assert "backstory/SKILL.md" in sent and "Use `backstory_search` when" in sent
        ends = [one for one in pi.events if one["type"] == "tool_execution_end"]
        assert [one["isError"] for one in ends] == [False] * 4 + [True]
        pi.until(lambda: pi.widget and pi.widget[1:] == ["  NEXT Test", "  TODO Tag"])
        assert pi.status == "backstory: ledger · 1 open" and pi.widget[0].endswith("Ship it [1/3]")
        said = pi.command(inspect)
        assert said.startswith("ledger (selected for this session)") and "It compiles" in said
        assert "Releases need two people" in pi.command("/backstory Releases need two people")

        assert "is off" in pi.command("/org off") and not shop.memory.is_on
        pi.until(lambda: pi.status is None and pi.widget is None)
        sent = pi.say("And now?")
        assert '"name": "backstory_search"' not in sent and "backstory/SKILL.md" not in sent
        assert "only /cap j" in pi.command("/cap t -l Not now")
        pi.command("/cap j -l Written while off")
        if host == "pi":
            assert {"org", "cap"} <= pi.commands
            assert not pi.commands & {"capture", "memory", "backstory", "skill:backstory"}

        assert "is on" in pi.command("/org on") and shop.memory.is_on
        pi.until(lambda: pi.widget)
        sent = pi.say("And again?")
        assert '"name": "backstory_search"' in sent and "backstory/SKILL.md" in sent
        assert sent.count(PINNED) == 1
        file = pi.call("get_state")["sessionFile"]

    assert "Written while off" in journal(shop) and "PROJECT_MEMORY" not in journal(shop)
    assert shop.json("--project", "ledger", "fact", "list", "--scope", "project")["facts"][0][
        "pinned"
    ]
    resume = ["--session" if host == "pi" else "-r", file]
    with session(shop.home, host, shop.folder, arguments=resume) as pi:
        pi.until(lambda: pi.widget)
        assert pi.status == "backstory: ledger · 1 open"
        assert pi.say("Still there?").count(PINNED) == 1
    shop.home.wait_for_jobs()
    shop.run("index")
    held = repr(shop.home.everything())
    assert "Plan the release" in held and "selected for this session" not in held
    assert shop.memory.why().failures == []


def test_recall_hints_and_the_brief_after_a_compaction(shop, host):
    error = "RuntimeError: cannot reach the till on port 7001"
    talk = shop.talk("old", days=2).turn(PROBLEM, FIX).user("Test it")
    talk.command("python3 check.py", error, code=1).command("till start")
    talk.command("python3 check.py", "fine").answer("It passes.")
    (shop.folder / "check.py").write_text(f"raise SystemExit({error!r})\n")
    shop.run("add", "Round the prices", "--file", "check.py")
    shop.run("done", "Round the prices", "--decision", "Round half to even")
    shop.run("remember", PINNED, "--pin")
    shop.run("index")
    shop.run("install", host)
    script = [
        {"tool": "bash", "args": {"command": "python3 check.py"}},
        {"tool": "read", "args": {"path": "check.py"}},
        {"text": "It is the till. " * 40},
    ]
    with session(shop.home, host, shop.folder, script) as pi:
        sent = pi.say(QUESTION)
        assert "`till start" in sent and "About check.py" in sent
        assert pi.notices == [
            "Backstory recalled a session (2025-03-08, Claude Code, project shop, branch main)."
        ]
        assert "Backstory recalled" not in sent
        ends = [one for one in pi.events if one["type"] == "tool_execution_end"]
        assert [one["isError"] for one in ends] == [True, False]

        pi.say("Thanks. " * 40)
        pi.call("compact")
        sent = pi.say("Carry on")
        assert "About check.py" not in sent and sent.count(PINNED) == 1
        pi.call("new_session")
        sent = pi.say("Hello")
        assert "Carry on" not in sent and sent.count(PINNED) == 1
    assert shop.memory.why().failures == []


def test_a_compaction_in_the_middle_of_a_run_is_followed_by_the_brief(shop, host):
    shop.run("remember", PINNED, "--pin")
    shop.run("install", host)
    steps = [{"tool": "bash", "args": {"command": f"seq {n}00 {n}99"}} for n in (1, 2, 3)]
    summary = {"side": True, "repeat": True, "unless": "backstory_search", "text": "In short."}
    script = [summary, *steps[:2], steps[2] | {"input_tokens": 127_000}, {"text": "Finished"}]

    last = run(shop.home, host, shop.folder, ["-p", "Count"], script).splitlines()[-1]

    assert r"100\n101" not in last and r"300\n301" in last and last.count(PINNED) == 1


def test_a_host_that_starts_while_it_is_off_gets_nothing(shop, host):
    shop.run("remember", PINNED, "--pin")
    shop.run("install", host)
    shop.run("off")

    sent = run(shop.home, host, shop.folder, ["-p", "Hello"])

    assert "Hello" in sent
    assert not any(one in sent for one in (PINNED, "backstory_", "org_memory", "backstory/SKILL"))


def test_an_omp_subagent_gets_a_brief_and_its_task_is_no_prompt(shop):
    need("omp")
    shop.talk("old", days=200).turn(PROBLEM, FIX)
    shop.run("remember", PINNED, "--pin")
    shop.run("index")
    shop.run("install", "omp")
    task = {"context": "A shop", "tasks": [{"name": "Scout", "task": QUESTION}]}
    script = [
        *calling("work", action="use", text="ledger"),
        {"tool": "task", "args": task},
        *calling("work", action="add", text="From the subagent"),
        {"tool": "yield", "args": {"data": "A slice"}},
    ]

    sent = run(shop.home, "omp", shop.folder, ["-p", "Send a scout"], script).splitlines()

    (own,) = [line for line in sent if json.loads(line)["reply"] == 3]
    assert own.count(PINNED) == 1 and "Added in ledger" in own
    assert [record for record in shop.memory.why().injections if record.ref] == []


def test_the_repository_is_a_package_and_acts_once_beside_the_installed_file(shop, host):
    shop.run("remember", PINNED, "--pin")

    def packaged(prompt, **variables):
        return run(shop.home, host, shop.folder, ["-e", ROOT, "-p", prompt], **variables)

    assert packaged("/cap t a follow-up") == "" and "/cap t -l" in printed(shop.home)
    assert packaged("/cap t -l Fix tests", FIRST=str(BIN)) == ""
    assert list(shop.board()) == ["Fix tests"] and "Captured in shop" in printed(shop.home)
    packaged("Hello", BACKSTORY_COMMAND=str(shop.folder / "elsewhere"))
    assert "elsewhere could not be run" in printed(shop.home)
    shop.run("install", host)
    last = packaged("Hello").splitlines()[-1]
    assert (last.count(PINNED), last.count('"name": "backstory_search"')) == (1, 1)


def test_pi_installs_the_repository_as_a_package(shop):
    need("pi")
    run(shop.home, "pi", shop.folder, ["install", ROOT])

    assert '"name": "org_memory"' in run(shop.home, "pi", shop.folder, ["-p", "Hello"])


@pytest.mark.parametrize(
    ("main", "hook", "said"),
    [
        (None, None, "was not found"),
        ("sleep 8", "sleep 8", "did not answer in 6 seconds"),
        ("echo '<html>'", "exit 3", "did not answer in JSON"),
        (f'exec "{BIN}/backstory" "$@"', "exec sleep 100", "did not answer in 5 seconds"),
    ],
    ids=["missing", "hanging", "broken", "hanging hook"],
)
def test_the_host_answers_whatever_has_become_of_the_command(
    shop, host, tmp_path, main, hook, said
):
    shop.run("install", host)
    file = shop.home.path / f".{host}/agent/extensions/backstory.ts"
    source = file.read_text().replace(BIN.as_posix(), tmp_path.as_posix())
    if said != "did not answer in 6 seconds":  # A busy machine must not miss that deadline too.
        assert source.count("load: 6,") == 1
        source = source.replace("load: 6,", "load: 600,")
    file.write_text(source)
    for name, body in {"backstory": main, "backstory-hook": hook}.items():
        if body:
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
    script = [{"tool": "bash", "args": {"command": "true"}}, {"text": "Still here"}]

    run(shop.home, host, shop.folder, ["-p", "Hello"], script)

    assert "Still here" in printed(shop.home) and printed(shop.home).count(said) == 1


def test_the_modules_and_the_installed_file_pass_a_strict_type_check(home, tmp_path):
    need("pi")
    home.run("install", "pi")
    modules = shutil.copytree(ROOT / "src/backstory/install/assets/pi", tmp_path / "checked")
    shutil.copy(home.path / ".pi/agent/extensions/backstory.ts", modules / "installed.ts")
    (modules / "node_modules").symlink_to((FOLDER / "node_modules").resolve())
    options = "--strict --noUncheckedIndexedAccess --noUnusedLocals --erasableSyntaxOnly --noEmit"
    options += " --skipLibCheck --allowImportingTsExtensions --module preserve --target es2022"
    command = ["tsc", *options.split(), "--types", "node", *modules.glob("*.ts")]
    variables = home.env | {"PATH": f"{CLIENTS}{os.pathsep}{os.environ['PATH']}"}

    done = subprocess.run(command, cwd=modules, env=variables, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
