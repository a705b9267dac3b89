"""Tell from the text of a prompt who wrote it, and take off what a program wrapped around it.

A transcript's structure is the better evidence, and each reader uses that first. These rules hold
for every agent, and are all that there is for a live prompt and for one that is already stored.
"""

import re
from typing import NamedTuple

from backstory.agents.message import CLIENT, PLAN, PROGRAM, TYPED

ATTENDED = "attended"
"""The transcript says that a person sat at the client."""
HEADLESS = "headless"
"""The transcript says that the client was run by a command or through its SDK."""

_MAX_WRAPPERS = 50
_MAX_SCANNED_CHARS = 4_000

_PRIVATE = r"(?is)(?<!`)<private>(?:.*?</private>|.*)|<private>(?!`).*?(?:</private>|\Z)"

# What a client tells the agent between two prompts. It starts no turn, and is not kept.
_NOTICE = (
    r"<[\w-]*notification>|\{\"task_id\":|Tool loaded\.\Z|Continue from where you left off\.\Z"
    r"|(?:Full transcript available at|Read the output file to retrieve the result): \S+\Z"
    r"|This session is being continued from|Stop hook feedback:|\[Request interrupted by user"
    r"|Base directory for this skill:|Caveat: The messages below"
)

_PLAN_LEAD_IN = (
    r"(?i)(?:(?:please )?(?:implement|execute) (?:the following|this)(?: approved)? plan:"
    r"|A previous agent produced the plan below[^\n]*)\s*\n(?=\s*#)"
)
_PLAN_FOOTER = "If you need specific details from before exiting plan mode"
_PLAN_FEEDBACK = "\nUser feedback on this plan:"

# A launcher's own prompts have no mark, so they are known by their words.
_LAUNCHER_PROMPT = r"use the rpi:[\w-]+ skill for \.humanlayer/\S+\Z|\d+ task\(s\) available in the"
_CONDUCTOR_FOLDER = "/conductor/workspaces/"
_CONDUCTOR_BUTTON = (
    r"(?:Create a (?:draft )?PR|Commit and push all changes"
    r"|Please review the changes in this workspace|Fix the failing CI actions\.[^\n]*"
    r"|Resolve any existing merge conflicts with the remote branch[^\n]*)\Z"
)

_OPENING_TAG = r"<([A-Za-z][\w:.-]{0,60})(?: [^<>\n]{0,500})?>"
_CLOSING_TAG = r"</([A-Za-z][\w:.-]{0,60})>\Z"
_TYPED_TAG = r"(?i)(?:user|human)[_-]?(?:query|request|message|input|prompt)"
_MACHINE_TAG = (
    r"(?i)system|reminder|notice|notification|preamble|metadata|environment|workspace|launcher"
    r"|attachment|^ide[_-]|[_-](?:context|instructions?|info|state|hook|rules|memory)$"
)
# People put tags around what they paste, and name them for it.
_PASTE_TAG = (
    r"(?i)log|err|out|trace|code|example|diff|data|snippet|spec|test|bug|issue|ticket|review"
    r"|comment|paste|quote|text|doc|result|response|request|question|task|plan|feedback"
)
_ADDRESSES_AGENT = r"(?i)\b(?:the user\b|you are (?:an?|working|running|in)\b)"
_REQUEST_HEADING = (
    r"(?im)^(?:#+ (?:my|user(?:'s)?) (?:request|message|prompt|query)(?: for \w+)?:?[ \t]*$"
    r"|(?:the )?user(?:'s)? (?:request|prompt|query):)"
)
_BRACKETED_NOTE = r"(?i)(?:\[(?:system|context|note from|launcher)\b[^\]\n]*\][ \t]*\n\s*)+"

_SPEAKER_LABEL = r"(?im)^\W{0,3}(user|human|assistant|agent|claude|ai)\W{0,3}[:>\]]"
_ASKS_FOR_SUMMARY = r"(?i)\bsummar|\bsum up\b|\btitle\b|\bextract\b|\bclassif"
_SETS_UP_A_MODEL = (
    r"(?i)\Ayou are (?:an?|the) |\b(?:respond|reply|answer|output|return) (?:with )?only\b"
    r"(?: with| in)?(?: valid| a| the)* (?:json|title|summary)"
)


class Prompt(NamedTuple):
    """What a text in the user's role turns out to be."""

    origin: str
    text: str
    """The words themselves. Empty for a client's notice, which starts no turn."""
    attached: str = ""
    """What was wrapped around them. It is kept, since a guess may be wrong."""
    feedback: str = ""
    """What the person typed when they approved a plan."""


def parse_prompt(text: str, cwd: str = "", attendance: str = "") -> Prompt:
    """Return the origin and the bare words of a text in the user's role.

    `attendance` is `ATTENDED` or `HEADLESS` if the transcript says so.
    """
    text = strip_private(text).strip()
    if re.match(_NOTICE, text):
        return Prompt(CLIENT, "")
    text, attached = _unwrap(text)
    if not text:
        return Prompt(CLIENT, _describe_attachments(attached), attached)
    if "plan" in text[:100].lower() and (lead_in := re.match(_PLAN_LEAD_IN, text)):
        return parse_plan(text[lead_in.end() :])._replace(attached=attached)
    is_in_conductor = _CONDUCTOR_FOLDER in cwd or "inside Conductor" in attached
    if re.match(_LAUNCHER_PROMPT, text) or (is_in_conductor and re.match(_CONDUCTOR_BUTTON, text)):
        return Prompt(CLIENT, text, attached)
    if attendance != ATTENDED and _is_from_program(text, is_headless=attendance == HEADLESS):
        return Prompt(PROGRAM, text, attached)
    return Prompt(TYPED, text, attached)


