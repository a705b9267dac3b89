"""Changing a fact, and putting one in another's place."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from backstory.actions.facts.writing import FactWriter
from backstory.base.errors import BackstoryError, BadInput, join_names
from backstory.facts import values
from backstory.facts.fact import ACTIVE, ARCHIVED, CANDIDATE, SUPERSEDED, Fact
from backstory.facts.files import StoredFact
from backstory.search.terms import split_terms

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
    from backstory.actions.facts.versions import FactHistory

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
