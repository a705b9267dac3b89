"""Write up one past turn as a short lead: when and where, what was asked, and how it ended."""

import re
from collections.abc import Sequence

from backstory.agents.entries import Message
from backstory.agents.registry import AGENT_TITLES
from backstory.base.environment import Environment
from backstory.base.text import format_turn_ref, shorten_line, truncate_bytes
from backstory.base.times import from_milliseconds
from backstory.history.sessions import History, Session
from backstory.search.gate import RecallCandidate
from backstory.search.terms import split_terms
from backstory.search.topics import extract_topic

_QUOTATION_AT_LEAST = 60
_GAP = "[…]"
_FILES_AT_MOST = 5
_GO_AHEAD_AT_MOST = 40
_YES = re.compile(r"(?i)(?:yes|yeah|yep|sure|go ahead|do it|fix it|please do)\b")


def format_recalled_turn(
    history: History,
    session: Session,
    candidate: RecallCandidate,
    room: int,
    *,
    now: tuple[Environment, str] | None = None,
    until: int | None = None,
) -> str:
    """In at most `room` bytes; empty if that is too few.

    With `now`, which has the prompt's folder, it says what has changed since. A replay has `until`.
    """
    day = from_milliseconds(candidate.answer.time).astimezone().date()
    branch = f", branch {candidate.answer.branch}" if candidate.answer.branch else ""
    agent = AGENT_TITLES.get(session.agent, session.agent)
    head = [
        truncate_bytes(shorten_line(f"{day}, {agent}, project {session.project}{branch}", 140), 200)
    ]
    if candidate.prompt:
        head.append(f"Asked: {truncate_bytes(shorten_line(candidate.prompt.text, 220), 260)}")
    number, answer = candidate.block.turn, candidate.answer
    turn, following = (history.read_turn(candidate.block.thread, number + step) for step in (0, 1))
    if _carries_out([one for one in following if one.time < (until or one.time + 1)], turn, answer):
        head.append(f"First answer: {truncate_bytes(shorten_line(answer.text, 200), 200)}")
        head.append(f"Then: {truncate_bytes(shorten_line(following[0].text, 60), 60)}")
        number, answer, turn = number + 1, following[-1], [*turn, *following]
    ref = truncate_bytes(session.ref, 120)
    tail = _evidence(turn)
    if now:
        from backstory.context.since_then import describe_file_changes, find_newer_decision

        if tail and (
            change := describe_file_changes(
                now[0], history, candidate.block.checkout_id, now[1], turn
            )
        ):
            tail.append(f"Take care: {shorten_line(change, 150)}.")
        if newer := find_newer_decision(now[0], session, number, answer):
            tail.append(f"Superseded since by: {truncate_bytes(newer, 320)}")
    tail.append(f"The whole turn: backstory show {format_turn_ref(ref, number)}")

    def written(quotation: str) -> str:
        return "\n".join([*head, f"Answer: {quotation}", *tail])

    room -= len(written("").encode())
    return (
        written(_quotation(answer.text, set(candidate.matched_terms), room))
        if room >= _QUOTATION_AT_LEAST
        else ""
    )


def _carries_out(following: Sequence[Message], turn: Sequence[Message], answer: Message) -> bool:
    """Whether the next turn only says to go ahead with a proposal, and so has the real outcome."""
    if not (following and following[-1].final) or len(following[0].text) > _GO_AHEAD_AT_MOST:
        return False
    if extract_topic(following[0].text) or any(entry.role == "edit" for entry in turn):
        return False
    did_something = any(entry.role in ("edit", "command") for entry in following)
    signs = (did_something, answer.text.endswith("?"), bool(_YES.match(following[0].text)))
    return sum(signs) >= 2


def _evidence(turn: Sequence[Message]) -> list[str]:
    """An answer is often just "Done"; the files it changed say where to look."""
    edited = [entry for entry in turn if entry.role == "edit" and not entry.failed and entry.text]
    paths = list(dict.fromkeys(_relative(entry.text, entry.cwd) for entry in edited))
    if not paths:
        return []
    more = f" and {len(paths) - _FILES_AT_MOST} more" if len(paths) > _FILES_AT_MOST else ""
    return [
        f"Changed: {truncate_bytes(shorten_line(', '.join(paths[:_FILES_AT_MOST]), 200), 200)}{more}"
    ]


def _relative(path: str, cwd: str) -> str:
    return path[len(cwd) + 1 :] if cwd and path.startswith((f"{cwd}/", f"{cwd}\\")) else path


def _quotation(answer: str, matched: set[str], room: int) -> str:
    """The whole answer if it fits; else its opening, and the lines around its best match."""
    answer = re.sub(r"(?<=\])\((?:/|file:)[^)\s]*\)", "", answer)  # Links repeat long local paths.
    lines = [line.rstrip() for line in answer.splitlines() if line.strip()]
    best = max(range(len(lines)), key=lambda at: len(matched.intersection(split_terms(lines[at]))))
    if _size(lines[: best + 1]) > room or (best > 1 and _size(lines) > room):
        line = lines[best]
        if len(line.encode()) > room // 2:  # One long paragraph: start at its best sentence.
            sentences = re.split(r"(?<=[.!?。]) ?", line)
            start = max(sentences, key=lambda text: len(matched.intersection(split_terms(text))))
            line = line[line.find(start) :]
        opening = [truncate_bytes(lines[0], room // 4)] if best or line != lines[0] else []
        passage, first = [line, *lines[best + 1 :]], best
        # What comes just before a line says what it is about, and takes any room that is left.
        before = max(room // 5, room - _size([*opening, _GAP, *passage]) - 1)
        while first > 1 and line == lines[best] and _size(lines[first - 1 : best]) <= before:
            first -= 1
        is_joined = first == 1 and opening == lines[:1] and line == lines[best]
        gap = [_GAP] if opening and not is_joined else []
        lines = [*opening, *gap, *lines[first:best], *passage]
    return truncate_bytes("\n".join(lines), room)


def _size(lines: Sequence[str]) -> int:
    return len("\n".join(lines).encode())
