"""Times mean the same instant on every machine, and the `timezone` setting says what is local."""

from datetime import UTC, datetime, timedelta

import pytest

from support.machines import agree
from support.mcp_client import served

TOKYO, LOS_ANGELES = "Asia/Tokyo", "America/Los_Angeles"
# These two are 26 hours apart, so a day has always begun in the one before it does in the other.
EARLIEST, LATEST = "Etc/GMT-14", "Etc/GMT+12"


def move(shop, zone):
    shop.home.configure(f'timezone = "{zone}"\n')


@pytest.mark.parametrize("hour", [3, 10], ids=["the day before", "the same day"])
def test_a_change_in_los_angeles_follows_an_earlier_one_in_tokyo(shop, hour):
    start = shop.clock.now = datetime(2026, 7, 28, hour, tzinfo=UTC)
    move(shop, TOKYO)
    shop.tasks.add("Export invoices")
    shop.clock.advance(hours=1)
    move(shop, LOS_ANGELES)
    shop.tasks.block("Export", "No access")
    shop.clock.advance(hours=1)
    move(shop, TOKYO)
    shop.tasks.cancel("Export")
    move(shop, "Europe/Paris")

    details = shop.tasks.get("Export")

    assert [(event.event, event.time) for event in details.history] == [
        ("task-added", start),
        ("task-blocked", start + timedelta(hours=1)),
        ("task-cancelled", start + timedelta(hours=2)),
    ]
    assert details.task.created == start
    assert shop.memory.status().recent == details.history[::-1]
    assert f":CREATED: [2026-07-28 Tue {hour + 9}:00] +0900\n" in shop.text()
    assert f"*** {(hour - 6) % 24:02}:00 task-blocked" in shop.text()


@pytest.mark.slow
def test_the_systems_zone_is_recorded_too(shop):
    for zone, command in ((EARLIEST, ["add", "Export"]), (LATEST, ["task", "cancel", "Export"])):
        shop.home.env["TZ"] = zone
        shop.run(*command)

    added, cancelled = shop.tasks.get("Export").history

    assert (added.event, cancelled.event) == ("task-added", "task-cancelled")
    assert abs(shop.task("Export").created - datetime.now(UTC)) < timedelta(minutes=5)


@pytest.mark.parametrize("type", ["decision", "journal"])
def test_a_capture_keeps_its_instant(shop, type):
    move(shop, TOKYO)
    shop.captures.add(type, "Invoices go out as CSV")
    move(shop, LOS_ANGELES)

    (capture,) = shop.captures.list(type=type)
    (hit,) = shop.memory.search("invoices", kind="capture")

    assert capture.created == hit.time == shop.clock.now.replace(second=0)


def test_next_takes_the_task_that_was_really_added_first(shop):
    shop.write(
        "* Tasks\n"
        "** TODO Later\n:PROPERTIES:\n:CREATED: [2026-07-27 Mon 21:00] -0700\n:END:\n"
        "** TODO Earlier\n:PROPERTIES:\n:CREATED: [2026-07-28 Tue 12:00] +0900\n:END:\n"
    )

    assert shop.tasks.next().task.title == "Earlier"


@pytest.mark.slow
def test_a_sync_interleaves_two_zones_by_the_instant(pair):
    a, b = pair
    a.clock.now = datetime(2026, 7, 28, 10, tzinfo=UTC)
    move(a, TOKYO)
    move(b, LOS_ANGELES)
    a.tasks.add("Task 0")
    agree(a, b)
    for number, machine in enumerate([a, b, a, b], start=1):
        a.clock.advance(minutes=5)
        machine.tasks.add(f"Task {number}")

    agree(a, b)

    titles = [f"Task {number}" for number in range(5)]
    assert list(b.board()) == titles
    assert [line[-6:] for line in b.text().splitlines() if "task-added" in line] == titles
    assert [event.subject for event in b.memory.status().recent] == titles[::-1]


