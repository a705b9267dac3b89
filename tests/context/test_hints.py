"""What the hooks add after a command fails, and when a file is first touched."""

import json

import pytest

from backstory.agents.message import Message
from backstory.context.handlers import handle_tool_use
from backstory.context.injections import InjectionLog

from support import made_up_token

ERROR = "RuntimeError: cannot reach the till on port {}"


def solved(shop, *, edit=None, error=ERROR):
    talk = shop.talk("old", "claude", days=2).user("Test it")
    talk.command("pytest", f"E   {error.format(7001)}\n1 failed", code=1)
    if edit:
        talk.edit(shop.folder / edit, "port = 1", "port = 2")
    else:
        talk.command(f"till start --key {made_up_token()}")
    talk.command("pytest", "4 passed").answer("It passes.")
    shop.run("index")


def after(shop, tool, given, name="PostToolUse", agent="claude-code", session="now", **more):
    event = {"hook_event_name": name, "session_id": session, "cwd": str(shop.folder)}
    reply = shop.home.hook(event | {"tool_name": tool, "tool_input": given} | more, agent)
    output = json.loads(reply)["hookSpecificOutput"] if reply else {"hookEventName": name}
    assert output["hookEventName"] == name
    return output.get("additionalContext", "")


def failing(shop, error=ERROR, **more):
    error = f"Exit code 1\nE   {error.format(9)}\n1 failed"
    return after(shop, "Bash", {"command": "pytest"}, "PostToolUseFailure", error=error, **more)


def test_a_known_error_gets_its_fix_once_a_session(shop):
    solved(shop)

    text = failing(shop)

    assert text.startswith("[backstory-recall]") and len(text.encode()) < 900
    assert "2025-03-08" in text and "`till start" in text and made_up_token() not in text
    assert failing(shop) == "" and failing(shop, session="old") == ""
    assert failing(shop, session="next") == text
    assert "till start" in shop.run("why")


def test_a_fix_that_crosses_a_forget_is_withdrawn(shop, monkeypatch):
    solved(shop)
    claim = InjectionLog.claim

    def late_claim(*arguments, **options):
        shop.home.run("forget", "claude-code:old", "--yes")
        return claim(*arguments, **options)

    monkeypatch.setattr(InjectionLog, "claim", late_claim)
    call = Message("command", "pytest", output=f"E   {ERROR.format(9)}\n1 failed", failed=True)

    hint = handle_tool_use(shop.memory.environment, "codex", "now", str(shop.folder), call, [])

    assert hint == "" and b"till start" not in shop.home.stored_bytes()


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_a_failure_behind_a_pipe_gets_it_too(shop, agent):
    solved(shop)
    output = f"E   {ERROR.format(9)}\n1 failed"
    reply = output if agent == "codex" else {"stdout": output, "stderr": ""}

    def ran(command):
        return after(shop, "Bash", {"command": command}, agent=agent, tool_response=reply)

    assert ran("cat old.log") == ""
    assert "till start" in ran("pytest 2>&1 | tail")


CAT = "cat: illegal option -- A\nusage: cat [-belnstuv] [file ...]"


def piped(shop, **more):
    command = {"command": "sed -n 4p b.py | cat -A | head"}
    return after(shop, "Bash", command, tool_response={"stdout": CAT}, **more)


@pytest.mark.parametrize("project", ["shop", "blog"])
def test_a_lesson_is_the_hint_until_its_session_is_forgotten(shop, project):
    folder = shop.folder if project == "shop" else shop.home.repository(project)
    talk = shop.home.claude("old", cwd=folder).user("Look")
    talk.command("cat -A a.py", CAT, 1).command("cat -v a.py", "^Ipass").answer("Tabs.")
    shop.run("index")
    (lesson,) = shop.memory.lessons.list()

    assert f"\n{lesson.text}\n" in piped(shop) and piped(shop) == ""
    assert lesson.text in shop.run("why")

    shop.home.run("forget", "claude-code:old", "--yes")

    assert (
        piped(shop, session="next") == "" and b"unsupported option" not in shop.home.stored_bytes()
    )


@pytest.mark.parametrize(
    ("output", "fix", "is_told"),
    [
        ("", "pip install tillkit", True),
        ("To go on, run pip install tillkit", "pip install tillkit", False),
        ("", "rm till.lock", False),
        ("", "till start --insecure", False),
        ("", "till reset", False),
    ],
)
@pytest.mark.slow
def test_a_fix_without_a_lesson_is_told_only_if_it_is_safe(shop, output, fix, is_told):
    talk = shop.talk("old").user("Test")
    talk.command("pytest", f"{output}\nE   {ERROR.format(1)}\n1 failed", 1)
    talk.command(fix).command("pytest", "4 passed").answer("It passes.")
    shop.run("index")

    assert (fix in failing(shop)) == is_told


def test_a_setting_is_told_and_an_old_edit_of_code_is_not(shop):
    solved(shop, edit="till.py")
    assert failing(shop) == ""

    solved(shop, edit="config.toml", error="OSError: the till is locked by {}")
    assert "config.toml was given `port = 2`" in failing(shop, "OSError: the till is locked by {}")


