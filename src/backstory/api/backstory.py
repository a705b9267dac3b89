"""`Backstory`: all that the faces can do. Each method hands its call to an action."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from backstory.core.paths import Environment
from backstory.core.time import aware_or_now
from backstory.history.access import (
    HISTORY_WRITE_TIMEOUT,
    guard_history_access,
    wrap_history_errors,
)
from backstory.store.request import OWNER, Request
from backstory.store.state import is_switched_on, set_switch

# Each action is imported where it is used, so that a call pays only for what it needs.
if TYPE_CHECKING:
    from backstory.api.answers import AnswersAPI
    from backstory.api.browse import BrowseAPI
    from backstory.api.captures import CapturesAPI
    from backstory.api.config import ConfigAPI
    from backstory.api.digest import DigestAPI, DigestPage
    from backstory.api.doctor import DoctorReport
    from backstory.api.exports import ExportsAPI
    from backstory.api.facts import FactsAPI
    from backstory.api.projects import ProjectsAPI
    from backstory.api.show import StaleItem
    from backstory.api.status import DayCosts, Status, WhyReport
    from backstory.api.tasks import PlansAPI, TasksAPI
    from backstory.erase.forget import ForgetResult, TombstoneInfo
    from backstory.facts.consolidate import ConsolidateResult
    from backstory.facts.model import Fact
    from backstory.history.access import ShownConversation
    from backstory.history.ingest import IndexProgress
    from backstory.history.reader import Session
    from backstory.history.sources import AgentSources
    from backstory.importers.run import ImportResult
    from backstory.install.installer import InstallChange
    from backstory.jobs.index import IndexReport
    from backstory.search.model import Hit
    from backstory.sync.conflicts import MergeConflict
    from backstory.sync.sync import SyncResult
    from backstory.tasks.model import Capture
    from backstory.tasks.queries import TaskDetails


def _recover(request: Request) -> None:
    from backstory.api.recovery import finish_pending_operation

    finish_pending_operation(request)


class Backstory:
    """Holds nothing open between calls, so each call sees what other processes have written."""

    def __init__(self, request: Request) -> None:
        self.environment = request.environment
        self._request = request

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
        """With `home`, that folder stands for HOME and the environment is not read.

        `cwd` decides the project, unless `project` does. Without `home`, it is the process's own
        folder. Claims and selections belong to `session`, else to the agent's session that the
        environment names, else to what `anonymous` names, else to this object. `notify` takes
        remarks that are not results. `principal` is who is speaking, if that is not the owner.
        """
        folder = None
        if home is None or cwd:
            with suppress(OSError):  # The folder may have been removed under us.
                folder = Path(cwd or ".").absolute()
        place = (
            Environment.from_process() if home is None else Environment(Path(home).absolute(), {})
        )
        own = f"program-{os.urandom(6).hex()}"
        return cls(
            Request(
                place,
                folder,
                clock,
                anonymous or (lambda: own),
                notify,
                project,
                session,
                principal,
                _recover,
            )
        )

    @property
    def speaker(self) -> str:
        return self._request.speaker

    def __enter__(self) -> Backstory:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def index(
        self,
        *,
        progress: Callable[[IndexProgress], None] | None = None,
        wait: float = HISTORY_WRITE_TIMEOUT,
        vectors: bool | Callable[[int, int], None] = True,
    ) -> IndexReport:
        """Read whatever is new. Raises `Busy` if another writer takes more than `wait` seconds.

        The `semantic` extra's `vectors` can be left to the background job. A function there is
        told how many are done, and how many there are to do.
        """
        from backstory.jobs.upkeep import index_everything

        return index_everything(self._request, timeout=wait, progress=progress, vectors=vectors)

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
        """The best of every kind. `now` anchors words such as "last week"."""
        from backstory.api.search import build_search_scope, search_all
        from backstory.search.memory import SearchRequest

        scope = build_search_scope(self._request, agent, role, since, until)
        now = aware_or_now(now or self._request.clock())
        return search_all(self._request, SearchRequest(query, kind, project, scope, limit, now))

    def show(
        self, ref: str, *, turn: int | None = None
    ) -> ShownConversation | TaskDetails | Capture | Fact | DigestPage:
        """A session or one turn of it, or anything else with a ref. The start of an id will do."""
        from backstory.api.show import show_ref

        return show_ref(self._request, ref, turn)

    def change_since(self, item: Fact | Capture) -> str:
        """Which of the files that it names have changed or gone. Empty if that cannot be told."""
        from backstory.projects.request_context import RequestContext, describe_staleness

        is_asked = item.cites and self.speaker == OWNER
        return describe_staleness(RequestContext(self._request), item.cites) if is_asked else ""

    def stale(self, *, scope: str | None = None) -> list[StaleItem]:
        """The facts and decisions whose files have changed since they were said."""
        from backstory.api.show import StalenessAPI

        return StalenessAPI(self._request).list_stale(scope) if self.speaker == OWNER else []

    def confirm(self, ref: str) -> None:
        """Say that a fact or a decision still holds for its files as they are now."""
        from backstory.api.show import StalenessAPI

        StalenessAPI(self._request).confirm(ref)

    def names_fact(self, ref: str) -> bool:
        """Whether this is a fact's ref, or a fact's whole slug."""
        from backstory.api.show import is_fact_ref

        return is_fact_ref(self._request, ref)

    @property
    def facts(self) -> FactsAPI:
        from backstory.api.facts import FactsAPI

        return FactsAPI(self._request)

    def consolidate(
        self, *, scope: str | None = None, min_count: int | None = None, dry_run: bool = False
    ) -> ConsolidateResult:
        """Promote evidence, strip stray tool calls, fold duplicates and queue contradictions."""
        from backstory.jobs.upkeep import consolidate_memory

        with wrap_history_errors(self.environment):
            return consolidate_memory(self._request, scope, min_count, dry_run=dry_run)

    def sync(
        self,
        remote: str | os.PathLike[str] | None = None,
        *,
        approve: Callable[[SyncResult], bool] = lambda _: False,
        dry_run: bool = False,
        seconds: float = 120,
    ) -> SyncResult:
        """`approve` is shown what would leave, before the first push to a remote."""
        from backstory.sync.sync import sync_memory

        return sync_memory(self._request, remote, approve=approve, dry_run=dry_run, seconds=seconds)

    def conflicts(self) -> list[MergeConflict]:
        """Where a merge has kept two values. A guest is shown none."""
        from backstory.sync.conflicts import list_sync_conflicts
        from backstory.tasks.store import TaskStore

        return list_sync_conflicts(TaskStore(self._request)) if self.speaker == OWNER else []

    def settle_conflict(self, id: str, keep: str) -> MergeConflict:
        """Keep `a`, which is in use, or `b`."""
        from backstory.sync.conflicts import resolve_sync_conflict

        return resolve_sync_conflict(self._request, id, keep)

    def merge_for_git(self, base: Path, ours: Path, theirs: Path, name: str) -> list[str]:
        """As a merge driver: the result replaces `ours`. Returns remarks on it."""
        from backstory.sync.conflicts import run_merge_driver

        return run_merge_driver(self._request, base, ours, theirs, name)

    @property
    def answers(self) -> AnswersAPI:
        from backstory.api.answers import AnswersAPI

        return AnswersAPI(self._request)

    @property
    def browse(self) -> BrowseAPI:
        from backstory.api.browse import BrowseAPI

        return BrowseAPI(self._request)

    @property
    def digest(self) -> DigestAPI:
        from backstory.api.digest import DigestAPI

        return DigestAPI(self._request)

    def brief(self, *, subagent: bool = False, after_compaction: bool = False) -> str:
        """What a new conversation is told. Empty if there is nothing."""
        from backstory.api.digest import build_fresh_brief
        from backstory.context.brief import BRIEF_COMPACTION, BRIEF_START, BRIEF_SUBAGENT

        occasion = BRIEF_COMPACTION if after_compaction else BRIEF_START
        with wrap_history_errors(self.environment):
            return build_fresh_brief(self._request, BRIEF_SUBAGENT if subagent else occasion)

    @property
    def tasks(self) -> TasksAPI:
        from backstory.api.tasks import TasksAPI

        return TasksAPI(self._request)

    @property
    def plans(self) -> PlansAPI:
        from backstory.api.tasks import PlansAPI

        return PlansAPI(self._request)

    @property
    def captures(self) -> CapturesAPI:
        from backstory.api.captures import CapturesAPI

        return CapturesAPI(self._request)

    @property
    def projects(self) -> ProjectsAPI:
        from backstory.api.projects import ProjectsAPI

        return ProjectsAPI(self._request)

    def import_from(
        self, tool: str, path: str | os.PathLike[str], *, dry_run: bool = False
    ) -> ImportResult:
        """Bring in what is new in another tool's store, which is only read.

        The tool `backup` does what `exports.restore` does.
        """
        from backstory.importers.registry import is_backup_tool, run_import

        if is_backup_tool(tool):
            from backstory.api.exports import import_backup

            return import_backup(self.exports, path, dry_run=dry_run)
        with guard_history_access(self._request):
            return run_import(self._request, tool, os.fspath(path), dry_run=dry_run)

    def importable(self, tool: str | None = None) -> list[ImportResult]:
        """A dry run for each store that is found in a usual place."""
        from backstory.importers.registry import find_importable_stores

        with guard_history_access(self._request):
            return find_importable_stores(self._request, tool)

    def status(self) -> Status:
        from backstory.api.status import build_status
        from backstory.tasks.store import TaskStore

        return build_status(TaskStore(self._request.without_warnings()))  # It names all itself.

    def costs(self) -> list[DayCosts]:
        """The model's calls, tokens and cost for each of the last 90 days that had any."""
        from backstory.api.status import get_daily_costs
        from backstory.projects.request_context import RequestContext

        self._request.require_owner()
        return get_daily_costs(RequestContext(self._request))

    def doctor(self, *, live: bool = False, repair: bool = False) -> DoctorReport:
        """`live` also makes one call to the model. `repair` first mends the archive and caches."""
        from backstory.api.doctor import run_doctor

        with wrap_history_errors(self.environment):
            return run_doctor(self._request, live=live, repair=repair)

    @property
    def config(self) -> ConfigAPI:
        from backstory.api.config import ConfigAPI

        return ConfigAPI(self._request)

    @property
    def is_on(self) -> bool:
        return is_switched_on(self.environment)

    @property
    def session(self) -> str:
        """What this caller's claims and selections are kept under."""
        from backstory.projects.request_context import RequestContext

        return RequestContext(self._request).caller.session

    def switch(self, *, on: bool) -> None:
        """For every integration, and until it is called again."""
        self._request.require_owner()
        set_switch(self.environment, on=on)

    def sessions(
        self,
        *,
        limit: int | None = None,
        agent: str | None = None,
        project: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[Session]:
        """The latest first."""
        from backstory.history.access import list_sessions

        return list_sessions(self._request, limit, agent, project, since, until)

    def sources(self) -> list[AgentSources]:
        """Where each agent's transcripts are, how many are held, and what is wrong with any."""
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
        """Erase what meets all the conditions given, and keep it out until `lift` is called.

        The facts and captures that somebody saved in those sessions go only `with_saved`.
        """
        from backstory.erase.forget import forget_sessions
        from backstory.sync.filter import files_only_in_last_sync

        return forget_sessions(
            self._request,
            ref,
            project,
            before,
            dry_run=dry_run,
            with_saved=with_saved,
            read_synced=files_only_in_last_sync,
        )

    @property
    def exports(self) -> ExportsAPI:
        from backstory.api.exports import ExportsAPI

        return ExportsAPI(self._request)

    def tombstones(self) -> list[TombstoneInfo]:
        from backstory.erase.forget import describe_tombstones

        return describe_tombstones(self._request)

    def lift(self, tombstone: int) -> IndexReport:
        """Remove a tombstone, and read in again what it kept out, if the transcripts remain."""
        from backstory.erase.forget import lift_tombstone

        lift_tombstone(self._request, tombstone)
        return self.index(vectors=False)

    def why(self, *, session: str | None = None, limit: int = 5) -> WhyReport:
        """What the prompt hook has done lately. `session` is the start of an id, or a ref."""
        from backstory.api.status import build_why_report

        return build_why_report(self._request, session, limit)

    def install(
        self, agents: Sequence[str] | None = None, *, scope: str = "user", dry_run: bool = False
    ) -> list[InstallChange]:
        """Wire our hooks into these clients, or into every one on this machine."""
        from backstory.install.installer import Installer

        self._request.require_owner()
        return Installer(self.environment, scope, self._request.cwd).install(
            agents, dry_run=dry_run
        )

    def uninstall(
        self, agents: Sequence[str] | None = None, *, scope: str = "user", dry_run: bool = False
    ) -> list[InstallChange]:
        from backstory.install.installer import Installer

        self._request.require_owner()
        return Installer(self.environment, scope, self._request.cwd).uninstall(
            agents, dry_run=dry_run
        )
