"""Catch up: transcripts into the archive, and the archive into the postings and the digest."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

from backstory.actions import archive, writer
from backstory.actions.digests.rounds import keep_digest
from backstory.actions.rebuilding import finish_forgetting
from backstory.actions.request import Request, unwatched
from backstory.actions.stores_in_use import has_memory
from backstory.agents import signs
from backstory.agents.speaker import prune_speakers
from backstory.base.environment import Environment
from backstory.base.errors import BackstoryError, Busy
from backstory.base.files import remove_drafts
from backstory.base.settings import Settings, load_settings
from backstory.context.injections import Injections
from backstory.history.ingest import Ingest, Progress
from backstory.history.problems import Problem
from backstory.history.sessions import History
from backstory.history.sources import AgentSources, survey
from backstory.search import models
from backstory.search.indexing import PostingsWriter
from backstory.search.postings import PostingsUnusable


@dataclass(frozen=True)
class IndexReport:
    sessions: int
    """The total now held."""
    by_agent: dict[str, int]
    files_read: int
    bytes_read: int
    problems: list[Problem]


def index_everything(
    request: Request,
    *,
    wait: float,
    progress: Callable[[Progress], None] | None,
    vectors: bool | Callable[[int, int], None],
) -> IndexReport:
    """The history, then the other stores, then the vectors."""
    with archive.guarded(request):
        report = index(request.environment, wait=wait, request=request, progress=progress)
    try:
        if has_memory(request):
            from backstory.actions import upkeep

            upkeep.catch_up(request.for_upkeep())
    except BackstoryError as error:
        request.notify(f"Tasks, captures and facts were passed over: {error}")
    if vectors and models.is_wanted(load_settings(request.environment.config_file)):
        from backstory.actions.embedding import embed

        embed(request, progress=vectors if callable(vectors) else None)
    return report


def sources(request: Request) -> list[AgentSources]:
    environment = request.environment
    settings = load_settings(environment.config_file)
    with archive.opened(request) as history:
        return survey(history.db, environment, settings, request.cwd, history.count_by_agent())


def index(
    environment: Environment,
    *,
    wait: float,
    request: Request | None,
    progress: Callable[[Progress], None] | None = None,
    deadline: float | None = None,
) -> IndexReport:
    """Stops after the batch that passes `deadline`, a time on the monotonic clock.

    The digest follows, by the clock of `request`, unless that is None.
    """
    report = _index_once(environment, wait, request, progress, deadline)
    serve_requests(environment, deadline)
    return report


def serve_requests(environment: Environment, deadline: float | None = None) -> None:
    """Catch up for as long as somebody asks, unless another writer is there to do it."""
    with suppress(Busy):
        while writer.is_catch_up_wanted(environment) and not _has_passed(deadline):
            _index_once(environment, 0, unwatched(environment), None, deadline)


def _has_passed(deadline: float | None) -> bool:
    return deadline is not None and time.monotonic() > deadline


def _index_once(
    environment: Environment,
    wait: float,
    request: Request | None,
    progress: Callable[[Progress], None] | None,
    deadline: float | None,
) -> IndexReport:
    settings, cwd = load_settings(environment.config_file), request.cwd if request else None
    with writer.writing(environment, wait=wait) as db:
        writer.begin_catch_up(environment)
        finish_forgetting(db, environment)
        ingest = Ingest(db, environment, settings, cwd)
        try:
            _run(db, environment, ingest, progress, deadline)
        except PostingsUnusable:  # Damage that only writing brought out. They are made anew.
            _run(db, environment, Ingest(db, environment, settings, cwd), progress, deadline)
        if not _has_passed(deadline):
            signs.note_run(environment, signs.INDEX)
        Injections(environment).prune()
        prune_speakers(environment)
        for root in (environment.state, environment.cache):
            with suppress(OSError):
                for folder in (root, *root.glob("*/")):
                    remove_drafts(folder, older_than=3_600)  # No write takes an hour.
        if request:
            keep_digest(db, request, deadline=deadline)
        by_agent = History(db, environment, Settings()).count_by_agent()
        done = ingest.progress
        return IndexReport(
            sum(by_agent.values()), by_agent, done.files_done, done.bytes_done, ingest.problems()
        )


def _run(
    db: sqlite3.Connection,
    environment: Environment,
    ingest: Ingest,
    progress: Callable[[Progress], None] | None,
    deadline: float | None,
) -> None:
    with PostingsWriter(db, environment) as postings, closing(ingest.batches()) as batches:
        postings.catch_up()
        for done in batches:
            postings.catch_up()
            if progress:
                progress(done)
            if _has_passed(deadline):
                break
