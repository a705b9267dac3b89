"""`capture` and `fact`: what is to be kept."""

import shlex
from collections.abc import Sequence

from backstory.core.errors import BadInput
from backstory.facts.model import Fact
from backstory.facts.remember import RememberResult
from backstory.mcp.toolset import (
    BOOLEAN,
    STRING,
    STRING_LIST,
    McpCall,
    McpTool,
    enum_schema,
    string_schema,
)
from backstory.render.facts import FACT_CHANGE_LABELS, format_fact_row
from backstory.render.tasks import format_captured_heading, format_id_and_title


def _capture(call: McpCall, type: str, text: str, body: str = "", tags: Sequence[str] = ()) -> str:
    made = call.memory.captures.add(type, text, body=body, tags=tags)
    return f"{format_captured_heading(made)} {format_id_and_title(made)} ({made.ref})"


def _told(verb: str, fact: Fact) -> str:
    return f"{verb}:\n{format_fact_row(fact)}"


def format_saved_fact(one: RememberResult) -> str:
    return _told(FACT_CHANGE_LABELS[one.change], one.fact)


def _remember(
    call: McpCall,
    text: str,
    scope: str | None = None,
    slug: str | None = None,
    body: str | None = None,
    pin: bool = False,
) -> str:
    facts = call.memory.facts
    return format_saved_fact(
        facts.remember(text, scope=scope, slug=slug, body=body, pinned=pin or None)
    )


def _pin(call: McpCall, ref: str) -> str:
    return _told("Pinned", call.memory.facts.edit(ref, pinned=True))


def _unpin(call: McpCall, ref: str) -> str:
    return _told("Unpinned", call.memory.facts.edit(ref, pinned=False))


def _supersede(call: McpCall, ref: str, text: str) -> str:
    if not call.memory.names_fact(ref):
        new = call.memory.captures.supersede(ref, text)
        return (
            f"The old decision is archived. This one holds: {format_id_and_title(new)} ({new.ref})"
        )
    replaced = call.memory.facts.supersede(ref, text)
    return _told(f"This replaces {replaced.old.ref}", replaced.new or replaced.old)


def _archive(call: McpCall, ref: str, text: str = "") -> str:
    if call.memory.names_fact(ref):
        fact = call.memory.facts.archive(ref, reason=text)
        quoted = shlex.quote(fact.ref)  # A file that was made by hand may have any name.
        erase = f"`backstory forget {quoted} --purge` erases it"
        return _told(f"Archived. `backstory fact restore {quoted}` brings it back; {erase}", fact)
    if text:
        raise BadInput("A capture is archived without a reason. Leave out text.")
    archived = call.memory.captures.archive(ref)
    return f"Archived {format_id_and_title(archived)}. `backstory cap restore` brings it back."


CAPTURE_TOOL = McpTool(
    "capture",
    "Record a project's decision (with the reason in body), a note, an inbox item or a journal "
    "entry. Only what a later session will need.",
    {
        "type": enum_schema("decision", "note", "inbox", "journal", "journal-todo"),
        "text": STRING,
        "body": STRING,
        "tags": STRING_LIST,
        "project": STRING,
    },
    _capture,
    ["type", "text"],
)
FACT_TOOL = McpTool(
    "fact",
    "Keep what stays true. remember (default): one sentence in text; the same slug updates it; pin "
    "puts it in every new conversation. supersede(ref, text) replaces a fact or a decision; "
    "archive(ref) forgets one. Never store secrets.",
    {
        "text": STRING,
        "ref": STRING,
        "scope": string_schema("owner (the user; default), project, global or self (the persona)"),
        "slug": STRING,
        "body": STRING,
        "pin": BOOLEAN,
        "project": STRING,
    },
    {
        "remember": _remember,
        "pin": _pin,
        "unpin": _unpin,
        "supersede": _supersede,
        "archive": _archive,
    },
)
