"""Cline: a JSON document for each thread with a manifest beside it, and the older task folders."""

import re
from collections.abc import Iterator
from pathlib import Path

from backstory.agents import calls, task_folders, tools
from backstory.agents.calls import read_anthropic_message
from backstory.agents.message import Message
from backstory.agents.reader import strip_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, env_paths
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

_SUFFIX = ".messages.json"
_EXIT_CODE = re.compile(r"Command exited with code (-?\d{1,10})\b")


def _read(store: AgentStore) -> Iterator[Conversation]:
    if not store.path.name.endswith(_SUFFIX):
        yield from task_folders.read_task_folder(store)
        return
    thread, manifest = store.read_json(), store.read_other_json(_manifest(store.path))
    is_lead = get_str(thread, "agent") in ("", "lead")
    conversation = store.new_conversation(
        get_id(manifest, "session_id") or store.path.parent.name,
        cwd=tools.first_string(manifest, "cwd", "workspace_root"),
        started=get_value(manifest, "started_at"),
        title=get_str(manifest, "metadata", "title"),
        subagent="" if is_lead else store.path.name.removesuffix(_SUFFIX),
    )
    origin = get_id(manifest, "metadata", "fork", "forkedFromSessionId") if is_lead else ""
    conversation.state.forked_from = origin
    # A copy is left to its original, whichever of the two is read first.
    original = origin and store.read_other_json(
        store.path.parent.parent / origin / f"{origin}{_SUFFIX}"
    )
    if copied := set(map(_identity, get_list(original, "messages"))) - {""}:
        store.allow_empty()
    for message in get_list(thread, "messages"):
        if _identity(message) not in copied:
            _read_message(conversation, message)
    yield conversation


def _identity(message: object) -> str:
    id = get_id(message, "id")
    return id and f"{id}@{get_id(message, 'ts')}"


def _read_message(conversation: Conversation, message: object) -> None:
    role, content = get_str(message, "role"), get_value(message, "content")
    identity, about = _identity(message), get_dict(message, "metadata")
    if "compaction" in get_str(about, "kind") or about.get("displayRole") == "system":
        return
    if not role:
        conversation.count_unknown(message)
    conversation.set_context(get_value(message, "ts"))
    if role == "assistant":
        for block in [content] if isinstance(content, str) else get_list(content):
            if get_str(block, "type") == "tool_use":
                _read_call(conversation, block, identity)
            else:
                conversation.add_assistant(content_text([block]), identity)
    elif role in ("user", "tool"):
        for block in get_list(content):
            if get_str(block, "type") == "tool_result":
                _read_result(conversation, block)
        read_anthropic_message(conversation, role, content, identity, clean_prompt=_typed)


def _typed(text: str) -> str:
    if text.startswith("[SYSTEM]"):
        return ""
    text = strip_tags(text, "mode_notice|file_content|environment_details")
    text = re.sub(r'<user_command slash="([^"]*)">', r"/\1 ", text)
    return re.sub(r"</?user_(?:input|command)\b[^<>]*>", "", text)


def _read_call(conversation: Conversation, block: object, identity: str) -> None:
    """A call that runs several commands, or reads several files, gets a result for each."""
    id, tool = get_id(block, "id"), get_str(block, "name")
    arguments = maybe_json(get_value(block, "input"))
    if tool == "run_commands":
        commands = map(_command, _listed(arguments, "commands"))
        parts = [[tools.command_message(one, tool)] if one else [] for one in commands]
    elif tool == "read_files":
        files = _listed(arguments, "files", "file_paths", "paths")
        paths = (get_str(one) or get_str(one, "path") for one in files)
        parts = [[Message("read", one, tool=tool)] if one else [] for one in paths]
    else:
        parts = [calls.parse_tool_call(tool, arguments)]
    for number, entries in enumerate(parts):
        conversation.add_call(f"{id}#{number}", entries, identity)


def _listed(arguments: object, *names: str) -> list[object]:
    """The model may give one item in place of a list, or leave out the list's name."""
    given = next(filter(None, (get_value(arguments, name) for name in names)), arguments)
    return get_list(maybe_json(given)) or [given]


def _command(given: object) -> str:
    if program := tools.first_string(given, "command", "cmd"):
        return " ".join([program, *map(get_str, get_list(given, "args"))])
    return get_str(given)


def _read_result(conversation: Conversation, block: object) -> None:
    id, content = get_id(block, "tool_use_id"), get_value(block, "content")
    given = maybe_json(content_text(content) or content)
    results = [one for one in get_list(given) or [given] if "success" in get_dict(one)]
    is_error = get_value(block, "is_error") is True
    number = 0
    while number < len(results) or conversation.pending_call(f"{id}#{number}"):
        result = get_value(results, number)
        parts = (
            get_str(result, "error"),
            content_text(get_value(result, "result")),
        )
        output = "\n".join(filter(None, parts)) if result else content_text(content)
        failed = get_value(result, "success") is False if result else is_error
        found = _EXIT_CODE.search(output) if failed else None
        code = int(found[1]) if found else 0 if result and not failed else None
        conversation.add_result(f"{id}#{number}", output, exit_code=code, failed=failed)
        number += 1


def _manifest(path: Path) -> Path:
    return path.with_name(f"{path.parent.name}.json")


def _companions(path: Path) -> list[Path]:
    return (
        [_manifest(path)] if path.name.endswith(_SUFFIX) else task_folders.task_related_files(path)
    )


def _roots(environment: Environment) -> list[Path]:
    data = [
        *env_paths(environment, "CLINE_DATA_DIR"),
        *env_paths(environment, "CLINE_DIR", subpath="data"),
        environment.home / ".cline/data",
    ]
    return [
        *env_paths(environment, "CLINE_SESSION_DATA_DIR"),
        *(one / "sessions" for one in data),
        *data,
        *task_folders.task_folder_roots(environment, "saoudrizwan.claude-dev"),
    ]


AGENT = StoreAgent(
    _roots,
    (f"*/*{_SUFFIX}", *task_folders.TASK_LOG_PATTERNS),
    _read,
    "cline --id {}",
    _companions,
    task_folders.is_best_task_log,
)
