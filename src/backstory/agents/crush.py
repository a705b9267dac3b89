"""Read Crush: a database in each project, and a list of the projects that it has been run in."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.agents import calls
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
    Row,
    StoreAgent,
    env_paths,
    iter_changed_sessions,
    local_appdata_paths,
    rows_by_id,
    xdg_data_paths,
)
from backstory.agents.tools import get_dict, get_id, get_int, get_list, get_str, maybe_json
from backstory.core.paths import Environment

_SESSION_COLUMNS = "id parent_session_id title created_at summary_message_id"
_MESSAGE_COLUMNS = "id role parts created_at is_summary_message"
_GENERATED_PROMPT = re.compile(
    r"`?Please analyze this codebase and create a \*\*|Analyze this codebase and create/update \*\*"
    r"|The previous session was interrupted because it got too long"
)
_CWD = re.compile(r"<cwd>([^<\n]*)</cwd>\s*$")
_FAILURE = re.compile(r"(?m)^(?:Exit code (\d{1,10})|Command was aborted before completion)\s*\Z")


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Yield the database's changed sessions, without their summary messages."""
    folder = store.path.parent
    with store.open_database("messages") as db:
        sessions = rows_by_id(db.rows("sessions", _SESSION_COLUMNS, "ORDER BY rowid"))
        # A reply is rewritten as it streams, many times within a second, so its length counts too.
        for session_id, session in iter_changed_sessions(
            store, db, "messages", sessions, updated_at="max({})", parts="sum(length({}))"
        ):
            clause = "WHERE session_id = ? ORDER BY rowid"
            rows = list(db.rows("messages", _MESSAGE_COLUMNS, clause, (session_id,)))
            # A database that is kept outside its project does not name the project.
            conversation = store.new_conversation(
                session_id,
                cwd=str(folder.parent) if folder.name == ".crush" else _find_shell_cwd(rows),
                started=session.get("created_at"),
                title=get_str(session, "title"),
                parent=get_id(session, "parent_session_id"),
            )
            summary_id = session.get("summary_message_id")
            for row in rows:
                if not (row["is_summary_message"] or (summary_id and row["id"] == summary_id)):
                    _read_message(store, conversation, row)
            yield conversation


def _find_shell_cwd(rows: list[Row]) -> str:
    """Return the first working directory that a command's output reports, or ""."""
    for row in rows:
        for part in get_list(maybe_json(row["parts"])):
            if match := _CWD.search(get_str(part, "data", "content")):
                return match[1]
    return ""


def _read_message(store: AgentStore, conversation: Conversation, row: Row) -> None:
    """Add the text, tool calls and results of a message row to the conversation."""
    conversation.set_context(row["created_at"])
    parts = get_list(maybe_json(row["parts"]))
    kinds = [get_str(part, "type") for part in parts]
    for kind, part in zip(kinds, parts, strict=True):
        data = get_dict(part, "data")
        text = get_str(data, "text")
        if kind == "text" and row["role"] == "user" and _GENERATED_PROMPT.match(text):
            conversation.end_turn()
            store.allow_empty()
        elif kind == "text" and row["role"] == "user":
            conversation.add_user(text)
        elif kind == "text" and row["role"] == "assistant":
            conversation.add_assistant(text)
        elif kind == "tool_call" and data.get("finished") is not False:
            messages = calls.parse_tool_call(get_str(data, "name"), data.get("input"))
            conversation.add_call(get_id(data, "id"), messages)
        elif kind == "tool_result":
            _read_result(conversation, data)
        elif kind == "shell_command":
            command = get_str(data, "command")
            output = get_str(data, "output")
            conversation.add_user_command(command, output, exit_code=get_int(data, "exit_code"))
        elif kind == "finish":
            if data.get("reason") == "canceled":
                conversation.add_interruption()
            elif data.get("reason") == "error" and "text" in kinds:
                # An empty call keeps a reply that was cut short from counting as the answer.
                conversation.add_call(None, [])
        elif kind not in ("text", "reasoning", "tool_call", "binary", "image_url"):
            conversation.count_unknown(part)


def _read_result(conversation: Conversation, result: Row) -> None:
    """Close a call with its result, taking the exit code and cwd off a command's output."""
    call_id = get_id(result, "tool_call_id")
    output = get_str(result, "content")
    failed = result.get("is_error") is True
    exit_code = None
    call = conversation.pending_call(call_id)
    if call and call.role == "command":
        if output.rstrip().endswith("</cwd>"):
            output = output.rpartition("<cwd>")[0].rstrip()
        if failure := _FAILURE.search(output):
            output = output[: failure.start()].rstrip()
            failed = True
            exit_code = int(failure[1]) if failure[1] else None
        elif not (failed or get_str(maybe_json(result.get("metadata")), "shell_id")):
            exit_code = 0  # A command with a `shell_id` is still running.
    conversation.add_result(call_id, output, exit_code=exit_code, failed=failed)


def _find_roots(environment: Environment) -> Iterator[Path]:
    """Yield each project that Crush lists, or its database if that is kept elsewhere."""
    for folder in (
        *env_paths(environment, "CRUSH_GLOBAL_DATA"),
        *xdg_data_paths(environment, "crush"),
        *local_appdata_paths(environment, "crush"),
    ):
        listing = None
        with suppress(OSError):
            listing = maybe_json((folder / "projects.json").read_bytes())
        for project in get_list(listing, "projects"):
            path = Path(get_str(project, "path"))
            data_folder = path / (get_str(project, "data_dir") or ".crush")
            if data_folder.is_absolute():
                yield path if data_folder == path / ".crush" else data_folder / "crush.db"


AGENT = StoreAgent(
    roots=_find_roots,
    patterns=(".crush/crush.db",),
    read=_read_store,
    resume_template="crush --session {}",
    has_project_roots=True,
)
