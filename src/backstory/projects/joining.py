"""Join the groups of checkouts that the evidence shows to be one, and list those in doubt."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from backstory.projects.evidence import (
    FOLDER,
    REMOTE,
    Group,
    Verdict,
    are_rivals,
    list_enclosing_folders,
    list_lookup_keys,
    weigh,
    would_hide,
)

# Each group is compared with at most this many of those that share a key with it.
_MAX_COMPARED_PER_KEY = 12


class Doubt(NamedTuple):
    """Two groups that may be one repository, and were kept apart."""

    loose: Group
    other: Group
    reason: str


def join_groups(groups: Iterable[Group], links: Sequence[Sequence[int]]) -> list[Group]:
    """Return the groups that are left once all that are surely one have been joined.

    `links` are the pairs of places that were joined before. They hold though their evidence has
    gone, with a branch or a forgotten session, unless what is known now contradicts them.
    """
    remaining = dict.fromkeys(groups)
    by_place = {place: group for group in remaining for place in group.places}

    def join(kept: Group, dropped: Group) -> None:
        kept.absorb(dropped)
        del remaining[dropped]
        by_place.update(dict.fromkeys(dropped.places, kept))

    def relink(*, only_restricted: bool) -> None:
        for link in links:
            if all(place in by_place for place in link):
                first, second = (by_place[place] for place in link)
                if first is second or (first.is_declared and second.is_declared):
                    continue
                # To undo such a link would revive what was forgotten or excluded with it.
                is_restricted = all(g.is_hidden or g.forgotten_before for g in (first, second))
                if is_restricted or (not only_restricted and _may_join(first, second)):
                    first.is_hidden &= second.is_hidden
                    join(first, second)

    relink(only_restricted=True)
    # Remotes come first, so that weaker evidence cannot join what they tell apart.
    owners: dict[str, Group] = {}
    for group in sorted(remaining, key=lambda group: not group.clones):
        for remote in sorted(group.values[REMOTE]):
            owner = owners.setdefault(remote, group)
            if owner is not group and _may_join(owner, group):
                join(owner, group)
                owners.update({url: owner for url in owners if owners[url] is group})
                group = owner
    count = 0
    while count != len(remaining):
        count = len(remaining)
        for loose, verdicts in _weigh_all(remaining):
            sure = [other for other, verdict in verdicts if verdict.is_sure]
            is_ambiguous = any(are_rivals(*pair) for pair in combinations(sure, 2))
            if sure and not is_ambiguous and _may_join(sure[0], loose):
                join(sure[0], loose)
    relink(only_restricted=False)
    return list(remaining)


def find_doubts(groups: Iterable[Group]) -> Iterator[Doubt]:
    """Yield, for each group that may be part of a better known one, the likeliest such group."""
    for loose, verdicts in _weigh_all(dict.fromkeys(groups)):
        for other, verdict in sorted(verdicts, key=lambda pair: not pair[1].is_sure):
            is_open = verdict.is_sure or not other.is_hidden
            if is_open and _rank(other) < _rank(loose):
                yield Doubt(loose, other, verdict.reason)
                break


def _may_join(first: Group, second: Group) -> bool:
    """Return whether nothing forbids joining two groups without being asked to."""
    return not (
        (first.is_declared and second.is_declared)
        or first.is_mixed
        or second.is_mixed
        or are_rivals(first, second)
        or would_hide(first, second)
    )


def _weigh_all(groups: dict[Group, None]) -> Iterator[tuple[Group, list[tuple[Group, Verdict]]]]:
    """Yield each group without a clone, with its verdicts on the others, the best known first.

    The caller may remove groups from `groups` on the way.
    """
    ranked = sorted((group for group in groups if not group.is_mixed), key=_rank)
    with_clones = [group for group in ranked if group.clones]
    by_key = defaultdict(list)
    for group in ranked:
        for key in list_lookup_keys(group):
            by_key[key].append(group)
    for loose in reversed(ranked):
        if loose.clones or loose.is_hidden or loose not in groups:
            continue
        others = set(with_clones)
        above = (top for folder in loose.values[FOLDER] for top in list_enclosing_folders(folder))
        for key in (*list_lookup_keys(loose), *(("folder", top) for top in above)):
            others.update(by_key[key][:_MAX_COMPARED_PER_KEY])
        others = {other for other in others if other in groups} - {loose}
        verdicts = [(other, weigh(loose, other)) for other in sorted(others, key=_rank)]
        yield loose, [(other, verdict) for other, verdict in verdicts if verdict]


def _rank(group: Group) -> tuple[bool, bool, int, str]:
    """Return a key that sorts the best known groups first."""
    return not group.clones, not group.values[REMOTE], -group.sessions, group.name
