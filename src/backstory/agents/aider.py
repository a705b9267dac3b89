"""Read aider's Markdown log, which lies in the project and gains a session at each launch.

Lines that start with `#### ` were typed, lines with `> ` are aider's own notices, and the rest is
the model's. A reply holds its edits as SEARCH/REPLACE blocks, diffs, a patch or whole files.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Literal, NamedTuple

from backstory.agents import tools
from backstory.agents.fields import strip_tags
from backstory.agents.message import Message
from backstory.agents.recorder import hash64
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
    StoreAgent,
    env_paths,
    parse_local_time,
)
from backstory.core.paths import Environment
from backstory.core.patterns import lazy_regex

_LOG_NAME = ".aider.chat.history.md"
_SESSION_HEADER = lazy_regex(r"(?m)^# aider chat started at (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) *$")
_REPLY_HAS_ENDED = lazy_regex(
    r"> (?:Tokens: \d|\^C |Applied edit to |Model \S+ has hit a token limit|litellm\.)"
)
# Input that aider logs as typed although it is blank, generated, or an answer to a question.
_NOT_TYPED = lazy_regex(
    r"<blank>$|# Fix any errors below|I ran this command:\n|(?>.*?\? \(Y\)es/\(N\)o).*\]: ?\w*$"
)
# `!text` or `/name text`. The groups are the name (None for `!`) and the text.
_COMMAND = lazy_regex(r"(?s)(?:!|/([a-z-]+)(?:\s+|$))(.*)")
_CHAT_MODES = ("ask", "code", "architect", "context", "help")

_EDIT_TOOL = "edit"
_REPLACEMENT = lazy_regex(
    r"(?m)^<{5,9} (?:SEARCH|ORIGINAL|HEAD)>? *\n((?:(?!<{5,9} |={5,9} *$).*\n)*)={5,9} *\n"
    r"((?:(?!<{5,9} ).*\n)*?)>{5,9} (?:REPLACE|UPDATED|updated) *$(?:\n *`{3,} *$)?"
)
_FENCED_BLOCK = lazy_regex(r"(?m)^(.*)\n(`{3,})[^`\n]*\n((?s:.*?))(?:^\2 *$|\Z)")
_DIFF_HEADER = lazy_regex(r"(?m)^--- .*\n\+\+\+ (.+)\n")
_PATCH = lazy_regex(r"(?ms)^\*\*\* Begin Patch$(?:(?!^\*\*\* Begin Patch$).)*?^\*\*\* End Patch$")

_LineKind = Literal["typed", "notice", "reply", "gap"]


class _Speech(NamedTuple):
    """One typed input or one reply, with the notices that aider printed after it."""

    is_typed: bool
    text: str
    notices: list[str]


def _read_sessions(store: AgentStore) -> Iterator[Conversation]:
    """Yield a conversation for each launch of aider that has an input or a reply."""
    whole_lines = store.read_text().rpartition("\n")[0]
    undated, *parts = _SESSION_HEADER.split(whole_lines)
    start_times, texts = parts[::2], parts[1::2]
    first_start_time = start_times[0] if start_times else None
    cwd = str(store.path.parent) if store.path.name == _LOG_NAME else ""
    sessions: dict[str, Conversation] = {}
    for start_time, text in [("", undated), *zip(start_times, texts, strict=True)]:
        lines = list(_classify_lines(text))
        session_id = _make_session_id(start_time, lines)
        if session_id is None:
            continue
        if session_id not in sessions:
            started = parse_local_time(start_time or first_start_time)
            sessions[session_id] = store.new_conversation(session_id, cwd=cwd, started=started)
        _read_speeches(sessions[session_id], _group_speeches(lines))
    yield from sessions.values()


def _make_session_id(start_time: str, lines: list[tuple[_LineKind, str]]) -> str | None:
    """Make an id from a session's start time and opening lines, or None if nothing was said.

    The path is no part of the id, so a log that is moved or cloned counts once.
    """
    opening = []
    for kind, line in lines:
        opening.append(line.strip())
        if kind in ("typed", "reply"):
            digits = re.sub(r"[^0-9]", "", start_time) or "undated"
            return f"{digits}-{hash64(*opening) % 16**8:08x}"
    return None


def _classify_lines(text: str) -> Iterator[tuple[_LineKind, str]]:
    """Yield each line of a session with its kind, and without its `#### ` or `> ` prefix.

    aider ends its lines with two spaces, which tells them from the model's headings and quotes,
    unless an editor has trimmed them.
    """
    ending = "  " if re.search(r"(?m)^(?:>|####) .*  $", text) else ""
    kind: _LineKind = "gap"
    fence = ""
    notice_continues = False
    blank_lines = 0
    for line in text.split("\n"):
        # A reply that was cut short leaves its fence open. Two blank lines come before a prompt.
        starts_prompt = ending and blank_lines > 1 and re.match("#### .*  $", line)
        if starts_prompt or _REPLY_HAS_ENDED.match(line):
            fence = ""
        blank_lines = 0 if line else blank_lines + 1
        is_marked = line.endswith(ending) and not fence
        if is_marked and re.match(r"####(?: |$)", line):
            kind = "typed"
            notice_continues = False
            line = line[len("#### ") :].removesuffix("  ")
        elif notice_continues:  # A notice of several lines is marked only at its two ends.
            notice_continues = not is_marked
        elif re.match(r">(?: |$)", line) and (is_marked or kind in ("notice", "typed")):
            kind = "notice"
            notice_continues = not is_marked
            line = line[len("> ") :].rstrip()
        elif ending and line and kind == "notice":  # A padded line only seemed to end the notice.
            notice_continues = not is_marked
        elif kind == "reply" or line.strip():
            kind = "reply"
            fence = _update_fence(line, fence)
        else:
            kind = "gap"
        yield kind, line


def _update_fence(line: str, open_fence: str) -> str:
    """Return the backticks of the code block that is open after this line, or "" if none is."""
    match = re.match(r" *(`{3,})([^`]*)$", line)
    if not match:
        return open_fence
    backticks, language = match.groups()
    if not open_fence:
        return backticks
    return "" if backticks.startswith(open_fence) and not language.strip() else open_fence


def _group_speeches(lines: list[tuple[_LineKind, str]]) -> list[_Speech]:
    """Join classified lines into inputs and replies, leaving out input that nobody typed."""
    speeches: list[_Speech] = []
    echo = ""  # aider logs as input the `x` of `/ask x`, and an architect's reply.
    for kind, group in groupby(lines, key=itemgetter(0)):
        text = "\n".join(line for _, line in group).strip()
        if kind == "notice" and speeches:
            speeches[-1].notices.append(text)
        elif kind == "reply":
            echo = strip_tags(text, r"think|thinking-content-\w+")
            speeches.append(_Speech(is_typed=False, text=echo, notices=[]))
        elif kind == "typed" and text.split() != echo.split() and not _NOT_TYPED.match(text):
            command = _COMMAND.match(text)
            echo = command[2] if command and command[1] in _CHAT_MODES else ""
            speeches.append(_Speech(is_typed=True, text=echo or text, notices=[]))
    return speeches


def _read_speeches(conversation: Conversation, speeches: list[_Speech]) -> None:
    """Add the inputs and the replies, with the edits and commands that aider's notices confirm."""
    for index, speech in enumerate(speeches):
        if speech.is_typed:
            _read_input(conversation, speech.text)
            continue
        notices = "\n".join(speech.notices)
        edited_paths = re.findall(r"(?m)^Applied edit to (.+)$", notices)
        prose, messages = _extract_edits(speech.text, edited_paths)
        if "Run shell command" in notices:
            commands = re.findall(r"(?m)^Running (.+)$", notices)
            messages += [tools.command_message(command, "shell") for command in commands]
        # A reply holds its own edits and commands, so it can be the answer though they follow it.
        is_final = index == len(speeches) - 1 or speeches[index + 1].is_typed
        conversation.add_text("assistant", prose, final=is_final)
        conversation.add_call(None, messages)


