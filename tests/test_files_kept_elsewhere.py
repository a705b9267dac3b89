"""What has left `memory/` for another place is not deleted by a merge, nor missed by a purge."""

import shutil

import pytest
from machines import Machine, agree

from support import posix_only


def in_turn(*machines):
    for one in machines:
        one.clock.advance(minutes=1)
        one.sync()


def backup(machine):
    machine.clock.advance(minutes=1)
    return machine.memory.exports.backup("../b.zip", force=True).path


def restored(machine, name="new"):
    new = Machine(machine.home.path.with_name(name), machine.remote, machine.clock)
    new.memory.exports.restore(backup(machine))
    return new


def to_own_folder(machine, how=shutil.move):
    (folder := machine.home.path / "org").mkdir()
    how(machine.file, folder / "shop.org")
    machine.memory.config.set("work.folder", str(folder))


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
        (a.home.data / "state/trust.json").unlink()
    else:
        a = restored(a)
    if "written" in how:
        a.tasks.add("Import")

    assert not agree(a, b).conflicts

    assert set(b.board()) - {"Import"} == {"Export"} and b.known() == ["Deploys need the VPN"]


@posix_only
@pytest.mark.slow
def test_facts_that_a_backup_could_not_reach_outlast_a_sync_from_where_it_is_restored(pair):
    a, b = pair
    a.facts.remember("Deploys need the VPN", slug="vpn")
    agree(a, b)
    a.clock.advance(minutes=1)
    shutil.rmtree(a.store / "owner/facts")
    (a.store / "owner/facts").symlink_to(a.home.path / "unplugged")

    agree(restored(a), b)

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
    agree(a, b)

    assert set(b.board()) == ({"Export", "Import"} if is_started_again else {"Export"})
    journal = b.files()["journal.org"]
    assert b"Counted the stock" in journal and (b"Swept the floor" in journal) == is_started_again


def test_creating_a_project_again_does_not_make_its_lost_file_an_emptied_one(pair):
    a, b = pair
    a.tasks.add("Export")
    agree(a, b)
    a.file.unlink()

    a.projects.create()
    agree(a, b)

    assert set(b.board()) == {"Export"}


def test_the_only_task_or_a_whole_project_can_still_be_deleted_by_hand(pair):
    a, b = pair
    a.tasks.add("Export")
    agree(a, b)
    a.file.write_text(a.text().partition("** TODO")[0], "utf-8")
    agree(a, b)
    assert not b.board()

    shutil.rmtree(a.file.parent)
    agree(a, b)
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
        (a.home.data / "state/trust.json").unlink()
    else:
        a = restored(restored(a), "newer")

    agree(a, b)

    assert sorted(b.known()) == ["Deploys need the VPN", "Staging is slow"]
    (a.store / "projects/store/facts/vpn.md").unlink()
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

    assert set(b.board()) == {"Export", "Kept at home", "Made on b"}


@pytest.mark.parametrize("is_in_the_repository", [True, False])
@pytest.mark.slow
def test_a_purge_reaches_the_private_copy_of_a_fact(pair, is_in_the_repository):
    a, b = pair
    a.facts.remember("The walrus eats at noon", slug="walrus", scope="project")
    in_turn(a, b)
    a.projects.create(in_repository=True)
    shutil.copytree(a.folder / ".backstory", b.folder / ".backstory")
    if not is_in_the_repository:
        (b.folder / ".backstory/facts/walrus.md").unlink()
    b.projects.trust()

    b.facts.purge("walrus")
    in_turn(b, a, b)

    assert b"walrus eats" not in a.home.stored_bytes() + b.home.stored_bytes() + a.on_remote()


@pytest.mark.slow
def test_forgetting_reaches_org_files_and_facts_that_are_not_in_use(pair):
    a, b = pair
    talk, session = a.agent("s1")
    talk.answer("Noted.")
    session.captures.add("note", "The walrus eats at noon")
    session.facts.remember("The walrus eats fish", slug="fish", scope="project")
    a.memory.index()
    to_own_folder(a, shutil.copy)
    new = restored(a)
    b.projects.create(in_repository=True)
    new.sync()
    b.sync()
    b.memory.exports.restore(backup(new))

    for one in (a, new, b):
        one.memory.forget("claude:s1", with_saved=True)

        assert b"walrus eats" not in one.home.stored_bytes()


@pytest.mark.slow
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
    (a.file.parent / "facts/vpn.md").unlink()
    agree(a, b)

    assert not b.known()


@pytest.mark.parametrize("away", ["shop/.backstory", "org"])
@pytest.mark.slow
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
