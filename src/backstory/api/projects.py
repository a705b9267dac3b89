"""Projects: choosing one for the session, and making, renaming and trusting them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from backstory.api.base import OwnerAPI
from backstory.api.in_repo import (
    check_can_move_to_repo,
    grant_trust,
    list_project_warnings,
    move_into_repository,
    revoke_trust,
)
from backstory.api.orient import (
    MIN_CONFIDENT_SCORE,
    MIN_RIVAL_SCORE,
    ProjectCandidate,
    rank_project_candidates,
)
from backstory.core.errors import BackstoryError, BadInput, join_names
from backstory.history.writer import regroup_history
from backstory.projects import trust
from backstory.projects.create import record_checkouts, update_project_config
from backstory.projects.model import (
    PROJECT_FILE,
    is_path_like,
    project_name_key,
    reject_secret_name,
    validate_project_name,
)
from backstory.projects.request_context import ProjectChoice
from backstory.projects.resolve import find_board_file
from backstory.redaction import user_text
from backstory.redaction.user_text import clean_body_text, clean_items, require_text
from backstory.store.transaction import recoverable
from backstory.tasks import ids
from backstory.tasks.board import load_board
from backstory.tasks.changes import run_task_move
from backstory.tasks.model import Task
from backstory.tasks.queries import count_by_status, most_urgent_tasks
from backstory.tasks.store import TaskStore


def finish_rename(_: TaskStore, *paths: str) -> None:
    for old, new in zip(map(Path, paths[::2]), map(Path, paths[1::2]), strict=True):
        if old.exists() and (not new.exists() or old.samefile(new)):
            old.rename(new)


def run_project_rename(desk: TaskStore, pairs: list[tuple[Path, Path]]) -> None:
    paths = [str(path) for pair in pairs for path in pair]
    with recoverable(desk.environment, "rename", *paths):
        finish_rename(desk, *paths)


_OPEN_TASKS_AT_MOST = 20


@dataclass(frozen=True)
class CurrentProject:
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
    current: CurrentProject
    persisted: bool
    """Whether this call selected the project."""
    candidates: list[ProjectCandidate]


@dataclass(frozen=True)
class ProjectSummary:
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
    """The most urgent of the open ones, if they were asked for."""
    problem: str
    """Why it cannot be read."""


@dataclass(frozen=True)
class CorrectProjectResult:
    current: CurrentProject
    moved: list[Task]


@dataclass(frozen=True)
class TrustResult:
    project: str
    folder: Path
    trusted: bool
    remarks: list[str]


class ProjectsAPI(OwnerAPI):
    def current(self) -> CurrentProject:
        desk = self._reading()
        return _current(desk, desk.project_choice)

    def use(self, name: str | None) -> CurrentProject:
        """Select a project for this session, making it if need be. None ends the selection."""
        with self._writing() as desk:
            if name is not None:
                return _select(desk, desk.resolver.resolve(name))
            desk.selections.select(desk.caller.session, None, desk.now)
        return self.current()

    def orient(self, text: str) -> OrientResult:
        """Only a guess from the folder is overruled, and only by one confident match."""
        desk = self._reading()
        found = rank_project_candidates(desk, require_text(text, "request"))[:5]
        rivals = [one for one in found if one.score >= MIN_RIVAL_SCORE]
        if (
            desk.project_choice.is_confirmed
            or len(rivals) != 1
            or rivals[0].score < MIN_CONFIDENT_SCORE
        ):
            return OrientResult(_current(desk, desk.project_choice), False, found)
        return OrientResult(self.use(rivals[0].project), True, found)

    def correct(self, name: str, *, move: Sequence[str] = ()) -> CorrectProjectResult:
        """Select the right project, and bring tasks over from the one that was current."""
        with self._writing() as desk:
            target, wrong = (
                desk.resolver.resolve(name),
                desk.resolver.get_config(desk.project_choice.name),
            )
            tasks = list(
                dict.fromkeys(desk.resolve_task(given)[1] for given in clean_items(move, "task"))
            )
            for task in tasks:
                if task.project != target and task.id in desk.get_board(target).tasks:
                    there = desk.get_board(target).tasks[task.id]
                    if there.title != task.title:
                        raise BadInput(
                            f"{target} has another task with that id: {ids.format_label(there)}."
                        )
            for task in tasks:
                if task.project != target:
                    run_task_move(desk, task.id, task.project, target)
                    if task.id in desk.get_board(task.project).tasks:
                        raise BadInput(
                            f"{ids.format_label(task)} is in both {task.project} and {target}, and the "
                            "two differ. Both are kept; delete one in an editor."
                        )
            current = _select(desk, target, instead_of=wrong.id if wrong else "")
            return CorrectProjectResult(
                current,
                [
                    desk.task_view(desk.get_board(target), one.id)
                    for one in tasks
                    if one.project != target
                ],
            )

    def list(self, *, tasks: bool = False) -> Sequence[ProjectSummary]:
        desk = self._reading()
        return [
            describe_project(desk, name, with_tasks=tasks) for name in desk.resolver.project_names
        ]

    def show(self, name: str | None = None) -> ProjectSummary:
        desk = self._reading()
        name = desk.project if name is None else desk.resolver.require(desk.resolver.resolve(name))
        return describe_project(desk, name, with_tasks=True)

    def create(
        self, name: str | None = None, *, description: str = "", in_repository: bool = False
    ) -> ProjectSummary:
        """Nothing that a project already has is lost. `in_repository` moves it to `.backstory/`."""
        description = clean_body_text(description).strip()
        with self._writing() as desk:
            name = (
                desk.project_choice.name
                if name is None
                else desk.resolver.resolve(validate_project_name(name))
            )
            if in_repository:
                check_can_move_to_repo(desk, name)
            is_new, project = not desk.resolver.get_config(name), desk.ensure_project(name)
            if description:
                update_project_config(desk.environment, project, description=description)
            if in_repository:
                move_into_repository(desk, name)
            elif not desk.resolver.repo_folder_problem(name):
                _start_file(desk, name, is_new=is_new)
            desk.reload_projects()
            return describe_project(desk, name, with_tasks=False)

    def rename(self, old: str, new: str) -> ProjectSummary:
        """Sessions keep their selection, history follows, and the old name still finds it."""
        with self._writing() as desk:
            old, new = (
                desk.resolver.require(desk.resolver.resolve(old)),
                validate_project_name(new),
            )
            directory = desk.resolver
            reject_secret_name(new)
            taken = (
                one for one in (*directory.project_names, *directory.history_checkouts.values())
            )
            if any(project_name_key(one) == project_name_key(new) and one != old for one in taken):
                raise BadInput(f"There is already a project named {new}.")
            if new != old:
                _rename(desk, old, new)
            desk.reload_projects()
            renamed = describe_project(desk, new, with_tasks=False)
        regroup_history(desk)
        return renamed

    def delete(self, name: str) -> None:
        """Remove a project that holds nothing, such as one made by a slip of the keys."""
        with self._writing() as desk:
            directory = desk.resolver
            name = directory.require(directory.resolve(name))
            if obstacle := directory.repo_folder_problem(name):
                raise BadInput(obstacle)
            board, folder = desk.get_board(name), directory.private_folder(name)
            own = {folder / PROJECT_FILE, board.file.path}
            if (
                not board.is_blank
                or directory.trusted_folder(name)
                or set(folder.glob("*")) - own
                or (not board.file.path.exists() and _kinds_shared(desk, name))
            ):
                raise BadInput(
                    f"{name} is not empty. To be rid of it, delete {folder} and its Org file."
                )
            for path in own:
                path.unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                folder.rmdir()

    def alias(self, name: str, alias: str, *, remove: bool = False) -> ProjectSummary:
        """Tie a folder, a remote or another name to a project, whatever git says."""
        with self._writing() as desk:
            name = desk.resolver.require(desk.resolver.resolve(name))
            alias, project = _spelled_alias(desk, alias), desk.resolver.get_config(name)
            aliases = [*project.aliases] if project else []
            if remove and alias not in aliases:
                raise BadInput(
                    f"{name} has no alias {alias!r}. It has {', '.join(aliases) or 'none'}."
                )
            for other in () if remove else desk.resolver.project_names:
                theirs = desk.resolver.get_config(other)
                if other != name and alias in (other, *(theirs.aliases if theirs else ())):
                    raise BadInput(f"{alias!r} already stands for the project {other}.")
            aliases = [one for one in aliases if one != alias] + ([] if remove else [alias])
            update_project_config(desk.environment, desk.ensure_project(name), aliases=aliases)
            desk.reload_projects()
            described = describe_project(desk, name, with_tasks=False)
        regroup_history(desk)
        return described

    def trust(self, *, revoke: bool = False) -> TrustResult:
        """Use the `.backstory/` of the current repository, as it now is."""
        with self._writing() as desk:
            directory, folder = desk.resolver, desk.resolver.current_repo_folder
            name = directory.match_repo_folder(folder).name if folder else desk.project_choice.name
            project = directory.get_config(name)
            granted = directory.trust.trusted_folders(project.id) if project and revoke else []
            if not (folder := folder or next(iter(granted), None)):
                raise BadInput(
                    f"There is no {trust.IN_REPO_FOLDER}/ at the top of this repository. "
                    "`backstory project create --in-repo` makes one."
                )
            if revoke:
                revoke_trust(desk, folder, name)
            else:
                load_board(name, find_board_file(folder, name))
                grant_trust(desk, folder, name)
                _catch_up_on_purges(desk)
            desk.reload_projects()
            desk.changed_projects[name] = None
            return TrustResult(
                name, folder, not revoke, [] if revoke else list_project_warnings(desk, name)
            )


def _catch_up_on_purges(desk: TaskStore) -> None:
    from backstory.erase.derived import run_overdue_purges

    desk.reload_projects()
    if erased := run_overdue_purges(desk, desk.request.notify):
        desk.request.notify(f"Erased from it, as it was purged earlier: {join_names(erased)}.")


def _start_file(desk: TaskStore, name: str, *, is_new: bool) -> None:
    """In the place of a lost file, a blank one would pass for an edit at the next merge."""
    path = desk.resolver.board_path(name)
    if is_new or path.exists() or ".org" not in _kinds_shared(desk, name):
        desk.create_board_file(name)
    else:
        desk.request.notify(
            f"{path} is missing. `backstory sync` brings back what was synced, and "
            "`backstory add` starts a new one."
        )


def _kinds_shared(desk: TaskStore, name: str) -> set[str]:
    """The endings of its files that another machine may hold, other than its description."""
    from backstory.store.git import GitRepository, list_base_refs

    repository, project = GitRepository(desk.environment.memory_dir), desk.resolver.get_config(name)
    folders = [f"projects/{one}" for one in (name, *(project.former_names if project else ()))]
    held = (
        path for ref in list_base_refs(repository) for path in repository.list_blobs(ref, folders)
    )
    return {Path(path).suffix for path in held if not path.endswith(f"/{PROJECT_FILE}")}


def _current(desk: TaskStore, choice: ProjectChoice) -> CurrentProject:
    path, sure = desk.resolver.board_path(choice.name), choice.is_confirmed
    return CurrentProject(*choice, "high" if sure else "low", sure, path, path.exists())


def _select(desk: TaskStore, name: str, instead_of: str = "") -> CurrentProject:
    project = desk.ensure_project(name)
    desk.selections.select(desk.caller.session, project.id, desk.now)
    desk.selections.record_use(str(desk.cwd), project.id, instead_of=instead_of)
    return _current(desk, ProjectChoice(name, "session"))


def describe_project(desk: TaskStore, name: str, *, with_tasks: bool) -> ProjectSummary:
    project = desk.resolver.get_config(name)
    path, counts, tasks, problem = None, {}, [], project.load_error if project else ""
    try:
        path = desk.resolver.board_path(name)
        board = desk.get_board(name)
        counts = count_by_status(desk.build_graph(board))
        if with_tasks:
            tasks = most_urgent_tasks(desk, board, _OPEN_TASKS_AT_MOST)
    except BackstoryError as error:
        problem = str(error)
    return ProjectSummary(
        name,
        user_text.redact(project.description) if project else "",
        path,
        desk.resolver.trusted_folder(name) is not None,
        [*map(user_text.redact, project.remotes)] if project else [],
        [*map(user_text.redact, project.aliases)] if project else [],
        desk.project_choice != (name, "folder"),
        counts,
        tasks,
        problem,
    )


def _spelled_alias(desk: TaskStore, given: str) -> str:
    given = require_text(given, "alias")
    folder = (desk.cwd / desk.environment.expand_user(given)).resolve()
    if not is_path_like(given) or not (folder.is_dir() or given[0] in "./~"):
        return given
    home = desk.environment.home.resolve()
    return (
        f"~/{folder.relative_to(home).as_posix()}" if folder.is_relative_to(home) else str(folder)
    )


def _rename(desk: TaskStore, old: str, new: str) -> None:
    if unnamed := desk.get_board(
        old
    ).tasks_with_derived_ids:  # Their ids follow from the project's name.
        draft = desk.begin_edit(desk.get_board(old))
        for task in unnamed:
            draft.persist_id(task)
        desk.save(draft)
        del desk.changed_projects[old]
    project = desk.ensure_project(old)
    directory = desk.resolver
    folder, pairs = directory.private_folder(old), []
    for path in directory.private_board_paths(old):
        pairs.append((path, path.with_name(f"{new}.org")))
    pairs.append((folder, folder.with_name(new)))
    for before, after in pairs:
        if after.exists() and not (before.exists() and before.samefile(after)):
            raise BadInput(f"{after} is in the way.")
    places = [place for place, name in directory.history_checkouts.items() if name == old]
    record_checkouts(
        desk.environment, project, places, share_worktrees=desk.settings.share_worktrees
    )
    former = [
        one
        for one in (*project.former_names, old)
        if project_name_key(one) != project_name_key(new)
    ]
    update_project_config(desk.environment, project, former_names=former)
    run_project_rename(desk, pairs)
    desk.changed_projects[new] = None
