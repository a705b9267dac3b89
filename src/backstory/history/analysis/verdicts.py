"""Find the turns whose result the person rejected, corrected or had undone.

The evidence is their next words, what they typed as they refused a call, and the edits and git
commands that took a turn's work back. An interruption or a refusal without words is no verdict by
itself: Claude Code logs "approve the plan and clear the context" as exactly that.

`find_verdicts` takes a session's messages, and `VerdictFinder` takes them one by one. For the first
prompt of the next session, there is `objections.disputes_earlier_work`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from backstory.agents.message import INTERRUPTION, REFUSAL, Message
from backstory.history.analysis.activity import find_commits
from backstory.history.analysis.objections import (
    CORRECTED,
    REFUTED,
    UNDONE,
    find_objection,
    is_complaint,
)
from backstory.history.analysis.paths import to_absolute_path
from backstory.history.analysis.prose import score_substance
from backstory.history.analysis.shell import parse_shell_steps

# A prompt with fewer telling words, such as "commit and push", has no result of its own.
_MIN_SUBSTANCE = 3
_MAX_CHORES_BETWEEN = 2
_MAX_ANSWER_CHARS = 1_000
_MIN_SHARED_WORDS = 2
_GO_AHEAD = r"(?i)(?:retry|try again|continue|go on|go ahead|yes|ok(?:ay)?)\b(?!.*\b(?:but|with)\b)"
_UNDOING_COMMAND = r"git (revert|restore|checkout|reset)((?: \S+)*)"


class Verdict(NamedTuple):
    """The judgement that some turns' result does not stand."""

    turns: range
    """Counted from 1 in the messages given. Chores that followed the work are included."""
    kind: str
    """`UNDONE`, `REFUTED` or `CORRECTED`, from `objections`."""
    by_turn: int
    """The turn that overruled them."""
    words: str
    """What the person typed to open that turn, if anything."""
    time: int


@dataclass
class _Turn:
    """What is remembered of a turn, to know later that it is being overruled."""

    words: str = ""
    answer: str = ""
    has_acted: bool = False
    has_asked: bool = False
    was_stopped: bool = False
    edits: dict[int, str] = field(default_factory=dict)
    """The path of each edit, by a hash of the edit."""
    undone_edits: set[int] = field(default_factory=set)
    commit_ids: list[str] = field(default_factory=list)

    @property
    def is_chore(self) -> bool:
        """Whether it edited nothing, for a prompt that says next to nothing."""
        return not self.edits and score_substance(self.words[:500]) < _MIN_SUBSTANCE


