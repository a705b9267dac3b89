"""Find where each project's digest is kept and under which settings, and read it by day."""

import os
import re
import sqlite3
import zlib
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import StoreError
from backstory.core.files import make_private_folder, path_exists, write_atomically
from backstory.core.paths import Environment
from backstory.core.process import git_output
from backstory.core.settings import Settings
from backstory.core.time import Calendar, parse_time
from backstory.digest.entries import (
    NOW_FILE,
    DigestEntry,
    DigestFolder,
    is_iso_date,
    parse_file_day,
)
from backstory.history.access import open_history
from backstory.history.reader import History
from backstory.projects import trust
from backstory.projects.checkout import Checkout, inspect_checkout, is_checkout
from backstory.projects.model import slugify_project_name
from backstory.projects.request_context import RequestContext
from backstory.projects.trust import TrustStore
from backstory.store.markers import sessions_active_since
from backstory.store.state import last_switched_on_at

AFTER_ANY_DAY = "~"  # Sorts after every ISO date.
# A custom folder's `.gitignore` keeps it out of commits, and its first line shows whose it is.
_GITIGNORE_TITLE = b"# Backstory's digest"
_GITIGNORE = _GITIGNORE_TITLE + b"\n*\n"
# Other programs read the files in these folders as instructions or as settings.
_OTHER_PROGRAMS_FOLDER = re.compile(
    r"(?i)\.(?:claude|codex|agents|gemini|qwen|copilot|cursor|windsurf|clinerules|roo|kiro|kilo\w*"
    r"|continue|opencode|pi|omp|github|vscode|factory|amazonq|junie)"
)


class DigestLocation(NamedTuple):
    """The folder of one project's digest, and the settings that apply to it."""

    project: str
    folder: Path
    settings: Settings
    calendar: Calendar
    is_custom_folder: bool = False
    problem: str = ""
    """Why `data_dir` is not followed."""

    def prepare_folder(self) -> None:
        """Create a custom folder with its `.gitignore`. The default folder needs neither."""
        if self.is_custom_folder and not (self.folder / ".gitignore").exists():
            write_atomically(make_private_folder(self.folder) / ".gitignore", _GITIGNORE)


class DigestStatus(NamedTuple):
    """What `status` shows about a project's digest."""

    folder: str
    days: int = 0
    last_day: str = ""
    unsaved: int = 0
    """How many sessions wait for a threshold or a cooldown."""


class DigestLocator:
    """Lists the projects that may have a digest, and finds each one's location."""

    def __init__(self, ctx: RequestContext, history: History) -> None:
        self.ctx = ctx
        self._history = history
        self._locations: dict[str, DigestLocation] = {}

    @cached_property
    def projects(self) -> list[str]:
        """The sorted names of the projects that have history or a digest, and are not excluded."""
        known = self._history.projects
        names = known.visible_names()
        hidden = {name for _, name in known.checkouts.values()} - names
        with suppress(OSError):
            folders = {path.name for path in default_digest_root(self.ctx.environment).iterdir()}
            is_excluded = known.exclusions.excludes_checkout
            names |= {name for name in folders - hidden if not is_excluded(name, Checkout(cwd=""))}
        return sorted(names, key=str.casefold)

    @cached_property
    def seen_sessions(self) -> set[str]:
        """The sessions that a hook has seen while Backstory was on, by `session_file_name`."""
        environment = self.ctx.environment
        return sessions_active_since(environment, last_switched_on_at(environment))

    def locate(self, project: str) -> DigestLocation:
        """Return the location of a project's digest. The answer is cached."""
        if project not in self._locations:
            self._locations[project] = self._choose_location(project)
        return self._locations[project]

    def unsaved_folder(self, project: str) -> DigestFolder:
        """Return the cache folder with a project's entries that are not saved yet."""
        return DigestFolder(unsaved_digest_root(self.ctx.environment) / _folder_name(project))

    def _choose_location(self, project: str) -> DigestLocation:
        """Return the folder that `data_dir` names if it is safe to use, and else the default."""
        environment = self.ctx.environment
        settings = self.ctx.settings
        if TrustStore(environment):
            settings = self.ctx.settings_or_fallback(project)
        slug = _folder_name(project)
        default_folder = default_digest_root(environment) / slug
        default = DigestLocation(project, default_folder, settings, Calendar(settings))
        if not settings.data_dir:
            return default
        path = environment.expand_user(settings.data_dir.replace("{slug}", slug))
        root = None
        if path.is_absolute():
            folder = path if "{slug}" in settings.data_dir else path / slug
        elif root := self._find_main_checkout(project):
            folder = root / path
        else:
            return default
        try:
            problem = _find_repository_problem(root, path) if root else ""
            if not problem and _has_foreign_files(folder, default_folder):
                problem = "has files that are not the digest's"
        except OSError as error:
            problem = f"cannot be used ({error.strerror})"
        if problem:
            message = f"{folder} {problem}, so the digest is in {default_folder}."
            return default._replace(problem=message)
        return default._replace(folder=folder, is_custom_folder=folder != default_folder)

    def _find_main_checkout(self, project: str) -> Path | None:
        """Return the main checkout of the project's first clone that still exists."""
        known = self._history.projects
        share_worktrees = self.ctx.settings.share_worktrees
        for checkout, name in known.checkouts.values():
            if name == project and checkout.root:
                root = trust.in_repo_folders(checkout, share_worktrees=share_worktrees)[0].parent
                current = inspect_checkout(str(root), self.ctx.environment.home)
                if current.root == str(root) and known.find_by_folder(str(root)) == project:
                    return root
        return None


