"""What is particular to aider, Crush, Droid, Goose, Hermes and OpenClaw."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
import zstandard

from backstory import Backstory

from support import START, posix_only
from support.store_files import STORES, place

ASKED = ["Why does the cart total skip the first price?", "Merci, now for the café menu"]
NOW = int(START.timestamp())
IN_PROJECTS = pytest.mark.parametrize("shape", ["aider/search-replace", "crush/database"])
DATABASES = pytest.mark.parametrize("agent", ["crush", "goose", "hermes", "openclaw"])


def index(home):
    report = Backstory.open(home=home.path, cwd=home.path / "project").index()
    assert report.problems == []
    return report


def read(home):
    index(home)
    return {one.session.id: one for one in home.everything()}


def spoken(shown):
    return [(one.role, one.text) for one in shown.messages]


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines), "utf-8")


def text(words):
    return [{"type": "text", "text": words}]


def database(home, agent):
    (path,) = place(home, STORES / agent / "database")
    return closing(sqlite3.connect(path, isolation_level=None))


def insert(db, table, **row):
    values = [json.dumps(one) if isinstance(one, dict | list) else one for one in row.values()]
    db.execute(
        f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", values
    )


def add_prompt(db, agent, words, session=None):
    session = session or {"crush": "s1", "goose": "20250310_1", "hermes": "h1"}.get(agent, "c1")
    if agent == "openclaw":
        event = {"type": "message", "message": {"role": "user", "content": text(words)}}
        (seq,) = db.execute("SELECT count(*) FROM transcript_events").fetchone()
        packed = zstandard.compress(json.dumps(event).encode())
        insert(db, "transcript_events", session_id=session, seq=seq, event_zstd=packed)
        return
    content = {
        "crush": {"parts": [{"type": "text", "data": {"text": words}}], "created_at": NOW + 99},
        "goose": {"content_json": text(words), "created_timestamp": NOW + 99},
        "hermes": {"content": words, "timestamp": NOW + 99},
    }[agent]
    insert(db, "messages", session_id=session, role="user", **content)


# Where they are.


@IN_PROJECTS
@pytest.mark.parametrize("how", ["current", "subfolder", "history", "roots"])
@pytest.mark.slow
def test_a_store_in_a_project_is_found(home, shape, how):
    project = home.repository("code/work/shop")
    place(home, STORES / shape)
    shutil.copytree(home.path / "project", project, dirs_exist_ok=True)
    (project / "src").mkdir()
    assert home.memory.index().sessions == 0

    if how == "history":
        home.claude(cwd=str(project)).turn("Something else")
        home.memory.index()
    elif how == "roots":
        home.configure('index.roots = ["~/code"]')
    home.run("index", cwd={"current": project, "subfolder": project / "src"}.get(how))

    (session,) = home.memory.sessions(agent=shape.partition("/")[0])
    assert (session.cwd, home.said(session.ref, "user")) == (str(project), ASKED)


@IN_PROJECTS
def test_a_copied_project_counts_once(home, shape):
    place(home, STORES / shape)
    shutil.copytree(home.path / "project", home.path / "code/copy")
    home.configure('index.roots = ["~/code"]')

    (shown,) = read(home).values()

    assert home.said(shown.session.ref, "user") == ASKED


@pytest.mark.parametrize(
    ("folder", "variable", "data"),
    [
        (".local/share/crush", "", "project/.crush"),
        ("AppData/Local/crush", "", "project/.crush"),
        ("moved/crush", "XDG_DATA_HOME=~/moved", "project/.crush"),
        ("moved", "CRUSH_GLOBAL_DATA=~/moved", "elsewhere"),
    ],
)
def test_crush_is_found_through_its_list_of_projects(home, folder, variable, data):
    place(home, STORES / "crush/database", lambda _, sql: sql.replace(b"/NOISE", b"/home/dev/shop"))
    (home.path / "project/.crush").rename(home.path / data)
    listed = {"path": str(home.path / "project"), "data_dir": str(home.path / data)}
    write(home.path / folder / "projects.json", {"projects": [7, {"path": "\0"}, listed]})
    home.env |= dict([variable.split("=")] if variable else [])
    home.env["BACKSTORY_HOME"] = "~/ours"

    home.run("index")

    (session,) = home.json("sessions")["sessions"]
    cwd = "/home/dev/shop" if data == "elsewhere" else listed["path"]
    assert (session["id"], session["title"], session["cwd"]) == ("s1", "Cart total", cwd)


@pytest.mark.parametrize(
    ("shape", "usual", "moved", "variable"),
    [
        ("aider/whole", "project/.aider.chat.history.md", ".aider.chat.history.md", ""),
        ("aider/whole", "project/.aider.chat.history.md", "x", "AIDER_CHAT_HISTORY_FILE"),
        ("droid/lines", ".factory", "x/.factory", "FACTORY_HOME_OVERRIDE"),
        (
            "droid/lines",
            ".factory/sessions/-home-dev-shop/d1.jsonl",
            ".factory/sessions/d1.jsonl",
            "",
        ),
        ("goose/database", ".local/share/goose", "x/data", "GOOSE_PATH_ROOT"),
        ("goose/database", ".local/share/goose", "x/goose", "XDG_DATA_HOME"),
        ("goose/database", ".local/share/goose", "AppData/Roaming/Block/goose/data", ""),
        ("hermes/database", ".hermes", "x", "HERMES_HOME"),
        ("hermes/database", ".hermes", "AppData/Local/hermes", ""),
        ("hermes/database", ".hermes/state.db", ".hermes/profiles/work/state.db", ""),
        ("openclaw/database", ".openclaw", "x", "OPENCLAW_STATE_DIR"),
        ("openclaw/lines", ".openclaw", "x/.openclaw", "OPENCLAW_HOME"),
        ("openclaw/lines", ".openclaw", ".openclaw-work", ""),
        ("openclaw/lines", ".openclaw", ".clawdbot", ""),
    ],
)
@pytest.mark.slow
def test_other_places(home, shape, usual, moved, variable):
    place(home, STORES / shape)
    (home.path / moved).parent.mkdir(parents=True, exist_ok=True)
    (home.path / usual).rename(home.path / moved)
    home.env |= {variable: str(home.path / "x")} if variable else {}

    home.run("index")

    assert [one["prompts"] for one in home.json("sessions")["sessions"]] == [2]


@posix_only
@pytest.mark.parametrize("shape", ["aider/whole", "hermes/document", "hermes/lines"])
def test_a_time_with_no_zone_is_local(home, shape):
    place(home, STORES / shape)
    home.env["TZ"] = "JST-9"
    (home.path / "project").mkdir(exist_ok=True)

    home.run("index", cwd=home.path / "project")

    assert home.memory.sessions()[0].started.replace(microsecond=0) == START - timedelta(hours=9)


# Databases.


@DATABASES
@pytest.mark.slow
def test_rows_that_are_only_in_the_log_are_read_and_so_are_later_ones(home, agent):
    (home.path / "project").mkdir()
    with database(home, agent) as db:
        path = home.path / db.execute("PRAGMA database_list").fetchone()[2]
        db.execute("PRAGMA journal_mode = WAL")
        untouched = path.stat()

        for count, words in enumerate(["Only in the log", "And a later one"], 1):
            add_prompt(db, agent, words)
            home.run("index", cwd=home.path / "project")

            said = home.said(home.memory.sessions()[0].ref, "user")
            assert (len(said), said[-1]) == (2 + count, words)
        assert (path.stat().st_mtime_ns, path.stat().st_size) == (
            untouched.st_mtime_ns,
            untouched.st_size,
        )


@DATABASES
def test_a_database_with_none_of_the_known_tables_is_named(home, agent):
    (path,) = place(home, STORES / agent / "database", lambda *_: b"CREATE TABLE talks (words);")
    (project := home.path / "project").mkdir(exist_ok=True)

    home.run("index", cwd=project)

    for report in (home.run("sources").stdout, home.run("doctor", code=1).stdout):
        assert path.name in report and "none of the known tables" in report


@pytest.mark.parametrize(
    ("agent", "child"),
    [
        ("crush", {"parent_session_id": "s1"}),
        ("goose", {"parent_session_id": "20250310_1", "session_type": "sub_agent"}),
        ("hermes", {"parent_session_id": "h1", "source": "subagent"}),
        ("hermes", {"parent_session_id": "h1", "model_config": {"_delegate_from": "h1"}}),
        ("hermes", {"parent_session_id": "h1", "source": "cli", "started_at": NOW + 5}),
        ("openclaw", {"spawned_by": "agent:main:main", "created_at": NOW * 1000 + 5}),
    ],
)
def test_a_subagent_belongs_to_its_parent(home, agent, child):
    table, key = ("session_windows", "session_id") if agent == "openclaw" else ("sessions", "id")
    with database(home, agent) as db:
        insert(db, table, **{key: "a-child"}, **child)
        add_prompt(db, agent, "Find the callers", "a-child")

    (shown,) = read(home).values()

    assert shown.session.title == "Cart total"
    assert [(one.role, one.text) for one in shown.messages if one.subagent] == [
        ("task", "Find the callers")
    ]


@pytest.mark.parametrize(
    ("agent", "older"),
    [("goose", "lines"), ("hermes", "document"), ("openclaw", "lines")],
)
@pytest.mark.parametrize("is_upgraded_later", [False, True])
@pytest.mark.slow
def test_a_session_in_a_file_and_in_the_database_counts_once(home, agent, older, is_upgraded_later):
    place(home, STORES / agent / older)
    if is_upgraded_later:
        index(home)
    with database(home, agent) as db:
        add_prompt(db, agent, "After the upgrade")

    (shown,) = read(home).values()

    assert home.said(shown.session.ref, "user") == [*ASKED, "After the upgrade"]
    assert home.said(shown.session.ref, "command") == ["python check.py"]


# aider


def aider(home, log):
    """`¶` stands for the two spaces that end aider's own lines."""
    (home.path / "project").mkdir()
    log = "\n# aider chat started at 2025-03-10 09:00:00\n\n> Aider v0.86¶\n\n" + log + "\n"
    (home.path / "project/.aider.chat.history.md").write_text(log.replace("¶", "  "), "utf-8")
    return sorted(read(home).values(), key=lambda one: one.session.started)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("#### one¶\n#### ¶\n####   two¶", [("user", "one\n\n  two")]),
        ("#### /code go¶\n\n#### go¶\n\nDone", [("user", "go"), ("assistant", "Done")]),
        ("#### /etc/hosts is wrong¶\n\n#### /drop a.py¶", [("user", "/etc/hosts is wrong")]),
        (
            "#### /run make¶\n\n#### !ls¶\n\n#### /git log¶",
            [("command", "make"), ("command", "ls"), ("command", "git log")],
        ),
        (
            "#### go¶\n\n#### Steps\n> Careful\n```\n#### code¶\n> code¶\n```",
            [
                ("user", "go"),
                ("assistant", "#### Steps\n> Careful\n```\n#### code  \n> code  \n```"),
            ],
        ),
        (
            "#### go¶\n\n```\ncut\n\n> ^C again to exit¶\n\n#### stop¶",
            [("user", "go"), ("assistant", "```\ncut"), ("user", "stop")],
        ),
        (
            "#### go¶\n> ## Running: flake8\n\na.py:1 E999¶\n\n#### # Fix any errors below, if so¶",
            [("user", "go")],
        ),
        (
            "#### go¶\n\nA plan\n\n> Edit the files? (Y)es/(N)o [Yes]: y¶\n\n#### A plan¶\n\nDone",
            [("user", "go"), ("assistant", "A plan"), ("assistant", "Done")],
        ),
        (
            "#### go¶\n\n```\ncut\n\n\n#### stop¶",
            [("user", "go"), ("assistant", "```\ncut"), ("user", "stop")],
        ),
        ("#### go¶\n> cd a/b/c\nls¶¶\nmake¶\n> Run shell commands? n¶", [("user", "go")]),
        ("#### go¶\n\n#### Add file to the chat? (Y)es/(N)o [Yes]: a¶", [("user", "go")]),
    ],
)
@pytest.mark.slow
def test_aider_tells_who_wrote_a_line(home, log, expected):
    (shown,) = aider(home, log)

    assert spoken(shown) == expected


