"""Saving a fact in one step: a new one, or a new value for a slug."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count
from typing import Any, NamedTuple

from backstory.core.errors import BackstoryError, BadInput, NoMatch, NotFound, join_names
from backstory.core.front_matter import normalize_yaml_key
from backstory.core.terms import split_terms
from backstory.facts import scopes, values
from backstory.facts.format import StoredFact, fact_secret_warning
from backstory.facts.model import (
    ACTIVE,
    ARCHIVED,
    CANDIDATE,
    FACT_KINDS,
    FACT_LIST_FIELDS,
    SUPERSEDED,
    Fact,
    FactFolder,
    normalize_sentence,
    slug_from_filename,
)
from backstory.facts.values import make_fact_slug, validate_slug
from backstory.facts.versions import FactChange, FactHistory, make_fact_change
from backstory.facts.writer import FactWriter
from backstory.redaction.user_text import redact
from backstory.store.request import identify_caller

# Changing a fact, and putting one in another's place.


EDITABLE_LISTS = ("triggers", "tags", "topics")
_DENIAL = re.compile(r"(?i)\b(?:not|never|no|avoid|without|stop)\b|n['’]t\b")


def apply_fact_changes(
    writer: FactWriter, stored: StoredFact, changes: Mapping[str, Any]
) -> StoredFact:
    """A fact that is brought back loses the marks of having been put away."""
    fact, changes = stored.fact, dict(changes)
    if changes.get("status") in (ACTIVE, CANDIDATE) and not fact.is_kept:
        changes |= {"superseded_by": "", "archived_reason": ""}
        if (fact.superseded_by or fact.status == SUPERSEDED) and "valid_to" not in changes:
            changes["valid_to"] = _own_end(writer, stored)
        _unlink_successor(writer, stored)
    if any(
        changes.get(key, getattr(fact, key)) != getattr(fact, key)
        for key in ("description", "body")
    ):
        changes["updated"] = writer.now
    return writer.update(stored, changes)


def _own_end(writer: FactWriter, stored: StoredFact) -> datetime | None:
    """The `valid_to` that it had before it was superseded."""

    earlier = (
        fact
        for _, fact in FactHistory(writer.fact_store).iter_versions(stored.folder, stored.filename)
    )
    return next((one.valid_to for one in earlier if one.is_kept and not one.superseded_by), None)


def _unlink_successor(writer: FactWriter, stored: StoredFact) -> None:
    if successor := stored.fact.superseded_by:
        with suppress(BackstoryError):  # It may be gone, or somebody else's.
            other = writer.load(*writer.fact_store.find(successor, stored.folder.scope))
            link = fact_link(stored.fact, other.fact)
            writer.update(
                other, {"supersedes": tuple(one for one in other.fact.supersedes if one != link)}
            )


def fact_link(target: Fact, source: Fact) -> str:
    return target.slug if target.scope == source.scope else target.ref


def mentions_old_value(text: str, old: str, new: str) -> bool:
    """Whether a text has words that a description has just traded for others."""
    before, after = set(split_terms(old)), set(split_terms(new))
    if bool(_DENIAL.search(old)) != bool(_DENIAL.search(new)):
        return not before.isdisjoint(split_terms(text))
    return bool(after - before and (before - after) & set(split_terms(text)))


def edit_fact(
    writer: FactWriter,
    stored: StoredFact,
    given: Mapping[str, Any],
    add: Mapping[str, Sequence[str]],
    remove: Mapping[str, Sequence[str]],
    *,
    keep_body: bool,
) -> StoredFact:
    fact, notify = stored.fact, writer.ctx.request.notify
    changes = values.validate_fact_fields(
        {key: value for key, value in given.items() if value is not None}
    )
    for name in {*add, *remove}:
        if name not in EDITABLE_LISTS:
            raise BadInput(f"Unknown list {name!r}. Choose from {', '.join(EDITABLE_LISTS)}.")
        held = getattr(fact, name)
        added, removed = (
            values.validate_fact_fields({name: one.get(name, ())})[name] for one in (add, remove)
        )
        if missing := [one for one in removed if one not in held]:
            raise BadInput(
                f"{fact.slug} has no {missing[0]!r} among its {name}: {join_names(held) or 'none'}."
            )
        changes[name] = tuple(dict.fromkeys([*(one for one in held if one not in removed), *added]))
    if changes.get("description") == "":
        raise BadInput("The description is empty.")
    if changes.get("description", fact.description) != fact.description:
        for name in ("body", "apply"):
            if keep_body or name in changes or not (text := getattr(fact, name)):
                continue
            if name == "body" and not fact.details:
                changes[name] = ""
            elif mentions_old_value(text, fact.description, changes["description"]):
                changes[name] = ""
                notify(
                    f"Its {name} told of the old value, and is now only in its history. "
                    f"`backstory fact restore {shlex.quote(fact.ref)}` undoes the edit, and "
                    "--keep-body keeps it."
                )
            elif name == "body":
                notify("Its body is as it was. Give --body if that no longer holds.")
    return apply_fact_changes(writer, stored, changes)


def archive_fact(writer: FactWriter, stored: StoredFact, reason: str = "") -> StoredFact:
    changes = values.validate_fact_fields({"archived_reason": reason}) if reason else {}
    return writer.update(stored, {"status": ARCHIVED} | changes) if stored.fact.is_kept else stored


def supersede_fact(
    writer: FactWriter,
    old: StoredFact,
    new: StoredFact | None,
    at: datetime | None = None,
    reason: str = "",
) -> tuple[StoredFact, StoredFact | None]:
    """The old one's period ends where the new one's begins. Until a future date, it still holds.

    The new one is written first, so a crash between the two leaves a doubt and not a gap.
    """
    before = old.fact
    if before.superseded_by and not (new and before.superseded_by == fact_link(new.fact, before)):
        raise BadInput(f"{before.slug} is already superseded, by {before.superseded_by}.")
    if new and (new.fact.ref == before.ref or not new.fact.is_kept):
        raise BadInput(f"Only another fact that is active can supersede {before.slug}.")
    starts = new.fact.valid_from if new else None
    is_later = starts and (not before.valid_from or starts >= before.valid_from)
    end = at or (starts if is_later else None) or max(writer.now, before.valid_from or writer.now)
    values.check_validity_period(before.valid_from, end)
    if new:
        taken: dict[str, Any] = {
            "supersedes": tuple(dict.fromkeys([*new.fact.supersedes, fact_link(before, new.fact)]))
        }
        if not starts and not (new.fact.valid_to and new.fact.valid_to <= end):
            taken["valid_from"] = end
        if before.pinned and before.scope == new.fact.scope:
            taken["pinned"] = True
        new = writer.update(new, taken)
    changes: dict[str, Any] = {"valid_to": min(end, before.valid_to or end)}
    changes |= {"status": SUPERSEDED if end <= writer.now else before.status}
    changes |= {"superseded_by": fact_link(new.fact, before)} if new else {}
    changes |= values.validate_fact_fields({"archived_reason": reason}) if reason else {}
    return writer.update(old, changes), new


def supersede_contradicted(
    writer: FactWriter, loser: StoredFact, winner: StoredFact
) -> StoredFact | None:
    """After a contradiction. A winner that was there first, or is locked, keeps its period."""
    times = [one.fact.valid_from or one.fact.time or writer.now for one in (winner, loser)]
    if times[0] >= times[1] and not winner.fact.locked:
        return supersede_fact(writer, loser, winner, min(times[0], writer.now))[1]
    end = max(writer.now, loser.fact.valid_from or writer.now)
    writer.update(loser, {"status": SUPERSEDED, "superseded_by": winner.fact.slug, "valid_to": end})
    links = {"supersedes": tuple(dict.fromkeys([*winner.fact.supersedes, loser.fact.slug]))}
    return winner if winner.fact.locked else writer.update(winner, links)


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
    return FactInput("" if slug is None else validate_slug(slug), known | foreign)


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
        stored = supersede_fact(writer, old, stored, stored.fact.valid_from)[1] or stored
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
    names = ("kind", "locked", *EDITABLE_LISTS)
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
    start = make_fact_slug(fields["description"])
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
        if mentions_old_value(fact.apply, fact.description, fields["description"]):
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
    return apply_fact_changes(writer, stored, {"status": ACTIVE} | changes)


# Put facts back as they were. Only files of facts are ever touched.


def restore_fact(
    writer: FactWriter, shelf: FactFolder, name: str, revision: str | None
) -> list[FactChange]:
    """With no commit named, it comes back if put away or gone. Else its last change is undone."""
    versions, now = FactHistory(writer.fact_store), shelf.read_file(name)
    if revision is not None:
        if (
            wanted := versions.files_at(shelf, versions.require_commit(revision), name).get(name)
        ) is None:
            raise NotFound(
                f"{slug_from_filename(name)} is not in {revision}. "
                f"`backstory fact log {shlex.quote(slug_from_filename(name))}` "
                "lists its commits."
            )
        return _put_back(writer, shelf, {name: now}, {name: wanted})
    with suppress(BadInput):
        if now is not None and not (stored := writer.load(shelf, name)).fact.is_kept:
            apply_fact_changes(writer, stored, {"status": ACTIVE})
            return [make_fact_change(shelf, name, True, True)]
    for content, _ in versions.iter_versions(shelf, name):
        if content != now:
            return _put_back(writer, shelf, {name: now}, {name: content})
    raise NotFound(f"{slug_from_filename(name)} has no earlier version.")


def is_commit(writer: FactWriter, given: str) -> bool:
    return bool(FactHistory(writer.fact_store).resolve(given))


def restore_all_facts(
    writer: FactWriter, shelves: Sequence[FactFolder], revision: str
) -> list[FactChange]:
    versions = FactHistory(writer.fact_store)
    commit = versions.require_commit(revision)
    covered = versions.folders_with_commit(shelves, commit)
    if left := [one.scope for one in shelves if one not in covered and one.list_filenames()]:
        writer.ctx.request.notify(
            f"{revision} says nothing of {join_names(left)}: a repository's facts have commits of "
            "their own. `backstory fact log --scope SCOPE` lists a scope's."
        )
    return [
        change
        for shelf in covered
        for change in _put_back(
            writer, shelf, versions.files_at(shelf, None), versions.files_at(shelf, commit)
        )
    ]


def _put_back(
    writer: FactWriter, shelf: FactFolder, now: Mapping[str, bytes | None], wanted: dict[str, bytes]
) -> list[FactChange]:
    changes = []
    for name in sorted(now.keys() | wanted.keys()):
        before, after = now.get(name), wanted.get(name)
        if before != after:
            if secret := before and fact_secret_warning(shelf.path / name, before):
                raise BadInput(f"{secret} Restoring would lose what has changed in it.")
            writer.stage(shelf, name, before, after, mark_trusted=False)
            changes.append(make_fact_change(shelf, name, before is not None, after is not None))
    return changes
