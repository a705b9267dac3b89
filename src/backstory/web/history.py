"""The views of the history: search, the session reader, the digest and what the hooks injected."""

from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from starlette.responses import Response

from backstory.agents.message import SPEECH_ROLES
from backstory.api.browse import paginate
from backstory.api.search import SEARCH_KINDS
from backstory.core.errors import BackstoryError, NotFound
from backstory.core.time import aware_or_now, parse_time
from backstory.history.access import ShownConversation, ShownMessage
from backstory.search.model import ROLE_FILTERS
from backstory.web.page import PageRequest

_HITS_PER_PAGE = 20
_SESSIONS_PER_PAGE = 30
_MESSAGES_PER_PAGE = 150
_DIGEST_ENTRIES_PER_PAGE = 30
_INJECTIONS_PER_PAGE = 15
_MAX_HIT_PAGES = 5  # Each page costs more than the last, since the earlier hits are found again.
_MAX_LOG_ROWS = 15  # For the list of prompts that got nothing, and for the list of failures.


class _NumberedMessage(NamedTuple):
    """A message, and its position in the session."""

    position: int
    message: ShownMessage


def show_search(request: PageRequest) -> Response:
    """Show a page of search hits, or the latest sessions if there is no query.

    An error is shown on this page, so that the form keeps what was typed.
    """
    memory = request.open_backstory()
    names = memory.browse.names()
    project = request.param("project")
    agent = request.param("agent")
    page_number = request.int_param("page")
    hits = sessions = None
    try:
        since = _parse_time_param(request, "since")
        until = _parse_time_param(request, "until")
        if query := request.param("q"):
            page_number = max(1, min(page_number, _MAX_HIT_PAGES))
            limit = page_number * _HITS_PER_PAGE
            if page_number < _MAX_HIT_PAGES:
                limit += 1  # An extra hit shows that there is a next page.
            best_hits = memory.search(
                query,
                limit=limit,
                kind=request.param("kind") or None,
                role=request.param("role") or None,
                project=project or None,
                agent=agent or None,
                since=since,
                until=until,
            )
            hits = paginate(best_hits, page_number, _HITS_PER_PAGE)
        else:
            sessions = request.open_backstory(project).browse.sessions(
                page_number, _SESSIONS_PER_PAGE, agent=agent, since=since, until=until
            )
    except BackstoryError as error:
        request.record_error(error)
    at_limit = bool(hits and hits.start + len(hits.items) == _HITS_PER_PAGE * _MAX_HIT_PAGES)
    return request.render(
        "search",
        names=names,
        hits=hits,
        at_limit=at_limit,
        sessions=sessions,
        kinds=SEARCH_KINDS,
        roles=ROLE_FILTERS,
    )


def show_session(request: PageRequest) -> Response:
    """Show a page of a session's messages by turn. A `turn` parameter picks the page with it."""
    conversation = _load_conversation(request)
    messages = conversation.messages
    page_number = request.int_param("page")
    if turn := request.int_param("turn", default=0):
        start = next((at for at, message in enumerate(messages) if message.turn >= turn), 0)
        page_number = start // _MESSAGES_PER_PAGE + 1
    page = paginate(range(len(messages)), page_number, _MESSAGES_PER_PAGE)
    numbered = [_NumberedMessage(position, messages[position]) for position in page.items]
    turns = []
    for number, turn_messages in groupby(numbered, lambda item: item.message.turn):
        blocks = [list(block) for _, block in groupby(turn_messages, _make_block_key)]
        turns.append((number, blocks))
    return request.render(
        "session", conversation=conversation, page=page, turns=turns, speech_roles=SPEECH_ROLES
    )


def show_message(request: PageRequest) -> Response:
    """Show one message of a session, with nothing cut."""
    conversation = _load_conversation(request)
    position = request.int_param("at", default=0)
    if position >= len(conversation.messages):
        raise NotFound("That session has no such message.")
    message = conversation.messages[position]
    return request.render("message", session=conversation.session, message=message)


def show_digest(request: PageRequest) -> Response:
    """Show a page of digest entries by day, under a chart of the prompts on each day."""
    browse = request.open_backstory(request.param("project")).browse
    until = request.param("until")
    digest = browse.digest(request.int_param("page"), _DIGEST_ENTRIES_PER_PAGE, until=until)
    by_day = groupby(digest.entries.items, lambda entry: entry.day)
    days = [(day, list(entries)) for day, entries in by_day]
    names = browse.names()
    activity = browse.activity(day=until)
    return request.render("digest", names=names, digest=digest, days=days, activity=activity)


def show_injections(request: PageRequest) -> Response:
    """Show what the hooks added to prompts, the prompts that got nothing, and any failures."""
    page_number = max(1, request.int_param("page"))
    limit = page_number * _INJECTIONS_PER_PAGE + 1  # An extra one shows that there is a next page.
    report = request.open_backstory().why(session=request.param("session"), limit=limit)
    return request.render(
        "why",
        page=paginate(report.injections, page_number, _INJECTIONS_PER_PAGE),
        silences=report.silences[:_MAX_LOG_ROWS],
        failures=report.failures[:_MAX_LOG_ROWS],
    )


def _parse_time_param(request: PageRequest, name: str) -> datetime | None:
    """Parse the `since` or `until` parameter, if given. A day in `until` means its end."""
    text = request.param(name)
    return parse_time(text, aware_or_now(None), end_of_day=name == "until") if text else None


def _load_conversation(request: PageRequest) -> ShownConversation:
    """Load the session that the `ref` parameter names, or raise `NotFound`."""
    ref = request.param("ref")
    item = request.open_backstory().show(ref, lazy=True)
    if not isinstance(item, ShownConversation):
        raise NotFound(f"{ref!r} is not a session.")
    return item


def _make_block_key(item: _NumberedMessage) -> tuple[str, int | None]:
    """Return the key by which consecutive messages are grouped into a block on the page.

    Tool calls in a row share a block, and so does all that a subagent did. Speech stands alone.
    """
    position, message = item
    stands_alone = message.role in SPEECH_ROLES and not message.subagent
    return message.subagent, position if stands_alone else None
