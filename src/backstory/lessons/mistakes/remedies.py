"""What put a failure right: a changed command, a step before it, or a command from the person."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.lessons.mistakes import causes, safety
from backstory.lessons.mistakes.causes import find_signs
from backstory.lessons.mistakes.commands import Command, parse_commands
from backstory.lessons.mistakes.differences import find_difference, is_rerun
from backstory.lessons.mistakes.failures import Failure, has_worked, hides_errors
from backstory.lessons.mistakes.notes import (
    CHANGE,
    DOUBTFUL,
    LIKELY,
    PLACE,
    STEP,
    SURE,
    TRUST_ORDER,
    UNTRUSTED,
    Remedy,
)
from backstory.lessons.mistakes.vocabulary import TOOLS, WHOLE_JOBS
from backstory.lessons.mistakes.word_changes import Difference

_MAX_CALLS = 15  # That may lie between a failure and its fix.
_MAX_STEPS = 2
_MAX_MESSAGES = 120
_MAX_OUTPUTS_SEARCHED = 400
# The rerun may fail for another reason, and still show that one of these is gone.
_PLAINLY_GONE = (*causes.USAGE_KINDS, causes.TOOL, causes.FOLDER, causes.IGNORED)


class Call(NamedTuple):
    """A message of one thread. Only a shell call that ran has commands."""

    message: Message
    has_run: bool = False
    failures: Sequence[Failure] = ()

    @property
    def commands(self) -> Sequence[Command]:
        """Its commands. Most calls are never asked for them."""
        return parse_commands(self.message) if self.has_run else ()


class RemedySearch:
    """Follows a thread from one failure until it is put right, or the trail is lost."""

    def __init__(self, calls: Sequence[Call], position: int, failure: Failure, root: str) -> None:
        self._calls = calls
        self._start = self._position = position
        self._failure = failure
        self._root = root
        self._steps: list[Command] = []
        self._prompts: list[str] = []
        self._has_edits = False
        self.failed_step = ""
        """The name of the steps after which the same failure came again, if there were any."""
        self.has_other_end = False
        """As in `Occurrence`."""

    def run(self) -> Remedy | None:
        """Return the remedy, or None if there was none that may be taught."""
        calls_left = _MAX_CALLS
        end = min(len(self._calls), self._start + _MAX_MESSAGES)
        for position in range(self._start + 1, end):
            self._position = position
            call = self._calls[position]
            message = call.message
            if message.role == "user":
                self._prompts.append(message.text)
            self._has_edits |= message.role == "edit" and not message.failed
            if self._has_edits and self._failure.kind == causes.OTHER:
                # Whatever works from here on may be the edit's doing.
                self.has_other_end = bool(self._failure.command.job) or not self._steps
                return None
            if not call.has_run:
                continue
            if any(failure.cause == self._failure.cause for failure in call.failures):
                self._note_return(call)
                return None  # That failure is nearer to the fix, and is followed by itself.
            is_over, remedy = self._follow(call)
            if is_over:
                self.has_other_end = not remedy
                return remedy
            if not (calls_left := calls_left - 1):
                break
        return None

    def _note_return(self, call: Call) -> None:
        """Record the steps that were taken in vain, with those just before in the same call."""
        again = next(item.command for item in call.failures if item.cause == self._failure.cause)
        steps = [*self._steps]
        for command in call.commands:
            if command.step == again.step:
                break
            steps.append(command)
        self.failed_step = _name_steps([step for step in steps if step.preparing_verb])

    def _follow(self, call: Call) -> tuple[bool, Remedy | None]:
        """Look at one call. Return whether the search ends there, and with which remedy."""
        failure = self._failure
        for command in call.commands:
            difference = self._find_difference(call, command)
            is_again = is_rerun(command, failure.command) and failure.kind not in (
                causes.OPTION,
                causes.IGNORED,
            )
            if not (difference or is_again):
                if not (command.only_looks or command.is_listing or call.message.failed):
                    self._steps.append(command)
            elif self._is_cause_gone(call, command):
                return True, self._explain(call, command, difference, is_again=is_again)
        return False, None

    def _find_difference(self, call: Call, command: Command) -> Difference | None:
        """Return how a command differs from the failed one, or stands in for it."""
        failure = self._failure
        is_lookup = command.only_looks and not failure.command.only_looks
        if is_lookup or failure.kind == causes.LEFTOVER:
            return None
        if failure.kind == causes.OPTION and not self._shares_operand(call):
            return None
        if difference := find_difference(failure, command, self._root):
            is_step = difference.trust != SURE and self._is_retried_after(command)
            return None if is_step else difference
        job = failure.command.job
        is_same_job = job and command.job in (job, *WHOLE_JOBS)
        is_other = command.head != failure.command.head
        if is_same_job and is_other and self._is_from_person(call, command):
            words = safety.show_words([*command.variables, *command.words], self._root)
            return Difference(f"run `{words}` instead", command.words)
        return None

    def _is_retried_after(self, command: Command) -> bool:
        """Return whether the failed command follows another at once, so that one was a step."""
        failed = self._failure.command
        own, *later = self._calls[self._position : self._position + _MAX_CALLS]
        following = list(own.commands[own.commands.index(command) + 1 :])
        following += next((call.commands for call in later if call.has_run), ())
        return any(item[:3] == failed[:3] for item in following)

    def _shares_operand(self, call: Call) -> bool:
        """Return whether a call is about what the failed one was about, if that named anything."""
        failed = self._calls[self._start].commands
        operands = {word for command in failed for word in (*command.head[1:], *command.operands)}
        later = {word for command in call.commands for word in (*command.head, *command.operands)}
        return not operands or not operands.isdisjoint(later)

    def _is_from_person(self, call: Call, command: Command) -> bool:
        """Return whether the person ran a command, or wrote it in a short prompt since."""
        pattern = rf"(?<![\w-]){re.escape(' '.join(command.words))}(?![\w:-])"
        # A long prompt is mostly pasted, and may be a program's output.
        typed = (text for text in self._prompts[:2] if len(text) < 400 and text.count("\n") < 3)
        return call.message.tool == "user" or any(re.search(pattern, text) for text in typed)

    def _is_cause_gone(self, call: Call, command: Command) -> bool:
        """Return whether a command got past the failure's cause."""
        failure, message = self._failure, call.message
        kinds = {item.kind for item in call.failures if item.command.step == command.step}
        if kinds - {causes.OTHER} or (kinds and failure.kind not in _PLAINLY_GONE):
            return False
        if failure.kind in _PLAINLY_GONE and not (message.failed and command.only_looks):
            is_reached = not message.failed or bool(command.job)
            return is_reached and not command.step.is_conditional and not hides_errors(message)
        # An error that is still printed when all is well was printed on purpose.
        is_printed = any(sign[:2] == failure[:2] for sign in find_signs(message.output))
        return has_worked(message, command) and not is_printed

    def _explain(
        self, call: Call, command: Command, difference: Difference | None, *, is_again: bool
    ) -> Remedy | None:
        """Return what made a command work, if it was nothing else and is safe to teach."""
        failure = self._failure
        since = self._calls[self._start + 1 : self._position + 1]
        doers = (item for item in since if not all(step.only_looks for step in item.commands))
        if any(safety.is_bypass(item.message.text) for item in (*doers, call)):
            return None
        if failure.kind == causes.LEFTOVER:
            return self._explain_cleanup(call, command)
        if failure.kind == causes.IGNORED and self._is_added_later():
            return None
        preparing = [step for step in self._steps if step.preparing_verb]
        is_usage = failure.kind in causes.USAGE_KINDS
        if self._has_edits and not is_usage and not (failure.kind == causes.TOOL and preparing):
            return None
        if any(map(self._is_harmful, self._steps)) and not (difference and is_usage):
            return None
        if is_again and preparing:
            return self._explain_steps(call, command, preparing[-_MAX_STEPS:])
        if difference:
            return self._explain_change(call, command, difference, is_alone=not preparing)
        others = [step for step in self._steps if not step.job]
        # What the failed call ran too is no new step, and may itself have been what failed.
        ran = [item.head for item in self._calls[self._start].commands]
        is_single = len(others) == 1 and not self._has_edits and others[0].head not in ran
        return self._explain_steps(call, command, others) if is_single else None

    def _is_added_later(self) -> bool:
        """Return whether an ignored path was wanted after all, and was only left for later."""
        later = self._calls[self._position + 1 : self._position + _MAX_MESSAGES]
        return any(
            "add" in command.head and any(self._failure.name in word for word in command.words)
            for call in later
            for command in call.commands
        )

    def _is_harmful(self, command: Command) -> bool:
        """Return whether a command destroys more than the project's temporary files."""
        is_cleanup = safety.list_deleted_temporary_paths(command, self._root)
        return safety.is_destructive(command) and not is_cleanup

    def _explain_change(
        self, call: Call, command: Command, difference: Difference, *, is_alone: bool
    ) -> Remedy | None:
        """Return the remedy of a changed command."""
        failed = self._failure.command
        if safety.is_destructive(command) and (difference.new_words or difference.trust != SURE):
            return None
        is_sole_change = is_alone or self._failure.kind == causes.OPTION
        trust = self._rate(call, command, difference.new_words) or _find_least(
            difference.trust, SURE if is_sole_change else DOUBTFUL
        )
        forms = sorted(command.list_forms() - failed.list_forms()) if difference.new_words else []
        kind = PLACE if difference.is_folder else CHANGE
        name = _name_change(difference, self._root)
        remedy = self._build(call, [command], kind, difference.advice, trust)
        return remedy._replace(name=name, forms=forms)

    def _explain_steps(self, call: Call, rerun: Command, steps: list[Command]) -> Remedy | None:
        """Return the remedy of one or two steps before the same command."""
        if any(map(safety.is_destructive, steps)):
            return None
        trust = SURE
        for step in steps:
            is_preparing = step.preparing_verb or self._is_from_person(call, step)
            words = [*step.variables, *step.words]
            if step.program == rerun.program and step.program not in TOOLS:
                words.remove(step.words[0])  # The agent chose this program before any output did.
            if self._rate(call, step, words):
                trust = UNTRUSTED
            elif not is_preparing:  # Only its recurrence can show that it was what helped.
                trust = _find_least(trust, UNTRUSTED if safety.removes_obstacle(step) else DOUBTFUL)
        shown = [f"`{self._show_step(step)}`" for step in steps]
        advice = f"run {' and '.join(dict.fromkeys(shown))} first"
        remedy = self._build(call, [*steps, rerun], STEP, advice, trust)
        return remedy._replace(name=_name_steps(steps))

    def _explain_cleanup(self, call: Call, rerun: Command) -> Remedy | None:
        """Return the remedy of emptying the temporary folder that the failure named."""
        folder = f"{self._failure.name}/"
        for step in self._steps:
            paths = safety.list_deleted_temporary_paths(step, self._root)
            if paths and all(f"{path}/".startswith(folder) for path in paths):
                trust = DOUBTFUL if self._has_edits else SURE
                return self._build(call, [step, rerun], PLACE, "delete them first", trust)
        return None

    def _show_step(self, step: Command) -> str:
        """Return a step as a lesson shows it, with its folder if that is another one."""
        shown = safety.show_words([*step.variables, *step.words], self._root)
        if step.folder in (self._root, self._failure.command.folder):
            return shown
        return f"cd {safety.show_words([step.folder], self._root)} && {shown}"

    def _rate(self, call: Call, command: Command, new_words: Sequence[str]) -> str:
        """Return UNTRUSTED if a command's new words need the person's approval, or else ""."""
        if self._is_from_person(call, command):
            return ""
        if safety.needs_approval(command, new_words):
            return UNTRUSTED
        start = max(0, self._position - _MAX_OUTPUTS_SEARCHED)
        earlier = [item.message for item in self._calls[start : self._position]]
        failure = self._failure
        missing = failure.name if failure.kind in (causes.MODULE, causes.VARIABLE) else ""
        is_dictated = safety.is_dictated(command, new_words, earlier, missing)
        return UNTRUSTED if is_dictated or safety.brings_in_code(command, new_words) else ""

    def _build(
        self, call: Call, commands: Sequence[Command], kind: str, advice: str, trust: str
    ) -> Remedy:
        """Return a remedy that is named after its advice."""
        if self._failure.kind == causes.OTHER:
            trust = _find_least(trust, LIKELY)
        quote = "; ".join(
            safety.show_words([*command.variables, *command.words], self._root)
            for command in commands
        )
        since = self._calls[self._start + 1 : self._position]
        calls = 1 + sum(item.has_run for item in since)
        return Remedy(kind, advice, advice, trust, [], quote, call.message.time, calls)


def _name_steps(steps: Sequence[Command]) -> str:
    """Return a name that other ways of taking the last of these steps share: `npm install`."""
    if not steps:
        return ""
    step = steps[-1]
    return " ".join(
        [step.program, *([step.preparing_verb] if step.preparing_verb else step.head[1:2])]
    )


def _name_change(difference: Difference, root: str) -> str:
    """Return a name that the same change shares on another day: its words without their values."""
    words = safety.show_words(difference.new_words, root).split()
    names = (
        word.partition("=")[0]
        for before, word in pairwise(["", *words])
        if word[0] == "-" or not re.fullmatch(r"--?\w[\w-]*", before)
    )
    return " ".join(names) or difference.advice


def _find_least(*trusts: str) -> str:
    """Return the lowest of these degrees of trust."""
    return max(trusts, key=TRUST_ORDER.index)
