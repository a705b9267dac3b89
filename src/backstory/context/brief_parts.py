"""The parts of the brief, from the knowledge index."""

import re
from collections.abc import Callable, Collection, Sequence
from datetime import datetime

from backstory.base.calendar import Calendar
from backstory.base.text import one_line
from backstory.base.times import to_milliseconds
from backstory.context.brief import Item, Part
from backstory.search import digest_index
from backstory.search.digest_index import Indexed
from backstory.search.knowledge import Entry, Knowledge

_FACTS, _FACT_BYTES = 40, 1_500
_MORE_DIGEST = "`backstory digest --since 2w`"
_TASKS, _DECISIONS = 5, 5
_ENTRIES_READ, _OLDER_ENTRIES, _NOTES = 80, 5, 10


def identity(text: str, path: str) -> Part:
    paragraphs = [
        Item(one.strip()) for one in re.split(r"\n\s*\n|\n(?=[-*] )", text) if one.strip()
    ]
    return Part("# Identity", paragraphs[:60], 0.3, f"read {path}", len(paragraphs[60:]), True)


def pinned(
    knowledge: Knowledge,
    heading: str,
    sources: Sequence[str],
    now: datetime,
    change_since: Callable[[str], str],
) -> Part:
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
    return Part(heading, chosen, 0.2, "`backstory fact list --pinned`", unlisted)


def _fact(knowledge: Knowledge, row: int, change_since: Callable[[str], str]) -> Item | None:
    from backstory.context.fact_lines import fact_line
    from backstory.search.fact_index import FactIndex

    if not (fact := FactIndex(knowledge).fact(row)):
        return None
    change = fact.cites and change_since(fact.cites)
    short, whole = (fact_line(one, _FACT_BYTES, change) for one in (fact._replace(body=""), fact))
    return Item(short, whole)


def _of_type(knowledge: Knowledge, project: str, type: str, limit: int) -> tuple[list[Entry], int]:
    """The newest, and whether there are more."""
    rows = knowledge.ids_of_type(project, type, limit + 1)
    entries = [knowledge.entry(row) for row in rows[:limit]]
    return [entry for entry in entries if entry], len(rows[limit:])


def _task(one: Entry) -> Item:
    said = " — ".join(filter(None, [one_line(one.title, 120), one_line(one.detail, 200)]))
    return Item(f"- {said} ({one.ref})")


def own_tasks(knowledge: Knowledge, project: str, ids: Collection[str]) -> list[Entry]:
    rows = knowledge.started_task_ids(project, [f"task:{id}" for id in ids])
    return [one for row in rows if (one := knowledge.entry(row))]


def work(knowledge: Knowledge, project: str, held: Collection[str]) -> list[Part]:
    """The session's own task; or, if it has none, what others have begun."""
    if own := own_tasks(knowledge, project, held):
        items = [_task(one)._replace(is_vital=one is own[0]) for one in own]
        first = Part("# This session's task", items, 0.15, "`backstory status`")
    else:
        begun, more = _of_type(knowledge, project, "NEXT", _TASKS)
        heading = "# In progress, and not claimed by this session"
        first = Part(heading, [*map(_task, begun)], 0.1, "`backstory status`", more)
    blocked, more = _of_type(knowledge, project, "BLOCKED", _TASKS)
    return [first, Part("# Blocked", [*map(_task, blocked)], 0.1, "`backstory status`", more)]


def decisions(
    knowledge: Knowledge, project: str, calendar: Calendar, change_since: Callable[[str], str]
) -> Part:
    found, more = _of_type(knowledge, project, "decision", _DECISIONS)
    items = []
    for one in found:
        about = filter(
            None, [calendar.day(one.time), one.cites and change_since(one.cites), one.ref]
        )
        items.append(Item(f"- {one_line(one.title, 200)} ({', '.join(about)})"))
    return Part("# Recent decisions", items, 0.12, "`backstory cap list`", more)


def digest(
    knowledge: Knowledge, projects: Sequence[str], today: str, own: str, *, is_small: bool
) -> Part:
    """Today and the last day worked in full, then a line each for a few before them.

    The session's `own` entries of today are left out, since it was there.
    """
    found = digest_index.latest(knowledge, projects, _ENTRIES_READ)
    if found and all(one.day >= today or not one.session for one in found):
        found += digest_index.latest(knowledge, projects, _OLDER_ENTRIES, before=today)
    found = [one for one in found if not (own and one.session == own and one.day >= today)]
    last = next((one.day for one in found if one.session and one.day < today), "")
    # Today's and that day's take turns: the newest of the one, and the most eventful of the other.
    eventful = sorted((one for one in found if one.session and one.day == last), key=_eventfulness)
    ranks = {one: at for at, one in enumerate(found)} | {one: at for at, one in enumerate(eventful)}
    items, older = list[Item](), 0
    for one in found:
        is_recent = not one.day or one.day >= last
        older += not is_recent
        if older > _OLDER_ENTRIES * (not is_small):
            break
        if not one.session:
            lines = (one_line(line.lstrip("-* "), 300) for line in one.whole.split("\n")[-_NOTES:])
            items += [Item(f"- {one.day and one.day + ' '}Note: {line}") for line in lines]
        else:
            whole = f"{one.whole}\n" * (is_recent and not is_small)
            items.append(Item(one.line, whole, one in eventful[:1], ranks[one]))
    where = f" in {' and '.join(names)}" if len(names := dict.fromkeys(projects)) > 1 else ""
    return Part(f"# Recent work{where}, the newest first", items, 0.4, _MORE_DIGEST)


def _eventfulness(one: Indexed) -> tuple[int, int]:
    return -one.whole.count("\n"), -len(one.whole)


def missed(knowledge: Knowledge, projects: Sequence[str], own: str, since: int, until: int) -> Part:
    found = digest_index.latest(knowledge, projects, _ENTRIES_READ)
    wanted = (one for one in found if one.session not in ("", own) and since < one.time <= until)
    items = [Item(one.line, f"{one.whole}\n") for one in wanted]
    return Part("# Recent work that was not yet known at the start", items, 1, _MORE_DIGEST)
