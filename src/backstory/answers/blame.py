"""The `blame` and `restore-edit` commands: what past sessions did to a file, and why."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from backstory.agents.message import SPEECH_ROLES, Message
from backstory.core.errors import BadInput
from backstory.core.terms import split_terms
from backstory.core.time import from_milliseconds
from backstory.digest.extract import (
    DigestTurn,
    find_original_request,
    is_waiting_notice,
    parse_turn,
    summarize_answer_for_file,
    summarize_edit_intent,
)
from backstory.digest.quotes import quote_sentences
from backstory.history.access import Overruling
from backstory.history.analysis.activity import SessionCommit, find_commits
from backstory.history.analysis.changes import LineChanges, get_file_name
from backstory.history.analysis.objections import UNDONE
from backstory.history.analysis.paths import (
    ProjectRoots,
    compile_path_pattern,
    is_absolute,
    to_absolute_path,
)
from backstory.history.analysis.prose import extract_request, score_substance
from backstory.history.analysis.reasons import CLEAR_REASON_SCORE, find_reason
from backstory.history.reader import History, Session
from backstory.history.turns import TurnId
from backstory.projects.checkout import inspect_checkout
from backstory.projects.request_context import RequestContext
from backstory.search.history_index import HistoryFilter, HistoryIndex, build_all_words_query
from backstory.search.overruled import OverrulingLookup

_MAX_COMMITS = 6
_MAX_REASON_TERMS = 8
_REPEATED_CHARS = 120
_MIN_REQUEST_SUBSTANCE = 4
_MAX_REQUEST_CHARS = 600


@dataclass(frozen=True)
class BlameSession:
    """What one session did to a file, or said about it."""

    ref: str
    turn: int
    """The turn in which the file was changed most, which `asked` and `concluded` are from."""
    agent: str
    project: str
    branch: str
    time: datetime
    title: str
    paths: list[str]
    edits: int
    """0 if the file was only discussed."""
    asked: str
    aim: str
    """What the agent said as it set about the largest edit."""
    concluded: str
    commits: list[SessionCommit]
    """Each is the first that the session made after an edit of the file."""
    why: str = ""
    """The cause or the decision behind the turn, unless the other fields have said it."""
    lines: Sequence[int] = ()
    """Which of the lines that were asked about this turn wrote."""
    overruled: Overruling | None = None
    """The later turn that rejected, corrected or undid this one."""
    overrules: str = ""
    """What was asked in the session's larger change of the file, which this turn overruled."""


@dataclass(frozen=True)
class Blame:
    """The sessions behind a file, and whether there are more than were asked for."""

    path: str
    sessions: list[BlameSession]
    """The sessions that changed it, then those that discussed it; each group the latest first."""
    more: bool
    note: str = ""
    """For lines or a commit: what git knows of them, and what no session wrote."""


@dataclass(frozen=True)
class Replacement:
    """An edit that replaced some text of a file."""

    number: int
    """1 is the latest."""
    path: str
    ref: str
    turn: int
    time: datetime
    old: str
    new: str
    is_exact: bool
    """False if a secret was taken out of `old`, or the middle of a very long text."""


@dataclass
class _Turn:
    """A turn of a session, with its edits and mentions of the file."""

    number: int
    prompt: DigestTurn
    edits: list[Message] = field(default_factory=list)
    speech: list[Message] = field(default_factory=list)
    mention_weight: int = 0
    branch: str = ""

    @property
    def replies(self) -> list[Message]:
        """What the agent said in it."""
        return [message for message in self.speech if message.role == "assistant"]


class _Edit(NamedTuple):
    """A message that edited a file, with the file's path, the session's ref and the turn."""

    message: Message
    path: str
    ref: str
    turn: int


