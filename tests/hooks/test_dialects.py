"""The hooks of Gemini CLI, Qwen Code, Copilot CLI and opencode, and what is installed in each."""

import itertools
import json
import subprocess
from functools import partial

import pytest

from backstory.install import jsonc

from support import BIN, FIX, PROBLEM, QUESTION, eventually, posix_only

AGENTS = ("gemini", "qwen", "copilot-cli", "opencode")
PINNED = "Quokkas guard the till"
ERROR = "E   RuntimeError: cannot reach the till on port 9\n1 failed"
MOMENTS = itertools.count(1_798_175_697_125)
PATCH = "*** Begin Patch\n*** Update File: cart.py\n@@\n-a\n+b\n*** End Patch"


@pytest.fixture
def known(shop):
    shop.home.configure('recall.scope = "all"')  # So the brief and recall have different texts.
    shop.home.codex(cwd="/code/elsewhere").turn(PROBLEM, FIX)
    shop.run("remember", PINNED, "--pin")
    shop.memory.index()


def tell(shop, agent, name, session="now", **fields):
    """What is injected, having checked that the reply has the client's form."""
    event = {"cwd": str(shop.folder)} | fields
    if agent == "copilot-cli":
        reply = shop.home.hook({"sessionId": session, "timestamp": next(MOMENTS)} | event, agent)
        assert not reply or list(json.loads(reply)) == ["additionalContext"]
        return json.loads(reply)["additionalContext"] if reply else ""
    reply = shop.home.hook({"hook_event_name": name, "session_id": session} | event, agent)
    output = json.loads(reply)["hookSpecificOutput"] if reply else {"hookEventName": name}
    assert output["hookEventName"] == name
    return output.get("additionalContext", "")


def counts(text):
    return text.count(PINNED), text.count(FIX)


def after(shop, agent, tool, given, output="", code=0, session="now"):
    told = partial(tell, shop, agent, session=session)
    if agent == "opencode":
        return told("PostToolUse", tool=tool, args=given, output=output, exit=code)
    if agent == "copilot-cli":
        result = {"textResultForLlm": f"{output}\n<shellId: 0 completed with exit code {code}>"}
        return told("", toolName=tool, toolArgs=given, toolResult=result)
    call = {"tool_name": tool, "tool_input": given}
    if agent == "gemini":
        report = (
            f"Output: {output}\n" + f"Exit Code: {code}\n" * bool(code) + "Process Group PGID: 7"
        )
        response = {"llmContent": f"<untrusted_context>\n{report}\n</untrusted_context>"}
        return told("AfterTool", **call, tool_response=response)
    report = f"Command: x\nDirectory: (root)\nOutput: {output}\nError: (none)\nExit Code: {code}"
    report += "\nSignal: (none)\nProcess Group PGID: 7"
    if code:
        return told("PostToolUseFailure", **call, error=report)
    return told("PostToolUse", **call, tool_response={"llmContent": report})


def test_geminis_brief_comes_with_its_first_prompt_alone(shop, known):
    glued = f"<hook_context>{QUESTION}</hook_context>\n\nHello"

    assert tell(shop, "gemini", "SessionStart", source="startup") == ""
    assert counts(tell(shop, "gemini", "BeforeAgent", prompt=glued)) == (1, 0)
    assert counts(tell(shop, "gemini", "BeforeAgent", prompt=QUESTION)) == (0, 1)


def test_qwen_is_briefed_on_resume_and_recalls_only_for_what_was_typed(shop, known):
    assert counts(tell(shop, "qwen", "SessionStart", source="resume")) == (1, 0)
    assert tell(shop, "qwen", "UserPromptSubmit", prompt=QUESTION) == ""
    assert FIX in tell(shop, "qwen", "UserPromptSubmit", prompt="", submitted_prompt=QUESTION)


def test_copilot_is_briefed_on_resume_and_at_the_prompt_after_a_compaction(shop, known):
    def told(**fields):
        return counts(tell(shop, "copilot-cli", "", **fields))

    assert [told(trigger="manual"), told(source="resume")] == [(0, 0), (1, 0)]
    assert [told(prompt=QUESTION), told(trigger="auto")] == [(0, 1), (0, 0)]
    assert [told(prompt="Go on"), told(prompt="Go on")] == [(1, 0), (0, 0)]


