"""Which facts a speaker may read and write, where they are, and which one a name means."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from backstory.actions.standpoint import Standpoint
from backstory.agents.speaker import OWNER, person
from backstory.base.errors import BadInput, NoMatch, NotFound, listing
from backstory.facts import scopes
from backstory.facts.fact import Fact, ref_of
from backstory.facts.shelf import Shelf, slug_of
from backstory.projects.declared import FORMAT_FILE, check_format
from backstory.search.fact_index import FactIndex
from backstory.search.knowledge import Knowledge, consult

T = TypeVar("T")

_SKIPPED_NAMED = 5


class Shelves:
    """Every way to a fact leads through here, so that a guest's limits hold in every face."""

    def __init__(self, at: Standpoint) -> None:
        check_format(at.environment.memory / FORMAT_FILE)
        self.at = at
        self.speaker = at.request.speaker
        self.is_owner = self.speaker == OWNER
        if at.request.project is not None:
            at.request.require_owner()

    # Where they are.

    def of(self, scope: str) -> Shelf:
        """With no check of who is asking."""
        if not (name := scopes.project_of(scope)):
            return Shelf(scope, scope, self.at.environment.memory / scope / scopes.FOLDER)
        return self._of_project(name, self.at.directory.repository_folder(name))

    def _of_project(self, name: str, repository: Path | None) -> Shelf:
        directory = self.at.directory
        declared = directory.declared(name)
        former = (
            [one for one in declared.former_names if one not in directory.names] if declared else []
        )
        shelf = Shelf(
            scopes.of_project(name),
            scopes.of_project(declared.id if declared else name),
            (repository or directory.private_folder(name)) / scopes.FOLDER,
            tuple(map(scopes.of_project, former)),
            former_keys=tuple(map(scopes.of_project, declared.former_ids if declared else ())),
        )
        if not repository:
            return shelf
        # The user commits these to their own repository. Our versions of them stay apart.
        branch = f"refs/backstory/{directory.trust.line_of(repository)}"
        return shelf._replace(branch=branch, trusted=directory.trust.facts_in(repository))

    def unused(self, shelf: Shelf) -> list[Shelf]:
        """The private one of a project that is kept in its repository. Sync still fills it."""
        return [] if shelf.trusted is None else [self._of_project(shelf.project, None)]

    @property
    def own(self) -> Shelf:
        return self.of(scopes.of_speaker(self.speaker))

    def near(self) -> list[Shelf]:
        """Those that bear on this speaker in this project."""
        if not self.is_owner:
            return [self.own, self.of(scopes.SELF)]
        project = scopes.of_project(self.at.choice.name)
        return [self.own, *map(self.of, (project, scopes.GLOBAL, scopes.SELF))]

    def readable(self) -> list[Shelf]:
        if not self.is_owner:
            return self.near()
        projects = map(scopes.of_project, self.at.directory.names)
        return [*map(self.of, (OWNER, scopes.GLOBAL, scopes.SELF, *projects, *self._people()))]

    def writable(self) -> list[Shelf]:
        return self.readable() if self.is_owner else [self.own]

    def everywhere(self) -> list[Shelf]:
        """Also the `.backstory/` of each project's other clones."""
        directory = self.at.directory
        clones = (
            self._of_project(name, folder)
            for name in directory.names
            for folder in list(directory.repository_folders(name))[1:]
        )
        return [*self.readable(), *clones]

    def _people(self) -> Iterator[str]:
        for folder in sorted((self.at.environment.memory / scopes.PEOPLE).glob("*")):
            with suppress(BadInput):
                if person(folder.name) != OWNER and folder.is_dir():
                    yield scopes.PEOPLE + folder.name

    # What a speaker names.

    def named(self, given: str, *, may_be_new: bool = False) -> Shelf:
        """`project` is the current one. Only `projects/NAME` can start a project."""
        if scope := scopes.fixed(given):
            if scope not in (scopes.SELF, self.own.scope):
                self.at.request.require_owner()
            return self.of(scope)
        self.at.request.require_owner()
        directory, word = self.at.directory, given.strip()
        if word.lower() == "project":
            return self.of(
                scopes.of_project(self.at.choice.name if may_be_new else self.at.project)
            )
        if word.lower().startswith((scopes.PROJECTS, "project:", "project/")):
            name = directory.resolve(word[len("project") :].removeprefix("s")[1:])
            return self.of(scopes.of_project(name if may_be_new else directory.require(name)))
        with suppress(BadInput, NotFound):
            if "/" not in word and word.strip(".~"):
                return self.of(scopes.of_project(directory.require(directory.resolve(word))))
        raise BadInput(
            f"Unknown scope {given!r}. Choose from owner, self, global, project, projects/NAME "
            "and people/ID."
        )

    def chosen(self, scope: str | None) -> list[Shelf]:
        """For a listing: one scope, `all`, the project that was typed, or else those near."""
        if scope == "all":
            return self.readable()
        if scope is not None or self.at.request.project is not None:
            return [self.named("project" if scope is None else scope)]
        return self.near()

    def in_reach(self, scope: str | None) -> list[Shelf]:
        """For upkeep and versions: what was typed, or else all that the speaker may change."""
        if scope in (None, "all") and self.at.request.project is None:
            return self.writable()
        return [self.check_writable(one) for one in self.chosen(scope)]

    def target(self, scope: str | None) -> Shelf:
        """Where something new goes."""
        if scope is None and self.at.request.project is None:
            return self.own
        return self.check_writable(
            self.named("project" if scope is None else scope, may_be_new=True)
        )

    def check_writable(self, shelf: Shelf) -> Shelf:
        if shelf.scope != self.own.scope:
            self.at.request.require_owner()
        return shelf

    def find(
        self,
        given: str,
        scope: str | None = None,
        also: Callable[[Shelf, str], str | None] = lambda _shelf, _slug: None,
    ) -> tuple[Shelf, str]:
        """The shelf and the file's name, for a ref or a slug. `also` knows of vanished files."""
        where, _, slug = given.strip().removeprefix("fact:").rpartition("/")
        if where:
            choices = [[self.named(where)]]
        elif scope is not None:
            choices = [self.chosen(scope)]
        elif self.at.request.project is not None:
            choices = [self.chosen(None), self.near()]
        else:
            choices = [self.near(), self.readable()]
        for look in (Shelf.name_of, also):
            for shelves in choices:
                found = [(one, name) for one in shelves if slug and (name := look(one, slug))]
                if len(found) > 1:
                    refs = [ref_of(one.scope, slug_of(name)) for one, name in found]
                    raise NotFound(f"{given!r} could be {listing(refs)}.")
                if found:
                    return found[0]
        raise NoMatch(f"No fact is named {given!r}. {_offer(slug, choices[-1])}")

    # What is on them.

    def consult(self, shelves: Sequence[Shelf], ask: Callable[[FactIndex], T]) -> T:
        def fresh(knowledge: Knowledge) -> T:
            index = FactIndex(knowledge)
            index.refresh(shelves)
            return ask(index)

        return consult(self.at.environment.cache, fresh)

    def facts(self, shelves: Sequence[Shelf]) -> list[Fact]:
        """Whatever their status."""

        def ask(index: FactIndex) -> list[Fact]:
            self.name_skipped(index, shelves)
            return [fact for shelf in shelves for fact in index.facts(shelf)]

        return self.consult(shelves, ask) if any(one.folder.exists() for one in shelves) else []

    def name_skipped(self, index: FactIndex, shelves: Sequence[Shelf]) -> None:
        problems = [one for shelf in shelves for one in index.problems(shelf, only_skipped=True)]
        for problem in problems[:_SKIPPED_NAMED]:
            self.at.request.notify(f"Skipped {problem}")
        if len(problems) > _SKIPPED_NAMED:
            self.at.request.notify(
                f"Skipped {len(problems) - _SKIPPED_NAMED:,} more files of facts."
            )


def _offer(slug: str, shelves: list[Shelf]) -> str:
    from difflib import get_close_matches

    slugs = list(dict.fromkeys(slug_of(name) for shelf in shelves for name in shelf.names()))
    starting = [one for one in slugs if len(slug) > 2 and slug.lower() in one]
    if close := starting or get_close_matches(slug, slugs, 3, 0.7):
        return f"Did you mean {listing(close)}?"
    return "`backstory fact list` lists them."
