"""Work out what a session left unfinished. When in doubt, it was finished."""

import re

from backstory.agents.message import ANSWER, CLIENT, INTERRUPTION, PLAN, Message
from backstory.agents.responses import is_question_call
from backstory.core.text import shorten_line
from backstory.core.time import Calendar
from backstory.digest.entries import (
    FAILING,
    INTERRUPTED,
    NOT_COMMITTED,
    PLAN_NOT_BEGUN,
    QUESTION,
    TO_DO,
    UNANSWERED,
)
from backstory.digest.quotes import quote_sentences, quote_whole, split_sentences
from backstory.history.analysis.activity import SessionActivity, find_todos, is_todo_call
from backstory.history.analysis.prose import LIST_MARKER, extract_prose, score_substance
from backstory.history.titles import find_plan_heading

_MAX_LAST_WORD_CHARS = 400
_MAX_QUESTION_CHARS = 260
_MAX_NAMED = 3
_MIN_SUBSTANCE = 3
_COURTESY = re.compile(r"(?i)\b(?:anything else|any (?:other|further)|what would you like)\b")


class SessionEnding:
    """Follows a session to where it stopped. The main thread's messages must come in order."""

    def __init__(self, activity: SessionActivity) -> None:
        """`activity` is given the same messages by the caller."""
        self._activity = activity
        self._stop = ""
        self._question = ""
        self._plan = ""
        self._plan_time = self._last_step_time = 0
        self._has_just_proposed = False
        self._words = ""
        self._todo_calls: list[Message] = []

    @property
    def last_word(self) -> str:
        """What the person typed last, unless a plan came after it or it says next to nothing."""
        words = quote_sentences(self._words, _MAX_LAST_WORD_CHARS)
        return words if self._stop or score_substance(words) >= _MIN_SUBSTANCE else ""

    def add(self, message: Message) -> None:
        """Take in one message."""
        if message.subagent:
            return
        if message.opens_turn:
            self._open_turn(message)
        elif message.occasion == ANSWER:
            self._question = ""
        elif message.occasion == INTERRUPTION:
            # This is also how Claude Code logs "approve the plan and clear the context".
            self._stop = "" if self._has_just_proposed else INTERRUPTED
        elif message.final:
            self._stop = ""
            self._question = _find_closing_question(message.text[-2_000:])
        elif message.tool != "user":
            self._add_step(message)

    def note_resumed(self) -> None:
        """Take note that the session went on later, so it did not stop at the last turn here."""
        self._stop = self._question = ""

    def list_unfinished(self, calendar: Calendar, *, is_in_git: bool) -> list[str]:
        """Return each thing that is unfinished, beginning with the words for its kind."""
        activity = self._activity
        # A transcript may end with the commit, before the agent has reported it.
        has_delivered = activity.last_saved_at >= self._last_step_time > 0
        stop = "" if has_delivered and self._stop == UNANSWERED else self._stop
        items = [stop]
        if self._question and (stop or not activity.is_all_committed):
            items.append(f"{QUESTION}: {self._question}")
        if self._plan and all(time < self._plan_time for time in activity.last_edit_times.values()):
            items.append(f"{PLAN_NOT_BEGUN}: {self._plan}")
        todos = [todo for todo in find_todos(self._todo_calls) if not todo.is_finished]
        # Agents often finish and commit without ticking off their list.
        if todos and (stop or activity.last_saved_at < self._todo_calls[-1].time):
            items.append(f"{TO_DO}: {_name_first([todo.title for todo in todos], '; ')}")
        failing = activity.failing_checks[:_MAX_NAMED]
        items += [f"{FAILING}: `{shorten_line(check.command, 80)}`" for check in failing]
        if is_in_git and (paths := activity.uncommitted_files):
            when = calendar.format_time(activity.last_edit_times[paths[0]])
            names = [path if len(path) <= 40 else path.rpartition("/")[2] for path in paths]
            items.append(f"{NOT_COMMITTED}: {_name_first(names, ', ')} (last edit {when})")
        return list(filter(None, items))

    def _open_turn(self, prompt: Message) -> None:
        """Take in a prompt. One from the client, such as a notification, needs no answer."""
        if prompt.origin == CLIENT:
            return
        self._stop = UNANSWERED
        self._question = self._plan = ""
        self._has_just_proposed = False
        self._last_step_time = 0
        self._words = "" if prompt.origin == PLAN else prompt.text

    def _add_step(self, step: Message) -> None:
        """Take in a call or some narration, which shows that a turn is under way."""
        self._has_just_proposed = step.tool == "ExitPlanMode"
        self._stop = "" if self._has_just_proposed else UNANSWERED
        self._question = ""
        if step.role != "assistant":
            self._last_step_time = step.time
        if self._has_just_proposed:
            self._plan, self._plan_time = find_plan_heading(step) or "untitled", step.time
        elif is_question_call(step) and (asked := re.search(r"(?m)question: (.+)", step.text)):
            self._question = quote_whole(asked[1], _MAX_QUESTION_CHARS)
        elif is_todo_call(step):
            self._todo_calls.append(step)


def _find_closing_question(answer: str) -> str:
    """Return the questions in an answer's last line, if it ends on one that is no mere courtesy."""
    lines = extract_prose(answer) if "?" in answer or "？" in answer else []
    if not (lines and lines[-1].endswith(("?", "？"))) or _COURTESY.search(lines[-1]):
        return ""
    line = LIST_MARKER.sub("", lines[-1])
    questions = " ".join(sentence for sentence in split_sentences(line) if sentence[-1] in "?？")
    question = quote_whole(line, _MAX_QUESTION_CHARS) or quote_whole(questions, _MAX_QUESTION_CHARS)
    return question if score_substance(question) >= _MIN_SUBSTANCE else ""


def _name_first(names: list[str], separator: str) -> str:
    """Join the first few names, and count the rest."""
    rest = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return separator.join(shorten_line(name, 120) for name in names[:_MAX_NAMED]) + rest
