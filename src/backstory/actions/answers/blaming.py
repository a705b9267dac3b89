"""`blame` and `restore-edit`: what happened to a file."""

from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from backstory.actions.answers.files import FileMatcher
from backstory.agents.entries import Message
from backstory.base.times import from_milliseconds
from backstory.digest import prose
from backstory.history.commits import SessionCommit, find_commits
from backstory.history.sessions import History, Session
from backstory.search.postings import HistoryIndex

_COMMITS_AT_MOST = 6


@dataclass(frozen=True)
class BlameSession:
    ref: str
    turn: int
    """The one that `asked` and `concluded` are from: where the file was changed most."""
    agent: str
    project: str
    branch: str
    time: datetime
    title: str
    paths: list[str]
    edits: int
    """0 if it was only discussed."""
    asked: str
    aim: str
    """What the agent said as it set about the largest edit."""
    concluded: str
    commits: list[SessionCommit]
    """Each is the first that the session made after an edit of the file."""


@dataclass(frozen=True)
class Blame:
    path: str
    sessions: list[BlameSession]
    """Those that changed it, then those that discussed it; each the latest first."""
    more: bool


@dataclass(frozen=True)
class Replacement:
    number: int
    """1 is the latest."""
    path: str
    ref: str
    turn: int
    time: datetime
    old: str
    new: str
    is_exact: bool
    """False if a secret was taken out of `old`, or the middle of a very long one."""


@dataclass
class _Turn:
    number: int
    talk: prose.DigestTurn
    edits: list[Message] = field(default_factory=list)
    said: list[Message] = field(default_factory=list)
    mentions: int = 0
    branch: str = ""


def blame_file(index: HistoryIndex, history: History, wanted: FileMatcher, limit: int) -> Blame:
    found: dict[int, BlameSession] = {}
    for of_speech in (False, True):
        visits = (
            (row, visit)
            for row, session in wanted.candidate_sessions(index, by_mention=of_speech)
            if row not in found and (visit := _visit(history, row, session, wanted))
            if visit.edits or of_speech
        )
        found.update(islice(visits, limit + 1 - len(found)))
    return Blame(wanted.path, list(found.values())[:limit], len(found) > limit)


def _visit(
    history: History, row: int, session: Session, wanted: FileMatcher
) -> BlameSession | None:
    turns, edits, commits = (
        [_Turn(0, prose.DigestTurn(0, ""))],
        list[Message](),
        list[tuple[int, SessionCommit]](),
    )
    is_own = wanted.is_in_project(session)
    for block in history.read_blocks(row):
        for entry in block.messages:
            if wanted.edited_path(entry, in_project=is_own):
                edits.append(entry)
            commits += [(entry.time, one) for one in find_commits(entry)]
            if entry.role == "user":
                turns.append(_Turn(block.turn, prose.parse_turn(entry.time, entry.text)))
            elif entry.role == "assistant" and not entry.subagent:
                turns[-1].said.append(entry)
            if entry.role == "user" or entry.final:
                turns[-1].mentions += wanted.is_mentioned_in(entry.text) * (
                    1 + (entry.role == "user")
                )
                turns[-1].branch = entry.branch
    for edit in edits:
        next(one for one in reversed(turns) if one.talk.time <= edit.time).edits.append(edit)
    best = max(reversed(turns), key=lambda one: (sum(map(_size, one.edits)), one.mentions))
    if not (best.edits or (best.mentions and is_own)):
        return None
    main = max(best.edits, key=_size, default=None)
    return BlameSession(
        session.ref,
        best.number,
        session.agent,
        session.project,
        best.branch or session.branch,
        from_milliseconds(max((one.time for one in edits), default=best.talk.time)),
        session.title,
        list(dict.fromkeys(wanted.edited_path(one, in_project=is_own) for one in edits)),
        len(edits),
        prose.find_original_request([one.talk for one in turns[: turns.index(best) + 1]]),
        prose.summarize_edit_intent([one.text for one in best.said if one.time <= main.time])
        if main
        else "",
        prose.summarize_answer_for_file(
            _answer(best, wanted, main), wanted.name, is_changed=bool(edits)
        ),
        _following(sorted(one.time for one in edits), sorted(commits))[:_COMMITS_AT_MOST],
    )


def _size(edit: Message) -> int:
    return len(edit.output) + len(edit.replaced) + 1


def _answer(turn: _Turn, wanted: FileMatcher, edit: Message | None) -> str:
    """A turn may go on to other work after an answer, as when a skill or a subagent wakes it."""
    after = [one.text for one in turn.said if one.final and (not edit or one.time >= edit.time)]
    telling = [one for one in after if not prose.is_waiting_notice(one)]
    return next(filter(wanted.is_mentioned_in, telling), "".join(telling[:1]))


def _following(edits: list[int], commits: list[tuple[int, SessionCommit]]) -> list[SessionCommit]:
    found: list[SessionCommit] = []
    since, is_ours = -1, False
    for time, commit in commits:
        was_ours, is_ours = is_ours, any(since < edit <= time for edit in edits)
        if commit.amends and was_ours:
            found[-1], is_ours = commit, True
        elif is_ours:
            found.append(commit)
        since = time
    return found


def find_replacements(
    index: HistoryIndex, history: History, wanted: FileMatcher, limit: int
) -> list[Replacement]:
    """The latest first."""
    found: list[tuple[Message, str, str, int]] = []
    for row, session in wanted.candidate_sessions(index, by_mention=False):
        if len(found) >= limit and from_milliseconds(found[limit - 1][0].time) > session.ended:
            break
        is_own = wanted.is_in_project(session)
        own = [
            (entry, path, session.ref, block.turn)
            for block in history.read_blocks(row)
            for entry in block.messages
            if entry.replaced and (path := wanted.edited_path(entry, in_project=is_own))
        ]
        found = sorted([*found, *reversed(own)], key=lambda one: -one[0].time)
    return [
        Replacement(
            number,
            path,
            ref,
            turn,
            from_milliseconds(entry.time),
            entry.replaced,
            entry.output,
            "[redacted:" not in entry.replaced and "\n[…]\n" not in entry.replaced,
        )
        for number, (entry, path, ref, turn) in enumerate(found[:limit], 1)
    ]
