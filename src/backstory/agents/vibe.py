"""Read Mistral Vibe: a folder for each session, or at first one JSON file.

Messages have no times, so the last gets the session's end, and the others its start.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.agents import calls
from backstory.agents.fields import strip_tags
from backstory.agents.message import Message
from backstory.agents.store_reader import AgentStore, Conversation, StoreAgent, env_paths
from backstory.agents.tools import content_text, get_dict, get_id, get_list, get_str
from backstory.core.errors import BadInput
from backstory.core.paths import Environment
from backstory.core.patterns import lazy_regex
from backstory.core.settings import read_toml

_SEARCH_REPLACE = calls.PairPattern(r"^<{5,} SEARCH\r?\n", r"^={5,}\r?\n", r"^>{5,} REPLACE")
_ERROR = lazy_regex(r"(?s)\s*<(tool_error|user_cancellation)>(.*)</\1>")
_ERROR_EXIT_CODE = lazy_regex(r"(?m)^Return code: (-?\d{1,10})$\n?(?:Std(?:err|out): )?")
_EXIT_CODE = lazy_regex(r"(?m)^returncode: (-?\d{1,10})$")
_USER_COMMAND = lazy_regex(
    r"(?s)Manual `!` command result(?>.*?\nCommand: `)(.*?)`\n\nWorking directory:"
)
_USER_COMMAND_OUTPUT = lazy_regex(r"(?ms)^Std(?:out|err):\n```text\n(.*?)(?:\n```$|\Z)")


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Yield the conversation of a session's log or of an older JSON file."""
    folder = store.path.parent
    if store.path.suffix == ".json":
        document = store.read_json()
        name = store.path.stem
        meta = get_dict(document, "metadata")
        messages = get_list(document, "messages")
    else:
        name = folder.name
        meta = get_dict(store.read_other_json(folder / "meta.json"))
        messages = list(store.read_jsonl())
    is_subagent = folder.parent.name == "agents"
    parent = ""
    if is_subagent:
        parent_folder = folder.parent.parent
        parent = _session_id(store.read_other_json(parent_folder / "meta.json"), parent_folder.name)
    conversation = store.new_conversation(
        _session_id(meta, name),
        cwd=get_str(meta, "environment", "working_directory"),
        started=meta.get("start_time"),
        parent=parent,
    )
    conversation.set_title(get_str(meta, "title"), by_user=meta.get("title_source") == "manual")
    conversation.state.branch = get_str(meta, "git_branch")
    conversation.state.forked_from = "" if is_subagent else get_id(meta, "parent_session_id")
    for number, message in enumerate(messages, 1):
        if number == len(messages):
            conversation.set_context(meta.get("end_time"))
        _read_message(conversation, get_dict(message))
    if messages and not conversation.state.strange_lines:
        store.allow_empty()
    yield conversation


def _session_id(meta: object, file_name: str) -> str:
    """Return a session's id from its metadata, or else from the name of its file or folder."""
    # The name ends with the start of the id, which is enough to resume by.
    return get_id(meta, "session_id") or file_name.rpartition("_")[2]


def _read_message(conversation: Conversation, message: dict[str, object]) -> None:
    """Add a message to the conversation. Of those that Vibe injects, only `!` commands are kept."""
    role = get_str(message, "role")
    text = content_text(message.get("content"))
    identity = get_id(message, "message_id")
    if role == "tool":
        _read_result(conversation, get_id(message, "tool_call_id"), text)
    elif message.get("injected") is True:
        if command := _USER_COMMAND.match(text):
            report = text[command.end() :]
            output = "\n".join(_USER_COMMAND_OUTPUT.findall(report))
            match = re.search(r"(?m)^Exit code: (-?\d{1,10})$", report)
            exit_code = int(match[1]) if match else None
            conversation.add_user_command(command[1], output, identity, exit_code=exit_code)
    elif role in ("user", "assistant"):
        cleaned = message | {"content": strip_tags(text, "vibe_warning|vibe_stop_event")}
        calls.read_openai_message(conversation, cleaned, identity, parse_call=_parse_call)
    elif role != "system":
        conversation.count_unknown(message)


def _parse_call(tool: str, arguments: object) -> list[Message]:
    """Convert a tool call to messages, splitting SEARCH and REPLACE blocks into old and new."""
    messages = calls.parse_tool_call(tool, arguments)
    pairs = _SEARCH_REPLACE.find_all(messages[0].output) if tool == "search_replace" else []
    if not pairs:
        return messages
    old = "".join(search for search, _ in pairs).removesuffix("\n")
    new = "".join(replacement for _, replacement in pairs).removesuffix("\n")
    return [messages[0]._replace(output=new, replaced=old)]


def _read_result(conversation: Conversation, call_id: str, output: str) -> None:
    """Close a call with its result, reducing a command's report to its output and exit code."""
    if error := _ERROR.match(output):
        output = error[2]
    exit_code = None
    call = conversation.pending_call(call_id)
    if call and call.role == "command":
        if error:
            if match := _ERROR_EXIT_CODE.search(output):
                output = output[match.end() :].replace("\nStdout: ", "\n", 1)
                exit_code = int(match[1])
        elif matches := list(_EXIT_CODE.finditer(output)):
            fields = output[: matches[-1].start()].removeprefix(f"command: {call.text}\n")
            streams = fields.removeprefix("stdout: ").rsplit("\nstderr:", 1)
            output = "\n".join(stream.strip() for stream in streams).strip()
            exit_code = int(matches[-1][1])
    conversation.add_result(call_id, output, exit_code=exit_code, failed=error is not None)


def _find_roots(environment: Environment) -> Iterator[Path]:
    """Yield Vibe's default session folders, and any that its settings name."""
    for home in (*env_paths(environment, "VIBE_HOME"), environment.home / ".vibe"):
        yield home / "logs/session"
        with suppress(BadInput, OSError, ValueError):
            config = read_toml(home / "config.toml")
            save_dir = environment.expand_user(get_str(config, "session_logging", "save_dir"))
            if save_dir.is_absolute() and "\0" not in str(save_dir):
                yield save_dir


AGENT = StoreAgent(
    roots=_find_roots,
    patterns=("*/messages.jsonl", "*/agents/*/messages.jsonl", "session_*.json"),
    read=_read_store,
    resume_template="vibe --resume {}",
    related_files=lambda path: [path.with_name("meta.json")],
)
