"""Tasks, captures and the Log of one project, in one write."""

from collections.abc import Sequence
from datetime import datetime

from backstory.core.errors import BadInput
from backstory.core.text import shorten_line
from backstory.importers.records import (
    Capture,
    ImportItem,
    JournalEntry,
    Leftover,
    OrgEntry,
    OrgRecord,
    Progress,
    SourceProject,
    Task,
)
from backstory.importers.run import LEFT_AS_IS, ImportRun, item_content
from backstory.importers.save_projects import ProjectMapper
from backstory.org import files
from backstory.org.files import normalize_subtree, shift_to_level
from backstory.org.heading import Heading, HeadingBody, format_org_time, parse_org_time, with_prose
from backstory.redaction import user_text
from backstory.redaction.user_text import clean_body_text, split_title_and_body
from backstory.search.refresh import JOURNAL_SOURCE
from backstory.tasks import entries, fields, ids, journal, log
from backstory.tasks.board import section_for_capture
from backstory.tasks.changes import adapt_entry_to_board
from backstory.tasks.entries import DONE, FORMER_ID_PROPERTY, OUTCOME_LABEL
from backstory.tasks.store import TaskStore

_MARK = "IMPORTED"
_ENTRIES = (
    *(Task, Progress, Capture, Leftover),
    *(OrgEntry, OrgRecord),
)


def deterministic_id(seed: str) -> str:
    """The same on every machine, so that two imports of one store merge as one."""
    return ids.DerivedIds(set()).generate(seed)


def import_boards(run: ImportRun, desk: TaskStore, placing: ProjectMapper) -> None:
    by_project: dict[str, list[ImportItem]] = {}
    for item in run.items:
        if isinstance(item, _ENTRIES) and (project := getattr(item, "project", None)):
            by_project.setdefault(placing.project_names[project], []).append(item)
    for name, items in by_project.items():
        with run.collect_errors(name):
            arrivals = _Arrivals(run, desk, name, items)
            for item in items:
                with run.collect_errors(f"{name}, {getattr(item, 'former_id', item.key)}"):
                    arrivals.bring(item)
            if arrivals.draft and not run.dry_run:
                placing.ensure_project(name)
                desk.save(arrivals.draft)


def _standing(entry: entries.OrgTask | entries.OrgCapture | None) -> str | None:
    is_archived = isinstance(entry, entries.OrgCapture) and entry.is_archived
    return f"{'archived ' * is_archived}{normalize_subtree(entry.subtree)}" if entry else None