def _read_input(conversation: Conversation, text: str) -> None:
    """Add a prompt, or the shell command of `!`, `/run`, `/test` or `/git`. Skip other commands."""
    match = _COMMAND.match(text)
    if not match:
        conversation.add_user(text)
        return
    name, arguments = match.groups()
    if arguments and (name is None or name in ("run", "test", "git")):
        command = f"git {arguments}" if name == "git" else arguments
        conversation.add_call(None, [tools.command_message(command.strip(), "user")])


def _extract_edits(reply: str, paths: list[str]) -> tuple[str, list[Message]]:
    """Split a reply into its prose and its edits to `paths`, with at least one edit for each.

    Edits to other files were only proposed, so they stay in the prose.
    """
    if not paths:
        return reply, []
    if _REPLACEMENT.search(reply):
        prose, edits = _extract_replacements(reply, paths)
    else:
        prose, edits = _extract_patches_and_code_blocks(reply, paths)
    extracted = {edit.text for edit in edits}
    edits += [Message("edit", path, tool=_EDIT_TOOL) for path in paths if path not in extracted]
    return prose, edits


def _extract_replacements(reply: str, paths: list[str]) -> tuple[str, list[Message]]:
    """Split a reply into its prose and its SEARCH/REPLACE edits to `paths`.

    A block's file is named before the fence or inside it, or else is that of the block before.
    """
    prose = []
    edits = []
    position = 0
    path = ""
    for block in _REPLACEMENT.finditer(reply):
        lines_before = reply[position : block.start()].split("\n")
        while lines_before and re.fullmatch(r" *+(?:`{3,}[\w+#-]*)? *", lines_before[-1]):
            lines_before.pop()  # A blank line or a fence.
        if lines_before:
            if named_path := _match_path(lines_before[-1], paths):
                path = named_path
                lines_before.pop()
                if lines_before and re.fullmatch(r" *`{3,}[\w+#-]*", lines_before[-1]):
                    lines_before.pop()
            elif re.fullmatch(r"\S*\w[./]\w\S*", lines_before[-1].strip()):
                path = ""  # The line names a file that was not edited.
        if path:
            old, new = block.groups()
            edits.append(Message("edit", path, tool=_EDIT_TOOL, output=new, replaced=old))
            prose.append("\n".join(lines_before))
        else:
            prose.append(reply[position : block.end()])
        position = block.end()
    prose.append(reply[position:])
    return "".join(prose), edits


