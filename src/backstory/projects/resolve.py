"""Find which projects there are, which one a folder is in, and where each keeps its files."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput, NotFound, StoreError, join_names
from backstory.core.paths import Environment
from backstory.core.settings import Settings, read_toml
from backstory.projects.checkout import (
    Checkout,
    clone_fingerprint,
    find_root_commit,
    inspect_checkout,
    normalize_remote,
)
from backstory.projects.groups import (
    Joins,
    KnownProjects,
    build_project_matcher,
    load_joins,
    load_names_for_regroup,
    regroup_checkouts,
)
from backstory.projects.matcher import ProjectMatcher
from backstory.projects.model import (
    PROJECT_FILE,
    OrgLocations,
    ProjectConfig,
    check_memory_format,
    is_path_like,
    list_org_files,
    load_project_configs,
    project_name_key,
    projects_folder,
    validate_project_name,
)
from backstory.projects.trust import TrustStore, in_repo_folders, require_within_repo
from backstory.store.history_db import open_history_for_reading


class ResolvedProject(NamedTuple):
    """The project that a checkout belongs to, and whether an alias decided that."""

    name: str
    checkout: Checkout
    is_aliased: bool


class ProjectResolver:
    """Resolves names and folders to projects, and projects to files. It caches for one request."""

    def __init__(
        self,
        environment: Environment,
        settings: Settings,
        cwd: Path,
        *,
        skip_root_commit: bool = False,
    ) -> None:
        self._skip_root_commit = skip_root_commit
        self.environment = environment
        self.settings = settings
        self.locations = OrgLocations(environment, settings)
        self.trust = TrustStore(environment)
        self.current_checkout = inspect_checkout(str(cwd), environment.home)
        self._configs = {
            project_name_key(project.name): project for project in load_project_configs(environment)
        }

    # Names.

    def get_config(self, name: str) -> ProjectConfig | None:
        """Return the configuration of the project with this name, or None if there is none."""
        return self._configs.get(project_name_key(name))

    @cached_property
    def project_names(self) -> list[str]:
        """The sorted names of the projects that have a folder in `memory/` or an Org file."""
        names = {key: path.stem for key, path in self._external_boards.items()}
        names |= {key: project.name for key, project in self._configs.items()}
        return sorted(names.values(), key=str.casefold)

    def name_for_id(self, id: str) -> str | None:
        """Return the name of the project whose current id this is, or None."""
        return next((project.name for project in self._configs.values() if project.id == id), None)

    def canonical_name(self, name: str) -> str | None:
        """Return the current name of the project that has this name, alias or former name."""
        if existing := self._find_existing_spelling(name):
            return existing
        key = project_name_key(name)
        for project in self._configs.values():
            for other in (*project.aliases, *project.former_names):
                if not is_path_like(other) and project_name_key(other) == key:
                    return project.name
        return None

    def resolve(self, name_or_path: str) -> str:
        """Return the name of the project at a path or with a name. It may be a new project."""
        if is_path_like(name_or_path):
            path = self.environment.expand_user(name_or_path)
            folder = Path(self.current_checkout.cwd, path).resolve()
            if not folder.exists():
                raise NotFound(
                    f"{name_or_path!r} is neither a project's name nor a folder. "
                    f"{self.describe_projects()}"
                )
            return self.match_checkout(inspect_checkout(str(folder), self.environment.home)).name
        if name := self.canonical_name(name_or_path):
            return name
        in_history = {project_name_key(name): name for name in self.history_checkouts.values()}
        return in_history.get(project_name_key(name_or_path)) or validate_project_name(name_or_path)

    def exists(self, name: str) -> bool:
        """Return whether a project has files or history, or is that of the current folder."""
        return (
            name in self.project_names
            or name in self.history_checkouts.values()
            or name == self.current_project.name
        )

    def require(self, name: str) -> str:
        """Return `name`, or raise NotFound if no such project exists."""
        if not self.exists(name):
            raise NotFound(f"No project is named {name!r}. {self.describe_projects()}")
        return name

    def describe_projects(self) -> str:
        """List the projects and any unreadable `project.toml`, for an error message."""
        configs = self._configs.values()
        errors = "".join(f" {project.load_error}" for project in configs if project.load_error)
        names = set(self.project_names)
        with (
            suppress(StoreError, sqlite3.Error, OSError),
            closing(open_history_for_reading(self.environment.history_file, timeout=2)) as db,
        ):
            names |= KnownProjects(db, self.environment, self.settings).visible_names()
        if not names:
            return "There are none yet. `backstory index` finds those of your agents' sessions."
        return f"The projects are {join_names(sorted(names, key=str.casefold))}.{errors}"

    @cached_property
    def _external_boards(self) -> dict[str, Path]:
        """The boards in the user's own Org folder, by the key of their project's name."""
        folder = self.locations.folder
        if not folder:
            return {}
        journal = self.locations.journal.resolve()
        paths = (path for path in list_org_files(folder) if path.resolve() != journal)
        return {project_name_key(path.stem): path for path in paths}

    def _find_existing_spelling(self, name: str) -> str | None:
        """Return `name` as an existing project spells it, such as `My-Shop` for `my shop`."""
        key = project_name_key(name)
        return next((other for other in self.project_names if project_name_key(other) == key), None)

    # Folders.

    @property
    def history_checkouts(self) -> dict[Checkout, str]:
        """The name of the project of each checkout in the history archive."""
        _, names = self._history_grouping
        return names

    @cached_property
    def current_project(self) -> ResolvedProject:
        """The project of the current folder, whatever the request or its session has chosen."""
        return self.match_checkout(self.current_checkout)

    def match_checkout(self, checkout: Checkout) -> ResolvedProject:
        """Return the project that `checkout` belongs to, which may be a new one."""
        matcher = self._build_matcher()
        if name := matcher.find_by_alias(checkout):
            return ResolvedProject(name, checkout, is_aliased=True)
        if matcher.has_new_remote(checkout):  # Whether the project follows depends on all clones.
            matcher, _ = self._history_grouping
        name = matcher.find(checkout)
        if not (name and self._is_certain_match(name, checkout)):
            root_commit = "" if self._skip_root_commit else find_root_commit(checkout)
            checkout = checkout._replace(root_commit=root_commit)
            name = matcher.find(checkout)
            if not name:
                history_matcher, _ = self._history_grouping
                name = history_matcher.assign(checkout)
        name = self._find_existing_spelling(name) or name
        return ResolvedProject(name, checkout, is_aliased=False)

    def find_left_project(self) -> str | None:
        """Return the project that the current clone was in until it got its new remote.

        None is returned too once the clone's new project has files of its own.
        """
        name, checkout, is_aliased = self.current_project
        if is_aliased or self.get_config(name) or not checkout.root_commit:
            return None
        for project in self._configs.values():
            was_there = any(known.git_dir == checkout.git_dir for known in project.checkouts)
            if was_there and checkout.root_commit in project.root_commits:
                return project.name
        return None

    def match_alias(self, checkout: Checkout) -> str | None:
        """Return the project that the user has tied `checkout` to, if any."""
        matcher, _ = self._history_grouping
        return matcher.find_by_alias(checkout)

    def is_current(self, name: str) -> bool:
        """Return whether the current folder belongs to the project `name`."""
        matcher = self._build_matcher()
        guess = matcher.find(self.current_checkout) or matcher.default_name(self.current_checkout)
        # Rule the project out cheaply if possible: `current_project` may have to run git.
        is_name_similar = project_name_key(name).startswith(project_name_key(guess))
        if not (is_name_similar or self.list_clues(name)):
            return False
        return self.current_project.name == name

    def list_clues(self, name: str) -> list[Checkout]:
        """Return the remotes, root commits and checkouts recorded for a project, as Checkouts."""
        project = self.get_config(name)
        return list(project.list_clues()) if project else []

    def find_checkout(self, name: str) -> Checkout | None:
        """Return a checkout of the project on this machine: the current one, or else the latest.

        A project that is tied to no checkout gets the current one.
        """
        clues = self.list_clues(name)
        if not clues or self.is_current(name):
            return self.current_checkout
        for clue in reversed(clues):
            if clue.cwd and Path(clue.cwd).is_dir():
                checkout = inspect_checkout(clue.cwd, self.environment.home)
                if self.match_checkout(checkout).name == name:
                    return checkout
        return None

    def _build_matcher(self) -> ProjectMatcher:
        """Return a new matcher that knows the projects in `memory/`."""
        configs = list(self._configs.values())
        share_worktrees = self.settings.share_worktrees
        return build_project_matcher(configs, self.environment, share_worktrees=share_worktrees)

    @cached_property
    def _history_grouping(self) -> tuple[ProjectMatcher, dict[Checkout, str]]:
        """A matcher that also knows the archive's checkouts, and the project of each of those.

        History names projects too, and a folder must have the same name there and in `memory/`.
        """
        checkouts, joins = {}, Joins()
        with (
            suppress(StoreError, sqlite3.Error, OSError),
            closing(open_history_for_reading(self.environment.history_file, timeout=2)) as db,
        ):
            checkouts, joins = load_names_for_regroup(db), load_joins(db)
        matcher = self._build_matcher()
        names = regroup_checkouts(checkouts, matcher, joins)
        return matcher, {checkouts[id][0]: name for id, name in names.items()}

    def _is_certain_match(self, name: str, checkout: Checkout) -> bool:
        """Return whether `checkout` is surely this project's, by its remote or its clone.

        The root commit is then not needed. That saves a walk through the whole history, and lets a
        young repository keep its tasks when its first commit is amended.
        """
        project = self.get_config(name)
        if not project:
            return False
        remote = normalize_remote(checkout.remote)
        if remote in map(normalize_remote, project.remotes):
            return True
        if fingerprint := clone_fingerprint(checkout):
            return fingerprint in project.clone_fingerprints
        return any(
            (known.git_dir, known.remote) == (checkout.git_dir, remote)
            for known in project.checkouts
        )

    # Files.

    @cached_property
    def current_repo_folder(self) -> Path | None:
        """The `.backstory/` of the current repository, trusted or not."""
        share_worktrees = self.settings.share_worktrees
        folders = in_repo_folders(self.current_checkout, share_worktrees=share_worktrees)
        return next(filter(Path.is_dir, folders), None)

    def match_repo_folder(self, folder: Path) -> ResolvedProject:
        """Return the project of the repository that holds this `.backstory/` folder."""
        return self.match_checkout(inspect_checkout(str(folder.parent), self.environment.home))

    def repo_folder_problem(self, name: str) -> str:
        """Explain why a `.backstory/` of this project is not in use. Return "" if all is well."""
        folder = self.current_repo_folder
        in_use = self.trusted_folder(name)
        if folder and folder != in_use and self.match_repo_folder(folder).name == name:
            return (
                f"{folder} came with the repository and is not used. "
                "Read it, then run `backstory trust`."
            )
        project = self.get_config(name)
        granted = self.trust.trusted_folders(project.id) if project and not in_use else []
        if granted and not self.board_path(name).exists():
            return (
                f"{name} is kept in {granted[0]}, which is missing, as on another branch, or "
                "needs trust again. `backstory trust --revoke` gives it up for a private board."
            )
        return ""

    def trusted_folder(self, name: str) -> Path | None:
        """Return the trusted `.backstory/` that a project is kept in, preferring this clone's."""
        return next(self.trusted_folders(name), None)

    def trusted_folders(self, name: str) -> Iterator[Path]:
        """Yield a project's existing, trusted `.backstory/` folders, this clone's first."""
        project = self.get_config(name)
        folders = self.trust.trusted_folders(project.id) if project else []
        folders.sort(key=lambda folder: folder != self.current_repo_folder)
        return filter(self._is_trusted, folders)

    def private_folder(self, name: str) -> Path:
        """Return the project's folder in `memory/`."""
        return projects_folder(self.environment) / name

    def private_board_paths(self, name: str) -> list[Path]:
        """Return where a project's board may be outside a repository, the preferred path first."""
        in_memory = self.private_folder(name) / f"{name}.org"
        folder = self.locations.folder
        if not folder:
            return [in_memory]
        external = self._external_boards.get(project_name_key(name), folder / f"{name}.org")
        is_journal = external.resolve() == self.locations.journal.resolve()
        return [in_memory] if is_journal else [external, in_memory]

    def board_path(self, name: str) -> Path:
        """Return the Org file that holds a project's board, or where it is to be created."""
        if folder := self.trusted_folder(name):
            return find_board_file(folder, name)
        paths = self.private_board_paths(name)
        return next(filter(Path.exists, paths), None) or self._find_mid_rename(paths) or paths[0]

    def unused_board_paths(self, name: str) -> list[Path]:
        """Return the project's Org files that exist but are passed over for another."""
        in_use = self.board_path(name).resolve()
        paths = self.private_board_paths(name)
        return [path for path in paths if path.exists() and path.resolve() != in_use]

    def _is_trusted(self, folder: Path) -> bool:
        """Return whether a `.backstory/` exists, in the same repository that the user trusted."""
        checkout = inspect_checkout(str(folder.parent), self.environment.home)
        return folder.is_dir() and self.trust.is_trusted(folder, checkout)

    def _find_mid_rename(self, paths: list[Path]) -> Path | None:
        """Return where an unfinished rename of the project has moved one of `paths`, if it has.

        The file gets its new name before its folder does, and readers take no lock.
        """
        if not self.environment.redo_log.exists():
            return None
        from backstory.store.redo import read_pending_change

        renames = read_pending_change(self.environment).renames
        renamed = (new for old, new in renames if old in paths)
        return next(filter(Path.exists, renamed), None)


def find_board_file(folder: Path, name: str) -> Path:
    """Return the board's Org file in a `.backstory/` folder, or where it is to be created.

    The file may have another name than the project has on this machine.
    """
    project_file = require_within_repo(folder / PROJECT_FILE, folder)
    check_memory_format(project_file)
    files = {path.name: path for path in list_org_files(folder)}
    board = files.get(str(read_toml(project_file).get("file"))) or files.get(f"{name}.org")
    if not board and len(files) > 1:
        raise BadInput(
            f'{folder} has several Org files. Name one in {PROJECT_FILE}: file = "NAME.org".'
        )
    return require_within_repo(board or next(iter(files.values()), folder / f"{name}.org"), folder)
