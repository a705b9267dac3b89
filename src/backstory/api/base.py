"""The base class of the API's parts that only the owner may use."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from backstory.store.request import Request
from backstory.store.transaction import memory_lock

if TYPE_CHECKING:
    from backstory.projects.request_context import RequestContext
    from backstory.tasks.store import TaskStore


class OwnerAPI:
    """A part of the API that raises `AccessDenied` for any speaker but the owner."""

    def __init__(self, request: Request) -> None:
        request.require_owner()
        self._request = request

    def _open_store(self) -> TaskStore:
        """Return a new task store, so that each call reads the files as they are now."""
        from backstory.tasks.store import TaskStore

        return TaskStore(self._request)

    @contextmanager
    def _lock_store(self) -> Iterator[TaskStore]:
        """Yield a new task store under the memory lock, then index the boards that changed."""
        from backstory.search.refresh import index_changed_boards

        self._request.require_owner()
        with memory_lock(self._request):
            store = self._open_store()
            yield store
            keep_changes_in_repositories(store, store.changed_projects)
            if self._request.keeps_new_entries and _has_new_entries(store):
                from backstory.records.keep import keep_memory

                keep_memory(store)
        index_changed_boards(store)


def keep_changes_in_repositories(ctx: RequestContext, projects: Collection[str]) -> None:
    """Version the changed projects that are kept in their repositories. The lock is held."""
    if projects and ctx.resolver.trust:
        from backstory.records.keep import keep_repo_places
        from backstory.tasks.store import TaskStore

        keep_repo_places(TaskStore(ctx.request.for_maintenance()), projects)


def _has_new_entries(store: TaskStore) -> bool:
    """Return whether a store has written the journal, or a board that has more entries now."""
    return any(
        len(store.get_board(project).positions) > len(before.positions) if before else not project
        for project, before in store.changed_projects.items()
    )
