"""Catch up: read transcripts into the archive, and update the history index and the digest.

This also finishes an interrupted `forget`, and has the model write the summaries that are due.
"""

import shutil
import sqlite3
import time
from collections.abc import Callable, Container, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from backstory.context.injections import InjectionLog
from backstory.core.detach import MODEL_CALL_PREFIX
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
    rewrite_digest_entries,
    update_digests,
)
from backstory.history.access import HISTORY_WRITE_TIMEOUT, open_history, open_history_as_owner
from backstory.history.forget import list_pending_scrubs, scrub_history
from backstory.history.ingest import HistoryIngest, IndexProgress
from backstory.history.joins import erase_evidence, update_joins
from backstory.history.reader import History
from backstory.history.repair import remove_damaged_copies
from backstory.history.sources import AgentSources, summarize_sources
from backstory.history.transcripts import TranscriptProblem
from backstory.history.upgrade import clear_cleaned_sessions, list_cleaned_sessions, upgrade_history
from backstory.lessons.learn import update_lessons
from backstory.lessons.store import erase_lesson_cache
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
    open_locked_history,
)

_MAX_TEMP_FILE_SECONDS = 3_600  # No write takes an hour.
# A model call may run this far past the job's deadline. Otherwise the longest timeout never fits.
_GRACE_SECONDS = 60
_SWITCH_TIMEOUT = 10  # In seconds. A person is waiting.


@dataclass(frozen=True)
class IndexReport:
    """What one run of indexing read, and what the archive holds after it."""

    sessions: int
    """How many the archive holds in all."""
    by_agent: dict[str, int]
    files_read: int
    bytes_read: int
    problems: list[TranscriptProblem]


def refresh_history_index(db: sqlite3.Connection, environment: Environment) -> None:
    """Bring the history index in step with the archive. The caller holds the history's lock."""
    with HistoryIndexWriter(db, environment) as writer:
        writer.catch_up()


def finish_forgetting(db: sqlite3.Connection, environment: Environment) -> None:
    """Erase every copy of what the archive has dropped. The caller holds the history's lock.

    If this is interrupted, the next writer finishes it.
    """
    clean_backup_workspace(environment)
    if refs := list_pending_scrubs(db):
        for folder in environment.cache_dir.glob(f"{MODEL_CALL_PREFIX}*"):  # A kill leaves these.
            shutil.rmtree(folder, ignore_errors=True)
        erase_from_digests(environment, refs)
        _erase_copies(db, environment, refs)


def finish_upgrade(db: sqlite3.Connection, request: Request) -> None:
    """Erase every copy of what an upgrade has removed. The caller holds the history's lock."""
    if refs := list_cleaned_sessions(db):
        rewrite_digest_entries(db, request, refs)
        _erase_copies(db, request.environment, refs)
        clear_cleaned_sessions(db)


def read_stores_at_switch(environment: Environment, cwd: Path | None) -> None:
    """Read the agents' stores, whose messages may have no times, just after `off` or `on`.

    The next indexing does the rest: the logs, the history index and the digest.
    """
    settings = load_settings(environment.config_file)
    with open_locked_history(environment, timeout=_SWITCH_TIMEOUT) as db:
        upgrade_history(db)
        for _ in HistoryIngest(db, environment, settings, cwd, only_stores=True).run_batches():
            pass
    run_pending_catch_ups(environment)


def make_background_request(environment: Environment) -> Request:
    """Return a request for background work, which logs each warning unless it did so lately."""

    def log_warning(warning: str) -> None:
        recent_errors = log.read_errors(environment.logs_dir)[-20:]
        if all(error["message"] != warning for error in recent_errors):
            log.report_error(environment.logs_dir, "background job", warning)

    return Request(
        environment,
        cwd=None,
        clock=lambda: aware_or_now(None),
        fallback_session=str,
        notify=log_warning,
        principal=OWNER,
    )


def list_sources(request: Request) -> list[AgentSources]:
    """Return, for each agent, where its transcripts are and how much of them is indexed."""
    environment = request.environment
    settings = load_settings(environment.config_file)
    with open_history_as_owner(request) as history:
        session_counts = history.count_by_agent()
        return summarize_sources(history.db, environment, settings, request.cwd, session_counts)


def index_history(
    environment: Environment,
    *,
    timeout: float,
    request: Request | None,
    progress: Callable[[IndexProgress], None] | None = None,
    deadline: float | None = None,
) -> IndexReport:
    """Read what is new in the transcripts, and then update the digest if there is a `request`.

    Wait up to `timeout` seconds for the history's lock. Stop after the batch that passes
    `deadline`, a time on the monotonic clock.
    """
    report = _index_once(environment, timeout, request, progress, deadline)
    run_pending_catch_ups(environment, deadline)
    return report


def run_pending_catch_ups(environment: Environment, deadline: float | None = None) -> None:
    """Index again for as long as another process asks, unless another writer is there to do it."""
    with suppress(LockBusy):
        while is_catch_up_requested(environment) and not _has_passed(deadline):
            request = make_background_request(environment)
            _index_once(environment, timeout=0, request=request, progress=None, deadline=deadline)


@contextmanager
def open_digests(request: Request) -> Iterator[tuple[DigestLocator, History]]:
    """Open the digests for reading, after erasing from them whatever a new exclusion covers."""
    ctx = RequestContext(request)
    has_history = path_exists(ctx.environment.history_file)
    if has_history and not has_applied_exclusions(ctx.environment.cache_dir, ctx.settings):
        lock_and_update_digests(request, DigestOptions())
    with open_history(ctx.environment, ctx.settings) as history:
        yield DigestLocator(ctx, history), history


