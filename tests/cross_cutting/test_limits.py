"""Past a limit the refusal names it, and below one the answer is right.

Nothing is timed. The large inputs are of a size at which quadratic work would take minutes.
"""

import json

import pytest

from support.store_files import STORES, place

DEEP_TOML = {
    "arrays": "a = " + "[" * 51 + "]" * 51,
    "more arrays": "a = " + "[" * 5_000 + "]" * 5_000,
    "tables": "a = " + "{a = " * 200 + "1" + "}" * 200,
    "a key": "a" + ".a" * 999 + " = 1",
    "a long key": "a" + '."a"' * 200_000 + " = 1",
    "a header": "[" + "a." * 2_000 + "a]",
}


@pytest.mark.parametrize("text", DEEP_TOML.values(), ids=DEEP_TOML)
def test_toml_that_is_nested_too_deeply_is_named_and_left_alone(shop, text):
    shop.tasks.add("First")
    codex, project = shop.home.path / ".codex/config.toml", shop.file.with_name("project.toml")
    codex.parent.mkdir()
    for path in (codex, project):
        path.write_text(text)

    (refused,) = [one for one in shop.memory.install(["codex"]) if one.action == "refused"]
    assert "nested more than 50 deep" in refused.advice[0]
    assert "project.toml is not valid TOML: it is nested" in repr(shop.session("a").status())
    assert codex.read_text() == project.read_text() == text


@pytest.mark.parametrize("text", DEEP_TOML.values(), ids=DEEP_TOML)
@pytest.mark.slow
def test_a_repositorys_settings_that_are_nested_too_deeply_are_named(shop, text):
    shop.projects.create(in_repository=True)
    (shop.folder / ".backstory/config.toml").write_text(text)

    assert "nested more than 50 deep" in shop.home.run("doctor", code=1, cwd=shop.folder).stdout


def test_toml_at_the_limit_or_with_many_dots_is_edited(home):
    trusted = "".join(f'[projects."/a.b.c/{n}.d"]\nlevel = 1.5\n' for n in range(300))
    text = f"a = {'[' * 49}{']' * 49}\n{trusted}[sandbox_workspace_write]\nwritable_roots = []\n"
    (path := home.path / ".codex/config.toml").parent.mkdir()
    path.write_text(text)

    home.memory.install(["codex"])

    assert trusted in path.read_text("utf-8") and "mcp_servers.backstory" in path.read_text("utf-8")


def test_a_number_of_thousands_of_digits_is_a_fault_of_the_file(home):
    home.configure("index.workers = " + "1" * 8_000)

    assert "config.toml is not valid TOML" in home.fails("status")


def aliases(levels, each):
    lines = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * each)}]\n" for n in range(levels))
    return f"---\ndescription: Tills\na0: &a0 [x]\n{''.join(lines)}created: *a{levels}\n---\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (aliases(15, 9), "repeat over 1,000,000 characters"),
        (aliases(2_000, 1), "nested more than 20 deep"),
        (f"---\na: {'[' * 21}{']' * 21}\n---\nTills", "nested more than 20 deep"),
        (f"---\na: &a {'x' * 90_000}\nb: [{'*a,' * 20}]\n---\nTills", "repeat over"),
        ("<<<<<<< a\n=======\n" * 20_000, "at most 100,000 characters"),
    ],
    ids=["wide", "chained", "deep", "long", "half conflicts"],
)
def test_a_fact_past_a_limit_is_named_and_the_others_are_read(shop, text, cause):
    shop.facts.remember("Deploys need the VPN")
    shop.fact_file("large", text)

    assert shop.known() == ["Deploys need the VPN"]
    assert cause in shop.refuses(shop.facts.get, "large")


def test_aliases_of_an_ordinary_size_are_followed(shop):
    deep = f"{'[' * 19}{']' * 19}"
    shop.fact_file("port", f"---\na: {deep}\ntags: &t [ci, ops]\nb: [*t]\ntopics: *t\n---\nTills\n")

    assert shop.facts.edit("port", apply="Always").topics == ("ci", "ops")


def test_a_wide_range_of_tasks_is_not_counted_through(shop):
    start = "## Task 1: Model\n## Task 2: View\n## Task 3: Docs\n"

    model, view, docs = shop.ingest(f"{start}Requires: Tasks 1-99999999\n", dry_run=True).tasks

    assert docs.depends_on == [model.id, view.id]
    assert "Task 4" in shop.refuses(shop.ingest, f"{start}Depends on: Tasks 1-99999999\n")


def test_lists_in_a_plan_can_be_48_deep(shop):
    lines = [f"{'  ' * depth}- [ ] Level {depth}\n" for depth in range(49)]

    assert "Lists can be 48 deep" in shop.refuses(shop.ingest, "".join(lines))
    assert "Level 47" in shop.ingest("".join(lines[:48])).tasks[0].notes


@pytest.mark.parametrize(("depth", "action"), [(200, "update"), (201, "refused")])
def test_a_clients_json_can_be_200_deep(home, depth, action):
    (path := home.path / ".claude.json").write_text('{"a":' * depth + "1" + "}" * depth)

    assert [one.action for one in home.memory.install(["claude"]) if one.path == path] == [action]


