"""Only our entries change, and uninstalling gives the original bytes back."""

import json
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from backstory.install import jsonc

from support import (
    BIN,
    FIX,
    PROBLEM,
    QUESTION,
    as_ordinary_user,
    posix_only,
    prompt_event,
    snapshot,
)

FILES = {"claude-code": ".claude/settings.json", "codex": ".codex/hooks.json"}
THEIRS = '{"hooks": [{"type": "command", "command": "echo backstory-hook codex"}]}'
ORIGINALS = {
    "empty": b"",
    "bare": b"{}",
    "spaced": b"{\n\n}\n",
    "one line": b'{"model":"x","hooks":{"Stop":[]}}',
    "no hooks yet": b'{\n    "model": "caf\xc3\xa9",\n    "hooks": { }\n}',
    "foreign hooks": f'{{\n\t"hooks": {{\n\t\t"Stop": [\n\t\t\t{THEIRS}\n\t\t]\n\t}}\n}}\n'.encode(),
    "comments": b'// mine\n{\n  "url": "http://a/*b", // why  \n  "hooks": { /* none */ }\n  // end\n}\n',
    "comment last": b'{\n  "a": 1 // why  \n}\n',
    "comment inside": b'{\n  "hooks": {\n    /* none */ }\n}\n',
    "only a comment": b"// nothing yet",
    "trailing commas": f'{{\n  "hooks": {{\n    "Stop": [{THEIRS},],\n  }},\n}}\n'.encode(),
    "bom and crlf": b'\xef\xbb\xbf{\r\n  "a": [1, 2]\r\n}\r\n',
    "utf-16": '{\r\n  "a": "é"\r\n}\r\n'.encode("utf-16"),
}


def put(home, agent, content):
    path = home.path / FILES[agent]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


def commands(path):
    content = path.read_bytes()
    events = jsonc.parse_jsonc(
        content.decode("utf-16" if content[:1] == b"\xff" else "utf-8-sig")
    ).value["hooks"]
    return {
        name: [hook["command"] for group in groups for hook in group["hooks"]]
        for name, groups in events.items()
    }


def ours(agent):
    return f'"{(BIN / "backstory-hook").as_posix()}" {agent}'


@pytest.mark.parametrize("original", ORIGINALS)
@pytest.mark.slow
def test_install_twice_then_uninstall(home, original):
    path = put(home, "codex", ORIGINALS[original])

    home.memory.install(["codex"])
    installed = path.read_bytes()
    assert {change.action for change in home.memory.install(["codex"])} == {"none"}

    assert path.read_bytes() == installed
    for event in ("SessionStart", "UserPromptSubmit", "Stop", "SessionEnd"):
        assert commands(path)[event].count(ours("codex")) == 1
        assert commands(path)[event][-1] == ours("codex")
    remaining = iter(installed)
    assert all(byte in remaining for byte in ORIGINALS[original])
    assert (b"\r\n" in installed) == (b"\r\n" in ORIGINALS[original])

    home.memory.uninstall()
    assert path.read_bytes() == ORIGINALS[original]


_names = st.sampled_from(["a", "b", "Stop"])
_values = st.recursive(
    st.none() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_names, inner),
)
_events = st.dictionaries(
    st.sampled_from(["Stop", "Other"]), st.lists(st.just(json.loads(THEIRS)), max_size=2)
)


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.fixed_dictionaries({}, optional={"x": _values, "hooks": _events, "z": _values}),
    st.sampled_from([None, 0, 2, "\t"]),
)
@pytest.mark.slow
def test_plain_json_stays_plain_json_and_comes_back(home, document, indent):
    original = json.dumps(document, indent=indent).encode()
    path = put(home, "claude-code", original)

    home.memory.install(["claude"])
    added = dict.fromkeys(("hooks", "permissions"))
    assert json.loads(path.read_bytes()) | added == document | added

    home.memory.uninstall(["claude"])
    assert path.read_bytes() == original


