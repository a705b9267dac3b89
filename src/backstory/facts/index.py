"""The facts' part of the memory index: every fact file as it was last read, searchable or not.

Listing thousands of facts from here parses no YAML.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BackstoryError
from backstory.core.files import BROKEN_LINK_STAMP, file_stamp, is_stamp_reliable
from backstory.core.text import replace_surrogates
from backstory.core.time import format_iso_time, to_milliseconds
from backstory.facts.model import Fact, FactFolder, deserialize_fact
from backstory.store.fact_rows import FactRow, FactRows
from backstory.store.memory_index import IndexDocument, IndexRow, MemoryIndex

_FILES_PER_TRANSACTION = 500
_MAX_PINNED_FIRST = 3  # Any further pinned facts rank after the other relevant ones.


class _ParsedFile(NamedTuple):
    """The result of reading one fact file: a fact, a problem, or both."""

    stamp: int
    """Negative if the file must be read again, as when it is too new for a reliable stamp."""
    problem: str
    fact: Fact | None


def fact_source_key(folder: FactFolder) -> str:
    """Return the key of a folder in the index: its scope and its path, on two lines."""
    return replace_surrogates(f"{folder.scope}\n{folder.path}")


class FactIndex:
    """Keeps the memory index in step with the fact files, and reads facts from it."""

    def __init__(self, memory_index: MemoryIndex) -> None:
        self._memory_index = memory_index
        self._rows = FactRows(memory_index.db)

    def refresh(self, folders: Iterable[FactFolder], *, drop_others: bool = False) -> None:
        """Index what has changed in these folders. With `drop_others`, forget all other folders."""
        by_source = {fact_source_key(folder): folder for folder in folders}
        removed = sum(self._refresh_folder(source, folder) for source, folder in by_source.items())
        if drop_others:
            for source in self._rows.list_sources() - by_source.keys():
                with self._memory_index.transaction():
                    for name in self._rows.list_names(source):
                        self._remove_file(source, name)
                        removed += 1
        if removed:
            self._memory_index.scrub()

    def update(self, folder: FactFolder, names: list[str]) -> None:
        """Read and index these files again, and drop from the index any that no longer exist."""
        from backstory.facts.tombstones import Tombstones

        source = fact_source_key(folder)
        purged_ids = Tombstones(folder.memory_dir).purged.ids
        for start in range(0, len(names), _FILES_PER_TRANSACTION):
            batch = names[start : start + _FILES_PER_TRANSACTION]
            files = {
                replace_surrogates(name): _parse_file(folder, name, purged_ids) for name in batch
            }
            with self._memory_index.transaction():
                for name, parsed in files.items():
                    self._remove_file(source, name)
                    if parsed:
                        self._add_file(source, folder.project, name, parsed)

    def list_facts(self, folder: FactFolder) -> list[Fact]:
        """List a folder's indexed facts, whatever their status, in the order of their files."""
        return list(map(deserialize_fact, self._rows.iter_records(fact_source_key(folder))))

    def find_relevant_facts(
        self, folders: Iterable[FactFolder], tasks: list[str], refs: list[str]
    ) -> list[Fact]:
        """Return the facts that are pinned, came from these tasks or have these refs, ranked."""
        sources = [fact_source_key(folder) for folder in folders]
        records = self._rows.iter_relevant_records(sources, tasks, refs)
        by_ref = {fact.ref: fact for fact in map(deserialize_fact, records)}
        from_tasks = [ref for ref, fact in by_ref.items() if fact.task in tasks]
        pinned = [ref for ref, fact in by_ref.items() if fact.pinned]
        order = [*pinned[:_MAX_PINNED_FIRST], *from_tasks, *refs, *pinned]
        return [by_ref[ref] for ref in dict.fromkeys(order) if ref in by_ref]

    def list_problems(self, folder: FactFolder, *, only_skipped: bool = False) -> Iterator[str]:
        """Yield a message for each faulty file, or only for those that cannot be read as facts."""
        return self._rows.iter_problems(fact_source_key(folder), only_skipped=only_skipped)

    def load_if_unchanged(self, entry: int) -> Fact | None:
        """Return an entry's fact, or None if its file has changed since it was indexed.

        A hook does not refresh the index, so it must check each fact in this way.
        """
        for source, name, stamp, record in self._rows.find_by_entry(entry):
            _, _, folder_path = source.partition("\n")
            with suppress(OSError):
                if file_stamp(Path(folder_path, name).stat()) == abs(stamp):
                    return deserialize_fact(record)
        return None

    def _refresh_folder(self, source: str, folder: FactFolder) -> int:
        """Index a folder's changes, and return how many indexed files were edited or deleted."""
        indexed = self._rows.load_stamps(source)
        on_disk = folder.file_stamps()
        if indexed == on_disk:
            return 0
        changed = []
        edited = 0
        for name, stamp in on_disk.items():
            old_stamp = indexed.get(replace_surrogates(name))
            if old_stamp != stamp:
                changed.append(name)
                # A file whose stamp was only negated is read again, but has not been edited.
                if old_stamp is not None and old_stamp != -stamp:
                    edited += 1
        deleted = indexed.keys() - set(map(replace_surrogates, on_disk))
        self.update(folder, [*changed, *deleted])
        return edited + len(deleted)

    def _add_file(self, source: str, project: str, name: str, parsed: _ParsedFile) -> None:
        """Record a file, and make its fact searchable if that is active or a candidate."""
        fact = parsed.fact
        entry = None
        if fact and fact.is_kept:
            entry = self._memory_index.add(_build_document(source, project, fact))
        row = FactRow(
            source=source,
            name=name,
            stamp=parsed.stamp,
            entry=entry,
            problem=parsed.problem,
            pinned=fact.pinned if fact else False,
            task=fact.task if fact else "",
            record=fact.serialize() if fact else "",
            is_linked=bool(fact and (fact.supersedes or fact.superseded_by)),
        )
        self._rows.insert(row)

    def _remove_file(self, source: str, name: str) -> None:
        """Remove a file's row and its searchable entry from the index."""
        for entry in self._rows.list_entry_ids(source, name):
            self._memory_index.remove(entry, "fact")
        self._rows.delete(source, name)


