"""Save imported tasks, captures and Log entries, with one write per board, and the journal."""

from collections.abc import Sequence
from datetime import datetime

from backstory.core.errors import BadInput
from backstory.core.text import shorten_line
from backstory.core.time import to_local
from backstory.importers.records import (
    Capture,
    ImportItem,
    JournalEntry,
    Leftover,
    OrgEntry,
    OrgRecord,
    Progress,
    SourceProject,
    Step,
    Task,
)
from backstory.importers.run import LEFT_AS_IS, ImportRun, item_content
from backstory.importers.save_projects import ProjectMapper
from backstory.importers.trackers import IMPORT_HASH_PROPERTY, TRACKER_PROPERTY
from backstory.org import files
from backstory.org.files import normalize_subtree, shift_to_level
from backstory.org.heading import Heading, HeadingBody, format_org_time, parse_org_time, with_prose
from backstory.org.planning import with_planning
from backstory.redaction.user_text import clean_body_text, redact, split_title_and_body
from backstory.search.refresh import JOURNAL_SOURCE
from backstory.tasks import entries, fields, ids, journal, log
from backstory.tasks.board import section_for_capture
from backstory.tasks.changes import adapt_entry_to_board
from backstory.tasks.entries import DONE, FORMER_ID_PROPERTY, OUTCOME_LABEL
from backstory.tasks.store import TaskStore

_BoardItem = Task | Progress | Capture | Leftover | OrgEntry | OrgRecord


def import_boards(run: ImportRun, task_store: TaskStore, projects: ProjectMapper) -> None:
    """Import the tasks, captures, notes and Log entries, saving each project's board once."""
    by_project: dict[str, list[_BoardItem]] = {}
    for item in run.items:
        if isinstance(item, _BoardItem) and item.project:
            by_project.setdefault(projects.project_names[item.project], []).append(item)
    for name, items in by_project.items():
        with run.collect_errors(name):
            importer = _BoardImporter(run, task_store, name, items)
            for item in items:
                label = item.former_id if isinstance(item, Task) else item.key
                with run.collect_errors(f"{name}, {label}"):
                    importer.import_item(item)
            if importer.edit and not run.dry_run:
                projects.ensure_project(name)
                task_store.save(importer.edit)


def import_journal(run: ImportRun, task_store: TaskStore) -> None:
    """Add the new entries of another journal to Backstory's, each under its own day."""
    items = run.items_of_type(JournalEntry)
    if not items:
        return
    path = task_store.resolver.locations.journal
    if any(source.resolve() == path.resolve() for source in {item.file for item in items}):
        run.warnings.append(f"{path} is in use where it is, so it needs no import.")
        return
    file = files.load_org_file(path)
    outline = file.outline
    existing_ids = {entry.id for entry, _ in journal.iter_entries(outline)}
    new_headings: dict[tuple[datetime, bool], list[Heading]] = {}
    for item in items:
        capture_id = item.entry.heading.get_property("CAPTURE_ID")
        capture_id = capture_id or _derive_id(run.item_hash(item) + item_content(item))
        with run.collect_errors(f"{item.file}, {item.day}"):
            day = parse_org_time(item.day)
            if not day:
                raise BadInput("That is not a day.")
            if not run.record_if_new(item) or capture_id in existing_ids:
                continue
            heading = _adapt_journal_heading(task_store, item, capture_id, day)
            tree = _reparse_headings([heading, *item.entry.subtree[1:]], outline)
            is_todo = bool(heading.keyword)
            new_headings.setdefault((day, is_todo), []).extend(shift_to_level(tree, 1))
            title = item.entry.title if is_todo else item.entry.text
            run.report_item("journal entry", "", title, f"capture:{capture_id}")
    for (day, is_todo), headings in sorted(new_headings.items()):
        outline = journal.insert_entries(outline, day, headings, is_todo=is_todo)
    if new_headings and not run.dry_run:
        files.save_org_file(file, outline)
        task_store.changed_projects[JOURNAL_SOURCE] = None


