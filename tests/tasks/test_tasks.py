"""Adding, changing and finishing tasks, and their dependencies."""

import os
import re

import pytest

from support import made_up_token, snapshot


def test_the_contract_from_add_to_done(shop):
    schema = shop.json("add", "Design the schema", "--priority", "high", "--file", "src/a.py")["id"]
    export = shop.json("add", "Export invoices", "--depends-on", schema)["id"]

    taken = shop.json("--session", "one", "next")
    done = shop.json("done", schema, "--decision", "Use cents, not floats", "--verified")

    assert (taken["task"]["id"], taken["task"]["title"]) == (schema, "Design the schema")
    assert "src/a.py" in taken["package"]
    assert done["unblocked"] == [export]
    assert [(t["id"], t["state"], t["depends_on"]) for t in shop.json("board")["tasks"]] == [
        (schema, "DONE", []),
        (export, "TODO", [schema]),
    ]
    assert "Use cents, not floats" in shop.json("next", "--session", "two")["package"]
    assert shop.json("next", "--session", "three")["task"] is None
    shop.run("task", "release", export)
    assert shop.json("next", "--session", "three")["task"]["id"] == export


def test_every_field_of_add_is_kept(shop):
    first = shop.tasks.add("First")
    options = "--type docs -p D --tag a --tag needs-review --constraint Fast --criterion One --criterion Two"
    id = shop.json("add", "Write", "it", *options.split(), "-d", "First", "--notes", "Why")["id"]

    task = shop.json("show", f"task:{id}")

    assert {
        key: task[key] for key in ("title", "type", "priority", "tags", "depends_on", "notes")
    } == {
        "title": "Write it",
        "type": "docs",
        "priority": "low",
        "tags": ["a", "needs-review"],
        "depends_on": [first.id],
        "notes": "Why",
    }
    assert (task["criteria"], task["constraints"]) == (["One", "Two"], ["Fast"])
    assert "** TODO [#D] Write it :a:needs_review:" in shop.text()
    assert "Acceptance criteria\n- One\n- Two" in shop.run("show", id[:5])


def test_files_are_kept_relative_to_the_checkout(shop):
    (shop.folder / "src").mkdir()
    (shop.folder / "src/a.py").touch()
    inside = shop.session("me", cwd=shop.folder / "src")

    task = inside.tasks.add(
        "T", files=["a.py", str(shop.folder / "b c.py"), "docs/new.md", "/etc/x"]
    )

    assert task.files == ["src/a.py", "b c.py", "docs/new.md", "/etc/x"]


def test_edit_changes_what_is_named_and_logs_the_old_value(shop):
    base = shop.tasks.add("Base")
    task = shop.tasks.add(
        "Old", tags=["a", "b"], criteria=["x"], notes="First notes", depends_on=["Base"]
    )

    shop.run(
        *(
            "task",
            "edit",
            task.id,
            "--title",
            "New",
            "-p",
            "critical",
            "--tag",
            "c",
            "--remove-tag",
            "a",
        ),
        *(
            "--notes",
            "Second",
            "--remove-dependency",
            base.id[:4],
            "--clear",
            "criteria",
            "--criterion",
            "y",
        ),
    )

    new = shop.task(task.id)
    assert (new.title, new.priority, new.tags, new.notes) == (
        "New",
        "critical",
        ["b", "c"],
        "Second",
    )
    assert (new.depends_on, new.criteria) == ([], ["y"])
    logged = shop.tasks.get(task.id).history[-1].detail
    assert all(old in logged for old in ("Old → New", "First notes", "removed x", "removed a"))


def test_each_change_of_state_is_logged(shop):
    id = shop.tasks.add("T").id
    states = []
    for command in (
        ["task", "start"],
        ["task", "release"],
        ["block"],
        ["task", "unblock"],
        ["task", "cancel"],
        ["task", "reopen"],
        ["done"],
    ):
        shop.run(*command, id, *(["No", "access"] if command == ["block"] else []))
        states.append(shop.task(id).state)

    assert states == ["NEXT", "TODO", "BLOCKED", "TODO", "CANCELLED", "TODO", "DONE"]
    assert shop.events(id) == [
        f"task-{word}"
        for word in [
            "added",
            "started",
            "released",
            "blocked",
            "unblocked",
            "cancelled",
            "reopened",
            "completed",
        ]
    ]


