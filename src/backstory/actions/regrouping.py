"""Give history's sessions to the projects as they now are, after a rename, an alias or a sync."""

import sqlite3
from contextlib import suppress

from backstory.actions import writer
from backstory.actions.standpoint import RequestContext
from backstory.base.access import path_exists
from backstory.base.errors import BackstoryError


def regroup_history(desk: RequestContext) -> None:
    """If another writer has the history, it does this before it lets go."""
    from backstory.history.database import transaction
    from backstory.history.places import CheckoutTable

    if path_exists(desk.environment.history_file):
        try:
            with writer.open_history_for_write(desk.environment, timeout=1) as db, transaction(db):
                CheckoutTable(
                    db, desk.environment, share_worktrees=desk.settings.share_worktrees
                ).regroup()
        except (BackstoryError, sqlite3.Error):
            with suppress(OSError):
                writer.request_catch_up(desk.environment)
