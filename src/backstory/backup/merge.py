"""The parts of `state/` that mean something on another machine. The caller holds the memory lock.

Trust, selections, the switch and injections belong to one machine.
"""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from backstory.backup.archive import BackupManifest
from backstory.core.errors import BadInput
from backstory.core.files import write_atomically
from backstory.core.paths import Environment
from backstory.core.settings import Settings, flatten_toml, read_toml, validate_settings
from backstory.digest.entries import NOW_FILE, SUMMARY, DigestEntry, parse_file_day
from backstory.digest.files import DigestEditor
from backstory.facts.evidence import ObservationStore, ReviewQueue
from backstory.facts.scopes import project_scope
from backstory.facts.tombstones import Tombstones
from backstory.llm.ledger import LEDGER_FILE, RUNNING, CallLedger
from backstory.projects.model import ProjectConfig, load_project_configs
from backstory.redaction.user_text import redact
from backstory.store.digest_positions import DigestPositions
from backstory.store.state import read_json_state, write_json_state
from backstory.sync.apply import replace_project_ids

_PLACES = "project-places.json"
_TABLES = ("claims.json", "suggested.json", "noticed.json")
_AS_THEY_ARE = ("uses", "speakers/*", "imported/*.json")


def portable_state_files(state: Path) -> Iterator[Path]:
    for pattern in (*_TABLES, *_AS_THEY_ARE, _PLACES, "evidence.jsonl", "review.json", LEDGER_FILE):
        yield from filter(Path.is_file, state.glob(pattern))


def merge_state(theirs: Path, their_home: str, environment: Environment) -> None:
    """Where both have a value, ours stays. `memory/` must have both sides' tombstones by now."""
    ours, projects = environment.state_dir, load_project_configs(environment)
    in_use = {one.id for one in projects}
    replace_project_ids(
        theirs, {old: one.id for one in projects for old in set(one.former_ids) - in_use}
    )
    for name in _TABLES:
        _add(ours / name, read_json_state(theirs / name))
    _add(ours / _PLACES, _at_home(read_json_state(theirs / _PLACES), their_home, environment))
    for path in (one for pattern in _AS_THEY_ARE for one in theirs.glob(pattern)):
        if path.is_file() and not (target := ours / path.relative_to(theirs)).exists():
            write_atomically(target, path.read_bytes())
    if calls := [one for one in CallLedger(theirs).read_calls() if one.outcome != RUNNING]:
        CallLedger(ours).import_calls(calls)
    _merge_doubts(theirs, ours, Tombstones(environment.memory_dir), projects)


def _add(path: Path, table: dict[str, Any]) -> None:
    if table.keys() - (held := read_json_state(path)).keys():
        write_json_state(path, table | held)


def _at_home(table: dict[str, Any], their_home: str, environment: Environment) -> dict[str, Any]:
    """A project in `~/notes` there is also looked for in `~/notes` here, unless ours is."""
    home, taken = os.path.realpath(environment.home), set()
    for seen in read_json_state(environment.state_dir / _PLACES).values():
        with suppress(TypeError, LookupError):
            taken |= {place["cwd"] for place in seen["places"]}

    def moved(value: object) -> object:
        is_inside = isinstance(value, str) and value.startswith(their_home + os.sep)
        return home + str(value).removeprefix(their_home) if is_inside else value

    for seen in table.values():
        with suppress(TypeError, LookupError, AttributeError):
            for place in list(seen["places"]):
                here = {key: moved(value) for key, value in place.items()}
                if here not in seen["places"] and here["cwd"] not in taken:
                    seen["places"].append(here)
    return table


