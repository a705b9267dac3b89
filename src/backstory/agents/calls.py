"""Tool calls and their results, by the names that most agents give them."""

import re

from backstory.agents import loose, tools
from backstory.agents.entries import Message
from backstory.agents.store import Conversation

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
    arguments, plain = loose.maybe_json(arguments), re.sub(r"[^a-z\d]", "", name.lower())
    given = (
        arguments
        if isinstance(arguments, str)
        else tools.first_string(arguments, "input", "patch", "patchText")
    )
    if "*** Begin Patch" in given and (edits := tools.patch_messages(given, name)):
        return edits
    path = loose.uri_to_path(tools.first_string(arguments, *_PATHS))
    if _SHELL.fullmatch(plain) and (command := tools.first_string(arguments, "command", "cmd")):
        cwd = tools.first_string(arguments, "cwd", "workdir")
        return [tools.command_message(command, name, cwd if loose.is_absolute_path(cwd) else "")]
    if path and _READ.fullmatch(plain):
        return [Message("read", path, tool=name)]
    if path and _EDIT.fullmatch(plain):
        several = loose.get_list(arguments, "edits") or [arguments]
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
