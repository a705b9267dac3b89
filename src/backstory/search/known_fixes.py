"""The fixes that history has for an error."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backstory.agents.entries import Message
from backstory.history import errors
from backstory.history.fixes import FixSteps, find_fix_steps
from backstory.history.sessions import History, HistoryBlock
from backstory.search import calls
from backstory.search.postings import HistoryFilter, HistoryIndex

_CANDIDATES = 200


class KnownFix(NamedTuple):
    block: HistoryBlock
    failure: Message
    error_line: str
    """Of its output."""
    fix_steps: FixSteps


def find_known_fixes(
    index: HistoryIndex,
    history: History,
    error_queries: Sequence[errors.ErrorQuery],
    scope: HistoryFilter,
    limit: int = _CANDIDATES,
) -> Iterator[KnownFix]:
    """For the first error that has any, the newest first."""
    scope, is_found = scope._replace(kinds=("command",)), False
    for mark, company in error_queries:
        words = " ".join(word for word in mark.split() if "0" not in word)
        for block, positions in calls.find_newest_blocks(
            index, history, calls.build_all_words_query(index, "out", words), scope, limit
        ):
            for at in positions:
                failure = block.messages[at]
                if not all(errors.find_error_line(failure.output, one) for one in company):
                    continue
                if (line := errors.find_error_line(failure.output, mark)) and (
                    found := find_fix_steps(failure, history.read_messages_after(block, at), mark)
                ):
                    is_found = True
                    yield KnownFix(block, failure, line, found)
        if is_found:
            return
