"""The context of one request: its settings, its session and the project that it is about."""

from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from backstory.core.errors import BackstoryError
from backstory.core.paths import Environment
from backstory.core.settings import Settings, load_settings
from backstory.core.time import aware_or_now, to_local, to_milliseconds, use_time_zone_of
from backstory.projects.checkout import Checkout, clone_fingerprint, find_root_commit
from backstory.projects.groups import Exclusions
from backstory.projects.model import ProjectConfig, reject_secret_name
from backstory.projects.resolve import ProjectResolver
from backstory.projects.trust import apply_repo_overrides, require_within_repo
from backstory.redaction.as_typed import use_records_of
from backstory.store.request import Caller, Request, identify_caller
from backstory.store.state_db import StateTable

_MAX_SELECTION_AGE = timedelta(days=90)
_MAX_PROJECTS_PER_FOLDER = 8
_PROJECT_VARIABLES = ("BACKSTORY_PROJECT", "ORG_AGENT_MEMORY_PROJECT")


class _Selection(NamedTuple):
    """The id of the project that a session selected, and when, in Unix milliseconds."""

    project: str
    time: int


class ProjectChoice(NamedTuple):
    """The project that a request is about, and what decided that."""

    name: str
    source: str
    """`explicit`, `session`, `environment`, `alias`, `git` or `folder`."""

    @property
    def is_confirmed(self) -> bool:
        """False if the project is only guessed from the folder's name."""
        return self.source != "folder"


class ProjectSelections:
    """The project that each session has selected, and the projects used from each folder.

    Projects are named by id here. Changes need the memory lock.
    """

    def __init__(self, environment: Environment) -> None:
        self._by_session = StateTable(environment.selections_dir, "selections")
        self._by_folder = StateTable(environment.selections_dir, "selection-folders")

    def __bool__(self) -> bool:
        """Return whether any session has selected a project."""
        return bool(self._by_session.read())

    def project_for(self, session: str) -> str | None:
        """Return the id of the project that a session has selected, if any."""
        selection = self._by_session.read_records(_Selection).get(session)
        return selection.project if selection else None

    def select(self, session: str, project_id: str | None, now: datetime) -> None:
        """Set a session's project, or clear it with None. Expired selections are dropped."""
        cutoff = to_milliseconds(now - _MAX_SELECTION_AGE)
        selections = {
            other: selection
            for other, selection in self._by_session.read_records(_Selection).items()
            if selection.time > cutoff and other != session
        }
        if project_id:
            selections[session] = _Selection(project_id, to_milliseconds(now))
        self._by_session.write_records(selections)

    def recent_projects(self, folder: str) -> list[str]:
        """Return the ids of the projects that were used from `folder`, the latest first."""
        return list(self._by_folder.read().get(folder, ()))

    def record_use(self, folder: str, project_id: str, *, instead_of: str = "") -> None:
        """Put a project first among a folder's recent ones, and drop the one named `instead_of`."""
        table = self._by_folder.read()
        others = [id for id in table.get(folder, ()) if id not in (project_id, instead_of)]
        recent = [project_id, *others][:_MAX_PROJECTS_PER_FOLDER]
        if table.get(folder) != recent:
            self._by_folder.write(table | {folder: recent})


