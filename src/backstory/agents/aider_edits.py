"""The edits in a reply to aider: SEARCH/REPLACE blocks, unified diffs, a patch, or whole files."""

import re

from backstory.agents import tools
from backstory.agents.entries import Message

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
