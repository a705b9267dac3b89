"""What a person says in the result of a tool call: why they refuse it, or their answers to it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from backstory.agents.message import ANSWER, ANSWER_MARK, REFUSAL, Message
from backstory.agents.private import strip_private
from backstory.agents.tools import get_str

Answers = list[tuple[str, str]]
"""Questions, each with what the person chose or typed."""


class RefusalForm(NamedTuple):
    """How a client words the error of a call that the person refused."""

    opening: str
    """A pattern for the start of the error."""
    words_mark: str = ""
    """What comes before the person's words, if the client lets them type any."""
    closing: str = ""
    """The start of what the client adds after their words."""
    own_tools: str = ""
    """A pattern for the client's own tools, other than those that run, read or edit."""

    def parse(self, call: Message | None, error: str) -> str | None:
        """Return the person's words from a call's error, "" if none, or None if it is no refusal.

        The error of a tool that is not the client's own is a program's text, and may say anything.
        """
        if not call or (call.role == "tool" and not re.fullmatch(self.own_tools, call.tool)):
            return None
        return self.find_words(error) if re.match(self.opening, error) else None

    def find_words(self, error: str) -> str:
        """Return the person's words from an error that is known to be a refusal."""
        words = error.partition(self.words_mark)[2] if self.words_mark else ""
        return (words.rsplit(self.closing, 1)[0] if self.closing else words).strip()


def join_answer(choices: Iterable[object], *notes: object) -> str:
    """Return the options that a person chose, then what they typed. Only strings are used."""
    chosen = ", ".join(filter(None, map(get_str, choices)))
    lines = (line.strip() for line in (chosen, *map(get_str, notes)))
    return "\n".join(dict.fromkeys(filter(None, lines)))


def make_refusal_messages(words: str) -> list[Message]:
    """Return the message for what a person typed as they refused a call, if they typed any."""
    text = strip_private(words).strip()
    return [Message("user", text, occasion=REFUSAL)] if text else []


def make_answer_messages(answers: Answers) -> list[Message]:
    """Return a message for each question that was answered, with the question and the answer."""
    return [
        Message(
            "user",
            f"{question.strip()}{ANSWER_MARK}{strip_private(answer).strip()}",
            occasion=ANSWER,
        )
        for question, answer in answers
        if answer.strip()
    ]


def is_question_call(message: Message) -> bool:
    """Return whether a message is a call that asks the person, by what agents name such a tool."""
    name = message.tool.lower()
    return "question" in name or name.endswith(("ask_user", "user_input")) or name == "ask"
