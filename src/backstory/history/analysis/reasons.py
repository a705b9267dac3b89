"""Find the passage of a turn that says why: the cause that was found, or the decision made.

An agent's last message mostly reports that the work is done. The reason is in the diagnosis along
the way, in the context of a plan, or in what the person said or chose. Each sentence is scored by
its wording, the heading above it, who said it and the words looked for. The cues cover the
languages whose stop words recall has, and Chinese and Japanese.

Hooks use this, so it imports little, and compiles its patterns on first use.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from backstory.agents.message import ANSWER, ANSWER_MARK, PLAN, Message
from backstory.core.patterns import lazy_regex
from backstory.core.text import shorten_line
from backstory.history.analysis.prose import (
    LIST_MARKER,
    MAX_SCANNED_CHARS,
    extract_opening,
    extract_prose,
)

DEFAULT_REASON_CHARS = 320
CLEAR_REASON_SCORE = 1.5
"""A passage that scores less, and has none of the terms, may only sound like a reason."""

_MAX_MESSAGES = 120
_MAX_REPORTS = 4
_FULL_PASSAGE_BYTES = 60
_MIN_CUE_SCORE = 1.0
_TERMS_SCORE = 5.0  # For a passage with all the words looked for: more than any wording gets.
_SECTION_SCORE = 2.0
_CHOICE_SCORE = 2.0
_PERSON_SCORE = 0.5
_REPORT_PENALTY = 2.0
_STEP_PENALTY = 1.0

# These are matched in lower case. The first names a cause or a decision outright.
_NAMES_CAUSE = lazy_regex(
    r"\b(?:root cause|(?:the|one) (?:\w+ )?(?:cause|issue|problem|bug|reason|culprit|catch)"
    r"(?: here| with .{1,40}?| for .{1,40}?)?(?: is| was|:)(?! (?:now )?(?:fixed|resolved|gone))"
    r"|caused by|turns? out"
    r"|that(?:'s| is) why|(?:this|that|which) explains|found (?:it|the (?:\w+ )?(?:issue|problem"
    r"|bug|cause))|on purpose|by design|(?:we|i) (?:decided|chose|went with)"
    r"|ursache|das problem (?:ist|war)|liegt daran|la cause|le problème (?:est|était|vient)"
    r"|l?a causa|el problema (?:es|era)|o problema (?:é|era)|il problema (?:è|era)|oorzaak"
    r"|het probleem (?:is|was)|orsak|problemet (?:är|var)|причин|проблема в|дело в том)"
    r"|原因|根因|问题在于|問題は|理由"
)
_GIVES_REASON = lazy_regex(
    r"\b(?:because|since (?!then|\d|the last)|due to|otherwise|so that|(?:to|which|this|that) "
    r"(?:avoid|prevent)s?|which (?:means|meant|is why)|caus(?:es|ed|ing)|leads? to"
    r"|deliberate(?:ly)?|intentional(?:ly)?"
    r"|weil|deshalb|denn|sonst|parce qu\w*|puisqu\w*|à cause|sinon|porque|ya que|debido a|pois"
    r"|devido|perché|poiché|altrimenti|omdat|doordat|daarom|eftersom|därför|annars"
    r"|потому что|так как|из-за|поскольку|иначе)\b|因为|由于|导致|否则|なぜなら|ため|ので|せいで"
)
_HINTS_AT_REASON = lazy_regex(
    r"[,—] so (?!far)|\b(?:instead of|rather than|but|however|never|no longer|too \w+|can(?:no|')t"
    r"|(?:does|do|did|is|was|wo|would)(?:n't| not)|would|breaks?|broke|fails?|wrong|missing)\b"
)
_REASON_HEADING = lazy_regex(
    r"(?:the )?(?:root cause|cause|why|problem|issue|bug|context|background|motivation|rationale"
    r"|reason|diagnosis|decision|what (?:happened|went wrong|was wrong)|ursache|kontext|contexte"
    r"|contexto|contesto|causa|oorzaak|orsak|причина|контекст|原因|背景|理由)s?\b[^.:]{0,25}"
)
_REASON_LABEL = lazy_regex(
    r"(?:cause|why|problem|issue|bug|rationale|reason|diagnosis|decision)[^.:]{0,25}:"
)
# A person decides by saying so, and seldom with a "because".
_DECIDES = lazy_regex(
    r"\b(?:let'?s (?:not|stick|stay|keep|switch|go with)|we should (?:not|stick|stay|keep)"
    r"|we (?:do(?:n'?t| not) (?:need|want)|only)|i do(?:n'?t| not) (?:like|want)|i(?:'d)? prefer"
    r"|i'd rather|unnecessary|then keep it)\b"
)
_REPORT = lazy_regex(
    r"^\W*(?:done|all (?:\w+ )?(?:done|set|green|good)|committed|pushed)\b"
    r"|\b(?:tests?|(?:type)?checks?|build|lint)\b[^.]{0,30}\b(?:pass(?:es|ed)?|green|clean)\b"
)
_INTRODUCES_SUMMARY = lazy_regex(r"^here(?:'s| is) (?:a |the |what).*:$")
_NEXT_STEP = lazy_regex(
    r"(?:(?:now|next|first|ok|okay|good|so),? )*(?:let me|let's|i'll|i will|i need to"
    r"|i'm (?:going|\w+ing)|want me|would you|should i|if you)\b"
    r"|now (?:add|update|remove|fix|run|check|create|verify)\b"
)
_ACKNOWLEDGES = lazy_regex(
    r"\W*(?:(?:that's a |very )?(?:good|great|fair|nice|excellent)(?: \w+)?|agreed|understood"
    r"|(?:that )?makes sense|got it|you're (?:\w+ )?right|i see|thanks|sorry)\W*$"
)
_SENTENCE_END = lazy_regex(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<! vs\.)(?<!etc\.) +|(?<=[。！？])")


class Reason(NamedTuple):
    """A passage that says why, and the message that it is from."""

    text: str
    message: Message
    score: float
    """Higher is better. It can be compared between turns, for the same terms."""
    coverage: float
    """The share of the terms' weight that the passage has, from 0 to 1."""


