"""What is particular to Antigravity, DeepSeek Harness, Grok Build, Kimi, Kiro and Mistral Vibe."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from support import START
from support.store_files import STORES, place

ASKED = ["Why does the cart total skip the first price?", "Merci, now for the café menu"]
LATER = int(START.timestamp() + 600) * 1000
KIRO_DATA = ".local/share/kiro-cli"


def log_of(home, shape, name):
    return next(one for one in place(home, STORES / shape) if one.name == name)


def append(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(one) + "\n" for one in records)


def amend(path, **changes):
    """Change the first line's object."""
    first, _, rest = path.read_text("utf-8").partition("\n")
    path.write_text(f"{json.dumps(json.loads(first) | changes)}\n{rest}", "utf-8")


def indexed(home):
    assert home.memory.index().problems == []
    return {one.session.id: one for one in home.everything()}


def texts(read, role):
    return [one.text for one in read.messages if one.role == role]


def commands(read):
    found = (one for one in read.messages if one.role == "command")
    return [(one.text, one.output.strip(), one.exit_code, one.failed) for one in found]


def text(words):
    return {"type": "text", "text": words}


def dsh(kind, seq=100, **data):
    return {"type": kind, "seq": seq, "time": LATER + seq, "data": data}


def dsh_prompt(words):
    return dsh("user/message", content=[text(words)], source={"kind": "user"})


def grok(kind, **update):
    return {"timestamp": LATER, "params": {"update": {"sessionUpdate": kind} | update}}


def grok_prompt(words):
    return grok("user_message_chunk", content=text(words))


def kimi_prompt(words, kind="user", **origin):
    message = {"role": "user", "content": [text(words)], "origin": {"kind": kind} | origin}
    return {"type": "context.append_message", "time": LATER, "message": message}


def wire(kind, **payload):
    return {"timestamp": LATER / 1000 + 0.5, "message": {"type": kind, "payload": payload}}


def kiro_prompt(words):
    data = {"message_id": "new", "content": [{"kind": "text", "data": words}]}
    return {"kind": "Prompt", "data": data}


def step(index, kind, **more):
    return {"step_index": index, "source": "MODEL", "type": kind} | more


@pytest.mark.parametrize(
    ("shape", "inside", "variable", "target"),
    [
        ("antigravity/short", ".gemini/antigravity", "UNUSED", ".gemini/antigravity-ide"),
        ("deepseek/zstd", ".dsh", "DSH_HOME", "moved"),
        ("grok/updates", ".grok", "GROK_HOME", "moved"),
        ("kimi/code", ".kimi-code", "KIMI_CODE_HOME", "moved"),
        ("kimi/cli-wire", ".kimi", "KIMI_SHARE_DIR", "moved"),
        ("kiro/cli", ".kiro", "KIRO_HOME", "moved"),
        ("kiro/database", ".local/share", "XDG_DATA_HOME", "moved"),
        ("kiro/database", KIRO_DATA, "UNUSED", "Library/Application Support/kiro-cli"),
        ("kiro/database", KIRO_DATA, "UNUSED", "AppData/Local/kiro-cli"),
        ("vibe/folder", ".vibe", "VIBE_HOME", "moved"),
    ],
)
@pytest.mark.slow
def test_moved_stores_are_found(home, shape, inside, variable, target):
    place(home, STORES / shape)
    (home.path / target).parent.mkdir(parents=True, exist_ok=True)
    (home.path / inside).rename(home.path / target)
    home.env[variable] = str(home.path / "moved")

    assert home.json("index")["by_agent"] == {shape.partition("/")[0]: 1}


def test_vibe_logs_are_found_where_its_settings_put_them(home):
    place(home, STORES / "vibe/folder")
    (home.path / ".vibe/logs/session").rename(home.path / "chats")
    (home.path / ".vibe/config.toml").write_text('[session_logging]\nsave_dir = "~/chats"\n')

    assert list(indexed(home)) == ["v-1"]


