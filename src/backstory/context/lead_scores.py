"""Name the reasons for a lead, and say how much of a prompt's subject a match needs for each."""

import re

from backstory.context import cues
from backstory.context.purpose import Purpose
from backstory.core.terms import split_terms
from backstory.search.history_index import HistoryIndex
from backstory.search.past_turns import Overlap, TopicMatcher
from backstory.search.topic import MAX_PROMPT_CHARS, extract_topic

# The reasons for speaking, as `why` and `backtest` give them.
SOLVED = "reports a problem that came up before"
POINTS_BACK = "points at the past"
ANSWERED = "asks what was answered before"
CONTINUES = "asks to continue"
REJECTED = "proposes what was rejected"
DECIDED = "proposes something on which there is a decision"

# The overlap that counts as a score of 1. A prompt that asks for the past needs the least.
NEEDED_OVERLAP = {
    SOLVED: 0.75, POINTS_BACK: 0.55, ANSWERED: 0.75, CONTINUES: 0.55, REJECTED: 0.75, DECIDED: 0.75,
}  # fmt: skip
WHOLE_SHARE = 0.99
_SAME_ERROR_FACTOR = 1.5
MIN_SUBJECT_WORDS = 2
ENOUGH_SUBJECT_WORDS = 3
MOST_SHARE = 0.6
_SENTENCE_END = r"(?<=[.!?])\s|\n"


def build_matcher(prompt: str, purpose: Purpose, index: HistoryIndex | None) -> TopicMatcher:
    """Return the matcher for a prompt's subject, without the words that show its purpose."""
    focus = ""
    if purpose.past and not purpose.has_error:
        # What is pointed at is named near the pointing; the rest is today's request.
        focus = extract_words_near(purpose.past, prompt, _SENTENCE_END)
        focus = focus if len(set(split_terms(focus))) >= ENOUGH_SUBJECT_WORDS else ""
    for phrase in purpose.phrases:
        prompt = re.sub("(?i)" + r"\W+".join(map(re.escape, phrase.split())), " ", prompt, count=1)
    return TopicMatcher(extract_topic(prompt, cues.POINTING_WORDS), index, focus)


def score(overlap: Overlap, reason: str) -> float:
    """Return a match's score for one reason for speaking, where 1 is just enough by default."""
    factor = _SAME_ERROR_FACTOR if overlap.is_same_error else 1.0
    # In a long history no word is very rare, and a short subject that is all there must still pass.
    is_whole = reason != SOLVED and overlap.share > WHOLE_SHARE
    return max(factor * overlap.score / NEEDED_OVERLAP[reason], float(is_whole))


def has_most_of_subject(matcher: TopicMatcher, overlap: Overlap) -> bool:
    """Return whether a text with this overlap has most of what a prompt names."""
    return overlap.share >= MOST_SHARE and has_subject(matcher, overlap)


def extract_words_near(cue: str, prompt: str, boundary: str) -> str:
    """Return the telling words of the part of a prompt that has a cue, without the cue."""
    parts = re.split(boundary, prompt[:MAX_PROMPT_CHARS].lower())
    part = next((part for part in parts if cue in part), "")
    return extract_topic(part.replace(cue, " "), cues.POINTING_WORDS).text


def has_subject(matcher: TopicMatcher, overlap: Overlap) -> bool:
    """Return whether enough of the shared words name a thing, as those of "lint fails" do not."""
    routine = set(split_terms(cues.ROUTINE_WORDS))
    shared = matcher.topic.count_words(set(overlap.terms) - routine)
    all_words = matcher.topic.count_words(matcher.weights.keys() - routine)
    return shared >= max(MIN_SUBJECT_WORDS, min(ENOUGH_SUBJECT_WORDS, all_words - 1))
