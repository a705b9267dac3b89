"""The reasons for which a prompt needs a fact. Having words in common is not one of them.

Each reason is a function of a prompt and a fact, which returns the terms that show it, or nothing.
A term is *specific* unless it is an everyday word. A fact's *subject* is what its description
begins with: "Refunds need approval" is about refunds, and only mentions approval.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise

from backstory.core.terms import filler_terms, is_unspaced_script, map_forms_to_terms, split_terms
from backstory.search.everyday_words import everyday_terms
from backstory.search.topic import blank_out_words

# Lengths are in words that are neither stop words nor fillers.
_SHORT_PROMPT_WORDS = 12
_LONG_PROMPT_WORDS = 40
_TERSE_FACT_WORDS = 4
_SUBJECT_WORDS = 2
_PASSAGE_WORDS = 12
_QUOTE_WORDS = 3
_MIN_PROSE_LETTER_SHARE = 0.8
_MIN_COVERED_SHARE = 0.75

_CODE_OR_ADDRESS = r"(?s)```.*?(?:```|\Z)|https?://\S+|(?<!\S)\S*[/\\](?=\S)"
_SENTENCE_END = r"[.?!;]\s|[。？！；\n]"
_QUESTION = r"(?i)^\W*(?:wh(?:at|y|o|en|ere|ich)|how|explain)\b|[?？]\s*$"
_NO_ORDER = r"(?i)\W*(?:an?|the|this|that|these|those|it|they|my|our|did|was|were)\b"
_OWN_WORK = r"(?i)\b(?:we|our|my|please|(?:do|can|should) i|(?:can|could|would|will) you)\b"


class Prompt:
    """A prompt, split into the terms of the sentences that a person wrote."""

    def __init__(self, text: str) -> None:
        self.all_terms = split_terms(text)
        """Every term in order, those of pasted code and logs too."""
        lines = re.sub(_CODE_OR_ADDRESS, " ", text).strip().splitlines()
        self._prose = "\n".join(filter(_is_prose, lines) if len(lines) > 1 else lines)
        parts = re.split(_SENTENCE_END, blank_out_words(self._prose, frozenset()))
        self._sentences = [(part, terms) for part in parts if (terms := _split_content_terms(part))]
        self.terms = [term for _, terms in self._sentences for term in terms]
        self.forms = map_forms_to_terms(self.terms)
        self.length = count_words(self.terms)
        self.is_short = (
            self.length <= _SHORT_PROMPT_WORDS and len(set(self.all_terms)) <= _LONG_PROMPT_WORDS
        )

    @property
    def specific_terms(self) -> list[str]:
        """Its specific terms in order, those of pasted code and logs too."""
        specific = _keep_specific(set(self.all_terms))
        return [term for term in self.all_terms if term in specific]

    @cached_property
    def is_general_question(self) -> bool:
        """Whether it asks for knowledge, with no sign that this is about the person's own work."""
        return bool(re.search(_QUESTION, self._prose) and not re.search(_OWN_WORK, self._prose))

    @cached_property
    def pairs(self) -> set[frozenset[str]]:
        """The terms that stand side by side in a sentence."""
        return {pair for _, terms in self._sentences for pair in _collect_pairs(terms)}

    @cached_property
    def names(self) -> set[str]:
        """The terms of the words that have a capital inside a sentence."""
        return set(split_terms(" ".join(re.findall(r"(?<=[\w,] )[A-Z]\w+", self._prose))))

    @cached_property
    def verbs(self) -> set[str]:
        """The first term of each sentence that may be an order, unlike "The build is slow"."""
        return {terms[0] for text, terms in self._sentences if not re.match(_NO_ORDER, text)}

    @cached_property
    def quotes(self) -> set[tuple[str, ...]]:
        """Its runs of terms that are long enough to be a quotation."""
        return _collect_quotes(self.all_terms)


class FactWords:
    """A fact's terms, and which of a prompt's terms are among them."""

    def __init__(self, prompt: Prompt, description: str, head: str, body: str) -> None:
        """Take the indexed terms of the description and labels as `head`, and others as `body`."""
        self._description = description
        self._forms = forms = prompt.forms
        self.head, self.body = head.split(), body.split()
        self.in_head = {forms[form] for form in self.head if form in forms}
        self.shared = self.in_head | {forms[form] for form in self.body if form in forms}

    @cached_property
    def statement(self) -> list[str]:
        """The terms of its description in order, in the forms that the prompt has."""
        terms = _split_content_terms(blank_out_words(self._description, frozenset()))
        return [self._forms.get(term, term) for term in terms]

    @property
    def is_terse(self) -> bool:
        """Whether its description is so short that any word is a large part of it."""
        return count_words(self.statement) <= _TERSE_FACT_WORDS


def find_reasons(
    prompt: Prompt, facts: dict[int, FactWords], *, is_store_small: bool
) -> dict[int, list[set[str]]]:
    """Return, for each of these facts that the prompt needs, the terms of each of its reasons.

    Among many facts, nearly every prompt mentions the subject of one by chance. There a mention
    takes two words, in a prompt that is on familiar ground: some fact has a specific term of it.
    """
    is_familiar = any(_keep_specific(fact.in_head) for fact in facts.values())
    found = {}
    for row, fact in facts.items():
        reasons = [_quotes_the_fact, _describes_the_same_case]
        if prompt.is_short and fact.in_head:
            reasons += [_asks_what_the_fact_says, _asks_for_the_action, _names_the_subject]
            if is_store_small or (is_familiar and len(fact.shared) > 1):
                reasons.append(_mentions_the_subject)
        if evidence := [terms for reason in reasons if (terms := reason(prompt, fact))]:
            found[row] = evidence
    # A word that is part of a fuller match with one fact is no reason to give another.
    matches = [facts[row].shared for row in found]
    return {
        row: reasons
        for row, reasons in found.items()
        if len(facts[row].shared) != 1 or not any(facts[row].shared < other for other in matches)
    }


