"""Plans: tasks with ordered steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from backstory.actions.claiming import get_named_or_claimed_task, prepare_claim
from backstory.actions.face import OwnerAPI
from backstory.actions.task_values import clean_step_titles
from backstory.actions.tasks import add_task
from backstory.base.errors import BadInput, NotFound
from backstory.base.redaction import texts
from backstory.work import entries, fields, ids, lifecycle, steps
from backstory.work.draft import BoardEdit
from backstory.work.graph import TaskGraph
from backstory.work.views import Step, Task
from backstory.work.vocabulary import NEXT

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
                ids.normalize_title(texts.clean_title(title)),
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
            all_tags = [*task.heading.tags, *texts.clean_items(tags, "tag")] if tags else None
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
    return StepResult(task, next(one for one in task.steps if one.id == texts.redact(step.id)))
