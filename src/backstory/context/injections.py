"""What was injected into which session, and why; and the latest prompts that got nothing.

Each injection is a file named after the two sessions. Creating it is the claim, so no past
turn is offered twice, even when two hooks run at once.
"""

import json
import re
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from backstory.core.files import make_private_folder, private_opener
from backstory.core.paths import Environment
from backstory.core.text import wrap_in_frame
from backstory.store import log

_SILENCES = "silences"
_FORK_MARK = "forked"
_KEPT_SECONDS = 90 * 24 * 3600


class Injection(NamedTuple):
    time: datetime
    agent: str
    session: str
    ref: str
    """The past session or the fact that was quoted."""
    turn: int
    score: float
    threshold: float
    matched: list[str]
    text: str


class Silence(NamedTuple):
    time: datetime
    agent: str
    session: str
    reason: str


def _file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:120] or "_"


def _set_aside(paths: Iterable[Path]) -> None:
    """They stay on record, and no longer count as offered."""
    for path in list(paths):
        with suppress(OSError):
            path.rename(path.with_name(f"earlier-{time.time_ns()}.json"))


class InjectionLog:
    def __init__(self, environment: Environment) -> None:
        self._folder = environment.state_dir / "injections"
        self._logs = environment.logs_dir

    def was_offered(self, ref: str, sessions: Collection[str], value: str = "") -> bool:
        """`value` tells apart the things that one ref has said."""
        return any(self._path(session, ref, value).exists() for session in sessions)

    def was_value_offered(self, value: str, sessions: Collection[str]) -> bool:
        """From any ref."""
        return any(any((self._folder / _file_name(one)).glob(f"{value}*")) for one in sessions)

    def claim(self, injection: Injection, value: str = "", *, replaces: bool = True) -> bool:
        """Unless it `replaces` them, what the ref has said before still counts as offered."""
        path = self._path(injection.session, injection.ref, value)
        make_private_folder(path.parent)
        try:
            with open(path, "x", encoding="utf-8", opener=private_opener) as file:
                shown = {"time": injection.time.isoformat(), "text": wrap_in_frame(injection.text)}
                json.dump(injection._asdict() | shown, file)
        except FileExistsError:
            return False
        if value and replaces:
            others = path.parent.glob("?" * len(value) + path.name[len(value) :])
            _set_aside(one for one in others if one != path)
        return True

    def offer_facts_again(self, session: str) -> None:
        """For a session that has lost what it was told."""
        _set_aside((self._folder / _file_name(session)).glob("????????fact_*.json"))

    def record_silence(self, agent: str, session: str, reason: str) -> None:
        record = {"agent": agent, "session": _file_name(session), "reason": reason}
        log.append(self._logs, _SILENCES, record)

    def record_fork(self, session: str) -> None:
        (make_private_folder(self._folder / _file_name(session)) / _FORK_MARK).touch()

    def is_fork(self, session: str) -> bool:
        return (self._folder / _file_name(session) / _FORK_MARK).exists()

    def list_injections(self) -> list[Injection]:
        """The latest first."""
        return sorted((injection for _, injection in self._read() if injection), reverse=True)

    def list_silences(self) -> list[Silence]:
        return [Silence(**record) for record in reversed(log.read(self._logs, _SILENCES))]

    def erase(self, refs: Collection[str]) -> None:
        """Remove what was quoted from these sessions, and what their own prompts brought up."""
        for path, injection in self._read():
            if (
                not injection
                or injection.ref in refs
                or f"{injection.agent}:{injection.session}" in refs
            ):
                path.unlink(missing_ok=True)

    def prune(self) -> None:
        for folder in self._folder.glob("*"):
            with suppress(OSError):  # A hook is writing there, so it is not old after all.
                if folder.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    for path in folder.iterdir():
                        path.unlink()
                    folder.rmdir()

    def _path(self, session: str, ref: str, value: str) -> Path:
        return self._folder / _file_name(session) / f"{_file_name(value + ref)}.json"

    def _read(self) -> Iterator[tuple[Path, Injection | None]]:
        for path in self._folder.glob("*/*.json"):
            try:
                yield path, Injection(**log.parse_record(path.read_bytes()))
            except (OSError, ValueError, LookupError, TypeError):  # Cut short by a kill.
                yield path, None
