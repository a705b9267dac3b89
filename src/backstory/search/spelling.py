"""Find a near spelling for each word of a query that has no hits.

An index also holds the words of text that has since been excluded. So a spelling is taken only
from text that has been read back, and that this search could show.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from backstory.core.terms import get_word_pattern, is_unspaced_script, split_camel_case, split_terms
from backstory.history.reader import History
from backstory.search.history_index import HistoryFilter, HistoryIndex, build_or_query
from backstory.search.model import Hit
from backstory.search.query import ALL_FIELDS, QUOTED, parse_query_words
from backstory.search.snippets import find_occurrences

# Nearly every shorter word is one letter away from another.
_MIN_WORD_CHARS = 5
_MAX_WORD_CHARS = 30
# A longer query was pasted, and has enough other words.
_MAX_QUERY_WORDS = 20
_MAX_DOCUMENTS_PER_TERM = 40
_UNICODE_BLOCK_SIZE = 128


class Vocabulary(NamedTuple):
    """The words of the history or of the memory, as far as one search may see them."""

    has_word: Callable[[str], bool]
    """Returns whether a search for this word has a hit."""
    read_texts: Callable[[Sequence[str]], Iterable[str]]
    """Returns some texts that have any of these terms, those with the likeliest term first."""


def list_doubtful_words(query: str, hits: Sequence[Hit]) -> list[str]:
    """Return the query's plain words, outside quotes, that none of its hits shows."""
    words = get_word_pattern().findall(QUOTED.sub(" ", query))
    if len(words) > _MAX_QUERY_WORDS:
        return []
    marked = " ".join(hit.snippet[start:end] for hit in hits for start, end in hit.highlights)
    shown = set(split_terms(marked))
    return [
        word
        for word in dict.fromkeys(words)
        if _MIN_WORD_CHARS <= len(word) <= _MAX_WORD_CHARS
        and word.isalpha()
        and not any(map(is_unspaced_script, word))
        and not shown.issuperset(split_terms(word))
    ]


def find_spellings(words: Iterable[str], vocabularies: Sequence[Vocabulary]) -> dict[str, str]:
    """Map each of these words that no vocabulary has to a word that is one slip away, if any."""
    spellings = {}
    for word in words:
        has_hits = any(vocabulary.has_word(word) for vocabulary in vocabularies)
        if not has_hits and (spelling := next(_find_near_words(word.lower(), vocabularies), None)):
            spellings[word] = spelling
    return spellings


def respell(query: str, spellings: dict[str, str]) -> str:
    """Return the query with these words replaced, except inside quotes."""
    quote_or_word = f"{QUOTED.pattern}|{get_word_pattern().pattern}"
    return re.sub(quote_or_word, lambda match: spellings.get(match[0], match[0]), query)


def open_history_vocabulary(
    index: HistoryIndex, history: History, scope: HistoryFilter
) -> Vocabulary:
    """Return the words of the messages in `scope` that are not excluded."""
    scope = scope._replace(excluded_checkout_ids=tuple(history.projects.hidden_checkout_ids))

    def read_texts(terms: Sequence[str]) -> Iterator[str]:
        counts = {term: [index.doc_frequency(name, term) for name in ALL_FIELDS] for term in terms}
        known = [term for term in terms if any(counts[term])]
        # What people said comes first, since output is full of names that are not words.
        for term in sorted(known, key=counts.__getitem__, reverse=True):
            query = build_or_query(index.term_query(field, term) for field in ALL_FIELDS)
            for match in index.search_best(query, scope, _MAX_DOCUMENTS_PER_TERM):
                if block := history.load_block(match.block):
                    for message in block.messages[match.position : match.position + 1]:
                        yield f"{message.text}\n{message.output}\n{message.replaced}"

    def has_word(word: str) -> bool:
        terms = parse_query_words(word, index, expand=True).terms_by_form
        forms = {term: (term, 1.0) for term in terms}
        return any(find_occurrences(text, forms) for text in read_texts(list(forms)))

    return Vocabulary(has_word, read_texts)


def _find_near_words(word: str, vocabularies: Sequence[Vocabulary]) -> Iterator[str]:
    """Yield the vocabularies' words that are one slip away from `word`, the likeliest first."""
    variants = _list_variants(word)
    terms = list(dict.fromkeys(split_terms(" ".join(variants))))
    for vocabulary in vocabularies:
        for text in vocabulary.read_texts(terms):
            # Letters that are no word may share a stem with one, so the variant itself must occur.
            words = get_word_pattern().findall(text)
            written = {part.lower() for part in (*words, *split_camel_case(text))}
            yield from (variant for variant in variants if variant in written)


def _list_variants(word: str) -> list[str]:
    """List what `word` becomes with two letters swapped, or one added, left out or changed."""
    letters = _list_alphabet(word[-1])
    splits = [(word[:cut], word[cut:]) for cut in range(len(word) + 1)]
    variants = [head + tail[1] + tail[0] + tail[2:] for head, tail in splits if len(tail) > 1]
    variants += [head + letter + tail for head, tail in splits for letter in letters]
    variants += [head + letter + tail[1:] for head, tail in splits for letter in ("", *letters)]
    return [variant for variant in dict.fromkeys(variants) if variant != word]


def _list_alphabet(letter: str) -> str:
    """Return the lower-case letters of a letter's script; for Latin, those without accents."""
    if unicodedata.name(letter, "").startswith("LATIN"):
        return "abcdefghijklmnopqrstuvwxyz"
    first = ord(letter) - ord(letter) % _UNICODE_BLOCK_SIZE
    block = map(chr, range(first, first + _UNICODE_BLOCK_SIZE))
    return "".join(other for other in block if other.isalpha() and not other.isupper())
