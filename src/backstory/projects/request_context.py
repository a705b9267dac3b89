"""Where one request stands: its settings, its session and its project."""

from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from backstory.core.errors import BackstoryError
from backstory.core.paths import Environment
from backstory.core.settings import Settings, load_settings
from backstory.core.time import aware_or_now, to_milliseconds
from backstory.projects import trust
from backstory.projects.checkout import Checkout, clone_fingerprint, find_root_commit
from backstory.projects.git_changes import (
    build_citation,
    describe_cited_changes,
    has_file_mention,
    parse_citation,
)
from backstory.projects.groups import Exclusions
from backstory.projects.model import ProjectConfig
from backstory.projects.resolve import ProjectResolver
from backstory.store.request import Caller, Request, identify_caller
from backstory.store.state import (
    read_json_state,
    read_record_table,
    write_json_state,
    write_record_table,
)

# The project that each session has chosen, and those that were chosen from each folder.


_KEPT = timedelta(days=90)
_PER_FOLDER = 8


class _Selection(NamedTuple):
    project: str
    time: int


class ProjectSelections:
    """Projects are named by id here. Whoever changes these holds the memory lock."""

    def __init__(self, environment: Environment) -> None:
        folder = (
            environment.path_from_variable("ORG_AGENT_MEMORY_STATE_DIR") or environment.state_dir
        )
        self._sessions = folder / "selections.json"
        self._folders = folder / "selection-folders.json"

    def __bool__(self) -> bool:
        return self._sessions.exists()

    def project_for(self, session: str) -> str | None:
        selection = read_record_table(self._sessions, _Selection).get(session)
        return selection.project if selection else None

    def select(self, session: str, project: str | None, now: datetime) -> None:
        oldest = to_milliseconds(now - _KEPT)
        table = read_record_table(self._sessions, _Selection)
        table = {key: one for key, one in table.items() if one.time > oldest and key != session}
        if project:
            table[session] = _Selection(project, to_milliseconds(now))
        write_record_table(self._sessions, table)

    def recent_projects(self, folder: str) -> list[str]:
        """The latest first."""
        return list(read_json_state(self._folders).get(folder, ()))

    def record_use(self, folder: str, project: str, *, instead_of: str = "") -> None:
        table = read_json_state(self._folders)
        others = [one for one in table.get(folder, ()) if one not in (project, instead_of)]
        if table.get(folder) != (used := [project, *others][:_PER_FOLDER]):
            write_json_state(self._folders, table | {folder: used})


_PROJECT_VARIABLES = ("BACKSTORY_PROJECT", "ORG_AGENT_MEMORY_PROJECT")


class ProjectChoice(NamedTuple):
    name: str
    source: str
    """`explicit`, `session`, `environment`, `alias`, `git` or `folder`."""

    @property
    def is_confirmed(self) -> bool:
        return self.source != "folder"


