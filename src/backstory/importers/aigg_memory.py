"""Read an aigg-memory store.

Each principal (the owner, the agent itself, or another person) has a log of evidence, and a folder
for each unit, which is aigg-memory's word for a fact.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from backstory.core.errors import BadInput
from backstory.core.paths import Environment
from backstory.facts.model import normalize_sentence
from backstory.facts.scopes import PEOPLE_PREFIX, SELF
from backstory.facts.values import translate_aigg_keys
from backstory.importers.files import (
    coerce_bool,
    coerce_strings,
    coerce_text,
    coerce_time,
    format_key_values,
    glob_files,
    list_subfolders,
    modified_time,
    parse_document,
    read_json_lines,
    read_store_file,
)
from backstory.importers.records import Fact, Importer, Leftover, Observation, StoreContents
from backstory.store.request import OWNER, validate_person_id

_EVIDENCE_FILE = "evidence.jsonl"
_UNIT_FILES = "*/*/SKILL.md"
_Evidence = dict[str, Any]


def read_aigg_store(path: Path, _: Environment) -> StoreContents:
    """Read a store, given its base folder, one principal's root, or the `memory/` in a root."""
    contents = StoreContents()
    path = path.resolve()
    if (path / ".aigg-memory").is_dir():
        path /= ".aigg-memory"
    elif glob_files(path, "*/SKILL.md") and path.name == "memory":
        path = path.parent
    for root in (path, path / SELF, path / OWNER, *list_subfolders(path / "people")):
        if (root / _EVIDENCE_FILE).exists() or any(root.glob(_UNIT_FILES)):
            with contents.collect_errors(root):
                _read_principal(root, _get_scope(root), contents)
    return contents


def _get_scope(root: Path) -> str:
    """Return the fact scope for a principal's root folder."""
    if root.parent.name != "people":
        return SELF if root.name == SELF else OWNER
    if validate_person_id(root.name) == OWNER:
        raise BadInput("another person cannot be named as the owner is")
    return PEOPLE_PREFIX + validate_person_id(root.name)


def _read_principal(root: Path, scope: str, contents: StoreContents) -> None:
    """Add one principal's units, and the evidence that has made no unit, to `contents`."""
    evidence_by_slug: dict[str, list[_Evidence]] = {}
    log = root / _EVIDENCE_FILE
    if log.exists():
        for record in read_json_lines(log, contents):
            if not isinstance(record.get("summary"), dict):
                record["summary"] = {"description": coerce_text(record.get("summary"))}
            slug = coerce_text(record["summary"].get("slug"))
            evidence_by_slug.setdefault(slug, []).append(record)
    unit_files = glob_files(root, _UNIT_FILES)
    keys_by_slug = {}
    for file in unit_files:
        # Two stores may each have a unit of one name, and then their evidence tells them apart.
        slug = file.parent.name
        records = evidence_by_slug.get(slug)
        first_event = coerce_text(records[0].get("event_id")) if records else ""
        keys_by_slug[slug] = f"{scope}/{slug}/{first_event}"
    for file in unit_files:
        records = evidence_by_slug.pop(file.parent.name, [])
        with contents.collect_errors(file):
            contents.items.append(_read_unit(file, scope, keys_by_slug, records))
    for slug, records in evidence_by_slug.items():
        contents.items += _convert_pending_evidence(scope, slug, records)


def _read_unit(
    file: Path, scope: str, keys_by_slug: dict[str, str], evidence: list[_Evidence]
) -> Fact:
    """Read a unit's SKILL.md as a fact, linked to the units that it replaces or is replaced by."""
    matter, body = parse_document(read_store_file(file))
    values = translate_aigg_keys(matter)
    description = coerce_text(values.get("description")) or body.strip()
    if not description:
        raise BadInput("it says nothing")
    values.pop("id", None)
    # A correction changes the description and leaves the body, which then says the opposite.
    earlier_descriptions = {
        normalize_sentence(coerce_text(record["summary"].get("description"))) for record in evidence
    }
    if normalize_sentence(body) == normalize_sentence(description):
        values["former_body"] = body = ""
    elif normalize_sentence(body) in earlier_descriptions:
        values["former_body"] = body
        body = ""
    values |= {"description": description, "body": body}
    values |= {name: coerce_bool(values.get(name)) for name in ("pinned", "locked")}
    supersedes = coerce_strings(values.pop("supersedes", None))
    superseded_by = coerce_text(values.pop("superseded_by", ""))
    values["former_supersedes"] = [slug for slug in supersedes if slug not in keys_by_slug]
    values["former_superseded_by"] = "" if superseded_by in keys_by_slug else superseded_by
    created = coerce_time(values.pop("created", ""))
    evidence_times = (coerce_time(record.get("timestamp")) for record in evidence)
    corpus, slug = file.parts[-3:-1]
    return Fact(
        key=keys_by_slug[slug] if corpus == "memory" else f"{keys_by_slug[slug]}/{corpus}",
        scope=scope,
        values=values,
        slug=slug,
        time=created or next(filter(None, evidence_times), modified_time(file)),
        supersedes=[keys_by_slug[old] for old in supersedes if old in keys_by_slug],
        superseded_by=keys_by_slug.get(superseded_by, ""),
    )


def _convert_pending_evidence(
    scope: str, slug: str, records: list[_Evidence]
) -> Iterator[Observation | Leftover]:
    """Yield the evidence that has made no unit as observations.

    Evidence that was called obsolete, or is about the agent itself, must not become a fact here,
    so it is kept only as text.
    """
    is_obsolete = bool(slug) and any(record.get("outcome") == "obsolete" for record in records)
    for record in records:
        values = translate_aigg_keys(record["summary"])
        time = coerce_time(record.get("timestamp"))
        event_id = coerce_text(record.get("event_id"))
        event_id = event_id or f"{record.get('timestamp')} {coerce_text(values)}"
        values.pop("slug", None)
        description = coerce_text(values.get("description")) or coerce_text(values.get("body"))
        if not description:
            continue
        values["description"] = description
        key = f"{scope}/{event_id}"
        if is_obsolete or scope == SELF:
            title = f"evidence of {scope} for {slug or 'no unit'}"
            text = format_key_values(values)
            yield Leftover(key, project=None, title=title, text=text, time=time)
        else:
            session = coerce_text(values.get("origin_session")) or event_id
            yield Observation(key, scope, slug, session, values=values, time=time)


def _list_default_paths(environment: Environment, _: Sequence[Path]) -> list[Path]:
    """List where a store may be: at $AIGG_MEMORY_ROOT if it is set, or else ~/.aigg-memory."""
    return [environment.path_from_variable("AIGG_MEMORY_ROOT") or environment.home / ".aigg-memory"]


AIGG_MEMORY_IMPORTER = Importer(
    read_aigg_store, _list_default_paths, "a folder like ~/.aigg-memory"
)
