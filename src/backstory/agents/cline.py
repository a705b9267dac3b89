"""Cline: a JSON document for each thread with a manifest beside it, and the older task folders."""

import re
from collections.abc import Iterator
from pathlib import Path

from backstory.agents import calls, folders, loose, messages, task_folders, tools
from backstory.agents.entries import Entry
from backstory.agents.reader import without_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store import Conversation, Store
from backstory.base.environment import Environment

_SUFFIX = ".messages.json"
_EXIT_CODE = re.compile(r"Command exited with code (-?\d{1,10})\b")


def _read(store: Store) -> Iterator[Conversation]:
    if not store.path.name.endswith(_SUFFIX):
        yield from task_folders.read(store)
        return
    thread, manifest = store.json(), store.beside(_manifest(store.path))
    is_lead = loose.text(thread, "agent") in ("", "lead")
    conversation = store.conversation(
        loose.name(manifest, "session_id") or store.path.parent.name,
        cwd=tools.first_string(manifest, "cwd", "workspace_root"),
        started=loose.get(manifest, "started_at"),
        title=loose.text(manifest, "metadata", "title"),
        subagent="" if is_lead else store.path.name.removesuffix(_SUFFIX),
    )
    origin = loose.name(manifest, "metadata", "fork", "forkedFromSessionId") if is_lead else ""
    conversation.state.forked_from = origin
    # A copy is left to its original, whichever of the two is read first.
    original = origin and store.beside(store.path.parent.parent / origin / f"{origin}{_SUFFIX}")
    if copied := set(map(_identity, loose.items(original, "messages"))) - {""}:
        store.allow_empty()
    for message in loose.items(thread, "messages"):
        if _identity(message) not in copied:
            _read_message(conversation, message)
    yield conversation


def _identity(message: object) -> str:
    id = loose.name(message, "id")
    return id and f"{id}@{loose.name(message, 'ts')}"


def _read_message(conversation: Conversation, message: object) -> None:
    role, content = loose.text(message, "role"), loose.get(message, "content")
    identity, about = _identity(message), loose.table(message, "metadata")
    if "compaction" in loose.text(about, "kind") or about.get("displayRole") == "system":
        return
    if not role:
        conversation.strange(message)
    conversation.at(loose.get(message, "ts"))
    if role == "assistant":
        for block in [content] if isinstance(content, str) else loose.items(content):
            if loose.text(block, "type") == "tool_use":
                _read_call(conversation, block, identity)
            else:
                conversation.assistant(loose.all_text([block]), identity)
    elif role in ("user", "tool"):
        for block in loose.items(content):
            if loose.text(block, "type") == "tool_result":
                _read_result(conversation, block)
        messages.read_blocks(conversation, role, content, identity, typed=_typed)


def _typed(text: str) -> str:
    if text.startswith("[SYSTEM]"):
        return ""
    text = without_tags(text, "mode_notice|file_content|environment_details")
    text = re.sub(r'<user_command slash="([^"]*)">', r"/\1 ", text)
    return re.sub(r"</?user_(?:input|command)\b[^<>]*>", "", text)


def _read_call(conversation: Conversation, block: object, identity: str) -> None:
    """A call that runs several commands, or reads several files, gets a result for each."""
    id, tool = loose.name(block, "id"), loose.text(block, "name")
    arguments = loose.parsed(loose.get(block, "input"))
    if tool == "run_commands":
        commands = map(_command, _listed(arguments, "commands"))
        parts = [[tools.command(one, tool)] if one else [] for one in commands]
    elif tool == "read_files":
        files = _listed(arguments, "files", "file_paths", "paths")
        paths = (loose.text(one) or loose.text(one, "path") for one in files)
        parts = [[Entry("read", one, tool=tool)] if one else [] for one in paths]
    else:
        parts = [calls.entries_of(tool, arguments)]
    for number, entries in enumerate(parts):
        conversation.call(f"{id}#{number}", entries, identity)


def _listed(arguments: object, *names: str) -> list[object]:
    """The model may give one item in place of a list, or leave out the list's name."""
    given = next(filter(None, (loose.get(arguments, name) for name in names)), arguments)
    return loose.items(loose.parsed(given)) or [given]


def _command(given: object) -> str:
    if program := tools.first_string(given, "command", "cmd"):
        return " ".join([program, *map(loose.text, loose.items(given, "args"))])
    return loose.text(given)


def _read_result(conversation: Conversation, block: object) -> None:
    id, content = loose.name(block, "tool_use_id"), loose.get(block, "content")
    given = loose.parsed(loose.all_text(content) or content)
    results = [one for one in loose.items(given) or [given] if "success" in loose.table(one)]
    is_error = loose.get(block, "is_error") is True
    number = 0
    while number < len(results) or conversation.waiting(f"{id}#{number}"):
        result = loose.get(results, number)
        parts = (loose.text(result, "error"), loose.all_text(loose.get(result, "result")))
        output = "\n".join(filter(None, parts)) if result else loose.all_text(content)
        failed = loose.get(result, "success") is False if result else is_error
        found = _EXIT_CODE.search(output) if failed else None
        code = int(found[1]) if found else 0 if result and not failed else None
        conversation.result(f"{id}#{number}", output, exit_code=code, failed=failed)
        number += 1


def _manifest(path: Path) -> Path:
    return path.with_name(f"{path.parent.name}.json")


def _companions(path: Path) -> list[Path]:
    return [_manifest(path)] if path.name.endswith(_SUFFIX) else task_folders.companions(path)


def _roots(environment: Environment) -> list[Path]:
    data = [
        *folders.moved(environment, "CLINE_DATA_DIR"),
        *folders.moved(environment, "CLINE_DIR", then="data"),
        environment.home / ".cline/data",
    ]
    return [
        *folders.moved(environment, "CLINE_SESSION_DATA_DIR"),
        *(one / "sessions" for one in data),
        *data,
        *task_folders.roots(environment, "saoudrizwan.claude-dev"),
    ]


AGENT = StoreAgent(
    _roots,
    (f"*/*{_SUFFIX}", *task_folders.PATTERNS),
    _read,
    "cline --id {}",
    _companions,
    task_folders.is_wanted,
)
