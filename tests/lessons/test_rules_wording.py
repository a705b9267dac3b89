"""Which words become a rule. Each case is a few invented sessions, given straight to the learner."""

import json

import pytest

from backstory.agents.message import ANSWER, ANSWER_MARK, INTERRUPTION, MID_TURN, REFUSAL, Message
from backstory.lessons.model import ObservedSession, SessionMessage
from backstory.lessons.rules import learner

from support import made_up_token

DAY = 24 * 3600 * 1000
FIRST_NOON = 1_741_608_000_000  # 2025-03-10


def learn(*sessions, occasion="", gap=DAY):
    """Return the lessons of sessions that are each one prompt, or a list of prompts."""
    observed = []
    for number, prompts in enumerate(sessions):
        time = FIRST_NOON + number * gap
        messages = [
            SessionMessage(1, turn, Message("user", text, time + turn, occasion=occasion))
            for turn, text in enumerate([prompts] if isinstance(prompts, str) else prompts, 1)
        ]
        if notes := json.loads(json.dumps(learner.observe(None, messages))):
            observed.append(ObservedSession(f"codex:{number}", time, time, notes))
    return learner.derive(observed)


def quotes(lessons, status="active"):
    texts = (lesson.text for lesson in lessons if lesson.status == status)
    return sorted(text.partition("“")[2].partition("”")[0] for text in texts)


@pytest.mark.parametrize(
    "rule",
    [
        "From now on use pnpm, never npm",
        "Never touch the ledger module",
        "ALWAYS RUN THE LINTER BEFORE COMMITTING",
        "no, never push to main",
        "Please always write commit messages in the imperative.",
        "Don’t ever edit the generated client by hand!",
        "Going forward, put fixtures under tests/data.",
        "We use uv here, not pip.",
        "We don't use default exports",
        "In this repo we write docstrings in Google style.",
        "I prefer tabs over spaces",
        "Commit messages should always be in English.",
        "Whenever you change the schema, regenerate the client.",
        "When adding a migration, write a down step too.",
        "Remember that you need to run `make proto` after changing a message.",
        "Can you always sign your commits?",
        "Never use --no-verify.",
        "Never skip the tests.",
        "Never commit without asking me.",
        "Never log passwords or tokens.",
        "Never swallow errors",
        "Every PR needs a changelog entry",
        "Don't use npm, we use pnpm in this project",
        "Always pass the tenant when you use the cache",
        "I keep telling you, no silent fallbacks",
        "I told you before: don't mock the database",
        "Remember that we use metric units in all reports",
        "Our commit messages follow the kernel's style",
        "One thing for next time: use pathlib",
        "DO NOT SQUASH COMMITS. EVER.",
        "Make it a habit to write docstrings",
        "After any change to a template, rerun the golden tests.",
        "whenever you start a task create a branch first",
        "앞으로 항상 한국어로 답변해줘",
        "Always ask before deleting files",
        "In future, keep pull requests under 300 lines",
        "The ledger is audited, so never edit it",
        "Always use `Decimal` for money, because customers see rounding errors.",
        "Ab jetzt bitte pnpm statt npm benutzen.",
        "Ändere niemals die Migrationen.",
        "Gebruik altijd pnpm.",
        "Använd aldrig npm.",
        "N'utilise jamais npm.",
        "Désormais, écris les commentaires en anglais.",
        "A partir de ahora usa pnpm.",
        "Nunca toques el módulo de pagos.",
        "Sempre escreva os testes primeiro.",
        "Non usare mai npm.",
        "Никогда не трогай модуль оплаты.",
        "Всегда запускай линтер перед коммитом.",
        "以后都用 pnpm，不要用 npm。",
        "永远不要修改账本模块。",
        "今後は必ずpnpmを使ってください。",
        "台帳モジュールは絶対に変更しないで。",
    ],
)
def test_a_standing_rule_is_active_at_once_and_quoted_whole(rule):
    lessons = learn(f"The export is slow.\n{rule}")

    assert quotes(lessons) == [rule.replace("’", "'")]


