"""aigg-memory: for each principal, a folder for each unit and a log of evidence."""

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

_EVIDENCE, _UNITS = "evidence.jsonl", "*/*/SKILL.md"
Record = dict[str, Any]


def read_aigg_store(path: Path, _: Environment) -> StoreContents:
    """The path is the base, or one principal's root, or the `memory/` in one."""
    found, path = StoreContents(), path.resolve()
    if (path / ".aigg-memory").is_dir():
        path /= ".aigg-memory"
    elif glob_files(path, "*/SKILL.md") and path.name == "memory":
        path = path.parent
    for root in (path, path / SELF, path / OWNER, *list_subfolders(path / "people")):
        if (root / _EVIDENCE).exists() or any(root.glob(_UNITS)):
            with found.collect_errors(root):
                _principal(root, _scope(root), found)
    return found


def _scope(root: Path) -> str:
    if root.parent.name != "people":
        return SELF if root.name == SELF else OWNER
    if validate_person_id(root.name) == OWNER:
        raise BadInput("another person cannot be named as the owner is")
    return PEOPLE_PREFIX + validate_person_id(root.name)


def _principal(root: Path, scope: str, found: StoreContents) -> None:
    evidence: dict[str, list[Record]] = {}
    log = root / _EVIDENCE
    for record in read_json_lines(log, found) if log.exists() else ():
        if not isinstance(record.get("summary"), dict):
            record["summary"] = {"description": coerce_text(record.get("summary"))}
        evidence.setdefault(coerce_text(record["summary"].get("slug")), []).append(record)
    units = glob_files(root, _UNITS)
    # Two stores may each have a unit of one name, and then their evidence tells them apart.
    starts = {slug: coerce_text(records[0].get("event_id")) for slug, records in evidence.items()}
    keys = {one.parent.name: f"{scope}/{one.parent.name}" for one in units}
    keys = {slug: f"{key}/{starts.get(slug, '')}" for slug, key in keys.items()}
    for file in units:
        records = evidence.pop(file.parent.name, [])
        with found.collect_errors(file):
            found.items.append(_unit(file, scope, keys, records))
    for slug, records in evidence.items():
        found.items += _waiting(scope, slug, records)


def _unit(file: Path, scope: str, keys: dict[str, str], evidence: list[Record]) -> Fact:
    matter, body = parse_document(read_store_file(file))
    values, slug = translate_aigg_keys(matter), file.parent.name
    if not (description := coerce_text(values.get("description")) or body.strip()):
        raise BadInput("it says nothing")
    values.pop("id", None)
    # A correction changes the description and leaves the body, which then says the opposite.
    earlier = {
        normalize_sentence(coerce_text(one["summary"].get("description"))) for one in evidence
    }
    if normalize_sentence(body) in earlier | {normalize_sentence(description)}:
        values["former_body"] = (
            body if normalize_sentence(body) != normalize_sentence(description) else ""
        )
        body = ""
    values |= {"description": description, "body": body}
    values |= {name: coerce_bool(values.get(name)) for name in ("pinned", "locked")}
    supersedes, by = (
        coerce_strings(values.pop("supersedes", None)),
        coerce_text(values.pop("superseded_by", "")),
    )
    values["former_supersedes"] = [one for one in supersedes if one not in keys]
    values["former_superseded_by"] = "" if by in keys else by
    said = (coerce_time(one.get("timestamp")) for one in evidence)
    time = coerce_time(values.pop("created", "")) or next(filter(None, said), modified_time(file))
    replaced = [keys[one] for one in supersedes if one in keys]
    key = keys[slug] if file.parts[-3] == "memory" else f"{keys[slug]}/{file.parts[-3]}"
    return Fact(key, scope, values, slug, time, replaced, keys.get(by, ""))


def _waiting(scope: str, slug: str, records: list[Record]) -> Iterator[Observation | Leftover]:
    """Evidence that has made no unit. What was called obsolete must not make one here."""
    is_obsolete = bool(slug) and any(one.get("outcome") == "obsolete" for one in records)
    for record in records:
        values, time = translate_aigg_keys(record["summary"]), coerce_time(record.get("timestamp"))
        id = (
            coerce_text(record.get("event_id"))
            or f"{record.get('timestamp')} {coerce_text(values)}"
        )
        values.pop("slug", None)
        values["description"] = coerce_text(values.get("description")) or coerce_text(
            values.get("body")
        )
        if not values["description"]:
            continue
        if is_obsolete or scope == SELF:
            title = f"evidence of {scope} for {slug or 'no unit'}"
            yield Leftover(f"{scope}/{id}", None, title, format_key_values(values), time)
        else:
            session = coerce_text(values.get("origin_session")) or id
            yield Observation(f"{scope}/{id}", scope, slug, session, values, time)


def _usual_places(environment: Environment, _: Sequence[Path]) -> list[Path]:
    return [environment.path_from_variable("AIGG_MEMORY_ROOT") or environment.home / ".aigg-memory"]


AIGG_MEMORY_IMPORTER = Importer(read_aigg_store, _usual_places, "a folder like ~/.aigg-memory")
