"""Tasks and the transcripts of those who held them: attempts, claims and observed checks."""

import random
import sys
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from backstory.store.state_db import StateTable

from support import made_up_token, posix_only
from support.processes import start

PASS, FAIL = "4 passed in 0.1s", "E   ValueError: half a cent\n1 failed"


def dropped(shop):
    shop.tasks.add("Round the totals", files=["cart.py"])
    talk, memory = shop.agent("one", "codex")
    memory.tasks.next()
    talk.call("apply_patch", "Success", input="*** Begin Patch\n*** Update File: cart.py\n+x\n")
    talk.command(f"KEY={made_up_token()} pytest", FAIL, 1).answer("Rounding each line is wrong.")
    shop.clock.advance(hours=3)


@pytest.mark.parametrize("is_indexed", [False, True])
def test_the_next_agent_gets_the_attempt(shop, is_indexed):
    dropped(shop)
    if is_indexed:
        shop.memory.index()

    package = shop.agent("two")[1].tasks.next().package

    wanted = [
        "Codex",
        "codex:one --turn 1",
        "Changed: cart.py",
        "half a cent",
        "each line is wrong",
    ]
    assert [one for one in wanted if one not in package] == [] and made_up_token() not in package
    shown = shop.json("show", shop.task("Round").ref)
    assert [one["ref"] for one in shown["attempts"]] == ["codex:one"]
    assert "each line is wrong" in shop.run("task", "show", "Round")


@pytest.mark.parametrize("how", ["forgotten", "excluded"])
def test_an_attempt_that_is_out_of_history_is_not_read_from_its_transcript(shop, how):
    dropped(shop)
    if how == "forgotten":
        shop.memory.index()
        shop.memory.forget("codex:one")
        shop.home.codex("one", cwd=shop.folder, start=shop.clock.now).answer("It is still wrong.")
    else:
        shop.home.configure('exclude.projects = ["shop"]')

    assert "wrong" not in shop.agent("two")[1].tasks.next().package


def test_an_attempt_has_only_what_was_done_for_that_task(shop):
    for title in "AB":
        shop.tasks.add(title)
    talk, memory = shop.agent("one")
    for title in "AB":
        memory.tasks.start(title)
        talk.edit(shop.folder / f"{title}.py", "a", "b").command("pytest", FAIL, 1)
        talk.command("pytest -q", PASS)
        memory.tasks.block(title, "Stuck")
        talk.answer(f"Stopped on {title}.").user("Go on")

    for title, turn in (("A", 1), ("B", 2)):
        (one,) = shop.tasks.get(title, with_record=True).attempts
        assert (one.files, one.stopped, one.turn) == ([f"{title}.py"], f"Stopped on {title}.", turn)
        assert (one.failures[0].is_mended, one.passed) == (True, ["pytest -q"])


@pytest.mark.slow
def test_the_package_has_the_files_history_and_stays_within_its_budget(shop):
    for number in range(30):
        talk = shop.talk(f"old{number}", days=40 - number).user(
            "Make cart.py round " + "very " * 200
        )
        talk.command("DB=memory pytest", "cart.py:3: OSError: the till is locked\n1 failed", 1)
        talk.command("till unlock").command("DB=memory pytest", PASS)
        talk.edit(shop.folder / "cart.py", "a", "b").answer("It rounds to even. " * 200)
    dropped(shop)
    for number in range(8):
        talk, memory = shop.agent(f"try{number}")
        memory.tasks.next()
        talk.command("pytest " + "x" * 500, FAIL * 50, 1).answer("No luck. " * 300)
        shop.clock.advance(hours=3)
    shop.memory.index()

    given = shop.tasks.next()

    assert len(given.package) <= given.budget == 4_000 and given.skipped == []
    wanted = ["claude-code:try7", "- `DB=memory pytest`", "till unlock", "claude-code:old29"]
    assert [one for one in wanted if one not in given.package] == []


