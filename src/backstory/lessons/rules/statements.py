"""Find the sentences of a prompt that may state a rule, and the words to quote of each."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backstory.history.analysis.prose import LIST_MARKER
from backstory.lessons.rules import cues
from backstory.lessons.rules.safety import is_unsafe
from backstory.lessons.rules.sentences import find_typed_lines, mask_quotes, split_sentences
from backstory.lessons.rules.words import (
    REASON,
    extract_stances,
    extract_terms,
    is_negative,
)

MAX_QUOTE_CHARS = 160
# "Add to AGENTS.md that", before the rule itself.
_DICTATION = rf"(?i)(?:{cues.INSTRUCTION_FILE})[^,:]{{0,40}}?(?: that |: )"
# A rule is often added to a sentence about something else.
_ASIDE = r"(?i)\b(?:btw|by the way|oh and|(?<=, )(?:and )?also|but(?= next time| from now))\b\W*"
_CLAUSE_END = r"[,;，；] ?| [-—–] "


class Statement(NamedTuple):
    """A sentence that may state a rule."""

    turn: int
    time: int
    quote: str
    rating: int
    stances: list[list[str]]
    is_change_of_mind: bool


def find_statements(
    lines: Sequence[str], turn: int = 0, time: int = 0, is_interjection: bool = False
) -> Iterator[Statement]:
    """Yield the sentences of a prompt's typed lines that may state or reverse a rule."""
    heading = ""
    is_for_another = False
    for line in lines:
        if line.endswith(":"):
            is_cue = cues.is_emphatic(line) and not extract_terms(line)
            heading = line if is_cue else ""
        elif not LIST_MARKER.match(line):
            heading = ""
        for sentence in split_sentences(line):
            dictation = re.search(_DICTATION, sentence)
            words = sentence[dictation.end() :] if dictation else _drop_other_topic(sentence)
            rating = cues.rate_sentence(
                f"{heading} {words}".lstrip(), is_interjection=is_interjection
            )
            if dictation and not sentence.endswith("?"):
                is_rule = rating > cues.WISH or is_negative(words)
                is_rule |= cues.rate_sentence(f"Rule: {words}") == cues.STANDING
                rating = cues.STANDING if is_rule else cues.WISH
            is_change = cues.is_change_of_mind(words)
            if is_for_another:
                rating, is_change = min(rating, cues.WISH), False
            is_for_another |= cues.asks_for_instructions(sentence)
            if not (rating or is_change) or is_unsafe(sentence):
                continue
            quote, is_complete = _fit_quote(words)
            if stances := extract_stances(quote):
                rating = rating if is_complete else min(rating, cues.WISH)
                yield Statement(turn, time, quote, rating, stances, is_change)


def reads_as_standing_correction(prompt: str) -> bool:
    """Return whether a prompt states a rule, or corrects a habit, that it does not have saved."""
    if re.search(rf"(?i){cues.INSTRUCTION_FILE}|\bbackstory\b", prompt):
        return False
    return any(
        statement.rating == cues.STANDING
        or (statement.rating == cues.LIKELY and cues.is_emphatic(statement.quote))
        for statement in find_statements(find_typed_lines(prompt))
    )


def _drop_other_topic(sentence: str) -> str:
    """Return the aside with which a sentence ends if that is a rule, or else the sentence."""
    if opening := re.search(_ASIDE, mask_quotes(sentence)):
        aside = sentence[opening.end() :]
        if not cues.is_for_now(sentence.lower()) and cues.rate_sentence(aside) == cues.STANDING:
            return aside
    return sentence


def _fit_quote(sentence: str) -> tuple[str, bool]:
    """Return a sentence, or if it is too long its firmest run of whole clauses, or else "".

    Also return whether it is complete, which it is not if what is cut may hold a condition.
    """
    if len(sentence) <= MAX_QUOTE_CHARS:
        return sentence, True
    sentence = re.sub(REASON, "", sentence).rstrip(", ")
    breaks = list(re.finditer(_CLAUSE_END, mask_quotes(sentence[: 4 * MAX_QUOTE_CHARS])))
    ends = [*(match.start() for match in breaks), len(sentence)]
    runs = []
    for start in [0, *(match.end() for match in breaks)]:
        fitting = [end for end in ends if 0 < end - start <= MAX_QUOTE_CHARS]
        if fitting:
            runs.append(sentence[start : fitting[-1]])
    best = max(runs, key=lambda run: (cues.rate_sentence(run), sentence.endswith(run)), default="")
    if not cues.rate_sentence(best):
        return "", False
    is_conditional = re.search(r"(?i)\b(?:if|when|unless)\b", sentence.removesuffix(best))
    return best, sentence.endswith(best) and not is_conditional
