"""Each way in says when redaction changes a text, and the owner can have it kept as typed."""

import json
import zlib

import pytest

from backstory import Backstory, BackstoryError

from support import Home
from support.machines import agree
from support.web_server import serving

pytestmark = pytest.mark.slow

VALUE = "Tunafish42"
TEXT = f"The demo's password is {VALUE}"
OTHER = "gh" + "p_" + "a1B2c3D4" * 5
SAID = "Redaction replaced 1 value"


def is_stored(shop, value=VALUE):
    paths = [*shop.store.rglob("*.org"), *shop.store.rglob("*.md")]
    return any(value in path.read_text("utf-8") for path in paths)


@pytest.mark.parametrize(
    "words",
    [
        ["add", TEXT],
        ["add", "Demo", "--step", TEXT],
        ["task", "edit", "Ship", "--notes", TEXT],
        ["block", "Ship", TEXT],
        ["plan", "Demo", "--step", TEXT],
        ["step", "add", "Ship", TEXT],
        ["cap", "n", TEXT],
        ["cap", "t", TEXT],
        ["cap", "j", TEXT],
        ["remember", TEXT],
        ["fact", "edit", "demo", "--body", TEXT],
        ["ingest", "PLAN.md"],
        ["import", "claude-code", "old/memory"],
    ],
    ids=lambda words: " ".join(words[:2]),
)
def test_a_command_says_so_and_can_be_overruled(shop, words):
    shop.tasks.add("Ship")
    shop.facts.remember("There is a demo", slug="demo")
    (shop.folder / "PLAN.md").write_text(f"- [ ] {TEXT}\n")
    (shop.folder / "old/memory").mkdir(parents=True)
    (shop.folder / "old/memory/login.md").write_text(f"---\nname: login\n---\n{TEXT}\n")

    redacted = shop.home.run(*words, cwd=shop.folder)
    assert redacted.stderr.count(SAID) == 1 and VALUE not in redacted.stdout + redacted.stderr
    assert not is_stored(shop)

    kept = shop.home.run(*words, "--as-typed", cwd=shop.folder)
    assert "Kept 1 value as typed" in kept.stderr and "secret" not in kept.stderr
    assert is_stored(shop)
    assert shop.home.run("fact", "commit").stderr == ""
    assert shop.home.git(shop.store, "status", "--short") == ""


@pytest.mark.parametrize(
    "text",
    [TEXT, f"Use {OTHER}", f'It\'s "password": "{VALUE}\'s"', f"{'x' * 60} TOKEN={'aB3' * 40}"],
)
def test_a_kept_text_survives_edits_sync_and_backups(pair, tmp_path, text):
    a, b = pair
    warnings = []
    task = a.memory.as_typed().tasks.add(text)
    fact = a.memory.as_typed().facts.remember(text).fact
    b.tasks.add("Another task")
    b.facts.remember("Another fact")
    for machine in (a, b):
        machine.memory = machine.session("me", notify=warnings.append)

    a.memory.tasks.edit(task.id, title=f"{text} today")
    a.memory.facts.edit(fact.ref, pinned=True)
    agree(a, b)
    backup = b.memory.exports.backup(tmp_path / "backup.zip")
    restored = Home(tmp_path / "restored")
    Backstory.open(restored.path, notify=warnings.append).exports.restore(backup.path)

    assert (warnings, backup.secrets) == ([], [])
    assert f"{text} today" in b.board() and b.facts.get(fact.ref).description == text
    assert text in restored.run("fact", "show", fact.ref).stdout
    assert restored.git(restored.data / "memory", "status", "--short") == ""
    assert "secret" not in b.run("status")


def test_only_a_hash_of_the_given_value_is_recorded(shop):
    task = shop.tasks.add("Ship", notes="By hand")
    shop.file.write_text(shop.file.read_text("utf-8").replace("By hand", OTHER), "utf-8")

    edited = shop.memory.as_typed().tasks.edit(task.id, title=TEXT)

    assert (edited.title, edited.notes) == (TEXT, "[redacted:github-token]")
    (record,) = (shop.store / "as-typed").iterdir()
    assert VALUE.lower() not in (record.name + record.read_text()).lower()
    record.unlink()
    assert VALUE not in shop.run("board")


def test_a_failure_a_dry_run_and_a_guest_record_nothing(shop):
    (shop.folder / "PLAN.md").write_text(f"- [ ] {TEXT}\n")

    shop.run("ingest", "PLAN.md", "--dry-run", "--as-typed")
    shop.home.fails("add", TEXT, "--priority", "never", "--as-typed", cwd=shop.folder)
    with pytest.raises(BackstoryError, match="the owner's"):
        shop.session("me", principal="ana").as_typed().facts.remember(TEXT)

    assert VALUE not in shop.tasks.add(TEXT).title


def test_an_overrule_reaches_neither_history_nor_another_store(pair):
    a, b = pair
    a.memory.as_typed().tasks.add(TEXT)
    session = a.home.claude().turn(TEXT)

    a.memory.index()

    assert a.home.said(session.id, "user") == ["The demo's password is [redacted:stated]"]
    assert VALUE not in b.tasks.add(TEXT).title


def test_an_agent_is_told_and_cannot_overrule(shop):
    def call(**arguments):
        stdin = json.dumps({"action": "add"} | arguments)
        return shop.run("mcp", "--call", "work", stdin=stdin)

    assert SAID in call(text=TEXT)
    assert "has no 'as_typed'" in call(text=TEXT, as_typed=True)
    assert not is_stored(shop)

    shop.run("add", TEXT, "--as-typed")
    assert VALUE in call(text=f"{TEXT} again")


def test_pi_says_so_and_can_be_overruled(shop):
    def capture(line):
        stdin = json.dumps({"line": line, "has_ui": False, "messages": []})
        return json.loads(shop.run("extension", "capture", stdin=stdin))["said"]

    assert SAID in capture(f"n -l {TEXT}") and not is_stored(shop)
    assert TEXT in capture(f"n -l --as-typed {TEXT}") and is_stored(shop)


def test_the_web_page_says_so_and_can_be_overruled(shop):
    with serving(shop) as ui:
        assert ui.get("/facts").all("input", name="as_typed")
        assert SAID in ui.post("/fact/add", text=TEXT).text and not is_stored(shop)
        assert TEXT in ui.post("/fact/add", text=TEXT, as_typed="1").text and is_stored(shop)


def test_an_identity_that_older_rules_redacted_is_redacted_again(shop):
    content = f"Passwort: {VALUE}".encode()
    shop.tasks.add("Ship")
    (shop.file.parent / "identity.md").write_bytes(content)
    assert "Passwort: [redacted" in shop.run("brief")
    (cache,) = (shop.home.cache / "identities").iterdir()
    old_checksum = b"%x %d\n" % (zlib.crc32(content), len(content))
    cache.write_bytes(old_checksum + content + old_checksum)

    assert "Passwort: [redacted" in shop.run("brief")
