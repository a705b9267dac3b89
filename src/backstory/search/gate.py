"""Whether a prompt is about something that an earlier turn answered. Mostly it is not.

A search's scores are relative, so they cannot say that nothing matched. The gate's is absolute:
how much of the prompt's rare vocabulary stands close together in one prompt and its answer.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, lru_cache, partial
from math import sqrt
from typing import NamedTuple

from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

from backstory.agents.message import Message
from backstory.core.terms import (
    CHORE_WORDS,
    STOP_WORDS,
    filler_terms,
    is_unspaced_script,
    map_forms_to_terms,
    split_terms,
)
from backstory.history.reader import History, HistoryBlock
from backstory.search.history_index import ANSWER_KIND, HistoryFilter, HistoryIndex, idf
from backstory.search.query import parse_query_words
from backstory.search.snippets import Occurrence, find_densest_span
from backstory.store.memory_index import IndexRow, MemoryIndex, build_fts_or_query, quote_fts_term

# What a prompt is about, once its pastes, its chores and its grammar are taken away.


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


_GATE_SPAN_TERMS = 40
_GATE_CANDIDATES = 10
_OWN_CANDIDATES = 3
# A session that is on the subject already gains only from a turn that matches much better.
_OWN_SHARE = 0.65
_CURRENT_PROJECT_FAVOUR = 1.15
# A looser match is seldom chance if the error is the same, or if a session opens on recent work.
_LOWER_SHARE = 0.65
_RECENT_MILLISECONDS = 24 * 3600 * 1000
_RECENT_WORDS = 5
_CAUSE_SHARE = 0.75
_TELLING_CAUSE = 3
# A sentence. Whoever copies that much has chosen what the agent needs of an answer.
_PASTED_TRIPLES = 10
_LINK_TARGET = re.compile(r"(?<=\])\([^)\s]*\)")
# In a history of a few messages every word is "common", and no match could ever pass.
_MESSAGES_AT_LEAST = 200


class RecallCandidate(NamedTuple):
    score: float
    matched_terms: list[str]
    """The terms that the prompt and the passage share."""
    block: HistoryBlock
    prompt: Message | None
    answer: Message
    is_same_error: bool


class RecallChoice(NamedTuple):
    candidate: RecallCandidate
    threshold: float
    """The one that it had to reach."""


class RecallGate:
    """For one prompt. The sessions that `scope` leaves out are its own and those it forked from."""

    def __init__(
        self,
        postings: HistoryIndex,
        history: History,
        topic: PromptTopic,
        scope: HistoryFilter,
        now: int,
    ) -> None:
        self._postings, self._history, self._topic = postings, history, topic
        self._scope, self._now = scope, now
        self._words = parse_query_words(topic.text, postings, expand=False)

    def choose_turn(
        self, threshold: float, get_checkout_ids: Callable[[], list[int]]
    ) -> RecallChoice | str:
        """The turn to offer, or the reason for silence."""
        if not self._candidates:
            return "no earlier answer shares enough words with the prompt"
        here = cache(get_checkout_ids)

        def needed(one: RecallCandidate) -> float:
            lower = threshold * _LOWER_SHARE
            if one.score < lower:
                return threshold
            is_met_again = one.is_same_error and one.block.checkout_id in here()
            return lower if is_met_again or self._is_taken_up(one) else threshold

        def rank(one: RecallCandidate) -> tuple[bool, float, int]:
            favour = _CURRENT_PROJECT_FAVOUR if one.block.checkout_id in here() else 1
            return one.is_same_error, round(one.score * favour, 3), one.answer.time

        if not (passed := [one for one in self._candidates if one.score >= needed(one)]):
            closest = max(self._candidates, key=lambda one: one.score)
            return (
                f"the best match scored {closest.score:.2f}, below the threshold of {threshold:.2f}"
            )
        best = max(passed, key=rank)
        if any(one.score >= _OWN_SHARE * best.score for one in self._own):
            return "no earlier answer matches much better than one in this session"
        if self._quotes_any(passed):
            return "the prompt quotes an earlier answer that matches it"
        return RecallChoice(best, needed(best))

    def _quotes_any(self, found: Sequence[RecallCandidate]) -> bool:
        typed = _triples(self._topic.prose)
        answers = (_LINK_TARGET.sub("", one.answer.text) for one in found)
        return len(typed) >= _PASTED_TRIPLES and any(
            len(typed & _triples(answer)) >= _PASTED_TRIPLES for answer in answers
        )

    def _is_taken_up(self, one: RecallCandidate) -> bool:
        """Whether the session opens on what another has just left, maybe in another checkout."""
        return (
            self._now - one.answer.time < _RECENT_MILLISECONDS
            and self._topic.count_words(one.matched_terms) >= _RECENT_WORDS
            and not self._own
        )

    @cached_property
    def _candidates(self) -> list[RecallCandidate]:
        needed = self._topic.min_shared_words
        if len(self._words.terms) < needed:
            return []
        found = self._scored(self._scope, _GATE_CANDIDATES)
        return [one for one in found if self._topic.count_words(one.matched_terms) >= needed]

    @cached_property
    def _own(self) -> list[RecallCandidate]:
        """The session's own answers that match best. Few prompts come this far."""
        if not (rows := list(self._scope.excluded_sessions)):
            return []
        return list(
            self._scored(HistoryFilter(sessions=rows, until=self._scope.until), _OWN_CANDIDATES)
        )

    def _scored(self, scope: HistoryFilter, limit: int) -> Iterator[RecallCandidate]:
        postings, history, topic = self._postings, self._history, self._topic
        asked = set(split_terms(topic.text))
        messages = max(postings.message_count, _MESSAGES_AT_LEAST)
        forms = map_forms_to_terms(asked)
        rarity = {term: idf(postings.doc_frequency("say", term), messages) for term in asked}
        scale = sqrt(sum(rarity.values()) * idf(0, messages))

        query = self._words.build_query(postings, {"say": 1.0})
        for match in postings.search_best(query, scope._replace(kinds=(ANSWER_KIND,)), limit):
            block, position = history.load_block(match.block), match.position
            if not block or position >= len(block.messages) or block.messages[position].is_own_call:
                continue
            answer, prompt = (
                block.messages[position],
                history.find_preceding_message(block, position),
            )
            opening = split_terms(prompt.text[:MAX_PROMPT_CHARS]) if prompt else []
            shared = [
                Occurrence(at, at + 1, forms[term], rarity[forms[term]])
                for at, term in enumerate(opening + split_terms(answer.text))
                if term in forms
            ]
            is_same_error = any(_has_cause(shared, cause) for cause in topic.error_causes)
            if not any(_has_most_of(shared, cause) for cause in topic.error_causes):
                # The words around a cause are those of the program's other errors too.
                shared = [
                    one
                    for one in shared
                    if one.start >= len(opening) or one.term not in topic.error_terms
                ]
            weight, span = find_densest_span(shared, _GATE_SPAN_TERMS)
            matched = list(dict.fromkeys(item.term for item in span))
            yield RecallCandidate(weight / scale, matched, block, prompt, answer, is_same_error)


