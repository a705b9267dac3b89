"""Facts, in one commit, and the observations that are not facts yet."""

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

_MARK = re.compile(r"(?m)^imported: '?(\w+)")
# These are ours to record, whatever a foreign file says.
_OURS = ("cites", "supersedes", "superseded_by", "created", "imported", "imported_from", "match")
_ONLY_BY_A_PERSON = ("pinned", "locked", "status")


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """A value that ours cannot hold is kept under another key, or else in the body."""
    given = {
        normalize_yaml_key(key): one for key, one in given.items() if one not in (None, "", [])
    }
    said = (coerce_text(given.pop(key, "")) for key in ("description", "body"))
    description, body = values.split_description(*said)
    fields: dict[str, Any] = {"description": description}
    odd = {}
    for key, value in given.items():
        if key in values.FACT_FIELDS and key not in _OURS:
            with suppress(BadInput):
                checked = values.validate_fact_fields({key: value})
                period = fields | checked
                values.check_validity_period(period.get("valid_from"), period.get("valid_to"))
                fields |= checked
                if key != "kind" or checked[key] == value:
                    continue
        name = f"former_{key}" if key in (*values.FACT_FIELDS, *_OURS) else key
        try:
            fields[name] = values.redact_unknown_field(
                name, str(value) if isinstance(value, datetime) else value
            )
        except BadInput:
            odd[key] = value
    return fields | values.validate_fact_fields(
        {"body": f"{body}\n\n{format_key_values(odd)}".strip("\n")}
    )


def _gist(fields: Mapping[str, Any]) -> Hashable:
    """The same for two facts of which one adds nothing to the other."""
    others = ("body", "apply", "pinned", "locked", "valid_from", "valid_to", "tags", "triggers")
    status = fields.get("status", ACTIVE)
    return (
        normalize_sentence(fields["description"]),
        status,
        *(fields.get(one) or None for one in others),
    )


class _Shelved:
    """What a scope holds, read once and only when it is needed."""

    def __init__(self, shelf: FactFolder) -> None:
        self.shelf = shelf
        self.taken = {slug_from_filename(name).casefold() for name in shelf.list_filenames()}
        self._numbers: dict[str, count[int]] = {}
        self.is_declared = False

    @cached_property
    def contents(self) -> dict[str, bytes]:
        return {name: self.shelf.try_read_file(name) or b"" for name in self.shelf.list_filenames()}

    @cached_property
    def marked(self) -> dict[str, str]:
        """The names of the files that were imported, by their marks."""
        texts = ((name, decode_lossy(content)) for name, content in self.contents.items())
        return {found[1]: name for name, text in texts if (found := _MARK.search(text))}

    @cached_property
    def said(self) -> dict[Hashable, str]:
        found: dict[Hashable, str] = {}
        for name, content in self.contents.items():
            with suppress(BadInput):
                found[_gist(parse_fact(content, self.shelf.scope, "")._asdict())] = name
        return found

    def text(self, mark: str) -> str | None:
        name = self.marked.get(mark)
        return decode_for_display(self.contents[name]) if name else None

    def free_name(self, wanted: str, description: str) -> str:
        slug = start = _slug(wanted) or make_fact_slug(description)
        while slug.casefold() in self.taken:
            slug = f"{start}_{next(self._numbers.setdefault(start, count(2)))}"
        self.taken.add(slug.casefold())
        return slug + FACT_SUFFIX


def _slug(wanted: str) -> str:
    with suppress(BadInput):
        return validate_slug(wanted)
    return ""


