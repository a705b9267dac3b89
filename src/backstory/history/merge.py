"""Merge another machine's archive, `other`, into ours. The caller holds the writer's lock.

Tombstones come first, so that what was forgotten there is erased here. Then each session comes in
whole or not at all. A message is known by its key, so one that is already here is skipped.
"""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import filterfalse, islice
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.history.blocks import (
    DAMAGED_MESSAGE,
    PackedBlock,
    append_block,
    delete_seen_keys,
    find_key_owners,
    load_block_messages,
    pack_block,
    pack_blocks,
    retire_block,
    rewrite_block,
    strip_cursor_branches,
    tombstone_keys,
    unpack_block,
    withhold_title,
)
from backstory.history.checkouts import CheckoutTable, copy_links, insert_checkout
from backstory.history.forget import (
    erase_from_history,
    find_covered_sessions,
    list_standing_tombstones,
    record_erasure,
)
from backstory.history.reader import History
from backstory.history.totals import update_session_totals
from backstory.history.upgrade import add_cleaned_session, make_upgrader, upgrade_history
from backstory.history.withheld import SAID_WHILE_OFF, load_saved_off_periods, save_off_periods
from backstory.history.writer import (
    find_or_add_source,
    find_or_add_thread,
    insert_session,
    is_tombstoned,
    set_fork_origin,
)
from backstory.projects.groups import KnownProjects, load_checkouts
from backstory.store.history_db import (
    TITLE_WITHHELD,
    Tombstone,
    load_tombstones,
    set_meta,
    transaction,
)

_SESSIONS_PER_COMMIT = 50
_ERASURE_PREFIX = "loss "  # Starts the key of a pending erasure in the `meta` table.


class PendingErasure(NamedTuple):
    """A forgotten session, from which something in `memory/` may have been derived."""

    agent: str
    id: str
    before: int | None


@dataclass
class HistoryMergeResult:
    """What a merge changed. Each list holds the refs of sessions."""

    added: list[str] = field(default_factory=list)
    extended: list[str] = field(default_factory=list)
    unchanged: int = 0
    kept_out: list[str] = field(default_factory=list)
    """The backup's sessions that are forgotten or excluded, in whole or in part."""
    erased: list[str] = field(default_factory=list)
    """Our sessions that the backup's tombstones take something from."""
    tombstones: int = 0
    held: int = 0
    """How many sessions the archive now has, with the subagents that have an id of their own."""


class _SessionRow(NamedTuple):
    """A session of the other archive. The fields are columns of the `sessions` table."""

    id: int
    agent: str
    native_id: str
    place: int
    forked_from: str
    branch: str
    title: str
    title_rank: int
    started: int | None


def merge_history(
    db: sqlite3.Connection, other: sqlite3.Connection, environment: Environment, settings: Settings
) -> HistoryMergeResult:
    """Copy the checkouts, tombstones and sessions of the archive `other` into `db`."""
    upgrade_history(db)
    with transaction(db):
        save_off_periods(db, load_saved_off_periods(other))
        checkout_ids = _merge_checkouts(db, other)
        copy_links(db, other, checkout_ids)
        CheckoutTable(db, environment, share_worktrees=settings.share_worktrees).regroup()
    result = HistoryMergeResult()
    result.tombstones, result.erased = _merge_tombstones(db, other, checkout_ids, environment)
    projects = KnownProjects(db, environment, settings)
    tombstones = load_tombstones(db)
    rows = other.execute(f"SELECT {', '.join(_SessionRow._fields)} FROM sessions ORDER BY id")
    while batch := list(islice(rows, _SESSIONS_PER_COMMIT)):
        with transaction(db):
            for row in map(_SessionRow._make, batch):
                theirs = row._replace(place=checkout_ids[row.place])
                _SessionMerger(db, other, projects, tombstones, theirs).merge(result)
    with transaction(db):
        rows = other.execute("SELECT key FROM seen WHERE tombstone = ?", (SAID_WHILE_OFF,))
        tombstone_keys(db, (key for (key,) in rows), SAID_WHILE_OFF)
    result.held = sum(History(db, environment, settings).count_by_agent().values())
    return result


