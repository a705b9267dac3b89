"""Each machine has a store of its own, or a copy of one, and what they import is synced."""

import os

import pytest

from support.machines import agree, in_turn


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def claude(machine, said):
    path = machine.home.path / ".claude/projects/-home-dev-shop/memory/user_role.md"
    write(path, f"---\ndescription: {said}\ntype: user\n---\n")
    os.utime(path, (machine.clock.now.timestamp(),) * 2)
    return machine.memory.import_from("claude-code", machine.home.path / ".claude")


@pytest.mark.slow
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
@pytest.mark.slow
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


@pytest.mark.slow
def test_one_memory_imported_from_two_home_folders_is_no_conflict(pair):
    for one, folder in zip(pair, ("-home-dev-ledger", "-Users-dev-ledger"), strict=True):
        store = one.home.path / ".ostinote"
        write(store / "projects" / folder / "core-memories.md", "- Money is integer cents\n")
        one.memory.import_from("ostinote", store)

    assert not agree(*pair).conflicts
    assert b"".join(pair[0].files().values()).count(b"Money is integer cents") == 1


@pytest.mark.slow
def test_a_memory_from_an_earlier_release_is_kept_apart_once_it_is_imported_again(pair):
    a, b = pair
    a.tasks.add("Export")
    held = '{"marks": ["664bdd09856c56e39130", "a2e2046f0665437dbd67", "e6f85d91398af6702807"]}'
    write(a.store / "imported/claude-code-77ea2db19ca5.json", held)
    front = "description: Runs ops\nimported_from: claude-code\nimported: a2e2046f0665437dbd67\n"
    write(a.store / "owner/facts/user_role.md", f"---\n{front}---\n")
    assert claude(a, "Runs ops").known == 1
    in_turn(a, b)

    claude(b, "Learns Rust")

    assert not agree(b, a).conflicts and sorted(a.known()) == ["Learns Rust", "Runs ops"]
