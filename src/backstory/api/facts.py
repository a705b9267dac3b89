"""`Backstory.facts`: save, read, change and review facts.

Every command is a new process, so a method imports what only it needs.
"""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from backstory.api.base import keep_changes_in_repositories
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
    is_commit,
    parse_fact_input,
    remember_fact,
    resolve_successor,
    restore_all_facts,
    restore_fact,
    supersede_fact,
)
from backstory.facts.store import FactStore
from backstory.facts.versions import (
    FactChange,
    FactHistory,
    FactPeriod,
    FactRevision,
    build_fact_timeline,
    select_versioned_files,
)
from backstory.facts.writer import FactWriter, commit_memory_changes, open_fact_writer
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import require_text
from backstory.store.request import Request
from backstory.store.screening import screens_arguments
from backstory.store.state import record_uses

if TYPE_CHECKING:
    from backstory.erase.purge import PurgeResult
    from backstory.facts.consolidate import ReviewQuestion
    from backstory.facts.contradictions import ContradictionReport
    from backstory.facts.observe import PendingObservation


TimeInput = datetime | date | str | None
"""Text is a day or a time in ISO form."""
FACT_STATUS_FILTERS = (*FACT_STATUSES, EXPIRED, UPCOMING)
_MAX_MENTIONS = 10


class ObserveResult(NamedTuple):
    """A recorded observation, and whether it has become a fact."""

    observation: PendingObservation
    needed: int
    fact: Fact | None = None
    """Set if the observation has just become a fact."""
    declined: str = ""
    """Why it reached the count and became no fact."""


class Profile(NamedTuple):
    """The agent's persona, and the facts about the speaker."""

    speaker: str
    persona: list[Fact]
    pinned: list[Fact]
    others: list[Fact]
    """The speaker's facts that are not pinned."""


class SupersedeResult(NamedTuple):
    """A superseded fact, and its successor if it has one."""

    old: Fact
    new: Fact | None


