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
from backstory.store.transaction import open_locked_history


@dataclass(frozen=True)
class ForgetResult:
    """What forgetting erased, or in a dry run would erase."""

    sessions: list[Session]
    """The sessions that lose something. One that spans a `before` date keeps its later part.

    Empty if the session had been forgotten before, so that only `derived` was left.
    """
    tombstone: int | None
    """The tombstone's id, or None after a dry run."""
    visitors: list[Session]
    """Sessions that began outside a forgotten project and touched it. They are not erased."""
    derived: Sequence[DerivedItem] = ()
    """What came from these sessions. The automatic items are erased with them."""


@dataclass(frozen=True)
class TombstoneInfo:
    """A rule that keeps a forgotten session, project or period from being indexed again."""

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
) -> ForgetResult:
    """Erase a session, a project's sessions or all before a time, and leave a tombstone.

    What was derived from them automatically is erased too. With `with_saved`, so are the facts and
    captures that somebody chose to save in them.
    """
    _require_session_ref(ref.strip() if ref else "")
    with open_history_as_owner(request) as history:
        require_readable(request.environment)
        forgotten = _find_forgotten(history, ref) if ref and not (project or before) else None
        if forgotten:
            return _forget_again(request, *forgotten, dry_run=dry_run, with_saved=with_saved)
        tombstone, sessions = _plan_tombstone(request, history, ref, project, before)
        visitors = _find_visitors(history, tombstone)
    refs = [session.ref for session in sessions.values()]
    derived = find_derived_items(request, refs, before)
    if dry_run:
        return ForgetResult(
            list(sessions.values()), tombstone=None, visitors=visitors, derived=derived
        )
    # The derived items go first, because they can only be found through the sessions.
    erase_derived_items(request, refs, [item for item in derived if item.should_erase(with_saved)])
    with guard_history_access(request):
        result = _erase_sessions(request, ref, project, before)
    erase_observations(request, [session.ref for session in result.sessions])
    return replace(result, derived=derived)


def describe_tombstones(request: Request) -> list[TombstoneInfo]:
    """List the history's tombstones, each with the session, project or period that it covers."""
    with open_history_as_owner(request) as history:
        projects = {id: project for id, (_, project) in load_checkouts(history.db).items()}
        tombstones = load_tombstones(history.db)
    return [
        TombstoneInfo(
            id=tombstone.id,
            ref=f"{tombstone.agent}:{tombstone.session}" if tombstone.session else None,
            project=projects[tombstone.checkout_id] if tombstone.checkout_id else None,
            before=None if tombstone.before is None else from_milliseconds(tombstone.before),
            created=from_milliseconds(tombstone.created),
        )
        for tombstone in tombstones
    ]


def lift_tombstone(request: Request, tombstone_id: int) -> None:
    """Remove a tombstone, so that the sessions that it covered can be indexed again."""
    with (
        guard_history_access(request),
        open_locked_history(request.environment, timeout=HISTORY_WRITE_TIMEOUT) as db,
    ):
        remove_tombstone(db, tombstone_id)


def _require_session_ref(ref: str) -> None:
    """Refuse the ref of a fact, digest entry, task or capture, and say what to use instead."""
    if ref.startswith("fact:"):
        raise BadInput("This erases sessions. For a fact, use `facts.archive` or `facts.purge`.")
    if ref.startswith("digest:"):
        raise BadInput("Forget the session that it was drawn from, or delete it from its file.")
    if ref.startswith(("task:", "capture:")):
        raise BadInput("`forget` is for sessions and facts. Use `task delete` or `cap delete`.")


def _find_forgotten(history: History, ref: str) -> tuple[str, int] | None:
    """Return the full ref and the tombstone's id, if `ref` names one session already forgotten.

    If `ref` also fits a session that is still in the history, that session is meant. The exception
    is a `ref` that is the forgotten session's whole id, and only the start of the other's.
    """
    agent, id_prefix = history.split_ref(ref)
    matches = find_forgotten_sessions(history.db, agent, id_prefix)
    if len(matches) != 1:
        return None
    forgotten_ref, tombstone_id = matches[0]
    with suppress(NoMatch):
        row, _ = history.resolve_ref(ref, include_hidden=True)
        is_whole_id = forgotten_ref.partition(":")[2] == id_prefix
        if not is_whole_id or history.load_sessions([row])[row].id == id_prefix:
            return None
    return forgotten_ref, tombstone_id


