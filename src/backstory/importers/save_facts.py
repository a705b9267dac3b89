"""Save imported facts, in one commit, and the observations that are not facts yet."""

import json
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import count
from typing import Any

from backstory.core.errors import BadInput
from backstory.core.files import decode_lossy, make_private_folder
from backstory.core.front_matter import normalize_yaml_key
from backstory.facts import scopes, tombstones, values
from backstory.facts.evidence import Observation as EvidenceObservation
from backstory.facts.evidence import ObservationStore
from backstory.facts.format import build_fact_content, decode_for_display, parse_fact
from backstory.facts.ids import derive_fact_id, read_fact_ids, without_fact_ids
from backstory.facts.model import (
    ACTIVE,
    ARCHIVED,
    FACT_KINDS,
    FACT_SUFFIX,
    FactFolder,
    make_fact_ref,
    normalize_sentence,
    slug_from_filename,
)
from backstory.facts.store import FactStore
from backstory.facts.values import make_fact_slug, validate_slug
from backstory.facts.writer import FactWriter
from backstory.importers.files import coerce_text, format_key_values
from backstory.importers.records import Fact, ImportItem, Leftover, Observation, SourceProject
from backstory.importers.run import LEFT_AS_IS, ImportRun
from backstory.importers.save_projects import ProjectMapper
from backstory.projects.create import init_memory_folder
from backstory.redaction.user_text import redact
from backstory.tasks.store import TaskStore

_IMPORT_HASH_LINE = re.compile(r"(?m)^imported: '?(\w+)")
# Only Backstory sets these keys, whatever a foreign file says.
_RESERVED_KEYS = (
    "cites",
    "supersedes",
    "superseded_by",
    "created",
    "imported",
    "imported_from",
    "match",
)
# Only a person may set these keys, so an observation never carries them.
_PERSON_ONLY_KEYS = ("pinned", "locked", "status")


class _ScopeFiles:
    """The fact files of one scope. Their contents are read once, and only when needed."""

    def __init__(self, folder: FactFolder) -> None:
        self.folder = folder
        self.is_project_created = False
        self._used_slugs = {slug_from_filename(name).casefold() for name in folder.list_filenames()}
        self._suffix_counters: dict[str, count[int]] = {}

    @cached_property
    def contents(self) -> dict[str, bytes]:
        """The bytes of each file, by its name."""
        folder = self.folder
        return {name: folder.try_read_file(name) or b"" for name in folder.list_filenames()}

    @cached_property
    def names_by_import_hash(self) -> dict[str, str]:
        """The names of the files that were imported, by the hash that each records."""
        names = {}
        for name, content in self.contents.items():
            if match := _IMPORT_HASH_LINE.search(decode_lossy(content)):
                names[match[1]] = name
        return names

    @cached_property
    def names_by_meaning(self) -> dict[Hashable, str]:
        """The names of the valid files, by their `_make_meaning_key`."""
        names: dict[Hashable, str] = {}
        for name, content in self.contents.items():
            with suppress(BadInput):
                fact = parse_fact(content, self.folder.scope, "")
                names[_make_meaning_key(fact._asdict())] = name
        return names

    def read_imported(self, import_hash: str) -> str | None:
        """Return the text of the file that was imported with this hash, if it is still there."""
        name = self.names_by_import_hash.get(import_hash)
        return without_fact_ids(decode_for_display(self.contents[name])) if name else None

    def reserve_filename(self, preferred_slug: str, description: str) -> str:
        """Reserve and return an unused filename, made from the slug or else the description."""
        slug = base = _valid_slug_or_empty(preferred_slug) or make_fact_slug(description)
        while slug.casefold() in self._used_slugs:
            counter = self._suffix_counters.setdefault(base, count(2))
            slug = f"{base}_{next(counter)}"
        self._used_slugs.add(slug.casefold())
        return slug + FACT_SUFFIX


