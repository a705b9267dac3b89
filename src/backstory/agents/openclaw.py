"""OpenClaw: pi's lines, in a file for each session or, since 2026.8, in an agent's database.

It resumes by a key that a session holds only until it is reset, so there is no `resume`.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from backstory.agents import folders, loose
from backstory.agents.lines import MAX_LINE_BYTES
from backstory.agents.openclaw_lines import read_openclaw_lines
from backstory.agents.registry import StoreAgent
from backstory.agents.session_rows import Row, iter_changed_sessions, rows_by_id
from backstory.agents.store import AgentStore, Conversation
from backstory.base.environment import Environment

_PATTERNS = (
    "agents/*/agent/openclaw-agent.sqlite",
    "agents/*/sessions/*.jsonl",
    "agents/*/sessions/*.jsonl.reset.*",
)
_SIDE_FILES = {"checkpoint", "trajectory", "acp-stream", "bak", "deleted", "lock", "tmp"}


def _read(store: AgentStore) -> Iterator[Conversation]:
    if store.path.suffix == ".sqlite":
        yield from _read_database(store)
        return
    lines = list(store.read_jsonl())
    header = next((line for line in lines if line.get("type") == "session"), None)
    id = loose.get_id(header, "id") or store.path.name.partition(".jsonl")[0]
    title, parent = "", ""
    with suppress(OSError):
        listing = store.path.with_name("sessions.json")
        title, parent = _listed(listing, listing.stat().st_mtime_ns).get(id, ("", ""))
    yield read_openclaw_lines(store, store.new_conversation(id, title=title, parent=parent), lines)


@lru_cache(maxsize=1)
def _listed(path: Path, _modified: int) -> dict[str, tuple[str, str]]:
    """Titles and parents. The list is no companion: it changes with every turn of any session."""
    entries = loose.get_dict(loose.maybe_json(path.read_bytes()))
    return {
        loose.get_id(entry, "sessionId"): (
            loose.get_str(entry, "label"),
            loose.get_id(entries, loose.get_str(entry, "spawnedBy"), "sessionId"),
        )
        for entry in entries.values()
    }


def _read_database(store: AgentStore) -> Iterator[Conversation]:
    with store.open_database("transcript_events") as db:
        columns = "session_id session_key spawned_by created_at transcript_updated_at"
        windows = rows_by_id(db.rows("session_windows", columns, "ORDER BY rowid"), "session_id")
        nodes = rows_by_id(db.rows("session_nodes", "session_key label"), "session_key")
        for window in windows.values():
            window["label"] = loose.get_str(nodes, loose.get_str(window, "session_key"), "label")
        for id, window in iter_changed_sessions(
            store, db, "transcript_events", windows, seq="max({})"
        ):
            conversation = store.new_conversation(
                id, title=loose.get_str(window, "label"), parent=_spawner(window, windows)
            )
            clause = "WHERE session_id = ? ORDER BY seq"
            rows = db.rows("transcript_events", "event_json event_zstd", clause, (id,))
            yield read_openclaw_lines(store, conversation, map(_event, rows))


def _spawner(window: Row, windows: dict[str, Row]) -> str:
    """The session that held the spawning key at the time."""
    if not (key := loose.get_str(window, "spawned_by")):
        return ""
    holders = [
        (created, id)
        for id, one in windows.items()
        if one["session_key"] == key
        and (created := loose.get_int(one, "created_at") or 0)
        <= (loose.get_int(window, "created_at") or 0)
    ]
    return max(holders)[1] if holders else ""


def _event(row: Row) -> Row:
    if isinstance(packed := row["event_zstd"], bytes):
        import zstandard

        with suppress(zstandard.ZstdError):
            event = zstandard.decompress(packed, max_output_size=MAX_LINE_BYTES)
            return loose.get_dict(loose.maybe_json(event))
    return loose.get_dict(loose.maybe_json(row["event_json"]))


def _is_wanted(path: Path) -> bool:
    return _SIDE_FILES.isdisjoint(path.name.split(".")[1:])


def _roots(environment: Environment) -> list[Path]:
    homes = [*folders.env_paths(environment, "OPENCLAW_HOME"), environment.home]
    return [
        *folders.env_paths(environment, "OPENCLAW_STATE_DIR"),
        *(home / name for home in homes for name in (".openclaw", ".clawdbot", ".moltbot")),
        *(
            profile
            for home in homes
            for profile in sorted(home.glob(".openclaw-*"))
            if profile.is_dir()
        ),
    ]


AGENT = StoreAgent(_roots, _PATTERNS, _read, is_best_copy=_is_wanted)
