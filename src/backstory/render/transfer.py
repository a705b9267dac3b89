"""Format what an import or a sync did or would do, and the conflicts that a sync left."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from backstory.core.errors import join_names
from backstory.core.text import pluralize, shorten_line
from backstory.render import style

if TYPE_CHECKING:
    from backstory.importers.run import ImportedItem, ImportResult
    from backstory.merge.conflicts import MergeConflict
    from backstory.records.missing import MissingItem
    from backstory.sync.incoming import FileChange
    from backstory.sync.sync import SyncResult


_MAX_VALUE_CHARS = 200
_CHARS_BEFORE_DIFFERENCE = 40


def format_import_lines(result: ImportResult, home: Path) -> Iterator[str]:
    """Yield the report of an import: what was added, updated, left as it was, or skipped."""
    from backstory.importers.run import ADDED, LEFT_AS_IS, UPDATED

    source = f"{result.tool} at {style.abbreviate_home(result.path, home)}"
    if result.has_news:
        yield f"{'Would import' if result.dry_run else 'Imported'} from {source}:"
    else:
        yield f"Nothing is new in {source}."
    added = [item for item in result.items if item.change == ADDED]
    destinations = dict.fromkeys(item.place for item in added)
    for destination in sorted(destinations, key=lambda name: not name):  # The unnamed one is last.
        items = [item for item in added if item.place == destination]
        yield f"  {destination or 'also'}: {_format_counts(items)}"
    if updated := [item for item in result.items if item.change == UPDATED]:
        yield f"  changed there since: {_format_counts(updated)}"
    if result.known:
        yield f"  {pluralize(result.known, 'item')} had come before."
    settings = [item.title for item in added if item.kind == "setting"]
    as_text = [_format_item(item) for item in added if item.kind == "text"]
    conflicting = [_format_item(item) for item in result.items if item.change == LEFT_AS_IS]
    yield from _format_list("Settings:", settings, limit=20)
    yield from _format_list("With no counterpart here, and kept as text:", as_text)
    yield from _format_list("Changed both there and here, and left as they are here:", conflicting)
    yield from _format_list("Skipped:", result.problems, limit=50)
    yield from _format_list("Note:", result.remarks, limit=20)
    if result.dry_run:
        yield from ("", "Nothing was written.")


def format_import_command(preview: ImportResult, home: Path) -> str:
    """Return the shell command that runs the import that was previewed."""
    path = style.abbreviate_home(preview.path, home)
    without_tilde = path.removeprefix("~")
    if shlex.quote(without_tilde) != without_tilde:  # A shell does not expand a quoted `~`.
        path = shlex.quote(str(preview.path))
    return f"backstory import {preview.tool} {path}"


def format_importable_store(preview: ImportResult, home: Path) -> str:
    """Say where another tool's store was found, and how much there is to import from it."""
    from backstory.importers.run import LEFT_AS_IS

    importable = [item for item in preview.items if item.change != LEFT_AS_IS]
    counts = _format_counts(importable) or "nothing new"
    for kind in ("identity", "description"):
        counts = counts.replace(f"its {kind}", f"1 {kind}")
    return f"Found {preview.tool} at {style.abbreviate_home(preview.path, home)}: {counts}."


def format_first_push(preview: SyncResult, warnings: list[str]) -> str:
    """List every file that the first push would send, however many, and then the warnings."""
    heading = f"This is the first push to {preview.remote}. These will leave this machine:"
    return "\n".join([heading, *(f"  {file.path}" for file in preview.sent), *warnings])


def format_conflict(conflict: MergeConflict) -> str:
    """Format a conflict's two values. Long values are shown from near their first difference."""
    details = style.dim(f"{conflict.ref or conflict.path} · {conflict.about}")
    lines = [f"  {conflict.id}  {shorten_line(conflict.title, 80)}  {details}"]
    start = 0
    if max(len(conflict.a), len(conflict.b)) > _MAX_VALUE_CHARS:
        pairs = zip(conflict.a, conflict.b, strict=False)
        common_length = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        start = max(0, common_length - _CHARS_BEFORE_DIFFERENCE)
    for letter, value in (("a", conflict.a), ("b", conflict.b)):
        excerpt = shorten_line(value[start:], _MAX_VALUE_CHARS) or "(nothing)"
        lines.append(f"    {letter}: {'…' if start else ''}{excerpt}")
    return "\n".join(lines)


