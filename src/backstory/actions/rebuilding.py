"""Bring what is derived from the archive in step with it. The caller holds the writer's lock."""

import sqlite3

from backstory.actions.digests.rounds import erase_from_digests
from backstory.base import log
from backstory.base.environment import Environment
from backstory.context.injections import InjectionLog
from backstory.history import forgetting, salvage
from backstory.search.indexing import HistoryIndexWriter, remove_stale_indexes
from backstory.transfer.backup.workspace import clean_backup_workspace


def refresh_history_index(db: sqlite3.Connection, environment: Environment) -> None:
    with HistoryIndexWriter(db, environment) as postings:
        postings.catch_up()


def finish_forgetting(db: sqlite3.Connection, environment: Environment) -> None:
    """Erase every copy of what the archive has dropped. After a kill, the next writer does."""
    clean_backup_workspace(environment)
    if refs := forgetting.list_pending_scrubs(db):
        remove_stale_indexes(db, environment)
        salvage.remove_damaged_copies(environment.history_file)
        InjectionLog(environment).erase(set(refs))
        erase_from_digests(environment, refs)
        log.erase(environment.logs_dir)  # An error's message may quote anything.
        forgetting.scrub_history(db)
