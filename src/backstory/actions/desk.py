"""One request's access to the work store: the current project, its board, and saving a draft."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cache, cached_property

from backstory.actions import consulting
from backstory.actions.request import Request
from backstory.actions.staleness import citation
from backstory.actions.standpoint import Standpoint
from backstory.base.errors import BackstoryError, BadInput, NoMatch, NotFound
from backstory.base.redaction.texts import safe
from backstory.projects.checkout import branch
from backstory.work import ids, journal, views
from backstory.work.board import Board, board_of, load_board
from backstory.work.claims import Claims, ClaimTable
from backstory.work.draft import Draft, Stamp
from backstory.work.entries import Capture, Task
from backstory.work.graph import Graph
from backstory.work.locations import UNUSED
from backstory.work.org import files
from backstory.work.org.heading import Heading
from backstory.work.org.outline import KEYWORDS

_ID_PROPERTY = re.compile(rb":(?i:WORK_ID|DEPENDS_ON)\+?:([^\r\n]*)")


class Desk(Standpoint):
    def __init__(self, request: Request) -> None:
        request.require_owner()
        super().__init__(request)
        self.changed: dict[str, Board | None] = {}
        """The projects that have been written to, each with its earlier board if known."""
        self.boards: dict[str, Board] = {}
        """Those that this request has read."""
        self._ids: dict[str, set[str]] = {}
        self._was_active = cache(lambda ref, since: bool(consulting.last_active(self, ref, since)))

    def look_again(self) -> None:
        super().look_again()
        self.boards.clear()

    @property
    def stamp(self) -> Stamp:
        caller = self.caller
        author, session = safe(caller.agent or "human"), safe(caller.ref)
        return Stamp(
            self.now,
            author,
            session,
            safe(branch(self.directory.place)),
            safe(caller.within),
            self._origin,
        )

    def _origin(self, project: str, text: str) -> dict[str, str]:
        cites = citation(self, project, text)
        return {
            "SESSION": safe(self.caller.conversation),
            "TURN": str(self._turn or ""),
            "CITES": safe(cites),
        }

    @cached_property
    def _turn(self) -> int:
        return consulting.current_turn(self, self.caller.conversation)

    # Reading.

    def board(self, project: str) -> Board:
        if project not in self.boards:
            if obstacle := self.directory.obstacle(project):
                self.request.notify(obstacle)
            self.boards[project] = load_board(project, self.directory.file(project))
        return self.boards[project]

    def claims(self, project: str) -> Claims:
        lease = timedelta(minutes=self.settings_of(project)[0].work_claim_minutes)
        declared, copy = self.directory.declared(project), self.directory.repository_folder(project)
        return Claims(
            self._claims,
            declared.id if declared else "",
            str(copy or ""),
            self.now,
            lease,
            self._was_active,
        )

    @cached_property
    def _claims(self) -> ClaimTable:
        return ClaimTable(self.environment.state / "claims.json")

    def graph(self, board: Board) -> Graph:
        return Graph(board, lambda id: self._task_outside(id, board.project))

    def _task_outside(self, id: str, project: str) -> Task | None:
        for name in self.projects_naming(id, project):
            try:
                if task := self.board(name).tasks.get(id):
                    return task
            except BackstoryError:  # It is not known to be finished, so it is waited for.
                heading = Heading.new(2, f"in {name}, whose file cannot be read", KEYWORDS)
                return Task(id, [heading.with_keyword("BLOCKED")], name)
        return None

    def projects_naming(self, id: str, but: str) -> list[str]:
        """The other projects whose files have this id in them."""
        return [name for name in self.directory.names if name != but and id in self._ids_in(name)]

    def _ids_in(self, name: str) -> set[str]:
        """Found without parsing, and so also in a file that cannot be parsed."""
        if name not in self._ids:
            self._ids[name] = set()
            with suppress(BackstoryError):
                content = (files.read_bytes(self.directory.file(name)) or b"").replace(b"\0", b"")
                values = b" ".join(_ID_PROPERTY.findall(content)).decode(errors="replace")
                self._ids[name] = set(values.replace(",", " ").split())
        return self._ids[name]

    def other_boards(self, but: str = "") -> Iterator[Board]:
        for name in self.directory.names:
            if name != but:
                with suppress(BackstoryError):
                    yield self.board(name)

    def boards_and_copies(self) -> Iterator[Board]:
        """Each project's board, and then those of its files that are not in use."""
        yield from self.other_boards()
        for name in self.directory.names:
            with suppress(BackstoryError):
                aside = self.directory.private_folder(name).glob(f"*.org{UNUSED}")
                for path in (*self.directory.unused_files(name), *aside):
                    with suppress(BackstoryError):
                        yield Board(name, files.load(path))

    def task(self, given: str) -> tuple[Board, Task]:
        """In the current project. Unless that was typed, an id is also looked for in the others."""
        board = self.board(self.project)
        try:
            return board, board.task(given)
        except NoMatch:
            if self.choice.source == "explicit" or not (found := self.task_elsewhere(given, board)):
                self._name_journal_entry(given)
                raise
        return self.board(found.project), found

    def task_elsewhere(self, given: str, board: Board) -> Task | None:
        tasks = [one for other in self.other_boards(board.project) for one in other.tasks.values()]
        found = ids.with_id(given.strip().removeprefix("task:"), tasks)
        if len(found) > 1:
            names = ", ".join(f"{ids.label(task)} in {task.project}" for task in found[:8])
            raise NotFound(f"{given!r} could be {names}. Give --project.")
        return found[0] if found else None

    def capture(self, given: str) -> tuple[Board, Capture]:
        board = self.board(self.project)
        try:
            return board, board.capture(given)
        except NoMatch:
            start = given.strip().removeprefix("capture:")
            others = () if self.choice.source == "explicit" else self.other_boards(board.project)
            found = [
                (b, one) for b in others for one in ids.with_id(start, list(b.captures.values()))
            ]
            if len(found) != 1:
                self._name_journal_entry(given)
                raise
        return found[0]

    def _name_journal_entry(self, given: str) -> None:
        path, found = self.directory.locations.journal, []
        with suppress(BackstoryError):
            entries = [one for one, _ in journal.entries(files.load(path).outline)]
            found = ids.with_id(given.strip().removeprefix("capture:"), entries)
        if found:
            raise NoMatch(f"{given} is an entry of the journal. Change it in {path}.")

    def view(self, board: Board, id: str) -> views.Task:
        return views.task_view(board.tasks[id], self.graph(board), self.claims(board.project))

    # Writing, which needs the lock.

    def draft(self, board: Board) -> Draft:
        # A new private file would split the project's tasks in two.
        if board.file.content is None and (obstacle := self.directory.obstacle(board.project)):
            raise BadInput(obstacle)
        files.check_writable(board.file)
        return Draft(board, self.stamp)

    def save(
        self,
        draft: Draft,
        *,
        check_cycles: tuple[str, ...] = (),
        claim: Callable[[Claims], None] | None = None,
    ) -> Board:
        """A `claim` is saved before the file, and does not count until the file says NEXT."""
        board, project = draft.board, draft.board.project
        self.remark_on_guess(project)
        changed = board_of(project, board.file._replace(outline=draft.result())) if draft else board
        self.refuse_cycle(changed, check_cycles)
        if draft or claim:
            self.declare(project)
        claims = self.claims(project)
        if claim:
            claim(claims)
            self._claims.save()
        if draft:
            changed.file = files.save(board.file, changed.outline)
            self.boards[project] = changed
            self._ids.clear()
            self.changed.setdefault(project, board)
        with suppress(OSError):  # The change is made, and must be reported as made.
            claims.settle(self.caller.session, changed, draft.touched)
            self._claims.save()
        return changed

    def create_file(self, project: str) -> None:
        board = self.board(project)
        if board.file.content is None:
            files.save(board.file, board.outline)

    def refuse_cycle(self, board: Board, changed: tuple[str, ...]) -> None:
        if changed:
            self.graph(board).refuse_cycle(board.tasks[id] for id in changed)
