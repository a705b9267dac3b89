"""The search index of tasks, captures, facts and the digest, which are small and have many writers.

It is a cache in SQLite with FTS5, split into the same terms as the history. Each Org file is
known by a hash of its bytes, so a change by anyone is noticed.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.core.time import configured_zone, parse_iso_time, to_milliseconds
from backstory.store.history_db import connect_read_only

T = TypeVar("T")

# Raise it when the tables, the terms or what is indexed change.
_VERSION = 6
_FILE_NAME = f"knowledge-{_VERSION}.db"
_TIMEOUT_SECONDS = 10
# The type of a digest entry that only repeats its session, and is searched only when asked for.
EXTRACTED_TYPE = "entry"
# A table for each kind, so that looking among a few decisions does not read thousands of tasks.
FTS_TABLES = {
    "task": "task_words",
    "capture": "capture_words",
    "fact": "fact_words",
    "digest": "digest_words",
    EXTRACTED_TYPE: "drawn_words",
}
DIGEST_SOURCE_PREFIX = "digest\n"
_TABLES = """
CREATE TABLE IF NOT EXISTS sources (path TEXT PRIMARY KEY, digest TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS time_zone (name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT, fingerprint INTEGER NOT NULL, source TEXT NOT NULL,
    ref TEXT NOT NULL, type TEXT NOT NULL, project TEXT NOT NULL, time INTEGER NOT NULL,
    title TEXT NOT NULL, text TEXT NOT NULL, author TEXT NOT NULL, origin TEXT NOT NULL,
    starts TEXT NOT NULL, ends TEXT NOT NULL, detail TEXT NOT NULL, cites TEXT NOT NULL,
    overrules TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS citing ON entries (ref, cites) WHERE cites != '';
CREATE INDEX IF NOT EXISTS overruling ON entries (id) WHERE overrules != '';
CREATE INDEX IF NOT EXISTS of_type ON entries (source, type, time);
CREATE INDEX IF NOT EXISTS digests ON entries (project, time) WHERE ref GLOB 'digest:*';
CREATE INDEX IF NOT EXISTS of_source ON entries (source, ref, fingerprint);
CREATE TABLE IF NOT EXISTS entities (
    id INTEGER NOT NULL, name TEXT NOT NULL, PRIMARY KEY (id, name)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS with_entity ON entities (name);
CREATE TABLE IF NOT EXISTS triggers (
    id INTEGER NOT NULL, phrase TEXT NOT NULL, first TEXT NOT NULL, PRIMARY KEY (id, phrase))
    WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS starting_with ON triggers (first);
CREATE TABLE IF NOT EXISTS vectors (id INTEGER PRIMARY KEY, model TEXT NOT NULL, vector BLOB);
CREATE TABLE IF NOT EXISTS fact_files (
    source TEXT NOT NULL, name TEXT NOT NULL, stamp INTEGER NOT NULL, entry INTEGER UNIQUE,
    problem TEXT NOT NULL, pinned INTEGER NOT NULL, task TEXT NOT NULL, record TEXT NOT NULL,
    is_linked INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS linked ON fact_files (source) WHERE is_linked;
CREATE INDEX IF NOT EXISTS faulty ON fact_files (source, name) WHERE problem != '';
CREATE INDEX IF NOT EXISTS pinned ON fact_files (source) WHERE pinned;
CREATE UNIQUE INDEX IF NOT EXISTS stamped ON fact_files (source, name, stamp);
""" + "".join(
    f"CREATE VIRTUAL TABLE IF NOT EXISTS {table} USING fts5 (title, text, tokenize = 'ascii');"
    for table in FTS_TABLES.values()
)


class IndexRow(NamedTuple):
    """A task, capture, fact or digest entry, as the index stores it. `time` is in milliseconds."""

    source: str
    """Where it was read from: the project's name for an Org file, or a folder of facts."""
    ref: str
    """`kind:id`."""
    type: str
    """A task's state, or what sort of capture or fact it is."""
    project: str
    time: int
    title: str
    text: str
    author: str
    origin: str = ""
    """The session in which it was said."""
    starts: str = ""
    ends: str = ""
    """These two are ISO text, since a day such as 2026-03-31 starts when the reader's zone says."""
    detail: str = ""
    """A task's step or blocker, a capture's task, a fact's triggers or a digest entry's outline."""
    cites: str = ""
    overrules: str = ""
    """For a decision, JSON: the session, the turn and the title of each that it superseded."""

    @property
    def kind(self) -> str:
        """The first part of its ref: `task`, `capture`, `fact` or `digest`."""
        return self.ref.partition(":")[0]

    def is_valid_at(self, time: int) -> bool:
        """Return whether `time` is from `starts` up to `ends`, where "" sets no limit."""
        return _is_within(time, self.starts, self.ends)


class IndexDocument(NamedTuple):
    """A row to index, with the extra words by which it can be found."""

    row: IndexRow
    entities: Iterable[str] = ()
    """Tags and topics."""
    title_keywords: Iterable[str] = ()
    """Words that count as part of its title in a search."""
    triggers: Iterable[str] = ()


class SourceContents(NamedTuple):
    """A source's entries by ref. Only those whose fingerprint has changed are loaded."""

    content_hash: str
    fingerprints: Mapping[str, int]
    load_document: Callable[[str], IndexDocument]


def fts_tables_for(kind: str | None) -> list[str]:
    """List the full-text tables of one kind of entry; for None, all but extracted entries'."""
    if kind is None:
        return [table for name, table in FTS_TABLES.items() if name != EXTRACTED_TYPE]
    if kind == "digest":
        return [FTS_TABLES[kind], FTS_TABLES[EXTRACTED_TYPE]]
    return [FTS_TABLES[kind]]


def quote_fts_term(term: str) -> str:
    """Quote a term so that FTS5 reads it as text. Every term in a query must go through this."""
    return '"' + term.replace('"', '""') + '"'


def build_fts_or_query(terms: Iterable[str]) -> str:
    """Return an FTS5 query that matches any of the terms, each quoted as plain text."""
    return " OR ".join(map(quote_fts_term, terms))


class MemoryIndex:
    """An open connection to the index. Creating one creates the tables if they are missing."""

    def __init__(self, db: sqlite3.Connection, *, is_on_disk: bool = True) -> None:
        self.db = db
        self.is_on_disk = is_on_disk
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA synchronous = NORMAL")
        if not db.execute("PRAGMA user_version").fetchone()[0]:
            db.execute("PRAGMA journal_mode = WAL")
            db.executescript(f"BEGIN IMMEDIATE; {_TABLES} PRAGMA user_version = 1; COMMIT;")

    def follow_time_zone(self) -> None:
        """Mark everything as changed if the `timezone` setting has, so that it is read again.

        An entry's `time` may come from a text that has no zone.
        """
        name = str(configured_zone() or "")
        if (self.db.execute("SELECT name FROM time_zone").fetchone() or ("",)) == (name,):
            return
        with self.transaction():
            self.db.execute("REPLACE INTO time_zone (rowid, name) VALUES (1, ?)", (name,))
            self.db.execute("UPDATE sources SET digest = ''")
            self.db.execute("UPDATE entries SET fingerprint = -1")
            self.db.execute("UPDATE fact_files SET stamp = -abs(stamp)")

    def load_source_hashes(self) -> dict[str, str]:
        """Return the content hash that each source had when it was last indexed."""
        return dict(self.db.execute("SELECT path, digest FROM sources"))

    def update_source(
        self, source: str, read: Callable[[], SourceContents], *, scrub: bool = True
    ) -> None:
        """Reindex those of a source's entries that differ from what `read` returns.

        `read` is called under the write lock, so an older version never follows a newer.
        """
        with self.transaction():
            contents = read()
            query = "SELECT ref, fingerprint FROM entries WHERE source = ?"
            indexed = dict(self.db.execute(query, (source,)))
            current = contents.fingerprints
            stale = [ref for ref, old in indexed.items() if current.get(ref) != old]
            fresh = {ref: new for ref, new in current.items() if indexed.get(ref) != new}
            self._replace_entries(source, stale, contents._replace(fingerprints=fresh))
            if stale and scrub:
                self.scrub()

    def patch_source(
        self, source: str, expected_hash: str, stale: Iterable[str], fresh: SourceContents
    ) -> bool:
        """Remove the `stale` refs and add the `fresh` entries, and return whether that was done.

        Nothing changes unless the indexed version of the source has `expected_hash`.
        """
        with self.transaction():
            if self.load_source_hashes().get(source) != expected_hash:
                return False
            self._replace_entries(source, stale, fresh)
        return True

    def _replace_entries(self, source: str, stale: Iterable[str], fresh: SourceContents) -> None:
        """Remove a source's `stale` refs, add its `fresh` entries, and store its new hash."""
        self._remove_refs(source, stale)
        for ref, fingerprint in fresh.fingerprints.items():
            self.add(fresh.load_document(ref), fingerprint)
        self.db.execute("REPLACE INTO sources VALUES (?, ?)", (source, fresh.content_hash))

    def drop_source(self, source: str, *, scrub: bool = True) -> None:
        """Remove a source and all of its entries from the index."""
        with self.transaction():
            refs = self.db.execute("SELECT ref FROM entries WHERE source = ?", (source,))
            self._remove_refs(source, [ref for (ref,) in refs])
            self.db.execute("DELETE FROM sources WHERE path = ?", (source,))
            if scrub:
                self.scrub()

    def scrub(self, kinds: Iterable[str] = FTS_TABLES) -> None:
        """Erase the words of deleted entries, which FTS5 keeps until a table is optimized."""
        for table in map(FTS_TABLES.get, kinds):
            self.db.execute(f"INSERT INTO {table} ({table}) VALUES ('optimize')")

    def add(self, document: IndexDocument, fingerprint: int = 0) -> int:
        """Index a document's row, words, entities and trigger phrases, and return its new id."""
        from backstory.core.terms import get_analyzer, prepare_for_index, split_terms

        def to_terms(text: str) -> str:
            return " ".join(get_analyzer().analyze(prepare_for_index(text)))

        row = document.row
        query = f"INSERT INTO entries VALUES (NULL, ?{', ?' * len(row)})"
        id = self.db.execute(query, (fingerprint, *row)).lastrowid

        title = "\n".join([row.title, *document.title_keywords])
        is_extracted = row.kind == "digest" and row.type == EXTRACTED_TYPE
        table = FTS_TABLES[EXTRACTED_TYPE if is_extracted else row.kind]
        query = f"INSERT INTO {table} (rowid, title, text) VALUES (?, ?, ?)"
        self.db.execute(query, (id, to_terms(title), to_terms(row.text)))

        entities = {" ".join(split_terms(name)) or name.casefold() for name in document.entities}
        self.db.executemany("INSERT INTO entities VALUES (?, ?)", ((id, name) for name in entities))

        phrases = map(split_terms, document.triggers)
        first_terms = {" ".join(terms): terms[0] for terms in phrases if terms}
        trigger_rows = ((id, phrase, first) for phrase, first in first_terms.items())
        self.db.executemany("INSERT INTO triggers VALUES (?, ?, ?)", trigger_rows)
        return id or 0

    def _remove_refs(self, source: str, refs: Iterable[str]) -> None:
        """Remove from the index a source's entries that have any of these refs."""
        query = "SELECT id FROM entries WHERE source = ? AND ref = ?"
        for ref in refs:
            for id in self._query_ids(query, source, ref):
                self.remove(id, kind=ref.partition(":")[0])

    def remove(self, id: int, kind: str) -> None:
        """Remove one entry, with its words, entities, trigger phrases and vector."""
        for table in ("entries", "entities", "triggers", "vectors"):
            self.db.execute(f"DELETE FROM {table} WHERE id = ?", (id,))
        for table in fts_tables_for(kind):
            self.db.execute(f"DELETE FROM {table} WHERE rowid = ?", (id,))

    def load_row(self, id: int) -> IndexRow | None:
        """Return the index entry with this row id, or None if there is none."""
        query = f"SELECT {', '.join(IndexRow._fields)} FROM entries WHERE id = ?"
        values = self.db.execute(query, (id,)).fetchone()
        return IndexRow._make(values) if values else None

    def has_entries(self) -> bool:
        """Return whether anything at all has been indexed."""
        return self.db.execute("SELECT 1 FROM entries").fetchone() is not None

    def has_fact_files(self) -> bool:
        """Return whether any fact's file has been read, even one that is not searchable."""
        return self.db.execute("SELECT 1 FROM fact_files").fetchone() is not None

    def has_digest_between(self, after: int, until: int) -> bool:
        """Return whether the digest has an entry later than `after` and no later than `until`."""
        query = (
            "SELECT 1 FROM entries INDEXED BY digests"
            " WHERE ref GLOB 'digest:*' AND time > ? AND time <= ?"
        )
        return self.db.execute(query, (after, until)).fetchone() is not None

    def has_digest_words(self) -> bool:
        """Return whether any digest entry has text that a person or a model wrote."""
        return self.db.execute("SELECT 1 FROM digest_words").fetchone() is not None

    def latest_digest_rows(
        self, projects: list[str], preferred_source: str, limit: int
    ) -> Iterable[tuple[str, str]]:
        """Return the ref and the detail of these projects' digest entries, newest first.

        Among entries of the same time, a source that ends in `preferred_source` comes first.
        """
        return self.db.execute(
            "SELECT ref, detail FROM entries INDEXED BY digests"
            " WHERE ref GLOB 'digest:*' AND project IN (SELECT value FROM json_each(?))"
            " ORDER BY time DESC, source LIKE '%' || ? DESC, id DESC LIMIT ?",
            (json.dumps(projects), preferred_source, limit),
        )

    def citations(self) -> dict[str, str]:
        """Return the `cites` of each entry that has any, by ref."""
        query = "SELECT ref, cites FROM entries INDEXED BY citing WHERE cites != ''"
        return dict(self.db.execute(query))

    def match_rows(self, kind: str | None, columns: str, expression: str) -> list[int]:
        """List the entries that match an FTS5 expression in any of the space-separated columns."""
        tables = fts_tables_for(kind)
        query = " UNION ALL ".join(f"SELECT rowid FROM {table}(?1)" for table in tables)
        return self._query_ids(query, f"{{{columns}}}: ({expression})")

    def ids_with_terms(self, kind: str, terms: Iterable[str], limit: int) -> list[int]:
        """List the entries of this kind that have all these terms, the last indexed first."""
        query = f"SELECT rowid FROM {FTS_TABLES[kind]}(?) ORDER BY rowid DESC LIMIT {limit:d}"
        return self._query_ids(query, " ".join(map(quote_fts_term, terms)))

    def ids_of_type(self, source: str, type: str, limit: int) -> list[int]:
        """List a source's entries of this type, the newest first."""
        query = (
            "SELECT id FROM entries WHERE source = ? AND type = ?"
            " ORDER BY time DESC, id DESC LIMIT ?"
        )
        return self._query_ids(query, source, type, limit)

    def pinned_fact_ids(self, source: str, now: int, limit: int) -> list[int]:
        """List a source's pinned facts that hold at `now`, the newest first."""
        query = (
            "SELECT id, starts, ends FROM fact_files INDEXED BY pinned JOIN entries ON id = entry"
            " WHERE fact_files.source = ? AND pinned ORDER BY time DESC, id DESC"
        )
        rows = self.db.execute(query, (source,))
        return [id for id, starts, ends in rows if _is_within(now, starts, ends)][:limit]

    def decision_ids(self, source: str, task_ref: str) -> list[int]:
        """List the decisions that were captured for a task."""
        query = "SELECT id FROM entries WHERE source = ? AND type = 'decision' AND detail = ?"
        return self._query_ids(query, source, task_ref)

    def started_task_ids(self, source: str, task_refs: Iterable[str]) -> list[int]:
        """List the entries of those of these tasks that are in the state NEXT, in their order."""
        query = "SELECT id FROM entries WHERE source = ? AND ref = ? AND type = 'NEXT'"
        return [id for ref in task_refs for id in self._query_ids(query, source, ref)]

    def _query_ids(self, query: str, *values: str | int) -> list[int]:
        """Run an SQL query that selects one column of row ids, and return them as a list."""
        return [id for (id,) in self.db.execute(query, values)]

    def find_triggered_rows(self, terms: list[str]) -> dict[int, str]:
        """Return the trigger phrases that occur in this sequence of terms, by their entry's id."""
        query = "SELECT id, phrase FROM triggers WHERE first IN (SELECT value FROM json_each(?))"
        candidates = self.db.execute(query, (json.dumps(terms),))
        text = f" {' '.join(terms)} "
        return {id: phrase for id, phrase in candidates if f" {phrase} " in text}

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the block in a write transaction, which is committed, or rolled back on an error."""
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield


@contextmanager
def open_memory_index(cache_dir: Path) -> Iterator[MemoryIndex]:
    """Open the index for writing. If it is missing, create it and delete other versions' files.

    A damaged file is removed, and the error passed on.
    """
    path = cache_dir / _FILE_NAME
    if not path.exists():
        for other in make_private_folder(cache_dir).glob("knowledge-*"):
            if not other.name.startswith(path.name):
                other.unlink(missing_ok=True)
        path.touch(PRIVATE_FILE_MODE)
    try:
        with closing(sqlite3.connect(path, isolation_level=None, timeout=_TIMEOUT_SECONDS)) as db:
            index = MemoryIndex(db)
            index.follow_time_zone()
            yield index
    except ValueError as error:  # SQLite does not notice all damage to a long text.
        from backstory.store.databases import find_database_damage

        if not (cause := find_database_damage(path)):
            raise
        delete_memory_index(cache_dir)
        raise sqlite3.DatabaseError(cause) from error
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_READONLY):
            for damaged in cache_dir.glob(f"{path.name}*"):
                with suppress(OSError):
                    damaged.unlink()
        raise


def query_memory_index(cache_dir: Path, run_query: Callable[[MemoryIndex], T]) -> T:
    """Call `run_query` with a writable index, and return its result.

    `run_query` first brings up to date what it needs, and may be called more than once. Where the
    cache cannot be written, as in a sandbox, it gets a copy in memory, or else an empty index.
    """
    for _ in range(2):  # A damaged file is gone after the first try.
        with suppress(sqlite3.Error, OSError), open_memory_index(cache_dir) as index:
            return run_query(index)
    with (
        suppress(sqlite3.Error, OSError),
        open_memory_index_read_only(cache_dir, timeout=1) as stored_index,
        _connect_in_memory() as db,
    ):
        if stored_index:
            stored_index.db.backup(db)
            return run_query(MemoryIndex(db, is_on_disk=False))
    with _connect_in_memory() as db:
        return run_query(MemoryIndex(db, is_on_disk=False))


@contextmanager
def open_memory_index_read_only(cache_dir: Path, *, timeout: float) -> Iterator[MemoryIndex | None]:
    """Open the index read-only, or yield None if it is not built yet. A hook must not build it.

    All queries see one state of it, since an entry that is indexed again gets another id.
    """
    path = cache_dir / _FILE_NAME
    if not path.exists():
        yield None
        return
    with closing(connect_read_only(path, timeout=timeout)) as db:
        index = MemoryIndex(db) if db.execute("PRAGMA user_version").fetchone()[0] else None
        db.execute("BEGIN")
        yield index


def scrub_memory_index(cache_dir: Path) -> None:
    """Erase every byte of removed entries from the index and its log, or else delete the index."""
    with suppress(sqlite3.Error), open_memory_index(cache_dir) as index:
        index.scrub()
        index.db.execute("VACUUM")
        is_busy = index.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        if not is_busy:
            return
    delete_memory_index(cache_dir)


def delete_memory_index(cache_dir: Path) -> None:
    """Delete the files of every version of the index."""
    for path in cache_dir.glob("knowledge-*"):
        path.unlink(missing_ok=True)


def _is_within(time: int, starts: str, ends: str) -> bool:
    """Return whether a time in milliseconds is in a period whose ends are ISO text, or empty."""
    if starts and time < to_milliseconds(parse_iso_time(starts)):
        return False
    return not ends or time < to_milliseconds(parse_iso_time(ends))


def _connect_in_memory() -> closing[sqlite3.Connection]:
    """Open an in-memory SQLite database in autocommit mode, which a `with` block closes."""
    return closing(sqlite3.connect(":memory:", isolation_level=None))
