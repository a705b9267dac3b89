"""`Backstory.answers`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from backstory.actions import archive
from backstory.actions.answers import blaming, fixing, resuming, stats, usage
from backstory.actions.answers.files import Wanted
from backstory.actions.answers.handoff import Handoff, handoff
from backstory.actions.request import Request, check_limit, period
from backstory.actions.searching import current_postings, rebuilding_postings
from backstory.actions.standpoint import Standpoint
from backstory.agents.registry import agent_name
from backstory.base.calendar import Calendar
from backstory.base.errors import NoMatch
from backstory.history.sessions import History
from backstory.search.postings import Postings, Scope

if TYPE_CHECKING:
    from backstory.actions.backtest import Backtest

T = TypeVar("T")


class Answers:
    def __init__(self, request: Request) -> None:
        request.require_owner()
        self._request = request

    def _ask(self, limit: int, ask: Callable[[Standpoint, History, Postings], T], empty: T) -> T:
        check_limit(limit)

        def attempt() -> T:
            with archive.opened(self._request) as history:
                if not history.projects.places:
                    archive.remark_if_unread(self._request, history)
                    return empty
                with current_postings(self._request, history) as index:
                    return ask(Standpoint(self._request), history, index)

        return rebuilding_postings(self._request, attempt)

    def blame(self, path: str, *, limit: int = 10) -> blaming.Blame:
        """The sessions that changed or discussed a file, or changed one in a folder."""
        return self._ask(
            limit,
            lambda at, history, index: blaming.blame(
                index, history, Wanted(at, history, path), limit
            ),
            blaming.Blame(path, [], False),
        )

    def replacements(self, path: str, *, limit: int = 20) -> list[blaming.Replacement]:
        """The texts that agents have replaced in a file, the latest first."""
        return self._ask(
            limit,
            lambda at, history, index: blaming.replacements(
                index, history, Wanted(at, history, path), limit
            ),
            [],
        )

    def fix(self, error: str, *, limit: int = 3) -> list[fixing.Fix]:
        """From every project, unless one is named."""

        def ask(at: Standpoint, history: History, index: Postings) -> list[fixing.Fix]:
            places = history.projects.places_of(at.project) if at.request.project else None
            return fixing.fixes(at, index, history, error, Scope(places=places), limit)

        return self._ask(limit, ask, [])

    def how(self, command: str, *, limit: int = 5, all_projects: bool = False) -> list[usage.Usage]:
        def ask(at: Standpoint, history: History, index: Postings) -> list[usage.Usage]:
            places = None if all_projects else history.projects.places_of(at.project)
            return usage.usages(index, history, command, Scope(places=places), limit)

        return self._ask(limit, ask, [])

    def backtest(
        self,
        *,
        agent: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 1_000,
        threshold: float | None = None,
    ) -> Backtest:
        """The latest `limit` prompts, of every project unless one is named. Facts play no part."""
        from backstory.actions.backtest import Backtest, backtest

        start, end = period(since, until)
        chosen = threshold or Standpoint(self._request).settings.recall_threshold

        def ask(at: Standpoint, history: History, index: Postings) -> Backtest:
            settings = at.settings._replace(recall_threshold=chosen)
            return backtest(
                index,
                history,
                settings,
                _rows(at, history, agent, start, end),
                (start or 0, end),
                limit,
            )

        return self._ask(limit, ask, Backtest(0, 0, chosen, 0, 0, [], []))

    def resume(self, ref: str) -> resuming.Launch:
        """Nothing is run. A subagent's ref gives its parent's session."""
        with archive.opened(self._request) as history:
            row = history.resolve(ref)[0]
            return resuming.resume(history.describe([row])[row])

    def handoff(self, ref: str | None = None, *, to: str | None = None) -> Handoff:
        """By default the calling session, or else the project's latest."""
        at, agent = Standpoint(self._request), agent_name(to) if to else ""
        with archive.opened(self._request) as history:
            rows = [history.resolve(ref)[0]] if ref else []
            with suppress(NoMatch):
                if not rows and at.caller.id and not at.request.project:
                    rows = [history.resolve(at.caller.id)[0]]
            if not (rows := rows or history.rows(project=at.project)):
                raise NoMatch(f"{at.project} has no session. `backstory sessions` lists them all.")
            return handoff(
                self._request, history, rows[0], history.describe(rows[:1])[rows[0]], agent
            )

    def stats(
        self,
        *,
        agent: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> stats.Stats:
        """Of every project, unless one is named."""
        at = Standpoint(self._request)
        start, end = period(since, until)
        with archive.opened(self._request) as history:
            archive.remark_if_unread(self._request, history)
            rows = _rows(at, history, agent, start, end)
            return stats.stats(history, rows, start or 0, end, Calendar(at.settings))


def _rows(
    at: Standpoint, history: History, agent: str | None, since: int | None, until: int | None
) -> list[int]:
    return history.rows(
        agent=history.agent_named(agent) if agent else None,
        project=at.project if at.request.project else None,
        since=since,
        until=until,
    )