@pytest.mark.slow
def test_a_chain_of_phases_that_is_longer_than_the_stack(shop):
    text = "".join(
        f"## Phase {n}: Part{n}\nDepends on: Phase {n - 1}\n- [ ] Do{n}\n" for n in range(2, 1_501)
    )

    assert shop.ingest(f"## Phase 1: Start\n- [ ] Begin\n{text}", dry_run=True).levels == 1_500


def test_long_runs_of_signs_in_a_plan(shop):
    lines = f"depends on it{'*)' * 9_000}x\n\nStatus: done{'!?' * 9_000}x\n\n" * 8

    (task,) = shop.ingest(f"## Task 1: Model\n{lines}", dry_run=True).tasks

    assert (task.state, task.notes) == ("TODO", lines.strip())


def test_a_task_with_thousands_of_tags_drawers_and_steps(shop):
    names = [f"t-{n}" for n in range(10_000)]
    shop.write(
        f"* TODO Wide :{':'.join(names).replace('-', '_')}:\n"
        f":PROPERTIES:\n:TAG_NAMES: {' '.join(names)}\n:END:\n"
        + ":LOGBOOK:\n:END:\n" * 50_000
        + "Notes\n"
        + "** TODO Same\n" * 3_000
        + "* TODO Unclosed\n"
        + ":PROPERTIES:\n" * 30_000
    )

    wide = shop.task("Wide")

    assert (wide.tags, wide.notes) == (names, "Notes")
    assert [step.id for step in wide.steps] == ["same", *(f"same-{n}" for n in range(2, 3_001))]


def test_long_lines_in_the_digest(shop):
    shop.tasks.add("First")
    shop.digest.mkdir(parents=True)
    text = f"## 2025-03-10{' · a' * 50_000}\n- 2025-03-10 zebra ({'a:' * 50_000}\n"
    (shop.digest / "now.md").write_text(text, "utf-8")

    assert len(shop.found("zebra", kind="digest")) == 1


def test_a_command_with_many_flags_is_indexed(home):
    command = "backstory" + " --verbose" * 80 + " nothing"
    session = home.claude().user("Try the flags").command(command, "\n" * 5_000).answer("Done.")

    assert home.memory.index().problems == []
    assert command in home.said(f"claude-code:{session.id}")


def cline_task(home, prompt, reply):
    folder = (
        home.path / ".config/Code/User/globalStorage/saoudrizwan.claude-dev/tasks/1741597200000"
    )
    folder.mkdir(parents=True)
    messages = [("user", prompt), ("assistant", reply)]
    (folder / "api_conversation_history.json").write_text(
        json.dumps([{"role": role, "content": text} for role, text in messages])
    )


def test_unclosed_tags_in_a_transcript(home):
    call = f"<execute_command>{'<br>' * 100_000}<command>make</command></execute_command>"
    cline_task(home, f"{'<answer>' * 100_000}<task>Build it</task>", call)

    home.memory.index()

    assert home.said(home.memory.sessions()[0].ref) == ["Build it", "make"]


UNCLOSED = {
    "openclaw": "x (untrusted metadata):\n```json\n"
    "Context:\n<active_memory_plugin>\n<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>\n",
    "gemini": "<hook_context ",
    "cline": "<user_input ",
}


@pytest.mark.parametrize(("agent", "opening"), UNCLOSED.items(), ids=UNCLOSED)
@pytest.mark.slow
def test_blocks_that_are_never_closed_in_a_prompt(home, agent, opening):
    tail = json.dumps(f"</b>\n{opening * 60_000}")[1:-1].encode()
    for shape in sorted(STORES.glob(f"{agent}/*")):
        place(home, shape, lambda _, text: text.replace(b"Why does the", b"Why zebra " + tail))

    home.memory.index()

    assert home.memory.search("zebra")


@pytest.mark.slow
def test_edit_blocks_that_are_never_closed(home):
    whole = "------- SEARCH\nold\n=======\nnew\n+++++++ REPLACE\n"
    diff = whole + "------- SEARCH\nmore\n" * 40_000
    files = f"<file><path>a.py</path>{diff}</file>{'<file><path>b.py' * 40_000}"
    cline_task(home, "<task>Build it</task>", f"<apply_diff><args>{files}</args></apply_diff>")

    home.memory.index()

    assert [one.old for one in home.memory.answers.replacements("a.py")] == ["old"]


@pytest.mark.slow
def test_numbers_that_start_again_in_thousands_of_phases(shop):
    text = "".join(
        f"## Phase {n}: Part{n}\n### Task 1: Do{n}\n### Task 2: End{n}\nDepends on: Task 1\n"
        for n in range(1, 2_001)
    )

    *_, first, second = shop.ingest(text, dry_run=True).tasks

    assert (first.title, second.depends_on) == ("Do2000", [first.id])


def test_the_head_of_a_chain_of_more_tasks_than_are_counted_comes_next(shop):
    chain = "".join(
        f"* TODO Link\n:PROPERTIES:\n:WORK_ID: t{n}x\n:DEPENDS_ON: t{n - 1}x\n:END:\n"
        for n in range(1, 12_000)
    )
    shop.write(f"* TODO Alone\n* TODO Head\n:PROPERTIES:\n:WORK_ID: t0x\n:END:\n{chain}")

    assert shop.tasks.next(peek=True).task.title == "Head"
