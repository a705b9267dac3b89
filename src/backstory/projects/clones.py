"""Ask a clone on disk whether a folder that is gone was one of its checkouts."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from backstory.core.process import git_output
from backstory.projects.checkout import Checkout, inspect_checkout, use_forward_slashes
from backstory.projects.layouts import read_layout
from backstory.projects.signs import HASH_LENGTH

_MAX_COMMITS = 20_000  # Of a longer history, only the latest commits are looked at.
_MAX_BRANCHES = 20_000


class Clone:
    """A repository on disk. Each thing is read when it is first asked for."""

    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        self._git_dir = Path(checkout.git_dir)

    @cached_property
    def commits(self) -> set[str]:
        """The short hashes of the commits on its branches, and on those of its origin."""
        refs = ("--branches", "--remotes=origin", f"--max-count={_MAX_COMMITS}")
        listed = git_output(self.checkout.root, "rev-list", *refs) or ""
        return {hash[:HASH_LENGTH] for hash in listed.split()} | self.made_commits

    @cached_property
    def made_commits(self) -> set[str]:
        """The short hashes of the commits that were made in this clone, as its logs have them."""
        logs = [self._git_dir / "logs/HEAD", *self._git_dir.glob("logs/refs/heads/**/*")]
        hashes = re.findall(r"(?m)^\w+ (\w+) [^\t\n]*\tcommit", "".join(map(_read_text, logs)))
        return {hash[:HASH_LENGTH] for hash in hashes}

    @cached_property
    def branches(self) -> set[str]:
        """The names of its branches and its origin's, and of those that it has had checked out."""
        options = (f"--count={_MAX_BRANCHES}", "--format=%(refname)")
        prefixes = ("refs/heads/", "refs/remotes/origin/")
        refs = git_output(self.checkout.root, "for-each-ref", *options, *prefixes) or ""
        names = {ref.removeprefix(prefixes[0]).removeprefix(prefixes[1]) for ref in refs.split()}
        log = _read_text(self._git_dir / "logs/HEAD")
        return names.union(re.findall(r"\t(?:merge|checkout: moving from) ([^\s:]+)", log))

    @cached_property
    def worktrees(self) -> set[str]:
        """The folders of its linked worktrees, with those that were deleted and not yet pruned."""
        files = self._git_dir.glob("worktrees/*/gitdir")
        return {
            use_forward_slashes(_read_text(file).strip()).removesuffix("/.git") for file in files
        }

    def find_files(self, paths: Collection[str]) -> set[str]:
        """Return those of these relative paths that its checkout has."""
        return {path for path in paths if os.path.exists(f"{self.checkout.root}/{path}")}  # noqa: PTH110


def find_nearby_checkouts(folder: str, home: Path) -> Iterator[Checkout]:
    """Yield the checkouts that a folder's path points to, as `shop-fix-login` does to `shop`."""
    parent, _, name = use_forward_slashes(folder).rpartition("/")
    siblings = [f"{parent}/{name[: match.start()]}" for match in re.finditer(r"(?<=.)[-_.]", name)]
    for path in filter(None, (read_layout(folder).main, *siblings)):
        checkout = inspect_checkout(path, home)
        if checkout.root and checkout.root == os.path.realpath(path):
            yield checkout


def _read_text(path: Path) -> str:
    """Return a file's text, decoded as file names are, or "" if it cannot be read."""
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
