"""agendum's tools, by their names and parameters, so that prompts written for it keep working."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from backstory.actions.library import Backstory
from backstory.base.errors import BadInput, NoMatch
from backstory.context.package import short_task_id
from backstory.mcp import agendum_memory, working
from backstory.mcp.lists import split_names, split_sentences
from backstory.mcp.replies import ReplyText
from backstory.mcp.toolset import BOOLEAN, INTEGER, STRING, McpCall, McpTool, ToolHandler
from backstory.render.board import format_board_lines
from backstory.render.consolidating import format_consolidation
from backstory.render.finished import format_task_done
from backstory.render.projects import format_current_project, format_project_lines, format_projects
from backstory.render.status import format_status_lines
from backstory.work.views import Task

_ITEM = re.compile(r"item-(\d{1,9})")


def _task(memory: Backstory, given: str) -> str:
    """agendum numbers a project's items in the order of their making, and prompts rely on that.

    An imported item keeps its number, and those that were added after the import count on from it.
    """
    if number := _ITEM.fullmatch(given.strip()):
        with suppress(NoMatch):
            return memory.tasks.get(f"task:{given.strip()}").task.id
        highest, later = 0, list[str]()
        for id, former in memory.tasks.former_ids().items():
            if imported := _ITEM.fullmatch(former):
                highest, later = max(highest, int(imported[1])), []
            else:
                later.append(id)
        if 1 <= int(number[1]) - highest <= len(later):
            return later[int(number[1]) - highest - 1]
    return given


def _init(call: McpCall, name: str = "") -> str:
    """The name is agendum's for its whole store, and has no counterpart."""
    here = format_current_project(call.memory.projects.current())
    return f"Nothing needs initialising. The project here is {here}."


def _project(call: McpCall, action: str, name: str = "", description: str = "") -> str:
    projects = call.memory.projects
    if action == "list":
        return format_projects(projects.list())
    if action not in ("create", "get") or not name:
        raise BadInput("The action is list; or create or get, with a name.")
    one = projects.show(name) if action == "get" else projects.create(name, description=description)
    call.project = one.name
    return "\n".join(format_project_lines(one))


def _status(call: McpCall) -> str:
    return "\n".join(format_status_lines(call.memory.status()))


def _add(
    call: McpCall,
    title: str,
    type: str | None = None,
    priority: str | None = None,
    tags: str = "",
    depends_on: str = "",
    acceptance_criteria: str = "",
    key_files: str = "",
    constraints: str = "",
    notes: str = "",
) -> str:
    memory = call.memory
    task = memory.tasks.add(
        title,
        type=type,
        priority=priority,
        tags=split_names(tags),
        depends_on=[_task(memory, one) for one in split_names(depends_on)],
        criteria=split_sentences(acceptance_criteria),
        files=split_names(key_files),
        constraints=split_sentences(constraints),
        notes=notes,
    )
    return working.format_task_change("Added", task)


def _board(call: McpCall, status: str = "", tag: str = "", type: str | None = None) -> str:
    listing = call.memory.tasks.board(states=split_names(status), tags=split_names(tag), type=type)
    return "\n".join(format_board_lines(listing, by_level=False))


def _ingest(call: McpCall, plan_file: str) -> str:
    return working.handle_ingest(call, plan_file)


def _next(call: McpCall) -> ReplyText:
    return working.make_package_reply(call.memory.tasks.next(closing=_to_finish))


def _to_finish(task: Task) -> Iterator[str]:
    id = json.dumps(short_task_id(task), ensure_ascii=False)
    yield f"When finished: pm_done(item_id={id}[, verified=true][, decisions=TEXT])"
    yield f"If it cannot go on: pm_block(item_id={id}, reason=TEXT)"


def _done(
    call: McpCall,
    item_id: str,
    decisions: str = "",
    patterns: str = "",
    learnings: str = "",
    topics: str = "",
    files_changed: str = "",
    notes: str = "",
    verified: bool = False,
    verification_notes: str = "",
    auto_extract: bool = True,
    event_at: str = "",
) -> str:
    memory = call.memory
    finished = memory.tasks.done(
        _task(memory, item_id),
        decisions=split_sentences(decisions),
        patterns=split_sentences(patterns),
        learnings=split_sentences(learnings),
        topics=split_names(topics),
        files=split_names(files_changed),
        notes="\n".join(filter(None, [notes, event_at and f"When: {event_at}"])),
        verified=verified,
        verification=verification_notes,
        from_git=auto_extract,
    )
    return format_task_done(finished, len(split_sentences(decisions)))


def _block(call: McpCall, item_id: str, reason: str) -> str:
    memory = call.memory
    return working.format_task_change("Blocked", memory.tasks.block(_task(memory, item_id), reason))


def _consolidate(call: McpCall) -> str:
    return format_consolidation(call.memory.consolidate())


def _tool(
    name: str, about: str, parameters: str, handler: ToolHandler, *, reads: bool = False
) -> McpTool:
    """A required parameter ends in `*`."""
    typed = {"verified": BOOLEAN, "auto_extract": BOOLEAN, "limit": INTEGER}
    schemas = {(key := one.rstrip("*")): typed.get(key, STRING) for one in parameters.split()}
    required = [one[:-1] for one in parameters.split() if one.endswith("*")]
    return McpTool(name, about, schemas, handler, required, reads)


_ADD = (
    "project* title* type priority tags depends_on acceptance_criteria key_files constraints notes"
)
_DONE = (
    "project* item_id* decisions patterns learnings topics files_changed notes verified "
    "verification_notes auto_extract event_at"
)
_LISTS = "Lists are separated by commas or line breaks."
AGENDUM_TOOLS = (
    _tool("pm_init", "Not needed; says which project this is.", "name", _init, reads=True),
    _tool("pm_project", "action: create, list or get.", "action* name description", _project),
    _tool("pm_status", "Where the work stands, and what is next.", "project", _status, reads=True),
    _tool("pm_add", f"Add a task. {_LISTS}", _ADD, _add),
    _tool("pm_board", "List a project's tasks.", "project* status tag type", _board, reads=True),
    _tool("pm_ingest", "Turn a Markdown plan into tasks.", "project* plan_file*", _ingest),
    _tool("pm_next", "Claim the best ready task, and get its work package.", "project*", _next),
    _tool("pm_done", f"Finish a task, and keep what it taught. {_LISTS}", _DONE, _done),
    _tool("pm_block", "Say why a task cannot go on.", "project* item_id* reason*", _block),
    _tool(
        "pm_memory",
        "action: read, append, write (archives what it replaces) or search. scope: project, "
        "decisions, patterns or learnings.",
        "action* scope content query author",
        agendum_memory.handle_pm_memory,
    ),
    _tool(
        "pm_learn",
        "Keep a learning, for every project unless one is given.",
        "content* tags topics event_at source_project project",
        agendum_memory.handle_pm_learn,
    ),
    _tool(
        "pm_search",
        "Search everything, or a source_type: memory, learning or board_item.",
        "query* project source_type limit",
        agendum_memory.handle_pm_search,
        reads=True,
    ),
    _tool("pm_consolidate", "Fold duplicates and find contradictions.", "project", _consolidate),
    _tool(
        "pm_supersede",
        "Retire a learning, by its ref.",
        "entry_id* project reason replacement_id",
        agendum_memory.handle_pm_supersede,
    ),
)
