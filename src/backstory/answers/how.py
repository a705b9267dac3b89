"""The `how` command: the ways in which a command was really run in past sessions."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from backstory.agents.message import Message
from backstory.core.errors import BadInput
from backstory.core.text import shorten_line
from backstory.core.time import from_milliseconds
from backstory.history.analysis.check_tools import BUILD, LINT, TEST
from backstory.history.analysis.checks import FAILED, PASSED, UNPROVEN
from backstory.history.analysis.errors import CommandRun, find_runs, is_read_only_step
from backstory.history.analysis.paths import ProjectRoots, to_absolute_path
from backstory.history.analysis.shell import FORMATTER_COMMAND
from backstory.history.reader import History, HistoryBlock
from backstory.lessons.mistakes.matching import has_failing_form
from backstory.lessons.model import Lesson
from backstory.search.history_index import (
    HistoryFilter,
    HistoryIndex,
    build_all_words_query,
    find_newest_blocks,
)

_MAX_COMMANDS_READ = 4_000
_MAX_COMMAND_CHARS = 300
_HALF_LIFE_MILLISECONDS = 60 * 24 * 3600 * 1000
# How well a run fits the question. A run with only some of the words has less than either.
_EXACT_FIT = 2
_ALL_WORDS_FIT = 1
_PLAIN_FIT = 0.1  # The words are only in a file's name, a pipe, or a command that looks around.
_CHECK_KINDS = {"test": TEST, "tests": TEST, "build": BUILD, "lint": LINT, "linter": LINT}
_QUESTION_PREFIX = re.compile(r"(?i)^(?:(?:to|do|i|we|you|run|the) )+(?=\S)")
_INCIDENTAL_ARGUMENT = re.compile(
    r" (?:-?-?version|--help|-h|help|--continue|--abort|--skip|/tmp/\S+\.(?:go|py|js|sh))(?: |$)"
)
_STOP_WORDS = ("a", "an", "the", "on", "to", "in", "of", "for", "with")
# What people call a chore, and the commands that do it.
_CHORE_PATTERNS = (
    (r"^(?:auto)?format", FORMATTER_COMMAND.pattern),
    (r"\b(?:single|one|specific) test", r".*test.*(?:::| -(?:run|k|t|-grep|-testNamePattern)[ =])"),
    (r"^(?!gh ).*\b(?:pull request|pr)s?$", r"gh pr create|glab mr create"),
    (r"^(?:check )?ci\b", r"gh (?:pr checks|run (?:list|view|watch))"),
    (
        r"\b(?:dependenc|deps\b)",
        r"(?:go (?:get|mod tidy)|(?:npm|pnpm|yarn|pip|uv|cargo|poetry) "
        r"(?:i|install|add|update|sync|ci))\b",
    ),
    (
        r"^(?:cli|app|program|binary)$",
        r"(?:go|cargo|dotnet) run |(?:npm|pnpm|yarn) (?:run )?(?:start|dev)\b",
    ),
    (r"^type ?check", r"mypy|pyright|tsc|go vet|cargo check|.* typecheck"),
)
# The arguments of these may be any words, so they match only a question that names them.
_GENERIC_PROGRAMS = ("rm", "mv", "cp", "mkdir", "touch", "chmod", "ln", "git", "gh")
_MESSAGE_OPTION = re.compile(
    r"""(?s)( (?:-\w*m|--message|--title|--body|--notes)[ =])(?:"(?:\\.|[^"\\])*"|'[^']*')"""
)


@dataclass(frozen=True)
class CommandUsage:
    """One way in which a command was run, and how those runs ended."""

    command: str
    sessions: int
    """The number of sessions that ran it."""
    passed: int
    failed: int
    unknown: int
    """Runs whose outcome the transcript does not show."""
    last: datetime
    ref: str
    """The latest session in which it did not fail."""
    lesson: str = ""
    """The line of a lesson that says when it fails. Only the first such command has it."""


@dataclass
class _Runs:
    """All the runs of one command line."""

    sessions: set[int] = field(default_factory=set)
    outcomes: list[str] = field(default_factory=list)
    last_time: int = 0
    """The time of the latest run that did not fail; 0 if all failed."""
    last_session: int = 0

    def add(self, session: int, time: int, outcome: str) -> None:
        """Count one run, and keep track of the latest run that did not fail."""
        self.sessions.add(session)
        self.outcomes.append(PASSED if outcome == UNPROVEN else outcome)  # The command works.
        if outcome != FAILED and (time, session) > (self.last_time, self.last_session):
            self.last_time, self.last_session = time, session

    def score(self, newest_time: int) -> float:
        """Score the command by its use, success and recency. An unknown outcome counts as half."""
        count = len(self.outcomes)
        success = (count + self.outcomes.count(PASSED) - self.outcomes.count(FAILED)) / 2 / count
        recency = 0.5 ** ((newest_time - self.last_time) / _HALF_LIFE_MILLISECONDS)
        return float((len(self.sessions) + 0.1 * min(count, 5)) * success * (0.4 + 0.6 * recency))


