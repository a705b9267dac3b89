"""Take out of a copy of `memory/` what was erased in another."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from backstory.base.errors import BadInput
from backstory.facts import document, purges
from backstory.facts.fact import make_fact_ref
from backstory.facts.purges import PurgeRecord
from backstory.facts.shelf import parse_fact_path
from backstory.transfer.merging.values import MemoryFiles
from backstory.work.board import Board
from backstory.work.erasing import erase_from_board
from backstory.work.org.files import encode_org_file, parse_org_file


def find_unseen_purges(files: MemoryFiles, *others: MemoryFiles) -> list[PurgeRecord]:
    """The purges that the others know of, and `files` does not."""
    found = {p: one[p] for one in others for p in one if purges.is_purge_path(p) and p not in files}
    return purges.parse_purge_records(found.values())


def apply_purges(
    files: MemoryFiles, news: Collection[PurgeRecord], keys_of: Callable[[str], Collection[str]]
) -> dict[str, bytes]:
    """`keys_of` gives the keys that a scope has had."""
    if not news:
        return dict(files)
    facts = {path: name for path in files if (name := parse_fact_path(path))}
    gone = {
        path: make_fact_ref(scope, slug)
        for path, (scope, slug) in facts.items()
        if purges.is_purged_fact(news, keys_of(scope), slug, files[path])
    }
    kept = {path: content for path, content in files.items() if path not in gone}
    for path in facts.keys() - gone.keys() if gone else ():
        with suppress(BadInput):
            fact = document.parse_fact(kept[path], *facts[path])
            if links := fact.changes_to_unlink(set(gone.values())):
                kept[path] = document.edit_fact_content(kept[path], links)
    return kept | dict(_boards(files, news))


def _boards(files: MemoryFiles, news: Collection[PurgeRecord]) -> Iterator[tuple[str, bytes]]:
    captures = {id for one in news for id in one.captures}
    checks = {id for one in news for id in one.checks}
    for path, content in files.items() if captures or checks else ():
        if path.endswith(".org"):
            with suppress(BadInput):
                file = parse_org_file(Path(path), content)
                board = Board(Path(path).stem, file)
                yield path, encode_org_file(file, erase_from_board(board, captures, checks))
