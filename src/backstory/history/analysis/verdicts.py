"""Find the turns whose result the person rejected, corrected or had undone.

The evidence is their next words, what they typed as they refused a call, and the edits and git
commands that took a turn's work back. Words that only may be an objection count if the agent then
gives way or rewrites its work. An interruption or a refusal without words is no verdict by itself:
Claude Code logs "approve the plan and clear the context" as exactly that.

`find_verdicts` takes a session's messages, and `VerdictFinder` takes them one by one.
`judge_by_later_turn` compares two turns that are far apart, or in different sessions.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from backstory.agents.message import INTERRUPTION, REFUSAL, Message
from backstory.history.analysis.changes import LineChanges, get_file_name
from backstory.history.analysis.objections import (
    CORRECTED,
    REFUTED,
    UNDONE,
    admits_fault,
    asks_to_undo,
    disputes_earlier_work,
    find_objection,
    gives_way,
    has_doubt,
    is_complaint,
)
from backstory.history.analysis.paths import to_absolute_path
from backstory.history.analysis.prose import score_substance

MAX_CHORES_BETWEEN = 2
# A prompt with fewer telling words, such as "commit and push", has no result of its own.
_MIN_SUBSTANCE = 3
_MAX_ANSWER_CHARS = 1_000
_MAX_PASTE_CHARS = 20_000
_MAX_TURNS_COMPARED = 20
_MIN_SHARED_WORDS = 2
_REWRITE_FACTOR = 3
_REWRITE_LINES = 40
_GO_AHEAD = r"(?i)(?:retry|try again|continue|go on|go ahead|yes|ok(?:ay)?)\b(?!.*\b(?:but|with)\b)"
_UNDOING_COMMAND = r"git (revert|restore|checkout|reset)((?: \S+)*)"
_COMMITTING_COMMAND = r"git(?: -[Cc] \S+)* (?:commit|revert|cherry-pick)\b"
_ERROR_WORD = r"(?i)(?:error|exception|fatal|panic):|\bfailed\b"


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


class _Turn:
    """What is remembered of a turn, to know later that it is being overruled."""

    # No dataclass, since the prompt hook imports this module.
    def __init__(self, words: str = "", time: int = 0, follows: range = range(0)) -> None:
        self.words = words
        self.time = time
        self.follows = follows  # The turns that its prompt is about, if that is an objection.
        self.first_reply = self.answer = ""
        self.has_acted = self.has_asked = self.was_stopped = False
        self.edits: list[Message] = []
        self.discarded_edits: set[int] = set()
        self.commits: list[Message] = []  # Commands, which are parsed only after a revert.

    @property
    def is_chore(self) -> bool:
        """Whether it edited nothing, for a prompt that says next to nothing."""
        return not self.edits and score_substance(self.words[:500]) < _MIN_SUBSTANCE

    @cached_property
    def changes(self) -> LineChanges:
        """What its edits did. Only for a turn that has ended."""
        return LineChanges(self.edits)


class VerdictFinder:
    """Collects the verdicts of one session. The main thread's messages must come in order."""

    def __init__(self) -> None:
        self._verdicts: list[Verdict] = []
        self._overruled_turns: set[int] = set()
        self._turns = [_Turn()]
        self._uncommitted_turns: set[int] = set()

    @property
    def verdicts(self) -> list[Verdict]:
        """The verdicts so far, in the order in which they were given."""
        self._judge_by_outcome()
        return self._verdicts

    @property
    def overruled_turns(self) -> set[int]:
        """The numbers of the turns that have a verdict."""
        return {number for verdict in self.verdicts for number in verdict.turns}

    def add(self, message: Message) -> None:
        """Take in one message. Those of subagents are ignored."""
        turn = self._turns[-1]
        if message.subagent:
            return
        if message.opens_turn:
            self._judge_by_outcome()
            self._open_turn(message)
        elif message.occasion == INTERRUPTION or message.is_refused:
            turn.was_stopped = turn.has_acted = True
        elif message.role != "user":
            turn.has_acted = True
            if message.role == "assistant" and not turn.first_reply:
                turn.first_reply = message.text[:_MAX_ANSWER_CHARS]
            if message.final:
                turn.answer = message.text[:_MAX_ANSWER_CHARS]
                turn.has_asked = bool(re.search("[?？]", message.text[-200:]))
            elif message.role == "edit" and not message.failed:
                turn.edits.append(message)
                self._uncommitted_turns.add(len(self._turns) - 1)
            elif message.role == "command" and "git " in message.text and not message.failed:
                self._add_git_command(message)

    def find_latest_work(self) -> range:
        """Return the turns that an objection made now would be about."""
        last = first = len(self._turns) - 1
        while first > max(1, last - MAX_CHORES_BETWEEN) and self._turns[first].is_chore:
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
        self._turns.append(_Turn(words, prompt.time))
        if not (words and any(self._turns[number].has_acted for number in turns)):
            return
        self._turns[-1].follows = turns
        kind = find_objection(words, was_asked=previous.has_asked, has_stopped=previous.was_stopped)
        work = self._turns[turns[0]]
        if not kind and work.edits:
            is_about = _count_shared_words(words, work.words, work.answer) >= _MIN_SHARED_WORDS
            if is_about and asks_to_undo(words):
                kind = UNDONE
            elif (is_about and is_complaint(words)) or _has_same_error(words, work.words):
                kind = REFUTED
        if kind or is_refusal:
            self._record(turns, kind or CORRECTED, prompt.time)

    def _judge_by_outcome(self) -> None:
        """Judge earlier turns by what the present one has edited, and how its agent replied."""
        turn, last = self._turns[-1], len(self._turns) - 1
        changes = LineChanges(turn.edits)
        if changes.edits:
            for number in range(max(0, last - _MAX_TURNS_COMPARED), last):
                if changes.takes_back(self._turns[number].changes):
                    turns = (
                        turn.follows if number in turn.follows[:1] else range(number, number + 1)
                    )
                    self._record(turns, UNDONE, turn.time)
        if not turn.follows:
            return
        is_reworked = changes.measure_rework(self._turns[turn.follows[0]].changes) > 0
        has_given_way = gives_way(turn.first_reply)
        # Any two of the three signs are enough.
        signs = is_reworked + has_given_way
        if admits_fault(turn.first_reply) or signs == 2 or (signs and has_doubt(turn.words)):
            self._record(turn.follows, CORRECTED, turn.time)

    def _add_git_command(self, command: Message) -> None:
        """Remember a command's commits, and note what it reverts or discards."""
        # After a stash, files are only swapped for a moment, to compare.
        if "git stash" in command.text:
            self._uncommitted_turns.clear()
        for verb, arguments in _list_undoing_steps(command):
            self._undo_by_git(verb, arguments, command)
        if re.search(_COMMITTING_COMMAND, command.text):
            for number in {*self._uncommitted_turns, len(self._turns) - 1}:
                self._turns[number].commits.append(command)
            self._uncommitted_turns.clear()

    def _undo_by_git(self, verb: str, arguments: list[str], command: Message) -> None:
        """Note the turns whose commit `git revert` names, or whose edits git discards."""
        names = [word for word in arguments if not word.startswith("-")]
        is_hard = verb == "reset"
        if verb == "revert" or (is_hard and names in (["HEAD~1"], ["HEAD~"], ["HEAD^"])):
            self._undo_commits(["HEAD"] if is_hard else names, command.time)
        if verb == "revert":
            return
        paths = tuple(to_absolute_path(name, command.cwd).rstrip("/") + "/" for name in names)
        for number in sorted(self._uncommitted_turns - {len(self._turns) - 1}):
            turn = self._turns[number]
            for position, edit in enumerate(turn.edits):
                if is_hard or f"{to_absolute_path(edit.text, edit.cwd)}/".startswith(paths):
                    turn.discarded_edits.add(position)
            if 2 * len(turn.discarded_edits) > len(turn.edits):
                self._record(range(number, number + 1), UNDONE, command.time)

    def _undo_commits(self, names: list[str], time: int) -> None:
        """Give a verdict on the turns whose work is in one of these commits."""
        ids_by_turn = [list_commit_ids(turn.commits) for turn in self._turns]
        known = [id for turn_ids in ids_by_turn for id in turn_ids]
        ids = {id[:7] for id in (*names, *(known[-1:] if "HEAD" in names else ()))}
        for number, turn_ids in enumerate(ids_by_turn[:-1]):
            if any(id[:7] in ids for id in turn_ids):
                self._record(range(number, number + 1), UNDONE, time)

    def _record(self, turns: range, kind: str, time: int) -> None:
        """Add a verdict by the present turn, unless the last of these turns already has one."""
        if turns[-1] not in self._overruled_turns:
            self._overruled_turns.update(turns)
            words = self._turns[-1].words
            self._verdicts.append(Verdict(turns, kind, len(self._turns) - 1, words, time))


