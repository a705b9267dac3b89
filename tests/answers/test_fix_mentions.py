"""What `fix` gives for an error that no command was seen to fail with and then get past."""

import pytest

ERROR = "upload rejected: bucket quota exceeded for tenant 'north_shop'"
CAUSE = "The problem is that old exports are never deleted, so they fill the quota."
NEAR_NOTE = "No exact fix is known"


def mend(shop, talk):
    talk.answer(CAUSE, stop="tool_use").edit(shop.folder / "export.py", "keep = 0", "keep = 5")
    talk.answer("Only five exports are kept now.")
    shop.memory.index()


def test_an_error_in_a_plan_is_found(shop):
    plan = f"Implement the following plan:\n\n# Prune exports\n\n```\n{ERROR}\n```"
    mend(shop, shop.talk("old").user(plan))

    (fix,) = shop.memory.answers.fix(ERROR)

    assert (fix.source, fix.is_exact, fix.edits[0].path) == ("plan", True, "export.py")
    assert CAUSE in fix.explanation and fix.outcome == "Only five exports are kept now."
    assert NEAR_NOTE not in shop.run("fix", ERROR)


@pytest.mark.parametrize(
    "pasted",
    [
        "upload rejected: PUT denied: bucket quota exceeded for tenant 'north_shop'",
        "upload rejected:\n - bucket quota is exceeded for tenant 'north_shop'",
    ],
)
def test_nearly_the_same_words_are_given_as_such(shop, pasted):
    mend(shop, shop.talk("old").user(f"I get\n{pasted}"))

    screen = shop.run("fix", ERROR)

    assert screen.startswith(NEAR_NOTE) and "never deleted" in screen and "+ keep = 5" in screen


@pytest.mark.parametrize(
    "other",
    [
        "upload rejected: bucket quota exceeded for tenant 'south_shop'",
        "upload rejected: checksum mismatch for tenant 'north_shop'",
        "tenant exceeded upload, quota rejected bucket",
    ],
)
def test_another_error_has_no_fix(shop, other):
    shop.talk("else").turn("Add a checksum, and note a mismatch for south_shop")
    mend(shop, shop.talk("old").user(ERROR))

    assert shop.memory.answers.fix(other) == []


def test_an_error_that_only_the_agent_put_in_words_gives_the_command(shop):
    talk = shop.talk("old").user("CI is red")
    talk.answer("The schema drift check is failing.", stop="tool_use")
    talk.command("make lint").command("make schema").answer("Regenerated.")
    talk = shop.talk("other").user("Go on").answer("Next, the schema drift check.", stop="tool_use")
    talk.command("make schema").answer("Fine.")
    shop.memory.index()

    (fix,) = shop.memory.answers.fix("Schema drift check failed")

    assert (fix.ref, fix.source, fix.commands) == ("claude-code:old", "agent", ["make schema"])


def test_the_work_after_a_go_ahead_is_part_of_the_fix(shop):
    mend(shop, shop.talk("old").turn(ERROR, "Shall I prune the exports?").user("yes please"))

    (fix,) = shop.memory.answers.fix(ERROR)

    assert (fix.turn, fix.edits[0].new) == (1, "keep = 5")
