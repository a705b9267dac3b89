"""Decide how far to trust a project's folder that is kept in its repository, as `.backstory/`.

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
from backstory.store.state_db import StateTable

IN_REPO_FOLDER = ".backstory"
FACTS_FOLDER = "facts"
IDENTITY_FILE = "identity.md"
_MAX_EARLIER_VERSIONS = 20


def _allow_any(_repo_value: Any, _user_value: Any) -> bool:
    """Return True: a repository may give this setting any value, whatever the user's is."""
    return True


# The settings that a repository may override, each with a test of its value against the user's.
# No override can lead to more model calls, more injected text, or a file outside the repository.
_ALLOWED_OVERRIDES: dict[str, Callable[[Any, Any], bool]] = {
    "timezone": _allow_any,
    "time_format": _allow_any,
    "data_dir": lambda repo_value, _: is_safe_relative_path(repo_value),
    "work.claim_minutes": _allow_any,
    "work.require_check": ge,
    "work.stalled_days": _allow_any,
    "brief.characters": le,
    "brief.subagent_characters": le,
    "cooldowns.save_seconds": ge,
    "cooldowns.compress_seconds": _allow_any,
    "thresholds.min_human_messages": ge,
    "thresholds.delta_lines_trigger": ge,
    "thresholds.idle_seconds": ge,
    "features.digest": le,
    "features.brief": le,
    "features.summaries": le,
    "features.recovery": le,
    "features.hourly_compression": _allow_any,
    "features.consolidation": _allow_any,
}


class _Grant(NamedTuple):
    """The user's trust in one `.backstory/` folder."""

    project: str
    remote: str
    root_commit: str
    clone: str
    digests: dict[str, str]
    """The hash of each file that goes to a model verbatim, as the user last trusted it."""
    earlier: dict[str, list[str]]
    """The hashes of the versions of each file that were trusted before."""
    line: str
    """Names the git ref with our own versions of its facts. It stays when the clone is moved."""

    def remember_version(self, key: str, file_hash: str) -> None:
        """Add a hash to a file's earlier trusted versions, dropping the oldest past the limit."""
        self.earlier[key] = [*self.earlier.get(key, ()), file_hash][-_MAX_EARLIER_VERSIONS:]


class TrustStore:
    """The `.backstory/` folders that the user trusts. Changes need the memory lock."""

    def __init__(self, environment: Environment) -> None:
        self._table = StateTable(environment.state_dir, "trust")
        self._grants = self._table.read_records(_Grant)

    def __bool__(self) -> bool:
        """Return whether any folder is trusted."""
        return bool(self._grants)

    def is_trusted(self, folder: Path, checkout: Checkout) -> bool:
        """Return whether the user trusts `folder`, in the repository that is there now.

        Another repository that is later cloned to the same path is not trusted.
        """
        grant = self._grants.get(str(folder))
        if not grant:
            return False
        if grant.remote:
            return grant.remote == _redact_remote(checkout)
        if grant.clone and grant.clone == clone_fingerprint(checkout):
            return True
        has_same_root = grant.root_commit == find_root_commit(checkout)
        return has_same_root and bool(grant.root_commit or not grant.clone)

    def trusted_folders(self, project_id: str) -> list[Path]:
        """Return the folders that were trusted for a project, the most recently trusted first."""
        grants = reversed(self._grants.items())
        return [Path(path) for path, grant in grants if grant.project == project_id]

    def is_file_trusted(self, path: Path, folder: Path) -> bool:
        """Return whether a file is as it was when the user trusted its folder."""
        trusted_hash = self._grants[str(folder)].digests.get(path.name, "")
        return trusted_hash == _hash_file(path, folder)

    def grant(self, folder: Path, checkout: Checkout, project_id: str) -> None:
        """Trust `folder`, with its `identity.md` and its facts as they are now."""
        hashes = {IDENTITY_FILE: _hash_file(folder / IDENTITY_FILE, folder)}
        for path in (folder / FACTS_FOLDER).glob("*"):
            with suppress(BadInput, OSError):
                hashes[f"{FACTS_FOLDER}/{path.name}"] = _hash_file(path, folder)
        previous = self._grants.pop(str(folder), None) or self._find_orphaned_grant(project_id)
        if previous:
            for key, file_hash in previous.digests.items():
                if file_hash != hashes.get(key):
                    previous.remember_version(key, file_hash)
        self._grants[str(folder)] = _Grant(
            project=project_id,
            remote=_redact_remote(checkout),
            root_commit=find_root_commit(checkout),
            clone=clone_fingerprint(checkout),
            digests=hashes,
            earlier=previous.earlier if previous else {},
            line=previous.line if previous else f"{zlib.crc32(os.fsencode(folder)):08x}",
        )
        self._table.write_records(self._grants)

    def revoke(self, folder: Path) -> None:
        """Stop trusting a `.backstory/` folder, and save that. Do nothing if it was not trusted."""
        if self._grants.pop(str(folder), None):
            self._table.write_records(self._grants)

    def versions_ref_name(self, folder: Path) -> str:
        """Return the name under which `memory/` keeps the versions of this folder's facts."""
        return self._grants[str(folder)].line

    def fact_hashes(self, folder: Path) -> dict[str, str]:
        """Return the trusted hash of each fact file, by file name."""
        prefix = f"{FACTS_FOLDER}/"
        return {
            key.removeprefix(prefix): file_hash
            for key, file_hash in self._grants[str(folder)].digests.items()
            if key.startswith(prefix)
        }

    def trust_facts(self, folder: Path, contents: dict[str, bytes | None]) -> None:
        """Trust fact files that the user wrote through Backstory. None marks a deleted file."""
        grant = self._grants[str(folder)]
        for name, content in contents.items():
            key = f"{FACTS_FOLDER}/{name}"
            if previous_hash := grant.digests.pop(key, None):
                grant.remember_version(key, previous_hash)
            if content is not None:
                grant.digests[key] = content_sha256(content)
        self._table.write_records(self._grants)

    def was_fact_trusted(self, folder: Path, name: str, content: bytes) -> bool:
        """Return whether `content` is an earlier version of a fact file that was once trusted."""
        earlier = self._grants[str(folder)].earlier
        return content_sha256(content) in earlier.get(f"{FACTS_FOLDER}/{name}", ())

    def forget_facts(self, folder: Path, names: Iterable[str]) -> None:
        """Drop the hashes of these fact files, in every trusted clone of the folder's project.

        A file that still exists keeps the hash of its current version.
        """
        project_id = self._grants[str(folder)].project
        for name in names:
            for path in self.trusted_folders(project_id):
                grant = self._grants[str(path)]
                grant.earlier.pop(f"{FACTS_FOLDER}/{name}", None)
                if not (path / FACTS_FOLDER / name).exists():
                    grant.digests.pop(f"{FACTS_FOLDER}/{name}", None)
        self._table.write_records(self._grants)

    def _find_orphaned_grant(self, project_id: str) -> _Grant | None:
        """Return the grant of a moved or removed clone, unless another clone has taken it over."""
        grants = {path: self._grants[str(path)] for path in self.trusted_folders(project_id)}
        in_use = {grant.line for path, grant in grants.items() if path.parent.exists()}
        return next((grant for grant in grants.values() if grant.line not in in_use), None)


