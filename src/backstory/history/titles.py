"""Choose a title for a session that its client gave none, and a heading for one of its turns."""

import re
from collections.abc import Iterable

from backstory.agents.message import CLIENT, PLAN, PROGRAM, Message
from backstory.core.patterns import lazy_regex
from backstory.core.text import shorten_line
from backstory.history.analysis.prose import (
    extract_opening,
    extract_prose,
    extract_request,
    score_substance,
)
from backstory.history.blocks import MAX_TITLE_CHARS

# A request with fewer telling words than this is a chore or a go-ahead, such as "push the fixes".
_MIN_SUBSTANCE = 3
_PROGRAM_TITLE = "Run by another program"
_PLAN_LABEL = lazy_regex(r"(?i)(?:implementation )?plan\s*[:—–-]\s*")
_PLAN_HEADING = lazy_regex(r"(?m)^(?:plan: )?# +(.+)")
_URL = lazy_regex(r"\bhttps?://\S*")
_FOLDERS = lazy_regex(r"(?<!\S)(?!https?:)\S+/(?=[\w-]+\.\w)")


def choose_title(messages: Iterable[Message]) -> str:
    """Return what a session was about, reading no more of its messages than that takes.

    In order: a plan's heading or a short, telling request in the first turn; a later plan or the
    first commit; the first telling request; the start of the first answer; the first words.
    """
    from backstory.history.analysis.activity import find_commits

    request = answer = first_words = ""
    turns = 0
    has_typed = False
    for message in messages:
        if message.subagent:
            first_words = first_words or message.text
            continue
        turns += message.opens_turn
        if heading := find_plan_heading(message):
            return heading
        if commits := find_commits(message):
            return shorten_line(commits[0].subject, MAX_TITLE_CHARS)
        if message.role == "user" and message.opens_turn:
            has_typed = True
            request = request or describe_prompt(message)
            if turns == 1 and request and not request.endswith("…"):
                return request
            if turns == 1:  # A terse one, such as "fix the login redirect", yields to a commit.
                request = request or describe_prompt(message, _MIN_SUBSTANCE - 1)
        elif message.final and not answer:
            answer = _describe_answer(message)
        if message.origin == PROGRAM:
            first_words = first_words or _PROGRAM_TITLE
        elif message.origin != CLIENT and message.role in ("user", "task", "command", "edit"):
            first_words = first_words or message.text
    is_answer_telling = score_substance(answer) >= 2 * _MIN_SUBSTANCE or not has_typed
    return (
        request
        or (answer if is_answer_telling else "")
        or shorten_line(first_words, MAX_TITLE_CHARS)
        or answer
        or "Untitled"
    )


def describe_prompt(prompt: Message, min_substance: int = _MIN_SUBSTANCE) -> str:
    """Return a line that says what a prompt asks for, or "" if its words do not tell."""
    if prompt.role != "user":
        return find_plan_heading(prompt)
    request, is_typed = extract_request(prompt.text)
    request = _FOLDERS.sub("", request)
    if score_substance(_URL.sub("", request)) < min_substance:
        return ""
    is_one_line = len(prompt.text) <= MAX_TITLE_CHARS and "\n" not in prompt.text
    return shorten_line(prompt.text if is_one_line and is_typed else request, MAX_TITLE_CHARS)


def find_plan_heading(message: Message) -> str:
    """Return the heading of a plan that was handed over or put to the person, or else ""."""
    if message.origin != PLAN and message.tool != "ExitPlanMode":
        return ""
    if heading := _PLAN_HEADING.search(message.text):
        line = heading[1]
    else:
        line = " ".join(extract_prose(message.text)) if message.origin == PLAN else ""
    label = _PLAN_LABEL.match(line)
    return shorten_line(line[label.end() :] if label else line, MAX_TITLE_CHARS)


def _describe_answer(answer: Message) -> str:
    """Return the start of an answer. One that another program asked for is marked."""
    if answer.origin == PROGRAM:
        line = f"{_PROGRAM_TITLE}: {re.sub('<[^<>]*>', ' ', answer.text[:1_000])}"
    else:
        line = extract_opening(answer.text)
    return shorten_line(line, MAX_TITLE_CHARS)