@pytest.mark.parametrize(
    ("shape", "branch"),
    [
        ("deepseek/zstd", ""),
        ("grok/updates", "fix/cart"),
        ("kimi/code", ""),
        ("kiro/cli", ""),
        ("kiro/ide", ""),
        ("vibe/folder", "fix/cart"),
    ],
)
def test_titles_and_branches(home, shape, branch):
    place(home, STORES / shape)

    (read,) = indexed(home).values()

    assert (read.session.title, read.session.branch) == ("Cart sums", branch)


@pytest.mark.parametrize(
    ("shape", "name"),
    [
        ("grok/updates", "summary.json"),
        ("kimi/code", "state.json"),
        ("kiro/cli", "r-1.json"),
        ("kiro/ide", "session.json"),
        ("vibe/folder", "meta.json"),
    ],
)
def test_a_new_title_in_a_side_file_is_noticed(home, shape, name):
    side = log_of(home, shape, name)
    indexed(home)

    amend(side, title="Renamed later", generated_title="Renamed later")

    assert [one.session.title for one in indexed(home).values()] == ["Renamed later"]


@pytest.mark.parametrize(
    "shapes",
    [
        ("grok/chat", "grok/updates"),
        ("kimi/cli-context", "kimi/cli-wire"),
        ("kiro/database", "kiro/cli"),
        ("antigravity/short", "antigravity/full"),
        ("deepseek/early", "deepseek/zstd"),
    ],
)
def test_twins_count_once(home, shapes):
    for shape in shapes:
        place(home, STORES / shape)

    (read,) = indexed(home).values()

    assert (texts(read, "user"), len(commands(read))) == (ASKED, 1)


@pytest.mark.parametrize(
    ("shape", "name", "better"),
    [
        ("antigravity/short", "transcript.jsonl", "transcript_full.jsonl"),
        ("deepseek/early", "session.jsonl", "session.v10.jsonl"),
    ],
)
def test_only_the_better_log_is_read(home, shape, name, better):
    log = log_of(home, shape, name)
    log.with_name(better).write_bytes(log.read_bytes().replace(b"Merci", b"Thanks"))
    shutil.copy(log, log.with_name("session.v3.jsonl"))

    (read,) = indexed(home).values()

    assert texts(read, "user") == [ASKED[0], "Thanks, now for the café menu"]


@pytest.mark.parametrize(
    ("shape", "name", "up", "header", "changes", "prompt"),
    [
        ("deepseek/early", "session.jsonl", 0, "session.jsonl", {"id": "b", "parentSession": "d-1"}, dsh_prompt("Again")),
        ("grok/updates", "updates.jsonl", 0, "summary.json", {"info": {"id": "b"}, "parent_session_id": "g-1"}, grok_prompt("Again")),
        ("kimi/code", "wire.jsonl", 2, "state.json", {"forkedFrom": "k-1"}, kimi_prompt("Again")),
        ("kimi/cli-wire", "wire.jsonl", 0, "wire.jsonl", {}, wire("TurnBegin", user_input="Again")),
        ("vibe/folder", "messages.jsonl", 0, "meta.json", {"session_id": "b", "parent_session_id": "v-1"}, {"role": "user", "content": "Again"}),
    ],
)  # fmt: skip
def test_a_fork_holds_only_what_is_new(home, shape, name, up, header, changes, prompt):
    log = log_of(home, shape, name)
    (original,) = indexed(home)
    folder = log.parents[up]
    fork = shutil.copytree(folder, folder.with_name("b"))
    amend(fork / header, **changes)
    append(fork / log.relative_to(folder), prompt)

    held = indexed(home)

    assert texts(held[original], "user") == ASKED
    assert [one.text for one in held["b"].messages] == ["Again"]
    assert held["b"].session.forked_from == original


def deepseek_child(log):
    child = shutil.copytree(log.parent, log.parent.with_name("child")) / log.name
    amend(child, id="child", parentSession="d-1", origin="subagent", seedLength=100)
    append(child, dsh_prompt("Count"))


