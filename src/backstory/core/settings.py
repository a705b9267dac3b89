"""Declare the settings, and read and validate the user's `config.toml`.

An unknown key is an error, because a mistyped exclusion must not pass unnoticed.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from backstory.core.errors import BadInput
from backstory.core.files import decode_text

_MAX_DEPTH = 50
_TOO_DEEP_KEY = (
    rf"""(?:\.[ \t]*(?:[\w-]++|"(?>(?:[^"\\\n]|\\.)*)"|'[^'\n]*')[ \t]*){{{_MAX_DEPTH}}}"""
)
_SECTIONS = (
    *("brief", "cooldowns", "thresholds", "features", "exclude", "recall"),
    *("index", "work", "facts", "lessons", "semantic", "summarizer"),
)


class Validator(NamedTuple):
    """What a setting accepts, in words for an error message and as a check."""

    expected: str
    is_valid: Callable[[Any], bool]


def _is_text(value: object) -> bool:
    """Return whether a setting's value is a string, even an empty one."""
    return isinstance(value, str)


def _is_name(value: object) -> bool:
    """Return whether a setting's value is a string that is not blank."""
    return isinstance(value, str) and bool(value.strip())


def _is_name_list(value: object) -> bool:
    """Return whether a setting's value is a list of strings, none of them blank."""
    return isinstance(value, list) and all(map(_is_name, value))


def _is_command(value: object) -> bool:
    """Return whether a value is an empty list, or a list of a program and its arguments."""
    if not isinstance(value, list):
        return False
    are_words = all(isinstance(word, str) and "\0" not in word for word in value)
    return are_words and (not value or _is_name(value[0]))


def _is_url(value: object) -> bool:
    """Return whether a setting's value is empty or starts with `http://` or `https://`."""
    return isinstance(value, str) and (not value or value.startswith(("http://", "https://")))


def _is_variable_name(value: object) -> bool:
    """Return whether a setting's value is empty or an uppercase environment variable's name."""
    return isinstance(value, str) and (not value or (value.isidentifier() and value.isupper()))


def _is_variable_list(value: object) -> bool:
    """Return whether a value is a list of `NAME=value` strings and uppercase names."""
    pattern = r"\s*(?:[A-Za-z_]\w*=[^\0]*|[A-Z_][A-Z0-9_]*\s*)"
    if not isinstance(value, list):
        return False
    return all(isinstance(entry, str) and re.fullmatch(pattern, entry) for entry in value)


def _is_timezone(value: object) -> bool:
    """Return whether a value is the name of a known time zone, or the empty string."""
    if not isinstance(value, str):
        return False
    if not value:
        return True
    from zoneinfo import ZoneInfo

    with suppress(LookupError, ValueError, OSError):
        return bool(ZoneInfo(value))
    return False


def _is_folder_template(value: object) -> bool:
    """Return whether a value is a path whose only placeholder, if any, is `{slug}`."""
    return isinstance(value, str) and set("{}\0").isdisjoint(value.replace("{slug}", ""))


def _int_between(minimum: int, maximum: int) -> Validator:
    """Return a validator that accepts whole numbers from `minimum` to `maximum`, inclusive."""
    expected = f"a whole number from {minimum} to {maximum}"
    return Validator(expected, lambda value: type(value) is int and minimum <= value <= maximum)


def _positive_number(expected: str, maximum: float = float("inf")) -> Validator:
    """Return a validator that accepts numbers above 0 and up to `maximum`."""
    return Validator(expected, lambda value: type(value) in (int, float) and 0 < value <= maximum)


def _one_of(*choices: str) -> Validator:
    """Return a validator that accepts only these strings, and lists them in its error."""
    *others, last = (f'"{choice}"' for choice in choices)
    return Validator(f"{', '.join(others)} or {last}", lambda value: value in choices)


_BOOLEAN = Validator("true or false", lambda value: isinstance(value, bool))


