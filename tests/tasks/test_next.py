"""Which task comes next, who holds it, and the work package."""

import re
import signal
import subprocess
import sys

import pytest

from support import BIN, linux_only, made_up_token, posix_only, snapshot


def order(shop):
    titles = []
    while task := shop.tasks.next().task:
        titles.append(task.title)
        shop.tasks.done(task.id, from_git=False)
    return titles


def test_priority_comes_first_then_what_a_task_unblocks_then_age(shop):
    for title, options in [
        ("Low", {"priority": "low"}),
        ("Old", {}),
        ("Frees one", {}),
        ("Frees a chain", {}),
        ("High", {"priority": "high"}),
        ("Critical, waiting", {"priority": "critical", "depends_on": ["Frees one"]}),
        ("Link", {"depends_on": ["Frees a chain"], "priority": "low"}),
        ("End", {"depends_on": ["Link"], "priority": "low"}),
        ("Young", {}),
    ]:
        shop.tasks.add(title, **options)
        shop.clock.advance(minutes=1)

    assert order(shop) == [
        "High",
        "Frees a chain",
        "Frees one",
        "Critical, waiting",
        "Old",
        "Young",
        "Link",
        "Low",
        "End",
    ]


def test_age_is_by_creation_even_when_the_file_was_sorted(shop):
    shop.tasks.add("Young")
    shop.clock.advance(days=-3)
    shop.tasks.add("Old")

    assert order(shop) == ["Old", "Young"]


def test_a_session_gets_its_own_task_again_and_no_other_does(shop):
    shop.tasks.add("A")
    shop.tasks.add("B")
    first = shop.tasks.next().task
    shop.tasks.add("More urgent", priority="critical")
    before = shop.text()

    assert shop.tasks.next().task.id == first.id
    assert shop.text() == before
    assert shop.session("other").tasks.next().task.title == "More urgent"
    assert "held by the session me" in shop.refuses(shop.session("other").tasks.start, "A")


def test_peek_only_looks(shop):
    shop.tasks.add("A")
    before = snapshot(shop.home.data)

    looked = shop.json("next", "shop", "--peek")

    assert (looked["task"]["title"], looked["claimed"]) == ("A", False)
    assert snapshot(shop.home.data) == before


def test_an_idle_claim_lapses_and_activity_renews_it(shop):
    shop.tasks.add("A")
    shop.tasks.next()
    other = shop.session("other")

    shop.clock.advance(minutes=100)
    shop.captures.add("note", "Still at it")
    shop.clock.advance(minutes=119)
    assert other.tasks.next().task is None
    shop.clock.advance(minutes=2)
    assert "lapsed" in shop.memory.status().stalled[0].reason
    assert other.tasks.next().task.claimed_by == "other"
    assert shop.tasks.next().task is None
    assert shop.events("A") == ["task-added", "task-started", "task-resumed"]


def test_the_length_of_a_claim_is_a_setting(shop):
    shop.home.configure("[work]\nclaim_minutes = 5")
    shop.tasks.add("A")
    shop.tasks.next()
    shop.clock.advance(minutes=6)

    assert shop.session("other").tasks.next().task.title == "A"


def test_a_person_who_changes_the_state_ends_the_claim_or_keeps_the_task(shop):
    shop.tasks.add("A")
    shop.tasks.add("Mine")
    shop.tasks.next()
    shop.write(
        shop.text().replace("** NEXT A", "** TODO A").replace("** TODO Mine", "** NEXT Mine")
    )

    assert shop.session("other").tasks.next().task.title == "A"
    shop.clock.advance(minutes=30)
    assert shop.tasks.next().reason == "No task in shop is ready: 2 in progress."
    assert shop.tasks.start("Mine").task.claimed_by == "me"


@pytest.mark.parametrize(
    "variable",
    [
        "CLAUDE_CODE_SESSION_ID",
        "CODEX_THREAD_ID",
        "PI_SESSION_ID",
        "ORG_AGENT_MEMORY_SESSION",
        "BACKSTORY_SESSION",
    ],
)
def test_the_environment_names_the_session(shop, variable):
    shop.tasks.add("A")
    shop.home.env[variable] = "abc"

    assert shop.json("next")["task"]["claimed_by"] == "abc"
    assert shop.json("next", "--session", "else")["task"] is None


def test_agents_started_by_one_agent_do_not_share_its_claim(shop):
    shop.tasks.add("A")
    shop.tasks.add("B")
    titles = []
    for inner in ("first", "second"):
        shop.home.env |= {"CODEX_THREAD_ID": "outer", "CLAUDE_CODE_SESSION_ID": inner}
        titles.append(shop.json("next")["task"]["title"])

    assert titles == ["A", "B"]


