"""What the readers of whole stores share: ways to find and open one, and a conversation to fill.

A store is another program's file or database, and is only ever read. Whatever is missing or of the
wrong type reads as empty; use the `get_*` functions of `tools` for a record's fields. The path
functions list the folders of every operating system, so that a copied home is read too.
"""

import io
import json
import re
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from backstory.agents import tools
from backstory.agents.message import MID_TURN, Message
from backstory.agents.reader import iter_log_lines
from backstory.agents.recorder import KEY_TEXT_CHARS, MessageRecorder, ReaderState, hash64
from backstory.agents.tools import get_id, maybe_json
from backstory.core.files import decode_lossy
from backstory.core.paths import Environment, uri_to_path
from backstory.core.time import to_milliseconds

_LOCK_TIMEOUT_SECONDS = 5
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# A JSON field that is typical of a message, with a value that is not empty.
_MESSAGE_FIELD = re.compile(r'"(?:role|content|text|message)"\s*:\s*(?:"[^"]|\[\s*[^\]\s]|\{)')
_VSCODE_EDITORS = ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf")
_VSCODE_SERVERS = (".vscode-server", ".vscode-server-insiders", ".vscode-remote", ".cursor-server")

Row = dict[str, Any]


class UnreadableStore(Exception):
    """The store is not in a format that its reader knows. The message completes "The file ..."."""


class Conversation(MessageRecorder[ReaderState]):
    """The messages of one session, or of one subagent's thread, read from a store.

    Give an `identity` only if a fork's copy of the message would have it too and nothing else
    could, as with a UUID or a time in milliseconds. Without one, two copies of a session still
    count once.
    """

    def __init__(self, state: ReaderState, modified: int) -> None:
        super().__init__(state, modified)
        self._occurrences: Counter[tuple[str, str]] = Counter()

    def add_user(self, text: str, identity: str = "", *, occasion: str = "") -> None:
        """Add a person's prompt (in a subagent's thread, its task), ending the previous turn.

        After a prompt typed mid-turn, the calls that are running stay open.
        """
        if text.strip():
            if occasion != MID_TURN:
                self.end_turn()
            self.add_prompt(text, identity, occasion=occasion)

    def add_assistant(self, text: str, identity: str = "") -> None:
        """Add a reply, which is the turn's final answer unless a call or another reply follows."""
        self.add_text("assistant", text, identity, final=None)

    def add_user_command(
        self, command: str, output: str, identity: str = "", *, exit_code: int | None = None
    ) -> None:
        """End the previous turn and add a command that the person ran through the client."""
        self.end_turn()
        self.add_call("user", [tools.command_message(command, "user")], identity)
        self.add_result("user", output, exit_code=exit_code)

    def count_unknown(self, record: object) -> None:
        """Count a record of an unknown type if it looks like a message. A run is reported."""
        if _MESSAGE_FIELD.search(json.dumps(record)):
            self.state.strange_lines += 1

    def _make_key(self, message: Message, identity: str) -> int:
        """Hash a message with its identity (or else its session) and a count of its repeats."""
        state = self.state
        text = message.text[:KEY_TEXT_CHARS]
        signature = (identity, message.role + text)
        self._occurrences[signature] += 1
        scope = identity or f"{state.session}/{message.subagent or state.subagent}"
        return hash64(state.agent, scope, str(self._occurrences[signature]), message.role, text)


