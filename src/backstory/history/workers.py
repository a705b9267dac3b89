"""Read many transcripts in parallel, and hand the slices back in the order asked for.

Workers are plain child processes on pipes. Unlike a `multiprocessing` pool they die with their
parent even after `kill -9`, and never import the main script of a program that uses the library.
"""

import queue
import signal
import struct
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import IO

import msgspec

from backstory.base.processes import start_piped
from backstory.history.slices import ReadJob, TranscriptSlice, make_failure_slice
from backstory.history.transcripts import read_slices

_SIZE = struct.Struct("<Q")
# How far a worker may run ahead of the archive. A slice holds at most a few megabytes.
_SLICES_AHEAD = 24


def read_transcripts(
    jobs: Sequence[ReadJob], workers: int
) -> Generator[TranscriptSlice, None, None]:
    """Every job gives at least one slice, and its last has `is_last` set."""
    if not workers:
        for job in jobs:
            yield from read_slices(job)
        return
    shares = [_read_in_worker(jobs[number::workers]) for number in range(workers)]
    try:
        for share in shares:
            next(share)  # Starts the process.
        for number in range(len(jobs)):
            for piece in shares[number % workers]:
                assert piece is not None
                yield piece
                if piece.is_last:
                    break
    finally:
        for share in shares:
            share.close()


def _read_in_worker(jobs: Sequence[ReadJob]) -> Generator[TranscriptSlice | None, None, None]:
    """Yields None once it has started. A file that kills the worker costs only that file."""
    worker = _Worker(jobs)
    try:
        yield None
        for number, job in enumerate(jobs):
            for piece in worker.slices():
                yield piece
                if piece.is_last:
                    break
            else:
                worker.stop()
                worker = _Worker(jobs[number + 1 :])
                yield make_failure_slice(job, "stopped the process that was reading it")
    finally:
        worker.stop()


class _Worker:
    def __init__(self, jobs: Sequence[ReadJob]) -> None:
        self._process = start_piped(__name__)
        self._frames: queue.Queue[bytes] = queue.Queue(_SLICES_AHEAD)
        self._thread = threading.Thread(target=self._exchange, args=(jobs,), daemon=True)
        self._thread.start()

    def _exchange(self, jobs: Sequence[ReadJob]) -> None:
        assert self._process.stdin and self._process.stdout
        with suppress(OSError), self._process.stdout as output:
            with self._process.stdin as requests:
                requests.write(msgspec.msgpack.encode(jobs))
            while frame := _read_frame(output):
                self._frames.put(frame)
        self._frames.put(b"")

    def slices(self) -> Iterator[TranscriptSlice]:
        while frame := self._frames.get():
            yield msgspec.msgpack.decode(frame, type=TranscriptSlice)

    def stop(self) -> None:
        self._process.kill()
        while self._thread.is_alive():
            with suppress(queue.Empty):
                self._frames.get(timeout=0.01)
        self._process.wait()


def _read_frame(stream: IO[bytes]) -> bytes:
    header = stream.read(_SIZE.size)
    if len(header) < _SIZE.size:
        return b""
    (size,) = _SIZE.unpack(header)
    frame = stream.read(size)
    return frame if len(frame) == size else b""


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    for job in msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[ReadJob]):
        for piece in read_slices(job):
            frame = msgspec.msgpack.encode(piece)
            sys.stdout.buffer.write(_SIZE.pack(len(frame)) + frame)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
