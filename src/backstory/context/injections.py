"""The record of what was injected into which session and why, and of prompts that got nothing.

Each injection is a file in its session's folder, named after its key and the ref that it quotes.
Creating the file is the claim, so nothing is offered twice, even when two hooks run at once.
A brief is recorded beside them, and claims nothing.
"""

import json
import re
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from backstory.core.files import make_private_folder, private_opener, write_atomically
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.core.text import wrap_in_frame
from backstory.store import log

_SILENCES_LOG = "silences"
_FORK_MARKER = "forked"
_BRIEFED_LESSONS_FILE = "lessons"
_MATCH = "match"
_LESSON_PREFIX = "lesson:"
# What a person saved. All else that a record can quote is derived from the history.
_SAVED_REFS = ("fact:", "capture:", "task:")
_MAX_AGE_SECONDS = 90 * 24 * 3600


class Injection(NamedTuple):
    """A text that was given to a session, with the grounds for it."""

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
    kind: str = _MATCH
    """`match` for a lead, a fact or a hint. A brief's names its occasion, as in `start brief`."""
    quoted: Sequence[str] = ()
    """The refs of all that a brief quotes, whose `ref` is empty, or that a lead does."""
    reason: str = ""
    """For a lead, what the prompt was doing that called for it."""

    @classmethod
    def of_brief(
        cls, time: datetime, agent: str, session: str, kind: str, text: str, quoted: Sequence[str]
    ) -> "Injection":
        """Return the record of a brief, which is sent without matching anything."""
        return cls(time, agent, session, "", 0, 0.0, 0.0, [], text, kind, quoted)


class Silence(NamedTuple):
    """A prompt that got nothing, with the reason."""

    time: datetime
    agent: str
    session: str
    reason: str


