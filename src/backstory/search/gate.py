"""Decide whether a prompt is about an earlier answer. Most prompts are not.

A search's scores are relative, so they cannot say that nothing matched. The scores here are
absolute. A past turn scores by how much of the prompt's rare vocabulary stands close together in
that turn's prompt and answer.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from math import sqrt
from typing import NamedTuple

from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

from backstory.agents.message import Message
from backstory.core.terms import (
    CHORE_WORDS,
    STOP_WORDS,
    is_unspaced_script,
    map_forms_to_terms,
    split_terms,
)
from backstory.history.reader import History, HistoryBlock
from backstory.search.history_index import ANSWER_KIND, HistoryFilter, HistoryIndex, idf
from backstory.search.query import parse_query_words
from backstory.search.snippets import Occurrence, find_densest_span

# Extracting a prompt's topic.
MAX_PROMPT_CHARS = 8_000
_MIN_CAUSE_WORDS = 2
_MIN_PROSE_LETTER_SHARE = 0.8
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
_FILE_NAME = re.compile(r"(?a)(?<![\w.-])(?:[\w-]*+\.)+(?<=\w\.)[a-z][a-z\d]{0,3}\b")
_WORD = re.compile(r"[^\W_]+")
_ASKS_ABOUT_PAST = re.compile(r"\b(?:why|again|(?:how|what) did|last time|this before|remember)\b")
_ASKS_FOR_NEW = re.compile(r"(?:please |can you |now )*(?:add|create|implement|write|make) ")
_LANGUAGES = ("russian", "german", "spanish", "french", "portuguese", "italian", "dutch", "swedish")
# Japanese writes its grammar in hiragana; these characters and endings do that job elsewhere.
_UNSPACED_GRAMMAR = "[ぁ-ゖ]+|为什么|怎么|什么|[的了吗呢吧请是在和会]|해 ?주세요|[습합입]니다"

# Matching past turns.
_TURN_SPAN_TERMS = 40
_MAX_TURN_CANDIDATES = 10
_MAX_OWN_CANDIDATES = 3
# A session that is on the subject already gains only from a turn that matches much better.
_OWN_SCORE_SHARE = 0.65
_CURRENT_PROJECT_FACTOR = 1.15
# A looser match is seldom chance if the error is the same, or if a session opens on recent work.
_LOWER_THRESHOLD_SHARE = 0.65
_RECENT_MILLISECONDS = 24 * 3600 * 1000
_MIN_RECENT_WORDS = 5
_MIN_CAUSE_SHARE = 0.75
_MIN_SAME_ERROR_WORDS = 3
# About a sentence. Whoever copies that much has chosen what the agent needs of an answer.
_MIN_QUOTED_TRIGRAMS = 10
_LINK_TARGET = re.compile(r"(?<=\])\([^)\s]*\)")
# In a history of a few messages every word is "common", and no match could ever pass.
_MIN_MESSAGE_COUNT = 200


class PromptTopic(NamedTuple):
    """What a prompt is about, once its pastes, chore words and grammar are taken away."""

    text: str
    min_shared_words: int
    """How many of its words an earlier turn has to share."""
    prose: str
    """The prompt's prose with its chore words, and without its errors."""
    error_terms: frozenset[str]
    """The terms that only its errors have."""
    error_causes: list[list[str]]
    """For each error, the terms of its last part: what went wrong, as opposed to where."""
    file_name_terms: dict[str, str]
    """The terms that only the name of a file has, each with that name."""

    def count_words(self, terms: list[str]) -> float:
        """Count the distinct words in `terms`. A file's name is one, as its parts go together."""
        return count_words({self.file_name_terms.get(term, term) for term in terms})


class RecallCandidate(NamedTuple):
    """A past turn, scored against the current prompt."""

    score: float
    matched_terms: list[str]
    """The terms that the prompt and the passage share."""
    block: HistoryBlock
    prompt: Message | None
    answer: Message
    is_same_error: bool


class RecallChoice(NamedTuple):
    """The turn to offer, and the score that it had to reach."""

    candidate: RecallCandidate
    threshold: float


