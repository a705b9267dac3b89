"""The sources of the text that is added to a prompt or after a tool call, and their runner.

A source is a function from an `Event` to `Candidate`s, and has a line in `SOURCES`. Its module is
imported only when it applies. Unless that line says otherwise, the runner skips it for guests and
in excluded folders. The runner fits the candidates into the budget, drops repeats, records the
rest for `backstory why` and frames them.
"""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from backstory.agents.message import Message
from backstory.core.errors import BackstoryError
from backstory.core.files import path_exists
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.core.text import wrap_in_frame
from backstory.core.time import aware_or_now
from backstory.store.request import OWNER, Request

if TYPE_CHECKING:
    import sqlite3

    from backstory.context.injections import InjectionLog
    from backstory.history.reader import History
    from backstory.projects.request_context import RequestContext
    from backstory.store.memory_index import IndexRow


PROMPT = "prompt"
TOOL_CALL = "tool call"
_NO_COMMAND = Message("command", "")
MAX_RECALL_BYTES = 1_500
_MAX_DECISIONS = 200
_UNLIMITED = sys.maxsize
# For each kind of event: the most bytes, counting the frame, and the most candidates.
_BUDGETS = {PROMPT: (MAX_RECALL_BYTES, _UNLIMITED), TOOL_CALL: (_UNLIMITED, 1)}
_ERROR_WORDS = (
    "error", "fail", "fatal", "panic", "exception", "not found", "denied", "no such", "refused",
    "rejected", "usage:", "illegal ", "invalid ", "unknown ", "recognize", "no matches found",
    "missing ", "cannot ", "could not ", "no module", "no rule to", "not set", "ignored by",
    "sed: 1", "not permitted",
)  # fmt: skip
_READ_COMMAND = r"(?:^|[;&|]\s*)(?:cat|sed|head|tail|nl|bat)\b([^;&|<>\n]*)"


