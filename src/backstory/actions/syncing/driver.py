"""The same merge for a `.backstory/` that git itself merges, as a merge driver."""

import os
import shlex
from contextlib import suppress
from pathlib import Path, PurePosixPath

from backstory.actions.request import Request
from backstory.actions.standpoint import RequestContext
from backstory.base.errors import BackstoryError, BadInput
from backstory.base.files import write_atomically
from backstory.base.text import pluralize
from backstory.transfer.merging import memory
from backstory.transfer.merging.conflicts import list_merge_conflicts
from backstory.work.board import Board
from backstory.work.graph import TaskGraph, describe_cycle
from backstory.work.org import files


def run_merge_driver(
    request: Request, base: Path, ours: Path, theirs: Path, name: str
) -> list[str]:
    """Leave the result in `ours`, and return what a person should know of it."""
    project = PurePosixPath(name).stem
    with suppress(BackstoryError):  # The ids of headings without one follow from the name.
        project = RequestContext(request).resolver.current_project.name
    path = name.replace(os.sep, "/")
    was, a, b = (one.read_bytes() for one in (base, ours, theirs))
    merged = memory.merge_memory_file(path, was, a, b, project)
    if list(merged) != [path]:
        raise BadInput(f"{shlex.quote(name)} cannot be merged by its entries.")
    remarks = []
    if found := list_merge_conflicts(merged):
        remarks.append(f"{name} has {pluralize(len(found), 'conflict')} for `backstory review`.")
    if path.endswith(".org"):
        board = Board(project, files.parse_org_file(Path(name), merged[path]))
        if cycle := TaskGraph(board, lambda _: None).find_deadlock():
            remarks.append(f"These tasks now wait for each other: {describe_cycle(cycle)}.")
    write_atomically(ours, merged[path], durable=False)  # If it fails, git merges it by line.
    return remarks
