"""Compare two sentences by rules, with no model: are they the same, in conflict, or just alike?

The rules know English. In other languages they find equal texts and differing numbers. Only
"the same" is ever acted on, so it is strict; the rest goes to a person or a model.
"""

import re
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

from backstory.facts.model import normalize_sentence

Words = tuple[str, ...]

_TOKEN = re.compile(
    r"(?:(?<!\w)[-./~$@#]{1,40})?\w+(?:[-./:@]+\w+)*[+#%/]*|[<>=≠≤≥$€£]+|!=|:(?=\s)"
)
_IGNORED_WORDS = ("the", "an", "please")
_CONTRACTIONS = (
    (r"\bcan(?:'t|not)", "can not"),
    (r"\bwon't", "will not"),
    (r"n't\b", " not"),
    (r"'m\b", " am"),
)
_NEGATIONS = {"not", "never", "no", "avoid", "without", "dislike", "disabled", "off", "false"}
_NEGATIONS |= {"forbidden", "optional"}
_AFFIRMATIONS = {"always", "do", "does", "longer", "anymore", "enabled", "on", "true", "allowed"}
_AFFIRMATIONS |= {"required", "with", "like", "use", "must", "should"}
_FILLERS = {"is", "are", "am", "be", "on", "in", "at", "of", "to", "for", "a", "our", "my", "we"}
_FILLERS |= {"i", "now", "use", "run", "listen", "set", "=", ":", "its", "it", "has", "have"}
_FILLERS |= {"currently"}
# What follows one of these has one value at a time. "Likes", "needs" and "supports" take many.
_SINGLE_VALUE_CUE = re.compile(
    r"(?:^| )(?:is|are|am|=|:|use|prefer|named|called|(?:live|based|located|written|stored|kept)"
    r" in|(?:work|employed) (?:at|for|as)|(?:run|hosted|listen|deployed) (?:on|in|at)|(?:deploy|"
    r"default|set|move|moved|switched|go|goe) to|(?:built|formatted|managed|indent|format|build|"
    r"install|test|deploy)(?: \S+)? with|(?:owned|maintained|managed|led) by|(?:is|are) "
    r"\w+ed (?:at|in|on|as|to)|on (?=\S+day$))$"
)
_MAX_CUE_WORDS = 3
_QUALIFIERS = {"in", "on", "at", "for", "when", "with", "if", "of", "to", "by", "during", "because"}
_ORDER_WORDS = {"over", "before", "after", "not", "instead", "than"}
_FUNCTION_WORDS = {"and", "or", "not", "that", "this", "from", "as", "you", "was", "do", "does"}
_QUESTION_START = re.compile(
    r"(?i)\s*(?:(?:why|how|what|where|when|who|which) (?:is|are|was|were|do|does|did|can|should)"
    r"|(?:can|could|would|should|shall|did|does|is|are) (?:i|we|you|it|there|this))\b"
)
_SYMBOL_CATEGORIES = ("So", "Sm", "Sk", "Mn", "Mc")  # Unicode's symbols and combining marks.
_MAX_VALUE_WORDS = 3
_MAX_SENTENCE_WORDS = 40
_MAX_TEXTS_PER_SUBJECT = 5  # More values than this for one subject are a list, not a conflict.
_MAX_TEXTS_PER_WORD = 30  # A word in more texts than this is too common to pair them by.

# The reasons for a conflict, as the user reads them.
_DIFFERENT_NUMBERS = "they give different numbers"
_DENIAL = "one denies the other"
_DIFFERENT_VALUES = "they give different values"
_DIFFERENT_ORDER = "they have the same words the other way round"


def tokenize_statement(text: str) -> Words:
    """Split a sentence into normalized words, without articles.

    Letter case is kept in paths and in names like `API_KEY`. Numbers, signs and order always are.
    """
    text = _expand_contractions(unicodedata.normalize("NFKC", text))
    tokens = _TOKEN.findall(text.removeprefix("A "))
    words = (_normalize_token(token) for token in tokens if token != "a")
    return tuple(word for word in words if word not in _IGNORED_WORDS)