class RecallGate:
    """Decides which past turn, if any, to offer for one prompt.

    `scope` must exclude the prompt's own session and the sessions that it forked from.
    """

    def __init__(
        self,
        index: HistoryIndex,
        history: History,
        topic: PromptTopic,
        scope: HistoryFilter,
        now: int,
    ) -> None:
        self._index = index
        self._history = history
        self._topic = topic
        self._scope = scope
        self._now = now
        self._words = parse_query_words(topic.text, index, expand=False)

    def choose_turn(
        self, threshold: float, get_checkout_ids: Callable[[], list[int]]
    ) -> RecallChoice | str:
        """Return the turn to offer, or the reason for offering none.

        `get_checkout_ids` returns the current project's checkouts, and is called at most once.
        """
        candidates = self._candidates
        if not candidates:
            return "no earlier answer shares enough words with the prompt"
        current_checkouts = cache(get_checkout_ids)

        def threshold_for(turn: RecallCandidate) -> float:
            lower = threshold * _LOWER_THRESHOLD_SHARE
            if turn.score < lower:
                return threshold
            is_repeat = turn.is_same_error and turn.block.checkout_id in current_checkouts()
            return lower if is_repeat or self._resumes_recent_work(turn) else threshold

        def rank(turn: RecallCandidate) -> tuple[bool, float, int]:
            factor = _CURRENT_PROJECT_FACTOR if turn.block.checkout_id in current_checkouts() else 1
            return turn.is_same_error, round(turn.score * factor, 3), turn.answer.time

        passed = [turn for turn in candidates if turn.score >= threshold_for(turn)]
        if not passed:
            closest = max(turn.score for turn in candidates)
            return f"the best match scored {closest:.2f}, below the threshold of {threshold:.2f}"
        best = max(passed, key=rank)
        if any(turn.score >= _OWN_SCORE_SHARE * best.score for turn in self._own_turns):
            return "no earlier answer matches much better than one in this session"
        if self._prompt_quotes_any(passed):
            return "the prompt quotes an earlier answer that matches it"
        return RecallChoice(best, threshold_for(best))

    def _prompt_quotes_any(self, turns: Sequence[RecallCandidate]) -> bool:
        """Return whether the prompt repeats about a sentence of any of these turns' answers."""
        typed = _collect_trigrams(self._topic.prose)
        answers = (_LINK_TARGET.sub("", turn.answer.text) for turn in turns)
        return len(typed) >= _MIN_QUOTED_TRIGRAMS and any(
            len(typed & _collect_trigrams(answer)) >= _MIN_QUOTED_TRIGRAMS for answer in answers
        )

    def _resumes_recent_work(self, turn: RecallCandidate) -> bool:
        """Return whether this session newly takes up the subject of a turn from the last day."""
        return (
            self._now - turn.answer.time < _RECENT_MILLISECONDS
            and self._topic.count_words(turn.matched_terms) >= _MIN_RECENT_WORDS
            and not self._own_turns
        )

    @cached_property
    def _candidates(self) -> list[RecallCandidate]:
        """The best matching turns of other sessions that share enough words with the prompt."""
        min_words = self._topic.min_shared_words
        if len(self._words.terms) < min_words:
            return []
        turns = self._score_turns(self._scope, _MAX_TURN_CANDIDATES)
        return [turn for turn in turns if self._topic.count_words(turn.matched_terms) >= min_words]

    @cached_property
    def _own_turns(self) -> list[RecallCandidate]:
        """The best matching turns of this session. Few prompts get far enough to need them."""
        if not self._scope.excluded_sessions:
            return []
        scope = HistoryFilter(sessions=list(self._scope.excluded_sessions), until=self._scope.until)
        return list(self._score_turns(scope, _MAX_OWN_CANDIDATES))

    def _score_turns(self, scope: HistoryFilter, limit: int) -> Iterator[RecallCandidate]:
        """Search `scope` for the best `limit` answers, and give each turn its absolute score."""
        index, history, topic = self._index, self._history, self._topic
        terms = set(split_terms(topic.text))
        message_count = max(index.message_count, _MIN_MESSAGE_COUNT)
        forms = map_forms_to_terms(terms)
        rarity = {term: idf(index.doc_frequency("say", term), message_count) for term in terms}
        scale = sqrt(sum(rarity.values()) * idf(0, message_count))

        query = self._words.build_query(index, {"say": 1.0})
        for match in index.search_best(query, scope._replace(kinds=(ANSWER_KIND,)), limit):
            block = history.load_block(match.block)
            if not block or match.position >= len(block.messages):
                continue
            answer = block.messages[match.position]
            if answer.is_own_call:
                continue
            prompt = history.find_preceding_message(block, match.position)
            prompt_terms = split_terms(prompt.text[:MAX_PROMPT_CHARS]) if prompt else []
            shared = [
                Occurrence(position, position + 1, forms[form], rarity[forms[form]])
                for position, form in enumerate(prompt_terms + split_terms(answer.text))
                if form in forms
            ]
            is_same_error = any(_has_cause_in_order(shared, cause) for cause in topic.error_causes)
            if not any(_has_most_of_cause(shared, cause) for cause in topic.error_causes):
                # The words around a cause are those of the program's other errors too.
                shared = [
                    word
                    for word in shared
                    if word.start >= len(prompt_terms) or word.term not in topic.error_terms
                ]
            weight, span = find_densest_span(shared, _TURN_SPAN_TERMS)
            yield RecallCandidate(
                score=weight / scale,
                matched_terms=list(dict.fromkeys(word.term for word in span)),
                block=block,
                prompt=prompt,
                answer=answer,
                is_same_error=is_same_error,
            )


