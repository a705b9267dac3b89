"""What readers of whole stores share: tolerant ways to open one, and a conversation to fill in.

Whatever is missing or of the wrong type reads as empty. Use `loose` to get at a record's fields.
"""

import io
import json
import re
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

from backstory.agents import tools
from backstory.agents.message import Message
from backstory.agents.reader import MessageRecorder, ReaderState, hash64, iter_log_lines
from backstory.agents.tools import get_id, maybe_json, uri_to_path
from backstory.core.files import decode_lossy
from backstory.core.paths import Environment
from backstory.core.time import to_milliseconds

# Another program's SQLite database, which is only read. Its tables and columns come and go.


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


_TALK = re.compile(r'"(?:role|content|text|message)"\s*:\s*(?:"[^"]|\[\s*[^\]\s]|\{)')


class UnreadableStore(Exception):
    """The store is not what its reader knows. The message completes "The file ..."."""


class Conversation(MessageRecorder[ReaderState]):
    """Give an `identity` only if a fork's copy would have it too and nothing else could, as with a
    UUID or a time in milliseconds. Without one, two copies of a session still count once.
    """

    def __init__(self, state: ReaderState, modified: int) -> None:
        super().__init__(state, modified)
        self._counts: Counter[tuple[str, str]] = Counter()

    def add_user(self, text: str, identity: str = "") -> None:
        """What a person typed; in a subagent's thread, its task. It ends the turn before."""
        if text.strip():
            self.end_turn()
            self.add_text("user", text, identity)

    def add_assistant(self, text: str, identity: str = "") -> None:
        """It is the turn's answer unless a call or another reply follows."""
        self.add_text("assistant", text, identity, final=None)

    def add_user_command(
        self, command: str, output: str, identity: str = "", *, exit_code: int | None = None
    ) -> None:
        """A command that the person ran through the client. It ends the turn before."""
        self.end_turn()
        self.add_call("user", [tools.command_message(command, "user")], identity)
        self.add_result("user", output, exit_code=exit_code)

    def count_unknown(self, record: object) -> None:
        """For a record of an unknown type. A run of them that look like talk is reported."""
        self.state.strange_lines += _TALK.search(json.dumps(record)) is not None

    def _key(self, entry: Message, identity: str) -> int:
        state, said = self.state, (entry.role, entry.text[:200])
        self._counts[about := (identity, "".join(said))] += 1
        owner = identity or f"{state.session}/{entry.subagent or state.subagent}"
        return hash64(state.agent, owner, str(self._counts[about]), *said)


class AgentStore:
    def __init__(self, agent: str, path: Path, versions: dict[str, str]) -> None:
        self.agent, self.path, self.versions = agent, path, versions
        self.modified = path.stat().st_mtime_ns // 1_000_000
        self.has_skipped_sessions = False
        self._has_signs_of_talk = self._may_be_empty = False
        self._lines = self._bad_lines = self._first_bad_line = 0

    def new_conversation(
        self,
        id: str,
        *,
        cwd: str = "",
        started: object = None,
        title: str = "",
        parent: str = "",
        subagent: str = "",
    ) -> Conversation:
        """A subagent has its own `id` and a `parent`; or else its parent's `id` and a `subagent`.

        `cwd` may be a `file://` URI, and `started` any kind of time.
        """
        state = ReaderState(self.agent, id, parent, subagent or (id if parent else ""))
        conversation = Conversation(state, self.modified)
        conversation.set_context(started, uri_to_path(cwd))
        conversation.set_title(title)
        return conversation

    def has_changed(self, id: str, version: object) -> bool:
        """For a large store. `version` is cheap to learn, and changes whenever the session does.

        Ask just before reading that session, since it then counts as read.
        """
        key, mark = f"{hash64(id):x}", f"{hash64(ascii(version)):x}"
        is_known = self.versions.get(key) == mark
        self.versions[key] = mark
        self.has_skipped_sessions |= is_known
        return not is_known

    def allow_empty(self) -> None:
        """Say that it rightly has no messages, though it may look as if it had."""
        self._may_be_empty = True

    @property
    def has_message_data(self) -> bool:
        return self._has_signs_of_talk and not self._may_be_empty

    @property
    def bad_line_stats(self) -> tuple[int, int, int]:
        """How many, the first, and of how many."""
        return self._bad_lines, self._first_bad_line, self._lines

    def _notice(self, text: str) -> None:
        if not (self._has_signs_of_talk or self._may_be_empty):
            self._has_signs_of_talk = _TALK.search(text) is not None

    # Ways to open it.

    def read_text(self) -> str:
        """With LF for line ends."""
        return decode_lossy(self.path.read_bytes()).replace("\r\n", "\n")

    def read_json(self) -> Any:
        """The whole file."""
        text = decode_lossy(self.path.read_bytes())
        self._notice(text)
        try:
            return json.loads(text, strict=False) if text.strip() else {}
        except (ValueError, RecursionError):
            raise UnreadableStore("is not valid JSON; it may be half written") from None

    def read_other_json(self, path: Path) -> Any:
        """Another file of JSON, which may be missing or broken."""
        with suppress(OSError, ValueError, RecursionError):
            return json.loads(decode_lossy(path.read_bytes()), strict=False)
        return {}

    def read_jsonl(self) -> Iterator[dict[str, Any]]:
        """Each object of a JSONL file, plain or in zstd frames. A half-written last one waits."""
        with self.path.open("rb") as file:
            for line, _, is_whole in iter_log_lines(_unpacked(file)):
                self._lines += 1
                if line is not None and not (text := decode_lossy(line).strip("\0 \t\r\n")):
                    continue
                if isinstance(record := line and maybe_json(text), dict):
                    self._notice(text)
                    yield record
                elif is_whole:
                    self._bad_lines += 1
                    self._first_bad_line = self._first_bad_line or self._lines

    @contextmanager
    def open_database(self, *tables: str) -> Iterator[AgentDatabase]:
        """It must have one of these tables, unless it has none at all."""
        with open_agent_database(self.path, self._notice) as database:
            if database.tables and database.tables.isdisjoint(tables):
                raise UnreadableStore(
                    "has none of the known tables; it may be newer than this release"
                )
            yield database


