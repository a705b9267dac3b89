"""SCHEDULED and DEADLINE. The clock stands at Monday 2025-03-10, 09:00."""

import pytest

from support.web_server import serving


def peek(shop):
    task = shop.tasks.next(peek=True).task
    return task.title if task else None


def ready_order(shop):
    listing = shop.tasks.board(states=["ready"])
    titles = {task.id: task.title for task in listing.tasks}
    return [titles[id] for id in listing.order]


def test_next_passes_over_a_task_until_it_is_scheduled(shop):
    shop.write("* TODO [#A] Renew the certificate\nSCHEDULED: <2025-08-11 Mon>\n* TODO Tidy\n")
    assert shop.tasks.next().task.title == "Tidy"
    shop.tasks.done("Tidy")

    nothing = shop.tasks.next()
    assert nothing.task is None
    assert '"Renew the certificate", for 2025-08-11' in nothing.reason
    assert shop.memory.status().counts["waiting"] == 1
    assert shop.task("Renew").status == "waiting"

    shop.clock.advance(days=153, hours=14, minutes=59)
    assert peek(shop) is None
    shop.clock.advance(minutes=1)
    assert peek(shop) == "Renew the certificate"


@pytest.mark.parametrize(
    ("planning", "waiting_until"),
    [
        ("SCHEDULED: <2025-03-10 Mon>", ""),
        ("SCHEDULED: <2025-03-10 Mon 9:00>", ""),
        ("SCHEDULED: <2025-03-10 Mon 22:00-23:00>", "2025-03-10 22:00"),
        ("SCHEDULED: <2025-03-10 Mon 8:30pm>", "2025-03-10 20:30"),
        ("SCHEDULED: <2025-03-08 Sat -2d>", ""),
        ("SCHEDULED: <2025-03-09 Sun -2d>", "2025-03-11"),
        ("SCHEDULED: <2025-03-09 Sun +1m --1w>", "2025-03-16"),
        ("SCHEDULED: <2025-01-06 Mon .+2d/4d>", ""),
        ("SCHEDULED: <2025-03-17 Mon ++1w>", "2025-03-17"),
        ("DEADLINE: <2025-09-01 Mon>", ""),
        ("  DEADLINE: <2025-09-01 lun.> SCHEDULED: <2025-08-11 月>", "2025-08-11"),
        ("DEADLINE: <2025-09-01>\nSCHEDULED: <2025-08-11>", "2025-08-11"),
        (":PROPERTIES:\n:TYPE: ops\n:END:\n\nScheduled: 2025/8/11", "2025-08-11"),
        ("SCHEDULED: <9999-12-31 Fri -9y>", "9999-12-31"),
        ("The notes say\nSCHEDULED: <2025-08-11 Mon>", ""),
    ],
)
def test_when_a_task_may_start(shop, planning, waiting_until):
    shop.write(f"* TODO Renew\n{planning}\n")
    assert shop.task("Renew").waiting_until == waiting_until
    assert peek(shop) == (None if waiting_until else "Renew")


@pytest.mark.parametrize(
    ("deadline", "due"),
    [
        ("2025-03-25 Tue", ""),
        ("2025-03-24 Mon", "soon"),
        ("2025-03-14 Fri -3d", ""),
        ("2025-04-09 Wed +1y -1m", "soon"),
        ("2025-03-11 Tue -0d", ""),
        ("2025-03-10 Mon", "today"),
        ("2025-03-10 Mon 08:00", "overdue"),
        ("2025-03-02 Sun +1w", "overdue"),
    ],
)
def test_a_task_is_due_from_the_start_of_its_warning_period(shop, deadline, due):
    shop.write(f"* TODO Older\n* TODO Report\nDEADLINE: <{deadline}>\n")
    assert shop.task("Report").due == due
    assert peek(shop) == ("Report" if due else "Older")
    assert [task.title for task in shop.memory.status().due] == (["Report"] if due else [])
    assert list(shop.board(states=["due"])) == (["Report"] if due else [])
    assert ("Report" in shop.memory.brief()) == bool(due)


