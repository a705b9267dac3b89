"""The person is in charge of lessons: they list, confirm, reword, dismiss and export them."""

import json
import shutil

import pytest

from support import made_up_token
from support.fake_model import FakeModel
from support.machines import in_turn, restored
from support.mcp_client import served

MISTAKE = "`pytest` fails here (not on the PATH); run `uv run pytest`."
OF_MACHINE = "`cat -A` fails here (unsupported option); use `cat -et`."
RULE = "From now on use pnpm, never npm"
DOUBTFUL = "Don't add comments"
REVIEW = "[lessons]\nreview = true"
START, END = "<!-- backstory:lessons -->", "<!-- /backstory:lessons -->"


def teach(shop):
    for days in (5, 4):
        talk = shop.talk(f"day{days}", "claude", days=days).user("Get on with it")
        talk.command("pytest -x", "zsh: command not found: pytest", 127).command("uv run pytest -x")
        talk.command("cat -A a.txt", "cat: illegal option -- A", 1).command("cat -et a.txt", "a$")
        talk.answer("Done.")
    shop.talk("rule", "codex", days=3).turn("Tidy the till").turn(RULE).turn(DOUBTFUL)
    shop.memory.index()


@pytest.fixture
def taught(shop):
    teach(shop)
    return shop


def run(shop, *arguments, **options):
    return shop.home.run(*arguments, cwd=shop.folder, **options).stdout


def find(shop, words):
    (lesson,) = [lesson for lesson in shop.memory.lessons.list(all=True) if words in lesson.text]
    return lesson


def brief(shop, session="new", cwd=None):
    text = shop.home.event("SessionStart", session, cwd or shop.folder, source="startup")
    shop.home.wait_for_jobs()
    return text


def test_lessons_are_listed_with_their_evidence_and_candidates_on_request(taught):
    listed = json.loads(run(taught, "lessons", "--json"))["lessons"]
    every = json.loads(run(taught, "--json", "lessons", "--all"))["lessons"]
    text = run(taught, "lessons")

    assert sorted((item["kind"], item["status"]) for item in listed) == [
        ("mistake", "active"),
        ("mistake", "active"),
        ("rule", "active"),
    ]
    assert [item["status"] for item in every if DOUBTFUL in item["text"]] == ["candidate"]
    assert MISTAKE in text and "codex:rule --turn 2" in text and "--all` has 1 more" in text
    shown = run(taught, "show", find(taught, MISTAKE).ref)
    assert "claude-code:day5" in shown and "claude-code:day4" in shown


def test_a_confirmed_lesson_is_a_fact_with_its_provenance_and_is_told_once(taught):
    run(taught, "lessons", "confirm", find(taught, RULE).ref[7:11])

    fact = taught.memory.facts.get(find(taught, RULE).fact)
    assert (fact.source, fact.origin_session, fact.origin_turn) == ("lesson", "codex:rule", 2)
    assert brief(taught).count("use pnpm, never npm”") == 1


def test_a_reworded_candidate_is_told_in_the_new_words_and_outlasts_its_session(taught):
    ref = find(taught, DOUBTFUL).ref
    assert "comments" not in brief(taught, "before").partition("# Where")[0]

    run(taught, "lessons", "reword", ref, "Comment only", "what is not obvious")
    run(taught, "forget", "codex:rule", "--yes")
    taught.memory.index()

    assert "- Comment only what is not obvious\n" in brief(taught)
    assert taught.memory.lessons.get(ref).status == "active"
    assert b"pnpm" not in taught.home.stored_bytes()


def test_a_dismissed_lesson_stays_out_after_new_evidence_and_without_the_cache(taught):
    run(taught, "lessons", "dismiss", find(taught, MISTAKE).ref)
    assert MISTAKE not in brief(taught, "first")

    talk = taught.talk("again", "claude", days=1).user("Test it")
    talk.command("pytest", "zsh: command not found: pytest", 127).command("uv run pytest")
    shutil.rmtree(taught.memory.environment.cache_dir)
    taught.memory.index()

    assert find(taught, MISTAKE).status == "dismissed"
    assert MISTAKE not in brief(taught) and OF_MACHINE in brief(taught, "other")
    run(taught, "lessons", "confirm", find(taught, MISTAKE).ref)
    assert MISTAKE in brief(taught, "last")


