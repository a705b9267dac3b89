"""What is particular to Gemini CLI, Qwen Code, both Copilots, opencode and Kilo Code."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from support import RECORDED, START
from support.store_files import STORES, place

CART = "The cart total is wrong. Run check.py and fix it."
CART_FIXED = (
    "Fixed: total() skipped the first price because of the [1:] slice. check.py passes now."
)
ASKED = ["Why does the cart total skip the first price?", "Merci, now for the café menu"]
LATER = int(START.timestamp() * 1000) + 30_000


def indexed(home):
    assert home.memory.index().problems == []
    return home.everything()


def only(home):
    (read,) = indexed(home)
    return read


def texts(read, role):
    return [one.text for one in read.messages if one.role == role and not one.subagent]


def delegated(read):
    return [(one.role, one.text) for one in read.messages if one.subagent]


def calls(read, role):
    return [one for one in read.messages if one.role == role]


def runs(read):
    return [(one.text, one.exit_code, one.output.strip()) for one in calls(read, "command")]


def append(path, *records):
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(one) + "\n" for one in records)


def log_of(home, shape):
    (path,) = (one for one in place(home, STORES / shape) if one.suffix == ".jsonl")
    return path


def recorded(home, agent, sessions):
    place(home, RECORDED / agent)
    assert len(indexed(home)) == sessions
    for unwanted in (b"mark-", b"mark_", b"vendor text", b"before editing", b"run the test first"):
        assert unwanted not in home.stored_bytes()


@pytest.mark.parametrize(
    ("agent", "sessions", "ref", "branch", "reads", "cleared"),
    [
        ("gemini", 3, "e43722ed", "", 2, "c9c61c91"),
        ("qwen", 4, "3913a3d1", "fix/cart-total", 1, "f1e9f37a"),
    ],
)
def test_the_recorded_cart_fix(home, agent, sessions, ref, branch, reads, cleared):
    recorded(home, agent, sessions)
    read = home.memory.show(ref)

    assert (read.session.cwd, read.session.branch) == ("/home/dev/shop", branch)
    assert texts(read, "user") == [CART, "Why did we keep totals in cents?", "Anything left to do?"]
    assert [(one.text, one.final) for one in calls(read, "assistant") if not one.subagent] == [
        ("I'll run the check first.", False),
        (CART_FIXED, True),
        ("Floats drift, so we decided on integer cents.", True),
        ("Nothing left.", True),
    ]
    assert runs(read) == [
        ("python3 check.py", 3, "AssertionError: expected 350, got 100"),
        ("python3 check.py", 0, "1 check passed"),
    ]
    (edit,) = calls(read, "edit")
    assert edit.text.endswith("cart.py") and len(calls(read, "read")) == reads
    assert (edit.replaced, edit.output) == ("sum(prices[1:])", "sum(prices)")
    assert [(one.text, one.output) for one in read.messages if "backstory" in one.tool] == [
        ("query: cart total", "")
    ]
    assert delegated(read) == [
        ("task", "Find other callers of total() and report them."),
        ("assistant", "Only check.py calls total()."),
    ]
    assert home.said(cleared) == ["Thanks again", "Welcome!"]
    if agent == "gemini":
        assert home.said("a7c71d1a") == ["Where is the retry limit set", "ok"]
    else:
        assert home.said("c2e69933") == [
            "Where is the retry limit set?",
            "It is RETRIES in config.py.",
        ]
    assert (
        len(home.memory.sessions(agent={"gemini": "gemini-cli", "qwen": "qwen-code"}[agent]))
        == sessions
    )


@pytest.mark.parametrize("has_original", [True, False])
def test_a_qwen_fork_has_the_copies_only_if_its_original_is_gone(home, has_original):
    made = {one.name[:8]: one for one in place(home, RECORDED / "qwen")}
    os.utime(made["bdf39326"], (1, 1))
    if not has_original:
        made["3913a3d1"].unlink()
    indexed(home)
    fork = home.memory.show("bdf39326")

    assert home.said("bdf39326")[-2:] == [
        "Try a Decimal version instead.",
        "Decimal is not worth it here.",
    ]
    assert len(texts(fork, "user")) == (1 if has_original else 3)
    assert fork.session.forked_from.startswith("3913a3d1")


@pytest.mark.parametrize(
    ("agent", "sessions", "ref", "title", "own"),
    [
        ("copilot-cli", 1, "9c79c784", "The retry test fails, please fix it", "backstory-recall"),
        ("opencode", 2, "ses_d54612265ffeRWlpXCsHtRS2V6", "## Goal", "backstory_recall"),
    ],
)
def test_the_recorded_retry_fix(home, agent, sessions, ref, title, own):
    recorded(home, agent, sessions)
    read = home.memory.show(ref)

    assert (read.session.title, read.session.cwd) == (title, "/home/dev/src/shop")
    assert texts(read, "user")[:2] == [
        "The retry test fails, please fix it",
        "Write the limit down in a notes file",
    ]
    assert texts(read, "assistant")[:3] == [
        "I will run the test.",
        "Fixed: MAX_RETRIES was 2 and the test expects 3.",
        "Noted the limit in NOTES.md.",
    ]
    assert runs(read) == [
        ("python3 test_retry.py", 1, "AssertionError: expected 3 retries, got 2"),
        ("python3 test_retry.py", 0, "1 passed"),
    ]
    assert [(one.text, one.replaced, one.output.strip()) for one in calls(read, "edit")] == [
        ("/home/dev/src/shop/retry.py", "MAX_RETRIES = 2", "MAX_RETRIES = 3"),
        ("/home/dev/src/shop/NOTES.md", "", "Retries are capped at 3."),
    ]
    rest = texts(read, "user")[2:] + texts(read, "assistant")[3:]
    used = [one.tool for one in calls(read, "tool")]
    reads = [(one.text.rpartition("/")[2], one.failed) for one in calls(read, "read")]
    if agent == "copilot-cli":
        assert rest == ["What did we decide?", "We keep three retries."]
        assert (used, reads, read.session.branch) == ([own], [("nope.py", True)], "main")
        return
    assert (rest, used, reads) == ([], [own, "task"], [("retry.py", False)])
    assert delegated(read) == [
        ("task", "List the files that import retry.py"),
        ("assistant", "Only test_retry.py imports it."),
    ]
    fork = home.memory.show("ses_d545eefc3ffe6igCt07e3ZBA2E")
    assert (fork.session.forked_from, fork.session.title) == (ref, "## Goal (fork #1)")
    assert [one.text for one in fork.messages] == [
        "Try reading the limit from the environment",
        "In this fork the limit moves to an environment variable.",
    ]


@pytest.mark.parametrize(
    ("shape", "inside", "target", "variable", "value"),
    [
        ("gemini/log", ".gemini", "moved/.gemini", "GEMINI_CLI_HOME", "~/moved"),
        ("qwen/records", ".qwen", "moved", "QWEN_HOME", "~/moved"),
        ("qwen/records", ".qwen", "moved", "QWEN_RUNTIME_DIR", "~/moved"),
        ("copilot-cli/folder", ".copilot", "moved", "COPILOT_HOME", "~/moved"),
        ("opencode/files", ".local/share/opencode", "moved/opencode", "XDG_DATA_HOME", "~/moved"),
        ("opencode/parts", ".local/share/opencode/opencode.db", "a/b", "OPENCODE_DB", "~/a/b"),
        ("kilo/parts", ".local/share/kilo/kilo.db", ".local/share/kilo/b.db", "KILO_DB", "b.db"),
        ("copilot-chat/patches", ".config/Code", "Library/Application Support/Code", "X", ""),
        ("copilot-chat/patches", ".config/Code", "AppData/Roaming/Code - Insiders", "X", ""),
        ("copilot-chat/events", ".config/Code", ".vscode-server/data", "X", ""),
        ("copilot-chat/document", ".config/Code", "a/user-data", "VSCODE_PORTABLE", "~/a"),
        (
            "copilot-chat/document",
            ".config/Code/User/workspaceStorage/0a1b/chatSessions",
            ".config/Code/User/globalStorage/emptyWindowChatSessions",
            "X",
            "",
        ),
    ],
)
@pytest.mark.slow
def test_stores_are_found_elsewhere(home, shape, inside, target, variable, value):
    place(home, STORES / shape)
    (home.path / target).parent.mkdir(parents=True, exist_ok=True)
    shutil.move(home.path / inside, home.path / target)
    home.env[variable] = value

    assert list(home.json("index")["by_agent"]) == [shape.partition("/")[0]]


@pytest.mark.parametrize("is_read_between", [True, False])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("opencode/project-files", "opencode/files"),
        ("opencode/files", "opencode/parts"),
        ("copilot-cli/flat", "copilot-cli/folder"),
        ("copilot-chat/document", "copilot-chat/patches"),
        ("copilot-chat/events", "copilot-chat/patches"),
        ("copilot-chat/patches", "copilot-chat/events"),
    ],
)
@pytest.mark.slow
def test_twins_count_once(home, first, second, is_read_between):
    place(home, STORES / first)
    if is_read_between:
        indexed(home)
    place(home, STORES / second)

    read = only(home)

    assert texts(read, "user") == ASKED and len(read.messages) == 7
    assert runs(read) == [("python check.py", 1, "AssertionError: 100 != 350")]


def test_a_resumed_gemini_document_goes_on_in_its_log(home):
    (path,) = place(home, STORES / "gemini/document")
    indexed(home)
    header = json.loads(path.read_bytes())
    messages = [*header.pop("messages"), {"id": "new", "type": "user", "content": "And tea?"}]
    append(path.with_suffix(".jsonl"), header, *messages)

    assert texts(only(home), "user") == [*ASKED, "And tea?"]


def test_gemini_keeps_what_was_rewound_and_a_prompt_typed_again_but_no_copies(home):
    def typed(id, text):
        return {"id": id, "type": "user", "content": [{"text": text}]}

    shell = "I ran the following shell command:\n```sh\nls\n```\n\n"
    shell += "This produced the following result:\n```\ncart.py\n```"
    append(
        log_of(home, "gemini/log"),
        {"$rewindTo": "m5"},
        typed("again", ASKED[1]),
        {"$set": {"messages": [typed("copy", ASKED[0]), typed("shell", shell)], "summary": "Tea"}},
    )

    read = only(home)

    assert texts(read, "user") == [*ASKED, ASKED[1]] and read.session.title == "Tea"
    assert (runs(read)[-1], read.messages[-1].tool) == (("ls", None, "cart.py"), "user")


@pytest.mark.parametrize(
    ("report", "code", "output"),
    [
        ("Output: (empty)\nProcess Group PGID: 7", 0, ""),
        ("Output: Error: no\nError: no file\nExit Code: 2", 2, "Error: no\nError: no file"),
        ("Output: Exit Code: 4\ndone\nProcess Group PGID: 7", 0, "Exit Code: 4\ndone"),
        ("Output: half\nSignal: 9\nProcess Group PGID: 7", None, "half"),
        ("Command is running in background.", None, "Command is running in background."),
    ],
)
def test_gemini_shell_reports(home, report, code, output):
    result = [{"functionResponse": {"response": {"output": report}}}]
    call = {"name": "run_shell_command", "args": {"command": "make"}, "result": result}
    append(log_of(home, "gemini/log"), {"id": "x", "type": "gemini", "toolCalls": [call]})

    assert runs(only(home))[-1] == ("make", code, output)


@pytest.mark.parametrize(
    ("shape", "kept"),
    [("gemini/log", 2), ("copilot-cli/folder", 2), ("copilot-chat/patches", 1)],
)
def test_a_session_that_was_only_opened_is_no_problem(home, shape, kept):
    path = log_of(home, shape)
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:kept]))

    assert indexed(home) == []


def test_a_qwen_title_that_a_person_chose_wins(home):
    titles = [{"customTitle": "Mine"}, {"customTitle": "Made up", "titleSource": "auto"}]
    named = ({"type": "system", "subtype": "custom_title", "systemPayload": one} for one in titles)
    append(log_of(home, "qwen/records"), *named)

    assert only(home).session.title == "Mine"


def test_copilot_subagents_title_and_remote(home):
    append(
        log_of(home, "copilot-cli/folder"),
        {"type": "user.message", "agentId": "a", "data": {"content": "Find tea"}},
        {"type": "assistant.message", "agentId": "a", "data": {"content": "No tea"}},
        {"type": "assistant.message", "data": {"content": "No milk", "parentToolCallId": "b"}},
    )

    read = only(home)

    assert delegated(read) == [
        ("task", "Find tea"),
        ("assistant", "No tea"),
        ("assistant", "No milk"),
    ]
    assert (read.session.title, read.session.project) == ("Cart: first price", "storefront")


def test_copilot_chat_references_reads_subagents_and_our_own_tool(home):
    def used(name, **more):
        return {"kind": "toolInvocationSerialized", "toolId": name} | more

    task = {"kind": "subagent", "prompt": "Find tea", "result": "No tea"}
    response = [
        used("copilot_readFile", invocationMessage={"uris": {"file:///c%3A/shop/menu.py": {}}}),
        used("runSubagent", toolCallId="a", toolSpecificData=task),
        used(
            "mcp_backstory_recall", resultDetails={"input": "tea", "output": [{"value": "NOISE"}]}
        ),
        {"value": "See "},
        {"kind": "inlineReference", "inlineReference": {"path": "/c:/shop/menu.py"}},
        {"value": " first."},
    ]
    patch = {"kind": 1, "k": ["requests", 1, "response"], "v": response}
    append(log_of(home, "copilot-chat/patches"), patch)

    read = only(home)

    assert texts(read, "read") == ["c:/shop/menu.py"] and b"noise" not in home.stored_bytes()
    assert delegated(read) == [("task", "Find tea"), ("assistant", "No tea")]
    assert [one.text for one in read.messages if one.final][-1] == "See menu.py first."


def test_opencode_rows_that_change_in_the_log_alone_are_read(home):
    (path,) = place(home, STORES / "opencode/parts")
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        indexed(home)
        db.execute(
            "UPDATE part SET data = replace(data, 'Gladly', 'Gladly, with tea'), time_updated = ?"
            " WHERE id = 'prt_50'",
            (LATER,),
        )

        assert texts(only(home), "assistant")[2:] == ["Gladly, with tea."]


def test_an_opencode_part_file_that_changes_alone_is_read(home):
    (part,) = (one for one in place(home, STORES / "opencode/files") if one.stem == "prt_50")
    indexed(home)
    part.write_text(json.dumps({"type": "text", "text": "Gladly, with tea."}))

    assert texts(only(home), "assistant")[2:] == ["Gladly, with tea."]


def test_an_opencode_session_goes_on_in_the_newer_layout(home):
    (path,) = place(home, STORES / "opencode/parts")
    later = [("user", {"text": '"Say \\"tea\\""'}), ("shell", {"command": "ls", "exit": 2})]
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(next((STORES / "opencode/messages").rglob("*.sql")).read_text("utf-8"))
        for seq, (kind, data) in enumerate(later, 7):
            row = (f"msg_{seq}", kind, seq, LATER, LATER, json.dumps(data))
            db.execute("INSERT INTO session_message VALUES (?, 'ses_cart', ?, ?, ?, ?, ?)", row)

    read = only(home)

    assert texts(read, "user") == [*ASKED, 'Say "tea"']
    assert [(one.tool, one.exit_code) for one in calls(read, "command")] == [
        ("bash", 1),
        ("user", 2),
    ]


def test_an_opencode_subagent_without_its_parent_is_a_session(home):
    place(home, STORES / "opencode/parts", lambda _, sql: sql.replace(b"NULL", b"'ses_gone'"))

    read = only(home)

    assert (read.session.id, texts(read, "user")) == ("ses_cart", ASKED)


@pytest.mark.parametrize(("before", "after"), [("\n```\n", "\n```\n"), ("\n````py\n\n````\n", "")])
def test_the_code_block_that_shows_a_copilot_chat_edit_is_not_speech(home, before, after):
    edit = {"kind": "textEditGroup", "uri": {"path": "/menu.py"}, "edits": [[{"text": "tea"}]]}
    response = [{"value": f"Was:\n```\nmilk\n```{before}"}, edit, {"value": f"{after}Done."}]
    append(
        log_of(home, "copilot-chat/patches"),
        {"kind": 1, "k": ["requests", 1, "response"], "v": response},
    )

    assert [(one.text, one.output) for one in only(home).messages[-3:]] == [
        ("Was:\n```\nmilk\n```", ""),
        ("/menu.py", "tea"),
        ("Done.", ""),
    ]
