"""`Backstory.facts`. A command is a new process, so each call imports what only it needs."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from backstory.actions.facts import editing, remembering
from backstory.actions.facts.remembering import Saved
from backstory.actions.facts.shelves import Shelves
from backstory.actions.facts.writing import Writer, writing
from backstory.actions.request import Request
from backstory.actions.standpoint import Standpoint
from backstory.base.errors import BadInput, NoMatch
from backstory.base.redaction import texts
from backstory.base.times import to_milliseconds
from backstory.facts import document, files, scopes, values
from backstory.facts.fact import EXPIRED, STATUSES, UPCOMING, Fact
from backstory.facts.shelf import Shelf, slug_of
from backstory.search.uses import note_uses

if TYPE_CHECKING:
    from backstory.actions.facts.judging import Judged
    from backstory.actions.facts.observing import Pending
    from backstory.actions.facts.purging import Purged
    from backstory.actions.facts.reviewing import Question
    from backstory.actions.facts.timeline import Period
    from backstory.actions.facts.versions import FactChange, Revision

When = datetime | date | str | None
"""Text is a day or a time in ISO form."""
STANDINGS = (*STATUSES, EXPIRED, UPCOMING)


class Observed(NamedTuple):
    observation: Pending
    needed: int
    fact: Fact | None = None
    """If it has just become one."""
    declined: str = ""
    """Why it reached the count and became no fact."""


class Profile(NamedTuple):
    speaker: str
    persona: list[Fact]
    pinned: list[Fact]
    others: list[Fact]
    """The speaker's facts that are not pinned."""


class Replaced(NamedTuple):
    old: Fact
    new: Fact | None


