"""Judge by its wording whether a sentence states a rule.

A rule says how to work, and names a class of things. Steering names one thing or one moment, and a
specification says what the product does. No pattern is compiled before it is needed.
"""

import re

from backstory.lessons.rules import languages
from backstory.lessons.rules.sentences import mask_quotes
from backstory.lessons.rules.words import (
    REASON,
    RETRACTION,
    extract_terms,
    is_english,
    is_negative,
)

# How firmly a sentence is put.
NO_RULE = 0
WISH = 1
"""It may be meant for later too."""
CORRECTION = 2
"""It is a rule if it is said in another session as well."""
STANDING = 3

INSTRUCTION_FILE = r"\b(?:claude|agents|gemini|qwen)[. ]?md\b|\bcursor ?rules\b|\byour memory\b"
_CLAUSE_START = r"(?:^|[,;:(—–] ?|\s-\s|\b(?:but|so|please|pls|just|also|and|no|ok|okay|oh) )"
_WORK_VERB = (
    r"(?:use|run|write|add|update|commit|push|test|check|ask|keep|put|create|follow|edit|touch|bump"
    r"|make sure|ensure|prefer|name|format|lint|document|mention|tell|rebase|squash|include|change)"
)
_WORK_NOUN = (
    r"\b(?:prs?|pull requests?|commit\w*|branch(?:es)?|tests?|migrations?|releases?|comments"
    r"|docstrings?|docs|documentation|changelog|functions|imports|dependenc\w+|variables|code)\b"
)
# The words for an agent's work are few, and those for a product are endless.
_ABOUT_WORK = (
    rf"{_WORK_NOUN}|\b(?:your?|me|my|we|our|use|run|write|edit|touch|change|modify|push|pull|merge"
    r"|rebase|squash|amend|ask|answer|mock|install|deploy|bump|lint\w*|format\w*|refactor|follow"
    r"|read|git|ci|repo\w*|codebase|project|files?|folder|director\w+|module|package|readme|plan"
    r"|types?|typecheck|build|schema|version|scripts?|commands?|conventions?|style|agents?)\b|__"
)
_OBLIGATION = r"\b(?:should(?:n'?t)?|must|needs? to|ha(?:ve|s) to|we want|make sure|ensure)\b"
_DIRECTIVE = (
    rf"{_OBLIGATION}|(?:{_CLAUSE_START}|, (?:that )?we )"
    rf"(?:(?:re)?{_WORK_VERB}|don'?t|do not|always|never)\b"
)
_FROM_NOW_ON = (
    r"\b(?:from now on|from here on|going forward|moving forward|henceforth|as a (?:general )?rule"
    r"|(?:in|for) (?:all )?future (?:sessions|work|prs|commits))\b"
    r"|^(?:new |general |house )?rules?:|\bmake it a (?:habit|rule|practice)\b"
)
# What follows is an imperative, unless it is inflected or is no verb at all.
_VERB = (
    r"(?!\w*(?:[^e]ed|[^sua]s|\w{3}ing)\b|(?:mind|the|an?|same|been|seen|had|was|got|saw|did|done"
    r"|heard|thought|knew|said|told|meant|made|ran|went|gonna|on|in|at|true|false|null|empty)\b)\w"
)
_ALWAYS = (
    r"(?:^|[,;:(—–] ?|\s-\s|\b(?:so|please|pls|just|also|no|ok|okay|oh|(?:can|could) you) "
    r"|\b(?:you|we) (?:should|must|need to|have to) |\b(?:remember|sure|want you|like you) to "
    r"|\bsure (?:you|we) )"
    rf"(?:always|never(?: ever)?|(?:don'?t|do not) ever),? {_VERB}"
    # After these, any other verb is as likely to tell what happens.
    rf"|\b(?:and|but|we|let'?s) (?:always|never) {_WORK_VERB}\b|[,.!] (?:ever|always)\W*$"
)
_PROJECT = r"(?:this|our) (?:repo\w*|project|codebase|team)"
_PARTICULAR = r"(?:the|an?|to|it|that|option)\b"
_CONVENTION = (
    r"(?<!can )(?<!should )\bwe only (?:use|do|write|support|release|ship|allow)\b"
    rf"|\b(?:we (?:don'?t|do not) (?:use|allow)|{_PROJECT} uses) (?!{_PARTICULAR})"
    rf"|\bwe use (?!{_PARTICULAR}).*\b(?:not|here|instead of|everywhere|in {_PROJECT})\b"
    rf"|\bin {_PROJECT},? (?:we |use|always|never|don'?t|do not)"
    r"|\bour (?:convention|policy|rule) is\b|\bi (?:always|never) want (?:you|to see)\b"
    rf"|\bi (?:always |generally )?prefer (?!{_PARTICULAR}).* (?:over|rather than) "
    rf"|\bour {_WORK_NOUN}(?: \w+)? (?:follows?|(?:is|are) (?:always|written in))\b"
    rf"|^(?:every|each|all new) (?:new )?{_WORK_NOUN} (?:must|should|needs?)\b"
)
_REMINDER = r"\b(?:keep in mind|bear in mind|remember(?: that|:|,)|for the record)"
_SUBJECT_ALWAYS = r"\b(?:should|must) (?:always|never)\b"
_WHENEVER = r"(?:whenever|(?:every|each|any) ?time) (?!you(?:'re| are| can| want| have| get)\b)"
_EVERY_TIME = (
    r"(?:(?:before|after) any|(?:before|after|with|for|of) (?:every|each)) "
    r"(?:commit|pr|push|change|edit|release|response|answer|reply)\b"
)
_OCCASION = (
    rf"\b(?:{_WHENEVER}(?:we|you) "
    r"|(?:when|before|after) (?:you |we )?(?:creat|add|open|mak|writ|chang|edit|touch)\w* "
    r"(?:an?|any|new) "
    rf"|{_EVERY_TIME})"
)
_SAID_OFTEN = (
    r"\b(?:i keep (?:telling|asking|saying)|how many times (?:do|have|must) i"
    r"|(?:told you|said (?:this|it)) (?:before|(?:\w+ ){1,2}times|repeatedly))\b"
)
_SAID_BEFORE = (
    rf"{_SAID_OFTEN}|\b(?:i (?:already |just )?told you|how many times|you keep \w+ing"
    r"|you in (?:the )?future|(?:stop|quit) \w+ing)\b"
)
_CORRECTION = (
    rf"{_CLAUSE_START}(?:we |you )?(?:don'?t|do not|no need|no more|avoid|shouldn'?t|should not)\b"
    r"(?! (?:know|see|get|understand|worry|have|think|forget))"
    r"|(?:^|[,;:] )no (?!(?:it|that|this|the) )(?:\w+ )?"
    r"(?!errors|changes|results|worries|problems|issues|thanks)\w{3,}s\b"
    r"|\buse\b.*\b(?:instead|not|rather than)\b|\bi (?:don'?t|do not) (?:want|like)\b"
    r"|\bno reason to\b|\bi (?:prefer|hate)\b"
)
_WISH = rf"{_OBLIGATION}|\b(?:always|never|whenever)\b|{_CLAUSE_START}use\b"
# Without these, what is refused is a class: "don't edit generated files".
_ONE_THING_OR_STEP = (
    r"\b(?:the|an?|it|that|here|there|i|my|me|no need|run|(?:re)?(?:start|build)|install)\b|\d"
)
_CHANGE_OF_MIND = (
    r"\b(?:any ?more|no longer|instead|(?:switch\w*|mov(?:ed|ing)|back) to|changed my mind"
    r"|(?:fine|ok|okay|allowed) (?:to .* )?now)\b|^actually\b|\bstop \w+ing (?!the\b)"
    rf"|{RETRACTION}"
)
_FOR_NOW = (
    r"\b(?:yet|for now|right now|this time|just once|today|tonight|at the moment|for the moment"
    r"|temporar\w+)\b"
)
_FOR_THIS = r"\b(?:for|in|during) this (?:one|pr|task|session|change|case|commit|branch|step)\b"
_POINTER = r"\b(?:(?:this|these|those)(?! (?:repo|project|codebase|team))|above|below|option \w)\b"
_PRONOUN = r"\b(?:it(?! a (?:habit|rule|practice))|them|(?<!remember )(?<!mind )(?<!sure )that)\b"
_HEDGE = r"\b(?:might|maybe|perhaps|probably|possibly|potentially|i wonder|not sure)\b"
_PRODUCT = (
    r"\b(?:show|display|render|visible|hid(?:e|den)|buttons?|modal|screen|sidebar|header|click"
    r"|returns?|redirect|retry|default to|fall ?back|appear)(?:s|n|ed|ing)?\b"
)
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
    text = mask_quotes(sentence).lower()
    if text.endswith(("?", "？")) and not re.match(_POLITE_REQUEST, text):
        return WISH if re.search(INSTRUCTION_FILE, text) else NO_RULE
    rating = _rate_english(text, is_interjection) or _rate_other_language(text)
    if not rating or is_for_now(text) or re.search(_FOR_THIS, text):
        return NO_RULE
    text = re.sub(REASON, "", text)
    is_about_product = re.search(_PRODUCT, text) and not re.search(r"\b(?:your?|me)\b", text)
    if is_about_product or re.search(_HEDGE, text):
        return WISH if rating > WISH else NO_RULE
    if _points_at_something(sentence, text):
        return WISH
    # "Never send the reminder on weekends" is what one thing should do, unless it is said again.
    is_particular = re.search(r"\bthe\b", text) and not re.search(_ABOUT_WORK, text)
    return min(rating, CORRECTION) if is_particular else rating


