"""Record observations, and promote to facts those that enough sessions have reported."""

import json
import os
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from backstory.core.errors import BadInput
from backstory.core.files import make_private_folder
from backstory.core.terms import split_terms
from backstory.facts import scopes, statements, values
from backstory.facts.evidence import Observation, ObservationStore, ReviewItem, ReviewQueue
from backstory.facts.model import Fact, FactFolder, slug_from_filename
from backstory.facts.remember import FactInput, create_fact, find_free_slug, provenance_fields
from backstory.facts.tombstones import Tombstones
from backstory.facts.versions import FactHistory
from backstory.facts.writer import FactWriter
from backstory.projects.create import init_memory_folder
from backstory.redaction.user_text import redact, strip_tool_call_tags

# Only a person sets these, so an observation cannot.
_UNOBSERVABLE_FIELDS = (
    "pinned",
    "locked",
    "status",
    "supersedes",
    "archived_reason",
    "source",
    "task",
)


class PendingObservation(NamedTuple):
    """A group of observations that say the same, described by the latest of them."""

    id: str
    scope: str
    slug: str
    description: str
    sessions: int
    """In how many sessions it has been seen."""


class PromotionResult(NamedTuple):
    """What became of the observations that were seen often enough."""

    promoted: list[Fact]
    declined: list[tuple[PendingObservation, str]]
    """Each with the reason."""


def make_observation(
    writer: FactWriter, folder: FactFolder, fact_input: FactInput, session: str
) -> Observation:
    """Build an unsaved observation, and create its project or guest's folder if that is new.

    Refuse a question, and any observation about the persona.
    """
    if folder.scope == scopes.SELF:
        raise BadInput("The persona is written, not observed. Use `remember --scope self`.")
    if statements.is_question(fact_input.fields["description"]):
        raise BadInput("That is a question. An observation says what is so.")
    fields = fact_input.fields | provenance_fields(writer, fact_input.fields)
    fields = {key: value for key, value in fields.items() if key not in _UNOBSERVABLE_FIELDS}
    init_memory_folder(writer.ctx.environment)
    json_fields = json.loads(json.dumps(fields, default=datetime.isoformat))
    folder = writer.prepare_folder(folder)
    if folder.scope.startswith(scopes.PEOPLE_PREFIX):  # Guests are known by their folders.
        make_private_folder(folder.path)
    return Observation(
        id=os.urandom(4).hex(),
        scope=folder.key,
        slug=fact_input.slug,
        session=session,
        time=writer.now.isoformat(),
        values=json_fields,
    )


def record_observation(
    writer: FactWriter, folder: FactFolder, fact_input: FactInput, min_count: int | None
) -> tuple[PendingObservation, int, Fact | None, str]:
    """Save an observation, and promote it at once if `min_count` sessions have reported it.

    Return its group, the number of sessions that promotion needs, the new fact if there is one,
    and the reason if promotion was declined.
    """
    state_dir = writer.ctx.environment.state_dir
    new = make_observation(writer, folder, fact_input, redact(writer.ctx.caller.session))
    evidence = ObservationStore(state_dir)
    folder = writer.fact_store.folder_for(folder.scope)  # A new project has its key only now.
    add_observation(evidence, new)
    group = next(group for group in group_observations(evidence, folder) if group[-1] is new)
    pending = _describe_group(group, folder)
    result = PromotionResult(promoted=[], declined=[])
    if min_count and pending.sessions >= min_count:
        queue = ReviewQueue(state_dir)
        gate = PromotionGate(writer, folder, writer.fact_store.list_facts([folder]), queue)
        result = gate.promote(evidence, min_count, only_id=new.id)
        writer.save("Promote an observation")
        queue.save()
    evidence.save()
    needed = min_count or writer.ctx.settings.facts_min_count
    fact = result.promoted[0] if result.promoted else None
    return pending, needed, fact, "".join(reason for _, reason in result.declined)


def add_observation(evidence: ObservationStore, new: Observation) -> None:
    """Append an observation, unsaved, in place of any from its session that says the same."""
    statement = statements.normalize_statement(new.description)
    evidence.observations[:] = [
        old
        for old in evidence.observations
        if (old.scope, old.session) != (new.scope, new.session)
        or statements.normalize_statement(old.description) != statement
    ]
    evidence.observations.append(new)


def group_observations(evidence: ObservationStore, folder: FactFolder) -> list[list[Observation]]:
    """Group a folder's observations that share a slug or say the same, with the latest last."""
    in_folder = [
        (observation, statements.normalize_statement(observation.description))
        for observation in evidence.observations
        if observation.scope == folder.key
    ]
    slugs = {statement: seen.slug for seen, statement in in_folder if seen.slug}
    groups: dict[tuple[str, str], list[Observation]] = {}
    for observation, statement in in_folder:
        slug = observation.slug or slugs.get(statement, "")
        key = (slug, "") if slug else ("", statement)
        groups.setdefault(key, []).append(observation)
    return list(groups.values())


def list_pending_observations(
    evidence: ObservationStore, folder: FactFolder
) -> list[PendingObservation]:
    """Summarize each group of a folder's observations that has not become a fact yet."""
    return [_describe_group(group, folder) for group in group_observations(evidence, folder)]


def parse_stored_fields(fields: dict[str, object]) -> dict[str, object]:
    """Convert an observation's fields from JSON to their types. Unknown keys stay as they are."""
    return fields | values.validate_known_fields(fields)


