"""Write up one past turn as a short lead: when and where, what was asked, and how it ended."""

import re
from collections.abc import Sequence

from backstory.agents.entries import Entry
from backstory.agents.registry import AGENTS
from backstory.base.frame import frame
from backstory.base.text import one_line, within_bytes
from backstory.base.times import from_milliseconds
from backstory.history.sessions import Session
from backstory.search.gate import Candidate
from backstory.search.terms import terms

BYTES_AT_MOST = 1_500
_FILES_AT_MOST = 5


def lead(session: Session, found: Candidate, turn: Sequence[Entry]) -> str:
    day = from_milliseconds(found.answer.time).astimezone().date()
    branch = f", branch {found.answer.branch}" if found.answer.branch else ""
    agent = AGENTS.get(session.agent, session.agent)
    head = [within_bytes(one_line(f"{day}, {agent}, project {session.project}{branch}", 140), 200)]
    if found.prompt:
        head.append(f"Asked: {within_bytes(one_line(found.prompt.text, 220), 260)}")
    ref = within_bytes(session.ref, 120)
    tail = [*_evidence(turn), f"The whole turn: backstory show {ref} --turn {found.block.turn}"]

    def framed(answer: str) -> str:
        return frame("\n".join([*head, f"Answer: {answer}", *tail]))

    room = BYTES_AT_MOST - len(framed("").encode())
    return framed(_quotation(found.answer.text, set(found.matched), room))


def _evidence(turn: Sequence[Entry]) -> list[str]:
    """An answer is often just "Done"; the files it changed say where to look."""
    edited = [entry for entry in turn if entry.role == "edit" and not entry.failed and entry.text]
    paths = list(dict.fromkeys(_relative(entry.text, entry.cwd) for entry in edited))
    if not paths:
        return []
    more = f" and {len(paths) - _FILES_AT_MOST} more" if len(paths) > _FILES_AT_MOST else ""
    return [f"Changed: {within_bytes(one_line(', '.join(paths[:_FILES_AT_MOST]), 200), 200)}{more}"]


def _relative(path: str, cwd: str) -> str:
    return path[len(cwd) + 1 :] if cwd and path.startswith((f"{cwd}/", f"{cwd}\\")) else path


def _quotation(answer: str, matched: set[str], room: int) -> str:
    """The whole answer if it fits; else its opening, then on from the line that matches best."""
    answer = re.sub(r"(?<=\])\((?:/|file:)[^)\s]*\)", "", answer)  # Links repeat long local paths.
    lines = [line.rstrip() for line in answer.splitlines() if line.strip()]
    best = max(range(len(lines)), key=lambda at: len(matched.intersection(terms(lines[at]))))
    if len("\n".join(lines[: best + 1]).encode()) > room:
        line = lines[best]
        if len(line.encode()) > room // 2:  # One long paragraph: start at its best sentence.
            sentences = re.split(r"(?<=[.!?。]) ?", line)
            start = max(sentences, key=lambda text: len(matched.intersection(terms(text))))
            line = line[line.find(start) :]
        opening = [within_bytes(lines[0], room // 4)] if best or line != lines[0] else []
        lines = [*opening, *(["[…]"] if opening else []), line, *lines[best + 1 :]]
    return within_bytes("\n".join(lines), room)
