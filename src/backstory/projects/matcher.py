"""Match a checkout to a project by what git says about it.

A checkout is matched by alias, then remote, shared git folder, root commit, and last by folder.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from backstory.projects.checkout import (
    Checkout,
    clone_fingerprint,
    find_root_commit,
    inspect_checkout,
    is_local_remote,
    looks_renamed,
    network_remote,
    normalize_remote,
    read_initial_commit,
    repository_name,
    repository_path,
    use_forward_slashes,
)
from backstory.projects.model import slugify_project_name

NO_PROJECT = "unknown"


class Project:
    """The checkouts of one project. While projects are regrouped, a new one has no name yet."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.checkouts: list[Checkout] = []
        self.remotes: set[str] = set()
        """The network remotes."""
        self.root_commits: set[str] = set()
        self.clones: dict[str, list[Checkout]] = {}
        """How each clone has been seen, the latest last, by its git folder."""
        self.stored_names: dict[str, None] = {}
        """The names that the archive has for its checkouts, as an ordered set."""
        self.merged_into: Project | None = None

    @property
    def current(self) -> "Project":
        """This project, or the one that it has become part of."""
        project = self
        while project.merged_into:
            project = project.merged_into
        return project

    def include(self, checkout: Checkout) -> None:
        """Add a checkout, with its remote and its root commit."""
        self.checkouts.append(checkout)
        if remote := network_remote(checkout):
            self.remotes.add(remote)
        if checkout.root_commit:
            self.root_commits.add(checkout.root_commit)
        if checkout.git_dir:
            self.clones.setdefault(checkout.git_dir, []).append(checkout)

    def contradicts(self, checkout: Checkout, clue_kind: str) -> bool:
        """Return whether `checkout` is another repository, though it shares a clue with this one.

        A clue can mislead: a fork has the original's root commit, and folders are reused.
        """
        commit = checkout.root_commit
        if commit and self.root_commits and commit not in self.root_commits:
            return True
        remote = network_remote(checkout)
        if not remote or not self.remotes or clue_kind == "git":  # A clone can change its remote.
            return False
        if clue_kind == "commit":  # Allow the same owner and name, by an SSH alias or on a mirror.
            return repository_path(remote) not in map(repository_path, self.remotes)
        # With the same folder, host and name, the repository has only changed its owner.
        return all(
            (remote.partition("/")[0], repository_name(remote))
            != (known.partition("/")[0], repository_name(known))
            for known in self.remotes
        )

    def list_remotes_of(self, git_dir: str) -> list[str]:
        """Return the remotes that a clone has been seen with, the latest last."""
        remotes = [normalize_remote(seen.remote) for seen in self.clones.get(git_dir, ())]
        return list(filter(None, remotes)) or [""]

    def find_former_remote(self, checkout: Checkout) -> str | None:
        """Return the remote that a known clone had before its new one, or None if it is not new."""
        remote = normalize_remote(checkout.remote)
        if not remote or remote in self.remotes or checkout.git_dir not in self.clones:
            return None
        remotes = self.list_remotes_of(checkout.git_dir)
        return None if remote in remotes else remotes[-1]

    def is_left_by(self, checkout: Checkout) -> bool:
        """Return whether a clone's new remote makes it another project than the other clones are.

        That is so if one of them has gone from the same remote to a third, or still has it and the
        change does not look like a rename or a transfer.
        """
        former = self.find_former_remote(checkout)
        if former is None:
            return False
        remote = normalize_remote(checkout.remote)
        for git_dir in self.clones.keys() - {checkout.git_dir}:
            remotes = self.list_remotes_of(git_dir)
            is_source = bool(former) and git_dir in (former, f"{former}/.git")
            if not (is_source or former in remotes):
                continue
            present = self._read_present_remote(git_dir)
            latest = remotes[-1] if present is None else present
            if repository_path(latest) == repository_path(remote) or latest == checkout.root:
                continue
            if latest not in (former, "") and not is_source:
                return True
            if present is not None and former and not looks_renamed(former, remote):
                return True
        return False

    def has_moved_on_from(self, checkout: Checkout) -> bool:
        """Return whether a new clone is of a remote that all of this project's clones have left.

        So it is with the second clone of a starter, once the first has got its own remote.
        """
        remote = normalize_remote(checkout.remote)
        if not (remote and checkout.git_dir) or checkout.git_dir in self.clones:
            return False
        has_left = False
        for git_dir in self.clones:
            remotes = self.list_remotes_of(git_dir)
            if remote in remotes:
                latest = self._read_present_remote(git_dir) or remotes[-1]
                if repository_name(latest) == repository_name(remote):
                    return False
                has_left = True
        return has_left

    def has_gained(self, checkout: Checkout) -> bool:
        """Return whether one of its checkouts has come to a remote that another had already."""
        remote = normalize_remote(checkout.remote)
        if checkout.git_dir and self._read_present_remote(checkout.git_dir) != remote:
            return False
        return any(
            normalize_remote(other.remote) == remote
            and other.cwd not in ("", checkout.cwd)
            and not (other.git_dir and other.git_dir == checkout.git_dir)
            for other in self.checkouts
        )

    def is_following_to(self, remote: str) -> bool:
        """Return whether a clone on disk has taken the project to a remote not yet recorded."""
        return any(
            remote not in self.list_remotes_of(git_dir)
            and self._read_present_remote(git_dir) == remote
            and not self.is_left_by(seen[-1]._replace(remote=remote))
            for git_dir, seen in self.clones.items()
        )

    def _read_present_remote(self, git_dir: str) -> str | None:
        """Return the remote that a clone has on disk now, or None if it is gone or was replaced."""
        last_seen = self.clones[git_dir][-1]
        folder = git_dir.removesuffix(".git") if Path(git_dir).name == ".git" else last_seen.root
        present = inspect_checkout(folder, Path(git_dir))
        if present.git_dir != git_dir:
            return None
        remote = normalize_remote(present.remote)
        is_new = remote not in self.list_remotes_of(git_dir)
        if is_new and self.contradicts(Checkout("", root_commit=find_root_commit(present)), "git"):
            return None
        return remote


