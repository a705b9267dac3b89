"""Keep the history's vectors in step with the archive, when the `semantic` extra is installed."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import islice

from backstory.actions import archive
from backstory.actions.request import Request
from backstory.base.errors import LockBusy
from backstory.base.locks import file_lock
from backstory.base.settings import Settings, load_settings
from backstory.history.sessions import History
from backstory.search.history_vectors import HistoryVectors
from backstory.search.meaning import SemanticQuery
from backstory.search.models import Embedder, SemanticModels

_BATCH = 32
# Loading the model costs as much as a hundred vectors, so the job leaves a few to the next search.
_WORTH_A_JOB = 16
_SEARCH_SECONDS = 1.5
_QUERY_AT_MOST = 1_000


def embed_history(
    request: Request,
    *,
    deadline: float | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """`deadline`, on the monotonic clock, marks the job. `progress` is told done and all."""
    environment = request.environment
    settings = load_settings(environment.config_file)
    with (
        suppress(LockBusy),
        _telling_failure(request),
        archive.open_history(environment, settings) as history,
    ):
        vectors = _vectors(request, history.db, settings)
        if len(waiting := vectors.find_missing_blocks()) < (_WORTH_A_JOB if deadline else 1):
            return
        models = SemanticModels(environment, settings, request.notify, retry=not deadline)
        # A job leaves the work to one that is at it. A person who asks gets all of it.
        with (
            file_lock(environment.state_dir / "vectors.lock", timeout=0)
            if deadline
            else nullcontext()
        ):
            if embedder := models.get_embedder():
                models.get_reranker()  # So that no search waits for its download.
                for done in _adding(vectors, waiting, embedder, deadline):
                    if progress:
                        progress(done, len(waiting))


def build_semantic_query(
    request: Request, history: History, settings: Settings, text: str
) -> SemanticQuery | None:
    """None if the model cannot be had. What was said since the last job is added first."""
    models = SemanticModels(request.environment, settings, request.notify)
    if not (embedder := models.get_embedder()):
        return None
    vectors = _vectors(request, history.db, settings)
    with suppress(
        LockBusy, OSError, sqlite3.DatabaseError
    ):  # The cache may be read-only, or damaged.
        waiting = vectors.find_missing_blocks()
        done = max(
            _adding(vectors, waiting, embedder, time.monotonic() + _SEARCH_SECONDS), default=0
        )
        if done < len(waiting):
            request.notify(
                "Older sessions are not searched by meaning yet. `backstory index` adds them."
            )
    text = text[:_QUERY_AT_MOST]
    return SemanticQuery(
        text, embedder.embed_query(text), vectors, settings.semantic_floor, models.get_reranker
    )


def _vectors(request: Request, db: sqlite3.Connection, settings: Settings) -> HistoryVectors:
    history = History(db, request.environment, Settings())  # Exclusions apply to queries.
    return HistoryVectors(history, request.environment.cache_dir, settings.semantic_model)


def _adding(
    vectors: HistoryVectors, waiting: list[int], embedder: Embedder, deadline: float | None
) -> Iterator[int]:
    """How many are done, after each batch."""
    left, done = iter(waiting), 0
    while (deadline is None or time.monotonic() < deadline) and (
        batch := list(islice(left, _BATCH))
    ):
        vectors.add(batch, embedder)
        yield (done := done + len(batch))


@contextmanager
def _telling_failure(request: Request) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.DatabaseError) as error:
        request.notify(f"The sessions' vectors were not brought up to date: {error}")
