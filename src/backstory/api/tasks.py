"""`Backstory.tasks` and `Backstory.plans`: tasks, their steps, and the `next` and `done` loop."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from backstory.api.base import OwnerAPI
from backstory.core.errors import BackstoryError, BadInput, NotFound
from backstory.projects.git_changes import GitActivity
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import clean_items, clean_title, redact, strip_tool_call_tags
from backstory.store.screening import screen_input, screens_arguments
from backstory.tasks import fields, ids, lifecycle, steps
from backstory.tasks.board import Board, TaskGraph
from backstory.tasks.changes import (
    Assignment,
    add_task,
    claim_and_start,
    clean_step_titles,
    get_git_activity,
    get_named_or_claimed_task,
    prepare_claim,
    remove_list_values,
    validate_task_values,
)
from backstory.tasks.edit import BoardEdit
from backstory.tasks.entries import (
    BLOCKED,
    CANCELLED,
    DONE,
    FORMER_ID_PROPERTY,
    NEXT,
    TODO,
    OrgStep,
    OrgTask,
    parse_state,
)
from backstory.tasks.model import Step, Task, make_task_view
from backstory.tasks.queries import (
    TaskDetails,
    TaskListing,
    TaskSuggestion,
    describe_unreadable_dates,
    dismiss_suggestions,
    explain_no_ready_task,
    find_task_suggestions,
    get_task_details,
    list_tasks,
    make_origin_note,
    pick_next_task,
    select_suggestions,
)
from backstory.tasks.store import TaskStore

if TYPE_CHECKING:
    from backstory.context.work_package import GatherItems
    from backstory.facts.model import Fact
    from backstory.tasks.plans.ingest import PlanIngestResult


TaskChange = Callable[[BoardEdit, OrgTask, TaskGraph], object]
StepChange = Callable[[BoardEdit, OrgTask, OrgStep, TaskGraph], OrgTask]


@dataclass(frozen=True)
class FinishResult:
    """A task that has just been completed or cancelled, and what followed from that."""

    task: Task
    unblocked: list[Task]
    """The tasks that can start now, and could not before."""
    facts: Sequence[Fact] = ()
    """The facts that were saved from the patterns and learnings."""


@dataclass(frozen=True)
class StepResult:
    """A step that has just been added or changed, and its task."""

    task: Task
    step: Step


class TasksAPI(OwnerAPI):
    """The tasks on the current project's board.

    A task is named by its id, a unique start of that, its title, or the title's first words.
    Where `task` may be None, that means the task that this session has claimed.
    """

    @screens_arguments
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
        """Add a task to the board. `check` is a command that passes once the task is done."""
        values = {
            "type": type,
            "priority": priority,
            "tags": tags,
            "depends_on": depends_on,
            "notes": notes,
            "files": files,
            "criteria": criteria,
            "constraints": constraints,
            "check": check,
        }
        with self._lock_store() as store:
            return add_task(store, title, values, steps)

    @screens_arguments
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
        """Change a task's fields, or its `state` with a `reason`. None leaves a field as it is.

        `add`, `remove` and `clear` take tags, depends_on, files, criteria and constraints.
        """
        add = add or {}
        remove = remove or {}
        for name in (*add, *remove, *clear):
            if name not in fields.LISTS:
                raise BadInput(f"Unknown list {name!r}. Choose from {', '.join(fields.LISTS)}.")
        values = fields.validate_values(
            {"title": title, "type": type, "priority": priority, "notes": notes, "check": check}
        )
        new_state = None if state is None else parse_state(state)
        with self._lock_store() as store:
            board, org_task = store.resolve_task(task)
            org_task.require_not_archived()
            for name in fields.LISTS:
                if name in clear:
                    remaining = []
                elif add.get(name) or remove.get(name):
                    remaining = remove_list_values(store, org_task, name, remove.get(name, ()))
                else:
                    continue
                added = validate_task_values(store, board, {name: add.get(name, ())})[name]
                values[name] = list(dict.fromkeys([*remaining, *added]))
            edit = store.begin_edit(board)
            org_task = fields.edit(edit, org_task, values)
            claim = None
            if new_state and new_state != org_task.state:
                if new_state == NEXT:
                    claim = prepare_claim(store, org_task)
                _change_state(store, edit, org_task, new_state, reason)
            check_cycles = (org_task.id,) if add.get("depends_on") else ()
            board = store.save(edit, check_cycles=check_cycles, claim=claim)
            return store.task_view(board, org_task.id)

    def former_ids(self) -> dict[str, str]:
        """Map each task's id to the id that it had before an import, or "", in board order."""
        store = self._open_store()
        tasks = store.get_board(store.project).tasks
        return {id: task.heading.get_property(FORMER_ID_PROPERTY) for id, task in tasks.items()}

    @screens_arguments
    def block(self, task: str | None, reason: str) -> Task:
        """Mark a task as blocked until `unblock`, whatever becomes of its dependencies."""
        return self._apply_change(task, lambda edit, task, _: lifecycle.block(edit, task, reason))

    def unblock(self, task: str) -> Task:
        """Lift the block on a task, so that it can be worked on again."""
        return self._apply_change(task, lifecycle.unblock)

    def delete(self, task: str) -> Task:
        """Delete a task here and, at their next sync, on other machines. Return it as it was."""
        from backstory.api.deletion import delete_task

        with self._lock_store() as store:
            board, entry = store.resolve_task(task)
            deleted = store.task_view(board, entry.id)
            delete_task(store, board, entry)
        return deleted

    def release(self, task: str | None = None) -> Task:
        """End the claim on a task, whoever has it, and make the task TODO again."""
        return self._apply_change(task, lambda edit, task, _: lifecycle.release(edit, task))

    @screens_arguments
    def reopen(self, task: str, reason: str = "") -> Task:
        """Make a completed or cancelled task TODO again."""
        return self._apply_change(task, lambda edit, task, _: lifecycle.reopen(edit, task, reason))

    @screens_arguments
    def cancel(self, task: str, reason: str = "") -> FinishResult:
        """Cancel a task. It then no longer holds up the tasks that depend on it."""
        with self._lock_store() as store:
            board, org_task = store.resolve_task(task)
            edit = store.begin_edit(board)
            lifecycle.cancel(edit, org_task, reason)
            return _build_finish_result(store, store.save(edit), org_task.id)

    def next(
        self,
        *,
        peek: bool = False,
        sources: Mapping[str, GatherItems | None] | None = None,
        closing: GatherItems | None = None,
    ) -> Assignment:
        """Claim the best task that is ready, and return it with its work package.

        A session that holds a task gets that task again. `peek` claims nothing. If no task is
        ready, the result has none, and its `reason` says why.

        `sources` adds sections to the package: each function takes the task and returns items of
        text. `closing` gives the package's last lines, in place of the commands that finish a task.
        """
        from backstory.context.package_sources import build_assignment

        store_context = nullcontext(self._open_store()) if peek else self._lock_store()
        with store_context as store:
            board = store.get_board(store.project)
            task = pick_next_task(store, store.build_graph(board))
            if task and (unreadable := describe_unreadable_dates([task])):
                self._request.notify(unreadable)
            if task and not peek:
                if not store.caller.id and store.get_claims(board.project).get_holder(task):
                    self._request.notify(
                        "You already hold this task. Workers in parallel each need a --session."
                    )
                board = claim_and_start(store, board, task)
        if not task:
            reason = explain_no_ready_task(store, store.build_graph(board))
            return Assignment(task=None, package="", claimed=False, reason=reason)
        return build_assignment(
            store, board, task.id, claimed=not peek, sources=sources, closing=closing
        )

    def start(
        self,
        task: str,
        *,
        sources: Mapping[str, GatherItems | None] | None = None,
        closing: GatherItems | None = None,
    ) -> Assignment:
        """Claim a task of your choice, and return it with its work package, as `next` would."""
        from backstory.context.package_sources import build_assignment

        with self._lock_store() as store:
            board, org_task = store.resolve_task(task)
            board = claim_and_start(store, board, org_task)
        return build_assignment(
            store, board, org_task.id, claimed=True, sources=sources, closing=closing
        )

    @screens_arguments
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
        """Complete a task, by default the one that this session holds, and record its outcome.

        `force` ignores open steps and dependencies. With no `files` or `commits`, git is asked for
        them, unless `from_git` is False. `patterns` and `learnings` become facts of the project,
        with the task's tags and these `topics`.
        """
        from backstory.context.attempts import enforce_required_check, observe_check

        # Git and the transcripts may be slow, so they are read before the lock is taken.
        unlocked_store = TaskStore(self._request.without_warnings())
        board, org_task = get_named_or_claimed_task(unlocked_store, task)
        git_activity = GitActivity([], [])
        if from_git and not (files or commits):
            git_activity = get_git_activity(unlocked_store, board, org_task)
        completion = observe_check(unlocked_store, board, org_task)
        if not git_activity.is_readable:
            self._request.notify(
                "Git cannot read this repository, so no files or commits are recorded. "
                "`backstory doctor` says why, and --file and --commit name them."
            )
        with self._lock_store() as store:
            board, org_task = get_named_or_claimed_task(store, task)
            holder = store.get_claims(board.project).get_holder(org_task)
            if holder is not None and holder != store.caller.session:
                label = ids.format_label(org_task)
                self._request.notify(f"{label} was held by the session {holder}.")
            if not force:
                lifecycle.require_completable(
                    org_task, store.build_graph(board), suggest_force=True
                )
            enforce_required_check(store, org_task, completion)
            paths = validate_task_values(store, board, {"files": files})["files"]
            completion = completion._replace(
                decisions=decisions,
                notes=notes,
                verified=verified,
                verification=verification,
                files=paths or git_activity.files,
                commits=commits or git_activity.commits,
            )
            edit = store.begin_edit(board)
            lifecycle.complete(edit, org_task, completion)
            facts: Sequence[Fact] = ()
            if patterns or learnings:  # Before the board, since saving them again does no harm.
                view = store.task_view(board, org_task.id)
                facts = _save_task_learnings(store, view, patterns, learnings, topics)
            return replace(_build_finish_result(store, store.save(edit), org_task.id), facts=facts)

    def board(
        self,
        *,
        states: Sequence[str] = (),
        tags: Sequence[str] = (),
        type: str | None = None,
        priority: str | None = None,
        limit: int | None = None,
    ) -> TaskListing:
        """Return the tasks that match the filters, in the file's order.

        A `limit` keeps the tasks that are in progress or ready in preference to the rest.
        """
        return list_tasks(self._open_store(), states, tags, type, priority, limit)

    def get(self, task: str | None = None, *, with_record: bool = False) -> TaskDetails:
        """Return a task with its decisions and its Log entries.

        `with_record` adds the earlier attempts at it, and what the history has on its files.
        """
        store = self._open_store()
        board, org_task = get_named_or_claimed_task(store, task)
        details = get_task_details(store, board, org_task)
        if not with_record:
            return details
        from backstory.context.package_sources import add_task_history

        return add_task_history(store, board, details)

    def suggestions(self) -> list[TaskSuggestion]:
        """Return the items that agents left unfinished in their own to-do lists in this project."""
        return find_task_suggestions(self._open_store())

    def adopt(self, suggestions: Sequence[str], *, dismiss: bool = False) -> list[Task]:
        """Make tasks of suggestions, named by id or as `all`, and return the new tasks.

        With `dismiss`, no task is made. Either way they are not suggested again.
        """
        chosen = select_suggestions(self.suggestions(), suggestions)
        with self._lock_store() as store:
            titles = {task.title for task in store.get_board(store.project).tasks.values()}
            added = [
                add_task(store, suggestion.title, {"notes": make_origin_note(suggestion)}, ())
                for suggestion in chosen
                if not dismiss and suggestion.title not in titles
            ]
            dismiss_suggestions(store, chosen)
        return added

    def ingest(
        self,
        plan: str | os.PathLike[str],
        *more: str | os.PathLike[str],
        turn: int | None = None,
        dry_run: bool = False,
        prune: bool = False,
    ) -> PlanIngestResult:
        """Add the tasks of plans, or update them if they were ingested before.

        Each plan is a Markdown file, a folder of them, or the ref of a session, of whose plans
        `turn` picks one. `prune` cancels the tasks that a plan no longer has.
        """
        from backstory.api.plan_ingest import find_plans
        from backstory.tasks.plans.ingest import ingest_plans

        names = [os.fspath(name) for name in (plan, *more)]
        with screen_input(self._request) as screening:
            screening.is_dry_run = dry_run
            plans, warnings, project = find_plans(self._open_store(), names, turn)
            api = TasksAPI(self._request._replace(project=project)) if project else self
            if dry_run:
                return ingest_plans(api._open_store(), plans, warnings, dry_run=True, prune=prune)
            with api._lock_store() as store:
                return ingest_plans(store, plans, warnings, dry_run=False, prune=prune)

    def _apply_change(self, task: str | None, change: TaskChange) -> Task:
        """Apply `change` to the named task under the lock, and return the saved task."""
        with self._lock_store() as store:
            board, org_task = get_named_or_claimed_task(store, task)
            edit = store.begin_edit(board)
            change(edit, org_task, store.build_graph(board))
            return store.task_view(store.save(edit), org_task.id)


