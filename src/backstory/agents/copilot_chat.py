"""Read Copilot Chat in VS Code: a document, a log of patches to one, or Copilot CLI's events.

A session may be in all three. The event log is written first and holds the least, so it stands
for the session, but the messages come from the editor's document once that has any.

A request is read from the items that the editor showed. An edit's old text and some output are
only in the calls that the model made, which have other ids, so the two are matched by content.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from backstory.agents import copilot_cli, tools
from backstory.agents.message import Message
from backstory.agents.responses import join_answer
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
    StoreAgent,
    env_paths,
    vscode_user_paths,
)
from backstory.agents.tools import (
    get_dict,
    get_id,
    get_int,
    get_list,
    get_str,
    get_value,
    maybe_json,
)
from backstory.core.paths import Environment, strip_slash_before_drive, uri_to_path

_EVENT_LOG_FOLDER = "GitHub.copilot-chat/transcripts"
# The changes that these tools make are shown by `textEditGroup` items, and read from those.
_EDIT_TOOL = re.compile(
    r"(?i)(?:copilot|vscode)_(?:(?:multi)?replaceString|applyPatch|insertEdit|createFile|editFile)"
)
_FENCE_AT_END = re.compile(r"(?<!`)`{3,}[\w+#-]*\s*\Z")
_EMPTY_BLOCK_AT_END = re.compile(r"(?m)^`{3,}[\w+#-]*\s+`{3,}\s*\Z")
# The values of `isConfirmed.type` for a call that did not run.
_DENIED = 0
_SKIPPED = 5
# The values of a patch's `kind`.
_WHOLE, _SET, _PUSH, _DELETE = range(4)


class _ModelCall(NamedTuple):
    """A tool call as the model made it, as opposed to how the editor showed it."""

    messages: list[Message]
    output: str


def _read_session(store: AgentStore) -> Iterator[Conversation]:
    """Yield the session from the editor's document, or from the event log while that is empty."""
    path = store.path
    if _is_event_log(path):
        document_path = next(filter(Path.is_file, _list_document_paths(path)), None)
        document = None
        if document_path:
            document = _load_document(AgentStore(store.agent, document_path, versions={}))
        if not get_list(document, "requests"):
            yield from copilot_cli.read_copilot_events(store, path.stem, _find_cwd(store, document))
            return
    else:
        document = _load_document(store)
    conversation = store.new_conversation(
        get_id(document, "sessionId") or path.stem,
        cwd=_find_cwd(store, document),
        started=get_value(document, "creationDate"),
        title=get_str(document, "customTitle") or get_str(document, "computedTitle"),
    )
    if get_value(document, "requests") == []:
        store.allow_empty()
    for request in get_list(document, "requests"):
        _read_request(conversation, request)
    yield conversation


def _read_request(conversation: Conversation, request: object) -> None:
    """Add one turn: the prompt, then the text, edits and tool calls of the response."""
    identity = timestamp = get_id(request, "timestamp")
    conversation.set_context(timestamp)
    if not (get_value(request, "confirmation") or get_value(request, "isSystemInitiated")):
        prompt = get_str(request, "message", "text") or get_str(request, "message")
        conversation.add_user(prompt, identity)
    model_calls = list(_iter_model_calls(request))
    reply = ""
    is_fence_open = False
    for item in get_list(request, "response"):
        kind = get_str(item, "kind")
        if kind == "textEditGroup":
            # An edit is shown in or after an empty code block, whose fences are dropped.
            if reply.count("```") % 2:
                reply = _FENCE_AT_END.sub("", reply)
                is_fence_open = True
            conversation.add_assistant(_EMPTY_BLOCK_AT_END.sub("", reply), identity)
            conversation.add_call(None, _parse_edit_group(item, model_calls), identity)
            reply = ""
        elif kind == "toolInvocationSerialized":
            conversation.add_assistant(reply, identity)
            _read_invocation(conversation, item, model_calls, identity)
            reply = ""
        elif kind == "questionCarousel" and not get_value(item, "autoReply"):
            _read_answers(conversation, item, identity)
        elif text := _get_item_text(item, kind):
            reply += re.sub(r"\A\s*`{3,}", "", text) if is_fence_open else text
            is_fence_open = False
    conversation.add_assistant(reply, identity)
    if get_value(request, "isCanceled") is True:
        conversation.add_interruption(identity)
    else:
        conversation.end_turn()


