"""Copilot Chat in VS Code: a document, a log of patches to one, or Copilot CLI's events.

A session may be in all three. The events are written first and hold the least, so their file
stands for the session, and its content is taken from the editor's own once that has any.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from backstory.agents import copilot_cli, tools
from backstory.agents.message import Message
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, env_paths, vscode_user_paths
from backstory.agents.tools import (
    get_dict,
    get_id,
    get_int,
    get_list,
    get_str,
    get_value,
    maybe_json,
    uri_to_path,
)
from backstory.core.paths import Environment

# One request of a VS Code chat, read from what was shown.
#
# Old text and some output are only in the calls that the model made, which have other ids, so
# those are matched by content.


# What these change is shown by an item of its own.
_EDITING = re.compile(
    r"(?i)(?:copilot|vscode)_(?:(?:multi)?replaceString|applyPatch|insertEdit|createFile|editFile)"
)
_FENCE_AT_END = re.compile(r"(?<!`)`{3,}[\w+#-]*\s*\Z")
_EMPTY_BLOCK_AT_END = re.compile(r"(?m)^`{3,}[\w+#-]*\s+`{3,}\s*\Z")
_DENIED, _SKIPPED = 0, 5


class _Call(NamedTuple):
    entries: list[Message]
    output: str


def vscode_uri_to_path(uri: object) -> str:
    """A URI is a string or an object."""
    path = get_str(uri, "path")
    return re.sub(r"^/(?=[A-Za-z]:)", "", path) if path else uri_to_path(get_str(uri))


def read_vscode_request(conversation: Conversation, request: object) -> None:
    identity = get_id(request, "timestamp")
    conversation.set_context(identity)
    if not (get_value(request, "confirmation") or get_value(request, "isSystemInitiated")):
        typed = get_str(request, "message", "text") or get_str(request, "message")
        conversation.add_user(typed, identity)
    made, said, is_fenced = list(_calls_made(request)), "", False
    for item in get_list(request, "response"):
        kind = get_str(item, "kind")
        if kind == "textEditGroup":  # It is shown in or after an empty code block.
            if said.count("```") % 2:
                said, is_fenced = _FENCE_AT_END.sub("", said), True
            conversation.add_assistant(_EMPTY_BLOCK_AT_END.sub("", said), identity)
            conversation.add_call(None, _edits(item, made), identity)
            said = ""
        elif kind == "toolInvocationSerialized":
            conversation.add_assistant(said, identity)
            _read_invocation(conversation, item, made, identity)
            said = ""
        elif words := _words(item, kind):
            said += re.sub(r"\A\s*`{3,}", "", words) if is_fenced else words
            is_fenced = False
    conversation.add_assistant(said, identity)
    conversation.end_turn(answered=get_value(request, "isCanceled") is not True)


def _words(item: object, kind: str) -> str:
    if kind == "inlineReference":
        target = get_value(item, "inlineReference")
        path = vscode_uri_to_path(get_value(target, "uri") or target)
        return get_str(item, "name") or get_str(target, "name") or path.rpartition("/")[2]
    if kind in ("markdownContent", "markdownVuln"):
        return get_str(item, "content", "value")
    return "" if kind else get_str(item, "value")


def _calls_made(request: object) -> Iterator[_Call]:
    metadata = get_dict(request, "result", "metadata")
    for one_round in get_list(metadata, "toolCallRounds"):
        for call in get_list(one_round, "toolCalls"):
            content = get_list(metadata, "toolCallResults", get_str(call, "id"), "content")
            yield _Call(
                copilot_cli.parse_copilot_call(get_str(call, "name"), get_value(call, "arguments")),
                "\n".join(get_str(one, "value") for one in content),
            )


def _edits(group: object, made: list[_Call]) -> list[Message]:
    path = vscode_uri_to_path(get_value(group, "uri"))
    changes = (one for batch in get_list(group, "edits") for one in get_list(batch))
    new = "\n".join(get_str(one, "text") for one in changes)
    for call in made:
        same = [
            one
            for one in call.entries
            if one.role == "edit" and one.text.replace("\\", "/").lower() == path.lower()
        ]
        if any(one.output.strip() in new or new.strip() in one.output for one in same):
            call.entries[:] = [one for one in call.entries if one not in same]
            if any(one.replaced for one in same):
                return [one._replace(text=path) for one in same]
            break
    return [Message("edit", path, tool="edit", output=new)]


def _read_invocation(
    conversation: Conversation, item: object, made: list[_Call], identity: str
) -> None:
    name, data = get_str(item, "toolId"), get_dict(item, "toolSpecificData")
    details, shown = (
        get_dict(item, "resultDetails"),
        get_value(item, "invocationMessage"),
    )
    if _EDITING.match(name):
        return
    if data.get("kind") == "subagent":
        thread = get_id(item, "toolCallId") or name
        conversation.add_call(None, [], identity)
        conversation.add_text("user", get_str(data, "prompt"), identity, subagent=thread)
        conversation.add_text("assistant", get_str(data, "result"), identity, subagent=thread)
        return
    output = "\n".join(get_str(one, "value") for one in get_list(details, "output"))
    if data.get("kind") == "terminal":
        entry, output = _command(name, data, made)
    elif name == "copilot_readFile" and (uris := get_dict(shown, "uris")):
        entry = Message("read", vscode_uri_to_path(next(iter(uris))), tool=name)
    else:
        given = data.get("rawInput") or maybe_json(details.get("input"))
        entry = tools.tool_message(given or get_str(shown, "value") or get_str(shown), name)
    confirmed = get_value(item, "isConfirmed")
    is_refused = confirmed is False or get_int(confirmed, "type") in (_DENIED, _SKIPPED)
    entry = entry._replace(subagent=get_id(item, "subAgentInvocationId"))
    conversation.add_call("call", [entry], identity)
    conversation.add_result(
        "call",
        output,
        exit_code=get_int(data, "terminalCommandState", "exitCode"),
        failed=is_refused or details.get("isError") is True,
    )


def _command(name: str, data: object, made: list[_Call]) -> tuple[Message, str]:
    asked = get_str(data, "commandLine", "original") or get_str(data, "command")
    ran = get_str(data, "commandLine", "userEdited") or asked
    output = get_str(data, "terminalCommandOutput", "text")
    for call in made:
        if [(one.role, one.text) for one in call.entries] == [("command", asked)]:
            made.remove(call)
            output = output or call.output
            break
    return tools.command_message(ran, name, vscode_uri_to_path(get_value(data, "cwd"))), output


_WHOLE, _SET, _PUSH, _DELETE = range(4)
_EVENTS = "GitHub.copilot-chat/transcripts"


def _read(store: AgentStore) -> Iterator[Conversation]:
    path, document = store.path, None
    if _is_events(path):
        if saved := next(filter(Path.is_file, _twins(path)), None):
            document = _document(AgentStore(store.agent, saved, {}))
        if not get_list(document, "requests"):
            yield from copilot_cli.read_copilot_events(store, path.stem, _cwd(store, document))
            return
    else:
        document = _document(store)
    conversation = store.new_conversation(
        get_id(document, "sessionId") or path.stem,
        cwd=_cwd(store, document),
        started=get_value(document, "creationDate"),
        title=get_str(document, "customTitle") or get_str(document, "computedTitle"),
    )
    if get_value(document, "requests") == []:
        store.allow_empty()
    for request in get_list(document, "requests"):
        read_vscode_request(conversation, request)
    yield conversation


def _document(store: AgentStore) -> object:
    return _replayed(store.read_jsonl()) if store.path.suffix == ".jsonl" else store.read_json()


def _replayed(patches: Iterable[object]) -> object:
    document = None
    for patch in patches:
        kind, keys, value = (
            get_int(patch, "kind"),
            get_list(patch, "k"),
            get_value(patch, "v"),
        )
        if kind == _WHOLE:
            document = value
        elif keys and all(type(key) in (str, int) for key in keys):
            holder = get_value(document, *keys[:-1])
            if kind == _PUSH:
                value = get_list(holder, keys[-1])
                if (length := get_int(patch, "i")) is not None:
                    del value[length:]
                value += get_list(patch, "v")
            if kind in (_SET, _PUSH, _DELETE):
                _put(holder, keys[-1], None if kind == _DELETE else value)
    return document


def _put(holder: object, key: str | int, value: object) -> None:
    if isinstance(holder, dict):
        holder[key] = value
    elif isinstance(holder, list) and isinstance(key, int) and 0 <= key <= len(holder):
        holder[key : key + 1] = [value]


def _cwd(store: AgentStore, document: object) -> str:
    """A window of several folders records none, but replies name the one that they link into."""
    workspace = store.read_other_json(_workspace_folder(store.path) / "workspace.json")
    given = [get_value(document, "workingDirectory"), get_value(workspace, "folder")]
    for request in get_list(document, "requests"):
        given += [get_value(one, "baseUri") for one in get_list(request, "response")]
    folder, _, name = get_str(workspace, "workspace").rpartition("/")
    given.append(folder if name.endswith(".code-workspace") else "")
    return next(filter(None, map(vscode_uri_to_path, given)), "").rstrip("/")


def _is_events(path: Path) -> bool:
    return path.parent.name == "transcripts"


def _workspace_folder(path: Path) -> Path:
    return path.parents[2 if _is_events(path) else 1]


def _twins(path: Path) -> list[Path]:
    """The editor's files for the session of an event file, the better first."""
    folder = _workspace_folder(path) / "chatSessions"
    return [folder / f"{path.stem}{end}" for end in (".jsonl", ".json") if _is_events(path)]


def _is_wanted(path: Path) -> bool:
    events = _workspace_folder(path) / _EVENTS / f"{path.stem}.jsonl"
    return _is_events(path) or not (events.exists() or Path(f"{path}l").exists())


def _roots(environment: Environment) -> list[Path]:
    portable = env_paths(environment, "VSCODE_PORTABLE", subpath="user-data/User")
    return [*portable, *vscode_user_paths(environment, "")]


AGENT = StoreAgent(
    _roots,
    (
        "workspaceStorage/*/chatSessions/*.json",
        "workspaceStorage/*/chatSessions/*.jsonl",
        f"workspaceStorage/*/{_EVENTS}/*.jsonl",
        "globalStorage/emptyWindowChatSessions/*.json",
        "globalStorage/emptyWindowChatSessions/*.jsonl",
    ),
    _read,
    related_files=_twins,
    is_best_copy=_is_wanted,
)
