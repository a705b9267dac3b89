"""Tidy the facts with no model, settle the review queue, and report the facts' health.

Consolidating never changes a locked fact or the persona.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from backstory.core.errors import BackstoryError, BadInput, NoMatch, NotFound, join_names
from backstory.facts import scopes, statements
from backstory.facts.evidence import BY_PERSON, ObservationStore, ReviewItem, ReviewQueue
from backstory.facts.format import StoredFact
from backstory.facts.index import FactIndex
from backstory.facts.model import ACTIVE, DUPLICATE, SUPERSEDED, UPCOMING, Fact, FactFolder
from backstory.facts.observe import (
    PendingObservation,
    PromotionGate,
    group_observations,
    list_pending_observations,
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
from backstory.facts.values import merge_lists
from backstory.facts.writer import FactWriter
from backstory.redaction.user_text import strip_tool_call_tags

REVIEW_CHOICES = ("a", "b", "both", "neither")
_TEXT_FIELDS = ("description", "body", "apply")
_MAX_PROBLEMS_SHOWN = 20


class ReviewQuestion(NamedTuple):
    """A queued review item with its two facts, as it is shown to a person."""

    id: str
    reason: str
    a: Fact
    b: Fact
    """The newer fact. It has no ref if it has only been observed."""


class MergedDuplicate(NamedTuple):
    """The refs of a duplicate, and of the fact that it was merged into."""

    ref: str
    into: str


class DeclinedObservation(NamedTuple):
    """An observation that was seen often enough, and still became no fact."""

    description: str
    reason: str


@dataclass(frozen=True)
class ConsolidateResult:
    """What consolidating did, or in a dry run would do."""

    dry_run: bool
    promoted: list[Fact] = field(default_factory=list)
    declined: list[DeclinedObservation] = field(default_factory=list)
    pending: list[PendingObservation] = field(default_factory=list)
    cleaned: list[str] = field(default_factory=list)
    """The facts and captures that held pieces of a tool call."""
    folded: list[MergedDuplicate] = field(default_factory=list)
    conflicts: list[ReviewQuestion] = field(default_factory=list)
    """All that waits for `review`."""
    aged: list[str] = field(default_factory=list)
    """The sessions whose entries in the digest have left `now.md`."""


class FactCounts(NamedTuple):
    """Counts for `status`. The first three cover this project, global, owner and the persona."""

    active: int
    pinned: int
    retired: int
    """Archived, superseded or expired."""
    observations: int
    """Not yet facts."""
    to_review: int


def consolidate_facts(
    writer: FactWriter,
    folders: list[FactFolder],
    min_count: int,
    *,
    dry_run: bool,
    only_promote: bool = False,
) -> ConsolidateResult:
    """Clean facts, merge duplicates, promote observations and queue conflicts, then save.

    An observation is promoted when `min_count` sessions have reported it.
    """
    result = ConsolidateResult(dry_run)
    evidence = ObservationStore(writer.ctx.environment.state_dir)
    queue = ReviewQueue(writer.ctx.environment.state_dir)
    observations_before = len(evidence.observations)
    for folder in folders:
        if folder.scope == scopes.SELF:
            continue
        if only_promote and all(
            pending.sessions < min_count for pending in list_pending_observations(evidence, folder)
        ):
            continue
        facts = {fact.slug: fact for fact in writer.fact_store.list_facts([folder])}
        if not only_promote:
            result.cleaned.extend(_clean_facts(writer, folder, facts, queue))
            result.folded.extend(_merge_duplicates(writer, folder, facts, queue))
        gate = PromotionGate(writer, folder, list(facts.values()), queue)
        promoted, declined = gate.promote(evidence, min_count)
        facts |= {fact.slug: fact for fact in promoted}
        result.promoted.extend(promoted)
        for observation, reason in declined:
            result.declined.append(DeclinedObservation(observation.description, reason))
        result.pending.extend(list_pending_observations(evidence, folder))
        if not only_promote:
            for item in find_review_items(folder, current_facts(writer, facts)):
                queue.add(item)
        result.conflicts.extend(_collect_questions(queue, folder, facts))
    if not dry_run:
        writer.save("Consolidate")
        queue.save()
        if len(evidence.observations) != observations_before:
            evidence.save()
    return result


def current_facts(writer: FactWriter, facts: dict[str, Fact]) -> list[Fact]:
    """Return the facts that are in effect and have no successor, oldest first."""
    now = writer.now
    current = [fact for fact in facts.values() if fact.is_in_effect(now) and not fact.superseded_by]
    # The file's time orders the facts that were said within one second.
    return sorted(
        current, key=lambda fact: (fact.valid_from or fact.time or now, _read_mtime(fact))
    )


def make_review_item(folder: FactFolder, a: Fact, b: Fact, reason: str = "") -> ReviewItem:
    """Return the review item for two facts of a folder, with their present values."""
    return ReviewItem(folder.key, {a.slug: a.value, b.slug: b.value}, reason)


def is_unchanged_since(item: ReviewItem, fact: Fact) -> bool:
    """Return whether a fact of a review item still has the same text, and has not been retired."""
    return fact.is_kept and fact.value == item.facts[fact.slug]


def find_review_items(folder: FactFolder, facts: list[Fact]) -> Iterator[ReviewItem]:
    """Yield an item for each pair of facts that conflict, or where one supersedes the other."""
    # Two events do not contradict each other, however alike they sound.
    lasting = [fact for fact in facts if fact.kind != "episodic"]
    conflicts = statements.find_conflicting_pairs([fact.description for fact in lasting])
    for (first, second), reason in conflicts.items():
        yield make_review_item(folder, lasting[first], lasting[second], reason)
    by_slug = {fact.slug: fact for fact in facts}
    reason = "one supersedes the other, which is still active"
    for fact in facts:
        for slug in set(fact.supersedes) & (by_slug.keys() - {fact.slug}):
            yield make_review_item(folder, by_slug[slug], fact, reason)


def list_review_questions(
    fact_store: FactStore, folders: Sequence[FactFolder]
) -> list[ReviewQuestion]:
    """List what waits for review in these folders, without changing the saved queue."""
    queue = ReviewQueue(fact_store.ctx.environment.state_dir)
    return [question for _, question in _iter_questions(fact_store, folders, queue)]


def resolve_review_item(writer: FactWriter, id_prefix: str, keep: str) -> list[Fact]:
    """Settle a queued item, save, and return those of its facts that still hold.

    `keep` is one of `REVIEW_CHOICES`, or the slug or ref of the fact that holds.
    """
    queue = ReviewQueue(writer.ctx.environment.state_dir)
    waiting = _iter_questions(writer.fact_store, writer.fact_store.writable_folders(), queue)
    matches = [
        (folder, question)
        for folder, question in waiting
        if id_prefix and question.id.startswith(id_prefix)
    ]
    if not matches:
        raise NoMatch(
            f"Nothing in the queue has the id {id_prefix!r}. `backstory review` lists it."
        )
    if len(matches) > 1:
        ids = [question.id for _, question in matches]
        raise NotFound(f"{id_prefix!r} could be {join_names(ids)}.")
    folder, question = matches[0]
    choice = _parse_choice(keep, question)
    remaining = _apply_choice(writer, folder, queue.pending[question.id], choice)
    writer.save("Settle a doubt")
    queue.resolve(question.id, BY_PERSON)
    if len(remaining) == 2:  # An observation that became a fact gives the pair a new id.
        queue.resolve(make_review_item(folder, remaining[0], remaining[1]).id, BY_PERSON)
    queue.save()
    return remaining


def check_fact_health(fact_store: FactStore) -> tuple[FactCounts, list[str]]:
    """Return the counts of facts for `status`, and the problems in any readable scope."""
    now = fact_store.ctx.now
    state_dir = fact_store.ctx.environment.state_dir
    readable = fact_store.readable_folders()
    relevant = fact_store.relevant_folders()
    existing = [folder for folder in readable if folder.path.exists()]

    def read_index(index: FactIndex) -> tuple[list[Fact], list[str]]:
        problems = [problem for folder in existing for problem in index.list_problems(folder)]
        return [fact for folder in relevant for fact in index.list_facts(folder)], problems

    facts: list[Fact] = []
    problems: list[str] = []
    if existing:
        facts, problems = fact_store.query_index([*existing, *relevant], read_index)
    if unshown := problems[_MAX_PROBLEMS_SHOWN:]:
        problems[_MAX_PROBLEMS_SHOWN:] = [f"{len(unshown):,} more files of facts have faults."]
    in_effect = [fact for fact in facts if fact.is_in_effect(now)]
    queue = ReviewQueue(state_dir)
    by_scope = {folder.scope: folder for folder in relevant}
    refs = [fact.ref for fact in in_effect if _needs_cleaning(fact, by_scope[fact.scope], queue)]
    if refs:
        problems.append(f"`consolidate` takes the pieces of a tool call out of {join_names(refs)}.")
    evidence = ObservationStore(state_dir)
    counts = FactCounts(
        active=len(in_effect),
        pinned=sum(fact.pinned for fact in in_effect),
        retired=sum(
            not fact.is_in_effect(now) and fact.standing(now) != UPCOMING for fact in facts
        ),
        observations=sum(len(group_observations(evidence, folder)) for folder in readable),
        to_review=len(list_review_questions(fact_store, readable)),
    )
    return counts, problems


def _read_mtime(fact: Fact) -> int:
    """Return when a fact's file was last written, in nanoseconds, or 0 if that is unknown."""
    with suppress(OSError):
        return Path(fact.path).stat().st_mtime_ns
    return 0