def significant_words(text: str) -> set[str]:
    """Return the normalized words of a text that carry its meaning."""
    words = set(tokenize_statement(text.replace("_", " ")))
    return words - _FILLERS - _QUALIFIERS - _FUNCTION_WORDS


def normalize_statement(text: str) -> str:
    """Return a form that is equal for two texts that very likely say the same."""
    symbols = [char for char in text if unicodedata.category(char) in _SYMBOL_CATEGORIES]
    return " ".join([*tokenize_statement(text), *symbols]) or text


def normalize_strictly(text: str) -> str:
    """Return a form that is equal only for two texts that surely say the same.

    "10 MB" stays different from "10 Mb", and "user" from "users".
    """
    words = normalize_sentence(_expand_contractions(unicodedata.normalize("NFC", text))).split()
    return " ".join(word for word in words if word != "the") or text


def is_question(text: str) -> bool:
    """Return whether a text ends in a question mark, or starts like an English question."""
    return text.rstrip().endswith(("?", "？", "؟")) or _QUESTION_START.match(text) is not None


def find_conflicting_pairs(texts: Sequence[str]) -> dict[tuple[int, int], str]:
    """Return the pairs of texts that seem to contradict each other, by index, with the reason."""
    sentences = [tokenize_statement(text)[:_MAX_SENTENCE_WORDS] for text in texts]
    conflicts = _find_conflicting_claims(sentences)
    for first, second in _find_similar_pairs(texts):
        if _differ_in_number(sentences[first], sentences[second]):
            conflicts.setdefault((first, second), _DIFFERENT_NUMBERS)
        elif _differ_in_negation(sentences[first], sentences[second]):
            conflicts.setdefault((first, second), _DENIAL)
    return conflicts


def _expand_contractions(text: str) -> str:
    """Spell out "don't", "cannot" and the like as two words, and straighten apostrophes."""
    text = text.replace("’", "'")
    if "'" in text or "cannot" in text.lower():
        for pattern, expansion in _CONTRACTIONS:
            text = re.sub(pattern, expansion, text, flags=re.I)
    return text


def _normalize_token(token: str) -> str:
    """Lower a token and drop a plural's "s". Paths, options and names with `_` stay as they are."""
    if token == "A":  # As in "service A".
        return token
    if not token.isalpha():
        return token if re.search(r"[/_]|^-", token) else token.lower()
    word = token.lower()
    is_plural = len(word) > 3 and word[-1] == "s" and word[-2] not in "siup" and word.isascii()
    return word[:-1] if is_plural and word not in ("does", "always") else word


def _is_number(word: str) -> bool:
    """Return whether a word starts like a number or a version, such as `-1` or `v2`."""
    return re.match(r"[-v]?\d", word) is not None


def _find_conflicting_claims(sentences: list[Words]) -> dict[tuple[int, int], str]:
    """Return the pairs that give one subject different values, by index, with the reason."""
    by_subject: dict[tuple[str, Hashable], list[tuple[int, Hashable]]] = {}
    for index, sentence in enumerate(sentences):
        for reason, subject, value in _iter_claims(sentence):
            by_subject.setdefault((reason, subject), []).append((index, value))
    conflicts: dict[tuple[int, int], str] = {}
    for (reason, _), claims in by_subject.items():
        if not 1 < len({index for index, _ in claims}) <= _MAX_TEXTS_PER_SUBJECT:
            continue
        for (first, first_value), (second, second_value) in pairwise(claims):
            if first == second or first_value == second_value:
                continue
            if reason == _DIFFERENT_VALUES and _is_refinement(sentences[first], sentences[second]):
                continue
            conflicts.setdefault((first, second), reason)
    return conflicts