class ProjectMatcher:
    """Matches checkouts to projects. Add checkouts in any order, then ask about any other.

    A clue is something that two checkouts can share, as a kind and a value. An alias is a folder,
    a remote or a name that the user has tied to a project.
    """

    def __init__(
        self,
        *,
        share_worktrees: bool,
        aliases: Mapping[str, str] | None = None,
        names_by_id: Mapping[str, str] | None = None,
        clone_fingerprints: Iterable[str] = (),
    ) -> None:
        self.share_worktrees = share_worktrees
        self._aliases = {
            normalize_remote(alias).casefold(): name for alias, name in (aliases or {}).items()
        }
        self._names_by_id = names_by_id or {}
        self._clone_fingerprints = set(clone_fingerprints)
        self._by_name: dict[str, Project] = {}
        self._by_clue: dict[tuple[str, str], list[Project]] = {}
        self.projects: list[Project] = []
        """The oldest first."""

    def find(self, checkout: Checkout) -> str | None:
        """Return the name of the known project that `checkout` belongs to, if any."""
        if name := self.find_by_alias(checkout):
            return name
        if checkout.root and not checkout.root_commit and self._may_be_replaced(checkout):
            checkout = checkout._replace(root_commit=find_root_commit(checkout))
        return next((project.name for project in self.find_matches(checkout)), None)

    def find_renamed(self, checkout: Checkout) -> Project | None:
        """Return the project of which `checkout` is a new clone, made under its new remote."""
        remote = network_remote(checkout)
        related = self._by_clue.get(("commit", checkout.root_commit), []) if remote else []
        return next((project for project in related if project.is_following_to(remote)), None)

    def find_by_alias(self, checkout: Checkout) -> str | None:
        """Return the project that the user has tied a checkout to, or moved its sessions to.

        An alias may be the checkout's folder, its remote or its default name.
        """
        if checkout.moved_to:
            return self._names_by_id.get(checkout.moved_to)
        if not self._aliases:
            return None
        is_local = os.path.isabs(checkout.cwd)  # noqa: PTH117 (it may be another system's path)
        folder = use_forward_slashes(os.path.realpath(checkout.cwd) if is_local else checkout.cwd)
        candidates = []
        while folder:  # The nearest folder wins, so one part of a repository can be a project.
            candidates.append(folder)
            folder = folder.rpartition("/")[0]
        for candidate in (*candidates, network_remote(checkout), self.default_name(checkout)):
            if name := self._aliases.get(candidate.casefold()):
                return name
        return None

    def default_name(self, checkout: Checkout) -> str:
        """Return the name that a new project for `checkout` gets, unless that name is taken."""
        return next(self._suggest_names(checkout))

    def has_new_remote(self, checkout: Checkout) -> bool:
        """Return whether `checkout` is a known clone with a remote that its project has not had."""
        projects = self._by_clue.get(("git", use_forward_slashes(checkout.git_dir)), [])
        formers = (project.find_former_remote(checkout) for project in projects)
        return bool(projects) and None not in formers

    def find_matches(self, checkout: Checkout, stored_name: str = "") -> Iterator[Project]:
        """Yield the projects that share a believable clue with `checkout`, best match first.

        A change of remote is judged once: a checkout stays with those of its `stored_name`.
        """
        has_parted = False
        for kind, value in self._list_clues(checkout, for_lookup=True):
            if has_parted and kind not in ("remote", "git"):
                return  # Clones of one starter have its root commit.
            projects = self._by_clue.get((kind, value), ())
            for project in sorted(projects, key=lambda other: checkout.git_dir not in other.clones):
                if stored_name not in project.stored_names and (
                    project.is_left_by(checkout) or project.has_moved_on_from(checkout)
                ):
                    has_parted = True
                elif kind == "remote" or not project.contradicts(checkout, kind):
                    yield project

    def add(self, checkout: Checkout, name: str) -> None:
        """Record that `checkout` belongs to the project `name`, which may be new."""
        if checkout.moved_to or (checkout.cwd and self.find_by_alias(checkout)):
            return  # What the user has tied elsewhere says nothing about its repository.
        project = self._by_name.get(name.casefold()) or self.start_project(name)
        project.stored_names[name] = None
        self.add_to(project, checkout)

    def add_to(self, project: Project, checkout: Checkout) -> None:
        """Put `checkout` in a project, and file the project under its clues."""
        project.include(checkout)
        for clue in self._list_clues(checkout, for_lookup=False):
            projects = self._by_clue.setdefault(clue, [])
            if project not in projects:
                projects.append(project)

    def assign(self, checkout: Checkout) -> str:
        """Add `checkout` to the project that it belongs to, or to a new one. Return the name."""
        name = self.find(checkout)
        if not name:
            renamed = self.find_renamed(checkout)
            name = renamed.name if renamed else self._find_free_name(self._suggest_names(checkout))
        self.add(checkout, name)
        return name

    def start_project(self, name: str = "") -> Project:
        """Add a project that has no checkouts yet."""
        project = Project(name)
        self.projects.append(project)
        if name:
            self._by_name[name.casefold()] = project
        return project

    def merge(self, first: Project, second: Project) -> None:
        """Make the newer of two projects part of the older."""
        kept, dropped = sorted((first, second), key=self.projects.index)
        if kept is not dropped:
            self.projects.remove(dropped)
            dropped.merged_into = kept
            kept.stored_names |= dropped.stored_names
            for checkout in dropped.checkouts:
                self.add_to(kept, checkout)
                for clue in self._list_clues(checkout, for_lookup=False):
                    if dropped in self._by_clue[clue]:
                        self._by_clue[clue].remove(dropped)

    def name_projects(self) -> None:
        """Name the projects that have no name: as the archive has them, or else as new ones."""
        for keeps_name in (True, False):
            for project in self.projects:
                if not project.name:
                    suggested = self._suggest_names(project.checkouts[0])
                    name = self._find_free_name(project.stored_names if keeps_name else suggested)
                    if name:
                        project.name = name
                        self._by_name[name.casefold()] = project

    def _may_be_replaced(self, checkout: Checkout) -> bool:
        """Return whether another repository may have taken the folder of a known clone.

        Only the root commit tells, which is otherwise too slow for a hook to look up.
        """
        projects = self._by_clue.get(("git", use_forward_slashes(checkout.git_dir)), [])
        remote = normalize_remote(checkout.remote)
        if remote and ("remote", remote) in self._by_clue:
            return False
        if len(projects) != 1:
            return bool(projects)
        (project,) = projects
        initial = Checkout("", root_commit=read_initial_commit(checkout))
        has_changed = remote not in project.list_remotes_of(checkout.git_dir)
        has_changed |= project.contradicts(initial, "git")
        return has_changed and clone_fingerprint(checkout) not in self._clone_fingerprints

    def _find_free_name(self, names: Iterable[str]) -> str:
        """Return the first of these names that no project has, or "" if all are taken."""
        return next((name for name in names if name.casefold() not in self._by_name), "")

    def _is_separate_worktree(self, checkout: Checkout) -> bool:
        """Return whether `checkout` is a linked worktree that counts as a project of its own."""
        return checkout.linked and not self.share_worktrees

    def _list_clues(self, checkout: Checkout, *, for_lookup: bool) -> Iterator[tuple[str, str]]:
        """Yield the clues to look `checkout` up by, or else to file it under, strongest first."""
        if not self._is_separate_worktree(checkout):
            remote = normalize_remote(checkout.remote)
            if remote:
                yield "remote", remote
            if checkout.git_dir:
                yield "git", use_forward_slashes(checkout.git_dir)
            if is_local_remote(remote):  # A clone of another checkout on this machine.
                yield "git", f"{remote}/.git"
            if checkout.root_commit:
                yield "commit", checkout.root_commit
        folder = use_forward_slashes(checkout.root or checkout.cwd)
        if not folder and (checkout.remote or checkout.root_commit):
            return
        yield "folder", folder
        if not for_lookup:
            if checkout.root or checkout.remote:
                yield "checkout", folder
        elif not checkout.root:  # The folder may be gone, and have been inside a known checkout.
            while folder := folder.rpartition("/")[0]:
                yield "checkout", folder

    def _suggest_names(self, checkout: Checkout) -> Iterator[str]:
        """Yield names for a new project, best first: `api`, `api-billing`, `api-2`."""
        if self._is_separate_worktree(checkout):
            path = checkout.root
        elif checkout.remote:
            path = normalize_remote(checkout.remote)
        elif checkout.linked:
            path = use_forward_slashes(checkout.git_dir).removesuffix(".git")
        else:
            path = checkout.root or checkout.cwd
        parts = map(slugify_project_name, use_forward_slashes(path).split("/"))
        *parents, name = [part for part in parts if part] or [NO_PROJECT]
        yield name
        if parents:
            yield f"{name}-{parents[-1]}"
        for number in range(2, len(self._by_name) + 3):
            yield f"{name}-{number}"