def find_command_usages(
    index: HistoryIndex,
    history: History,
    text: str,
    scope: HistoryFilter,
    limit: int,
    max_commands: int = _MAX_COMMANDS_READ,
    lessons: Sequence[Lesson] = (),
) -> list[CommandUsage]:
    """Return the command lines that best fit `text`, the most used and most reliable first.

    `text` is a command, some words of one, or the name of a chore such as "format". A form that
    never works, according to `lessons`, is left out.
    """
    question = _QUESTION_PREFIX.sub("", " ".join(text.split())).lower().rstrip("?")
    if not (words := question.split()):
        raise BadInput("Give a command, or a word of one, as in `backstory how pytest`.")
    check_kind = _CHECK_KINDS.get(" ".join(words), "")
    chore_patterns = (command for name, command in _CHORE_PATTERNS if re.search(name, question))
    chore = next(map(re.compile, chore_patterns), None)
    by_fit: dict[float, dict[str, _Runs]] = defaultdict(lambda: defaultdict(_Runs))
    seen_calls: set[tuple[int, int]] = set()
    never_work = [lesson for lesson in lessons if lesson.detail.get("is_always")]
    # The index has whole words, and `coverage` should find `-coverprofile`. So if no command has
    # all the words, a second pass with no words reads all recent commands.
    for query_text in [""] if check_kind or chore else [question, ""]:
        found_runs = _find_runs(index, history, query_text, scope, max_commands, seen_calls)
        for block, message, run in found_runs:
            fit = _measure_fit(run, words, check_kind, chore)
            if not (fit or check_kind) and (run_with_words := _include_words(run, words)):
                fit, run = _PLAIN_FIT, run_with_words
            if fit and not any(has_failing_form(lesson, run.step.text) for lesson in never_work):
                checkout = history.projects.checkouts[block.checkout_id][0]
                command = _format_command(run, message, checkout.root or checkout.cwd)
                by_fit[fit][command].add(block.session, message.time, run.outcome)
        if any(fit >= _ALL_WORDS_FIT for fit in by_fit):
            break
    ranked = _rank_commands(by_fit)[:limit]
    sessions = history.load_sessions(runs.last_session for _, runs in ranked)
    usages = []
    untold = list(lessons)
    for command, runs in ranked:
        passed = runs.outcomes.count(PASSED)
        failed = runs.outcomes.count(FAILED)
        usage = CommandUsage(
            command=command,
            sessions=len(runs.sessions),
            passed=passed,
            failed=failed,
            unknown=len(runs.outcomes) - passed - failed,
            last=from_milliseconds(runs.last_time),
            ref=sessions[runs.last_session].ref,
            lesson=_take_lesson(untold, command),
        )
        usages.append(usage)
    return usages


def _take_lesson(untold: list[Lesson], command: str) -> str:
    """Remove the first lesson about a command from the list, and return its line or else ""."""
    for lesson in untold:
        if has_failing_form(lesson, command):
            untold.remove(lesson)
            return lesson.text
    return ""


def _rank_commands(by_fit: dict[float, dict[str, _Runs]]) -> list[tuple[str, _Runs]]:
    """Rank by score the best fitting commands, leaving out those that only ever failed."""
    for fit in sorted(by_fit, reverse=True):
        if usable := {command: runs for command, runs in by_fit[fit].items() if runs.last_time}:
            # A command that only one session ran was mostly for that day's task.
            usual = {command: runs for command, runs in usable.items() if len(runs.sessions) > 1}
            newest_time = max(runs.last_time for runs in usable.values())
            return sorted((usual or usable).items(), key=lambda item: -item[1].score(newest_time))
    return []