def grok_child(log):
    (log.parent / "subagents/child").mkdir(parents=True)
    child = log.parents[2] / "%2Fworktree/child"
    append(child / "summary.json", {"session_kind": "subagent_fork"})
    append(shutil.copyfile(log, child / log.name), grok_prompt("Count"))


def kimi_child(log):
    task = kimi_prompt("<git-context>main</git-context>\nCount", "system_trigger", name="subagent")
    append(log.parents[1] / "agent-0/wire.jsonl", task)


def kimi_cli_child(log):
    task = wire("TurnBegin", user_input="Count")
    append(log, wire("SubagentEvent", agent_id="a1", event=task["message"]))
    append(log.parent / "subagents/a1/wire.jsonl", task)


def kimi_cli_inline_child(log):
    task = wire("TurnBegin", user_input="Count")
    append(log, wire("SubagentEvent", task_tool_call_id="c9", event=task["message"]))


def kiro_child(log):
    append(log.with_name("child.json"), {"parent_session_id": "r-1"})
    append(log.with_name("child.jsonl"), kiro_prompt("Count"))


def vibe_child(log):
    append(log.parent / "agents/explore_1_child" / log.name, {"role": "user", "content": "Count"})


@pytest.mark.parametrize(
    ("shape", "name", "spawn"),
    [
        ("deepseek/early", "session.jsonl", deepseek_child),
        ("grok/updates", "updates.jsonl", grok_child),
        ("kimi/code", "wire.jsonl", kimi_child),
        ("kimi/cli-wire", "wire.jsonl", kimi_cli_child),
        ("kimi/cli-wire", "wire.jsonl", kimi_cli_inline_child),
        ("kiro/cli", "r-1.jsonl", kiro_child),
        ("vibe/folder", "messages.jsonl", vibe_child),
    ],
)
def test_a_subagent_belongs_to_its_parent(home, shape, name, spawn):
    spawn(log_of(home, shape, name))

    (read,) = indexed(home).values()

    assert texts(read, "user") == ASKED
    assert [(one.role, one.text) for one in read.messages if one.subagent] == [("task", "Count")]


BY_HAND = (
    "Manual `!` command result\n\nCommand: `make`\n\nWorking directory: `/x`\n\nExit code: 2"
    "\n\nStderr:\n```text\na < b\n```"
)


@pytest.mark.parametrize(
    ("shape", "name", "records", "code"),
    [
        ("kimi/code", "wire.jsonl", [
            kimi_prompt("<bash-input>\nmake\n</bash-input>", "shell_command"),
            kimi_prompt("<bash-stderr>a &lt; b</bash-stderr>", "shell_command", isError=True),
        ], None),
        ("vibe/folder", "messages.jsonl", [{"role": "user", "injected": True, "content": BY_HAND}], 2),
        ("grok/updates", "updates.jsonl", [
            grok("user_message_chunk", content=text("! make") | {"_meta": {"bash_command": "make"}}),
            grok("tool_call", toolCallId="bash-mode-1", title="Execute", rawInput={"command": "make"}),
            grok("tool_call_update", toolCallId="bash-mode-1", status="failed", content=[{"content": text("a < b")}], rawOutput={"exit_code": 2}),
        ], 2),
    ],
)  # fmt: skip
def test_a_command_that_the_person_ran_is_no_prompt(home, shape, name, records, code):
    append(log_of(home, shape, name), *records)

    (read,) = indexed(home).values()

    assert texts(read, "user") == ASKED
    assert (commands(read)[-1], read.messages[-1].tool) == (("make", "a < b", code, True), "user")


