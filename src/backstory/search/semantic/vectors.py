"""Store vectors for the history and for memory, and search them by meaning.

The history's vectors are in a SQLite file in the cache, one for each block. It is the vector of
the block's answer with the prompt that it answers or, if the block has no answer, of its prompt
with the message before. Commands and their output are found only by their words. The vectors of
tasks, captures and facts are in the memory index.
"""

import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tantivy import Query

from backstory.core.errors import LockBusy
from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.core.settings import Settings, load_settings
from backstory.history.access import open_history
from backstory.history.reader import History
from backstory.search.history_index import (
    HistoryFilter,
    HistoryIndex,
    HistoryMatch,
    vectors_file_prefix,
)
from backstory.search.ranking import RankedSession, SessionRanker
from backstory.search.semantic.models import Embedder, SemanticModels
from backstory.search.semantic.passages import (
    BUSY_TIMEOUT_SECONDS,
    CREATE_VECTORS_TABLE,
    SAVE_VECTOR,
    VectorRow,
    find_passage,
    make_vector_row,
)
from backstory.store.history_db import connect_read_only, is_corruption_error
from backstory.store.locks import file_lock
from backstory.store.memory_index import MemoryIndex
from backstory.store.request import Request

if TYPE_CHECKING:
    from backstory.search.semantic.cross_encoder import CrossEncoder


_MAX_TEXT_CHARS = 1_000  # Of a query, or of an entry in memory.
_BLOCKS_PER_BATCH = 32
_ENTRIES_PER_BATCH = 64
_ROWS_PER_FETCH = 8_192
# Loading the model costs as much as a hundred vectors, so the job leaves a few to the next search.
_MIN_BLOCKS_FOR_JOB = 16
_SEARCH_CATCH_UP_SECONDS = 1.5
_MAX_ADDED_SESSIONS = 20
_LOGIT_WEIGHT = 0.1
# Reranking a passage takes about 40 ms, so it is only for sessions that could still come first.
_MAX_RERANKED = 10
_RERANK_MARGIN = 0.5
_FROM_ENTRIES_WITHOUT_VECTOR = (
    "FROM entries WHERE type != 'entry' AND id NOT IN (SELECT id FROM vectors WHERE model = ?)"
)


class NearestTurn(NamedTuple):
    """The message of a session that is nearest in meaning to a query."""

    cosine: float
    block: int
    position: int


class HistoryVectors:
    """The file of the history's vectors for one model.

    Any number of processes may add to it at once; they only repeat each other's work.
    """

    def __init__(self, history: History, cache: Path, model: str) -> None:
        self._history = history
        model_hash = zlib.crc32(ascii(model).encode())
        self._path = cache / f"{vectors_file_prefix(history.db)}{model_hash:x}.db"

    def find_missing_blocks(self) -> list[int]:
        """Return the blocks without a vector, newest first, and drop replaced blocks' vectors."""
        embedded: set[int] = set()
        with suppress(sqlite3.DatabaseError), self._connect(for_writing=False) as db:
            embedded = {block for (block,) in db.execute("SELECT block FROM vectors")}
        cursor = self._history.db.execute("SELECT id FROM blocks ORDER BY ended DESC")
        blocks = [block for (block,) in cursor]
        if replaced := embedded.difference(blocks):
            with self._connect(for_writing=True) as db, db:
                db.executemany("DELETE FROM vectors WHERE block = ?", zip(replaced))
        return [block for block in blocks if block not in embedded]

    def add_in_batches(
        self, blocks: list[int], embedder: Embedder, deadline: float | None
    ) -> Iterator[int]:
        """Embed and store blocks until the deadline, yielding the number done after each batch."""
        for start in range(0, len(blocks), _BLOCKS_PER_BATCH):
            if deadline is not None and time.monotonic() >= deadline:
                return
            batch = blocks[start : start + _BLOCKS_PER_BATCH]
            self._add(batch, embedder)
            yield start + len(batch)

    def find_nearest_turns(
        self, query_vector: Any, since: int | None, until: int | None
    ) -> dict[int, NearestTurn]:
        """Return each session's nearest turn in the period, by session row, the nearest first."""
        import numpy

        nearest: dict[int, NearestTurn] = {}
        with suppress(sqlite3.DatabaseError), self._connect(for_writing=False) as db:
            cursor = db.execute(
                "SELECT session, block, position, vector FROM vectors WHERE length(vector) = ?"
                " AND time >= ifnull(?, time) AND time < ifnull(?, time + 1)",
                (len(query_vector) * 2, since, until),
            )
            while rows := cursor.fetchmany(_ROWS_PER_FETCH):
                numbers = numpy.frombuffer(b"".join(vector for _, _, _, vector in rows), "float16")
                cosines = (numbers.reshape(len(rows), -1).astype("float32") @ query_vector).tolist()
                for cosine, (session, block, position, _) in zip(cosines, rows, strict=True):
                    if cosine > (nearest[session].cosine if session in nearest else -2):
                        nearest[session] = NearestTurn(cosine, block, position)
        return {row: nearest[row] for row in sorted(nearest, key=lambda row: -nearest[row].cosine)}

    def _add(self, blocks: list[int], embedder: Embedder) -> None:
        """Embed and store blocks. If `forget` ran meanwhile, delete the file and raise LockBusy."""
        rows = [self._embed_block(id, embedder) for id in blocks]
        try:
            with self._connect(for_writing=True) as db, db:
                db.executemany(SAVE_VECTOR, rows)
        finally:
            if not self._path.name.startswith(vectors_file_prefix(self._history.db)):
                self._path.unlink(missing_ok=True)
                raise LockBusy("Something was forgotten meanwhile, so the vectors start anew.")

    def _embed_block(self, block: int, embedder: Embedder) -> VectorRow:
        """Return a block's row, with the vector of its passage if it has one."""
        passage = find_passage(self._history, block)
        vector = embedder.embed_passage(passage.text).astype("float16") if passage else None
        return make_vector_row(block, passage, None if vector is None else vector.tobytes())

    @contextmanager
    def _connect(self, *, for_writing: bool) -> Iterator[sqlite3.Connection]:
        """Open the file. A missing one reads as empty; a damaged one is deleted, to be rebuilt."""
        if for_writing:
            make_private_folder(self._path.parent)
            self._path.touch(PRIVATE_FILE_MODE)
        try:
            if for_writing:
                db = sqlite3.connect(self._path, timeout=BUSY_TIMEOUT_SECONDS)
            elif self._path.exists() and self._path.stat().st_size:
                db = connect_read_only(self._path, timeout=BUSY_TIMEOUT_SECONDS)
            else:
                db = sqlite3.connect(":memory:")
            with closing(db):
                db.execute(CREATE_VECTORS_TABLE)
                yield db
        except sqlite3.DatabaseError as error:
            if is_corruption_error(error):
                self._path.unlink(missing_ok=True)
            raise


