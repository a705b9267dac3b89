"""The demo: two invented agents in a temporary home, run through the real library and hook."""

import json
import os
import re
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from backstory.api.backstory import Backstory
from backstory.api.lessons import ShownLesson
from backstory.api.tasks import FinishResult, TasksAPI
from backstory.core.process import run_module
from backstory.jobs.index import IndexReport
from backstory.search.model import Hit
from backstory.tasks.model import Task

DEMO_QUERY = "duplicate charge"
DEMO_TEST_COMMAND = "pytest tests/test_webhook.py"
DEMO_MISTAKE = ("ruff check .", "uv run ruff check .")
DEMO_RULE = "From now on, store money as integer cents, never as floats."
_PLAN = """\
## Task 1: Stop charging twice
**Files:** webhook.py
## Task 2: Refund the duplicates
**Depends on:** Task 1
## Task 3: Email those customers
**Depends on:** Task 1
"""
_PROMPTS = (
    "Customers get charged twice when the payment webhook times out. Have we seen this before?",
    "Add a dark theme toggle to the settings page",
)


@dataclass(frozen=True)
class DemoResult:
    """What each stage of the demo produced."""

    tasks: list[Task]
    package: str
    """The work package that Claude Code got, after Codex had dropped the task."""
    finished: FinishResult
    edited_afterwards: Task
    """The next task, on which an edit followed the test."""
    report: IndexReport
    hits: list[Hit]
    recalls: dict[str, str]
    """The text that the hook added to each prompt."""
    lessons: list[ShownLesson]
    briefed_lessons: str
    """The section of lessons in the brief that the hook gave a new session."""


@dataclass
class DemoClock:
    """A clock that moves on by five seconds whenever it is read."""

    now: datetime

    def __call__(self) -> datetime:
        """Move the clock on by five seconds, and return the new time."""
        self.now += timedelta(seconds=5)
        return self.now


class _FakeAgent:
    """A stand-in for an agent, which writes a transcript as the real one does."""

    def __init__(self, path: Path, cwd: Path, clock: DemoClock) -> None:
        self._path = path
        self._cwd = cwd
        self._clock = clock
        path.parent.mkdir(parents=True, exist_ok=True)

    def _write_record(self, **record: object) -> None:
        """Append one timestamped line of JSON to the transcript."""
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"timestamp": self._clock().isoformat(), **record}) + "\n")


class FakeCodex(_FakeAgent):
    """Writes an invented session in Codex's format. Nothing is really edited or run."""

    def __init__(self, home: Path, cwd: Path, id: str, clock: DemoClock) -> None:
        super().__init__(home / f".codex/sessions/rollout-{id}.jsonl", cwd, clock)
        self.ref = f"codex:{id}"
        header = {"id": id, "cwd": str(cwd), "history_mode": "paginated"}
        self._write_record(type="session_meta", payload=header)

    def write_message(self, role: str, text: str) -> None:
        """Write a user's prompt or an agent's answer to the transcript."""
        kind = "UserMessage" if role == "user" else "AgentMessage"
        self._write_item(type=kind, content=[{"text": text}], phase="final_answer")

    def write_edit(self, name: str, old: str, new: str) -> None:
        """Record that the agent replaced `old` with `new` in the file `name`."""
        change = {"unified_diff": f"@@\n-{old}\n+{new}\n"}
        self._write_item(type="FileChange", changes={str(self._cwd / name): change})

    def write_command(self, command: str, output: str, code: int) -> None:
        """Write a shell command, its output and its exit code to the transcript."""
        argv = ["bash", "-lc", command]
        self._write_item(
            type="CommandExecution", command=argv, aggregated_output=output, exit_code=code
        )

    def _write_item(self, **item: object) -> None:
        """Write an `item_completed` event with these fields to the transcript."""
        self._write_record(type="event_msg", payload={"type": "item_completed", "item": item})


class FakeClaudeCode(_FakeAgent):
    """Writes an invented session in Claude Code's format. Nothing is really edited or run."""

    def __init__(self, home: Path, cwd: Path, id: str, clock: DemoClock) -> None:
        super().__init__(home / f".claude/projects/shop/{id}.jsonl", cwd, clock)
        self.ref = f"claude-code:{id}"
        self._id = id

    def write_message(self, role: str, text: object) -> None:
        """Record a message, whose `text` is a string or a list of content blocks."""
        metadata = {"sessionId": self._id, "cwd": str(self._cwd), "uuid": str(uuid.uuid4())}
        self._write_record(type=role, message={"content": text}, **metadata)

    def write_edit(self, name: str, old: str, new: str) -> None:
        """Record that the agent replaced `old` with `new` in the file `name`."""
        arguments = {"file_path": str(self._cwd / name), "old_string": old, "new_string": new}
        self._write_tool_call("Edit", arguments, "ok", is_error=False)

    def write_command(self, command: str, output: str, code: int) -> None:
        """Write a Bash call and its output to the transcript, as an error if `code` is not 0."""
        self._write_tool_call("Bash", {"command": command}, output, is_error=bool(code))

    def _write_tool_call(
        self, tool: str, arguments: dict[str, str], output: str, *, is_error: bool
    ) -> None:
        """Record a call of a tool, followed by its result."""
        id = str(uuid.uuid4())
        call = {"type": "tool_use", "id": id, "name": tool, "input": arguments}
        self.write_message("assistant", [call])
        result = {"type": "tool_result", "tool_use_id": id, "content": output, "is_error": is_error}
        self.write_message("user", [result])