def _load_for_edit(writer: FactWriter, folder: FactFolder, fact: Fact) -> StoredFact:
    """Load the file, or the staged version, of a fact that came from the index."""
    return writer.load(folder, writer.find_file_name(folder, fact.slug) or f"{fact.slug}.md")


def _needs_cleaning(fact: Fact, folder: FactFolder, queue: ReviewQueue) -> bool:
    """Return whether a fact has stray tool-call tags that consolidating may remove.

    A text is cleaned only once: if a person brings the tags back, they stay.
    """
    if not fact.is_kept or fact.locked or fact.scope == scopes.SELF:
        return False
    texts = (fact.description, fact.body, fact.apply)
    has_tags = any(strip_tool_call_tags(text) != text for text in texts)
    return has_tags and _make_cleaning_id(folder, fact) not in queue.resolved


def _make_cleaning_id(folder: FactFolder, fact: Fact) -> str:
    """Return the id under which the review queue records that this text has been cleaned."""
    return ReviewItem(folder.key, {fact.slug: fact.value}, reason="").id


def _clean_facts(
    writer: FactWriter, folder: FactFolder, facts: dict[str, Fact], queue: ReviewQueue
) -> Iterator[str]:
    """Strip tool-call tags from facts, update `facts`, and yield the ref of each cleaned fact.

    A fact with no other text is archived.
    """
    for fact in [fact for fact in facts.values() if _needs_cleaning(fact, folder, queue)]:
        texts = {name: strip_tool_call_tags(getattr(fact, name)) for name in _TEXT_FIELDS}
        try:
            stored = _load_for_edit(writer, folder, fact)
            if texts["description"] or texts["body"]:
                facts[fact.slug] = writer.update(stored, texts).fact
            else:
                facts[fact.slug] = archive_fact(writer, stored, "only a piece of a tool call").fact
        except BackstoryError as error:
            writer.ctx.request.notify(f"Not cleaned: {error}")
        else:
            queue.resolve(_make_cleaning_id(folder, fact), BY_PERSON)
            yield fact.ref


