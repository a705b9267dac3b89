"""Evidence, and the gate that it must pass to become a fact."""

import json
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from backstory.core.errors import BadInput
from backstory.core.files import make_private_folder
from backstory.core.terms import split_terms
from backstory.facts import scopes, statements, tombstones, values
from backstory.facts.evidence import (
    Observation,
    ObservationStore,
    ReviewItem,
    ReviewQueue,
    new_observation_id,
)
from backstory.facts.model import Fact, FactFolder, slug_from_filename
from backstory.facts.remember import FactInput, create_fact, find_free_slug, provenance_fields
from backstory.facts.versions import FactHistory
from backstory.facts.writer import FactWriter
from backstory.projects.create import init_memory_folder
from backstory.redaction.user_text import redact, strip_tool_call_tags

# Only a person decides these.
_NOT_OBSERVED = ("pinned", "locked", "status", "supersedes", "archived_reason", "source", "task")


class PendingObservation(NamedTuple):
    id: str
    scope: str
    slug: str
    description: str
    sessions: int
    """In how many it has been seen."""


class PromotionResult(NamedTuple):
    promoted: list[Fact]
    declined: list[tuple[PendingObservation, str]]
    """Each with the reason."""


def make_observation(
    writer: FactWriter, shelf: FactFolder, said: FactInput, session: str
) -> Observation:
    if shelf.scope == scopes.SELF:
        raise BadInput("The persona is written, not observed. Use `remember --scope self`.")
    if statements.is_question(said.fields["description"]):
        raise BadInput("That is a question. An observation says what is so.")
    fields = said.fields | provenance_fields(writer, said.fields)
    kept = {key: value for key, value in fields.items() if key not in _NOT_OBSERVED}
    init_memory_folder(writer.ctx.environment)
    plain = json.loads(json.dumps(kept, default=datetime.isoformat))
    shelf = writer.prepare_folder(shelf)
    if shelf.scope.startswith(scopes.PEOPLE_PREFIX):  # People are known by their folders.
        make_private_folder(shelf.path)
    return Observation(
        new_observation_id(), shelf.key, said.slug, session, writer.now.isoformat(), plain
    )


def record_observation(
    writer: FactWriter, shelf: FactFolder, said: FactInput, min_count: int | None
) -> tuple[PendingObservation, int, Fact | None, str]:
    state = writer.ctx.environment.state_dir
    new, evidence = (
        make_observation(writer, shelf, said, redact(writer.ctx.caller.session)),
        ObservationStore(state),
    )
    shelf = writer.fact_store.folder_for(shelf.scope)
    add_observation(evidence, new)
    seen = next(
        describe_group(one, shelf) for one in group_observations(evidence, shelf) if one[-1] is new
    )
    promotion = PromotionResult([], [])
    if min_count and seen.sessions >= min_count:
        queue = ReviewQueue(state)
        promotion = PromotionGate(
            writer, shelf, writer.fact_store.list_facts([shelf]), queue
        ).promote(evidence, min_count, new.id)
        writer.save("Promote an observation")
        queue.save()
    evidence.save()
    needed = min_count or writer.ctx.settings.facts_min_count
    return (
        seen,
        needed,
        next(iter(promotion.promoted), None),
        "".join(why for _, why in promotion.declined),
    )


def add_observation(evidence: ObservationStore, new: Observation) -> None:
    """Saying a thing twice in one session is saying it once."""
    gist = statements.normalize_statement(new.description)
    evidence.observations[:] = [
        one
        for one in evidence.observations
        if (one.scope, one.session) != (new.scope, new.session)
        or statements.normalize_statement(one.description) != gist
    ]
    evidence.observations.append(new)


def group_observations(evidence: ObservationStore, shelf: FactFolder) -> list[list[Observation]]:
    """Those that share a slug or say the same, each with the latest last."""
    own = [
        (one, statements.normalize_statement(one.description))
        for one in evidence.observations
        if one.scope == shelf.key
    ]
    slugs = {gist: one.slug for one, gist in own if one.slug}
    found: dict[tuple[str, str], list[Observation]] = {}
    for one, gist in own:
        slug = slugs.get(gist, "") if not one.slug else one.slug
        found.setdefault((slug, "" if slug else gist), []).append(one)
    return list(found.values())


def _agreeing(group: list[Observation]) -> list[Observation]:
    """Under one slug the words may vary, but another value or subject is no evidence."""
    last = group[-1].description
    stems = set(split_terms(last))
    return [
        one
        for one in group
        if one.description == last
        or (
            stems & set(split_terms(one.description))
            and not statements.find_conflicting_pairs([one.description, last])
        )
    ]


