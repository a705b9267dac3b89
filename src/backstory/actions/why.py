"""`why`: what the hooks have injected lately, what they held back, and what went wrong."""

from dataclasses import dataclass
from datetime import datetime

from backstory.actions.request import Request, check_limit
from backstory.base import log
from backstory.context.injections import Injection, InjectionLog, Silence


@dataclass(frozen=True)
class HookFailure:
    time: datetime
    where: str
    message: str


@dataclass(frozen=True)
class WhyReport:
    """Each list has the latest first."""

    injections: list[Injection]
    silences: list[Silence]
    failures: list[HookFailure]


def build_why_report(request: Request, session: str | None, limit: int) -> WhyReport:
    request.require_owner()
    check_limit(limit)
    start, records = (session or "").rpartition(":")[2], InjectionLog(request.environment)
    return WhyReport(
        [one for one in records.list_injections() if one.session.startswith(start)][:limit],
        [one for one in records.list_silences() if one.session.startswith(start)][:limit],
        [HookFailure(**one) for one in reversed(log.read_errors(request.environment.logs_dir))][
            :limit
        ],
    )
