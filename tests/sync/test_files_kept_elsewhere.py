"""What has left `memory/` for another place, or was lost there, is not deleted by a merge."""

import shutil
import tomllib
from pathlib import Path

import pytest

from support import as_ordinary_user, posix_only
from support.machines import agree, backup, in_turn, restored, to_own_folder


@pytest.mark.parametrize("how", ["restored", "restored and written to", "revoked", "trust lost"])
@pytest.mark.slow
def test_a_project_that_moved_into_its_repository_is_never_taken_for_deleted(pair, how):
    a, b = pair
    a.tasks.add("Export")
    a.facts.remember("Deploys need the VPN", slug="vpn", scope="project")
    a.facts.remember("The walrus eats at noon", slug="walrus", scope="project")
    agree(a, b)
    a.clock.advance(minutes=1)
    a.projects.create(in_repository=True)
    a.facts.purge("walrus")
    if how == "revoked":
        a.projects.trust(revoke=True)
    elif how == "trust lost":
        a.lose_trust()
    else:
        a = restored(a)
    if "written" in how:
        a.tasks.add("Import")

    assert not agree(a, b, missing="restore").conflicts

    assert set(b.board()) - {"Import"} == {"Export"} and b.known() == ["Deploys need the VPN"]


@posix_only
def test_facts_that_a_backup_could_not_reach_outlast_a_sync_from_where_it_is_restored(pair):
    a, b = pair
    a.facts.remember("Deploys need the VPN", slug="vpn")
    agree(a, b)
    a.clock.advance(minutes=1)
    shutil.rmtree(a.store / "owner/facts")
    (a.store / "owner/facts").symlink_to(a.home.path / "unplugged")

    agree(restored(a), b, missing="restore")

    assert b.known() == ["Deploys need the VPN"]


@pytest.mark.parametrize("way", ["sync", "backup"])
@pytest.mark.parametrize("is_started_again", [False, True])
@pytest.mark.slow
def test_an_org_file_that_is_lost_whole_deletes_nothing(pair, way, is_started_again):
    a, b = pair
    a.tasks.add("Export")
    a.captures.add("journal", "Counted the stock")
    agree(a, b)
    a.clock.advance(minutes=1)
    a.file.unlink()
    (a.store / "journal.org").unlink()
    if is_started_again:
        a.tasks.add("Import")
        a.captures.add("journal", "Swept the floor")

    if way == "backup":
        b.memory.exports.restore(a.memory.exports.backup("b.zip").path)
    agree(a, b, missing="restore")

    assert set(b.board()) == ({"Export", "Import"} if is_started_again else {"Export"})
    journal = b.files()["journal.org"]
    assert b"Counted the stock" in journal and (b"Swept the floor" in journal) == is_started_again


def test_creating_a_project_again_does_not_make_its_lost_file_an_emptied_one(pair):
    a, b = pair
    a.tasks.add("Export")
    agree(a, b)
    a.file.unlink()

    a.projects.create()
    in_turn(a, b)

    assert set(b.board()) == {"Export"}


def test_the_only_task_or_a_whole_project_can_be_deleted_by_hand(pair):
    a, b = pair
    a.tasks.add("Export")
    agree(a, b)
    a.file.write_text(a.text().partition("** TODO")[0], "utf-8")
    agree(a, b, missing="delete")
    assert not b.board()

    shutil.rmtree(a.file.parent)
    agree(a, b, missing="delete")
    assert not b.file.parent.exists()


@pytest.mark.parametrize("loss", ["trust lost", "revoked", "restored twice"])
@pytest.mark.slow
def test_moved_facts_outlast_what_other_machines_have_sent_since(pair, loss):
    a, b = pair
    a.facts.remember("Deploys need the VPN", slug="vpn", scope="project")
    in_turn(a, b)
    a.projects.create(in_repository=True)
    a.projects.rename("shop", "store")
    b.facts.remember("Staging is slow", slug="slow", scope="project")
    b.tasks.add("Export")
    in_turn(b, a)
    backup(a)
    if loss == "revoked":
        a.projects.trust(revoke=True)
    elif loss == "trust lost":
        a.lose_trust()
    else:
        a = restored(restored(a), "newer")

    agree(a, b, missing="restore")

    assert sorted(b.known()) == ["Deploys need the VPN", "Staging is slow"]
    a.delete_by_hand("projects/store/facts/vpn.md")
    agree(a, b)
    assert b.known() == ["Staging is slow"]


