"""Merge a backup's state files, settings and digests with this machine's.

"Ours" is this machine's side, and "theirs" is the backup's.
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
from backstory.store.digest_positions import DigestPosition, DigestPositions
from backstory.store.state_db import StateTable, replace_project_ids

# The portable parts of `state/`. Trust, selections, the on/off switch and injections are not among
# them, since those belong to one machine.
_CHECKOUTS = "project-places"
_MERGED_BY_KEY = ("claims", "suggested", "noticed")
_COPIED_IF_MISSING = ("uses", "speakers/*", "imported/*.json")

_PENDING_SETTINGS = "restoring"
_PATH_SETTINGS = ("work.folder", "work.journal", "data_dir")
_MODEL_SETTING_PREFIXES = ("summarizer.", "semantic.model", "semantic.floor")
_MODEL_SWITCHES = ("facts.from_sessions", "features.summaries", "semantic.enabled")
_EXCLUSION_SETTINGS = ("exclude.projects", "exclude.paths")


class SettingsChoice(NamedTuple):
    """The backup's settings, sorted into those to take and those to leave."""

    accepted: dict[str, Any]
    rejected: dict[str, str]
    """The reason for each key that is not taken."""
    merge_settings: Settings
    """The settings to merge the history under.

    They have our exclusions and the backup's rejected ones, so that what those hid stays out.
    """


def copy_portable_state(state_dir: Path, target: Path, project_id: str) -> None:
    """Copy what means something on another machine. For one project, that is only its folders."""
    for name in [_CHECKOUTS] if project_id else [_CHECKOUTS, *_MERGED_BY_KEY, "evidence", "review"]:
        table = StateTable(state_dir, name).read()
        if table := {key: table[key] for key in table if project_id in ("", key)}:
            StateTable(target, name).write(table)
    for pattern in () if project_id else (*_COPIED_IF_MISSING, LEDGER_FILE):
        for path in filter(Path.is_file, state_dir.glob(pattern)):
            write_atomically(target / path.relative_to(state_dir), path.read_bytes(), durable=False)


def merge_state(their_state: Path, their_home: str, environment: Environment) -> None:
    """Merge a backup's `state/` into ours. Where both have a value, ours stays.

    The caller holds the memory lock, and `memory/` must have both sides' tombstones by now.
    """
    our_state = environment.state_dir
    projects = load_project_configs(environment)
    ids_in_use = {project.id for project in projects}
    new_ids: dict[str, str] = {}
    for project in projects:
        new_ids |= dict.fromkeys(set(project.former_ids) - ids_in_use, project.id)
    replace_project_ids(their_state, new_ids)
    for name in _MERGED_BY_KEY:
        _add_missing_keys(StateTable(our_state, name), StateTable(their_state, name).read())
    their_projects = StateTable(their_state, _CHECKOUTS).read()
    _add_local_checkouts(their_projects, their_home, environment)
    _add_missing_keys(StateTable(our_state, _CHECKOUTS), their_projects)
    for pattern in _COPIED_IF_MISSING:
        for path in filter(Path.is_file, their_state.glob(pattern)):
            target = our_state / path.relative_to(their_state)
            if not target.exists():
                write_atomically(target, path.read_bytes())
    if calls := [call for call in CallLedger(their_state).read_calls() if call.outcome != RUNNING]:
        CallLedger(our_state).import_calls(calls)
    _merge_evidence(their_state, our_state, Tombstones(environment.memory_dir), projects)


def choose_backup_settings(
    their_config: Path, manifest: BackupManifest, environment: Environment
) -> SettingsChoice:
    """Decide which of a backup's settings to take.

    An accepted setting never replaces one of ours, spends money or chooses a path.
    """
    ours = dict(flatten_toml(read_toml(environment.config_file)))
    pending = StateTable(environment.state_dir, _PENDING_SETTINGS).read().get(manifest.id)
    accepted, rejected, joint_exclusions = {}, {}, {}
    try:
        theirs = dict(flatten_toml(read_toml(their_config)))
    except BadInput:
        theirs = {}
        rejected[their_config.name] = "it is not valid TOML"
    for key, value in theirs.items():
        if not _is_valid_setting(key, value):
            rejected[redact(key)] = "this release cannot use it"
            continue
        if key == "exclude.paths" and manifest.home != str(environment.home):
            # The backup's sessions name the other home, so `~` must cover that one too.
            in_home = [path for path in value if path == "~" or path.startswith("~/")]
            value = [*value, *(manifest.home + path.removeprefix("~") for path in in_home)]
        if ours.get(key) == value:
            if not (isinstance(pending, list) and key in pending):
                continue
            del ours[key]  # An interrupted restore of this backup set it.
        reason = "it is set here" if key in ours else _find_rejection_reason(key, value)
        if reason:
            rejected[key] = reason
            if key in _EXCLUSION_SETTINGS:
                joint_exclusions[key] = [*ours.get(key, ()), *value]
        else:
            accepted[key] = value
    usable = {key: value for key, value in accepted.items() if key not in _EXCLUSION_SETTINGS}
    values = validate_settings(ours | usable | joint_exclusions, environment.config_file)
    return SettingsChoice(accepted, rejected, Settings(**values))


