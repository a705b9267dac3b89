"""Tell a file that a bad save has cut short from one that a person has shortened.

A cut usually falls inside an entry. What is left of that entry must not pass for an edit, or the
loss would travel to other machines.
"""

from bisect import bisect_left
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from backstory.core.errors import BadInput
from backstory.facts.format import parse_fact
from backstory.merge.headings import has_all_headings, is_org_path, read_org_file
from backstory.merge.memory import is_fact_path
from backstory.merge.projects import find_project_renames, path_after_rename
from backstory.merge.values import MemoryFiles
from backstory.org.files import Outline, encode_org_file
from backstory.tasks import log
from backstory.tasks.board import Board

_ANCHOR_CHARS = 400  # This much text before a cut finds its spot in the earlier version.


def complete_cut_entry(path: str, content: bytes, earlier: bytes) -> bytes:
    """Return an Org file in which an entry that was cut has its end again, as in `earlier`.

    An entry that has lost its end was cut if the Log went with it. In a file with no Log, it was
    cut if it stops in the middle of a line and the next heading is gone. Anything else is an edit.
    """
    if not is_org_path(path) or has_all_headings(content, earlier):
        return content
    try:
        board, old = (_read_board(path, side) for side in (content, earlier))
    except BadInput:
        return content
    blocks, old_blocks = _split_into_blocks(board), _split_into_blocks(old)
    text, old_text = "".join(blocks), "".join(old_blocks)
    present, known = ({block.rstrip() for block in side} for side in (blocks, old_blocks))
    old_ends = list(accumulate(map(len, old_blocks)))
    log_records = {record.heading.text for record in log.iter_newest_first(old)}
    for block, end in zip(blocks, accumulate(map(len, blocks)), strict=True):
        stump = block.rstrip()
        stump_end = end - len(block) + len(stump)
        if stump in known or not (cut_at := _find_spot(text[:stump_end], stump, old_text)):
            continue
        number = bisect_left(old_ends, cut_at)
        witnesses = [later for later in old_blocks[number:] if later in log_records]
        if not witnesses and not old_text.startswith("\n", cut_at):
            witnesses = old_blocks[number + 1 :]
        if witnesses and witnesses[0].rstrip() not in present:
            completed = text[:stump_end] + old_text[cut_at : old_ends[number]] + text[end:]
            return encode_org_file(board.file, Outline.parse(completed))
    return content


def is_cut_fact(content: bytes, earlier: bytes) -> bool:
    """Return whether a file is only the start of an earlier fact's, and no fact by itself."""
    if not earlier.startswith(content.rstrip(b"\0")):
        return False
    with suppress(BadInput):
        parse_fact(content, scope="", slug="")
        return False
    return True


def find_cut_files(on_disk: MemoryFiles, kept: MemoryFiles) -> dict[str, bytes]:
    """Return, by path, each file that is cut inside a record, with that record whole again."""
    renamed = find_project_renames(kept, on_disk)
    kept = {path_after_rename(path, renamed): content for path, content in kept.items()}
    whole = {}
    for path, content in on_disk.items():
        if content and (earlier := kept.get(path, content)) != content:
            is_cut = is_fact_path(path) and is_cut_fact(content, earlier)
            whole[path] = earlier if is_cut else complete_cut_entry(path, content, earlier)
    return {path: content for path, content in whole.items() if content != on_disk[path]}


def _read_board(path: str, content: bytes) -> Board:
    """Parse an Org file as a board. Raise `BadInput` if it cannot be read."""
    return Board("", read_org_file(path, content, Path(path).stem).file)


def _split_into_blocks(board: Board) -> list[str]:
    """Split a file's text before each heading, but keep a task or a capture with its parts."""
    parts = {
        position
        for entry, start in board.positions.items()
        for position in range(start + 1, start + len(entry.subtree))
    }
    blocks = [board.outline.preamble]
    for position, heading in enumerate(board.outline.headings):
        if position in parts:
            blocks[-1] += heading.text
        else:
            blocks.append(heading.text)
    return blocks


def _find_spot(text: str, stump: str, old_text: str) -> int:
    """Return where in `old_text` the `text` stops that ends with `stump`, or 0 if it is unclear."""
    for anchor in (text[-_ANCHOR_CHARS:], stump):
        if old_text.count(anchor) == 1:
            return old_text.index(anchor) + len(anchor)
    return 0
