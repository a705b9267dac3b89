"""Tidy the facts, with no model. A locked fact and the persona are never changed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BackstoryError, BadInput, NoMatch, NotFound, join_names
from backstory.facts import scopes, statements
from backstory.facts.evidence import BY_PERSON, ObservationStore, ReviewItem, ReviewQueue
from backstory.facts.format import StoredFact
from backstory.facts.index import FactIndex
from backstory.facts.model import ACTIVE, DUPLICATE, SUPERSEDED, UPCOMING, Fact, FactFolder
from backstory.facts.observe import (
    PendingObservation,
    PromotionGate,
    describe_group,
    group_observations,
    parse_stored_fields,
)
from backstory.facts.remember import (
    EDITABLE_LISTS,
    archive_fact,
    create_fact,
    find_free_slug,
    supersede_contradicted,
)
from backstory.facts.store import FactStore
from backstory.facts.writer import FactWriter
from backstory.redaction.user_text import strip_tool_call_tags

# The queue of doubts, as a person meets it.


REVIEW_CHOICES = ("a", "b", "both", "neither")


class ReviewQuestion(NamedTuple):
    id: str
    reason: str
    a: Fact
    b: Fact
    """The newer. One that has only been observed has no ref."""


def collect_review_questions(
    queue: ReviewQueue, shelf: FactFolder, facts: Mapping[str, Fact]
) -> list[ReviewQuestion]:
    """Those that have lapsed also leave the queue."""
    found = []
    for id, doubt in list(queue.pending.items()):
        if doubt.scope != shelf.key:
            continue
        sides = [facts.get(slug) for slug in doubt.facts]
        same = [one for one in sides if one and one.is_kept and one.value == doubt.facts[one.slug]]
        if len(same) < len(sides):
            del queue.pending[id]
            continue
        if doubt.observed:
            fields = {
                key: value
                for key, value in parse_stored_fields(doubt.observed).items()
                if key in Fact._fields
            }
            same.append(Fact("", shelf.scope, "")._replace(**fields))  # type: ignore[arg-type]
        found.append(ReviewQuestion(id, doubt.reason, *same))
    return found


def _waiting(
    shelves: FactStore, wanted: Sequence[FactFolder], queue: ReviewQueue
) -> Iterator[tuple[FactFolder, ReviewQuestion]]:
    keys = {one.scope for one in queue.pending.values()}
    for shelf in (one for one in wanted if one.key in keys):
        facts = {one.slug: one for one in shelves.list_facts([shelf])}
        yield from ((shelf, one) for one in collect_review_questions(queue, shelf, facts))


def list_review_questions(shelves: FactStore, wanted: Sequence[FactFolder]) -> list[ReviewQuestion]:
    return [
        one for _, one in _waiting(shelves, wanted, ReviewQueue(shelves.ctx.environment.state_dir))
    ]


def resolve_review_item(writer: FactWriter, id: str, keep: str) -> list[Fact]:
    """Returns the facts of the pair that still hold."""
    queue, shelves = ReviewQueue(writer.ctx.environment.state_dir), writer.fact_store
    found = [
        one
        for one in _waiting(shelves, shelves.writable_folders(), queue)
        if id and one[1].id.startswith(id)
    ]
    if not found:
        raise NoMatch(f"Nothing in the queue has the id {id!r}. `backstory review` lists it.")
    if len(found) > 1:
        raise NotFound(f"{id!r} could be {join_names([one.id for _, one in found])}.")
    shelf, question = found[0]
    names = {
        name: side
        for side, one in (("a", question.a), ("b", question.b))
        for name in (one.slug, one.ref)
        if name
    }
    if (
        choice := (names | dict(zip(REVIEW_CHOICES, REVIEW_CHOICES, strict=True))).get(keep.strip())
    ) is None:
        raise BadInput(
            f"Keep one of {', '.join(REVIEW_CHOICES)}; or give the slug of the one that holds."
        )
    kept = _carry_out(writer, shelf, queue.pending[question.id], choice)
    writer.save("Settle a doubt")
    queue.resolve(question.id, BY_PERSON)
    if len(kept) == 2:
        queue.resolve(
            ReviewItem(shelf.key, {one.slug: one.value for one in kept}, "").id, BY_PERSON
        )
    queue.save()
    return kept


def _carry_out(writer: FactWriter, shelf: FactFolder, doubt: ReviewItem, choice: str) -> list[Fact]:
    sides = [writer.load(*writer.fact_store.find(slug, shelf.scope)) for slug in doubt.facts]
    if doubt.observed and choice in ("b", "both"):
        fields = parse_stored_fields(doubt.observed)
        slug = find_free_slug(writer, shelf, fields, reuse=False)
        sides.append(create_fact(writer, shelf, slug, fields, slug_was_given=False))
    if choice == "neither":
        for one in sides:
            archive_fact(writer, one)
        return []
    if choice == "both" or len(sides) == 1:
        return [one.fact for one in sides]
    winner, loser = sides if choice == "a" else reversed(sides)
    return [(supersede_contradicted(writer, loser, winner) or winner).fact]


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
            describe_group(one, shelf).sessions < min_count
            for one in group_observations(evidence, shelf)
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
            describe_group(one, shelf) for one in group_observations(evidence, shelf)
        )
        for doubt in () if only_promote else find_review_items(shelf, current_facts(writer, facts)):
            queue.add(doubt)
        result.conflicts.extend(collect_review_questions(queue, shelf, facts))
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
                facts[fact.slug] = archive_fact(writer, stored, "only a piece of a tool call").fact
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
            for name in EDITABLE_LISTS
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


# The facts' part of the dashboard.


_PROBLEMS_NAMED = 20


class FactCounts(NamedTuple):
    """The first three count this project's, the global ones, the owner's and the persona."""

    active: int
    pinned: int
    retired: int
    """Archived, superseded or expired."""
    observations: int
    """Not yet facts."""
    to_review: int


def check_fact_health(shelves: FactStore) -> tuple[FactCounts, list[str]]:
    """Also what is wrong in any scope."""
    now, every = shelves.ctx.now, shelves.readable_folders()
    near, present = shelves.relevant_folders(), [one for one in every if one.path.exists()]

    def ask(index: FactIndex) -> tuple[list[Fact], list[str]]:
        problems = [one for shelf in present for one in index.list_problems(shelf)]
        return [one for shelf in near for one in index.list_facts(shelf)], problems

    facts, problems = shelves.query_index([*present, *near], ask) if present else ([], [])
    if len(problems) > _PROBLEMS_NAMED:
        problems[_PROBLEMS_NAMED:] = [
            f"{len(problems) - _PROBLEMS_NAMED:,} more files of facts have faults."
        ]
    holding = [one for one in facts if one.is_in_effect(now)]
    queue, by_scope = (
        ReviewQueue(shelves.ctx.environment.state_dir),
        {one.scope: one for one in near},
    )
    if stray := [
        one.ref for one in holding if needs_tool_call_cleanup(one, by_scope[one.scope], queue)
    ]:
        problems.append(
            f"`consolidate` takes the pieces of a tool call out of {join_names(stray)}."
        )
    evidence = ObservationStore(shelves.ctx.environment.state_dir)
    if evidence.invalid_lines:
        problems.append(f"{evidence.path} has damaged lines, which `consolidate` drops.")
    counts = FactCounts(
        len(holding),
        sum(one.pinned for one in holding),
        sum(not one.is_in_effect(now) and one.standing(now) != UPCOMING for one in facts),
        sum(len(group_observations(evidence, shelf)) for shelf in every),
        len(list_review_questions(shelves, every)),
    )
    return counts, problems