class StreamBuffer:
    """Joins streamed pieces of text into one message, with the time and identity of the first."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._pieces: list[str] = []
        self._role = ""
        self._group_key: object = None
        self._time: object = None
        self._identity = ""

    def add(
        self,
        role: str,
        text: str,
        time: object = None,
        identity: str = "",
        group_key: object = None,
    ) -> None:
        """Buffer a piece of text. A different `role` or `group_key` starts a new message."""
        if (role, group_key) != (self._role, self._group_key):
            self.flush()
        if not self._pieces:
            self._role = role
            self._group_key = group_key
            self._time = time
            self._identity = identity
        self._pieces.append(text)

    def flush(self) -> None:
        """Add the buffered text to the conversation as one message, and empty the buffer."""
        if text := "".join(self._pieces):
            self._conversation.set_context(self._time)
            if self._role == "user":
                self._conversation.add_user(text, self._identity)
            else:
                self._conversation.add_assistant(text, self._identity)
        self.discard()

    def discard(self) -> None:
        """Drop the buffered text without adding it to the conversation."""
        self._pieces = []


class AgentDatabase:
    """A read-only snapshot of an agent's SQLite database, whose tables and columns may vary."""

    def __init__(self, db: sqlite3.Connection, on_text: Callable[[str], None]) -> None:
        db.text_factory = lambda data: data.decode(errors="replace")
        db.execute("PRAGMA trusted_schema = OFF")
        db.execute("BEGIN")  # One transaction, so that every query sees the same data.
        self._db = db
        self._on_text = on_text
        names = db.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
        self.tables = frozenset(name for (name,) in names)
        self._columns: dict[str, frozenset[str]] = {}

    def columns(self, table: str) -> frozenset[str]:
        """Return the names of a table's columns, or an empty set if there is no such table."""
        if table not in self._columns:
            names = self._db.execute("SELECT name FROM pragma_table_info(?)", (table,))
            self._columns[table] = frozenset(name for (name,) in names)
        return self._columns[table]

    def rows(
        self, table: str, columns: str, clause: str = "", values: Sequence[object] = ()
    ) -> Iterator[Row]:
        """Yield a table's rows as dicts. A missing column is None; a missing table has no rows.

        `columns` are separated by spaces. `clause` follows the table's name, as in
        `WHERE id = ? ORDER BY rowid`.
        """
        if table not in self.tables:
            return
        names = columns.split()
        existing = self.columns(table)
        selected = ", ".join(f'"{name}"' if name in existing else "NULL" for name in names)
        for row in self._db.execute(f'SELECT {selected} FROM "{table}" {clause}', values):
            for value in row:
                if isinstance(value, str):
                    self._on_text(value)
            yield dict(zip(names, row, strict=True))

    def query(self, statement: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """Run SQL that `rows` cannot express, such as a count, and return all its rows."""
        return self._db.execute(statement, values).fetchall()


class AgentStore:
    """One file or database of an agent: opens it, and tracks the signs that it was misread."""

    def __init__(self, agent: str, path: Path, versions: dict[str, str]) -> None:
        self.agent = agent
        self.path = path
        self.versions = versions  # Hash of a session's id -> hash of the version last read.
        self.modified = path.stat().st_mtime_ns // 1_000_000
        self.has_skipped_sessions = False
        self._has_message_fields = False
        self._may_be_empty = False
        self._line_count = 0
        self._bad_line_count = 0
        self._first_bad_line = 0

    def new_conversation(
        self,
        session_id: str,
        *,
        cwd: str = "",
        started: object = None,
        title: str = "",
        parent: str = "",
        subagent: str = "",
    ) -> Conversation:
        """Start an empty conversation. `cwd` may be a `file://` URI, `started` any kind of time.

        A subagent has its own `session_id` and a `parent`, or its parent's id and a `subagent`.
        """
        if parent and not subagent:
            subagent = session_id
        state = ReaderState(self.agent, session_id, parent, subagent)
        conversation = Conversation(state, self.modified)
        conversation.set_context(started, uri_to_path(cwd))
        conversation.set_title(title)
        return conversation

    def has_changed(self, session_id: str, version: object) -> bool:
        """Return whether a session's version differs from the one last read, and remember it.

        This saves time in a large store. `version` must be cheap to get, and change whenever the
        session does. Call this just before reading the session, since it then counts as read.
        """
        key = f"{hash64(session_id):x}"
        version_hash = f"{hash64(ascii(version)):x}"
        if self.versions.get(key) == version_hash:
            self.has_skipped_sessions = True
            return False
        self.versions[key] = version_hash
        return True

    def mark_unread(self, session_id: str) -> None:
        """Undo `has_changed` for a session that could not be read, so that it is tried again."""
        self.versions.pop(f"{hash64(session_id):x}", None)

    def allow_empty(self) -> None:
        """Declare that finding no messages here is no problem, even if the data looks like some."""
        self._may_be_empty = True

    @property
    def has_message_data(self) -> bool:
        """Whether the data read so far looks as if it should have given messages."""
        return self._has_message_fields and not self._may_be_empty

    @property
    def bad_line_stats(self) -> tuple[int, int, int]:
        """The count of invalid lines, the line number of the first, and the count of all lines."""
        return self._bad_line_count, self._first_bad_line, self._line_count

    def read_text(self) -> str:
        """Return the file's text, with LF for its line ends."""
        return decode_lossy(self.path.read_bytes()).replace("\r\n", "\n")

    def read_json(self) -> Any:
        """Parse the file as one JSON document, or raise `UnreadableStore`. A blank file is `{}`."""
        text = decode_lossy(self.path.read_bytes())
        self._look_for_message_fields(text)
        try:
            return json.loads(text, strict=False) if text.strip() else {}
        except (ValueError, RecursionError):
            raise UnreadableStore("is not valid JSON; it may be half written") from None

    def read_other_json(self, path: Path) -> Any:
        """Parse a JSON file other than the store, returning `{}` if it is missing or invalid."""
        with suppress(OSError, ValueError, RecursionError):
            return json.loads(decode_lossy(path.read_bytes()), strict=False)
        return {}

    def read_jsonl(self) -> Iterator[dict[str, Any]]:
        """Yield each object of a plain or zstd-compressed JSON Lines file, counting invalid lines.

        A half-written last line is not counted as invalid, since the rest may yet come.
        """
        with self.path.open("rb") as file:
            for line, _, is_whole in iter_log_lines(_decompress_if_zstd(file)):
                self._line_count += 1
                if line is not None:
                    text = decode_lossy(line).strip("\0 \t\r\n")
                    if not text:
                        continue
                    record = maybe_json(text)
                    if isinstance(record, dict):
                        self._look_for_message_fields(text)
                        yield record
                        continue
                if is_whole:
                    self._bad_line_count += 1
                    self._first_bad_line = self._first_bad_line or self._line_count

    @contextmanager
    def open_database(self, *tables: str) -> Iterator[AgentDatabase]:
        """Open the store as SQLite. Raise `UnreadableStore` if it has tables, but none of these."""
        with open_agent_database(self.path, self._look_for_message_fields) as database:
            if database.tables and database.tables.isdisjoint(tables):
                raise UnreadableStore(
                    "has none of the known tables; it may be newer than this release"
                )
            yield database

    def _look_for_message_fields(self, text: str) -> None:
        """Note, for `has_message_data`, whether the text has JSON fields typical of a message."""
        if not (self._has_message_fields or self._may_be_empty):
            self._has_message_fields = _MESSAGE_FIELD.search(text) is not None


@contextmanager
def open_agent_database(
    path: Path, on_text: Callable[[str], None] = lambda _: None
) -> Iterator[AgentDatabase]:
    """Open a database read-only, with its write-ahead log, and without creating files beside it.

    `on_text` is called with each text value that `AgentDatabase.rows` reads.
    """
    wal = Path(f"{path}-wal")
    option = "mode=ro"
    with ExitStack() as stack:
        if not wal.exists():
            if _is_in_wal_mode(path):  # SQLite would create the log, even to read.
                option = "immutable=1"
        elif not Path(f"{path}-shm").exists():
            # No program has the database open, and SQLite would create this file. Read a copy.
            from tempfile import TemporaryDirectory

            folder = Path(stack.enter_context(TemporaryDirectory(prefix="backstory-")))
            shutil.copyfile(wal, folder / wal.name)
            path = Path(shutil.copyfile(path, folder / path.name))
        uri = f"{path.as_uri()}?{option}"
        db = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=_LOCK_TIMEOUT_SECONDS)
        yield AgentDatabase(stack.enter_context(closing(db)), on_text)


