"""Join the dependencies that a tracker states with those that follow from its other links."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

Links = Mapping[str, Sequence[str]]
"""By a task's id in the tracker, the ids of the tasks that it waits for."""


def join_links(stated: Links, implied: Links) -> dict[str, list[str]]:
    """Return all the `stated` links, with those `implied` ones that are part of no cycle.

    An epic waits for its children, say, but not for one that is stated to wait for the epic.
    """
    groups = _group_cycles({id: [*stated[id], *implied.get(id, ())] for id in stated})
    links = {}
    for id, targets in stated.items():
        safe = (target for target in implied.get(id, ()) if groups[target] != groups[id])
        links[id] = list(dict.fromkeys(chain(targets, safe)))
    return links


def sort_by_links(links: Links) -> list[str]:
    """Return the ids in their own order, except that each follows those that it waits for."""
    return [id for id in _walk(links, links, set()) if id in links]


def _group_cycles(links: Links) -> dict[str, str]:
    """Name for each id a group, which it shares with those it is in a cycle with (Kosaraju)."""
    backwards: dict[str, list[str]] = {}
    for id, targets in links.items():
        for target in targets:
            backwards.setdefault(target, []).append(id)
    groups = {}
    seen: set[str] = set()
    for first in reversed(list(_walk(links, links, set()))):
        groups.update(dict.fromkeys(_walk([first], backwards, seen), first))
    return groups


def _walk(starts: Iterable[str], links: Links, seen: set[str]) -> Iterator[str]:
    """Yield the unseen ids that can be reached from `starts`, each after those it leads to."""
    stack = [("", iter(starts))]
    while stack:
        id, targets = stack[-1]
        target = next((target for target in targets if target not in seen), None)
        if target is not None:
            seen.add(target)
            stack.append((target, iter(links.get(target, ()))))
            continue
        stack.pop()
        if stack:
            yield id
