"""What a repository's `.backstory/config.toml` may set. It came with a clone, so that is little."""

from collections.abc import Callable
from operator import ge, le
from pathlib import Path, PureWindowsPath
from typing import Any

from backstory.base.settings import (
    SETTING_VALIDATORS,
    Settings,
    flatten_toml,
    read_toml,
    validate_settings,
)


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
