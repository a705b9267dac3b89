"""agendum's tools, by their names and parameters, so that prompts written for it keep working."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from backstory.api.backstory import Backstory
from backstory.context.work_package import short_task_id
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
from backstory.tasks.model import Task

# agendum's memory files and learnings, as facts and decisions.


_SCOPES = ("project", "decisions", "patterns", "learnings")
_LEARNING = re.compile(r"learning-\d+")
_KINDS = {"memory": ("capture", "fact"), "learning": ("fact",), "board_item": ("task",)}


class _Item(NamedTuple):
    ref: str
    text: str
    is_protected: bool


def handle_pm_memory(
    call: McpCall,
    action: str,
    scope: str = "",
    content: str = "",
    query: str = "",
    author: str = "",
) -> str | ReplyText:
    """It takes no project, so it is about the one that was last named, or else the current one."""
    store = call.open_project(call.connection.last_project)
    if action == "search":
        return handle_pm_search(call, query, "memory")
    if action not in ("read", "write", "append") or scope not in _SCOPES:
        raise BadInput(f"Give read, write or append, and a scope: {', '.join(_SCOPES)}.")
    held = _held(store, scope)
    shown = _fitting(held)
    if action == "read":
        rest = len(held) - len(shown)
        more = [f"… and {rest:,} more, which pm_search finds and write leaves alone."] * bool(rest)
        text = "\n".join([*(f"- {one.text}" for one in shown), *more])
        return ReplyText(text or "There is nothing yet.", is_recalled=bool(held))
    if not content.strip():
        raise BadInput("Give the content.")
    ours = ("# ", "## ", "… and ", *wrap_in_frame("There is nothing yet.").splitlines())
    given = [one for one in split_list_lines(content) if not one.startswith(ours)]
    given = given if action == "write" else [content.strip()]
    known = {one.text for one in held}
    new = [
        _add_agendum_memory(store, scope, one, author)
        for one in dict.fromkeys(given)
        if one not in known
    ]
    # Only what a read shows, since the writer cannot have meant to drop the rest.
    old = [one for one in shown if action == "write" and one.text not in given]
    old = [one for one in old if not (one.is_protected or one.ref in new)]
    for one in old:
        (store.captures if scope == "decisions" else store.facts).archive(one.ref)
    archived = f", and archived {len(old)}: {', '.join(one.ref for one in old)}" * bool(old)
    project = store.projects.current().project
    return f"Added {pluralize(len(new), 'item')} to {scope} in {project}{archived}."


def _held(store: Backstory, scope: str) -> list[_Item]:
    """The latest first."""
    if scope == "decisions":
        decisions = reversed(store.captures.list(type="decision"))
        return [_Item(one.ref, _whole(one.title, one.body), False) for one in decisions]
    facts = [one for where in ("project", "global") for one in store.facts.list(scope=where)]
    facts.sort(key=lambda one: one.time.timestamp() if one.time else 0, reverse=True)
    return [
        _Item(one.ref, _whole(one.description, one.details), one.pinned or one.locked)
        for one in facts
        if _scope_of(one) == scope
    ]


def _whole(title: str, body: str) -> str:
    """All of it on one line, since a `write` archives it unless that line comes back."""
    is_opening = body.lstrip("# ").startswith(title.removesuffix("…"))
    return " ".join((body if is_opening else f"{title} {body}").split())


def _scope_of(fact: Fact) -> str:
    if fact.kind == "procedural":
        return "patterns"
    return "learnings" if fact.scope == "global" or fact.source == "learning" else "project"


def _fitting(items: Sequence[_Item]) -> Sequence[_Item]:
    room = PAGE_BYTES - 100
    kept = []
    for one in items:
        if (size := len(f"- {one.text}\n".encode())) <= room:
            kept.append(one)
            room -= size
    return kept


def _add_agendum_memory(store: Backstory, scope: str, text: str, author: str) -> str:
    if scope == "decisions":
        return store.captures.add("decision", text, author=author or None).ref
    where = "global" if scope == "learnings" else "project"
    kind = "procedural" if scope == "patterns" else None
    return store.facts.remember(text, scope=where, kind=kind).fact.ref


def handle_pm_learn(
    call: McpCall,
    content: str,
    tags: str = "",
    topics: str = "",
    event_at: str = "",
    source_project: str = "",
) -> str:
    origin, since = [f"Learnt in {source_project}."] * bool(source_project), None
    try:
        since = parse_time(event_at, aware_or_now(None)) if event_at else None
    except BadInput:  # agendum takes any text.
        origin.append(f"When: {event_at}")
    one = call.memory.facts.remember(
        content,
        scope="project" if call.project else "global",
        body="\n\n".join([content, *origin]) if origin else None,
        tags=split_names(tags),
        topics=split_names(topics),
        valid_from=since,
    )
    return format_saved_fact(one)


def handle_pm_search(
    call: McpCall, query: str, source_type: str = "", limit: int = 10
) -> ReplyText:
    if not source_type:
        return handle_search(call, query, limit=limit)._replace(page=None)
    if source_type not in _KINDS:
        raise BadInput(f"Unknown source_type {source_type!r}. Choose from {', '.join(_KINDS)}.")
    hits = [
        hit
        for kind in _KINDS[source_type]
        for hit in call.memory.search(query, kind=kind, project=call.project, limit=limit or 10)
    ]
    best = sorted(hits, key=lambda one: -one.score)[: limit or 10]
    return ReplyText(format_hits(best), is_recalled=bool(hits))


def _learning(call: McpCall, given: str, scopes: Sequence[str]) -> str:
    """An imported learning keeps its id, which agendum counted anew in each scope."""
    for scope in scopes if _LEARNING.fullmatch(given) else ():
        for ref, former in call.memory.facts.former_ids(scope=scope).items():
            if former == given:
                return ref
    return given


def handle_pm_supersede(
    call: McpCall, entry_id: str, reason: str = "", replacement_id: str = ""
) -> str:
    scope = "project" if call.project else "global"
    old = _learning(call, entry_id, [scope])
    new = _learning(call, replacement_id, [scope, "global"])
    replaced = call.memory.facts.supersede(old, by=new or None, reason=reason)
    return f"Superseded:\n{format_fact_row(replaced.old)}"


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
    return format_task_change("Added", task)


def _board(call: McpCall, status: str = "", tag: str = "", type: str | None = None) -> str:
    listing = call.memory.tasks.board(states=split_names(status), tags=split_names(tag), type=type)
    return "\n".join(format_board_lines(listing, by_level=False))


def _ingest(call: McpCall, plan_file: str) -> str:
    return handle_ingest(call, plan_file)


def _next(call: McpCall) -> ReplyText:
    return make_package_reply(call.memory.tasks.next(closing=_to_finish))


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
    return format_task_change("Blocked", memory.tasks.block(_task(memory, item_id), reason))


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
        handle_pm_memory,
    ),
    _tool(
        "pm_learn",
        "Keep a learning, for every project unless one is given.",
        "content* tags topics event_at source_project project",
        handle_pm_learn,
    ),
    _tool(
        "pm_search",
        "Search everything, or a source_type: memory, learning or board_item.",
        "query* project source_type limit",
        handle_pm_search,
        reads=True,
    ),
    _tool("pm_consolidate", "Fold duplicates and find contradictions.", "project", _consolidate),
    _tool(
        "pm_supersede",
        "Retire a learning, by its ref.",
        "entry_id* project reason replacement_id",
        handle_pm_supersede,
    ),
)
