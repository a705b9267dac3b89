"""The user's `config.toml`. A wrong key is an error: a mistyped exclusion must not pass unseen."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from backstory.core.errors import BadInput
from backstory.core.files import decode_text

_DEPTH_AT_MOST = 50
_DEEP_KEY = (
    rf"""(?:\.[ \t]*(?:[\w-]++|"(?>(?:[^"\\\n]|\\.)*)"|'[^'\n]*')[ \t]*){{{_DEPTH_AT_MOST}}}"""
)


class Rule(NamedTuple):
    """What a setting accepts, in words and as a check."""

    expected: str
    is_valid: Callable[[Any], bool]


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) and item.strip() for item in value)


def _is_command(value: object) -> bool:
    words = value if isinstance(value, list) else [None]
    return all(isinstance(word, str) and "\0" not in word for word in words) and _is_names(
        words[:1]
    )


def _is_url(value: object) -> bool:
    return isinstance(value, str) and (not value or value.startswith(("http://", "https://")))


def _is_zone(value: object) -> bool:
    if not (value and isinstance(value, str)):
        return value == ""
    from zoneinfo import ZoneInfo

    with suppress(LookupError, ValueError, OSError):
        return bool(ZoneInfo(value))
    return False


def _is_folder(value: object) -> bool:
    return isinstance(value, str) and not set("{}\0") & set(value.replace("{slug}", ""))


def _whole(least: int, most: int) -> Rule:
    return Rule(
        f"a whole number from {least} to {most}", lambda v: type(v) is int and least <= v <= most
    )


_FLAG = Rule("true or false", lambda v: isinstance(v, bool))
_ENGINES = ("", "off", "auto", "claude", "codex")
_SECTIONS = (
    *("brief", "cooldowns", "thresholds", "features", "exclude", "recall"),
    *("index", "work", "facts", "semantic", "summarizer"),
)


class Settings(NamedTuple):
    """Each setting, with its rule and its default. `brief_characters` is `brief.characters`."""

    share_worktrees: Annotated[bool, _FLAG] = True
    timezone: Annotated[str, Rule('a zone\'s name, as in "Europe/Paris"', _is_zone)] = ""
    time_format: Annotated[str, Rule('"24h" or "12h"', lambda value: value in ("24h", "12h"))] = (
        "24h"
    )
    data_dir: Annotated[str, Rule('a path, as in "~/notes/{slug}"', _is_folder)] = ""
    debug: Annotated[bool, _FLAG] = False
    brief_characters: Annotated[int, _whole(500, 9_500)] = 4_000
    brief_subagent_characters: Annotated[int, _whole(0, 9_500)] = 1_200
    cooldowns_save_seconds: Annotated[int, _whole(0, 86_400)] = 120
    cooldowns_compress_seconds: Annotated[int, _whole(0, 86_400)] = 3_600
    thresholds_min_human_messages: Annotated[int, _whole(1, 1_000)] = 3
    thresholds_delta_lines_trigger: Annotated[int, _whole(1, 100_000)] = 50
    thresholds_idle_seconds: Annotated[int, _whole(1, 604_800)] = 300
    thresholds_backfill_days: Annotated[int, _whole(0, 36_500)] = 90
    features_digest: Annotated[bool, _FLAG] = True
    features_brief: Annotated[bool, _FLAG] = True
    features_hints: Annotated[bool, _FLAG] = True
    features_summaries: Annotated[bool, _FLAG] = True
    features_hourly_compression: Annotated[bool, _FLAG] = True
    features_recovery: Annotated[bool, _FLAG] = True
    features_consolidation: Annotated[bool, _FLAG] = True
    exclude_projects: Annotated[
        tuple[str, ...], Rule('a list of names, as in ["shop"]', _is_names)
    ] = ()
    exclude_paths: Annotated[
        tuple[str, ...], Rule('a list of paths, as in ["~/private"]', _is_names)
    ] = ()
    recall_threshold: Annotated[
        float, Rule("a number above 0", lambda v: type(v) in (int, float) and v > 0)
    ] = 1.0
    recall_scope: Annotated[
        str, Rule('"all" or "project"', lambda value: value in ("all", "project"))
    ] = "all"
    index_workers: Annotated[int, _whole(0, 64)] = 0
    index_roots: Annotated[
        tuple[str, ...], Rule('a list of folders, as in ["~/code"]', _is_names)
    ] = ()
    work_folder: Annotated[
        str, Rule('a path, as in "~/org/projects"', lambda value: isinstance(value, str))
    ] = ""
    work_journal: Annotated[
        str, Rule('a path, as in "~/org/journal.org"', lambda value: isinstance(value, str))
    ] = ""
    work_claim_minutes: Annotated[
        float,
        Rule(
            "a number of minutes, up to 10080",
            lambda v: type(v) in (int, float) and 0 < v <= 10_080,
        ),
    ] = 120
    work_require_check: Annotated[bool, _FLAG] = False
    work_stalled_days: Annotated[int, _whole(1, 365)] = 3
    facts_min_count: Annotated[int, _whole(1, 100)] = 2
    facts_from_sessions: Annotated[bool, _FLAG] = False
    semantic_enabled: Annotated[bool, _FLAG] = True
    semantic_model: Annotated[
        str, Rule("a model's name or folder", lambda value: _is_names([value]))
    ] = "Xenova/all-MiniLM-L6-v2"
    semantic_reranker: Annotated[
        str, Rule('a model\'s name or folder, or ""', lambda v: isinstance(v, str))
    ] = "cross-encoder/ms-marco-MiniLM-L6-v2"
    semantic_floor: Annotated[
        float, Rule("a number between 0 and 1", lambda v: type(v) is float and 0 < v < 1)
    ] = 0.35
    summarizer_engine: Annotated[
        str, Rule('"", "off", "auto", "claude" or "codex"', lambda v: v in _ENGINES)
    ] = ""
    summarizer_model: Annotated[
        str, Rule("a model's name", lambda v: isinstance(v, str) and v[:1] != "-")
    ] = ""
    summarizer_command: Annotated[
        tuple[str, ...], Rule('a list of words, as in ["llm", "-m", "qwen"]', _is_command)
    ] = ()
    summarizer_url: Annotated[str, Rule('a URL, as in "http://localhost:11434/v1"', _is_url)] = ""
    summarizer_key_variable: Annotated[
        str,
        Rule(
            "the name of a variable, and not the key itself",
            lambda v: isinstance(v, str) and (not v or (v.isidentifier() and v.isupper())),
        ),
    ] = ""
    summarizer_timeout: Annotated[
        float,
        Rule("a number of seconds, up to 300", lambda v: type(v) in (int, float) and 0 < v <= 300),
    ] = 120
    summarizer_daily_calls: Annotated[int, _whole(0, 10_000)] = 50


