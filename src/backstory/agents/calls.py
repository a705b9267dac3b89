"""Read tool calls by the names that most agents use, and Anthropic- and OpenAI-style messages."""

import re
from collections.abc import Callable

from backstory.agents import tools
from backstory.agents.fields import strip_tags
from backstory.agents.message import Message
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
)
from backstory.core.paths import uri_to_path
from backstory.core.patterns import lazy_regex

# These match a tool's name in lower case, with only its letters and digits.
_SHELL_TOOL = lazy_regex(
    r"bash|shell|exec|execute|terminal|powershell|(?:run|execute|exec)(?:shell|terminal|in)?"
    r"(?:commands?|cmd|bash|terminal)(?:v\d)?"
)
_READ_TOOL = lazy_regex(r"(?:read|view)(?:files?)?(?:v\d)?|fsread")
_EDIT_TOOL = lazy_regex(
    r"(?:multi)?edit(?:existing)?(?:file)?(?:v\d)?|write(?:to)?(?:file)?|create(?:new)?(?:file)?"
    r"|(?:str|search)?(?:and)?replace(?:file|editor)?|singlefindandreplace|fswrite|patch|editor"
)
_PATH_KEYS = ("file_path", "path", "filePath", "filepath", "target_file", "absolute_path", "file")
_NEW_TEXT_KEYS = ("new_string", "new_str", "newString", "new_text", "newText", "content",
                  "contents", "file_text", "text", "code_edit", "changes")  # fmt: skip
_OLD_TEXT_KEYS = ("old_string", "old_str", "oldString", "old_text", "oldText")
_EXIT_CODE = lazy_regex(
    r"(?im)^\W*(?:\w+ ){0,4}\(?(?:exit(?:ed)?(?: with)?(?: exit)?[ _](?:code|status)|return code)"
    r":? *(-?\d{1,5})\W*$"
)
_EXIT_CODE_SEARCH_CHARS = 300  # At each end of the output.

PromptCleaner = Callable[[str], str]
"""Takes the text of a user-role message, and returns the part that a person typed."""
CallParser = Callable[[str, object], list[Message]]
"""Takes a tool's name and arguments, and returns the messages for the call."""


class PairPattern:
    """Finds blocks of two parts between three markers, such as an edit's old and new text."""

    def __init__(self, opening: str, middle: str, closing: str) -> None:
        """Take each marker as a pattern without groups, in which `^` is the start of a line."""
        # If one block is never closed, no later one is. Taking the rest keeps the time linear.
        self._pattern = re.compile(rf"(?ms){opening}(?:(?>(.*?){middle})(.*?){closing}|.*)")

    def find_all(self, text: str) -> list[tuple[str, str]]:
        """Return the two parts of each complete block in the text."""
        matches = self._pattern.finditer(text)
        return [(match[1], match[2]) for match in matches if match[2] is not None]


def parse_tool_call(name: str, arguments: object) -> list[Message]:
    """Turn a call into a command, read, edit or tool message, judging by its name and arguments.

    `arguments` may be JSON in a string. A patch gives a message for each file.
    """
    arguments = maybe_json(arguments)
    if isinstance(arguments, str):
        patch = arguments
    else:
        patch = tools.first_string(arguments, "input", "patch", "patchText")
    if "*** Begin Patch" in patch:
        messages = tools.patch_messages(patch, name)
        if messages:
            return messages
    plain_name = re.sub(r"[^a-z\d]", "", name.lower())
    if _SHELL_TOOL.fullmatch(plain_name):
        command = tools.first_string(arguments, "command", "cmd")
        if command:
            cwd = tools.first_string(arguments, "cwd", "workdir")
            return [tools.command_message(command, name, cwd if is_absolute_path(cwd) else "")]
    path = uri_to_path(tools.first_string(arguments, *_PATH_KEYS))
    if path and _READ_TOOL.fullmatch(plain_name):
        return [Message("read", path, tool=name)]
    if path and _EDIT_TOOL.fullmatch(plain_name):
        edits = get_list(arguments, "edits") or [arguments]
        new = "\n".join(tools.first_string(edit, *_NEW_TEXT_KEYS) for edit in edits)
        old = "\n".join(tools.first_string(edit, *_OLD_TEXT_KEYS) for edit in edits)
        return [Message("edit", path, tool=name, output=new, replaced=old)]
    return [tools.tool_message(arguments, name)]


def find_exit_code(output: str) -> int | None:
    """Return the code from a line like `Command failed (exit code: 2)` near the end or start."""
    for part in (output[-_EXIT_CODE_SEARCH_CHARS:], output[:_EXIT_CODE_SEARCH_CHARS]):
        if codes := _EXIT_CODE.findall(part):
            return int(codes[-1])
    return None


def finish_tool_call(
    conversation: Conversation,
    call_id: str,
    output: str,
    *,
    exit_code: int | None = None,
    failed: bool = False,
) -> None:
    """Close a call with its result.

    A command's missing exit code is looked for in its output, and is 0 with no sign of failure.
    """
    call = conversation.pending_call(call_id)
    if call and call.role == "command" and exit_code is None:
        exit_code = find_exit_code(output)
        if exit_code is None and not failed:
            exit_code = 0
    conversation.add_result(call_id, output, exit_code=exit_code, failed=failed)


def strip_reminders(text: str) -> str:
    """Remove the `<system-reminder>` elements that clients add to a prompt."""
    return strip_tags(text, "system-reminder|system_reminder")


def read_anthropic_message(
    conversation: Conversation,
    role: str,
    content: object,
    identity: str = "",
    *,
    clean_prompt: PromptCleaner = strip_reminders,
    parse_call: CallParser = parse_tool_call,
) -> None:
    """Add a message of `text`, `tool_use` and `tool_result` blocks to the conversation."""
    texts: list[str] = []
    for block in content_blocks(content):
        kind = get_str(block, "type")
        if kind == "text":
            texts.append(get_str(block, "text"))
        elif kind == "tool_use":
            conversation.add_assistant("\n\n".join(texts), identity)
            texts = []
            messages = parse_call(get_str(block, "name"), get_value(block, "input"))
            conversation.add_call(get_id(block, "id") or None, messages, identity)
        elif kind == "tool_result":
            output = content_text(block.get("content"))
            failed = block.get("is_error") is True
            finish_tool_call(conversation, get_id(block, "tool_use_id"), output, failed=failed)
    if role == "user":
        typed = [clean_prompt(text).strip() for text in texts]
        conversation.add_user("\n".join(filter(None, typed)), identity)
    elif role == "assistant":
        conversation.add_assistant("\n\n".join(texts), identity)


def read_openai_message(
    conversation: Conversation,
    message: object,
    identity: str = "",
    *,
    clean_prompt: PromptCleaner = strip_reminders,
    parse_call: CallParser = parse_tool_call,
) -> None:
    """Add a chat message (a prompt, a reply with `tool_calls`, or a result) to the conversation."""
    role = get_str(message, "role")
    text = content_text(get_value(message, "content"))
    if role == "user":
        conversation.add_user(clean_prompt(text), identity)
    elif role == "assistant":
        conversation.add_assistant(text, identity)
        for call in get_list(maybe_json(get_value(message, "tool_calls"))):
            function = get_dict(call, "function")
            messages = parse_call(get_str(function, "name"), function.get("arguments"))
            conversation.add_call(get_id(call, "id") or None, messages, identity)
    elif role == "tool":
        finish_tool_call(conversation, get_id(message, "tool_call_id"), text)
