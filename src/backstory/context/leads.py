"""Decide what the history has to say to a prompt, given what the prompt is doing.

Each purpose has its own idea of a match. The prompt hook and `backtest` both come through here.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from backstory.agents.message import ANSWER, ANSWER_MARK, Message
from backstory.context.conversation import Conversation
from backstory.context.lead_scores import (
    ANSWERED,
    CONTINUES,
    DECIDED,
    ENOUGH_SUBJECT_WORDS,
    MIN_SUBJECT_WORDS,
    MOST_SHARE,
    NEEDED_OVERLAP,
    POINTS_BACK,
    REJECTED,
    SOLVED,
    WHOLE_SHARE,
    build_matcher,
    extract_words_near,
    has_most_of_subject,
    has_subject,
    score,
)
from backstory.context.outcomes import Outcome, OutcomeFinder
from backstory.context.purpose import Purpose, read_purpose
from backstory.context.sources import Declined
from backstory.core.settings import Settings
from backstory.core.terms import split_terms
from backstory.history.analysis.objections import REFUTED, disputes_earlier_work
from backstory.history.analysis.reasons import find_reason
from backstory.history.reader import History
from backstory.search.history_index import HistoryFilter, HistoryIndex
from backstory.search.past_turns import PastTurn, TurnSearch

_WANTS = {
    SOLVED: "reports a problem",
    POINTS_BACK: "points at the past",
    ANSWERED: "asks why or how",
    CONTINUES: "asks to continue",
}
_MIN_CAUSE_COVERAGE = 0.4
# A session that is on a subject already gains only from a turn that matches much better.
_OWN_SHARE = 0.65
_NEAR_BEST_SHARE = 0.8
# Above this, the history may have what is meant, in other words.
_MAX_SCORE_OF_NOTHING = 0.5
_RECENT_MILLISECONDS = 2 * 24 * 3600 * 1000
_CHORE_PENALTY = 0.3
_REASON_BONUS = 0.03  # A reason scores up to about 10.
_AGE_BONUS = 0.15
_HALF_LIFE_MILLISECONDS = 14 * 24 * 3600 * 1000
_RECENT_BONUS = 0.3
_POINTER_SHARE = 0.6
_CLAUSE_END = r"[.!?,;]\s|[\n，。、]"
_MAX_POINTERS = 2
_MAX_SESSIONS_FOR_BRANCH = 50


class Lead(NamedTuple):
    """A past turn to tell of, and the reason for telling."""

    reason: str
    outcome: Outcome
    score: float
    """It must reach `recall.threshold`."""
    pointers: Sequence[Outcome] = ()
    failure: tuple[int, str] | None = None
    """The position in the turn of a message with the prompt's error, and that line."""
    choice: Message | None = None
    """The person's answer to a question, if that is what there is to tell."""


class NothingKnown(Declined):
    """The prompt points at something that neither the history nor its own session has."""