def run_demo() -> DemoResult:
    """Play out a short story in a temporary home, and return what Backstory made of it.

    Codex fails at a task, Claude Code finishes it, and a later prompt recalls the solution.
    Both make the same mistake on the way, and a new session is told of it.
    """
    with TemporaryDirectory(prefix="backstory-demo-") as folder:
        home = Path(folder)
        clock = DemoClock(datetime.now(UTC) - timedelta(days=3))
        shop = home / "shop"
        shop.mkdir()
        Backstory.open(home).config.set("semantic.enabled", "false")  # It would download models.
        (shop / "PLAN.md").write_text(_PLAN, "utf-8")
        codex = FakeCodex(home, shop, str(uuid.uuid4()), clock)
        claude = FakeClaudeCode(home, shop, str(uuid.uuid4()), clock)

        def open_tasks(session: str | None) -> TasksAPI:
            return Backstory.open(
                home, cwd=shop, project="shop", session=session, clock=clock
            ).tasks

        tasks = open_tasks(None).ingest("PLAN.md").tasks
        _fail_first_task(codex, open_tasks(codex.ref))
        clock.now += timedelta(hours=3)
        claude_tasks = open_tasks(claude.ref)
        package, finished = _finish_first_task(claude, claude_tasks)
        second_task = _finish_second_task(claude, claude_tasks)

        _repeat_a_mistake(home, shop, clock)

        memory = Backstory.open(home, cwd=shop)
        return DemoResult(
            tasks=tasks,
            package=package,
            finished=finished,
            edited_afterwards=second_task,
            report=memory.index(),
            hits=memory.search(DEMO_QUERY, limit=1, kind="session"),
            recalls={
                prompt: _run_hook(home, shop, "UserPromptSubmit", prompt=prompt)
                for prompt in _PROMPTS
            },
            lessons=memory.lessons.list(),
            briefed_lessons=_find_lessons_section(_run_hook(home, shop, "SubagentStart")),
        )


def _fail_first_task(codex: FakeCodex, tasks: TasksAPI) -> None:
    """Have Codex claim the first task, try a fix that fails the test, and stop."""
    codex.write_message("user", "Take the next task.")
    tasks.next()
    codex.write_edit("webhook.py", "timeout=5", "timeout=30")
    failure = "E   AssertionError: expected 1 charge, got 2\n1 failed"
    codex.write_command(DEMO_TEST_COMMAND, failure, 1)
    codex.write_message("assistant", "A longer timeout does not help: the gateway retries anyway.")


def _finish_first_task(claude: FakeClaudeCode, tasks: TasksAPI) -> tuple[str, FinishResult]:
    """Have Claude Code take over and finish the task. Return its work package and the result."""
    prompt = "Some customers are charged twice when the payment webhook times out."
    claude.write_message("user", prompt)
    package = tasks.next().package
    claude.write_edit("webhook.py", "charge(order)", "charge(order, idempotency_key=event.id)")
    claude.write_command(f"{DEMO_TEST_COMMAND} | tail -3", "4 passed in 0.2s", 0)
    finished = tasks.done(verified=True)
    claude.write_message(
        "assistant",
        "The gateway retries a webhook that times out, and each retry made a duplicate charge. "
        "I now pass the event id as the idempotency key, so a retry is harmless.",
    )
    return package, finished


def _finish_second_task(claude: FakeClaudeCode, tasks: TasksAPI) -> Task:
    """Have Claude Code call the next task verified, although it edited a file after the test."""
    claude.write_message("user", "On to the refunds.")
    tasks.next()
    claude.write_command("pytest tests/test_refunds.py", "2 passed in 0.1s", 0)
    claude.write_edit("refunds.py", "amount", "amount - fee")
    task = tasks.done(verified=True).task
    claude.write_message("assistant", "The refunds are in.")
    return task


def _repeat_a_mistake(home: Path, shop: Path, clock: DemoClock) -> None:
    """Have each agent get a command wrong in a session of its own, and the person state a rule."""
    wrong, right = DEMO_MISTAKE
    for agent_type in (FakeCodex, FakeClaudeCode):
        clock.now += timedelta(hours=3)
        agent = agent_type(home, shop, str(uuid.uuid4()), clock)
        agent.write_message("user", "Does the linter pass?")
        agent.write_command(wrong, "zsh: command not found: ruff", 127)
        agent.write_command(right, "All checks passed!", 0)
        agent.write_message("assistant", "It does.")
    agent.write_message("user", DEMO_RULE)
    agent.write_message("assistant", "I will.")


def _find_lessons_section(brief: str) -> str:
    """Return the heading and the lines of a brief's lessons."""
    section = re.search(r"# Lessons(?:\n- .*)+", brief)
    return section[0] if section else ""


def _run_hook(home: Path, cwd: Path, name: str, **fields: str) -> str:
    """Run the real hook in a new process, and return the text that it adds, if any."""
    event = {"hook_event_name": name, "session_id": "today", "cwd": str(cwd), **fields}
    inherited = {name: os.environ[name] for name in ("SYSTEMROOT", "TZ") if name in os.environ}
    variables = inherited | {"HOME": str(home), "USERPROFILE": str(home)}
    reply = run_module("backstory.hooks.main", ["codex"], json.dumps(event).encode(), variables)
    return json.loads(reply)["hookSpecificOutput"]["additionalContext"] if reply else ""
