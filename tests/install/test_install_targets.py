"""The MCP server's entry and the skill, in each client's own files."""

import json
import shutil
import tomllib

import pytest

from backstory.install import jsonc
from backstory.install.site import OwnFilePart

from support import BIN

PROGRAM = (BIN / "backstory").as_posix()
MAC, WINDOWS = "Library/Application Support", "AppData/Roaming"
STORAGE = "User/globalStorage"
EDITORS = [
    ("cursor", ".cursor/mcp.json", "mcpServers"),
    ("windsurf", ".codeium/windsurf/mcp_config.json", "mcpServers"),
    ("cline", ".cline/data/settings/cline_mcp_settings.json", "mcpServers"),
    ("cline", f"{MAC}/Code/{STORAGE}/saoudrizwan.claude-dev/settings/cline_mcp_settings.json", "mcpServers"),
    ("roo", f".config/Code/{STORAGE}/rooveterinaryinc.roo-cline/settings/mcp_settings.json", "mcpServers"),
    ("roo", f"{WINDOWS}/Cursor/{STORAGE}/rooveterinaryinc.roo-cline/settings/mcp_settings.json", "mcpServers"),
    ("claude-desktop", f"{MAC}/Claude/claude_desktop_config.json", "mcpServers"),
    ("claude-desktop", "AppData/Local/Packages/Claude_x1/LocalCache/Roaming/Claude/claude_desktop_config.json", "mcpServers"),
    ("vscode", ".config/Code/User/mcp.json", "servers"),
    ("vscode", f"{WINDOWS}/Code - Insiders/User/mcp.json", "servers"),
    ("zed", ".config/zed/settings.json", "context_servers"),
    ("zed", f"{WINDOWS}/Zed/settings.json", "context_servers"),
]  # fmt: skip


def put(home, name, content):
    (path := home.path / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())
    return path


def value(path):
    return jsonc.parse_jsonc(path.read_text("utf-8")).value


@pytest.mark.parametrize(("client", "name", "table"), EDITORS)
@pytest.mark.slow
def test_an_editor_is_found_keeps_its_comments_and_gets_its_bytes_back(home, client, name, table):
    original = f'// mine\r\n{{\r\n\t"{table}": {{\r\n\t\t"notes": {{"command": "n"}}, // why\r\n\t}},\r\n}}'
    path = put(home, name, original)

    changes = home.memory.install()

    assert (client, path, "update") in [(one.agent, one.path, one.action) for one in changes]
    ours = value(path)[table]["backstory"]
    assert (ours["command"], ours["args"]) == (PROGRAM, ["mcp"])
    assert "// why" in path.read_text() and "notes" in value(path)[table]
    assert {one.action for one in home.memory.install()} == {"none"}
    home.memory.uninstall()
    assert path.read_bytes() == original.encode()


def test_a_named_editor_is_installed_where_it_will_look_and_leaves_nothing(home):
    home.run("install", *{one[0] for one in EDITORS})
    assert value(home.path / ".cursor/mcp.json")["mcpServers"]["backstory"]["command"] == PROGRAM

    home.run("uninstall")

    assert [path.name for path in home.path.iterdir()] == [".local"]
    assert "Unknown client" in home.fails("install", "notepad")
    shop = home.repository("shop")
    assert "no settings in a project" in home.fails("install", "cline", "--scope=project", cwd=shop)


def test_what_the_user_adds_to_our_entry_stays_and_their_own_entry_is_theirs(home):
    mine = {"command": "/old/backstory", "args": ["mcp"], "env": {"A": "1"}, "disabled": True}
    cursor = put(home, ".cursor/mcp.json", json.dumps({"mcpServers": {"backstory": mine}}))
    theirs = (
        '{"servers": {"backstory": {"command": "backstory", "args": ["mcp", "--tools=agendum"]}}}'
    )
    vscode = put(home, ".config/Code/User/mcp.json", theirs)
    home.env["BACKSTORY_HOME"] = "moved"

    assert "your own version" in home.run("install").stdout

    moved = {"A": "1", "BACKSTORY_HOME": str(home.path / "moved")}
    assert value(cursor)["mcpServers"]["backstory"] == mine | {"command": PROGRAM, "env": moved}
    home.run("uninstall")
    assert vscode.read_text() == theirs and "backstory" not in cursor.read_text()


CONFIGS = [
    "",
    'model = "x" # mine',
    "mcp_optional_startup_grace_ms = 0\n",
    "# About the screen\n[tui]\na = 1\n",
    '\ufeffmodel = "é"\r\n\r\n[mcp_servers.notes]\r\ncommand = "n"\r\n\r\n[tui]\r\na = 1\r\n',
    '[sandbox_workspace_write]\nwritable_roots = [\n  "/mine", # why\n]\n',
    "[sandbox_workspace_write]\nnetwork_access = true\n[mcp_servers]\n",
    'sandbox_workspace_write.network_access = true\nmcp_servers.notes.command = "n"\nlast = 1\n',
    'mcp_servers = { notes = { command = "n" } }\nsandbox_workspace_write = {}\n',
    '[mcp_servers.a]\ncommand = "a"\n[tui]\nx = 1\n[mcp_servers.b]\ncommand = "b"\n',
]


