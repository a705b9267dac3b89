"""GSD's `ROADMAP.md`: phases, each with a goal, its success criteria and a checklist of plans.

Each plan is a task, and a phase that has no plans yet is one itself. A phase is named in up to
three places: the checklist of phases, its own heading, and the table of progress.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from backstory.tasks.plans.details import PlanTaskDetails
from backstory.tasks.plans.formats.gsd_plan import PLAN_ID, get_plan_id, get_summary_id
from backstory.tasks.plans.formats.phase_order import read_phase_order
from backstory.tasks.plans.leftovers import CONTEXT, list_dependency_lines
from backstory.tasks.plans.lists import read_item
from backstory.tasks.plans.markdown import (
    MarkdownBlock,
    MarkdownDocument,
    MarkdownItem,
    MarkdownSection,
    parse_markdown,
    parse_table_rows,
    strip_markdown,
)
from backstory.tasks.plans.model import Plan, PlanGroup, PlannedTask
from backstory.tasks.plans.order import put_in_order
from backstory.tasks.plans.titles import ParsedTitle, normalize_task_number
from backstory.tasks.plans.vocabulary import is_context_title

_NUMBER = r"\d{1,3}[A-Za-z]?(?:\.\d+)*"
_PHASE = re.compile(rf"(?i)(?:\[(.?)\] )?\W*Phase ({_NUMBER}) ?[:—–-] *(.+)")
_PLAN_LINE = re.compile(
    r"[ \t]*[-*+] +(\[.?\]) +[*\[`]*(?:Plan )?(\d[\d.]*[A-Za-z]?-[\w.-]*\w)"
    r"(?:\]\([^()]*\))?[*`]*[ :—–-]*(?P<title>.*)"
)
_WAVE = re.compile(r"(?i)(?:^\W*|[(\[])wave (\d+)")
# What follows a phase's name: how far it is, or a description.
_AFTER_NAME = re.compile(r" [—–-]+ .*| ?[(\[](?:\d+/|INSERTED|(?i:complete|done|shipped)).*| ?✅.*")
_COMPLETE = re.compile(r"(?i)\W*(?:complete|completed|done|shipped)\b|✅|✓")


@dataclass(eq=False)
class _Phase:
    """All that the roadmap says of one phase."""

    number: str
    title: str
    line: int
    section: MarkdownSection | None = None
    description: str = ""
    is_done: bool = False
    status: str = ""
    plans: dict[str, Plan] = field(default_factory=dict)
    """Those of its plans whose files are ingested too, by number."""
    last_tasks: list[PlannedTask] = field(default_factory=list)
    """What a later phase waits for."""

    @property
    def is_in_backlog(self) -> bool:
        """Whether it is numbered 999, as are the ideas that GSD parks outside the order."""
        return self.number.partition(".")[0] == "999"


def is_roadmap(document: MarkdownDocument, path: Path) -> bool:
    """Return whether a file is called a roadmap, and is in GSD's folder or has its labels."""
    if "roadmap" not in f"{path.name} {document.title}".lower():
        return False
    has_labels = "**Goal" in document.text and "**Plans" in document.text
    return has_labels or ".planning" in path.parts


def read(document: MarkdownDocument, path: Path, plans: Sequence[Plan] = ()) -> Plan | None:
    """Return the plan of the roadmap's phases.

    `plans` are ingested along with it. Their tasks take the place of its entries for them.
    """
    if not is_roadmap(document, path):
        return None
    phases = _find_phases(document.root)
    roadmap = Plan(document.title, [], format="GSD roadmap", warnings=list(document.warnings))
    if not phases:
        roadmap.warnings.append("It lists milestones, but no phases.")
        return roadmap if ".planning" in path.parts and "## Milestones" in document.text else None
    for section in document.root.children:
        if is_context_title(section.title):
            roadmap.background[CONTEXT] = section.to_text()
    for plan in plans:
        plan_id = get_plan_id(plan.path) if plan.path and plan.tasks else None
        if plan_id and plan_id[0] in phases:
            phases[plan_id[0]].plans["-".join(plan_id)] = plan
    summaries = map(get_summary_id, path.parent.glob("phases/*/*-SUMMARY.md"))
    finished = {"-".join(plan_id) for plan_id in summaries if plan_id}
    stated = read_phase_order(list_dependency_lines(document.root.children))
    previous: list[_Phase] = []
    for phase in sorted(phases.values(), key=lambda phase: _sort_key(phase.number)):
        named = [phases[name] for name in sorted(stated.get(phase.number, ())) if name in phases]
        default = named or ([] if phase.is_in_backlog else previous)
        earlier = _find_earlier_phases(phase, phases, default, roadmap.warnings)
        after = [task for other in earlier for task in other.last_tasks]
        roadmap.tasks += _make_tasks(phase, after, finished)
        previous = [phase]
    return roadmap


