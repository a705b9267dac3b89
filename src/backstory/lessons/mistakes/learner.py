"""The learner of mistakes: it notes what failed and what worked, and has a ledger weigh them."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby, takewhile
from typing import Any

from backstory.agents.message import Message
from backstory.core.text import shorten_line
from backstory.history.reader import Session
from backstory.lessons.mistakes import causes
from backstory.lessons.mistakes.commands import (
    Command,
    base_name,
    checksum_line,
    mask_arguments,
    normalize_folder,
    parse_commands,
)
from backstory.lessons.mistakes.failures import (
    Failure,
    find_failures,
    has_run,
    has_worked,
    hides_errors,
)
from backstory.lessons.mistakes.ledger import Ledger
from backstory.lessons.mistakes.notes import Occurrence, parse_occurrence
from backstory.lessons.mistakes.remedies import Call, RemedySearch
from backstory.lessons.mistakes.safety import show_words
from backstory.lessons.mistakes.vocabulary import SYSTEM_WORDS, UTILITIES
from backstory.lessons.mistakes.wording import has_only_system_words
from backstory.lessons.model import Lesson, ObservedSession, SessionMessage

_MAX_QUOTE_CHARS = 120
_MAX_MASKED_CHARS = 120  # A longer line is a script of its day, and slow to parse.
# After one of these, a command that works says nothing of a fresh shell.
_SHELL_SETUP = frozenset((".", "source", "export", "activate", "use"))


def observe(session: Session, messages: Sequence[SessionMessage]) -> Any:
    """Return a session's failures with their remedies, and when each form last worked."""
    root = normalize_folder(session.cwd)
    occurrences = []
    worked: dict[str, int] = {}
    by_thread = sorted(messages, key=lambda item: item.thread)
    for _, group in groupby(by_thread, lambda item: item.thread):
        thread = list(group)
        calls = [_read_call(item.message, root) for item in thread]
        for form, time in _find_working_forms(calls).items():
            worked[form] = max(time, worked.get(form, 0))
        for position, call in enumerate(calls):
            for failure in call.failures:
                search = RemedySearch(calls, position, failure, root)
                occurrences.append(_note(failure, search, thread[position], root))
    return {"failures": occurrences, "worked": worked} if occurrences or worked else None


def derive(sessions: Sequence[ObservedSession]) -> list[Lesson]:
    """Return the lessons of one project."""
    ledger = Ledger()
    for session in sessions:
        ledger.add_successes(session.notes["worked"])
    for ref, occurrence in list_occurrences(sessions):
        ledger.add_failure(ref, occurrence)
    return ledger.list_lessons()


def find_system_successes(sessions: Sequence[ObservedSession]) -> dict[str, int]:
    """Return when each form that a lesson about the machine could name last worked."""
    times: dict[str, int] = {}
    for session in sessions:
        for form, time in session.notes["worked"].items():
            if form.partition(" ")[0] in SYSTEM_WORDS and time > times.get(form, 0):
                times[form] = time
    return {form: time for form, time in times.items() if has_only_system_words(f"`{form}`")}


def list_occurrences(sessions: Sequence[ObservedSession]) -> list[tuple[str, Occurrence]]:
    """Return the failures of all these sessions, each with its session's ref, the oldest first."""
    pairs = [
        (session.ref, parse_occurrence(row))
        for session in sessions
        for row in session.notes["failures"]
    ]
    return sorted(pairs, key=lambda pair: pair[1].known_at)


def _read_call(message: Message, root: str) -> Call:
    """Return a message with its failures, if it is a shell call."""
    if not has_run(message):
        return Call(message)
    if not message.cwd:
        message = message._replace(cwd=root)
    return Call(message, True, find_failures(message, root))


def _find_working_forms(calls: Sequence[Call]) -> dict[str, int]:
    """Return when each form was last understood, and each command last succeeded."""
    worked: dict[str, int] = {}
    for call in calls:
        message = call.message
        if not call.has_run or call.failures or message.failed or hides_errors(message):
            continue
        masked_line = mask_arguments(message.text)
        if len(masked_line) > _MAX_MASKED_CHARS:
            continue
        forms, doers = _read_masked_line(masked_line)
        worked.update(dict.fromkeys(forms, message.time))
        if len(doers) == 1 and has_worked(message, doers[0]):
            worked[checksum_line(message.text)] = message.time
    return worked


@lru_cache(4_096)
def _read_masked_line(masked_line: str) -> tuple[list[str], list[Command]]:
    """Return the forms in a line, and its commands that do more than look around."""
    commands = list(takewhile(_is_unaided, parse_commands(Message("command", masked_line))))
    forms = [form for command in commands for form in command.list_forms()]
    return forms, [command for command in commands if not command.only_looks]


def _is_unaided(command: Command) -> bool:
    """Return whether a command surely ran, and does not prepare the shell for others."""
    return not command.step.is_conditional and _SHELL_SETUP.isdisjoint(command.head)


def _note(failure: Failure, search: RemedySearch, item: SessionMessage, root: str) -> Occurrence:
    """Return the note on one failure."""
    command = failure.command
    is_of_shell = failure.kind in (causes.GLOB, causes.SEPARATOR)
    remedy = None if is_of_shell else search.run()
    if remedy:
        remedy = remedy._replace(quote=shorten_line(remedy.quote, _MAX_QUOTE_CHARS))
    # An error from a wrapper, such as a client's hook, is not the machine's.
    is_utility = base_name(failure.line.partition(":")[0]).strip() in UTILITIES
    return Occurrence(
        cause=failure.cause,
        kind=failure.kind,
        name=failure.name,
        form=show_words(failure.form.split(), root),
        forms=sorted(command.list_forms()),
        disproof=failure.disproof,
        is_of_machine=is_of_shell
        or failure.kind == causes.PROGRAM
        or (failure.kind == causes.OPTION and is_utility),
        quote=shorten_line(
            show_words([*command.variables, *command.words], root), _MAX_QUOTE_CHARS
        ),
        turn=item.turn,
        time=item.message.time,
        failed_step=search.failed_step,
        has_other_end=search.has_other_end,
        remedy=remedy,
    )
