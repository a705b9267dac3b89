"""Changes to a project's file, gathered in memory, to be saved together or not at all."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from backstory.core.errors import BadInput
from backstory.core.text import shorten_line
from backstory.org.files import Outline, Splice, shift_to_level
from backstory.org.heading import Heading, format_org_time, with_prose
from backstory.redaction.user_text import redact
from backstory.tasks import ids
from backstory.tasks.board import BOARD_SECTIONS, LOG_SECTION, TASKS_SECTION, Board
from backstory.tasks.claims import TIMED_EVENTS
from backstory.tasks.entries import OrgCapture, OrgEntry, OrgStep, OrgTask
from backstory.tasks.log import LogRecord, build_splices, format_log_time

_MAX_LOGGED_TITLE_LENGTH = 200


class EditStamp(NamedTuple):
    """Who makes a change, and when."""

    time: datetime
    author: str
    session: str
    """Empty unless an agent or the user named it."""
    branch: str
    conversation: str
    """The ref of the parent conversation, if `session` is a worker's own name."""
    origin_properties: Callable[[str, str], dict[str, str]]
    """Returns the properties that say where a capture came from, given its project and text."""


class BoardEdit:
    """Pending changes to one board, for `TaskStore.save`. It is false while there are none."""

    def __init__(self, board: Board, stamp: EditStamp) -> None:
        self.board = board
        self.stamp = stamp
        self.state_changed_ids: set[str] = set()
        """The tasks whose state has been set, so that their claims may end."""
        self._changed_tasks: dict[str, OrgTask] = {}
        self._replacements: dict[OrgTask | OrgCapture, Sequence[Heading]] = {}
        self._additions: dict[str, list[Heading]] = {}
        self._log_records: list[LogRecord] = []

    def __bool__(self) -> bool:
        return bool(
            self._changed_tasks or self._replacements or self._additions or self._log_records
        )

    def new_heading(self, level: int, title: str) -> Heading:
        """Create a heading that knows the board's keywords, without adding it to the board."""
        return Heading.new(level, title, self.board.outline.keywords)

    def get_task(self, id: str) -> OrgTask:
        """Return a task with the changes that this edit has made to it so far."""
        return self._changed_tasks.get(id) or self.board.tasks[id]

    def new_task(self, title: str) -> OrgTask:
        """Add a TODO task with a new id, and return it."""
        id = ids.new_id(self.board.tasks)
        heading = self.new_heading(2, title).with_keyword("TODO")
        heading = heading.with_properties(WORK_ID=id, CREATED=format_org_time(self.stamp.time))
        self._changed_tasks[id] = OrgTask(id, [heading], self.board.project)
        return self._changed_tasks[id]

    def update_task(
        self,
        task: OrgTask,
        heading: Heading | None = None,
        children: Sequence[OrgEntry] | None = None,
    ) -> OrgTask:
        """Give a task a new heading or new children, and return the changed task.

        Its id and its steps' ids are written out, and its progress is counted again.
        """
        task.require_not_archived()
        if children is None:
            children = task.children
        steps = [child for child in children if isinstance(child, OrgStep)]
        heading = (heading or task.heading).with_property("WORK_ID", task.id)
        if steps or task.steps:  # Otherwise a cookie counts a person's checkboxes.
            heading = heading.with_progress(sum(not step.is_open for step in steps), len(steps))
        tree = [heading]
        for child in children:
            top = child.heading.with_property("STEP_ID", child.id) if child.id else child.heading
            tree += [top, *child.subtree[1:]]
        self._changed_tasks[task.id] = OrgTask(task.id, tree, self.board.project)
        return self._changed_tasks[task.id]

    def persist_id(self, task: OrgTask) -> None:
        """Write a task's derived id into the file, because something now refers to it."""
        if task.id in self.board.tasks:
            current = self.get_task(task.id)
            if current.heading.get_property("WORK_ID") != task.id:
                self.update_task(current)

    def add_entry(self, section: str, tree: Sequence[Heading]) -> None:
        """Add a subtree at the end of a section."""
        self._additions.setdefault(section, []).extend(shift_to_level(tree, 2))

    def replace_entry(self, entry: OrgTask | OrgCapture, tree: Sequence[Heading]) -> None:
        """Put other headings in place of an entry. An empty `tree` removes the entry."""
        if not tree and self.board.has_nested_entries(entry):  # They would fall to its neighbour.
            raise BadInput(
                f"{ids.format_label(entry)} has tasks or captures below it. Move those out first."
            )
        self._replacements[entry] = tree

    def log_event(
        self, event: str, entry: OrgEntry, detail: str = "", step: OrgStep | None = None
    ) -> None:
        """Add a record to today's Log that says what happened to a task, step or capture."""
        stamp = self.stamp
        titles = [entry.title, step.title] if step else [entry.title]
        # A value that is kept as typed is another one once it is cut, so the cut is redacted too.
        subject = " / ".join(
            redact(shorten_line(redact(text), _MAX_LOGGED_TITLE_LENGTH)) for text in titles
        )
        heading = self.new_heading(3, f"{stamp.time:%H:%M} {event} — {subject}").with_properties(
            WORK_ID=entry.task_id if isinstance(entry, OrgCapture) else entry.id,
            STEP_ID=step.id if step else "",
            CAPTURE_ID=entry.id if isinstance(entry, OrgCapture) else "",
            SESSION=stamp.session,
            BRANCH=stamp.branch,
            TIME=format_log_time(stamp.time),
            CONVERSATION=stamp.conversation if event in TIMED_EVENTS else "",
        )
        heading = with_prose(heading, redact(detail))
        self.add_log_record(LogRecord(f"{stamp.time:%Y-%m-%d}", [heading]))

    def add_log_record(self, record: LogRecord) -> None:
        """Add a ready-made record to the Log, under the record's own day."""
        self._log_records.append(record)

    def build_outline(self) -> Outline:
        """Return the board's outline with all the changes applied. Nothing is saved."""
        additions = {section: list(headings) for section, headings in self._additions.items()}
        replacements = dict(self._replacements)
        for id, task in self._changed_tasks.items():
            if id in self.board.tasks:
                replacements[self.board.tasks[id]] = task.subtree
            else:
                additions.setdefault(TASKS_SECTION, []).extend(task.subtree)
        needed_sections = {*additions, LOG_SECTION} if self._log_records else set(additions)
        board = _add_missing_sections(self.board, needed_sections)
        splices = []
        for entry, tree in replacements.items():
            # Adding a section makes a new board, so the entry is looked up again.
            old = board.tasks[entry.id] if isinstance(entry, OrgTask) else board.captures[entry.id]
            start = board.positions[old]
            splices.append(Splice(start, start + len(old.subtree), tree))
        for section, headings in additions.items():
            end = board.outline.subtree_end(board.sections[section])
            splices.append(Splice(end, end, headings))
        return board.outline.with_splices([*splices, *build_splices(board, self._log_records)])


def _add_missing_sections(board: Board, needed: set[str]) -> Board:
    """Return a board that has the needed sections, each new one in its usual place."""
    outline = board.outline
    splices = []
    for number, name in enumerate(BOARD_SECTIONS):
        if name in needed and name not in board.sections:
            later = [other for other in BOARD_SECTIONS[number:] if other in board.sections]
            index = board.sections[later[0]] if later else len(outline.headings)
            heading = Heading.new(1, name, outline.keywords, blank_line_after=False)
            splices.append(Splice(index, index, [heading]))
    if not splices:
        return board
    file = board.file._replace(outline=outline.with_splices(splices))
    return Board(board.project, file, previous=board)
