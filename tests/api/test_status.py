"""The dashboard."""

from support import snapshot


def test_status_shows_where_the_work_stands(shop):
    for title, after in [
        ("Schema", []),
        ("Export", ["Schema"]),
        ("Docs", ["Export"]),
        ("Tax", []),
        ("XLS", []),
        ("Logo", []),
    ]:
        shop.tasks.add(title, depends_on=after)
    shop.tasks.done("Schema", decisions=["Use cents"])
    shop.tasks.block("Tax", "No sandbox")
    shop.tasks.cancel("XLS")
    shop.session("other").tasks.next()
    shop.session("me", project="website").tasks.add("Copy")

    status = shop.memory.status()

    assert status.counts == dict.fromkeys(
        ["in_progress", "ready", "waiting", "blocked", "done", "cancelled"], 1
    )
    assert (status.total, status.percent_done, status.next.title) == (6, 20, "Logo")
    assert [(task.title, task.claimed_by) for task in status.in_progress] == [("Export", "other")]
    assert (status.recent[0].event, status.recent[0].subject) == ("task-started", "Export")
    assert (status.stalled, status.idle_since, status.health.problems) == ([], None, [])
    text = shop.run("status")
    assert all(
        part in text
        for part in ("20% done", "No sandbox", "Use cents", "1 decision", "website: 1 ready")
    )


def test_work_that_nobody_touches_is_stalled(shop):
    shop.tasks.add("By hand")
    shop.write(shop.text().replace("** TODO", "** NEXT"))
    started = shop.clock.now

    shop.clock.advance(days=2)
    assert shop.memory.status().stalled == []
    shop.clock.advance(days=2)
    status = shop.memory.status()
    assert ([(one.task.title, one.since) for one in status.stalled], status.idle_since) == (
        [("By hand", started)],
        started,
    )
    shop.home.configure("[work]\nstalled_days = 5")
    assert (shop.memory.status().stalled, shop.memory.status().idle_since) == ([], None)


def test_health_names_what_hand_edits_broke(shop):
    def task(title, id, after=""):
        return f"** TODO {title}\n:PROPERTIES:\n:WORK_ID: {id}\n:DEPENDS_ON: {after}\n:END:\n"

    shop.write(
        "* Tasks\n** Forgot the state\n** TODO Open drawer\n:PROPERTIES:\n:WORK_ID: ddd\n"
        + task("Hen", "aaa", "bbb") + task("Egg", "bbb", "aaa") + task("Orphan", "ccc", "gone") + task("Pasted", "ccc")
        + "* Decisions\n** Use cents</" + "parameter>\n"
    )  # fmt: skip
    (broken := shop.file.parent.with_name("broken")).mkdir()
    (broken / "broken.org").write_bytes(b"* caf\xe9")

    problems = "\n".join(shop.memory.status().health.problems)

    for part in (
        '"Hen" →',
        '"Orphan" on gone',
        '"Pasted"',
        '"Forgot the state"',
        '"Open drawer"',
        "tool call",
        "broken.org is not valid UTF-8",
    ):
        assert part in problems
    assert [task.title for task in shop.tasks.board(states=["ready"]).tasks] == [
        "Open drawer",
        "Orphan",
        "Pasted",
    ]
    assert "In or behind a cycle" in shop.run("board", "--levels")
    shop.tasks.edit("Hen", remove={"depends_on": ["Egg"]})
    assert "→" not in "".join(shop.memory.status().health.problems)


def test_an_empty_home_has_a_status_and_reading_makes_nothing(home):
    outputs = [
        home.run(*words.split()).stdout
        for words in (
            "status",
            "board",
            "next --peek",
            "projects",
            "cap list",
            "current-project",
            "orient x",
            "search x",
        )
    ]

    assert "not confirmed" in outputs[0]
    assert "backstory add" in outputs[0]
    assert snapshot(home.path) == {}
