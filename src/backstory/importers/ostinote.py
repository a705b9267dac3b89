"""ostinote, and the `remember` plugin before it: a folder of layers for each project."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from backstory.core.errors import BadInput
from backstory.core.paths import Environment
from backstory.core.settings import SETTING_VALIDATORS, Settings, flatten_toml
from backstory.core.time import Calendar, aware_or_now, from_milliseconds
from backstory.digest.entries import is_iso_date, subtract_days
from backstory.importers.files import (
    coerce_strings,
    coerce_text,
    coerce_time,
    format_key_values,
    glob_files,
    has_prose,
    list_subfolders,
    modified_time,
    parse_json_object,
    path_to_slug,
    project_from_folder,
    project_from_slug,
    read_store_file,
    split_bullets,
    split_sections,
    strip_title,
)
from backstory.importers.records import (
    DigestEntry,
    Fact,
    Identity,
    Importer,
    ImportItem,
    Leftover,
    ModelCall,
    Position,
    Setting,
    SourceProject,
    StoreContents,
)
from backstory.projects.checkout import is_checkout

# ostinote's layers as entries of the digest. A model wrote them, so their shapes stray.


_NOW = "now.md"
_DAY_FILE = re.compile(r"today-(\d{4}-\d\d-\d\d)(?:\.done)?(?:[.-][\w.-]+)?\.md")
_SUMMARIES = re.compile(r"(?:recent|archive)(?:-[\d-]+)?\.md")
_CLOCK = r"(\d\d?):(\d\d)(?: ?([AaPp])[Mm])?"
_HEADING = re.compile(rf"(?P<times>{_CLOCK}(?: *[-–—] *{_CLOCK})?) *(?:\| *(?P<branch>.*))?")
_PERIOD = re.compile(r"(?i)(week of +)?(\d{4}-\d\d-\d\d)")


def _day_of(name: str) -> str:
    return found[1] if (found := _DAY_FILE.fullmatch(name)) and is_iso_date(found[1]) else ""


def is_ostinote_layer(name: str) -> bool:
    return name == _NOW or bool(_day_of(name) or _SUMMARIES.fullmatch(name))


def read_ostinote_layers(
    layers: Mapping[Path, str],
    name: str,
    project: SourceProject,
    calendar: Calendar,
    last_saved: datetime | None,
) -> Iterator[ImportItem]:
    entries: list[DigestEntry] = []
    for file in sorted(layers, key=lambda one: (one.name == _NOW, one.name)):
        if day := _day_of(file.name):
            entries += _entries(layers[file], project, day)
        elif file.name == _NOW:
            saved = calendar.to_local(last_saved or aware_or_now(modified_time(file)))
            entries += _dated(list(_entries(layers[file], project, "")), saved)
    seen = Counter[str]()
    for entry in entries:  # An entry moves from file to file, and so its key has no day.
        seen[key := f"{name}/{entry.times}/{entry.branch}/{entry.text}"] += 1
        yield entry._replace(key=f"{key}/{seen[key]}")
    days = {one.day for one in entries}
    for file, text in layers.items():
        if _SUMMARIES.fullmatch(file.name):
            yield from _summaries(file, text, name, project, days)


def _entries(text: str, project: SourceProject, day: str) -> Iterator[DigestEntry]:
    for heading, said in split_sections(text):
        if not heading:
            said = strip_title(said)
        if not (parts := _HEADING.fullmatch(heading)):
            if said or heading:
                yield DigestEntry("", project, day, said or heading, topic=said and heading)
        elif said:
            branch = (parts["branch"] or "").strip()
            times = "–".join(
                f"{hour}:{minute}{half and f' {half.upper()}M'}"
                for hour, minute, half in re.findall(_CLOCK, parts["times"])
            )
            yield DigestEntry("", project, day, said, times, branch * (branch != "unknown"))


def _dated(entries: list[DigestEntry], saved: datetime) -> list[DigestEntry]:
    """`now.md` has no dates. Going back from the last save, a later time is the day before."""
    day, following, dated = saved.date().isoformat(), saved.hour * 60 + saved.minute, []
    for entry in reversed(entries):
        if clock := re.match(_CLOCK, entry.times):
            hour = int(clock[1]) % 12 + 12 * (clock[3] == "P") if clock[3] else int(clock[1])
            minutes = hour * 60 + int(clock[2])
            # Sessions that end together are saved a little out of order.
            day, following = subtract_days(day, minutes > following + 60), minutes
        dated.append(entry._replace(day=day))
    return dated[::-1]


def _summaries(
    file: Path, text: str, name: str, project: SourceProject, days: set[str]
) -> Iterator[ImportItem]:
    """A summary of days whose own entries come too is kept apart, so that no brief has both."""
    rest = []
    for heading, said in split_sections(text):
        period = _PERIOD.match(heading)
        if not (said := said if heading else strip_title(said)):
            continue
        if period and is_iso_date(day := period[2]):
            covered = {subtract_days(day, -count) for count in range(7 if period[1] else 1)}
            if not covered & days:
                key = f"{name}/{heading}/{said}"
                yield DigestEntry(key, project, day, said, topic=heading * (heading != day))
                continue
        rest.append(f"{heading}: {said}" if heading else said)
    if rest:
        title = f"the summaries in {file.name}"
        yield Leftover(
            f"{name}/{file.name}", project, title, "\n\n".join(rest), modified_time(file)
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
        below = [*list_subfolders(root / "projects"), *list_subfolders(root)]
        folders = [one for one in (root, *below) if _has_layers(one)]
        folders += [] if is_of_project else _chosen_folders(config, environment, folders)
        for folder in folders:
            within = root if folder.is_relative_to(root) else folder
            _project(folder, within, home, calendar, found)
        owner = project_from_folder(str(root.parent)) if is_in_project and is_of_project else None
        _settings(config, owner, found, may_apply=not is_of_project)
    return found


def _has_layers(folder: Path) -> bool:
    names = (one.name for one in glob_files(folder, "*.md"))
    return any(one in (_IDENTITY, _CORE, "remember.md") or is_ostinote_layer(one) for one in names)


def _config(root: Path, found: StoreContents) -> dict[str, Any]:
    for file in glob_files(root, _CONFIG):
        with found.collect_errors(file):
            return dict(flatten_toml(parse_json_object(read_store_file(file, root))))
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
            rest[key] = shlex.join(coerce_strings(value)) if isinstance(value, list) else value
    if text := format_key_values(rest):
        key = f"{path_to_slug(project.folder) if project else ''}/{_CONFIG}"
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
            sessions.append(parse_json_object(read_store_file(file, within)))
    if folder.name in _FOLDERS and folder.parent != home:
        name, project = (
            path_to_slug(folder.parent),
            project_from_folder(str(folder.parent)),
        )
    else:
        worked_in = filter(None, (coerce_text(one.get("cwd")) for one in sessions))
        name, project = folder.name, project_from_slug(folder.name, worked_in)
    layers: dict[Path, str] = {}
    for file in glob_files(folder, "*.md"):
        with found.collect_errors(file):
            key, text = f"{name}/{file.name}", read_store_file(file, within)
            if is_ostinote_layer(file.name):
                layers[file] = text
            elif file.name == _CORE:
                found.items += _core_memories(text, key, project)
            elif file.name == _IDENTITY and text.strip():
                found.items.append(Identity(key, project, text))
            elif has_prose(text):
                found.items.append(Leftover(key, project, file.name, text, modified_time(file)))
    saved = max(
        filter(None, (coerce_time(one.get("last_save_ts")) for one in sessions)), default=None
    )
    found.items += read_ostinote_layers(layers, name, project, calendar, saved)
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
    for entry in split_bullets(re.sub(r"(?m)^#+ .*", "", text)):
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
                        stamp = coerce_text(parse_json_object(text).get("timestamp"))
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
