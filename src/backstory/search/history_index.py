"""Read the history index: a tantivy index in the cache, built from the archive alone.

There is one small document for each message and each tool call, and none is ever rewritten. A
document's id encodes its block and its position there, so all text stays in the archive. Its
words are in three fields: `say` for speech, `cmd` for a tool call and `out` for the call's output.
Those have only the ends of a long call or output. A fourth, `rest`, has each other word once,
without its position.
"""

import errno
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from math import log
from pathlib import Path
from typing import Any, NamedTuple

from tantivy import FieldType, Index, Occur, Query, Schema, SchemaBuilder

from backstory.core.errors import StoreError
from backstory.core.terms import split_terms
from backstory.history.blocks import MAX_BLOCK_MESSAGES
from backstory.history.reader import History, HistoryBlock
from backstory.store.history_db import get_meta

# Raise this when documents or terms change, and the index is rebuilt.
HISTORY_INDEX_VERSION = 2
ANALYZER_NAME = "terms"
INDEX_FOLDER_PREFIX = "postings-"
VECTORS_FILE_PREFIX = "vectors-"
_VECTORS_VERSION = 2  # Raise this when their table changes.
PROGRESS_FILE = "progress"
DAMAGE_MARKER_FILE = "damaged"
BUILDING_MARKER_FILE = "building"

REST_FIELD = "rest"
ANSWER_KIND = "answer"
MESSAGE_KINDS = ("user", "assistant", ANSWER_KIND, "task")
UNBOUNDED = 2**62  # The end of a range of ids or times that has no upper limit.
_MAX_REQUIRED_TERMS = 6


class HistoryIndexUnusable(StoreError):
    """The history index is missing or damaged, and must be rebuilt from the archive."""


class HistoryMatch(NamedTuple):
    """A matching document's score, and where its message is in the archive."""

    score: float
    session: int
    block: int
    position: int


class HistoryFilter(NamedTuple):
    """Which documents a query may match. None sets no condition."""

    agent: str | None = None
    checkout_ids: list[int] | None = None
    excluded_checkout_ids: tuple[int, ...] = ()
    sessions: list[int] | None = None
    excluded_sessions: tuple[int, ...] = ()
    kinds: tuple[str, ...] | None = None
    since: int | None = None
    until: int | None = None
    open_turns: tuple[tuple[int, int], ...] = ()
    """Sessions, each with the time from which what was said in it is left out."""

    def limit_to_period(self, start: int, end: int) -> "HistoryFilter":
        """Return a copy whose period is the overlap of its own with `start` to `end`."""
        return self._replace(
            since=max(start, self.since or start), until=min(end, self.until or end)
        )


