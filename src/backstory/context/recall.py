"""What a prompt gets: the facts and the one past turn that it is about. Mostly, nothing."""

import re
import sqlite3
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing, suppress
from datetime import datetime
from functools import cache
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.agents.registry import AGENT_TITLES
from backstory.context.injections import Injection, InjectionLog
from backstory.core.errors import BackstoryError
from backstory.core.files import path_exists
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.core.terms import split_terms
from backstory.core.text import (
    format_turn_ref,
    replace_surrogates,
    shorten_line,
    strip_frames,
    truncate_bytes,
    wrap_in_frame,
)
from backstory.core.time import aware_or_now, from_milliseconds, to_milliseconds
from backstory.facts import scopes
from backstory.facts.model import CANDIDATE, Fact
from backstory.history.reader import History, Session
from backstory.search.gate import (
    PromptTopic,
    RecallCandidate,
    RecallGate,
    extract_topic,
    restore_spelling,
)
from backstory.search.history_index import HistoryFilter, open_history_index
from backstory.store import log
from backstory.store.history_db import HOOK_DB_TIMEOUT, get_meta, open_history_for_reading
from backstory.store.memory_index import MemoryIndex, open_without_refresh
from backstory.store.request import OWNER

# What a person has just typed, and where.


class Prompt(NamedTuple):
    text: str
    agent: str
    session: str
    cwd: str
    speaker: str


class LazyProject(NamedTuple):
    """What takes time to learn of the current project, and so is asked only if need be."""

    get_fact_source: Callable[[], str]
    """Names its folder of facts."""
    describe_changes: Callable[[str], str]
    """What has become of the files that a fact or a decision cites."""


# A fact as a model is shown it: dated, attributed, and with the ref that corrects it.


def format_fact_for_model(fact: Fact, max_bytes: int, change: str = "") -> str:
    """The description comes whole if it can, and the rest as far as there is room."""
    who = (
        "observed"
        if fact.source == "observation"
        else fact.asserted_by and f"by {shorten_line(fact.asserted_by, 30)}"
    )
    about = [f"{fact.time.astimezone():%Y-%m-%d}" if fact.time else "", who]
    about += ["not confirmed"] * (fact.status == CANDIDATE)
    about += [f"until {fact.valid_to.astimezone():%Y-%m-%d}"] if fact.valid_to else []
    ending = f" ({', '.join(filter(None, [*about, shorten_line(change, 120), fact.ref]))})"
    details = shorten_line(fact.details, max_bytes)
    is_opening = details.lstrip("# ").startswith(fact.description.removesuffix("…"))
    said = [details] if is_opening else [fact.description, details]
    text = " — ".join(filter(None, [said[0], fact.apply, *said[1:]]))
    return f"- {truncate_bytes(text, max_bytes - len(ending.encode()) - 2)}{ending}"


# The facts that a prompt gets. Each value of each is offered to a session once.


_FACTS_AT_MOST = 4
_LINE_BYTES = 450


class FactCorrection(NamedTuple):
    """A fact that the prompt is about, and that has replaced another value."""

    time: int
    terms: frozenset[str]


class RecalledFacts(NamedTuple):
    injections: list[Injection]
    corrections: list[FactCorrection]
    """Also those that were offered before."""


def recall_facts(
    environment: Environment,
    prompt: Prompt,
    fork_chain: Collection[str],
    project: LazyProject,
    room: int,
) -> RecalledFacts:
    try:
        with open_without_refresh(environment.cache_dir, timeout=HOOK_DB_TIMEOUT) as knowledge:
            if knowledge and knowledge.has_fact_files():
                return _recall(knowledge, environment, prompt, fork_chain, project, room)
    except (sqlite3.Error, OSError, BackstoryError) as error:  # The history may still have a lead.
        log.report_error(environment.logs_dir, "recalling facts", error)
    return RecalledFacts([], [])


