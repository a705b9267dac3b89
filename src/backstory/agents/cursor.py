"""Cursor: the editor's database, and the transcripts that both it and the CLI write.

A chat that is in both is read from the database, which alone has results and exact times.
"""

from collections.abc import Iterator
from pathlib import Path

from backstory.agents import cursor_database, cursor_transcripts, folders
from backstory.agents.registry import StoreAgent
from backstory.agents.store import AgentStore, Conversation
from backstory.base.environment import Environment

_DATABASE = "Cursor/User/globalStorage/state.vscdb"
_PATTERNS = tuple(
    f"projects/*/agent-transcripts/{place}*.{suffix}"
    for place in ("", "*/", "*/subagents/")
    for suffix in ("jsonl", "txt")
)


def _read(store: AgentStore) -> Iterator[Conversation]:
    if store.path.suffix not in (".jsonl", ".txt"):
        yield from cursor_database.read_cursor_database(store)
        return
    # A twin in a database elsewhere is merged instead, since its entries have the same keys.
    home = cursor_transcripts.cursor_project_folder(store.path).parent.parent.parent
    databases = folders.app_config_paths(Environment(home, {}), _DATABASE)
    if not any(cursor_database.has_cursor_chat(one, store.path.stem) for one in databases):
        yield cursor_transcripts.read_cursor_transcript(store)


def _is_wanted(path: Path) -> bool:
    name = f"{path.stem}.jsonl"
    better = (path.parent / path.stem / name, path.with_name(name))
    return not any(one != path and one.is_file() for one in better)


def _roots(environment: Environment) -> list[Path]:
    return [
        *folders.app_config_paths(environment, _DATABASE),
        *folders.env_paths(environment, "CURSOR_CONFIG_DIR"),
        environment.home / ".cursor",
    ]


AGENT = StoreAgent(_roots, _PATTERNS, _read, "cursor-agent --resume {}", is_best_copy=_is_wanted)
