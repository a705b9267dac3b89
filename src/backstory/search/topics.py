"""What a prompt is about, once its pastes, its chores and its grammar are taken away."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

from backstory.search.terms import is_unspaced_script, split_terms
from backstory.search.words import CHORE_WORDS, FILLER_WORDS, STOP_WORDS

MAX_PROMPT_CHARS = 8_000

_FENCED = re.compile(r"(?s)```.*?(?:```|\Z)")
_NOT_PROSE = re.compile(r"(?s)<([\w-]+)[ >].*?</\1>|https?://\S+|\[(?:Image|Pasted)[^\]]*\]")
# A bracket before a path stays, because it opens an aside.
_FOLDERS_AND_NUMBERS = re.compile(r"(?<!\S)([(\[]?)\S*[/\\]|\b\d[\d.:]*\b")
_ERROR_LINE = re.compile(r"(?i)\W*(?:\w*(?:error|exception)|fatal|panic)\b")
_SHELL_OR_LOG = re.compile(
    r"(?:\[\S+\] )?[$❯%>] |[=-]{3} |exit (?:status|code) \d+$|\[?\d{2,4}[-/:]\d\d[-/:]\d\d"
    r"|(?:time|timestamp|ts|t|level|lvl)=\S+ \w+="
)
_LOGGED_ERROR = re.compile(r"\b(?:ERROR|FATAL)\b|(?<=level=)(?:error|fatal)\b")
_ERROR = re.compile(r"(?i)\b\w*(?:error|exception|fatal|panic)[:=].*")
_ASIDE = re.compile(r"\[[^][]*\]|\([^()]*\)")
_CLAUSE_END = re.compile(r"[,;.?!] ")
_CAUSE_AT_LEAST = 2
_FILE_NAME = re.compile(r"(?a)(?<![\w.-])(?:[\w-]*+\.)+(?<=\w\.)[a-z][a-z\d]{0,3}\b")
_WORD = re.compile(r"[^\W_]+")
_LOOKS_BACK = re.compile(r"\b(?:why|again|(?:how|what) did|last time|this before|remember)\b")
_ASKS_FOR_NEW = re.compile(r"(?:please |can you |now )*(?:add|create|implement|write|make) ")
_LANGUAGES = ("russian", "german", "spanish", "french", "portuguese", "italian", "dutch", "swedish")
# Japanese writes its grammar in hiragana; these characters and endings do that job elsewhere.
_UNSPACED_GRAMMAR = "[ぁ-ゖ]+|为什么|怎么|什么|[的了吗呢吧请是在和会]|해 ?주세요|[습합입]니다"


class PromptTopic(NamedTuple):
    text: str
    min_shared_words: int
    """How many of its words an earlier turn has to share."""
    prose: str
    """With its chore words, and without its errors."""
    error_terms: frozenset[str]
    """The terms that only its errors have."""
    error_causes: list[list[str]]
    """For each error, the terms of its last part: what went wrong, as opposed to where."""
    file_name_terms: dict[str, str]
    """The terms that only the name of a file has, each with that name."""

    def count_words(self, found: list[str]) -> float:
        """A file's name is one word. Its parts always come together, whatever is said of it."""
        return count_term_words({self.file_name_terms.get(term, term) for term in found})


def restore_spelling(text: str, found: list[str]) -> list[str]:
    """These terms as `text` spelt them, since a stem is often not a word."""
    words = (word for word in _WORD.findall(text) if not any(map(is_unspaced_script, word)))
    spelling = {term: word.lower() for word in words for term in split_terms(word)}
    return [spelling.get(term, term) for term in found]


def count_term_words(found: set[str]) -> float:
    """The bigrams of an unspaced script overlap, so there are more of them than words."""
    return sum(0.75 if is_unspaced_script(term[0]) else 1 for term in found)


