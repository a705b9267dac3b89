"""Bring the archive up to date with the transcripts on disk."""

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

# Read many transcripts in parallel, and hand the slices back in the order asked for.
#
# Workers are plain child processes on pipes. Unlike a `multiprocessing` pool they die with their
# parent even after `kill -9`, and never import the main script of a program that uses the library.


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


# A kill loses at most one batch.
_BATCH_BYTES = 16_000_000
_BATCH_SECONDS = 1.0
# Below the first, a worker costs more time than it saves; below the second, the second or two that
# it saves are not worth its memory, unless the settings ask for it.
_BYTES_PER_WORKER, _BYTES_PER_UNASKED_WORKER = 8_000_000, 64_000_000
_WORKERS_AT_MOST = 4


class IndexProgress(NamedTuple):
    files_done: int
    files: int
    bytes_done: int
    bytes: int


class HistoryIngest:
    """One pass over the sources. The caller holds the writer's lock."""

    def __init__(
        self, db: sqlite3.Connection, environment: Environment, settings: Settings, cwd: Path | None
    ) -> None:
        self._db = db
        self._workers = settings.index_workers
        places = CheckoutTable(db, environment, share_worktrees=settings.share_worktrees)
        self._rules = IngestRules(
            places, KnownProjects(db, environment, settings), load_tombstones(db)
        )
        folders = sources.find_transcript_roots(db, environment, settings, cwd)
        with transaction(db):
            sources.save_transcript_roots(db, folders)
            places.regroup()
            excluded = repr((settings.exclude_projects, settings.exclude_paths))
            if get_meta(db, "excluded") != excluded:
                mark_withheld_for_reread(db)
                set_meta(db, "excluded", excluded)
        self._found, self._unlisted = sources.scan_transcripts(folders)
        self._work = sources.find_pending_reads(db, self._found)
        self.progress = IndexProgress(
            0, len(self._work), 0, sum(work.unread_bytes for work in self._work)
        )

    def run_batches(self) -> Generator[IndexProgress, None, None]:
        """Yield after each commit. Stopping early is safe, and the next pass carries on."""
        jobs = [work.job for work in self._work]
        intake = None
        with closing(read_transcripts(jobs, self._worker_count())) as slices:
            while self.progress.files_done < len(jobs):
                files_done, _, bytes_done, _ = self.progress
                byte_limit, time_limit = (
                    bytes_done + _BATCH_BYTES,
                    time.monotonic() + _BATCH_SECONDS,
                )
                with transaction(self._db):
                    for piece in slices:
                        intake = intake or TranscriptWriter(
                            self._db, self._rules, self._work[files_done]
                        )
                        intake.store_slice(piece)
                        bytes_done += piece.bytes_read
                        if piece.is_last:
                            intake, files_done = None, files_done + 1
                        if bytes_done > byte_limit or time.monotonic() > time_limit:
                            break
                    if files_done == len(jobs):
                        self._rules.checkouts.regroup()
                self.progress = self.progress._replace(files_done=files_done, bytes_done=bytes_done)
                yield self.progress

    def list_problems(self) -> list[TranscriptProblem]:
        return self._unlisted + sources.load_transcript_problems(self._db, self._found)

    def _worker_count(self) -> int:
        """0 reads in this process."""
        spare = min((os.cpu_count() or 1) - 1, _WORKERS_AT_MOST)  # This process is as busy as any.
        share = _BYTES_PER_WORKER if self._workers else _BYTES_PER_UNASKED_WORKER
        most = min(len(self._work), self.progress.bytes // share)
        return min(self._workers or spare, most) if most > 1 and self._workers != 1 else 0


def mark_withheld_for_reread(db: sqlite3.Connection) -> None:
    """After a rule is lifted, what it kept out has to be read from the top."""
    db.execute("UPDATE sources SET version = '', withheld = 0 WHERE withheld")
