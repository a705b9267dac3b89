"""What is stored outlives damage to its transcript: in order, and once each."""

import json

import pytest

from backstory.agents.claude_code import ClaudeCodeReader
from backstory.agents.codex import CodexReader

SESSION_ID = "01a2ab9d-33a1-7000-8000-000000000001"


def write_session(home, agent):
    session = getattr(home, agent)(SESSION_ID)
    for number in range(3):
        session.user("go on" if number else "Fix the export")
        session.command("pytest", f"{number} failed", code=1).command("ls", f"file{number}")
        session.answer("Done.")
    return session


def list_stored(home, ref=SESSION_ID):
    home.memory.index()
    return [
        (message.turn, message.text, message.output, message.exit_code, message.final)
        for message in home.memory.show(ref).messages
    ]


def raise_reader_versions(monkeypatch):
    for reader in (ClaudeCodeReader, CodexReader):
        monkeypatch.setattr(reader, "version", reader.version + 1)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["claude", "codex"])
@pytest.mark.parametrize("damage", ['{"type": "us\n', ""])
@pytest.mark.parametrize("line", range(18))
def test_a_damaged_or_deleted_line_costs_nothing(home, monkeypatch, agent, damage, line):
    session = write_session(home, agent)
    before = list_stored(home)
    lines = session.path.read_text().splitlines(True)
    lines[line] = damage
    session.path.write_text("".join(lines))

    assert list_stored(home) == before
    session.turn("One more", "Added.")
    expected = [*before, (4, "One more", "", None, False), (4, "Added.", "", None, True)]
    assert list_stored(home) == expected
    raise_reader_versions(monkeypatch)
    assert list_stored(home) == expected


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_file_that_is_cut_and_edited_keeps_its_turns(home, monkeypatch, agent):
    session = getattr(home, agent)(SESSION_ID).turn("about herons")
    kept = session.path.read_text()
    session.turn("about storks").turn("about cranes")
    home.memory.index()

    session.path.write_text(kept.replace("herons", "egrets"))
    session.turn("about ibises")
    stored = list_stored(home)

    birds = ("egrets", "storks", "cranes", "ibises")
    assert home.said(SESSION_ID) == [text for bird in birds for text in (f"about {bird}", "Done.")]
    assert (home.ids("herons"), home.ids("storks")) == ([], [SESSION_ID])
    raise_reader_versions(monkeypatch)
    assert list_stored(home) == stored


def test_damage_in_a_forks_replay_brings_no_copy_in(home, monkeypatch):
    original = home.codex().turn("about herons").turn("about storks")
    fork = home.codex(SESSION_ID, start=original.time, forked_from_id=original.id)
    fork.turn("about herons").turn("about storks").turn("about cranes", "Tall birds.")
    before = list_stored(home)
    assert home.said(SESSION_ID) == ["about cranes", "Tall birds."]

    fork.path.write_text(fork.path.read_text().replace('herons"', "herons"))

    assert list_stored(home) == before
    raise_reader_versions(monkeypatch)
    assert list_stored(home) == before


def test_a_line_that_is_mended_takes_its_place(home):
    session = write_session(home, "codex")
    whole = session.path.read_text()
    session.path.write_text(whole.replace('"function_call", ', "", 1))
    assert len(list_stored(home)) == 11

    session.path.write_text(whole)

    assert [output for _, _, output, *_ in list_stored(home)][:4] == ["", "0 failed", "file0", ""]
    assert len(list_stored(home)) == 12


def test_damage_in_an_unfinished_turn_costs_nothing_as_the_file_grows(home):
    session = home.claude(SESSION_ID).user("Build it").call("Bash", command="sleep 99")
    session.command("make", "built the docs")
    before = list_stored(home)

    with session.path.open("r+") as file:
        file.write(session.path.read_text().replace('"built the docs"', '"built the docs '))
    session.answer("Built.")

    assert list_stored(home) == [*before, (1, "Built.", "", None, True)]


def test_a_better_reader_drops_a_prompt_that_it_passes_over(home, monkeypatch):
    home.claude(SESSION_ID).turn("Fix it").turn("Pressed a button", "Noted.")
    home.memory.index()
    add_prompt = ClaudeCodeReader.add_prompt

    def add_typed_prompt(reader, text, *arguments, **options):
        add_prompt(reader, "" if "button" in text else text, *arguments, **options)

    monkeypatch.setattr(ClaudeCodeReader, "add_prompt", add_typed_prompt)
    raise_reader_versions(monkeypatch)
    home.memory.index()

    assert home.said(SESSION_ID) == ["Fix it", "Done.", "Noted."]


@pytest.mark.parametrize("is_dated", [True, False])
@pytest.mark.parametrize("lost", [slice(0, 3), slice(3, 4), slice(4, 5), slice(3, 6), slice(3, 9)])
def test_a_store_that_is_rewritten_whole_keeps_its_repeats_apart(home, is_dated, lost):
    path = home.path / ".local/share/backstory-transcripts/chat.jsonl"
    path.parent.mkdir(parents=True)
    records = []
    for prompt in ("one", "two", "three", "four"):
        records += [
            {"role": "user", "text": prompt},
            {"role": "command", "text": "pytest", "output": f"after {prompt}"},
            {"role": "assistant", "text": "Done."},
        ]
    if is_dated:
        records = [record | {"time": 1e9 + n} for n, record in enumerate(records)]
    expected = [(record["text"], record.get("output", "")) for record in records]

    def store(records):
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return [(text, output) for _, text, output, *_ in list_stored(home, "chat")]

    store(records[:9])
    del records[lost]

    assert store(records[:-3]) == expected[:9]
    assert store(records) == expected
    assert store([*records, {"role": "user", "text": "five"}]) == [*expected, ("five", "")]
