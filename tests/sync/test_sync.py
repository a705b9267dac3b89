"""Two machines and a bare repository."""

import json
import os
import shutil
import socket
import subprocess
import threading

import pytest

from backstory import BackstoryError
from backstory.render.status import format_status_lines

from support import BIN, SAMPLES, eventually, made_up_token, posix_only, snapshot
from support.machines import Machine, agree
from support.web_server import serving


def hook(remote, name, script):
    (path := remote / "hooks" / name).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_the_first_push_is_listed_and_asked_about_and_the_remote_is_remembered(pair):
    a, _ = pair
    a.tasks.add("Export invoices")
    a.talk("one").turn("A private word about aardvarks")
    a.memory.index()
    before = a.files()

    refused = a.home.run("sync", a.remote, code=1, stdin="n\n").stderr
    assert "projects/shop/shop.org" in refused and "Nothing was changed" in refused
    assert a.sync(dry_run=True).sent
    assert not a.on_remote() and a.files() == before

    a.run("sync", a.remote, stdin="y\n")
    a.facts.remember("Deploys need the VPN", slug="vpn")
    assert a.json("sync")["sent"] == [{"path": "owner/facts/vpn.md", "change": "added"}]
    assert b"export invoices" in a.on_remote() and b"aardvarks" not in a.on_remote()


def test_machines_that_began_alone_share_one_project_and_keep_their_claims(pair):
    a, b = pair
    for one, title in ((a, "Export invoices"), (b, "Fix the login")):
        one.tasks.add(title)
        one.tasks.next()
    b.facts.remember("Staging is slow", scope="project")
    b.projects.rename("shop", "store")
    (a.file.parent / "sketch.png").write_bytes(b"stays here")

    for one in (a, b, a):
        one.sync()

    for one, held in ((a, "Export invoices"), (b, "Fix the login")):
        assert [project.name for project in one.projects.list()] == ["store"]
        assert set(one.board()) == {"Export invoices", "Fix the login"}
        assert one.tasks.get().task.title == held
        assert one.found("staging") == ["Staging is slow"]
    assert a.files() == b.files() | {"projects/store/sketch.png": b"stays here"}


@pytest.mark.slow
def test_offline_changes_end_the_same_whichever_machine_syncs_first(pair, tmp_path):
    a, b = pair
    a.write("* Tasks\n** TODO Deleted\n** TODO Edited\n")
    a.tasks.edit("Edited", notes="Shared")
    for slug in ("kept", "gone"):
        a.facts.remember(f"This is {slug}", slug=slug)
    a.sync()
    b.sync()
    a.clock.advance(hours=1)
    a.tasks.add("From a")
    a.tasks.edit("Edited", priority="high")
    a.tasks.delete("Deleted")
    a.facts.edit("kept", add={"tags": ["a"]})
    a.clock.advance(hours=1)
    b.tasks.add("From b")
    b.tasks.edit("Edited", add={"tags": ["b"]})
    b.facts.edit("kept", pinned=True)
    b.delete_by_hand("owner/facts/gone.md")
    folders = (a.home.path, b.home.path, a.remote)
    for folder in folders:
        shutil.copytree(folder, tmp_path / "offline" / folder.name)

    agree(a, b)
    a_first = a.files()
    for folder in folders:
        folder.rename(folder.with_name(f"used {folder.name}"))
        (tmp_path / "offline" / folder.name).rename(folder)
    assert "From b" not in a.text()
    agree(b, a)

    assert a.files() == a_first
    assert sorted(a.board()) == ["Edited", "From a", "From b"]
    assert (a.task("Edited").priority, a.task("Edited").tags) == ("high", ["b"])
    assert [(one.slug, one.tags, one.pinned) for one in a.facts.list()] == [("kept", ("a",), True)]