class FactImporter:
    """Writes the facts and observations of one import."""

    def __init__(self, run: ImportRun, task_store: TaskStore, projects: ProjectMapper) -> None:
        self._run = run
        self._environment = task_store.environment
        self._projects = projects
        self._writer = FactWriter(FactStore(task_store))
        self._files_by_scope: dict[str, _ScopeFiles] = {}
        self._tombstones = tombstones.Tombstones(task_store.environment.memory_dir)
        self._facts_by_key = {fact.key: fact for fact in run.items_of_type(Fact)}
        self._filenames_by_key: dict[str, str] = {}

    def import_facts(self) -> None:
        """Write the new and changed facts, and the leftovers with no project as archived facts."""
        run = self._run
        pairs: list[tuple[ImportItem, Fact]]  # Each item, and the fact that it becomes.
        pairs = [(fact, fact) for fact in self._facts_by_key.values()]
        for leftover in run.items_of_type(Leftover):
            if not leftover.project:
                pairs.append((leftover, self._leftover_to_fact(leftover)))
        # Facts link to each other, so all get their filenames before any is written.
        planned = []
        for item, fact in pairs:
            with run.collect_errors(f"The fact {fact.key}"):
                if plan := self._plan_fact(item, fact):
                    planned.append((item, fact, *plan))
        for item, fact, fields, change in planned:
            with run.collect_errors(fields["description"]):
                self._stage_fact(item, fact, fields, change)
        if not run.dry_run:
            self._writer.save(f"Import from {run.tool}", as_one=False)

    def import_observations(self) -> None:
        """Add the new observations ahead of this machine's own, except those of purged facts."""
        run = self._run
        evidence = ObservationStore(self._environment.state_dir)
        existing_ids = {observation.id for observation in evidence.observations}
        new = []
        for item in run.items_of_type(Observation):
            with run.collect_errors(f"The observation {item.key}"):
                if not run.record_if_new(item):
                    continue
                observation_id = run.item_hash(item)[:8]
                if observation_id in existing_ids:
                    continue
                folder = self._get_scope_files(item.scope).folder
                fields = _convert_fields(item.values)
                if self._was_purged(folder, item.slug, fields["description"]):
                    continue
                fields = {key: fields[key] for key in fields if key not in _PERSON_ONLY_KEYS}
                observation = EvidenceObservation(
                    id=observation_id,
                    scope=folder.key,
                    slug=_valid_slug_or_empty(item.slug),
                    session=redact(item.session),
                    time=(item.time or self._writer.now).isoformat(),
                    values=json.loads(json.dumps(fields, default=datetime.isoformat)),
                )
                new.append(observation)
                if not run.dry_run:
                    make_private_folder(folder.path)  # People are known by their folders.
                run.report_item("observation", folder.scope, fields["description"])
        if new and not run.dry_run:
            init_memory_folder(self._environment)
            evidence.observations[:0] = new
            evidence.save()

    def _get_scope_files(self, scope: SourceProject | str) -> _ScopeFiles:
        """Return the cached files of a scope, or of a source project's scope."""
        if not isinstance(scope, str):
            scope = scopes.project_scope(self._projects.project_names[scope])
        if redact(scope) != scope:
            raise BadInput("The name of its scope seems to be a secret.")
        if scope not in self._files_by_scope:
            self._files_by_scope[scope] = _ScopeFiles(self._writer.fact_store.folder_for(scope))
        return self._files_by_scope[scope]

    def _was_purged(self, folder: FactFolder, slug: str, description: str) -> bool:
        """Return whether the folder has a tombstone of a fact with this slug or description."""
        return self._tombstones.matches(folder.all_keys, description, _valid_slug_or_empty(slug))

    def _leftover_to_fact(self, leftover: Leftover) -> Fact:
        """Keep text that has no project as an archived global fact, which no model is shown."""
        fields = {
            "description": f"From {self._run.tool}: {leftover.title}",
            "body": leftover.text,
            "status": ARCHIVED,
            "archived_reason": "It has no counterpart here",
        }
        return Fact(f"text/{leftover.key}", scopes.GLOBAL, fields, time=leftover.time)

    def _plan_fact(self, item: ImportItem, fact: Fact) -> tuple[dict[str, Any], str] | None:
        """Choose a fact's filename, and return its validated fields and the kind of change.

        Return None if it is unchanged, was deleted or purged, or repeats a fact that is here.
        """
        run = self._run
        files = self._get_scope_files(fact.scope)
        import_hash = run.item_hash(item)
        change = run.decide_change(item, lambda: files.read_imported(import_hash))
        if not change:
            return None
        fields = _convert_fields(fact.values)
        filename = files.names_by_import_hash.get(import_hash)
        if not filename:
            meaning = _make_meaning_key(fields)
            duplicate = files.names_by_meaning.get(meaning)
            if duplicate:
                self._filenames_by_key[fact.key] = duplicate
            if duplicate or self._was_purged(files.folder, fact.slug, fields["description"]):
                run.record_imported(item)
                run.known_count += 1
                return None
            filename = files.reserve_filename(fact.slug, fields["description"])
            files.names_by_meaning[meaning] = filename
        self._filenames_by_key[fact.key] = filename
        return fields, change

    def _stage_fact(
        self, item: ImportItem, fact: Fact, fields: dict[str, Any], change: str
    ) -> None:
        """Stage a planned fact's file for the commit, unless it is left as it is, and report it."""
        run = self._run
        files = self._get_scope_files(fact.scope)
        folder = files.folder
        filename = self._filenames_by_key[fact.key]
        slug = slug_from_filename(filename)
        if change != LEFT_AS_IS:
            content = self._build_file(item, fact, fields, folder)
            parse_fact(content, folder.scope, slug)  # Raises if it could not be read back.
            if not run.dry_run:
                self._ensure_project(files)
                self._writer.stage(files.folder, filename, files.contents.get(filename), content)
                run.record_imported(item, without_fact_ids(content.decode()))
        kind = "fact" if item is fact else "text"
        ref = make_fact_ref(folder.scope, slug)
        run.report_item(kind, folder.project or folder.scope, fields["description"], ref, change)

    def _build_file(
        self, item: ImportItem, fact: Fact, fields: dict[str, Any], folder: FactFolder
    ) -> bytes:
        """Return the content of a fact's file, with its links and where it was imported from."""
        if folder.scope != scopes.SELF:  # Only there are `pinned` and `locked` true by default.
            fields = {key: value for key, value in fields.items() if value is not False}
        defaults = {"name": "", "kind": FACT_KINDS[0], "description": "", "status": ACTIVE}
        replaced = [self._make_link(key, folder) for key in fact.supersedes]
        provenance = {
            "supersedes": tuple(filter(None, replaced)),
            "superseded_by": self._make_link(fact.superseded_by, folder),
            "created": fact.time or self._writer.now,
            "imported_from": self._run.tool,
            "imported": self._run.item_hash(item),
        }
        files = self._get_scope_files(fact.scope)
        present = files.contents.get(self._filenames_by_key[fact.key], b"")
        # Every machine that imports these words gives them one id, so a purge reaches them all.
        words = fields["description"].encode(errors="replace")
        derived_id = derive_fact_id(folder.scope, self._run.item_hash(item), words)
        id, *other_ids = read_fact_ids(present) or [derived_id]
        ids = {"id": id, "other_ids": other_ids}
        return build_fact_content(ids | defaults | fields | provenance | ids)

    def _make_link(self, key: str, from_folder: FactFolder) -> str:
        """Return the slug, or across scopes the ref, of the fact with this key, or "" if gone."""
        fact = self._facts_by_key.get(key)
        if not fact:
            return ""
        files = self._get_scope_files(fact.scope)
        filename = self._filenames_by_key.get(key)
        filename = filename or files.names_by_import_hash.get(self._run.item_hash(fact))
        if not filename:
            return ""
        slug = slug_from_filename(filename)
        scope = files.folder.scope
        return slug if scope == from_folder.scope else make_fact_ref(scope, slug)

    def _ensure_project(self, files: _ScopeFiles) -> None:
        """Create the scope's project before its first write, and look up its folder again."""
        if files.folder.project and not files.is_project_created:
            self._projects.ensure_project(files.folder.project)
            files.folder = self._writer.fact_store.folder_for(files.folder.scope)
            files.is_project_created = True


