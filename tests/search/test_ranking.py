"""The order of the hits, on a seeded history in which every query matches many sessions."""

import random
from importlib import import_module

import pytest

from support import ROOT

FIRST_AT_LEAST = 0.75


def made_up_history(home, rng):
    """Each query has four words of one prompt. Its rivals have them apart, or repeat a few."""
    vocabulary = ["".join(rng.choices("bdfgklmnprtvz", k=6)) for _ in range(600)]
    weights = [1 / (rank + 10) for rank in range(len(vocabulary))]

    def text(*among, length=14):
        words = [*among, *rng.choices(vocabulary, weights, k=length)]
        return " ".join(rng.sample(words, len(words)))

    queries = {}
    for _ in range(30):
        words = rng.sample(vocabulary[40:], 4)
        right, apart, repeating = rng.sample([home.claude() for _ in range(3)], 3)
        right.turn(text(), text()).turn(text(*words), text()).turn(text(), text())
        for word in words:
            apart.turn(text(word), text()).turn(text(), text())
        repeating.turn(text(*words[:2] * 3), text(*words[:2]))
        queries[" ".join(words)] = right.id
    return queries


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.slow
def test_the_right_session_comes_first_and_would_not_by_chance(home, seed):
    rng = random.Random(seed)
    queries = made_up_history(home, rng)
    home.memory.index()

    found = {query: home.ids(query) for query in queries}

    def share_first(order):
        return sum(order(found[query])[0] == id for query, id in queries.items()) / len(queries)

    assert share_first(list) >= FIRST_AT_LEAST
    assert share_first(lambda ids: rng.sample(ids, len(ids))) < FIRST_AT_LEAST / 2


@pytest.mark.slow
def test_the_benchmark_scores_what_the_command_prints_and_collapses_when_shuffled(
    home, monkeypatch
):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    benchmark, rng = import_module("ranking"), random.Random(3)
    queries = made_up_history(home, rng)
    home.run("index")
    asked = [benchmark.Asked(home.memory, query, [id]) for query, id in queries.items()]
    found = [benchmark.ours(one) for one in asked]

    def hit_at_1(order):
        ranks = [
            benchmark.rank(order(ids), one.correct) for one, ids in zip(asked, found, strict=True)
        ]
        return benchmark.scores(ranks)[0] / 100

    for one, ids in zip(asked[:3], found, strict=False):
        assert [hit["id"] for hit in home.json("search", one.query, "--limit", 20)["hits"]] == ids
    assert hit_at_1(list) >= FIRST_AT_LEAST
    assert hit_at_1(lambda ids: rng.sample(ids, len(ids))) < FIRST_AT_LEAST / 2


@pytest.mark.parametrize(
    ("wanted", "other"), [("3.3.4", "3.4.3"), ("10.0.1.10", "10.1.10.0"), ("1.2", "2.1")]
)
def test_the_parts_of_a_version_or_an_address_count_in_their_order(home, wanted, other):
    for number in range(20):
        home.claude().turn(f"Step {number % 5} of {number} took {number % 3} days")
    right = home.claude().turn(f"Yesterday's gateway is the one that we know as {wanted}")
    home.claude().turn(f"Upgrade gateway {other}")
    home.memory.index()

    assert home.ids(f"gateway {wanted}")[0] == right.id


def test_a_session_that_comes_back_to_the_subject_is_above_one_that_mentions_it(home):
    for _ in range(2):
        home.claude().turn("Tidy the readme").turn("Is the queue stuck?").turn("Bump the version")
    returning = home.claude().turn("Tidy the readme").turn("Is the queue stuck?")
    returning.turn("Is the queue stuck again?").turn("Bump the version")
    home.memory.index()

    assert home.ids("queue stuck")[0] == returning.id
