"""org-agent-memory's files open in place, and its settings and commands work."""

import json
import shlex
import shutil

import pytest

from support import SAMPLES, snapshot


@pytest.fixture
def store(home):
    folder = shutil.copytree(SAMPLES / "org-agent-memory", home.path / "org")
    configure(
        home.path / ".config/org-agent-memory/config.json",
        memoryDirectory="~/org/agent-worklogs",
        journalFile="~/org/journal.org",
    )
    return folder


def configure(path, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings), "utf-8-sig")


def test_its_store_reads_whole_and_is_not_touched(home, store):
    before = snapshot(store)
    ledger = home.repository("ledger")

    tasks = home.json("board", cwd=ledger)["tasks"]
    captures = home.json("cap", "list", cwd=ledger)["captures"]
    ship = home.json("show", "task:3f2b8c41")

    assert [task["state"] for task in tasks] == ["NEXT", "TODO", "BLOCKED", "DONE", "CANCELLED"]
    assert (ship["id"], ship["title"], ship["progress"]) == (
        "3f2b8c41d07e4a95b6c3e1f8a2d49b70",
        "Ship invoice export",
        "2/4",
    )
    assert [(step["id"], step["state"]) for step in ship["steps"]][1:3] == [
        ("write-the-exporter", "DONE"),
        ("add-the-endpoint", "NEXT"),
    ]
    assert [(event["time"][:16], event["step"]) for event in ship["history"]] == [
        ("2026-07-27T11:05", "design-the-schema"),
        ("2026-07-28T16:40", "write-the-exporter"),
    ]
    assert tasks[2]["blocked_reason"] == "Waiting for sandbox access."
    assert [one["type"] for one in captures] == ["inbox", "note", "decision"]
    assert (captures[1]["tags"], captures[1]["author"], captures[1]["body"].count("\n\n")) == (
        ["csv", "excel"],
        "human",
        1,
    )
    assert home.json("search", "PDF")["hits"] == []
    assert [hit["time"][:16] for hit in home.json("search", "streams rows")["hits"]] == [
        "2026-07-28T17:02"
    ]
    assert (
        home.json("next", "--peek", "ledger")["task"]["title"]
        == "Fix encoding of names like Müller"
    )
    assert home.json("status", "ledger")["health"]["problems"] == []
    assert snapshot(store) == before


def test_its_files_are_changed_in_place(home, store):
    home.run("use", "ledger")

    home.run("step", "complete", "Ship invoice export", "next")
    home.run("cap", "j", "Entry")
    home.run("project", "rename", "ledger", "books")

    assert "** NEXT Ship invoice export [3/4]" in (store / "agent-worklogs/books.org").read_text(
        "utf-8"
    )
    assert (store / "journal.org").read_text("utf-8").count(
        ":PROJECT_MEMORY: [[file:agent-worklogs/ledger.org]]"
    ) == 2
    assert list(home.data.rglob("*.org")) == []
    assert [path.name for path in (store / "agent-worklogs").iterdir()] == ["books.org"]


@pytest.mark.slow
def test_a_session_of_its_commands_runs(home, store):
    script = """
        use shipping
        current-project
        projects --tasks
        --session 4c1e cap j "A journal entry"
        cap J "Draft the announcement"
        cap inbox "Look at tracing"
        cap task "Mend the login tests"
        cap note "Where tokens go" --body "Not in the browser" --tag security
        cap decision "One database" --body "All services share it"
        cap plan "Ship login" --step Analyze --step Implement --step Verify
        cap list
        plan "Ship login" --step "Analyze current flow" --step "Implement checks" --step "Verify"
        steps "Ship login"
        step start "Ship login" next
        step complete "Ship login" analyze-current-flow --verification "Written down"
        orient "Carry on with the login"
        correct-project ledger --move "Ship login"
    """
    for line in script.strip().splitlines():
        home.run(*shlex.split(line))

    assert "** NEXT Ship login [1/3]" in (store / "agent-worklogs/ledger.org").read_text("utf-8")
    assert "** TODO Mend the login tests" in (store / "agent-worklogs/shipping.org").read_text(
        "utf-8"
    )


def test_the_folder_is_found_in_its_order_after_our_own_setting(home):
    def folder():
        return (
            home.json("current-project", "--project", "x")["file"]
            .removeprefix(f"{home.path}/")
            .removesuffix("/x.org")
        )

    def used(name):
        (home.path / name).mkdir(parents=True)
        (home.path / name / "old.org").touch()

    (home.path / ".local/share/org-agent-memory/empty").mkdir(parents=True)
    assert folder() == ".local/share/backstory/memory/projects/x"
    (home.path / ".local/share/org-agent-memory/old.org").touch()
    assert folder() == ".local/share/org-agent-memory"
    home.env["XDG_DATA_HOME"] = str(home.path / "xdg")
    used("xdg/org-agent-memory")
    assert folder() == "xdg/org-agent-memory"
    configure(home.path / ".config/org-agent-memory/config.json", memoryDirectory="~/configured")
    assert folder() == "configured"
    configure(home.path / "other.json", memoryDirectory="beside")
    for variable, value, expected in [
        ("ORG_AGENT_MEMORY_CONFIG", "~/other.json", "beside"),
        ("ORG_WORKLOG_DIR", "~/legacy", "legacy"),
        ("ORG_AGENT_MEMORY_DIR", "~/chosen", "chosen"),
    ]:
        home.env[variable] = value
        assert folder() == expected
    home.configure('[work]\nfolder = "~/ours"')
    assert folder() == "ours"


def test_the_journal_and_state_variables(home, store):
    home.env |= {
        "ORG_AGENT_MEMORY_JOURNAL": "~/org/agent-worklogs/diary.org",
        "ORG_AGENT_MEMORY_STATE_DIR": "~/state",
    }

    home.run("use", "ledger")
    home.run("cap", "j", "Zebra")

    assert "Zebra" in (store / "agent-worklogs/diary.org").read_text("utf-8")
    assert [project["name"] for project in home.json("projects")["projects"]] == ["ledger"]
    assert list((home.path / "state").iterdir())
    del home.env["ORG_AGENT_MEMORY_STATE_DIR"]
    assert home.json("current-project")["source"] == "folder"


def test_switched_off_it_links_no_project_to_the_journal(home, store):
    configure(
        home.path / ".config/org-agent-memory/config.json",
        memoryDirectory="~/org/agent-worklogs",
        enabled=False,
    )

    home.run("cap", "j", "Entry", "--project", "ledger")

    assert "PROJECT_MEMORY" not in (home.data / "memory/journal.org").read_text("utf-8")


def test_tasks_made_before_a_folder_was_set_stay_in_use(shop):
    shop.tasks.add("Earlier")
    shop.home.configure('[work]\nfolder = "~/org"')

    shop.tasks.add("Later")

    assert list(shop.board()) == ["Earlier", "Later"]


@pytest.mark.parametrize("text", ["{", "[]", '{"memoryDirectory": 3}'])
def test_its_broken_config_stops_writes_but_not_a_search_of_history(home, text):
    home.claude().turn("Zebra")
    home.memory.index()
    (path := home.path / ".config/org-agent-memory/config.json").parent.mkdir(parents=True)
    path.write_text(text)

    assert "config.json" in home.fails("add", "T")
    searched = home.run("search", "zebra")
    assert "Zebra" in searched.stdout
    assert "config.json" in searched.stderr