class LeadFinder:
    """Finds the lead for one prompt."""

    def __init__(
        self,
        index: HistoryIndex,
        history: History,
        prompt: str,
        purpose: Purpose,
        *,
        conversation: Conversation,
        scope: HistoryFilter,
        project: str | None,
        branch: str,
        now: int,
    ) -> None:
        """`scope` must exclude the prompt's own session and the sessions that it forked from."""
        self._index = index
        self._history = history
        self._prompt = prompt
        self._purpose = purpose
        self._conversation = conversation
        self._scope = scope
        self._project = project
        self._branch = branch
        self._now = now
        # A word that is rare elsewhere may be in every turn of this project.
        counted = HistoryFilter(checkout_ids=scope.checkout_ids, until=scope.until)
        self.matcher = build_matcher(prompt, purpose, index.count_within(counted))
        self._enough_words = min(MIN_SUBJECT_WORDS, self.matcher.word_count)
        self._search = TurnSearch(index, history, self.matcher, now)

    def find(self, threshold: float) -> Lead:
        """Return the lead for the first of the prompt's purposes that has one.

        Raise `Declined` with the first reason that there is none.
        """
        purpose = self._purpose
        finders: list[tuple[str, Callable[[float], Lead]]] = [
            (purpose.problem, self._find_solution),
            (purpose.continues, self._find_stopping_point),
            (purpose.past, self._find_what_is_meant),
            (purpose.question if not purpose.problem else "", self._find_answer),
            (purpose.proposal, self._find_objection),
        ]
        if self.matcher.focus:  # The person has said which past they mean.
            finders.insert(0, finders.pop(2))
        refusals = []
        for cue, find in finders:
            try:
                if cue:
                    return find(threshold)
            except Declined as refusal:
                refusals.append(refusal)
        raise max(refusals, key=lambda refusal: isinstance(refusal, NothingKnown))

    def _find_solution(self, threshold: float) -> Lead:
        """Return the turn that dealt with the same problem."""
        # Telling what a turn was doing costs more than its score, so those far off are left out.
        near = (turn for turn in self._turns if score(turn.overlap, SOLVED) >= min(1, threshold))
        turns = self._keep_passing(list(filter(self._is_same_problem, near)), SOLVED, threshold)
        best = next((turn for turn in turns if turn.overlap.is_same_error), turns[0])
        if self._own_score >= _OWN_SHARE * best.overlap.score:
            raise Declined("the problem has been dealt with in this session")
        # A fix that a later session found wanting is not the last word.
        disputing = [
            turn
            for turn in turns
            if turn.time > best.time
            and turn.session != best.session
            and disputes_earlier_work(turn.messages[0].text)
        ]
        best = max(disputing, key=lambda turn: turn.time, default=best)
        lead = self._make_lead(SOLVED, best)
        if best.overlap.is_same_error:
            return lead._replace(failure=self.matcher.find_failure(best.messages))
        # A description may fit more than one problem.
        others = [turn for turn in turns if turn.session != best.session]
        return lead._replace(pointers=list(self._pick_pointers(lead.outcome, others))[:1])

    def _find_what_is_meant(self, threshold: float) -> Lead:
        """Return the turn that the prompt points at, with pointers to the runners-up."""
        purpose = self._purpose
        if not self.matcher.weights:
            if purpose.other_session and not self._conversation.is_under_way:
                return self._find_latest_work(POINTS_BACK, threshold)
            raise Declined("the prompt does not say what in the past it means")
        turns = [turn for turn in self._turns if turn.overlap.words >= self._enough_words]
        best_score = max((turn.overlap.score for turn in turns), default=0.0)
        if self._is_own_matter(best_score) and not (
            purpose.other_session and best_score >= NEEDED_OVERLAP[POINTS_BACK]
        ):
            raise Declined("the prompt points at something in this session")
        # "We just merged it" is news, which needs no earlier session.
        needs_history = purpose.other_session or not (
            self._conversation.is_under_way or purpose.is_recent
        )
        if needs_history and all(
            score(turn.overlap, POINTS_BACK) < _MAX_SCORE_OF_NOTHING for turn in turns
        ):
            raise NothingKnown("no earlier session has what the prompt points at")
        best, *others = self._keep_passing(turns, POINTS_BACK, threshold)
        lead = self._make_lead(POINTS_BACK, best)
        asks = purpose.question or purpose.problem or "?" in self._prompt
        if not (asks or lead.outcome.corrections) and self._conversation.prompt_locates(
            lead.outcome.messages
        ):
            raise Declined("the prompt gives the path of all that the best match changed")
        return lead._replace(pointers=list(self._pick_pointers(lead.outcome, others)))

    def _find_answer(self, threshold: float) -> Lead:
        """Return the turn that gives the reason or the way which the prompt asks for."""
        # A new session knows nothing, so one word is subject enough, as in "how do I release?".
        is_new = not self._conversation.is_under_way
        turns = [
            turn
            for turn in self._turns
            if (is_new and turn.overlap.share > WHOLE_SHARE)
            or (
                has_subject(self.matcher, turn.overlap)
                and turn.overlap.score >= NEEDED_OVERLAP[ANSWERED]
            )
        ]
        best, *others = self._keep_passing(turns, ANSWERED, threshold)
        if self._own_score >= _OWN_SHARE * best.overlap.score:
            raise Declined("the question is about something in this session")
        lead = self._make_lead(ANSWERED, best)
        return lead._replace(pointers=list(self._pick_pointers(lead.outcome, others)))

    def _find_stopping_point(self, threshold: float) -> Lead:
        """Return the last turn of the work that the prompt names, or else of the latest work."""
        # In the middle of a session, other work is named with the cue, or it is not meant.
        beside_cue = extract_words_near(self._purpose.continues, self._prompt, _CLAUSE_END)
        if not self.matcher.weights or (
            self._conversation.is_under_way and not split_terms(beside_cue)
        ):
            if self._conversation.is_under_way or self._conversation.briefed_refs:
                raise Declined("this session, or its brief, has what there is to continue")
            return self._find_latest_work(CONTINUES, threshold)
        turns = [turn for turn in self._turns if turn.overlap.words >= self._enough_words]
        turns = self._keep_passing(turns, CONTINUES, threshold)
        best_score = max(turn.overlap.score for turn in turns)
        is_named = any(has_most_of_subject(self.matcher, turn.overlap) for turn in turns)
        if self._conversation.is_under_way and (
            not is_named or self._own_score >= _OWN_SHARE * best_score
        ):
            raise Declined("the work to continue is this session's")
        near_best = [turn for turn in turns if turn.overlap.score >= _NEAR_BEST_SHARE * best_score]
        best = max(near_best, key=lambda turn: (self._is_on_branch(turn), turn.time))
        last = self._search.load_last_work(best.block.session, self._scope) or best
        return self._make_lead(CONTINUES, last._replace(overlap=best.overlap))

    def _find_latest_work(self, reason: str, threshold: float) -> Lead:
        """Return the last turn of the latest session on this branch, or else on any."""
        if threshold > 1:
            raise Declined(f"the latest work scores 1.00, below the threshold of {threshold:.2f}")
        rows = self._search.list_sessions(self._scope)[:_MAX_SESSIONS_FOR_BRANCH]
        sessions = self._history.load_sessions(rows)
        for row in sorted(sessions, key=lambda row: sessions[row].branch != self._branch):
            if turn := self._search.load_last_work(row, self._scope):
                if turn.session.ref in self._conversation.briefed_refs:
                    raise Declined("the brief has told of the latest work")
                return self._make_lead(reason, turn)._replace(score=1.0)
        raise NothingKnown("there is no earlier session to continue")

    def _find_objection(self, threshold: float) -> Lead:
        """Return the turn in which the person rejected what is proposed, or chose otherwise."""
        if self.matcher.word_count >= MIN_SUBJECT_WORDS:
            leads = [lead for lead in self._objections if lead.score >= threshold]
            if leads and self._own_score < max(lead.outcome.turn.overlap.score for lead in leads):
                return max(leads, key=lambda lead: lead.outcome.turn.time)
        raise Declined("nothing like the request was rejected or decided otherwise")

    @cached_property
    def _objections(self) -> list[Lead]:
        """The rejections and the choices that are about what the prompt proposes."""
        leads = []
        for turn in self._search.find_typed_turns(self._scope, MOST_SHARE):
            for choice in (message for message in turn.messages if message.occasion == ANSWER):
                overlap = self.matcher.measure(choice.text)
                chosen = set(split_terms(choice.text.partition(ANSWER_MARK)[2]))
                if (
                    has_most_of_subject(self.matcher, overlap)
                    and chosen - self.matcher.weights.keys()
                ):
                    outcome = self._outcomes.find(turn._replace(overlap=overlap))
                    if not outcome.corrections:
                        leads.append(Lead(DECIDED, outcome, score(overlap, DECIDED), choice=choice))
            if has_most_of_subject(self.matcher, turn.overlap):
                outcome = self._outcomes.find(turn)
                # "It does not work" asks for another try, and is no objection to the idea.
                if any(first.kind != REFUTED for first in outcome.corrections[:1]):
                    leads.append(Lead(REJECTED, outcome, score(turn.overlap, REJECTED)))
        return leads

    def _is_own_matter(self, best_score: float) -> bool:
        """Return whether this session has a subject as much as the best earlier turn does.

        If the two are equal, it is not enough that the agent has mentioned it in passing.
        """
        if self._own_score < max(best_score, NEEDED_OVERLAP[POINTS_BACK] / 2):
            return False
        was_asked = self._conversation.has_asked_about(self.matcher, self._enough_words)
        return was_asked or self._own_score > best_score

    def _is_same_problem(self, turn: PastTurn) -> bool:
        """Return whether a turn is about the prompt's problem, and not only about its area."""
        if not turn.answer or not (
            turn.overlap.is_same_error or has_subject(self.matcher, turn.overlap)
        ):
            return False
        if turn.overlap.is_same_error:
            return True
        if self._purpose.has_error:
            # Most of a short cause, in any order, is also a good part of other errors.
            causes = self.matcher.topic.error_causes
            return (
                turn.overlap.has_cause and max(map(len, causes), default=0) > ENOUGH_SUBJECT_WORDS
            )
        is_answer_on_it = turn.answer_score >= NEEDED_OVERLAP[SOLVED]
        # Two prompts may share a paste and nothing else. A typed question says more.
        is_asked = self._purpose.question and has_most_of_subject(self.matcher, turn.overlap)
        if self._purpose.is_paste and not (is_answer_on_it or is_asked):
            return False
        if read_purpose(turn.messages[0].text, opens_session=False).problem:
            return True
        # What has just been done there is the likeliest cause.
        is_recent = self._now - turn.time < _RECENT_MILLISECONDS
        if is_answer_on_it and (is_recent or self._purpose.question):
            return True
        reason = find_reason([turn.answer], self.matcher.weights)
        return reason is not None and reason.coverage >= _MIN_CAUSE_COVERAGE

    def _keep_passing(self, turns: list[PastTurn], reason: str, threshold: float) -> list[PastTurn]:
        """Return the turns that reach the threshold, the best first, or raise `Declined`."""
        if not turns:
            raise Declined(f"the prompt {_WANTS[reason]}, but no earlier turn is about the same")
        passing = [turn for turn in turns if score(turn.overlap, reason) >= threshold]
        if not passing:
            closest = max(score(turn.overlap, reason) for turn in turns)
            raise Declined(
                f"the best match scored {closest:.2f}, below the threshold of {threshold:.2f}"
            )
        answers = (turn.answer.text for turn in self._turns if turn.answer)
        if any(map(self._conversation.prompt_quotes, answers)):
            raise Declined("the prompt quotes an earlier answer that matches it")
        last_words = [turn for turn in passing if not any(_takes_up(it, turn) for it in passing)]
        return sorted(last_words, key=self._rank, reverse=True)

    def _rank(self, turn: PastTurn) -> tuple[float, int]:
        """Return a key that sorts turns by the search's ranking, their own match and their age."""
        age = max(0, self._now - turn.time)
        if self._purpose.is_recent:
            bonus = _RECENT_BONUS if age < _RECENT_MILLISECONDS else 0.0
        else:
            bonus = _AGE_BONUS * 0.5 ** (age / _HALF_LIFE_MILLISECONDS)
        match = (turn.overlap.score + turn.answer_score) / 2
        bonus -= _CHORE_PENALTY if turn.is_chore else 0.0  # Its answer is a closing report.
        if reason := find_reason(turn.messages[1:], self.matcher.passage_weights):
            bonus += _REASON_BONUS * reason.score * reason.coverage
        return round(turn.relevance + match + bonus, 2), turn.time

    def _is_on_branch(self, turn: PastTurn) -> bool:
        """Return whether a turn's session was on the branch that is checked out."""
        return turn.session.branch == self._branch

    def _make_lead(self, reason: str, turn: PastTurn) -> Lead:
        """Return the lead for a turn, unless the session has been told how it came out."""
        outcome = self._outcomes.find(turn)
        if outcome.answer and self._conversation.has_said(outcome.answer.text):
            raise Declined("this session already has the best match")
        return Lead(reason, outcome, score(turn.overlap, reason))

    def _pick_pointers(self, told: Outcome, turns: list[PastTurn]) -> Iterator[Outcome]:
        """Yield the outcomes of the best other turns, at most one from each session."""
        by_session: dict[str, Outcome] = {}
        for turn in turns:
            is_close = turn.answer_score >= _POINTER_SHARE * told.turn.overlap.score
            if is_close and len(by_session) < _MAX_POINTERS and turn.session.ref not in by_session:
                outcome = self._outcomes.find(turn)
                if (outcome.session, outcome.number) != (told.session, told.number):
                    by_session[turn.session.ref] = outcome
                    yield outcome

    @cached_property
    def _outcomes(self) -> OutcomeFinder:
        """The finder of how turns came out."""
        return OutcomeFinder(self._history, self._index, self.matcher, self._scope.until)

    @cached_property
    def _turns(self) -> list[PastTurn]:
        """The best turns of the sessions that search finds, but for those that came to nothing."""
        turns = self._search.find_turns(self._scope, self._project)
        return [
            turn
            for turn in turns
            if turn.answer or self._purpose.continues or any(map(_is_work, turn.messages))
        ]

    @cached_property
    def _own_score(self) -> float:
        """The score of this session's own best turn."""
        return self._conversation.score_topic(self.matcher)


def build_recall_filter(
    history: History,
    settings: Settings,
    fork_chain: Mapping[str, int | None],
    checkout_ids: list[int],
) -> HistoryFilter:
    """Return the filter for the history that a prompt may recall, which omits its own sessions.

    `checkout_ids` are those of the prompt's project: none, if the history does not know that.
    """
    is_project_only = settings.recall_scope == "project"
    return HistoryFilter(
        checkout_ids=checkout_ids if is_project_only else None,
        excluded_sessions=tuple(row for row in fork_chain.values() if row),
        excluded_checkout_ids=tuple(history.projects.hidden_checkout_ids),
    )


def _takes_up(later: PastTurn, turn: PastTurn) -> bool:
    """Return whether a turn only discussed a matter, and the next went into it more closely."""
    is_next = (later.block.thread, later.block.turn) == (turn.block.thread, turn.block.turn + 1)
    is_closer = bool(later.answer) and later.overlap.score > turn.overlap.score
    return is_next and is_closer and not any(map(_is_work, turn.messages))


def _is_work(message: Message) -> bool:
    """Return whether a message is an edit or a person's choice, which count without an answer."""
    return message.role == "edit" or message.occasion == ANSWER