def _make_tasks(phase: _Phase, after: list[PlannedTask], finished: set[str]) -> list[PlannedTask]:
    """Return a phase's tasks, in order and waiting for `after`. `finished` has plans' numbers."""
    details = _read_details(phase)
    waves = _read_entries(phase, details)
    tasks = [task for task in waves if task.name.number not in phase.plans]
    for task in tasks:
        task.details.is_done |= task.name.number in finished
    if not (tasks or phase.plans):
        name = ParsedTitle(phase.title, "phase", phase.number)
        tasks = [PlannedTask(name, details, phase.line, group=None)]
    stages = groupby(tasks, lambda task: waves.get(task) or task)
    put_in_order((list(stage) for _, stage in stages), after)
    for plan in phase.plans.values():
        plan.tasks[0].after += after
    phase.last_tasks = [*tasks, *(plan.tasks[-1] for plan in phase.plans.values())]
    return tasks


def _get_plan_number(name: str) -> str:
    """Return `1-2` for a name such as `01-02` or `01-02-PLAN.md`."""
    match = PLAN_ID.match(name)
    return normalize_task_number(match[0] if match else name.removesuffix("-PLAN.md"))


def _sort_key(number: str) -> tuple[list[int], str]:
    """Return a key that puts phase 2.1 between 2 and 3."""
    return [int(part) for part in re.findall(r"\d{1,9}", number)], normalize_task_number(number)


def _find_phases(root: MarkdownSection) -> dict[str, _Phase]:
    """Return the phases by number, from their headings, the checklist and the tables."""
    phases: dict[str, _Phase] = {}

    def add(text: str, line: int) -> _Phase | None:
        if not (match := _PHASE.match(strip_markdown(text))):
            return None
        number, title = normalize_task_number(match[2]), _AFTER_NAME.sub("", match[3])
        phase = phases.setdefault(number, _Phase(number, title, line))
        rest = match[3].removeprefix(title)
        is_ticked = match[1] in ("x", "X") or (match[1] is None and "✅" in text)
        phase.is_done |= is_ticked or (match[1] is None and bool(_COMPLETE.match(rest)))
        phase.description = phase.description or rest.strip(" —–-")
        return phase

    for section in root.descendants():
        if (phase := add(section.title, section.line)) and not phase.section:
            phase.section = section
    for block in root.all_blocks():
        for item in block.items:
            if item.text.startswith("["):
                add(item.text, item.line)
    for block in root.all_blocks():
        if block.kind == "table":
            _read_progress(block, phases)
    return phases


def _read_progress(table: MarkdownBlock, phases: dict[str, _Phase]) -> None:
    """Take each phase's status from a table whose first column is "Phase"."""
    header, *rows = [list(map(strip_markdown, row)) for row in parse_table_rows(table)]
    names = [name.lower() for name in header]
    if names[0] not in ("phase", "#") or "status" not in names:
        return
    for line, row in enumerate(rows, table.line + 2):
        cells = dict(zip(names, row, strict=False))
        if not (
            match := re.fullmatch(rf"(?:Phase )?({_NUMBER})(?:[.:]? +(?:[—–-] )?(.*))?", row[0])
        ):
            continue
        number = normalize_task_number(match[1])
        if title := match[2] or cells.get("name"):
            phases.setdefault(number, _Phase(number, title, line))
        if phase := phases.get(number):
            # GSD itself often writes the status one column off.
            phase.is_done |= any(_COMPLETE.match(cell) and len(cell) < 30 for cell in row[2:])
            phase.status = cells.get("status", "")


