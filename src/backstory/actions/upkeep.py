"""What keeps `memory/` in order: `consolidate` on request, and a lighter round after each turn."""

import time
from contextlib import nullcontext, suppress

from backstory.actions import knowledge
from backstory.actions.desk import TaskStore
from backstory.actions.facts import consolidating
from backstory.actions.facts.committing import commit_memory_changes
from backstory.actions.facts.consolidating import ConsolidateResult
from backstory.actions.facts.shelves import FactStore
from backstory.actions.facts.writing import FactWriter
from backstory.actions.locking import memory_lock
from backstory.actions.request import Request
from backstory.actions.standpoint import RequestContext
from backstory.base.access import path_exists
from backstory.base.errors import BackstoryError, BadInput, LockBusy, ModelError, StoreError
from backstory.search import models, vectors
from backstory.search.fact_index import FactIndex
from backstory.search.knowledge import MemoryIndex, query_memory_index
from backstory.work import captures

_WAIT_SECONDS = 20
_EMBEDDING_SECONDS = 3_600


def consolidate_memory(
    request: Request, scope: str | None, min_count: int | None, *, dry_run: bool
) -> ConsolidateResult:
    if min_count is not None and min_count < 1:
        raise BadInput("The count must be at least 1.")
    shelves = FactStore(RequestContext(request))
    shelves.folders_to_change(scope)
    if shelves.is_owner and not dry_run:
        _notice_sessions(request, None)
    with nullcontext() if dry_run else memory_lock(request):
        writer = FactWriter(FactStore(RequestContext(request)))
        wanted = writer.fact_store.folders_to_change(scope)
        if not dry_run:
            _commit(writer)
        count = min_count or writer.ctx.settings.facts_min_count
        result = consolidating.consolidate_facts(writer, wanted, count, dry_run=dry_run)
        for project in filter(None, (shelf.project for shelf in wanted)):
            try:
                result.cleaned.extend(_clean_captures(TaskStore(request), project, dry_run=dry_run))
            except BackstoryError as error:
                request.notify(f"Not cleaned: {error}")
    if (
        shelves.is_owner
        and scope in (None, "all")
        and path_exists(request.environment.history_file)
    ):
        result.aged.extend(_age_digest(request, dry_run=dry_run))
    return result


def _age_digest(request: Request, *, dry_run: bool) -> list[str]:
    from backstory.actions.digests import face, summarising
    from backstory.actions.digests.keeping import DigestOptions

    if not dry_run:
        summarising.summarize_pending(request)
    return [
        one.session
        for one in face.lock_and_update_digests(
            request, DigestOptions(age_all=True, dry_run=dry_run)
        ).aged_out
    ]


def _clean_captures(desk: TaskStore, project: str, *, dry_run: bool) -> list[str]:
    board = desk.get_board(project)
    stray = [
        one
        for one in board.captures.values()
        if one.is_active and captures.has_tool_call_markup(one)
    ]
    if stray and not dry_run:
        draft = desk.begin_edit(board)
        for one in stray:
            captures.strip_tool_call_markup(draft, one)
        desk.save(draft)
    return [f"capture:{one.id}" for one in stray]


def _commit(writer: FactWriter) -> None:
    try:
        commit_memory_changes(writer)
    except StoreError as error:
        writer.ctx.request.notify(f"Not committed: {error}")


def _notice_sessions(request: Request, deadline: float | None) -> None:
    if RequestContext(request).settings.facts_from_sessions:
        from backstory.actions.facts.noticing import extract_observations

        try:
            extract_observations(request, deadline)
        except ModelError as error:
            request.notify(str(error))


def run_memory_maintenance(request: Request, deadline: float | None = None) -> None:
    """Commit, promote what has passed the gate, and bring the index up to date for the hooks.

    `deadline`, on the monotonic clock, marks the background job, which alone may call the model.
    """
    _tend(request)
    desk = TaskStore(request)

    def refresh(index: MemoryIndex) -> None:
        FactIndex(index).refresh(FactStore(desk).all_folders(), drop_others=True)
        knowledge.refresh_board_index(desk, index)
        if models.is_semantic_enabled(desk.settings) and vectors.has_missing_vectors(
            index, desk.settings
        ):
            held = models.SemanticModels(
                desk.environment, desk.settings, request.notify, not deadline
            )
            if embedder := held.get_embedder():
                vectors.MemoryVectors(embedder, desk.settings).catch_up(
                    index, deadline - time.monotonic() if deadline else _EMBEDDING_SECONDS
                )

    query_memory_index(desk.environment.cache_dir, refresh)
    if deadline and desk.settings.facts_from_sessions:
        _notice_sessions(request, deadline)
        _tend(request)


def _tend(request: Request) -> None:
    with suppress(LockBusy), memory_lock(request, timeout=_WAIT_SECONDS):
        writer = FactWriter(FactStore(RequestContext(request)))
        _commit(writer)
        count = writer.ctx.settings.facts_min_count
        consolidating.consolidate_facts(
            writer, writer.fact_store.readable_folders(), count, dry_run=False, only_promote=True
        )
