"""Where one request stands: its settings, its session and its project."""

from functools import cached_property
from typing import NamedTuple

from backstory.actions.directory import Directory
from backstory.actions.request import Request
from backstory.agents.caller import Caller, named_caller
from backstory.base.errors import BackstoryError
from backstory.base.settings import Settings, load_settings
from backstory.base.times import aware
from backstory.projects import trust
from backstory.projects.checkout import clone_mark, root_commit
from backstory.projects.declared import Declared
from backstory.projects.selections import Selections

_PROJECT_VARIABLES = ("BACKSTORY_PROJECT", "ORG_AGENT_MEMORY_PROJECT")


class Choice(NamedTuple):
    name: str
    source: str
    """`explicit`, `session`, `environment`, `alias`, `git` or `folder`."""

    @property
    def is_confirmed(self) -> bool:
        return self.source != "folder"


class Standpoint:
    def __init__(self, request: Request, *, in_haste: bool = False) -> None:
        """`in_haste`, a repository's history is not walked to learn which project it is."""
        self.request = request
        self.environment = request.environment
        self.cwd = request.cwd or request.environment.home
        self.settings = load_settings(self.environment.config_file)
        self.selections = Selections(self.environment)
        self.now = aware(request.clock())
        self._in_haste = in_haste

    @cached_property
    def directory(self) -> Directory:
        return Directory(self.environment, self.settings, self.cwd, in_haste=self._in_haste)

    def look_again(self) -> None:
        """After a project has been declared, renamed or trusted."""
        self.__dict__.pop("directory", None)

    @cached_property
    def caller(self) -> Caller:
        named = named_caller(self.request.session, self.environment.variables)
        return named or Caller(self.request.anonymous())

    @cached_property
    def choice(self) -> Choice:
        directory = self.directory
        if self.request.project is not None:
            return Choice(directory.resolve(self.request.project), "explicit")
        selected = self.selections and self.selections.of(self.caller.session)
        if selected and (name := directory.with_id(selected)):
            return Choice(name, "session")
        for variable in _PROJECT_VARIABLES:
            if given := self.environment.variables.get(variable, "").strip():
                return Choice(directory.resolve(given), "environment")
        here = directory.here
        return Choice(
            here.name, "alias" if here.is_aliased else "git" if here.place.root else "folder"
        )

    @property
    def project(self) -> str:
        """For reading: a name that was typed must exist."""
        name, source = self.choice
        return self.directory.require(name) if source == "explicit" else name

    def settings_of(self, project: str, *, strict: bool = True) -> tuple[Settings, list[str]]:
        """With what its repository sets, and the keys there that it may not set."""
        if not (folder := self.directory.repository_folder(project)):
            return self.settings, []
        from backstory.projects.overrides import overridden

        return overridden(
            self.settings, trust.confined(folder / "config.toml", folder), strict=strict
        )

    def usable_settings_of(self, project: str) -> Settings:
        """For what nobody watches. A file that cannot be read may have been keeping a model out."""
        try:
            return self.settings_of(project, strict=False)[0]
        except (BackstoryError, OSError):  # `doctor` names it.
            return self.settings._replace(features_summaries=False)

    def remark_on_guess(self, project: str) -> None:
        if self.choice == (project, "folder"):
            self.request.notify(
                f"The project {project} is guessed from this folder's name, not confirmed. "
                "`backstory use NAME` confirms it or picks another."
            )

    def _recover(self, name: str) -> bool:
        from backstory.actions.syncing import bases
        from backstory.base.versions.repository import Repository
        from backstory.projects import declaring

        synced = bases.last_synced(Repository(self.environment.memory))
        return declaring.recover(self.environment, name, synced)

    def declare(self, name: str) -> Declared:
        """Give a project its folder, and tie it to the current one if that is the project's."""
        from difflib import get_close_matches

        from backstory.projects import declaring, names

        directory = self.directory
        if name not in directory.names:
            names.refuse_secret(name)
        project = before = directory.declared(name)
        if project and project.id == name and self._recover(name):
            self.look_again()
            directory = self.directory
            project = directory.declared(name)
        if not project or (project.id == name and not project.problem):
            if not directory.file(name).exists() and not project:
                close = get_close_matches(name, directory.names, 1, 0.7)
                doubt = f" There is also {close[0]}, if that was meant." if close else ""
                self.request.notify(f"Started the project {name}.{doubt}")
            fresh = declaring.declare(self.environment, name)
            project = project._replace(id=fresh.id) if project else fresh
        places = [] if before else [p for p, one in directory.history_places.items() if one == name]
        clone = ""
        if not project.problem and directory.is_here(name) and not directory.here.is_aliased:
            place = directory.here.place
            if not (place.root_commit or project.root_commits):
                place = place._replace(root_commit=root_commit(place))
            places.append(place)
            clone = clone_mark(place)
        shared = self.settings.share_worktrees
        if (
            declaring.bind(self.environment, project, places, share_worktrees=shared, clone=clone)
            or project != before
        ):
            self.look_again()
        if self.choice.name == name and self.choice.source not in ("git", "folder", "alias"):
            self.selections.note_use(str(self.cwd), project.id)
        return self.directory.declared(name) or project
