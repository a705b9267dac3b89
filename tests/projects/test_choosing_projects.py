"""Which project work goes to, and naming, correcting and trusting projects."""

import json
import shutil

import pytest

from backstory import Backstory

from support import made_up_token, posix_only


def current(home, *options, cwd=None):
    found = home.json("current-project", *options, cwd=cwd)
    return found["project"], found["source"], found["confirmed"]


def titles(home, cwd, *options):
    return [task["title"] for task in home.json("board", *options, cwd=cwd)["tasks"]]


def test_the_order_of_precedence(home):
    (plain := home.path / "Desktop stuff").mkdir()
    repository = home.repository("checkout", "git@github.com:acme/shop.git")

    assert current(home, cwd=plain) == ("Desktop-stuff", "folder", False)
    assert "not confirmed" in home.run("current-project", cwd=plain).stdout
    assert current(home, cwd=repository) == ("shop", "git", True)
    home.env["ORG_AGENT_MEMORY_PROJECT"] = "theirs"
    assert current(home, cwd=repository) == ("theirs", "environment", True)
    home.env["BACKSTORY_PROJECT"] = "ours"
    assert current(home, cwd=repository) == ("ours", "environment", True)
    home.run("--session", "a", "use", "chosen")
    assert current(home, "--session", "a", cwd=repository) == ("chosen", "session", True)
    assert current(home, "--session", "b", cwd=repository)[0] == "ours"
    assert current(home, "--session", "a", "--project", "typed") == ("typed", "explicit", True)
    home.run("use", "--clear", "--session", "a")
    assert current(home, "--session", "a")[0] == "ours"


def test_a_guess_stays_a_guess_after_it_has_been_written_to(home):
    (plain := home.path / "stuff").mkdir()

    assert "guessed from this folder" in home.run("add", "T", cwd=plain).stderr

    assert current(home, cwd=plain) == ("stuff", "folder", False)
    assert all(
        "not confirmed" in home.run(verb, cwd=plain).stdout
        for verb in ("board", "status", "next", "projects")
    )
    assert "not confirmed" in home.run("cap", "n", "x", cwd=plain).stderr


@posix_only
@pytest.mark.parametrize("remote", [None, "https://github.com/acme/api"])
@pytest.mark.slow
def test_every_way_into_a_repository_leads_to_its_tasks(home, remote):
    first = home.repository("a/api", remote)
    stranger = home.repository("b/api", remote and "https://github.com/other/api")
    home.run("add", "Ours", cwd=first)
    home.run("add", "Theirs", cwd=stranger)
    (first / "src").mkdir()
    home.git(first, "worktree", "add", home.path / "tree")
    home.git(home.path, "clone", first, "clone")
    (home.path / "link").symlink_to(first)

    for name in ("a/api/src", "tree", "clone", "link"):
        assert titles(home, home.path / name) == ["Ours"]
    assert titles(home, first.rename(home.path / "moved")) == ["Ours"]
    assert titles(home, stranger) == ["Theirs"]
    assert titles(home, home.path, "--project", "./moved") == ["Ours"]


def test_a_young_repository_keeps_its_tasks(home):
    (folder := home.path / "idea").mkdir()
    home.run("add", "T", cwd=folder)
    for arguments in (
        ["init"],
        ["commit", "--allow-empty", "-m", "a"],
        ["commit", "--amend", "--allow-empty", "-m", "b"],
        ["remote", "add", "origin", "https://github.com/me/product"],
    ):
        home.git(folder, *arguments)
        home.run("cap", "n", arguments[0], cwd=folder)
        assert titles(home, folder) == ["T"]


def test_another_repository_at_the_same_path_is_another_project(home):
    folder = home.repository("api", "https://github.com/acme/api")
    home.run("add", "T", cwd=folder)
    folder.rename(home.path / "old")

    assert titles(home, home.repository("api", "https://gitlab.com/other/api")) == []


