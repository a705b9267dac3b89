"""The queue of doubts, as a person meets it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from backstory.actions.facts import editing, remembering
from backstory.actions.facts.observing import parse_stored_fields
from backstory.actions.facts.shelves import FactStore
from backstory.actions.facts.writing import FactWriter
from backstory.base.errors import BadInput, NoMatch, NotFound, join_names
from backstory.facts.fact import Fact
from backstory.facts.queue import BY_PERSON, ReviewItem, ReviewQueue
from backstory.facts.shelf import FactFolder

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
        slug = remembering.find_free_slug(writer, shelf, fields, reuse=False)
        sides.append(remembering.create_fact(writer, shelf, slug, fields, slug_was_given=False))
    if choice == "neither":
        for one in sides:
            editing.archive_fact(writer, one)
        return []
    if choice == "both" or len(sides) == 1:
        return [one.fact for one in sides]
    winner, loser = sides if choice == "a" else reversed(sides)
    return [(editing.supersede_contradicted(writer, loser, winner) or winner).fact]
