"""A hook exits 0 whatever happens, says why in its log, and leaves no process behind.

Nothing here is timed: where a hook could hang, what holds it up is never let go.
"""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import filelock
import pytest

from support import (
    BIN,
    FIX,
    PROBLEM,
    QUESTION,
    as_ordinary_user,
    eventually,
    linux_only,
    posix_only,
    prompt_event,
)

pytestmark = pytest.mark.real_starts

EVENTS = ("SessionStart", "UserPromptSubmit", "Stop", "SessionEnd")
STOP = {"hook_event_name": "Stop", "session_id": "now"}


@pytest.fixture
def indexed(home):
    home.codex().turn(PROBLEM, FIX)
    home.memory.index()


def failures(home):
    return " | ".join(failure.message for failure in home.memory.why(limit=99).failures)


def every_event(home, **options):
    return [
        home.hook(prompt_event(QUESTION) | {"hook_event_name": name}, **options) for name in EVENTS
    ]


def start_hook(home, **streams):
    return subprocess.Popen(
        [BIN / "backstory-hook", "codex"], stdin=subprocess.PIPE, env=home.env, **streams
    )


@pytest.mark.parametrize("event", ["Stop", "SessionStart", "SessionEnd"])
def test_the_end_of_a_turn_makes_it_searchable(home, event):
    session = home.claude().turn(PROBLEM, FIX)

    assert home.hook(STOP | {"hook_event_name": event}) == b""

    assert eventually(lambda: home.ids("invoice")) == [session.id]


@pytest.mark.parametrize(
    "stdin",
    [b"", b"{", b"[]", b"null", b"\xff\xfe\x00}", b'{"a":' * 99_999 + b"}"],
    ids=lambda data: repr(data[:5]),
)
@pytest.mark.slow
def test_malformed_input_is_logged(home, indexed, stdin):
    assert home.hook(stdin) == b""
    assert failures(home)


@pytest.mark.slow
def test_odd_events_and_arguments_are_harmless(home, indexed):
    asked = prompt_event(QUESTION)
    for event in (
        {},
        {"hook_event_name": "Novel"},
        asked | {"prompt": [1]},
        asked | {"session_id": 3},
    ):
        assert home.hook(event) == b""
    for agent in (None, "--help", "nobody"):
        assert home.hook(asked, agent=agent) == b""

    assert "Unknown agent 'nobody'" in failures(home)
    assert home.prompt(QUESTION, session="odd", cwd="\0") == ""
    assert FIX in home.prompt(f"{QUESTION} \ud800 \0", session="../../x")
    assert FIX in home.prompt(QUESTION + "\n" + "1" * 3_000_000)
    assert not (home.data / "x").exists()


@pytest.mark.parametrize(
    "written", [b"", b'{"hook_event', json.dumps(prompt_event(QUESTION)).encode()], ids=len
)
@pytest.mark.slow
def test_stdin_that_is_never_closed(home, indexed, written):
    with start_hook(home, stdout=subprocess.PIPE) as hook:
        hook.stdin.write(written)
        hook.stdin.flush()

        assert hook.wait(timeout=60) == 0
        assert (FIX.encode() in hook.stdout.read()) == written.endswith(b"}")
    assert ("gave up" in failures(home)) != written.endswith(b"}")


def test_a_writer_at_work_does_not_hold_up_recall(home, indexed):
    with (
        filelock.FileLock(home.data / "state/history.lock"),
        closing(sqlite3.connect(home.data / "history.db")) as db,
    ):
        db.execute("BEGIN EXCLUSIVE")

        assert [bool(reply) for reply in every_event(home)] == [True, True, False, False]


@posix_only
@pytest.mark.slow
def test_a_lock_inside_native_code_cannot_outlast_the_deadline(home, indexed):
    with filelock.FileLock(next(home.cache.glob("postings-*")) / ".tantivy-meta.lock"):
        assert home.prompt(QUESTION) == ""

    assert "gave up" in failures(home)


@pytest.mark.parametrize("damage", ["deleted", "*.term", "meta.json"])
@pytest.mark.slow
def test_an_unusable_index_is_silent_once_and_mends_itself(home, indexed, damage):
    if damage == "deleted":
        shutil.rmtree(home.cache)
    else:
        next(home.cache.glob(f"*/{damage}")).write_bytes(b"junk" * 50)

    assert home.prompt(QUESTION) == ""
    assert "search index" in failures(home)
    assert FIX in eventually(lambda: home.prompt(QUESTION))


@pytest.mark.parametrize("broken", ["archive", "settings"])
@pytest.mark.slow
def test_a_broken_archive_or_settings_file_is_logged(home, indexed, broken):
    if broken == "archive":
        (home.data / "history.db").write_bytes(b"junk" * 999)
    else:
        home.configure("[oops")

    brief, *others = every_event(home)

    assert others == [b""] * 3 and (FIX.encode() in brief) == (broken == "archive")
    eventually(lambda: "background job" in home.run("why").stdout)
    assert ("is damaged" if broken == "archive" else "not valid TOML") in failures(home)


@posix_only
def test_a_read_only_store(home, indexed):
    subprocess.run(["chmod", "-R", "a-w", home.path], check=True)

    brief, *others = every_event(home, prefix=as_ordinary_user())

    assert FIX.encode() in brief and others == [b""] * 3


@linux_only
def test_a_wake_up_that_finds_the_lock_held_is_not_lost(home):
    home.claude().turn("The first")
    late = []

    def meanwhile(_):
        if not late:
            late.append(home.claude().turn("Written during the pass"))
            home.hook(STOP)
            home.wait_for_jobs()

    home.memory.index(progress=meanwhile)

    assert home.ids("written") == [late[0].id]


