"""What is particular to Cline, Roo Code, Cursor, Continue and Zed. `test_stores.py` has the rest."""

import json
import os
import re
import sqlite3
from contextlib import closing
from datetime import timedelta
from hashlib import sha1

import pytest
import zstandard

from support import START
from support.store_files import STORES, place

NOW = 1741597200000
ROO = ".config/Code/User/globalStorage/rooveterinaryinc.roo-cline"
CLINE = ".config/Code/User/globalStorage/saoudrizwan.claude-dev"
CURSOR = ".config/Cursor/User/globalStorage/state.vscdb"
ZED = ".local/share/zed/threads/threads.db"
TRANSCRIPTS = ".cursor/projects/home-dev-shop/agent-transcripts"
MAC, WINDOWS = "Library/Application Support", "AppData/Roaming"


def write(home, name, content):
    (path := home.path / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path


def read(home):
    assert home.memory.index().problems == []
    return home.everything()


def only(home):
    (one,) = read(home)
    return one


def of(one, role, field="text"):
    return [getattr(message, field) for message in one.messages if message.role == role]


def message(role, *blocks, **more):
    content = [{"type": "text", "text": one} if isinstance(one, str) else one for one in blocks]
    return {"role": role, "content": content} | more


def use(name, **arguments):
    return {"type": "tool_use", "id": "a", "name": name, "input": arguments}


def result(content):
    return {"type": "tool_result", "tool_use_id": "a", "content": content}


def task(home, *messages, id=NOW):
    opening = message("user", "<task>Start</task>")
    write(home, f"{ROO}/tasks/{id}/api_conversation_history.json", [opening, *messages])


def transcript(home, name, *messages):
    records = ({"role": one["role"], "message": one} for one in messages)
    write(home, name, "".join(json.dumps(one) + "\n" for one in records))


def change(path, statement, *values):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement, values)


@pytest.mark.parametrize(
    ("shape", "usual", "moved", "variable"),
    [
        ("cline/session", ".cline", "x", "CLINE_DIR"),
        ("cline/session", ".cline/data", "x", "CLINE_DATA_DIR"),
        ("cline/session", ".cline/data/sessions", "x", "CLINE_SESSION_DATA_DIR"),
        ("cline/task", CLINE, ".cline/data", ""),
        ("cline/task", ".config/Code", f"{MAC}/Cursor", ""),
        ("cline/task", ".config/Code", ".vscode-server/data", ""),
        ("roo/native", ".config", WINDOWS, ""),
        ("roo/native", ROO, ".vscode-mock/global-storage", ""),
        ("cursor/inline", ".config", MAC, ""),
        ("cursor/bubbles", ".config", "x", "APPDATA"),
        ("cursor/jsonl", ".cursor", "x", "CURSOR_CONFIG_DIR"),
        ("continue/cli", ".continue", "x", "CONTINUE_GLOBAL_DIR"),
        ("zed/tagged", ".local/share/zed", f"{MAC}/Zed", ""),
        ("zed/tagged", ".local/share/zed", "AppData/Local/Zed", ""),
        ("zed/tagged", ".local/share", "x", "FLATPAK_XDG_DATA_HOME"),
    ],
)
@pytest.mark.slow
def test_stores_are_found_on_each_system_and_where_moved(home, shape, usual, moved, variable):
    place(home, STORES / shape)
    (home.path / moved).parent.mkdir(parents=True, exist_ok=True)
    (home.path / usual).rename(home.path / moved)
    home.env |= {variable: str(home.path / moved)} if variable else {}

    home.run("index")

    assert [(one.cwd, one.prompts) for one in home.memory.sessions()] == [("/home/dev/shop", 2)]


@pytest.mark.parametrize(("comment", "sessions"), [("", 1), ("// ", 0)])
def test_roo_follows_the_editors_setting(home, comment, sessions):
    place(home, STORES / "roo/native")
    moved = json.dumps(str((home.path / ROO).rename(home.path / "x")))
    settings = f'{{ // Mine\n  {comment}"roo-cline.customStoragePath": {moved},\n}}'
    write(home, ".config/Code/User/settings.json", settings)

    assert len(read(home)) == sessions


