"""A task that has been finished, and what that freed."""

from backstory.actions.tasks import FinishResult
from backstory.base.text import pluralize
from backstory.render import style
from backstory.render.work import format_evidence, format_id_and_title, format_task_row

_UNBLOCKED_SHOWN = 20


def format_task_done(finished: FinishResult, decisions: int) -> str:
    one = finished.task
    counts = {"file": len(one.changed_files), "commit": len(one.commits), "decision": decisions}
    counts["fact"] = len(finished.facts)
    recorded = [pluralize(number, noun) for noun, number in counts.items() if number]
    about = f" ({', '.join(recorded)})" * bool(recorded)
    return _finished_text(
        finished, f"Done: {format_id_and_title(one)}{about}\nVerification: {format_evidence(one)}"
    )


def format_task_cancelled(finished: FinishResult) -> str:
    return _finished_text(finished, f"Cancelled: {format_id_and_title(finished.task)}")


def _finished_text(finished: FinishResult, headline: str) -> str:
    freed = finished.unblocked
    lines = [
        headline,
        *["Unblocked:"] * bool(freed),
        *map(format_task_row, freed[:_UNBLOCKED_SHOWN]),
    ]
    return "\n".join(lines + style.format_overflow_lines(len(freed) - _UNBLOCKED_SHOWN))