def save_pending_settings(
    environment: Environment, manifest: BackupManifest, keys: list[str]
) -> None:
    """Record the settings that an unfinished restore took from a backup. No keys clears the record.

    Until the sessions are merged, these keys count as the backup's and not as set here. A second
    run therefore also stores the sessions that its exclusions hide, as the other machine does.
    """
    table = StateTable(environment.state_dir, _PENDING_SETTINGS)
    stored = table.read()
    pending = {id: names for id, names in (stored | {manifest.id: keys}).items() if names}
    if pending != stored:
        table.write(pending)


def merge_digest_folder(
    folder: Path,
    theirs: DigestPositions,
    ours: DigestPositions,
    *,
    unwanted_sessions: Collection[str],
    choose_target: Callable[[list[str]], Path | None],
) -> None:
    """Merge one project's digest from a backup into ours. The caller holds the history's lock.

    Most of a digest could be extracted again, but not a model's summaries or a person's notes.
    `folder` is consumed. `choose_target` is given its sessions, and returns the folder that they
    go to, or None to skip them.
    """
    source = DigestEditor(folder, theirs)
    source.drop_entries(lambda key: key[1] in unwanted_sessions, source.file_stamps())
    source.save(durable=False)
    entries = list(_read_session_entries(source))
    sessions = list(dict.fromkeys(entry.session for _, entry in entries))
    target_folder = choose_target(sessions)
    if not target_folder:
        return
    our_positions = ours.load_all()
    their_positions = theirs.load_all()
    target = DigestEditor(target_folder, ours)
    for session in sessions:
        ours.merge_written_lines(session, theirs)
    ours.commit()
    if not target.file_stamps() and our_positions.keys().isdisjoint(sessions):
        for name in source.file_stamps():
            write_atomically(target_folder / name, (folder / name).read_bytes())
    else:
        editors = {str(target_folder): target}
        for name, entry in entries:
            position = our_positions.get(entry.session)
            path = position.folder if position else str(target_folder)
            editor = editors.setdefault(path, DigestEditor(Path(path), ours))
            their_position = their_positions.get(entry.session)
            _merge_entry(editor, entry, position, their_position, is_fresh=name == NOW_FILE)
            source.remove_moved_entry((entry.day, entry.session))
        source.save(durable=False)
        source.move_all_to(target)
        for editor in editors.values():
            editor.save()
    # Also adopt the sessions whose entries were all deleted by hand, so that those stay deleted.
    their_folders = {their_positions[ref].folder for ref in sessions if ref in their_positions}
    for session, position in their_positions.items():
        is_new = session not in our_positions and session not in unwanted_sessions
        if is_new and position.folder in their_folders:
            ours.set_position(session, position._replace(folder=str(target_folder)))
    ours.commit()


def _add_missing_keys(table: StateTable, values: dict[str, Any]) -> None:
    """Add to a table of `state.db` the `values` whose keys it lacks."""
    existing = table.read()
    if values.keys() - existing.keys():
        table.write(values | existing)


