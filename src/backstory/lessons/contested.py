"""The subjects on which the person has overruled an agent, or made a choice.

Most prompts propose something, and hardly any of those was rejected before. With these few words
of each subject, the prompt hook can tell that without opening the history index.
"""

import re
import zlib
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Any

from backstory.agents.message import ANSWER, Message
from backstory.history.analysis.prose import CHORE_WORDS
from backstory.lessons.model import ObservedSession, SessionMessage

CONTESTED = "contested"
"""The kind of these notes."""

_STEM_CHARS = 4  # The start of a word stands in for its stem, since the stemmer is slow to load.
_MAX_TEXT_CHARS = 2_000
_MAX_WORK_CHARS = 600
_ENDING_TURNS = 3
_STEP_WORDS = 30  # A lead needs the shared words to stand close together.
_MIN_SHARED = 2
_ENOUGH_SHARED = 12
# Below what a lead needs, since words are not weighted by their rarity here.
_MIN_SHARE = 0.5


def observe(messages: Sequence[SessionMessage]) -> dict[str, Any]:
    """Return a session's contested subjects, and what tells if it contests the session before."""
    from backstory.history.analysis.objections import asks_to_undo, disputes_earlier_work
    from backstory.history.analysis.verdicts import find_verdicts

    main = [entry.message for entry in messages if not entry.message.subagent]
    turns = [""]  # The prompt and the answers of each, numbered as verdicts number them.
    edits: dict[int, list[Message]] = {}
    reverts = []
    for message in main:
        if message.opens_turn:
            turns.append(message.text[:_MAX_TEXT_CHARS])
        elif message.final:
            turns[-1] += f" {message.text[:_MAX_TEXT_CHARS]}"
        elif message.role == "edit" and message.replaced:
            edits.setdefault(len(turns) - 1, []).append(message)
        elif message.role == "command" and "git revert" in message.text:
            reverts.append(f"{turns[-1]} {message.output[:_MAX_TEXT_CHARS]}")
    typed = [message for message in main if message.role == "user"]
    subjects = [
        message.text
        for message in typed
        if message.occasion == ANSWER or asks_to_undo(message.text)
    ]
    subjects += reverts
    for verdict in find_verdicts(main):
        subjects += [f"{turns[number]} {verdict.words}" for number in verdict.turns]
    return {
        "subjects": list(dict.fromkeys(chain.from_iterable(map(split_into_subjects, subjects)))),
        "ending": split_into_subjects(" ".join(turns[-_ENDING_TURNS:])),
        "disputes": bool(typed) and disputes_earlier_work(typed[0].text),
        "work": [
            {
                "text": turns[number][:_MAX_WORK_CHARS],
                "made": [_checksum(edit.replaced, edit.output) for edit in turn_edits],
                "undoes": [_checksum(edit.output, edit.replaced) for edit in turn_edits],
            }
            for number, turn_edits in edits.items()
        ],
    }


def collect_subjects(sessions: Sequence[ObservedSession]) -> list[str]:
    """Return the contested subjects of a project, whose sessions come oldest first."""
    subjects = [subject for session in sessions for subject in session.notes["subjects"]]
    for earlier, later in pairwise(sessions):
        if later.notes["disputes"]:
            subjects += earlier.notes["ending"]
    texts_by_edit: dict[int, str] = {}
    for work in chain.from_iterable(session.notes["work"] for session in sessions):
        for undone in {texts_by_edit[key] for key in work["undoes"] if key in texts_by_edit}:
            subjects += split_into_subjects(undone)
        texts_by_edit.update(dict.fromkeys(work["made"], work["text"]))
    return subjects


def may_be_contested(prompt: str, subjects: Iterable[str]) -> bool:
    """Return whether a prompt shares enough with one of the subjects to be worth a search."""
    stems = set(_list_stems(prompt))
    if not all(map(str.isascii, stems)):  # Accents and other scripts need the real terms.
        return any(subjects)
    needed = max(_MIN_SHARED, min(_ENOUGH_SHARED, _MIN_SHARE * len(stems)))
    return any(len(stems.intersection(subject.split())) >= needed for subject in subjects)


def split_into_subjects(text: str) -> list[str]:
    """Return overlapping stretches of a text, each as the starts of its telling words."""
    stems = _list_stems(text)
    starts = range(0, max(1, len(stems) - _STEP_WORDS), _STEP_WORDS)
    return [" ".join(sorted(set(stems[start : start + 2 * _STEP_WORDS]))) for start in starts]


def _checksum(old: str, new: str) -> int:
    """Return a number by which an edit is known, in whatever file or session it is made."""
    return zlib.crc32(f"{old.strip()}\0{new.strip()}".encode(errors="replace"))


def _list_stems(text: str) -> list[str]:
    """Return the starts of a text's words, without those that say nothing of a subject."""
    words = re.findall(r"[^\W\d_]{3,}", text.lower())
    return [word.removesuffix("s")[:_STEM_CHARS] for word in words if word not in CHORE_WORDS]
