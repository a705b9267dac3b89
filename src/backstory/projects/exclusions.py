"""The projects and paths that the user keeps out of Backstory."""

import os
import posixpath
import re
from fnmatch import fnmatchcase, translate

from backstory.base.environment import Environment
from backstory.base.settings import Settings
from backstory.projects.checkout import Checkout, normalize_remote


class Exclusions:
    """Letter case is ignored everywhere: excluding too much is the safer mistake."""

    def __init__(self, settings: Settings, environment: Environment) -> None:
        self._projects = [name.casefold() for name in settings.exclude_projects]
        self._home = environment.home
        patterns = set()
        for given in settings.exclude_paths:
            path = environment.expand_user(given)
            if path.is_absolute() or given.startswith("/"):
                patterns |= {_comparable(str(path)), _comparable(os.path.realpath(path))}
            else:
                patterns.add("*/" + _comparable(given).removeprefix("**/"))
        self._literal = tuple(f"{pattern.rstrip('/')}/" for pattern in patterns)
        globs = (translate(re.sub(r"(/\*\*?)?/$", "/*", literal)) for literal in self._literal)
        self._globs = [re.compile(glob) for glob in globs]

    def __bool__(self) -> bool:
        return bool(self._projects or self._globs)

    @property
    def has_projects(self) -> bool:
        return bool(self._projects)

    @property
    def has_paths(self) -> bool:
        return bool(self._globs)

    def excludes_path(self, path: str, cwd: str = "") -> bool:
        """Whether `path` is excluded, or lies in a folder that is."""
        if not (path and self._globs):
            return False
        if path.startswith(("~/", "$HOME/")):
            path = f"{self._home}/{path.partition('/')[2]}"
        elif not re.match(r"[/\\]|[A-Za-z]:", path):
            path = f"{cwd}/{path}"
        path = _comparable(path) + "/"
        return path.startswith(self._literal) or any(glob.match(path) for glob in self._globs)

    def excludes_project(self, name: str, place: Checkout) -> bool:
        remote = normalize_remote(place.remote).casefold()
        # A project's name may carry a suffix, to tell it from another; the user means it too.
        main_checkout = _comparable(place.git_dir).removesuffix("/.git")
        paths = (remote, main_checkout, _comparable(place.root or place.cwd))
        names = {name.casefold(), *(path.rpartition("/")[2] for path in paths)} - {"", "."}
        return any(
            any(fnmatchcase(one, pattern) for one in names)
            or (remote and fnmatchcase(remote, normalize_remote(pattern)))
            for pattern in self._projects
        )

    def excludes_checkout(self, name: str, place: Checkout) -> bool:
        """Worktrees of an excluded checkout are excluded with it, wherever they lie."""
        paths = (place.cwd, place.root, place.git_dir)
        return self.excludes_project(name, place) or any(self.excludes_path(path) for path in paths)


def _comparable(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/")).casefold()
