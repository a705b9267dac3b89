"""The real Gemini CLI, Qwen Code, Copilot CLI and opencode, against a scripted model."""

import json
from pathlib import Path

import pytest

from harness import FIX, PROBLEM, QUESTION, against_the_model, assert_all_of_it_works, need
from support import BIN, eventually

pytestmark = pytest.mark.clients

PINNED = "Quokkas guard the till"
QUIET = {
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}
SETTINGS = {
    "gemini": (
        ".gemini/settings.json",
        QUIET | {"security": {"auth": {"selectedType": "gemini-api-key"}}},
    ),
    "qwen": (
        ".qwen/settings.json",
        QUIET
        | {"security": {"auth": {"selectedType": "openai"}}, "$version": 4}
        | {"memory": {"enableManagedAutoMemory": False}},
    ),
    "copilot-cli": (".copilot/mcp-config.json", {"mcpServers": {}}),
    "opencode": (
        ".config/opencode/opencode.jsonc",
        {
            "$schema": "https://opencode.ai/config.json",
            "model": "mock/scripted",
            "small_model": "mock/scripted",
            "provider": {
                "mock": {
                    "npm": "@ai-sdk/openai-compatible",
                    "options": {"baseURL": "{env:MODEL_URL}", "apiKey": "dummy"},
                    "models": {"scripted": {"limit": {"context": 128_000, "output": 4_096}}},
                }
            },
        },
    ),
}
# Each has leave to run commands and no more, so that our tools need the leave that we install.
# Copilot has no setting for that.
COMMANDS = {
    "gemini": "GEMINI_API_KEY=dummy GOOGLE_GEMINI_BASE_URL={url} GEMINI_CLI_TRUST_WORKSPACE=true"
    " gemini -m gemini-2.5-pro --allowed-tools=run_shell_command,activate_skill",
    "qwen": "OPENAI_API_KEY=dummy OPENAI_BASE_URL={url}/v1 OPENAI_MODEL=qwen3-coder-plus"
    " qwen --approval-mode=default --allowed-tools=run_shell_command",
    "copilot-cli": "COPILOT_OFFLINE=true COPILOT_AUTO_UPDATE=false COPILOT_MODEL=scripted"
    " COPILOT_PROVIDER_BASE_URL={url}/v1 COPILOT_PROVIDER_API_KEY=dummy"
    " copilot --allow-all-paths --allow-tool=shell --allow-tool=backstory",
    "opencode": "MODEL_URL={url}/v1 npm_config_offline=true OPENCODE_DISABLE_AUTOUPDATE=1"
    " OPENCODE_DISABLE_MODELS_FETCH=1 OPENCODE_DISABLE_DEFAULT_PLUGINS=1"
    " OPENCODE_DISABLE_LSP_DOWNLOAD=1 OPENCODE_DISABLE_SHARE=1 opencode run",
}
PREFIXES = {"gemini": "mcp_backstory_", "copilot-cli": "backstory-", "opencode": "backstory_"}


def only(*agents):
    return pytest.mark.parametrize("agent", agents, indirect=True)


@pytest.fixture(params=COMMANDS)
def agent(request, home):
    need(request.param)
    name, settings = SETTINGS[request.param]
    (home.path / name).parent.mkdir(parents=True)
    (home.path / name).write_text(json.dumps(settings, indent=2))
    return request.param


@pytest.fixture
def converse(home, agent, cart):
    def converse(prompt, script=({"text": "Noted."},), *options):
        """The requests that offer tools, one on each line."""
        command = ["env", *COMMANDS[agent].split(), *options]
        command += ["--trust-folder"] * (agent == "copilot-cli" and not options)
        sent = against_the_model(home, command, {}, cart, list(script), prompt).splitlines()
        return "\n".join(one for one in sent if json.loads(one)["body"].get("tools"))

    return converse


@pytest.fixture
def known(home, cart):
    """Something for the brief, and something else for a recall."""
    home.claude(cwd=home.path / "elsewhere").turn(PROBLEM, FIX)
    home.run("config", "set", "recall.scope", "all")
    home.run("remember", PINNED, "--pin")
    home.run("index")


def calling(agent, tool, **arguments):
    if agent != "qwen":
        return [{"tool": PREFIXES[agent] + tool, "args": arguments}]
    name = f"mcp__backstory__{tool}"
    return [
        {"tool": "tool_search", "args": {"query": f"select:{name}"}},
        {"tool": "tool_call", "args": {"name": name, "arguments": arguments}},
    ]


def shell(agent, command):
    tool = "run_shell_command" if agent in ("gemini", "qwen") else "bash"
    return {"tool": tool, "args": {"command": command, "description": "Run it"}}


def reading(agent, path):
    tools = {"copilot-cli": ("view", "path"), "opencode": ("read", "filePath")}
    tool, key = tools.get(agent, ("read_file", "file_path"))
    return {"tool": tool, "args": {key: str(path)}}


def counts(sent):
    last = sent.splitlines()[-1]
    return last.count(PINNED), last.count(FIX)


def test_all_of_it_works_and_comes_out_again(home, agent, cart, converse):
    def checked(prompt, script):
        sent = converse(prompt, script)
        assert PREFIXES.get(agent, "mcp__backstory__") + "work" in sent.splitlines()[0]
        return sent

    assert_all_of_it_works(
        home, agent, cart, checked, lambda tool, **given: calling(agent, tool, **given)
    )