@pytest.mark.parametrize(
    ("tool", "text", "typed"),
    [
        ("ask_followup_question", "<answer>\nBlue\n</answer>", ["Blue"]),
        ("write_to_file", "The user denied it, saying:\n<feedback>\nNo\n</feedback>", ["No"]),
        ("write_to_file", '{"status":"denied","feedback":"No"}', ["No"]),
        ("read_file", "<task>From a file</task>", []),
        ("read_file", "A log\nThe user said:\n<feedback>Once</feedback>", []),
        ("execute_command", "Command executed.\nOutput:\n<answer>42</answer>", []),
        ("", "[TASK RESUMPTION] Go on.\n<user_message>\nUse <b>\n</user_message>", ["Use <b>"]),
        ("", "<task>See 'a.py' (see below for file content) now</task>", ["See 'a.py' now"]),
    ],
)
@pytest.mark.parametrize("is_xml", [True, False])
@pytest.mark.slow
def test_a_task_has_only_what_was_typed_as_the_users(home, is_xml, tool, text, typed):
    call = f"<{tool}>\n<path>a.py</path>\n</{tool}>" if is_xml else use(tool, path="a.py")
    answer = [f"[{tool} for 'a.py'] Result:", text] if is_xml else [result(text)]
    task(home, message("assistant", call), message("user", *(answer if tool else [text])))

    one = only(home)

    assert of(one, "user") == ["Start", *typed]
    assert of(one, "edit", "failed") == [True] * (tool == "write_to_file")


@pytest.mark.parametrize(
    ("text", "code", "failed"),
    [
        ("Command executed.\nOutput:\nExit code: 3", None, False),
        ("Command executed successfully (exit code 0).\nOutput:\nok", 0, False),
        ("Command executed in '/a'. Process terminated by signal SIGKILL\nOutput:\n", None, True),
        ("The user denied this operation.", None, True),
    ],
)
def test_a_tasks_exit_code_is_the_clients_and_never_the_outputs(home, text, code, failed):
    call = use("execute_command", command="make")
    task(home, message("assistant", call), message("user", result(text)))

    (command,) = (one for one in only(home).messages if one.role == "command")

    assert (command.exit_code, command.failed) == (code, failed)


def test_a_remark_on_approving_a_command_does_not_displace_its_output(home):
    heading = "[execute_command for 'make'] Result:"
    remark = "The user approved, adding:\n<feedback>\nThen stop\n</feedback>"
    task(
        home,
        message("assistant", "<execute_command><command>make</command></execute_command>"),
        message("user", heading, remark, heading, "Command executed.\nOutput:\nBuilt"),
    )

    one = only(home)

    assert (of(one, "user")[1:], of(one, "command", "output")) == (["Then stop"], ["Built"])


def test_xml_calls_are_told_from_prose_and_keep_tags_in_their_values(home):
    page = "<thinking>hm</thinking>\n<content>a</content>\n<path>b</path>"
    diff = "<content>\n<<<<<<< SEARCH\nx\n=======\ny\n>>>>>>> REPLACE\n</content>"
    files = "".join(f"<file><path>{one}</path><diff>{diff}</diff></file>" for one in "cd")
    task(
        home,
        message("assistant", "I use <read_file> for that."),
        message(
            "assistant",
            f"<write_to_file>\n<path>a.xml</path>\n<content>\n{page}\n</content>\n</write_to_file>",
        ),
        message("assistant", f"<apply_diff><args>{files}</args></apply_diff>"),
        message("assistant", "<summarize_task>\n<context>So far</context>\n</summarize_task>"),
    )

    one = only(home)

    assert of(one, "assistant") + of(one, "tool") == ["I use <read_file> for that."]
    assert (of(one, "edit"), of(one, "edit", "output")) == (["a.xml", "c", "d"], [page, "y", "y"])


def test_an_older_cline_task_gets_its_times_and_folder_from_beside_it(home):
    place(home, STORES / "cline/task", lambda _, content: content.replace(b"# Current", b""))
    listed = [{"id": str(NOW), "cwdOnTaskInitialization": "/code/listed"}]
    write(home, f"{CLINE}/state/taskHistory.json", listed)

    session = only(home).session

    assert (session.cwd, session.ended) == ("/code/listed", START + timedelta(seconds=2))


def test_a_roo_subtask_belongs_to_its_parent(home):
    task(home, id="top")
    task(home, id="child")
    write(home, f"{ROO}/tasks/child/history_item.json", {"parentTaskId": "top"})

    one = only(home)

    assert (one.session.id, of(one, "user"), of(one, "task")) == ("top", ["Start"], ["Start"])


def test_a_task_that_kilo_code_has_copied_into_its_database_counts_once(home):
    copy = "ses_migrated_" + sha1(b"1741597200000").hexdigest()[:26]
    place(home, STORES / "kilo/tasks")
    place(home, STORES / "kilo/parts", lambda _, sql: sql.replace(b"ses_cart", copy.encode()))

    assert only(home).session.id == copy


