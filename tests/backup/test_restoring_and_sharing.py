"""A restore brings back what was lost, and a backup can be of one project, or of a read-only store."""

import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest
import zstandard

from backstory import Backstory

from support import Home, as_ordinary_user, posix_only, snapshot
from support.machines import backup, to_own_folder

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("lose", [lambda path: path.unlink(), lambda path: path.write_text("")])
@pytest.mark.parametrize("where", ["memory", "own folder", "repository"])
@pytest.mark.parametrize("has_job_run", [False, True])
def test_a_lost_board_and_a_lost_fact_are_back_after_a_restore(shop, where, lose, has_job_run):
    shop.tasks.add("Export")
    shop.facts.remember("Deploys need the VPN", slug="vpn", scope="project")
    if where == "own folder":
        to_own_folder(shop)
    elif where == "repository":
        shop.projects.create(in_repository=True)
    file = backup(shop)
    paths = [shop.projects.current().file, type(file)(shop.facts.get("vpn").path)]
    before = [path.read_bytes() for path in paths]
    for path in paths:
        lose(path)
    if has_job_run:
        shop.memory.index()

    assert shop.memory.exports.restore(file, dry_run=True).memory == "merged" and not shop.board()
    assert shop.memory.exports.restore(file).memory == "merged"

    assert [path.read_bytes() for path in paths] == before
    assert shop.found("export vpn", kind=None) and not shop.memory.status().health.problems
    assert shop.memory.exports.restore(file).memory == "unchanged"


@pytest.mark.parametrize("project", [None, "shop"])
@pytest.mark.parametrize("loss", ["clone", "board"])
def test_a_backup_has_what_is_only_kept_in_git(shop, tmp_path, loss, project):
    if loss == "clone":
        shop.projects.create(in_repository=True)
    shop.run("add", "Export")
    shutil.rmtree(shop.folder) if loss == "clone" else shop.write("")
    other = Home(tmp_path / "other")

    other.memory.exports.restore(
        shop.home.memory.exports.backup(tmp_path / "b.zip", project=project).path
    )
    other.memory.restore_missing()

    there = Backstory.open(home=other.path, project="shop")
    assert [task.title for task in there.tasks.board().tasks] == ["Export"]


def test_doctor_names_what_is_missing(shop):
    shop.tasks.add("Export")
    shop.memory.index()
    shop.write("")

    assert "backstory missing" in shop.run("doctor")


def test_an_older_backup_undoes_no_later_change(shop):
    shop.tasks.add("Export")
    shop.facts.remember("The port is 1", slug="port")
    file = backup(shop)
    shop.tasks.edit("Export", title="Export all")
    shop.facts.remember("The port is 2", slug="port")
    shop.memory.index()
    shop.file.unlink()

    shop.memory.exports.restore(file)

    assert set(shop.board()) == {"Export all"} and shop.known() == ["The port is 2"]
    assert not shop.memory.conflicts()


def test_an_older_backup_does_not_forget_again_what_was_lifted(shop, tmp_path):
    shop.talk("s1", days=1).turn("Fix the cart")
    shop.memory.index()
    tombstone = shop.memory.forget("s1").tombstone
    older = backup(shop)
    shop.memory.lift(tombstone)
    other = Home(tmp_path / "other")
    other.memory.exports.restore(backup(shop))

    for memory in (shop.memory, other.memory):
        assert memory.exports.restore(older).sessions.erased == []
        assert [session.id for session in memory.sessions()] == ["s1"] and not memory.tombstones()


def all_bytes(file, folder):
    with zipfile.ZipFile(file) as archive:
        archive.extractall(folder)
    with closing(sqlite3.connect(folder / "history.db")) as db:
        bodies = [zstandard.decompress(body) for (body,) in db.execute("SELECT body FROM blocks")]
    files = [bytes(path) + path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    return b"\n".join([*files, *bodies]).lower()


def test_a_backup_of_one_project_has_nothing_else_and_erases_nothing(shop, tmp_path):
    home, other = shop.home, Home(tmp_path / "colleague")
    shop.talk("s1", days=1).user("Fix the cart").command("cat .env", "walrus=1").answer("Fixed.")
    shop.tasks.add("Export")
    shop.facts.remember("Deploys need the VPN", scope="project")
    home.claude("s2", cwd="/code/walrus").turn("Feed the walrus")
    home.claude("s3", cwd="/code/walrus").turn("Wash the walrus")
    shop.session("x", project="walrus").tasks.add("Bill the walrus")
    shop.facts.remember("I am the walrus")
    shop.facts.observe("The walrus sleeps")
    shop.captures.add("journal", "Met the walrus")
    shop.memory.index()
    shop.memory.forget("s3")
    home.configure('[exclude]\npaths = [".env", "/code/walrus/private"]')
    other.claude("s3").turn("The colleague's own")
    other.memory.facts.remember("Tea is at four")
    other.memory.index()

    done = shop.json("export", "backup", tmp_path / "shop.zip", "--project", "shop")
    other.memory.exports.restore(done["path"])

    assert (done["project"], done["sessions"]) == ("shop", 1)
    assert b"walrus" not in all_bytes(done["path"], tmp_path / "unpacked")
    there = Backstory.open(home=other.path, project="shop")
    assert sorted(session.id for session in other.memory.sessions()) == ["s1", "s3"]
    assert [task.title for task in there.tasks.board().tasks] == ["Export"]
    assert [fact.description for fact in there.facts.list()] == ["Deploys need the VPN"]
    shop.tasks.edit("Export", title="Export all")
    assert shop.memory.exports.restore(done["path"]).memory == "unchanged"
    assert "No project is named" in shop.fails("export", "backup", "b.zip", "--project", "nope")


@posix_only
def test_a_store_that_is_read_only_is_backed_up_to_another_disk(shop, tmp_path):
    shop.talk("s1", days=1).turn("Fix the cart")
    shop.facts.remember("Deploys need the VPN")
    shop.memory.index()
    shop.tasks.add("Not committed yet")
    (disk := tmp_path / "disk").mkdir()
    paths = [path for top in (shop.home.data, shop.home.cache) for path in (top, *top.rglob("*"))]
    before = snapshot(shop.home.path)
    for path in paths:
        path.chmod(0o500 if path.is_dir() else 0o400)
    try:
        shop.run("export", "backup", disk / "b.zip", prefix=as_ordinary_user())
    finally:
        for path in paths:
            path.chmod(0o700)

    assert snapshot(shop.home.path) == before and [path.name for path in disk.iterdir()] == [
        "b.zip"
    ]
    other = Home(tmp_path / "other")
    other.memory.exports.restore(disk / "b.zip")
    there = Backstory.open(home=other.path, project="shop")
    assert [task.title for task in there.tasks.board().tasks] == ["Not committed yet"]
    assert other.ids("cart", kind="session") == ["s1"] and other.ids("vpn")
