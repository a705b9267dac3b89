"""A task as Markdown with YAML front matter."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import yaml

from backstory.base.files import is_reserved_filename
from backstory.transfer.pages.markdown import escape_markdown_line, escape_markdown_text
from backstory.work import log, views
from backstory.work.claims import ProjectClaims
from backstory.work.fields import Kind, labelled
from backstory.work.graph import TaskGraph
from backstory.work.views import Capture, Step, Task, TaskEvent

_ALWAYS = ("id", "project", "title", "state", "status", "priority", "type", "tags", "depends_on")
_IF_SET = (
    *(field.name for field in labelled(Kind.PROPERTY_LIST)),
    "created", "plan", "phase", "blocked_reason",
    *(field.name for field in labelled(Kind.PROPERTY)),
    "verified", "verification", "evidence", "observed", "observed_in", "not_observed",
    "changed_files", "commits",
)  # fmt: skip


def render_task_pages(graph: TaskGraph, claims: ProjectClaims) -> dict[str, str]:
    """By file name. The Log and the decisions are read once, however many tasks there are."""
    board = graph.board
    decisions, history = defaultdict(list), defaultdict(list)
    for capture in board.captures.values():
        if capture.task_id and capture.type == "decision" and capture.is_active:
            decisions[capture.task_id].append(views.make_capture_view(capture, board.project))
    for record in log.iter_newest_first(board):
        history[record.heading.get_property("WORK_ID")].append(views.make_event_view(record))
    return {
        _file_name(id): _page(
            views.make_task_view(one, graph, claims), decisions[id], history[id][::-1]
        )
        for id, one in board.tasks.items()
    }


def _file_name(id: str) -> str:
    """An id that was typed by hand may hold anything, or differ from another only in case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,79}", id) and not is_reserved_filename(id):
        return f"{id}.md"
    mark = hashlib.sha256(ascii(id).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^a-z0-9]+', '-', id.lower())[:60].strip('-') or 'task'}-{mark}.md"


def _page(task: Task, decisions: Sequence[Capture], history: Sequence[TaskEvent]) -> str:
    fields = {name: getattr(task, name) for name in _ALWAYS}
    fields |= {name: one for name in _IF_SET if (one := getattr(task, name)) not in (None, "", [])}
    if task.created:
        fields["created"] = task.created.isoformat(timespec="seconds")
    front = yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    parts = [
        f"---\n{front}---",
        f"# {escape_markdown_line(task.title)}",
        escape_markdown_text(task.notes),
    ]
    for label, items in views.labelled_items(task, Kind.BODY_LIST).items():
        parts += _section(label, map(_item, items))
    parts += [
        *_section("Steps", map(_step, task.steps)),
        *_section("Outcome", map(_item, task.outcome)),
        *_section("Decisions", map(_decision, decisions)),
        *_section("History", map(_event, history)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


class _Dumper(yaml.SafeDumper):
    """Keeps each value on one line, so that none can pass for the end of the front matter."""

    def choose_scalar_style(self) -> str:
        style: str = super().choose_scalar_style()
        return '"' if self.analysis and self.analysis.multiline else style


def _section(title: str, items: Iterable[str]) -> Iterator[str]:
    if listed := "\n".join(items):
        yield f"## {title}\n\n{listed}"


def _item(text: str) -> str:
    return f"- {escape_markdown_text(text, '  ')}"


def _with_details(line: str, *details: str) -> str:
    return "\n\n  ".join(
        [f"- {line}", *(escape_markdown_text(one, "  ") for one in details if one.strip())]
    )


def _step(step: Step) -> str:
    box = "[x]" if step.state == "DONE" else "[ ]"
    state = "" if step.state in ("TODO", "DONE") else f" ({escape_markdown_line(step.state)})"
    return _with_details(
        f"{box} {escape_markdown_line(step.title)}{state}",
        step.notes,
        step.blocked_reason and f"Blocked: {step.blocked_reason}",
        step.verification and f"Verification: {step.verification}",
    )


def _decision(decision: Capture) -> str:
    about = [
        f"{decision.created:%Y-%m-%d}" if decision.created else "",
        decision.author,
        decision.superseded_by and f"superseded by {decision.superseded_by}",
    ]
    said = ", ".join(filter(None, about))
    return _with_details(
        escape_markdown_line(decision.title + (said and f" ({said})")), decision.body
    )


def _event(event: TaskEvent) -> str:
    time = f"{event.time:%Y-%m-%d %H:%M}" if event.time else ""
    parts = filter(None, (time, event.event, event.subject, event.session))
    return _with_details(escape_markdown_line(" · ".join(parts)), event.detail)
