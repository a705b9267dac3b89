"""Commits, restoring and purging, also with many writers and with kills."""

import os
import sys
from functools import partial
from pathlib import Path

import pytest

from support import posix_only
from support.processes import killed_at_each_write, results, start

WRITER = """
import json, sys
from backstory import Backstory
home, me = sys.argv[1:]
memory = Backstory.open(home=home, session=me)
memory.facts.remember(f"One and the same opening for all, by {me}")
memory.facts.edit("shared", add={"tags": [me]})
memory.facts.observe(f"Seen only by {me}")
memory.facts.observe("Seen by everyone")
memory.consolidate()
print(json.dumps(len(memory.search("opening", limit=99))))
"""


def test_commits_need_no_identity_and_ignore_the_users_git(shop):
    home = shop.home
    home.git(home.path, "init")
    (hooks := home.path / "hooks").mkdir()
    for name in ("pre-commit", "reference-transaction"):
        (hooks / name).write_text("#!/bin/sh\nexit 1")
        (hooks / name).chmod(0o755)
    (home.path / ".gitconfig").write_text(
        f'[core]\nhooksPath = "{hooks}"\n[commit]\ngpgsign = true\n[user]\nuseConfigOnly = true'
    )
    home.env |= {"GIT_DIR": str(shop.folder / ".git"), "GIT_INDEX_FILE": str(home.path / "index")}

    assert home.run("remember", "Deploys need the VPN").stderr == ""

    assert [one.message for one in shop.facts.log()] == ["Remember a fact"]
    assert not list((home.path / ".git/objects").glob("??")) and not (home.path / "index").exists()


def test_without_git_a_new_fact_is_saved_and_none_is_overwritten(shop):
    shop.home.env["PATH"] = str(shop.home.path)

    assert "not committed" in shop.home.run("remember", "One", "--slug", "n").stderr
    assert "git" in shop.home.fails("remember", "Two", "--slug", "n")
    assert shop.known() == ["One"]


def test_changes_by_hand_are_shown_committed_and_never_lost(shop):
    shop.facts.remember("One", slug="n")
    shop.tasks.add("A task")
    shop.fact_file("n", "By hand")

    assert "+By hand" in shop.run("fact", "diff")
    assert shop.json("fact", "commit", "-m", "Mine")["committed"] == [
        "owner/facts/n.md",
        "projects/shop/project.toml",
        "projects/shop/shop.org",
    ]
    assert shop.facts.commit() == []
    shop.fact_file("n", "By hand again")
    shop.facts.remember("Two", slug="n")
    log = shop.facts.log("n")
    assert (len(log), log[2].message) == (4, "Mine")
    assert "+By hand again" in shop.facts.diff(head=log[1].commit)[0].diff


def test_restoring_one_fact_saves_its_edits_and_leaves_the_others(shop):
    shop.facts.remember("One", slug="n")
    first = shop.facts.log()[0].commit
    shop.facts.remember("Two", slug="n")
    shop.facts.remember("Other")
    path = shop.fact_file("n", "By hand")

    shop.run("fact", "restore", "n", "--to", first)
    assert shop.known() == ["One", "Other"]
    shop.run("fact", "restore", "n")
    assert shop.known() == ["By hand", "Other"]
    for damage in (path.unlink, lambda: path.write_text("---\n: [")):
        damage()
        shop.run("fact", "restore", "n")
        assert shop.known() == ["By hand", "Other"]


def test_restoring_all_never_touches_an_org_file_and_can_be_undone(shop):
    shop.tasks.add("First")
    shop.facts.remember("One", slug="n", scope="project")
    shop.facts.commit()
    first = shop.facts.log()[0].commit
    shop.facts.remember("Two", slug="n", scope="project")
    shop.tasks.add("Second")
    shop.projects.rename("shop", "store")
    shop.facts.commit()
    shop.fact_file("new", "Not committed")
    org = (shop.store / "projects/store/store.org").read_bytes()

    shop.run("fact", "restore", first)

    assert shop.known() == ["One"]
    assert (shop.store / "projects/store/store.org").read_bytes() == org
    assert not (shop.store / "projects/shop").exists()
    shop.run("fact", "restore", "--to", "HEAD~1")
    assert shop.known() == ["Not committed", "Two"]


