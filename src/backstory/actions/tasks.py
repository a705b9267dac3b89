"""Tasks: adding and changing them, and the loop of `next` and `done`."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from backstory.actions import boards
from backstory.actions.claiming import (
    Assignment,
    build_assignment,
    claim_and_start,
    get_git_activity,
    get_named_or_claimed_task,
    prepare_claim,
)
from backstory.actions.desk import TaskStore
from backstory.actions.face import OwnerAPI
from backstory.actions.task_values import (
    clean_step_titles,
    remove_list_values,
    validate_task_values,
)
from backstory.base.errors import BackstoryError, BadInput
from backstory.base.redaction import texts
from backstory.base.text import format_turn_ref
from backstory.projects import activity
from backstory.work import entries, fields, ids, lifecycle, steps, vocabulary
from backstory.work.board import Board
from backstory.work.draft import BoardEdit
from backstory.work.fields import Value
from backstory.work.graph import TaskGraph
from backstory.work.views import Task, make_task_view
from backstory.work.vocabulary import BLOCKED, CANCELLED, DONE, NEXT, TODO

if TYPE_CHECKING:
    from backstory.actions.ingesting import PlanIngestResult
    from backstory.actions.suggesting import TaskSuggestion
    from backstory.context.package import GatherItems
    from backstory.facts.fact import Fact


TaskChange = Callable[[BoardEdit, entries.OrgTask, TaskGraph], object]


@dataclass(frozen=True)
class FinishResult:
    task: Task
    unblocked: list[Task]
    """Those that can start now, and could not before."""
    facts: Sequence["Fact"] = ()
    """The patterns and learnings that were kept."""


class TasksAPI(OwnerAPI):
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
        wanted = None if state is None else vocabulary.parse_state(state)
        with self._writing() as desk:
            board, found = desk.resolve_task(task)
            for name in fields.LISTS:
                if add.get(name) or remove.get(name) or name in clear:
                    kept = (
                        []
                        if name in clear
                        else remove_list_values(desk, found, name, remove.get(name, ()))
                    )
                    added = validate_task_values(desk, board, {name: add.get(name, ())})[name]
                    values[name] = list(dict.fromkeys([*kept, *added]))
            draft = desk.begin_edit(board)
            found = fields.edit(draft, found, values)
            claim = prepare_claim(desk, found) if wanted == NEXT != found.state else None
            if wanted and wanted != found.state:
                _change_state(desk, draft, found, wanted, reason)
            changed = (found.id,) if add.get("depends_on") else ()
            return desk.task_view(desk.save(draft, check_cycles=changed, claim=claim), found.id)

    def former_ids(self) -> dict[str, str]:
        """In the board's order: what each id was before an import, or else nothing."""
        desk = self._reading()
        tasks = desk.get_board(desk.project).tasks
        return {
            id: task.heading.get_property(entries.FORMER_ID_PROPERTY) for id, task in tasks.items()
        }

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

    def cancel(self, task: str, reason: str = "") -> FinishResult:
        with self._writing() as desk:
            board, found = desk.resolve_task(task)
            draft = desk.begin_edit(board)
            lifecycle.cancel(draft, found, reason)
            return _finished(desk, desk.save(draft), found.id)

    def _change(self, task: str | None, change: TaskChange) -> Task:
        with self._writing() as desk:
            board, found = get_named_or_claimed_task(desk, task)
            draft = desk.begin_edit(board)
            change(draft, found, desk.build_graph(board))
            return desk.task_view(desk.save(draft), found.id)

    def next(
        self,
        *,
        peek: bool = False,
        sources: "Mapping[str, GatherItems | None] | None" = None,
        closing: "GatherItems | None" = None,
    ) -> Assignment:
        """Claim the best task that is ready. A session that holds one gets that one again.

        `sources` adds to the package: each function takes the task and gives items of text.
        `closing` gives its last lines, in place of the commands that finish the task.
        """
        if peek:
            desk = self._reading()
            board = desk.get_board(desk.project)
            task = boards.pick_next_task(desk, desk.build_graph(board))
        else:
            with self._writing() as desk:
                board = desk.get_board(desk.project)
                if task := boards.pick_next_task(desk, desk.build_graph(board)):
                    if not desk.caller.id and desk.get_claims(board.project).get_holder(task):
                        self._request.notify(
                            "You already hold this task. Workers in parallel each need a --session."
                        )
                    board = claim_and_start(desk, board, task)
        if not task:
            return Assignment(
                None, "", False, boards.explain_no_ready_task(desk, desk.build_graph(board))
            )
        return build_assignment(desk, board, task.id, not peek, sources, closing)

    def start(
        self,
        task: str,
        *,
        sources: "Mapping[str, GatherItems | None] | None" = None,
        closing: "GatherItems | None" = None,
    ) -> Assignment:
        """Claim this task, as `next` would."""
        with self._writing() as desk:
            board, found = desk.resolve_task(task)
            board = claim_and_start(desk, board, found)
        return build_assignment(desk, board, found.id, True, sources, closing)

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
    ) -> FinishResult:
        """By default, the task that the session holds. `force` ignores what is still open.

        Patterns and learnings become facts of the project, with the task's tags and these topics.
        """
        # Git and the transcripts may be slow, so they are asked before the lock.
        seen, quiet = activity.GitActivity([], []), TaskStore(self._request.without_warnings())
        board, found = get_named_or_claimed_task(quiet, task)
        if from_git and not (files or commits):
            seen = get_git_activity(quiet, board, found)
        shown = _observed(quiet, board, found)
        with self._writing() as desk:
            board, found = get_named_or_claimed_task(desk, task)
            if (holder := desk.get_claims(board.project).get_holder(found)) not in (
                None,
                desk.caller.session,
            ):
                self._request.notify(f"{ids.format_label(found)} was held by the session {holder}.")
            if not force:
                lifecycle.require_completable(found, desk.build_graph(board), suggest_force=True)
            _require_observed(desk, found, shown)
            paths = validate_task_values(desk, board, {"files": files})["files"] or seen.files
            given = shown._replace(
                decisions=decisions,
                notes=notes,
                verified=verified,
                verification=verification,
                files=paths,
                commits=commits or seen.commits,
            )
            draft = desk.begin_edit(board)
            lifecycle.complete(draft, found, given)
            facts: Sequence[Fact] = ()
            if patterns or learnings:  # First, since saving the same again does no harm.
                from backstory.actions.facts.learning import save_task_learnings

                facts = save_task_learnings(
                    desk, desk.task_view(board, found.id), patterns, learnings, topics
                )
            return replace(_finished(desk, desk.save(draft), found.id), facts=facts)

    def board(
        self,
        *,
        states: Sequence[str] = (),
        tags: Sequence[str] = (),
        type: str | None = None,
        priority: str | None = None,
        limit: int | None = None,
    ) -> boards.TaskListing:
        """In the file's order. A `limit` keeps what is in progress or ready, before the rest."""
        return boards.list_tasks(self._reading(), states, tags, type, priority, limit)

    def get(self, task: str | None = None, *, with_record: bool = False) -> boards.TaskDetails:
        """`with_record` adds its attempts, and what the history has on its files."""
        desk = self._reading()
        board, found = get_named_or_claimed_task(desk, task)
        details = boards.get_task_details(desk, board, found)
        return boards.add_task_history(desk, board, details) if with_record else details

    def suggestions(self) -> list["TaskSuggestion"]:
        """What agents left unfinished in their own lists, in this project."""
        from backstory.actions.suggesting import find_task_suggestions

        return find_task_suggestions(self._reading())

    def adopt(self, suggestions: Sequence[str], *, dismiss: bool = False) -> list[Task]:
        """Make tasks of these, by their ids or as `all`; or `dismiss` them for good."""
        from backstory.actions import suggesting

        chosen = suggesting.select_suggestions(self.suggestions(), suggestions)
        with self._writing() as desk:
            titles = {one.title for one in desk.get_board(desk.project).tasks.values()}
            added = [
                add_task(desk, one.title, {"notes": suggesting.make_origin_note(one)}, ())
                for one in chosen
                if not (dismiss or one.title in titles)
            ]
            suggesting.dismiss_suggestions(desk, chosen)
        return added

    def ingest(
        self, plan: str | os.PathLike[str], *, dry_run: bool = False, prune: bool = False
    ) -> "PlanIngestResult":
        """Add a Markdown plan's tasks, or update them. `prune` cancels those that it has lost."""
        from backstory.actions import ingesting

        desk = self._reading()
        path = desk.cwd / desk.environment.expand_user(os.fspath(plan))
        read = ingesting.read_plan_file(path)
        if dry_run:
            return ingesting.ingest_plan(desk, read, path, dry_run=True, prune=prune)
        with self._writing() as desk:
            return ingesting.ingest_plan(desk, read, path, dry_run=False, prune=prune)