class RequestContext:
    """A request with its settings and time, and its caller and project, which are found lazily.

    With `skip_root_commit`, a repository's history is not walked to learn which project it is.
    """

    def __init__(self, request: Request, *, skip_root_commit: bool = False) -> None:
        self.request = request
        self.environment = request.environment
        self.cwd = request.cwd or request.environment.home
        self.settings = load_settings(self.environment.config_file)
        self.selections = ProjectSelections(self.environment)
        use_time_zone_of(self.environment.config_file)
        now = aware_or_now(request.clock())
        self.now = to_local(now) if self.settings.timezone else now
        self._skip_root_commit = skip_root_commit
        use_records_of(self.environment.memory_dir)

    @cached_property
    def resolver(self) -> ProjectResolver:
        """The `ProjectResolver` for this request's folder and settings, built on first use."""
        return ProjectResolver(
            self.environment, self.settings, self.cwd, skip_root_commit=self._skip_root_commit
        )

    def reload_projects(self) -> None:
        """Drop the cached resolver, after a project has been created, renamed or trusted."""
        self.__dict__.pop("resolver", None)

    @cached_property
    def caller(self) -> Caller:
        """The session that makes the request."""
        identified = identify_caller(self.request.session, self.environment.variables)
        return identified or Caller(self.request.fallback_session())

    @cached_property
    def selected_project(self) -> ProjectChoice | None:
        """The project named by the request, else by its session or the environment, if by any."""
        if self.request.project is not None:
            return ProjectChoice(self.resolver.resolve(self.request.project), "explicit")
        selected_id = self.selections.project_for(self.caller.session) if self.selections else None
        selected = self.resolver.name_for_id(selected_id) if selected_id else None
        if selected:
            return ProjectChoice(selected, "session")
        for variable in _PROJECT_VARIABLES:
            if value := self.environment.variables.get(variable, "").strip():
                return ProjectChoice(self.resolver.resolve(value), "environment")
        return None

    @cached_property
    def project_choice(self) -> ProjectChoice:
        """The project named by the request, else its session, the environment or the folder."""
        if self.selected_project:
            return self.selected_project
        current = self.resolver.current_project
        if current.is_aliased:
            return ProjectChoice(current.name, "alias")
        if left := self.resolver.find_left_project():
            self.request.notify(
                f"This checkout was in {left} until its remote changed, and is now {current.name}. "
                f"Its earlier tasks and facts are still in {left}: "
                "`backstory project split --move REF` brings them over, with its sessions."
            )
        return ProjectChoice(current.name, "git" if current.checkout.root else "folder")

    @property
    def project(self) -> str:
        """The name of the project to read from. Raises NotFound if a typed name is unknown."""
        name, source = self.project_choice
        return self.resolver.require(name) if source == "explicit" else name

    def load_project_settings(
        self, project: str, *, strict: bool = True
    ) -> tuple[Settings, list[str]]:
        """Return the settings with a trusted repository's overrides, and its ignored keys."""
        folder = self.resolver.trusted_folder(project)
        if not folder:
            return self.settings, []
        path = require_within_repo(folder / "config.toml", folder)
        return apply_repo_overrides(self.settings, path, strict=strict)

    def settings_or_fallback(self, project: str) -> Settings:
        """Return a project's settings without raising, for work that nobody watches.

        If the repository's file cannot be read, summaries are off: it may have forbidden them.
        """
        try:
            return self.load_project_settings(project, strict=False)[0]
        except (BackstoryError, OSError):  # `doctor` reports the error.
            return self.settings._replace(features_summaries=False)

    def warn_if_guessed(self, project: str) -> None:
        """Warn the user if `project` was only guessed from the folder's name."""
        if self.project_choice == (project, "folder"):
            self.request.notify(
                f"The project {project} is guessed from this folder's name, not confirmed. "
                "`backstory use NAME` confirms it or picks another."
            )

    def ensure_project(self, name: str) -> ProjectConfig:
        """Create a project if need be, record its checkouts, and return its config."""
        from backstory.projects.create import record_checkouts

        if name not in self.resolver.project_names:
            reject_secret_name(name)
        before = self.resolver.get_config(name)
        project = self._ensure_project_id(name)
        resolver = self.resolver
        checkouts = []
        if not before:
            history = resolver.history_checkouts
            checkouts = [checkout for checkout, owner in history.items() if owner == name]
        clone = ""
        is_here = not project.load_error and resolver.is_current(name)
        if is_here and not resolver.current_project.is_aliased:
            checkout = resolver.current_project.checkout
            if not (checkout.root_commit or project.root_commits):
                checkout = checkout._replace(root_commit=find_root_commit(checkout))
            checkouts.append(checkout)
            clone = clone_fingerprint(checkout)
        share_worktrees = self.settings.share_worktrees
        has_changed = record_checkouts(
            self.environment, project, checkouts, share_worktrees=share_worktrees, clone=clone
        )
        if has_changed or project != before:
            self.reload_projects()
        choice = self.project_choice
        if choice.name == name and choice.source not in ("git", "folder", "alias"):
            self.selections.record_use(str(self.cwd), project.id)
        return self.resolver.get_config(name) or project

    def _ensure_project_id(self, name: str) -> ProjectConfig:
        """Return a project's config, after recovering or creating its `project.toml` if need be."""
        from difflib import get_close_matches

        from backstory.projects.create import create_project_config, recover_project_config

        project = self.resolver.get_config(name)
        if project and project.id == name and recover_project_config(self.environment, name):
            self.reload_projects()
            project = self.resolver.get_config(name)
        if project and (project.id != name or project.load_error):
            return project
        if not self.resolver.board_path(name).exists() and not project:
            similar = get_close_matches(name, self.resolver.project_names, n=1, cutoff=0.7)
            hint = f" There is also {similar[0]}, if that was meant." if similar else ""
            self.request.notify(f"Started the project {name}.{hint}")
        created = create_project_config(self.environment, name)
        return project._replace(id=created.id) if project else created


def cite_project_files(ctx: RequestContext, project: str | None, text: str) -> str:
    """Return a citation of the project's files that a fact or a decision names, or "" for none.

    With no project, the files are looked for in the current one.
    """
    from backstory.projects.git_changes import build_citation, has_file_mention

    if not has_file_mention(text):
        return ""
    name = project or ctx.resolver.current_project.name
    root = _find_project_root(ctx, name) if project else ctx.resolver.current_checkout.root
    citation = build_citation(text, root, name, is_general=not project) if root else None
    return str(citation) if citation else ""


def describe_staleness(ctx: RequestContext, cites: str) -> str:
    """Say how the files of a stored citation have changed, as in `cart.py has changed since`.

    Return "" if none has, or if that cannot be told.
    """
    # It loads `subprocess`, which most hooks do without.
    from backstory.projects.git_changes import describe_cited_changes, parse_citation

    citation = parse_citation(cites)
    if not citation:
        return ""
    root = _find_project_root(ctx, citation.project)
    return describe_cited_changes(citation, root) if root else ""


def find_excluded_projects(ctx: RequestContext) -> set[str]:
    """Return the names in `resolver.project_names` that the settings exclude."""
    exclusions = Exclusions(ctx.settings, ctx.environment)
    if not exclusions:
        return set()
    excluded = set()
    for name in ctx.resolver.project_names:
        checkouts = [Checkout(cwd=""), *ctx.resolver.list_clues(name)]
        if any(exclusions.excludes_checkout(name, checkout) for checkout in checkouts):
            excluded.add(name)
    return excluded


def _find_project_root(ctx: RequestContext, project: str) -> str:
    """Return the top folder of a project's checkout on this machine, or "" if it has none."""
    resolver = ctx.resolver
    try:
        name = resolver.resolve(project)
        checkout = resolver.find_checkout(name)
        return checkout.root if checkout and resolver.match_checkout(checkout).name == name else ""
    except (BackstoryError, OSError):
        return ""
