"""Tell what is not there from what may not be looked at, as after a run under `sudo`.

`glob` and `os.walk` pass over such a folder in silence, and from Python 3.14 on so does `exists`.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from backstory.base.environment import Environment
from backstory.base.errors import StoreError, join_names

_DEPTH = 4  # As far as `memory/projects/NAME/facts`. A link may lead to any tree.


def path_exists(path: Path, *, follow_links: bool = True) -> bool:
    """It raises if that cannot be known."""
    try:
        path.stat(follow_symlinks=follow_links)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def is_unreadable(folder: Path) -> bool:
    return not os.access(folder, os.R_OK | os.X_OK) and os.path.isdir(folder)  # noqa: PTH112


def has_unreadable_parent(path: Path) -> bool:
    """Whether a folder above it may not be entered, so that it cannot be told from absent."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def find_unreadable_folders(environment: Environment) -> Iterator[Path]:
    """In the data folder. Git reports its own, and `lost+found` is the file system's."""
    yield from filter(is_unreadable, [top := environment.data_dir])
    for folder, names, _ in os.walk(top, followlinks=True):
        names[:] = sorted(one for one in names if one[0] != "." and one != "lost+found")
        yield from filter(is_unreadable, (Path(folder, one) for one in names))
        if len(Path(folder).relative_to(top).parts) + 1 == _DEPTH:
            names.clear()


def require_readable(environment: Environment) -> None:
    """For whatever must reach everything: erasing, copying and moving."""
    if shut := [*map(str, find_unreadable_folders(environment))]:
        raise StoreError(f"Cannot read {join_names(shut)}: Permission denied. Nothing has changed.")


def list_files(folder: Path, suffix: str) -> list[Path]:
    """It raises if they cannot be listed, or looked at."""
    found = folder.iterdir() if path_exists(folder) else ()
    return [path for path in found if path.suffix == suffix and path_exists(path)]
