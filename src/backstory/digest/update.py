"""Bring the digest in step with the archive, with no model. The caller holds the history's lock.

An entry is known by its day and session, and is saved before its position. So after a kill it is
drawn again in its own place, and never twice.
"""

import shutil
import sqlite3
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from operator import add
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import LockBusy
from backstory.core.files import write_atomically
from backstory.core.paths import Environment
from backstory.core.text import pluralize
from backstory.core.time import to_milliseconds
from backstory.digest import index
from backstory.digest.entries import (
    NOW_FILE,
    SUMMARY,
    DigestEntry,
    day_file_name,
    parse_file_day,
    parse_line_label,
    subtract_days,
)
from backstory.digest.extract import SessionDay, split_session_by_day
from backstory.digest.files import RECENT_DAYS, DigestEditor
from backstory.digest.index import record_applied_exclusions, refresh_digest_index
from backstory.digest.locations import (
    DigestLocation,
    DigestLocator,
    default_digest_root,
    unsaved_digest_root,
)
from backstory.history.reader import History, SessionOutline
from backstory.llm.client import configured_engine
from backstory.projects.request_context import RequestContext
from backstory.store import log
from backstory.store.digest_positions import (
    DigestKey,
    DigestPosition,
    DigestPositions,
    open_digest_positions,
)
from backstory.store.history_db import get_meta, has_tombstones
from backstory.store.markers import prune_marker_files, session_ended_at
from backstory.store.memory_index import MemoryIndex, open_memory_index, scrub_memory_index
from backstory.store.request import Request, session_file_name
from backstory.store.state import last_switched_on_at

_DAY = 24 * 3600 * 1000
_LIVE_DAYS = 7
_ZONE_SLACK = _DAY // 2  # It may have been drawn in another time zone.
_END_SLACK = 5_000  # A client may write a last line after its last hook.


class WaitingSession(NamedTuple):
    session: str
    reason: str


class DigestUpdateResult(NamedTuple):
    saved: list[tuple[str, DigestEntry]]
    """Each with its project."""
    waiting: list[WaitingSession]
    aged_out: list[DigestEntry]
    """Those that have left `now.md`."""
    to_summarize: list[DigestKey]


class DigestOptions(NamedTuple):
    """What a person wants beyond the usual."""

    includes_session: Callable[[str], bool] = lambda _: False
    force: bool = False
    age_all: bool = False
    dry_run: bool = False
    latest_session: str = ""
    """Of the sessions that it covers. This one is saved and summarised however old it is."""


