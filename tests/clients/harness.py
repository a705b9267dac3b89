"""What the tests of every real client share."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import pytest

from support import eventually

HERE = Path(__file__).parent
FOLDER = HERE.parent.parent / ".clients"
CLIENTS = FOLDER / "node_modules/.bin"

PROBLEM = "The cart total skips the first price in the basket. Run check.py and fix it."
FIX = "Fixed: total() sliced the prices with [1:], a leftover from the old header row."
QUESTION = "Why did the cart total skip the first price in the basket?"
UNRELATED = "Write a short birthday poem for my aunt who loves sailing"


@cache
def own_network():
    """A prefix that leaves a command nothing but loopback, where the system allows it."""
    for flags in ("-n", "-rn"):
        prefix = [shutil.which("unshare"), flags]
        if prefix[0] and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []


def need(client):
    named, stamp = os.environ.get("BACKSTORY_TEST_CLIENTS", "").split(), FOLDER / "installed.json"
    if named and client not in named:
        pytest.skip(f"{client} is not among BACKSTORY_TEST_CLIENTS")
    if not (stamp.exists() and client in json.loads(stamp.read_bytes())):
        pytest.skip(f"{client} is not installed; scripts/test --clients tries to install it")


def against_the_model(home, command, variables, cwd, script, stdin=""):
    """Run a command, and return the requests that the model got, one on each line."""
    path = f"{home.env.get('FIRST', CLIENTS)}:{CLIENTS}:{home.env['PATH']}"
    usual = {"PATH": path, "SHELL": "/bin/bash", "LANG": "C.UTF-8"}
    usual["OWN_NETWORK"] = "1" if own_network() else ""
    files = home.path.parent / str(uuid.uuid4())
    files.with_suffix(".json").write_text(json.dumps(script))
    arguments = [files.with_suffix(".json"), files.with_suffix(".log"), stdin, *command]
    done = subprocess.run(
        [*own_network(), sys.executable, HERE / "converse.py", *arguments],
        env=home.env | usual | variables,
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return files.with_suffix(".log").read_text()


def use_as_engine(home, engine, before=""):
    """Make a real client Backstory's model. `before` is shell code to run ahead of each call.

    The scripted model's address is not known yet, so a launcher gives it to the client.
    """
    provider = '{name=\\"s\\",base_url=\\"$SCRIPTED_URL/v1\\",wire_api=\\"responses\\"}'
    lines = {
        "claude": f'exec {CLIENTS}/claude "$@"',
        "codex": f'exec {CLIENTS}/codex "$@" -c model_provider=s -c "model_providers.s={provider}"',
    }
    address = ': "${ANTHROPIC_BASE_URL:=$SCRIPTED_URL}"; export ANTHROPIC_BASE_URL'
    launcher = home.path / "launchers" / engine
    launcher.parent.mkdir()
    launcher.write_text(f"#!/bin/sh\n{before}\n{address}\n{lines[engine]}\n")
    launcher.chmod(0o755)
    entries = [f"PATH={launcher.parent}:{CLIENTS}", "SCRIPTED_URL", "ANTHROPIC_API_KEY=dummy"]
    home.configure(f'[summarizer]\nengine = "{engine}"\nenvironment = {json.dumps(entries)}')


def assert_all_of_it_works(home, agent, shop, converse, calling, rewritten=()):
    """`calling(tool, **arguments)` gives the replies that call one of our tools.

    `rewritten` are files in which the client keeps state of its own.
    """
    long_ago = datetime.now(UTC) - timedelta(days=200)
    home.claude("solver", cwd=shop, start=long_ago).turn(PROBLEM, FIX)
    for number in range(40):  # So that the brief has no room for it.
        later = long_ago + timedelta(days=150 + number)
        home.claude(cwd=shop, start=later).turn(f"Paint wall {number}", "It is painted. " * 15)
    home.run("remember", "Quokkas guard the till", "--pin")
    home.run("index")
    paths = [Path(one["path"]) for one in home.json("install", agent, "--dry-run")["changes"]]
    before = {path: path.read_bytes() if path.exists() else None for path in paths}
    home.run("install", agent)

    adding = calling("work", action="add", text="Print a receipt", criteria=["Totals, in bold"])
    sent = converse(QUESTION, [*adding, {"text": "It was a stray slice."}])

    last = [line for line in sent.splitlines() if "Added in shop" in line][-1]
    assert (last.count("Quokkas guard the till"), last.count(FIX)) == (1, 1)
    assert "backstory/SKILL.md" in last or "Shared memory and plans across" in last
    (task,) = home.json("board", cwd=shop)["tasks"]
    assert (task["title"], task["criteria"]) == ("Print a receipt", ["Totals, in bold"])
    (hit,) = eventually(lambda: home.memory.search('"stray slice"', kind="session"))
    home.wait_for_jobs()
    held = home.memory.show(hit.ref)
    assert (hit.agent, hit.project, home.said(hit.ref, "user")) == (agent, "shop", [QUESTION])
    assert not any(one in repr(held) for one in ("Quokkas", "header row", "backstory-recall"))
    assert home.memory.why().failures == [] and home.memory.index().problems == []

    home.run("uninstall", agent)
    for path, content in before.items():
        if str(path.relative_to(home.path)) in rewritten:
            assert '"backstory"' not in path.read_text()
        else:
            assert (path.read_bytes() if path.exists() else None) == content, path
