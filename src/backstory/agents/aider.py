"""aider: a Markdown log in the project, which each launch adds a session to.

`#### ` lines were typed, `> ` lines are aider's own, and the rest is the model's.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

from backstory.agents import tools
from backstory.agents.message import Message
from backstory.agents.reader import hash64, strip_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, env_paths, parse_local_time
from backstory.core.paths import Environment

# The edits in a reply to aider: SEARCH/REPLACE blocks, unified diffs, a patch, or whole files.


_TOOL = "edit"
_REPLACEMENT = re.compile(
    r"(?m)^<{5,9} (?:SEARCH|ORIGINAL|HEAD)>? *\n((?:(?!<{5,9} |={5,9} *$).*\n)*)={5,9} *\n"
    r"((?:(?!<{5,9} ).*\n)*?)>{5,9} (?:REPLACE|UPDATED|updated) *$(?:\n *`{3,} *$)?"
)
_FENCED = re.compile(r"(?m)^(.*)\n(`{3,})[^`\n]*\n((?s:.*?))(?:^\2 *$|\Z)")
_DIFF_HEADER = re.compile(r"(?m)^--- .*\n\+\+\+ (.+)\n")
_PATCH = re.compile(r"(?ms)^\*\*\* Begin Patch$(?:(?!^\*\*\* Begin Patch$).)*?^\*\*\* End Patch$")


def extract_aider_edits(reply: str, paths: list[str]) -> tuple[str, list[Message]]:
    """The reply less its edits to these files, and those edits. Others stay in it as proposals."""
    edits: list[Message] = []

    def patch(found: re.Match[str]) -> str:
        edits.extend(tools.patch_messages(found[0], _TOOL))
        return ""

    def fenced(found: re.Match[str]) -> str:
        lead, _, body = found.groups()
        _, *parts = _DIFF_HEADER.split(body)
        diffs = [
            tools.diff_message(path, diff, _TOOL)
            for name, diff in zip(parts[::2], parts[1::2], strict=True)
            if (path := _named(name, paths) or _named(name.removeprefix("b/"), paths))
        ]
        if diffs:
            edits.extend(diffs)
            return lead
        if path := _named(lead, paths):
            edits.append(Message("edit", path, tool=_TOOL, output=body))
            return ""
        return found[0]

    if paths and _REPLACEMENT.search(reply):
        reply = _without_replacements(reply, paths, edits)
    elif paths:
        reply = _FENCED.sub(fenced, _PATCH.sub(patch, reply))
    shown = {edit.text for edit in edits}
    return reply, edits + [Message("edit", path, tool=_TOOL) for path in paths if path not in shown]


def _without_replacements(reply: str, paths: list[str], edits: list[Message]) -> str:
    """A file is named before the fence or inside it, or else is that of the block before."""
    kept, position, path = [], 0, ""
    for block in _REPLACEMENT.finditer(reply):
        lead = reply[position : block.start()].split("\n")
        while lead and re.fullmatch(r" *+(?:`{3,}[\w+#-]*)? *", lead[-1]):
            lead.pop()
        if lead and (named := _named(lead[-1], paths)):
            path = named
            lead.pop()
            if lead and re.fullmatch(r" *`{3,}[\w+#-]*", lead[-1]):
                lead.pop()
        elif lead and re.fullmatch(r"\S*\w[./]\w\S*", lead[-1].strip()):
            path = ""
        if path:
            edits.append(Message("edit", path, tool=_TOOL, output=block[2], replaced=block[1]))
        kept.append("\n".join(lead) if path else reply[position : block.end()])
        position = block.end()
    return "".join([*kept, reply[position:]])


def _named(line: str, paths: list[str]) -> str:
    """The model may decorate a name, or leave out its folders."""
    name = "/" + line.strip(" `*#:").replace("\\", "/").removeprefix("./")
    fitting = (path for path in paths if ("/" + path.replace("\\", "/")).endswith(name))
    return min(fitting, key=len, default="")


_Kind = Literal["typed", "own", "reply", "gap"]

_FILE = ".aider.chat.history.md"
_HEADER = re.compile(r"(?m)^# aider chat started at (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) *$")
_REPLY_HAS_ENDED = re.compile(
    r"> (?:Tokens: \d|\^C |Applied edit to |Model \S+ has hit a token limit|litellm\.)"
)
_NOT_TYPED = re.compile(
    r"<blank>$|# Fix any errors below|I ran this command:\n|(?>.*?\? \(Y\)es/\(N\)o).*\]: ?\w*$"
)
_COMMAND = re.compile(r"(?s)(?:!|/([a-z-]+)(?:\s+|$))(.*)")
_CHAT_MODES = ("ask", "code", "architect", "context", "help")


class _Speech(NamedTuple):
    is_typed: bool
    text: str
    notices: list[str]
    """What aider itself said next."""


def _read(store: AgentStore) -> Iterator[Conversation]:
    head, *rest = _HEADER.split(store.read_text().rpartition("\n")[0])
    sessions: dict[str, Conversation] = {}
    cwd = str(store.path.parent) if store.path.name == _FILE else ""
    for stamp, text in [("", head), *zip(rest[::2], rest[1::2], strict=True)]:
        lines = list(_sorted_lines(text))
        first = next((n for n, (kind, _) in enumerate(lines) if kind in ("typed", "reply")), None)
        if first is None:
            continue
        # The path is no part of the id, so a log that is moved or cloned counts once.
        opening = hash64(*(line.strip() for _, line in lines[: first + 1])) % 16**8
        id = f"{re.sub(r'[^0-9]', '', stamp) or 'undated'}-{opening:08x}"
        if id not in sessions:
            started = parse_local_time(stamp or next(iter(rest), None))
            sessions[id] = store.new_conversation(id, cwd=cwd, started=started)
        _read_session(sessions[id], _speech(lines))
    yield from sessions.values()


def _sorted_lines(text: str) -> Iterator[tuple[_Kind, str]]:
    """Two spaces at the end tell aider's marks from the model's, unless an editor trimmed them."""
    ending = "  " if re.search(r"(?m)^(?:>|####) .*  $", text) else ""
    kind: _Kind = "gap"
    fence, runs_on, blanks = "", False, 0
    for line in text.split("\n"):
        # A reply that was cut short leaves its fence open. Two blank lines come before a prompt.
        if _REPLY_HAS_ENDED.match(line) or (ending and blanks > 1 and re.match("#### .*  $", line)):
            fence = ""
        is_marked, blanks = line.endswith(ending) and not fence, 0 if line else blanks + 1
        if is_marked and re.match(r"####(?: |$)", line):
            kind, runs_on, line = "typed", False, line[5:].removesuffix("  ")
        elif runs_on:  # A message of several lines is marked only at its two ends.
            runs_on = not is_marked
        elif re.match(r">(?: |$)", line) and (is_marked or kind in ("own", "typed")):
            kind, runs_on, line = "own", not is_marked, line[2:].rstrip()
        elif ending and line and kind == "own":  # Padded lines only look as if they ended one.
            runs_on = not is_marked
        elif kind == "reply" or line.strip():
            kind, fence = "reply", _fence_after(line, fence)
        else:
            kind = "gap"
        yield kind, line


def _fence_after(line: str, fence: str) -> str:
    if not (mark := re.match(r" *(`{3,})([^`]*)$", line)):
        return fence
    if not fence:
        return mark[1]
    return "" if mark[1].startswith(fence) and not mark[2].strip() else fence


def _speech(lines: list[tuple[_Kind, str]]) -> list[_Speech]:
    speech: list[_Speech] = []
    passed_on = ""  # aider logs as input the `x` of `/ask x`, and an architect's reply.
    for kind, group in groupby(lines, lambda one: one[0]):
        text = "\n".join(line for _, line in group).strip()
        if kind == "own" and speech:
            speech[-1].notices.append(text)
        elif kind == "reply":
            passed_on = strip_tags(text, r"think|thinking-content-\w+")
            speech.append(_Speech(False, passed_on, []))
        elif kind == "typed" and text.split() != passed_on.split() and not _NOT_TYPED.match(text):
            command = _COMMAND.match(text)
            passed_on = command[2] if command and command[1] in _CHAT_MODES else ""
            speech.append(_Speech(True, passed_on or text, []))
    return speech


def _read_session(conversation: Conversation, speech: list[_Speech]) -> None:
    for number, (is_typed, text, notices) in enumerate(speech, 1):
        if is_typed:
            _read_input(conversation, text)
            continue
        own = "\n".join(notices)
        prose, edits = extract_aider_edits(text, re.findall(r"(?m)^Applied edit to (.+)$", own))
        ran = re.findall(r"(?m)^Running (.+)$", own) if "Run shell command" in own else []
        # A reply holds its own edits and commands, so it can be the answer though they follow it.
        conversation.add_text(
            "assistant", prose, final=number == len(speech) or speech[number].is_typed
        )
        conversation.add_call(None, [*edits, *(tools.command_message(one, "shell") for one in ran)])


def _read_input(conversation: Conversation, text: str) -> None:
    if not (command := _COMMAND.match(text)):
        conversation.add_user(text)
    elif command[1] in (None, "run", "test", "git") and command[2]:
        line = f"git {command[2]}" if command[1] == "git" else command[2]
        conversation.add_call(None, [tools.command_message(line.strip(), "user")])


def _roots(environment: Environment) -> list[Path]:
    return [*env_paths(environment, "AIDER_CHAT_HISTORY_FILE"), environment.home / _FILE]


AGENT = StoreAgent(_roots, (_FILE,), _read, "aider --restore-chat-history", has_project_roots=True)
