"""Seeded damage to what our own parsers read. `BACKSTORY_TEST_SEEDS` runs more of it.

Plans, Org files, queries and whole stores have theirs beside their other tests.
"""

import json
import random
import re

import pytest

from backstory import BackstoryError

from support import RECORDED, SEEDS
from support.spoiling import mangled, spoiled_text

LOGS = {
    "claude-code": "**/e03ba271*.jsonl",
    "codex": "**/*01a2ab9d-33a1*.jsonl",
    "pi": "**/*01a2ab9c-05de*.jsonl",
    "omp": "**/*01a2aba2-3a8e*.jsonl",
}
ENTRIES = [
    *("a: 1", "b: [x, y] # one", "# two", "", "c: &x {k: v}", "d: *x", "e: 😀 z", "? f\n: g"),
    *("tags:\n  - p # three\n  - q", "topics:\n- p", 'Name: "a\n  b"', "pinned: No"),
    *("apply: |  # four\n  one\n  two", "apply: >-\n  x\n\n  y", "apply:", "'apply': &y é"),
]
YAML_SIGNS = [*":#-[]{},'\"\\&*!|>%@` \n\t\x85\u2028\ufeff\r", "---\n", "...\n", ""]
JSON_SIGNS = [*'{}[],:"\\ \n\r\t\ufeff', "//", "// x\n", "/*", "/* } */", "null", "[]", "{}", ""]


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.slow
def test_an_edit_to_front_matter_changes_that_key_or_nothing(shop, seed):
    rng, edits = random.Random(seed), 0
    for _ in range(40):
        matter = "\n".join(["description: Tills", *rng.sample(ENTRIES, 3)])
        text = f"---\n{mangled(matter, YAML_SIGNS, rng, 1)}\n---\nThe body\n"
        path, apply = shop.fact_file("port", text), rng.choice(["", "new: # x"])
        try:
            before = shop.facts.get("port")
            shop.facts.edit("port", apply=apply)
        except BackstoryError:
            assert path.read_bytes() == text.encode()
            continue
        after, edits = shop.facts.get("port"), edits + 1

        assert after == before._replace(apply=apply, updated=after.updated), text
        for comment in re.findall(r"# (?:one|two|three|four)\n", text):
            assert comment in path.read_text("utf-8"), text

    assert edits > 10


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.slow
def test_a_clients_mangled_settings_are_refused_or_come_back(home, seed):
    rng, refusals = random.Random(seed), 0
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": "say"}]}]}
    text = json.dumps({"hooks": hooks, "permissions": {"allow": ["Read"]}}, indent=2)
    (path := home.path / ".claude/settings.json").parent.mkdir()
    for _ in range(40):
        path.write_bytes(content := mangled(text, JSON_SIGNS, rng, 2).encode())

        change = next(one for one in home.memory.install(["claude"]) if one.path == path)
        refusals += change.action == "refused"
        assert (path.read_bytes() == content) == (change.action == "refused")

        home.memory.uninstall(["claude"])
        assert path.read_bytes() == content

    assert 5 < refusals < 35


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("agent", LOGS)
@pytest.mark.slow
def test_a_log_with_wrongly_typed_records_is_read_to_its_end(home, agent, seed):
    (source,) = (RECORDED / agent).glob(LOGS[agent])
    (folder := home.path / source.parent.relative_to(RECORDED / agent)).mkdir(parents=True)
    rng = random.Random(seed)
    for number in range(25):
        text = spoiled_text(source.read_text("utf-8"), rng)
        (folder / f"{source.stem[:-2]}{number:02}.jsonl").write_text(text, "utf-8")

    result = home.memory.index()

    assert "report this" not in repr(result.problems)
    assert any(session.messages for session in home.everything())


@pytest.mark.parametrize("depth", [200, 900, 100_000])
def test_a_deeply_nested_record_costs_only_itself(home, depth):
    deep = "[" * depth + "]" * depth
    claude, codex = home.claude().user("First"), home.codex().user("First")
    call = {"type": "tool_use", "id": "1", "name": "Other", "input": {"a": "DEEP"}}
    claude.message("assistant", [call])
    claude.message("user", [{"type": "tool_result", "tool_use_id": "1", "content": "DEEP"}])
    codex.item(type="function_call", name="other", call_id="1", arguments=f'{{"a": {deep}}}')
    codex.item(type="function_call_output", call_id="1", output="DEEP")
    for session in (claude, codex):
        session.path.write_text(session.path.read_text("utf-8").replace('"DEEP"', deep), "utf-8")
        session.turn("Second")

    home.memory.index()

    said = [home.said(session.ref, "user") for session in home.memory.sessions()]
    assert said == [["First", "Second"]] * 2


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.slow
def test_a_question_with_a_mangled_period_still_finds_its_words(home, seed):
    periods = ["3 days ago", "last tuesday", "on 2025-03-10", "31 february 2099", "in march"]
    pieces = [*'0²٣ -,"\0\ud800', "9" * 12, "739000", "weeks ago", "december"]
    session, rng = home.claude().turn("The zebra export fails"), random.Random(seed)
    home.memory.index()

    for _ in range(100):
        question = f"zebra export {mangled(rng.choice(periods), pieces, rng, 3)}"
        found = home.ids(question)
        assert found == [session.id] or (question.count('"') > 1 and not found), ascii(question)
