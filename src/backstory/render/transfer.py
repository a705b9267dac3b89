"""What an import did, or would do."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from backstory.core.errors import join_names
from backstory.core.text import pluralize, shorten_line
from backstory.importers.run import ADDED, LEFT_AS_IS, UPDATED, ImportedItem, ImportResult
from backstory.render import style
from backstory.sync.conflicts import MergeConflict
from backstory.sync.sync import FileChange, SyncResult

_LISTED = 10


def _count(kind: str, number: int) -> str:
    if kind == "text":
        return f"{number:,} kept as text"
    if kind in ("identity", "description") and number == 1:
        return f"its {kind}"
    if kind.endswith("y") and number != 1:
        return f"{number:,} {kind[:-1]}ies"
    return pluralize(number, kind)


def _counts(items: Sequence[ImportedItem]) -> str:
    return ", ".join(_count(*one) for one in Counter(item.kind for item in items).items())


def _listed(heading: str, lines: Sequence[str], limit: int = _LISTED) -> Iterator[str]:
    if lines:
        yield from ("", heading, *(f"  {one}" for one in lines[:limit]))
    if rest := len(lines[limit:]):
        yield f"  … and {rest:,} more, which --json lists."


def _named(items: Sequence[ImportedItem]) -> list[str]:
    return [f"{one.title} ({one.ref or f'{one.kind} of {one.place}'})" for one in items]


def format_import_lines(result: ImportResult, home: Path) -> Iterator[str]:
    source = f"{result.tool} at {style.abbreviate_home(result.path, home)}"
    added, updated, left = (
        [one for one in result.items if one.change == change]
        for change in (ADDED, UPDATED, LEFT_AS_IS)
    )
    if not result.has_news:
        yield f"Nothing is new in {source}."
    else:
        yield f"{'Would import' if result.dry_run else 'Imported'} from {source}:"
    places = sorted(dict.fromkeys(one.place for one in added), key=lambda place: not place)
    for place in places:
        yield f"  {place or 'also'}: {_counts([one for one in added if one.place == place])}"
    if updated:
        yield f"  changed there since: {_counts(updated)}"
    if result.known:
        yield f"  {pluralize(result.known, 'item')} had come before."
    yield from _listed("Settings:", [one.title for one in added if one.kind == "setting"], 20)
    kept = [one for one in added if one.kind == "text"]
    yield from _listed("With no counterpart here, and kept as text:", _named(kept))
    yield from _listed("Changed both there and here, and left as they are here:", _named(left))
    yield from _listed("Skipped:", result.problems, 50)
    yield from _listed("Note:", result.remarks, 20)
    if result.dry_run:
        yield from ("", "Nothing was written.")


def format_import_command(store: ImportResult, home: Path) -> str:
    path = style.abbreviate_home(store.path, home)
    is_plain = shlex.quote(path.removeprefix("~")) == path.removeprefix("~")
    return f"backstory import {store.tool} {path if is_plain else shlex.quote(str(store.path))}"


def format_importable_store(store: ImportResult, home: Path) -> str:
    news = _counts([one for one in store.items if one.change != LEFT_AS_IS]) or "nothing new"
    news = news.replace("its identity", "1 identity").replace("its description", "1 description")
    return f"Found {store.tool} at {style.abbreviate_home(store.path, home)}: {news}."


# What a sync would send, what it did, and the conflicts that it left.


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