class FileMatcher:
    """Recognises the edits and mentions of a file or folder, in any checkout of its project.

    If the project has no history, all projects are searched for a path that ends the same way.
    """

    def __init__(self, ctx: RequestContext, history: History, path: str) -> None:
        if not path.strip():
            raise BadInput("Give the path of a file.")
        self._history = history
        projects = history.projects
        path = path.strip()
        full_path = Path(os.path.normpath(ctx.cwd / ctx.environment.expand_user(path)))
        is_relative = not is_absolute(path.replace("\\", "/"))
        checkout = inspect_checkout(str(full_path.parent), ctx.environment.home)
        self._project = ctx.project
        is_explicit = ctx.project_choice.source == "explicit"
        if checkout.root and not is_explicit:
            self._project = ctx.resolver.match_checkout(checkout).name
        checkout_ids = projects.checkout_ids_for_project(self._project)
        # None means that all projects are searched.
        self.checkout_ids = checkout_ids if checkout_ids or is_explicit else None
        searched_ids = projects.checkouts if self.checkout_ids is None else checkout_ids
        searched = [projects.checkouts[id][0] for id in searched_ids]
        roots = [known.root or known.cwd for known in searched]
        is_here = checkout_ids and (not is_explicit or ctx.resolver.is_current(self._project))
        if is_here:
            roots.append(checkout.root or str(ctx.cwd))
        self._roots = ProjectRoots(roots)

        if is_here or not is_relative:
            resolved = Path(os.path.realpath(full_path.parent), full_path.name)
            spellings = [resolved.as_posix(), full_path.as_posix()]
        else:
            spellings = [to_absolute_path(path, "")]
        within_project = next(filter(None, map(self._roots.relative_path, spellings)), None)
        self.path = within_project or to_absolute_path(spellings[-1] if is_relative else path, "")
        self.name = self.path.rpartition("/")[2]
        self._matches_suffix = self.checkout_ids is None or (
            not full_path.exists() and is_relative and "/" not in path
        )
        self._mention = compile_path_pattern(self.path)

    def edited_path(self, message: Message, *, in_project: bool) -> str:
        """Return the path that a message edited if it is this file or in this folder, or else "".

        The path is relative to the project where possible. `in_project` describes the session.
        """
        if message.role != "edit" or message.failed or self.name not in message.text:
            return ""
        full_path = to_absolute_path(message.text, message.cwd)
        relative = self._roots.relative_path(full_path)
        if relative is None and in_project and not self._matches_suffix:
            # The session is the project's, so the file is in a checkout that is not known.
            relative = ProjectRoots([message.cwd], with_siblings=True).relative_path(full_path)
        if not (in_project or (relative and is_absolute(full_path)) or full_path == self.path):
            return ""
        path = relative or full_path
        if self.path in (path, full_path) or path.startswith(f"{self.path}/"):
            return path
        return path if self._matches_suffix and full_path.endswith(f"/{self.path}") else ""

    def is_in_project(self, session: Session) -> bool:
        """Return whether a session is in the file's project, or all projects are searched."""
        return self.checkout_ids is None or session.project == self._project

    def is_mentioned_in(self, text: str) -> bool:
        """Return whether the text names the path of this file or folder."""
        return self.name in text and self._mention.search(text) is not None

    def candidate_sessions(
        self, index: HistoryIndex, *, by_mention: bool
    ) -> Iterator[tuple[int, Session]]:
        """Yield (row, session) for sessions that may edit or mention the file, latest first."""
        if by_mention:
            query = build_all_words_query(index, "say", self.name)
            scope = HistoryFilter(checkout_ids=self.checkout_ids, kinds=("user", "task", "answer"))
        else:
            query = build_all_words_query(index, "cmd", self.name)
            # A session that began elsewhere may have edited the file too, by its whole path.
            scope = HistoryFilter(kinds=("edit",))
        counts = index.count_by_session(query, scope)
        rows = (row for row in self._history.list_session_rows() if row in counts)
        yield from self._history.load_sessions(rows).items()


def blame_file(index: HistoryIndex, history: History, matcher: FileMatcher, limit: int) -> Blame:
    """Describe up to `limit` sessions that edited a file or, after those, discussed it."""
    lookup = OverrulingLookup(history, index)
    sessions: dict[int, BlameSession] = {}
    for by_mention in (False, True):
        for row, session in matcher.candidate_sessions(index, by_mention=by_mention):
            if row in sessions:
                continue
            described = _describe_session(history, lookup, row, session, matcher)
            if described and (described.edits or by_mention):
                if len(sessions) == limit:
                    return Blame(matcher.path, list(sessions.values()), more=True)
                sessions[row] = described
    return Blame(matcher.path, list(sessions.values()), more=False)


