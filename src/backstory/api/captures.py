"""Captures: inbox items, notes, decisions and the journal."""

from collections.abc import Callable, Sequence

from backstory.api.base import OwnerAPI
from backstory.api.tasks import PlansAPI, TasksAPI
from backstory.core.errors import BadInput, NoMatch
from backstory.core.text import shorten_line
from backstory.org import files
from backstory.org.heading import parse_org_time
from backstory.redaction import user_text
from backstory.redaction.user_text import clean_items, require_text, split_title_and_body
from backstory.search.refresh import JOURNAL_SOURCE
from backstory.store.state import is_switched_on
from backstory.tasks import captures, entries, ids, journal
from backstory.tasks.edit import BoardEdit
from backstory.tasks.model import Capture, Task, make_capture_view
from backstory.tasks.store import TaskStore

_IN_JOURNAL = ("journal", "journal-todo")


class CapturesAPI(OwnerAPI):
    """A capture is named as a task is: by its id or its title, or a unique start of either."""

    def add(
        self,
        type: str,
        text: str,
        *,
        body: str = "",
        tags: Sequence[str] = (),
        steps: Sequence[str] = (),
        author: str | None = None,
    ) -> Capture | Task:
        """`type` is one of j J i t n p d, or its long name. A task or a plan goes on the board."""
        type = captures.parse_capture_type(type)
        if type == "plan" and steps:
            title, body = split_title_and_body(text, body)
            return PlansAPI(self._request).plan(title, steps, notes=body, tags=tags)
        if type in ("task", "plan"):
            title, body = split_title_and_body(text, body)
            return TasksAPI(self._request).add(title, notes=body, tags=tags, steps=steps)
        if steps:
            raise BadInput("Only a plan or a task has steps.")
        with self._writing() as desk:
            stamp = desk.stamp
            stamp = stamp._replace(author=require_text(author, "author")) if author else stamp
            if type in _IN_JOURNAL:
                file = files.load_org_file(desk.resolver.locations.journal)
                outline, made = journal.add(
                    file.outline, stamp, text, body, tags, _handoff(desk), is_todo=type != "journal"
                )
                files.save_org_file(file, outline)
                desk.changed_projects[JOURNAL_SOURCE] = None
                return make_capture_view(made, journal.entry_project(made))
            draft = desk.begin_edit(desk.get_board(desk.project_choice.name))
            draft.stamp = stamp
            return _saved(desk, draft, captures.add(draft, type, text, body, tags).id)

    def list(
        self, *, type: str | None = None, tags: Sequence[str] = (), archived: bool = False
    ) -> Sequence[Capture]:
        """The project's, in the file's order. The journal's are listed only by their type."""
        desk, wanted = self._reading(), type and captures.parse_capture_type(type)
        if wanted in ("task", "plan"):
            raise BadInput("Tasks and plans are on the board. `backstory board` lists them.")
        if wanted in _IN_JOURNAL:
            found = list_journal_captures(desk)
        else:
            board = desk.get_board(desk.project)
            found = [make_capture_view(one, board.project) for one in board.captures.values()]
        needed = {tag.casefold() for tag in clean_items(tags, "tag")}
        return [
            one
            for one in found
            if (wanted in (None, one.type))
            and one.archived == archived
            and needed <= {tag.casefold() for tag in one.tags}
        ]

    def get(self, capture: str) -> Capture:
        desk = self._reading()
        try:
            board, found = desk.resolve_capture(capture)
        except NoMatch:
            in_journal = ids.match_id_prefix(
                capture.strip().removeprefix("capture:"), list_journal_captures(desk)
            )
            if len(in_journal) != 1:
                raise
            return in_journal[0]
        return make_capture_view(found, board.project)

    def archive(self, capture: str) -> Capture:
        """It leaves search and work packages, and stays in the file."""
        return self._change(capture, captures.archive)

    def restore(self, capture: str) -> Capture:
        newer = self.get(capture).superseded_by
        restored = self._change(capture, captures.restore)
        if newer:
            self._request.notify(f"{newer}, which superseded it, also still holds.")
        return restored

    def _change(
        self, capture: str, change: Callable[[BoardEdit, entries.OrgCapture], None]
    ) -> Capture:
        with self._writing() as desk:
            board, found = desk.resolve_capture(capture)
            draft = desk.begin_edit(board)
            change(draft, found)
            return _saved(desk, draft, found.id)

    def supersede(
        self,
        decision: str,
        text: str | None = None,
        *,
        by: str | None = None,
        body: str = "",
        tags: Sequence[str] = (),
    ) -> Capture:
        """Replace a decision with a new one, or `by` one that exists, and return that one."""
        if (text is None) == (by is None):
            raise BadInput("Give either the new decision's text, or a decision that exists.")
        with self._writing() as desk:
            board, old = desk.resolve_capture(decision)
            captures.require_supersedable(old)
            draft = desk.begin_edit(board)
            if text is None:
                new = board.find_capture(by or "")
            elif (
                len(same := ids.match_id_prefix(text, [*board.captures.values()])) == 1
                and len(text) >= 6
            ):
                new = same[0]  # Nobody means an id as the words of a decision.
            else:
                tags = tags or old.heading.tags
                new = captures.add(
                    draft, "decision", text, body, tags, task=old.task_id, supersedes=old.id
                )
            captures.supersede(draft, old, new)
            return _saved(desk, draft, new.id)


def _saved(desk: TaskStore, draft: BoardEdit, id: str) -> Capture:
    board = desk.save(draft)
    return make_capture_view(board.captures[id], board.project)


def list_journal_captures(desk: TaskStore) -> list[Capture]:
    outline = files.load_org_file(desk.resolver.locations.journal).outline
    return [
        make_capture_view(one, journal.entry_project(one), parse_org_time(time))
        for one, time in journal.iter_entries(outline)
    ]


def _handoff(desk: TaskStore) -> dict[str, str]:
    """How to get back to where a journal entry was written."""
    import shlex

    from backstory.core.terminal import tmux_session_name

    caller, directory = desk.caller, desk.resolver
    tmux = tmux_session_name(dict(desk.environment.variables))
    properties = {
        "PI_RESUME" if caller.agent in ("", "pi") else "AGENT_RESUME": caller.resume_command,
        "TMUX_RESUME": tmux and f"tmux at -t{shlex.quote(tmux)}",
    }
    if desk.project_choice.is_confirmed:
        properties["PROJECT"] = desk.project_choice.name
        path = directory.board_path(desk.project_choice.name)
        if path.exists() and directory.locations.is_enabled and is_switched_on(desk.environment):
            properties["PROJECT_MEMORY"] = journal.make_file_link(path, directory.locations.journal)
    return {
        name: shorten_line(user_text.redact(value), 4_000) for name, value in properties.items()
    }