class InjectionLog:
    """The injections and silences of every session. A key tells apart what one ref has said."""

    def __init__(self, environment: Environment) -> None:
        self._folder = environment.state_dir / "injections"
        self._erasure_marker = environment.state_dir / "injections-erased"
        self._exclusions_file = environment.state_dir / "injections-excluded"
        self._logs_dir = environment.logs_dir

    def was_offered(self, ref: str, sessions: Collection[str], key: str = "") -> bool:
        """Return whether any of the sessions was given this ref with this key."""
        return any(self._record_path(session, ref, key).exists() for session in sessions)

    def was_key_offered(self, key: str, sessions: Collection[str]) -> bool:
        """Return whether any of the sessions was given this key, from whichever ref."""
        return any(any(self._session_folder(session).glob(f"{key}*")) for session in sessions)

    def claim(self, injection: Injection, key: str = "", *, replaces: bool = True) -> bool:
        """Record an injection, or return False if its session has already had that ref and key.

        If it `replaces` them, the ref's other keys no longer count as offered.
        """
        path = self._record_path(injection.session, injection.ref, key)
        make_private_folder(path.parent)
        try:
            with open(path, "x", encoding="utf-8", opener=private_opener) as file:
                stored = {"time": injection.time.isoformat(), "text": wrap_in_frame(injection.text)}
                json.dump(injection._asdict() | stored, file)
        except FileExistsError:
            return False
        if key and replaces:
            same_ref = path.parent.glob("?" * len(key) + path.name[len(key) :])
            _allow_again(other for other in same_ref if other != path)
        return True

    def record_brief(self, brief: Injection, erasure: int) -> None:
        """Record a brief, unless something was erased while it was being built.

        `erasure` is what `stamp_last_erasure` returned before that began.
        """
        path = self._session_folder(brief.session) / f"brief-{time.time_ns()}.json"
        make_private_folder(path.parent)
        with open(path, "w", encoding="utf-8", opener=private_opener) as file:
            file.write(json.dumps(brief._asdict() | {"time": brief.time.isoformat()}))
        if self.stamp_last_erasure() != erasure:
            path.unlink(missing_ok=True)

    def list_briefs(self, sessions: Iterable[str]) -> list[Injection]:
        """Return the briefs that these sessions were given."""
        folders = map(self._session_folder, sessions)
        paths = (path for folder in folders for path in folder.glob("brief-*.json"))
        return list(filter(None, map(_read_record, paths)))

    def record_briefed(self, session: str, refs: Iterable[str]) -> None:
        """Note the lessons among the refs of a brief, in place of those of the session's last."""
        path = self._session_folder(session) / _BRIEFED_LESSONS_FILE
        if lessons := [ref for ref in refs if ref.startswith(_LESSON_PREFIX)]:
            write_atomically(path, "\n".join(lessons).encode(), durable=False)
        else:
            path.unlink(missing_ok=True)

    def list_briefed_lessons(self, sessions: Iterable[str]) -> set[str]:
        """Return the `Lesson.ref` of each lesson in these sessions' briefs."""
        refs = set()
        for session in sessions:
            with suppress(OSError, ValueError):
                path = self._session_folder(session) / _BRIEFED_LESSONS_FILE
                refs.update(path.read_text("utf-8").split())
        return refs

    def stamp_last_erasure(self) -> int:
        """Return a number that changes whenever `erase` begins."""
        with suppress(OSError):
            return self._erasure_marker.stat().st_mtime_ns
        return 0

    def offer_facts_again(self, session: str) -> None:
        """Let facts be offered again to a session that has lost what it was told."""
        _allow_again(self._session_folder(session).glob("????????fact_*.json"))

    def record_silence(self, agent: str, session: str, reason: str) -> None:
        """Log why a prompt got nothing."""
        record = {"agent": agent, "session": _make_file_name(session), "reason": reason}
        log.append(self._logs_dir, _SILENCES_LOG, record)

    def record_fork(self, session: str) -> None:
        """Note that the session began as a fork of another."""
        (make_private_folder(self._session_folder(session)) / _FORK_MARKER).touch()

    def is_fork(self, session: str) -> bool:
        """Return whether the session was recorded as a fork of another."""
        return (self._session_folder(session) / _FORK_MARKER).exists()

    def list_injections(self) -> list[Injection]:
        """Return every injection on record, the latest first."""
        return sorted((injection for _, injection in self._read_all() if injection), reverse=True)

    def list_silences(self) -> list[Silence]:
        """Return the logged prompts that got nothing, the latest first."""
        return [Silence(**record) for record in reversed(log.read(self._logs_dir, _SILENCES_LOG))]

    def erase(self, refs: Collection[str]) -> None:
        """Delete the records that quote these refs or were made for them, and damaged records.

        Any record of a lesson goes too, since a lesson does not name all that it came from.
        """
        if not refs:
            return
        write_atomically(self._erasure_marker, b"", durable=False)
        for path, injection in self._read_all():
            if not injection or any(
                ref in refs or ref.startswith(_LESSON_PREFIX)
                for ref in (
                    injection.ref,
                    *injection.quoted,
                    f"{injection.agent}:{injection.session}",
                )
            ):
                path.unlink(missing_ok=True)

    def apply_exclusions(self, settings: Settings) -> None:
        """Delete the briefs and all that quotes the history, if the exclusions have changed.

        An excluded path hides single messages, so a record's refs cannot tell whether it has one.
        """
        excluded = (settings.exclude_projects, settings.exclude_paths)
        if not any(excluded):
            self._exclusions_file.unlink(missing_ok=True)
            return
        checksum = b"%x" % zlib.crc32(ascii(excluded).encode())
        with suppress(FileNotFoundError):
            if self._exclusions_file.read_bytes() == checksum:
                return
        for path, injection in self._read_all():
            if not (injection and injection.ref.startswith(_SAVED_REFS)):
                path.unlink(missing_ok=True)
        write_atomically(self._exclusions_file, checksum, durable=False)

    def prune(self) -> None:
        """Delete the records of sessions that have been given nothing for 90 days."""
        for folder in self._folder.glob("*"):
            with suppress(OSError):  # A hook is writing there, so it is not old after all.
                if folder.stat().st_mtime < time.time() - _MAX_AGE_SECONDS:
                    for path in folder.iterdir():
                        path.unlink()
                    folder.rmdir()

    def _session_folder(self, session: str) -> Path:
        """Return the folder that holds the records of one session's injections."""
        return self._folder / _make_file_name(session)

    def _record_path(self, session: str, ref: str, key: str) -> Path:
        """Return the JSON file that records the injection of this ref and key into a session."""
        return self._session_folder(session) / f"{_make_file_name(key + ref)}.json"

    def _read_all(self) -> Iterator[tuple[Path, Injection | None]]:
        """Yield each record's path and its injection, or None for one that a kill cut short."""
        for path in self._folder.glob("*/*.json"):
            yield path, _read_record(path)


def _read_record(path: Path) -> Injection | None:
    """Return the injection in a file, or None if it is gone or damaged."""
    try:
        return Injection(**log.parse_record(path.read_bytes()))
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _make_file_name(text: str) -> str:
    """Turn text into a safe file name of at most 120 letters, digits, `_` and `-`."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:120] or "_"


def _allow_again(paths: Iterable[Path]) -> None:
    """Rename records so that they no longer count as offered, but `why` still shows them."""
    for path in list(paths):
        with suppress(OSError):
            path.rename(path.with_name(f"earlier-{time.time_ns()}.json"))