@posix_only
@pytest.mark.slow
def test_conflicts_keep_both_values_and_are_settled_on_either_machine(pair):
    a, b = pair
    id = a.tasks.add("Export").id
    for slug in ("port", "old"):
        a.facts.remember(f"The {slug} is 1", slug=slug)
    agree(a, b)
    for one, word in ((a, "2"), (b, "3")):
        one.clock.advance(minutes=1)
        one.tasks.edit(id, title=f"Export {word}")
        one.facts.remember(f"The port is {word}", slug="port")
    a.delete_by_hand("owner/facts/old.md")
    b.facts.edit("old", pinned=True)

    found = {one.field: one for one in agree(a, b).conflicts}

    assert {found["title"].a, found["title"].b} == {"Export 2", "Export 3"}
    assert (found["description"].a, found["description"].b) == ("The port is 3", "The port is 2")
    assert a.memory.conflicts() == b.memory.conflicts() == list(found.values())
    assert found["title"].id in a.run("review")
    assert "3 conflicts between machines" in "\n".join(format_status_lines(a.memory.status()))
    a.run("review", found["title"].id[:5], "--keep", "b")
    with serving(b) as ui:
        page = ui.get("/review")
        assert {one["value"] for one in page.all("input", name="id")} == {
            one.id for one in found.values()
        }
        assert "The port is 2" in page.text and "deleted on one side" in page.text
        for field in ("description", "deleted"):
            page = ui.post("/review/conflict", id=found[field].id, keep="b", back="/review")
        assert "Chose “(delete it)”" in page.text
        assert [one["value"] for one in page.all("input", name="id")] == [found["title"].id]
        ui.post("/review/conflict", 404, id=found["deleted"].id, keep="a", back="/review")
    assert not agree(a, b).conflicts and not b.memory.status().health.conflicts
    assert (b.task(id).title, a.known()) == (found["title"].b, ["The port is 2"])


def test_a_task_moved_to_two_projects_is_in_one_until_that_is_settled(pair):
    a, b = pair
    id = a.tasks.add("Export").id
    agree(a, b)
    a.projects.correct("north", move=[id])
    b.projects.correct("south", move=[id])

    (conflict,) = agree(a, b).conflicts
    a.memory.settle_conflict(conflict.id, "b")

    assert {conflict.a, conflict.b} == {"north / Tasks", "south / Tasks"}
    holders = [one.name for one in a.projects.list(tasks=True) if one.tasks]
    assert holders == [conflict.b.split()[0]] and not a.memory.conflicts()


def test_a_cycle_made_by_the_merge_is_reported(pair):
    a, b = pair
    first, second = a.tasks.add("First").id, a.tasks.add("Second").id
    agree(a, b)
    a.tasks.edit(first, add={"depends_on": [second]})
    b.tasks.edit(second, add={"depends_on": [first]})
    a.sync()

    (cycle,) = b.sync().cycles

    assert first in cycle and second in cycle


@pytest.mark.slow
def test_a_purge_reaches_the_other_machine_and_the_remote_and_spares_other_work(pair):
    a, b = pair
    a.facts.remember("I am seeing Dr Quillfeather", slug="doctor", scope="project")
    agree(a, b)
    b.facts.edit("doctor", add={"tags": ["quillfeather"]})
    b.tasks.add("Made meanwhile")
    a.clock.advance(minutes=1)
    a.facts.purge("doctor")
    a.facts.remember("I have a new doctor", slug="doctor", scope="project")
    b.projects.rename("shop", "store")

    a.sync()
    assert b.sync(dry_run=True).erased == ["fact:projects/store/doctor"] and b.known()
    assert b.sync().erased == ["fact:projects/store/doctor"]
    a.sync()

    for one in pair:
        assert b"quillfeather" not in one.home.stored_bytes() + one.on_remote()
        assert (one.known(), [*one.board()]) == (["I have a new doctor"], ["Made meanwhile"])


def test_a_purge_before_the_first_sync_spares_another_fact_with_that_slug(pair):
    a, b = pair
    a.facts.remember("I am seeing Dr Quillfeather", slug="doctor", scope="project")
    b.tasks.add("Export")
    a.facts.remember("The key is under the mat", slug="key")
    b.facts.remember("The song is in D minor", slug="key")
    a.facts.purge("doctor")
    a.facts.purge("key")

    agree(b, a)
    a.observe("I am seeing Dr Quillfeather", scope="project")
    a.memory.consolidate()

    assert a.known() == b.known() == ["The song is in D minor"]


