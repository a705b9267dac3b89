"""A project's folder kept in its repository, as `.backstory/`.

It arrives with a clone, so none of it is read until the user trusts it. Even then it cannot lead
outside the repository, and its `config.toml` can set only what is harmless.
"""

import os
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import ge, le
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from backstory.core.errors import BadInput
from backstory.core.paths import Environment
from backstory.core.settings import (
    SETTING_VALIDATORS,
    Settings,
    flatten_toml,
    read_toml,
    validate_settings,
)
from backstory.projects.checkout import (
    Checkout,
    clone_fingerprint,
    find_root_commit,
    normalize_remote,
)
from backstory.store.state import read_record_table, write_record_table

IN_REPO_FOLDER = ".backstory"
FACTS_FOLDER = "facts"
IDENTITY_FILE = "identity.md"
_EARLIER_AT_MOST = 20


class _Grant(NamedTuple):
    project: str
    remote: str
    root_commit: str
    clone: str
    digests: dict[str, str]
    """Of the files that go to a model as they are, when the user last trusted them."""
    earlier: dict[str, list[str]]
    """Of the versions of each fact that were trusted before."""
    line: str
    """Names our own versions of its facts. It stays when the clone is moved."""


def in_repo_folders(place: Checkout, *, share_worktrees: bool) -> list[Path]:
    """Where it may be. All worktrees use the main checkout's copy, so that they see one board."""
    roots = [Path(place.root)] if place.root else []
    if place.linked and share_worktrees and Path(place.git_dir).name == ".git":
        roots.insert(0, Path(place.git_dir).parent)
    return [root / IN_REPO_FOLDER for root in roots]


def is_within_repo(path: Path, root: Path) -> bool:
    """Whether it stays among the repository's own files when links are followed."""
    try:
        inside = path.resolve().relative_to(root.resolve())
    except (ValueError, OSError, RuntimeError):
        return False
    return ".git" not in map(str.lower, inside.parts)


def require_within_repo(path: Path, folder: Path) -> Path:
    """A link could also lead to a private file in the checkout, such as `.env`."""
    if not is_within_repo(path, folder.parent) or path.resolve().suffix != path.suffix:
        raise BadInput(
            f"{path} is a link out of the repository, or to another kind of file. "
            "It is not followed."
        )
    return path


def content_sha256(content: bytes) -> str:
    import hashlib  # A search that meets no `.backstory/` does without it, and without redaction.

    return hashlib.sha256(content).hexdigest()


def _digest(path: Path) -> str:
    return content_sha256(path.read_bytes()) if path.is_file() else ""


def _remote(place: Checkout) -> str:
    from backstory.redaction.redact import redact_secrets

    return redact_secrets(normalize_remote(place.remote))


def _note_earlier(earlier: dict[str, list[str]], key: str, digest: str) -> None:
    earlier[key] = [*earlier.get(key, ()), digest][-_EARLIER_AT_MOST:]


