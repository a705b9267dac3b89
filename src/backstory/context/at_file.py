"""On first touching a file: the fact or the decision that is tied to it."""

from collections.abc import Callable, Iterator, Sequence

from backstory.base.text import shorten_line
from backstory.base.times import from_milliseconds
from backstory.history.paths import compile_path_pattern
from backstory.search.knowledge import IndexRow, MemoryIndex

_BYTES_AT_MOST = 450
_CANDIDATES = 200


def find_file_hint(
    knowledge: MemoryIndex,
    path: str,
    sources: Callable[[], Sequence[str]],
    now: int,
    change_since: Callable[[str], str],
) -> tuple[str, str] | None:
    """Its ref and its line. `path` is within the project; `sources` is asked only if need be.

    What names the whole path comes before what names only the file, then the newest.
    """
    found = sorted(_naming(knowledge, path), key=lambda one: (one[0], one[2].time), reverse=True)
    for _, row, entry in (
        one for one in found if one[2].source in sources() and one[2].is_valid_at(now)
    ):
        change = entry.cites and change_since(entry.cites)
        if entry.kind == "capture":
            day = from_milliseconds(entry.time).astimezone().date()
            about = ", ".join(filter(None, [str(day), change, entry.ref]))
            return entry.ref, f"- Decided: {shorten_line(entry.title, 300)} ({about})"
        from backstory.context.fact_lines import format_fact_for_model
        from backstory.search.fact_index import FactIndex

        if fact := FactIndex(knowledge).load_if_unchanged(row):
            return entry.ref, format_fact_for_model(fact, _BYTES_AT_MOST, change)
    return None


def _naming(knowledge: MemoryIndex, path: str) -> Iterator[tuple[int, int, IndexRow]]:
    from backstory.search.terms import split_terms

    name_terms = split_terms(path.rpartition("/")[2])
    if not name_terms:
        return
    mention = compile_path_pattern(path)
    for kind in ("fact", "capture", "task"):
        for row in knowledge.ids_with_terms(kind, name_terms, _CANDIDATES):
            entry = knowledge.load_row(row)
            if not entry:
                continue
            match = mention.search(f"{entry.title}\n{entry.text}\n{entry.detail}")
            if not match:
                continue
            if entry.kind == "fact" or entry.type == "decision":
                yield len(match[0]), row, entry
            elif entry.kind == "task":  # What was decided for a task bears on its files.
                for id in knowledge.decision_ids(entry.source, entry.ref):
                    if decision := knowledge.load_row(id):
                        yield 0, id, decision