def test_what_was_purged_before_the_first_sync_is_not_imported_after_it(pair):
    a, b = pair
    said = ["I am seeing Dr Quillfeather", "The key is under the mat"]
    for one, text in zip(pair, said, strict=True):  # One of them loses its project's id.
        one.facts.purge(one.facts.remember(text, scope="project").fact.ref)
    agree(a, b)
    notes = (json.dumps({"project": "shop", "text": text}) for text in (*said, "Tea is at four"))
    (a.home.path / "notes.jsonl").write_text("\n".join(notes))

    a.memory.import_from("deja", "~/notes.jsonl")

    assert a.known() == ["Tea is at four"]


def test_a_purged_observation_leaves_the_other_machines_evidence_and_queue(pair):
    a, b = pair
    b.facts.remember("Dana lives in Lyon")
    b.observe("Dana lives in Quillfeather")
    assert len(b.memory.consolidate().conflicts) == 1
    b.observe("Quillfeather is where Dana went", ["three"], slug="town")
    a.observe("Dana lives in Quillfeather", ["one"], slug="town")

    a.facts.purge("town")
    agree(a, b)

    assert b"quillfeather" not in b.home.stored_bytes()
    assert b.known() == ["Dana lives in Lyon"]


@pytest.mark.slow
def test_captures_and_checks_erased_with_their_session_are_erased_everywhere(pair):
    a, b = pair
    (talk, agent), id = a.agent("s1"), a.tasks.add("Export").id
    note = agent.captures.add("note", "Ask about Quillfeather")
    agent.tasks.start(id)
    talk.edit(a.folder / "a.py", "old", "new").command("pytest -k quillfeather", "1 passed")
    agent.tasks.done(id)
    a.memory.index()
    agree(a, b)
    b.captures.archive("Ask about")
    b.captures.add("note", "Unrelated")
    b.sync()
    b.tasks.edit(id, priority="high")
    assert b.task(id).observed == "pytest -k quillfeather"

    a.memory.forget("claude:s1", with_saved=True)

    assert agree(a, b).erased == [note.ref, f"check:{id}"]
    assert (a.task(id).state, a.task(id).priority) == ("DONE", "high")
    for one in pair:
        assert b"quillfeather" not in one.home.stored_bytes() + one.on_remote()
        assert [capture.title for capture in one.captures.list()] == ["Unrelated"]


def test_an_import_is_not_repeated_on_the_other_machine(pair):
    a, b = pair
    for one in pair:
        shutil.copytree(SAMPLES / "agendum", one.home.path / ".agendum")
    brought = a.memory.import_from("agendum", "~/.agendum").items
    a.facts.purge(next(one.ref for one in brought if one.kind == "fact"))
    a.sync()
    b.sync()

    again = b.memory.import_from("agendum", "~/.agendum")

    assert (again.items, again.known) == ([], len(brought))
    assert b.files() == a.files()


def test_a_backups_observations_count_though_its_project_had_another_id(pair):
    for one, session in zip(pair, ("one", "two"), strict=True):
        one.observe("Staging is slow", [session], scope="project")
    files = [one.memory.exports.backup("b.zip").path for one in pair]

    for one, file in zip(pair, reversed(files), strict=True):  # One of the two ids goes.
        one.memory.exports.restore(file)
        one.memory.consolidate()

        assert one.known() == ["Staging is slow"]


