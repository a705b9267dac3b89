"""Which projects there are, which one a folder is in, and where each keeps its files."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput, NotFound, StoreError, join_names
from backstory.core.paths import Environment
from backstory.core.settings import Settings, read_toml
from backstory.projects import trust
from backstory.projects.checkout import (
    Checkout,
    clone_fingerprint,
    find_root_commit,
    inspect_checkout,
    normalize_remote,
)
from backstory.projects.groups import (
    KnownProjects,
    ProjectMatcher,
    build_project_matcher,
    load_names_for_regroup,
    regroup_checkouts,
)
from backstory.projects.model import (
    PROJECT_FILE,
    OrgLocations,
    ProjectConfig,
    SyncGaps,
    check_memory_format,
    is_path_like,
    list_org_files,
    load_project_configs,
    project_name_key,
    projects_folder,
    validate_project_name,
)
from backstory.store.history_db import open_history_for_reading
from backstory.store.state import read_json_state
from backstory.store.transaction import pending_operation_path


class ResolvedProject(NamedTuple):
    name: str
    checkout: Checkout
    is_aliased: bool


class ProjectResolver:
    """A view for one request."""

    def __init__(
        self,
        environment: Environment,
        settings: Settings,
        cwd: Path,
        *,
        skip_root_commit: bool = False,
    ) -> None:
        self._in_haste = skip_root_commit
        self.environment = environment
        self.settings = settings
        self.locations = OrgLocations(environment, settings)
        self.trust = trust.TrustStore(environment)
        self.current_checkout = inspect_checkout(str(cwd), environment.home)
        self._declared = {
            project_name_key(one.name): one for one in load_project_configs(environment)
        }

    # Names.

    def get_config(self, name: str) -> ProjectConfig | None:
        return self._declared.get(project_name_key(name))

    @cached_property
    def _outside(self) -> dict[str, Path]:
        """The files in the user's own Org folder."""
        if not (folder := self.locations.folder):
            return {}
        journal = self.locations.journal.resolve()
        return {
            project_name_key(path.stem): path
            for path in list_org_files(folder)
            if path.resolve() != journal
        }

    @cached_property
    def project_names(self) -> list[str]:
        """Of the projects that have a folder or a file."""
        found = {key: path.stem for key, path in self._outside.items()}
        found |= {key: project.name for key, project in self._declared.items()}
        return sorted(found.values(), key=str.casefold)

    def name_for_id(self, id: str) -> str | None:
        return next((one.name for one in self._declared.values() if one.id == id), None)

    def _spelled(self, given: str) -> str | None:
        return next(
            (
                name
                for name in self.project_names
                if project_name_key(name) == project_name_key(given)
            ),
            None,
        )

    def canonical_name(self, given: str) -> str | None:
        """By its name; else by an alias, or a name that it used to have."""
        if name := self._spelled(given):
            return name
        key = project_name_key(given)
        for project in self._declared.values():
            others = (
                one for one in (*project.aliases, *project.former_names) if not is_path_like(one)
            )
            if key in map(project_name_key, others):
                return project.name
        return None

    def resolve(self, given: str) -> str:
        """The project at a path or with a name, which may be a new one."""
        if is_path_like(given):
            folder = Path(self.current_checkout.cwd, self.environment.expand_user(given)).resolve()
            if not folder.exists():
                raise NotFound(
                    f"{given!r} is neither a project's name nor a folder. {self.describe_projects()}"
                )
            return self.match_checkout(inspect_checkout(str(folder), self.environment.home)).name
        if name := self.canonical_name(given):
            return name
        seen = {project_name_key(name): name for name in self.history_checkouts.values()}
        return seen.get(project_name_key(given)) or validate_project_name(given)

    def exists(self, name: str) -> bool:
        """A repository is a project before anything is written for it."""
        return (
            name in self.project_names
            or name in self.history_checkouts.values()
            or name == self.current_project.name
        )

    def require(self, name: str) -> str:
        if not self.exists(name):
            raise NotFound(f"No project is named {name!r}. {self.describe_projects()}")
        return name

    def describe_projects(self) -> str:
        broken = "".join(f" {one.load_error}" for one in self._declared.values() if one.load_error)
        known = set(self.project_names)
        with (
            suppress(StoreError, sqlite3.Error, OSError),
            closing(open_history_for_reading(self.environment.history_file, timeout=2)) as db,
        ):
            known |= KnownProjects(db, self.environment, self.settings).visible_names()
        if not known:
            return "There are none yet. `backstory index` finds those of your agents' sessions."
        return f"The projects are {join_names(sorted(known, key=str.casefold))}.{broken}"

    # Folders.

    def _seeded(self) -> ProjectMatcher:
        declared, shared = list(self._declared.values()), self.settings.share_worktrees
        return build_project_matcher(declared, self.environment, share_worktrees=shared)

    @cached_property
    def _history(self) -> tuple[ProjectMatcher, dict[Checkout, str]]:
        """History names projects too, and a folder must have one name in both."""
        known = []
        with (
            suppress(StoreError, sqlite3.Error, OSError),
            closing(open_history_for_reading(self.environment.history_file, timeout=2)) as db,
        ):
            known = load_names_for_regroup(db)
        projects = self._seeded()
        return projects, regroup_checkouts(known, projects)

    @property
    def history_checkouts(self) -> dict[Checkout, str]:
        return self._history[1]

    @cached_property
    def current_project(self) -> ResolvedProject:
        return self.match_checkout(self.current_checkout)

    def match_checkout(self, place: Checkout) -> ResolvedProject:
        projects = self._seeded()
        if name := projects.find_by_alias(place):
            return ResolvedProject(name, place, True)
        if not ((name := projects.find(place)) and self._is_certain(name, place)):
            place = place._replace(root_commit="" if self._in_haste else find_root_commit(place))
            name = projects.find(place) or self._history[0].assign(place)
        return ResolvedProject(self._spelled(name) or name, place, False)

    def _is_certain(self, name: str, place: Checkout) -> bool:
        """Without the root commit, which takes a walk through the whole history to find.

        A young repository keeps its tasks when its first commit is amended.
        """
        project, remote = (
            self._declared[project_name_key(name)],
            normalize_remote(place.remote),
        )
        if remote in map(normalize_remote, project.remotes):
            return True
        if mark := clone_fingerprint(place):
            return mark in project.clone_fingerprints
        return any(
            (one.git_dir, one.remote) == (place.git_dir, remote) for one in project.checkouts
        )

    def is_current(self, name: str) -> bool:
        """Whether the current folder is this project's."""
        projects = self._seeded()
        may_be = projects.find(self.current_checkout) or projects.default_name(
            self.current_checkout
        )
        is_possible = project_name_key(name).startswith(project_name_key(may_be)) or bool(
            self._clues(name)
        )
        return is_possible and self.current_project.name == name

    def _clues(self, name: str) -> list[Checkout]:
        project = self.get_config(name)
        return list(project.clues()) if project else []

    def find_checkout(self, name: str) -> Checkout | None:
        """Where a project's files are. One that is tied to no place is wherever we are."""
        clues = self._clues(name)
        if not clues or self.is_current(name):
            return self.current_checkout
        there = (one.cwd for one in reversed(clues) if one.cwd and Path(one.cwd).is_dir())
        places = (inspect_checkout(folder, self.environment.home) for folder in there)
        return next((place for place in places if self.match_checkout(place).name == name), None)

    # Files.

    @cached_property
    def current_repo_folder(self) -> Path | None:
        """The `.backstory/` of the current repository, trusted or not."""
        folders = trust.in_repo_folders(
            self.current_checkout, share_worktrees=self.settings.share_worktrees
        )
        return next(filter(Path.is_dir, folders), None)

    def match_repo_folder(self, folder: Path) -> ResolvedProject:
        return self.match_checkout(inspect_checkout(str(folder.parent), self.environment.home))

    def _is_trusted(self, folder: Path) -> bool:
        place = inspect_checkout(str(folder.parent), self.environment.home)
        return folder.is_dir() and self.trust.is_trusted(folder, place)

    def repo_folder_problem(self, name: str) -> str:
        """Why a `.backstory/` of this project is not in use, if one is not."""
        folder, used, project = (
            self.current_repo_folder,
            self.trusted_folder(name),
            self.get_config(name),
        )
        if folder and folder != used and self.match_repo_folder(folder).name == name:
            return (
                f"{folder} came with the repository and is not used. "
                "Read it, then run `backstory trust`."
            )
        granted = self.trust.trusted_folders(project.id) if project and not used else []
        if granted and not self.board_path(name).exists():
            return (
                f"{name} is kept in {granted[0]}, which is missing, as on another branch, or "
                "needs trust again. `backstory trust --revoke` gives it up for a private board."
            )
        return ""

    def trusted_folder(self, name: str) -> Path | None:
        """The trusted `.backstory/` that a project is kept in; of several clones, this one's."""
        return next(self.trusted_folders(name), None)

    def trusted_folders(self, name: str) -> Iterator[Path]:
        project = self.get_config(name)
        folders = self.trust.trusted_folders(project.id) if project else []
        folders.sort(key=lambda folder: folder != self.current_repo_folder)
        return filter(self._is_trusted, folders)

    @property
    def gaps(self) -> SyncGaps:
        return SyncGaps(self.environment.memory_dir, self._declared.values())

    def folders_moved_to_repos(self) -> list[str]:
        """The folders in `memory/` of the projects that have a trusted `.backstory/`."""
        moved = (one for one in self._declared.values() if self.trust.trusted_folders(one.id))
        return [f"projects/{one.name}" for one in moved]

    def private_folder(self, name: str) -> Path:
        return projects_folder(self.environment) / name

    def private_board_paths(self, name: str) -> list[Path]:
        """Where its file may be outside a repository, the preferred place first."""
        own = self.private_folder(name) / f"{name}.org"
        if not (folder := self.locations.folder):
            return [own]
        theirs = self._outside.get(project_name_key(name), folder / f"{name}.org")
        return [own] if theirs.resolve() == self.locations.journal.resolve() else [theirs, own]

    def board_path(self, name: str) -> Path:
        if folder := self.trusted_folder(name):
            return find_board_file(folder, name)
        paths = self.private_board_paths(name)
        return next(filter(Path.exists, paths), None) or self._half_renamed(paths) or paths[0]

    def _half_renamed(self, paths: list[Path]) -> Path | None:
        """The file gets its new name before its folder does, and readers take no lock."""
        renames = read_json_state(pending_operation_path(self.environment)).get("rename", [])
        new = (Path(after) for before, after in pairwise(renames) if Path(before) in paths)
        return next(filter(Path.exists, new), None)

    def unused_board_paths(self, name: str) -> list[Path]:
        """Files of this project that another one is used in place of."""
        used = self.board_path(name).resolve()
        return [p for p in self.private_board_paths(name) if p.exists() and p.resolve() != used]


def find_board_file(folder: Path, name: str) -> Path:
    """The file of a `.backstory/`. The project may have another name on this machine."""
    described = trust.require_within_repo(folder / PROJECT_FILE, folder)
    check_memory_format(described)
    found = {path.name: path for path in list_org_files(folder)}
    chosen = found.get(str(read_toml(described).get("file"))) or found.get(f"{name}.org")
    if not chosen and len(found) > 1:
        raise BadInput(
            f'{folder} has several Org files. Name one in {PROJECT_FILE}: file = "NAME.org".'
        )
    return trust.require_within_repo(
        chosen or next(iter(found.values()), folder / f"{name}.org"), folder
    )