def list_pending_erasures(db: sqlite3.Connection) -> list[PendingErasure]:
    """Return the forgotten sessions whose derived data a merge has yet to erase."""
    rows = db.execute("SELECT key FROM meta WHERE key GLOB ?", (f"{_ERASURE_PREFIX}*",))
    return [PendingErasure(*json.loads(key.removeprefix(_ERASURE_PREFIX))) for (key,) in rows]


def clear_pending_erasures(db: sqlite3.Connection) -> None:
    """Delete the records of pending erasures, once the derived data is gone."""
    db.execute("DELETE FROM meta WHERE key GLOB ?", (f"{_ERASURE_PREFIX}*",))


def _add_pending_erasure(db: sqlite3.Connection, erasure: PendingErasure) -> None:
    """Record in the archive that derived data must be erased, so that a kill cannot leave it."""
    set_meta(db, _ERASURE_PREFIX + json.dumps(erasure), "")


def _merge_checkouts(db: sqlite3.Connection, other: sqlite3.Connection) -> dict[int, int]:
    """Add the other archive's checkouts, and return our id for each of its ids.

    A project name that is already taken here is dropped, since a name alone must not join projects.
    """
    ours = load_checkouts(db)
    ids = {checkout: id for id, (checkout, _) in ours.items()}
    taken = {name.casefold() for _, name in ours.values()}
    theirs = load_checkouts(other)
    for checkout, name in theirs.values():
        if checkout not in ids:
            ids[checkout] = insert_checkout(db, checkout, "" if name.casefold() in taken else name)
    return {id: ids[checkout] for id, (checkout, _) in theirs.items()}


def _merge_tombstones(
    db: sqlite3.Connection,
    other: sqlite3.Connection,
    checkout_ids: dict[int, int],
    environment: Environment,
) -> tuple[int, list[str]]:
    """Apply the other archive's tombstones here.

    Return how many were new, and the refs of our sessions that lost something.
    """
    projects = {id: name for id, (_, name) in load_checkouts(db).items()}

    def coverage(tombstone: Tombstone) -> tuple[object, ...]:
        """Return a key that is equal for tombstones that cover the same messages."""
        project = projects[tombstone.checkout_id] if tombstone.checkout_id else None
        return tombstone.agent, tombstone.session, project, tombstone.before

    ids = {coverage(tombstone): tombstone.id for tombstone in load_tombstones(db)}
    old_count = len(ids)
    erased: list[str] = []
    for tombstone in list_standing_tombstones(db, other):
        if tombstone.checkout_id:
            tombstone = tombstone._replace(checkout_id=checkout_ids[tombstone.checkout_id])
        if coverage(tombstone) not in ids:
            history = History(db, environment, Settings())
            sessions = history.load_sessions(find_covered_sessions(db, tombstone))
            for session in sessions.values():
                erasure = PendingErasure(session.agent, session.id, tombstone.before)
                _add_pending_erasure(db, erasure)
            ids[coverage(tombstone)] = erase_from_history(db, tombstone, sessions)
            erased += [session.ref for session in sessions.values()]
        rows = other.execute("SELECT key FROM seen WHERE tombstone = ?", (tombstone.id,))
        erased += _forget_keys(db, {key for (key,) in rows}, ids[coverage(tombstone)])
    return len(ids) - old_count, list(dict.fromkeys(erased))


def _forget_keys(db: sqlite3.Connection, keys: set[int], tombstone_id: int) -> list[str]:
    """Erase and tombstone the messages with these keys, and return their sessions' refs.

    In our archive the messages may belong to a fork, if we never had the fork's original.
    """
    refs = []
    with transaction(db):
        for session in set(find_key_owners(db, list(keys)).values()):
            if session is not None:
                refs.append(_erase_keys_from_session(db, session, keys))
        tombstone_keys(db, keys, tombstone_id)
        if refs:
            record_erasure(db, refs)
    return refs