def test_a_known_fix_and_a_files_decision_follow_their_calls(home, agent, cart, converse):
    error = "RuntimeError: no till region is configured"
    (cart / "report.py").write_text("raise RuntimeError('no till ' + 'region is configured')\n")
    failing = "python3 -B report.py"
    earlier = home.claude(cwd=cart).user("Print the report").command(failing, error, code=1)
    earlier.command(f"TILL_REGION=north {failing}", "12 sold").answer("Printed.")
    home.run("cap", "d", "Amounts in cart.py stay whole cents", cwd=cart)
    home.configure("features.brief = false")
    home.run("index")
    home.run("install", agent)
    script = [shell(agent, failing), reading(agent, cart / "cart.py"), {"text": "Seen."}]

    sent = converse("I need the figures", script).splitlines()

    assert [one.count("TILL_REGION=north") > 0 for one in sent] == [False, True, True]
    assert [one.count("stay whole cents") for one in sent] == [0, 0, 1]
    (id,) = eventually(lambda: home.ids("seen"))
    assert not any(one in repr(home.memory.show(id)) for one in ("TILL_REGION", "whole cents"))
    assert home.memory.why().failures == []


def test_a_missing_command_blocks_nothing(home, agent, known, converse):
    for change in home.json("install", agent)["changes"]:
        path = Path(change["path"])
        path.write_text(path.read_text().replace("/bin/backstory", "/gone/backstory"))

    sent = converse(QUESTION, [shell(agent, "expr 40000 + 2042"), {"text": "Done."}])

    assert "42042" in sent and counts(sent) == (0, 0)
    assert "/gone/backstory-hook, which cannot be run" in home.run("doctor", code=1).stdout


def test_two_installs_and_a_resume_bring_everything_once(home, agent, cart, known, converse):
    home.run("install", agent, "--scope", "project", cwd=cart)
    assert counts(converse(QUESTION)) == (1, 1)
    home.run("install", agent)
    (session,) = eventually(lambda: [one for one in home.memory.sessions() if one.agent == agent])
    option = "--session" if agent == "opencode" else "--resume"

    resumed = converse("Carry on", [{"text": "Yes."}], f"{option}={session.id}")

    assert counts(resumed) == (1, 1) and QUESTION in resumed


@only("copilot-cli")
@pytest.mark.parametrize("scopes", [(), ("user", "project")], ids=["alone", "with its own"])
def test_copilot_runs_claudes_project_hooks(home, agent, cart, known, converse, scopes):
    home.run("install", "claude-code", "--scope", "project", cwd=cart)
    for scope in scopes:
        home.run("install", agent, "--scope", scope, cwd=cart)

    assert counts(converse(QUESTION)) == (1, 1)
    assert [one.agent for one in home.memory.why().injections if one.ref] == [agent]


@only("qwen")
def test_qwen_has_one_brief_after_a_compaction(home, agent, known, converse):
    home.run("install", agent)
    work = shell(agent, f"'{BIN}/backstory' remember 'Wombats sweep up' --pin")
    summary = {"when": "<state_snapshot>", "side": True, "input_tokens": 20_000}
    summary |= {"text": "<state_snapshot>We kept a fact.</state_snapshot>"}
    script = [summary | {"unless": "We kept a fact"}, work | {"input_tokens": 990_000}]
    # Qwen does not wait for this hook, so the turn has to outlast the hook's deadline.
    script += [shell(agent, "sleep 4 # intentional-sleep: wait for the hook"), {"text": "Done."}]

    last = converse("Keep it", script).splitlines()[-1]

    assert "We kept a fact" in last and "- Wombats sweep up" in last and last.count(PINNED) == 1
    assert home.memory.why().failures == []


@only("qwen", "copilot-cli", "opencode")
def test_tools_and_commands_act_for_the_same_session(home, agent, cart, converse):
    home.run("install", agent)
    for title in ("Mend the total", "Add a receipt"):
        home.run("add", title, cwd=cart)
    script = [*calling(agent, "work", action="next"), shell(agent, f"'{BIN}/backstory' done")]

    converse("Take a task", [*script, *calling(agent, "work", action="next"), {"text": "Taken."}])

    tasks = {one["state"]: one for one in home.json("board", cwd=cart)["tasks"]}
    assert sorted(tasks) == ["DONE", "NEXT"]
    assert eventually(lambda: home.ids("taken", kind="session")) == [tasks["NEXT"]["claimed_by"]]


@only("opencode")
def test_a_subagent_and_a_compacted_session_of_opencode(home, agent, known, converse):
    home.run("install", agent)
    task = {"description": "Look", "prompt": QUESTION, "subagent_type": "general"}
    script = [
        {"tool": "task", "args": task},
        {"text": "A slice."},
        shell(agent, f"'{BIN}/backstory' remember 'Wombats sweep up' --pin")
        | {"input_tokens": 127_000},
        {"text": "Done."},
    ]

    _, delegated, *_, compacted = converse("Delegate it", script).splitlines()

    assert counts(delegated) == (1, 0)
    assert counts(compacted) == (1, 0) and "Wombats sweep up" in compacted
    assert "--pin" not in compacted and home.memory.why().failures == []