def is_for_now(text: str) -> bool:
    """Return whether a text in lower case limits itself to the moment."""
    return bool(re.search(_FOR_NOW, text) or re.search(languages.FOR_NOW, text))


def is_change_of_mind(sentence: str) -> bool:
    """Return whether a sentence says that something is now different, and is sure of it."""
    text = mask_quotes(sentence).lower()
    if text.endswith("?") or not re.search(_CHANGE_OF_MIND, text):
        return False
    return not (is_for_now(text) or re.search(f"{_HEDGE}|{_POINTER}", text))


def is_emphatic(sentence: str) -> bool:
    """Return whether a sentence reaches beyond the moment, as "I told you" and "always" do."""
    text = mask_quotes(sentence).lower()
    return bool(re.search(f"{_SAID_BEFORE}|{_FROM_NOW_ON}|{_ALWAYS}", text))


def asks_for_instructions(sentence: str) -> bool:
    """Return whether a sentence asks for a text in which orders to someone else will follow."""
    return bool(re.search(_ASKS_FOR_INSTRUCTIONS, sentence.lower()))


def _rate_english(text: str, is_interjection: bool) -> int:
    """Return the rating that the English cues give to a masked sentence in lower case."""
    if re.search(f"{_FROM_NOW_ON}|{_ALWAYS}|{_CONVENTION}", text):
        return STANDING
    then = rf"(?:, (?!i |it |you ){_VERB}| (?<! to )(?<! and )(?<! or ){_WORK_VERB} (?:an?|the) )"
    if re.search(rf"{_WHENEVER}you \w[^,]+{then}", text):
        return WISH if re.search(_COMPLAINT, text) else STANDING
    rest, reminders = re.subn(_REMINDER, ",", text)
    if re.search(_DIRECTIVE, rest) and not re.search(_COMPLAINT, text):
        if reminders and not re.search(r"\b(?:i|first|soon|already|still)\b", text):
            return STANDING
        if re.search(r"^(?:\w+,? )?(?:in (?:the )?future|next time)\b|for next time[:,]", text):
            return STANDING
        if re.search(f"{_OCCASION}|{_SUBJECT_ALWAYS}", text):
            return STANDING if re.search(f"{_WORK_NOUN}|{_EVERY_TIME}", text) else CORRECTION
    if often := re.search(_SAID_OFTEN, text):
        is_order = re.search(rf"\b(?:no|not|don'?t|never|{_WORK_VERB})\b", text[often.end() :])
        return STANDING if is_order else CORRECTION
    if re.search(f"{_CORRECTION}|{_SAID_BEFORE}", text):
        names_class = not re.search(_ONE_THING_OR_STEP, text)
        return STANDING if is_interjection and names_class and _has_object(text) else CORRECTION
    return WISH if re.search(f"{_WISH}|{INSTRUCTION_FILE}|{_REMINDER}", text) else NO_RULE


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
        is_command = len(opening.split()) <= 3 and not re.match(languages.SUBJECT, opening)
        return STANDING if is_command else CORRECTION
    return NO_RULE


def _has_object(text: str) -> bool:
    """Return whether a correction says more than a verb, as "don't commit" does not."""
    return len(extract_terms(text)) > 1 or (is_negative(text) and bool(re.search(r"\buse ", text)))


def _points_at_something(sentence: str, masked: str) -> bool:
    """Return whether a sentence is about something that only its conversation names."""
    pronoun = re.search(_PRONOUN, masked)
    is_dangling = pronoun and len(extract_terms(sentence[: pronoun.start()])) < 2
    return bool(is_dangling or re.search(_POINTER, masked))
