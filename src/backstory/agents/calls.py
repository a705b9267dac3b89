"""Tool calls and their results, by the names that most agents give them."""

import re
from collections.abc import Callable

from backstory.agents import tools
from backstory.agents.message import Message
from backstory.agents.reader import strip_tags
from backstory.agents.store_reader import Conversation
from backstory.agents.tools import (
    content_blocks,
    content_text,
    get_dict,
    get_id,
    get_list,
    get_str,
    get_value,
    is_absolute_path,
    maybe_json,
    uri_to_path,
)

_SHELL = re.compile(
    r"bash|shell|exec|execute|terminal|powershell|(?:run|execute|exec)(?:shell|terminal|in)?"
    r"(?:commands?|cmd|bash|terminal)(?:v\d)?"
)
_READ = re.compile(r"(?:read|view)(?:files?)?(?:v\d)?|fsread")
_EDIT = re.compile(
    r"(?:multi)?edit(?:existing)?(?:file)?(?:v\d)?|write(?:to)?(?:file)?|create(?:new)?(?:file)?"
    r"|(?:str|search)?(?:and)?replace(?:file|editor)?|singlefindandreplace|fswrite|patch|editor"
)
_PATHS = ("file_path", "path", "filePath", "filepath", "target_file", "absolute_path", "file")
_NEW = ("new_string", "new_str", "newString", "new_text", "newText", "content", "contents")
_NEW_TOO = ("file_text", "text", "code_edit", "changes")
_OLD = ("old_string", "old_str", "oldString", "old_text", "oldText")
_EXIT_CODE = re.compile(
    r"(?im)^\W*(?:\w+ ){0,4}\(?(?:exit(?:ed)?(?: with)?(?: exit)?[ _](?:code|status)|return code)"
    r":? *(-?\d{1,5})\W*$"
)


def parse_tool_call(name: str, arguments: object) -> list[Message]:
    """`arguments` may be JSON in a string. A patch gives an entry for each file."""
    arguments, plain = maybe_json(arguments), re.sub(r"[^a-z\d]", "", name.lower())
    given = (
        arguments
        if isinstance(arguments, str)
        else tools.first_string(arguments, "input", "patch", "patchText")
    )
    if "*** Begin Patch" in given and (edits := tools.patch_messages(given, name)):
        return edits
    path = uri_to_path(tools.first_string(arguments, *_PATHS))
    if _SHELL.fullmatch(plain) and (command := tools.first_string(arguments, "command", "cmd")):
        cwd = tools.first_string(arguments, "cwd", "workdir")
        return [tools.command_message(command, name, cwd if is_absolute_path(cwd) else "")]
    if path and _READ.fullmatch(plain):
        return [Message("read", path, tool=name)]
    if path and _EDIT.fullmatch(plain):
        several = get_list(arguments, "edits") or [arguments]
        new = "\n".join(tools.first_string(one, *_NEW, *_NEW_TOO) for one in several)
        old = "\n".join(tools.first_string(one, *_OLD) for one in several)
        return [Message("edit", path, tool=name, output=new, replaced=old)]
    return [tools.tool_message(arguments, name)]


def find_exit_code(output: str) -> int | None:
    """From a line of its own at either end, such as `Command failed (exit code: 2)`."""
    for part in (output[-300:], output[:300]):
        if found := _EXIT_CODE.findall(part):
            return int(found[-1])
    return None


def finish_tool_call(
    conversation: Conversation,
    call_id: str,
    output: str,
    *,
    exit_code: int | None = None,
    failed: bool = False,
) -> None:
    """A command's code is looked for in its output. With no sign of failure, it is 0."""
    call = conversation.pending_call(call_id)
    if call and call.role == "command" and exit_code is None:
        exit_code = find_exit_code(output)
        exit_code = 0 if exit_code is None and not failed else exit_code
    conversation.add_result(call_id, output, exit_code=exit_code, failed=failed)


# The two shapes of message that most agents store: Anthropic's blocks, and OpenAI's calls.


Typed = Callable[[str], str]
"""Takes a user-role text to the part that a person typed."""
Calling = Callable[[str, object], list[Message]]


def strip_reminders(text: str) -> str:
    return strip_tags(text, "system-reminder|system_reminder")


def read_anthropic_message(
    conversation: Conversation,
    role: str,
    content: object,
    identity: str = "",
    *,
    clean_prompt: Typed = strip_reminders,
    parse_call: Calling = parse_tool_call,
) -> None:
    said: list[str] = []
    for block in content_blocks(content):
        kind = get_str(block, "type")
        if kind == "text":
            said.append(get_str(block, "text"))
        elif kind == "tool_use":
            conversation.add_assistant("\n\n".join(said), identity)
            said = []
            entries = parse_call(get_str(block, "name"), get_value(block, "input"))
            conversation.add_call(get_id(block, "id") or None, entries, identity)
        elif kind == "tool_result":
            output, failed = content_text(block.get("content")), block.get("is_error") is True
            finish_tool_call(conversation, get_id(block, "tool_use_id"), output, failed=failed)
    if role == "user":
        conversation.add_user(
            "\n".join(filter(None, (clean_prompt(one).strip() for one in said))), identity
        )
    elif role == "assistant":
        conversation.add_assistant("\n\n".join(said), identity)


def read_openai_message(
    conversation: Conversation,
    message: object,
    identity: str = "",
    *,
    clean_prompt: Typed = strip_reminders,
    parse_call: Calling = parse_tool_call,
) -> None:
    role, text = (
        get_str(message, "role"),
        content_text(get_value(message, "content")),
    )
    if role == "user":
        conversation.add_user(clean_prompt(text), identity)
    elif role == "assistant":
        conversation.add_assistant(text, identity)
        for call in get_list(maybe_json(get_value(message, "tool_calls"))):
            function = get_dict(call, "function")
            entries = parse_call(get_str(function, "name"), function.get("arguments"))
            conversation.add_call(get_id(call, "id") or None, entries, identity)
    elif role == "tool":
        finish_tool_call(conversation, get_id(message, "tool_call_id"), text)


# Blocks of two parts between three marks, such as an edit's old text and its new.


class PairPattern:
    def __init__(self, opening: str, middle: str, closing: str) -> None:
        """Each is a pattern without groups, in which `^` is the start of a line."""
        # If one block is never closed, no later one is. Taking the rest keeps the time linear.
        self._pattern = re.compile(rf"(?ms){opening}(?:(?>(.*?){middle})(.*?){closing}|.*)")

    def find_all(self, text: str) -> list[tuple[str, str]]:
        return [(one[1], one[2]) for one in self._pattern.finditer(text) if one[2] is not None]