def in_repo_folders(checkout: Checkout, *, share_worktrees: bool) -> list[Path]:
    """Return where a checkout's `.backstory/` may be, the preferred path first.

    Shared worktrees prefer the main checkout's copy, so that they all see one board.
    """
    roots = [Path(checkout.root)] if checkout.root else []
    if checkout.linked and share_worktrees and Path(checkout.git_dir).name == ".git":
        roots.insert(0, Path(checkout.git_dir).parent)
    return [root / IN_REPO_FOLDER for root in roots]


def is_within_repo(path: Path, root: Path) -> bool:
    """Return whether `path`, with links followed, is below `root` and outside any `.git`."""
    try:
        relative = path.resolve().relative_to(root.resolve())
    except (ValueError, OSError, RuntimeError):
        return False
    return ".git" not in map(str.lower, relative.parts)


def require_within_repo(path: Path, folder: Path) -> Path:
    """Return `path`, a file of the `.backstory/` at `folder`, or raise if it is an unsafe link.

    A link may not leave the repository, nor change the suffix: that could expose `.env`.
    """
    if not is_within_repo(path, folder.parent) or path.resolve().suffix != path.suffix:
        raise BadInput(
            f"{path} is a link out of the repository, or to another kind of file. "
            "It is not followed."
        )
    return path


def is_safe_relative_path(folder: str) -> bool:
    """Return whether a path, as written, stays below its starting folder and out of `.git`."""
    path = PureWindowsPath(folder)  # It knows both separators.
    parts = {part.lower().rstrip(". ") for part in path.parts}  # `..` becomes "".
    is_relative = bool(parts) and not path.anchor and not folder.startswith("~")
    return is_relative and parts.isdisjoint({"", ".git"})


def apply_repo_overrides(
    settings: Settings, path: Path, *, strict: bool
) -> tuple[Settings, list[str]]:
    """Return `settings` with a repository's `config.toml` applied, and the keys that were ignored.

    An invalid value raises if `strict`, and is ignored otherwise.
    """
    requested = dict(flatten_toml(read_toml(path)))
    accepted: dict[str, Any] = {}
    for key in requested.keys() & _ALLOWED_OVERRIDES.keys():
        is_allowed = _ALLOWED_OVERRIDES[key]
        if not (strict or SETTING_VALIDATORS[key].is_valid(requested[key])):
            if key.startswith("features.") and is_allowed is le:  # It may have meant "off".
                accepted[key.replace(".", "_")] = False
            continue
        ((name, value),) = validate_settings({key: requested[key]}, path).items()
        if is_allowed(value, getattr(settings, name)):
            accepted[name] = value
    ignored = [
        key
        for key in requested
        if key not in _ALLOWED_OVERRIDES or key.replace(".", "_") not in accepted
    ]
    return settings._replace(**accepted), ignored


def content_sha256(content: bytes) -> str:
    """Return the SHA-256 hash of the bytes, in hexadecimal."""
    import hashlib  # A search that meets no `.backstory/` need not load it.

    return hashlib.sha256(content).hexdigest()


def _hash_file(path: Path, folder: Path) -> str:
    """Hash a file of a `.backstory/`, or return "" if it is missing. An unsafe link raises."""
    require_within_repo(path, folder)
    return content_sha256(path.read_bytes()) if path.is_file() else ""


def _redact_remote(checkout: Checkout) -> str:
    """Return the checkout's normalized remote, with any secret in it redacted."""
    from backstory.redaction.redact import redact_secrets  # Only a `.backstory/` needs it.

    return redact_secrets(normalize_remote(checkout.remote))