class DigestUpdater:
    """For one project."""

    def __init__(
        self,
        homes: DigestLocator,
        home: DigestLocation,
        history: History,
        positions: DigestPositions,
    ) -> None:
        self._homes, self.location, self._history, self._positions = homes, home, history, positions
        self._environment, self._settings = homes.ctx.environment, home.settings
        self._now = to_milliseconds(homes.ctx.now)
        self._today = home.calendar.format_day(self._now)
        zone = [home.calendar.timestamp_at(day) for day in ("2025-01-01", "2025-07-01")]
        excluded = (home.settings.exclude_projects, home.settings.exclude_paths)
        self._settings_sum = zlib.crc32(ascii((zone, home.settings.time_format, excluded)).encode())
        self.layers = DigestEditor(home.folder, positions)
        self._moves: dict[str, DigestPosition] = {}
        self._earlier: dict[str, DigestEditor] = {}
        self._drafts: list[DigestEntry] = []
        self._kept = DigestUpdateResult([], [], [], [])

    def update(
        self,
        sessions: list[SessionOutline],
        held: dict[str, DigestPosition],
        asked: DigestOptions,
        deadline: float | None,
    ) -> DigestUpdateResult:
        """`sessions` has the latest first."""
        began = int(self._positions["began"] or self._now)
        days, is_lost = self._settings.thresholds_backfill_days, not self.location.folder.exists()
        oldest = min(began, sessions[0].ended - days * _DAY) if days and sessions else began
        if not asked.dry_run:
            self._sweep()
        for session in sessions:
            if deadline and time.monotonic() > deadline:
                break
            position = held.get(session.ref)
            is_named = session.ref == asked.latest_session
            if position:
                position = self._restyled(session, self._fetched(session, position), is_lost)
            elif session.ended < oldest and not (is_named or self._was_seen(session)):
                continue
            if (
                not position
                or position.session_stamp != _seen(session)
                or (is_named and asked.force)
            ):
                self._grow(session, position or DigestPosition(), began, asked)
        is_due = (lambda _: True) if asked.age_all else self._is_due
        self._kept.aged_out.extend(self.layers.move_to_day_files(is_due))
        if not asked.dry_run:
            self._save(held, is_first=is_lost, roll=asked.age_all)
        return self._kept

    # One session.

    def extract_days(
        self, session: SessionOutline, since: int = 0, until: int | None = None
    ) -> dict[str, SessionDay]:
        described = self._history.load_sessions([session.row])[session.row]._replace(
            title=session.title
        )
        since = max(since, self._positions.time_after_import(session.ref))
        record = self._history.read_messages(session.row, since, until)
        return split_session_by_day(described, record, self.location.calendar)

    def build_entry(self, session: SessionOutline, day: SessionDay) -> DigestEntry:
        """With the summary that it has."""
        old = self.layers.find_entry((day.day, session.ref))
        through = self._positions.summarized_until((day.day, session.ref))
        return day.build_entry(old.get_field(SUMMARY) if old else "", through)

    def put_entry(self, entry: DigestEntry) -> None:
        self.layers.update_entry(entry, is_fresh=not self._is_due(entry))

    def _is_due(self, entry: DigestEntry) -> bool:
        idle = (self._now - entry.end_time(self.location.calendar)) / 1000
        settings = self._settings
        is_cold = (
            settings.features_hourly_compression and idle >= settings.cooldowns_compress_seconds
        )
        return entry.day < self._today or is_cold

    def _fetched(self, session: SessionOutline, position: DigestPosition) -> DigestPosition:
        """From the folder that it was in before a rename, a new match or a new `data_dir`."""
        if position.folder == str(self.location.folder):
            return position
        if position.folder not in self._earlier:
            self._earlier[position.folder] = DigestEditor(Path(position.folder), self._positions)
        earlier = self._earlier[position.folder]
        is_same = earlier.path.resolve() == self.location.folder.resolve()
        for day in () if is_same else position.days:
            if entry := earlier.find_entry((day, session.ref)):
                self.layers.import_entry(entry, is_fresh=not self._is_due(entry))
                earlier.remove_moved_entry((day, session.ref))
        if not earlier.path.exists():
            position = position._replace(days=(), settings_stamp="")
        self._moves[session.ref] = position._replace(folder=str(self.location.folder))
        return self._moves[session.ref]

    def _restyled(
        self, session: SessionOutline, position: DigestPosition, is_lost: bool
    ) -> DigestPosition:
        """Draw again what is saved, if a setting or its title has changed or the folder is gone."""
        is_lost = is_lost and session.ref not in self._moves and bool(position.days)
        if position.settings_stamp == self._style(session) and not is_lost:
            return position
        days = self.extract_days(session, until=position.saved_until)
        for day in days.values():
            if (
                is_lost
                or day.day not in position.days
                or self.layers.find_entry((day.day, session.ref))
            ):
                self.put_entry(self.build_entry(session, day))
        for gone in (one for one in position.days if one not in days):
            self._refile((gone, session.ref), [*days])
        self._moves[session.ref] = position._replace(
            settings_stamp=self._style(session), days=tuple(days)
        )
        return self._moves[session.ref]

    def _refile(self, key: DigestKey, days: list[str]) -> None:
        """In another time zone its day is gone. What cannot be drawn again goes to the nearest."""
        old, near = self.layers.find_entry(key), (subtract_days(key[0], count) for count in (1, -1))
        new = next(
            filter(None, (self.layers.find_entry((one, key[1])) for one in near if one in days)),
            None,
        )
        if old and new:
            summary = [one for one in old.lines if parse_line_label(one) == SUMMARY]
            lines = [
                *(one for one in summary if one not in self.layers.hand_written_lines(old)),
                *self.layers.hand_written_lines(old),
            ]
            self.layers.insert_entry(
                new._replace(lines=(*new.lines, *lines)), is_fresh=not self._is_due(new)
            )
            self.layers.remove_moved_entry(key)
        else:
            self.layers.drop_entries(key.__eq__, [day_file_name(key[0])])

    def _sweep(self) -> None:
        """What was forgotten while this folder was elsewhere, or not known to us."""
        db, key = self._history.db, f"swept {self.location.folder}"
        if self._positions[key] == (generation := get_meta(db, "generation")):
            return
        if has_tombstones(db):
            starts = self._history.start_times()
            first = {
                ref: self.location.calendar.format_day(at - _ZONE_SLACK) if at else "~"
                for ref, at in starts.items()
            }
            self.layers.drop_entries(
                lambda one: one[0] < first.get(one[1], ""), self.layers.file_stamps()
            )
            self.layers.save()
        if self.location.folder.exists():
            self._positions[key] = generation

    def _style(self, session: SessionOutline) -> str:
        return f"{zlib.crc32(ascii(session.title).encode(), self._settings_sum):x}"

    def _grow(
        self, session: SessionOutline, position: DigestPosition, began: int, asked: DigestOptions
    ) -> None:
        calendar, is_named = self.location.calendar, asked.includes_session(session.ref)
        since = (
            calendar.timestamp_at(calendar.format_day(position.saved_until))
            if position.saved_until
            else 0
        )
        days = self.extract_days(session, since)
        grown = [day for day in days.values() if max(day.times) > position.saved_until]
        is_past = not position.saved_until and session.ended < began
        reason = (
            ""
            if asked.force and is_named
            else self._reason_to_wait(session, position, grown, is_past)
        )
        if self._settings.debug and not asked.dry_run:
            record = {"session": session.ref, "outcome": reason or "saved"}
            log.append(self._environment.logs_dir, "digest", record)
        if reason:
            self._kept.waiting.append(WaitingSession(session.ref, reason))
            self._drafts += [self.build_entry(session, day) for day in grown]
            return
        for day in days.values():
            if day in grown or self.layers.find_entry((day.day, session.ref)):
                self.put_entry(entry := self.build_entry(session, day))
                self._kept.saved.append((self.location.project, entry))
        if configured_engine(self._settings) and self._settings.features_summaries:
            self._kept.to_summarize.extend(
                self._for_model(session, [*days.values()], position, began, asked)
            )
        self._moves[session.ref] = DigestPosition(
            str(self.location.folder),
            _seen(session),
            self._style(session),
            max(session.ended, position.saved_until),
            self._now,
            tuple(sorted({*position.days, *days})),
        )

    def _for_model(
        self,
        session: SessionOutline,
        days: list[SessionDay],
        position: DigestPosition,
        began: int,
        asked: DigestOptions,
    ) -> Iterator[DigestKey]:
        """Never what is filled in from the past, or was done while off, unless it is asked for."""
        start = max(began, last_switched_on_at(self._environment), self._now - _LIVE_DAYS * _DAY)
        for day in days:
            key, end, is_last = (day.day, session.ref), max(day.times), day is days[-1]
            is_live = end > position.saved_until and (
                end >= start or (is_last and self._was_seen(session))
            )
            is_asked = is_last and session.ref == asked.latest_session
            if is_live or (is_asked and end > self._positions.summarized_until(key)):
                yield key

    def _was_seen(self, session: SessionOutline) -> bool:
        """By a hook, while Backstory was on."""
        return (
            bool(self._homes.seen_sessions)
            and session_file_name(session.id) in self._homes.seen_sessions
        )

    def _reason_to_wait(
        self,
        session: SessionOutline,
        position: DigestPosition,
        grown: list[SessionDay],
        is_past: bool,
    ) -> str:
        settings, end = self._settings, session_ended_at(self._environment, session.id)
        has_ended = end and (end + _END_SLACK >= session.ended or session.ended > self._now)
        is_idle = self._now - session.ended >= settings.thresholds_idle_seconds * 1000
        if not grown or has_ended or (is_idle and (settings.features_recovery or is_past)):
            return ""
        prompts = sum(time > position.saved_until for day in grown for time in day.prompt_times)
        lines = sum(time > position.saved_until for day in grown for time in day.times)
        if (
            prompts < settings.thresholds_min_human_messages
            and lines < settings.thresholds_delta_lines_trigger
        ):
            return f"it is still going, and has only {pluralize(prompts, 'new prompt')}"
        if 0 <= self._now - position.saved_at < settings.cooldowns_save_seconds * 1000:
            return f"it was saved less than {settings.cooldowns_save_seconds} seconds ago"
        return ""

    # The project.

    def _save(self, held: dict[str, DigestPosition], *, is_first: bool, roll: bool) -> None:
        if self._moves:
            self.location.prepare_folder()
        self.layers.save(durable=not is_first or bool(self._earlier))
        after = held | self._moves
        for folder, earlier in self._earlier.items():
            earlier.save()
            is_left = all(one.folder != folder for one in after.values())
            if is_left and earlier.path.resolve() != self.location.folder.resolve():
                earlier.move_all_to(self.layers)
                self.layers.save()
                earlier.save()
                earlier.remove_if_empty()
        for ref, position in self._moves.items():
            self._positions.set_position(ref, position)
        for key in self._kept.to_summarize:
            self._positions.request_summary(key, self._now)
        self._positions.commit()
        held |= self._moves
        self.roll_up(force=roll)
        self._save_drafts()

    def roll_up(self, *, force: bool = False) -> None:
        """Only if a past day has changed or aged."""
        key = f"rolled {self.location.folder}"
        if force or (
            self._settings.features_consolidation and self._positions[key] != self._past()
        ):
            self.layers.rebuild_rollups(self._today)
            self.layers.save()
            self._positions[key] = self._past()
            self._positions.commit()

    def _past(self) -> str:
        oldest = subtract_days(self._today, RECENT_DAYS)
        past = [
            (name, stamp, parse_file_day(name) < oldest)
            for name, stamp in sorted(self.layers.file_stamps().items())
            if name != NOW_FILE and parse_file_day(name) < self._today
        ]
        return f"{zlib.crc32(ascii(past).encode()):x}"

    def _save_drafts(self) -> None:
        """The next conversation may start before these are saved, and must know of them."""
        path = self._homes.unsaved_folder(self.location.project).path / NOW_FILE
        text = "\n\n".join("\n".join([one.heading, *one.lines]) for one in self._drafts)
        if not text:
            path.unlink(missing_ok=True)
        elif not path.exists() or path.read_bytes() != text.encode(errors="replace"):
            write_atomically(path, text.encode(errors="replace"), durable=False)


