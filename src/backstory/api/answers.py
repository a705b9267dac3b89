"""`Backstory.answers`: blame, fix, how, resume, handoff, stats and backtest."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from backstory.agents.registry import resolve_agent_name
from backstory.answers.blame import Blame, FileMatcher, Replacement, find_replacements
from backstory.answers.blame_target import blame_target, split_line_numbers
from backstory.answers.fix import Fix, find_fixes
from backstory.answers.how import CommandUsage, find_command_usages
from backstory.answers.stats import Stats, compute_stats
from backstory.api.base import OwnerAPI
from backstory.api.search import open_fresh_history_index, retry_with_index_rebuild
from backstory.context.handoff import Handoff, LaunchCommand, build_handoff, build_resume_command
from backstory.core.errors import BadInput, NoMatch
from backstory.core.time import Calendar
from backstory.history.access import open_history_as_owner, warn_if_not_indexed
from backstory.history.reader import History
from backstory.lessons.lookup import find_lessons
from backstory.lessons.model import Lesson
from backstory.projects.request_context import RequestContext
from backstory.search.history_index import HistoryFilter, HistoryIndex
from backstory.store.request import check_limit, to_millisecond_range

if TYPE_CHECKING:
    from backstory.context.backtest import Backtest


T = TypeVar("T")


class AnswersAPI(OwnerAPI):
    """Answers drawn from the commands and edits in the history. None needs a model."""

    def blame(self, path: str, *, limit: int = 10) -> Blame:
        """Return the sessions that changed or discussed a file, or changed a file in a folder.

        `FILE:LINE`, `FILE:FIRST-LAST` and a commit give the turns that wrote them.
        """

        def query(ctx: RequestContext, history: History, index: HistoryIndex) -> Blame:
            return blame_target(ctx, index, history, path, limit)

        return self._run_query(query, limit, empty=Blame(path, sessions=[], more=False))

    def replacements(self, path: str, *, limit: int = 20) -> list[Replacement]:
        """Return the texts that agents have replaced in a file, the latest first."""

        def query(ctx: RequestContext, history: History, index: HistoryIndex) -> list[Replacement]:
            matcher = FileMatcher(ctx, history, split_line_numbers(ctx, path)[0])
            return find_replacements(index, history, matcher, limit)

        return self._run_query(query, limit, empty=[])

    def fix(self, error: str, *, limit: int = 3) -> list[Fix]:
        """Return the edits and commands that made this error go away before.

        Every project is searched, unless `Backstory.open` was given one.
        """

        def query(ctx: RequestContext, history: History, index: HistoryIndex) -> list[Fix]:
            ids = (
                history.projects.checkout_ids_for_project(ctx.project)
                if ctx.request.project
                else None
            )
            return find_fixes(ctx, index, history, error, HistoryFilter(checkout_ids=ids), limit)

        return self._run_query(query, limit, empty=[])

    def how(
        self, command: str, *, limit: int = 5, all_projects: bool = False
    ) -> list[CommandUsage]:
        """Return the ways in which agents have run a command, or a job such as `test` or `lint`."""

        def query(ctx: RequestContext, history: History, index: HistoryIndex) -> list[CommandUsage]:
            ids = None if all_projects else history.projects.checkout_ids_for_project(ctx.project)
            scope = HistoryFilter(checkout_ids=ids)
            lessons = [] if all_projects else _find_project_lessons(ctx, ctx.project)
            return find_command_usages(index, history, command, scope, limit, lessons=lessons)

        return self._run_query(query, limit, empty=[])

    def backtest(
        self,
        *,
        agent: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 1_000,
        threshold: float | None = None,
    ) -> Backtest:
        """Replay the latest `limit` prompts, and report what recall would have added to them.

        It also reports how many repeated mistakes the lessons would have told beforehand.
        It covers every project, unless `Backstory.open` was given one. Facts play no part.
        """
        from backstory.context.backtest import Backtest, run_backtest
        from backstory.context.backtest_mistakes import backtest_mistakes

        if threshold is not None and not 0 < threshold < math.inf:
            raise BadInput("The threshold must be a number above 0.")
        start, end = to_millisecond_range(since, until)
        min_score = threshold or RequestContext(self._request).settings.recall_threshold

        def query(ctx: RequestContext, history: History, index: HistoryIndex) -> Backtest:
            settings = ctx.settings._replace(recall_threshold=min_score)
            rows = _list_session_rows(ctx, history, agent, since=start, until=end)
            result = run_backtest(index, history, settings, rows, (start or 0, end), limit)
            return replace(result, mistakes=backtest_mistakes(history, rows))

        empty = Backtest(
            prompts=0,
            sessions=0,
            threshold=min_score,
            spoke=0,
            tokens=0,
            examples=[],
            thresholds=[],
        )
        return self._run_query(query, limit, empty=empty)

    def resume(self, ref: str | None = None) -> LaunchCommand:
        """Return the command that reopens a session in its agent, without running it.

        The default is as for `handoff`. A subagent's ref gives its parent's session.
        """
        ctx = RequestContext(self._request)
        with open_history_as_owner(self._request) as history:
            row = history.resolve_ref(ref)[0] if ref else _find_default_session_row(ctx, history)
            return build_resume_command(history.load_sessions([row])[row])

    def handoff(self, ref: str | None = None, *, to: str | None = None) -> Handoff:
        """Summarize a session so that another agent can carry on with its work.

        The default is the calling session, or else the project's latest. With `to`, the result
        also has the command that starts that agent.
        """
        ctx = RequestContext(self._request)
        agent = resolve_agent_name(to) if to else ""
        with open_history_as_owner(self._request) as history:
            row = history.resolve_ref(ref)[0] if ref else _find_default_session_row(ctx, history)
            session = history.load_sessions([row])[row]
            return build_handoff(self._request, history, row, session, agent)

    def stats(
        self,
        *,
        agent: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Stats:
        """Count sessions and prompts by day, agent and project, and list recurring errors.

        It covers every project, unless `Backstory.open` was given one.
        """
        ctx = RequestContext(self._request)
        start, end = to_millisecond_range(since, until)
        with open_history_as_owner(self._request) as history:
            warn_if_not_indexed(self._request, history)
            rows = _list_session_rows(ctx, history, agent, since=start, until=end)
            calendar, get_lessons = Calendar(ctx.settings), partial(_find_project_lessons, ctx)
            return compute_stats(history, rows, start or 0, end, calendar, get_lessons=get_lessons)

    def _run_query(
        self, query: Callable[[RequestContext, History, HistoryIndex], T], limit: int, *, empty: T
    ) -> T:
        """Check `limit`, then run `query` on the history's index. No history gives `empty`."""
        check_limit(limit)

        def attempt() -> T:
            with open_history_as_owner(self._request) as history:
                if not history.projects.checkouts:
                    warn_if_not_indexed(self._request, history)
                    return empty
                with open_fresh_history_index(self._request, history) as index:
                    return query(RequestContext(self._request), history, index)

        return retry_with_index_rebuild(self._request, attempt)


def _find_project_lessons(ctx: RequestContext, project: str) -> list[Lesson]:
    """Return the lessons that are in use in a project."""
    return find_lessons(ctx.environment, ctx.settings, [project])


def _find_default_session_row(ctx: RequestContext, history: History) -> int:
    """Return the calling session's row, unless a project was named; else the project's latest."""
    with suppress(NoMatch):
        if ctx.caller.id and not ctx.request.project:
            return history.resolve_ref(ctx.caller.id)[0]
    rows = history.list_session_rows(project=ctx.project)
    if not rows:
        raise NoMatch(f"{ctx.project} has no session. `backstory sessions` lists them all.")
    return rows[0]


def _list_session_rows(
    ctx: RequestContext, history: History, agent: str | None, since: int | None, until: int | None
) -> list[int]:
    """Return the rows of the matching sessions, in every project unless the request names one."""
    return history.list_session_rows(
        agent=history.resolve_agent(agent) if agent else None,
        project=ctx.project if ctx.request.project else None,
        since=since,
        until=until,
    )