def _recall(
    knowledge: MemoryIndex,
    environment: Environment,
    prompt: Prompt,
    lineage: Collection[str],
    project: LazyProject,
    room: int,
) -> RecalledFacts:
    from backstory.search.gate import find_matching_facts

    is_owner, now = prompt.speaker == OWNER, aware_or_now(None)
    shared = [scopes.SELF, scopes.speaker_scope(prompt.speaker), *([scopes.GLOBAL] * is_owner)]
    starts, here = [f"{scope}\n" for scope in shared], cache(project.get_fact_source)
    # Which project this is costs more to learn than a search of them all.
    matches, is_cut = find_matching_facts(
        knowledge, prompt.text, starts + [scopes.PROJECTS_PREFIX] * is_owner
    )
    if is_cut and is_owner:
        matches, _ = find_matching_facts(knowledge, prompt.text, [*starts, here()])
    result = RecalledFacts([], [])
    if not matches:
        return result
    from backstory.facts.index import FactIndex

    injections = InjectionLog(environment)
    wanted = (
        (match, fact)
        for match in matches
        if match.entry.is_valid_at(to_milliseconds(now))
        and (not match.entry.project or match.entry.source == here())
        and (fact := FactIndex(knowledge).load_if_unchanged(match.row))
    )
    # Weaker matches do not move up when the best have been offered.
    for _, (match, fact) in zip(range(_FACTS_AT_MOST), wanted, strict=False):
        if fact.supersedes or (fact.created and fact.updated):
            result.corrections.append(
                FactCorrection(match.entry.time, frozenset(match.matched_terms))
            )
        line = format_fact_for_model(
            fact,
            _LINE_BYTES,
            project.describe_changes(fact.cites) if fact.cites and is_owner else "",
        )
        if len(line.encode()) >= room or injections.was_offered(fact.ref, lineage, fact.value):
            continue
        words = restore_spelling(prompt.text, match.matched_terms)
        one = Injection(
            now, prompt.agent, prompt.session, fact.ref, 0, round(match.score, 2), 1.0, words, line
        )
        if injections.claim(one, fact.value):
            result.injections.append(one)
            room -= len(line.encode()) + 1
    return result


# What has happened since a past turn: its files have changed, or its conclusion was replaced.


def find_newer_decision(
    environment: Environment, session: Session, turn: int, answer: Message
) -> str:
    if not path_exists(environment.memory_dir):
        return ""
    from backstory.search.superseded import SupersededLookup

    with (
        suppress(sqlite3.Error),
        open_without_refresh(environment.cache_dir, timeout=HOOK_DB_TIMEOUT) as knowledge,
    ):
        if knowledge:
            about = (session.ref, turn, session.project, answer.text, answer.time)
            return SupersededLookup(knowledge).find_for_passage(*about)
    return ""


# Write up one past turn as a short lead: when and where, what was asked, and how it ended.


_QUOTATION_AT_LEAST = 60
_GAP = "[…]"
_FILES_AT_MOST = 5
_GO_AHEAD_AT_MOST = 40
_YES = re.compile(r"(?i)(?:yes|yeah|yep|sure|go ahead|do it|fix it|please do)\b")


def format_recalled_turn(
    history: History,
    session: Session,
    candidate: RecallCandidate,
    room: int,
    *,
    now: tuple[Environment, str] | None = None,
    until: int | None = None,
) -> str:
    """In at most `room` bytes; empty if that is too few.

    With `now`, which has the prompt's folder, it says what has changed since. A replay has `until`.
    """
    day = from_milliseconds(candidate.answer.time).astimezone().date()
    branch = f", branch {candidate.answer.branch}" if candidate.answer.branch else ""
    agent = AGENT_TITLES.get(session.agent, session.agent)
    head = [
        truncate_bytes(shorten_line(f"{day}, {agent}, project {session.project}{branch}", 140), 200)
    ]
    if candidate.prompt:
        head.append(f"Asked: {truncate_bytes(shorten_line(candidate.prompt.text, 220), 260)}")
    number, answer = candidate.block.turn, candidate.answer
    turn, following = (history.read_turn(candidate.block.thread, number + step) for step in (0, 1))
    if _carries_out([one for one in following if one.time < (until or one.time + 1)], turn, answer):
        head.append(f"First answer: {truncate_bytes(shorten_line(answer.text, 200), 200)}")
        head.append(f"Then: {truncate_bytes(shorten_line(following[0].text, 60), 60)}")
        number, answer, turn = number + 1, following[-1], [*turn, *following]
    ref = truncate_bytes(session.ref, 120)
    tail = _evidence(turn)
    if now:
        from backstory.answers.describe import describe_file_changes

        if tail and (
            change := describe_file_changes(
                now[0], history, candidate.block.checkout_id, now[1], turn
            )
        ):
            tail.append(f"Take care: {shorten_line(change, 150)}.")
        if newer := find_newer_decision(now[0], session, number, answer):
            tail.append(f"Superseded since by: {truncate_bytes(newer, 320)}")
    tail.append(f"The whole turn: backstory show {format_turn_ref(ref, number)}")

    def written(quotation: str) -> str:
        return "\n".join([*head, f"Answer: {quotation}", *tail])

    room -= len(written("").encode())
    return (
        written(_quotation(answer.text, set(candidate.matched_terms), room))
        if room >= _QUOTATION_AT_LEAST
        else ""
    )


