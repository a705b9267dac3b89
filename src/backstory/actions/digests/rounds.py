"""A round over every project's digest, after indexing or forgetting, under the history's lock."""

import shutil
import sqlite3
from collections.abc import Collection
from contextlib import suppress
from operator import add
from pathlib import Path

from backstory.actions.digests.homes import DigestLocator, default_digest_root, unsaved_digest_root
from backstory.actions.digests.keeping import DigestOptions, DigestUpdater, DigestUpdateResult
from backstory.actions.request import Request
from backstory.actions.standpoint import RequestContext
from backstory.agents import signs
from backstory.base.environment import Environment
from backstory.base.errors import LockBusy
from backstory.base.times import to_milliseconds
from backstory.digest import positions
from backstory.digest.layers import DigestEditor
from backstory.digest.positions import DigestPositions
from backstory.history.sessions import History, SessionOutline
from backstory.search import digest_index
from backstory.search.knowledge import MemoryIndex, open_memory_index, scrub_memory_index

_TRIES = 3
_USUAL = DigestOptions()


def update_digests(
    db: sqlite3.Connection,
    request: Request,
    asked: DigestOptions = _USUAL,
    deadline: float | None = None,
) -> DigestUpdateResult:
    """A project whose folder cannot be written is named, and stops no other."""
    at, kept = RequestContext(request), DigestUpdateResult([], [], [], [])
    history = History(db, at.environment, at.settings)
    homes, by_project = DigestLocator(at, history), dict[str, list[SessionOutline]]()
    shown, hidden = history.load_outlines()
    for session in shown:
        by_project.setdefault(session.project, []).append(session)
    with positions.open_digest_positions(at.environment.state_dir, as_copy=asked.dry_run) as table:
        table["began"] = table["began"] or str(to_milliseconds(at.now))
        held = table.load_all()
        if not asked.dry_run and (excluded := {one.ref for one in hidden} & held.keys()):
            _erase(table, excluded, {Path(held[ref].folder) for ref in excluded})
        for project in homes.projects:
            home, sessions = homes.locate(project), by_project.get(project, [])
            for left in reversed(range(_TRIES * home.settings.features_digest)):
                try:
                    done = DigestUpdater(homes, home, history, table).update(
                        sessions, held, asked, deadline
                    )
                except (LockBusy, OSError) as error:
                    if not left:
                        request.notify(f"The digest of {project} was not saved: {error}")
                else:
                    kept = DigestUpdateResult._make(map(add, kept, done))
                    break
        table.commit()
    if not asked.dry_run:
        signs.prune_marker_files(at.environment)
        try_refresh_digest_index(homes)
        digest_index.record_applied_exclusions(at.environment.cache_dir, at.settings)
    return kept


def try_refresh_digest_index(homes: DigestLocator) -> None:
    """A failure costs nothing: whoever reads the index next brings it up to date."""
    for _ in range(2):  # A damaged index is gone after the first try.
        with (
            suppress(sqlite3.Error, OSError),
            open_memory_index(homes.ctx.environment.cache_dir) as knowledge,
        ):
            return reindex_digests(homes, knowledge)
    return None


def reindex_digests(homes: DigestLocator, knowledge: MemoryIndex) -> None:
    digests = [
        digest_index.DigestLocation(
            home.project, home.folder, homes.unsaved_folder(home.project).path, home.calendar
        )
        for home in map(homes.locate, homes.projects)
        if home.settings.features_digest
    ]
    digest_index.refresh_digest_index(knowledge, digests, homes.ctx.environment.cache_dir)


def erase_from_digests(environment: Environment, refs: Collection[str]) -> None:
    """From every layer of every folder, since a person may have moved an entry."""
    with positions.open_digest_positions(environment.state_dir) as table:
        folders = {Path(one.folder) for one in table.load_all().values()}
        _erase(table, set(refs), folders | set(default_digest_root(environment).glob("*")))
    shutil.rmtree(unsaved_digest_root(environment), ignore_errors=True)
    with suppress(sqlite3.Error, OSError), open_memory_index(environment.cache_dir) as knowledge:
        digest_index.refresh_digest_index(knowledge, [], environment.cache_dir)
    scrub_memory_index(environment.cache_dir)


def _erase(table: DigestPositions, refs: set[str], folders: set[Path]) -> None:
    for folder in folders:
        layers = DigestEditor(folder, table)
        layers.drop_entries(lambda key: key[1] in refs, layers.file_stamps())
        layers.save()
        layers.remove_if_empty()
    for ref in refs:
        table.forget(ref)
    table.commit()