@pytest.mark.parametrize("where", ["an empty machine", "the other", "the same"])
@pytest.mark.slow
def test_a_backup_with_an_own_org_folder_deletes_nothing_that_others_sent(pair, where):
    a, b = pair
    a.tasks.add("Export")
    in_turn(a, b)
    to_own_folder(a)
    a.tasks.add("Kept at home")
    b.tasks.add("Made on b")
    in_turn(b, a)

    if where == "an empty machine":
        a = restored(a)
    else:
        (b if where == "the other" else a).memory.exports.restore(backup(a))
    in_turn(a, b)

    at_home = set() if where == "the same" else {"Kept at home"}
    assert set(b.board()) == {"Export", "Made on b", *at_home}


def test_a_file_that_forgetting_has_emptied_does_not_count_as_lost(pair):
    a, b = pair
    talk, session = a.agent("s1")
    talk.answer("Noted.")
    for title in ("One", "Two"):
        session.captures.add("note", title)
    a.facts.remember("Deploys need the VPN", slug="vpn", scope="project")
    a.memory.index()
    in_turn(a, b)

    a.memory.forget("claude:s1", with_saved=True)

    assert a.memory.missing() == [] and not a.sync().missing


@pytest.mark.parametrize("away", ["shop/.backstory", "org"])
def test_a_project_whose_file_is_out_of_reach_cannot_be_deleted(pair, away):
    a, _ = pair
    a.tasks.add("Export")
    a.sync()
    if away == "org":
        to_own_folder(a)
    else:
        a.projects.create(in_repository=True)
    (a.home.path / away).rename(a.home.path / "away")

    assert "shop is " in a.refuses(a.projects.delete, "shop")


@pytest.mark.parametrize("older", ["backup", "remote"])
@pytest.mark.parametrize("gone", ["lost", "started again", "own folder", "revoked"])
@pytest.mark.slow
def test_an_older_copy_that_fills_a_gap_undoes_nothing_newer(pair, tmp_path, gone, older):
    a, b = pair
    a.home.git(tmp_path, "init", "--bare", second := tmp_path / "second.git")
    a.tasks.add("First")
    a.facts.remember("Staging is on port 1", slug="port", scope="project")
    in_turn(a, b)
    b.tasks.add("In the copy")
    copy = backup(b) if older == "backup" else b.memory.sync(second, approve=lambda _: True)
    a.clock.advance(minutes=1)
    a.tasks.add("Later")
    a.facts.remember("Staging is on port 2", slug="port", scope="project")
    in_turn(a)
    if gone == "own folder":
        to_own_folder(a)
    elif gone == "revoked":
        a.projects.create(in_repository=True)
        a.projects.trust(revoke=True)
    else:
        a.file.unlink()
    if gone == "started again":
        a.tasks.add("Anew")
    a.clock.advance(minutes=1)

    if older == "backup":
        a.memory.exports.restore(copy)
    else:
        a.memory.sync(second, approve=lambda _: True)
    in_turn(a, b)

    assert set(b.board()) - {"Anew"} == {"First", "In the copy", "Later"}
    assert b.known() == ["Staging is on port 2"]


def test_what_only_a_backup_has_of_a_lost_file_outlasts_the_sync_after_its_restore(pair):
    a, b = pair
    a.tasks.add("Export")
    in_turn(a, b)
    a.tasks.add("Never synced")
    new = restored(a)
    a.file.unlink()
    a.facts.remember("Deploys need the VPN")

    in_turn(a, a, new, b)

    assert set(b.board()) == {"Export", "Never synced"}


@pytest.mark.parametrize("is_written_to", [True, False])
@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_text("")])
@pytest.mark.parametrize("where", ["own folder", "repository"])
@pytest.mark.slow
def test_a_project_that_loses_its_description_stays_the_same_one(pair, where, lose, is_written_to):
    a, b = pair
    a.tasks.add("Export")
    in_turn(a, b)
    to_own_folder(a) if where == "own folder" else a.projects.create(in_repository=True)
    described = (path := a.file.with_name("project.toml")).read_bytes()

    lose(path)
    if is_written_to:
        a.projects.trust() if where == "repository" else a.tasks.add("Import")
        assert path.read_bytes() == described
    in_turn(a, b)

    assert set(b.board()) == {"Export"} and b.files()["projects/shop/project.toml"] == described