def _convert_fields(source_values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn another tool's values into a fact's validated and redacted fields.

    A value that its field cannot hold is kept under `former_<key>`, or else in the body.
    """
    remaining = {
        normalize_yaml_key(key): value
        for key, value in source_values.items()
        if value not in (None, "", [])
    }
    description, body = values.split_description(
        coerce_text(remaining.pop("description", "")), coerce_text(remaining.pop("body", ""))
    )
    fields: dict[str, Any] = {"description": description}
    for_body = {}
    for key, value in remaining.items():
        if key in values.FACT_FIELDS and key not in _RESERVED_KEYS:
            with suppress(BadInput):
                updated = fields | values.validate_fact_fields({key: value})
                values.check_validity_period(updated.get("valid_from"), updated.get("valid_to"))
                fields = updated
                if key != "kind" or fields[key] == value:  # A translated kind is kept as well.
                    continue
        name = f"former_{key}" if key in (*values.FACT_FIELDS, *_RESERVED_KEYS) else key
        plain_value = str(value) if isinstance(value, datetime) else value
        try:
            fields[name] = values.redact_unknown_field(name, plain_value)
        except BadInput:
            for_body[key] = value
    body = f"{body}\n\n{format_key_values(for_body)}".strip("\n")
    return fields | values.validate_fact_fields({"body": body})


def _make_meaning_key(fields: Mapping[str, Any]) -> Hashable:
    """Return a key that is equal for two facts if neither adds anything to the other."""
    others = ("body", "apply", "pinned", "locked", "valid_from", "valid_to", "tags", "triggers")
    description = normalize_sentence(fields["description"])
    return description, fields.get("status", ACTIVE), *(fields.get(key) or None for key in others)


def _valid_slug_or_empty(slug: str) -> str:
    """Return the validated slug, or "" if it cannot name a fact."""
    with suppress(BadInput):
        return validate_slug(slug)
    return ""
