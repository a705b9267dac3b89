"""Projects: choosing one for the session, and making, renaming and trusting them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from backstory.actions import boards, relocating
from backstory.actions.desk import Desk
from backstory.actions.directory import file_in
from backstory.actions.face import Face
from backstory.actions.orienting import CONFIDENT, RIVAL, Candidate, candidates
from backstory.actions.regrouping import regroup_history
from backstory.actions.repositories import (
    check_repository,
    grant_trust,
    move_into_repository,
    remarks_on,
    revoke_trust,
)
from backstory.actions.standpoint import Choice
from backstory.base.errors import BackstoryError, BadInput, listing
from backstory.base.redaction import texts
from backstory.projects import declaring, names, trust
from backstory.projects.declared import PROJECT_FILE
from backstory.work import ids
from backstory.work.board import load_board
from backstory.work.views import Task

_OPEN_TASKS_AT_MOST = 20


@dataclass(frozen=True)
class Current:
    project: str
    source: str
    """`explicit`, `session`, `environment`, `alias`, `git` or `folder`."""
    confidence: str
    """`low` for a guess from the folder's name, and else `high`."""
    confirmed: bool
    file: Path
    exists: bool


@dataclass(frozen=True)
class Orientation:
    current: Current
    persisted: bool
    """Whether this call selected the project."""
    candidates: list[Candidate]


@dataclass(frozen=True)
class Project:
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
class Corrected:
    current: Current
    moved: list[Task]


@dataclass(frozen=True)
class Trusted:
    project: str
    folder: Path
    trusted: bool
    remarks: list[str]