@pytest.mark.parametrize(
    ("shape", "name", "record"),
    [
        ("antigravity/full", "transcript_full.jsonl", step(50, "PLANNER_RESPONSE", tool_calls=[{"name": "call_mcp_tool", "args": {"ServerName": "backstory", "ToolName": "search", "Arguments": {"query": "walrus"}}}])),
        ("grok/updates", "updates.jsonl", grok("tool_call", title="use_tool", rawInput={"tool_name": "backstory__search", "tool_input": {"query": "walrus"}})),
        ("kiro/ide", "messages.jsonl", {"payload": {"type": "tool_call", "toolName": "mcp_backstory_search", "args": {"query": "walrus"}}}),
    ],
)  # fmt: skip
def test_calls_to_backstory_are_not_searched(home, shape, name, record):
    other = json.dumps(record).replace("backstory", "zoo").replace("walrus", "narwhal")
    append(log_of(home, shape, name), record, json.loads(other))

    (id,) = indexed(home)

    assert (home.ids("walrus"), home.ids("narwhal")) == ([], [id])


@pytest.mark.parametrize(
    ("shape", "name", "record"),
    [
        ("antigravity/full", "transcript_full.jsonl", {"source": "NEW", "content": "Hi"}),
        ("deepseek/early", "session.jsonl", dsh("person/said", content="Hi")),
        ("grok/updates", "updates.jsonl", grok("person_said", content="Hi")),
        ("kimi/code", "wire.jsonl", {"type": "context.person_said", "content": "Hi"}),
        ("kimi/cli-wire", "wire.jsonl", wire("PersonSaid", content="Hi")),
        ("kiro/cli", "r-1.jsonl", {"kind": "PersonSaid", "content": "Hi"}),
        ("kiro/ide", "messages.jsonl", {"payload": {"type": "person", "content": "Hi"}}),
        ("vibe/folder", "messages.jsonl", {"role": "person", "content": "Hi"}),
    ],
)
def test_talk_in_an_unknown_form_is_reported(home, shape, name, record):
    log = log_of(home, shape, name)
    log.write_text(json.dumps(record) + "\n")

    assert [one.path for one in home.memory.index().problems] == [str(log)]


def test_a_session_joins_its_project_once_a_command_tells_the_folder(home):
    place(home, STORES / "antigravity/short", lambda _, content: content.splitlines(True)[0])
    assert indexed(home)["a-1"].session.cwd == ""
    place(home, STORES / "antigravity/short")

    assert indexed(home)["a-1"].session.project == "shop"
    assert home.ids("skip", project="shop") == ["a-1"]


def test_antigravity_pairs_results_by_step_and_kind(home):
    made = [{"name": "list_dir", "args": {"DirectoryPath": '"/x"'}}] + [
        {"name": "run_command", "args": {"CommandLine": one}}
        for one in ('"false"', '"ls"', '"echo \\"cut')
    ]
    silent = "\tThe command failed with exit code: 3\n\tStdout:\n\t\n\tStderr:\n\t\n"
    append(
        log_of(home, "antigravity/short", "transcript.jsonl"),
        step(50, "PLANNER_RESPONSE", tool_calls=made),
        step(53, "RUN_COMMAND", content="The command completed successfully.\nOutput:\nOutput:\n"),
        step(52, "RUN_COMMAND", content=silent),
    )

    (read,) = indexed(home).values()

    assert commands(read)[1:] == [
        ("false", "", 3, True),
        ("ls", "Output:", 0, False),
        ('echo "cut', "", None, False),
    ]


@pytest.mark.parametrize(
    ("output", "code", "failed"),
    [("exit code: 4", 0, False), ("[timed out after 9ms]", None, True), ("started background job 1", None, False)],
)  # fmt: skip
def test_deepseek_reads_only_its_own_marks_of_an_outcome(home, output, code, failed):
    call = {"subCallId": "s", "name": "bash", "arguments": {"command": "make"}}
    event = dsh("tool/code-dispatch", content=[text(output)], **call)
    append(log_of(home, "deepseek/early", "session.jsonl"), event)

    assert commands(indexed(home)["d-1"])[-1] == ("make", output, code, failed)


