"""A file's path within its project, whichever worktree or clone it was reached through."""

import posixpath
import re
from collections.abc import Iterable

_AGENTS_WORKTREE = re.compile(r"^\.(?:claude|codex)/worktrees/[^/]+/|^\.worktrees/[^/]+/")
_HOME = re.compile(r"(?:~|\$HOME|\$\{HOME\})(?=/|$)")
_USUAL_HOME = re.compile(r"(?:[A-Za-z]:|/var)?/(?:home|Users)/[^/]+|/root(?=/|$)")


def is_absolute(path: str) -> bool:
    return re.match(r"/|[A-Za-z]:/", path) is not None


def to_absolute_path(path: str, cwd: str) -> str:
    """With forward slashes. It stays relative if the folder is not known."""
    path, cwd = path.replace("\\", "/"), cwd.replace("\\", "/")
    if is_absolute(cwd) and (home := _HOME.match(path)):
        path = _from_home(path[home.end() :], cwd)
    full = posixpath.normpath(path if is_absolute(path) or not cwd else f"{cwd}/{path}")
    return full[0].upper() + full[1:] if full[1:3] == ":/" else full


def _from_home(rest: str, cwd: str) -> str:
    """A transcript does not name its user's home, which may have been on another machine."""
    if usual := _USUAL_HOME.match(cwd):
        return usual[0] + rest
    above, shared, _ = f"{cwd}/".partition(f"/{rest[1:].partition('/')[0]}/")
    return (above if shared else "/~") + rest


class ProjectRoots:
    def __init__(self, folders: Iterable[str], *, with_siblings: bool = False) -> None:
        self._with_siblings = with_siblings
        named = {to_absolute_path(one, "").rstrip("/") for one in folders if one} - {""}
        self._starts = sorted((f"{one}/" for one in named), key=len, reverse=True)

    def relative_path(self, path: str) -> str | None:
        """None for an absolute path that is under none of them."""
        if not is_absolute(path):
            return path
        start = next((one for one in self._starts if path.startswith(one)), None)
        if start:
            return _AGENTS_WORKTREE.sub("", path[len(start) :])
        # A worktree is commonly put beside its checkout, and named after it.
        beside = (re.match(rf"{re.escape(one[:-1])}[-_.][^/]+/(.+)", path) for one in self._starts)
        return next((one[1] for one in beside if one and self._with_siblings), None)


def compile_path_pattern(path: str) -> re.Pattern[str]:
    """Finds the path, or an end of it with no other folder before it, but not a plain word."""
    parts = path.split("/")
    ends = ["/".join(parts[at:]) for at in range(len(parts))]
    named = (
        "|".join(re.escape(one) for one in ends if not (one.isalpha() and one.islower())) or "$^"
    )
    within = f"|(?<=/){re.escape(path)}" * (len(parts) > 1)
    return re.compile(rf"(?:(?<![\w./-])(?:\./)?(?:{named}){within})(?![\w/-]|\.\w)")
