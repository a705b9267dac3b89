"""What keeps `memory/` in order: `consolidate` on request, and a lighter round after each turn."""

import time
from contextlib import nullcontext, suppress

from backstory.actions import knowledge
from backstory.actions.desk import Desk
from backstory.actions.facts import consolidating
from backstory.actions.facts.committing import commit_folder
from backstory.actions.facts.consolidating import Consolidated
from backstory.actions.facts.shelves import Shelves
from backstory.actions.facts.writing import Writer
from backstory.actions.locking import memory_lock
from backstory.actions.request import Request
from backstory.actions.standpoint import Standpoint
from backstory.base.access import is_there
from backstory.base.errors import BackstoryError, BadInput, Busy, ModelError, StoreError
from backstory.search import models, vectors
from backstory.search.fact_index import FactIndex
from backstory.search.knowledge import Knowledge, consult
from backstory.work import captures

_WAIT_SECONDS = 20
_EMBEDDING_SECONDS = 3_600


def consolidate(
    request: Request, scope: str | None, min_count: int | None, *, dry_run: bool
) -> Consolidated:
    if min_count is not None and min_count < 1:
        raise BadInput("The count must be at least 1.")
    shelves = Shelves(Standpoint(request))
    shelves.in_reach(scope)
    if shelves.is_owner and not dry_run:
        _notice_sessions(request, None)
    with nullcontext() if dry_run else memory_lock(request):
        writer = Writer(Shelves(Standpoint(request)))
        wanted = writer.shelves.in_reach(scope)
        if not dry_run:
            _commit(writer)
        count = min_count or writer.at.settings.facts_min_count
        result = consolidating.consolidate(writer, wanted, count, dry_run=dry_run)
        for project in filter(None, (shelf.project for shelf in wanted)):
            try:
                result.cleaned.extend(_clean_captures(Desk(request), project, dry_run=dry_run))
            except BackstoryError as error:
                request.notify(f"Not cleaned: {error}")
    if shelves.is_owner and scope in (None, "all") and is_there(request.environment.history_file):
        result.aged.extend(_age_digest(request, dry_run=dry_run))
    return result


def _age_digest(request: Request, *, dry_run: bool) -> list[str]:
    from backstory.actions.digests import face, summarising
    from backstory.actions.digests.keeping import Asked

    if not dry_run:
        summarising.summarise(request)
    return [one.session for one in face.keep(request, Asked(age_all=True, dry_run=dry_run)).aged]


def _clean_captures(desk: Desk, project: str, *, dry_run: bool) -> list[str]:
    board = desk.board(project)
    stray = [
        one for one in board.captures.values() if one.is_active and captures.has_stray_call(one)
    ]
    if stray and not dry_run:
        draft = desk.draft(board)
        for one in stray:
            captures.strip_stray_call(draft, one)
        desk.save(draft)
    return [f"capture:{one.id}" for one in stray]


def _commit(writer: Writer) -> None:
    try:
        commit_folder(writer)
    except StoreError as error:
        writer.at.request.notify(f"Not committed: {error}")


def _notice_sessions(request: Request, deadline: float | None) -> None:
    if Standpoint(request).settings.facts_from_sessions:
        from backstory.actions.facts.noticing import notice_sessions

        try:
            notice_sessions(request, deadline)
        except ModelError as error:
            request.notify(str(error))


def catch_up(request: Request, deadline: float | None = None) -> None:
    """Commit, promote what has passed the gate, and bring the index up to date for the hooks.

    `deadline`, on the monotonic clock, marks the background job, which alone may call the model.
    """
    _tend(request)
    desk = Desk(request)

    def refresh(index: Knowledge) -> None:
        FactIndex(index).refresh(Shelves(desk).everywhere(), is_all=True)
        knowledge.refresh(desk, index)
        if models.is_wanted(desk.settings) and vectors.are_missing(index, desk.settings):
            held = models.Models(desk.environment, desk.settings, request.notify, not deadline)
            if embedder := held.embedder():
                vectors.Vectors(embedder, desk.settings).catch_up(
                    index, deadline - time.monotonic() if deadline else _EMBEDDING_SECONDS
                )

    consult(desk.environment.cache, refresh)
    if deadline and desk.settings.facts_from_sessions:
        _notice_sessions(request, deadline)
        _tend(request)


def _tend(request: Request) -> None:
    with suppress(Busy), memory_lock(request, wait=_WAIT_SECONDS):
        writer = Writer(Shelves(Standpoint(request)))
        _commit(writer)
        count = writer.at.settings.facts_min_count
        consolidating.consolidate(
            writer, writer.shelves.readable(), count, dry_run=False, only_promote=True
        )
