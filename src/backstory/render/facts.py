"""Format facts, review questions and the result of consolidating."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, time
from typing import TYPE_CHECKING

from backstory.core.text import pluralize, shorten_line
from backstory.core.time import aware_or_now, to_local
from backstory.facts.model import ACTIVE, Fact
from backstory.render import style

if TYPE_CHECKING:
    from backstory.facts.consolidate import ConsolidateResult, ReviewQuestion


FACT_CHANGE_LABELS = {"added": "Remembered", "updated": "Updated", "unchanged": "Already known"}
_MAX_TAGS = 5


def format_day(moment: datetime | None) -> str:
    """Format a local date, with the time of day unless that is midnight. None gives ""."""
    if not moment:
        return ""
    is_midnight = to_local(moment).time() == time()
    return style.format_date(moment) if is_midnight else style.format_time(moment)


def format_fact_row(fact: Fact, *, with_scope: bool = True) -> str:
    """Format a fact as one line of a list, named by its ref or, without scope, by its slug."""
    details = [fact.ref if with_scope else fact.slug, *_list_badges(fact)]
    return f"  {shorten_line(fact.description, 300)}  {style.dim(' · '.join(details))}"


def format_fact_lines(fact: Fact, stale_warning: str) -> Iterator[str]:
    """Yield the full view of a fact: its description, the fields that are set, and its details."""
    yield style.bold(fact.description)
    yield style.dim(" · ".join([fact.ref, fact.kind, *_list_badges(fact)]))
    period = {"from": format_day(fact.valid_from), "until": format_day(fact.valid_to)}
    origin = {"by": fact.asserted_by, "on": format_day(fact.time)}
    sources = [fact.source, f"task:{fact.task}" if fact.task else ""]
    for label, value in (
        ("Name", fact.name if fact.name != fact.slug else ""),
        ("Apply", fact.apply),
        ("Valid", " ".join(f"{word} {day}" for word, day in period.items() if day)),
        ("Triggers", ", ".join(fact.triggers)),
        ("Supersedes", ", ".join(fact.supersedes)),
        ("Superseded by", fact.superseded_by),
        ("Put away", fact.archived_reason),
        ("Said", " ".join(f"{word} {text}" for word, text in origin.items() if text)),
        ("Conversation", style.format_show_command(fact.origin_session, fact.origin_turn)),
        ("Take care", stale_warning),
        ("From", ", ".join(filter(None, sources))),
        ("File", fact.path),
    ):
        if value:
            yield f"{label}: {value}"
    if fact.details:
        yield f"\n{fact.details}"


def format_review_side(letter: str, fact: Fact) -> str:
    """Format one of a review question's two facts, under the letter that chooses it."""
    details = style.join_details(
        fact.ref or "only observed", format_day(fact.time), "locked" if fact.locked else ""
    )
    body = f"\n       {shorten_line(fact.details, 200)}" if fact.details else ""
    return f"    {letter}: {fact.description}  {style.dim(details)}{body}"


def format_review_question(question: ReviewQuestion) -> str:
    """Format two facts that may contradict each other, under the question's id and reason."""
    sides = [format_review_side("a", question.a), format_review_side("b", question.b)]
    return "\n".join([f"  {question.id}  {question.reason}", *sides])


def format_consolidation(result: ConsolidateResult) -> str:
    """Report what consolidating changed, and what it left for review."""
    sections = {
        "Promoted": [*map(format_fact_row, result.promoted)],
        "Not promoted": [f"  {item.description}: {item.reason}" for item in result.declined],
        "Cleaned of tool calls": [f"  {ref}" for ref in result.cleaned],
        "Folded": [f"  {duplicate.ref} into {duplicate.into}" for duplicate in result.folded],
        "Conflicts, for `backstory review`": [*map(format_review_question, result.conflicts)],
    }
    lines = []
    for heading, rows in sections.items():
        lines += style.truncated_section(heading, rows)
    if result.aged:
        lines.append(f"Moved from now.md to their days: {pluralize(len(result.aged), 'session')}.")
    lines = lines or ["Nothing to do."]
    if result.pending:
        lines.append(f"Waiting to be seen again: {pluralize(len(result.pending), 'observation')}.")
    if result.dry_run:
        lines.append("This was a dry run. Nothing was changed.")
    return "\n".join(lines)


def _list_badges(fact: Fact) -> list[str]:
    """Return a fact's short labels: its status unless active, pinned, locked and its first tags."""
    standing = fact.standing(aware_or_now(None))
    badges = [standing] if standing != ACTIVE else []
    if fact.pinned:
        badges.append("pinned")
    if fact.locked:
        badges.append("locked")
    tags = list(dict.fromkeys(fact.tags + fact.topics))
    return badges + [f"#{shorten_line(tag, 30)}" for tag in tags[:_MAX_TAGS]]