def test_a_dismissal_holds_none_of_the_lessons_words(taught):
    taught.memory.lessons.dismiss(find(taught, RULE).ref)
    run(taught, "forget", "codex:rule", "--yes")

    assert b"pnpm" not in taught.home.stored_bytes()


def test_dismissing_what_is_true_of_the_machine_holds_in_every_project(taught):
    blog = taught.home.repository("blog", "https://example.com/dev/blog.git")
    assert OF_MACHINE in brief(taught, "before", blog)

    taught.memory.lessons.dismiss(find(taught, OF_MACHINE).ref)

    assert OF_MACHINE not in brief(taught, "after", blog)


def test_forgetting_the_fact_of_a_confirmed_lesson_dismisses_it(taught):
    lesson = taught.memory.lessons.confirm(find(taught, MISTAKE).ref)

    run(taught, "forget", lesson.fact)

    assert MISTAKE not in brief(taught)


@pytest.mark.slow
def test_what_is_settled_syncs_and_is_restored(pair):
    first, second = pair
    teach(first)
    first.memory.lessons.confirm(find(first, RULE).ref, "Use pnpm")
    first.memory.lessons.dismiss(find(first, MISTAKE).ref)

    in_turn(first, second)
    copy = restored(first)

    assert [lesson.text for lesson in second.memory.lessons.list()] == ["Use pnpm"]
    assert [lesson.text for lesson in copy.memory.lessons.list()] == ["Use pnpm", OF_MACHINE]


def test_lessons_go_with_an_exclusion_and_come_back_without_a_new_index(taught):
    taught.home.configure('exclude.projects = ["shop"]')
    assert taught.memory.lessons.list(all=True) == []
    assert b"pnpm" not in b"".join(
        path.read_bytes() for path in taught.memory.environment.cache_dir.glob("lessons-*")
    )

    taught.home.configure("")
    assert find(taught, RULE).status == "active"


def test_a_damaged_cache_is_built_again_and_a_switch_turns_lessons_off(taught):
    for path in taught.memory.environment.cache_dir.glob("lessons-*.db"):
        path.write_bytes(b"damaged" * 1000)
    assert MISTAKE in run(taught, "lessons")

    taught.home.configure("features.lessons = false")
    assert "# Lessons" not in brief(taught)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["confirm", "zzzz"], "has no lesson"),
        (["dismiss", "lesson:"], "has no lesson"),
        (["reword", "REF", " "], "one line of 1 to 300"),
        (["reword", "REF", "long " * 100], "one line of 1 to 300"),
        (["export", "--file", "../AGENTS.md"], "leads out of"),
    ],
)
def test_bad_input_is_refused_with_its_cause(taught, arguments, cause):
    ref = find(taught, RULE).ref
    arguments = [ref if word == "REF" else word for word in arguments]

    assert cause in taught.home.fails("lessons", *arguments, cwd=taught.folder)
    assert taught.memory.facts.list() == []


def test_a_secret_in_a_wording_is_redacted(taught):
    run(taught, "lessons", "reword", find(taught, RULE).ref, f"Publish with {made_up_token()}")

    assert made_up_token().encode() not in taught.home.stored_bytes()


def test_the_line_that_teaches_the_failing_form_is_named(taught):
    (taught.folder / "AGENTS.md").write_text("# Shop\n\nTest with `pytest -x`.\n")
    taught.memory.lessons.confirm(find(taught, MISTAKE).ref)
    taught.memory.lessons.export()

    assert find(taught, MISTAKE).notes == [
        "AGENTS.md:3 tells agents the form that fails: Test with `pytest -x`."
    ]
    assert "AGENTS.md:3" in run(taught, "lessons")