def test_aider_keeps_as_edits_only_those_that_it_applied(home):
    def block(old, new):
        return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n```\n"

    reply = f"Two:\n```py\nsrc/a.py\n{block(1, 2)}\nAlso:\n```py\n{block(3, 4)}\nb.py\n```\n{block(5, 6)}"

    (shown,) = aider(home, f"#### go¶\n\n{reply}\n> Applied edit to src/a.py¶")

    edits = [one for one in shown.messages if one.role == "edit"]
    assert [(one.text, one.replaced.strip(), one.output.strip()) for one in edits] == [
        ("src/a.py", "1", "2"),
        ("src/a.py", "3", "4"),
    ]
    assert shown.messages[1].text == f"Two:\n\nAlso:\n\nb.py\n```\n{block(5, 6)}".strip()


def test_aider_takes_a_whole_file_whose_fence_was_left_open(home):
    (shown,) = aider(home, "#### go¶\n\n**a.py**\n```\nx = 1\n\n> Applied edit to a.py¶")

    assert [(one.text, one.output) for one in shown.messages[1:]] == [("a.py", "x = 1")]


def test_aider_starts_afresh_at_each_header_and_reads_a_trimmed_log(home):
    (log,) = place(home, STORES / "aider/whole", lambda _, text: text.replace(b"  \n", b"\n"))
    log.write_bytes(b"#### Before any header\n\n```\nleft open\n" + log.read_bytes())

    prompts = [home.said(one.session.ref, "user") for one in read(home).values()]

    assert sorted(prompts) == [["Before any header"], ASKED]


