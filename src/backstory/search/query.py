"""Parse a typed query into its words, its quoted phrases and the period that it names."""

import re
import unicodedata
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from typing import NamedTuple

from tantivy import Query

from backstory.core.terms import (
    irregular_forms,
    is_unspaced_script,
    split_camel_case,
    split_positioned_terms,
    split_terms,
)
from backstory.core.time import to_milliseconds
from backstory.search.history_index import HistoryIndex, build_or_query, idf

FIELD_WEIGHTS = {"say": 1.0, "cmd": 1.0, "out": 0.3}
MIN_PREFIX_CHARS = 4
MAX_QUERY_CHARS = 20_000
_PAIR_WEIGHT = 0.3
_NAME_PART_WEIGHT = 0.3
_COMPLETION_WEIGHT = 0.5
_MAX_COMPLETIONS = 6
# A long query costs ten times as much with all of its terms, and ranks no better.
_MAX_TERMS = 16
_MAX_DOTTED_NUMBERS = 4
_DOTTED_NUMBER = re.compile(r"\bv?[0-9]{1,8}(?:[.-][0-9]{1,8}){1,5}\b")
_QUOTED = re.compile(r'["“]([^"“”]*)["”]')
# `authenti` is longer than the stem of the word it starts. These endings lead back to the stem.
_ENDINGS = ("n", "on", "ion", "tion", "ation", "cation", "g", "ng", "t", "nt", "y", "ty", "e", "ce")

# A longer text is probably a pasted log, whose dates say nothing about when the session was.
_MAX_DATED_QUESTION_CHARS = 400
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_TIME_WORDS = (
    "last past ago day week weekend month yesterday today night morning earlier early late mid"
    " since couple few"
)
_MONTH = f"(?P<month>{_MONTHS.replace(' ', '|')})"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?"
_YEAR = r"(?:,? (?P<year>(?:19|20)\d\d))?"
_DATE_PATTERNS = (
    rf"\b{_DAY}(?: of)? {_MONTH}{_YEAR}\b",
    rf"\b{_MONTH} {_DAY}{_YEAR}\b",
    rf"\b{_MONTH},? (?P<year>(?:19|20)\d\d)\b",
    rf"\b(?:in|of|during|last|since|early|late|mid)[ -]{_MONTH}\b",
)


class QueryTerm(NamedTuple):
    """One search term of a query, with its weight and the other forms that match it."""

    text: str
    weight: float
    forms: dict[str, float]
    """The terms that count as this one, itself included, each with its weight."""


class QueryWords(NamedTuple):
    """The searchable words of a query, without those that the history lacks."""

    terms: list[QueryTerm]
    pairs: list[list[tuple[int, str]]]
    """Neighbouring terms with their positions, which score more where they stand together."""
    numbers: list[list[tuple[int, str]]]
    """Versions, addresses and dates, whose parts say little unless they stand in that order."""

    @property
    def terms_by_form(self) -> dict[str, QueryTerm]:
        """Each form with the first term that has it."""
        return {form: term for term in reversed(self.terms) for form in term.forms}

    def idf_weights(self, index: HistoryIndex) -> dict[str, float]:
        """Return each term's weight multiplied by its rarity in speech and tool calls."""
        weights = {}
        for term in self.terms:
            frequency = sum(index.doc_frequency(field, term.text) for field in ("say", "cmd"))
            weights[term.text] = term.weight * idf(frequency, index.document_count)
        return weights

    def build_query(self, index: HistoryIndex, field_weights: dict[str, float]) -> Query:
        """Build a weighted query for any of the terms, pairs and numbers in any of the fields."""
        clauses = []
        for field, field_weight in field_weights.items():
            for term in self.terms:
                if forms := _build_form_queries(index, field, term):
                    any_form = forms[0] if len(forms) == 1 else Query.disjunction_max_query(forms)
                    clauses.append(_boost(any_form, field_weight * term.weight))
            for phrases, weight in ((self.pairs, _PAIR_WEIGHT), (self.numbers, 1.0)):
                clauses += [
                    _boost(index.phrase_query(field, phrase), field_weight * weight)
                    for phrase in phrases
                    if all(index.doc_frequency(field, term) for _, term in phrase)
                ]
        return build_or_query(clauses)


class DateRange(NamedTuple):
    """The days from `first` to `last`, both included."""

    first: date
    last: date

    def widen(self, days_before: int, days_after: int) -> "DateRange":
        """Move the first day back and the last day forward. A negative number does the reverse."""
        return DateRange(self.first - timedelta(days_before), self.last + timedelta(days_after))

    def to_millisecond_range(self, now: datetime) -> tuple[int, int]:
        """Return the midnights at which the range starts and ends, in the time zone of `now`."""
        start = datetime.combine(self.first, time(), now.tzinfo)
        end = datetime.combine(self.last + timedelta(1), time(), now.tzinfo)
        return to_milliseconds(start), to_milliseconds(end)


