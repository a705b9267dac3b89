"""Lay the invented stores out in a home."""

import sqlite3
from contextlib import closing

import zstandard

from support import ROOT

STORES = ROOT / "tests/stores"
SHAPES = sorted(f"{one.parent.name}/{one.name}" for one in STORES.glob("*/*") if one.is_dir())


def sources(folder):
    return [one for one in sorted(folder.rglob("*")) if one.is_file() and one.name != "lacks"]


def place(home, folder, change=lambda _path, content: content):
    """`change` is given each file's content as it is in the repository. Returns the files made."""
    made = []
    for source in sources(folder):
        target, content = (
            home.path / source.relative_to(folder),
            change(source, source.read_bytes()),
        )
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.suffix == ".sql":
            (target := target.with_suffix("")).unlink(missing_ok=True)
            with closing(sqlite3.connect(target)) as db:
                db.executescript(content.decode())
        elif target.suffix == ".plain":
            frames = map(zstandard.compress, content.splitlines(keepends=True))
            (target := target.with_suffix("")).write_bytes(b"".join(frames))
        else:
            target.write_bytes(content)
        made.append(target)
    return made
