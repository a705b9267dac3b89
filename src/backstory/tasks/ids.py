"""Ids, and finding an entry by what a person calls it."""

import hashlib
import os
from collections.abc import Container, Iterable, Sequence
from itertools import count
from typing import Protocol, TypeVar

from backstory.core.errors import NoMatch, NotFound, join_names
from backstory.core.text import shorten_line
from backstory.redaction.user_text import redact

_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"
_LENGTH = 8
# "1" or "a" is far more likely a slip than the start of an id.
_PREFIX_AT_LEAST = 3


class HasIdAndTitle(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def title(self) -> str: ...


N = TypeVar("N", bound=HasIdAndTitle)


def _spelled(data: bytes) -> str:
    return "".join(_ALPHABET[byte % 32] for byte in data[:_LENGTH])


def new_id(taken: Container[str] = ()) -> str:
    return next(id for _ in count() if (id := _spelled(os.urandom(_LENGTH))) not in taken)


class DerivedIds:
    """Ids for headings that were typed without one. They are the same at every reading."""

    def __init__(self, taken: set[str]) -> None:
        self._taken = taken
        self._last: dict[str, bytes] = {}

    def generate(self, seed: str) -> str:
        """It is added to those that are taken."""
        digest = self._last.get(seed) or hashlib.sha256(seed.encode(errors="replace")).digest()
        while (id := _spelled(digest)) in self._taken:
            digest = hashlib.sha256(digest).digest()
        self._last[seed] = digest
        self._taken.add(id)
        return id


def shorten_id(id: str) -> str:
    """The start of a long random id, as other tools write them, names it as well."""
    return id[:_LENGTH] if len(id) >= 32 else id


def format_label(entry: HasIdAndTitle) -> str:
    return f'{shorten_id(entry.id)} "{shorten_line(redact(entry.title), 60)}"'


def format_labels(entries: Iterable[HasIdAndTitle]) -> str:
    return join_names([format_label(entry) for entry in entries])


def normalize_title(title: str) -> str:
    return " ".join(title.casefold().split())


def match_id_prefix(given: str, entries: Sequence[N]) -> list[N]:
    start = given.strip().lower()
    found = [entry for entry in entries if entry.id.lower().startswith(start)]
    exact = [entry for entry in found if entry.id.lower() == start]
    return exact or (found if len(start) >= _PREFIX_AT_LEAST else [])


def find_entry(given: str, entries: Sequence[N], noun: str, where: str) -> N:
    """By id, title, the start of an id, or the first words of a title; in that order."""
    name = normalize_title(redact(given))
    by_id = match_id_prefix(name, entries)
    if by_id and by_id[0].id.lower() == name:
        return by_id[0]
    titled = [(normalize_title(redact(entry.title)), entry) for entry in entries]
    found = [entry for title, entry in titled if title == name]
    if not found:
        begun = [entry for title, entry in titled if title.startswith(f"{name} ")]
        found = by_id + [entry for entry in begun if entry not in by_id]
    if len(found) == 1:
        return found[0]
    if found:
        raise NotFound(f"{given!r} could be {format_labels(found)}. Give the id.")
    words = set(name.split())
    near = [
        entry
        for title, entry in titled
        if name in title or words & set(title.split()) or entry.id.startswith(name)
    ]
    near.sort(key=lambda entry: -len(words & set(normalize_title(entry.title).split())))
    hint = (
        f"Did you mean {format_labels(near)}?"
        if near
        else f"It has {format_labels(entries) or 'none'}."
    )
    raise NoMatch(f"No {noun} in {where} matches {given!r}. {hint}")
