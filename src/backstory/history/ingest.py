"""Bring the archive up to date with the transcripts on disk."""

import os
import sqlite3
import time
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from backstory.agents.registry import load_agent
from backstory.agents.store_reader import StoreAgent
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.history import sources
from backstory.history.checkouts import CheckoutTable
from backstory.history.transcripts import TranscriptProblem
from backstory.history.withheld import load_off_periods, save_off_periods
from backstory.history.workers import read_transcripts
from backstory.history.writer import IngestRules, TranscriptWriter
from backstory.projects.groups import KnownProjects
from backstory.store.history_db import get_meta, load_tombstones, set_meta, transaction
from backstory.store.switch import mark_swept

# A kill loses at most one batch.
_BATCH_BYTES = 16_000_000
_BATCH_SECONDS = 1.0
_MAX_WORKERS = 4
# With less to read, a worker costs more time than it saves.
_MIN_BYTES_PER_WORKER = 8_000_000
# With less, the second or two that it saves are not worth its memory, unless the settings ask.
_MIN_BYTES_PER_DEFAULT_WORKER = 64_000_000


class IndexProgress(NamedTuple):
    """How many of the pending files and bytes have been read."""

    files_done: int
    files: int
    bytes_done: int
    bytes: int


class HistoryIngest:
    """One pass over the new and changed transcripts. The caller holds the writer's lock.

    With `only_stores`, it passes over the agents that keep a log.
    """

    def __init__(
        self,
        db: sqlite3.Connection,
        environment: Environment,
        settings: Settings,
        cwd: Path | None,
        *,
        only_stores: bool = False,
    ) -> None:
        self._db = db
        self._environment = environment
        self._requested_workers = settings.index_workers
        checkouts = CheckoutTable(db, environment, share_worktrees=settings.share_worktrees)
        projects = KnownProjects(db, environment, settings)
        off_periods = load_off_periods(db, environment)
        self._rules = IngestRules(checkouts, projects, load_tombstones(db), off_periods)
        roots = sources.find_transcript_roots(db, environment, settings, cwd)
        if only_stores:
            roots = [root for root in roots if isinstance(load_agent(root[0]), StoreAgent)]
        with transaction(db):
            save_off_periods(db, off_periods)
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
        with closing(read_transcripts(jobs, self._choose_worker_count())) as slices:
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
        mark_swept(self._environment, self._rules.off_periods)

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
