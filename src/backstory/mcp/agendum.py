"""agendum's `pm_*` tools, with its names and parameters, so that its prompts keep working.

Its board items are tasks here, and its memory files and learnings are facts and decisions.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from backstory.api.backstory import Backstory
from backstory.core.errors import BadInput, NoMatch
from backstory.core.text import pluralize, wrap_in_frame
from backstory.core.time import aware_or_now, parse_time
from backstory.facts.model import Fact
from backstory.mcp.fact_tools import format_saved_fact
from backstory.mcp.read_tools import handle_search
from backstory.mcp.toolset import (
    BOOLEAN,
    INTEGER,
    PAGE_BYTES,
    STRING,
    McpCall,
    McpTool,
    ReplyText,
    ToolHandler,
    split_list_lines,
    split_names,
    split_sentences,
)
from backstory.mcp.work_tool import format_task_change, handle_ingest, make_package_reply
from backstory.render.facts import format_consolidation, format_fact_row
from backstory.render.history import format_hits
from backstory.render.status import (
    format_current_project,
    format_project_lines,
    format_projects,
    format_status_lines,
)
from backstory.render.tasks import format_board_lines, format_task_done
from backstory.tasks.model import Task, short_task_id

_MEMORY_SCOPES = ("project", "decisions", "patterns", "learnings")
_SEARCH_KINDS_BY_SOURCE = {
    "memory": ("capture", "fact"),
    "learning": ("fact",),
    "board_item": ("task",),
}
_LEARNING_ID = re.compile(r"learning-\d+")
_ITEM_ID = re.compile(r"item-(\d{1,9})")
_MAX_READ_BYTES = PAGE_BYTES - 100  # Leaves room for the line that counts the rest.
_NOTHING_YET = "There is nothing yet."
_LIST_HINT = "Lists are separated by commas or line breaks."


class _MemoryItem(NamedTuple):
    """A fact or a decision, as one line of an agendum memory file."""

    ref: str
    text: str
    is_protected: bool = False
    """Whether it is pinned or locked, so that a `write` never archives it."""


def _pm_init(call: McpCall, name: str = "") -> str:
    """Report the current project. `name`, agendum's name for its whole store, is ignored."""
    project = format_current_project(call.memory.projects.current())
    return f"Nothing needs initialising. The project here is {project}."


def _pm_project(call: McpCall, action: str, name: str = "", description: str = "") -> str:
    """List the projects, or create or show one."""
    projects = call.memory.projects
    if action == "list":
        return format_projects(projects.list())
    if action not in ("create", "get") or not name:
        raise BadInput("The action is list; or create or get, with a name.")
    if action == "get":
        project = projects.show(name)
    else:
        project = projects.create(name, description=description)
    call.project = project.name  # A later pm_memory is about this project.
    return "\n".join(format_project_lines(project))


def _pm_status(call: McpCall) -> str:
    """Reply with an overview of the project's work."""
    return "\n".join(format_status_lines(call.memory.status()))


