"""What the user has forgotten, and so must not be read in again."""

import sqlite3
from collections.abc import Mapping
from typing import NamedTuple


class Tombstone(NamedTuple):
    """Covers what meets all of its conditions; None sets no condition."""

    id: int = 0
    agent: str | None = None
    session: str | None = None
    checkout_id: int | None = None
    """Any one place of a project. Names can change; the project that a place is in follows."""
    before: int | None = None
    created: int = 0

    def covers(
        self, agent: str, session: str, project: str, checkouts: Mapping[int, tuple[object, str]]
    ) -> bool:
        """Whether it applies to this session, in whole or up to `before`."""
        return (self.session is None or (self.agent, self.session) == (agent, session)) and (
            self.checkout_id is None or checkouts[self.checkout_id][1] == project
        )


def load_tombstones(db: sqlite3.Connection) -> list[Tombstone]:
    return [Tombstone(*row) for row in db.execute("SELECT * FROM tombstones ORDER BY id")]


def has_tombstones(db: sqlite3.Connection) -> bool:
    """Return whether anything has been forgotten."""
    return db.execute("SELECT 1 FROM tombstones").fetchone() is not None
