"""Only a tombstone deletes, and what two machines decide in different ways is a conflict."""

import os
import pty
import re

import pytest

from support import BIN, posix_only
from support.forking import finish
from support.machines import Machine, agree, backup, in_turn

pytestmark = pytest.mark.slow


def with_three_tasks(a, b):
    ids = [a.tasks.add(title, notes="One.\nTwo.", steps=["Write"]).id for title in "XYZ"]
    agree(a, b)
    return ids


def cut_after_first_task(machine):
    machine.write(machine.text().partition("** TODO Y")[0])


def test_a_file_that_is_cut_deletes_nothing_unasked_and_is_reported(pair):
    a, b = pair
    _, y, z = with_three_tasks(a, b)
    cut_after_first_task(a)
    cut = a.text()

    said = a.run("sync", "--yes", stdin="y\nd\n")
    b.sync()

    assert set(b.board()) == {*"XYZ"} and a.text() == cut
    for text in (said, a.run("status"), a.run("missing")):
        assert f"task:{y}" in text and f"task:{z}" in text
    assert [item["ref"] for item in a.json("sync")["missing"]][:2] == [f"task:{y}", f"task:{z}"]

    a.run("sync", "--restore-missing")
    assert a.files() == b.files() and "Missing" not in a.run("status")


def test_a_file_that_is_cut_at_any_byte_changes_nothing_elsewhere(pair):
    a, b = pair
    with_three_tasks(a, b)
    whole = a.file.read_bytes()

    for end in range(0, len(whole) - 200, 37):
        a.write(whole[:end])
        assert not a.sync(dry_run=True).sent, whole[:end]
        a.memory.restore_missing()
        assert a.file.read_bytes() == whole, whole[:end]


@pytest.mark.parametrize("stump", ["** TODO Y\n:PROPERTIES:\n:WOR", "One.\nTw", "One.\n"])
def test_the_end_of_an_entry_that_was_cut_comes_back_after_further_work(pair, stump):
    a, b = pair
    with_three_tasks(a, b)
    a.write("".join(a.text().partition(stump)[:2]))
    for title in "VW":
        a.clock.advance(minutes=1)
        a.tasks.add(title)
        in_turn(a, b)

    a.run("missing", "--restore")

    assert not agree(a, b).conflicts and set(b.board()) == {*"VWXYZ"}
    assert {(b.task(t).notes, len(b.task(t).steps)) for t in "XYZ"} == {("One.\nTwo.", 1)}


def test_lines_deleted_from_the_end_of_the_journal_stay_deleted(pair):
    a, b = pair
    a.captures.add("journal", "Swept the floor", body="Met the walrus")
    a.clock.advance(minutes=1)
    a.captures.add("journal", "Fed the cat")
    agree(a, b)
    journal = a.store / "journal.org"
    journal.write_text(journal.read_text().partition("Met the walrus")[0])

    a.run("sync", "--delete-missing")
    b.sync()

    assert a.files() == b.files() and not re.search(rb"walrus|cat\n", b.files()["journal.org"])


def test_a_purge_finds_a_capture_that_a_cut_has_left_without_its_id(pair):
    a, b = pair
    talk, session = a.agent("s1")
    talk.answer("Noted.")
    session.captures.add("note", "Ask the walrus")
    a.memory.index()
    agree(a, b)
    b.write("".join(b.text().partition("** Ask the walrus\n")[:2]))
    b.sync()
    a.memory.forget("claude:s1", with_saved=True)

    in_turn(a, b, a)

    assert b"walrus" not in b.home.stored_bytes() + a.on_remote()


def test_a_cut_that_takes_no_whole_entry_is_noticed_without_sync_too(shop):
    shop.run("add", "Export", "--notes", "One and two")
    whole = shop.text()
    shop.write(whole.partition(" and two")[0])
    shop.memory.index()

    shop.run("missing", "--restore")

    assert shop.text() == whole


def test_what_a_command_has_added_is_kept_with_no_background_job(shop):
    shop.run("add", "Export")
    shop.run("cap", "note", "Call Kim")
    shop.write("")

    shop.run("missing", "--restore")

    assert list(shop.board()) == ["Export"] and len(shop.captures.list()) == 1


