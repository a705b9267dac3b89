"""Put facts back as they were. Only files of facts are ever touched."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress

from backstory.actions.facts import editing
from backstory.actions.facts.versions import FactChange, Versions, change_of
from backstory.actions.facts.writing import Writer
from backstory.base.errors import BadInput, NotFound, listing
from backstory.facts import files
from backstory.facts.fact import ACTIVE
from backstory.facts.shelf import Shelf, slug_of


def restore_one(writer: Writer, shelf: Shelf, name: str, revision: str | None) -> list[FactChange]:
    """With no commit named, it comes back if put away or gone. Else its last change is undone."""
    versions, now = Versions(writer.shelves), shelf.content(name)
    if revision is not None:
        if (wanted := versions.at(shelf, versions.require(revision), name).get(name)) is None:
            raise NotFound(
                f"{slug_of(name)} is not in {revision}. "
                f"`backstory fact log {shlex.quote(slug_of(name))}` "
                "lists its commits."
            )
        return _put_back(writer, shelf, {name: now}, {name: wanted})
    with suppress(BadInput):
        if now is not None and not (stored := writer.load(shelf, name)).fact.is_kept:
            editing.apply(writer, stored, {"status": ACTIVE})
            return [change_of(shelf, name, True, True)]
    for content, _ in versions.of_fact(shelf, name):
        if content != now:
            return _put_back(writer, shelf, {name: now}, {name: content})
    raise NotFound(f"{slug_of(name)} has no earlier version.")


def is_commit(writer: Writer, given: str) -> bool:
    return bool(Versions(writer.shelves).resolve(given))


def restore_all(writer: Writer, shelves: Sequence[Shelf], revision: str) -> list[FactChange]:
    versions = Versions(writer.shelves)
    commit = versions.require(revision)
    covered = versions.on_line_of(shelves, commit)
    if left := [one.scope for one in shelves if one not in covered and one.names()]:
        writer.at.request.notify(
            f"{revision} says nothing of {listing(left)}: a repository's facts have commits of "
            "their own. `backstory fact log --scope SCOPE` lists a scope's."
        )
    return [
        change
        for shelf in covered
        for change in _put_back(writer, shelf, versions.at(shelf, None), versions.at(shelf, commit))
    ]


def _put_back(
    writer: Writer, shelf: Shelf, now: Mapping[str, bytes | None], wanted: dict[str, bytes]
) -> list[FactChange]:
    changes = []
    for name in sorted(now.keys() | wanted.keys()):
        before, after = now.get(name), wanted.get(name)
        if before != after:
            if secret := before and files.secret_in(shelf.folder / name, before):
                raise BadInput(f"{secret} Restoring would lose what has changed in it.")
            writer.stage(shelf, name, before, after, is_ours=False)
            changes.append(change_of(shelf, name, before is not None, after is not None))
    return changes