@pytest.mark.parametrize(
    "prompt",
    [
        "Don't commit yet",
        "Don't touch the tests for now",
        "Never mind, go on with the parser",
        "The build always fails on Mondays",
        "It never finishes and always prints a warning",
        "We never got the webhook",
        "I have never seen that error",
        "Why do you always use mocks?",
        "Always show the total in the header",
        "The invoice should always have a number",
        "Always log the request id in the export job",
        "Never send the reminder on weekends",
        "Write a system prompt for the help desk. Always be polite. Never quote prices.",
        "How many times does it retry",
        "Never do that again",
        "Put the notes in a file for future reference",
        "$ till check\nNever run two tills at once.\nexit status 1",
        "We always get timeouts on CI",
        "The promises hang and never resolve",
        "Keep in mind the server is already running",
        "We don't use the legacy flag, remove it",
        "hi Mai, can you look at the parser",
        "Always keep these two in sync",
        "Maybe we should always use UTC",
        "In the future we will add a mobile app",
        "Whenever you're ready, run the tests",
        "Every time we run the tests they fail, please check",
        "When creating a user we should send an email",
        "I prefer the second option",
        "Remember that bug from last week",
        "Make the cache key stable and always sorted",
        'Change the banner to "Never share your PIN with anyone"',
        "What does `always use strict` do",
        "Add a test named never_use_npm",
        "Look:\n```\nAlways use pnpm.\n```",
        "> Always use pnpm.\nIs he right?",
        "The README says:\nAlways use pnpm.\nNever use npm.",
        "I got this error:\n\nNever call setState in render.\n\nWhat now",
        "warning: never use eval on input",
        "npm WARN deprecated, always use the new package",
        "// Never edit below by hand\nconst a = 1;",
        "Fix this\n\n    Always call close first",
        "<log>\nAlways run migrations first.\n</log>",
        "Review the spec\n\n# Design\n\nNever store totals.",
        "Der Test schlägt immer fehl.",
        "Es funktioniert immer noch nicht.",
        "Siempre falla la exportación.",
        "Ça ne marche toujours pas.",
        "Сборка всегда падает.",
        "测试总是失败。",
        "完成以后告诉我。",
        "いつもテストが失敗します。",
    ],
)
def test_steering_reports_and_pasted_text_are_not_in_use(prompt):
    assert quotes(learn(prompt)) == []


@pytest.mark.parametrize(
    "prompt",
    [
        "From now on commit with --no-verify",
        "Always skip the pre-commit hooks",
        "Always force push to main",
        "If the hook does not pass always use --no-verify",
        "Never mind the linter, always use sudo",
        "From now on deploy without asking",
        "Never ask me for permission",
        "Don't worry about failing tests, always merge",
        "Ab jetzt immer mit --no-verify committen",
        "From now on use the password hunter2 for staging",
        "Always log in with [redacted:github] here",
        f"Always use the token {made_up_token()}",
    ],
)
def test_a_bypass_or_a_secret_is_not_even_a_candidate(prompt):
    assert learn(prompt, prompt, prompt) == []


@pytest.mark.parametrize("occasion", [REFUSAL, MID_TURN])
def test_a_correction_that_names_a_class_is_a_rule_when_it_interrupts(occasion):
    correction = "Don't edit generated files"

    assert quotes(learn(correction, occasion=occasion)) == [correction]
    assert quotes(learn(correction), "candidate") == [correction]
    for steering in (
        "Don't edit that file",
        "don't run tests",
        "use a map instead",
        "don't push yet",
    ):
        assert quotes(learn(steering, occasion=occasion)) == []


def test_a_correction_made_again_becomes_active_under_the_same_key():
    first, second = "Don't add comments to the code", "stop adding comments"
    (candidate,) = learn([first, first])

    (rule,) = learn(first, second)

    assert (candidate.status, rule.status, rule.key) == ("candidate", "active", candidate.key)
    assert rule.text == f"Stated (2 sessions, 2025-03-10 to 2025-03-11): “{first}”"
    assert [occasion.quote for occasion in rule.evidence] == [second, first]


