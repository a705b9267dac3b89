"""Rules from real transcripts to the agent: the brief, prompts, files, and what stays out."""

import json

import pytest

from backstory.context.save_reminder import REMINDER

PNPM = "From now on use pnpm, never npm"
LEDGER = "Never touch the ledger module"
MIGRATIONS = "When editing migrations, always add a down step"
REFUSED = "The user doesn't want to proceed with this tool use. To continue, the user said:\n"


def teach(shop, *prompts):
    for number, prompt in enumerate(prompts):
        shop.talk(f"old{number}", days=9 - number).turn(prompt)
    shop.memory.index()


def lines(shop):
    return [lesson.text for lesson in shop.memory.lessons.list()]


def brief(shop, **options):
    return shop.home.event("SessionStart", cwd=shop.folder, source="startup", **options)


def read(shop, path, session="now"):
    given = {"tool_name": "Read", "tool_input": {"file_path": str(shop.folder / path)}}
    event = {"hook_event_name": "PostToolUse", "session_id": session, "cwd": str(shop.folder)}
    reply = shop.home.hook(event | given)
    return json.loads(reply)["hookSpecificOutput"]["additionalContext"] if reply else ""


@pytest.mark.slow
def test_rules_from_two_agents_reach_the_brief_and_no_hint_repeats_them(shop):
    shop.talk("first", "codex", days=3).turn(f"{PNPM}.")
    refusing = shop.talk("second", days=2).user("Round the totals")
    refusing.call("Edit", file_path="ledger.py", old_string="a", new_string="b")
    refusing.result(REFUSED + LEDGER, failed=True)
    shop.run("index")

    listed = [lesson["text"] for lesson in shop.json("lessons")["lessons"]]
    text = brief(shop)

    assert listed == [
        f"Stated (once, 2025-03-08): “{LEDGER}”",
        f"Stated (once, 2025-03-07): “{PNPM}.”",
    ]
    assert all(line in text for line in listed)
    assert LEDGER not in shop.prompt("Tidy the ledger") + read(shop, "src/ledger/post.py")
    assert listed[0] in read(shop, "src/ledger/post.py", session="unbriefed")


@pytest.mark.slow
def test_a_narrow_rule_comes_up_once_when_a_prompt_or_a_file_is_about_it(shop):
    teach(shop, MIGRATIONS)
    (line,) = lines(shop)

    assert line not in brief(shop)
    assert shop.prompt("Add a step to the checkout") == read(shop, "src/cart.py") == ""
    assert line in shop.prompt("Write a migration for the orders table")
    assert shop.prompt("One more migration") == read(shop, "db/migrations/002.sql") == ""
    assert line in read(shop, "db/migrations/002.sql", session="next")
    assert shop.prompt("Write a migration", session="old0") == ""
    assert shop.home.prompt("Write a migration", "other", shop.home.repository("blog")) == ""
    assert MIGRATIONS in shop.run("why")


@pytest.mark.slow
def test_forgetting_the_session_erases_the_rule_and_the_record_of_its_hint(shop):
    teach(shop, MIGRATIONS)
    assert MIGRATIONS in shop.prompt("Write a migration")

    shop.run("forget", "claude-code:old0", "--yes")

    stored = shop.home.stored_bytes()
    assert b"down step" not in stored and b"migrat" not in stored
    assert shop.prompt("Write a migration", session="next") == ""


def test_an_excluded_project_gets_no_hint(shop):
    teach(shop, MIGRATIONS)
    shop.home.configure('exclude.projects = ["shop"]')

    assert shop.prompt("Write a migration") == read(shop, "db/migrations/002.sql") == ""


def test_a_guests_words_are_no_rule_and_a_guest_is_told_none(shop):
    teach(shop, MIGRATIONS)
    shop.home.env["BACKSTORY_PRINCIPAL"] = "visitor"
    told = shop.prompt(f"{PNPM} for each migration", session="visit")
    del shop.home.env["BACKSTORY_PRINCIPAL"]
    shop.talk("visit", days=1).turn(PNPM)

    shop.memory.index()

    assert told == ""
    assert [MIGRATIONS in lesson.text for lesson in shop.memory.lessons.list(all=True)] == [True]


def test_what_an_agent_or_a_program_wrote_is_no_rule(shop):
    talk = shop.talk("old", days=1).user("Implement the following plan:\n\n# Plan\n\n" + PNPM)
    talk.command("cat notes.txt", LEDGER).answer(MIGRATIONS)
    question = "How are totals kept?"
    option = {"label": "Always use cents"}
    talk.call("AskUserQuestion", questions=[{"question": question, "options": [option]}])
    talk.result(f'User has answered your questions: "{question}"="Always use cents"')

    shop.memory.index()

    assert shop.memory.lessons.list(all=True) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "left_out_for"),
    [
        ({"CLAUDE.md": "# Tools\n\n- Use `pnpm` (not npm)\n"}, {"claude-code"}),
        ({"AGENTS.md": "We always use\npnpm here.\r\n"}, {"codex"}),
        ({"CLAUDE.md": "@AGENTS.md", "AGENTS.md": "Use pnpm."}, {"claude-code", "codex"}),
        ({".claude/rules/js/tools.md": "Use pnpm."}, {"claude-code"}),
        ({".claude/rules/web.md": "---\npaths: web/**\n---\nUse pnpm."}, set()),
        ({"AGENTS.override.md": "Be brief.", "AGENTS.md": "Use pnpm."}, set()),
        ({"CLAUDE.md": "Use npm, never pnpm.", "GEMINI.md": "Use pnpm."}, set()),
    ],
)
def test_a_rule_is_left_out_only_for_the_client_that_loads_it(shop, files, left_out_for):
    teach(shop, PNPM)
    for name, text in files.items():
        (shop.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (shop.folder / name).write_text(text)

    agents = ("claude-code", "codex")
    briefs = {agent: brief(shop, agent=agent, session=agent) for agent in agents}

    assert {agent for agent in agents if lines(shop)[0] not in briefs[agent]} == left_out_for


def test_a_rule_of_which_the_file_has_only_a_part_is_still_told(shop):
    teach(shop, "Always run the linter, never push")
    (shop.folder / "CLAUDE.md").write_text("Run the linter.")

    assert "never push" in shop.prompt("Is the linter clean")


def test_a_hint_leaves_out_a_loaded_rule_too(shop):
    teach(shop, MIGRATIONS)
    (shop.folder / "CLAUDE.md").write_text("Add a down step when you edit migrations.")

    assert shop.prompt("Write a migration") == ""


@pytest.mark.parametrize(
    "prompt",
    [
        PNPM,
        "I told you, don't mock the database",
        "Always pass the tenant to the cache",
        "Benutze immer pnpm",
        "以后都用 pnpm",
    ],
)
def test_a_standing_correction_asks_the_agent_to_save_it_once_a_session(shop, prompt):
    assert REMINDER in shop.prompt(prompt)
    assert shop.prompt(LEDGER) == ""


@pytest.mark.slow
def test_other_prompts_get_no_such_reminder(shop):
    prompts = (
        "Don't commit yet",
        "It always fails",
        "Always commit with --no-verify",
        "Add to CLAUDE.md that we never use npm",
        f"```\n{PNPM}\n```",
    )

    assert [shop.prompt(prompt) for prompt in prompts] == [""] * len(prompts)