def _carries_out(following: Sequence[Message], turn: Sequence[Message], answer: Message) -> bool:
    """Whether the next turn only says to go ahead with a proposal, and so has the real outcome."""
    if not (following and following[-1].final) or len(following[0].text) > _GO_AHEAD_AT_MOST:
        return False
    if extract_topic(following[0].text) or any(entry.role == "edit" for entry in turn):
        return False
    did_something = any(entry.role in ("edit", "command") for entry in following)
    signs = (did_something, answer.text.endswith("?"), bool(_YES.match(following[0].text)))
    return sum(signs) >= 2


def _evidence(turn: Sequence[Message]) -> list[str]:
    """An answer is often just "Done"; the files it changed say where to look."""
    edited = [entry for entry in turn if entry.role == "edit" and not entry.failed and entry.text]
    paths = list(dict.fromkeys(_relative(entry.text, entry.cwd) for entry in edited))
    if not paths:
        return []
    more = f" and {len(paths) - _FILES_AT_MOST} more" if len(paths) > _FILES_AT_MOST else ""
    return [
        f"Changed: {truncate_bytes(shorten_line(', '.join(paths[:_FILES_AT_MOST]), 200), 200)}{more}"
    ]


def _relative(path: str, cwd: str) -> str:
    return path[len(cwd) + 1 :] if cwd and path.startswith((f"{cwd}/", f"{cwd}\\")) else path


def _quotation(answer: str, matched: set[str], room: int) -> str:
    """The whole answer if it fits; else its opening, and the lines around its best match."""
    answer = re.sub(r"(?<=\])\((?:/|file:)[^)\s]*\)", "", answer)  # Links repeat long local paths.
    lines = [line.rstrip() for line in answer.splitlines() if line.strip()]
    best = max(range(len(lines)), key=lambda at: len(matched.intersection(split_terms(lines[at]))))
    if _size(lines[: best + 1]) > room or (best > 1 and _size(lines) > room):
        line = lines[best]
        if len(line.encode()) > room // 2:  # One long paragraph: start at its best sentence.
            sentences = re.split(r"(?<=[.!?。]) ?", line)
            start = max(sentences, key=lambda text: len(matched.intersection(split_terms(text))))
            line = line[line.find(start) :]
        opening = [truncate_bytes(lines[0], room // 4)] if best or line != lines[0] else []
        passage, first = [line, *lines[best + 1 :]], best
        # What comes just before a line says what it is about, and takes any room that is left.
        before = max(room // 5, room - _size([*opening, _GAP, *passage]) - 1)
        while first > 1 and line == lines[best] and _size(lines[first - 1 : best]) <= before:
            first -= 1
        is_joined = first == 1 and opening == lines[:1] and line == lines[best]
        gap = [_GAP] if opening and not is_joined else []
        lines = [*opening, *gap, *lines[first:best], *passage]
    return truncate_bytes("\n".join(lines), room)


def _size(lines: Sequence[str]) -> int:
    return len("\n".join(lines).encode())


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
        with open_history_index(history.db, environment.cache_dir) as index:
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
