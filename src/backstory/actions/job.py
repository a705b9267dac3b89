"""The background job: started by a hook, it catches up and exits. There is no daemon."""

import os
import time
from contextlib import suppress

from backstory.actions.writer import ask_for_catch_up
from backstory.agents import signs
from backstory.base import log
from backstory.base.detached import let_go, start_detached
from backstory.base.environment import Environment

# Work that is left at the deadline waits for the next job.
_SECONDS = 300
_GRACE_SECONDS = 120
_REST_SECONDS = 60


def launch(environment: Environment) -> None:
    """Returns at once. `environment` must be this process's own, which the job inherits."""
    ask_for_catch_up(environment)
    variables = dict(environment.variables)
    if root := environment.folder("BACKSTORY_HOME"):
        variables["BACKSTORY_HOME"] = str(root)  # The job starts in another folder.
    start_detached("backstory.actions.job", variables)


def launch_if_due(environment: Environment) -> None:
    if signs.ran_at(environment, signs.JOB) < (time.time() - _REST_SECONDS) * 1000:
        with suppress(OSError):
            launch(environment)


def _run() -> None:
    import faulthandler

    from backstory.actions import writer
    from backstory.base.errors import Busy

    faulthandler.dump_traceback_later(_SECONDS + _GRACE_SECONDS, exit=True)  # Needs no GIL.
    if hasattr(os, "nice"):
        os.nice(5)
    environment = Environment.of_process()
    try:
        if not writer.is_catch_up_wanted(environment):
            return
        with writer.writers_lock(environment, wait=0):
            pass  # In a burst, most jobs end here, before the costly imports.
        from backstory.actions.indexing import serve_requests

        deadline = time.monotonic() + _SECONDS
        serve_requests(environment, deadline=deadline)
        _keep_memory(environment, deadline)
        signs.note_run(environment, signs.JOB)
        _keep_vectors(environment, deadline)
    except Busy:
        return
    except Exception as error:
        log.report(environment.logs, "background job", error)


def _keep_memory(environment: Environment, deadline: float) -> None:
    from backstory.actions.digests.summarising import summarise
    from backstory.actions.request import unwatched
    from backstory.actions.stores_in_use import has_memory

    request = unwatched(environment)
    try:
        if has_memory(request):
            from backstory.actions import relocating, upkeep

            upkeep.catch_up(request._replace(recover=relocating.finish), deadline)
    finally:
        summarise(request, deadline)


def _keep_vectors(environment: Environment, deadline: float) -> None:
    from backstory.actions.request import unwatched
    from backstory.base.settings import load_settings
    from backstory.search import models

    if models.is_wanted(load_settings(environment.config_file)):
        from backstory.actions.embedding import embed

        embed(unwatched(environment), deadline=deadline)


if __name__ == "__main__":
    let_go()
    _run()