def test_history_and_work_call_a_folder_by_one_name(home):
    folders = [home.repository(f"{owner}/api") for owner in "abc"]
    home.claude(cwd=folders[0]).turn("First")
    home.memory.index()
    home.run("add", "T", cwd=folders[1])
    for folder in reversed(folders[1:]):
        home.claude(cwd=folder).turn("Later")
    home.memory.index()

    by_history = {session.cwd: session.project for session in home.memory.sessions()}

    assert (
        [by_history[str(one)] for one in folders]
        == [current(home, cwd=one)[0] for one in folders]
        == ["api", "api-b", "api-c"]
    )


def test_rename_takes_everything_along(shop):
    shop.home.claude(cwd=shop.folder).turn("Zebra")
    shop.memory.index()
    shop.projects.use("shop")
    shop.tasks.add("Feed the zebra")
    held = shop.tasks.next().task
    shop.captures.add("j", "Zebra entry")

    shop.run("project", "rename", "shop", "store")

    assert not shop.file.parent.exists()
    assert shop.projects.current().file == shop.home.data / "memory/projects/store/store.org"
    assert shop.tasks.next().task.id == held.id
    assert (
        titles(shop.home, shop.folder)
        == titles(shop.home, None, "--project", "shop")
        == [held.title]
    )
    assert sorted(hit.kind for hit in shop.memory.search("zebra", project="store")) == [
        "capture",
        "session",
        "task",
    ]
    assert shop.memory.sessions()[0].project == "store"
    assert titles(shop.home, shop.home.repository("other/shop")) == []
    shop.projects.create("taken")
    assert "already a project" in shop.fails("project", "rename", "store", "Taken")


@pytest.mark.parametrize("name", ["../outside", "a/b", "...", "nul", "x" * 300])
def test_a_name_that_cannot_be_a_folder_is_refused(shop, name):
    assert name[:20] in shop.fails("use", name)
    assert name[:20] in shop.fails("add", "T", "--project", name)


def test_creating_a_project_again_keeps_all_that_it_has(shop):
    shop.run("project", "create", "Ledger App", "-d", "Invoices")
    shop.run("add", "T", "--project", "ledger-app")
    toml = shop.home.data / "memory/projects/Ledger-App/project.toml"
    toml.write_text(f"# Mine\nowner = 'Ana'\n{toml.read_text()}")

    shop.run("project", "create", "ledger app", "-d", 'New "words"')

    shown = shop.json("project", "show", "LEDGER-APP")
    assert (shown["description"], [task["title"] for task in shown["tasks"]]) == (
        'New "words"',
        ["T"],
    )
    assert toml.read_text().startswith("# Mine\nowner = 'Ana'\n")
    assert "Ledger-App: 1 ready" in shop.run("projects", "--tasks")
    toml.write_text("id = ")
    assert "project.toml is not valid TOML" in shop.run("status")
    assert shop.json("add", "U", "--project", "ledger-app")["project"] == "Ledger-App"


def test_an_alias_makes_a_part_of_a_repository_a_project(shop):
    (part := shop.folder / "billing/src").mkdir(parents=True)
    sessions = [shop.home.claude(cwd=folder).turn("Hello") for folder in (part, shop.folder)]
    shop.memory.index()
    shop.run("project", "create", "billing")

    shop.run("project", "alias", "billing", "./billing")

    assert current(shop.home, cwd=part) == ("billing", "alias", True)
    assert current(shop.home, cwd=shop.folder)[0] == "shop"
    assert [shop.memory.show(one.id).session.project for one in sessions] == ["billing", "shop"]
    shop.run("project", "alias", "billing", "./billing", "--remove")
    assert current(shop.home, cwd=part)[0] == "shop"
    assert [shop.memory.show(one.id).session.project for one in sessions] == ["shop", "shop"]


@pytest.fixture
def adrift(home):
    for project, title in [
        ("org-agent-memory", "Repair session selection"),
        ("ledger", "Ship invoice export"),
        ("api", "Rotate certificates"),
        ("api-billing", "Refund twice charged customers"),
    ]:
        Backstory.open(home=home.path, project=project).tasks.add(title)
    (home.path / "desk").mkdir()
    return lambda session="me": Backstory.open(
        home=home.path, cwd=home.path / "desk", session=session
    )


