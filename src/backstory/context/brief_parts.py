"""The sections of the brief that come from the memory index, and how sections fit into a budget.

An item goes in whole, or not at all.
"""

import re
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from itertools import chain, zip_longest
from typing import NamedTuple

from backstory.core.text import shorten_line, wrap_in_frame
from backstory.core.time import Calendar, to_milliseconds
from backstory.digest.index import IndexedDigestEntry, load_latest_digest_entries
from backstory.store.memory_index import IndexRow, MemoryIndex

# Past 10,000, Claude Code swaps a hook's text for a preview, and Codex cuts out its middle.
_MAX_BRIEF_BYTES = 9_800
_MAX_IDENTITY_PARAGRAPHS = 60
_MAX_PINNED_FACTS = 40  # Of each scope.
_MAX_FACT_BYTES = 1_500
_MAX_TASKS = 5
_MAX_DECISIONS = 5
_MAX_DIGEST_ENTRIES_READ = 80
_MAX_OLDER_DIGEST_ENTRIES = 5
_MAX_NOTE_LINES = 10
_DIGEST_COMMAND = "`backstory digest --since 2w`"
_STATUS_COMMAND = "`backstory status`"


class BriefItem(NamedTuple):
    """A bullet or a paragraph of a section."""

    text: str
    full_text: str = ""
    """A longer form, which takes the place of `text` if there is room."""
    is_essential: bool = False
    """Whether it goes in before all else."""
    rank: int = 0
    """Lower goes in first, whatever the order in which they are shown."""


class BriefSection(NamedTuple):
    """A heading with the items that may go under it."""

    heading: str
    items: Sequence[BriefItem]
    """The most important first."""
    budget_share: float
    """The part of the budget that it may take before the later sections have had theirs."""
    more_command: str
    """The command that shows it all."""
    omitted_count: int = 0
    """How many further items there are."""
    is_sequential: bool = False
    """Whether an item makes no sense without those before it."""


def fit_brief(title: str, sections: Sequence[BriefSection], budget: int) -> str:
    """Return as much of the sections as fits in `budget` characters, framed; "" if all are empty.

    The sections come in order of priority.
    """
    draft = _BriefDraft(title, sections, budget)
    if not any(section.items for section in sections) or len(draft.render()) > budget:
        return ""
    for number, section in enumerate(sections):
        for position, item in enumerate(section.items):
            if item.is_essential:
                draft.try_item(number, position, item.text, within_share=False)
    draft.fill(within_share=True)
    draft.fill(within_share=False)
    return draft.render()


def build_identity_section(text: str, path: str) -> BriefSection:
    """Return the text of an `identity.md` as a section, with an item per paragraph or bullet."""
    paragraphs = (paragraph.strip() for paragraph in re.split(r"\n\s*\n|\n(?=[-*] )", text))
    items = [BriefItem(paragraph) for paragraph in paragraphs if paragraph]
    return BriefSection(
        "# Identity",
        items[:_MAX_IDENTITY_PARAGRAPHS],
        budget_share=0.3,
        more_command=f"read {path}",
        omitted_count=len(items[_MAX_IDENTITY_PARAGRAPHS:]),
        is_sequential=True,
    )


def build_pinned_section(
    index: MemoryIndex,
    heading: str,
    sources: Sequence[str],
    now: datetime,
    describe_staleness: Callable[[str], str],
) -> BriefSection:
    """Return the section of the facts that are pinned in these sources of the index."""
    items_by_source = []
    omitted = 0
    for source in sources:
        row_ids = index.pinned_fact_ids(source, to_milliseconds(now), _MAX_PINNED_FACTS + 1)
        omitted += len(row_ids[_MAX_PINNED_FACTS:])
        loaded = (
            _load_fact_item(index, id, describe_staleness) for id in row_ids[:_MAX_PINNED_FACTS]
        )
        items_by_source.append([item for item in loaded if item])
    # In turn, so that one scope's many do not push out another's few.
    items = [item for item in chain(*zip_longest(*items_by_source)) if item]
    return BriefSection(
        heading, items, 0.2, "`backstory fact list --pinned`", omitted_count=omitted
    )


