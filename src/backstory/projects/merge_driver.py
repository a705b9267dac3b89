"""Have git merge a `.backstory/` by its entries."""

import os
import shlex
from pathlib import Path

from backstory.base.detached import python_command
from backstory.base.files import write_atomically
from backstory.base.processes import git_output

_ATTRIBUTES = b"""\
# `backstory trust` sets this driver up. Without it, git merges these by line.
*.org merge=backstory
facts/*.md merge=backstory
project.toml merge=backstory
"""


def write_gitattributes(folder: Path) -> None:
    if not os.path.lexists(path := folder / ".gitattributes"):
        write_atomically(path, _ATTRIBUTES)


def is_own_gitattributes(path: Path) -> bool:
    return path.name == ".gitattributes" and path.read_bytes() == _ATTRIBUTES


def configure_merge_driver(folder: Path) -> bool:
    """In the clone's own settings. If our command fails or is gone, git merges by line."""
    program, *options = python_command("backstory")
    ours = shlex.join([Path(program).as_posix(), *options, "merge-driver"]).replace("%", "%%")
    by_line = "git merge-file --marker-size=%L -L ours -L base -L theirs %A %O %B"
    command = f"{ours} -- %O %A %B %P 2>/dev/null || {by_line}"
    return (
        git_output(str(folder), "config", "--local", "merge.backstory.driver", command) is not None
    )
