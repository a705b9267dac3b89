"""Find the decision or the fact that has since replaced what a session concluded."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from backstory.core.terms import split_terms
from backstory.core.text import shorten_line
from backstory.core.time import from_milliseconds, to_local, to_milliseconds
from backstory.store.memory_index import MemoryIndex

_NEGATION = re.compile(r"(?i)\b(?:not|never|instead of|rather than|avoid)\b|n't\b")
_MAX_CHAIN_STEPS = 49  # Facts that were edited by hand may supersede each other in a cycle.
_MAX_PASSAGE_CHARS = 6_000


class _Superseded(NamedTuple):
    """An old decision or fact, and what replaced it."""

    session: str
    """The session in which the old one was saved, if that is known."""
    turn: int
    old_text: str
    project: str
    replaced_at: int
    replacement: str
    """The line that describes the new one."""


class SupersededLookup:
    """Matches sessions against the superseded decisions and facts, which it loads once."""

    def __init__(self, index: MemoryIndex) -> None:
        self._db = index.db

    def find_for_passage(
        self, ref: str, turn: int | None, project: str, text: str, time: int
    ) -> str:
        """Describe the latest decision or fact that replaced what `text` says, or return "".

        In the session where the old one was saved, a word or two of it is enough. Elsewhere in the
        project, `text` must predate the replacement and have nearly all of the old one's words.
        """
        if not self._superseded:
            return ""
        terms = set(split_terms(text))
        for item in self._superseded:
            shared = len(terms.intersection(split_terms(item.old_text)))
            is_origin = ref and item.session in (ref, ref.partition(":")[2])
            if is_origin and shared >= (1 if item.turn in (0, turn) else 2):
                return item.replacement
            is_earlier = item.project == project and time < item.replaced_at + 60_000
            if is_earlier and shared >= 3 and _agrees_with(text, item.old_text):
                return item.replacement
        return ""

    def find_for_session(self, ref: str) -> list[str]:
        """Describe the replacements of the decisions and facts that were saved in a session."""
        names = (ref, ref.partition(":")[2])
        lines = (item.replacement for item in self._superseded if item.session in names)
        return list(dict.fromkeys(lines))

    @cached_property
    def _superseded(self) -> list[_Superseded]:
        """All superseded decisions and facts, the most recently replaced first."""
        items = [*self._load_superseded_decisions(), *self._load_superseded_facts()]
        return sorted(items, key=lambda item: -item.replaced_at)

    def _load_superseded_decisions(self) -> Iterator[_Superseded]:
        """Yield each decision that a later one overrules."""
        query = (
            "SELECT overrules, project, time, title, ref FROM entries INDEXED BY overruling"
            " WHERE overrules != ''"
        )
        for overrules, project, time, title, ref in self._db.execute(query):
            for session, turn, old_text in json.loads(overrules):
                replacement = _format_replacement(title, time, ref)
                yield _Superseded(
                    session, turn, old_text, project, replaced_at=time, replacement=replacement
                )

    def _load_superseded_facts(self) -> Iterator[_Superseded]:
        """Yield each superseded fact that came from a session, with the last of its successors."""
        query = "SELECT record FROM fact_files INDEXED BY linked WHERE is_linked"
        if not (records := self._db.execute(query).fetchall()):
            return
        from backstory.facts.model import DUPLICATE, deserialize_fact, make_fact_ref

        loaded = (deserialize_fact(record) for (record,) in records)
        facts = {fact.ref: fact for fact in loaded if fact}
        for old in facts.values():
            if not old.origin_session or old.archived_reason == DUPLICATE:
                continue
            new = old
            for _ in range(_MAX_CHAIN_STEPS):
                name = new.superseded_by  # A whole reference, or a slug in the same scope.
                successor = facts.get(name) or facts.get(make_fact_ref(new.scope, name))
                if not successor:
                    break
                new = successor
            if new is not old and new.is_kept and new.time:
                time = to_milliseconds(new.time)
                yield _Superseded(
                    session=old.origin_session,
                    turn=old.origin_turn,
                    old_text=old.description,
                    project="",
                    replaced_at=time,
                    replacement=_format_replacement(new.description, time, new.ref),
                )


def _agrees_with(text: str, statement: str) -> bool:
    """Return whether two adjacent sentences have most of the statement's words, and its sense.

    The sense is the same if both are negated or neither is.
    """
    terms = set(split_terms(statement))

    def count_shared(part: str) -> int:
        return len(terms.intersection(split_terms(part)))

    sentences = re.split(r"(?<=[.!?])\s+|\n+", text[:_MAX_PASSAGE_CHARS])
    for pair in pairwise([*sentences, ""]):
        relevant = " ".join(sentence for sentence in pair if count_shared(sentence) > 1)
        if count_shared(relevant) >= max(3, 0.75 * len(terms)):
            return bool(_NEGATION.search(relevant)) == bool(_NEGATION.search(statement))
    return False


def _format_replacement(title: str, time: int, ref: str) -> str:
    """Format a decision or a fact as "title (local date, ref)"."""
    return f"{shorten_line(title, 200)} ({to_local(from_milliseconds(time)).date()}, {ref})"
