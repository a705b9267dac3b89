"""Another program's SQLite database, which is only read. Its tables and columns come and go."""

import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

_WAIT_SECONDS = 5


class AgentDatabase:
    def __init__(self, db: sqlite3.Connection, notice: Callable[[str], None]) -> None:
        db.text_factory = lambda data: data.decode(errors="replace")
        db.execute("PRAGMA trusted_schema = OFF")
        db.execute("BEGIN")  # All that is read is of one moment.
        self._db, self._notice = db, notice
        names = db.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
        self.tables = frozenset(name for (name,) in names)
        self._columns: dict[str, frozenset[str]] = {}

    def columns(self, table: str) -> frozenset[str]:
        if table not in self._columns:
            names = self._db.execute("SELECT name FROM pragma_table_info(?)", (table,))
            self._columns[table] = frozenset(name for (name,) in names)
        return self._columns[table]

    def rows(
        self, table: str, columns: str, clause: str = "", values: Sequence[object] = ()
    ) -> Iterator[dict[str, Any]]:
        """`columns` are parted by spaces, and one that is missing is None. So is a missing table.

        `clause` follows the table's name, as in `WHERE id = ? ORDER BY rowid`.
        """
        if table not in self.tables:
            return
        names = columns.split()
        listed = ", ".join(f'"{one}"' if one in self.columns(table) else "NULL" for one in names)
        for row in self._db.execute(f'SELECT {listed} FROM "{table}" {clause}', values):
            for value in row:
                if isinstance(value, str):
                    self._notice(value)
            yield dict(zip(names, row, strict=True))

    def query(self, statement: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """For what `rows` cannot say, such as a count."""
        return self._db.execute(statement, values).fetchall()


@contextmanager
def open_agent_database(
    path: Path, on_text: Callable[[str], None] = lambda _: None
) -> Iterator[AgentDatabase]:
    """With its write-ahead log, and leaving no file beside it. `notice` sees each text read."""
    log = Path(f"{path}-wal")
    with ExitStack() as stack:
        if not log.exists():
            with path.open("rb") as file:
                option = "immutable=1" if file.read(19)[18:] == b"\x02" else "mode=ro"
        else:
            option = "mode=ro"
            if not Path(f"{path}-shm").exists():  # Nobody has it open, and we would make one.
                from tempfile import TemporaryDirectory

                folder = Path(stack.enter_context(TemporaryDirectory(prefix="backstory-")))
                shutil.copyfile(log, folder / log.name)
                path = Path(shutil.copyfile(path, folder / path.name))
        db = sqlite3.connect(
            f"{path.as_uri()}?{option}", uri=True, isolation_level=None, timeout=_WAIT_SECONDS
        )
        yield AgentDatabase(stack.enter_context(closing(db)), on_text)
