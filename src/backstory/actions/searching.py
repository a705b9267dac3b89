"""One search over history, tasks, captures and facts."""

import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from backstory.actions import archive
from backstory.actions.naming import project_named
from backstory.actions.request import Request, check_limit, period
from backstory.actions.stores_in_use import has_memory
from backstory.agents.registry import AGENTS
from backstory.agents.speaker import OWNER
from backstory.base.errors import BadInput, Busy, StoreError
from backstory.base.settings import load_settings
from backstory.search import models, postings
from backstory.search.hit import ROLES, Hit

if TYPE_CHECKING:
    from backstory.actions.knowledge_search import Known
    from backstory.history.sessions import History
    from backstory.search.knowledge import Knowledge
    from backstory.search.meaning import Meaning

T = TypeVar("T")
KINDS = ("session", "digest", "task", "capture", "fact")
_REBUILDS_AT_MOST = 3


class Question(NamedTuple):
    text: str
    kind: str | None
    project: str | None
    scope: postings.Scope
    limit: int
    now: datetime


def _wants_digest(request: Request, question: Question) -> bool:
    return question.kind == "digest" or (request.environment.cache / "digest-says-more").exists()


def scope_of(
    request: Request,
    agent: str | None,
    role: str | None,
    since: datetime | None,
    until: datetime | None,
) -> postings.Scope:
    _check_choice("role", role, tuple(ROLES))
    if agent and agent not in AGENTS:
        with archive.opened(request) as history:
            agent = history.agent_named(agent)
    start, end = period(since, until)
    return postings.Scope(
        agent=agent or None, kinds=ROLES[role] if role else None, since=start, until=end
    )


def _check_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise BadInput(f"Unknown {name} {value!r}. Choose from {', '.join(choices)}.")


def search(request: Request, question: Question) -> list[Hit]:
    _check_choice("kind", question.kind, KINDS)
    check_limit(question.limit)
    with archive.naming_failures(request.environment):
        return _hits(request, question)


def _hits(request: Request, question: Question) -> list[Hit]:
    load_settings(request.environment.config_file)  # A fault in these must stop the search.
    is_owner, kept = request.speaker == OWNER, None
    wants_sessions = is_owner and question.kind in (None, "session")
    try:
        if not is_owner or has_memory(request) or _wants_digest(request, question):
            from backstory.actions.knowledge_search import search_knowledge

            kept = search_knowledge(request, question, partial(_refresh_digest, request))
    except (BadInput, StoreError) as error:
        if not wants_sessions:
            raise
        request.notify(f"Tasks, captures and facts were not searched: {error}")

    def attempt() -> list[Hit]:
        sessions = []
        if wants_sessions or not kept:
            with archive.opened(request) as history:
                sessions = _sessions(request, question, history, kept)
                if kept and question.kind is None:
                    archive.remark_if_unread(request, history)
        hits = (kept.hits.among(sessions) if kept and kept.hits else sessions)[: question.limit]
        if not (kept and is_owner):
            return hits
        from backstory.actions.annotating import marked

        return marked(request, hits, is_refreshed=kept.hits is not None)

    return rebuilding_postings(request, attempt)


def _refresh_digest(request: Request, index: "Knowledge") -> None:
    from backstory.actions.digests import face, rounds

    with face.opened_homes(request) as (homes, _):
        rounds.refresh(homes, index)


def _sessions(
    request: Request, question: Question, history: "History", kept: "Known | None"
) -> list[Hit]:
    from backstory.search.session_hits import Search

    known = history.projects
    project = (
        kept.project
        if kept
        else question.project and project_named(request, history, question.project)
    )
    places = known.places_of(project) if project else None
    if question.kind not in (None, "session") or not known.places or places == []:
        return []
    here = kept.current if kept else known.at(str(request.cwd)) if request.cwd else None
    with current_postings(request, history) as index:
        meaning = partial(_meaning, request, history)
        found = Search(
            index, history, question.text, now=question.now, project=here, meaning=meaning
        )
        return list(islice(found.hits(question.scope._replace(places=places)), question.limit))


def _meaning(request: Request, history: "History", text: str) -> "Meaning | None":
    settings = load_settings(request.environment.config_file)
    if not models.is_wanted(settings):
        return None
    from backstory.actions.embedding import meaning_of

    return meaning_of(request, history, settings, text)


def rebuilding_postings(request: Request, attempt: Callable[[], T]) -> T:
    """If `attempt` finds the postings missing or damaged, they are made anew and it runs again."""
    for _ in range(_REBUILDS_AT_MOST):  # `forget` can take a new one away again.
        with suppress(postings.PostingsUnusable):
            return attempt()
        _refresh_postings(request, may_wait=True)
    return attempt()


def current_postings(
    request: Request, history: "History"
) -> AbstractContextManager[postings.Postings]:
    cache = request.environment.cache
    if not postings.is_current(history.db, cache):
        # Behind is good enough if another writer is at it, or we may not write.
        with suppress(Busy, OSError, sqlite3.OperationalError):
            _refresh_postings(request, may_wait=False)
    return postings.opened(history.db, cache)


def _refresh_postings(request: Request, *, may_wait: bool) -> None:
    from backstory.actions import rebuilding, writer
    from backstory.actions.indexing import serve_requests

    with writer.writing(request.environment, wait=archive.WRITE_WAIT_SECONDS * may_wait) as db:
        rebuilding.refresh_postings(db, request.environment)
    serve_requests(request.environment)
