"""Beads and Task Master. The files are invented, in the shapes that those tools write."""

import json

import pytest

from support.machines import agree, in_turn


def issue(id, title, *links, **values):
    dependencies = [
        {"issue_id": id, "depends_on_id": target, "type": type} for type, target in links
    ]
    usual = {"status": "open", "priority": 2, "issue_type": "task", "dependencies": dependencies}
    return {"id": id, "title": title, "created_at": "2025-03-01T10:00:00.123456789-08:00"} | (
        usual | values
    )


def beads(shop, *lines, folder=None):
    folder = folder or shop.folder
    (folder / ".beads").mkdir(exist_ok=True)
    text = "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines)
    (folder / ".beads/issues.jsonl").write_text(text)
    return shop.memory.import_from("beads", folder)


def task(id, title, *dependencies, **values):
    usual = {"description": f"About {title}.", "status": "pending", "priority": "medium"}
    return {"id": id, "title": title, "dependencies": dependencies} | usual | values


def taskmaster(shop, *tasks, folder=None, **tags):
    file = (folder or shop.folder) / ".taskmaster/tasks/tasks.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    lists = {tag: {"tasks": tasks} for tag, tasks in ({"master": tasks} | tags).items()}
    file.write_text(json.dumps(lists, indent=2))
    return shop.memory.import_from("taskmaster", file.parent.parent)


def waits(shop):
    tasks = shop.tasks.board().tasks
    titles = {task.id: task.title for task in tasks}
    return {task.title: sorted(titles[id] for id in task.depends_on) for task in tasks}


def changes(result):
    return [(item.title, item.change) for item in result.items]


def test_an_issue_comes_with_all_its_fields(shop):
    beads(
        shop,
        issue("sh-1", "Schema", status="closed", close_reason="Totals are in cents", priority=4),
        issue(
            "sh-2", "Export", ("blocks", "sh-1"), ("discovered-from", "sh-9"),
            priority=0, issue_type="bug", labels=["needs-review"], assignee="ann", metadata="{}",
            description="Finance asked.\n* Not a heading", design="Stream the rows",
            acceptance_criteria="- [ ] Fits in memory\n- [x] Has a header",
            comments=[{"author": "bo", "text": "Mind the BOM", "created_at": "2025-03-02T08:00:00Z"}],
            due_at="2025-03-12T17:00:00+01:00",
        ),
        {"_type": "memory", "key": "vpn", "value": "Deploys need the VPN"},
    )  # fmt: skip
    schema, export = shop.task("sh-1"), shop.task("sh-2")
    assert (schema.state, schema.priority) == ("DONE", "low")
    assert (export.status, export.priority, export.type) == ("ready", "critical", "bug")
    assert (export.tags, export.depends_on) == (["needs-review"], [schema.id])
    assert export.criteria == ["Fits in memory", "Has a header"]
    assert (export.deadline, export.created.hour) == ("2025-03-12 16:00", 18)
    assert export.notes == (
        "Finance asked.\n* Not a heading\n\nDesign:\nStream the rows\n\n"
        "Comment by bo 2025-03-02:\nMind the BOM\n\ndiscovered-from: sh-9\nassignee: ann"
    )
    assert "Outcome: Totals are in cents" in shop.tasks.next().package
    assert shop.found("VPN") == ["Deploys need the VPN"]


def test_only_what_bd_ready_would_offer_is_ready(shop):
    result = beads(
        shop,
        issue("a", "Begun", status="hooked"),
        issue("b", "On ice", status="deferred"),
        issue("c", "Until June", status="deferred", defer_until="2025-06-01T00:00:00Z"),
        issue("c.1", "Part of June", ("parent-child", "c")),
        issue("d", "Own status", status="in_qa"),
        issue("e", "Gate", issue_type="gate"),
        issue("f", "Deleted", status="tombstone"),
        issue("g", "Patrol", ephemeral=1),
        issue("h", "House rules", status="pinned"),
        issue("i", "Free", ("blocks", "f"), ("blocks", "h"), ("related", "a")),
    )
    assert {title: task.status for title, task in shop.board().items()} == {
        "Begun": "in_progress",
        "On ice": "blocked",
        "Until June": "waiting",
        "Part of June": "waiting",
        "Own status": "blocked",
        "Gate": "blocked",
        "Free": "ready",
    }
    assert shop.found("house rules", kind="capture") == ["House rules"]
    assert "Left out: 2 issues" in result.remarks[0]
    assert shop.memory.status().health.problems == []


