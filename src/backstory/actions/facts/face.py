"""`Backstory.facts`. A command is a new process, so each call imports what only it needs."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from backstory.actions.facts import editing, remembering
from backstory.actions.facts.remembering import RememberResult
from backstory.actions.facts.shelves import FactStore
from backstory.actions.facts.writing import FactWriter, open_fact_writer
from backstory.actions.request import Request
from backstory.actions.standpoint import RequestContext
from backstory.base.errors import BadInput, NoMatch
from backstory.base.redaction import texts
from backstory.base.times import to_milliseconds
from backstory.facts import document, files, scopes, values
from backstory.facts.fact import EXPIRED, FACT_STATUSES, UPCOMING, Fact
from backstory.facts.shelf import FactFolder, slug_from_filename
from backstory.search.uses import record_uses

if TYPE_CHECKING:
    from backstory.actions.facts.judging import ContradictionReport
    from backstory.actions.facts.observing import PendingObservation
    from backstory.actions.facts.purging import PurgeResult
    from backstory.actions.facts.reviewing import ReviewQuestion
    from backstory.actions.facts.timeline import FactPeriod
    from backstory.actions.facts.versions import FactChange, FactRevision


TimeInput = datetime | date | str | None
"""Text is a day or a time in ISO form."""
FACT_STATUS_FILTERS = (*FACT_STATUSES, EXPIRED, UPCOMING)


class ObserveResult(NamedTuple):
    observation: PendingObservation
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


class SupersedeResult(NamedTuple):
    old: Fact
    new: Fact | None


class FactsAPI:
    """A fact is named by its ref, or by its slug if that is enough; `scope` settles a tie."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def _shelves(self) -> FactStore:
        return FactStore(RequestContext(self._request))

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
        valid_from: TimeInput = None,
        valid_to: TimeInput = None,
        supersedes: Sequence[str] = (),
        from_json: str | None = None,
    ) -> RememberResult:
        """The scope is the speaker's, unless this or the library's `project` is given."""
        given: dict[str, object] = {"name": name, "kind": kind, "body": body, "apply": apply}
        given |= {"triggers": triggers, "tags": tags, "topics": topics, "supersedes": supersedes}
        given |= {
            "pinned": pinned,
            "locked": locked,
            "valid_from": valid_from,
            "valid_to": valid_to,
        }
        said = remembering.parse_fact_input(text, slug, given, from_json)
        with open_fact_writer(self._request) as writer:
            stored, change = remembering.remember_fact(
                writer, writer.fact_store.target_folder(scope), said
            )
            writer.save("Remember a fact" if change == "added" else "Update a fact")
        return RememberResult(stored.fact, change)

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
    ) -> ObserveResult:
        """`consolidate` or the background job promotes it; with `min_count`, this call does."""
        from backstory.actions.facts import observing

        given = {"kind": kind, "body": body, "triggers": triggers, "tags": tags, "topics": topics}
        said = remembering.parse_fact_input(text, slug, given, from_json)
        _check_count(min_count)
        with open_fact_writer(self._request) as writer:
            return ObserveResult(
                *observing.record_observation(
                    writer, writer.fact_store.target_folder(scope), said, min_count
                )
            )

    # Reading.

    def get(self, fact: str, *, scope: str | None = None) -> Fact:
        shelves = self._shelves()
        found = files.load_fact(*shelves.find(fact, scope)).fact
        record_uses(
            shelves.ctx.environment.state_dir, [found.ref], to_milliseconds(shelves.ctx.now)
        )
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
        if status not in (None, "all", *FACT_STATUS_FILTERS):
            raise BadInput(
                f"Unknown status {status!r}. Choose from {', '.join(FACT_STATUS_FILTERS)} and all."
            )
        wanted = values.validate_fact_fields({"kind": kind or "", "tags": tags})
        labels, shelves = {one.casefold() for one in wanted["tags"]}, self._shelves()
        return [
            one
            for one in shelves.list_facts(shelves.folders_to_list(scope))
            if (
                status in ("all", one.standing(shelves.ctx.now))
                if status
                else one.is_in_effect(shelves.ctx.now)
            )
            and (not kind or one.kind == wanted["kind"])
            and pinned in (None, one.pinned)
            and labels <= {label.casefold() for label in (*one.tags, *one.topics)}
        ]

    def former_ids(self, *, scope: str | None = None) -> dict[str, str]:
        """For each imported fact's ref, the id that it had in the other tool."""
        shelves = self._shelves()
        stored = (
            files.load_fact(shelf, Path(one.path).name)
            for shelf in shelves.folders_to_list(scope)
            for one in shelves.list_facts([shelf])
        )
        ids = {one.fact.ref: document.read_raw_keys(one.content).get("former_id") for one in stored}
        return {ref: id for ref, id in ids.items() if isinstance(id, str)}

    def profile(self, *, scope: str | None = None) -> Profile:
        """The persona, and what is known of the speaker; or of another scope."""
        shelves = self._shelves()
        is_own = scope is None and self._request.project is None
        persona, own = (
            [one for one in shelves.list_facts(wanted) if one.is_in_effect(shelves.ctx.now)]
            for wanted in (
                [shelves.folder_for(scopes.SELF)],
                [shelves.speaker_folder] if is_own else shelves.folders_to_list(scope),
            )
        )
        own = [one for one in own if one.scope != scopes.SELF]
        pinned, others = ([one for one in own if one.pinned == is_it] for is_it in (True, False))
        return Profile(shelves.speaker, [one for one in persona if one.pinned], pinned, others)

    def timeline(
        self, fact: str | None = None, *, scope: str | None = None, as_of: TimeInput = None
    ) -> builtins.list[FactPeriod]:
        """With `as_of`, only what held then."""
        from backstory.actions.facts.timeline import build_fact_timeline

        shelves, moment = self._shelves(), values.parse_fact_time("as_of", as_of)
        if fact is None:
            return build_fact_timeline(shelves, shelves.folders_to_list(scope), "", moment)
        shelf, name = shelves.find(fact, scope)
        return build_fact_timeline(shelves, [shelf], slug_from_filename(name), moment)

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
        valid_from: TimeInput = None,
        valid_to: TimeInput = None,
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
        with open_fact_writer(self._request) as writer:
            stored = writer.load_for_edit(fact, scope)
            stored = editing.edit_fact(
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
        at: TimeInput = None,
        reason: str = "",
    ) -> SupersedeResult:
        """By a new fact with this text, by one that is there, or by nothing."""
        if text is not None and by is not None:
            raise BadInput("Give the new text or the fact that replaces it, not both.")
        moment = values.parse_fact_time("at", at)
        with open_fact_writer(self._request) as writer:
            old = writer.load_for_edit(fact, scope)
            new = remembering.resolve_successor(writer, old, text, by)
            old, new = editing.supersede_fact(writer, old, new, moment, reason)
            writer.save("Supersede a fact")
        return SupersedeResult(old.fact, new.fact if new else None)

    def archive(
        self, fact: str, *, scope: str | None = None, reason: str = "", dry_run: bool = False
    ) -> Fact:
        """`restore` brings it back."""
        if dry_run:
            return FactWriter(self._shelves()).load_for_edit(fact, scope).fact
        with open_fact_writer(self._request) as writer:
            stored = editing.archive_fact(writer, writer.load_for_edit(fact, scope), reason)
            writer.save("Archive a fact")
        return stored.fact

    def purge(self, fact: str, *, scope: str | None = None, dry_run: bool = False) -> PurgeResult:
        """Erase it from its folder, the evidence, the index and the local git history."""
        from backstory.actions.facts import purging

        if dry_run:
            return purging.plan_purge(self._shelves(), fact, scope)[2]
        purged = purging.purge_fact(self._request, fact, scope)
        others = purging.find_remaining_mentions(self._request, purged.description)
        return purged._replace(still_in=purged.still_in + others)

    # Versions.

    def _versioned(
        self, shelves: FactStore, fact: str | None, scope: str | None
    ) -> tuple[builtins.list[FactFolder], str]:
        from backstory.actions.facts.versions import FactHistory

        if fact is not None:
            shelf, name = shelves.find(fact, scope, FactHistory(shelves).find_former_file)
            return [shelves.check_writable(shelf)], name
        return shelves.folders_to_change(scope), ""

    def log(
        self, fact: str | None = None, *, scope: str | None = None, limit: int | None = None
    ) -> builtins.list[FactRevision]:
        """The latest first."""
        from backstory.actions.facts.versions import FactHistory

        shelves = self._shelves()
        return FactHistory(shelves).log(*self._versioned(shelves, fact, scope), limit)

    def diff(
        self,
        fact: str | None = None,
        *,
        scope: str | None = None,
        base: str | None = None,
        head: str | None = None,
    ) -> builtins.list[FactChange]:
        """With no commits named: what is not committed, or else the last change."""
        from backstory.actions.facts.versions import FactHistory

        shelves = self._shelves()
        return FactHistory(shelves).diff(*self._versioned(shelves, fact, scope), base, head)

    def commit(self, message: str | None = None) -> builtins.list[str]:
        """Commit what was changed by hand. Returns those paths."""
        from backstory.actions.facts.committing import commit_memory_changes

        said = None if message is None else texts.require_text(message, "message")
        with open_fact_writer(self._request) as writer:
            return commit_memory_changes(writer, said)

    def restore(
        self, fact: str | None = None, *, to: str | None = None, scope: str | None = None
    ) -> builtins.list[FactChange]:
        """One fact, or with None all, as of a commit. Changes made by hand are committed first.

        One fact needs no commit: if it is put away or gone it comes back, and otherwise its last
        change is undone.
        """
        from backstory.actions.facts import restoring

        with open_fact_writer(self._request) as writer:
            try:
                shelves, name = self._versioned(writer.fact_store, fact, scope)
            except NoMatch:
                if to is not None or not restoring.is_commit(writer, fact or ""):
                    raise
                shelves, name, to = writer.fact_store.folders_to_change(scope), "", fact
            if name:
                changes = restoring.restore_fact(writer, shelves[0], name, to)
            elif to is None:
                raise BadInput("Name a fact, or the commit that all are to go back to.")
            else:
                changes = restoring.restore_all_facts(writer, shelves, to)
            writer.save("Restore a fact" if name else "Restore facts")
        return changes

    # Keeping them true.

    def review(self, *, scope: str | None = None) -> builtins.list[ReviewQuestion]:
        from backstory.actions.facts import reviewing

        shelves = self._shelves()
        return reviewing.list_review_questions(shelves, shelves.folders_to_change(scope))

    def settle(self, id: str, keep: str) -> builtins.list[Fact]:
        """`keep` is `a`, `b`, `both`, `neither` or a slug. Returns those that still hold."""
        from backstory.actions.facts import reviewing

        with open_fact_writer(self._request) as writer:
            return reviewing.resolve_review_item(writer, id, keep)

    def detect_contradictions(
        self, *, scope: str | None = None, write: bool = False
    ) -> ContradictionReport:
        """Needs a model. Without `write`, it is asked and nothing changes."""
        from backstory.actions.facts import judging

        shelves = self._shelves()
        return judging.judge_contradictions(shelves, shelves.folders_to_change(scope), write=write)


def _check_count(count: int | None) -> None:
    if count is not None and count < 1:
        raise BadInput("The count must be at least 1.")
