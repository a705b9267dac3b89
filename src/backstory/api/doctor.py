"""The doctor: look for whatever keeps Backstory from working.

The checks change nothing. Only a repair does: it mends damaged files and rebuilds caches.
"""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path

from backstory.api.project_doubts import list_project_doubts
from backstory.api.repository_check import check_repository
from backstory.api.status import build_status
from backstory.core.errors import (
    FAULT,
    OK,
    WARNING,
    BackstoryError,
    Finding,
    ModelError,
    join_names,
)
from backstory.core.files import find_unreadable_folders, make_private_folder
from backstory.core.paths import Environment
from backstory.core.process import find_program, git_output
from backstory.core.settings import find_settings_errors, load_settings
from backstory.core.text import pluralize, shorten_line
from backstory.core.time import aware_or_now, to_local, to_milliseconds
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
    drop_empty_sessions,
    find_history_damage,
    find_shortened_sessions,
    restore_places,
    salvage_history,
)
from backstory.history.sources import AgentSources, summarize_sources
from backstory.history.transcripts import is_bad_lines_problem, is_file_problem
from backstory.install.clients import CLIENTS
from backstory.install.installer import check_clients
from backstory.jobs import upkeep
from backstory.jobs.index import index_history
from backstory.llm.client import ModelClient, configured_engine
from backstory.llm.ledger import FAILED, CallLedger
from backstory.llm.programs import require_model_program
from backstory.llm.variables import list_unset_variables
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
from backstory.search.index_damage import find_index_damage
from backstory.store import log
from backstory.store.databases import damaged_copies_folder, find_damaged_databases, mend_databases
from backstory.store.git_damage import find_git_damage
from backstory.store.git_repair import repair_git
from backstory.store.history_db import (
    REPAIR_HINT,
    open_history_for_reading,
    open_history_for_writing,
)
from backstory.store.locks import file_lock
from backstory.store.markers import JOB_MARKER, last_run_at
from backstory.store.request import Request
from backstory.store.state import is_switched_on
from backstory.store.transaction import history_write_lock
from backstory.tasks.store import TaskStore

_SQLITE_SIDE_SUFFIXES = ("-wal", "-shm")
_MAX_LISTED = 5  # How many sessions, transcripts or folders with one kind of problem are named.
_MAX_MESSAGE_LENGTH = 600
_MIN_FREE_BYTES = 1_000_000
_RUN_INDEX = "Run `backstory index`."
_SAMPLE_SESSION = (
    "Person: The nightly invoice export is slow.\nEdited: export.py\n"
    "Agent: The invoice export read every customer twice. It now reads each once."
)


@dataclass(frozen=True)
class DoctorReport:
    """The findings of all of the doctor's checks."""

    healthy: bool
    """Whether there is no fault. There may be warnings."""
    findings: list[Finding]


def run_doctor(request: Request, *, live: bool, repair: bool) -> DoctorReport:
    """Run every check that can be run, after repairing the store if `repair` is set.

    With `live`, the model is called once. A check that raises is reported as a fault.
    """
    request.require_owner()
    request = request.without_warnings()
    findings = list(_check_config(request))
    checks: dict[str, Callable[[Request], Iterator[Finding]]] = {"store": _check_store}
    if not any(finding.level == FAULT for finding in findings):  # These need valid settings.
        if repair:
            findings += repair_store(request)
        checks |= {"index": _check_index, "memory": _check_memory, "digest": _check_digest}
        checks["projects"] = _check_projects
        checks["repository"] = check_repository
        checks["summarizer"] = partial(_check_summarizer, live=live)
    checks |= {"clients": _check_clients, "hooks": _check_hook_failures}
    for area, check in checks.items():
        # These would fail on a damaged file, or else replace it, and a check changes nothing.
        needs_sound_files = area in ("index", "memory", "digest", "projects")
        if needs_sound_files and any(finding.remedy == REPAIR_HINT for finding in findings):
            continue
        try:
            for finding in check(request):  # One by one, to keep those before an error.
                findings.append(finding)
        except (BackstoryError, OSError, sqlite3.Error) as error:
            if not any(str(error) in finding.message for finding in findings):
                remedy = "Then run `backstory doctor` again."
                findings.append(Finding(area, FAULT, str(error), remedy))
    findings = [
        finding._replace(message=shorten_line(redact(finding.message), _MAX_MESSAGE_LENGTH))
        for finding in findings
    ]
    return DoctorReport(all(finding.level != FAULT for finding in findings), findings)