def extract_topic(prompt: str) -> PromptTopic | None:
    """None if too little is left to go on."""
    prose = _prose(prompt[:MAX_PROMPT_CHARS])
    text = _without(prose, _chores())
    files = _only_in(_FILE_NAME, text)
    words, lowered = (
        count_term_words({files.get(term, term) for term in split_terms(text)}),
        prose.lower(),
    )
    if _LOOKS_BACK.search(lowered):  # It asks about the past, so a short match is what is wanted.
        needed = 2 if words < 4 else 3 if words < 7 else 4
    else:
        needed = 3 if words < 4 and not _ASKS_FOR_NEW.match(lowered) else 4
    if words < needed:
        return None
    errors = _only_in(_ERROR, text)
    causes = [cause for cause in map(_cause, dict.fromkeys(_ERROR.findall(text))) if cause]
    return PromptTopic(text, needed, _ERROR.sub("", prose), frozenset(errors), causes, files)


def _only_in(pattern: re.Pattern[str], text: str) -> dict[str, str]:
    """The terms that `text` has nowhere but in matches of `pattern`, each with its last match."""
    if not (matches := dict.fromkeys(pattern.findall(text))):
        return {}
    elsewhere = set(split_terms(pattern.sub(" ", text)))
    return {
        term: match for match in matches for term in split_terms(match) if term not in elsewhere
    }


def _cause(error: str) -> list[str]:
    """Each layer of a program puts its own words and a colon before the error that it passes on."""
    found: list[str] = []
    for part in reversed(_ASIDE.sub(" ", error).split(": ")):
        found[:0] = split_terms(_CLAUSE_END.split(part)[0])
        if count_term_words(set(found)) >= _CAUSE_AT_LEAST:
            break
    return found


def extract_subject(prompt: str) -> str:
    """Like a topic's text, but with the words for routine work, and however short."""
    return _without(_prose(prompt[:MAX_PROMPT_CHARS]), filler_terms())


def _without(prose: str, unwanted: frozenset[str]) -> str:
    dropped = _foreign_stop_words(prose)

    def kept(word: re.Match[str]) -> str:
        # A stop word stands in for what is dropped, so that the others keep their distances.
        is_chore = word[0].isascii() and not unwanted.isdisjoint(split_terms(word[0]))
        is_fragment = len(word[0]) == 1 and is_unspaced_script(word[0])
        return "a" if is_chore or is_fragment or word[0].lower() in dropped else word[0]

    return _WORD.sub(kept, prose if prose.isascii() else re.sub(_UNSPACED_GRAMMAR, " a ", prose))


@cache
def filler_terms() -> frozenset[str]:
    return frozenset(split_terms(" ".join(FILLER_WORDS)))


def _prose(prompt: str) -> str:
    """The lines that a person wrote, and pasted errors."""

    def errors_in(block: re.Match[str]) -> str:
        return "\n".join(["", *filter(_ERROR_LINE.match, block[0].strip("`").splitlines()), ""])

    lines, continues = [], False
    for line in _NOT_PROSE.sub(" ", _FENCED.sub(errors_in, prompt)).splitlines():
        is_log = continues or _SHELL_OR_LOG.match(line.strip()) is not None
        continues = line.rstrip().endswith(" \\")
        if is_log and (error := _LOGGED_ERROR.search(line)):
            line = line[error.start() :]
        line = _FOLDERS_AND_NUMBERS.sub(r"\1", line.strip())
        letters = sum(character.isalpha() or character in " _'`" for character in line)
        is_prose = not (is_log or continues) and letters >= 0.8 * len(line)
        if is_prose or _ERROR_LINE.match(line):
            lines.append(line)
    return "\n".join(lines)


@cache
def _chores() -> frozenset[str]:
    return frozenset(split_terms(" ".join(CHORE_WORDS)))


@lru_cache(maxsize=1)
def _foreign_stop_words(prose: str) -> set[str]:
    """The prompt's stop words, if another language explains more of them than English does.

    The postings keep these words, and in a small history they would look rare.
    """
    words = set(_WORD.findall(prose.lower()))
    english, text = len(words.intersection(STOP_WORDS)), " ".join(words)
    if english * 4 > len(words) + 2:
        return set()
    builders = (
        TextAnalyzerBuilder(Tokenizer.whitespace()).filter(Filter.stopword(language))
        for language in _LANGUAGES
    )
    best = max((words.difference(builder.build().analyze(text)) for builder in builders), key=len)
    return best if len(best) > max(1, english) else set()
