"""Inbox items, notes and decisions: adding, archiving and superseding them."""

from collections.abc import Sequence

from backstory.core.errors import BadInput
from backstory.org.heading import Heading, HeadingBody, format_org_time, read_prose, with_prose
from backstory.redaction.user_text import clean_items, split_title_and_body, strip_tool_call_tags
from backstory.tasks.board import ARCHIVE_SECTION, Board, section_for_capture
from backstory.tasks.edit import BoardEdit
from backstory.tasks.entries import OrgCapture
from backstory.tasks.ids import format_label, new_id, shorten_id


def add(
    edit: BoardEdit,
    type: str,
    text: str,
    body: str = "",
    tags: Sequence[str] = (),
    *,
    task: str = "",
    supersedes: str = "",
) -> OrgCapture:
    """Add a capture to the section for its type, and log it. `task` and `supersedes` are ids."""
    title, body = split_title_and_body(text, body)
    id = new_id(edit.board.captures)
    # Only a decision cites the files that it mentions.
    citing_text = f"{title}\n{body}" if type == "decision" else ""
    heading = edit.new_heading(2, title).with_properties(
        CAPTURE_ID=id,
        CAPTURE_TYPE=type,
        AUTHOR=edit.stamp.author,
        CREATED=format_org_time(edit.stamp.time),
        WORK_ID=task,
        SUPERSEDES=supersedes,
        **edit.stamp.origin_properties(edit.board.project, citing_text),
    )
    heading = with_prose(heading.with_tags(clean_items(tags, "tag")), body)
    capture = OrgCapture(id, [heading], type, is_archived=False)
    edit.add_entry(section_for_capture(type), capture.subtree)
    edit.log_event(f"{type}-captured", capture)
    return capture


def archive(edit: BoardEdit, capture: OrgCapture) -> None:
    """Move a capture to the archive section, or raise BadInput if it is already there."""
    if capture.is_archived:
        raise BadInput(f"{format_label(capture)} is already archived.")
    _move_to_section(edit, capture, ARCHIVE_SECTION)
    edit.log_event("capture-archived", capture)


def restore(edit: BoardEdit, capture: OrgCapture) -> None:
    """Make an archived or superseded capture active again, in the section for its type."""
    if capture.is_active:
        raise BadInput(f"{format_label(capture)} is not archived.")
    _move_to_section(edit, capture, section_for_capture(capture.type), SUPERSEDED_BY="")
    edit.log_event("capture-restored", capture)


def require_supersedable(capture: OrgCapture) -> None:
    """Raise BadInput unless the capture is a decision that has not been superseded yet."""
    if capture.type != "decision":
        raise BadInput(f"{format_label(capture)} is not a decision. `cap archive` puts it away.")
    if newer_id := capture.heading.get_property("SUPERSEDED_BY"):
        raise BadInput(f"{format_label(capture)} is already superseded, by {shorten_id(newer_id)}.")


def supersede(edit: BoardEdit, old: OrgCapture, new: OrgCapture) -> None:
    """Archive the old decision as replaced by the new one, and link the two."""
    require_supersedable(old)
    if new.id == old.id or new.type != "decision" or not new.is_active:
        raise BadInput(f"Only another decision that still holds can supersede {format_label(old)}.")
    if new.id in edit.board.captures:  # Otherwise `add` has just made it, with the link.
        superseded_ids = [*new.heading.get_values("SUPERSEDES"), old.id]
        heading = new.heading.with_property("CAPTURE_ID", new.id)
        heading = heading.with_values("SUPERSEDES", superseded_ids)
        edit.replace_entry(new, [heading, *new.subtree[1:]])
    _move_to_section(edit, old, ARCHIVE_SECTION, SUPERSEDED_BY=new.id)
    edit.log_event("decision-superseded", old, f"By {format_label(new)}")


def list_superseded(board: Board, capture: OrgCapture) -> list[OrgCapture]:
    """Return the inactive decisions that this one has superseded, directly or through others."""
    chain = [capture]
    for newer in chain:  # The list grows during the loop.
        older = map(board.captures.get, newer.heading.get_values("SUPERSEDES"))
        chain += [old for old in older if old and not old.is_active and old not in chain]
    return chain[1:]


def confirm(edit: BoardEdit, capture: OrgCapture, cites: str) -> None:
    """Record that a decision still holds, replacing its citation of files with a current one."""
    heading = capture.heading.with_properties(CAPTURE_ID=capture.id, CITES=cites)
    edit.replace_entry(capture, [heading, *capture.subtree[1:]])
    edit.log_event("decision-confirmed", capture)


def has_tool_call_markup(capture: OrgCapture) -> bool:
    """Return whether tags of an agent's tool call have leaked into the title or the prose."""
    heading = capture.heading
    if "</" not in heading.text:
        return False
    as_stored = (heading.title.strip(), read_prose(heading).strip("\n"))
    return _read_without_tool_call(heading) != as_stored


def strip_tool_call_markup(edit: BoardEdit, capture: OrgCapture) -> None:
    """Remove leaked tags of a tool call from the capture's title and prose, and log that."""
    title, prose = _read_without_tool_call(capture.heading)
    heading = capture.heading.with_property("CAPTURE_ID", capture.id)
    if prose != read_prose(heading):
        # The prose may now be empty, which the `with_prose` function would ignore.
        heading = HeadingBody(heading, parse_lists=False).with_prose(prose)
    tree = [heading.with_title(title or "(empty)"), *capture.subtree[1:]]
    edit.replace_entry(capture, tree)
    cleaned = OrgCapture(capture.id, tree, capture.type, capture.is_archived)
    edit.log_event("capture-cleaned", cleaned)


def _move_to_section(edit: BoardEdit, capture: OrgCapture, section: str, **properties: str) -> None:
    """Move a capture to the end of a section, storing its id, its type and these properties."""
    heading = capture.heading.with_properties(
        CAPTURE_ID=capture.id, CAPTURE_TYPE=capture.type, **properties
    )
    edit.replace_entry(capture, [])
    edit.add_entry(section, [heading, *capture.subtree[1:]])


def _read_without_tool_call(heading: Heading) -> tuple[str, str]:
    """Return the title and the prose with the tags of a tool call removed."""
    # A call may start in the title and go on in the prose, so the two are cleaned as one text.
    joined = f"{heading.title}\n\0\n{read_prose(heading)}"
    title, _, prose = strip_tool_call_tags(joined).partition("\0")
    return title.strip(), prose.strip("\n")