def rows_by_id(rows: Iterator[Row], column: str = "id") -> dict[str, Row]:
    """Return the database rows in a dict, keyed by the id in `column`."""
    return {get_id(row, column): row for row in rows}


def iter_changed_sessions(
    store: AgentStore, db: AgentDatabase, table: str, sessions: Mapping[str, Row], **aggregates: str
) -> Iterator[tuple[str, Row]]:
    """Yield the id and row of each session that has messages and changed since it was last read.

    `table` holds the messages, and has a `session_id` column. The order is that of `sessions`,
    which must put parents first; sessions that it lacks follow, with an empty row.

    Each keyword is a column and an aggregate of it, such as `seq="max({})"`. Together with the
    number of messages, they must change whenever a session's messages do.
    """
    if table not in db.tables:
        return
    usable = [sql.format(name) for name, sql in aggregates.items() if name in db.columns(table)]
    selected = ", ".join(["session_id", "count(*)", *usable])
    totals = {get_id(row[0]): row for row in db.query(f"SELECT {selected} FROM {table} GROUP BY 1")}
    for session_id in dict.fromkeys([*sessions, *totals]):
        if session_id and session_id in totals:
            session = sessions.get(session_id, {})
            if store.has_changed(session_id, (totals[session_id], session)):
                yield session_id, session


