"""`Backstory.answers`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from backstory.agents.registry import resolve_agent_name
from backstory.answers import stats
from backstory.answers.blame import Blame, FileMatcher, Replacement, blame_file, find_replacements
from backstory.answers.fix import Fix, find_fixes
from backstory.answers.how import CommandUsage, find_command_usages
from backstory.api.search import open_fresh_history_index, retry_with_index_rebuild
from backstory.context.handoff import Handoff, LaunchCommand, build_handoff, build_resume_command
from backstory.core.errors import NoMatch
from backstory.core.time import Calendar
from backstory.history.access import open_history_as_owner, warn_if_not_indexed
from backstory.history.reader import History
from backstory.projects.request_context import RequestContext
from backstory.search.history_index import HistoryFilter, HistoryIndex
from backstory.store.request import Request, check_limit, to_millisecond_range

if TYPE_CHECKING:
    from backstory.context.backtest import Backtest


T = TypeVar("T")


class AnswersAPI:
    def __init__(self, request: Request) -> None:
        request.require_owner()
        self._request = request

    def _ask(
        self, limit: int, ask: Callable[[RequestContext, History, HistoryIndex], T], empty: T
    ) -> T:
        check_limit(limit)

        def attempt() -> T:
            with open_history_as_owner(self._request) as history:
                if not history.projects.checkouts:
                    warn_if_not_indexed(self._request, history)
                    return empty
                with open_fresh_history_index(self._request, history) as index:
                    return ask(RequestContext(self._request), history, index)

        return retry_with_index_rebuild(self._request, attempt)

    def blame(self, path: str, *, limit: int = 10) -> Blame:
        """The sessions that changed or discussed a file, or changed one in a folder."""
        return self._ask(
            limit,
            lambda at, history, index: blame_file(
                index, history, FileMatcher(at, history, path), limit
            ),
            Blame(path, [], False),
        )

    def replacements(self, path: str, *, limit: int = 20) -> list[Replacement]:
        """The texts that agents have replaced in a file, the latest first."""
        return self._ask(
            limit,
            lambda at, history, index: find_replacements(
                index, history, FileMatcher(at, history, path), limit
            ),
            [],
        )

    def fix(self, error: str, *, limit: int = 3) -> list[Fix]:
        """From every project, unless one is named."""

        def ask(at: RequestContext, history: History, index: HistoryIndex) -> list[Fix]:
            places = history.projects.checkout_ids_of(at.project) if at.request.project else None
            return find_fixes(at, index, history, error, HistoryFilter(checkout_ids=places), limit)

        return self._ask(limit, ask, [])

    def how(
        self, command: str, *, limit: int = 5, all_projects: bool = False
    ) -> list[CommandUsage]:
        def ask(at: RequestContext, history: History, index: HistoryIndex) -> list[CommandUsage]:
            places = None if all_projects else history.projects.checkout_ids_of(at.project)
            return find_command_usages(
                index, history, command, HistoryFilter(checkout_ids=places), limit
            )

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
        from backstory.context.backtest import Backtest, run_backtest

        start, end = to_millisecond_range(since, until)
        chosen = threshold or RequestContext(self._request).settings.recall_threshold

        def ask(at: RequestContext, history: History, index: HistoryIndex) -> Backtest:
            settings = at.settings._replace(recall_threshold=chosen)
            return run_backtest(
                index,
                history,
                settings,
                _rows(at, history, agent, start, end),
                (start or 0, end),
                limit,
            )

        return self._ask(limit, ask, Backtest(0, 0, chosen, 0, 0, [], []))

    def resume(self, ref: str) -> LaunchCommand:
        """Nothing is run. A subagent's ref gives its parent's session."""
        with open_history_as_owner(self._request) as history:
            row = history.resolve_ref(ref)[0]
            return build_resume_command(history.load_sessions([row])[row])

    def handoff(self, ref: str | None = None, *, to: str | None = None) -> Handoff:
        """By default the calling session, or else the project's latest."""
        at, agent = RequestContext(self._request), resolve_agent_name(to) if to else ""
        with open_history_as_owner(self._request) as history:
            rows = [history.resolve_ref(ref)[0]] if ref else []
            with suppress(NoMatch):
                if not rows and at.caller.id and not at.request.project:
                    rows = [history.resolve_ref(at.caller.id)[0]]
            if not (rows := rows or history.list_session_rows(project=at.project)):
                raise NoMatch(f"{at.project} has no session. `backstory sessions` lists them all.")
            return build_handoff(
                self._request, history, rows[0], history.load_sessions(rows[:1])[rows[0]], agent
            )

    def stats(
        self,
        *,
        agent: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> stats.Stats:
        """Of every project, unless one is named."""
        at = RequestContext(self._request)
        start, end = to_millisecond_range(since, until)
        with open_history_as_owner(self._request) as history:
            warn_if_not_indexed(self._request, history)
            rows = _rows(at, history, agent, start, end)
            return stats.compute_stats(history, rows, start or 0, end, Calendar(at.settings))


def _rows(
    at: RequestContext, history: History, agent: str | None, since: int | None, until: int | None
) -> list[int]:
    return history.list_session_rows(
        agent=history.resolve_agent(agent) if agent else None,
        project=at.project if at.request.project else None,
        since=since,
        until=until,
    )
