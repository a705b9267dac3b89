"""The learner of rules: it weighs what was stated, asked for and chosen against each other."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from backstory.history.reader import Session
from backstory.lessons.model import (
    ACTIVE,
    CANDIDATE,
    RETIRED,
    Lesson,
    ObservedSession,
    SessionMessage,
)
from backstory.lessons.rules import cues
from backstory.lessons.rules.habits import derive_asked_rules, derive_chosen_rules
from backstory.lessons.rules.notes import Choice, take_notes
from backstory.lessons.rules.requests import Request
from backstory.lessons.rules.rule import CHOSEN, STATED, STATED_AND_ASKED, Rule
from backstory.lessons.rules.stated import derive_stated_rules, reverses
from backstory.lessons.rules.statements import Statement
from backstory.lessons.rules.term_index import TermIndex
from backstory.lessons.rules.words import UNWANTED, select_subjects

MAX_BRIEF_RULES = 6
# Hooks read all active rules, so there is a limit. The rest become candidates.
MAX_ACTIVE = 100
MAX_CANDIDATES = 50
_DAY_MS = 24 * 3600 * 1000
# A request made on one day only was that day's job, once this many sessions have done without it.
_SESSIONS_AFTER_BURST = 10

_Note = TypeVar("_Note", Statement, Request, Choice)


def observe(session: Session, messages: Sequence[SessionMessage]) -> Any:
    """Return notes on what the person typed in one session."""
    notes = take_notes(messages)
    return notes._asdict() if any(notes) else None


def derive(sessions: Sequence[ObservedSession]) -> list[Lesson]:
    """Return the rules of one project."""
    requests = _gather(sessions, "requests", Request)
    habits = derive_asked_rules(requests)
    habits += derive_chosen_rules(_gather(sessions, "choices", Choice))
    _end_bursts(habits, sorted(session.started for session in sessions))
    statements = _reverse_habits(habits, _gather(sessions, "statements", Statement))
    rules = _drop_repeats(derive_stated_rules(statements, requests), habits)

    active = sorted((rule for rule in rules if rule.status == ACTIVE), key=_rank, reverse=True)
    for rule in active[MAX_ACTIVE:]:
        rule.status = CANDIDATE
    del active[MAX_ACTIVE:]
    general = [rule for rule in active if _always_applies(rule)][:MAX_BRIEF_RULES]
    weights = {rule.key: float(MAX_BRIEF_RULES - place) for place, rule in enumerate(general)}
    candidates = [
        rule for rule in rules if rule.status == CANDIDATE and select_subjects(rule.terms)
    ]
    candidates.sort(key=_rank, reverse=True)
    retired = [rule for rule in rules if rule.status == RETIRED]
    kept = [*active, *candidates[:MAX_CANDIDATES], *retired]
    return [rule.to_lesson(weights.get(rule.key, 0.0)) for rule in kept]


def _gather(
    sessions: Sequence[ObservedSession], name: str, kind: type[_Note]
) -> list[tuple[str, _Note]]:
    """Return every session's notes of one kind, each with its session's ref, the oldest first."""
    notes = [(session.ref, kind(*row)) for session in sessions for row in session.notes[name]]
    return sorted(notes, key=lambda entry: entry[1].time)


def _end_bursts(habits: Sequence[Rule], starts: Sequence[int]) -> None:
    """Make candidates of the habits that lasted one day, and that later sessions did not keep."""
    for rule in habits:
        first, last = rule.occasions[0].time, rule.occasions[-1].time
        later_sessions = len(starts) - bisect(starts, last + _DAY_MS)
        if last - first < _DAY_MS and later_sessions >= _SESSIONS_AFTER_BURST:
            rule.status = CANDIDATE


def _reverse_habits(
    habits: Sequence[Rule], statements: Sequence[tuple[str, Statement]]
) -> Iterator[tuple[str, Statement]]:
    """Retire each habit that the person has spoken against since they last kept it.

    Yield the statements, with those that did so rated as standing.
    """
    index: TermIndex[Rule] = TermIndex()
    for rule in habits:
        index.add(rule, select_subjects(rule.terms))
    for session, statement in statements:
        rating = statement.rating
        if rating == cues.STANDING or statement.is_change_of_mind:
            subjects = select_subjects(term for terms in statement.stances for term in terms)
            for rule in index.find_neighbours(subjects):
                if statement.time > rule.occasions[-1].time and reverses(statement, rule):
                    rule.status = RETIRED
                    rating = cues.STANDING
        yield session, statement._replace(rating=rating)


def _drop_repeats(stated: Sequence[Rule], habits: Sequence[Rule]) -> list[Rule]:
    """Return the rules without the habits and candidates that an active rule already says."""
    index: TermIndex[Rule] = TermIndex()
    for rule in stated:
        if rule.status == ACTIVE:
            index.add(rule, rule.terms)
    asked = {frozenset(habit.terms) for habit in habits if habit.status == ACTIVE}
    rules = [
        rule for rule in stated if rule.status != CANDIDATE or frozenset(rule.terms) not in asked
    ]
    for habit in habits:
        neighbours = index.find_neighbours(habit.terms)
        same = next((rule for rule in neighbours if set(habit.terms) <= set(rule.terms)), None)
        if same and habit.status != RETIRED:
            same.manner = STATED_AND_ASKED
            occasions = {*same.occasions, *habit.occasions}
            same.occasions = sorted(occasions, key=lambda occasion: (occasion.time, occasion))
        else:
            rules.append(habit)
    return rules


def _always_applies(rule: Rule) -> bool:
    """Return whether a rule belongs in the brief. A ban does: a hint after the edit is too late."""
    return not rule.scope or rule.terms[0].startswith(UNWANTED)


def _rank(rule: Rule) -> tuple[float, int]:
    """Return a rule's claim to attention: how firmly, how often and how lately it was said."""
    sessions = rule.sessions / 2 if rule.manner == CHOSEN else rule.sessions
    firmness = 4 if rule.manner in (STATED, STATED_AND_ASKED) else rule.rating
    return firmness + sessions, rule.occasions[-1].time
