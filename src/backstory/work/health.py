"""What is wrong in a project's file, each with how to mend it."""

from collections.abc import Iterator
from pathlib import Path

from backstory.base.errors import join_names
from backstory.base.redaction.gate import redact_secrets
from backstory.base.redaction.texts import redact
from backstory.base.text import shorten_line
from backstory.work import ids
from backstory.work.captures import has_tool_call_markup
from backstory.work.graph import TaskGraph, describe_cycle
from backstory.work.org.files import OrgFile
from backstory.work.org.heading import Heading

# The headings of each file that were last found to hold no secret.
_clean: dict[Path, set[Heading]] = {}


def find_board_problems(graph: TaskGraph) -> Iterator[str]:
    board = graph.board
    path, tasks = board.file.path, board.tasks.values()
    yield from find_org_file_problems(board.file)
    if cycle := graph.find_deadlock():
        yield (
            f"These tasks wait for each other, so none can start: {describe_cycle(cycle)}. "
            "`task edit --remove-dependency` breaks the cycle."
        )
    if orphans := graph.missing_dependencies():
        names = [
            f"{ids.format_label(task)} on {redact(', '.join(gone))}"
            for task, gone in orphans.items()
        ]
        yield f"Some dependencies are on no board, and hold nothing up: {join_names(names)}."
    if copies := [
        task for task in board.tasks_with_derived_ids if task.heading.get_property("WORK_ID")
    ]:
        yield f"{path} has copies of a WORK_ID. The copies go by new ids: {ids.format_labels(copies)}."
    drawn = (task for task in board.tasks_with_derived_ids if ":PROPERTIES:" in task.heading.text)
    if unread := [task for task in drawn if ":END:" not in task.heading.text]:
        yield f"{path}: the properties of {ids.format_labels(unread)} lack their :END: line."
    if stateless := [
        *board.stateless_headings,
        *(t.heading for t in tasks if not t.heading.keyword),
    ]:
        titles = [f'"{shorten_line(redact(heading.title), 60)}"' for heading in stateless]
        yield f"{path}: these headings need a state, such as TODO: {join_names(titles)}."
    captures = (one for one in board.captures.values() if one.is_active)
    if damaged := [one for one in captures if has_tool_call_markup(one)]:
        yield f"`consolidate` takes the pieces of a tool call out of {ids.format_labels(damaged)}."


def find_org_file_problems(file: OrgFile) -> Iterator[str]:
    if file.conflict_line:
        yield f"{file.path} has a merge conflict at line {file.conflict_line}. Resolve it."
    if line := _line_of_secret(file):
        yield (
            f"{file.path} seems to hold a secret, at line {line}. "
            "It is never shown or indexed; take it out of the file."
        )


def _line_of_secret(file: OrgFile) -> int:
    headings = set(file.outline.headings)
    unseen = headings - _clean.get(file.path, set())
    text = "".join(
        [file.outline.preamble, *(one.text for one in file.outline.headings if one in unseen)]
    )
    if redact_secrets(text) == text:
        _clean[file.path] = headings
        return 0
    text = file.outline.to_bytes().decode()
    pairs = zip(text.split("\n"), redact_secrets(text).split("\n"), strict=False)
    return next((number for number, (old, new) in enumerate(pairs, 1) if old != new), 0)
