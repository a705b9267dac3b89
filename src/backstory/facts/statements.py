"""Compare what two sentences say, with no model: the same, at odds, or merely alike.

The rules know English. In other languages they find equal texts and differing numbers. Only
"the same" is ever acted on, so it is strict; the rest goes to a person or a model.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

from backstory.facts.model import normalize_sentence

Words = tuple[str, ...]

_TOKEN = re.compile(
    r"(?:(?<!\w)[-./~$@#]{1,40})?\w+(?:[-./:@]+\w+)*[+#%/]*|[<>=≠≤≥$€£]+|!=|:(?=\s)"
)
_ARTICLES = ("the", "an", "please")
_SPELLED_OUT = (
    (r"\bcan(?:'t|not)", "can not"),
    (r"\bwon't", "will not"),
    (r"n't\b", " not"),
    (r"'m\b", " am"),
)
_NEGATIONS = {"not", "never", "no", "avoid", "without", "dislike", "disabled", "off", "false"}
_NEGATIONS |= {"forbidden", "optional"}
_AFFIRMATIONS = {"always", "do", "does", "longer", "anymore", "enabled", "on", "true", "allowed"}
_AFFIRMATIONS |= {"required", "with", "like", "use", "must", "should"}
_LIGHT = {"is", "are", "am", "be", "on", "in", "at", "of", "to", "for", "a", "our", "my", "we", "i"}
_LIGHT |= {"now", "use", "run", "listen", "set", "=", ":", "its", "it", "has", "have", "currently"}
# What follows one of these has one value at a time. "Likes", "needs" and "supports" take many.
_ONE_VALUE = re.compile(
    r"(?:^| )(?:is|are|am|=|:|use|prefer|named|called|(?:live|based|located|written|stored|kept)"
    r" in|(?:work|employed) (?:at|for|as)|(?:run|hosted|listen|deployed) (?:on|in|at)|(?:deploy|"
    r"default|set|move|moved|switched|go|goe) to|(?:built|formatted|managed|indent|format|build|"
    r"install|test|deploy)(?: \S+)? with|(?:owned|maintained|managed|led) by|(?:is|are) "
    r"\w+ed (?:at|in|on|as|to)|on (?=\S+day$))$"
)
_QUALIFIES = {"in", "on", "at", "for", "when", "with", "if", "of", "to", "by", "during", "because"}
_GRAMMAR = {"and", "or", "not", "that", "this", "from", "as", "you", "was", "do", "does"}
_ASKS = re.compile(
    r"(?i)\s*(?:(?:why|how|what|where|when|who|which) (?:is|are|was|were|do|does|did|can|should)"
    r"|(?:can|could|would|should|shall|did|does|is|are) (?:i|we|you|it|there|this))\b"
)
_VALUE_WORDS, _WORDS_AT_MOST = 3, 40
# More values than this for one subject make a list, and not a quarrel.
_RIVALS_AT_MOST = 5
_HOLDERS_AT_MOST = 30


def tokenize_statement(text: str) -> Words:
    """Letter case counts in paths and names like `API_KEY`; numbers, signs and order always do."""
    text = _spelled_out(unicodedata.normalize("NFKC", text))
    found = (_plain(token) for token in _TOKEN.findall(text.removeprefix("A ")) if token != "a")
    return tuple(word for word in found if word not in _ARTICLES)


def significant_words(text: str) -> set[str]:
    return set(tokenize_statement(text.replace("_", " "))) - _LIGHT - _QUALIFIES - _GRAMMAR


def _spelled_out(text: str) -> str:
    text = text.replace("’", "'")
    for pattern, spelled in _SPELLED_OUT if "'" in text or "cannot" in text.lower() else ():
        text = re.sub(pattern, spelled, text, flags=re.I)
    return text


def _plain(token: str) -> str:
    if token == "A":  # As in "service A".
        return token
    if not token.isalpha():
        return token if re.search(r"[/_]|^-", token) else token.lower()
    word = token.lower()
    is_plural = len(word) > 3 and word[-1] == "s" and word[-2] not in "siup" and word.isascii()
    return word[:-1] if is_plural and word not in ("does", "always") else word


def normalize_statement(text: str) -> str:
    """Equal for two texts that very likely say the same."""
    signs = [one for one in text if unicodedata.category(one) in ("So", "Sm", "Sk", "Mn", "Mc")]
    return " ".join([*tokenize_statement(text), *signs]) or text


def normalize_strictly(text: str) -> str:
    """Equal for two texts that surely do. "10 MB" is not "10 Mb", nor "user" "users"."""
    found = normalize_sentence(_spelled_out(unicodedata.normalize("NFC", text))).split()
    return " ".join(word for word in found if word != "the") or text


def is_question(text: str) -> bool:
    return text.rstrip().endswith(("?", "？", "؟")) or _ASKS.match(text) is not None


def find_conflicting_pairs(texts: Sequence[str]) -> dict[tuple[int, int], str]:
    """The pairs that seem unable both to hold, by their places, each with the reason."""
    sentences = [tokenize_statement(text)[:_WORDS_AT_MOST] for text in texts]
    groups: dict[tuple[str, Hashable], list[tuple[int, Hashable]]] = {}
    for at, sentence in enumerate(sentences):
        for reason, subject, value in _claims(sentence):
            groups.setdefault((reason, subject), []).append((at, value))
    found: dict[tuple[int, int], str] = {}
    for (reason, _), claims in groups.items():
        if 1 < len({at for at, _ in claims}) <= _RIVALS_AT_MOST:
            for (first, one), (second, other) in pairwise(claims):
                if (
                    first != second
                    and one != other
                    and not (reason == _VALUES and _is_part(sentences[first], sentences[second]))
                ):
                    found.setdefault((first, second), reason)
    for first, second in _alike(texts):
        if _differ_in_number(sentences[first], sentences[second]):
            found.setdefault((first, second), _NUMBERS)
        elif _one_denies(sentences[first], sentences[second]):
            found.setdefault((first, second), _DENIAL)
    return found


_NUMBERS, _DENIAL = "they give different numbers", "one denies the other"
_VALUES, _ORDER = "they give different values", "they have the same words the other way round"


def _is_number(word: str) -> bool:
    return re.match(r"[-v]?\d", word) is not None


def _claims(sentence: Words) -> Iterator[tuple[str, Hashable, Hashable]]:
    """Ways to read a sentence as a subject that has one value."""
    cues = [
        at
        for at in range(1, len(sentence))
        if _ONE_VALUE.search(" ".join(sentence[max(0, at - 3) : at]))
    ]
    for at, word in enumerate(sentence):
        # In "worker 1 is down", the number says which one.
        if _is_number(word) and len(sentence) > 1 and not (cues and at < cues[0]):
            yield _NUMBERS, (sentence[:at], sentence[at + 1 :]), word
    rest = tuple(word for word in sentence if word not in _NEGATIONS and word not in _AFFIRMATIONS)
    if rest:
        yield _DENIAL, rest, sum(word in _NEGATIONS for word in sentence) % 2
    if _NEGATIONS.isdisjoint(sentence[: cues[0]] if cues else ()):
        for at in cues[:2]:
            for end in range(at + 1, min(at + _VALUE_WORDS, len(sentence)) + 1):
                value, after = sentence[at:end], sentence[end:]
                if not _QUALIFIES.isdisjoint(value) or value[0] == "not":
                    break
                if (at > 1 or after) and (not after or after[0] in _QUALIFIES or end == at + 1):
                    yield _VALUES, (sentence[:at], after), value
    if not {"over", "before", "after", "not", "instead", "than"}.isdisjoint(sentence):
        yield _ORDER, tuple(sorted(sentence)), sentence


def _is_part(one: Words, other: Words) -> bool:
    """ "Uses Postgres" and "uses Postgres 16" agree."""
    return set(one) <= set(other) or set(other) <= set(one)


def _differ_in_number(one: Words, other: Words) -> bool:
    """In other words: each has one number, and all that one is about, the other is about too."""
    numbers = [[word for word in sentence if _is_number(word)] for sentence in (one, other)]
    if [len(found) for found in numbers] != [1, 1] or numbers[0] == numbers[1]:
        return False
    rests = [tuple(word for word in sentence if not _is_number(word)) for sentence in (one, other)]
    smaller, larger = sorted((set(rest) - _LIGHT for rest in rests), key=len)
    return rests[0] != rests[1] and len(smaller) >= 2 and smaller <= larger


def _one_denies(one: Words, other: Words) -> bool:
    """In other words: they are mostly about the same, and only one has a denial."""
    if sum(word in _NEGATIONS for word in (*one, *other)) % 2 == 0:
        return False
    idle = _LIGHT | _QUALIFIES | _GRAMMAR | _NEGATIONS | _AFFIRMATIONS
    smaller, larger = sorted((set(sentence) - idle for sentence in (one, other)), key=len)
    return len(smaller & larger) >= max(2, 0.66 * len(smaller))


def _alike(texts: Sequence[str]) -> dict[tuple[int, int], float]:
    """The pairs that share enough uncommon words to be worth a look, each with that share."""
    sets = [
        {word for word in tokenize_statement(text) if not _is_number(word)} - _LIGHT - _QUALIFIES
        for text in texts
    ]
    holders: dict[str, list[int]] = {}
    found = {}
    for at, own in enumerate(sets):
        rare = (holders.get(word, ()) for word in own)
        others = Counter(one for some in rare if len(some) <= _HOLDERS_AT_MOST for one in some)
        for other in others:
            if (share := len(own & sets[other]) / min(len(own), len(sets[other]))) >= 0.5:
                found[other, at] = share
        for word in own:
            holders.setdefault(word, []).append(at)
    return found
