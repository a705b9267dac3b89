"""Whether a shell call failed for a reason of usage or environment, and in which of its commands.

Both learning and the hint use this, so an error is known again by the cause it was filed under.
"""

import re
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.core.patterns import lazy_regex
from backstory.history.analysis.checks import ENDED_WELL, FAILED, has_checked_nothing, has_finished
from backstory.history.analysis.errors import error_signature, find_errors, find_runs
from backstory.history.analysis.paths import ProjectRoots
from backstory.lessons.mistakes import causes
from backstory.lessons.mistakes.causes import Sign, find_signs
from backstory.lessons.mistakes.commands import (
    Command,
    base_name,
    checksum_line,
    mask_arguments,
    name_parts,
    parse_commands,
    split_option,
    unquote,
)
from backstory.lessons.mistakes.vocabulary import REMOTE_PROGRAMS, UTILITIES

_MAX_FAILURES = 3
# A longer output that names no known cause is a report of tests or of a build.
_MAX_OTHER_OUTPUT_CHARS = 4_000
_MAX_SHORT_OUTPUT_CHARS = 1_500
_VERDICT_CHARS = 300
_HEAD_LINES = 10
_CACHE_SIZE = 2_048
_ERROR_LINE = lazy_regex(r"(?im)^\W{0,4}(?:npm |\w+: )?(?:error|fatal)\b[^\n]*[a-z]{3}")
_COMPLAINT = lazy_regex(
    r"(?i)\b(?:unable to|cannot|can't|could ?n.t|failed to|not found|denied|invalid|usage:)"
)
_SOURCE_LINE = lazy_regex(r"\.[a-z]{1,5}(?:[:(]|\", line )\d")
_FAILED_TESTS = lazy_regex(r"(?i)\b[1-9]\d* (?:\w+ )?(?:failed|failing|failures?)\b|--- FAIL")
_BAD_VERDICT = re.compile(r"(?i)(?<!\b0 )(?<!\bno )\b(?:fail|error|fatal|exception|abort)")
_PHRASE = r"\w\W? \W?\w|[^\W\x00-\xff]{4}"  # Two words, or a script that has no spaces.
_HIDING_OPERATOR = re.compile(r"[|;]|(?<![&>])&(?![&>])|(?<!\\)\n\s*\S")
_TEMPORARY_FOLDER = re.compile(r"/(\.?(?:tmp|temp|cache)/[\w-]+)/")


class Failure(NamedTuple):
    """A command that could not work, with one cause."""

    kind: str
    name: str
    """As in `Sign`."""
    form: str
    """What is wrong, as in `cat -A`, or else the head of the command."""
    command: Command
    line: str

    @property
    def cause(self) -> str:
        """The name under which its occurrences are counted."""
        if self.kind in (causes.GLOB, causes.SEPARATOR):
            return self.kind
        if self.kind == causes.SCRIPT:  # With `run` or without.
            return f"{self.kind}:{self.command.program} {self.name}"
        if self.kind in causes.USAGE_KINDS:
            return f"{self.kind}:{self.form}"
        # The words after the program may be that day's operands.
        return f"{self.kind}:{self.name or self.command.program}"

    @property
    def disproof(self) -> str:
        """The form or the checksum of a command whose success would show that the cause is gone."""
        # BSD's sed does have `-i`. It wants an argument after it.
        is_form_wrong = self.kind in causes.USAGE_KINDS and self.form != "sed -i"
        return self.form if is_form_wrong else checksum_line(self.command.step.text)


def has_run(message: Message) -> bool:
    """Return whether a message is a shell call that ran to its end."""
    is_call = message.role == "command" and not (message.is_refused or message.is_own_call)
    return is_call and has_finished(message)


