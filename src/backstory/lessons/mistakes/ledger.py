"""Weigh a project's failures and successes, in the order that they happened, into lessons.

What it keeps of each cause is bounded, so `backtest` can ask for the lessons before every session.
"""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from backstory.lessons.mistakes import causes
from backstory.lessons.mistakes.notes import (
    CHANGE,
    FIX_MARK,
    LIKELY,
    STEP,
    SURE,
    UNTRUSTED,
    Occurrence,
    Remedy,
)
from backstory.lessons.mistakes.recurrence import find_shared_advice, find_shared_form
from backstory.lessons.mistakes.safety import ELLIPSIS
from backstory.lessons.mistakes.vocabulary import UTILITIES
from backstory.lessons.mistakes.wording import (
    MAX_LESSON_CHARS,
    SHELL_LESSONS,
    has_only_system_words,
    word_lesson,
)
from backstory.lessons.model import ACTIVE, CANDIDATE, MISTAKE, RETIRED, Evidence, Lesson

_MAX_CAUSES = 200
_MAX_EVIDENCE = 5
_REMEDIES_KEPT = 5
_RECENT_SESSIONS = 50
_MAX_CALLS_SAVED = 5
_HALF_LIFE_MILLISECONDS = 30 * 24 * 3600 * 1000
_STATUS_ORDER = (ACTIVE, CANDIDATE, RETIRED)


class _Seen(NamedTuple):
    """An occurrence, with the ref of its session."""

    session: str
    occurrence: Occurrence


class _Fixed(NamedTuple):
    """An occurrence that was put right."""

    session: str
    occurrence: Occurrence
    remedy: Remedy


class _Cause:
    """What is known of one cause."""

    def __init__(self) -> None:
        self.sessions: set[str] = set()
        self.recent: deque[_Seen] = deque(maxlen=_RECENT_SESSIONS)
        """The latest occurrence in each of the latest sessions."""
        self.fixes: deque[_Fixed] = deque(maxlen=_REMEDIES_KEPT)
        self.failed_remedies: dict[str, int] = {}
        """By name, when a remedy was last applied in vain."""
        self.is_of_machine = False


class _Verdict(NamedTuple):
    """What one cause has to teach."""

    status: str
    teacher: _Seen
    """The occurrence that the line is made from."""
    cause: _Cause