def _read_answers(conversation: Conversation, carousel: object, identity: str) -> None:
    """Add what the person chose or typed for each question that a response showed."""
    answers = []
    for question in get_list(carousel, "questions"):
        given = get_value(carousel, "data", get_str(question, "id"))
        choices = [given, get_value(given, "selectedValue"), *get_list(given, "selectedValues")]
        text = get_str(question, "message") or get_str(question, "message", "value")
        answer = join_answer(choices, get_value(given, "freeformValue"))
        answers.append((text or get_str(question, "title"), answer))
    conversation.add_answering_prompt(f"answers/{get_id(carousel, 'resolveId')}", answers, identity)


def _get_item_text(item: object, kind: str) -> str:
    """Return what a response item adds to the reply: Markdown, or the name that a link shows."""
    if kind == "inlineReference":
        target = get_value(item, "inlineReference")
        path = _parse_uri(get_value(target, "uri") or target)
        return get_str(item, "name") or get_str(target, "name") or path.rpartition("/")[2]
    if kind in ("markdownContent", "markdownVuln"):
        return get_str(item, "content", "value")
    return "" if kind else get_str(item, "value")


def _iter_model_calls(request: object) -> Iterator[_ModelCall]:
    """Yield the tool calls that the model made in a request, with their output."""
    metadata = get_dict(request, "result", "metadata")
    for call_round in get_list(metadata, "toolCallRounds"):
        for call in get_list(call_round, "toolCalls"):
            parts = get_list(metadata, "toolCallResults", get_str(call, "id"), "content")
            yield _ModelCall(
                copilot_cli.parse_copilot_call(get_str(call, "name"), get_value(call, "arguments")),
                "\n".join(get_str(part, "value") for part in parts),
            )


def _parse_edit_group(group: object, model_calls: list[_ModelCall]) -> list[Message]:
    """Build the edit messages for a `textEditGroup`, preferring the model's, which have old text.

    Edits that match the group are removed from `model_calls`, so that each is used once.
    """
    path = _parse_uri(get_value(group, "uri"))
    new_texts = []
    for batch in get_list(group, "edits"):
        new_texts += [get_str(change, "text") for change in get_list(batch)]
    new = "\n".join(new_texts)
    for call in model_calls:
        edits = [message for message in call.messages if _is_edit_of(message, path)]
        if any(edit.output.strip() in new or new.strip() in edit.output for edit in edits):
            call.messages[:] = [message for message in call.messages if message not in edits]
            if any(edit.replaced for edit in edits):
                return [edit._replace(text=path) for edit in edits]
            break
    return [Message("edit", path, tool="edit", output=new)]


def _is_edit_of(message: Message, path: str) -> bool:
    """Return whether the message edits this file, ignoring case and Windows' backslashes."""
    return message.role == "edit" and message.text.replace("\\", "/").lower() == path.lower()


def _read_invocation(
    conversation: Conversation, item: object, model_calls: list[_ModelCall], identity: str
) -> None:
    """Add a shown tool call with its result, or a subagent's task and answer. Edits are skipped."""
    name = get_str(item, "toolId")
    if _EDIT_TOOL.match(name):
        return
    data = get_dict(item, "toolSpecificData")
    if data.get("kind") == "subagent":
        subagent = get_id(item, "toolCallId") or name
        conversation.add_call(None, [], identity)  # Marks the reply before it as not final.
        conversation.add_text("user", get_str(data, "prompt"), identity, subagent=subagent)
        conversation.add_text("assistant", get_str(data, "result"), identity, subagent=subagent)
        return
    details = get_dict(item, "resultDetails")
    label = get_value(item, "invocationMessage")
    uris = get_dict(label, "uris")
    output = "\n".join(get_str(part, "value") for part in get_list(details, "output"))
    if data.get("kind") == "terminal":
        message, output = _parse_terminal_call(name, data, model_calls)
    elif name == "copilot_readFile" and uris:
        message = Message("read", _parse_uri(next(iter(uris))), tool=name)
    else:
        arguments = data.get("rawInput") or maybe_json(details.get("input"))
        message = tools.tool_message(arguments or get_str(label, "value") or get_str(label), name)
    confirmed = get_value(item, "isConfirmed")
    is_refused = confirmed is False or get_int(confirmed, "type") in (_DENIED, _SKIPPED)
    message = message._replace(subagent=get_id(item, "subAgentInvocationId"))
    conversation.add_call("call", [message], identity)
    if is_refused:
        conversation.add_refusal("call")
        return
    conversation.add_result(
        "call",
        output,
        exit_code=get_int(data, "terminalCommandState", "exitCode"),
        failed=details.get("isError") is True,
    )


def _parse_terminal_call(
    name: str, data: object, model_calls: list[_ModelCall]
) -> tuple[Message, str]:
    """Return the command that ran, with any changes that the person made, and its output.

    The model's matching call supplies missing output, and is removed from `model_calls`.
    """
    proposed = get_str(data, "commandLine", "original") or get_str(data, "command")
    command = get_str(data, "commandLine", "userEdited") or proposed
    output = get_str(data, "terminalCommandOutput", "text")
    for call in model_calls:
        if [(message.role, message.text) for message in call.messages] == [("command", proposed)]:
            model_calls.remove(call)
            output = output or call.output
            break
    return tools.command_message(command, name, _parse_uri(get_value(data, "cwd"))), output


