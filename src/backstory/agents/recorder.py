"""What every reader reports to. It pairs calls with results, and finds each turn's answer."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any, Generic, TypeVar

import msgspec

from backstory.agents.entries import Message, Role
from backstory.base.times import to_milliseconds

_LATEST_TIME = to_milliseconds(datetime(9000, 1, 1, tzinfo=UTC))
_EPOCH_TIME = re.compile(r"[0-9]{9,19}(?:\.[0-9]+)?")


class ReaderState(msgspec.Struct, omit_defaults=True):
    """What a reader knows of its transcript. It is stored, so it holds nothing that was said."""

    agent: str = ""
    session: str = ""
    parent: str = ""
    """The session that started this one as a subagent."""
    subagent: str = ""
    forked_from: str = ""
    first_cwd: str = ""
    cwd: str = ""
    remote: str = ""
    branch: str = ""
    started: int = 0
    time: int = 0
    has_entries: bool = False
    strange_lines: int = 0
    """Records of an unknown type that look like conversation, since the last known one."""


StateT = TypeVar("StateT", bound=ReaderState)


class MessageRecorder(Generic[StateT]):
    def __init__(self, state: StateT, modified: int) -> None:
        """`modified` is the time of entries that have no other."""
        self.state = state
        self.title = ""
        self.has_user_title = False
        self._modified = modified
        self._entries: list[Message] = []
        self._open: dict[str, range] = {}
        self._undecided: int | None = None

    @property
    def is_settled(self) -> bool:
        return not self._open and self._undecided is None

    def take_messages(self) -> list[Message]:
        """Hand over the entries read so far, closing any that are open."""
        if not self.is_settled:
            self.end_turn()
        entries, self._entries = self._entries, []
        return entries

    def set_context(
        self, timestamp: object, cwd: str | None = None, branch: str | None = None
    ) -> None:
        """Note when and where the following entries happen."""
        state = self.state
        if time := parse_timestamp(timestamp):
            state.time = time
            state.started = state.started or time
        if cwd:
            state.cwd = cwd
            state.first_cwd = state.first_cwd or cwd
        if branch:
            state.branch = branch

    def add_text(
        self,
        role: Role,
        text: str,
        identity: str = "",
        *,
        final: bool | None = False,
        subagent: str = "",
    ) -> None:
        """Add speech. With `final=None`, what comes next decides whether it ended the turn."""
        if not (text := text.strip()):
            return
        if subagent or self.state.subagent:
            role, final = "task" if role == "user" else role, False
        elif role == "user":
            self._decide(final=True)
        elif role == "assistant":
            self._decide(final=False)
        if final is None:
            self._undecided = len(self._entries)
        self._add(Message(role, text, final=bool(final), subagent=subagent), identity)

    def add_call(self, call_id: str | None, entries: Sequence[Message], identity: str = "") -> None:
        """Add a tool call. It stays open for `result`, unless `call_id` is None."""
        self._decide(final=False)
        start = len(self._entries)
        for number, entry in enumerate(entries):
            self._add(entry, identity and f"{identity}/{number}")
        if call_id is not None and entries:
            self._open[call_id] = range(start, len(self._entries))

    def pending_call(self, call_id: str) -> Message | None:
        """The call that this result would answer."""
        return self._entries[self._open[call_id][-1]] if call_id in self._open else None

    def update_call(self, call_id: str, **changes: Any) -> None:
        for index in self._open.get(call_id, range(0))[-1:]:
            self._entries[index] = self._entries[index]._replace(**changes)

    def add_result(
        self, call_id: str, output: str, *, exit_code: int | None = None, failed: bool = False
    ) -> None:
        """Close a call. What a read returned and what an edit confirmed are not kept."""
        failed = failed or bool(exit_code)
        indexes = self._open.pop(call_id, range(0))
        for index in indexes:
            entry = self._entries[index]
            if entry.role == "command":
                entry = entry._replace(output=output, exit_code=exit_code, failed=failed)
            elif entry.role == "tool":
                entry = entry._replace(output=output, failed=failed)
            elif failed and self._entries[indexes[-1]].role != "command":  # Else it may be that.
                entry = entry._replace(failed=True)
            self._entries[index] = entry

    def end_turn(self, *, answered: bool = True) -> None:
        """Give up on results that never came."""
        self._decide(final=answered)
        self._open.clear()

    def set_title(self, title: str | None, *, by_user: bool = False) -> None:
        """Take the client's title for the session. One that a person chose wins."""
        if title and (by_user or not self.has_user_title):
            self.title, self.has_user_title = title, by_user

    def _decide(self, *, final: bool) -> None:
        if self._undecided is not None:
            self._entries[self._undecided] = self._entries[self._undecided]._replace(final=final)
            self._undecided = None

    def _add(self, entry: Message, identity: str) -> None:
        state = self.state
        state.has_entries, state.strange_lines = True, 0
        time, key = state.time or self._modified, self._key(entry, identity)
        self._entries.append(
            entry.with_context(
                time, key, entry.cwd or state.cwd, state.branch, entry.subagent or state.subagent
            )
        )

    def _key(self, entry: Message, identity: str) -> int:
        return hash64(identity, entry.text[:200])


def hash64(*parts: str) -> int:
    """A 64-bit hash that fits a SQLite integer."""
    data = "\0".join(parts).encode(errors="replace")
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def parse_timestamp(value: object) -> int:
    """Milliseconds from an ISO time (UTC unless it says) or an epoch in any unit; else 0."""
    if isinstance(value, str) and "-" not in value and _EPOCH_TIME.fullmatch(value):
        value = float(value)
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return 0
        time = to_milliseconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    elif isinstance(value, int | float) and 0 < value < 1e20:
        scale = 1000 if value < 1e11 else 1 if value < 1e15 else 1e-3 if value < 1e17 else 1e-6
        time = int(value * scale)
    else:
        return 0
    return time if 0 < time < _LATEST_TIME else 0
