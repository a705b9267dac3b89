"""`search` and `show`, the tools that change nothing."""

from collections.abc import Callable

from backstory.api.backstory import Backstory
from backstory.api.digest import DigestPage
from backstory.api.search import SEARCH_KINDS
from backstory.core.errors import BadInput
from backstory.facts.model import Fact
from backstory.history.access import ShownConversation
from backstory.mcp.toolset import BOOLEAN, INTEGER, STRING, McpCall, McpTool, ReplyText, enum_schema
from backstory.render import facts, style
from backstory.render.history import (
    format_blame,
    format_command_usage,
    format_conversation_lines,
    format_digest_lines,
    format_fixes,
    format_hits,
)
from backstory.render.status import format_projects, format_status_lines
from backstory.render.tasks import (
    format_board_lines,
    format_capture_lines,
    format_capture_row,
    format_task_lines,
)
from backstory.store.transaction import launch_job_if_due
from backstory.tasks.model import Capture

_HITS_AT_MOST = 30


def _recalled(text: str, page: int) -> ReplyText:
    return ReplyText(text, is_recalled=True, page=page)


def handle_search(
    call: McpCall, query: str, kind: str | None = None, limit: int = 5, page: int = 1
) -> ReplyText:
    memory = call.memory
    hits = memory.search(
        query, kind=kind, project=call.project, limit=min(limit or 5, _HITS_AT_MOST)
    )
    launch_job_if_due(memory.environment)  # A client that has no hooks would never be caught up.
    return ReplyText(format_hits(hits), bool(hits), page)


def _blame(call: McpCall, query: str, limit: int = 3, page: int = 1) -> ReplyText:
    return _recalled(format_blame(call.memory.answers.blame(query, limit=limit or 3)), page)


def _fix(call: McpCall, query: str, limit: int = 2, page: int = 1) -> ReplyText:
    return _recalled(format_fixes(call.memory.answers.fix(query, limit=limit or 2)), page)


def _how(call: McpCall, query: str, limit: int = 5, page: int = 1) -> ReplyText:
    found = map(format_command_usage, call.memory.answers.how(query, limit=limit or 5))
    return _recalled("\n".join(found) or "No command with those words has worked here.", page)


def _profile(memory: Backstory) -> str:
    found = memory.facts.profile()
    lists = {"Persona": found.persona, "Pinned": found.pinned, "Also known": found.others}
    sections = (
        style.with_heading(name, [*map(facts.format_fact_row, some)])
        for name, some in lists.items()
    )
    return "\n".join(line for one in sections for line in one)


_VIEWS: dict[str, Callable[[Backstory], str]] = {
    "status": lambda memory: "\n".join(format_status_lines(memory.status())),
    "board": lambda memory: "\n".join(format_board_lines(memory.tasks.board(), by_level=False)),
    "digest": lambda memory: "\n".join(format_digest_lines(memory.digest.read().entries)),
    "profile": _profile,
    "facts": lambda memory: "\n".join(map(facts.format_fact_row, memory.facts.list())),
    "captures": lambda memory: "\n".join(map(format_capture_row, memory.captures.list())),
    "projects": lambda memory: format_projects(memory.projects.list()),
}


def _show(
    call: McpCall, ref: str, turn: int | None = None, full: bool = False, page: int = 1
) -> ReplyText:
    if view := _VIEWS.get(ref.strip().lower()):
        return _recalled(view(call.memory) or "There is nothing yet.", page)
    ref, _, given = ref.partition(" --turn ")  # As a hit prints it.
    if given and not given.strip().isdecimal():
        raise BadInput("A turn is a number.")
    found = call.memory.show(ref, turn=int(given) if given else turn or None)
    if isinstance(found, ShownConversation):
        lines = format_conversation_lines(found, full)
    elif isinstance(found, DigestPage):
        lines = format_digest_lines(found.entries)
    elif isinstance(found, Fact):
        lines = facts.format_fact_lines(found, call.memory.change_since(found))
    elif isinstance(found, Capture):
        lines = format_capture_lines(found, call.memory.change_since(found))
    else:
        lines = format_task_lines(found)
    return _recalled("\n".join(lines), page)


SEARCH_TOOL = McpTool(
    "search",
    "Search past sessions of every coding agent, and tasks, decisions and facts. Use it before "
    "redoing work, or when the user refers to the past. search (default): words or a question. "
    "blame: a file's path; who changed it and why. fix: an error's text; what fixed it before. "
    "how: a command, or test/build/lint; how it is run here.",
    {
        "query": STRING,
        "kind": enum_schema(*SEARCH_KINDS),
        "project": STRING,
        "limit": INTEGER,
        "page": INTEGER,
    },
    {"search": handle_search, "blame": _blame, "fix": _fix, "how": _how},
    ["query"],
    is_read_only=True,
)
SHOW_TOOL = McpTool(
    "show",
    f"Read any ref that Backstory gave, in pages. ref may also be: {', '.join(_VIEWS)}. profile is "
    "what is known of the user. turn: one turn of a session. full: with output and edits.",
    {"ref": STRING, "turn": INTEGER, "full": BOOLEAN, "page": INTEGER, "project": STRING},
    _show,
    ["ref"],
    is_read_only=True,
)
