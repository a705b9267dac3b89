"""Reduce a sentence to terms, so that two wordings of one wish can be compared."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from backstory.core.terms import split_terms
from backstory.lessons.rules.languages import CHORES, FILLERS, NEGATIONS, STOP_WORD_LANGUAGES

UNWANTED = "-"
"""Put before a term that the person does not want."""

# Verbs that ask for the same thing. Each counts as the first of its line.
_SYNONYMS = """
write add create update refresh include put
run rerun perform execute
edit touch change modify alter
delete remove drop
"""
# These say how a wish is put, and not what is wished.
_EMPTY = """
accordingly actually again ahead all allowed already always anymore anything avoid back best both
btw cannot codebase default dont each ensure ever every everything feel fine first forget forward
forgot free future get go going good great henceforth instead keep kindly know last later let lets
like longer make maybe mind more need needed never new next nice now ok okay one only please pls plz
prefer project rather really remember repo repository rule said something still stop sure switch
thank thanks tell thing think time told use using want way well whenever yeah yes yet
argh dude hey hmm oh omg sigh ugh wtf
"""
# All-purpose verbs, and the steps of every day's work.
# A request made only of these is no habit.
_CHORES = """
branch check commit conflict continue current delete done draft edit fix git github give look main
master merge open origin pr proceed pull push rebase remote request retry review run see start take
try work write
"""
# Too common in any project to tell what a prompt or a file is about.
_GENERIC = "code directory file folder module package src"
_ROUTINE = f"{_CHORES} {_GENERIC}"
_COMMON = "app doc error function index lib message name test type"
_ENGLISH = r"(?i)\b(?:the|and|to|with|it|you|this|please|always|never|not)\b"
_NEGATION = (
    r"never|not|no|don'?t|dont|doesn'?t|shouldn'?t|mustn'?t|can'?t|cannot|stop|avoid|quit|forbidden"
    r"|hate"
)
_FALSE_NEGATION = r"(?i)\b(?:(?:don'?t|do not|never) forget|you didn'?t)\b|^\W*(?:no+|nope)\b[,.!]+"
RETRACTION = r"\b(?:forget|ignore|scrap|drop) (?:what i said|(?:the|that|my) rule) (?:about|on)\b"
REASON = r"(?i)\b(?:because|since|so (?:that|they|it)|otherwise)\b.*"
# What follows one of these is the rejected alternative.
_CONTRAST = r"instead of|rather than|(?<=\w )over(?= \w)"
_STANCE_BREAK = (
    rf"(?i)[,;:(—–，、；。]|[.!] |\s-\s|\bbut\b|\b(?=(?:and (?:never|not|always)|{_CONTRAST})\b)"
)
_BARE_NOT = r"(?i)(?<=\w)(?<!\bdo)(?<!\bshould)(?<!\bmust)(?<!\bis)(?<!\bare)(?<!\band) (?=not )"


def extract_terms(text: str) -> list[str]:
    """Return the distinct terms that say what a text is about, in order."""
    text = re.sub(r"(?i)\bmake (?=an? )", "create ", text)
    if not is_english(text):
        text = _drop_foreign_grammar(text)
    empty = _to_terms(_EMPTY)
    terms = (_map_synonyms().get(term, term) for term in split_terms(text) if term not in empty)
    return list(dict.fromkeys(terms))


def extract_stances(sentence: str) -> list[list[str]]:
    """Return the terms of each clause, marked with `UNWANTED` where the clause is negative."""
    sentence = re.sub(REASON, "", re.sub(_FALSE_NEGATION, "", sentence))
    sentence = re.sub(RETRACTION, "no", sentence, flags=re.I)
    stances = []
    for clause in re.split(_STANCE_BREAK, re.sub(_BARE_NOT, ",", sentence)):
        sign = UNWANTED if is_negative(clause) else ""
        terms = [term for term in extract_terms(clause) if term not in _to_terms(_GENERIC)]
        if terms:
            stances.append([sign + term for term in terms])
    return stances


def is_english(text: str) -> bool:
    """Return whether a text has one of the small words that only English has."""
    return bool(re.search(_ENGLISH, text))


def is_negative(clause: str) -> bool:
    """Return whether a clause says what not to do."""
    clause = re.sub(_FALSE_NEGATION, "", clause).lower()
    return bool(re.search(rf"\b(?:{_NEGATION})\b|^(?:{_CONTRAST}|over )|{NEGATIONS}", clause))


def flip(terms: Iterable[str]) -> list[str]:
    """Return the terms of the opposite stance."""
    return [term[1:] if term[0] == UNWANTED else UNWANTED + term for term in terms]


def select_subjects(terms: Iterable[str]) -> list[str]:
    """Return, without their marks, the terms that are neither chores nor all-purpose verbs."""
    routine = _to_terms(_ROUTINE)
    bare = (term.lstrip(UNWANTED) for term in terms)
    return [term for term in dict.fromkeys(bare) if term not in routine]


def select_telling(terms: Iterable[str]) -> list[str]:
    """Return the subjects that are rare enough to tell what a prompt or a path is about."""
    common = _to_terms(_COMMON)
    return [term for term in select_subjects(terms) if term not in common and len(term) > 1]


def measure_overlap(first: Sequence[str], second: Sequence[str]) -> float:
    """Return the share of all their terms that two lists have in common."""
    return len({*first} & {*second}) / max(1, len({*first, *second}))


def _drop_foreign_grammar(text: str) -> str:
    """Remove the stop words, fillers and chores of the other languages."""
    text = re.sub(f"{FILLERS}|{CHORES}|{NEGATIONS}|[ぁ-ゖ]+", " ", text.lower())
    return " ".join(_get_foreign_analyzer().analyze(text))


@cache
def _get_foreign_analyzer() -> TextAnalyzer:
    """Return an analyzer that splits words, and drops the stop words of every other language."""
    builder = TextAnalyzerBuilder(Tokenizer.simple())
    for language in STOP_WORD_LANGUAGES:
        builder = builder.filter(Filter.stopword(language))
    return builder.build()


@cache
def _to_terms(words: str) -> frozenset[str]:
    """Return the terms of a list of words."""
    return frozenset(split_terms(words))


@cache
def _map_synonyms() -> dict[str, str]:
    """Map the term of each verb in `_SYNONYMS` to that of the first on its line."""
    lines = map(split_terms, _SYNONYMS.splitlines())
    return {term: terms[0] for terms in lines for term in terms}
