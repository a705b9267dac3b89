"""`Backstory.projects`: choose a project for the session; create, rename and trust projects."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from backstory.api.base import OwnerAPI
from backstory.api.in_repo import (
    check_can_move_to_repo,
    grant_trust,
    list_project_warnings,
    move_into_repository,
    revoke_trust,
)
from backstory.core.errors import BackstoryError, BadInput, join_names
from backstory.history.access import query_history
from backstory.history.checkouts import regroup_history
from backstory.history.reader import History
from backstory.projects import trust
from backstory.projects.create import record_checkouts, update_project_config
from backstory.projects.model import (
    PROJECT_FILE,
    format_folder_alias,
    is_path_like,
    project_name_key,
    reject_secret_name,
    validate_project_name,
)
from backstory.projects.request_context import ProjectChoice
from backstory.projects.resolve import find_board_file
from backstory.redaction.user_text import clean_body_text, clean_items, redact, require_text
from backstory.store.redo import Change, apply_change
from backstory.tasks.archive import list_archive_files
from backstory.tasks.board import load_board
from backstory.tasks.changes import move_tasks
from backstory.tasks.model import Task
from backstory.tasks.orient import (
    MIN_CONFIDENT_SCORE,
    MIN_RIVAL_SCORE,
    ProjectCandidate,
    rank_project_candidates,
)
from backstory.tasks.queries import count_by_status, most_urgent_tasks
from backstory.tasks.store import TaskStore

if TYPE_CHECKING:
    from backstory.api.project_doubts import ProjectDoubt
    from backstory.api.refile import RefileResult

_MAX_LISTED_TASKS = 20
_MAX_CANDIDATES = 5


@dataclass(frozen=True)
class CurrentProject:
    """The project that calls go to, how it was chosen, and its Org file."""

    project: str
    source: str
    """`explicit`, `session`, `environment`, `alias`, `git` or `folder`."""
    confidence: str
    """`low` for a guess from the folder's name, and else `high`."""
    confirmed: bool
    file: Path
    exists: bool


@dataclass(frozen=True)
class OrientResult:
    """The projects that a request may be about, and the project that is now current."""

    current: CurrentProject
    persisted: bool
    """Whether this call selected the project."""
    candidates: list[ProjectCandidate]


@dataclass(frozen=True)
class ProjectSummary:
    """A project's description and names, and how many tasks it has of each status."""

    name: str
    description: str
    file: Path | None
    in_repository: bool
    remotes: list[str]
    aliases: list[str]
    confirmed: bool
    """False if it is the current project only by a guess from the folder's name."""
    counts: dict[str, int]
    tasks: list[Task]
    """The most urgent open tasks, if they were asked for."""
    problem: str
    """Why the project cannot be read. Empty if it can."""
    sessions: int = 0
    """How many sessions it has. Only `list` counts them."""
    doubts: Sequence["ProjectDoubt"] = ()
    """Why it may be part of another project, or be two. Only `list` looks for them."""


@dataclass(frozen=True)
class CorrectProjectResult:
    """The newly selected project, and the tasks that were moved to it."""

    current: CurrentProject
    moved: list[Task]


@dataclass(frozen=True)
class TrustResult:
    """Whether a `.backstory/` folder is now trusted, with warnings about anything ignored."""

    project: str
    folder: Path
    trusted: bool
    remarks: list[str]


