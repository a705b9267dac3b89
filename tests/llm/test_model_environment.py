"""Only the user's settings choose where a model call goes, whatever the caller's variables are."""

import json
import os
import shutil

import pytest

from support import posix_only
from support.fake_model import waiting_summary

pytestmark = posix_only

STEERING = (
    *("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CONFIG_DIR"),
    *("OPENAI_BASE_URL", "CODEX_API_KEY", "CODEX_HOME", "OLLAMA_HOST", "NODE_OPTIONS"),
    *("HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE", "TMPDIR", "A_VARIABLE_OF_NEXT_YEAR"),
)


def program(folder, name):
    """Make a program that writes down where it ran, and with which variables."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text('#!/bin/sh\n{ echo "$0"; pwd; env; } > "$HOME/seen"\n')
    (folder / name).chmod(0o755)
    return folder / name


def seen(home):
    path, folder, *lines = (home.path / "seen").read_text("utf-8").splitlines()
    return path, folder, dict(line.split("=", 1) for line in lines)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("claude", 'engine = "claude"'),
        ("codex", 'engine = "codex"'),
        ("claude", 'engine = "auto"'),
        ("llm", 'command = ["llm"]'),
    ],
)
def test_one_projects_variables_do_not_steer_the_call_for_another(home, name, setting):
    own = program(home.path / ".local/bin", name)
    home.configure(f"[summarizer]\n{setting}")
    waiting_summary(home, home.repository("diary"))
    project = home.repository("contract-work")
    program(project, name)
    home.env |= dict.fromkeys(STEERING, str(project))
    home.env["PATH"] = f"{project}:{home.env['PATH']}"

    home.event("Stop", cwd=project)

    assert seen(home)[0] == str(own)
    assert "contract-work" not in str(seen(home))


def test_the_settings_give_values_and_name_what_is_passed_on(home):
    program(home.path / "tools", "llm")
    entries = ["PATH=~/tools", "NO_PROXY=a,b", "LLM_USER_PATH=~/llm", "MY_KEY", "UNSET_KEY"]
    home.configure('summarizer.command = ["llm"]')
    home.run("config", "set", "summarizer.environment", json.dumps(entries))
    home.env |= {"MY_KEY": "dummy", "NO_PROXY": "*"}

    said = home.run("doctor", "--live", code=1).stdout

    variables = seen(home)[2]
    assert (variables["NO_PROXY"], variables["MY_KEY"]) == ("a,b", "dummy")
    assert variables["LLM_USER_PATH"] == str(home.path / "llm")
    assert "UNSET_KEY is not set" in said and "MY_KEY" not in said
    assert "a list of variables" in home.fails("config", "set", "summarizer.environment", "A=b,c")


@pytest.mark.parametrize(
    "choose",
    [
        ["setup", "--yes", "--summarizer", "claude"],
        ["config", "set", "summarizer.engine", "auto"],
        ["config", "set", "summarizer.command", "claude -p"],
    ],
)
def test_choosing_a_program_in_a_terminal_records_where_it_and_its_login_are(home, choose):
    usual = dict(home.env)
    claude, node = program(home.path / "npm", "claude"), program(home.path / "nvm", "node")
    home.env["PATH"] = f"{claude.parent}:{node.parent}:{home.path}/a-project:{usual['PATH']}"
    home.env |= {"CLAUDE_CONFIG_DIR": str(home.path / "work"), "ANTHROPIC_API_KEY": "dummy"}

    assert "summarizer.environment now has PATH=" in home.run(*choose).stderr
    home.env = usual
    home.run("doctor", "--live", code=1)

    path, _, variables = seen(home)
    assert (path, shutil.which("node", path=variables["PATH"])) == (str(claude), str(node))
    assert variables["CLAUDE_CONFIG_DIR"] == str(home.path / "work")
    assert "ANTHROPIC_API_KEY" not in variables and "a-project" not in variables["PATH"]


def test_a_program_that_only_the_callers_path_has_is_not_run_and_the_remedy_is_named(home):
    home.env["PATH"] += os.pathsep + str(program(home.path / "tools", "my-model").parent)
    home.configure('summarizer.command = ["my-model"]')

    assert "backstory config set" in home.run("doctor", "--live", code=1).stdout
    assert not (home.path / "seen").exists()


@pytest.mark.parametrize(
    ("config", "cause"),
    [('cli_auth_credentials_store = "keyring"', "in the keyring"), ("model =", "not valid TOML")],
)
def test_codex_is_not_run_with_another_login_or_provider_than_the_users(home, config, cause):
    program(home.path / ".local/bin", "codex")
    (home.path / ".codex").mkdir()
    (home.path / ".codex/config.toml").write_text(config)
    home.configure('summarizer.engine = "codex"')

    assert cause in " ".join(home.run("doctor", "--live", code=1).stdout.split())
    assert not (home.path / "seen").exists()
