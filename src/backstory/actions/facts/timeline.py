"""When each fact held, with the values that its slug had before."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from backstory.actions.facts.shelves import FactStore
from backstory.actions.facts.versions import FactHistory, FactVersion
from backstory.facts.fact import SUPERSEDED, Fact, normalize_sentence
from backstory.facts.shelf import FactFolder, slug_from_filename

_DAWN = datetime.min.replace(tzinfo=UTC)


class FactPeriod(NamedTuple):
    start: datetime | None
    """Its `valid_from`, or else when it was first said. None if only its end is known."""
    end: datetime | None
    fact: Fact


def build_fact_timeline(
    shelves: FactStore, wanted: Sequence[FactFolder], slug: str, as_of: datetime | None
) -> list[FactPeriod]:
    periods: list[FactPeriod] = []
    for shelf in wanted:
        facts = [
            one
            for one in shelves.list_facts([shelf])
            if slug in ("", one.slug) or slug == one.superseded_by or slug in one.supersedes
        ]
        may_look_back = facts and (shelves.is_owner or shelf.scope == shelves.speaker_folder.scope)
        earlier = FactHistory(shelves).earlier_versions(shelf) if may_look_back else {}
        by_slug = {slug_from_filename(name): versions for name, versions in earlier.items()}
        for fact in facts:
            periods += _periods(fact, by_slug.get(fact.slug, []), shelves.ctx.now)
    if as_of:  # One that was put away with no end is not known to have held at any time.
        periods = [
            one
            for one in periods
            if (one.start or _DAWN) <= as_of and (as_of < one.end if one.end else one.fact.is_kept)
        ]
    return sorted(periods, key=lambda one: (one.start or _DAWN, one.end is None, one.fact.ref))


def _goes_on(old: Fact, new: Fact) -> bool:
    starts_again = old.valid_to and new.valid_from and old.valid_to <= new.valid_from
    return (
        normalize_sentence(old.description) == normalize_sentence(new.description)
        and not starts_again
    )


def _periods(fact: Fact, versions: list[FactVersion], now: datetime) -> Iterator[FactPeriod]:
    values: list[FactVersion] = []
    for version in [*versions, FactVersion(now, fact)]:
        if values and _goes_on(values[-1].fact, version.fact):
            values[-1] = values[-1]._replace(fact=version.fact)
        else:
            values.append(
                version
                if values
                else FactVersion(version.fact.created or version.time, version.fact)
            )
    if not versions and fact.time:
        values = [FactVersion(fact.created or fact.time, fact)]
    until, last = None, True
    for time, one in reversed(values):
        start: datetime | None = one.valid_from or time
        end = min(filter(None, (one.valid_to, until)), default=None)
        if not one.valid_from and end and end < time:
            start = None
        # A value that was replaced from its own start was a mistake, and never held.
        if last or not (one.valid_from and end and end <= one.valid_from):
            yield FactPeriod(start, end, one if last else one._replace(status=SUPERSEDED))
        until, last = start or until, False
