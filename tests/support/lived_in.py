"""A home with some of everything, and with something waiting for every command to do."""

import json
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from backstory import Backstory
from backstory.cli.shared import to_jsonable

import invented
from json_tour import refuses_session
from support import BIN, SAMPLES, Home, eventually
from support.forking import Fork, finish
from support.home import PIPES

_FILL = """
import sys, invented
from datetime import datetime
from pathlib import Path
invented.fill(Path.home(), invented.DemoClock(datetime.fromisoformat(sys.argv[1])))
"""
# Ids are random and the clock runs, so these differ from one run of a command to the next.
_UNSTEADY = {"ref", "id", "task", "time", "created", "updated", "valid_from", "valid_to"}
_UNSTEADY |= {"depends_on", "waiting_on", "superseded_by", "claimed_by", "counts"}
_CLIENT_FILES = (".claude/settings.json", ".claude.json", ".codex/config.toml", ".codex/hooks.json")


class LivedIn:
    def __init__(self, folder):
        self.root, self._saved = folder / "now", folder / "saved"
        self.home = home = Home(self.root / "Zoë Ünal")
        self.shop, began = home.path / "shop", datetime.now(UTC) - timedelta(minutes=20)
        variables = home.env | {"PYTHONPATH": str(Path(invented.__file__).parent)}
        subprocess.run([sys.executable, "-c", _FILL, began.isoformat()], env=variables, check=True)
        self._meet(Home(folder / "laptop"))
        home.claude("unread", cwd=self.shop, start=began - timedelta(days=2)).turn(
            "The basket forgets its vouchers", "They were kept in a cookie that had expired."
        )
        # From here on, only the archive has this one.
        next(home.path.glob(".codex/sessions/rollout-00000003-*")).unlink()
        (self.shop / "PLAN.md").write_text("1. Draw the schema\n2. Write reports (depends on 1)\n")
        (home.path / ".claude/settings.json").write_text('{"model": "opus"}\n')
        (home.path / ".codex/config.toml").write_text('model = "gpt-5"  # Mine\n')
        shutil.copytree(SAMPLES, self.root / "samples")
        self.memory().install(["codex"])
        shutil.copytree(self.root, self._saved, symlinks=True)

    def _meet(self, laptop):
        """Set up another machine, whose changes wait in a remote and in a backup."""
        self.home.git(self.root, "init", "--bare", "remote")
        here, there = self.memory(), Backstory.open(laptop.path, project="shop", session="laptop")
        for memory in (here, Backstory.open(laptop.path)):
            memory.sync(self.root / "remote", approve=lambda _: True)
        there.tasks.add("Translate the checkout")
        there.facts.remember("The laptop has no VPN", slug="laptop")
        there.facts.purge("units")
        there.sync(approve=lambda _: True)
        laptop.claude("abroad").turn("The map shows the wrong country", "The locale was fixed.")
        there.index()
        laptop.run("export", "backup", self.root / "laptop.zip")
        here.facts.remember("The desktop has two screens", slug="desktop")

    def reset(self):
        shutil.rmtree(self.root)
        shutil.copytree(self._saved, self.root, symlinks=True)

    def run(self, words, stdin="", server=None):
        """Run a command, however it ends, and wait for the jobs that it starts."""
        command = [str(BIN / "backstory"), *map(str, words)]
        # A failing disk kills the whole process group, so the command needs its own.
        options = {"encoding": "utf-8", "errors": "replace", "start_new_session": True, **PIPES}
        if server:
            env = self.home.env | server.env
            process = Fork(server, command, env=env, cwd=self.shop, **options)
        else:
            process = self.home.start(command, self.shop, **options)
        done = finish(process, stdin, timeout=120)
        servers = {server.process.pid} if server else set()
        eventually(lambda: set(self.home.processes()) <= servers)
        return done

    def memory(self, **options):
        return Backstory.open(self.home.path, **{"cwd": self.shop, "session": "reader"} | options)

    def words(self, line):
        """Split a command line, in which `../..` holds the remote, backup and samples."""
        words = shlex.split(line)
        if "--session" in words or refuses_session(words):
            return words
        return [*words, "--session", invented.CODEX]

    def held(self):
        """Return all that the user would miss, by a name that is the same in every run."""
        found = {}
        for key, value in self._items():
            number = sum(1 for other in found if other[:-1] == key)
            found[*key, number] = _steady(json.loads(json.dumps(to_jsonable(value))))
        return found

    def _items(self):
        memory, scopes = self.memory(), ["owner", "global"]
        for session in memory.sessions():
            yield ("session", session.ref), memory.show(session.ref).messages
        for tombstone in memory.tombstones():
            yield ("tombstone", tombstone.ref), True
        for entry in memory.digest.read(since="2020-01-01", all_projects=True).entries:
            yield ("digest", entry.session or entry.title), entry.title
        for project in memory.projects.list():
            inside = self.memory(project=project.name)
            for task in inside.tasks.board().tasks:
                yield ("task", task.title), task
            for archived in (False, True):
                for capture in inside.captures.list(archived=archived):
                    yield ("capture", capture.title), capture
            for fact in inside.facts.list(scope="project", status="all"):
                yield ("fact", "project", fact.slug), fact
        for entry in memory.captures.list(type="journal"):
            yield ("journal", entry.body), True
        for scope in scopes:
            for fact in memory.facts.list(scope=scope, status="all"):
                yield ("fact", fact.scope, fact.slug), fact
        for setting in memory.config.all():
            yield ("setting", setting.key), setting.value
        for name in _CLIENT_FILES:
            if (path := self.home.path / name).exists():
                yield ("file", name), path.read_text()


def _steady(value):
    if isinstance(value, dict):
        return {key: _steady(item) for key, item in value.items() if key not in _UNSTEADY}
    return list(map(_steady, value)) if isinstance(value, list) else value
