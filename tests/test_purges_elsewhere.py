"""Erasing reaches the copies that are not in use, and those that were out of reach at the time."""

import shutil

import pytest
from machines import backup, in_turn, restored, to_own_folder

pytestmark = pytest.mark.slow
WALRUS = "The walrus eats at noon"


def saved_in_a_session(machine):
    talk, session = machine.agent("s1")
    talk.answer("Noted.")
    session.captures.add("note", WALRUS)
    session.facts.remember("The walrus eats fish", slug="fish", scope="project")
    machine.memory.index()


@pytest.mark.parametrize("is_in_the_repository", [True, False])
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


def test_forgetting_reaches_org_files_and_facts_that_are_not_in_use(pair):
    a, b = pair
    saved_in_a_session(a)
    to_own_folder(a, shutil.copy)
    new = restored(a)
    b.projects.create(in_repository=True)
    new.sync()
    b.sync()
    b.memory.exports.restore(backup(new))

    for one in (a, new, b):
        one.memory.forget("claude:s1", with_saved=True)

        assert b"walrus eats" not in one.home.stored_bytes()


@pytest.mark.parametrize("how", ["revoked", "lost"])
def test_forgetting_reaches_what_the_next_sync_would_bring_back(pair, how):
    a, b = pair
    saved_in_a_session(a)
    in_turn(a, b)
    if how == "revoked":
        a.projects.create(in_repository=True)
        a.projects.trust(revoke=True)
    else:
        a.file.unlink()
        shutil.rmtree(a.file.with_name("facts"))

    a.memory.forget("claude:s1", with_saved=True)
    in_turn(a, b)

    assert not a.captures.list() and not a.known() and b"walrus eats" not in a.on_remote()


def test_a_restore_does_not_bring_it_back_in_a_copy_of_an_org_file(pair):
    a, _ = pair
    a.tasks.add("Export")
    saved_in_a_session(a)
    shutil.copy(a.file, editors := a.file.with_name("shop.org~"))
    to_own_folder(a, shutil.copy)
    older = backup(a)
    editors.unlink()
    a.memory.forget("claude:s1", with_saved=True)

    a.memory.exports.restore(older)

    assert b"walrus eats" not in b"".join(a.files().values()) and "Export" in editors.read_text()


@pytest.mark.parametrize("is_by_hand", [False, True])
def test_trust_carries_out_a_purge_and_spares_a_later_fact_of_that_name(pair, is_by_hand):
    a, b = pair
    if is_by_hand:
        a.fact_file("walrus", f"---\ndescription: {WALRUS}\n---\n", "projects/shop")
    else:
        a.facts.remember(WALRUS, slug="walrus", scope="project")
    a.projects.create()
    in_turn(a, b)
    a.projects.create(in_repository=True)
    a.projects.trust(revoke=True)
    in_turn(a)
    a.facts.purge("walrus")
    a.clock.advance(minutes=1)
    a.facts.remember("Tusks grow for life", slug="walrus", scope="project")

    assert "fact:projects/shop/walrus" in a.home.run("trust", cwd=a.folder).stderr

    assert not a.known() and b"Tusks" in a.files()["projects/shop/facts/walrus.md"]


def test_a_sync_purges_what_another_branch_brings_back_and_spares_what_is_said_anew(pair):
    a, b = pair
    a.facts.remember(WALRUS, slug="walrus", scope="project")
    a.projects.create(in_repository=True)
    on_the_branch = (path := a.folder / ".backstory/facts/walrus.md").read_bytes()
    a.clock.advance(minutes=1)
    a.facts.purge("walrus")
    in_turn(a, b)
    path.write_bytes(on_the_branch)
    a.facts.remember("Seals eat later", slug="seals", scope="project")
    a.memory.index()

    assert a.sync(dry_run=True).erased == ["fact:projects/shop/walrus"] and path.exists()
    assert a.sync().erased == ["fact:projects/shop/walrus"]

    assert a.known() == ["Seals eat later"] and b"walrus eats" not in a.home.stored_bytes()
    a.facts.remember(WALRUS, slug="walrus", scope="project")
    assert not a.sync().erased
    path.write_text("---\ndescription: Tusks grow for life\n---\n")
    assert not a.sync().erased


def test_a_sync_erases_from_an_org_folder_that_was_unplugged_at_the_last(pair):
    a, b = pair
    saved_in_a_session(a)
    in_turn(a, b)
    to_own_folder(b)
    a.memory.forget("claude:s1", with_saved=True)
    (folder := b.home.path / "org").rename(away := b.home.path / "unplugged")
    in_turn(a, b)
    away.rename(folder)

    assert b.sync().erased[0].startswith("capture:")

    assert not b.captures.list() and "walrus" not in (folder / "shop.org").read_text()


@pytest.mark.parametrize("is_later", [False, True])
def test_an_observed_check_goes_too_unless_it_came_after_the_forgetting(pair, is_later):
    a, _ = pair
    a.tasks.add("Export")
    talk, session = a.agent("s1")
    session.tasks.next()
    talk.edit(a.folder / "a.py", "a", "b").command("pytest -k walrus", "3 passed in 0.1s")
    session.tasks.done()
    to_own_folder(a)
    before = (path := a.home.path / "org/shop.org").read_bytes()
    a.memory.index()
    a.clock.advance(minutes=-5 if is_later else 5)
    a.memory.forget("claude:s1")

    path.write_bytes(before)
    a.sync()

    assert ("walrus" in a.task("Export").observed) == is_later