def _merge_doubts(
    theirs: Path, ours: Path, buried: Tombstones, projects: list[ProjectConfig]
) -> None:
    former = {project_scope(one.id): [*map(project_scope, one.former_ids)] for one in projects}

    def is_purged(key: str, description: str, *slugs: str) -> bool:
        return buried.matches([key, *former.get(key, ())], description, *slugs)

    evidence = ObservationStore(ours)
    both = {one.id: one for one in (*evidence.observations, *ObservationStore(theirs).observations)}
    kept = [one for one in both.values() if not is_purged(one.scope, one.description, one.slug)]
    if kept != evidence.observations:
        evidence.observations = sorted(kept, key=lambda one: one.time)
        evidence.save()
    queue, other = ReviewQueue(ours), ReviewQueue(theirs)
    for id in other.resolved.keys() - queue.resolved.keys():
        queue.resolve(id, other.resolved[id])
    for doubt in other.pending.values():
        if not is_purged(doubt.scope, doubt.observed_text, *doubt.facts):
            queue.add(doubt)
    queue.save()


# Which of a backup's settings come in. None replaces one, spends money or chooses a path.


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
    noted = read_json_state(path) | {manifest.id: keys}
    if noted := {id: some for id, some in noted.items() if some}:
        write_json_state(path, noted)
    else:
        path.unlink(missing_ok=True)


def choose_backup_settings(
    theirs: Path, manifest: BackupManifest, environment: Environment
) -> SettingsChoice:
    here, their_home = environment.config_file, manifest.home
    ours = dict(flatten_toml(read_toml(here)))
    unfinished = read_json_state(environment.state_dir / _UNFINISHED).get(manifest.id)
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


# Join another machine's digest to ours. The caller holds the history's lock.
#
# Most of it could be drawn again, but not a model's summaries, nor what a person wrote.


def merge_digest_folder(
    folder: Path,
    theirs: DigestPositions,
    ours: DigestPositions,
    unwanted: Collection[str],
    target_for: Callable[[list[str]], Path | None],
) -> None:
    """`folder` is used up. `target_for` is given its sessions, and says where they go."""
    source = DigestEditor(folder, theirs)
    source.drop_entries(lambda key: key[1] in unwanted, source.file_stamps())
    source.save(durable=False)
    names = [one for one in sorted(source.file_stamps()) if one == NOW_FILE or parse_file_day(one)]
    entries = [(name, one) for name in names for one in source.read_entries(name) if one.session]
    sessions = list(dict.fromkeys(one.session for _, one in entries))
    if not (target := target_for(sessions)):
        return
    held, there, into = ours.load_all(), theirs.load_all(), DigestEditor(target, ours)
    for session in sessions:
        ours.merge_written_lines(session, theirs)
    ours.commit()
    if not into.file_stamps() and held.keys().isdisjoint(sessions):
        for name in source.file_stamps():
            write_atomically(target / name, (folder / name).read_bytes())
    else:
        opened = {str(target): into}
        for name, entry in entries:
            position = held.get(entry.session)
            path = position.folder if position else str(target)
            layers = opened.setdefault(path, DigestEditor(Path(path), ours))
            was_drawn = bool(position and entry.day in position.days)
            is_behind = bool(
                position and position.saved_until > there.get(entry.session, position).saved_until
            )
            _join(layers, entry, name == NOW_FILE, was_drawn=was_drawn, is_behind=is_behind)
            source.remove_moved_entry(entry[:2])
        source.save(durable=False)
        source.move_all_to(into)
        for layers in opened.values():
            layers.save()
    # Also those whose entries were all deleted by hand, so that they stay away.
    their_folders = {there[one].folder for one in sessions if one in there}
    for session, position in there.items():
        if position.folder in their_folders and session not in held and session not in unwanted:
            ours.set_position(session, position._replace(folder=str(target)))
    ours.commit()


def _join(
    layers: DigestEditor, entry: DigestEntry, is_fresh: bool, *, was_drawn: bool, is_behind: bool
) -> None:
    if not (here := layers.find_entry(entry[:2])):
        if not was_drawn:  # Else a person has deleted it.
            layers.insert_entry(entry, is_fresh=is_fresh)
        return
    is_fresh = any(one[:2] == entry[:2] for one in layers.read_entries(NOW_FILE))
    if entry.get_field(SUMMARY) and not (here.get_field(SUMMARY) or is_behind):
        layers.import_entry(entry, is_fresh=is_fresh)
    elif added := [one for one in layers.hand_written_lines(entry) if one not in here.lines]:
        layers.insert_entry(here._replace(lines=(*here.lines, *added)), is_fresh=is_fresh)