def extract_topic(prompt: str) -> PromptTopic | None:
    """Reduce a prompt to what it is about. Return None if too few words are left to match."""
    prose = extract_prose(prompt[:MAX_PROMPT_CHARS])
    text = blank_out_words(prose, _chore_terms())
    file_name_terms = _find_terms_only_in(_FILE_NAME, text)
    word_count = count_words({file_name_terms.get(term, term) for term in split_terms(text)})
    min_words = _choose_min_shared_words(prose.lower(), word_count)
    if word_count < min_words:
        return None
    causes = map(_extract_cause, dict.fromkeys(_ERROR.findall(text)))
    return PromptTopic(
        text=text,
        min_shared_words=min_words,
        prose=_ERROR.sub("", prose),
        error_terms=frozenset(_find_terms_only_in(_ERROR, text)),
        error_causes=[cause for cause in causes if cause],
        file_name_terms=file_name_terms,
    )


def restore_spelling(text: str, terms: list[str]) -> list[str]:
    """Return these terms as `text` spells them, in lower case, since a stem is often not a word."""
    words = (word for word in _WORD.findall(text) if not any(map(is_unspaced_script, word)))
    spelling = {term: word.lower() for word in words for term in split_terms(word)}
    return [spelling.get(term, term) for term in terms]


def count_words(terms: set[str]) -> float:
    """Count terms as words. The bigrams of an unspaced script overlap, so each counts for less."""
    return sum(0.75 if is_unspaced_script(term[0]) else 1 for term in terms)


def _choose_min_shared_words(lowered_prose: str, word_count: float) -> int:
    """Return how many words a past turn must share with a prompt of this kind and length."""
    if _ASKS_ABOUT_PAST.search(lowered_prose):  # Then even a short match is welcome.
        if word_count < 4:
            return 2
        return 3 if word_count < 7 else 4
    return 3 if word_count < 4 and not _ASKS_FOR_NEW.match(lowered_prose) else 4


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
            line = line[error.start() :]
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


def _has_most_of_cause(shared: Sequence[Occurrence], cause: list[str]) -> bool:
    """Return whether most of the terms of an error's cause are among `shared`, in any order."""
    shared_terms = {word.term for word in shared}
    return len(shared_terms.intersection(cause)) >= _MIN_CAUSE_SHARE * len(set(cause))


def _has_cause_in_order(shared: Sequence[Occurrence], cause: list[str]) -> bool:
    """Return whether `shared` has all of a distinctive cause, in order and close together.

    Small gaps are allowed, because a topic lacks the error's chore words and numbers.
    """
    if count_words(set(cause)) < _MIN_SAME_ERROR_WORDS:
        return False
    starts = (start for start, word in enumerate(shared) if word.term == cause[0])
    return any(
        [word.term for word in run] == cause and run[-1].end - run[0].start < 2 * len(cause)
        for run in (shared[start : start + len(cause)] for start in starts)
    )


def _collect_trigrams(text: str) -> set[tuple[str, ...]]:
    """Return every run of three terms. A paste keeps these, whatever its markup and line breaks."""
    terms = split_terms(text)
    return set(zip(terms, terms[1:], terms[2:], strict=False))
