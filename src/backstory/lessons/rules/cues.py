"""Judge whether a sentence states a rule, by weighing its signs.

A rule says how to work, and names a class of things. Steering names one thing or one moment, and a
specification says what the product does. No pattern is compiled before it is needed.
"""

import re

from backstory.lessons.rules import languages, signs
from backstory.lessons.rules.words import (
    REASON,
    RETRACTION,
    extract_terms,
    is_english,
)

# How firmly a sentence is put.
NO_RULE = 0
WISH = 1
"""It may be meant for later too, but says too little alone to become a rule."""
LIKELY = 2
"""It is a rule if it is said in another session as well."""
STANDING = 3

# A mark of standing outweighs any other sign, each of which counts 1, but it is not enough alone.
_FIRM_MARK = 3
_SOFT_MARK = 2
_MIN_STANDING_WEIGHT = 4
_MIN_LIKELY_WEIGHT = 2
# A longer sentence has some of the signs by chance.
_MAX_TERSE_WORDS = 18
# "No, pnpm not npm" corrects without a verb. A longer sentence that orders nothing is a report.
_MAX_FRAGMENT_WORDS = 8
_MAX_CHOICE_TERMS = 3

INSTRUCTION_FILE = (
    r"\b(?:claude|agents|gemini|qwen)[. ]?md\b|\bcursor ?rules\b"
    r"|\b(?:your|(?:this|that) to) memory\b"
)
_WISH = (
    r"\b(?:always|never|whenever|prefer|remember|in mind|future)\b|(?:^|[,;:] )use "
    rf"|{INSTRUCTION_FILE}"
)
_CHANGE_OF_MIND = (
    r"\b(?:any ?more|no longer|(?:switch\w*|mov(?:ed|ing)|back) to|changed my mind"
    r"|(?:fine|ok|okay|allowed|can use .*) (?:to .* )?now)\b|^actually\b|\bstop \w+ing (?!the\b)"
    rf"|\bwe \w+ .*\bnow\W*$|{RETRACTION}"
)
_FOR_NOW = (
    r"\b(?:yet|for now|right now|this time|just once|today|tonight|at the moment|for the moment"
    r"|temporar\w+)\b"
)
_FOR_THIS = r"\b(?:for|in|during) this (?:one|pr|task|session|change|case|commit|branch|step)\b"
_POINTER = r"\b(?:(?:this|these|those)(?! (?:repo|project|codebase|team))|above|below|option \w)\b"
_PRONOUN = (
    r"\b(?:(?<!say )(?<!did )it(?!'s our| a (?:habit|rule|practice))"
    r"|them|(?<!remember )(?<!mind )(?<!sure )that)\b"
)
_HEDGE = r"\b(?:might|maybe|perhaps|probably|possibly|potentially|i wonder|not sure)\b"
_COMPLAINT = r"\b(?:fail|crash|hang|break|broke)\w*|\b(?:get|got|see) (?:an? |the same )?error"
_ASKS_FOR_INSTRUCTIONS = (
    r"\b(?:write|draft|create|generate|update|change|improve) (?:\S+ ){1,4}"
    r"(?:prompt|persona|instructions|policy|guidelines)\b"
)
_POLITE_REQUEST = r"\W*(?:\w+,? ){0,4}(?:can|could|would|will) you\b"


def rate_sentence(sentence: str, *, is_interjection: bool = False) -> int:
    """Return how firmly a sentence states a rule, from `NO_RULE` to `STANDING`.

    An interjection was typed while refusing a call, or in the middle of a turn.
    """
    text = signs.normalize(sentence)
    if text.endswith(("?", "？")) and not re.match(_POLITE_REQUEST, text):
        return WISH if re.search(INSTRUCTION_FILE, text) else NO_RULE
    claim = re.sub(REASON, "", text)
    rating = _rate_english(claim, is_interjection)
    if rating < STANDING:
        rating = max(rating, _rate_other_language(text))
    if not rating:
        rating = WISH if re.search(_WISH, text) or signs.is_normative(text) else NO_RULE
    if not rating or is_for_now(text) or re.search(_FOR_THIS, text):
        return NO_RULE
    if re.search(_HEDGE, claim) or signs.is_about_product(claim):
        return WISH if rating > WISH else NO_RULE
    return WISH if rating > WISH and _points_at_something(claim) else rating


