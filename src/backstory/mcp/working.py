"""`work`: the project, its tasks and their steps."""

import json
from collections.abc import Iterator, Sequence

from backstory.actions.claiming import Assignment
from backstory.context.package import short_id
from backstory.mcp.replies import Text
from backstory.mcp.toolset import STRING, STRINGS, SWITCH, Call, Tool, choice, string
from backstory.render.finished import cancelled_text, done_text
from backstory.render.ingest import ingest_lines
from backstory.render.projects import current_line, orientation_text
from backstory.render.work import plan_text, task_line
from backstory.work.views import Task
from backstory.work.vocabulary import PRIORITIES


def changed(verb: str, task: Task) -> str:
    return f"{verb} in {task.project}:\n{task_line(task, with_state=True)}"


def package(assignment: Assignment) -> Text:
    return Text(assignment.package or assignment.reason, has_own_budget=bool(assignment.package))


def _orient(call: Call, text: str) -> str:
    return orientation_text(call.memory.projects.orient(text))


def _use(call: Call, text: str = "") -> str:
    projects = call.in_project(None).projects
    name = text or call.project
    return current_line(projects.use(name) if name else projects.current())


def _add(
    call: Call,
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
    return plan_text(task) if steps else changed("Added", task)


def _plan(
    call: Call, text: str, steps: Sequence[str], notes: str = "", priority: str | None = None
) -> str:
    return plan_text(call.memory.plans.plan(text, steps, notes=notes, priority=priority))


def ingest(call: Call, text: str) -> str:
    return "\n".join(ingest_lines(call.memory.tasks.ingest(text), prune=False))


def _next(call: Call, task: str = "") -> Text:
    tasks = call.memory.tasks
    return package(
        tasks.start(task, closing=_to_finish) if task else tasks.next(closing=_to_finish)
    )


def _to_finish(task: Task) -> Iterator[str]:
    """A command would run as another session, or in a sandbox that cannot write."""
    id = json.dumps(short_id(task), ensure_ascii=False)
    if task.steps:
        yield f'After each step: work(action="complete_step", task={id}, notes=HOW_CHECKED)'
    yield f'When finished: work(action="done", task={id}[, verified=true][, decisions=[TEXT]])'
    yield f'If it cannot go on: work(action="block", task={id}, text=REASON)'


def _start_step(call: Call, task: str | None = None, step: str = "next") -> str:
    return plan_text(call.memory.plans.start_step(task, step).task)


def _complete_step(call: Call, task: str | None = None, step: str = "next", notes: str = "") -> str:
    return plan_text(call.memory.plans.complete_step(task, step, verification=notes).task)


def _add_step(call: Call, task: str, text: str) -> str:
    return plan_text(call.memory.plans.add_step(task, text).task)


def _done(
    call: Call,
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
    return done_text(finished, len(decisions))


def _block(call: Call, text: str, task: str | None = None, step: str = "") -> str:
    memory = call.memory
    if step:
        return plan_text(memory.plans.block_step(memory.tasks.get(task).task.id, step, text).task)
    return changed("Blocked", memory.tasks.block(task, text))


def _unblock(call: Call, task: str) -> str:
    return changed("Unblocked", call.memory.tasks.unblock(task))


def _release(call: Call, task: str | None = None) -> str:
    return changed("Released", call.memory.tasks.release(task))


def _cancel(call: Call, task: str, text: str = "", step: str = "") -> str:
    if step:
        return plan_text(call.memory.plans.cancel_step(task, step, text).task)
    return cancelled_text(call.memory.tasks.cancel(task, text))


WORK = Tool(
    "work",
    "Track work that outlives this conversation. orient(text: the request) finds the project; "
    "use(text) selects one. add(text: title), plan(text, steps) and ingest(text: a Markdown plan's "
    "path) make tasks. next claims the best task, or the one given, and returns its context. "
    "start_step, complete_step(notes: how it was checked), add_step(text). done(notes, decisions, "
    "learnings; verified only if a check passed). block(text: why) and cancel take a task or its "
    "step.",
    {
        "text": STRING,
        "task": string("Id or title; by default the one you hold"),
        "step": string("Id or title; by default the next"),
        "notes": STRING,
        "priority": choice(*PRIORITIES),
        **dict.fromkeys(("steps", "depends_on", "files", "criteria"), STRINGS),
        **dict.fromkeys(("decisions", "learnings"), STRINGS),
        "check": string("The command that shows it done"),
        "verified": SWITCH,
        "project": STRING,
    },
    {
        "orient": _orient,
        "use": _use,
        "add": _add,
        "plan": _plan,
        "ingest": ingest,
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
