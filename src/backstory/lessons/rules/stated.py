"""Turn statements into rules: join those that say the same, and retire what is reversed."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain

from backstory.core.terms import split_terms
from backstory.lessons.model import ACTIVE, CANDIDATE, RETIRED, Evidence
from backstory.lessons.rules import cues
from backstory.lessons.rules.requests import Request
from backstory.lessons.rules.rule import SAID, STATED, Rule
from backstory.lessons.rules.statements import Statement
from backstory.lessons.rules.term_index import TermIndex
from backstory.lessons.rules.vocabulary import RIVALS
from backstory.lessons.rules.words import (
    RETRACTION,
    UNWANTED,
    extract_terms,
    flip,
    is_negative,
    measure_overlap,
    select_subjects,
    select_telling,
)

_SAME_OVERLAP = 0.6
# Two standing rules stay apart unless they are closer, since joining them drops one's words.
_SAME_STANDING_OVERLAP = 0.75
_MAX_RULES_COMPARED = 12
_MIN_ECHO_SHARE = 0.5
_PURPOSE = r"(?i)\buse (.+?) (?:for|as) ([^,;]+)"
_SCOPE = (
    r"(?i)\b(?:when(?:ever)?|while) (?:you |we )?(?:are )?(?:edit|touch|chang|work|modif|add|writ)"
    r"\w* ([^,]+),|^(?:in|for|under|inside) (?!this |our |(?:the )?future)([^,]+),"
    r"|(\S+/\S*|\S+ (?:module|package|folder|directory|service|files?)\b|\S+\.[a-z]{1,4}\b)"
    r"|\b(?:touch|edit|modify|change) ([^,;]+)"
)


def derive_stated_rules(
    statements: Iterable[tuple[str, Statement]], requests: Iterable[tuple[str, Request]]
) -> list[Rule]:
    """Return the rules in the statements, which come with their sessions, the oldest first.

    A plain request for the same thing in another session counts as saying it again.
    """
    asked: TermIndex[tuple[str, Request]] = TermIndex()
    for entry in requests:
        asked.add(entry, select_subjects(entry[1].terms))
    rules: TermIndex[Rule] = TermIndex()
    in_force: TermIndex[Rule] = TermIndex()
    for session, statement in statements:
        occasion = Evidence(session, statement.turn, statement.time, statement.quote)
        terms = list(chain.from_iterable(statement.stances))
        rating = statement.rating
        if rating == cues.STANDING or statement.is_change_of_mind:
            for old in in_force.find_neighbours(_list_keys(terms), _MAX_RULES_COMPARED):
                if old.status == ACTIVE and reverses(statement, old):
                    old.status = RETIRED
                    rating = cues.STANDING
        if not rating:
            continue
        neighbours = rules.find_neighbours(terms)
        rule = next((rule for rule in neighbours if _is_same(statement, terms, rule)), None)
        if rule is None:
            key = f"stated {statement.time} {' '.join(terms)}"
            rule = Rule(key, SAID, CANDIDATE, occasion, statement.stances)
            rules.add(rule, terms)
        rule.occasions.append(occasion)
        if rating > rule.rating:
            rule.quoted, rule.stances, rule.rating = occasion, statement.stances, rating
        if rule.status == CANDIDATE and rating == cues.LIKELY:
            _add_requests(rule, asked)
        if rule.status == CANDIDATE and _is_established(rule):
            rule.status, rule.manner = ACTIVE, STATED
            in_force.add(rule, _list_keys(rule.terms))
    for rule in in_force.items:
        rule.occasions.sort(key=lambda occasion: occasion.time)
        rule.scope = _find_scope(rule.quoted.quote)
    return rules.items


def reverses(statement: Statement, rule: Rule) -> bool:
    """Return whether a statement says the opposite of a rule, or puts something in its place."""
    stances = statement.stances
    if re.search(RETRACTION, statement.quote.lower()):  # It withdraws a ban as well as an order.
        stances = [*stances, *map(flip, stances)]
    for new in stances:
        opposite = flip(new)
        if any(_covers(opposite, old) or _are_rivals(new, old) for old in rule.stances):
            return True
    new_tool, new_purpose = _parse_purpose(statement.quote)
    old_tool, old_purpose = _parse_purpose(rule.quoted.quote)
    return bool(new_purpose) and new_purpose == old_purpose and new_tool.isdisjoint(old_tool)


def _covers(new: Sequence[str], old: Sequence[str]) -> bool:
    """Return whether a clause is about all that an older one is. A narrower one is an exception."""
    if not set(new) <= set(old):
        return measure_overlap(new, old) >= _SAME_STANDING_OVERLAP
    return set(select_subjects(old)[:1] or old) <= {*new, *select_subjects(new)}


def _are_rivals(new: Sequence[str], old: Sequence[str]) -> bool:
    """Return whether two clauses differ only in which of some exclusive tools they choose."""
    for kind in _list_rivals():
        chosen, dropped = kind.intersection(new), kind.intersection(old)
        if chosen and dropped and chosen.isdisjoint(dropped):
            return select_subjects(sorted({*new} - kind)) == select_subjects(sorted({*old} - kind))
    return False


@cache
def _list_rivals() -> list[frozenset[str]]:
    """Return the terms of each kind of exclusive tools."""
    return [frozenset(split_terms(kind)) for kind in RIVALS]


@lru_cache(maxsize=4_096)
def _parse_purpose(quote: str) -> tuple[frozenset[str], list[str]]:
    """Return the terms of X and the telling ones of Y in "use X for Y", or else none."""
    match = re.search(_PURPOSE, quote)
    if not match or is_negative(quote[: match.start()]):
        return frozenset(), []
    return frozenset(extract_terms(match[1])), select_telling(extract_terms(match[2]))


def _list_keys(terms: Iterable[str]) -> list[str]:
    """Return the terms without their marks, and with their rivals."""
    bare = [term.lstrip(UNWANTED) for term in terms]
    return bare + [min(kind) for kind in _list_rivals() if not kind.isdisjoint(bare)]


def _is_same(statement: Statement, terms: list[str], rule: Rule) -> bool:
    """Return whether a statement says a rule again. A retired rule that returns is a new one."""
    if rule.status == RETIRED:
        return False
    if terms in rule.stances:
        return True
    overlap = measure_overlap(terms, rule.terms)
    if statement.rating == rule.rating == cues.STANDING:
        return overlap >= _SAME_STANDING_OVERLAP
    if overlap >= _SAME_OVERLAP:
        return True
    is_echo = any(_echoes(new, old) for new in statement.stances for old in rule.stances)
    return is_echo and rule.status == CANDIDATE and not reverses(statement, rule)


def _echoes(first: Sequence[str], second: Sequence[str]) -> bool:
    """Return whether one clause is the heart of another, as "no mocks" is of "don't add mocks"."""
    short, long = sorted(({*first}, {*second}), key=len)
    if not short <= long:
        return False
    is_heart = len(select_subjects(short)) > _MIN_ECHO_SHARE * len(select_subjects(long))
    return is_heart and bool(len(short) > 1 or select_telling(short))


def _add_requests(rule: Rule, asked: TermIndex[tuple[str, Request]]) -> None:
    """Add to a rule's occasions the requests for the same thing in other sessions."""
    sessions = {occasion.session for occasion in rule.occasions}
    for session, request in asked.find_neighbours(select_subjects(rule.terms)):
        if session not in sessions and _echoes(request.terms, rule.stances[0]):
            sessions.add(session)
            rule.occasions.append(Evidence(session, request.turn, request.time, request.quote))


def _is_established(rule: Rule) -> bool:
    """Return whether a rule was stated as standing, or is a likely one that was said again."""
    if rule.rating == cues.LIKELY:
        return rule.sessions >= (2 if len(rule.terms) > 1 or select_subjects(rule.terms) else 3)
    return rule.rating == cues.STANDING


def _find_scope(quote: str) -> list[str]:
    """Return the terms of the files or the work that a rule limits itself to, if it does."""
    match = re.search(_SCOPE, quote)
    return select_telling(extract_terms(match[match.lastindex or 0])) if match else []