def _add_local_checkouts(
    their_projects: dict[str, Any], their_home: str, environment: Environment
) -> None:
    """Add to each of their projects its checkouts as they would be under this machine's home.

    A project in `~/notes` there is then also looked for in `~/notes` here, unless one of our
    projects is in that folder. Malformed records are skipped.
    """
    home = os.path.realpath(environment.home)
    our_folders = set()
    for project in StateTable(environment.state_dir, _CHECKOUTS).read().values():
        with suppress(TypeError, LookupError):
            our_folders |= {checkout["cwd"] for checkout in project["places"]}

    def replace_home(value: object) -> object:
        if isinstance(value, str) and value.startswith(their_home + os.sep):
            return home + value.removeprefix(their_home)
        return value

    for project in their_projects.values():
        with suppress(TypeError, LookupError, AttributeError):
            for checkout in list(project["places"]):
                local = {key: replace_home(value) for key, value in checkout.items()}
                if local not in project["places"] and local["cwd"] not in our_folders:
                    project["places"].append(local)


def _merge_evidence(
    their_state: Path, our_state: Path, tombstones: Tombstones, projects: list[ProjectConfig]
) -> None:
    """Merge their observations and review queue into ours, leaving out those of purged facts."""
    former_scopes = {
        project_scope(project.id): [*map(project_scope, project.former_ids)] for project in projects
    }

    def is_purged(scope: str, description: str, *slugs: str) -> bool:
        return tombstones.matches([scope, *former_scopes.get(scope, ())], description, *slugs)

    store = ObservationStore(our_state)
    combined = (*store.observations, *ObservationStore(their_state).observations)
    observations = [
        observation
        for observation in {observation.id: observation for observation in combined}.values()
        if not is_purged(observation.scope, observation.description, observation.slug)
    ]
    if observations != store.observations:
        store.observations = sorted(observations, key=lambda observation: observation.time)
        store.save()
    our_queue = ReviewQueue(our_state)
    their_queue = ReviewQueue(their_state)
    for item_id in their_queue.resolved.keys() - our_queue.resolved.keys():
        our_queue.resolve(item_id, their_queue.resolved[item_id])
    for item in their_queue.pending.values():
        if not is_purged(item.scope, item.observed_text, *item.facts):
            our_queue.add(item)
    our_queue.save()


def _is_valid_setting(key: str, value: object) -> bool:
    """Return whether this release knows the key and accepts the value."""
    try:
        return bool(validate_settings({key: value}, Path()))
    except BadInput:
        return False


def _find_rejection_reason(key: str, value: object) -> str:
    """Return why a setting is unsafe to take from a backup, or "" if it is safe."""
    enables_model = key in _MODEL_SWITCHES and value
    disables_summarizer = (key, value) == ("summarizer.engine", "off")
    if enables_model or (key.startswith(_MODEL_SETTING_PREFIXES) and not disables_summarizer):
        return "it is for a model or a command"
    if key in _PATH_SETTINGS:
        return "it is a path on the other machine"
    texts = value if isinstance(value, list) else [str(value)]
    return "it seems to hold a secret" if any(redact(text) != text for text in texts) else ""


def _read_session_entries(digest: DigestEditor) -> Iterator[tuple[str, DigestEntry]]:
    """Yield each session's entry in `now.md` and the day files, as (file name, entry)."""
    for name in sorted(digest.file_stamps()):
        if name == NOW_FILE or parse_file_day(name):
            yield from ((name, entry) for entry in digest.read_entries(name) if entry.session)


def _merge_entry(
    editor: DigestEditor,
    their_entry: DigestEntry,
    our_position: DigestPosition | None,
    their_position: DigestPosition | None,
    *,
    is_fresh: bool,
) -> None:
    """Add a backup's entry to our digest, or add its summary or notes to our version of it.

    `is_fresh` says that a new entry belongs in `now.md`. An existing entry stays in its file.
    """
    key = (their_entry.day, their_entry.session)
    our_entry = editor.find_entry(key)
    if not our_entry:
        was_deleted_by_hand = our_position and their_entry.day in our_position.days
        if not was_deleted_by_hand:
            editor.insert_entry(their_entry, is_fresh=is_fresh)
        return
    is_fresh = any((entry.day, entry.session) == key for entry in editor.read_entries(NOW_FILE))
    is_outdated = (
        our_position and their_position and our_position.saved_until > their_position.saved_until
    )
    if their_entry.get_field(SUMMARY) and not (our_entry.get_field(SUMMARY) or is_outdated):
        editor.import_entry(their_entry, is_fresh=is_fresh)
        return
    notes = [line for line in editor.hand_written_lines(their_entry) if line not in our_entry.lines]
    if notes:
        editor.insert_entry(our_entry._replace(lines=(*our_entry.lines, *notes)), is_fresh=is_fresh)
