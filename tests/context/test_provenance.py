"""Where a fact or a decision came from, and what has happened to it since."""

import shutil

import pytest

from support import FIX, PROBLEM, QUESTION


def saving(shop):
    talk, memory = shop.agent("one")
    talk.answer("Done.").user("Keep what the wombat said")
    fact = memory.facts.remember("Wombats deploy on Fridays", scope="project").fact
    return talk, memory, fact, memory.captures.add("d", "Quokkas count the cents")


def test_show_leads_back_to_the_turn(shop):
    _, _, fact, decision = saving(shop)
    shop.memory.index()

    for ref in (fact.ref, decision.ref):
        (line,) = (one for one in shop.run("show", ref).splitlines() if "Conversation" in one)
        assert line.endswith("backstory show claude-code:one --turn 2")
        assert "the wombat said" in shop.run(*line.split()[2:])


@pytest.mark.parametrize(
    ("options", "answers", "is_kept"),
    [
        ([], "y\nn\n", True),
        ([], "y\ny\n", False),
        (["--yes"], "", True),
        (["--yes", "--with-saved"], "", False),
    ],
)
@pytest.mark.slow
def test_forgetting_erases_what_was_automatic_and_asks_about_the_rest(
    shop, options, answers, is_kept
):
    talk, memory, fact, decision = saving(shop)
    other = shop.captures.add("d", "Hats are felt")
    shop.session("zero").facts.observe("Numbats review before lunch")
    memory.facts.observe("Numbats review before lunch", min_count=2)
    memory.facts.observe("Dingoes nap")
    shop.tasks.add("A")
    memory.tasks.next()
    talk.command("pytest -k platypus", "1 passed")
    memory.tasks.done()
    shop.run("index")
    assert len(shop.json("forget", "one", "--dry-run")["derived"]) == 5

    said = shop.run("forget", "one", *options, stdin=answers)

    assert fact.ref in said and decision.ref in said and "Numbats" in said
    stored = shop.home.stored_bytes()
    assert [word in stored for word in (b"numbat", b"dingo", b"platypus")] == [False] * 3
    assert [word in stored for word in (b"wombats deploy", b"quokka")] == [is_kept] * 2
    assert shop.task("A").evidence == "observed" and shop.captures.get(other.id) == other


@pytest.mark.slow
def test_forgetting_reaches_what_only_git_has_and_spares_a_persons_own_headings(shop):
    talk, memory, _, decision = saving(shop)
    memory.captures.add("j", "Emus keep the journal")
    shop.tasks.add("A")
    memory.tasks.next()
    talk.command("pytest -k platypus", "1 passed")
    memory.tasks.done()
    shop.run("index")
    shop.tasks.reopen("A")
    shop.write(shop.text().replace("* Archived Captures", "*** My own remark\n* Archived Captures"))

    said = shop.run("forget", "one", "--yes", "--with-saved")

    assert "Emus keep" in said and "Kept: capture:" in said and decision.ref in said
    assert "My own remark" in shop.text()
    assert b"platypus" not in (stored := shop.home.stored_bytes()) and b"quokka" not in stored


def test_work_that_has_not_reached_another_worktree_is_not_stale_there(shop):
    shop.commit("cart.py")
    shop.home.git(shop.folder, "worktree", "add", tree := shop.home.path / "tree")
    for name in ("cart.py", "fresh.py"):
        (tree / name).write_text("new")
    shop.home.run("cap", "d", "cart.py calls fresh.py", cwd=tree)

    assert shop.memory.stale() == []
    (tree / "fresh.py").write_text("newer")
    assert "fresh.py has changed" in shop.home.run("review", cwd=tree).stdout


def citing(shop):
    (shop.folder / "src").mkdir()
    shop.commit("src/cart.py", "cents")
    (shop.folder / "src/cart.py").write_text("whole cents")  # Not committed when it is said.
    shop.run("remember", "The totals in cart.py are rounded to even", "--scope", "project", "--pin")
    shop.run("cap", "d", "Amounts in src/cart.py stay whole cents")
    shop.run("add", "Round the amounts and totals")
    shop.commit("src/cart.py", "whole cents")
    shop.run("index")