def find_replacements(
    index: HistoryIndex, history: History, matcher: FileMatcher, limit: int
) -> list[Replacement]:
    """Return the latest `limit` edits that replaced text in a file, the latest first."""
    edits: list[_Edit] = []
    for row, session in matcher.candidate_sessions(index, by_mention=False):
        if len(edits) >= limit and from_milliseconds(edits[limit - 1].message.time) > session.ended:
            break
        in_project = matcher.is_in_project(session)
        session_edits = []
        for block in history.read_blocks(row):
            for message in block.messages:
                if not message.replaced:
                    continue
                if path := matcher.edited_path(message, in_project=in_project):
                    session_edits.append(_Edit(message, path, session.ref, block.turn))
        edits = sorted([*edits, *reversed(session_edits)], key=lambda edit: -edit.message.time)
    return [
        Replacement(
            number=number,
            path=path,
            ref=ref,
            turn=turn,
            time=from_milliseconds(message.time),
            old=message.replaced,
            new=message.output,
            is_exact="[redacted:" not in message.replaced and "\n[…]\n" not in message.replaced,
        )
        for number, (message, path, ref, turn) in enumerate(edits[:limit], 1)
    ]


def describe_edits(
    history: History, lookup: OverrulingLookup, turn: TurnId, edits: list[Message], subject: str
) -> BlameSession:
    """Describe a turn by some of its edits. The reason is chosen to be about `subject`."""
    session = history.load_sessions([turn.session])[turn.session]
    turns, commits = _read_session(history, turn.session, None, in_project=True)
    earlier = [item for item in turns if item.number <= turn.turn]
    earlier[-1].edits = edits
    name = get_file_name(edits[0].text) if edits and edits[0].role == "edit" else ""
    described = _describe_turn(session, earlier, edits, commits, name=name, subject=subject)
    return replace(described, overruled=lookup.find(turn))


def _describe_session(
    history: History, lookup: OverrulingLookup, row: int, session: Session, matcher: FileMatcher
) -> BlameSession | None:
    """Describe a session by its main turn for the file; None if it has no edit or mention of it.

    If that turn was overruled by one that edited the file too, the latter is described.
    """
    in_project = matcher.is_in_project(session)
    turns, commits = _read_session(history, row, matcher, in_project=in_project)
    sizes = _measure_changes(turns)
    main_turn = largest = max(
        reversed(turns), key=lambda turn: (sizes[turn.number], turn.mention_weight)
    )
    if not main_turn.edits and not (main_turn.mention_weight and in_project):
        return None
    editing = {(session.ref, turn.number): turn for turn in turns if turn.edits}
    overruling = lookup.find(TurnId(row, main_turn.number))
    while overruling and overruling.kind == UNDONE and (overruling.ref, overruling.turn) in editing:
        main_turn = editing.pop((overruling.ref, overruling.turn))
        overruling = lookup.find(TurnId(row, main_turn.number))
    edits = [edit for turn in turns for edit in turn.edits]
    changes = LineChanges(main_turn.edits)
    subject = " ".join(line for _, line in sorted(changes.added or changes.removed))
    earlier = turns[: turns.index(main_turn) + 1]
    paths = (matcher.edited_path(edit, in_project=in_project) for edit in edits)
    return replace(
        _describe_turn(session, earlier, edits, commits, name=matcher.name, subject=subject),
        paths=list(dict.fromkeys(paths)),
        overruled=overruling,
        overrules="" if main_turn is largest else largest.prompt.request,
    )


def _describe_turn(
    session: Session,
    turns: list[_Turn],
    edits: list[Message],
    commits: list[tuple[int, SessionCommit]],
    *,
    name: str,
    subject: str,
) -> BlameSession:
    """Describe the last of `turns`: what was asked, why, and how it ended for the file `name`."""
    turn = turns[-1]
    main_edit = max(turn.edits, key=_edit_size, default=None)
    aim = ""
    if main_edit:
        said_before = [reply.text for reply in turn.replies if reply.time <= main_edit.time]
        aim = summarize_edit_intent(said_before)
    answer = _choose_answer(turn, name, main_edit)
    asked = find_original_request([item.prompt for item in turns])
    concluded = summarize_answer_for_file(answer, name, is_changed=bool(edits))
    why = _find_why(turns, f"{name} {subject}") if turn.edits else ""
    edit_times = sorted(edit.time for edit in edits)
    return BlameSession(
        ref=session.ref,
        turn=turn.number,
        agent=session.agent,
        project=session.project,
        branch=turn.branch or session.branch,
        time=from_milliseconds(max(edit_times, default=turn.prompt.time)),
        title=session.title,
        paths=[],
        edits=len(edits),
        asked=asked,
        aim=aim,
        concluded=concluded,
        commits=_find_commits_after_edits(edit_times, sorted(commits))[:_MAX_COMMITS],
        why="" if _is_repeated(why, f"{asked} {aim} {concluded}") else why,
    )