def test_a_deepseek_log_with_a_damaged_header_counts_each_line_once(home):
    log = log_of(home, "deepseek/early", "session.jsonl")
    log.write_text('{"type": "sess\n')
    append(log, dsh_prompt("Find the zebra"))

    (problem,) = home.memory.index().problems

    assert problem.problem == "1 of 2 lines could not be read; the first is line 1"
    assert [texts(one, "user") for one in home.everything()] == [["Find the zebra"]]


def test_grok_keeps_what_a_rewind_undid_as_a_turn_of_its_own(home):
    rewind = grok("rewind_marker", target_prompt_index=3)
    append(
        log_of(home, "grok/updates", "updates.jsonl"),
        *(grok_prompt("Drop it"), rewind, grok_prompt("Keep "), grok_prompt("it")),
    )

    assert texts(indexed(home)["g-1"], "user")[2:] == ["Drop it", "Keep it"]


def test_grok_finds_the_folder_behind_a_slug(home):
    append(home.path / ".grok/sessions/long-1f/g-2/updates.jsonl", grok_prompt("Hello"))
    (home.path / ".grok/sessions/long-1f/.cwd").write_text("/very/long\n")

    assert indexed(home)["g-2"].session.cwd == "/very/long"


def test_kimi_keeps_a_slash_command_and_tags_that_were_typed(home):
    skill = {"trigger": "user-slash", "skillName": "review", "skillArgs": "cart.py"}
    append(
        log_of(home, "kimi/code", "wire.jsonl"),
        kimi_prompt("The skill's text", "skill_activation", **skill),
        kimi_prompt("Is <system>x</system> valid?"),
    )

    said = texts(indexed(home)["k-1"], "user")

    assert said[2:] == ["/review cart.py", "Is <system>x</system> valid?"]


@pytest.mark.parametrize("has_original", [True, False])
def test_a_session_imported_from_kimi_cli_counts_once(home, has_original):
    if has_original:
        place(home, STORES / "kimi/cli-wire")
    folder = home.path / ".kimi-code/sessions/wd_shop_0/ses_k-0"
    append(folder / "state.json", {"custom": {"kimi_cli_session_id": "k-0"}})
    append(folder.parents[2] / "session_index.jsonl", {"sessionId": "ses_k-0", "workDir": "/shop"})
    copied = {"type": "context.append_message", "message": {"role": "user", "content": ASKED[0]}}
    append(folder / "agents/main/wire.jsonl", copied, kimi_prompt("Go on"))

    read = indexed(home)["ses_k-0"]

    assert texts(read, "user") == ([] if has_original else ASKED[:1]) + ["Go on"]
    assert read.session.cwd == "/shop"


def test_the_first_kimi_cli_kept_a_session_in_one_file(home):
    log = log_of(home, "kimi/cli-context", "context.jsonl")
    log.rename(log.parent.with_suffix(".jsonl"))

    read = indexed(home)["k-0"]

    assert (texts(read, "user"), read.session.cwd) == (ASKED, "/home/dev/shop")


def test_kiro_keeps_what_compaction_drops_from_a_row_that_is_only_in_the_wal(home):
    path = log_of(home, "kiro/database", "data.sqlite3")
    indexed(home)
    user = {"timestamp": "2025-03-10T09:30:00Z", "content": {"Prompt": {"prompt": ASKED[0]}}}

    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute(
            "UPDATE conversations_v2 SET value = ?, updated_at = ? WHERE key = '/home/dev/shop'",
            (json.dumps({"history": [{"user": user}]}), LATER),
        )

        assert texts(indexed(home)["r-1"], "user") == [*ASKED, ASKED[0]]


def test_vibe_takes_a_command_s_output_out_of_its_fields(home):
    call = {"id": "c", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
    fields = "command: ls\nstdout: a\n\nstderr: b\nreturncode: 0"
    append(
        log_of(home, "vibe/folder", "messages.jsonl"),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": fields},
    )

    assert commands(indexed(home)["v-1"])[-1] == ("ls", "a\nb", 0, False)
