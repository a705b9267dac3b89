"""`Backstory.captures`: inbox items, notes, decisions and the journal."""

from collections.abc import Callable, Sequence

from backstory.api.base import OwnerAPI
from backstory.api.tasks import PlansAPI, TasksAPI
from backstory.core.errors import BadInput, NoMatch
from backstory.core.text import shorten_line
from backstory.org import files
from backstory.projects.groups import Exclusions
from backstory.projects.request_context import find_excluded_projects
from backstory.redaction.user_text import clean_items, redact, require_text, split_title_and_body
from backstory.search.refresh import JOURNAL_SOURCE
from backstory.store.screening import screens_arguments
from backstory.store.state import is_switched_on
from backstory.tasks import captures, entries, ids, journal
from backstory.tasks.edit import BoardEdit
from backstory.tasks.model import Capture, Task, make_capture_view, parse_capture_type
from backstory.tasks.queries import list_journal_captures
from backstory.tasks.store import TaskStore

_JOURNAL_TYPES = ("journal", "journal-todo")
_MIN_ID_PREFIX_LENGTH = 6  # A shorter text could match the start of an id by chance.
_MAX_PROPERTY_LENGTH = 4_000


class CapturesAPI(OwnerAPI):
    """Inbox items, notes, decisions and journal entries.

    A capture is named as a task is: by its id or its title, or a unique start of either.
    """

    @screens_arguments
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
        """Save a capture and return it. A task or a plan goes on the board, and returns a `Task`.

        `type` is `journal`, `journal-todo`, `inbox`, `task`, `note`, `plan` or `decision`, or
        its letter: j, J, i, t, n, p or d.
        """
        type = parse_capture_type(type)
        if type in ("task", "plan"):
            title, body = split_title_and_body(text, body)
            if type == "plan" and steps:
                return PlansAPI(self._request).plan(title, steps, notes=body, tags=tags)
            return TasksAPI(self._request).add(title, notes=body, tags=tags, steps=steps)
        if steps:
            raise BadInput("Only a plan or a task has steps.")
        with self._lock_store() as store:
            stamp = store.stamp
            if author:
                stamp = stamp._replace(author=require_text(author, "author"))
            if type in _JOURNAL_TYPES:
                file = files.load_org_file(store.resolver.locations.journal)
                properties = _build_resume_properties(store)
                outline, entry = journal.add(
                    file.outline, stamp, text, body, tags, properties, is_todo=type != "journal"
                )
                files.save_org_file(file, outline)
                store.changed_projects[JOURNAL_SOURCE] = None
                return make_capture_view(entry, journal.entry_project(entry))
            edit = store.begin_edit(store.get_board(store.project_choice.name))
            edit.stamp = stamp
            return _save_capture(store, edit, captures.add(edit, type, text, body, tags).id)

    def list(
        self,
        *,
        type: str | None = None,
        tags: Sequence[str] = (),
        archived: bool = False,
        project: str | None = None,
    ) -> Sequence[Capture]:
        """Return the project's captures that have all of `tags`, in the file's order.

        Journal entries are listed only if `type` asks for them: those of every project, unless
        `project` names one. `archived` lists the archived captures instead.
        """
        store = self._open_store()
        if type:
            type = parse_capture_type(type)
        if type in ("task", "plan"):
            raise BadInput("Tasks and plans are on the board. `backstory board` lists them.")
        if project:
            project = store.resolver.require(store.resolver.resolve(project))
        if type in _JOURNAL_TYPES:
            views = list_journal_captures(store)
            if project:
                views = [view for view in views if view.project == project]
        else:
            board = store.get_board(project or store.project)
            views = [make_capture_view(entry, board.project) for entry in board.captures.values()]
        required_tags = {tag.casefold() for tag in clean_items(tags, "tag")}
        return [
            capture
            for capture in views
            if (not type or capture.type == type)
            and capture.archived == archived
            and required_tags <= {tag.casefold() for tag in capture.tags}
        ]

    def get(self, capture: str) -> Capture:
        """Return one capture. A journal entry is found only by its id, or the start of that."""
        store = self._open_store()
        try:
            board, entry = store.resolve_capture(capture)
        except NoMatch:
            prefix = capture.strip().removeprefix("capture:")
            matches = ids.match_id_prefix(prefix, list_journal_captures(store))
            if len(matches) != 1:
                raise
            return matches[0]
        return make_capture_view(entry, board.project)

    def archive(self, capture: str) -> Capture:
        """Take a capture out of search and work packages. It stays in the file."""
        return self._apply_change(capture, captures.archive)

    def delete(self, capture: str) -> Capture:
        """Delete a capture or a journal entry, also on other machines. Return it as it was."""
        from backstory.api.deletion import delete_capture, delete_journal_entry

        with self._lock_store() as store:
            deleted = self.get(capture)
            if deleted.type in _JOURNAL_TYPES:
                delete_journal_entry(store, deleted.id)
            else:
                delete_capture(store, *store.resolve_capture(capture))
        return deleted

    def restore(self, capture: str) -> Capture:
        """Make an archived or superseded capture active again."""
        successor = self.get(capture).superseded_by
        restored = self._apply_change(capture, captures.restore)
        if successor:
            self._request.notify(f"{successor}, which superseded it, also still holds.")
        return restored

    @screens_arguments
    def supersede(
        self,
        decision: str,
        text: str | None = None,
        *,
        by: str | None = None,
        body: str = "",
        tags: Sequence[str] = (),
    ) -> Capture:
        """Replace a decision with a new `text`, or `by` an existing one. Return the successor."""
        if (text is None) == (by is None):
            raise BadInput("Give either the new decision's text, or a decision that exists.")
        with self._lock_store() as store:
            board, old = store.resolve_capture(decision)
            captures.require_supersedable(old)
            edit = store.begin_edit(board)
            if text is None:
                new = board.find_capture(by or "")
            else:
                matches = ids.match_id_prefix(text, list(board.captures.values()))
                if len(matches) == 1 and len(text) >= _MIN_ID_PREFIX_LENGTH:
                    new = matches[0]  # Nobody means an id as the words of a decision.
                else:
                    tags = tags or old.heading.tags
                    new = captures.add(
                        edit, "decision", text, body, tags, task=old.task_id, supersedes=old.id
                    )
            captures.supersede(edit, old, new)
            return _save_capture(store, edit, new.id)

    def _apply_change(
        self, capture: str, change: Callable[[BoardEdit, entries.OrgCapture], None]
    ) -> Capture:
        """Apply `change` to the named capture under the lock, and return the saved capture."""
        with self._lock_store() as store:
            board, entry = store.resolve_capture(capture)
            edit = store.begin_edit(board)
            change(edit, entry)
            return _save_capture(store, edit, entry.id)


