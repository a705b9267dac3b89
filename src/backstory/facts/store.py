"""Decide which folders of facts a speaker may read and write, and find a fact by its name."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from backstory.core.errors import BadInput, NoMatch, NotFound, join_names
from backstory.facts import scopes
from backstory.facts.index import FactIndex
from backstory.facts.model import Fact, FactFolder, slug_from_filename
from backstory.projects.model import MEMORY_FORMAT_FILE, check_memory_format
from backstory.projects.request_context import RequestContext
from backstory.store.memory_index import MemoryIndex, query_memory_index
from backstory.store.request import OWNER, validate_person_id

T = TypeVar("T")

_MAX_SKIPPED_WARNINGS = 5


class FactStore:
    """The folders of facts, as one speaker may use them.

    All access to facts goes through this class, so a guest's limits hold in every interface.
    """

    def __init__(self, ctx: RequestContext) -> None:
        check_memory_format(ctx.environment.memory_dir / MEMORY_FORMAT_FILE)
        self.ctx = ctx
        self.speaker = ctx.request.speaker
        self.is_owner = self.speaker == OWNER
        if ctx.request.project is not None:
            ctx.request.require_owner()

    def folder_for(self, scope: str) -> FactFolder:
        """Return a scope's folder, without checking that the speaker may use it."""
        if name := scopes.project_name(scope):
            return self._build_project_folder(name, self.ctx.resolver.trusted_folder(name))
        memory_dir = self.ctx.environment.memory_dir
        path = memory_dir / scope / scopes.FACTS_SUBFOLDER
        return FactFolder(scope=scope, key=scope, path=path, memory_dir=memory_dir)

    def unused_folders(self, folder: FactFolder) -> list[FactFolder]:
        """Return the project's folder in `memory/`, if `folder` is in a repository instead.

        That private folder is not in use, but sync still fills it.
        """
        if folder.trusted_hashes is None:
            return []
        return [self._build_project_folder(folder.project, repo_folder=None)]

    @property
    def speaker_folder(self) -> FactFolder:
        """The folder of the speaker's personal facts."""
        return self.folder_for(scopes.speaker_scope(self.speaker))

    def relevant_folders(self) -> list[FactFolder]:
        """List the speaker's folder and the persona; for the owner, also project and global."""
        if not self.is_owner:
            return [self.speaker_folder, self.folder_for(scopes.SELF)]
        project = scopes.project_scope(self.ctx.project_choice.name)
        return [self.speaker_folder, *map(self.folder_for, (project, scopes.GLOBAL, scopes.SELF))]

    def readable_folders(self) -> list[FactFolder]:
        """List every scope's folder for the owner; for a guest, their own and the persona."""
        if not self.is_owner:
            return self.relevant_folders()
        projects = map(scopes.project_scope, self.ctx.resolver.project_names)
        all_scopes = (OWNER, scopes.GLOBAL, scopes.SELF, *projects, *self._iter_guest_scopes())
        return [self.folder_for(scope) for scope in all_scopes]

    def writable_folders(self) -> list[FactFolder]:
        """List every scope's folder for the owner; for a guest, only their own."""
        return self.readable_folders() if self.is_owner else [self.speaker_folder]

    def all_folders(self) -> list[FactFolder]:
        """List the readable folders, and those in `.backstory/` of each project's other clones."""
        folders = self.readable_folders()
        for name in self.ctx.resolver.project_names:
            other_clones = list(self.ctx.resolver.trusted_folders(name))[1:]
            folders += [self._build_project_folder(name, clone) for clone in other_clones]
        return folders

    def resolve_scope(self, text: str, *, allow_new: bool = False) -> FactFolder:
        """Return the folder of a scope that the speaker typed, if they may read it.

        `project` means the current project. With `allow_new`, that and `projects/NAME` may name a
        project that does not exist yet; a bare name never does.
        """
        if scope := scopes.parse_non_project(text):
            if scope not in (scopes.SELF, self.speaker_folder.scope):
                self.ctx.request.require_owner()
            return self.folder_for(scope)
        self.ctx.request.require_owner()
        resolver = self.ctx.resolver
        word = text.strip()
        if word.lower() == "project":
            name = self.ctx.project_choice.name if allow_new else self.ctx.project
            return self.folder_for(scopes.project_scope(name))
        if word.lower().startswith((scopes.PROJECTS_PREFIX, "project:", "project/")):
            after_prefix = word[len("project") :].removeprefix("s")[1:]
            name = resolver.resolve(after_prefix)
            if not allow_new:
                name = resolver.require(name)
            return self.folder_for(scopes.project_scope(name))
        with suppress(BadInput, NotFound):
            if "/" not in word and word.strip(".~"):
                name = resolver.require(resolver.resolve(word))
                return self.folder_for(scopes.project_scope(name))
        raise BadInput(
            f"Unknown scope {text!r}. Choose from owner, self, global, project, projects/NAME "
            "and people/ID."
        )

    def folders_to_list(self, scope: str | None) -> list[FactFolder]:
        """Choose a listing's folders: `all`, the named scope or project, or the relevant ones."""
        if scope == "all":
            return self.readable_folders()
        if scope is not None or self.ctx.request.project is not None:
            return [self.resolve_scope("project" if scope is None else scope)]
        return self.relevant_folders()

    def folders_to_change(self, scope: str | None) -> list[FactFolder]:
        """Choose the folders for upkeep and versions: the named ones, or all that are writable."""
        if scope in (None, "all") and self.ctx.request.project is None:
            return self.writable_folders()
        return [self.check_writable(folder) for folder in self.folders_to_list(scope)]

    def target_folder(self, scope: str | None) -> FactFolder:
        """Choose the folder for a new fact: the named scope or project, or else the speaker's."""
        if scope is None and self.ctx.request.project is None:
            return self.speaker_folder
        folder = self.resolve_scope("project" if scope is None else scope, allow_new=True)
        return self.check_writable(folder)

    def check_writable(self, folder: FactFolder) -> FactFolder:
        """Return the folder, or raise if the speaker is a guest and it is not their own."""
        if folder.scope != self.speaker_folder.scope:
            self.ctx.request.require_owner()
        return folder

    def find(
        self,
        ref: str,
        scope: str | None = None,
        fallback: Callable[[FactFolder, str], str | None] = lambda _folder, _slug: None,
    ) -> tuple[FactFolder, str]:
        """Return the folder and the file name for a ref or a slug. Raise unless there is just one.

        If no such file exists, `fallback` is asked for the name of one that has been deleted.
        """
        ref_scope, _, slug = ref.strip().removeprefix("fact:").rpartition("/")
        # A later group is searched only if an earlier one has no match.
        if ref_scope:
            groups = [[self.resolve_scope(ref_scope)]]
        elif scope is not None:
            groups = [self.folders_to_list(scope)]
        elif self.ctx.request.project is not None:
            groups = [self.folders_to_list(None), self.relevant_folders()]
        else:
            groups = [self.relevant_folders(), self.readable_folders()]
        for find_filename in (FactFolder.find_filename, fallback):
            for folders in groups:
                names = [(folder, find_filename(folder, slug)) for folder in folders if slug]
                matches = [(folder, name) for folder, name in names if name]
                if len(matches) > 1:
                    refs = [folder.ref_for(name) for folder, name in matches]
                    raise NotFound(f"{ref!r} could be {join_names(refs)}.")
                if matches:
                    return matches[0]
        raise NoMatch(f"No fact is named {ref!r}. {_suggest_slugs(slug, groups[-1])}")

    def query_index(self, folders: Sequence[FactFolder], run_query: Callable[[FactIndex], T]) -> T:
        """Bring the index of these folders up to date, then return what `run_query` reads there."""

        def refresh_and_query(memory_index: MemoryIndex) -> T:
            index = FactIndex(memory_index)
            index.refresh(folders)
            return run_query(index)

        return query_memory_index(self.ctx.environment.cache_dir, refresh_and_query)

    def list_facts(self, folders: Sequence[FactFolder]) -> list[Fact]:
        """List the facts in these folders, whatever their status, and warn of skipped files."""

        def read_facts(index: FactIndex) -> list[Fact]:
            self.warn_about_skipped(index, folders)
            return [fact for folder in folders for fact in index.list_facts(folder)]

        if not any(folder.path.exists() for folder in folders):
            return []
        return self.query_index(folders, read_facts)

    def warn_about_skipped(self, index: FactIndex, folders: Sequence[FactFolder]) -> None:
        """Tell the user of the files that could not be read as facts, naming the first few."""
        problems: list[str] = []
        for folder in folders:
            problems += index.list_problems(folder, only_skipped=True)
        for problem in problems[:_MAX_SKIPPED_WARNINGS]:
            self.ctx.request.notify(f"Skipped {problem}")
        if unnamed := problems[_MAX_SKIPPED_WARNINGS:]:
            self.ctx.request.notify(f"Skipped {len(unnamed):,} more files of facts.")

    def _build_project_folder(self, name: str, repo_folder: Path | None) -> FactFolder:
        """Describe a project's folder of facts: in this `.backstory/`, or else in `memory/`."""
        resolver = self.ctx.resolver
        config = resolver.get_config(name)
        former_names = config.former_names if config else ()
        former_ids = config.former_ids if config else ()
        former_scopes = tuple(
            scopes.project_scope(old) for old in former_names if old not in resolver.project_names
        )
        folder = FactFolder(
            scope=scopes.project_scope(name),
            key=scopes.project_scope(config.id if config else name),
            path=(repo_folder or resolver.private_folder(name)) / scopes.FACTS_SUBFOLDER,
            memory_dir=self.ctx.environment.memory_dir,
            former_scopes=former_scopes,
            former_keys=tuple(map(scopes.project_scope, former_ids)),
        )
        if not repo_folder:
            return folder
        # The user commits these to their own repository, so our versions of them stay apart.
        return folder._replace(
            branch=f"refs/backstory/{resolver.trust.versions_ref_name(repo_folder)}",
            trusted_hashes=resolver.trust.fact_hashes(repo_folder),
        )

    def _iter_guest_scopes(self) -> Iterator[str]:
        """Yield the scope of each guest who has a folder in `memory/people/`."""
        for path in sorted((self.ctx.environment.memory_dir / scopes.PEOPLE_PREFIX).glob("*")):
            with suppress(BadInput):
                if validate_person_id(path.name) != OWNER and path.is_dir():
                    yield scopes.PEOPLE_PREFIX + path.name


def _suggest_slugs(slug: str, folders: list[FactFolder]) -> str:
    """Return a sentence that offers slugs like this one, or else says how to list them all."""
    from difflib import get_close_matches

    names = (name for folder in folders for name in folder.list_filenames())
    slugs = list(dict.fromkeys(map(slug_from_filename, names)))
    containing = [other for other in slugs if len(slug) > 2 and slug.lower() in other]
    if similar := containing or get_close_matches(slug, slugs, n=3, cutoff=0.7):
        return f"Did you mean {join_names(similar)}?"
    return "`backstory fact list` lists them."