class Event:
    """A prompt or a finished tool call. Whatever is slow to learn is loaded on first use."""

    def __init__(
        self,
        kind: str,
        environment: Environment,
        settings: Settings,
        *,
        agent: str,
        session: str,
        cwd: str,
        speaker: str = OWNER,
        now: datetime | None = None,
        prompt: str = "",
        call: Message = _NO_COMMAND,
        paths: Sequence[str] = (),
    ) -> None:
        self.kind = kind
        self.environment = environment
        self.settings = settings
        self.agent = agent
        self.session = session
        self.cwd = cwd
        self.speaker = speaker
        self.now = aware_or_now(now)
        self.prompt = prompt
        self.call = call
        self._tool_paths = paths
        # The time and the matched terms of each fact that fits the prompt and has replaced
        # another value. Later sources use them to leave out what those facts corrected.
        self.fact_corrections: list[tuple[int, frozenset[str]]] = []
        self.has_offers = False  # Whether an earlier source has added anything.

    @property
    def has_memory(self) -> bool:
        """Whether any task, capture or fact was ever saved."""
        return path_exists(self.environment.memory_dir)

    @property
    def has_history(self) -> bool:
        """Whether anything was ever indexed."""
        return path_exists(self.environment.history_file)

    @property
    def may_have_failed(self) -> bool:
        """Whether the call is a command that failed, or that printed a word such as "error"."""
        call = self.call
        if not call.text or call.failed:
            return bool(call.text)
        output = call.output.lower()
        return any(word in output for word in _ERROR_WORDS)

    @cached_property
    def paths(self) -> list[str]:
        """The files that the call edited or read. Some agents read only through the shell."""
        paths = self._tool_paths or _find_files_read(self.call.text)
        return [path for path in paths if path.isprintable()]

    @cached_property
    def ctx(self) -> "RequestContext":
        """The request context of the event's session and working folder."""
        return make_hook_context(self.environment, f"{self.agent}:{self.session}", self.cwd)

    @cached_property
    def history_db(self) -> "sqlite3.Connection":
        """A connection for reading the history database, with a hook's timeout."""
        from backstory.store.history_db import HOOK_DB_TIMEOUT, open_history_for_reading

        return open_history_for_reading(self.environment.history_file, timeout=HOOK_DB_TIMEOUT)

    @cached_property
    def history(self) -> "History":
        """The reader of past sessions."""
        from backstory.history.reader import History

        return History(self.history_db, self.environment, self.settings)

    @cached_property
    def fork_chain(self) -> dict[str, int | None]:
        """This session and those that it was forked from, each with its row in the history."""
        return self.history.load_fork_chain(self.agent, self.session)

    @cached_property
    def checkout_ids(self) -> list[int]:
        """The history's checkouts of the project that was selected, or else of the folder's."""
        projects = self.history.projects
        # A selection needs a project in `memory/`, and looking for one is slow.
        if self.has_memory and (selected := self.ctx.selected_project):
            return projects.checkout_ids_for_project(selected.name)
        return projects.checkout_ids_for_folder(self.cwd)

    @cached_property
    def decisions(self) -> "list[IndexRow]":
        """The project's latest captured decisions, the newest first."""
        if not self.has_memory:
            return []
        import sqlite3

        from backstory.store.history_db import HOOK_DB_TIMEOUT
        from backstory.store.memory_index import open_memory_index_read_only

        with (
            suppress(sqlite3.Error),
            open_memory_index_read_only(
                self.environment.cache_dir, timeout=HOOK_DB_TIMEOUT
            ) as index,
        ):
            if index:
                ids = index.ids_of_type(self.ctx.project, "decision", _MAX_DECISIONS)
                return [row for row in map(index.load_row, ids) if row]
        return []

    @cached_property
    def is_folder_excluded(self) -> bool:
        """Whether the user has excluded the working folder, by its path or by its project."""
        return self.history.projects.is_folder_excluded(self.cwd)

    @cached_property
    def injections(self) -> "InjectionLog":
        """The record of what has been injected into each session."""
        from backstory.context.injections import InjectionLog

        return InjectionLog(self.environment)

    def describe_staleness(self, cites: str) -> str:
        """Say what has become of the files that a fact or a decision cites, or return ""."""
        from backstory.projects.request_context import describe_staleness

        return describe_staleness(self.ctx, cites)

    def watch_for_forget(self) -> Callable[[], bool]:
        """Return a function that tells whether any history has been erased since this call."""
        from backstory.store.history_db import get_meta

        generation = get_meta(self.history_db, "generation")
        return lambda: get_meta(self.history_db, "generation") != generation

    def close(self) -> None:
        """Close the history, if a source has opened it."""
        if "history_db" in vars(self):
            self.history_db.close()


class Candidate(NamedTuple):
    """One thing that a source would tell the agent. A session gets each ref and key once."""

    ref: str
    """The session, fact or capture that it quotes. Erasing that erases the record too."""
    text: str | Callable[[int], str]
    """The text, or a function that writes it in so many bytes and returns "" if it cannot."""
    matched: list[str]
    """The words that brought it up. `why` shows them with the turn, score and threshold."""
    turn: int = 0
    score: float = 1.0
    threshold: float = 1.0
    reason: str = ""
    """What the prompt was doing that called for it."""
    also_quotes: Sequence[str] = ()
    """Any other sessions that it quotes."""
    key: str = ""
    """Tells apart the things that one ref can say."""
    replaces_other_keys: bool = False
    """Whether the ref's other keys, being older values, may be offered again after this one."""
    is_repeat_from_any_ref: bool = False
    """Whether the key alone makes it a repeat."""
    is_new_to_forks: bool = False
    """Whether a fork gets it even if the session that it came from did."""
    time: datetime | None = None
    """The time for the record, if that is not now."""
    may_be_forgotten: Callable[[], bool] | None = None
    """From `Event.watch_for_forget`, for a text that quotes the history.

    It is asked after the record is written, since `forget` may have swept the records just before.
    """