def _key_of(field: str) -> str:
    """Return a field's key in `config.toml`."""
    section, _, name = field.partition("_")
    return f"{section}.{name}" if section in _SECTIONS else field


SETTING_VALIDATORS: dict[str, Rule] = {
    _key_of(field): annotation.__metadata__[0]
    for field, annotation in Settings.__annotations__.items()
}


def read_toml(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return parse_toml(decode_text(path.read_bytes(), path))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None


def parse_toml(text: str) -> dict[str, Any]:
    """Raises `ValueError`, also for nesting that tomlkit or a recursive walk could not follow."""
    import tomllib  # Kept off the hook's path for users who have no settings.

    too_deep = ValueError(f"it is nested more than {_DEPTH_AT_MOST} deep")
    # tomllib's memory grows as the square of a dotted key's length.
    if text.count(".") > 1_000 and re.search(_DEEP_KEY, text):
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    level: list[Any] = [table]
    for _ in range(_DEPTH_AT_MOST):
        inner = (one.values() if isinstance(one, dict) else one for one in level)
        level = [one for values in inner for one in values if isinstance(one, (dict, list))]
        if not level:
            return table
    raise too_deep


def load_settings(path: Path) -> Settings:
    return Settings(**validate_settings(dict(flatten_toml(read_toml(path))), path))


def find_settings_errors(path: Path) -> list[str]:
    """All of them, where loading stops at the first."""
    faults = []
    try:
        for key, value in flatten_toml(read_toml(path)):
            try:
                validate_settings({key: value}, path)
            except BadInput as error:
                faults.append(str(error))
    except (BadInput, OSError) as error:
        return [str(error)]
    return faults


def unknown_setting_message(key: str) -> str:
    from difflib import get_close_matches

    close = [one for one in SETTING_VALIDATORS if one.endswith(f".{key}")] or get_close_matches(
        key, SETTING_VALIDATORS, 1
    )
    offer = f"Did you mean {close[0]}? " if close else ""
    return f"unknown setting {key!r}. {offer}`backstory config` lists them."


def validate_settings(given: dict[str, Any], path: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in given.items():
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
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten_toml(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
