"""The folders of `memory/` from which files have gone to another place, until a sync refills them.

This is kept in git's own folder, beside the states that a merge compares with, so that it is lost
only if they are. Whoever changes it holds the memory lock.
"""

from collections.abc import Iterable
from pathlib import Path

from backstory.base import records
from backstory.projects.declared import ProjectConfig

_PROJECTS = "projects/"


class SyncGaps:
    def __init__(self, memory: Path, projects: Iterable[ProjectConfig]) -> None:
        """A project's folder is noted by its id, which outlasts a rename."""
        self._path = memory / ".git" / "backstory-gaps.json"
        self._projects = list(projects)

    def folders(self) -> list[str]:
        names = {id: one.name for one in self._projects for id in (*one.former_ids, one.id)}
        return [
            f"{_PROJECTS}{names[id]}{rest}" if id else rest
            for id, rest in records.read_json_state(self._path).get("folders", ())
            if not id or id in names
        ]

    def add(self, folders: Iterable[str]) -> None:
        self.replace([*self.folders(), *folders])

    def replace(self, folders: Iterable[str]) -> None:
        """Without a repository nothing has been shared, and so nothing can be missed."""
        if (noted := sorted(set(folders))) != sorted(self.folders()) and self._path.parent.is_dir():
            records.write_json_state(self._path, {"folders": [self._by_id(one) for one in noted]})

    def _by_id(self, folder: str) -> tuple[str, str]:
        for one in self._projects:
            if f"{folder}/".startswith(f"{(own := _PROJECTS + one.name)}/"):
                return one.id, folder.removeprefix(own)
        return "", folder
