"""Draw a session's entries from its record, with no model."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from backstory.agents.message import Message
from backstory.agents.registry import AGENT_TITLES
from backstory.core.text import shorten_line
from backstory.core.time import Calendar
from backstory.digest.entries import (
    ASKED,
    CHANGED,
    CHECKS,
    COMMITS,
    ITEM_SEPARATOR,
    LAST,
    OUTCOME,
    SUMMARY,
    TOPIC,
    DigestEntry,
    format_entry_heading,
    format_labelled_lines,
)
from backstory.history.analysis.activity import SessionActivity
from backstory.history.analysis.checks import FAILED, UNKNOWN
from backstory.history.reader import Session

# Pick out of a day's talk what was asked and how it ended. The word lists are English.


_READ_AT_MOST = 6_000
_EDIT_WORK = 3
_ASKS_SHOWN, _ASK_CHARACTERS, _ANSWER_CHARACTERS = 3, 130, 280
_FENCED = re.compile(r"(?s)```.*?(?:```|\Z)")
_PASTED = re.compile(r"(?s:<([\w-]+)[ >].*?</\1>)|\[(?:Image|Pasted)[^\]]*\]|::[\w-]+\{[^\n]*\}")
_LINK = re.compile(r"!?\[([^\]\n]*)\]\([^)\n]*\)")
_TICKET = re.compile(r"https?://\S+/(?:pull|issues|merge_requests)/(\d+)[^\s),]*")
_LONG_PATH = re.compile(r"(?<![\w:/.])(?:~|[A-Z]:)?(?:[/\\][\w.@-]+){2,}[/\\]([\w.@-]+)")
_LOG = re.compile(r"(?:\[\S+\] )?[$❯%] |\[\w+:\S+\] |[=|-]{3}|\||\[?\d{2,4}[-/:]\d\d[-/:]\d\d")
_SPOKEN = re.compile(r"(?i)\b(?:you|we|i|let's|please|why|how|what|this|it|the)\b")
_LEAD_IN = re.compile(
    r"(?i)(?:(?:ok(?:ay)?|yes|yeah|yep|sorry|so|now|and|also|then|maybe|please|hi|hey)[,.!]* +)*"
    r"(?:(?:can|could|would) you (?:please |also )*|let'?s )?"
)
# A prompt made only of these says what to do next, and not what the work is about.
_CHORES = """
a about again ahead all also an and another any are as at be both branch but can changes check
commit commits continue could create do does doing done exit fine first fix for from give go going
good great have i if in is it its just keep let lets like look looks main make me meaningful merge
much new next no now of ok okay on one open or other please pr proceed push rebase resume review s
so sorry sounds start sure t take than thank thanks that the them then there these think this those
to too try two up update us want was we what with would yeah yep yes you
"""
_IDLE = frozenset(_CHORES.split())
_WAITING = re.compile(r"(?i)\b(?:waiting (?:on|for)|i'll (?:wait|report back)|still running)\b")
_OFFER = re.compile(r"(?i)(?:want me|would you like|do you want|should i|shall i|let me|if you)\b")
_FILLER = re.compile(
    r"(?i)(?:(?:all|done|okay|ok|great|perfect|pushed|committed|fixed|and|as|in|to|`[0-9a-f]+`"
    r"|[\s,()—–-])+[.!:]|here(?:'s| is| are) [^.:]{0,50}[.:]|(?:\S+ ){0,2}\S+:)$"
)
_RECEIPT = re.compile(r"(?i)\W*(?:committed|pushed|opened|created|rebased|amended|PR\b)")


@dataclass
class DigestTurn:
    time: int
    request: str
    """Empty for one that began the day before."""
    is_typed: bool = True
    """False if all of the prompt seems pasted."""
    answer: str = ""
    answered_at: int = 0
    work_score: int = 0


def _lines(text: str) -> list[str]:
    """Its prose, with no markup."""
    text = _PASTED.sub(" ", _FENCED.sub("\n", text[:_READ_AT_MOST]))
    text = _LONG_PATH.sub(r"\1", _TICKET.sub(r"#\1", _LINK.sub(r"\1", text))).replace("**", "")
    return [line for one in text.splitlines() if (line := one.strip()) and not _LOG.match(line)]


def _substance(text: str) -> int:
    words = set(re.findall(r"[^\W\d_]+|#\d+", text.lower())) - _IDLE
    return sum(2 if word[0] == "#" else 1 + len(word) // 3 * (word[0] > "\u2e7f") for word in words)


def parse_turn(time: int, prompt: str) -> DigestTurn:
    """A person often pastes first, and says what they want at the end."""
    lines = [line.lstrip("#>-* ") if " " in line[:4] else line for line in _lines(prompt)]
    spoken = [at for at, line in enumerate(lines) if _is_speech(line)]
    text = " ".join(lines[spoken[0] if spoken else 0 :]) or prompt.replace("```", " ")
    if _substance(rest := _LEAD_IN.sub("", text, count=1)):
        text = rest
    return DigestTurn(time, shorten_line(text, _ASK_CHARACTERS), bool(spoken))


def _is_speech(line: str) -> bool:
    words = line.split()
    plain = sum(word.strip(".,:;?!()\"'`").replace("'", "").isalpha() for word in words)
    return plain >= 0.6 * len(words) or len(_SPOKEN.findall(line)) >= 2


def group_into_turns(messages: Iterable[Message]) -> list[DigestTurn]:
    turns = [DigestTurn(0, "")]
    for one in messages:
        add_message_to_turns(turns, one)
    return turns


def add_message_to_turns(turns: list[DigestTurn], message: Message) -> None:
    """The main thread's entries must come in order."""
    if message.subagent:
        return
    if message.role == "user":
        turns.append(parse_turn(message.time, message.text))
    elif message.final and not (turns[-1].answer and is_waiting_notice(message.text)):
        turns[-1].answer, turns[-1].answered_at = message.text[:_READ_AT_MOST], message.time
    elif message.role != "assistant":
        turns[-1].work_score += _EDIT_WORK if message.role == "edit" else 1