EDIT = ("edit", "cart.py", 0)
RECORDS = [
    ([EDIT, ("pytest", PASS, 0)], "observed", "pytest"),
    ([EDIT, ("cd x && pytest -q 2>&1 | tail -3", PASS, 0), ("ruff check", "", 0)], "observed", "pytest -q"),
    ([EDIT, ("pytest", FAIL, 1), EDIT, ("uv run pytest", PASS, 0)], "observed", "uv run pytest"),
    ([EDIT, ("pytest tests/typo.py", "ERROR: not found", 4), ("pytest tests/a.py", PASS, 0)], "observed", "pytest tests/a.py"),
    ([EDIT, ("pytest", PASS, 0), ("edit", "/tmp/notes.txt", 0), ("git commit -m 'a > b'", "", 0)], "observed", "pytest"),
    ([("sed -i s/a/b/ cart.py && pytest", PASS, 0)], "observed", "pytest"),
    ([EDIT, ("go vet ./... 2>&1 | head", "(Bash completed with no output)", 0)], "observed", "go vet ./..."),
    ([EDIT, ("mypy", "bash: mypy: command not found", 127), ("pytest", PASS, 0), ("rm -rf build out.log", "", 0)], "observed", "pytest"),
    ([EDIT, ("go test ./... | grep -E 'ok|FAIL'", "ok  a 1s", 0), ("git commit -m 'x\necho a > b.py'", "", 0)], "observed", "go test ./..."),
    ([EDIT, ("go test ./... | grep ^ok", "ok  a 1s", 0)], "claimed", "does not show"),
    ([EDIT, ("go test ./... | head -1", "ok  a 1s", 0)], "claimed", "does not show"),
    ([EDIT, ("go build | grep cart.go", "", 0)], "claimed", "does not show"),
    ([EDIT, ("go test -run Nope", "ok  a 1s [no tests to run]", 0)], "claimed", "ran no tests"),
    ([EDIT, ("pytest --co", "4 collected", 0), ("make -n test", "pytest", 0)], "claimed", "No check"),
    *(
        ([EDIT, (f"cd {folder} && pytest", PASS, 0)], "claimed", "No check")
        for folder in ("/srv/other", "~/other", '"$HOME/other"', "~")
    ),
    ([EDIT, ("pytest", PASS, 0), ("edit", "~/.zshrc", 0)], "observed", "pytest"),
    ([EDIT, ("pytest a.py", FAIL, 1), ("pytest b.py", PASS, 0), ("npm test", "", 0)], "claimed", "`pytest a.py` failed"),
    ([EDIT, ("pytest", FAIL, 1), ("pytest --ignore=a.py", PASS, 0)], "claimed", "`pytest` failed"),
    *(
        ([("pytest", PASS, 0), (edit, "", 0)], "claimed", "before the last edit")
        for edit in ("rm a.py", "git switch old", "black .", "echo x | tee a.py", "ls | xargs sed -i s/a/b/", 'jq . a > "$PWD/q.json"')
    ),
    ([("pytest", PASS, 0), EDIT], "claimed", "ran before the last edit"),
    ([EDIT, ("pytest", PASS, 0), ("sed -i s/a/b/ cart.py", "", 0)], "claimed", "before the last edit"),
    ([EDIT, ("pytest", PASS, 0), ("cat > cart.py <<E\nx\nE", "", 0)], "claimed", "before the last edit"),
    ([EDIT, ("pytest | tail", FAIL, 0)], "claimed", "failed when it last ran"),
    ([EDIT, ("pytest | head -1", "collecting", 0)], "claimed", "does not show how it ended"),
    ([EDIT, ("pytest", FAIL, 1), ("pytest -k other", PASS, 0)], "claimed", "`pytest` failed"),
    ([("pytest", FAIL, 1), EDIT, ("ruff check", "", 0)], "claimed", "was not run after"),
    ([EDIT, ("echo pytest passed", "4 passed", 0), ("pytest --version", "9", 0)], "claimed", "No check"),
]  # fmt: skip


def worked(shop, record, **task):
    shop.tasks.add("A", **task)
    talk, memory = shop.agent("one")
    memory.tasks.next()
    for text, output, code in record:
        if text == "edit":
            talk.edit(output if output.startswith("~") else shop.folder / output, "a", "b")
        else:
            talk.command(text, output, code)
    return memory.tasks


@pytest.mark.parametrize(("record", "evidence", "said"), RECORDS)
@pytest.mark.slow
def test_done_looks_at_the_record(shop, record, evidence, said):
    task = worked(shop, record).done(verified=True).task

    assert task.evidence == evidence
    assert said == task.observed if evidence == "observed" else said in task.not_observed


