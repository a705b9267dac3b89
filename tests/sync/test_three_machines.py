"""Three machines do random things, and meet through two remotes and through backups.

In the end all agree, nothing without a tombstone is lost, nothing deleted is back, and no purged
text is in any byte. Every text is a word of its own, so the words can be followed.
"""

import os
import random
import re
import shutil
import sys
from collections import defaultdict
from contextlib import suppress

import pytest

from backstory import BackstoryError

from support import SEEDS, posix_only
from support.machines import Machine

STEPS = 50
# These cross their changes through two remotes, so that a base must be made of several states.
HARD_SEEDS = (159, 170, 388)
WORD = re.compile(r"\bw\d+x\b")
LOG_RECORD = rb"(?m)^\*+ \d\d:\d\d .* \xe2\x80\x94 .*(?:\n(?!\*+ ).*)*"
WRITES = ("os.rename", "os.remove", "subprocess.Popen")


def words_in(text):
    return set(WORD.findall(text.decode(errors="replace") if isinstance(text, bytes) else text))


def killed(action, after):
    """Run `action` in a child that dies just before that many writes and calls of git."""
    if pid := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) in (0, 9)
        return
    left = [after]

    def count(event, _):
        left[0] -= event in WRITES
        if left[0] < 0:
            os._exit(9)

    try:
        sys.addaudithook(count)
        action()
        os._exit(0)
    finally:
        os._exit(1)


