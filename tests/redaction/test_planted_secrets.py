"""A secret goes into each field of each way in, and is then in no byte that we wrote."""

import itertools
import json
import random
import re
import shutil
import sqlite3
import string
from contextlib import suppress
from pathlib import Path

import click
import pytest

from backstory import BackstoryError
from backstory.cli.help import full_command_name
from backstory.mcp.server import TOOL_SETS

import commands
from support import RECORDED, SAMPLES, Home, posix_only
from support.lived_in import LivedIn
from support.store_files import SHAPES, STORES, place
from support.system import remove_tree


class Secrets:
    """Each is different, so that a leak names its field."""

    def __init__(self):
        self._fields = {}

    def __call__(self, field):
        rng = random.Random(len(self._fields))
        body = "".join(rng.choices(string.ascii_letters + string.digits, k=36))
        self._fields[body[:14].lower().encode()] = field  # What is cut short is still a leak.
        return "ghp" + "_" + body

    def leaked(self, home):
        settings = [path.read_bytes().lower() for path in home.path.glob(".config/backstory/*")]
        names = "\n".join(str(path) for path in home.data.rglob("*")).lower().encode()
        written = b"\n".join([home.stored_bytes(), names, *settings])
        return [field for start, field in self._fields.items() if start in written]


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return LivedIn(tmp_path_factory.mktemp("secrets"))


# A use that succeeds, of each command that keeps what it is given.
KEEPERS = {
    "add": "Count",
    "task edit": "Email --status blocked --reason Later",
    "done": "Export --verified",
    "block": "Export Later",
    "task cancel": "Export",
    "task reopen": "'Stop charging'",
    "task start": "Export",
    "next": "",
    "plan": "Move --step Pack",
    "step add": "Ship Announce",
    "step block": "Ship Verify Later",
    "step cancel": "Ship Verify",
    "step complete": "Ship Implement",
    "cap note": "Noted",
    "cap journal": "Noted",
    "cap supersede": "'Use PostgreSQL' 'Use MariaDB'",
    "remember": "Known",
    "observe": "Seen",
    "fact edit": "desktop --pin",
    "fact supersede": "desktop Newer",
    "fact commit": "",
    "project create": "garden",
    "project alias": "shop store",
    "project rename": "shop store",
    "use": "ledger",
    "orient": "Weeding",
    "correct-project": "ledger",
    "config set": "exclude.projects '[\"private\"]'",
}


def takes_text(parameter):
    return parameter.type is click.STRING or isinstance(parameter.type, click.Path)


def text_options(name):
    name = re.sub("^cap (note|journal)$", "cap TYPE", name)
    (command,) = (one.command for one in commands.contexts() if full_command_name(one) == name)
    return [one.opts[0] for one in command.params if one.opts[0][0] == "-" and takes_text(one)]


@posix_only
@pytest.mark.parametrize("name", KEEPERS)
@pytest.mark.slow
def test_in_each_argument_and_option_of_a_command(machine, name):
    secret, plain = Secrets(), machine.words(f"{name} {KEEPERS[name]}")
    uses = [[*plain, option, secret(option)] for option in text_options(name)]
    for at in range(len(name.split()), len(plain) - 2):
        for text in (secret(plain[at]), re.sub(r"\w+", rf"\g<0> {secret(plain[at])}", plain[at])):
            uses.append([*plain[:at], text, *plain[at + 1 :]])
    machine.reset()
    if name == "fact commit":
        (machine.home.data / "memory/owner/facts/by_hand.md").write_text("Written by hand\n")
    assert machine.run(plain).returncode == 0

    leaked = []
    for words in uses:
        machine.reset()
        if name == "fact commit":
            (machine.home.data / "memory/owner/facts/by_hand.md").write_text("Written by hand\n")
        assert "Traceback" not in machine.run(words).stderr
        leaked += secret.leaked(machine.home)

    assert leaked == []


@posix_only
@pytest.mark.slow
def test_in_each_text_of_every_other_command(machine):
    secret, skipped = Secrets(), {"ui", "demo", "setup", "mcp", "sync", *KEEPERS}
    machine.reset()

    for context in commands.contexts():
        if (name := full_command_name(context)) not in skipped and commands.is_listed(context):
            arguments = [one for one in context.command.params if one.opts[0][0] != "-"]
            given = [secret(name) for one in arguments if takes_text(one)]
            machine.run(machine.words(" ".join([name, *given])))
    assert machine.run(["index"]).returncode == 0

    assert secret.leaked(machine.home) == []


# Arguments that let a call succeed, whichever of them it takes.
NAMES = {"project": "shop", "task": "Ship refunds", "item_id": "Email the customers"}
NAMES |= {"step": "Implement", "ref": "desktop", "entry_id": "desktop", "plan_file": "PLAN.md"}
WORDS = ("text", "title", "content", "reason", "query", "name")
ACTIONS = {"pm_project": ["create"], "pm_memory": ["write", "append"]}


