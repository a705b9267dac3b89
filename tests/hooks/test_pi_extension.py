"""The side of the extension for pi and omp that needs neither of them."""

import json
from datetime import UTC, datetime

import pytest

from backstory.store.transaction import history_write_lock

FILE = "extensions/backstory.ts"


def ask(shop, request, **given):
    return json.loads(shop.run("--session=pi:one", "extension", request, stdin=json.dumps(given)))


@pytest.mark.parametrize(
    ("agent", "variables", "folder"),
    [
        ("pi", {}, ".pi/agent"),
        ("pi-auto", {"PI_CODING_AGENT_DIR": "~/moved"}, "moved"),
        ("omp", {"PI_CODING_AGENT_DIR": "~/moved"}, "moved"),
        ("omp", {"PI_CONFIG_DIR": ".other"}, ".other/agent"),
        ("omp", {"PI_PROFILE": "work", "PI_CODING_AGENT_DIR": "~/no"}, ".omp/profiles/work/agent"),
        ("omp", {"PI_PROFILE": "work", "OMP_PROFILE": ""}, ".omp/agent"),
    ],
)
def test_one_file_is_installed_where_the_host_looks(home, agent, variables, folder):
    home.env |= variables

    (change,) = home.json("install", agent)["changes"]

    assert change["path"] == str(home.path / folder / FILE)
    home.run("uninstall", agent)
    assert not (home.path / folder).exists()


def test_uninstall_finds_a_profile_and_a_project(shop):
    shop.home.env["OMP_PROFILE"] = "work"
    shop.run("install", "omp")
    shop.run("install", "pi", "omp", "--scope", "project")
    assert (shop.folder / ".pi" / FILE).exists() and (shop.folder / ".omp" / FILE).exists()
    del shop.home.env["OMP_PROFILE"]

    shop.run("uninstall")
    shop.run("uninstall", "--scope", "project")

    assert list(shop.home.path.rglob("backstory.ts")) == []


def test_doctor_does_not_take_a_store_for_a_program(home):
    home.env["BACKSTORY_HOME"] = str(home.path / "backstory")
    home.run("install", "pi")

    assert "has the extension" in home.run("doctor").stdout


def test_the_person_is_told_of_the_first_index_and_of_recalled_facts(shop):
    def prompt(text):
        event = {"hook_event_name": "UserPromptSubmit", "session_id": "one", "prompt": text}
        return json.loads(shop.home.hook(event | {"cwd": str(shop.folder)}, "pi"))

    shop.run("remember", "The staging database needs the VPN")
    with history_write_lock(shop.memory.environment, timeout=1):
        reply = prompt("How do I reach the staging database?")
    assert "still building" in reply["notice"] and "building" not in reply["context"]
    assert reply["recalled"] == "Backstory recalled 1 fact."
    shop.run("index")
    assert prompt("Hello") == {"on": True, "context": "", "recalled": "", "notice": ""}


@pytest.mark.parametrize(
    ("line", "title"),
    [("t -l ls -l", "ls -l"), ("--literal task -l is a flag", "-l is a flag"), (" T\n-l\nA", "A")],
)
def test_the_literal_flag_counts_once_before_or_after_the_type(shop, line, title):
    ask(shop, "capture", line=line, has_ui=False, messages=[])

    assert list(shop.board()) == [title]


def test_a_draft_is_found_among_prose_and_fences(shop):
    draft = '{"title": "Move", "steps": [{"title": "Pack\nup"}, "Go"], "context": null}'

    step = ask(shop, "review", type="plan", reply=f"Here {{it}} is:\n```json\n{draft}\n```")

    assert [one["text"] for one in step["dialogs"]] == ["Move", "", "Pack up\nGo"]


def test_the_widget_is_not_of_a_task_that_another_session_holds(shop):
    shop.clock.now = datetime.now(UTC)
    shop.tasks.start(shop.tasks.add("Theirs").id)
    assert ask(shop, "panel") == {"status": "backstory: shop · 1 open", "widget": []}

    shop.session("pi:one").tasks.start(shop.tasks.add("Ours").id)

    assert ask(shop, "panel")["widget"][0].endswith(" Ours")


def test_org_memory_moves_a_task_to_the_right_project(shop):
    def call(**given):
        words = ["--session=pi:one", "mcp", "--tools=pi", "--call=org_memory"]
        return json.loads(shop.run(*words, stdin=json.dumps(given)))["text"]

    call(action="capture", type="plan", text="Ship it", steps=["Build"])

    assert "Moved here" in call(action="correct_project", text="ledger", task="Ship it")
    assert call(action="current_project").startswith("ledger") and shop.board() == {}
    assert "Build" in call(action="steps", task="Ship it") and "Ship it" in call(action="projects")


def test_an_extension_of_another_version_is_told_what_to_do(shop):
    assert "backstory install" in shop.fails("extension", "capture", stdin='{"words": "t"}')
