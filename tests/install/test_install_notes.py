"""An install can be undone, though nothing that a client's settings hold is kept."""

import json
import os
import tomllib
from hashlib import sha256
from pathlib import Path

import pytest

from backstory.install.clients import CLIENTS

# No redaction would recognise this.
SECRET = "correct-horse-battery"
SETTINGS = {
    ".claude/settings.json": (
        f'// {SECRET}\n{{\n\t"env": {{"WORD": "{SECRET}"}},\n\t"{SECRET}": {{}},\n'
        f'\t"permissions": {{"allow": ["Bash(login {SECRET})", "mcp__backstory"]}},\n'
        '\t"hooks": {"Stop": [ ]}\n}'
    ),
    ".claude.json": f'{{"mcpServers": {{"db": {{"args": ["{SECRET}"]}}}}}}\n',
    ".codex/hooks.json": f"// {SECRET}",
    ".codex/config.toml": (
        f'# {SECRET}\n\n\n[mcp_servers.db]\nenv = {{ WORD = "{SECRET}" }}\n\n'
        "[sandbox_workspace_write]\nwritable_roots = []"
    ),
}


def installed(home):
    for name, text in SETTINGS.items():
        (home.path / name).parent.mkdir(exist_ok=True)
        (home.path / name).write_bytes(text.encode())
    home.run("install", "claude-code", "codex")


def as_the_first_release_left_it(home):
    """0.1.0 kept each file whole, beside a note that had no outline."""
    for note in home.data.glob("state/backups/*.note"):
        fields = json.loads(note.read_bytes())
        note.write_text(json.dumps({"of": fields["of"], "created": fields["created"]}))
    for name, text in SETTINGS.items():
        path = home.path / name
        copy = f"{sha256(os.fsencode(path)).hexdigest()[:12]}-{path.name}"
        (home.data / "state/backups" / copy).write_bytes(text.encode())
    (home.data / "state/backups/0123456789ab-interrupted.json").write_text(SECRET)


def current(home):
    return {name: (home.path / name).read_bytes().decode() for name in SETTINGS}


def test_an_install_keeps_nothing_of_the_settings_and_is_undone(home):
    installed(home)

    assert SECRET.encode() not in home.stored_bytes()
    home.run("uninstall")
    assert current(home) == SETTINGS


def test_a_token_that_was_changed_since_the_install_does_not_come_back(home):
    installed(home)
    for name, text in current(home).items():
        (home.path / name).write_bytes(text.replace(SECRET, SECRET.upper()).encode())

    home.run("uninstall")

    assert current(home) == {
        name: text.replace(SECRET, SECRET.upper()) for name, text in SETTINGS.items()
    }


@pytest.mark.parametrize("first", ["a hook", "install", "uninstall"])
def test_the_copies_of_the_first_release_go_and_its_install_is_undone(home, first):
    installed(home)
    as_the_first_release_left_it(home)
    home.run("uninstall", "--dry-run")
    assert SECRET.encode() in home.stored_bytes()

    if first == "a hook":
        home.event("Stop")
    else:
        home.run(first, "cursor")

    assert SECRET.encode() not in home.stored_bytes()
    home.run("uninstall")
    assert current(home) == SETTINGS


@pytest.mark.parametrize("client", [name for name in CLIENTS if name not in ("pi", "omp")])
def test_the_users_own_empty_tables_stay_in_every_client(home, client):
    changes = home.memory.install([client])
    originals = {}
    for path in (Path(change.path) for change in changes):
        if path.suffix == ".json":
            tables = [
                key for key, value in json.loads(path.read_bytes()).items() if type(value) is dict
            ]
            originals[path] = json.dumps({"a": 1} | {key: {} for key in tables}).replace(
                "{}", "{ }"
            )
        elif path.suffix == ".toml":
            tables = [
                key
                for key, value in tomllib.loads(path.read_text("utf-8")).items()
                if type(value) is dict
            ]
            originals[path] = "".join(f"[{key}]\n" for key in tables)
    home.memory.uninstall([client])
    for path, text in originals.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())

    assert "update" in {change.action for change in home.memory.install([client])}
    home.memory.uninstall([client])

    assert {path: path.read_bytes().decode() for path in originals} == originals