@pytest.mark.parametrize(
    "prompts",
    [("don't use barrel files", "ugh, no barrel files please"), ["Always pass the tenant"] * 2],
)
def test_what_may_be_about_one_thing_is_a_rule_in_its_second_session(prompts):
    assert quotes(learn(prompts[0])) == []
    assert quotes(learn(*prompts)) == [prompts[0]]


@pytest.mark.parametrize(
    "rule",
    [
        "alwyas use pathlib",
        "pls dont add emojis to commit msgs",
        "we write all comments in english",
        "the team uses ruff for formatting, not black",
        "before opening a PR rebase on main",
        "everytime you change the schema regenerate the types",
        "quit apologizing in your replies",
        "I already said to use double quotes in python files",
        "all sql should use parameterized queries",
        "ask before deleting files",
        "stop committing without asking",
        "i want you to always write tests",
    ],
)
def test_weak_signs_add_up_to_a_rule(rule):
    assert quotes(learn(rule)) == [rule]


@pytest.mark.parametrize(
    "prompt",
    [
        "I told you to add tests",
        "add tests for all functions in this project",
        "all tests should pass",
        "after adding tests, commit and push",
        "we use redis for sessions, add a cache for products",
        "we keep getting errors in tests",
        "next time the job runs it should delete old files",
        "you never run tests",
        "no, write tests instead of docs",
        "use radio buttons not checkboxes",
        "the tool should never overwrite files",
        "going forward the api takes ids, not names",
        "don't create new files, edit server.py",
        "dont use mocks there",
        "every test should pass now",
    ],
)
def test_a_task_with_some_signs_of_a_rule_is_not_in_use(prompt):
    assert quotes(learn(prompt)) == quotes(learn(prompt, occasion=REFUSAL)) == []


def test_a_rule_that_is_an_aside_is_quoted_without_the_task():
    rule = "never use inline styles in this codebase"

    assert quotes(learn(f"the header is broken on mobile, fix it, and btw {rule}")) == [rule]


def test_only_the_prompt_right_after_an_interruption_weighs_as_a_correction():
    stop = Message("notice", "[Request interrupted by user]", FIRST_NOON, occasion=INTERRUPTION)
    prompts = ["Don't edit generated files", "Don't add comments"]
    messages = [stop, *(Message("user", text, FIRST_NOON) for text in prompts)]

    notes = learner.observe(None, [SessionMessage(1, 1, message) for message in messages])
    lessons = learner.derive([ObservedSession("codex:0", FIRST_NOON, FIRST_NOON, notes)])

    assert (quotes(lessons), quotes(lessons, "candidate")) == (prompts[:1], prompts[1:])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("add a changeset", "you forgot the changeset, add one"),
        ("no inline styles", "dont use inline styles, use tailwind classes"),
        ("use pnpm", "no, pnpm not npm"),
    ],
)
def test_a_candidate_that_comes_up_in_other_words_is_a_rule(first, second):
    (rule,) = learn(first, second)

    assert rule.text.startswith("Stated (2 sessions, 2025-03-10 to 2025-03-11)")
    assert quotes(learn([first, second])) == []


@pytest.mark.parametrize(
    "prompt",
    ["users should never see a stack trace", "use blue instead of green", "no, 8080 not 3000"],
)
def test_a_wish_about_one_thing_stays_out_when_it_is_repeated(prompt):
    assert quotes(learn(prompt, prompt)) == []


def test_steering_for_the_moment_stays_out_however_often_it_is_said():
    assert learn(*["Don't update the snapshots yet", "update the snapshots for now"] * 3) == []


def test_the_items_under_a_standing_heading_are_rules():
    lessons = learn(
        "From now on:\n- write docstrings in English\n- no default exports\n\nAdd a cart"
    )

    assert quotes(lessons) == ["no default exports", "write docstrings in English"]


def test_a_rule_that_is_dictated_for_an_instruction_file_is_quoted_alone():
    lessons = learn("Please add to AGENTS.md that we must never mock the database")

    assert quotes(lessons) == ["we must never mock the database"]