def test_an_entry_typed_by_hand_can_be_retitled_after_a_sync(pair):
    a, b = pair
    a.projects.create()
    a.write("* Tasks\n** TODO Call bank\n* Human Notes\n** The bank is shut\n")
    agree(a, b)

    a.write(a.text().replace("bank", "big bank"))
    in_turn(a, b)

    assert list(b.board()) == ["Call big bank"] and not a.memory.missing()
    assert [capture.title for capture in b.captures.list()] == ["The big bank is shut"]


def test_a_purged_fact_that_a_reset_brings_back_is_never_given_out(shop):
    shop.projects.create(in_repository=True)
    shop.facts.remember("Staging listens on port zebrafish", slug="port", scope="project")
    talk, session = shop.agent("s1")
    talk.answer("Noted.")
    session.captures.add("note", "Feed the zebrafish")
    shop.memory.index()
    shop.home.git(shop.folder, "add", "-A")
    shop.home.git(shop.folder, "commit", "-m", "Plan")
    shop.facts.purge("port")
    shop.memory.forget("claude:s1", with_saved=True)

    shop.home.git(shop.folder, "reset", "--hard")

    assert shop.found("zebrafish", kind=None) == [] and shop.known() == []
    assert not shop.prompt("Which port does staging listen on?")


@pytest.mark.parametrize("setting", ['projects = ["example.com/acme/*"]', 'paths = ["~/client"]'])
def test_the_journal_entries_of_an_excluded_folder_with_no_board_stay_here(pair, setting):
    a, b = pair
    a.home.configure(f"[exclude]\n{setting}")
    (folder := a.home.path / "client").mkdir()
    if "projects" in setting:
        a.home.git(folder, "init")
        a.home.git(folder, "remote", "add", "origin", "https://example.com/acme/client.git")
    a.session("x", cwd=folder).captures.add("journal", "Met the walrus")
    a.captures.add("journal", "Swept the floor")

    in_turn(a, b, a)

    assert b"walrus" not in a.on_remote() and len(b.captures.list(type="journal")) == 1
    assert len(a.captures.list(type="journal")) == 2


def test_confirming_deletes_everywhere_and_a_dry_run_does_not(pair):
    a, b = pair
    with_three_tasks(a, b)
    cut_after_first_task(a)

    assert a.json("sync", "--delete-missing", "--dry-run")["sent"] and a.memory.missing()
    a.run("sync", "--delete-missing")
    b.sync()

    assert set(b.board()) == {"X"} and a.files() == b.files() and not a.memory.missing()


@posix_only
@pytest.mark.parametrize(("key", "left"), [("r", "XYZ"), ("d", "X"), ("", "XYZ")])
def test_at_a_terminal_sync_asks(pair, key, left):
    a, b = pair
    with_three_tasks(a, b)
    cut_after_first_task(a)
    ours, theirs = pty.openpty()
    os.write(ours, f"{key}\n".encode())

    a.home.real_starts = True
    assert finish(a.home.start([BIN / "backstory", "sync"], stdin=theirs), None, 60).returncode == 0
    b.sync()

    assert set(b.board()) == {*left} and bool(a.memory.missing()) == (not key)


def test_one_missing_thing_is_restored_and_another_deleted(pair):
    a, b = pair
    _, y, z = with_three_tasks(a, b)
    cut_after_first_task(a)

    a.run("missing", f"task:{y}", "--restore")
    a.run("missing", z, "--delete")
    assert "is not missing" in a.fails("missing", z, "--restore")
    agree(a, b, missing="restore")

    assert set(b.board()) == {"X", "Y"} and b.task(y).notes == "One.\nTwo."


def test_what_is_missing_comes_back_when_another_machine_changes_it(pair):
    a, b = pair
    with_three_tasks(a, b)
    cut_after_first_task(a)
    b.tasks.edit("Y", priority="high")

    in_turn(b, a)

    assert set(a.board()) == {"X", "Y"} and len(a.task("Y").steps) == 1
    assert not a.memory.conflicts()


def test_a_fact_that_cannot_be_read_is_neither_sent_nor_missing_nor_written_over(pair):
    a, b = pair
    a.facts.remember("Deploys need the VPN", slug="vpn")
    agree(a, b)
    path = a.store / "owner/facts/vpn.md"
    path.write_text(typo := path.read_text().replace("kind: semantic", "kind: [oops"))

    assert "vpn.md is not sent" in a.home.run("sync", "--delete-missing").stderr
    b.facts.edit("vpn", pinned=True)
    b.sync()

    assert "cannot be read" in a.home.fails("sync") and path.read_text() == typo
    assert b.known() == ["Deploys need the VPN"]


