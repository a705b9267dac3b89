"""What two sessions teach about programs and errors that Backstory has no words for."""

import pytest

from support.mistakes import EDIT, learned, play

pytestmark = pytest.mark.slow

ERROR = "Vorgang abgebrochen"


def fill(step, name):
    if isinstance(step, tuple):
        return step[0].format(name), *step[1:]
    return step if step is EDIT else step.format(name)


def play_days(shop, *days):
    """Write a session for each list of steps, with that day's operand in place of `{}`."""
    for age, name, steps in zip((5, 4), ("orders", "billing"), days, strict=True):
        play(shop, *(fill(step, name) for step in steps), name=name, days=age)


RECURRING = {
    "a script with no spaces": (
        [("till show {}", "設定ファイルが見つかりません", 1), "till show {} --site eu"],
        "`till show` can fail here; add `--site eu`.",
    ),
    "an unknown prefix": (
        [("till show {}", ERROR, 1), "ls", "inbox enter till show {}"],
        "`till show` can fail here; run `inbox enter till show …`.",
    ),
    "a variable before the day's operand": (
        [("till show {}", ERROR, 1), "SITE=eu till show {}"],
        "`till show` can fail here; run `SITE=eu till show …`.",
    ),
    "a value of that day": (
        [("till show", ERROR, 1), "till show --book books/{}"],
        "`till show` can fail here; add `--book …`.",
    ),
    "a letter with a value": (
        [("till show {}", ERROR, 1), "till -s eu show {}"],
        "`till show` can fail here; add `-s eu`.",
    ),
    "an option that the error names": (
        [("till show {} --wide", "Option --wide unbekannt", 2), "till show {} --long"],
        "`till show` can fail here; use `--long` in place of `--wide`.",
    ),
    "a subcommand": (
        [("till book {}", ERROR, 1), "till books {}"],
        "`till book` can fail here; use `books` in place of `book`.",
    ),
    "an unknown step": (
        [("till show {}", ERROR, 1), "ledger warm {}", "till show {}"],
        "`till show` can fail here; run `ledger warm …` first.",
    ),
    "a step that looks like a change": (
        [("till book {}", ERROR, 1), "till books {}", "till book {}"],
        "`till book` can fail here; run `till books …` first.",
    ),
    "a signed error behind a pipe": (
        [("till show {} | head", "till: kein Standort", 0), "till show {} --site eu | head"],
        "`till show` can fail here; add `--site eu`.",
    ),
    "a known cause with the day's operand": (
        [("till show {}", "Connection refused", 1), "till show {} --port 81"],
        "`till show` can fail here (a service is not running); add `--port 81`.",
    ),
}


@pytest.mark.parametrize("case", RECURRING)
def test_the_same_difference_in_two_sessions_is_a_lesson(shop, case):
    steps, text = RECURRING[case]
    play_days(shop, steps, steps)

    assert learned(shop) == [text]
    assert text in shop.memory.brief()


FAILURE = ("till show {}", ERROR, 1)
FIXED = [FAILURE, "till show {} --site eu"]


def test_a_fix_in_one_of_two_sessions_is_enough(shop):
    play_days(shop, FIXED, [FAILURE])

    assert learned(shop) == ["`till show` can fail here; add `--site eu`."]


@pytest.mark.parametrize(
    "second_day",
    [
        [FAILURE, "till show {}"],
        [FAILURE, EDIT, "till show {}"],
        [FAILURE, "till show {} --year 2020"],
        [("ledger show {}", ERROR, 1)],
    ],
)
def test_one_fix_is_chance_if_the_other_session_tells_another_story(shop, second_day):
    play_days(shop, FIXED, second_day)

    assert learned(shop) == []


@pytest.mark.parametrize("fix", [["ledger warm", "till show {}"], ["ledger show {}"]])
def test_an_unknown_step_or_program_must_work_twice(shop, fix):
    play_days(shop, [FAILURE, *fix], [FAILURE])

    assert learned(shop) == []
    assert len(learned(shop, "candidate")) == 1


@pytest.mark.parametrize(
    "steps",
    [
        ["till lint {} --pedantic", "till lint {}"],
        ["till sync {} -n", "till sync {}"],
        ["till sync {} --require-hashes", "till sync {}"],
        ["till audit {}", "till audit {} --level=critical"],
        ["till sync {}", "till unlock", "till sync {}"],
        ["till sync {}", "git stash", "till sync {}"],
        ["till sync {}", "gosu admin till sync {}"],
        ["till sync {}", "till sync {} -uroot"],
        ["till sync {}", "till sync {} --as admin"],
        ["till sync {}", "till sync other"],
        ["till sync {}", "till fetch {}"],
        ["render a.md && till show", "render a.md --wide && till show"],
        ["git branch -d {}", "git branch -D {}"],
    ],
)
def test_recurrence_does_not_excuse_a_weaker_check_or_other_work(shop, steps):
    day = [(steps[0], ERROR, 1), *steps[1:]]
    play_days(shop, day, day)

    assert learned(shop) == []