def test_cline_gives_each_command_of_a_call_its_own_result(home):
    results = [
        {"query": "ls", "result": "Command exited with code 9", "success": True},
        {
            "query": "git push",
            "result": "",
            "error": "Command exited with code 2",
            "success": False,
        },
    ]
    messages = [
        message("user", '<user_command slash="ship">now</user_command>'),
        message(
            "assistant", use("run_commands", commands=["ls", {"command": "git", "args": ["push"]}])
        ),
        message("user", result(json.dumps(results))),
    ]
    write(home, ".cline/data/sessions/s/s.messages.json", {"messages": messages})
    helper = {"agent": "subagent", "sessionId": "s", "messages": [message("user", "Look")]}
    write(home, ".cline/data/sessions/s/scout.messages.json", helper)

    one = only(home)

    assert (of(one, "user"), of(one, "task")) == (["/ship now"], ["Look"])
    assert (of(one, "command"), of(one, "command", "exit_code")) == (["ls", "git push"], [0, 2])


def test_a_cline_fork_holds_only_what_is_new_even_if_read_first(home):
    _, original = place(home, STORES / "cline/session")
    thread = json.loads(original.read_bytes())
    thread["messages"].append(message("user", "Another way", id="new", ts=NOW + 60_000))
    os.utime(write(home, ".cline/data/sessions/f/f.messages.json", thread), (1, 1))
    manifest = {"metadata": {"fork": {"forkedFromSessionId": original.parent.name}}}
    write(home, ".cline/data/sessions/f/f.json", manifest)

    found = {one.session.forked_from: len(of(one, "user")) for one in read(home)}

    assert found == {"": 2, original.parent.name: 1}


def test_a_continue_fork_is_known_by_its_calls(home):
    original, _ = place(home, STORES / "continue/cli")
    read(home)
    fork = json.loads(original.read_bytes()) | {"sessionId": "c-2"}
    fork["history"].append({"message": {"role": "user", "content": "Another way"}})
    write(home, ".continue/sessions/c-2.json", fork)

    (one,) = (one for one in read(home) if one.session.forked_from == "c-1")

    assert (of(one, "user")[1:], of(one, "command")) == (["Another way"], [])


def test_a_command_that_cn_calls_done_has_no_exit_code(home):
    place(home, STORES / "continue/cli", lambda _, content: content.replace(b"errored", b"done"))

    assert of(only(home), "command", "exit_code") == [None]


@pytest.mark.parametrize("is_beside", [True, False])
def test_a_cursor_chat_in_three_forms_counts_once(home, is_beside):
    for shape in ("text", "jsonl", "bubbles"):
        place(home, STORES / "cursor" / shape)
    if not is_beside:
        home.env["APPDATA"] = str((home.path / ".config").rename(home.path / "x"))

    home.run("index")

    (one,) = home.everything()
    assert [len(of(one, role)) for role in ("user", "assistant", "command")] == [2, 3, 1]
    assert not is_beside or of(one, "command", "exit_code") == [1]


@pytest.mark.parametrize("name", ["state.jsonl", "state/state.jsonl"])
def test_a_file_beside_cursors_database_does_not_hide_it(home, name):
    place(home, STORES / "cursor/bubbles")
    write(home, CURSOR.replace("state.vscdb", name), "{}\n")

    assert of(only(home), "command", "exit_code") == [1]


