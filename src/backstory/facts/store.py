"""Which facts a speaker may read and write, where they are, and which one a name means."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from backstory.core.errors import BadInput, NoMatch, NotFound, join_names
from backstory.facts import scopes
from backstory.facts.index import FactIndex
from backstory.facts.model import Fact, FactFolder, make_fact_ref, slug_from_filename
from backstory.projects.model import MEMORY_FORMAT_FILE, check_memory_format
from backstory.projects.request_context import RequestContext
from backstory.store.memory_index import MemoryIndex, query_memory_index
from backstory.store.request import OWNER, validate_person_id

T = TypeVar("T")

_SKIPPED_NAMED = 5


class FactStore:
    """Every way to a fact leads through here, so that a guest's limits hold in every face."""

    def __init__(self, at: RequestContext) -> None:
        check_memory_format(at.environment.memory_dir / MEMORY_FORMAT_FILE)
        self.ctx = at
        self.speaker = at.request.speaker
        self.is_owner = self.speaker == OWNER
        if at.request.project is not None:
            at.request.require_owner()

    # Where they are.

    def folder_for(self, scope: str) -> FactFolder:
        """With no check of who is asking."""
        if not (name := scopes.project_name(scope)):
            return FactFolder(
                scope, scope, self.ctx.environment.memory_dir / scope / scopes.FACTS_SUBFOLDER
            )
        return self._of_project(name, self.ctx.resolver.trusted_folder(name))

    def _of_project(self, name: str, repository: Path | None) -> FactFolder:
        directory = self.ctx.resolver
        declared = directory.get_config(name)
        former = (
            [one for one in declared.former_names if one not in directory.project_names]
            if declared
            else []
        )
        shelf = FactFolder(
            scopes.project_scope(name),
            scopes.project_scope(declared.id if declared else name),
            (repository or directory.private_folder(name)) / scopes.FACTS_SUBFOLDER,
            tuple(map(scopes.project_scope, former)),
            former_keys=tuple(map(scopes.project_scope, declared.former_ids if declared else ())),
        )
        if not repository:
            return shelf
        # The user commits these to their own repository. Our versions of them stay apart.
        branch = f"refs/backstory/{directory.trust.versions_ref_name(repository)}"
        return shelf._replace(branch=branch, trusted_hashes=directory.trust.fact_hashes(repository))

    def unused_folders(self, shelf: FactFolder) -> list[FactFolder]:
        """The private one of a project that is kept in its repository. Sync still fills it."""
        return [] if shelf.trusted_hashes is None else [self._of_project(shelf.project, None)]

    @property
    def speaker_folder(self) -> FactFolder:
        return self.folder_for(scopes.speaker_scope(self.speaker))

    def relevant_folders(self) -> list[FactFolder]:
        """Those that bear on this speaker in this project."""
        if not self.is_owner:
            return [self.speaker_folder, self.folder_for(scopes.SELF)]
        project = scopes.project_scope(self.ctx.project_choice.name)
        return [self.speaker_folder, *map(self.folder_for, (project, scopes.GLOBAL, scopes.SELF))]

    def readable_folders(self) -> list[FactFolder]:
        if not self.is_owner:
            return self.relevant_folders()
        projects = map(scopes.project_scope, self.ctx.resolver.project_names)
        return [
            *map(self.folder_for, (OWNER, scopes.GLOBAL, scopes.SELF, *projects, *self._people()))
        ]

    def writable_folders(self) -> list[FactFolder]:
        return self.readable_folders() if self.is_owner else [self.speaker_folder]

    def all_folders(self) -> list[FactFolder]:
        """Also the `.backstory/` of each project's other clones."""
        directory = self.ctx.resolver
        clones = (
            self._of_project(name, folder)
            for name in directory.project_names
            for folder in list(directory.trusted_folders(name))[1:]
        )
        return [*self.readable_folders(), *clones]

    def _people(self) -> Iterator[str]:
        for folder in sorted((self.ctx.environment.memory_dir / scopes.PEOPLE_PREFIX).glob("*")):
            with suppress(BadInput):
                if validate_person_id(folder.name) != OWNER and folder.is_dir():
                    yield scopes.PEOPLE_PREFIX + folder.name

    # What a speaker names.

    def resolve_scope(self, given: str, *, allow_new: bool = False) -> FactFolder:
        """`project` is the current one. Only `projects/NAME` can start a project."""
        if scope := scopes.parse_non_project(given):
            if scope not in (scopes.SELF, self.speaker_folder.scope):
                self.ctx.request.require_owner()
            return self.folder_for(scope)
        self.ctx.request.require_owner()
        directory, word = self.ctx.resolver, given.strip()
        if word.lower() == "project":
            return self.folder_for(
                scopes.project_scope(
                    self.ctx.project_choice.name if allow_new else self.ctx.project
                )
            )
        if word.lower().startswith((scopes.PROJECTS_PREFIX, "project:", "project/")):
            name = directory.resolve(word[len("project") :].removeprefix("s")[1:])
            return self.folder_for(
                scopes.project_scope(name if allow_new else directory.require(name))
            )
        with suppress(BadInput, NotFound):
            if "/" not in word and word.strip(".~"):
                return self.folder_for(
                    scopes.project_scope(directory.require(directory.resolve(word)))
                )
        raise BadInput(
            f"Unknown scope {given!r}. Choose from owner, self, global, project, projects/NAME "
            "and people/ID."
        )

    def folders_to_list(self, scope: str | None) -> list[FactFolder]:
        """For a listing: one scope, `all`, the project that was typed, or else those near."""
        if scope == "all":
            return self.readable_folders()
        if scope is not None or self.ctx.request.project is not None:
            return [self.resolve_scope("project" if scope is None else scope)]
        return self.relevant_folders()

    def folders_to_change(self, scope: str | None) -> list[FactFolder]:
        """For upkeep and versions: what was typed, or else all that the speaker may change."""
        if scope in (None, "all") and self.ctx.request.project is None:
            return self.writable_folders()
        return [self.check_writable(one) for one in self.folders_to_list(scope)]

    def target_folder(self, scope: str | None) -> FactFolder:
        """Where something new goes."""
        if scope is None and self.ctx.request.project is None:
            return self.speaker_folder
        return self.check_writable(
            self.resolve_scope("project" if scope is None else scope, allow_new=True)
        )

    def check_writable(self, shelf: FactFolder) -> FactFolder:
        if shelf.scope != self.speaker_folder.scope:
            self.ctx.request.require_owner()
        return shelf

    def find(
        self,
        given: str,
        scope: str | None = None,
        fallback: Callable[[FactFolder, str], str | None] = lambda _shelf, _slug: None,
    ) -> tuple[FactFolder, str]:
        """The shelf and the file's name, for a ref or a slug. `also` knows of vanished files."""
        where, _, slug = given.strip().removeprefix("fact:").rpartition("/")
        if where:
            choices = [[self.resolve_scope(where)]]
        elif scope is not None:
            choices = [self.folders_to_list(scope)]
        elif self.ctx.request.project is not None:
            choices = [self.folders_to_list(None), self.relevant_folders()]
        else:
            choices = [self.relevant_folders(), self.readable_folders()]
        for look in (FactFolder.find_filename, fallback):
            for shelves in choices:
                found = [(one, name) for one in shelves if slug and (name := look(one, slug))]
                if len(found) > 1:
                    refs = [
                        make_fact_ref(one.scope, slug_from_filename(name)) for one, name in found
                    ]
                    raise NotFound(f"{given!r} could be {join_names(refs)}.")
                if found:
                    return found[0]
        raise NoMatch(f"No fact is named {given!r}. {_offer(slug, choices[-1])}")

    # What is on them.

    def query_index(self, shelves: Sequence[FactFolder], ask: Callable[[FactIndex], T]) -> T:
        def fresh(knowledge: MemoryIndex) -> T:
            index = FactIndex(knowledge)
            index.refresh(shelves)
            return ask(index)

        return query_memory_index(self.ctx.environment.cache_dir, fresh)

    def list_facts(self, shelves: Sequence[FactFolder]) -> list[Fact]:
        """Whatever their status."""

        def ask(index: FactIndex) -> list[Fact]:
            self.warn_about_skipped(index, shelves)
            return [fact for shelf in shelves for fact in index.list_facts(shelf)]

        return self.query_index(shelves, ask) if any(one.path.exists() for one in shelves) else []

    def warn_about_skipped(self, index: FactIndex, shelves: Sequence[FactFolder]) -> None:
        problems = [
            one for shelf in shelves for one in index.list_problems(shelf, only_skipped=True)
        ]
        for problem in problems[:_SKIPPED_NAMED]:
            self.ctx.request.notify(f"Skipped {problem}")
        if len(problems) > _SKIPPED_NAMED:
            self.ctx.request.notify(
                f"Skipped {len(problems) - _SKIPPED_NAMED:,} more files of facts."
            )


def _offer(slug: str, shelves: list[FactFolder]) -> str:
    from difflib import get_close_matches

    slugs = list(
        dict.fromkeys(
            slug_from_filename(name) for shelf in shelves for name in shelf.list_filenames()
        )
    )
    starting = [one for one in slugs if len(slug) > 2 and slug.lower() in one]
    if close := starting or get_close_matches(slug, slugs, 3, 0.7):
        return f"Did you mean {join_names(close)}?"
    return "`backstory fact list` lists them."
