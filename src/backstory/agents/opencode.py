"""Read opencode: a database, and before it a JSON file for each session, message and part.

The database has an older layout (`message` and `part`), a newer one (`session_message`, with its
parts inside it or in `session_part`), or both. Messages are alike in the files and in each layout.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from backstory.agents import calls, tools
from backstory.agents.fields import parse_timestamp, strip_tags
from backstory.agents.message import MID_TURN
from backstory.agents.prompts import HEADLESS
from backstory.agents.responses import RefusalForm, join_answer
from backstory.agents.store_reader import (
    AgentDatabase,
    AgentStore,
    Conversation,
    Row,
    StoreAgent,
    xdg_data_paths,
)
from backstory.agents.tools import (
    content_text,
    get_dict,
    get_id,
    get_int,
    get_list,
    get_str,
    get_value,
    maybe_json,
)
from backstory.core.paths import Environment

_SESSION_TABLES = ("session", "session_v2")
_IGNORED_KINDS = ("synthetic", "system", "skill", "compaction", "agent-switched", "model-switched")
_USER_COMMAND_NOTE = "The following tool was executed by the user"
_DEFAULT_TITLE = re.compile(r"(?:New|Child) session - \d{4}-\d\d-\d\dT")
_SESSION_COLUMNS = "id parent_id directory title time_created time_updated permission"
_REFUSAL_FORM = RefusalForm(
    "(?:Error: )?The user (?:rejected permission to use this specific tool call"
    "|dismissed this question)",
    words_mark="with the following feedback:",
    own_tools=r"[a-z]+|plan_(?:enter|exit)",  # An MCP tool is named `server_tool`.
)
_QUOTED = re.compile(r'"((?:\\"|[^"])*)"')


class _StoredMessage(NamedTuple):
    """A message as opencode stores it, together with its parts."""

    kind: str
    time: int
    data: object
    parts: list[object]


def opencode_roots(environment: Environment, name: str, variable: str) -> list[Path]:
    """Return the program's data folders, and the database that the environment variable names.

    A relative path in the variable is looked for in each data folder.
    """
    folders = xdg_data_paths(environment, name)
    if database := environment.variables.get(variable):
        return folders + [folder / environment.expand_user(database) for folder in folders]
    return folders


def read_opencode_database(store: AgentStore) -> Iterator[Conversation]:
    """Yield the changed sessions, oldest first, so that each precedes its forks and subagents."""
    with store.open_database(*_SESSION_TABLES) as db:
        sessions = {
            get_id(row, "id"): row
            for table in _SESSION_TABLES
            for row in db.rows(table, _SESSION_COLUMNS)
        }
        versions = _load_versions(db)
        for row in sorted(sessions.values(), key=lambda row: parse_timestamp(row["time_created"])):
            session_id = get_id(row, "id")
            if not store.has_changed(session_id, (row, versions.get(session_id))):
                continue
            parent = get_id(row, "parent_id")
            conversation = store.new_conversation(
                session_id,
                cwd=get_str(row, "directory"),
                started=row["time_created"],
                title=_get_title(row),
                parent=parent if parent in sessions else "",  # An import may lack its parent.
            )
            if _forbids_questions(maybe_json(row["permission"])):
                conversation.state.attendance = HEADLESS
            _read_messages(conversation, _load_messages(db, session_id))
            yield conversation


def _forbids_questions(rules: object) -> bool:
    """Return whether a session's rules keep the agent from asking, as `opencode run` sets them."""
    actions = ((get_str(rule, "permission"), get_str(rule, "action")) for rule in get_list(rules))
    return ("question", "deny") in actions


def _load_versions(db: AgentDatabase) -> dict[object, list[object]]:
    """Return, by session id, totals that change whenever the session's messages or parts do.

    Those rows change in place while a turn runs, without touching the session's row.
    """
    versions: dict[object, list[object]] = defaultdict(list)
    for table in ("message", "part", "session_message", "session_part"):
        columns = db.columns(table)
        if "session_id" in columns:
            measure = "time_updated" if "time_updated" in columns else "length(data)"
            query = f"SELECT session_id, count(*), total({measure}) FROM {table} GROUP BY 1"
            for session_id, *totals in db.query(query):
                versions[session_id].append(totals)
    return versions


def _load_messages(db: AgentDatabase, session_id: str) -> list[_StoredMessage]:
    """Return a session's messages from both layouts of the database, in order.

    The newer layout may repeat the older, so it is read from its first later prompt.
    """
    older = list(_iter_older_messages(db, session_id))
    newer = list(_iter_newer_messages(db, session_id))
    if not older:
        return newer
    for index, message in enumerate(newer):
        if message.kind == "user" and message.time > older[-1].time:
            return older + newer[index:]
    return older