def build_task_sections(
    index: MemoryIndex, project: str, claimed_ids: Collection[str]
) -> list[BriefSection]:
    """Return two sections: the session's tasks, or else others' in progress; and blocked tasks."""
    row_ids = index.started_task_ids(project, [f"task:{id}" for id in claimed_ids])
    if items := [_make_task_item(row) for row in map(index.load_row, row_ids) if row]:
        items[0] = items[0]._replace(is_essential=True)
        active = BriefSection("# This session's task", items, 0.15, _STATUS_COMMAND)
    else:
        heading = "# In progress, and not claimed by this session"
        active = _build_state_section(index, project, "NEXT", heading)
    return [active, _build_state_section(index, project, "BLOCKED", "# Blocked")]


def build_decisions_section(
    index: MemoryIndex, project: str, calendar: Calendar, describe_staleness: Callable[[str], str]
) -> BriefSection:
    """Return the section of the project's latest decisions."""
    decisions, omitted = _load_newest_rows(index, project, "decision", _MAX_DECISIONS)
    items = []
    for decision in decisions:
        staleness = describe_staleness(decision.cites) if decision.cites else ""
        notes = ", ".join(
            filter(None, [calendar.format_day(decision.time), staleness, decision.ref])
        )
        items.append(BriefItem(f"- {shorten_line(decision.title, 200)} ({notes})"))
    return BriefSection(
        "# Recent decisions", items, 0.12, "`backstory cap list`", omitted_count=omitted
    )


def build_digest_section(
    index: MemoryIndex, projects: Sequence[str], today: str, own_session: str, *, is_small: bool
) -> BriefSection:
    """Return the recent work: today and the last day worked in full, then a few older lines.

    Today's entries of `own_session` are left out, since it was there. If the section `is_small`,
    it has one line for each entry, and no older ones.
    """
    entries = load_latest_digest_entries(index, projects, _MAX_DIGEST_ENTRIES_READ)
    if entries and all(entry.day >= today or not entry.session for entry in entries):
        entries += load_latest_digest_entries(
            index, projects, _MAX_OLDER_DIGEST_ENTRIES, before=today
        )
    if own_session:
        entries = [entry for entry in entries if entry.session != own_session or entry.day < today]
    last_day = next((entry.day for entry in entries if entry.session and entry.day < today), "")
    last_day_entries = [entry for entry in entries if entry.session and entry.day == last_day]
    last_day_entries.sort(key=_measure_entry, reverse=True)
    # The two days take turns for room: today's newest entries, and the last day's longest.
    ranks = {entry: rank for rank, entry in enumerate(entries)}
    ranks |= {entry: rank for rank, entry in enumerate(last_day_entries)}

    items: list[BriefItem] = []
    older_left = 0 if is_small else _MAX_OLDER_DIGEST_ENTRIES
    for entry in entries:
        is_recent = not entry.day or entry.day >= last_day
        if not is_recent:
            if not older_left:
                break
            older_left -= 1
        if entry.session:
            full_text = f"{entry.full_text}\n" if is_recent and not is_small else ""
            is_essential = entry in last_day_entries[:1]
            items.append(BriefItem(entry.line, full_text, is_essential, ranks[entry]))
        else:
            items += _make_note_items(entry)
    names = dict.fromkeys(projects)
    where = f" in {' and '.join(names)}" if len(names) > 1 else ""
    return BriefSection(f"# Recent work{where}, the newest first", items, 0.4, _DIGEST_COMMAND)


def build_missed_work_section(
    index: MemoryIndex, projects: Sequence[str], own_session: str, since: int, until: int
) -> BriefSection:
    """Return the section of other sessions' digest entries between two times."""
    items = [
        BriefItem(entry.line, f"{entry.full_text}\n")
        for entry in load_latest_digest_entries(index, projects, _MAX_DIGEST_ENTRIES_READ)
        if entry.session and entry.session != own_session and since < entry.time <= until
    ]
    heading = "# Recent work that was not yet known at the start"
    return BriefSection(heading, items, 1, _DIGEST_COMMAND)