# Crush


def test_crush_notices_a_reply_that_grows_in_place(home):
    with database(home, "crush") as db:
        index(home)
        db.execute("UPDATE messages SET parts = replace(parts, 'Gladly.', 'Gladly, at once.')")

    assert home.said(read(home)["s1"].session.ref, "assistant")[2:] == ["Gladly, at once."]


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ({"content": "Exit code 3\nis what it said\n\n<cwd>/x</cwd>"}, (0, False)),
        ({"content": "Command was aborted before completion\n\n<cwd>/x</cwd>"}, (None, True)),
        ({"content": "Started", "metadata": '{"shell_id": "1"}'}, (None, False)),
        ({"content": "Denied", "is_error": True}, (None, True)),
    ],
)
def test_crush_tells_how_a_command_ended(home, result, outcome):
    parts = [
        {"type": "shell_command", "data": {"command": "ls", "output": "no", "exit_code": 2}},
        {"type": "tool_call", "data": {"id": "c", "name": "bash", "input": '{"command": "make"}'}},
        {"type": "tool_result", "data": {"tool_call_id": "c"} | result},
    ]
    with database(home, "crush") as db:
        insert(db, "messages", session_id="s1", role="assistant", parts=parts)

    typed, run = read(home)["s1"].messages[-2:]

    assert (typed.text, typed.tool, typed.exit_code) == ("ls", "user", 2)
    assert (run.exit_code, run.failed) == outcome and "<cwd>" not in run.output


