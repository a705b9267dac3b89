"""Where one request stands: its settings, its session and its project."""

from functools import cached_property
from typing import NamedTuple

from backstory.actions.directory import ProjectResolver
from backstory.actions.request import Request
from backstory.agents.caller import Caller, identify_caller
from backstory.base.errors import BackstoryError
from backstory.base.settings import Settings, load_settings
from backstory.base.times import aware_or_now
from backstory.projects import trust
from backstory.projects.checkout import clone_fingerprint, find_root_commit
from backstory.projects.declared import ProjectConfig
from backstory.projects.selections import ProjectSelections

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
        from backstory.projects.overrides import apply_repo_overrides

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
        from backstory.actions.syncing import bases
        from backstory.base.versions.repository import GitRepository
        from backstory.projects import declaring

        synced = bases.read_last_synced(GitRepository(self.environment.memory_dir))
        return declaring.recover_project_config(self.environment, name, synced)

    def ensure_project(self, name: str) -> ProjectConfig:
        """Give a project its folder, and tie it to the current one if that is the project's."""
        from difflib import get_close_matches

        from backstory.projects import declaring, names

        directory = self.resolver
        if name not in directory.project_names:
            names.reject_secret_name(name)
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
            fresh = declaring.create_project_config(self.environment, name)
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
            declaring.record_checkouts(
                self.environment, project, places, share_worktrees=shared, clone=clone
            )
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