def find_original_request(turns: Sequence[DigestTurn]) -> str:
    """What set the last turn off. A go-ahead is given with the request that it follows."""
    last = turns[-1].request
    if _substance(last) >= 4:
        return last
    earlier = next(
        (one.request for one in reversed(turns[:-1]) if _substance(one.request) >= 3), ""
    )
    return f"{earlier} Then: {last}" if earlier else last


def summarize_answer_for_file(answer: str, name: str, *, is_changed: bool) -> str:
    """An answer's opening, and what it says of a file, if that is more."""
    opening = _opening(answer) if answer else ""
    lines = (re.sub(r"^(?:[-*•]|\d+[.)]) +", "", one) for one in _lines(answer) if name in one)
    said = next((one for one in lines if _substance(one.replace(name, "")) >= 6), "")
    if not said or name in opening:
        return opening
    own = shorten_line(said, _ANSWER_CHARACTERS)
    return f"{shorten_line(opening, _ASK_CHARACTERS)} […] {own}" if is_changed else own


def summarize_edit_intent(narration: Sequence[str]) -> str:
    """What the remarks before an edit say of it. The last is often only "Now the tests:"."""
    near = [" ".join(_lines(one)) for one in narration[-2:]]
    if near and _substance(near[-1]) >= 10:
        del near[:-1]
    text = " ".join(shorten_line(one, _ANSWER_CHARACTERS) for one in near)
    return text.rstrip(":") if _substance(text) >= 4 else ""


