"""`doctor`: each fault is named with its remedy, and goes when it is mended."""

import json
import os
import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from support import PROBLEM, as_ordinary_user, posix_only, snapshot


@pytest.fixture
def well(home):
    home.claude().turn(PROBLEM)
    home.codex().turn(PROBLEM)
    home.run("setup", "--yes")
    return home


def faults(home, *options):
    """With the remedies."""
    healthy = home.memory.doctor().healthy if not options else None
    done = home.run("doctor", "--json", *options, code=int(healthy is False))
    found = [one for one in json.loads(done.stdout)["findings"] if one["level"] == "fault"]
    assert all(one["remedy"] for one in found) and len(done.stderr.splitlines()) == bool(found)
    return " ".join(f"{one['area']}: {one['message']} {one['remedy']}" for one in found)


def test_a_sound_installation_and_an_empty_home_have_no_fault(home):
    assert faults(home) == "" and list(home.path.iterdir()) == []
    home.claude().turn(PROBLEM)
    assert "backstory install claude-code" in home.run("doctor").stdout
    home.run("setup", "--yes")
    before = snapshot(home.data)

    assert {line.split()[0] for line in home.run("doctor").stdout.splitlines()} == {"ok"}
    assert snapshot(home.data) == before


def rewrite(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(8_192)
        file.write(b"\xff" * 20_000)


SETTINGS = ".claude/settings.json"
DAMAGE = {
    "unknown setting 'a' .* time_format must": lambda home: home.configure(
        "a = 1\ntime_format = 1"
    ),
    "not valid TOML": lambda home: home.configure("[x"),
    "history.db is damaged": lambda home: overwrite(home.data / "history.db"),
    "search index is missing": lambda home: shutil.rmtree(home.cache),
    "has lost hooks .* backstory install claude-code": lambda home: (
        home.path / SETTINGS
    ).write_text("{}"),
    "settings.json cannot be read": lambda home: (home.path / SETTINGS).write_text("{"),
    "no hook for Stop": lambda home: rewrite(home.path / SETTINGS, '"Stop"', '"Other"'),
    "gone/backstory-hook, which cannot be run": lambda home: rewrite(
        home.path / SETTINGS, "/bin/", "/gone/"
    ),
    "disableAllHooks": lambda home: rewrite(
        home.path / SETTINGS, '{\n  "hooks', '{"disableAllHooks": true, "hooks'
    ),
    "hooks switched off": lambda home: (home.path / ".codex/config.toml").write_text(
        "features.hooks = false"
    ),
    "MCP server.*config.toml": lambda home: (home.path / ".codex/config.toml").write_text(
        "mcp_servers.backstory.command = '/gone'"
    ),
    "MCP server.*.claude.json": lambda home: (home.path / ".claude.json").write_text(
        '{"mcpServers": {"backstory": {"command": "/gone"}}}'
    ),
    "local.json sets": lambda home: (home.path / ".claude/settings.local.json").write_text(
        '{"disableAllHooks": true}'
    ),
    "codex: .*not valid TOML": lambda home: (home.path / ".codex/config.toml").write_text("[x"),
    "knowledge-.* is damaged": lambda home: overwrite(next(home.cache.glob("knowledge-*.db"))),
    "claude is not installed": lambda home: home.configure('summarizer.engine = "claude"'),
    "needs summarizer.model": lambda home: home.configure('summarizer.url = "http://127.0.0.1:1"'),
}


@pytest.mark.parametrize("named", DAMAGE)
@pytest.mark.slow
def test_each_fault_is_named(well, named):
    assert faults(well) == ""

    DAMAGE[named](well)

    assert re.search(named.replace(" .* ", ".*"), faults(well))


def test_a_source_that_grows_and_yields_nothing_is_named_with_its_agent(well):
    session = well.codex().turn("Hello there")
    original = session.path.read_text()
    rewrite(session.path, "event_msg", "new_kind")
    rewrite(session.path, "response_item", "newer_kind")
    well.run("index")

    assert "transcript of codex" in faults(well) and "Upgrade" in faults(well)

    session.path.write_text(original)
    well.run("index")
    assert faults(well) == ""


@pytest.mark.slow
def test_a_failed_hook_is_a_fault_until_it_has_run_well(well):
    well.hook(b"not JSON", "codex")
    assert "hook codex" in faults(well)

    well.event("Stop", agent="codex")

    assert faults(well) == "" and "not a JSON object" in well.run("doctor").stdout


def test_hooks_that_codex_has_skipped_for_lack_of_trust_are_a_fault(well):
    assert faults(well) == "" and "accept when it asks" in well.run("doctor").stdout
    then = datetime.now(UTC) - timedelta(hours=2)
    os.utime(well.path / ".codex/hooks.json", (then.timestamp(),) * 2)

    well.codex(start=then + timedelta(hours=1)).turn(PROBLEM)
    well.run("index")

    assert "does not trust" in faults(well)


def test_hooks_that_were_taken_out_on_purpose_are_no_fault_after_uninstall(well):
    (well.path / SETTINGS).write_text("{}")

    well.run("uninstall", "claude")

    assert faults(well) == ""


@pytest.mark.slow
def test_live_calls_the_model_once_and_clears_an_earlier_failure(well, model):
    assert faults(well) == "" and model.requests == []
    model.does("sys.exit('Not logged in')")
    assert "Not logged in" in well.run("doctor", "--live", code=1).stdout
    assert "last call" in faults(well)
    model.says({"summary": "The invoice export now reads each customer once."})

    assert faults(well, "--live") == faults(well) == ""
    assert len(model.requests) == 2 and PROBLEM not in "".join(model.requests)


@posix_only
@pytest.mark.parametrize("name", ["memory/owner/facts", "state/injections", "digest"])
@pytest.mark.parametrize("mode", [0o000, 0o400])
@pytest.mark.slow
def test_a_folder_that_cannot_be_read_is_named_and_nothing_is_done_in_part(shop, name, mode):
    shop.talk("one").turn("When does the walrus eat?", "At noon.")
    shop.facts.remember("I like tea", slug="tea")
    shop.memory.index()
    (folder := shop.home.data / name).mkdir(exist_ok=True)
    options = {"cwd": shop.folder, "prefix": as_ordinary_user()}
    lines = ["forget claude:one --yes", "forget tea --purge --yes", "export backup b.zip"]

    folder.chmod(mode)
    try:
        causes = [shop.home.fails(*one.split(), **options) for one in lines]
        causes += [shop.home.fails("project", "create", "--in-repo", **options)]
        report = shop.home.run("doctor", code=1, **options).stdout
        shop.home.run("remember", "Tea is at four", "--scope", "global", **options)
        shop.home.run("fact", "commit", **options)
    finally:
        folder.chmod(0o700)

    assert all(str(folder) in one for one in causes) and f"{folder} cannot be read" in report
    assert "I like tea" in shop.known() and shop.home.ids("walrus") == ["one"]
    assert shop.home.git(shop.store, "log", "--diff-filter=D", "--format=%s") == ""


@posix_only
def test_tombstones_that_cannot_be_read_let_nothing_return(shop):
    shop.facts.remember(said := "The walrus eats at noon", slug="walrus")
    shop.facts.purge("walrus")
    shop.observe(said)

    (shop.store / "tombstones").chmod(0)
    try:
        shop.home.run("consolidate", code=1, cwd=shop.folder, prefix=as_ordinary_user())
    finally:
        (shop.store / "tombstones").chmod(0o700)

    assert not shop.known()
