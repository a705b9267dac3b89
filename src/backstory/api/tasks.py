"""Tasks: adding and changing them, and the loop of `next` and `done`."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from backstory.api.base import OwnerAPI
from backstory.core.errors import BackstoryError, BadInput, NotFound
from backstory.core.text import format_turn_ref
from backstory.core.time import to_milliseconds
from backstory.facts import scopes
from backstory.facts.model import Fact
from backstory.facts.remember import parse_fact_input, remember_fact
from backstory.facts.store import FactStore
from backstory.facts.writer import FactWriter
from backstory.projects.git_changes import GitActivity
from backstory.projects.request_context import RequestContext
from backstory.redaction import user_text
from backstory.redaction.user_text import clean_items, clean_title, strip_tool_call_tags
from backstory.store.state import record_uses
from backstory.tasks import entries, fields, ids, lifecycle, steps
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
from backstory.tasks.entries import BLOCKED, CANCELLED, DONE, NEXT, TODO, parse_state
from backstory.tasks.model import Step, Task, make_task_view
from backstory.tasks.queries import (
    TaskDetails,
    TaskListing,
    explain_no_ready_task,
    get_task_details,
    list_tasks,
    pick_next_task,
)
from backstory.tasks.store import TaskStore

if TYPE_CHECKING:
    from backstory.context.work_package import GatherItems
    from backstory.tasks.plans.ingest import PlanIngestResult
    from backstory.tasks.queries import TaskSuggestion


# Keep what a finished task taught as facts of its project.


def save_task_learnings(
    at: RequestContext,
    task: Task,
    patterns: Sequence[str],
    learnings: Sequence[str],
    topics: Sequence[str],
) -> list[Fact]:
    """The caller holds the lock."""
    common = {"tags": task.tags, "topics": topics, "task": task.id}
    said = [
        parse_fact_input(
            strip_tool_call_tags(text), None, {"kind": kind, "source": source, **common}
        )
        for source, kind, given in (
            ("pattern", "procedural", patterns),
            ("learning", "semantic", learnings),
        )
        for text in clean_items(given, source)
    ]
    writer = FactWriter(FactStore(at))
    shelf = writer.fact_store.folder_for(scopes.project_scope(task.project))
    facts = [remember_fact(writer, shelf, one)[0].fact for one in said]
    writer.save("Keep what a task taught")
    return facts


def build_assignment(
    desk: TaskStore,
    board: Board,
    id: str,
    claimed: bool,
    sources: "Mapping[str, GatherItems | None] | None",
    closing: "GatherItems | None",
) -> Assignment:
    from backstory.context.package_sources import build_task_package

    task = desk.task_view(board, id)
    package = build_task_package(desk, task, sources or {}, closing)
    if claimed:
        carried = re.findall(r"(?m)\b(fact:\S+|capture:\w+)\)$", package.text)
        record_uses(desk.environment.state_dir, dict.fromkeys(carried), to_milliseconds(desk.now))
    return Assignment(
        task, package.text, claimed, "", package.complexity, package.budget, package.skipped
    )


def add_task_history(desk: TaskStore, board: Board, found: TaskDetails) -> TaskDetails:
    from backstory.context.attempts import find_attempts
    from backstory.context.package_sources import find_related_history

    tried = find_attempts(desk, board, found.task.id, skip_current=False)
    more = {
        heading: some
        for heading, some in find_related_history(desk, found.task, tried).items()
        if some
    }
    return replace(found, attempts=tried, related=more)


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
        wanted = None if state is None else parse_state(state)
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
            task = pick_next_task(desk, desk.build_graph(board))
        else:
            with self._writing() as desk:
                board = desk.get_board(desk.project)
                if task := pick_next_task(desk, desk.build_graph(board)):
                    if not desk.caller.id and desk.get_claims(board.project).get_holder(task):
                        self._request.notify(
                            "You already hold this task. Workers in parallel each need a --session."
                        )
                    board = claim_and_start(desk, board, task)
        if not task:
            return Assignment(None, "", False, explain_no_ready_task(desk, desk.build_graph(board)))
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
        seen, quiet = GitActivity([], []), TaskStore(self._request.without_warnings())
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
    ) -> TaskListing:
        """In the file's order. A `limit` keeps what is in progress or ready, before the rest."""
        return list_tasks(self._reading(), states, tags, type, priority, limit)

    def get(self, task: str | None = None, *, with_record: bool = False) -> TaskDetails:
        """`with_record` adds its attempts, and what the history has on its files."""
        desk = self._reading()
        board, found = get_named_or_claimed_task(desk, task)
        details = get_task_details(desk, board, found)
        return add_task_history(desk, board, details) if with_record else details

    def suggestions(self) -> list["TaskSuggestion"]:
        """What agents left unfinished in their own lists, in this project."""
        from backstory.tasks.queries import find_task_suggestions

        return find_task_suggestions(self._reading())

    def adopt(self, suggestions: Sequence[str], *, dismiss: bool = False) -> list[Task]:
        """Make tasks of these, by their ids or as `all`; or `dismiss` them for good."""
        from backstory.tasks.queries import (
            dismiss_suggestions,
            make_origin_note,
            select_suggestions,
        )

        chosen = select_suggestions(self.suggestions(), suggestions)
        with self._writing() as desk:
            titles = {one.title for one in desk.get_board(desk.project).tasks.values()}
            added = [
                add_task(desk, one.title, {"notes": make_origin_note(one)}, ())
                for one in chosen
                if not (dismiss or one.title in titles)
            ]
            dismiss_suggestions(desk, chosen)
        return added

    def ingest(
        self, plan: str | os.PathLike[str], *, dry_run: bool = False, prune: bool = False
    ) -> "PlanIngestResult":
        """Add a Markdown plan's tasks, or update them. `prune` cancels those that it has lost."""
        from backstory.tasks.plans.ingest import ingest_plan, read_plan_file

        desk = self._reading()
        path = desk.cwd / desk.environment.expand_user(os.fspath(plan))
        read = read_plan_file(path)
        if dry_run:
            return ingest_plan(desk, read, path, dry_run=True, prune=prune)
        with self._writing() as desk:
            return ingest_plan(desk, read, path, dry_run=False, prune=prune)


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
    from backstory.context.attempts import find_observed_check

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