def count_words(terms: Iterable[str]) -> float:
    """Count distinct terms as words. The bigrams of an unspaced script overlap, so count less."""
    return sum(0.75 if is_unspaced_script(term[0]) else 1 for term in set(terms))


def _quotes_the_fact(prompt: Prompt, fact: FactWords) -> set[str]:
    """Find the fact's own wording anywhere in the prompt, such as the error that it explains."""
    quotes = prompt.quotes & (_collect_quotes(fact.head) | _collect_quotes(fact.body))
    quoted = {term for quote in quotes for term in quote}
    return quoted if _keep_specific(quoted) and count_words(quoted) >= _QUOTE_WORDS else set()


def _describes_the_same_case(prompt: Prompt, fact: FactWords) -> set[str]:
    """Find a passage with a specific term of the fact's head, and enough else to rule out chance.

    A term counts 1 in the head and a half in the body, and twice that if it is specific.
    """
    if len(fact.shared) < 2 or not (anchors := _keep_specific(fact.in_head)):
        return set()
    needed = 3 if prompt.is_short else 4 if prompt.length <= _LONG_PROMPT_WORDS else 6
    for position, term in enumerate(prompt.terms):
        if term in anchors:
            passage = prompt.terms[max(0, position - _PASSAGE_WORDS) : position + _PASSAGE_WORDS]
            shared = fact.shared.intersection(passage)
            weight = sum(
                (count_words(terms) + count_words(terms & fact.in_head)) / 2
                for terms in (shared, _keep_specific(shared))
            )
            if weight >= needed:
                return shared
    return set()


def _asks_what_the_fact_says(prompt: Prompt, fact: FactWords) -> set[str]:
    """Find a prompt that has little in it but the fact's words, even if they are everyday ones."""
    if count_words(fact.shared) < _MIN_COVERED_SHARE * prompt.length:
        return set()
    stated = fact.shared.intersection(fact.statement)
    is_enough = len(fact.shared) > 1 or fact.is_terse or _keep_specific(stated)
    return fact.shared if stated and is_enough else set()


def _asks_for_the_action(prompt: Prompt, fact: FactWords) -> set[str]:
    """Find an order that begins with the fact's subject, as in "Deploy the app".

    An everyday verb, as in "Build a parser", has too many meanings for that.
    """
    verbs = _keep_specific(fact.in_head & prompt.verbs)
    if not verbs or prompt.is_general_question:
        return set()
    return verbs.intersection(fact.statement[:_SUBJECT_WORDS])


def _names_the_subject(prompt: Prompt, fact: FactWords) -> set[str]:
    """Find the name of the product, person or place that the fact begins with."""
    names = _keep_specific(fact.in_head & prompt.names)
    if not names or prompt.is_general_question:
        return set()
    return names.intersection(fact.statement[:1])


def _mentions_the_subject(prompt: Prompt, fact: FactWords) -> set[str]:
    """Find the fact's subject, or a specific word of its description, in a prompt.

    It must be half of the prompt, or else be a specific word or a phrase in a request or a report.
    """
    stated = fact.in_head.intersection(fact.statement)
    subject = stated.intersection(fact.statement[:_SUBJECT_WORDS])
    if 2 * count_words(fact.shared) >= prompt.length:
        is_telling = len(fact.shared) > 1 or fact.is_terse or prompt.length == 1
        if _keep_specific(stated) or (subject and is_telling):
            return fact.shared
    if prompt.is_general_question:
        return set()
    phrases = prompt.pairs & _collect_pairs(fact.statement[: _SUBJECT_WORDS + 1])
    return _keep_specific(subject | (stated & prompt.verbs)).union(*phrases)


def _keep_specific(terms: set[str]) -> set[str]:
    """Return the terms that are not everyday words, numbers or single letters."""
    return {term for term in terms - everyday_terms() if len(term) > 1 and not term.isdigit()}


def _split_content_terms(text: str) -> list[str]:
    """Return a text's terms in order, without small numbers and fillers such as "please"."""
    terms = (term for term in split_terms(text) if term not in filler_terms())
    return [term for term in terms if len(term) > 2 or not term.isdigit()]


def _is_prose(line: str) -> bool:
    """Return whether a line is mostly words, unlike a line of code or of a log."""
    signs = len(re.findall(r"[!-&(-@\[-^{-~]", line))  # ASCII's digits and most of its signs.
    return len(line) - signs >= _MIN_PROSE_LETTER_SHARE * len(line)


def _collect_pairs(terms: list[str]) -> set[frozenset[str]]:
    """Return every two different terms that stand side by side, in either order."""
    return {frozenset(pair) for pair in pairwise(terms) if pair[0] != pair[1]}


def _collect_quotes(terms: list[str]) -> set[tuple[str, ...]]:
    """Return every run of terms that is as long as the shortest quotation."""
    return set(zip(*(terms[start:] for start in range(_QUOTE_WORDS)), strict=False))
