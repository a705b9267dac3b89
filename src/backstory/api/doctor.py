"""Look for whatever keeps Backstory from working. Nothing is changed unless it is asked for."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path

from backstory.api.status import build_status
from backstory.core.errors import FAULT, OK, WARNING, BackstoryError, Finding, ModelError
from backstory.core.files import find_unreadable_folders, make_private_folder
from backstory.core.paths import Environment
from backstory.core.process import git_output
from backstory.core.settings import find_settings_errors, load_settings
from backstory.core.text import pluralize, shorten_line
from backstory.core.time import aware_or_now, to_milliseconds
from backstory.digest.locations import DigestLocator
from backstory.digest.summarize import (
    SUMMARY_INSTRUCTIONS,
    list_pending_summaries,
    validate_summary,
)
from backstory.history.access import HISTORY_READ_TIMEOUT, HISTORY_WRITE_TIMEOUT, open_history
from backstory.history.ingest import HistoryIngest
from backstory.history.merge import merge_history
from backstory.history.reader import latest_start_by_agent
from backstory.history.repair import (
    copy_ingest_rules,
    damaged_copies_folder,
    drop_empty_sessions,
    find_history_damage,
    find_shortened_sessions,
    salvage_history,
)
from backstory.history.sources import summarize_sources
from backstory.history.transcripts import is_bad_lines_problem, is_file_problem
from backstory.install.clients import CLIENTS
from backstory.install.installer import check_clients
from backstory.jobs import upkeep
from backstory.jobs.index import index_history
from backstory.llm.client import ModelClient, configured_engine, find_program
from backstory.llm.ledger import FAILED, CallLedger
from backstory.projects.checkout import inspect_checkout
from backstory.projects.model import has_memory
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import redact
from backstory.search.history_index import (
    DAMAGE_MARKER_FILE,
    INDEX_FOLDER_PREFIX,
    HistoryIndexUnusable,
    open_history_index,
)
from backstory.store import log
from backstory.store.history_db import (
    REPAIR_HINT,
    open_history_for_reading,
    open_history_for_writing,
)
from backstory.store.markers import JOB_MARKER, last_run_at
from backstory.store.memory_index import delete_memory_index, is_memory_index_intact
from backstory.store.request import Request
from backstory.store.state import is_switched_on
from backstory.store.transaction import history_write_lock
from backstory.tasks.store import TaskStore

# `doctor --repair`: a sound archive in place of a damaged one, and the caches made anew.

_SIDE_FILES = ("-wal", "-shm")


def repair_store(request: Request) -> list[Finding]:
    environment = request.environment
    with history_write_lock(environment, timeout=HISTORY_WRITE_TIMEOUT):
        is_damaged = find_history_damage(environment.history_file)
        done = list(_replace_archive(environment)) if is_damaged else []
        # Damage in the postings may show for one word only, so they are always made again.
        for folder in environment.cache_dir.glob(f"{INDEX_FOLDER_PREFIX}*"):
            with suppress(FileNotFoundError):
                (folder / DAMAGE_MARKER_FILE).touch()
    if not is_memory_index_intact(environment.cache_dir):
        delete_memory_index(environment.cache_dir)
    index_history(environment, timeout=HISTORY_WRITE_TIMEOUT, request=request)
    if has_memory(request):
        upkeep.run_memory_maintenance(request.for_maintenance())
    return [*done, Finding("repair", OK, "The search index was made anew.")]


def _replace_archive(environment: Environment) -> Iterator[Finding]:
    """The damaged one stays in its place until the new one is whole, so a kill loses nothing."""
    archive, settings = environment.history_file, load_settings(environment.config_file)
    copies = damaged_copies_folder(archive)
    shutil.rmtree(bench := copies / "unfinished", ignore_errors=True)
    with (
        closing(open_history_for_writing(make_private_folder(bench) / "saved.db")) as saved,
        closing(open_history_for_writing(bench / archive.name)) as db,
    ):
        salvage_history(archive, saved, bench, find_program("sqlite3", environment))
        copy_ingest_rules(saved, db)
        # Transcripts come first: they are whole and in order, and what was saved may have gaps.
        for _ in HistoryIngest(db, environment, settings, None).run_batches():
            pass
        # An exclusion hides what is already held, and must not keep it from being saved.
        merged = merge_history(
            db, saved, environment, settings._replace(exclude_projects=(), exclude_paths=())
        )
        drop_empty_sessions(db, shortened := find_shortened_sessions(saved, db))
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


_NAMED_AT_MOST = 5
_INDEX = "Run `backstory index`."
_SAMPLE = (
    "Person: The nightly invoice export is slow.\nEdited: export.py\n"
    "Agent: The invoice export read every customer twice. It now reads each once."
)


@dataclass(frozen=True)
class DoctorReport:
    healthy: bool
    """Whether there is no fault. There may be warnings."""
    findings: list[Finding]


def run_doctor(request: Request, *, live: bool, repair: bool) -> DoctorReport:
    request.require_owner()
    request = request.without_warnings()
    found = list(_config(request))
    checks: dict[str, Callable[[Request], Iterator[Finding]]] = {"store": _store}
    if not any(one.level == FAULT for one in found):  # These need the settings.
        found += repair_store(request) if repair else []
        checks |= {"index": _index, "memory": _memory, "digest": _digest}
        checks["summarizer"] = partial(_summarizer, live=live)
    for area, check in (checks | {"clients": _clients, "hooks": _failures}).items():
        if area in ("index", "digest") and any(one.remedy == REPAIR_HINT for one in found):
            continue  # These need the archive.
        try:
            for finding in check(request):
                found.append(finding)
        except (BackstoryError, OSError, sqlite3.Error) as error:
            if not any(str(error) in one.message for one in found):
                found.append(Finding(area, FAULT, str(error), "Then run `backstory doctor` again."))
    found = [one._replace(message=shorten_line(redact(one.message), 600)) for one in found]
    return DoctorReport(all(one.level != FAULT for one in found), found)


def _config(request: Request) -> Iterator[Finding]:
    path = request.environment.config_file
    for fault in (faults := find_settings_errors(path)):
        mend = "Edit the file, or use `backstory config set` or `backstory config unset`."
        is_of_key = fault.startswith(f"{path}: ")
        yield Finding("config", FAULT, fault, mend if is_of_key else "Edit the file.")
    if not faults:
        yield Finding(
            "config", OK, f"{path} is sound." if path.exists() else "All are the defaults."
        )
    if not is_switched_on(request.environment):
        yield Finding(
            "config", WARNING, "Backstory is off, so hooks do nothing.", "Run `backstory on`."
        )


def _can_write(folder: Path) -> bool:
    nearest = next(one for one in (folder, *folder.parents) if os.path.lexists(one))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _store(request: Request) -> Iterator[Finding]:
    environment = request.environment
    data = environment.data_dir
    folders = (data, environment.state_dir, environment.cache_dir, environment.memory_dir)
    stuck = [one for one in folders if not _can_write(one)]
    if (file := environment.history_file).exists() and not os.access(file, os.W_OK):
        stuck.append(file)
    for path in stuck:
        mend = "Make it yours to write. In an agent's sandbox, allow writes to it."
        yield Finding("store", FAULT, f"{path} cannot be written.", mend)
    for path in (one for one in find_unreadable_folders(environment) if one not in stuck):
        yield Finding("store", FAULT, f"{path} cannot be read.", "Make it yours to read.")
    if os.name != "nt" and data.is_dir() and data.stat().st_mode & 0o077:
        yield Finding("store", WARNING, f"Other users can open {data}.", "Give it mode 700.")
    if git_output(str(environment.home), "--version") is None:
        yield Finding("store", FAULT, "git cannot be run, so facts get no history.", "Install git.")
    if damage := find_history_damage(file):
        yield Finding("store", FAULT, f"{file} is damaged: {damage}", REPAIR_HINT)
    else:
        yield Finding("store", OK, f"The data is in {data}.")


def _index(request: Request) -> Iterator[Finding]:
    at = RequestContext(request)
    with open_history(at.environment, at.settings) as history:
        held = history.count_by_agent()
        sources = summarize_sources(history.db, at.environment, at.settings, request.cwd, held)
        try:
            if sum(held.values()):
                with open_history_index(history.db, at.environment.cache_dir):
                    pass
            yield Finding("index", OK, f"It has {pluralize(sum(held.values()), 'session')}.")
        except HistoryIndexUnusable:
            yield Finding("index", FAULT, "The search index is missing or damaged.", _INDEX)
    if unread := sum(one.pending for one in sources):
        said = f"There is something unread in {pluralize(unread, 'transcript')}."
        yield Finding("index", WARNING, said, f"The next turn of an agent reads it. Or: {_INDEX}")
    for source in sources:
        for one in source.problems[:_NAMED_AT_MOST]:
            said = f"A transcript of {one.agent}: {one.path}: {one.problem}."
            if is_bad_lines_problem(one):
                yield Finding("index", WARNING, said, "The rest is read. Nothing need be done.")
            elif is_file_problem(one):
                yield Finding("index", FAULT, said, f"Make it readable. {_INDEX}")
            else:
                yield Finding("index", FAULT, said, "Upgrade backstory, which then reads it again.")
        if rest := len(source.problems[_NAMED_AT_MOST:]):
            is_mild = all(map(is_bad_lines_problem, source.problems))
            said = f"{rest:,} more transcripts of {source.agent} have problems."
            yield Finding("index", WARNING if is_mild else FAULT, said, "See `backstory sources`.")


def _memory(request: Request) -> Iterator[Finding]:
    if not is_memory_index_intact(request.environment.cache_dir):
        said = "The index of tasks, facts and the digest is damaged."
        yield Finding("index", FAULT, said, "Run `backstory doctor --repair`.")
    elif has_memory(request) or RequestContext(request).resolver.current_repo_folder:
        problems = build_status(TaskStore(request)).health.problems
        for problem in problems:
            yield Finding(
                "memory", WARNING, problem, "`backstory status` names it until it is mended."
            )
        if not problems:
            yield Finding("memory", OK, "Tasks, captures and facts can be read.")


def _digest(request: Request) -> Iterator[Finding]:
    at, found = RequestContext(request), []
    with open_history(at.environment, at.settings) as history:
        homes = DigestLocator(at, history)
        for home in map(homes.locate, homes.projects if at.settings.features_digest else ()):
            mend = "Choose another with `backstory config set data_dir PATH`."
            if home.problem:
                found.append(Finding("digest", WARNING, home.problem, mend))
            if not _can_write(home.folder):
                found.append(Finding("digest", FAULT, f"{home.folder} cannot be written.", mend))
        said = f"This project's is in {homes.locate(at.project_choice.name).folder}."
    yield from found[:_NAMED_AT_MOST] or [
        Finding("digest", OK, said if at.settings.features_digest else "It is switched off.")
    ]


def _summarizer(request: Request, *, live: bool) -> Iterator[Finding]:
    at, area = RequestContext(request), "summarizer"
    if not configured_engine(at.settings):
        yield Finding(area, OK, "There is no model. The digest is drawn from the record.")
        return
    mend = (
        f"Check [summarizer] in {at.environment.config_file}. `backstory doctor --live` tries it."
    )
    try:
        model = ModelClient(at.environment, request.clock)
        name = at.settings.summarizer_command[0] if model.engine == "command" else model.engine
        if name != "url" and not find_program(name, at.environment):
            raise ModelError(f"{name} is not installed, or cannot be run.")
        if (key := at.settings.summarizer_key_variable) and not at.environment.variables.get(key):
            yield Finding(area, WARNING, f"{key} is not set here.", "Set it for your agents too.")
        if live:
            accept = partial(validate_summary, _SAMPLE)
            model.ask("doctor", SUMMARY_INSTRUCTIONS, _SAMPLE, accept, ignore_backoff=True)
    except ModelError as error:
        yield Finding(area, FAULT, str(error), mend)
        return
    calls = [
        one
        for one in CallLedger(at.environment.state_dir).read_calls()
        if one.setup == model.settings_hash
    ]
    waiting = (
        f" Entries that wait for it: {count}." if (count := len(list_pending_summaries(at))) else ""
    )
    if calls and calls[-1].outcome == FAILED:
        yield Finding(area, FAULT, f"The last call to the model ({name}) failed.{waiting}", mend)
    elif (
        CallLedger(at.environment.state_dir).usage_on(at.now).calls
        >= at.settings.summarizer_daily_calls
    ):
        mend = "Wait for tomorrow, or raise summarizer.daily_calls."
        yield Finding(area, WARNING, f"Today's calls to the model are spent.{waiting}", mend)
    else:
        yield Finding(
            area, OK, f"The model ({name}) {'answers' if live else 'is set up'}.{waiting}"
        )


def _clients(request: Request) -> Iterator[Finding]:
    environment, last_started = request.environment, {}
    with (
        suppress(BackstoryError, sqlite3.Error, UnicodeDecodeError),
        closing(
            open_history_for_reading(environment.history_file, timeout=HISTORY_READ_TIMEOUT)
        ) as db,
    ):
        last_started = latest_start_by_agent(db)
    root = inspect_checkout(str(request.cwd), environment.home).root if request.cwd else ""
    yield from check_clients(environment, Path(root) if root else request.cwd, last_started)


def _failures(request: Request) -> Iterator[Finding]:
    """One is a fault until the same hook has run to its end, and then a warning for a day."""
    environment, since = request.environment, aware_or_now(None) - timedelta(days=1)
    latest = {str(one.get("where")): one for one in log.read_errors(environment.logs_dir)}
    is_well = True
    for where, one in latest.items():
        who = JOB_MARKER if where == "background job" else where.removeprefix("hook ")
        who = {"claude": "claude-code"}.get(who, who)
        can_run = who == JOB_MARKER or who in CLIENTS
        is_open = can_run and last_run_at(environment, who) < to_milliseconds(one["time"])
        if one["time"] > since or is_open:
            is_well = False
            said = f"{one['time'].astimezone():%Y-%m-%d %H:%M}, {where}: {one.get('message')}"
            ends = "after the next turn of an agent" if is_open else "a day after it happened"
            mend = f"Mend the cause that it names. This goes {ends}."
            yield Finding("hooks", FAULT if is_open else WARNING, said, mend)
    if is_well:
        yield Finding("hooks", OK, "None has failed lately.")