def repair_store(request: Request) -> list[Finding]:
    """Mend every damaged file, rebuild the history index, and say what was done."""
    environment = request.environment
    # Not `memory_lock`, which first finishes an interrupted change, and needs these files for that.
    with file_lock(environment.state_dir / "memory.lock", timeout=HISTORY_WRITE_TIMEOUT):
        reports = repair_git(environment.memory_dir)
    with history_write_lock(environment, timeout=HISTORY_WRITE_TIMEOUT):
        reports += mend_databases(environment)
        findings = [Finding("repair", OK, report) for report in reports]
        if find_history_damage(environment.history_file):
            findings += _rebuild_archive(environment)
        # Damage in the history index may show for one word only, so it is always rebuilt.
        for folder in environment.cache_dir.glob(f"{INDEX_FOLDER_PREFIX}*"):
            with suppress(FileNotFoundError):
                (folder / DAMAGE_MARKER_FILE).touch()
    index_history(environment, timeout=HISTORY_WRITE_TIMEOUT, request=request)
    if has_memory(request):
        upkeep.run_memory_maintenance(request.for_maintenance())
    return [*findings, Finding("repair", OK, "The search index was made anew.")]


def _rebuild_archive(environment: Environment) -> Iterator[Finding]:
    """Replace a damaged archive with one made from the transcripts and what can be salvaged.

    The damaged archive stays in place until the new one is complete, so a kill loses nothing.
    """
    archive = environment.history_file
    settings = load_settings(environment.config_file)
    copies_folder = damaged_copies_folder(archive)
    scratch = copies_folder / "unfinished"
    shutil.rmtree(scratch, ignore_errors=True)
    with (
        closing(open_history_for_writing(make_private_folder(scratch) / "saved.db")) as salvaged,
        closing(open_history_for_writing(scratch / archive.name)) as new_db,
    ):
        salvage_history(archive, salvaged, scratch, find_program("sqlite3", environment))
        copy_ingest_rules(salvaged, new_db)
        # Transcripts come first: they are whole and in order, while salvaged rows may have gaps.
        for _ in HistoryIngest(new_db, environment, settings, None).run_batches():
            pass
        restore_places(salvaged, new_db)
        # An exclusion only hides what is already stored, and must not keep it from being saved.
        no_exclusions = settings._replace(exclude_projects=(), exclude_paths=())
        merged = merge_history(new_db, salvaged, environment, no_exclusions)
        shortened = find_shortened_sessions(salvaged, new_db)
        drop_empty_sessions(new_db, shortened)
    copy_folder = make_private_folder(copies_folder / f"{aware_or_now(None):%Y-%m-%d-%H%M%S}")
    _set_aside_archive(archive, copy_folder)
    (scratch / archive.name).replace(archive)
    shutil.rmtree(scratch)

    rescued = pluralize(len(merged.added) + len(merged.extended), "session")
    message = f"{archive} was made anew from the transcripts, with {rescued} that only it had."
    yield Finding("repair", OK, message)
    if shortened:
        refs = ", ".join(shortened[:_MAX_LISTED])
        message = (
            f"Part or all of {pluralize(len(shortened), 'session')} could not be saved: {refs}."
        )
        remedy = "`backstory restore` merges a backup, if you have one."
        yield Finding("repair", WARNING, message, remedy)
    message = f"The damaged file is kept in {copy_folder}, until you delete it or forget anything."
    remedy = (
        "Check `backstory forget --list`: what a lost tombstone kept out may be back. "
        "`backstory restore` brings back what a backup has."
    )
    yield Finding("repair", WARNING, message, remedy)


