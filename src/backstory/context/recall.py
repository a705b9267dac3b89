"""What a prompt gets: one lead into the history that it is about, or, most of the time, nothing."""

from contextlib import closing
from typing import NamedTuple

from backstory.base.environment import Environment
from backstory.base.frame import without_frames
from backstory.base.settings import Settings
from backstory.base.text import valid_unicode
from backstory.base.times import aware
from backstory.context.injections import Injection, Injections
from backstory.history.database import get_meta, open_for_reading
from backstory.history.sessions import History
from backstory.search import gate, postings
from backstory.search.postings import Scope
from backstory.search.topics import Topic, topic_of

# Readers of a write-ahead log only wait while a crashed writer's log is being recovered.
_WAIT_SECONDS = 0.3
_CURRENT_PROJECT_FAVOUR = 1.15


class Prompt(NamedTuple):
    text: str
    agent: str
    session: str
    cwd: str


def recall(environment: Environment, settings: Settings, prompt: Prompt) -> str:
    """The text to inject, which may be empty. Either way the grounds are recorded for `why`."""
    injections = Injections(environment)
    reason = "the prompt has too few distinctive words"
    if topic := topic_of(without_frames(valid_unicode(prompt.text))):
        with closing(open_for_reading(environment.history_file, wait=_WAIT_SECONDS)) as db:
            generation = get_meta(db, "generation")
            outcome = _choose(
                History(db, environment, settings), environment, settings, prompt, topic
            )
            if isinstance(outcome, str):
                reason = outcome
            elif not injections.claim(outcome):
                reason = "another hook has just offered the same session"
            elif get_meta(db, "generation") == generation:
                return outcome.text
            else:  # `forget` may have swept the injections just before this one was written.
                injections.erase({outcome.ref})
                reason = "something was being forgotten"
    injections.note_silence(prompt.agent, prompt.session, reason)
    return ""


def _choose(
    history: History, environment: Environment, settings: Settings, prompt: Prompt, topic: Topic
) -> Injection | str:
    """An injection, or the reason for silence."""
    injections = Injections(environment)
    if history.projects.excludes_folder(prompt.cwd):
        return "the folder is excluded"
    lineage = history.lineage(prompt.agent, prompt.session)
    if lineage.get(prompt.session) is None and injections.is_fork(prompt.session):
        return "this is a new fork, and what it copied is not known yet"
    scope = Scope(
        not_sessions=tuple(row for row in lineage.values() if row),
        not_places=tuple(history.projects.hidden_places),
    )
    if settings.recall_scope == "project":
        scope = scope._replace(places=history.projects.places_around(prompt.cwd))
    with postings.opened(history.db, environment.cache) as index:
        candidates = gate.candidates(index, history, topic, scope)
    if not candidates:
        return "no earlier answer shares enough words with the prompt"
    threshold = settings.recall_threshold
    if not (passed := [found for found in candidates if found.score >= threshold]):
        highest = max(found.score for found in candidates)
        return f"the best match scored {highest:.2f}, below the threshold of {threshold:.2f}"

    here = history.projects.places_around(prompt.cwd)
    best = max(
        passed,
        key=lambda found: (
            round(found.score * (_CURRENT_PROJECT_FAVOUR if found.block.place in here else 1), 3),
            found.answer.time,
        ),
    )
    session = history.describe([best.block.session])[best.block.session]
    # The runner-up is not offered instead: it would say the same thing, less well.
    if injections.was_offered(session.ref, lineage):
        return f"the best match, {session.ref}, was offered earlier in this session"
    from backstory.context.lead import lead  # Few prompts come this far.

    return Injection(
        time=aware(None),
        agent=prompt.agent,
        session=prompt.session,
        ref=session.ref,
        turn=best.block.turn,
        score=round(best.score, 2),
        threshold=threshold,
        matched=topic.as_typed(best.matched),
        text=lead(history, session, best),
    )
