"""Read Cline: a JSON file for each thread with a manifest beside it, or older task folders."""

import re
from collections.abc import Iterator
from pathlib import Path

from backstory.agents import calls, task_folders, tools
from backstory.agents.fields import strip_tags
from backstory.agents.message import Message
from backstory.agents.store_reader import AgentStore, Conversation, StoreAgent, env_paths
from backstory.agents.tools import (
    content_text,
    get_dict,
    get_id,
    get_list,
    get_str,
    get_value,
    maybe_json,
)
from backstory.core.paths import Environment

_THREAD_SUFFIX = ".messages.json"
_EXIT_CODE = re.compile(r"Command exited with code (-?\d{1,10})\b")


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Yield the conversation of a thread file or of an older task log."""
    if not store.path.name.endswith(_THREAD_SUFFIX):
        yield from task_folders.read_task_folder(store)
        return
    thread = store.read_json()
    manifest = store.read_other_json(_manifest_path(store.path))
    is_lead = get_str(thread, "agent") in ("", "lead")
    conversation = store.new_conversation(
        get_id(manifest, "session_id") or store.path.parent.name,
        cwd=tools.first_string(manifest, "cwd", "workspace_root"),
        started=get_value(manifest, "started_at"),
        title=get_str(manifest, "metadata", "title"),
        subagent="" if is_lead else store.path.name.removesuffix(_THREAD_SUFFIX),
    )
    origin = get_id(manifest, "metadata", "fork", "forkedFromSessionId") if is_lead else ""
    conversation.state.forked_from = origin
    # Messages that a fork copied are left to the original, whichever of the two is read first.
    copied: set[str] = set()
    if origin:
        path = store.path.parent.parent / origin / f"{origin}{_THREAD_SUFFIX}"
        original = store.read_other_json(path)
        copied = set(map(_message_identity, get_list(original, "messages"))) - {""}
    if copied:
        store.allow_empty()
    for message in get_list(thread, "messages"):
        if _message_identity(message) not in copied:
            _read_message(conversation, message)
    yield conversation


def _message_identity(message: object) -> str:
    """Return the id and time that a message shares with its copies in forks, or "" if no id."""
    message_id = get_id(message, "id")
    return f"{message_id}@{get_id(message, 'ts')}" if message_id else ""


def _read_message(conversation: Conversation, message: object) -> None:
    """Add a thread's message to the conversation, unless it is a summary or a system notice."""
    metadata = get_dict(message, "metadata")
    if "compaction" in get_str(metadata, "kind") or metadata.get("displayRole") == "system":
        return
    role = get_str(message, "role")
    content = get_value(message, "content")
    identity = _message_identity(message)
    if not role:
        conversation.count_unknown(message)
    conversation.set_context(get_value(message, "ts"))
    if role == "assistant":
        for block in tools.content_blocks(content):
            if get_str(block, "type") == "tool_use":
                _read_call(conversation, block, identity)
            else:
                conversation.add_assistant(content_text([block]), identity)
    elif role in ("user", "tool"):
        for block in get_list(content):
            if get_str(block, "type") == "tool_result":
                _read_results(conversation, block)
        calls.read_anthropic_message(
            conversation, role, content, identity, clean_prompt=_clean_prompt
        )


def _clean_prompt(text: str) -> str:
    """Return the text that the user typed, without Cline's notices, attachments and tags."""
    if text.startswith("[SYSTEM]"):
        return ""
    text = strip_tags(text, "mode_notice|file_content|environment_details")
    text = re.sub(r'<user_command slash="([^"]*)">', r"/\1 ", text)
    return re.sub(r"</?user_(?:input|command)\b[^<>]*>", "", text)