def describe_group(group: list[Observation], shelf: FactFolder) -> PendingObservation:
    slug = next((one.slug for one in reversed(group) if one.slug), "")
    sessions = {one.session for one in _agreeing(group)}
    return PendingObservation(group[-1].id, shelf.scope, slug, group[-1].description, len(sessions))


class PromotionGate:
    """It adds facts and never changes one, and adds nothing that has been a fact here before."""

    def __init__(
        self, writer: FactWriter, shelf: FactFolder, facts: list[Fact], queue: ReviewQueue
    ) -> None:
        """`facts` are the shelf's. Those that are promoted are added to the list."""
        self._writer, self._shelf, self._facts, self._queue = writer, shelf, facts, queue

    @cached_property
    def _past(self) -> tombstones.Tombstones:
        """Every slug and statement that was purged, deleted or edited away."""
        earlier = FactHistory(self._writer.fact_store).earlier_versions(self._shelf)
        present = {one.slug for one in self._facts}
        texts = [
            slug_from_filename(name) for name in earlier if slug_from_filename(name) not in present
        ]
        texts += [
            statements.normalize_statement(one.fact.description)
            for chain in earlier.values()
            for one in chain
        ]
        past = tombstones.Tombstones(self._writer.ctx.environment.memory_dir)
        past.add(self._shelf.key, texts)
        return past

    def promote(
        self, evidence: ObservationStore, min_count: int, only: str = ""
    ) -> PromotionResult:
        """What is dealt with leaves `evidence`, which the caller saves after the facts."""
        result, used = PromotionResult([], []), set()
        for group in group_observations(evidence, self._shelf):
            seen = describe_group(group, self._shelf)
            if seen.sessions >= min_count and only in ("", seen.id):
                used |= {one.id for one in group}
                try:
                    result.promoted.append(self._admit(seen, _agreeing(group)))
                except BadInput as error:
                    result.declined.append((seen, str(error)))
        evidence.observations[:] = [one for one in evidence.observations if one.id not in used]
        return result

    def _admit(self, seen: PendingObservation, group: list[Observation]) -> Fact:
        fields = {key: value for one in group for key, value in one.values.items() if key != "body"}
        fields |= {
            key: strip_tool_call_tags(str(group[-1].values.get(key, "")))
            for key in ("description", "body")
        }
        fields |= {"source": "observation", "observations": seen.sessions}
        gist = statements.normalize_statement(fields["description"])
        for fact in self._facts:
            if statements.normalize_statement(fact.description) == gist or (
                fact.slug.casefold() == seen.slug and not fact.is_kept
            ):
                raise BadInput(
                    f"{fact.ref} says so" if fact.is_kept else f"{fact.ref} was put away"
                )
        if self._past.matches(self._shelf.all_keys, fields["description"], seen.slug):
            raise BadInput("it was changed or removed before")
        for fact in self._rivals(seen.slug, fields["description"]):
            doubt = ReviewItem(
                self._shelf.key,
                {fact.slug: fact.value},
                f"observed in {seen.sessions} sessions",
                fields,
            )
            if doubt.id in self._queue.resolved:
                raise BadInput(f"it is at odds with {fact.ref}, and was turned down before")
            self._queue.add(doubt)
            raise BadInput(f"it is at odds with {fact.ref}, which `review` settles")
        if seen.slug and self._writer.find_file_name(self._shelf, seen.slug):
            raise BadInput("a file that cannot be read has its slug")
        slug = seen.slug or find_free_slug(self._writer, self._shelf, fields, reuse=False)
        fact = create_fact(
            self._writer,
            self._shelf,
            slug,
            parse_stored_fields(fields),
            slug_was_given=bool(seen.slug),
        ).fact
        self._facts.append(fact)
        return fact

    def _rivals(self, slug: str, description: str) -> Iterator[Fact]:
        yield from (one for one in self._facts if one.slug.casefold() == slug)
        own = set(statements.tokenize_statement(description))
        for one in (one for one in self._facts if one.is_in_effect(self._writer.now)):
            is_near = not own.isdisjoint(statements.tokenize_statement(one.description))
            if is_near and statements.find_conflicting_pairs([one.description, description]):
                yield one


def parse_stored_fields(fields: dict[str, object]) -> dict[str, object]:
    """Fields that have been through JSON."""
    return fields | values.validate_fact_fields(
        {key: value for key, value in fields.items() if key in values.FACT_FIELDS}
    )
