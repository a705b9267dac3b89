"""`how`: the ways in which a command is really run."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from tantivy import Query

from backstory.agents.message import Message
from backstory.core.errors import BadInput
from backstory.core.text import shorten_line
from backstory.core.time import from_milliseconds
from backstory.history.analysis.checks import BUILD, FAILED, LINT, PASSED, TEST
from backstory.history.analysis.errors import CommandRun, find_runs, is_read_only_step
from backstory.history.analysis.shell import FORMATTER_COMMAND, ProjectRoots, to_absolute_path
from backstory.history.reader import History, HistoryBlock
from backstory.search.history_index import (
    HistoryFilter,
    HistoryIndex,
    build_all_words_query,
    find_newest_blocks,
)

_READ_AT_MOST = 4_000
_HALF_LIFE = 60 * 24 * 3600 * 1000
_KINDS = {"test": TEST, "tests": TEST, "build": BUILD, "lint": LINT, "linter": LINT}
_ASKING = re.compile(r"(?i)^(?:(?:to|do|i|we|you|run|the) )+(?=\S)")
_IN_PASSING = re.compile(
    r" (?:-?-?version|--help|-h|help|--continue|--abort|--skip|/tmp/\S+\.(?:go|py|js|sh))(?: |$)"
)
_ALL_WORDS = 1
_SMALL = ("a", "an", "the", "on", "to", "in", "of", "for", "with")
# What people call a chore, and the commands that do it.
_CHORES_BY_NAME = (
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
_CHORES = ("rm", "mv", "cp", "mkdir", "touch", "chmod", "ln", "git", "gh")
_MESSAGE = re.compile(
    r"""(?s)( (?:-\w*m|--message|--title|--body|--notes)[ =])(?:"(?:\\.|[^"\\])*"|'[^']*')"""
)


@dataclass(frozen=True)
class CommandUsage:
    command: str
    sessions: int
    """In how many it was run."""
    passed: int
    failed: int
    unknown: int
    """Runs whose end the record does not show."""
    last: datetime
    ref: str
    """The latest session in which it did not fail."""


@dataclass
class _Tally:
    sessions: set[int] = field(default_factory=set)
    outcomes: list[str] = field(default_factory=list)
    last: tuple[int, int] = (0, 0)


def find_command_usages(
    index: HistoryIndex,
    history: History,
    text: str,
    scope: HistoryFilter,
    limit: int,
    max_commands: int = _READ_AT_MOST,
) -> list[CommandUsage]:
    asked = _ASKING.sub("", " ".join(text.split())).lower().rstrip("?")
    if not (words := asked.split()):
        raise BadInput("Give a command, or a word of one, as in `backstory how pytest`.")
    kind = _KINDS.get(" ".join(words), "")
    forms: dict[tuple[float, str], _Tally] = defaultdict(_Tally)
    # The index has whole words, and `coverage` should find `-coverprofile`.
    meant = next(
        (re.compile(one) for chore, one in _CHORES_BY_NAME if re.search(chore, asked)), None
    )
    for wanted in [""] if kind or meant else [asked, ""]:
        query = build_all_words_query(index, "cmd", wanted)
        for block, entry, run in _runs(index, history, query, scope, max_commands):
            if fit := _fit(run, words, kind, meant):
                place = history.projects.checkouts[block.checkout_id][0]
                tally = forms[fit, _form(run, entry, place.root or place.cwd)]
                tally.sessions.add(block.session)
                tally.outcomes.append(run.outcome)
                if run.outcome != FAILED:
                    tally.last = max(tally.last, (entry.time, block.session))
        if any(fit >= _ALL_WORDS for fit, _ in forms):
            break
    best = max((fit for (fit, _), one in forms.items() if one.last[0]), default=0)
    usable = {form: one for (fit, form), one in forms.items() if one.last[0] and fit == best}
    # What only one session ran is mostly for that day's task, and no advice beside the usual.
    usual = {form: one for form, one in usable.items() if len(one.sessions) > 1}
    newest = max((one.last[0] for one in usable.values()), default=0)
    ranked = sorted((usual or usable).items(), key=lambda one: -_score(one[1], newest))[:limit]
    sessions = history.load_sessions(one.last[1] for _, one in ranked)
    return [
        CommandUsage(
            form,
            len(one.sessions),
            passed := one.outcomes.count(PASSED),
            failed := one.outcomes.count(FAILED),
            len(one.outcomes) - passed - failed,
            from_milliseconds(one.last[0]),
            sessions[one.last[1]].ref,
        )
        for form, one in ranked
    ]


