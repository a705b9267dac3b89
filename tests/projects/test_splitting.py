"""Two projects stay two, a renamed one stays one, and what was misfiled can be moved."""

import shlex
import shutil
from datetime import timedelta

import pytest

from support import FIX, PROBLEM, QUESTION, START

pytestmark = pytest.mark.slow

STARTER = "https://example.com/vendor/starter"


def clone(home, name, remote=STARTER):
    source = home.path / "source"
    if not source.exists():
        home.repository("source")
    home.git(home.path, "clone", source, name)
    set_remote(home, home.path / name, remote)
    return home.path / name


def set_remote(home, folder, remote):
    home.git(folder, "remote", "set-url", "origin", remote)


def add(home, folder, title):
    return home.json("add", title, cwd=folder)["id"]


def titles(home, folder):
    return sorted(task["title"] for task in home.json("board", cwd=folder)["tasks"])


def session_ids(home, folder):
    listed = home.json("sessions", "--project", ".", cwd=folder)["sessions"]
    return {session["id"] for session in listed}


def doubts(home):
    return [doubt for project in home.json("projects")["projects"] for doubt in project["doubts"]]


@pytest.mark.parametrize(
    "remotes",
    [
        ("https://example.com/me/shop", "https://example.com/me/blog"),
        ("https://example.com/vendor/shop", "https://example.com/vendor/blog"),
        ("https://example.com/first/starter", "https://example.com/second/starter"),
        ("/srv/git/shop.git", "/srv/git/blog.git"),
    ],
)
def test_two_clones_of_a_starter_part_when_they_get_their_own_remotes(home, remotes):
    folders = clone(home, "shop"), clone(home, "blog")
    ids, sessions = [], []
    for folder in folders:
        ids.append(add(home, folder, f"Old {folder.name}"))
        sessions.append(home.claude(cwd=folder).turn("Start"))
    home.run(
        "remember", "Carts expire", "--scope", "project", "--pin", "--slug", "carts", cwd=folders[0]
    )
    home.run("index")

    for folder, remote in zip(folders, remotes, strict=True):
        set_remote(home, folder, remote)
    for folder in folders:
        add(home, folder, f"New {folder.name}")

    assert [titles(home, folder) for folder in folders] == [["New shop"], ["New blog"]]
    assert "Carts expire" not in home.run("brief", cwd=folders[1]).stdout
    assert {doubt["command"] for doubt in doubts(home)} == {
        f"backstory project split {shlex.quote(str(folder))}" for folder in folders
    }

    home.run("project", "split", "--move", ids[0], "--move", "carts", cwd=folders[0])
    home.run("project", "split", folders[1], "--move", ids[1])

    for folder, session in zip(folders, sessions, strict=True):
        assert titles(home, folder) == [f"New {folder.name}", f"Old {folder.name}"]
        assert session_ids(home, folder) == {session.id}
    assert "Carts expire" in home.run("brief", cwd=folders[0]).stdout
    assert doubts(home) == []


@pytest.mark.parametrize(
    "remote", ["https://example.com/me/shop", "https://example.com/vendor/shop"]
)
@pytest.mark.parametrize("writes_again", [True, False])
def test_a_later_clone_of_the_starter_gets_nothing_of_the_first(home, remote, writes_again):
    shop = clone(home, "shop")
    add(home, shop, "Sell")
    home.claude(cwd=shop).turn(PROBLEM, FIX)
    home.run("index")
    set_remote(home, shop, remote)
    if writes_again:
        add(home, shop, "Ship")

    blog = clone(home, "blog")
    add(home, blog, "Write")
    home.run("index")

    assert titles(home, blog) == ["Write"]
    assert FIX[:30] not in home.event("SessionStart", cwd=blog, source="startup")
    assert "Sell" in titles(home, shop)
    assert FIX[:30] in home.event("SessionStart", "other", cwd=shop, source="startup")


@pytest.mark.parametrize("remote", ["https://example.com/acme/store", "git@example.com:corp/shop"])
def test_a_renamed_or_transferred_remote_is_followed(home, remote):
    folders = [clone(home, name, "https://example.com/acme/shop") for name in ("first", "second")]
    for folder in folders:
        add(home, folder, folder.name)

    set_remote(home, folders[0], remote)
    add(home, folders[0], "later")

    for folder in (*folders, clone(home, "third", remote)):
        assert titles(home, folder) == ["first", "later", "second"]
    assert "different remotes" in doubts(home)[0]["message"]
    set_remote(home, folders[1], remote)
    assert doubts(home) == []


