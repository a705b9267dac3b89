"""The folders of projects, in which some agents keep their history."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.base.environment import Environment
from backstory.base.settings import Settings
from backstory.projects.checkout import inspect_checkout

_DEPTH = 3
_NOT_PROJECTS = ("node_modules", "vendor", "venv", "target", "build", "dist", "__pycache__")


def list_project_folders(
    db: sqlite3.Connection, environment: Environment, settings: Settings, cwd: Path | None
) -> list[Path]:
    """The current one, those that history knows, and those under `index.roots`."""
    names = [name for row in db.execute("SELECT cwd, root FROM places") for name in row]
    names += [str(cwd), inspect_checkout(str(cwd), environment.home).root] if cwd else []
    for given in settings.index_roots:
        names += _below(
            str(environment.config_file.parent / environment.expand_user(given)), _DEPTH
        )
    return [folder for name in dict.fromkeys(names) if (folder := Path(name)).is_absolute()]


def _below(folder: str, depth: int) -> Iterator[str]:
    yield folder
    with suppress(OSError), os.scandir(folder) as listing:
        for one in list(listing) if depth else ():
            if one.name[0] != "." and one.name not in _NOT_PROJECTS and one.is_dir():
                yield from _below(one.path, depth - 1)