class Ledger:
    """The causes that a project's commands have failed for."""

    def __init__(self) -> None:
        self._causes: dict[str, _Cause] = {}
        self._teachable: dict[str, _Cause] = {}
        """The latest causes that have something to teach, the latest last."""
        self._worked: dict[str, int] = {}
        self._broken: dict[str, int] = {}
        self._latest_time = 0

    def add_successes(self, worked: Mapping[str, int]) -> None:
        """Record when these forms of command last worked."""
        for form, time in worked.items():
            if time > self._worked.get(form, 0):
                self._worked[form] = time

    def add_failure(self, session: str, occurrence: Occurrence) -> None:
        """Record a failure, which is no older than those before it."""
        cause = self._causes.setdefault(occurrence.cause, _Cause())
        remedy, time = occurrence.remedy, occurrence.time
        self._latest_time = max(self._latest_time, time)
        cause.sessions.add(session)
        cause.is_of_machine |= occurrence.is_of_machine
        if cause.recent and cause.recent[-1].session == session:
            cause.recent.pop()
        cause.recent.append(_Seen(session, occurrence))
        for fix in cause.fixes:
            if fix.remedy.forms and set(fix.remedy.forms) <= set(occurrence.forms):
                cause.failed_remedies[fix.remedy.name] = time
        if occurrence.failed_step:
            cause.failed_remedies[occurrence.failed_step] = time
        if occurrence.kind in causes.USAGE_KINDS and (not remedy or remedy.kind == CHANGE):
            self._broken[occurrence.disproof] = time
        if remedy:
            cause.fixes.append(_Fixed(session, occurrence, remedy))
        # What the system lacks is worth a warning the second time, even with no other way known.
        is_warning = cause.is_of_machine and len(cause.sessions) > 1
        if cause.fixes or is_warning or occurrence.kind in SHELL_LESSONS:
            self._teachable.pop(occurrence.cause, None)
            self._teachable[occurrence.cause] = cause
            if len(self._teachable) > _MAX_CAUSES:
                del self._teachable[next(iter(self._teachable))]

    def list_lessons(self) -> list[Lesson]:
        """Return the lessons as they stand. Causes that the same step removes share one."""
        by_key: dict[str, list[_Verdict]] = {}
        for name, cause in self._teachable.items():
            verdict = self._judge(cause)
            remedy = verdict.teacher.occurrence.remedy
            key = f"{STEP}:{remedy.name}" if remedy and remedy.kind == STEP else name
            by_key.setdefault(key, []).append(verdict)
        return [self._build_lesson(key, verdicts) for key, verdicts in by_key.items()]

    def _judge(self, cause: _Cause) -> _Verdict:
        """Choose a cause's remedy, and decide whether it is in use."""
        latest = cause.recent[-1]
        is_gone = self._worked.get(latest.occurrence.disproof, 0) > latest.occurrence.known_at
        if not cause.fixes:
            is_gone &= latest.occurrence.kind not in SHELL_LESSONS
            return _Verdict(RETIRED if is_gone else ACTIVE, latest, cause)
        standing = [fix for fix in cause.fixes if not self._has_failed(cause, fix.remedy)]
        trusted = [fix for fix in standing if fix.remedy.trust != UNTRUSTED]
        best = _choose_fix(trusted or standing or cause.fixes)
        agreeing = [fix for fix in trusted if fix.remedy.name == best.remedy.name]
        is_sure = any(fix.remedy.trust == SURE for fix in agreeing)
        is_repeated = len({fix.session for fix in agreeing}) > 1 or any(
            fix.remedy.trust == LIKELY and _was_met_again(fix, cause) for fix in agreeing
        )
        if not standing or (is_gone and best.remedy.kind == CHANGE):
            status = RETIRED
        else:
            status = ACTIVE if is_sure or is_repeated else CANDIDATE
        return _Verdict(status, _Seen(best.session, best.occurrence), cause)

    def _has_failed(self, cause: _Cause, remedy: Remedy) -> bool:
        """Return whether a remedy was later applied in vain, or needs what no longer exists."""
        return cause.failed_remedies.get(remedy.name, 0) > remedy.time or any(
            self._broken.get(form, 0) > max(remedy.time, self._worked.get(form, 0))
            for form in remedy.forms
        )

    def _build_lesson(self, key: str, verdicts: Sequence[_Verdict]) -> Lesson:
        """Return the lesson of the causes that share a key, from those with the best status."""
        status = min((verdict.status for verdict in verdicts), key=_STATUS_ORDER.index)
        verdicts = [verdict for verdict in verdicts if verdict.status == status]
        _, teacher, main_cause = max(verdicts, key=lambda verdict: len(verdict.cause.sessions))
        taught = _generalize(teacher.occurrence, main_cause)
        is_change = not taught.remedy or taught.remedy.kind == CHANGE
        is_always = is_change and taught.kind in causes.USAGE_KINDS
        text = word_lesson(taught, is_always=is_always)
        if status == ACTIVE and (len(text) > MAX_LESSON_CHARS or "`…" in text):
            status = CANDIDATE
        is_of_shell = taught.kind in SHELL_LESSONS
        is_of_machine = is_of_shell or (
            is_always and main_cause.is_of_machine and has_only_system_words(text)
        )
        recent = sorted(
            (seen for verdict in verdicts for seen in verdict.cause.recent),
            key=lambda seen: seen.occurrence.time,
        )
        by_session = {seen.session: seen for seen in recent}
        sessions = len(main_cause.sessions) + len(by_session.keys() - main_cause.sessions)
        teachers = [verdict.teacher.occurrence for verdict in verdicts]
        return Lesson(
            kind=MISTAKE,
            key=key,
            status=status,
            text=text,
            evidence=_list_evidence(teacher, by_session.values()),
            sessions=sessions,
            weight=self._weigh(by_session.values(), taught) if sessions > 1 else 0.0,
            machine_text=text if is_of_machine and status != CANDIDATE else "",
            detail={
                "causes": [occurrence.cause for occurrence in teachers],
                "signs": [[occurrence.kind, occurrence.name] for occurrence in teachers],
                "form": "" if is_of_shell else taught.form,
                "is_change": is_change,
                "is_always": is_always,
                "taught_at": taught.time,
                "disproof": "" if is_of_shell else taught.disproof,
                "is_toolchain": taught.form.partition(" ")[0] not in UTILITIES,
            },
        )

    def _weigh(self, recent: Iterable[_Seen], taught: Occurrence) -> float:
        """Estimate the calls that a lesson will save, from how often it was needed lately."""
        ages = (self._latest_time - seen.occurrence.time for seen in recent)
        frequency = sum(0.5 ** (age / _HALF_LIFE_MILLISECONDS) for age in ages)
        calls = min(taught.remedy.calls, _MAX_CALLS_SAVED) if taught.remedy else 1
        return max(0.01, round(float(frequency) * (1 + calls) / 2, 2))


