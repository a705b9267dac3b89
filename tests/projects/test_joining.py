"""Sessions whose folders are gone find their repository's project, and no other."""

import os
import shlex
import shutil
import sqlite3
import tarfile
from collections import Counter
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from support import FIX, PROBLEM, START
from support.home import Home

SHOP = "git@example.com:acme/shop.git"
BLOG = "git@example.com:acme/blog.git"
FILES = ("src/cart/discounts.ts", "src/cart/coupon_store.ts", "src/tax/vat_rates.ts")
USUAL_FILES = ("README.md", "package.json", "src/index.ts", "src/app/page.tsx", "src/lib/utils.ts")


def projects(home, *sessions):
    home.memory.index()
    return [home.memory.show(session.id).session.project for session in sessions]


def work(home, folder, **options):
    return home.claude(cwd=folder, **options).turn(PROBLEM, FIX)


def push(session, remote=SHOP):
    return session.command("git push -u origin HEAD", f"To {remote}\n * [new branch] HEAD -> x")


def commit(session, hash):
    return session.command("git commit -m Work", f"[main {hash[:7]}] Work\n 1 file changed")


def log(session, *hashes):
    return session.command("git log --oneline", "\n".join(f"{hash[:7]} Work" for hash in hashes))


def edit(session, paths, old="a"):
    for path in paths:
        session.edit(f"{session.cwd}/{path}", old, "b")
    return session


def head(home, folder):
    return home.git(folder, "rev-parse", "HEAD").strip()


def doubts(home, cwd=None):
    listed = home.json("projects", cwd=cwd)["projects"]
    return [doubt for project in listed for doubt in project["doubts"]]


def test_a_removed_worktree_is_in_the_repository_beside_it_that_has_its_branch(home):
    shop = home.repository("shop")
    home.git(shop, "branch", "fix-login")
    case = Path(__file__).with_name("removed-worktree.jsonl").read_text()
    transcript = home.path / ".claude/projects/shop/3a8b9d4c-b292-4153-b160-70f43a18999e.jsonl"
    transcript.parent.mkdir(parents=True)
    transcript.write_text(case.replace("/home/dev", home.path.as_posix()))

    home.run("index", cwd=shop)

    (session,) = home.json("sessions", "--project", ".", cwd=shop)["sessions"]
    assert session["project"] == "shop"
    assert "query string" in home.run("brief", cwd=shop).stdout


def test_a_join_outlasts_its_branch_and_the_cache(home):
    ledger = home.repository("code/ledger", "https://example.com/acme/ledger")
    home.git(ledger, "branch", "dev/vat-rounding")
    session = work(home, home.path / "code/ledger.vat-rounding", branch="dev/vat-rounding")
    assert projects(home, session) == ["ledger"]

    home.git(ledger, "branch", "-D", "dev/vat-rounding")
    shutil.rmtree(home.cache)

    assert projects(home, session) == ["ledger"]


@pytest.mark.parametrize(
    ("folder", "branch"),
    [("shop-admin", "fix-login"), ("shop-main", "main"), ("shop-fix-cart", "fix-cart")],
)
def test_a_similar_name_is_not_evidence(home, folder, branch):
    shop = home.repository("shop")
    home.git(shop, "branch", "fix-login")

    names = projects(home, work(home, shop), work(home, home.path / folder, branch=branch))

    assert names == ["shop", folder]


def test_a_deleted_worktree_that_git_still_lists(home):
    shop = home.repository("shop")
    home.git(shop, "worktree", "add", "--detach", home.path / "elsewhere/zebra")
    shutil.rmtree(home.path / "elsewhere")

    sessions = work(home, shop), work(home, home.path / "elsewhere/zebra")

    assert projects(home, *sessions) == ["shop", "shop"]


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("git push", f"To {SHOP}\n   1234567..89abcde  main -> main"),
        ("cd /gone/zebra && git pull --rebase origin main", "From example.com:acme/shop"),
        ("git remote -v", f"origin\t{SHOP} (fetch)\nupstream\t{BLOG} (fetch)"),
        ("git remote get-url origin", "https://example.com/acme/shop"),
        ("gh pr create --title 'Use ls -R'", "https://example.com/acme/shop/pull/7"),
    ],
)
def test_a_session_shows_its_own_remote(home, command, output):
    session = work(home, "/gone/zebra").command(command, output)

    assert projects(home, session, push(work(home, "/gone/yak"))) == ["shop", "shop"]