def test_what_did_not_exist_does_not_stay(home):
    home.run("install", "claude", "codex")
    assert all((home.path / name).exists() for name in FILES.values())

    home.run("uninstall")

    assert [path.name for path in home.path.iterdir()] == [".local"]
    assert not any((home.data / "state/backups").iterdir())


def test_changes_made_since_installing_survive_uninstalling(home):
    path = put(home, "claude-code", b'{"model": "old"}')
    home.run("install", "claude-code")
    document = json.loads(path.read_bytes())
    mine = {"type": "command", "command": "say done"}
    document["hooks"]["Stop"][0]["hooks"].append(mine)
    path.write_text(json.dumps(document | {"model": "new"}, indent=2))

    home.run("uninstall", "claude-code")

    assert json.loads(path.read_bytes()) == {"model": "new", "hooks": {"Stop": [{"hooks": [mine]}]}}


def test_a_moved_installation_is_updated_in_place_and_needs_no_backup_to_leave(home):
    path = put(home, "codex", ORIGINALS["foreign hooks"])
    home.run("install", "codex")
    installed = path.read_text()
    path.write_text(installed.replace(BIN.as_posix(), "/old place/bin"))
    shutil.rmtree(home.data)

    home.run("install", "codex")
    assert path.read_text() == installed

    home.run("uninstall", "codex")
    assert path.read_bytes() == ORIGINALS["foreign hooks"]


@posix_only
def test_a_symlink_and_a_mode_are_kept(home):
    real = home.path / "dotfiles.json"
    real.write_bytes(ORIGINALS["comments"])
    real.chmod(0o640)
    link = put(home, "claude-code", b"")
    link.unlink()
    link.symlink_to(real)

    home.run("install", "claude-code")

    assert link.is_symlink() and "Stop" in commands(real)
    assert real.stat().st_mode & 0o777 == 0o640
    home.run("uninstall", "claude-code")
    assert link.is_symlink() and real.read_bytes() == ORIGINALS["comments"]

    real.chmod(0o444)
    assert "is read-only" in home.fails("install", "claude-code", prefix=as_ordinary_user())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n"a": 1\n"b": 2}', "on line 3"),
        (b'{"a": 1', "on line 1"),
        (b"{} {}", "text after the end"),
        (b"[]", "expected an object"),
        (b'{"hooks": []}', '"hooks" is not an object'),
        (b'{"hooks": {"Stop": {}}}', '"Stop" is not a list'),
        (b'{"a": "\xe9"}', "not valid UTF-8"),
        (b"[" * 5000, "nested more than"),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.slow
def test_a_file_that_does_not_parse_is_refused_and_the_other_client_is_wired(home, content, cause):
    good, bad = put(home, "claude-code", b"{}"), put(home, "codex", content)

    assert cause in home.fails("setup", "--dry-run")
    message = home.fails("install")

    assert cause in message and "hooks.json" in message
    assert bad.read_bytes() == content
    assert commands(good)["Stop"] == [ours("claude-code")]


def test_a_setting_that_turns_all_hooks_off_is_pointed_out(home):
    put(home, "claude-code", b'{"disableAllHooks": true}')

    assert "disableAllHooks" in home.run("install").stdout


def test_dry_runs_and_a_declined_setup_write_nothing(home):
    home.claude().turn(PROBLEM, FIX)
    before = sorted(home.path.rglob("*"))

    assert "the MCP tools to ~/.claude/settings.json" in home.run("install", "--dry-run").stdout
    assert home.json("setup", "--dry-run")["changes"][0]["action"] == "create"
    assert "Found Claude Code: 1 transcript" in home.run("setup", stdin="no\n", code=1).stdout
    home.run("setup", code=1)
    assert "not installed" in home.run("uninstall").stdout
    assert "aider has no installer" in home.fails("install", "aider")

    assert sorted(home.path.rglob("*")) == before


