"""Pick out the prose of a prompt or an answer, and judge how much it says.

The word lists are English. Text in another language counts as saying more, never less.
"""

import re

from backstory.core.patterns import lazy_regex
from backstory.core.text import shorten_line

MAX_SCANNED_CHARS = 6_000
MAX_ANSWER_CHARS = 280

_CODE_BLOCK = lazy_regex(r"(?s)```.*?(?:```|\Z)")
_PASTED = lazy_regex(r"(?s:<([\w-]+)[ >].*?</\1>)|\[(?:Image|Pasted)[^\]]*\]|::[\w-]+\{[^\n]*\}")
_LINK = lazy_regex(r"!?\[([^\]\n]*)\]\([^)\n]*\)")
_TICKET_URL = lazy_regex(r"https?://\S+/(?:pull|issues|merge_requests)/(\d+)[^\s),]*")
_LONG_PATH = lazy_regex(r"(?<![\w:/.])(?:~|[A-Z]:)?(?:[/\\][\w.@-]+){2,}[/\\]([\w.@-]+)")
_LOG = lazy_regex(r"(?:\[\S+\] )?[$❯%] |\[\w+:\S+\] |[=|-]{3}|\||\[?\d{2,4}[-/:]\d\d[-/:]\d\d")
LIST_MARKER = lazy_regex(r"^(?:[-*•]|\d+[.)]) +")
_OFFER = lazy_regex(r"(?i)(?:want me|would you like|do you want|should i|shall i|let me|if you)\b")
_FILLER = lazy_regex(
    r"(?i)(?:(?:all|done|okay|ok|great|perfect|pushed|committed|fixed|and|as|in|to|`[0-9a-f]+`"
    r"|[\s,()—–-])+[.!:]|here(?:'s| is| are) [^.:]{0,50}[.:]|(?:\S+ ){0,2}\S+:)$"
)
_SPOKEN_WORD = lazy_regex(r"(?i)\b(?:you|we|i|let's|please|why|how|what|this|it|the)\b")
_LEAD_IN = lazy_regex(
    r"(?i)(?:(?:ok(?:ay)?|yes|yeah|yep|sorry|so|now|and|also|then|maybe|please|hi|hey)[,.!]* +)*"
    r"(?:(?:can|could|would) you (?:please |also )*|let'?s )?"
)
# A prompt made only of these words says what to do next, and not what the work is about.
_STOP_WORD_TEXT = """
a about again ahead all also an and another any are as at be both branch but can changes check
commit commits continue could create do does doing done exit fine first fix for from give go going
good got great have i if in is it its just keep let lets like look looks main make me meaningful
merge much new next no now of ok okay on one open or other please pr proceed push rebase resume
review s so sorry sounds start stuck sure t take than thank thanks that the them then there these
think this those to too try two up update us want was we what with would yeah yep yes you
"""
CHORE_WORDS = frozenset(_STOP_WORD_TEXT.split())


def extract_request(prompt: str) -> tuple[str, bool]:
    """Return a prompt without pasted text or pleasantries, and whether any of it seems typed.

    A person often pastes first, and says what they want at the end.
    """
    lines = [line.lstrip("#>-* ") if " " in line[:4] else line for line in extract_prose(prompt)]
    typed = [number for number, line in enumerate(lines) if _looks_typed(line)]
    start = typed[0] if typed else 0
    text = " ".join(lines[start:]) or prompt.replace("```", " ")
    without_lead_in = _LEAD_IN.sub("", text, count=1)
    if score_substance(without_lead_in):
        text = without_lead_in
    return text, bool(typed)


def extract_prose(text: str) -> list[str]:
    """Return the lines of `text` without code, pastes, logs or markup. Links and paths are cut."""
    text = _CODE_BLOCK.sub("\n", text[:MAX_SCANNED_CHARS])
    # These patterns are tried at every character, which a substring test spares most texts.
    if "</" in text or "[" in text or "::" in text:
        text = _PASTED.sub(" ", text)
    if "](" in text:
        text = _LINK.sub(r"\1", text)
    if "://" in text:
        text = _TICKET_URL.sub(r"#\1", text)
    if "/" in text or "\\" in text:
        text = "\n".join(map(_cut_long_paths, text.split("\n")))
    lines = map(str.strip, text.replace("**", "").splitlines())
    return [line for line in lines if line and not _LOG.match(line)]


def extract_opening(answer: str) -> str:
    """Return the start of an answer, where agents put the result, in whole sentences if they fit.

    Headings and filler are skipped, and an offer to do more ends it.
    """
    opening = ""
    for line in extract_prose(answer):
        if re.match(r"#+ ", line):
            continue
        for sentence in re.split(r"(?<=[.!?。]) +(?=[^a-z])", LIST_MARKER.sub("", line)):
            if opening and _OFFER.match(sentence):
                return opening.rstrip(":;")
            if len(sentence) < 80 and _FILLER.match(sentence):
                continue
            separator = "; " if opening and opening[-1] not in ".!?:;。" else " "
            longer = f"{opening}{separator}{sentence}".strip()
            if len(longer) > MAX_ANSWER_CHARS:
                is_enough = len(opening) > MAX_ANSWER_CHARS // 2 and not opening.endswith(":")
                return opening if is_enough else shorten_line(longer, MAX_ANSWER_CHARS)
            opening = longer
    return opening.rstrip(":;") or shorten_line(answer.replace("```", " "), MAX_ANSWER_CHARS)


def score_substance(text: str) -> int:
    """Score how much `text` says: about a point for each distinct word that is no stop word."""
    score = 0
    for word in set(re.findall(r"[^\W\d_]+|#\d+", text.lower())) - CHORE_WORDS:
        if word[0] == "#":  # A ticket's number.
            score += 2
        elif word[0] > "\u2e7f":  # Chinese or Japanese: with no spaces, this may be several words.
            score += 1 + len(word) // 3
        else:
            score += 1
    return score


def _cut_long_paths(line: str) -> str:
    """Cut each absolute path of three parts or more down to its last."""
    return _LONG_PATH.sub(r"\1", line) if line.count("/") + line.count("\\") >= 3 else line


def _looks_typed(line: str) -> bool:
    """Return whether a line reads like a person's own words, rather than pasted code or output."""
    words = line.split()
    plain_words = sum(word.strip(".,:;?!()\"'`").replace("'", "").isalpha() for word in words)
    return plain_words >= 0.6 * len(words) or len(_SPOKEN_WORD.findall(line)) >= 2
