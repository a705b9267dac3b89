"""Changing a fact, and putting one in another's place."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from backstory.actions.facts.writing import Writer
from backstory.base.errors import BackstoryError, BadInput, listing
from backstory.facts import values
from backstory.facts.fact import ACTIVE, ARCHIVED, CANDIDATE, SUPERSEDED, Fact
from backstory.facts.files import Stored
from backstory.search.terms import terms

EDITABLE_LISTS = ("triggers", "tags", "topics")
_DENIAL = re.compile(r"(?i)\b(?:not|never|no|avoid|without|stop)\b|n['’]t\b")


def apply(writer: Writer, stored: Stored, changes: Mapping[str, Any]) -> Stored:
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
    return writer.change(stored, changes)


def _own_end(writer: Writer, stored: Stored) -> datetime | None:
    """The `valid_to` that it had before it was superseded."""
    from backstory.actions.facts.versions import Versions

    earlier = (fact for _, fact in Versions(writer.shelves).of_fact(stored.shelf, stored.name))
    return next((one.valid_to for one in earlier if one.is_kept and not one.superseded_by), None)


def _unlink_successor(writer: Writer, stored: Stored) -> None:
    if successor := stored.fact.superseded_by:
        with suppress(BackstoryError):  # It may be gone, or somebody else's.
            other = writer.load(*writer.shelves.find(successor, stored.shelf.scope))
            link = link_to(stored.fact, other.fact)
            writer.change(
                other, {"supersedes": tuple(one for one in other.fact.supersedes if one != link)}
            )


def link_to(target: Fact, source: Fact) -> str:
    return target.slug if target.scope == source.scope else target.ref


def tells_of_old_value(text: str, old: str, new: str) -> bool:
    """Whether a text has words that a description has just traded for others."""
    before, after = set(terms(old)), set(terms(new))
    if bool(_DENIAL.search(old)) != bool(_DENIAL.search(new)):
        return not before.isdisjoint(terms(text))
    return bool(after - before and (before - after) & set(terms(text)))


def edit(
    writer: Writer,
    stored: Stored,
    given: Mapping[str, Any],
    add: Mapping[str, Sequence[str]],
    remove: Mapping[str, Sequence[str]],
    *,
    keep_body: bool,
) -> Stored:
    fact, notify = stored.fact, writer.at.request.notify
    changes = values.checked({key: value for key, value in given.items() if value is not None})
    for name in {*add, *remove}:
        if name not in EDITABLE_LISTS:
            raise BadInput(f"Unknown list {name!r}. Choose from {', '.join(EDITABLE_LISTS)}.")
        held = getattr(fact, name)
        added, removed = (values.checked({name: one.get(name, ())})[name] for one in (add, remove))
        if missing := [one for one in removed if one not in held]:
            raise BadInput(
                f"{fact.slug} has no {missing[0]!r} among its {name}: {listing(held) or 'none'}."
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
            elif tells_of_old_value(text, fact.description, changes["description"]):
                changes[name] = ""
                notify(
                    f"Its {name} told of the old value, and is now only in its history. "
                    f"`backstory fact restore {shlex.quote(fact.ref)}` undoes the edit, and "
                    "--keep-body keeps it."
                )
            elif name == "body":
                notify("Its body is as it was. Give --body if that no longer holds.")
    return apply(writer, stored, changes)


def archive(writer: Writer, stored: Stored, reason: str = "") -> Stored:
    changes = values.checked({"archived_reason": reason}) if reason else {}
    return writer.change(stored, {"status": ARCHIVED} | changes) if stored.fact.is_kept else stored


def supersede(
    writer: Writer, old: Stored, new: Stored | None, at: datetime | None = None, reason: str = ""
) -> tuple[Stored, Stored | None]:
    """The old one's period ends where the new one's begins. Until a future date, it still holds.

    The new one is written first, so a crash between the two leaves a doubt and not a gap.
    """
    before = old.fact
    if before.superseded_by and not (new and before.superseded_by == link_to(new.fact, before)):
        raise BadInput(f"{before.slug} is already superseded, by {before.superseded_by}.")
    if new and (new.fact.ref == before.ref or not new.fact.is_kept):
        raise BadInput(f"Only another fact that is active can supersede {before.slug}.")
    starts = new.fact.valid_from if new else None
    is_later = starts and (not before.valid_from or starts >= before.valid_from)
    end = at or (starts if is_later else None) or max(writer.now, before.valid_from or writer.now)
    values.check_period(before.valid_from, end)
    if new:
        taken: dict[str, Any] = {
            "supersedes": tuple(dict.fromkeys([*new.fact.supersedes, link_to(before, new.fact)]))
        }
        if not starts and not (new.fact.valid_to and new.fact.valid_to <= end):
            taken["valid_from"] = end
        if before.pinned and before.scope == new.fact.scope:
            taken["pinned"] = True
        new = writer.change(new, taken)
    changes: dict[str, Any] = {"valid_to": min(end, before.valid_to or end)}
    changes |= {"status": SUPERSEDED if end <= writer.now else before.status}
    changes |= {"superseded_by": link_to(new.fact, before)} if new else {}
    changes |= values.checked({"archived_reason": reason}) if reason else {}
    return writer.change(old, changes), new


def replace(writer: Writer, loser: Stored, winner: Stored) -> Stored | None:
    """After a contradiction. A winner that was there first, or is locked, keeps its period."""
    times = [one.fact.valid_from or one.fact.time or writer.now for one in (winner, loser)]
    if times[0] >= times[1] and not winner.fact.locked:
        return supersede(writer, loser, winner, min(times[0], writer.now))[1]
    end = max(writer.now, loser.fact.valid_from or writer.now)
    writer.change(loser, {"status": SUPERSEDED, "superseded_by": winner.fact.slug, "valid_to": end})
    links = {"supersedes": tuple(dict.fromkeys([*winner.fact.supersedes, loser.fact.slug]))}
    return winner if winner.fact.locked else writer.change(winner, links)
