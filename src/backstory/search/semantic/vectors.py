"""A vector for each turn of the history, in a SQLite file in the cache.

A row is a block. Its vector is of the block's answer with the prompt that it answers; or of its
prompt, with the message before, if it has no answer. Commands and their output are left to words.
"""

import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import islice
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

from tantivy import Query

from backstory.core.errors import LockBusy
from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.core.settings import Settings, load_settings
from backstory.core.text import shorten_line
from backstory.history.access import open_history
from backstory.history.reader import History, HistoryBlock
from backstory.search.history_index import HistoryFilter, HistoryIndex, HistoryMatch
from backstory.search.ranking import RankedSession, SessionRanker
from backstory.search.semantic.models import Embedder, SemanticModels
from backstory.store.history_db import connect_read_only, get_meta, is_corruption_error
from backstory.store.locks import file_lock
from backstory.store.memory_index import MemoryIndex
from backstory.store.request import Request

if TYPE_CHECKING:
    from backstory.search.semantic.cross_encoder import CrossEncoder


VECTORS_FILE_PREFIX = "vectors-"
# About 128 tokens, the length that small models are trained on.
_PASSAGE_AT_MOST, _LEADING_AT_MOST = 520, 340
_ROWS_AT_ONCE = 8_192
_WAIT_SECONDS = 10
_TABLE = """CREATE TABLE IF NOT EXISTS vectors (
    block INTEGER PRIMARY KEY, position INTEGER, session INTEGER, time INTEGER, vector BLOB)"""


class NearestTurn(NamedTuple):
    cosine: float
    block: int
    position: int


def vectors_file_prefix(db: sqlite3.Connection) -> str:
    """`forget` starts a new generation, and the files of the earlier one are removed."""
    return f"{VECTORS_FILE_PREFIX}{get_meta(db, 'generation')}-"


def remove_stale_vectors(db: sqlite3.Connection, cache: Path) -> None:
    for file in cache.glob(f"{VECTORS_FILE_PREFIX}*"):
        if not file.name.startswith(vectors_file_prefix(db)):
            file.unlink(missing_ok=True)


def _passage_at(history: History, block: HistoryBlock, position: int) -> str:
    leading = history.find_preceding_message(block, position)
    own = shorten_line(block.messages[position].text, _PASSAGE_AT_MOST)
    room = max(_LEADING_AT_MOST, _PASSAGE_AT_MOST - len(own))
    return shorten_line(
        f"{shorten_line(leading.text, room) if leading else ''} {own}", _PASSAGE_AT_MOST
    )


