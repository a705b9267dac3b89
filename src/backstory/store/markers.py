"""Marker files in `state/`, whose times record when turns, sessions, briefs and jobs happened.

Times are in milliseconds since the epoch. Failing to write a marker never fails the caller.
"""

import time
import zlib
from contextlib import suppress
from pathlib import Path

from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder, write_atomically
from backstory.core.paths import Environment
from backstory.store.request import session_file_name

JOB_MARKER = "job"
INDEX_MARKER = "index"
_RETENTION_SECONDS = 7 * 24 * 3600


def record_turn_end(environment: Environment, session: str, *, is_last: bool) -> None:
    """Record that a turn of a session has just ended, and with `is_last` that the session has."""
    _touch(environment.state_dir / "seen" / session_file_name(session))
    if is_last:
        _touch(environment.state_dir / "ended" / session_file_name(session))


def last_turn_at(environment: Environment, session: str) -> int:
    """Return when a session's latest turn ended, in milliseconds, or 0 if that is not recorded."""
    return _read_mtime(environment.state_dir / "seen" / session_file_name(session))


def sessions_active_since(environment: Environment, time: int) -> set[str]:
    """Return the `session_file_name` of each session in which a turn ended after `time`."""
    return {path.name for path in environment.state_dir.glob("seen/*") if _read_mtime(path) > time}


def session_ended_at(environment: Environment, session: str) -> int:
    """Return when a session last ended, in milliseconds, or 0. It may have been resumed since."""
    return _read_mtime(environment.state_dir / "ended" / session_file_name(session))


def record_brief(environment: Environment, session: str, covered_until: int) -> None:
    """Record that a session has just been sent a brief, which covers work up to this time."""
    with suppress(OSError):
        path = environment.state_dir / "briefed" / session_file_name(session)
        write_atomically(path, b"%d" % covered_until, durable=False)


def pop_brief_gap(environment: Environment, session: str) -> tuple[int, int] | None:
    """Return the period from the newest work in a session's brief to when the brief was sent.

    The brief may have missed work in it. The result is None until a job has run since the brief,
    and again after the period has been returned once.
    """
    path = environment.state_dir / "briefed" / session_file_name(session)
    sent_at = _read_mtime(path)
    if sent_at and last_run_at(environment, JOB_MARKER) > sent_at:
        with suppress(OSError, ValueError):
            covered_until = int(path.read_bytes())
            path.unlink()
            return max(covered_until, sent_at - _RETENTION_SECONDS * 1000), sent_at
    return None


def mark_event_seen(environment: Environment, session: str, event_key: str) -> bool:
    """Mark a session's event as seen, and return whether this call was the first to do so.

    Only one of several racing hooks gets True, but all do if the marker cannot be written.
    """
    path = _locate_event_marker(environment, session, event_key)
    try:
        make_private_folder(path.parent)
        path.touch(PRIVATE_FILE_MODE, exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True


def is_event_seen(environment: Environment, session: str, event_key: str) -> bool:
    """Return whether `mark_event_seen` has left a marker for this event of a session."""
    return bool(_read_mtime(_locate_event_marker(environment, session, event_key)))


def unmark_event_seen(environment: Environment, session: str, event_key: str) -> None:
    """Undo `mark_event_seen`, so that the event counts as new again."""
    with suppress(OSError):
        _locate_event_marker(environment, session, event_key).unlink()


def prune_marker_files(environment: Environment) -> None:
    """Delete the sessions' marker files that are over a week old."""
    cutoff = (time.time() - _RETENTION_SECONDS) * 1000
    for folder in ("seen", "ended", "briefed", "editing", "heard"):
        for path in environment.state_dir.glob(f"{folder}/*"):
            if _read_mtime(path) < cutoff:
                path.unlink(missing_ok=True)


def record_run(environment: Environment, runner: str) -> None:
    """Record that a client's hook, `JOB_MARKER` or `INDEX_MARKER` has just run to its end."""
    _touch(environment.state_dir / "ran" / runner)


def last_run_at(environment: Environment, runner: str) -> int:
    """Return when `record_run` last recorded this runner, in milliseconds, or 0 if never."""
    return _read_mtime(environment.state_dir / "ran" / runner)


def _locate_event_marker(environment: Environment, session: str, event_key: str) -> Path:
    """Return the path of the marker file that says a session's event has been seen."""
    name = f"{session_file_name(session)}-{zlib.crc32(ascii(event_key).encode()):x}"
    return environment.state_dir / "heard" / name


def _touch(path: Path) -> None:
    """Create a file and its folder, or set the file's time to now. Errors are ignored."""
    with suppress(OSError):
        make_private_folder(path.parent)
        path.touch(PRIVATE_FILE_MODE)


def _read_mtime(path: Path) -> int:
    """Return when a file was last modified, in milliseconds, or 0 if that cannot be read."""
    with suppress(OSError):
        return path.stat().st_mtime_ns // 1_000_000
    return 0
