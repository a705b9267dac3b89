"""Who is asking, from where and when; and the bounds that they may put on an answer."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from backstory.agents.caller import identify_caller
from backstory.agents.speaker import OWNER, resolve_speaker
from backstory.base.environment import Environment
from backstory.base.errors import AccessDenied, BadInput
from backstory.base.times import aware_or_now, to_milliseconds


def _refuse_recovery(request: "Request") -> None:
    raise AccessDenied("An interrupted change must be finished first. Run `backstory index`.")


class Request(NamedTuple):
    environment: Environment
    cwd: Path | None
    clock: Callable[[], datetime]
    fallback_session: Callable[[], str]
    """Names the session when nothing else does."""
    notify: Callable[[str], None]
    """Takes a remark that is not part of the result."""
    project: str | None = None
    session: str | None = None
    principal: str | None = None
    recover: Callable[["Request"], None] = _refuse_recovery
    """Finishes what a killed writer left half done. Only requests that write need one."""

    @property
    def speaker(self) -> str:
        variables = self.environment.variables
        callers = (identify_caller(self.session, variables), identify_caller(None, variables))
        sessions = "+".join({caller.session: None for caller in callers if caller})
        return resolve_speaker(self.environment, self.principal, sessions)

    def require_owner(self) -> None:
        if (speaker := self.speaker) != OWNER:
            raise AccessDenied(
                f"That is the owner's. {speaker} can read the persona, and read and change the "
                f"facts in people/{speaker}."
            )

    def without_warnings(self) -> "Request":
        return self._replace(notify=lambda _: None)

    def for_maintenance(self) -> "Request":
        """For what is done to the whole store, whoever happens to set it off."""
        request = self if self.speaker == OWNER else self.without_warnings()
        return request._replace(principal=OWNER, project=None)


def make_background_request(environment: Environment) -> Request:
    """For work in the background. Each remark is logged, once."""

    def notify(remark: str) -> None:
        from backstory.base import log

        if all(one["message"] != remark for one in log.read_errors(environment.logs_dir)[-20:]):
            log.report_error(environment.logs_dir, "background job", remark)

    return Request(environment, None, lambda: aware_or_now(None), str, notify, principal=OWNER)


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise BadInput("The limit must be at least 1.")


def to_millisecond_range(
    since: datetime | None, until: datetime | None
) -> tuple[int | None, int | None]:
    """In milliseconds, as the history has its times."""
    return to_milliseconds(since) if since else None, to_milliseconds(until) if until else None
