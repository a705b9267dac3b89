"""What a sync would send, what it did, and the conflicts that it left."""

from backstory.actions.syncing.exchanging import FileChange, SyncResult
from backstory.base.errors import join_names
from backstory.base.text import pluralize, shorten_line
from backstory.render import style
from backstory.transfer.merging.conflicts import MergeConflict

_VALUE_AT_MOST = 200
_HOW = "`backstory review ID --keep a|b` settles one. Until then, a is in use."


def _lines(changes: list[FileChange]) -> list[str]:
    return [f"  {one.change:<9}{one.path}" for one in changes]


def format_first_push(preview: SyncResult, remarks: list[str]) -> str:
    """Every file, however many there are."""
    heading = f"This is the first push to {preview.remote}. These will leave this machine:"
    return "\n".join([heading, *(f"  {one.path}" for one in preview.sent), *remarks])


def format_conflict(one: MergeConflict) -> str:
    about = style.dim(f"{one.ref or one.path} · {one.about}")
    # Long values are shown from near where they begin to differ.
    is_long = max(len(one.a), len(one.b)) > _VALUE_AT_MOST
    differing = (at for at, (x, y) in enumerate(zip(one.a, one.b, strict=False)) if x != y)
    start = max(0, next(differing, min(len(one.a), len(one.b))) - 40) * is_long
    sides = (
        f"    {letter}: {'…' * bool(start)}{shorten_line(value[start:], _VALUE_AT_MOST) or '(nothing)'}"
        for letter, value in (("a", one.a), ("b", one.b))
    )
    return "\n".join([f"  {one.id}  {shorten_line(one.title, 80)}  {about}", *sides])


def format_conflicts(conflicts: list[MergeConflict]) -> str:
    heading = f"{pluralize(len(conflicts), 'conflict')} between machines"
    return "\n".join([*style.truncated_section(heading, [*map(format_conflict, conflicts)]), _HOW])


def format_sync_result(done: SyncResult) -> str:
    lines = style.truncated_section(
        "Would receive" if done.dry_run else "Received", _lines(done.received)
    )
    lines += style.truncated_section("Would send" if done.dry_run else "Sent", _lines(done.sent))
    erased = "Would erase" if done.dry_run else "Erased"
    lines += style.with_heading(
        f"{erased}, as on another machine", [f"  {ref}" for ref in done.erased]
    )
    lines += [format_conflicts(done.conflicts)] if done.conflicts else []
    lines += [
        f"These tasks wait for each other: {cycle}. `task edit --remove-dependency` breaks that."
        for cycle in done.cycles
    ]
    if done.not_synced:
        lines.append(
            f"Kept outside memory/, so not synced: the tasks of {join_names(done.not_synced)}."
        )
    if done.rewrote_remote:
        lines.append(
            f"For a purge, the remote's earlier commits {'would be' if done.dry_run else 'were'} "
            "dropped. Their bytes stay there until it runs `git gc --prune=now`."
        )
    last = (
        "This was a dry run. Nothing was changed."
        if done.dry_run
        else f"In sync with {done.remote}."
    )
    return "\n".join([*lines, last])
