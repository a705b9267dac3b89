"""What consolidating did, and the doubts that it left."""

from backstory.actions.facts.consolidating import ConsolidateResult
from backstory.actions.facts.reviewing import ReviewQuestion
from backstory.base.text import pluralize, shorten_line
from backstory.facts.fact import Fact
from backstory.render import style
from backstory.render.facts import format_day, format_fact_row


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