class Settings(NamedTuple):
    """Each setting, with its validator and default. `brief_characters` is `brief.characters`."""

    share_worktrees: Annotated[bool, _BOOLEAN] = True
    timezone: Annotated[str, Validator('a zone\'s name, as in "Europe/Paris"', _is_timezone)] = ""
    time_format: Annotated[str, _one_of("24h", "12h")] = "24h"
    data_dir: Annotated[str, Validator('a path, as in "~/notes/{slug}"', _is_folder_template)] = ""
    debug: Annotated[bool, _BOOLEAN] = False
    brief_characters: Annotated[int, _int_between(500, 9_500)] = 4_000
    brief_subagent_characters: Annotated[int, _int_between(0, 9_500)] = 1_200
    cooldowns_save_seconds: Annotated[int, _int_between(0, 86_400)] = 120
    cooldowns_compress_seconds: Annotated[int, _int_between(0, 86_400)] = 3_600
    thresholds_min_human_messages: Annotated[int, _int_between(1, 1_000)] = 3
    thresholds_delta_lines_trigger: Annotated[int, _int_between(1, 100_000)] = 50
    thresholds_idle_seconds: Annotated[int, _int_between(1, 604_800)] = 300
    thresholds_backfill_days: Annotated[int, _int_between(0, 36_500)] = 90
    features_digest: Annotated[bool, _BOOLEAN] = True
    features_brief: Annotated[bool, _BOOLEAN] = True
    features_hints: Annotated[bool, _BOOLEAN] = True
    features_lessons: Annotated[bool, _BOOLEAN] = True
    features_summaries: Annotated[bool, _BOOLEAN] = True
    features_hourly_compression: Annotated[bool, _BOOLEAN] = True
    features_recovery: Annotated[bool, _BOOLEAN] = True
    features_consolidation: Annotated[bool, _BOOLEAN] = True
    exclude_projects: Annotated[
        tuple[str, ...], Validator('a list of names, as in ["shop"]', _is_name_list)
    ] = ()
    exclude_paths: Annotated[
        tuple[str, ...], Validator('a list of paths, as in ["~/private"]', _is_name_list)
    ] = ()
    recall_threshold: Annotated[float, _positive_number("a number above 0")] = 1.0
    recall_scope: Annotated[str, _one_of("all", "project")] = "project"
    index_workers: Annotated[int, _int_between(0, 64)] = 0
    index_roots: Annotated[
        tuple[str, ...], Validator('a list of folders, as in ["~/code"]', _is_name_list)
    ] = ()
    work_folder: Annotated[str, Validator('a path, as in "~/org/projects"', _is_text)] = ""
    work_journal: Annotated[str, Validator('a path, as in "~/org/journal.org"', _is_text)] = ""
    work_claim_minutes: Annotated[
        float, _positive_number("a number of minutes, up to 10080", 10_080)
    ] = 120
    work_require_check: Annotated[bool, _BOOLEAN] = False
    work_stalled_days: Annotated[int, _int_between(1, 365)] = 3
    facts_min_count: Annotated[int, _int_between(1, 100)] = 2
    facts_from_sessions: Annotated[bool, _BOOLEAN] = False
    lessons_review: Annotated[bool, _BOOLEAN] = False
    semantic_enabled: Annotated[bool, _BOOLEAN] = True
    semantic_model: Annotated[str, Validator("a model's name or folder", _is_name)] = (
        "Xenova/all-MiniLM-L6-v2"
    )
    semantic_reranker: Annotated[str, Validator('a model\'s name or folder, or ""', _is_text)] = (
        "cross-encoder/ms-marco-MiniLM-L6-v2"
    )
    semantic_floor: Annotated[
        float,
        Validator("a number between 0 and 1", lambda value: type(value) is float and 0 < value < 1),
    ] = 0.35
    summarizer_engine: Annotated[str, _one_of("", "off", "auto", "claude", "codex")] = ""
    summarizer_model: Annotated[
        str, Validator("a model's name", lambda name: _is_text(name) and not name.startswith("-"))
    ] = ""
    summarizer_command: Annotated[
        tuple[str, ...], Validator('a list of words, as in ["llm", "-m", "qwen"]', _is_command)
    ] = ()
    summarizer_url: Annotated[
        str, Validator('a URL, as in "http://localhost:11434/v1"', _is_url)
    ] = ""
    summarizer_key_variable: Annotated[
        str, Validator("the name of a variable, and not the key itself", _is_variable_name)
    ] = ""
    summarizer_environment: Annotated[
        tuple[str, ...],
        Validator('a list of variables, as in ["AWS_PROFILE=work", "MY_KEY"]', _is_variable_list),
    ] = ()
    summarizer_timeout: Annotated[
        float, _positive_number("a number of seconds, up to 300", 300)
    ] = 120
    summarizer_daily_calls: Annotated[int, _int_between(0, 10_000)] = 50