def test_an_empty_file_is_no_rival_to_a_fact_of_its_name(pair):
    a, b = pair
    a.fact_file("vpn", "")
    b.facts.remember("Deploys need the VPN", slug="vpn")

    assert not agree(a, b).conflicts and a.known() == ["Deploys need the VPN"]


def test_deleting_a_task_a_capture_and_a_journal_entry(pair):
    a, b = pair
    first = a.tasks.add("First")
    a.tasks.add("Second", depends_on=[first.id])
    note, entry = a.captures.add("note", "Call Kim"), a.captures.add("journal", "Swept the floor")
    agree(a, b)
    a.session("other").tasks.start(first.id)
    assert "held by the session other" in a.refuses(a.tasks.delete, first.id)
    a.tasks.release(first.id)

    assert a.json("task", "delete", "First")["id"] == first.id
    for capture in (note, entry):
        a.run("cap", "delete", capture.id)

    assert not agree(a, b).conflicts and not a.memory.missing()
    assert list(b.board()) == ["Second"] and b.tasks.next().task.title == "Second"
    assert b.captures.list() == b.captures.list(type="journal") == []
    assert b.found("kim floor first", kind=None) == []


def test_a_task_typed_again_after_its_deletion_stays(pair):
    a, b = pair
    a.write(typed := "* Tasks\n** TODO Water the plants\n** TODO Other\n")
    a.projects.create()
    agree(a, b)
    a.tasks.delete("Water the plants")
    agree(a, b)

    b.write(b.text().replace("* Tasks\n", typed.partition("** TODO Other")[0]))
    agree(b, a)

    assert "Water the plants" in a.board()


@pytest.mark.parametrize("keep", "ab")
def test_a_new_value_for_a_fact_that_was_purged_elsewhere_waits_for_review(pair, keep):
    a, b = pair
    a.facts.remember("I am seeing Dr Quillfeather", slug="doctor")
    agree(a, b)
    a.facts.purge("doctor")
    a.sync()
    b.facts.remember("I am seeing Dr Marsh", slug="doctor")

    in_turn(b, a)

    (held,) = b.json("review")["conflicts"]
    assert held["b"] == "I am seeing Dr Marsh" and b.known() == [] and not b.prompt("Dr Marsh?")
    assert b"marsh" not in a.on_remote() + a.home.stored_bytes()
    older = backup(b)
    b.run("review", held["id"], "--keep", keep)
    b.memory.exports.restore(older)
    assert not agree(b, a).conflicts
    assert a.known() == (["I am seeing Dr Marsh"] if keep == "b" else [])
    everything = a.home.stored_bytes() + b.home.stored_bytes() + a.on_remote()
    assert b"quillfeather" not in everything and (b"marsh" in everything) == (keep == "b")


def test_a_new_value_waits_for_review_even_if_its_file_is_lost(pair):
    a, b = pair
    a.facts.remember("I am seeing Dr Quillfeather", slug="doctor")
    agree(a, b)
    a.facts.purge("doctor")
    b.facts.remember("I am seeing Dr Marsh", slug="doctor")
    b.memory.index()
    (path := b.store / "owner/facts/doctor.md").write_text("")

    in_turn(a, b)

    assert [held.b for held in b.memory.conflicts()] == ["I am seeing Dr Marsh"]
    assert not path.exists()


def test_words_added_to_a_capture_that_was_purged_elsewhere_wait_for_review(pair):
    a, b = pair
    talk, session = a.agent("s1")
    talk.answer("Noted.")
    session.captures.add("note", "Ask the walrus")
    a.memory.index()
    agree(a, b)
    a.memory.forget("claude:s1", with_saved=True)
    b.write(b.text().replace("** Ask the walrus", "** Order more fish"))

    in_turn(a, b)
    (held,) = b.memory.conflicts()
    b.memory.settle_conflict(held.id, "b")
    agree(b, a)

    assert [capture.title for capture in a.captures.list()] == ["Order more fish"]
    assert b"walrus" not in b.home.stored_bytes() + a.on_remote()


