"""Store the slices of one transcript: drop what is excluded, forgotten or a copy; keep the rest."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.agents.reader import ReaderState
from backstory.core.detach import is_model_call_folder
from backstory.core.errors import BackstoryError
from backstory.core.files import path_exists
from backstory.core.paths import Environment
from backstory.core.text import shorten_line
from backstory.history.blocks import (
    MAX_TITLE_CHARS,
    PackedBlock,
    append_block,
    find_key_owners,
    pack_blocks,
    strip_cursor_branches,
    tombstone_keys,
    truncate_block,
    unpack_block,
    update_session_totals,
    withhold_title,
)
from backstory.history.clean import clean_label
from backstory.history.sources import PendingRead
from backstory.history.transcripts import TranscriptSlice
from backstory.projects.checkout import (
    Checkout,
    find_root_commit,
    inspect_checkout,
    normalize_remote,
)
from backstory.projects.groups import (
    KnownProjects,
    ProjectMatcher,
    build_project_matcher,
    load_checkouts,
    load_names_for_regroup,
    regroup_checkouts,
)
from backstory.projects.model import build_alias_table, load_project_configs
from backstory.projects.request_context import RequestContext
from backstory.store.history_db import (
    TITLE_FROM_AGENT,
    TITLE_FROM_PERSON,
    Tombstone,
    get_meta,
    set_meta,
)
from backstory.store.transaction import open_history_for_write, request_catch_up

# Read a transcript from its top when the archive already holds some of its thread.
#
# That happens when the file was rewritten, moved or compressed, or when its reader improved. The
# new entries are walked beside the held ones, and replace them from the first difference on. What
# the file has merely lost at its start or its end stays, as it would if the file were deleted.


class _Held(NamedTuple):
    time: int
    content: int
    block: int
    position: int
    provisional: bool
    is_own: bool


class RereadComparer:
    def __init__(self, db: sqlite3.Connection, thread: int, source: int) -> None:
        self._db = db
        self._source = source
        self._held: list[_Held] = []
        self._places: dict[int, int] = {}
        self._next: int | None = None
        rows = db.execute(
            "SELECT blocks.id, source, path, provisional, body FROM blocks"
            " LEFT JOIN sources ON sources.id = source WHERE thread = ? ORDER BY blocks.id",
            (thread,),
        )
        for block, its_source, path, provisional, body in rows:
            # A file that is gone may have become this one, which then takes over what matches.
            if its_source == source or (path and not os.path.exists(path)):  # noqa: PTH110
                for position, entry in enumerate(unpack_block(body)):
                    self._places[entry.key] = len(self._held)
                    self._held.append(
                        _Held(
                            entry.time,
                            hash(entry),
                            block,
                            position,
                            provisional,
                            its_source == source,
                        )
                    )

    @property
    def is_comparing(self) -> bool:
        return (self._next or 0) < len(self._held)

    def is_expected(self, key: int) -> bool:
        return self._places.get(key, -1) >= (self._next or 0)

    def match_or_truncate(self, entry: Message, *, provisional: bool) -> bool:
        """Whether the archive has this entry already. If not, it now has room for the rest."""
        if self._next is None:
            later = (number for number, held in enumerate(self._held) if held.time >= entry.time)
            self._next = self._places.get(entry.key, next(later, len(self._held)))
        if not self.is_comparing:
            return False
        held = self._held[self._next]
        is_same = held.content == hash(entry)
        is_unfinished_copy = provisional and self._places.get(entry.key) == self._next
        if not held.provisional and (is_same or is_unfinished_copy):
            self._next += 1
            if not held.is_own and held.position == 0:
                self._db.execute(
                    "UPDATE blocks SET source = ? WHERE id = ?", (self._source, held.block)
                )
            return True
        for later_held in self._held[self._next :]:
            may_go = later_held.is_own or later_held.provisional
            if may_go and (later_held is held or later_held.position == 0):
                truncate_block(self._db, later_held.block, later_held.position)
        del self._held[self._next :]
        self._places.clear()
        return False


# The places where sessions ran, and the project that each belongs to.


class CheckoutTable:
    def __init__(
        self, db: sqlite3.Connection, environment: Environment, *, share_worktrees: bool
    ) -> None:
        self._db = db
        self._environment = environment
        self._declared = load_project_configs(environment)
        self._share_worktrees = share_worktrees
        self._inspected: dict[tuple[str, str], Checkout] = {}
        self.reload()

    def reload(self) -> None:
        self.by_id = load_checkouts(self._db)
        self._ids = {place: id for id, (place, _) in self.by_id.items()}
        self._projects = self._seeded()
        for place, project in self.by_id.values():
            self._projects.add(place, project)
        # Finding a root commit walks the whole history, so it is done once for a clone.
        self._root_commits = {
            (place.git_dir, place.remote): place.root_commit
            for place in self._ids
            if place.remote and place.root_commit
        }

    def _seeded(self) -> ProjectMatcher:
        return build_project_matcher(
            self._declared, self._environment, share_worktrees=self._share_worktrees
        )

    def __getitem__(self, id: int) -> tuple[Checkout, str]:
        return self.by_id[id]

    def find_or_add(self, cwd: str, remote: str) -> int:
        """The id of the place for a session's folder and the remote that it recorded, if any."""
        if (cwd, remote) not in self._inspected:
            self._inspected[cwd, remote] = self._inspect(cwd, remote)
        place = self._inspected[cwd, remote]
        if place not in self._ids:
            project = self._projects.assign(place)
            added = self._db.execute(
                "INSERT INTO places VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", (*place, project)
            )
            assert added.lastrowid
            self._ids[place], self.by_id[added.lastrowid] = added.lastrowid, (place, project)
            set_meta(self._db, "grouped", "")
        return self._ids[place]

    def _inspect(self, cwd: str, remote: str) -> Checkout:
        place = inspect_checkout(cwd, self._environment.home)
        if remote and place.remote and normalize_remote(remote) != normalize_remote(place.remote):
            return Checkout(cwd, remote)  # The folder has held something else since.
        place = place._replace(remote=clean_label(place.remote or remote))
        clone = (place.git_dir, place.remote)
        if clone not in self._root_commits:
            self._root_commits[clone] = find_root_commit(place)
        return place._replace(
            root=clean_label(place.root),
            git_dir=clean_label(place.git_dir),
            root_commit=self._root_commits[clone],
        )

    def regroup(self) -> None:
        """Correct earlier matches, now that more is known or the user has said otherwise."""
        declared = zlib.crc32(repr(self._declared).encode(errors="replace"))
        setting = f"share_worktrees={self._share_worktrees} declared={declared}"
        if get_meta(self._db, "grouped") == setting:
            return
        names = regroup_checkouts(load_names_for_regroup(self._db), self._seeded())
        rows = [(names[place], id) for id, (place, _) in self.by_id.items()]
        self._db.executemany("UPDATE places SET project = ? WHERE id = ?", rows)
        set_meta(self._db, "grouped", setting)
        # The prompt hook finds the aliases here, and so reads no TOML.
        set_meta(
            self._db, "aliases", json.dumps(build_alias_table(self._declared, self._environment))
        )
        self.reload()


