"""What a prompt gets: the facts and the one past turn that it is about. Mostly, nothing."""

from collections.abc import Mapping
from contextlib import closing
from datetime import datetime
from typing import TYPE_CHECKING

from backstory.agents.speaker import OWNER
from backstory.base.access import path_exists
from backstory.base.environment import Environment
from backstory.base.frame import strip_frames, wrap_in_frame
from backstory.base.settings import Settings
from backstory.base.sqlite import HOOK_DB_TIMEOUT
from backstory.base.text import replace_surrogates
from backstory.base.times import to_milliseconds
from backstory.context.injections import Injection, InjectionLog
from backstory.context.prompt import LazyProject, Prompt
from backstory.history.database import get_meta, open_history_for_reading
from backstory.history.sessions import History
from backstory.search import postings
from backstory.search.gate import RecallGate
from backstory.search.postings import HistoryFilter
from backstory.search.topics import PromptTopic, extract_topic, restore_spelling

if TYPE_CHECKING:
    from backstory.context.fact_recall import FactCorrection


MAX_RECALL_BYTES = 1_500
_FACT_BYTES = 700


class Recall:
    """Facts come first, and are kept even if the history then cannot be read."""

    def __init__(
        self, environment: Environment, settings: Settings, prompt: Prompt, now: datetime
    ) -> None:
        self._environment, self._settings, self._now = environment, settings, now
        self._prompt = prompt._replace(text=strip_frames(replace_surrogates(prompt.text)))
        self._injections = InjectionLog(environment)
        self._parts: list[str] = []
        self._corrections: list[FactCorrection] = []

    @property
    def text(self) -> str:
        """What to inject, which may be empty."""
        return wrap_in_frame("\n".join(self._parts)) if self._parts else ""

    def gather(self, project: LazyProject) -> None:
        """The grounds are recorded for `why`, also those for silence."""
        environment, prompt = self._environment, self._prompt
        with closing(
            open_history_for_reading(environment.history_file, timeout=HOOK_DB_TIMEOUT)
        ) as db:
            history = History(db, environment, self._settings)
            if history.projects.is_folder_excluded(prompt.cwd):
                reason = "the folder is excluded"
            else:
                self._add_facts(history, project)
                reason = self._add_lead(history)
        if not self._parts:
            self._injections.record_silence(prompt.agent, prompt.session, reason)

    def _add_facts(self, history: History, here: LazyProject) -> None:
        environment, prompt = self._environment, self._prompt
        if not path_exists(environment.memory_dir):
            return
        from backstory.context.fact_recall import recall_facts

        lineage = history.load_fork_chain(prompt.agent, prompt.session)
        found, self._corrections = recall_facts(environment, prompt, lineage, here, _FACT_BYTES)
        self._parts += ["Known facts:", *(one.text for one in found)] if found else []

    def _add_lead(self, history: History) -> str:
        """Returns the reason if there is none."""
        if self._prompt.speaker != OWNER:
            return "no fact of this speaker's matches the prompt"
        if not (topic := extract_topic(self._prompt.text)):
            return "the prompt has too few distinctive words"
        generation = get_meta(history.db, "generation")
        room = MAX_RECALL_BYTES - len(wrap_in_frame("\n".join([*self._parts, ""])).encode())
        outcome = self._choose(history, topic, room)
        if isinstance(outcome, str):
            return outcome
        if not self._injections.claim(outcome, _mark(outcome.turn), replaces=False):
            return "another hook has just offered the same turn"
        # `forget` may have swept the injections just before this one was written.
        if get_meta(history.db, "generation") != generation:
            self._injections.erase({outcome.ref})
            return "something was being forgotten"
        self._parts.append(outcome.text)
        return ""

    def _choose(self, history: History, topic: PromptTopic, room: int) -> Injection | str:
        """An injection, or the reason for silence."""
        environment, settings, prompt = self._environment, self._settings, self._prompt
        lineage = history.load_fork_chain(prompt.agent, prompt.session)
        if lineage.get(prompt.session) is None and self._injections.is_fork(prompt.session):
            return "this is a new fork, and what it copied is not known yet"
        scope = build_recall_filter(history, settings, lineage, prompt.cwd)
        with postings.open_history_index(history.db, environment.cache_dir) as index:
            outcome = RecallGate(
                index, history, topic, scope, to_milliseconds(self._now)
            ).choose_turn(
                settings.recall_threshold,
                lambda: history.projects.checkout_ids_for_folder(prompt.cwd),
            )
        if isinstance(outcome, str):
            return outcome
        best, threshold = outcome
        if any(
            one.time > best.answer.time
            and 2 * len(one.terms.intersection(best.matched_terms)) >= len(best.matched_terms)
            for one in self._corrections
        ):
            return "a fact on the same subject has been corrected since the best match"
        session = history.load_sessions([best.block.session])[best.block.session]
        # The runner-up is not offered instead: it would say the same thing, less well.
        if self._injections.was_offered(session.ref, lineage, _mark(best.block.turn)):
            return f"the best match, {session.ref}, was offered earlier in this session"
        from backstory.context.lead import format_recalled_turn  # Few prompts come this far.

        if not (
            text := format_recalled_turn(
                history, session, best, room, now=(environment, prompt.cwd)
            )
        ):
            return "the facts left no room"
        return Injection(
            time=self._now,
            agent=prompt.agent,
            session=prompt.session,
            ref=session.ref,
            turn=best.block.turn,
            score=round(best.score, 2),
            threshold=round(threshold, 2),
            matched=restore_spelling(topic.text, best.matched_terms),
            text=text,
        )


def _mark(turn: int) -> str:
    """Tells apart the turns of a session in the record of what was offered."""
    return f"turn{turn}-"


def build_recall_filter(
    history: History, settings: Settings, fork_chain: Mapping[str, int | None], cwd: str
) -> HistoryFilter:
    return HistoryFilter(
        checkout_ids=history.projects.checkout_ids_for_folder(cwd)
        if settings.recall_scope == "project"
        else None,
        excluded_sessions=tuple(row for row in fork_chain.values() if row),
        excluded_checkout_ids=tuple(history.projects.hidden_checkout_ids),
    )
