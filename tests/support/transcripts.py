"""Writers of invented transcripts, and the story that most of them tell."""

import itertools
import json
import os
import time
import uuid
from datetime import UTC, datetime, timedelta

START = datetime(2025, 3, 10, 9, tzinfo=UTC)

PROBLEM = "The invoice export crashes with a unicode error on Turkish customer names"
FIX = "The CSV writer used the locale's encoding. It now opens the file as utf-8-sig."
QUESTION = "Why did the invoice export crash on Turkish customer names?"
REFUSED = "The user doesn't want to proceed with this tool use. The tool use was rejected."


def made_up_token():
    return "ghp" + "_" + "Zq7Kx2Lm9Vb4Nc8Rt1Yw6Hd3Fg5Js0PaUeIo"


class Transcript:
    """Each call appends to the file at once."""

    def __init__(self, path, id, cwd, start):
        self.path, self.id, self.cwd, self.time = path, id, str(cwd), start
        self.calls = (f"call-{id}-{number}" for number in itertools.count())
        path.parent.mkdir(parents=True, exist_ok=True)

    def write(self, **record):
        self.time += timedelta(seconds=1)
        with self.path.open("a", encoding="utf-8", newline="") as file:
            file.write(json.dumps({"timestamp": self.time.isoformat(), **record}) + "\n")
        return self

    def at(self, time):
        self.time = time
        return self

    def turn(self, prompt, answer="Done."):
        return self.user(prompt).answer(answer)


class Claude(Transcript):
    def __init__(self, home, id, cwd="/code/shop", start=START, branch="main"):
        super().__init__(home / ".claude/projects/folder" / f"{id}.jsonl", id, cwd, start)
        self.branch = branch

    def message(self, role, content, stop=None, **extra):
        message = {"role": role, "content": content, "stop_reason": stop}
        where = {"sessionId": self.id, "cwd": self.cwd, "gitBranch": self.branch}
        return self.write(type=role, uuid=str(uuid.uuid4()), message=message, **where, **extra)

    def user(self, text, **extra):
        return self.message("user", text, **extra)

    def answer(self, text, stop="end_turn"):
        return self.message("assistant", [{"type": "text", "text": text}], stop)

    def call(self, name, **arguments):
        self.last_call = next(self.calls)
        block = {"type": "tool_use", "id": self.last_call, "name": name, "input": arguments}
        return self.message("assistant", [block], "tool_use")

    def result(self, content, failed=False, **extra):
        block = {"type": "tool_result", "tool_use_id": self.last_call, "content": content}
        return self.message("user", [block | {"is_error": failed}], **extra)

    def refuse(self, words="", **extra):
        said = f"To tell you how to proceed, the user said:\n{words}" if words else "STOP."
        return self.result(f"{REFUSED} {said}", failed=True, **extra)

    def queue(self, operation, content=None, **extra):
        text = {"content": content} if content else {}
        return self.write(type="queue-operation", operation=operation, **text, **extra)

    def command(self, text, output="", code=0):
        output = f"Exit code {code}\n{output}" if code else output
        return self.call("Bash", command=text).result(output, bool(code))

    def edit(self, path, old, new):
        return self.call("Edit", file_path=str(path), old_string=old, new_string=new).result("ok")

    def fork(self, home):
        other = home.claude(cwd=self.cwd, start=self.time + timedelta(hours=1))
        other.path.write_text(
            self.path.read_text().replace(f'Id": "{self.id}"', f'Id": "{other.id}"')
        )
        os.utime(self.path, (time.time() - 60,) * 2)
        return other


class Codex(Transcript):
    """The format of 2025 and early 2026, in which each message is logged twice."""

    def __init__(self, home, id, cwd="/code/shop", start=START, remote=None, **header):
        super().__init__(
            home / ".codex/sessions/2025/03/10" / f"rollout-{id}.jsonl", id, cwd, start
        )
        git = {"branch": "main", "repository_url": remote}
        self.write(type="session_meta", payload={"id": id, "cwd": self.cwd, "git": git, **header})

    def item(self, **payload):
        return self.write(type="response_item", payload=payload)

    def event(self, **payload):
        return self.write(type="event_msg", payload=payload)

    def user(self, text):
        self.item(type="message", role="user", content=[{"type": "input_text", "text": text}])
        return self.event(type="user_message", message=text)

    def answer(self, text):
        self.event(type="agent_message", message=text)
        return self.item(
            type="message", role="assistant", content=[{"type": "output_text", "text": text}]
        )

    def call(self, name, output, **arguments):
        id = next(self.calls)
        self.item(type="function_call", name=name, call_id=id, arguments=json.dumps(arguments))
        return self.item(type="function_call_output", call_id=id, output=output)

    def command(self, text, output="", code=0):
        return self.call(
            "exec_command", f"Process exited with code {code}\nOutput:\n{output}", cmd=text
        )
