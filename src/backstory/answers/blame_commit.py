"""`blame COMMIT`: the turns whose work is in a commit.

They are found by the text of the commit's changes, and through the command that made it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from tantivy import Query

from backstory.agents.message import Message
from backstory.answers.blame import Blame, BlameSession, FileMatcher, describe_edits
from backstory.answers.git_origins import FileDiff, GitCommit, read_commit_diff
from backstory.answers.line_writers import StoredEdit, is_before, load_edits, squeeze
from backstory.core.terms import split_terms
from backstory.history.analysis.activity import SessionCommit, find_commits
from backstory.history.analysis.paths import ProjectRoots, to_absolute_path
from backstory.history.reader import History
from backstory.history.turns import TurnId, find_turn_at
from backstory.projects.request_context import RequestContext
from backstory.search.history_index import (
    HistoryFilter,
    HistoryIndex,
    build_all_words_query,
    build_and_query,
    build_or_query,
    find_newest_blocks,
)
from backstory.search.overruled import OverrulingLookup

SHORT_ID_CHARS = 7
_MAX_FILES = 10
_MAX_COMMANDS = 100
# A turn with less of a commit than this, against the turn with most, has only common lines.
_MIN_SHARE = 0.05
_MIN_LINE_CHARS = 4


class CommitCommand(NamedTuple):
    """The command with which a session made a commit."""

    session: int
    time: int
    commit: SessionCommit


def blame_commit(
    ctx: RequestContext,
    index: HistoryIndex,
    history: History,
    *,
    root: str,
    id: str,
    commit: GitCommit | None,
    limit: int,
) -> Blame | None:
    """Describe the turns that wrote a commit, the largest part first.

    `commit` is None if the repository at `root` lacks it. If no session made it either, so is the
    result.
    """
    command = find_commit_command(ctx, index, history, id, commit)
    if commit:
        note = f"Commit {commit.describe()}."
    elif command:
        note = f'Commit {command.commit.id} "{command.commit.subject}".'
    else:
        return None
    lookup = OverrulingLookup(history, index)
    if commit and (edits := _find_edits_by_text(ctx, index, history, root, commit)):
        sessions = _describe_turns(history, lookup, edits, commit.subject, limit + 1)
    else:
        sessions = describe_commit_command(history, lookup, command, limit + 1) if command else []
    if not sessions:
        note += " No session wrote it."
    return Blame(id, sessions[:limit], more=len(sessions) > limit, note=note)


def describe_commit_command(
    history: History, lookup: OverrulingLookup, command: CommitCommand, limit: int
) -> list[BlameSession]:
    """Describe the turns whose edits a session committed, or else the turn that committed."""
    edits = _list_committed_edits(history, command)
    sessions = _describe_turns(history, lookup, edits, command.commit.subject, limit)
    return [replace(session, commits=[command.commit]) for session in sessions]


def find_commit_command(
    ctx: RequestContext, index: HistoryIndex, history: History, id: str, commit: GitCommit | None
) -> CommitCommand | None:
    """Return the command that made a commit, by its id or, as after a rebase, by its subject."""
    short_id = id[:SHORT_ID_CHARS]
    terms = {*split_terms(short_id), *index.complete_prefix("out", short_id, SHORT_ID_CHARS)}
    by_id = build_or_query(index.term_query("out", term) for term in terms)
    for command in _list_commit_commands(index, history, by_id, None):
        if command.commit.id[:SHORT_ID_CHARS] == short_id:
            return command
    if not commit:
        return None
    by_subject = build_all_words_query(index, "cmd", commit.subject)
    checkout_ids = history.projects.checkout_ids_for_project(ctx.project)
    same = [
        command
        for command in _list_commit_commands(index, history, by_subject, checkout_ids)
        if command.commit.subject == commit.subject and is_before(command.time, commit.time)
    ]
    # A subject such as "Fix lint" tells nothing if it is short, or several sessions used it.
    is_telling = len(split_terms(commit.subject)) > 2 and len({item.session for item in same}) == 1
    return same[0] if is_telling else None


def _list_committed_edits(history: History, command: CommitCommand) -> dict[TurnId, list[Message]]:
    """Return a session's edits since its previous commit, by turn, the turn with most first.

    Where one turn makes several commits, each gets the same edits. With no edits at all, the turn
    that committed is returned alone.
    """
    committing = find_turn_at(history, command.session, command.time)
    messages = sorted(
        history.read_messages(command.session, until=command.time), key=attrgetter("time")
    )
    edits: list[Message] = []
    is_committed = False
    for message in messages:
        if message.role == "edit" and not message.failed:
            edits = [message] if is_committed else [*edits, message]
            is_committed = False
        elif message.time < command.time and find_commits(message):
            is_committed = True
            if find_turn_at(history, command.session, message.time) != committing:
                edits = []
    by_turn: dict[TurnId, list[Message]] = {}
    for edit in edits:
        by_turn.setdefault(find_turn_at(history, command.session, edit.time), []).append(edit)
    return dict(sorted(by_turn.items(), key=lambda item: -len(item[1]))) or {committing: []}


def _list_commit_commands(
    index: HistoryIndex, history: History, query: Query, checkout_ids: list[int] | None
) -> Iterator[CommitCommand]:
    """Yield the commits made by the commands that match a query, the newest first."""
    commits = build_or_query(
        index.term_query("cmd", term) for term in split_terms("commit revert cherry")
    )
    scope = HistoryFilter(checkout_ids=checkout_ids, kinds=("command",))
    query = build_and_query([query, commits])
    for block, positions in find_newest_blocks(index, history, query, scope, _MAX_COMMANDS):
        for message in (block.messages[position] for position in positions):
            for commit in find_commits(message):
                yield CommitCommand(block.session, message.time, commit)


def _find_edits_by_text(
    ctx: RequestContext, index: HistoryIndex, history: History, root: str, commit: GitCommit
) -> dict[TurnId, list[Message]]:
    """Return the edits that wrote a commit's lines, by turn, the turn that wrote most first."""
    diffs = read_commit_diff(root, commit.id)
    by_size = sorted(diffs, key=lambda path: -len(diffs[path].added) - len(diffs[path].removed))
    matchers = {path: FileMatcher(ctx, history, f"{root}/{path}") for path in by_size[:_MAX_FILES]}
    stored = load_edits(index, history, list(matchers.values()), commit.time)
    line_counts: Counter[TurnId] = Counter()
    edits: dict[TurnId, list[Message]] = {}
    for path, candidates in zip(matchers, stored, strict=True):
        earlier = [edit for edit in candidates if is_before(edit.message.time, commit.time)]
        for edit, count in _count_lines_by_edit(diffs[path], earlier).items():
            turn = find_turn_at(history, edit.session, edit.message.time)
            line_counts[turn] += count
            edits.setdefault(turn, []).append(edit.message)
    least = _MIN_SHARE * max(line_counts.values(), default=0)
    return {turn: edits[turn] for turn, count in line_counts.most_common() if count >= least}