def test_records_without_a_zone_keep_their_order_and_read_as_local(shop):
    def record(title, time=""):
        return f"*** {title} — Export\n:PROPERTIES:\n:WORK_ID: abcd1234\n{time}:END:\n"

    shop.write(
        "* Tasks\n** TODO Export\n"
        ":PROPERTIES:\n:WORK_ID: abcd1234\n:CREATED: [2026-07-28 Tue 18:00]\n:END:\n"
        "* Log\n** 2026-07-28\n"
        + record("18:00 task-added")
        + record("18:10 task-started", ":TIME: 2026-07-28T18:10:00.000+09:00\n")
        + record("18:20 task-edited")
        + record("18:30 task-released", ":TIME: 2026-07-28T18:30:00.000+09:00\n")
    )
    move(shop, LOS_ANGELES)

    assert shop.events("Export") == ["task-added", "task-started", "task-edited", "task-released"]
    assert shop.task("Export").created == datetime(2026, 7, 29, 1, tzinfo=UTC)


def test_the_setting_decides_when_a_fact_ends_and_a_change_of_it_takes_effect(shop):
    shop.clock.now = datetime(2026, 7, 28, 3, tzinfo=UTC)
    shop.fact_file("freeze", "---\ndescription: Deploys are frozen\nvalid_to: 2026-07-28\n---\n")

    for zone, expected in [(TOKYO, []), (LOS_ANGELES, ["Deploys are frozen"]), (TOKYO, [])]:
        move(shop, zone)
        assert shop.known() == expected
        assert shop.found("deploys frozen") == expected


def test_a_time_without_a_zone_is_indexed_again_when_the_setting_changes(shop):
    shop.fact_file("freeze", "---\ndescription: Deploys are frozen\ncreated: 2025-07-28\n---\n")
    shop.write("* Tasks\n** TODO Thaw deploys\n:PROPERTIES:\n:CREATED: [2025-07-28 Mon]\n:END:\n")

    for zone, offset in [(TOKYO, "+09:00"), (LOS_ANGELES, "-07:00")]:
        move(shop, zone)
        midnight = datetime.fromisoformat(f"2025-07-28T00:00{offset}")
        assert [hit.time for hit in shop.memory.search("deploys")] == [midnight, midnight]


@pytest.fixture
def freeze(shop):
    """A pinned fact whose last day is over in the earliest zone, and is not in the latest."""
    day = (datetime.now(UTC) + timedelta(hours=13)).date()
    keys = f"description: Deploys are frozen\ntriggers: [ship it]\npinned: true\nvalid_to: {day}"
    shop.fact_file("freeze", f"---\n{keys}\n---\n")
    shop.run("index")


@pytest.mark.slow
@pytest.mark.parametrize("by", ["setting", "system"])
def test_hooks_go_by_their_own_zone_whoever_filled_the_cache(shop, freeze, by):
    for number, zone in enumerate([LATEST, EARLIEST, LATEST]):
        if by == "setting":
            move(shop, zone)
        else:
            shop.home.env["TZ"] = zone
        recall = shop.prompt("Can we ship it this afternoon?", session=f"prompt-{number}")
        brief = shop.home.event("SessionStart", f"start-{number}", shop.folder, source="startup")
        assert ("frozen" in recall, "frozen" in brief) == (zone == LATEST, zone == LATEST)


@pytest.mark.slow
def test_a_running_server_follows_the_setting(shop, freeze):
    with served(shop) as call:
        for zone in (LATEST, EARLIEST):
            move(shop, zone)
            assert ("are frozen" in call("search", query="deploys")) == (zone == LATEST)


@pytest.mark.slow
def test_today_on_the_command_line_is_the_settings_day(shop):
    shop.home.env["TZ"] = LATEST
    move(shop, EARLIEST)
    days = {(datetime.now(UTC) + timedelta(hours=14, minutes=late)).date() for late in (0, 1)}

    shop.run("remember", "Deploys are frozen", "--slug", "freeze", "--valid-from", "today")

    lines = (shop.store / "owner/facts/freeze.md").read_text().splitlines()
    assert {f"valid_from: {day}" for day in days} & set(lines)


def test_the_setting_decides_when_a_scheduled_task_is_offered(shop):
    shop.clock.now = datetime(2026, 7, 28, 3, tzinfo=UTC)
    shop.write("* Tasks\n** TODO Release\nSCHEDULED: <2026-07-28 Tue>\n")

    move(shop, LOS_ANGELES)
    assert shop.tasks.next().task is None
    move(shop, TOKYO)
    assert shop.tasks.next().task.title == "Release"
