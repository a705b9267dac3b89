"""The real Claude Code and Codex, with a scratch home, a dummy key and a scripted model."""

import json
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from harness import (
    CLIENTS,
    FIX,
    PROBLEM,
    QUESTION,
    UNRELATED,
    against_the_model,
    assert_all_of_it_works,
    need,
    own_network,
    use_as_engine,
)
from support import BIN, eventually

pytestmark = pytest.mark.clients


def converse(home, agent, cwd, prompt, script, options=()):
    """Hold one new conversation, and return all that the model was sent."""
    variables = {}
    if agent == "claude-code":
        command = [
            "claude",
            "-p",
            "--permission-mode",
            "acceptEdits",
            "--allowedTools=Bash,Read,Edit,Agent",
            *options,
        ]
        switches = (
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "DISABLE_TELEMETRY",
            "DISABLE_AUTOUPDATER",
        )
        variables |= {"ANTHROPIC_API_KEY": "dummy", **dict.fromkeys(switches, "1")}
        # Or, on a busy machine, it starts without our tools.
        variables |= dict.fromkeys(("CLAUDE_CODE_MCP_STARTUP_WAIT_MS", "MCP_TIMEOUT"), "120000")
    else:
        provider = (
            '{name="scripted",base_url="{url}/v1",env_key="SCRIPTED_KEY",wire_api="responses"}'
        )
        command = ["codex", "exec", "--dangerously-bypass-hook-trust", "-s", "workspace-write"]
        command += ["-c", f"model_providers.scripted={provider}", *options, "-"]
        variables["SCRIPTED_KEY"] = "dummy"
    sent = against_the_model(home, command, variables, cwd, script, prompt)
    assert prompt in sent or prompt.startswith("/")
    return sent


def fixing(agent, shop):
    check = "python3 -B check.py"
    if agent == "codex":
        patch = "*** Begin Patch\n*** Update File: cart.py\n@@\n-    return sum(prices[1:])\n+    return sum(prices)\n*** End Patch"
        run = {
            "tool": "exec",
            "args": f"text(await tools.exec_command({json.dumps({'cmd': check})}));",
        }
        edit = [{"tool": "exec", "args": f"text(await tools.apply_patch({json.dumps(patch)}));"}]
    else:
        path = str(shop / "cart.py")
        run = {"tool": "Bash", "args": {"command": check}}
        edit = [
            {"tool": "Read", "args": {"file_path": path}},
            {
                "tool": "Edit",
                "args": {"file_path": path, "old_string": "prices[1:]", "new_string": "prices"},
            },
        ]
    return [run | {"text": "I'll run the check first."}, *edit, run, {"text": FIX}]


