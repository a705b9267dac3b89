"""Find the pairs of facts whose contradiction two machines have settled in different ways.

A verdict spans two files, so merging each file by itself could leave both facts superseded.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from backstory.core.errors import BadInput
from backstory.facts.format import parse_fact, read_fact_conflicts, read_raw_keys, set_raw_keys
from backstory.facts.ids import read_fact_ids
from backstory.facts.model import Fact, parse_fact_path

PAIR_KEY, VERDICT_KEY = "pair", "holds"
"""A conflict's note has the id of the second fact, and the verdict that is not in use."""
# The choices of `review`. Of two verdicts, the earlier stays in use: it hides less.
_VERDICTS = ("both", "a", "b", "neither")
_VERDICT_KEYS = ("status", "superseded_by", "supersedes", "valid_from", "valid_to", "kept_with")

FactFiles = tuple[Mapping[int, str], Mapping[int, bytes]]
"""A fact's paths and contents, each by side: 0 is the base, and 1 and 2 are the machines."""


class Dispute(NamedTuple):
    """Both files on the side that gives way, now with the other's verdict, and a note of theirs."""

    first_contents: dict[int, bytes]
    second_contents: dict[int, bytes]
    note: dict[str, Any]


def read_verdict(first: Fact, second: Fact) -> str:
    """Return which of two facts was found to hold: `a`, `b`, `both`, `neither`, or "" if none."""
    if second.superseded_by == first.slug:
        return "a"
    if first.superseded_by == second.slug:
        return "b"
    if not (first.is_kept or second.is_kept):
        return "neither"
    return "both" if first.is_kept_with(second) else ""


def find_opposite_verdicts(files: Sequence[FactFiles]) -> Iterator[tuple[int, int, Dispute]]:
    """Yield the positions of each such pair among facts that both sides have, with its dispute."""
    facts = [dict(_parse_versions(*versions)) for versions in files]
    for first, second in _find_linked_pairs(facts):
        sides = facts[first].keys() & facts[second].keys()
        verdicts = {side: read_verdict(facts[first][side], facts[second][side]) for side in sides}
        _, first_contents = files[first]
        _, second_contents = files[second]
        base = "" if _is_settled_again(first_contents) else verdicts.get(0, "")
        ids = read_fact_ids(second_contents[1])
        if ids and len({verdicts.get(1, ""), verdicts.get(2, "")} - {base, ""}) == 2:
            winner, loser = sorted((1, 2), key=lambda side: _VERDICTS.index(verdicts[side]))
            dispute = Dispute(
                {loser: _copy_verdict(first_contents[winner], first_contents[loser])},
                {loser: _copy_verdict(second_contents[winner], second_contents[loser])},
                note={PAIR_KEY: ids[0], VERDICT_KEY: verdicts[loser]},
            )
            yield first, second, dispute


def _parse_versions(
    paths: Mapping[int, str], contents: Mapping[int, bytes]
) -> Iterator[tuple[int, Fact]]:
    """Yield each side's number with its version of a fact, unless that cannot be read."""
    for side, content in contents.items():
        with suppress(BadInput):
            yield side, parse_fact(content, *(parse_fact_path(paths[side]) or ("", "")))


def _find_linked_pairs(facts: Sequence[Mapping[int, Fact]]) -> list[tuple[int, int]]:
    """Return the positions of the pairs of which one supersedes the other, or both were kept."""
    by_link: dict[tuple[str, str], set[int]] = {}
    for position, versions in enumerate(facts):
        for fact in versions.values():
            links = [" ".join(sorted((fact.slug, link))) for link in fact.supersedes]
            links += [" ".join(sorted((fact.slug, fact.superseded_by))), *fact.kept_with]
            for link in links:
                by_link.setdefault((fact.scope, link), set()).add(position)
    return sorted({(min(pair), max(pair)) for pair in by_link.values() if len(pair) == 2})


def _is_settled_again(contents: Mapping[int, bytes]) -> bool:
    """Return whether only the base still notes a dispute, so that both sides have chosen anew."""
    with suppress(BadInput):
        notes = {side: read_fact_conflicts(read_raw_keys(text)) for side, text in contents.items()}
        return [side for side in notes if any(PAIR_KEY in note for note in notes[side])] == [0]
    return False


def _copy_verdict(source: bytes, target: bytes) -> bytes:
    """Return `target` with the keys that record a verdict set as they are in `source`."""
    keys = read_raw_keys(source)
    return set_raw_keys(target, {key: keys.get(key, "") for key in _VERDICT_KEYS})
