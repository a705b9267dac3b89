"""Read many transcripts in parallel, and hand their slices back in order.

The workers run this module as plain child processes on pipes.
Unlike a `multiprocessing` pool they die with their parent even after `kill -9`, and never
import the main script of a program that uses the library.
"""

import gc
import queue
import signal
import struct
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import IO

import msgspec

from backstory.core.process import start_piped
from backstory.history.transcripts import ReadJob, TranscriptSlice, make_failure_slice, read_slices

# How far a worker may run ahead of the archive. A slice holds at most a few megabytes.
_MAX_QUEUED_SLICES = 24
# A worker sends each slice as a frame: its size in this form, and then the slice as MessagePack.
_FRAME_HEADER = struct.Struct("<Q")


def read_transcripts(
    jobs: Sequence[ReadJob], worker_count: int
) -> Generator[TranscriptSlice, None, None]:
    """Yield the slices of every job in order, reading in this many workers, or here if 0.

    Every job gives at least one slice, and its last has `is_last` set.
    """
    if not worker_count:
        for job in jobs:
            yield from read_slices(job)
        return
    streams = [_read_in_worker(jobs[number::worker_count]) for number in range(worker_count)]
    try:
        for stream in streams:
            next(stream)  # Starts the process.
        for number in range(len(jobs)):
            for piece in streams[number % worker_count]:
                assert piece is not None
                yield piece
                if piece.is_last:
                    break
    finally:
        for stream in streams:
            stream.close()


def _read_in_worker(jobs: Sequence[ReadJob]) -> Generator[TranscriptSlice | None, None, None]:
    """Start a worker and yield None, then yield the slices of these jobs.

    A file that kills the worker gets a failure slice, and a new worker reads the rest.
    """
    worker = _Worker(jobs)
    try:
        yield None
        for number, job in enumerate(jobs):
            for piece in worker.receive_slices():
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
    """A child process that reads transcripts, and the thread that collects its output."""

    def __init__(self, jobs: Sequence[ReadJob]) -> None:
        self._process = start_piped(__name__)
        self._frames: queue.Queue[bytes] = queue.Queue(_MAX_QUEUED_SLICES)
        self._thread = threading.Thread(target=self._communicate, args=(jobs,), daemon=True)
        self._thread.start()

    def receive_slices(self) -> Iterator[TranscriptSlice]:
        """Yield the slices that the process sends, until it ends."""
        while frame := self._frames.get():
            yield msgspec.msgpack.decode(frame, type=TranscriptSlice)

    def stop(self) -> None:
        """Kill the process, and drain the queue so that the thread can end."""
        self._process.kill()
        while self._thread.is_alive():
            with suppress(queue.Empty):
                self._frames.get(timeout=0.01)
        self._process.wait()

    def _communicate(self, jobs: Sequence[ReadJob]) -> None:
        """Send the jobs to the process, then queue its frames, and an empty frame at the end."""
        assert self._process.stdin and self._process.stdout
        with suppress(OSError), self._process.stdout as output:
            with self._process.stdin as requests:
                requests.write(msgspec.msgpack.encode(jobs))
            while frame := _read_frame(output):
                self._frames.put(frame)
        self._frames.put(b"")


def _read_frame(stream: IO[bytes]) -> bytes:
    """Read one size-prefixed frame. Return no bytes if the stream ends before the frame does."""
    header = stream.read(_FRAME_HEADER.size)
    if len(header) < _FRAME_HEADER.size:
        return b""
    (size,) = _FRAME_HEADER.unpack(header)
    frame = stream.read(size)
    return frame if len(frame) == size else b""


def _run_worker() -> None:
    """Act as a worker process: take jobs from stdin, and write their slices to stdout."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    gc.set_threshold(50_000)  # Reading makes many objects and no cycles.
    for job in msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[ReadJob]):
        for piece in read_slices(job):
            frame = msgspec.msgpack.encode(piece)
            sys.stdout.buffer.write(_FRAME_HEADER.pack(len(frame)) + frame)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _run_worker()
