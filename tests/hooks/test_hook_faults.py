"""No client's hook, for any event, is held up or failed by its input or by the store."""

import json
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import filelock
import pytest

from support import BIN, FIX, PROBLEM, QUESTION, as_ordinary_user, posix_only

AGENTS = ("claude-code", "codex", "gemini", "qwen", "copilot-cli", "opencode", "pi", "omp")
FAILED = {"tool_input": {"command": "pytest"}, "error": "Exit code 1\nKeyError: 'price'"}
# What test_hooks.py leaves out: the other events, and each dialect's way to the index.
EVENTS = [
    ("claude-code", "SubagentStart", {}),
    ("claude-code", "PostToolUseFailure", {"tool_name": "Bash", **FAILED}),
    ("claude-code", "PostToolUse", {"tool_name": "Edit", "tool_input": {"file_path": "a.py"}}),
    ("codex", "UserPromptSubmit", {"prompt": QUESTION}),
    ("gemini", "BeforeAgent", {"prompt": QUESTION}),
    ("qwen", "UserPromptSubmit", {"submitted_prompt": QUESTION}),
    ("copilot-cli", "PreCompact", {}),
    ("copilot-cli", "UserPromptSubmit", {"prompt": QUESTION, "timestamp": 1}),
    ("opencode", "PostToolUse", {"tool": "read", "args": {"filePath": "a.py"}}),
    ("pi", "UserPromptSubmit", {"prompt": QUESTION}),
    ("omp", "UserPromptSubmit", {"prompt": QUESTION}),
]


@pytest.mark.slow
def test_empty_malformed_and_never_closed_input_gets_no_reply_from_any(home):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        waiting = [
            stack.enter_context(
                subprocess.Popen([BIN / "backstory-hook", agent], env=home.env, **pipes)
            )
            for agent in AGENTS
        ]
        for agent in AGENTS:
            assert home.hook(b"", agent) == home.hook(b'{"a": }', agent) == b""

        assert {(hook.wait(timeout=60), hook.stdout.read()) for hook in waiting} == {(0, b"")}


@pytest.mark.parametrize(
    "fault", ["locked", "corrupt", pytest.param("read-only", marks=posix_only)]
)
@pytest.mark.slow
def test_every_event_ends_with_valid_or_no_output_whatever_ails_the_store(shop, fault):
    home, prefix = shop.home, ()
    shop.talk("old", days=1).turn(PROBLEM, FIX)
    shop.captures.add("decision", "Amounts in a.py are whole cents")
    shop.memory.index()

    with ExitStack() as held:
        if fault == "locked":
            for path in [*home.data.rglob("*.lock")]:
                held.enter_context(filelock.FileLock(path))
            for path in [*home.data.rglob("*.db"), *home.cache.glob("*.db")]:
                held.enter_context(closing(sqlite3.connect(path))).execute("BEGIN EXCLUSIVE")
        elif fault == "corrupt":
            for path in [one for one in home.cache.rglob("*") if one.is_file()]:
                path.write_bytes(b"junk" * 50)
        else:
            prefix = as_ordinary_user()
            subprocess.run(["chmod", "-R", "a-w", home.path], check=True)

        for agent, name, fields in EVENTS:
            event = {"hook_event_name": name, "session_id": agent, "cwd": str(shop.folder)}
            reply = home.hook(event | fields, agent, prefix)
            assert isinstance(json.loads(reply or b"{}"), dict), (agent, name)