class Projects(Face):
    def current(self) -> Current:
        desk = self._reading()
        return _current(desk, desk.choice)

    def use(self, name: str | None) -> Current:
        """Select a project for this session, making it if need be. None ends the selection."""
        with self._writing() as desk:
            if name is not None:
                return _select(desk, desk.directory.resolve(name))
            desk.selections.select(desk.caller.session, None, desk.now)
        return self.current()

    def orient(self, text: str) -> Orientation:
        """Only a guess from the folder is overruled, and only by one confident match."""
        desk = self._reading()
        found = candidates(desk, texts.required(text, "request"))[:5]
        rivals = [one for one in found if one.score >= RIVAL]
        if desk.choice.is_confirmed or len(rivals) != 1 or rivals[0].score < CONFIDENT:
            return Orientation(_current(desk, desk.choice), False, found)
        return Orientation(self.use(rivals[0].project), True, found)

    def correct(self, name: str, *, move: Sequence[str] = ()) -> Corrected:
        """Select the right project, and bring tasks over from the one that was current."""
        with self._writing() as desk:
            target, wrong = desk.directory.resolve(name), desk.directory.declared(desk.choice.name)
            tasks = list(dict.fromkeys(desk.task(given)[1] for given in texts.items(move, "task")))
            for task in tasks:
                if task.project != target and task.id in desk.board(target).tasks:
                    there = desk.board(target).tasks[task.id]
                    if there.title != task.title:
                        raise BadInput(
                            f"{target} has another task with that id: {ids.label(there)}."
                        )
            for task in tasks:
                if task.project != target:
                    relocating.move(desk, task.id, task.project, target)
                    if task.id in desk.board(task.project).tasks:
                        raise BadInput(
                            f"{ids.label(task)} is in both {task.project} and {target}, and the "
                            "two differ. Both are kept; delete one in an editor."
                        )
            current = _select(desk, target, instead_of=wrong.id if wrong else "")
            return Corrected(
                current,
                [desk.view(desk.board(target), one.id) for one in tasks if one.project != target],
            )

    def list(self, *, tasks: bool = False) -> Sequence[Project]:
        desk = self._reading()
        return [describe(desk, name, with_tasks=tasks) for name in desk.directory.names]

    def show(self, name: str | None = None) -> Project:
        desk = self._reading()
        name = (
            desk.project if name is None else desk.directory.require(desk.directory.resolve(name))
        )
        return describe(desk, name, with_tasks=True)

    def create(
        self, name: str | None = None, *, description: str = "", in_repository: bool = False
    ) -> Project:
        """Nothing that a project already has is lost. `in_repository` moves it to `.backstory/`."""
        description = texts.prose(description).strip()
        with self._writing() as desk:
            name = (
                desk.choice.name if name is None else desk.directory.resolve(names.new_name(name))
            )
            if in_repository:
                check_repository(desk, name)
            is_new, project = not desk.directory.declared(name), desk.declare(name)
            if description:
                declaring.update(desk.environment, project, description=description)
            if in_repository:
                move_into_repository(desk, name)
            elif not desk.directory.obstacle(name):
                _start_file(desk, name, is_new=is_new)
            desk.look_again()
            return describe(desk, name, with_tasks=False)

    def rename(self, old: str, new: str) -> Project:
        """Sessions keep their selection, history follows, and the old name still finds it."""
        with self._writing() as desk:
            old, new = desk.directory.require(desk.directory.resolve(old)), names.new_name(new)
            directory = desk.directory
            names.refuse_secret(new)
            taken = (one for one in (*directory.names, *directory.history_places.values()))
            if any(names.key(one) == names.key(new) and one != old for one in taken):
                raise BadInput(f"There is already a project named {new}.")
            if new != old:
                _rename(desk, old, new)
            desk.look_again()
            renamed = describe(desk, new, with_tasks=False)
        regroup_history(desk)
        return renamed

    def delete(self, name: str) -> None:
        """Remove a project that holds nothing, such as one made by a slip of the keys."""
        with self._writing() as desk:
            directory = desk.directory
            name = directory.require(directory.resolve(name))
            if obstacle := directory.obstacle(name):
                raise BadInput(obstacle)
            board, folder = desk.board(name), directory.private_folder(name)
            own = {folder / PROJECT_FILE, board.file.path}
            if (
                not board.is_blank
                or directory.repository_folder(name)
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

    def alias(self, name: str, alias: str, *, remove: bool = False) -> Project:
        """Tie a folder, a remote or another name to a project, whatever git says."""
        with self._writing() as desk:
            name = desk.directory.require(desk.directory.resolve(name))
            alias, project = _spelled_alias(desk, alias), desk.directory.declared(name)
            aliases = [*project.aliases] if project else []
            if remove and alias not in aliases:
                raise BadInput(
                    f"{name} has no alias {alias!r}. It has {', '.join(aliases) or 'none'}."
                )
            for other in () if remove else desk.directory.names:
                theirs = desk.directory.declared(other)
                if other != name and alias in (other, *(theirs.aliases if theirs else ())):
                    raise BadInput(f"{alias!r} already stands for the project {other}.")
            aliases = [one for one in aliases if one != alias] + ([] if remove else [alias])
            declaring.update(desk.environment, desk.declare(name), aliases=aliases)
            desk.look_again()
            described = describe(desk, name, with_tasks=False)
        regroup_history(desk)
        return described

    def trust(self, *, revoke: bool = False) -> Trusted:
        """Use the `.backstory/` of the current repository, as it now is."""
        with self._writing() as desk:
            directory, folder = desk.directory, desk.directory.folder_here
            name = directory.owner_of(folder).name if folder else desk.choice.name
            project = directory.declared(name)
            granted = directory.trust.folders_of(project.id) if project and revoke else []
            if not (folder := folder or next(iter(granted), None)):
                raise BadInput(
                    f"There is no {trust.FOLDER}/ at the top of this repository. "
                    "`backstory project create --in-repo` makes one."
                )
            if revoke:
                revoke_trust(desk, folder, name)
            else:
                load_board(name, file_in(folder, name))
                grant_trust(desk, folder, name)
                _catch_up_on_purges(desk)
            desk.look_again()
            desk.changed[name] = None
            return Trusted(name, folder, not revoke, [] if revoke else remarks_on(desk, name))


def _catch_up_on_purges(desk: Desk) -> None:
    from backstory.actions import overdue

    desk.look_again()
    if erased := overdue.erase(desk, desk.request.notify):
        desk.request.notify(f"Erased from it, as it was purged earlier: {listing(erased)}.")


def _start_file(desk: Desk, name: str, *, is_new: bool) -> None:
    """In the place of a lost file, a blank one would pass for an edit at the next merge."""
    path = desk.directory.file(name)
    if is_new or path.exists() or ".org" not in _kinds_shared(desk, name):
        desk.create_file(name)
    else:
        desk.request.notify(
            f"{path} is missing. `backstory sync` brings back what was synced, and "
            "`backstory add` starts a new one."
        )


def _kinds_shared(desk: Desk, name: str) -> set[str]:
    """The endings of its files that another machine may hold, other than its description."""
    from backstory.actions.syncing import bases
    from backstory.base.versions.repository import Repository

    repository, project = Repository(desk.environment.memory), desk.directory.declared(name)
    folders = [f"projects/{one}" for one in (name, *(project.former_names if project else ()))]
    held = (path for ref in bases.refs(repository) for path in repository.files(ref, folders))
    return {Path(path).suffix for path in held if not path.endswith(f"/{PROJECT_FILE}")}


def _current(desk: Desk, choice: Choice) -> Current:
    path, sure = desk.directory.file(choice.name), choice.is_confirmed
    return Current(*choice, "high" if sure else "low", sure, path, path.exists())


def _select(desk: Desk, name: str, instead_of: str = "") -> Current:
    project = desk.declare(name)
    desk.selections.select(desk.caller.session, project.id, desk.now)
    desk.selections.note_use(str(desk.cwd), project.id, instead_of=instead_of)
    return _current(desk, Choice(name, "session"))


def describe(desk: Desk, name: str, *, with_tasks: bool) -> Project:
    project = desk.directory.declared(name)
    path, counts, tasks, problem = None, {}, [], project.problem if project else ""
    try:
        path = desk.directory.file(name)
        board = desk.board(name)
        counts = boards.counts(desk.graph(board))
        if with_tasks:
            tasks = boards.most_urgent(desk, board, _OPEN_TASKS_AT_MOST)
    except BackstoryError as error:
        problem = str(error)
    return Project(
        name,
        texts.safe(project.description) if project else "",
        path,
        desk.directory.repository_folder(name) is not None,
        [*map(texts.safe, project.remotes)] if project else [],
        [*map(texts.safe, project.aliases)] if project else [],
        desk.choice != (name, "folder"),
        counts,
        tasks,
        problem,
    )


def _spelled_alias(desk: Desk, given: str) -> str:
    given = texts.required(given, "alias")
    folder = (desk.cwd / desk.environment.expand(given)).resolve()
    if not names.is_path(given) or not (folder.is_dir() or given[0] in "./~"):
        return given
    home = desk.environment.home.resolve()
    return (
        f"~/{folder.relative_to(home).as_posix()}" if folder.is_relative_to(home) else str(folder)
    )


def _rename(desk: Desk, old: str, new: str) -> None:
    if unnamed := desk.board(old).misnamed:  # Their ids follow from the project's name.
        draft = desk.draft(desk.board(old))
        for task in unnamed:
            draft.pin(task)
        desk.save(draft)
        del desk.changed[old]
    project = desk.declare(old)
    directory = desk.directory
    folder, pairs = directory.private_folder(old), []
    for path in directory.private_files(old):
        pairs.append((path, path.with_name(f"{new}.org")))
    pairs.append((folder, folder.with_name(new)))
    for before, after in pairs:
        if after.exists() and not (before.exists() and before.samefile(after)):
            raise BadInput(f"{after} is in the way.")
    places = [place for place, name in directory.history_places.items() if name == old]
    declaring.bind(desk.environment, project, places, share_worktrees=desk.settings.share_worktrees)
    former = [one for one in (*project.former_names, old) if names.key(one) != names.key(new)]
    declaring.update(desk.environment, project, former_names=former)
    relocating.rename(desk, pairs)
    desk.changed[new] = None
