"""What keeps `memory/` in order: `consolidate` on request, and a lighter round after each turn."""

import time
from collections.abc import Callable
from contextlib import nullcontext, suppress

from backstory.core.errors import BackstoryError, BadInput, LockBusy, ModelError, StoreError
from backstory.core.files import path_exists
from backstory.core.settings import load_settings
from backstory.facts.consolidate import ConsolidateResult, consolidate_facts
from backstory.facts.index import FactIndex
from backstory.facts.store import FactStore
from backstory.facts.writer import FactWriter, commit_memory_changes
from backstory.history.access import guard_history_access
from backstory.history.ingest import IndexProgress
from backstory.jobs.index import IndexReport, index_history
from backstory.projects.model import has_memory
from backstory.projects.request_context import RequestContext
from backstory.search.refresh import refresh_board_index
from backstory.search.semantic import models, vectors
from backstory.store.memory_index import MemoryIndex, query_memory_index
from backstory.store.request import Request
from backstory.store.transaction import memory_lock
from backstory.tasks import captures
from backstory.tasks.store import TaskStore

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
        result = consolidate_facts(writer, wanted, count, dry_run=dry_run)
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
    from backstory.digest.update import DigestOptions
    from backstory.jobs.index import lock_and_update_digests, summarize_pending

    if not dry_run:
        summarize_pending(request)
    return [
        one.session
        for one in lock_and_update_digests(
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
        from backstory.facts.extract import extract_observations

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
        refresh_board_index(desk, index)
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
        consolidate_facts(
            writer, writer.fact_store.readable_folders(), count, dry_run=False, only_promote=True
        )


def index_everything(
    request: Request,
    *,
    timeout: float,
    progress: Callable[[IndexProgress], None] | None,
    vectors: bool | Callable[[int, int], None],
) -> IndexReport:
    """The history, then the other stores, then the vectors."""
    with guard_history_access(request):
        report = index_history(
            request.environment, timeout=timeout, request=request, progress=progress
        )
    try:
        if has_memory(request):
            run_memory_maintenance(request.for_maintenance())
    except BackstoryError as error:
        request.notify(f"Tasks, captures and facts were passed over: {error}")
    if vectors and models.is_semantic_enabled(load_settings(request.environment.config_file)):
        from backstory.search.semantic.vectors import embed_history

        embed_history(request, progress=vectors if callable(vectors) else None)
    return report
