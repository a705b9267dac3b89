"""Remember, edit, archive, supersede and restore facts.

These functions stage their changes in a FactWriter, which the caller then saves.
"""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count
from typing import Any, NamedTuple

from backstory.core.errors import BackstoryError, BadInput, NoMatch, NotFound, join_names
from backstory.core.files import decode_lossy
from backstory.core.front_matter import normalize_yaml_key
from backstory.core.terms import split_terms
from backstory.facts import scopes, values
from backstory.facts.format import StoredFact, fact_secret_warning
from backstory.facts.ids import without_fact_ids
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
from backstory.facts.versions import FactChange, FactHistory, make_fact_change
from backstory.facts.writer import FactWriter
from backstory.redaction.user_text import redact
from backstory.store.request import identify_caller

EDITABLE_LISTS = ("triggers", "tags", "topics")
# Backstory records these itself, so they are ignored in a caller's JSON.
_RESERVED_KEYS = (
    "id",
    "other_ids",
    "kept_with",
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
_ORIGIN_FIELDS = ("asserted_by", "origin_session", "origin_turn", "source", "task")
_NEGATION = re.compile(r"(?i)\b(?:not|never|no|avoid|without|stop)\b|n['’]t\b")


class FactInput(NamedTuple):
    """What a caller wants to remember, validated and redacted."""

    slug: str
    """Empty unless a slug was given."""
    fields: dict[str, Any]
    """The description, and only the fields that were given. Some may be unknown to Backstory."""


class RememberResult(NamedTuple):
    """A remembered fact, and what happened to its file."""

    fact: Fact
    change: str
    """`added`, `updated` or `unchanged`."""


def parse_fact_input(
    text: str | None, slug: str | None, options: Mapping[str, Any], json: str | None = None
) -> FactInput:
    """Combine and validate a fact's text, slug and options, which all override its JSON."""
    fields = {}
    if json is not None:
        parsed = values.parse_fact_json(json)
        fields = {normalize_yaml_key(key): value for key, value in parsed.items()}
    if slug is None:
        slug = fields.get("slug", fields.get("id"))
    if not isinstance(slug, str | None):
        raise BadInput("slug must be text.")
    if fields.get("outcome") == "obsolete":  # aigg-memory's way to archive.
        raise BadInput("That marks a fact as obsolete. `backstory forget SLUG` archives one.")
    fields = {key: value for key, value in fields.items() if key not in _RESERVED_KEYS}
    fields |= {key: value for key, value in options.items() if value not in (None, (), [])}
    description = fields.pop("description", None)
    body = fields.pop("body", "")
    if not (isinstance(description, str | None) and isinstance(body, str | None)):
        raise BadInput("The description and the body must be text.")
    if text is None and description:
        text = description
    elif text is None:
        text = str(body or fields.get("name") or "")
        body = ""
    fields["description"], body = values.split_description(text, body or "")
    if body:
        fields["body"] = body
    known = values.validate_known_fields(fields)
    values.check_validity_period(known.get("valid_from"), known.get("valid_to"))
    unknown = {
        key: values.redact_unknown_field(key, value)
        for key, value in fields.items()
        if key not in known
    }
    return FactInput("" if slug is None else values.validate_slug(slug), known | unknown)


def provenance_fields(writer: FactWriter, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that say who stated a fact, and in which session and turn.

    Only the owner can name another speaker or session in `fields`.
    """
    request = writer.ctx.request
    caller = identify_caller(request.session, request.environment.variables)
    current_session = redact(caller.conversation_ref) if caller else ""
    claimed = fields if writer.fact_store.is_owner else {}
    session = claimed.get("origin_session") or current_session
    is_current = caller is not None and session == current_session
    return {
        "asserted_by": claimed.get("asserted_by") or writer.fact_store.speaker,
        "origin_session": session,
        "origin_turn": writer.turn if is_current else fields.get("origin_turn", 0),
    }


def remember_fact(
    writer: FactWriter, folder: FactFolder, fact_input: FactInput
) -> tuple[StoredFact, str]:
    """Add a fact, or update the one with its slug, and supersede any facts that it names.

    Return the fact, and `added`, `updated` or `unchanged`.
    """
    fields = fact_input.fields | provenance_fields(writer, fact_input.fields)
    replaced = [writer.load_for_edit(ref, folder.scope) for ref in fields.pop("supersedes", ())]
    if folder.scope == scopes.SELF:
        fields = {"pinned": True, "locked": True} | fields
    folder = writer.prepare_folder(folder)
    slug = fact_input.slug or find_free_slug(writer, folder, fields, reuse=True)
    if name := writer.find_file_name(folder, slug):
        before = writer.load(folder, name)
        # Stating a fact again confirms it for the files as they are now.
        stored = writer.update_citation(_restate_fact(writer, before, fields))
        change = "unchanged" if stored.content == before.content else "updated"
    else:
        stored = create_fact(writer, folder, slug, fields, slug_was_given=bool(fact_input.slug))
        change = "added"
    for old in replaced:
        _, successor = supersede_fact(writer, old, stored, stored.fact.valid_from)
        stored = successor or stored
    return stored, change


def create_fact(
    writer: FactWriter,
    folder: FactFolder,
    slug: str,
    fields: Mapping[str, Any],
    *,
    slug_was_given: bool,
) -> StoredFact:
    """Stage a new fact. A slug that the caller chose also becomes its name, and so is searched."""
    name = slug if slug_was_given else ""
    defaults = {"name": name, "kind": FACT_KINDS[0], "description": "", "status": ACTIVE}
    if folder.scope != scopes.SELF:  # Flags default to false, except in the persona.
        fields = {key: value for key, value in fields.items() if value is not False}
    return writer.create(folder, slug, {**defaults, **fields, "created": writer.now})


def find_free_slug(
    writer: FactWriter, folder: FactFolder, fields: Mapping[str, Any], *, reuse: bool
) -> str:
    """Make an unused slug from the description, adding a number if needed.

    With `reuse`, return instead the slug of a current fact that already says the same.
    """
    base = values.make_fact_slug(fields["description"])
    for number in count(1):
        slug = base if number == 1 else f"{base}_{number}"
        name = writer.find_file_name(folder, slug)
        if not name:
            break
        with suppress(BadInput):
            fact = writer.load(folder, name).fact
            if reuse and _already_says(fact, fields, writer.now):
                break
    return slug


def edit_fact(
    writer: FactWriter,
    stored: StoredFact,
    fields: Mapping[str, Any],
    add: Mapping[str, Sequence[str]],
    remove: Mapping[str, Sequence[str]],
    *,
    keep_body: bool,
) -> StoredFact:
    """Set the fields that are not None, and add items to a fact's lists or remove them.

    Unless `keep_body` is set, a new description clears a body or `apply` about the old value.
    """
    fact = stored.fact
    provided = {key: value for key, value in fields.items() if value is not None}
    changes = values.validate_fact_fields(provided)
    for name in {*add, *remove}:
        changes[name] = _edit_list(fact, name, add.get(name, ()), remove.get(name, ()))
    if changes.get("description") == "":
        raise BadInput("The description is empty.")
    if not keep_body and changes.get("description", fact.description) != fact.description:
        _clear_outdated_texts(fact, changes, writer.ctx.request.notify)
    return _apply_changes(writer, stored, changes)


def archive_fact(writer: FactWriter, stored: StoredFact, reason: str = "") -> StoredFact:
    """Archive a fact, unless it is already archived or superseded."""
    changes = values.validate_fact_fields({"archived_reason": reason}) if reason else {}
    return writer.update(stored, {"status": ARCHIVED} | changes) if stored.fact.is_kept else stored


def resolve_successor(
    writer: FactWriter, old: StoredFact, text: str | None, by: str | None
) -> StoredFact | None:
    """Return the fact that is to supersede `old`: the one that `by` names, or one made of `text`.

    A `text` of one word is first tried as a slug in the old fact's scope. A new fact takes the old
    one's kind, lock and labels, so that the same searches find it. With neither, return None.
    """
    ref = by or text
    if ref and (by or len(ref.split()) == 1):
        with suppress(NoMatch, BadInput):
            return writer.load_for_edit(ref, old.folder.scope)
    if by:
        return writer.load_for_edit(by)
    if text is None:
        return None
    inherited = {name: getattr(old.fact, name) for name in ("kind", "locked", *EDITABLE_LISTS)}
    fact_input = parse_fact_input(text, slug=None, options=inherited)
    successor, _ = remember_fact(writer, old.folder, fact_input)
    return successor


def supersede_fact(
    writer: FactWriter,
    old: StoredFact,
    new: StoredFact | None,
    ends_at: datetime | None = None,
    reason: str = "",
) -> tuple[StoredFact, StoredFact | None]:
    """End the old fact's period and link it with its successor, if any. Return both, updated.

    By default the period ends where the successor's begins, or else now. Until a future end, the
    old fact keeps its status and still holds.
    """
    fact = old.fact
    if fact.superseded_by and not (new and fact.superseded_by == _make_link(new.fact, fact)):
        raise BadInput(f"{fact.slug} is already superseded, by {fact.superseded_by}.")
    if new and (new.fact.ref == fact.ref or not new.fact.is_kept):
        raise BadInput(f"Only another fact that is active can supersede {fact.slug}.")
    new_start = new.fact.valid_from if new else None
    if ends_at:
        end = ends_at
    elif new_start and (not fact.valid_from or new_start >= fact.valid_from):
        end = new_start
    else:
        end = max(writer.now, fact.valid_from or writer.now)
    values.check_validity_period(fact.valid_from, end)
    changes: dict[str, Any] = {
        "valid_to": min(end, fact.valid_to or end),
        "status": SUPERSEDED if end <= writer.now else fact.status,
    }
    if new:
        # The successor is written first, so a crash in between leaves a review item and not a gap.
        new = _update_successor(writer, new, fact, end)
        changes["superseded_by"] = _make_link(new.fact, fact)
    if reason:
        changes |= values.validate_fact_fields({"archived_reason": reason})
    return writer.update(old, changes), new


def supersede_contradicted(
    writer: FactWriter, loser: StoredFact, winner: StoredFact
) -> StoredFact | None:
    """Supersede the loser of a contradiction, and return the winner as it then is.

    A winner that is the older fact, or is locked, keeps its validity period.
    """
    winner_start = winner.fact.valid_from or winner.fact.time or writer.now
    loser_start = loser.fact.valid_from or loser.fact.time or writer.now
    if winner_start >= loser_start and not winner.fact.locked:
        _, updated = supersede_fact(writer, loser, winner, min(winner_start, writer.now))
        return updated
    end = max(writer.now, loser.fact.valid_from or writer.now)
    writer.update(loser, {"status": SUPERSEDED, "superseded_by": winner.fact.slug, "valid_to": end})
    links = {"supersedes": values.merge_lists(winner.fact.supersedes, [loser.fact.slug])}
    return winner if winner.fact.locked else writer.update(winner, links)


def reactivate_fact(writer: FactWriter, stored: StoredFact) -> StoredFact:
    """Make a fact active again if it is archived or superseded."""
    return stored if stored.fact.is_kept else _apply_changes(writer, stored, {"status": ACTIVE})


def restore_fact(
    writer: FactWriter, folder: FactFolder, name: str, revision: str | None
) -> list[FactChange]:
    """Put a fact's file back as it was at a commit, and return the change.

    With no commit named, bring back a fact that is archived, superseded or deleted. For any other
    fact, undo its last change.
    """
    history = FactHistory(writer.fact_store)
    current = folder.read_file(name)
    slug = slug_from_filename(name)
    if revision is not None:
        content = history.files_at(folder, history.require_commit(revision), name).get(name)
        if content is None:
            raise NotFound(
                f"{slug} is not in {revision}. `backstory fact log {shlex.quote(slug)}` "
                "lists its commits."
            )
        return _restore_files(writer, folder, {name: current}, {name: content})
    if current is not None:
        with suppress(BadInput):
            stored = writer.load(folder, name)
            if not stored.fact.is_kept:
                reactivate_fact(writer, stored)
                return [make_fact_change(folder, name, existed=True, exists=True)]
    for content, _ in history.iter_versions(folder, name):
        if not current or _without_ids(content) != _without_ids(current):
            return _restore_files(writer, folder, {name: current}, {name: content})
    raise NotFound(f"{slug} has no earlier version.")


def restore_all_facts(
    writer: FactWriter, folders: Sequence[FactFolder], revision: str
) -> list[FactChange]:
    """Put the fact files in these folders back as they were at a commit, and touch no other file.

    A folder whose versions are on another branch is left as it is, with a warning.
    """
    history = FactHistory(writer.fact_store)
    commit = history.require_commit(revision)
    covered = history.folders_with_commit(folders, commit)
    uncovered = [folder for folder in folders if folder not in covered]
    if skipped := [folder.scope for folder in uncovered if folder.list_filenames()]:
        writer.ctx.request.notify(
            f"{revision} says nothing of {join_names(skipped)}: a repository's facts have commits "
            "of their own. `backstory fact log --scope SCOPE` lists a scope's."
        )
    changes = []
    for folder in covered:
        current = history.files_at(folder, commit=None)
        changes += _restore_files(writer, folder, current, history.files_at(folder, commit))
    return changes


def is_commit(writer: FactWriter, revision: str) -> bool:
    """Return whether this text names a commit in `memory/`."""
    return bool(FactHistory(writer.fact_store).resolve(revision))


def _already_says(fact: Fact, fields: Mapping[str, Any], now: datetime) -> bool:
    """Return whether a fact has the description in `fields`, and any body and start given there.

    An ended or superseded fact never matches, so returning to an old value starts a new fact.
    """
    new_start = fields.get("valid_from")
    return (
        normalize_sentence(fact.description) == normalize_sentence(fields["description"])
        and fields.get("body", fact.body) == fact.body
        and (new_start is None or not fact.valid_from or new_start == fact.valid_from)
        and not (fact.superseded_by or _has_ended(fact, now))
    )


def _has_ended(fact: Fact, now: datetime) -> bool:
    """Return whether the fact has a `valid_to` time that has been reached."""
    return bool(fact.valid_to and fact.valid_to <= now)


def _restate_fact(writer: FactWriter, stored: StoredFact, fields: dict[str, Any]) -> StoredFact:
    """Update a fact that is remembered again under its slug, and make it active by default.

    Its lists grow. If its text is the same as before, it keeps its wording and its origin.
    """
    fact = stored.fact
    changes = dict(fields)
    for name in set(FACT_LIST_FIELDS) & changes.keys():
        changes[name] = values.merge_lists(getattr(fact, name), changes[name])
    if normalize_sentence(fields["description"]) != normalize_sentence(fact.description):
        proposed = fact._replace(
            valid_from=fields.get("valid_from"), valid_to=fields.get("valid_to")
        )
        if fact.is_in_effect(writer.now) and not proposed.is_valid_at(writer.now):
            raise BadInput(
                f"That does not hold today, and would hide what {fact.slug} says now. Leave out "
                f"the slug, or use `backstory fact supersede {shlex.quote(fact.slug)} TEXT "
                "--at DATE`."
            )
        # This is a new value, so whatever belonged to the old value is reset.
        has_begun = fact.valid_from and fact.valid_from < writer.now
        start = writer.now if has_begun else fact.valid_from
        changes = {"body": "", "valid_from": start, "source": "", "task": ""} | changes
        if _mentions_old_value(fact.apply, fact.description, fields["description"]):
            changes.setdefault("apply", "")
    elif fields.get("body", fact.body) == fact.body:
        for name in ("description", *_ORIGIN_FIELDS):
            changes.pop(name, None)
    if _has_ended(fact, writer.now) and "valid_to" not in changes:
        changes["valid_to"] = None
        if "valid_from" not in fields:
            changes["valid_from"] = writer.now
    return _apply_changes(writer, stored, {"status": ACTIVE} | changes)


def _edit_list(fact: Fact, name: str, add: Sequence[str], remove: Sequence[str]) -> tuple[str, ...]:
    """Return one of a fact's lists with items added and removed. Refuse to remove an absent one."""
    if name not in EDITABLE_LISTS:
        raise BadInput(f"Unknown list {name!r}. Choose from {', '.join(EDITABLE_LISTS)}.")
    items = getattr(fact, name)
    added = values.validate_list(name, add)
    removed = values.validate_list(name, remove)
    if missing := [item for item in removed if item not in items]:
        raise BadInput(
            f"{fact.slug} has no {missing[0]!r} among its {name}: {join_names(items) or 'none'}."
        )
    return values.merge_lists([item for item in items if item not in removed], added)


def _clear_outdated_texts(
    fact: Fact, changes: dict[str, Any], notify: Callable[[str], None]
) -> None:
    """Add to `changes` the clearing of a body or `apply` that the new description outdates."""
    for name in ("body", "apply"):
        text = getattr(fact, name)
        if name in changes or not text:
            continue
        if name == "body" and not fact.details:
            changes[name] = ""
        elif _mentions_old_value(text, fact.description, changes["description"]):
            changes[name] = ""
            notify(
                f"Its {name} told of the old value, and is now only in its history. "
                f"`backstory fact restore {shlex.quote(fact.ref)}` undoes the edit, and "
                "--keep-body keeps it."
            )
        elif name == "body":
            notify("Its body is as it was. Give --body if that no longer holds.")


def _mentions_old_value(text: str, old_description: str, new_description: str) -> bool:
    """Return whether a text uses words that the new description has replaced, or now negates."""
    old_terms = set(split_terms(old_description))
    new_terms = set(split_terms(new_description))
    if bool(_NEGATION.search(old_description)) != bool(_NEGATION.search(new_description)):
        return not old_terms.isdisjoint(split_terms(text))
    has_new_terms = not new_terms <= old_terms
    return has_new_terms and not (old_terms - new_terms).isdisjoint(split_terms(text))


def _apply_changes(
    writer: FactWriter, stored: StoredFact, changes: Mapping[str, Any]
) -> StoredFact:
    """Stage changes to a fact, and set its `updated` time if its text changes.

    A fact that is made active again loses all traces of having been archived or superseded.
    """
    fact = stored.fact
    changes = dict(changes)
    if changes.get("status") in (ACTIVE, CANDIDATE) and not fact.is_kept:
        changes |= {"superseded_by": "", "archived_reason": ""}
        if (fact.superseded_by or fact.status == SUPERSEDED) and "valid_to" not in changes:
            changes["valid_to"] = _find_original_end(writer, stored)
        _unlink_successor(writer, stored)
    old_texts = {"description": fact.description, "body": fact.body}
    if any(changes.get(name, text) != text for name, text in old_texts.items()):
        changes["updated"] = writer.now
    return writer.update(stored, changes)


def _find_original_end(writer: FactWriter, stored: StoredFact) -> datetime | None:
    """Return the `valid_to` that a fact had in git before it was superseded."""
    for _, fact in FactHistory(writer.fact_store).iter_versions(stored.folder, stored.filename):
        if fact.is_kept and not fact.superseded_by:
            return fact.valid_to
    return None


def _unlink_successor(writer: FactWriter, stored: StoredFact) -> None:
    """Remove a fact from the `supersedes` list of its successor, if it has one."""
    if successor_ref := stored.fact.superseded_by:
        with suppress(BackstoryError):  # The successor may be gone, or somebody else's.
            successor = writer.load(*writer.fact_store.find(successor_ref, stored.folder.scope))
            old_link = _make_link(stored.fact, successor.fact)
            links = tuple(link for link in successor.fact.supersedes if link != old_link)
            writer.update(successor, {"supersedes": links})


def _update_successor(
    writer: FactWriter, successor: StoredFact, old: Fact, old_end: datetime
) -> StoredFact:
    """Link a successor to the old fact, and give it that fact's pin and a start where it ends."""
    fact = successor.fact
    links = values.merge_lists(fact.supersedes, [_make_link(old, fact)])
    changes: dict[str, Any] = {"supersedes": links}
    if not fact.valid_from and not _has_ended(fact, old_end):
        changes["valid_from"] = old_end
    if old.pinned and old.scope == fact.scope:
        changes["pinned"] = True
    return writer.update(successor, changes)


def _make_link(target: Fact, source: Fact) -> str:
    """Return how `source` refers to `target`: by its slug in the same scope, or else by its ref."""
    return target.slug if target.scope == source.scope else target.ref


def _restore_files(
    writer: FactWriter,
    folder: FactFolder,
    current: Mapping[str, bytes | None],
    target: dict[str, bytes],
) -> list[FactChange]:
    """Stage the writes and deletions that turn the `current` files into the `target` files.

    Refuse to replace a file that holds a secret, because its edits are in no commit.
    """
    changes = []
    for name in sorted(current.keys() | target.keys()):
        before = current.get(name)
        after = target.get(name)
        if before == after or (before and after and _without_ids(before) == _without_ids(after)):
            continue
        warning = fact_secret_warning(folder.path / name, before) if before else ""
        if warning:
            raise BadInput(f"{warning} Restoring would lose what has changed in it.")
        writer.stage(folder, name, before, after, mark_trusted=False)
        changes.append(
            make_fact_change(folder, name, existed=before is not None, exists=after is not None)
        )
    return changes


def _without_ids(content: bytes) -> str:
    """Return a fact file's text in a form that gaining an id does not change."""
    return without_fact_ids(decode_lossy(content))