def test_cursor_bubbles_that_are_only_in_the_log_or_rewritten_are_read(home):
    place(home, STORES / "cursor/bubbles")
    assert only(home).session.branch == "fix/cart"
    chat = {"subagentInfo": {"parentComposerId": "k-1"}}
    rows = {
        "bubbleId:k-1:d": {"type": 2, "text": "At once."},
        "composerData:k-4": chat | {"fullConversationHeadersOnly": [{"bubbleId": "a"}]},
        "bubbleId:k-4:a": {"type": 1, "text": "Look"},
    }
    with closing(sqlite3.connect(home.path / CURSOR, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        for key, value in rows.items():
            db.execute("INSERT INTO cursorDiskKV VALUES (?, ?)", (key, json.dumps(value).encode()))

        one = only(home)

    assert (of(one, "assistant")[2:], of(one, "task")) == (["At once."], ["Look"])


def test_a_cursor_subagents_transcript_belongs_to_its_parent(home):
    place(home, STORES / "cursor/jsonl")
    transcript(home, f"{TRANSCRIPTS}/k-1/subagents/k-2.jsonl", message("user", "Look"))

    one = only(home)

    assert (of(one, "task"), one.session.started) == (["Look"], START)
    assert "REDACTED" not in repr(one)


@pytest.mark.parametrize("exists", [True, False])
def test_cursors_name_for_a_folder_is_traced_to_the_folder(home, exists):
    folder = home.path / "my-shop.v2/web_app"
    (folder if exists else home.path / "my").mkdir(parents=True)
    slug = re.sub(r"[\W_]+", "-", str(folder)).strip("-")
    calls = [] if exists else [message("assistant", use("Read", path=str(folder / "src/a.py")))]
    name = f".cursor/projects/{slug}/agent-transcripts/k.jsonl"
    transcript(home, name, message("user", "<user_query>Hello</user_query>"), *calls)

    assert only(home).session.cwd == str(folder)


def test_cursors_text_keeps_lines_that_look_like_its_own(home):
    prompt, old, new = "Fix this:\nassistant:\n  name: x", "a:\n  path: b\n", "a:\n  size: 2"
    call = f"[Tool call] StrReplace\n  path: a.yml\n  old_string: {old}\n  new_string: {new}\n"
    text = f"user:\n<user_query>\n{prompt}\n</user_query>\n\nassistant:\n{call}"
    write(home, f"{TRANSCRIPTS}/k.txt", text)

    asked, edit = only(home).messages

    assert (asked.text, edit.text, edit.replaced, edit.output) == (prompt, "a.yml", old, new)


@pytest.mark.parametrize(
    ("agent", "call"),
    [
        (
            "roo",
            use(
                "use_mcp_tool",
                server_name="backstory",
                tool_name="search",
                arguments='{"q":"zebra"}',
            ),
        ),
        ("roo", use("mcp--backstory--search", q="zebra")),
        (
            "cursor",
            use(
                "CallMcpTool", server="user-backstory", toolName="search", arguments={"q": "zebra"}
            ),
        ),
        ("cursor", use("mcp_backstory_search", q="zebra")),
    ],
)
def test_calls_to_backstory_are_not_searched(home, agent, call):
    if agent == "roo":
        task(home, message("assistant", call))
    else:
        transcript(
            home, f"{TRANSCRIPTS}/k.jsonl", message("user", "Go"), message("assistant", call)
        )

    assert of(only(home), "tool") == ["q: zebra"]
    assert home.ids("zebra") == []


def test_zed_reads_compressed_subagents_and_reports_a_broken_thread(home):
    place(home, STORES / "zed/tagged")
    mention = {"Mention": {"uri": {"File": {"abs_path": "/a.py"}}, "content": "Its body"}}
    thread = {"messages": [{"User": {"content": [{"Text": "Look at "}, mention]}}]}
    packed = zstandard.ZstdCompressor(write_content_size=False).compress(
        json.dumps(thread).encode()
    )
    for id, data in (("cut", packed[:20]), ("whole", packed)):
        statement = "INSERT INTO threads VALUES (?, '', '', 'zstd', ?, 'z-1', NULL, NULL)"
        change(home.path / ZED, statement, id, data)

    (problem,) = home.memory.index().problems

    (one,) = home.everything()
    assert "could not be decoded: 1" in problem.problem
    assert (of(one, "task"), of(one, "edit")) == (["Look at @/a.py"], ["/home/dev/shop/cart.py"])


def test_a_broken_zed_thread_is_reported_until_it_can_be_read(home):
    place(home, STORES / "zed/segments")
    whole = json.dumps({"messages": [{"User": {"content": [{"Text": "Find the zebra"}]}}]})
    insert = "INSERT INTO threads (id, summary, updated_at, data_type, data) VALUES ('b', '', '', 'json', ?)"
    change(home.path / ZED, insert, "?" * len(whole))
    (problem,) = home.memory.index().problems

    change(home.path / ZED, "UPDATE threads SET summary = 'Renamed' WHERE id != 'b'")
    assert home.memory.index().problems == [problem]

    change(home.path / ZED, "UPDATE threads SET data = ? WHERE id = 'b'", whole)
    assert home.memory.index().problems == []
    assert home.ids("zebra") == ["b"]


def test_zed_gives_the_branch_and_follows_a_changed_thread(home):
    place(home, STORES / "zed/segments")
    assert only(home).session.branch == "fix/cart"

    change(home.path / ZED, "UPDATE threads SET data = replace(data, 'Gladly.', 'At once.')")

    assert of(only(home), "assistant")[2:] == ["At once."]