class PlansAPI(OwnerAPI):
    """Plans: tasks with ordered steps. A task is named as in `TasksAPI`.

    A step is named by its id, title or number, or as `next`: the first that is not finished.
    """

    @screens_arguments
    def plan(
        self,
        title: str,
        titles: Sequence[str],
        *,
        notes: str = "",
        tags: Sequence[str] = (),
        priority: str | None = None,
    ) -> Task:
        """Add a task with the steps `titles`, or revise the open task with this title or id."""
        titles = clean_step_titles(titles)
        if not titles:
            raise BadInput("A plan needs at least one step.")
        with self._lock_store() as store:
            board = store.get_board(store.project_choice.name)
            name = ids.normalize_title(clean_title(title))
            matches = [
                task
                for task in board.tasks.values()
                if name in (task.id, ids.shorten_id(task.id))
                or (task.is_open and name == ids.normalize_title(task.title))
            ]
            if not matches:
                new_values = {"notes": notes, "tags": tags, "priority": priority}
                return add_task(store, title, new_values, titles)
            if len(matches) > 1:
                raise NotFound(f"{title!r} could be {ids.format_labels(matches)}. Give the id.")
            task = matches[0]
            edit = store.begin_edit(board)
            lifecycle.require_open(task)
            all_tags = [*task.heading.tags, *clean_items(tags, "tag")] if tags else None
            values = fields.validate_values(
                {"notes": notes or None, "tags": all_tags, "priority": priority}
            )
            steps.revise(edit, fields.edit(edit, task, values), titles)
            return store.task_view(store.save(edit), task.id)

    @screens_arguments
    def add_step(
        self, task: str, title: str, *, after: str | None = None, before: str | None = None
    ) -> StepResult:
        """Add a step to an open task: at the end, or `after` or `before` another step."""
        with self._lock_store() as store:
            board, org_task = store.resolve_task(task)
            edit = store.begin_edit(board)
            step = steps.add(edit, org_task, title, after, before)
            return _build_step_result(store.task_view(store.save(edit), org_task.id), step)

    def start_step(self, task: str | None = None, step: str = "next") -> StepResult:
        """Start a step and its task, claiming the task unless another session holds it."""
        return self._apply_change(task, step, steps.start, claim_task=True)

    @screens_arguments
    def complete_step(
        self, task: str | None = None, step: str = "next", *, verification: str = ""
    ) -> StepResult:
        """Mark a step as done, with how it was verified. The task is started as by `start_step`."""
        complete = partial(steps.complete, verification=verification)
        return self._apply_change(task, step, complete, claim_task=True)

    @screens_arguments
    def block_step(self, task: str, step: str, reason: str) -> StepResult:
        """Mark a step as blocked, which also blocks the task while that step is due."""
        return self._apply_change(
            task, step, lambda edit, task, step, _: steps.block(edit, task, step, reason)
        )

    @screens_arguments
    def cancel_step(self, task: str, step: str, reason: str = "") -> StepResult:
        """Cancel a step. It counts as finished, so the steps after it can start."""
        return self._apply_change(
            task, step, lambda edit, task, step, _: steps.cancel(edit, task, step, reason)
        )

    def reopen_step(self, task: str, step: str) -> StepResult:
        """Make a completed or cancelled step open again."""
        return self._apply_change(
            task, step, lambda edit, task, step, _: steps.reopen(edit, task, step)
        )

    def _apply_change(
        self, task: str | None, step: str, change: StepChange, *, claim_task: bool = False
    ) -> StepResult:
        """Apply `change` to the named step under the lock, and return the saved task and step.

        With `claim_task`, a task that is now in progress is claimed if no session holds it.
        """
        with self._lock_store() as store:
            board, org_task = get_named_or_claimed_task(store, task)
            edit = store.begin_edit(board)
            org_step = steps.find(org_task, step)
            changed_task = change(edit, org_task, org_step, store.build_graph(board))
            holder = store.get_claims(board.project).get_holder(org_task)
            if holder is not None and holder != store.caller.session:
                label = ids.format_label(org_task)
                self._request.notify(f"{label} is held by the session {holder}.")
            claim = None
            if claim_task and changed_task.state == NEXT and not holder:
                edit.persist_id(org_task)
                claim = prepare_claim(store, org_task)
            board = store.save(edit, claim=claim)
            return _build_step_result(store.task_view(board, org_task.id), org_step)