def told(shop, session):
    read = {"tool_name": "Read", "tool_input": {"file_path": "src/cart.py"}}
    return [
        shop.prompt("How are the totals rounded to even?", session=session),
        shop.home.event("PostToolUse", f"{session}2", shop.folder, **read),
        *(
            shop.run(*one)
            for one in (["brief"], ["next", "--peek"], ["search", "cart.py"], ["review"])
        ),
    ]


@pytest.mark.parametrize("fate", ["has changed", "is gone"])
@pytest.mark.slow
def test_a_change_of_a_cited_file_is_told_wherever_it_is_recalled(shop, fate):
    citing(shop)
    assert not any(" since" in one for one in told(shop, "before"))

    file = shop.folder / "src/cart.py"
    file.unlink() if fate == "is gone" else file.write_text("floats")

    counts = [one.count(f"src/cart.py {fate} since") for one in told(shop, "after")]
    assert counts == [1, 1, 2, 2, 2, 2]
    for one in shop.json("review")["stale"]:
        assert fate in shop.run("show", one["ref"])
        shop.run("review", "--confirm", one["ref"])
    assert shop.run("review") == "Nothing to review.\n"


def test_when_it_cannot_tell_it_says_nothing(shop):
    citing(shop)
    shop.run("remember", "See gone.py and example.com/a.html, e.g. here")
    assert shop.facts.list(scope="owner")[0].cites == ""

    shop.home.git(shop.folder, "checkout", "-b", "older", "HEAD~2")
    assert shop.memory.stale() == []
    shop.home.git(shop.folder, "checkout", "-")
    (shop.folder / "src/cart.py").write_text("floats")
    assert len(shop.memory.stale()) == 2
    shop.folder.rename(shop.home.path / "moved")
    assert shop.home.json("review", "--scope", "projects/shop")["stale"] == []


def test_a_recalled_fix_says_that_its_file_has_changed(shop):
    talk = (
        shop.talk("one").user(PROBLEM).command("pytest", "E   ValueError: bad codec\n1 failed", 1)
    )
    talk.edit(shop.folder / "export.py", "a", "encoding = 'utf-8-sig'")
    talk.command("pytest", "1 passed").answer(FIX)
    shop.commit("export.py", "encoding = 'utf-8-sig'\n")
    shop.run("index")

    def recalled(session):
        return [shop.prompt(QUESTION, session=session), shop.run("fix", "ValueError: bad codec")]

    assert not any("Take care" in one for one in recalled("before"))
    shop.commit("export.py", "encoding = 'utf-8-sig'\nrewritten = True\n")
    assert all("export.py has changed since" in one for one in recalled("after"))


@pytest.mark.parametrize("saved", ["decision", "fact", "decision from a terminal"])
@pytest.mark.slow
def test_a_superseded_conclusion_comes_with_the_newer_one(shop, saved):
    talk = shop.talk("one", days=1).turn("Draw a logo", "It is a hat.").turn(PROBLEM, FIX)
    memory = shop.session("me" if "terminal" in saved else "claude:one", clock=lambda: talk.time)
    if saved == "fact":
        old = memory.facts.remember("Files get a mark", scope="project").fact
        shop.facts.supersede(shop.facts.supersede(old.ref, "Use Latin-5").new.ref, "Parquet only")
    else:
        old = memory.captures.add("d", "The CSV writer opens the file as utf-8-sig")
        shop.captures.supersede(shop.captures.supersede(old.id, "Use Latin-5").id, "Parquet only")
    shop.run("index")

    shown = [shop.prompt(QUESTION), shop.run("search", "Turkish"), shop.run("show", "claude:one")]

    assert all("Parquet only" in one and "Latin-5" not in one for one in shown)
    assert "Parquet" not in shop.run("search", "logo")
    for command in (["search", "Turkish"], ["show", "claude:one"]):
        shutil.rmtree(shop.home.cache)
        assert "Parquet only" in shop.run(*command)


def test_a_superseded_fact_says_nothing_of_a_turn_on_another_matter(shop):
    talk = shop.talk("one", days=1).turn(PROBLEM, FIX)
    memory = shop.session("claude:one", clock=lambda: talk.time)
    old = memory.facts.remember("Lunch is at noon", scope="project").fact
    shop.facts.supersede(old.ref, "Lunch is at one")
    shop.run("index")

    shown = shop.run("search", "Turkish")

    assert "CSV writer" in shown and "Lunch" not in shown
