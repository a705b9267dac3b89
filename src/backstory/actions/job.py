"""The background job: started by a hook, it catches up and exits. There is no daemon."""

import os
import time
from contextlib import suppress

from backstory.actions.writer import request_catch_up
from backstory.agents import signs
from backstory.base import log
from backstory.base.detached import finish_detaching, start_detached
from backstory.base.environment import Environment

# Work that is left at the deadline waits for the next job.
_SECONDS = 300
_GRACE_SECONDS = 120
_REST_SECONDS = 60


def launch_job(environment: Environment) -> None:
    """Returns at once. `environment` must be this process's own, which the job inherits."""
    request_catch_up(environment)
    variables = dict(environment.variables)
    if root := environment.path_from_variable("BACKSTORY_HOME"):
        variables["BACKSTORY_HOME"] = str(root)  # The job starts in another folder.
    start_detached("backstory.actions.job", variables)


def launch_job_if_due(environment: Environment) -> None:
    if signs.last_run_at(environment, signs.JOB_MARKER) < (time.time() - _REST_SECONDS) * 1000:
        with suppress(OSError):
            launch_job(environment)


def _run() -> None:
    import faulthandler

    from backstory.actions import writer
    from backstory.base.errors import LockBusy

    faulthandler.dump_traceback_later(_SECONDS + _GRACE_SECONDS, exit=True)  # Needs no GIL.
    if hasattr(os, "nice"):
        os.nice(5)
    environment = Environment.from_process()
    try:
        if not writer.is_catch_up_requested(environment):
            return
        with writer.history_write_lock(environment, timeout=0):
            pass  # In a burst, most jobs end here, before the costly imports.
        from backstory.actions.indexing import run_pending_catch_ups

        deadline = time.monotonic() + _SECONDS
        run_pending_catch_ups(environment, deadline=deadline)
        _keep_memory(environment, deadline)
        signs.record_run(environment, signs.JOB_MARKER)
        _keep_vectors(environment, deadline)
    except LockBusy:
        return
    except Exception as error:
        log.report_error(environment.logs_dir, "background job", error)


def _keep_memory(environment: Environment, deadline: float) -> None:
    from backstory.actions.digests.summarising import summarize_pending
    from backstory.actions.request import make_background_request
    from backstory.actions.stores_in_use import has_memory

    request = make_background_request(environment)
    try:
        if has_memory(request):
            from backstory.actions import relocating, upkeep

            upkeep.run_memory_maintenance(
                request._replace(recover=relocating.finish_pending_operation), deadline
            )
    finally:
        summarize_pending(request, deadline)


def _keep_vectors(environment: Environment, deadline: float) -> None:
    from backstory.actions.request import make_background_request
    from backstory.base.settings import load_settings
    from backstory.search import models

    if models.is_semantic_enabled(load_settings(environment.config_file)):
        from backstory.actions.embedding import embed_history

        embed_history(make_background_request(environment), deadline=deadline)


if __name__ == "__main__":
    finish_detaching()
    _run()