@pytest.mark.parametrize("original", CONFIGS)
@pytest.mark.parametrize(
    "later",
    ["", '\n# My notes\n# [mcp_servers.old]\n[projects."/code"]\ntrust_level = "trusted"\n'],
)
@pytest.mark.slow
def test_codex_gets_the_server_and_a_writable_root(home, original, later):
    path = put(home, ".codex/config.toml", original)

    def settings(text):
        return tomllib.loads(text.removeprefix("\ufeff"))

    assert "refused" not in [one.action for one in home.memory.install()]

    found = settings(installed := path.read_bytes().decode())
    assert found["mcp_servers"]["backstory"]["command"] == PROGRAM
    assert str(home.data) in found["sandbox_workspace_write"]["writable_roots"]
    assert ("screen\n[tui]" in installed) == ("screen\n[tui]" in original)
    assert found["mcp_optional_startup_grace_ms"] == (0 if "grace" in original else 5_000)
    assert {one.action for one in home.memory.install()} == {"none"}
    put(home, ".codex/config.toml", installed + later)
    home.memory.uninstall()
    assert settings(left := path.read_bytes().decode()) == settings(original + later)
    assert left.count("#") == (original + later).count("#") and (later or left == original)


@pytest.mark.parametrize("more", ["", "[sandbox_workspace_write]\nnetwork_access = true\n"])
def test_a_codex_config_may_hold_a_value_that_does_not_equal_itself(home, more):
    original = f"limit = nan\n{more}"
    path = put(home, ".codex/config.toml", original)

    home.run("install", "codex")

    installed = path.read_text()
    assert tomllib.loads(installed)["mcp_servers"]["backstory"]["command"] == PROGRAM
    put(home, ".codex/config.toml", f"{installed}\n\n")
    home.run("uninstall", "codex")
    assert path.read_text() == original


@pytest.mark.parametrize(
    "broken", ["a = ", "mcp_servers = 1", "sandbox_workspace_write.writable_roots = 1"]
)
def test_a_broken_config_is_refused_and_the_rest_is_installed(home, broken):
    path = put(home, ".codex/config.toml", broken)

    assert "config.toml was left alone" in home.fails("install")
    assert path.read_text() == broken and path.with_name("hooks.json").exists()
    home.run("uninstall")


def test_claude_codes_state_and_the_users_permissions_survive(home):
    state = put(home, ".claude.json", '{"numStartups": 1}')
    settings = put(home, ".claude/settings.json", '{"permissions": {"allow": ["mcp__backstory"]}}')
    home.run("install", "claude")
    state.write_text(json.dumps(value(state) | {"numStartups": 2}, indent=2))
    settings.write_text(json.dumps(value(settings) | {"model": "x"}))

    home.run("uninstall", "claude")

    assert value(state) == {"numStartups": 2}
    assert value(settings) == {"permissions": {"allow": ["mcp__backstory"]}, "model": "x"}


def test_the_skill_is_updated_and_removed_unless_it_was_edited(home):
    home.run("install", "claude", "codex")
    claude, codex = (home.path / one / "skills/backstory/SKILL.md" for one in (".claude", ".codex"))
    assert claude.read_text().startswith("---\nname: backstory\n")
    claude.write_text(edited := claude.read_text().replace("# Facts", "# My facts"))
    codex.write_bytes(codex.read_bytes().replace(b"\n", b"\r\n"))
    shutil.rmtree(home.data)

    assert "your own version of the skill" in home.run("install", "claude").stdout
    home.run("uninstall")

    assert claude.read_text() == edited and not codex.exists()


@pytest.mark.parametrize("client", ["claude-code", "opencode", "pi", "omp"])
def test_a_whole_file_of_ours_is_known_again_updated_and_removed_without_its_backup(home, client):
    def own_files():
        names = ("SKILL.md", "backstory.js", "backstory.ts")
        return {one: one.read_text("utf-8") for one in home.path.rglob("*") if one.name in names}

    assert "your own version" not in home.run("install", client).stdout
    current = own_files()
    for path, text in current.items():
        older = OwnFilePart(path, text[: text.rindex("\n", 0, -1) + 1].replace("the", "teh"), "")
        path.write_text(older.add_to(""), "utf-8")

    assert current and own_files() != current
    home.memory.install([client])
    assert own_files() == current

    shutil.rmtree(home.data)
    home.memory.uninstall([client])
    assert own_files() == {}


@pytest.mark.parametrize(
    ("client", "name", "table"),
    [("cursor", ".cursor/mcp.json", "mcpServers"), ("vscode", ".vscode/mcp.json", "servers")],
)
def test_an_editor_is_wired_for_one_repository(shop, client, name, table):
    shop.memory.install([client], scope="project")

    assert value(shop.folder / name)[table]["backstory"]["command"] == PROGRAM
    shop.memory.uninstall([client], scope="project")
    assert [one.name for one in shop.folder.iterdir()] == [".git"]
