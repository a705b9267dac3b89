"""The entry point, which prepares the standard streams and ends the process.

The rest is imported inside `main`, so that Ctrl-C during the imports prints no traceback either.
"""

import gc
import io
import os
import sys


def main() -> None:
    """Run the command in `sys.argv`, and exit with its code."""
    gc.set_threshold(50_000)  # Commands mostly import modules, which leaves no garbage.
    try:
        _prepare_streams()
        from backstory.cli.root import run

        code = run(sys.argv[1:])
        _flush_or_discard_stdout()
    except KeyboardInterrupt:
        code = _exit_by_sigint()
    finally:
        gc.freeze()  # Skips the collection at exit.
    if code:
        sys.exit(code)


def _prepare_streams() -> None:
    """Replace closed standard streams with the null device, and make all output UTF-8."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")


def _flush_or_discard_stdout() -> None:
    """Flush stdout, or else redirect it, so that Python does not repeat the error at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _exit_by_sigint() -> int:
    """End the process by SIGINT, or on Windows return the matching exit code.

    A shell stops its loop or script only if the signal itself ended the child.
    """
    import signal

    if sys.platform != "win32":
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return 128 + signal.SIGINT
