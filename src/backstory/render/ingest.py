"""What became of a plan."""

from collections import Counter
from collections.abc import Iterator

from backstory.actions.ingesting import PlanIngestResult
from backstory.base.errors import join_names
from backstory.base.text import pluralize, shorten_line
from backstory.render import style
from backstory.render.work import format_section_lines, format_task_row
from backstory.work.ids import shorten_id

_SHOWN = 60


def format_ingest_lines(result: PlanIngestResult, prune: bool) -> Iterator[str]:
    counts = ", ".join(f"{n:,} {what}" for what, n in Counter(result.changes.values()).items())
    yield (
        f"{style.bold(result.project)}: {pluralize(len(result.tasks), 'task')} on "
        f"{pluralize(result.levels, 'dependency level')} ({counts})"
    )
    # In a preview, the ids of new tasks would be of no use.
    names = {
        t.id: str(n) if result.dry_run else shorten_id(t.id) for n, t in enumerate(result.tasks, 1)
    }
    changed = [
        task for task in result.tasks if result.dry_run or result.changes[task.id] != "unchanged"
    ]
    for task in changed[:_SHOWN]:
        after = join_names([names.get(id, shorten_id(id)) for id in task.depends_on])
        remarks = [task.priority] if task.priority != "medium" else []
        remarks += [task.state] if task.state != "TODO" else []
        remarks += [pluralize(len(task.files), "file")] if task.files else []
        remarks += [f"{len(task.criteria)} to accept"] if task.criteria else []
        remarks += [f"after {after}"] if after else []
        title, about = shorten_line(task.title, 80), style.dim(" · ".join(remarks))
        yield f"  {names[task.id]:>3}  {result.changes[task.id]:<9} {title}  {about}".rstrip()
    yield from style.format_overflow_lines(len(changed) - _SHOWN)
    fate = "cancelled" if prune else "left open; --prune cancels them"
    yield from format_section_lines(
        f"No longer in the plan ({fate})", [*map(format_task_row, result.dropped[:_SHOWN])]
    )
    yield from format_section_lines(
        "Warnings", [f"  {warning}" for warning in result.warnings[:_SHOWN]]
    )
    if result.skipped:
        yield f"\nRead as prose: {join_names(result.skipped)}"
    if result.dry_run:
        yield "\nThis was a preview. Nothing was written."
