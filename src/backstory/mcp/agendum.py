"""agendum's tools, by their names and parameters, so that prompts written for it keep working."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from backstory.actions.library import Backstory
from backstory.base.errors import BadInput, NoMatch
from backstory.context.package import short_id
from backstory.mcp import agendum_memory, working
from backstory.mcp.lists import names, sentences
from backstory.mcp.replies import Text
from backstory.mcp.toolset import NUMBER, STRING, SWITCH, Call, Handler, Tool
from backstory.render.board import board_lines
from backstory.render.consolidating import consolidated_text
from backstory.render.finished import done_text
from backstory.render.projects import current_line, project_lines, projects_text
from backstory.render.status import status_lines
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


def _init(call: Call, name: str = "") -> str:
    """The name is agendum's for its whole store, and has no counterpart."""
    here = current_line(call.memory.projects.current())
    return f"Nothing needs initialising. The project here is {here}."


def _project(call: Call, action: str, name: str = "", description: str = "") -> str:
    projects = call.memory.projects
    if action == "list":
        return projects_text(projects.list())
    if action not in ("create", "get") or not name:
        raise BadInput("The action is list; or create or get, with a name.")
    one = projects.show(name) if action == "get" else projects.create(name, description=description)
    call.project = one.name
    return "\n".join(project_lines(one))


def _status(call: Call) -> str:
    return "\n".join(status_lines(call.memory.status()))


def _add(
    call: Call,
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
        tags=names(tags),
        depends_on=[_task(memory, one) for one in names(depends_on)],
        criteria=sentences(acceptance_criteria),
        files=names(key_files),
        constraints=sentences(constraints),
        notes=notes,
    )
    return working.changed("Added", task)


def _board(call: Call, status: str = "", tag: str = "", type: str | None = None) -> str:
    listing = call.memory.tasks.board(states=names(status), tags=names(tag), type=type)
    return "\n".join(board_lines(listing, by_level=False))


def _ingest(call: Call, plan_file: str) -> str:
    return working.ingest(call, plan_file)


def _next(call: Call) -> Text:
    return working.package(call.memory.tasks.next(closing=_to_finish))


def _to_finish(task: Task) -> Iterator[str]:
    id = json.dumps(short_id(task), ensure_ascii=False)
    yield f"When finished: pm_done(item_id={id}[, verified=true][, decisions=TEXT])"
    yield f"If it cannot go on: pm_block(item_id={id}, reason=TEXT)"


def _done(
    call: Call,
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
        decisions=sentences(decisions),
        patterns=sentences(patterns),
        learnings=sentences(learnings),
        topics=names(topics),
        files=names(files_changed),
        notes="\n".join(filter(None, [notes, event_at and f"When: {event_at}"])),
        verified=verified,
        verification=verification_notes,
        from_git=auto_extract,
    )
    return done_text(finished, len(sentences(decisions)))


def _block(call: Call, item_id: str, reason: str) -> str:
    memory = call.memory
    return working.changed("Blocked", memory.tasks.block(_task(memory, item_id), reason))


def _consolidate(call: Call) -> str:
    return consolidated_text(call.memory.consolidate())


def _tool(name: str, about: str, parameters: str, handler: Handler, *, reads: bool = False) -> Tool:
    """A required parameter ends in `*`."""
    typed = {"verified": SWITCH, "auto_extract": SWITCH, "limit": NUMBER}
    schemas = {(key := one.rstrip("*")): typed.get(key, STRING) for one in parameters.split()}
    required = [one[:-1] for one in parameters.split() if one.endswith("*")]
    return Tool(name, about, schemas, handler, required, reads)


_ADD = (
    "project* title* type priority tags depends_on acceptance_criteria key_files constraints notes"
)
_DONE = (
    "project* item_id* decisions patterns learnings topics files_changed notes verified "
    "verification_notes auto_extract event_at"
)
_LISTS = "Lists are separated by commas or line breaks."
TOOLS = (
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
        agendum_memory.memory,
    ),
    _tool(
        "pm_learn",
        "Keep a learning, for every project unless one is given.",
        "content* tags topics event_at source_project project",
        agendum_memory.learn,
    ),
    _tool(
        "pm_search",
        "Search everything, or a source_type: memory, learning or board_item.",
        "query* project source_type limit",
        agendum_memory.search,
        reads=True,
    ),
    _tool("pm_consolidate", "Fold duplicates and find contradictions.", "project", _consolidate),
    _tool(
        "pm_supersede",
        "Retire a learning, by its ref.",
        "entry_id* project reason replacement_id",
        agendum_memory.supersede,
    ),
)
