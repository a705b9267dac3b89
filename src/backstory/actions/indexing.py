"""Catch up: transcripts into the archive, and the archive into the postings and the digest."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

from backstory.actions import archive, writer
from backstory.actions.digests.rounds import update_digests
from backstory.actions.rebuilding import finish_forgetting
from backstory.actions.request import Request, make_background_request
from backstory.actions.stores_in_use import has_memory
from backstory.agents import signs
from backstory.agents.speaker import prune_speakers
from backstory.base.environment import Environment
from backstory.base.errors import BackstoryError, LockBusy
from backstory.base.files import remove_temp_files
from backstory.base.settings import Settings, load_settings
from backstory.context.injections import InjectionLog
from backstory.history.ingest import HistoryIngest, IndexProgress
from backstory.history.problems import TranscriptProblem
from backstory.history.sessions import History
from backstory.history.sources import AgentSources, summarize_sources
from backstory.search import models
from backstory.search.indexing import HistoryIndexWriter
from backstory.search.postings import HistoryIndexUnusable


@dataclass(frozen=True)
class IndexReport:
    sessions: int
    """The total now held."""
    by_agent: dict[str, int]
    files_read: int
    bytes_read: int
    problems: list[TranscriptProblem]


def index_everything(
    request: Request,
    *,
    timeout: float,
    progress: Callable[[IndexProgress], None] | None,
    vectors: bool | Callable[[int, int], None],
) -> IndexReport:
    """The history, then the other stores, then the vectors."""
    with archive.guard_history_access(request):
        report = index_history(
            request.environment, timeout=timeout, request=request, progress=progress
        )
    try:
        if has_memory(request):
            from backstory.actions import upkeep

            upkeep.run_memory_maintenance(request.for_maintenance())
    except BackstoryError as error:
        request.notify(f"Tasks, captures and facts were passed over: {error}")
    if vectors and models.is_semantic_enabled(load_settings(request.environment.config_file)):
        from backstory.actions.embedding import embed_history

        embed_history(request, progress=vectors if callable(vectors) else None)
    return report


def list_sources(request: Request) -> list[AgentSources]:
    environment = request.environment
    settings = load_settings(environment.config_file)
    with archive.open_history_as_owner(request) as history:
        return summarize_sources(
            history.db, environment, settings, request.cwd, history.count_by_agent()
        )


def index_history(
    environment: Environment,
    *,
    timeout: float,
    request: Request | None,
    progress: Callable[[IndexProgress], None] | None = None,
    deadline: float | None = None,
) -> IndexReport:
    """Stops after the batch that passes `deadline`, a time on the monotonic clock.

    The digest follows, by the clock of `request`, unless that is None.
    """
    report = _index_once(environment, timeout, request, progress, deadline)
    run_pending_catch_ups(environment, deadline)
    return report


def run_pending_catch_ups(environment: Environment, deadline: float | None = None) -> None:
    """Catch up for as long as somebody asks, unless another writer is there to do it."""
    with suppress(LockBusy):
        while writer.is_catch_up_requested(environment) and not _has_passed(deadline):
            _index_once(environment, 0, make_background_request(environment), None, deadline)


def _has_passed(deadline: float | None) -> bool:
    return deadline is not None and time.monotonic() > deadline


def _index_once(
    environment: Environment,
    wait: float,
    request: Request | None,
    progress: Callable[[IndexProgress], None] | None,
    deadline: float | None,
) -> IndexReport:
    settings, cwd = load_settings(environment.config_file), request.cwd if request else None
    with writer.open_history_for_write(environment, timeout=wait) as db:
        writer.clear_catch_up_request(environment)
        finish_forgetting(db, environment)
        ingest = HistoryIngest(db, environment, settings, cwd)
        try:
            _run(db, environment, ingest, progress, deadline)
        except HistoryIndexUnusable:  # Damage that only writing brought out. They are made anew.
            _run(db, environment, HistoryIngest(db, environment, settings, cwd), progress, deadline)
        if not _has_passed(deadline):
            signs.record_run(environment, signs.INDEX_MARKER)
        InjectionLog(environment).prune()
        prune_speakers(environment)
        for root in (environment.state_dir, environment.cache_dir):
            with suppress(OSError):
                for folder in (root, *root.glob("*/")):
                    remove_temp_files(folder, older_than=3_600)  # No write takes an hour.
        if request:
            update_digests(db, request, deadline=deadline)
        by_agent = History(db, environment, Settings()).count_by_agent()
        done = ingest.progress
        return IndexReport(
            sum(by_agent.values()),
            by_agent,
            done.files_done,
            done.bytes_done,
            ingest.list_problems(),
        )


def _run(
    db: sqlite3.Connection,
    environment: Environment,
    ingest: HistoryIngest,
    progress: Callable[[IndexProgress], None] | None,
    deadline: float | None,
) -> None:
    with HistoryIndexWriter(db, environment) as postings, closing(ingest.run_batches()) as batches:
        postings.catch_up()
        for done in batches:
            postings.catch_up()
            if progress:
                progress(done)
            if _has_passed(deadline):
                break
