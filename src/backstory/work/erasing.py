"""Take out of a project's file what came from a session that is being forgotten."""

import re
from collections.abc import Collection

from backstory.work import conflicts, ids, log
from backstory.work.board import Board
from backstory.work.entries import Task
from backstory.work.org.heading import Heading
from backstory.work.org.outline import Outline, Splice


def observed_in(task: Task) -> str:
    return task.heading.get("OBSERVED_IN").partition(" ")[0]


def erased(
    board: Board,
    captures: Collection[str],
    sessions: Collection[str],
    tasks: Collection[str] | None = None,
) -> Outline:
    """Less these captures, with their lines in the Log; and what was observed in these sessions.

    Given the ids of `tasks`, all others keep what was observed.
    """
    splices, short = [], set(map(ids.short, captures))
    for one in (board.captures[id] for id in captures if id in board.captures):
        # Headings below it are a person's own, and keep a place to hang from.
        stub = Heading.new(one.heading.level, "(forgotten)", board.outline.keywords)
        at = board.places[one]
        splices.append(Splice(at, at + 1, [stub] * (board.outline.end_of(at) > at + 1)))
    places = {id(heading): at for at, heading in enumerate(board.outline.headings)}
    for record in log.latest_first(board):
        at = places[id(record.heading)]
        named = re.search(r"(?m)^By (\w+)", record.heading.text)  # It has the successor's title.
        if record.heading.get("CAPTURE_ID") in captures or (
            named and "decision-superseded" in record.heading.title and named[1] in short
        ):
            splices.append(Splice(at, at + len(record.tree), []))
    due = (one for one in board.tasks.values() if tasks is None or one.id in tasks)
    for task in (one for one in due if observed_in(one) in sessions):
        is_observed = bool(task.heading.get("OBSERVED"))
        heading = task.heading.with_properties(
            OBSERVED="a check" * is_observed, OBSERVED_IN="", NOT_OBSERVED=""
        )
        for note in conflicts.noted(heading):
            heading = heading.with_property(note.name, "") if "OBSERVED" in note.field else heading
        splices.append(Splice(board.places[task], board.places[task] + 1, [heading]))
    return board.outline.spliced(splices) if splices else board.outline