def test_a_new_clone_of_a_renamed_repository_is_joined_when_the_old_one_follows(home):
    old = clone(home, "old", "https://example.com/acme/shop")
    new = clone(home, "new", "https://example.com/acme/store")
    sessions = [home.claude(cwd=folder).turn("Start") for folder in (old, new)]
    home.run("index")

    set_remote(home, old, "https://example.com/acme/store")
    sessions.append(home.claude(cwd=old).turn("Go on"))
    home.run("index")

    assert session_ids(home, new) == {session.id for session in sessions}


def test_a_clone_that_takes_another_projects_remote_does_not_join_the_two(home):
    starter, blog = clone(home, "starter"), clone(home, "blog", "https://example.com/me/blog")
    sessions = [home.claude(cwd=folder).turn("Start") for folder in (starter, blog)]
    home.run("index")

    set_remote(home, starter, "https://example.com/me/blog")
    later = home.claude(cwd=starter).turn("Go on")
    home.run("index")

    assert session_ids(home, blog) == {sessions[1].id, later.id}


def test_split_parts_clones_that_still_share_a_remote_and_join_undoes_it(home):
    shop, blog = clone(home, "shop"), clone(home, "blog")
    add(home, shop, "Sell")
    task = add(home, blog, "Write")
    session = home.claude(cwd=blog).turn(PROBLEM, FIX)
    home.run("index")

    result = home.json("project", "split", "--move", task, cwd=blog)

    assert (result["project"], result["moved"]) == (
        "blog",
        [f"task:{task}", f"claude-code:{session.id}"],
    )
    assert [titles(home, folder) for folder in (shop, blog)] == [["Sell"], ["Write"]]
    assert FIX[:30] in home.run("brief", cwd=blog).stdout
    assert FIX[:30] not in home.run("brief", cwd=shop).stdout

    home.run("remember", "Posts are Markdown", "--scope", "project", "--pin", cwd=blog)
    home.run("project", "join", "blog", "starter")

    assert titles(home, shop) == titles(home, blog) == ["Sell", "Write"]
    brief = home.run("brief", cwd=shop).stdout
    assert FIX[:30] in brief and "Posts are Markdown" in brief


def test_a_moved_session_stays_moved_and_is_found_in_its_new_project(home):
    shop, blog = home.repository("shop"), home.repository("blog")
    stray, other = home.claude(cwd=shop).turn(PROBLEM, FIX), home.claude(cwd=shop).turn("Other")
    home.run("index")

    home.run("project", "move", blog, stray.id)
    stray.turn("And the quokka")
    home.run("project", "rename", "blog", "journal")
    home.run("index")

    assert (session_ids(home, shop), session_ids(home, blog)) == ({other.id}, {stray.id})
    assert home.ids("invoice", project="journal") == [stray.id]
    assert home.ids("invoice", project="shop") == []
    assert FIX[:30] not in home.run("brief", cwd=shop).stdout
    assert home.memory.show(stray.id).session.cwd == str(shop)


def test_a_capture_moves_and_a_fact_never_replaces_another(home):
    shop, blog = home.repository("shop"), home.repository("blog")
    capture = home.json("cap", "decision", "Use Hugo", cwd=shop)["id"]
    for folder in (shop, blog):
        home.run(
            "remember", f"It is {folder.name}", "--scope", "project", "--slug", "what", cwd=folder
        )

    assert "exists already" in home.fails("project", "move", "blog", "fact:projects/shop/what")
    home.run("project", "move", "blog", capture)

    assert home.memory.show("fact:projects/blog/what").description == "It is blog"
    assert home.memory.show("fact:projects/shop/what").description == "It is shop"
    assert "Use Hugo" in home.run("brief", cwd=blog).stdout
    assert "Use Hugo" not in home.run("brief", cwd=shop).stdout


def test_what_was_forgotten_stays_out_of_both_parts(home):
    folders = clone(home, "shop"), clone(home, "blog")
    for folder in folders:
        home.claude(cwd=folder, start=START + timedelta(days=20)).turn("Recent")
    home.run("index")
    home.run(
        "forget", "--project", "starter", "--before", f"{START + timedelta(days=9):%F}", "--yes"
    )

    home.run("project", "split", folders[0])
    for folder in folders:
        home.claude(cwd=folder).turn("An old quokka")
    home.run("index")

    assert home.ids("quokka") == []
    assert len({session.project for session in home.memory.sessions()}) == 2


