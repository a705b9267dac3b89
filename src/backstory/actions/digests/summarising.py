"""Let the model write the entries that wait for it. No lock of the stores is held meanwhile."""

import time
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from backstory.actions import archive, writer
from backstory.actions.digests import rounds
from backstory.actions.digests.homes import Homes
from backstory.actions.digests.keeping import Keeper
from backstory.actions.indexing import serve_requests
from backstory.actions.request import Request
from backstory.actions.standpoint import Standpoint
from backstory.base import switch
from backstory.base.errors import Busy, ModelError
from backstory.base.locks import locked
from backstory.base.times import to_milliseconds
from backstory.digest import positions, summaries
from backstory.digest.entry import SUMMARY, Entry, Key, days_before
from backstory.digest.layers import Layers
from backstory.digest.positions import Positions
from backstory.history.database import get_meta
from backstory.history.sessions import History, Outline
from backstory.llm.engines import engine_of
from backstory.llm.model import Model

_GIVEN_UP_AFTER = timedelta(days=7)
_OVERTIME = 60  # Seconds, of the job's grace. Otherwise the longest timeout would never fit.


class _Material(NamedTuple):
    text: str
    """Empty if the session or its entry is gone."""
    until: int
    generation: str


def waiting(at: Standpoint) -> list[Key]:
    if not (engine_of(at.settings) and at.settings.features_summaries):
        return []
    with positions.opened(at.environment.state, as_copy=True) as table:
        return table.wanted_summaries(to_milliseconds(at.now - _GIVEN_UP_AFTER))


def summarise(request: Request, deadline: float | None = None) -> list[tuple[str, Entry]]:
    """`deadline` marks the background job, which leaves the work to another that is at it.

    That one looks again after it has let go, so nothing is left behind. A failure is a remark.
    """
    written: list[tuple[str, Entry]] = []
    lock = request.environment.state / "summaries.lock"
    try:
        while _next(request, deadline):
            with locked(lock, wait=0 if deadline else archive.WRITE_WAIT_SECONDS):
                while key := _next(request, deadline):
                    entries, failure = write_summary(request, key)
                    serve_requests(request.environment, deadline)
                    if failure:
                        raise failure
                    written += entries
    except Busy:
        pass
    except ModelError as error:
        request.notify(f"{error} The entry stays as it was drawn from the record.")
    return written


def _next(request: Request, deadline: float | None) -> Key | None:
    at = Standpoint(request)
    is_late = deadline and time.monotonic() + at.settings.summarizer_timeout > deadline + _OVERTIME
    if is_late or (deadline and not switch.is_on(at.environment)):
        return None
    return next(iter(waiting(at)), None)


def write_summary(request: Request, key: Key) -> tuple[list[tuple[str, Entry]], ModelError | None]:
    """Have the model summarize one entry. Return what was saved, and the model's failure if any."""
    material, summary, failure = _material(Standpoint(request), key), "", None
    try:
        if material.text:
            accept = partial(summaries.accepted, material.text)
            model = Model(request.environment, request.clock)
            summary = model.ask("digest", summaries.INSTRUCTIONS, material.text, accept)
    except ModelError as error:
        failure = error
    with (
        writer.writing(request.environment, wait=archive.WRITE_WAIT_SECONDS) as db,
        positions.opened(request.environment.state) as table,
    ):
        at, written = Standpoint(request), []
        history = History(db, at.environment, at.settings)
        session, position = _outline(history, key), table.all().get(key[1])
        if failure:
            table.note_failure(key, to_milliseconds(at.now))
        elif not (summary and session and position):
            table.note_summary(key, table.summarised_through(key), is_whole=True)
        elif get_meta(db, "generation") == material.generation:  # Nothing has been forgotten.
            homes = Homes(at, history)
            keeper = Keeper(homes, homes.of(session.project), history, table)
            start = keeper.home.calendar.moment(key[0])
            day = keeper.days(session, start, position.until).get(key[0])
            if day and keeper.layers.find(key):
                keeper.put(entry := day.entry(summary, material.until))
                keeper.layers.save()
                keeper.roll()
                written.append((session.project, entry))
            is_whole = not day or max(day.times) <= material.until
            table.note_summary(key, material.until, is_whole=is_whole)
            rounds.write_through(homes)
        table.commit()
    return written, failure


def _outline(history: History, key: Key) -> Outline | None:
    return next((one for one in history.outlines()[0] if one.ref == key[1]), None)


def _material(at: Standpoint, key: Key) -> _Material:
    with (
        archive.reading(at.environment, at.settings) as history,
        positions.opened(at.environment.state, as_copy=True) as table,
    ):
        generation = get_meta(history.db, "generation")
        session, position = _outline(history, key), table.all().get(key[1])
        if not (session and position):
            return _Material("", 0, generation)
        text = extract(Homes(at, history), history, table, session, key[0], position.until)
        return _Material(text, position.until, generation)


def extract(
    homes: Homes, history: History, table: Positions, session: Outline, day: str, until: int | None
) -> str:
    """What the model is sent: the summary so far, and what the day has had since."""
    home = homes.of(session.project)
    entry = Layers(home.folder, table).find((day, session.ref))
    if not (home.settings.features_digest and home.settings.features_summaries) or not (
        entry or until is None
    ):
        return ""
    so_far = entry.field(SUMMARY) if entry else ""
    through = table.summarised_through((day, session.ref)) if so_far else 0
    start, end = (home.calendar.moment(one) for one in (day, days_before(day, -1)))
    start = max(start, table.untold_since(session.ref))
    record = history.entries_of(session.row, max(start, through + 1), min(end - 1, until or end))
    return summaries.extract(record, so_far)