class FactsAPI:
    """Facts: things that stay true. Each is a Markdown file, and each change a git commit.

    A fact is named by its ref, `fact:SCOPE/SLUG`, or by its slug; `scope` settles a tie. A scope is
    `owner`, `project`, `projects/NAME`, `global`, `self` (the persona) or `people/ID`.
    """

    def __init__(self, request: Request) -> None:
        self._request = request

    # Saving.

    @screens_arguments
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
        """Save a new fact, or update the fact that has this `slug`.

        The default scope is the project given to `Backstory.open`, or else the speaker's.
        `from_json` is a JSON object with the same fields; the arguments win over it.
        """
        fields = {
            "name": name,
            "kind": kind,
            "body": body,
            "apply": apply,
            "triggers": triggers,
            "tags": tags,
            "topics": topics,
            "supersedes": supersedes,
            "pinned": pinned,
            "locked": locked,
            "valid_from": valid_from,
            "valid_to": valid_to,
        }
        fact_input = parse_fact_input(text, slug, fields, from_json)
        with self._open_writer() as writer:
            folder = writer.fact_store.target_folder(scope)
            stored, change = remember_fact(writer, folder, fact_input)
            writer.save("Remember a fact" if change == "added" else "Update a fact")
        return RememberResult(stored.fact, change)

    @screens_arguments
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
        """Record something that may be true, and becomes a fact once enough sessions observe it.

        `Backstory.consolidate` or the background job promotes it. With `min_count`, this call
        does so, if that count is reached.
        """
        from backstory.facts.observe import record_observation

        fields = {"kind": kind, "body": body, "triggers": triggers, "tags": tags, "topics": topics}
        fact_input = parse_fact_input(text, slug, fields, from_json)
        if min_count is not None and min_count < 1:
            raise BadInput("The count must be at least 1.")
        with self._open_writer() as writer:
            folder = writer.fact_store.target_folder(scope)
            return ObserveResult(*record_observation(writer, folder, fact_input, min_count))

    # Reading.

    def get(self, fact: str, *, scope: str | None = None) -> Fact:
        """Return one fact. This counts as a use of it, which search takes into account."""
        store = self._open_store()
        loaded = load_fact(*store.find(fact, scope)).fact
        record_uses(store.ctx.environment.state_dir, [loaded.ref], to_milliseconds(store.ctx.now))
        return loaded

    def list(
        self,
        *,
        scope: str | None = None,
        status: str | None = None,
        kind: str | None = None,
        tags: Sequence[str] = (),
        pinned: bool | None = None,
    ) -> builtins.list[Fact]:
        """Return the facts that match all of the filters. `tags` also matches topics.

        By default these are the facts that hold now, in the speaker's scope, the current
        project's, `global` and `self`. `scope` and `status` also take `all`.
        """
        if status not in (None, "all", *FACT_STATUS_FILTERS):
            raise BadInput(
                f"Unknown status {status!r}. Choose from {', '.join(FACT_STATUS_FILTERS)} and all."
            )
        filters = values.validate_fact_fields({"kind": kind or "", "tags": tags})
        required_labels = {tag.casefold() for tag in filters["tags"]}
        store = self._open_store()

        def has_status(fact: Fact) -> bool:
            if status:
                return status in ("all", fact.standing(store.ctx.now))
            return fact.is_in_effect(store.ctx.now)

        return [
            fact
            for fact in store.list_facts(store.folders_to_list(scope))
            if has_status(fact)
            and (not kind or fact.kind == filters["kind"])
            and (pinned is None or fact.pinned == pinned)
            and required_labels <= {label.casefold() for label in (*fact.tags, *fact.topics)}
        ]

    def former_ids(self, *, scope: str | None = None) -> dict[str, str]:
        """Map each imported fact's ref to the id that it had in the other tool."""
        store = self._open_store()
        ids = {}
        for folder in store.folders_to_list(scope):
            for fact in store.list_facts([folder]):
                stored = load_fact(folder, Path(fact.path).name)
                ids[stored.fact.ref] = read_raw_keys(stored.content).get("former_id")
        return {ref: id for ref, id in ids.items() if isinstance(id, str)}

    def profile(self, *, scope: str | None = None) -> Profile:
        """Return the pinned persona, and the facts that hold about the speaker or in `scope`."""
        store = self._open_store()
        persona_folders = [store.folder_for(scopes.SELF)]
        if scope is None and self._request.project is None:
            folders = [store.speaker_folder]
        else:
            folders = store.folders_to_list(scope)

        def list_in_effect(folders: builtins.list[FactFolder]) -> builtins.list[Fact]:
            return [fact for fact in store.list_facts(folders) if fact.is_in_effect(store.ctx.now)]

        persona = [fact for fact in list_in_effect(persona_folders) if fact.pinned]
        facts = [fact for fact in list_in_effect(folders) if fact.scope != scopes.SELF]
        pinned = [fact for fact in facts if fact.pinned]
        others = [fact for fact in facts if not fact.pinned]
        return Profile(store.speaker, persona, pinned, others)

    def timeline(
        self, fact: str | None = None, *, scope: str | None = None, as_of: TimeInput = None
    ) -> builtins.list[FactPeriod]:
        """Return the periods in which one fact, or each fact, held, earlier values included.

        `as_of` keeps only what held at that time.
        """
        store = self._open_store()
        moment = values.parse_fact_time("as_of", as_of)
        if fact is None:
            return build_fact_timeline(store, store.folders_to_list(scope), "", moment)
        folder, filename = store.find(fact, scope)
        return build_fact_timeline(store, [folder], slug_from_filename(filename), moment)

    # Changing.

    @screens_arguments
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
        """Change a fact's fields in place. None leaves a field as it is, and "" clears it.

        `add` and `remove` take the keys `triggers`, `tags` and `topics`. If a new description drops
        words that the body still has, the body is removed, unless `keep_body` is set.
        """
        fields = {
            "name": name,
            "kind": kind,
            "description": description,
            "body": body,
            "apply": apply,
            "status": status,
            "pinned": pinned,
            "locked": locked,
            "valid_from": valid_from,
            "valid_to": valid_to,
        }
        with self._open_writer() as writer:
            stored = writer.load_for_edit(fact, scope)
            stored = edit_fact(writer, stored, fields, add or {}, remove or {}, keep_body=keep_body)
            writer.save("Edit a fact")
        return stored.fact

    @screens_arguments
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
        """End a fact, and replace it with a new `text`, `by` an existing fact, or with nothing.

        `at` is when the change takes effect. Until a future date, the old fact still holds.
        """
        if text is not None and by is not None:
            raise BadInput("Give the new text or the fact that replaces it, not both.")
        moment = values.parse_fact_time("at", at)
        with self._open_writer() as writer:
            old = writer.load_for_edit(fact, scope)
            new = resolve_successor(writer, old, text, by)
            old, new = supersede_fact(writer, old, new, moment, reason)
            writer.save("Supersede a fact")
        return SupersedeResult(old.fact, new.fact if new else None)

    def archive(
        self, fact: str, *, scope: str | None = None, reason: str = "", dry_run: bool = False
    ) -> Fact:
        """Take a fact out of search and recall. Its file stays, and `restore` brings it back."""
        if dry_run:
            return FactWriter(self._open_store()).load_for_edit(fact, scope).fact
        with self._open_writer() as writer:
            stored = archive_fact(writer, writer.load_for_edit(fact, scope), reason)
            writer.save("Archive a fact")
        return stored.fact

    def purge(self, fact: str, *, scope: str | None = None, dry_run: bool = False) -> PurgeResult:
        """Erase a fact for good: its file, its observations, the index and the local git history.

        The result's `still_in` lists the places that still have its words.
        """
        from backstory.erase.purge import purge_fact

        purged = purge_fact(self._request, fact, scope, dry_run=dry_run)
        if dry_run:
            return purged
        mentions = _find_remaining_mentions(self._request, purged.description)
        return purged._replace(still_in=purged.still_in + mentions)

    # Versions.

    def log(
        self, fact: str | None = None, *, scope: str | None = None, limit: int | None = None
    ) -> builtins.list[FactRevision]:
        """Return the commits that changed one fact, or any fact, the latest first."""
        store = self._open_store()
        return FactHistory(store).log(*select_versioned_files(store, fact, scope), limit)

    def diff(
        self,
        fact: str | None = None,
        *,
        scope: str | None = None,
        base: str | None = None,
        head: str | None = None,
    ) -> builtins.list[FactChange]:
        """Return how one fact, or all, changed between the commits `base` and `head`.

        With neither, it gives what is not committed, or else the last change.
        """
        store = self._open_store()
        return FactHistory(store).diff(*select_versioned_files(store, fact, scope), base, head)

    def commit(self, message: str | None = None) -> builtins.list[str]:
        """Commit the files that were changed by hand, and return their paths."""
        from backstory.records.keep import commit_memory
        from backstory.tasks.store import TaskStore

        if message is not None:
            message = require_text(message, "message")
        with self._open_writer() as writer:
            if not writer.fact_store.is_owner:
                return commit_memory_changes(writer, message)
            return commit_memory(TaskStore(self._request), message).paths

    def restore(
        self, fact: str | None = None, *, to: str | None = None, scope: str | None = None
    ) -> builtins.list[FactChange]:
        """Put one fact, or with None all, back as of the commit `to`, and return what changed.

        One fact needs no commit: if it is archived, superseded or deleted it comes back, and
        otherwise its last change is undone. Changes made by hand are committed first.
        """
        with self._open_writer() as writer:
            try:
                folders, filename = select_versioned_files(writer.fact_store, fact, scope)
            except NoMatch:
                if to is not None or not is_commit(writer, fact or ""):
                    raise
                # A commit was given in place of a fact, so all facts go back to it.
                folders = writer.fact_store.folders_to_change(scope)
                filename = ""
                to = fact
            if filename:
                changes = restore_fact(writer, folders[0], filename, to)
            elif to is None:
                raise BadInput("Name a fact, or the commit that all are to go back to.")
            else:
                changes = restore_all_facts(writer, folders, to)
            writer.save("Restore a fact" if filename else "Restore facts")
        return changes

    # Contradictions.

    def review(self, *, scope: str | None = None) -> builtins.list[ReviewQuestion]:
        """Return the pairs of facts that may contradict each other, and wait for `settle`."""
        from backstory.facts.consolidate import list_review_questions

        store = self._open_store()
        return list_review_questions(store, store.folders_to_change(scope))

    def settle(self, id: str, keep: str) -> builtins.list[Fact]:
        """Answer a question from `review`, and return the facts of the pair that still hold.

        `keep` is `a`, `b`, `both`, `neither` or a slug.
        """
        from backstory.facts.consolidate import resolve_review_item

        with self._open_writer() as writer:
            return resolve_review_item(writer, id, keep)

    def detect_contradictions(
        self, *, scope: str | None = None, write: bool = False
    ) -> ContradictionReport:
        """Ask the model which facts contradict each other. Only `write` acts on its verdicts."""
        from backstory.facts.contradictions import judge_contradictions

        store = self._open_store()
        return judge_contradictions(store, store.folders_to_change(scope), write=write)

    @contextmanager
    def _open_writer(self) -> Iterator[FactWriter]:
        """Yield a writer under the memory lock, then version its changes in repositories."""
        with open_fact_writer(self._request) as writer:
            yield writer
            keep_changes_in_repositories(writer.ctx, writer.changed_projects)

    def _open_store(self) -> FactStore:
        """Return a `FactStore` with a fresh context, for one call."""
        return FactStore(RequestContext(self._request))


def _find_remaining_mentions(request: Request, description: str) -> list[str]:
    """Return the refs of sessions, tasks and facts that still have a purged fact's wording."""
    from backstory.api.search import search_all
    from backstory.search.history_index import HistoryFilter
    from backstory.search.model import SearchRequest

    # A quoted phrase cannot have quotation marks or an ellipsis in it, so take the longest part.
    phrase = max(re.split(r'["“”…]', description), key=len).strip(" .")
    if not phrase:
        return []
    request = request.without_warnings()._replace(project=None)
    with suppress(BackstoryError):
        search = SearchRequest(
            f'"{phrase}"',
            kind=None,
            project=None,
            scope=HistoryFilter(),
            limit=_MAX_MENTIONS,
            now=aware_or_now(request.clock()),
        )
        return [hit.ref for hit in search_all(request, search)]
    return []