def test_an_event_that_reaches_two_hooks_is_answered_by_one(shop, known):
    start = {"hook_event_name": "SessionStart", "session_id": "now", "cwd": str(shop.folder)}
    timed = start | {"source": "new", "timestamp": "2026-12-25T05:14:57.000Z"}
    shop.home.env["COPILOT_PROJECT_DIR"] = str(shop.folder)

    assert PINNED in json.loads(shop.home.hook(timed, "claude-code"))["additionalContext"]
    assert tell(shop, "copilot-cli", "", source="new", timestamp=1_798_175_697_000) == ""
    assert list(json.loads(shop.home.hook(start, "claude-code"))) == ["hookSpecificOutput"]


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.slow
def test_hints_follow_a_failure_a_pipe_and_a_file(shop, agent):
    talk = shop.talk("old", days=2).user("Test it").command("pytest", ERROR, code=1)
    talk.command("till start").command("pytest", "4 passed").answer("It passes.")
    shop.memory.index()
    shop.run("cap", "d", "Amounts in cart.py are whole cents")
    shell = "run_shell_command" if agent in ("gemini", "qwen") else "bash"
    touching = {
        "copilot-cli": ("apply_patch", PATCH),
        "opencode": ("read", {"filePath": "cart.py"}),
    }.get(agent, ("read_file", {"file_path": "cart.py"}))

    assert after(shop, agent, shell, {"command": "cat old.log"}, ERROR) == ""
    assert "till start" in after(shop, agent, shell, {"command": "pytest 2>&1 | tail"}, ERROR)
    assert "till start" in after(shop, agent, shell, {"command": "pytest"}, ERROR, 1, "next")
    assert "whole cents" in after(shop, agent, *touching)
    assert after(shop, agent, [7], None) == "" and shop.memory.why().failures == []


@pytest.mark.parametrize(
    ("agent", "name", "fields"),
    [("gemini", "AfterAgent", {"prompt": QUESTION}), ("copilot-cli", "", {"stopReason": "end"})],
)
def test_the_end_of_a_turn_starts_the_job(shop, agent, name, fields):
    session = shop.home.claude().turn(PROBLEM, FIX)

    assert tell(shop, agent, name, **fields) == ""
    assert eventually(lambda: shop.home.ids("invoice")) == [session.id]


def test_a_dialect_loads_nothing_heavy(shop, known):
    script = "import sys\nfrom backstory.hooks import events\n"
    script += "print(events.handle_hook_event(['gemini']).decode())\nprint(*sys.modules)"
    event = {"hook_event_name": "BeforeAgent", "session_id": "now", "prompt": QUESTION}
    tell(shop, "gemini", "BeforeAgent", prompt="Hello")

    printed = subprocess.check_output(
        [BIN / "python", "-c", script], input=json.dumps(event), env=shop.home.env, text=True
    )

    reply, modules = printed.splitlines()
    assert FIX in reply and not {"click", "msgspec", "dataclasses"} & set(modules.split())


def files(folder):
    found = (one for one in folder.rglob("*") if not {".local", ".git"} & set(one.parts))
    return {one: one.is_file() and one.read_bytes() for one in found}


