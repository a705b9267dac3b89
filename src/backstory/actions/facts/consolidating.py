"""Tidy the facts, with no model. A locked fact and the persona are never changed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from backstory.actions.facts import editing, observing, reviewing
from backstory.actions.facts.observing import PendingObservation, PromotionGate
from backstory.actions.facts.reviewing import ReviewQuestion
from backstory.actions.facts.writing import FactWriter
from backstory.base.errors import BackstoryError
from backstory.base.tool_calls import strip_tool_call_tags
from backstory.facts import scopes, statements
from backstory.facts.evidence import ObservationStore
from backstory.facts.fact import ACTIVE, DUPLICATE, SUPERSEDED, Fact
from backstory.facts.files import StoredFact
from backstory.facts.queue import BY_PERSON, ReviewItem, ReviewQueue
from backstory.facts.shelf import FactFolder


class MergedDuplicate(NamedTuple):
    ref: str
    into: str


class DeclinedObservation(NamedTuple):
    description: str
    reason: str


@dataclass(frozen=True)
class ConsolidateResult:
    dry_run: bool
    promoted: list[Fact] = field(default_factory=list)
    declined: list[DeclinedObservation] = field(default_factory=list)
    """Evidence that reached the count and still became no fact."""
    pending: list[PendingObservation] = field(default_factory=list)
    cleaned: list[str] = field(default_factory=list)
    """The facts and captures that held pieces of a tool call."""
    folded: list[MergedDuplicate] = field(default_factory=list)
    conflicts: list[ReviewQuestion] = field(default_factory=list)
    """All that waits for `review`."""
    aged: list[str] = field(default_factory=list)
    """The sessions whose entries in the digest have left `now.md`."""


def consolidate_facts(
    writer: FactWriter,
    shelves: list[FactFolder],
    min_count: int,
    *,
    dry_run: bool,
    only_promote: bool = False,
) -> ConsolidateResult:
    state, result = writer.ctx.environment.state_dir, ConsolidateResult(dry_run)
    evidence, queue = ObservationStore(state), ReviewQueue(state)
    held = len(evidence.observations)
    if evidence.invalid_lines:
        writer.ctx.request.for_maintenance().notify(
            f"Passed over {evidence.invalid_lines} damaged lines of {evidence.path}."
        )
    for shelf in (one for one in shelves if one.scope != scopes.SELF):
        if only_promote and all(
            observing.describe_group(one, shelf).sessions < min_count
            for one in observing.group_observations(evidence, shelf)
        ):
            continue
        facts = {one.slug: one for one in writer.fact_store.list_facts([shelf])}
        if not only_promote:
            result.cleaned.extend(_clean(writer, shelf, facts, queue))
            result.folded.extend(_fold_duplicates(writer, shelf, facts, queue))
        promotion = PromotionGate(writer, shelf, list(facts.values()), queue).promote(
            evidence, min_count
        )
        facts |= {one.slug: one for one in promotion.promoted}
        result.promoted.extend(promotion.promoted)
        result.declined.extend(
            DeclinedObservation(one.description, why) for one, why in promotion.declined
        )
        result.pending.extend(
            observing.describe_group(one, shelf)
            for one in observing.group_observations(evidence, shelf)
        )
        for doubt in () if only_promote else find_review_items(shelf, current_facts(writer, facts)):
            queue.add(doubt)
        result.conflicts.extend(reviewing.collect_review_questions(queue, shelf, facts))
    if not dry_run:
        writer.save("Consolidate")
        queue.save()
        if evidence.invalid_lines or len(evidence.observations) != held:
            evidence.save()
    return result


def current_facts(writer: FactWriter, facts: dict[str, Fact]) -> list[Fact]:
    """The oldest first."""
    found = (
        one for one in facts.values() if one.is_in_effect(writer.now) and not one.superseded_by
    )
    return sorted(found, key=lambda one: (one.valid_from or one.time or writer.now, _saved(one)))


def _saved(fact: Fact) -> int:
    """Orders what was said within one second."""
    with suppress(OSError):
        return Path(fact.path).stat().st_mtime_ns
    return 0


def _stored(writer: FactWriter, shelf: FactFolder, fact: Fact) -> StoredFact:
    return writer.load(shelf, writer.find_file_name(shelf, fact.slug) or f"{fact.slug}.md")


def needs_tool_call_cleanup(fact: Fact, shelf: FactFolder, queue: ReviewQueue) -> bool:
    """A text is cleaned once: if a person brings the tags back, they stay."""
    if not fact.is_kept or fact.locked or fact.scope == scopes.SELF:
        return False
    texts = (fact.description, fact.body, fact.apply)
    is_stray = any(strip_tool_call_tags(text) != text for text in texts)
    return is_stray and _cleaning(shelf, fact) not in queue.resolved


def _cleaning(shelf: FactFolder, fact: Fact) -> str:
    return ReviewItem(shelf.key, {fact.slug: fact.value}, "").id


def _clean(
    writer: FactWriter, shelf: FactFolder, facts: dict[str, Fact], queue: ReviewQueue
) -> Iterator[str]:
    for fact in [one for one in facts.values() if needs_tool_call_cleanup(one, shelf, queue)]:
        names = ("description", "body", "apply")
        clean = {name: strip_tool_call_tags(getattr(fact, name)) for name in names}
        try:
            stored = _stored(writer, shelf, fact)
            if clean["description"] or clean["body"]:
                facts[fact.slug] = writer.update(stored, clean).fact
            else:
                facts[fact.slug] = editing.archive_fact(
                    writer, stored, "only a piece of a tool call"
                ).fact
        except BackstoryError as error:
            writer.ctx.request.notify(f"Not cleaned: {error}")
        else:
            queue.resolve(_cleaning(shelf, fact), BY_PERSON)
            yield fact.ref


def _fold_duplicates(
    writer: FactWriter, shelf: FactFolder, facts: dict[str, Fact], queue: ReviewQueue
) -> Iterator[MergedDuplicate]:
    """A pair is folded once: if a person brings the duplicate back, it stays."""
    same: dict[object, list[Fact]] = {}
    for one in current_facts(writer, facts):
        # The same thing may happen on two days.
        day = one.kind == "episodic" and (one.valid_from or one.time or writer.now).date()
        same.setdefault(
            (statements.normalize_statement(one.description), one.valid_to, day), []
        ).append(one)
    for group in same.values():
        group.sort(
            key=lambda one: (one.status != ACTIVE, not one.locked, not one.details, not one.pinned)
        )
        keepers: dict[str, Fact] = {}
        for other in group:
            keeper = keepers.setdefault(statements.normalize_strictly(other.description), other)
            if keeper is other:
                if other is not group[0]:
                    queue.add(make_review_item(shelf, group[0], other, "they may say the same"))
                continue
            doubt = make_review_item(
                shelf, keeper, other, "they have one description and different details"
            )
            if doubt.id in queue.resolved:
                continue
            if other.details not in ("", keeper.details) or other.apply not in ("", keeper.apply):
                queue.add(doubt)
            elif not (other.locked or (keeper.locked and other.pinned > keeper.pinned)):
                with suppress(BackstoryError):
                    old, new = merge_duplicate(
                        writer, _stored(writer, shelf, other), _stored(writer, shelf, keeper)
                    )
                    facts |= {old.slug: old, new.slug: new}
                    queue.resolve(doubt.id, BY_PERSON)
                    yield MergedDuplicate(old.ref, new.ref)


def merge_duplicate(
    writer: FactWriter, duplicate: StoredFact, keeper: StoredFact
) -> tuple[Fact, Fact]:
    old, new = duplicate.fact, keeper.fact
    if not new.locked:
        lists = {
            name: tuple(dict.fromkeys(getattr(new, name) + getattr(old, name)))
            for name in editing.EDITABLE_LISTS
        }
        new = writer.update(keeper, {**lists, "pinned": new.pinned or old.pinned}).fact
    marks = {"status": SUPERSEDED, "superseded_by": new.slug, "archived_reason": DUPLICATE}
    return writer.update(duplicate, marks).fact, new


def make_review_item(shelf: FactFolder, one: Fact, other: Fact, reason: str) -> ReviewItem:
    return ReviewItem(shelf.key, {one.slug: one.value, other.slug: other.value}, reason)


def find_review_items(shelf: FactFolder, facts: list[Fact]) -> Iterator[ReviewItem]:
    """Two events do not contradict each other, however alike they sound."""
    lasting = [one for one in facts if one.kind != "episodic"]
    for (first, second), reason in statements.find_conflicting_pairs(
        [one.description for one in lasting]
    ).items():
        yield make_review_item(shelf, lasting[first], lasting[second], reason)
    by_slug = {one.slug: one for one in facts}
    for fact in facts:
        for slug in set(fact.supersedes) & by_slug.keys() - {fact.slug}:
            yield make_review_item(
                shelf, by_slug[slug], fact, "one supersedes the other, which is still active"
            )