def find_verdicts(messages: Iterable[Message]) -> list[Verdict]:
    """Return the verdicts in a session's messages, in the order in which they were given."""
    finder = VerdictFinder()
    for message in messages:
        finder.add(message)
    return finder.verdicts


def judge_by_later_turn(
    work: Sequence[Message], later: Sequence[Message], *, commit_ids: Iterable[str], is_next: bool
) -> str:
    """Return how a turn of another session, or a much later one, overrules `work`, or else "".

    `commit_ids` are the commits that hold the work. The later turn `is_next` if it opens a session,
    and the work is the last thing that was done in the project before it.
    """
    done, redone = LineChanges(work), LineChanges(later)
    steps = [step for message in later for step in _list_undoing_steps(message)]
    reverted = {name[:7] for verb, names in steps if verb == "revert" for name in names}
    if reverted and any(id[:7] in reverted for id in commit_ids):
        return UNDONE
    # A much larger change that sweeps the work away is a rewrite, and no judgement of it.
    if redone.takes_back(done) and redone.size <= _REWRITE_FACTOR * done.size + _REWRITE_LINES:
        return UNDONE
    words = later[0].text if later and later[0].role == "user" else ""
    request = work[0].text if work and work[0].opens_turn else ""
    answer = next((message.text for message in reversed(work) if message.final), "")
    shared_words = _count_shared_words(words, request, answer)
    is_about = shared_words >= _MIN_SHARED_WORDS
    is_reworked = redone.measure_rework(done) > 0
    if asks_to_undo(words):
        discarded = {get_file_name(name) for _, names in steps for name in names}
        has_same_files = is_reworked or not discarded.isdisjoint(done.file_names)
        # Where the later turn edited nothing, the words alone must tell what was meant.
        is_named = done.edits and not redone.edits and shared_words > _MIN_SHARED_WORDS
        means_last = is_next and (is_about or has_same_files or find_objection(words) == UNDONE)
        is_elsewhere = redone.edits and done.edits and redone.file_names.isdisjoint(done.file_names)
        if (is_about and has_same_files) or is_named or (means_last and not is_elsewhere):
            return UNDONE
    elif is_next and done.edits:
        if is_about and (disputes_earlier_work(words) or _has_same_error(words, request)):
            return REFUTED
        if is_about or is_reworked:
            return find_objection(words)
    return ""


