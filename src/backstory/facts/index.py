"""The facts' part of the knowledge index: every file as it was last read, searchable or not.

Listing thousands of facts from here parses no YAML.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BackstoryError
from backstory.core.files import BROKEN_LINK_STAMP, file_stamp, is_stamp_reliable
from backstory.core.text import replace_surrogates
from backstory.core.time import to_milliseconds
from backstory.facts.model import Fact, FactFolder, deserialize_fact
from backstory.store.fact_rows import FactRow, FactRows
from backstory.store.memory_index import IndexDocument, IndexRow, MemoryIndex

_BATCH = 500
_PINNED_FIRST = 3


class _Read(NamedTuple):
    stamp: int
    """Negative while the file is too new for its stamp to be trusted."""
    problem: str
    fact: Fact | None


def fact_source_key(folder: FactFolder) -> str:
    return replace_surrogates(f"{folder.scope}\n{folder.path}")


class FactIndex:
    def __init__(self, knowledge: MemoryIndex) -> None:
        self._knowledge, self._rows = knowledge, FactRows(knowledge.db)

    def refresh(self, folders: Iterable[FactFolder], *, drop_others: bool = False) -> None:
        """With `is_all`, whatever is on no such shelf goes."""
        wanted, removed = {fact_source_key(shelf): shelf for shelf in folders}, 0
        for source, shelf in wanted.items():
            held = self._rows.load_stamps(source)
            if held != (found := shelf.file_stamps()):
                changed = [
                    name
                    for name, stamp in found.items()
                    if held.get(replace_surrogates(name)) != stamp
                ]
                gone = held.keys() - set(map(replace_surrogates, found))
                removed += len(gone) + sum(held.get(n) not in (None, -found[n]) for n in changed)
                self.update(shelf, [*changed, *gone])
        sources = self._rows.list_sources() if drop_others else set()
        for source in sources - wanted.keys():
            with self._knowledge.transaction():
                for name in self._rows.list_names(source):
                    self._remove(source, name)
                    removed += 1
        if removed:
            self._knowledge.scrub()

    def update(self, shelf: FactFolder, names: list[str]) -> None:
        """A file is stamped before it is read, so an older version cannot pass for a newer."""
        source = fact_source_key(shelf)
        for start in range(0, len(names), _BATCH):
            batch = {
                replace_surrogates(name): _read(shelf, name)
                for name in names[start : start + _BATCH]
            }
            with self._knowledge.transaction():
                for name, read in batch.items():
                    self._remove(source, name)
                    if read:
                        self._add(source, shelf.project, name, read)

    def _add(self, source: str, project: str, name: str, read: _Read) -> None:
        fact = read.fact
        entry = (
            self._knowledge.add(_labelled(source, project, fact)) if fact and fact.is_kept else None
        )
        about = (fact.pinned, fact.task, fact.serialize()) if fact else (False, "", "")
        is_linked = bool(fact and (fact.supersedes or fact.superseded_by))
        self._rows.insert(FactRow(source, name, read.stamp, entry, read.problem, *about, is_linked))

    def _remove(self, source: str, name: str) -> None:
        for entry in self._rows.list_entry_ids(source, name):
            self._knowledge.remove(entry, "fact")
        self._rows.delete(source, name)

    def list_facts(self, shelf: FactFolder) -> list[Fact]:
        return list(map(deserialize_fact, self._rows.iter_records(fact_source_key(shelf))))

    def find_relevant_facts(
        self, folders: Iterable[FactFolder], tasks: list[str], refs: list[str]
    ) -> list[Fact]:
        """Those that are pinned, came out of these tasks, or have these refs."""
        records = self._rows.iter_relevant_records([*map(fact_source_key, folders)], tasks, refs)
        found = {fact.ref: fact for fact in map(deserialize_fact, records)}
        taught = [ref for ref, one in found.items() if one.task in tasks]
        pinned = [ref for ref, one in found.items() if one.pinned]
        order = [*pinned[:_PINNED_FIRST], *taught, *refs, *pinned]
        return [found[ref] for ref in dict.fromkeys(order) if ref in found]

    def list_problems(self, shelf: FactFolder, *, only_skipped: bool = False) -> Iterator[str]:
        return self._rows.iter_problems(fact_source_key(shelf), only_skipped=only_skipped)

    def load_if_unchanged(self, entry: int) -> Fact | None:
        """None if its file has changed since it was read, as a hook must check for itself."""
        for source, name, stamp, record in self._rows.find_by_entry(entry):
            with suppress(OSError):
                if file_stamp(Path(source.partition("\n")[2], name).stat()) == abs(stamp):
                    return deserialize_fact(record)
        return None


def _read(shelf: FactFolder, name: str) -> _Read | None:
    from backstory.facts.format import fact_secret_warning, load_fact

    path = shelf.path / name
    try:
        status = path.stat()
        stamp = file_stamp(status) * (1 if is_stamp_reliable(status) else -1)
    except OSError:
        if not os.path.lexists(path):
            return None
        stamp = BROKEN_LINK_STAMP
    try:
        stored = load_fact(shelf, name)
    except BackstoryError as error:
        # Trust can mend a file of a repository without changing it.
        return _Read(stamp if shelf.trusted_hashes is None else -abs(stamp), str(error), None)
    return _Read(stamp, fact_secret_warning(path, stored.content), stored.fact)


def _labelled(source: str, project: str, fact: Fact) -> IndexDocument:
    def milliseconds(moment: datetime | None) -> int | None:
        return to_milliseconds(moment) if moment else None

    entry = IndexRow(
        source,
        fact.ref,
        fact.kind,
        project,
        milliseconds(fact.time) or 0,
        fact.description,
        "\n".join(filter(None, [fact.details, fact.apply])),
        fact.asserted_by,
        fact.origin_session,
        milliseconds(fact.valid_from),
        milliseconds(fact.valid_to),
        "\n".join(fact.triggers),
        fact.cites,
    )
    entities = (*fact.tags, *fact.topics)
    return IndexDocument(entry, entities, (fact.name, *fact.triggers, *entities), fact.triggers)
