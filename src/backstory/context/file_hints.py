"""Hints about a file that a tool has touched: who else is working on it, and what is tied to it."""

import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from backstory.agents.registry import AGENT_TITLES
from backstory.context.sources import Candidate, Event
from backstory.core.errors import BackstoryError
from backstory.core.files import write_atomically
from backstory.core.text import shorten_line
from backstory.core.time import from_milliseconds, to_local, to_milliseconds
from backstory.projects.checkout import inspect_checkout
from backstory.store.history_db import HOOK_DB_TIMEOUT, recent_blocks
from backstory.store.markers import last_turn_at, session_ended_at
from backstory.store.request import session_file_name
from backstory.store.state_db import StateTable

if TYPE_CHECKING:
    from backstory.store.memory_index import IndexRow, MemoryIndex


_MAX_FILES_CHECKED = 4
_MAX_BLOCKS_READ = 40
_MAX_ROWS_READ = 200  # Of each kind.
_MAX_FACT_BYTES = 450
_MINUTE_MS = 60_000
_RECENT_EDIT_MS = 30 * _MINUTE_MS


def offer_collision_warnings(event: Event) -> Iterator[Candidate]:
    """Record this edit, and yield a warning for each other session that is working on its files."""
    root = _find_project_root(event)
    files = [Path(event.cwd, path).resolve() for path in event.paths]
    files = [file for file in files if file.is_relative_to(root)]
    has_exclusions = event.settings.exclude_projects or event.settings.exclude_paths
    if has_exclusions and not _list_index_sources(event):
        return
    for file in files:
        _record_edit(event, file)
    for file in files[:_MAX_FILES_CHECKED]:
        path = file.relative_to(root).as_posix()
        for ref, activity in _find_collisions(event, file, path):
            agent = AGENT_TITLES.get(ref.partition(":")[0], "")
            text = (
                f"Another session ({', '.join(filter(None, [agent, ref]))}) {activity}. "
                "Read the file again before you change more of it."
            )
            key = f"{zlib.crc32(path.encode()):08x}"
            yield Candidate(ref, text, matched=[path], key=key, is_new_to_forks=True)


def offer_file_notes(event: Event) -> Iterator[Candidate]:
    """Yield, for each file that the call touched, the fact or the decision that is tied to it."""
    from backstory.store.memory_index import open_memory_index_read_only

    root = _find_project_root(event)
    get_sources = cache(lambda: _list_index_sources(event))
    with open_memory_index_read_only(event.environment.cache_dir, timeout=HOOK_DB_TIMEOUT) as index:
        for name in event.paths[:_MAX_FILES_CHECKED]:
            file = Path(event.cwd, name).resolve()
            if not (index and file.is_relative_to(root)):
                continue
            path = file.relative_to(root).as_posix()
            if note := _find_note(event, index, path, get_sources):
                ref, line = note
                yield Candidate(ref, f"About {path}:\n{line}", matched=[path], is_new_to_forks=True)


def _find_project_root(event: Event) -> Path:
    """Return the root of the event's checkout, or its working folder if it is not in one."""
    return Path(inspect_checkout(event.cwd, event.environment.home).root or event.cwd).resolve()


def _list_index_sources(event: Event) -> list[str]:
    """Return the memory index's names for this project and its facts, or [] if it is excluded."""
    from backstory.facts.index import fact_source_key
    from backstory.facts.store import FactStore
    from backstory.projects.groups import Exclusions

    ctx = event.ctx
    project = ctx.project_choice.name
    exclusions = Exclusions(event.settings, event.environment)
    if exclusions.excludes_checkout(project, ctx.resolver.current_checkout):
        return []
    return [project, *map(fact_source_key, FactStore(ctx).relevant_folders())]


def _record_edit(event: Event, file: Path) -> None:
    """Leave a marker that tells other sessions that this one has just edited the file."""
    name = f"{_hash_path(file)}-{session_file_name(event.session)}"
    ref = f"{event.agent}:{event.session}".encode(errors="replace")
    with suppress(OSError):
        write_atomically(event.environment.state_dir / "editing" / name, ref, durable=False)


def _hash_path(file: Path) -> str:
    """Return a checksum of the path itself in eight hex digits, for naming marker files."""
    return f"{zlib.crc32(os.fsencode(file)):08x}"


