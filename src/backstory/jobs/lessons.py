"""The upkeep of lessons apart from indexing: for a command that reads them, and by a model."""

from backstory.core.errors import LockBusy, ModelError
from backstory.core.files import path_exists
from backstory.core.settings import load_settings
from backstory.facts.index import FactIndex
from backstory.facts.store import FactStore
from backstory.history.access import open_history, warn_if_not_indexed, wrap_history_errors
from backstory.lessons.store import is_cache_usable
from backstory.projects.request_context import RequestContext
from backstory.store.memory_index import query_memory_index
from backstory.store.request import Request
from backstory.store.transaction import open_locked_history

_LOCK_TIMEOUT_SECONDS = 10


def refresh_lessons(ctx: RequestContext) -> None:
    """Learn again if the cache is lost or outdated, and index the facts that settle lessons."""
    environment = ctx.environment
    if not path_exists(environment.history_file):
        with open_history(environment, ctx.settings) as history:
            warn_if_not_indexed(ctx.request, history)
    elif not is_cache_usable(environment, ctx.settings):
        from backstory.jobs.index import run_pending_catch_ups
        from backstory.lessons.learn import update_lessons

        try:
            with (
                wrap_history_errors(environment),
                open_locked_history(environment, timeout=_LOCK_TIMEOUT_SECONDS) as db,
            ):
                update_lessons(db, environment, ctx.settings)
            run_pending_catch_ups(environment)
        except LockBusy:
            ctx.request.notify("The history is being read, and its lessons are not ready yet.")
    if path_exists(environment.memory_dir):
        folders = FactStore(ctx).relevant_folders()
        query_memory_index(environment.cache_dir, lambda index: FactIndex(index).refresh(folders))


def review_lessons(request: Request, deadline: float | None = None) -> None:
    """Have a model word the new candidates, if that is on. A failure is a warning."""
    if load_settings(request.environment.config_file).lessons_review:
        from backstory.lessons.review import review_candidates

        try:
            review_candidates(request, deadline)
        except ModelError as error:
            request.notify(str(error))
