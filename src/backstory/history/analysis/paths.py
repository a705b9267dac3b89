"""Relate a path in a transcript to its project, in whichever worktree or clone it was used."""

import posixpath
import re
from collections.abc import Iterable

_AGENT_WORKTREE = re.compile(r"^\.(?:claude|codex)/worktrees/[^/]+/|^\.worktrees/[^/]+/")
_HOME_SHORTHAND = re.compile(r"(?:~|\$HOME|\$\{HOME\})(?=/|$)")
_USUAL_HOME = re.compile(r"(?:[A-Za-z]:|/var)?/(?:home|Users)/[^/]+|/root(?=/|$)")


class ProjectRoots:
    """The top folders of a project's checkouts, against which paths are made relative."""

    def __init__(self, folders: Iterable[str], *, with_siblings: bool = False) -> None:
        self._with_siblings = with_siblings
        roots = {to_absolute_path(folder, "").rstrip("/") for folder in folders if folder} - {""}
        self._prefixes = sorted((f"{root}/" for root in roots), key=len, reverse=True)

    def relative_path(self, path: str) -> str | None:
        """Return a path relative to the root that it is under, or None if it is under none.

        A path that is already relative is returned as it is.
        """
        if not is_absolute(path):
            return path
        for prefix in self._prefixes:
            if path.startswith(prefix):
                return _AGENT_WORKTREE.sub("", path.removeprefix(prefix))
        if self._with_siblings:
            # A worktree is commonly put beside its checkout, and named after it.
            for prefix in self._prefixes:
                if match := re.match(rf"{re.escape(prefix[:-1])}[-_.][^/]+/(.+)", path):
                    return match[1]
        return None


def is_absolute(path: str) -> bool:
    """Return whether a path with forward slashes is absolute, on POSIX or on Windows."""
    return re.match(r"/|[A-Za-z]:/", path) is not None


def to_absolute_path(path: str, cwd: str) -> str:
    """Resolve a path against `cwd`, with forward slashes. It stays relative if `cwd` is empty."""
    path = path.replace("\\", "/")
    cwd = cwd.replace("\\", "/")
    home = _HOME_SHORTHAND.match(path)
    if home and is_absolute(cwd):
        path = _join_to_guessed_home(path[home.end() :], cwd)
    full = posixpath.normpath(path if is_absolute(path) or not cwd else f"{cwd}/{path}")
    has_drive_letter = full[1:3] == ":/"
    return full[0].upper() + full[1:] if has_drive_letter else full


def compile_path_pattern(path: str) -> re.Pattern[str]:
    """Return a regular expression that finds mentions of a file's path in text.

    The path's last parts also match if no other folder precedes them, unless they are a plain word.
    """
    parts = path.split("/")
    suffixes = ["/".join(parts[start:]) for start in range(len(parts))]
    names = [suffix for suffix in suffixes if not (suffix.isalpha() and suffix.islower())]
    any_name = "|".join(map(re.escape, names)) or "$^"
    below_any_folder = f"|(?<=/){re.escape(path)}" if len(parts) > 1 else ""
    return re.compile(rf"(?:(?<![\w./-])(?:\./)?(?:{any_name}){below_any_folder})(?![\w/-]|\.\w)")


def _join_to_guessed_home(below_home: str, cwd: str) -> str:
    """Turn the part of a path after `~` into an absolute path, guessing the home from `cwd`.

    A transcript does not name its user's home, which may have been on another machine.
    """
    if usual_home := _USUAL_HOME.match(cwd):
        return usual_home[0] + below_home
    first_folder = below_home[1:].partition("/")[0]
    home, shared_folder, _ = f"{cwd}/".partition(f"/{first_folder}/")
    return (home if shared_folder else "/~") + below_home
