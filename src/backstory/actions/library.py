"""`Backstory`: all that the faces can do. Each method hands its call to an action."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from backstory.actions import archive
from backstory.actions.request import Request
from backstory.agents.speaker import OWNER
from backstory.base import switch
from backstory.base.environment import Environment
from backstory.base.times import aware

# Each action is imported where it is used, so that a call pays only for what it needs.
if TYPE_CHECKING:
    from backstory.actions.answers.face import Answers
    from backstory.actions.boards import TaskDetails
    from backstory.actions.browsing import Browsing
    from backstory.actions.captures import Captures
    from backstory.actions.configuring import Config
    from backstory.actions.costs import DayCosts
    from backstory.actions.digests.face import Digest, DigestPage
    from backstory.actions.doctor import Checkup
    from backstory.actions.exports.face import Exports
    from backstory.actions.facts.consolidating import Consolidated
    from backstory.actions.facts.face import Facts
    from backstory.actions.forgetting import Forgotten, TombstoneInfo
    from backstory.actions.importing.run import Imported
    from backstory.actions.indexing import IndexReport
    from backstory.actions.plans import Plans
    from backstory.actions.projects import Projects
    from backstory.actions.reading import Conversation
    from backstory.actions.rechecking import Stale
    from backstory.actions.status import Status
    from backstory.actions.syncing import Synced
    from backstory.actions.syncing.settling import Conflict
    from backstory.actions.tasks import Tasks
    from backstory.actions.why import Why
    from backstory.facts.fact import Fact
    from backstory.history.ingest import Progress
    from backstory.history.sessions import Session
    from backstory.history.sources import AgentSources
    from backstory.install.wiring import Change
    from backstory.search.hit import Hit
    from backstory.work.views import Capture


def _recover(request: Request) -> None:
    from backstory.actions import relocating

    relocating.finish(request)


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
        clock: Callable[[], datetime] = lambda: aware(None),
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
        place = Environment.of_process() if home is None else Environment(Path(home).absolute(), {})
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
        progress: Callable[[Progress], None] | None = None,
        wait: float = archive.WRITE_WAIT_SECONDS,
        vectors: bool | Callable[[int, int], None] = True,
    ) -> IndexReport:
        """Read whatever is new. Raises `Busy` if another writer takes more than `wait` seconds.

        The `semantic` extra's `vectors` can be left to the background job. A function there is
        told how many are done, and how many there are to do.
        """
        from backstory.actions.indexing import index_everything

        return index_everything(self._request, wait=wait, progress=progress, vectors=vectors)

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
        from backstory.actions import searching

        scope = searching.scope_of(self._request, agent, role, since, until)
        now = aware(now or self._request.clock())
        return searching.search(
            self._request, searching.Question(query, kind, project, scope, limit, now)
        )

    def show(
        self, ref: str, *, turn: int | None = None
    ) -> Conversation | TaskDetails | Capture | Fact | DigestPage:
        """A session or one turn of it, or anything else with a ref. The start of an id will do."""
        from backstory.actions.showing import show

        return show(self._request, ref, turn)

    def change_since(self, item: Fact | Capture) -> str:
        """Which of the files that it names have changed or gone. Empty if that cannot be told."""
        from backstory.actions.staleness import change_since
        from backstory.actions.standpoint import Standpoint

        is_asked = item.cites and self.speaker == OWNER
        return change_since(Standpoint(self._request), item.cites) if is_asked else ""

    def stale(self, *, scope: str | None = None) -> list[Stale]:
        """The facts and decisions whose files have changed since they were said."""
        from backstory.actions.rechecking import Rechecking

        return Rechecking(self._request).stale(scope) if self.speaker == OWNER else []

    def confirm(self, ref: str) -> None:
        """Say that a fact or a decision still holds for its files as they are now."""
        from backstory.actions.rechecking import Rechecking

        Rechecking(self._request).confirm(ref)

    def names_fact(self, ref: str) -> bool:
        """Whether this is a fact's ref, or a fact's whole slug."""
        from backstory.actions.showing import names_fact

        return names_fact(self._request, ref)

    @property
    def facts(self) -> Facts:
        from backstory.actions.facts.face import Facts

        return Facts(self._request)

    def consolidate(
        self, *, scope: str | None = None, min_count: int | None = None, dry_run: bool = False
    ) -> Consolidated:
        """Promote evidence, strip stray tool calls, fold duplicates and queue contradictions."""
        from backstory.actions.upkeep import consolidate

        with archive.naming_failures(self.environment):
            return consolidate(self._request, scope, min_count, dry_run=dry_run)

    def sync(
        self,
        remote: str | os.PathLike[str] | None = None,
        *,
        approve: Callable[[Synced], bool] = lambda _: False,
        dry_run: bool = False,
        seconds: float = 120,
    ) -> Synced:
        """`approve` is shown what would leave, before the first push to a remote."""
        from backstory.actions.syncing import sync

        return sync(self._request, remote, approve=approve, dry_run=dry_run, seconds=seconds)

    def conflicts(self) -> list[Conflict]:
        """Where a merge has kept two values. A guest is shown none."""
        from backstory.actions.desk import Desk
        from backstory.actions.syncing import settling

        return settling.waiting(Desk(self._request)) if self.speaker == OWNER else []

    def settle_conflict(self, id: str, keep: str) -> Conflict:
        """Keep `a`, which is in use, or `b`."""
        from backstory.actions.syncing import settling

        return settling.settle(self._request, id, keep)

    def merge_for_git(self, base: Path, ours: Path, theirs: Path, name: str) -> list[str]:
        """As a merge driver: the result replaces `ours`. Returns remarks on it."""
        from backstory.actions.syncing import driver

        return driver.merge(self._request, base, ours, theirs, name)

    @property
    def answers(self) -> Answers:
        from backstory.actions.answers.face import Answers

        return Answers(self._request)

    @property
    def browse(self) -> Browsing:
        from backstory.actions.browsing import Browsing

        return Browsing(self._request)

    @property
    def digest(self) -> Digest:
        from backstory.actions.digests.face import Digest

        return Digest(self._request)

    def brief(self, *, subagent: bool = False, after_compaction: bool = False) -> str:
        """What a new conversation is told. Empty if there is nothing."""
        from backstory.actions import briefing, fresh_brief

        occasion = briefing.COMPACTION if after_compaction else briefing.START
        with archive.naming_failures(self.environment):
            return fresh_brief.brief(self._request, briefing.SUBAGENT if subagent else occasion)

    @property
    def tasks(self) -> Tasks:
        from backstory.actions.tasks import Tasks

        return Tasks(self._request)

    @property
    def plans(self) -> Plans:
        from backstory.actions.plans import Plans

        return Plans(self._request)

    @property
    def captures(self) -> Captures:
        from backstory.actions.captures import Captures

        return Captures(self._request)

    @property
    def projects(self) -> Projects:
        from backstory.actions.projects import Projects

        return Projects(self._request)

    def import_from(
        self, tool: str, path: str | os.PathLike[str], *, dry_run: bool = False
    ) -> Imported:
        """Bring in what is new in another tool's store, which is only read.

        The tool `backup` does what `exports.restore` does.
        """
        from backstory.actions.importing.face import import_from
        from backstory.transfer.importers.registry import is_backup

        if is_backup(tool):
            from backstory.actions.importing.backup import bring

            return bring(self.exports, path, dry_run=dry_run)
        with archive.guarded(self._request):
            return import_from(self._request, tool, os.fspath(path), dry_run=dry_run)

    def importable(self, tool: str | None = None) -> list[Imported]:
        """A dry run for each store that is found in a usual place."""
        from backstory.actions.importing.face import importable

        with archive.guarded(self._request):
            return importable(self._request, tool)

    def status(self) -> Status:
        from backstory.actions.desk import Desk
        from backstory.actions.status import status

        return status(Desk(self._request.quietly()))  # It names all itself.

    def costs(self) -> list[DayCosts]:
        """The model's calls, tokens and cost for each of the last 90 days that had any."""
        from backstory.actions.costs import costs
        from backstory.actions.standpoint import Standpoint

        self._request.require_owner()
        return costs(Standpoint(self._request))

    def doctor(self, *, live: bool = False, repair: bool = False) -> Checkup:
        """`live` also makes one call to the model. `repair` first mends the archive and caches."""
        from backstory.actions.doctor import doctor

        with archive.naming_failures(self.environment):
            return doctor(self._request, live=live, repair=repair)

    @property
    def config(self) -> Config:
        from backstory.actions.configuring import Config

        return Config(self._request)

    @property
    def is_on(self) -> bool:
        return switch.is_on(self.environment)

    @property
    def session(self) -> str:
        """What this caller's claims and selections are kept under."""
        from backstory.actions.standpoint import Standpoint

        return Standpoint(self._request).caller.session

    def switch(self, *, on: bool) -> None:
        """For every integration, and until it is called again."""
        self._request.require_owner()
        switch.switch(self.environment, on=on)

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
        from backstory.actions.reading import sessions

        return sessions(self._request, limit, agent, project, since, until)

    def sources(self) -> list[AgentSources]:
        """Where each agent's transcripts are, how many are held, and what is wrong with any."""
        from backstory.actions.indexing import sources

        return sources(self._request)

    def forget(
        self,
        ref: str | None = None,
        *,
        project: str | None = None,
        before: datetime | None = None,
        dry_run: bool = False,
        with_saved: bool = False,
    ) -> Forgotten:
        """Erase what meets all the conditions given, and keep it out until `lift` is called.

        The facts and captures that somebody saved in those sessions go only `with_saved`.
        """
        from backstory.actions.derivations import files_only_in_last_sync
        from backstory.actions.forgetting import forget

        return forget(
            self._request,
            ref,
            project,
            before,
            dry_run=dry_run,
            with_saved=with_saved,
            read_synced=files_only_in_last_sync,
        )

    @property
    def exports(self) -> Exports:
        from backstory.actions.exports.face import Exports

        return Exports(self._request)

    def tombstones(self) -> list[TombstoneInfo]:
        from backstory.actions.forgetting import tombstones

        return tombstones(self._request)

    def lift(self, tombstone: int) -> IndexReport:
        """Remove a tombstone, and read in again what it kept out, if the transcripts remain."""
        from backstory.actions.forgetting import lift

        lift(self._request, tombstone)
        return self.index(vectors=False)

    def why(self, *, session: str | None = None, limit: int = 5) -> Why:
        """What the prompt hook has done lately. `session` is the start of an id, or a ref."""
        from backstory.actions.why import why

        return why(self._request, session, limit)

    def install(
        self, agents: Sequence[str] | None = None, *, scope: str = "user", dry_run: bool = False
    ) -> list[Change]:
        """Wire our hooks into these clients, or into every one on this machine."""
        from backstory.install.wiring import Wiring

        self._request.require_owner()
        return Wiring(self.environment, scope, self._request.cwd).install(agents, dry_run=dry_run)

    def uninstall(
        self, agents: Sequence[str] | None = None, *, scope: str = "user", dry_run: bool = False
    ) -> list[Change]:
        from backstory.install.wiring import Wiring

        self._request.require_owner()
        return Wiring(self.environment, scope, self._request.cwd).uninstall(agents, dry_run=dry_run)