def _parse_file(folder: FactFolder, name: str, purged_ids: frozenset[str]) -> _ParsedFile | None:
    """Stamp and parse a fact file, or return None if it does not exist.

    The stamp is taken first, so an older version cannot pass for a newer.
    """
    from backstory.facts.format import fact_secret_warning, load_fact
    from backstory.facts.ids import list_fact_ids

    path = folder.path / name
    try:
        status = path.stat()
        stamp = file_stamp(status) if is_stamp_reliable(status) else -file_stamp(status)
    except OSError:
        if not os.path.lexists(path):
            return None
        stamp = BROKEN_LINK_STAMP
    try:
        stored = load_fact(folder, name)
    except BackstoryError as error:
        if folder.trusted_hashes is not None:
            stamp = -abs(stamp)  # `backstory trust` can make the file usable without changing it.
        return _ParsedFile(stamp, problem=str(error), fact=None)
    ids = list_fact_ids(folder.all_keys, stored.fact.slug, stored.content) if purged_ids else []
    if any(f"fact:{id}" in purged_ids for id in ids):  # A checkout or an editor has put it back.
        problem = f"a purged fact that is back in {folder.path}. `backstory index` erases it."
        return _ParsedFile(-abs(stamp), problem, fact=None)
    return _ParsedFile(stamp, fact_secret_warning(path, stored.content), stored.fact)


def _build_document(source: str, project: str, fact: Fact) -> IndexDocument:
    """Build the index's document for a fact: its row, entities, title keywords and triggers."""
    row = IndexRow(
        source=source,
        ref=fact.ref,
        type=fact.kind,
        project=project,
        time=to_milliseconds(fact.time) if fact.time else 0,
        title=fact.description,
        text="\n".join(filter(None, [fact.details, fact.apply])),
        author=fact.asserted_by,
        origin=fact.origin_session,
        starts=format_iso_time(fact.valid_from) if fact.valid_from else "",
        ends=format_iso_time(fact.valid_to) if fact.valid_to else "",
        detail="\n".join(fact.triggers),
        cites=fact.cites,
    )
    entities = (*fact.tags, *fact.topics)
    title_keywords = (fact.name, *fact.triggers, *entities)
    return IndexDocument(row, entities, title_keywords, fact.triggers)
