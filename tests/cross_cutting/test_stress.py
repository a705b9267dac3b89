"""Sixteen agents write to every store at once, with their hooks, the job and the indexer."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import SEEDS, linux_only

AGENTS = 16


class Agent:
    """Each method does one thing, and may return a check that it has lasted."""

    def __init__(self, shop, number):
        self.shop, self.home, self.id = shop, shop.home, f"agent{number}"
        self.transcript = self.home.claude(self.id, cwd=shop.folder)

    def json(self, *arguments):
        return self.home.json(*arguments, "--session", self.id, cwd=self.shop.folder)

    def hook(self, name, **more):
        event = {"hook_event_name": name, "session_id": self.id, "cwd": str(self.shop.folder)}
        self.home.hook(event | more)

    def finds(self, word, kind):
        return lambda: [hit.kind for hit in self.shop.memory.search(word, kind=kind)] == [kind]

    def talk(self, word):
        self.hook("UserPromptSubmit", prompt=f"Why does the invoice export drop {word}?")
        self.transcript.turn(f"Why does the invoice export drop {word}?")
        self.hook("Stop")
        return self.finds(word, "session")

    def finish_a_task(self, word):
        id = self.json("add", f"Mend {word}")["id"]
        self.json("done", id, "--decision", f"Chose {word}")
        return lambda: self.shop.task(id).state == "DONE" and self.finds(word, "capture")()

    def remember(self, word):
        self.json("remember", f"The build server is called {word}", "--slug", word)
        return self.finds(word, "fact")

    def forget(self, word):
        self.home.codex(word, cwd=self.shop.folder).turn(f"A passing thought about {word}")
        self.json("index")
        self.json("forget", f"codex:{word}", "--yes")
        return lambda: self.home.ids(word) == []

    def read(self, word):
        self.hook("SessionStart", source="startup")
        self.json("search", "invoice", word)


@linux_only
@pytest.mark.slow
def test_nothing_that_was_acknowledged_is_lost_and_no_process_is_left(shop):
    def work(number):
        agent, rng = Agent(shop, number), random.Random(number)
        acts = [agent.talk, agent.finish_a_task, agent.remember, agent.forget, agent.read]
        chosen = enumerate(rng.choices(acts, [4, 3, 3, 1, 2], k=2 * SEEDS))
        return {(word := f"w{number}x{step}z"): (act.__name__, act(word)) for step, act in chosen}

    with ThreadPoolExecutor(AGENTS) as pool:
        checks = [item for done in pool.map(work, range(AGENTS)) for item in done.items()]
    shop.home.wait_for_jobs()

    assert [(word, name) for word, (name, holds) in checks if holds and not holds()] == []
    assert [
        one
        for one in shop.memory.doctor().findings
        if one.area in ("store", "memory") and one.level != "ok"
    ] == []
