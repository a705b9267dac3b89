"""Find a person's refusal or answers in the result of one of Claude Code's tool calls."""

import re

from backstory.agents.message import Message
from backstory.agents.responses import Answers, RefusalForm, join_answer
from backstory.agents.tools import get_dict, get_list, get_str, get_value

QUESTION_TOOL = "AskUserQuestion"

# The second wording is for a subagent's call. Rules use it too, but then nobody said anything.
REFUSAL_FORM = RefusalForm(
    opening=r"(?:Error: )?The user doesn't want to (?:proceed with this tool use|take this action)"
    r"|Permission for this tool use was denied\.[^\n]{0,200} The user said:",
    words_mark="he user said:",
    closing="\n\nNote: The user's next message",
    own_tools=r"(?!mcp__).*",
)
_ANSWERS_OPENING = r'(?:User has answered your questions|Your questions have been answered): "'
# When the person leaves the questions to talk about them, the client writes this as their words.
_LEFT_QUESTIONS = ("The user wants to clarify these questions", "The user has indicated they have")


def parse_answers(result: object) -> Answers:
    """Return the answers in a record's `toolUseResult`, unless the questions timed out."""
    if get_value(result, "afkTimeoutMs"):
        return []
    answers = []
    for question, choice in get_dict(result, "answers").items():
        notes = get_value(result, "annotations", question, "notes")
        answers.append((question, join_answer(get_list(choice) or [choice], notes)))
    return answers


def parse_answer_text(call: Message, output: str) -> Answers:
    """Return the answers in a result that reads `"Q"="A", "Q"="A"`, where no record has them.

    Nothing in it is escaped, so the call's arguments tell where the next question starts.
    """
    opening = re.match(_ANSWERS_OPENING, output) if call.tool == QUESTION_TOOL else None
    if not opening:
        return []
    body = output[opening.end() :].rsplit(". You can now continue with ", 1)[0]
    question, *pieces = body.split('"="')
    answers = []
    for number, piece in enumerate(pieces, 1):
        end = len(piece)
        if number < len(pieces):
            starts = [match.start() for match in re.finditer(', "', piece)] or [end]
            asked = (start for start in starts if f"question: {piece[start + 3 :]}" in call.text)
            end = next(asked, starts[-1])
        choice = re.split(r'"(?: selected preview:| user notes: |\Z)', piece[:end], maxsplit=1)[0]
        notes = piece[len(choice) : end].partition(" user notes: ")[2]
        answers.append((question, join_answer([choice], notes)))
        question = piece[end + 3 :]
    return answers


def parse_answers_so_far(arguments: object, words: str) -> Answers | None:
    """Return the answers that a person gave before leaving the questions.

    Return None if `words` are not the client's report of that, but the person's own.
    """
    if not words.startswith(_LEFT_QUESTIONS):
        return None
    answers = []
    for item in get_list(arguments, "questions"):
        question = get_str(item, "question")
        report = words.partition(f'- "{question}"')[2].partition('\n- "')[0]
        if label := re.match(r"\s*Answer: ", report):
            answers.append((question, report[label.end() :]))
    return answers
