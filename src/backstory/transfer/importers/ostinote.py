"""ostinote, and the `remember` plugin before it: a folder of layers for each project."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from backstory.base.calendar import Calendar
from backstory.base.environment import Environment
from backstory.base.errors import BadInput
from backstory.base.settings import SETTING_VALIDATORS, Settings, flatten_toml
from backstory.base.times import from_milliseconds
from backstory.digest.entry import is_iso_date
from backstory.projects.checkout import is_checkout
from backstory.transfer.importers import ostinote_layers, reading, slugs
from backstory.transfer.importers.form import (
    Fact,
    Identity,
    Importer,
    Leftover,
    ModelCall,
    Position,
    Setting,
    SourceProject,
    StoreContents,
)
from backstory.transfer.importers.reading import (
    coerce_text,
    coerce_time,
    glob_files,
    read_store_file,
)

_FOLDERS = (".ostinote", ".remember")
_CONFIG, _IDENTITY, _CORE = "config.json", "identity.md", "core-memories.md"
# These alone are taken: nothing that names a model, a command or a folder.
_SETTINGS = (
    *("timezone", "time_format", "share_worktrees", "debug"),
    *("cooldowns.save_seconds", "cooldowns.compress_seconds"),
    *("thresholds.min_human_messages", "thresholds.delta_lines_trigger"),
    *("features.hourly_compression", "features.recovery", "features.consolidation"),
)
_OLD_NAMES = {
    "cooldowns.ndc_seconds": "cooldowns.compress_seconds",
    "features.ndc_compression": "features.hourly_compression",
}
_CALL = re.compile(
    r"(?m)^(\d\d):(\d\d):(\d\d) .*?tokens: (\d{1,12})\+(\d{1,12})cache→(\d{1,12})out"
    r"(?: \(\$(\d+(?:\.\d+)?)\))?"
)


def read_ostinote_store(path: Path, environment: Environment) -> StoreContents:
    """The path is the user's folder, one project's, or a repository that has one in it."""
    found, home = StoreContents(), environment.home.resolve()
    inside = [path / name for name in _FOLDERS if (path / name).is_dir()]
    for root in map(Path.resolve, inside or [path]):
        is_in_project = root.name in _FOLDERS and root.parent != home
        is_of_project = (is_in_project and is_checkout(root.parent)) or _has_layers(root)
        config = _config(root, found)
        zone = coerce_text(config.get("timezone"))
        calendar = Calendar(
            Settings(timezone=zone if SETTING_VALIDATORS["timezone"].is_valid(zone) else "")
        )
        below = [*reading.list_subfolders(root / "projects"), *reading.list_subfolders(root)]
        folders = [one for one in (root, *below) if _has_layers(one)]
        folders += [] if is_of_project else _chosen_folders(config, environment, folders)
        for folder in folders:
            within = root if folder.is_relative_to(root) else folder
            _project(folder, within, home, calendar, found)
        owner = (
            slugs.project_from_folder(str(root.parent)) if is_in_project and is_of_project else None
        )
        _settings(config, owner, found, may_apply=not is_of_project)
    return found


def _has_layers(folder: Path) -> bool:
    names = (one.name for one in glob_files(folder, "*.md"))
    return any(
        one in (_IDENTITY, _CORE, "remember.md") or ostinote_layers.is_ostinote_layer(one)
        for one in names
    )


def _config(root: Path, found: StoreContents) -> dict[str, Any]:
    for file in glob_files(root, _CONFIG):
        with found.collect_errors(file):
            return dict(flatten_toml(reading.parse_json_object(read_store_file(file, root))))
    return {}


def _chosen_folders(
    config: dict[str, Any], environment: Environment, known: list[Path]
) -> list[Path]:
    chosen = environment.expand_user(coerce_text(config.get("data_dir")))
    if not chosen.is_absolute():
        return []
    pattern = re.sub(r"[*?[]", r"[\g<0>]", str(chosen.relative_to(chosen.anchor)))
    folders = Path(chosen.anchor).glob(pattern.replace("{slug}", "*") or "*")
    return [one for one in map(Path.resolve, folders) if _has_layers(one) and one not in known]


def _settings(
    config: dict[str, Any], project: SourceProject | None, found: StoreContents, *, may_apply: bool
) -> None:
    """One project's settings are not the user's, and may have come with a clone."""
    rest = {}
    for key, value in config.items():
        name = key if _OLD_NAMES.get(key) in config else _OLD_NAMES.get(key, key)
        if may_apply and name in _SETTINGS and SETTING_VALIDATORS[name].is_valid(value):
            found.items.append(Setting(name, value))
        else:
            rest[key] = (
                shlex.join(reading.coerce_strings(value)) if isinstance(value, list) else value
            )
    if text := reading.format_key_values(rest):
        key = f"{slugs.path_to_slug(project.folder) if project else ''}/{_CONFIG}"
        found.items.append(Leftover(key, project, f"settings {', '.join(rest)}", text))
    if any(key.startswith("summarizer.") for key in rest):
        found.warnings.append(
            "Its summarizer is not taken over. `backstory config set summarizer.engine auto` "
            "lets a model write the digest."
        )


def _project(
    folder: Path, within: Path, home: Path, calendar: Calendar, found: StoreContents
) -> None:
    sessions = []
    for file in glob_files(folder, "state/sessions/*.json"):
        with found.collect_errors(file):
            sessions.append(reading.parse_json_object(read_store_file(file, within)))
    if folder.name in _FOLDERS and folder.parent != home:
        name, project = (
            slugs.path_to_slug(folder.parent),
            slugs.project_from_folder(str(folder.parent)),
        )
    else:
        worked_in = filter(None, (coerce_text(one.get("cwd")) for one in sessions))
        name, project = folder.name, slugs.project_from_slug(folder.name, worked_in)
    layers: dict[Path, str] = {}
    for file in glob_files(folder, "*.md"):
        with found.collect_errors(file):
            key, text = f"{name}/{file.name}", read_store_file(file, within)
            if ostinote_layers.is_ostinote_layer(file.name):
                layers[file] = text
            elif file.name == _CORE:
                found.items += _core_memories(text, key, project)
            elif file.name == _IDENTITY and text.strip():
                found.items.append(Identity(key, project, text))
            elif reading.has_prose(text):
                found.items.append(
                    Leftover(key, project, file.name, text, reading.modified_time(file))
                )
    saved = max(
        filter(None, (coerce_time(one.get("last_save_ts")) for one in sessions)), default=None
    )
    found.items += ostinote_layers.read_ostinote_layers(layers, name, project, calendar, saved)
    found.items += filter(None, map(_position, sessions))
    for file in glob_files(folder, "logs/memory-*.log"):
        with found.collect_errors(file):
            day = file.stem.removeprefix("memory-")
            found.items += (
                _calls(read_store_file(file, within), name, day, calendar)
                if is_iso_date(day)
                else ()
            )


def _core_memories(text: str, key: str, project: SourceProject) -> Iterator[Fact]:
    for entry in reading.split_bullets(re.sub(r"(?m)^#+ .*", "", text)):
        dated = re.match(r"(?s)[*\[]*(\d{4}-\d\d-\d\d)[*\]]* *[:—–-][* ]*(.+)", entry)
        time = coerce_time(dated[1]) if dated else None
        said = dated[2] if dated and time else entry
        yield Fact(f"{key}/{said}", project, {"description": said, "pinned": True}, time=time)


def _position(session: dict[str, Any]) -> Position | None:
    agent, id, count = (
        coerce_text(session.get("agent")),
        coerce_text(session.get("session_id")),
        session.get("line"),
    )
    if not (agent and id and type(count) is int and 0 < count < 2**31):
        return None
    time = _time_of_line(Path(coerce_text(session.get("transcript_path"))), count)
    time = time or coerce_time(session.get("last_save_ts"))
    ref = f"{'claude-code' if agent == 'claude' else agent}:{id}"
    return Position(f"{ref}/{count}", ref, time) if time else None


def _time_of_line(transcript: Path, count: int) -> datetime | None:
    """Of the last one among the first `count` that has a time."""
    last = None
    with suppress(OSError, ValueError):
        if transcript.suffix == ".jsonl" and transcript.is_file():
            with transcript.open(encoding="utf-8", errors="replace", newline="\n") as lines:
                for text in islice(lines, count):
                    with suppress(BadInput, ValueError):
                        stamp = coerce_text(reading.parse_json_object(text).get("timestamp"))
                        last = datetime.fromisoformat(stamp).astimezone()
    return last


def _calls(text: str, name: str, day: str, calendar: Calendar) -> Iterator[ModelCall]:
    for number, call in enumerate(_CALL.finditer(text)):
        hour, minute, second, fresh, cached, out = map(int, call.groups()[:6])
        time = from_milliseconds(calendar.timestamp_at(day, hour % 24, minute % 60) + second * 1000)
        yield ModelCall(f"{name}/{day}/{number}", time, fresh + cached, out, float(call[7] or 0))


def _usual_places(environment: Environment, near: Sequence[Path]) -> list[Path]:
    return [one / name for one in (environment.home, *near) for name in _FOLDERS]


OSTINOTE_IMPORTER = Importer(
    read_ostinote_store, _usual_places, "a folder like ~/.ostinote or a project's .remember"
)