def _read_call(conversation: Conversation, block: object, identity: str) -> None:
    """Add a `tool_use` block as numbered calls, since each command or file has its own result."""
    call_id = get_id(block, "id")
    tool = get_str(block, "name")
    arguments = maybe_json(get_value(block, "input"))
    if tool == "run_commands":
        commands = map(_command_line, _list_argument(arguments, "commands"))
        parts = [[tools.command_message(command, tool)] if command else [] for command in commands]
    elif tool == "read_files":
        files = _list_argument(arguments, "files", "file_paths", "paths")
        paths = (get_str(file) or get_str(file, "path") for file in files)
        parts = [[Message("read", path, tool=tool)] if path else [] for path in paths]
    else:
        parts = [calls.parse_tool_call(tool, arguments)]
        if tool == "ask_question":
            conversation.expect_answers(call_id, arguments)
    for number, messages in enumerate(parts):
        conversation.add_call(f"{call_id}#{number}", messages, identity)


def _list_argument(arguments: object, *names: str) -> list[object]:
    """Return the first of the named arguments as a list.

    The model may give one item in place of a list, or leave out the list's name.
    """
    value = next(filter(None, (get_value(arguments, name) for name in names)), arguments)
    return get_list(maybe_json(value)) or [value]


def _command_line(command: object) -> str:
    """Return the text of a command, which is a string or a program with its arguments."""
    if program := tools.first_string(command, "command", "cmd"):
        return " ".join([program, *map(get_str, get_list(command, "args"))])
    return get_str(command)


def _read_results(conversation: Conversation, block: object) -> None:
    """Close the numbered calls that a `tool_result` block answers.

    A call with no result of its own gets the whole block's text.
    """
    call_id = get_id(block, "tool_use_id")
    content = get_value(block, "content")
    question = get_str(conversation.take_questions(call_id), "question")
    if question and get_value(block, "is_error") is not True:
        conversation.add_answers(f"{call_id}#0", [(question, content_text(content))])
        return
    decoded = maybe_json(content_text(content) or content)
    results = [item for item in get_list(decoded) or [decoded] if "success" in get_dict(item)]
    number = 0
    while number < len(results) or conversation.pending_call(f"{call_id}#{number}"):
        if result := get_value(results, number):
            texts = (get_str(result, "error"), content_text(result.get("result")))
            output = "\n".join(filter(None, texts))
            failed = result["success"] is False
        else:
            output = content_text(content)
            failed = get_value(block, "is_error") is True
        if failed:
            match = _EXIT_CODE.search(output)
            exit_code = int(match[1]) if match else None
        else:
            exit_code = 0 if result else None
        conversation.add_result(f"{call_id}#{number}", output, exit_code=exit_code, failed=failed)
        number += 1


def _manifest_path(thread_path: Path) -> Path:
    """Return the path of the session's metadata file, `<folder name>.json`, beside a thread."""
    return thread_path.with_name(f"{thread_path.parent.name}.json")


def _related_files(path: Path) -> list[Path]:
    """Return the files whose changes count as changes to this thread or task log."""
    if path.name.endswith(_THREAD_SUFFIX):
        return [_manifest_path(path)]
    return task_folders.task_related_files(path)


def _list_storage_folders(environment: Environment) -> list[Path]:
    """Return the folders where Cline may keep sessions: its own, and those inside editors."""
    data_folders = [
        *env_paths(environment, "CLINE_DATA_DIR"),
        *env_paths(environment, "CLINE_DIR", subpath="data"),
        environment.home / ".cline/data",
    ]
    return [
        *env_paths(environment, "CLINE_SESSION_DATA_DIR"),
        *(folder / "sessions" for folder in data_folders),
        *data_folders,
        *task_folders.task_folder_roots(environment, "saoudrizwan.claude-dev"),
    ]


AGENT = StoreAgent(
    roots=_list_storage_folders,
    patterns=(f"*/*{_THREAD_SUFFIX}", *task_folders.TASK_LOG_PATTERNS),
    read=_read_store,
    resume_template="cline --id {}",
    related_files=_related_files,
    is_best_copy=task_folders.is_best_task_log,
)
