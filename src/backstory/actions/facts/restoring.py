"""Put facts back as they were. Only files of facts are ever touched."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress

from backstory.actions.facts import editing
from backstory.actions.facts.versions import FactChange, FactHistory, make_fact_change
from backstory.actions.facts.writing import FactWriter
from backstory.base.errors import BadInput, NotFound, join_names
from backstory.facts import files
from backstory.facts.fact import ACTIVE
from backstory.facts.shelf import FactFolder, slug_from_filename


def restore_fact(
    writer: FactWriter, shelf: FactFolder, name: str, revision: str | None
) -> list[FactChange]:
    """With no commit named, it comes back if put away or gone. Else its last change is undone."""
    versions, now = FactHistory(writer.fact_store), shelf.read_file(name)
    if revision is not None:
        if (
            wanted := versions.files_at(shelf, versions.require_commit(revision), name).get(name)
        ) is None:
            raise NotFound(
                f"{slug_from_filename(name)} is not in {revision}. "
                f"`backstory fact log {shlex.quote(slug_from_filename(name))}` "
                "lists its commits."
            )
        return _put_back(writer, shelf, {name: now}, {name: wanted})
    with suppress(BadInput):
        if now is not None and not (stored := writer.load(shelf, name)).fact.is_kept:
            editing.apply_fact_changes(writer, stored, {"status": ACTIVE})
            return [make_fact_change(shelf, name, True, True)]
    for content, _ in versions.iter_versions(shelf, name):
        if content != now:
            return _put_back(writer, shelf, {name: now}, {name: content})
    raise NotFound(f"{slug_from_filename(name)} has no earlier version.")


def is_commit(writer: FactWriter, given: str) -> bool:
    return bool(FactHistory(writer.fact_store).resolve(given))


def restore_all_facts(
    writer: FactWriter, shelves: Sequence[FactFolder], revision: str
) -> list[FactChange]:
    versions = FactHistory(writer.fact_store)
    commit = versions.require_commit(revision)
    covered = versions.folders_with_commit(shelves, commit)
    if left := [one.scope for one in shelves if one not in covered and one.list_filenames()]:
        writer.ctx.request.notify(
            f"{revision} says nothing of {join_names(left)}: a repository's facts have commits of "
            "their own. `backstory fact log --scope SCOPE` lists a scope's."
        )
    return [
        change
        for shelf in covered
        for change in _put_back(
            writer, shelf, versions.files_at(shelf, None), versions.files_at(shelf, commit)
        )
    ]


def _put_back(
    writer: FactWriter, shelf: FactFolder, now: Mapping[str, bytes | None], wanted: dict[str, bytes]
) -> list[FactChange]:
    changes = []
    for name in sorted(now.keys() | wanted.keys()):
        before, after = now.get(name), wanted.get(name)
        if before != after:
            if secret := before and files.fact_secret_warning(shelf.path / name, before):
                raise BadInput(f"{secret} Restoring would lose what has changed in it.")
            writer.stage(shelf, name, before, after, mark_trusted=False)
            changes.append(make_fact_change(shelf, name, before is not None, after is not None))
    return changes