class Facts:
    """A fact is named by its ref, or by its slug if that is enough; `scope` settles a tie."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def _shelves(self) -> Shelves:
        return Shelves(Standpoint(self._request))

    # Saving.

    def remember(
        self,
        text: str | None = None,
        *,
        slug: str | None = None,
        scope: str | None = None,
        name: str | None = None,
        kind: str | None = None,
        body: str | None = None,
        apply: str | None = None,
        triggers: Sequence[str] = (),
        tags: Sequence[str] = (),
        topics: Sequence[str] = (),
        pinned: bool | None = None,
        locked: bool | None = None,
        valid_from: When = None,
        valid_to: When = None,
        supersedes: Sequence[str] = (),
        from_json: str | None = None,
    ) -> Saved:
        """The scope is the speaker's, unless this or the library's `project` is given."""
        given: dict[str, object] = {"name": name, "kind": kind, "body": body, "apply": apply}
        given |= {"triggers": triggers, "tags": tags, "topics": topics, "supersedes": supersedes}
        given |= {
            "pinned": pinned,
            "locked": locked,
            "valid_from": valid_from,
            "valid_to": valid_to,
        }
        said = remembering.statement(text, slug, given, from_json)
        with writing(self._request) as writer:
            stored, change = remembering.remember(writer, writer.shelves.target(scope), said)
            writer.save("Remember a fact" if change == "added" else "Update a fact")
        return Saved(stored.fact, change)

    def observe(
        self,
        text: str | None = None,
        *,
        slug: str | None = None,
        scope: str | None = None,
        kind: str | None = None,
        body: str | None = None,
        triggers: Sequence[str] = (),
        tags: Sequence[str] = (),
        topics: Sequence[str] = (),
        from_json: str | None = None,
        min_count: int | None = None,
    ) -> Observed:
        """`consolidate` or the background job promotes it; with `min_count`, this call does."""
        from backstory.actions.facts import observing

        given = {"kind": kind, "body": body, "triggers": triggers, "tags": tags, "topics": topics}
        said = remembering.statement(text, slug, given, from_json)
        _check_count(min_count)
        with writing(self._request) as writer:
            return Observed(
                *observing.observe(writer, writer.shelves.target(scope), said, min_count)
            )

    # Reading.

    def get(self, fact: str, *, scope: str | None = None) -> Fact:
        shelves = self._shelves()
        found = files.load(*shelves.find(fact, scope)).fact
        note_uses(shelves.at.environment.state, [found.ref], to_milliseconds(shelves.at.now))
        return found

    def list(
        self,
        *,
        scope: str | None = None,
        status: str | None = None,
        kind: str | None = None,
        tags: Sequence[str] = (),
        pinned: bool | None = None,
    ) -> builtins.list[Fact]:
        """By default those that hold, in the scopes that bear on here. Both also take `all`."""
        if status not in (None, "all", *STANDINGS):
            raise BadInput(
                f"Unknown status {status!r}. Choose from {', '.join(STANDINGS)} and all."
            )
        wanted = values.checked({"kind": kind or "", "tags": tags})
        labels, shelves = {one.casefold() for one in wanted["tags"]}, self._shelves()
        return [
            one
            for one in shelves.facts(shelves.chosen(scope))
            if (
                status in ("all", one.standing(shelves.at.now))
                if status
                else one.holds(shelves.at.now)
            )
            and (not kind or one.kind == wanted["kind"])
            and pinned in (None, one.pinned)
            and labels <= {label.casefold() for label in (*one.tags, *one.topics)}
        ]

    def former_ids(self, *, scope: str | None = None) -> dict[str, str]:
        """For each imported fact's ref, the id that it had in the other tool."""
        shelves = self._shelves()
        stored = (
            files.load(shelf, Path(one.path).name)
            for shelf in shelves.chosen(scope)
            for one in shelves.facts([shelf])
        )
        ids = {one.fact.ref: document.keys_of(one.content).get("former_id") for one in stored}
        return {ref: id for ref, id in ids.items() if isinstance(id, str)}

    def profile(self, *, scope: str | None = None) -> Profile:
        """The persona, and what is known of the speaker; or of another scope."""
        shelves = self._shelves()
        is_own = scope is None and self._request.project is None
        persona, own = (
            [one for one in shelves.facts(wanted) if one.holds(shelves.at.now)]
            for wanted in (
                [shelves.of(scopes.SELF)],
                [shelves.own] if is_own else shelves.chosen(scope),
            )
        )
        own = [one for one in own if one.scope != scopes.SELF]
        pinned, others = ([one for one in own if one.pinned == is_it] for is_it in (True, False))
        return Profile(shelves.speaker, [one for one in persona if one.pinned], pinned, others)

    def timeline(
        self, fact: str | None = None, *, scope: str | None = None, as_of: When = None
    ) -> builtins.list[Period]:
        """With `as_of`, only what held then."""
        from backstory.actions.facts.timeline import timeline

        shelves, moment = self._shelves(), values.moment("as_of", as_of)
        if fact is None:
            return timeline(shelves, shelves.chosen(scope), "", moment)
        shelf, name = shelves.find(fact, scope)
        return timeline(shelves, [shelf], slug_of(name), moment)

    # Changing.

    def edit(
        self,
        fact: str,
        *,
        scope: str | None = None,
        name: str | None = None,
        kind: str | None = None,
        description: str | None = None,
        body: str | None = None,
        apply: str | None = None,
        status: str | None = None,
        pinned: bool | None = None,
        locked: bool | None = None,
        valid_from: When = None,
        valid_to: When = None,
        add: Mapping[str, Sequence[str]] | None = None,
        remove: Mapping[str, Sequence[str]] | None = None,
        keep_body: bool = False,
    ) -> Fact:
        """An empty text clears a field. `add` and `remove` take triggers, tags and topics.

        A body that tells of the old description goes with it, unless `keep_body` is set.
        """
        given: dict[str, object] = {"name": name, "kind": kind, "description": description}
        given |= {"body": body, "apply": apply, "status": status, "pinned": pinned}
        given |= {"locked": locked, "valid_from": valid_from, "valid_to": valid_to}
        with writing(self._request) as writer:
            stored = writer.named(fact, scope)
            stored = editing.edit(
                writer, stored, given, add or {}, remove or {}, keep_body=keep_body
            )
            writer.save("Edit a fact")
        return stored.fact

    def supersede(
        self,
        fact: str,
        text: str | None = None,
        *,
        by: str | None = None,
        scope: str | None = None,
        at: When = None,
        reason: str = "",
    ) -> Replaced:
        """By a new fact with this text, by one that is there, or by nothing."""
        if text is not None and by is not None:
            raise BadInput("Give the new text or the fact that replaces it, not both.")
        moment = values.moment("at", at)
        with writing(self._request) as writer:
            old = writer.named(fact, scope)
            new = remembering.successor(writer, old, text, by)
            old, new = editing.supersede(writer, old, new, moment, reason)
            writer.save("Supersede a fact")
        return Replaced(old.fact, new.fact if new else None)

    def archive(
        self, fact: str, *, scope: str | None = None, reason: str = "", dry_run: bool = False
    ) -> Fact:
        """`restore` brings it back."""
        if dry_run:
            return Writer(self._shelves()).named(fact, scope).fact
        with writing(self._request) as writer:
            stored = editing.archive(writer, writer.named(fact, scope), reason)
            writer.save("Archive a fact")
        return stored.fact

    def purge(self, fact: str, *, scope: str | None = None, dry_run: bool = False) -> Purged:
        """Erase it from its folder, the evidence, the index and the local git history."""
        from backstory.actions.facts import purging

        if dry_run:
            return purging.plan(self._shelves(), fact, scope)[2]
        purged = purging.purge_fact(self._request, fact, scope)
        others = purging.still_in(self._request, purged.description)
        return purged._replace(still_in=purged.still_in + others)

    # Versions.

    def _versioned(
        self, shelves: Shelves, fact: str | None, scope: str | None
    ) -> tuple[builtins.list[Shelf], str]:
        from backstory.actions.facts.versions import Versions

        if fact is not None:
            shelf, name = shelves.find(fact, scope, Versions(shelves).once_named)
            return [shelves.check_writable(shelf)], name
        return shelves.in_reach(scope), ""

    def log(
        self, fact: str | None = None, *, scope: str | None = None, limit: int | None = None
    ) -> builtins.list[Revision]:
        """The latest first."""
        from backstory.actions.facts.versions import Versions

        shelves = self._shelves()
        return Versions(shelves).log(*self._versioned(shelves, fact, scope), limit)

    def diff(
        self,
        fact: str | None = None,
        *,
        scope: str | None = None,
        base: str | None = None,
        head: str | None = None,
    ) -> builtins.list[FactChange]:
        """With no commits named: what is not committed, or else the last change."""
        from backstory.actions.facts.versions import Versions

        shelves = self._shelves()
        return Versions(shelves).diff(*self._versioned(shelves, fact, scope), base, head)

    def commit(self, message: str | None = None) -> builtins.list[str]:
        """Commit what was changed by hand. Returns those paths."""
        from backstory.actions.facts.committing import commit_folder

        said = None if message is None else texts.required(message, "message")
        with writing(self._request) as writer:
            return commit_folder(writer, said)

    def restore(
        self, fact: str | None = None, *, to: str | None = None, scope: str | None = None
    ) -> builtins.list[FactChange]:
        """One fact, or with None all, as of a commit. Changes made by hand are committed first.

        One fact needs no commit: if it is put away or gone it comes back, and otherwise its last
        change is undone.
        """
        from backstory.actions.facts import restoring

        with writing(self._request) as writer:
            try:
                shelves, name = self._versioned(writer.shelves, fact, scope)
            except NoMatch:
                if to is not None or not restoring.is_commit(writer, fact or ""):
                    raise
                shelves, name, to = writer.shelves.in_reach(scope), "", fact
            if name:
                changes = restoring.restore_one(writer, shelves[0], name, to)
            elif to is None:
                raise BadInput("Name a fact, or the commit that all are to go back to.")
            else:
                changes = restoring.restore_all(writer, shelves, to)
            writer.save("Restore a fact" if name else "Restore facts")
        return changes

    # Keeping them true.

    def review(self, *, scope: str | None = None) -> builtins.list[Question]:
        from backstory.actions.facts import reviewing

        shelves = self._shelves()
        return reviewing.waiting(shelves, shelves.in_reach(scope))

    def settle(self, id: str, keep: str) -> builtins.list[Fact]:
        """`keep` is `a`, `b`, `both`, `neither` or a slug. Returns those that still hold."""
        from backstory.actions.facts import reviewing

        with writing(self._request) as writer:
            return reviewing.settle(writer, id, keep)

    def detect_contradictions(self, *, scope: str | None = None, write: bool = False) -> Judged:
        """Needs a model. Without `write`, it is asked and nothing changes."""
        from backstory.actions.facts import judging

        shelves = self._shelves()
        return judging.detect(shelves, shelves.in_reach(scope), write=write)


def _check_count(count: int | None) -> None:
    if count is not None and count < 1:
        raise BadInput("The count must be at least 1.")
