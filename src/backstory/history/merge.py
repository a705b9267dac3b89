"""Join another machine's archive to ours. The caller holds the writer's lock.

An entry is known by its key, so one that is here is skipped. Each session comes in whole or not at
all, and after the tombstones.
"""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.history.blocks import (
    DAMAGED_MESSAGE,
    PackedBlock,
    append_block,
    find_key_owners,
    pack_block,
    rewrite_block,
    strip_cursor_branches,
    tombstone_keys,
    truncate_block,
    unpack_block,
    update_session_totals,
    withhold_title,
)
from backstory.history.forget import erase_from_history, find_covered_sessions, list_pending_scrubs
from backstory.history.reader import History
from backstory.history.writer import CheckoutTable
from backstory.projects.groups import KnownProjects, load_checkouts
from backstory.store.history_db import (
    TITLE_WITHHELD,
    Tombstone,
    load_tombstones,
    set_meta,
    start_generation,
    transaction,
)

# Forget here what was forgotten on another machine. The caller holds the writer's lock.


_LOSS = "loss "


class PendingErasure(NamedTuple):
    """A forgotten session, from which something in `memory/` may have been derived."""

    agent: str
    id: str
    before: int | None


def add_pending_erasure(db: sqlite3.Connection, loss: PendingErasure) -> None:
    """It stays noted until `clear_losses`, so that a kill cannot leave what was derived."""
    set_meta(db, _LOSS + json.dumps(loss), "")


def list_pending_erasures(db: sqlite3.Connection) -> list[PendingErasure]:
    rows = db.execute("SELECT key FROM meta WHERE key GLOB ?", (f"{_LOSS}*",))
    return [PendingErasure(*json.loads(key.removeprefix(_LOSS))) for (key,) in rows]


