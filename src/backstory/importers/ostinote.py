"""Read a store of ostinote, or of the `remember` plugin before it.

Each project has a folder of layers: `now.md`, a file for each day, and summaries of older days.
They become entries of the digest. A model wrote them, so their format varies.
"""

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
from backstory.core.time import Calendar, aware_or_now, from_milliseconds, to_local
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

_STORE_FOLDERS = (".ostinote", ".remember")
_CONFIG_FILE = "config.json"
_IDENTITY_FILE = "identity.md"
_CORE_MEMORIES_FILE = "core-memories.md"
_NOW_FILE = "now.md"
_DAY_FILE = re.compile(r"today-(\d{4}-\d\d-\d\d)(?:\.done)?(?:[.-][\w.-]+)?\.md")
_SUMMARY_FILE = re.compile(r"(?:recent|archive)(?:-[\d-]+)?\.md")
_CLOCK = r"(\d\d?):(\d\d)(?: ?([AaPp])[Mm])?"
_ENTRY_HEADING = re.compile(rf"(?P<times>{_CLOCK}(?: *[-–—] *{_CLOCK})?) *(?:\| *(?P<branch>.*))?")
_SUMMARY_HEADING = re.compile(r"(?i)(?P<week>week of +)?(?P<day>\d{4}-\d\d-\d\d)")
# Sessions that end together are saved a little out of order.
_MAX_MINUTES_OUT_OF_ORDER = 60
# Only these are imported: nothing that names a model, a command or a folder.
_IMPORTED_SETTINGS = (
    "timezone",
    "time_format",
    "share_worktrees",
    "debug",
    "cooldowns.save_seconds",
    "cooldowns.compress_seconds",
    "thresholds.min_human_messages",
    "thresholds.delta_lines_trigger",
    "features.hourly_compression",
    "features.recovery",
    "features.consolidation",
)
_RENAMED_SETTINGS = {
    "cooldowns.ndc_seconds": "cooldowns.compress_seconds",
    "features.ndc_compression": "features.hourly_compression",
}
_LOGGED_CALL = re.compile(
    r"(?m)^(\d\d):(\d\d):(\d\d) .*?tokens: (\d{1,12})\+(\d{1,12})cache→(\d{1,12})out"
    r"(?: \(\$(\d+(?:\.\d+)?)\))?"
)


def read_ostinote_store(path: Path, environment: Environment) -> StoreContents:
    """Read the user's store, one project's folder of it, or the store inside a repository."""
    contents = StoreContents()
    home = environment.home.resolve()
    stores_inside = [path / name for name in _STORE_FOLDERS if (path / name).is_dir()]
    for root in map(Path.resolve, stores_inside or [path]):
        is_in_project = root.name in _STORE_FOLDERS and root.parent != home
        is_one_project = (is_in_project and is_checkout(root.parent)) or _has_memory_files(root)
        config = _read_config(root, contents)
        zone = coerce_text(config.get("timezone"))
        if not SETTING_VALIDATORS["timezone"].is_valid(zone):
            zone = ""
        calendar = Calendar(Settings(timezone=zone))
        candidates = [root, *list_subfolders(root / "projects"), *list_subfolders(root)]
        folders = list(filter(_has_memory_files, candidates))
        if not is_one_project:
            folders += _find_data_dirs(config, environment, folders)
        for folder in folders:
            within = root if folder.is_relative_to(root) else folder
            _read_project(folder, within, home, calendar, contents)
        owner = project_from_folder(str(root.parent)) if is_in_project and is_one_project else None
        _add_settings(config, owner, contents, may_apply=not is_one_project)
    return contents


def _has_memory_files(folder: Path) -> bool:
    """Return whether the folder has a layer, an identity or another of a project's files."""
    others = (_IDENTITY_FILE, _CORE_MEMORIES_FILE, "remember.md")
    return any(file.name in others or _is_layer(file.name) for file in glob_files(folder, "*.md"))


def _is_layer(filename: str) -> bool:
    """Return whether a filename is `now.md`, a day's file or a file of summaries."""
    return filename == _NOW_FILE or bool(_parse_day(filename) or _SUMMARY_FILE.fullmatch(filename))


def _parse_day(filename: str) -> str:
    """Return the date in a filename like `today-2025-01-31.md`, or "" for any other."""
    match = _DAY_FILE.fullmatch(filename)
    return match[1] if match and is_iso_date(match[1]) else ""


def _read_config(root: Path, contents: StoreContents) -> dict[str, Any]:
    """Return the store's settings by dotted key, or none if they are missing or unreadable."""
    for file in glob_files(root, _CONFIG_FILE):
        with contents.collect_errors(file):
            return dict(flatten_toml(parse_json_object(read_store_file(file, root))))
    return {}


def _find_data_dirs(
    config: dict[str, Any], environment: Environment, known_folders: list[Path]
) -> list[Path]:
    """Return any further project folders that match the config's `data_dir`, if it is absolute."""
    data_dir = environment.expand_user(coerce_text(config.get("data_dir")))
    if not data_dir.is_absolute():
        return []
    escaped = re.sub(r"[*?[]", r"[\g<0>]", str(data_dir.relative_to(data_dir.anchor)))
    folders = map(Path.resolve, Path(data_dir.anchor).glob(escaped.replace("{slug}", "*") or "*"))
    return [folder for folder in filter(_has_memory_files, folders) if folder not in known_folders]


