"""A project is a repository, whatever its folder is called."""

import shutil
from datetime import timedelta

import pytest

from support import FIX, PROBLEM, QUESTION, START


def projects(home, *sessions):
    home.memory.index()
    return [home.memory.show(session.id).session.project for session in sessions]


def work_in(home, folder):
    return home.claude(cwd=folder).turn("Some work")


@pytest.mark.parametrize("remote", [None, "git@example.com:Team/shop.git"])
def test_worktrees_subfolders_links_clones_and_moves_are_one_project(home, remote):
    shop = home.repository("shop", remote)
    (shop / "web/src").mkdir(parents=True)
    home.git(shop, "worktree", "add", home.path / "feature")
    (home.path / "link").symlink_to(shop)
    home.git(home.path, "clone", shop, "second")
    if remote:
        home.git(
            home.path / "second", "remote", "set-url", "origin", "https://example.com/team/shop"
        )
    folders = ("feature", "shop", "shop/web/src", "shop/removed/since", "link", "second")
    sessions = [work_in(home, home.path / name) for name in folders]
    home.memory.index()

    shop.rename(home.path / "renamed")
    sessions.append(work_in(home, home.path / "renamed"))

    assert set(projects(home, *sessions)) == {"shop"}
    assert (
        len(home.json("sessions", "--project", ".", cwd=home.path / "renamed/web")["sessions"]) == 7
    )


@pytest.mark.parametrize(
    "remotes", [(None, None), ("https://example.com/a/api", "https://example.com/b/api")]
)
def test_two_unrelated_api_folders_are_two_projects(home, remotes):
    first = work_in(home, home.repository("a/api", remotes[0]))
    home.memory.index()
    second = work_in(home, home.repository("b/api", remotes[1]))

    assert projects(home, first, second) == ["api", "api-b"]


def test_a_fork_is_its_own_project(home):
    original = home.repository("tool", "https://example.com/them/tool.git")
    home.git(home.path, "clone", original, "mine")
    home.git(home.path / "mine", "remote", "set-url", "origin", "https://example.com/me/tool.git")

    assert len(set(projects(home, work_in(home, original), work_in(home, home.path / "mine")))) == 2


def test_a_folder_that_is_reused_for_another_repository_starts_a_new_project(home):
    first = work_in(home, home.repository("scratch"))
    home.memory.index()
    shutil.rmtree(home.path / "scratch")
    second = work_in(home, home.repository("scratch"))

    assert len(set(projects(home, first, second))) == 2


def test_a_clone_that_changes_its_remote_stays_one_project(home):
    folder = home.repository("x", "https://example.com/old/ledger.git")
    first = work_in(home, folder)
    home.memory.index()
    home.git(folder, "remote", "set-url", "origin", "https://example.com/new/books.git")

    assert projects(home, first, work_in(home, folder)) == ["ledger", "ledger"]


def test_folders_that_are_gone_are_matched_by_what_any_session_recorded(home):
    early = work_in(home, "/gone/checkout/lib")
    unrelated = work_in(home, "/gone/checkout2")
    home.memory.index()
    later = START + timedelta(days=1)
    codex = home.codex(
        cwd="/gone/checkout", remote="ssh://git@example.com:22/team/shop.git", start=later
    )
    windows = home.codex(cwd="C:\\Users\\dev\\s", remote="git@example.com:team/shop", start=later)

    names = projects(home, early, codex.turn("a"), windows.turn("b"), unrelated)

    assert names == ["shop", "shop", "shop", "checkout2"]


def test_a_home_kept_in_git_does_not_swallow_its_folders(home):
    home.git(home.path, "init")
    for name in ("notes", "taxes"):
        (home.path / name).mkdir()

    assert projects(
        home, work_in(home, home.path / "notes"), work_in(home, home.path / "taxes")
    ) == ["notes", "taxes"]


def test_share_worktrees_can_be_turned_off_and_on_again(home):
    shop = home.repository("shop", "https://example.com/team/shop.git")
    home.git(shop, "worktree", "add", home.path / "spike")
    sessions = work_in(home, home.path / "spike"), work_in(home, shop)
    assert projects(home, *sessions) == ["shop", "shop"]

    home.configure("share_worktrees = false")
    assert projects(home, *sessions) == ["spike", "shop"]

    home.configure("share_worktrees = true")
    assert projects(home, *sessions) == ["shop", "shop"]


@pytest.mark.parametrize(
    "rule",
    [
        'projects = ["Client*"]',
        'projects = ["example.com/acme/*"]',
        'paths = ["~/work"]',
        'paths = ["~/w*/**"]',
    ],
)
@pytest.mark.slow
def test_an_excluded_project_is_never_stored_until_the_rule_goes(home, rule):
    folder = home.repository("work/app", "git@example.com:acme/client-app.git")
    home.git(folder, "worktree", "add", home.path / "outside")
    private = [
        home.claude(cwd=cwd).turn("The merger with Initech")
        for cwd in (folder, home.path / "outside")
    ]
    home.claude().turn(PROBLEM, FIX)
    home.configure(f"[exclude]\n{rule}")

    assert home.memory.index().sessions == 1
    assert b"initech" not in home.stored_bytes()
    assert home.prompt(QUESTION, cwd=folder) == ""

    home.configure("")
    home.memory.index()
    assert set(home.ids("initech")) == {session.id for session in private}


