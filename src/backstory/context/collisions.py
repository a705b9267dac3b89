"""Another session that is at work on a file which this one has just edited."""

import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from backstory.agents import signs
from backstory.agents.registry import AGENT_TITLES
from backstory.base import records
from backstory.base.environment import Environment
from backstory.base.errors import BackstoryError
from backstory.base.files import write_atomically
from backstory.base.settings import Settings
from backstory.base.sqlite import HOOK_DB_TIMEOUT
from backstory.context.prompt import Prompt

_LIVE_MILLISECONDS = 30 * 60_000
_BLOCKS_READ = 40


def record_file_edit(environment: Environment, prompt: Prompt, file: Path) -> None:
    with suppress(OSError):
        mark = (
            environment.state_dir
            / "editing"
            / f"{_mark(file)}-{signs.session_file_name(prompt.session)}"
        )
        ref = f"{prompt.agent}:{prompt.session}"
        write_atomically(mark, ref.encode(errors="replace"), durable=False)


def find_edit_collisions(
    environment: Environment,
    settings: Settings,
    prompt: Prompt,
    file: Path,
    path: str,
    project_id: Callable[[], str],
) -> Iterator[tuple[str, str]]:
    """Each one's ref, and what to say of it. `path` is within the project."""
    now = time.time_ns() // 1_000_000
    edits = [
        *_by_hooks(environment, file, now),
        *_in_history(environment, settings, prompt, file, now),
    ]
    for ref, edited in sorted(edits, key=lambda one: -one[1]):
        id = ref.partition(":")[2]
        if id != prompt.session and signs.session_ended_at(environment, id) < edited:
            minutes = max(1, (now - edited) // 60_000)
            yield (
                ref,
                f"{_named(ref)} edited {path} within the last {minutes} min, and has not ended.",
            )
    lapses = now - settings.work_claim_minutes * 60_000
    for ref, project, task in _by_claims(environment, prompt.session, path, lapses):
        if project == project_id():
            yield ref, f"{_named(ref)} holds task:{task}, which lists {path}."


def _named(ref: str) -> str:
    agent = AGENT_TITLES.get(ref.partition(":")[0], "")
    return f"Another session ({', '.join(filter(None, [agent, ref]))})"


def _mark(file: Path) -> str:
    return f"{zlib.crc32(os.fsencode(file)):08x}"


def _by_hooks(environment: Environment, file: Path, now: int) -> Iterator[tuple[str, int]]:
    for mark in (environment.state_dir / "editing").glob(f"{_mark(file)}-*"):
        with suppress(OSError):
            is_live = (edited := mark.stat().st_mtime_ns // 1_000_000) > now - _LIVE_MILLISECONDS
            if is_live and (ref := mark.read_text("utf-8", "replace")):  # A crash can empty it.
                yield ref, edited


def _by_claims(
    environment: Environment, session: str, path: str, lapses: float
) -> Iterator[tuple[str, str, str]]:
    """The ref, the project's id and the task of each other session's claim that lists the path."""
    for key, claim in records.read_json_state(environment.state_dir / "claims.json").items():
        files = claim.get("files", ()) if isinstance(claim, dict) else ()
        if not any(f"{path}/".startswith(f"{str(one).rstrip('/')}/") for one in files):
            continue
        holder, ref = str(claim.get("session")), claim.get("ref")
        is_live = max(claim.get("renewed", 0), signs.last_turn_at(environment, holder)) > lapses
        is_own = session in (*holder.split("+"), str(ref).partition(":")[2])
        if is_live and not is_own:
            project, _, task = key.partition("/")
            yield ref or holder, project, task


def _in_history(
    environment: Environment, settings: Settings, where: Prompt, file: Path, now: int
) -> Iterator[tuple[str, int]]:
    """For agents that have no hooks."""
    from backstory.history.database import open_history_for_reading, recent_blocks

    with (
        suppress(BackstoryError, sqlite3.Error),
        closing(open_history_for_reading(environment.history_file, timeout=HOOK_DB_TIMEOUT)) as db,
    ):
        since = now - _LIVE_MILLISECONDS
        recent = recent_blocks(
            db, among_last=_BLOCKS_READ, since=since, except_session=where.session
        )
        if not recent:
            return
        from backstory.history.sessions import History

        history = History(db, environment, settings)
        for id, ref in recent:
            block = history.load_block(id)
            for one in (
                block.messages
                if block and block.checkout_id not in history.projects.hidden_checkout_ids
                else ()
            ):
                is_edit = one.role == "edit" and not one.failed and one.time > since
                if (
                    is_edit
                    and one.text.endswith(file.name)
                    and Path(one.cwd, one.text).resolve() == file
                ):
                    yield ref, one.time
