"""One request's access to the work store: the current project, its board, and saving a draft."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cache, cached_property

from backstory.core.errors import BackstoryError, BadInput, NoMatch, NotFound
from backstory.history.access import get_current_turn, get_last_active_time
from backstory.org import files
from backstory.org.files import TODO_KEYWORDS
from backstory.org.heading import Heading
from backstory.projects.checkout import current_branch
from backstory.projects.model import UNUSED_SUFFIX
from backstory.projects.request_context import RequestContext, cite_project_files
from backstory.redaction.user_text import redact
from backstory.store.request import Request
from backstory.tasks import ids, journal
from backstory.tasks.board import Board, TaskGraph, board_from_file, load_board
from backstory.tasks.claims import ClaimTable, ProjectClaims
from backstory.tasks.edit import BoardEdit, EditStamp
from backstory.tasks.entries import OrgCapture, OrgTask
from backstory.tasks.model import Task, make_task_view

_ID_PROPERTY = re.compile(rb":(?i:WORK_ID|DEPENDS_ON)\+?:([^\r\n]*)")


class TaskStore(RequestContext):
    def __init__(self, request: Request) -> None:
        request.require_owner()
        super().__init__(request)
        self.changed_projects: dict[str, Board | None] = {}
        """The projects that have been written to, each with its earlier board if known."""
        self.loaded_boards: dict[str, Board] = {}
        """Those that this request has read."""
        self._ids: dict[str, set[str]] = {}
        self._was_active = cache(lambda ref, since: bool(get_last_active_time(self, ref, since)))

    def reload_projects(self) -> None:
        super().reload_projects()
        self.loaded_boards.clear()

    @property
    def stamp(self) -> EditStamp:
        caller = self.caller
        author, session = redact(caller.agent or "human"), redact(caller.ref)
        return EditStamp(
            self.now,
            author,
            session,
            redact(current_branch(self.resolver.current_checkout)),
            redact(caller.parent_ref),
            self._origin,
        )

    def _origin(self, project: str, text: str) -> dict[str, str]:
        cites = cite_project_files(self, project, text)
        return {
            "SESSION": redact(self.caller.conversation_ref),
            "TURN": str(self._turn or ""),
            "CITES": redact(cites),
        }

    @cached_property
    def _turn(self) -> int:
        return get_current_turn(self, self.caller.conversation_ref)

    # Reading.

    def get_board(self, project: str) -> Board:
        if project not in self.loaded_boards:
            if obstacle := self.resolver.repo_folder_problem(project):
                self.request.notify(obstacle)
            self.loaded_boards[project] = load_board(project, self.resolver.board_path(project))
        return self.loaded_boards[project]

    def get_claims(self, project: str) -> ProjectClaims:
        lease = timedelta(minutes=self.load_project_settings(project)[0].work_claim_minutes)
        declared, copy = self.resolver.get_config(project), self.resolver.trusted_folder(project)
        return ProjectClaims(
            self._claims,
            declared.id if declared else "",
            str(copy or ""),
            self.now,
            lease,
            self._was_active,
        )

    @cached_property
    def _claims(self) -> ClaimTable:
        return ClaimTable(self.environment.state_dir / "claims.json")

    def build_graph(self, board: Board) -> TaskGraph:
        return TaskGraph(board, lambda id: self._task_outside(id, board.project))

    def _task_outside(self, id: str, project: str) -> OrgTask | None:
        for name in self.projects_mentioning(id, project):
            try:
                if task := self.get_board(name).tasks.get(id):
                    return task
            except BackstoryError:  # It is not known to be finished, so it is waited for.
                heading = Heading.new(2, f"in {name}, whose file cannot be read", TODO_KEYWORDS)
                return OrgTask(id, [heading.with_keyword("BLOCKED")], name)
        return None

    def projects_mentioning(self, id: str, exclude: str) -> list[str]:
        """The other projects whose files have this id in them."""
        return [
            name
            for name in self.resolver.project_names
            if name != exclude and id in self._ids_in(name)
        ]

    def _ids_in(self, name: str) -> set[str]:
        """Found without parsing, and so also in a file that cannot be parsed."""
        if name not in self._ids:
            self._ids[name] = set()
            with suppress(BackstoryError):
                content = (files.read_org_bytes(self.resolver.board_path(name)) or b"").replace(
                    b"\0", b""
                )
                values = b" ".join(_ID_PROPERTY.findall(content)).decode(errors="replace")
                self._ids[name] = set(values.replace(",", " ").split())
        return self._ids[name]

    def iter_boards(self, exclude: str = "") -> Iterator[Board]:
        for name in self.resolver.project_names:
            if name != exclude:
                with suppress(BackstoryError):
                    yield self.get_board(name)

    def iter_boards_and_copies(self) -> Iterator[Board]:
        """Each project's board, and then those of its files that are not in use."""
        yield from self.iter_boards()
        for name in self.resolver.project_names:
            with suppress(BackstoryError):
                aside = self.resolver.private_folder(name).glob(f"*.org{UNUSED_SUFFIX}")
                for path in (*self.resolver.unused_board_paths(name), *aside):
                    with suppress(BackstoryError):
                        yield Board(name, files.load_org_file(path))

    def resolve_task(self, given: str) -> tuple[Board, OrgTask]:
        """In the current project. Unless that was typed, an id is also looked for in the others."""
        board = self.get_board(self.project)
        try:
            return board, board.find_task(given)
        except NoMatch:
            if self.project_choice.source == "explicit" or not (
                found := self.find_task_elsewhere(given, board)
            ):
                self._name_journal_entry(given)
                raise
        return self.get_board(found.project), found

    def find_task_elsewhere(self, given: str, board: Board) -> OrgTask | None:
        tasks = [one for other in self.iter_boards(board.project) for one in other.tasks.values()]
        found = ids.match_id_prefix(given.strip().removeprefix("task:"), tasks)
        if len(found) > 1:
            names = ", ".join(f"{ids.format_label(task)} in {task.project}" for task in found[:8])
            raise NotFound(f"{given!r} could be {names}. Give --project.")
        return found[0] if found else None

    def resolve_capture(self, given: str) -> tuple[Board, OrgCapture]:
        board = self.get_board(self.project)
        try:
            return board, board.find_capture(given)
        except NoMatch:
            start = given.strip().removeprefix("capture:")
            others = (
                () if self.project_choice.source == "explicit" else self.iter_boards(board.project)
            )
            found = [
                (b, one)
                for b in others
                for one in ids.match_id_prefix(start, list(b.captures.values()))
            ]
            if len(found) != 1:
                self._name_journal_entry(given)
                raise
        return found[0]

    def _name_journal_entry(self, given: str) -> None:
        path, found = self.resolver.locations.journal, []
        with suppress(BackstoryError):
            entries = [one for one, _ in journal.iter_entries(files.load_org_file(path).outline)]
            found = ids.match_id_prefix(given.strip().removeprefix("capture:"), entries)
        if found:
            raise NoMatch(f"{given} is an entry of the journal. Change it in {path}.")

    def task_view(self, board: Board, id: str) -> Task:
        return make_task_view(
            board.tasks[id], self.build_graph(board), self.get_claims(board.project)
        )

    # Writing, which needs the lock.

    def begin_edit(self, board: Board) -> BoardEdit:
        # A new private file would split the project's tasks in two.
        if board.file.content is None and (
            obstacle := self.resolver.repo_folder_problem(board.project)
        ):
            raise BadInput(obstacle)
        files.check_org_writable(board.file)
        return BoardEdit(board, self.stamp)

    def save(
        self,
        draft: BoardEdit,
        *,
        check_cycles: tuple[str, ...] = (),
        claim: Callable[[ProjectClaims], None] | None = None,
    ) -> Board:
        """A `claim` is saved before the file, and does not count until the file says NEXT."""
        board, project = draft.board, draft.board.project
        self.warn_if_guessed(project)
        changed = (
            board_from_file(project, board.file._replace(outline=draft.build_outline()))
            if draft
            else board
        )
        self.check_no_cycle(changed, check_cycles)
        if draft or claim:
            self.ensure_project(project)
        claims = self.get_claims(project)
        if claim:
            claim(claims)
            self._claims.save()
        if draft:
            changed.file = files.save_org_file(board.file, changed.outline)
            self.loaded_boards[project] = changed
            self._ids.clear()
            self.changed_projects.setdefault(project, board)
        with suppress(OSError):  # The change is made, and must be reported as made.
            claims.renew_and_release(self.caller.session, changed, draft.state_changed_ids)
            self._claims.save()
        return changed

    def create_board_file(self, project: str) -> None:
        board = self.get_board(project)
        if board.file.content is None:
            files.save_org_file(board.file, board.outline)

    def check_no_cycle(self, board: Board, changed: tuple[str, ...]) -> None:
        if changed:
            self.build_graph(board).require_no_cycle(board.tasks[id] for id in changed)
