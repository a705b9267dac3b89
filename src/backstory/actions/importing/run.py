"""One import: what is to be done with each item, and the report of what was."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from backstory.actions.importing import marks
from backstory.actions.request import Request
from backstory.base.errors import BackstoryError, Busy, StoreError, is_disk_failure
from backstory.base.redaction.texts import safe
from backstory.base.text import one_line
from backstory.transfer.importers import form
from backstory.transfer.importers.form import Item

T = TypeVar("T")
ADDED, UPDATED, LEFT = "added", "updated", "left"
_CLAIMED, _READ_HERE = "claimed", "read here"
# What these become stays on this machine, and so does the record of them.
_LOCAL = (form.Observation, form.DigestEntry, form.Position, form.ModelCall, form.Setting)


class Brought(NamedTuple):
    kind: str
    place: str
    """The project, or a fact's scope."""
    title: str
    ref: str = ""
    change: str = ADDED
    """`added`; `updated`; or `left`, if it has changed both here and in the source."""


@dataclass(frozen=True)
class Imported:
    tool: str
    path: Path
    dry_run: bool
    items: list[Brought] = field(default_factory=list)
    known: int = 0
    """How many were here already, or had been and were removed."""
    problems: list[str] = field(default_factory=list)
    """What could not be read or written. It is tried again next time."""
    remarks: list[str] = field(default_factory=list)

    @property
    def has_news(self) -> bool:
        return any(one.change != LEFT for one in self.items)


class Run:
    def __init__(self, request: Request, tool: str, found: form.Found, *, dry_run: bool) -> None:
        self.request, self.tool, self.dry_run = request, tool, dry_run
        self.items = list({(type(one), one.key): one for one in found.items}.values())
        self.brought: list[Brought] = []
        self.problems, self.remarks, self.known = [*found.problems], [*found.remarks], 0
        self._failed_writes: list[str] = []
        self._held: set[str] = set()
        self._noted: list[tuple[bool, str]] = []
        self._keyed_by_name = found.keyed_by_name

    def of(self, kind: type[T]) -> list[T]:
        return [one for one in self.items if isinstance(one, kind)]

    @contextmanager
    def recording(self) -> Iterator[None]:
        """The record follows the writes, and after a kill they are known by what they carry."""
        environment = self.request.environment
        self._held = marks.load(environment.memory) | marks.load(environment.state)
        yield
        # Without this machine's own marks, the shared ones would pass for another's.
        for is_local, parent in ((True, environment.state), (False, environment.memory)):
            new = [one for where, one in self._noted if where == is_local and one not in self._held]
            marks.save(parent, self.tool, [] if self.dry_run else new)
        self._noted = []

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """What fails is named and not recorded, and stops nothing else."""
        brought, noted = len(self.brought), len(self._noted)
        try:
            yield
        except (BackstoryError, OSError) as error:
            del self.brought[brought:], self._noted[noted:]
            self.problems.append(f"{one_line(safe(what), 80)}: {str(error).rstrip('.')}.")
            if isinstance(error, StoreError | Busy) or is_disk_failure(error):
                self._failed_writes.append(self.problems[-1])

    def mark(self, item: Item) -> str:
        """A name that only another machine has imported, with other words, gets a number."""
        mark = marks.mark(self.tool, type(item).__name__, item.key)
        if not isinstance(item, self._keyed_by_name):
            return mark
        taken, held = list[str](), self._held
        while marks.mark(mark, _CLAIMED) in held:
            taken.append(mark)
            mark = marks.mark(taken[0], str(len(taken) + 1))
        signs = (_READ_HERE, marks.version(item))
        return next((one for sign in signs for one in taken if marks.mark(one, sign) in held), mark)

    def has_come(self, item: Item) -> bool:
        return self.mark(item) in self._held

    def is_new(self, item: Item) -> bool:
        """For what never changes once it is written. It is recorded as having come."""
        if self.has_come(item):
            self._note_known(item)
            return False
        if isinstance(item, self._keyed_by_name):
            self.note(item)
        else:
            self._noted.append((isinstance(item, _LOCAL), self.mark(item)))
        return True

    def change_for(self, item: Item, here: Callable[[], str | None]) -> str | None:
        """`here` gives what it has become, if that is still there. A change made here wins."""
        mark = self.mark(item)
        if mark not in self._held:
            if here() is None:
                return ADDED
            self.note(item)
        elif marks.mark(mark, marks.version(item)) not in self._held and (now := here()):
            return UPDATED if marks.mark(mark, "written", now.strip()) in self._held else LEFT
        self._note_known(item)
        return None

    def _note_known(self, item: Item) -> None:
        self.known += 1
        if isinstance(item, self._keyed_by_name):
            self._claim(self.mark(item))

    def _claim(self, mark: str) -> None:
        self._noted += [(False, marks.mark(mark, _CLAIMED)), (True, marks.mark(mark, _READ_HERE))]

    def note(self, item: Item, written: str = "") -> None:
        mark = self.mark(item)
        new = [mark, marks.mark(mark, marks.version(item))]
        new += [marks.mark(mark, "written", written.strip())] if written else []
        if isinstance(item, self._keyed_by_name):
            self._claim(mark)
        self._noted += [(False, one) for one in new]

    def report(self, kind: str, place: str, title: str, ref: str = "", change: str = ADDED) -> None:
        self.brought.append(Brought(kind, place, one_line(safe(title), 100), ref, change))

    def result(self, path: Path) -> Imported:
        """A store that could not take it all is a failure, or the source might be thrown away."""
        if self._failed_writes and not self.dry_run:
            cause = safe(self._failed_writes[0])
            raise StoreError(f"Not all was imported. {cause} Importing again brings the rest.")
        problems, remarks = (
            [*dict.fromkeys(map(safe, some))] for some in (self.problems, self.remarks)
        )
        return Imported(self.tool, path, self.dry_run, self.brought, self.known, problems, remarks)
