"""A scratch home, in which the installed commands and the library run."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing, suppress
from pathlib import Path

import tantivy
import zstandard

from backstory import Backstory

from support.forking import finish, start_process
from support.system import BIN, eventually
from support.transcripts import Claude, Codex

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


class Home:
    real_starts = False
    """Whether every command starts a new interpreter. conftest.py sets it for each test."""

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

    def start(self, command, cwd=None, **options):
        """Start a program in this home, and return its `Popen`."""
        start = subprocess.Popen if self.real_starts else start_process
        return start(list(map(str, command)), env=self.env, cwd=cwd or self.path, **options)

    def run(self, *arguments, code=0, cwd=None, stdin="", prefix=()):
        command = [*prefix, BIN / "backstory", *arguments]
        done = finish(self.start(command, cwd, encoding="utf-8", **PIPES), stdin, timeout=120)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def python(self, code, *arguments):
        """Run Python code in a process of its own, and return its exit code."""
        process = self.start([sys.executable, "-c", code, *arguments])
        return finish(process, None, timeout=120).returncode

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def in_shell(self, line):
        env = self.env | {"PATH": f"{BIN}{os.pathsep}{self.env['PATH']}"}
        return subprocess.check_output(["sh", "-c", line], env=env, cwd=self.path, encoding="utf-8")

    def fails(self, *arguments, **options):
        """Run a command that fails, and return the one line that names the cause."""
        (line,) = self.run(*arguments, code=1, **options).stderr.splitlines()
        return line

    def hook(self, event, agent="claude-code", prefix=()):
        command = [*prefix, BIN / "backstory-hook", *([agent] if agent else [])]
        stdin = event if isinstance(event, bytes) else json.dumps(event).encode()
        done = finish(self.start(command, **PIPES), stdin, timeout=60)
        assert done.returncode == 0
        return done.stdout

    def prompt(self, text, session="now", cwd="/code/shop", **options):
        """Return what the prompt hook injects."""
        reply = self.hook(prompt_event(text, session, cwd), **options)
        return json.loads(reply)["hookSpecificOutput"]["additionalContext"] if reply else ""

    def event(self, name, session="now", cwd="/code/shop", agent="claude-code", **more):
        """Return what a hook injects, once the job that it starts has ended."""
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
        no_upkeep = ["-c", "maintenance.auto=false"]  # Or each commit starts a second git.
        command = ["git", "-C", folder, *identity, *no_upkeep, *map(str, arguments)]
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
        """Return every byte that Backstory wrote, lowercased, with compressed records unpacked."""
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
            for field in ("say", "cmd", "out", "rest"):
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
        """Return the live processes that have this home in their environment."""
        marker, pids = os.fsencode(f"HOME={self.path}"), []
        names = os.listdir("/proc") if sys.platform == "linux" else ()  # noqa: PTH208
        for pid in filter(str.isdigit, names):
            with suppress(OSError), open(f"/proc/{pid}/environ", "rb", buffering=0) as file:  # noqa: PTH123
                if marker in file.read().split(b"\0"):
                    pids.append(int(pid))
        return pids

    def wait_for_jobs(self):
        eventually(lambda: not self.processes(), seconds=120)

    def claude(self, id=None, **options):
        return Claude(self.path, id or str(uuid.uuid4()), **options)

    def codex(self, id=None, **options):
        return Codex(self.path, id or str(uuid.uuid4()), **options)


def prompt_event(text, session="now", cwd="/code/shop"):
    event = {"hook_event_name": "UserPromptSubmit", "session_id": session}
    return event | {"cwd": str(cwd), "prompt": text}
