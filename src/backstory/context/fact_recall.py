"""The facts that a prompt gets. Each value of each is offered to a session once."""

import sqlite3
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from backstory.agents.speaker import OWNER
from backstory.base import log
from backstory.base.environment import Environment
from backstory.base.errors import BackstoryError
from backstory.base.sqlite import HOOK_WAIT_SECONDS
from backstory.base.times import aware, to_milliseconds
from backstory.context.injections import Injection, Injections
from backstory.context.prompt import Here, Prompt
from backstory.facts import scopes
from backstory.search.knowledge import Knowledge, as_it_is
from backstory.search.topics import as_typed

_FACTS_AT_MOST = 4
_LINE_BYTES = 450


class Correction(NamedTuple):
    """A fact that the prompt is about, and that has replaced another value."""

    time: int
    terms: frozenset[str]


class Recalled(NamedTuple):
    injections: list[Injection]
    corrections: list[Correction]
    """Also those that were offered before."""


def recall_facts(
    environment: Environment,
    prompt: Prompt,
    lineage: Collection[str],
    project: Here,
    room: int,
) -> Recalled:
    try:
        with as_it_is(environment.cache, wait=HOOK_WAIT_SECONDS) as knowledge:
            if knowledge and knowledge.has_fact_files():
                return _recall(knowledge, environment, prompt, lineage, project, room)
    except (sqlite3.Error, OSError, BackstoryError) as error:  # The history may still have a lead.
        log.report(environment.logs, "recalling facts", error)
    return Recalled([], [])


def _recall(
    knowledge: Knowledge,
    environment: Environment,
    prompt: Prompt,
    lineage: Collection[str],
    project: Here,
    room: int,
) -> Recalled:
    from backstory.search.fact_gate import matching_facts

    is_owner, now = prompt.speaker == OWNER, aware(None)
    shared = [scopes.SELF, scopes.of_speaker(prompt.speaker), *([scopes.GLOBAL] * is_owner)]
    starts, here = [f"{scope}\n" for scope in shared], cache(project.facts)
    # Which project this is costs more to learn than a search of them all.
    matches, is_cut = matching_facts(knowledge, prompt.text, starts + [scopes.PROJECTS] * is_owner)
    if is_cut and is_owner:
        matches, _ = matching_facts(knowledge, prompt.text, [*starts, here()])
    result = Recalled([], [])
    if not matches:
        return result
    from backstory.context.fact_lines import fact_line  # Few prompts come this far.
    from backstory.search.fact_index import FactIndex

    injections = Injections(environment)
    wanted = (
        (match, fact)
        for match in matches
        if match.entry.holds_at(to_milliseconds(now))
        and (not match.entry.project or match.entry.source == here())
        and (fact := FactIndex(knowledge).fact(match.row))
    )
    # Weaker matches do not move up when the best have been offered.
    for _, (match, fact) in zip(range(_FACTS_AT_MOST), wanted, strict=False):
        if fact.supersedes or (fact.created and fact.updated):
            result.corrections.append(Correction(match.entry.time, frozenset(match.matched)))
        line = fact_line(
            fact, _LINE_BYTES, project.change_since(fact.cites) if fact.cites and is_owner else ""
        )
        if len(line.encode()) >= room or injections.was_offered(fact.ref, lineage, fact.value):
            continue
        words = as_typed(prompt.text, match.matched)
        one = Injection(
            now, prompt.agent, prompt.session, fact.ref, 0, round(match.score, 2), 1.0, words, line
        )
        if injections.claim(one, fact.value):
            result.injections.append(one)
            room -= len(line.encode()) + 1
    return result
