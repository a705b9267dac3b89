"""The background job: started by a hook, it catches up and exits. There is no daemon."""

import os
import time

from backstory.core.detach import finish_detaching
from backstory.core.paths import Environment
from backstory.store import log
from backstory.store.markers import JOB_MARKER, record_run

_MAX_SECONDS = 300  # Work that is left at this deadline waits for the next job.
_GRACE_SECONDS = 120  # A job that is this far past its deadline is ended.
_NICENESS = 5


def _run_job() -> None:
    """Index new history, then maintain the memory and the embeddings. A failure is logged.

    It does nothing if no hook has asked for it, or if another writer has the history.
    """
    import faulthandler

    from backstory.core.errors import LockBusy
    from backstory.core.time import use_time_zone_of
    from backstory.store.transaction import history_write_lock, is_catch_up_requested

    faulthandler.dump_traceback_later(_MAX_SECONDS + _GRACE_SECONDS, exit=True)  # Needs no GIL.
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    environment = Environment.from_process()
    use_time_zone_of(environment.config_file)
    try:
        if not is_catch_up_requested(environment):
            return
        with history_write_lock(environment, timeout=0):
            pass  # In a burst, most jobs end here, before the costly imports.
        from backstory.install.notes import replace_copies_with_outlines
        from backstory.jobs.index import run_pending_catch_ups

        replace_copies_with_outlines(environment)
        deadline = time.monotonic() + _MAX_SECONDS
        run_pending_catch_ups(environment, deadline=deadline)
        _maintain_memory(environment, deadline)
        record_run(environment, JOB_MARKER)
        _update_embeddings(environment, deadline)
    except LockBusy:
        return
    except Exception as error:
        log.report_error(environment.logs_dir, "background job", error)


def _maintain_memory(environment: Environment, deadline: float) -> None:
    """Run the upkeep of tasks and facts, then give the model its work. Summaries come anyhow."""
    from backstory.jobs.index import make_background_request, summarize_pending
    from backstory.jobs.lessons import review_lessons
    from backstory.projects.model import has_memory

    request = make_background_request(environment)
    try:
        if has_memory(request):
            from backstory.jobs.upkeep import run_memory_maintenance
            from backstory.records.upgrade import prepare_memory

            run_memory_maintenance(request._replace(prepare=prepare_memory), deadline)
    finally:
        summarize_pending(request, deadline)
    review_lessons(request, deadline)


def _update_embeddings(environment: Environment, deadline: float) -> None:
    """Embed the history that has no vectors yet, if semantic search is enabled."""
    from backstory.core.settings import load_settings
    from backstory.jobs.index import make_background_request
    from backstory.search.semantic import models

    if models.is_semantic_enabled(load_settings(environment.config_file)):
        from backstory.search.semantic.vectors import embed_history

        embed_history(make_background_request(environment), deadline=deadline)


if __name__ == "__main__":
    finish_detaching()
    _run_job()