def test_a_new_folder_with_a_projects_former_name_does_not_get_its_id(pair):
    a, _ = pair
    a.tasks.add("Export")
    a.sync()
    a.projects.rename("shop", "store")
    (folder := a.store / "projects/shop").mkdir()

    a.projects.create("shop")

    ids = {tomllib.loads(one.read_text())["id"] for one in folder.parent.glob("*/project.toml")}
    assert len(ids) == 2


@pytest.mark.parametrize(
    ("name", "now"),
    [
        ("projects/shop/shop.org", b""),
        ("projects/shop/shop.org", b"* Tasks\n** TODO Anew\n"),
        ("journal.org", b"\xef\xbb\xbf\r\n"),
        ("journal.org", b"* 2026\n** 2026-07 July\n*** 2026-07-27 Monday\n**** Tasks\n"),
        ("owner/facts/refunds.md", b""),
        ("owner/facts/refunds.md", bytes(90)),
    ],
)
@pytest.mark.slow
def test_what_was_typed_by_hand_comes_back_to_a_file_that_is_emptied(pair, name, now):
    a, b = pair
    a.write("* Tasks\n** TODO Export\n** TODO Refunds\n")
    a.projects.create()
    (a.store / "journal.org").write_text(
        "* 2026\n** 2026-07 July\n*** 2026-07-27 Monday\n**** Tasks\n**** Logs\n"
        "***** 11:20\nExport\n***** 12:00\nRefunds\n"
    )
    a.fact_file("refunds", "---\ndescription: Refunds take a week\n---\n")
    in_turn(a, b)

    (a.store / name).write_bytes(now)

    assert not agree(a, b, missing="restore").conflicts and b"Refunds" in a.files()[name]


def test_one_of_the_tasks_that_were_typed_by_hand_can_be_deleted(pair):
    a, b = pair
    a.write("* Tasks\n** TODO Export\n** TODO Refunds\n")
    a.projects.create()
    in_turn(a, b)

    a.write("* Tasks\n** TODO Export\n")
    agree(a, b, missing="delete")

    assert set(b.board()) == {"Export"}


@pytest.mark.parametrize("how", ["retitled by hand", "retitled", "moved"])
@pytest.mark.slow
def test_a_change_to_the_only_task_that_was_typed_by_hand_is_an_edit(pair, how):
    a, b = pair
    a.write("* Tasks\n** TODO Export\n")
    a.projects.create()
    a.projects.create("other")
    in_turn(a, b)

    if how == "retitled by hand":
        a.write(a.text().replace("Export", "Export as CSV"))
    elif how == "retitled":
        a.tasks.edit("Export", title="Export as CSV")
    else:
        a.projects.correct("other", move=["Export"])

    assert not agree(a, b, missing="delete" if "by hand" in how else None).conflicts
    assert set(b.board()) == (set() if how == "moved" else {"Export as CSV"})


@pytest.mark.parametrize("syncs", [True, False])
@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_project_inherits_nothing_from_a_namesake_that_was_deleted(pair, syncs, is_deleted):
    a, _ = pair
    settle = a.sync if syncs else a.memory.index
    a.projects.create("api", description="Billing")
    settle()
    described = a.store / "projects/api/project.toml"
    shutil.rmtree(described.parent) if is_deleted else described.unlink()
    if is_deleted:
        a.memory.delete_missing()
    settle()
    described.parent.mkdir(exist_ok=True)
    described.with_name("identity.md").write_text("The weather.\n")

    a.session("x", project="api").tasks.add("Forecast")

    assert ("Billing" in described.read_text()) != is_deleted


@posix_only
@pytest.mark.parametrize("name", ["owner", "owner/facts", "projects", "projects/shop"])
@pytest.mark.parametrize("mode", [0o000, 0o400])
@pytest.mark.slow
def test_a_folder_that_cannot_be_read_deletes_nothing(pair, name, mode):
    a, b = pair
    a.tasks.add("Export")
    a.facts.remember("I like tea")
    in_turn(a, b)
    before = b.files()

    (a.store / name).chmod(mode)
    try:
        cause = a.home.fails("sync", cwd=a.folder, prefix=as_ordinary_user())
    finally:
        (a.store / name).chmod(0o700)

    b.sync()
    assert b.files() == before and "Permission denied" in cause
