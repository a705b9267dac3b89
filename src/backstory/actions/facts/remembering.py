"""Saving a fact in one step: a new one, or a new value for a slug."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from itertools import count
from typing import Any, NamedTuple

from backstory.actions.facts import editing
from backstory.actions.facts.writing import FactWriter
from backstory.agents.caller import identify_caller
from backstory.base.errors import BadInput, NoMatch
from backstory.base.front_matter import normalize_yaml_key
from backstory.base.redaction.texts import redact
from backstory.facts import scopes, slugs, values
from backstory.facts.fact import ACTIVE, FACT_KINDS, FACT_LIST_FIELDS, Fact, normalize_sentence
from backstory.facts.files import StoredFact
from backstory.facts.shelf import FactFolder

# A caller's JSON cannot say these: they are ours to record.
_OURS = (
    "id",
    "slug",
    "ref",
    "scope",
    "path",
    "created",
    "updated",
    "superseded_by",
    "standing",
    "cites",
)


class FactInput(NamedTuple):
    """Checked and redacted."""

    slug: str
    """Empty unless one was given."""
    fields: dict[str, Any]
    """Only those that were given, and the description. Some may be unknown to us."""


class RememberResult(NamedTuple):
    fact: Fact
    change: str
    """`added`, `updated` or `unchanged`."""


def parse_fact_input(
    text: str | None, slug: str | None, given: Mapping[str, Any], json: str | None = None
) -> FactInput:
    """What is given directly wins over what is in the JSON."""
    fields = (
        {normalize_yaml_key(key): one for key, one in values.parse_fact_json(json).items()}
        if json is not None
        else {}
    )
    slug = fields.get("slug", fields.get("id")) if slug is None else slug
    if not isinstance(slug, str | None):
        raise BadInput("slug must be text.")
    if fields.get("outcome") == "obsolete":  # aigg-memory's way to archive.
        raise BadInput("That marks a fact as obsolete. `backstory forget SLUG` archives one.")
    fields = {key: value for key, value in fields.items() if key not in _OURS}
    fields |= {key: value for key, value in given.items() if value not in (None, (), [])}
    said = fields.pop("description", None)
    body = fields.pop("body", "")
    if not all(isinstance(one, str | None) for one in (said, body)):
        raise BadInput("The description and the body must be text.")
    if text is None and not said:
        said, body = body or fields.get("name") or "", ""
    description, body = values.split_description(str(said) if text is None else text, body)
    fields |= {"description": description} | ({"body": body} if body else {})
    known = values.validate_fact_fields(
        {key: value for key, value in fields.items() if key in values.FACT_FIELDS}
    )
    values.check_validity_period(known.get("valid_from"), known.get("valid_to"))
    foreign = {
        key: values.redact_unknown_field(key, value)
        for key, value in fields.items()
        if key not in known
    }
    return FactInput("" if slug is None else slugs.validate_slug(slug), known | foreign)


def provenance_fields(writer: FactWriter, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Only the owner can say that somebody else said it."""
    request, shelves = writer.ctx.request, writer.fact_store
    caller = identify_caller(request.session, request.environment.variables)
    own = {
        "asserted_by": shelves.speaker,
        "origin_session": redact(caller.conversation_ref) if caller else "",
    }
    said = {key: (shelves.is_owner and fields.get(key)) or value for key, value in own.items()}
    is_from_here = caller is not None and said["origin_session"] == own["origin_session"]
    turn = writer.turn if is_from_here else fields.get("origin_turn", 0)
    return said | {"origin_turn": turn}


def remember_fact(writer: FactWriter, shelf: FactFolder, said: FactInput) -> tuple[StoredFact, str]:
    fields = said.fields | provenance_fields(writer, said.fields)
    replaced = [writer.load_for_edit(one, shelf.scope) for one in fields.pop("supersedes", ())]
    if shelf.scope == scopes.SELF:
        fields = {"pinned": True, "locked": True} | fields
    shelf = writer.prepare_folder(shelf)
    slug = said.slug or find_free_slug(writer, shelf, fields, reuse=True)
    if name := writer.find_file_name(shelf, slug):
        before = writer.load(shelf, name)
        stored = writer.update_citation(
            _update(writer, before, fields)
        )  # Saying it again confirms it.
        change = "unchanged" if stored.content == before.content else "updated"
    else:
        stored, change = (
            create_fact(writer, shelf, slug, fields, slug_was_given=bool(said.slug)),
            "added",
        )
    for old in replaced:
        stored = editing.supersede_fact(writer, old, stored, stored.fact.valid_from)[1] or stored
    return stored, change