def _add_settings(
    config: dict[str, Any],
    project: SourceProject | None,
    contents: StoreContents,
    *,
    may_apply: bool,
) -> None:
    """Add the importable settings to `contents` if `may_apply`, and all the others as text.

    One project's settings may not apply: they are not the user's, and may have come with a clone.
    """
    rest = {}
    for key, value in config.items():
        name = _RENAMED_SETTINGS.get(key, key)
        if name in config:  # The new name wins over the old one.
            name = key
        if may_apply and name in _IMPORTED_SETTINGS and SETTING_VALIDATORS[name].is_valid(value):
            contents.items.append(Setting(name, value))
        else:
            rest[key] = shlex.join(coerce_strings(value)) if isinstance(value, list) else value
    if text := format_key_values(rest):
        key = f"{path_to_slug(project.folder) if project else ''}/{_CONFIG_FILE}"
        contents.items.append(Leftover(key, project, f"settings {', '.join(rest)}", text))
    if any(key.startswith("summarizer.") for key in rest):
        contents.warnings.append(
            "Its summarizer is not taken over. `backstory config set summarizer.engine auto` "
            "lets a model write the digest."
        )


def _read_project(
    folder: Path, within: Path, home: Path, calendar: Calendar, contents: StoreContents
) -> None:
    """Add one project's memories, digest, session positions and model calls to `contents`."""
    sessions = []
    for file in glob_files(folder, "state/sessions/*.json"):
        with contents.collect_errors(file):
            sessions.append(parse_json_object(read_store_file(file, within)))
    if folder.name in _STORE_FOLDERS and folder.parent != home:
        slug = path_to_slug(folder.parent)
        project = project_from_folder(str(folder.parent))
    else:
        slug = folder.name
        session_folders = (coerce_text(session.get("cwd")) for session in sessions)
        project = project_from_slug(slug, filter(None, session_folders))
    layers: dict[Path, str] = {}
    for file in glob_files(folder, "*.md"):
        with contents.collect_errors(file):
            key = f"{slug}/{file.name}"
            text = read_store_file(file, within)
            if _is_layer(file.name):
                layers[file] = text
            elif file.name == _CORE_MEMORIES_FILE:
                contents.items += _parse_core_memories(text, key, project)
            elif file.name == _IDENTITY_FILE and text.strip():
                contents.items.append(Identity(key, project, text))
            elif has_prose(text):
                contents.items.append(Leftover(key, project, file.name, text, modified_time(file)))
    save_times = (coerce_time(session.get("last_save_ts")) for session in sessions)
    last_saved = max(filter(None, save_times), default=None)
    contents.items += _parse_layers(layers, slug, project, calendar, last_saved)
    contents.items += filter(None, map(_read_position, sessions))
    for file in glob_files(folder, "logs/memory-*.log"):
        with contents.collect_errors(file):
            day = file.stem.removeprefix("memory-")
            if is_iso_date(day):
                contents.items += _parse_calls(read_store_file(file, within), slug, day, calendar)


def _parse_layers(
    layers: Mapping[Path, str],
    slug: str,
    project: SourceProject,
    calendar: Calendar,
    last_saved: datetime | None,
) -> Iterator[ImportItem]:
    """Yield the digest entries in the days' files and `now.md`, and then the summaries."""
    entries: list[DigestEntry] = []
    for file in sorted(layers, key=lambda path: (path.name == _NOW_FILE, path.name)):
        if day := _parse_day(file.name):
            entries += _parse_entries(layers[file], project, day)
        elif file.name == _NOW_FILE:
            saved = calendar.to_local(last_saved or aware_or_now(modified_time(file)))
            entries += _infer_days(list(_parse_entries(layers[file], project, day="")), saved)
    key_counts = Counter[str]()
    for entry in entries:
        # An entry moves from file to file, so its key has no day.
        key = f"{slug}/{entry.times}/{entry.branch}/{entry.text}"
        key_counts[key] += 1
        yield entry._replace(key=f"{key}/{key_counts[key]}")
    days_with_entries = {entry.day for entry in entries}
    for file, text in layers.items():
        if _SUMMARY_FILE.fullmatch(file.name):
            yield from _parse_summaries(file, text, slug, project, days_with_entries)


def _parse_entries(layer: str, project: SourceProject, day: str) -> Iterator[DigestEntry]:
    """Yield a digest entry, with no key yet, for each section such as `## 14:30 | main`."""
    blank = DigestEntry(key="", project=project, day=day, text="")
    for heading, text in split_sections(layer):
        if not heading:
            text = strip_title(text)
        match = _ENTRY_HEADING.fullmatch(heading)
        if match and text:
            times = "–".join(
                f"{hour}:{minute} {am_pm.upper()}M" if am_pm else f"{hour}:{minute}"
                for hour, minute, am_pm in re.findall(_CLOCK, match["times"])
            )
            branch = (match["branch"] or "").strip()
            yield blank._replace(
                text=text, times=times, branch="" if branch == "unknown" else branch
            )
        elif text:
            yield blank._replace(text=text, topic=heading)
        elif heading and not match:
            yield blank._replace(text=heading)