def _merge_duplicates(
    writer: FactWriter, folder: FactFolder, facts: dict[str, Fact], queue: ReviewQueue
) -> Iterator[MergedDuplicate]:
    """Merge the sure duplicates, update `facts`, and yield each merge. Queue the likely ones.

    A pair is merged only once: if a person brings the duplicate back, it stays.
    """
    for group in _group_likely_duplicates(current_facts(writer, facts), writer.now):
        keepers: dict[str, Fact] = {}
        for fact in group:
            keeper = keepers.setdefault(statements.normalize_strictly(fact.description), fact)
            if keeper is fact:
                if fact is not group[0]:
                    queue.add(make_review_item(folder, group[0], fact, "they may say the same"))
                continue
            reason = "they have one description and different details"
            item = make_review_item(folder, keeper, fact, reason)
            if item.id in queue.resolved:
                continue
            would_lose_pin = keeper.locked and fact.pinned and not keeper.pinned
            if fact.details not in ("", keeper.details) or fact.apply not in ("", keeper.apply):
                queue.add(item)
            elif not (fact.locked or would_lose_pin):
                with suppress(BackstoryError):
                    old, new = _merge_pair(writer, folder, duplicate=fact, keeper=keeper)
                    facts |= {old.slug: old, new.slug: new}
                    queue.resolve(item.id, BY_PERSON)
                    yield MergedDuplicate(old.ref, into=new.ref)


def _group_likely_duplicates(facts: list[Fact], now: datetime) -> list[list[Fact]]:
    """Group the facts that very likely say the same, each group with the best to keep first."""
    groups: dict[object, list[Fact]] = {}
    for fact in facts:
        # The same event may happen on two days.
        day = (fact.valid_from or fact.time or now).date() if fact.kind == "episodic" else None
        key = (statements.normalize_statement(fact.description), fact.valid_to, day)
        groups.setdefault(key, []).append(fact)

    def rank(fact: Fact) -> tuple[bool, ...]:
        return (fact.status != ACTIVE, not fact.locked, not fact.details, not fact.pinned)

    return [sorted(group, key=rank) for group in groups.values()]


