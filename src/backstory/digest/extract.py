"""Extract a session's digest entries from its messages, by rules and with no model.

The rules pick out what was asked and how it ended. Their word lists are English.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from backstory.agents.message import ANSWER, PROGRAM, Message
from backstory.agents.registry import AGENT_TITLES
from backstory.core.text import shorten_line
from backstory.core.time import Calendar
from backstory.digest.choices import pick_choices
from backstory.digest.entries import (
    ASKED,
    CHANGED,
    CHECKS,
    CHOSE,
    COMMITS,
    DISPUTED,
    ITEM_SEPARATOR,
    LAST,
    LAST_WORD,
    OUTCOME,
    SUMMARY,
    TOPIC,
    UNFINISHED,
    DigestEntry,
    format_entry_heading,
    format_labelled_lines,
    join_items,
)
from backstory.digest.quotes import quote_sentences
from backstory.digest.unfinished import SessionEnding
from backstory.history.analysis.activity import SessionActivity
from backstory.history.analysis.checks import EMPTY, FAILED, PASSED
from backstory.history.analysis.objections import disputes_earlier_work
from backstory.history.analysis.prose import (
    LIST_MARKER,
    MAX_ANSWER_CHARS,
    MAX_SCANNED_CHARS,
    extract_opening,
    extract_prose,
    extract_request,
    score_substance,
)
from backstory.history.analysis.verdicts import VerdictFinder
from backstory.history.reader import Session
from backstory.history.titles import find_plan_heading

_MAX_REQUEST_CHARS = 240
_MAX_OPENING_CHARS = 130
_MAX_REQUESTS = 3
_MAX_FILES = 4
_OUTCOME_WORDS = {PASSED: "passed", FAILED: "failed", EMPTY: "checked nothing"}
_MAX_CHECKS = 3
_MAX_COMMITS = 4
_EDIT_SCORE = 3  # An edit counts as this much work, and any other call as 1.

_WAITING = re.compile(r"(?i)\b(?:waiting (?:on|for)|i'll (?:wait|report back)|still running)\b")
_CHORE_DONE = re.compile(r"(?i)\W*(?:committed|pushed|opened|created|rebased|amended|PR\b)")


@dataclass
class DigestTurn:
    """A person's request, the agent's final answer, and how much work lay between them."""

    time: int = 0
    request: str = ""
    """Empty for a turn that began the day before, or that a client began."""
    is_typed: bool = True
    """False if all of the prompt seems pasted."""
    answer: str = ""
    answered_at: int = 0
    work_score: int = 0


class SessionDay:
    """Collects one session's messages of one day, and builds that day's entry."""

    def __init__(self, session: Session, day: str, calendar: Calendar) -> None:
        self.day = day
        self.activity = SessionActivity(session.cwd)
        self.times: list[int] = []
        self._session = session
        self._calendar = calendar
        self._turns = [DigestTurn()]
        self._last_narration = DigestTurn()  # Stands in on a day that has no final answer.
        self._ending = SessionEnding(self.activity)
        self._verdicts = VerdictFinder()
        self._answers: list[Message] = []
        self._disputes = False  # Whether the first prompt says that earlier work has failed.
        self._disputed_turns = range(0)  # Those that the next day's first prompt says so of.

    @property
    def prompt_times(self) -> list[int]:
        """The time of each of the day's prompts."""
        return [turn.time for turn in self._turns[1:]]

    @property
    def is_empty(self) -> bool:
        """Whether the day has no talk, no edits and no commits."""
        has_talk = any(turn.time or turn.answer for turn in (self._last_narration, *self._turns))
        return not (has_talk or self.activity.edit_counts or self.activity.commits)

    def add(self, message: Message) -> None:
        """Take in one message. Those of the main thread must come first, and in order."""
        self.times.append(message.time)
        self.activity.add(message)
        self._ending.add(message)
        self._verdicts.add(message)
        add_message_to_turns(self._turns, message)
        if message.subagent:
            return
        if message.role == "assistant" and not message.final:
            self._last_narration = DigestTurn(answer=message.text, answered_at=message.time)
        elif message.occasion == ANSWER:
            self._answers.append(message)
        elif message.role == "user" and len(self._turns) == 2:
            self._disputes = disputes_earlier_work(message.text)

    def note_next_day(self, next_day: "SessionDay") -> None:
        """Take note of how the session went on after this day."""
        self._ending.note_resumed()
        if next_day._disputes:
            self._disputed_turns = self._verdicts.find_latest_work()

    def build_entry(self, summary: str = "", summarized_until: int = 0) -> DigestEntry:
        """Build the day's entry. A model's `summary` replaces the talk up to `summarized_until`."""
        session = self._session
        start = self._calendar.format_time(min(self.times))
        end = self._calendar.format_time(max(self.times))
        times = start if start == end else f"{start}–{end}"
        agent = AGENT_TITLES.get(session.agent, session.agent)
        branch = self.activity.branch
        heading = format_entry_heading(self.day, times, agent, branch, session.ref)
        after = summarized_until if summary else 0
        topic = self._format_topic()
        overruled = {*self._disputed_turns, *self._verdicts.overruled_turns}
        requests = pick_main_requests([turn for turn in self._turns if turn.time > after])
        requests = [request for request in requests if request != f"Plan: {topic}"]
        standing = [turn for number, turn in enumerate(self._turns) if number not in overruled]
        if not (overruled or any(turn.answer for turn in standing)):
            standing = [self._last_narration]
        conclusions = pick_conclusions([turn for turn in standing if turn.answered_at > after])
        unfinished = self._ending.list_unfinished(self._calendar, is_in_git=bool(branch))
        fields = [
            (TOPIC, topic),
            (SUMMARY, summary),
            (DISPUTED, "the result of earlier work" if self._disputes else ""),
            (ASKED, join_items(requests)),
            (CHOSE, join_items(pick_choices(self._answers, self._verdicts.verdicts))),
            (CHANGED, self._format_changed_files()),
            (CHECKS, self._format_checks()),
            (COMMITS, self._format_commits()),
            *zip((OUTCOME, LAST), conclusions, strict=False),
            (UNFINISHED, join_items(unfinished)),
            (LAST_WORD, self._ending.last_word if unfinished else ""),
        ]
        return DigestEntry(self.day, session.ref, heading, format_labelled_lines(fields))

    def _format_topic(self) -> str:
        """Return the session's title, which describes its start; "" on a later day with prompts."""
        is_first_day = self.day == self._calendar.format_day(self._session.started)
        if is_first_day or not self.prompt_times:
            return shorten_line(self._session.title, 100)
        return ""

    def _format_changed_files(self) -> str:
        """List the most edited files, and count the rest. A long path is cut to its file name."""
        paths = [path for path, _ in self.activity.edit_counts.most_common()]
        names = (
            path if len(path) <= 40 else shorten_line(path.rpartition("/")[2], 60)
            for path in paths[:_MAX_FILES]
        )
        rest = f" and {len(paths) - _MAX_FILES:,} more" if len(paths) > _MAX_FILES else ""
        return ", ".join(dict.fromkeys(names)) + rest

    def _format_checks(self) -> str:
        """Say how each test, build or lint tool last ended, failures first."""
        checks = sorted(
            self.activity.last_checks,
            key=lambda run: (run.outcome != FAILED, run.outcome != PASSED, "test" not in run.tool),
        )
        failed_commands: dict[str, set[str]] = {}
        for check in self.activity.checks:
            if check.outcome == FAILED:
                failed_commands.setdefault(check.tool, set()).add(check.command)
        outdated = self.activity.outdated_passes
        by_outcome: dict[str, list[str]] = {}
        for check in checks[:_MAX_CHECKS]:
            # If one form of a command failed and another passed, it matters which.
            other_failures = failed_commands.get(check.tool, set()) - {check.command}
            show_command = len(check.command) <= 20 or other_failures or check.outcome == FAILED
            name = shorten_line(check.command, 60) if show_command else check.tool
            outcome = _OUTCOME_WORDS.get(check.outcome, "ran")
            if check in outdated:
                outcome = "passed before the last edit"
            by_outcome.setdefault(outcome, []).append(f"`{name}`")
        return "; ".join(f"{', '.join(names)} {outcome}" for outcome, names in by_outcome.items())

    def _format_commits(self) -> str:
        """List the first commits and the last, and then the pull requests that were opened."""
        commits = shown = self.activity.commits
        if len(commits) > _MAX_COMMITS:
            shown = [*commits[: _MAX_COMMITS - 1], commits[-1]]
        items = []
        for commit in shown:
            subject = shorten_line(commit.subject, 80)
            items.append(f"{subject} ({commit.id})" if commit.id else subject)
        if len(commits) > len(shown):
            items.append(f"and {len(commits) - len(shown):,} more")
        opened = list(dict.fromkeys(self.activity.pull_requests))
        if len(opened) == 1:
            items.append(f"opened PR #{opened[0]}")
        elif opened:
            items.append(f"opened {len(opened)} PRs")
        return ITEM_SEPARATOR.join(items)