class HistoryIndex:
    """An open index. Queries are built from terms, so no text reaches tantivy's query parser."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._schema = index.schema
        self._searcher = index.searcher()
        self._frequencies: dict[tuple[str, str], int] = {}
        self.document_count = self._searcher.num_docs
        self.message_count = sum(self.doc_frequency("kind", kind) for kind in MESSAGE_KINDS)

    def doc_frequency(self, field: str, term: str) -> int:
        """Count the documents that have `term` in `field`."""
        if (field, term) not in self._frequencies:
            self._frequencies[field, term] = self._searcher.doc_freq(field, term)
        return self._frequencies[field, term]

    def as_of(self, time: int) -> "HistoryIndex":
        """Return a view whose counts include only the documents from before `time`.

        Searches are not limited by it, so they must still be given `until`.
        """
        return self.count_within(HistoryFilter(until=time))

    def count_within(self, scope: HistoryFilter) -> "HistoryIndex":
        """Return a view whose counts include only the documents in `scope`."""
        return _PartialHistoryIndex(self._index, scope)

    def complete_prefix(self, field: str, prefix: str, limit: int) -> list[str]:
        """Return the commonest terms that start with `prefix`."""
        return [term for term, _ in self._searcher.terms_with_prefix(field, prefix, limit=limit)]

    def term_query(self, field: str, term: str) -> Query:
        """Build a query for the documents that have `term` in `field`."""
        return Query.term_query(self._schema, field, term, index_option="freq")

    def first_char_query(self, field: str, character: str) -> Query:
        """Build a query for the terms of one or two characters that start with `character`."""
        return Query.regex_query(self._schema, field, f"\\x{{{ord(character):x}}}.?")

    def phrase_query(self, field: str, terms: list[tuple[int, str]]) -> Query:
        """Build a query for these (position, term) pairs at the same distances from each other."""
        start, first_term = terms[0]
        if len(terms) == 1:
            return self.term_query(field, first_term)
        return Query.phrase_query(
            self._schema, field, [(position - start, term) for position, term in terms]
        )

    def search_best(self, query: Query, scope: HistoryFilter, limit: int) -> list[HistoryMatch]:
        """Return the matches with the highest BM25 scores, the best first."""
        result = self._searcher.search(self._apply_filter(query, scope), limit, count=False)
        return self._locate_hits(result.hits)

    def search_newest(self, query: Query, scope: HistoryFilter, limit: int) -> list[HistoryMatch]:
        """Return the matches, the newest first. A match's `score` is its time."""
        filtered = self._apply_filter(query, scope)
        result = self._searcher.search(filtered, limit, count=False, order_by_field="time")
        return self._locate_hits(result.hits)

    def count_by_session(self, query: Query, scope: HistoryFilter) -> dict[int, int]:
        """Count the matching documents of each session that has any."""
        size = len(scope.sessions) if scope.sessions else 1_000_000
        request = {"by": {"terms": {"field": "sess", "size": size, "segment_size": size}}}
        result = self._searcher.aggregate(self._apply_filter(query, scope), request)
        return {int(bucket["key"]): bucket["doc_count"] for bucket in result["by"]["buckets"]}

    def _locate_hits(self, hits: list[Any]) -> list[HistoryMatch]:
        """Look up the session, block and position of each of tantivy's (score, address) hits."""
        addresses = [address for _, address in hits]
        sessions: list[Any] = self._searcher.fast_field_values("sess", addresses)
        ids: list[Any] = self._searcher.fast_field_values("id", addresses)
        return [
            HistoryMatch(score, session, *divmod(id, MAX_BLOCK_MESSAGES))
            for (score, _), session, id in zip(hits, sessions, ids, strict=True)
        ]

    def _apply_filter(self, query: Query, scope: HistoryFilter) -> Query:
        """Restrict a query to the documents in `scope`, without changing their scores."""

        def any_of(field: str, values: Iterable[object]) -> Query:
            return Query.term_set_query(self._schema, field, list(values))

        allowed = {
            "agent": None if scope.agent is None else [scope.agent],
            "place": scope.checkout_ids,
            "sess": scope.sessions,
            "kind": scope.kinds,
        }
        required = [
            any_of(field, values) for field, values in allowed.items() if values is not None
        ]
        if scope.since is not None or scope.until is not None:
            bounds = (scope.since or 0, UNBOUNDED if scope.until is None else scope.until - 1)
            required.append(Query.range_query(self._schema, "time", FieldType.Integer, *bounds))
        clauses = [(Occur.Must, Query.const_score_query(clause, 0.0)) for clause in required]
        if scope.excluded_checkout_ids:
            clauses.append((Occur.MustNot, any_of("place", scope.excluded_checkout_ids)))
        if scope.excluded_sessions:
            clauses.append((Occur.MustNot, any_of("sess", scope.excluded_sessions)))
        for session, start in scope.open_turns:
            turn = HistoryFilter(sessions=[session], kinds=MESSAGE_KINDS, since=start)
            clauses.append((Occur.MustNot, self._apply_filter(Query.all_query(), turn)))
        return Query.boolean_query([(Occur.Must, query), *clauses]) if clauses else query


class _PartialHistoryIndex(HistoryIndex):
    """An index that counts only the documents that pass a filter."""

    def __init__(self, index: Index, scope: HistoryFilter) -> None:
        self._scope = scope
        super().__init__(index)
        self.document_count = self._count_matches_within(Query.all_query())

    def doc_frequency(self, field: str, term: str) -> int:
        """Return how many of those documents have `term` in `field`. The count is cached."""
        if (field, term) not in self._frequencies:
            self._frequencies[field, term] = self._count_matches_within(
                self.term_query(field, term)
            )
        return self._frequencies[field, term]

    def _count_matches_within(self, query: Query) -> int:
        """Count those of the documents that match the query."""
        result: Any = self._searcher.search(self._apply_filter(query, self._scope), 1, count=True)
        return int(result.count)


def build_index_schema() -> Schema:
    """Declare the fields of a document. `sess` is its session's row, `place` its checkout's id."""
    builder = SchemaBuilder()
    for name in ("say", "cmd", "out"):
        builder.add_text_field(name, tokenizer_name=ANALYZER_NAME)
    builder.add_text_field(REST_FIELD, tokenizer_name="whitespace", index_option="basic")
    for name in ("kind", "agent"):
        builder.add_text_field(name, tokenizer_name="raw", index_option="basic")
    builder.add_integer_field("id", fast=True)
    builder.add_integer_field("time", fast=True)
    builder.add_integer_field("sess", fast=True, indexed=True)
    builder.add_integer_field("place", indexed=True)
    return builder.build()


def document_id(block: int, position: int) -> int:
    """Pack a message's block id and its position there into one number."""
    return block * MAX_BLOCK_MESSAGES + position


def history_index_folder(db: sqlite3.Connection, cache: Path) -> Path:
    """Return the folder of the index for the archive's current generation.

    Deleted terms stay in tantivy's files, so `forget` starts a new generation in a new folder.
    """
    return cache / f"{INDEX_FOLDER_PREFIX}{HISTORY_INDEX_VERSION}-{get_meta(db, 'generation')}"


