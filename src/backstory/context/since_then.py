"""What has happened since a past turn: its files have changed, or its conclusion was replaced."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from backstory.agents.entries import Message
from backstory.base.access import path_exists
from backstory.base.environment import Environment
from backstory.base.sqlite import HOOK_DB_TIMEOUT
from backstory.history.paths import ProjectRoots, to_absolute_path
from backstory.history.sessions import History, Session


def describe_file_changes(
    environment: Environment,
    history: History,
    checkout_id: int,
    cwd: str,
    messages: Iterable[Message],
) -> str:
    """They are looked for in the checkout at `cwd` if that is the same project's."""
    from backstory.projects.checkout import inspect_checkout

    then = history.projects.checkouts[checkout_id][0]
    roots = ProjectRoots([then.root or then.cwd])
    edits = [
        (path, one.output, one.time)
        for one in messages
        if one.role == "edit" and not one.failed
        if (path := roots.relative_path(to_absolute_path(one.text, one.cwd)))
    ]
    is_here = edits and checkout_id in history.projects.checkout_ids_for_folder(cwd)
    root = inspect_checkout(cwd, environment.home).root if is_here else then.root
    if not (edits and root and Path(root).is_dir()):
        return ""
    from backstory.projects.citing import describe_changes_since

    return describe_changes_since(root, edits)


def find_newer_decision(
    environment: Environment, session: Session, turn: int, answer: Message
) -> str:
    if not path_exists(environment.memory_dir):
        return ""
    from backstory.search.knowledge import open_without_refresh
    from backstory.search.overruled import SupersededLookup

    with (
        suppress(sqlite3.Error),
        open_without_refresh(environment.cache_dir, timeout=HOOK_DB_TIMEOUT) as knowledge,
    ):
        if knowledge:
            about = (session.ref, turn, session.project, answer.text, answer.time)
            return SupersededLookup(knowledge).find_for_passage(*about)
    return ""
