"""Where each project's digest is kept, and under which settings."""

import os
import re
import sqlite3
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import StoreError
from backstory.core.files import make_private_folder, path_exists, write_atomically
from backstory.core.paths import Environment
from backstory.core.process import git_output
from backstory.core.settings import Settings
from backstory.core.time import Calendar
from backstory.digest.entries import NOW_FILE, DigestFolder, parse_file_day
from backstory.history.access import open_history
from backstory.history.reader import History
from backstory.projects import trust
from backstory.projects.checkout import Checkout, inspect_checkout, is_checkout
from backstory.projects.model import slugify_project_name
from backstory.projects.request_context import RequestContext
from backstory.projects.trust import is_safe_relative_path
from backstory.store.markers import sessions_active_since
from backstory.store.state import last_switched_on_at

# It keeps the digest out of commits, and shows that the folder is ours.
_MARK = b"# Backstory's digest\n*\n"
# What is put in these is read as instructions or as settings.
_OF_OTHERS = re.compile(
    r"(?i)\.(?:claude|codex|agents|gemini|qwen|copilot|cursor|windsurf|clinerules|roo|kiro|kilo\w*"
    r"|continue|opencode|pi|omp|github|vscode|factory|amazonq|junie)"
)


class DigestLocation(NamedTuple):
    project: str
    folder: Path
    settings: Settings
    calendar: Calendar
    is_custom_folder: bool = False
    problem: str = ""
    """Why `data_dir` is not followed."""

    def prepare_folder(self) -> None:
        if self.is_custom_folder and not (self.folder / ".gitignore").exists():
            write_atomically(make_private_folder(self.folder) / ".gitignore", _MARK)


def unsaved_digest_root(environment: Environment) -> Path:
    """It has a folder for each project, with the entries of sessions that are not saved yet."""
    return environment.cache_dir / "digest"


def default_digest_root(environment: Environment) -> Path:
    return environment.data_dir / "digest"


class DigestLocator:
    def __init__(self, at: RequestContext, history: History) -> None:
        self.ctx, self._history = at, history
        self._homes: dict[str, DigestLocation] = {}

    @cached_property
    def projects(self) -> list[str]:
        """Those that have history or a digest, less the excluded."""
        known = self._history.projects
        hidden = set(known.hidden_checkout_ids)
        found = {name for id, (_, name) in known.checkouts.items() if id not in hidden}
        others = {name for _, name in known.checkouts.values()} - found
        with suppress(OSError):
            folders = {one.name for one in default_digest_root(self.ctx.environment).iterdir()}
            exclusions = known.exclusions
            found |= {
                one
                for one in folders - others
                if not exclusions.excludes_checkout(one, Checkout(""))
            }
        return sorted(found, key=str.casefold)

    @cached_property
    def seen_sessions(self) -> set[str]:
        """The sessions that a hook has seen while Backstory was on, by `signs.file_name`."""
        return sessions_active_since(
            self.ctx.environment, last_switched_on_at(self.ctx.environment)
        )

    def locate(self, project: str) -> DigestLocation:
        if project not in self._homes:
            self._homes[project] = self._locate(project)
        return self._homes[project]

    def unsaved_folder(self, project: str) -> DigestFolder:
        return DigestFolder(unsaved_digest_root(self.ctx.environment) / _folder_name(project))

    def _locate(self, project: str) -> DigestLocation:
        environment, settings, slug = self.ctx.environment, self.ctx.settings, _folder_name(project)
        if (environment.state_dir / "trust.json").exists():
            settings = self.ctx.settings_or_fallback(project)
        home = DigestLocation(
            project, default_digest_root(environment) / slug, settings, Calendar(settings)
        )
        if not (given := settings.data_dir):
            return home
        path, root = environment.expand_user(given.replace("{slug}", slug)), None
        if path.is_absolute():
            folder = path if "{slug}" in given else path / slug
        elif root := self._root(project):
            folder = root / path
        else:
            return home
        try:
            problem = (root and _objection(root, path)) or _occupied(folder, home.folder)
        except OSError as error:
            problem = f"cannot be used ({error.strerror})"
        if problem:
            return home._replace(problem=f"{folder} {problem}, so the digest is in {home.folder}.")
        return home._replace(folder=folder, is_custom_folder=folder != home.folder)

    def _root(self, project: str) -> Path | None:
        """The main checkout of its first clone that is still there."""
        shared = self.ctx.settings.share_worktrees
        for place, name in self._history.projects.checkouts.values():
            if name == project and place.root:
                root = trust.in_repo_folders(place, share_worktrees=shared)[0].parent
                now = inspect_checkout(str(root), self.ctx.environment.home)
                if (
                    now.root == str(root)
                    and self._history.projects.find_by_folder(str(root)) == project
                ):
                    return root
        return None


def _folder_name(project: str) -> str:
    return slugify_project_name(project) or f"project-{zlib.crc32(ascii(project).encode()):x}"


def _occupied(folder: Path, usual: Path) -> str:
    mark = folder / ".gitignore"
    if (
        not path_exists(folder)
        or folder == usual
        or not folder.is_dir()
        or (mark.is_file() and mark.read_bytes().startswith(_MARK[:20]))
    ):
        return ""
    has_others = any(not one.name.startswith("..gitignore.") for one in folder.iterdir())
    return "has files that are not the digest's" if has_others else ""


def _objection(root: Path, path: Path) -> str:
    """What came with a clone must not pass for the user's own history."""
    folder = root / path
    if not (is_safe_relative_path(str(path)) and trust.is_within_repo(folder, root)):
        return "is not inside the repository"
    if Path(os.path.realpath(folder)) != folder:
        return "is reached through a link"
    if folder == root / trust.IN_REPO_FOLDER:
        return "is the folder that is committed"
    if any(map(_OF_OTHERS.fullmatch, path.parts)):
        return "belongs to another program"
    if folder.exists() and git_output(str(folder), "-c", "core.fsmonitor=false", "ls-files") != "":
        return "has files that git tracks"
    return "is a repository of its own" if is_checkout(folder) else ""


# The digest's part of the dashboard.


class DigestStatus(NamedTuple):
    folder: str
    days: int = 0
    last_day: str = ""
    unsaved: int = 0
    """How many sessions wait for a threshold or a cooldown."""


def get_digest_status(at: RequestContext, project: str) -> DigestStatus:
    with (
        suppress(StoreError, sqlite3.Error, OSError),  # `doctor` names it.
        open_history(at.environment, at.settings, timeout=2) as history,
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