class ProjectsAPI(OwnerAPI):
    """Projects. A project is given by its name, or by a path inside it."""

    def current(self) -> CurrentProject:
        """Return the project that calls go to, and how it was chosen."""
        store = self._open_store()
        return _describe_choice(store, store.project_choice)

    def use(self, name: str | None) -> CurrentProject:
        """Select a project for this session, creating it if need be. None ends the selection."""
        with self._lock_store() as store:
            if name is not None:
                return _select_project(store, store.resolver.resolve(name))
            store.selections.select(store.caller.session, None, store.now)
        return self.current()

    def orient(self, text: str) -> OrientResult:
        """Find the projects that a request is about, and select one if the answer is clear.

        Only a guess from the folder's name is overruled, and only by a single confident match.
        """
        store = self._open_store()
        candidates = rank_project_candidates(store, require_text(text, "request"))[:_MAX_CANDIDATES]
        likely = [candidate for candidate in candidates if candidate.score >= MIN_RIVAL_SCORE]
        is_clear = len(likely) == 1 and likely[0].score >= MIN_CONFIDENT_SCORE
        if not store.project_choice.is_confirmed and is_clear:
            return OrientResult(self.use(likely[0].project), persisted=True, candidates=candidates)
        current = _describe_choice(store, store.project_choice)
        return OrientResult(current, persisted=False, candidates=candidates)

    def correct(self, name: str, *, move: Sequence[str] = ()) -> CorrectProjectResult:
        """Select the right project in place of a wrong one, and bring over the tasks in `move`."""
        with self._lock_store() as store:
            target = store.resolver.resolve(name)
            wrong = store.resolver.get_config(store.project_choice.name)
            named = dict.fromkeys(store.resolve_task(ref)[1] for ref in clean_items(move, "task"))
            tasks = [task for task in named if task.project != target]
            for task in tasks:
                task.require_not_archived()
            move_tasks(store, tasks, target)
            current = _select_project(store, target, instead_of=wrong.id if wrong else "")
            moved = [store.task_view(store.get_board(target), task.id) for task in tasks]
            return CorrectProjectResult(current, moved)

    def list(self, *, tasks: bool = False) -> Sequence[ProjectSummary]:
        """Return a summary of each project with files or sessions. `tasks` adds its open tasks."""
        from backstory.api.project_doubts import list_project_doubts

        store = self._open_store()
        sessions = Counter[str]()
        # History has a project's former name until the next job, if it was busy at the rename.
        for name, count in query_history(store, _count_sessions, Counter[str]()).items():
            sessions[store.resolver.canonical_name(name) or name] += count
        doubts: list[ProjectDoubt] = query_history(store, partial(list_project_doubts, store), [])
        names = {*store.resolver.project_names, *sessions, *(doubt.project for doubt in doubts)}
        return [
            replace(
                describe_project(store, name, with_tasks=tasks),
                sessions=sessions[name],
                doubts=[doubt for doubt in doubts if doubt.project == name],
            )
            for name in sorted(names, key=str.casefold)
        ]

    def join(self, name: str, into: str) -> "RefileResult":
        """Make one project part of another, with its folders, history, tasks and facts."""
        from backstory.api.refile import join_projects

        return join_projects(self._request, name, into)

    def split(
        self, folder: str = ".", *, name: str | None = None, move: Sequence[str] = ()
    ) -> "RefileResult":
        """Make a checkout a project of its own, with its sessions and what `move` names."""
        from backstory.api.refile import split_project

        return split_project(self._request, folder, name, move)

    def move(self, name: str, refs: Sequence[str]) -> "RefileResult":
        """Move tasks, captures, facts and sessions to a project."""
        from backstory.api.refile import move_to_project

        return move_to_project(self._request, name, refs)

    def show(self, name: str | None = None) -> ProjectSummary:
        """Return a summary of one project, by default the current, with its most urgent tasks."""
        store = self._open_store()
        name = store.project if name is None else _resolve_existing(store, name)
        return describe_project(store, name, with_tasks=True)

    def create(
        self, name: str | None = None, *, description: str = "", in_repository: bool = False
    ) -> ProjectSummary:
        """Create a project, by default the current one. A project that exists loses nothing.

        `in_repository` moves its files to `.backstory/` in the current repository.
        """
        description = clean_body_text(description).strip()
        with self._lock_store() as store:
            if name is None:
                name = store.project_choice.name
            else:
                name = store.resolver.resolve(validate_project_name(name))
            if in_repository:
                check_can_move_to_repo(store, name)
            project = store.ensure_project(name)
            if description:
                update_project_config(store.environment, project, description=description)
            if in_repository:
                move_into_repository(store, name)
            elif not store.resolver.repo_folder_problem(name):
                store.create_board_file(name)
            store.reload_projects()
            return describe_project(store, name, with_tasks=False)

    def rename(self, old: str, new: str) -> ProjectSummary:
        """Rename a project. Its history and selections follow, and the old name still finds it."""
        with self._lock_store() as store:
            old = _resolve_existing(store, old)
            new = validate_project_name(new)
            reject_secret_name(new)
            for name in (*store.resolver.project_names, *store.resolver.history_checkouts.values()):
                if name != old and project_name_key(name) == project_name_key(new):
                    raise BadInput(f"There is already a project named {new}.")
            if new != old:
                _rename_project(store, old, new)
            store.reload_projects()
            summary = describe_project(store, new, with_tasks=False)
        regroup_history(store)
        return summary

    def delete(self, name: str) -> None:
        """Delete an empty project, such as one made by a typo. Any other is refused."""
        from backstory.api.deletion import leaving_tombstone

        with self._lock_store() as store:
            resolver = store.resolver
            name = _resolve_existing(store, name)
            if problem := resolver.repo_folder_problem(name):
                raise BadInput(problem)
            board = store.get_board(name)
            folder = resolver.private_folder(name)
            standard_files = {folder / PROJECT_FILE, board.file.path}
            if (
                not board.is_blank
                or resolver.trusted_folder(name)
                or set(folder.glob("*")) - standard_files
                or not (board.file.path.exists() or _has_never_had_board(store, name))
            ):
                raise BadInput(
                    f"{name} is not empty. To be rid of it, delete {folder} and its Org file, "
                    "and then run `backstory missing --delete`."
                )
            with leaving_tombstone(store, "Delete a project"):
                for path in standard_files:
                    path.unlink(missing_ok=True)
                with suppress(FileNotFoundError):
                    folder.rmdir()

    def alias(self, name: str, alias: str, *, remove: bool = False) -> ProjectSummary:
        """Tie a folder, a remote or another name to a project, whatever git says; or untie it."""
        with self._lock_store() as store:
            name = _resolve_existing(store, name)
            alias = _normalize_alias(store, alias)
            project = store.resolver.get_config(name)
            old_aliases = list(project.aliases) if project else []
            aliases = [other for other in old_aliases if other != alias]
            if not remove:
                _require_unused_alias(store, alias, name)
                aliases.append(alias)
            elif alias not in old_aliases:
                listed = ", ".join(old_aliases) or "none"
                raise BadInput(f"{name} has no alias {alias!r}. It has {listed}.")
            update_project_config(store.environment, store.ensure_project(name), aliases=aliases)
            store.reload_projects()
            summary = describe_project(store, name, with_tasks=False)
        regroup_history(store)
        return summary

    def trust(self, *, revoke: bool = False) -> TrustResult:
        """Let the current repository's `.backstory/` be used as it now is, or `revoke` that."""
        with self._lock_store() as store:
            resolver = store.resolver
            folder = resolver.current_repo_folder
            name = resolver.match_repo_folder(folder).name if folder else store.project_choice.name
            project = resolver.get_config(name)
            trusted = resolver.trust.trusted_folders(project.id) if project and revoke else []
            folder = folder or next(iter(trusted), None)
            if not folder:
                raise BadInput(
                    f"There is no {trust.IN_REPO_FOLDER}/ at the top of this repository. "
                    "`backstory project create --in-repo` makes one."
                )
            if revoke:
                revoke_trust(store, folder, name)
            else:
                load_board(name, find_board_file(folder, name))  # Raises if it cannot be read.
                grant_trust(store, folder, name)
                _apply_earlier_purges(store)
            store.reload_projects()
            store.changed_projects[name] = None
            warnings = [] if revoke else list_project_warnings(store, name)
            return TrustResult(name, folder, trusted=not revoke, remarks=warnings)


