"""Tell from the text of a prompt who wrote it, and take off what a program wrapped around it.

A transcript's structure is the better evidence, and each reader uses that first. These rules hold
for every agent, and are all that there is for a live prompt and for one that is already stored.
"""

import re
from typing import NamedTuple

from backstory.agents.message import CLIENT, PLAN, PROGRAM, TYPED
from backstory.agents.private import strip_private
from backstory.agents.wrappers import OPENING_TAG, unwrap_prompt
from backstory.core.text import strip_frames

ATTENDED = "attended"
"""The transcript says that a person sat at the client."""
HEADLESS = "headless"
"""The transcript says that the client was run by a command or through its SDK."""

_MAX_SCANNED_CHARS = 4_000

# What a client tells the agent between two prompts. It starts no turn, and is not kept.
# These are plain texts where they can be, since the hook would compile a pattern on every prompt.
_NOTICES = ("Tool loaded.", "Continue from where you left off.")
_NOTICE_OPENINGS = (
    "This session is being continued from",
    "Stop hook feedback:",
    "Base directory for this skill:",
    "Caveat: The messages below",
)
_PATH_NOTICES = ("Full transcript available at", "Read the output file to retrieve the result")
_MARKED_NOTICE = r"<(?:task|bash|agent|subagent)[_-]notification>|\{\"task_id\":[^\n]*\}\Z"

_PLAN_LEAD_IN = (
    r"(?i:(?:please )?(?:implement|execute) (?:the following|this)(?: approved)? plan:)\s*+(?=#)"
    r"|A previous agent produced the plan below[^#]{0,300}?\n\s*\n"
)
_CLAUDE_PLAN_LEAD_IN = "Implement the following plan:"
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

_SPEAKER_LABEL = r"(?im)^\W{0,3}(user|human|assistant|agent|claude|ai)\W{0,3}[:>\]]"
_ASKS_FOR_SUMMARY = r"(?i)\bsummar|\bsum up\b|\btitle\b|\bextract\b|\bclassif"
_PERSONAL_WORD = r"(?i)\b(?:I|me|my|we|us|our|let's|please|thanks)\b|\A/"
_SETS_UP_A_MODEL = (
    r"(?i)\Ayou are (?:an?|the) |\b(?:respond|reply|answer|output|return) (?:with )?only\b"
    r"(?: with| in)?(?: valid| a| the)* (?:json|title|summary)"
    r"|\b(?:summar\w+|sum up|title|branch name|commit message)\b[^\n]{0,80}"
    r"\b(?:conversation|transcript|session|chat|below|following)\b[^\n]{0,300}\n"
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
    text = unwrap_command(strip_private(strip_frames(text)).strip())
    if _is_notice(text):
        return Prompt(CLIENT, "")
    text, attached = unwrap_prompt(text, is_attended=attendance == ATTENDED)
    if not text:
        return Prompt(CLIENT, _describe_attachments(attached), attached)
    if "plan" in text[:100].lower() and (lead_in := re.match(_PLAN_LEAD_IN, text)):
        return parse_plan(text[lead_in.end() :])._replace(attached=attached)
    is_in_conductor = _CONDUCTOR_FOLDER in cwd or "inside Conductor" in attached
    if re.match(_LAUNCHER_PROMPT, text) or (is_in_conductor and re.match(_CONDUCTOR_BUTTON, text)):
        return Prompt(CLIENT, text, attached)
    # A launcher that wraps a prompt tells that the words inside are a person's.
    is_headless = attendance == HEADLESS and not attached
    if attendance != ATTENDED and _is_from_program(text, is_headless=is_headless):
        return Prompt(PROGRAM, text, attached)
    return Prompt(TYPED, text, attached)


def unwrap_command(text: str) -> str:
    """Return a slash command in Claude Code's tags as it was typed, or "" without arguments."""
    if not text.startswith(("<command-name>", "<command-message>")):
        return text
    name, arguments = (
        text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0].strip()
        for tag in ("command-name", "command-args")
    )
    return f"{name} {arguments}" if arguments else ""


def parse_plan(text: str) -> Prompt:
    """Return a plan that a client handed over, without the client's words before and after it."""
    text = text.removeprefix(_CLAUDE_PLAN_LEAD_IN)
    plan, footer, notes = text.rpartition(_PLAN_FOOTER)
    if not footer:
        return Prompt(PLAN, text.strip())
    # An agent wrote the plan, so only what follows the footer can be the person's.
    return Prompt(PLAN, plan.strip(), feedback=notes.partition(_PLAN_FEEDBACK)[2].strip())


def is_interruption(text: str) -> bool:
    """Return whether a text is Claude Code's note that a turn was stopped, and nothing more."""
    return text.startswith("[Request interrupted") and not text.partition("]")[2].strip()


def reads_like_template(prompt: Prompt) -> bool:
    """Return whether a prompt is an impersonal instruction followed by a text to work on.

    People write such prompts too, so this tells only together with the shape of the session.
    """
    opening, _, material = prompt.text.partition("\n")
    opening = opening[:_MAX_SCANNED_CHARS].strip()
    if prompt.origin != TYPED or prompt.attached or not material:
        return False
    is_question = opening.endswith(("?", "？")) and not re.search("below|following", opening)
    return not (is_question or opening[0].islower() or re.search(_PERSONAL_WORD, opening))


def _is_notice(text: str) -> bool:
    """Return whether a text is something that a client tells the agent between two prompts."""
    if text.startswith(("<", "{")):
        return re.match(_MARKED_NOTICE, text) is not None
    if is_interruption(text):
        return True
    label, _, path = text.partition(": ")
    if label in _PATH_NOTICES:
        return re.fullmatch(r"\S+", path) is not None
    return text in _NOTICES or text.startswith(_NOTICE_OPENINGS)


def _describe_attachments(wrappers: str) -> str:
    """Return a line for a prompt that is all wrapper: the files that it lists, or else its tag."""
    paths = re.findall(r"(?m)^[-*] +((?:/|[A-Z]:\\)[^\n]+)$", wrappers)
    if paths:
        return "Attached: " + ", ".join(re.split(r"[/\\]", path)[-1].strip() for path in paths)
    tag = re.match(OPENING_TAG, wrappers)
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