class FactImporter:
    def __init__(self, run: ImportRun, desk: TaskStore, placing: ProjectMapper) -> None:
        self._run, self._desk, self._placing = run, desk, placing
        self._writer = FactWriter(FactStore(desk))
        self._shelved: dict[str, _Shelved] = {}
        self._buried = tombstones.Tombstones(desk.environment.memory_dir)
        self._facts = {one.key: one for one in run.items_of_type(Fact)}
        self._names: dict[str, str] = {}

    def _of(self, where: SourceProject | str) -> _Shelved:
        scope = (
            where
            if isinstance(where, str)
            else scopes.project_scope(self._placing.project_names[where])
        )
        if redact(scope) != scope:
            raise BadInput("The name of its scope seems to be a secret.")
        if scope not in self._shelved:
            self._shelved[scope] = _Shelved(self._writer.fact_store.folder_for(scope))
        return self._shelved[scope]

    def _was_purged(self, shelf: FactFolder, slug: str, description: str) -> bool:
        return self._buried.matches(shelf.all_keys, description, _slug(slug))

    def import_facts(self) -> None:
        """All have their slugs before any is written, since they name each other."""
        run = self._run
        wanted: list[tuple[ImportItem, Fact]] = [(one, one) for one in self._facts.values()]
        wanted += [
            (one, self._put_away(one)) for one in run.items_of_type(Leftover) if not one.project
        ]
        planned = []
        for item, fact in wanted:
            with run.collect_errors(f"The fact {fact.key}"):
                if plan := self._plan(item, fact):
                    planned.append((item, fact, *plan))
        for item, fact, fields, change in planned:
            with run.collect_errors(fields["description"]):
                self._stage(item, fact, fields, change)
        if not run.dry_run:
            self._writer.save(f"Import from {run.tool}", in_order=False)

    def _put_away(self, item: Leftover) -> Fact:
        """With no project to hold a note, it is a fact that no model is told."""
        said = {"description": f"From {self._run.tool}: {item.title}", "body": item.text}
        why = {"status": ARCHIVED, "archived_reason": "It has no counterpart here"}
        return Fact(f"text/{item.key}", scopes.GLOBAL, said | why, time=item.time)

    def _plan(self, item: ImportItem, fact: Fact) -> tuple[dict[str, Any], str] | None:
        run, shelved, mark = self._run, self._of(fact.scope), self._run.item_hash(item)
        if not (change := run.decide_change(item, lambda: shelved.text(mark))):
            return None
        fields, name = _checked(fact.values), shelved.marked.get(mark)
        if not name:
            same = shelved.said.get(_gist(fields))
            if same or self._was_purged(shelved.shelf, fact.slug, fields["description"]):
                self._names |= {fact.key: same} if same else {}
                run.record_imported(item)
                run.known_count += 1
                return None
            name = shelved.said[_gist(fields)] = shelved.free_name(fact.slug, fields["description"])
        self._names[fact.key] = name
        return fields, change

    def _link(self, key: str, shelf: FactFolder) -> str:
        """Empty if that fact has been removed."""
        if not (fact := self._facts.get(key)):
            return ""
        other = self._of(fact.scope)
        if not (name := self._names.get(key) or other.marked.get(self._run.item_hash(fact))):
            return ""
        scope = other.shelf.scope
        return (
            slug_from_filename(name)
            if scope == shelf.scope
            else make_fact_ref(scope, slug_from_filename(name))
        )

    def _stage(self, item: ImportItem, fact: Fact, fields: dict[str, Any], change: str) -> None:
        run, shelved, name = self._run, self._of(fact.scope), self._names[fact.key]
        shelf = shelved.shelf
        if change != LEFT_AS_IS:
            is_self = shelf.scope == scopes.SELF  # There, both flags are on unless they are given.
            said = {key: one for key, one in fields.items() if one is not False or is_self}
            replaced = (self._link(key, shelf) for key in fact.supersedes)
            content = build_fact_content(
                {"name": "", "kind": FACT_KINDS[0], "description": "", "status": ACTIVE}
                | said
                | {
                    "supersedes": tuple(filter(None, replaced)),
                    "superseded_by": self._link(fact.superseded_by, shelf),
                    "created": fact.time or self._writer.now,
                    "imported_from": run.tool,
                    "imported": run.item_hash(item),
                }
            )
            parse_fact(content, shelf.scope, slug_from_filename(name))
            if not run.dry_run:
                self._writer.stage(
                    self._prepared(shelved), name, shelved.contents.get(name), content
                )
                run.record_imported(item, content.decode())
        kind, ref = (
            "fact" if item is fact else "text",
            make_fact_ref(shelf.scope, slug_from_filename(name)),
        )
        run.report_item(kind, shelf.project or shelf.scope, fields["description"], ref, change)

    def _prepared(self, shelved: _Shelved) -> FactFolder:
        if (name := shelved.shelf.project) and not shelved.is_declared:
            self._placing.ensure_project(name)
            shelved.shelf, shelved.is_declared = (
                self._writer.fact_store.folder_for(shelved.shelf.scope),
                True,
            )
        return shelved.shelf

    def import_observations(self) -> None:
        run, environment = self._run, self._desk.environment
        evidence = ObservationStore(environment.state_dir)
        here, new = {one.id for one in evidence.observations}, []
        for item in run.items_of_type(Observation):
            with run.collect_errors(f"The observation {item.key}"):
                if not run.record_if_new(item) or (id := run.item_hash(item)[:8]) in here:
                    continue
                shelf, fields = self._of(item.scope).shelf, _checked(item.values)
                if self._was_purged(shelf, item.slug, fields["description"]):
                    continue
                kept = {key: one for key, one in fields.items() if key not in _ONLY_BY_A_PERSON}
                plain = json.loads(json.dumps(kept, default=datetime.isoformat))
                time = (item.time or self._writer.now).isoformat()
                new.append(
                    EvidenceObservation(
                        id, shelf.key, _slug(item.slug), redact(item.session), time, plain
                    )
                )
                if not run.dry_run:
                    make_private_folder(shelf.path)  # People are known by their folders.
                run.report_item("observation", shelf.scope, fields["description"])
        if new and not run.dry_run:
            init_memory_folder(environment)
            evidence.observations[:0] = new
            evidence.save()
