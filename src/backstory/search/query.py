"""From what a person typed to tantivy queries."""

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
_PAIR_WEIGHT = 0.3
_PART_WEIGHT = 0.3
_COMPLETION_WEIGHT = 0.5
_COMPLETIONS = 6
MIN_PREFIX_CHARS = 4
MAX_QUERY_CHARS = 20_000
# A long query costs ten times as much with all of its terms, and ranks no better.
_TERMS_AT_MOST = 16
_NUMBERS_AT_MOST = 4
_NUMBER = re.compile(r"\bv?[0-9]{1,8}(?:[.-][0-9]{1,8}){1,5}\b")
_QUOTED = re.compile(r'["“]([^"“”]*)["”]')
# `authenti` is longer than the stem of the word it starts. These endings lead back to the stem.
_ENDINGS = ("n", "on", "ion", "tion", "ation", "cation", "g", "ng", "t", "nt", "y", "ty", "e", "ce")


class QueryTerm(NamedTuple):
    text: str
    weight: float
    forms: dict[str, float]
    """The terms that count as this one, itself included, each with its weight."""


class QueryWords(NamedTuple):
    """The searchable words of a query, less those that the history lacks."""

    terms: list[QueryTerm]
    pairs: list[list[tuple[int, str]]]
    numbers: list[list[tuple[int, str]]]
    """Versions, addresses and dates, whose parts say little unless they stand in that order."""

    @property
    def terms_by_form(self) -> dict[str, QueryTerm]:
        return {form: term for term in reversed(self.terms) for form in term.forms}

    def idf_weights(self, postings: HistoryIndex) -> dict[str, float]:
        """How much each term tells."""
        return {
            term.text: term.weight
            * idf(
                sum(postings.doc_frequency(field, term.text) for field in ("say", "cmd")),
                postings.document_count,
            )
            for term in self.terms
        }

    def build_query(self, postings: HistoryIndex, fields: dict[str, float]) -> Query:
        clauses = []
        for field, weight in fields.items():
            for term in self.terms:
                if forms := _forms_in(postings, field, term):
                    either = forms[0] if len(forms) == 1 else Query.disjunction_max_query(forms)
                    clauses.append(_boosted(either, weight * term.weight))
            clauses += [
                _boosted(postings.phrase_query(field, run), weight * share)
                for runs, share in ((self.pairs, _PAIR_WEIGHT), (self.numbers, 1.0))
                for run in runs
                if all(postings.doc_frequency(field, term) for _, term in run)
            ]
        return build_or_query(clauses)


def _boosted(query: Query, weight: float) -> Query:
    return query if weight == 1 else Query.boost_query(query, weight)


def _forms_in(postings: HistoryIndex, field: str, term: QueryTerm) -> list[Query]:
    """A rare form must not count for more than the word that was typed."""
    typed = idf(postings.doc_frequency(field, term.text), postings.document_count)
    return [
        _boosted(
            postings.term_query(field, form),
            weight * min(1, typed / idf(found, postings.document_count)),
        )
        for form, weight in term.forms.items()
        if (found := postings.doc_frequency(field, form))
    ]


def parse_query_words(text: str, postings: HistoryIndex, *, expand: bool) -> QueryWords:
    """`loosely` also matches every field, prefixes, and the parts of names."""
    fields = list(FIELD_WEIGHTS) if expand else ["say"]
    sequence = split_positioned_terms(text)
    weights = dict.fromkeys(
        split_terms(" ".join(split_camel_case(text))) if expand else (), _PART_WEIGHT
    )
    typed = dict.fromkeys((term for _, term in sequence), 1.0)
    weights = typed | {term: weight for term, weight in weights.items() if term not in typed}

    def frequency(term: QueryTerm) -> int:
        return sum(postings.doc_frequency(field, form) for field in fields for form in term.forms)

    found = []
    for word, weight in weights.items():
        term = QueryTerm(word, weight, dict.fromkeys((word, *irregular_forms(word)), 1.0))
        if expand and weight == 1 and (len(weights) <= _TERMS_AT_MOST or not frequency(term)):
            longer = _completions(postings, word, is_known=frequency(term) > 0)
            term = term._replace(forms=dict.fromkeys(longer, _COMPLETION_WEIGHT) | term.forms)
        if frequency(term):
            found.append(term)
    found.sort(key=lambda term: (-term.weight, frequency(term)))
    kept = {term.text: term for term in found[:_TERMS_AT_MOST]}
    pairs = {
        (first, end - start, second): [(start, first), (end, second)]
        for (start, first), (end, second) in pairwise(sequence)
        if first in kept and second in kept
    }
    numbers = list(dict.fromkeys(_NUMBER.findall(text) if expand else ()))[:_NUMBERS_AT_MOST]
    return QueryWords(
        list(kept.values()),
        list(pairs.values())[: 2 * _TERMS_AT_MOST],
        [run for run in map(split_positioned_terms, numbers) if len(run) > 1],
    )


