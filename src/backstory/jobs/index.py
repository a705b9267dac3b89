"""Catch up: transcripts into the archive, and the archive into the postings and the digest."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from backstory.context.injections import InjectionLog
from backstory.core.errors import LockBusy, ModelError
from backstory.core.files import path_exists, remove_temp_files
from backstory.core.paths import Environment
from backstory.core.settings import Settings, load_settings
from backstory.core.time import aware_or_now
from backstory.digest.entries import DigestEntry
from backstory.digest.index import has_applied_exclusions
from backstory.digest.locations import DigestLocator
from backstory.digest.summarize import list_pending_summaries, write_summary
from backstory.digest.update import (
    DigestOptions,
    DigestUpdateResult,
    erase_from_digests,
    update_digests,
)
from backstory.history.access import HISTORY_WRITE_TIMEOUT, open_history, open_history_as_owner
from backstory.history.forget import list_pending_scrubs, scrub_history
from backstory.history.ingest import HistoryIngest, IndexProgress
from backstory.history.reader import History
from backstory.history.repair import remove_damaged_copies
from backstory.history.sources import AgentSources, summarize_sources
from backstory.history.transcripts import TranscriptProblem
from backstory.projects.request_context import RequestContext
from backstory.search.history_index import HistoryIndexUnusable
from backstory.search.history_writer import HistoryIndexWriter, remove_stale_indexes
from backstory.store import log
from backstory.store.digest_positions import DigestKey
from backstory.store.locks import clean_backup_workspace, file_lock
from backstory.store.markers import INDEX_MARKER, record_run
from backstory.store.request import OWNER, Request, prune_speakers
from backstory.store.state import is_switched_on
from backstory.store.transaction import (
    clear_catch_up_request,
    is_catch_up_requested,
    open_history_for_write,
)

# Bring what is derived from the archive in step with it. The caller holds the writer's lock.


def refresh_history_index(db: sqlite3.Connection, environment: Environment) -> None:
    with HistoryIndexWriter(db, environment) as postings:
        postings.catch_up()


def finish_forgetting(db: sqlite3.Connection, environment: Environment) -> None:
    """Erase every copy of what the archive has dropped. After a kill, the next writer does."""
    clean_backup_workspace(environment)
    if refs := list_pending_scrubs(db):
        remove_stale_indexes(db, environment)
        remove_damaged_copies(environment.history_file)
        InjectionLog(environment).erase(set(refs))
        erase_from_digests(environment, refs)
        log.erase(environment.logs_dir)  # An error's message may quote anything.
        scrub_history(db)


def make_background_request(environment: Environment) -> Request:
    """For work in the background. Each remark is logged, once."""

    def notify(remark: str) -> None:

        if all(one["message"] != remark for one in log.read_errors(environment.logs_dir)[-20:]):
            log.report_error(environment.logs_dir, "background job", remark)

    return Request(environment, None, lambda: aware_or_now(None), str, notify, principal=OWNER)


@dataclass(frozen=True)
class IndexReport:
    sessions: int
    """The total now held."""
    by_agent: dict[str, int]
    files_read: int
    bytes_read: int
    problems: list[TranscriptProblem]


def list_sources(request: Request) -> list[AgentSources]:
    environment = request.environment
    settings = load_settings(environment.config_file)
    with open_history_as_owner(request) as history:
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
        while is_catch_up_requested(environment) and not _has_passed(deadline):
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
    with open_history_for_write(environment, timeout=wait) as db:
        clear_catch_up_request(environment)
        finish_forgetting(db, environment)
        ingest = HistoryIngest(db, environment, settings, cwd)
        try:
            _run(db, environment, ingest, progress, deadline)
        except HistoryIndexUnusable:  # Damage that only writing brought out. They are made anew.
            _run(db, environment, HistoryIngest(db, environment, settings, cwd), progress, deadline)
        if not _has_passed(deadline):
            record_run(environment, INDEX_MARKER)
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


@contextmanager
def open_digests(request: Request) -> Iterator[tuple[DigestLocator, History]]:
    """For reading. What a new exclusion covers leaves the digest first."""
    at = RequestContext(request)
    if path_exists(at.environment.history_file) and not has_applied_exclusions(
        at.environment.cache_dir, at.settings
    ):
        lock_and_update_digests(request, DigestOptions())
    with open_history(at.environment, at.settings) as history:
        yield DigestLocator(at, history), history


def lock_and_update_digests(request: Request, asked: DigestOptions) -> DigestUpdateResult:
    with open_history_for_write(request.environment, timeout=HISTORY_WRITE_TIMEOUT) as db:
        kept = update_digests(db, request, asked)
    run_pending_catch_ups(request.environment)
    return kept


_OVERTIME = 60  # Seconds, of the job's grace. Otherwise the longest timeout would never fit.


def summarize_pending(
    request: Request, deadline: float | None = None
) -> list[tuple[str, DigestEntry]]:
    """`deadline` marks the background job, which leaves the work to another that is at it.

    That one looks again after it has let go, so nothing is left behind. A failure is a remark.
    """
    written: list[tuple[str, DigestEntry]] = []
    lock = request.environment.state_dir / "summaries.lock"
    try:
        while _next(request, deadline):
            with file_lock(lock, timeout=0 if deadline else HISTORY_WRITE_TIMEOUT):
                while key := _next(request, deadline):
                    entries, failure = write_summary(request, key)
                    run_pending_catch_ups(request.environment, deadline)
                    if failure:
                        raise failure
                    written += entries
    except LockBusy:
        pass
    except ModelError as error:
        request.notify(f"{error} The entry stays as it was drawn from the record.")
    return written


def _next(request: Request, deadline: float | None) -> DigestKey | None:
    at = RequestContext(request)
    is_late = deadline and time.monotonic() + at.settings.summarizer_timeout > deadline + _OVERTIME
    if is_late or (deadline and not is_switched_on(at.environment)):
        return None
    return next(iter(list_pending_summaries(at)), None)
