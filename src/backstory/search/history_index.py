"""The history's postings: a tantivy index in the cache, made from the archive and nothing else.

There is one small document for each message and each tool call, and none is ever rewritten. Its
id is its block's id and its position there, so all text stays in the archive.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from math import log
from pathlib import Path
from typing import Any, NamedTuple

from tantivy import FieldType, Index, Occur, Query, Schema, SchemaBuilder

from backstory.agents.message import Message
from backstory.core.errors import StoreError
from backstory.core.terms import split_terms
from backstory.history.analysis import errors
from backstory.history.analysis.errors import FixSteps, find_fix_steps
from backstory.history.blocks import MAX_BLOCK_MESSAGES
from backstory.history.reader import History, HistoryBlock
from backstory.store.history_db import get_meta

# Raise it when documents or terms change, and the postings are rebuilt.
HISTORY_INDEX_VERSION = 1
ANALYZER_NAME = "terms"
INDEX_FOLDER_PREFIX = "postings-"
PROGRESS_FILE = "progress"
DAMAGE_MARKER_FILE = "damaged"
BUILDING_MARKER_FILE = "building"

ANSWER_KIND = "answer"
MESSAGE_KINDS = ("user", "assistant", ANSWER_KIND, "task")


class HistoryIndexUnusable(StoreError):
    """Missing or damaged. Rebuilding them from the archive mends it."""


class HistoryMatch(NamedTuple):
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

    def limit_to_period(self, start: int, end: int) -> "HistoryFilter":
        return self._replace(
            since=max(start, self.since or start), until=min(end, self.until or end)
        )


def build_index_schema() -> Schema:
    builder = SchemaBuilder()
    for name in ("say", "cmd", "out"):
        builder.add_text_field(name, tokenizer_name=ANALYZER_NAME)
    for name in ("kind", "agent"):
        builder.add_text_field(name, tokenizer_name="raw", index_option="basic")
    builder.add_integer_field("id", fast=True)
    builder.add_integer_field("time", fast=True)
    builder.add_integer_field("sess", fast=True, indexed=True)
    builder.add_integer_field("place", indexed=True)
    return builder.build()


def document_id(block: int, position: int) -> int:
    return block * MAX_BLOCK_MESSAGES + position


def history_index_folder(db: sqlite3.Connection, cache: Path) -> Path:
    """Deleted terms stay in tantivy's files, so each generation of the archive has a new folder."""
    return cache / f"{INDEX_FOLDER_PREFIX}{HISTORY_INDEX_VERSION}-{get_meta(db, 'generation')}"