# Goose


def test_goose_counts_a_fork_once_and_leaves_out_a_hidden_session(home):
    with database(home, "goose") as db:
        db.execute(
            "INSERT INTO messages SELECT NULL, '20250310_2', role, content_json,"
            " created_timestamp, metadata_json FROM messages"
        )
        add_prompt(db, "goose", "Another way", "20250310_2")
        for kind in ("hidden", "scheduled"):
            insert(db, "sessions", id=kind, session_type=kind)
            add_prompt(db, "goose", f"A {kind} run", kind)

    found = read(home)

    assert spoken(found["20250310_2"]) == [("user", "Another way")]
    assert found["20250310_2"].session.forked_from == "20250310_1"
    assert spoken(found["scheduled"]) == [("task", "A scheduled run")] and "hidden" not in found


# Hermes

SKILL = '[IMPORTANT: The user has invoked the "plan" skill.]\n\nNOISE'
END = "--- END OF CONTEXT SUMMARY — respond below ---"


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        (f"[CONTEXT COMPACTION — REFERENCE ONLY] NOISE\n{END}\n\nGo on", ["Go on"]),
        (f"[PRIOR CONTEXT — old]\nGo on\n[END OF PRIOR CONTEXT — BELOW]\nNOISE\n{END}", ["Go on"]),
        (f"{SKILL}\nAn instruction alongside the skill invocation: Go on", ["Go on"]),
        ("[System note: NOISE]\n\nGo on", ["Go on"]),
        (SKILL, []),
        ("[SYSTEM: A background process ended]", []),
        (ASKED[0], ASKED[:1]),  # Asked again, and so no copy.
    ],
)
def test_hermes_keeps_what_was_typed(home, stored, typed):
    with database(home, "hermes") as db:
        add_prompt(db, "hermes", stored)

    session = read(home)["h1"].session

    assert (home.said(session.ref, "user"), session.branch) == (ASKED + typed, "main")


@pytest.mark.parametrize("time", ["timestamp", NOW + 70])
def test_hermes_counts_once_what_a_later_session_copied(home, time):
    with database(home, "hermes") as db:
        insert(db, "sessions", id="h2", parent_session_id="h1", started_at=NOW + 70)
        db.execute(
            "INSERT INTO messages (session_id, role, content, tool_calls, tool_call_id, timestamp)"
            f" SELECT 'h2', role, content, tool_calls, tool_call_id, {time}"
            " FROM messages WHERE compacted"
        )
        add_prompt(db, "hermes", "Another way", "h2")

    branch = read(home)["h2"]

    assert (spoken(branch), branch.session.forked_from) == ([("user", "Another way")], "h1")


