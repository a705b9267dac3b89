"""Make ids, and find an entry by the id or title that a person types."""

import hashlib
import os
from bisect import bisect_left
from collections.abc import Container, Iterable, Sequence
from typing import Protocol, TypeVar

from backstory.core.errors import NoMatch, NotFound, join_names
from backstory.core.text import shorten_line
from backstory.redaction.user_text import redact

_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"
_ID_LENGTH = 8
_MIN_PREFIX_LENGTH = 3  # "1" or "a" is far more likely a slip than the start of an id.
_MIN_UUID_LENGTH = 32


class HasIdAndTitle(Protocol):
    """Anything that a person can look up by its id or its title, such as a task."""

    @property
    def id(self) -> str: ...
    @property
    def title(self) -> str: ...


EntryT = TypeVar("EntryT", bound=HasIdAndTitle)


class DerivedIds:
    """Makes ids for headings that were typed without one. They are the same at every reading."""

    def __init__(self, taken: set[str]) -> None:
        self._taken = taken
        self._last_digests: dict[str, bytes] = {}

    def generate(self, seed: str) -> str:
        """Hash the seed into an id that is not taken yet, and add it to the taken ids."""
        digest = self._last_digests.get(seed)  # Many entries may share a seed, so resume there.
        if not digest:
            digest = hashlib.sha256(seed.encode(errors="replace")).digest()
        while (id := _encode_id(digest)) in self._taken:
            digest = hashlib.sha256(digest).digest()
        self._last_digests[seed] = digest
        self._taken.add(id)
        return id


def new_id(taken: Container[str] = ()) -> str:
    """Return a random id that is not in `taken`."""
    while True:
        id = _encode_id(os.urandom(_ID_LENGTH))
        if id not in taken:
            return id


def shorten_id(id: str) -> str:
    """Cut a long random id, as other tools write them, to a prefix that still names it."""
    return id[:_ID_LENGTH] if len(id) >= _MIN_UUID_LENGTH else id


def format_label(entry: HasIdAndTitle) -> str:
    """Name an entry in a message, by short id and redacted title: `k3f9a2c1 "Export invoices"`."""
    return f'{shorten_id(entry.id)} "{shorten_line(redact(entry.title), 60)}"'


def format_labels(entries: Iterable[HasIdAndTitle]) -> str:
    """Name several entries in a message, each by id and title."""
    return join_names([format_label(entry) for entry in entries])


def normalize_title(title: str) -> str:
    """Fold case and collapse white space, so that titles can be compared."""
    return " ".join(title.casefold().split())


def match_id_prefix(prefix: str, entries: Sequence[EntryT]) -> list[EntryT]:
    """Return the entries with exactly this id or, if it is long enough, whose ids start with it."""
    prefix = prefix.strip().lower()
    matches = [entry for entry in entries if entry.id.lower().startswith(prefix)]
    if exact := [entry for entry in matches if entry.id.lower() == prefix]:
        return exact
    return matches if len(prefix) >= _MIN_PREFIX_LENGTH else []


def find_by_id_prefix(prefix: str, sorted_entries: Sequence[EntryT]) -> EntryT | None:
    """Return the only entry with this id or prefix, or None. Sort the entries by `id_sort_key`."""
    start = bisect_left(sorted_entries, prefix.strip().lower(), key=id_sort_key)
    matches = match_id_prefix(prefix, sorted_entries[start : start + 2])
    return matches[0] if len(matches) == 1 else None


def id_sort_key(entry: HasIdAndTitle) -> str:
    """Return an entry's id in lowercase, so that entries sort by id regardless of case."""
    return entry.id.lower()


def find_entry(query: str, entries: Sequence[EntryT], noun: str, where: str) -> EntryT:
    """Find an entry by its id, else its title, else the start of its id or title.

    Raise NotFound if several match, and NoMatch, with suggestions, if none does. `noun` and
    `where` word that error: "No task in shop matches".
    """
    name = normalize_title(redact(query))
    by_id = match_id_prefix(name, entries)
    if by_id and by_id[0].id.lower() == name:
        return by_id[0]
    titled = [(normalize_title(redact(entry.title)), entry) for entry in entries]
    matches = [entry for title, entry in titled if title == name]
    if not matches:
        by_first_words = [entry for title, entry in titled if title.startswith(f"{name} ")]
        matches = by_id + [entry for entry in by_first_words if entry not in by_id]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise NotFound(f"{query!r} could be {format_labels(matches)}. Give the id.")
    words = set(name.split())
    similar = [
        entry
        for title, entry in titled
        if name in title or words & set(title.split()) or entry.id.startswith(name)
    ]
    similar.sort(key=lambda entry: -len(words & set(normalize_title(entry.title).split())))
    if similar:
        hint = f"Did you mean {format_labels(similar)}?"
    else:
        hint = f"It has {format_labels(entries) or 'none'}."
    raise NoMatch(f"No {noun} in {where} matches {query!r}. {hint}")


def _encode_id(data: bytes) -> str:
    """Turn the first bytes into an id, one letter or digit for each."""
    return "".join(_ALPHABET[byte % 32] for byte in data[:_ID_LENGTH])