def read_last_indexed_block(folder: Path) -> int | None:
    """How far into the archive these postings reach; None if they cannot be trusted."""
    try:
        last = json.loads((folder / PROGRESS_FILE).read_bytes())["last_block"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return None if (folder / DAMAGE_MARKER_FILE).exists() or not isinstance(last, int) else last


def is_history_index_current(db: sqlite3.Connection, cache: Path) -> bool:
    last = read_last_indexed_block(history_index_folder(db, cache))
    behind = "SELECT EXISTS (SELECT 1 FROM retired) OR EXISTS (SELECT 1 FROM blocks WHERE id > ?)"
    return last is not None and not db.execute(behind, (last,)).fetchone()[0]


@contextmanager
def catch_index_damage(folder: Path) -> Iterator[None]:
    """tantivy meets a damaged file with a ValueError or a Rust panic. Mark it for a rebuild."""
    try:
        yield
    except BaseException as error:
        if type(error) is not ValueError and type(error).__name__ != "PanicException":
            raise
        try:  # noqa: SIM105 (the folder may be gone, or read-only)
            (folder / DAMAGE_MARKER_FILE).touch()
        except OSError:
            pass
        raise HistoryIndexUnusable(
            f"The search index in {folder} cannot be used ({str(error)[:200]}). "
            "`backstory index` rebuilds it."
        ) from error


@contextmanager
def open_history_index(
    db: sqlite3.Connection, cache: Path, *, allow_partial: bool = False
) -> Iterator["HistoryIndex"]:
    """Postings that are still being rebuilt would hide most of the history, and are refused."""
    folder = history_index_folder(db, cache)
    if read_last_indexed_block(folder) is None or (
        not allow_partial and (folder / BUILDING_MARKER_FILE).exists()
    ):
        raise HistoryIndexUnusable("The search index is not built yet. Run `backstory index`.")
    with _lockable(folder) as usable, catch_index_damage(folder):
        yield HistoryIndex(Index.open(str(usable)))


@contextmanager
def _lockable(folder: Path) -> Iterator[Path]:
    """tantivy takes a lock even to read. A read-only folder is opened through links."""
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


class HistoryIndex:
    """Queries are built from terms. Nobody's text is ever handed to tantivy's query parser."""

    def __init__(self, index: Index) -> None:
        self._index, self._schema = index, index.schema
        self._searcher = index.searcher()
        self._frequencies: dict[tuple[str, str], int] = {}
        self.document_count = self._searcher.num_docs
        self.message_count = sum(self.doc_frequency("kind", kind) for kind in MESSAGE_KINDS)

    def doc_frequency(self, field: str, term: str) -> int:
        if (field, term) not in self._frequencies:
            self._frequencies[field, term] = self._searcher.doc_freq(field, term)
        return self._frequencies[field, term]

    def as_of(self, time: int) -> "HistoryIndex":
        """With the counts that it had then. A search must still be given that time."""
        return _Earlier(self._index, time)

    def complete_prefix(self, field: str, prefix: str, limit: int) -> list[str]:
        """The commonest terms that start with `prefix`."""
        return [term for term, _ in self._searcher.terms_with_prefix(field, prefix, limit=limit)]

    def term_query(self, field: str, term: str) -> Query:
        return Query.term_query(self._schema, field, term, index_option="freq")

    def first_char_query(self, field: str, character: str) -> Query:
        return Query.regex_query(self._schema, field, f"\\x{{{ord(character):x}}}.?")

    def phrase_query(self, field: str, terms: list[tuple[int, str]]) -> Query:
        if len(terms) == 1:
            return self.term_query(field, terms[0][1])
        return Query.phrase_query(
            self._schema, field, [(at - terms[0][0], term) for at, term in terms]
        )

    def search_best(
        self, query: Query, scope: HistoryFilter, limit: int, offset: int = 0
    ) -> list[HistoryMatch]:
        hits = self._searcher.search(self._within(query, scope), limit, False, offset=offset).hits
        return self._matches(hits)

    def search_newest(self, query: Query, scope: HistoryFilter, limit: int) -> list[HistoryMatch]:
        """The newest first. Each one's score is its time."""
        found = self._searcher.search(
            self._within(query, scope), limit, False, order_by_field="time"
        )
        return self._matches(found.hits)

    def _matches(self, hits: list[Any]) -> list[HistoryMatch]:
        addresses = [address for _, address in hits]
        sessions: list[Any] = self._searcher.fast_field_values("sess", addresses)
        ids: list[Any] = self._searcher.fast_field_values("id", addresses)
        return [
            HistoryMatch(score, session, *divmod(id, MAX_BLOCK_MESSAGES))
            for (score, _), session, id in zip(hits, sessions, ids, strict=True)
        ]

    def count_by_session(self, query: Query, scope: HistoryFilter) -> dict[int, int]:
        size = len(scope.sessions) if scope.sessions else 1_000_000
        request = {"by": {"terms": {"field": "sess", "size": size, "segment_size": size}}}
        buckets = self._searcher.aggregate(self._within(query, scope), request)["by"]["buckets"]
        return {int(bucket["key"]): bucket["doc_count"] for bucket in buckets}

    def _within(self, query: Query, scope: HistoryFilter) -> Query:
        def among(field: str, values: Iterable[object]) -> Query:
            return Query.term_set_query(self._schema, field, list(values))

        required = [
            among(field, values)
            for field, values in (
                ("agent", None if scope.agent is None else [scope.agent]),
                ("place", scope.checkout_ids),
                ("sess", scope.sessions),
                ("kind", scope.kinds),
            )
            if values is not None
        ]
        if scope.since is not None or scope.until is not None:
            bounds = (scope.since or 0, 2**62 if scope.until is None else scope.until - 1)
            required.append(Query.range_query(self._schema, "time", FieldType.Integer, *bounds))
        clauses = [(Occur.Must, Query.const_score_query(clause, 0.0)) for clause in required]
        for field, values in (
            ("place", scope.excluded_checkout_ids),
            ("sess", scope.excluded_sessions),
        ):
            if values:
                clauses.append((Occur.MustNot, among(field, values)))
        return Query.boolean_query([(Occur.Must, query), *clauses]) if clauses else query


class _Earlier(HistoryIndex):
    def __init__(self, index: Index, time: int) -> None:
        self._before = HistoryFilter(until=time)
        super().__init__(index)
        self.document_count = self._count(Query.all_query())

    def doc_frequency(self, field: str, term: str) -> int:
        if (field, term) not in self._frequencies:
            self._frequencies[field, term] = self._count(self.term_query(field, term))
        return self._frequencies[field, term]

    def _count(self, query: Query) -> int:
        found: Any = self._searcher.search(self._within(query, self._before), 1, True)
        return int(found.count)


def build_or_query(queries: Iterable[Query]) -> Query:
    return Query.boolean_query([(Occur.Should, query) for query in queries])


def idf(frequency: int, documents: int) -> float:
    return log(1 + (max(0, documents - frequency) + 0.5) / (frequency + 0.5))


# Find the commands, edits and messages that have all of some words.


_TERMS_AT_MOST = 6


def build_all_words_query(
    index: HistoryIndex, field: str, text: str, *, max_terms: int = _TERMS_AT_MOST
) -> Query:
    """A text with no word that is indexed matches everything."""
    wanted = sorted(
        set(split_terms(text)), key=lambda term: (index.doc_frequency(field, term), term)
    )
    clauses = [(Occur.Must, index.term_query(field, term)) for term in wanted[:max_terms]]
    return Query.boolean_query(clauses) if clauses else Query.all_query()


def find_newest_blocks(
    index: HistoryIndex, history: History, query: Query, scope: HistoryFilter, limit: int
) -> Iterator[tuple[HistoryBlock, Sequence[int]]]:
    """Each block with the positions that match. What the user has excluded is left out."""
    scope = scope._replace(excluded_checkout_ids=tuple(history.projects.hidden_checkout_ids))
    for id, found in groupby(index.search_newest(query, scope, limit), lambda one: one.block):
        if block := history.load_block(id):
            yield block, [one.position for one in found if one.position < len(block.messages)]


# The fixes that history has for an error.


_CANDIDATES = 200


class KnownFix(NamedTuple):
    block: HistoryBlock
    failure: Message
    error_line: str
    """Of its output."""
    fix_steps: FixSteps


def find_known_fixes(
    index: HistoryIndex,
    history: History,
    error_queries: Sequence[errors.ErrorQuery],
    scope: HistoryFilter,
    limit: int = _CANDIDATES,
) -> Iterator[KnownFix]:
    """For the first error that has any, the newest first."""
    scope, is_found = scope._replace(kinds=("command",)), False
    for mark, company in error_queries:
        words = " ".join(word for word in mark.split() if "0" not in word)
        for block, positions in find_newest_blocks(
            index, history, build_all_words_query(index, "out", words), scope, limit
        ):
            for at in positions:
                failure = block.messages[at]
                if not all(errors.find_error_line(failure.output, one) for one in company):
                    continue
                if (line := errors.find_error_line(failure.output, mark)) and (
                    found := find_fix_steps(failure, history.read_messages_after(block, at), mark)
                ):
                    is_found = True
                    yield KnownFix(block, failure, line, found)
        if is_found:
            return
