"""A history in a scratch home, and what to ask of it."""

import json
import random
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from make_corpus import write_corpus

from measure import real_sessions, scratch_home

_ASKS = 25
_QUESTION_WORDS = 20


class Ask(NamedTuple):
    question: str
    word: str
    prompt: tuple[str, str]
    """Each prompt comes with its folder."""
    answered: tuple[str, str] | None = None
    unrelated: tuple[str, str] | None = None


class Workload(NamedTuple):
    home: Path
    asks: list[Ask]


@contextmanager
def synthetic(sessions: int) -> Iterator[Workload]:
    with scratch_home() as home:
        write_corpus(home, sessions, seed=1)
        given = json.loads((home / "queries.json").read_bytes())
        asks = [
            Ask(
                usual["prompt"],
                needle["query"].split()[0],
                (usual["prompt"], usual["cwd"]),
                (needle["prompt"], needle["cwd"]),
                (other, usual["cwd"]),
            )
            for needle, usual, other in zip(
                given["needles"], given["ordinary"], given["unrelated"] * _ASKS, strict=False
            )
        ]
        yield Workload(home, asks[:_ASKS])


@contextmanager
def real() -> Iterator[Workload]:
    """Questions and rare words are drawn from what was typed to Claude Code there."""
    with real_sessions() as home:
        typed = [
            one
            for path in sorted(home.glob(".claude/*/*/*.jsonl"))
            for one in list_typed_prompts(path)
        ]
        counts = Counter(word for text, _ in typed for word in re.findall(r"\w+", text.lower()))
        rare = [word for word, n in counts.items() if n == 1 and len(word) > 7 and word.isalpha()]
        plain = (re.findall(r"[A-Za-z]\w*", text) for text, _ in typed)
        long = [" ".join(one[:_QUESTION_WORDS]) for one in plain if len(one) >= _QUESTION_WORDS]
        drawn = (random.Random(1).sample(one, _ASKS) for one in (long, rare, typed))
        yield Workload(home, [Ask(*one) for one in zip(*drawn, strict=True)])


def list_typed_prompts(path: Path) -> Iterator[tuple[str, str]]:
    for record in map(json.loads, path.read_bytes().splitlines()):
        text = record.get("type") == "user" and record["message"]["content"]
        if isinstance(text, str) and not (text.startswith("<") or record.get("isMeta")):
            yield text, record["cwd"]