def resolve_successor(
    writer: FactWriter, old: StoredFact, text: str | None, by: str | None
) -> StoredFact | None:
    """A text of one word may be a slug in its scope. What found the old finds a new fact."""
    if (given := by or text) and (by or len(given.split()) == 1):
        with suppress(NoMatch, BadInput):
            return writer.load_for_edit(given, old.folder.scope)
    if by:
        return writer.load_for_edit(by)
    if text is None:
        return None
    names = ("kind", "locked", *editing.EDITABLE_LISTS)
    return remember_fact(
        writer,
        old.folder,
        parse_fact_input(text, None, {one: getattr(old.fact, one) for one in names}),
    )[0]


def create_fact(
    writer: FactWriter,
    shelf: FactFolder,
    slug: str,
    fields: Mapping[str, Any],
    *,
    slug_was_given: bool,
) -> StoredFact:
    """A slug that was chosen is also the name, and so is searched."""
    first = {
        "name": slug if slug_was_given else "",
        "kind": FACT_KINDS[0],
        "description": "",
        "status": ACTIVE,
    }
    kept = {
        key: value
        for key, value in fields.items()
        if value is not False or shelf.scope == scopes.SELF
    }
    return writer.create(shelf, slug, first | kept | {"created": writer.now})


def find_free_slug(
    writer: FactWriter, shelf: FactFolder, fields: Mapping[str, Any], *, reuse: bool
) -> str:
    """Never another fact's. With `reuse`, it may be that of a fact which says just this.

    One whose period has ended keeps it: to come back to a value starts another.
    """
    start = slugs.make_fact_slug(fields["description"])
    for number in count(1):
        slug = start if number == 1 else f"{start}_{number}"
        if not (name := writer.find_file_name(shelf, slug)):
            break
        with suppress(BadInput):
            fact = writer.load(shelf, name).fact
            is_same = normalize_sentence(fact.description) == normalize_sentence(
                fields["description"]
            )
            is_same &= fields.get("valid_from") in (None, fact.valid_from) or not fact.valid_from
            is_same &= not (fact.superseded_by or _has_ended(fact, writer.now))
            if reuse and is_same and fields.get("body", fact.body) == fact.body:
                break
    return slug


def _has_ended(fact: Fact, now: datetime) -> bool:
    return bool(fact.valid_to and fact.valid_to <= now)


def _update(writer: FactWriter, stored: StoredFact, fields: dict[str, Any]) -> StoredFact:
    fact, changes = stored.fact, dict(fields)
    for name in set(FACT_LIST_FIELDS) & changes.keys():
        changes[name] = tuple(dict.fromkeys([*getattr(fact, name), *changes[name]]))
    if normalize_sentence(fields["description"]) != normalize_sentence(fact.description):
        given = Fact(
            "", "", "", valid_from=fields.get("valid_from"), valid_to=fields.get("valid_to")
        )
        if fact.is_in_effect(writer.now) and not given.is_valid_at(writer.now):
            raise BadInput(
                f"That does not hold today, and would hide what {fact.slug} says now. Leave out "
                f"the slug, or use `backstory fact supersede {shlex.quote(fact.slug)} TEXT "
                "--at DATE`."
            )
        # A new value: what went with the old one goes with it.
        started = (
            writer.now if fact.valid_from and fact.valid_from < writer.now else fact.valid_from
        )
        changes = {"body": "", "valid_from": started, "source": "", "task": ""} | changes
        if editing.mentions_old_value(fact.apply, fact.description, fields["description"]):
            changes.setdefault("apply", "")
    elif fields.get("body", fact.body) == fact.body:
        for name in (
            "description",
            "asserted_by",
            "origin_session",
            "origin_turn",
            "source",
            "task",
        ):
            changes.pop(name, None)
    if _has_ended(fact, writer.now) and "valid_to" not in changes:
        changes["valid_to"] = None
        if "valid_from" not in fields:
            changes["valid_from"] = writer.now
    return editing.apply_fact_changes(writer, stored, {"status": ACTIVE} | changes)