def _infer_days(entries: list[DigestEntry], saved: datetime) -> list[DigestEntry]:
    """Return the entries of `now.md`, which have only times, with their days filled in.

    Going backwards from the last save, a later time of day means the day before.
    """
    day = saved.date().isoformat()
    following_minutes = saved.hour * 60 + saved.minute
    dated = []
    for entry in reversed(entries):
        if clock := re.match(_CLOCK, entry.times):
            hour = int(clock[1])
            if am_pm := clock[3]:
                hour = hour % 12 + (12 if am_pm == "P" else 0)
            minutes = hour * 60 + int(clock[2])
            if minutes > following_minutes + _MAX_MINUTES_OUT_OF_ORDER:
                day = subtract_days(day, 1)
            following_minutes = minutes
        dated.append(entry._replace(day=day))
    return dated[::-1]


def _parse_summaries(
    file: Path, text: str, slug: str, project: SourceProject, days_with_entries: set[str]
) -> Iterator[ImportItem]:
    """Yield a digest entry for each summary of a day or a week, and the rest as one leftover.

    A summary of days whose own entries are imported too is a leftover, so that no brief has both.
    """
    rest = []
    for heading, summary in split_sections(text):
        if not heading:
            summary = strip_title(summary)
        if not summary:
            continue
        period = _SUMMARY_HEADING.match(heading)
        if period and is_iso_date(period["day"]):
            day = period["day"]
            length = 7 if period["week"] else 1
            if days_with_entries.isdisjoint([subtract_days(day, -n) for n in range(length)]):
                topic = "" if heading == day else heading
                yield DigestEntry(f"{slug}/{heading}/{summary}", project, day, summary, topic=topic)
                continue
        rest.append(f"{heading}: {summary}" if heading else summary)
    if rest:
        key = f"{slug}/{file.name}"
        title = f"the summaries in {file.name}"
        yield Leftover(key, project, title, "\n\n".join(rest), time=modified_time(file))


def _parse_core_memories(text: str, file_key: str, project: SourceProject) -> Iterator[Fact]:
    """Yield a pinned fact for each bullet or paragraph, dated if it starts with a date."""
    for entry in split_bullets(re.sub(r"(?m)^#+ .*", "", text)):
        dated = re.match(r"(?s)[*\[]*(\d{4}-\d\d-\d\d)[*\]]* *[:—–-][* ]*(.+)", entry)
        time = coerce_time(dated[1]) if dated else None
        description = dated[2] if dated and time else entry
        values = {"description": description, "pinned": True}
        yield Fact(f"{file_key}/{description}", project, values, time=time)


def _read_position(session: dict[str, Any]) -> Position | None:
    """Return how far ostinote had summarized a session, if its saved state tells."""
    agent = coerce_text(session.get("agent"))
    session_id = coerce_text(session.get("session_id"))
    line_count = session.get("line")
    if not (agent and session_id and type(line_count) is int and 0 < line_count < 2**31):
        return None
    transcript = Path(coerce_text(session.get("transcript_path")))
    time = _find_last_timestamp(transcript, line_count) or coerce_time(session.get("last_save_ts"))
    ref = f"{'claude-code' if agent == 'claude' else agent}:{session_id}"
    return Position(f"{ref}/{line_count}", ref, time) if time else None


def _find_last_timestamp(transcript: Path, line_count: int) -> datetime | None:
    """Return the last timestamp in the first `line_count` lines of a transcript, if it has one."""
    last = None
    with suppress(OSError, ValueError):
        if transcript.suffix == ".jsonl" and transcript.is_file():
            with transcript.open(encoding="utf-8", errors="replace", newline="\n") as lines:
                for line in islice(lines, line_count):
                    with suppress(BadInput, ValueError):
                        timestamp = coerce_text(parse_json_object(line).get("timestamp"))
                        last = to_local(datetime.fromisoformat(timestamp))
    return last


def _parse_calls(log: str, slug: str, day: str, calendar: Calendar) -> Iterator[ModelCall]:
    """Yield the model calls in one day's log. Cached tokens count as input."""
    for number, call in enumerate(_LOGGED_CALL.finditer(log)):
        hour, minute, second, uncached, cached, output = map(int, call.groups()[:6])
        time = from_milliseconds(calendar.timestamp_at(day, hour % 24, minute % 60) + second * 1000)
        key = f"{slug}/{day}/{number}"
        yield ModelCall(key, time, uncached + cached, output, cost=float(call[7] or 0))


def _list_default_paths(environment: Environment, project_folders: Sequence[Path]) -> list[Path]:
    """List where a store may be: in the home folder or in a project's."""
    parents = (environment.home, *project_folders)
    return [parent / name for parent in parents for name in _STORE_FOLDERS]


OSTINOTE_IMPORTER = Importer(
    read_ostinote_store, _list_default_paths, "a folder like ~/.ostinote or a project's .remember"
)
