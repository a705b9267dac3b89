"""The `fact_files` table of the memory index: one row for each fact file, as it was last read."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class FactRow(NamedTuple):
    """A row of `fact_files`, in the order of its columns."""

    source: str
    """The key of the folder that the file is in."""
    name: str
    stamp: int
    """Negative if the file must be read again, even though its stamp has not changed."""
    entry: int | None
    """The id of the fact in `entries`, or None if it is not searchable."""
    problem: str
    pinned: bool
    task: str
    record: str
    """The serialized fact, or empty if the file could not be parsed."""
    is_linked: bool
    """Whether the fact supersedes another, or is superseded."""


class FactRows:
    """The queries on `fact_files`. The caller opens any transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def insert(self, row: FactRow) -> None:
        """Add the row for one fact file to the index."""
        self._db.execute("INSERT INTO fact_files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def delete(self, source: str, name: str) -> None:
        """Remove a fact file's row from the index, leaving the file itself alone."""
        self._db.execute("DELETE FROM fact_files WHERE source = ? AND name = ?", (source, name))

    def list_sources(self) -> set[str]:
        """Return the keys of the folders that have any rows."""
        return {source for (source,) in self._db.execute("SELECT DISTINCT source FROM fact_files")}

    def list_names(self, source: str) -> list[str]:
        """Return the names of the fact files that are indexed from one source."""
        query = "SELECT name FROM fact_files WHERE source = ?"
        return [name for (name,) in self._db.execute(query, (source,))]

    def load_stamps(self, source: str) -> dict[str, int]:
        """Return the stamp of each of a folder's indexed files, by file name."""
        query = "SELECT name, stamp FROM fact_files WHERE source = ?"
        return dict(self._db.execute(query, (source,)))

    def list_entry_ids(self, source: str, name: str) -> list[int]:
        """Return the ids of the searchable entries that were made from a file."""
        query = "SELECT entry FROM fact_files WHERE source = ? AND name = ?"
        return [entry for (entry,) in self._db.execute(query, (source, name)) if entry]

    def find_by_entry(self, entry: int) -> Iterable[tuple[str, str, int, str]]:
        """Return the source, name, stamp and record of the file behind an entry: one or no row."""
        query = "SELECT source, name, stamp, record FROM fact_files WHERE entry = ?"
        return self._db.execute(query, (entry,))

    def find_named(self, scope: str, prefix: str) -> list[tuple[str, str, int, str]]:
        """Return the source, name, stamp and record of a scope's facts whose names start so."""
        return self._db.execute(
            "SELECT source, name, stamp, record FROM fact_files"
            " WHERE source > ?1 || char(10) AND source < ?1 || char(11)"
            " AND name >= ?2 AND name < ?2 || char(127) AND record != ''",
            (scope, prefix),
        ).fetchall()

    def iter_records(self, source: str) -> Iterator[str]:
        """Yield a folder's serialized facts, in the order of their file names."""
        query = "SELECT record FROM fact_files WHERE source = ? AND record != '' ORDER BY name"
        return (record for (record,) in self._db.execute(query, (source,)))

    def iter_relevant_records(
        self, sources: list[str], tasks: list[str], refs: list[str]
    ) -> Iterator[str]:
        """Yield the searchable facts that are pinned or match a task or a ref, newest first."""
        rows = self._db.execute(
            "SELECT record FROM fact_files JOIN entries ON id = entry"
            " WHERE fact_files.source IN (SELECT value FROM json_each(?)) AND (pinned"
            " OR task IN (SELECT value FROM json_each(?))"
            " OR ref IN (SELECT value FROM json_each(?)))"
            " ORDER BY time DESC",
            (json.dumps(sources), json.dumps(tasks), json.dumps(refs)),
        )
        return (record for (record,) in rows)

    def iter_problems(self, source: str, *, only_skipped: bool) -> Iterator[str]:
        """Yield what is wrong with a folder's files, or only with those that gave no fact."""
        query = (
            "SELECT problem FROM fact_files INDEXED BY faulty WHERE source = ? AND problem != ''"
        )
        if only_skipped:
            query += " AND record = ''"
        return (problem for (problem,) in self._db.execute(f"{query} ORDER BY name", (source,)))
