"""The records for a fact and for one scope's folder of facts, and how their files are named."""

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
from backstory.core.time import format_iso_time, parse_iso_time
from backstory.facts import scopes

FACT_KINDS = ("semantic", "procedural", "episodic")
ACTIVE, CANDIDATE, ARCHIVED, SUPERSEDED = "active", "candidate", "archived", "superseded"
FACT_STATUSES = (ACTIVE, CANDIDATE, ARCHIVED, SUPERSEDED)
EXPIRED, UPCOMING = "expired", "upcoming"  # Never stored: see `Fact.standing`.
DUPLICATE = "duplicate"  # The `archived_reason` of a fact that was merged into another.
FACT_TIME_FIELDS = ("valid_from", "valid_to", "created", "updated")
FACT_LIST_FIELDS = ("triggers", "tags", "topics", "supersedes", "kept_with")
FACT_SUFFIX = ".md"


class Fact(NamedTuple):
    """Something that is true, or a way of doing something, as read from its Markdown file."""

    ref: str
    scope: str
    slug: str
    name: str = ""
    kind: str = FACT_KINDS[0]
    description: str = ""
    body: str = ""
    apply: str = ""
    """How to act on the fact."""
    triggers: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    topics: tuple[str, ...] = ()
    status: str = ACTIVE
    pinned: bool = False
    locked: bool = False
    valid_from: datetime | None = None
    valid_to: datetime | None = None
    """The first moment at which the fact no longer holds."""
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
    """The files that the fact names, with their checksums and the commit when it was said."""
    kept_with: tuple[str, ...] = ()
    """A `pair_checksum` for each fact that seemed to contradict it, and was found not to."""

    @property
    def is_kept(self) -> bool:
        """Whether the fact is active or a candidate, rather than archived or superseded."""
        return self.status in (ACTIVE, CANDIDATE)

    def is_valid_at(self, moment: datetime) -> bool:
        """Return whether the moment is within the validity period, whatever the status."""
        has_begun = not self.valid_from or self.valid_from <= moment
        return has_begun and not (self.valid_to and self.valid_to <= moment)

    def is_in_effect(self, now: datetime) -> bool:
        """Return whether the fact is active or a candidate, and within its validity period."""
        return self.is_kept and self.is_valid_at(now)

    def standing(self, now: datetime) -> str:
        """Return the status, or `expired` or `upcoming` for a kept fact outside its period."""
        if not self.is_kept or self.is_valid_at(now):
            return self.status
        return EXPIRED if self.valid_to and self.valid_to <= now else UPCOMING

    @property
    def time(self) -> datetime | None:
        """When the fact was last updated, or else created."""
        return self.updated or self.created

    @property
    def value(self) -> str:
        """A checksum of the description and the body, which shows when either has changed."""
        text = f"{self.description}\0{self.body}"
        return f"{zlib.crc32(text.encode()):08x}"

    @property
    def details(self) -> str:
        """The body, or "" if it only repeats the description."""
        if normalize_sentence(self.body) == normalize_sentence(self.description):
            return ""
        return self.body

    def pair_checksum(self, other: "Fact") -> str:
        """Return a checksum of two facts' values, whatever their order."""
        return f"p{zlib.crc32(' '.join(sorted((self.value, other.value))).encode()):08x}"

    def is_kept_with(self, other: "Fact") -> bool:
        """Return whether somebody has said that both facts hold, as they are now worded."""
        return self.pair_checksum(other) in (*self.kept_with, *other.kept_with)

    def changes_to_unlink(self, refs: Container[str]) -> dict[str, Any]:
        """Return the field changes that remove this fact's links to the facts in `refs`.

        A link to an erased fact must go too, because a slug is made of its fact's words.
        """

        def is_erased(link: str) -> bool:
            return link in refs or make_fact_ref(self.scope, link) in refs

        changes: dict[str, Any] = {}
        if any(map(is_erased, self.supersedes)):
            changes["supersedes"] = tuple(link for link in self.supersedes if not is_erased(link))
        if is_erased(self.superseded_by):
            changes |= {"superseded_by": "", "status": self.status}
        return changes

    def serialize(self) -> str:
        """Return the fields as a JSON array, which `deserialize_fact` reads."""
        return json.dumps(self, default=format_iso_time, ensure_ascii=False)