def clear_pending_erasures(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM meta WHERE key GLOB ?", (f"{_LOSS}*",))


def merge_tombstones(
    db: sqlite3.Connection,
    other: sqlite3.Connection,
    places: dict[int, int],
    environment: Environment,
) -> tuple[int, list[str]]:
    """How many were new, and the refs of our sessions that lost something."""
    projects = {id: name for id, (_, name) in load_checkouts(db).items()}

    def meaning(one: Tombstone) -> tuple[object, ...]:
        return one.agent, one.session, one.checkout_id and projects[one.checkout_id], one.before

    ids, erased = {meaning(one): one.id for one in load_tombstones(db)}, list[str]()
    known = len(ids)
    for theirs in load_tombstones(other):
        ours = theirs._replace(checkout_id=theirs.checkout_id and places[theirs.checkout_id])
        if meaning(ours) not in ids:
            sessions = History(db, environment, Settings()).load_sessions(
                find_covered_sessions(db, ours)
            )
            for session in sessions.values():
                add_pending_erasure(db, PendingErasure(session.agent, session.id, ours.before))
            ids[meaning(ours)] = erase_from_history(db, ours, sessions)
            erased += [session.ref for session in sessions.values()]
        buried = other.execute("SELECT key FROM seen WHERE tombstone = ?", (theirs.id,))
        erased += _bury(db, {key for (key,) in buried}, ids[meaning(ours)])
    return len(ids) - known, list(dict.fromkeys(erased))


def _bury(db: sqlite3.Connection, keys: set[int], tombstone: int) -> list[str]:
    """Here they may belong to a fork, if we never had the session that it copied them from."""
    refs = []
    with transaction(db):
        for session in set(find_key_owners(db, list(keys)).values()):
            if session is not None:
                refs.append(_erase_from(db, session, keys))
        tombstone_keys(db, keys, tombstone)
        if refs:
            start_generation(db)
            set_meta(db, "scrub", json.dumps([*list_pending_scrubs(db), *refs]))
    return refs


def _erase_from(db: sqlite3.Connection, session: int, keys: set[int]) -> str:
    query = (
        "SELECT blocks.id, source FROM blocks JOIN threads ON threads.id = thread WHERE session = ?"
    )
    for block, source in db.execute(query, (session,)).fetchall():
        entries = unpack_block(
            db.execute("SELECT body FROM blocks WHERE id = ?", (block,)).fetchone()[0]
        )
        if gone := [(one.key,) for one in entries if one.key in keys]:
            db.executemany("DELETE FROM seen WHERE key = ?", gone)
            rewrite_block(db, block, [one for one in entries if one.key not in keys])
            strip_cursor_branches(db, "id = ?", source)
    withhold_title(db, session)
    update_session_totals(db, session)
    query = "SELECT agent || ':' || native_id FROM sessions WHERE id = ?"
    return str(db.execute(query, (session,)).fetchone()[0])


_SESSIONS_PER_COMMIT = 50


@dataclass
class HistoryMergeResult:
    """Each list has refs."""

    added: list[str] = field(default_factory=list)
    extended: list[str] = field(default_factory=list)
    unchanged: int = 0
    kept_out: list[str] = field(default_factory=list)
    """The backup's sessions that are forgotten or excluded, in whole or in part."""
    erased: list[str] = field(default_factory=list)
    """Our sessions that its tombstones take something from."""
    tombstones: int = 0
    held: int = 0
    """Afterwards, as `index` counts them: with the subagents that have an id of their own."""


class _Theirs(NamedTuple):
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
    with transaction(db):
        places = _adopt_places(db, other)
        CheckoutTable(db, environment, share_worktrees=settings.share_worktrees).regroup()
    merged = HistoryMergeResult()
    merged.tombstones, merged.erased = merge_tombstones(db, other, places, environment)
    projects, tombstones = KnownProjects(db, environment, settings), load_tombstones(db)
    rows = other.execute(f"SELECT {', '.join(_Theirs._fields)} FROM sessions ORDER BY id")
    while batch := list(islice(rows, _SESSIONS_PER_COMMIT)):
        with transaction(db):
            for one in map(_Theirs._make, batch):
                theirs = one._replace(place=places[one.place])
                _Arrival(db, other, projects, tombstones, theirs).store(merged)
    merged.held = sum(History(db, environment, settings).count_by_agent().values())
    return merged


def _adopt_places(db: sqlite3.Connection, other: sqlite3.Connection) -> dict[int, int]:
    """Our id for each of theirs. A name that is taken here joins nothing: only clues do."""
    ours = load_checkouts(db)
    ids = {place: id for id, (place, _) in ours.items()}
    taken = {name.casefold() for _, name in ours.values()}
    theirs = load_checkouts(other)
    for place, name in theirs.values():
        if place not in ids:
            row = (*place, "" if name.casefold() in taken else name)
            added = db.execute("INSERT INTO places VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)
            ids[place] = added.lastrowid or 0
            set_meta(db, "grouped", "")
    return {id: ids[place] for id, (place, _) in theirs.items()}


class _Arrival:
    """Of one session."""

    def __init__(
        self,
        db: sqlite3.Connection,
        other: sqlite3.Connection,
        projects: KnownProjects,
        tombstones: list[Tombstone],
        theirs: _Theirs,
    ) -> None:
        self._db, self._other, self._projects, self._theirs = db, other, projects, theirs
        held = db.execute(
            "SELECT id, place, started FROM sessions WHERE native_id = ? AND agent = ?",
            (theirs.native_id, theirs.agent),
        ).fetchone()
        row, place, started = held or (0, theirs.place, None)
        self._row: int = row
        self._is_new = started is None
        seen_in = [projects.checkouts[one] for one in {place, theirs.place}]
        self._is_excluded = any(
            projects.exclusions.excludes_checkout(name, at) for at, name in seen_in
        )
        covering = [
            one
            for one in tombstones
            for _, name in seen_in
            if one.covers(theirs.agent, theirs.native_id, name, projects.checkouts)
        ]
        self._cutoff = max(covering, key=lambda one: one.before or 2**63, default=None)
        origin = (theirs.agent, theirs.forked_from)
        self._origin_is_forgotten = any((one.agent, one.session) == origin for one in tombstones)
        self._met_forgotten = self._met_excluded = False

    def store(self, merged: HistoryMergeResult) -> None:
        db, theirs = self._db, self._theirs
        ref = f"{theirs.agent}:{theirs.native_id}"
        if self._is_excluded:
            merged.kept_out += [ref] * (theirs.started is not None)
            return
        query = "INSERT INTO sessions (agent, native_id, place) VALUES (?, ?, ?)"
        self._row = self._row or db.execute(query, theirs[1:4]).lastrowid or 0
        threads = self._other.execute(
            "SELECT id, subagent, is_session FROM threads WHERE session = ? ORDER BY id",
            (theirs.id,),
        )
        has_grown = sum(self._store_thread(*thread) for thread in threads) > 0
        self._describe(has_grown)
        if self._met_forgotten:
            add_pending_erasure(
                db,
                PendingErasure(
                    theirs.agent, theirs.native_id, self._cutoff and self._cutoff.before
                ),
            )
        if has_grown:
            (merged.added if self._is_new else merged.extended).append(ref)
        if self._met_forgotten or self._met_excluded:
            merged.kept_out.append(ref)
        elif not has_grown:
            merged.unchanged += theirs.started is not None

    def _describe(self, has_grown: bool) -> None:
        """A title that may sum up forgotten words never comes in."""
        db, theirs = self._db, self._theirs
        values = theirs._asdict() | {"id": self._row, "grown": has_grown}
        is_withheld = self._met_forgotten or self._origin_is_forgotten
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

    def _store_thread(self, their_thread: int, subagent: str, is_session: int) -> bool:
        db, identity = self._db, (self._row, subagent)
        found = db.execute("SELECT id FROM threads WHERE session = ? AND subagent = ?", identity)
        query = "INSERT INTO threads VALUES (NULL, ?, ?, ?)"
        (thread,) = found.fetchone() or (db.execute(query, (*identity, is_session)).lastrowid or 0,)
        self._withdraw_overtaken(thread, their_thread)
        query = "SELECT id, started FROM blocks WHERE thread = ? ORDER BY id"
        held, has_grown = db.execute(query, (thread,)).fetchall(), False
        for turn, block, entries in self._admitted(their_thread):
            owners = find_key_owners(db, [one.key for one in entries])
            fresh = [one for one in entries if one.key not in owners]
            self._note_copies(set(owners.values()), subagent)
            if len(fresh) < len(entries) and has_grown and held and block.ended >= held[0][1]:
                self._move_to_the_end(thread, [id for id, _ in held])
            held = held if len(fresh) == len(entries) else []
            if fresh:
                is_whole = len(fresh) == len(block.keys)
                part = block if is_whole else pack_block(fresh, provisional=block.provisional)
                self._append(thread, part, self._source(), turn)
                has_grown = True
        return has_grown

    def _admitted(self, their_thread: int) -> Iterator[tuple[int, PackedBlock, list[Message]]]:
        """Each block with its turn, and those of its entries that may be stored."""
        rows = self._other.execute(
            "SELECT turn, body, opens_turn, provisional, started, ended, length FROM blocks"
            " WHERE thread = ? ORDER BY id",
            (their_thread,),
        )
        for turn, body, *rest in rows:
            if (entries := unpack_block(body)) == [DAMAGED_MESSAGE]:
                continue
            block = PackedBlock(body, [one.key for one in entries], *rest)
            if cutoff := self._cutoff:
                gone = {one.key for one in entries if one.time < (cutoff.before or 2**63)}
                tombstone_keys(self._db, gone, cutoff.id)
                self._met_forgotten |= bool(gone)
                entries = [one for one in entries if one.key not in gone]
            if self._projects.exclusions:
                allowed = [one for one in entries if not self._projects.is_message_excluded(one)]
                self._met_excluded |= len(allowed) < len(entries)
                entries = allowed
            yield turn, block, entries

    def _note_copies(self, owners: set[int | None], subagent: str) -> None:
        self._met_forgotten |= None in owners
        for owner in () if subagent or not self._is_new else owners - {None, self._row}:
            self._db.execute(
                "UPDATE sessions SET forked_from = (SELECT native_id FROM sessions WHERE id = ?)"
                " WHERE id = ?",
                (owner, self._row),
            )

    def _withdraw_overtaken(self, thread: int, their_thread: int) -> None:
        """Our copy may end with calls that awaited results, and theirs have gone on from there.

        Left here, they would be read again when the transcript grows, and land after the rest.
        """
        query = "SELECT id, body FROM blocks WHERE thread = ? AND provisional"
        if not (tail := dict(self._db.execute(query, (thread,)))):
            return
        ours = {one.key: _detail(one) for body in tail.values() for one in unpack_block(body)}
        theirs: dict[int, tuple[int, ...]] = {}
        has_more = False
        for _, _, entries in self._admitted(their_thread):
            theirs |= {one.key: _detail(one) for one in entries if one.key in ours}
            has_more |= len(find_key_owners(self._db, [one.key for one in entries])) < len(entries)
        has_all = all(theirs.get(key, ()) >= one for key, one in ours.items())
        if has_all and (has_more or theirs != ours):
            for block in tail:
                truncate_block(self._db, block)

    def _move_to_the_end(self, thread: int, blocks: list[int]) -> None:
        """Our transcript had lost its start, which has just come in behind it."""
        for id in blocks:
            query = "SELECT body, source, provisional FROM blocks WHERE id = ?"
            body, source, provisional = self._db.execute(query, (id,)).fetchone()
            truncate_block(self._db, id)
            self._append(thread, pack_block(unpack_block(body), provisional=provisional), source, 0)
        query = "SELECT id, opens_turn FROM blocks WHERE thread = ? ORDER BY id"
        turn = 0
        for id, opens_turn in self._db.execute(query, (thread,)).fetchall():
            turn += opens_turn
            self._db.execute("UPDATE blocks SET turn = ? WHERE id = ?", (turn, id))

    def _append(self, thread: int, block: PackedBlock, source: int, turn: int) -> None:
        """A session whose start was forgotten keeps the numbers of its turns."""
        append_block(self._db, block, session=self._row, thread=thread, source=source)
        self._db.execute(
            "UPDATE blocks SET turn = ?1 WHERE id = (SELECT max(id) FROM blocks) AND turn < ?1",
            (turn,),
        )

    def _source(self) -> int:
        """No file has its path, so a transcript that turns up here takes the blocks over."""
        row = (f"restored:{self._theirs.agent}".encode(), self._theirs.agent)
        self._db.execute("INSERT OR IGNORE INTO sources (path, agent) VALUES (?, ?)", row)
        return int(self._db.execute("SELECT id FROM sources WHERE path = ?", row[:1]).fetchone()[0])


def _detail(entry: Message) -> tuple[int, ...]:
    """Greater for a later reading of the same entry."""
    ended = entry.final + entry.failed + (entry.exit_code is not None)
    return len(entry.output), len(entry.text), ended