def describe_project(store: TaskStore, name: str, *, with_tasks: bool) -> ProjectSummary:
    """Summarize a project. If its board cannot be read, the summary's `problem` says why."""
    project = store.resolver.get_config(name)
    path = None
    counts = {}
    tasks = []
    problem = project.load_error if project else ""
    try:
        path = store.resolver.board_path(name)
        board = store.get_board(name)
        counts = count_by_status(store.build_graph(board))
        if with_tasks:
            tasks = most_urgent_tasks(store, board, _MAX_LISTED_TASKS)
    except BackstoryError as error:
        problem = str(error)
    return ProjectSummary(
        name=name,
        description=redact(project.description) if project else "",
        file=path,
        in_repository=store.resolver.trusted_folder(name) is not None,
        remotes=[redact(remote) for remote in project.remotes] if project else [],
        aliases=[redact(alias) for alias in project.aliases] if project else [],
        confirmed=store.project_choice != ProjectChoice(name, "folder"),
        counts=counts,
        tasks=tasks,
        problem=problem,
    )


def _count_sessions(history: History) -> Counter[str]:
    """Return how many sessions each project has, less those that are hidden."""
    outlines, _ = history.load_outlines()
    return Counter(outline.project for outline in outlines)


def _resolve_existing(store: TaskStore, name_or_path: str) -> str:
    """Return the name of the project that is meant, or raise `NotFound` if it does not exist."""
    return store.resolver.require(store.resolver.resolve(name_or_path))