class Phrase:
    """Words that must occur as written, apart from letter case and white space."""

    def __init__(self, text: str) -> None:
        self._text = text
        words = unicodedata.normalize("NFC", text).split()
        pattern = r"\s+".join(map(re.escape, words))
        letter = "[A-Za-z0-9À-ɏΆ-ӿ]"
        first_char, last_char = words[0][0], words[-1][-1]
        # In a script with spaces, the phrase may not start or end inside a word.
        if first_char.isalnum() and not is_unspaced_script(first_char):
            pattern = f"(?<!{letter}){pattern}"
        if last_char.isalnum() and not is_unspaced_script(last_char):
            pattern = f"{pattern}(?!{letter})"
        self._pattern = re.compile(pattern, re.IGNORECASE)

    def find(self, text: str) -> re.Match[str] | None:
        """Return the first occurrence of the phrase in `text`, or None."""
        return self._pattern.search(text)

    def build_candidate_query(self, index: HistoryIndex) -> Query:
        """Build a query for every document that has the phrase, and some with only its terms."""
        terms = split_positioned_terms(self._text)
        # A lone character of an unspaced script may be half of a bigram in the document.
        if lone := [term for _, term in terms if len(term) == 1 and is_unspaced_script(term)]:
            return build_or_query(index.first_char_query(field, lone[0]) for field in FIELD_WEIGHTS)
        if not terms:
            return Query.all_query()
        return build_or_query(index.phrase_query(field, terms) for field in FIELD_WEIGHTS)


def parse_query_words(text: str, index: HistoryIndex, *, expand: bool) -> QueryWords:
    """Pick the rarest terms of `text` that the history has, and the pairs of them that adjoin.

    Without `expand`, only speech counts. With it, so do tool calls and their output, and the query
    gains completions of prefixes, the parts of camelCase names and dotted numbers.
    """
    fields = list(FIELD_WEIGHTS) if expand else ["say"]
    sequence = split_positioned_terms(text)
    weights = dict.fromkeys((term for _, term in sequence), 1.0)
    if expand:
        for part in split_terms(" ".join(split_camel_case(text))):
            weights.setdefault(part, _NAME_PART_WEIGHT)

    def frequency(term: QueryTerm) -> int:
        return sum(index.doc_frequency(field, form) for field in fields for form in term.forms)

    terms = []
    for word, weight in weights.items():
        term = QueryTerm(word, weight, dict.fromkeys((word, *irregular_forms(word)), 1.0))
        if expand and weight == 1 and (len(weights) <= _MAX_TERMS or not frequency(term)):
            completions = _find_completions(index, word, is_indexed=frequency(term) > 0)
            term = term._replace(forms=dict.fromkeys(completions, _COMPLETION_WEIGHT) | term.forms)
        if frequency(term):
            terms.append(term)
    terms.sort(key=lambda term: (-term.weight, frequency(term)))
    chosen = {term.text: term for term in terms[:_MAX_TERMS]}
    pairs = {
        (first, end - start, second): [(start, first), (end, second)]
        for (start, first), (end, second) in pairwise(sequence)
        if first in chosen and second in chosen
    }
    numbers = list(dict.fromkeys(_DOTTED_NUMBER.findall(text))) if expand else []
    number_parts = map(split_positioned_terms, numbers[:_MAX_DOTTED_NUMBERS])
    return QueryWords(
        terms=list(chosen.values()),
        pairs=list(pairs.values())[: 2 * _MAX_TERMS],
        numbers=[parts for parts in number_parts if len(parts) > 1],
    )


def parse_phrases(text: str) -> list[Phrase]:
    """Return the quoted parts of a query. A query of only stop words or signs is one phrase."""
    quoted = [phrase for phrase in _QUOTED.findall(text) if phrase.strip()]
    if not quoted and not split_terms(text) and text.strip(' \t\n"“”').strip():
        quoted = [text]
    return [Phrase(phrase) for phrase in quoted]


def parse_period(question: str, now: datetime) -> DateRange | None:
    """Return the days that a question names outside quotes, as in "yesterday" or "in March"."""
    if len(question) > _MAX_DATED_QUESTION_CHARS:
        return None
    text = re.sub(r'"[^"]*"|`[^`]*`', " ", question.lower())
    try:
        return _parse_calendar_period(text, now.date()) or _parse_relative_period(text, now.date())
    except (ValueError, OverflowError):  # The 31st of February.
        return None


