"""Find the earlier failures with an error, and the steps that fixed them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.history.analysis.errors import ErrorQuery, FixSteps, find_error_line, find_fix_steps
from backstory.history.reader import History, HistoryBlock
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
    """Yield the past fixes for the first of `error_queries` that has any, the newest first."""
    scope = scope._replace(kinds=("command",))
    has_fix = False
    for signature, other_signatures in error_queries:
        # A signature has 0 in place of each number and id, so those words are not in the index.
        words = " ".join(word for word in signature.split() if "0" not in word)
        query = build_all_words_query(index, "out", words)
        for block, positions in find_newest_blocks(index, history, query, scope, limit):
            for position in positions:
                failure = block.messages[position]
                if not all(find_error_line(failure.output, other) for other in other_signatures):
                    continue
                if not (line := find_error_line(failure.output, signature)):
                    continue
                later_messages = history.read_messages_after(block, position)
                if steps := find_fix_steps(failure, later_messages, signature):
                    has_fix = True
                    yield KnownFix(block, failure, line, steps)
        if has_fix:
            return
