"""The `work` tool, which chooses the project and manages its tasks and their steps.

Unless a handler says otherwise, an optional `task` defaults to the task that this session holds.
"""

import json
from collections.abc import Iterator, Sequence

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
from backstory.tasks.model import Task, short_task_id


def format_task_change(verb: str, task: Task) -> str:
    """Show a task's row under a heading such as "Added in PROJECT:"."""
    return f"{verb} in {task.project}:\n{format_task_row(task, with_state=True)}"


def make_package_reply(assignment: Assignment) -> ReplyText:
    """Reply with a claimed task's whole work package, or with the reason why there is none."""
    if assignment.package:
        return ReplyText(assignment.package, has_own_budget=True)
    return ReplyText(assignment.reason)


def handle_ingest(call: McpCall, text: str = "", files: Sequence[str] = ()) -> str:
    """Turn the plan in `text`, a path or a session's ref, and those in `files` into tasks."""
    result = call.memory.tasks.ingest(*([text, *files] if text or not files else files))
    return "\n".join(format_ingest_lines(result, prune=False))


def _orient(call: McpCall, text: str) -> str:
    """Find the project that the request in `text` is about, and select it if only one fits."""
    return format_orientation(call.memory.projects.orient(text))


def _use_project(call: McpCall, text: str = "") -> str:
    """Select the named project for this session. With no name, show the current project."""
    projects = call.open_project(None).projects
    name = text or call.project
    return format_current_project(projects.use(name) if name else projects.current())


def _add_task(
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
    """Add a task with the title `text`."""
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


def _plan_task(
    call: McpCall, text: str, steps: Sequence[str], notes: str = "", priority: str | None = None
) -> str:
    """Create a task with the title `text` and the given steps."""
    return format_task_steps(call.memory.plans.plan(text, steps, notes=notes, priority=priority))


def _claim_task(call: McpCall, task: str = "") -> ReplyText:
    """Claim the given task, or else the best ready one, and reply with its work package."""
    tasks = call.memory.tasks
    if task:
        return make_package_reply(tasks.start(task, closing=_list_finish_calls))
    return make_package_reply(tasks.next(closing=_list_finish_calls))


def _list_finish_calls(task: Task) -> Iterator[str]:
    """Yield the work package's last lines: the `work` calls that finish or block the task.

    A shell command would run as another session, or in a sandbox that cannot write.
    """
    id = json.dumps(short_task_id(task), ensure_ascii=False)
    if task.steps:
        yield f'After each step: work(action="complete_step", task={id}, notes=HOW_CHECKED)'
    yield f'When finished: work(action="done", task={id}[, verified=true][, decisions=[TEXT]])'
    yield f'If it cannot go on: work(action="block", task={id}, text=REASON)'


def _start_step(call: McpCall, task: str | None = None, step: str = "next") -> str:
    """Mark a step as in progress, and show the task's steps."""
    return format_task_steps(call.memory.plans.start_step(task, step).task)


def _complete_step(
    call: McpCall, task: str | None = None, step: str = "next", notes: str = ""
) -> str:
    """Mark a step as done, with `notes` on how it was checked, and show the task's steps."""
    return format_task_steps(call.memory.plans.complete_step(task, step, verification=notes).task)


def _add_step(call: McpCall, task: str, text: str) -> str:
    """Add a step at the end of a task, and reply with the task's steps."""
    return format_task_steps(call.memory.plans.add_step(task, text).task)


def _finish_task(
    call: McpCall,
    task: str | None = None,
    notes: str = "",
    verified: bool = False,
    decisions: Sequence[str] = (),
    learnings: Sequence[str] = (),
    files: Sequence[str] = (),
) -> str:
    """Mark a task as done, and record its decisions and learnings."""
    result = call.memory.tasks.done(
        task, notes=notes, verified=verified, decisions=decisions, learnings=learnings, files=files
    )
    return format_task_done(result, len(decisions))


def _block(call: McpCall, text: str, task: str | None = None, step: str = "") -> str:
    """Block a task, or one of its steps, for the reason in `text`."""
    memory = call.memory
    if step:
        task_id = memory.tasks.get(task).task.id
        return format_task_steps(memory.plans.block_step(task_id, step, text).task)
    return format_task_change("Blocked", memory.tasks.block(task, text))


def _unblock_task(call: McpCall, task: str) -> str:
    """Put a blocked task back to TODO, and confirm it."""
    return format_task_change("Unblocked", call.memory.tasks.unblock(task))


def _release_task(call: McpCall, task: str | None = None) -> str:
    """End the claim on a task and put it back to TODO, and confirm it."""
    return format_task_change("Released", call.memory.tasks.release(task))


def _cancel(call: McpCall, task: str, text: str = "", step: str = "") -> str:
    """Cancel a task, or one of its steps, for the reason in `text`."""
    if step:
        return format_task_steps(call.memory.plans.cancel_step(task, step, text).task)
    return format_task_cancelled(call.memory.tasks.cancel(task, text))


WORK_TOOL = McpTool(
    "work",
    "Track work that outlives this conversation. orient(text: the request) finds the project; "
    "use(text) selects one. add(text: title), plan(text, steps) and ingest(text: a plan's file, "
    "folder or session) make tasks. next claims the best task, or the one given, and returns its "
    "context. start_step, complete_step(notes: how it was checked), add_step(text). done(notes, "
    "decisions, learnings; verified only if a check passed). block(text: why) and cancel take a "
    "task or its step.",
    parameters={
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
    handlers={
        "orient": _orient,
        "use": _use_project,
        "add": _add_task,
        "plan": _plan_task,
        "ingest": handle_ingest,
        "next": _claim_task,
        "start_step": _start_step,
        "complete_step": _complete_step,
        "add_step": _add_step,
        "done": _finish_task,
        "block": _block,
        "unblock": _unblock_task,
        "release": _release_task,
        "cancel": _cancel,
    },
    required=["action"],
)