def _unpacked(file: BinaryIO) -> BinaryIO:
    is_compressed = file.read(4) == b"\x28\xb5\x2f\xfd"
    file.seek(0)
    if not is_compressed:
        return file
    import zstandard

    raw: Any = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return io.BufferedReader(raw)


# Where programs keep their data. Every system's place is tried, so a copied home is read too.


_EDITORS = ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf")


def env_paths(environment: Environment, *variables: str, subpath: str = "") -> list[Path]:
    """The paths that these variables name, each with `then` added."""
    return [path / subpath for one in variables if (path := environment.path_from_variable(one))]


def xdg_data_paths(environment: Environment, name: str) -> list[Path]:
    """Under XDG's folder for data."""
    return [
        *env_paths(environment, "XDG_DATA_HOME", subpath=name),
        environment.home / ".local/share" / name,
    ]


def app_config_paths(environment: Environment, name: str) -> list[Path]:
    """Under the folder that desktop programs use on Linux, macOS and Windows."""
    usual = (".config", "Library/Application Support", "AppData/Roaming")
    others = env_paths(environment, "XDG_CONFIG_HOME", "APPDATA", subpath=name)
    return [*others, *(environment.home / one / name for one in usual)]


def local_appdata_paths(environment: Environment, name: str) -> list[Path]:
    """Under Windows' folder for what stays on one machine."""
    return [
        *env_paths(environment, "LOCALAPPDATA", subpath=name),
        environment.home / "AppData/Local" / name,
    ]


def vscode_user_paths(environment: Environment, name: str) -> list[Path]:
    """Under the `User` folder of VS Code, its relatives and their remote servers."""
    users = [one / "User" for editor in _EDITORS for one in app_config_paths(environment, editor)]
    servers = (".vscode-server", ".vscode-server-insiders", ".vscode-remote", ".cursor-server")
    users += [environment.home / one / "data/User" for one in servers]
    return [one / name for one in users]


# Some agents write the time on the wall clock, with no zone.


def parse_local_time(value: object) -> object:
    """For `Conversation.at`, which would take such a time as UTC."""
    if isinstance(value, str):
        with suppress(ValueError, OverflowError, OSError):
            return to_milliseconds(datetime.fromisoformat(value))
    return value


# Speech that a log holds in pieces, as it was streamed.


class StreamBuffer:
    """Joins a run of pieces into one message, which has the time and identity of the first."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._pieces: list[str] = []
        self._run: tuple[str, object] = ("", None)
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
        """Another `role` or `run` starts another message."""
        if (role, group_key) != self._run:
            self.flush()
        if not self._pieces:
            self._run, self._time, self._identity = (role, group_key), time, identity
        self._pieces.append(text)

    def flush(self) -> None:
        if text := "".join(self._pieces):
            conversation = self._conversation
            conversation.set_context(self._time)
            say = conversation.add_user if self._run[0] == "user" else conversation.add_assistant
            say(text, self._identity)
        self.discard()

    def discard(self) -> None:
        self._pieces = []


# Databases with a table of sessions, and a table of messages that has a `session_id`.


Row = dict[str, Any]


def rows_by_id(rows: Iterator[Row], column: str = "id") -> dict[str, Row]:
    return {get_id(row, column): row for row in rows}


def iter_changed_sessions(
    store: AgentStore, db: AgentDatabase, table: str, sessions: Mapping[str, Row], **measures: str
) -> Iterator[tuple[str, Row]]:
    """In the order of `sessions`, which must put parents first; then those that it lacks.

    Each measure is a column and an aggregate of it, such as `seq="max({})"`. Together with the
    number of messages, they must change whenever a session's messages do.
    """
    if table not in db.tables:
        return
    known = [how.format(name) for name, how in measures.items() if name in db.columns(table)]
    listed = ", ".join(["session_id", "count(*)", *known])
    marks = {get_id(row[0]): row for row in db.query(f"SELECT {listed} FROM {table} GROUP BY 1")}
    for id in dict.fromkeys([*sessions, *marks]):
        session = sessions.get(id, {})
        if id and id in marks and store.has_changed(id, (marks[id], session)):
            yield id, session
