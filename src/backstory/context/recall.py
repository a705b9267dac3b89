"""What a prompt gets: the facts and the one past turn that it is about. Mostly, nothing."""

from collections.abc import Mapping
from contextlib import closing
from datetime import datetime
from typing import TYPE_CHECKING

from backstory.agents.speaker import OWNER
from backstory.base.access import is_there
from backstory.base.environment import Environment
from backstory.base.frame import frame, without_frames
from backstory.base.settings import Settings
from backstory.base.sqlite import HOOK_WAIT_SECONDS
from backstory.base.text import valid_unicode
from backstory.base.times import to_milliseconds
from backstory.context.injections import Injection, Injections
from backstory.context.prompt import Here, Prompt
from backstory.history.database import get_meta, open_for_reading
from backstory.history.sessions import History
from backstory.search import postings
from backstory.search.gate import Gate
from backstory.search.postings import Scope
from backstory.search.topics import Topic, as_typed, topic_of

if TYPE_CHECKING:
    from backstory.context.fact_recall import Correction

BYTES_AT_MOST = 1_500
_FACT_BYTES = 700


class Recall:
    """Facts come first, and are kept even if the history then cannot be read."""

    def __init__(
        self, environment: Environment, settings: Settings, prompt: Prompt, now: datetime
    ) -> None:
        self._environment, self._settings, self._now = environment, settings, now
        self._prompt = prompt._replace(text=without_frames(valid_unicode(prompt.text)))
        self._injections = Injections(environment)
        self._parts: list[str] = []
        self._corrections: list[Correction] = []

    @property
    def text(self) -> str:
        """What to inject, which may be empty."""
        return frame("\n".join(self._parts)) if self._parts else ""

    def gather(self, here: Here) -> None:
        """The grounds are recorded for `why`, also those for silence."""
        environment, prompt = self._environment, self._prompt
        with closing(open_for_reading(environment.history_file, wait=HOOK_WAIT_SECONDS)) as db:
            history = History(db, environment, self._settings)
            if history.projects.excludes_folder(prompt.cwd):
                reason = "the folder is excluded"
            else:
                self._add_facts(history, here)
                reason = self._add_lead(history)
        if not self._parts:
            self._injections.note_silence(prompt.agent, prompt.session, reason)

    def _add_facts(self, history: History, here: Here) -> None:
        environment, prompt = self._environment, self._prompt
        if not is_there(environment.memory):
            return
        from backstory.context.fact_recall import recall_facts

        lineage = history.lineage(prompt.agent, prompt.session)
        found, self._corrections = recall_facts(environment, prompt, lineage, here, _FACT_BYTES)
        self._parts += ["Known facts:", *(one.text for one in found)] if found else []

    def _add_lead(self, history: History) -> str:
        """Returns the reason if there is none."""
        if self._prompt.speaker != OWNER:
            return "no fact of this speaker's matches the prompt"
        if not (topic := topic_of(self._prompt.text)):
            return "the prompt has too few distinctive words"
        generation = get_meta(history.db, "generation")
        room = BYTES_AT_MOST - len(frame("\n".join([*self._parts, ""])).encode())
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

    def _choose(self, history: History, topic: Topic, room: int) -> Injection | str:
        """An injection, or the reason for silence."""
        environment, settings, prompt = self._environment, self._settings, self._prompt
        lineage = history.lineage(prompt.agent, prompt.session)
        if lineage.get(prompt.session) is None and self._injections.is_fork(prompt.session):
            return "this is a new fork, and what it copied is not known yet"
        scope = scope_of(history, settings, lineage, prompt.cwd)
        with postings.opened(history.db, environment.cache) as index:
            outcome = Gate(index, history, topic, scope, to_milliseconds(self._now)).choose(
                settings.recall_threshold, lambda: history.projects.places_around(prompt.cwd)
            )
        if isinstance(outcome, str):
            return outcome
        best, threshold = outcome
        if any(
            one.time > best.answer.time
            and 2 * len(one.terms.intersection(best.matched)) >= len(best.matched)
            for one in self._corrections
        ):
            return "a fact on the same subject has been corrected since the best match"
        session = history.describe([best.block.session])[best.block.session]
        # The runner-up is not offered instead: it would say the same thing, less well.
        if self._injections.was_offered(session.ref, lineage, _mark(best.block.turn)):
            return f"the best match, {session.ref}, was offered earlier in this session"
        from backstory.context.lead import lead  # Few prompts come this far.

        if not (text := lead(history, session, best, room, now=(environment, prompt.cwd))):
            return "the facts left no room"
        return Injection(
            time=self._now,
            agent=prompt.agent,
            session=prompt.session,
            ref=session.ref,
            turn=best.block.turn,
            score=round(best.score, 2),
            threshold=round(threshold, 2),
            matched=as_typed(topic.text, best.matched),
            text=text,
        )


def _mark(turn: int) -> str:
    """Tells apart the turns of a session in the record of what was offered."""
    return f"turn{turn}-"


def scope_of(
    history: History, settings: Settings, lineage: Mapping[str, int | None], cwd: str
) -> Scope:
    return Scope(
        places=history.projects.places_around(cwd) if settings.recall_scope == "project" else None,
        not_sessions=tuple(row for row in lineage.values() if row),
        not_places=tuple(history.projects.hidden_places),
    )
