"""A project in a scratch home, and the clock that it runs under."""

from datetime import timedelta

import pytest

from backstory import Backstory, BackstoryError

from support.transcripts import START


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
        """Run a command that fails, and return the cause, having checked that nothing was written."""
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
        """Start a transcript in this project, which began that long ago."""
        start = self.clock.now - timedelta(**ago)
        return getattr(self.home, agent)(id, cwd=self.folder, start=start)

    def agent(self, id, agent="claude"):
        """Begin a conversation, and return its transcript and the library as it calls it."""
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
    """Return the content and time of every file but the locks, which hold nothing."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