def pick_main_requests(turns: Sequence[DigestTurn]) -> list[str]:
    """The first of substance and those that set off the most work; and the last, in a tie."""
    asked = [one for one in turns if one.request]
    telling = [one for one in asked if _substance(one.request) >= 2]
    telling = [one for one in telling if one.is_typed] or telling or asked[:1]
    others = sorted(reversed(telling[1:]), key=lambda one: -one.work_score)  # noqa: C414
    chosen = [*telling[:1], *others[: _ASKS_SHOWN - 1]]
    return list(dict.fromkeys(one.request for one in telling if one in chosen))


def pick_conclusions(turns: Sequence[DigestTurn]) -> list[str]:
    """The closing answer. If that was a small thing after the main work, the main one before it."""
    answered = [one for one in turns if one.answer]
    last = next((one for one in reversed(answered) if _tells(one)), None)
    if not last:
        return [_opening(one.answer) for one in answered[-1:]]
    larger = (
        one
        for one in answered
        if one.time < last.time and one.work_score >= 2 * last.work_score + 5
    )
    main = next(filter(_tells, sorted(larger, key=lambda one: -one.work_score)), None)
    return [_opening(one.answer) for one in (main, last) if one]


def _tells(turn: DigestTurn) -> bool:
    """More than a receipt for a chore, or a word in passing."""
    opening = _opening(turn.answer)
    is_receipt = (
        _substance(turn.request) < 2 and _RECEIPT.match(turn.answer) and turn.work_score < 5
    )
    return _substance(opening) >= 4 and not (is_receipt or is_waiting_notice(opening))


def is_waiting_notice(answer: str) -> bool:
    """An agent that waits for its subagents ends a turn each time that one reports."""
    return len(answer) < 400 and _WAITING.search(answer) is not None


def _opening(answer: str) -> str:
    """Whole sentences where they fit. Agents put the result first."""
    said = ""
    for line in (one for one in _lines(answer) if not re.match(r"#+ ", one)):
        line = re.sub(r"^(?:[-*•]|\d+[.)]) +", "", line)
        for sentence in re.split(r"(?<=[.!?。]) +(?=[^a-z])", line):
            if said and _OFFER.match(sentence):
                return said.rstrip(":;")
            if len(sentence) < 80 and _FILLER.match(sentence):
                continue
            joined = f"{said}{'' if not said or said[-1] in '.!?:;。' else ';'} {sentence}".strip()
            if len(joined) > _ANSWER_CHARACTERS:
                is_enough = len(said) > _ANSWER_CHARACTERS // 2 and not said.endswith(":")
                return said if is_enough else shorten_line(joined, _ANSWER_CHARACTERS)
            said = joined
    return said.rstrip(":;") or shorten_line(answer.replace("```", " "), _ANSWER_CHARACTERS)


_FILES, _CHECKS, _COMMITS = 4, 3, 4


