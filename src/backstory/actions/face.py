"""What the library's parts for work have in common: a fresh desk for each call, and the lock."""

from collections.abc import Iterator
from contextlib import contextmanager

from backstory.actions import knowledge
from backstory.actions.desk import TaskStore
from backstory.actions.locking import memory_lock
from backstory.actions.request import Request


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
        knowledge.index_changed_boards(desk)
