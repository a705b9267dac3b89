"""A fact, and whether it holds at a given time."""

import json
import os
import zlib
from collections.abc import Container
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from backstory.core.errors import BadInput
from backstory.core.files import scan_file_stamps
from backstory.facts import scopes

FACT_KINDS = ("semantic", "procedural", "episodic")
ACTIVE, CANDIDATE, ARCHIVED, SUPERSEDED = "active", "candidate", "archived", "superseded"
FACT_STATUSES = (ACTIVE, CANDIDATE, ARCHIVED, SUPERSEDED)
EXPIRED, UPCOMING = "expired", "upcoming"
DUPLICATE = "duplicate"
FACT_TIME_FIELDS = ("valid_from", "valid_to", "created", "updated")
FACT_LIST_FIELDS = ("triggers", "tags", "topics", "supersedes")


class Fact(NamedTuple):
    ref: str
    scope: str
    slug: str
    name: str = ""
    kind: str = FACT_KINDS[0]
    description: str = ""
    body: str = ""
    apply: str = ""
    """How to act on it."""
    triggers: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    topics: tuple[str, ...] = ()
    status: str = ACTIVE
    pinned: bool = False
    locked: bool = False
    valid_from: datetime | None = None
    valid_to: datetime | None = None
    """The first moment at which it no longer holds."""
    supersedes: tuple[str, ...] = ()
    superseded_by: str = ""
    archived_reason: str = ""
    asserted_by: str = ""
    origin_session: str = ""
    source: str = ""
    """`observation`, or `pattern` or `learning` from `done`; empty if it was simply said."""
    task: str = ""
    created: datetime | None = None
    updated: datetime | None = None
    path: str = ""
    origin_turn: int = 0
    cites: str = ""
    """The files that it names, with their checksums and the commit, from when it was said."""

    @property
    def is_kept(self) -> bool:
        return self.status in (ACTIVE, CANDIDATE)

    def is_valid_at(self, moment: datetime) -> bool:
        has_begun = not self.valid_from or self.valid_from <= moment
        return has_begun and not (self.valid_to and self.valid_to <= moment)

    def is_in_effect(self, now: datetime) -> bool:
        return self.is_kept and self.is_valid_at(now)

    def standing(self, now: datetime) -> str:
        """Its status, or `expired` or `upcoming`."""
        if not self.is_kept or self.is_valid_at(now):
            return self.status
        return EXPIRED if self.valid_to and self.valid_to <= now else UPCOMING

    @property
    def time(self) -> datetime | None:
        """When it was last said."""
        return self.updated or self.created

    @property
    def value(self) -> str:
        """Changes when what it says does."""
        return f"{zlib.crc32(f'{self.description}{chr(0)}{self.body}'.encode()):08x}"

    @property
    def details(self) -> str:
        """The body, unless that only repeats the description."""
        return (
            ""
            if normalize_sentence(self.body) == normalize_sentence(self.description)
            else self.body
        )

    def changes_to_unlink(self, refs: Container[str]) -> dict[str, Any]:
        """The changes that take out its links to these. A slug is made of its fact's words."""

        def is_erased(link: str) -> bool:
            return link in refs or make_fact_ref(self.scope, link) in refs

        changes: dict[str, Any] = {}
        if any(map(is_erased, self.supersedes)):
            changes["supersedes"] = tuple(one for one in self.supersedes if not is_erased(one))
        if is_erased(self.superseded_by):
            changes |= {"superseded_by": "", "status": self.status}
        return changes

    def serialize(self) -> str:
        return json.dumps(self, default=datetime.isoformat, ensure_ascii=False)


def deserialize_fact(text: str) -> Fact:
    fact = Fact._make(tuple(one) if isinstance(one, list) else one for one in json.loads(text))
    times = {
        name: datetime.fromisoformat(at) for name in FACT_TIME_FIELDS if (at := getattr(fact, name))
    }
    return fact._replace(**times)  # type: ignore[arg-type]


def make_fact_ref(scope: str, slug: str) -> str:
    return f"fact:{scope}/{slug}"


def normalize_sentence(text: str) -> str:
    """The same for two texts that differ only in spacing, a first capital and a full stop."""
    text = " ".join(text.split())
    return (text[:1].lower() + text[1:]).rstrip(".!。")


# One scope's folder of facts.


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