def _completions(postings: HistoryIndex, word: str, *, is_known: bool) -> list[str]:
    if len(word) == 1 and is_unspaced_script(word):
        limit = 200  # One character is found by the bigrams that it starts.
    elif len(word) >= MIN_PREFIX_CHARS and not word.isdigit():
        limit = _COMPLETIONS + 1
    else:
        return []
    longer: dict[str, None] = {}
    for field in FIELD_WEIGHTS:
        if len(longer) < limit:
            longer |= dict.fromkeys(postings.complete_prefix(field, word, limit))
    if not (is_known or longer) and word.isalpha():
        stems = split_terms(" ".join(word + ending for ending in _ENDINGS))
        return [stem for stem in stems if len(stem) < len(word)]
    return list(longer)[:limit]


class Phrase:
    """Words that must occur as written, apart from letter case and white space."""

    def __init__(self, text: str) -> None:
        self._text = text
        words = unicodedata.normalize("NFC", text).split()
        edges = [
            char.isalnum() and not is_unspaced_script(char) for char in (words[0][0], words[-1][-1])
        ]
        letter = "[A-Za-z0-9À-ɏΆ-ӿ]"
        self._pattern = re.compile(
            (f"(?<!{letter})" if edges[0] else "")
            + r"\s+".join(map(re.escape, words))
            + (f"(?!{letter})" if edges[1] else ""),
            re.IGNORECASE,
        )

    def find(self, text: str) -> re.Match[str] | None:
        return self._pattern.search(text)

    def build_candidate_query(self, postings: HistoryIndex) -> Query:
        """Matches every document that has the phrase, and some that only have its terms."""
        sequence = split_positioned_terms(self._text)
        # A lone character of an unspaced script may be half of a bigram in the document.
        if lone := [term for _, term in sequence if len(term) == 1 and is_unspaced_script(term)]:
            return build_or_query(
                postings.first_char_query(field, lone[0]) for field in FIELD_WEIGHTS
            )
        if not sequence:
            return Query.all_query()
        return build_or_query(postings.phrase_query(field, sequence) for field in FIELD_WEIGHTS)


def parse_phrases(text: str) -> list[Phrase]:
    """The quoted parts. A query of nothing but stop words or signs is a phrase as it stands."""
    quoted = [phrase for phrase in _QUOTED.findall(text) if phrase.strip()]
    if not quoted and not split_terms(text) and text.strip(' \t\n"“”').strip():
        quoted = [text]
    return [Phrase(phrase) for phrase in quoted]


# The period that a question names: "yesterday", "last Tuesday", "in March", "3 weeks ago".


_MONTHS = "january february march april may june july august september october november december"
_DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_MONTH = f"(?P<month>{_MONTHS.replace(' ', '|')})"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?"
_YEAR = r"(?:,? (?P<year>(?:19|20)\d\d))?"
_CALENDAR = (
    rf"\b{_DAY}(?: of)? {_MONTH}{_YEAR}\b",
    rf"\b{_MONTH} {_DAY}{_YEAR}\b",
    rf"\b{_MONTH},? (?P<year>(?:19|20)\d\d)\b",
    rf"\b(?:in|of|during|last|since|early|late|mid)[ -]{_MONTH}\b",
)
# A date in a pasted log says nothing about when the session was.
_QUESTION_AT_MOST = 400


