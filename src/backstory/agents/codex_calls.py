"""The arguments and the results of Codex's tools, in each shape that they have had."""

import re
import shlex
from pathlib import PurePosixPath
from typing import Any

import msgspec

from backstory.agents import tools
from backstory.agents.entries import Message
from backstory.agents.reader import text_blocks

_RESULT_HEADER = re.compile(
    r"(?s)(?:Command: .*?\n(?=Chunk ID))?"
    r"(?:(?:Chunk ID|Wall time|Original token count|Total output lines): [^\n]*\n"
    r"|(?:Exit code:|Process exited with code) (?P<exit>-?\d+)\n"
    r"|Process running with session ID (?P<running>\d+)\n)+Output:\n?"
)


def parse_codex_arguments(arguments: object) -> object:
    try:
        return msgspec.json.decode(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


def codex_command_line(command: object) -> str:
    """The text that was given to the shell, without the `bash -lc` around it."""
    if not isinstance(command, list):
        return command if isinstance(command, str) else ""
    words = [str(word) for word in command]
    if len(words) >= 3 and words[-2].lower() in ("-c", "-lc", "-command", "/c"):
        program = PurePosixPath(words[0].replace("\\", "/")).stem.lower()
        if program.endswith("sh") or program in ("powershell", "cmd"):
            return words[-1]
    return shlex.join(words)


def parse_codex_shell_call(arguments: dict[str, Any], name: str) -> list[Message]:
    command = arguments.get("cmd") or arguments.get("command")
    line = codex_command_line(command)
    if "apply_patch" in line and "*** Begin Patch" in line:
        patch = str(command[-1]) if isinstance(command, list) else line
        patch, _, after = patch.rpartition("*** End Patch")
        if edits := tools.patch_messages(patch, "apply_patch"):
            rest = after.lstrip("\r\n").partition("\n")[2].strip()  # What follows the heredoc.
            return edits + ([tools.command_message(rest, name)] if rest else [])
    return [tools.command_message(line, name, tools.first_string(arguments, "workdir"))]


def parse_codex_file_change(path: str, change: object) -> Message:
    if diff := tools.first_string(change, "unified_diff"):
        return tools.diff_message(path, diff, "apply_patch")
    content = tools.first_string(change, "content")
    if tools.first_string(change, "type") == "delete":
        return Message("edit", path, tool="apply_patch", replaced=content)
    return Message("edit", path, tool="apply_patch", output=content)


def parse_codex_result(raw: object) -> tuple[str, int | None, str | None]:
    """A result's output, its exit code, and its process if that is still running."""
    output = "\n".join(text_blocks(raw.get("content") if isinstance(raw, dict) else raw))
    if output.startswith('{"output"') and isinstance(
        wrapped := parse_codex_arguments(output), dict
    ):
        metadata = wrapped.get("metadata")
        code = metadata.get("exit_code") if isinstance(metadata, dict) else None
        return tools.first_string(wrapped, "output"), code if isinstance(code, int) else None, None
    code = process = None
    while header := _RESULT_HEADER.match(output):  # A patch run by the shell has two.
        output, process = output[header.end() :], header["running"]
        code = int(header["exit"]) if header["exit"] else code
    return output, code, process