@pytest.mark.slow
def test_a_backup_from_a_machine_that_syncs_undoes_nothing(pair):
    a, b = pair
    id = a.tasks.add("Export").id
    a.facts.remember("Deploys need the VPN", slug="vpn")
    a.sync()
    b.sync()
    a.clock.advance(minutes=1)
    a.tasks.edit(id, title="Export all")
    a.delete_by_hand("owner/facts/vpn.md")
    a.sync()
    b.tasks.edit(id, priority="high")
    behind, ahead = (one.memory.exports.backup("b.zip").path for one in (b, a))

    a.memory.exports.restore(behind)
    b.memory.exports.restore(ahead)

    for one in pair:
        assert (one.task(id).title, one.task(id).priority) == ("Export all", "high")
        assert not one.memory.conflicts()
    assert not a.known()
    assert not agree(a, b).conflicts and not b.known()


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("start", ["never synced", "one synced", "both synced", "not empty"])
@pytest.mark.slow
def test_a_sync_after_a_restore_goes_on_from_the_backup(pair, start, first):
    a, b = pair
    a.facts.remember("The walrus eats at noon", slug="walrus")
    if start == "not empty":
        b.facts.remember("The seal eats at one", slug="seal")
    for one in {"one synced": [a], "both synced": pair}.get(start, []):
        one.sync()
    a.clock.advance(minutes=1)
    id = a.tasks.add("Export").id
    for slug in ("vpn", "port"):
        a.facts.remember(f"Mind the {slug}", slug=slug)
    b.memory.exports.restore(a.memory.exports.backup("b.zip").path)
    a.clock.advance(minutes=1)
    a.tasks.edit(id, title="Export all")
    a.facts.purge("walrus")
    b.tasks.cancel(id)
    a.delete_by_hand("owner/facts/vpn.md")
    b.delete_by_hand("owner/facts/port.md")

    assert not agree(pair[first], pair[1 - first]).conflicts
    assert (a.task(id).title, a.task(id).state) == ("Export all", "CANCELLED")
    assert a.known() == ["The seal eats at one"] * (start == "not empty")


@pytest.mark.parametrize("way_back", ["sync", "backup"])
@pytest.mark.slow
def test_a_file_that_was_deleted_before_a_backup_does_not_come_back(pair, way_back):
    a, b = pair
    a.facts.remember("Deploys need the VPN", slug="vpn")
    a.sync()
    b.sync()
    a.clock.advance(minutes=1)
    a.delete_by_hand("owner/facts/vpn.md")
    a.tasks.add("Export")
    file = a.memory.exports.backup("b.zip").path
    b.memory.exports.restore(file)
    assert b.known() == []

    if way_back == "backup":
        a.memory.exports.restore(b.memory.exports.backup("b.zip").path)
    agree(b, a)

    assert not a.known() and set(b.board()) == {"Export"}


@posix_only
@pytest.mark.parametrize("met_by", ["sync", "backup"])
@pytest.mark.slow
def test_what_a_backup_could_not_hold_is_not_taken_for_deleted(pair, met_by):
    a, b = pair
    a.tasks.add("Export")
    for scope in ("owner", "global", "project"):
        a.facts.remember(f"Said of the {scope}", slug="said", scope=scope)
    if met_by == "sync":
        agree(a, b)
    else:
        b.memory.exports.restore(a.memory.exports.backup("first.zip").path)
    a.clock.advance(minutes=1)
    a.projects.rename("shop", "store")
    a.projects.create(in_repository=True)
    a.delete_by_hand("global/facts/said.md")
    shutil.rmtree(a.store / "owner/facts")
    (a.store / "owner/facts").symlink_to(a.home.path / "unplugged")

    b.memory.exports.restore(a.memory.exports.backup("b.zip").path)

    assert b.known() == ["Said of the owner", "Said of the project"]
    assert [(task.project, task.title) for task in b.board().values()] == [("store", "Export")]


@pytest.mark.slow
def test_a_backup_is_no_base_once_a_later_state_has_been_exchanged(pair, tmp_path):
    a, b = pair
    id = a.tasks.add("Export").id
    a.sync()
    old = a.memory.exports.backup("b.zip").path
    a.sync()
    a.clock.advance(minutes=1)
    a.tasks.edit(id, title="Export all")
    a.sync()
    b.sync()
    b.memory.exports.restore(old)
    third = Machine(tmp_path / "third", a.remote, a.clock)
    third.memory.exports.restore(old)
    third.tasks.add("Import")
    third.sync()

    a.tasks.edit(id, title="Export it all")
    b.tasks.edit(id, title="Export")

    assert not a.sync(dry_run=True).conflicts
    b.sync()
    assert b.task(id).title == "Export"


def test_what_is_held_back_since_a_backup_is_not_deleted_where_that_was_restored(pair):
    a, b = pair
    a.tasks.add("Export")
    a.facts.remember("Deploys need the VPN", slug="vpn")
    b.memory.exports.restore(a.memory.exports.backup("b.zip").path)
    with (a.store / "owner/facts/vpn.md").open("a") as file:
        file.write(f"Use {made_up_token()}\n")

    a.sync()
    b.sync()

    assert b.known() == ["Deploys need the VPN"]


