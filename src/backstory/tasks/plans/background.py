"""Keep a plan's context, approach and verification on the board, for its tasks' work packages.

Each part is one note in the archive. So it is synced and searched like any note, outlives the
plan's file or session, and stays out of the brief.
"""

import zlib
from collections.abc import Container

from backstory.core.text import shorten_line
from backstory.org.heading import HeadingBody, format_org_time
from backstory.redaction.user_text import clean_body_text
from backstory.tasks.board import ARCHIVE_SECTION, Board
from backstory.tasks.edit import BoardEdit
from backstory.tasks.entries import OrgCapture, OrgEntry
from backstory.tasks.ids import new_id

_MAX_PART_LENGTH = 20_000

PlanOrigin = tuple[str, str]
"""A plan's file or session, and its title."""


def get_origin(entry: OrgEntry) -> PlanOrigin:
    """Return the plan that a task or a note came from. Both values are empty if there is none."""
    return entry.heading.get_property("PLAN"), entry.heading.get_property("PLAN_TITLE")


def find_background(board: Board, origins: Container[PlanOrigin]) -> dict[str, OrgCapture]:
    """Return the notes that hold the parts of these plans, by the name of the part."""
    return {
        part: capture
        for capture in board.captures.values()
        if (part := capture.heading.get_property("PLAN_PART")) and get_origin(capture) in origins
    }


def save_background(
    edit: BoardEdit, origin: PlanOrigin, parts: dict[str, str], notes: dict[str, OrgCapture]
) -> None:
    """Stage a note for each part. `notes` are those of the last time, which the plan may change."""
    source, title = origin
    for part in dict.fromkeys([*parts, *notes]):
        text = clean_body_text(parts.get(part, "")[:_MAX_PART_LENGTH])
        checksum = f"{zlib.crc32(text.encode()):08x}"
        if note := notes.get(part):
            heading = note.heading
        else:
            heading = edit.new_heading(2, shorten_line(f"{part} of {title or source}", 200))
            heading = heading.with_properties(
                CAPTURE_ID=new_id(edit.board.captures),
                CAPTURE_TYPE="note",
                CREATED=format_org_time(edit.stamp.time),
                PLAN_PART=part,
            )
        if heading.get_property("PLAN_SEEN") != checksum:
            heading = HeadingBody(heading, parse_lists=False).with_prose(text)
        heading = heading.with_properties(PLAN=source, PLAN_TITLE=title, PLAN_SEEN=checksum)
        if not note:
            edit.add_entry(ARCHIVE_SECTION, [heading])
        elif heading is not note.heading:
            edit.replace_entry(note, [heading, *note.subtree[1:]])
