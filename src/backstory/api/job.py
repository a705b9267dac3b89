"""The background job: started by a hook, it catches up and exits. There is no daemon."""

import os
import time

from backstory.core.detach import finish_detaching
from backstory.core.paths import Environment
from backstory.store import log
from backstory.store.markers import JOB_MARKER, record_run

# Work that is left at the deadline waits for the next job.
_SECONDS = 300
_GRACE_SECONDS = 120


def _run() -> None:
    import faulthandler

    from backstory.core.errors import LockBusy
    from backstory.store.transaction import history_write_lock, is_catch_up_requested

    faulthandler.dump_traceback_later(_SECONDS + _GRACE_SECONDS, exit=True)  # Needs no GIL.
    if hasattr(os, "nice"):
        os.nice(5)
    environment = Environment.from_process()
    try:
        if not is_catch_up_requested(environment):
            return
        with history_write_lock(environment, timeout=0):
            pass  # In a burst, most jobs end here, before the costly imports.
        from backstory.jobs.index import run_pending_catch_ups

        deadline = time.monotonic() + _SECONDS
        run_pending_catch_ups(environment, deadline=deadline)
        _keep_memory(environment, deadline)
        record_run(environment, JOB_MARKER)
        _keep_vectors(environment, deadline)
    except LockBusy:
        return
    except Exception as error:
        log.report_error(environment.logs_dir, "background job", error)


def _keep_memory(environment: Environment, deadline: float) -> None:
    from backstory.jobs.index import make_background_request, summarize_pending
    from backstory.projects.model import has_memory

    request = make_background_request(environment)
    try:
        if has_memory(request):
            from backstory.api.recovery import finish_pending_operation
            from backstory.jobs import upkeep

            upkeep.run_memory_maintenance(
                request._replace(recover=finish_pending_operation), deadline
            )
    finally:
        summarize_pending(request, deadline)


def _keep_vectors(environment: Environment, deadline: float) -> None:
    from backstory.core.settings import load_settings
    from backstory.jobs.index import make_background_request
    from backstory.search.semantic import models

    if models.is_semantic_enabled(load_settings(environment.config_file)):
        from backstory.search.semantic.vectors import embed_history

        embed_history(make_background_request(environment), deadline=deadline)


if __name__ == "__main__":
    finish_detaching()
    _run()
