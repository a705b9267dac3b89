"""Read the tables that release 0.1.0 kept in `state/` as JSON files, before `state.db`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from backstory.store.state import read_json_state

FILE_NAMES = {
    "claims": "claims.json",
    "evidence": "evidence.jsonl",
    "not-noticed": "not-noticed.json",
    "noticed": "noticed.json",
    "project-places": "project-places.json",
    "restored": "restored.json",
    "restoring": "restoring.json",
    "review": "review.json",
    "selection-folders": "selection-folders.json",
    "selections": "selections.json",
    "suggested": "suggested.json",
    "sync": "sync.json",
    "trust": "trust.json",
}
"""The file of each table."""


def read_state_file(state_dir: Path, table: str) -> dict[str, Any]:
    """Return a table as its file has it. One that is missing or damaged is empty."""
    if table not in FILE_NAMES:
        return {}
    path = state_dir / FILE_NAMES[table]
    if table != "evidence":
        return read_json_state(path)
    observations = []
    with suppress(FileNotFoundError, NotADirectoryError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):
                observations.append(json.loads(line))
    return {"observations": observations} if observations else {}
