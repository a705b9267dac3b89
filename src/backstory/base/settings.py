"""The user's `config.toml`. A wrong key is an error: a mistyped exclusion must not pass unseen."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from backstory.base.errors import BadInput
from backstory.base.files import decode


class Settings(NamedTuple):
    share_worktrees: bool = True
    exclude_projects: tuple[str, ...] = ()
    exclude_paths: tuple[str, ...] = ()
    recall_threshold: float = 1.0
    recall_scope: str = "all"
    index_workers: int = 0


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) and item.strip() for item in value)


_KEYS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "share_worktrees": ("true or false", lambda value: isinstance(value, bool)),
    "exclude.projects": ('a list of names, as in ["shop"]', _is_names),
    "exclude.paths": ('a list of paths, as in ["~/private"]', _is_names),
    "recall.threshold": ("a number above 0", lambda v: type(v) in (int, float) and v > 0),
    "recall.scope": ('"all" or "project"', lambda value: value in ("all", "project")),
    "index.workers": ("a whole number from 0 to 64", lambda v: type(v) is int and 0 <= v <= 64),
}


def load_settings(path: Path) -> Settings:
    try:
        text, _ = decode(path.read_bytes(), path)
    except FileNotFoundError:
        return Settings()
    import tomllib  # Kept off the hook's path for users who have no settings.

    try:
        document = tomllib.loads(
            text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        )
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None
    values: dict[str, Any] = {}
    for key, value in _flatten(document):
        if key not in _KEYS:
            raise BadInput(f"{path}: unknown setting {key!r}. The settings are {', '.join(_KEYS)}.")
        expected, is_valid = _KEYS[key]
        if not is_valid(value):
            raise BadInput(f"{path}: {key} must be {expected}.")
        if isinstance(value, list):
            value = tuple(item.strip() for item in value)
        values[key.replace(".", "_")] = value
    return Settings(**values)


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
