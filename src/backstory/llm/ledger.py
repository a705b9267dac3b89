"""The ledger of calls to a model, which enforces the daily limit and the pause after a failure.

Each call is recorded before it starts. The ledger never holds the text of a request or a reply.
"""

import json
import os
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import ModelError
from backstory.core.files import remove_temp_files, write_atomically
from backstory.core.time import to_local
from backstory.llm.reply import ModelReply
from backstory.store.locks import file_lock
from backstory.store.log import read_records

RUNNING, ANSWERED, FAILED = "running", "answered", "failed"
LEDGER_FILE = "model-calls.jsonl"
_FIRST_PAUSE = timedelta(minutes=1)
_MAX_PAUSE = timedelta(hours=6)
_GRACE = timedelta(seconds=10)  # Slack for a call that overruns, and for clocks that differ.
_RETENTION = timedelta(days=90)
_LOCK_TIMEOUT_SECONDS = 10


class LedgerCall(NamedTuple):
    """One call to a model, as a line of the ledger records it."""

    id: str
    time: datetime
    purpose: str
    engine: str
    setup: str
    """A hash of the model's settings. Failures under other settings cause no pause."""
    seconds: float
    """The timeout while the call runs, and afterwards how long it took."""
    outcome: str = RUNNING
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0


class ModelUsage(NamedTuple):
    """The totals of several calls. The cost is in US dollars."""

    calls: int
    failed: int
    input_tokens: int
    output_tokens: int
    cost: float


def total_usage(calls: list[LedgerCall]) -> ModelUsage:
    """Count the calls and their failures, and add up their tokens and cost."""
    return ModelUsage(
        calls=len(calls),
        failed=sum(call.outcome == FAILED for call in calls),
        input_tokens=sum(call.input_tokens for call in calls),
        output_tokens=sum(call.output_tokens for call in calls),
        cost=round(sum(call.cost for call in calls), 6),
    )


class CallLedger:
    """Reads and writes `state/model-calls.jsonl`."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / LEDGER_FILE
        self._lock_path = state_dir / "model-calls.lock"

    def read_calls(self) -> list[LedgerCall]:
        """Return the recorded calls in the file's order, skipping damaged lines."""
        calls = []
        for fields in read_records(self._path):
            with suppress(TypeError):
                calls.append(LedgerCall(**fields))
        return calls

    def usage_on(self, day: datetime) -> ModelUsage:
        """Return the totals of the calls made on this local day."""
        return total_usage(_filter_by_day(self.read_calls(), day))

    def start_call(
        self,
        now: datetime,
        purpose: str,
        engine: str,
        settings_hash: str,
        *,
        timeout: float,
        daily_limit: int,
        ignore_backoff: bool,
    ) -> LedgerCall:
        """Record a new call as running and return it, or raise `ModelError` if it may not start.

        It is refused past the daily limit, in the pause after a failure, and while another call
        runs, so that a model's program which runs Backstory cannot start a second call.
        """
        with file_lock(self._lock_path, timeout=_LOCK_TIMEOUT_SECONDS):
            calls = [call for call in self.read_calls() if call.time > now - _RETENTION]
            if len(_filter_by_day(calls, now)) >= daily_limit:
                raise ModelError(
                    f"Today's {daily_limit} calls to the model are spent. "
                    "summarizer.daily_calls sets that."
                )
            if any(_is_running(call, now) for call in calls):
                raise ModelError("Another call to the model is under way. Try again when it ends.")
            until = _find_pause_end([call for call in calls if call.setup == settings_hash], now)
            if until > now and not ignore_backoff:
                raise ModelError(
                    "The model failed last time, and is not called until "
                    f"{to_local(until):%H:%M:%S}."
                )
            call_id = os.urandom(4).hex()
            call = LedgerCall(call_id, now, purpose, engine, setup=settings_hash, seconds=timeout)
            self._save([*calls, call])
        return call

    def finish_call(self, call: LedgerCall, outcome: str, reply: ModelReply, now: datetime) -> None:
        """Record a running call's outcome, duration, tokens and cost."""
        finished = call._replace(
            seconds=round(max(0, (now - call.time).total_seconds()), 1),
            outcome=outcome,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cost=reply.cost,
        )
        with file_lock(self._lock_path, timeout=_LOCK_TIMEOUT_SECONDS):
            self._save([finished if old.id == call.id else old for old in self.read_calls()])

    def import_calls(self, calls: list[LedgerCall]) -> None:
        """Add calls that another tool or machine made. A call that is already here is unchanged."""
        with file_lock(self._lock_path, timeout=_LOCK_TIMEOUT_SECONDS):
            by_id = {call.id: call for call in (*calls, *self.read_calls())}
            self._save(list(by_id.values()))

    def _save(self, calls: list[LedgerCall]) -> None:
        """Replace the ledger's file with these calls. The caller holds the lock."""
        lines = (json.dumps(call._asdict(), default=datetime.isoformat) + "\n" for call in calls)
        remove_temp_files(self._path)
        write_atomically(self._path, "".join(lines).encode())


def _filter_by_day(calls: list[LedgerCall], day: datetime) -> list[LedgerCall]:
    """Return the calls that started on this local day."""
    return [call for call in calls if to_local(call.time).date() == to_local(day).date()]


def _is_running(call: LedgerCall, now: datetime) -> bool:
    """Return whether a call is unfinished and still within its timeout."""
    allowed = timedelta(seconds=call.seconds) + _GRACE
    return call.outcome == RUNNING and abs(now - call.time) < allowed


def _find_pause_end(calls: list[LedgerCall], now: datetime) -> datetime:
    """Return when the pause after the latest failures ends, or `now` if the last call succeeded.

    The pause doubles with each failure in a row. A call whose caller died counts as a failure.
    """
    calls = [call for call in calls if call.time <= now + _GRACE]
    failures = list(takewhile(lambda call: call.outcome != ANSWERED, reversed(calls)))
    if not failures:
        return now
    ended = calls[-1].time + timedelta(seconds=calls[-1].seconds)
    doublings = min(len(failures) - 1, 10)
    return ended + min(_FIRST_PAUSE * (1 << doublings), _MAX_PAUSE)
