"""Tasks, captures and the Log of one project, in one write."""

from collections.abc import Sequence
from datetime import datetime

from backstory.actions.desk import Desk
from backstory.actions.importing.placing import Placing
from backstory.actions.importing.run import LEFT, Run
from backstory.base.redaction import texts
from backstory.base.text import one_line
from backstory.transfer.importers import form
from backstory.work import entries, fields, ids, log, moving
from backstory.work.board import section_for
from backstory.work.entries import FORMER_ID, OUTCOME
from backstory.work.org.body import Body, with_prose
from backstory.work.org.heading import Heading, write_time
from backstory.work.org.outline import shifted, wording_of
from backstory.work.vocabulary import DONE

_MARK = "IMPORTED"
_ENTRIES = (
    *(form.Task, form.Progress, form.Capture, form.Leftover),
    *(form.OrgEntry, form.OrgRecord),
)


def derived_id(seed: str) -> str:
    """The same on every machine, so that two imports of one store merge as one."""
    return ids.Derived(set()).next_for(seed)


def bring(run: Run, desk: Desk, placing: Placing) -> None:
    by_project: dict[str, list[form.Item]] = {}
    for item in run.items:
        if isinstance(item, _ENTRIES) and (project := getattr(item, "project", None)):
            by_project.setdefault(placing.names[project], []).append(item)
    for name, items in by_project.items():
        with run.attempt(name):
            arrivals = _Arrivals(run, desk, name, items)
            for item in items:
                with run.attempt(f"{name}, {getattr(item, 'former_id', item.key)}"):
                    arrivals.bring(item)
            if arrivals.draft and not run.dry_run:
                placing.declare(name)
                desk.save(arrivals.draft)


def _standing(entry: entries.Task | entries.Capture | None) -> str | None:
    is_archived = isinstance(entry, entries.Capture) and entry.is_archived
    return f"{'archived ' * is_archived}{wording_of(entry.tree)}" if entry else None