def _parse_uri(uri: object) -> str:
    """Return the path of a URI, which VS Code stores as a string or as an object."""
    path = get_str(uri, "path")
    return strip_slash_before_drive(path) if path else uri_to_path(get_str(uri))


def _load_document(store: AgentStore) -> object:
    """Return a session's document, from a `.json` file or a `.jsonl` log of patches."""
    if store.path.suffix == ".jsonl":
        return _replay_patches(store.read_jsonl())
    return store.read_json()


def _replay_patches(patches: Iterable[object]) -> object:
    """Build a document from patches, each with a path `k`, a value `v` and perhaps an index `i`."""
    document = None
    for patch in patches:
        kind = get_int(patch, "kind")
        keys = get_list(patch, "k")
        if kind == _WHOLE:
            document = get_value(patch, "v")
        elif keys and all(type(key) in (str, int) for key in keys):
            container = get_value(document, *keys[:-1])
            if kind == _SET:
                _set_item(container, keys[-1], get_value(patch, "v"))
            elif kind == _DELETE:
                _set_item(container, keys[-1], None)
            elif kind == _PUSH:
                items = get_list(container, keys[-1])
                start = get_int(patch, "i")
                if start is not None:
                    del items[start:]
                items += get_list(patch, "v")
                _set_item(container, keys[-1], items)
    return document


def _set_item(container: object, key: str | int, value: object) -> None:
    """Set a dict's key, or a list's index up to one past its end. Anything else is ignored."""
    if isinstance(container, dict):
        container[key] = value
    elif isinstance(container, list) and isinstance(key, int) and 0 <= key <= len(container):
        container[key : key + 1] = [value]


def _find_cwd(store: AgentStore, document: object) -> str:
    """Return the session's folder from its document or `workspace.json`, or "" if none has it."""
    workspace = store.read_other_json(_get_storage_folder(store.path) / "workspace.json")
    uris = [get_value(document, "workingDirectory"), get_value(workspace, "folder")]
    # A window of several folders records none, but replies name the one that they link into.
    for request in get_list(document, "requests"):
        uris += [get_value(item, "baseUri") for item in get_list(request, "response")]
    folder, _, name = get_str(workspace, "workspace").rpartition("/")
    if name.endswith(".code-workspace"):
        uris.append(folder)
    for uri in uris:
        if path := _parse_uri(uri):
            return path.rstrip("/")
    return ""


def _is_event_log(path: Path) -> bool:
    """Return whether a file is in a `transcripts` folder, and so holds Copilot CLI's events."""
    return path.parent.name == "transcripts"


def _get_storage_folder(path: Path) -> Path:
    """Return the folder `workspaceStorage/<id>` or `globalStorage` that a session file lies in."""
    return path.parents[2 if _is_event_log(path) else 1]


def _list_document_paths(path: Path) -> list[Path]:
    """Return where an event log's document may be, the better first. Other files have none."""
    if not _is_event_log(path):
        return []
    folder = _get_storage_folder(path) / "chatSessions"
    return [folder / f"{path.stem}.jsonl", folder / f"{path.stem}.json"]


def _is_best_copy(path: Path) -> bool:
    """Return whether this file stands for its session: event log, else `.jsonl`, else `.json`."""
    event_log = _get_storage_folder(path) / _EVENT_LOG_FOLDER / f"{path.stem}.jsonl"
    patch_log = Path(f"{path}l")  # The `.jsonl` beside a `.json`.
    return _is_event_log(path) or not (event_log.exists() or patch_log.exists())


def _list_user_folders(environment: Environment) -> list[Path]:
    """Return the `User` folders where VS Code may keep chats, including a portable install's."""
    portable = env_paths(environment, "VSCODE_PORTABLE", subpath="user-data/User")
    return [*portable, *vscode_user_paths(environment, "")]


AGENT = StoreAgent(
    roots=_list_user_folders,
    patterns=(
        "workspaceStorage/*/chatSessions/*.json",
        "workspaceStorage/*/chatSessions/*.jsonl",
        f"workspaceStorage/*/{_EVENT_LOG_FOLDER}/*.jsonl",
        "globalStorage/emptyWindowChatSessions/*.json",
        "globalStorage/emptyWindowChatSessions/*.jsonl",
    ),
    read=_read_session,
    related_files=_list_document_paths,
    is_best_copy=_is_best_copy,
)