def _find_runs(
    index: HistoryIndex,
    history: History,
    text: str,
    scope: HistoryFilter,
    limit: int,
    seen_calls: set[tuple[int, int]],
) -> Iterator[tuple[HistoryBlock, Message, CommandRun]]:
    """Yield each step of the newest `limit` shell calls that have the words of `text`.

    Calls whose (block id, position) is in `seen_calls` are skipped, and the others are added to it.
    """
    query = build_all_words_query(index, "cmd", text)
    scope = scope._replace(kinds=("command",))
    for block, positions in find_newest_blocks(index, history, query, scope, limit):
        for position in positions:
            if (block.id, position) in seen_calls:
                continue
            seen_calls.add((block.id, position))
            message = block.messages[position]
            for run in find_runs(message, include_read_only=True):
                yield block, message, run


def _measure_fit(
    run: CommandRun, words: list[str], check_kind: str, chore: re.Pattern[str] | None
) -> float:
    """Return 2 if a run is the command asked for, up to 1 if it has the words, or else 0.

    Where the question names a kind of check or a chore, that decides in place of its words.
    """
    text = _MESSAGE_OPTION.sub(r"\1", run.step.text)
    if len(text) > _MAX_COMMAND_CHARS:
        return 0
    if _INCIDENTAL_ARGUMENT.search(text) and not _INCIDENTAL_ARGUMENT.search(f" {' '.join(words)}"):
        return 0
    program = run.step.program.lower().split()
    if not check_kind and words in (program[: len(words)], text.lower().split()[: len(words)]):
        return _EXACT_FIT
    if chore:
        return _ALL_WORDS_FIT if chore.match(run.step.program) else 0
    names_subcommand = program[0] in ("git", "gh") and program[1:2] == words[:1]
    is_generic = is_read_only_step(run.step) or program[0] in _GENERIC_PROGRAMS
    if is_generic and (check_kind or (program[0] != words[0] and not names_subcommand)):
        return 0
    if check_kind:
        name = re.sub(r"\b(?:package|compile|assemble)\b", BUILD, run.name)
        name = name.replace("typecheck", LINT)
        names_a_kind = any(word in name for word in _CHECK_KINDS)
        is_match = check_kind in name if names_a_kind else run.kind == check_kind
        return _EXACT_FIT if is_match else 0
    return _measure_word_share(text, words, needs_all=words[0] == program[0])


def _include_words(run: CommandRun, words: list[str]) -> CommandRun | None:
    """Return a run with as much of its pipeline as has all the words, or None if it lacks one."""
    patterns = [rf"(?i)(?<![a-z\d]){re.escape(word)}(?![a-z\d])" for word in words]
    text = ""
    for command in (run.step.text, *run.step.pipe_commands):
        text = f"{text} | {command}" if text else command
        visible = _MESSAGE_OPTION.sub(r"\1", text)[:_MAX_COMMAND_CHARS]
        if all(re.search(pattern, visible) for pattern in patterns):
            return run._replace(step=run.step._replace(text=text))
    return None


def _measure_word_share(command: str, words: list[str], *, needs_all: bool) -> float:
    """Return the share of `words` in a command; 0 unless it has the first and at least half."""
    # An option, a script or a variable may have a word in it. A file that it is run on may not.
    tokens = [token.partition("=")[0] for token in command.split()]
    non_files = " ".join(token for token in tokens if not re.search(r"\.(?!sh$)\w+$", token))
    parts = {part.lower() for part in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z\d]+", non_files)}
    base_names = [token.rstrip("/").rpartition("/")[2] for token in tokens]
    whole_words = {token.lower() for token in tokens + base_names}
    has_word = [
        word in whole_words or any(_is_similar_word(word, part) for part in parts)
        for word in words
        if word not in _STOP_WORDS
    ]
    # Of "race detector", the first word will do.
    if not has_word or not has_word[0] or 2 * sum(has_word) < len(has_word):
        return 0
    return 0 if needs_all and not all(has_word) else sum(has_word) / len(has_word)


def _is_similar_word(word: str, part: str) -> bool:
    """Return whether two words differ only by a plural, or share their first five letters."""
    return word.removesuffix("s") == part.removesuffix("s") or (
        word.isalpha() and len(word) > 4 and word[:5] == part[:5]
    )


def _format_command(run: CommandRun, message: Message, root: str) -> str:
    """Write a run as it would be typed in the project's root, with quoted messages left out."""
    folder = to_absolute_path(run.folder or ".", message.cwd)
    relative = ProjectRoots([root]).relative_path(f"{folder}/")
    text = _MESSAGE_OPTION.sub(r'\1"…"', run.step.text).replace(f"{root}/", "./" if root else "/")
    subfolder = "" if relative is None or folder == "." else relative.rstrip("/")
    if subfolder:
        text = f"cd {shlex.quote(subfolder)} && {text}"
    return shorten_line(text, _MAX_COMMAND_CHARS)
