"""Each command acts on `--project` and `--session`, or does what `OPTION_RULES` says instead."""

import shlex
from datetime import timedelta
from unittest.mock import patch

import pytest

from backstory.cli.help import full_command_name
from backstory.cli.root import run
from backstory.cli.shared import OPTION_RULES, OptionRule

import commands
import json_tour
from invented import CLAUDE
from support import SAMPLES, snapshot
from support.lived_in import LivedIn
from support.machines import Machine, agree

COMMANDS = {
    full_command_name(context): context.command
    for context in commands.contexts()
    if context.command.callback and not full_command_name(context).startswith("capture")
}
# A line for each command: the tour's, unless it has another here.
LINES = {name: f"{name} {rest}" for name, rest in reversed(json_tour.TOUR)} | {
    "cap TYPE": "cap note Noted",
    "correct-project": "correct-project ledger --move Alert",
    "export backup": "export backup ../copy.zip",
    "extension": "extension panel",
    "forget": f"forget {CLAUDE} --dry-run",
    "forget without REF": "forget --before 1h --yes",
    "handoff": "handoff",
    "import": "import org-agent-memory ../../samples/org-agent-memory --dry-run",
    "import with no project in the store": "import claude-code ../../notes/memory",
    "mcp": "mcp --call work",
    "resume": "resume",
    "merge-driver": "merge-driver PLAN.md PLAN.md PLAN.md PLAN.md",
    "project alias": "project alias shop store",
    "project create": "project create",
    "project delete": "project delete garden",
    "project rename": "project rename shop store",
    "project show": "project show",
    "restore": "restore ../../laptop.zip",
    "show": "show task:Export",
    "sync": "sync",
}
STDIN = {"mcp": '{"action": "next"}'}
# What these do with a project takes more than a mistyped name to show. Each has its own test.
TESTED_APART = {"config", "config get", "config show", "install", "uninstall"}


def rule_for(name):
    """Return the rule of a command, which may be declared under another of its names."""
    names = (other for other, command in COMMANDS.items() if command is COMMANDS[name])
    return next((OPTION_RULES[other] for other in names if other in OPTION_RULES), OptionRule())


def acting_on(option):
    rules = {name: rule_for(name) for name in COMMANDS}
    return [name for name, rule in rules.items() if option not in rule.ignores + rule.refuses]


IGNORED = [(use, option) for use, rule in OPTION_RULES.items() for option in rule.ignores]
REFUSED = [(use, option) for use, rule in OPTION_RULES.items() for option in rule.refuses]


@pytest.fixture(scope="module")
def lived_in(tmp_path_factory):
    return LivedIn(tmp_path_factory.mktemp("options"))


@pytest.fixture
def machine(lived_in):
    lived_in.reset()
    return lived_in


@pytest.mark.parametrize(
    "name", [name for name in acting_on("project") if name not in TESTED_APART]
)
@pytest.mark.slow
def test_a_command_with_no_rule_acts_on_the_project(machine, name):
    """It either says that there is no such project, or works in a new one of that name."""
    done = machine.run(
        ["--json", "--project", "nowhere", *shlex.split(LINES[name])], stdin=STDIN.get(name, "")
    )

    assert "nowhere" in done.stdout + done.stderr and done.returncode != 2


@pytest.mark.parametrize("name", [name for name in acting_on("session") if name != "why"])
@pytest.mark.slow
def test_a_command_with_no_rule_acts_as_the_session(machine, name):
    """A session whose hook saw an invalid speaker may do nothing, which shows who is calling."""
    home = machine.home
    with patch.dict(home.env, BACKSTORY_PRINCIPAL="not an id"):
        home.prompt("Hello", session="stranger")

    done = machine.run([*shlex.split(LINES[name]), "--session", "stranger"], STDIN.get(name, ""))

    assert "person's id" in done.stdout + done.stderr


@pytest.mark.parametrize(("use", "option"), IGNORED)
@pytest.mark.slow
def test_an_ignored_option_is_accepted_and_leaves_no_trace(machine, use, option):
    machine.memory().projects.create("garden")

    done = machine.run([*shlex.split(LINES[use]), "--json", f"--{option}", "nowhere"])

    assert done.returncode == 0, done.stderr
    assert "nowhere" not in done.stdout + done.stderr
    assert b"nowhere" not in machine.home.stored_bytes()


@pytest.mark.parametrize(("use", "option"), REFUSED)
@pytest.mark.slow
def test_a_refused_option_is_a_usage_error_on_either_side_of_the_verb(machine, use, option):
    (notes := machine.root / "notes/memory").mkdir(parents=True)
    (notes / "tea.md").write_text("---\nname: tea\ndescription: Tea is at four\n---\nDaily.\n")
    words = shlex.split(LINES[use])
    given = [f"--{option}", "shop" if option == "project" else CLAUDE]
    before = snapshot(machine.root)

    for line in (given + words, words[:1] + given + words[1:], words + given):
        done = machine.run(line)

        assert (done.returncode, done.stdout) == (2, "")
        assert done.stderr.endswith(f"{OPTION_RULES[use].reason} Leave out --{option}.\n")
    assert snapshot(machine.root) == before