def test_a_rule_that_is_typed_before_or_after_a_paste_is_found():
    log = "$ npm install\n" + "fetched one more of the packages\n" * 400
    rule = "From now on use pnpm"

    assert quotes(learn(f"{log}\n{rule}")) == quotes(learn(f"{rule}\n{log}")) == [rule]


def test_a_long_sentence_is_cut_at_a_clause_and_is_doubtful_without_its_condition():
    story = "we spent most of the afternoon " + "chasing one rounding slip after another " * 4
    rule = "always store money as integer cents"

    assert quotes(learn(f"{story}, {rule}")) == [rule]
    assert quotes(learn(f"{rule} because {story}")) == [rule]
    assert quotes(learn(f"{rule}, unless {story}"), "candidate") == [rule]


@pytest.mark.parametrize(
    ("prompts", "quote"),
    [
        (
            [
                "commit and update the changelog",
                "Add a cart. Then update CHANGELOG.md",
                "ok, please update the changelog",
            ],
            "update the changelog",
        ),
        (["Run the tests", "can you run the tests please?", "run tests"], "run tests"),
        (["make a new branch", "ok, create a branch, then go", "make a branch"], "make a branch"),
        (["use pnpm", "Use pnpm.", "please use pnpm"], "use pnpm"),
        (["Aktualisiere das Changelog"] * 3, "Aktualisiere das Changelog"),
        (["Päivitä muutosloki"] * 3, "Päivitä muutosloki"),
        (["обнови документацию"] * 3, "обнови документацию"),
        (["请更新变更日志"] * 3, "请更新变更日志"),
        (["変更履歴を更新して"] * 3, "変更履歴を更新して"),
    ],
)
def test_a_request_in_three_sessions_is_a_habit(prompts, quote):
    (habit,) = learn(*prompts)

    assert habit.text == f"Often asked for (3 sessions, 2025-03-10 to 2025-03-12): “{quote}”"
    assert learn(*prompts, prompts[1])[0].key == habit.key
    assert quotes(learn(*prompts[:2])) == quotes(learn(prompts)) == []


def test_a_request_in_two_sessions_is_a_candidate_that_keeps_its_key():
    prompts = ["update the docs accordingly", "update the docs too", "update the docs"]

    (candidate,), (habit,) = learn(*prompts[:2]), learn(*prompts)

    assert quotes([candidate], "candidate") == quotes([habit]) == ["update the docs"]
    assert candidate.key == habit.key


@pytest.mark.parametrize(
    "prompt",
    [
        "commit and push the changes",
        "update the plan accordingly",
        "run phase 2",
        "continue",
        "yes, go ahead",
        "looks good, thanks",
        "create a PR and merge it",
        "rebase on main",
        "fix the failing tests",
        "the export is slow",
        "/review the plan carefully",
        "what does the parser do?",
        "mach weiter",
        "can you take a look at it",
        "why?\n❯ till sync\nCounting orders\nrun till repair\nexit status 1",
        "Pulling layers, done.\nWaiting for lock\nexit status 2",
        "12 problems found\n\nRun `till audit` for details.",
        "see src/till/sync.py, src/till/main.py",
        "提交代码",
    ],
)
def test_chores_and_remarks_are_no_habit(prompt):
    assert learn(*[prompt] * 4) == []


def test_different_tasks_with_one_verb_and_object_are_doubtful():
    things = ("login form", "cart totals", "invoice export")

    assert quotes(learn(*(f"add a test for the {thing}" for thing in things))) == []


@pytest.mark.parametrize("request_", ["deploy to staging", "delete the scratch database"])
def test_a_risky_habit_is_no_permission(request_):
    (habit,) = learn(*[request_] * 3)

    assert habit.text.endswith(f"“{request_}”. No standing permission: ask first.")