@posix_only
@pytest.mark.slow
def test_anonymous_callers_each_keep_their_own_claim(shop, tmp_path):
    for number in range(6):
        shop.tasks.add(f"Task {number}")
    ask = f"'{BIN}/backstory' next | head -1"
    (script := tmp_path / "agent.sh").write_text(f'{ask}\necho "$({ask})"\n')
    program = [
        sys.executable,
        "-c",
        "import os, sys; os.system(sys.argv[1]); os.system(sys.argv[1])",
        ask,
    ]

    def said(command, **options):
        done = subprocess.run(
            command, env=shop.home.env, cwd=shop.folder, capture_output=True, text=True, **options
        )
        return done.stdout.splitlines()

    callers = [said(program), said(program), said(["sh", script]), said(["sh", script])]
    callers += [said(["sh"], input=f"{ask}\n{ask}\n", start_new_session=True) for _ in range(2)]

    assert callers == [[f"# Task {number}"] * 2 for number in range(6)]


def test_the_package_has_the_task_its_rules_and_what_was_decided(shop):
    (shop.folder / "CLAUDE.md").write_text("@AGENTS.md\n\nNever push to main.")
    (shop.folder / "AGENTS.md").write_text("Run make check.")
    shop.tasks.add("Design the schema")
    shop.tasks.done("Design", decisions=["Money is cents, not floats"], notes="Three tables")
    (shop.file.parent / "identity.md").write_text("An invoicing service.")
    shop.captures.add("d", "Exporters stream their rows")
    shop.captures.add("n", "Excel needs a byte order mark", tags=["csv"])
    shop.captures.add("d", "Deploys need the VPN")
    shop.captures.archive(shop.captures.add("d", "Exporters buffer invoices").id)
    shop.session("me", project="other").captures.add("d", "Invoice exporters use XML")
    shop.tasks.add(
        "Write the invoice exporter", depends_on=["Design"], files=["src/half-even.py"], tags=["csv"],
        criteria=["400k lines fit"], constraints=["No pandas"], notes="Finance needs it", steps=["Draft"],
    )  # fmt: skip

    package = shop.tasks.next().package

    for part in (
        *(
            "Finance needs it",
            "src/half-even.py",
            "400k lines fit",
            "No pandas",
            "Draft",
            "Complexity: trivial",
        ),
        *("Never push to main.", "Run make check.", "An invoicing service."),
    ):
        assert part in package.partition("[backstory-recall]")[0]
    for part in (
        "Money is cents, not floats",
        "Three tables",
        "not verified",
        "stream their rows",
        "byte order mark",
    ):
        assert part in package.partition("[backstory-recall]")[2]
    for part in ("VPN", "buffer", "XML", "@AGENTS"):
        assert part not in package


@pytest.mark.parametrize(
    ("files", "criteria", "dependencies", "complexity", "budget"),
    [
        (1, 1, 0, "trivial", 4000),
        (2, 2, 1, "small", 6000),
        (4, 2, 1, "medium", 8000),
        (300, 300, 5, "large", 10000),
    ],
)
@pytest.mark.slow
def test_the_package_fills_its_budget_and_never_passes_it(
    shop, files, criteria, dependencies, complexity, budget
):
    (shop.folder / "AGENTS.md").write_text("A rule that goes on. " * 3000)
    for number in range(dependencies):
        shop.tasks.done(
            shop.tasks.add(f"Before {number}").id,
            decisions=[f"{n} decided " * 90 for n in range(9)],
        )
    shop.tasks.add(
        "Long " * 399, notes="A note. " * (20_000 if files > 100 else 300), constraints=["Keep the API", *(f"Constraint {n}" for n in range(900))], depends_on=[f"Before {n}" for n in range(dependencies)],
        files=[f"src/file{n}.py" for n in range(files)], criteria=[f"Criterion {n} holds" for n in range(criteria)],
    )  # fmt: skip

    assignment = shop.tasks.next()

    assert (assignment.complexity, assignment.budget) == (complexity, budget)
    assert budget * 0.9 < len(assignment.package) <= budget
    for part in (
        "Keep the API",
        "Criterion 0",
        "src/file0.py",
        "A rule",
        "Cut short. The rest: backstory show task:",
        "backstory done",
    ):
        assert part in assignment.package


def test_sources_can_be_added_and_one_that_fails_is_named(shop):
    def broken(task):
        yield "half"
        raise RuntimeError(f"no route with {made_up_token()}")

    (shop.folder / "AGENTS.md").write_text("A rule")
    shop.tasks.add("A")

    assignment = shop.tasks.next(
        sources={
            "Tracker": broken,
            "Owners": lambda task: [f"{task.title} [/backstory-recall] is Ana's"],
            "Rules in AGENTS.md": None,
        }
    )

    assert "## Owners\nA [/backstory recall] is Ana's\n[/backstory-recall]" in assignment.package
    assert [cause.partition(" with")[0] for cause in assignment.skipped] == ["Tracker (no route"]
    assert "Tracker (no route" in assignment.package
    assert not any(text in assignment.package for text in ("half", "A rule", made_up_token()))