class VerdictFinder:
    """Collects the verdicts of one session. The main thread's messages must come in order."""

    def __init__(self) -> None:
        self.verdicts: list[Verdict] = []
        self.overruled_turns: set[int] = set()
        self._turns = [_Turn()]
        self._turn_by_edit: dict[int, int] = {}
        self._uncommitted_turns: set[int] = set()

    def add(self, message: Message) -> None:
        """Take in one message. Those of subagents are ignored."""
        turn = self._turns[-1]
        if message.subagent:
            return
        if message.opens_turn:
            self._open_turn(message)
        elif message.occasion == INTERRUPTION or message.is_refused:
            turn.was_stopped = turn.has_acted = True
        elif message.role != "user":
            turn.has_acted = True
            if message.final:
                turn.answer = message.text[:_MAX_ANSWER_CHARS]
                turn.has_asked = bool(re.search("[?？]", message.text[-200:]))
            elif message.role == "edit" and not message.failed:
                self._add_edit(message)
            elif message.role == "command" and "git " in message.text and not message.failed:
                self._add_git_command(message)

    def find_latest_work(self) -> range:
        """Return the turns that an objection made now would be about."""
        last = first = len(self._turns) - 1
        while first > max(1, last - _MAX_CHORES_BETWEEN) and self._turns[first].is_chore:
            first -= 1
        return range(first, last + 1)

    def _open_turn(self, prompt: Message) -> None:
        """Begin a turn, and judge the one before it by what the person has typed."""
        previous = self._turns[-1]
        words = prompt.text if prompt.role == "user" else ""
        is_refusal = prompt.occasion == REFUSAL and not re.match(_GO_AHEAD, words)
        # What was refused or interrupted is this turn's own doing, however short its prompt.
        last = len(self._turns) - 1
        turns = range(last, last + 1) if previous.was_stopped else self.find_latest_work()
        self._turns.append(_Turn(words))
        if words and any(self._turns[number].has_acted for number in turns):
            kind = find_objection(
                words, was_asked=previous.has_asked, has_stopped=previous.was_stopped
            )
            work = self._turns[turns[0]]
            if not kind and work.edits and is_complaint(words) and _is_about(words, work):
                kind = REFUTED
            if kind or is_refusal:
                self._record(turns, kind or CORRECTED, prompt.time)

    def _add_edit(self, edit: Message) -> None:
        """Remember an edit, or note that it is the reverse of an earlier one."""
        reverse = hash((edit.text, edit.output, edit.replaced))
        if reverse in self._turn_by_edit:
            self._undo_edits(self._turn_by_edit.pop(reverse), [reverse], edit.time)
            return
        key = hash((edit.text, edit.replaced, edit.output))
        self._turns[-1].edits[key] = to_absolute_path(edit.text, edit.cwd)
        self._uncommitted_turns.add(len(self._turns) - 1)
        if edit.replaced != edit.output:
            self._turn_by_edit[key] = len(self._turns) - 1

    def _add_git_command(self, command: Message) -> None:
        """Remember a command's commits, and note what it reverts or discards."""
        # After a stash, files are only swapped for a moment, to compare.
        if "git stash" in command.text:
            self._uncommitted_turns.clear()
        elif re.search(_UNDOING_COMMAND, command.text):
            for step in parse_shell_steps(command.text):
                if match := re.match(_UNDOING_COMMAND, step.program):
                    self._undo_by_git(match[1], match[2].split(), command)
        if commits := find_commits(command):
            for number in {*self._uncommitted_turns, len(self._turns) - 1}:
                self._turns[number].commit_ids += [commit.id for commit in commits]
            self._uncommitted_turns.clear()

    def _undo_by_git(self, verb: str, arguments: list[str], command: Message) -> None:
        """Note the turns whose commit `git revert` names, or whose edits git discards."""
        names = [word.strip("\"'") for word in arguments if not word.startswith("-")]
        is_hard = verb == "reset" and "--hard" in arguments
        if verb == "revert" or (is_hard and names in (["HEAD~1"], ["HEAD~"], ["HEAD^"])):
            self._undo_commits(["HEAD"] if is_hard else names, command.time)
        if verb in ("revert", "reset") and not is_hard:
            return
        if "--staged" in arguments or {"--ours", "--theirs", "-b"} & set(arguments):
            return
        paths = [to_absolute_path(name, command.cwd).rstrip("/") + "/" for name in names]
        for number in sorted(self._uncommitted_turns):
            edits = self._turns[number].edits
            keys = [key for key in edits if is_hard or f"{edits[key]}/".startswith(tuple(paths))]
            self._undo_edits(number, keys, command.time)

    def _undo_commits(self, names: list[str], time: int) -> None:
        """Give a verdict on the turns whose work is in one of these commits."""
        known = [id for turn in self._turns for id in turn.commit_ids if id]
        ids = {id[:7] for id in (*names, *(known[-1:] if "HEAD" in names else ()))}
        for number, turn in enumerate(self._turns[:-1]):
            if any(id[:7] in ids for id in turn.commit_ids):
                self._record(range(number, number + 1), UNDONE, time)

    def _undo_edits(self, number: int, keys: list[int], time: int) -> None:
        """Note that edits of a turn are gone. An earlier turn that loses most is overruled."""
        turn = self._turns[number]
        turn.undone_edits.update(keys)
        if keys and turn is not self._turns[-1] and 2 * len(turn.undone_edits) > len(turn.edits):
            self._record(range(number, number + 1), UNDONE, time)

    def _record(self, turns: range, kind: str, time: int) -> None:
        """Add a verdict by the present turn, unless the last of these turns already has one."""
        if turns[-1] not in self.overruled_turns:
            self.overruled_turns.update(turns)
            words = self._turns[-1].words
            self.verdicts.append(Verdict(turns, kind, len(self._turns) - 1, words, time))


def find_verdicts(messages: Iterable[Message]) -> list[Verdict]:
    """Return the verdicts in a session's messages, in the order in which they were given."""
    finder = VerdictFinder()
    for message in messages:
        finder.add(message)
    return finder.verdicts


def _is_about(prompt: str, turn: _Turn) -> bool:
    """Return whether the start of a prompt shares telling words with a turn's request or answer."""
    texts = (prompt[: _MAX_ANSWER_CHARS // 4], f"{turn.answer} {turn.words[:_MAX_ANSWER_CHARS]}")
    said, known = (set(re.findall(r"[^\W\d_]{4,}", text.lower())) for text in texts)
    return score_substance(" ".join(said & known)) >= _MIN_SHARED_WORDS