def test_a_deadline_orders_tasks_of_one_priority_and_those_that_they_wait_for(shop):
    shop.write(
        "* TODO Plain\n"
        "* TODO Friday\nDEADLINE: <2025-03-14 Fri>\n"
        "* TODO Needed\n:PROPERTIES:\n:WORK_ID: needed00\n:END:\n"
        "* TODO Tuesday\nDEADLINE: <2025-03-11 Tue>\n:PROPERTIES:\n:DEPENDS_ON: needed00\n:END:\n"
        "* TODO [#A] Outage\n"
    )
    assert ready_order(shop) == ["Outage", "Needed", "Friday", "Plain"]


def test_a_step_holds_its_task_back_only_when_no_other_could_be_done(shop):
    later = "** TODO Switch over\nSCHEDULED: <2025-04-01 Tue>\n"
    ordered = ":PROPERTIES:\n:ORDERED: t\n:END:\n"
    shop.write(
        f"* TODO Its turn\n{ordered}** DONE Copy\n{later}** TODO Clean up\n"
        f"* TODO Not its turn\n{ordered}** TODO Copy\n{later}"
        f"* TODO Any order\n{later}** TODO Copy\n"
        f"* TODO All later\n** TODO Copy\nSCHEDULED: <2025-05-01 Thu>\n{later}"
        "* TODO Pressed\n** DONE Old\nDEADLINE: <2025-01-01>\n** TODO Sign\nDEADLINE: <2025-03-12>\n"
    )
    assert ready_order(shop) == ["Pressed", "Not its turn", "Any order"]
    assert shop.task("All later").waiting_until == "2025-04-01"
    package = shop.tasks.next().package
    assert "Dates: a step is due 2025-03-12 (soon)" in package
    assert "Sign (sign, due 2025-03-12 (soon))" in package


def test_a_scheduled_task_is_not_called_unblocked_but_can_be_taken_by_name(shop):
    shop.write(
        "* TODO First\n:PROPERTIES:\n:WORK_ID: first000\n:END:\n"
        "* TODO Later\nSCHEDULED: <2025-08-11 Mon>\n:PROPERTIES:\n:DEPENDS_ON: first000\n:END:\n"
    )
    assert shop.tasks.done("First").unblocked == []
    assert shop.tasks.start("Later").task.state == "NEXT"
    assert peek(shop) == "Later"
    shop.clock.advance(days=30)
    assert shop.session("other").tasks.next().task is None


@pytest.mark.parametrize("date", ["<03.04.2025>", "<2025-02-30 Sun>", "<%%(diary-float t 4 2)>"])
def test_a_date_that_cannot_be_read_is_named(shop, date):
    shop.write(f"* TODO Renew\nSCHEDULED: {date}\n")
    remarks = []
    shop.session("me", notify=remarks.append).tasks.next(peek=True)
    for message in (remarks[0], shop.memory.status().health.problems[0]):
        assert f'"Renew" has SCHEDULED: {date}' in message


def test_a_date_in_text_given_to_a_command_is_only_text(shop):
    task = shop.tasks.add("Renew", notes="SCHEDULED: <2025-08-11 Mon>\ndeadline: 2025-03-01")
    assert (task.scheduled, task.deadline, task.status) == ("", "", "ready")


@pytest.mark.slow
def test_dates_show_wherever_a_task_does(shop):
    shop.write(
        "* TODO Renew\nDEADLINE: <2021-03-05 Fri +1y> SCHEDULED: <2021-03-01 Mon 09:00>\n"
        ":PROPERTIES:\n:WORK_ID: renew000\n:END:\n"
    )
    words = ("scheduled 2021-03-01 09:00", "due 2021-03-05")
    for command in (["board"], ["task", "show", "Renew"], ["status"], ["brief"], ["next"]):
        output = shop.run(*command)
        assert all(phrase in output for phrase in words), output
    task = shop.json("board")["tasks"][0]
    values = [task[key] for key in ("scheduled", "deadline", "repeats", "due")]
    assert values == ["2021-03-01 09:00", "2021-03-05", "+1y", "overdue"]
    shop.run("export", "board", "out")
    assert "deadline: '2021-03-05'" in (shop.folder / "out/renew000.md").read_text()
    with serving(shop) as site:
        for page in (site.get("/board"), site.get("/task", ref="task:renew000")):
            assert "due 2021-03-05 (overdue)" in page.text.lower()