class TrustStore:
    """Whoever changes this holds the memory lock."""

    def __init__(self, environment: Environment) -> None:
        self._path = environment.state_dir / "trust.json"
        self._grants = read_record_table(self._path, _Grant)

    def is_trusted(self, folder: Path, place: Checkout) -> bool:
        """Another repository that is later cloned to the same path is not covered."""
        if not (grant := self._grants.get(str(folder))):
            return False
        if grant.remote:
            return grant.remote == _remote(place)
        if grant.clone and grant.clone == clone_fingerprint(place):
            return True
        return grant.root_commit == find_root_commit(place) and bool(
            grant.root_commit or not grant.clone
        )

    def trusted_folders(self, project: str) -> list[Path]:
        """The one that was trusted last comes first."""
        return [
            Path(path) for path, one in reversed(self._grants.items()) if one.project == project
        ]

    def is_file_trusted(self, path: Path, folder: Path) -> bool:
        """Whether the file is as it was when the user trusted the folder."""
        digests = self._grants[str(folder)].digests
        return digests.get(path.name, "") == _digest(require_within_repo(path, folder))

    def grant(self, folder: Path, place: Checkout, project: str) -> None:
        digests = {IDENTITY_FILE: _digest(require_within_repo(folder / IDENTITY_FILE, folder))}
        for path in (folder / FACTS_FOLDER).glob("*"):
            with suppress(BadInput, OSError):
                digests[f"{FACTS_FOLDER}/{path.name}"] = _digest(require_within_repo(path, folder))
        before = self._grants.pop(str(folder), None) or self._left_behind(project)
        earlier = before.earlier if before else {}
        for key, digest in before.digests.items() if before else ():
            if digest != digests.get(key):
                _note_earlier(earlier, key, digest)
        line = before.line if before else f"{zlib.crc32(os.fsencode(folder)):08x}"
        self._grants[str(folder)] = _Grant(
            project,
            _remote(place),
            find_root_commit(place),
            clone_fingerprint(place),
            digests,
            earlier,
            line,
        )
        write_record_table(self._path, self._grants)

    def _left_behind(self, project: str) -> _Grant | None:
        """That of a clone which has been moved or removed, unless another has taken its place."""
        grants = {path: self._grants[str(path)] for path in self.trusted_folders(project)}
        taken = {one.line for path, one in grants.items() if path.parent.exists()}
        return next((one for one in grants.values() if one.line not in taken), None)

    def versions_ref_name(self, folder: Path) -> str:
        return self._grants[str(folder)].line

    def fact_hashes(self, folder: Path) -> dict[str, str]:
        """The digest of each file of facts, by its name."""
        digests, start = self._grants[str(folder)].digests, f"{FACTS_FOLDER}/"
        return {
            key.removeprefix(start): one for key, one in digests.items() if key.startswith(start)
        }

    def trust_facts(self, folder: Path, contents: dict[str, bytes | None]) -> None:
        """For what the user has written through Backstory. None is for a file that is gone."""
        grant = self._grants[str(folder)]
        for name, content in contents.items():
            if digest := grant.digests.pop(key := f"{FACTS_FOLDER}/{name}", None):
                _note_earlier(grant.earlier, key, digest)
            if content is not None:
                grant.digests[key] = content_sha256(content)
        write_record_table(self._path, self._grants)

    def was_fact_trusted(self, folder: Path, name: str, content: bytes) -> bool:
        """Whether this version of a fact was ever trusted."""
        earlier = self._grants[str(folder)].earlier
        return content_sha256(content) in earlier.get(f"{FACTS_FOLDER}/{name}", ())

    def forget_facts(self, folder: Path, names: Iterable[str]) -> None:
        project = self._grants[str(folder)].project
        for name in names:
            for path in self.trusted_folders(project):
                grant = self._grants[str(path)]
                grant.earlier.pop(f"{FACTS_FOLDER}/{name}", None)
                if not (path / FACTS_FOLDER / name).exists():
                    grant.digests.pop(f"{FACTS_FOLDER}/{name}", None)
        write_record_table(self._path, self._grants)

    def revoke(self, folder: Path) -> None:
        if self._grants.pop(str(folder), None):
            write_record_table(self._path, self._grants)


# What a repository's `.backstory/config.toml` may set. It came with a clone, so that is little.


def _any(_theirs: Any, _own: Any) -> bool:
    return True


def is_safe_relative_path(folder: str) -> bool:
    """Whether a path, as it is written, lies below the folder that it starts from."""
    path = PureWindowsPath(folder)  # It knows both separators.
    parts = {part.lower().rstrip(". ") for part in path.parts}
    is_below = bool(parts) and not path.anchor and not folder.startswith("~")
    return is_below and parts.isdisjoint({"", ".git"})


# Each tests the repository's value against the user's. None can lead to more calls of a model,
# more injected text, or a file outside the repository.
_ALLOWED: dict[str, Callable[[Any, Any], bool]] = {
    "timezone": _any,
    "time_format": _any,
    "data_dir": lambda theirs, _: is_safe_relative_path(theirs),
    "work.claim_minutes": _any,
    "work.require_check": ge,
    "work.stalled_days": _any,
    "brief.characters": le,
    "brief.subagent_characters": le,
    "cooldowns.save_seconds": ge,
    "cooldowns.compress_seconds": _any,
    "thresholds.min_human_messages": ge,
    "thresholds.delta_lines_trigger": ge,
    "thresholds.idle_seconds": ge,
    "features.digest": le,
    "features.brief": le,
    "features.summaries": le,
    "features.recovery": le,
    "features.hourly_compression": _any,
    "features.consolidation": _any,
}


def apply_repo_overrides(
    settings: Settings, path: Path, *, strict: bool
) -> tuple[Settings, list[str]]:
    """Also gives the file's keys that are ignored. Unless `strict`, so is a wrong value."""
    given, taken = dict(flatten_toml(read_toml(path))), dict[str, Any]()
    for key in given.keys() & _ALLOWED.keys():
        if not (strict or SETTING_VALIDATORS[key].is_valid(given[key])):
            if key.startswith("features.") and _ALLOWED[key] is le:  # It may have meant "off".
                taken[key.replace(".", "_")] = False
            continue
        ((name, value),) = validate_settings({key: given[key]}, path).items()
        if _ALLOWED[key](value, getattr(settings, name)):
            taken[name] = value
    ignored = [key for key in given if key not in _ALLOWED or key.replace(".", "_") not in taken]
    return settings._replace(**taken), ignored
