"""Forget sessions everywhere that they have left a trace, and lift the tombstones again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from backstory.core.errors import BadInput, NoMatch, NotFound
from backstory.core.files import require_readable
from backstory.core.settings import load_settings
from backstory.core.time import aware_or_now, from_milliseconds, to_milliseconds
from backstory.digest.update import update_digests
from backstory.erase.derived import (
    DerivedItem,
    SyncedFiles,
    erase_derived_items,
    erase_observations,
    find_derived_items,
)
from backstory.facts.store import FactStore
from backstory.history.access import (
    HISTORY_WRITE_TIMEOUT,
    guard_history_access,
    open_history_as_owner,
    resolve_history_project,
)
from backstory.history.forget import (
    erase_from_history,
    find_covered_sessions,
    find_forgotten_sessions,
    find_visiting_sessions,
    remove_tombstone,
)
from backstory.history.reader import History, Session
from backstory.jobs.index import finish_forgetting, refresh_history_index, run_pending_catch_ups
from backstory.projects.groups import load_checkouts
from backstory.projects.model import has_memory
from backstory.projects.request_context import RequestContext
from backstory.store.history_db import Tombstone, load_tombstones
from backstory.store.memory_index import scrub_memory_index
from backstory.store.request import Request
from backstory.store.transaction import open_history_for_write


@dataclass(frozen=True)
class ForgetResult:
    sessions: list[Session]
    """Those that lose something. One that spans a `before` date keeps its later part.

    Empty for one that was forgotten before, of which only `derived` is left.
    """
    tombstone: int | None
    """None after a dry run."""
    visitors: list[Session]
    """Sessions that began outside a forgotten project and touched it. They are not erased."""
    derived: Sequence[DerivedItem] = ()
    """What came from these sessions. What was automatic goes with them."""


@dataclass(frozen=True)
class TombstoneInfo:
    id: int
    ref: str | None
    project: str | None
    before: datetime | None
    created: datetime


def forget_sessions(
    request: Request,
    ref: str | None,
    project: str | None,
    before: datetime | None,
    *,
    dry_run: bool,
    with_saved: bool,
    read_synced: SyncedFiles,
) -> ForgetResult:
    _refuse_other_kinds(ref.strip() if ref else "")
    with open_history_as_owner(request) as history:
        require_readable(request.environment)
        if ref and not (project or before) and (earlier := _forgotten_already(history, ref)):
            return _forget_again(
                request, *earlier, read_synced, dry_run=dry_run, with_saved=with_saved
            )
        tombstone, covered = _plan(request, history, ref, project, before)
        sessions, visitors = list(covered.values()), _visitors(history, tombstone)
    derived = find_derived_items(
        request, refs := [one.ref for one in sessions], before, read_synced
    )
    if dry_run:
        return ForgetResult(sessions, None, visitors, derived)
    # First, since only the sessions lead to these.
    erase_derived_items(request, refs, [one for one in derived if one.should_erase(with_saved)])
    with guard_history_access(request):
        forgotten = _erase(request, ref, project, before)
    erase_observations(request, [one.ref for one in forgotten.sessions])
    return replace(forgotten, derived=derived)


def _forgotten_already(history: History, ref: str) -> tuple[str, int] | None:
    """Its ref and its tombstone. The start of an id stands first for a session that is held."""
    agent, start = history.split_ref(ref)
    if len(found := find_forgotten_sessions(history.db, agent, start)) != 1:
        return None
    with suppress(NoMatch):
        row, _ = history.resolve_ref(ref, include_hidden=True)
        if found[0][0].partition(":")[2] != start or history.load_sessions([row])[row].id == start:
            return None
    return found[0]


def _forget_again(
    request: Request,
    session: str,
    tombstone: int,
    read_synced: SyncedFiles,
    *,
    dry_run: bool,
    with_saved: bool,
) -> ForgetResult:
    """Erase what was kept the first time, or was out of reach."""
    if not (derived := find_derived_items(request, [session], None, read_synced)):
        raise NoMatch(f"{session} is forgotten already.")
    if not dry_run:
        erase_derived_items(
            request, [session], [one for one in derived if one.should_erase(with_saved)]
        )
        erase_observations(request, [session])
    return ForgetResult([], None if dry_run else tombstone, [], derived)


def _refuse_other_kinds(ref: str) -> None:
    if ref.startswith("fact:"):
        raise BadInput("This erases sessions. For a fact, use `facts.archive` or `facts.purge`.")
    if ref.startswith("digest:"):
        raise BadInput("Forget the session that it was drawn from, or delete it from its file.")
    if ref.startswith(("task:", "capture:")):
        raise BadInput(
            "`forget` is for sessions and facts. Use `task cancel` or `cap archive`, or "
            "delete the entry and its Log lines from the file that `current-project` names."
        )


def _resolved(request: Request, history: History, ref: str) -> tuple[int, int | None]:
    """A word that names no session may be a slip for a fact."""
    try:
        return history.resolve_ref(ref, include_hidden=True)
    except NoMatch as no_session:
        if ":" not in ref and has_memory(request):
            try:
                FactStore(RequestContext(request._replace(project=None))).find(ref)
            except NoMatch as no_fact:
                raise NoMatch(f"{no_session} {no_fact}") from None
        raise


def _plan(
    request: Request,
    history: History,
    ref: str | None,
    project: str | None,
    before: datetime | None,
) -> tuple[Tombstone, dict[int, Session]]:
    if ref is None and project is None and before is None:
        raise BadInput("Say what to forget: a session's ref, a project or a date.")
    tombstone = Tombstone(created=to_milliseconds(aware_or_now(None)))
    if project is not None:
        project = resolve_history_project(request, history, project)
        if not (places := history.projects.checkout_ids_of(project)):
            raise NotFound(f"History has no session of {project}.")
        tombstone = tombstone._replace(checkout_id=places[0])
    if ref is not None:
        row, thread = _resolved(request, history, ref)
        session = history.load_sessions([row])[row]
        if thread is not None:
            raise BadInput(f"{ref} is a subagent of {session.ref}. Forget that session.")
        if project not in (None, session.project):
            raise BadInput(f"{session.ref} is in the project {session.project}, not {project}.")
        tombstone = tombstone._replace(agent=session.agent, session=session.id, checkout_id=None)
    if before is not None:
        if to_milliseconds(before) > tombstone.created:
            raise BadInput("That time is in the future, so nothing would be recorded until then.")
        tombstone = tombstone._replace(before=to_milliseconds(before))
    return tombstone, history.load_sessions(find_covered_sessions(history.db, tombstone))


def _visitors(history: History, tombstone: Tombstone) -> list[Session]:
    if tombstone.checkout_id is None:
        return []
    rows = find_visiting_sessions(history.db, history.projects.checkouts[tombstone.checkout_id][1])
    return list(history.load_sessions(rows).values())


def _erase(
    request: Request, ref: str | None, project: str | None, before: datetime | None
) -> ForgetResult:
    """It is planned again under the lock, since more may have been indexed meanwhile."""
    environment = request.environment
    settings = load_settings(environment.config_file)
    with open_history_for_write(environment, timeout=HISTORY_WRITE_TIMEOUT) as db:
        tombstone, sessions = _plan(
            request, History(db, environment, settings), ref, project, before
        )
        also = _visitors(History(db, environment, settings), tombstone)
        id = erase_from_history(db, tombstone, sessions)
        try:
            finish_forgetting(db, environment)
        finally:
            refresh_history_index(db, environment)
        update_digests(db, request)  # What is left of a session, and its forks, are drawn again.
        scrub_memory_index(environment.cache_dir)
    run_pending_catch_ups(environment)
    return ForgetResult(list(sessions.values()), id, also)


def describe_tombstones(request: Request) -> list[TombstoneInfo]:
    with open_history_as_owner(request) as history:
        places, held = load_checkouts(history.db), load_tombstones(history.db)
    return [
        TombstoneInfo(
            id=one.id,
            ref=f"{one.agent}:{one.session}" if one.session else None,
            project=places[one.checkout_id][1] if one.checkout_id else None,
            before=None if one.before is None else from_milliseconds(one.before),
            created=from_milliseconds(one.created),
        )
        for one in held
    ]


def lift_tombstone(request: Request, tombstone: int) -> None:
    with (
        guard_history_access(request),
        open_history_for_write(request.environment, timeout=HISTORY_WRITE_TIMEOUT) as db,
    ):
        remove_tombstone(db, tombstone)