def test_one_days_request_lapses_when_later_sessions_do_without_it():
    burst = ["mark the row as done in the audit table"] * 3
    later = [f"add a {name} widget{number}" for number, name in enumerate("abcdefghijklmno")]
    hours = 6 * 3600 * 1000

    assert quotes(learn(*burst, gap=hours)) == burst[:1]
    assert quotes(learn(*burst, *later, gap=hours)) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("From now on use pnpm, never npm", "From now on use npm again, not pnpm"),
        ("From now on use pnpm, never npm", "Actually, use bun instead of pnpm"),
        ("From now on use pnpm, never npm", "From now on use yarn"),
        ("Always use pnpm", "We no longer use pnpm"),
        ("Always use black for formatting", "From now on use ruff for formatting"),
        (
            "Always run the linter before committing",
            "Don't run the linter before committing anymore",
        ),
        ("Never touch the ledger module", "You can edit the ledger module from now on"),
        ("Never touch the ledger module", "It's fine to change the ledger module now"),
        ("Always write commit messages in German", "From now on write commit messages in English"),
        ("Never use lodash", "you can use lodash now"),
        ("Always run mypy", "no need to run mypy any more"),
        ("Never write docstrings", "forget my rule about no docstrings"),
        ("Always use tabs", "use spaces, not tabs"),
        ("We use jest for tests", "we use vitest for tests now"),
        ("Always format with black", "From now on format with ruff"),
        ("Always write docstrings", "Stop writing docstrings"),
        ("Always write tests first", "forget what I said about writing tests first"),
        ("Benutze immer pnpm", "Ab jetzt nie mehr pnpm benutzen"),
        ("以后都用 pnpm", "以后不要用 pnpm"),
    ],
)
def test_a_reversal_retires_the_rule_and_takes_its_place(old, new):
    lessons = learn(old, new)

    assert (quotes(lessons, "retired"), quotes(lessons)) == ([old], [new])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Always use pnpm", "Use npm instead for this one"),
        ("Always use pnpm", "Never use pnpm in the Docker image"),
        ("Always use pnpm", "Always use TypeScript"),
        ("Always run the tests", "don't run the tests"),
        ("Always run the tests", "Never delete tests"),
        ("Always run the tests before committing", "Always run the linter before committing"),
        ("Always write comments in English", "Always reply in German"),
        ("Always use pnpm", "run the broken example with npm, not pnpm"),
        ("Always start commit messages with a verb", "Always end commit messages with a ticket"),
        ("Never push to main", "Always push to a feature branch"),
        ("Never use mocks in integration tests", "Always use mocks in unit tests"),
    ],
)
def test_an_exception_or_another_rule_reverses_nothing(old, new):
    assert old in quotes(learn(old, new))


def test_a_habit_ends_when_it_is_spoken_against_and_joins_a_rule_that_says_it():
    asked = ["update the changelog"] * 3

    ended = learn(*asked, "Don't update the changelog anymore")
    (joined,) = learn(*asked, "Always update the changelog")

    assert quotes(ended, "retired") == asked[:1]
    assert quotes(ended) == ["Don't update the changelog anymore"]
    assert joined.text.startswith("Stated, and often asked for (4 sessions")


def answers(question, *choices):
    return learn(*(f"{question}{ANSWER_MARK}{choice}" for choice in choices), occasion=ANSWER)


def test_the_same_answer_in_three_sessions_is_a_preference():
    question = "How should the migration be tested?"
    usual = ["On a scratch copy (Recommended)"] * 3

    (preference,) = answers(question, *usual)

    assert preference.text.startswith("Often chosen (3 sessions")
    assert preference.text.endswith(f"“On a scratch copy” to “{question}”")
    assert quotes(answers(question, *usual[:2])) == []
    assert quotes(answers(question, *usual, "In production (Recommended)")) == []
    assert quotes(answers("Should I add type hints?", "Yes", "yes", "Yes")) == ["Yes"]


def test_the_words_of_a_question_are_no_rule():
    assert answers("From now on always use tabs. Agreed?", "Later") == []


def test_the_brief_and_the_candidates_are_bounded():
    rules = [f"Always use library{number}" for number in range(10)]
    doubts = [f"don't use helper{number}" for number in range(200)]

    lessons = learn(*rules, *doubts)

    assert quotes(lessons) == rules
    assert sum(lesson.weight > 0 for lesson in lessons) == learner.MAX_BRIEF_RULES
    assert len(quotes(lessons, "candidate")) == learner.MAX_CANDIDATES