def _was_met_again(fix: _Fixed, cause: _Cause) -> bool:
    """Return whether other sessions had this program's error too, and found no other end."""
    program = fix.occurrence.form.split()[:1]
    others = [
        occurrence
        for session, occurrence in cause.recent
        if session != fix.session and occurrence.form.split()[:1] == program
    ]
    return bool(others) and not any(item.remedy or item.has_other_end for item in others)


def _generalize(taught: Occurrence, cause: _Cause) -> Occurrence:
    """Take out of a form and its remedy what was different on other days."""
    form, remedy = taught.form, taught.remedy
    if taught.kind not in causes.USAGE_KINDS:
        form = find_shared_form(form, [seen.occurrence.form for seen in cause.recent])
    if remedy and taught.kind != causes.CACHE:  # Any of the places that were tried holds a cache.
        advices = {
            fix.session: fix.remedy.advice for fix in cause.fixes if fix.remedy.name == remedy.name
        }
        advice = find_shared_advice(remedy.advice, list(advices.values()))
        if form != taught.form:
            advice = advice.replace(f" {taught.form}`", f" {form} {ELLIPSIS}`")
        remedy = remedy._replace(advice=advice)
    return taught._replace(form=form, remedy=remedy)


def _choose_fix(fixes: Sequence[_Fixed]) -> _Fixed:
    """Return the commonest of the latest remedies, in its commonest wording; else the latest."""
    names = Counter(fix.remedy.name for fix in fixes)
    wordings = Counter(fix.remedy.advice for fix in fixes)
    return max(
        reversed(fixes), key=lambda fix: (names[fix.remedy.name], wordings[fix.remedy.advice])
    )


def _list_evidence(teacher: _Seen, recent: Iterable[_Seen]) -> list[Evidence]:
    """Return the occurrence that taught a lesson, and the latest ones of other sessions."""
    others = [seen for seen in recent if seen.session != teacher.session]
    others.sort(key=lambda seen: -seen.occurrence.time)
    evidence = []
    for session, occurrence in (teacher, *others[: _MAX_EVIDENCE - 1]):
        fix = FIX_MARK + occurrence.remedy.quote if occurrence.remedy else ""
        evidence.append(Evidence(session, occurrence.turn, occurrence.time, occurrence.quote + fix))
    return sorted(evidence, key=lambda item: -item.time)