@pytest.mark.parametrize(
    ("line", "use"),
    [
        ("import backup ../../laptop.zip --project shop", "restore"),
        ("status shop --costs", "status --costs"),
        (f"forget --project shop --session {CLAUDE} --yes", "forget without REF"),
    ],
)
@pytest.mark.slow
def test_another_way_to_type_a_refused_use_is_refused_too(machine, line, use):
    before = snapshot(machine.root)

    done = machine.run(shlex.split(line))

    assert done.returncode == 2 and OPTION_RULES[use].reason in done.stderr
    assert f"Try 'backstory {line.split()[0]} --help'" in done.stderr
    assert snapshot(machine.root) == before


def test_help_shows_an_option_only_where_it_is_acted_on(capsys):
    for name in COMMANDS:
        assert run([*name.replace("TYPE", "note").split(), "--help"]) == 0
        text, rule = capsys.readouterr().out, rule_for(name)

        for option, row in (("project", "--project NAME "), ("session", "--session ID ")):
            assert (row in text) == (option not in rule.ignores + rule.refuses), name


def test_settings_are_shown_as_they_hold_in_the_project(shop):
    shop.projects.create(in_repository=True)
    (shop.folder / ".backstory/config.toml").write_text("features.digest = false\n")
    shop.projects.trust()

    for line in ("config", "config show", "config get features.digest"):
        assert (
            '"source": "repository"'
            in shop.home.run("--json", *line.split(), "--project", "shop").stdout
        )
        assert '"source": "repository"' not in shop.home.run("--json", *line.split()).stdout


def test_install_and_uninstall_work_in_the_projects_folder(shop):
    words = ["codex", "--scope", "project", "--project", shop.folder]

    for verb in ("install", "uninstall"):
        changes = shop.home.json(verb, *words)["changes"]

        assert changes and all(change["path"].startswith(str(shop.folder)) for change in changes)


@pytest.mark.parametrize("store", ["agendum/projects/ledger", "ostinote", "org-agent-memory"])
def test_a_store_of_one_project_is_imported_into_the_named_one_and_can_be_again(home, store):
    words = ["import", store.partition("/")[0], SAMPLES / store, "--project", "books"]

    assert "books" in {item["place"] for item in home.json(*words)["items"]}
    assert home.json(*words)["items"] == []


def test_the_journal_is_listed_for_the_named_project_alone(shop):
    shop.projects.create("ledger")
    for project in ("shop", "ledger"):
        shop.run("cap", "journal", f"Worked on {project}", "--project", project)

    listed = shop.run("cap", "list", "--type", "journal", "--project", "ledger")

    assert "Worked on ledger" in listed and "Worked on shop" not in listed
    assert shop.json("cap", "list", "--type", "journal")["total"] == 2
    (entry,) = shop.captures.list(type="journal", project="ledger")
    assert entry.body == "Worked on ledger"


def test_consolidating_one_project_leaves_the_digest_of_another_alone(shop):
    shop.projects.create("ledger")
    shop.talk("a", minutes=10).turn("The export drops the last invoice", "The loop stopped early.")
    shop.memory.digest.save(force=True)

    assert shop.json("consolidate", "--project", "ledger")["aged"] == []
    assert shop.session("me", project="ledger").consolidate().aged == []
    assert shop.json("consolidate")["aged"] == ["claude-code:a"]


def test_review_lists_the_named_projects_conflicts_alone(home, tmp_path):
    home.git(tmp_path, "init", "--bare", "remote")
    here = Machine(tmp_path / "here", tmp_path / "remote")
    there = Machine(tmp_path / "there", tmp_path / "remote", here.clock)
    task = here.tasks.add("Export")
    here.projects.create("ledger")
    agree(here, there)
    for machine, title in ((here, "Export invoices"), (there, "Export receipts")):
        machine.clock.now += timedelta(minutes=1)
        machine.tasks.edit(task.id, title=title)
    agree(here, there)

    assert len(here.json("review", "--project", "shop")["conflicts"]) == 1
    assert here.json("review", "--project", "ledger")["conflicts"] == []
    assert len(here.json("review", "--project", "ledger", "--scope", "all")["conflicts"]) == 1
    assert here.memory.conflicts(project="ledger") == []
    (conflict,) = here.memory.conflicts(project="shop")
    settled = here.json("review", conflict.id, "--keep", "a", "--project", "ledger")["settled"]
    assert settled["id"] == conflict.id
