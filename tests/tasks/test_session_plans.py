"""Plans that an agent wrote in plan mode: `ingest REF`, and what `status` offers."""

import json

import pytest

from support.plans import outline

PLAN = """\
# Plan: Export invoices

## Context
Accountants retype every invoice.

## Changes
### 1. Add the query in `src/query.py`
### 2. Add the writer in `src/writer.py`
### 3. Add the button in `web/button.ts`

## Verification
Open the file in a spreadsheet.
"""
STEPS = [
    "Add the query in `src/query.py`",
    "Add the writer in `src/writer.py` <1",
    "Add the button in `web/button.ts` <2",
]
FILES = ("src/query.py", "src/writer.py", "web/button.ts")
APPROVED = "User has approved your plan. You can now start coding."


def propose(shop, id="aaaa1111", plan=PLAN, **ago):
    talk = shop.talk(id, **ago or {"hours": 5}).user("Plan the export")
    return talk.call("ExitPlanMode", plan=plan, planFilePath="/home/dev/.claude/plans/p.md")


def approve(shop, *arguments, **options):
    return propose(shop, *arguments, **options).result(APPROVED)


def edit(shop, talk, paths):
    for path in paths:
        talk.edit(shop.folder / path, "a", "b")
    return talk


def offers(shop):
    shop.memory.index()
    return [(plan.title, plan.reason) for plan in shop.memory.status().unfinished_plans]


def written_to_a_file(shop):
    path = "/home/dev/.claude/plans/p.md"
    talk = shop.talk("aaaa1111", hours=5).user("Plan the export")
    talk.call("Write", file_path=path, content=PLAN.replace("button in", "link in")).result("ok")
    talk.edit(path, "link in", "button in").call("ExitPlanMode").result(APPROVED)