def test_a_join_that_would_hide_or_erase_is_refused(home):
    for name in ("shop", "blog", "secret"):
        home.claude(cwd=f"/gone/{name}").turn("Old")
    home.claude(cwd="/gone/shop", start=START + timedelta(days=20)).turn("Recent")
    home.run("index")
    home.run("forget", "--project", "shop", "--before", f"{START + timedelta(days=9):%F}", "--yes")
    home.configure('exclude.projects = ["secret"]')

    for names in (("blog", "shop"), ("shop", "blog")):
        assert "was forgotten" in home.fails("project", "join", *names)
    for names in (("blog", "secret"), ("secret", "blog")):
        assert "excluded" in home.fails("project", "join", *names)


def test_a_wrongly_joined_folder_that_is_gone_can_be_split_off(home):
    for name in ("oslo", "lima"):
        home.claude(cwd=f"/x/conductor/workspaces/shop/{name}").turn("Work")
    home.run("index")

    home.run("project", "split", "/x/conductor/workspaces/shop/oslo")
    home.run("index")

    assert {session.project for session in home.memory.sessions()} == {"oslo", "shop"}


def test_a_folder_of_several_projects_is_not_split(home):
    for folder in (home.path, home.repository("shop")):
        home.claude(cwd=folder).turn("Work")
    home.run("index")

    assert "holds other projects" in home.fails("project", "split")
    assert "neither" in home.fails("project", "split", "typo")


@pytest.mark.parametrize("remote", ["https://example.com/other/portal", None])
@pytest.mark.parametrize("has_tasks", [True, False])
def test_another_repository_in_the_same_folder_gets_nothing_from_the_hooks(home, remote, has_tasks):
    folder = home.repository("app", "https://example.com/acme/app")
    if has_tasks:
        add(home, folder, "Sell")
    home.claude(cwd=folder).turn(PROBLEM, FIX)
    home.run("index")
    shutil.rmtree(folder)
    home.repository("app", remote)

    told = home.prompt(QUESTION, cwd=folder)
    told += home.event("SessionStart", "other", cwd=folder, source="startup")

    assert FIX[:30] not in told and "Sell" not in told
    assert doubts(home) == []


def test_two_repositories_without_remotes_that_had_one_folder_are_told_apart_by_the_hooks(home):
    folder = home.repository("app")
    home.claude(cwd=folder).turn(PROBLEM, FIX)
    home.run("index")
    shutil.rmtree(folder)
    home.repository("app")
    assert FIX[:30] not in home.prompt(QUESTION, "first", cwd=folder)

    home.claude(cwd=folder).turn("Add a page for the opening hours")
    home.run("index")

    assert FIX[:30] not in home.prompt(QUESTION, cwd=folder)
    assert "opening hours" in home.event("SessionStart", "other", cwd=folder, source="startup")


def test_a_clone_that_has_left_its_tasks_behind_is_told_so_before_anything_is_written(home):
    folders = clone(home, "shop"), clone(home, "blog")
    ids = [add(home, folder, folder.name) for folder in folders]
    for folder in folders:
        set_remote(home, folder, f"https://example.com/me/{folder.name}")

    warning = home.run("board", cwd=folders[0]).stderr

    assert "was in starter" in warning and "backstory project split --move" in warning
    assert {doubt["command"] for doubt in doubts(home)} == {
        f"backstory project split {shlex.quote(str(folder))}" for folder in folders
    }
    home.run("project", "split", "--move", ids[0], cwd=folders[0])
    assert home.run("board", cwd=folders[0]).stderr == ""


def test_a_fresh_clone_follows_a_rename_that_only_the_old_clones_remote_shows(home):
    old = clone(home, "old", "https://example.com/me/shop")
    add(home, old, "Sell")
    set_remote(home, old, "https://example.com/acme/store")

    new = clone(home, "new", "https://example.com/acme/store")
    assert titles(home, new) == ["Sell"]

    session = home.claude(cwd=new).turn("Start")
    home.run("index")
    assert titles(home, new) == ["Sell"] and session_ids(home, old) == {session.id}