def vectors_file_prefix(db: sqlite3.Connection) -> str:
    """Return how the names of the vector files start in the archive's current generation."""
    return f"{VECTORS_FILE_PREFIX}{_VECTORS_VERSION}-{get_meta(db, 'generation')}-"


def read_last_indexed_block(folder: Path) -> int | None:
    """Return the id of the last block in the index, or None if the index is missing or damaged."""
    try:
        last = json.loads((folder / PROGRESS_FILE).read_bytes())["last_block"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return None if (folder / DAMAGE_MARKER_FILE).exists() or not isinstance(last, int) else last


def is_history_index_current(db: sqlite3.Connection, cache: Path) -> bool:
    """Return whether the index has every block of the archive, and no replaced messages."""
    last = read_last_indexed_block(history_index_folder(db, cache))
    behind = "SELECT EXISTS (SELECT 1 FROM retired) OR EXISTS (SELECT 1 FROM blocks WHERE id > ?)"
    return last is not None and not db.execute(behind, (last,)).fetchone()[0]


@contextmanager
def catch_index_damage(folder: Path, *, is_writing: bool = False) -> Iterator[None]:
    """Turn tantivy's failures into HistoryIndexUnusable, and mark the index for a rebuild.

    tantivy reports a damaged file with a ValueError or a Rust panic. A full disk, which it reports
    in the same way, is raised as an OSError.
    """
    try:
        yield
    except BaseException as error:
        if type(error) is not ValueError and type(error).__name__ != "PanicException":
            raise
        from backstory.store.full_disk import is_disk_full, says_disk_is_full

        if says_disk_is_full(error) or (is_writing and is_disk_full(folder)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)) from error
        with suppress(OSError):  # The folder may be gone, or read-only.
            (folder / DAMAGE_MARKER_FILE).touch()
        raise HistoryIndexUnusable(
            f"The search index in {folder} cannot be used ({str(error)[:200]}). "
            "`backstory index` rebuilds it."
        ) from error


@contextmanager
def open_history_index(
    db: sqlite3.Connection, cache: Path, *, allow_partial: bool = False
) -> Iterator[HistoryIndex]:
    """Open the index for searching, or raise HistoryIndexUnusable.

    An index that is still being rebuilt would hide most of the history, so it is refused unless
    `allow_partial` is set.
    """
    folder = history_index_folder(db, cache)
    if read_last_indexed_block(folder) is None or (
        not allow_partial and (folder / BUILDING_MARKER_FILE).exists()
    ):
        raise HistoryIndexUnusable("The search index is not built yet. Run `backstory index`.")
    with _make_lockable(folder) as lockable_folder, catch_index_damage(folder):
        yield HistoryIndex(Index.open(str(lockable_folder)))


def idf(frequency: int, documents: int) -> float:
    """Return BM25's inverse document frequency for a term found in `frequency` of `documents`."""
    return log(1 + (max(0, documents - frequency) + 0.5) / (frequency + 0.5))


def build_or_query(queries: Iterable[Query]) -> Query:
    """Build a query for the documents that match any of `queries`."""
    return Query.boolean_query([(Occur.Should, query) for query in queries])


def build_and_query(queries: Iterable[Query]) -> Query:
    """Build a query for the documents that match all of `queries`."""
    return Query.boolean_query([(Occur.Must, query) for query in queries])


def build_all_words_query(
    index: HistoryIndex, field: str, text: str, *, max_terms: int = _MAX_REQUIRED_TERMS
) -> Query:
    """Build a query that requires all of the rarest `max_terms` terms of `text`.

    A text without any terms matches everything.
    """
    terms = sorted(
        set(split_terms(text)), key=lambda term: (index.doc_frequency(field, term), term)
    )
    clauses = [index.term_query(field, term) for term in terms[:max_terms]]
    return build_and_query(clauses) if clauses else Query.all_query()


def find_newest_blocks(
    index: HistoryIndex, history: History, query: Query, scope: HistoryFilter, limit: int
) -> Iterator[tuple[HistoryBlock, Sequence[int]]]:
    """Yield the blocks of the newest `limit` matches, each with the positions that match.

    Checkouts that the user has excluded are left out.
    """
    scope = scope._replace(excluded_checkout_ids=tuple(history.projects.hidden_checkout_ids))
    newest = index.search_newest(query, scope, limit)
    for block_id, matches in groupby(newest, lambda match: match.block):
        if block := history.load_block(block_id):
            count = len(block.messages)
            yield block, [match.position for match in matches if match.position < count]


@contextmanager
def _make_lockable(folder: Path) -> Iterator[Path]:
    """Yield `folder`, or a temporary folder of links to its files if it is read-only.

    tantivy writes a lock file even to read.
    """
    try:
        (folder / ".tantivy-meta.lock").open("ab").close()
    except OSError:
        from tempfile import TemporaryDirectory

        with TemporaryDirectory() as links:
            for file in folder.iterdir():
                if file.suffix != ".lock":
                    Path(links, file.name).symlink_to(file)
            yield Path(links)
    else:
        yield folder