def list_commit_ids(messages: Iterable[Message]) -> list[str]:
    """Return the ids of the commits that these messages made, where they were printed."""
    from backstory.history.analysis.activity import find_commits  # A search seldom needs it.

    return [commit.id for message in messages for commit in find_commits(message) if commit.id]


def _list_undoing_steps(command: Message) -> Iterator[tuple[str, list[str]]]:
    """Yield the verb and the arguments of each step in which git reverts or discards changes."""
    if command.role != "command" or command.failed or "git stash" in command.text:
        return
    if not re.search(_UNDOING_COMMAND, command.text.replace("git checkout -b", "")):
        return
    from backstory.history.analysis.shell import parse_shell_steps

    for step in parse_shell_steps(command.text):
        if match := re.match(_UNDOING_COMMAND, step.program):
            verb, arguments = match[1], [word.strip("\"'") for word in match[2].split()]
            keeps_changes = verb == "reset" and "--hard" not in arguments
            if not keeps_changes and {"--staged", "--ours", "--theirs", "-b"}.isdisjoint(arguments):
                yield verb, arguments


def _count_shared_words(prompt: str, request: str, answer: str) -> int:
    """Count the telling words that the start of a prompt shares with a request or its answer."""
    known_text = f"{answer[:_MAX_ANSWER_CHARS]} {request[:_MAX_ANSWER_CHARS]}"
    texts = (prompt[: _MAX_ANSWER_CHARS // 4], known_text)
    said, known = (set(re.findall(r"[^\W\d_]{4,}", text.lower())) for text in texts)
    return score_substance(" ".join(said & known))


def _has_same_error(prompt: str, earlier_prompt: str) -> bool:
    """Return whether two prompts have the same first line of error, apart from numbers and ids."""

    def find_error(text: str) -> str:
        lines = text[:_MAX_PASTE_CHARS].splitlines()
        line = next((line for line in lines if re.search(_ERROR_WORD, line)), "")
        return re.sub(r"\b[a-f]*\d\w*", "0", line).strip()

    error = find_error(earlier_prompt)
    return score_substance(error) >= _MIN_SUBSTANCE and error == find_error(prompt)