class FactFolder(NamedTuple):
    """One scope's folder of fact files, and where git keeps their versions."""

    scope: str
    key: str
    """Identifies the scope, and stays the same when a project is renamed."""
    path: Path
    memory_dir: Path
    """Where its tombstones and its versions are, even if the folder is in a repository."""
    former_scopes: tuple[str, ...] = ()
    branch: str = "HEAD"
    """The ref in `memory/` on which the versions are committed."""
    trusted_hashes: dict[str, str] | None = None
    """Only for a folder in a user's repository: the hashes of its files when it was trusted."""
    former_keys: tuple[str, ...] = ()
    """Tombstones from before two machines first synced may be under these keys."""

    @property
    def project(self) -> str:
        """The project's name, or "" if the scope is not a project's."""
        return scopes.project_name(self.scope)

    @property
    def all_keys(self) -> tuple[str, ...]:
        """The folder's present key and its former ones, under any of which a tombstone may be."""
        return (self.key, *self.former_keys)

    @property
    def git_folders(self) -> list[str]:
        """The paths that this folder has had in git, the current one first."""
        return [f"{scope}/{scopes.FACTS_SUBFOLDER}" for scope in (self.scope, *self.former_scopes)]

    def ref_for(self, name: str) -> str:
        """Return the ref of the fact in the file with this name."""
        return make_fact_ref(self.scope, slug_from_filename(name))

    def git_path(self, name: str) -> str:
        """Return the path under which the file with this name is committed."""
        return f"{self.git_folders[0]}/{name}"

    def filename_from_git_path(self, git_path: str) -> str | None:
        """Return the file name in a git path, or None unless it is a fact file of this folder."""
        folder, _, name = git_path.rpartition("/")
        return name if folder in self.git_folders and is_fact_file(name) else None

    def list_filenames(self) -> list[str]:
        """List the names of the fact files, in no order. A missing folder has none."""
        try:
            return [name for name in os.listdir(self.path) if is_fact_file(name)]  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def file_stamps(self) -> dict[str, int]:
        """Return a number for each fact file, by name, that changes when the file does."""
        try:
            return scan_file_stamps(self.path, is_fact_file)
        except (FileNotFoundError, NotADirectoryError):
            return {}

    def find_filename(self, slug: str) -> str | None:
        """Return the name of the slug's file, which a person may have spelled in another case."""
        names = self.list_filenames()
        if slug + FACT_SUFFIX in names:
            return slug + FACT_SUFFIX
        folded_name = (slug + FACT_SUFFIX).casefold()
        return next((name for name in names if name.casefold() == folded_name), None)

    def read_file(self, name: str) -> bytes | None:
        """Return a file's bytes, or None if it is missing. Raise BadInput if it is unreadable."""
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

    def try_read_file(self, name: str) -> bytes | None:
        """Return a file's bytes, or None if it is missing or unreadable."""
        with suppress(BadInput):
            return self.read_file(name)
        return None

    def find_stray_copies(self, name: str) -> list[Path]:
        """List the backups that editors left beside a file, and its target if it is a symlink."""
        path = self.path / name
        backups = (f"{name}~", f"#{name}#", f".{name}.swp", f"{name}.bak", f"{name}.orig")
        copies = [self.path / backup for backup in backups]
        if path.is_symlink():
            copies.append(Path(os.path.realpath(path)))
        return [copy for copy in copies if os.path.isfile(copy)]  # noqa: PTH113


def deserialize_fact(text: str) -> Fact:
    """Rebuild a fact from the JSON that `Fact.serialize` returned."""
    fields = json.loads(text)
    fact = Fact._make(tuple(field) if isinstance(field, list) else field for field in fields)
    times: dict[str, Any] = {}
    for name in FACT_TIME_FIELDS:
        if iso_time := getattr(fact, name):
            times[name] = parse_iso_time(iso_time)
    return fact._replace(**times)


def make_fact_ref(scope: str, slug: str) -> str:
    """Return the ref that names a fact: `fact:SCOPE/SLUG`."""
    return f"fact:{scope}/{slug}"


def normalize_sentence(text: str) -> str:
    """Collapse whitespace, lower the first letter and drop a final full stop, for comparing."""
    text = " ".join(text.split())
    return (text[:1].lower() + text[1:]).rstrip(".!。")


def is_fact_file(name: str) -> bool:
    """Return whether a name is a Markdown file's, and not hidden like editors' lock files."""
    return name[-3:].lower() == FACT_SUFFIX and name[0] != "."


def slug_from_filename(name: str) -> str:
    """Return the name of a fact's file without its suffix."""
    return name[: -len(FACT_SUFFIX)]


def parse_fact_path(path: str) -> tuple[str, str] | None:
    """Return the scope and the slug of a path in `memory/`, or None if it is not a fact's."""
    folder, _, name = path.rpartition("/")
    scope, _, subfolder = folder.rpartition("/")
    if scope and subfolder == scopes.FACTS_SUBFOLDER and is_fact_file(name):
        return scope, slug_from_filename(name)
    return None