class World:
    def __init__(self, folder, seed):
        self.folder, self.random, self.count = folder, random.Random(seed), 0
        self.remotes = [folder / "first.git", folder / "second.git"]
        self.machines = [Machine(folder / "m0", self.remotes[0])]
        self.clock = self.machines[0].clock
        self.machines += [Machine(folder / f"m{n}", self.remotes[0], self.clock) for n in (1, 2)]
        for remote in self.remotes:
            self.machines[0].home.git(folder, "init", "--bare", "--template=", remote)
        self.used_remotes = self.remotes[: self.random.choice([1, 2])]
        self.backups, self.log = [], []
        self.words_of = defaultdict(set)
        """All the words that each record has had. A record goes by its first word."""
        self.alive = set()
        """The words that nobody who saw them has replaced."""
        self.deleted, self.purged, self.kept_on_purpose = set(), set(), set()
        self.in_repositories = set()
        """The records that have been in a `.backstory/`, which sync does not reach."""

    def step(self):
        weights = {
            self.add_task: 7, self.edit_task: 9, self.add_step: 2, self.delete_task: 3,
            self.add_capture: 3, self.delete_capture: 1, self.forget_session: 1,
            self.remember: 6, self.edit_fact: 7, self.purge: 3, self.rename_fact: 1,
            self.move_task: 1, self.rename_project: 1, self.move_into_repository: 1,
            self.cut_file: 3, self.lose_file: 3, self.answer: 3, self.settle: 4,
            self.back_up: 2, self.restore: 3, self.replace_machine: 1,
            self.sync: 18, self.kill_sync: 3,
        }  # fmt: skip
        (action,) = self.random.choices(list(weights), list(weights.values()))
        machine = self.random.choice(self.machines)
        self.clock.advance(minutes=self.random.choice([0, 1, 1, 900]))
        self.log.append(f"{machine.home.path.name} {action.__name__}")
        action(machine)

    # What a machine has.

    def word(self, record=None):
        self.count += 1
        word = f"w{self.count}x"
        self.words_of[record or word].add(word)
        self.alive.add(word)
        self.log[-1] += f" {word}"
        return word

    def records_in(self, text):
        words = words_in(text)
        return {record for record, own in self.words_of.items() if own & words}

    def pick(self, items, text):
        items = sorted(items, key=text)
        item = self.random.choice(items) if items else None
        records = self.records_in(text(item)) if item else set()
        self.log[-1] += f" of {sorted(records)}"
        return (item, min(records)) if len(records) == 1 else (None, None)

    def some_task(self, machine):
        projects = machine.projects.list(tasks=True)
        return self.pick([task for p in projects for task in p.tasks], lambda task: task.title)

    def some_fact(self, machine):
        return self.pick(machine.facts.list(scope="all"), lambda fact: fact.description)

    def some_file(self, machine):
        machine.facts.commit()  # The background job has run since the last change.
        paths = [p for p in machine.store.rglob("*") if p.suffix in (".org", ".md")]
        paths = sorted(path for path in paths if ".held" not in path.parts)
        paths += sorted(machine.folder.glob(".backstory/*.org"))
        path = self.random.choice(paths) if paths else None
        self.log[-1] += f" {path and path.name}"
        return path

    def text_of(self, machine):
        """All that its files say, but for the Log, which repeats so much that it would hide a loss."""
        paths = [*machine.store.rglob("*"), *machine.folder.glob(".backstory/**/*")]
        files = [path for path in paths if path.is_file() and ".git" not in path.parts]
        return b"\n".join(re.sub(LOG_RECORD, b"", p.read_bytes()) for p in files)

    def note_repository(self, machine):
        for path in machine.folder.glob(".backstory/**/*.*"):
            self.in_repositories |= self.records_in(path.read_bytes())

    def can_write(self, machine):
        """A file that was cut inside a letter or a key is refused until it is restored."""
        with suppress(BackstoryError):
            machine.tasks.board()
            return True

    # Changes.

    def add_task(self, machine):
        if self.can_write(machine):
            machine.tasks.add(self.word())

    def edit_task(self, machine):
        task, record = self.some_task(machine)
        if task and self.is_whole(machine):
            field = self.random.choice(["title", "notes", "tags"])
            if field == "tags":
                machine.tasks.edit(task.id, add={"tags": [self.word(record)]})
            else:
                self.alive -= words_in(getattr(task, field))
                machine.tasks.edit(task.id, **{field: self.word(record)})

    def is_whole(self, machine):
        """Editing the stump of an entry that was cut makes the stump the entry."""
        return not any(item.kind == "heading" for item in machine.memory.missing())

    def add_step(self, machine):
        task, record = self.some_task(machine)
        if task and self.is_whole(machine):
            machine.plans.add_step(task.id, self.word(record))

    def delete_task(self, machine):
        task, record = self.some_task(machine)
        if task and self.is_whole(machine):
            self.drop(machine, {record})
            machine.tasks.delete(task.id)

    def drop(self, machine, records):
        self.note_repository(machine)
        self.deleted |= records
        seen = words_in(machine.home.stored_bytes())
        self.alive -= {word for record in records for word in self.words_of[record] & seen}

    def add_capture(self, machine):
        if self.can_write(machine):
            machine.captures.add(self.random.choice(["note", "decision"]), self.word())

    def delete_capture(self, machine):
        if self.can_write(machine) and self.is_whole(machine):
            capture, record = self.pick(machine.captures.list(), lambda capture: capture.title)
            if capture:
                self.drop(machine, {record})
                machine.captures.delete(capture.id)

    def forget_session(self, machine):
        if self.can_write(machine):
            word = self.word()
            talk, session = machine.agent(f"s{self.count}")
            talk.answer("Noted.")
            session.captures.add("note", word)
            machine.memory.index()
            self.sync(machine)
            self.sync(self.random.choice(self.machines))
            machine.memory.forget(f"claude:s{self.count}", with_saved=True)
            self.purged.add(word)
            self.alive.remove(word)

    def remember(self, machine):
        """Half of them begin with the same five words, and so want the same slug."""
        word, scope = self.word(), self.random.choice(["owner", "project"])
        slug = self.random.choice([None, f"f{self.count}"])
        machine.facts.remember(f"One and one make two, says {word}", slug=slug, scope=scope)

    def edit_fact(self, machine):
        fact, record = self.some_fact(machine)
        if fact:
            self.alive -= words_in(fact.description)
            machine.facts.edit(fact.ref, description=f"It is {self.word(record)}")

    def rename_fact(self, machine):
        fact, _ = self.some_fact(machine)
        if fact:
            self.count += 1
            os.rename(fact.path, os.path.join(os.path.dirname(fact.path), f"r{self.count}.md"))  # noqa: PTH104, PTH118, PTH120

    def purge(self, machine):
        fact, record = self.some_fact(machine)
        if not fact:
            return
        # Whatever once stood under the same name goes too, unless it lives on.
        before = words_in(machine.home.stored_bytes())
        if self.random.random() < 0.3:
            killed(lambda: machine.facts.purge(fact.ref), self.random.randrange(60))
            machine.facts.commit()
        if fact.description in machine.known(scope="all"):
            machine.facts.purge(fact.ref)
        after = words_in(machine.home.stored_bytes())
        also = self.records_in(" ".join(before - after)) - self.purged - {record}
        assert also <= self.deleted
        self.purged |= {record, *also}
        self.alive -= before - after

    def move_task(self, machine):
        task, _ = self.some_task(machine)
        if task and task.project != "side" and self.is_whole(machine):
            machine.session("mover").projects.correct("side", move=[task.id])

    def rename_project(self, machine):
        if self.can_write(machine):
            machine.projects.create()
            self.count += 1
            machine.projects.rename(machine.projects.current().project, f"shop{self.count}")

    def move_into_repository(self, machine):
        if self.random.random() < 0.5 and not machine.memory.missing():
            with suppress(BackstoryError):  # A board with a conflict is refused.
                machine.projects.create(in_repository=True)

    # Accidents.

    def cut_file(self, machine):
        if path := self.some_file(machine):
            content = path.read_bytes()
            if path.suffix == ".org":  # At the start of any line.
                ends = [0, *(match.end() for match in re.finditer(b"\n", content))]
                path.write_bytes(content[: self.random.choice(ends)])
            else:
                path.write_bytes(content[: self.random.choice([0, 30])])
            self.log[-1] += f" at {path.stat().st_size}"
            machine.facts.commit()

    def lose_file(self, machine):
        if path := self.some_file(machine):
            path.unlink()

    def answer(self, machine):
        items = machine.memory.missing()
        if self.random.random() < 0.7:
            self.log[-1] += " restore"
            machine.memory.restore_missing()
        else:
            self.drop_missing(machine, items)
            machine.memory.delete_missing()
        assert machine.memory.missing() == []

    def drop_missing(self, machine, items):
        records = self.records_in(" ".join(item.title for item in items if item.ref != item.path))
        self.log[-1] += f" delete {sorted(records)}"
        self.drop(machine, records)

    def settle(self, machine):
        conflicts = [c for c in machine.memory.conflicts() if c.field != "purged"]
        if conflicts and self.is_whole(machine):
            conflict = self.random.choice(sorted(conflicts, key=lambda c: (c.title, c.field, c.b)))
            keep = "a" if conflict.field == "place" else self.random.choice("ab")
            self.log[-1] += f" {conflict.field} {conflict.a!r} {conflict.b!r}: {keep}"
            if conflict.field == "deleted" and keep == "b":
                self.drop(machine, self.records_in(conflict.title))
            elif conflict.field == "deleted":
                self.kept_on_purpose |= self.records_in(conflict.title)
            else:
                self.alive -= words_in(conflict.b if keep == "a" else conflict.a)
            machine.memory.settle_conflict(conflict.id, keep)

    # Meetings.

    def sync(self, machine):
        remote = self.random.choice(self.used_remotes)
        self.log[-1] += f" {remote.stem}"
        answer = self.random.choice([None, None, None, "restore", "delete"])

        def decide(items):
            if answer == "delete":
                self.drop_missing(machine, items)
            return answer

        machine.memory.sync(remote, approve=lambda _: True, decide_missing=decide)

    def kill_sync(self, machine):
        remote = self.random.choice(self.used_remotes)
        self.log[-1] += f" {remote.stem}"
        killed(
            lambda: machine.memory.sync(remote, approve=lambda _: True), self.random.randrange(70)
        )
        machine.facts.commit()  # Readers take no lock, so they may see a part until the next write.

    def back_up(self, machine):
        self.note_repository(machine)
        self.backups.append(
            machine.memory.exports.backup(self.folder / f"{len(self.backups)}.zip").path
        )

    def restore(self, machine):
        if self.backups:
            backup = self.random.choice(self.backups)
            self.log[-1] += f" {backup.name}"
            if self.random.random() < 0.2:
                killed(lambda: machine.memory.exports.restore(backup), self.random.randrange(90))
            machine.memory.exports.restore(backup)

    def replace_machine(self, machine):
        self.back_up(machine)
        self.count += 1
        new = Machine(self.folder / f"m{self.count + 2}", self.remotes[0], self.clock)
        new.memory.exports.restore(self.backups[-1])
        self.log[-1] += f" by {new.home.path.name}"
        self.machines[self.machines.index(machine)] = new
        shutil.rmtree(machine.home.path)

    # The end.

    def meet(self):
        for _ in range(6):
            results = [
                machine.memory.sync(
                    remote, approve=lambda _: True, decide_missing=lambda _: "restore"
                )
                for machine in self.machines
                for remote in self.used_remotes
            ]
            if not any(result.sent or result.received for result in results):
                return
        pytest.fail("They never agree.")

    def check(self):
        for machine in self.machines:
            machine.memory.restore_missing()
            self.note_repository(machine)
        self.meet()
        everywhere = b"\n".join(map(self.text_of, self.machines))
        assert self.alive - words_in(everywhere) == set(), "lost"

        for machine in self.machines:
            while held := [c for c in machine.memory.conflicts() if c.field == "purged"]:
                machine.memory.settle_conflict(held[0].id, "a")
        self.meet()
        private = [m for m in self.machines if not (m.folder / ".backstory").exists()]
        assert all(machine.files() == private[0].files() for machine in private), "apart"
        for machine in private[:1]:
            disputed = " ".join(c.title for c in machine.memory.conflicts() if c.field == "deleted")
            excused = self.records_in(disputed) | self.kept_on_purpose | self.in_repositories
            assert self.records_in(self.text_of(machine)) & self.deleted <= excused, "back"
            ids = re.findall(rb"(?m)^id: \w+", self.text_of(machine))
            assert len(ids) == len(set(ids)), "twice"

        stored = b"".join(
            machine.home.stored_bytes() + self.text_of(machine) for machine in self.machines
        )
        for remote in self.used_remotes:
            self.machines[0].remote = remote
            stored += self.machines[0].on_remote()
        assert self.records_in(stored) & self.purged == set(), "not erased"


@posix_only
@pytest.mark.parametrize("seed", sorted({*range(SEEDS), *HARD_SEEDS}))
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.slow
def test_all_agree_with_nothing_lost_nothing_back_and_nothing_purged_left(tmp_path, seed):
    world = World(tmp_path, seed)
    try:
        for _ in range(STEPS):
            world.step()
        world.check()
    finally:
        print("\n".join(world.log))
