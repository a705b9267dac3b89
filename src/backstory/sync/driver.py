"""Act as git's merge driver for a `.backstory/`, so that git merges its files as a sync does.

Between two commits, what one side lacks was deleted on purpose, so no tombstone is needed.
"""

import os
import shlex
from contextlib import suppress
from pathlib import Path, PurePosixPath

from backstory.core.errors import BackstoryError, BadInput
from backstory.core.files import write_atomically
from backstory.core.text import pluralize
from backstory.facts.ids import read_fact_ids, with_fact_ids
from backstory.merge.conflicts import list_merge_conflicts
from backstory.merge.deletions import DeletionsByAbsence
from backstory.merge.facts import merge_fact_file
from backstory.merge.headings import is_org_path
from backstory.merge.memory import is_fact_path, merge_files
from backstory.merge.projects import ScopeKeys
from backstory.org.files import parse_org_file
from backstory.projects.request_context import RequestContext
from backstory.store.request import Request
from backstory.tasks.board import Board, TaskGraph, describe_cycle


def run_merge_driver(
    request: Request, base: Path, ours: Path, theirs: Path, name: str
) -> list[str]:
    """Merge three versions of a file for git into `ours`, and return warnings for the user."""
    project = PurePosixPath(name).stem
    with suppress(BackstoryError):  # The ids of headings without one follow from the name.
        project = RequestContext(request).resolver.current_project.name
    path = name.replace(os.sep, "/")
    was, (a, b) = base.read_bytes(), sorted((ours.read_bytes(), theirs.read_bytes()))
    if is_fact_path(path):  # Git wants one file, so two facts of one name become a conflict.
        ids = sorted({*read_fact_ids(a), *read_fact_ids(b)})
        merged = {path: with_fact_ids(merge_fact_file(was, a, b), ids)}
    else:
        sides = [{path: content} for content in (was, a, b)]
        titles = [{path: project}] * len(sides)
        merged = merge_files(sides, titles, ScopeKeys({}), DeletionsByAbsence({}, {}))
    if list(merged) != [path]:
        raise BadInput(f"{shlex.quote(name)} cannot be merged by its entries.")
    warnings = []
    if conflicts := list_merge_conflicts(merged):
        count = pluralize(len(conflicts), "conflict")
        warnings.append(f"{name} has {count} for `backstory review`.")
    if is_org_path(path):
        board = Board(project, parse_org_file(Path(name), merged[path]))
        if cycle := TaskGraph(board, lambda _: None).find_deadlock():
            warnings.append(f"These tasks now wait for each other: {describe_cycle(cycle)}.")
    write_atomically(ours, merged[path], durable=False)  # If it fails, git merges it by line.
    return warnings