def _merge_pair(
    writer: FactWriter, folder: FactFolder, duplicate: Fact, keeper: Fact
) -> tuple[Fact, Fact]:
    """Supersede a duplicate by the keeper, which takes its labels and pin unless it is locked.

    Return the duplicate and the keeper, as they then are.
    """
    stored_duplicate = _load_for_edit(writer, folder, duplicate)
    stored_keeper = _load_for_edit(writer, folder, keeper)
    old = stored_duplicate.fact
    new = stored_keeper.fact
    if not new.locked:
        lists = {
            name: merge_lists(getattr(new, name), getattr(old, name)) for name in EDITABLE_LISTS
        }
        new = writer.update(stored_keeper, {**lists, "pinned": new.pinned or old.pinned}).fact
    changes = {"status": SUPERSEDED, "superseded_by": new.slug, "archived_reason": DUPLICATE}
    return writer.update(stored_duplicate, changes).fact, new


def _iter_questions(
    fact_store: FactStore, folders: Sequence[FactFolder], queue: ReviewQueue
) -> Iterator[tuple[FactFolder, ReviewQuestion]]:
    """Yield each question that waits in these folders, with its folder."""
    keys = {item.scope for item in queue.pending.values()}
    for folder in folders:
        if folder.key in keys:
            facts = {fact.slug: fact for fact in fact_store.list_facts([folder])}
            for question in _collect_questions(queue, folder, facts):
                yield folder, question


def _collect_questions(
    queue: ReviewQueue, folder: FactFolder, facts: Mapping[str, Fact]
) -> list[ReviewQuestion]:
    """Return a folder's queued items as questions, and dequeue those whose facts have changed."""
    questions = []
    for id, item in list(queue.pending.items()):
        if item.scope != folder.key:
            continue
        if not all(slug in facts and is_unchanged_since(item, facts[slug]) for slug in item.facts):
            del queue.pending[id]
            continue
        sides = [facts[slug] for slug in item.facts]
        if not item.observed and sides[0].is_kept_with(sides[1]):  # Settled on another machine.
            del queue.pending[id]
            continue
        if item.observed:
            observed: dict[str, Any] = parse_stored_fields(item.observed)
            fields = {key: value for key, value in observed.items() if key in Fact._fields}
            sides.append(Fact(ref="", scope=folder.scope, slug="")._replace(**fields))
        questions.append(ReviewQuestion(id, item.reason, *sides))
    return questions


def _parse_choice(keep: str, question: ReviewQuestion) -> str:
    """Return the one of `REVIEW_CHOICES` that `keep` is, or that it means by a slug or a ref."""
    word = keep.strip()
    if word in REVIEW_CHOICES:
        return word
    for choice, fact in (("b", question.b), ("a", question.a)):
        if word and word in (fact.slug, fact.ref):
            return choice
    raise BadInput(
        f"Keep one of {', '.join(REVIEW_CHOICES)}; or give the slug of the one that holds."
    )


def _apply_choice(
    writer: FactWriter, folder: FactFolder, item: ReviewItem, choice: str
) -> list[Fact]:
    """Stage the changes that a review choice asks for, and return the facts that still hold."""
    sides = [writer.load(*writer.fact_store.find(slug, folder.scope)) for slug in item.facts]
    if item.observed and choice in ("b", "both"):
        fields = parse_stored_fields(item.observed)
        slug = find_free_slug(writer, folder, fields, reuse=False)
        sides.append(create_fact(writer, folder, slug, fields, slug_was_given=False))
    return apply_verdict(writer, sides, choice)


def apply_verdict(writer: FactWriter, sides: Sequence[StoredFact], choice: str) -> list[Fact]:
    """Stage one of `REVIEW_CHOICES` for a pair of facts, and return those that still hold."""
    if choice == "neither":
        for side in sides:
            archive_fact(writer, side)
        return []
    if len(sides) == 1:
        return [sides[0].fact]
    if choice == "both":  # It is written into both files, so that it reaches other machines.
        checksum = sides[0].fact.pair_checksum(sides[1].fact)
        return [
            writer.update(side, {"kept_with": merge_lists(side.fact.kept_with, [checksum])}).fact
            for side in sides
        ]
    winner, loser = sides if choice == "a" else reversed(sides)
    return [(supersede_contradicted(writer, loser, winner) or winner).fact]
