"""`org_memory`: org-agent-memory's commands as one tool, for prompts that were written for it."""

from collections.abc import Mapping, Sequence

from backstory.mcp.toolset import (
    STRING,
    STRING_LIST,
    McpCall,
    McpTool,
    ReplyText,
    enum_schema,
    string_schema,
)
from backstory.mcp.work_tool import WORK_TOOL
from backstory.render.status import (
    format_current_project,
    format_project_correction,
    format_projects,
)
from backstory.render.tasks import format_captured_heading, format_id_and_title, format_task_steps
from backstory.tasks.captures import CAPTURE_TYPES

_SHARED = ("orient", "use", "plan", "start_step", "complete_step", "add_step", "block", "done")
assert isinstance(WORK_TOOL.handlers, Mapping)


def _current_project(call: McpCall) -> str:
    return format_current_project(call.memory.projects.current())


def _projects(call: McpCall) -> ReplyText:
    return ReplyText(format_projects(call.memory.projects.list(tasks=True)), is_recalled=True)


def _correct_project(call: McpCall, text: str, task: str = "") -> str:
    return format_project_correction(
        call.memory.projects.correct(text, move=[task] if task else [])
    )


def _steps(call: McpCall, task: str | None = None) -> ReplyText:
    return ReplyText(format_task_steps(call.memory.tasks.get(task).task), is_recalled=True)


def _capture(
    call: McpCall,
    type: str,
    text: str,
    notes: str = "",
    tags: Sequence[str] = (),
    steps: Sequence[str] = (),
) -> str:
    made = call.memory.captures.add(type, text, body=notes, tags=tags, steps=steps)
    return f"{format_captured_heading(made)} {format_id_and_title(made)} ({made.ref})"


ORG_MEMORY_TOOL = McpTool(
    "org_memory",
    "The project's Org file, which changes only by a call. orient(text: the request), use(text), "
    "current_project, projects; correct_project(text: the right one, task: to move there). "
    "plan(text, steps), steps, start_step, complete_step(notes: how it was checked), "
    "add_step(text), block(text: why), done(notes). capture(type, text, notes).",
    {
        "text": STRING,
        "task": string_schema("Id or title"),
        "step": string_schema("Id or title; by default the next"),
        "type": enum_schema(*CAPTURE_TYPES.values()),
        "notes": STRING,
        "steps": STRING_LIST,
        "tags": STRING_LIST,
        "project": STRING,
    },
    {name: WORK_TOOL.handlers[name] for name in _SHARED}
    | {
        "current_project": _current_project,
        "projects": _projects,
        "correct_project": _correct_project,
        "steps": _steps,
        "capture": _capture,
    },
    ["action"],
)
