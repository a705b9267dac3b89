"""One scope's folder of facts."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backstory.base.errors import BadInput
from backstory.base.stamps import scan_file_stamps
from backstory.facts import scopes

FACT_SUFFIX = ".md"


class FactFolder(NamedTuple):
    scope: str
    key: str
    """Like the scope, but it outlasts a project's rename."""
    path: Path
    former_scopes: tuple[str, ...] = ()
    branch: str = "HEAD"
    """Where its versions are committed."""
    trusted_hashes: dict[str, str] | None = None
    """For a folder that came with a repository: its files' digests when it was trusted."""
    former_keys: tuple[str, ...] = ()
    """Tombstones from before two machines first synced may be under these."""

    @property
    def project(self) -> str:
        return scopes.project_name(self.scope)

    @property
    def all_keys(self) -> tuple[str, ...]:
        return (self.key, *self.former_keys)

    @property
    def git_folders(self) -> list[str]:
        """The present one first."""
        return [f"{scope}/{scopes.FACTS_SUBFOLDER}" for scope in (self.scope, *self.former_scopes)]

    def git_path(self, name: str) -> str:
        return f"{self.git_folders[0]}/{name}"

    def filename_from_git_path(self, git_path: str) -> str | None:
        """The file's name, if that path is one of this shelf's."""
        folder, _, name = git_path.rpartition("/")
        return name if folder in self.git_folders and is_fact_file(name) else None

    def list_filenames(self) -> list[str]:
        try:
            return [name for name in os.listdir(self.path) if is_fact_file(name)]  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def file_stamps(self) -> dict[str, int]:
        try:
            return scan_file_stamps(self.path, is_fact_file)
        except (FileNotFoundError, NotADirectoryError):
            return {}

    def find_filename(self, slug: str) -> str | None:
        """A person may have named the file in another letter case."""
        names = self.list_filenames()
        if slug + FACT_SUFFIX in names:
            return slug + FACT_SUFFIX
        wanted = (slug + FACT_SUFFIX).casefold()
        return next((name for name in names if name.casefold() == wanted), None)

    def read_file(self, name: str) -> bytes | None:
        path = self.path / name
        if self.trusted_hashes is not None:
            from backstory.projects.trust import require_within_repo

            require_within_repo(path, self.path.parent)
        try:
            if not path.is_file() and os.path.lexists(path):
                raise BadInput("it is not a file")
            return path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise BadInput(f"it cannot be read: {error.strerror}") from None

    def find_stray_copies(self, name: str) -> list[Path]:
        """What editors have left beside the file, and what it is a link to."""
        path = self.path / name
        beside = (f"{name}~", f"#{name}#", f".{name}.swp", f"{name}.bak", f"{name}.orig")
        found = [self.path / one for one in beside] + [
            Path(os.path.realpath(path))
        ] * path.is_symlink()
        return [one for one in found if os.path.isfile(one)]  # noqa: PTH113

    def try_read_file(self, name: str) -> bytes | None:
        with suppress(BadInput):
            return self.read_file(name)
        return None


def is_fact_file(name: str) -> bool:
    """Editors keep their locks and drafts under dotted names."""
    return name[-3:].lower() == FACT_SUFFIX and name[0] != "."


def slug_from_filename(name: str) -> str:
    return name[: -len(FACT_SUFFIX)]


def parse_fact_path(path: str) -> tuple[str, str] | None:
    """The scope and the slug, if this is a fact's path."""
    folder, _, name = path.rpartition("/")
    scope, _, last = folder.rpartition("/")
    return (
        (scope, slug_from_filename(name))
        if scope and last == scopes.FACTS_SUBFOLDER and is_fact_file(name)
        else None
    )
