"""Sort places into projects: by alias, remote, shared git folder, root commit, then folder."""

import os
from collections.abc import Iterable, Iterator, Mapping

from backstory.projects.checkout import Checkout, is_local_remote, normalize_remote
from backstory.projects.names import slugify_project_name

NO_PROJECT = "unknown"


class _Project:
    def __init__(self, name: str) -> None:
        self.name = name
        self.hosted_at: set[str] = set()
        self.root_commits: set[str] = set()

    def contradicts(self, place: Checkout, clue: str) -> bool:
        """A clue can mislead: a fork has the original's root commit, and folders are reused."""
        if place.root_commit and self.root_commits and place.root_commit not in self.root_commits:
            return True
        remote = _hosted_at(place)
        if not remote or not self.hosted_at or clue == "git":  # One clone can change its remote.
            return False
        host, _, path = remote.partition("/")
        known = [one.partition("/") for one in self.hosted_at]
        if clue == "commit":  # The same owner and name, through an SSH alias or on a mirror.
            return all(path != other for _, _, other in known)
        # In the same folder, on the same host and under the same name, it has only changed hands.
        name = path.rpartition("/")[2]
        return all((host, name) != (where, other.rpartition("/")[2]) for where, _, other in known)


class ProjectMatcher:
    """The known projects. Add places in any order, then ask which project another belongs to."""

    def __init__(self, *, share_worktrees: bool, aliases: Mapping[str, str] | None = None) -> None:
        """An alias is a folder, a remote or a name, which the user has given to a project."""
        self._share_worktrees = share_worktrees
        self._aliases = {normalize_remote(a).casefold(): n for a, n in (aliases or {}).items()}
        self._named: dict[str, _Project] = {}
        self._by_clue: dict[tuple[str, str], list[_Project]] = {}

    def find(self, place: Checkout) -> str | None:
        return self.find_by_alias(place) or next((one.name for one in self._matches(place)), None)

    def find_by_alias(self, place: Checkout) -> str | None:
        if not self._aliases:
            return None
        is_here = os.path.isabs(place.cwd)  # noqa: PTH117 (it may be another system's path)
        folder = _slashed(os.path.realpath(place.cwd) if is_here else place.cwd)
        candidates = []
        while folder:  # The nearest wins, so one part of a repository can be a project.
            candidates.append(folder)
            folder = folder.rpartition("/")[0]
        candidates += [_hosted_at(place), self.default_name(place)]
        return next(filter(None, (self._aliases.get(one.casefold()) for one in candidates)), None)

    def default_name(self, place: Checkout) -> str:
        """What its project is called unless that name is taken."""
        return next(filter(None, self._names(place, "")))

    @property
    def names(self) -> list[str]:
        """The oldest first."""
        return [project.name for project in self._named.values()]

    def _matches(self, place: Checkout) -> Iterator[_Project]:
        for kind, value in self._clues(place, looking=True):
            for project in self._by_clue.get((kind, value), ()):
                if kind == "remote" or not project.contradicts(place, kind):
                    yield project

    def ties(self, place: Checkout) -> list[str]:
        """The projects that this place shows to be one: it has one's remote, in another's clone."""
        if not _hosted_at(place) or self.find_by_alias(place):
            return []
        return list(dict.fromkeys(one.name for one in self._matches(place) if one.hosted_at))

    def add(self, place: Checkout, name: str) -> None:
        if place.cwd and self.find_by_alias(
            place
        ):  # It says nothing of the rest of its repository.
            return
        project = self._named.setdefault(name.casefold(), _Project(name))
        if remote := _hosted_at(place):
            project.hosted_at.add(remote)
        if place.root_commit:
            project.root_commits.add(place.root_commit)
        for clue in self._clues(place, looking=False):
            if project not in (sharing := self._by_clue.setdefault(clue, [])):
                sharing.append(project)

    def assign(self, place: Checkout, *, preferred_name: str = "") -> str:
        """Add a place to the project that it belongs to, or to a new one."""
        name = self.find(place) or next(
            name
            for name in self._names(place, preferred_name)
            if name and name.casefold() not in self._named
        )
        self.add(place, name)
        return name

    def _stands_apart(self, place: Checkout) -> bool:
        return place.linked and not self._share_worktrees

    def _clues(self, place: Checkout, *, looking: bool) -> Iterator[tuple[str, str]]:
        """What ties a place to others, strongest first."""
        if not self._stands_apart(place):
            remote = normalize_remote(place.remote)
            if remote:
                yield "remote", remote
            if place.git_dir:
                yield "git", _slashed(place.git_dir)
            if is_local_remote(remote):  # A clone of another checkout on this machine.
                yield "git", f"{remote}/.git"
            if place.root_commit:
                yield "commit", place.root_commit
        folder = _slashed(place.root or place.cwd)
        if not folder and (place.remote or place.root_commit):
            return
        yield "folder", folder
        if not looking:
            if place.root or place.remote:
                yield "checkout", folder
        elif not place.root:  # The folder may be gone, and have lain inside a known checkout.
            while folder := folder.rpartition("/")[0]:
                yield "checkout", folder

    def _names(self, place: Checkout, preferred: str) -> Iterator[str]:
        yield preferred
        if self._stands_apart(place):
            path = place.root
        elif place.remote:
            path = normalize_remote(place.remote)
        elif place.linked:
            path = _slashed(place.git_dir).removesuffix(".git")
        else:
            path = place.root or place.cwd
        parts = map(slugify_project_name, _slashed(path).split("/"))
        *above, name = [part for part in parts if part] or [NO_PROJECT]
        yield name
        if above:
            yield f"{name}-{above[-1]}"
        for number in range(2, len(self._named) + 3):
            yield f"{name}-{number}"


def regroup_checkouts(
    named: Iterable[tuple[Checkout, str]], projects: ProjectMatcher
) -> dict[Checkout, str]:
    """Sort all places afresh, the best known first, into `projects` and new ones.

    Projects keep their names where they can.
    """
    best_first = sorted(
        named,
        key=lambda pair: (
            pair[0].linked,
            not _hosted_at(pair[0]),
            not pair[0].git_dir,
            not pair[1],
        ),
    )
    names = {place: projects.assign(place, preferred_name=name) for place, name in best_first}
    age = {
        name: number
        for number, name in enumerate(dict.fromkeys([*projects.names, *names.values()]))
    }
    joined = {name: name for name in age}
    for place in names:
        if len(tied := {joined[name] for name in projects.ties(place)}) > 1:
            oldest = min(tied, key=age.__getitem__)
            joined = {name: oldest if into in tied else into for name, into in joined.items()}
    return {place: joined[name] for place, name in names.items()}


def _hosted_at(place: Checkout) -> str:
    remote = normalize_remote(place.remote)
    return "" if is_local_remote(remote) else remote


def _slashed(path: str) -> str:
    return path.replace("\\", "/").rstrip("/")
