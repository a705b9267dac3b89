"""Facts."""

from collections.abc import Iterator
from datetime import datetime, time

from backstory.base.text import shorten_line
from backstory.base.times import aware_or_now
from backstory.facts.fact import ACTIVE, Fact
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
