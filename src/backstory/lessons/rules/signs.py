"""Find the independent signs that an English sentence is a rule. `cues` weighs them.

Each function takes text from `normalize`. Several signs ask the same of one sentence, so some keep
their last answer. No pattern is compiled before it is needed.
"""

import re
from functools import lru_cache

from backstory.lessons.rules.sentences import mask_quotes
from backstory.lessons.rules.vocabulary import (
    ALL_PURPOSE_VERBS,
    PRODUCT_WORDS,
    TOOLS,
    WORK_NOUNS,
    WORK_VERBS,
    parse_words,
    reduce_word,
)

_SPELLINGS = {
    **dict.fromkeys(("alwyas", "allways", "alway", "alwasy", "alawys"), "always"),
    **dict.fromkeys(("nevr", "nver", "neve"), "never"),
    "u": "you",
    "ur": "your",
    "pls": "please",
    "plz": "please",
    "everytime": "every time",
    "anytime": "any time",
    "msgs": "messages",
    "dont": "don't",
    "shouldnt": "shouldn't",
}
# In "it hangs and never resolves", the second verb belongs to the first one's subject.
_CLAUSE_BREAK = (
    r"[,;:(—–]|[.!] | (?:- |but |so |then |please |btw |told you (?:to )?|said to "
    r"|and (?!(?:always|never) (?!use|run|write|commit|push|edit|touch|ask))"
    r"|this (?:repo|project|codebase) )"
)
_LEAD_IN = (
    r"(?:\W*\b(?:but|so|and|then|please|btw|just|also|nope|no(?= (?:no|use|don't|never)\b)|ok|okay"
    r"|oh|hey|actually|(?:can|could|would) you|(?:remember|i'?d? (?:want|like|need) you) to"
    r"|make sure (?:to|you|we)|that(?= we))\b)*\W*"
)
# What follows may be an imperative, unless it is inflected or is no verb at all.
_VERB = (
    r"(?!\w*(?:[^e]ed|[^sua]s|\w{3}ing)\b|(?:mind|the|an?|same|been|seen|had|was|got|get|saw|did"
    r"|done|heard|thought|knew|said|told|meant|made|ran|went|gonna|on|in|at|true|false|null|empty"
    r"|know|see|understand|worry|have|think|forget|need|seem)\b)\w"
)
_OBLIGATION = (
    r"\b(?:should(?:n't)?|must|needs? to|ha(?:ve|s) to|we want|make sure|ensure)\b"
    r"|^(?:every|each|any|all) .* needs?\b"
)
_BAN = (
    rf"(?:(?:we|you) )?(?:(?:don't|shouldn't|(?:should|must) not|never) {_VERB}"
    r"|no (?:need|more|reason)\b|are not allowed)"
    r"|avoid |(?:stop|quit) \w+ing\b|i (?:don't (?:want|like)|hate)\b"
    r"|no (?!(?:it|that|this|the|i|we|you) )(?:\w+ )?"
    r"(?!errors|changes|results|worries|problems|issues|thanks)\w{3,}s\b"
)
CONTRAST = (
    r"\b(?:instead|rather than)\b|[\w/], not \w|\bprefer .* over |\buse \S+ not\b|^no\b.*\w not \w"
)
_PROJECT = r"(?:this|our) (?:repo\w*|project|codebase|team)"
_LASTING = (
    r"\b(?:from (?:now|here) on|(?:going|moving) forward|henceforth|as a (?:general )?rule"
    r"|(?:in|for) (?:all )?future (?:sessions|work|prs|commits)|under no circumstances"
    r"|make it a (?:habit|rule|practice)|our (?:convention|policy|rule|standard|practice)"
    r"|how we (?:work|do things)|no exceptions$)\b|^(?:\w+ )?(?:rule|convention|policy)s?:"
    r"|[,.!] (?:ever|always)\W*$"
)
_ALWAYS = (
    r"(?:(?:we|you) (?:should|must|need to|have to) )?"
    rf"(?:always|never(?: ever)?|don't ever) {_VERB}"
    r"|i (?:always|never) want "
)
# Only a verb of work makes a rule of this. Any other is as likely to tell what happens.
_WE_ALWAYS = r"\b(?:we(?<!can we)(?<!should we) (?:always|never|only)|let's (?:always|never)) (\w+)"
_LATER = (
    r"\b(?:next time(?! (?:the|it|an?)\b)|in (?:the )?future|for (?:the future|future reference)"
    r"|in general|(?:should|must) (?:always|never)|always\W*$|(?:keep|bear) in mind"
    r"|remember(?: that|:|,)|for the record|just so you know)"
)
_EVERYWHERE = rf"\b(?:(?:in|for|across) {_PROJECT}|everywhere)\b|^all .* (?:should|must) "
_SAID_BEFORE = (
    r"\b(?:i(?:'ve)? (?:\w+ )?(?:told you|keep (?:tell|ask|say)ing)|already said|said \w* ?before"
    r"|how many times (?:do|have|must) i|you (?:keep \w+ing|always \w+|did it again))\b"
    r"|^(?:once )?again[:,]"
)
_CUSTOM = (
    r"\b(?:we(?<!can we)(?<!should we)(?<!do we)(?<!if we)(?<!when we)|(?:the|my) team"
    rf"|{_PROJECT}|our \w+(?: \w+)?)"
    r" (?:don't |only |all )?(?:use|follow|write|allow|prefer|pin|target|squash|mock"
    r"|deploy|format|name|commit|(?<=n't )do|support)s?"
    r" (?!(?:(?<!follow )the|an?|to|it|that)\b)"
)
_TASTE = (
    r"\bi(?:'d| would)? (?:\w+ly )?(?:prefer|rather|hate(?= (?:it )?when)"
    r"|don't (?:want|like) (?:you|when))"
    r" (?!(?:the|an?|to|it|that|how|what|your|option)\b)"
)
_EVERY_TIME = (
    r"\b(?:whenever|(?:every|each|any) time) (?:you|we) (?!(?:can|want|have|get|like)\b)"
    r"|\b(?:before|after|with|for|of|on) (?:every|each|any) "
    r"(?:commit|pr|push|change|edit|release|task|response|answer|reply)\b"
)
_OCCASION = (
    r"\b(?:(?:when|before|after|if) (?:you |we )?"
    r"(?:add|creat|open|mak|writ|chang|edit|touch|finish|start)\w* (?:an?|any|new) \w+"
    r"|(?:when (?:you )?(?:writ|edit|chang|touch)\w*|ask (?:me )?before \w+ing) \w+s\b)"
)
_THING_AS_SUBJECT = r"\W*(?:the|it) (?!team\b)[^,;:]*(?:$|, not )"
_TASK = r"(?:add|create|write|make) an? |(?:fix|implement|build|rename|convert|move|replace) "
_CONDUCT = r"\b(?:ask(?:ing)? (?:me|before|first)|without (?:asking|my)|unless i|by me|you ask)\b"
_PARTICULAR = (
    r"\b(?:v?\d+\b|until|i'll|i want to|, just |the (?:other|first|second|last|same|existing))"
    r"|\bdon't (?:(?:re)?(?:run|start|build)|install|push|commit|merge)(?: \w+)?(?:\W*$|,)"
)
_DETERMINERS = parse_words("""
    the these those this that both my its their some other two three
""")
_PHRASE_STARTS = parse_words("""
    a an to in of for on with and or not no from than over
""")
# Some of these are no plurals, and the others mean the ones at hand even without "the".
_NO_CLASS = parse_words("""
    always does thanks thats uses needs goes says looks lets changes docs tests
""")