def find_failures(message: Message, root: str) -> list[Failure]:
    """Return the causes for which a call failed. `root` is the project's top folder."""
    if _is_success_certain(message):
        return []
    named = find_signs(message.output)
    leftovers = list(_find_leftovers(message.output, root))
    if not (named or leftovers or message.failed or _has_piped_error(message)):
        return []
    commands = parse_commands(message)
    failures = []
    unplaced = []
    for sign in named:
        if failure := _blame_by_name(sign, commands):
            failures.append(failure)
        elif sign.kind == causes.PROGRAM:
            unplaced.append(sign._replace(kind=causes.TOOL))
        elif sign.kind not in (*causes.USAGE_KINDS, causes.IGNORED):
            unplaced.append(sign)
    if failures or not _list_suspects(message, commands):
        return failures[:_MAX_FAILURES]
    signs = [*leftovers, *unplaced] or _find_other_error(message, commands)
    if not (signs and (command := _find_failed_command(message, commands))):
        return []
    head = " ".join(command.head)
    return [
        Failure(kind, name, command.program if kind == causes.CACHE else head, command, line)
        for kind, name, line in signs[:_MAX_FAILURES]
    ]


def has_worked(message: Message, command: Command) -> bool:
    """Return whether one of a call's commands is seen to succeed, by exit code or last lines."""
    step = command.step
    if message.failed or step.is_conditional or has_checked_nothing(message, step):
        return False
    if _is_success_certain(message):
        return True
    is_end_shown = all(_shows_end(text, message.output) for text in step.pipe_commands)
    is_visible = is_end_shown and not step.is_redirected and step.next_operator != "&"
    return is_visible and not _BAD_VERDICT.search(message.output[-_VERDICT_CHARS:])


def hides_errors(message: Message) -> bool:
    """Return whether a call may have thrown away both an error and its exit code."""
    text = message.text
    return (
        ">" in text
        and bool(re.search(r"[2&]> ?(?:/dev/null|\$null|nul)|2>&1 *\|.{0,200}grep", text))
        and ("|" in text or ";" in text)
    )


def _shows_end(filter_text: str, output: str) -> bool:
    """Return whether a filter let the last lines through. `head` does if it was not filled."""
    if head := re.fullmatch(r"head(?: -n ?| -|$)(\d{0,6})", filter_text):
        return len(output.splitlines()) < int(head[1] or _HEAD_LINES)
    return filter_text.startswith(("tail", "cat", "tee"))


def _has_piped_error(message: Message) -> bool:
    """Return whether a pipe may have hidden the exit code of a short output that has an error."""
    output = message.output
    if len(output) > _MAX_SHORT_OUTPUT_CHARS or "|" not in message.text:
        return False
    # In any language, a program that complains begins with its own name.
    first_line = output.lstrip().partition("\n")[0]
    speaker, colon, _ = first_line.partition(": ")
    is_signed = colon and message.text.rpartition("&& ")[2].startswith(f"{speaker} ")
    searched = output if "2>&1 |" in message.text else first_line
    return bool(is_signed or _COMPLAINT.search(first_line) or _ERROR_LINE.search(searched))


def _is_success_certain(message: Message) -> bool:
    """Return whether the exit code is 0 and speaks for every command of the call."""
    return message.exit_code == 0 and not _may_hide_exit_code(mask_arguments(message.text))


@lru_cache(_CACHE_SIZE)
def _may_hide_exit_code(masked_line: str) -> bool:
    """Return whether a line has an operator after which a failure does not end it."""
    return _HIDING_OPERATOR.search(masked_line) is not None


def _blame_by_name(sign: Sign, commands: Sequence[Command]) -> Failure | None:
    """Return the failure of the command that has the word which an error complains of."""
    for command in commands:
        if sign.kind == causes.OPTION:
            if not (owner := _find_speaker(sign, command, commands)):
                continue
            command = owner
        if form := _find_wrong_form(sign, command):
            return Failure(sign.kind, sign.name, form, command, sign.line)
    return None


