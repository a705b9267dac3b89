"""Read from a folder's path which repository it was a worktree of.

Launchers of agents, and people, keep worktrees in a few layouts that name the repository.
"""

import re
from typing import NamedTuple

from backstory.projects.checkout import use_forward_slashes

# The first that fits counts. A `main` is the main checkout. A `container` holds worktrees of one
# repository only, which a plain `worktrees/NAME` need not: NAME may be a ticket's.
_LAYOUTS = (
    r"(?P<container>.*/(?:conductor/workspaces|\.cursor/worktrees)/(?P<name>[^/]+))/[^/]",
    r".*/(?:\.codex|vibe-kanban)/worktrees/[^/]+/(?P<name>[^/]+)",
    r"(?P<main>.*/(?P<name>[^/.][^/]*))(?:/\.claude/worktrees|/\.conductor|[.-]worktrees)/[^/]",
    r".*/(?:\.|\.\w+-)?worktrees/(?P<name>[^/]+)/[^/]",
    r"(?P<main>.*/(?P<name>[^/]+))/\.worktrees/[^/]",
)


class Layout(NamedTuple):
    """What a worktree's path says about its repository. Unknown fields are empty."""

    name: str = ""
    """The name of the repository's folder."""
    main: str = ""
    container: str = ""


def read_layout(folder: str) -> Layout:
    """Return what the path of `folder` says, which is nothing unless it is in a known layout."""
    for pattern in _LAYOUTS:
        if match := re.match(pattern, use_forward_slashes(folder)):
            return Layout(**match.groupdict())
    return Layout()
