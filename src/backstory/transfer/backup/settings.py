"""Which of a backup's settings come in. None replaces one, spends money or chooses a path."""

from pathlib import Path
from typing import Any, NamedTuple

from backstory.base import records
from backstory.base.environment import Environment
from backstory.base.errors import BadInput
from backstory.base.redaction.texts import redact
from backstory.base.settings import Settings, flatten_toml, read_toml, validate_settings
from backstory.transfer.backup.archive import BackupManifest

_PATHS = ("work.folder", "work.journal", "data_dir")
_MODELS = ("summarizer.", "semantic.model", "semantic.floor")
_SWITCHES_OF_MODELS = ("facts.from_sessions", "features.summaries", "semantic.enabled")
_EXCLUSIONS = ("exclude.projects", "exclude.paths")
_UNFINISHED = "restoring.json"


class SettingsChoice(NamedTuple):
    accepted: dict[str, Any]
    rejected: dict[str, str]
    """Each key with the reason."""
    merge_settings: Settings
    """With our exclusions and those of theirs that are left, so what they hid stays out."""


def save_pending_settings(
    environment: Environment, manifest: BackupManifest, keys: list[str]
) -> None:
    """Until the sessions are in, these keys count as the backup's, and not as set here.

    So a second run also holds what its exclusions hide, as the other machine does.
    """
    path = environment.state_dir / _UNFINISHED
    noted = records.read_json_state(path) | {manifest.id: keys}
    if noted := {id: some for id, some in noted.items() if some}:
        records.write_json_state(path, noted)
    else:
        path.unlink(missing_ok=True)


def choose_backup_settings(
    theirs: Path, manifest: BackupManifest, environment: Environment
) -> SettingsChoice:
    here, their_home = environment.config_file, manifest.home
    ours = dict(flatten_toml(read_toml(here)))
    unfinished = records.read_json_state(environment.state_dir / _UNFINISHED).get(manifest.id)
    taken, left, stricter = {}, {}, {}
    try:
        given = dict(flatten_toml(read_toml(theirs)))
    except BadInput:
        given, left = {}, {theirs.name: "it is not valid TOML"}
    for key, value in given.items():
        if not _is_valid(key, value):
            left[redact(key)] = "this release cannot use it"
            continue
        if key == "exclude.paths" and their_home != str(environment.home):
            # Its sessions name the other home.
            value = [*value, *(their_home + one[1:] for one in value if one[:2] in ("~", "~/"))]
        if ours.get(key) == value:
            if not (isinstance(unfinished, list) and key in unfinished):
                continue
            del ours[key]
        if reason := "it is set here" if key in ours else _objection(key, value):
            left[key] = reason
            if key in _EXCLUSIONS:
                stricter[key] = [*ours.get(key, ()), *value]
        else:
            taken[key] = value
    usable = {key: value for key, value in taken.items() if key not in _EXCLUSIONS}
    return SettingsChoice(
        taken, left, Settings(**validate_settings(ours | usable | stricter, here))
    )


def _is_valid(key: str, value: object) -> bool:
    try:
        return bool(validate_settings({key: value}, Path()))
    except BadInput:
        return False


def _objection(key: str, value: object) -> str:
    is_on = key in _SWITCHES_OF_MODELS and value
    if is_on or (key.startswith(_MODELS) and (key, value) != ("summarizer.engine", "off")):
        return "it is for a model or a command"
    if key in _PATHS:
        return "it is a path on the other machine"
    texts = value if isinstance(value, list) else [str(value)]
    return "it seems to hold a secret" if any(redact(one) != one for one in texts) else ""