class DateRange(NamedTuple):
    first: date
    last: date

    def widen(self, before: int, after: int) -> "DateRange":
        return DateRange(self.first - timedelta(before), self.last + timedelta(after))

    def to_millisecond_range(self, now: datetime) -> tuple[int, int]:
        """Its start and its end, in the time zone of `now`."""
        start, end = (
            to_milliseconds(datetime.combine(day, time(), now.tzinfo))
            for day in (self.first, self.last + timedelta(1))
        )
        return start, end


def parse_period(question: str, now: datetime) -> DateRange | None:
    if len(question) > _QUESTION_AT_MOST:
        return None
    text = re.sub(r'"[^"]*"|`[^`]*`', " ", question.lower())
    try:
        return _on_calendar(text, now.date()) or _relative(text, now.date())
    except (ValueError, OverflowError):  # The 31st of February.
        return None


def is_only_about_time(question: str) -> bool:
    """Whether all of a question's words are about time, or about work in general."""
    general = (
        "last past ago day week weekend month yesterday today night morning earlier early late mid"
    )
    general += " since couple few"
    if re.match(r"(?i)\s*(?:what|which|list|show)\b", question):
        general += " work happen session list show"
    timely = set(split_terms(" ".join([_MONTHS, _NUMBERS, *_DAYS, general])))
    return all(
        term in timely or re.fullmatch(r"\d+(st|nd|rd|th)?", term) for term in split_terms(question)
    )


def _on_calendar(text: str, today: date) -> DateRange | None:
    if iso := re.search(r"\b(?:on|from) (20\d\d-\d\d-\d\d)(?![\w:]| \d)", text):
        return DateRange(date.fromisoformat(iso[1]), date.fromisoformat(iso[1]))
    if any(month in text for month in _MONTHS.split()):
        for pattern in _CALENDAR:
            if match := re.search(pattern, text):
                named = match.groupdict()
                month, day = _MONTHS.split().index(named["month"]) + 1, int(named.get("day") or 1)
                year = int(
                    named.get("year") or today.year - ((month, day) > (today.month, today.day))
                )
                first = date(year, month, day)
                next_month = date(year + month // 12, month % 12 + 1, 1)
                return DateRange(first, first if "day" in named else next_month - timedelta(1))
    if in_year := re.search(r"\b(?:in|during) (20\d\d)\b", text):
        return DateRange(date(int(in_year[1]), 1, 1), date(int(in_year[1]), 12, 31))
    return None


def _relative(text: str, today: date) -> DateRange | None:
    here = DateRange(today, today)
    if ago := re.search(r"\b(\w+|couple of) (day|week|month)s? ago\b", text):
        names = {"a": 1, "couple of": 2, "couple": 2, "few": 3}
        names |= {name: number for number, name in enumerate(_NUMBERS.split())}
        count = int(ago[1]) if ago[1].isdecimal() else names.get(ago[1])
        length, slack = {"day": (1, 1), "week": (7, 3), "month": (30, 7)}[ago[2]]
        return None if count is None else here.widen(count * length + slack, slack - count * length)
    if re.search(r"\byesterday\b|\blast night\b", text):
        return here.widen(1, -1)
    # "It is slow today" tells of the present; "what did I do today" asks about a period.
    is_today = re.search(r"\btoday\b", text) and is_only_about_time(text)
    if is_today or re.search(r"\bearlier today\b|\bthis morning\b", text):
        return here
    if this := re.search(r"\bthis (week|month)\b", text):
        return here.widen(today.weekday() if this[1] == "week" else today.day - 1, 0)
    if weekday := re.search(rf"\b(?:last|on|past) ({'|'.join(_DAYS)})\b", text):
        back = (today.weekday() - _DAYS.index(weekday[1])) % 7 or 7
        return here.widen(back, -back)
    if span := re.search(r"\b(?:last|past) (week|month)(?:end)?\b", text):
        return here.widen(14 if span[1] == "week" else 60, 0)
    return None