class _Arrivals:
    def __init__(
        self, run: ImportRun, desk: TaskStore, name: str, items: Sequence[ImportItem]
    ) -> None:
        self._run, self._name, self._now = run, name, desk.now
        self._board = board = desk.get_board(name)
        self.draft = desk.begin_edit(board)
        self._logged = {
            (one.day, normalize_subtree(one.subtree)) for one in log.iter_newest_first(board)
        }
        self._tasks = {one.key: one for one in items if isinstance(one, Task)}
        self._ids = self._name_tasks()
        earlier = (one for one in board.tasks.values() if one.heading.get_property(_MARK))
        self._earlier = {one.heading.get_property(FORMER_ID_PROPERTY): one.id for one in earlier}
        self._by_former_id = {one.former_id: self._ids[key] for key, one in self._tasks.items()}

    def _id_for(self, project: SourceProject, former_id: str) -> str:
        """For a task that is depended on and is not there. It takes this id if it comes later."""
        return deterministic_id(f"{self._run.tool}\n{project.name}\n{former_id}")

    def _name_tasks(self) -> dict[str, str]:
        """An id follows from the key, since another machine's store has the same former ids."""
        here = {one.heading.get_property(_MARK): id for id, one in self._board.tasks.items()}
        named, tasks = {}, self._board.tasks
        awaited = {id for one in tasks.values() for id in one.depends_on} - tasks.keys()
        for key, task in self._tasks.items():
            mark, usual = self._run.item_hash(task), self._id_for(task.project, task.former_id)
            named[key] = here.get(mark) or (usual if usual in awaited else deterministic_id(mark))
            awaited.discard(named[key])
        return named

    def _written_time(self, time: datetime | None) -> str:
        return format_org_time((time or self._now).astimezone())

    def bring(self, item: ImportItem) -> None:
        if isinstance(item, Task):
            self._task(item)
        elif isinstance(item, Capture):
            self._capture(item, item, item.type)
        elif isinstance(item, Leftover) and item.project:
            title = f"From {self._run.tool}: {item.title}"
            note = Capture("", item.project, "note", title, item.text, time=item.time)
            self._capture(item, note, "text")
        elif isinstance(item, OrgEntry):
            self._org_entry(item)
        elif isinstance(item, Progress | OrgRecord):
            self._record(item)

    def _task(self, item: Task) -> None:
        run, id = self._run, self._ids[item.key]
        if not (change := run.decide_change(item, lambda: _standing(self._board.tasks.get(id)))):
            return
        if change != LEFT_AS_IS:
            run.record_imported(item, normalize_subtree(self._new_task(item, id).subtree))
        run.report_item("task", self._name, item.fields["title"], f"task:{id}", change)

    def _new_task(self, item: Task, id: str) -> entries.OrgTask:
        given, known = dict(item.fields), self._by_former_id
        given["title"], given["notes"] = split_title_and_body(given["title"], given["notes"])
        self._run.warnings += [
            f"{self._name}: {item.former_id} depends on {one}, which was not found."
            for one in given["depends_on"]
            if one not in known
        ]
        needed = (
            known.get(one) or self._earlier.get(one) or self._id_for(item.project, one)
            for one in given["depends_on"]
        )
        values = fields.checked(given | {"depends_on": [one for one in needed if one != id]})
        heading = self.draft.new_heading(2, str(values["title"])).with_keyword(item.state)
        heading = heading.with_properties(
            WORK_ID=id,
            CREATED=self._written_time(item.time),
            BLOCKED_REASON=clean_body_text(item.blocked_reason),
            VERIFIED=("yes" if item.verified else "no") * (item.state == DONE),
            **{
                FORMER_ID_PROPERTY: user_text.redact(item.former_id),
                _MARK: self._run.item_hash(item),
            },
        )
        if outcome := clean_body_text(item.outcome):
            heading = HeadingBody(heading).with_items(OUTCOME_LABEL, [outcome])
        task = entries.OrgTask(id, [heading], self._name)
        return self._put(fields.fill(self.draft, task, values))

    def _put(self, task: entries.OrgTask) -> entries.OrgTask:
        old = self._board.tasks.get(task.id)
        tree = shift_to_level(task.subtree, old.heading.level if old else 2)
        return self.draft.update_task(entries.OrgTask(task.id, tree, self._name))

    def _capture(self, item: ImportItem, said: Capture, kind: str) -> None:
        run, id = self._run, deterministic_id(self._run.item_hash(item))
        if not (change := run.decide_change(item, lambda: _standing(self._board.captures.get(id)))):
            return
        title, body = split_title_and_body(said.title, said.body)
        if change != LEFT_AS_IS:
            heading = self.draft.new_heading(2, title).with_properties(
                CAPTURE_ID=id,
                CAPTURE_TYPE=said.type,
                AUTHOR=user_text.redact(said.author) or run.tool,
                CREATED=self._written_time(said.time),
                WORK_ID=self._ids.get(said.task_key, ""),
            )
            capture = entries.OrgCapture(
                id, [with_prose(heading, body)], said.type, is_archived=False
            )
            self._file(item, capture)
        run.report_item(kind, self._name, title, f"capture:{id}", change)

    def _file(self, item: ImportItem, capture: entries.OrgCapture) -> None:
        if old := self._board.captures.get(capture.id):
            self.draft.replace_entry(old, [])
        section = section_for_capture(capture.type, is_archived=capture.is_archived)
        self.draft.add_entry(section, capture.subtree)
        self._run.record_imported(item, _standing(capture) or "")

    def _org_entry(self, item: OrgEntry) -> None:
        run, entry = self._run, item.entry
        is_task = isinstance(entry, entries.OrgTask)
        here = (self._board.tasks if is_task else self._board.captures).get(entry.id)
        if not (change := run.decide_change(item, lambda: _standing(here))):
            return
        tree = adapt_entry_to_board(entry, self._board)
        if isinstance(entry, entries.OrgTask):
            kind, ref = "task", f"task:{entry.id}"
            if change != LEFT_AS_IS:
                run.record_imported(
                    item,
                    normalize_subtree(
                        self._put(entries.OrgTask(entry.id, tree, self._name)).subtree
                    ),
                )
        else:
            kind = (
                "archived capture"
                if entry.is_archived
                else entry.type.replace("inbox", "inbox item")
            )
            ref = f"capture:{entry.id}"
            if change != LEFT_AS_IS:
                self._file(item, entries.OrgCapture(entry.id, tree, entry.type, entry.is_archived))
        run.report_item(kind, self._name, entry.title, ref, change)

    def _record(self, item: Progress | OrgRecord) -> None:
        if not self._run.record_if_new(item):
            return
        if isinstance(item, OrgRecord):
            keywords = self._board.outline.keywords
            tree = [Heading(one.text, keywords) for one in item.record.subtree]
            record = item.record._replace(subtree=tree)
        else:
            time = (item.time or self._now).astimezone()
            title = shorten_line(user_text.redact(self._tasks[item.task_key].fields["title"]), 200)
            heading = self.draft.new_heading(3, f"{time:%H:%M} progress — {title}").with_properties(
                WORK_ID=self._ids[item.task_key], AUTHOR=user_text.redact(item.author)
            )
            record = log.LogRecord(
                f"{time:%Y-%m-%d}", [with_prose(heading, clean_body_text(item.text))]
            )
        if (record.day, normalize_subtree(record.subtree)) not in self._logged:
            self.draft.add_log_record(record)
            self._run.report_item("Log entry", self._name, record.heading.title)