def test_an_epic_waits_for_its_children_and_they_for_its_blockers(shop):
    beads(
        shop,
        issue("a", "Design"),
        issue("b", "Epic", ("blocks", "a"), ("blocks", "b.2"), issue_type="epic"),
        issue("b.1", "Child", ("parent-child", "b")),
        issue("b.2", "Listed child", ("parent-child", "b")),
        issue("b.1.1", "Grandchild", parent="b.1"),
        issue("b.3", "After the epic", ("parent-child", "b"), ("blocks", "b")),
        issue("c", "Gather", ("waits-for", "b.1")),
    )
    assert waits(shop) == {
        "Design": [],
        "Epic": ["Child", "Design", "Listed child"],
        "Child": ["Design", "Grandchild"],
        "Listed child": ["Design"],
        "Grandchild": ["Design"],
        "After the epic": ["Design", "Epic"],
        "Gather": ["Grandchild"],
    }


def test_a_badly_merged_export_gives_each_issue_once_and_names_the_bad_lines(shop):
    result = beads(
        shop,
        "<<<<<<< HEAD",
        issue("a", "Export", status="closed", updated_at="2025-03-05T00:00:00Z"),
        issue("a", "Export", updated_at="2025-03-04T00:00:00Z"),
        issue("b", ""),
    )
    assert [task.state for task in shop.tasks.board().tasks] == ["DONE"]
    assert "line 1" in result.problems[0] and "b has no title" in result.problems[1]


def test_importing_again_follows_the_tracker_and_keeps_what_was_done_here(shop):
    mine, gone = issue("b", "Mine"), issue("c", "Gone")
    beads(shop, issue("a", "Export"), mine, gone)
    shop.tasks.done("Mine")
    assert changes(beads(shop, issue("a", "Export"), mine, gone)) == []

    result = beads(shop, issue("a", "Export all", status="closed"), mine | {"priority": 0})
    assert changes(result) == [("Export all", "updated"), ("Mine", "left")]
    assert '"Gone"' in result.remarks[0]

    assert changes(beads(shop, issue("a", "Export"))) == [("Export", "updated")]
    assert {title: task.state for title, task in shop.board().items()} == {
        "Export": "TODO",
        "Mine": "DONE",
        "Gone": "TODO",
    }


def test_a_task_that_was_archived_stays_so_and_can_be_depended_on(shop):
    beads(shop, issue("a", "Schema", status="closed"))
    shop.write(shop.text().replace("** DONE Schema", "** DONE Schema :ARCHIVE:"))
    beads(shop, issue("a", "Schema", status="closed"), issue("b", "Export", ("blocks", "a")))
    assert waits(shop) == {"Schema": [], "Export": ["Schema"]}


def test_the_same_ids_in_another_repository_are_other_tasks_but_a_rename_changes_nothing(shop):
    beads(shop, issue("bd-1", "Export"))
    other = beads(shop, issue("bd-1", "Write a post"), folder=shop.home.repository("blog"))
    assert [(item.place, item.change) for item in other.items] == [("blog", "added")]
    shop.projects.rename("shop", "store")
    assert changes(beads(shop, issue("bd-1", "Export"))) == []


def test_a_loose_export_goes_to_the_current_project_and_is_the_same_tasks(shop):
    beads(shop, issue("bd-1", "Export"))
    loose = shop.home.path / "out.jsonl"
    loose.write_text(json.dumps(issue("bd-1", "Export", status="closed")))
    assert changes(shop.memory.import_from("beads", loose)) == [("Export", "updated")]


def test_what_bd_prints_as_json_is_read_too(shop):
    shown = issue("b", "Export", priority=1.0)
    shown["dependencies"] = [issue("a", "Schema", dependency_type="blocks")]
    (shop.folder / "out.json").write_text(json.dumps([issue("a", "Schema"), shown], indent=2))
    shop.memory.import_from("beads", "out.json")
    assert (waits(shop)["Export"], shop.task("b").priority) == (["Schema"], "high")


def test_a_database_without_an_export_says_what_to_do(shop):
    (shop.folder / ".beads/embeddeddolt").mkdir(parents=True)
    assert "bd export -o FILE" in shop.refuses(shop.memory.import_from, "beads", ".")
    assert "may be newer" in beads(shop, issue("a", "Export")).remarks[0]