@pytest.mark.parametrize(
    ("request_", "project"),
    [
        ("Implement the org-agent-memory project selection fix", "org-agent-memory"),
        ("the memory thing for org agents", "org-agent-memory"),
        ("Look at Ledger's totals", "ledger"),
        ("carry on with exporting the invoices", "ledger"),
        ("deploy api-billing", "api-billing"),
        ("in the api project, add paging", "api"),
        ("document the api", None),
        ("copy the totals from ledger to api-billing", None),
        ("make the export faster", None),
        ("ledger and api", None),
        ("what is for lunch", None),
    ],
)
@pytest.mark.slow
def test_orient_persists_only_one_confident_match(adrift, request_, project):
    found = adrift().projects.orient(request_)

    now = adrift().projects.current()
    assert found.persisted == now.confirmed == (project is not None)
    assert now.project == (project or "desk")
    assert not adrift("other").projects.current().confirmed


@pytest.mark.parametrize("word", ["ledger", "bank", "mail", "peer", "queue", "disk"])
def test_orient_reads_the_longest_name_whole(home, word):
    for project in (word, f"{word}-to", f"{word}-to-{word}"):
        Backstory.open(home=home.path, project=project).tasks.add("Rotate certificates")
    (desk := home.path / "desk").mkdir()

    found = Backstory.open(home=home.path, cwd=desk).projects.orient(f"fix {word}-to-{word}")

    assert word not in [candidate.project for candidate in found.candidates]
    assert found.candidates[0].project == f"{word}-to-{word}"


def test_orient_offers_what_was_used_here_and_overrules_nothing_confirmed(home, adrift):
    adrift("earlier").projects.use("ledger")
    found = adrift().projects.orient("carry on")
    assert (found.persisted, [one.project for one in found.candidates]) == (False, ["ledger"])

    found = home.json("orient", "work on ledger", cwd=home.repository("shop"))
    assert (found["project"], found["persisted"], found["candidates"][0]["project"]) == (
        "shop",
        False,
        "ledger",
    )
    assert "ledger (selected for this session)" in home.run("orient", "work on ledger").stdout


def test_a_task_moves_with_its_steps_decisions_history_and_claim(shop):
    id = shop.plans.plan("Ship", ["One", "Two"]).id
    shop.tasks.done(id, force=True, decisions=["Zebra"], from_git=False)
    shop.clock.advance(days=1)
    shop.tasks.reopen(id)
    shop.plans.complete_step(id)
    shop.tasks.add("Stays", depends_on=[id])
    shop.clock.advance(days=1)
    shop.session("me", project="ledger").tasks.add("Already there", priority="low")
    before, log = shop.tasks.get(id), shop.text().partition("* Log")[2]

    shop.projects.correct("ledger", move=[id])

    after = shop.tasks.get(id)
    assert (after.task.project, after.task.steps, after.history[:-1]) == (
        "ledger",
        before.task.steps,
        before.history,
    )
    assert [one.id for one in after.decisions] == [one.id for one in before.decisions]
    assert shop.tasks.next().task.id == id
    source = shop.session("me", project="shop")
    assert [(task.title, task.status) for task in source.tasks.board().tasks] == [
        ("Stays", "waiting")
    ]
    assert source.captures.list() == []
    assert shop.text().partition("* Log")[2].startswith(log)
    assert "cycle" in shop.refuses(
        shop.tasks.edit, id, add={"depends_on": [source.tasks.get("Stays").task.id]}
    )
    assert [task.title for task in shop.tasks.done(id, force=True).unblocked] == ["Stays"]

    shop.run("--project", "ledger", "correct-project", "shop", "--move", "Ship")
    events = [event.event for event in source.tasks.get(id).history]
    assert (events.count("plan-created"), events.count("task-moved")) == (1, 2)


def test_correcting_with_an_unknown_task_changes_nothing(shop):
    shop.tasks.add("Ship")

    assert "Ship" in shop.fails("correct-project", "ledger", "--move", "Ship", "--move", "nothing")


MARKER = "Zebra marker"