# Entries of another journal, each under its own day in ours.


def import_journal(run: ImportRun, desk: TaskStore) -> None:
    if not (items := run.items_of_type(JournalEntry)):
        return
    path = desk.resolver.locations.journal
    if any(one.resolve() == path.resolve() for one in {item.file for item in items}):
        run.warnings.append(f"{path} is in use where it is, so it needs no import.")
        return
    file = files.load_org_file(path)
    outline, here = file.outline, {one.id for one, _ in journal.iter_entries(file.outline)}
    by_place: dict[tuple[datetime, bool], list[Heading]] = {}
    for item in items:
        heading = item.entry.heading
        id = heading.get_property("CAPTURE_ID") or deterministic_id(
            run.item_hash(item) + item_content(item)
        )
        with run.collect_errors(f"{item.file}, {item.day}"):
            if not (day := parse_org_time(item.day)):
                raise BadInput("That is not a day.")
            if run.record_if_new(item) and id not in here:
                time = parse_org_time(f"{item.day} {heading.title[:5]}") or day
                created = heading.get_property("CREATED") or format_org_time(time)
                heading = heading.with_properties(CAPTURE_ID=id, CREATED=created)
                if heading.get_property("PROJECT_MEMORY") and (
                    project := journal.entry_project(item.entry)
                ):
                    name = desk.resolver.canonical_name(project)
                    link = name and journal.make_file_link(desk.resolver.board_path(name), path)
                    heading = heading.with_property("PROJECT_MEMORY", link) if link else heading
                tree = [
                    Heading(one.text, outline.keywords)
                    for one in (heading, *item.entry.subtree[1:])
                ]
                by_place.setdefault((day, bool(heading.keyword)), []).extend(
                    shift_to_level(tree, 1)
                )
                title = item.entry.title if heading.keyword else item.entry.text
                run.report_item("journal entry", "", title, f"capture:{id}")
    for (day, is_todo), headings in sorted(by_place.items()):
        outline = journal.insert_entries(outline, day, headings, is_todo=is_todo)
    if by_place and not run.dry_run:
        files.save_org_file(file, outline)
        desk.changed_projects[JOURNAL_SOURCE] = None
