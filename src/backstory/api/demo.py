"""Two invented agents in a temporary home, run through the real library and the real hook."""

import json
import os
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from backstory.api.backstory import Backstory
from backstory.api.tasks import FinishResult
from backstory.core.process import run_module
from backstory.jobs.index import IndexReport
from backstory.search.model import Hit
from backstory.tasks.model import Task

# Stand-ins for two agents, which write transcripts as the real ones do.


@dataclass
class DemoClock:
    """Moves on a little whenever it is read."""

    now: datetime

    def __call__(self) -> datetime:
        self.now += timedelta(seconds=5)
        return self.now


class _Agent:
    def __init__(self, path: Path, cwd: Path, clock: DemoClock) -> None:
        self._path, self._cwd, self._clock = path, cwd, clock
        path.parent.mkdir(parents=True, exist_ok=True)

    def _write(self, **record: object) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"timestamp": self._clock().isoformat(), **record}) + "\n")


class FakeCodex(_Agent):
    def __init__(self, home: Path, cwd: Path, id: str, clock: DemoClock) -> None:
        super().__init__(home / f".codex/sessions/rollout-{id}.jsonl", cwd, clock)
        self.ref = f"codex:{id}"
        header = {"id": id, "cwd": str(cwd), "history_mode": "paginated"}
        self._write(type="session_meta", payload=header)

    def _item(self, **item: object) -> None:
        self._write(type="event_msg", payload={"type": "item_completed", "item": item})

    def write_message(self, role: str, text: str) -> None:
        kind = "UserMessage" if role == "user" else "AgentMessage"
        self._item(type=kind, content=[{"text": text}], phase="final_answer")

    def write_edit(self, name: str, old: str, new: str) -> None:
        change = {"unified_diff": f"@@\n-{old}\n+{new}\n"}
        self._item(type="FileChange", changes={str(self._cwd / name): change})

    def write_command(self, command: str, output: str, code: int) -> None:
        words = ["bash", "-lc", command]
        self._item(type="CommandExecution", command=words, aggregated_output=output, exit_code=code)


class FakeClaudeCode(_Agent):
    def __init__(self, home: Path, cwd: Path, id: str, clock: DemoClock) -> None:
        super().__init__(home / f".claude/projects/shop/{id}.jsonl", cwd, clock)
        self.ref, self._id = f"claude-code:{id}", id

    def write_message(self, role: str, text: object) -> None:
        where = {"sessionId": self._id, "cwd": str(self._cwd), "uuid": str(uuid.uuid4())}
        self._write(type=role, message={"content": text}, **where)

    def _calls(self, tool: str, output: str, is_error: bool, **arguments: str) -> None:
        id = str(uuid.uuid4())
        self.write_message(
            "assistant", [{"type": "tool_use", "id": id, "name": tool, "input": arguments}]
        )
        result = {"type": "tool_result", "tool_use_id": id, "content": output, "is_error": is_error}
        self.write_message("user", [result])

    def write_edit(self, name: str, old: str, new: str) -> None:
        path = str(self._cwd / name)
        self._calls("Edit", "ok", False, file_path=path, old_string=old, new_string=new)

    def write_command(self, command: str, output: str, code: int) -> None:
        self._calls("Bash", output, bool(code), command=command)


DEMO_QUERY = "duplicate charge"
DEMO_TEST_COMMAND = "pytest tests/test_webhook.py"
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
    tasks: list[Task]
    package: str
    """What Claude Code got, after Codex had dropped the task."""
    finished: FinishResult
    edited_afterwards: Task
    """The next task, on which an edit followed the test."""
    report: IndexReport
    hits: list[Hit]
    recalls: dict[str, str]
    """What the hook added to each prompt."""


def run_demo() -> DemoResult:
    with TemporaryDirectory(prefix="backstory-demo-") as folder:
        home, clock = Path(folder), DemoClock(datetime.now(UTC) - timedelta(days=3))
        (shop := home / "shop").mkdir()
        Backstory.open(home).config.set("semantic.enabled", "false")  # It would download models.
        (shop / "PLAN.md").write_text(_PLAN, "utf-8")
        codex, claude = (
            one(home, shop, str(uuid.uuid4()), clock) for one in (FakeCodex, FakeClaudeCode)
        )

        def as_session(ref: str | None) -> Backstory:
            return Backstory.open(home, cwd=shop, project="shop", session=ref, clock=clock)

        tasks = as_session(None).tasks.ingest("PLAN.md").tasks
        codex.write_message("user", "Take the next task.")
        as_session(codex.ref).tasks.next()
        codex.write_edit("webhook.py", "timeout=5", "timeout=30")
        codex.write_command(
            DEMO_TEST_COMMAND, "E   AssertionError: expected 1 charge, got 2\n1 failed", 1
        )
        codex.write_message(
            "assistant", "A longer timeout does not help: the gateway retries anyway."
        )

        clock.now += timedelta(hours=3)
        own = as_session(claude.ref).tasks
        claude.write_message(
            "user", "Some customers are charged twice when the payment webhook times out."
        )
        package = own.next().package
        claude.write_edit("webhook.py", "charge(order)", "charge(order, idempotency_key=event.id)")
        claude.write_command(f"{DEMO_TEST_COMMAND} | tail -3", "4 passed in 0.2s", 0)
        finished = own.done(verified=True)
        claude.write_message(
            "assistant",
            "The gateway retries a webhook that times out, and each retry made a duplicate charge. "
            "I now pass the event id as the idempotency key, so a retry is harmless.",
        )

        claude.write_message("user", "On to the refunds.")
        own.next()
        claude.write_command("pytest tests/test_refunds.py", "2 passed in 0.1s", 0)
        claude.write_edit("refunds.py", "amount", "amount - fee")
        second = own.done(verified=True).task
        claude.write_message("assistant", "The refunds are in.")

        memory = Backstory.open(home)
        report, hits = memory.index(), memory.search(DEMO_QUERY, limit=1, kind="session")
        recalls = {prompt: _hook(home, shop, prompt) for prompt in _PROMPTS}
        return DemoResult(tasks, package, finished, second, report, hits, recalls)


def _hook(home: Path, cwd: Path, prompt: str) -> str:
    event = {
        "hook_event_name": "UserPromptSubmit",
        "session_id": "today",
        "cwd": str(cwd),
        "prompt": prompt,
    }
    needed = {name: os.environ[name] for name in ("SYSTEMROOT", "TZ") if name in os.environ}
    variables = needed | {"HOME": str(home), "USERPROFILE": str(home)}
    reply = run_module("backstory.hooks.main", ["codex"], json.dumps(event).encode(), variables)
    return json.loads(reply)["hookSpecificOutput"]["additionalContext"] if reply else ""