@pytest.mark.parametrize("is_by_hand", [False, True])
@pytest.mark.parametrize("purged", ["private", "repository"])
def test_a_private_fact_and_a_repositorys_fact_of_one_slug_are_purged_apart(
    shop, purged, is_by_hand
):
    shop.projects.create(in_repository=True)
    paths = {
        "private": shop.store / "projects/shop/facts/key.md",
        "repository": shop.folder / ".backstory/facts/key.md",
    }
    for place, path in paths.items():
        path.parent.mkdir()
        created = "" if is_by_hand else f"created: 2025-03-0{len(place) % 9}\n"
        path.write_text(f"---\ndescription: Kept in the {place} one\n{created}---\n")
    shop.memory.index()
    if purged == "private":
        shop.projects.trust(revoke=True)

    assert shop.facts.purge("key", dry_run=True).description == f"Kept in the {purged} one"
    shop.facts.purge("key")
    shop.projects.trust()
    shop.memory.index()

    assert [place for place, path in paths.items() if not path.exists()] == [purged]
    assert not shop.memory.conflicts()


@pytest.mark.parametrize("loss", [("reset", "--hard"), ("clean", "-fd")])
def test_a_repositorys_board_is_versioned_backed_up_and_offered_back(pair, loss):
    a, b = pair
    a.tasks.add("Committed")
    a.projects.create(in_repository=True)
    if loss[0] == "reset":
        a.home.git(a.folder, "add", "-A")
        a.home.git(a.folder, "commit", "-m", "Plan")
    added = a.tasks.add("Added since")
    a.facts.remember("Deploys need the VPN", slug="vpn", scope="project", pinned=True)
    if loss[0] == "reset":
        a.home.git(a.folder, "add", "-A")
    a.home.git(a.folder, *loss)
    if loss[0] == "reset":
        a.tasks.add("Added afterwards")

    assert f'task:{added.id} "Added since"' in a.run("status")
    b.memory.exports.restore(backup(a))
    a.run("missing", "--restore")

    for machine in pair:
        assert {"Committed", "Added since"} <= set(machine.board())
        assert machine.known() == ["Deploys need the VPN"] and not machine.memory.missing()
    assert "Added since" in (a.folder / ".backstory/shop.org").read_text()


def test_what_is_only_on_another_branch_is_not_missing(shop):
    def commit():
        shop.home.git(shop.folder, "add", "-A")
        shop.home.git(shop.folder, "commit", "-m", "Plan")

    shop.projects.create(in_repository=True)
    commit()
    shop.home.git(shop.folder, "switch", "-c", "feature")
    shop.tasks.add("For the feature")
    shop.facts.remember("The flag is off", scope="project")
    commit()

    for start in ("@{-1}", "HEAD~"):
        shop.home.git(shop.folder, "switch", "--detach", start)
        assert shop.memory.missing() == []


def test_a_deletion_and_a_change_that_was_set_back_hold_through_a_second_remote(pair, tmp_path):
    a, b = pair
    a.home.git(tmp_path, "init", "--bare", second := tmp_path / "second.git")

    def sync_second(machine):
        return machine.memory.sync(second, approve=lambda _: True)

    a.tasks.add("Stays")
    for sync in (Machine.sync, sync_second):
        sync(a), sync(b)
    a.tasks.add("Goes")
    a.facts.remember("Deploys need the VPN", slug="vpn")
    a.tasks.edit("Stays", priority="high")
    a.sync(), sync_second(a), b.sync()
    b.tasks.delete("Goes")
    b.delete_by_hand("owner/facts/vpn.md")
    b.tasks.edit("Stays", priority="medium")

    sync_second(b), a.sync(), sync_second(a)

    for machine in pair:
        assert [(t.title, t.priority) for t in machine.board().values()] == [("Stays", "medium")]
        assert not machine.known() and not machine.memory.conflicts()


def test_a_deletion_holds_when_a_lost_board_is_filled_from_a_remote_that_is_behind(pair, tmp_path):
    a, b = pair
    a.home.git(tmp_path, "init", "--bare", second := tmp_path / "second.git")
    a.tasks.add("Goes")
    in_turn(a, b)
    a.tasks.add("Stays")
    a.memory.sync(second, approve=lambda _: True)
    b.tasks.delete("Goes")
    b.file.unlink()
    (b.store / ".git/backstory-ancestry").unlink()

    b.memory.sync(second, approve=lambda _: True)

    assert set(b.board()) == {"Stays"}