def _seen(session: SessionOutline) -> str:
    return f"{session.ended} {session.length}"


# A round over every project's digest, after indexing or forgetting, under the history's lock.


_TRIES = 3
_USUAL = DigestOptions()


def update_digests(
    db: sqlite3.Connection,
    request: Request,
    asked: DigestOptions = _USUAL,
    deadline: float | None = None,
) -> DigestUpdateResult:
    """A project whose folder cannot be written is named, and stops no other."""
    at, kept = RequestContext(request), DigestUpdateResult([], [], [], [])
    history = History(db, at.environment, at.settings)
    homes, by_project = DigestLocator(at, history), dict[str, list[SessionOutline]]()
    shown, hidden = history.load_outlines()
    for session in shown:
        by_project.setdefault(session.project, []).append(session)
    with open_digest_positions(at.environment.state_dir, as_copy=asked.dry_run) as table:
        table["began"] = table["began"] or str(to_milliseconds(at.now))
        held = table.load_all()
        if not asked.dry_run and (excluded := {one.ref for one in hidden} & held.keys()):
            _erase(table, excluded, {Path(held[ref].folder) for ref in excluded})
        for project in homes.projects:
            home, sessions = homes.locate(project), by_project.get(project, [])
            for left in reversed(range(_TRIES * home.settings.features_digest)):
                try:
                    done = DigestUpdater(homes, home, history, table).update(
                        sessions, held, asked, deadline
                    )
                except (LockBusy, OSError) as error:
                    if not left:
                        request.notify(f"The digest of {project} was not saved: {error}")
                else:
                    kept = DigestUpdateResult._make(map(add, kept, done))
                    break
        table.commit()
    if not asked.dry_run:
        prune_marker_files(at.environment)
        try_refresh_digest_index(homes)
        record_applied_exclusions(at.environment.cache_dir, at.settings)
    return kept