def _iter_older_messages(db: AgentDatabase, session_id: str) -> Iterator[_StoredMessage]:
    """Yield a session's messages from the `message` and `part` tables, in order."""
    parts: dict[object, list[object]] = defaultdict(list)
    part_rows = _load_rows(db, "part", session_id, "message_id")
    for row in sorted(part_rows, key=lambda row: get_id(row, "id")):
        parts[row["message_id"]].append(row["data"])
    rows = _load_rows(db, "message", session_id)
    for row in sorted(rows, key=lambda row: (_message_time(row), get_id(row, "id"))):
        role = get_str(row, "data", "role")
        yield _StoredMessage(role, _message_time(row), row["data"], parts[row["id"]])


def _iter_newer_messages(db: AgentDatabase, session_id: str) -> Iterator[_StoredMessage]:
    """Yield a session's messages from the `session_message` and `session_part` tables, in order."""
    separate_parts: dict[object, list[object]] = defaultdict(list)
    part_rows = _load_rows(db, "session_part", session_id, "message_id ordinal type")
    for row in sorted(part_rows, key=lambda row: get_int(row, "ordinal") or 0):
        separate_parts[row["message_id"]].append({"type": row["type"]} | get_dict(row, "data"))
    rows = _load_rows(db, "session_message", session_id, "type seq")
    rows.sort(key=lambda row: (get_int(row, "seq") or 0, _message_time(row), get_id(row, "id")))
    for row in rows:
        data = row["data"]
        parts = separate_parts.get(row["id"]) or get_list(data, "content")
        parts = parts or [{"type": "text", "text": get_str(data, "text")}]
        yield _StoredMessage(get_str(row, "type"), _message_time(row), data, parts)


def _load_rows(db: AgentDatabase, table: str, session_id: str, more_columns: str = "") -> list[Row]:
    """Return a session's rows of a table, if the table exists, with their `data` decoded."""
    if "session_id" not in db.columns(table):
        return []
    columns = f"id time_created data {more_columns}"
    rows = db.rows(table, columns, "WHERE session_id = ?", (session_id,))
    return [row | {"data": maybe_json(row["data"])} for row in rows]


def _message_time(row: Row) -> int:
    """Return when a message was created, in milliseconds, from its data or else from its row."""
    time = parse_timestamp(get_value(row, "data", "time", "created"))
    return time or parse_timestamp(row["time_created"])


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Yield the changed sessions of a database, or the conversation of a session's JSON files."""
    if store.path.suffix != ".json":
        yield from read_opencode_database(store)
        return
    session = store.read_json()
    paths = _list_json_files(_message_folder(store.path))
    messages = [_load_message_file(store, path) for path in paths]
    messages.sort(key=lambda message: message.time)
    conversation = store.new_conversation(
        store.path.stem,
        cwd=get_str(session, "directory"),
        started=get_value(session, "time", "created"),
        title=_get_title(session),
        parent=get_id(session, "parentID"),
    )
    # The first releases name the folder only in replies.
    folders = (get_str(message.data, "path", "cwd") for message in messages)
    conversation.set_context(None, conversation.state.cwd or next(filter(None, folders), ""))
    _read_messages(conversation, messages)
    yield conversation


def _load_message_file(store: AgentStore, path: Path) -> _StoredMessage:
    """Load a message from its JSON file, with its parts from their files or from inside it."""
    data = store.read_other_json(path)
    part_files = _list_json_files(_part_folder(store.path, path))
    parts = [store.read_other_json(file) for file in part_files] or get_list(data, "parts")
    time = parse_timestamp(get_value(data, "time", "created"))
    return _StoredMessage(get_str(data, "role"), time, data, parts)


def _list_json_files(folder: Path) -> list[Path]:
    """Return the `.json` files directly in a folder, sorted by name."""
    return sorted(folder.glob("*.json"))


def _is_per_project(session_file: Path) -> bool:
    """Return whether a session is in the file layout where each project has its own storage."""
    return session_file.parent.name == "info"


def _message_folder(session_file: Path) -> Path:
    """Return the folder that holds a JSON file for each message of a session."""
    base = session_file.parents[1 if _is_per_project(session_file) else 2]
    return base / "message" / session_file.stem


def _part_folder(session_file: Path, message_file: Path) -> Path:
    """Return the folder that holds a JSON file for each part of a message."""
    folder = message_file.parents[2] / "part"
    if _is_per_project(session_file):
        folder /= session_file.stem
    return folder / message_file.stem