@pytest.mark.parametrize("before", ["TODO", "NEXT", "BLOCKED", "DONE", "CANCELLED"])
@pytest.mark.slow
def test_edit_can_reach_every_state_from_every_other(shop, before):
    for word, state in [
        ("pending", "TODO"),
        ("in progress", "NEXT"),
        ("blocked", "BLOCKED"),
        ("Done", "DONE"),
        ("canceled", "CANCELLED"),
    ]:
        id = shop.tasks.add(word).id
        shop.tasks.edit(id, state=before, reason="why")
        assert shop.tasks.edit(id, state=word, reason="why").state == state


def test_done_reports_only_what_can_now_start(shop):
    for title, after in [
        ("A", []),
        ("B", []),
        ("Only A", ["A"]),
        ("Both", ["A", "B"]),
        ("Held", ["A"]),
    ]:
        shop.tasks.add(title, depends_on=after)
    shop.tasks.block("Held", "Waiting for sandbox access")

    assert [task.title for task in shop.tasks.done("A").unblocked] == ["Only A"]
    assert [task.title for task in shop.tasks.cancel("B").unblocked] == ["Both"]
    assert (shop.task("Held").state, shop.task("Held").blocked_reason) == (
        "BLOCKED",
        "Waiting for sandbox access",
    )


def test_reopening_a_dependency_makes_its_dependants_wait_again(shop):
    shop.tasks.add("A")
    shop.tasks.add("B", depends_on=["A"])
    shop.tasks.done("A", verified=True)

    reopened = shop.tasks.reopen("A")

    assert (shop.task("B").status, reopened.verified) == ("waiting", None)
    assert shop.tasks.done("A").task.verified is False


def test_a_cycle_is_refused_and_named(shop):
    a = shop.tasks.add("Alpha")
    shop.tasks.add("Beta", depends_on=["Alpha"])
    shop.tasks.add("Gamma", depends_on=["Beta"])

    cause = shop.fails("task", "edit", a.id, "--depends-on", "Gamma", "--title", "Alpha")

    assert "cycle" in cause
    assert sorted(re.findall(r'"(\w+)" →', cause)) == ["Alpha", "Beta", "Gamma"]
    assert "cycle" in shop.fails("task", "edit", a.id, "--depends-on", a.id)
    assert shop.task("Alpha").depends_on == []


def test_done_keeps_to_the_order_unless_forced(shop):
    shop.tasks.add("First")
    shop.tasks.add("Second", depends_on=["First"])

    assert "waiting for" in shop.fails("done", "Second")
    assert '"First"' in shop.fails("task", "start", "Second")
    assert shop.json("done", "Second", "--force")["state"] == "DONE"
    assert "already done" in shop.fails("done", "Second")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["done", "zzzzzz"], ["zzzzzz", "Ship export", "Ship import"]),
        (["block", "Ship", "why"], ["could be", "Ship export", "Ship import"]),
        (["task", "cancel", "export"], ["Did you mean", "Ship export"]),
        (["steps", "Twin"], ["could be", "Twin"]),
        (["add", "New", "--depends-on", "nothing"], ["nothing", "Ship export"]),
        (["add", "New", "--priority", "soon"], ["critical, high, medium, low"]),
        (["add", "New", "--type", "odd"], ["dev, docs"]),
        (["add", "  "], ["title is empty"]),
        (["add", "New", "--tag", ""], ["tag is empty"]),
        (["add", "x" * 2001], ["2,000"]),
        (
            ["task", "edit", "Ship export", "--state", "finished"],
            ["TODO, NEXT, BLOCKED, DONE, CANCELLED"],
        ),
        (
            ["task", "edit", "Ship export", "--title", "X", "--remove-tag", "no"],
            ["'no' is not among"],
        ),
        (["task", "edit", "Ship export", "--state", "blocked"], ["reason is empty"]),
        (["task", "unblock", "Ship export"], ["not blocked"]),
        (["task", "reopen", "Ship export"], ["not finished"]),
        (["done", "Ship export", "--decision", ""], ["decision is empty"]),
        (["done"], ["Say which task"]),
        (["board", "--state", "finished"], ["TODO, NEXT", "ready"]),
        (["board", "nowhere"], ["nowhere", "shop"]),
        (["next", "nowhere"], ["nowhere", "shop"]),
        (["show", "task:zzzzzz"], ["No task"]),
        (["show", "zzzzzz"], ["No session, task, capture or fact"]),
        (["forget", "task:abc", "--yes"], ["task delete"]),
    ],
)
@pytest.mark.slow
def test_bad_input_names_the_candidates_and_writes_nothing(shop, arguments, named):
    for title in ("Ship export", "Ship import", "Twin", "Twin"):
        shop.tasks.add(title)

    cause = shop.fails(*arguments)

    assert all(word in cause for word in named), cause


