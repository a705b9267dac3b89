"""One request's access to tasks and captures: loading boards, finding entries, and saving edits."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cache, cached_property, partial
from pathlib import Path

from backstory.core.errors import BackstoryError, BadInput, NoMatch, NotFound
from backstory.history.access import get_current_turn, get_last_active_time
from backstory.org import files
from backstory.org.heading import Heading
from backstory.projects.checkout import current_branch
from backstory.projects.request_context import RequestContext, cite_project_files
from backstory.redaction.user_text import redact
from backstory.store.redo import Change, FileWrite, apply_change
from backstory.store.request import Request
from backstory.tasks import archive, ids, journal
from backstory.tasks.board import Board, TaskGraph, board_from_file, find_task_among, load_board
from backstory.tasks.claims import ClaimTable, ProjectClaims
from backstory.tasks.edit import BoardEdit, EditStamp
from backstory.tasks.entries import OrgCapture, OrgTask, split_task_ids
from backstory.tasks.model import Task, make_task_view

_ID_PROPERTY = re.compile(rb":(?i:WORK_ID|DEPENDS_ON)\+?:([^\r\n]*)")
_MAX_LISTED_MATCHES = 8


class TaskStore(RequestContext):
    """A request context that also reads and writes boards and claims. Writing needs the lock."""

    def __init__(self, request: Request) -> None:
        request.require_owner()
        super().__init__(request)
        self.changed_projects: dict[str, Board | None] = {}
        """The projects that have been written to, each with its earlier board if known."""
        self.loaded_boards: dict[str, Board] = {}
        """The boards that this request has read, by project."""
        self._archived_tasks: dict[Board, dict[str, OrgTask]] = {}
        self._mentioned_ids: dict[str, set[str]] = {}
        self._was_active = cache(lambda ref, since: bool(get_last_active_time(self, ref, since)))

    def reload_projects(self) -> None:
        """Drop the cached projects and boards, so that they are read again when next needed."""
        super().reload_projects()
        self.loaded_boards.clear()

    @property
    def stamp(self) -> EditStamp:
        """The time, author, session and branch to record with this request's changes."""
        return EditStamp(
            author=redact(self.caller.agent or "human"),
            session=redact(self.caller.ref),
            time=self.now,
            branch=redact(current_branch(self.resolver.current_checkout)),
            conversation=redact(self.caller.parent_ref),
            origin_properties=self._build_origin_properties,
        )

    def get_board(self, project: str) -> Board:
        """Return a project's board, read once a request. Warn if its `.backstory/` is unused."""
        if project not in self.loaded_boards:
            if problem := self.resolver.repo_folder_problem(project):
                self.request.notify(problem)
            self.loaded_boards[project] = load_board(project, self.resolver.board_path(project))
        return self.loaded_boards[project]

    def list_archive_files(self, board_path: Path) -> list[Path]:
        """Return all the files to which Emacs archives the tasks of the board at this path."""
        return archive.list_archive_files(board_path, self.environment.home)

    def get_archived_tasks(self, board: Board) -> dict[str, OrgTask]:
        """Return a board's archived tasks by id, read once a request."""
        if board not in self._archived_tasks:
            paths = self.list_archive_files(board.file.path)
            tasks = archive.read_archived_tasks(board, paths, self.request.notify)
            self._archived_tasks[board] = tasks
        return self._archived_tasks[board]

    def get_claims(self, project: str) -> ProjectClaims:
        """Return the claims on a project's tasks, judged by that project's lease time."""
        settings, _ = self.load_project_settings(project)
        config = self.resolver.get_config(project)
        repo_folder = self.resolver.trusted_folder(project)
        return ProjectClaims(
            self._claim_table,
            project_id=config.id if config else "",
            copy=str(repo_folder or ""),
            now=self.now,
            lease=timedelta(minutes=settings.work_claim_minutes),
            was_active=self._was_active,
        )

    def build_graph(self, board: Board) -> TaskGraph:
        """Return the board's dependency graph, which sees archived and other projects' tasks."""
        return TaskGraph(
            board,
            find_elsewhere=lambda id: self._find_external_dependency(id, board.project),
            load_archived=partial(self.get_archived_tasks, board),
            now=self.now,
        )

    def projects_mentioning(self, id: str, exclude: str) -> list[str]:
        """Return the projects, other than `exclude`, that have or depend on a task with this id."""
        return [
            name
            for name in self.resolver.project_names
            if name != exclude and id in self._scan_task_ids(name)
        ]

    def iter_boards(self, exclude: str = "") -> Iterator[Board]:
        """Yield the board of each project but `exclude`, skipping any that cannot be read."""
        for name in self.resolver.project_names:
            if name != exclude:
                with suppress(BackstoryError):
                    yield self.get_board(name)

    def resolve_task(self, query: str) -> tuple[Board, OrgTask]:
        """Find a task by id or title in the current project, and return it with its board.

        Unless the project was named explicitly, an id is also looked for in the other projects.
        """
        board = self.get_board(self.project)
        try:
            return board, board.find_task(query)
        except NoMatch:
            is_explicit = self.project_choice.source == "explicit"
            find = self._find_archived_task if is_explicit else self.find_task_elsewhere
            task = find(query, board)
            if not task:
                self._reject_journal_entry(query)
                raise
        return self.get_board(task.project), task

    def find_task_elsewhere(self, query: str, board: Board) -> OrgTask | None:
        """Find a task in this board's archive, or by id in another project, or return None."""
        if archived := self._find_archived_task(query, board):
            return archived
        graphs = map(self.build_graph, self.iter_boards(board.project))
        tasks = [task for graph in graphs for task in graph.all_tasks]
        matches = ids.match_id_prefix(query.strip().removeprefix("task:"), tasks)
        if len(matches) > 1:
            listed = matches[:_MAX_LISTED_MATCHES]
            names = ", ".join(f"{ids.format_label(task)} in {task.project}" for task in listed)
            raise NotFound(f"{query!r} could be {names}. Give --project.")
        return matches[0] if matches else None

    def resolve_capture(self, query: str) -> tuple[Board, OrgCapture]:
        """Find a capture by id or title in the current project, and return it with its board.

        Unless the project was named explicitly, an id is also looked for in the other projects.
        """
        board = self.get_board(self.project)
        try:
            return board, board.find_capture(query)
        except NoMatch:
            prefix = query.strip().removeprefix("capture:")
            matches = []
            if self.project_choice.source != "explicit":
                for other in self.iter_boards(board.project):
                    captures = ids.match_id_prefix(prefix, list(other.captures.values()))
                    matches += [(other, capture) for capture in captures]
            if len(matches) != 1:
                self._reject_journal_entry(query)
                raise
        return matches[0]

    def task_view(self, board: Board, id: str) -> Task:
        """Build the public, redacted record of one of the board's tasks, which may be archived."""
        task = board.tasks.get(id) or self.get_archived_tasks(board)[id]
        return make_task_view(task, self.build_graph(board), self.get_claims(board.project))

    def begin_edit(self, board: Board) -> BoardEdit:
        """Start an empty edit of the board, or raise if its file may not be written."""
        if board.file.content is None:
            # Beside an unused `.backstory/`, a new private file would split the tasks in two.
            problem = self.resolver.repo_folder_problem(board.project)
            if problem:
                raise BadInput(problem)
        files.check_org_writable(board.file)
        return BoardEdit(board, self.stamp)

    def save(
        self,
        edit: BoardEdit,
        *,
        check_cycles: tuple[str, ...] = (),
        claim: Callable[[ProjectClaims], None] | None = None,
    ) -> Board:
        """Write an edit to the board's file, renew or end claims, and return the new board.

        Nothing is written if a task in `check_cycles` leads to a cycle of dependencies. A `claim`
        is saved before the file, and does not count until the file says NEXT.
        """
        old_board = new_board = edit.board
        project = old_board.project
        self.warn_if_guessed(project)
        if edit:
            edited_file = old_board.file._replace(outline=edit.build_outline())
            new_board = board_from_file(project, edited_file)
        self.check_no_cycle(new_board, check_cycles)
        if edit or claim:
            self.ensure_project(project)
        claims = self.get_claims(project)
        if claim:
            claim(claims)
            self._claim_table.save()
        if edit:
            new_board.file = files.save_org_file(old_board.file, new_board.outline)
            self.loaded_boards[project] = new_board
            self._mentioned_ids.clear()
            self.changed_projects.setdefault(project, old_board)
        with suppress(OSError):  # The change is made, and must be reported as made.
            claims.renew_and_release(self.caller.session, new_board, edit.state_changed_ids)
            self._claim_table.save()
        return new_board

    def save_move(
        self, target: BoardEdit, source: BoardEdit, claim: Callable[[ProjectClaims], None] | None
    ) -> None:
        """Write the edits of two boards as one change, the target's first.

        `claim` is made among the target's claims, as in `save`.
        """
        self.ensure_project(target.board.project)
        if claim:
            claim(self.get_claims(target.board.project))
            self._claim_table.save()
        writes = []
        for edit in filter(None, (target, source)):
            file = edit.board.file
            content = files.encode_org_file(file, edit.build_outline())
            writes.append(FileWrite(file.path, file.content, content))
            self.changed_projects.setdefault(edit.board.project, edit.board)
        apply_change(self.environment, Change(writes))
        self.loaded_boards.clear()
        self._mentioned_ids.clear()
        with suppress(OSError):  # The change is made, and must be reported as made.
            project = source.board.project
            self.get_claims(project).renew_and_release(
                self.caller.session, self.get_board(project), source.state_changed_ids
            )
            self._claim_table.save()

    def create_board_file(self, project: str) -> None:
        """Write a blank board for the project, unless its file exists."""
        board = self.get_board(project)
        if board.file.content is None:
            files.save_org_file(board.file, board.outline)

    def check_no_cycle(self, board: Board, task_ids: tuple[str, ...]) -> None:
        """Raise BadInput if the dependencies of these tasks lead to a cycle."""
        if task_ids:
            self.build_graph(board).require_no_cycle(board.tasks[id] for id in task_ids)

    @cached_property
    def _claim_table(self) -> ClaimTable:
        """The record of who has claimed which tasks."""
        return ClaimTable(self.environment.state_dir)

    @cached_property
    def _current_turn(self) -> int:
        """The number of the turn that the caller's conversation is in, or 0 if it is not known."""
        return get_current_turn(self, self.caller.conversation_ref)

    def _build_origin_properties(self, project: str, text: str) -> dict[str, str]:
        """Return a new capture's session and turn, and a citation of the files in `text`."""
        cites = cite_project_files(self, project, text)
        return {
            "SESSION": redact(self.caller.conversation_ref),
            "TURN": str(self._current_turn or ""),
            "CITES": redact(cites),
        }

    def _find_archived_task(self, query: str, board: Board) -> OrgTask | None:
        """Find one of the board's archived tasks by id or title. Raise if several match."""
        try:
            return find_task_among(self.get_archived_tasks(board), query, board.project)
        except NoMatch:
            return None

    def _find_external_dependency(self, id: str, project: str) -> OrgTask | None:
        """Return the task with this id in any project but `project`, or None.

        If a file that mentions the id cannot be read, the task is not known to be finished, so a
        blocked placeholder stands for it.
        """
        for name in self.projects_mentioning(id, project):
            try:
                board = self.get_board(name)
                if task := board.tasks.get(id) or self.get_archived_tasks(board).get(id):
                    return task
            except BackstoryError:
                title = f"in {name}, whose file cannot be read"
                heading = Heading.new(2, title, files.TODO_KEYWORDS).with_keyword("BLOCKED")
                return OrgTask(id, [heading], name)
        return None

    def _scan_task_ids(self, project: str) -> set[str]:
        """Return the ids in the WORK_ID and DEPENDS_ON properties of a project's Org files.

        The bytes are searched, so this also works for a file that cannot be parsed.
        """
        if project not in self._mentioned_ids:
            self._mentioned_ids[project] = set()
            with suppress(BackstoryError):
                path = self.resolver.board_path(project)
                content = files.read_org_bytes(path) or b""
                for archive_path in self.list_archive_files(path):
                    with suppress(BackstoryError):
                        content += b"\n" + (files.read_org_bytes(archive_path) or b"")
                content = content.replace(b"\0", b"")  # This turns UTF-16 ids into ASCII.
                values = b" ".join(_ID_PROPERTY.findall(content)).decode(errors="replace")
                self._mentioned_ids[project] = set(split_task_ids(values))
        return self._mentioned_ids[project]

    def _reject_journal_entry(self, query: str) -> None:
        """Raise NoMatch, naming the journal's file, if the query is a journal entry's id."""
        path = self.resolver.locations.journal
        matches = []
        with suppress(BackstoryError):
            outline = files.load_org_file(path).outline
            entries = [entry for entry, _ in journal.iter_entries(outline)]
            matches = ids.match_id_prefix(query.strip().removeprefix("capture:"), entries)
        if matches:
            raise NoMatch(f"{query} is an entry of the journal. Change it in {path}.")
