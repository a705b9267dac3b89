"""Search, and the session reader."""

from datetime import datetime
from itertools import groupby

from starlette.responses import Response

from backstory.agents.message import SPEECH_ROLES
from backstory.api.browse import paginate
from backstory.api.search import SEARCH_KINDS
from backstory.core.errors import BackstoryError, NotFound
from backstory.core.time import aware_or_now, parse_time
from backstory.history.access import ShownConversation, ShownMessage
from backstory.search.model import ROLE_FILTERS
from backstory.web.page import PageRequest

_HITS, _SESSIONS, _MESSAGES = 20, 30, 150
# Each further page of hits costs as much again, since those before it are found anew.
_PAGES_OF_HITS = 5


def show_search(visit: PageRequest) -> Response:
    """With no words, the latest sessions. The form stays as it was typed, whatever goes wrong."""
    memory, hits, sessions = visit.open_backstory(), None, None
    names, project, agent = memory.browse.names(), visit.asked("project"), visit.asked("agent")
    try:
        since, until = _time(visit, "since"), _time(visit, "until")
        if query := visit.asked("q"):
            number = max(1, min(visit.query_int(), _PAGES_OF_HITS))
            found = memory.search(
                query,
                limit=number * _HITS + (number < _PAGES_OF_HITS),
                kind=visit.asked("kind") or None,
                role=visit.asked("role") or None,
                project=project or None,
                agent=agent or None,
                since=since,
                until=until,
            )
            hits = paginate(found, number, _HITS)
        else:
            sessions = visit.open_backstory(project).browse.sessions(
                visit.query_int(), _SESSIONS, agent=agent, since=since, until=until
            )
    except BackstoryError as error:
        visit.record_error(error)
    is_cut = bool(hits and len(hits.items) + hits.start == _HITS * _PAGES_OF_HITS)
    return visit.render(
        "search",
        names=names,
        hits=hits,
        is_cut=is_cut,
        sessions=sessions,
        kinds=SEARCH_KINDS,
        roles=ROLE_FILTERS,
    )


def _time(visit: PageRequest, name: str) -> datetime | None:
    text = visit.asked(name)
    return parse_time(text, aware_or_now(None), end_of_day=name == "until") if text else None


def show_session(visit: PageRequest) -> Response:
    conversation, number = _conversation(visit), visit.query_int()
    messages = list(enumerate(conversation.messages))
    if turn := visit.query_int("turn", 0):
        number = next((at for at, one in messages if one.turn >= turn), 0) // _MESSAGES + 1
    page = paginate(messages, number, _MESSAGES)
    turns = [
        (turn, [list(run) for _, run in groupby(within, _run_of)])
        for turn, within in groupby(page.items, lambda one: one[1].turn)
    ]
    return visit.render(
        "session", conversation=conversation, page=page, turns=turns, speech=SPEECH_ROLES
    )


def _run_of(numbered: tuple[int, ShownMessage]) -> tuple[str, int | None]:
    """Calls that follow each other stand together, and so does all that a subagent did."""
    at, one = numbered
    return one.subagent, at if one.role in SPEECH_ROLES and not one.subagent else None


def show_message(visit: PageRequest) -> Response:
    """One message with nothing cut."""
    conversation, at = _conversation(visit), visit.query_int("at", 0)
    if at >= len(conversation.messages):
        raise NotFound("That session has no such message.")
    return visit.render("message", session=conversation.session, one=conversation.messages[at])


def _conversation(visit: PageRequest) -> ShownConversation:
    found = visit.open_backstory().show(visit.asked("ref"))
    if not isinstance(found, ShownConversation):
        raise NotFound(f"{visit.asked('ref')!r} is not a session.")
    return found


# What happened when: the digest, and what the hooks injected.


_ENTRIES, _INJECTIONS, _ASIDES = 30, 15, 15


def show_digest(visit: PageRequest) -> Response:
    browse, until = visit.open_backstory(visit.asked("project")).browse, visit.asked("until")
    found = browse.digest(visit.query_int(), _ENTRIES, until=until)
    days = [(day, list(held)) for day, held in groupby(found.entries.items, lambda one: one.day)]
    return visit.render(
        "digest",
        names=browse.names(),
        found=found,
        days=days,
        activity=browse.activity(day=until),
    )


def show_injections(visit: PageRequest) -> Response:
    number = max(1, visit.query_int())
    found = visit.open_backstory().why(
        session=visit.asked("session"), limit=number * _INJECTIONS + 1
    )
    return visit.render(
        "why",
        page=paginate(found.injections, number, _INJECTIONS),
        silences=found.silences[:_ASIDES],
        failures=found.failures[:_ASIDES],
    )