def test_setup_wires_what_it_finds_and_builds_the_index(home):
    home.env["CODEX_HOME"] = str(home.path / "elsewhere")
    home.codex().turn(PROBLEM, FIX)
    (home.path / ".codex").rename(home.path / "elsewhere")

    output = home.run("setup", stdin="y\n").stdout

    assert "1 session held" in output and "trust" in output
    assert commands(home.path / "elsewhere/hooks.json")["Stop"] == [ours("codex")]
    assert not (home.path / ".claude").exists()
    assert FIX in home.prompt(QUESTION)
    assert home.json("setup", "--yes")["sessions"] == 1


@pytest.mark.slow
def test_a_whole_session_leaves_the_repository_as_it_was(shop):
    def files():
        """Git rewrites its own index when it likes."""
        return snapshot(shop.folder) | {shop.folder / ".git/index": None}

    shop.commit("cart.py")
    before = files()
    (shop.home.path / ".claude").mkdir()
    shop.run("setup", "--yes")
    talk, memory = shop.agent("one")
    reading = {"tool_name": "Read", "tool_input": {"file_path": str(shop.folder / "cart.py")}}

    shop.home.event("SessionStart", "one", shop.folder)
    shop.prompt(PROBLEM, session="one")
    memory.tasks.add("Mend the export", files=["cart.py"])
    memory.tasks.next()
    shop.home.event("PostToolUse", "one", shop.folder, **reading)
    talk.turn(PROBLEM, FIX)
    memory.tasks.done(decisions=["cart.py writes UTF-8"], learnings=["Excel wants a BOM"])
    memory.captures.add("journal", "The export works")
    shop.home.event("SessionEnd", "one", shop.folder)

    assert FIX in "".join(shop.layers().values())
    assert files() == before


def test_the_project_scope_writes_at_the_top_of_the_repository_and_cleans_up(home):
    shop = home.repository("shop")
    (shop / "src").mkdir()

    home.run("install", "claude-code", "codex", "--scope", "project", cwd=shop / "src")
    made = home.git(shop, "status", "--short", "-uall").split()
    assert {*FILES.values(), ".mcp.json", ".codex/skills/backstory/SKILL.md"} <= set(made)
    assert not (home.path / ".claude").exists()

    assert "not a project" in home.fails("install", "codex", "--scope", "project")
    home.run("install", "codex", "--project", shop, code=2)

    home.run("uninstall", "--all", "--scope", "project", "--project", shop)
    assert sorted(path.name for path in shop.iterdir()) == [".git", "src"]


@posix_only
@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "fish"])
@pytest.mark.parametrize("folder", ["my tools é", "it's $HOME `id`"])
@pytest.mark.slow
def test_the_command_runs_in_real_shells_under_a_legacy_code_page(home, shell, folder):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    # A second environment at an awkward path, with the same packages.
    venv = home.path / folder
    subprocess.run([BIN / "python", "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = BIN.parent.glob("lib/*/site-packages")
    next(venv.glob("lib/*/site-packages")).joinpath("ours.pth").write_text(
        f"import site; site.addsitedir({str(packages)!a})"
    )
    for name in ("backstory", "backstory-hook"):
        shutil.copy(BIN / name, venv / "bin")
    home.env |= {
        "LC_ALL": "C.UTF-8" if shell == "fish" else "POSIX",
        "PYTHONCOERCECLOCALE": "0",
        "PYTHONIOENCODING": "cp1252",
    }
    home.codex().turn(PROBLEM, f"{FIX} Çağrı 部署")
    subprocess.run(
        [venv / "bin/python", "-m", "backstory", "setup", "--yes"], env=home.env, check=True
    )
    (command,) = commands(home.path / FILES["codex"])["UserPromptSubmit"]
    event = json.dumps(prompt_event(f"{QUESTION} Çağrı"), ensure_ascii=False).encode()

    done = subprocess.run(
        [shutil.which(shell), "-c", command], input=event, env=home.env, capture_output=True
    )

    assert "Zoë Ünal" in command
    assert (
        "Çağrı 部署"
        in json.loads(done.stdout.decode("ascii"))["hookSpecificOutput"]["additionalContext"]
    )
    assert "Çağrı 部署" in home.run("search", "部署").stdout
    home.run("uninstall")
    assert not (home.path / FILES["codex"]).exists()
