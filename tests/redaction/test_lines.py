"""Everyday forms of a secret are in no stored byte, and ordinary words are stored as typed."""

import json
import random
import string
from pathlib import Path

import pytest

from backstory.redaction.redact import redact_secrets

SETS = [
    json.loads(Path(__file__).with_name(name).read_text("utf-8"))
    for name in ("lines.json", "more_lines.json")
]
SECRETS = [line for lines in SETS for line in lines["secrets"]]
ORDINARY = [line for lines in SETS for line in lines["ordinary"]]
PASSWORDS = ("Tr0ub4dor&3", "hunter2", "Xk29!mq7zP", "blue-Falcon-77", "s3cr3t_P@ss")


def fill(line, password):
    """Return the line with a made-up value in it, and that value."""
    rng = random.Random(line + password)
    values = {
        "{RANDOM}": "".join(rng.choices(string.ascii_letters + string.digits, k=32)),
        "{HEX}": "".join(rng.choices("0123456789abcdef", k=64)),
        "{PASSWORD}": password,
    }
    (mark,) = (mark for mark in values if mark in line)
    return line.replace(mark, values[mark]), values[mark]


@pytest.mark.parametrize("line", SECRETS)
def test_the_whole_value_goes_and_nothing_else(line):
    for password in PASSWORDS:
        text, value = fill(line, password)

        redacted = redact_secrets(text)

        assert value[:5] not in redacted and value[-5:] not in redacted
        assert redacted.count("[redacted:") == 1
        assert redact_secrets(redacted) == redacted


@pytest.mark.slow
def test_typed_in_a_prompt_a_secret_is_in_no_byte_that_we_wrote(home):
    filled = [fill(line, f"Qz{number}!vkw9x") for number, line in enumerate(SECRETS)]
    session = home.claude()
    for text, _ in filled:
        session.turn(text)

    home.memory.index()

    stored = home.stored_bytes()
    assert len(home.said(session.id, "user")) == len(filled)
    assert [text for text, value in filled if value.lower().encode() in stored] == []


@pytest.mark.slow
def test_ordinary_words_are_stored_as_typed_and_committed(shop):
    shop.tasks.add("Start the project")
    warnings = []
    memory = shop.session("me", notify=warnings.append)
    titles = [line for line in ORDINARY if "\n" not in line]

    assert [memory.tasks.add(title).title for title in titles] == titles
    with shop.file.open("a", encoding="utf-8") as file:
        file.write("* By hand\n" + "\n\n".join(ORDINARY) + "\n")
    (shop.store / "owner/facts").mkdir(parents=True)
    (shop.store / "owner/facts/notes.md").write_text("\n\n".join(ORDINARY), "utf-8")

    assert {"projects/shop/shop.org", "owner/facts/notes.md"} <= set(memory.facts.commit())
    assert warnings == []
