"""What a session has at hand already: its own turns, and the briefs that it was given."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from backstory.agents.message import SPEECH_ROLES, Message
from backstory.context.injections import Injection
from backstory.core.terms import split_terms
from backstory.search.past_turns import TopicMatcher
from backstory.search.topic import MAX_PROMPT_CHARS, extract_prose

_LINK_TARGET = r"(?<=\])\([^)\s]*\)"
# About a sentence. Whoever copies that much has chosen what the agent needs of an answer.
_MIN_QUOTED_TRIGRAMS = 10
_MIN_TOLD_SHARE = 0.6


class Conversation:
    """The context of the session in which a prompt was typed."""

    def __init__(
        self, prompt: str, messages: Iterable[Message], briefs: Sequence[Injection]
    ) -> None:
        """`messages` are the latest of its main thread, in order, from before the prompt."""
        self._prompt = prompt
        self._briefs = briefs
        self._messages = messages

    @property
    def is_under_way(self) -> bool:
        """Whether the session has had a turn."""
        return bool(self._turns)

    @cached_property
    def briefed_refs(self) -> set[str]:
        """The sessions, captures and facts that its briefs quoted."""
        return {ref for brief in self._briefs for ref in brief.quoted}

    def score_topic(self, matcher: TopicMatcher) -> float:
        """Return the score of the turn that matches a topic best, of those that got a reply."""
        turns = (turn for turn in self._turns if turn[1:])
        return max((matcher.measure_turn(turn).score for turn in turns), default=0.0)

    def has_asked_about(self, matcher: TopicMatcher, min_words: float) -> bool:
        """Return whether an earlier prompt has so many of a topic's words."""
        return any(matcher.measure(turn[0].text).words >= min_words for turn in self._turns)

    def has_said(self, text: str) -> bool:
        """Return whether most of a text is in the conversation, word for word."""
        trigrams = _collect_trigrams(text)
        return bool(trigrams) and len(trigrams & self._trigrams) >= _MIN_TOLD_SHARE * len(trigrams)

    def prompt_quotes(self, answer: str) -> bool:
        """Return whether the prompt repeats a sentence or so of an answer, errors aside."""
        typed = _collect_trigrams(
            re.sub(
                r"(?i)(?:error|exception|fatal|panic)[:=].*",
                "",
                extract_prose(self._prompt[:MAX_PROMPT_CHARS]),
            )
        )
        shared = typed & _collect_trigrams(re.sub(_LINK_TARGET, "", answer))
        return len(shared) >= _MIN_QUOTED_TRIGRAMS

    def prompt_locates(self, turn: Sequence[Message]) -> bool:
        """Return whether a turn changed files, and the prompt has each one's name and folder."""
        paths = {message.text.replace("\\", "/") for message in turn if message.role == "edit"}
        prompt = self._prompt.replace("\\", "/")
        return bool(paths) and all("/".join(path.split("/")[-2:]) in prompt for path in paths)

    @cached_property
    def _turns(self) -> list[list[Message]]:
        """What was said in each turn. Most lookups end before they need it."""
        turns: list[list[Message]] = []
        for message in self._messages:
            if message.role in SPEECH_ROLES and not message.subagent:
                if message.opens_turn or not turns:
                    turns.append([])
                turns[-1].append(message)
        return turns

    @cached_property
    def _trigrams(self) -> set[tuple[str, ...]]:
        """Every run of three terms in the turns."""
        texts = [message.text for turn in self._turns for message in turn]
        return {trigram for text in texts for trigram in _collect_trigrams(text)}


def _collect_trigrams(text: str) -> set[tuple[str, ...]]:
    """Return every run of three terms. A paste keeps these, whatever its markup and line breaks."""
    terms = split_terms(text[:MAX_PROMPT_CHARS])
    return set(zip(terms, terms[1:], terms[2:], strict=False))
