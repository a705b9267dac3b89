"""Let the model write the entries that wait for it. No lock of the stores is held meanwhile."""

import time
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from backstory.actions import archive, writer
from backstory.actions.digests import rounds
from backstory.actions.digests.homes import DigestLocator
from backstory.actions.digests.keeping import DigestUpdater
from backstory.actions.indexing import run_pending_catch_ups
from backstory.actions.request import Request
from backstory.actions.standpoint import RequestContext
from backstory.base import switch
from backstory.base.errors import LockBusy, ModelError
from backstory.base.locks import file_lock
from backstory.base.times import to_milliseconds
from backstory.digest import positions, summaries
from backstory.digest.entry import SUMMARY, DigestEntry, DigestKey, subtract_days
from backstory.digest.layers import DigestEditor
from backstory.digest.positions import DigestPositions
from backstory.history.database import get_meta
from backstory.history.sessions import History, SessionOutline
from backstory.llm.engines import configured_engine
from backstory.llm.model import ModelClient

_GIVEN_UP_AFTER = timedelta(days=7)
_OVERTIME = 60  # Seconds, of the job's grace. Otherwise the longest timeout would never fit.


class _Material(NamedTuple):
    text: str
    """Empty if the session or its entry is gone."""
    until: int
    generation: str


def list_pending_summaries(at: RequestContext) -> list[DigestKey]:
    if not (configured_engine(at.settings) and at.settings.features_summaries):
        return []
    with positions.open_digest_positions(at.environment.state_dir, as_copy=True) as table:
        return table.list_pending_summaries(to_milliseconds(at.now - _GIVEN_UP_AFTER))


def summarize_pending(
    request: Request, deadline: float | None = None
) -> list[tuple[str, DigestEntry]]:
    """`deadline` marks the background job, which leaves the work to another that is at it.

    That one looks again after it has let go, so nothing is left behind. A failure is a remark.
    """
    written: list[tuple[str, DigestEntry]] = []
    lock = request.environment.state_dir / "summaries.lock"
    try:
        while _next(request, deadline):
            with file_lock(lock, timeout=0 if deadline else archive.HISTORY_WRITE_TIMEOUT):
                while key := _next(request, deadline):
                    entries, failure = write_summary(request, key)
                    run_pending_catch_ups(request.environment, deadline)
                    if failure:
                        raise failure
                    written += entries
    except LockBusy:
        pass
    except ModelError as error:
        request.notify(f"{error} The entry stays as it was drawn from the record.")
    return written


def _next(request: Request, deadline: float | None) -> DigestKey | None:
    at = RequestContext(request)
    is_late = deadline and time.monotonic() + at.settings.summarizer_timeout > deadline + _OVERTIME
    if is_late or (deadline and not switch.is_switched_on(at.environment)):
        return None
    return next(iter(list_pending_summaries(at)), None)


def write_summary(
    request: Request, key: DigestKey
) -> tuple[list[tuple[str, DigestEntry]], ModelError | None]:
    """Have the model summarize one entry. Return what was saved, and the model's failure if any."""
    material, summary, failure = _material(RequestContext(request), key), "", None
    try:
        if material.text:
            accept = partial(summaries.validate_summary, material.text)
            model = ModelClient(request.environment, request.clock)
            summary = model.ask("digest", summaries.SUMMARY_INSTRUCTIONS, material.text, accept)
    except ModelError as error:
        failure = error
    with (
        writer.open_history_for_write(
            request.environment, timeout=archive.HISTORY_WRITE_TIMEOUT
        ) as db,
        positions.open_digest_positions(request.environment.state_dir) as table,
    ):
        at, written = RequestContext(request), []
        history = History(db, at.environment, at.settings)
        session, position = _outline(history, key), table.load_all().get(key[1])
        if failure:
            table.record_summary_failure(key, to_milliseconds(at.now))
        elif not (summary and session and position):
            table.record_summary(key, table.summarized_until(key), is_complete=True)
        elif get_meta(db, "generation") == material.generation:  # Nothing has been forgotten.
            homes = DigestLocator(at, history)
            keeper = DigestUpdater(homes, homes.locate(session.project), history, table)
            start = keeper.location.calendar.timestamp_at(key[0])
            day = keeper.extract_days(session, start, position.saved_until).get(key[0])
            if day and keeper.layers.find_entry(key):
                keeper.put_entry(entry := day.build_entry(summary, material.until))
                keeper.layers.save()
                keeper.roll_up()
                written.append((session.project, entry))
            is_whole = not day or max(day.times) <= material.until
            table.record_summary(key, material.until, is_complete=is_whole)
            rounds.try_refresh_digest_index(homes)
        table.commit()
    return written, failure


def _outline(history: History, key: DigestKey) -> SessionOutline | None:
    return next((one for one in history.load_outlines()[0] if one.ref == key[1]), None)


def _material(at: RequestContext, key: DigestKey) -> _Material:
    with (
        archive.open_history(at.environment, at.settings) as history,
        positions.open_digest_positions(at.environment.state_dir, as_copy=True) as table,
    ):
        generation = get_meta(history.db, "generation")
        session, position = _outline(history, key), table.load_all().get(key[1])
        if not (session and position):
            return _Material("", 0, generation)
        text = build_summary_input(
            DigestLocator(at, history), history, table, session, key[0], position.saved_until
        )
        return _Material(text, position.saved_until, generation)


def build_summary_input(
    homes: DigestLocator,
    history: History,
    table: DigestPositions,
    session: SessionOutline,
    day: str,
    until: int | None,
) -> str:
    """What the model is sent: the summary so far, and what the day has had since."""
    home = homes.locate(session.project)
    entry = DigestEditor(home.folder, table).find_entry((day, session.ref))
    if not (home.settings.features_digest and home.settings.features_summaries) or not (
        entry or until is None
    ):
        return ""
    so_far = entry.get_field(SUMMARY) if entry else ""
    through = table.summarized_until((day, session.ref)) if so_far else 0
    start, end = (home.calendar.timestamp_at(one) for one in (day, subtract_days(day, -1)))
    start = max(start, table.time_after_import(session.ref))
    record = history.read_messages(session.row, max(start, through + 1), min(end - 1, until or end))
    return summaries.build_summary_input(record, so_far)
