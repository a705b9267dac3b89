"""Reduce an entry to what the brief needs of it. This is done once, as the entry is indexed.

It reads the entry's text, so what a person has reworded or deleted there holds in the brief too.
"""

import re

from backstory.core.text import shorten_line
from backstory.core.time import Calendar
from backstory.digest import entries as labels
from backstory.digest.entries import DigestEntry, parse_clock_times
from backstory.digest.model import EntryOutline
from backstory.digest.quotes import GAP, quote_sentences, split_sentences
from backstory.history.analysis.prose import score_substance

_MAX_TITLE_CHARS = 120
_MAX_LONG_TITLE_CHARS = 200
_MAX_RESULT_CHARS = 300
_MIN_SUBSTANCE = 2
# What is left of a sentence such as "All 40 tests pass, lint is clean." says nothing.
_ROUTINE_WORDS = re.compile(
    r"(?i)\b(?:tests?|checks?|pass(?:es|ed|ing)?|lint|typecheck|build|clean|green|complete|everything"
    r"|implemented|implementation|summary|here|made|verified|applied|failures?|errors?|fixes)\b"
)


def outline_entry(entry: DigestEntry, calendar: Calendar) -> EntryOutline:
    """Return the outline of a session's entry, or of a day's notes."""
    if not entry.session:
        return EntryOutline(entry.day, notes=_strip_bullets(entry.notes))
    requests = entry.get_items(labels.ASKED)
    subjects = [re.sub(r" \(\w{7,8}\)$", "", item) for item in entry.get_items(labels.COMMITS)]
    unfinished = entry.get_items(labels.UNFINISHED)
    plans = [request.removeprefix("Plan: ") for request in requests if request.startswith("Plan: ")]
    branch = "".join(entry.agent_and_branch[1:2])
    topic = entry.get_field(labels.TOPIC)
    passed = re.findall(r"([^;]*) passed[^;`]*(?:;|$)", entry.get_field(labels.CHECKS))
    return EntryOutline(
        day=entry.day,
        session=entry.session,
        branch="" if branch == "HEAD" else branch,
        started=calendar.timestamp_at(entry.day, *divmod(entry.minutes_of_day[0], 60)),
        title=topic or _choose_title(entry, "".join(requests[:1]).removeprefix("Plan: "), subjects),
        result=_find_result(entry),
        unfinished=[(item, _parse_edit_time(entry.day, item, calendar)) for item in unfinished],
        last_word=entry.get_field(labels.LAST_WORD),
        choices=entry.get_items(labels.CHOSE),
        notes=_strip_bullets(entry.notes),
        has_commits=bool(subjects),
        disputes=bool(entry.get_field(labels.DISPUTED)),
        begun_plans=[f"{labels.PLAN_NOT_BEGUN}: {plan}" for plan in (topic, *plans) if plan],
        passed_checks=[
            f"{labels.FAILING}: `{command.partition(' -')[0]}"
            for command in re.findall(r"`([^`]+)`", "".join(passed))
        ],
    )


def _choose_title(entry: DigestEntry, request: str, subjects: list[str]) -> str:
    """Return a few words on what an entry is about, none of them cut from a person's sentence."""
    if request.endswith("…") or score_substance(request) < _MIN_SUBSTANCE:
        request = ""
    is_vague = request.endswith("?") or GAP in request
    if request and len(request) <= _MAX_TITLE_CHARS and not (subjects and is_vague):
        return request
    changed = ", ".join(entry.get_field(labels.CHANGED).split(", ")[:2])
    titles = (
        *(subject for subject in subjects if not subject.startswith("opened ")),
        quote_sentences(request, _MAX_TITLE_CHARS),
        quote_sentences(request, _MAX_LONG_TITLE_CHARS),
        f"Work on {changed}" if changed else request,
    )
    return next(filter(None, titles), "")


def _find_result(entry: DigestEntry) -> str:
    """Return the entry's latest claim, without sentences that only say that all went well."""
    stops = (labels.INTERRUPTED, labels.UNANSWERED, labels.PLAN_NOT_BEGUN)
    if any(item.startswith(stops) for item in entry.get_items(labels.UNFINISHED)):
        return ""  # The person has spoken since.
    claims = map(entry.get_field, (labels.LAST, labels.OUTCOME, labels.SUMMARY))
    sentences = split_sentences(next(filter(None, claims), ""))
    telling = [
        sentence
        for sentence in sentences
        if score_substance(_ROUTINE_WORDS.sub("", sentence)) >= _MIN_SUBSTANCE
        or re.search(r"(?i)\bnot\b|n't|fail", sentence)
    ]
    if len(telling) > 1 and telling[-1].endswith("…"):
        telling[-1] = GAP
    result = " ".join(telling)
    return quote_sentences(result, _MAX_RESULT_CHARS) or shorten_line(result, _MAX_RESULT_CHARS)


def _parse_edit_time(day: str, item: str, calendar: Calendar) -> int:
    """Return the time that an item about uncommitted edits ends with, or 0 for any other item."""
    minutes = parse_clock_times(item) if item.startswith(labels.NOT_COMMITTED) else []
    return calendar.timestamp_at(day, *divmod(minutes[-1], 60)) if minutes else 0


def _strip_bullets(lines: list[str]) -> list[str]:
    """Return a person's lines without their list markers."""
    return [re.sub(r"^\s*[-*+] +", "", line).strip() for line in lines]