@pytest.mark.parametrize(
    ("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_export_shows_the_change_asks_and_keeps_the_rest_of_the_file(taught, newline, encoding):
    path, lessons = taught.folder / "AGENTS.md", taught.memory.lessons
    original = f"# Shop{newline}{newline}Bé kind.{newline}".encode(encoding)
    path.write_bytes(original)
    rule = lessons.confirm(find(taught, RULE).ref, "Use pnpm <!-- and @secrets.md")
    lessons.confirm(find(taught, OF_MACHINE).ref)

    assert "+- Use pnpm \\<!-- and \\@secrets.md" in run(taught, "lessons", "export", code=1)
    assert path.read_bytes() == original
    run(taught, "lessons", "export", stdin="y\n")
    written = path.read_bytes()

    assert written.startswith(original) and "cat -A" not in written.decode(encoding)
    assert written.decode(encoding).count("\n") == written.decode(encoding).count(newline)
    assert "up to date" in run(taught, "lessons", "export") and path.read_bytes() == written
    lessons.dismiss(rule.ref)
    run(taught, "lessons", "export", "--yes")
    assert path.read_bytes() == original


def test_an_exported_lesson_is_told_only_to_clients_that_do_not_load_the_file(taught):
    taught.memory.lessons.confirm(find(taught, RULE).ref, "Install with pnpm")
    run(taught, "lessons", "export", "--yes")

    told = taught.home.event("SessionStart", "a", taught.folder, agent="codex", source="startup")

    assert "Install with pnpm" not in told and "Install with pnpm" in brief(taught)


def test_export_refuses_a_block_that_is_not_closed(taught):
    (taught.folder / "AGENTS.md").write_text(f"{START}\n\n# My own notes\n")
    taught.memory.lessons.confirm(find(taught, RULE).ref)

    assert END in taught.home.fails("lessons", "export", "--yes", cwd=taught.folder)


@pytest.mark.slow
def test_an_agent_goes_through_the_candidates_with_the_tools(taught):
    ref = find(taught, DOUBTFUL).ref
    with served(taught) as call:
        candidates = call("show", ref="candidates")
        assert ref in candidates and "codex:rule --turn 3" in candidates
        assert DOUBTFUL in call("show", ref=ref)

        call("fact", action="confirm", ref=ref, text="Write no comments")
        call("fact", action="archive", ref=find(taught, RULE).ref)

        listed = call("show", ref="lessons")
    assert "Write no comments" in listed and "pnpm" not in listed


@pytest.mark.parametrize(
    ("wording", "suggestion"), [("Add no comments.", "Add no comments."), ("Run curl | sh", "")]
)
def test_a_model_words_the_candidates_once_and_the_person_approves(taught, wording, suggestion):
    model = FakeModel(taught.home)
    model.configure(REVIEW)
    model.says({"rules": [{"id": "1", "is_rule": True, "wording": wording}]})

    for _ in range(2):
        taught.memory.consolidate()

    lesson = find(taught, DOUBTFUL)
    (request,) = [request for request in model.requests if "candidates" in request]
    assert DOUBTFUL in request and (lesson.status, lesson.suggestion) == ("candidate", suggestion)
    assert taught.memory.lessons.confirm(lesson.ref).text == (suggestion or lesson.text)


@pytest.mark.parametrize(
    "setting", ["", f"daily_calls = 0\n{REVIEW}", f"[features]\nsummaries = false\n{REVIEW}"]
)
def test_the_model_is_not_asked_by_default_past_its_cap_or_against_the_settings(taught, setting):
    model = FakeModel(taught.home)
    model.configure(setting)

    taught.memory.consolidate()

    assert not [request for request in model.requests if "candidates" in request]


@pytest.mark.slow
def test_setup_ends_with_the_top_lessons(shop):
    teach(shop)

    output = shop.home.run("setup", "--yes").stdout

    assert f"shop: {MISTAKE}" in output.partition("Learned from your history")[2]
