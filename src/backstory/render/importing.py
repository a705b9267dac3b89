"""What an import did, or would do."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from backstory.actions.importing.run import ADDED, LEFT_AS_IS, UPDATED, ImportedItem, ImportResult
from backstory.base.text import pluralize
from backstory.render import style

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