def test_no_secret_leaves_from_a_file_or_from_an_earlier_commit(pair):
    a, b = pair
    token, id = made_up_token(), a.tasks.add("Deploy", notes="Use KEY here").id
    a.facts.remember("Deploys are on Friday", slug="deploys")
    agree(a, b)
    gone = a.fact_file("gone", f"It is {token}")
    a.home.git(a.store, "add", "-A")
    a.home.git(a.store, "commit", "-m", f"Keep {token}")
    gone.unlink()
    a.fact_file("deploys", f"Deploy with {token}")
    a.write(a.text().replace("KEY", token))
    b.tasks.edit(id, priority="high")
    b.sync()

    remarks = a.home.run("sync").stderr
    b.sync()

    assert "deploys.md" in remarks and "shop.org" in remarks
    assert token.lower().encode() not in a.on_remote() + b.home.stored_bytes()
    assert token in a.text() and a.task(id).priority == "high"
    assert b.known() == ["Deploys are on Friday"]
    assert not a.sync().sent


@posix_only
def test_what_arrives_is_only_data(pair):
    a, b = pair
    a.facts.remember("Deploys need the VPN")
    a.sync()
    clone = a.by_hand()
    (clone / "owner/facts/link.md").symlink_to(a.home.path / "private.md")
    for name in (".gitattributes", "run.sh", "owner/..\\..\\out.md"):
        (clone / name).write_text("x")
    a.push_by_hand(clone)

    assert "link.md" in b.home.run("sync", b.remote).stderr
    assert b.files() == a.files()

    (clone / "format.toml").write_text("format = 3\n")
    a.push_by_hand(clone)
    assert "has format 3" in b.refuses(b.sync)


def test_offline_nothing_changes_and_a_silent_server_holds_nothing_up(pair):
    a, _ = pair
    a.tasks.add("Export")
    a.facts.commit()
    said = a.fails("sync", a.home.path / "missing.git", "--yes")
    assert "Nothing has changed here" in said and "fatal:" not in said

    with socket.create_server(("127.0.0.1", 0)) as server:
        url, held = f"git://127.0.0.1:{server.getsockname()[1]}/memory.git", []

        def write_meanwhile():
            held.append(server.accept()[0])
            held.append(a.tasks.add("Meanwhile"))

        (thread := threading.Thread(target=write_meanwhile, daemon=True)).start()
        with pytest.raises(BackstoryError, match="within 1 seconds"):
            a.memory.sync(url, seconds=1)
        thread.join()
        held[0].close()
    assert set(a.board()) == {"Export", "Meanwhile"}


def test_a_push_that_loses_a_race_is_merged_and_what_is_written_meanwhile_stays(pair):
    a, b = pair
    a.tasks.add("From a")
    b.tasks.add("From b")

    def meanwhile(_):
        b.sync()
        return a.tasks.add("While asking")

    a.sync(approve=meanwhile)
    b.sync()

    assert set(a.board()) == set(b.board()) == {"From a", "From b", "While asking"}


@posix_only
@pytest.mark.slow
def test_a_refused_push_changes_nothing_and_a_kill_after_a_push_loses_nothing(pair):
    a, b = pair
    id = a.tasks.add("Export").id
    agree(a, b)
    b.tasks.add("From b")
    b.sync()
    a.tasks.edit(id, title="Export once", add={"tags": ["brief"]})
    before, refusing = a.files(), hook(a.remote, "pre-receive", "echo Closed today >&2; exit 1")
    with pytest.raises(BackstoryError, match="Closed today"):
        a.sync()
    refusing.unlink()

    waiting = hook(a.remote, "post-receive", "touch landed; sleep 60")
    with subprocess.Popen([BIN / "backstory", "sync"], env=a.home.env) as process:
        eventually((a.remote / "landed").exists)
        process.kill()
    waiting.unlink()
    assert a.files() == before

    a.tasks.edit(id, title="Export twice", remove={"tags": ["brief"]})
    assert not agree(a, b).conflicts
    assert (b.task(id).title, b.task(id).tags) == ("Export twice", []) and "From b" in a.board()


