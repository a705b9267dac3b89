"""Sessions as they are listed and shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from backstory.actions import archive
from backstory.actions.naming import resolve_history_project
from backstory.actions.request import Request, check_limit, to_millisecond_range
from backstory.agents.entries import Message
from backstory.base.errors import NotFound
from backstory.base.times import from_milliseconds
from backstory.history.sessions import History, Session


@dataclass(frozen=True)
class ShownMessage:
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
class ShownConversation:
    session: Session
    messages: list[ShownMessage]
    superseded_by: Sequence[str] = ()
    """The decisions and facts that have since replaced what it concluded."""


def list_sessions(
    request: Request,
    limit: int | None,
    agent: str | None,
    project: str | None,
    since: datetime | None,
    until: datetime | None,
) -> list[Session]:
    check_limit(limit)
    start, end = to_millisecond_range(since, until)
    with archive.open_history_as_owner(request) as history:
        rows = history.list_session_rows(
            agent=history.resolve_agent(agent) if agent else None,
            project=resolve_history_project(request, history, project) if project else None,
            since=start,
            until=end,
        )
        return list(history.load_sessions(rows[:limit]).values())


def load_conversation(history: History, ref: str, turn: int | None) -> ShownConversation:
    """Subagents' messages stand in the turn during which they happened."""
    row, only_thread = history.resolve_ref(ref)
    session = history.load_sessions([row])[row]
    main: list[tuple[int, Message]] = []
    delegated: list[tuple[int, Message]] = []
    for block in history.read_blocks(row):
        if only_thread in (None, block.thread):
            for entry in block.messages:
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
        ShownMessage(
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
    return ShownConversation(session, messages)
