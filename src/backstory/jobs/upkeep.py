"""Keep `memory/` in order: `consolidate` on request, and a lighter round after each turn."""

import time
from contextlib import nullcontext, suppress

from backstory.core.errors import BackstoryError, BadInput, LockBusy, ModelError, StoreError
from backstory.core.files import path_exists
from backstory.digest.update import DigestOptions
from backstory.facts.consolidate import ConsolidateResult, consolidate_facts
from backstory.facts.index import FactIndex
from backstory.facts.store import FactStore
from backstory.facts.writer import FactWriter, commit_memory_changes
from backstory.jobs.index import lock_and_update_digests, summarize_pending
from backstory.jobs.lessons import review_lessons
from backstory.projects.request_context import RequestContext
from backstory.records.keep import commit_memory
from backstory.search.refresh import refresh_board_index
from backstory.search.semantic.models import SemanticModels, is_semantic_enabled
from backstory.search.semantic.vectors import MemoryVectors, has_missing_vectors
from backstory.store.memory_index import MemoryIndex, query_memory_index
from backstory.store.request import Request
from backstory.store.transaction import memory_lock
from backstory.tasks.captures import has_tool_call_markup, strip_tool_call_markup
from backstory.tasks.store import TaskStore

_LOCK_TIMEOUT_SECONDS = 20
_MAX_EMBEDDING_SECONDS = 3_600


def consolidate_memory(
    request: Request, scope: str | None, min_count: int | None, *, dry_run: bool
) -> ConsolidateResult:
    """Consolidate facts and clean captures in `scope`. If that is everything, age the digest."""
    if min_count is not None and min_count < 1:
        raise BadInput("The count must be at least 1.")
    fact_store = FactStore(RequestContext(request))
    fact_store.folders_to_change(scope)  # Refuse a wrong scope before any work is done.
    if fact_store.is_owner and not dry_run:
        _extract_observations(request, deadline=None)
    with nullcontext() if dry_run else memory_lock(request):
        writer = FactWriter(FactStore(RequestContext(request)))
        folders = writer.fact_store.folders_to_change(scope)
        if not dry_run:
            _commit_or_warn(writer)
        min_count = min_count or writer.ctx.settings.facts_min_count
        result = consolidate_facts(writer, folders, min_count, dry_run=dry_run)
        for project in filter(None, (folder.project for folder in folders)):
            try:
                result.cleaned.extend(_clean_captures(TaskStore(request), project, dry_run=dry_run))
            except BackstoryError as error:
                request.notify(f"Not cleaned: {error}")
    includes_digest = fact_store.is_owner and scope in (None, "all")
    if includes_digest and path_exists(request.environment.history_file):
        if not dry_run:
            summarize_pending(request)
            review_lessons(request)
        update = lock_and_update_digests(request, DigestOptions(age_all=True, dry_run=dry_run))
        result.aged.extend(entry.session for entry in update.aged_out)
    return result


def run_memory_maintenance(request: Request, deadline: float | None = None) -> None:
    """Commit `memory/`, promote observations to facts, and update the memory index for the hooks.

    `deadline`, on the monotonic clock, marks the background job, which alone may call the model.
    """
    _commit_and_promote(request)
    task_store = TaskStore(request)

    def refresh(index: MemoryIndex) -> None:
        FactIndex(index).refresh(FactStore(task_store).all_folders(), drop_others=True)
        refresh_board_index(task_store, index)
        settings = task_store.settings
        if is_semantic_enabled(settings) and has_missing_vectors(index, settings):
            environment = task_store.environment
            models = SemanticModels(environment, settings, request.notify, retry=not deadline)
            if embedder := models.get_embedder():
                vectors = MemoryVectors(embedder, settings)
                seconds = deadline - time.monotonic() if deadline else _MAX_EMBEDDING_SECONDS
                vectors.catch_up(index, seconds)

    query_memory_index(task_store.environment.cache_dir, refresh)
    if deadline and task_store.settings.facts_from_sessions:
        _extract_observations(request, deadline)
        _commit_and_promote(request)


def _clean_captures(task_store: TaskStore, project: str, *, dry_run: bool) -> list[str]:
    """Strip stray tool-call markup from a project's active captures, and return their refs."""
    board = task_store.get_board(project)
    active = (capture for capture in board.captures.values() if capture.is_active)
    captures = list(filter(has_tool_call_markup, active))
    if captures and not dry_run:
        edit = task_store.begin_edit(board)
        for capture in captures:
            strip_tool_call_markup(edit, capture)
        task_store.save(edit)
    return [f"capture:{capture.id}" for capture in captures]


def _commit_or_warn(writer: FactWriter) -> None:
    """Commit the uncommitted changes to memory, and notify the user if the store fails to."""
    try:
        if writer.fact_store.is_owner:
            commit_memory(TaskStore(writer.ctx.request))
        else:
            commit_memory_changes(writer)
    except StoreError as error:
        writer.ctx.request.notify(f"Not committed: {error}")


def _extract_observations(request: Request, deadline: float | None) -> None:
    """Have the model draw observations from sessions, if that is on. A failure is a warning."""
    if RequestContext(request).settings.facts_from_sessions:
        from backstory.facts.extract import extract_observations

        try:
            extract_observations(request, deadline)
        except ModelError as error:
            request.notify(str(error))


def _commit_and_promote(request: Request) -> None:
    """Commit `memory/` and promote the observations that qualify, unless the lock stays busy."""
    with suppress(LockBusy), memory_lock(request, timeout=_LOCK_TIMEOUT_SECONDS):
        writer = FactWriter(FactStore(RequestContext(request)))
        _commit_or_warn(writer)
        folders = writer.fact_store.readable_folders()
        min_count = writer.ctx.settings.facts_min_count
        consolidate_facts(writer, folders, min_count, dry_run=False, only_promote=True)
