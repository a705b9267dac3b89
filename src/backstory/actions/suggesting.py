"""What agents left unfinished in their own lists, offered as tasks."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from backstory.actions.consulting import query_history
from backstory.actions.desk import TaskStore
from backstory.base import records
from backstory.base.errors import NoMatch, NotFound, join_names
from backstory.base.text import shorten_line
from backstory.base.times import from_milliseconds
from backstory.history.sessions import History
from backstory.history.todos import find_todos

_SESSIONS_READ = 100
_ORIGIN = "Left unfinished in "


@dataclass(frozen=True)
class TaskSuggestion:
    id: str
    title: str
    ref: str
    time: datetime


def _id(project: str, title: str) -> str:
    words = " ".join(title.casefold().rstrip(". ").split())
    return f"{zlib.crc32(f'{project} {words}'.encode(errors='replace')):08x}"


def find_task_suggestions(desk: TaskStore) -> list[TaskSuggestion]:
    """The latest session's first. Not what is a task, was dealt with, or a later one finished."""
    board = desk.get_board(desk.project)
    known = {_id(board.project, one.title) for one in board.tasks.values()}
    known |= records.read_json_state(desk.environment.state_dir / "suggested.json").keys()

    def ask(history: History) -> list[TaskSuggestion]:
        found, rows = [], history.list_session_rows(project=board.project)[:_SESSIONS_READ]
        for row, session in history.load_sessions(rows).items():
            for one in find_todos(history.read_messages(row)):
                id = _id(board.project, title := shorten_line(one.title, 300))
                if id not in known and not one.is_finished:
                    found.append(
                        TaskSuggestion(id, title, session.ref, from_milliseconds(one.time))
                    )
                known.add(id)
        return found

    return query_history(desk, ask, [])


def select_suggestions(offered: list[TaskSuggestion], ids: Sequence[str]) -> list[TaskSuggestion]:
    """By a unique start of each id, or `all`."""
    found: list[TaskSuggestion] = []
    for id in ids:
        some = [one for one in offered if id == "all" or (id and one.id.startswith(id))]
        if not some:
            raise NoMatch(
                f"Nothing is suggested as {id!r}. `backstory inbox --suggest` lists them."
            )
        if len(some) > 1 and id != "all":
            raise NotFound(f"{id!r} could be {join_names([one.id for one in some])}.")
        found += some
    return list(dict.fromkeys(found))


def make_origin_note(suggestion: TaskSuggestion) -> str:
    """An adopted task's notes begin with this, by which `forget` finds it."""
    return f"{_ORIGIN}{suggestion.ref}."


def parse_origin_note(notes: str) -> str:
    return notes.removeprefix(_ORIGIN).partition("\n")[0][:-1]


def dismiss_suggestions(desk: TaskStore, some: list[TaskSuggestion]) -> None:
    """The caller holds the lock."""
    path = desk.environment.state_dir / "suggested.json"
    records.write_json_state(
        path, records.read_json_state(path) | dict.fromkeys((one.id for one in some), True)
    )