def test_a_stored_turn_outlives_being_rewound_in_hermes(home):
    with database(home, "hermes") as db:
        index(home)
        db.execute("UPDATE messages SET active = 0 WHERE id > 10")
        add_prompt(db, "hermes", "Rather the wine list")

    assert home.said(read(home)["h1"].session.ref, "user") == [*ASKED, "Rather the wine list"]


def test_hermes_gives_no_code_to_a_command_that_never_ran(home):
    denied = (b'"exit_code": 1, "error": null', b'"exit_code": -1, "error": "Denied"')
    place(home, STORES / "hermes/database", lambda _, sql: sql.replace(*denied))

    (command,) = (one for one in read(home)["h1"].messages if one.role == "command")

    assert (command.exit_code, command.failed, command.output[-6:]) == (None, True, "Denied")


# OpenClaw and Droid

SESSIONS = ".openclaw/agents/main/sessions"


def prompt(words, **more):
    return {"type": "message", "message": {"role": "user", "content": text(words)} | more}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (prompt("[Telegram Zoë id:1 2026-01-05 10:00 UTC] Hi\n[message_id: 7]"), [("user", "Hi")]),
        (prompt("System: [2026-03-09 15:38] Exec completed\n\nHi"), [("user", "Hi")]),
        (prompt("Chat: ⟦openclaw:ctx⟧\nx\n\nHi\n\nContext: ⟦openclaw:ctx⟧\n\nx"), [("user", "Hi")]),
        (prompt("[urgent] Hi\n```json\n{}\n```"), [("user", "[urgent] Hi\n```json\n{}\n```")]),
        (prompt("Hi", provenance={"kind": "inter_session"}), [("task", "Hi")]),
        (prompt("[Subagent Context] x\n\n[Subagent Task]: Hi"), [("task", "Hi")]),
        (prompt("Hi", provenance={"kind": "internal_system"}), []),
        (prompt("[cron:1 news] Fetch the news"), []),
        (prompt("A new session was started via /new or /reset. Greet."), []),
    ],
)
def test_openclaw_keeps_what_was_typed(home, line, expected):
    write(home.path / SESSIONS / "c2.jsonl", line)

    assert [one for shown in read(home).values() for one in spoken(shown)] == expected


def test_openclaw_reads_what_a_reset_left_but_not_what_was_deleted(home):
    place(home, STORES / "openclaw/lines")
    index(home)
    folder = home.path / SESSIONS
    (folder / "c1.jsonl").rename(folder / "c1.jsonl.reset.2025-03-11T00-00-00.000Z")
    for name in ("a.jsonl.reset.1", "b.jsonl.deleted.1", "c.jsonl.bak", "d.trajectory.jsonl"):
        write(folder / name, prompt("Hi"))

    assert {id: one.session.prompts for id, one in read(home).items()} == {"c1": 2, "a": 1}


@pytest.mark.parametrize("agent", ["openclaw", "droid"])
def test_files_of_a_subagent_and_of_a_fork(home, agent):
    log = next(one for one in place(home, STORES / agent / "lines") if one.stem in ("c1", "d1"))
    index(home)
    header, *lines = map(json.loads, log.read_text("utf-8").splitlines())
    write(log.with_stem("fork"), header | {"id": "fork"}, *lines, prompt("Another way"))
    child = header | {"id": "child"} | ({"callingSessionId": "d1"} if agent == "droid" else {})
    write(log.with_stem("child"), child, prompt("Find the callers"))
    listed = {"main": {"sessionId": "c1"}, "sub": {"sessionId": "child", "spawnedBy": "main"}}
    write(log.with_name("sessions.json"), listed)

    found = read(home)

    assert found.keys() == {log.stem, "fork"} and found[log.stem].session.title == "Cart total"
    assert ("task", "Find the callers") in spoken(found[log.stem])
    assert spoken(found["fork"]) == [("user", "Another way")]


def test_droid_drops_its_own_words_but_not_a_prompt_that_looks_like_them(home):
    folder = home.path / ".factory/sessions"
    write(folder / "empty.jsonl", prompt("<system-reminder>x</system-reminder>"))
    write(
        folder / "d2.jsonl", prompt("Contents of the log:\nx"), prompt("Request cancelled by user")
    )

    assert {id: spoken(one) for id, one in read(home).items()} == {
        "d2": [("user", "Contents of the log:\nx"), ("notice", "Interrupted.")]
    }
