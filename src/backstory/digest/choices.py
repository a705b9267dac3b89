"""Pick out the real choices that a person made, in answers to questions and in corrections.

A choice is quoted whole or not at all. How the agent should pace or present its work is routine,
and leave for one action must not be taken for a standing one.
"""

from collections.abc import Iterable, Sequence

from backstory.agents.message import ANSWER_MARK, Message
from backstory.core.patterns import lazy_regex
from backstory.digest.model import CHOICE_MARK
from backstory.digest.quotes import quote_whole, split_sentences
from backstory.history.analysis.objections import REFUTED
from backstory.history.analysis.prose import score_substance
from backstory.history.analysis.verdicts import Verdict

_MAX_CHOICES = 3
_MAX_QUESTION_CHARS = 200
_MAX_WORDS_CHARS = 260
_MIN_SUBSTANCE = 5
_SUGGESTED = " (Recommended)"
_ROUTINE_QUESTION = lazy_regex(
    r"(?i)\b(?:what(?:'s| is)(?: the)? next|next step|(?:to|i|we|you) (?:proceed|continue)|ready"
    r"|check in|commits?|review|feedback|make sense|look (?:good|right)|(?:can|may) i|autonom\w+"
    r"|(?:how|where) (?:would|do) you (?:like|want) (?:me )?to (?:execute|implement|work|run))\b"
)


def pick_choices(answers: Iterable[Message], verdicts: Sequence[Verdict]) -> list[str]:
    """Return the last few choices, in order. Taking the agent's own advice counts for less."""
    choices = [
        (_SUGGESTED not in answer.text, answer.time, _format_answer(answer.text))
        for answer in answers
    ]
    overruled = {turn for verdict in verdicts for turn in verdict.turns}
    for verdict in verdicts:
        words = quote_whole(verdict.words, _MAX_WORDS_CHARS)
        is_overruled = verdict.by_turn in overruled
        is_choice = verdict.kind != REFUTED and not (is_overruled or words.endswith(("?", "？")))
        if is_choice and score_substance(words) >= _MIN_SUBSTANCE:
            choices.append((True, verdict.time, f'"{words}"'))
    best = sorted(choice for choice in choices if choice[2])[-_MAX_CHOICES:]
    return list(dict.fromkeys(text for _, _, text in sorted(best, key=lambda choice: choice[1])))


def _format_answer(text: str) -> str:
    """Return a question with its answer, or "" if it is routine or too long to quote."""
    question, _, answer = text.rpartition(ANSWER_MARK)
    sentences = split_sentences(" ".join(question.split()))
    asking = (number for number, sentence in enumerate(sentences) if sentence[-1] in "?？")
    without_preamble = " ".join(sentences[next(asking, 0) :])
    if _ROUTINE_QUESTION.search(without_preamble):
        return ""
    question = quote_whole(question, _MAX_QUESTION_CHARS)
    question = question or quote_whole(without_preamble, _MAX_QUESTION_CHARS)
    answer = quote_whole(answer.replace(_SUGGESTED, ""), _MAX_WORDS_CHARS)
    return f"{question}{CHOICE_MARK}{answer}" if question and answer else ""