@lru_cache(maxsize=1)
def normalize(sentence: str) -> str:
    """Return a sentence in lower case, with quotations masked and hasty spellings put right."""
    words = mask_quotes(sentence).lower().split()
    text = " ".join(_SPELLINGS.get(word, word) for word in words)
    return (
        text.replace("do not ", "don't ").replace("pull request", "pr").replace("never, ", "never ")
    )


def is_directive(text: str) -> bool:
    """Return whether a clause, wherever it stands, says what is to be done or avoided."""
    if is_normative(text) or any(map(_is_order, _split_clauses(text))):
        return True
    # People leave out the comma in "before opening a PR rebase on main".
    occasion = re.match(_OCCASION, text) or re.search(_EVERY_TIME, text)
    return occasion is not None and not WORK_VERBS.isdisjoint(text[occasion.end() :].split()[:6])


@lru_cache(maxsize=1)
def is_normative(text: str) -> bool:
    """Return whether a text says how things should be."""
    return bool(re.search(_OBLIGATION, text))


@lru_cache(maxsize=1)
def is_correction(text: str) -> bool:
    """Return whether a text forbids something, or puts one thing in the place of another."""
    is_ban = any(re.match(_BAN, clause) for clause in _split_clauses(text))
    return is_ban or bool(re.search(CONTRAST, text))


def reports_omission(text: str) -> bool:
    """Return whether a text says that the agent left something undone."""
    return bool(re.search(r"\byou (?:forgot|keep forgetting|didn'?t) ", text))


def chooses_by_name(text: str) -> bool:
    """Return whether a text has "use" before a bare name, which may be a tool's or a colour's."""
    return bool(re.search(r"\buses? (?!(?:the|an?|it|that|them)\b)", text))


def has_firm_mark(text: str) -> bool:
    """Return whether a text says outright that it holds from now on, or every time."""
    if re.search(_LASTING, text):
        return True
    if any(verb in WORK_VERBS or verb == "do" for verb in re.findall(_WE_ALWAYS, text)):
        return True
    return any(re.match(_ALWAYS, clause) for clause in _split_clauses(text))


@lru_cache(maxsize=1)
def states_custom(text: str) -> bool:
    """Return whether a text says what the team does, or what the person prefers."""
    return bool(re.search(_CUSTOM, text) or re.search(_TASTE, text))


def was_said_before(text: str) -> bool:
    """Return whether a text complains of having to be said again."""
    return bool(re.search(_SAID_BEFORE, text))