def _is_repeated(reason: str, shown: str) -> bool:
    """Return whether a reason's start is in the text shown, apart from numbers and punctuation."""
    start, whole = (" ".join(re.findall(r"[^\W\d]+", text)) for text in (reason, shown))
    return start[:_REPEATED_CHARS] in whole


def _find_why(turns: list[_Turn], subject: str) -> str:
    """Return the reason in the last turn, or also in the one before if it is a mere go-ahead."""
    is_go_ahead = score_substance(turns[-1].prompt.request) < _MIN_REQUEST_SUBSTANCE
    speech = [message for turn in turns[-2 if is_go_ahead else -1 :] for message in turn.speech]
    terms = Counter(term for term in split_terms(subject) if len(term) > 2)
    reason = find_reason(speech, [term for term, _ in terms.most_common(_MAX_REASON_TERMS)])
    return reason.text if reason and reason.score >= CLEAR_REASON_SCORE else ""


def _read_session(
    history: History, row: int, matcher: FileMatcher | None, *, in_project: bool
) -> tuple[list[_Turn], list[tuple[int, SessionCommit]]]:
    """Return a session's turns with their edits of any file given, and its commits with times."""
    turns = [_Turn(0, DigestTurn(0, ""))]  # For anything that comes before the first prompt.
    edits: list[Message] = []
    commits: list[tuple[int, SessionCommit]] = []
    for block in history.read_blocks(row):
        for message in block.messages:
            if matcher and matcher.edited_path(message, in_project=in_project):
                edits.append(message)
            commits += [(message.time, commit) for commit in find_commits(message)]
            if message.opens_turn:
                turns.append(_Turn(block.turn, _parse_prompt(message)))
            if message.role in SPEECH_ROLES and not message.subagent:
                turns[-1].speech.append(message)
            if message.opens_turn or message.final:
                if matcher and matcher.is_mentioned_in(message.text):
                    turns[-1].mention_weight += 2 if message.role == "user" else 1
                turns[-1].branch = message.branch
    for edit in edits:
        next(turn for turn in reversed(turns) if turn.prompt.time <= edit.time).edits.append(edit)
    return turns, commits


def _parse_prompt(prompt: Message) -> DigestTurn:
    """Start a turn, with more of a typed request than a digest keeps: it may say why."""
    turn = parse_turn(prompt)
    if prompt.role == "user" and turn.is_typed:
        text, _ = extract_request(prompt.text)
        turn.request = quote_sentences(text, _MAX_REQUEST_CHARS) or turn.request
    return turn


def _measure_changes(turns: list[_Turn]) -> Counter[int]:
    """Count, by turn, the characters of the lines that its edits were the first to write or remove.

    An edit repeats the lines around a change, and a file is often written whole for a small one.
    """
    sizes: Counter[int] = Counter()
    seen: set[tuple[str, str]] = set()
    for turn in turns:
        for edit in turn.edits:
            old, new = (
                {(edit.text, line.strip()) for line in text.splitlines()}
                for text in (edit.replaced, edit.output)
            )
            sizes[turn.number] += 1 + sum(len(line) for _, line in (old ^ new) - seen)
            seen |= old ^ new
    return sizes


def _edit_size(edit: Message) -> int:
    """Return the number of characters that an edit wrote and removed, plus 1."""
    return len(edit.output) + len(edit.replaced) + 1


def _choose_answer(turn: _Turn, name: str, edit: Message | None) -> str:
    """Return the turn's first answer after `edit`, preferring one that mentions the file.

    A turn may go on to other work after an answer, as when a skill or a subagent wakes it.
    """
    later = [reply for reply in turn.replies if not edit or reply.time >= edit.time]
    answers = [reply.text for reply in later if reply.final and not is_waiting_notice(reply.text)]
    return next((text for text in answers if name in text), answers[0] if answers else "")


def _find_commits_after_edits(
    edit_times: list[int], commits: list[tuple[int, SessionCommit]]
) -> list[SessionCommit]:
    """Return the first commit after each edit, or the commit that then amended it."""
    chosen: list[SessionCommit] = []
    previous_time = -1
    is_previous_chosen = False
    for time, commit in commits:
        if commit.amends and is_previous_chosen:
            chosen[-1] = commit
        else:
            is_previous_chosen = any(previous_time < edit <= time for edit in edit_times)
            if is_previous_chosen:
                chosen.append(commit)
        previous_time = time
    return chosen
