"""The places in which tasks, captures and facts are kept, each read as if it were `memory/`.

Every file goes by the path that it would have there, so one merge and one scrub serve them all.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.core.errors import BackstoryError, BadInput
from backstory.facts.model import is_fact_file
from backstory.facts.writer import walk_memory
from backstory.projects import trust
from backstory.projects.checkout import inspect_checkout
from backstory.projects.request_context import RequestContext
from backstory.projects.resolve import find_board_file
from backstory.store.git import KEPT_MEMORY_REF, KEPT_REF_PREFIX, can_sync
from backstory.tasks.archive import list_archive_files

JOURNAL_PATH = "journal.org"
UNREADABLE = b"\xff\0 This stands for a file that may not be read."


class Place:
    """A folder that is laid out like `memory/`."""

    kept_ref = KEPT_MEMORY_REF
    """The ref that has all of its records, missing ones included. Empty if none are kept."""
    project = ""
    """The one project that it is for, if any."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def list_paths(self) -> Iterator[str]:
        """Yield the paths that may have a file of records."""
        return filter(can_sync, self._walk())

    def list_copies(self) -> Iterator[str]:
        """Yield the paths of other copies of its Org files, such as an editor's backups."""
        return (path for path in self._walk() if ".org" in Path(path).name and not can_sync(path))

    def locate(self, path: str) -> Path:
        """Return where the file with this path really is, or would be."""
        return self.folder / path

    def read(self, *, with_copies: bool = False) -> dict[str, bytes]:
        """Return the content of its files by path, with `UNREADABLE` where reading is refused."""
        files = {}
        for path in (*self.list_paths(), *(self.list_copies() if with_copies else ())):
            try:
                if self.locate(path).is_file():
                    files[path] = self.locate(path).read_bytes()
            except OSError:
                files[path] = UNREADABLE
            except BadInput:  # It is a link out of a repository, which is never followed.
                continue
        return files

    def _walk(self) -> Iterator[str]:
        """Yield the path of every file in the folders of records."""
        for folder, names in walk_memory(self.folder):
            prefix = Path(folder).relative_to(self.folder).as_posix()
            yield from (f"{prefix}/{name}".removeprefix("./") for name in names)


class RepoPlace(Place):
    """A trusted `.backstory/` in one clone of a project's repository."""

    def __init__(self, folder: Path, project: str, versions_name: str) -> None:
        super().__init__(folder)
        self.project = project
        self.kept_ref = KEPT_REF_PREFIX + versions_name
        self._prefix = f"projects/{project}/"
        self._board_name = find_board_file(folder, project).name

    def list_paths(self) -> Iterator[str]:
        """Yield the paths of the board, its archive, the identity file and the facts."""
        names = [f"{self.project}.org", f"{self.project}.org_archive", trust.IDENTITY_FILE]
        archives = list_archive_files(self.folder / self._board_name)
        names += [
            p.name
            for p in archives
            if p.parent == self.folder and not p.name.startswith(self._board_name)
        ]
        with suppress(FileNotFoundError, NotADirectoryError):
            facts = filter(is_fact_file, os.listdir(self.folder / trust.FACTS_FOLDER))  # noqa: PTH208
            names += [f"{trust.FACTS_FOLDER}/{name}" for name in facts]
        return (self._prefix + name for name in names)

    def list_copies(self) -> Iterator[str]:
        """Yield nothing: other files in a repository are its owners' business."""
        return iter(())

    def locate(self, path: str) -> Path:
        """Return the file in `.backstory/`. Raise `BadInput` if it is a link out of the clone."""
        name = path.removeprefix(self._prefix)
        if name.startswith(f"{self.project}.org"):  # The repository may call the board otherwise.
            name = self._board_name + name.removeprefix(f"{self.project}.org")
        return trust.require_within_repo(self.folder / name, self.folder)


class OwnOrgFiles(Place):
    """The boards in the user's own Org folder, and a journal that is outside `memory/`."""

    kept_ref = ""

    def __init__(self, ctx: RequestContext) -> None:
        resolver = ctx.resolver
        super().__init__(resolver.locations.folder or resolver.locations.journal.parent)
        files = {JOURNAL_PATH: resolver.locations.journal}
        for name in resolver.project_names:
            board = resolver.private_board_paths(name)[0]
            files[f"projects/{name}/{name}.org"] = board
            files[f"projects/{name}/{name}.org_archive"] = board.with_suffix(".org_archive")
        memory_dir = ctx.environment.memory_dir
        self._files = {path: file for path, file in files.items() if file != memory_dir / path}

    def list_paths(self) -> Iterator[str]:
        """Yield the paths of the files that the settings have moved out of `memory/`."""
        return iter(self._files)

    def list_copies(self) -> Iterator[str]:
        """Yield nothing: other files in that folder are the user's business."""
        return iter(())

    def locate(self, path: str) -> Path:
        """Return the user's own file that stands in for this path."""
        return self._files[path]


def list_repo_places(ctx: RequestContext) -> list[RepoPlace]:
    """List the trusted `.backstory/` folders, even one that is gone while its clone is there."""
    resolver = ctx.resolver
    places = []
    for project in filter(None, map(resolver.get_config, resolver.project_names)):
        for folder in resolver.trust.trusted_folders(project.id):
            checkout = inspect_checkout(str(folder.parent), ctx.environment.home)
            with suppress(BackstoryError, OSError):  # `status` reports what is wrong with it.
                if checkout.root and resolver.trust.is_trusted(folder, checkout):
                    name = resolver.trust.versions_ref_name(folder)
                    places.append(RepoPlace(folder, project.name, name))
    return places


def list_lost_clones(ctx: RequestContext) -> list[RepoPlace]:
    """List the trusted `.backstory/` folders whose clones are gone. Their records are kept."""
    resolver = ctx.resolver
    return [
        RepoPlace(folder, project.name, resolver.trust.versions_ref_name(folder))
        for project in filter(None, map(resolver.get_config, resolver.project_names))
        for folder in resolver.trust.trusted_folders(project.id)
        if not folder.parent.exists()
    ]


def list_outside_places(ctx: RequestContext) -> list[Place]:
    """List the places besides `memory/` that are within reach."""
    return [*list_repo_places(ctx), OwnOrgFiles(ctx)]


def list_moved_paths(ctx: RequestContext) -> tuple[str, ...]:
    """List the files, and the folders with a final slash, that are kept outside `memory/`."""
    resolver = ctx.resolver
    projects = filter(None, map(resolver.get_config, resolver.project_names))
    in_repos = (project.name for project in projects if resolver.trust.trusted_folders(project.id))
    return (*(f"projects/{name}/" for name in in_repos), *OwnOrgFiles(ctx).list_paths())