def calls(tool):
    """For each action: all that is plain text at once, then each of the other fields alone."""
    fields = {
        name: one
        for name, one in tool.properties.items()
        if one.get("type") not in ("boolean", "integer") and name != "action" and "enum" not in one
    }
    for action in tool.properties.get("action", {}).get("enum") or ACTIONS.get(tool.name, [None]):
        plain = {name: NAMES.get(name, "Words") for name in fields if name in (*NAMES, *WORDS)}
        plain |= {"action": action} if action else {}
        plain |= {"type": "note"} if "enum" in tool.properties.get("type", {}) else {}
        plain |= {"scope": "decisions"} if tool.name == "pm_memory" else {}
        for name, field in fields.items():
            yield plain, name, field.get("type") == "array"


@posix_only
@pytest.mark.parametrize("offer", ["default", "agendum", "pi"])
@pytest.mark.slow
def test_in_each_field_of_each_tool(machine, offer):
    secret, leaked = Secrets(), []
    tools = [one for one in TOOL_SETS[offer].tools if not one.name.startswith("backstory_")]

    for tool in tools:
        machine.reset()
        for plain, name, is_list in calls(tool):
            value = secret(f"{tool.name} {plain.get('action')} {name}")
            given = json.dumps(plain | {name: [value] if is_list else value})
            command = machine.words(f"mcp --tools {offer} --call {tool.name}")
            assert machine.run(command, given).returncode == 0
            if plain.get("action") in ("done", "cancel", "block", "complete_step", None):
                leaked += secret.leaked(machine.home)
                machine.reset()  # It cannot be done twice.
        leaked += secret.leaked(machine.home)

    assert leaked == []


def texts_held(home):
    """What each field of sessions and messages holds."""
    fields = {}
    for conversation in home.everything():
        for item in (conversation.session, *conversation.messages):
            for name in ("id", "title", "cwd", "branch", "text", "output", "replaced", "tool"):
                for word in re.findall(r"[\w-]{3,}", str(getattr(item, name, "")))[-1:]:
                    fields.setdefault(name, set()).add(word.encode())
    return fields


@pytest.mark.parametrize(
    "folder",
    [*(STORES / one for one in SHAPES), *sorted(RECORDED.iterdir())],
    ids=lambda one: f"{one.parent.name}/{one.name}",
)
@pytest.mark.slow
def test_in_each_field_that_is_read_from_a_transcript(home, folder):
    place(home, folder)
    home.configure('index.roots = ["~/project"]')
    home.memory.index()
    secret, leaked, fields = Secrets(), [], texts_held(home)
    assert "text" in fields

    for name, words in fields.items():
        remove_tree(home.path)
        home, token = Home(home.path), secret(name).encode()
        ends = re.compile(rb"\b(?:%b)\b(?!\\*\":)" % b"|".join(map(re.escape, words)))

        def planted(path, content, ends=ends, token=token):
            return content if path.suffix == ".zst" else ends.sub(rb"\g<0>-" + token, content)

        with suppress(sqlite3.Error):  # The word was also a column's name.
            place(home, folder, planted)
        home.configure('index.roots = ["~/project"]')
        home.memory.index()
        leaked += secret.leaked(home)

    assert leaked == []


@pytest.mark.parametrize("tool", sorted(one.name for one in SAMPLES.iterdir()))
@pytest.mark.slow
def test_in_each_value_of_another_tools_store(home, tool):
    secret, leaked, stride, brought = Secrets(), [], 7, 0
    ends = re.compile(r"""(?m)(?<=[^\s:"'-])(?=["'][,}\]\n]|$)""")

    for turn in range(stride):
        remove_tree(home.path)
        home, numbers = Home(home.path), itertools.count(turn)
        store = shutil.copytree(SAMPLES / tool, home.path / "old store")
        for path in sorted(filter(Path.is_file, store.rglob("*"))):

            def plant(end, path=path, numbers=numbers):
                line = end.string[: end.start()].rpartition("\n")[2]
                return "" if next(numbers) % stride else " " + secret(f"{path.name}: {line[-60:]}")

            path.write_text(ends.sub(plant, path.read_text("utf-8")), "utf-8")
        with suppress(BackstoryError):
            home.memory.import_from(tool, store)
            home.memory.index()
        brought += b"[redacted" in home.stored_bytes()
        leaked += secret.leaked(home)

    assert (leaked, brought > stride / 2) == ([], True)


def leaves(value, path=()):
    if isinstance(value, str):
        yield path
    for key, one in value.items() if isinstance(value, dict) else ():
        yield from leaves(one, (*path, key))


def with_secret(value, path, token):
    if not path:
        return f"{value} {token}"
    return value | {path[0]: with_secret(value[path[0]], path[1:], token)}


@posix_only
@pytest.mark.slow
def test_in_each_field_of_each_hook_event(machine):
    secret, home, events = Secrets(), machine.home, {}
    machine.reset()
    home.configure("debug = true")
    for line in (RECORDED / "claude-code/hook-stdin.jsonl").read_text("utf-8").splitlines():
        event = json.loads(line) | {"cwd": str(machine.shop)}
        if "prompt" in event:
            event["prompt"] = "Customers get charged twice when the payment webhook times out"
        events.setdefault((event["hook_event_name"], event.get("tool_name")), event)

    for kind, event in events.items():
        for number, path in enumerate(leaves(event)):
            fresh = event | {"session_id": f"s{number}"}
            home.hook(with_secret(fresh, path, secret((kind, path))))
    assert machine.run(["index"]).returncode == 0

    assert len(events) > 5 and home.memory.why().injections
    assert secret.leaked(home) == []
