"""`Backstory.lessons`: see what has been learned from the history, and settle it."""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from backstory.api.base import OwnerAPI
from backstory.core.errors import BadInput, NoMatch, NotFound, join_names
from backstory.core.time import from_milliseconds
from backstory.lessons.lookup import EVERY_STATUS, find_lessons
from backstory.lessons.model import ACTIVE, LESSON_REF_PREFIX, MISTAKE, RETIRED, Lesson
from backstory.projects.request_context import RequestContext

if TYPE_CHECKING:
    from backstory.lessons.agents_file import AgentsFileChange


@dataclass(frozen=True)
class ShownEvidence:
    """One occasion that a lesson was learned from."""

    session: str
    turn: int
    time: datetime
    quote: str


@dataclass(frozen=True)
class ShownLesson:
    """A lesson with its evidence."""

    ref: str
    kind: str
    """`mistake` or `rule`."""
    status: str
    """`active` if it may be injected, else `candidate`, `dismissed` or `retired`."""
    text: str
    project: str
    scope: str
    """`project`, or `machine` if it holds in every project here."""
    sessions: int
    evidence: Sequence[ShownEvidence]
    fact: str
    """The ref of its fact, if it is confirmed."""
    suggestion: str
    """A model's wording of a candidate that it takes for a rule."""
    notes: Sequence[str]
    """What the person should know, such as the line of AGENTS.md that has the failing form."""


class LessonsAPI(OwnerAPI):
    """The current project's lessons. A lesson is named by its ref, or the start of that."""

    def list(self, *, all: bool = False) -> builtins.list[ShownLesson]:
        """Return the lessons that are in use, or with `all` every one. The weightiest are first."""
        ctx = self._refresh()
        lessons = _find(ctx, ctx.project, EVERY_STATUS if all else (ACTIVE,))
        return [_show_lesson(ctx, lesson) for lesson in lessons]

    def list_top(self, limit: int = 5) -> builtins.list[ShownLesson]:
        """Return the lessons in use that came up in the most sessions, of all projects."""
        from backstory.lessons.store import list_cached_projects

        ctx = self._refresh()
        by_text: dict[str, Lesson] = {}
        for project in list_cached_projects(ctx.environment, ctx.settings):
            by_text |= {lesson.text: lesson for lesson in _find(ctx, project) if lesson.project}
        top = sorted(by_text.values(), key=lambda lesson: -lesson.sessions)[:limit]
        return [_show_lesson(ctx, lesson) for lesson in top]

    def get(self, ref: str) -> ShownLesson:
        """Return one lesson, whatever its status."""
        ctx = self._refresh()
        return _show_lesson(ctx, _resolve(ctx, ref))

    def confirm(self, ref: str, text: str | None = None) -> ShownLesson:
        """Keep a lesson as a fact: in the words given, else the model's, else its own."""
        from backstory.facts.writer import open_fact_writer
        from backstory.lessons.settle import confirm_lesson

        lesson = _resolve(self._refresh(), ref)
        if text is None and lesson.suggestion and not lesson.fact:
            text = lesson.suggestion.wording or None
        with open_fact_writer(self._request) as writer:
            confirm_lesson(writer, lesson, text)
            writer.save("Confirm a lesson")
        return self.get(lesson.ref)

    def dismiss(self, ref: str) -> ShownLesson:
        """Keep a lesson from agents for good, and return it as it was. `confirm` undoes this."""
        from backstory.facts.writer import open_fact_writer
        from backstory.lessons.settle import dismiss_lesson

        ctx = self._refresh()
        lesson = _resolve(ctx, ref)
        with open_fact_writer(self._request) as writer:
            dismiss_lesson(writer, lesson)
            writer.save("Dismiss a lesson")
        return _show_lesson(ctx, lesson._replace(status="dismissed", fact=""))

    def export(
        self, file: str = "AGENTS.md", *, dry_run: bool = False, expected_diff: str | None = None
    ) -> AgentsFileChange:
        """Write the confirmed lessons into a marked block of a file in the project's checkout.

        Those about this machine are left out. Pass the `diff` of a dry run as `expected_diff`, and
        no other change is made.
        """
        from backstory.lessons.agents_file import write_lessons_block

        ctx = self._refresh()
        if not (root := _find_root(ctx)):
            raise BadInput(f"Run this in a checkout of {ctx.project}.")
        confirmed = [lesson for lesson in _find(ctx, ctx.project) if lesson.fact]
        texts = sorted(lesson.text for lesson in confirmed if not lesson.machine_text)
        return write_lessons_block(root, file, texts, dry_run=dry_run, expected_diff=expected_diff)

    def _refresh(self) -> RequestContext:
        """Bring the lessons and the facts about them up to date, and return the context."""
        from backstory.jobs.lessons import refresh_lessons

        ctx = RequestContext(self._request)
        refresh_lessons(ctx)
        return ctx