def _has_most_of(shared: Sequence[Occurrence], cause: list[str]) -> bool:
    return len({one.term for one in shared}.intersection(cause)) >= _CAUSE_SHARE * len(set(cause))


def _has_cause(shared: Sequence[Occurrence], cause: list[str]) -> bool:
    """In order, and with little between its words: a topic lacks chore words and numbers."""
    runs = (shared[at : at + len(cause)] for at, one in enumerate(shared) if one.term == cause[0])
    return count_term_words(set(cause)) >= _TELLING_CAUSE and any(
        [one.term for one in run] == cause and run[-1].end - run[0].start < 2 * len(cause)
        for run in runs
    )


def _triples(text: str) -> set[tuple[str, ...]]:
    """A paste from a terminal has other marks and line breaks, but the same runs of terms."""
    sequence = split_terms(text)
    return set(zip(sequence, sequence[1:], sequence[2:], strict=False))


# Which facts a prompt is about. A fact is a few words, so the bar is how many they share.


_TERMS_AT_MOST = 64
_CANDIDATES = 100
_SPAN_TERMS = 12
_TRIGGERED = 2.0
_RARE_BAR = 2 * 2 / 12  # Two rare words among twelve, or three among twenty-seven.


class FactMatch(NamedTuple):
    score: float
    """1 or more."""
    row: int
    entry: IndexRow
    matched_terms: list[str]