@pytest.mark.parametrize(
    ("command", "output", "evidence"),
    [
        ("./verify 'all of it'", "", "observed"),
        ("./verify 'all of it' | tail", "fine", "unverified"),
        ("pytest", PASS, "unverified"),
    ],
)
def test_a_tasks_own_check_is_the_one_that_counts_and_is_never_run(shop, command, output, evidence):
    (shop.folder / "verify").write_text("#!/bin/sh\ntouch ran")
    (shop.folder / "verify").chmod(0o755)
    tasks = worked(shop, [EDIT, (command, output, 0)], check='./verify "all of it"')

    assert './verify "all of it"' in tasks.next().package
    assert tasks.done().task.evidence == evidence and not (shop.folder / "ran").exists()


@pytest.mark.parametrize(
    ("check", "command", "is_it"),
    [
        ("cd api && npm test", "cd api && npm test", True),
        ("cd api && npm test", "cd web && npm test", False),
        ("SLOW=1 pytest", "A=2 SLOW=1 pytest -q", True),
        ("SLOW=1 pytest", "pytest", False),
        ("./up | grep -q ok", "./up | grep -q ok", True),
        ("./up | grep -q ok", "./up", False),
        ("mypy && pytest", "pytest", False),
    ],
)
@pytest.mark.slow
def test_only_all_of_the_tasks_own_check_is_that_check(shop, check, command, is_it):
    assert bool(worked(shop, [EDIT, (command, "", 0)], check=check).done().task.observed) == is_it


def test_work_from_before_the_task_was_made_is_not_its_own_and_a_named_worker_has_its_record(shop):
    talk = shop.home.claude("one", cwd=shop.folder, start=datetime.now(UTC) - timedelta(seconds=30))
    talk.user("Go").edit(shop.folder / "a.py", "a", "b").command("pytest", PASS).user("Now this")
    shop.home.env["CLAUDE_CODE_SESSION_ID"] = "one"
    for title in "AB":
        shop.run("add", title)
    assert shop.json("done", "A")["evidence"] == "unverified"

    shop.run("next", "--session", "w1")
    talk.at(datetime.now(UTC)).command("pytest", PASS)

    assert shop.json("done", "--session", "w1")["observed_in"] == "claude-code:one --turn 2"


def test_an_edit_after_a_claim_was_lost_outdates_its_pass(shop):
    worked(shop, [EDIT, ("pytest", PASS, 0)])
    shop.clock.advance(hours=3)
    shop.tasks.next()
    shop.home.claude("one", cwd=shop.folder, start=shop.clock.now).edit(
        shop.folder / "a.py", "a", "b"
    )
    shop.clock.advance(minutes=1)

    assert "before the last edit" in shop.tasks.done().task.not_observed


def test_a_check_counts_whoever_says_done_and_not_for_the_next_task(shop):
    tasks = worked(shop, [EDIT, ("pytest", PASS, 0)])
    shop.clock.advance(minutes=5)
    shop.tasks.add("B")

    assert "observed: `pytest` passed after the last edit (claude-code:one" in shop.run("done", "A")
    assert tasks.done("B").task.evidence == "unverified"
    assert shop.tasks.reopen("A").observed == ""


def test_a_subagents_edit_counts_and_so_does_a_bare_id(shop):
    shop.tasks.add("A")
    talk = shop.talk("one", "codex").user("Go")
    shop.session("one").tasks.next()
    talk.command("pytest", PASS)
    shop.memory.index()
    helper = shop.home.codex("two", cwd=shop.folder, start=talk.time, parent_thread_id="one")
    helper.call("apply_patch", "Success", input="*** Begin Patch\n*** Update File: cart.py\n+x\n")
    shop.clock.advance(minutes=1)

    assert "before the last edit" in shop.session("one").tasks.done().task.not_observed


def test_a_setting_makes_done_refuse_without_an_observed_pass(shop):
    shop.home.configure("work.require_check = true")
    tasks = worked(shop, [("pytest", PASS, 0), EDIT])

    assert "before the last edit" in shop.refuses(tasks.done, verified=True, force=True)
    assert "require_check" in shop.refuses(tasks.edit, "A", state="DONE")
    shop.home.claude("one", cwd=shop.folder, start=shop.clock.now).command("pytest", PASS)
    shop.clock.advance(minutes=1)
    assert tasks.done().task.evidence == "observed"


