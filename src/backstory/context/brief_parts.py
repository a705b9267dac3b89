"""Fit what a new conversation should know into one budget. Items go in whole, or not at all."""

import re
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from backstory.core.text import shorten_line, wrap_in_frame
from backstory.core.time import Calendar, to_milliseconds
from backstory.digest.index import IndexedDigestEntry, load_latest_digest_entries
from backstory.store.memory_index import IndexRow, MemoryIndex

# Past 10,000, Claude Code swaps a hook's text for a preview, and Codex cuts out its middle.
_BYTES_AT_MOST = 9_800


class BriefItem(NamedTuple):
    text: str
    full_text: str = ""
    """Takes its place if there is room at the end."""
    is_essential: bool = False
    """It goes in before all else."""
    rank: int = 0
    """Lower goes in first, whatever the order in which they are shown."""


class BriefSection(NamedTuple):
    heading: str
    items: Sequence[BriefItem]
    """The most important first."""
    budget_share: float
    """Of the budget: what it may take before the later parts have had theirs."""
    more_command: str
    """The command that shows it all."""
    omitted_count: int = 0
    """How many further items there are."""
    is_sequential: bool = False
    """Whether an item makes no sense without those before it."""


class _Fitting:
    def __init__(self, title: str, parts: Sequence[BriefSection], budget: int) -> None:
        self._title, self._parts, self._budget = title, parts, budget
        self._chosen: list[dict[int, str]] = [{} for _ in parts]

    def text(self) -> str:
        blocks, left_out = [self._title], []
        for part, chosen in zip(self._parts, self._chosen, strict=True):
            if chosen:
                blocks.append(
                    "\n".join([part.heading, *(chosen[at] for at in sorted(chosen))]).rstrip()
                )
            if len(chosen) < len(part.items) + part.omitted_count:
                left_out.append(part.more_command)
        if left_out:
            blocks.append(f"There is more than fits here: {'; '.join(dict.fromkeys(left_out))}")
        return wrap_in_frame("\n\n".join(blocks))

    def offer(self, number: int, at: int, text: str, *, within_share: bool) -> bool:
        part, chosen = self._parts[number], self._chosen[number]
        before, chosen[at] = chosen.get(at), text
        is_fair = (
            not within_share or sum(map(len, chosen.values())) <= part.budget_share * self._budget
        )
        if is_fair and self._fits(self.text()):
            return True
        if before is None:
            del chosen[at]
        else:
            chosen[at] = before
        return False

    def _fits(self, text: str) -> bool:
        return len(text) <= self._budget and len(text.encode(errors="replace")) <= _BYTES_AT_MOST

    def fill(self, *, within_share: bool) -> None:
        for number, part in enumerate(self._parts):
            chosen = self._chosen[number]
            # What is told in full comes before the items that have no fuller form.
            ranked = sorted(enumerate(part.items), key=lambda one: one[1].rank)
            offers = [(at, one.text) for at, one in ranked if one.full_text]
            offers += [(at, one.full_text) for at, one in ranked if one.full_text]
            offers += [(at, one.text) for at, one in ranked if not one.full_text]
            for at, text in offers:
                if chosen.get(at) in (text, part.items[at].full_text):
                    continue
                if (
                    not self.offer(number, at, text, within_share=within_share)
                    and part.is_sequential
                ):
                    break

    @property
    def is_empty(self) -> bool:
        return not any(part.items for part in self._parts)


def fit_brief(title: str, parts: Sequence[BriefSection], budget: int) -> str:
    """Framed, and empty if there is nothing to tell. The parts come in order of priority."""
    fitting = _Fitting(title, parts, budget)
    if fitting.is_empty or len(fitting.text()) > budget:
        return ""
    for number, part in enumerate(parts):
        for at, item in enumerate(part.items):
            if item.is_essential:
                fitting.offer(number, at, item.text, within_share=False)
    fitting.fill(within_share=True)
    fitting.fill(within_share=False)
    return fitting.text()


# The parts of the brief, from the knowledge index.


_FACTS, _FACT_BYTES = 40, 1_500
_MORE_DIGEST = "`backstory digest --since 2w`"
_TASKS, _DECISIONS = 5, 5
_ENTRIES_READ, _OLDER_ENTRIES, _NOTES = 80, 5, 10


def build_identity_section(text: str, path: str) -> BriefSection:
    paragraphs = [
        BriefItem(one.strip()) for one in re.split(r"\n\s*\n|\n(?=[-*] )", text) if one.strip()
    ]
    return BriefSection(
        "# Identity", paragraphs[:60], 0.3, f"read {path}", len(paragraphs[60:]), True
    )


def build_pinned_section(
    knowledge: MemoryIndex,
    heading: str,
    sources: Sequence[str],
    now: datetime,
    change_since: Callable[[str], str],
) -> BriefSection:
    items, unlisted = [], 0
    for source in sources:
        rows = knowledge.pinned_fact_ids(source, to_milliseconds(now), _FACTS + 1)
        unlisted += len(rows[_FACTS:])
        items.append(
            [item for row in rows[:_FACTS] if (item := _fact(knowledge, row, change_since))]
        )
    # In turn, so that one scope's many do not push out another's few.
    ranked = sorted((at, number) for number, some in enumerate(items) for at in range(len(some)))
    chosen = [items[number][at] for at, number in ranked]
    return BriefSection(heading, chosen, 0.2, "`backstory fact list --pinned`", unlisted)