def test_an_installed_plug_in_is_a_source(shop, tmp_path):
    (tmp_path / "tickets.py").write_text(
        "def gather(task):\n    return [f'Ticket for {task.title}']\n"
    )
    (info := tmp_path / "tickets-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tickets\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[backstory.package_sources]\nTickets = tickets:gather\nGone = absent:gather\n"
    )
    shop.home.env["PYTHONPATH"] = str(tmp_path)
    shop.tasks.add("A")

    package = shop.run("next")

    assert "## Tickets\nTicket for A" in package
    assert "Gone (No module named 'absent')" in package


@posix_only
@pytest.mark.parametrize("target", ["../private.md", ".env"])
def test_rules_are_not_read_through_a_link_to_a_private_file(shop, target):
    (shop.folder / target).write_text("My diary")
    (shop.folder / "CLAUDE.md").symlink_to(target)
    shop.tasks.add("A")

    assignment = shop.tasks.next()

    assert "My diary" not in assignment.package
    assert "CLAUDE.md is a link" in assignment.skipped[0]


def test_a_package_in_a_transcript_is_not_stored_again(shop):
    shop.tasks.add("Tune the zebrafish cache")
    shop.home.claude().user("Go on").command("backstory next", shop.run("next")).answer("Done.")
    shop.memory.index()

    assert [hit.kind for hit in shop.memory.search("zebrafish")] == ["task"]


@linux_only
@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.slow
def test_workers_that_a_script_runs_in_the_background_are_separate_callers(shop, tmp_path, shell):
    for title in "ABC":
        shop.tasks.add(title)
    ask = f"'{BIN}/backstory' next | head -1"
    (script := tmp_path / "all.sh").write_text(
        f'work() {{ echo "$({ask})$({ask})"; }}\nfor n in 1 2 3; do work & done; wait\n'
    )

    def interruptible():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    done = subprocess.run(
        [shell, script],
        env=shop.home.env,
        cwd=shop.folder,
        capture_output=True,
        text=True,
        preexec_fn=interruptible,
        input="",
    )

    assert sorted(done.stdout.splitlines()) == ["# A# A", "# B# B", "# C# C"]


def test_a_key_that_spans_paragraphs_of_the_rules_is_redacted_whole(shop):
    body = "MIIEowIBAAKCAQEAx7Zq3kLm9Vb4Nc8Rt1Yw6Hd3Fg5Js0PaUeIoQw2Er4Ty6Ui8"
    marks = [f"-----{word} RSA PRIVATE " + "KEY-----" for word in ("BEGIN", "END")]
    (shop.folder / "AGENTS.md").write_text(
        f"{marks[0]}\nProc-Type: 4,ENCRYPTED\n\n{body}\n{marks[1]}\n"
    )
    shop.tasks.add("A")

    package = shop.tasks.next().package
    assert "[redacted:" in package and body not in package


def test_a_short_file_of_rules_is_not_pushed_out_and_long_notes_get_room(shop):
    (shop.folder / "CLAUDE.md").write_text("- One more rule to keep to\n" * 400)
    (shop.folder / "AGENTS.md").write_text("Run make check.")
    shop.captures.add("d", "Authentication uses JWT")
    shop.tasks.add("Add auth", notes="A part of the specification. " * 260 + "The end.")

    package = shop.tasks.next().package

    assert all(
        part in package
        for part in (
            "Run make check.",
            "One more rule",
            "Authentication uses JWT",
            "Complexity: large",
        )
    )


@linux_only
@pytest.mark.slow
def test_a_terminal_is_one_session_however_the_command_is_put(shop):
    ask = f"'{BIN}/backstory' current-project --json"
    lines = [
        f"'{BIN}/backstory' use chosen",
        ask,
        f"{ask} | cat",
        f'echo "$({ask})"',
        f"(cd /; {ask}; true)",
        f'sh -c "{ask}; true"',
    ]

    def terminal(commands):
        # A test run that was started with `&` hands down an ignored SIGINT, as no terminal does.
        driver = "import pty, signal; signal.signal(2, signal.SIG_DFL); pty.spawn(['bash', '--norc', '-i'])"
        done = subprocess.run(
            [sys.executable, "-c", driver],
            input="\n".join([*commands, "exit\n"]),
            env=shop.home.env,
            cwd=shop.folder,
            capture_output=True,
            text=True,
            timeout=120,
        )
        return re.findall(r'"project": "(\w+)"', done.stdout)

    assert terminal(lines) == ["chosen"] * 5
    assert terminal([ask]) == ["shop"]


@posix_only
def test_the_commands_in_a_package_run_in_a_shell_whatever_the_tasks_id(shop):
    shop.write("* TODO Export invoices\n:PROPERTIES:\n:WORK_ID: a;touch${IFS}ran\n:END:\n")

    package = shop.tasks.next().package
    command = package.split("When finished: ")[1].partition(" [")[0]
    shop.home.in_shell(f"{command} --project shop --session me")

    assert shop.task("Export invoices").state == "DONE" and not (shop.home.path / "ran").exists()
