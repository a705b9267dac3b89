"""The index of what is small and has many writers: tasks, captures, facts and the digest.

It is a cache in SQLite with FTS5, split into the same terms as the history. Each Org file is
known by a digest of its bytes, so a change by anyone is noticed.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.store.history_db import connect_read_only

T = TypeVar("T")

# Raise it when the tables, the terms or what is indexed change.
_VERSION = 4
_WAIT_SECONDS = 10
# A table for each kind, so that looking among a few decisions does not read thousands of tasks.
FTS_TABLES = {"task": "task_words", "capture": "capture_words", "fact": "fact_words"}
# An entry of the digest that only repeats its session has a table apart, for when it is asked for.
EXTRACTED_TYPE = "entry"
FTS_TABLES |= {"digest": "digest_words", EXTRACTED_TYPE: "drawn_words"}
DIGEST_SOURCE_PREFIX = "digest\n"
_TABLES = """
CREATE TABLE IF NOT EXISTS sources (path TEXT PRIMARY KEY, digest TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT, fingerprint INTEGER NOT NULL, source TEXT NOT NULL,
    ref TEXT NOT NULL, type TEXT NOT NULL, project TEXT NOT NULL, time INTEGER NOT NULL,
    title TEXT NOT NULL, text TEXT NOT NULL, author TEXT NOT NULL, origin TEXT NOT NULL,
    starts INTEGER, ends INTEGER, detail TEXT NOT NULL, cites TEXT NOT NULL,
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


def fts_tables_for(kind: str | None) -> list[str]:
    if kind is None:
        return [table for name, table in FTS_TABLES.items() if name != EXTRACTED_TYPE]
    return [FTS_TABLES[kind], *[FTS_TABLES[EXTRACTED_TYPE]] * (kind == "digest")]


def quote_fts_term(term: str) -> str:
    """The one way that a term goes into an FTS5 query, where it is then text and nothing else."""
    return '"' + term.replace('"', '""') + '"'


def build_fts_or_query(terms: Iterable[str]) -> str:
    return " OR ".join(map(quote_fts_term, terms))


class IndexRow(NamedTuple):
    source: str
    """A project's name for what is in its Org file, or a folder of facts."""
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
    starts: int | None = None
    ends: int | None = None
    detail: str = ""
    """A task's step or why it is blocked, a capture's task, a fact's triggers, or how an entry of
    the digest is shown.
    """
    cites: str = ""
    overrules: str = ""
    """For a decision, JSON: the session, the turn and the title of each that it superseded."""

    @property
    def kind(self) -> str:
        return self.ref.partition(":")[0]

    def is_valid_at(self, time: int) -> bool:
        return (self.starts is None or self.starts <= time) and (
            self.ends is None or time < self.ends
        )


class IndexDocument(NamedTuple):
    row: IndexRow
    entities: Iterable[str] = ()
    """Tags and topics."""
    title_keywords: Iterable[str] = ()
    """Words that find it as its title does."""
    triggers: Iterable[str] = ()


class SourceContents(NamedTuple):
    """What a source holds. Only an entry whose fingerprint is new is asked for."""

    content_hash: str
    fingerprints: Mapping[str, int]
    load_document: Callable[[str], IndexDocument]


class MemoryIndex:
    def __init__(self, db: sqlite3.Connection, *, is_on_disk: bool = True) -> None:
        self.db = db
        self.is_on_disk = is_on_disk
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA synchronous = NORMAL")
        if not db.execute("PRAGMA user_version").fetchone()[0]:
            db.execute("PRAGMA journal_mode = WAL")
            db.executescript(f"BEGIN IMMEDIATE; {_TABLES} PRAGMA user_version = 1; COMMIT;")

    def load_source_hashes(self) -> dict[str, str]:
        return dict(self.db.execute("SELECT path, digest FROM sources"))

    def update_source(
        self, source: str, read: Callable[[], SourceContents], *, scrub: bool = True
    ) -> None:
        """The source is read under the lock, so an older version never follows a newer."""
        with self.transaction():
            contents = read()
            query = "SELECT ref, fingerprint FROM entries WHERE source = ?"
            held, wanted = dict(self.db.execute(query, (source,))), contents.fingerprints
            stale = [ref for ref, old in held.items() if wanted.get(ref) != old]
            fresh = {ref: new for ref, new in wanted.items() if held.get(ref) != new}
            self._replace(source, stale, contents._replace(fingerprints=fresh))
            if stale and scrub:
                self.scrub()

    def patch_source(
        self, source: str, expected_hash: str, stale: Iterable[str], fresh: SourceContents
    ) -> bool:
        """Apply one change, if the version that it was made to is the one that is held."""
        with self.transaction():
            if is_held := self.load_source_hashes().get(source) == expected_hash:
                self._replace(source, stale, fresh)
        return is_held

    def _replace(self, source: str, stale: Iterable[str], fresh: SourceContents) -> None:
        self._remove(source, stale)
        for ref, fingerprint in fresh.fingerprints.items():
            self.add(fresh.load_document(ref), fingerprint)
        self.db.execute("REPLACE INTO sources VALUES (?, ?)", (source, fresh.content_hash))

    def drop_source(self, source: str, *, scrub: bool = True) -> None:
        with self.transaction():
            refs = self.db.execute("SELECT ref FROM entries WHERE source = ?", (source,))
            self._remove(source, [ref for (ref,) in refs])
            self.db.execute("DELETE FROM sources WHERE path = ?", (source,))
            if scrub:
                self.scrub()

    def scrub(self, kinds: Iterable[str] = FTS_TABLES) -> None:
        """FTS5 keeps deleted words until this is done, and a person has deleted them on purpose."""
        for table in map(FTS_TABLES.get, kinds):
            self.db.execute(f"INSERT INTO {table} ({table}) VALUES ('optimize')")

    def add(self, document: IndexDocument, fingerprint: int = 0) -> int:
        from backstory.core.terms import get_analyzer, prepare_for_index, split_terms

        entry, db = document.row, self.db
        marks = ", ?" * len(entry)
        id = db.execute(
            f"INSERT INTO entries VALUES (NULL, ?{marks})", (fingerprint, *entry)
        ).lastrowid
        title, text = (
            " ".join(get_analyzer().analyze(prepare_for_index(one)))
            for one in ("\n".join([entry.title, *document.title_keywords]), entry.text)
        )
        table = FTS_TABLES[
            EXTRACTED_TYPE if (entry.kind, entry.type) == ("digest", EXTRACTED_TYPE) else entry.kind
        ]
        query = f"INSERT INTO {table} (rowid, title, text) VALUES (?, ?, ?)"
        db.execute(query, (id, title, text))
        entities = {" ".join(split_terms(one)) or one.casefold() for one in document.entities}
        db.executemany("INSERT INTO entities VALUES (?, ?)", ((id, one) for one in entities))
        phrases = {
            " ".join(found): found[0] for found in map(split_terms, document.triggers) if found
        }
        db.executemany(
            "INSERT INTO triggers VALUES (?, ?, ?)", ((id, *one) for one in phrases.items())
        )
        return id or 0

    def _remove(self, source: str, refs: Iterable[str]) -> None:
        for ref in refs:
            query = "SELECT id FROM entries WHERE source = ? AND ref = ?"
            for (id,) in self.db.execute(query, (source, ref)).fetchall():
                self.remove(id, ref.partition(":")[0])

    def remove(self, id: int, kind: str) -> None:
        for table in ("entries", "entities", "triggers", "vectors"):
            self.db.execute(f"DELETE FROM {table} WHERE id = ?", (id,))
        for table in fts_tables_for(kind):
            self.db.execute(f"DELETE FROM {table} WHERE rowid = ?", (id,))

    def load_row(self, id: int) -> IndexRow | None:
        query = f"SELECT {', '.join(IndexRow._fields)} FROM entries WHERE id = ?"
        found = self.db.execute(query, (id,)).fetchone()
        return IndexRow._make(found) if found else None

    def has_entries(self) -> bool:
        """Return whether anything at all is indexed."""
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
        self, projects: list[str], before_day: str, preferred_source: str, limit: int
    ) -> Iterable[tuple[str, str, str, int]]:
        """Return the ref, text, detail and time of these projects' digest entries, newest first.

        Among entries of the same time, a source that ends in `preferred_source` comes first.
        """
        return self.db.execute(
            "SELECT ref, text, detail, time FROM entries INDEXED BY digests"
            " WHERE ref GLOB 'digest:*' AND project IN (SELECT value FROM json_each(?))"
            " AND json_extract(detail, '$[0]') < ?"
            " ORDER BY time DESC, source LIKE '%' || ? DESC, id DESC LIMIT ?",
            (json.dumps(projects), before_day, preferred_source, limit),
        )

    def citations(self) -> dict[str, str]:
        """Return the `cites` of each entry that has any, by ref."""
        query = "SELECT ref, cites FROM entries INDEXED BY citing WHERE cites != ''"
        return dict(self.db.execute(query))

    def ids_with_terms(self, kind: str, terms: Iterable[str], limit: int) -> list[int]:
        """List the entries of this kind that have all these terms, the last indexed first."""
        query = f"SELECT rowid FROM {FTS_TABLES[kind]}(?) ORDER BY rowid DESC LIMIT {limit:d}"
        return self._ids(query, " ".join(map(quote_fts_term, terms)))

    def ids_of_type(self, source: str, type: str, limit: int) -> list[int]:
        """List a source's entries of this type, the newest first."""
        query = (
            "SELECT id FROM entries WHERE source = ? AND type = ?"
            " ORDER BY time DESC, id DESC LIMIT ?"
        )
        return self._ids(query, source, type, limit)

    def pinned_fact_ids(self, source: str, now: int, limit: int) -> list[int]:
        """List a source's pinned facts that hold at `now`, the newest first."""
        query = (
            "SELECT id FROM fact_files INDEXED BY pinned JOIN entries ON id = entry"
            " WHERE fact_files.source = ?1 AND pinned AND ifnull(starts, ?2) <= ?2"
            " AND ifnull(ends, ?2 + 1) > ?2 ORDER BY time DESC, id DESC LIMIT ?3"
        )
        return self._ids(query, source, now, limit)

    def decision_ids(self, source: str, task_ref: str) -> list[int]:
        """List the decisions that were captured for a task."""
        query = "SELECT id FROM entries WHERE source = ? AND type = 'decision' AND detail = ?"
        return self._ids(query, source, task_ref)

    def started_task_ids(self, source: str, task_refs: Iterable[str]) -> list[int]:
        """List the entries of those of these tasks that are in the state NEXT, in their order."""
        query = "SELECT id FROM entries WHERE source = ? AND ref = ? AND type = 'NEXT'"
        return [id for ref in task_refs for id in self._ids(query, source, ref)]

    def _ids(self, query: str, *values: str | int) -> list[int]:
        return [id for (id,) in self.db.execute(query, values)]

    def find_triggered_rows(self, sequence: list[str]) -> dict[int, str]:
        """The entries that have a trigger phrase among these terms, each with that phrase."""
        query = "SELECT id, phrase FROM triggers WHERE first IN (SELECT value FROM json_each(?))"
        found, text = self.db.execute(query, (json.dumps(sequence),)), f" {' '.join(sequence)} "
        return {id: phrase for id, phrase in found if f" {phrase} " in text}

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield


def _path(cache: Path) -> Path:
    return cache / f"knowledge-{_VERSION}.db"


@contextmanager
def open_memory_index(cache: Path) -> Iterator[MemoryIndex]:
    """A damaged file is removed, and the error passed on."""
    path = _path(cache)
    if not path.exists():
        for older in make_private_folder(cache).glob("knowledge-*"):
            if not older.name.startswith(path.name):
                older.unlink(missing_ok=True)
        path.touch(PRIVATE_FILE_MODE)
    try:
        with closing(sqlite3.connect(path, isolation_level=None, timeout=_WAIT_SECONDS)) as db:
            yield MemoryIndex(db)
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_READONLY):
            for stale in cache.glob(f"{path.name}*"):
                with suppress(OSError):
                    stale.unlink()
        raise


def query_memory_index(cache: Path, run_query: Callable[[MemoryIndex], T]) -> T:
    """`ask` first brings up to date what it needs, and may be called more than once.

    Where the cache cannot be written, as in a sandbox, it gets a copy in memory.
    """
    for _ in range(2):  # A damaged file is gone after the first try.
        with suppress(sqlite3.Error, OSError), open_memory_index(cache) as knowledge:
            return run_query(knowledge)
    with (
        suppress(sqlite3.Error, OSError),
        open_without_refresh(cache, timeout=1) as stored,
        _in_memory() as db,
    ):
        if stored:
            stored.db.backup(db)
            return run_query(MemoryIndex(db, is_on_disk=False))
    with _in_memory() as db:
        return run_query(MemoryIndex(db, is_on_disk=False))


def _in_memory() -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(":memory:", isolation_level=None))


@contextmanager
def open_without_refresh(cache: Path, *, timeout: float) -> Iterator[MemoryIndex | None]:
    """For a hook, which must not build it."""
    if not (path := _path(cache)).exists():
        yield None
        return
    with closing(connect_read_only(path, timeout=timeout)) as db:
        yield MemoryIndex(db) if db.execute("PRAGMA user_version").fetchone()[0] else None


def scrub_memory_index(cache: Path) -> None:
    """Leave no byte of what has been removed, in the file or its log."""
    with suppress(sqlite3.Error), open_memory_index(cache) as knowledge:
        knowledge.scrub()
        knowledge.db.execute("VACUUM")
        if not knowledge.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            return
    delete_memory_index(cache)


def is_memory_index_intact(cache: Path) -> bool:
    try:
        with open_without_refresh(cache, timeout=_WAIT_SECONDS) as held:
            return not held or held.db.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
    except sqlite3.DatabaseError:
        return False


def delete_memory_index(cache: Path) -> None:
    for file in cache.glob("knowledge-*"):
        file.unlink(missing_ok=True)