def split_session_by_day(
    session: Session, messages: Iterable[Message], calendar: Calendar
) -> dict[str, SessionDay]:
    """Group a session's messages by the day of each, oldest first. Empty days are left out."""
    days: dict[str, SessionDay] = {}
    day, minute = "", None
    for message in messages:
        if not (message.is_own_call or message.origin == PROGRAM):
            if message.time // 60_000 != minute:  # Converting to local time is slow.
                day, minute = calendar.format_day(message.time), message.time // 60_000
            if day not in days:
                days[day] = SessionDay(session, day, calendar)
            days[day].add(message)
    days = {day: days[day] for day in sorted(days) if not days[day].is_empty}
    for earlier, later in pairwise(days.values()):
        earlier.note_next_day(later)
    return days


def parse_turn(prompt: Message) -> DigestTurn:
    """Start a turn from a prompt, keeping a short request without pasted text or pleasantries.

    A plan is known by its heading. What a client or a program sent is nobody's request.
    """
    if prompt.role != "user":
        heading = find_plan_heading(prompt)
        return DigestTurn(prompt.time, f"Plan: {heading}" if heading else "")
    text, is_typed = extract_request(prompt.text)
    is_command = re.match(r"/[\w:-]+ ", prompt.text) is not None
    request = quote_sentences(text, _MAX_REQUEST_CHARS) or shorten_line(text, _MAX_REQUEST_CHARS)
    return DigestTurn(prompt.time, request, is_typed=is_typed or is_command)