@pytest.mark.parametrize("is_indexed", [False, True])
def test_activity_in_the_transcript_keeps_a_claim(shop, is_indexed):
    shop.tasks.add("A")
    talk, memory = shop.agent("one")
    memory.tasks.next()
    talk.at(shop.clock.now + timedelta(minutes=100)).command("make")
    if is_indexed:
        shop.memory.index()

    shop.clock.advance(minutes=200)
    assert shop.tasks.next().task is None and shop.memory.status().stalled == []
    shop.clock.advance(minutes=30)
    assert shop.tasks.next().task.title == "A"


def test_next_prefers_a_task_whose_files_nobody_holds(shop):
    for title, files in (("A", ["src/"]), ("B", ["src/cart.py"]), ("C", ["src2/a.py"]), ("D", [])):
        shop.tasks.add(title, files=files)

    assert [shop.session(one).tasks.next().task.title for one in "wxyz"] == list("ACDB")


def edited(shop, session, name="cart.py", tool="Edit"):
    given = {"file_path": str(shop.folder / name)}
    return shop.home.event("PostToolUse", session, shop.folder, tool_name=tool, tool_input=given)


@pytest.mark.parametrize("sign", ["hook", "transcript", "claim"])
@pytest.mark.slow
def test_an_agent_is_told_once_of_another_at_the_same_file(shop, sign):
    if sign == "hook":
        assert edited(shop, "first") == ""
    elif sign == "transcript":
        talk = shop.home.claude(
            "first", cwd=shop.folder, start=datetime.now(UTC) - timedelta(minutes=1)
        )
        talk.user("Go").edit(shop.folder / "cart.py", "a", "b")
        shop.run("index")
    else:
        shop.run("add", "A", "--file", "cart.py", "--file", "docs/")
        shop.run("next", "--session", "claude:first")

    assert edited(shop, "second", tool="Read") == edited(shop, "second", "other.py") == ""
    assert "claude-code:first" in edited(shop, "second") and edited(shop, "second") == ""


def test_a_session_that_has_ended_is_in_nobodys_way(shop):
    edited(shop, "first")
    shop.home.event("SessionEnd", "first", shop.folder)

    assert edited(shop, "second") == ""


WORKER = """
import sys, time
from backstory import Backstory, BackstoryError
tasks = Backstory.open(session=sys.argv[1]).tasks
while "finished" not in (given := tasks.next()).reason:
    try:
        tasks.done(given.task.id, from_git=False) if given.task else time.sleep(0.2)
    except BackstoryError as error:
        assert "already done" in str(error), error
"""


@posix_only
@pytest.mark.slow
def test_eight_agents_drain_a_graph_while_some_are_killed(shop):
    rng = random.Random(1)
    needs = {n: rng.sample(range(max(1, n - 30), n), min(2, n - 1)) for n in range(1, 201)}
    shop.ingest(
        "".join(
            f"## Task {n}: T{n}\n**Depends on:** {', '.join(f'Task {d}' for d in some)}\n"
            for n, some in needs.items()
        )
    )
    shop.home.configure("work.claim_minutes = 0.05")
    workers = [start(shop, [sys.executable, "-c", WORKER, f"w{n}"]) for n in range(8)]

    killed = 0
    while any(one.poll() is None for one in workers):
        time.sleep(0.05)
        if killed < 6 and shop.text().count("task-completed") > 25 * (killed + 1):
            claims = StateTable(shop.home.data / "state", "claims").read().values()
            holders = {one["session"] for one in claims}
            if victim := next((one for one in workers if one.args[-1] in holders), None):
                victim.kill()
                victim.communicate()
                workers.remove(victim)
                workers.append(
                    start(shop, [sys.executable, "-c", WORKER, f"k{(killed := killed + 1)}"])
                )

    assert killed >= 3 and [one.communicate()[1] for one in workers] == [""] * 8
    lines = (one for one in shop.text().splitlines() if "task-completed" in one)
    order = [int(one.rpartition("T")[2]) for one in lines]
    assert Counter(order) == Counter(needs.keys())
    assert all(order.index(one) < order.index(n) for n, some in needs.items() for one in some)
    assert sum(len(task.depends_on) for task in shop.tasks.board().tasks) == 397