def _runs(
    index: HistoryIndex, history: History, query: Query, scope: HistoryFilter, read: int
) -> Iterator[tuple[HistoryBlock, Message, CommandRun]]:
    for block, positions in find_newest_blocks(
        index, history, query, scope._replace(kinds=("command",)), read
    ):
        for entry in (block.messages[at] for at in positions):
            yield from ((block, entry, one) for one in find_runs(entry, include_read_only=True))


def _fit(run: CommandRun, words: list[str], kind: str, meant: re.Pattern[str] | None) -> float:
    """2 for the very command, up to 1 for one that has the words among its own, or else 0."""
    text = _MESSAGE.sub(r"\1", run.step.text)
    said, program = text.lower().split(), run.step.program.lower().split()
    if len(text) > 300 or (
        _IN_PASSING.search(text) and not _IN_PASSING.search(" ".join(["", *words]))
    ):
        return 0
    if not kind and words in (program[: len(words)], said[: len(words)]):
        return 2
    if meant:
        return float(meant.match(run.step.program) is not None)
    is_its_verb = program[0] in ("git", "gh") and not kind and program[1:2] == words[:1]
    if (is_read_only_step(run.step) or program[0] in _CHORES) and not (
        program[0] == words[0] or is_its_verb
    ):
        return 0
    if kind:
        goal = re.sub(r"\b(?:package|compile|assemble)\b", BUILD, run.name)
        return 2 * (kind in goal if any(one in goal for one in _KINDS) else run.kind == kind)
    # An option, a script or a variable may have the word in it. A file that it is run on may not.
    tokens = [one.partition("=")[0] for one in text.split()]
    named = " ".join(one for one in tokens if not re.search(r"\.(?!sh$)\w+$", one))
    parts = {one.lower() for one in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z\d]+", named)}
    whole = {
        one.lower() for token in tokens for one in (token, token.rstrip("/").rpartition("/")[2])
    }
    found = [
        word in whole or any(_is_akin(word, one) for one in parts)
        for word in words
        if word not in _SMALL
    ]
    # Of "race detector", the first word will do.
    return (
        sum(found) / len(found)
        if found[:1] == [True]
        and 2 * sum(found) >= len(found)
        and (all(found) or words[0] != program[0])
        else 0
    )


def _is_akin(word: str, part: str) -> bool:
    """As `benchmark` is to `bench`, and `coverage` to `coverprofile`."""
    return word.removesuffix("s") == part.removesuffix("s") or (
        word.isalpha() and len(word) > 4 and word[:5] == part[:5]
    )


def _form(run: CommandRun, entry: Message, root: str) -> str:
    """From the project's top folder."""
    folder = to_absolute_path(run.folder or ".", entry.cwd)
    inside = ProjectRoots([root]).relative_path(f"{folder}/")
    text = _MESSAGE.sub(r'\1"…"', run.step.text).replace(f"{root}/", "./" if root else "/")
    where = "" if inside is None or folder == "." else inside.rstrip("/")
    return shorten_line(f"cd {shlex.quote(where)} && {text}" if where else text, 300)


def _score(tally: _Tally, newest: int) -> float:
    """An end that is unknown counts as half a success."""
    outcomes = tally.outcomes
    success = (len(outcomes) + outcomes.count(PASSED) - outcomes.count(FAILED)) / 2 / len(outcomes)
    recency = 0.5 ** ((newest - tally.last[0]) / _HALF_LIFE)
    return float(
        (len(tally.sessions) + 0.1 * min(len(outcomes), 5)) * success * (0.4 + 0.6 * recency)
    )