def group_into_turns(messages: Iterable[Message]) -> list[DigestTurn]:
    """Return a turn for each prompt, after a first one for whatever came before any prompt."""
    turns = [DigestTurn()]
    for message in messages:
        add_message_to_turns(turns, message)
    return turns


def add_message_to_turns(turns: list[DigestTurn], message: Message) -> None:
    """Start a new turn for a prompt, or add an answer or some work to the last turn.

    Subagents are ignored. The main thread's messages must come in order.
    """
    if message.subagent:
        return
    turn = turns[-1]
    if message.opens_turn:
        turns.append(parse_turn(message))
    elif message.final and not (turn.answer and is_waiting_notice(message.text)):
        turn.answer = message.text[:MAX_SCANNED_CHARS]
        turn.answered_at = message.time
    elif message.role not in ("assistant", "user", "notice"):
        turn.work_score += _EDIT_SCORE if message.role == "edit" else 1


def find_original_request(turns: Sequence[DigestTurn]) -> str:
    """Return the last turn's request. A mere go-ahead comes with the request that it follows."""
    last = turns[-1].request
    if score_substance(last) >= 4:
        return last
    for turn in reversed(turns[:-1]):
        if score_substance(turn.request) >= 3:
            return f"{turn.request} Then: {last}"
    return last


def summarize_answer_for_file(answer: str, file_name: str, *, is_changed: bool) -> str:
    """Return an answer's line about a file, or else the answer's opening.

    If the file `is_changed`, a shortened opening comes before that line.
    """
    opening = extract_opening(answer) if answer else ""
    lines = (LIST_MARKER.sub("", line) for line in extract_prose(answer) if file_name in line)
    mention = next(
        (line for line in lines if score_substance(line.replace(file_name, "")) >= 6), ""
    )
    if not mention or file_name in opening:
        return opening
    mention = shorten_line(mention, MAX_ANSWER_CHARS)
    return f"{shorten_line(opening, _MAX_OPENING_CHARS)} […] {mention}" if is_changed else mention


def summarize_edit_intent(narration: Sequence[str]) -> str:
    """Return what the agent said just before an edit, or "" if that says too little.

    The last message is often only "Now the tests:"; then the one before it is included.
    """
    messages = [" ".join(extract_prose(text)) for text in narration[-2:]]
    if messages and score_substance(messages[-1]) >= 10:
        messages = messages[-1:]
    intent = " ".join(shorten_line(text, MAX_ANSWER_CHARS) for text in messages)
    return intent.rstrip(":") if score_substance(intent) >= 4 else ""


def pick_main_requests(turns: Sequence[DigestTurn]) -> list[str]:
    """Return the first real request and the two that led to the most work, in the order asked.

    Of two requests that led to equal work, the later wins.
    """
    asked = [turn for turn in turns if turn.request]
    substantial = [turn for turn in asked if score_substance(turn.request) >= 2]
    candidates = [turn for turn in substantial if turn.is_typed] or substantial or asked[:1]
    busiest = sorted(reversed(candidates[1:]), key=lambda turn: -turn.work_score)  # noqa: C414
    chosen = [*candidates[:1], *busiest[: _MAX_REQUESTS - 1]]
    return list(dict.fromkeys(turn.request for turn in candidates if turn in chosen))


def pick_conclusions(turns: Sequence[DigestTurn]) -> list[str]:
    """Return the opening of the last informative answer.

    If that answer was about something small after the main work, the main answer comes before it.
    """
    answered = [turn for turn in turns if turn.answer]
    if not answered:
        return []
    last = next(filter(_has_informative_answer, reversed(answered)), None)
    if not last:
        return [extract_opening(answered[-1].answer)]
    min_score = 2 * last.work_score + 5
    larger = [turn for turn in answered if turn.time < last.time and turn.work_score >= min_score]
    larger.sort(key=lambda turn: -turn.work_score)
    main = next(filter(_has_informative_answer, larger), None)
    return [extract_opening(turn.answer) for turn in (main, last) if turn]


def is_waiting_notice(answer: str) -> bool:
    """Return whether an answer only says that the agent is still waiting.

    An agent that waits for its subagents ends a turn each time that one of them reports.
    """
    return len(answer) < 400 and _WAITING.search(answer) is not None


def _has_informative_answer(turn: DigestTurn) -> bool:
    """Return whether an answer says more than that a chore is done or that the agent waits."""
    opening = extract_opening(turn.answer)
    is_chore = (
        score_substance(turn.request) < 2 and _CHORE_DONE.match(turn.answer) and turn.work_score < 5
    )
    return score_substance(opening) >= 4 and not (is_chore or is_waiting_notice(opening))