class SessionDay:
    """One session's day."""

    def __init__(self, session: Session, day: str, calendar: Calendar) -> None:
        self.day, self._session, self._calendar = day, session, calendar
        self.activity = SessionActivity(session.cwd)
        self.times: list[int] = []
        self._turns = [DigestTurn(0, "")]
        self._narration = DigestTurn(0, "")
        self._branch = ""

    @property
    def prompt_times(self) -> list[int]:
        """When each was typed."""
        return [turn.time for turn in self._turns[1:]]

    @property
    def is_empty(self) -> bool:
        has_talk = self._narration.answer or any(one.time or one.answer for one in self._turns)
        return not (has_talk or self.activity.edit_counts or self.activity.commits)

    def add(self, one: Message) -> None:
        """The main thread's come first, and in order."""
        self.times.append(one.time)
        self.activity.add(one)
        add_message_to_turns(self._turns, one)
        if not one.subagent:
            self._branch = one.branch or self._branch
            if one.role == "assistant" and not one.final:
                self._narration = DigestTurn(one.time, "", True, one.text, one.time)

    def build_entry(self, summary: str = "", through: int = 0) -> DigestEntry:
        """A model's `summary` stands for what was said up to `through`."""
        session, clock = self._session, self._calendar.format_time
        times = "–".join(dict.fromkeys([clock(min(self.times)), clock(max(self.times))]))
        agent = AGENT_TITLES.get(session.agent, session.agent)
        heading = format_entry_heading(self.day, times, agent, self._branch, session.ref)
        through = through if summary else 0
        asks = pick_main_requests([one for one in self._turns if one.time > through])
        answered = [one for one in self._turns if one.answer] or [self._narration]
        outcome, last, *_ = (
            *pick_conclusions([one for one in answered if one.answered_at > through]),
            "",
            "",
        )
        fields = {
            TOPIC: self._topic(),
            SUMMARY: summary,
            ASKED: ITEM_SEPARATOR.join(one.replace(ITEM_SEPARATOR, " ") for one in asks),
            CHANGED: self._changed(),
            CHECKS: self._checks(),
            COMMITS: self._commits(),
            OUTCOME: outcome,
            LAST: last,
        }
        return DigestEntry(self.day, session.ref, heading, format_labelled_lines(fields.items()))

    def _topic(self) -> str:
        """The title that the agent gave the session, which tells of its start."""
        session = self._session
        is_start = self.day == self._calendar.format_day(session.started)
        return shorten_line(session.title, 100) if is_start or not self.prompt_times else ""

    def _changed(self) -> str:
        paths = [path for path, _ in self.activity.edit_counts.most_common()]
        shown = [
            one if len(one) <= 40 else shorten_line(one.rpartition("/")[2], 60) for one in paths
        ]
        rest = f" and {len(paths) - _FILES:,} more" if len(paths) > _FILES else ""
        return ", ".join(dict.fromkeys(shown[:_FILES])) + rest

    def _checks(self) -> str:
        """Failures first."""
        ran = self.activity.last_checks
        ran.sort(
            key=lambda one: (one.outcome != FAILED, one.outcome == UNKNOWN, "test" not in one.tool)
        )
        failed: dict[str, set[str]] = {}
        for one in (one for one in self.activity.checks if one.outcome == FAILED):
            failed.setdefault(one.tool, set()).add(one.command)
        by_outcome: dict[str, list[str]] = {}
        for one in ran[:_CHECKS]:
            # If one form failed and another passed, it matters which.
            is_named = len(one.command) <= 20 or bool(failed.get(one.tool, set()) - {one.command})
            is_named |= one.outcome == FAILED
            word = "ran" if one.outcome == UNKNOWN else one.outcome
            by_outcome.setdefault(word, []).append(
                f"`{shorten_line(one.command, 60) if is_named else one.tool}`"
            )
        return "; ".join(f"{', '.join(names)} {word}" for word, names in by_outcome.items())

    def _commits(self) -> str:
        commits, opened = self.activity.commits, list(dict.fromkeys(self.activity.pull_requests))
        shown = commits if len(commits) <= _COMMITS else [*commits[: _COMMITS - 1], commits[-1]]
        said = [shorten_line(one.subject, 80) + (f" ({one.id})" if one.id else "") for one in shown]
        said += [f"and {len(commits) - len(shown):,} more"] * (len(commits) > len(shown))
        if opened:
            numbers = f"PR #{opened[0]}" if len(opened) == 1 else f"{len(opened)} PRs"
            said.append(f"opened {numbers}")
        return ITEM_SEPARATOR.join(said)


def split_session_by_day(
    session: Session, messages: Iterable[Message], calendar: Calendar
) -> dict[str, SessionDay]:
    """Each thing counts for the day on which it happened, so midnight parts a session in two."""
    days: dict[str, SessionDay] = {}
    for one in messages:
        if not one.is_own_call:
            if (day := calendar.format_day(one.time)) not in days:
                days[day] = SessionDay(session, day, calendar)
            days[day].add(one)
    return {name: day for name, day in sorted(days.items()) if not day.is_empty}
