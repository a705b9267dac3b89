"""The facts' part of the dashboard."""

from typing import NamedTuple

from backstory.actions.facts import observing, reviewing
from backstory.actions.facts.consolidating import needs_tool_call_cleanup
from backstory.actions.facts.shelves import FactStore
from backstory.base.errors import join_names
from backstory.facts.evidence import ObservationStore
from backstory.facts.fact import UPCOMING, Fact
from backstory.facts.queue import ReviewQueue
from backstory.search.fact_index import FactIndex

_PROBLEMS_NAMED = 20


class FactCounts(NamedTuple):
    """The first three count this project's, the global ones, the owner's and the persona."""

    active: int
    pinned: int
    retired: int
    """Archived, superseded or expired."""
    observations: int
    """Not yet facts."""
    to_review: int


def check_fact_health(shelves: FactStore) -> tuple[FactCounts, list[str]]:
    """Also what is wrong in any scope."""
    now, every = shelves.ctx.now, shelves.readable_folders()
    near, present = shelves.relevant_folders(), [one for one in every if one.path.exists()]

    def ask(index: FactIndex) -> tuple[list[Fact], list[str]]:
        problems = [one for shelf in present for one in index.list_problems(shelf)]
        return [one for shelf in near for one in index.list_facts(shelf)], problems

    facts, problems = shelves.query_index([*present, *near], ask) if present else ([], [])
    if len(problems) > _PROBLEMS_NAMED:
        problems[_PROBLEMS_NAMED:] = [
            f"{len(problems) - _PROBLEMS_NAMED:,} more files of facts have faults."
        ]
    holding = [one for one in facts if one.is_in_effect(now)]
    queue, by_scope = (
        ReviewQueue(shelves.ctx.environment.state_dir),
        {one.scope: one for one in near},
    )
    if stray := [
        one.ref for one in holding if needs_tool_call_cleanup(one, by_scope[one.scope], queue)
    ]:
        problems.append(
            f"`consolidate` takes the pieces of a tool call out of {join_names(stray)}."
        )
    evidence = ObservationStore(shelves.ctx.environment.state_dir)
    if evidence.invalid_lines:
        problems.append(f"{evidence.path} has damaged lines, which `consolidate` drops.")
    counts = FactCounts(
        len(holding),
        sum(one.pinned for one in holding),
        sum(not one.is_in_effect(now) and one.standing(now) != UPCOMING for one in facts),
        sum(len(observing.group_observations(evidence, shelf)) for shelf in every),
        len(reviewing.list_review_questions(shelves, every)),
    )
    return counts, problems
