"""Take notes on what the person typed in one session: statements, requests and choices."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backstory.agents.message import ANSWER, ANSWER_MARK, INTERRUPTION, MID_TURN, REFUSAL
from backstory.agents.responses import is_question_call
from backstory.lessons.model import SessionMessage
from backstory.lessons.rules.requests import Request, find_requests
from backstory.lessons.rules.safety import is_unsafe
from backstory.lessons.rules.sentences import find_typed_lines, split_sentences
from backstory.lessons.rules.statements import MAX_QUOTE_CHARS, Statement, find_statements
from backstory.lessons.rules.words import extract_terms


class Choice(NamedTuple):
    """An answer to a question of the agent's."""

    turn: int
    time: int
    quote: str
    question: str
    question_terms: list[str]


class Notes(NamedTuple):
    """All that is kept of one session."""

    statements: list[Statement]
    requests: list[Request]
    choices: list[Choice]


def take_notes(messages: Sequence[SessionMessage]) -> Notes:
    """Return the notes on a session's messages."""
    notes = Notes([], [], [])
    offered = ""
    was_interrupted = False
    for _, turn, message in messages:
        if is_question_call(message):
            offered = message.text
        was_interrupted |= message.occasion == INTERRUPTION and not message.subagent
        if message.role != "user" or message.subagent:
            continue
        is_interjection = was_interrupted or message.occasion in (REFUSAL, MID_TURN)
        was_interrupted = False
        text = message.text
        if message.occasion == ANSWER:
            question, _, text = text.partition(ANSWER_MARK)
            notes.choices.extend(_find_choice(question, text, turn, message.time))
            if text in offered or text.endswith("(Recommended)"):  # The agent wrote this option.
                continue
        lines = find_typed_lines(text)
        notes.statements.extend(find_statements(lines, turn, message.time, is_interjection))
        notes.requests.extend(find_requests(lines, turn, message.time, prompt=text))
    return notes


def _find_choice(question: str, answer: str, turn: int, time: int) -> Iterator[Choice]:
    """Yield an answer with the sentence that asked for it, if the two fit into a line."""
    sentences = list(split_sentences(" ".join(question.split())))
    asked = next((text for text in sentences if text.endswith(("?", "？"))), "")
    quote = " ".join(answer.removesuffix("(Recommended)").split())
    is_short = len(asked) + len(quote) <= MAX_QUOTE_CHARS - 20
    if asked and is_short and not (is_unsafe(question) or is_unsafe(quote)):
        yield Choice(turn, time, quote, asked, extract_terms(asked))