class RequestContext:
    def __init__(self, request: Request, *, skip_root_commit: bool = False) -> None:
        """`in_haste`, a repository's history is not walked to learn which project it is."""
        self.request = request
        self.environment = request.environment
        self.cwd = request.cwd or request.environment.home
        self.settings = load_settings(self.environment.config_file)
        self.selections = ProjectSelections(self.environment)
        self.now = aware_or_now(request.clock())
        self._in_haste = skip_root_commit

    @cached_property
    def resolver(self) -> ProjectResolver:
        return ProjectResolver(
            self.environment, self.settings, self.cwd, skip_root_commit=self._in_haste
        )

    def reload_projects(self) -> None:
        """After a project has been declared, renamed or trusted."""
        self.__dict__.pop("resolver", None)

    @cached_property
    def caller(self) -> Caller:
        named = identify_caller(self.request.session, self.environment.variables)
        return named or Caller(self.request.fallback_session())

    @cached_property
    def project_choice(self) -> ProjectChoice:
        directory = self.resolver
        if self.request.project is not None:
            return ProjectChoice(directory.resolve(self.request.project), "explicit")
        selected = self.selections and self.selections.project_for(self.caller.session)
        if selected and (name := directory.name_for_id(selected)):
            return ProjectChoice(name, "session")
        for variable in _PROJECT_VARIABLES:
            if given := self.environment.variables.get(variable, "").strip():
                return ProjectChoice(directory.resolve(given), "environment")
        here = directory.current_project
        return ProjectChoice(
            here.name, "alias" if here.is_aliased else "git" if here.checkout.root else "folder"
        )

    @property
    def project(self) -> str:
        """For reading: a name that was typed must exist."""
        name, source = self.project_choice
        return self.resolver.require(name) if source == "explicit" else name

    def load_project_settings(
        self, project: str, *, strict: bool = True
    ) -> tuple[Settings, list[str]]:
        """With what its repository sets, and the keys there that it may not set."""
        if not (folder := self.resolver.trusted_folder(project)):
            return self.settings, []
        from backstory.projects.trust import apply_repo_overrides

        return apply_repo_overrides(
            self.settings, trust.require_within_repo(folder / "config.toml", folder), strict=strict
        )

    def settings_or_fallback(self, project: str) -> Settings:
        """For what nobody watches. A file that cannot be read may have been keeping a model out."""
        try:
            return self.load_project_settings(project, strict=False)[0]
        except (BackstoryError, OSError):  # `doctor` names it.
            return self.settings._replace(features_summaries=False)

    def warn_if_guessed(self, project: str) -> None:
        if self.project_choice == (project, "folder"):
            self.request.notify(
                f"The project {project} is guessed from this folder's name, not confirmed. "
                "`backstory use NAME` confirms it or picks another."
            )

    def _recover(self, name: str) -> bool:
        from backstory.projects.create import recover_project_config
        from backstory.store.git import GitRepository, read_last_synced

        synced = read_last_synced(GitRepository(self.environment.memory_dir))
        return recover_project_config(self.environment, name, synced)

    def ensure_project(self, name: str) -> ProjectConfig:
        """Give a project its folder, and tie it to the current one if that is the project's."""
        from difflib import get_close_matches

        from backstory.projects.create import create_project_config, record_checkouts
        from backstory.projects.model import reject_secret_name

        directory = self.resolver
        if name not in directory.project_names:
            reject_secret_name(name)
        project = before = directory.get_config(name)
        if project and project.id == name and self._recover(name):
            self.reload_projects()
            directory = self.resolver
            project = directory.get_config(name)
        if not project or (project.id == name and not project.load_error):
            if not directory.board_path(name).exists() and not project:
                close = get_close_matches(name, directory.project_names, 1, 0.7)
                doubt = f" There is also {close[0]}, if that was meant." if close else ""
                self.request.notify(f"Started the project {name}.{doubt}")
            fresh = create_project_config(self.environment, name)
            project = project._replace(id=fresh.id) if project else fresh
        places = (
            [] if before else [p for p, one in directory.history_checkouts.items() if one == name]
        )
        clone = ""
        if (
            not project.load_error
            and directory.is_current(name)
            and not directory.current_project.is_aliased
        ):
            place = directory.current_project.checkout
            if not (place.root_commit or project.root_commits):
                place = place._replace(root_commit=find_root_commit(place))
            places.append(place)
            clone = clone_fingerprint(place)
        shared = self.settings.share_worktrees
        if (
            record_checkouts(self.environment, project, places, share_worktrees=shared, clone=clone)
            or project != before
        ):
            self.reload_projects()
        if self.project_choice.name == name and self.project_choice.source not in (
            "git",
            "folder",
            "alias",
        ):
            self.selections.record_use(str(self.cwd), project.id)
        return self.resolver.get_config(name) or project


# Note the files that a fact or a decision names, and say when they have changed.


def cite_project_files(at: RequestContext, project: str | None, text: str) -> str:
    """With no project, the files are looked for in the current one."""
    if not has_file_mention(text):
        return ""
    name = project or at.resolver.current_project.name
    root = _root(at, name) if project else at.resolver.current_checkout.root
    return str(build_citation(text, root, name, is_general=not project) or "") if root else ""


def describe_staleness(at: RequestContext, cites: str) -> str:
    """Such as `cart.py has changed since`. Empty if nothing has, or if that cannot be told."""
    found = parse_citation(cites)
    root = found and _root(at, found.project)
    return describe_cited_changes(found, root) if found and root else ""


def _root(at: RequestContext, project: str) -> str:
    directory = at.resolver
    try:
        place = directory.find_checkout(name := directory.resolve(project))
        return place.root if place and directory.match_checkout(place).name == name else ""
    except (BackstoryError, OSError):
        return ""


def find_excluded_projects(at: RequestContext) -> set[str]:
    if not (exclusions := Exclusions(at.settings, at.environment)):
        return set()
    hidden = set()
    for name in at.resolver.project_names:
        project = at.resolver.get_config(name)
        places = [Checkout(""), *(project.clues() if project else ())]
        if any(exclusions.excludes_checkout(name, place) for place in places):
            hidden.add(name)
    return hidden
