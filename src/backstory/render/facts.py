"""Facts."""

from collections.abc import Iterator
from datetime import datetime, time

from backstory.core.text import pluralize, shorten_line
from backstory.core.time import aware_or_now
from backstory.facts.consolidate import ConsolidateResult, ReviewQuestion
from backstory.facts.model import ACTIVE, Fact
from backstory.render import style

FACT_CHANGE_LABELS = {"added": "Remembered", "updated": "Updated", "unchanged": "Already known"}


def format_day(moment: datetime | None) -> str:
    if moment and moment.astimezone().time() != time():
        return style.format_time(moment)
    return f"{moment.astimezone():%Y-%m-%d}" if moment else ""


def fact_badges(fact: Fact) -> list[str]:
    standing = fact.standing(aware_or_now(None))
    found = [standing] * (standing != ACTIVE) + ["pinned"] * fact.pinned + ["locked"] * fact.locked
    return (
        found + [f"#{shorten_line(one, 30)}" for one in dict.fromkeys(fact.tags + fact.topics)][:5]
    )


def format_fact_row(fact: Fact, *, with_scope: bool = True) -> str:
    about = [fact.ref if with_scope else fact.slug, *fact_badges(fact)]
    return f"  {shorten_line(fact.description, 300)}  {style.dim(' · '.join(about))}"


def format_fact_lines(fact: Fact, stale_warning: str) -> Iterator[str]:
    yield style.bold(fact.description)
    yield style.dim(" · ".join([fact.ref, fact.kind, *fact_badges(fact)]))
    period = [
        f"{word} {format_day(at)}"
        for word, at in (("from", fact.valid_from), ("until", fact.valid_to))
        if at
    ]
    origin = [("by", fact.asserted_by), ("on", format_day(fact.time))]
    for label, value in (
        ("Name", fact.name if fact.name != fact.slug else ""),
        ("Apply", fact.apply),
        ("Valid", " ".join(period)),
        ("Triggers", ", ".join(fact.triggers)),
        ("Supersedes", ", ".join(fact.supersedes)),
        ("Superseded by", fact.superseded_by),
        ("Put away", fact.archived_reason),
        ("Said", " ".join(f"{word} {text}" for word, text in origin if text)),
        ("Conversation", style.format_show_command(fact.origin_session, fact.origin_turn)),
        ("Take care", stale_warning),
        ("From", ", ".join(filter(None, [fact.source, fact.task and f"task:{fact.task}"]))),
        ("File", fact.path),
    ):
        if value:
            yield f"{label}: {value}"
    if fact.details:
        yield f"\n{fact.details}"


# What consolidating did, and the doubts that it left.


def format_review_side(letter: str, fact: Fact) -> str:
    about = [fact.ref or "only observed", format_day(fact.time), *["locked"] * fact.locked]
    details = f"\n       {shorten_line(fact.details, 200)}" if fact.details else ""
    return (
        f"    {letter}: {fact.description}  {style.dim(' · '.join(filter(None, about)))}{details}"
    )


def format_review_question(one: ReviewQuestion) -> str:
    return "\n".join(
        [
            f"  {one.id}  {one.reason}",
            format_review_side("a", one.a),
            format_review_side("b", one.b),
        ]
    )


def format_consolidation(done: ConsolidateResult) -> str:
    lines = style.truncated_section("Promoted", [*map(format_fact_row, done.promoted)])
    lines += style.truncated_section(
        "Not promoted", [f"  {one.description}: {one.reason}" for one in done.declined]
    )
    lines += style.truncated_section("Cleaned of tool calls", [f"  {ref}" for ref in done.cleaned])
    lines += style.truncated_section(
        "Folded", [f"  {one.ref} into {one.into}" for one in done.folded]
    )
    lines += style.truncated_section(
        "Conflicts, for `backstory review`", [*map(format_review_question, done.conflicts)]
    )
    if done.aged:
        lines.append(f"Moved from now.md to their days: {pluralize(len(done.aged), 'session')}.")
    lines = lines or ["Nothing to do."]
    if done.pending:
        lines.append(f"Waiting to be seen again: {pluralize(len(done.pending), 'observation')}.")
    return "\n".join(lines + ["This was a dry run. Nothing was changed."] * done.dry_run)
