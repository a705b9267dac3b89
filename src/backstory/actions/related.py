"""What the history has on a task's files: who changed them, known fixes, and how tests are run."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from backstory.actions.answers import blaming, usage
from backstory.actions.answers.files import FileMatcher
from backstory.actions.consulting import query_history
from backstory.actions.desk import TaskStore
from backstory.base.text import format_turn_ref, shorten_line
from backstory.base.times import from_milliseconds
from backstory.context.attempt import Attempt
from backstory.context.fix_lines import describe_fix
from backstory.history import errors
from backstory.history.fixes import find_fix_steps
from backstory.history.sessions import History
from backstory.search import calls, postings
from backstory.search.known_fixes import KnownFix, find_known_fixes
from backstory.search.postings import HistoryFilter, HistoryIndex
from backstory.work.views import Task

TESTS_HEADING, FIXES_HEADING, FILES_HEADING = (
    "How tests are run here",
    "Known fixes",
    "History of its files",
)
_FILES_READ, _COMMANDS_READ, _FAILURES_READ = 3, 500, 30


def find_related_history(
    desk: TaskStore, task: Task, attempts: Sequence[Attempt]
) -> dict[str, list[str]]:
    """Lines, by heading."""

    def ask(history: History) -> dict[str, list[str]]:
        if not (places := history.projects.checkout_ids_of(task.project)):
            return {}
        scope = HistoryFilter(checkout_ids=places)
        with (
            suppress(postings.HistoryIndexUnusable),
            postings.open_history_index(history.db, desk.environment.cache_dir) as index,
        ):
            tests = usage.find_command_usages(
                index, history, "test", scope, 2, max_commands=_COMMANDS_READ
            )
            fixes = dict.fromkeys(islice(_fixes(index, history, scope, task, attempts), 3))
            return {
                TESTS_HEADING: [f"- `{one.command}`" for one in tests if one.passed],
                FIXES_HEADING: list(fixes),
                FILES_HEADING: list(
                    _changes(desk, index, history, task, {one.ref for one in attempts})
                ),
            }
        return {}

    return query_history(desk, ask, {})


def _changes(
    desk: TaskStore, index: HistoryIndex, history: History, task: Task, told: set[str]
) -> Iterator[str]:
    place = desk.resolver.find_checkout(task.project)
    at = TaskStore(
        desk.request._replace(
            project=task.project, cwd=Path(place.root or place.cwd) if place else None
        )
    )
    told = told | {desk.caller.ref}
    for path in task.files[:_FILES_READ]:
        visits = blaming.blame_file(index, history, FileMatcher(at, history, path), 3).sessions
        for one in [one for one in visits if one.edits and one.ref not in told][:2]:
            told.add(one.ref)
            said = shorten_line(
                f"{one.asked} → {one.concluded or one.aim}".removesuffix(" → "), 300
            )
            where = format_turn_ref(one.ref, one.turn)
            yield f"- {path}, {one.time.astimezone().date()}: {said} ({where})"


def _fixes(
    index: HistoryIndex,
    history: History,
    scope: HistoryFilter,
    task: Task,
    attempts: Sequence[Attempt],
) -> Iterator[str]:
    """For the errors that stopped an attempt, then for those that named one of its files."""
    unmended = [f.error for one in attempts for f in one.failures if not f.is_mended][:2]
    for line in unmended:
        found = find_known_fixes(
            index, history, errors.build_error_queries(line), scope, _FAILURES_READ
        )
        yield from (_fix_line(history, one) for one in islice(found, 1))
    for name in (one.rstrip("/").rpartition("/")[2] for one in task.files[:_FILES_READ]):
        yield from (
            _fix_line(history, one) for one in islice(_naming(index, history, scope, name), 1)
        )


def _naming(
    index: HistoryIndex, history: History, scope: HistoryFilter, name: str
) -> Iterator[KnownFix]:
    query, scope = (
        calls.build_all_words_query(index, "out", name),
        scope._replace(kinds=("command",)),
    )
    for block, positions in calls.find_newest_blocks(index, history, query, scope, _FAILURES_READ):
        for at in (at for at in positions if name in block.messages[at].output):
            for error in errors.find_errors((failure := block.messages[at]).output)[:1]:
                found = find_fix_steps(
                    failure, history.read_messages_after(block, at), error.signature
                )
                # A slip of the keys that the compiler caught will not come again.
                if found and found.is_short and (found.is_setup_only or not error.is_code_error):
                    yield KnownFix(block, failure, error.line, found)


def _fix_line(history: History, found: KnownFix) -> str:
    ref = history.load_sessions([found.block.session])[found.block.session].ref
    day = from_milliseconds(found.fix_steps.time).astimezone().date()
    where = f"{day}, {format_turn_ref(ref, found.block.turn)}"
    return f"- {shorten_line(found.error_line, 140)}\n  {shorten_line(describe_fix(found.fix_steps), 350)} ({where})"
