"""Change several files as one: the whole change is written to a redo log, and then applied.

If the process dies on the way, whoever takes the memory lock next applies the rest. That replays
bytes, and needs to know nothing of what they mean.

An editor takes no lock. A file that it has saved meanwhile is never overwritten: the change stops
there. So callers order their steps such that stopping after any of them loses nothing.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import LockBusy, is_transient_failure
from backstory.core.files import remove_temp_files, write_atomically
from backstory.core.paths import Environment
from backstory.store.state_db import replace_project_ids


class FileWrite(NamedTuple):
    """A file's content before and after a change. None means that there is no file."""

    path: Path
    before: bytes | None
    after: bytes | None


class Change(NamedTuple):
    """The steps of one change, in the order in which they are applied."""

    writes: Sequence[FileWrite] = ()
    renames: Sequence[tuple[Path, Path]] = ()
    empty_folders: Sequence[Path] = ()
    """Each is removed if nothing is left in it."""
    new_project_ids: Mapping[str, str] = {}
    """By the old ids, which are replaced in `state.db`."""


def apply_change(environment: Environment, change: Change) -> None:
    """Apply a change under the memory lock. Raise `LockBusy` if a file is not as it expects."""
    if len(change.writes) + len(change.renames) + len(change.new_project_ids) <= 1:
        _apply_steps(environment, change)  # One step is atomic by itself.
        return
    import msgspec

    for write in change.writes:
        _require_unchanged(write)
    log = environment.redo_log
    remove_temp_files(log)
    write_atomically(log, msgspec.msgpack.encode(change, enc_hook=os.fsencode))
    _apply_logged(environment, change)


def finish_interrupted_change(environment: Environment, notify: Callable[[str], None]) -> None:
    """Apply what is left of the change in the redo log. The caller holds the memory lock."""
    try:
        _apply_logged(environment, read_pending_change(environment))
    except (LockBusy, OSError) as error:
        if is_transient_failure(error):
            raise
        notify(f"An interrupted change could not be finished: {error}")


def read_pending_change(environment: Environment) -> Change:
    """Return the change in the redo log, or an empty one if that is missing or damaged."""
    import msgspec

    def decode_path(_: type, value: bytes) -> Path:
        return Path(os.fsdecode(value))

    with suppress(FileNotFoundError, msgspec.DecodeError):
        content = environment.redo_log.read_bytes()
        return msgspec.msgpack.decode(content, type=Change, dec_hook=decode_path)
    return Change()


def write_file(write: FileWrite) -> None:
    """Write or delete one file. Raise `LockBusy` if another program has changed it."""
    if write.after is None:
        _require_unchanged(write)
        write.path.unlink(missing_ok=True)
    else:
        write_atomically(write.path, write.after, before_replace=lambda: _require_unchanged(write))


def _apply_logged(environment: Environment, change: Change) -> None:
    """Apply the change that the redo log holds, and delete the log unless a retry may help."""
    try:
        _apply_steps(environment, change)
    except Exception as error:
        if not is_transient_failure(error):  # It would fail the same way for every later writer.
            environment.redo_log.unlink()
        raise
    environment.redo_log.unlink()


def _apply_steps(environment: Environment, change: Change) -> None:
    """Apply each step of a change that has not been applied yet."""
    for folder in {write.path.parent for write in change.writes}:
        remove_temp_files(folder)
    for write in change.writes:
        if _read(write.path) != write.after:
            write_file(write)
    for old, new in change.renames:
        if os.path.lexists(old) and (not os.path.lexists(new) or old.samefile(new)):
            new.parent.mkdir(parents=True, exist_ok=True)
            old.rename(new)
    for folder in change.empty_folders:
        with suppress(OSError):
            folder.rmdir()
    if change.new_project_ids:
        for state_dir in {environment.state_dir, environment.selections_dir}:
            replace_project_ids(state_dir, change.new_project_ids)


def _require_unchanged(write: FileWrite) -> None:
    """Raise `LockBusy` unless the file holds what the change started from."""
    if _read(write.path) != write.before:
        raise LockBusy(f"Another program has just saved {write.path}. Try again.")


def _read(path: Path) -> bytes | None:
    """Return a file's content, or None if there is no such file."""
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return None
