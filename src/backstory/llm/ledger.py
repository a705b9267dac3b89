"""Every call to a model, booked before it starts. It holds numbers, and never text."""

import json
import os
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import ModelError
from backstory.core.files import remove_temp_files, write_atomically
from backstory.llm.reply import ModelReply
from backstory.store.locks import file_lock
from backstory.store.log import read_records

RUNNING, ANSWERED, FAILED = "running", "answered", "failed"
LEDGER_FILE = "model-calls.jsonl"
_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(minutes=1), timedelta(hours=6)
_GRACE = timedelta(seconds=10)
_KEPT = timedelta(days=90)
_WAIT_SECONDS = 10


class LedgerCall(NamedTuple):
    id: str
    time: datetime
    purpose: str
    engine: str
    setup: str
    """A digest of the settings. New ones are tried at once, whatever became of the old."""
    seconds: float
    """How long it may take."""
    outcome: str = RUNNING
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0


class ModelUsage(NamedTuple):
    calls: int
    failed: int
    input_tokens: int
    output_tokens: int
    cost: float


def total_usage(calls: list[LedgerCall]) -> ModelUsage:
    return ModelUsage(
        len(calls),
        sum(one.outcome == FAILED for one in calls),
        sum(one.input_tokens for one in calls),
        sum(one.output_tokens for one in calls),
        round(sum(one.cost for one in calls), 6),
    )


class CallLedger:
    def __init__(self, state: Path) -> None:
        self._path = state / LEDGER_FILE
        self._lock = state / "model-calls.lock"

    def read_calls(self) -> list[LedgerCall]:
        calls = []
        for fields in read_records(self._path):
            with suppress(TypeError):
                calls.append(LedgerCall(**fields))
        return calls

    def usage_on(self, day: datetime) -> ModelUsage:
        return total_usage(_on(day, self.read_calls()))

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
        """One call runs at a time, so a child that reaches us again cannot start another."""
        with file_lock(self._lock, timeout=_WAIT_SECONDS):
            calls = [one for one in self.read_calls() if one.time > now - _KEPT]
            if len(_on(now, calls)) >= daily_limit:
                raise ModelError(
                    f"Today's {daily_limit} calls to the model are spent. summarizer.daily_calls sets that."
                )
            if any(_is_running(one, now) for one in calls):
                raise ModelError("Another call to the model is under way. Try again when it ends.")
            until = _paused_until([one for one in calls if one.setup == settings_hash], now)
            if until > now and not ignore_backoff:
                raise ModelError(
                    "The model failed last time, and is not called until "
                    f"{until.astimezone():%H:%M:%S}."
                )
            call = LedgerCall(os.urandom(4).hex(), now, purpose, engine, settings_hash, timeout)
            self._save([*calls, call])
        return call

    def finish_call(self, call: LedgerCall, outcome: str, reply: ModelReply, now: datetime) -> None:
        done = call._replace(
            seconds=round(max(0, (now - call.time).total_seconds()), 1),
            outcome=outcome,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cost=reply.cost,
        )
        with file_lock(self._lock, timeout=_WAIT_SECONDS):
            self._save([done if one.id == call.id else one for one in self.read_calls()])

    def import_calls(self, calls: list[LedgerCall]) -> None:
        """Those that another tool or another machine made."""
        with file_lock(self._lock, timeout=_WAIT_SECONDS):
            self._save(list({one.id: one for one in (*calls, *self.read_calls())}.values()))

    def _save(self, calls: list[LedgerCall]) -> None:
        lines = (json.dumps(one._asdict(), default=datetime.isoformat) + "\n" for one in calls)
        remove_temp_files(self._path)
        write_atomically(self._path, "".join(lines).encode())


def _on(day: datetime, calls: list[LedgerCall]) -> list[LedgerCall]:
    return [one for one in calls if one.time.astimezone().date() == day.astimezone().date()]


def _is_running(call: LedgerCall, now: datetime) -> bool:
    allowed = timedelta(seconds=call.seconds) + _GRACE
    return call.outcome == RUNNING and abs(now - call.time) < allowed


def _paused_until(calls: list[LedgerCall], now: datetime) -> datetime:
    """The pause doubles with each failure in a row. A call whose caller died has failed."""
    calls = [one for one in calls if one.time <= now + _GRACE]
    failures = next(
        (n for n, one in enumerate(reversed(calls)) if one.outcome == ANSWERED), len(calls)
    )
    if not failures:
        return now
    ended = calls[-1].time + timedelta(seconds=calls[-1].seconds)
    return ended + min(_FIRST_PAUSE * (1 << min(failures - 1, 10)), _LONGEST_PAUSE)
