"""Nothing of one project is put before an agent that works in another, unless that was asked for."""

from datetime import timedelta

import pytest

from support import FIX, PROBLEM, QUESTION, START

ERROR = "ModuleNotFoundError: No module named 'turkish_codecs'"


@pytest.fixture
def clients(home):
    """Two clients' projects. The first has a solved problem, a fix and a fact."""
    first = home.repository("first/shop", "git@example.com:first/shop.git")
    second = home.repository("second/blog", "git@example.com:second/blog.git")
    session = home.claude(cwd=first).user(PROBLEM).command("pytest", ERROR, code=1)
    session.command("pip install turkish_codecs").command("pytest", "1 passed").answer(FIX)
    home.claude(cwd=second).turn("Add a feed of the latest articles")
    home.memory.index()
    home.run("remember", "The invoice export of Turkish names needs ICU", "--pin",
             "--scope", "project", cwd=first)  # fmt: skip
    home.run("add", "Write the feed", cwd=second)
    return first, second


def list_injected(home, cwd, session):
    """Return which of the first project's lead, fact, fix and digest entry a session is given."""
    brief = home.event("SessionStart", session, cwd, source="startup")
    recall = home.prompt(QUESTION, session, cwd)
    failure = {"tool_input": {"command": "pytest"}, "error": f"Exit code 1\n{ERROR}"}
    hint = home.event("PostToolUseFailure", session, cwd, tool_name="Bash", **failure)
    found = {
        "lead": FIX in recall,
        "fact": "ICU" in recall + brief,
        "fix": "pip install" in hint,
        "digest": "unicode error" in brief,
    }
    return [kind for kind, is_found in found.items() if is_found]


@pytest.mark.slow
def test_only_the_folders_project_is_drawn_on(home, clients):
    first, second = clients
    namesake = home.repository("third/shop", "git@example.com:third/shop.git")

    assert list_injected(home, first, "a") == ["lead", "fact", "fix", "digest"]
    for number, folder in enumerate((second, namesake, first.parent, home.path, "/gone/shop")):
        assert list_injected(home, folder, f"b{number}") == [], folder
    assert home.json("search", "invoice export", "--kind", "session", cwd=second)["hits"]


@pytest.mark.slow
def test_a_session_that_selected_a_project_is_given_that_one(home, clients):
    first, second = clients
    home.run("use", "blog", "--session", "a", cwd=first)
    home.run("use", "shop", "--session", "b", cwd=second)

    assert list_injected(home, first, "a") == []
    assert list_injected(home, second, "b") == ["lead", "fact", "fix", "digest"]


@pytest.mark.slow
def test_a_backtest_keeps_to_the_same_scope(home, clients):
    _, second = clients
    session = home.claude(cwd=second)
    session.at(session.time.replace(month=6)).turn(QUESTION)
    home.memory.index()

    assert home.json("backtest")["spoke"] == 0
    home.configure('recall.scope = "all"')
    assert home.json("backtest")["spoke"] == 1


def test_no_correction_comes_from_an_excluded_checkout_of_the_project(home):
    shop, secret = (home.repository(name, "git@example.com:a/shop.git") for name in ("a", "b"))
    old, new = "writer = open_with_locale(export_path)", "writer = utf8_stream(target_file)"
    home.claude(cwd=shop).user(PROBLEM).edit(f"{shop}/export.py", old, new).answer(FIX)
    undoing = home.claude(cwd=secret, start=START + timedelta(days=1)).user("Undo it for Acme")
    undoing.edit(f"{secret}/export.py", new, old).answer("Reverted.")
    home.memory.index()
    assert "Acme" in home.prompt(QUESTION, session="before", cwd=shop)

    home.configure(f'exclude.paths = ["{secret}"]')

    text = home.prompt(QUESTION, session="after", cwd=shop)
    assert FIX in text and "Acme" not in text