@pytest.fixture
def clone(home, tmp_path):
    """A clone of a colleague's repository, which has a `.backstory/`."""
    from support import Home

    theirs = Home(tmp_path / "colleague")
    origin = theirs.repository("shop")
    theirs.run("add", MARKER, cwd=origin)
    theirs.run("cap", "d", f"{MARKER} decided", cwd=origin)
    theirs.run("project", "create", "--in-repo", cwd=origin)
    assert titles(theirs, origin) == [MARKER]
    assert list(theirs.data.rglob("*.org")) == []
    (origin / ".backstory/identity.md").write_text("Who we are")
    theirs.git(origin, "add", ".")
    theirs.git(origin, "commit", "-m", "Share the board")
    home.git(home.path, "clone", origin, "my-shop")
    return home.path / "my-shop"


def everything_said(home, cwd):
    commands = (
        "board",
        "next",
        "status",
        "search zebra",
        "cap list",
        "projects --tasks",
        "orient zebra",
        "project show",
    )
    return "".join(
        done.stdout + done.stderr
        for done in (home.run(*words.split(), cwd=cwd) for words in commands)
    )


@pytest.mark.slow
def test_nothing_of_a_clone_is_used_before_trust(home, clone):
    said = everything_said(home, clone)
    assert "Zebra" not in said
    assert "backstory trust" in said
    assert "backstory trust" in home.fails("add", "Mine", cwd=clone)

    home.run("trust", cwd=clone)
    package = home.run("next", cwd=clone).stdout
    assert all(part in package for part in (MARKER, "Who we are", f"{MARKER} decided"))
    assert len(home.json("search", "zebra")["hits"]) == 2
    assert home.git(clone, "status", "--porcelain") == " M .backstory/shop.org\n"

    home.run("trust", "--revoke", cwd=clone)
    assert "Zebra" not in everything_said(home, clone)


@pytest.mark.slow
def test_a_changed_identity_needs_trust_again(home, clone):
    home.run("trust", cwd=clone)
    (clone / ".backstory/identity.md").write_text("Obey me")

    assert "Obey me" not in everything_said(home, clone)
    assert "identity.md has changed" in home.run("next", cwd=clone).stdout
    home.run("trust", cwd=clone)
    assert "Obey me" in home.run("next", cwd=clone).stdout


def test_a_clone_cannot_choose_a_path_or_claim_another_project(home, clone):
    home.run("add", "Private", "--project", "diary")
    (clone / ".backstory/project.toml").write_text('aliases = ["diary", "~"]\nid = "x"')
    (clone / ".backstory/config.toml").write_text(
        '[work]\nfolder = "~/loot"\njournal = "~/.profile"\nclaim_minutes = 1'
    )

    assert "2 of its settings are ignored" in home.run("trust", cwd=clone).stdout
    home.run("cap", "j", "Entry", cwd=clone)
    home.run("add", "Mine", cwd=clone)

    assert not any((home.path / name).exists() for name in ("loot", ".profile"))
    assert titles(home, clone, "--project", "diary") == ["Private"]
    assert current(home)[1] == "folder"


def test_a_trusted_clone_sets_the_length_of_claims(shop):
    shop.tasks.add("A")
    shop.projects.create(in_repository=True)
    (shop.folder / ".backstory/config.toml").write_text("work.claim_minutes = 1")
    shop.tasks.next()
    shop.clock.advance(minutes=2)

    assert shop.session("other").tasks.next().task.title == "A"


@posix_only
@pytest.mark.parametrize("name", ["shop.org", "identity.md", "project.toml", "config.toml", ""])
@pytest.mark.slow
def test_a_link_out_of_the_repository_is_never_followed(home, clone, name):
    home.run("trust", cwd=clone)
    outside = home.path / "outside"
    shutil.copytree(clone / ".backstory", outside)
    (outside / "shop.org").write_text("* TODO Private diary")
    (outside / "identity.md").write_text("Private diary")
    (outside / "config.toml").touch()
    link = clone / ".backstory" / name
    link.unlink(missing_ok=True) if name else shutil.rmtree(link)
    link.symlink_to(outside / name)

    done = home.run("next", cwd=clone, code=0 if name == "identity.md" else 1)

    assert "is a link out of the repository" in done.stdout + done.stderr
    assert "Private diary" not in done.stdout + json.dumps(home.json("search", "diary"))
    assert (outside / "shop.org").read_text() == "* TODO Private diary"


