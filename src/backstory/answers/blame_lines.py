"""`blame FILE:LINE`: the turns that wrote some lines of a file as it is now."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from shlex import quote

from backstory.answers.blame import Blame, BlameSession, FileMatcher, describe_edits
from backstory.answers.blame_commit import describe_commit_command, find_commit_command
from backstory.answers.git_origins import LineOrigin, find_line_origins, read_file_at
from backstory.answers.line_writers import (
    FileText,
    StoredEdit,
    find_writer,
    is_before,
    load_edits,
    squeeze,
)
from backstory.core.text import pluralize
from backstory.history.reader import History
from backstory.history.turns import TurnId, find_turn_at
from backstory.projects.checkout import inspect_checkout
from backstory.projects.request_context import RequestContext
from backstory.search.history_index import HistoryIndex
from backstory.search.overruled import OverrulingLookup

_MAX_COMMITS_NAMED = 3


def blame_lines(
    ctx: RequestContext,
    index: HistoryIndex,
    history: History,
    *,
    file: Path,
    lines: list[str],
    numbers: range,
    limit: int,
) -> Blame:
    """Describe the turns that wrote the lines with these numbers, the one that wrote most first."""
    matcher = FileMatcher(ctx, history, str(file))
    origins = find_line_origins(str(file.parent), file.name, numbers)
    writers = _find_writers(ctx, index, history, file, FileText(lines), numbers, origins)
    by_turn: dict[TurnId, dict[int, StoredEdit]] = {}
    for number, edit in writers.items():
        if edit:
            turn = find_turn_at(history, edit.session, edit.message.time)
            by_turn.setdefault(turn, {})[number] = edit
    lookup = OverrulingLookup(history, index)
    sessions: list[BlameSession] = []
    for turn, written in sorted(by_turn.items(), key=lambda item: -len(item[1]))[:limit]:
        edits = list(dict.fromkeys(edit.message for edit in written.values()))
        subject = "\n".join(lines[number - 1] for number in written)
        described = describe_edits(history, lookup, turn, edits, subject)
        sessions.append(replace(described, paths=[matcher.path], lines=sorted(written)))

    unwritten = [number for number, edit in writers.items() if not edit]
    span = f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else str(numbers[0])
    notes = [f"{matcher.path}:{span}"]
    commits = list(dict.fromkeys(origin.commit for origin in origins.values()))
    if commits:
        named = "; ".join(commit.describe() for commit in commits[:_MAX_COMMITS_NAMED])
        notes.append(f"is from {named}{' and others' if commits[_MAX_COMMITS_NAMED:] else ''}.")
    else:
        notes.append("is not committed.")
    if not writers:
        notes.append("It is blank.")
    elif unwritten and sessions:
        notes.append(f"No session wrote {pluralize(len(unwritten), 'line')} of them.")
    elif unwritten:
        # An agent may have changed the line from the shell, as with `sed -i` or a formatter.
        commands = (find_commit_command(ctx, index, history, item.id, item) for item in commits[:1])
        if command := next(commands, None):
            sessions = describe_commit_command(history, lookup, command, limit)
            notes.append("No stored edit has this text, but this session made the commit.")
        else:
            notes.append(
                f"No session wrote it. `backstory blame {quote(matcher.path)}` gives the sessions "
                "that changed the file."
            )
    return Blame(matcher.path, sessions, more=len(by_turn) > limit, note=" ".join(notes))


def _find_writers(
    ctx: RequestContext,
    index: HistoryIndex,
    history: History,
    file: Path,
    text: FileText,
    numbers: range,
    origins: dict[int, LineOrigin],
) -> dict[int, StoredEdit | None]:
    """Map the number of each line that is not blank to the edit that wrote it, if any did."""
    root = inspect_checkout(str(file.parent), ctx.environment.home).root
    # The file may have had other names, and its lines may have come from other files.
    paths = {str(file), *(str(Path(root, origin.path)) for origin in origins.values())}
    matchers = [FileMatcher(ctx, history, path) for path in sorted(paths)]
    stored = load_edits(index, history, matchers, None)
    edits = sorted((edit for found in stored for edit in found), key=lambda edit: edit.message.time)

    @cache
    def read_earlier_text(origin: LineOrigin | None) -> str:
        if origin:
            return squeeze(read_file_at(root, f"{origin.commit.id}^", origin.path))
        return squeeze(read_file_at(str(file.parent), "HEAD", f"./{file.name}"))

    @cache
    def list_possible_edits(origin: LineOrigin | None) -> list[StoredEdit]:
        if not origin:
            return edits
        # A rebase gives a commit a later time, so the time alone does not rule an edit out.
        committed = squeeze(read_file_at(root, origin.commit.id, origin.path))
        return [
            edit
            for edit in edits
            if is_before(edit.message.time, origin.commit.time)
            and not edit.is_rewrite_after(committed, text)
        ]

    writers = {}
    for number in numbers:
        if line := text.lines[number - 1]:
            origin = origins.get(number)
            writers[number] = find_writer(
                list_possible_edits(origin),
                line,
                text.list_contexts(number - 1),
                partial(read_earlier_text, origin),
            )
    return writers
