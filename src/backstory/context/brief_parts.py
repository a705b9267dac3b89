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
from backstory.search.deadlines import find_due_tasks
from backstory.store.memory_index import IndexRow, MemoryIndex

# Past 10,000, Claude Code swaps a hook's text for a preview, and Codex cuts out its middle.
_MAX_BRIEF_BYTES = 9_800
_MAX_IDENTITY_PARAGRAPHS = 60
_MAX_PINNED_FACTS = 40  # Of each scope.
_MAX_TASKS = 5
_MAX_DECISIONS = 5
_MAX_TASK_TITLE_CHARS = 200
_UUID_CHARS = 36
DIGEST_COMMAND = "`backstory digest --since 2w`"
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
    refs: Sequence[str] = ()
    """What it quotes."""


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


class Brief(NamedTuple):
    """A framed brief, which is empty if there is nothing to tell."""

    text: str = ""
    refs: Sequence[str] = ()
    """The sessions, lessons, facts, tasks and captures that it quotes."""


def fit_brief(title: str, sections: Sequence[BriefSection], budget: int) -> Brief:
    """Return as much of the sections as fits in `budget` characters, in order of priority."""
    draft = _BriefDraft(title, sections, budget)
    if not any(section.items for section in sections) or len(draft.render()) > budget:
        return Brief()
    essentials = [
        (item.rank, number, position, item.text)
        for number, section in enumerate(sections)
        for position, item in enumerate(section.items)
        if item.is_essential
    ]
    for _, number, position, text in sorted(essentials):
        draft.try_item(number, position, text, within_share=False)
    draft.fill(within_share=True)
    draft.fill(within_share=False)
    return Brief(draft.render(), draft.list_refs())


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


def build_own_task_section(
    index: MemoryIndex, project: str, claimed_ids: Collection[str]
) -> BriefSection:
    """Return the section of the tasks that this session has claimed."""
    row_ids = index.started_task_ids(project, [f"task:{id}" for id in claimed_ids])
    items = [_make_task_item(row) for row in map(index.load_row, row_ids) if row]
    if items:
        items[0] = items[0]._replace(is_essential=True, rank=-1)
    return BriefSection("# This session's task", items, 0.15, _STATUS_COMMAND)


def build_state_section(index: MemoryIndex, project: str, state: str, heading: str) -> BriefSection:
    """Return a section of the project's newest tasks in one state."""
    tasks, omitted = _load_newest_rows(index, project, state, _MAX_TASKS)
    items = [_make_task_item(task) for task in tasks]
    return BriefSection(heading, items, 0.1, _STATUS_COMMAND, omitted_count=omitted)


def build_due_section(
    index: MemoryIndex, project: str, now: datetime, told: BriefSection
) -> BriefSection:
    """Return the section of the tasks whose deadline is near or past, other than those `told`."""
    told_refs = {ref for item in told.items for ref in item.refs}
    due = [row for row in find_due_tasks(index, project, now) if row.ref not in told_refs]
    items = [_make_task_item(task) for task in due[:_MAX_TASKS]]
    return BriefSection("# Due", items, 0.1, _STATUS_COMMAND, len(due) - len(items))


def build_decisions_section(
    index: MemoryIndex,
    project: str,
    calendar: Calendar,
    describe_staleness: Callable[[str], str],
    choices: Sequence[BriefItem],
) -> BriefSection:
    """Return the section of the project's latest captured decisions, and then these `choices`."""
    decisions, omitted = _load_newest_rows(index, project, "decision", _MAX_DECISIONS)
    items = []
    for decision in decisions:
        staleness = describe_staleness(decision.cites) if decision.cites else ""
        notes = [calendar.format_day(decision.time), staleness, shorten_ref(decision.ref)]
        text = f"- {' '.join(decision.title.split())} ({', '.join(filter(None, notes))})"
        items.append(BriefItem(text, refs=(decision.ref,)))
    command = "`backstory cap list`" if items else DIGEST_COMMAND
    return BriefSection("# Recent decisions", [*items, *choices], 0.2, command, omitted)


def shorten_ref(ref: str) -> str:
    """Cut the UUID in a ref to a start that `show` accepts. Any other id stays whole."""
    kind, _, id = ref.partition(":")
    if len(id) != _UUID_CHARS or id.count("-") != 4:
        return ref
    # Version 7 begins with the time, so its first eight characters are the same for a minute.
    return f"{kind}:{id[: 13 if id[14] == '7' else 8]}"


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

    def list_refs(self) -> list[str]:
        """Return the refs of what the chosen items quote."""
        items = (
            section.items[position]
            for section, chosen in zip(self._sections, self._chosen, strict=True)
            for position in sorted(chosen)
        )
        return list(dict.fromkeys(ref for item in items for ref in item.refs))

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
    # A text that is cut at this size fits in no brief, so none goes in cut.
    full_text = format_fact_for_model(fact, 2 * _MAX_BRIEF_BYTES, staleness)
    if fact.description.endswith("…"):  # It is only the start of the body.
        return BriefItem(full_text, refs=(fact.ref,))
    text = format_fact_for_model(fact._replace(body=""), 2 * _MAX_BRIEF_BYTES, staleness)
    return BriefItem(text, full_text, refs=(fact.ref,))


def _load_newest_rows(
    index: MemoryIndex, project: str, type: str, limit: int
) -> tuple[list[IndexRow], int]:
    """Return the project's newest rows of a type, and 1 if there are more or else 0."""
    row_ids = index.ids_of_type(project, type, limit + 1)
    return [row for row in map(index.load_row, row_ids[:limit]) if row], len(row_ids[limit:])


def _make_task_item(task: IndexRow) -> BriefItem:
    """Format a task as a bullet of the brief, with its step or its blocker in the longer form."""
    title, detail = (" ".join(text.split()) for text in (task.title, task.detail))
    ref = shorten_ref(task.ref)
    text = f"- {shorten_line(title, _MAX_TASK_TITLE_CHARS)} ({ref})"
    full_text = f"- {' — '.join(filter(None, [title, detail]))} ({ref})"
    return BriefItem(text, full_text, refs=(task.ref,))
