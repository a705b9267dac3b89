"""Tasks: adding and changing them, and the loop of `next` and `done`."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from backstory.actions import boards
from backstory.actions.claiming import (
    Assignment,
    activity_of,
    assignment_of,
    named_or_held,
    start_claimed,
    taking,
)
from backstory.actions.desk import Desk
from backstory.actions.face import Face
from backstory.actions.task_values import checked_values, list_without, step_titles
from backstory.base.errors import BackstoryError, BadInput
from backstory.base.redaction import texts
from backstory.base.text import with_turn
from backstory.projects import activity
from backstory.work import entries, fields, ids, lifecycle, steps, vocabulary
from backstory.work.board import Board
from backstory.work.draft import Draft
from backstory.work.fields import Value
from backstory.work.graph import Graph
from backstory.work.views import Task, task_view
from backstory.work.vocabulary import BLOCKED, CANCELLED, DONE, NEXT, TODO

if TYPE_CHECKING:
    from backstory.actions.ingesting import Ingested
    from backstory.actions.suggesting import Suggestion
    from backstory.context.package import Gather
    from backstory.facts.fact import Fact

Change = Callable[[Draft, entries.Task, Graph], object]


@dataclass(frozen=True)
class Finished:
    task: Task
    unblocked: list[Task]
    """Those that can start now, and could not before."""
    facts: Sequence["Fact"] = ()
    """The patterns and learnings that were kept."""


class Tasks(Face):
    """A task is named by its id, a unique start of that, its title, or the title's first words.

    Where it may be None, that is the task that the session holds.
    """

    def add(
        self,
        title: str,
        *,
        type: str | None = None,
        priority: str | None = None,
        tags: Sequence[str] = (),
        depends_on: Sequence[str] = (),
        criteria: Sequence[str] = (),
        files: Sequence[str] = (),
        constraints: Sequence[str] = (),
        notes: str = "",
        steps: Sequence[str] = (),
        check: str | None = None,
    ) -> Task:
        """`check` is the command that is to show it done."""
        given = {"type": type, "priority": priority, "tags": tags, "depends_on": depends_on}
        given |= {"notes": notes, "files": files, "criteria": criteria, "constraints": constraints}
        given |= {"check": check}
        with self._writing() as desk:
            return add_task(desk, title, given, steps)

    def edit(
        self,
        task: str,
        *,
        title: str | None = None,
        type: str | None = None,
        priority: str | None = None,
        notes: str | None = None,
        state: str | None = None,
        reason: str = "",
        add: Mapping[str, Sequence[str]] | None = None,
        remove: Mapping[str, Sequence[str]] | None = None,
        clear: Sequence[str] = (),
        check: str | None = None,
    ) -> Task:
        """`add`, `remove` and `clear` take tags, depends_on, files, criteria and constraints."""
        add, remove = add or {}, remove or {}
        for name in (*add, *remove, *clear):
            if name not in fields.LISTS:
                raise BadInput(f"Unknown list {name!r}. Choose from {', '.join(fields.LISTS)}.")
        values = fields.checked(
            {"title": title, "type": type, "priority": priority, "notes": notes, "check": check}
        )
        wanted = None if state is None else vocabulary.check_state(state)
        with self._writing() as desk:
            board, found = desk.task(task)
            for name in fields.LISTS:
                if add.get(name) or remove.get(name) or name in clear:
                    kept = (
                        []
                        if name in clear
                        else list_without(desk, found, name, remove.get(name, ()))
                    )
                    added = checked_values(desk, board, {name: add.get(name, ())})[name]
                    values[name] = list(dict.fromkeys([*kept, *added]))
            draft = desk.draft(board)
            found = fields.edit(draft, found, values)
            claim = taking(desk, found) if wanted == NEXT != found.state else None
            if wanted and wanted != found.state:
                _change_state(desk, draft, found, wanted, reason)
            changed = (found.id,) if add.get("depends_on") else ()
            return desk.view(desk.save(draft, check_cycles=changed, claim=claim), found.id)

    def former_ids(self) -> dict[str, str]:
        """In the board's order: what each id was before an import, or else nothing."""
        desk = self._reading()
        tasks = desk.board(desk.project).tasks
        return {id: task.heading.get(entries.FORMER_ID) for id, task in tasks.items()}

    def block(self, task: str | None, reason: str) -> Task:
        """It stays blocked until `unblock`, whatever becomes of its dependencies."""
        return self._change(task, lambda draft, one, _: lifecycle.block(draft, one, reason))

    def unblock(self, task: str) -> Task:
        return self._change(task, lifecycle.unblock)

    def release(self, task: str | None = None) -> Task:
        """End the claim on it, whoever has that, and make it TODO again."""
        return self._change(task, lambda draft, one, _: lifecycle.release(draft, one))

    def reopen(self, task: str, reason: str = "") -> Task:
        return self._change(task, lambda draft, one, _: lifecycle.reopen(draft, one, reason))

    def cancel(self, task: str, reason: str = "") -> Finished:
        with self._writing() as desk:
            board, found = desk.task(task)
            draft = desk.draft(board)
            lifecycle.cancel(draft, found, reason)
            return _finished(desk, desk.save(draft), found.id)

    def _change(self, task: str | None, change: Change) -> Task:
        with self._writing() as desk:
            board, found = named_or_held(desk, task)
            draft = desk.draft(board)
            change(draft, found, desk.graph(board))
            return desk.view(desk.save(draft), found.id)

    def next(
        self,
        *,
        peek: bool = False,
        sources: "Mapping[str, Gather | None] | None" = None,
        closing: "Gather | None" = None,
    ) -> Assignment:
        """Claim the best task that is ready. A session that holds one gets that one again.

        `sources` adds to the package: each function takes the task and gives items of text.
        `closing` gives its last lines, in place of the commands that finish the task.
        """
        if peek:
            desk = self._reading()
            board = desk.board(desk.project)
            task = boards.suggestion(desk, desk.graph(board))
        else:
            with self._writing() as desk:
                board = desk.board(desk.project)
                if task := boards.suggestion(desk, desk.graph(board)):
                    if not desk.caller.id and desk.claims(board.project).holder(task):
                        self._request.notify(
                            "You already hold this task. Workers in parallel each need a --session."
                        )
                    board = start_claimed(desk, board, task)
        if not task:
            return Assignment(None, "", False, boards.why_none_is_ready(desk, desk.graph(board)))
        return assignment_of(desk, board, task.id, not peek, sources, closing)

    def start(
        self,
        task: str,
        *,
        sources: "Mapping[str, Gather | None] | None" = None,
        closing: "Gather | None" = None,
    ) -> Assignment:
        """Claim this task, as `next` would."""
        with self._writing() as desk:
            board, found = desk.task(task)
            board = start_claimed(desk, board, found)
        return assignment_of(desk, board, found.id, True, sources, closing)

    def done(
        self,
        task: str | None = None,
        *,
        decisions: Sequence[str] = (),
        notes: str = "",
        verified: bool = False,
        verification: str = "",
        files: Sequence[str] = (),
        commits: Sequence[str] = (),
        from_git: bool = True,
        force: bool = False,
        patterns: Sequence[str] = (),
        learnings: Sequence[str] = (),
        topics: Sequence[str] = (),
    ) -> Finished:
        """By default, the task that the session holds. `force` ignores what is still open.

        Patterns and learnings become facts of the project, with the task's tags and these topics.
        """
        # Git and the transcripts may be slow, so they are asked before the lock.
        seen, quiet = activity.Activity([], []), Desk(self._request.quietly())
        board, found = named_or_held(quiet, task)
        if from_git and not (files or commits):
            seen = activity_of(quiet, board, found)
        shown = _observed(quiet, board, found)
        with self._writing() as desk:
            board, found = named_or_held(desk, task)
            if (holder := desk.claims(board.project).holder(found)) not in (
                None,
                desk.caller.session,
            ):
                self._request.notify(f"{ids.label(found)} was held by the session {holder}.")
            if not force:
                lifecycle.require_completable(found, desk.graph(board), offers_force=True)
            _require_observed(desk, found, shown)
            paths = checked_values(desk, board, {"files": files})["files"] or seen.files
            given = shown._replace(
                decisions=decisions,
                notes=notes,
                verified=verified,
                verification=verification,
                files=paths,
                commits=commits or seen.commits,
            )
            draft = desk.draft(board)
            lifecycle.complete(draft, found, given)
            facts: Sequence[Fact] = ()
            if patterns or learnings:  # First, since saving the same again does no harm.
                from backstory.actions.facts.learning import keep

                facts = keep(desk, desk.view(board, found.id), patterns, learnings, topics)
            return replace(_finished(desk, desk.save(draft), found.id), facts=facts)

    def board(
        self,
        *,
        states: Sequence[str] = (),
        tags: Sequence[str] = (),
        type: str | None = None,
        priority: str | None = None,
        limit: int | None = None,
    ) -> boards.Listing:
        """In the file's order. A `limit` keeps what is in progress or ready, before the rest."""
        return boards.listing(self._reading(), states, tags, type, priority, limit)

    def get(self, task: str | None = None, *, with_record: bool = False) -> boards.TaskDetails:
        """`with_record` adds its attempts, and what the history has on its files."""
        desk = self._reading()
        board, found = named_or_held(desk, task)
        details = boards.details(desk, board, found)
        return boards.with_record(desk, board, details) if with_record else details

    def suggestions(self) -> list["Suggestion"]:
        """What agents left unfinished in their own lists, in this project."""
        from backstory.actions.suggesting import suggestions

        return suggestions(self._reading())

    def adopt(self, suggestions: Sequence[str], *, dismiss: bool = False) -> list[Task]:
        """Make tasks of these, by their ids or as `all`; or `dismiss` them for good."""
        from backstory.actions import suggesting

        chosen = suggesting.chosen(self.suggestions(), suggestions)
        with self._writing() as desk:
            titles = {one.title for one in desk.board(desk.project).tasks.values()}
            added = [
                add_task(desk, one.title, {"notes": suggesting.note_for(one)}, ())
                for one in chosen
                if not (dismiss or one.title in titles)
            ]
            suggesting.put_away(desk, chosen)
        return added

    def ingest(
        self, plan: str | os.PathLike[str], *, dry_run: bool = False, prune: bool = False
    ) -> "Ingested":
        """Add a Markdown plan's tasks, or update them. `prune` cancels those that it has lost."""
        from backstory.actions import ingesting

        desk = self._reading()
        path = desk.cwd / desk.environment.expand(os.fspath(plan))
        read = ingesting.read(path)
        if dry_run:
            return ingesting.ingest(desk, read, path, dry_run=True, prune=prune)
        with self._writing() as desk:
            return ingesting.ingest(desk, read, path, dry_run=False, prune=prune)