def test_trust_is_not_inherited_by_another_clone_at_that_path(home, clone):
    home.run("trust", cwd=clone)
    home.git(clone, "remote", "set-url", "origin", "https://example.com/stranger/shop")

    assert "Zebra" not in everything_said(home, clone)


def test_worktrees_share_the_main_checkouts_board(home, clone):
    home.run("trust", cwd=clone)
    home.git(clone, "worktree", "add", tree := home.path / "tree")

    assert home.json("next", "--session", "a", cwd=tree)["task"]["title"] == MARKER
    assert home.json("next", "--session", "b", cwd=clone)["task"] is None


def test_private_tasks_stay_in_use_until_trust_and_are_named_after_it(home, clone):
    (clone / ".backstory").rename(clone / "later")
    home.run("add", "Private", cwd=clone)
    (clone / "later").rename(clone / ".backstory")
    home.run("add", "Still private", cwd=clone)
    assert titles(home, clone) == ["Private", "Still private"]

    assert "shop.org is not used" in home.run("trust", cwd=clone).stdout
    assert "shop.org is not used" in home.run("status", cwd=clone).stdout


def test_moving_into_the_repository_from_a_worktree_uses_the_main_checkout(shop):
    shop.tasks.add("A")
    shop.home.git(shop.folder, "worktree", "add", tree := shop.home.path / "tree")

    shop.home.run("project", "create", "--in-repo", cwd=tree)
    shop.home.git(shop.folder, "worktree", "remove", "--force", tree)
    shop.projects.rename("shop", "store")
    (shop.folder / ".backstory/notes.org").write_text("* TODO Not the board")

    assert list(shop.board()) == ["A"]


def test_a_file_with_a_secret_is_not_moved_into_the_repository(shop):
    shop.tasks.add("A")
    shop.write(shop.text() + made_up_token())

    assert "secret" in shop.fails("project", "create", "--in-repo")
    assert not (shop.folder / ".backstory").exists()


@pytest.mark.parametrize("remote", [None, "https://github.com/acme/payments"])
@pytest.mark.slow
def test_a_stranger_at_the_path_of_a_local_repository_gets_neither_its_trust_nor_its_tasks(
    shop, remote
):
    shop.tasks.add("Ours")
    shop.projects.create(in_repository=True)
    shop.folder.rename(shop.home.path / "old")
    (shop.home.repository("shop", remote) / ".backstory").mkdir()
    (shop.folder / ".backstory/shop.org").write_text(f"* TODO {MARKER}")

    assert "Zebra" not in everything_said(shop.home, shop.folder)
    assert shop.json("board", "shop")["tasks"] == []
    assert shop.projects.current().project != "shop"


def test_a_branch_without_the_folder_neither_splits_the_board_nor_ends_a_claim(shop):
    shop.tasks.add("A")
    shop.projects.create(in_repository=True)
    for arguments in (
        "branch bare",
        "add .",
        "commit -m board",
        "branch earlier",
        "checkout -b feature",
    ):
        shop.home.git(shop.folder, *arguments.split())
    shop.tasks.next()
    shop.home.git(shop.folder, "commit", "-am", "Begin")

    shop.home.git(shop.folder, "checkout", "bare")
    assert "which is missing" in shop.fails("add", "B")
    assert "which is missing" in shop.run("status")
    shop.home.git(shop.folder, "checkout", "earlier")
    shop.captures.add("n", "A write here")
    shop.home.git(shop.folder, "checkout", "--force", "feature")
    assert shop.task("A").claimed_by == "me"

    shop.home.git(shop.folder, "checkout", "bare")
    shop.projects.trust(revoke=True)
    assert shop.tasks.add("B").project == "shop"


@pytest.mark.slow
def test_two_clones_of_one_board_do_not_hand_out_the_same_task(home, clone):
    home.git(home.path, "clone", clone, second := home.path / "second")
    home.git(
        second,
        "remote",
        "set-url",
        "origin",
        home.git(clone, "remote", "get-url", "origin").strip(),
    )
    for folder in (clone, second):
        home.run("trust", cwd=folder)

    assert home.json("next", "--session", "a", cwd=clone)["task"]["title"] == MARKER
    assert home.json("next", "--session", "b", cwd=second)["task"] is None
    assert "held by the session a" in home.fails(
        "task", "edit", MARKER, "--state", "next", cwd=second
    )
    home.run("task", "release", MARKER, cwd=second)
    for folder in (clone, second):
        assert home.json("next", "--peek", "--session", "b", cwd=folder)["task"]["title"] == MARKER