def _find_wrong_form(sign: Sign, command: Command) -> str:
    """Return the part of a command that an error is about, or "" if it has none."""
    kind, name, line = sign
    words = [unquote(word) for word in command.words]
    if kind == causes.PROGRAM:
        return name if name == words[0] else ""
    if kind in (causes.SUBCOMMAND, causes.SCRIPT):
        head = command.head
        return " ".join(head[: head.index(name) + 1]) if name in head[1:] else ""
    if kind == causes.OPTION:
        options = (option for word in command.options for option in split_option(word))
        option = next((option for option in options if option.lstrip("-") == name), "")
        return command.form_with(option) if option else ""
    if kind == causes.IGNORED:
        is_named = name and any(f"{word}/".startswith(f"{name}/") for word in words)
        return "git add" if is_named and "add" in words else ""
    if kind == causes.GLOB:
        is_named = line.rpartition(": ")[2].replace("\\", "") in " ".join(words).replace("\\", "")
        return command.program if is_named else ""
    return command.program if kind == causes.SEPARATOR else ""


def _find_speaker(sign: Sign, command: Command, commands: Sequence[Command]) -> Command | None:
    """Return a command from the program on that reports a bad option, or None if it is another."""
    speaker = base_name(sign.line.partition(": ")[0])
    names = [base_name(word) for word in command.words]
    if speaker in names and names[0] not in REMOTE_PROGRAMS:
        return command._replace(words=command.words[names.index(speaker) :])
    is_another = any(other.program == speaker != names[0] for other in commands)
    return None if is_another else command


def _find_leftovers(output: str, root: str) -> Iterator[Sign]:
    """Yield the first of the project's temporary folders that an output has a file of."""
    if not (root and root in output):
        return
    for match in _TEMPORARY_FOLDER.finditer(output):
        start = output.rfind(root, max(0, match.start() - 300), match.start())
        path = output[start : match.end(1)] if start >= 0 else ""
        if re.fullmatch(r"\S+", path.removeprefix(root)):
            line = output[output.rfind("\n", 0, start) + 1 :].partition("\n")[0].strip()
            yield Sign(causes.LEFTOVER, ProjectRoots([root]).relative_path(path) or "", line)
            return


def _find_other_error(message: Message, commands: Sequence[Command]) -> list[Sign]:
    """Return a short failure's first error, under a checksum, unless it is one of the code."""
    output = message.output
    if len(output) > _MAX_OTHER_OUTPUT_CHARS or not (message.failed or _has_piped_error(message)):
        return []
    is_long = len(output) > _MAX_SHORT_OUTPUT_CHARS
    if is_long and (any(command.job for command in commands) or _SOURCE_LINE.search(output)):
        return []
    errors = find_errors(output)
    is_test_report = not errors and _FAILED_TESTS.search(output)
    if is_test_report or any(error.is_code_error for error in errors):
        return []
    # A short failure has said why, in whatever words, and mostly at once.
    marked = _ERROR_LINE.search(output)
    lines = [error.line for error in errors] or ([marked[0]] if marked else output.splitlines())
    if not (line := next((line.strip() for line in lines if re.search(_PHRASE, line)), "")):
        return []
    # The error may name that day's file or service, which is no part of the cause.
    own_words = set(name_parts(" ".join(word for command in commands for word in command.words)))
    signature = error_signature(line).split()
    words = (word for word in signature if own_words.isdisjoint(name_parts(word)))
    checksum = zlib.crc32(" ".join(words).encode(errors="replace"))
    return [Sign(causes.OTHER, f"{checksum:08x}", line)]


def _list_suspects(message: Message, commands: Sequence[Command]) -> list[Command]:
    """Return the commands whose output is their own. One that only looks may print anything."""
    is_alone = message.failed and len(commands) == 1 and commands[0].program not in UTILITIES
    return [command for command in commands if is_alone or not command.only_looks]


def _find_failed_command(message: Message, commands: Sequence[Command]) -> Command | None:
    """Return the command that failed, or else the last that may have. None if all passed."""
    doers = {command.step: command for command in _list_suspects(message, commands)}
    if message.failed and len(doers) == 1:
        return next(iter(doers.values()))
    runs = [
        run for run in find_runs(message) if run.step in doers and run.outcome not in ENDED_WELL
    ]
    failed = [run for run in runs if run.outcome == FAILED]
    return doers[(failed or runs[-1:])[0].step] if runs else None
