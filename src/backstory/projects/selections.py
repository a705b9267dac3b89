"""The project that each session has chosen, and those that were chosen from each folder."""

from datetime import datetime, timedelta
from typing import NamedTuple

from backstory.base import records
from backstory.base.environment import Environment
from backstory.base.times import to_milliseconds

_KEPT = timedelta(days=90)
_PER_FOLDER = 8


class _Selection(NamedTuple):
    project: str
    time: int


class ProjectSelections:
    """Projects are named by id here. Whoever changes these holds the memory lock."""

    def __init__(self, environment: Environment) -> None:
        folder = (
            environment.path_from_variable("ORG_AGENT_MEMORY_STATE_DIR") or environment.state_dir
        )
        self._sessions = folder / "selections.json"
        self._folders = folder / "selection-folders.json"

    def __bool__(self) -> bool:
        return self._sessions.exists()

    def project_for(self, session: str) -> str | None:
        selection = records.read_record_table(self._sessions, _Selection).get(session)
        return selection.project if selection else None

    def select(self, session: str, project: str | None, now: datetime) -> None:
        oldest = to_milliseconds(now - _KEPT)
        table = records.read_record_table(self._sessions, _Selection)
        table = {key: one for key, one in table.items() if one.time > oldest and key != session}
        if project:
            table[session] = _Selection(project, to_milliseconds(now))
        records.write_record_table(self._sessions, table)

    def recent_projects(self, folder: str) -> list[str]:
        """The latest first."""
        return list(records.read_json_state(self._folders).get(folder, ()))

    def record_use(self, folder: str, project: str, *, instead_of: str = "") -> None:
        table = records.read_json_state(self._folders)
        others = [one for one in table.get(folder, ()) if one not in (project, instead_of)]
        if table.get(folder) != (used := [project, *others][:_PER_FOLDER]):
            records.write_json_state(self._folders, table | {folder: used})