class _Sentence(NamedTuple):
    """A sentence of a message, and how much it sounds like a reason."""

    text: str
    section: int
    """A passage does not run on past a heading."""
    cue_score: float


def find_reason(
    messages: Iterable[Message],
    terms: Mapping[str, float] | Iterable[str] = (),
    max_chars: int = DEFAULT_REASON_CHARS,
) -> Reason | None:
    """Return the passage of a turn that best gives its cause or decision, or None if none does.

    `terms` are the words looked for, as `split_terms` gives them, with or without a weight each.
    A passage that has them is preferred; `coverage` tells whether the one returned has any.
    """
    weights = dict(terms) if isinstance(terms, Mapping) else dict.fromkeys(terms, 1.0)
    measure_coverage = _make_coverage_measure(weights)
    speech = [message for message in messages if _is_speech(message)]
    if len(speech) > _MAX_MESSAGES:
        speech = speech[: _MAX_MESSAGES // 2] + speech[-_MAX_MESSAGES // 2 :]
    best = None
    for message in speech:
        sentences = list(_split_sentences(message))
        for position, sentence in enumerate(sentences):
            if sentence.cue_score < _MIN_CUE_SCORE:
                continue
            text = _build_passage(sentences, position, max_chars)
            coverage = measure_coverage(text)
            on_topic = (coverage + measure_coverage(sentence.text)) / 2
            # "The root cause is in export.py." only points at a reason.
            fullness = min(1.0, len(text.encode()) / _FULL_PASSAGE_BYTES)
            score = sentence.cue_score * fullness + _TERMS_SCORE * on_topic
            if fullness > 0.4 and (not best or score > best.score):
                best = Reason(text, message, score, coverage)
    return best


def extract_result(answer: str, max_chars: int) -> str:
    """Return the start of an answer, less any opening filler or report that all is done."""
    return shorten_line(extract_opening(_skip_preamble(answer)), max_chars)


def extract_direct_answer(reply: str, max_chars: int) -> str:
    """Return as much as fits of the start of a reply to a question, less filler and headings."""
    lines = (LIST_MARKER.sub("", line) for line in extract_prose(_skip_preamble(reply)))
    text = ""
    for line in lines:
        if len(text) > max_chars or (text and _NEXT_STEP.match(line.lower())):
            break
        if line and not line.startswith("#"):
            text = _join(text, line) if text else line
    return shorten_line(text.rstrip(":"), max_chars)


def _skip_preamble(answer: str) -> str:
    """Return an answer from its first sentence that says something, or whole if none does."""
    sentences = re.split(r"(?<=[.!:])[ \n]+|\n", answer[:MAX_SCANNED_CHARS], maxsplit=_MAX_REPORTS)
    rest = answer
    for sentence in filter(None, sentences[:-1]):
        text = sentence.lower().replace("’", "'")
        is_empty = len(text) < 80 and (
            _REPORT.search(text)
            or _INTRODUCES_SUMMARY.match(text)
            or _ACKNOWLEDGES.match(text)
            or text.startswith("let me ")
        )
        if not is_empty:
            break
        rest = rest.lstrip().removeprefix(sentence).lstrip()
    return rest or answer


def _is_speech(message: Message) -> bool:
    """Return whether a message is the agent's words, the person's, or a plan."""
    return message.role in ("user", "assistant") or message.origin == PLAN


def _make_coverage_measure(weights: Mapping[str, float]) -> Callable[[str], float]:
    """Return a function that gives the share of the terms' weight that a text has."""
    if not (total := sum(weights.values())):
        return lambda text: 0.0
    from backstory.core.terms import prepare_for_index, split_terms

    def measure(text: str) -> float:
        found = weights.keys() & split_terms(prepare_for_index(text))
        return sum(weights[term] for term in found) / total

    return measure


def _split_sentences(message: Message) -> Iterator[_Sentence]:
    """Yield the sentences of a message's prose, each with its score. A choice is one sentence."""
    if message.occasion == ANSWER:
        question, _, choice = message.text.partition(ANSWER_MARK)
        yield _Sentence(f"{shorten_line(question, 160)} → {choice}", 0, _CHOICE_SCORE)
        return
    section = 0
    section_score = 0.0
    for line in extract_prose(message.text):
        line = LIST_MARKER.sub("", line)
        if line.startswith("#") or (line.endswith(":") and line.count(" ") < 3):
            section += 1
            is_reason = _REASON_HEADING.fullmatch(line.strip("#: ").lower())
            section_score = _SECTION_SCORE if is_reason else 0.0
            continue
        for text in filter(None, _SENTENCE_END.split(line)):
            score = _score_wording(text) + section_score
            if message.role == "user" and _DECIDES.search(text.lower().replace("’", "'")):
                score += _CHOICE_SCORE
            elif message.role == "user":  # Their "but" and "doesn't" are mostly the complaint.
                score = score + _PERSON_SCORE if score >= CLEAR_REASON_SCORE else 0.0
            yield _Sentence(text, section, score)
            section_score /= 2  # A section makes its point at its start.


def _score_wording(sentence: str) -> float:
    """Score how much a sentence reads like a cause or a decision, and not a report or a step."""
    text = sentence.lower().replace("’", "'")
    if "`" in text or "://" in text:
        text = re.sub(r"https?://\S+|`[^`]*`", "x", text)
    score = 0.0
    if _NAMES_CAUSE.search(text) or _REASON_LABEL.match(text):
        score += 2.5
    if _GIVES_REASON.search(text):
        score += 1.5
    score += 0.5 * min(2, len(_HINTS_AT_REASON.findall(text)))
    if not score:
        return 0.0
    if _REPORT.search(text):
        score -= _REPORT_PENALTY
    if _NEXT_STEP.match(text) or text.endswith(("?", "？")):
        score = score / 2 - _STEP_PENALTY / 2
    return score


def _build_passage(sentences: list[_Sentence], position: int, max_chars: int) -> str:
    """Return a sentence with those after it that fit, and the one before if it leans on that."""
    chosen = sentences[position]
    text = chosen.text
    before = sentences[position - 1] if position else None
    leans_back = re.match(r"(?i)(?:this|that|it|these|they|so|but|which|because|otherwise)\b", text)
    is_too_short = len(text) < _FULL_PASSAGE_BYTES and position == len(sentences) - 1
    if before and before.section == chosen.section and (leans_back or is_too_short):
        joined = _join(before.text, text)
        text = joined if len(joined) <= max_chars else text
    for following in sentences[position + 1 :]:
        words = following.text.lower().replace("’", "'")
        is_aside = _NEXT_STEP.match(words) or _REPORT.search(words)
        if following.section != chosen.section or is_aside:
            break
        joined = _join(text, following.text)
        # "Found the issue." is nothing without what follows, even if that must be cut.
        if len(joined) > max_chars and len(text) > max_chars // 2:
            break
        text = joined
        if len(text) > max_chars:
            break
    return shorten_line(text.rstrip(":"), max_chars)


def _join(first: str, second: str) -> str:
    """Join two sentences, with a semicolon after a list's item that has no stop of its own."""
    return f"{first} {second}" if first[-1] in ".!?:;,。！？" else f"{first}; {second}"