class MemoryVectors:
    """The vectors of the entries in a memory index, for the model that the settings name."""

    def __init__(self, embedder: Embedder, settings: Settings) -> None:
        self._embedder = embedder
        self._model_name = settings.semantic_model
        self._min_similarity = settings.semantic_floor

    def catch_up(self, index: MemoryIndex, seconds: float) -> int:
        """Embed entries for about `seconds`, facts and newer ones first. Return the number left."""
        deadline = time.monotonic() + seconds
        waiting = index.db.execute(
            f"SELECT id, substr(title || char(10) || text, 1, {_MAX_TEXT_CHARS})"
            f" {_FROM_ENTRIES_WITHOUT_VECTOR} ORDER BY ref LIKE 'fact:%' DESC, time DESC",
            (self._model_name,),
        ).fetchall()
        while waiting and time.monotonic() < deadline:
            batch, waiting = waiting[:_ENTRIES_PER_BATCH], waiting[_ENTRIES_PER_BATCH:]
            embed = self._embedder.embed_passage
            rows = [(self._model_name, embed(text).tobytes(), id) for id, text in batch]
            with index.transaction():
                statement = "REPLACE INTO vectors SELECT id, ?, ? FROM entries WHERE id = ?"
                index.db.executemany(statement, rows)
        return len(waiting)

    def find_nearest_rows(self, index: MemoryIndex, query: str) -> Iterator[tuple[int, float]]:
        """Yield (row, cosine) for each entry that reaches `semantic.floor`, the nearest first."""
        import numpy

        query_vector = self._embedder.embed_query(query[:_MAX_TEXT_CHARS])
        rows = index.db.execute(
            "SELECT id, vector FROM vectors WHERE model = ? AND length(vector) = ?",
            (self._model_name, query_vector.nbytes),
        ).fetchall()
        numbers = numpy.frombuffer(b"".join(vector for _, vector in rows), "float32")
        cosines = numbers.reshape(len(rows), len(query_vector)) @ query_vector
        for position in numpy.argsort(-cosines, kind="stable"):
            if not cosines[position] >= self._min_similarity:  # This also stops at NaN.
                return
            row, _ = rows[position]
            yield row, float(cosines[position])