class _Arrivals:
    def __init__(self, run: Run, desk: Desk, name: str, items: Sequence[form.Item]) -> None:
        self._run, self._name, self._now = run, name, desk.now
        self._board = board = desk.board(name)
        self.draft = desk.draft(board)
        self._logged = {(one.day, wording_of(one.tree)) for one in log.latest_first(board)}
        self._tasks = {one.key: one for one in items if isinstance(one, form.Task)}
        self._ids = self._name_tasks()
        earlier = (one for one in board.tasks.values() if one.heading.get(_MARK))
        self._earlier = {one.heading.get(FORMER_ID): one.id for one in earlier}
        self._by_former_id = {one.former_id: self._ids[key] for key, one in self._tasks.items()}

    def _id_for(self, project: form.Project, former_id: str) -> str:
        """For a task that is depended on and is not there. It takes this id if it comes later."""
        return derived_id(f"{self._run.tool}\n{project.name}\n{former_id}")

    def _name_tasks(self) -> dict[str, str]:
        """An id follows from the key, since another machine's store has the same former ids."""
        here = {one.heading.get(_MARK): id for id, one in self._board.tasks.items()}
        named, tasks = {}, self._board.tasks
        awaited = {id for one in tasks.values() for id in one.depends_on} - tasks.keys()
        for key, task in self._tasks.items():
            mark, usual = self._run.mark(task), self._id_for(task.project, task.former_id)
            named[key] = here.get(mark) or (usual if usual in awaited else derived_id(mark))
            awaited.discard(named[key])
        return named

    def _written_time(self, time: datetime | None) -> str:
        return write_time((time or self._now).astimezone())

    def bring(self, item: form.Item) -> None:
        if isinstance(item, form.Task):
            self._task(item)
        elif isinstance(item, form.Capture):
            self._capture(item, item, item.type)
        elif isinstance(item, form.Leftover) and item.project:
            title = f"From {self._run.tool}: {item.title}"
            note = form.Capture("", item.project, "note", title, item.text, time=item.time)
            self._capture(item, note, "text")
        elif isinstance(item, form.OrgEntry):
            self._org_entry(item)
        elif isinstance(item, form.Progress | form.OrgRecord):
            self._record(item)

    def _task(self, item: form.Task) -> None:
        run, id = self._run, self._ids[item.key]
        if not (change := run.change_for(item, lambda: _standing(self._board.tasks.get(id)))):
            return
        if change != LEFT:
            run.note(item, wording_of(self._new_task(item, id).tree))
        run.report("task", self._name, item.fields["title"], f"task:{id}", change)

    def _new_task(self, item: form.Task, id: str) -> entries.Task:
        given, known = dict(item.fields), self._by_former_id
        given["title"], given["notes"] = texts.title_and_body(given["title"], given["notes"])
        self._run.remarks += [
            f"{self._name}: {item.former_id} depends on {one}, which was not found."
            for one in given["depends_on"]
            if one not in known
        ]
        needed = (
            known.get(one) or self._earlier.get(one) or self._id_for(item.project, one)
            for one in given["depends_on"]
        )
        values = fields.checked(given | {"depends_on": [one for one in needed if one != id]})
        heading = self.draft.heading(2, str(values["title"])).with_keyword(item.state)
        heading = heading.with_properties(
            WORK_ID=id,
            CREATED=self._written_time(item.time),
            BLOCKED_REASON=texts.prose(item.blocked_reason),
            VERIFIED=("yes" if item.verified else "no") * (item.state == DONE),
            **{FORMER_ID: texts.safe(item.former_id), _MARK: self._run.mark(item)},
        )
        if outcome := texts.prose(item.outcome):
            heading = Body(heading).with_items(OUTCOME, [outcome])
        task = entries.Task(id, [heading], self._name)
        return self._put(fields.fill(self.draft, task, values))

    def _put(self, task: entries.Task) -> entries.Task:
        old = self._board.tasks.get(task.id)
        tree = shifted(task.tree, old.heading.level if old else 2)
        return self.draft.put(entries.Task(task.id, tree, self._name))

    def _capture(self, item: form.Item, said: form.Capture, kind: str) -> None:
        run, id = self._run, derived_id(self._run.mark(item))
        if not (change := run.change_for(item, lambda: _standing(self._board.captures.get(id)))):
            return
        title, body = texts.title_and_body(said.title, said.body)
        if change != LEFT:
            heading = self.draft.heading(2, title).with_properties(
                CAPTURE_ID=id,
                CAPTURE_TYPE=said.type,
                AUTHOR=texts.safe(said.author) or run.tool,
                CREATED=self._written_time(said.time),
                WORK_ID=self._ids.get(said.task, ""),
            )
            capture = entries.Capture(id, [with_prose(heading, body)], said.type, is_archived=False)
            self._file(item, capture)
        run.report(kind, self._name, title, f"capture:{id}", change)

    def _file(self, item: form.Item, capture: entries.Capture) -> None:
        if old := self._board.captures.get(capture.id):
            self.draft.replace(old, [])
        section = section_for(capture.type, is_archived=capture.is_archived)
        self.draft.add(section, capture.tree)
        self._run.note(item, _standing(capture) or "")

    def _org_entry(self, item: form.OrgEntry) -> None:
        run, entry = self._run, item.entry
        is_task = isinstance(entry, entries.Task)
        here = (self._board.tasks if is_task else self._board.captures).get(entry.id)
        if not (change := run.change_for(item, lambda: _standing(here))):
            return
        tree = moving.carried(entry, self._board)
        if isinstance(entry, entries.Task):
            kind, ref = "task", f"task:{entry.id}"
            if change != LEFT:
                run.note(item, wording_of(self._put(entries.Task(entry.id, tree, self._name)).tree))
        else:
            kind = (
                "archived capture"
                if entry.is_archived
                else entry.type.replace("inbox", "inbox item")
            )
            ref = f"capture:{entry.id}"
            if change != LEFT:
                self._file(item, entries.Capture(entry.id, tree, entry.type, entry.is_archived))
        run.report(kind, self._name, entry.title, ref, change)

    def _record(self, item: form.Progress | form.OrgRecord) -> None:
        if not self._run.is_new(item):
            return
        if isinstance(item, form.OrgRecord):
            keywords = self._board.outline.keywords
            tree = [Heading(one.text, keywords) for one in item.record.tree]
            record = item.record._replace(tree=tree)
        else:
            time = (item.time or self._now).astimezone()
            title = one_line(texts.safe(self._tasks[item.task].fields["title"]), 200)
            heading = self.draft.heading(3, f"{time:%H:%M} progress — {title}").with_properties(
                WORK_ID=self._ids[item.task], AUTHOR=texts.safe(item.author)
            )
            record = log.Record(f"{time:%Y-%m-%d}", [with_prose(heading, texts.prose(item.text))])
        if (record.day, wording_of(record.tree)) not in self._logged:
            self.draft.keep(record)
            self._run.report("Log entry", self._name, record.heading.title)
