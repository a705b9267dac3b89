"""A scratch home with the installed commands, and writers of invented transcripts."""

import itertools
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import tantivy
import zstandard

from backstory import Backstory, BackstoryError

BIN = Path(sys.executable).parent
RECORDED = Path(__file__).parent / "recorded"
SEMANTIC = Path(sys.prefix) / "semantic"
SAMPLES = Path(__file__).parent / "samples"
SEEDS = int(os.environ.get("BACKSTORY_TEST_SEEDS", "1"))
START = datetime(2025, 3, 10, 9, tzinfo=UTC)

PROBLEM = "The invoice export crashes with a unicode error on Turkish customer names"
FIX = "The CSV writer used the locale's encoding. It now opens the file as utf-8-sig."
QUESTION = "Why did the invoice export crash on Turkish customer names?"

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals, modes or shells")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def as_ordinary_user():
    """A command prefix under which file modes bind, even for root."""
    if os.geteuid() != 0:
        return []
    if not shutil.which("setpriv"):
        pytest.skip("root ignores file modes, and setpriv is missing")
    return [shutil.which("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]


class Home:
    def __init__(self, path):
        path.mkdir(parents=True)
        self.path = path
        self.data = path / ".local/share/backstory"
        self.cache = path / ".cache/backstory"
        self.memory = Backstory.open(home=path)
        # The system's own folders only, so that no agent of the developer's is found.
        tools = os.pathsep.join([str(Path(shutil.which("git")).parent), os.defpath])
        self.env = {"HOME": str(path), "USERPROFILE": str(path), "PATH": tools, "TZ": "UTC"}
        self.env |= {name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ}

    def run(self, *arguments, code=0, cwd=None, stdin="", prefix=()):
        done = subprocess.run(
            [*prefix, BIN / "backstory", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            env=self.env,
            cwd=cwd or self.path,
            timeout=120,
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def in_shell(self, line):
        env = self.env | {"PATH": f"{BIN}{os.pathsep}{self.env['PATH']}"}
        return subprocess.check_output(["sh", "-c", line], env=env, cwd=self.path, encoding="utf-8")

    def fails(self, *arguments, **options):
        """The one line that names the cause."""
        (line,) = self.run(*arguments, code=1, **options).stderr.splitlines()
        return line

    def hook(self, event, agent="claude-code", prefix=()):
        done = subprocess.run(
            [*prefix, BIN / "backstory-hook", *([agent] if agent else [])],
            input=event if isinstance(event, bytes) else json.dumps(event).encode(),
            capture_output=True,
            env=self.env,
            cwd=self.path,
            timeout=60,
        )
        assert done.returncode == 0
        return done.stdout

    def prompt(self, text, session="now", cwd="/code/shop", **options):
        """What the prompt hook injects."""
        reply = self.hook(prompt_event(text, session, cwd), **options)
        return json.loads(reply)["hookSpecificOutput"]["additionalContext"] if reply else ""

    def event(self, name, session="now", cwd="/code/shop", agent="claude-code", **more):
        """What a hook injects, once the job that it starts has ended."""
        event = {"hook_event_name": name, "session_id": session, "cwd": str(cwd)} | more
        reply = self.hook(event, agent)
        self.wait_for_jobs()
        return json.loads(reply)["hookSpecificOutput"]["additionalContext"] if reply else ""

    def ids(self, query, **options):
        return [hit.id for hit in self.memory.search(query, **options)]

    def said(self, ref, role=None):
        messages = self.memory.show(ref).messages
        return [message.text for message in messages if role in (None, message.role)]

    def everything(self):
        return [self.memory.show(session.ref) for session in self.memory.sessions()]

    def configure(self, text):
        path = self.path / ".config/backstory/config.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())

    def copy(self, other_home):
        shutil.copytree(other_home, self.path, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for folder in (self.path, *filter(Path.is_dir, self.path.rglob("*"))):
            folder.chmod(0o755)

    def git(self, folder, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        command = ["git", "-C", folder, *identity, *map(str, arguments)]
        return subprocess.run(
            command, env=self.env, check=True, capture_output=True
        ).stdout.decode()

    def repository(self, name, remote=None):
        folder = self.path / name
        folder.mkdir(parents=True)
        self.git(folder, "init")
        self.git(folder, "commit", "--allow-empty", "-m", f"Start {uuid.uuid4()}")
        if remote:
            self.git(folder, "remote", "add", "origin", remote)
        return folder

    def stored_bytes(self):
        """Every byte that Backstory wrote, lowercased, with compressed records also unpacked."""
        files = [
            path for top in (self.data, self.cache) for path in top.rglob("*") if path.is_file()
        ]
        chunks = [os.fsencode(path.name) + path.read_bytes() for path in files]
        # Frames are looked for in the raw files, so that one in a freed page is found too.
        for chunk in list(chunks):
            for rest in chunk.split(zstandard.FRAME_HEADER)[1:]:
                with suppress(zstandard.ZstdError):
                    unpacker = zstandard.ZstdDecompressor().decompressobj()
                    chunks.append(unpacker.decompress(zstandard.FRAME_HEADER + rest))
        for folder in self.cache.glob("postings-*"):  # Terms are packed, so they are asked for.
            searcher = tantivy.Index.open(str(folder)).searcher()
            for field in ("say", "cmd", "out"):
                chunks += [term.encode() for term, _ in searcher.terms_with_prefix(field, "")]
        for repository in self.data.glob("memory/.git"):
            every = ["git", f"--git-dir={repository}", "cat-file", "--batch-all-objects", "--batch"]
            chunks.append(
                subprocess.run(every, env=self.env, check=True, capture_output=True).stdout
            )
        for archive in self.data.glob("history.db"):
            with closing(sqlite3.connect(archive)) as db:
                chunks += [
                    zstandard.decompress(body) for (body,) in db.execute("SELECT body FROM blocks")
                ]
        return b"\n".join(chunks).lower()

    def processes(self):
        """The live processes that have this home in their environment."""
        marker, found = os.fsencode(f"HOME={self.path}"), []
        for id in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):  # noqa: PTH208
            with suppress(OSError):
                if marker in Path("/proc", id, "environ").read_bytes().split(b"\0"):
                    found.append(int(id))
        return found

    def wait_for_jobs(self):
        eventually(lambda: not self.processes(), seconds=120)

    def claude(self, id=None, **options):
        return Claude(self.path, id or str(uuid.uuid4()), **options)

    def codex(self, id=None, **options):
        return Codex(self.path, id or str(uuid.uuid4()), **options)


def prompt_event(text, session="now", cwd="/code/shop"):
    event = {"hook_event_name": "UserPromptSubmit", "session_id": session}
    return event | {"cwd": str(cwd), "prompt": text}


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

    def result(self, content, failed=False):
        block = {"type": "tool_result", "tool_use_id": self.last_call, "content": content}
        return self.message("user", [block | {"is_error": failed}])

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


class Clock:
    def __init__(self, now=START):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, **span):
        self.now += timedelta(**span)


class Shop:
    """A project in a home, reached through the library under a clock that stands still."""

    def __init__(self, home):
        self.home, self.clock = home, Clock()
        self.folder = home.repository("shop")
        self.file = home.data / "memory/projects/shop/shop.org"
        memory = self.session("me")
        self.memory, self.tasks, self.plans = memory, memory.tasks, memory.plans
        self.captures, self.projects, self.facts = memory.captures, memory.projects, memory.facts
        self.store, self.digest = home.data / "memory", home.data / "digest/shop"

    def session(self, name, **options):
        options = {"cwd": self.folder, "clock": self.clock} | options
        return Backstory.open(home=self.home.path, session=name, **options)

    def run(self, *arguments, **options):
        return self.home.run(*arguments, cwd=self.folder, **options).stdout

    def json(self, *arguments):
        return self.home.json(*arguments, cwd=self.folder)

    def fails(self, *arguments, **options):
        """The cause, having checked that nothing was written."""
        before = snapshot(self.home.data)
        cause = self.home.fails(*arguments, cwd=self.folder, **options)
        assert snapshot(self.home.data) == before
        return cause

    def refuses(self, call, *arguments, **options):
        before = snapshot(self.home.data)
        with pytest.raises(BackstoryError) as caught:
            call(*arguments, **options)
        assert snapshot(self.home.data) == before
        return str(caught.value)

    def board(self, **filters):
        return {task.title: task for task in self.tasks.board(**filters).tasks}

    def found(self, query, **options):
        return [hit.title for hit in self.memory.search(query, **{"kind": "fact"} | options)]

    def known(self, **filters):
        return sorted(fact.description for fact in self.facts.list(**filters))

    def fact_file(self, slug, content, scope="owner"):
        path = self.store / scope / "facts" / f"{slug}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def observe(self, text, sessions=("one", "two"), **options):
        for session in sessions:
            self.session(session).facts.observe(text, **options)

    def prompt(self, text, **options):
        return self.home.prompt(text, cwd=self.folder, **options)

    def talk(self, id, agent="claude", **ago):
        """A transcript in this project, which began that long ago."""
        start = self.clock.now - timedelta(**ago)
        return getattr(self.home, agent)(id, cwd=self.folder, start=start)

    def agent(self, id, agent="claude"):
        """A conversation that has just begun, and the library as it calls it."""
        transcript = self.talk(id, agent).user("Take the next task")

        def clock():
            transcript.time += timedelta(seconds=1)
            self.clock.now = max(self.clock.now, transcript.time)
            return self.clock.now

        return transcript, self.session(f"{agent}:{id}", clock=clock)

    def layers(self):
        pages = sorted(self.digest.glob("*.md"))
        return {page.name: page.read_text("utf-8") for page in pages}

    def layer(self, name="now.md"):
        return self.layers().get(name, "")

    def task(self, name):
        return self.tasks.get(name).task

    def events(self, name):
        return [event.event for event in self.tasks.get(name).history]

    def write(self, content):
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_bytes(content if isinstance(content, bytes) else content.encode())

    def text(self):
        return self.file.read_bytes().decode()

    def ingest(self, text, name="PLAN.md", **options):
        (self.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return self.tasks.ingest(name, **options)

    def commit(self, name, text="x"):
        (self.folder / name).write_text(text)
        self.home.git(self.folder, "add", name)
        self.home.git(self.folder, "commit", "-m", f"Change {name}")
        return self.home.git(self.folder, "rev-parse", "--short=12", "HEAD").strip()


def snapshot(folder):
    """Every file but the locks, which hold nothing."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def made_up_token():
    return "ghp" + "_" + "Zq7Kx2Lm9Vb4Nc8Rt1Yw6Hd3Fg5Js0PaUeIo"
