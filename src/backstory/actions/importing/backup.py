"""A restore, reported as an import is."""

import os

from backstory.actions.exports.face import ExportsAPI
from backstory.actions.exports.restoring_memory import MEMORY_MERGED, MEMORY_RESTORED
from backstory.actions.importing.run import ADDED, UPDATED, ImportedItem, ImportResult
from backstory.transfer.importers.registry import BACKUP_TOOL


def import_backup(
    exports: ExportsAPI, file: str | os.PathLike[str], *, dry_run: bool
) -> ImportResult:
    done = exports.restore(file, dry_run=dry_run)
    sessions = done.sessions
    items = [ImportedItem("session", "", ref, ref) for ref in sessions.added]
    items += [ImportedItem("session", "", ref, ref, UPDATED) for ref in sessions.extended]
    if change := {MEMORY_RESTORED: ADDED, MEMORY_MERGED: UPDATED}.get(done.memory):
        items.append(ImportedItem("memory", "", "Tasks, captures and facts", change=change))
    items += [ImportedItem("setting", "", key) for key in done.settings]
    verb = "would be" if dry_run else "was"
    remarks = [f"{ref} {verb} erased here." for ref in (*sessions.erased, *done.erased)]
    remarks += [f"{key} is not set, since {why}." for key, why in done.settings_left.items()]
    return ImportResult(BACKUP_TOOL, done.path, dry_run, items, sessions.unchanged, remarks=remarks)
