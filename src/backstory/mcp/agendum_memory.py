"""agendum's memory files and learnings, as facts and decisions."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from backstory.actions.library import Backstory
from backstory.base.errors import BadInput
from backstory.base.frame import wrap_in_frame
from backstory.base.text import pluralize
from backstory.base.times import aware_or_now, parse_time
from backstory.facts.fact import Fact
from backstory.mcp import keeping, reading
from backstory.mcp.lists import split_list_lines, split_names
from backstory.mcp.replies import PAGE_BYTES, ReplyText
from backstory.mcp.toolset import McpCall
from backstory.render.facts import format_fact_row
from backstory.render.history import format_hits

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
    new = [_add(store, scope, one, author) for one in dict.fromkeys(given) if one not in known]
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


def _add(store: Backstory, scope: str, text: str, author: str) -> str:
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
    return keeping.format_saved_fact(one)


def handle_pm_search(
    call: McpCall, query: str, source_type: str = "", limit: int = 10
) -> ReplyText:
    if not source_type:
        return reading.handle_search(call, query, limit=limit)._replace(page=None)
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
