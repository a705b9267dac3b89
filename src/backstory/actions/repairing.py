"""`doctor --repair`: a sound archive in place of a damaged one, and the caches made anew."""

import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from backstory.actions import upkeep, writer
from backstory.actions.archive import HISTORY_WRITE_TIMEOUT
from backstory.actions.indexing import index_history
from backstory.actions.request import Request
from backstory.actions.stores_in_use import has_memory
from backstory.base.environment import Environment
from backstory.base.files import make_private_folder
from backstory.base.findings import OK, WARNING, Finding
from backstory.base.settings import load_settings
from backstory.base.text import pluralize
from backstory.base.times import aware_or_now
from backstory.history import salvage
from backstory.history.database import open_history_for_writing
from backstory.history.ingest import HistoryIngest
from backstory.llm.programs import find_program
from backstory.search import knowledge, postings
from backstory.transfer.backup.history import merge_history

_NAMED_AT_MOST = 5
_SIDE_FILES = ("-wal", "-shm")


def repair_store(request: Request) -> list[Finding]:
    environment = request.environment
    with writer.history_write_lock(environment, timeout=HISTORY_WRITE_TIMEOUT):
        is_damaged = salvage.find_history_damage(environment.history_file)
        done = list(_replace_archive(environment)) if is_damaged else []
        # Damage in the postings may show for one word only, so they are always made again.
        for folder in environment.cache_dir.glob(f"{postings.INDEX_FOLDER_PREFIX}*"):
            with suppress(FileNotFoundError):
                (folder / postings.DAMAGE_MARKER_FILE).touch()
    if not knowledge.is_memory_index_intact(environment.cache_dir):
        knowledge.delete_memory_index(environment.cache_dir)
    index_history(environment, timeout=HISTORY_WRITE_TIMEOUT, request=request)
    if has_memory(request):
        upkeep.run_memory_maintenance(request.for_maintenance())
    return [*done, Finding("repair", OK, "The search index was made anew.")]


def _replace_archive(environment: Environment) -> Iterator[Finding]:
    """The damaged one stays in its place until the new one is whole, so a kill loses nothing."""
    archive, settings = environment.history_file, load_settings(environment.config_file)
    copies = salvage.damaged_copies_folder(archive)
    shutil.rmtree(bench := copies / "unfinished", ignore_errors=True)
    with (
        closing(open_history_for_writing(make_private_folder(bench) / "saved.db")) as saved,
        closing(open_history_for_writing(bench / archive.name)) as db,
    ):
        salvage.salvage_history(archive, saved, bench, find_program("sqlite3", environment))
        salvage.copy_ingest_rules(saved, db)
        # Transcripts come first: they are whole and in order, and what was saved may have gaps.
        for _ in HistoryIngest(db, environment, settings, None).run_batches():
            pass
        # An exclusion hides what is already held, and must not keep it from being saved.
        merged = merge_history(
            db, saved, environment, settings._replace(exclude_projects=(), exclude_paths=())
        )
        salvage.drop_empty_sessions(db, shortened := salvage.find_shortened_sessions(saved, db))
    kept = make_private_folder(copies / f"{aware_or_now(None):%Y-%m-%d-%H%M%S}")
    _set_aside(archive, kept)
    (bench / archive.name).replace(archive)
    shutil.rmtree(bench)
    saved_only = pluralize(len(merged.added) + len(merged.extended), "session")
    said = f"{archive} was made anew from the transcripts, with {saved_only} that only it had."
    yield Finding("repair", OK, said)
    if shortened:
        named = ", ".join(shortened[:_NAMED_AT_MOST])
        said = f"Part or all of {pluralize(len(shortened), 'session')} could not be saved: {named}."
        yield Finding(
            "repair", WARNING, said, "`backstory restore` merges a backup, if you have one."
        )
    said = f"The damaged file is kept in {kept}, until you delete it or forget anything."
    check = (
        "Check `backstory forget --list`: what a lost tombstone kept out may be back. "
        "`backstory restore` brings back what a backup has."
    )
    yield Finding("repair", WARNING, said, check)


def _set_aside(archive: Path, folder: Path) -> None:
    shutil.copy(archive, folder)
    for side in (Path(f"{archive}{ending}") for ending in _SIDE_FILES):
        with suppress(FileNotFoundError):
            side.replace(folder / side.name)