# Plans: tasks with ordered steps.


StepChange = Callable[[BoardEdit, entries.OrgTask, entries.OrgStep, TaskGraph], entries.OrgTask]


@dataclass(frozen=True)
class StepResult:
    task: Task
    step: Step


class PlansAPI(OwnerAPI):
    """A step is named by its id, title or number, or as `next`: the first that is not finished."""

    def plan(
        self,
        title: str,
        titles: Sequence[str],
        *,
        notes: str = "",
        tags: Sequence[str] = (),
        priority: str | None = None,
    ) -> Task:
        """Add a task with these steps. If an open task has this title or id, revise its steps."""
        if not (titles := clean_step_titles(titles)):
            raise BadInput("A plan needs at least one step.")
        with self._writing() as desk:
            board, name = (
                desk.get_board(desk.project_choice.name),
                ids.normalize_title(clean_title(title)),
            )
            same = [
                task
                for task in board.tasks.values()
                if name in (task.id, ids.shorten_id(task.id))
                or (task.is_open and name == ids.normalize_title(task.title))
            ]
            if not same:
                given = {"notes": notes, "tags": tags, "priority": priority}
                return add_task(desk, title, given, titles)
            if len(same) > 1:
                raise NotFound(f"{title!r} could be {ids.format_labels(same)}. Give the id.")
            task, draft = same[0], desk.begin_edit(board)
            lifecycle.require_open(task)
            all_tags = [*task.heading.tags, *clean_items(tags, "tag")] if tags else None
            values = fields.checked(
                {"notes": notes or None, "tags": all_tags, "priority": priority}
            )
            steps.revise(draft, fields.edit(draft, task, values), titles)
            return desk.task_view(desk.save(draft), task.id)

    def add_step(
        self, task: str, title: str, *, after: str | None = None, before: str | None = None
    ) -> StepResult:
        with self._writing() as desk:
            board, found = desk.resolve_task(task)
            draft = desk.begin_edit(board)
            step = steps.add(draft, found, title, after, before)
            return _changed(desk.task_view(desk.save(draft), found.id), step)

    def start_step(self, task: str | None = None, step: str = "next") -> StepResult:
        """This also starts the task, and claims it unless another session holds it."""
        return self._change(task, step, steps.start, takes_task=True)

    def complete_step(
        self, task: str | None = None, step: str = "next", *, verification: str = ""
    ) -> StepResult:
        return self._change(
            task, step, partial(steps.complete, verification=verification), takes_task=True
        )

    def block_step(self, task: str, step: str, reason: str) -> StepResult:
        return self._change(task, step, lambda draft, a, b, _: steps.block(draft, a, b, reason))

    def cancel_step(self, task: str, step: str, reason: str = "") -> StepResult:
        return self._change(task, step, lambda draft, a, b, _: steps.cancel(draft, a, b, reason))

    def reopen_step(self, task: str, step: str) -> StepResult:
        return self._change(task, step, lambda draft, a, b, _: steps.reopen(draft, a, b))

    def _change(
        self, task: str | None, step: str, change: StepChange, *, takes_task: bool = False
    ) -> StepResult:
        with self._writing() as desk:
            board, found = get_named_or_claimed_task(desk, task)
            draft, which = desk.begin_edit(board), steps.find(found, step)
            changed = change(draft, found, which, desk.build_graph(board))
            holder = desk.get_claims(board.project).get_holder(found)
            if holder not in (None, desk.caller.session):
                self._request.notify(f"{ids.format_label(found)} is held by the session {holder}.")
            claim = None
            if takes_task and changed.state == NEXT and not holder:
                draft.persist_id(found)
                claim = prepare_claim(desk, found)
            return _changed(desk.task_view(desk.save(draft, claim=claim), found.id), which)


def _changed(task: Task, step: entries.OrgStep) -> StepResult:
    return StepResult(task, next(one for one in task.steps if one.id == user_text.redact(step.id)))
