"""Take out of a project's file what came from a session that is being forgotten."""

import re
from collections.abc import Collection

from backstory.work import conflicts, ids, log
from backstory.work.board import Board
from backstory.work.entries import OrgTask
from backstory.work.org.heading import Heading
from backstory.work.org.outline import Outline, Splice


def observed_session(task: OrgTask) -> str:
    return task.heading.get_property("OBSERVED_IN").partition(" ")[0]


def erase_from_board(
    board: Board,
    captures: Collection[str],
    sessions: Collection[str],
    tasks: Collection[str] | None = None,
) -> Outline:
    """Less these captures, with their lines in the Log; and what was observed in these sessions.

    Given the ids of `tasks`, all others keep what was observed.
    """
    splices, short = [], set(map(ids.shorten_id, captures))
    for one in (board.captures[id] for id in captures if id in board.captures):
        # Headings below it are a person's own, and keep a place to hang from.
        stub = Heading.new(one.heading.level, "(forgotten)", board.outline.keywords)
        at = board.positions[one]
        splices.append(Splice(at, at + 1, [stub] * (board.outline.subtree_end(at) > at + 1)))
    places = {id(heading): at for at, heading in enumerate(board.outline.headings)}
    for record in log.iter_newest_first(board):
        at = places[id(record.heading)]
        named = re.search(r"(?m)^By (\w+)", record.heading.text)  # It has the successor's title.
        if record.heading.get_property("CAPTURE_ID") in captures or (
            named and "decision-superseded" in record.heading.title and named[1] in short
        ):
            splices.append(Splice(at, at + len(record.subtree), []))
    due = (one for one in board.tasks.values() if tasks is None or one.id in tasks)
    for task in (one for one in due if observed_session(one) in sessions):
        is_observed = bool(task.heading.get_property("OBSERVED"))
        heading = task.heading.with_properties(
            OBSERVED="a check" * is_observed, OBSERVED_IN="", NOT_OBSERVED=""
        )
        for note in conflicts.read_conflict_notes(heading):
            heading = (
                heading.with_property(note.property_name, "")
                if "OBSERVED" in note.field
                else heading
            )
        splices.append(Splice(board.positions[task], board.positions[task] + 1, [heading]))
    return board.outline.with_splices(splices) if splices else board.outline
