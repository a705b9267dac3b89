"""`inbox --suggest` and `backtest`."""

import json
from datetime import timedelta

import pytest

from backstory.core.errors import BadInput

from support import FIX, PROBLEM, QUESTION, START, snapshot


def test_what_agents_left_unfinished_can_be_adopted(shop):
    def todos(*pairs, title="content"):
        return [{"status": status, title: text} for text, status in pairs]

    claude = shop.talk("one", days=3).user("Go")
    claude.call("TodoWrite", todos=todos(("Dropped from the list", "pending"))).result("ok")
    left = todos(
        ("Read", "completed"), ("Write docs\nwith care", "in_progress"), ("Ship", "pending")
    )
    claude.call("TodoWrite", todos=left).result("ok")
    for number, title in enumerate(("Add a bell", "Paint", "Known"), 1):
        claude.call("TaskCreate", subject=title, description="x").result(f"Task #{number} created")
    claude.call("TaskUpdate", taskId="2", status="completed").result("ok")
    claude.call("ExitPlanMode", plan="# Move to Postgres\nFirst...").result("Approved").answer(
        "Ok."
    )
    plan = todos(("ship.", "completed"), ("Tag the release", "pending"), title="step")
    shop.talk("two", "codex", days=1).user("Go").call(
        "update_plan", "ok", explanation="x", plan=plan
    )
    others = [("gemini", "write_todos", "description"), ("opencode", "todowrite", "content")]
    lines = [
        {"agent": agent, "cwd": str(shop.folder), "role": "tool", "tool": tool, "text": f"{key}: From {agent}\nstatus: pending"}
        for agent, tool, key in others
    ]  # fmt: skip
    (folder := shop.home.path / ".local/share/backstory-transcripts").mkdir(parents=True)
    (folder / "log.jsonl").write_text("".join(json.dumps(one) + "\n" for one in lines))
    shop.tasks.add("Known")
    shop.run("index")

    offered = {one["title"]: one for one in shop.json("inbox", "--suggest")["suggestions"]}

    assert offered.keys() == {"Write docs with care", "Add a bell", "Move to Postgres", "Tag the release", "From gemini", "From opencode"}  # fmt: skip
    assert list(shop.board()) == ["Known"]
    shop.run(
        "inbox",
        "--adopt",
        offered["Add a bell"]["id"][:5],
        "--dismiss",
        offered["From gemini"]["id"],
    )
    assert "claude-code:one" in shop.task("Add a bell").notes
    assert "Nothing is suggested" in shop.fails("inbox", "--adopt", offered["Add a bell"]["id"])
    assert len(shop.json("inbox", "--adopt", "all")["tasks"]) == 4
    assert "No agent has left" in shop.run("inbox", "--suggest")


@pytest.mark.slow
def test_backtest_sees_only_what_came_before_and_agrees_with_the_hook(home):
    assert "no prompt to replay" in home.run("backtest").stdout
    home.configure("recall.threshold = 1.3")
    assert home.json("backtest")["threshold"] == 1.3
    home.configure("")
    home.claude("early", start=START - timedelta(days=1)).user(QUESTION)
    home.codex("solver").turn(PROBLEM, FIX).user(QUESTION)
    home.run("index")
    live = home.prompt(QUESTION)
    later = (
        home.claude("later", start=START + timedelta(days=1)).user(QUESTION).user(f"{QUESTION} ")
    )
    for number in range(300):  # These would make its words look common.
        later.user(f"invoice export crash Turkish customer names {number}")
    home.run("index")
    before = snapshot(home.data / "state")

    found = home.json("backtest", "--until", "2025-03-11T09:00:02")

    assert (found["prompts"], found["spoke"], found["tokens"]) == (5, 1, len(live) // 4)
    assert [(one["ref"], one["recall"]) for one in found["examples"]] == [
        ("claude-code:later", live)
    ]
    assert home.json("backtest", "--threshold", "9")["spoke"] == 0
    assert FIX in home.run("backtest").stdout and snapshot(home.data / "state") == before


@pytest.mark.parametrize("threshold", [0, -1, float("nan"), float("inf")])
def test_backtest_refuses_a_threshold_that_is_not_a_number_above_zero(home, threshold):
    with pytest.raises(BadInput, match="above 0"):
        home.memory.answers.backtest(threshold=threshold)
