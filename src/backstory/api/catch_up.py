"""Read what is new in the transcripts before a search, for as long as a person would wait."""

import os
import sqlite3
import time
from contextlib import closing, suppress

from backstory.core.errors import BackstoryError, LockBusy
from backstory.core.paths import Environment
from backstory.core.settings import load_settings
from backstory.core.text import pluralize
from backstory.history import sources
from backstory.history.access import open_history
from backstory.search.history_index import HistoryIndexUnusable
from backstory.store.request import OWNER, Request, identify_caller
from backstory.store.state import is_switched_on
from backstory.store.transaction import is_catch_up_requested, open_locked_history

# No batch starts after this. A batch takes about as long again.
_MAX_SECONDS = 1.0
_FAILURES = (BackstoryError, OSError, sqlite3.Error)


def read_new_history(request: Request) -> None:
    """Archive and index what is new for about a second, and warn if there is more.

    This never waits for another writer and never fails: the search goes on with what there is.
    The digest and the lessons are left to the background job.
    """
    if request.speaker != OWNER or not is_switched_on(request.environment):
        return
    deadline = time.monotonic() + _MAX_SECONDS
    try:
        pending = _list_pending_reads(request)
    except _FAILURES:  # The search meets the same fault, and reports it.
        return
    if not pending:
        return
    # The caller's own transcript is always new, and holds nothing that it does not know.
    caller = identify_caller(request.session, request.environment.variables)
    own_name = os.fsencode(caller.id) if caller else None
    unread = sum(not (own_name and own_name in read.job.path) for read in pending)
    advice = "Run `backstory index`."
    try:
        unread = _ingest_until(request, deadline)
    except LockBusy:
        advice = "Another backstory process is at work; try again in a moment."
    except _FAILURES as error:
        advice = f"Run `backstory index` where it can write ({error})."
    else:
        _answer_hooks(request.environment, deadline)
    if unread:
        request.notify(
            f"Not searched yet: what is new in {pluralize(unread, 'transcript')}. {advice}"
        )


def _list_pending_reads(request: Request) -> list[sources.PendingRead]:
    """List the transcripts that have something new, without taking a lock or writing."""
    environment = request.environment
    settings = load_settings(environment.config_file)
    with open_history(environment, settings) as history:
        roots = sources.find_transcript_roots(history.db, environment, settings, request.cwd)
        files, _ = sources.scan_transcripts(roots)
        return sources.find_pending_reads(history.db, files)


def _ingest_until(request: Request, deadline: float) -> int:
    """Archive batches of transcripts until `deadline`, index them, and return how many are left."""
    from backstory.history.ingest import HistoryIngest
    from backstory.search.history_writer import HistoryIndexWriter

    environment = request.environment
    settings = load_settings(environment.config_file)
    with open_locked_history(environment, timeout=0) as db:
        ingest = HistoryIngest(db, environment, settings, request.cwd)
        with closing(ingest.run_batches()) as batches:
            for _ in batches:
                if time.monotonic() > deadline:
                    break
        # The search rebuilds an index that turns out to be damaged.
        with suppress(HistoryIndexUnusable), HistoryIndexWriter(db, environment) as writer:
            writer.catch_up()
    return ingest.progress.files - ingest.progress.files_done


def _answer_hooks(environment: Environment, deadline: float) -> None:
    """Do the catch-up that a hook asked for, since its job gave up if it met our lock."""
    if is_catch_up_requested(environment):
        from backstory.jobs.index import run_pending_catch_ups

        with suppress(*_FAILURES):
            run_pending_catch_ups(environment, deadline)