def parse_local_time(value: object) -> object:
    """Convert an ISO time, local unless it has a zone, to milliseconds. Other values pass through.

    Some agents write the wall-clock time, which `Conversation.set_context` would take as UTC.
    """
    if isinstance(value, str):
        with suppress(ValueError, OverflowError, OSError):
            return to_milliseconds(datetime.fromisoformat(value))
    return value


def env_paths(environment: Environment, *variables: str, subpath: str = "") -> list[Path]:
    """Return the path in each of these environment variables that is set, with `subpath` added."""
    return [path / subpath for path in map(environment.path_from_variable, variables) if path]


def xdg_data_paths(environment: Environment, name: str) -> list[Path]:
    """Return the possible paths of `name` in the XDG data folder."""
    configured = env_paths(environment, "XDG_DATA_HOME", subpath=name)
    return [*configured, environment.home / ".local/share" / name]


def app_config_paths(environment: Environment, name: str) -> list[Path]:
    """Return the possible paths of `name` in the settings folders of Linux, macOS and Windows."""
    configured = env_paths(environment, "XDG_CONFIG_HOME", "APPDATA", subpath=name)
    defaults = (".config", "Library/Application Support", "AppData/Roaming")
    return [*configured, *(environment.home / folder / name for folder in defaults)]


def local_appdata_paths(environment: Environment, name: str) -> list[Path]:
    """Return the possible paths of `name` in Windows' local (not roaming) application data."""
    configured = env_paths(environment, "LOCALAPPDATA", subpath=name)
    return [*configured, environment.home / "AppData/Local" / name]


def vscode_user_paths(environment: Environment, name: str) -> list[Path]:
    """Return the possible paths of `name` in the `User` folder of VS Code, forks and servers."""
    folders = []
    for editor in _VSCODE_EDITORS:
        folders += app_config_paths(environment, editor)
    folders += [environment.home / server / "data" for server in _VSCODE_SERVERS]
    return [folder / "User" / name for folder in folders]


def _is_in_wal_mode(path: Path) -> bool:
    """Return whether a SQLite file's header says that it uses a write-ahead log."""
    with path.open("rb") as file:
        return file.read(19)[18:] == b"\x02"


def _decompress_if_zstd(file: BinaryIO) -> BinaryIO:
    """Return a decompressing reader if the file is in zstd frames, or else the file itself."""
    is_compressed = file.read(len(_ZSTD_MAGIC)) == _ZSTD_MAGIC
    file.seek(0)
    if not is_compressed:
        return file
    import zstandard

    raw: Any = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return io.BufferedReader(raw)


class StoreAgent(NamedTuple):
    """An agent whose stores (files or databases) are read whole whenever they change."""

    roots: Callable[[Environment], Iterable[Path]]
    """Returns the places that may hold stores. A root that is a file is a store itself."""
    patterns: tuple[str, ...]
    """Globs for the stores under a root, with no `**`."""
    read: Callable[[AgentStore], Iterable[Conversation]]
    resume_template: str = ""
    related_files: Callable[[Path], Iterable[Path]] = lambda _: ()
    """Returns other paths whose changes count as the store's. A database's WAL always counts."""
    is_best_copy: Callable[[Path], bool] = lambda _: True
    """Returns False for a store that is skipped because a better copy of it exists."""
    has_project_roots: bool = False
    """Whether every project's folder is a root too."""
    version: int = 2
    """Raise this when the reader improves, so that the stores are read again.

    Raise the default when what all readers share improves.
    """
