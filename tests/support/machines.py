"""Machines that sync through a bare repository."""

import shutil
import subprocess

from backstory.store.state_db import StateTable

from support import Home, Shop

URL = "https://example.com/me/shop.git"


class Machine(Shop):
    def __init__(self, path, remote, clock=None):
        super().__init__(Home(path))
        self.remote = remote
        self.home.git(self.folder, "remote", "add", "origin", URL)
        if clock:
            self.clock = clock
            self.memory = memory = self.session("me")
            self.tasks, self.facts, self.captures = memory.tasks, memory.facts, memory.captures
            self.plans, self.projects = memory.plans, memory.projects

    def sync(self, **options):
        return self.memory.sync(self.remote, **{"approve": lambda _: True} | options)

    def delete_by_hand(self, path):
        """Delete a file that has been committed, and confirm that."""
        self.facts.commit()
        (self.store / path).unlink()
        assert self.memory.delete_missing()

    def lose_trust(self):
        StateTable(self.home.data / "state", "trust").write({})

    def files(self):
        paths = (path for path in self.store.rglob("*") if ".git" not in path.parts)
        return {p.relative_to(self.store).as_posix(): p.read_bytes() for p in paths if p.is_file()}

    def on_remote(self):
        """All that a new clone would get."""
        ids = self.home.git(self.remote, "rev-list", "--all", "--objects")
        asked = "".join(f"{line.split()[0]}\n" for line in ids.splitlines()).encode()
        command = ["git", "-C", self.remote, "cat-file", "--batch"]
        return subprocess.run(command, input=asked, capture_output=True, check=True).stdout.lower()

    def by_hand(self):
        clone = self.home.path / "by hand"
        self.home.git(self.home.path, "clone", "-b", "backstory", self.remote, clone)
        return clone

    def push_by_hand(self, clone):
        self.home.git(clone, "add", "-A")
        self.home.git(clone, "commit", "-m", "By hand")
        self.home.git(clone, "push")


def agree(a, b, missing=None):
    """Sync until both have the same files. `missing` answers for what either lacks."""
    a.sync(decide_missing=lambda _: missing)
    result = b.sync(decide_missing=lambda _: missing)
    a.sync()
    assert a.files() == b.files()
    return result


def in_turn(*machines):
    for one in machines:
        one.clock.advance(minutes=1)
        one.sync()


def backup(machine):
    machine.clock.advance(minutes=1)
    return machine.memory.exports.backup("../b.zip", force=True).path


def restored(machine, name="new"):
    new = Machine(machine.home.path.with_name(name), machine.remote, machine.clock)
    new.memory.exports.restore(backup(machine))
    return new


def to_own_folder(machine, how=shutil.move):
    (folder := machine.home.path / "org").mkdir()
    how(machine.file, folder / "shop.org")
    machine.memory.config.set("work.folder", str(folder))
