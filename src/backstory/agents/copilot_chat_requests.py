"""One request of a VS Code chat, read from what was shown.

Old text and some output are only in the calls that the model made, which have other ids, so
those are matched by content.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from backstory.agents import copilot_cli, loose, tools
from backstory.agents.entries import Message
from backstory.agents.store import Conversation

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
    path = loose.get_str(uri, "path")
    return re.sub(r"^/(?=[A-Za-z]:)", "", path) if path else loose.uri_to_path(loose.get_str(uri))


def read_vscode_request(conversation: Conversation, request: object) -> None:
    identity = loose.get_id(request, "timestamp")
    conversation.set_context(identity)
    if not (
        loose.get_value(request, "confirmation") or loose.get_value(request, "isSystemInitiated")
    ):
        typed = loose.get_str(request, "message", "text") or loose.get_str(request, "message")
        conversation.add_user(typed, identity)
    made, said, is_fenced = list(_calls_made(request)), "", False
    for item in loose.get_list(request, "response"):
        kind = loose.get_str(item, "kind")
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
    conversation.end_turn(answered=loose.get_value(request, "isCanceled") is not True)


def _words(item: object, kind: str) -> str:
    if kind == "inlineReference":
        target = loose.get_value(item, "inlineReference")
        path = vscode_uri_to_path(loose.get_value(target, "uri") or target)
        return (
            loose.get_str(item, "name") or loose.get_str(target, "name") or path.rpartition("/")[2]
        )
    if kind in ("markdownContent", "markdownVuln"):
        return loose.get_str(item, "content", "value")
    return "" if kind else loose.get_str(item, "value")


def _calls_made(request: object) -> Iterator[_Call]:
    metadata = loose.get_dict(request, "result", "metadata")
    for one_round in loose.get_list(metadata, "toolCallRounds"):
        for call in loose.get_list(one_round, "toolCalls"):
            content = loose.get_list(
                metadata, "toolCallResults", loose.get_str(call, "id"), "content"
            )
            yield _Call(
                copilot_cli.parse_copilot_call(
                    loose.get_str(call, "name"), loose.get_value(call, "arguments")
                ),
                "\n".join(loose.get_str(one, "value") for one in content),
            )


def _edits(group: object, made: list[_Call]) -> list[Message]:
    path = vscode_uri_to_path(loose.get_value(group, "uri"))
    changes = (one for batch in loose.get_list(group, "edits") for one in loose.get_list(batch))
    new = "\n".join(loose.get_str(one, "text") for one in changes)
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
    name, data = loose.get_str(item, "toolId"), loose.get_dict(item, "toolSpecificData")
    details, shown = (
        loose.get_dict(item, "resultDetails"),
        loose.get_value(item, "invocationMessage"),
    )
    if _EDITING.match(name):
        return
    if data.get("kind") == "subagent":
        thread = loose.get_id(item, "toolCallId") or name
        conversation.add_call(None, [], identity)
        conversation.add_text("user", loose.get_str(data, "prompt"), identity, subagent=thread)
        conversation.add_text("assistant", loose.get_str(data, "result"), identity, subagent=thread)
        return
    output = "\n".join(loose.get_str(one, "value") for one in loose.get_list(details, "output"))
    if data.get("kind") == "terminal":
        entry, output = _command(name, data, made)
    elif name == "copilot_readFile" and (uris := loose.get_dict(shown, "uris")):
        entry = Message("read", vscode_uri_to_path(next(iter(uris))), tool=name)
    else:
        given = data.get("rawInput") or loose.maybe_json(details.get("input"))
        entry = tools.tool_message(
            given or loose.get_str(shown, "value") or loose.get_str(shown), name
        )
    confirmed = loose.get_value(item, "isConfirmed")
    is_refused = confirmed is False or loose.get_int(confirmed, "type") in (_DENIED, _SKIPPED)
    entry = entry._replace(subagent=loose.get_id(item, "subAgentInvocationId"))
    conversation.add_call("call", [entry], identity)
    conversation.add_result(
        "call",
        output,
        exit_code=loose.get_int(data, "terminalCommandState", "exitCode"),
        failed=is_refused or details.get("isError") is True,
    )


def _command(name: str, data: object, made: list[_Call]) -> tuple[Message, str]:
    asked = loose.get_str(data, "commandLine", "original") or loose.get_str(data, "command")
    ran = loose.get_str(data, "commandLine", "userEdited") or asked
    output = loose.get_str(data, "terminalCommandOutput", "text")
    for call in made:
        if [(one.role, one.text) for one in call.entries] == [("command", asked)]:
            made.remove(call)
            output = output or call.output
            break
    return tools.command_message(
        ran, name, vscode_uri_to_path(loose.get_value(data, "cwd"))
    ), output
