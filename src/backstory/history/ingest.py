"""Bring the archive up to date with the transcripts on disk."""

import os
import sqlite3
import time
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from backstory.base.environment import Environment
from backstory.base.settings import Settings
from backstory.history import sources
from backstory.history.database import get_meta, set_meta, transaction
from backstory.history.intake import IngestRules, TranscriptWriter
from backstory.history.known_projects import KnownProjects
from backstory.history.places import CheckoutTable
from backstory.history.problems import TranscriptProblem
from backstory.history.tombstones import load_tombstones
from backstory.history.workers import read_transcripts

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
