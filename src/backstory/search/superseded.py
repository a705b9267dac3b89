"""The decision or the fact that has since replaced what a session concluded."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from backstory.core.terms import split_terms
from backstory.core.text import shorten_line
from backstory.core.time import from_milliseconds, to_milliseconds
from backstory.store.memory_index import MemoryIndex

_DENIES = re.compile(r"(?i)\b(?:not|never|instead of|rather than|avoid)\b|n't\b")


class _Replaced(NamedTuple):
    session: str
    """In which the old one was saved, if that is known."""
    turn: int
    old: str
    project: str
    time: int
    line: str


class SupersededLookup:
    def __init__(self, knowledge: MemoryIndex) -> None:
        self._db = knowledge.db

    @cached_property
    def _all(self) -> list[_Replaced]:
        return sorted([*self._decisions(), *self._facts()], key=lambda one: -one.time)

    def _decisions(self) -> Iterator[_Replaced]:
        query = (
            "SELECT overrules, project, time, title, ref FROM entries INDEXED BY overruling"
            " WHERE overrules != ''"
        )
        for earlier, project, time, title, ref in self._db.execute(query):
            for session, turn, old in json.loads(earlier):
                yield _Replaced(session, turn, old, project, time, _line(title, time, ref))

    def _facts(self) -> Iterator[_Replaced]:
        query = "SELECT record FROM fact_files INDEXED BY linked WHERE is_linked"
        if not (records := self._db.execute(query).fetchall()):
            return
        from backstory.facts.model import DUPLICATE, deserialize_fact, make_fact_ref

        facts = {one.ref: one for (record,) in records if (one := deserialize_fact(record))}
        for old in (
            one for one in facts.values() if one.origin_session and one.archived_reason != DUPLICATE
        ):
            new, steps = old, 0
            while (steps := steps + 1) < 50 and (
                later := facts.get(new.superseded_by)
                or facts.get(make_fact_ref(new.scope, new.superseded_by))
            ):
                new = later
            if new is not old and new.is_kept and new.time:
                time = to_milliseconds(new.time)
                line = _line(new.description, time, new.ref)
                yield _Replaced(
                    old.origin_session, old.origin_turn, old.description, "", time, line
                )

    def find_for_passage(
        self, ref: str, turn: int | None, project: str, text: str, time: int
    ) -> str:
        """By where the old one was saved and a word or two of it; or by nearly all its words."""
        words = set(split_terms(text)) if self._all else set()
        for one in self._all:
            old = set(split_terms(one.old))
            shared, is_own = (
                len(old & words),
                bool(ref) and one.session in (ref, ref.partition(":")[2]),
            )
            is_earlier = one.project == project and time < one.time + 60_000
            if (is_own and shared >= (1 if one.turn in (0, turn) else 2)) or (
                is_earlier and shared >= 3 and _says(text, one.old)
            ):
                return one.line
        return ""

    def find_for_session(self, ref: str) -> list[str]:
        names = (ref, ref.partition(":")[2])
        return list(dict.fromkeys(one.line for one in self._all if one.session in names))


def _says(text: str, statement: str) -> bool:
    """Whether two sentences running have most of its words, and do not deny it."""
    wanted, sentences = set(split_terms(statement)), re.split(r"(?<=[.!?])\s+|\n+", text[:6_000])
    for pair in pairwise([*sentences, ""]):
        near = " ".join(one for one in pair if len(wanted.intersection(split_terms(one))) > 1)
        if len(wanted.intersection(split_terms(near))) >= max(3, 0.75 * len(wanted)):
            return bool(_DENIES.search(near)) == bool(_DENIES.search(statement))
    return False


def _line(title: str, time: int, ref: str) -> str:
    return f"{shorten_line(title, 200)} ({from_milliseconds(time).astimezone().date()}, {ref})"
