"""The `org_memory` tool: org-agent-memory's commands, for prompts that were written for it."""

from collections.abc import Mapping, Sequence

from backstory.mcp.fact_tools import format_new_capture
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
from backstory.render.tasks import format_task_steps
from backstory.tasks.model import CAPTURE_TYPES

# The actions that this tool shares with `work`.
_SHARED = ("orient", "use", "plan", "start_step", "complete_step", "add_step", "block", "done")
assert isinstance(WORK_TOOL.handlers, Mapping)


def _show_current_project(call: McpCall) -> str:
    """Reply with the project that the session is working in."""
    return format_current_project(call.memory.projects.current())


def _list_projects(call: McpCall) -> ReplyText:
    """Reply with the projects and their most urgent tasks, marked as recalled text."""
    return ReplyText(format_projects(call.memory.projects.list(tasks=True)), is_recalled=True)


def _correct_project(call: McpCall, text: str, task: str = "") -> str:
    """Switch to the project named `text`, and move `task` there if it is given."""
    result = call.memory.projects.correct(text, move=[task] if task else [])
    return format_project_correction(result)


def _show_steps(call: McpCall, task: str | None = None) -> ReplyText:
    """Show the steps of a task, by default the one that this session holds."""
    return ReplyText(format_task_steps(call.memory.tasks.get(task).task), is_recalled=True)


def _capture(
    call: McpCall,
    type: str,
    text: str,
    notes: str = "",
    tags: Sequence[str] = (),
    steps: Sequence[str] = (),
) -> str:
    """Save an entry of the given type, such as a task, a decision or a note."""
    entry = call.memory.captures.add(type, text, body=notes, tags=tags, steps=steps)
    return format_new_capture(entry)


ORG_MEMORY_TOOL = McpTool(
    "org_memory",
    "The project's Org file, which changes only by a call. orient(text: the request), use(text), "
    "current_project, projects; correct_project(text: the right one, task: to move there). "
    "plan(text, steps), steps, start_step, complete_step(notes: how it was checked), "
    "add_step(text), block(text: why), done(notes). capture(type, text, notes).",
    parameters={
        "text": STRING,
        "task": string_schema("Id or title"),
        "step": string_schema("Id or title; by default the next"),
        "type": enum_schema(*CAPTURE_TYPES.values()),
        "notes": STRING,
        "steps": STRING_LIST,
        "tags": STRING_LIST,
        "project": STRING,
    },
    handlers={
        **{action: WORK_TOOL.handlers[action] for action in _SHARED},
        "current_project": _show_current_project,
        "projects": _list_projects,
        "correct_project": _correct_project,
        "steps": _show_steps,
        "capture": _capture,
    },
    required=["action"],
)