class Declined(Exception):
    """Raised by a source or the runner, with the reason why nothing is added."""


class Source(NamedTuple):
    """A function that offers text to inject for one kind of event, and the rules for running it."""

    event_kind: str
    function: str
    """`module.function` in this package. It yields candidates, the best first."""
    applies: Callable[[Event], object] = lambda event: True
    """A cheap test, which decides whether the module is imported at all."""
    heading: str = ""
    """A line above its candidates."""
    max_bytes: int = _UNLIMITED
    """Its share of the event's budget."""
    is_for_guests: bool = False
    """Whether it also runs for a guest's prompt. It must then keep to what the guest may see."""
    checks_exclusions: bool = False
    """Whether it keeps out of excluded folders by itself, so that the history is not opened."""
    explains_silence: bool = False
    """Whether `why` shows the reason that it was declined, if the event gets nothing."""
    log_failure_as: str = ""
    """If set, a store's failure is logged under this name, and the later sources still run."""


# In order of priority: earlier sources get the budget first.
SOURCES = (
    Source(
        PROMPT,
        "recall_facts.offer_facts",
        lambda event: event.has_memory,
        heading="Known facts:",
        max_bytes=700,
        is_for_guests=True,
        log_failure_as="recalling facts",
    ),
    Source(
        PROMPT,
        "rule_hints.offer_rules_for_prompt",
        lambda event: event.has_history,
        max_bytes=500,
        log_failure_as="recalling rules",
    ),
    Source(PROMPT, "save_reminder.offer_save_reminder"),
    Source(PROMPT, "recall.offer_lead", explains_silence=True),
    # First of the tool calls' sources, because it must see every edit.
    Source(
        TOOL_CALL,
        "file_hints.offer_collision_warnings",
        lambda event: event.call.role == "edit",
        checks_exclusions=True,
    ),
    Source(
        TOOL_CALL,
        "fix_hint.offer_fix",
        lambda event: event.may_have_failed,
        checks_exclusions=True,
    ),
    Source(
        TOOL_CALL,
        "file_hints.offer_file_notes",
        lambda event: event.has_memory and event.paths,
        checks_exclusions=True,
    ),
    Source(
        TOOL_CALL,
        "rule_hints.offer_rules_for_files",
        lambda event: event.has_history and event.paths,
        checks_exclusions=True,
    ),
)


def run_sources(event: Event) -> str:
    """Return the framed text that the sources have for an event, or "" if they have none."""
    try:
        return _Runner(event).run()
    finally:
        event.close()


def make_hook_context(environment: Environment, session: str, cwd: str) -> "RequestContext":
    """Return a request context that drops warnings and never walks a repository's history."""
    from backstory.projects.request_context import RequestContext

    request = Request(
        environment,
        Path(cwd),
        clock=lambda: aware_or_now(None),
        fallback_session=lambda: "",
        notify=lambda warning: None,
        session=session,
    )
    return RequestContext(request, skip_root_commit=True)


