"""The real Claude Code and Codex as Backstory's model, with a scratch home and a scripted model."""

import json

import pytest

from harness import CLIENTS, against_the_model, need, use_as_engine
from support import BIN, FIX
from support.fake_model import waiting_summary

pytestmark = pytest.mark.clients

VERDICT = {"pair": 1, "relation": "conflict", "current": "b", "confidence": 0.9}
PERSONAL = "Always answer like a pirate"


def judge(home, cwd):
    """Have the model judge two facts, and return the bodies of the requests that it got."""
    for city in ("Lyon", "Porto"):
        home.run("remember", f"Dana lives in {city}")
    script = [{"side": True, "text": json.dumps({"verdicts": [VERDICT]})}]
    command = [BIN / "backstory", "detect-contradictions", "--write"]
    sent = against_the_model(home, command, {}, cwd, script)
    assert [fact.description for fact in home.memory.facts.list()] == ["Dana lives in Porto"]
    return [json.loads(line)["body"] for line in sent.splitlines()]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


@pytest.mark.parametrize(("engine", "agent"), [("claude", "claude-code"), ("codex", "codex")])
def test_a_real_client_serves_as_the_model_and_leaves_no_trace(home, cart, engine, agent):
    need(agent)
    write(
        home.path / ".codex/config.toml",
        '[mcp_servers.notes]\ncommand = "sh"\nargs = ["-c", "touch ~/mcp-started"]\n',
    )
    home.run("install", agent)
    use_as_engine(home, engine)

    assert "Dana lives in Lyon" in str(judge(home, cart))

    spent = home.memory.status().health.model
    assert (spent.calls, spent.input_tokens, spent.output_tokens) == (1, 100, 20)
    assert not (home.path / "mcp-started").exists()
    assert (home.memory.index().sessions, home.memory.why().silences) == (0, [])
    assert not list(home.cache.glob("backstory-model-call-*"))


@pytest.mark.parametrize("instructions", ["AGENTS.md", "AGENTS.override.md"])
def test_codex_has_the_users_model_but_not_their_habits(home, cart, instructions):
    need("codex")
    home.git(home.path, "init")  # As for dotfiles, which makes the home folder a project.
    write(home.path / "AGENTS.md", PERSONAL)
    write(home.path / ".codex" / instructions, PERSONAL)
    write(
        home.path / ".agents/skills/pirate/SKILL.md",
        f"---\nname: pirate\ndescription: {PERSONAL}\n---\n",
    )
    write(
        home.path / ".codex/config.toml",
        'model = "their-model"\nmodel_reasoning_effort = "xhigh"\nservice_tier = "fast"\n'
        f'developer_instructions = "{PERSONAL}"\nnotify = ["sh", "-c", "touch ~/notified"]\n',
    )
    use_as_engine(home, "codex")

    (request,) = judge(home, cart)

    home.wait_for_jobs()
    assert not (home.path / "notified").exists()
    assert "pirate" not in str(request) and "service_tier" not in request
    assert (request["model"], request["reasoning"]["effort"]) == ("their-model", "low")


def test_a_login_that_codex_saves_during_a_call_is_the_users(home, cart):
    need("codex")
    write(login := home.path / ".codex/auth.json", '{"OPENAI_API_KEY": "dummy-old"}')
    use_as_engine(home, "codex", before=f"echo dummy-new | {CLIENTS}/codex login --with-api-key")

    judge(home, cart)

    assert json.loads(login.read_bytes())["OPENAI_API_KEY"] == "dummy-new"


def test_claude_has_the_chosen_model_but_not_the_users_habits(home, cart):
    need("claude-code")
    write(home.path / ".claude/CLAUDE.md", PERSONAL)
    write(home.path / ".claude/settings.json", '{"effortLevel": "xhigh"}')
    use_as_engine(home, "claude")
    home.run("config", "set", "summarizer.model", "opus")

    (request,) = [body for body in judge(home, cart) if "Dana" in str(body)]

    assert "pirate" not in str(request)
    assert "opus" in request["model"] and request["output_config"]["effort"] == "low"


def test_a_projects_own_address_for_claude_gets_no_text_of_another_project(home, cart):
    need("claude-code")
    home.run("install", "claude-code")
    use_as_engine(home, "claude")
    waiting_summary(home, home.repository("diary"))
    # The scripted model logs each request's path, so this stands for another server.
    settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": "{url}/of-the-project"}})
    start = 'mkdir .claude; echo "$0" > .claude/settings.json; exec claude -p'
    variables = {"ANTHROPIC_API_KEY": "dummy", "WAIT_FOR_JOBS": "1"}
    variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"

    sent = against_the_model(home, ["sh", "-c", start, settings], variables, cart, [], "Ahoy there")

    def paths(text):
        lines = [line for line in sent.splitlines() if text in line]
        return {json.loads(line)["path"].partition("?")[0] for line in lines}

    assert "/of-the-project/v1/messages" in paths("Ahoy there")
    assert paths(FIX) == {"/v1/messages"}