def add_task(
    desk: Desk, title: str, given: Mapping[str, Value | None], titles: Sequence[str]
) -> Task:
    board = desk.board(desk.choice.name)
    values, titles = checked_values(desk, board, given), step_titles(titles)
    draft = desk.draft(board)
    task = fields.fill(draft, draft.new_task(texts.title(title)), values)
    task, _ = steps.arrange(draft, task, titles)
    draft.log("plan-created" if titles else "task-added", task)
    return desk.view(desk.save(draft), task.id)


def _change_state(desk: Desk, draft: Draft, task: entries.Task, state: str, reason: str) -> None:
    """By way of TODO, so that each part of the change is checked and logged as it is alone."""
    graph = desk.graph(draft.board)
    if not task.is_open:
        task = lifecycle.reopen(draft, task, reason)
    elif task.state == BLOCKED and state in (TODO, NEXT):
        task = lifecycle.unblock(draft, task, graph)
    if state == TODO:
        lifecycle.release(draft, task)
    elif state == NEXT:
        lifecycle.start(draft, task, graph)
    elif state == BLOCKED:
        lifecycle.block(draft, task, reason)
    elif state == CANCELLED:
        lifecycle.cancel(draft, task, reason)
    elif state == DONE:
        lifecycle.require_completable(task, graph, offers_force=False)
        _require_observed(desk, task, shown := _observed(desk, draft.board, task))
        lifecycle.complete(draft, task, shown)


def _observed(desk: Desk, board: Board, task: entries.Task) -> lifecycle.Completion:
    from backstory.actions.attempts import observed

    found = observed(desk, board, task)
    where = with_turn(found.ref, found.turn)
    return lifecycle.Completion(
        observed=found.command, not_observed=found.remark, observed_in=where
    )


def _require_observed(desk: Desk, task: entries.Task, shown: lifecycle.Completion) -> None:
    if not shown.observed and desk.settings_of(task.project)[0].work_require_check:
        cause = shown.not_observed or "No agent's transcript was found for it."
        raise BadInput(
            f"{ids.label(task)} needs a check that passes after the last edit, because "
            f"work.require_check is set. {cause}"
        )


def _finished(desk: Desk, board: Board, id: str) -> Finished:
    task = board.tasks[id]
    affected = [board]
    for name in desk.projects_naming(id, board.project):
        with suppress(BackstoryError):
            affected.append(desk.board(name))
    freed = []
    for graph in map(desk.graph, affected):
        claims = desk.claims(graph.board.project)
        freed += [task_view(one, graph, claims) for one in graph.freed_by(task)]
    return Finished(desk.view(board, id), freed)
