"""The facts that a prompt gets. Each value of each is offered to a session once."""

import sqlite3
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from backstory.agents.speaker import OWNER
from backstory.base import log
from backstory.base.environment import Environment
from backstory.base.errors import BackstoryError
from backstory.base.sqlite import HOOK_DB_TIMEOUT
from backstory.base.times import aware_or_now, to_milliseconds
from backstory.context.injections import Injection, InjectionLog
from backstory.context.prompt import LazyProject, Prompt
from backstory.facts import scopes
from backstory.search.knowledge import MemoryIndex, open_without_refresh
from backstory.search.topics import restore_spelling

_FACTS_AT_MOST = 4
_LINE_BYTES = 450


class FactCorrection(NamedTuple):
    """A fact that the prompt is about, and that has replaced another value."""

    time: int
    terms: frozenset[str]


class RecalledFacts(NamedTuple):
    injections: list[Injection]
    corrections: list[FactCorrection]
    """Also those that were offered before."""


def recall_facts(
    environment: Environment,
    prompt: Prompt,
    fork_chain: Collection[str],
    project: LazyProject,
    room: int,
) -> RecalledFacts:
    try:
        with open_without_refresh(environment.cache_dir, timeout=HOOK_DB_TIMEOUT) as knowledge:
            if knowledge and knowledge.has_fact_files():
                return _recall(knowledge, environment, prompt, fork_chain, project, room)
    except (sqlite3.Error, OSError, BackstoryError) as error:  # The history may still have a lead.
        log.report_error(environment.logs_dir, "recalling facts", error)
    return RecalledFacts([], [])


def _recall(
    knowledge: MemoryIndex,
    environment: Environment,
    prompt: Prompt,
    lineage: Collection[str],
    project: LazyProject,
    room: int,
) -> RecalledFacts:
    from backstory.search.fact_gate import find_matching_facts

    is_owner, now = prompt.speaker == OWNER, aware_or_now(None)
    shared = [scopes.SELF, scopes.speaker_scope(prompt.speaker), *([scopes.GLOBAL] * is_owner)]
    starts, here = [f"{scope}\n" for scope in shared], cache(project.get_fact_source)
    # Which project this is costs more to learn than a search of them all.
    matches, is_cut = find_matching_facts(
        knowledge, prompt.text, starts + [scopes.PROJECTS_PREFIX] * is_owner
    )
    if is_cut and is_owner:
        matches, _ = find_matching_facts(knowledge, prompt.text, [*starts, here()])
    result = RecalledFacts([], [])
    if not matches:
        return result
    from backstory.context.fact_lines import format_fact_for_model  # Few prompts come this far.
    from backstory.search.fact_index import FactIndex

    injections = InjectionLog(environment)
    wanted = (
        (match, fact)
        for match in matches
        if match.entry.is_valid_at(to_milliseconds(now))
        and (not match.entry.project or match.entry.source == here())
        and (fact := FactIndex(knowledge).load_if_unchanged(match.row))
    )
    # Weaker matches do not move up when the best have been offered.
    for _, (match, fact) in zip(range(_FACTS_AT_MOST), wanted, strict=False):
        if fact.supersedes or (fact.created and fact.updated):
            result.corrections.append(
                FactCorrection(match.entry.time, frozenset(match.matched_terms))
            )
        line = format_fact_for_model(
            fact,
            _LINE_BYTES,
            project.describe_changes(fact.cites) if fact.cites and is_owner else "",
        )
        if len(line.encode()) >= room or injections.was_offered(fact.ref, lineage, fact.value):
            continue
        words = restore_spelling(prompt.text, match.matched_terms)
        one = Injection(
            now, prompt.agent, prompt.session, fact.ref, 0, round(match.score, 2), 1.0, words, line
        )
        if injections.claim(one, fact.value):
            result.injections.append(one)
            room -= len(line.encode()) + 1
    return result
