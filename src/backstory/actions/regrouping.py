"""Give history's sessions to the projects as they now are, after a rename, an alias or a sync."""

import sqlite3
from contextlib import suppress

from backstory.actions import writer
from backstory.actions.standpoint import Standpoint
from backstory.base.access import is_there
from backstory.base.errors import BackstoryError


def regroup_history(desk: Standpoint) -> None:
    """If another writer has the history, it does this before it lets go."""
    from backstory.history.database import transaction
    from backstory.history.places import Places

    if is_there(desk.environment.history_file):
        try:
            with writer.writing(desk.environment, wait=1) as db, transaction(db):
                Places(
                    db, desk.environment, share_worktrees=desk.settings.share_worktrees
                ).regroup()
        except (BackstoryError, sqlite3.Error):
            with suppress(OSError):
                writer.ask_for_catch_up(desk.environment)
