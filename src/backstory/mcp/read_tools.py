"""The `search` and `show` tools, which first read what is new in the transcripts."""

from collections.abc import Callable

from backstory.api.backstory import Backstory
from backstory.api.digest import DigestPage
from backstory.api.lessons import ShownLesson
from backstory.api.search import SEARCH_KINDS
from backstory.core.errors import BadInput
from backstory.facts.model import Fact
from backstory.history.access import ShownConversation
from backstory.lessons.model import CANDIDATE
from backstory.mcp.toolset import BOOLEAN, INTEGER, STRING, McpCall, McpTool, ReplyText, enum_schema
from backstory.render import style
from backstory.render.facts import format_fact_lines, format_fact_row
from backstory.render.history import (
    format_blame,
    format_command_usage,
    format_conversation_lines,
    format_digest_lines,
    format_fixes,
    format_hits,
)
from backstory.render.lessons import format_lesson_lines, format_lesson_list
from backstory.render.status import format_projects, format_status_lines
from backstory.render.tasks import (
    format_board_lines,
    format_capture_lines,
    format_capture_row,
    format_task_lines,
)
from backstory.tasks.model import Capture

_MAX_HITS = 30


def handle_search(
    call: McpCall, query: str, kind: str | None = None, limit: int = 5, page: int = 1
) -> ReplyText:
    """Search sessions, tasks, captures and facts, then start the background job if it is due."""
    memory = call.memory
    hits = memory.search(query, kind=kind, project=call.project, limit=min(limit or 5, _MAX_HITS))
    memory.start_job_if_due()  # For a hookless client, nothing else does the rest of the work.
    return ReplyText(format_hits(hits), is_recalled=bool(hits), page=page)


def _blame(call: McpCall, query: str, limit: int = 3, page: int = 1) -> ReplyText:
    """List the turns behind the file, the lines or the commit that `query` names."""
    call.memory.read_new_history()
    blame = call.memory.answers.blame(query, limit=limit or 3)
    return ReplyText(format_blame(blame), is_recalled=True, page=page)


def _find_fixes(call: McpCall, query: str, limit: int = 2, page: int = 1) -> ReplyText:
    """List how the error in `query` was fixed before."""
    call.memory.read_new_history()
    fixes = call.memory.answers.fix(query, limit=limit or 2)
    return ReplyText(format_fixes(fixes), is_recalled=True, page=page)


def _find_commands(call: McpCall, query: str, limit: int = 5, page: int = 1) -> ReplyText:
    """List the commands matching `query` that have worked in this project."""
    call.memory.read_new_history()
    usages = call.memory.answers.how(query, limit=limit or 5)
    text = "\n".join(map(format_command_usage, usages))
    text = text or "No command with those words has worked here."
    return ReplyText(text, is_recalled=True, page=page)


def _format_profile(memory: Backstory) -> str:
    """List the facts about the persona and the user, in sections."""
    profile = memory.facts.profile()
    sections = {"Persona": profile.persona, "Pinned": profile.pinned, "Also known": profile.others}
    lines = []
    for heading, facts in sections.items():
        lines += style.with_heading(heading, [format_fact_row(fact) for fact in facts])
    return "\n".join(lines)


def _format_candidates(memory: Backstory) -> str:
    """List the lessons that wait for the person's approval, each with a few quotes."""
    waiting = [lesson for lesson in memory.lessons.list(all=True) if lesson.status == CANDIDATE]
    return "\n".join(format_lesson_list(waiting, max_evidence=3))


# The words that `show` takes in place of a ref.
_VIEWS: dict[str, Callable[[Backstory], str]] = {
    "status": lambda memory: "\n".join(format_status_lines(memory.status())),
    "board": lambda memory: "\n".join(format_board_lines(memory.tasks.board(), by_level=False)),
    "digest": lambda memory: "\n".join(format_digest_lines(memory.digest.read().entries)),
    "profile": _format_profile,
    "facts": lambda memory: "\n".join(map(format_fact_row, memory.facts.list())),
    "captures": lambda memory: "\n".join(map(format_capture_row, memory.captures.list())),
    "lessons": lambda memory: "\n".join(format_lesson_list(memory.lessons.list())),
    "candidates": _format_candidates,
    "projects": lambda memory: format_projects(memory.projects.list()),
}


def _show(
    call: McpCall, ref: str, turn: int | None = None, full: bool = False, page: int = 1
) -> ReplyText:
    """Show a named view such as `board`, or the session, digest, fact, capture or task at `ref`."""
    if view := _VIEWS.get(ref.strip().lower()):
        return ReplyText(view(call.memory) or "There is nothing yet.", is_recalled=True, page=page)
    ref, _, turn_text = ref.partition(" --turn ")  # A search hit prints its ref in this form.
    if turn_text and not turn_text.strip().isdecimal():
        raise BadInput("A turn is a number.")
    if not ref.strip().startswith(("task:", "capture:", "fact:", "digest:")):
        call.memory.read_new_history()
    item = call.memory.show(ref, turn=int(turn_text) if turn_text else turn or None, lazy=True)
    if isinstance(item, ShownConversation):
        lines = format_conversation_lines(item, full)
    elif isinstance(item, DigestPage):
        lines = format_digest_lines(item.entries)
    elif isinstance(item, ShownLesson):
        lines = format_lesson_lines(item)
    elif isinstance(item, Fact):
        lines = format_fact_lines(item, call.memory.change_since(item))
    elif isinstance(item, Capture):
        lines = format_capture_lines(item, call.memory.change_since(item))
    else:
        lines = format_task_lines(item)
    return ReplyText("\n".join(lines), is_recalled=True, page=page)


SEARCH_TOOL = McpTool(
    "search",
    "Search past sessions of every coding agent, and tasks, decisions and facts. Use it before "
    "redoing work, or when the user refers to the past. search (default): words or a question. "
    "blame: PATH, PATH:LINE or a commit; who wrote it and why. "
    "fix: an error's text; what fixed it before. "
    "how: a command, or test/build/lint; how it is run here.",
    parameters={
        "query": STRING,
        "kind": enum_schema(*SEARCH_KINDS),
        "project": STRING,
        "limit": INTEGER,
        "page": INTEGER,
    },
    handlers={"search": handle_search, "blame": _blame, "fix": _find_fixes, "how": _find_commands},
    required=["query"],
    is_read_only=True,
)
SHOW_TOOL = McpTool(
    "show",
    f"Read any ref that Backstory gave, in pages. ref may also be: {', '.join(_VIEWS)}. profile is "
    "what is known of the user. turn: one turn of a session. full: with output and edits.",
    parameters={
        "ref": STRING,
        "turn": INTEGER,
        "full": BOOLEAN,
        "page": INTEGER,
        "project": STRING,
    },
    handlers=_show,
    required=["ref"],
    is_read_only=True,
)