class PromotionGate:
    """Turns the observations of one folder into facts.

    It never changes an existing fact, and adds nothing that has been a fact in this folder before.
    """

    def __init__(
        self, writer: FactWriter, folder: FactFolder, facts: list[Fact], queue: ReviewQueue
    ) -> None:
        self._writer = writer
        self._folder = folder
        self._facts = facts  # All the folder's facts. Promoted ones are appended.
        self._queue = queue

    def promote(
        self, evidence: ObservationStore, min_count: int, only_id: str = ""
    ) -> PromotionResult:
        """Promote or decline each group seen in `min_count` sessions, or only the one with this id.

        Those groups leave `evidence`, which the caller saves after the facts.
        """
        result = PromotionResult(promoted=[], declined=[])
        handled_ids = set()
        for group in group_observations(evidence, self._folder):
            pending = _describe_group(group, self._folder)
            if pending.sessions < min_count or (only_id and pending.id != only_id):
                continue
            handled_ids |= {observation.id for observation in group}
            try:
                result.promoted.append(self._promote_group(pending, _filter_agreeing(group)))
            except BadInput as error:
                result.declined.append((pending, str(error)))
        remaining = [seen for seen in evidence.observations if seen.id not in handled_ids]
        evidence.observations[:] = remaining
        return result

    def _promote_group(self, pending: PendingObservation, group: list[Observation]) -> Fact:
        """Stage a fact made of a group of observations, or raise BadInput with the reason not to.

        If the group conflicts with an existing fact, it is also queued for review.
        """
        writer = self._writer
        fields = _merge_fields(group)
        fields |= {"source": "observation", "observations": pending.sessions}
        self._require_new(pending.slug, fields["description"])
        if rival := self._find_conflicting_fact(pending.slug, fields["description"]):
            reason = f"observed in {pending.sessions} sessions"
            item = ReviewItem(self._folder.key, {rival.slug: rival.value}, reason, observed=fields)
            if item.id in self._queue.resolved:
                raise BadInput(f"it is at odds with {rival.ref}, and was turned down before")
            self._queue.add(item)
            raise BadInput(f"it is at odds with {rival.ref}, which `review` settles")
        if pending.slug and writer.find_file_name(self._folder, pending.slug):
            raise BadInput("a file that cannot be read has its slug")
        slug = pending.slug or find_free_slug(writer, self._folder, fields, reuse=False)
        fields = parse_stored_fields(fields)
        stored = create_fact(writer, self._folder, slug, fields, slug_was_given=bool(pending.slug))
        self._facts.append(stored.fact)
        return stored.fact

    def _require_new(self, slug: str, description: str) -> None:
        """Raise BadInput if a fact says or once said this, or a retired fact had this slug."""
        statement = statements.normalize_statement(description)
        for fact in self._facts:
            says_the_same = statements.normalize_statement(fact.description) == statement
            if fact.is_kept and says_the_same:
                raise BadInput(f"{fact.ref} says so")
            if not fact.is_kept and (says_the_same or fact.slug.casefold() == slug):
                raise BadInput(f"{fact.ref} was put away")
        if self._tombstones.matches(self._folder.all_keys, description, slug):
            raise BadInput("it was changed or removed before")

    def _find_conflicting_fact(self, slug: str, description: str) -> Fact | None:
        """Return the fact with this slug, or else a current one that contradicts the text."""
        for fact in self._facts:
            if fact.slug.casefold() == slug:
                return fact
        words = set(statements.tokenize_statement(description))
        for fact in self._facts:
            if (
                fact.is_in_effect(self._writer.now)
                and not words.isdisjoint(statements.tokenize_statement(fact.description))
                and statements.find_conflicting_pairs([fact.description, description])
            ):
                return fact
        return None

    @cached_property
    def _tombstones(self) -> Tombstones:
        """Every slug and statement that was purged, deleted or edited away."""
        history = FactHistory(self._writer.fact_store).earlier_versions(self._folder)
        present_slugs = {fact.slug for fact in self._facts}
        texts = set(map(slug_from_filename, history)) - present_slugs
        for versions in history.values():
            texts.update(statements.normalize_statement(old.fact.description) for old in versions)
        tombstones = Tombstones(self._writer.ctx.environment.memory_dir)
        tombstones.add(self._folder.key, texts)
        return tombstones


def _describe_group(group: list[Observation], folder: FactFolder) -> PendingObservation:
    """Summarize a group by its latest observation, counting the sessions that agree with that."""
    latest = group[-1]
    return PendingObservation(
        id=latest.id,
        scope=folder.scope,
        slug=next((observation.slug for observation in reversed(group) if observation.slug), ""),
        description=latest.description,
        sessions=len({observation.session for observation in _filter_agreeing(group)}),
    )


def _filter_agreeing(group: list[Observation]) -> list[Observation]:
    """Return the observations of a group that support its latest one.

    Under one slug the wording may vary, but another value or another subject is no evidence.
    """
    latest = group[-1].description
    latest_terms = set(split_terms(latest))

    def agrees(description: str) -> bool:
        if description == latest:
            return True
        shares_a_term = not latest_terms.isdisjoint(split_terms(description))
        return shares_a_term and not statements.find_conflicting_pairs([description, latest])

    return [observation for observation in group if agrees(observation.description)]


def _merge_fields(group: list[Observation]) -> dict[str, Any]:
    """Merge a group's fields, so that a later observation's value wins.

    The description and the body are the latest observation's alone, without tool-call tags.
    """
    fields: dict[str, Any] = {}
    for observation in group:
        fields |= {key: value for key, value in observation.values.items() if key != "body"}
    for key in ("description", "body"):
        fields[key] = strip_tool_call_tags(str(group[-1].values.get(key, "")))
    return fields