def _describe_choice(store: TaskStore, choice: ProjectChoice) -> CurrentProject:
    """Describe the chosen project: how it was chosen, how surely, and where its board is."""
    path = store.resolver.board_path(choice.name)
    return CurrentProject(
        project=choice.name,
        source=choice.source,
        confidence="high" if choice.is_confirmed else "low",
        confirmed=choice.is_confirmed,
        file=path,
        exists=path.exists(),
    )


def _select_project(store: TaskStore, name: str, instead_of: str = "") -> CurrentProject:
    """Select a project for the session, creating it if need be, and note its use in this folder.

    `instead_of` is the id of a project that had been used here by mistake.
    """
    project = store.ensure_project(name)
    store.selections.select(store.caller.session, project.id, store.now)
    store.selections.record_use(str(store.cwd), project.id, instead_of=instead_of)
    return _describe_choice(store, ProjectChoice(name, "session"))


def _apply_earlier_purges(store: TaskStore) -> None:
    """Erase from a newly trusted folder whatever was purged earlier, and tell the user."""
    from backstory.records.keep import try_erase_purged

    store.reload_projects()
    if erased := try_erase_purged(store):
        store.request.notify(f"Erased from it, as it was purged earlier: {join_names(erased)}.")


def _has_never_had_board(store: TaskStore, name: str) -> bool:
    """Return whether no Org file of the project is known, which may only be out of reach."""
    from backstory.records.keep import take_snapshots

    return f"projects/{name}/{name}.org" not in take_snapshots(store)[0].whole


def _normalize_alias(store: TaskStore, alias: str) -> str:
    """Write a folder as an absolute path, or from `~` if it is under home. Other aliases stay."""
    alias = require_text(alias, "alias")
    folder = (store.cwd / store.environment.expand_user(alias)).resolve()
    is_folder = is_path_like(alias) and (folder.is_dir() or alias[0] in "./~")
    return format_folder_alias(folder, store.environment) if is_folder else alias


def _require_unused_alias(store: TaskStore, alias: str, name: str) -> None:
    """Raise `BadInput` if a project other than `name` has `alias` as its name or as an alias."""
    for other in store.resolver.project_names:
        config = store.resolver.get_config(other)
        if other != name and (alias == other or (config and alias in config.aliases)):
            raise BadInput(f"{alias!r} already stands for the project {other}.")


def _rename_project(store: TaskStore, old: str, new: str) -> None:
    """Rename a project's folder and Org file, and keep `old` as a former name.

    If the renaming of the files is interrupted, the next writer finishes it.
    """
    # A derived id follows from the project's name, so write those down before the name changes.
    if tasks := store.get_board(old).tasks_with_derived_ids:
        edit = store.begin_edit(store.get_board(old))
        for task in tasks:
            edit.persist_id(task)
        store.save(edit)
        del store.changed_projects[old]
    project = store.ensure_project(old)
    resolver = store.resolver
    folder = resolver.private_folder(old)
    renames = [
        (path, path.with_name(f"{new}.org{path.name.removeprefix(board_path.name)}"))
        for board_path in resolver.private_board_paths(old)
        for path in (*list_archive_files(board_path), board_path)
        if path.name.startswith(board_path.name)
    ]
    renames.append((folder, folder.with_name(new)))
    for before, after in renames:
        if after.exists() and not (before.exists() and before.samefile(after)):
            raise BadInput(f"{after} is in the way.")
    checkouts = [checkout for checkout, name in resolver.history_checkouts.items() if name == old]
    record_checkouts(
        store.environment, project, checkouts, share_worktrees=store.settings.share_worktrees
    )
    new_key = project_name_key(new)
    former = [name for name in (*project.former_names, old) if project_name_key(name) != new_key]
    update_project_config(store.environment, project, former_names=former)
    apply_change(store.environment, Change(renames=renames))
    store.changed_projects[new] = None