def _find(ctx: RequestContext, project: str, statuses: Sequence[str] = (ACTIVE,)) -> list[Lesson]:
    """Return a project's lessons with these statuses."""
    return find_lessons(ctx.environment, ctx.settings, [project], statuses)


def _resolve(ctx: RequestContext, ref: str) -> Lesson:
    """Return the lesson of the current project that a ref, or the start of one, names."""
    start = ref.strip().lower().removeprefix(LESSON_REF_PREFIX)
    lessons = _find(ctx, ctx.project, EVERY_STATUS) if start else []
    matches = [lesson for lesson in lessons if lesson.ref.startswith(LESSON_REF_PREFIX + start)]
    if not matches:
        raise NoMatch(f"{ctx.project} has no lesson {ref!r}. `backstory lessons --all` lists them.")
    if len(matches) > 1:
        refs = join_names([lesson.ref for lesson in matches])
        raise NotFound(f"{ref!r} could be {refs}. Give more of it.")
    return matches[0]


def _find_root(ctx: RequestContext) -> Path | None:
    """Return the top folder of the checkout that the request comes from, if it is the project's."""
    if not ctx.resolver.is_current(ctx.project):
        return None
    return Path(ctx.resolver.current_checkout.root or ctx.cwd)


def _describe_instructions(ctx: RequestContext, lesson: Lesson) -> Iterator[str]:
    """Yield a sentence for each line of AGENTS.md or CLAUDE.md that has a lesson's failing form."""
    is_here = lesson.project in ("", ctx.project)
    if lesson.kind == MISTAKE and lesson.status == ACTIVE and is_here and (root := _find_root(ctx)):
        from backstory.lessons.mistakes.instructions import find_instruction_lines

        for file, number, line in find_instruction_lines(lesson, root):
            if lesson.text not in line:
                yield f"{file}:{number} tells agents the form that fails: {line}"


def _show_lesson(ctx: RequestContext, lesson: Lesson) -> ShownLesson:
    """Return a lesson as interfaces show it."""
    notes = list(_describe_instructions(ctx, lesson))
    if lesson.derived_status == RETIRED:
        notes.append("Later history contradicts it. Dismiss it if it no longer holds.")
    if lesson.suggestion and not (lesson.suggestion.wording or lesson.fact):
        notes.append("The model takes it for no rule.")
    return ShownLesson(
        ref=lesson.ref,
        kind=lesson.kind,
        status=lesson.status,
        text=lesson.text,
        project=lesson.project or ctx.project,
        scope="machine" if lesson.machine_text else "project",
        sessions=lesson.sessions,
        evidence=[
            ShownEvidence(item.session, item.turn, from_milliseconds(item.time), item.quote)
            for item in lesson.evidence
        ],
        fact=lesson.fact,
        suggestion=lesson.suggestion.wording if lesson.suggestion and not lesson.fact else "",
        notes=notes,
    )
