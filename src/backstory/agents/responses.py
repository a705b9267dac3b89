"""What a person says in the result of a tool call: why they refuse it, or their answers to it."""

import re
from collections.abc import Iterable

from backstory.agents.message import ANSWER, ANSWER_MARK, REFUSAL, Message
from backstory.agents.prompts import strip_private

QUESTION_TOOL = "AskUserQuestion"

_REFUSAL_OPENING = re.compile(
    r"(?:Error: )?The user doesn't want to (?:proceed with this tool use|take this action)"
)
_REFUSAL_WORDS = re.compile(r"(?s)the user said:\s*(.*?)(?:\n\nNote: The user's next message.*)?\Z")
_ANSWERS_OPENING = re.compile(
    r'(?:User has answered your questions|Your questions have been answered): "'
)
_ANSWERS_CLOSING = ". You can now continue with "
_ANSWER_END = re.compile(r'"(?: selected preview:| user notes: |\Z)')


def parse_refusal(output: str) -> str | None:
    """Return the person's words from a result in Claude Code's form, "" if they typed none.

    Return None if the result is no refusal.
    """
    if not _REFUSAL_OPENING.match(output):
        return None
    words = _REFUSAL_WORDS.search(output)
    return words[1].strip() if words else ""


def parse_answers(call: Message, output: str) -> list[tuple[str, str]]:
    """Return each question and its answer, from a result that reads `"Q"="A", "Q"="A"`.

    Nothing in it is escaped, so the call's arguments tell where the next question starts.
    """
    opening = _ANSWERS_OPENING.match(output) if call.tool == QUESTION_TOOL else None
    if not opening:
        return []
    body = output[opening.end() :].rsplit(_ANSWERS_CLOSING, 1)[0]
    question, *pieces = body.split('"="')
    pairs = []
    for number, piece in enumerate(pieces, 1):
        answer, next_question = piece, ""
        if number < len(pieces):
            starts = [match.start() for match in re.finditer(', "', piece)] or [len(piece)]
            asked = (start for start in starts if f"question: {piece[start + 3 :]}" in call.text)
            start = next(asked, starts[-1])
            answer, next_question = piece[:start], piece[start + 3 :]
        pairs.append((question, _join_choice_and_notes(answer)))
        question = next_question
    return pairs


def make_refusal_messages(words: str) -> list[Message]:
    """Return the message for what a person typed as they refused a call, if they typed any."""
    text = strip_private(words).strip()
    return [Message("user", text, occasion=REFUSAL)] if text else []


def make_answer_messages(pairs: Iterable[tuple[str, str]]) -> list[Message]:
    """Return a message for each question that was answered, with the question and the answer."""
    return [
        Message(
            "user",
            f"{question.strip()}{ANSWER_MARK}{strip_private(answer).strip()}",
            occasion=ANSWER,
        )
        for question, answer in pairs
        if answer.strip()
    ]


def _join_choice_and_notes(answer: str) -> str:
    """Return a choice without its closing quote and preview, with any notes that add to it."""
    choice = _ANSWER_END.split(answer, maxsplit=1)[0]
    notes = answer[len(choice) :].partition(" user notes: ")[2].strip()
    return f"{choice}\n{notes}" if notes and notes != choice.strip() else choice