class HistoryVectors:
    """Any number of processes may add to it at once; they only repeat each other's work."""

    def __init__(self, history: History, cache: Path, model: str) -> None:
        self._history = history
        self._path = (
            cache / f"{vectors_file_prefix(history.db)}{zlib.crc32(ascii(model).encode()):x}.db"
        )

    def find_missing_blocks(self) -> list[int]:
        """The blocks, the newest first. The rows of blocks that have been replaced are dropped."""
        held: set[int] = set()
        with suppress(sqlite3.DatabaseError), self._opened(to_write=False) as db:
            held = {block for (block,) in db.execute("SELECT block FROM vectors")}
        found = self._history.db.execute("SELECT id FROM blocks ORDER BY ended DESC")
        blocks = [block for (block,) in found]
        if gone := held.difference(blocks):
            with self._opened(to_write=True) as db, db:
                db.executemany("DELETE FROM vectors WHERE block = ?", zip(gone))
        return [block for block in blocks if block not in held]

    def add(self, blocks: list[int], embedder: "Embedder") -> None:
        rows = [(id, *self._row(self._history.load_block(id), embedder)) for id in blocks]
        try:
            with self._opened(to_write=True) as db, db:
                db.executemany("REPLACE INTO vectors VALUES (?, ?, ?, ?, ?)", rows)
        finally:
            if not self._path.name.startswith(vectors_file_prefix(self._history.db)):
                self._path.unlink(missing_ok=True)
                raise LockBusy("Something was forgotten meanwhile, so the vectors start anew.")

    def _row(self, block: HistoryBlock | None, embedder: "Embedder") -> tuple[Any, ...]:
        said = [
            (entry.final, at)
            for at, entry in enumerate(block.messages if block else ())
            if entry.final or entry.role == "user"
        ]
        if not (block and said):
            return None, None, None, None
        position = max(said)[1]
        vector = embedder.embed_passage(_passage_at(self._history, block, position))
        time = block.messages[position].time
        return position, block.session, time, vector.astype("float16").tobytes()

    def find_nearest_turns(
        self, wanted: Any, since: int | None, until: int | None
    ) -> dict[int, NearestTurn]:
        """Each session's nearest turn, the nearest of them first."""
        import numpy

        found: dict[int, NearestTurn] = {}
        with suppress(sqlite3.DatabaseError), self._opened(to_write=False) as db:
            cursor = db.execute(
                "SELECT session, block, position, vector FROM vectors WHERE length(vector) = ?"
                " AND time >= ifnull(?, time) AND time < ifnull(?, time + 1)",
                (len(wanted) * 2, since, until),
            )
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                held = numpy.frombuffer(b"".join(row[3] for row in rows), "float16")
                cosines = held.reshape(len(rows), -1).astype("float32") @ wanted
                for cosine, (session, block, position, _) in zip(
                    cosines.tolist(), rows, strict=True
                ):
                    if cosine > (found[session].cosine if session in found else -2):
                        found[session] = NearestTurn(cosine, block, position)
        return dict(sorted(found.items(), key=lambda one: -one[1].cosine))

    @contextmanager
    def _opened(self, *, to_write: bool) -> Iterator[sqlite3.Connection]:
        """A damaged file is removed, and so made again."""
        if to_write:
            make_private_folder(self._path.parent)
            self._path.touch(PRIVATE_FILE_MODE)
        try:
            if to_write:
                db = sqlite3.connect(self._path, timeout=_WAIT_SECONDS)
            elif self._path.exists() and self._path.stat().st_size:
                db = connect_read_only(self._path, timeout=_WAIT_SECONDS)
            else:
                db = sqlite3.connect(":memory:")
            with closing(db):
                db.execute(_TABLE)
                yield db
        except sqlite3.DatabaseError as error:
            if is_corruption_error(error):
                self._path.unlink(missing_ok=True)
            raise


# Finding tasks, captures and facts by meaning, when the `semantic` extra is installed.


_TEXT_AT_MOST = 1_000
_VECTORS_BATCH = 64
_WITHOUT = (
    "FROM entries WHERE type != 'entry' AND id NOT IN (SELECT id FROM vectors WHERE model = ?)"
)


def has_missing_vectors(knowledge: MemoryIndex, settings: Settings) -> bool:
    return bool(knowledge.db.execute(f"SELECT 1 {_WITHOUT}", (settings.semantic_model,)).fetchone())


class MemoryVectors:
    def __init__(self, model: Embedder, settings: Settings) -> None:
        self._model = model
        self._name, self._floor = settings.semantic_model, settings.semantic_floor

    def catch_up(self, knowledge: MemoryIndex, seconds: float) -> int:
        """Facts first, and the newest first. Returns how many are left when the time is up."""
        db, deadline = knowledge.db, time.monotonic() + seconds
        waiting = db.execute(
            f"SELECT id, substr(title || char(10) || text, 1, {_TEXT_AT_MOST}) {_WITHOUT}"
            " ORDER BY ref LIKE 'fact:%' DESC, time DESC",
            (self._name,),
        ).fetchall()
        while waiting and time.monotonic() < deadline:
            batch, waiting = waiting[:_VECTORS_BATCH], waiting[_VECTORS_BATCH:]
            made = [self._model.embed_passage(text) for _, text in batch]
            with knowledge.transaction():
                db.executemany(
                    "REPLACE INTO vectors SELECT id, ?, ? FROM entries WHERE id = ?",
                    (
                        (self._name, one.tobytes(), id)
                        for one, (id, _) in zip(made, batch, strict=True)
                    ),
                )
        return len(waiting)

    def find_nearest_rows(self, knowledge: MemoryIndex, query: str) -> Iterator[tuple[int, float]]:
        """Each entry above the floor with its cosine, the nearest first."""
        import numpy

        wanted = self._model.embed_query(query[:_TEXT_AT_MOST])
        rows = knowledge.db.execute(
            "SELECT id, vector FROM vectors WHERE model = ? AND length(vector) = ?",
            (self._name, wanted.nbytes),
        ).fetchall()
        held = numpy.frombuffer(b"".join(vector for _, vector in rows), "float32")
        cosines = held.reshape(len(rows), len(wanted)) @ wanted
        for at in numpy.argsort(-cosines, kind="stable"):
            if not cosines[at] >= self._floor:
                return
            yield rows[at][0], float(cosines[at])


