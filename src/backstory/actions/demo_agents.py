"""Stand-ins for two agents, which write transcripts as the real ones do."""

import json
import uuid
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path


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