def unsaved_digest_root(environment: Environment) -> Path:
    """Return the cache folder that holds, by project, the entries that are not saved yet."""
    return environment.cache_dir / "digest"


def default_digest_root(environment: Environment) -> Path:
    """Return the folder that holds each project's digest, unless settings put it elsewhere."""
    return environment.data_dir / "digest"


def get_digest_status(ctx: RequestContext, project: str) -> DigestStatus:
    """Count a project's saved days and unsaved sessions. Both are 0 if they cannot be read."""
    with (
        suppress(StoreError, sqlite3.Error, OSError),  # `doctor` reports the error.
        open_history(ctx.environment, ctx.settings, timeout=2) as history,
    ):
        locator = DigestLocator(ctx, history)
        folder = DigestFolder(locator.locate(project).folder)
        days = set(map(parse_file_day, folder.file_stamps()))
        days.update(entry.day for entry in folder.read_entries(NOW_FILE))
        days.discard("")
        unsaved_folder = locator.unsaved_folder(project)
        unsaved = {entry.session for entry in unsaved_folder.read_entries(NOW_FILE)}
        return DigestStatus(str(folder.path), len(days), max(days, default=""), len(unsaved))
    return DigestStatus(str(default_digest_root(ctx.environment) / project))


def list_days_worked(locator: DigestLocator, location: DigestLocation) -> set[str]:
    """Return the days that a project's digest covers, counting entries that are not saved yet."""
    folder = DigestFolder(location.folder)
    unsaved_folder = locator.unsaved_folder(location.project)
    recent = [*folder.read_entries(NOW_FILE), *unsaved_folder.read_entries(NOW_FILE)]
    days = {parse_file_day(filename) for filename in folder.file_stamps()}
    days.update(entry.day for entry in recent if entry.session)
    return days - {""}


def read_entries_between(
    locator: DigestLocator, location: DigestLocation, since: str, until: str = AFTER_ANY_DAY
) -> list[tuple[DigestEntry, str]]:
    """Return a project's entries, each with its file's name: the latest day first, then by time.

    Both days are included, and so are notes that have no day.
    """

    def is_in_range(day: str) -> bool:
        return since <= (day or since) <= until

    # An entry can be in several files. The newest copies are read last, so that they win.
    folder = DigestFolder(location.folder)
    filenames = sorted(folder.file_stamps(), key=lambda filename: filename == NOW_FILE)
    files = [(folder, filename) for filename in filenames]
    files.append((locator.unsaved_folder(location.project), NOW_FILE))
    latest: dict[tuple[str, str], tuple[DigestEntry, str]] = {}
    for source, filename in files:
        if is_in_range(parse_file_day(filename)):
            for entry in source.read_entries(filename):
                if is_in_range(entry.day):
                    latest[entry.day, entry.session or filename] = (entry, filename)
    pairs = sorted(latest.values(), key=lambda pair: (not pair[0].session, pair[0].minutes_of_day))
    pairs.sort(key=lambda pair: pair[0].day or AFTER_ANY_DAY, reverse=True)
    return pairs


def parse_first_day(
    locator: DigestLocator, location: DigestLocation, since: datetime | str | None
) -> str:
    """Turn a time, a date, `yesterday` or an age such as `7d` into a day in the digest's zone."""
    if isinstance(since, str):
        since = since.strip()
        if is_iso_date(since):
            return since
        since = parse_time(since, location.calendar.to_local(locator.ctx.now))
    return location.calendar.format_day(since) if isinstance(since, datetime) else since or ""


def find_last_day_worked(locator: DigestLocator, location: DigestLocation) -> str:
    """Return the last day before today that the digest covers, or "" if there is none."""
    today = location.calendar.format_day(locator.ctx.now)
    return max((day for day in list_days_worked(locator, location) if day < today), default="")


def _folder_name(project: str) -> str:
    """Return a safe folder name for a project: its slug, or a checksum if the slug is empty."""
    return slugify_project_name(project) or f"project-{zlib.crc32(ascii(project).encode()):x}"


def _has_foreign_files(folder: Path, default_folder: Path) -> bool:
    """Return whether a custom folder holds files, and lacks the `.gitignore` of a digest."""
    if not path_exists(folder) or folder == default_folder or not folder.is_dir():
        return False
    gitignore = folder / ".gitignore"
    if gitignore.is_file() and gitignore.read_bytes().startswith(_GITIGNORE_TITLE):
        return False
    # An interrupted write of the `.gitignore` may have left a temp file.
    return any(not path.name.startswith("..gitignore.") for path in folder.iterdir())


def _find_repository_problem(root: Path, path: Path) -> str:
    """Return why the digest may not be at `path` in the checkout at `root`, or "" if it may.

    Files that came with a clone must not pass for the user's own history.
    """
    folder = root / path
    if not (trust.is_safe_relative_path(str(path)) and trust.is_within_repo(folder, root)):
        return "is not inside the repository"
    if Path(os.path.realpath(folder)) != folder:
        return "is reached through a link"
    if folder == root / trust.IN_REPO_FOLDER:
        return "is the folder that is committed"
    if any(map(_OTHER_PROGRAMS_FOLDER.fullmatch, path.parts)):
        return "belongs to another program"
    if folder.exists() and git_output(str(folder), "-c", "core.fsmonitor=false", "ls-files") != "":
        return "has files that git tracks"
    return "is a repository of its own" if is_checkout(folder) else ""