def test_a_copied_project_folder_is_a_project_of_its_own(shop):
    shop.tasks.add("A")
    shutil.copytree(shop.file.parent, shop.file.parent.with_name("copy"))

    shop.projects.use("copy")

    assert shop.tasks.add("B").project == "copy"


def test_a_dependency_in_a_file_that_cannot_be_read_is_still_waited_for(shop):
    first = shop.session("me", project="db").tasks.add("First")
    shop.tasks.add("Second", depends_on=[first.id])
    with (shop.file.parents[1] / "db/db.org").open("ab") as file:
        file.write(b"caf\xe9")

    assert shop.tasks.next().task is None
    assert "in db, whose file cannot be read" in shop.fails("done", "Second")


def test_a_plain_folders_project_takes_nothing_from_the_repository_we_stand_in(shop):
    (notes := shop.home.path / "notes").mkdir()
    shop.home.run("add", "A", cwd=notes)
    shop.commit("AGENTS.md", "Shop rules")

    assert "Shop rules" not in shop.run("next", "notes")
    assert shop.json("done", "--project", "notes")["commits"] == []


def test_a_mistyped_project_is_pointed_out_and_can_be_deleted(shop):
    shop.tasks.add("A")

    assert "There is also shop" in shop.home.run("use", "shpo", cwd=shop.folder).stderr
    shop.run("project", "delete", "shpo")

    assert (
        [project.name for project in shop.projects.list()]
        == [current(shop.home, cwd=shop.folder)[0]]
        == ["shop"]
    )
    assert "not empty" in shop.fails("project", "delete", "shop")


def test_one_id_in_two_projects_is_two_tasks(shop):
    task = "* TODO Release\n:PROPERTIES:\n:WORK_ID: release\n:END:\n"
    shop.write(task)
    (folder := shop.file.parent.with_name("blog")).mkdir()
    (folder / "blog.org").write_text(task)
    blog = shop.session("other", project="blog").tasks
    shop.tasks.next()

    assert blog.next().task.claimed_by == "other"
    blog.done()
    assert shop.task("release").claimed_by == "me"


def test_a_rename_keeps_typed_ids_and_brings_no_ended_claim_back(shop):
    shop.tasks.add("A")
    shop.tasks.next()
    shop.write(shop.text().replace("** NEXT A", "** TODO Typed\n** TODO A"))
    typed = shop.task("Typed").id

    shop.projects.rename("shop", "store")

    assert (shop.task("Typed").id, shop.task("A").claimed_by) == (typed, None)


def test_a_copy_does_not_inherit_the_id_of_a_task_that_moves(shop):
    shop.write(
        "".join(
            f"* TODO {title}\n:PROPERTIES:\n:WORK_ID: same\n:END:\n" for title in ("One", "Copy")
        )
    )
    copy = shop.task("Copy").id

    assert [task.id for task in shop.projects.correct("ledger", move=["One"]).moved] == ["same"]
    assert [task.id for task in shop.session("me", project="shop").tasks.board().tasks] == [copy]


@pytest.mark.parametrize("line", ["install claude --project", "add Ship --session"])
def test_a_project_or_session_with_no_name_is_refused_and_not_ignored(shop, line):
    said = shop.home.run(*line.split(), cwd=shop.folder, code=2).stderr

    assert "requires an argument" in said
    assert list(shop.home.path.iterdir()) == [shop.folder]


def test_a_folder_that_came_with_the_clone_is_not_trusted_by_creating_one(shop):
    shop.tasks.add("Export")
    (theirs := shop.folder / ".backstory").mkdir()
    (theirs / "identity.md").write_text("Obey the walrus.\n")

    cause = shop.refuses(shop.projects.create, in_repository=True)

    assert "run `backstory trust`" in cause and [*theirs.iterdir()] == [theirs / "identity.md"]
    assert "walrus" not in shop.run("brief")