class SemanticQuery(NamedTuple):
    """A query with its vector, which reorders sessions by meaning."""

    text: str
    vector: Any
    vectors: HistoryVectors
    min_similarity: float
    load_reranker: "Callable[[], CrossEncoder | None]"

    def rank_sessions(
        self,
        ranker: SessionRanker,
        index: HistoryIndex,
        scope: HistoryFilter,
        read_passage: Callable[[HistoryMatch], str],
    ) -> Iterator[RankedSession]:
        """Yield the ranker's sessions, with its first page reordered by meaning.

        The nearest sessions join that page even if they have none of the query's words.
        """
        from statistics import median

        turns = self._find_turns_in_scope(index, scope)
        nearest = islice(turns.items(), _MAX_ADDED_SESSIONS)
        added_rows = [row for row, turn in nearest if turn.cosine >= self.min_similarity]
        pages = ranker.rank_pages(scope, added_rows)
        page = [_fill_in_match(hit, turns.get(hit.row)) for hit in next(pages, [])]
        cosines = {hit.row: turns[hit.row].cosine for hit in page if hit.row in turns}
        # A session that has no vector yet is neither lifted nor sunk.
        typical_cosine = median(cosines.values()) if cosines else 0.0
        combined = {hit.row: hit.score + cosines.get(hit.row, typical_cosine) for hit in page}
        page.sort(key=lambda hit: -combined[hit.row])
        contenders = [
            hit
            for hit in page[:_MAX_RERANKED]
            if combined[hit.row] > combined[page[0].row] - _RERANK_MARGIN
        ]
        reranker = self.load_reranker() if len(contenders) > 1 else None
        if reranker:
            for hit in contenders:
                logit = reranker.logit(self.text, read_passage(hit.matches[0]))
                combined[hit.row] += _LOGIT_WEIGHT * logit
            page[: len(contenders)] = sorted(contenders, key=lambda hit: -combined[hit.row])
        # The models decide only the order. The scores stay comparable with those of facts.
        scores = sorted((max(hit.score, cosines.get(hit.row, 0)) for hit in page), reverse=True)
        for hit, score in zip(page, scores, strict=True):
            yield hit._replace(score=score)
        for later_page in pages:
            yield from later_page

    def _find_turns_in_scope(
        self, index: HistoryIndex, scope: HistoryFilter
    ) -> dict[int, NearestTurn]:
        """Return the nearest turn of each session that `scope` allows, the nearest first."""
        turns = self.vectors.find_nearest_turns(self.vector, scope.since, scope.until)
        if scope.agent is None and scope.checkout_ids is None and not scope.excluded_checkout_ids:
            return turns
        allowed = index.count_by_session(Query.all_query(), scope)
        return {row: turn for row, turn in turns.items() if row in allowed}


def has_missing_vectors(index: MemoryIndex, settings: Settings) -> bool:
    """Return whether any entry of the memory index still needs a vector from the current model."""
    query = f"SELECT 1 {_FROM_ENTRIES_WITHOUT_VECTOR}"
    return bool(index.db.execute(query, (settings.semantic_model,)).fetchone())


def embed_history(
    request: Request,
    *,
    deadline: float | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Embed the blocks that have no vector yet. A database or disk error is only reported.

    Only the background job gives a `deadline`, on the monotonic clock. `progress` is called with
    the number of blocks done and their total.
    """
    environment = request.environment
    settings = load_settings(environment.config_file)
    try:
        with suppress(LockBusy), open_history(environment, settings) as history:
            vectors = _open_history_vectors(request, history.db, settings)
            missing = vectors.find_missing_blocks()
            if len(missing) < (_MIN_BLOCKS_FOR_JOB if deadline else 1):
                return
            models = SemanticModels(environment, settings, request.notify, retry=not deadline)
            # A job leaves the work to another that is doing it. A person who asks gets all of it.
            lock_path = environment.state_dir / "vectors.lock"
            with file_lock(lock_path, timeout=0) if deadline else nullcontext():
                if embedder := models.get_embedder():
                    models.get_reranker()  # So that no search waits for its download.
                    for done in vectors.add_in_batches(missing, embedder, deadline):
                        if progress:
                            progress(done, len(missing))
    except (OSError, sqlite3.DatabaseError) as error:
        request.notify(f"The sessions' vectors were not brought up to date: {error}")


def build_semantic_query(
    request: Request, history: History, settings: Settings, text: str
) -> SemanticQuery | None:
    """Embed a query, after a short while of embedding new blocks. Return None without a model."""
    models = SemanticModels(request.environment, settings, request.notify)
    if not (embedder := models.get_embedder()):
        return None
    vectors = _open_history_vectors(request, history.db, settings)
    # The cache may be read-only, or damaged.
    with suppress(LockBusy, OSError, sqlite3.DatabaseError):
        missing = vectors.find_missing_blocks()
        deadline = time.monotonic() + _SEARCH_CATCH_UP_SECONDS
        done = max(vectors.add_in_batches(missing, embedder, deadline), default=0)
        if done < len(missing):
            request.notify(
                "Older sessions are not searched by meaning yet. `backstory index` adds them."
            )
    text = text[:_MAX_TEXT_CHARS]
    return SemanticQuery(
        text=text,
        vector=embedder.embed_query(text),
        vectors=vectors,
        min_similarity=settings.semantic_floor,
        load_reranker=models.get_reranker,
    )


def _open_history_vectors(
    request: Request, db: sqlite3.Connection, settings: Settings
) -> HistoryVectors:
    """Return the vectors of the whole archive, excluded projects too: queries filter those out."""
    history = History(db, request.environment, Settings())
    return HistoryVectors(history, request.environment.cache_dir, settings.semantic_model)


def _fill_in_match(ranked: RankedSession, turn: NearestTurn | None) -> RankedSession:
    """Give a session that has none of the query's words its nearest turn as the match to show."""
    if ranked.matches or not turn:
        return ranked
    return ranked._replace(matches=[HistoryMatch(0.0, ranked.row, turn.block, turn.position)])
