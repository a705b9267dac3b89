"""The digest's part of the dashboard."""

import sqlite3
from contextlib import suppress
from typing import NamedTuple

from backstory.actions import archive
from backstory.actions.digests.homes import DigestLocator, default_digest_root
from backstory.actions.standpoint import RequestContext
from backstory.base.errors import StoreError
from backstory.digest.folder import NOW_FILE, DigestFolder, parse_file_day


class DigestStatus(NamedTuple):
    folder: str
    days: int = 0
    last_day: str = ""
    unsaved: int = 0
    """How many sessions wait for a threshold or a cooldown."""


def get_digest_status(at: RequestContext, project: str) -> DigestStatus:
    with (
        suppress(StoreError, sqlite3.Error, OSError),  # `doctor` names it.
        archive.open_history(at.environment, at.settings, timeout=2) as history,
    ):
        homes = DigestLocator(at, history)
        folder = DigestFolder(homes.locate(project).folder)
        days = {
            *map(parse_file_day, folder.file_stamps()),
            *(one.day for one in folder.read_entries(NOW_FILE)),
        }
        days.discard("")
        unsaved = {one.session for one in homes.unsaved_folder(project).read_entries(NOW_FILE)}
        return DigestStatus(str(folder.path), len(days), max(days, default=""), len(unsaved))
    return DigestStatus(str(default_digest_root(at.environment) / project))
