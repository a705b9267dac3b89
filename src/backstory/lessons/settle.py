"""Confirm, reword and dismiss lessons, by staging the facts that `settled` reads."""

from typing import Any

from backstory.core.errors import BadInput
from backstory.core.text import format_turn_ref
from backstory.core.time import from_milliseconds, to_local
from backstory.facts import scopes
from backstory.facts.format import StoredFact
from backstory.facts.model import ACTIVE as ACTIVE_FACT
from backstory.facts.model import ARCHIVED, FactFolder
from backstory.facts.remember import create_fact, parse_fact_input
from backstory.facts.writer import FactWriter
from backstory.lessons.model import ACTIVE, LESSON_REF_PREFIX, LESSON_SLUG_PREFIX, Lesson
from backstory.lessons.settled import MACHINE_TAG
from backstory.store.request import OWNER

MAX_WORDING_CHARS = 300
# A dismissal has none of the lesson's words, so that forgetting its sessions leaves nothing.
_DISMISSAL = "A lesson that was dismissed."


def confirm_lesson(writer: FactWriter, lesson: Lesson, wording: str | None) -> StoredFact:
    """Stage the fact for a lesson, in the given words or else its own.

    It goes in the brief, unless it is in use without that, and so has its own occasion to come up.
    """
    text = " ".join((lesson.text if wording is None else wording).split())
    if not text or len(text) > MAX_WORDING_CHARS:
        raise BadInput(f"A lesson is one line of 1 to {MAX_WORDING_CHARS} characters.")
    fields: dict[str, Any] = parse_fact_input(text, None, {"kind": "procedural"}).fields
    fields |= {"status": ACTIVE_FACT, "archived_reason": ""}
    for stored in _find_facts(writer, lesson):
        if stored.folder.project and stored.fact.is_kept:
            return writer.update(stored, {"description": fields["description"]})
    fields |= _describe_provenance(lesson)
    fields["tags"] = (lesson.kind, MACHINE_TAG) if lesson.machine_text else (lesson.kind,)
    fields["pinned"] = lesson.status != ACTIVE or lesson.weight > 0
    return _save_fact(writer, _project_folder(writer), lesson, fields)


def dismiss_lesson(writer: FactWriter, lesson: Lesson) -> None:
    """Stage the archived fact that keeps a lesson out; for the machine's, out of every project."""
    archived = {"status": ARCHIVED, "archived_reason": "dismissed"}
    existing = _find_facts(writer, lesson)
    for stored in existing:
        writer.update(stored, archived)
    folder = writer.fact_store.speaker_folder if lesson.machine_text else _project_folder(writer)
    if all(stored.folder.scope != folder.scope for stored in existing):
        _save_fact(
            writer, folder, lesson, {"description": _DISMISSAL, "source": "lesson", **archived}
        )


def _describe_provenance(lesson: Lesson) -> dict[str, Any]:
    """Return a fact's fields that say who confirmed a lesson, and where it was learned."""
    fields: dict[str, Any] = {"source": "lesson", "asserted_by": OWNER}
    if lesson.evidence:
        latest = lesson.evidence[0]
        lines = [
            f"- {to_local(from_milliseconds(item.time)).date()}, "
            + format_turn_ref(item.session, item.turn)
            for item in lesson.evidence
        ]
        fields |= {
            "origin_session": latest.session,
            "origin_turn": latest.turn,
            "body": "\n".join(["Learned from:", *lines]),
        }
    return fields


def _make_slug(lesson: Lesson) -> str:
    """Return the slug of a lesson's fact."""
    return LESSON_SLUG_PREFIX + lesson.ref.removeprefix(LESSON_REF_PREFIX)


def _project_folder(writer: FactWriter) -> FactFolder:
    """Return the folder of the current project's facts."""
    return writer.fact_store.folder_for(scopes.project_scope(writer.ctx.project))


def _find_facts(writer: FactWriter, lesson: Lesson) -> list[StoredFact]:
    """Load the facts that the project and the owner already have about a lesson."""
    folders = (_project_folder(writer), writer.fact_store.speaker_folder)
    names = ((folder, writer.find_file_name(folder, _make_slug(lesson))) for folder in folders)
    return [writer.load(folder, name) for folder, name in names if name]


def _save_fact(
    writer: FactWriter, folder: FactFolder, lesson: Lesson, fields: dict[str, Any]
) -> StoredFact:
    """Stage a lesson's fact in a folder, as a new file or a change to the one that is there."""
    folder = writer.prepare_folder(folder)
    slug = _make_slug(lesson)
    if name := writer.find_file_name(folder, slug):
        return writer.update(writer.load(folder, name), fields)
    given = {key: value for key, value in fields.items() if value != ""}
    return create_fact(writer, folder, slug, given, slug_was_given=False)