class _BoardImporter:
    """Stages one project's imported items in an edit of its board."""

    def __init__(
        self, run: ImportRun, task_store: TaskStore, project: str, items: Sequence[_BoardItem]
    ) -> None:
        self._run = run
        self._project = project
        self._now = task_store.now
        self._board = board = task_store.get_board(project)
        self.edit = task_store.begin_edit(board)
        self._existing_log = {
            (record.day, normalize_subtree(record.subtree))
            for record in log.iter_newest_first(board)
        }
        self._known_tasks = {task.id: task for task in task_store.build_graph(board).all_tasks}
        self._tasks_by_key = {item.key: item for item in items if isinstance(item, Task)}
        self._ids_by_key = self._assign_task_ids()
        self._ids_by_former_id = {
            task.former_id: self._ids_by_key[key] for key, task in self._tasks_by_key.items()
        }
        self._earlier_ids_by_former_id = {
            task.heading.get_property(FORMER_ID_PROPERTY): task.id
            for task in self._known_tasks.values()
            if task.heading.get_property(IMPORT_HASH_PROPERTY)
        }

    def import_item(self, item: _BoardItem) -> None:
        """Stage and report one item of any type, if it is new or has changed."""
        if isinstance(item, Task):
            self._import_task(item)
        elif isinstance(item, Capture):
            self._import_capture(item, item, item.type)
        elif isinstance(item, Leftover) and item.project:
            title = f"From {self._run.tool}: {item.title}"
            note = Capture(item.key, item.project, "note", title, body=item.text, time=item.time)
            self._import_capture(item, note, "text")
        elif isinstance(item, OrgEntry):
            self._import_org_entry(item)
        elif isinstance(item, Progress | OrgRecord):
            self._import_log_record(item)

    def _assign_task_ids(self) -> dict[str, str]:
        """Return each task's id by its key: the id it has, its placeholder, or a new one.

        A new id is derived from the key, since another machine's store has the same former ids.
        """
        tasks = self._known_tasks
        ids_by_hash = {
            task.heading.get_property(IMPORT_HASH_PROPERTY): task_id
            for task_id, task in tasks.items()
        }
        missing_ids = {task_id for task in tasks.values() for task_id in task.depends_on}
        missing_ids -= tasks.keys()
        ids_by_key = {}
        for key, item in self._tasks_by_key.items():
            import_hash = self._run.item_hash(item)
            placeholder = self._make_placeholder_id(item.project, item.former_id)
            new_id = placeholder if placeholder in missing_ids else _derive_id(import_hash)
            ids_by_key[key] = ids_by_hash.get(import_hash) or new_id
            missing_ids.discard(ids_by_key[key])
        return ids_by_key

    def _make_placeholder_id(self, project: SourceProject, former_id: str) -> str:
        """Return the id for a dependency that is missing. The task takes it if it comes later."""
        name = self._project if self._run.tracker else project.name
        return _derive_id(f"{self._run.tool}\n{name}\n{former_id}")

    def _format_time(self, time: datetime | None) -> str:
        """Format a time, or else now, as an Org timestamp in the local zone."""
        return format_org_time(to_local(time or self._now))

    def _import_task(self, item: Task) -> None:
        """Add or update a task, unless it is unchanged in the source or was edited here."""
        run = self._run
        task_id = self._ids_by_key[item.key]
        change = run.decide_change(item, lambda: _comparable_text(self._known_tasks.get(task_id)))
        if not change:
            return
        if change != LEFT_AS_IS:
            self._stage_task(item, self._build_task(item, task_id))
        run.report_item("task", self._project, item.fields["title"], f"task:{task_id}", change)

    def _build_task(self, item: Task, task_id: str) -> entries.OrgTask:
        """Build the Org task for an imported one, with validated and redacted fields."""
        values = dict(item.fields)
        values["title"], values["notes"] = split_title_and_body(values["title"], values["notes"])
        values["depends_on"] = [dep for dep in self._resolve_dependencies(item) if dep != task_id]
        checked = fields.validate_values(values)
        verified = "yes" if item.verified else "no"
        old = self._board.tasks.get(task_id)
        properties = {
            "WORK_ID": task_id,
            "CREATED": self._format_time(item.time or (old.created if old else None)),
            "BLOCKED_REASON": clean_body_text(item.blocked_reason),
            "VERIFIED": verified if item.state == DONE else "",
            FORMER_ID_PROPERTY: redact(item.former_id),
            IMPORT_HASH_PROPERTY: self._run.item_hash(item),
            TRACKER_PROPERTY: redact(self._run.tracker),
            **item.properties,
        }
        heading = self.edit.new_heading(2, str(checked["title"])).with_keyword(item.state)
        heading = with_planning(heading.with_properties(**properties), **item.dates)
        if outcome := clean_body_text(item.outcome):
            heading = HeadingBody(heading).with_items(OUTCOME_LABEL, [outcome])
        tree = [heading, *map(self._build_step, item.steps)]
        return fields.set_values(self.edit, entries.OrgTask(task_id, tree, self._project), checked)

    def _build_step(self, step: Step) -> Heading:
        """Build the heading of a task's step, redacted."""
        title, notes = split_title_and_body(step.title, step.notes)
        heading = self.edit.new_heading(3, title).with_keyword(step.state)
        heading = heading.with_property("BLOCKED_REASON", clean_body_text(step.blocked_reason))
        return with_prose(heading, notes)

    def _resolve_dependencies(self, item: Task) -> list[str]:
        """Return the ids here of a task's dependencies, and warn of any that the store lacks."""
        task_ids = []
        for former_id in item.fields["depends_on"]:
            if former_id not in self._ids_by_former_id:
                self._run.warnings.append(
                    f"{self._project}: {item.former_id} depends on {former_id}, "
                    "which was not found."
                )
            task_ids.append(
                self._ids_by_former_id.get(former_id)
                or self._earlier_ids_by_former_id.get(former_id)
                or self._make_placeholder_id(item.project, former_id)
            )
        return task_ids

    def _stage_task(self, item: ImportItem, task: entries.OrgTask) -> None:
        """Put a task in the edit, at the level of any that it replaces, and record the import."""
        old = self._board.tasks.get(task.id)
        tree = shift_to_level(task.subtree, old.heading.level if old else 2)
        staged = self.edit.update_task(entries.OrgTask(task.id, tree, self._project))
        self._run.record_imported(item, normalize_subtree(staged.subtree))

    def _import_capture(self, item: ImportItem, source: Capture, reported_kind: str) -> None:
        """Add or update the capture for `item`, with the text and properties of `source`."""
        run = self._run
        capture_id = _derive_id(run.item_hash(item))
        existing = self._board.captures.get(capture_id)
        change = run.decide_change(item, lambda: _comparable_text(existing))
        if not change:
            return
        title, body = split_title_and_body(source.title, source.body)
        if change != LEFT_AS_IS:
            heading = self.edit.new_heading(2, title).with_properties(
                CAPTURE_ID=capture_id,
                CAPTURE_TYPE=source.type,
                AUTHOR=redact(source.author) or run.tool,
                CREATED=self._format_time(source.time),
                WORK_ID=self._ids_by_key.get(source.task_key, ""),
            )
            tree = [with_prose(heading, body)]
            capture = entries.OrgCapture(capture_id, tree, source.type, is_archived=False)
            self._stage_capture(item, capture)
        run.report_item(reported_kind, self._project, title, f"capture:{capture_id}", change)

    def _stage_capture(self, item: ImportItem, capture: entries.OrgCapture) -> None:
        """Put a capture in its section, replacing any with its id, and record the import."""
        if old := self._board.captures.get(capture.id):
            self.edit.replace_entry(old, [])
        section = section_for_capture(capture.type, is_archived=capture.is_archived)
        self.edit.add_entry(section, capture.subtree)
        self._run.record_imported(item, _comparable_text(capture) or "")

    def _import_org_entry(self, item: OrgEntry) -> None:
        """Add or update a task or a capture that is Org already, keeping its id and its text."""
        entry = item.entry
        is_task = isinstance(entry, entries.OrgTask)
        existing = (self._known_tasks if is_task else self._board.captures).get(entry.id)
        change = self._run.decide_change(item, lambda: _comparable_text(existing))
        if not change:
            return
        tree = adapt_entry_to_board(entry, self._board)
        if isinstance(entry, entries.OrgTask):
            kind = "task"
            ref = f"task:{entry.id}"
            if change != LEFT_AS_IS:
                self._stage_task(item, entries.OrgTask(entry.id, tree, self._project))
        else:
            type_name = entry.type.replace("inbox", "inbox item")
            kind = "archived capture" if entry.is_archived else type_name
            ref = f"capture:{entry.id}"
            if change != LEFT_AS_IS:
                capture = entries.OrgCapture(entry.id, tree, entry.type, entry.is_archived)
                self._stage_capture(item, capture)
        self._run.report_item(kind, self._project, entry.title, ref, change)

    def _import_log_record(self, item: Progress | OrgRecord) -> None:
        """Add an entry to the Log, unless it was imported before or the Log has the same one."""
        if not self._run.record_if_new(item):
            return
        if isinstance(item, OrgRecord):
            tree = _reparse_headings(item.record.subtree, self._board.outline)
            record = item.record._replace(subtree=tree)
        else:
            time = to_local(item.time or self._now)
            title = shorten_line(redact(self._tasks_by_key[item.task_key].fields["title"]), 200)
            heading = self.edit.new_heading(3, f"{time:%H:%M} progress — {title}").with_properties(
                WORK_ID=self._ids_by_key[item.task_key],
                AUTHOR=redact(item.author),
                TIME=log.format_log_time(time),
            )
            heading = with_prose(heading, clean_body_text(item.text))
            record = log.LogRecord(f"{time:%Y-%m-%d}", [heading])
        if (record.day, normalize_subtree(record.subtree)) not in self._existing_log:
            self.edit.add_log_record(record)
            self._run.report_item("Log entry", self._project, record.heading.title)


