"""Claims, selections, trust and evidence stay with a project whose id a merge has changed."""

import re
from collections.abc import Mapping
from pathlib import Path

from backstory.base.files import write_atomically

# The tables in `state/` that name a project by its id.
_BY_PROJECT = (
    *("claims.json", "selections.json", "selection-folders.json", "project-places.json"),
    *("trust.json", "evidence.jsonl", "review.json"),
)
_RANDOM_ID = re.compile(r"[0-9a-f]{16}")


def replace_project_ids(state: Path, ids: Mapping[str, str]) -> None:
    """`ids` has what each becomes. The caller holds the memory lock."""
    swaps = {old: new for old, new in ids.items() if all(map(_RANDOM_ID.fullmatch, (old, new)))}
    for path in filter(Path.is_file, (state / name for name in _BY_PROJECT)) if swaps else ():
        text = path.read_bytes().decode(errors="replace")
        if (changed := _RANDOM_ID.sub(lambda id: swaps.get(id[0], id[0]), text)) != text:
            write_atomically(path, changed.encode())