@pytest.fixture
def tmp_path():
    """Never in /dev/shm, where Codex's sandbox does not refuse a write as it does on disk."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def shop(home, cart):
    need("claude-code")
    need("codex")
    (home.path / ".claude").mkdir()
    (home.path / ".codex").mkdir()
    (home.path / ".codex/config.toml").write_text(
        'model_provider = "scripted"\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n'
    )
    return cart


def tool(agent, name, **arguments):
    if agent == "codex":
        call = f"text(await tools.mcp__backstory__{name}({json.dumps(arguments)}));"
        return {"tool": "exec", "args": call}
    return {"tool": f"mcp__backstory__{name}", "args": arguments}


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_all_of_it_works_and_comes_out_again(home, shop, agent):
    (home.path / ".claude/settings.json").write_text('{\n\t"model": "sonnet"\n}')

    assert_all_of_it_works(
        home,
        agent,
        shop,
        lambda prompt, script: converse(home, agent, shop, prompt, script),
        lambda name, **arguments: [tool(agent, name, **arguments)],
        rewritten=[".claude.json"],
    )


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_the_server_knows_the_session_and_a_moved_store(home, shop, agent):
    home.env["BACKSTORY_HOME"] = str(home.path / "moved")
    home.run("install", agent)
    home.run("add", "Mend the total", cwd=shop)
    confined = ["-c", "sandbox_workspace_write.exclude_slash_tmp=true"] * (agent == "codex")
    script = [tool(agent, "work", action="next"), *running(agent, "done")]

    sent = converse(home, agent, shop, "Take a task", script, confined)

    assert "# Mend the total" in sent
    assert [one["state"] for one in home.json("board", cwd=shop)["tasks"]] == ["DONE"]


@pytest.mark.parametrize(("agent", "sign"), [("claude-code", "/"), ("codex", "$")])
def test_the_skill_is_called_by_its_name(home, shop, agent, sign):
    home.run("install", agent)

    sent = converse(
        home, agent, shop, f"{sign}backstory Hats ship on Tuesdays", [{"text": "Kept."}]
    )

    assert "keep it as a core memory" in sent and "Hats ship on Tuesdays" in sent


@pytest.mark.parametrize(("solver", "asker"), [("codex", "claude-code"), ("claude-code", "codex")])
def test_what_one_agent_solved_reaches_the_other(home, shop, solver, asker):
    home.run("setup", "--yes")
    home.configure("features.brief = false")

    converse(home, solver, shop, PROBLEM, fixing(solver, shop))
    (hit,) = eventually(lambda: home.memory.search("leftover header row"))  # Only hooks indexed it.
    home.wait_for_jobs()
    asked = converse(home, asker, shop, QUESTION, [{"text": "It was a stray slice."}])
    unrelated = converse(home, asker, shop, UNRELATED, [{"text": "Fair winds."}])

    assert FIX in asked and "Changed: cart.py" in asked
    assert FIX not in unrelated and "backstory-recall" not in unrelated
    assert (hit.agent, hit.project) == (solver, "shop")
    calls = [one for one in home.memory.show(hit.ref).messages if one.role in ("command", "edit")]
    assert [(one.role, one.exit_code) for one in calls] == [
        ("command", 1),
        ("edit", None),
        ("command", 0),
    ]

    eventually(lambda: home.ids("fair winds"))
    assert home.ids("leftover header row") == [hit.id]
    assert home.memory.why().failures == []
    assert home.memory.index().problems == []
    assert home.git(shop, "status", "--short").split() == ["M", "cart.py"]


@pytest.mark.parametrize(("errs", "hears"), [("codex", "claude-code"), ("claude-code", "codex")])
def test_a_mistake_in_one_agent_and_a_rule_in_the_other_reach_a_third_session(
    home, shop, errs, hears
):
    home.run("setup", "--yes")
    rule = "From now on, store money as integer cents, never as floats"
    script = [shell(errs, "python2 -V"), shell(errs, "python3 -V"), {"text": "It is Python 3."}]

    for _ in range(2):
        converse(home, errs, shop, "Which Python is this?", script)
    reminded = converse(home, hears, shop, rule, [{"text": "I will."}])
    eventually(lambda: len(home.json("lessons", cwd=shop)["lessons"]) == 2)  # Only hooks indexed.
    home.wait_for_jobs()
    # With no tool call, the model gets one request.
    sent = {
        agent: converse(home, agent, shop, UNRELATED, [{"text": "Ok."}]) for agent in (errs, hears)
    }

    assert "if it sets a rule for later sessions" in reminded
    for request in sent.values():
        assert "`python2` fails here (not on the PATH); use `python3`." in request
        assert rule in request


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_hooks_in_the_project_work_and_a_missing_command_blocks_nothing(home, shop, agent):
    with (home.path / ".codex/config.toml").open("a", encoding="utf-8") as config:
        config.write(f'[projects."{shop}"]\ntrust_level = "trusted"\n')
    home.claude(cwd=shop).turn(PROBLEM, FIX)
    home.configure("features.brief = false")
    home.run("index")
    changes = home.json("install", agent, "--scope", "project", cwd=shop)["changes"]

    assert FIX in converse(home, agent, shop, QUESTION, [])

    changed = (Path(change["path"]) for change in changes)
    (path,) = (one for one in changed if one.is_file() and "backstory-hook" in one.read_text())
    path.write_text(path.read_text().replace("/bin/backstory-hook", "/gone/backstory-hook"))
    assert FIX not in converse(home, agent, shop, QUESTION, [])


def shell(agent, command):
    if agent == "codex":
        given = json.dumps({"cmd": command})
        return {"tool": "exec", "args": f"text(await tools.exec_command({given}));"}
    return {"tool": "Bash", "args": {"command": command}}


def running(agent, *commands):
    return [*(shell(agent, f"'{BIN}/backstory' {one}") for one in commands), {"text": "Done."}]


@pytest.mark.parametrize(
    ("solver", "asker", "pipe"),
    [
        ("codex", "claude-code", ""),
        ("codex", "claude-code", " 2>&1 | tail -3"),
        ("claude-code", "codex", ""),
    ],
)
def test_the_fix_for_an_error_is_in_the_request_after_it(home, shop, solver, asker, pipe):
    (shop / "report.py").write_text(
        "import os\nif 'TILL_REGION' not in os.environ:\n"
        "    raise RuntimeError(f'no till region is configured for process {os.getpid()}')\n"
    )
    home.run("setup", "--yes")
    home.configure("features.brief = false")
    failing, working = "python3 -B report.py", "TILL_REGION=north python3 -B report.py"
    script = [shell(solver, failing), shell(solver, working), {"text": "Printed."}]
    converse(home, solver, shop, "Print the report", script)
    eventually(lambda: home.ids("printed"))
    home.wait_for_jobs()

    script = [shell(asker, failing + pipe), {"text": "Seen."}]
    sent = converse(home, asker, shop, "I need the figures", script).splitlines()

    met = ["no till region" in request for request in sent]
    assert any(met) and ["TILL_REGION=north" in request for request in sent] == met
    eventually(lambda: home.ids("seen"))
    assert len(home.ids('"TILL_REGION=north"')) == 1 and home.memory.why().failures == []


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_a_decision_about_a_file_comes_when_it_is_first_touched(home, shop, agent):
    home.run("setup", "--yes")
    home.configure("features.brief = false")
    home.run("cap", "d", "Amounts in cart.py stay whole cents", cwd=shop)

    sent = converse(home, agent, shop, "Mend it", fixing(agent, shop)).splitlines()

    assert "whole cents" not in sent[0] and sent[-1].count("stay whole cents") == 1


@pytest.mark.parametrize("evidence", ["observed", "claimed"])
def test_a_task_that_codex_dropped_is_finished_in_claude_code(home, shop, evidence):
    (shop / "PLAN.md").write_text("1. Mend the total\n2. Print a receipt (depends on 1)\n")
    home.run("setup", "--yes")
    home.configure("features.brief = false")
    home.run("ingest", "PLAN.md", cwd=shop)
    run, *edit, _, _ = fixing("claude-code", shop)
    script = [tool("codex", "work", action="next"), fixing("codex", shop)[0]]
    script.append({"text": "I cannot see why it fails."})
    # Codex goes on without a server that is slow to start, unless it is required.
    wait = ["mcp_servers.backstory.required=true", "mcp_servers.backstory.startup_timeout_sec=120"]
    converse(home, "codex", shop, "Take a task", script, [f"--config={one}" for one in wait])
    home.wait_for_jobs()
    assert home.json("board", cwd=shop)["tasks"][0]["claimed_by"]
    assert not home.json("status", cwd=shop)["stalled"]
    home.run(
        "config", "set", "work.claim_minutes", "0.00001"
    )  # Less than a command takes to start.
    assert home.json("status", cwd=shop)["stalled"]
    again = {"file_path": str(shop / "cart.py"), "old_string": "sum(", "new_string": "0 + sum("}
    script = [tool("claude-code", "work", action="next"), *edit, run]
    script += [{"tool": "Edit", "args": again}] * (evidence == "claimed")
    script += [tool("claude-code", "work", action="done", verified=True), {"text": FIX}]

    sent = converse(home, "claude-code", shop, "Carry on", script).splitlines()

    package = next(one for one in sent if "# Mend the total" in one)
    assert "Failed: `python3 -B check.py`" in package and "I cannot see why" in package
    assert f"Verification: {evidence}: `python3 -B check.py`" in sent[-1]
    assert "Unblocked:" in sent[-1] and "Print a receipt" in sent[-1]
    home.wait_for_jobs()
    ref, _, turn = home.json("board", cwd=shop)["tasks"][0]["observed_in"].split()
    assert FIX in home.run("show", ref, "--turn", turn).stdout


def test_each_agent_holds_its_own_task_under_its_own_session(home, shop):
    for title in ("Mend the total", "Add a receipt"):
        home.run("add", title, cwd=shop)
    script = ("next", "next", "cap j Begun")
    confined = ["-c", "sandbox_workspace_write.exclude_slash_tmp=true"]  # The home is in there.

    refused = converse(home, "codex", shop, "Take a task", running("codex", "next"), confined)
    claude = converse(home, "claude-code", shop, "Take a task", running("claude-code", *script))
    codex = converse(
        home,
        "codex",
        shop,
        "Take one too",
        running("codex", *script),
        [*confined, "--add-dir", str(home.data)],
    )

    assert "allow writes to" in refused
    assert "# Mend the total" in claude and "# Add a receipt" not in claude
    assert "# Add a receipt" in codex and "# Mend the total" not in codex
    home.run("index")
    holders = [task["claimed_by"] for task in home.json("board", cwd=shop)["tasks"]]
    assert [home.memory.show(id).session.agent for id in holders] == ["claude-code", "codex"]
    journal = (home.data / "memory/journal.org").read_text("utf-8")
    assert f"claude --resume {holders[0]}" in journal and f"codex resume {holders[1]}" in journal
    assert [hit.kind for hit in home.memory.search("receipt")] == ["task"]


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_a_fact_that_one_session_saves_reaches_the_next(home, shop, agent):
    home.run("setup", "--yes")
    script = running(agent, "remember 'Deploys to staging need the VPN' --scope project")
    converse(home, agent, shop, "Keep that in mind", script, ["--add-dir", str(home.data)])
    home.wait_for_jobs()

    sent = converse(home, agent, shop, "Deploy this to staging", [{"text": "Connecting."}])

    assert "Deploys to staging need the VPN" in sent
    (fact,) = home.json("fact", "list", cwd=shop)["facts"]
    assert home.memory.show(fact["origin_session"]).session.agent == agent


@pytest.mark.parametrize(("worker", "asker"), [("codex", "claude-code"), ("claude-code", "codex")])
def test_todays_first_request_holds_what_the_other_agent_did_yesterday(home, shop, worker, asker):
    converse(home, worker, shop, PROBLEM, fixing(worker, shop))
    today = datetime.now(UTC).date()
    (transcript,) = (
        path for path in home.path.glob(".c*/[sp]*/**/*.jsonl") if FIX in path.read_text()
    )
    yesterday = today - timedelta(days=1)
    transcript.write_text(transcript.read_text().replace(f'"{today}T', f'"{yesterday}T'))
    home.run("setup", "--yes")

    first = converse(home, asker, shop, UNRELATED, [{"text": "Fair winds."}]).splitlines()

    request = next(line for line in first if UNRELATED in line and "backstory-recall" in line)
    standing = request.partition("# Where work stands")[2]
    assert all(part in standing for part in (f"- {yesterday}", PROBLEM, f"({worker}:", FIX))
    home.wait_for_jobs()
    assert [one.agent for one in home.memory.digest.read(all_projects=True).entries] == [
        asker,
        worker,
    ]
    assert home.run("digest", cwd=shop).stdout.count(FIX) == 1
    assert home.memory.why().failures == []


@pytest.mark.parametrize("engine", ["claude", "codex"])
def test_the_end_of_a_real_session_starts_exactly_one_summariser(home, shop, engine):
    summary = "The cart total skipped the first price, and no longer slices the prices."
    use_as_engine(home, engine, before="echo >> ~/children")
    home.env["WAIT_FOR_JOBS"] = "1"
    home.run("setup", "--yes", "--summarizer", engine)
    agent = "claude-code" if engine == "claude" else "codex"
    reply = {"when": "work log", "side": True, "text": json.dumps({"summary": summary})}

    converse(home, agent, shop, PROBLEM, [*fixing(agent, shop), reply])

    (entry,) = home.memory.digest.read(all_projects=True).entries
    assert (entry.summary, entry.changed) == (summary, "cart.py")
    assert (home.path / "children").read_text() == "\n"
    assert (home.memory.index().sessions, home.memory.costs()[0].calls) == (1, 1)


def test_a_subagent_and_a_compacted_session_of_claude_code_get_their_briefs(home, shop):
    home.run("setup", "--yes")
    home.run("remember", "Quokkas guard the till", "--pin")
    task = {"description": "Look", "prompt": "Count the hats", "subagent_type": "general-purpose"}
    delegate = {"tool": "Agent", "args": task | {"run_in_background": False}}
    script = [*fixing("claude-code", shop)[:-1], delegate, {"text": "Three."}, {"text": FIX}]

    sent = converse(home, "claude-code", shop, PROBLEM, script)
    home.wait_for_jobs()
    resume = ["--resume", home.memory.sessions()[0].id]
    converse(home, "claude-code", shop, "/compact", [{"text": "We mended a total."}], resume)
    later = converse(home, "claude-code", shop, "Carry on", [{"text": "Yes."}], resume)

    assert any("SubagentStart" in line and "Quokkas guard" in line for line in sent.splitlines())
    assert "worked in this session\\n- `python3 -B check.py`" in later and "- cart.py" in later


def test_doctor_and_codex_agree_on_what_is_trusted(home, shop):
    home.run("install", "codex")
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "t", "version": "1"}}},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(shop)]}},
    ]
    installed = (config := home.path / ".codex/config.toml").read_text("utf-8")
    installed = installed.replace('model_provider = "scripted"', "")
    config.write_text(installed, "utf-8")
    with subprocess.Popen(
        [*own_network(), CLIENTS / "codex", "app-server"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=home.env | {"PATH": f"{CLIENTS}:{home.env['PATH']}"},
        cwd=shop,
        encoding="utf-8",
    ) as server:
        print(*map(json.dumps, requests), sep="\n", file=server.stdin, flush=True)
        reply = next(one for one in map(json.loads, server.stdout) if one.get("id") == 2)
    hooks = reply["result"]["data"][0]["hooks"]
    assert "does not trust" in home.run("doctor").stdout

    lines = (f'hooks.state."{one["key"]}".trusted_hash = "{one["currentHash"]}"' for one in hooks)
    config.write_text("\n".join([*lines, installed]), "utf-8")

    assert "and trusted" in home.run("doctor").stdout