def try_refresh_digest_index(homes: DigestLocator) -> None:
    """A failure costs nothing: whoever reads the index next brings it up to date."""
    for _ in range(2):  # A damaged index is gone after the first try.
        with (
            suppress(sqlite3.Error, OSError),
            open_memory_index(homes.ctx.environment.cache_dir) as knowledge,
        ):
            return reindex_digests(homes, knowledge)
    return None


def reindex_digests(homes: DigestLocator, knowledge: MemoryIndex) -> None:
    digests = [
        index.DigestLocation(
            home.project, home.folder, homes.unsaved_folder(home.project).path, home.calendar
        )
        for home in map(homes.locate, homes.projects)
        if home.settings.features_digest
    ]
    refresh_digest_index(knowledge, digests, homes.ctx.environment.cache_dir)


def erase_from_digests(environment: Environment, refs: Collection[str]) -> None:
    """From every layer of every folder, since a person may have moved an entry."""
    with open_digest_positions(environment.state_dir) as table:
        folders = {Path(one.folder) for one in table.load_all().values()}
        _erase(table, set(refs), folders | set(default_digest_root(environment).glob("*")))
    shutil.rmtree(unsaved_digest_root(environment), ignore_errors=True)
    with suppress(sqlite3.Error, OSError), open_memory_index(environment.cache_dir) as knowledge:
        refresh_digest_index(knowledge, [], environment.cache_dir)
    scrub_memory_index(environment.cache_dir)


def _erase(table: DigestPositions, refs: set[str], folders: set[Path]) -> None:
    for folder in folders:
        layers = DigestEditor(folder, table)
        layers.drop_entries(lambda key: key[1] in refs, layers.file_stamps())
        layers.save()
        layers.remove_if_empty()
    for ref in refs:
        table.forget(ref)
    table.commit()