def count_soft_marks(text: str) -> int:
    """Return in how many ways a text suggests that it reaches beyond the task at hand."""
    each = re.match(r"(?:every|each|any|(?:all )?new) (?:new )?(\w+)(?!.* now\b)", text)
    count = sum(
        (
            bool(re.search(_LATER, text)),
            2 if re.search(_EVERY_TIME, text) else 0,  # It is as good as "always".
            bool(re.match(_OCCASION, text)),
            each is not None and _is_work_noun(each[1]) and is_normative(text),
            states_custom(text),
        )
    )
    # With a plain order, these only say how large the task is, or that it is still to be done.
    if is_correction(text) or chooses_by_name(text) or states_custom(text):
        count += bool(re.search(_EVERYWHERE, text)) + was_said_before(text)
    return count


def sets_task(text: str) -> bool:
    """Return whether a clause asks for one piece of work, with no occasion on which it recurs."""
    is_task = any(re.match(_TASK, clause) for clause in _split_clauses(text))
    return is_task and not (re.search(_EVERY_TIME, text) or re.search(_OCCASION, text))


def names_class(text: str) -> bool:
    """Return whether a text has a bare plural, an "any" or "every", or a tool's name."""
    if re.search(r"\b(?:any|every|each)\b|__|without ", text) or re.search(_OCCASION, text):
        return True
    words = _list_words(text)
    return not TOOLS.isdisjoint(words) or any(
        _is_bare_plural(words, at) for at in range(len(words))
    )


def has_wide_reach(text: str) -> bool:
    """Return whether a text covers a class of places or occasions, when to ask, or which tool."""
    places = re.findall(r"\b(?:in|to|for|on|from) (?:your |all |any )?((?:\w+ )?\w+s)\b", text)
    return (
        any(_DETERMINERS.isdisjoint(place.split()) and is_about_work(place) for place in places)
        or bool(re.search(_CONDUCT, text) or re.search(_EVERY_TIME, text))
        or len(TOOLS.intersection(_list_words(text))) > 1
    )


def is_about_work(text: str) -> bool:
    """Return whether a text has a word for an agent's work, or for one of its tools."""
    stems = _list_stems(text)
    verbs = stems - ALL_PURPOSE_VERBS
    has_word = stems & WORK_NOUNS or stems & TOOLS or verbs & WORK_VERBS
    return bool(has_word or stems & {"you", "your", "me", "we", "our"}) or "__" in text


def is_about_product(text: str) -> bool:
    """Return whether a text has a word for what a product shows, and speaks of neither party."""
    stems = _list_stems(text)
    return bool(stems & PRODUCT_WORDS) and not stems & {"you", "your", "me"}


def names_particular(text: str) -> bool:
    """Return whether a text names one file, one place or one moment, or "the" thing of no work."""
    if re.search(_PARTICULAR, text):
        return True
    things = re.findall(r"\bthe ((?:\S+ ?){1,2})", text)
    return any(not _is_work_noun(thing) for thing in things)


def is_situated(text: str) -> bool:
    """Return whether a text is tied to a place or a moment, as by a file's name."""
    return bool(
        re.search(r"\b(?:the (?!code\b)|there\b|first\b|now\b|only\b)|\w\.[a-z]{1,4}\b", text)
    )


def describes_a_thing(text: str) -> bool:
    """Return whether a text's subject is one thing, as in "the tool should never ask"."""
    return bool(re.match(_THING_AS_SUBJECT, re.sub(_LASTING, "", text)))


@lru_cache(maxsize=1)
def _split_clauses(text: str) -> list[str]:
    """Return the clauses of a text, without such openings as "ok", "can you" and "next time"."""
    parts = re.split(_CLAUSE_BREAK, re.sub(_LATER, ",", text))
    return [clause for part in parts if (clause := re.sub(_LEAD_IN, "", part, count=1))]


def _is_order(clause: str) -> bool:
    """Return whether a clause opens with an imperative or a ban."""
    is_work_order = clause.split()[0] in WORK_VERBS and " " in clause
    return is_work_order or bool(re.match(_BAN, clause) or re.match(_ALWAYS, clause))


def _is_work_noun(phrase: str) -> bool:
    """Return whether a phrase names a thing that an agent works on or with."""
    return bool(_list_stems(phrase) & (WORK_NOUNS | TOOLS))


def _is_bare_plural(words: list[str], at: int) -> bool:
    """Return whether the word at an index is a plural with no "the" or "these" before it."""
    word = words[at]
    if len(word) < 3 or word[-1] != "s" or word[-2] in "su'ia" or word in _NO_CLASS:
        return False
    for before in reversed(words[max(0, at - 3) : at]):
        if before in _DETERMINERS or before == "it":
            return False
        if before in _PHRASE_STARTS:
            break
    return True


def _list_words(text: str) -> list[str]:
    """Return the words of a text."""
    return re.findall(r"[\w']+", text)


@lru_cache(maxsize=1)
def _list_stems(text: str) -> set[str]:
    """Return the words of a text, with and without their endings."""
    return {stem for word in _list_words(text) for stem in reduce_word(word)}
