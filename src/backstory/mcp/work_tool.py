"""`work`: the project, its tasks and their steps."""

import json
from collections.abc import Iterator, Sequence

from backstory.context.work_package import short_task_id
from backstory.mcp.toolset import (
    BOOLEAN,
    STRING,
    STRING_LIST,
    McpCall,
    McpTool,
    ReplyText,
    enum_schema,
    string_schema,
)
from backstory.render.status import format_current_project, format_orientation
from backstory.render.tasks import (
    format_ingest_lines,
    format_task_cancelled,
    format_task_done,
    format_task_row,
    format_task_steps,
)
from backstory.tasks.changes import Assignment
from backstory.tasks.entries import PRIORITIES
from backstory.tasks.model import Task


def format_task_change(verb: str, task: Task) -> str:
    return f"{verb} in {task.project}:\n{format_task_row(task, with_state=True)}"


def make_package_reply(assignment: Assignment) -> ReplyText:
    return ReplyText(
        assignment.package or assignment.reason, has_own_budget=bool(assignment.package)
    )


def _orient(call: McpCall, text: str) -> str:
    return format_orientation(call.memory.projects.orient(text))


def _use(call: McpCall, text: str = "") -> str:
    projects = call.open_project(None).projects
    name = text or call.project
    return format_current_project(projects.use(name) if name else projects.current())


def _add(
    call: McpCall,
    text: str,
    notes: str = "",
    priority: str | None = None,
    steps: Sequence[str] = (),
    depends_on: Sequence[str] = (),
    files: Sequence[str] = (),
    criteria: Sequence[str] = (),
    check: str | None = None,
) -> str:
    task = call.memory.tasks.add(
        text,
        notes=notes,
        priority=priority,
        steps=steps,
        depends_on=depends_on,
        files=files,
        criteria=criteria,
        check=check,
    )
    return format_task_steps(task) if steps else format_task_change("Added", task)


def _plan(
    call: McpCall, text: str, steps: Sequence[str], notes: str = "", priority: str | None = None
) -> str:
    return format_task_steps(call.memory.plans.plan(text, steps, notes=notes, priority=priority))


def handle_ingest(call: McpCall, text: str) -> str:
    return "\n".join(format_ingest_lines(call.memory.tasks.ingest(text), prune=False))


def _next(call: McpCall, task: str = "") -> ReplyText:
    tasks = call.memory.tasks
    return make_package_reply(
        tasks.start(task, closing=_to_finish) if task else tasks.next(closing=_to_finish)
    )


def _to_finish(task: Task) -> Iterator[str]:
    """A command would run as another session, or in a sandbox that cannot write."""
    id = json.dumps(short_task_id(task), ensure_ascii=False)
    if task.steps:
        yield f'After each step: work(action="complete_step", task={id}, notes=HOW_CHECKED)'
    yield f'When finished: work(action="done", task={id}[, verified=true][, decisions=[TEXT]])'
    yield f'If it cannot go on: work(action="block", task={id}, text=REASON)'


def _start_step(call: McpCall, task: str | None = None, step: str = "next") -> str:
    return format_task_steps(call.memory.plans.start_step(task, step).task)


def _complete_step(
    call: McpCall, task: str | None = None, step: str = "next", notes: str = ""
) -> str:
    return format_task_steps(call.memory.plans.complete_step(task, step, verification=notes).task)


def _add_step(call: McpCall, task: str, text: str) -> str:
    return format_task_steps(call.memory.plans.add_step(task, text).task)


def _done(
    call: McpCall,
    task: str | None = None,
    notes: str = "",
    verified: bool = False,
    decisions: Sequence[str] = (),
    learnings: Sequence[str] = (),
    files: Sequence[str] = (),
) -> str:
    finished = call.memory.tasks.done(
        task, notes=notes, verified=verified, decisions=decisions, learnings=learnings, files=files
    )
    return format_task_done(finished, len(decisions))


def _block(call: McpCall, text: str, task: str | None = None, step: str = "") -> str:
    memory = call.memory
    if step:
        return format_task_steps(
            memory.plans.block_step(memory.tasks.get(task).task.id, step, text).task
        )
    return format_task_change("Blocked", memory.tasks.block(task, text))


def _unblock(call: McpCall, task: str) -> str:
    return format_task_change("Unblocked", call.memory.tasks.unblock(task))


def _release(call: McpCall, task: str | None = None) -> str:
    return format_task_change("Released", call.memory.tasks.release(task))


def _cancel(call: McpCall, task: str, text: str = "", step: str = "") -> str:
    if step:
        return format_task_steps(call.memory.plans.cancel_step(task, step, text).task)
    return format_task_cancelled(call.memory.tasks.cancel(task, text))


WORK_TOOL = McpTool(
    "work",
    "Track work that outlives this conversation. orient(text: the request) finds the project; "
    "use(text) selects one. add(text: title), plan(text, steps) and ingest(text: a Markdown plan's "
    "path) make tasks. next claims the best task, or the one given, and returns its context. "
    "start_step, complete_step(notes: how it was checked), add_step(text). done(notes, decisions, "
    "learnings; verified only if a check passed). block(text: why) and cancel take a task or its "
    "step.",
    {
        "text": STRING,
        "task": string_schema("Id or title; by default the one you hold"),
        "step": string_schema("Id or title; by default the next"),
        "notes": STRING,
        "priority": enum_schema(*PRIORITIES),
        **dict.fromkeys(("steps", "depends_on", "files", "criteria"), STRING_LIST),
        **dict.fromkeys(("decisions", "learnings"), STRING_LIST),
        "check": string_schema("The command that shows it done"),
        "verified": BOOLEAN,
        "project": STRING,
    },
    {
        "orient": _orient,
        "use": _use,
        "add": _add,
        "plan": _plan,
        "ingest": handle_ingest,
        "next": _next,
        "start_step": _start_step,
        "complete_step": _complete_step,
        "add_step": _add_step,
        "done": _done,
        "block": _block,
        "unblock": _unblock,
        "release": _release,
        "cancel": _cancel,
    },
    ["action"],
)