def is_for_now(text: str) -> bool:
    """Return whether a text in lower case limits itself to the moment."""
    return bool(re.search(_FOR_NOW, text) or re.search(languages.FOR_NOW, text))


def is_change_of_mind(sentence: str) -> bool:
    """Return whether a sentence says that something is now different, and is sure of it."""
    text = signs.normalize(sentence)
    # "Spaces, not tabs" is a new choice. With more to it, it is a choice for one task.
    is_choice = re.search(signs.CONTRAST, text) and len(extract_terms(text)) <= _MAX_CHOICE_TERMS
    if text.endswith("?") or not (is_choice or re.search(_CHANGE_OF_MIND, text)):
        return False
    return not (is_for_now(text) or re.search(f"{_HEDGE}|{_POINTER}", text))


def is_emphatic(sentence: str) -> bool:
    """Return whether a sentence reaches beyond the moment, as "I told you" and "always" do."""
    text = signs.normalize(sentence)
    return signs.has_firm_mark(text) or signs.was_said_before(text)


def asks_for_instructions(sentence: str) -> bool:
    """Return whether a sentence asks for a text in which orders to someone else will follow."""
    return bool(re.search(_ASKS_FOR_INSTRUCTIONS, sentence.lower()))


def _rate_english(text: str, is_interjection: bool) -> int:
    """Return the rating that the signs of a normalized sentence add up to."""
    is_firm = signs.has_firm_mark(text)
    is_correction = signs.is_correction(text)
    is_terse = len(text.split()) <= _MAX_TERSE_WORDS
    if not (is_firm or signs.is_directive(text) or signs.states_custom(text)):
        if not (is_correction or signs.reports_omission(text)):
            return NO_RULE
        is_fragment = len(text.split()) <= _MAX_FRAGMENT_WORDS and not text.startswith("instead")
        return LIKELY if is_fragment and not signs.names_particular(text) else WISH
    marks = 0 if re.search(_COMPLAINT, text) else signs.count_soft_marks(text)
    is_marked = is_firm or marks > 0
    is_particular = signs.names_particular(text)
    is_wide = signs.has_wide_reach(text)
    if not (is_marked or is_correction):
        # An order with nothing else is the task. If it keeps coming, it is a habit.
        is_general = (is_wide and not is_particular) or signs.reports_omission(text)
        return LIKELY if is_general and is_terse else NO_RULE
    if not (is_marked or is_terse):
        return WISH
    is_tool = is_marked and signs.chooses_by_name(text)
    is_work = is_tool or signs.is_about_work(text)
    is_class = is_tool or signs.names_class(text)
    weight = _FIRM_MARK if is_firm else min(marks * _SOFT_MARK, _FIRM_MARK)
    weight += is_work + is_class + is_wide
    weight += is_correction and not is_firm
    weight += is_interjection and is_correction and is_class
    weight -= is_particular and not (is_work and is_marked)
    is_task = not is_firm and signs.sets_task(text)
    weight -= is_task or not (is_firm or is_terse)
    may_be_local = signs.describes_a_thing(text) or (not is_marked and signs.is_situated(text))
    if weight >= _MIN_STANDING_WEIGHT and not may_be_local:
        return STANDING
    return LIKELY if weight >= _MIN_LIKELY_WEIGHT and not is_task else WISH


def _rate_other_language(text: str) -> int:
    """Return the rating of "always", "never" or "from now on" in another language."""
    if is_english(text) or re.search(languages.COMPLAINT, text):
        return NO_RULE
    if re.search(rf"\b(?:{languages.FROM_NOW_ON})\b", text):
        return STANDING
    if not text.isascii() and re.search(languages.UNSPACED_RULE, text):
        return STANDING
    if cue := re.search(rf"\b(?:{languages.ALWAYS_OR_NEVER})\b", text):
        opening = re.split(r"[,;:] ", text[: cue.start()])[-1]
        if re.match(languages.SUBJECT, opening):
            return WISH
        return STANDING if len(opening.split()) <= 3 else LIKELY
    return NO_RULE


def _points_at_something(text: str) -> bool:
    """Return whether a normalized sentence is about something that only its conversation names."""
    if re.search(_POINTER, text):
        return True
    pronoun = re.search(_PRONOUN, text)
    before = text[: pronoun.start()] if pronoun else ""
    return bool(pronoun) and "__" not in before and len(extract_terms(before)) < 2