def _derive_id(seed: str) -> str:
    """Return an id that is the same on every machine, so that two imports of a store merge."""
    return ids.DerivedIds(set()).generate(seed)


def _comparable_text(entry: entries.OrgTask | entries.OrgCapture | None) -> str | None:
    """Return an entry's normalized text, which changes if it is edited or archived, or None."""
    if not entry:
        return None
    text = normalize_subtree(entry.subtree)
    is_archived = entry.is_archived if isinstance(entry, entries.OrgCapture) else entry.archive
    return f"archived {text}" if is_archived else text


def _reparse_headings(headings: Sequence[Heading], outline: files.Outline) -> list[Heading]:
    """Parse headings again with the TODO keywords of the outline that they are moving to."""
    return [Heading(heading.text, outline.keywords) for heading in headings]


def _adapt_journal_heading(
    task_store: TaskStore, item: JournalEntry, capture_id: str, day: datetime
) -> Heading:
    """Give a journal entry's heading an id and a time, and point its link at the board here."""
    heading = item.entry.heading
    time = parse_org_time(f"{item.day} {heading.title[:5]}") or day  # Titles start with HH:MM.
    created = heading.get_property("CREATED") or format_org_time(time)
    heading = heading.with_properties(CAPTURE_ID=capture_id, CREATED=created)
    if not heading.get_property("PROJECT_MEMORY"):
        return heading
    resolver = task_store.resolver
    project = journal.entry_project(item.entry)
    name = resolver.canonical_name(project) if project else None
    if not name:
        return heading
    link = journal.make_file_link(resolver.board_path(name), resolver.locations.journal)
    return heading.with_property("PROJECT_MEMORY", link) if link else heading