@posix_only
@pytest.mark.parametrize("writer", ["library", "background job"])
def test_a_purge_that_is_killed_as_it_arrives_is_finished_by_the_next_writer(pair, writer):
    a, b = pair
    a.facts.remember("I am seeing Dr Quillfeather", slug="doctor")
    a.sync()
    b.sync()
    a.facts.purge("doctor")
    a.tasks.add("Export")
    a.sync()
    script = f'case "$*" in *fast-export*) kill -9 $PPID;; esac; exec {shutil.which("git")} "$@"'
    b.home.env["PATH"] = f"{hook(b.home.path, 'git', script).parent}:{b.home.env['PATH']}"

    b.home.run("sync", b.remote, code=-9)
    assert not b.board()
    if writer == "library":
        b.tasks.add("Afterwards")
    else:
        b.home.env["PATH"] = a.home.env["PATH"]
        b.home.hook({"hook_event_name": "Stop", "session_id": "s"})
        b.home.wait_for_jobs()

    assert b"quillfeather" not in b.home.stored_bytes()
    b.sync()
    assert set(b.board()) == ({"Export", "Afterwards"} if writer == "library" else {"Export"})


def test_a_remote_that_is_set_back_deletes_nothing(pair):
    a, _ = pair
    a.tasks.add("Early")
    a.sync()
    early = a.home.git(a.remote, "rev-parse", "backstory").strip()
    a.tasks.add("Late")
    a.sync()
    a.home.git(a.remote, "update-ref", "refs/heads/backstory", early)

    assert not a.sync().received
    assert b"todo late" in a.on_remote()


def test_an_org_file_in_the_work_folder_is_not_sent_written_or_taken_for_deleted(pair):
    a, b = pair
    a.tasks.add("Shared")
    agree(a, b)
    (folder := a.home.path / "org").mkdir()
    a.file.rename(folder / "shop.org")
    a.home.configure('[work]\nfolder = "~/org"\n')
    a.tasks.add("Kept at home")
    before = snapshot(folder)

    assert a.sync().not_synced == ["shop"] and not a.file.exists()
    b.tasks.add("From b")
    b.sync()
    a.sync()

    assert set(b.board()) == {"Shared", "From b"} and snapshot(folder) == before
    assert "From b" in a.text()


@pytest.mark.parametrize("verb", ["merge", "rebase"])
@pytest.mark.slow
def test_git_merges_a_project_in_its_repository_by_id(pair, verb):
    a, b = pair
    id, git = a.tasks.add("Export").id, a.home.git
    a.facts.remember("The port is 1", slug="port", scope="project")
    a.projects.create(in_repository=True)
    git(a.folder, "add", "-A")
    git(a.folder, "commit", "-m", "Plan")
    shutil.rmtree(b.folder) if os.name != "nt" else b.folder.rename(b.home.path / "unused")
    git(b.home.path, "clone", a.folder, b.folder)
    b.projects.trust()
    for one, word in ((a, "2"), (b, "3")):
        one.tasks.add(f"Task {word}")
        one.tasks.edit(id, add={"tags": [f"t{word}"]})
        one.facts.remember(f"The port is {word}", slug="port", scope="project")
        git(one.folder, "commit", "-am", word)
    git(b.folder, "fetch")
    before = git(b.folder, "rev-parse", "HEAD").strip()

    git(b.folder, verb, "@{upstream}")

    assert set(b.board()) == {"Export", "Task 2", "Task 3"}
    assert sorted(b.task(id).tags) == ["t2", "t3"]
    (conflict,) = b.memory.conflicts()
    b.memory.settle_conflict(conflict.id, "b")
    assert b.known() == [conflict.b]

    git(b.folder, "reset", "--hard", before)
    driver = git(b.folder, "config", "merge.backstory.driver").strip()
    git(b.folder, "config", "merge.backstory.driver", driver.replace("python", "gone"))
    with pytest.raises(subprocess.CalledProcessError):
        git(b.folder, verb, "@{upstream}")
    text = (b.folder / ".backstory/shop.org").read_text("utf-8")
    assert "<<<<<<< ours" in text and "Task 2" in text and "Task 3" in text