def test_a_task_comes_with_its_subtasks_as_steps(shop):
    subtasks = [
        task(1, "Endpoint", "2.3", details="Return 202"),
        task(2, "Models", status="done"),
        task(3, "Writer", 2, details="Stream the rows", testStrategy="Try 400,000 lines"),
    ]
    taskmaster(
        shop,
        task(1, "Schema", status="done"),
        task("2", "Export", 1, priority="high", details="As CSV", subtasks=subtasks,
             testStrategy="Open it in a spreadsheet", complexity=7),
    )  # fmt: skip
    export = shop.task("2")
    assert (export.priority, export.depends_on) == ("high", [shop.task("1").id])
    assert export.notes == "About Export.\n\nAs CSV\n\ncomplexity: 7"
    assert export.criteria == ["Open it in a spreadsheet"]
    assert [step.title for step in export.steps] == ["Models", "Writer", "Endpoint"]
    assert "Stream the rows" in shop.tasks.next().package
    assert "are ordered" in shop.refuses(shop.plans.start_step, "2", "Endpoint")
    assert "Try 400,000 lines" in shop.run("task", "show", "2")


def test_task_masters_states_tags_and_links_to_subtasks(shop):
    parts = [task(1, "Finished part", status="done"), task(2, "Open part")]
    taskmaster(
        shop,
        task(1, "Reviewed", status="review", subtasks=parts),
        task(2, "Needs the finished part", "1.1", status="deferred"),
        task(3, "Needs the open part", subtasks=[task(1, "Its step", "1.2")]),
        auth=[task(1, "Log in", status="cancelled"), task(2, "Log out", "1")],
    )
    assert waits(shop) == {
        "Reviewed": [],
        "Needs the finished part": [],
        "Needs the open part": ["Reviewed"],
        "Log in": [],
        "Log out": ["Log in"],
    }
    assert [(task.status, task.tags) for task in shop.board().values()] == [
        ("in_progress", ["review"]),
        ("blocked", []),
        ("waiting", []),
        ("cancelled", ["auth"]),
        ("ready", ["auth"]),
    ]
    assert shop.task("auth/2").title == "Log out"


def test_a_file_from_before_tags_is_the_same_tasks(shop):
    (shop.folder / "tasks").mkdir()
    (shop.folder / "tasks/tasks.json").write_text(json.dumps({"tasks": [task(1, "Export")]}))
    assert changes(shop.memory.import_from("task-master", ".")) == [("Export", "added")]
    assert changes(taskmaster(shop, task(1, "Export"))) == []


def test_renumbered_moved_and_reworded_tasks_stay_themselves(shop):
    taskmaster(shop, task(1, "Schema"), task(2, "Export", 1), task(3, "Log in"), task(4, "Old"))
    ids = {title: task.id for title, task in shop.board().items()}
    reworded = task(3, "Sign in with a password", description="About Log in.")
    now = (task(1, "Export", 2), task(2, "Schema"), reworded, task(4, "Quite another"))

    taskmaster(shop, *now)
    taskmaster(shop, v2=now)
    assert changes(taskmaster(shop, v2=now)) == []

    after = {title: task.id for title, task in shop.board().items()}
    assert after.pop("Quite another") not in ids.values()
    ids["Sign in with a password"] = ids.pop("Log in")
    assert after == ids
    assert waits(shop)["Export"] == ["Schema"]


def test_two_lists_in_one_repository_stay_apart(shop):
    for folder in ("api", "web"):
        taskmaster(shop, task(1, "Set up CI", details=folder), folder=shop.folder / folder)
    assert [shop.task(f"{folder}/1").notes[-3:] for folder in ("api", "web")] == ["api", "web"]


def test_both_are_found_and_a_link_out_of_the_repository_is_not_followed(shop):
    beads(shop, issue("a", "Export"))
    taskmaster(shop, task(1, "Schema"))
    assert [store.tool for store in shop.memory.importable()] == ["beads", "taskmaster"]
    for tool, name in (
        ("beads", ".beads/issues.jsonl"),
        ("taskmaster", ".taskmaster/tasks/tasks.json"),
    ):
        (shop.folder / name).symlink_to((shop.folder / name).rename(shop.home.path / tool))
        assert "leads out of the store" in shop.refuses(shop.memory.import_from, tool, ".")


@pytest.mark.slow
def test_two_machines_that_import_apart_get_the_same_tasks(pair):
    a, b = pair
    for machine in pair:
        beads(machine, issue("a", "Schema"), issue("b", "Export", ("blocks", "a")))
        taskmaster(machine, task(1, "Log in", subtasks=[task(1, "Form")]))
        machine.clock.advance(hours=1)
    assert not agree(a, b).conflicts
    assert len(b.tasks.board().tasks) == 3

    taskmaster(a, task(1, "Log in", status="done"))
    in_turn(a, b)
    behind = taskmaster(b, task(1, "Log in", subtasks=[task(1, "Form")]))
    assert (changes(behind), b.task("1").state) == ([], "DONE")
