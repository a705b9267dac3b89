"""`backstory-hook AGENT`: exit 0 by the deadline, with a whole reply or none, whatever happens.

The work runs in a forked child, because no timer inside a process survives native code that
blocks while holding the GIL, or that crashes. Windows cannot fork, and uses a thread.
"""

import gc
import os
import sys
import time

DEADLINE_SECONDS = 3
_USAGE = b"""Usage: backstory-hook AGENT

Clients run this, with their hook's JSON on stdin. `backstory install` sets that up.
"""


def main() -> None:
    """Print the reply to the event on stdin, if there is one, and exit 0."""
    gc.disable()  # Nothing here lives long enough to need it.
    try:
        if sys.argv[1:2] in ([], ["-h"], ["--help"]):
            _write_all(2, _USAGE)  # A client gives what is on stdout to its model.
        elif sys.platform == "win32":
            _write_all(1, _run_in_thread())
        else:
            _write_all(1, _run_in_child())
    except BaseException as error:
        _log_failure(error)
    finally:
        os._exit(0)


def _handle_event() -> bytes:
    """Return the reply to the event on stdin. Any failure is logged, and gives an empty reply."""
    try:
        from backstory.hooks.events import handle_hook_event

        return handle_hook_event(sys.argv[1:])
    except BaseException as error:
        _log_failure(error)
        return b""


def _log_failure(cause: BaseException | str) -> None:
    """Write the reason that the hook failed to Backstory's log, under the agent's name."""
    from backstory.core.paths import Environment
    from backstory.store import log

    log.report_error(Environment.from_process().logs_dir, " ".join(["hook", *sys.argv[1:2]]), cause)


def _write_all(descriptor: int, data: bytes) -> None:
    """Write all of `data` to a file descriptor, carrying on after a partial write."""
    while data:
        data = data[os.write(descriptor, data) :]


def _run_in_thread() -> bytes:
    """Handle the event in a thread, and return its reply, or nothing after the deadline."""
    import threading

    replies: list[bytes] = []
    thread = threading.Thread(target=lambda: replies.append(_handle_event()), daemon=True)
    thread.start()
    thread.join(DEADLINE_SECONDS)
    if not replies:
        _log_failure(f"gave up after {DEADLINE_SECONDS} seconds")
    return replies[0] if replies else b""


if sys.platform != "win32":

    def _run_in_child() -> bytes:
        """Handle the event in a fork, and return its reply; nothing if it crashes or is late."""
        import select

        read_end, write_end = os.pipe()
        child = os.fork()
        if child == 0:
            try:
                import signal

                signal.alarm(DEADLINE_SECONDS + 1)  # Ends it even if the client kills its parent.
                devnull = os.open(os.devnull, os.O_WRONLY)
                os.dup2(devnull, 1)
                os.dup2(devnull, 2)
                _write_all(write_end, _handle_event())
            finally:
                os._exit(0)
        os.close(write_end)
        reply = b""
        deadline = time.monotonic() + DEADLINE_SECONDS
        while select.select([read_end], [], [], max(0, deadline - time.monotonic()))[0]:
            if chunk := os.read(read_end, 65_536):
                reply += chunk
            elif status := os.waitpid(child, 0)[1]:
                _log_failure(f"crashed with status {os.waitstatus_to_exitcode(status)}")
                return b""
            else:
                return reply
        os.kill(child, 9)  # SIGKILL, without the time to import `signal`.
        _log_failure(f"gave up after {DEADLINE_SECONDS} seconds")
        return b""


if __name__ == "__main__":
    main()