def test_purge_leaves_no_byte_and_the_fact_does_not_come_back(shop):
    facts = shop.facts
    facts.remember("Kept before", slug="kept", scope="project")
    facts.remember("The quokka launch is in May", scope="project", tags=["wombat"])
    facts.remember("The quokka launch is in May!", slug="again", scope="project")
    shop.memory.consolidate()
    facts.edit("quokka_launch_may", description="The quokka launch is in June")
    facts.remember("The quokka launch is in July", slug="rival", scope="project")
    shop.memory.consolidate()
    facts.remember("Something else", slug="rival", scope="project")
    facts.purge("rival")
    shop.observe("The quokka launch is in May", ["one"], scope="project")
    assert "quokka" in shop.prompt("When is the quokka launch?")
    shop.projects.rename("shop", "store")
    facts.commit("Before the quokka launch")
    facts.supersede("quokka_launch_may", "Nothing is planned")
    shop.home.git(shop.store, "tag", "before")

    said = shop.run("forget", "quokka_launch_may", "--purge", "--yes")

    assert "Other clones" in said
    stored = shop.home.stored_bytes()
    assert b"quokka" not in stored
    assert shop.known(status="all") == ["Kept before", "Nothing is planned"]
    assert [change.ref for one in facts.log("kept") for change in one.changes] == [
        "fact:projects/store/kept"
    ]
    assert (
        shop.home.git(shop.store, "status", "--porcelain")
        == shop.home.git(shop.store, "fsck")
        == ""
    )
    shop.observe("The quokka launch is in May", ["three", "four"], scope="project")
    assert shop.memory.consolidate().promoted == []
    assert facts.remember("The quokka launch is in May", scope="project").change == "added"


def test_purge_follows_a_file_that_was_renamed_and_then_deleted(shop):
    shop.facts.remember("Quokka one", slug="first")
    shop.facts.remember("Quokka two", slug="first")
    moved = shop.fact_file("second", "", "global")
    (shop.store / "owner/facts/first.md").replace(moved)
    shop.facts.commit()
    shop.facts.remember("Unrelated", slug="third")
    moved.unlink()

    shop.facts.purge("second")

    assert b"quokka" not in shop.home.stored_bytes()
    assert len(shop.facts.log("third")) == 1


@pytest.mark.parametrize("is_committed", [False, True])
@pytest.mark.parametrize("is_edited", [False, True])
def test_purge_follows_a_rename_and_spares_the_next_fact_of_the_old_name(
    shop, is_committed, is_edited
):
    old = Path(shop.facts.remember("The quokka launch is in May", slug="first").fact.path)
    new = old.rename(old.with_name("second.md"))
    if is_edited:
        new.write_text(new.read_text().replace("May", "June"))
    if is_committed:
        shop.facts.commit()
    shop.clock.advance(days=1)
    for text in ("Unrelated", "Still unrelated"):
        shop.facts.remember(text, slug="first")

    shop.facts.purge("second")

    assert b"quokka" not in shop.home.stored_bytes()
    assert len(shop.facts.log("first")) == 2
    assert shop.home.git(shop.store, "status", "--porcelain") == ""


def test_purge_spares_the_history_of_other_facts(shop):
    shop.facts.remember("Deploys need the VPN", slug="n")
    (shop.store / "owner/facts/n.md").rename(shop.store / "owner/facts/vpn.md")
    gone = [Path(shop.facts.remember("Tea is at four").fact.path), shop.fact_file("empty", "")]
    shop.facts.commit()
    for text in ("", "Quokka"):
        shop.fact_file("n", text)
        shop.facts.commit()
        gone.pop().unlink()
    shop.facts.remember("Quokka", slug="n", scope="global")

    assert shop.facts.purge("fact:owner/n").refs == ["fact:owner/n"]

    left = {change.ref for one in shop.facts.log() for change in one.changes}
    slugs = ("owner/n", "owner/vpn", "owner/empty", "owner/tea_four", "global/n")
    assert left == {f"fact:{one}" for one in slugs}
    assert "Quokka" not in shop.home.git(shop.store, "log", "-p", "--", "owner")


def test_purge_names_an_editors_copy(shop):
    copy = Path(shop.facts.remember("Quokka", slug="n").fact.path + "~")
    copy.write_text("Quokka")

    assert shop.facts.purge("n").still_in == [str(copy)]


def test_restoring_takes_a_renamed_projects_present_folder(shop):
    shop.facts.remember("One", slug="n", scope="project")
    shop.projects.rename("shop", "mall")
    for text in ("Two", "Three"):
        shop.facts.remember(text, slug="n", scope="project")

    shop.facts.restore(to="HEAD~1")

    assert shop.known() == ["Two"]


