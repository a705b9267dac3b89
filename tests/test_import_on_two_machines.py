"""Each machine has a store of its own, or a copy of one, and what they import is synced."""

import os

import pytest
from machines import agree, in_turn

pytestmark = pytest.mark.slow


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def claude(machine, said):
    path = machine.home.path / ".claude/projects/-home-dev-shop/memory/user_role.md"
    write(path, f"---\ndescription: {said}\ntype: user\n---\n")
    os.utime(path, (machine.clock.now.timestamp(),) * 2)
    return machine.memory.import_from("claude-code", machine.home.path / ".claude")


def test_memories_of_the_same_name_stay_apart_and_each_follows_its_own_file(pair):
    a, b = pair
    claude(a, "Runs ops")
    in_turn(a, b)

    claude(b, "Learns Rust")
    in_turn(b, a)
    assert sorted(a.known()) == ["Learns Rust", "Runs ops"]

    claude(a, "Runs billing")
    claude(b, "Learns Zig")
    assert not agree(a, b).conflicts and sorted(a.known()) == ["Learns Zig", "Runs billing"]


def test_a_copy_of_the_same_memory_is_known_and_can_then_change_it(pair):
    a, b = pair
    claude(a, "Runs ops")
    in_turn(a, b)

    assert claude(b, "Runs ops").known == 1

    assert claude(b, "Runs billing").items[0].change == "updated" and b.known() == ["Runs billing"]


def test_a_purged_fact_does_not_return_with_a_later_copy_of_its_file(pair):
    a, b = pair
    claude(a, "The walrus eats at noon")
    a.clock.advance(minutes=1)
    a.facts.purge("user_role")
    in_turn(a)
    a.clock.advance(days=1)

    claude(b, "The walrus eats at noon")
    agree(b, a)

    assert not a.known()


@pytest.mark.parametrize("syncs_between", [True, False])
@pytest.mark.parametrize("second", ["Export", "Refunds"])
def test_only_the_same_task_or_entry_counts_as_one(pair, second, syncs_between):
    for machine, said in zip(pair, ("Export", second), strict=True):
        store, day = machine.home.path / ".agendum", len(said)
        item = f"---\nid: item-001\ntitle: {said}\ncreated: 2025-01-0{day}\n---\n"
        write(store / "projects/shop/board/item-001.md", item)
        machine.memory.import_from("agendum", store)
        log = f"* 2026\n** 2026-07 July\n*** 2026-07-27 Monday\n**** Logs\n***** 11:20\n{said}\n"
        machine.memory.import_from("org-agent-memory", write(machine.home.path / "old.org", log))
        if syncs_between:
            in_turn(*pair)

    assert not agree(*pair).conflicts

    a, wanted = pair[0], {"Export", second}
    assert set(a.board()) == wanted and a.tasks.board().total == len(wanted)
    assert a.files()["journal.org"].count(b"***** 11:20") == len(wanted)
