"""What the model has been asked for, day by day."""

from typing import NamedTuple

from backstory.actions.standpoint import RequestContext
from backstory.base.calendar import Calendar
from backstory.llm.ledger import CallLedger, LedgerCall, total_usage


class DayCosts(NamedTuple):
    day: str
    calls: int
    failed: int
    input_tokens: int
    output_tokens: int
    cost: float
    """In US dollars, as far as the engine says."""


def get_daily_costs(at: RequestContext) -> list[DayCosts]:
    """The latest first."""
    calendar, by_day = Calendar(at.settings), dict[str, list[LedgerCall]]()
    for call in CallLedger(at.environment.state_dir).read_calls():
        by_day.setdefault(calendar.format_day(call.time), []).append(call)
    return [DayCosts(day, *total_usage(by_day[day])) for day in sorted(by_day, reverse=True)]