def _forget_again(
    request: Request,
    ref: str,
    tombstone_id: int,
    *,
    dry_run: bool,
    with_saved: bool,
) -> ForgetResult:
    """Erase a forgotten session's derived items that were kept, or out of reach, the first time."""
    derived = find_derived_items(request, [ref], before=None)
    if not derived:
        raise NoMatch(f"{ref} is forgotten already.")
    if not dry_run:
        to_erase = [item for item in derived if item.should_erase(with_saved)]
        erase_derived_items(request, [ref], to_erase)
        erase_observations(request, [ref])
    return ForgetResult(
        sessions=[], tombstone=None if dry_run else tombstone_id, visitors=[], derived=derived
    )


def _resolve_session(request: Request, history: History, ref: str) -> tuple[int, int | None]:
    """Return the row and the subagent thread, if any, that a ref names.

    A bare word may be a mistyped slug, so if it names no fact either, the error says both.
    """
    try:
        return history.resolve_ref(ref, include_hidden=True)
    except NoMatch as no_session:
        if ":" not in ref and has_memory(request):
            try:
                FactStore(RequestContext(request._replace(project=None))).find(ref)
            except NoMatch as no_fact:
                raise NoMatch(f"{no_session} {no_fact}") from None
        raise


def _plan_tombstone(
    request: Request,
    history: History,
    ref: str | None,
    project: str | None,
    before: datetime | None,
) -> tuple[Tombstone, dict[int, Session]]:
    """Check what is to be forgotten. Return its unsaved tombstone, and its sessions by row."""
    if ref is None and project is None and before is None:
        raise BadInput("Say what to forget: a session's ref, a project or a date.")
    tombstone = Tombstone(created=to_milliseconds(aware_or_now(None)))
    if project is not None:
        project = resolve_history_project(request, history, project)
        checkout_ids = history.projects.checkout_ids_for_project(project)
        if not checkout_ids:
            raise NotFound(f"History has no session of {project}.")
        tombstone = tombstone._replace(checkout_id=checkout_ids[0])
    if ref is not None:
        row, thread = _resolve_session(request, history, ref)
        session = history.load_sessions([row])[row]
        if thread is not None:
            raise BadInput(f"{ref} is a subagent of {session.ref}. Forget that session.")
        if project is not None and project != session.project:
            raise BadInput(f"{session.ref} is in the project {session.project}, not {project}.")
        tombstone = tombstone._replace(agent=session.agent, session=session.id, checkout_id=None)
    if before is not None:
        if to_milliseconds(before) > tombstone.created:
            raise BadInput("That time is in the future, so nothing would be recorded until then.")
        tombstone = tombstone._replace(before=to_milliseconds(before))
    return tombstone, history.load_sessions(find_covered_sessions(history.db, tombstone))


def _find_visitors(history: History, tombstone: Tombstone) -> list[Session]:
    """List the sessions that began elsewhere and touched the tombstone's project, if it has one."""
    if tombstone.checkout_id is None:
        return []
    _, project = history.projects.checkouts[tombstone.checkout_id]
    return list(history.load_sessions(find_visiting_sessions(history.db, project)).values())


def _erase_sessions(
    request: Request, ref: str | None, project: str | None, before: datetime | None
) -> ForgetResult:
    """Erase the sessions from the history, its index and the digest, under the history's lock."""
    environment = request.environment
    settings = load_settings(environment.config_file)
    with open_locked_history(environment, timeout=HISTORY_WRITE_TIMEOUT) as db:
        # Plan again, because more may have been indexed before the lock was taken.
        history = History(db, environment, settings)
        tombstone, sessions = _plan_tombstone(request, history, ref, project, before)
        visitors = _find_visitors(history, tombstone)
        tombstone_id = erase_from_history(db, tombstone, sessions)
        try:
            finish_forgetting(db, environment)
        finally:
            refresh_history_index(db, environment)
        update_digests(db, request)  # Digest again what is left of each session, and its forks.
        scrub_memory_index(environment.cache_dir)
    run_pending_catch_ups(environment)
    return ForgetResult(list(sessions.values()), tombstone_id, visitors)
