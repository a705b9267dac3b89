"""List and settle the conflicts that merges have noted, wherever their files are kept."""

from contextlib import suppress
from pathlib import Path

from backstory.actions import knowledge
from backstory.actions.desk import TaskStore
from backstory.actions.facts.committing import commit_memory_changes, read_memory_files
from backstory.actions.facts.shelves import FactStore
from backstory.actions.facts.writing import FactWriter
from backstory.actions.locking import memory_lock
from backstory.actions.request import Request
from backstory.base.errors import BackstoryError, BadInput, NoMatch, NotFound, join_names
from backstory.base.files import write_atomically
from backstory.facts.shelf import FactFolder
from backstory.transfer.merging.conflicts import (
    MergeConflict,
    iter_conflict_resolvers,
    list_merge_conflicts,
)
from backstory.work.org import files

__all__ = ["Conflict", "settle", "waiting"]


class _Everywhere:
    """The files in use, by their paths in `memory/`, wherever they are really kept."""

    def __init__(self, desk: TaskStore) -> None:
        directory = desk.resolver
        self.files = dict(read_memory_files(desk.environment.memory_dir))
        self.real: dict[str, Path] = {}
        self.facts: dict[str, tuple[FactFolder, str]] = {}
        for name in directory.project_names:
            with suppress(BackstoryError):
                path, real = f"projects/{name}/{name}.org", directory.board_path(name)
                if path not in self.files or real != desk.environment.memory_dir / path:
                    self.files[path], self.real[path] = files.read_org_bytes(real) or b"", real
        for shelf in FactStore(desk).readable_folders():
            for name in shelf.list_filenames():
                self.facts[shelf.git_path(name)] = (shelf, name)
                if shelf.trusted_hashes is not None:
                    self.files[shelf.git_path(name)] = shelf.try_read_file(name) or b""


def list_sync_conflicts(desk: TaskStore) -> list[MergeConflict]:
    return list_merge_conflicts(_Everywhere(desk).files)


def resolve_sync_conflict(request: Request, id: str, keep: str) -> MergeConflict:
    request.require_owner()
    with memory_lock(request):
        desk = TaskStore(request)
        held, writer = _Everywhere(desk), FactWriter(FactStore(desk))
        found = {
            one.id: (one, how)
            for one, how in iter_conflict_resolvers(held.files)
            if one.id.startswith(id)
        }
        if not (id and found):
            raise NoMatch(f"No conflict has the id {id!r}. `backstory review` lists them.")
        if len(found) > 1:
            raise NotFound(f"{id!r} could be {join_names(list(found))}.")
        if keep not in ("a", "b"):
            raise BadInput("Of a conflict between machines, keep a or b.")
        ((conflict, how),) = found.values()
        changes = how(keep == "b")
        commit_memory_changes(writer)
        for path, content in changes.items():
            real = held.real.get(path, desk.environment.memory_dir / path)
            if path in held.facts:
                writer.stage(*held.facts[path], held.files[path], content, mark_trusted=False)
            elif content is None:
                real.unlink(missing_ok=True)
            elif conflict.field == "text":
                write_atomically(real, content)
            else:
                before = files.parse_org_file(real, held.files[path])
                files.save_org_file(before, files.parse_org_file(real, content).outline)
        writer.save("Settle a conflict")
        commit_memory_changes(writer, "Settle a conflict")
    knowledge.try_refresh_memory_index(TaskStore(request))
    return conflict
