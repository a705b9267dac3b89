"""`Backstory.facts`. A command is a new process, so each call imports what only it needs."""

from __future__ import annotations

import builtins
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from backstory.core.errors import BackstoryError, BadInput, NoMatch
from backstory.core.time import aware_or_now, to_milliseconds
from backstory.facts import scopes, values
from backstory.facts.format import load_fact, read_raw_keys
from backstory.facts.model import (
    EXPIRED,
    FACT_STATUSES,
    UPCOMING,
    Fact,
    FactFolder,
    slug_from_filename,
)
from backstory.facts.remember import (
    RememberResult,
    archive_fact,
    edit_fact,
    parse_fact_input,
    remember_fact,
    resolve_successor,
    supersede_fact,
)
from backstory.facts.store import FactStore
from backstory.facts.writer import FactWriter, open_fact_writer
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import require_text
from backstory.store.request import Request
from backstory.store.state import record_uses

if TYPE_CHECKING:
    from backstory.erase.purge import PurgeResult
    from backstory.facts.consolidate import ReviewQuestion
    from backstory.facts.contradictions import ContradictionReport
    from backstory.facts.observe import PendingObservation
    from backstory.facts.versions import FactChange, FactPeriod, FactRevision


def find_remaining_mentions(request: Request, description: str) -> list[str]:
    """The sessions, tasks and other facts that say the same in the same words."""
    from backstory.api.search import build_search_scope, search_all
    from backstory.search.memory import SearchRequest

    phrase = max(re.split(r'["“”…]', description), key=len).strip(" .")
    with suppress(BackstoryError):
        quiet = request._replace(project=None, notify=lambda _: None)
        if phrase:
            scope = build_search_scope(quiet, None, None, None, None)
            question = SearchRequest(
                f'"{phrase}"', None, None, scope, 10, aware_or_now(quiet.clock())
            )
            return [hit.ref for hit in search_all(quiet, question)]
    return []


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
        said = parse_fact_input(text, slug, given, from_json)
        with open_fact_writer(self._request) as writer:
            stored, change = remember_fact(writer, writer.fact_store.target_folder(scope), said)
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
        from backstory.facts.observe import record_observation

        given = {"kind": kind, "body": body, "triggers": triggers, "tags": tags, "topics": topics}
        said = parse_fact_input(text, slug, given, from_json)
        _check_count(min_count)
        with open_fact_writer(self._request) as writer:
            return ObserveResult(
                *record_observation(writer, writer.fact_store.target_folder(scope), said, min_count)
            )

    # Reading.

    def get(self, fact: str, *, scope: str | None = None) -> Fact:
        shelves = self._shelves()
        found = load_fact(*shelves.find(fact, scope)).fact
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
            load_fact(shelf, Path(one.path).name)
            for shelf in shelves.folders_to_list(scope)
            for one in shelves.list_facts([shelf])
        )
        ids = {one.fact.ref: read_raw_keys(one.content).get("former_id") for one in stored}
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
        from backstory.facts.versions import build_fact_timeline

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
            stored = edit_fact(writer, stored, given, add or {}, remove or {}, keep_body=keep_body)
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
            new = resolve_successor(writer, old, text, by)
            old, new = supersede_fact(writer, old, new, moment, reason)
            writer.save("Supersede a fact")
        return SupersedeResult(old.fact, new.fact if new else None)

    def archive(
        self, fact: str, *, scope: str | None = None, reason: str = "", dry_run: bool = False
    ) -> Fact:
        """`restore` brings it back."""
        if dry_run:
            return FactWriter(self._shelves()).load_for_edit(fact, scope).fact
        with open_fact_writer(self._request) as writer:
            stored = archive_fact(writer, writer.load_for_edit(fact, scope), reason)
            writer.save("Archive a fact")
        return stored.fact

    def purge(self, fact: str, *, scope: str | None = None, dry_run: bool = False) -> PurgeResult:
        """Erase it from its folder, the evidence, the index and the local git history."""
        from backstory.erase.purge import plan_purge, purge_fact

        if dry_run:
            return plan_purge(self._shelves(), fact, scope)[2]
        purged = purge_fact(self._request, fact, scope)
        others = find_remaining_mentions(self._request, purged.description)
        return purged._replace(still_in=purged.still_in + others)

    # Versions.

    def _versioned(
        self, shelves: FactStore, fact: str | None, scope: str | None
    ) -> tuple[builtins.list[FactFolder], str]:
        from backstory.facts.versions import FactHistory

        if fact is not None:
            shelf, name = shelves.find(fact, scope, FactHistory(shelves).find_former_file)
            return [shelves.check_writable(shelf)], name
        return shelves.folders_to_change(scope), ""

    def log(
        self, fact: str | None = None, *, scope: str | None = None, limit: int | None = None
    ) -> builtins.list[FactRevision]:
        """The latest first."""
        from backstory.facts.versions import FactHistory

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
        from backstory.facts.versions import FactHistory

        shelves = self._shelves()
        return FactHistory(shelves).diff(*self._versioned(shelves, fact, scope), base, head)

    def commit(self, message: str | None = None) -> builtins.list[str]:
        """Commit what was changed by hand. Returns those paths."""
        from backstory.facts.writer import commit_memory_changes

        said = None if message is None else require_text(message, "message")
        with open_fact_writer(self._request) as writer:
            return commit_memory_changes(writer, said)

    def restore(
        self, fact: str | None = None, *, to: str | None = None, scope: str | None = None
    ) -> builtins.list[FactChange]:
        """One fact, or with None all, as of a commit. Changes made by hand are committed first.

        One fact needs no commit: if it is put away or gone it comes back, and otherwise its last
        change is undone.
        """
        from backstory.facts.remember import is_commit, restore_all_facts, restore_fact

        with open_fact_writer(self._request) as writer:
            try:
                shelves, name = self._versioned(writer.fact_store, fact, scope)
            except NoMatch:
                if to is not None or not is_commit(writer, fact or ""):
                    raise
                shelves, name, to = writer.fact_store.folders_to_change(scope), "", fact
            if name:
                changes = restore_fact(writer, shelves[0], name, to)
            elif to is None:
                raise BadInput("Name a fact, or the commit that all are to go back to.")
            else:
                changes = restore_all_facts(writer, shelves, to)
            writer.save("Restore a fact" if name else "Restore facts")
        return changes

    # Keeping them true.

    def review(self, *, scope: str | None = None) -> builtins.list[ReviewQuestion]:
        from backstory.facts.consolidate import list_review_questions

        shelves = self._shelves()
        return list_review_questions(shelves, shelves.folders_to_change(scope))

    def settle(self, id: str, keep: str) -> builtins.list[Fact]:
        """`keep` is `a`, `b`, `both`, `neither` or a slug. Returns those that still hold."""
        from backstory.facts.consolidate import resolve_review_item

        with open_fact_writer(self._request) as writer:
            return resolve_review_item(writer, id, keep)

    def detect_contradictions(
        self, *, scope: str | None = None, write: bool = False
    ) -> ContradictionReport:
        """Needs a model. Without `write`, it is asked and nothing changes."""
        from backstory.facts.contradictions import judge_contradictions

        shelves = self._shelves()
        return judge_contradictions(shelves, shelves.folders_to_change(scope), write=write)


def _check_count(count: int | None) -> None:
    if count is not None and count < 1:
        raise BadInput("The count must be at least 1.")
