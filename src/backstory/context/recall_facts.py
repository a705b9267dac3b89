"""The facts that a prompt is about, and how a fact is shown to a model."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from backstory.context.sources import Candidate, Event
from backstory.core.text import shorten_line, truncate_bytes
from backstory.core.time import aware_or_now, to_local, to_milliseconds
from backstory.facts import scopes
from backstory.facts.model import CANDIDATE, Fact
from backstory.store.history_db import HOOK_DB_TIMEOUT
from backstory.store.memory_index import MemoryIndex, open_memory_index_read_only
from backstory.store.request import OWNER

if TYPE_CHECKING:
    from backstory.search.fact_gate import FactMatch


_MAX_FACTS = 4
_MAX_LINE_BYTES = 450


def offer_facts(event: Event) -> Iterator[Candidate]:
    """Yield the facts that match the prompt, and note on the event which are corrections.

    A session gets each value of a fact once. Weaker matches do not move up when the best have
    been offered.
    """
    from backstory.search.topic import restore_spelling

    with open_memory_index_read_only(event.environment.cache_dir, timeout=HOOK_DB_TIMEOUT) as index:
        if not (index and index.has_fact_files()):
            return
        now = aware_or_now(None)
        for match, fact in islice(_find_facts(index, event, to_milliseconds(now)), _MAX_FACTS):
            if fact.supersedes or (fact.created and fact.updated):
                event.fact_corrections.append((match.entry.time, frozenset(match.matched_terms)))
            is_checked = fact.cites and event.speaker == OWNER
            staleness = event.describe_staleness(fact.cites) if is_checked else ""
            yield Candidate(
                fact.ref,
                format_fact_for_model(fact, _MAX_LINE_BYTES, staleness),
                matched=restore_spelling(event.prompt, match.matched_terms),
                score=match.score,
                key=fact.value,
                replaces_other_keys=True,
                time=now,
            )


def format_fact_for_model(fact: Fact, max_bytes: int, staleness: str = "") -> str:
    """Return a fact as one bullet: dated, attributed, and with the ref that corrects it.

    The description comes whole if it can, and the rest as far as there is room.
    """
    notes = [f"{to_local(fact.time):%Y-%m-%d}"] if fact.time else []
    if fact.source == "observation":
        notes.append("observed")
    elif fact.asserted_by:
        notes.append(f"by {shorten_line(fact.asserted_by, 30)}")
    if fact.status == CANDIDATE:
        notes.append("not confirmed")
    if fact.valid_to:
        notes.append(f"until {to_local(fact.valid_to):%Y-%m-%d}")
    notes += [shorten_line(staleness, 120), fact.ref]
    ending = f" ({', '.join(filter(None, notes))})"
    details = shorten_line(fact.details, max_bytes)
    if details.lstrip("# ").startswith(fact.description.removesuffix("…")):
        parts = [details, fact.apply]
    else:
        parts = [fact.description, fact.apply, details]
    text = " — ".join(filter(None, parts))
    return f"- {truncate_bytes(text, max_bytes - len(ending.encode()) - 2)}{ending}"


def _find_facts(index: MemoryIndex, event: Event, now: int) -> Iterator[tuple["FactMatch", Fact]]:
    """Yield the valid facts that match the prompt and that the speaker may see, the best first."""
    from backstory.search.fact_gate import find_matching_facts

    @cache
    def project_source() -> str:
        from backstory.facts.index import fact_source_key
        from backstory.facts.store import FactStore

        scope = scopes.project_scope(event.ctx.project_choice.name)
        return fact_source_key(FactStore(event.ctx).folder_for(scope))

    prefixes = [f"{scopes.SELF}\n", f"{scopes.speaker_scope(event.speaker)}\n"]
    if event.speaker == OWNER:
        prefixes.append(f"{scopes.GLOBAL}\n")
        # Learning which project this is costs more than a search of them all.
        every_project = [*prefixes, scopes.PROJECTS_PREFIX]
        matches, is_cut_short = find_matching_facts(index, event.prompt, every_project)
        if is_cut_short:
            matches, _ = find_matching_facts(index, event.prompt, [*prefixes, project_source()])
    else:
        matches, _ = find_matching_facts(index, event.prompt, prefixes)
    if not matches:
        return
    from backstory.facts.index import FactIndex

    for match in matches:
        row = match.entry
        if not row.is_valid_at(now) or (row.project and row.source != project_source()):
            continue
        if fact := FactIndex(index).load_if_unchanged(match.row):
            yield match, fact