def _related_files(path: Path) -> Iterator[Path]:
    """Yield a session file's message folder, and the files of its last message, which may grow."""
    if path.suffix != ".json":
        return
    folder = _message_folder(path)
    yield folder
    if files := _list_json_files(folder):
        yield files[-1]
        yield from _list_json_files(_part_folder(path, files[-1]))


def _get_title(session: object) -> str:
    """Return a session's title, or "" if it still has the default title."""
    title = get_str(session, "title")
    return "" if _DEFAULT_TITLE.match(title) else title


def _read_messages(conversation: Conversation, messages: Iterable[_StoredMessage]) -> None:
    """Add a session's stored messages to the conversation, without its summaries."""
    by_user = False  # Whether the user ran this turn's commands.
    busy_until = 0  # When the latest reply was complete.
    for kind, time, data, parts in messages:
        # A fork's copies have new ids and their old times. Subagents may start at the same time.
        identity = str(time) if time and not conversation.state.subagent else ""
        conversation.set_context(time, get_str(data, "path", "cwd"))
        if kind == "user":
            by_user = any(get_str(part, "text") == _USER_COMMAND_NOTE for part in parts)
            conversation.end_turn()
            prompt = "\n".join(filter(None, map(_extract_prompt, parts)))
            conversation.add_user(prompt, identity, occasion=MID_TURN if time < busy_until else "")
        elif kind == "assistant":
            if get_value(data, "summary") is True:
                continue
            for part in parts:
                if get_str(part, "type") == "tool":
                    _read_call(conversation, part, identity, by_user=by_user)
                else:
                    conversation.add_assistant(_part_text(part), identity)
            busy_until = parse_timestamp(get_value(data, "time", "completed"))
            if get_str(data, "error", "name") == "MessageAbortedError":
                conversation.add_interruption(identity)
        elif kind == "shell":
            command = get_str(data, "command")
            output = get_str(data, "output", "output") or get_str(data, "output")
            exit_code = get_int(data, "exit")
            conversation.add_user_command(command, output, identity, exit_code=exit_code)
        elif kind == "location-switched":
            conversation.set_context(time, get_str(data, "location", "directory"))
        elif kind not in _IGNORED_KINDS:
            conversation.count_unknown(data)


def _part_text(part: object) -> str:
    """Return a text part's text, or "" for other parts and for text that opencode generated."""
    is_generated = get_value(part, "synthetic") or get_value(part, "ignored")
    return get_str(part, "text") if get_str(part, "type") == "text" and not is_generated else ""


def _extract_prompt(part: object) -> str:
    """Return the text that the user typed in a part, without reminders or added quotes."""
    text = strip_tags(_part_text(part), "system-reminder|environment_details").strip()
    quoted = _QUOTED.fullmatch(text)  # `opencode run` quotes an argument that has spaces.
    return quoted[1].replace('\\"', '"') if quoted and " " in text else text


def _read_call(conversation: Conversation, part: object, identity: str, *, by_user: bool) -> None:
    """Add a tool part's call together with its result. `by_user` marks a command as the user's."""
    state = get_dict(part, "state")
    details = get_dict(state, "metadata") or get_dict(state, "structured")
    messages = calls.parse_tool_call(tools.first_string(part, "tool", "name"), state.get("input"))
    output = get_str(state, "output") or content_text(state.get("content"))
    if messages[0].role == "command":
        # Plugins add to the output, but the copy in the details is cut short when it is long.
        if details.get("truncated") is not True:
            output = get_str(details, "output") or output
        if by_user:
            messages = [messages[0]._replace(tool="user")]
    conversation.add_call("call", messages, identity)
    error = get_str(state, "error") or get_str(state, "error", "message")
    if conversation.add_if_refusal("call", error, _REFUSAL_FORM):
        return
    if messages[0].tool == "question" and (choices := get_list(details, "answers")):
        questions = (get_str(item, "question") for item in get_list(state, "input", "questions"))
        answers = (join_answer(get_list(choice)) for choice in choices)
        conversation.add_answers("call", list(zip(questions, answers, strict=False)))
        return
    failed = state.get("status") == "error"
    exit_code = get_int(details, "exit")
    conversation.add_result("call", output or error, exit_code=exit_code, failed=failed)


AGENT = StoreAgent(
    roots=lambda environment: opencode_roots(environment, "opencode", "OPENCODE_DB"),
    patterns=("opencode*.db", "storage/session/*/*.json", "project/*/storage/session/info/*.json"),
    read=_read_store,
    resume_template="opencode -s {}",
    related_files=_related_files,
)