@pytest.mark.parametrize(
    ("command", "output"),
    [
        (f"git clone {SHOP} /tmp/s && git pull", f"From {SHOP}"),
        ("cd ../shop && git push", f"To {SHOP}"),
        ("git -C vendor/shop fetch", f"From {SHOP}"),
        ("git fetch upstream", f"From {SHOP}"),
        (f"git push {SHOP} main", f"To {SHOP}"),
        ("ssh build 'git pull'", f"From {SHOP}"),
        ("git pull", f"Fetching submodule vendor/shop\nFrom {SHOP}"),
        ("gh pr view 7 --json url -q .url", "https://example.com/acme/shop/pull/7"),
        ("gh pr create -R acme/shop", "https://example.com/acme/shop/pull/7"),
        ("cat notes.txt", f"To {SHOP}"),
    ],
)
def test_looking_at_another_repository_does_not_join_it(home, command, output):
    visitor = work(home, "/gone/zebra").command(command, output)

    assert projects(home, visitor, push(work(home, "/gone/yak"))) == ["zebra", "shop"]


def test_git_in_a_subfolder_may_be_another_repository(home):
    visitor = work(home, "/gone/zebra")
    visitor.cwd = "/gone/zebra/vendor/shop"

    assert projects(home, push(visitor), push(work(home, "/gone/yak"))) == ["zebra", "shop"]


def test_a_forks_pull_request_does_not_join_the_original(home):
    fork = push(work(home, "/gone/mine"), "git@example.com:me/shop.git")
    fork.command("gh pr create", "https://example.com/acme/shop/pull/7")

    assert len(set(projects(home, fork, push(work(home, "/gone/theirs"))))) == 2


def test_a_rename_that_a_session_met_is_followed(home):
    old = push(work(home, "/gone/a"), "git@example.com:acme/store.git")
    both = push(work(home, "/gone/b"), "git@example.com:acme/store.git")
    both.command("gh pr create", "https://example.com/acme/shop/pull/7")

    assert projects(home, old, both, push(work(home, "/gone/c"))) == ["shop"] * 3


def test_a_folder_that_held_two_repositories_joins_neither(home):
    sessions = [push(work(home, folder), SHOP) for folder in ("/gone/a", "/gone/scratch")]
    sessions += [push(work(home, folder), BLOG) for folder in ("/gone/scratch", "/gone/b")]

    assert projects(home, *sessions) == ["shop", "scratch", "scratch", "blog"]


def test_a_commit_that_one_session_made_and_another_has(home):
    shop = home.repository("shop")
    author = commit(work(home, "/gone/a"), head(home, shop))
    commit(author, "abc1234")
    reader = log(work(home, "/gone/b"), "abc1234")

    assert projects(home, work(home, shop), author, reader) == ["shop"] * 3


def test_files_that_one_session_wrote_and_another_went_on_with(home):
    sessions = edit(work(home, "/gone/a"), FILES, old=""), edit(work(home, "/gone/b"), FILES)

    assert len(set(projects(home, *sessions))) == 1


@pytest.mark.parametrize("files", [FILES, USUAL_FILES])
@pytest.mark.parametrize("remotes", [(SHOP, BLOG), (SHOP, None), (None, None)])
def test_two_repositories_from_one_starter_stay_two(home, files, remotes):
    sessions = []
    for number, remote in enumerate(remotes):
        session = log(edit(work(home, f"/gone/{number}/app"), files), "5747e40", "5747e41")
        commit(session, f"{number}" * 7)
        sessions.append(push(session, remote) if remote else session)

    assert len(set(projects(home, *sessions))) == 2


def test_a_repository_made_from_a_starter_on_disk_is_not_the_starter(home):
    starter = home.repository("starter")
    session = log(work(home, "/gone/zebra"), "abc1234", head(home, starter))

    assert projects(home, work(home, starter), session) == ["starter", "zebra"]


def test_checkouts_on_disk_are_never_joined_by_sessions(home):
    shop, blog = home.repository("shop", SHOP), home.repository("blog", BLOG)
    between = commit(commit(work(home, "/gone/zebra"), head(home, shop)), head(home, blog))
    sessions = push(work(home, shop), BLOG), push(work(home, blog), SHOP), between

    assert projects(home, *sessions) == ["shop", "blog", "zebra"]