def test_an_older_backup_that_fills_a_lost_file_brings_no_deleted_entry_back(shop):
    for title in ("Stays", "Goes"):
        shop.tasks.add(title)
    older = backup(shop)
    shop.tasks.edit("Goes", priority="high")
    shop.tasks.delete("Goes")
    shop.file.unlink()

    shop.memory.exports.restore(older)

    assert set(shop.board()) == {"Stays"} and not shop.memory.conflicts()


def test_two_facts_that_begin_with_the_same_words_stay_two_with_their_links(pair):
    said = [f"The staging database server listens only on {where}" for where in ("IPv6", "Mondays")]
    for machine, text in zip(pair, said, strict=True):
        old = machine.facts.remember(f"Before {text[-4:]}").fact
        machine.facts.supersede(old.ref, text)
        machine.facts.remember("Tea is at four")

    assert not agree(*pair).conflicts

    a, _ = pair
    assert a.known() == ["Tea is at four", *said] and sorted(a.found("staging")) == said
    for old in a.facts.list(status="superseded"):
        assert a.facts.get(old.superseded_by).description.endswith(old.description[-4:])


def test_two_facts_with_one_chosen_slug_become_one_that_either_machine_can_purge(pair):
    a, b = pair
    for machine, text in zip(pair, ("The walrus is in", "The walrus is out"), strict=True):
        machine.facts.remember(text, slug="where")

    (conflict,) = agree(a, b).conflicts
    assert len(re.findall(rb"\bf[0-9a-f]{11}\b", a.files()[conflict.path])) == 2
    b.facts.purge("where")

    assert not agree(b, a).conflicts and b"walrus" not in a.home.stored_bytes()


def test_a_fact_gets_an_id_keeps_it_and_gives_none_to_its_copy(pair):
    a, b = pair
    path = a.fact_file("tea", "---\nid: my-own\ndescription: Tea is at four\n---\n")
    os.utime(path, (1e9, 1e9))
    agree(a, b)
    (id,) = re.findall(r"\bf[0-9a-f]{11}\b", path.read_text())
    assert "id: my-own" in path.read_text() and a.facts.get("tea").updated.year == 2001

    path.with_name("a_copy.md").write_text(path.read_text())
    a.memory.index()
    path.write_text("Tea is at five\n")
    (b.store / "owner/facts/tea.md").rename(b.store / "owner/facts/drinks.md")
    agree(a, b)

    assert id in b.files()["owner/facts/drinks.md"].decode() and not a.memory.missing()
    assert {f.slug: f.description[-4:] for f in b.facts.list()} == {
        "a_copy": "four",
        "drinks": "five",
    }


def with_a_contradiction(a, b):
    for city in ("Lyon", "Nice"):
        a.clock.advance(days=1)
        a.facts.remember(f"Dana lives in {city}", slug=city.lower())
    agree(a, b)
    return [machine.memory.consolidate().conflicts[0].id for machine in (a, b)]


@pytest.mark.parametrize("keep", "ab")
@pytest.mark.parametrize("verdicts", [("a", "b"), ("both", "a"), ("b", "neither")])
def test_a_contradiction_that_is_settled_in_two_ways_is_a_conflict(pair, verdicts, keep):
    a, b = pair
    holds = []
    for machine, id, verdict in zip(pair, with_a_contradiction(a, b), verdicts, strict=True):
        machine.clock.advance(minutes=1)
        machine.facts.settle(id, verdict)
        holds.append(machine.known())

    (conflict,) = agree(a, b).conflicts
    in_use = a.known()
    assert in_use and in_use in holds and "Dana lives in" in conflict.b
    b.memory.settle_conflict(conflict.id, keep)

    assert not agree(b, a).conflicts
    assert a.known() == (in_use if keep == "a" else holds[1 - holds.index(in_use)])


def test_keeping_both_reaches_the_other_machine_until_one_changes(pair):
    a, b = pair
    id, _ = with_a_contradiction(a, b)

    a.facts.settle(id, "both")
    agree(a, b)

    assert b.facts.review() == b.memory.consolidate().conflicts == []
    b.facts.edit("nice", description="Dana lives in Metz")
    assert len(b.memory.consolidate().conflicts) == 1


