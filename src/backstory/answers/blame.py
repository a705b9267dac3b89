"""`blame` and `restore-edit`: what happened to a file."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from pathlib import Path

from backstory.agents.message import Message
from backstory.core.errors import BadInput
from backstory.core.time import from_milliseconds
from backstory.digest.extract import (
    DigestTurn,
    find_original_request,
    is_waiting_notice,
    parse_turn,
    summarize_answer_for_file,
    summarize_edit_intent,
)
from backstory.history.analysis.activity import SessionCommit, find_commits
from backstory.history.analysis.shell import (
    ProjectRoots,
    compile_path_pattern,
    is_absolute,
    to_absolute_path,
)
from backstory.history.reader import History, Session
from backstory.projects.checkout import inspect_checkout
from backstory.projects.request_context import RequestContext
from backstory.search.history_index import HistoryFilter, HistoryIndex, build_all_words_query

# Which edits and words are about one file, across a project's worktrees and clones.


class FileMatcher:
    def __init__(self, at: RequestContext, history: History, given: str) -> None:
        """Where the project has no history, all are looked in, for a path that ends like this."""
        if not given.strip():
            raise BadInput("Give the path of a file.")
        self._history, known = history, history.projects
        given = re.sub(r":\d+(?::\d+|-\d+)?$", "", given.strip())
        full = Path(os.path.normpath(at.cwd / at.environment.expand_user(given)))
        place, project = inspect_checkout(str(full.parent), at.environment.home), at.project
        is_named, is_relative = (
            at.project_choice.source == "explicit",
            not is_absolute(given.replace("\\", "/")),
        )
        if place.root and not is_named:
            project = at.resolver.match_checkout(place).name
        self._project = project
        self.places = known.checkout_ids_of(project) or ([] if is_named else None)
        ids = known.checkouts if self.places is None else self.places
        places = [known.checkouts[id][0] for id in ids]
        is_here = self.places and (not is_named or at.resolver.is_current(project))
        self._roots = ProjectRoots(
            [*(one.root or one.cwd for one in places), *[place.root or str(at.cwd)] * bool(is_here)]
        )
        resolved = Path(os.path.realpath(full.parent), full.name).as_posix()
        named = (
            (resolved, full.as_posix())
            if is_here or not is_relative
            else (to_absolute_path(given, ""),)
        )
        inside = next(filter(None, map(self._roots.relative_path, named)), None)
        self.path = inside or to_absolute_path(given if not is_relative else named[-1], "")
        self.is_loose = self.places is None or (
            not full.exists() and is_relative and "/" not in given
        )
        self.name = self.path.rpartition("/")[2]
        self._mention = compile_path_pattern(self.path)

    def edited_path(self, entry: Message, *, in_project: bool) -> str:
        """The path within the project, if this is an edit of the file or of one in the folder."""
        if entry.role != "edit" or entry.failed or self.name not in entry.text:
            return ""
        full = to_absolute_path(entry.text, entry.cwd)
        if (inside := self._roots.relative_path(full)) is None and in_project and not self.is_loose:
            # Its session is the project's, so it is in a checkout that we have not seen.
            inside = ProjectRoots([entry.cwd], with_siblings=True).relative_path(full)
        if not (in_project or (inside and is_absolute(full)) or full == self.path):
            return ""
        path = inside or full
        is_it = self.path in (path, full) or path.startswith(f"{self.path}/")
        return path if is_it or (self.is_loose and full.endswith(f"/{self.path}")) else ""

    def is_in_project(self, session: Session) -> bool:
        return self.places is None or session.project == self._project

    def is_mentioned_in(self, text: str) -> bool:
        return self.name in text and self._mention.search(text) is not None

    def candidate_sessions(
        self, index: HistoryIndex, *, by_mention: bool
    ) -> Iterator[tuple[int, Session]]:
        """Those that may have it, the latest first."""
        field, kinds = ("say", ("user", "answer")) if by_mention else ("cmd", ("edit",))
        # A session that began elsewhere may have edited it too, which its whole path shows.
        scope = HistoryFilter(checkout_ids=self.places if by_mention else None, kinds=kinds)
        query = build_all_words_query(index, field, self.name)
        found = index.count_by_session(query, scope)
        history = self._history
        yield from history.load_sessions(
            row for row in history.list_session_rows() if row in found
        ).items()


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
    talk: DigestTurn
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
        [_Turn(0, DigestTurn(0, ""))],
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
                turns.append(_Turn(block.turn, parse_turn(entry.time, entry.text)))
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
        find_original_request([one.talk for one in turns[: turns.index(best) + 1]]),
        summarize_edit_intent([one.text for one in best.said if one.time <= main.time])
        if main
        else "",
        summarize_answer_for_file(_answer(best, wanted, main), wanted.name, is_changed=bool(edits)),
        _following(sorted(one.time for one in edits), sorted(commits))[:_COMMITS_AT_MOST],
    )


def _size(edit: Message) -> int:
    return len(edit.output) + len(edit.replaced) + 1


def _answer(turn: _Turn, wanted: FileMatcher, edit: Message | None) -> str:
    """A turn may go on to other work after an answer, as when a skill or a subagent wakes it."""
    after = [one.text for one in turn.said if one.final and (not edit or one.time >= edit.time)]
    telling = [one for one in after if not is_waiting_notice(one)]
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