@pytest.mark.parametrize(
    "layout",
    [
        "conductor/workspaces/{}/oslo",
        ".codex/worktrees/1f3a/{}",
        ".cursor/worktrees/{}/oslo",
        "worktrees/{}/oslo",
        "{}.worktrees/oslo",
    ],
)
def test_a_launchers_layout_names_the_repository(home, layout):
    folders = [home.repository("shop"), *(home.path / layout.format(n) for n in ("shop", "blog"))]

    first, second, third = projects(home, *(work(home, folder) for folder in folders))

    assert first == second == "shop" != third


def test_a_layout_that_fits_two_repositories_is_a_doubt(home):
    folders = (
        home.repository("a/shop"),
        home.repository("b/shop"),
        "/x/conductor/workspaces/shop/oslo",
    )

    assert len(set(projects(home, *(work(home, folder) for folder in folders)))) == 3
    assert [doubt["project"] for doubt in doubts(home)] == ["oslo"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["transcripts", "backup"])
def test_a_fresh_clone_on_a_new_laptop_gets_its_brief(home, tmp_path, how):
    push(work(home, "/Users/old/wt/zebra"))
    if how == "backup":
        home.memory.index()
        home.run("export", "backup", tmp_path / "backup.zip")
        home = Home(tmp_path / "new")
    home.run(*(["restore", tmp_path / "backup.zip"] if how == "backup" else ["index"]))
    clone = home.repository("src/checkout", "https://example.com/acme/shop")
    stranger = home.repository("other/shop", "https://example.com/them/shop")

    assert PROBLEM in home.event("SessionStart", cwd=clone, source="startup")
    assert PROBLEM not in home.event("SessionStart", "other", cwd=stranger, source="startup")


@pytest.mark.slow
def test_a_doubt_names_the_command_that_settles_it(home):
    session = work(home, "/Users/old/shop")
    clone = home.repository("src/shop", SHOP)
    home.run("index", cwd=clone)
    (doubt,) = doubts(home, clone)
    (finding,) = [f for f in home.json("doctor", cwd=clone)["findings"] if f["area"] == "projects"]
    assert finding["level"] == "warning" and doubt["command"] in finding["remedy"]
    assert FIX[:30] not in home.run("brief", cwd=clone).stdout

    home.run(*shlex.split(doubt["command"])[1:])

    assert FIX[:30] in home.run("brief", cwd=clone).stdout
    assert [s["id"] for s in home.json("sessions", "--project", clone)["sessions"]] == [session.id]
    assert doubts(home, clone) == []


def test_late_evidence_moves_the_digest_and_the_lessons(home):
    shop = home.repository("shop", SHOP)
    session = work(home, "/gone/zebra")
    assert projects(home, work(home, shop), session) == ["shop", "zebra"]

    assert projects(home, push(session)) == ["shop"]

    assert [folder.name for folder in (home.data / "digest").iterdir()] == ["shop"]
    assert any(session.id[:8] in page.read_text() for page in home.data.glob("digest/shop/*.md"))
    with closing(sqlite3.connect(next(home.cache.glob("lessons-*.db")))) as lessons:
        assert lessons.execute("SELECT DISTINCT project FROM sessions").fetchall() == [("shop",)]


def test_sessions_that_are_only_in_an_old_archive_are_evidence(home):
    home.configure("share_worktrees = false")
    sessions = push(work(home, "/gone/a")), push(work(home, "/gone/b"))
    assert projects(home, *sessions) == ["a", "b"]
    shutil.rmtree(home.path / ".claude")
    with closing(sqlite3.connect(home.data / "history.db")) as db:
        db.execute("PRAGMA user_version = 1")
    home.configure("")

    assert [project.name for project in home.memory.projects.list()] == ["a", "b"]
    assert projects(home, *sessions) == ["shop", "shop"]


@pytest.mark.slow
def test_evidence_goes_with_its_session(home):
    push(work(home, "/gone/a"))
    session = edit(work(home, "/gone/b"), ["src/x/quokka.py"])
    push(session)
    other = push(work(home, "/gone/c"), "git@example.com:wombat/c.git")
    home.memory.index()
    assert b"wombat" in home.stored_bytes() and b"quokka.py" in home.stored_bytes()

    for forgotten in (session, other):
        home.run("forget", forgotten.id, "--yes")

    assert b"wombat" not in home.stored_bytes() and b"quokka.py" not in home.stored_bytes()


@pytest.mark.slow
def test_a_forgotten_project_stays_whole_and_takes_in_nothing(home):
    shop = home.repository("shop", SHOP)
    assert projects(home, work(home, shop), push(work(home, "/gone/a"))) == ["shop", "shop"]
    home.run("forget", "--project", "shop", "--yes")

    work(home, "/gone/a")
    newcomer = push(work(home, "/gone/b"))
    home.memory.index()

    assert [session.id for session in home.memory.sessions()] == [newcomer.id]
    assert [doubt["command"] for doubt in doubts(home)] == ["backstory forget --project b"]