def test_a_refused_first_command_starts_no_project(shop):
    shop.fails("add", "New", "--depends-on", "nothing")

    assert shop.json("projects") == {"projects": []}


def test_one_string_is_one_item(shop):
    task = shop.tasks.add("T", tags="billing", criteria="Fast, and right", steps="Only step")

    assert (task.tags, task.criteria, len(task.steps)) == (["billing"], ["Fast, and right"], 1)


def test_done_takes_files_and_commits_from_git_since_the_claim(shop):
    shop.commit("before.py")
    (shop.folder / "scratch.txt").touch()
    shop.tasks.add("T")
    shop.run("next")
    commits = [shop.commit("one é.py"), shop.commit("two.py")]
    (shop.folder / "before.py").write_text("changed")
    index = snapshot(shop.folder / ".git")

    done = shop.json("done", "--notes", "Went well", "--verification", "12 tests pass")

    assert done["changed_files"] == ["one é.py", "two.py", "before.py"]
    assert done["commits"] == commits
    assert (done["outcome"], done["verification"], done["verified"]) == (
        ["Went well"],
        "12 tests pass",
        False,
    )
    assert snapshot(shop.folder / ".git") == index


def test_done_without_a_claim_takes_the_last_commit_and_given_values_win(shop):
    for title in "ABC":
        shop.run("add", title)
    shop.commit("older.py")
    last = shop.commit("a.py")

    taken, given = shop.json("done", "A"), shop.json("done", "B", "--file", "b.py")

    assert (taken["changed_files"], taken["commits"]) == (["a.py"], [last])
    assert (given["changed_files"], given["commits"]) == (["b.py"], [])
    assert shop.json("done", "C", "--no-git")["changed_files"] == []


def test_done_takes_nothing_from_another_projects_repository(shop):
    id = shop.json("add", "T")["id"]
    mine = shop.commit("mine.py")
    other = shop.home.repository("other")
    (other / "theirs.py").touch()

    done = shop.home.json("done", id, cwd=other)

    assert (done["project"], done["changed_files"], done["commits"]) == (
        "shop",
        ["mine.py"],
        [mine],
    )


@pytest.mark.parametrize("typed", ["{}", "task:{}", "gone, task:{},"])
def test_done_names_what_it_frees_in_another_project_however_that_was_typed(shop, typed):
    schema = shop.tasks.add("Design the schema").id
    export = shop.session("me", project="ledger").tasks.add("Export", depends_on=[schema]).id
    ledger = shop.store / "projects/ledger/ledger.org"
    ledger.write_bytes(ledger.read_bytes().replace(schema.encode(), typed.format(schema).encode()))

    assert shop.json("done", schema)["unblocked"] == [export]