def test_a_file_that_the_user_has_git_ignore_is_not_committed(shop):
    shop.facts.remember("One")
    (shop.store / ".gitignore").write_text("private-*")
    for slug in ("private-note", "open"):
        shop.fact_file(slug, "By hand")

    assert shop.facts.commit() == ["owner/facts/open.md"]


def test_purge_names_the_session_that_still_has_the_words(shop):
    session = shop.home.claude().turn("Remember that the quokka launch is in May")
    shop.memory.index()
    shop.facts.remember("The quokka launch is in May", slug="launch")

    assert f"claude-code:{session.id}" in shop.run("forget", "launch", "--purge", stdin="y\n")


@pytest.mark.slow
def test_sixteen_writers_lose_nothing(shop):
    shop.facts.remember("Shared", slug="shared")
    names = [f"w{letter}" for letter in "abcdefghijklmnop"]

    assert all(
        results(
            [start(shop, [sys.executable, "-c", WRITER, shop.home.path, name]) for name in names]
        )
    )

    assert shop.known() == [
        *(f"One and the same opening for all, by {name}" for name in names),
        "Seen by everyone",
        "Shared",
    ]
    assert sorted(shop.facts.get("shared").tags) == names
    assert len(shop.memory.consolidate().pending) >= 16
    assert len(shop.facts.log("shared")) == 17
    assert shop.home.git(shop.store, "status", "--porcelain") == ""


@posix_only
@pytest.mark.slow
def test_a_kill_at_any_write_leaves_the_old_value_or_the_new(shop):
    shop.facts.remember("Zebra one", slug="n")
    seen = set()

    for _ in killed_at_each_write(shop, "remember", "Zebra two", "--slug", "n"):
        (value,) = shop.found("zebra")
        seen.add(value)
        shop.facts.remember("Zebra three", slug="n")
        assert os.listdir(shop.store / "owner/facts") == ["n.md"]  # noqa: PTH208
        assert f"-description: {value}" in shop.facts.diff("n")[0].diff

    assert seen == {"Zebra one", "Zebra two"}


@posix_only
@pytest.mark.slow
def test_a_purge_that_is_killed_is_finished_by_the_next_change(shop):
    shop.facts.remember("Quokka", slug="n")
    seen = set()

    for _ in killed_at_each_write(shop, "forget", "n", "--purge", "--yes"):
        shop.facts.remember("Other")
        seen.add(is_there := "Quokka" in shop.known())
        assert (b"quokka" in shop.home.stored_bytes()) == is_there

    assert seen == {True, False}


def stash(shop):
    shop.fact_file("draft", "---\ndescription: Put aside\n---\n")
    shop.home.git(shop.store, "stash", "push", "--include-untracked", "owner/facts/draft.md")


@pytest.mark.parametrize("obstacle", ["stash", "worktrees", "merge"])
def test_a_purge_that_would_undo_work_in_git_is_refused(shop, obstacle):
    shop.facts.remember("Quokka", slug="n")
    git = partial(shop.home.git, shop.store)
    if obstacle == "stash":
        stash(shop)
    else:
        git("worktree", "add", "-b", "other", other := shop.home.path / "other")
    if obstacle == "merge":
        shop.home.git(other, "commit", "--allow-empty", "-m", "Other")
        git("worktree", "remove", other)
        git("merge", "--no-ff", "--no-commit", "other")

    assert obstacle in shop.refuses(shop.facts.purge, "n")


@posix_only
def test_a_stash_outlasts_a_purge_that_was_killed_before_it(shop):
    shop.facts.remember("Quokka", slug="n")
    for _ in killed_at_each_write(shop, "forget", "n", "--purge", "--yes"):
        if list(shop.store.glob("tombstones/*.json")):
            break
    stash(shop)

    said = shop.home.run("remember", "Other", cwd=shop.folder).stderr

    assert "not erased yet" in said and "stash" in said
    shop.home.git(shop.store, "stash", "pop")
    shop.facts.commit()
    assert sorted(shop.known()) == ["Other", "Put aside"]
    assert b"quokka" not in shop.home.stored_bytes()


@pytest.mark.parametrize(
    "lock", ["HEAD.lock", "index.lock", "refs/heads/main.lock", "logs/HEAD.lock"]
)
def test_a_lock_that_a_dead_git_left_stops_nothing(shop, lock):
    shop.facts.remember("One")
    (path := shop.store / ".git" / lock).touch()
    os.utime(path, (path.stat().st_mtime - 60,) * 2)

    shop.facts.remember("Two")

    assert len(shop.facts.log()) == 2
