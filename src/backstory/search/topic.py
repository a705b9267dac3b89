"""Reduce a prompt to its topic: the words that say what it is about, and its errors' causes."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

from backstory.core.patterns import lazy_regex
from backstory.core.terms import (
    CHORE_WORDS,
    STOP_WORDS,
    is_unspaced_script,
    split_terms,
)

MAX_PROMPT_CHARS = 8_000
_MIN_COMPOUND_CHARS = 13  # As in German, or in a camelCase name.
_MIN_CAUSE_WORDS = 2
_MIN_PROSE_LETTER_SHARE = 0.8
_FENCED = lazy_regex(r"(?s)```.*?(?:```|\Z)")
_NOT_PROSE = lazy_regex(r"(?s)<([\w-]+)[ >].*?</\1>|https?://\S+|\[(?:Image|Pasted)[^\]]*\]")
# A bracket before a path stays, because it opens an aside.
_FOLDERS_AND_NUMBERS = lazy_regex(r"(?<!\S)([(\[]?)\S*[/\\]|\b\d[\d.:]*\b")
_ERROR_LINE = lazy_regex(r"(?i)\W*(?:\w*(?:error|exception)|fatal|panic)\b")
_SHELL_OR_LOG = lazy_regex(
    r"(?:\[\S+\] )?[$❯%>] |[=-]{3} |exit (?:status|code) \d+$|\[?\d{2,4}[-/:]\d\d[-/:]\d\d"
    r"|(?:time|timestamp|ts|t|level|lvl)=\S+ \w+="
)
_LOGGED_ERROR = lazy_regex(r"\b(?:ERROR|FATAL)\b|(?<=level=)(?:error|fatal)\b")
_ERROR = lazy_regex(r"(?i)\b\w*(?:error|exception|fatal|panic)[:=].*")
# A runner's report that something under it has failed, which is the same whatever went wrong.
_PASSED_ON = r"(?im)^.*\b(?:exited with|exit (?:code|status)|command failed|non-zero)\b.*"
# A failure that is quoted inside a sentence, such as a test's line.
_QUOTED_FAILURE = r"(?<!\S)`([^`\n]*\b(?:fail|FAIL|FAILED)\b[^`\n]{20,})`"
_ASIDE = lazy_regex(r"\[[^][]*\]|\([^()]*\)")
_CLAUSE_END = lazy_regex(r"[,;.?!] ")
_FILE_NAME = lazy_regex(r"(?a)(?<![\w.-])(?:[\w-]*+\.)+(?<=\w\.)[a-z][a-z\d]{0,3}\b")
_WORD = lazy_regex(r"[^\W_]+")
_LANGUAGES = ("russian", "german", "spanish", "french", "portuguese", "italian", "dutch", "swedish")
# Japanese writes its grammar in hiragana; these characters and endings do that job elsewhere.
_UNSPACED_GRAMMAR = "[ぁ-ゖ]+|为什么|怎么|什么|[的了吗呢吧请是在和会]|해 ?주세요|[습합입]니다"


class PromptTopic(NamedTuple):
    """What a prompt is about, once its pastes, chore words and grammar are taken away."""

    text: str
    error_terms: frozenset[str]
    """The terms that only its errors have."""
    error_causes: list[list[str]]
    """For each error, the terms of its last part: what went wrong, as opposed to where."""
    file_name_terms: dict[str, str]
    """The terms that only the name of a file has, each with that name."""

    def count_words(self, terms: Iterable[str]) -> float:
        """Count the distinct words in `terms`. A file's name is one, and a compound is two."""
        words = {self.file_name_terms.get(term, term) for term in terms}
        compounds = sum(len(word) >= _MIN_COMPOUND_CHARS and word.isalpha() for word in words)
        return count_words(words) + compounds


def extract_topic(prompt: str, ignored_words: str = "") -> PromptTopic:
    """Reduce a prompt to what it is about, leaving out chore words and `ignored_words`."""
    prose = extract_prose(prompt[:MAX_PROMPT_CHARS])
    ignored_terms = _chore_terms().union(split_terms(ignored_words))
    text = blank_out_words(prose, ignored_terms)
    errors = _ERROR.findall(blank_out_words(re.sub(_PASSED_ON, "", prose), ignored_terms))
    causes = list(map(_extract_cause, dict.fromkeys(errors)))
    for quoted in re.findall(_QUOTED_FAILURE, prompt[:MAX_PROMPT_CHARS]):
        failure = extract_prose(_ASIDE.sub(" ", quoted))
        causes.append(split_terms(blank_out_words(failure, ignored_terms)))
    return PromptTopic(
        text=text,
        error_terms=frozenset(_find_terms_only_in(_ERROR, text)),
        error_causes=[cause for cause in causes if cause],
        file_name_terms=_find_terms_only_in(_FILE_NAME, text),
    )