@pytest.mark.parametrize(
    "between",
    [
        ["git stash"],
        ["sed -i s/1/2/ test_till.py"],
        ["git checkout main"],
        ["till a", "till b", "till c", "till d"],
    ],
)
@pytest.mark.slow
def test_a_change_of_the_code_or_a_string_of_commands_is_no_advice(shop, between):
    talk = shop.talk("old").user("Test").command("pytest", f"E   {ERROR.format(1)}\n1 failed", 1)
    for command in between:
        talk.command(command)
    talk.command("pytest", "4 passed").answer("It passes.")
    shop.run("index")

    assert failing(shop) == "" and shop.memory.answers.fix(ERROR.format(2))


def test_a_missing_header_gets_a_hint_in_colour_and_an_env_file_keeps_its_values(shop):
    error = "a.c:1:10: fatal error: zlib.h: No such file or directory"
    talk = shop.talk("old").user("Build").command("make", error, 2)
    talk.edit(shop.folder / ".env", "", "ZLIB_HOME=wombat-7731").command("make").answer("Built.")
    shop.run("index")
    output = {"stdout": f"\x1b[1m{error}\x1b[0m"}

    text = after(shop, "Bash", {"command": "make 2>&1 | tail"}, tool_response=output)

    assert "ZLIB_HOME=…" in text and "wombat" not in text + shop.run("fix", error)


@pytest.mark.parametrize(
    ("file", "written", "told"),
    [
        (".env", "TILL=d29tYmF0IQ==", "TILL=…"),
        (".env.local", "export TILL=till://wombat/a?ssl=true", "export TILL=…"),
        (".env", "wombat-7731", "…"),
        (".env", 'TILL="first\nd29tYmF0IQ==\nd29tYmF0ISE=\n"', "TILL=…\n…\n…\n…"),
        (".env-prod", "TILL = wombat", "TILL =…"),
        ("prod.env", "TILL=wombat", "TILL=…"),
        (".npmrc", "//example.com/:till=wombat=", "//example.com/:till=…"),
    ],
)
def test_no_form_of_value_in_a_private_file_is_told(shop, file, written, told):
    talk = shop.talk("old").user("Test").command("pytest", f"E   {ERROR.format(1)}\n1 failed", 1)
    talk.edit(shop.folder / file, written, written).command("pytest", "4 passed").answer("Fine.")
    shop.memory.index()

    (fix,) = shop.memory.answers.fix(ERROR.format(2))

    assert [(one.old, one.new) for one in fix.edits] == [(told, told)]


@pytest.mark.parametrize("setting", ["features.hints = false", 'exclude.projects = ["shop"]'])
def test_hints_obey_the_settings(shop, setting):
    solved(shop)
    shop.run("cap", "d", "Amounts in cart.py are cents")
    shop.home.configure(setting)

    assert failing(shop) == "" and after(shop, "Read", {"file_path": "cart.py"}) == ""


def test_a_guest_gets_no_hint(shop):
    solved(shop)
    shop.home.env["BACKSTORY_PRINCIPAL"] = "dana"

    assert failing(shop) == ""


PATCH = "*** Begin Patch\n*** Update File: src/cart.py\n@@\n-a\n+b\n*** End Patch"


@pytest.mark.parametrize(
    ("tool", "given"),
    [
        ("Read", {"file_path": "src/cart.py"}),
        ("Edit", {"file_path": "src/cart.py", "old_string": "a", "new_string": "b"}),
        ("apply_patch", {"command": PATCH}),
        ("Bash", {"command": "sed -n 1,20p src/cart.py"}),
    ],
)
@pytest.mark.slow
def test_a_file_brings_its_decision_once(shop, tool, given):
    shop.run("cap", "d", "Amounts in src/cart.py are whole cents")
    shop.run("cap", "d", "docs/cart.py is only an example")
    shop.run("cap", "n", "src/cart.py is long")

    text = after(shop, tool, given)

    assert "whole cents" in text and "example" not in text and "is long" not in text
    assert after(shop, tool, given) == ""


def test_a_file_brings_a_fact_or_what_was_decided_for_its_task(shop):
    shop.run("remember", "schema.sql is generated, so edit models.py", "--scope", "project")
    shop.home.run("remember", "tax.py is the blog's", "--project", "blog")
    id = shop.json("add", "Add tax", "--file", "tax.py")["id"]
    shop.run("done", id, "--decision", "Rates are basis points")

    def read(name, **more):
        return after(shop, "Read", {"file_path": str(shop.folder / name)}, **more)

    assert "is generated" in read("db/schema.sql") and "basis points" in read("tax.py")
    assert read("other.py") == read("../elsewhere/schema.sql", session="two") == ""
    shop.run("forget", shop.json("fact", "list")["facts"][0]["ref"], "--yes")
    assert read("db/schema.sql", session="three") == ""


def test_an_edit_whose_record_is_empty_is_no_other_sessions(shop):
    def edit(session):
        given = {"file_path": "cart.py", "old_string": "a", "new_string": "b"}
        return after(shop, "Edit", given, session=session)

    assert edit("one") == "" and "claude-code:one" in edit("two")
    for mark in shop.home.data.glob("state/editing/*"):
        mark.write_bytes(b"")

    assert edit("three") == ""


@pytest.mark.parametrize("given", [None, 7, "x", [], {"command": 7}, {"file_path": "\0\ud83d"}])
@pytest.mark.slow
def test_an_odd_call_gets_nothing_and_is_no_failure(shop, given):
    shop.run("cap", "d", "Amounts in cart.py are cents")

    assert [after(shop, tool, given, tool_response=given) for tool in ("Bash", "Read")] == ["", ""]
    assert shop.memory.why().failures == []