@linux_only
@pytest.mark.slow
def test_two_hundred_hooks_some_killed_leave_no_process_and_lose_nothing(home):
    for batch in range(20):
        home.claude().turn(f"Session number {batch}")
        hooks = [start_hook(home, stdout=subprocess.DEVNULL) for _ in range(10)]
        for number, hook in enumerate(hooks[2:]):
            hook.stdin.write(json.dumps(prompt_event(QUESTION) if number % 2 else STOP).encode())
            hook.stdin.close()
        assert [hook.wait(timeout=60) for hook in hooks[2:]] == [0] * 8
        for hook in hooks[:2]:  # Their children are still waiting for input.
            hook.kill()
            hook.wait()
        held_open = [hook.stdin for hook in hooks[:2]]

    home.wait_for_jobs()

    for stdin in held_open:  # Nobody is left to read it, though it was never closed.
        with pytest.raises(BrokenPipeError):
            os.write(stdin.fileno(), b"{")
    assert len(home.memory.sessions()) == 20


def test_the_prompt_hook_imports_nothing_heavy(home, indexed):
    home.configure("recall.threshold = 1.0")
    script = (
        "import sys\nfrom backstory.hooks import events, main\n"
        "print(events.handle_hook_event(['codex']).decode())\nprint(*sys.modules)"
    )
    done = subprocess.run(
        [BIN / "python", "-c", script],
        input=json.dumps(prompt_event(QUESTION)),
        env=home.env,
        capture_output=True,
        text=True,
    )

    reply, modules = done.stdout.splitlines()
    assert FIX in reply
    heavy = {
        "click",
        "rich",
        "msgspec",
        "yaml",
        "ruamel",
        "filelock",
        "mcp",
        "dataclasses",
        "subprocess",
    }
    assert not heavy & {name.partition(".")[0] for name in modules.split()}


@pytest.mark.parametrize(
    ("tool", "arguments", "output", "sources", "unneeded"),
    [
        ("Bash", {"command": "ls"}, "a.py", set(), {"sqlite3"}),
        ("Bash", {"command": "cat log"}, "An error", {"fix_hint"}, {"sqlite3"}),
        ("Edit", {"file_path": "a.py"}, "", {"file_hints"}, set()),
    ],
)
def test_a_tool_call_imports_only_the_sources_that_apply(
    shop, tool, arguments, output, sources, unneeded
):
    event = {"hook_event_name": "PostToolUse", "session_id": "1a", "cwd": str(shop.folder)}
    event |= {"tool_name": tool, "tool_input": arguments, "tool_response": output}
    script = (
        "import sys\nfrom backstory.hooks import events\n"
        "events.handle_hook_event(['claude'])\nprint(*sys.modules)"
    )

    modules = subprocess.check_output(
        [BIN / "python", "-c", script], input=json.dumps(event), env=shop.home.env, text=True
    ).split()

    prefix = "backstory.context."
    loaded = {name.removeprefix(prefix) for name in modules if name.startswith(prefix)}
    assert loaded == {"handlers", "sources", *sources}
    assert not {"tantivy", "subprocess", "backstory.hooks.dialects", *unneeded} & set(modules)


def test_a_brief_for_a_session_with_a_plain_id_loads_no_rules_of_redaction(shop):
    shop.tasks.add("Export invoices")
    event = {"hook_event_name": "SubagentStart", "session_id": "1a-2b", "cwd": str(shop.folder)}
    script = (
        "import sys\nfrom backstory.hooks import events\n"
        "events.handle_hook_event(['claude'])\nprint(*sys.modules)"
    )

    modules = subprocess.check_output(
        [BIN / "python", "-c", script], input=json.dumps(event), env=shop.home.env, text=True
    ).split()

    assert "backstory.context.brief" in modules
    assert "backstory.redaction.redact" not in modules


def test_a_projects_own_files_are_never_imported(home):
    for name in ("json", "backstory", "sqlite3"):
        (home.path / f"{name}.py").write_text("open('imported', 'w')")
    session = home.claude().turn(PROBLEM, FIX)

    home.hook(STOP)

    assert eventually(lambda: home.ids("invoice")) == [session.id]
    assert not (home.path / "imported").exists()


def test_logs_are_rotated(home):
    log = home.data / "logs/silences.jsonl"
    home.prompt("yes")
    log.write_bytes(log.read_bytes() * 3_000)

    home.prompt("yes")
    home.prompt("yes")

    assert len(log.read_bytes().splitlines()) == 1
    assert sorted(os.listdir(log.parent)) == ["silences.jsonl", "silences.old.jsonl"]  # noqa: PTH208


def test_the_brief_with_tasks_and_facts_loads_no_parser_of_yaml(shop):
    shop.tasks.add("Export invoices")
    shop.facts.remember("I prefer metric units", pinned=True)
    shop.memory.index()
    event = {"hook_event_name": "SubagentStart", "session_id": "s", "cwd": str(shop.folder)}
    script = (
        "import sys\nfrom backstory.hooks import events\n"
        "print(events.handle_hook_event(['claude']).decode())\nprint(*sys.modules)"
    )

    reply, modules = subprocess.check_output(
        [BIN / "python", "-c", script], input=json.dumps(event), env=shop.home.env, text=True
    ).splitlines()

    assert "backstory-recall" in reply
    assert not {"yaml", "click", "msgspec"} & set(modules.split())