class _Runner:
    """Gathers the text for one event."""

    def __init__(self, event: Event) -> None:
        self._event = event
        self._max_bytes, self._candidates_left = _BUDGETS[event.kind]
        self._lines: list[str] = []
        self._silence_reason = ""

    def run(self) -> str:
        """Return the framed text of the sources that apply, or record why there is none."""
        event = self._event
        for source in SOURCES:
            if source.event_kind == event.kind and self._candidates_left and source.applies(event):
                self._add_source(source)
        if self._lines:
            return wrap_in_frame("\n".join(self._lines))
        if self._silence_reason:
            event.injections.record_silence(event.agent, event.session, self._silence_reason)
        return ""

    def _add_source(self, source: Source) -> None:
        """Run a source, unless the folder or the speaker rules it out, and add its lines."""
        event = self._event
        if not source.checks_exclusions and event.is_folder_excluded:
            self._note_declined(source, "the folder is excluded")
        elif event.speaker != OWNER and not source.is_for_guests:
            self._note_declined(source, "no fact of this speaker's matches the prompt")
        elif source.log_failure_as or self._lines:
            import sqlite3

            from backstory.store import log

            # The lines so far are on record as offered, so no later event would bring them.
            try:
                self._add_candidates(source)
            except (sqlite3.Error, OSError, BackstoryError) as error:
                where = source.log_failure_as or f"hook {event.agent}"
                log.report_error(event.environment.logs_dir, where, error)
        else:
            self._add_candidates(source)

    def _add_candidates(self, source: Source) -> None:
        """Add the text of each accepted candidate of a source, under the source's heading."""
        module, _, name = source.function.rpartition(".")
        offer: Callable[[Event], Iterable[Candidate]]
        offer = getattr(import_module(f"{__package__}.{module}"), name)
        heading = [source.heading] if source.heading else []
        source_room = source.max_bytes - 1  # A text is followed by a newline.
        try:
            for candidate in offer(self._event):
                framed = wrap_in_frame("\n".join([*self._lines, *heading, ""]))
                room = min(self._max_bytes - _count_bytes(framed), source_room)
                try:
                    text = self._accept(candidate, room)
                except Declined as reason:
                    self._note_declined(source, str(reason))
                    continue
                self._lines += [*heading, text]
                self._event.has_offers = True
                heading = []
                source_room -= _count_bytes(text) + 1
                self._candidates_left -= 1
                if not self._candidates_left:
                    break
        except Declined as reason:
            self._note_declined(source, str(reason))

    def _accept(self, candidate: Candidate, room: int) -> str:
        """Record a candidate and return its text. Raise `Declined` for a repeat or lack of room."""
        from backstory.context.injections import Injection

        event = self._event
        if self._is_repeat(candidate):
            raise Declined(f"the best match, {candidate.ref}, was offered earlier in this session")
        text = candidate.text if isinstance(candidate.text, str) else candidate.text(room)
        if text and any(text in line for line in self._lines):
            raise Declined("a fact has just said the same")
        if not text or _count_bytes(text) > room:
            raise Declined("the facts left no room")
        injection = Injection(
            time=aware_or_now(candidate.time),
            agent=event.agent,
            session=event.session,
            ref=candidate.ref,
            turn=candidate.turn,
            score=round(candidate.score, 2),
            threshold=round(candidate.threshold, 2),
            matched=candidate.matched,
            text=text,
            quoted=candidate.also_quotes,
            reason=candidate.reason,
        )
        replaces = candidate.replaces_other_keys
        if not event.injections.claim(injection, candidate.key, replaces=replaces):
            raise Declined("another hook has just offered the same turn")
        if candidate.may_be_forgotten and candidate.may_be_forgotten():
            event.injections.erase({candidate.ref})
            raise Declined("something was being forgotten")
        return text

    def _is_repeat(self, candidate: Candidate) -> bool:
        """Return whether this session, or one that it was forked from, has had the candidate."""
        event = self._event
        sessions = [event.session] if candidate.is_new_to_forks else event.fork_chain
        if candidate.is_repeat_from_any_ref:
            return event.injections.was_key_offered(candidate.key, sessions)
        return event.injections.was_offered(candidate.ref, sessions, candidate.key)

    def _note_declined(self, source: Source, reason: str) -> None:
        """Keep the reason that a source was declined, if it is one whose silence `why` explains."""
        if source.explains_silence:
            self._silence_reason = reason


def _count_bytes(text: str) -> int:
    """Return the size of the text in UTF-8."""
    return len(text.encode(errors="replace"))


def _find_files_read(command: str) -> list[str]:
    """Return the file names that a shell command passes to `cat`, `sed` and the like."""
    arguments = " ".join(re.findall(_READ_COMMAND, command[:2_000]))
    words = (word.strip("\"'") for word in arguments.split())
    return [word for word in words if re.fullmatch(r"[\w./~@-]*\w\.\w+", word)]
