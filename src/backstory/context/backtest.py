"""Replay past prompts, each against only the history before it, to see what recall would say."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from backstory.agents.message import Message
from backstory.context.backtest_mistakes import MistakeBacktest
from backstory.context.conversation import Conversation
from backstory.context.lead_text import format_lead
from backstory.context.leads import Lead, LeadFinder, build_recall_filter
from backstory.context.purpose import read_purpose
from backstory.context.sources import MAX_RECALL_BYTES, Declined
from backstory.core.settings import Settings
from backstory.core.text import shorten_line, wrap_in_frame
from backstory.core.time import from_milliseconds, to_milliseconds
from backstory.history.reader import History, Session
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
    reason: str
    """What the prompt was doing that called for the lead."""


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
    offered: set[tuple[float, str, str, int]] = set()
    prompts = list(islice(_read_latest_prompts(history, rows, *span), limit))
    for session, prompt in sorted(prompts, key=lambda pair: pair[1].time):
        for threshold, lead, text in replay_prompt(
            index, history, settings, session, prompt, thresholds
        ):
            key = (threshold, session.ref, lead.outcome.session.ref, lead.outcome.number)
            if key not in offered:
                offered.add(key)
                examples[threshold].append(_build_example(session, prompt, lead, text))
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


def replay_prompt(
    index: HistoryIndex,
    history: History,
    settings: Settings,
    session: Session,
    prompt: Message,
    thresholds: Sequence[float],
) -> Iterator[tuple[float, Lead, str]]:
    """Yield each threshold at which a past prompt would have got a lead, with that and its text."""
    opens_session = prompt.time <= to_milliseconds(session.started)
    purpose = read_purpose(prompt.text, opens_session=opens_session)
    if not purpose.has_reason:
        return
    cwd = prompt.cwd or session.cwd
    fork_chain = history.load_fork_chain(session.agent, session.id)
    checkout_ids = history.projects.checkout_ids_for_folder(cwd)
    scope = build_recall_filter(history, settings, fork_chain, checkout_ids)
    own_messages = history.read_messages(fork_chain[session.id] or 0, until=prompt.time - 1)
    finder = LeadFinder(
        index.as_of(prompt.time),
        history,
        prompt.text,
        purpose,
        conversation=Conversation(prompt.text, own_messages, briefs=[]),
        scope=scope._replace(until=prompt.time),
        project=session.project,
        branch=prompt.branch,
        now=prompt.time,
    )
    room = MAX_RECALL_BYTES - len(wrap_in_frame(""))
    for threshold in thresholds:
        with suppress(Declined):
            lead = finder.find(threshold)
            yield threshold, lead, format_lead(lead, finder.matcher.passage_weights, room)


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


def _build_example(session: Session, prompt: Message, lead: Lead, text: str) -> BacktestExample:
    """Return a prompt with the lead that it would have got."""
    return BacktestExample(
        ref=session.ref,
        time=from_milliseconds(prompt.time),
        prompt=shorten_line(prompt.text, 300),
        score=round(lead.score, 2),
        recall=wrap_in_frame(text),
        reason=lead.reason,
    )


def _count_tokens(examples: list[BacktestExample]) -> int:
    """Estimate the tokens in the examples' recalled text, from its length."""
    return sum(len(example.recall) for example in examples) // _CHARS_PER_TOKEN