class IngestRules(NamedTuple):
    checkouts: CheckoutTable
    projects: KnownProjects
    tombstones: list[Tombstone]


class TranscriptWriter:
    def __init__(self, db: sqlite3.Connection, rules: IngestRules, work: PendingRead) -> None:
        self._db = db
        self._rules = rules
        self._work = work
        self._is_first_slice = True
        self._is_from_start = False
        self._rereading: RereadComparer | None = None
        self._withheld = False
        self._met_forgotten = False
        self._is_kept_out = False
        self._has_failed = False
        job = work.job
        db.execute(
            "INSERT OR IGNORE INTO sources (path, agent) VALUES (?, ?)", (job.path, job.agent)
        )
        (self._source,) = db.execute(
            "SELECT id FROM sources WHERE path = ?", (job.path,)
        ).fetchone()

    def store_slice(self, piece: TranscriptSlice) -> None:
        """Whatever is wrong with this transcript becomes its problem, and stops no other."""
        if self._has_failed:
            return
        problem = piece.problem if piece.is_failure else ""
        if not problem:
            self._db.execute("SAVEPOINT slice")
            try:
                self._store(piece)
            except sqlite3.OperationalError:
                raise  # A full disk is nothing to do with this file.
            except Exception as error:
                self._db.execute("ROLLBACK TO slice")
                self._rules.checkouts.reload()
                problem = f"could not be stored ({type(error).__name__}); please report this"
            self._db.execute("RELEASE slice")
        if problem:  # The stamp stays old, so the next run tries again.
            self._has_failed = True
            self._db.execute("UPDATE sources SET problem = ? WHERE id = ?", (problem, self._source))

    def _store(self, piece: TranscriptSlice) -> None:
        if piece.from_start:  # In a store of many conversations, each starts anew.
            self._is_from_start, self._rereading = True, None
        if piece.state.session:
            self._store_blocks(piece)
        self._is_first_slice = False
        is_comparing = self._rereading and self._rereading.is_comparing
        if piece.is_last or (piece.moves_cursor and not is_comparing):
            self._move_cursor(piece)

    def _store_blocks(self, piece: TranscriptSlice) -> None:
        db, state, rules = self._db, piece.state, self._rules
        native_id = self._top_session(state)
        row = db.execute(
            "SELECT id, place FROM sessions WHERE native_id = ? AND agent = ?",
            (native_id, state.agent),
        ).fetchone()
        if not (row or piece.blocks):
            return
        place_id = row[1] if row else rules.checkouts.find_or_add(state.first_cwd, state.remote)
        if row and self._is_from_start and state.first_cwd and not rules.checkouts[place_id][0].cwd:
            # Some agents tell the folder late. Every entry gains it, and so is stored anew.
            place_id = rules.checkouts.find_or_add(state.first_cwd, state.remote)
            db.execute("UPDATE sessions SET place = ? WHERE id = ?", (place_id, row[0]))
        place, project = rules.checkouts[place_id]
        covering = [
            tombstone
            for tombstone in rules.tombstones
            if tombstone.covers(state.agent, native_id, project, rules.checkouts.by_id)
        ]
        whole = next((tombstone for tombstone in covering if tombstone.before is None), None)
        if whole:
            tombstone_keys(db, (key for block in piece.blocks for key in block.keys), whole.id)
        excluded = rules.projects.exclusions.excludes_checkout(project, place)
        if (
            whole
            or excluded
            or is_model_call_folder(state.first_cwd)
            or rules.projects.exclusions.excludes_path(os.fsdecode(self._work.job.path))
        ):
            self._withheld = self._is_kept_out = True
            if row and state.parent:  # Its own subagents name it, and not the session at the top.
                self._thread(row[0], state)
            if self._is_from_start:  # Whatever is held stays as it is.
                self._settle_provisional()
            return

        session = row[0] if row else self._add_session(state.agent, native_id, place_id)
        thread = self._thread(session, state)
        if self._is_from_start:
            self._rereading = self._rereading or RereadComparer(db, thread, self._source)
        elif self._is_first_slice:
            query = "SELECT id FROM blocks WHERE source = ? AND provisional"
            for (block_id,) in db.execute(query, (self._source,)).fetchall():
                truncate_block(db, block_id)
        cutoff = max(covering, key=lambda tombstone: tombstone.before or 0, default=None)
        if self._is_from_start and piece.is_last:
            self._settle_provisional()
        for block in piece.blocks:
            for fresh in self._new_parts(block, session, state, cutoff):
                append_block(db, fresh, session=session, thread=thread, source=self._source)
        origin = (state.agent, state.forked_from)
        if self._met_forgotten or any((t.agent, t.session) == origin for t in rules.tombstones):
            withhold_title(db, session)
        self._describe(session, piece)
        update_session_totals(db, session)

    def _settle_provisional(self) -> None:
        """The lines that would have completed these blocks are gone from the file."""
        query = "UPDATE blocks SET provisional = 0 WHERE source = ? AND provisional"
        self._db.execute(query, (self._source,))

    def _top_session(self, state: ReaderState) -> str:
        """A subagent belongs to the session that a person started, however deep it is."""
        if not state.parent:
            return state.session
        row = self._db.execute(
            "SELECT native_id FROM threads JOIN sessions ON sessions.id = session"
            " WHERE is_session AND subagent = ? AND agent = ?",
            (state.parent, state.agent),
        ).fetchone()
        return row[0] if row else state.parent

    def _add_session(self, agent: str, native_id: str, place: int) -> int:
        query = "INSERT INTO sessions (agent, native_id, place) VALUES (?, ?, ?)"
        return self._db.execute(query, (agent, native_id, place)).lastrowid or 0

    def _thread(self, session: int, state: ReaderState) -> int:
        subagent = state.subagent if state.subagent != state.session or state.parent else ""
        identity = (session, subagent)
        query = "SELECT id FROM threads WHERE session = ? AND subagent = ?"
        if row := self._db.execute(query, identity).fetchone():
            return int(row[0])
        query = "INSERT INTO threads VALUES (NULL, ?, ?, ?)"
        return self._db.execute(query, (*identity, bool(state.parent))).lastrowid or 0

    def _new_parts(
        self, block: PackedBlock, session: int, state: ReaderState, cutoff: Tombstone | None
    ) -> Iterator[PackedBlock]:
        seen = find_key_owners(self._db, block.keys)
        rereading = self._rereading if self._rereading and self._rereading.is_comparing else None
        before = (cutoff and cutoff.before) or 0
        is_plain = len(set(block.keys)) == len(block.keys) and block.started >= before
        if is_plain and not (seen or rereading or self._rules.projects.exclusions):
            yield block
            return
        kept: dict[int, Message] = {}
        for entry in unpack_block(block.body):
            if cutoff and entry.time < before:
                tombstone_keys(self._db, [entry.key], cutoff.id)
                self._withheld = self._met_forgotten = True
            elif self._rules.projects.is_message_excluded(entry):
                self._withheld = True
            elif entry.key in seen and not (rereading and rereading.is_expected(entry.key)):
                self._note_copy(session, seen[entry.key], state)
            elif not (
                rereading and rereading.match_or_truncate(entry, provisional=block.provisional)
            ):
                if rereading:  # The first difference has withdrawn the rest, keys and all.
                    rereading, seen = None, find_key_owners(self._db, block.keys)
                if entry.key not in seen:
                    kept.setdefault(entry.key, entry)
        yield from pack_blocks(list(kept.values()), provisional=block.provisional)

    def _note_copy(self, session: int, owner: int | None, state: ReaderState) -> None:
        self._withheld |= owner != session
        self._met_forgotten |= owner is None
        if owner not in (None, session) and not state.subagent:
            self._db.execute(
                "UPDATE sessions SET forked_from = (SELECT native_id FROM sessions WHERE id = ?)"
                " WHERE id = ?",
                (owner, session),
            )

    def _describe(self, session: int, piece: TranscriptSlice) -> None:
        state = piece.state
        self._db.execute(
            "UPDATE sessions SET"
            " branch = iif(:branch != '' AND (:main OR branch = ''), :branch, branch),"
            " forked_from = iif(:origin != '', :origin, forked_from) WHERE id = :id",
            {
                "branch": state.branch,
                "main": not state.subagent,
                "origin": state.forked_from,
                "id": session,
            },
        )
        if piece.title and not state.subagent:
            rank = TITLE_FROM_PERSON if piece.title_is_chosen else TITLE_FROM_AGENT
            self._db.execute(
                "UPDATE sessions SET title = ?1, title_rank = ?2"
                " WHERE id = ?3 AND title_rank <= ?2",
                (shorten_line(piece.title, MAX_TITLE_CHARS), rank, session),
            )

    def _move_cursor(self, piece: TranscriptSlice) -> None:
        values = piece.cursor._asdict() | {
            "stamp": self._work.stamp if piece.is_last else "",
            "version": self._work.version,
            "problem": piece.problem,
        }
        self._db.execute(
            f"UPDATE sources SET {', '.join(f'{name} = :{name}' for name in values)},"
            " withheld = withheld OR :withheld WHERE id = :id",
            values | {"withheld": self._withheld, "id": self._source},
        )
        if self._is_kept_out or self._met_forgotten:
            strip_cursor_branches(self._db, "id = ?", self._source)


# Give history's sessions to the projects as they now are, after a rename, an alias or a sync.


def regroup_history(desk: RequestContext) -> None:
    """If another writer has the history, it does this before it lets go."""
    from backstory.store.history_db import transaction

    if path_exists(desk.environment.history_file):
        try:
            with open_history_for_write(desk.environment, timeout=1) as db, transaction(db):
                CheckoutTable(
                    db, desk.environment, share_worktrees=desk.settings.share_worktrees
                ).regroup()
        except (BackstoryError, sqlite3.Error):
            with suppress(OSError):
                request_catch_up(desk.environment)