# Reorder the best sessions by meaning, and add those that say it in other words.


_ADDED_AT_MOST = 20
_LOGIT_WEIGHT = 0.1
# Reading a passage takes about 40 ms, so only sessions that could still come first are read.
_READ_AT_MOST, _READ_WITHIN = 10, 0.5


class SemanticQuery(NamedTuple):
    """One query, as the models of the `semantic` extra see it."""

    text: str
    vector: Any
    vectors: HistoryVectors
    min_similarity: float
    load_reranker: "Callable[[], CrossEncoder | None]"

    def rank_sessions(
        self,
        ranking: SessionRanker,
        postings: HistoryIndex,
        scope: HistoryFilter,
        passage: Callable[[HistoryMatch], str],
    ) -> Iterator[RankedSession]:
        """The first page is reordered, and the others follow as they are."""
        near = self._nearest(postings, scope)
        best = islice(near.items(), _ADDED_AT_MOST)
        pages = ranking.rank_pages(
            scope, [row for row, one in best if one.cosine >= self.min_similarity]
        )
        page = [_placed(one, near.get(one.row)) for one in next(pages, [])]
        cosines = {one.row: near[one.row].cosine for one in page if one.row in near}
        # A session that has no vector yet is neither lifted nor sunk.
        usual = median(cosines.values()) if cosines else 0.0
        merits = {one.row: one.score + cosines.get(one.row, usual) for one in page}
        page.sort(key=lambda one: -merits[one.row])
        close = [
            one
            for one in page[:_READ_AT_MOST]
            if merits[one.row] > merits[page[0].row] - _READ_WITHIN
        ]
        if len(close) > 1 and (model := self.load_reranker()):
            for one in close:
                merits[one.row] += _LOGIT_WEIGHT * model.logit(self.text, passage(one.matches[0]))
            page[: len(close)] = sorted(close, key=lambda one: -merits[one.row])
        # The models give the order. The scores stay on the scale that facts are set beside.
        scores = sorted((max(one.score, cosines.get(one.row, 0)) for one in page), reverse=True)
        for one, score in zip(page, scores, strict=True):
            yield one._replace(score=score)
        for later in pages:
            yield from later

    def _nearest(self, postings: HistoryIndex, scope: HistoryFilter) -> dict[int, NearestTurn]:
        near = self.vectors.find_nearest_turns(self.vector, scope.since, scope.until)
        if scope.agent is None and scope.checkout_ids is None and not scope.excluded_checkout_ids:
            return near
        allowed = postings.count_by_session(Query.all_query(), scope)
        return {row: one for row, one in near.items() if row in allowed}


def _placed(ranked: RankedSession, near: NearestTurn | None) -> RankedSession:
    """A session that has none of the words is shown by its nearest turn."""
    if ranked.matches or not near:
        return ranked
    return ranked._replace(matches=[HistoryMatch(0.0, ranked.row, near.block, near.position)])


# Keep the history's vectors in step with the archive, when the `semantic` extra is installed.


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
        open_history(environment, settings) as history,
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
