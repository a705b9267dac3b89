"""`Backstory`: the entry point of the library, which the CLI, MCP server and web page also use."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from backstory.core.errors import BackstoryError
from backstory.core.paths import Environment
from backstory.core.settings import load_settings
from backstory.core.time import aware_or_now, use_time_zone_of
from backstory.history.access import (
    HISTORY_WRITE_TIMEOUT,
    ShownConversation,
    guard_history_access,
    list_sessions,
    wrap_history_errors,
)
from backstory.projects.model import has_memory
from backstory.store.request import OWNER, Request
from backstory.store.state import is_switched_on

# Each feature is imported where it is used, so that a call pays only for what it needs.
if TYPE_CHECKING:
    from backstory.api.answers import AnswersAPI
    from backstory.api.browse import BrowseAPI
    from backstory.api.captures import CapturesAPI
    from backstory.api.config import ConfigAPI
    from backstory.api.digest import DigestAPI, DigestPage
    from backstory.api.doctor import DoctorReport
    from backstory.api.exports import ExportsAPI
    from backstory.api.facts import FactsAPI
    from backstory.api.lessons import LessonsAPI, ShownLesson
    from backstory.api.projects import ProjectsAPI
    from backstory.api.show import StaleItem
    from backstory.api.status import DayCosts, Status, WhyReport
    from backstory.api.tasks import PlansAPI, TasksAPI
    from backstory.erase.forget import ForgetResult, TombstoneInfo
    from backstory.facts.consolidate import ConsolidateResult
    from backstory.facts.model import Fact
    from backstory.history.ingest import IndexProgress
    from backstory.history.reader import Session
    from backstory.history.sources import AgentSources
    from backstory.importers.run import ImportResult
    from backstory.install.installer import InstallChange
    from backstory.jobs.index import IndexReport
    from backstory.merge.conflicts import MergeConflict
    from backstory.records.missing import MissingItem
    from backstory.search.model import Hit
    from backstory.sync.sync import SyncResult
    from backstory.tasks.model import Capture
    from backstory.tasks.queries import TaskDetails


class Backstory:
    """A user's agent history, tasks and facts. Create one with `Backstory.open`.

    It keeps nothing open between calls, so each call sees what other processes have written.
    Expected failures raise a `BackstoryError`.
    """

    def __init__(self, request: Request) -> None:
        self.environment = request.environment
        self._base_request = request
        use_time_zone_of(self.environment.config_file)

    @property
    def _request(self) -> Request:
        """The request for a call that is starting, which goes by the time zone as it is set now."""
        use_time_zone_of(self.environment.config_file)
        return self._base_request

    @classmethod
    def open(
        cls,
        home: str | os.PathLike[str] | None = None,
        *,
        cwd: str | os.PathLike[str] | None = None,
        project: str | None = None,
        session: str | None = None,
        clock: Callable[[], datetime] = lambda: aware_or_now(None),
        notify: Callable[[str], None] = lambda _: None,
        anonymous: Callable[[], str] | None = None,
        principal: str | None = None,
    ) -> Backstory:
        """Open the same data that the `backstory` command uses, or the data under `home`.

        With `home`, that folder stands for HOME and environment variables are not read.
        `cwd` decides the current project, unless `project` names one. Without `home`, `cwd`
        defaults to the process's working directory.

        Claims and project selections belong to `session`, else to the agent session named in the
        environment, else to the session that `anonymous` returns, else to this object. `notify`
        receives warnings. `principal` is the id of the speaker, if that is not the owner.
        """
        folder = None
        if home is None or cwd:
            with suppress(OSError):  # The working directory may have been removed.
                folder = Path(cwd or ".").absolute()
        if home is None:
            environment = Environment.from_process()
        else:
            environment = Environment(Path(home).absolute(), {})
        object_session = f"program-{os.urandom(6).hex()}"
        request = Request(
            environment=environment,
            cwd=folder,
            clock=clock,
            fallback_session=anonymous or (lambda: object_session),
            notify=notify,
            project=project,
            session=session,
            principal=principal,
            prepare=_prepare_memory,
        )
        return cls(request)

    def as_typed(self) -> Backstory:
        """Return a copy that saves tasks, captures and facts unredacted. Only the owner may."""
        return Backstory(self._request._replace(as_typed=True))

    def keeping_new_entries(self) -> Backstory:
        """Return a copy that versions each new task or capture at once, which takes longer."""
        return Backstory(self._request._replace(keeps_new_entries=True))

    def __enter__(self) -> Backstory:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    @property
    def speaker(self) -> str:
        """Who is speaking: `owner`, or a guest's id."""
        return self._request.speaker

    @property
    def session(self) -> str:
        """The session that this caller's claims and project selection belong to."""
        from backstory.projects.request_context import RequestContext

        return RequestContext(self._request).caller.session

    # The parts.

    @property
    def answers(self) -> AnswersAPI:
        """Answers from agents' past commands and edits, such as what fixed an error."""
        from backstory.api.answers import AnswersAPI

        return AnswersAPI(self._request)

    @property
    def browse(self) -> BrowseAPI:
        """Sessions, tasks and digest entries, a page at a time."""
        from backstory.api.browse import BrowseAPI

        return BrowseAPI(self._request)

    @property
    def captures(self) -> CapturesAPI:
        """Inbox items, notes, decisions and the journal."""
        from backstory.api.captures import CapturesAPI

        return CapturesAPI(self._request)

    @property
    def config(self) -> ConfigAPI:
        """The user's settings."""
        from backstory.api.config import ConfigAPI

        return ConfigAPI(self._request)

    @property
    def digest(self) -> DigestAPI:
        """The day-by-day record of what each session did."""
        from backstory.api.digest import DigestAPI

        return DigestAPI(self._request)

    @property
    def exports(self) -> ExportsAPI:
        """Exports of the board and of sessions, and backups."""
        from backstory.api.exports import ExportsAPI

        return ExportsAPI(self._request)

    @property
    def lessons(self) -> LessonsAPI:
        """The mistakes and the rules that have been learned from the history."""
        from backstory.api.lessons import LessonsAPI

        return LessonsAPI(self._request)

    @property
    def facts(self) -> FactsAPI:
        """Things that stay true, such as preferences and how a project is built."""
        from backstory.api.facts import FactsAPI

        return FactsAPI(self._request)

    @property
    def plans(self) -> PlansAPI:
        """Tasks with ordered steps."""
        from backstory.api.tasks import PlansAPI

        return PlansAPI(self._request)

    @property
    def projects(self) -> ProjectsAPI:
        """The projects, and which of them is current."""
        from backstory.api.projects import ProjectsAPI

        return ProjectsAPI(self._request)

    @property
    def tasks(self) -> TasksAPI:
        """The tasks on the current project's board."""
        from backstory.api.tasks import TasksAPI

        return TasksAPI(self._request)

    # History and search.

    def index(
        self,
        *,
        progress: Callable[[IndexProgress], None] | None = None,
        wait: float = HISTORY_WRITE_TIMEOUT,
        vectors: bool | Callable[[int, int], None] = True,
        include_off: bool = False,
    ) -> IndexReport:
        """Read what is new in the agents' transcripts, and bring the search indexes up to date.

        Raises `LockBusy` if another writer takes more than `wait` seconds. `vectors=False` leaves
        the embeddings of the `semantic` extra to the background job. If `vectors` is a function,
        it is called with the number embedded so far and the total. `include_off` also reads all
        that has been said while Backstory was off.
        """
        from backstory.jobs.index import index_history
        from backstory.search.semantic.models import is_semantic_enabled

        request = self._request
        with guard_history_access(request):
            if include_off:
                from backstory.history.forget import include_off_periods
                from backstory.store.transaction import open_locked_history

                with open_locked_history(self.environment, timeout=wait) as db:
                    include_off_periods(db, self.environment)
            report = index_history(
                self.environment, timeout=wait, request=request, progress=progress
            )
        try:
            if has_memory(request):
                from backstory.jobs.upkeep import run_memory_maintenance

                run_memory_maintenance(request.for_maintenance())
        except BackstoryError as error:
            request.notify(f"Tasks, captures and facts were passed over: {error}")
        if vectors and is_semantic_enabled(load_settings(self.environment.config_file)):
            from backstory.search.semantic.vectors import embed_history

            embed_history(request, progress=vectors if callable(vectors) else None)
        return report

    def search(
        self,
        query: str,
        *,
        limit: int = 10,
        now: datetime | None = None,
        kind: str | None = None,
        agent: str | None = None,
        project: str | None = None,
        role: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[Hit]:
        """Search sessions, the digest, tasks, captures and facts, and return the best hits first.

        `kind` keeps one of `session`, `digest`, `task`, `capture` and `fact`. Phrases in the query
        such as "last week" are relative to `now`. What is new in the transcripts is read first,
        for about a second; `notify` is told if there is more.
        """
        from backstory.api.search import build_search_scope, search_all
        from backstory.search.model import SearchRequest

        if kind in (None, "session"):
            self.read_new_history()
        scope = build_search_scope(self._request, agent=agent, role=role, since=since, until=until)
        now = aware_or_now(now or self._request.clock())
        search = SearchRequest(query, kind=kind, project=project, scope=scope, limit=limit, now=now)
        return search_all(self._request, search)

    def show(
        self, ref: str, *, turn: int | None = None, lazy: bool = False
    ) -> ShownConversation | TaskDetails | Capture | Fact | DigestPage | ShownLesson:
        """Return the session, task, capture, fact, lesson or digest page that `ref` names.

        The start of an id is enough. `turn` selects one turn of a session. With `lazy`, a session's
        messages are not a list but a sequence that unpacks them as they are read, to save memory.
        """
        from backstory.api.show import show_ref

        return show_ref(self._request, ref, turn, lazy=lazy)

    def sessions(
        self,
        *,
        limit: int | None = None,
        agent: str | None = None,
        project: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[Session]:
        """Return the indexed sessions that match the filters, the latest first."""
        return list_sessions(self._request, limit, agent, project, since, until)

    def sources(self) -> list[AgentSources]:
        """Return where each agent's transcripts are, how many are indexed, and any problems."""
        from backstory.jobs.index import list_sources

        return list_sources(self._request)

    def forget(
        self,
        ref: str | None = None,
        *,
        project: str | None = None,
        before: datetime | None = None,
        dry_run: bool = False,
        with_saved: bool = False,
    ) -> ForgetResult:
        """Erase the history that meets all the conditions given.

        A tombstone keeps it from being indexed again, until `lift` removes that. Facts and
        captures that somebody saved in those sessions are erased only if `with_saved` is set.
        """
        from backstory.erase.forget import forget_sessions

        return forget_sessions(
            self._request,
            ref,
            project,
            before,
            dry_run=dry_run,
            with_saved=with_saved,
        )

    def tombstones(self) -> list[TombstoneInfo]:
        """Return the tombstones with which `forget` keeps erased history out of the index."""
        from backstory.erase.forget import describe_tombstones

        return describe_tombstones(self._request)

    def lift(self, tombstone: int) -> IndexReport:
        """Remove the tombstone with this id, and index again the transcripts that it kept out."""
        from backstory.erase.forget import lift_tombstone

        lift_tombstone(self._request, tombstone)
        return self.index(vectors=False)

    def brief(self, *, subagent: bool = False, after_compaction: bool = False) -> str:
        """Return the text that an agent gets at the start of a conversation. It may be empty."""
        from backstory.api.digest import build_fresh_brief
        from backstory.context.brief import BRIEF_COMPACTION, BRIEF_START, BRIEF_SUBAGENT

        trigger = BRIEF_COMPACTION if after_compaction else BRIEF_START
        with wrap_history_errors(self.environment):
            return build_fresh_brief(self._request, BRIEF_SUBAGENT if subagent else trigger)

    def why(self, *, session: str | None = None, limit: int = 5) -> WhyReport:
        """Report what the prompt hook has injected lately, why it stayed silent, and any failures.

        `session` narrows the report to one session, by its ref or the start of its id.
        """
        from backstory.api.status import build_why_report

        return build_why_report(self._request, session, limit)

    # Keeping facts and decisions true.

    def names_fact(self, ref: str) -> bool:
        """Return whether `ref` is a fact's ref, or a fact's whole slug."""
        from backstory.api.show import is_fact_ref

        return is_fact_ref(self._request, ref)

    def change_since(self, item: Fact | Capture) -> str:
        """Say which of the files that `item` cites have changed or gone since it was saved.

        The text is empty if none has, if that cannot be told, or if the speaker is a guest.
        """
        from backstory.projects.request_context import RequestContext, describe_staleness

        if not item.cites or self.speaker != OWNER:
            return ""
        return describe_staleness(RequestContext(self._request), item.cites)

    def stale(self, *, scope: str | None = None) -> list[StaleItem]:
        """Return the facts and decisions whose cited files have changed. A guest gets none."""
        from backstory.api.show import StalenessAPI

        return StalenessAPI(self._request).list_stale(scope) if self.speaker == OWNER else []

    def confirm(self, ref: str) -> None:
        """Record that a fact or a decision still holds for its files as they are now."""
        from backstory.api.show import StalenessAPI

        StalenessAPI(self._request).confirm(ref)

    def consolidate(
        self, *, scope: str | None = None, min_count: int | None = None, dry_run: bool = False
    ) -> ConsolidateResult:
        """Tidy the facts, and turn repeated observations into facts.

        Tidying strips stray tool calls, merges duplicates and queues contradictions for review.
        `min_count` overrides the setting `facts.min_count`. The default scope is the project given
        to `open`, or else `all`, which also ages the digest.
        """
        from backstory.jobs.upkeep import consolidate_memory

        if scope is None and self._request.project:
            scope = "project"
        with wrap_history_errors(self.environment):
            return consolidate_memory(self._request, scope, min_count, dry_run=dry_run)

    # Sync and import.

    def sync(
        self,
        remote: str | os.PathLike[str] | None = None,
        *,
        approve: Callable[[SyncResult], bool] = lambda _: False,
        dry_run: bool = False,
        seconds: float = 120,
        decide_missing: Callable[[list[MissingItem]], str | None] = lambda _: None,
        same_owner: bool = False,
    ) -> SyncResult:
        """Exchange tasks, captures and facts with a git remote, by default the one last used.

        Before the first push to a remote, `approve` gets a preview of what would be sent, and
        must return True. `decide_missing` gets what is missing here, and returns `restore`,
        `delete`, or None for neither. `seconds` is the timeout. `same_owner` says that a remote
        which names another owner is yours.
        """
        from backstory.sync.sync import SyncOptions, sync_memory

        options = SyncOptions(approve, decide_missing, dry_run, same_owner, seconds)
        return sync_memory(self._request, remote, options)

    def missing(self) -> list[MissingItem]:
        """Return the tasks, captures, facts and files that are gone, though nobody deleted them."""
        from backstory.records.keep import list_missing
        from backstory.tasks.store import TaskStore

        return list_missing(TaskStore(self._request))

    def restore_missing(self, *refs: str) -> list[MissingItem]:
        """Put these missing things back in their files, by default all, and return them."""
        from backstory.api.deletion import settle_missing_items

        return settle_missing_items(self._request, refs, restore=True)

    def delete_missing(self, *refs: str) -> list[MissingItem]:
        """Delete these missing things for good, on every machine. The default is all."""
        from backstory.api.deletion import settle_missing_items

        return settle_missing_items(self._request, refs, restore=False)

    def conflicts(self, *, project: str | None = None) -> list[MergeConflict]:
        """Return the conflicts for which a merge has kept both values, in `project` or anywhere.

        A guest gets none.
        """
        from backstory.sync.conflicts import list_sync_conflicts
        from backstory.tasks.store import TaskStore

        if self.speaker != OWNER:
            return []
        store = TaskStore(self._request)
        folder = ""
        if project:
            folder = f"projects/{store.resolver.require(store.resolver.resolve(project))}/"
        return [item for item in list_sync_conflicts(store) if item.path.startswith(folder)]

    def settle_conflict(self, id: str, keep: str) -> MergeConflict:
        """Resolve a merge conflict. `keep` is `a` for the value in use, or `b` for the other."""
        from backstory.sync.conflicts import resolve_sync_conflict

        return resolve_sync_conflict(self._request, id, keep)

    def merge_for_git(self, base: Path, ours: Path, theirs: Path, name: str) -> list[str]:
        """Merge the file `name` as git's merge driver: write to `ours`, and return any warnings."""
        from backstory.sync.driver import run_merge_driver

        return run_merge_driver(self._request, base, ours, theirs, name)

    def import_from(
        self, tool: str, path: str | os.PathLike[str], *, dry_run: bool = False
    ) -> ImportResult:
        """Import what is new in another tool's store, which is only read.

        With `backup` as the tool, this does what `exports.restore` does.
        """
        from backstory.importers.registry import run_import
        from backstory.store.screening import screen_input

        if self.names_backup(tool):
            from backstory.api.exports import import_backup

            return import_backup(self.exports, path, dry_run=dry_run)
        with guard_history_access(self._request), screen_input(self._request) as screening:
            result = run_import(self._request, tool, os.fspath(path), dry_run=dry_run)
            screening.is_saved, screening.is_dry_run = result.has_news, dry_run
        return result

    def importable(self, tool: str | None = None) -> list[ImportResult]:
        """Look for other tools' stores in their usual places, and preview the import of each."""
        from backstory.importers.registry import find_importable_stores

        with guard_history_access(self._request):
            return find_importable_stores(self._request, tool)

    # The installation and its health.

    def status(self) -> Status:
        """Return an overview of the current project's work, and of any problems in the memory."""
        from backstory.api.status import build_status
        from backstory.tasks.store import TaskStore

        # The status lists the warnings itself, so mute them here.
        return build_status(TaskStore(self._request.without_warnings()))

    def costs(self) -> list[DayCosts]:
        """Return the model's calls, tokens and cost for each of the last 90 days that had any."""
        from backstory.api.status import get_daily_costs
        from backstory.projects.request_context import RequestContext

        self._request.require_owner()
        return get_daily_costs(RequestContext(self._request))

    def doctor(self, *, live: bool = False, repair: bool = False) -> DoctorReport:
        """Check the settings, the stored data, the model and the hooks, and report the findings.

        `live` also makes one call to the model. `repair` first repairs the archive and the caches.
        """
        from backstory.api.doctor import run_doctor

        with wrap_history_errors(self.environment):
            return run_doctor(self._request, live=live, repair=repair)

    @property
    def is_on(self) -> bool:
        """Whether Backstory is switched on. While it is off, hooks do nothing."""
        return is_switched_on(self.environment)

    def switch(self, *, on: bool) -> None:
        """Switch Backstory on or off in every client, until this is called again.

        What is said while it is off is only ever indexed by `index(include_off=True)`.
        """
        from backstory.jobs.index import read_stores_at_switch
        from backstory.store.switch import set_switch

        self._request.require_owner()
        if on == self.is_on:
            return
        set_switch(self.environment, on=on)
        try:
            with wrap_history_errors(self.environment):
                read_stores_at_switch(self.environment, self._request.cwd)
        except (BackstoryError, OSError) as error:
            self._request.notify(
                f"{error} So the next indexing may also leave out what was said just "
                f"{'after' if on else 'before'} this switch."
            )

    def install(
        self, agents: Sequence[str] | None = None, *, scope: str = "user", dry_run: bool = False
    ) -> list[InstallChange]:
        """Add Backstory to the settings of these clients, or of every client on this machine.

        `scope` is `user`, or `project` for the current repository's settings.
        """
        from backstory.install.installer import Installer

        self._request.require_owner()
        installer = Installer(self.environment, scope, self._request.cwd)
        return installer.install(agents, dry_run=dry_run)

    def uninstall(
        self, agents: Sequence[str] | None = None, *, scope: str = "user", dry_run: bool = False
    ) -> list[InstallChange]:
        """Remove what `install` added to these clients, or to every client. The data stays."""
        from backstory.install.installer import Installer

        self._request.require_owner()
        installer = Installer(self.environment, scope, self._request.cwd)
        return installer.uninstall(agents, dry_run=dry_run)

    # Only for Backstory's own command line and servers.

    def read_new_history(self) -> None:
        """Read what is new in the transcripts for about a second, and warn if there is more."""
        from backstory.api.catch_up import read_new_history

        read_new_history(self._request)

    def start_job_if_due(self) -> None:
        """Start the background job that catches up on transcripts, unless one has just run."""
        from backstory.store.transaction import launch_job_if_due

        launch_job_if_due(self.environment)

    def explain_failure(self, error: BaseException) -> str | None:
        """Return a better message for an error if a full disk or a damaged file is behind it."""
        from backstory.api.failures import explain_failure

        return explain_failure(self.environment, error)

    def log_failure(self, where: str, error: Exception) -> None:
        """Write an unexpected error to the log that `why` and `doctor` read."""
        from backstory.store import log

        log.report_error(self.environment.logs_dir, where, error)

    def names_backup(self, tool: str) -> bool:
        """Return whether `import_from` takes this tool's name to mean a backup of Backstory's."""
        from backstory.importers.registry import is_backup_tool

        return is_backup_tool(tool)

    def would_import_miss_project(self, tool: str, path: str) -> bool:
        """Return whether a first import of this store would put all of it outside the project."""
        preview = self.import_from(tool, path, dry_run=True)
        places = {item.place.removeprefix("projects/") for item in preview.items}
        return bool(places) and self.projects.current().project not in places and not preview.known

    def is_sync_pending(self) -> bool:
        """Return whether a sync was interrupted while it was writing its result."""
        return self.environment.redo_log.exists()


def _prepare_memory(request: Request) -> None:
    """Upgrade `memory/` or finish a purge. That code is imported only in those rare cases."""
    from backstory.records.upgrade import prepare_memory

    prepare_memory(request)
