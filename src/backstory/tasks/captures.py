"""Inbox items, notes and decisions: adding, archiving and superseding them."""

from collections.abc import Sequence

from backstory.core.errors import BadInput
from backstory.org.heading import Heading, HeadingBody, format_org_time, read_prose, with_prose
from backstory.redaction.user_text import clean_items, split_title_and_body, strip_tool_call_tags
from backstory.tasks import ids
from backstory.tasks.board import ARCHIVE_SECTION, Board, section_for_capture
from backstory.tasks.edit import BoardEdit
from backstory.tasks.entries import OrgCapture

CAPTURE_TYPES = {
    "j": "journal",
    "J": "journal-todo",
    "i": "inbox",
    "t": "task",
    "n": "note",
    "p": "plan",
    "d": "decision",
}
_OTHER_NAMES = {"journal-task": "journal-todo", "human-note": "note"}


def parse_capture_type(given: str) -> str:
    """Letter case matters only for the single letters."""
    word = given.strip()
    name = (
        CAPTURE_TYPES.get(word) or CAPTURE_TYPES.get(word.lower()) or word.lower().replace("_", "-")
    )
    name = _OTHER_NAMES.get(name, name.removesuffix("s"))
    if name not in CAPTURE_TYPES.values():
        known = ", ".join(f"{long} ({short})" for short, long in CAPTURE_TYPES.items())
        raise BadInput(f"Unknown capture type {given!r}. Choose from {known}.")
    return name


def add(
    draft: BoardEdit,
    type: str,
    text: str,
    body: str = "",
    tags: Sequence[str] = (),
    *,
    task: str = "",
    supersedes: str = "",
) -> OrgCapture:
    title, body = split_title_and_body(text, body)
    id = ids.new_id(draft.board.captures)
    heading = draft.new_heading(2, title).with_properties(
        CAPTURE_ID=id,
        CAPTURE_TYPE=type,
        AUTHOR=draft.stamp.author,
        CREATED=format_org_time(draft.stamp.time),
        WORK_ID=task,
        SUPERSEDES=supersedes,
        **draft.stamp.origin_properties(
            draft.board.project, f"{title}\n{body}" * (type == "decision")
        ),
    )
    heading = with_prose(heading.with_tags(clean_items(tags, "tag")), body)
    capture = OrgCapture(id, [heading], type, is_archived=False)
    draft.add_entry(section_for_capture(type), capture.subtree)
    draft.log_event(f"{type}-captured", capture)
    return capture


def _refile(draft: BoardEdit, capture: OrgCapture, section: str, **properties: str) -> None:
    heading = capture.heading.with_properties(
        CAPTURE_ID=capture.id, CAPTURE_TYPE=capture.type, **properties
    )
    draft.replace_entry(capture, [])
    draft.add_entry(section, [heading, *capture.subtree[1:]])


def archive(draft: BoardEdit, capture: OrgCapture) -> None:
    if capture.is_archived:
        raise BadInput(f"{ids.format_label(capture)} is already archived.")
    _refile(draft, capture, ARCHIVE_SECTION)
    draft.log_event("capture-archived", capture)


def restore(draft: BoardEdit, capture: OrgCapture) -> None:
    if capture.is_active:
        raise BadInput(f"{ids.format_label(capture)} is not archived.")
    _refile(draft, capture, section_for_capture(capture.type), SUPERSEDED_BY="")
    draft.log_event("capture-restored", capture)


def require_supersedable(capture: OrgCapture) -> None:
    if capture.type != "decision":
        raise BadInput(
            f"{ids.format_label(capture)} is not a decision. `cap archive` puts it away."
        )
    if newer := capture.heading.get_property("SUPERSEDED_BY"):
        raise BadInput(
            f"{ids.format_label(capture)} is already superseded, by {ids.shorten_id(newer)}."
        )


def supersede(draft: BoardEdit, old: OrgCapture, new: OrgCapture) -> None:
    require_supersedable(old)
    if new.id == old.id or new.type != "decision" or not new.is_active:
        raise BadInput(
            f"Only another decision that still holds can supersede {ids.format_label(old)}."
        )
    if new.id in draft.board.captures:
        replaced = [*new.heading.get_values("SUPERSEDES"), old.id]
        heading = new.heading.with_property("CAPTURE_ID", new.id)
        draft.replace_entry(new, [heading.with_values("SUPERSEDES", replaced), *new.subtree[1:]])
    _refile(draft, old, ARCHIVE_SECTION, SUPERSEDED_BY=new.id)
    draft.log_event("decision-superseded", old, f"By {ids.format_label(new)}")


def _without_call(heading: Heading) -> tuple[str, str]:
    """The title and the prose. A call may start in one and go on in the other."""
    both = f"{heading.title}\n\0\n{read_prose(heading)}"
    title, _, prose = strip_tool_call_tags(both).partition("\0")
    return title.strip(), prose.strip("\n")


def has_tool_call_markup(capture: OrgCapture) -> bool:
    heading = capture.heading
    if "</" not in heading.text:
        return False
    return _without_call(heading) != (heading.title.strip(), read_prose(heading).strip("\n"))


def strip_tool_call_markup(draft: BoardEdit, capture: OrgCapture) -> None:
    title, prose = _without_call(capture.heading)
    heading = capture.heading.with_property("CAPTURE_ID", capture.id)
    if prose != read_prose(heading):
        heading = HeadingBody(heading, parse_lists=False).with_prose(
            prose
        )  # Nothing may be left of it.
    tree = [heading.with_title(title or "(empty)"), *capture.subtree[1:]]
    draft.replace_entry(capture, tree)
    draft.log_event(
        "capture-cleaned", OrgCapture(capture.id, tree, capture.type, capture.is_archived)
    )


def confirm(draft: BoardEdit, capture: OrgCapture, cites: str) -> None:
    """It still holds for the files as they are now."""
    heading = capture.heading.with_properties(CAPTURE_ID=capture.id, CITES=cites)
    draft.replace_entry(capture, [heading, *capture.subtree[1:]])
    draft.log_event("decision-confirmed", capture)


def list_superseded(board: Board, capture: OrgCapture) -> list[OrgCapture]:
    """The decisions that it has superseded, at any remove."""
    found = [capture]
    for one in found:  # It grows on the way.
        earlier = (board.captures.get(id) for id in one.heading.get_values("SUPERSEDES"))
        found += [old for old in earlier if old and not old.is_active and old not in found]
    return found[1:]
