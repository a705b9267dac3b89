"""Look for whatever keeps Backstory from working. Nothing is changed unless it is asked for."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path

from backstory.actions import archive, repairing
from backstory.actions.desk import TaskStore
from backstory.actions.digests import summarising
from backstory.actions.digests.homes import DigestLocator
from backstory.actions.request import Request
from backstory.actions.standpoint import RequestContext
from backstory.actions.status import build_status
from backstory.actions.stores_in_use import has_memory
from backstory.agents import signs
from backstory.base import log, switch
from backstory.base.access import find_unreadable_folders
from backstory.base.errors import BackstoryError, ModelError
from backstory.base.findings import FAULT, OK, WARNING, Finding
from backstory.base.processes import git_output
from backstory.base.redaction.texts import redact
from backstory.base.settings import find_settings_errors
from backstory.base.text import pluralize, shorten_line
from backstory.base.times import aware_or_now, to_milliseconds
from backstory.digest import summaries
from backstory.history.database import REPAIR_HINT, open_history_for_reading
from backstory.history.problems import is_bad_lines_problem, is_file_problem
from backstory.history.salvage import find_history_damage
from backstory.history.sessions import latest_start_by_agent
from backstory.history.sources import summarize_sources
from backstory.install.checkup import check_clients
from backstory.install.clients import CLIENTS
from backstory.llm import programs
from backstory.llm.engines import configured_engine
from backstory.llm.ledger import FAILED, CallLedger
from backstory.llm.model import ModelClient
from backstory.projects.checkout import inspect_checkout
from backstory.search import knowledge, postings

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
        found += repairing.repair_store(request) if repair else []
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
    if not switch.is_switched_on(request.environment):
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
    with archive.open_history(at.environment, at.settings) as history:
        held = history.count_by_agent()
        sources = summarize_sources(history.db, at.environment, at.settings, request.cwd, held)
        try:
            if sum(held.values()):
                with postings.open_history_index(history.db, at.environment.cache_dir):
                    pass
            yield Finding("index", OK, f"It has {pluralize(sum(held.values()), 'session')}.")
        except postings.HistoryIndexUnusable:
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
    if not knowledge.is_memory_index_intact(request.environment.cache_dir):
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
    with archive.open_history(at.environment, at.settings) as history:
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
        if name != "url" and not programs.find_program(name, at.environment):
            raise ModelError(f"{name} is not installed, or cannot be run.")
        if (key := at.settings.summarizer_key_variable) and not at.environment.variables.get(key):
            yield Finding(area, WARNING, f"{key} is not set here.", "Set it for your agents too.")
        if live:
            accept = partial(summaries.validate_summary, _SAMPLE)
            model.ask(
                "doctor", summaries.SUMMARY_INSTRUCTIONS, _SAMPLE, accept, ignore_backoff=True
            )
    except ModelError as error:
        yield Finding(area, FAULT, str(error), mend)
        return
    calls = [
        one
        for one in CallLedger(at.environment.state_dir).read_calls()
        if one.setup == model.settings_hash
    ]
    waiting = (
        f" Entries that wait for it: {count}."
        if (count := len(summarising.list_pending_summaries(at)))
        else ""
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
            open_history_for_reading(environment.history_file, timeout=archive.HISTORY_READ_TIMEOUT)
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
        who = signs.JOB_MARKER if where == "background job" else where.removeprefix("hook ")
        who = {"claude": "claude-code"}.get(who, who)
        can_run = who == signs.JOB_MARKER or who in CLIENTS
        is_open = can_run and signs.last_run_at(environment, who) < to_milliseconds(one["time"])
        if one["time"] > since or is_open:
            is_well = False
            said = f"{one['time'].astimezone():%Y-%m-%d %H:%M}, {where}: {one.get('message')}"
            ends = "after the next turn of an agent" if is_open else "a day after it happened"
            mend = f"Mend the cause that it names. This goes {ends}."
            yield Finding("hooks", FAULT if is_open else WARNING, said, mend)
    if is_well:
        yield Finding("hooks", OK, "None has failed lately.")
