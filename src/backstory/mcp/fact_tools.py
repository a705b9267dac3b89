"""The `capture` and `fact` tools, which save decisions, notes and facts."""

import shlex
from collections.abc import Sequence

from backstory.core.errors import BadInput
from backstory.facts.model import Fact
from backstory.facts.remember import RememberResult
from backstory.lessons.model import LESSON_REF_PREFIX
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
from backstory.tasks.model import Capture, Task


def format_new_capture(entry: Task | Capture) -> str:
    """Confirm where a new entry was saved, with its id, title and ref."""
    return f"{format_captured_heading(entry)} {format_id_and_title(entry)} ({entry.ref})"


def format_saved_fact(result: RememberResult) -> str:
    """Say whether a fact was added, updated or already known, and show it."""
    return _format_fact_change(FACT_CHANGE_LABELS[result.change], result.fact)


def _format_fact_change(heading: str, fact: Fact) -> str:
    """Show a fact's row under a heading that says what was done to it."""
    return f"{heading}:\n{format_fact_row(fact)}"


def _capture(call: McpCall, type: str, text: str, body: str = "", tags: Sequence[str] = ()) -> str:
    """Save a decision, a note, an inbox item or a journal entry."""
    return format_new_capture(call.memory.captures.add(type, text, body=body, tags=tags))


def _remember(
    call: McpCall,
    text: str,
    scope: str | None = None,
    slug: str | None = None,
    body: str | None = None,
    pin: bool = False,
) -> str:
    """Save `text` as a fact, or update the fact with that slug. A false `pin` does not unpin it."""
    result = call.memory.facts.remember(text, scope=scope, slug=slug, body=body, pinned=pin or None)
    return format_saved_fact(result)


def _pin_fact(call: McpCall, ref: str) -> str:
    """Mark a fact as pinned, and return the reply that confirms it."""
    return _format_fact_change("Pinned", call.memory.facts.edit(ref, pinned=True))


def _unpin_fact(call: McpCall, ref: str) -> str:
    """Clear a fact's pin, and return the reply that confirms it."""
    return _format_fact_change("Unpinned", call.memory.facts.edit(ref, pinned=False))


def _supersede(call: McpCall, ref: str, text: str) -> str:
    """Replace the fact or decision at `ref` with a new one that says `text`."""
    if call.memory.names_fact(ref):
        result = call.memory.facts.supersede(ref, text)
        return _format_fact_change(f"This replaces {result.old.ref}", result.new or result.old)
    new = call.memory.captures.supersede(ref, text)
    return f"The old decision is archived. This one holds: {format_id_and_title(new)} ({new.ref})"


def _confirm_lesson(call: McpCall, ref: str, text: str | None = None) -> str:
    """Keep a lesson as a fact, in the words of `text` if there are any."""
    lesson = call.memory.lessons.confirm(ref, text or None)
    return f"Confirmed, as {lesson.fact}:\n{lesson.text}"


def _archive(call: McpCall, ref: str, text: str = "") -> str:
    """Archive a fact or a capture, or dismiss a lesson. Only a fact takes a reason."""
    if ref.strip().startswith(LESSON_REF_PREFIX):
        return f"Dismissed for good: {call.memory.lessons.dismiss(ref).text}"
    if call.memory.names_fact(ref):
        fact = call.memory.facts.archive(ref, reason=text)
        quoted_ref = shlex.quote(fact.ref)  # A file that was made by hand may have any name.
        restore = f"`backstory fact restore {quoted_ref}` brings it back"
        erase = f"`backstory forget {quoted_ref} --purge` erases it"
        return _format_fact_change(f"Archived. {restore}; {erase}", fact)
    if text:
        raise BadInput("A capture is archived without a reason. Leave out text.")
    capture = call.memory.captures.archive(ref)
    return f"Archived {format_id_and_title(capture)}. `backstory cap restore` brings it back."


CAPTURE_TOOL = McpTool(
    "capture",
    "Record a project's decision (with the reason in body), a note, an inbox item or a journal "
    "entry. Only what a later session will need.",
    parameters={
        "type": enum_schema("decision", "note", "inbox", "journal", "journal-todo"),
        "text": STRING,
        "body": STRING,
        "tags": STRING_LIST,
        "project": STRING,
    },
    handlers=_capture,
    required=["type", "text"],
)
FACT_TOOL = McpTool(
    "fact",
    "Keep what stays true. remember (default): one sentence in text; the same slug updates it; pin "
    "puts it in every new conversation. supersede(ref, text) replaces a fact or a decision; "
    "archive(ref) forgets one, or a lesson. confirm(ref, text) keeps a lesson that the user "
    "approves. Never store secrets.",
    parameters={
        "text": STRING,
        "ref": STRING,
        "scope": string_schema("owner (the user; default), project, global or self (the persona)"),
        "slug": STRING,
        "body": STRING,
        "pin": BOOLEAN,
        "project": STRING,
    },
    handlers={
        "remember": _remember,
        "pin": _pin_fact,
        "unpin": _unpin_fact,
        "supersede": _supersede,
        "archive": _archive,
        "confirm": _confirm_lesson,
    },
)
