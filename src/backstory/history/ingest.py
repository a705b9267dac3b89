"""Bring the archive up to date with the transcripts on disk.

Large amounts are read in parallel by workers, which run this module as plain child processes on
pipes. Unlike a `multiprocessing` pool they die with their parent even after `kill -9`, and never
import the main script of a program that uses the library.
"""

import os
import queue
import signal
import sqlite3
import struct
import sys
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from backstory.core.paths import Environment
from backstory.core.process import start_piped
from backstory.core.settings import Settings
from backstory.history import sources
from backstory.history.transcripts import (
    ReadJob,
    TranscriptProblem,
    TranscriptSlice,
    make_failure_slice,
    read_slices,
)
from backstory.history.writer import CheckoutTable, IngestRules, TranscriptWriter
from backstory.projects.groups import KnownProjects
from backstory.store.history_db import get_meta, load_tombstones, set_meta, transaction

# A kill loses at most one batch.
_BATCH_BYTES = 16_000_000
_BATCH_SECONDS = 1.0
_MAX_WORKERS = 4
# With less to read, a worker costs more time than it saves.
_MIN_BYTES_PER_WORKER = 8_000_000
# With less, the second or two that it saves are not worth its memory, unless the settings ask.
_MIN_BYTES_PER_DEFAULT_WORKER = 64_000_000
# How far a worker may run ahead of the archive. A slice holds at most a few megabytes.
_MAX_QUEUED_SLICES = 24
# A worker sends each slice as a frame: its size in this form, and then the slice as MessagePack.
_FRAME_HEADER = struct.Struct("<Q")


class IndexProgress(NamedTuple):
    """How many of the pending files and bytes have been read."""

    files_done: int
    files: int
    bytes_done: int
    bytes: int


class HistoryIngest:
    """One pass over the new and changed transcripts. The caller holds the writer's lock."""

    def __init__(
        self, db: sqlite3.Connection, environment: Environment, settings: Settings, cwd: Path | None
    ) -> None:
        self._db = db
        self._requested_workers = settings.index_workers
        checkouts = CheckoutTable(db, environment, share_worktrees=settings.share_worktrees)
        projects = KnownProjects(db, environment, settings)
        self._rules = IngestRules(checkouts, projects, load_tombstones(db))
        roots = sources.find_transcript_roots(db, environment, settings, cwd)
        with transaction(db):
            sources.save_transcript_roots(db, roots)
            checkouts.regroup()
            excluded = repr((settings.exclude_projects, settings.exclude_paths))
            if get_meta(db, "excluded") != excluded:
                mark_withheld_for_reread(db)
                set_meta(db, "excluded", excluded)
        self._files, self._folder_problems = sources.scan_transcripts(roots)
        self._pending = sources.find_pending_reads(db, self._files)
        size = sum(pending.unread_bytes for pending in self._pending)
        self.progress = IndexProgress(
            files_done=0, files=len(self._pending), bytes_done=0, bytes=size
        )

    def run_batches(self) -> Generator[IndexProgress, None, None]:
        """Store the transcripts in batches, yielding the progress after each commit.

        Stopping early is safe, and the next pass carries on.
        """
        jobs = [pending.job for pending in self._pending]
        writer = None
        with closing(_read_transcripts(jobs, self._choose_worker_count())) as slices:
            while self.progress.files_done < len(jobs):
                files_done, _, bytes_done, _ = self.progress
                byte_limit = bytes_done + _BATCH_BYTES
                deadline = time.monotonic() + _BATCH_SECONDS
                with transaction(self._db):
                    for piece in slices:
                        if writer is None:
                            pending = self._pending[files_done]
                            writer = TranscriptWriter(self._db, self._rules, pending)
                        writer.store_slice(piece)
                        bytes_done += piece.bytes_read
                        if piece.is_last:
                            writer = None
                            files_done += 1
                        if bytes_done > byte_limit or time.monotonic() > deadline:
                            break
                    if files_done == len(jobs):
                        self._rules.checkouts.regroup()
                self.progress = self.progress._replace(files_done=files_done, bytes_done=bytes_done)
                yield self.progress

    def list_problems(self) -> list[TranscriptProblem]:
        """Return the folders that could not be listed, then the transcripts with a problem."""
        return self._folder_problems + sources.load_transcript_problems(self._db, self._files)

    def _choose_worker_count(self) -> int:
        """Return how many worker processes to start, or 0 to read in this process."""
        requested = self._requested_workers
        bytes_each = _MIN_BYTES_PER_WORKER if requested else _MIN_BYTES_PER_DEFAULT_WORKER
        useful = min(len(self._pending), self.progress.bytes // bytes_each)
        if useful <= 1 or requested == 1:
            return 0
        spare_cores = (os.cpu_count() or 1) - 1  # This process is as busy as any worker.
        return min(requested or min(spare_cores, _MAX_WORKERS), useful)


def mark_withheld_for_reread(db: sqlite3.Connection) -> None:
    """Have the next pass read from the top each transcript from which something was kept out."""
    db.execute("UPDATE sources SET version = '', withheld = 0 WHERE withheld")


def _read_transcripts(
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
    for job in msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[ReadJob]):
        for piece in read_slices(job):
            frame = msgspec.msgpack.encode(piece)
            sys.stdout.buffer.write(_FRAME_HEADER.pack(len(frame)) + frame)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _run_worker()
