"""What the library's parts for work have in common: a fresh desk for each call, and the lock."""

from collections.abc import Iterator
from contextlib import contextmanager

from backstory.search.refresh import index_changed_boards
from backstory.store.request import Request
from backstory.store.transaction import memory_lock
from backstory.tasks.store import TaskStore


class OwnerAPI:
    def __init__(self, request: Request) -> None:
        request.require_owner()
        self._request = request

    def _reading(self) -> TaskStore:
        return TaskStore(self._request)

    @contextmanager
    def _writing(self) -> Iterator[TaskStore]:
        self._request.require_owner()
        with memory_lock(self._request):
            desk = TaskStore(self._request)
            yield desk
        index_changed_boards(desk)