def test_the_board_filters_and_is_bounded(shop):
    shop.ingest("\n".join(f"- [ ] Chore {number}" for number in range(120)))
    shop.tasks.add("Urgent", priority="critical", tags=["Billing", "review"], type="ops")
    shop.tasks.add("Later", depends_on=["Urgent"], tags=["billing"])
    shop.tasks.done("Chore 0")

    text = shop.run("board")

    assert len(text.splitlines()) < 60
    assert "Urgent" in text
    assert "and 72 more" in text
    assert "Later" in shop.run("board", "--all")
    assert len(shop.json("board")["tasks"]) == 122
    assert [t["title"] for t in shop.json("board", "--limit", "1")["tasks"]] == ["Urgent"]
    for filters, titles in [
        ({"tags": ["billing"]}, ["Urgent", "Later"]),
        ({"states": ["waiting", "done"]}, ["Chore 0", "Later"]),
        ({"states": ["review"]}, ["Urgent"]),
        ({"type": "ops"}, ["Urgent"]),
        ({"priority": "A", "states": ["pending"]}, ["Urgent"]),
    ]:
        assert list(shop.board(**filters)) == titles


def test_the_board_by_level_and_as_a_graph(shop):
    shop.tasks.add('Say "hi"] --> <b>end</b>')
    shop.tasks.add("Middle", depends_on=["Say"])
    shop.tasks.add("Top", depends_on=["Say", "Middle"])

    assert re.search(
        r"(?s)Level 0\n.*Say.*Level 1\n.*Middle.*Level 2\n.*Top", shop.run("board", "--levels")
    )
    assert [task["level"] for task in shop.json("board")["tasks"]] == [0, 1, 2]
    lines = [line.strip() for line in shop.run("board", "--graph").splitlines()]
    assert lines[0] == "flowchart TD"
    assert lines[1] == 't1["Say #34;hi#34;#93; --#62; #60;b#62;end#60;/b#62;"]:::ready'
    assert [line for line in lines if " --> " in line] == ["t1 --> t2", "t1 --> t3", "t2 --> t3"]


def test_a_secret_in_any_field_is_never_stored(shop):
    secret = f"use {made_up_token()}"
    lists = {name: [secret] for name in ("tags", "criteria", "constraints", "files", "steps")}
    id = shop.tasks.add(secret, notes=secret, **lists).id
    shop.plans.block_step(id, "next", secret)
    shop.plans.complete_step(id, verification=secret)
    shop.tasks.block(id, secret)
    shop.tasks.done(id, decisions=[secret], notes=secret, verification=secret, commits=[secret])
    shop.tasks.reopen(id, secret)
    for type in "jJind":
        shop.captures.add(type, secret, body=secret, tags=[secret], author=secret)
    shop.projects.create(description=secret)
    shop.ingest(f"# {secret}\n## Task 1: More {secret}\n{secret}\n")
    shop.home.git(
        shop.folder, "remote", "add", "origin", f"https://me:{made_up_token()}@example.com/a/shop"
    )
    shop.tasks.next()

    assert made_up_token()[4:].lower().encode() not in shop.home.stored_bytes()
    assert shop.task(id).title.startswith("use [redacted:")
    assert shop.memory.status().health.problems == []


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
def test_what_is_written_is_private(shop):
    shop.tasks.add("T")
    shop.captures.add("j", "Entry")
    shop.tasks.next()

    paths = [*shop.home.data.rglob("*"), *shop.home.cache.rglob("*")]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []
    assert shop.home.git(shop.folder, "status", "--porcelain") == ""


def test_a_repeating_task_is_not_ended_by_accident(shop):
    shop.write("* TODO Weekly report\nSCHEDULED: <2026-12-25 Fri +1w>\n")

    assert "repeats" in shop.fails("done", "Weekly")


def test_block_takes_the_task_that_the_session_holds(shop):
    held, other = shop.tasks.add("Ship export"), shop.tasks.add("Ship import")
    assert "this session holds none" in shop.fails("--session", "me", "block", "No access yet")

    for arguments in (["No access yet"], ["--reason", "No access yet"]):
        shop.tasks.start(held.id)
        shop.run("--session", "me", "block", "Ship import", code=2)
        shop.run("--session", "me", "block", *arguments)

        assert shop.task(held.id).blocked_reason == "No access yet"
        assert shop.task(other.id).state == "TODO"
        shop.tasks.unblock(held.id)
