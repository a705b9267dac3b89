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
from backstory.tasks.claims import CREATION_EVENTS, TIMED_EVENTS
from backstory.tasks.entries import OrgCapture, OrgEntry, OrgStep, OrgTask
from backstory.tasks.log import LogRecord, build_splices


class EditStamp(NamedTuple):
    """Who makes a change, and when."""

    time: datetime
    author: str
    session: str
    """Empty unless an agent or the user named it."""
    branch: str
    conversation: str
    """The conversation, where the session is a worker's own name."""
    origin_properties: Callable[[str, str], dict[str, str]]
    """The properties that say where a capture came from, given its project and its text."""


class BoardEdit:
    def __init__(self, board: Board, stamp: EditStamp) -> None:
        self.board = board
        self.stamp = stamp
        self.state_changed_ids: set[str] = set()
        """The tasks whose state has been set."""
        self._tasks: dict[str, OrgTask] = {}
        self._replaced: dict[OrgTask | OrgCapture, Sequence[Heading]] = {}
        self._added: dict[str, list[Heading]] = {}
        self._records: list[LogRecord] = []

    def __bool__(self) -> bool:
        return bool(self._tasks or self._replaced or self._added or self._records)

    def new_heading(self, level: int, title: str) -> Heading:
        return Heading.new(level, title, self.board.outline.keywords)

    # Tasks.

    def get_task(self, id: str) -> OrgTask:
        """As it now stands."""
        return self._tasks.get(id) or self.board.tasks[id]

    def new_task(self, title: str) -> OrgTask:
        id = ids.new_id(self.board.tasks)
        heading = self.new_heading(2, title).with_keyword("TODO")
        heading = heading.with_properties(WORK_ID=id, CREATED=format_org_time(self.stamp.time))
        self._tasks[id] = OrgTask(id, [heading], self.board.project)
        return self._tasks[id]

    def update_task(
        self,
        task: OrgTask,
        heading: Heading | None = None,
        children: Sequence[OrgEntry] | None = None,
    ) -> OrgTask:
        """Store a changed task. Its ids are written out, and its progress is counted again."""
        children = task.children if children is None else children
        steps = [child for child in children if isinstance(child, OrgStep)]
        heading = (heading or task.heading).with_property("WORK_ID", task.id)
        if steps or task.steps:  # Otherwise a cookie counts a person's checkboxes.
            heading = heading.with_progress(sum(not step.is_open for step in steps), len(steps))
        tree = [heading]
        for child in children:
            top = child.heading.with_property("STEP_ID", child.id) if child.id else child.heading
            tree += [top, *child.subtree[1:]]
        self._tasks[task.id] = OrgTask(task.id, tree, self.board.project)
        return self._tasks[task.id]

    def persist_id(self, task: OrgTask) -> None:
        """Make a task's id last, since something now refers to it."""
        if (
            task.id in self.board.tasks
            and self.get_task(task.id).heading.get_property("WORK_ID") != task.id
        ):
            self.update_task(self.get_task(task.id))

    # Whole entries.

    def add_entry(self, section: str, tree: Sequence[Heading]) -> None:
        self._added.setdefault(section, []).extend(shift_to_level(tree, 2))

    def replace_entry(self, entry: OrgTask | OrgCapture, tree: Sequence[Heading]) -> None:
        if not tree and self.board.has_nested_entries(entry):  # They would fall to its neighbour.
            raise BadInput(
                f"{ids.format_label(entry)} has tasks or captures below it. Move those out first."
            )
        self._replaced[entry] = tree

    def log_event(
        self, event: str, entry: OrgEntry, detail: str = "", step: OrgStep | None = None
    ) -> None:
        stamp = self.stamp
        is_timed = event in TIMED_EVENTS or (
            event in CREATION_EVENTS and bool(stamp.session) and not self._records
        )
        subject = " / ".join(shorten_line(redact(one.title), 200) for one in (entry, step) if one)
        heading = self.new_heading(3, f"{stamp.time:%H:%M} {event} — {subject}").with_properties(
            WORK_ID=entry.task_id if isinstance(entry, OrgCapture) else entry.id,
            STEP_ID=step.id if step else "",
            CAPTURE_ID=entry.id if isinstance(entry, OrgCapture) else "",
            SESSION=stamp.session,
            BRANCH=stamp.branch,
            TIME=stamp.time.isoformat(timespec="milliseconds") * is_timed,
            CONVERSATION=stamp.conversation * is_timed,
        )
        self.add_log_record(
            LogRecord(f"{stamp.time:%Y-%m-%d}", [with_prose(heading, redact(detail))])
        )

    def add_log_record(self, record: LogRecord) -> None:
        self._records.append(record)

    def build_outline(self) -> Outline:
        added = {section: list(headings) for section, headings in self._added.items()}
        replaced = dict(self._replaced)
        for id, task in self._tasks.items():
            if id in self.board.tasks:
                replaced[self.board.tasks[id]] = task.subtree
            else:
                added.setdefault(TASKS_SECTION, []).extend(task.subtree)
        board = _with_sections(self.board, {*added, *([LOG_SECTION] if self._records else [])})
        splices = []
        for entry, tree in replaced.items():
            same = board.tasks[entry.id] if isinstance(entry, OrgTask) else board.captures[entry.id]
            splices.append(
                Splice(board.positions[same], board.positions[same] + len(same.subtree), tree)
            )
        for section, headings in added.items():
            end = board.outline.subtree_end(board.sections[section])
            splices.append(Splice(end, end, headings))
        return board.outline.with_splices([*splices, *build_splices(board, self._records)])


def _with_sections(board: Board, wanted: set[str]) -> Board:
    """A missing section goes where it belongs among those that are there."""
    outline, splices = board.outline, []
    for number, name in enumerate(BOARD_SECTIONS):
        if name in wanted and name not in board.sections:
            later = (
                board.sections[one] for one in BOARD_SECTIONS[number:] if one in board.sections
            )
            at = next(later, len(outline.headings))
            splices.append(
                Splice(at, at, [Heading.new(1, name, outline.keywords, blank_line_after=False)])
            )
    if not splices:
        return board
    return Board(board.project, board.file._replace(outline=outline.with_splices(splices)), board)
