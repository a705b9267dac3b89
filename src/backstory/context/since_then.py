"""What has happened since a past turn: its files have changed, or its conclusion was replaced."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from backstory.agents.entries import Entry
from backstory.base.access import is_there
from backstory.base.environment import Environment
from backstory.base.sqlite import HOOK_WAIT_SECONDS
from backstory.history.paths import Roots, absolute
from backstory.history.sessions import History, Session


def files_since(
    environment: Environment, history: History, place: int, cwd: str, record: Iterable[Entry]
) -> str:
    """They are looked for in the checkout at `cwd` if that is the same project's."""
    from backstory.projects.checkout import inspect

    then = history.projects.places[place][0]
    roots = Roots([then.root or then.cwd])
    edits = [
        (path, one.output, one.time)
        for one in record
        if one.role == "edit" and not one.failed
        if (path := roots.inside(absolute(one.text, one.cwd)))
    ]
    is_here = edits and place in history.projects.places_around(cwd)
    root = inspect(cwd, environment.home).root if is_here else then.root
    if not (edits and root and Path(root).is_dir()):
        return ""
    from backstory.projects.citing import change_after_edits

    return change_after_edits(root, edits)


def newer_decision(environment: Environment, session: Session, turn: int, answer: Entry) -> str:
    if not is_there(environment.memory):
        return ""
    from backstory.search.knowledge import as_it_is
    from backstory.search.overruled import Overruled

    with suppress(sqlite3.Error), as_it_is(environment.cache, wait=HOOK_WAIT_SECONDS) as knowledge:
        if knowledge:
            about = (session.ref, turn, session.project, answer.text, answer.time)
            return Overruled(knowledge).of_passage(*about)
    return ""