def is_only_about_time(question: str) -> bool:
    """Return whether all of a question's words are about time, or about work in general."""
    words = " ".join([_MONTHS, _NUMBER_WORDS, *_WEEKDAYS, _TIME_WORDS])
    if re.match(r"(?i)\s*(?:what|which|list|show)\b", question):
        words += " work happen session list show"
    allowed = set(split_terms(words))
    return all(
        term in allowed or re.fullmatch(r"\d+(st|nd|rd|th)?", term)
        for term in split_terms(question)
    )


def _boost(query: Query, weight: float) -> Query:
    """Return the query with its scores multiplied by `weight`."""
    return query if weight == 1 else Query.boost_query(query, weight)


def _build_form_queries(index: HistoryIndex, field: str, term: QueryTerm) -> list[Query]:
    """Build a weighted query for each form of `term` that occurs in `field`."""
    typed_rarity = idf(index.doc_frequency(field, term.text), index.document_count)
    queries = []
    for form, weight in term.forms.items():
        if frequency := index.doc_frequency(field, form):
            # A rare form must not count for more than the word that was typed.
            discount = min(1, typed_rarity / idf(frequency, index.document_count))
            queries.append(_boost(index.term_query(field, form), weight * discount))
    return queries


def _find_completions(index: HistoryIndex, word: str, *, is_indexed: bool) -> list[str]:
    """Return the indexed terms that start with `word`, or else the stems that it may run past."""
    if len(word) == 1 and is_unspaced_script(word):
        limit = 200  # One character is found by the bigrams that it starts.
    elif len(word) >= MIN_PREFIX_CHARS and not word.isdigit():
        limit = _MAX_COMPLETIONS + 1  # The word itself may be among them.
    else:
        return []
    completions: dict[str, None] = {}
    for field in FIELD_WEIGHTS:
        if len(completions) < limit:
            completions |= dict.fromkeys(index.complete_prefix(field, word, limit))
    if not is_indexed and not completions and word.isalpha():
        stems = split_terms(" ".join(word + ending for ending in _ENDINGS))
        return [stem for stem in stems if len(stem) < len(word)]
    return list(completions)[:limit]


def _parse_calendar_period(text: str, today: date) -> DateRange | None:
    """Parse a named day, month or year. A date without a year is the latest that has begun."""
    if match := re.search(r"\b(?:on|from) (20\d\d-\d\d-\d\d)(?![\w:]| \d)", text):
        return DateRange(date.fromisoformat(match[1]), date.fromisoformat(match[1]))
    months = _MONTHS.split()
    if any(month in text for month in months):
        for pattern in _DATE_PATTERNS:
            if match := re.search(pattern, text):
                parts = match.groupdict()
                month = months.index(parts["month"]) + 1
                day = int(parts.get("day") or 1)
                is_ahead = (month, day) > (today.month, today.day)
                year = int(parts.get("year") or (today.year - 1 if is_ahead else today.year))
                first = date(year, month, day)
                next_month = date(year + month // 12, month % 12 + 1, 1)
                return DateRange(first, first if "day" in parts else next_month - timedelta(1))
    if match := re.search(r"\b(?:in|during) (20\d\d)\b", text):
        return DateRange(date(int(match[1]), 1, 1), date(int(match[1]), 12, 31))
    return None


def _parse_relative_period(text: str, today: date) -> DateRange | None:
    """Parse a period that is counted from today, such as "last Tuesday" or "3 weeks ago"."""
    only_today = DateRange(today, today)
    if match := re.search(r"\b(\w+|couple of) (day|week|month)s? ago\b", text):
        amount, unit = match.groups()
        amounts = {"a": 1, "couple of": 2, "couple": 2, "few": 3}
        amounts |= {word: number for number, word in enumerate(_NUMBER_WORDS.split())}
        count = int(amount) if amount.isdecimal() else amounts.get(amount)
        if count is None:
            return None
        unit_days, slack_days = {"day": (1, 1), "week": (7, 3), "month": (30, 7)}[unit]
        return only_today.widen(count * unit_days + slack_days, slack_days - count * unit_days)
    if re.search(r"\byesterday\b|\blast night\b", text):
        return only_today.widen(1, -1)
    # "It is slow today" describes the present; "what did I do today" asks about a period.
    asks_about_today = re.search(r"\btoday\b", text) and is_only_about_time(text)
    if asks_about_today or re.search(r"\bearlier today\b|\bthis morning\b", text):
        return only_today
    if match := re.search(r"\bthis (week|month)\b", text):
        return only_today.widen(today.weekday() if match[1] == "week" else today.day - 1, 0)
    if match := re.search(rf"\b(?:last|on|past) ({'|'.join(_WEEKDAYS)})\b", text):
        days_ago = (today.weekday() - _WEEKDAYS.index(match[1])) % 7 or 7
        return only_today.widen(days_ago, -days_ago)
    if match := re.search(r"\b(?:last|past) (week|month)(?:end)?\b", text):
        return only_today.widen(14 if match[1] == "week" else 60, 0)
    return None