def _save_task_learnings(
    ctx: RequestContext,
    task: Task,
    patterns: Sequence[str],
    learnings: Sequence[str],
    topics: Sequence[str],
) -> list[Fact]:
    """Save what a task taught as facts of its project. The caller holds the memory lock."""
    from backstory.facts.remember import parse_fact_input, remember_fact
    from backstory.facts.scopes import project_scope
    from backstory.facts.store import FactStore
    from backstory.facts.writer import FactWriter

    common = {"tags": task.tags, "topics": topics, "task": task.id}
    groups = [("pattern", "procedural", patterns), ("learning", "semantic", learnings)]
    fact_inputs = []
    for source, kind, texts in groups:
        for text in clean_items(texts, source):
            values = {"kind": kind, "source": source, **common}
            fact_inputs.append(parse_fact_input(strip_tool_call_tags(text), None, values))
    writer = FactWriter(FactStore(ctx))
    folder = writer.fact_store.folder_for(project_scope(task.project))
    facts = [remember_fact(writer, folder, fact_input)[0].fact for fact_input in fact_inputs]
    writer.save("Keep what a task taught")
    return facts


def _change_state(
    store: TaskStore, edit: BoardEdit, task: OrgTask, state: str, reason: str
) -> None:
    """Move a task from any state to `state`.

    It goes by way of TODO, so that each part of the change is checked and logged as it is alone.
    """
    graph = store.build_graph(edit.board)
    if not task.is_open:
        task = lifecycle.reopen(edit, task, reason)
    elif task.state == BLOCKED and state in (TODO, NEXT):
        task = lifecycle.unblock(edit, task, graph)
    if state == TODO:
        lifecycle.release(edit, task)
    elif state == NEXT:
        lifecycle.start(edit, task, graph)
    elif state == BLOCKED:
        lifecycle.block(edit, task, reason)
    elif state == CANCELLED:
        lifecycle.cancel(edit, task, reason)
    elif state == DONE:
        from backstory.context.attempts import enforce_required_check, observe_check

        lifecycle.require_completable(task, graph, suggest_force=False)
        completion = observe_check(store, edit.board, task)
        enforce_required_check(store, task, completion)
        lifecycle.complete(edit, task, completion)


def _build_finish_result(store: TaskStore, board: Board, task_id: str) -> FinishResult:
    """Return a finished task with the tasks that it has unblocked, in any readable project."""
    task = board.tasks[task_id]
    boards = [board]
    for name in store.projects_mentioning(task_id, board.project):
        with suppress(BackstoryError):
            boards.append(store.get_board(name))
    unblocked = []
    for graph in map(store.build_graph, boards):
        claims = store.get_claims(graph.board.project)
        for dependent in graph.tasks_unblocked_by(task):
            unblocked.append(make_task_view(dependent, graph, claims))
    return FinishResult(store.task_view(board, task_id), unblocked)


def _build_step_result(task: Task, org_step: OrgStep) -> StepResult:
    """Pair a saved task with its record of `org_step`."""
    step_id = redact(org_step.id)  # The ids in a `Task` are redacted.
    return StepResult(task, next(step for step in task.steps if step.id == step_id))
