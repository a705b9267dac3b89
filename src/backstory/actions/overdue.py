"""Carry out purges in the places outside `memory/` that were out of reach when they came.

A `.backstory/` may have been untrusted or on another branch, and an Org folder unplugged. Any of
them can be set back at any time, so each look goes through all the records.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from backstory.actions import derivations, relocating
from backstory.actions.desk import Desk
from backstory.actions.facts.purging import remove_links
from backstory.actions.facts.shelves import Shelves
from backstory.actions.facts.writing import Writer
from backstory.base.errors import BackstoryError, is_disk_failure, listing
from backstory.base.redaction.texts import safe
from backstory.base.versions import erasing
from backstory.base.versions.repository import Repository
from backstory.context.injections import Injections
from backstory.facts import purges
from backstory.facts.fact import ref_of
from backstory.facts.purges import Purge
from backstory.facts.shelf import Shelf, slug_of
from backstory.search.fact_index import FactIndex
from backstory.search.knowledge import consult
from backstory.work import log
from backstory.work.board import Board
from backstory.work.erasing import observed_in


class Overdue(NamedTuple):
    records: list[Purge]
    facts: list[tuple[Shelf, str]]
    """Each with its file's name."""
    captures: set[str]
    checks: dict[str, str]
    """By task, the session that it was observed in."""
    remarks: list[str]
    """On what has to stay."""

    @property
    def refs(self) -> list[str]:
        found = [ref_of(shelf.scope, slug_of(name)) for shelf, name in self.facts]
        found += [f"capture:{id}" for id in sorted(self.captures)]
        return [*map(safe, dict.fromkeys(found + [f"check:{id}" for id in self.checks]))]


def find(desk: Desk) -> Overdue:
    found = Overdue(records := purges.held_in(desk.environment.memory), [], set(), {}, [])
    if any(one.marks for one in records):
        for shelf in (one for one in Shelves(desk).everywhere() if one.trusted is not None):
            _find_facts(found, shelf)
    for board in desk.boards_and_copies() if any(r.captures or r.checks for r in records) else ():
        if not board.file.path.is_relative_to(desk.environment.memory):
            _find_entries(found, board)
    return found


def _find_facts(found: Overdue, shelf: Shelf) -> None:
    for name in shelf.names():
        path, slug, content = shelf.folder / name, slug_of(name), shelf.readable_content(name)
        if _is_due(found.records, shelf, name, content):
            found.facts.extend([(shelf, name)] if _is_in_reach(found, path) else [])
        elif content and purges.resemble(found.records, shelf.keys, slug, content):
            found.remarks.append(
                f"{path} is like a fact that was purged, but not the same, so it stays. "
                "Purge it there, or keep it by changing its body with `backstory fact edit`."
            )


def _is_due(records: list[Purge], shelf: Shelf, name: str, content: bytes | None) -> bool:
    return bool(content and purges.hold(records, shelf.keys, slug_of(name), content))


def _find_entries(found: Overdue, board: Board) -> None:
    captures = {id for one in found.records for id in one.captures if id in board.captures}
    checks = dict(_checks(found.records, board))
    if (captures or checks) and _is_in_reach(found, board.file.path):
        found.captures.update(captures)
        found.checks.update(checks)


def _is_in_reach(found: Overdue, path: Path) -> bool:
    if not (is_writable := all(os.access(one, os.W_OK) for one in (path, path.parent))):
        found.remarks.append(f"{path} has something that was purged, and cannot be written.")
    return is_writable


def _checks(records: list[Purge], board: Board) -> Iterator[tuple[str, str]]:
    """A session may go on after its first part has been forgotten. The Log has no seconds."""
    forgotten = {
        name: one.time.replace(second=0)
        for one in sorted(records, key=lambda r: r.time)
        for name in one.checks
    }
    if due := {id: name for id, t in board.tasks.items() if (name := observed_in(t)) in forgotten}:
        for record in log.latest_first(board):
            (time, event, _), id = record.parts(), record.heading.get("WORK_ID")
            if id in due and event == "task-completed" and time and time >= forgotten[due[id]]:
                del due[id]
    yield from due.items()


def erase(desk: Desk, notify: Callable[[str], None]) -> list[str]:
    """Returns what went. The caller holds the lock, and what it came for is done already."""
    found = find(desk)
    for remark in found.remarks:
        notify(safe(remark))
    try:
        if found.refs:
            relocating.erase_overdue(desk)
    except (BackstoryError, OSError) as error:
        if is_disk_failure(error):
            raise
        notify(safe(f"Purged, but not erased yet: {listing(found.refs)}. {error}"))
        return []
    return found.refs


def finish(desk: Desk) -> None:
    """Safe to run again: the files go after all that they lead to, and the sweeping is repeated."""
    found, environment, shelves = find(desk), desk.environment, Shelves(desk).everywhere()
    repository = Repository(environment.memory)
    erasing.erase(repository, set(_versions(repository, found)), {}, ())
    Injections(environment).erase(set(found.refs))
    due = {shelf.folder / name for shelf, name in found.facts}
    others = ((one, n) for one in shelves for n in one.names() if one.folder / n not in due)
    staying = {ref_of(shelf.scope, slug_of(name)) for shelf, name in others}
    remove_links(Writer(Shelves(desk)), set(found.refs) - staying)
    for shelf, name in found.facts:
        (shelf.folder / name).unlink(missing_ok=True)
        desk.directory.trust.forget_facts(shelf.folder.parent, [name])
    shelves = Shelves(desk).everywhere()
    consult(environment.cache, lambda index: FactIndex(index).refresh(shelves, is_all=True))
    desk.changed |= dict.fromkeys(desk.directory.names)
    derivations.erase_from_boards(
        desk, found.captures, {*found.checks.values()}, tasks={*found.checks}
    )


def _versions(repository: Repository, found: Overdue) -> Iterator[erasing.Version]:
    """Not all that have had the name, since a later fact may have it in `memory/`."""
    for shelf, name in found.facts:
        commits = repository.log(["--all"], [f"{one}/{name}" for one in shelf.git_folders])
        held = {(one.path, one.after) for commit in commits for one in commit.changes if one.after}
        texts = repository.contents(id for _, id in held)
        yield from (one for one in held if _is_due(found.records, shelf, name, texts.get(one[1])))