def test_excluded_files_and_visits_to_excluded_folders_are_left_out(home):
    home.configure('exclude.paths = ["*.pem", "/vault"]')
    session = home.claude().user("Set it up").edit("/code/shop/certs/a.pem", "", "quokka")
    session.edit("../../vault/list.txt", "", "quokka").edit("/vaulted/b.py", "", "kept")
    session.cwd = "/vault/inner"
    session.command("cat list", "quokka")
    home.memory.index()

    assert home.said(session.id) == ["Set it up", "/vaulted/b.py"]
    assert b"quokka" not in home.stored_bytes()


def test_a_new_exclusion_hides_what_is_held_at_once_and_destroys_nothing(home):
    session = home.claude().turn(PROBLEM, FIX)
    other = home.claude(cwd="/code/blog").user("Go").edit("/code/blog/.env", "", "quokka")
    home.memory.index()
    session.path.unlink()

    home.configure('exclude.projects = ["shop"]\nexclude.paths = [".env"]')
    assert home.ids("invoice") == home.ids("quokka") == []
    assert home.prompt(QUESTION, cwd="/code/blog") == ""
    assert [one.id for one in home.memory.sessions()] == [other.id]
    assert "No session matches" in home.fails("show", session.id)
    home.memory.index()

    home.configure("")
    assert home.ids("invoice") == [session.id]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[exclude]\nproject = ['a']", "unknown setting 'exclude.project'"),
        ("exclude.paths = '~/a'", "exclude.paths must be a list"),
        ("recall.threshold = true", "recall.threshold must be a number"),
        ("[exclude", "is not valid TOML"),
        (b"# caf\xe9", "is not valid UTF-8"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file_and_nothing_is_read(home, text, cause):
    home.claude().turn("Some work")
    home.configure(text)

    message = home.fails("index")

    assert cause in message and "config.toml" in message
    assert not home.data.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_as_windows_saves_them(home, encoding):
    home.claude().turn("Some work")
    home.configure('[exclude]\r\nprojects = ["shop"]  \r\n'.encode(encoding))

    assert home.json("index")["sessions"] == 0


def test_an_ssh_alias_is_the_same_remote_but_another_host_is_not(home):
    first = home.repository("one", "https://example.com/acme/shop")
    home.git(home.path, "clone", first, "two")
    home.git(home.path / "two", "remote", "set-url", "origin", "git@example-work:acme/shop.git")
    gone = [
        home.codex(cwd="/gone/api", remote=f"git@{host}:{host}/api").turn("a")
        for host in ("a", "b")
    ]

    assert projects(home, work_in(home, first), work_in(home, home.path / "two")) == ["shop"] * 2
    assert len(set(projects(home, *gone))) == 2


def test_an_exclusion_holds_whatever_name_the_project_was_given(home):
    work_in(home, "/old/place/shop")
    home.memory.index()
    shop = home.repository("real", "https://example.com/acme/shop")
    home.git(shop, "worktree", "add", home.path / "feature")
    home.configure('share_worktrees = false\nexclude.projects = ["shop"]')
    for folder in (shop, home.path / "feature"):
        home.claude(cwd=folder).turn("quokka")
    visitor = home.claude(cwd="/code/blog").user("Look around").edit(shop / "a.py", "", "quokka")
    visitor.cwd = str(shop)
    visitor.command("ls", "quokka")
    home.memory.index()

    assert home.said(visitor.id) == ["Look around"]
    assert b"quokka" not in home.stored_bytes()


def test_a_new_exclusion_also_hides_visits_that_are_already_held(home):
    shop = home.repository("shop")
    visitor = home.claude(cwd="/code/blog").user("Look around").edit(shop / "a.py", "", "quokka")
    home.memory.index()
    assert home.ids("quokka") == [visitor.id]

    home.configure('exclude.projects = ["shop"]')

    assert home.ids("quokka") == []
    assert home.said(visitor.id) == ["Look around"]


def test_calls_that_name_an_excluded_path_are_left_out(home):
    home.configure('exclude.paths = ["/code/shop/my secrets", "~/keys", ".env"]')
    session = home.claude().user("Look").command("cat 'my secrets/a.txt'", "quokka")
    session.command("source .env && cat ~/notes", "quokka").command("ls ~/keys/", "quokka")
    session.call("Grep", pattern="x", path="/code/shop/my secrets").result("quokka").command("ls")
    home.memory.index()

    assert home.said(session.id) == ["Look", "ls"]


def test_a_checkout_that_cannot_be_inspected_is_a_plain_folder(home):
    folder = home.path / "knot"
    folder.mkdir()
    (folder / "loop").symlink_to("loop")
    (folder / ".git").write_text("gitdir: loop")

    assert projects(home, work_in(home, folder)) == ["knot"]


@pytest.mark.parametrize("make", ["mkdir", "touch"])
def test_an_empty_dot_git_above_a_folder_is_no_repository(home, make):
    (folder := home.path / "scratch/notes").mkdir(parents=True)
    getattr(folder.parent / ".git", make)()
    home.claude(cwd=folder).turn("Hello")

    home.memory.index()

    assert [one.project for one in home.memory.sessions()] == ["notes"]