def _iter_claims(sentence: Words) -> Iterator[tuple[str, Hashable, Hashable]]:
    """Yield each way to read a sentence as a claim that a subject has one value.

    Each is the reason to give if another sentence disagrees, then the subject and the value.
    """
    value_starts = [
        end
        for end in range(1, len(sentence))
        if _SINGLE_VALUE_CUE.search(" ".join(sentence[max(0, end - _MAX_CUE_WORDS) : end]))
    ]
    subject_end = value_starts[0] if value_starts else 0
    for position, word in enumerate(sentence):
        # In "worker 1 is down", the number is part of the subject.
        if _is_number(word) and len(sentence) > 1 and position >= subject_end:
            yield _DIFFERENT_NUMBERS, (sentence[:position], sentence[position + 1 :]), word
    topic = tuple(word for word in sentence if word not in _NEGATIONS and word not in _AFFIRMATIONS)
    if topic:
        yield _DENIAL, topic, sum(word in _NEGATIONS for word in sentence) % 2
    if _NEGATIONS.isdisjoint(sentence[:subject_end]):
        for start in value_starts[:2]:
            for value, rest in _iter_value_splits(sentence, start):
                yield _DIFFERENT_VALUES, (sentence[:start], rest), value
    if not _ORDER_WORDS.isdisjoint(sentence):
        yield _DIFFERENT_ORDER, tuple(sorted(sentence)), sentence


def _iter_value_splits(sentence: Words, start: int) -> Iterator[tuple[Words, Words]]:
    """Yield each short phrase at `start` that may be a value, with the words that follow it."""
    for end in range(start + 1, min(start + _MAX_VALUE_WORDS, len(sentence)) + 1):
        value = sentence[start:end]
        rest = sentence[end:]
        if not _QUALIFIERS.isdisjoint(value) or value[0] == "not":
            return
        has_subject = start > 1 or rest
        is_whole_value = not rest or rest[0] in _QUALIFIERS or len(value) == 1
        if has_subject and is_whole_value:
            yield value, rest


def _is_refinement(first: Words, second: Words) -> bool:
    """Return whether either only adds words to the other: "uses Postgres", "uses Postgres 16"."""
    return set(first) <= set(second) or set(second) <= set(first)


def _differ_in_number(first: Words, second: Words) -> bool:
    """Return whether two differently worded sentences give one subject different numbers.

    Each must have exactly one number, and one must have all the other's main words.
    """
    first_numbers = list(filter(_is_number, first))
    second_numbers = list(filter(_is_number, second))
    if len(first_numbers) != 1 or len(second_numbers) != 1 or first_numbers == second_numbers:
        return False
    first_words = [word for word in first if not _is_number(word)]
    second_words = [word for word in second if not _is_number(word)]
    smaller, larger = sorted([set(first_words) - _FILLERS, set(second_words) - _FILLERS], key=len)
    return first_words != second_words and len(smaller) >= 2 and smaller <= larger


def _differ_in_negation(first: Words, second: Words) -> bool:
    """Return whether two sentences share most of their main words, and only one is negated."""
    if sum(word in _NEGATIONS for word in (*first, *second)) % 2 == 0:
        return False
    minor_words = _FILLERS | _QUALIFIERS | _FUNCTION_WORDS | _NEGATIONS | _AFFIRMATIONS
    smaller, larger = sorted([set(first) - minor_words, set(second) - minor_words], key=len)
    return len(smaller & larger) >= max(2, 0.66 * len(smaller))


def _find_similar_pairs(texts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of texts that share an uncommon word, and half the shorter's words."""
    word_sets = [
        {word for word in tokenize_statement(text) if not _is_number(word)} - _FILLERS - _QUALIFIERS
        for text in texts
    ]
    texts_by_word: dict[str, list[int]] = {}
    for index, words in enumerate(word_sets):
        candidates: list[int] = []
        for word in words:
            earlier = texts_by_word.setdefault(word, [])
            if len(earlier) <= _MAX_TEXTS_PER_WORD:
                candidates += earlier
            earlier.append(index)
        for other in dict.fromkeys(candidates):
            other_words = word_sets[other]
            if len(words & other_words) / min(len(words), len(other_words)) >= 0.5:
                yield other, index