def _set_aside_archive(archive: Path, folder: Path) -> None:
    """Copy the archive into `folder`, and move its `-wal` and `-shm` files there."""
    shutil.copy(archive, folder)
    for suffix in _SQLITE_SIDE_SUFFIXES:
        side_file = Path(f"{archive}{suffix}")
        with suppress(FileNotFoundError):
            side_file.replace(folder / side_file.name)


def _check_config(request: Request) -> Iterator[Finding]:
    """Check that the user's settings are valid, and that Backstory is switched on."""
    path = request.environment.config_file
    errors = find_settings_errors(path)
    for error in errors:
        remedy = "Edit the file, or use `backstory config set` or `backstory config unset`."
        is_about_a_key = error.startswith(f"{path}: ")
        yield Finding("config", FAULT, error, remedy if is_about_a_key else "Edit the file.")
    if not errors:
        message = f"{path} is sound." if path.exists() else "All are the defaults."
        yield Finding("config", OK, message)
    if not is_switched_on(request.environment):
        message = "Backstory is off, so hooks do nothing."
        yield Finding("config", WARNING, message, "Run `backstory on`.")


def _can_write(folder: Path) -> bool:
    """Return whether `folder` is writable or, if it is missing, could be created."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _check_store(request: Request) -> Iterator[Finding]:
    """Check the permissions of the data folders, that git runs, and that no file is damaged."""
    environment = request.environment
    data_dir = environment.data_dir
    archive = environment.history_file
    folders = (data_dir, environment.state_dir, environment.cache_dir, environment.memory_dir)
    unwritable = [folder for folder in folders if not _can_write(folder)]
    if archive.exists() and not os.access(archive, os.W_OK):
        unwritable.append(archive)
    for path in unwritable:
        remedy = "Make it yours to write. In an agent's sandbox, allow writes to it."
        yield Finding("store", FAULT, f"{path} cannot be written.", remedy)
    for folder in (data_dir, environment.cache_dir):
        if folder.is_dir() and shutil.disk_usage(folder).free < _MIN_FREE_BYTES:
            yield Finding("store", FAULT, f"The disk of {folder} is full.", "Free some space.")
    for path in find_unreadable_folders(environment):
        if path not in unwritable:
            yield Finding("store", FAULT, f"{path} cannot be read.", "Make it yours to read.")
    if os.name != "nt" and data_dir.is_dir() and data_dir.stat().st_mode & 0o077:
        yield Finding("store", WARNING, f"Other users can open {data_dir}.", "Give it mode 700.")
    has_git = git_output(str(environment.home), "--version") is not None
    if not has_git:
        yield Finding("store", FAULT, "git cannot be run, so facts get no history.", "Install git.")
    damaged = [*find_damaged_databases(environment)]
    if has_git:
        damaged += find_git_damage(environment.memory_dir)[:_MAX_LISTED]
    for folder in environment.cache_dir.glob(f"{INDEX_FOLDER_PREFIX}*"):
        damaged += filter(None, [find_index_damage(folder)])
    for damage in damaged:
        is_cache = damage.path.is_relative_to(environment.cache_dir)
        yield Finding("index" if is_cache else "store", FAULT, str(damage), REPAIR_HINT)
    if cause := find_history_damage(archive):
        yield Finding("store", FAULT, f"{archive} is damaged: {cause}", REPAIR_HINT)
    elif not damaged:
        yield Finding("store", OK, f"The data is in {data_dir}.")


def _check_index(request: Request) -> Iterator[Finding]:
    """Check that the history index opens, and that every transcript has been read."""
    ctx = RequestContext(request)
    with open_history(ctx.environment, ctx.settings) as history:
        counts = history.count_by_agent()
        sources = summarize_sources(history.db, ctx.environment, ctx.settings, request.cwd, counts)
        total = sum(counts.values())
        try:
            if total:
                with open_history_index(history.db, ctx.environment.cache_dir):
                    pass
            yield Finding("index", OK, f"It has {pluralize(total, 'session')}.")
        except HistoryIndexUnusable:
            yield Finding("index", FAULT, "The search index is missing or damaged.", _RUN_INDEX)
    if unread := sum(source.pending for source in sources):
        message = f"There is something unread in {pluralize(unread, 'transcript')}."
        remedy = f"The next turn of an agent reads it. Or: {_RUN_INDEX}"
        yield Finding("index", WARNING, message, remedy)
    for source in sources:
        yield from _report_transcript_problems(source)


def _report_transcript_problems(source: AgentSources) -> Iterator[Finding]:
    """Yield a finding for each of an agent's first few bad transcripts, and one for the rest."""
    for problem in source.problems[:_MAX_LISTED]:
        message = f"A transcript of {problem.agent}: {problem.path}: {problem.problem}."
        if is_bad_lines_problem(problem):
            yield Finding("index", WARNING, message, "The rest is read. Nothing need be done.")
        elif is_file_problem(problem):
            yield Finding("index", FAULT, message, f"Make it readable. {_RUN_INDEX}")
        else:
            yield Finding("index", FAULT, message, "Upgrade backstory, which then reads it again.")
    if unlisted := len(source.problems[_MAX_LISTED:]):
        level = WARNING if all(map(is_bad_lines_problem, source.problems)) else FAULT
        message = f"{unlisted:,} more transcripts of {source.agent} have problems."
        yield Finding("index", level, message, "See `backstory sources`.")


