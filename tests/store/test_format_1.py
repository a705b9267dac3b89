"""What format 1 stored opens whole: two machines, their remote, a backup and a `.backstory/`.

`scripts/sample_machines.py` says what is in them.
"""

import re
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest

from backstory import Backstory

from support import ROOT, SEEDS, START, Clock, Home, posix_only
from support.machines import Machine, in_turn
from support.processes import killed_at_each_write

pytestmark = pytest.mark.slow


@pytest.fixture
def machines(tmp_path):
    with tarfile.open(ROOT / "tests/releases/format-1/machines.tar.gz") as packed:
        packed.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        packed.extractall(tmp_path / "stored")
    shutil.move(tmp_path / "stored/remote", tmp_path / "remote")
    clock, found = Clock(START), []
    for name in ("desk", "laptop"):
        machine = Machine(tmp_path / name, tmp_path / "remote", clock)
        machine.home.git(
            machine.folder, "remote", "set-url", "origin", "https://example.com/dev/shop.git"
        )
        shutil.rmtree(tmp_path / "stored" / name / "shop")
        machine.home.copy(tmp_path / "stored" / name)
        for path in machine.home.data.glob("state/*.json"):
            path.write_text(path.read_text().replace("/home/dev", str(tmp_path)))
        found.append(machine)
    return found


def described(machine):
    return {fact.slug: fact.description for fact in machine.facts.list(scope="all")}


def test_it_is_read_as_it_is_and_the_first_change_upgrades_it_after_a_copy(machines):
    desk, _ = machines
    before, facts, log = desk.files(), described(desk), desk.facts.log()
    assert (
        facts["beans"] and desk.task("Export invoices").state == "NEXT" and desk.files() == before
    )

    desk.run("add", "Count the stock")

    copy = desk.home.data / "backups/memory-format-1"
    assert {path: (copy / path).read_bytes() for path in before} == before
    assert desk.files()["format.toml"] == b"format = 2\n"
    assert all(b"\nid: f" in text for path, text in desk.files().items() if "/facts/" in path)
    assert described(desk) == facts and [r.message for r in desk.facts.log()][-len(log) :] == [
        r.message for r in log
    ]
    assert not list(desk.home.data.glob("state/*.json*"))
    assert desk.facts.get("beans").pinned and desk.memory.status().health.facts.observations == 1
    assert b"id:" not in (desk.home.path / "garden/.backstory/facts/beans.md").read_bytes()
    assert [item.title for item in desk.memory.missing()] == ["Cut on the desk"]
    desk.facts.restore("tea")
    assert described(desk)["tea"] == "Tea is at four"
    desk.home.git(desk.store, "fsck", "--strict")


def test_two_machines_that_upgrade_apart_derive_the_same_ids(machines):
    for machine in machines:
        machine.facts.commit()

    for path in ("owner/facts/tea.md", "projects/shop/facts/vpn.md", "global/facts/paper.md"):
        assert len({re.search(rb"id: (\w+)", m.files()[path])[1] for m in machines}) == 1


@pytest.mark.parametrize("order", [1, -1])
def test_a_purge_and_a_deletion_that_wait_on_the_remote_arrive(machines, order):
    desk, laptop = machines

    in_turn(*machines[::order], *machines[::order])

    assert set(laptop.board()) == {"Export invoices", "Fix the login", "Cut on the desk"}
    assert set(desk.board()) == {"Export invoices", "Fix the login"}
    assert (desk.task("Fix the login").priority, laptop.task("Export invoices").state) == (
        "high",
        "NEXT",
    )
    assert [c.b for c in desk.memory.conflicts()] == ["The safe is in the cellar"]
    assert described(laptop).keys() == {"vpn", "tea", "paper"} and not laptop.memory.conflicts()
    for machine in machines:
        stored = machine.home.stored_bytes() + machine.on_remote()
        assert b"quillfeather" not in stored and b"walrus" not in stored
    desk.sync(decide_missing=lambda _: "delete")
    laptop.sync()
    assert set(laptop.board()) == set(desk.board())


def test_a_purge_reaches_the_versions_from_before_the_upgrade_and_its_copy(machines):
    desk, _ = machines

    desk.facts.purge("tea")

    assert b"tea is at" not in desk.home.stored_bytes()


def test_its_backup_restores_on_an_empty_machine_and_undoes_nothing_on_the_others(
    machines, tmp_path
):
    _, laptop = machines
    new, file = Home(tmp_path / "new"), tmp_path / "stored/desk.zip"

    assert new.memory.exports.restore(file).memory == "restored"
    laptop.memory.exports.restore(file)

    there = Backstory.open(home=new.path, project="shop")
    assert len(there.tasks.board().tasks) == 4 and len(there.facts.list(scope="all")) == 5
    assert len(there.facts.log("tea")) == 2
    assert laptop.task("Fix the login").priority == "high" and not laptop.memory.conflicts()
    assert b"quillfeather" not in laptop.home.stored_bytes()
    new.memory.sync(laptop.remote, approve=lambda _: True)
    assert b"quillfeather" not in new.stored_bytes() and not new.memory.conflicts()


@posix_only
def test_an_upgrade_that_is_killed_is_finished_by_the_next_change(machines):
    desk, _ = machines
    facts = described(desk)

    for _ in killed_at_each_write(desk, "fact", "commit", every=1 if SEEDS > 1 else 5):
        desk.facts.commit()
        assert described(desk) == facts and desk.files()["format.toml"] == b"format = 2\n"
        assert [item.title for item in desk.memory.missing()] == ["Cut on the desk"]
        assert desk.memory.status().health.facts.observations == 1


def test_hooks_go_on_while_the_state_is_locked(shop):
    shop.facts.remember("Deploys need the VPN", scope="project", triggers=["deploy"])
    shop.tasks.add("Export")
    shop.tasks.next()

    with closing(sqlite3.connect(shop.home.data / "state/state.db")) as db:
        db.execute("BEGIN EXCLUSIVE")
        assert "VPN" in shop.prompt("Please deploy this")
        assert shop.task("Export").claimed_by