def _extract_patches_and_code_blocks(reply: str, paths: list[str]) -> tuple[str, list[Message]]:
    """Split a reply into prose and edits: any patches, and the diffs or whole texts of `paths`."""
    edits: list[Message] = []

    def take_patch(match: re.Match[str]) -> str:
        """Collect the edits of a patch, which leaves no prose."""
        edits.extend(tools.patch_messages(match[0], _EDIT_TOOL))
        return ""

    def take_code_block(match: re.Match[str]) -> str:
        """Collect a code block's edits, and return the prose left of it and the line before."""
        line_before, _, body = match.groups()
        if diffs := _parse_diffs(body, paths):
            edits.extend(diffs)
            return line_before
        if path := _match_path(line_before, paths):
            edits.append(Message("edit", path, tool=_EDIT_TOOL, output=body))
            return ""
        return match[0]

    prose = _FENCED_BLOCK.sub(take_code_block, _PATCH.sub(take_patch, reply))
    return prose, edits


def _parse_diffs(text: str, paths: list[str]) -> list[Message]:
    """Build an edit message for each unified diff in the text that changes one of `paths`."""
    _, *parts = _DIFF_HEADER.split(text)
    edits = []
    for name, diff in zip(parts[::2], parts[1::2], strict=True):
        if path := _match_path(name, paths) or _match_path(name.removeprefix("b/"), paths):
            edits.append(tools.diff_message(path, diff, _EDIT_TOOL))
    return edits


def _match_path(line: str, paths: list[str]) -> str:
    """Return the shortest of `paths` that the line names, or "".

    The model may decorate a name with Markdown, or leave out its folders.
    """
    suffix = "/" + line.strip(" `*#:").replace("\\", "/").removeprefix("./")
    matches = (path for path in paths if ("/" + path.replace("\\", "/")).endswith(suffix))
    return min(matches, key=len, default="")


def _list_logs_outside_projects(environment: Environment) -> list[Path]:
    """Return the log that `AIDER_CHAT_HISTORY_FILE` names, and the one in the home folder."""
    return [*env_paths(environment, "AIDER_CHAT_HISTORY_FILE"), environment.home / _LOG_NAME]


AGENT = StoreAgent(
    roots=_list_logs_outside_projects,
    patterns=(_LOG_NAME,),
    read=_read_sessions,
    resume_template="aider --restore-chat-history",
    has_project_roots=True,
)