def _check_memory(request: Request) -> Iterator[Finding]:
    """Report the problems in tasks and facts that `status` lists."""
    if has_memory(request) or RequestContext(request).resolver.current_repo_folder:
        health = build_status(TaskStore(request)).health
        for problem in health.problems:
            remedy = "`backstory status` names it until it is mended."
            yield Finding("memory", WARNING, problem, remedy)
        if health.missing:
            refs = join_names([item.ref for item in health.missing])
            remedy = "`backstory missing` restores them, or deletes them for good."
            yield Finding("memory", WARNING, f"Missing from their files: {refs}.", remedy)
        if not (health.problems or health.missing):
            yield Finding("memory", OK, "Tasks, captures and facts can be read.")


def _check_digest(request: Request) -> Iterator[Finding]:
    """Check that each project's digest folder is usable and writable."""
    ctx = RequestContext(request)
    remedy = "Choose another with `backstory config set data_dir PATH`."
    findings = []
    with open_history(ctx.environment, ctx.settings) as history:
        locator = DigestLocator(ctx, history)
        if ctx.settings.features_digest:
            for location in map(locator.locate, locator.projects):
                if location.problem:
                    findings.append(Finding("digest", WARNING, location.problem, remedy))
                if not _can_write(location.folder):
                    message = f"{location.folder} cannot be written."
                    findings.append(Finding("digest", FAULT, message, remedy))
        current_folder = locator.locate(ctx.project_choice.name).folder
    if findings:
        yield from findings[:_MAX_LISTED]
    elif ctx.settings.features_digest:
        yield Finding("digest", OK, f"This project's is in {current_folder}.")
    else:
        yield Finding("digest", OK, "It is switched off.")


def _check_projects(request: Request) -> Iterator[Finding]:
    """Report the projects that may be one or may be two, those of the current folder first."""
    ctx = RequestContext(request)
    with open_history(ctx.environment, ctx.settings) as history:
        doubts = list_project_doubts(ctx, history)
    doubts.sort(key=lambda doubt: ctx.resolver.current_project.name not in doubt.message)
    for doubt in doubts[:_MAX_LISTED]:
        yield Finding("projects", WARNING, doubt.message, doubt.remedy)
    if unlisted := len(doubts[_MAX_LISTED:]):
        message = f"There is doubt about {pluralize(unlisted, 'other project')}."
        yield Finding("projects", WARNING, message, "See `backstory projects`.")
    if not doubts:
        yield Finding("projects", OK, "None seems to be part of another, or to be two.")