def _save_capture(store: TaskStore, edit: BoardEdit, capture_id: str) -> Capture:
    """Save the edit, and return the capture as it now stands."""
    board = store.save(edit)
    return make_capture_view(board.captures[capture_id], board.project)


def _build_resume_properties(store: TaskStore) -> dict[str, str]:
    """Return the Org properties that lead from a journal entry back to its session and project."""
    import shlex

    from backstory.core.terminal import tmux_session_name

    caller = store.caller
    resolver = store.resolver
    tmux_session = tmux_session_name(dict(store.environment.variables))
    resume_key = "PI_RESUME" if caller.agent in ("", "pi") else "AGENT_RESUME"
    properties = {
        resume_key: caller.resume_command,
        "TMUX_RESUME": f"tmux at -t{shlex.quote(tmux_session)}" if tmux_session else "",
    }
    if store.project_choice.is_confirmed:
        properties["PROJECT"] = store.project_choice.name
        path = resolver.board_path(store.project_choice.name)
        if path.exists() and resolver.locations.is_enabled and is_switched_on(store.environment):
            properties["PROJECT_MEMORY"] = journal.make_file_link(path, resolver.locations.journal)
    exclusions = Exclusions(store.settings, store.environment)
    is_excluded = exclusions and exclusions.excludes_checkout(
        resolver.current_project.name, resolver.current_checkout
    )
    if is_excluded and properties.get("PROJECT") not in find_excluded_projects(store):
        properties[journal.LOCAL_ONLY] = "t"  # Nothing else in the entry would tell sync.
    return {
        key: shorten_line(redact(text), _MAX_PROPERTY_LENGTH) for key, text in properties.items()
    }
