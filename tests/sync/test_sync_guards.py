"""What a sync refuses, and what it does with files that are neither Org nor facts."""

import shlex

import pytest

from support import BIN, made_up_token, posix_only
from support.machines import agree, in_turn


def test_a_remote_is_needed_and_its_url_holds_no_secret(pair):
    a, _ = pair
    a.tasks.add("Export")

    assert "No remote is known" in a.fails("sync")
    cause = a.fails("sync", f"file://me:{made_up_token()}@{a.remote}", "--yes")

    assert "seems to hold a secret" in cause and made_up_token() not in cause


def test_a_name_that_is_a_file_here_and_a_folder_there_changes_nothing(pair):
    a, b = pair
    a.tasks.add("Export")
    in_turn(a, b)
    (a.store / "notes.md").write_text("Flat\n")
    (b.store / "notes.md").mkdir()
    (b.store / "notes.md/one.md").write_text("Nested\n")
    a.sync()
    before = b.files(), b.on_remote()

    assert "a file on one side and a folder on the other" in b.home.fails("sync")

    assert (b.files(), b.on_remote()) == before
    (b.store / "notes.md").rename(b.store / "notes")
    agree(b, a)
    assert {"notes.md", "notes/one.md"} <= a.files().keys()


def test_what_is_purged_while_the_question_waits_is_not_sent(pair):
    a, _ = pair
    a.facts.remember("The walrus eats at noon", slug="feeding")
    a.facts.remember("I like tea")

    def approve(_):
        if len(a.known()) > 1:
            a.facts.purge("feeding")
        return True

    a.sync(approve=approve)

    assert b"tea" in a.on_remote() and b"walrus" not in a.on_remote() + a.home.stored_bytes()


@posix_only
@pytest.mark.parametrize("during", ["fetch", "push"])
@pytest.mark.slow
def test_a_purge_while_git_is_at_work_stops_no_sync(pair, during):
    a, b = pair
    b.facts.remember("The walrus eats at noon", slug="feeding")
    in_turn(b, a)
    a.tasks.add("Export")
    script = a.remote / "hooks" / ("pack" if during == "fetch" else "pre-receive")
    script.parent.mkdir(exist_ok=True)
    home, command = (shlex.quote(str(one)) for one in (a.home.path, BIN / "backstory"))
    purge = f'env -i HOME={home} PATH="$PATH" {command} forget fact:feeding --purge --yes'
    script.write_text(f'#!/bin/sh\n(cd / && {purge}) </dev/null >/dev/null 2>&1\nexec "$@"\n')
    script.chmod(0o755)
    if during == "fetch":
        hook = f'packObjectsHook = "{shlex.quote(str(script))}"'
        (a.home.path / ".gitconfig").write_text(f"[uploadpack]\n{hook}\n")

    a.sync()
    assert not a.known()
    in_turn(a, b)

    assert set(b.board()) == {"Export"} and not a.known() + b.known()
    assert b"walrus" not in a.home.stored_bytes() + b.home.stored_bytes() + a.on_remote()


def test_two_facts_that_were_purged_under_one_name_both_stay_away(pair):
    said = ["The walrus eats at noon", "The seal eats at nine"]
    for one, text in zip(pair, said, strict=True):
        one.facts.remember(text, slug="feeding")
        one.facts.purge("feeding")
    agree(*pair)

    for one in pair:
        for text in (*said, "The otter eats at dusk"):
            one.observe(text)
        one.memory.consolidate()

    assert [one.known() for one in pair] == [["The otter eats at dusk"]] * 2


@pytest.mark.parametrize("keep", "ab")
@pytest.mark.parametrize("change", ["identity", "deletion", "description"])
@pytest.mark.slow
def test_a_conflict_in_another_file_is_settled_for_both_machines(pair, change, keep):
    a, b = pair
    a.projects.create(description="Sells tea")
    path = f"projects/shop/{'project.toml' if change == 'description' else 'identity.md'}"
    if change != "description":
        (a.store / path).write_text("Sells tea\n")
    in_turn(a, b)
    for one, word in zip(pair, ("coffee", "cocoa"), strict=True):
        (one.store / path).write_text((one.store / path).read_text().replace("tea", word))
    if change == "deletion":
        b.delete_by_hand(path)
    (conflict,) = agree(a, b).conflicts

    b.run("review", conflict.id, "--keep", keep)

    assert not agree(b, a).conflicts
    kept = "Sells coffee\n" if (change, keep) == ("deletion", "a") else getattr(conflict, keep)
    assert a.files().get(path, b"(delete it)").decode() == kept and conflict.a != conflict.b
