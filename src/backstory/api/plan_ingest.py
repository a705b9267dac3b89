"""Find the plans that `ingest` was given, in files, folders or sessions."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from backstory.core.errors import BadInput, NoMatch, join_names
from backstory.history.access import open_history_as_owner
from backstory.history.reader import Session
from backstory.tasks.plans.from_history import load_session_plan
from backstory.tasks.plans.load import read_plan_files
from backstory.tasks.plans.model import Plan
from backstory.tasks.store import TaskStore

_SESSION_REF = re.compile(r"[\w:-]+")


class FoundPlans(NamedTuple):
    """The plans to ingest, and the board that they are for."""

    plans: list[Plan]
    warnings: list[str]
    project: str | None
    """The project of the sessions, if that is not the current one and none was selected."""


def find_plans(store: TaskStore, names: Sequence[str], turn: int | None) -> FoundPlans:
    """Read the plans that these paths and session refs name. A file wins over a session."""
    paths = []
    from_sessions: dict[Session, Plan] = {}
    for name in names:
        if not name.strip():
            raise BadInput("Name a plan's file, a folder of plans or a session.")
        path = store.cwd / store.environment.expand_user(name)
        if _SESSION_REF.fullmatch(name) and not os.path.lexists(path):
            session, plan = _read_from_session(store, name, turn)
            from_sessions[session] = plan
        else:
            paths.append(path)
    if turn is not None and (paths or len(from_sessions) != 1):
        raise BadInput("A turn picks one of a session's plans, so name one session with it.")
    plans, warnings = read_plan_files(paths)
    plans += from_sessions.values()
    current = store.project_choice.name
    projects = {session.project for session in from_sessions} | ({current} if paths else set())
    if store.selected_project or projects == {current}:
        return FoundPlans(plans, warnings, project=None)
    if len(projects) > 1:
        raise BadInput(f"These plans are of {join_names(sorted(projects))}. Name one project.")
    return FoundPlans(plans, warnings, projects.pop())


def _read_from_session(store: TaskStore, ref: str, turn: int | None) -> tuple[Session, Plan]:
    """Return a session and its plan."""
    with open_history_as_owner(store.request) as history:
        try:
            return load_session_plan(history, ref, turn)
        except NoMatch:
            raise NoMatch(
                f"{ref} is no file, folder or session. `backstory index` reads new sessions."
            ) from None
