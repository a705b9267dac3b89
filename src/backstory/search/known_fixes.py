"""Find the earlier failures with an error, and the steps that fixed them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.history.analysis.checks import is_passing_test
from backstory.history.analysis.errors import (
    ErrorQuery,
    FixSteps,
    find_error_line,
    find_fix_steps,
    list_indexed_words,
)
from backstory.history.reader import History, HistoryBlock
from backstory.lessons.mistakes.safety import is_bypass
from backstory.search.history_index import (
    HistoryFilter,
    HistoryIndex,
    build_all_words_query,
    find_newest_blocks,
)

_MAX_FAILURES_READ = 200


class KnownFix(NamedTuple):
    """A command that failed in an earlier session, and the steps that fixed it."""

    block: HistoryBlock
    failure: Message
    error_line: str
    """The line of the failure's output that has the error."""
    fix_steps: FixSteps


def find_known_fixes(
    index: HistoryIndex,
    history: History,
    error_queries: Sequence[ErrorQuery],
    scope: HistoryFilter,
    limit: int = _MAX_FAILURES_READ,
) -> Iterator[KnownFix]:
    """Yield the past fixes for the first of `error_queries` that has any, the newest first.

    A bypass is no fix, and what a project's passing tests print is no error there.
    """
    scope = scope._replace(kinds=("command",))
    has_fix = False
    for signature, other_signatures in error_queries:
        query = build_all_words_query(index, "out", list_indexed_words(signature))
        matches = [
            (block, position, line)
            for block, positions in find_newest_blocks(index, history, query, scope, limit)
            for position in positions
            if (line := find_error_line(block.messages[position].output, signature))
        ]
        checkouts = history.projects.checkouts
        printed_on_purpose = {
            checkouts[block.checkout_id][1]
            for block, position, _ in matches
            if is_passing_test(block.messages[position])
        }
        for block, position, line in matches:
            failure = block.messages[position]
            if checkouts[block.checkout_id][1] in printed_on_purpose:
                continue
            if not all(find_error_line(failure.output, other) for other in other_signatures):
                continue
            later_messages = history.read_messages_after(block, position)
            steps = find_fix_steps(failure, later_messages, signature)
            if steps and not _has_bypass(steps):
                has_fix = True
                yield KnownFix(block, failure, line, steps)
        if has_fix:
            return


def _has_bypass(steps: FixSteps) -> bool:
    """Return whether a command only got past its error, as with `--no-verify`."""
    changed = [steps.passing_command] if steps.passing_command != steps.failed_command else []
    return any(map(is_bypass, [*steps.commands, *changed]))