@pytest.mark.parametrize("scope", ["user", "project"])
@pytest.mark.parametrize("original", [None, b'// mine\r\n{\r\n\t"theme": "dark", // why\r\n}'])
@pytest.mark.slow
def test_installing_twice_and_uninstalling_gives_the_bytes_back(shop, scope, original):
    planned = shop.memory.install(AGENTS, scope=scope, dry_run=True)
    for path in (one.path for one in planned if original and one.path.suffix == ".json"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(original)
    before = files(shop.home.path)

    assert "refused" not in {one.action for one in shop.memory.install(AGENTS, scope=scope)}
    assert {one.action for one in shop.memory.install(AGENTS, scope=scope)} == {"none"}
    assert all(one.path.is_relative_to(shop.folder) == (scope == "project") for one in planned)
    shop.memory.uninstall(AGENTS, scope=scope)

    assert files(shop.home.path) == before


def test_each_client_is_followed_to_where_it_was_moved(home):
    names = ("GEMINI_CLI_HOME", "QWEN_HOME", "COPILOT_HOME", "OPENCODE_CONFIG_DIR")
    home.env |= {name: str(home.path / agent) for name, agent in zip(names, AGENTS, strict=True)}

    changes = home.json("install", *AGENTS)["changes"]

    assert all(one["path"].startswith(str(home.path / one["agent"])) for one in changes)
    assert (home.path / "gemini/.gemini/settings.json").exists()


def test_opencodes_server_goes_in_the_file_that_is_there_and_is_found_again(home):
    (folder := home.path / ".config/opencode").mkdir(parents=True)
    (plain := folder / "opencode.json").write_text("{}")
    home.memory.install()
    (commented := folder / "opencode.jsonc").write_text("// mine\n{}")

    home.memory.uninstall()
    home.memory.install()

    server = jsonc.parse_jsonc(commented.read_text("utf-8")).value["mcp"]["backstory"]
    assert server["command"] == [(BIN / "backstory").as_posix(), "mcp"]
    assert plain.read_text() == "{}"


@posix_only
def test_a_moved_program_blocks_nothing_is_reported_and_is_mended(home):
    paths = [one.path for one in home.memory.install(AGENTS)]
    for path in (one for one in paths if one.suffix == ".json"):
        path.write_text(path.read_text().replace(str(BIN), "/gone"))
    hooks = json.loads(paths[0].read_text())["hooks"]

    ran = subprocess.run(["sh", "-c", hooks["BeforeAgent"][0]["hooks"][0]["command"]], input=b"")

    assert ran.returncode == 0
    report = home.run("doctor", code=1).stdout
    assert all(f"backstory install {agent}" in report for agent in AGENTS)
    home.memory.install(AGENTS)
    assert "cannot be run" not in home.run("doctor").stdout
    home.memory.uninstall()
    assert not any(path.exists() for path in paths)


def test_doctor_sees_hooks_that_are_switched_off_or_missing(home):
    home.memory.install(AGENTS)
    gemini, hooks = home.path / ".gemini/settings.json", home.path / ".copilot/hooks/backstory.json"
    gemini.write_text(
        json.dumps(json.loads(gemini.read_bytes()) | {"hooksConfig": {"enabled": False}})
    )
    hooks.write_bytes(hooks.read_bytes().replace(b"agentStop", b"errorOccurred"))
    (home.path / ".copilot/settings.json").write_text('{"disableAllHooks": true}')
    (home.path / ".config/opencode/plugins/backstory.js").unlink()

    report = " ".join(home.run("doctor", code=1).stdout.split())

    faults = ("hooksConfig.enabled", "no hook for agentStop", "disableAllHooks", "lost the plugin")
    assert all(one in report for one in faults) and "install qwen" not in report


def test_a_hook_written_for_powershell_is_known_as_ours(home):
    command = "& 'C:/Users/O''Neil/backstory-hook.EXE' gemini; exit 0"
    (path := home.path / ".gemini/settings.json").parent.mkdir()
    path.write_text(json.dumps({"hooks": {"AfterAgent": [{"hooks": [{"command": command}]}]}}))

    assert "C:/Users/O'Neil/backstory-hook.EXE" in home.run("doctor", code=1).stdout
    home.memory.uninstall()
    assert "backstory" not in path.read_text()


@pytest.mark.parametrize(
    ("agent", "reads", "edits", "key"),
    [
        ("gemini", "read_file", "replace", "file_path"),
        ("qwen", "read_file", "write_file", "file_path"),
        ("copilot-cli", "view", "create", "path"),
        ("opencode", "read", "edit", "filePath"),
    ],
)
@pytest.mark.slow
def test_an_edit_is_told_from_a_read(shop, agent, reads, edits, key):
    def touch(tool, session):
        return after(shop, agent, tool, {key: str(shop.folder / "cart.py")}, session=session)

    shop.memory.index()

    assert touch(reads, "reader") == touch(edits, "first") == touch(reads, "second") == ""
    assert f"{agent}:first" in touch(edits, "second")
