"""Sessions as they are listed and shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from backstory.actions import archive
from backstory.actions.naming import project_named
from backstory.actions.request import Request, check_limit, period
from backstory.agents.entries import Entry
from backstory.base.errors import NotFound
from backstory.base.times import from_milliseconds
from backstory.history.sessions import History, Session


@dataclass(frozen=True)
class Message:
    role: str
    """`user` (typed by a person), `assistant`, `task`, `command`, `read`, `edit` or `tool`."""
    text: str
    time: datetime
    turn: int
    final: bool
    tool: str
    output: str
    replaced: str
    exit_code: int | None
    failed: bool
    branch: str
    subagent: str


@dataclass(frozen=True)
class Conversation:
    session: Session
    messages: list[Message]
    superseded_by: Sequence[str] = ()
    """The decisions and facts that have since replaced what it concluded."""


def sessions(
    request: Request,
    limit: int | None,
    agent: str | None,
    project: str | None,
    since: datetime | None,
    until: datetime | None,
) -> list[Session]:
    check_limit(limit)
    start, end = period(since, until)
    with archive.opened(request) as history:
        rows = history.rows(
            agent=history.agent_named(agent) if agent else None,
            project=project_named(request, history, project) if project else None,
            since=start,
            until=end,
        )
        return list(history.describe(rows[:limit]).values())


def conversation(history: History, ref: str, turn: int | None) -> Conversation:
    """Subagents' messages stand in the turn during which they happened."""
    row, only_thread = history.resolve(ref)
    session = history.describe([row])[row]
    main: list[tuple[int, Entry]] = []
    delegated: list[tuple[int, Entry]] = []
    for block in history.blocks_of(row):
        if only_thread in (None, block.thread):
            for entry in block.entries:
                if entry.text or entry.output or entry.tool:
                    is_apart = bool(entry.subagent) and block.turn == 0 and only_thread is None
                    (delegated if is_apart else main).append((block.turn, entry))
    openings = [(entry.time, number) for number, entry in main if entry.role == "user"]
    for _, entry in delegated:
        main.append((max((n for time, n in openings if time <= entry.time), default=0), entry))
    # Within a turn: the work, then its subagents, then the answer that rests on them.
    ends = {number: at for at, (number, entry) in enumerate(main) if not entry.subagent}
    closing = {at for at in ends.values() if main[at][1].final}
    order = sorted(range(len(main)), key=lambda at: (main[at][0], at in closing))
    messages = [
        Message(
            role=entry.role,
            text=entry.text,
            time=from_milliseconds(entry.time),
            turn=number,
            final=entry.final,
            tool=entry.tool,
            output=entry.output,
            replaced=entry.replaced,
            exit_code=entry.exit_code,
            failed=entry.failed,
            branch=entry.branch,
            subagent=entry.subagent,
        )
        for number, entry in (main[at] for at in order)
        if turn in (None, number)
    ]
    if turn is not None and not messages:
        last = max((number for number, _ in main), default=0)
        raise NotFound(f"{session.ref} has no turn {turn}. Its last is {last}.")
    return Conversation(session, messages)
