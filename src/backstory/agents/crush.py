"""Crush: a database in each project, and a list of the projects that it has been run in."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.agents import calls
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
    Row,
    env_paths,
    iter_changed_sessions,
    local_appdata_paths,
    rows_by_id,
    xdg_data_paths,
)
from backstory.agents.tools import get_dict, get_id, get_int, get_list, get_str, maybe_json
from backstory.core.paths import Environment

_OWN_PROMPT = re.compile(
    r"`?Please analyze this codebase and create a \*\*|Analyze this codebase and create/update \*\*"
    r"|The previous session was interrupted because it got too long"
)
_CWD = re.compile(r"<cwd>([^<\n]*)</cwd>\s*$")
_ENDING = re.compile(r"(?m)^(?:Exit code (\d{1,10})|Command was aborted before completion)\s*\Z")


def _read(store: AgentStore) -> Iterator[Conversation]:
    folder = store.path.parent
    with store.open_database("messages") as db:
        columns = "id parent_session_id title created_at summary_message_id"
        sessions = rows_by_id(db.rows("sessions", columns, "ORDER BY rowid"))
        # A reply is rewritten as it streams, many times within a second.
        for id, session in iter_changed_sessions(
            store, db, "messages", sessions, updated_at="max({})", parts="sum(length({}))"
        ):
            columns = "id role parts created_at is_summary_message"
            rows = list(db.rows("messages", columns, "WHERE session_id = ? ORDER BY rowid", (id,)))
            conversation = store.new_conversation(
                id,
                cwd=str(folder.parent) if folder.name == ".crush" else _shell_folder(rows),
                started=session.get("created_at"),
                title=get_str(session, "title"),
                parent=get_id(session, "parent_session_id"),
            )
            summary = session.get("summary_message_id")
            for row in rows:
                if not (row["is_summary_message"] or (summary and row["id"] == summary)):
                    _read_message(store, conversation, row)
            yield conversation


def _shell_folder(rows: list[Row]) -> str:
    """A database that is kept outside its project does not name it."""
    for row in rows:
        for part in get_list(maybe_json(row["parts"])):
            if found := _CWD.search(get_str(part, "data", "content")):
                return found[1]
    return ""


def _read_message(store: AgentStore, conversation: Conversation, row: Row) -> None:
    conversation.set_context(row["created_at"])
    parts = get_list(maybe_json(row["parts"]))
    kinds = [get_str(part, "type") for part in parts]
    for kind, part in zip(kinds, parts, strict=True):
        data = get_dict(part, "data")
        text = get_str(data, "text")
        if kind == "text" and row["role"] == "user" and _OWN_PROMPT.match(text):
            conversation.end_turn()
            store.allow_empty()
        elif kind == "text" and row["role"] == "user":
            conversation.add_user(text)
        elif kind == "text" and row["role"] == "assistant":
            conversation.add_assistant(text)
        elif kind == "tool_call" and data.get("finished") is not False:
            entries = calls.parse_tool_call(get_str(data, "name"), data.get("input"))
            conversation.add_call(get_id(data, "id"), entries)
        elif kind == "tool_result":
            _read_result(conversation, data)
        elif kind == "shell_command":
            command, output = get_str(data, "command"), get_str(data, "output")
            conversation.add_user_command(command, output, exit_code=get_int(data, "exit_code"))
        elif kind == "finish":
            if data.get("reason") in ("canceled", "error") and "text" in kinds:
                conversation.add_call(None, [])  # What was cut short is no answer.
        elif kind not in ("text", "reasoning", "tool_call", "binary", "image_url"):
            conversation.count_unknown(part)


def _read_result(conversation: Conversation, data: Row) -> None:
    id, output = get_id(data, "tool_call_id"), get_str(data, "content")
    failed, code = data.get("is_error") is True, None
    if (call := conversation.pending_call(id)) and call.role == "command":
        if output.rstrip().endswith("</cwd>"):
            output = output.rpartition("<cwd>")[0].rstrip()
        if ending := _ENDING.search(output):
            output, failed = output[: ending.start()].rstrip(), True
            code = int(ending[1]) if ending[1] else None
        elif not (failed or get_str(maybe_json(data.get("metadata")), "shell_id")):
            code = 0  # One with a `shell_id` is still running.
    conversation.add_result(id, output, exit_code=code, failed=failed)


def _roots(environment: Environment) -> Iterator[Path]:
    for folder in (
        *env_paths(environment, "CRUSH_GLOBAL_DATA"),
        *xdg_data_paths(environment, "crush"),
        *local_appdata_paths(environment, "crush"),
    ):
        listed = None
        with suppress(OSError):
            listed = maybe_json((folder / "projects.json").read_bytes())
        for project in get_list(listed, "projects"):
            path = Path(get_str(project, "path"))
            data = path / (get_str(project, "data_dir") or ".crush")
            if data.is_absolute():
                yield path if data == path / ".crush" else data / "crush.db"


AGENT = StoreAgent(
    _roots, (".crush/crush.db",), _read, "crush --session {}", has_project_roots=True
)