def lock_and_update_digests(request: Request, options: DigestOptions) -> DigestUpdateResult:
    """Update every digest under the history's lock, then run any catch-up requested meanwhile."""
    with open_locked_history(request.environment, timeout=HISTORY_WRITE_TIMEOUT) as db:
        result = update_digests(db, request, options)
    run_pending_catch_ups(request.environment)
    return result


def summarize_pending(
    request: Request, deadline: float | None = None, *, sessions: Container[str] | None = None
) -> list[tuple[str, DigestEntry]]:
    """Have the model summarise the entries that wait for it. Return each saved, with its project.

    A failure of the model ends the run with a warning. `deadline` marks the background job, which
    gives up if another process holds the summaries' lock. That process looks again after it has
    released the lock, so nothing is left behind. With `sessions`, only the entries of those refs
    are sent, and the rest wait for the next job.
    """
    written: list[tuple[str, DigestEntry]] = []
    lock = request.environment.state_dir / "summaries.lock"
    try:
        while _pick_next_summary(request, deadline, sessions):
            with file_lock(lock, timeout=0 if deadline else HISTORY_WRITE_TIMEOUT):
                while key := _pick_next_summary(request, deadline, sessions):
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


def _erase_copies(db: sqlite3.Connection, environment: Environment, refs: list[str]) -> None:
    """Erase what may still hold text that these sessions have lost, except for the digest."""
    remove_stale_indexes(db, environment)
    remove_damaged_copies(environment.history_file)
    erase_lesson_cache(environment)
    InjectionLog(environment).erase(set(refs))  # Once no new brief can quote them.
    erase_evidence(db, environment)
    log.erase(environment.logs_dir)  # An error's message may quote anything.
    scrub_history(db)


def _has_passed(deadline: float | None) -> bool:
    """Return whether a `time.monotonic` deadline has passed. None means no deadline."""
    return deadline is not None and time.monotonic() > deadline


def _index_once(
    environment: Environment,
    timeout: float,
    request: Request | None,
    progress: Callable[[IndexProgress], None] | None,
    deadline: float | None,
) -> IndexReport:
    """Take the history's lock, ingest the transcripts, prune old files and update the digest."""
    settings = load_settings(environment.config_file)
    cwd = request.cwd if request else None
    with open_locked_history(environment, timeout=timeout) as db:
        clear_catch_up_request(environment)
        is_upgraded = upgrade_history(db, deadline)
        finish_forgetting(db, environment)
        if not is_upgraded:  # Nothing is read until then, since a reading is merged with it.
            return _make_report(db, environment, None)
        ingest = HistoryIngest(db, environment, settings, cwd)
        try:
            _ingest_batches(db, environment, ingest, progress, deadline)
        except HistoryIndexUnusable:  # Damage that only writing revealed. The index is rebuilt.
            retry = HistoryIngest(db, environment, settings, cwd)
            _ingest_batches(db, environment, retry, progress, deadline)
        finish_upgrade(db, request or make_background_request(environment))
        if not _has_passed(deadline):
            record_run(environment, INDEX_MARKER)
        InjectionLog(environment).prune()
        InjectionLog(environment).apply_exclusions(settings)
        prune_speakers(environment)
        for root in (environment.state_dir, environment.cache_dir):
            with suppress(OSError):
                for folder in (root, *root.glob("*/")):
                    remove_temp_files(folder, older_than=_MAX_TEMP_FILE_SECONDS)
        update_joins(db, environment, settings, cwd, deadline)
        update_lessons(db, environment, settings, deadline)
        if request:
            update_digests(db, request, deadline=deadline)
        return _make_report(db, environment, ingest)


def _make_report(
    db: sqlite3.Connection, environment: Environment, ingest: HistoryIngest | None
) -> IndexReport:
    """Report what the archive holds, and what an ingest has read, if there was one."""
    by_agent = History(db, environment, Settings()).count_by_agent()
    return IndexReport(
        sessions=sum(by_agent.values()),
        by_agent=by_agent,
        files_read=ingest.progress.files_done if ingest else 0,
        bytes_read=ingest.progress.bytes_done if ingest else 0,
        problems=ingest.list_problems() if ingest else [],
    )


def _ingest_batches(
    db: sqlite3.Connection,
    environment: Environment,
    ingest: HistoryIngest,
    report_progress: Callable[[IndexProgress], None] | None,
    deadline: float | None,
) -> None:
    """Run an ingest until it ends or passes `deadline`, updating the index after each batch."""
    with HistoryIndexWriter(db, environment) as writer, closing(ingest.run_batches()) as batches:
        writer.catch_up()
        for progress in batches:
            writer.catch_up()
            if report_progress:
                report_progress(progress)
            if _has_passed(deadline):
                break


def _pick_next_summary(
    request: Request, deadline: float | None, sessions: Container[str] | None
) -> DigestKey | None:
    """Return the next entry to summarise; None if the job is out of time or switched off."""
    ctx = RequestContext(request)
    if deadline:
        is_late = time.monotonic() + ctx.settings.summarizer_timeout > deadline + _GRACE_SECONDS
        if is_late or not is_switched_on(ctx.environment):
            return None
    for day, session in list_pending_summaries(ctx):
        if sessions is None or session in sessions:
            return day, session
    return None
