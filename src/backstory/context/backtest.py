"""Replay past prompts, each against only the history before it, to see what recall would say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice

from backstory.agents.message import Message
from backstory.context.backtest_mistakes import MistakeBacktest
from backstory.context.recall import build_recall_filter, format_recalled_turn
from backstory.context.sources import MAX_RECALL_BYTES
from backstory.core.settings import Settings
from backstory.core.text import shorten_line, wrap_in_frame
from backstory.core.time import from_milliseconds
from backstory.history.reader import History, Session
from backstory.search.gate import RecallCandidate, RecallGate, extract_topic
from backstory.search.history_index import HistoryIndex

_THRESHOLDS = (0.8, 1.0, 1.2, 1.5)
_CHARS_PER_TOKEN = 4


@dataclass(frozen=True)
class BacktestExample:
    """A past prompt, with the lead that it would have got."""

    ref: str
    """The session in which the prompt was typed."""
    time: datetime
    prompt: str
    score: float
    recall: str


@dataclass(frozen=True)
class ThresholdResult:
    """How many prompts would have got a lead at one threshold, and at what cost."""

    threshold: float
    spoke: int
    tokens: int
    """In all, at four characters each."""


@dataclass(frozen=True)
class Backtest:
    """The result of a replay at the configured threshold, and at some others."""

    prompts: int
    sessions: int
    threshold: float
    spoke: int
    tokens: int
    examples: list[BacktestExample]
    """Every time that it would have spoken, the latest first."""
    thresholds: list[ThresholdResult]
    mistakes: MistakeBacktest = field(default_factory=MistakeBacktest)


def run_backtest(
    index: HistoryIndex,
    history: History,
    settings: Settings,
    rows: Sequence[int],
    span: tuple[int, int | None],
    limit: int,
) -> Backtest:
    """Replay up to `limit` prompts that were typed in the sessions `rows` within a span of time."""
    configured = settings.recall_threshold
    thresholds = sorted({*_THRESHOLDS, configured})
    examples: dict[float, list[BacktestExample]] = {threshold: [] for threshold in thresholds}
    offered: set[tuple[float, str, int, int]] = set()
    prompts = list(islice(_read_latest_prompts(history, rows, *span), limit))
    for session, prompt in sorted(prompts, key=lambda pair: pair[1].time):
        if not (topic := extract_topic(prompt.text)):
            continue
        cwd = prompt.cwd or session.cwd
        fork_chain = history.load_fork_chain(session.agent, session.id)
        get_checkout_ids = partial(history.projects.checkout_ids_for_folder, cwd)
        scope = build_recall_filter(history, settings, fork_chain, get_checkout_ids())
        scope = scope._replace(until=prompt.time)
        gate = RecallGate(index.as_of(prompt.time), history, topic, scope, prompt.time)
        for threshold in thresholds:
            choice = gate.choose_turn(threshold, get_checkout_ids)
            if isinstance(choice, str):
                continue
            best = choice.candidate
            key = (threshold, session.ref, best.block.session, best.block.turn)
            if key not in offered:
                offered.add(key)
                examples[threshold].append(_build_example(history, session, prompt, best))
    return Backtest(
        prompts=len(prompts),
        sessions=len({session.ref for session, _ in prompts}),
        threshold=configured,
        spoke=len(examples[configured]),
        tokens=_count_tokens(examples[configured]),
        examples=examples[configured][::-1],
        thresholds=[
            ThresholdResult(threshold, len(leads), _count_tokens(leads))
            for threshold, leads in examples.items()
        ],
    )


def _read_latest_prompts(
    history: History, rows: Sequence[int], since: int, until: int | None
) -> Iterator[tuple[Session, Message]]:
    """Yield each session's prompts between two times, its latest first."""
    for row in rows:
        session = history.load_sessions([row])[row]
        messages = history.read_messages(row, since, until)
        typed = [message for message in messages if message.role == "user" and message.opens_turn]
        for prompt in reversed(typed):
            yield session, prompt


def _build_example(
    history: History, session: Session, prompt: Message, match: RecallCandidate
) -> BacktestExample:
    """Return a prompt with the lead that its match would have made at the time."""
    past_session = history.load_sessions([match.block.session])[match.block.session]
    room = MAX_RECALL_BYTES - len(wrap_in_frame(""))
    lead = format_recalled_turn(history, past_session, match, room, until=prompt.time)
    return BacktestExample(
        ref=session.ref,
        time=from_milliseconds(prompt.time),
        prompt=shorten_line(prompt.text, 300),
        score=round(match.score, 2),
        recall=wrap_in_frame(lead),
    )


def _count_tokens(examples: list[BacktestExample]) -> int:
    """Estimate the tokens in the examples' recalled text, from its length."""
    return sum(len(example.recall) for example in examples) // _CHARS_PER_TOKEN