def find_matching_facts(
    knowledge: MemoryIndex, prompt: str, source_prefixes: list[str]
) -> tuple[list[FactMatch], bool]:
    """The best first, from the sources that have one of these starts; and if there may be more."""
    scored = list(_by_words(knowledge, prompt, source_prefixes))
    is_cut = len(scored) == _CANDIDATES and len(scored[-1][2]) >= 2
    found = {row: (score, matched) for row, score, matched in scored if score >= 1}
    for row, phrase in knowledge.find_triggered_rows(
        split_terms(prompt[:MAX_PROMPT_CHARS])
    ).items():
        score, matched = found.get(row, (0, []))
        found[row] = (score + _TRIGGERED, [*dict.fromkeys([*phrase.split(), *matched])])
    matches = (
        FactMatch(score, row, entry, matched)
        for row, (score, matched) in found.items()
        if (entry := knowledge.load_row(row)) and entry.source.startswith(tuple(source_prefixes))
    )
    return sorted(matches, key=lambda one: (one.score, one.entry.time), reverse=True), is_cut


def _by_words(
    knowledge: MemoryIndex, prompt: str, starts: list[str]
) -> Iterator[tuple[int, float, list[str]]]:
    sequence = split_terms(extract_subject(prompt))
    asked = list(dict.fromkeys(sequence))
    if not (forms := map_forms_to_terms(asked)):
        return
    either = build_fts_or_query(list(dict.fromkeys([*asked, *forms]))[:_TERMS_AT_MOST])
    wanted = " OR ".join(["instr(source, ?) = 1"] * len(starts))
    rows = knowledge.db.execute(
        "SELECT id, entries.title, fact_words.title, fact_words.text FROM fact_words(?)"
        f" JOIN entries ON id = fact_words.rowid WHERE {wanted} ORDER BY bm25(fact_words, 4, 1) "
        "LIMIT ?",
        (either, *starts, _CANDIDATES),
    )
    is_rare = cache(partial(_is_rare, knowledge))
    for row, description, labels, body in rows.fetchall():
        in_head = {forms[term] for term in labels.split() if term in forms}
        in_all = in_head | {forms[term] for term in body.split() if term in forms}
        places = [
            Occurrence(at, at + 1, term, 1) for at, term in enumerate(sequence) if term in in_head
        ]
        close = {one.term for one in find_densest_span(places, _SPAN_TERMS)[1]}
        own = count_term_words(set(split_terms(description)) - filler_terms())
        score = _score(
            count_term_words(close), count_term_words(in_all), own, count_term_words(set(asked))
        )
        if (
            in_head
            and len(in_all) > 1
            and (rare := count_term_words(set(filter(is_rare, in_all)))) >= 2
        ):
            score = max(score, rare * rare / count_term_words(set(asked)) / _RARE_BAR)
        yield row, score, [term for term in asked if term in in_all]


def _is_rare(knowledge: MemoryIndex, term: str) -> bool:
    """Few facts have it: four, or one in a hundred."""
    query = (
        "SELECT 1 FROM fact_words(?) LIMIT 1 OFFSET max(4, (SELECT count(*) FROM fact_files) / 100)"
    )
    return not knowledge.db.execute(query, (quote_fts_term(term),)).fetchone()


def _score(close: float, anywhere: float, own: float, asked: float) -> float:
    """Each way to pass is 1 at its bar.

    `close` counts the words that the prompt has near each other and the fact has in its
    description or labels, `anywhere` those in the body too. `own` and `asked` are all of each.
    """
    ways = [close * close / (max(own, 2) * asked) / 0.25, close / 4]
    if close >= 2:
        ways += [close / max(own, close) / 0.5, close / asked / 0.5]
    if anywhere >= 3:
        ways.append(anywhere / asked / 0.6)
    return max(ways)