def _find_collisions(event: Event, file: Path, path: str) -> Iterator[tuple[str, str]]:
    """Yield the ref of each other live session that edited or claimed a file, and what it did.

    `path` is the file's path within the project.
    """
    now = time.time_ns() // 1_000_000
    since = now - _RECENT_EDIT_MS
    edits = [*_find_recorded_edits(event, file, since), *_find_indexed_edits(event, file, since)]
    for ref, edited_at in sorted(edits, key=lambda edit: -edit[1]):
        session = ref.partition(":")[2]
        if session != event.session and session_ended_at(event.environment, session) < edited_at:
            minutes = max(1, (now - edited_at) // _MINUTE_MS)
            yield ref, f"edited {path} within the last {minutes} min, and has not ended"
    claimed_since = now - event.settings.work_claim_minutes * _MINUTE_MS
    for ref, project_id, task_id in _find_claims(event, path, claimed_since):
        config = event.ctx.resolver.get_config(event.ctx.project_choice.name)
        if project_id == (config.id if config else ""):
            yield ref, f"holds task:{task_id}, which lists {path}"


def _find_recorded_edits(event: Event, file: Path, since: int) -> Iterator[tuple[str, int]]:
    """Yield the session's ref and the time for each recent edit of a file that a hook recorded."""
    for marker in (event.environment.state_dir / "editing").glob(f"{_hash_path(file)}-*"):
        with suppress(OSError):
            edited_at = marker.stat().st_mtime_ns // 1_000_000
            if edited_at <= since:
                continue
            if ref := marker.read_text("utf-8", "replace"):  # A crash can leave it empty.
                yield ref, edited_at


def _find_indexed_edits(event: Event, file: Path, since: int) -> Iterator[tuple[str, int]]:
    """Yield the session's ref and the time for each recent edit of a file in the history.

    This covers the agents that have no hooks.
    """
    with suppress(BackstoryError, sqlite3.Error):
        blocks = recent_blocks(
            event.history_db, among_last=_MAX_BLOCKS_READ, since=since, except_session=event.session
        )
        for block_id, ref in blocks:
            block = event.history.load_block(block_id)
            if not block or block.checkout_id in event.history.projects.hidden_checkout_ids:
                continue
            for edit in block.messages:
                if edit.role != "edit" or edit.failed or edit.time <= since:
                    continue
                if edit.text.endswith(file.name) and Path(edit.cwd, edit.text).resolve() == file:
                    yield ref, edit.time


def _find_claims(event: Event, path: str, since: float) -> Iterator[tuple[str, str, str]]:
    """Yield the ref, project id and task id of other sessions' live claims that list a path."""
    for key, claim in StateTable(event.environment.state_dir, "claims").read().items():
        files = claim.get("files", ()) if isinstance(claim, dict) else ()
        if not any(f"{path}/".startswith(f"{str(listed).rstrip('/')}/") for listed in files):
            continue
        holder = str(claim.get("session"))
        ref = claim.get("ref")
        is_live = max(claim.get("renewed", 0), last_turn_at(event.environment, holder)) > since
        is_own = event.session in (*holder.split("+"), str(ref).partition(":")[2])
        if is_live and not is_own:
            project_id, _, task_id = key.partition("/")
            yield ref or holder, project_id, task_id


def _find_note(
    event: Event, index: "MemoryIndex", path: str, get_sources: Callable[[], list[str]]
) -> tuple[str, str] | None:
    """Return the ref and the bullet of the fact or the decision that is most tied to a file.

    One that names the whole path comes before one that names only the file, then the newest.
    `get_sources` is slow, and is called only if something names the file.
    """
    mentions = sorted(
        _find_mentions(index, path), key=lambda mention: (mention[0], mention[2].time), reverse=True
    )
    for _, row_id, row in mentions:
        if row.source not in get_sources() or not row.is_valid_at(to_milliseconds(event.now)):
            continue
        staleness = event.describe_staleness(row.cites) if row.cites else ""
        if row.kind == "capture":
            day = to_local(from_milliseconds(row.time)).date()
            notes = ", ".join(filter(None, [str(day), staleness, row.ref]))
            return row.ref, f"- Decided: {shorten_line(row.title, 300)} ({notes})"
        from backstory.context.recall_facts import format_fact_for_model
        from backstory.facts.index import FactIndex

        if fact := FactIndex(index).load_if_unchanged(row_id):
            return row.ref, format_fact_for_model(fact, _MAX_FACT_BYTES, staleness)
    return None


def _find_mentions(index: "MemoryIndex", path: str) -> Iterator[tuple[int, int, "IndexRow"]]:
    """Yield the length of the match, the id and the row for each fact or decision about a file."""
    from backstory.core.terms import split_terms
    from backstory.history.analysis.paths import compile_path_pattern

    name_terms = split_terms(path.rpartition("/")[2])
    if not name_terms:
        return
    pattern = compile_path_pattern(path)
    for kind in ("fact", "capture", "task"):
        for row_id in index.ids_with_terms(kind, name_terms, _MAX_ROWS_READ):
            if not (row := index.load_row(row_id)):
                continue
            if not (match := pattern.search(f"{row.title}\n{row.text}\n{row.detail}")):
                continue
            if row.kind == "fact" or row.type == "decision":
                yield len(match[0]), row_id, row
            elif row.kind == "task":  # What was decided for a task bears on its files.
                for decision_id in index.decision_ids(row.source, row.ref):
                    if decision := index.load_row(decision_id):
                        yield 0, decision_id, decision