def _field_to_key(field: str) -> str:
    """Return the dotted key in `config.toml` for a field of `Settings`."""
    section, _, name = field.partition("_")
    return f"{section}.{name}" if section in _SECTIONS else field


SETTING_VALIDATORS: dict[str, Validator] = {
    _field_to_key(field): annotation.__metadata__[0]
    for field, annotation in Settings.__annotations__.items()
}


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file. A missing file reads as empty, and an invalid one raises `BadInput`."""
    try:
        return parse_toml(decode_text(path.read_bytes(), path))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML, raising `ValueError` if it is invalid or too deep for tomlkit or recursion."""
    import tomllib  # Kept off the hook's path for users who have no settings.

    too_deep = ValueError(f"it is nested more than {_MAX_DEPTH} deep")
    # tomllib's memory grows as the square of a dotted key's length.
    if text.count(".") > 1_000 and re.search(_TOO_DEEP_KEY, text):
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    containers: list[Any] = [table]  # The tables and arrays at one depth.
    for _ in range(_MAX_DEPTH):
        children: list[Any] = []
        for container in containers:
            children.extend(container.values() if isinstance(container, dict) else container)
        containers = [child for child in children if isinstance(child, (dict, list))]
        if not containers:
            return table
    raise too_deep


def load_settings(path: Path) -> Settings:
    """Read a settings file, with defaults for what it omits. The first error raises `BadInput`."""
    return Settings(**validate_settings(dict(flatten_toml(read_toml(path))), path))


def find_settings_errors(path: Path) -> list[str]:
    """Return a message for every error in a settings file, where loading stops at the first."""
    messages = []
    try:
        for key, value in flatten_toml(read_toml(path)):
            try:
                validate_settings({key: value}, path)
            except BadInput as error:
                messages.append(str(error))
    except (BadInput, OSError) as error:
        return [str(error)]
    return messages


def unknown_setting_message(key: str) -> str:
    """Return the error message for an unknown key, suggesting the closest known one."""
    from difflib import get_close_matches

    with_section = [known for known in SETTING_VALIDATORS if known.endswith(f".{key}")]
    similar = with_section or get_close_matches(key, SETTING_VALIDATORS, n=1)
    suggestion = f"Did you mean {similar[0]}? " if similar else ""
    return f"unknown setting {key!r}. {suggestion}`backstory config` lists them."


def validate_settings(values_by_key: dict[str, Any], path: Path) -> dict[str, Any]:
    """Check values given by dotted key, and return them as keyword arguments for `Settings`.

    An unknown key or an invalid value raises `BadInput`, which names `path`.
    """
    values: dict[str, Any] = {}
    for key, value in values_by_key.items():
        if key not in SETTING_VALIDATORS:
            raise BadInput(f"{path}: {unknown_setting_message(key)}")
        expected, is_valid = SETTING_VALIDATORS[key]
        if not is_valid(value):
            raise BadInput(f"{path}: {key} must be {expected}.")
        if isinstance(value, list):
            value = tuple(value if is_valid is _is_command else map(str.strip, value))
        values[key.replace(".", "_")] = value
    return values


def flatten_toml(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value in nested tables with its dotted key, such as `brief.characters`."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten_toml(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