class _BriefDraft:
    """A brief that is being filled, with the items that have been chosen so far."""

    def __init__(self, title: str, sections: Sequence[BriefSection], budget: int) -> None:
        self._title = title
        self._sections = sections
        self._budget = budget
        # For each section: the text of each chosen item, by its position.
        self._chosen: list[dict[int, str]] = [{} for _ in sections]

    def render(self) -> str:
        """Return the framed brief, which ends with the commands that show what was left out."""
        blocks = [self._title]
        commands = []
        for section, chosen in zip(self._sections, self._chosen, strict=True):
            if chosen:
                texts = [chosen[position] for position in sorted(chosen)]
                blocks.append("\n".join([section.heading, *texts]).rstrip())
            if len(chosen) < len(section.items) + section.omitted_count:
                commands.append(section.more_command)
        if commands:
            blocks.append(f"There is more than fits here: {'; '.join(dict.fromkeys(commands))}")
        return wrap_in_frame("\n\n".join(blocks))

    def try_item(self, number: int, position: int, text: str, *, within_share: bool) -> bool:
        """Put `text` at a position in section `number` if it fits, and return whether it did."""
        previous = self._chosen[number]
        self._chosen[number] = chosen = previous | {position: text}
        share = self._sections[number].budget_share * self._budget
        if (not within_share or sum(map(len, chosen.values())) <= share) and self._fits_budget():
            return True
        self._chosen[number] = previous
        return False

    def fill(self, *, within_share: bool) -> None:
        """Add every item that fits, section by section, each within its share or without limit."""
        for number, section in enumerate(self._sections):
            # An item with a longer form is given in full before the items that have none.
            ranked = sorted(enumerate(section.items), key=lambda pair: pair[1].rank)
            texts = [(position, item.text) for position, item in ranked if item.full_text]
            texts += [(position, item.full_text) for position, item in ranked if item.full_text]
            texts += [(position, item.text) for position, item in ranked if not item.full_text]
            for position, text in texts:
                if self._chosen[number].get(position) in (text, section.items[position].full_text):
                    continue
                is_added = self.try_item(number, position, text, within_share=within_share)
                if section.is_sequential and not is_added:
                    break

    def _fits_budget(self) -> bool:
        """Return whether the rendered brief is within its character budget and the byte limit."""
        text = self.render()
        return len(text) <= self._budget and len(text.encode(errors="replace")) <= _MAX_BRIEF_BYTES


def _load_fact_item(
    index: MemoryIndex, row_id: int, describe_staleness: Callable[[str], str]
) -> BriefItem | None:
    """Return a fact as an item, with its body in the longer form; None if its file has changed."""
    from backstory.context.recall_facts import format_fact_for_model
    from backstory.facts.index import FactIndex

    if not (fact := FactIndex(index).load_if_unchanged(row_id)):
        return None
    staleness = describe_staleness(fact.cites) if fact.cites else ""
    return BriefItem(
        format_fact_for_model(fact._replace(body=""), _MAX_FACT_BYTES, staleness),
        format_fact_for_model(fact, _MAX_FACT_BYTES, staleness),
    )


def _build_state_section(
    index: MemoryIndex, project: str, state: str, heading: str
) -> BriefSection:
    """Return a section of the project's newest tasks in one state."""
    tasks, omitted = _load_newest_rows(index, project, state, _MAX_TASKS)
    items = [_make_task_item(task) for task in tasks]
    return BriefSection(heading, items, 0.1, _STATUS_COMMAND, omitted_count=omitted)


def _load_newest_rows(
    index: MemoryIndex, project: str, type: str, limit: int
) -> tuple[list[IndexRow], int]:
    """Return the project's newest rows of a type, and 1 if there are more or else 0."""
    row_ids = index.ids_of_type(project, type, limit + 1)
    return [row for row in map(index.load_row, row_ids[:limit]) if row], len(row_ids[limit:])


def _make_task_item(task: IndexRow) -> BriefItem:
    """Format a task as a bullet of the brief: its shortened title and detail, then its ref."""
    parts = [shorten_line(task.title, 120), shorten_line(task.detail, 200)]
    return BriefItem(f"- {' — '.join(filter(None, parts))} ({task.ref})")


def _make_note_items(notes: IndexedDigestEntry) -> list[BriefItem]:
    """Return an item for each of the last lines of the digest's notes for a day."""
    label = f"{notes.day} Note" if notes.day else "Note"
    lines = notes.full_text.split("\n")[-_MAX_NOTE_LINES:]
    return [BriefItem(f"- {label}: {shorten_line(line.lstrip('-* '), 300)}") for line in lines]


def _measure_entry(entry: IndexedDigestEntry) -> tuple[int, int]:
    """Return a digest entry's length in lines and in characters, as a sign of how much was done."""
    return entry.full_text.count("\n"), len(entry.full_text)
