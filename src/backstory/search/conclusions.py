"""Find what a search hit leads to: the reason behind its turn, or the turn that overruled it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tantivy import Query

from backstory.agents.message import SPEECH_ROLES, Message
from backstory.core.terms import prepare_for_index, split_terms
from backstory.core.time import to_milliseconds
from backstory.history.access import Overruling
from backstory.history.analysis.objections import UNDONE
from backstory.history.analysis.reasons import (
    CLEAR_REASON_SCORE,
    extract_direct_answer,
    extract_result,
    find_reason,
)
from backstory.history.reader import History, HistoryBlock
from backstory.history.turns import TurnId, find_turn_at
from backstory.search.history_index import MESSAGE_KINDS, UNBOUNDED, HistoryFilter, HistoryIndex
from backstory.search.intent import asks_what_was_rejected, asks_why
from backstory.search.model import SNIPPET_WIDTH
from backstory.search.overruled import OverrulingLookup
from backstory.search.passages import Passage, PassageChooser
from backstory.search.snippets import flatten_text

_ANSWER_WIDTH = 200
_WHY_WIDTH = 400
_DIRECT_ANSWER_WIDTH = 560
_MAX_REMARK_BREAKS = 2  # A prompt of more lines is mostly pasted.
_DOCUMENTS_COMPARED = 12
_TURNS_COMPARED = 5
_SESSIONS_SEARCHED_THROUGH = 4  # Those of the first screen. In the others, only one turn is read.
# A reason or a correction replaces the best passage if it has this share of that one's words.
_MIN_SHARE_OF_BEST = 0.5
# A question and the start of its reply are taken for the one asked now with this share of them.
_MIN_SHARE_FOR_EXCHANGE = 0.75
_MIN_SHARE_IN_PROMPT = 1 / 3  # Of those. Otherwise the reply only touches on the subject.


class ConclusionFinder:
    """Looks behind the passages that match one query."""

    def __init__(
        self,
        index: HistoryIndex,
        history: History,
        passages: PassageChooser,
        term_weights: Mapping[str, float],
        query_text: str,
    ) -> None:
        self._index = index
        self._history = history
        self._passages = passages
        self._term_weights = term_weights
        self._asks_why = asks_why(query_text)
        self._asks_what_was_rejected = asks_what_was_rejected(query_text)
        self._sessions_seen: set[int] = set()
        self._overrulings = OverrulingLookup(history, index)

    def answer_question(self, best: Passage, scope: HistoryFilter) -> Passage:
        """Return the session's passage that says why or was rejected, if asked; or else `best`."""
        if self._asks_what_was_rejected:
            for passage in self._list_turn_passages(best, scope):
                if _has_enough_words(passage, best) and self.find_overruling(passage):
                    return passage
        if not self._asks_why:
            return best
        turns = self._list_turns(best, scope)
        return (
            self._find_exchange_passage(best, turns, scope)
            or self._find_reason_passage(best, turns, scope)
            or best
        )

    def find_overruling(self, passage: Passage) -> Overruling | None:
        """Return what overruled the turn during which a passage was written."""
        session, message = passage.block.session, passage.message
        if message.subagent:
            return self._overrulings.find(find_turn_at(self._history, session, message.time))
        return self._overrulings.find(TurnId(session, passage.block.turn))

    def find_correction(
        self, overruling: Overruling, loser: Passage, scope: HistoryFilter
    ) -> Passage | None:
        """Return the prompt that overruled a passage's turn, if it should be shown above that.

        It should if the work was undone, or the prompt is about what is looked for, and not about
        something else in the same turn. It must be in `scope`.
        """
        row, _ = self._history.resolve_ref(overruling.ref)
        if not overruling.words:
            return None
        time = to_milliseconds(overruling.time)
        prompts = scope._replace(sessions=[row], kinds=("user",)).limit_to_period(time, time + 1)
        matches = self._index.search_best(Query.all_query(), prompts, 1)
        for block, prompt in self._passages.load_messages(matches, prompts):
            passage = self._passages.quote(overruling.words, prompt, block)
            is_wanted = overruling.kind == UNDONE or self._asks_what_was_rejected
            if is_wanted or _has_enough_words(passage, loser):
                return passage
        return None

    def find_other_reason(self, passage: Passage, title: str) -> str:
        """Return the reason in a passage's turn, or "" if it has none that is not shown already.

        A turn that changed nothing has its answer as its result, unless the question is why and
        the passage is not the prompt that was answered.
        """
        is_prompt = passage.message.role == "user"
        if passage.is_reason and not is_prompt:
            return ""
        messages = self._read_turn(passage.block)
        has_edits = any(message.role == "edit" for message in messages)
        if not (has_edits or (self._asks_why and not is_prompt)):
            return ""
        if is_prompt:
            messages = [message for message in messages if message != passage.message]
        reason = find_reason(messages, self._term_weights, SNIPPET_WIDTH)
        if not (reason and reason.score >= CLEAR_REASON_SCORE):
            return ""
        text = flatten_text(reason.text, strip_markup=True)
        opening = text[: SNIPPET_WIDTH // 3]
        return "" if opening in passage.snippet.text or text in title else text

    def read_answer(self, passage: Passage) -> str:
        """Return the start of the answer to the passage's turn, unless the passage is from it."""
        answer = None if passage.message.final else self._history.find_turn_answer(passage.block)
        if not answer:
            return ""
        if self._asks_why and passage.message.role == "user":
            return extract_direct_answer(answer.text, _DIRECT_ANSWER_WIDTH)
        return extract_result(answer.text, _ANSWER_WIDTH)

    def _read_turn(self, block: HistoryBlock) -> list[Message]:
        """Return the messages of a block's turn, in its own thread."""
        if any(message.subagent for message in block.messages[:1]):
            return self._history.read_turn(block.thread, block.turn)
        return self._overrulings.read_turn(TurnId(block.session, block.turn))

    def weigh_words(self, text: str) -> float:
        """Return the total weight of the query's terms that a text has."""
        terms = self._term_weights.keys() & split_terms(prepare_for_index(text))
        return sum(self._term_weights[term] for term in terms)

    def _list_turn_passages(self, best: Passage, scope: HistoryFilter) -> Iterator[Passage]:
        """Yield `best`, and a passage from each other turn whose speech matches well."""
        yield best
        for block in self._list_turns(best, scope)[1:]:
            messages = self._read_turn(block)
            speech = [(block, item) for item in messages if item.opens_turn or item.final]
            speech = [pair for pair in speech if _is_in_period(scope, block, pair[1].time)]
            if passage := self._passages.pick_best_passage(speech):
                yield passage

    def _list_turns(self, best: Passage, scope: HistoryFilter) -> list[HistoryBlock]:
        """Return a block of the best passage's turn, and of others whose speech matches well."""
        self._sessions_seen.add(best.block.session)
        if len(self._sessions_seen) > _SESSIONS_SEARCHED_THROUGH:
            return [best.block]
        speech = scope._replace(kinds=MESSAGE_KINDS)
        matches = self._index.search_best(self._passages.query, speech, _DOCUMENTS_COMPARED)
        turns = {(best.block.thread, best.block.turn): best.block}
        for block, _ in self._passages.load_messages(matches, speech):
            turns.setdefault((block.thread, block.turn), block)
            if len(turns) == _TURNS_COMPARED:
                break
        return list(turns.values())

    def _find_exchange_passage(
        self, best: Passage, turns: list[HistoryBlock], scope: HistoryFilter
    ) -> Passage | None:
        """Return a passage of the turn in which the person raised the same point, if they did.

        Such a turn is talk, and changes nothing. If they asked why, the passage is the start of
        the reply. If they gave their view, it is their words, which that start is shown after.
        """
        found = []
        for block in turns:
            messages = self._read_turn(block)
            if not messages or any(message.role == "edit" for message in messages):
                continue
            prompt, reply = messages[0], messages[-1]
            if not (prompt.role == "user" and reply.final) or not all(
                _is_in_period(scope, block, message.time) for message in (prompt, reply)
            ):
                continue
            words = prompt.text
            is_remark = len(words) <= _WHY_WIDTH and words.count("\n") <= _MAX_REMARK_BREAKS
            if not (is_remark and (own_weight := self.weigh_words(words))):
                continue
            opening = extract_direct_answer(reply.text, _DIRECT_ANSWER_WIDTH)
            weight = self.weigh_words(f"{words} {opening}")
            if (
                opening
                and weight >= _MIN_SHARE_FOR_EXCHANGE * best.snippet.weight
                and own_weight >= _MIN_SHARE_IN_PROMPT * weight
            ):
                text, message = (opening, reply) if asks_why(words) else (words, prompt)
                found.append((weight, self._passages.quote(text, message, block)))
        if not found:
            return None
        return replace(max(found, key=lambda pair: pair[0])[1], is_reason=True)

    def _find_reason_passage(
        self, best: Passage, turns: list[HistoryBlock], scope: HistoryFilter
    ) -> Passage | None:
        """Return the best reason in the session's best turns, if it is about what was asked."""
        found = []
        least_weight = _MIN_SHARE_OF_BEST * best.snippet.weight
        for block in turns:
            messages = [
                message
                for message in self._read_turn(block)
                if message.role in SPEECH_ROLES
                and _is_in_period(scope, block, message.time)
                and self.weigh_words(message.text) >= least_weight
            ]
            if reason := find_reason(messages, self._term_weights, _WHY_WIDTH):
                found.append((reason, block))
        for reason, block in sorted(found, key=lambda pair: -pair[0].score):
            passage = self._passages.quote(reason.text, reason.message, block)
            if _has_enough_words(passage, best):
                return replace(passage, is_reason=True)
        return None


def _has_enough_words(passage: Passage, best: Passage) -> bool:
    """Return whether a passage has enough of the query to be shown in place of the best one."""
    return passage.snippet.weight >= _MIN_SHARE_OF_BEST * best.snippet.weight > 0


def _is_in_period(scope: HistoryFilter, block: HistoryBlock, time: int) -> bool:
    """Return whether a time of a block is in the scope's period, and before any open turn."""
    end = min(scope.until or UNBOUNDED, dict(scope.open_turns).get(block.session, UNBOUNDED))
    return (scope.since or 0) <= time < end