def parse_plan(text: str) -> Prompt:
    """Return a plan that a client handed over, without the client's closing note."""
    plan, _, feedback = text.partition(_PLAN_FEEDBACK)
    return Prompt(PLAN, plan.partition(_PLAN_FOOTER)[0].strip(), feedback=feedback.strip())


def has_private_text(text: str) -> bool:
    """Return whether a text has a `<private>` tag."""
    return "<" in text and "<private>" in text.lower()


def strip_private(text: str) -> str:
    """Remove what stands between `<private>` tags, or after one that is never closed."""
    return re.sub(_PRIVATE, "[private]", text) if has_private_text(text) else text


def _unwrap(text: str) -> tuple[str, str]:
    """Split a prompt into the words in its middle, and the wrappers before and after them."""
    before: list[str] = []
    after: list[str] = []
    for _ in range(_MAX_WRAPPERS):
        if opening := _find_leading_wrapper(text):
            before.append(text[:opening])
            text = text[opening:].lstrip()
        elif (closing := _find_trailing_wrapper(text)) is not None:
            after.insert(0, text[closing:])
            text = text[:closing].rstrip()
        else:
            break
    tag = re.match(_OPENING_TAG, text) if text.startswith("<") else None
    if tag and re.fullmatch(_TYPED_TAG, tag[1]) and text.endswith(f"</{tag[1]}>"):
        text = text[tag.end() : text.rindex("</")].strip()
    elif "\n" in text and (heading := re.search(_REQUEST_HEADING, text)):
        preamble, request = text[: heading.start()].strip(), text[heading.end() :].strip()
        is_preamble = preamble[:1] in "#<" or re.search(_ADDRESSES_AGENT, preamble)
        if request and is_preamble:
            before.append(preamble)
            text = request
    return text, "\n".join([*before, *after]).strip()


def _find_leading_wrapper(text: str) -> int:
    """Return where the wrapper that opens a text ends, or 0 if none opens it."""
    if text.startswith("[") and (note := re.match(_BRACKETED_NOTE, text)):
        return note.end()
    if not (text.startswith("<") and (tag := re.match(_OPENING_TAG, text))):
        return 0
    closing = f"</{tag[1]}>"
    end = text.find(closing)
    if end < 0 or not _is_wrapper(tag[1], text[tag.end() : end]):
        return 0
    return end + len(closing)


def _find_trailing_wrapper(text: str) -> int | None:
    """Return where the wrapper that closes a text starts, if one does, on a line of its own."""
    if not (text.endswith(">") and (closing := re.search(_CLOSING_TAG, text[-70:]))):
        return None
    name = closing[1]
    start = max(text.rfind(f"\n<{name}>"), text.rfind(f"\n<{name} "))
    if start < 0:
        return None
    content = text[text.index(">", start) + 1 : -len(closing[0])]
    return start if _is_wrapper(name, content) else None


def _is_wrapper(name: str, content: str) -> bool:
    """Return whether an element was added by a program, and not typed or pasted by the person."""
    if re.fullmatch(_TYPED_TAG, name):
        return False
    if re.search(_MACHINE_TAG, name):
        return True
    content = content.strip()[:_MAX_SCANNED_CHARS]
    if re.search(_PASTE_TAG, name) and name.lower() != "context":
        return False
    is_compound = "-" in name or "_" in name
    is_prose = " " in content and "</" not in content  # Pasted markup has elements inside.
    return is_prose and (is_compound or re.search(_ADDRESSES_AGENT, content) is not None)


def _describe_attachments(wrappers: str) -> str:
    """Return a line for a prompt that is all wrapper: the files that it lists, or else its tag."""
    paths = re.findall(r"(?m)^[-*] +((?:/|[A-Z]:\\)[^\n]+)$", wrappers)
    if paths:
        return "Attached: " + ", ".join(re.split(r"[/\\]", path)[-1].strip() for path in paths)
    tag = re.match(_OPENING_TAG, wrappers)
    return f"Sent by the client: {tag[1]}" if tag else ""


def _is_from_program(text: str, *, is_headless: bool) -> bool:
    """Return whether a prompt uses the model as a function, as in summing up another session."""
    if is_headless and re.search(_SETS_UP_A_MODEL, text[:_MAX_SCANNED_CHARS]):
        return True
    if text.count("\n") < 2:
        return False
    labels = list(re.finditer(_SPEAKER_LABEL, text[: 5 * _MAX_SCANNED_CHARS]))
    speakers = {label[1].lower() for label in labels}
    if not (speakers & {"user", "human"} and speakers - {"user", "human"}):
        return False
    return is_headless or re.search(_ASKS_FOR_SUMMARY, text[: labels[0].start()]) is not None
