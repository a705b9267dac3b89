"""Find the stored edit that wrote a line, by its text.

Text survives a rebase, a squash and a move between worktrees, which ids do not. It is compared
without the spacing and the punctuation that formatters change.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice

from backstory.agents.message import Message
from backstory.answers.blame import FileMatcher
from backstory.history.reader import History, Session
from backstory.search.history_index import (
    HistoryFilter,
    HistoryIndex,
    build_all_words_query,
    find_newest_blocks,
)

# Shorter text may stand anywhere by chance, so it must be a whole line or have its neighbours.
_TELLING_CHARS = 16
_MAX_CONTEXT_LINES = 6
_MAX_SESSIONS = 200
_MAX_COMMANDS = 100
_CLOCK_SLACK_MS = 60_000


class StoredEdit:
    """An edit of a file, or a shell command that wrote to it, with its text squeezed."""

    def __init__(self, session: int, message: Message) -> None:
        self.session = session
        self.message = message
        new_text = message.output if message.role == "edit" else message.text
        self.new_lines = [line for line in map(squeeze, new_text.split("\n")) if line]
        self.old_lines = [line for line in map(squeeze, message.replaced.split("\n")) if line]
        self.new = "".join(self.new_lines)
        self.old = "".join(self.old_lines)

    def count_gain(self, line: str) -> int:
        """Return how many more times the new text has a squeezed line than the old text had."""
        if len(line) < _TELLING_CHARS:
            return self.new_lines.count(line) - self.old_lines.count(line)
        return self.new.count(line) - self.old.count(line)

    def is_rewrite_after(self, committed: str, present: "FileText") -> bool:
        """Return whether this wrote a whole file that has lines which came after a commit of it."""
        kept = set(self.new_lines).intersection(present.lines) if not self.old else ()
        return any(line not in committed for line in kept)

    def undo_within(self, line: str) -> str:
        """Return a squeezed line as it was before, if this edit changed a part of it, or ""."""
        if not (self.new and self.old):
            return ""
        for position in (0, -1):  # Only an edit's first and last lines can be parts of lines.
            new, old = self.new_lines[position], self.old_lines[position]
            if new != old and new != line and new in line:
                return line.replace(new, old, 1)
        return ""


class FileText:
    """A file's lines, squeezed, which knows how much context tells a line from its like."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.lines = [squeeze(line) for line in lines]
        self._text = "".join(self.lines)

    def list_contexts(self, position: int) -> list[str]:
        """Return the shortest runs of lines, up and down from one, that the file has only once."""
        line = self.lines[position]
        if self.lines.count(line) == 1:
            return [line]
        above = self.lines[max(0, position - _MAX_CONTEXT_LINES) : position][::-1]
        below = self.lines[position + 1 : position + 1 + _MAX_CONTEXT_LINES]
        upward = accumulate(above, lambda run, other: other + run, initial=line)
        downward = accumulate(below, lambda run, other: run + other, initial=line)
        unique = (
            (run for run in runs if self._text.count(run) == 1) for runs in (upward, downward)
        )
        return [run for runs in unique for run in islice(runs, 1)]


def squeeze(line: str) -> str:
    """Return a line without white space, quotes, commas and semicolons."""
    return re.sub(r"[\s'\"`,;]+", "", line)


def load_edits(
    index: HistoryIndex, history: History, matchers: Sequence[FileMatcher], until: int | None
) -> list[list[StoredEdit]]:
    """Return the edits of each file in the sessions begun before `until`, the oldest first."""
    sessions: dict[int, Session] = {}
    for matcher in matchers:
        candidates = matcher.candidate_sessions(index, by_mention=False)
        begun = (
            pair for pair in candidates if is_before(pair[1].started.timestamp() * 1000, until)
        )
        sessions |= dict(islice(begun, _MAX_SESSIONS // len(matchers)))
    edits = [list(_find_shell_writes(index, history, matcher)) for matcher in matchers]
    for row, session in sessions.items():
        messages = [message for message in history.read_messages(row) if message.role == "edit"]
        for matcher, found in zip(matchers, edits, strict=True):
            in_project = matcher.is_in_project(session)
            found += [
                StoredEdit(row, message)
                for message in messages
                if matcher.edited_path(message, in_project=in_project)
            ]
    return [sorted(found, key=lambda edit: edit.message.time) for found in edits]


def is_before(time: float, commit_time: int | None) -> bool:
    """Return whether what was done at `time` can be in a commit. None stands for no commit."""
    return commit_time is None or time <= commit_time + _CLOCK_SLACK_MS


def find_writer(
    edits: Iterable[StoredEdit],
    line: str,
    contexts: Sequence[str],
    read_earlier_text: Callable[[], str],
) -> StoredEdit | None:
    """Return the edit that brought in a squeezed line, with one of its `contexts` around it.

    Writing the whole file again does not take a line over. An edit of a part of the line counts if
    the line that it would have changed is known, from an edit or from the file's earlier text.
    """
    writer = None
    is_present = False
    seen: list[StoredEdit] = []
    for edit in edits:
        gain = edit.count_gain(line)
        if gain > 0 and any(context in edit.new for context in contexts):
            if edit.old or not is_present:
                writer, is_present = edit, True
        elif gain < 0 and any(context in edit.old for context in contexts):
            is_present = False
        elif (before := edit.undo_within(line)) and (
            any(before in earlier.new_lines for earlier in seen)
            or before in read_earlier_text()
            or (len(line) > len(edit.new) >= _TELLING_CHARS and edit.new in line)
        ):
            writer, is_present = edit, True
        seen.append(edit)
    return writer


def _find_shell_writes(
    index: HistoryIndex, history: History, matcher: FileMatcher
) -> Iterator[StoredEdit]:
    """Yield the project's latest commands that send text to the file, as `cat > FILE` does."""
    query = build_all_words_query(index, "cmd", matcher.name)
    scope = HistoryFilter(checkout_ids=matcher.checkout_ids, kinds=("command",))
    for block, positions in find_newest_blocks(index, history, query, scope, _MAX_COMMANDS):
        for command in (block.messages[position] for position in positions):
            targets = re.findall(r"(?:>|\btee(?: -a)?) *[\"']?([^\s\"'<>|;&]+)", command.text)
            as_edits = (command._replace(role="edit", text=target) for target in targets)
            if any(matcher.edited_path(edit, in_project=True) for edit in as_edits):
                yield StoredEdit(block.session, command)
