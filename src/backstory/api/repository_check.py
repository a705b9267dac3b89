"""The doctor's check that git can read the repository of the current folder."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from shlex import quote

from backstory.core.errors import WARNING, Finding
from backstory.projects.git_access import is_refused_by_git, open_checkout
from backstory.projects.request_context import RequestContext
from backstory.store.request import Request


def check_repository(request: Request) -> Iterator[Finding]:
    """Report a repository that git refuses or cannot read, and what is lost by that."""
    checkout = RequestContext(request).resolver.current_checkout
    root = checkout.root
    if not root:
        return
    with open_checkout(root) as git:
        is_readable = git("ls-files", "--", ".gitignore") is not None
    is_refused = is_refused_by_git(root)
    if is_readable and not is_refused:
        return
    if is_refused and any(map(_has_other_owner, (Path(root), Path(checkout.git_dir)))):
        sentences = [f"Git refuses {root}, because another user owns it."]
        command = f"git config --global --add safe.directory {quote(root)}"
        remedy = f"If you trust that user to run programs as you, run `{command}`."
    else:
        sentences = [f"Git cannot read {root}."]
        remedy = "Run `git status` there to see why."
    if is_readable:
        sentences.append("`done` still records its files and commits, less those of submodules.")
    else:
        sentences.append("`done` cannot record its files, or see that a check still holds.")
    if is_refused:
        sentences.append("`blame` finds no commits there, and no fact is marked stale.")
    yield Finding("repository", WARNING, " ".join(sentences), remedy)


def _has_other_owner(path: Path) -> bool:
    """Return whether a folder belongs to another user. Windows does not say so in this way."""
    return sys.platform != "win32" and path.exists() and path.stat().st_uid != os.geteuid()