def _count_lines_by_edit(diff: FileDiff, edits: list[StoredEdit]) -> Counter[StoredEdit]:
    """Count the lines of a diff for which each edit is the last that made the same change.

    An edit counts only if most of what it changed is in the diff, or most of the diff is in it.
    """
    added, removed = ({squeeze(line) for line in lines} for lines in diff)
    changed = {(1, line) for line in added - removed} | {(-1, line) for line in removed - added}
    changed = {(sign, line) for sign, line in changed if len(line) >= _MIN_LINE_CHARS}
    counts: Counter[StoredEdit] = Counter()
    unclaimed = set(changed)
    for edit in reversed(edits):
        new, old = set(edit.new_lines), set(edit.old_lines)
        own = {(1, line) for line in new - old} | {(-1, line) for line in old - new}
        if len(own) <= 2:  # It may have changed a part of a line.
            pairs = ((line, edit.undo_within(line)) for line in added)
            within = [
                ((1, line), (-1, before)) for line, before in pairs if before in removed - {""}
            ]
            own = {change for pair in within for change in pair} or own
        is_part = 2 * len(own & changed) >= min(len(own), len(changed))
        if is_part and (claimed := own & unclaimed):
            counts[edit] = len(claimed)
            unclaimed -= claimed
    return counts


def _describe_turns(
    history: History,
    lookup: OverrulingLookup,
    edits: dict[TurnId, list[Message]],
    subject: str,
    limit: int,
) -> list[BlameSession]:
    """Describe the first turns by their edits, with the paths of those."""
    sessions = []
    for turn, messages in list(edits.items())[:limit]:
        paths = {}
        for edit in (message for message in messages if message.role == "edit"):
            path = to_absolute_path(edit.text, edit.cwd)
            paths[path] = ProjectRoots([edit.cwd]).relative_path(path) or path
        described = describe_edits(history, lookup, turn, messages, subject)
        sessions.append(replace(described, paths=list(paths.values())))
    return sessions
