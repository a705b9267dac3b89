"""What readers of whole stores share: tolerant ways to open one, and a conversation to fill in.

Whatever is missing or of the wrong type reads as empty. Use `loose` to get at a record's fields.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from backstory.agents import loose, tools
from backstory.agents.databases import AgentDatabase, open_agent_database
from backstory.agents.entries import Message
from backstory.agents.lines import iter_log_lines
from backstory.agents.recorder import MessageRecorder, ReaderState, hash64
from backstory.base.files import decode_lossy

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
        conversation.set_context(started, loose.uri_to_path(cwd))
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
                if isinstance(record := line and loose.maybe_json(text), dict):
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