def _pm_add(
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
    """Add a task. Each list comes as a single string."""
    memory = call.memory
    task = memory.tasks.add(
        title,
        type=type,
        priority=priority,
        tags=split_names(tags),
        depends_on=[_resolve_item_id(memory, item_id) for item_id in split_names(depends_on)],
        criteria=split_sentences(acceptance_criteria),
        files=split_names(key_files),
        constraints=split_sentences(constraints),
        notes=notes,
    )
    return format_task_change("Added", task)


def _pm_board(call: McpCall, status: str = "", tag: str = "", type: str | None = None) -> str:
    """Reply with the project's tasks, filtered by status, tag and type."""
    listing = call.memory.tasks.board(states=split_names(status), tags=split_names(tag), type=type)
    return "\n".join(format_board_lines(listing, by_level=False))


def _pm_ingest(call: McpCall, plan_file: str) -> str:
    """Turn a Markdown plan file into tasks, and reply with the result."""
    return handle_ingest(call, plan_file)


def _pm_next(call: McpCall) -> ReplyText:
    """Claim the best ready task, and reply with its work package."""
    return make_package_reply(call.memory.tasks.next(closing=_list_finish_calls))


def _pm_done(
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
    """Mark a task as done, and record its decisions, patterns and learnings."""
    memory = call.memory
    if event_at:
        notes = f"{notes}\nWhen: {event_at}" if notes else f"When: {event_at}"
    result = memory.tasks.done(
        _resolve_item_id(memory, item_id),
        decisions=split_sentences(decisions),
        patterns=split_sentences(patterns),
        learnings=split_sentences(learnings),
        topics=split_names(topics),
        files=split_names(files_changed),
        notes=notes,
        verified=verified,
        verification=verification_notes,
        from_git=auto_extract,
    )
    return format_task_done(result, len(split_sentences(decisions)))


def _pm_block(call: McpCall, item_id: str, reason: str) -> str:
    """Mark a task as blocked for the given reason, and confirm it."""
    memory = call.memory
    task = memory.tasks.block(_resolve_item_id(memory, item_id), reason)
    return format_task_change("Blocked", task)


def _pm_memory(
    call: McpCall,
    action: str,
    scope: str = "",
    content: str = "",
    query: str = "",
    author: str = "",
) -> str | ReplyText:
    """Read, write, append to or search the facts and decisions that stand for a memory file.

    The tool takes no project, so it uses the one that a call last named. If none has been named,
    a search covers every project, and the other actions use the current one.
    """
    call.project = call.connection.last_project
    if action == "search":
        return _pm_search(call, query, source_type="memory")
    memory = call.memory
    if action not in ("read", "write", "append") or scope not in _MEMORY_SCOPES:
        raise BadInput(f"Give read, write or append, and a scope: {', '.join(_MEMORY_SCOPES)}.")
    items = _list_memory_items(memory, scope)
    if action == "read":
        return _format_memory_file(items)
    if not content.strip():
        raise BadInput("Give the content.")
    texts = _parse_memory_file(content) if action == "write" else [content.strip()]
    existing_texts = {item.text for item in items}
    added = [
        _add_memory_item(memory, scope, text, author)
        for text in dict.fromkeys(texts)
        if text not in existing_texts
    ]
    archived = []
    if action == "write":
        # Archive only what a read shows, since the writer cannot have meant to drop the rest.
        for item in _fit_in_reply(items):
            if item.text not in texts and item.ref not in added and not item.is_protected:
                (memory.captures if scope == "decisions" else memory.facts).archive(item.ref)
                archived.append(item.ref)
    project = memory.projects.current().project
    reply = f"Added {pluralize(len(added), 'item')} to {scope} in {project}"
    if archived:
        reply += f", and archived {len(archived)}: {', '.join(archived)}"
    return f"{reply}."


def _pm_learn(
    call: McpCall,
    content: str,
    tags: str = "",
    topics: str = "",
    event_at: str = "",
    source_project: str = "",
) -> str:
    """Save a learning as a fact: the project's if the call names one, and otherwise global."""
    origin = [f"Learnt in {source_project}."] if source_project else []
    valid_from = None
    if event_at:
        try:
            valid_from = parse_time(event_at, aware_or_now(None))
        except BadInput:  # agendum takes any text as a time.
            origin.append(f"When: {event_at}")
    result = call.memory.facts.remember(
        content,
        scope="project" if call.project else "global",
        body="\n\n".join([content, *origin]) if origin else None,
        tags=split_names(tags),
        topics=split_names(topics),
        valid_from=valid_from,
    )
    return format_saved_fact(result)


def _pm_search(call: McpCall, query: str, source_type: str = "", limit: int = 10) -> ReplyText:
    """Search everything, or only the kinds of item that `source_type` stands for."""
    if not source_type:
        return handle_search(call, query, limit=limit)._replace(page=None)
    if source_type not in _SEARCH_KINDS_BY_SOURCE:
        choices = ", ".join(_SEARCH_KINDS_BY_SOURCE)
        raise BadInput(f"Unknown source_type {source_type!r}. Choose from {choices}.")
    limit = limit or 10
    hits = []
    for kind in _SEARCH_KINDS_BY_SOURCE[source_type]:
        hits += call.memory.search(query, kind=kind, project=call.project, limit=limit)
    hits.sort(key=lambda hit: -hit.score)
    return ReplyText(format_hits(hits[:limit]), is_recalled=bool(hits))


def _pm_consolidate(call: McpCall) -> str:
    """Tidy the facts and promote repeated observations, and reply with what changed."""
    return format_consolidation(call.memory.consolidate())


def _pm_supersede(call: McpCall, entry_id: str, reason: str = "", replacement_id: str = "") -> str:
    """Mark a learning as superseded, by the one at `replacement_id` if that is given."""
    scope = "project" if call.project else "global"
    old = _resolve_learning_id(call, entry_id, [scope])
    new = _resolve_learning_id(call, replacement_id, [scope, "global"])
    result = call.memory.facts.supersede(old, by=new or None, reason=reason)
    return f"Superseded:\n{format_fact_row(result.old)}"


def _list_finish_calls(task: Task) -> Iterator[str]:
    """Yield the work package's last lines: the `pm_*` calls that finish or block the task."""
    id = json.dumps(short_task_id(task), ensure_ascii=False)
    yield f"When finished: pm_done(item_id={id}[, verified=true][, decisions=TEXT])"
    yield f"If it cannot go on: pm_block(item_id={id}, reason=TEXT)"


def _resolve_item_id(memory: Backstory, item_id: str) -> str:
    """Return the id of the task that agendum would call `item-003`. Other text is unchanged.

    agendum numbers a project's items in the order of their creation, and prompts rely on that.
    An imported item keeps its number, and tasks that were added after the import count on from it.
    """
    match = _ITEM_ID.fullmatch(item_id.strip())
    if not match:
        return item_id
    with suppress(NoMatch):
        return memory.tasks.get(f"task:{item_id.strip()}").task.id
    highest_imported = 0
    added_since: list[str] = []
    for task_id, former_id in memory.tasks.former_ids().items():
        if imported := _ITEM_ID.fullmatch(former_id):
            highest_imported = max(highest_imported, int(imported[1]))
            added_since = []
        else:
            added_since.append(task_id)
    index = int(match[1]) - highest_imported - 1
    return added_since[index] if 0 <= index < len(added_since) else item_id


def _resolve_learning_id(call: McpCall, learning_id: str, scopes: Sequence[str]) -> str:
    """Return the ref of the fact that was imported as `learning-003`. Other text is unchanged.

    agendum numbers learnings anew in each scope, so the first of `scopes` that has the id wins.
    """
    if _LEARNING_ID.fullmatch(learning_id):
        for scope in scopes:
            for ref, former_id in call.memory.facts.former_ids(scope=scope).items():
                if former_id == learning_id:
                    return ref
    return learning_id


def _list_memory_items(memory: Backstory, scope: str) -> list[_MemoryItem]:
    """Return the decisions or facts that belong to one of agendum's scopes, the latest first."""
    if scope == "decisions":
        return [
            _MemoryItem(decision.ref, _join_on_one_line(decision.title, decision.body))
            for decision in reversed(memory.captures.list(type="decision"))
        ]
    facts = [*memory.facts.list(scope="project"), *memory.facts.list(scope="global")]
    facts.sort(key=lambda fact: fact.time.timestamp() if fact.time else 0, reverse=True)
    return [
        _MemoryItem(
            fact.ref,
            _join_on_one_line(fact.description, fact.details),
            is_protected=fact.pinned or fact.locked,
        )
        for fact in facts
        if _classify_fact(fact) == scope
    ]


def _join_on_one_line(title: str, body: str) -> str:
    """Put a title and its body on one line, without the title if the body starts with it.

    Nothing is cut, since a `write` archives an item unless its exact line comes back.
    """
    repeats_title = body.lstrip("# ").startswith(title.removesuffix("…"))
    return " ".join((body if repeats_title else f"{title} {body}").split())


def _classify_fact(fact: Fact) -> str:
    """Return the agendum scope that a fact belongs to: patterns, learnings or project."""
    if fact.kind == "procedural":
        return "patterns"
    return "learnings" if fact.scope == "global" or fact.source == "learning" else "project"


def _fit_in_reply(items: Sequence[_MemoryItem]) -> list[_MemoryItem]:
    """Return the items that a `read` shows: in order, each that fits in the space still free."""
    free_bytes = _MAX_READ_BYTES
    shown = []
    for item in items:
        size = len(f"- {item.text}\n".encode())
        if size <= free_bytes:
            shown.append(item)
            free_bytes -= size
    return shown


def _format_memory_file(items: Sequence[_MemoryItem]) -> ReplyText:
    """List the items that fit in a reply as bullets, with a count of the rest."""
    lines = [f"- {item.text}" for item in _fit_in_reply(items)]
    if omitted := len(items) - len(lines):
        lines.append(f"… and {omitted:,} more, which pm_search finds and write leaves alone.")
    return ReplyText("\n".join(lines) or _NOTHING_YET, is_recalled=bool(items))


def _parse_memory_file(content: str) -> list[str]:
    """Return the items in `content`, skipping headings and the lines that a `read` adds."""
    ignored_prefixes = ("# ", "## ", "… and ", *wrap_in_frame(_NOTHING_YET).splitlines())
    return [line for line in split_list_lines(content) if not line.startswith(ignored_prefixes)]


def _add_memory_item(memory: Backstory, scope: str, text: str, author: str) -> str:
    """Save `text` as the decision or fact that an agendum scope stands for, and return its ref."""
    if scope == "decisions":
        return memory.captures.add("decision", text, author=author or None).ref
    fact_scope = "global" if scope == "learnings" else "project"
    kind = "procedural" if scope == "patterns" else None
    return memory.facts.remember(text, scope=fact_scope, kind=kind).fact.ref


def _make_tool(
    name: str, description: str, parameters: str, handler: ToolHandler, *, read_only: bool = False
) -> McpTool:
    """Build a tool from its parameter names, separated by spaces. A required one ends in `*`."""
    non_strings = {"verified": BOOLEAN, "auto_extract": BOOLEAN, "limit": INTEGER}
    schemas = {key: non_strings.get(key, STRING) for key in parameters.replace("*", "").split()}
    required = [key.removesuffix("*") for key in parameters.split() if key.endswith("*")]
    return McpTool(name, description, schemas, handler, required=required, is_read_only=read_only)


AGENDUM_TOOLS = (
    _make_tool(
        "pm_init", "Not needed; says which project this is.", "name", _pm_init, read_only=True
    ),
    _make_tool(
        "pm_project", "action: create, list or get.", "action* name description", _pm_project
    ),
    _make_tool(
        "pm_status",
        "Where the work stands, and what is next.",
        "project",
        _pm_status,
        read_only=True,
    ),
    _make_tool(
        "pm_add",
        f"Add a task. {_LIST_HINT}",
        "project* title* type priority tags depends_on acceptance_criteria key_files constraints "
        "notes",
        _pm_add,
    ),
    _make_tool(
        "pm_board", "List a project's tasks.", "project* status tag type", _pm_board, read_only=True
    ),
    _make_tool("pm_ingest", "Turn a Markdown plan into tasks.", "project* plan_file*", _pm_ingest),
    _make_tool(
        "pm_next", "Claim the best ready task, and get its work package.", "project*", _pm_next
    ),
    _make_tool(
        "pm_done",
        f"Finish a task, and keep what it taught. {_LIST_HINT}",
        "project* item_id* decisions patterns learnings topics files_changed notes verified "
        "verification_notes auto_extract event_at",
        _pm_done,
    ),
    _make_tool("pm_block", "Say why a task cannot go on.", "project* item_id* reason*", _pm_block),
    _make_tool(
        "pm_memory",
        "action: read, append, write (archives what it replaces) or search. scope: project, "
        "decisions, patterns or learnings.",
        "action* scope content query author",
        _pm_memory,
    ),
    _make_tool(
        "pm_learn",
        "Keep a learning, for every project unless one is given.",
        "content* tags topics event_at source_project project",
        _pm_learn,
    ),
    _make_tool(
        "pm_search",
        "Search everything, or a source_type: memory, learning or board_item.",
        "query* project source_type limit",
        _pm_search,
        read_only=True,
    ),
    _make_tool(
        "pm_consolidate", "Fold duplicates and find contradictions.", "project", _pm_consolidate
    ),
    _make_tool(
        "pm_supersede",
        "Retire a learning, by its ref.",
        "entry_id* project reason replacement_id",
        _pm_supersede,
    ),
)
