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
    gc.disable()  # Nothing here lives long enough to need it.
    try:
        if sys.argv[1:2] in ([], ["-h"], ["--help"]):
            _write_all(2, _USAGE)  # A client gives what is on stdout to its model.
        elif sys.platform == "win32":
            _write_all(1, _in_thread())
        else:
            _write_all(1, _in_child())
    except BaseException as error:
        _report(error)
    finally:
        os._exit(0)


def _work() -> bytes:
    try:
        from backstory.hooks.events import handle_hook_event

        return handle_hook_event(sys.argv[1:])
    except BaseException as error:
        _report(error)
        return b""


def _report(cause: BaseException | str) -> None:
    from backstory.core.paths import Environment
    from backstory.store import log

    log.report_error(Environment.from_process().logs_dir, " ".join(["hook", *sys.argv[1:2]]), cause)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _in_thread() -> bytes:
    import threading

    replies: list[bytes] = []
    thread = threading.Thread(target=lambda: replies.append(_work()), daemon=True)
    thread.start()
    thread.join(DEADLINE_SECONDS)
    if not replies:
        _report(f"gave up after {DEADLINE_SECONDS} seconds")
    return replies[0] if replies else b""


if sys.platform != "win32":

    def _in_child() -> bytes:
        import select

        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            try:
                import signal

                signal.alarm(DEADLINE_SECONDS + 1)  # Ends it even if the client kills its parent.
                nowhere = os.open(os.devnull, os.O_WRONLY)
                os.dup2(nowhere, 1)
                os.dup2(nowhere, 2)
                _write_all(writing, _work())
            finally:
                os._exit(0)
        os.close(writing)
        reply, deadline = b"", time.monotonic() + DEADLINE_SECONDS
        while select.select([reading], [], [], max(0, deadline - time.monotonic()))[0]:
            if chunk := os.read(reading, 65_536):
                reply += chunk
            elif status := os.waitpid(child, 0)[1]:
                _report(f"crashed with status {os.waitstatus_to_exitcode(status)}")
                return b""
            else:
                return reply
        os.kill(child, 9)
        _report(f"gave up after {DEADLINE_SECONDS} seconds")
        return b""


if __name__ == "__main__":
    main()
