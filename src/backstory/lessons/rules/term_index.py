"""Find what has terms in common with a sentence, without comparing it to everything."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from itertools import chain
from typing import Generic, TypeVar

Item = TypeVar("Item")

_MAX_ITEMS_PER_TERM = 30
_MAX_NEIGHBOURS = 5


class TermIndex(Generic[Item]):
    """Items by their terms. A term leads only to its latest items, which bounds each look-up."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self._numbers: defaultdict[str, deque[int]] = defaultdict(
            lambda: deque(maxlen=_MAX_ITEMS_PER_TERM)
        )

    def add(self, item: Item, terms: Iterable[str]) -> None:
        """Add an item under each of these terms."""
        for term in dict.fromkeys(terms):
            self._numbers[term].append(len(self.items))
        self.items.append(item)

    def find_neighbours(self, terms: Iterable[str], limit: int = _MAX_NEIGHBOURS) -> list[Item]:
        """Return the items that have the most of these terms, the closest and latest first."""
        found = (reversed(self._numbers.get(term, ())) for term in dict.fromkeys(terms))
        counts = Counter(chain.from_iterable(found))
        return [self.items[number] for number, _ in counts.most_common(limit)]