def _read_details(phase: _Phase) -> PlanTaskDetails:
    """Read a phase's goal, criteria and status, without its plans and its dependencies."""
    lines = phase.section.to_text().split("\n") if phase.section else [phase.description]
    kept = [
        re.sub(r"(?i)^(\*\*Success Criteria)\b.*:\**$", r"\1:**", line)
        for line in lines
        if not (
            _PLAN_LINE.match(line) or re.match(r"(?i)\W*(?:plans\b|wave \d)|.*\bTBD \(run", line)
        )
    ]
    details = PlanTaskDetails().read_blocks(parse_markdown("\n".join(kept)).root.blocks)
    details.depends_on.clear()
    details.is_done |= phase.is_done or bool(
        _COMPLETE.match(details.unrecognized.get("status", ""))
    )
    if re.search(r"(?i)defer|block|cancel|skip|hold", phase.status):
        details.unrecognized["status"] = phase.status.lower()
    if phase.is_in_backlog:
        details.priority = "low"
    return details


def _read_entries(phase: _Phase, details: PlanTaskDetails) -> dict[PlannedTask, str]:
    """Return a task for each plan that a phase lists, with its wave if the roadmap gives one."""
    group = PlanGroup(ParsedTitle(phase.title, "phase", phase.number), None, details)
    entries = {}
    wave = ""
    for block in phase.section.all_blocks() if phase.section else ():
        for line, text in enumerate(block.lines, block.line):
            if named_wave := _WAVE.search(text):
                wave = named_wave[1]
            match = _PLAN_LINE.match(text)
            if not match or re.match(r"\W*TBD\W*$|TBD \(", match["title"]):
                continue
            item = MarkdownItem(f"{match[1]} {match['title'] or match[2]}", [], line, "")
            task = read_item(item, group, is_numbered=False)
            task.name = task.name._replace(number=_get_plan_number(match[2]), dependency_text="")
            # GSD often ticks only the phase. A box like `[~]` is somebody's own word, though.
            task.details.is_done = details.is_done and not task.name.unclear_mark
            task.details.add_note(details.build_notes())
            if details.criteria:
                criteria = "".join(f"\n- {text}" for text in details.criteria)
                task.details.add_note(f"The whole phase is done when:{criteria}")
            entries[task] = wave
    if all(entries.values()):
        return dict(sorted(entries.items(), key=lambda entry: int(entry[1])))
    return entries


def _find_earlier_phases(
    phase: _Phase, phases: dict[str, _Phase], default: list[_Phase], warnings: list[str]
) -> list[_Phase]:
    """Return the phases that "Depends on" names, or `default` if it says nothing of phases.

    A phase that is no longer in the roadmap is of a milestone that has shipped.
    """
    text = phase.section.to_text() if phase.section else ""
    if not (match := re.search(r"(?im)^\W*(?:Depends on|Dependencies)[* ]*:[* ]*(.*)", text)):
        return default
    said = re.sub(r"\([^()]*\)|(?:[.;]| [—–-]) .*", "", match[1])
    if re.match(r"(?i)\W*(?:nothing|none|n/a|$)", said):
        return []
    ranges = re.findall(rf"(?<![\w.])({_NUMBER})(?: ?(?:[–-]|through|to) ?({_NUMBER}))?", said)
    if not ranges:
        return default
    named = []
    for first, last in ranges:
        low, high = _sort_key(first), _sort_key(last or first)
        numbers = phases if last else [normalize_task_number(first)]
        found = [phases.get(number) for number in numbers if low <= _sort_key(number) <= high]
        named += [other for other in found if other and other is not phase]
        if high > _sort_key(phase.number):
            warnings.append(
                f"line {phase.line}: Phase {phase.number} depends on a later one, "
                f"Phase {last or first}. That is not tracked."
            )
    return named
