"""Plans and their ordered steps."""

import re

import pytest


@pytest.fixture
def plan(shop):
    return shop.plans.plan("Ship", ["Analyze the flow", "Implement", "Verify"]).id


def states(shop, plan):
    return " ".join(step.state for step in shop.task(plan).steps)


def cookie(shop):
    return re.search(r"(?m)^\*\* (\w+) Ship \[(.*)\]", shop.text()).groups()


def test_steps_advance_in_order_and_the_cookie_follows(shop, plan):
    assert cookie(shop) == ("TODO", "0/3")
    shop.run("step", "start", "Ship", "next")
    assert (states(shop, plan), cookie(shop)) == ("NEXT TODO TODO", ("NEXT", "0/3"))
    shop.run("step", "complete", "Ship", "analyze-the-flow", "--verification", "Flow documented")
    shop.run("step", "add", "Ship", "Review", "--before", "verify")
    assert cookie(shop) == ("NEXT", "1/4")
    shop.run("step", "cancel", "Ship", "Implement", "--reason", "Not needed")
    shop.run("step", "complete", "Ship", "3")
    assert "unfinished steps: verify" in shop.fails("done", "Ship")
    assert "Every step is finished" in shop.run("step", "complete", "Ship", "next")

    assert (states(shop, plan), cookie(shop)) == ("DONE CANCELLED DONE DONE", ("NEXT", "4/4"))
    assert shop.json("steps", "Ship")["steps"][0]["verification"] == "Flow documented"
    assert re.search(
        rf"\*\*\* \d\d:\d\d step-completed — Ship / Analyze the flow\n:PROPERTIES:\n:WORK_ID: {plan}\n:STEP_ID: analyze-the-flow\n",
        shop.text(),
    )


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["start", "Ship", "verify"], "must be finished before verify"),
        (["complete", "Ship", "implement"], "analyze-the-flow"),
        (["start", "Ship", "deploy"], "implement"),
        (["add", "Ship", "X", "--after", "nothing"], "No step"),
        (["add", "Ship", " "], "step is empty"),
    ],
)
def test_a_step_out_of_order_or_unknown_is_refused(shop, plan, arguments, named):
    assert named in shop.fails("step", *arguments)


def test_a_plan_without_the_ordered_property_takes_any_order(shop, plan):
    shop.write(shop.text().replace(":ORDERED: t\n", ""))

    shop.plans.complete_step(plan, "verify")

    assert states(shop, plan) == "TODO TODO DONE"


def test_step_ids_are_distinct_and_outlast_a_new_title(shop):
    task = shop.plans.plan("Ship", ["Test", "Test", "Next", "検証", "!!!"])
    shop.write(shop.text().replace("*** TODO Test\n", "*** TODO Renamed\n", 1))

    assert [step.id for step in task.steps] == ["test", "test-2", "next-2", "検証", "step"]
    assert shop.plans.start_step("Ship", "test").step.title == "Renamed"


def test_a_blocked_step_blocks_its_task_while_it_is_due(shop, plan):
    assert shop.plans.block_step(plan, "implement", "No keys").task.state == "TODO"
    blocked = shop.plans.complete_step(plan).task
    assert (blocked.state, blocked.blocked_reason) == ("BLOCKED", "Implement: No keys")
    assert shop.session("other").tasks.next().task is None

    assert shop.plans.start_step(plan).task.state == "NEXT"
    shop.plans.block_step(plan, "next", "Again")
    assert (shop.tasks.unblock(plan).state, states(shop, plan)) == ("TODO", "DONE TODO TODO")
    shop.plans.block_step(plan, "next", "For good")
    assert shop.plans.cancel_step(plan, "next").task.state == "TODO"


def test_no_step_lifts_a_block_that_the_task_has_for_its_own_reason(shop, plan):
    shop.tasks.block(plan, "Legal review")

    assert "Legal review" in shop.refuses(shop.plans.start_step, plan)
    shop.plans.block_step(plan, "next", "No keys")
    assert shop.plans.cancel_step(plan, "next").task.blocked_reason == "Legal review"


def test_starting_a_step_claims_the_task_but_takes_it_from_nobody(shop, plan):
    assert shop.plans.start_step(plan).task.claimed_by == "me"
    assert shop.session("other").plans.complete_step(plan).task.claimed_by == "me"


def test_planning_again_revises_and_keeps_the_steps_that_were_touched(shop, plan):
    shop.plans.add_step(plan, "Annotated")
    shop.plans.complete_step(plan)
    shop.write(
        shop.text().replace(
            ":STEP_ID: annotated\n:END:\n", ":STEP_ID: annotated\n:END:\nAsk Ana.\n"
        )
    )

    revised = shop.plans.plan("ship", ["Deploy", "Verify"])

    assert revised.id == plan
    assert [step.title for step in revised.steps] == [
        "Analyze the flow",
        "Annotated",
        "Deploy",
        "Verify",
    ]
    assert shop.tasks.get(plan).history[-1].detail == "Dropped: Implement"
    assert cookie(shop) == ("NEXT", "1/4")


def test_the_held_task_is_meant_when_none_is_named(shop, plan):
    shop.home.run("next", "shop")

    shop.home.run("step", "complete", "next")
    shop.home.run("step", "start")
    assert "[>] Implement" in shop.home.run("steps").stdout
    shop.home.run("task", "release")

    assert states(shop, plan) == "DONE TODO TODO"
    assert "holds none" in shop.fails("done")


def test_a_step_can_be_reopened_and_is_not_closed_over_open_headings(shop, plan):
    shop.plans.complete_step(plan, verification="Seen")
    shop.run("step", "reopen", plan, "1")
    assert (cookie(shop), shop.task(plan).steps[0].verification) == (("NEXT", "0/3"), "")

    shop.write(shop.text().replace("*** TODO Implement", "**** TODO Deeper\n*** TODO Implement"))

    assert "Deeper" in shop.refuses(shop.plans.complete_step, plan)


def test_a_task_whose_due_step_was_blocked_by_hand_is_not_handed_out(shop, plan):
    shop.write(shop.text().replace("*** TODO Analyze", "*** BLOCKED Analyze"))

    assert (shop.tasks.next().task, shop.task(plan).status) == (None, "blocked")
    assert shop.tasks.unblock(plan).status == "ready"


def test_planning_a_finished_task_by_its_id_is_refused(shop, plan):
    shop.tasks.cancel(plan)

    assert "already cancelled" in shop.refuses(shop.plans.plan, plan, ["More"])