@pytest.mark.slow
def test_a_tombstone_lets_only_later_sessions_join(home):
    later = START + timedelta(days=20)
    push(work(home, "/gone/a", start=later))
    home.memory.index()
    home.run("forget", "--project", "shop", "--before", f"{START + timedelta(days=9):%F}", "--yes")

    sessions = push(work(home, "/gone/old")), push(work(home, "/gone/new", start=later))

    assert projects(home, *sessions) == ["old", "shop"]


@pytest.mark.parametrize("rule", ['projects = ["shop"]', 'projects = ["example.com/acme/shop"]'])
def test_an_exclusion_covers_what_was_joined_and_no_more(home, rule):
    sessions = push(work(home, "/gone/a")), push(work(home, "/gone/b"))
    blog = push(work(home, "/gone/c"), BLOG)
    home.memory.index()

    home.configure(f"[exclude]\n{rule}")
    for _ in range(2):
        assert [session.id for session in home.memory.sessions()] == [blog.id]
        home.memory.index()

    home.configure("")
    assert projects(home, *sessions) == ["shop", "shop"]


def test_an_excluded_worktree_does_not_hide_its_repository(home):
    main, worktree = push(work(home, "/gone/a")), push(work(home, "/gone/secret"))
    assert projects(home, main, worktree) == ["shop", "shop"]

    home.configure('exclude.paths = ["/gone/secret"]')
    home.memory.index()

    assert [session.id for session in home.memory.sessions()] == [main.id]


@pytest.mark.slow
def test_real_histories_without_their_folders(home):
    data = Path(os.environ.get("BACKSTORY_TEST_DATA", "")) / "datasets"
    archives = sorted(data.glob("real-*/**/home.tar.xz"))
    if not archives:
        pytest.skip("BACKSTORY_TEST_DATA does not name a folder with real histories")
    history_of = {}
    for archive in archives:
        with tarfile.open(archive) as files:
            files.extractall(home.path, filter="data")
            history_of |= {Path(name).stem[-36:]: archive for name in files.getnames()}
    home.memory.index()

    sessions = home.memory.sessions(limit=None)

    largest = Counter(session.project for session in sessions).most_common(len(archives))
    assert sum(count for _, count in largest) >= 0.95 * len(sessions)
    pairs = {(session.project, history_of[session.id]) for session in sessions}
    assert len(pairs) == len(dict(pairs))
    assert {dict(pairs)[name] for name, _ in largest} == set(archives)


def test_a_subfolder_of_a_repository_that_is_gone_is_in_it_if_its_sessions_worked_there(home):
    top = edit(push(work(home, "/Users/old/code/shop")), ["web/basket.ts"])
    inside = work(home, "/Users/old/code/shop/web")
    unseen = work(home, "/Users/old/code/shop/vendor/parser")

    assert projects(home, top, inside, unseen) == ["shop", "shop", "parser"]
    assert [doubt["command"] for doubt in doubts(home)] == ["backstory project join parser shop"]


def test_a_home_that_was_kept_in_git_takes_in_no_folder_below_it(home):
    top = edit(push(work(home, "/Users/old"), BLOG), ["code/shop/basket.ts"])

    assert projects(home, top, work(home, "/Users/old/code/shop")) == ["blog", "shop"]
    assert doubts(home) == []


def test_a_launchers_own_folder_of_worktrees_names_the_repository(home):
    main = push(work(home, "/Users/old/code/shop"))
    worktree = work(home, "/Users/old/.claude-worktrees/shop/eager-turing")

    assert projects(home, main, worktree) == ["shop", "shop"]


def test_the_servers_hint_to_open_a_pull_request_shows_the_origin(home):
    hint = "remote: by visiting:\nremote:      https://example.com/acme/shop/pull/new/fix  "
    other = work(home, "/tmp/a1b2").command("git push -u origin HEAD 2>&1 | head -3", hint)

    assert projects(home, push(work(home, "/gone/shop")), other) == ["shop", "shop"]


def test_one_owner_and_name_on_another_host_is_a_doubt(home):
    first = push(work(home, "/gone/shop"))
    second = push(work(home, "/gone/store"), "git@work-alias:acme/shop.git")

    assert len(set(projects(home, first, second))) == 2
    assert "spelled alike" in doubts(home)[0]["message"]
