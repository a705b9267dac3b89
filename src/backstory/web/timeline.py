"""What happened when: the digest, and what the hooks injected."""

from itertools import groupby

from starlette.responses import Response

from backstory.actions.paging import paginate
from backstory.web.visit import PageRequest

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
