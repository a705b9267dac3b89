"""One page of a long list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class ResultPage(Generic[T]):
    items: Sequence[T]
    number: int
    """From 1."""
    size: int
    total: int

    @property
    def start(self) -> int:
        """How many items the earlier pages have."""
        return (self.number - 1) * self.size

    @property
    def has_more(self) -> bool:
        return self.number * self.size < self.total

    def with_items(self, items: Sequence[U]) -> "ResultPage[U]":
        return ResultPage(items, self.number, self.size, self.total)

    def map(self, view: Callable[[T], U]) -> "ResultPage[U]":
        return self.with_items([view(one) for one in self.items])


def paginate(items: Sequence[T], number: int, size: int) -> ResultPage[T]:
    """A list may shrink under its reader, so a number past the end gives the last page."""
    number = max(1, min(number, -(-len(items) // size)))
    return ResultPage(items[(number - 1) * size : number * size], number, size, len(items))