def _fact(knowledge: MemoryIndex, row: int, change_since: Callable[[str], str]) -> BriefItem | None:
    from backstory.context.recall_facts import format_fact_for_model
    from backstory.facts.index import FactIndex

    if not (fact := FactIndex(knowledge).load_if_unchanged(row)):
        return None
    change = fact.cites and change_since(fact.cites)
    short, whole = (
        format_fact_for_model(one, _FACT_BYTES, change) for one in (fact._replace(body=""), fact)
    )
    return BriefItem(short, whole)


def _of_type(
    knowledge: MemoryIndex, project: str, type: str, limit: int
) -> tuple[list[IndexRow], int]:
    """The newest, and whether there are more."""
    rows = knowledge.ids_of_type(project, type, limit + 1)
    entries = [knowledge.load_row(row) for row in rows[:limit]]
    return [entry for entry in entries if entry], len(rows[limit:])


def _task(one: IndexRow) -> BriefItem:
    said = " — ".join(filter(None, [shorten_line(one.title, 120), shorten_line(one.detail, 200)]))
    return BriefItem(f"- {said} ({one.ref})")


def load_claimed_tasks(
    knowledge: MemoryIndex, project: str, ids: Collection[str]
) -> list[IndexRow]:
    rows = knowledge.started_task_ids(project, [f"task:{id}" for id in ids])
    return [one for row in rows if (one := knowledge.load_row(row))]


def build_task_sections(
    knowledge: MemoryIndex, project: str, claimed_ids: Collection[str]
) -> list[BriefSection]:
    """The session's own task; or, if it has none, what others have begun."""
    if own := load_claimed_tasks(knowledge, project, claimed_ids):
        items = [_task(one)._replace(is_essential=one is own[0]) for one in own]
        first = BriefSection("# This session's task", items, 0.15, "`backstory status`")
    else:
        begun, more = _of_type(knowledge, project, "NEXT", _TASKS)
        heading = "# In progress, and not claimed by this session"
        first = BriefSection(heading, [*map(_task, begun)], 0.1, "`backstory status`", more)
    blocked, more = _of_type(knowledge, project, "BLOCKED", _TASKS)
    return [
        first,
        BriefSection("# Blocked", [*map(_task, blocked)], 0.1, "`backstory status`", more),
    ]


def build_decisions_section(
    knowledge: MemoryIndex, project: str, calendar: Calendar, change_since: Callable[[str], str]
) -> BriefSection:
    found, more = _of_type(knowledge, project, "decision", _DECISIONS)
    items = []
    for one in found:
        about = filter(
            None, [calendar.format_day(one.time), one.cites and change_since(one.cites), one.ref]
        )
        items.append(BriefItem(f"- {shorten_line(one.title, 200)} ({', '.join(about)})"))
    return BriefSection("# Recent decisions", items, 0.12, "`backstory cap list`", more)


def build_digest_section(
    knowledge: MemoryIndex, projects: Sequence[str], today: str, own_session: str, *, is_small: bool
) -> BriefSection:
    """Today and the last day worked in full, then a line each for a few before them.

    The session's `own` entries of today are left out, since it was there.
    """
    found = load_latest_digest_entries(knowledge, projects, _ENTRIES_READ)
    if found and all(one.day >= today or not one.session for one in found):
        found += load_latest_digest_entries(knowledge, projects, _OLDER_ENTRIES, before=today)
    found = [
        one
        for one in found
        if not (own_session and one.session == own_session and one.day >= today)
    ]
    last = next((one.day for one in found if one.session and one.day < today), "")
    # Today's and that day's take turns: the newest of the one, and the most eventful of the other.
    eventful = sorted((one for one in found if one.session and one.day == last), key=_eventfulness)
    ranks = {one: at for at, one in enumerate(found)} | {one: at for at, one in enumerate(eventful)}
    items, older = list[BriefItem](), 0
    for one in found:
        is_recent = not one.day or one.day >= last
        older += not is_recent
        if older > _OLDER_ENTRIES * (not is_small):
            break
        if not one.session:
            lines = (
                shorten_line(line.lstrip("-* "), 300)
                for line in one.full_text.split("\n")[-_NOTES:]
            )
            items += [BriefItem(f"- {one.day and one.day + ' '}Note: {line}") for line in lines]
        else:
            whole = f"{one.full_text}\n" * (is_recent and not is_small)
            items.append(BriefItem(one.line, whole, one in eventful[:1], ranks[one]))
    where = f" in {' and '.join(names)}" if len(names := dict.fromkeys(projects)) > 1 else ""
    return BriefSection(f"# Recent work{where}, the newest first", items, 0.4, _MORE_DIGEST)


def _eventfulness(one: IndexedDigestEntry) -> tuple[int, int]:
    return -one.full_text.count("\n"), -len(one.full_text)


def build_missed_work_section(
    knowledge: MemoryIndex, projects: Sequence[str], own_session: str, since: int, until: int
) -> BriefSection:
    found = load_latest_digest_entries(knowledge, projects, _ENTRIES_READ)
    wanted = (
        one for one in found if one.session not in ("", own_session) and since < one.time <= until
    )
    items = [BriefItem(one.line, f"{one.full_text}\n") for one in wanted]
    return BriefSection("# Recent work that was not yet known at the start", items, 1, _MORE_DIGEST)
