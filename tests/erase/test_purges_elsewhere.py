"""Erasing reaches the copies that are not in use, and those that were out of reach at the time."""

import shutil
import subprocess
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest

from support import linux_only
from support.machines import backup, in_turn, restored, to_own_folder

WALRUS = "The walrus eats at noon"


def saved_in_a_session(machine):
    talk, session = machine.agent("s1")
    talk.answer("Noted.")
    session.captures.add("note", WALRUS)
    session.facts.remember("The walrus eats fish", slug="fish", scope="project")
    machine.memory.index()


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
@pytest.mark.slow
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
@pytest.mark.slow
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
    a.memory.restore_missing()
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


def test_an_observed_check_goes_again_when_an_older_file_brings_it_back(pair):
    a, _ = pair
    a.tasks.add("Export")
    talk, session = a.agent("s1")
    session.tasks.next()
    talk.edit(a.folder / "a.py", "a", "b").command("pytest -k walrus", "3 passed in 0.1s")
    session.tasks.done()
    to_own_folder(a)
    before = (path := a.home.path / "org/shop.org").read_bytes()
    a.memory.index()
    a.memory.forget("claude:s1")

    path.write_bytes(before)
    a.sync()

    assert a.task("Export").observed == "a check"


def purged_with_a_copy(machine, text=None):
    """Returns the path in `.backstory/`, and what another branch or clone has there."""
    machine.projects.create(in_repository=True)
    path = machine.folder / ".backstory/facts/walrus.md"
    if text:
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    else:
        machine.facts.remember(WALRUS, slug="walrus", scope="project", body="Ask the keeper.")
    content = path.read_bytes()
    shutil.copytree(machine.folder, machine.home.path / "second")
    machine.clock.advance(minutes=1)
    machine.facts.purge("walrus")
    machine.clock.advance(days=3)
    return path, content


def test_new_words_in_a_purged_facts_file_stay(pair):
    a, _ = pair
    path, content = purged_with_a_copy(a)
    path.write_bytes(content)
    a.facts.remember("Tusks grow for life", slug="walrus", scope="project")

    assert not a.sync().erased and a.known() == ["Tusks grow for life"]


def test_of_a_fact_typed_by_hand_only_the_very_words_go(pair):
    a, _ = pair
    path, content = purged_with_a_copy(a, f"---\ndescription: {WALRUS}\n---\nAsk the keeper.\n")

    path.write_bytes(content.replace(b"Ask the keeper", b"Written today"))
    assert not a.sync().erased and path.exists()

    path.write_bytes(content.decode().replace("\n", "\r\n").encode("utf-16"))
    assert a.sync().erased and not path.exists()


def test_a_version_that_the_purge_never_saw_waits_for_review(pair):
    a, _ = pair
    path, content = purged_with_a_copy(a)
    path.write_bytes(content + b"A colleague's note.\n")

    assert "backstory review" in a.home.run("sync", a.remote, "--yes", cwd=a.folder).stderr

    assert not a.known() and b"colleague" not in a.on_remote()
    (held,) = a.memory.conflicts()
    a.memory.settle_conflict(held.id, "b")
    assert not a.sync().erased and "colleague" in path.read_text()


@pytest.mark.parametrize("is_in_the_repository", [False, True])
@pytest.mark.slow
def test_a_copy_that_a_purge_spares_stays_on_every_machine(pair, is_in_the_repository):
    a, b = pair
    a.projects.create(in_repository=is_in_the_repository)
    path = Path(a.facts.remember(WALRUS, slug="walrus", scope="project", body="Secret").fact.path)
    path.with_name("feeding.md").write_text(path.read_text().replace("Secret", "Cleaned"))
    in_turn(a, b)
    if is_in_the_repository:
        shutil.copytree(a.folder / ".backstory", b.folder / ".backstory")
        b.projects.trust()

    a.facts.purge("walrus")
    in_turn(a, b, a)

    assert [[fact.slug for fact in one.facts.list()] for one in pair] == [["feeding"]] * 2


def test_a_stale_clone_leaves_the_links_to_a_new_fact_of_that_name(pair):
    a, _ = pair
    _, content = purged_with_a_copy(a)
    a.session("two", cwd=a.home.path / "second").projects.trust()
    a.facts.remember("All animals eat at nine", slug="walrus", scope="project")
    a.facts.remember("Seals eat at ten", slug="seals", scope="project")
    a.facts.supersede("seals", by="walrus")
    stale = a.home.path / "second/.backstory/facts/walrus.md"
    stale.write_bytes(content)

    assert a.sync().erased and a.facts.get("seals").superseded_by == "walrus"


def test_an_overdue_check_does_not_take_a_later_one_with_it(pair):
    a, _ = pair
    talk, session = a.agent("s1")

    def done(title):
        a.tasks.add(title)
        session.tasks.next()
        talk.edit(a.folder / "a.py", "a", "b").command(f"pytest -k {title}", "3 passed in 0.1s")
        session.tasks.done()

    done("walrus")
    to_own_folder(a)
    before = (path := a.home.path / "org/shop.org").read_bytes()
    a.memory.index()
    a.clock.advance(minutes=5)
    a.memory.forget("claude:s1", before=a.clock.now)
    path.write_bytes(before)
    talk.at(a.clock.now + timedelta(seconds=5)).user("Go on")
    done("seal")

    assert len(a.sync().erased) == 1

    assert "walrus" not in a.task("walrus").observed and "seal" in a.task("seal").observed


def test_what_cannot_be_erased_yet_is_named_and_stops_no_sync(pair):
    a, b = pair
    path, content = purged_with_a_copy(a)
    in_turn(a, b)
    path.write_bytes(content)
    a.fact_file("draft", "---\ndescription: Put aside\n---\n")
    a.home.git(a.store, "stash", "push", "--include-untracked", "owner/facts/draft.md")

    assert "not erased yet" in a.home.run("sync", cwd=a.folder).stderr

    a.home.git(a.store, "stash", "pop")
    assert "not erased" not in a.home.run("sync", cwd=a.folder).stderr
    assert not path.exists() and b"walrus eats" not in a.home.stored_bytes()


@linux_only
@pytest.mark.parametrize("is_caught_up_on", [True, False])
@pytest.mark.slow
def test_a_clone_that_a_sandbox_keeps_read_only_blocks_no_other_write(pair, is_caught_up_on):
    a, _ = pair
    path, content = purged_with_a_copy(a)
    path.write_bytes(content)
    sandbox = ["unshare", "-rm", "sh", "-c", 'mount -o bind,ro "$0" "$0" && exec "$@"', path.parent]
    if not shutil.which("unshare") or subprocess.run([*sandbox, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    run = partial(a.home.run, cwd=a.folder, prefix=sandbox)

    if is_caught_up_on:
        assert "cannot be written" in run("sync", a.remote, "--yes").stderr
    else:
        assert (
            f"writes to {path.parent}" in run("forget", "walrus", "--purge", "--yes", code=1).stderr
        )

    run("remember", "I like tea")
    assert "I like tea" in a.known() and a.sync().erased