def _check_summarizer(request: Request, *, live: bool) -> Iterator[Finding]:
    """Check the model's setup, its last call and the daily limit. With `live`, call it once."""
    ctx = RequestContext(request)
    settings = ctx.settings
    environment = ctx.environment
    area = "summarizer"
    if not configured_engine(settings):
        yield Finding(area, OK, "There is no model. The digest is drawn from the record.")
        return
    remedy = f"Check [summarizer] in {environment.config_file}. `backstory doctor --live` tries it."
    try:
        model = ModelClient(environment, request.clock)
        name = settings.summarizer_command[0] if model.engine == "command" else model.engine
        if name != "url":
            require_model_program(name, settings, environment)
        for unset in list_unset_variables(settings, environment):
            yield Finding(area, WARNING, f"{unset} is not set here.", "Set it for your agents too.")
        if live:
            accept = partial(validate_summary, _SAMPLE_SESSION)
            model.ask("doctor", SUMMARY_INSTRUCTIONS, _SAMPLE_SESSION, accept, ignore_backoff=True)
    except ModelError as error:
        yield Finding(area, FAULT, str(error), remedy)
        return
    ledger = CallLedger(environment.state_dir)
    calls = [call for call in ledger.read_calls() if call.setup == model.settings_hash]
    pending = len(list_pending_summaries(ctx))
    waiting = f" Entries that wait for it: {pending}." if pending else ""
    if calls and calls[-1].outcome == FAILED:
        yield Finding(area, FAULT, f"The last call to the model ({name}) failed.{waiting}", remedy)
    elif ledger.usage_on(ctx.now).calls >= settings.summarizer_daily_calls:
        remedy = "Wait for tomorrow, or raise summarizer.daily_calls."
        yield Finding(area, WARNING, f"Today's calls to the model are spent.{waiting}", remedy)
    else:
        state = "answers" if live else "is set up"
        yield Finding(area, OK, f"The model ({name}) {state}.{waiting}")


def _check_clients(request: Request) -> Iterator[Finding]:
    """Check Backstory's installation in each agent client, even if the archive is unreadable."""
    environment = request.environment
    archive = environment.history_file
    last_started = {}
    with (
        suppress(BackstoryError, sqlite3.Error, UnicodeDecodeError),
        closing(open_history_for_reading(archive, timeout=HISTORY_READ_TIMEOUT)) as db,
    ):
        last_started = latest_start_by_agent(db)
    root = inspect_checkout(str(request.cwd), environment.home).root if request.cwd else ""
    yield from check_clients(environment, Path(root) if root else request.cwd, last_started)


def _check_hook_failures(request: Request) -> Iterator[Finding]:
    """Report the latest logged failure of each hook, and of the background job.

    A failure is a fault until that hook has run to its end, and then a warning until a day old.
    """
    environment = request.environment
    day_ago = aware_or_now(None) - timedelta(days=1)
    latest = {str(error.get("where")): error for error in log.read_errors(environment.logs_dir)}
    has_failed = False
    for where, error in latest.items():
        time = error["time"]
        runner = JOB_MARKER if where == "background job" else where.removeprefix("hook ")
        if runner == "claude":
            runner = "claude-code"
        can_run = runner == JOB_MARKER or runner in CLIENTS
        is_unresolved = can_run and last_run_at(environment, runner) < to_milliseconds(time)
        if time > day_ago or is_unresolved:
            has_failed = True
            message = f"{to_local(time):%Y-%m-%d %H:%M}, {where}: {error.get('message')}"
            ends = "after the next turn of an agent" if is_unresolved else "a day after it happened"
            remedy = f"Mend the cause that it names. This goes {ends}."
            yield Finding("hooks", FAULT if is_unresolved else WARNING, message, remedy)
    if not has_failed:
        yield Finding("hooks", OK, "None has failed lately.")
