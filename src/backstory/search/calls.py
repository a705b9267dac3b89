"""Find the commands, edits and messages that have all of some words."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from tantivy import Occur, Query

from backstory.history.sessions import History, HistoryBlock
from backstory.search.postings import HistoryFilter, HistoryIndex
from backstory.search.terms import split_terms

_TERMS_AT_MOST = 6


def build_all_words_query(
    index: HistoryIndex, field: str, text: str, *, max_terms: int = _TERMS_AT_MOST
) -> Query:
    """A text with no word that is indexed matches everything."""
    wanted = sorted(
        set(split_terms(text)), key=lambda term: (index.doc_frequency(field, term), term)
    )
    clauses = [(Occur.Must, index.term_query(field, term)) for term in wanted[:max_terms]]
    return Query.boolean_query(clauses) if clauses else Query.all_query()


def find_newest_blocks(
    index: HistoryIndex, history: History, query: Query, scope: HistoryFilter, limit: int
) -> Iterator[tuple[HistoryBlock, Sequence[int]]]:
    """Each block with the positions that match. What the user has excluded is left out."""
    scope = scope._replace(excluded_checkout_ids=tuple(history.projects.hidden_checkout_ids))
    for id, found in groupby(index.search_newest(query, scope, limit), lambda one: one.block):
        if block := history.load_block(id):
            yield block, [one.position for one in found if one.position < len(block.messages)]