WAYS = {
    "approved": approve,
    "handed over": lambda shop: shop.talk("aaaa1111", hours=5).user(
        f"Implement the following plan:\n\n{PLAN}"
    ),
    "edited by the person": lambda shop: propose(shop, plan="# Old\n1. Guess").result(
        f"{APPROVED}\n\n## Approved Plan (edited by user):\n{PLAN}"
    ),
    "written to a file": written_to_a_file,
    "by Codex": lambda shop: (
        shop.talk("aaaa1111", "codex", hours=5)
        .user("Plan the export")
        .answer(f"Here it is.\n<proposed_plan>\n{PLAN}</proposed_plan>")
        .user("Implement the plan.")
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_an_approved_plan_is_offered_until_it_is_on_the_board(shop, way):
    WAYS[way](shop)
    assert offers(shop) == [("Plan: Export invoices", "not begun")]

    result = shop.tasks.ingest("aaaa1111")

    assert (outline(result), result.warnings) == (STEPS, [])
    assert [task.files for task in result.tasks] == [[path] for path in FILES]
    assert set(shop.tasks.ingest("aaaa1111").changes.values()) == {"unchanged"}
    assert offers(shop) == []
    package = shop.tasks.next().package
    assert "Accountants retype" in package and "Open the file in a spreadsheet.\n" in package


@pytest.mark.slow
def test_status_gives_the_command_that_takes_the_plan_from_anywhere(shop):
    approve(shop)
    shop.memory.index()

    command = shop.run("status").partition("    backstory ")[2].partition("\n")[0]
    result = shop.home.json(*command.split())

    assert (result["project"], len(result["tasks"])) == ("shop", 3)


def gemini_records():
    def call(name, output, **arguments):
        result = [{"functionResponse": {"response": {"output": output}}}]
        tool_call = {"name": name, "args": arguments, "status": "success", "result": result}
        return {"type": "gemini", "content": "", "toolCalls": [tool_call]}

    path = "/home/dev/.gemini/tmp/shop/plans/export.md"
    return ".gemini/tmp/shop/chats/session-1.jsonl", [
        {"sessionId": "aaaa1111"},
        {"type": "user", "content": "Plan the export"},
        call("write_file", "ok", file_path=path, content=PLAN),
        call("exit_plan_mode", "Plan approved. Switching to Default mode.", plan_path=path),
    ]


def qwen_records():
    call = {"id": "c", "name": "exit_plan_mode", "args": {"plan": PLAN, "originalRequest": "Plan"}}
    result = {"id": "c", "response": {"output": "User approved. You can now start coding."}}
    parts = {
        "user": {"text": "Plan the export"},
        "assistant": {"functionCall": call},
        "tool_result": {"functionResponse": result},
    }
    records = [{"type": kind, "message": {"parts": [part]}} for kind, part in parts.items()]
    return ".qwen/projects/shop/chats/aaaa1111.jsonl", records


@pytest.mark.parametrize("make_records", [gemini_records, qwen_records])
def test_the_plan_modes_of_other_agents(shop, make_records):
    name, records = make_records()
    (path := shop.home.path / name).parent.mkdir(parents=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    shop.projects.use("shop")
    shop.memory.index()

    result = shop.tasks.ingest("aaaa1111")

    assert (outline(result), result.warnings) == (STEPS, [])
    assert "in a spreadsheet.\n\n" in shop.tasks.next().package


def todos(talk, *statuses):
    items = [{"content": f"Step {n}", "status": status} for n, status in enumerate(statuses)]
    return talk.call("TodoWrite", todos=items).result("ok")


ENDINGS = {
    "carried out": (lambda shop, talk: edit(shop, talk, FILES).answer("Done."), False),
    "one step skipped": (lambda shop, talk: edit(shop, talk, FILES[::2]).answer("Done."), False),
    "edited by a script": (
        lambda shop, talk: talk.command("python3 rewrite.py").answer("Done."),
        False,
    ),
    "committed, with no answer": (
        lambda shop, talk: edit(shop, todos(talk, "pending"), FILES).command(
            "git commit -m Export", "[main 1a2b3c4] Export"
        ),
        False,
    ),
    "cut off": (lambda shop, talk: edit(shop, talk, FILES[:1]), True),
    "the end left": (lambda shop, talk: edit(shop, talk, FILES[:1]).answer("Done."), True),
    "said so": (
        lambda shop, talk: edit(shop, talk, FILES[:2]).answer("Shall I continue with step 3?"),
        True,
    ),
    "open to-dos": (
        lambda shop, talk: todos(edit(shop, talk, FILES), "completed", "pending").answer("So."),
        True,
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.slow
def test_only_a_plan_that_stopped_part_way_is_offered(shop, ending):
    go_on, is_offered = ENDINGS[ending]
    go_on(shop, approve(shop))

    assert offers(shop) == ([("Plan: Export invoices", "stopped part way")] if is_offered else [])
    warnings = shop.tasks.ingest("aaaa1111").warnings
    assert ("already edited" if is_offered else "carried this plan out") in warnings[0]


def test_a_plan_that_was_refused_is_not_offered_and_is_ingested_with_a_warning(shop):
    propose(shop).refuse("Too much")

    assert offers(shop) == []
    assert "approved" in shop.tasks.ingest("aaaa1111").warnings[0]


def test_a_plan_that_a_later_session_took_up_is_not_offered(shop):
    edit(shop, approve(shop), FILES[:1])
    edit(shop, shop.talk("bbbb2222", hours=3).user("Fix a typo"), ["README.md"]).answer("Done.")
    assert len(offers(shop)) == 1

    edit(shop, shop.talk("cccc3333", hours=2).user("Go on"), FILES[1:]).answer("Done.")

    assert offers(shop) == []


@pytest.mark.slow
def test_a_plan_is_no_longer_offered_after_ten_more_sessions(shop):
    approve(shop)
    for number in range(9):
        shop.talk(f"bbbb000{number}", hours=2).turn(f"Question {number}")
    assert len(offers(shop)) == 1

    shop.talk("cccc3333", hours=1).turn("One more")

    assert offers(shop) == []


def test_a_plan_that_was_handed_to_the_next_session_is_one_plan(shop):
    propose(shop).refuse()
    shop.talk("bbbb2222", hours=4).user(f"Implement the following plan:\n\n{PLAN}")

    assert len(offers(shop)) == 1
    shop.tasks.ingest("aaaa1111")
    assert offers(shop) == []
    assert set(shop.tasks.ingest("bbbb2222").changes.values()) == {"unchanged"}


def test_a_turn_picks_among_a_sessions_plans(shop):
    talk = approve(shop).answer("Ready.").user("Plan the import instead")
    talk.call("ExitPlanMode", plan="# Import\nRead the bank's file.").result(APPROVED)
    shop.memory.index()

    latest = shop.tasks.ingest("aaaa1111")

    assert outline(latest) == ["Import"] and "turn 2" in latest.warnings[0]
    assert "Read the bank's file." in shop.tasks.next().package
    assert outline(shop.tasks.ingest("aaaa1111", turn=1)) == STEPS
    assert "turns with one: 1, 2" in shop.refuses(shop.tasks.ingest, "aaaa1111", turn=3)


def test_a_name_that_leads_to_no_plan_is_refused_with_the_cause(shop):
    shop.talk("aaaa1111", hours=1).turn("Hello there")
    shop.memory.index()

    assert "has no plan" in shop.refuses(shop.tasks.ingest, "aaaa1111")
    assert "no file, folder or session" in shop.refuses(shop.tasks.ingest, "plans")
    assert "Name a plan" in shop.refuses(shop.tasks.ingest, "")
