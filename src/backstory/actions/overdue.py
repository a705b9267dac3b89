"""Carry out purges in the places outside `memory/` that were out of reach when they came.

A `.backstory/` may have been untrusted or on another branch, and an Org folder unplugged. Any of
them can be set back at any time, so each look goes through all the records.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from backstory.actions import derivations, relocating
from backstory.actions.desk import TaskStore
from backstory.actions.facts.purging import remove_fact_links
from backstory.actions.facts.shelves import FactStore
from backstory.actions.facts.writing import FactWriter
from backstory.base.errors import BackstoryError, is_disk_failure, join_names
from backstory.base.redaction.texts import redact
from backstory.base.versions import erasing
from backstory.base.versions.repository import GitRepository
from backstory.context.injections import InjectionLog
from backstory.facts import purges
from backstory.facts.fact import make_fact_ref
from backstory.facts.purges import PurgeRecord
from backstory.facts.shelf import FactFolder, slug_from_filename
from backstory.search.fact_index import FactIndex
from backstory.search.knowledge import query_memory_index
from backstory.work import log
from backstory.work.board import Board
from backstory.work.erasing import observed_session


class OverduePurges(NamedTuple):
    records: list[PurgeRecord]
    facts: list[tuple[FactFolder, str]]
    """Each with its file's name."""
    captures: set[str]
    checks: dict[str, str]
    """By task, the session that it was observed in."""
    warnings: list[str]
    """On what has to stay."""

    @property
    def refs(self) -> list[str]:
        found = [make_fact_ref(shelf.scope, slug_from_filename(name)) for shelf, name in self.facts]
        found += [f"capture:{id}" for id in sorted(self.captures)]
        return [*map(redact, dict.fromkeys(found + [f"check:{id}" for id in self.checks]))]


def find_overdue_purges(desk: TaskStore) -> OverduePurges:
    found = OverduePurges(
        records := purges.load_purge_records(desk.environment.memory_dir), [], set(), {}, []
    )
    if any(one.marks for one in records):
        for shelf in (
            one for one in FactStore(desk).all_folders() if one.trusted_hashes is not None
        ):
            _find_facts(found, shelf)
    for board in (
        desk.iter_boards_and_copies() if any(r.captures or r.checks for r in records) else ()
    ):
        if not board.file.path.is_relative_to(desk.environment.memory_dir):
            _find_entries(found, board)
    return found


def _find_facts(found: OverduePurges, shelf: FactFolder) -> None:
    for name in shelf.list_filenames():
        path, slug, content = shelf.path / name, slug_from_filename(name), shelf.try_read_file(name)
        if _is_due(found.records, shelf, name, content):
            found.facts.extend([(shelf, name)] if _is_in_reach(found, path) else [])
        elif content and purges.is_like_purged_fact(found.records, shelf.all_keys, slug, content):
            found.warnings.append(
                f"{path} is like a fact that was purged, but not the same, so it stays. "
                "Purge it there, or keep it by changing its body with `backstory fact edit`."
            )


def _is_due(
    records: list[PurgeRecord], shelf: FactFolder, name: str, content: bytes | None
) -> bool:
    return bool(
        content
        and purges.is_purged_version(records, shelf.all_keys, slug_from_filename(name), content)
    )


def _find_entries(found: OverduePurges, board: Board) -> None:
    captures = {id for one in found.records for id in one.captures if id in board.captures}
    checks = dict(_checks(found.records, board))
    if (captures or checks) and _is_in_reach(found, board.file.path):
        found.captures.update(captures)
        found.checks.update(checks)


def _is_in_reach(found: OverduePurges, path: Path) -> bool:
    if not (is_writable := all(os.access(one, os.W_OK) for one in (path, path.parent))):
        found.warnings.append(f"{path} has something that was purged, and cannot be written.")
    return is_writable


def _checks(records: list[PurgeRecord], board: Board) -> Iterator[tuple[str, str]]:
    """A session may go on after its first part has been forgotten. The Log has no seconds."""
    forgotten = {
        name: one.time.replace(second=0)
        for one in sorted(records, key=lambda r: r.time)
        for name in one.checks
    }
    if due := {
        id: name for id, t in board.tasks.items() if (name := observed_session(t)) in forgotten
    }:
        for record in log.iter_newest_first(board):
            (time, event, _), id = record.parse_title(), record.heading.get_property("WORK_ID")
            if id in due and event == "task-completed" and time and time >= forgotten[due[id]]:
                del due[id]
    yield from due.items()


def run_overdue_purges(desk: TaskStore, notify: Callable[[str], None]) -> list[str]:
    """Returns what went. The caller holds the lock, and what it came for is done already."""
    found = find_overdue_purges(desk)
    for remark in found.warnings:
        notify(redact(remark))
    try:
        if found.refs:
            relocating.run_overdue_erase(desk)
    except (BackstoryError, OSError) as error:
        if is_disk_failure(error):
            raise
        notify(redact(f"Purged, but not erased yet: {join_names(found.refs)}. {error}"))
        return []
    return found.refs


def finish_overdue_purges(desk: TaskStore) -> None:
    """Safe to run again: the files go after all that they lead to, and the sweeping is repeated."""
    found, environment, shelves = (
        find_overdue_purges(desk),
        desk.environment,
        FactStore(desk).all_folders(),
    )
    repository = GitRepository(environment.memory_dir)
    erasing.erase_file_versions(repository, set(_versions(repository, found)), {}, ())
    InjectionLog(environment).erase(set(found.refs))
    due = {shelf.path / name for shelf, name in found.facts}
    others = ((one, n) for one in shelves for n in one.list_filenames() if one.path / n not in due)
    staying = {make_fact_ref(shelf.scope, slug_from_filename(name)) for shelf, name in others}
    remove_fact_links(FactWriter(FactStore(desk)), set(found.refs) - staying)
    for shelf, name in found.facts:
        (shelf.path / name).unlink(missing_ok=True)
        desk.resolver.trust.forget_facts(shelf.path.parent, [name])
    shelves = FactStore(desk).all_folders()
    query_memory_index(
        environment.cache_dir, lambda index: FactIndex(index).refresh(shelves, drop_others=True)
    )
    desk.changed_projects |= dict.fromkeys(desk.resolver.project_names)
    derivations.erase_from_boards(
        desk, found.captures, {*found.checks.values()}, tasks={*found.checks}
    )


def _versions(repository: GitRepository, found: OverduePurges) -> Iterator[erasing.FileVersion]:
    """Not all that have had the name, since a later fact may have it in `memory/`."""
    for shelf, name in found.facts:
        commits = repository.log(["--all"], [f"{one}/{name}" for one in shelf.git_folders])
        held = {(one.path, one.after) for commit in commits for one in commit.changes if one.after}
        texts = repository.read_blobs(id for _, id in held)
        yield from (one for one in held if _is_due(found.records, shelf, name, texts.get(one[1])))
