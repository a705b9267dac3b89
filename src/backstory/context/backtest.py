"""Replay past prompts, each against only the history before it, to see what recall would say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice

from backstory.agents.message import Message
from backstory.context.recall import build_recall_filter, format_recalled_turn
from backstory.context.sources import MAX_RECALL_BYTES
from backstory.core.settings import Settings
from backstory.core.text import shorten_line, wrap_in_frame
from backstory.core.time import from_milliseconds
from backstory.history.reader import History, Session
from backstory.search.gate import RecallGate, extract_topic
from backstory.search.history_index import HistoryIndex

_THRESHOLDS = (0.8, 1.0, 1.2, 1.5)
_CHARACTERS_A_TOKEN = 4


@dataclass(frozen=True)
class BacktestExample:
    ref: str
    """The session in which the prompt was typed."""
    time: datetime
    prompt: str
    score: float
    recall: str


@dataclass(frozen=True)
class ThresholdResult:
    threshold: float
    spoke: int
    tokens: int
    """In all, at four characters each."""


@dataclass(frozen=True)
class Backtest:
    prompts: int
    sessions: int
    threshold: float
    spoke: int
    tokens: int
    examples: list[BacktestExample]
    """Every time that it would have spoken, the latest first."""
    thresholds: list[ThresholdResult]


def run_backtest(
    index: HistoryIndex,
    history: History,
    settings: Settings,
    rows: Sequence[int],
    span: tuple[int, int | None],
    limit: int,
) -> Backtest:
    chosen = settings.recall_threshold
    spoken: dict[float, list[BacktestExample]] = {one: [] for one in sorted({*_THRESHOLDS, chosen})}
    offered: set[tuple[float, str, int, int]] = set()
    prompts = list(islice(_latest_prompts(history, rows, *span), limit))
    for session, prompt in sorted(prompts, key=lambda one: one[1].time):
        if not (topic := extract_topic(prompt.text)):
            continue
        cwd = prompt.cwd or session.cwd
        scope = build_recall_filter(
            history, settings, history.load_fork_chain(session.agent, session.id), cwd
        )
        then = index.as_of(prompt.time)
        gate = RecallGate(then, history, topic, scope._replace(until=prompt.time), prompt.time)
        for threshold, examples in spoken.items():
            outcome = gate.choose_turn(
                threshold, partial(history.projects.checkout_ids_for_folder, cwd)
            )
            if isinstance(outcome, str):
                continue
            best, row = outcome.candidate, outcome.candidate.block.session
            if (key := (threshold, session.ref, row, best.block.turn)) not in offered:
                offered.add(key)
                source, room = (
                    history.load_sessions([row])[row],
                    MAX_RECALL_BYTES - len(wrap_in_frame("")),
                )
                text = wrap_in_frame(
                    format_recalled_turn(history, source, best, room, until=prompt.time)
                )
                said, score = shorten_line(prompt.text, 300), round(best.score, 2)
                examples.append(
                    BacktestExample(session.ref, from_milliseconds(prompt.time), said, score, text)
                )
    outcomes = {
        threshold: ThresholdResult(
            threshold, len(some), sum(len(one.recall) for one in some) // _CHARACTERS_A_TOKEN
        )
        for threshold, some in spoken.items()
    }
    sessions, own = len({one.ref for one, _ in prompts}), outcomes[chosen]
    return Backtest(
        len(prompts),
        sessions,
        chosen,
        own.spoke,
        own.tokens,
        spoken[chosen][::-1],
        list(outcomes.values()),
    )


def _latest_prompts(
    history: History, rows: Sequence[int], since: int, until: int | None
) -> Iterator[tuple[Session, Message]]:
    for row in rows:
        session = history.load_sessions([row])[row]
        typed = [one for one in history.read_messages(row, since, until) if one.role == "user"]
        yield from ((session, one) for one in reversed(typed))