def add_task(
    desk: TaskStore, title: str, given: Mapping[str, Value | None], titles: Sequence[str]
) -> Task:
    board = desk.get_board(desk.project_choice.name)
    values, titles = validate_task_values(desk, board, given), clean_step_titles(titles)
    draft = desk.begin_edit(board)
    task = fields.fill(draft, draft.new_task(texts.clean_title(title)), values)
    task, _ = steps.set_steps(draft, task, titles)
    draft.log_event("plan-created" if titles else "task-added", task)
    return desk.task_view(desk.save(draft), task.id)


def _change_state(
    desk: TaskStore, draft: BoardEdit, task: entries.OrgTask, state: str, reason: str
) -> None:
    """By way of TODO, so that each part of the change is checked and logged as it is alone."""
    graph = desk.build_graph(draft.board)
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
        lifecycle.require_completable(task, graph, suggest_force=False)
        _require_observed(desk, task, shown := _observed(desk, draft.board, task))
        lifecycle.complete(draft, task, shown)


def _observed(desk: TaskStore, board: Board, task: entries.OrgTask) -> lifecycle.Completion:
    from backstory.actions.attempts import find_observed_check

    found = find_observed_check(desk, board, task)
    where = format_turn_ref(found.ref, found.turn)
    return lifecycle.Completion(
        observed=found.command, not_observed=found.reason, observed_in=where
    )


def _require_observed(desk: TaskStore, task: entries.OrgTask, shown: lifecycle.Completion) -> None:
    if not shown.observed and desk.load_project_settings(task.project)[0].work_require_check:
        cause = shown.not_observed or "No agent's transcript was found for it."
        raise BadInput(
            f"{ids.format_label(task)} needs a check that passes after the last edit, because "
            f"work.require_check is set. {cause}"
        )


def _finished(desk: TaskStore, board: Board, id: str) -> FinishResult:
    task = board.tasks[id]
    affected = [board]
    for name in desk.projects_mentioning(id, board.project):
        with suppress(BackstoryError):
            affected.append(desk.get_board(name))
    freed = []
    for graph in map(desk.build_graph, affected):
        claims = desk.get_claims(graph.board.project)
        freed += [make_task_view(one, graph, claims) for one in graph.tasks_unblocked_by(task)]
    return FinishResult(desk.task_view(board, id), freed)
