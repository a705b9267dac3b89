"""Quote a person without changing the sense: whole sentences, with a mark for any left out."""

import re

from backstory.history.analysis.prose import MAX_SCANNED_CHARS, extract_prose

GAP = "[…]"
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\d\.)(?<!e\.g\.)(?<!i\.e\.)(?<!vs\.) +|(?<=[。！？])")


def split_sentences(text: str) -> list[str]:
    """Return the sentences of one line of prose."""
    return [sentence for sentence in map(str.strip, _SENTENCE_END.split(text)) if sentence]


def quote_whole(text: str, limit: int) -> str:
    """Return all of a text on one line, or "" if that is longer than `limit`."""
    line = " ".join(text[:MAX_SCANNED_CHARS].split())
    return line if len(line) <= limit else ""


def quote_sentences(text: str, limit: int) -> str:
    """Return a text whole if it fits, or else its first sentences and its last, or else "".

    The last is kept, because that is where people put "but" and what they want.
    """
    if whole := quote_whole(text, limit):
        return whole
    lines = extract_prose(text.replace(GAP, "\n"))
    sentences = [sentence for line in lines for sentence in split_sentences(line)]
    if prose := quote_whole(" ".join(sentences), limit - len(GAP) - 1):
        return f"{prose} {GAP}"
    quote = ""
    for count in range(1, len(sentences)):
        longer = " ".join([*sentences[:count], GAP, sentences[-1]])
        if len(longer) > limit:
            break
        quote = longer
    return quote or (quote_whole(f"{sentences[0]} {GAP}", limit) if sentences else "")