def restore_spelling(text: str, terms: list[str]) -> list[str]:
    """Return these terms as `text` spells them, in lower case, since a stem is often not a word."""
    words = (word for word in _WORD.findall(text) if not any(map(is_unspaced_script, word)))
    spelling = {term: word.lower() for word in words for term in split_terms(word)}
    return [spelling.get(term, term) for term in terms]


def count_words(terms: set[str]) -> float:
    """Count terms as words. The bigrams of an unspaced script overlap, so each counts for less."""
    return sum(0.75 if is_unspaced_script(term[0]) else 1 for term in terms)


def _find_terms_only_in(pattern: re.Pattern[str], text: str) -> dict[str, str]:
    """Return the terms that `text` has only inside matches of `pattern`, each with its match."""
    if not (matches := dict.fromkeys(pattern.findall(text))):
        return {}
    elsewhere = set(split_terms(pattern.sub(" ", text)))
    match_by_term = {term: match for match in matches for term in split_terms(match)}
    return {term: match for term, match in match_by_term.items() if term not in elsewhere}


def _extract_cause(error: str) -> list[str]:
    """Return the terms of an error's root cause, taken from its last colon-separated parts.

    Each layer of a program puts its own words and a colon before the error that it passes on.
    """
    terms: list[str] = []
    for part in reversed(_ASIDE.sub(" ", error).split(": ")):
        terms = split_terms(_CLAUSE_END.split(part)[0]) + terms
        if count_words(set(terms)) >= _MIN_CAUSE_WORDS:
            break
    return terms


def blank_out_words(prose: str, unwanted_terms: frozenset[str]) -> str:
    """Replace the unwanted words, and the grammar of other languages, with the stop word "a".

    The stand-in keeps the remaining words at their distances from each other.
    """
    foreign_stop_words = _find_foreign_stop_words(prose)

    def replace(match: re.Match[str]) -> str:
        word = match[0]
        is_unwanted = word.isascii() and not unwanted_terms.isdisjoint(split_terms(word))
        is_fragment = len(word) == 1 and is_unspaced_script(word)
        return "a" if is_unwanted or is_fragment or word.lower() in foreign_stop_words else word

    return _WORD.sub(replace, prose if prose.isascii() else re.sub(_UNSPACED_GRAMMAR, " a ", prose))


def extract_prose(prompt: str) -> str:
    """Keep the lines that a person wrote and any pasted errors, without code, logs or folders."""

    def keep_errors(code_block: re.Match[str]) -> str:
        code_lines = code_block[0].strip("`").splitlines()
        return "\n".join(["", *filter(_ERROR_LINE.match, code_lines), ""])

    lines = []
    continues = False  # Whether a line ends with the shell's backslash.
    for line in _NOT_PROSE.sub(" ", _FENCED.sub(keep_errors, prompt)).splitlines():
        is_log = continues or _SHELL_OR_LOG.match(line.strip()) is not None
        continues = line.rstrip().endswith(" \\")
        error = _LOGGED_ERROR.search(line) if is_log else None
        if error:
            line = f"{error[0]}:{line[error.end() :]}"
        line = _FOLDERS_AND_NUMBERS.sub(r"\1", line.strip())
        letters = sum(character.isalpha() or character in " _'`" for character in line)
        is_prose = not (is_log or continues) and letters >= _MIN_PROSE_LETTER_SHARE * len(line)
        if is_prose or _ERROR_LINE.match(line):
            lines.append(line)
    return "\n".join(lines)


@cache
def _chore_terms() -> frozenset[str]:
    """Return the chore words as search terms."""
    return frozenset(split_terms(" ".join(CHORE_WORDS)))


@lru_cache(maxsize=1)
def _find_foreign_stop_words(prose: str) -> set[str]:
    """Return the text's stop words in another language, if it has more of those than English ones.

    The index keeps these words, and in a small history they would look rare.
    """
    words = set(_WORD.findall(prose.lower()))
    english_count = len(words.intersection(STOP_WORDS))
    if english_count * 4 > len(words) + 2:
        return set()
    text = " ".join(words)
    builders = (
        TextAnalyzerBuilder(Tokenizer.whitespace()).filter(Filter.stopword(language))
        for language in _LANGUAGES
    )
    best = max((words.difference(builder.build().analyze(text)) for builder in builders), key=len)
    return best if len(best) > max(1, english_count) else set()
