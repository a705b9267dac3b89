"""Find what the person asks for, or chooses, in session after session."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from backstory.lessons.model import ACTIVE, CANDIDATE, Evidence
from backstory.lessons.rules import cues
from backstory.lessons.rules.notes import Choice
from backstory.lessons.rules.requests import Request
from backstory.lessons.rules.rule import ASKED, CHOSEN, Rule
from backstory.lessons.rules.term_index import TermIndex
from backstory.lessons.rules.words import (
    extract_stances,
    measure_overlap,
    select_subjects,
)

MIN_SESSIONS = 3
_MIN_CANDIDATE_SESSIONS = 2
_MAX_OBJECT_TERMS = 3
# A request counts if it has this share of the quoted one's terms.
_MIN_TYPICAL_SHARE = 0.75
_SAME_WORDING_OVERLAP = 0.6
_MIN_CHOICE_SHARE = 2 / 3

_Asked = tuple[str, Request]
_Answered = tuple[str, Choice]


def derive_asked_rules(requests: Iterable[_Asked]) -> list[Rule]:
    """Return a rule for each verb and object that several sessions have. The oldest come first."""
    by_pair: defaultdict[tuple[str, str], list[_Asked]] = defaultdict(list)
    for asked in requests:
        verb, *rest = asked[1].terms
        for term in select_subjects(rest)[:_MAX_OBJECT_TERMS] or rest[:1] or [""]:
            by_pair[verb, term].append(asked)
    recurring = []
    for pair, group in by_pair.items():
        first_times = sorted({session: request.time for session, request in group[::-1]}.values())
        if len(first_times) >= _MIN_CANDIDATE_SESSIONS:
            is_rare = len(first_times) < MIN_SESSIONS
            recurring.append(((is_rare, first_times[:MIN_SESSIONS][-1]), pair, group))
    # One request has several pairs. The first to recur names it, so that a habit keeps its key.
    rules = []
    taken: set[tuple[str, str]] = set()
    for (is_rare, _), pair, group in sorted(recurring, key=lambda entry: entry[0]):
        quotes = {(session, request.quote) for session, request in group}
        is_chance = is_rare and len({frozenset(request.terms) for _, request in group}) > 1
        if 2 * len(quotes & taken) < len(quotes) and not is_chance:
            rules.append(_make_asked_rule(pair, group))
            taken |= quotes
    return rules


def derive_chosen_rules(choices: Iterable[_Answered]) -> list[Rule]:
    """Return a rule for each question that gets the same answer. The oldest choices come first."""
    rules: dict[str, Rule] = {}
    for _, group in _group_choices(choices, lambda choice: choice.question_terms):
        if len(group) >= MIN_SESSIONS and (rule := _make_chosen_rule(group)):
            rules.setdefault(" ".join(select_subjects(rule.terms)), rule)
    return list(rules.values())


def _make_asked_rule(pair: tuple[str, str], group: Sequence[_Asked]) -> Rule:
    """Return the rule for requests with one verb and object, quoting the most typical of them."""
    uses = {(session, term) for session, request in group for term in request.terms}
    counts = Counter(term for _, term in uses)
    usual = max(MIN_SESSIONS, counts[pair[0]] / 2)

    def measure_typicality(request: Request) -> float:
        return sum(counts[term] >= usual for term in request.terms) / len(request.terms)

    session, best = max(
        group,
        key=lambda asked: (
            measure_typicality(asked[1]),
            len(asked[1].terms),
            -len(asked[1].quote),
        ),
    )
    wanted = set(best.terms)
    alike = [
        asked
        for asked in group
        if len(wanted.intersection(asked[1].terms)) >= _MIN_TYPICAL_SHARE * len(wanted)
    ]
    is_habit = len({session for session, _ in alike}) >= MIN_SESSIONS
    return Rule(
        f"asked {' '.join(pair)}",
        ASKED,
        ACTIVE if is_habit else CANDIDATE,
        _to_evidence((session, best)),
        [best.terms],
        list(map(_to_evidence, alike if is_habit else group)),
    )


def _make_chosen_rule(group: Sequence[_Answered]) -> Rule | None:
    """Return the rule for one question's usual answer, if it has one that says anything."""
    answers = _group_choices(group, _extract_answer_terms)
    terms, same = max(answers, key=lambda answer: len(answer[1]))
    name = " ".join(terms)
    _, choice = same[-1]
    is_plain = name in ("yes", "no")
    stances = extract_stances(f"{name} {choice.question}" if is_plain else choice.quote)
    rule = Rule(
        f"chosen {' '.join(group[0][1].question_terms)}: {name}",
        CHOSEN,
        ACTIVE,
        _to_evidence(same[-1]),
        stances,
        list(map(_to_evidence, same)),
        question=choice.question,
    )
    if rule.sessions < MIN_SESSIONS or cues.is_for_now(choice.quote.lower()):
        return None
    if same[-1] != group[-1] or len(same) < _MIN_CHOICE_SHARE * len(group):
        rule.status = CANDIDATE
    return rule if select_subjects(rule.terms) else None


def _group_choices(
    choices: Iterable[_Answered], get_terms: Callable[[Choice], list[str]]
) -> list[tuple[list[str], list[_Answered]]]:
    """Group the choices whose terms are alike. Each group comes with the terms of its first."""
    groups: TermIndex[tuple[list[str], list[_Answered]]] = TermIndex()
    for answered in choices:
        terms = get_terms(answered[1])
        for first_terms, group in groups.find_neighbours(terms):
            if measure_overlap(terms, first_terms) >= _SAME_WORDING_OVERLAP:
                group.append(answered)
                break
        else:
            groups.add((terms, [answered]), terms)
    return groups.items


def _extract_answer_terms(choice: Choice) -> list[str]:
    """Return the terms of an answer, marked if it is negative. A bare yes or no is its own term."""
    if plain := re.fullmatch(r"(?i)(yes|no)\b(?:,? (?:please|thanks))?\W*", choice.quote):
        return [plain[1].lower()]
    return list(chain.from_iterable(extract_stances(choice.quote)))


def _to_evidence(entry: _Asked | _Answered) -> Evidence:
    """Return a request or a choice as evidence."""
    session, note = entry
    return Evidence(session, note.turn, note.time, note.quote)