def _erase_keys_from_session(db: sqlite3.Connection, session: int, keys: set[int]) -> str:
    """Erase a session's messages that have these keys, and return the session's ref."""
    query = (
        "SELECT blocks.id, source FROM blocks JOIN threads ON threads.id = thread WHERE session = ?"
    )
    for block_id, source in db.execute(query, (session,)).fetchall():
        messages = load_block_messages(db, block_id)
        if erased_keys := [message.key for message in messages if message.key in keys]:
            remaining = [message for message in messages if message.key not in keys]
            delete_seen_keys(db, erased_keys)
            rewrite_block(db, block_id, remaining)
            strip_cursor_branches(db, "id = ?", source)
    withhold_title(db, session)
    update_session_totals(db, session)
    query = "SELECT agent || ':' || native_id FROM sessions WHERE id = ?"
    return str(db.execute(query, (session,)).fetchone()[0])


class _SessionMerger:
    """Merges one session of the other archive into ours."""

    def __init__(
        self,
        db: sqlite3.Connection,
        other: sqlite3.Connection,
        projects: KnownProjects,
        tombstones: list[Tombstone],
        theirs: _SessionRow,
    ) -> None:
        self._db = db
        self._other = other
        self._projects = projects
        self._theirs = theirs
        ours = db.execute(
            "SELECT id, place, started FROM sessions WHERE native_id = ? AND agent = ?",
            (theirs.native_id, theirs.agent),
        ).fetchone()
        row, checkout_id, started = ours or (0, theirs.place, None)
        self._row: int = row
        self._is_new = started is None
        # The two archives may disagree on where it ran, and the rules for both places apply.
        checkouts = [projects.checkouts[id] for id in {checkout_id, theirs.place}]
        self._is_excluded = any(
            projects.exclusions.excludes_checkout(name, checkout) for checkout, name in checkouts
        )
        covering = []
        for tombstone in tombstones:
            for _, name in checkouts:
                if tombstone.covers(theirs.agent, theirs.native_id, name, projects.checkouts):
                    covering.append(tombstone)
        self._cutoff = max(covering, key=lambda tombstone: tombstone.cutoff_time, default=None)
        self._is_origin_forgotten = is_tombstoned(tombstones, theirs.agent, theirs.forked_from)
        self._has_met_forgotten = self._has_met_excluded = False
        self._upgrader = make_upgrader(other)

    def merge(self, result: HistoryMergeResult) -> None:
        """Store the session's new messages unless it is excluded, and count it in `result`."""
        db, theirs = self._db, self._theirs
        ref = f"{theirs.agent}:{theirs.native_id}"
        has_messages = theirs.started is not None
        if self._is_excluded:
            if has_messages:
                result.kept_out.append(ref)
            return
        self._row = self._row or insert_session(db, theirs.agent, theirs.native_id, theirs.place)
        threads = self._other.execute(
            "SELECT id, subagent, is_session FROM threads WHERE session = ? ORDER BY id",
            (theirs.id,),
        )
        has_grown = False
        for their_thread, subagent, is_session in threads:
            has_grown |= self._merge_thread(their_thread, subagent, is_session)
        self._update_session(has_grown)
        if self._upgrader and self._upgrader.has_removed_text:  # The backup's digest may have it.
            add_cleaned_session(db, ref)
        if self._has_met_forgotten:
            before = self._cutoff.before if self._cutoff else None
            _add_pending_erasure(db, PendingErasure(theirs.agent, theirs.native_id, before))
        if has_grown:
            (result.added if self._is_new else result.extended).append(ref)
        if self._has_met_forgotten or self._has_met_excluded:
            result.kept_out.append(ref)
        elif has_messages and not has_grown:
            result.unchanged += 1

    def _update_session(self, has_grown: bool) -> None:
        """Update our session's title, branch, fork origin and totals from theirs.

        A title that may sum up forgotten words never comes in.
        """
        db, theirs = self._db, self._theirs
        if upgrader := self._upgrader:
            title, rank = upgrader.upgrade_title(theirs.title, theirs.title_rank)
            branch = upgrader.upgrade_label(theirs.branch)
            theirs = theirs._replace(title=title, title_rank=rank, branch=branch)
        values = theirs._asdict() | {"id": self._row, "grown": has_grown}
        is_withheld = self._has_met_forgotten or self._is_origin_forgotten
        if is_withheld or theirs.title_rank == TITLE_WITHHELD:
            withhold_title(db, self._row)
        elif theirs.title_rank:
            db.execute(
                "UPDATE sessions SET title = :title, title_rank = :title_rank WHERE id = :id"
                " AND title_rank < :title_rank + :grown",
                values,
            )
        db.execute(
            "UPDATE sessions SET branch = iif(:grown AND :branch != '', :branch, branch),"
            " forked_from = iif(forked_from = '', :forked_from, forked_from) WHERE id = :id",
            values,
        )
        update_session_totals(db, self._row)

    def _merge_thread(self, their_thread: int, subagent: str, is_session: bool) -> bool:
        """Add to our thread the messages that only theirs has, and return whether it grew."""
        db, agent = self._db, self._theirs.agent
        thread = find_or_add_thread(db, self._row, subagent, is_session=is_session)
        self._drop_outdated_provisional(thread, their_thread)
        query = "SELECT id, started FROM blocks WHERE thread = ? ORDER BY id"
        our_starts: dict[int, int] = dict(db.execute(query, (thread,)))
        has_grown = False
        for turn, block, messages in self._read_allowed_blocks(their_thread):
            keys = [message.key for message in messages]
            # Their archive has these, so they were not said while it was off, or were asked for.
            db.execute(
                "DELETE FROM seen WHERE tombstone = ? AND key IN (SELECT value FROM json_each(?))",
                (SAID_WHILE_OFF, json.dumps(keys)),
            )
            owners = find_key_owners(db, keys)
            new_messages = [message for message in messages if message.key not in owners]
            self._record_copies(set(owners.values()), subagent)
            if our_starts and len(new_messages) < len(messages):
                # The copies overlap here. If ours lacked the start, our blocks must follow it.
                if has_grown and block.ended >= next(iter(our_starts.values())):
                    self._move_to_end(thread, list(our_starts))
                our_starts = {}
            if new_messages:
                if len(new_messages) < len(block.keys):
                    block = pack_block(new_messages, provisional=block.provisional)
                # No file has this path, so a transcript that turns up here takes the blocks over.
                source = find_or_add_source(db, f"restored:{agent}".encode(), agent)
                self._append_block(thread, block, source, min_turn=turn)
                has_grown = True
        return has_grown

    def _read_allowed_blocks(
        self, their_thread: int
    ) -> Iterator[tuple[int, PackedBlock, list[Message]]]:
        """Yield each undamaged block's turn, the block, and its messages that may be stored.

        Excluded messages are left out. So are forgotten ones, and their keys are tombstoned.
        """
        for turn, block, messages in self._read_upgraded_blocks(their_thread):
            if self._cutoff:
                before = self._cutoff.cutoff_time
                forgotten = {message.key for message in messages if message.time < before}
                tombstone_keys(self._db, forgotten, self._cutoff.id)
                self._has_met_forgotten |= bool(forgotten)
                messages = [message for message in messages if message.key not in forgotten]
            if self._projects.exclusions:
                allowed = list(filterfalse(self._projects.is_message_excluded, messages))
                self._has_met_excluded |= len(allowed) < len(messages)
                messages = allowed
            yield turn, block, messages

    def _read_upgraded_blocks(
        self, their_thread: int
    ) -> Iterator[tuple[int, PackedBlock, list[Message]]]:
        """Yield each undamaged block's turn, the block and its messages, by today's rules."""
        rows = self._other.execute(
            "SELECT turn, body, opens_turn, provisional, started, ended, length FROM blocks"
            " WHERE thread = ? ORDER BY id",
            (their_thread,),
        )
        shift = 0  # How many turns the upgrade has added so far, less those that it has dropped.
        for turn, body, *columns in rows:
            messages = unpack_block(body)
            if messages == [DAMAGED_MESSAGE]:
                continue
            block = PackedBlock(body, [message.key for message in messages], *columns)
            if not self._upgrader:
                yield turn, block, messages
                continue
            shift -= bool(block.opens_turn)
            upgraded = []
            for message in messages:
                parts = self._upgrader.upgrade(message)
                # A response goes with its call, if that is forgotten here.
                if len(parts) > 1 and find_key_owners(self._db, [message.key]) == {
                    message.key: None
                }:
                    parts = parts[:1]
                upgraded += parts
            for packed in pack_blocks(upgraded, provisional=block.provisional):
                shift += bool(packed.opens_turn)
                yield turn + shift, packed, unpack_block(packed.body)

    def _record_copies(self, owners: set[int | None], subagent: str) -> None:
        """Mark a new session as a fork of the sessions that already have some of its messages.

        An owner of None means that a message is forgotten.
        """
        self._has_met_forgotten |= None in owners
        if self._is_new and not subagent:
            for owner in owners - {None, self._row}:
                assert owner is not None
                set_fork_origin(self._db, self._row, owner)

    def _drop_outdated_provisional(self, thread: int, their_thread: int) -> None:
        """Remove our thread's provisional blocks if their thread has all of that and more.

        Our copy may end with calls that awaited results. Left here, those would be read again when
        the transcript grows, and land after the rest.
        """
        query = "SELECT id, body FROM blocks WHERE thread = ? AND provisional"
        bodies = dict(self._db.execute(query, (thread,)))
        if not bodies:
            return
        ours: dict[int, tuple[int, ...]] = {}
        for body in bodies.values():
            ours |= {message.key: _completeness(message) for message in unpack_block(body)}
        theirs: dict[int, tuple[int, ...]] = {}
        has_more = False
        for _, _, messages in self._read_allowed_blocks(their_thread):
            shared = [message for message in messages if message.key in ours]
            theirs |= {message.key: _completeness(message) for message in shared}
            keys = [message.key for message in messages]
            has_more |= len(find_key_owners(self._db, keys)) < len(keys)
        has_all = all(theirs.get(key, ()) >= completeness for key, completeness in ours.items())
        if has_all and (has_more or theirs != ours):
            for block_id in bodies:
                retire_block(self._db, block_id)

    def _move_to_end(self, thread: int, block_ids: list[int]) -> None:
        """Move these blocks to the end of their thread, and renumber the thread's turns."""
        query = "SELECT body, source, provisional FROM blocks WHERE id = ?"
        for block_id in block_ids:
            body, source, provisional = self._db.execute(query, (block_id,)).fetchone()
            retire_block(self._db, block_id)
            block = pack_block(unpack_block(body), provisional=provisional)
            self._append_block(thread, block, source, min_turn=0)
        query = "SELECT id, opens_turn FROM blocks WHERE thread = ? ORDER BY id"
        turn = 0
        for block_id, opens_turn in self._db.execute(query, (thread,)).fetchall():
            turn += bool(opens_turn)
            self._db.execute("UPDATE blocks SET turn = ? WHERE id = ?", (turn, block_id))

    def _append_block(self, thread: int, block: PackedBlock, source: int, min_turn: int) -> None:
        """Append a block to a thread, with a turn number of at least `min_turn`.

        This lets a session whose start was forgotten keep the numbers of its turns.
        """
        append_block(self._db, block, session=self._row, thread=thread, source=source)
        self._db.execute(
            "UPDATE blocks SET turn = ?1 WHERE id = (SELECT max(id) FROM blocks) AND turn < ?1",
            (min_turn,),
        )


def _completeness(message: Message) -> tuple[int, ...]:
    """Return a value that compares greater for a later, fuller reading of the same message."""
    signs_of_end = message.final + message.failed + (message.exit_code is not None)
    return len(message.output), len(message.text), signs_of_end