@pytest.mark.parametrize(
    "what",
    ["title", "notes", "fact", "place", "identity", "task deleted", "fact deleted", "file deleted"],
)
def test_a_conflict_that_is_settled_in_two_ways_is_a_conflict_again(pair, what):
    a, b = pair
    id = a.tasks.add("Export", notes="Old").id
    a.facts.remember("The port is 1", slug="port")
    a.file.with_name("identity.md").write_text("Old\n")
    agree(a, b)
    for machine, word in zip(pair, ("north", "south"), strict=True):
        if what == "task deleted" and machine is a:
            a.tasks.delete(id)
        elif what.endswith("deleted") and machine is a:
            a.delete_by_hand(
                "owner/facts/port.md" if "fact" in what else "projects/shop/identity.md"
            )
        elif what in ("title", "notes", "task deleted"):
            machine.tasks.edit(id, **{"notes" if what == "notes" else "title": word})
        elif what == "place":
            machine.projects.correct(word, move=[id])
        elif "fact" in what:
            machine.facts.remember(f"The port is {word}", slug="port")
        else:
            machine.file.with_name("identity.md").write_text(f"{word}\n")
    (conflict,) = agree(a, b).conflicts

    for machine, keep in zip(pair, "ab", strict=True):
        machine.memory.settle_conflict(conflict.id, keep)

    (again,) = agree(a, b).conflicts
    assert {again.a, again.b} == {conflict.a, conflict.b}
    for machine in pair:
        machine.memory.settle_conflict(again.id, "b")
    assert not agree(a, b).conflicts and not a.memory.missing()


def test_an_excluded_project_stays_here_and_still_hears_from_others(pair):
    a, b = pair
    a.tasks.add("Sent earlier")
    agree(a, b)
    a.home.configure('[exclude]\nprojects = ["shop", "client-*"]')
    a.tasks.edit("Sent earlier", notes="About the walrus")
    a.facts.remember("The walrus pays late", scope="project")
    a.captures.add("journal", "Met the walrus")
    a.session("x", project="client-x").tasks.add("Bill the walrus")
    a.facts.remember("I like tea")
    b.tasks.edit("Sent earlier", priority="high")

    in_turn(b, a, b)

    assert a.sync().excluded == ["client-x", "shop"]
    assert b"walrus" not in a.on_remote() and b"client-x" not in a.on_remote()
    assert b.known() == ["I like tea"] and set(b.board()) == {"Sent earlier"}
    a.home.configure("")
    assert not agree(a, b).conflicts
    assert (b.task("Sent earlier").notes, b.task("Sent earlier").priority) == (
        "About the walrus",
        "high",
    )


@pytest.mark.parametrize(
    ("name", "email", "is_other"), [("Kim", "kim", True), ("Ana", "work", False)]
)
def test_a_remote_of_another_owner_stops_the_first_sync(pair, name, email, is_other):
    a, b = pair
    for machine, user in zip(pair, (("Ana", "ana"), (name, email)), strict=True):
        settings = "[user]\nname = {}\nemail = {}@example.com\n".format(*user)
        (machine.home.path / ".gitconfig").write_text(settings)
        machine.facts.remember(f"Private to {user[1]}", pinned=True)
    a.sync()
    before = b.on_remote()

    if is_other:
        cause = b.home.fails("sync", b.remote, "--yes")
        assert "another owner" in cause and "team" in cause
        assert b.on_remote() == before and b"private to ana" not in b.home.stored_bytes()
        assert b"ana@" not in before
    b.run("sync", b.remote, "--yes", *(["--same-owner"] if is_other else []))

    assert len(b.known()) == 2 and not agree(a, b).conflicts


def test_a_task_that_emacs_archives_travels_and_is_not_missing(pair):
    a, b = pair
    done = a.tasks.add("Finished")
    a.tasks.add("Next", depends_on=[done.id])
    a.tasks.add("Tagged")
    a.tasks.done(done.id)
    agree(a, b)
    before, entry, after = re.split(r"(?s)(\*\* DONE Finished.*?\n)(?=\*)", a.text())
    a.file.with_suffix(".org_archive").write_text(entry[1:])
    a.write(before + after.replace("TODO Tagged", "TODO Tagged :ARCHIVE:"))
    b.tasks.edit("Next", priority="high")

    assert not a.memory.missing() and not agree(b, a).conflicts

    assert b.task(done.id).state == "DONE" and b.tasks.next().task.title == "Next"
    assert "Finished" in b.file.with_suffix(".org_archive").read_text()
    assert b.text().count("TODO Tagged") == 1 and b.found("finished", kind="task") == ["Finished"]
