"""Read which phases of a roadmap wait for which, from a section such as "Execution order"."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from backstory.tasks.plans.order import list_numbers

_WAITS = re.compile(r"(?i)\b(?:depends?|after|requires?|needs?|builds? on|extends?)\b|依[赖賴存]")
_DOES_NOT_WAIT = re.compile(
    r"(?i)independent|parallel|alongside|\b(?:no|not|may)\b|[独獨]立|[并並][行列]|[无無不]\w{0,2}依"
)
_PHASES = re.compile(
    r"(?i:phases?|fases?|阶段) ?(\d{1,3}(?:\.\d+)?(?:(?:,? and |, ?| & |/|\+|[–-])\d{1,3}\b)*)"
)
_CLAUSE_END = re.compile(r" [—–-]+ |[;；。]|\. |,? but (?!depend)|, (?=can|may|while)")
_DENIAL = re.compile(r"(?i)\b(?:no|not|may)\b|n't|[无無不]$")
_ARROW = re.compile(r"→|(?<![─-])-+>")


def read_phase_order(lines: Iterable[str]) -> dict[str, set[str]]:
    """Return the numbers of the phases that the lines say each phase waits for."""
    order: dict[str, set[str]] = {}
    for line in lines:
        for later, earlier in _iter_statements(line):
            for number in later:
                order.setdefault(number, set()).update(earlier)
    return order


def _iter_statements(line: str) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the later and the earlier phases of each clause in a line."""
    *label, text = re.split("[:：]", line, maxsplit=1)
    subjects = _find_phases("".join(label))
    for clause in _CLAUSE_END.split(text):
        if _ARROW.search(clause):
            if not (re.search(r"(?i)\bor\b|priority", line) or _DOES_NOT_WAIT.search(line)):
                for earlier, later in pairwise(map(_find_phases, _ARROW.split(clause))):
                    yield later, earlier
        elif verb := _WAITS.search(clause):
            subject, awaited = clause[: verb.start()], clause[verb.end() :].partition(" if ")[0]
            if not _DENIAL.search(subject):
                earlier = _find_phases(_DOES_NOT_WAIT.split(awaited)[0])
                yield subjects or _find_phases(subject), earlier
        elif not _DOES_NOT_WAIT.search(clause):
            yield subjects, _find_phases(clause)  # As in "Uses the form of Phase 1".


def _find_phases(text: str) -> list[str]:
    """Return the numbers of the phases that a text mentions."""
    return [number for numbers in _PHASES.findall(text) for number in list_numbers(numbers)]
