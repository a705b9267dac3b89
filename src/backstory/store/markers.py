"""What the hooks have seen: which sessions have ended, and when each client last called."""

import time
import zlib
from contextlib import suppress
from pathlib import Path

from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder, write_atomically
from backstory.core.paths import Environment
from backstory.store.request import session_file_name

_KEPT_SECONDS = 7 * 24 * 3600
JOB_MARKER = "job"
INDEX_MARKER = "index"


def _touch(path: Path) -> None:
    with suppress(OSError):
        make_private_folder(path.parent)
        path.touch(PRIVATE_FILE_MODE)


def _touched(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_mtime_ns // 1_000_000
    return 0


def record_turn_end(environment: Environment, session: str, *, is_last: bool) -> None:
    for folder in ("seen", "ended")[: 1 + is_last]:
        _touch(environment.state_dir / folder / session_file_name(session))


def last_turn_at(environment: Environment, session: str) -> int:
    """When a turn of it last ended, in milliseconds; or 0."""
    return _touched(environment.state_dir / "seen" / session_file_name(session))


def sessions_active_since(environment: Environment, time: int) -> set[str]:
    """The `file_name` of each session of which a turn has ended since then."""
    return {one.name for one in environment.state_dir.glob("seen/*") if _touched(one) > time}


def session_ended_at(environment: Environment, session: str) -> int:
    """It may have been resumed since."""
    return _touched(environment.state_dir / "ended" / session_file_name(session))


def record_brief(environment: Environment, session: str, covered_until: int) -> None:
    with suppress(OSError):
        path = environment.state_dir / "briefed" / session_file_name(session)
        write_atomically(path, b"%d" % covered_until, durable=False)


def pop_brief_gap(environment: Environment, session: str) -> tuple[int, int] | None:
    """From the newest work in a session's brief to when that was sent; once, after the next job."""
    path = environment.state_dir / "briefed" / session_file_name(session)
    if (sent := _touched(path)) and last_run_at(environment, JOB_MARKER) > sent:
        with suppress(OSError, ValueError):
            covered = int(path.read_bytes())
            path.unlink()
            return max(covered, sent - _KEPT_SECONDS * 1000), sent
    return None


def mark_event_seen(environment: Environment, session: str, event_key: str) -> bool:
    """True for only one of the hooks that ask, or for all if nothing can be written."""
    try:
        make_private_folder((path := _heard(environment, session, event_key)).parent)
        path.touch(PRIVATE_FILE_MODE, exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True


def is_event_seen(environment: Environment, session: str, event_key: str) -> bool:
    return bool(_touched(_heard(environment, session, event_key)))


def unmark_event_seen(environment: Environment, session: str, event_key: str) -> None:
    with suppress(OSError):
        _heard(environment, session, event_key).unlink()


def _heard(environment: Environment, session: str, what: str) -> Path:
    name = f"{session_file_name(session)}-{zlib.crc32(ascii(what).encode()):x}"
    return environment.state_dir / "heard" / name


def prune_marker_files(environment: Environment) -> None:
    folders = ("seen", "ended", "briefed", "editing", "heard")
    for path in (one for name in folders for one in environment.state_dir.glob(f"{name}/*")):
        if _touched(path) < (time.time() - _KEPT_SECONDS) * 1000:
            path.unlink(missing_ok=True)


def record_run(environment: Environment, runner: str) -> None:
    """A client's hook, the `JOB`, or a pass of the `INDEX` has got to its end."""
    _touch(environment.state_dir / "ran" / runner)


def last_run_at(environment: Environment, runner: str) -> int:
    return _touched(environment.state_dir / "ran" / runner)