def format_conflicts(conflicts: list[MergeConflict]) -> str:
    """List the first conflicts between machines, and say how to settle them."""
    heading = f"{pluralize(len(conflicts), 'conflict')} between machines"
    lines = style.truncated_section(heading, [*map(format_conflict, conflicts)])
    lines.append("`backstory review ID --keep a|b` settles one. Until then, a is in use.")
    return "\n".join(lines)


def format_missing(heading: str, items: Sequence[MissingItem]) -> str:
    """List every one of these missing things under a heading, since a question may follow."""
    rows = [f"  {item.ref}  {shorten_line(item.title, 80)}" for item in items]
    return "\n".join([f"{heading}:", *rows])


def format_sync_result(result: SyncResult) -> str:
    """Report what a sync received, sent and erased, and what needs the user's attention."""
    dry_run = result.dry_run
    lines = _format_file_changes("Would receive" if dry_run else "Received", result.received)
    lines += _format_file_changes("Would send" if dry_run else "Sent", result.sent)
    erased_heading = f"{'Would erase' if dry_run else 'Erased'}, as on another machine"
    lines += style.with_heading(erased_heading, [f"  {ref}" for ref in result.erased])
    if result.conflicts:
        lines.append(format_conflicts(result.conflicts))
    lines += [
        f"These tasks wait for each other: {cycle}. `task edit --remove-dependency` breaks that."
        for cycle in result.cycles
    ]
    if result.missing:
        lines.append(format_missing("Missing here, and not deleted anywhere else", result.missing))
        lines.append("`sync --restore-missing` brings them back. `--delete-missing` deletes them.")
    if result.excluded:
        lines.append(f"Excluded, so not sent: {join_names(result.excluded)}.")
    if result.not_synced:
        projects = join_names(result.not_synced)
        lines.append(f"Kept outside memory/, so not synced: the tasks of {projects}.")
    if result.rewrote_remote:
        lines.append(
            f"For a purge, the remote's earlier commits {'would be' if dry_run else 'were'} "
            "dropped. Their bytes stay there until it runs `git gc --prune=now`."
        )
    if dry_run:
        lines.append("This was a dry run. Nothing was changed.")
    else:
        lines.append(f"In sync with {result.remote}.")
    return "\n".join(lines)


def _format_counts(items: Sequence[ImportedItem]) -> str:
    """Count the items by kind, as in "3 tasks, 1 fact"."""
    counts = Counter(item.kind for item in items)
    return ", ".join(_format_count(kind, count) for kind, count in counts.items())


def _format_count(kind: str, count: int) -> str:
    """Put a count of imported items into words, with the right plural."""
    if kind == "text":
        return f"{count:,} kept as text"
    if kind in ("identity", "description") and count == 1:
        return f"its {kind}"
    if kind.endswith("y") and count != 1:
        return f"{count:,} {kind[:-1]}ies"
    return pluralize(count, kind)


def _format_item(item: ImportedItem) -> str:
    """Name an imported item by its title and its ref, or else its kind and destination."""
    return f"{item.title} ({item.ref or f'{item.kind} of {item.place}'})"


def _format_list(heading: str, lines: Sequence[str], limit: int = 10) -> Iterator[str]:
    """Yield a heading and up to `limit` indented lines, or nothing if there are no lines."""
    if lines:
        yield from ("", heading, *(f"  {line}" for line in lines[:limit]))
    if omitted := len(lines[limit:]):
        yield f"  … and {omitted:,} more, which --json lists."


def _format_file_changes(heading: str, files: list[FileChange]) -> list[str]:
    """Return a section that lists the first synced files, each with how it changed."""
    return style.truncated_section(heading, [f"  {file.change:<9}{file.path}" for file in files])
